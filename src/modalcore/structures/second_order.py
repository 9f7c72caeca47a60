"""Second-order static analysis and elastic buckling of a frame."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy  # its submodules load on first use, so a loaded surrogate does not import them
from numpy.typing import ArrayLike

from modalcore.errors import InputError
from modalcore.structures.assembly import assemble_elements, gather_displacements
from modalcore.structures.frame import Frame
from modalcore.structures.statics import StaticState, build_static_state

# A larger frame is solved in a Krylov subspace of this size.
_MAX_BASIS_SIZE = 120
_MIN_RELATIVE_NORM = 1e-7
_MIN_RELATIVE_EIGENVALUE = 1e-12


@dataclass(frozen=True, eq=False, repr=False)
class SecondOrderResponse:
    """The result of ``solve_second_order``.

    Attributes
    ----------
    displacements : ndarray, shape (n_nodes, n_directions)
        In the frame's ``directions``.
    forces : ndarray, shape (n_elements, 3) or (n_elements, 6)
        The axial force, positive in tension, and the moment on each end about local z; in space, also
        those about local y, and the torque.
    buckling_factor : float
        The multiple of the loads at which the frame buckles elastically, or infinity if it never does.
    """

    displacements: np.ndarray
    forces: np.ndarray
    buckling_factor: float

    def __repr__(self) -> str:
        return (
            f"SecondOrderResponse({len(self.forces):,} elements, buckling_factor={self.buckling_factor:.4g})"
        )


def solve_second_order(
    frame: Frame, loads: Mapping[int, ArrayLike], *, loss: ArrayLike | None = None
) -> SecondOrderResponse:
    """Solve for equilibrium in the deflected shape, with the geometric stiffness of the axial forces.

    The axial forces in the geometric stiffness are those of a linear analysis, and rotations are small.
    Torsional and lateral-torsional buckling are not modelled. Forces are those at the element ends, so
    divide a compressed member into about four elements.

    Parameters
    ----------
    frame : Frame
        The structure.
    loads : mapping of int to array_like
        The forces, and optionally the moments, at each loaded node, in global axes.
    loss : array_like, shape (n_zones,), optional
        The fraction of each zone's stiffness that is lost, each below 1. By default none.

    Returns
    -------
    SecondOrderResponse
        The displacements, the element forces and the buckling factor.

    Raises
    ------
    InputError
        If an argument is invalid, or the loads reach the buckling load.

    Examples
    --------
    A cantilever column buckles at a load of ``pi**2 EI / (2 L)**2``:

    >>> column = mc.structures.Frame(
    ...     [[0, y / 4] for y in range(5)],
    ...     [[i, i + 1] for i in range(4)],
    ...     supports={0: "fixed"},
    ...     axial_stiffness=1e6,
    ...     bending_stiffness=1,
    ...     node_mass=1,
    ... )
    >>> round(mc.structures.solve_second_order(column, {4: (0.01, -1)}).buckling_factor, 3)
    2.467
    """
    model = SecondOrderModel(build_static_state(frame, loads, loss))
    if model.buckling_factor <= 1:
        raise InputError(
            f"loads must be below the buckling load, which is {model.buckling_factor:.4g} times them"
        )
    unit_factor = np.ones(1)
    displacements = gather_displacements(model.compute_displacements(unit_factor), frame.node_dofs)
    return SecondOrderResponse(
        displacements[..., 0], model.compute_forces(unit_factor)[0], model.buckling_factor
    )


class SecondOrderModel:
    """The response to any multiple t of a load, which solves (K + t G) u = t f.

    On the buckling modes, -G v = m K v, that is u = sum(v t (v . f) / (1 - t m)) for all t at once.
    """

    def __init__(self, state: StaticState) -> None:
        frame = state.frame
        axial_forces = state.forces[:, :1, None]
        bowing, unit_matrices = frame._geometry.compute_geometric_stiffness(frame.bending_stiffness > 0)
        softening = assemble_elements(-axial_forces * unit_matrices, frame.element_dofs, frame.n_dofs)[
            0
        ].tocsr()
        is_reduced = frame.n_dofs > _MAX_BASIS_SIZE
        basis = _build_krylov_basis(state, softening) if is_reduced else np.eye(frame.n_dofs)
        self._eigenvalues, vectors = scipy.linalg.eigh(
            basis.T @ (softening @ basis), basis.T @ (state.stiffness @ basis)
        )
        modes = basis @ vectors
        self._responses = modes * (state.load @ modes)
        deformations = state.compute_deformations(self._responses)
        self._elastic_forces = state.section_stiffness @ deformations
        self._bowing_forces = axial_forces * bowing @ deformations
        largest = self._eigenvalues[-1]
        can_buckle = largest > _MIN_RELATIVE_EIGENVALUE * -self._eigenvalues[0] and largest > 0
        self.buckling_factor = float(1 / largest) if can_buckle else np.inf
        if not can_buckle:
            self._eigenvalues = self._eigenvalues.clip(max=0)

    def _compute_gains(self, load_factors: np.ndarray) -> np.ndarray:
        return load_factors / (1 - self._eigenvalues[:, None] * load_factors)

    def compute_displacements(self, load_factors: np.ndarray) -> np.ndarray:
        """Return the displacements `(n_dofs, n_factors)` at `load_factors` below the buckling factor."""
        return self._responses @ self._compute_gains(load_factors)

    def compute_forces(self, load_factors: np.ndarray) -> np.ndarray:
        """Return the forces `(n_factors, n_elements, n_deformations)` at the same."""
        gains = self._compute_gains(load_factors)
        forces = np.tensordot(gains, self._elastic_forces, (0, 2))
        return forces + np.tensordot(gains * load_factors, self._bowing_forces, (0, 2))


def _build_krylov_basis(state: StaticState, softening: Any) -> np.ndarray:
    """Return a K-orthonormal basis of the Krylov spaces of the linear response and of a random vector.

    The first holds the amplified response, and the second the buckling modes that the load does not excite.
    """
    basis = np.empty((_MAX_BASIS_SIZE, len(state.load)))
    weighted_basis = np.empty_like(basis)
    random_load = (
        np.random.default_rng(0).standard_normal(len(state.load)) * state.stiffness.diagonal() ** 0.5
    )
    pending_loads = [state.load, random_load]
    size = 0
    while pending_loads and size < _MAX_BASIS_SIZE:
        vector = state.factors.solve(pending_loads.pop(0))
        initial_energy = vector @ (state.stiffness @ vector)
        for _ in range(2):  # one pass of Gram-Schmidt loses orthogonality
            vector -= (weighted_basis[:size] @ vector) @ basis[:size]
        weighted = state.stiffness @ vector
        energy = vector @ weighted
        if energy > _MIN_RELATIVE_NORM**2 * initial_energy:
            basis[size] = vector / np.sqrt(energy)
            weighted_basis[size] = weighted / np.sqrt(energy)
            pending_loads.append(softening @ basis[size])
            size += 1
    return basis[:size].T
