"""The moments of each column, for two classes of rows."""

import math
from typing import Any

import numpy as np

from modalcore_kernels.core.jit import inline, kernel
from modalcore_kernels.core.simd import WIDTH, load, maximum, pack_lanes, splat, store, where

_BLOCK_ROWS = 256
_ORIGIN, _SUM, _SQUARES, _MINIMUM, _MAXIMUM = range(5)


@inline
def _accumulate_rows(
    rows: np.ndarray, row_indices: np.ndarray, weights: np.ndarray, sums: np.ndarray, is_first_block: bool
) -> None:
    """Add `rows[row_indices]` to `sums` (5, n_padded), four columns at a time in registers."""
    last_column = rows.shape[1] - 1
    for column in range(0, rows.shape[1], WIDTH):
        j0 = np.uint64(column)
        j1 = np.uint64(min(column + 1, last_column))
        j2 = np.uint64(min(column + 2, last_column))
        j3 = np.uint64(min(column + 3, last_column))
        if is_first_block:
            row = row_indices[0]
            origin = pack_lanes(rows[row, j0], rows[row, j1], rows[row, j2], rows[row, j3])
            for statistic in (_ORIGIN, _MINIMUM, _MAXIMUM):
                store(sums, (statistic, column), origin)
        origin = load(sums, (_ORIGIN, column))
        minima = load(sums, (_MINIMUM, column))
        maxima = load(sums, (_MAXIMUM, column))
        first_moment = second_moment = splat(0.0)
        for i in range(len(row_indices)):
            row = row_indices[i]
            values = pack_lanes(rows[row, j0], rows[row, j1], rows[row, j2], rows[row, j3])
            weighted = weights[i] * (values - origin)
            first_moment += weighted
            second_moment += weighted * (values - origin)
            minima = where(values < minima, values, minima)
            maxima = maximum(values, maxima)
        store(sums, (_SUM, column), load(sums, (_SUM, column)) + first_moment)
        store(sums, (_SQUARES, column), load(sums, (_SQUARES, column)) + second_moment)
        store(sums, (_MINIMUM, column), minima)
        store(sums, (_MAXIMUM, column), maxima)


@kernel
def compute_class_moments(
    rows: np.ndarray, is_second: np.ndarray, weights: Any, totals: np.ndarray, moments: np.ndarray
) -> None:
    """Compute the moments of the two classes of `rows` (n, p) in one pass. `weights` (n,) may be None.

    Each class's count, weight and squared weight are added to `totals` (3, 2, 1). `moments` (4, 2, p)
    receives its mean, weighted sum of squares about the mean, minimum and maximum. Rows of weight 0 are
    skipped. A class's row indices are gathered a block at a time, without a branch, and its rows are summed
    about its first row, which avoids cancellation under an offset.
    """
    sums = np.zeros((2, 5, rows.shape[1] + WIDTH))
    row_indices = np.empty(_BLOCK_ROWS, np.uint64)
    row_weights = np.empty(_BLOCK_ROWS)
    for start in range(0, len(rows), _BLOCK_ROWS):
        for state in range(2):
            row_count = 0
            weight_sum = 0.0
            squared_weight_sum = 0.0
            for row in range(start, min(start + _BLOCK_ROWS, len(rows))):
                weight = 1.0 if weights is None else weights[np.uint64(row)]
                row_indices[np.uint64(row_count)] = row
                row_weights[np.uint64(row_count)] = weight
                row_count += (is_second[np.uint64(row)] == state) & (weight > 0)
            for i in range(row_count):
                weight_sum += row_weights[i]
                squared_weight_sum += row_weights[i] * row_weights[i]
            if row_count:
                is_first_block = totals[0, state, 0] == 0
                _accumulate_rows(rows, row_indices[:row_count], row_weights, sums[state], is_first_block)
            totals[0, state, 0] += row_count
            totals[1, state, 0] += weight_sum
            totals[2, state, 0] += squared_weight_sum
    for state in range(2):
        class_sums = sums[state]
        weight_sum = totals[1, state, 0]
        for column in range(rows.shape[1]):
            offset = class_sums[_SUM, column] / weight_sum if weight_sum else 0.0
            moments[0, state, column] = class_sums[_ORIGIN, column] + offset
            moments[1, state, column] = class_sums[_SQUARES, column] - class_sums[_SUM, column] * offset
            moments[2, state, column] = class_sums[_MINIMUM, column] if weight_sum else math.inf
            moments[3, state, column] = class_sums[_MAXIMUM, column] if weight_sum else -math.inf


@kernel
def standardize_rows(rows: np.ndarray, centre: np.ndarray, scale: np.ndarray, out: np.ndarray) -> None:
    """`out = (rows - centre) / scale` for `rows` (n, p), clipped to fit float32, with no temporary array."""
    for row in range(len(rows)):
        for column in range(rows.shape[1]):
            out[row, column] = min(max((rows[row, column] - centre[column]) / scale[column], -1e30), 1e30)
