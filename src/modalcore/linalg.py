"""The pseudo-inverse of a stack of matrices, and the triangular factor of a tall one."""

from __future__ import annotations

import math
from contextlib import suppress
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from modalcore._core.blocks import LARGE_BLOCK_SIZE, iter_blocks
from modalcore._core.threads import run_interruptibly, run_ranges
from modalcore._core.validation import prepare_output_array, validate_float, validate_float_array
from modalcore_kernels.core.simd import WIDTH
from modalcore_kernels.linalg.pinv import pinv_tall

# Work is rows x columns^2. Above these limits, LAPACK is faster than one matrix in each vector lane.
_MAX_BATCH_KERNEL_WORK = 150_000
_MAX_SINGLE_KERNEL_WORK = 40_000
_MIN_INTERRUPTIBLE_WORK = 10**9
_MIN_CHOLESKY_QR_SIZE = 10_000


def pinv(a: ArrayLike, *, rtol: float | None = None, out: np.ndarray | None = None) -> np.ndarray:
    """Compute the Moore-Penrose inverse of each matrix in a stack.

    Parameters
    ----------
    a : array_like, shape (..., m, n)
        Real or complex matrices.
    rtol : float, optional
        Singular values up to ``rtol`` times the largest count as zero. The default is ``max(m, n)``
        times the machine epsilon of ``a``.
    out : ndarray, optional
        A C-contiguous array for the result.

    Returns
    -------
    ndarray, shape (..., n, m)
        The pseudo-inverses, in the precision of ``a``. A matrix with a NaN or an infinity gives
        NaN, and does not affect the others.

    Raises
    ------
    InputError
        If ``a`` has fewer than two axes, or ``rtol`` is negative.

    Examples
    --------
    >>> mc.pinv([[3.0], [4.0]]).round(6).tolist()
    [[0.12, 0.16]]
    """
    matrices = validate_float_array("a", a, (..., "m", "n"), allow_complex=True)
    *batch_shape, n_rows, n_columns = matrices.shape
    min_dimension, max_dimension = sorted((n_rows, n_columns))
    if rtol is None:
        rtol = max_dimension * float(np.finfo(matrices.dtype).eps)
    else:
        rtol = validate_float("rtol", rtol, minimum=0)
    result = prepare_output_array(out, (*batch_shape, n_columns, n_rows), matrices.dtype, matrices)
    if not result.size:
        return result
    n_matrices = math.prod(batch_shape)
    tall = matrices.reshape(n_matrices, n_rows, n_columns)
    inverses = result.reshape(n_matrices, n_columns, n_rows)
    if n_rows < n_columns:
        tall = tall.transpose(0, 2, 1)
        inverses = inverses.transpose(0, 2, 1)
    is_complex = matrices.dtype.kind == "c"
    work = max_dimension * min_dimension * min_dimension * (8 if is_complex else 1)
    if work <= (_MAX_BATCH_KERNEL_WORK if n_matrices >= WIDTH else _MAX_SINGLE_KERNEL_WORK):
        invert_range = _compute_complex_pinv if is_complex else pinv_tall
        run_ranges(invert_range, n_matrices, tall, rtol, inverses, item_ns=50 + 0.6 * work, multiple=WIDTH)
    else:  # LAPACK has its own threads
        for matrix, inverse in zip(tall, inverses, strict=True):
            promoted = matrix.astype(np.complex128 if is_complex else np.float64, copy=False)
            if not np.isfinite(promoted).all():
                inverse[:] = np.nan
            elif work < _MIN_INTERRUPTIBLE_WORK:
                inverse[:] = _compute_lapack_pinv(promoted, rtol)
            else:
                inverse[:] = run_interruptibly(partial(_compute_lapack_pinv, promoted, rtol))
    return result


def _compute_complex_pinv(start: int, stop: int, matrices: np.ndarray, rtol: float, out: np.ndarray) -> None:
    """Invert A + iB through the equivalent real matrix [[A, -B], [B, A]]."""
    block = matrices[start:stop]
    n_rows, n_columns = matrices.shape[1:]
    real = np.block([[block.real, -block.imag], [block.imag, block.real]])
    inverses = np.empty((len(block), 2 * n_columns, 2 * n_rows))
    pinv_tall(0, len(block), real, rtol, inverses)
    out[start:stop] = inverses[:, :n_columns, :n_rows] + 1j * inverses[:, n_columns:, :n_rows]


def _try_cholesky_qr(tall: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Return Q and R by two rounds of Cholesky QR, several times faster than LAPACK's QR.

    It is as accurate up to a condition number of about 1e7. Above that, or if `tall` is small, it
    returns None.
    """
    if tall.size < _MIN_CHOLESKY_QR_SIZE or len(tall) < 2 * tall.shape[1]:
        return None
    with np.errstate(all="ignore"), suppress(np.linalg.LinAlgError):
        first_factor = np.linalg.cholesky(tall.conj().T @ tall).conj().T
        first_basis = tall @ np.linalg.inv(first_factor)
        gram = first_basis.conj().T @ first_basis
        if np.linalg.norm(gram - np.eye(len(gram))) < 0.1:
            second_factor = np.linalg.cholesky(gram).conj().T
            return first_basis @ np.linalg.inv(second_factor), second_factor @ first_factor
    return None


def _compute_lapack_pinv(tall: np.ndarray, rtol: float) -> np.ndarray:
    """Return R^+ Q^H. R needs an SVD only if it may have a singular value near the cutoff."""
    orthonormal, triangular = _try_cholesky_qr(tall) or np.linalg.qr(tall)
    row_maxima = np.abs(triangular).max(axis=1)
    if not row_maxima.any():
        return tall.T
    is_significant = np.linalg.norm(triangular / row_maxima.max(), axis=1) > min(rtol, 1e-13)
    if (
        not is_significant.all() and is_significant.any()
    ):  # exact rank deficiency leaves rows of rounding error
        return (
            _compute_lapack_pinv(triangular[is_significant].T, rtol).T
            @ orthonormal[:, is_significant].conj().T
        )
    if triangular.diagonal().all():
        with np.errstate(all="ignore"):
            inverse = np.linalg.inv(triangular)
            condition_bound = np.linalg.norm(triangular) * np.linalg.norm(inverse)
            if 0 < condition_bound * max(rtol, 2.0**-52) < 0.1:
                return inverse @ orthonormal.conj().T
    return np.linalg.pinv(triangular, rtol) @ orthonormal.conj().T


def compute_covariance_factor(states: np.ndarray) -> np.ndarray:
    """Return the triangular F with `F.T @ F == states.T @ states`, without squaring the condition number."""
    triangular = states[:0]
    for rows in iter_blocks(len(states), states.shape[1], size=2 * LARGE_BLOCK_SIZE):
        stacked = np.vstack([triangular, states[rows]])
        factors = _try_cholesky_qr(stacked)
        triangular = factors[1] if factors else np.asarray(np.linalg.qr(stacked, mode="r"))
    return triangular * np.where(triangular.diagonal() < 0, -1.0, 1.0)[:, None]
