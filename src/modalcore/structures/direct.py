"""Direct solvers for one stiffness matrix: its factorization and its lowest modes."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy  # its submodules load on first use, so a loaded surrogate does not import them

from modalcore._core.validation import check_memory
from modalcore.errors import InputError

MASSLESS_RATIO = 1e-13
"""A mode whose 1 / omega^2 is below this fraction of the first mode's has no mass."""
NOT_DEFINITE_MESSAGE = (
    "the damaged stiffness is not positive definite: each zone's matrix, and the base, must be "
    "positive semi-definite, and the model must not be too ill-conditioned for the highest severity"
)


def factorize(stiffness: Any) -> Any:
    """Return SuperLU's factors of a symmetric positive definite matrix, pivoted on the diagonal."""
    from scipy.sparse.linalg import splu

    matrix = scipy.sparse.csc_array(stiffness)
    return splu(matrix, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})


def solve_eigenproblem(
    stiffness: Any, mass: Any, n_modes: int, max_loss: float = 0.0, *, factors: Any = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return omega and the mass-normalised vectors `(n_dofs, n)` of up to `n_modes` modes with mass.

    It solves for the largest 1 / omega^2, which are accurate and need no inverse of the mass matrix.
    `max_loss` is the largest stiffness loss of any zone, which widens the range of omega.
    `factors` are those of `stiffness`, if the caller has them.
    """
    n_dofs = mass.shape[0]
    massive_dofs = np.flatnonzero(mass.diagonal())
    n_modes = min(n_modes, len(massive_dofs))
    if isinstance(mass, np.ndarray) or n_modes >= n_dofs // 4:
        inverse_squares, vectors = _solve_dense(stiffness, mass, n_modes)
    elif len(massive_dofs) > 2 * n_modes + 20:
        return _solve_lanczos(stiffness, mass, n_modes, factors)
    else:
        inverse_squares, vectors = _solve_condensed(stiffness, mass, n_modes, massive_dofs)
    threshold = MASSLESS_RATIO * max(1 - max_loss, 0.01) * inverse_squares[-1]
    massive_modes = np.flatnonzero(inverse_squares > threshold)[::-1]
    omega = inverse_squares[massive_modes] ** -0.5
    return omega, vectors.take(massive_modes, axis=1) * omega


def check_mode_count(omega: np.ndarray, n_modes: int) -> None:
    """Raise an error if a solve returned fewer than `n_modes` modes."""
    if len(omega) < n_modes:
        raise InputError(
            f"n_modes must be at most {len(omega)}, the number of modes with mass, got {n_modes}"
        )


def _solve_dense(stiffness: Any, mass: Any, n_modes: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the largest 1 / omega^2, ascending, and their stiffness-normalised vectors."""
    n_dofs = mass.shape[0]
    check_memory("a dense eigensolve", 32 * n_dofs**2, advice="reduce n_modes")
    if not isinstance(mass, np.ndarray):
        mass = mass.toarray()
        stiffness = stiffness.toarray()
    # On a small model, the wrapper `scipy.linalg.eigh` costs more than this call.
    inverse_squares, vectors, n_computed, _, error_code = scipy.linalg.lapack.dsygvx(
        mass, stiffness, range="I", il=n_dofs - n_modes + 1, iu=n_dofs, lwork=64 * n_dofs
    )
    if error_code:
        raise InputError(NOT_DEFINITE_MESSAGE)
    return inverse_squares[:n_computed], vectors


def _build_inverse_operator(stiffness: Any, factors: Any = None) -> Any:
    from scipy.sparse.linalg import LinearOperator

    return LinearOperator(stiffness.shape, (factors or factorize(stiffness)).solve, dtype=float)


def _solve_lanczos(stiffness: Any, mass: Any, n_modes: int, factors: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the lowest omega, ascending, and their mass-normalised vectors."""
    from scipy.sparse.linalg import eigsh

    inverse = _build_inverse_operator(stiffness, factors)
    start_vector = np.random.default_rng(0).standard_normal(mass.shape[0])
    squares, vectors = eigsh(stiffness, n_modes, mass, sigma=0, OPinv=inverse, v0=start_vector, tol=1e-11)
    order = np.argsort(squares)
    return np.sqrt(np.abs(squares[order])), vectors[:, order]


def _solve_condensed(
    stiffness: Any, mass: Any, n_modes: int, massive_dofs: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """As `_solve_dense`, for so few masses that Lanczos breaks down. Their static shapes span every mode."""
    static_shapes = _build_inverse_operator(stiffness) @ mass[:, massive_dofs].toarray()
    basis = scipy.linalg.orth(static_shapes, rcond=1e-14)
    inverse_squares, vectors = scipy.linalg.eigh(basis.T @ (mass @ basis), basis.T @ (stiffness @ basis))
    return inverse_squares[-n_modes:], basis @ vectors[:, -n_modes:]
