"""Fields as weighted sums of the rows of a basis (n_rows, n_points padded to whole strides)."""

import numpy as np

from modalcore_kernels.core.jit import inline, kernel, subroutine
from modalcore_kernels.core.simd import WIDTH, load, splat, store, store_partial

STRIDE = 32
_BLOCK_FRAMES = 64
_CACHED_VALUES = 24_576


@inline
def find_nonzero_terms(coefficients: np.ndarray, terms: np.ndarray) -> int:
    """Write the indices of the non-zero coefficients to `terms`, and return their number."""
    n_terms = 0
    for index in range(len(coefficients)):
        terms[np.uint64(n_terms)] = index
        n_terms += coefficients[index] != 0
    return n_terms


@inline
def sum_stride(basis: np.ndarray, coefficients: np.ndarray, terms: np.ndarray, start: int) -> tuple:
    """The field at 32 points from `start`, summed in registers so that each basis value is loaded once."""
    a = b = c = d = e = f = g = h = splat(0.0)
    for term in terms:
        weight = coefficients[term]
        a += weight * load(basis, (term, start))
        b += weight * load(basis, (term, start + 4))
        c += weight * load(basis, (term, start + 8))
        d += weight * load(basis, (term, start + 12))
        e += weight * load(basis, (term, start + 16))
        f += weight * load(basis, (term, start + 20))
        g += weight * load(basis, (term, start + 24))
        h += weight * load(basis, (term, start + 28))
    return a, b, c, d, e, f, g, h


@subroutine
def superpose(
    basis: np.ndarray, coefficients: np.ndarray, terms: np.ndarray, start: int, out: np.ndarray
) -> None:
    """out = coefficients[terms] @ basis[terms, start:start + len(out)]."""
    vector_stop = len(out) // STRIDE * STRIDE
    for point in range(0, vector_stop, STRIDE):
        sums = sum_stride(basis, coefficients, terms, start + point)
        for part in range(STRIDE // WIDTH):
            store(out, point + WIDTH * part, sums[part])
    for point in range(vector_stop, len(out), WIDTH):
        lanes = splat(0.0)
        for term in terms:
            lanes += coefficients[term] * load(basis, (term, start + point))
        store_partial(out, (point,), lanes, len(out) - point)


@kernel
def superpose_frames(
    point_start: int, point_stop: int, basis: np.ndarray, coefficients: np.ndarray, out: np.ndarray
) -> None:
    """out (n, n_points) = coefficients (n, n_rows) @ basis from point `point_start` to `point_stop`.

    It works in tiles of the basis that stay in cache from one frame to the next.
    """
    n_frames = len(out)
    terms = np.empty((_BLOCK_FRAMES, len(basis)), np.uint64)
    term_counts = np.empty(_BLOCK_FRAMES, np.int64)
    for first in range(0, n_frames, _BLOCK_FRAMES):
        n_block = min(_BLOCK_FRAMES, n_frames - first)
        max_term_count = 1
        for i in range(n_block):
            term_counts[i] = find_nonzero_terms(coefficients[first + i], terms[i])
            max_term_count = max(max_term_count, term_counts[i])
        tile_size = max(1, _CACHED_VALUES // max_term_count // STRIDE) * STRIDE
        for start in range(point_start, point_stop, tile_size):
            for i in range(n_block):
                tile = out[first + i, start : min(start + tile_size, point_stop)]
                superpose(basis, coefficients[first + i], terms[i, : term_counts[i]], start, tile)
