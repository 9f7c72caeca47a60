"""The plastic collapse load of a frame, by the lower-bound theorem of limit analysis."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import scipy  # its submodules load on first use, so a loaded surrogate does not import them
from numpy.typing import ArrayLike

from modalcore.errors import InputError
from modalcore.structures.assembly import assemble_element_rows, build_block_diagonal, gather_displacements
from modalcore.structures.frame import Frame
from modalcore.structures.statics import build_static_state
from modalcore.structures.strengths import END_FORCES, ElementLimits

_UNBOUNDED_STATUS = 3
_MIN_HINGE_WORK = 1e-7


@dataclass(frozen=True, eq=False, repr=False)
class Collapse:
    """The result of ``solve_collapse``.

    Attributes
    ----------
    load_factor : float
        The multiple of the loads at which a mechanism forms, or infinity if none can.
    hinges : ndarray of bool, shape (n_elements, 2)
        The element ends that yield in the mechanism. Where two ends are equally strong, one is marked.
    mechanism : ndarray, shape (n_nodes, n_directions)
        Its motion, on which the loads do unit work.
    """

    load_factor: float
    hinges: np.ndarray
    mechanism: np.ndarray

    def __repr__(self) -> str:
        return f"Collapse(load_factor={self.load_factor:.4g}, {np.count_nonzero(self.hinges)} hinges)"


def solve_collapse(
    frame: Frame,
    loads: Mapping[int, ArrayLike],
    *,
    loss: ArrayLike | None = None,
    axial_strength: ArrayLike | None = None,
    bending_strength: ArrayLike | None = None,
    lateral_bending_strength: ArrayLike | None = None,
    torsional_strength: ArrayLike | None = None,
    buckling_stiffness: ArrayLike | None = None,
    effective_length: ArrayLike = 1.0,
) -> Collapse:
    """Find the load at which plastic hinges turn a frame into a mechanism.

    A hinge forms at an element's end when the sum of each ``|force| / strength`` reaches 1, and it is
    perfectly ductile. No compression exceeds its Euler load. Deflections are small, and springs do not
    yield. Element properties are one number, or one for each element.

    Parameters
    ----------
    frame : Frame
        The structure.
    loads : mapping of int to array_like
        The forces, and optionally the moments, at each loaded node, in global axes.
    loss : array_like, shape (n_zones,), optional
        The fraction of each zone's strength that is lost, each below 1. By default none.
    axial_strength, bending_strength, lateral_bending_strength, torsional_strength : array_like, optional
        The plastic capacities. A force without one is not limited.
    buckling_stiffness, effective_length : array_like, optional
        The Euler loads, as in ``failure_probability``.

    Returns
    -------
    Collapse
        The load factor, the hinges and the mechanism.

    Raises
    ------
    InputError
        If an argument is invalid.

    Examples
    --------
    A beam that is fixed at both ends collapses under a central load of ``8 M / L``:

    >>> beam = mc.structures.Frame(
    ...     [[0, 0], [2, 0], [4, 0]],
    ...     [[0, 1], [1, 2]],
    ...     supports={0: "fixed", 2: "fixed"},
    ...     axial_stiffness=None,
    ...     bending_stiffness=1,
    ...     node_mass=1,
    ... )
    >>> mc.structures.solve_collapse(beam, {1: (0, -1)}, bending_strength=3)
    Collapse(load_factor=6, 3 hinges)
    """
    state = build_static_state(frame, loads, loss)
    limits = ElementLimits(
        frame,
        axial_strength=axial_strength,
        bending_strength=bending_strength,
        lateral_bending_strength=lateral_bending_strength,
        torsional_strength=torsional_strength,
        buckling_stiffness=buckling_stiffness,
        effective_length=effective_length,
    )
    return CollapseProblem(frame, state.load, limits).solve(state.remaining)


class CollapseProblem:
    """The linear program for the largest load factor that forces within the limits can balance.

    Its variables are the element forces, the spring forces and the load factor. They and the equilibrium
    equations are made dimensionless, since the solver's tolerances are absolute.
    """

    def __init__(self, frame: Frame, load: np.ndarray, limits: ElementLimits) -> None:
        self._frame = frame
        self._load = load
        n_elements, n_deformations = limits.inverse_strengths.shape
        length = frame.lengths.mean()
        lever_arms = np.append(1, np.full(n_deformations - 1, length))
        inverse_forces = np.append(limits.inverse_strengths * lever_arms, limits.inverse_euler_loads)
        force_unit = 1 / np.median(inverse_forces[inverse_forces > 0]) if inverse_forces.any() else 1.0
        axes = np.nonzero(frame.node_dofs >= 0)[1]
        self._row_scales = np.where(axes < frame.nodes.shape[1], 1, 1 / length)
        self._load_factor_unit = force_unit / abs(self._row_scales * load).max()

        compatibility = assemble_element_rows(
            frame.deformation * lever_arms[:, None], frame.element_dofs, frame.n_dofs
        )
        columns = [
            compatibility.T.multiply(self._row_scales[:, None]),
            frame._spring_elements.assemble_elongation().T,
            scipy.sparse.coo_array(
                (self._row_scales * load * (-self._load_factor_unit / force_unit))[:, None]
            ),
        ]
        self._equilibrium = scipy.sparse.hstack(columns, format="csc")

        # A force with no stiffness, such as a released moment, is zero.
        is_carried = frame.section_stiffness.diagonal(axis1=1, axis2=2) > 0
        self._bounds = np.tile([-np.inf, np.inf], (self._equilibrium.shape[1], 1))
        self._bounds[np.flatnonzero(~is_carried)] = 0
        self._bounds[-1, 0] = 0
        self._buckling_elements = np.flatnonzero((limits.inverse_euler_loads > 0) & is_carried[:, 0])
        self._euler_loads = 1 / (force_unit * limits.inverse_euler_loads[self._buckling_elements])

        facet_signs = _build_facet_signs(n_deformations)
        facets = facet_signs * (limits.inverse_strengths * lever_arms * force_unit * is_carried)[:, None]
        # Facets that differ only in the sign of an absent force are equal.
        self._facet_rows = np.flatnonzero(
            ~((facet_signs < 0) & (facets == 0)).any(axis=2) & facets.any(axis=2)
        )
        self._facet_ends = self._facet_rows // (len(facet_signs) // 2)
        self._facets = build_block_diagonal(facets)[self._facet_rows]
        self._facets.resize(len(self._facet_rows), self._equilibrium.shape[1])
        self._n_deformations = n_deformations
        self._n_elements = n_elements

    def solve(self, remaining: np.ndarray) -> Collapse:
        """Return the collapse when the elements keep the fractions `remaining` of their strength."""
        bounds = self._bounds.copy()
        elements = self._buckling_elements
        bounds[elements * self._n_deformations, 0] = -self._euler_loads * remaining[elements]
        objective = np.zeros(len(bounds))
        objective[-1] = -1
        solution = scipy.optimize.linprog(
            objective,
            self._facets,
            remaining[self._facet_ends // 2],
            self._equilibrium,
            np.zeros(self._frame.n_dofs),
            bounds,
        )
        hinges = np.zeros((self._n_elements, 2), bool)
        if solution.status == _UNBOUNDED_STATUS:
            return Collapse(np.inf, hinges, np.zeros(self._frame.node_dofs.shape))
        if not solution.success:
            raise InputError(
                f"the collapse analysis failed, so check the strengths' units: {solution.message}"
            )
        # The dual solution is the mechanism: its plastic deformations, and its motion.
        plastic_work = -solution.ineqlin.marginals
        hinges.flat[self._facet_ends[plastic_work > _MIN_HINGE_WORK * plastic_work.max(initial=0)]] = True
        motion = solution.eqlin.marginals * self._row_scales
        mechanism = gather_displacements(motion[:, None] / (motion @ self._load), self._frame.node_dofs)
        return Collapse(float(solution.x[-1] * self._load_factor_unit), hinges, mechanism[..., 0])


def _build_facet_signs(n_deformations: int) -> np.ndarray:
    """Return each force's sign in each plane of the yield surface: the first end's, then the second's."""
    blocks = []
    for end_forces in END_FORCES[n_deformations]:
        signs = np.zeros((2 ** len(end_forces), n_deformations))
        signs[:, end_forces] = list(itertools.product([1, -1], repeat=len(end_forces)))
        blocks.append(signs)
    return np.vstack(blocks)
