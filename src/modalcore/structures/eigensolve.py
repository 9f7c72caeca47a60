"""The modes of a damaged structure, for many scenarios and severities at once."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable

import numpy as np
import scipy  # its submodules load on first use, so a loaded surrogate does not import them
from numpy.typing import ArrayLike

from modalcore._core.blocks import iter_blocks
from modalcore._core.threads import Progress, map_threads, run_ranges
from modalcore._core.validation import prepare_output_array, validate_index_array, validate_int
from modalcore.errors import InputError
from modalcore.structures.direct import (
    MASSLESS_RATIO,
    NOT_DEFINITE_MESSAGE,
    check_mode_count,
    solve_eigenproblem,
)
from modalcore.structures.scenarios import validate_scenarios, validate_severities
from modalcore.structures.structure import Structure
from modalcore_kernels.structures.pencil import SEVERITY_BATCH_SIZE, solve_pencil

OMEGA_FLOOR = 0.1
"""Errors in omega are relative to at least this fraction of its healthy value, since it can reach 0."""
# Beyond this severity, rounding in the intact zones can make a direct solve fail.
_MAX_DIRECT_SEVERITY = 0.99999
# Total loss is solved as a limit, since its stiffness may be singular.
_MAX_SOLVED_SEVERITY = 1 - 1e-12
_MAX_CHECKED_SEVERITY = 0.99
# A larger model is solved on a reduced basis.
_MAX_UNREDUCED_DOFS = 32
# The fraction of a mode's strain energy that may lie outside a reduced basis. It bounds the relative
# error in omega^2 to first order.
_MAX_RESIDUAL_ENERGY = 1e-9
_MAX_BISECTIONS = 5
_MAX_BASIS_ERROR = 1e-3


def solve_modes(
    structure: Structure,
    scenarios: ArrayLike,
    severities: ArrayLike,
    *,
    n_modes: int,
    dofs: ArrayLike | None = None,
    progress: Progress | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Solve for the lowest modes of a structure in every scenario at every severity.

    Modes are sorted by frequency and mass-normalised, with arbitrary signs; a ``Surrogate`` tracks
    them. A large model is solved on a reduced basis that is checked against direct solves.

    Parameters
    ----------
    structure : Structure or Frame
        The model.
    scenarios : array_like of bool, shape (n_scenarios, n_zones)
        True where a zone is damaged.
    severities : array_like, shape (n_severities,)
        The fraction of stiffness that the damaged zones lose, from 0 to 1.
    n_modes : int
        The number of modes.
    dofs : array_like of int, shape (n_points,), optional
        The degrees of freedom at which to return shapes. By default all.
    progress : callable, optional
        Called as ``progress(done, total)`` with counts of scenarios.

    Returns
    -------
    omega : ndarray, shape (n_scenarios, n_severities, n_modes)
        Circular frequencies in rad/s.
    shapes : ndarray, shape (n_scenarios, n_severities, n_points, n_modes)
        Mode shapes.

    Raises
    ------
    InputError
        If fewer than ``n_modes`` modes have mass, or the stiffness is indefinite or too ill-conditioned.

    Examples
    --------
    >>> oscillator = mc.structures.Structure([[1.0]], [[[100.0]]])
    >>> omega, shapes = mc.structures.solve_modes(oscillator, [[True]], [0, 0.75], n_modes=1)
    >>> omega.round(6).tolist()
    [[[10.0], [5.0]]]
    """
    scenarios = validate_scenarios(scenarios, structure.n_zones)
    losses = validate_severities(severities)
    n_dofs = structure.n_dofs
    points = np.arange(n_dofs) if dofs is None else validate_index_array("dofs", dofs, n_dofs)
    n_modes = validate_int("n_modes", n_modes, maximum=n_dofs)
    shapes = prepare_output_array(None, (len(scenarios), len(losses), len(points), n_modes), np.float64)
    omega = np.empty((len(scenarios), len(losses), n_modes))

    # Below this count, building a basis costs more than solving each severity directly.
    min_pencil_severities = 8 if n_dofs <= _MAX_UNREDUCED_DOFS else 12
    if len(losses) < min_pencil_severities and (losses <= _MAX_DIRECT_SEVERITY).all():
        for scenario, is_damaged in enumerate(scenarios):
            for index, loss in enumerate(losses.tolist()):
                direct_omega, vectors = solve_lowest_modes(structure, loss * is_damaged, n_modes)
                check_mode_count(direct_omega, n_modes)
                omega[scenario, index] = direct_omega
                shapes[scenario, index] = vectors.take(points, axis=0)
            if progress:
                progress(scenario + 1, len(scenarios))
        return omega, shapes

    _, healthy_vectors = solve_healthy_modes(structure, n_modes)
    order = np.argsort(losses, kind="stable")

    def solve_scenario(scenario: int) -> None:
        pencil = Pencil(structure, scenarios[scenario], healthy_vectors, losses.max())
        for block in iter_blocks(len(losses), 1, size=64 * SEVERITY_BATCH_SIZE):
            indices = order[block]
            omega[scenario, indices], vectors = pencil.solve(losses[indices], n_modes)
            shapes[scenario, indices] = expand_vectors(pencil.basis[points], vectors).swapaxes(1, 2)

    map_threads(solve_scenario, range(len(scenarios)), progress=progress)
    return omega, shapes


def solve_healthy_modes(
    structure: Structure, n_modes: int, n_spare: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Return the lowest `n_modes` modes without damage, and up to `n_spare` more."""
    omega, vectors = solve_lowest_modes(structure, None, n_modes + n_spare)
    check_mode_count(omega, n_modes)
    return omega, vectors


def solve_lowest_modes(
    structure: Structure, loss: np.ndarray | None, n_modes: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return omega and mass-normalised vectors of up to `n_modes` modes, by one direct solve."""
    max_loss = 0.0 if loss is None else loss.max()
    return solve_eigenproblem(structure.stiffness(loss), structure.mass, n_modes, max_loss)


def expand_vectors(matrix: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Apply `matrix (p, n)` to a pencil's `vectors (n_severities, q, n)`, giving `(n_severities, q, p)`."""
    flat_vectors = vectors.reshape(-1, vectors.shape[2])
    products = np.empty((len(flat_vectors), len(matrix)))
    # BLAS runs products this small on the calling thread, so its threads do not compete with ours.
    for rows in iter_blocks(len(flat_vectors), min(matrix.size, 4000), size=250_000):
        np.matmul(flat_vectors[rows], matrix.T, out=products[rows])
    return products.reshape(*vectors.shape[:2], len(matrix))


class Pencil:
    """One scenario's matrix pencil, on a basis that makes the stiffness diagonal at every severity.

    Parameters
    ----------
    structure : Structure
        The model.
    is_damaged : ndarray of bool, shape (n_zones,)
        The scenario.
    healthy_vectors : ndarray, shape (n_dofs, n_modes)
        The healthy modes, which must stay accurate up to ``max_severity``.
    max_severity : float
        The highest severity that will be solved.
    checkpoint : callable, optional
        Called before each direct solve. It may raise an exception to cancel the work.

    Attributes
    ----------
    basis : ndarray, shape (n_dofs, n)
        The basis, on which the healthy stiffness is the identity.
    residual_diagonal : ndarray, shape (n,)
        The diagonal stiffness at total loss.
    mass_factor : ndarray, shape (rank, n)
        A factor whose Gram matrix is the mass matrix on the basis.
    error : float
        The largest relative error in omega of a reduced basis at its checks; 0 if it is not reduced.
    """

    def __init__(
        self,
        structure: Structure,
        is_damaged: np.ndarray,
        healthy_vectors: np.ndarray,
        max_severity: float,
        checkpoint: Callable[[], None] = lambda: None,
    ) -> None:
        self._structure = structure
        self._is_damaged = is_damaged
        self._n_modes = healthy_vectors.shape[1]
        self._checkpoint = checkpoint
        self._healthy_stiffness = structure.stiffness()
        self._residual_stiffness = structure.stiffness(is_damaged)
        # The omega of each direct solve that the basis already represented, by severity.
        self._direct_omega: dict[float, np.ndarray] = {}
        is_reduced = structure.n_dofs > _MAX_UNREDUCED_DOFS
        self._diagonalize(healthy_vectors if is_reduced else np.eye(structure.n_dofs))
        if is_reduced and is_damaged.any():
            self._enrich_basis(max_severity)
        self.mass_factor = self._factorize_mass()
        self.error = self._measure_error() if self._direct_omega else 0.0
        if not self.error < _MAX_BASIS_ERROR:
            raise InputError(
                f"direct and reduced solves differ by {self.error:.1g} in omega with zones "
                f"{np.flatnonzero(is_damaged).tolist()} damaged: the stiffness matrix is too "
                "ill-conditioned. Use fewer, longer elements, or soften near-rigid links"
            )

    def solve(self, severities: np.ndarray, n_modes: int) -> tuple[np.ndarray, np.ndarray]:
        """Return omega `(n_severities, n_modes)` and vectors `(n_severities, n_modes, n)` on the basis."""
        rank, basis_size = self.mass_factor.shape
        n_modes = validate_int("n_modes", n_modes, maximum=rank)
        omega = np.empty((len(severities), n_modes))
        vectors = np.empty((len(severities), n_modes, basis_size))
        run_ranges(
            solve_pencil,
            len(severities),
            self.mass_factor,
            self.residual_diagonal,
            _build_rotation_order(rank),
            np.minimum(severities, _MAX_SOLVED_SEVERITY),
            omega,
            vectors,
            item_ns=rank * rank * basis_size,
            multiple=SEVERITY_BATCH_SIZE,
        )
        return omega, vectors

    def compute_coordinates(self, vectors: np.ndarray) -> np.ndarray:
        """Return the coordinates `(n, k)` on the basis of `vectors (n_dofs, k)` that lie in its span."""
        return self.basis.T @ (self._healthy_stiffness @ vectors)

    def _diagonalize(self, span: np.ndarray) -> None:
        residual = span.T @ (self._residual_stiffness @ span)
        healthy = span.T @ (self._healthy_stiffness @ span)
        eigenvalues, eigenvectors = scipy.linalg.eigh(residual, healthy, check_finite=False)
        if eigenvalues[0] < -1e-3 or eigenvalues[-1] > 1 + 1e-3:
            raise InputError(NOT_DEFINITE_MESSAGE)
        self.basis = span @ eigenvectors
        self.residual_diagonal = eigenvalues.clip(0, 1)

    def _factorize_mass(self) -> np.ndarray:
        masses, axes = np.linalg.eigh(self.basis.T @ (self._structure.mass @ self.basis))
        if masses[0] < -1e-6 * masses[-1]:
            raise InputError(
                "mass must be positive semi-definite, but some motion has negative kinetic energy"
            )
        # The smallest masses of a reduced basis are small, not zero: drop only rounding errors.
        massive = np.flatnonzero(masses > 0.01 * MASSLESS_RATIO * masses[-1])[::-1]
        return np.ascontiguousarray((axes[:, massive] * np.sqrt(masses[massive])).T)

    def _measure_error(self) -> float:
        severities = np.array([0, *sorted(self._direct_omega)])
        omega, _ = self.solve(severities, self._n_modes)
        expected = np.array([self._direct_omega[severity] for severity in severities[1:]])
        errors = np.abs(omega[1:] - expected) / np.maximum(expected, OMEGA_FLOOR * omega[0])
        return float(errors[severities[1:] <= _MAX_CHECKED_SEVERITY].max(initial=0))

    def _enrich_basis(self, max_severity: float) -> None:
        """Bisect the range of sqrt(1 - severity) until a direct solve at each midpoint adds no vector."""
        min_root = np.sqrt(1 - min(max_severity, _MAX_DIRECT_SEVERITY))
        self._extend_basis(min_root)
        # Modes change fastest near total loss, so that interval is checked separately.
        intervals = [(min_root, 0.1), (0.1, 1.0)] if min_root < 0.1 else [(min_root, 1.0)]
        for _ in range(_MAX_BISECTIONS):
            unconverged = []
            for low, high in intervals:
                midpoint = (low + high) / 2
                if self._extend_basis(midpoint):
                    unconverged += [(low, midpoint), (midpoint, high)]
            intervals = unconverged
        self._extend_basis(0.8 + 0.2 * min_root)

    def _extend_basis(self, root: float) -> bool:
        """Add what the basis lacks of the modes at severity 1 - root^2, and return whether it lacked any."""
        self._checkpoint()
        severity = 1 - root**2
        omega, vectors = solve_lowest_modes(self._structure, severity * self._is_damaged, self._n_modes)
        stiffness = self._residual_stiffness + root**2 * (self._healthy_stiffness - self._residual_stiffness)
        diagonal = self.residual_diagonal + root**2 * (1 - self.residual_diagonal)
        vectors = vectors / omega
        residuals = vectors - self.basis @ (self.basis.T @ (stiffness @ vectors) / diagonal[:, None])
        energies, axes = np.linalg.eigh(residuals.T @ (stiffness @ residuals))
        if energies[-1] < _MAX_RESIDUAL_ENERGY:
            self._direct_omega[severity] = omega
            return False
        is_significant = energies > 0.1 * _MAX_RESIDUAL_ENERGY
        new_vectors = residuals @ (axes[:, is_significant] / np.sqrt(energies[is_significant]))
        for _ in range(2):  # one pass of Gram-Schmidt loses orthogonality
            new_vectors -= self.basis @ self.compute_coordinates(new_vectors)
            energies, axes = np.linalg.eigh(new_vectors.T @ (self._healthy_stiffness @ new_vectors))
            is_independent = energies > 1e-6
            new_vectors = new_vectors @ (axes[:, is_independent] / np.sqrt(energies[is_independent]))
        self._diagonalize(np.hstack([self.basis, new_vectors]))
        return True


@functools.cache
def _build_rotation_order(n_rows: int) -> np.ndarray:
    """Return every pair of rows in round-robin order, so that consecutive rotations are independent."""
    pairs = sorted(itertools.combinations(range(n_rows), 2), key=lambda pair: sum(pair) % n_rows)
    return np.array(pairs, np.int64).reshape(-1, 2)
