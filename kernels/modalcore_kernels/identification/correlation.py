"""Lagged products of channels, and the Gram matrix of their windows."""

import numpy as np

from modalcore_kernels.core.jit import allocation_free_kernel, inline

# Seven rows of this many float32 samples fit in the L1 cache, and their float32 sums keep seven digits.
_CHUNK_SAMPLES = 1024


@inline
def _add_tile(
    samples: np.ndarray, row: int, column: int, start: int, stop: int, lag: int, sums: np.ndarray
) -> None:
    """Add the products of four rows with three columns. Indices past the end repeat the last one."""
    n_rows, n_lags, n_columns = sums.shape
    row_1 = min(row + 1, n_rows - 1)
    row_2 = min(row + 2, n_rows - 1)
    row_3 = min(row + 3, n_rows - 1)
    column_1 = min(column + 1, n_columns - 1)
    column_2 = min(column + 2, n_columns - 1)
    s00 = s01 = s02 = s10 = s11 = s12 = s20 = s21 = s22 = s30 = s31 = s32 = np.float32(0)
    for time in range(np.uint64(start), np.uint64(stop)):  # unsigned indices need no wraparound test
        later = time + np.uint64(lag)
        first = samples[column, time]
        second = samples[column_1, time]
        third = samples[column_2, time]
        value = samples[row, later]
        s00 += value * first
        s01 += value * second
        s02 += value * third
        value = samples[row_1, later]
        s10 += value * first
        s11 += value * second
        s12 += value * third
        value = samples[row_2, later]
        s20 += value * first
        s21 += value * second
        s22 += value * third
        value = samples[row_3, later]
        s30 += value * first
        s31 += value * second
        s32 += value * third
    tile = ((s00, s01, s02), (s10, s11, s12), (s20, s21, s22), (s30, s31, s32))
    for row_offset in range(min(4, n_rows - row)):
        for column_offset in range(min(3, n_columns - column)):
            sums[row + row_offset, n_lags - 1 - lag, column + column_offset] += tile[row_offset][
                column_offset
            ]


@allocation_free_kernel
def add_lagged_products(samples: np.ndarray, start: int, stop: int, sums: np.ndarray) -> None:
    """Add the sum over t in [start, stop) of samples[i, t + lag] * samples[j, t] to sums[i, -1 - lag, j].

    `samples` is float32 (n_rows, n_samples) and `sums` float64 (n_rows, n_lags, n_columns). The loop over
    time is vectorised with a 4 x 3 tile of sums in registers, so 7 loads feed 12 multiply-adds.
    """
    n_rows, n_lags, n_columns = sums.shape
    for chunk_start in range(start, stop, _CHUNK_SAMPLES):
        chunk_stop = min(chunk_start + _CHUNK_SAMPLES, stop)
        for row in range(0, n_rows, 4):
            for column in range(0, n_columns, 3):
                for lag in range(n_lags):
                    _add_tile(samples, row, column, chunk_start, chunk_stop, lag, sums)


@allocation_free_kernel
def fill_window_gram(sums: np.ndarray, first: np.ndarray, last: np.ndarray, gram: np.ndarray) -> None:
    """Fill the lower block triangle of gram[u n + i, v n + j], the sum over t of y[i, t + u] * y[j, t + v].

    `sums` (n, n_lags, n) is from `add_lagged_products`. `first` and `last` ((n_lags - 1) * n,) are the
    samples from its start and its stop, time-major. Each block is its upper left neighbour plus two
    outer products, so the exact matrix costs no pass over the record.
    """
    n_rows, n_lags, n_columns = sums.shape
    for u in range(n_lags):
        for i in range(n_rows):
            row = u * n_rows + i
            for j in range(n_columns):
                gram[row, j] = sums[i, n_lags - 1 - u, j]
            if u:
                last_value = last[(u - 1) * n_rows + i]
                first_value = first[(u - 1) * n_rows + i]
                for index in range(np.uint64(u * n_columns)):
                    update = last_value * last[index] - first_value * first[index]
                    gram[row, index + np.uint64(n_columns)] = gram[row - n_rows, index] + update
