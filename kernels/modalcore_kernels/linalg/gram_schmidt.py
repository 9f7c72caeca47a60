"""Gram-Schmidt steps on four small problems at once, in work arrays (n_columns, n_rows, 4)."""

from typing import Any

import numpy as np

from modalcore_kernels.core.jit import inline, subroutine
from modalcore_kernels.core.simd import any_lane, load, splat, sqrt, store, where

_RANK_TOLERANCE = 1e-15


@inline
def dot_columns(work: np.ndarray, first: int, second: int, start: int, stop: int) -> Any:
    """Return the dot product of two columns over rows `start` to `stop`."""
    even = odd = splat(0.0)  # two independent sums hide the latency of the addition
    for i in range(start, stop - 1, 2):
        even += load(work, (first, i, 0)) * load(work, (second, i, 0))
        odd += load(work, (first, i + 1, 0)) * load(work, (second, i + 1, 0))
    if (stop - start) % 2:
        even += load(work, (first, stop - 1, 0)) * load(work, (second, stop - 1, 0))
    return even + odd


@inline
def scale_column(work: np.ndarray, column: int, start: int, stop: int, factor: Any) -> None:
    """Multiply rows `start` to `stop` of a column by `factor`."""
    for i in range(start, stop):
        store(work, (column, i, 0), load(work, (column, i, 0)) * factor)


@inline
def _subtract_column(work: np.ndarray, column: int, other: int, start: int, stop: int, factor: Any) -> None:
    for i in range(start, stop):
        store(work, (column, i, 0), load(work, (column, i, 0)) - factor * load(work, (other, i, 0)))


@inline
def orthogonalise_column(work: np.ndarray, column: int, n_rows: int, update_triangle: bool) -> None:
    """Orthogonalise a column's top `n_rows` against the orthonormal columns before it.

    With `update_triangle`, the triangle below those rows gets the same operations. A lane whose norm
    shrinks by half or more has lost digits, and is orthogonalised a second time.
    """
    initial_square = dot_columns(work, column, column, 0, n_rows)
    lane_weight = splat(1.0)
    for _ in range(2):
        for other in range(column):
            projection = lane_weight * dot_columns(work, column, other, 0, n_rows)
            _subtract_column(work, column, other, 0, n_rows + update_triangle * (other + 1), projection)
        has_shrunk = 4.0 * dot_columns(work, column, column, 0, n_rows) < initial_square
        if not any_lane(has_shrunk):
            break
        lane_weight = where(has_shrunk, 1.0, 0.0)


@inline
def _project_out_null_space(work: np.ndarray, column: int, n_previous: int, n_rows: int) -> None:
    flag_row = work.shape[1] - 1
    for other in range(n_previous):
        projection = dot_columns(work, column, other, n_rows, flag_row) * load(work, (other, flag_row, 0))
        _subtract_column(work, column, other, n_rows, flag_row, projection)


@subroutine
def extend_least_squares(work: np.ndarray, column: int, n_rows: int) -> None:
    """Add a column to the minimum-norm solution of A x = y. Call it for columns 0, 1, ... in turn.

    `work` is (k + 1, n_rows + k + 1, 4). The caller fills the top `n_rows` of column `column` with
    A's, and, before column 0, the top of the last column with y. That last column then holds the
    residual above -x. Each other column holds q above t, with A t = q; where the rank drops, q is
    zero, t is a null vector, and the last row is 1.
    """
    solution = len(work) - 1
    flag_row = work.shape[1] - 1
    for i in range(n_rows, flag_row):
        store(work, (column, i, 0), 1.0 if i == n_rows + column else 0.0)
        if column == 0:
            store(work, (solution, i, 0), 0.0)
    previous_square = load(work, (solution, flag_row, 0)) if column else splat(0.0)
    total_square = dot_columns(work, column, column, 0, n_rows) + previous_square
    store(work, (solution, flag_row, 0), total_square)
    n_active_rows = n_rows + column + 1
    orthogonalise_column(work, column, n_rows, True)
    square = dot_columns(work, column, column, 0, n_rows)
    is_null = square <= _RANK_TOLERANCE**2 * total_square * dot_columns(
        work, column, column, n_rows, n_active_rows
    )
    store(work, (column, flag_row, 0), where(is_null, 1.0, 0.0))
    n_null = splat(0.0)
    for other in range(column + 1):
        n_null += load(work, (other, flag_row, 0))
    if any_lane(n_null > 0.0):
        _project_out_null_space(work, column, column, n_rows)
        scale_column(work, column, 0, n_rows, where(is_null, 0.0, 1.0))
        square = where(is_null, dot_columns(work, column, column, n_rows, n_active_rows), square)
    scale_column(work, column, 0, n_active_rows, 1.0 / sqrt(square))
    projection = where(
        is_null,
        dot_columns(work, column, solution, n_rows, n_active_rows),
        dot_columns(work, column, solution, 0, n_rows),
    )
    _subtract_column(work, solution, column, 0, n_active_rows, projection)
