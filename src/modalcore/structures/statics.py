"""Linear static analysis of a frame."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np
import scipy  # its submodules load on first use, so a loaded surrogate does not import them
from numpy.typing import ArrayLike

from modalcore._core.blocks import CACHE_BLOCK_SIZE, iter_blocks
from modalcore._core.validation import check_memory, copy_float_array, validate_int
from modalcore.errors import InputError
from modalcore.structures.assembly import (
    NO_DOF,
    assemble_element_rows,
    build_block_diagonal,
    gather_displacements,
)
from modalcore.structures.direct import factorize
from modalcore.structures.frame import Frame


class StaticState:
    """The linear response of a frame to a load, with each zone's stiffness reduced by `loss (n_zones,)`.

    Attributes
    ----------
    remaining : ndarray, shape (n_elements,)
        The fraction of each element's stiffness and strength that is left.
    displacements : ndarray, shape (n_dofs,)
    forces : ndarray, shape (n_elements, n_deformations)
    """

    def __init__(self, frame: Frame, load: np.ndarray, loss: np.ndarray) -> None:
        self.frame = frame
        self.load = load
        self.remaining = np.append(1 - loss, 1)[frame.element_zone]
        self.stiffness = frame.stiffness(loss)
        self.factors = factorize(self.stiffness)
        self.displacements = self.factors.solve(load)
        self.section_stiffness = self.remaining[:, None, None] * frame.section_stiffness
        self.forces = (self.section_stiffness @ self.compute_deformations(self.displacements[:, None]))[
            ..., 0
        ]

    def compute_deformations(self, vectors: np.ndarray) -> np.ndarray:
        """Return the deformations `(n_elements, n_deformations, k)` of `vectors (n_dofs, k)`."""
        return self.frame.deformation @ gather_displacements(vectors, self.frame.element_dofs)


class DamageInfluence:
    """Element forces per unit of remaining stiffness, from one factorization of the healthy frame.

    Damage is a low-rank update, so Woodbury's identity gives every severity in closed form.
    """

    def __init__(self, frame: Frame, load: np.ndarray) -> None:
        eigenvalues, axes = np.linalg.eigh(frame.section_stiffness)
        square_roots = (axes * np.sqrt(eigenvalues.clip(0))[:, None, :]) @ axes.swapaxes(1, 2)
        springs = frame._spring_elements
        # The stiffness matrix is the Gram matrix of this operator.
        self._displacement_to_strain = assemble_element_rows(
            square_roots @ frame.deformation, frame.element_dofs, frame.n_dofs
        )
        if frame.springs:
            spring_strains = springs.assemble_elongation().multiply(np.sqrt(springs.stiffness)[:, None])
            self._displacement_to_strain = scipy.sparse.vstack(
                [self._displacement_to_strain, spring_strains], format="csr"
            )
        self._strain_to_force = build_block_diagonal(square_roots)
        # A strain with no stiffness, such as a bar's bending, belongs to no zone.
        has_stiffness = self._strain_to_force.diagonal() > 0
        element_zones = np.repeat(frame.element_zone, square_roots.shape[1])
        self._strain_zones = np.append(np.where(has_stiffness, element_zones, frame.n_zones), springs.zones)
        self._strain_to_force.resize(len(element_zones), len(self._strain_zones))  # springs are not checked
        self._factors = factorize(frame.stiffness())
        self._healthy_strains = self._solve_strains(load)
        self.healthy_forces = self._strain_to_force @ self._healthy_strains

    def _solve_strains(self, loads: np.ndarray) -> np.ndarray:
        return self._displacement_to_strain @ self._factors.solve(loads)

    def iter_influences(self, scenarios: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield each scenario's `(influence, fractions)`.

        Severity d adds `(d / (1 - d * fractions)) @ influence` to the forces. Scenarios share one
        solve, in blocks whose responses stay small.
        """
        padded_scenarios = np.column_stack([scenarios, np.zeros(len(scenarios), bool)])
        zone_sizes = np.bincount(self._strain_zones, minlength=padded_scenarios.shape[1])
        max_damaged_strains = int(np.einsum("sz,z->s", padded_scenarios, zone_sizes).max(initial=1))
        n_values = max_damaged_strains * len(self.healthy_forces)
        check_memory("the static analysis", 160 * n_values, advice="use smaller zones")
        for block in iter_blocks(len(scenarios), n_values, size=4 * CACHE_BLOCK_SIZE):
            damage_masks = padded_scenarios[block, self._strain_zones]
            rows = np.flatnonzero(damage_masks.any(axis=0))
            responses = self._solve_strains(self._displacement_to_strain[rows].T.toarray())
            forces = (self._strain_to_force @ responses).T
            for is_damaged in damage_masks[:, rows]:
                damaged_rows = rows[is_damaged]
                fractions, axes = np.linalg.eigh(responses[damaged_rows][:, is_damaged])
                influence = (axes * (self._healthy_strains[damaged_rows] @ axes)).T @ forces[is_damaged]
                yield influence, fractions.clip(0, 1)


def assemble_loads(frame: Frame, loads: Mapping[int, ArrayLike]) -> np.ndarray:
    """Return the load vector `(n_dofs,)` of forces, and optionally moments, by node."""
    if not isinstance(frame, Frame):
        raise InputError(f"frame must be a Frame, which has elements to check, got {type(frame).__name__}")
    if not isinstance(loads, Mapping):
        raise InputError(
            f"loads must map nodes to forces, as in {{3: (0, -1e3)}}, got {type(loads).__name__}"
        )
    n_axes = frame.nodes.shape[1]
    load_vector = np.zeros(frame.n_dofs)
    for node, load in loads.items():
        index = validate_int("each node in loads", node, minimum=0, maximum=len(frame.nodes) - 1)
        forces = copy_float_array(f"the load at node {node}", load)
        if forces.shape not in ((n_axes,), (len(frame.directions),)):
            expected = (
                "(fx, fy) or (fx, fy, moment)" if n_axes == 2 else "(fx, fy, fz) or (fx, fy, fz, mx, my, mz)"
            )
            raise InputError(f"the load at node {node} must be {expected}, got {load!r}")
        for axis in np.flatnonzero(forces):
            dof = frame.node_dofs[index, axis]
            if dof != NO_DOF:
                load_vector[dof] = forces[axis]
            elif not frame.is_supported[index, axis]:
                raise InputError(
                    f"no element can carry the load at node {node} in direction {frame.directions[axis]!r}"
                )
    if not load_vector.any():
        raise InputError("loads must put a force on at least one free degree of freedom")
    return load_vector


def build_static_state(frame: Frame, loads: Mapping[int, ArrayLike], loss: ArrayLike | None) -> StaticState:
    """Validate the arguments of a public analysis, and solve for the linear response."""
    load = assemble_loads(frame, loads)
    losses = np.zeros(frame.n_zones) if loss is None else copy_float_array("loss", loss, (frame.n_zones,))
    if losses.max() >= 1:
        raise InputError(f"loss must be below 1 in every zone, got {losses.max():g}")
    return StaticState(frame, load, losses)
