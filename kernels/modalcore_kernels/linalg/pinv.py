"""Pseudo-inverses of small matrices, four at a time, one in each vector lane.

Work arrays are (n_columns, n_rows, 4), so every scalar step of the textbook algorithm is one
vector instruction, and no lane's result depends on its neighbours.
"""

from typing import Any

import numpy as np

from modalcore_kernels.core.jit import inline, kernel, subroutine
from modalcore_kernels.core.simd import WIDTH, any_lane, get_lane, load, pack_lanes, splat, sqrt, store, where
from modalcore_kernels.linalg.gram_schmidt import dot_columns, orthogonalise_column, scale_column

_EPS = 2.0**-52
_MAX_SWEEPS = 60


@inline
def _load_scaled_matrices(matrices: np.ndarray, first: int, last: int, work: np.ndarray) -> Any:
    """Fill `work` with four matrices divided by their largest entries, each above an identity.

    Returns the factors used: NaN for a matrix that is not finite.
    """
    _, n_rows, n_columns = matrices.shape
    second = min(first + 1, last)
    third = min(first + 2, last)
    fourth = min(first + 3, last)
    largest = splat(1e-300)
    nan_marker = splat(0.0)
    for i in range(n_rows):
        for j in range(n_columns):
            entry = pack_lanes(
                matrices[first, i, j], matrices[second, i, j], matrices[third, i, j], matrices[fourth, i, j]
            )
            store(work, (j, i, 0), entry)
            largest = where(abs(entry) > largest, abs(entry), largest)
            nan_marker += entry * 0.0
    factor = 1.0 / largest + nan_marker
    for j in range(n_columns):
        scale_column(work, j, 0, n_rows, factor)
        for i in range(n_columns):
            store(work, (j, n_rows + i, 0), 1.0 if i == j else 0.0)
    return factor


@subroutine
def _orthonormalise_columns(work: np.ndarray, n_rows: int) -> Any:
    """Turn [A; I] into [Q; R^-1] by Gram-Schmidt. Returns a bound on cond(A)^2."""
    n_columns = len(work)
    norm = splat(0.0)
    inverse_norm = splat(0.0)
    for j in range(n_columns):
        norm += dot_columns(work, j, j, 0, n_rows)
        orthogonalise_column(work, j, n_rows, True)
        scale_column(work, j, 0, n_rows + j + 1, 1.0 / sqrt(dot_columns(work, j, j, 0, n_rows)))
        inverse_norm += dot_columns(work, j, j, n_rows, n_rows + j + 1)
    return norm * inverse_norm


@subroutine
def _diagonalise_by_jacobi(work: np.ndarray, n_rows: int, rtol: float) -> None:
    """Turn [A; I] into [U S; V S^-2] by Jacobi rotations, with zeros for small singular values."""
    n_columns = len(work)
    for _ in range(_MAX_SWEEPS):
        converged = True
        for j in range(n_columns):
            for k in range(j):
                square_k = square_j = cross = splat(0.0)
                for i in range(n_rows):
                    x = load(work, (k, i, 0))
                    y = load(work, (j, i, 0))
                    square_k += x * x
                    square_j += y * y
                    cross += x * y
                negligible = 0.01 * min(rtol, _EPS) ** 2  # the largest entry is 1
                needs_rotation = cross * cross > n_rows * _EPS**2 * square_k * square_j
                needs_rotation = needs_rotation & (square_k > negligible) & (square_j > negligible)
                if not any_lane(needs_rotation):
                    continue
                converged = False
                half_difference = 0.5 * (square_j - square_k)
                root = sqrt(half_difference * half_difference + cross * cross)
                tangent = where(
                    needs_rotation,
                    cross / where(half_difference < 0.0, half_difference - root, half_difference + root),
                    0.0,
                )
                cosine = 1.0 / sqrt(1.0 + tangent * tangent)
                sine = cosine * tangent
                for i in range(n_rows + n_columns):
                    x = load(work, (k, i, 0))
                    y = load(work, (j, i, 0))
                    store(work, (k, i, 0), cosine * x - sine * y)
                    store(work, (j, i, 0), sine * x + cosine * y)
        if converged:
            break
    largest = splat(0.0)
    for j in range(n_columns):
        square = dot_columns(work, j, j, 0, n_rows)
        largest = where(square > largest, square, largest)
    for j in range(n_columns):
        square = dot_columns(work, j, j, 0, n_rows)
        factor = where(square > rtol * rtol * largest, 1.0 / square, 0.0)
        scale_column(work, j, n_rows, n_rows + n_columns, factor)


@kernel
def pinv_tall(start: int, stop: int, matrices: np.ndarray, rtol: float, out: np.ndarray) -> None:
    """Fill `out` (n, k, m) with the pseudo-inverses of `matrices` (n, m, k), where m >= k.

    A+ = R^-1 Q^T wherever no singular value can be under rtol times the largest. Only the other
    matrices need an SVD. Either way A+ is the bottom of `work` times its top, transposed.
    """
    _, n_rows, n_columns = matrices.shape
    work = np.empty((n_columns, n_rows + n_columns, WIDTH))
    for first in range(start, stop, WIDTH):
        n_lanes = min(WIDTH, stop - first)
        full_rank = splat(0.0) > 0.0
        for use_svd in range(2):
            factor = _load_scaled_matrices(matrices, first, stop - 1, work)
            if use_svd:
                _diagonalise_by_jacobi(work, n_rows, rtol)
            else:
                full_rank = _orthonormalise_columns(work, n_rows) * max(rtol, _EPS) ** 2 < 0.01
            for j in range(n_columns):
                for i in range(n_rows):
                    entry = splat(0.0)
                    for k in range(0 if use_svd else j, n_columns):
                        entry += load(work, (k, n_rows + j, 0)) * load(work, (k, i, 0))
                    entry *= factor
                    for lane in range(WIDTH):
                        if lane < n_lanes and not (use_svd and get_lane(full_rank, lane)):
                            out[first + lane, j, i] = get_lane(entry, lane)
            if not any_lane(where(full_rank, 0.0, 1.0) > 0.0):
                break
