"""The modes of a structure as a function of its parameters, with analytic derivatives."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy  # its submodules load on first use, so a loaded surrogate does not import them

from modalcore.structures.direct import factorize, solve_eigenproblem
from modalcore.structures.structure import Structure

MIN_RELATIVE_GAP = 1e-7
"""Eigenvalues that are closer are equal: the mixing of their shapes has no derivative."""
_MAX_REMAINDER_TERMS = 10


class ModalState(NamedTuple):
    """The lowest modes at one set of factors."""

    factors: np.ndarray  # (n_parameters,)
    omega: np.ndarray  # (n_solved,)
    vectors: np.ndarray  # (n_dofs, n_solved), mass-normalised
    mass: Any
    stiffness_factors: Any


class ParametricModel:
    """K = sum(f_p K_p) and M = sum(f_p M_p), with f_p = 1 for the parameters that are not in `names`.

    Each row of each K_p and M_p that is not zero is one row of `_stiffness_rows` and `_mass_rows`, so one
    sparse product gives every parameter's forces, whatever the number of parameters.
    """

    def __init__(self, structure: Structure, names: Sequence[str], dofs: np.ndarray) -> None:
        entries = structure.get_parameter_entries()
        self._dofs = dofs
        self._is_dense = isinstance(structure.mass, np.ndarray)
        n_dofs = structure.n_dofs
        index_by_name = {name: index for index, name in enumerate(names)}
        indices = np.array([index_by_name.get(name, len(names)) for name in entries.names])
        keys = [
            indices[entries.stiffness_parameters] * n_dofs + entries.stiffness.row,
            indices[entries.mass_parameters] * n_dofs + entries.mass.row,
        ]
        row_keys = np.unique(np.concatenate(keys))
        self._stiffness_rows, self._mass_rows = (
            scipy.sparse.csr_array(
                (matrix.data, (np.searchsorted(row_keys, matrix_keys), matrix.col)),
                shape=(len(row_keys), n_dofs),
            )
            for matrix, matrix_keys in zip((entries.stiffness, entries.mass), keys, strict=True)
        )
        self._row_parameters, self._row_dofs = np.divmod(row_keys, n_dofs)
        self._parameter_starts = np.searchsorted(self._row_parameters, np.arange(len(names) + 1))

    def solve(self, factors: np.ndarray, n_modes: int) -> ModalState:
        """Return up to `n_modes` modes with the parameters multiplied by `factors`."""
        n_rows, n_dofs = self._stiffness_rows.shape
        row_factors = np.append(factors, 1)[self._row_parameters]
        scatter = scipy.sparse.csc_array(
            (row_factors, self._row_dofs, np.arange(n_rows + 1)), (n_dofs, n_rows)
        )
        scatter = scatter.tocsr()
        stiffness = (scatter @ self._stiffness_rows).T
        mass = (scatter @ self._mass_rows).T
        stiffness_factors = factorize(stiffness)
        if self._is_dense:
            stiffness = stiffness.toarray()
            mass = mass.toarray()
        omega, vectors = solve_eigenproblem(stiffness, mass, n_modes, factors=stiffness_factors)
        return ModalState(factors, omega, vectors, mass, stiffness_factors)

    def compute_derivatives(
        self, state: ModalState, modes: np.ndarray, tolerance: float = 1e-2
    ) -> tuple[np.ndarray, np.ndarray]:
        """Differentiate some modes with respect to the logarithm of each factor.

        With the force F = f_p (K_p - l M_p) v of a mode (l, v), the eigenvalue changes by v . F and the
        shape by -sum(v_j (v_j . F) / (l_j - l)) over all other modes. The change of its scale is left out.
        `tolerance` bounds the relative error of that sum's part from the modes that were not solved for.

        Returns the derivatives of log(omega), `(len(modes), n_parameters)`, and of the shapes at the
        sensors, `(len(modes), n_sensors, n_parameters)`.
        """
        eigenvalues = state.omega**2
        vectors = state.vectors
        n_parameters = len(state.factors)
        n_rows = self._parameter_starts[-1]
        forces = (
            self._stiffness_rows @ vectors[:, modes]
            - (self._mass_rows @ vectors[:, modes]) * eigenvalues[modes]
        )
        forces = forces[:n_rows] * state.factors[self._row_parameters[:n_rows], None]
        remainders, coefficients = self._expand_remainder(state, eigenvalues[modes], tolerance)
        frequency_derivatives = np.empty((len(modes), n_parameters))
        shape_derivatives = np.empty((len(modes), len(self._dofs), n_parameters))
        for index, mode in enumerate(modes):
            force_matrix = scipy.sparse.csr_array(
                (forces[:, index], self._row_dofs[:n_rows], self._parameter_starts),
                (n_parameters, len(vectors)),
            )
            modal_forces = force_matrix @ vectors
            gaps = eigenvalues - eigenvalues[mode]
            gaps[abs(gaps) <= MIN_RELATIVE_GAP * eigenvalues[mode]] = np.inf
            frequency_derivatives[index] = modal_forces[:, mode] / (2 * eigenvalues[mode])
            remainder = force_matrix @ np.einsum("t,tds->ds", coefficients[index], remainders)
            shape_derivatives[index] = -(vectors[self._dofs] / gaps) @ modal_forces.T - remainder.T
        return frequency_derivatives, shape_derivatives

    def _expand_remainder(
        self, state: ModalState, eigenvalues: np.ndarray, tolerance: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Expand the response of the unsolved modes to a unit force at each sensor, at each eigenvalue.

        Their dynamic amplification 1 / (1 - l / l_j) is a polynomial in 1 / l_j, interpolated at Chebyshev
        nodes. Its terms `(n_terms, n_dofs, n_sensors)` need only the factors of K, and all modes share them.
        Also returns the coefficients `(len(eigenvalues), n_terms)`.
        """
        top_eigenvalue = state.omega[-1] ** 2
        ratios = eigenvalues / top_eigenvalue
        root = math.sqrt(max(1 - ratios.max(), 1e-6))
        n_terms = math.ceil(math.log(tolerance / 2) / math.log(max((1 - root) / (1 + root), 1e-9)))
        n_terms = min(n_terms, _MAX_REMAINDER_TERMS)
        nodes = (1 + np.polynomial.chebyshev.chebpts1(n_terms)) / 2
        coefficients = np.linalg.solve(np.vander(nodes, increasing=True), 1 / (1 - np.outer(nodes, ratios))).T

        inertia = state.mass @ state.vectors
        loads = np.zeros((len(inertia), len(self._dofs)))
        loads[self._dofs, np.arange(len(self._dofs))] = 1
        terms = np.empty((n_terms, *loads.shape))
        for term in terms:
            term[:] = state.stiffness_factors.solve(loads)
            # BLAS would wake its threads for these small products, which takes longer than they do.
            term -= np.einsum("dm,ms->ds", state.vectors, np.einsum("dm,ds->ms", inertia, term))
            loads = top_eigenvalue * (state.mass @ term)
        return terms, coefficients
