"""Tests that tell a stable structure from a mechanism, and both from an ill-conditioned model."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy  # its submodules load on first use, so a loaded surrogate does not import them

from modalcore.structures.direct import factorize

# A stiffness matrix with a smaller ratio of a pivot to its diagonal entry is numerically singular.
_MIN_PIVOT_RATIO = 1e-11
# A sound beam of n elements has a smallest singular value of about 1 / n^2, and rounding gives 1e-16.
_MAX_MECHANISM_DEFORMATION = 1e-13
_REGULARIZATION = 1e-15
_INVERSE_ITERATIONS = 6
# A mechanism would outgrow a motion with this energy thirtyfold at each step, so none can hide behind it.
_MIN_CONVERGED_ENERGY = 30 * _REGULARIZATION


def find_singular_dof(stiffness: Any) -> int | None:
    """Return a degree of freedom at which `stiffness` is singular to float64 precision, if there is one."""
    diagonal = stiffness.diagonal()
    if diagonal.min() <= 0:
        return int(diagonal.argmin())
    if isinstance(stiffness, np.ndarray):
        factor, failed_minor = scipy.linalg.lapack.dpotrf(stiffness, lower=True, clean=False)
        return failed_minor - 1 if failed_minor else _find_small_pivot(factor.diagonal() ** 2 / diagonal)
    regularized = stiffness.copy()  # so that an exactly singular matrix can be factorized
    regularized.setdiag((1 + _REGULARIZATION) * diagonal)
    factors = factorize(regularized)
    pivot_dof = _find_small_pivot(factors.U.diagonal()[factors.perm_c] / diagonal)
    if pivot_dof is not None:
        return pivot_dof
    # In a fine mesh the regularization can add up to a large pivot, so the softest motion is checked too.
    motion = np.random.default_rng(0).standard_normal(len(diagonal)) / np.sqrt(diagonal)
    energy = np.inf
    for _ in range(_INVERSE_ITERATIONS):
        forces = diagonal * motion
        motion = factors.solve(forces)
        squared_norm = diagonal @ motion**2
        previous_energy = energy
        energy = motion @ forces / squared_norm
        motion /= np.sqrt(squared_norm)
        if energy > max(0.9 * previous_energy, _MIN_CONVERGED_ENERGY):
            return None
    if motion @ (stiffness @ motion) > np.finfo(float).eps:
        return None
    return int(np.argmax(diagonal * motion**2))


def _find_small_pivot(pivot_ratios: np.ndarray) -> int | None:
    return int(pivot_ratios.argmin()) if pivot_ratios.min() < _MIN_PIVOT_RATIO else None


def find_mechanism_dof(compatibility: Any) -> int | None:
    """Return the degree of freedom that moves most in a motion without deformation, if there is one.

    `compatibility` is the sparse matrix B `(n_deformations, n_dofs)` that maps displacements to
    dimensionless element deformations. The stiffness matrix has the square of its condition number,
    so the null vector is found by inverse iteration on [[a I, B], [B.T, -a I]], which does not square it.
    """
    from scipy.sparse.linalg import splu

    n_deformations, n_dofs = compatibility.shape
    column_norms = np.sqrt(compatibility.power(2).sum(axis=0))
    if not column_norms.all():
        return int(column_norms.argmin())
    scaled = compatibility.multiply(1 / column_norms).tocsr()
    blocks = [
        [_REGULARIZATION * scipy.sparse.identity(n_deformations), scaled],
        [scaled.T, -_REGULARIZATION * scipy.sparse.identity(n_dofs)],
    ]
    factors = splu(scipy.sparse.bmat(blocks, format="csc"))
    motion = np.random.default_rng(0).standard_normal(n_dofs)
    for _ in range(_INVERSE_ITERATIONS):
        motion = factors.solve(np.concatenate([np.zeros(n_deformations), motion]))[n_deformations:]
        motion /= np.linalg.norm(motion)
    if np.linalg.norm(scaled @ motion) > _MAX_MECHANISM_DEFORMATION:
        return None
    return int(abs(motion).argmax())
