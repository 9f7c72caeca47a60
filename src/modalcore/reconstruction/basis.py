"""Basis matrices in the memory layout of the kernels."""

import numpy as np

from modalcore._core.blocks import allocate_aligned
from modalcore._core.validation import check_memory
from modalcore_kernels.reconstruction.superposition import STRIDE

_CACHE_LINE_VALUES = 8  # float64 values in a cache line


def allocate_padded_rows(n_rows: int, n_points: int) -> np.ndarray:
    """Allocate zeros `(n_rows, at least n_points)`, with rows aligned to lines in different cache sets."""
    width = -(-n_points // STRIDE) * STRIDE + _CACHE_LINE_VALUES
    check_memory(
        f"a basis of {n_rows} rows over {n_points:,} points",
        8 * n_rows * width,
        advice="pass fewer points",
    )
    return allocate_aligned((n_rows, width))


def build_basis(shapes: np.ndarray, to_modal: np.ndarray) -> np.ndarray:
    """Return the fields `to_modal @ shapes.T` as padded rows."""
    basis = allocate_padded_rows(len(to_modal), len(shapes))
    np.matmul(to_modal, shapes.T, out=basis[:, : len(shapes)])
    return basis
