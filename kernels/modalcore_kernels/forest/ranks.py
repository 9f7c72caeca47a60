"""Ranks of features among split thresholds, which let a float32 node table compare in float64."""

import math

import numpy as np

from modalcore_kernels.core.jit import exact_kernel

_BLOCK_ROWS = 128


@exact_kernel
def compute_feature_ranks(
    start: int,
    stop: int,
    features: np.ndarray,
    thresholds: np.ndarray,
    offsets: np.ndarray,
    ranks: np.ndarray,
) -> None:
    """Set `ranks[row, f]` to the count of feature f's thresholds that are below `features[row, f]`.

    `features` and `ranks` are (n_rows, n_features), and NaN and infinity pass through. Feature f has the
    ascending `thresholds[offsets[f]:offsets[f + 1]]`. A block of rows takes each step of a branch-free
    binary search together, so their loads overlap.
    """
    values = np.empty(_BLOCK_ROWS)
    positions = np.empty(_BLOCK_ROWS, np.int64)
    for first in range(start, stop, _BLOCK_ROWS):
        n_rows = min(_BLOCK_ROWS, stop - first)
        for feature in range(features.shape[1]):
            for row in range(n_rows):
                values[row] = features[np.uint64(first + row), feature]
                positions[row] = offsets[feature]
            n_candidates = offsets[feature + 1] - offsets[feature] + 1
            while n_candidates > 1:
                half = n_candidates // 2
                for row in range(n_rows):
                    is_above = thresholds[np.uint64(positions[row] + half - 1)] < values[row]
                    positions[row] += half * np.int64(is_above)
                n_candidates -= half
            for row in range(n_rows):
                rank = np.float64(positions[row] - offsets[feature])
                ranks[np.uint64(first + row), feature] = rank if math.isfinite(values[row]) else values[row]
