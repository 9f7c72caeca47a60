"""Linear interpolation in a table of modes whose severity knots differ between scenarios."""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import intrinsic

from modalcore_kernels.core.jit import allocation_free_kernel, inline, subroutine
from modalcore_kernels.core.numba_internals import cgutils
from modalcore_kernels.core.simd import WIDTH, load, load_partial, store, store_partial

# A block's table rows must stay in the cache from one column tile to the next.
_MAX_BLOCK_SAMPLES = 64
_MAX_BLOCK_VALUES = 2048
_TILE_WIDTH = 4 * WIDTH


class ModeTable(NamedTuple):
    """The concatenated rows of all scenarios."""

    values: np.ndarray
    """`(n_rows, 1 + n_points, n_modes)`: channel 0 is omega, and the other channels are the points."""
    knots: np.ndarray
    """`(n_rows,)`: each row's position, increasing within a scenario."""
    bucket_rows: np.ndarray
    """`(n_scenarios, n_buckets + 2)`: the row at or below position `bucket / n_buckets`."""
    uses_sqrt_position: bool
    """Whether a position is `1 - sqrt(1 - severity)`, in which omega is smooth, or the severity."""


@inline
def _compute_position(table: ModeTable, severity: float) -> float:
    return 1.0 - math.sqrt(1.0 - severity) if table.uses_sqrt_position else severity


@inline
def _get_bucket_row(table: ModeTable, scenario: int, position: float, bucket_offset: int) -> Any:
    """Return the table row at the start of a position's bucket, or at its end if `bucket_offset` is 1."""
    bucket = int(position * (table.bucket_rows.shape[1] - 2)) + bucket_offset
    return table.bucket_rows[np.uint64(scenario), np.uint64(bucket)]


@subroutine
def _bisect_knots(knots: Any, row: int, last_row: int, position: float) -> int:
    while row < last_row:
        middle = (row + last_row + 1) // 2
        if knots[middle] <= position:
            row = middle
        else:
            last_row = middle - 1
    return row


@inline
def _refine_location(table: ModeTable, scenario: int, position: float, row: int) -> tuple[int, float]:
    knots = table.knots
    if knots[np.uint64(row + 1)] < position:  # rare: the bucket spans several intervals
        row = _bisect_knots(knots, row, _get_bucket_row(table, scenario, position, 1), position)
    lower = knots[np.uint64(row)]
    upper = knots[np.uint64(row + 1)]
    return row, (position - lower) / (upper - lower)


@inline
def locate_severity(table: ModeTable, scenario: int, severity: float) -> tuple[int, float]:
    """Return the table row at or below `severity`, and the interpolation weight of the next row."""
    position = _compute_position(table, severity)
    return _refine_location(table, scenario, position, _get_bucket_row(table, scenario, position, 0))


@inline
def _interpolate_linear(lower: Any, upper: Any, weight: float) -> Any:
    return lower + weight * (upper - lower)


@inline
def interpolate_channel(table: ModeTable, row: int, weight: float, channel: int, mode: int) -> Any:
    """Interpolate `WIDTH` modes, starting at `mode`, of omega (channel 0) or of point `channel - 1`."""
    values = table.values
    count = values.shape[2] - mode
    return _interpolate_linear(
        load_partial(values, (row, channel, mode), count),
        load_partial(values, (row + 1, channel, mode), count),
        weight,
    )


@subroutine
def _interpolate_rows(lower: Any, upper: Any, offsets: Any, weights: Any, out: Any) -> None:
    """Interpolate each row of `out` between the flat arrays `lower` and `upper`, at its entry of `offsets`.

    Rows are short, so the inner loops iterate over rows, on a column tile of constant width.
    """
    n_rows, n_columns = out.shape
    n_tiled_columns = n_columns - n_columns % _TILE_WIDTH
    for tile_start in range(0, n_tiled_columns, _TILE_WIDTH):
        for row in range(n_rows):
            offset = offsets[row] + tile_start
            weight = weights[row]
            for lane in range(0, _TILE_WIDTH, WIDTH):
                store(
                    out,
                    (row, tile_start + lane),
                    _interpolate_linear(load(lower, offset + lane), load(upper, offset + lane), weight),
                )
    if n_columns < WIDTH:
        for row in range(n_rows):
            lower_lanes = load_partial(lower, (offsets[row],), n_columns)
            upper_lanes = load_partial(upper, (offsets[row],), n_columns)
            store_partial(
                out, (row, 0), _interpolate_linear(lower_lanes, upper_lanes, weights[row]), n_columns
            )
        return
    for tile_start in range(n_tiled_columns, n_columns, WIDTH):
        column = min(tile_start, n_columns - WIDTH)  # the last vector overlaps the previous one
        for row in range(n_rows):
            offset = offsets[row] + column
            store(
                out,
                (row, column),
                _interpolate_linear(load(lower, offset), load(upper, offset), weights[row]),
            )


@subroutine
def _locate_block(
    table: ModeTable,
    min_severity: float,
    max_severity: float,
    scenario: Any,
    severity: Any,
    offsets: Any,
    weights: Any,
) -> bool:
    """Locate a block of samples, as offsets into the flat values. Return False if one is out of range.

    Each stage runs over all samples before the next, so that their cache misses overlap.
    """
    n_invalid = 0
    row_size = table.values.shape[1] * table.values.shape[2]
    for sample in range(len(scenario)):
        is_valid_scenario = np.uint64(scenario[sample]) < np.uint64(len(table.bucket_rows))
        n_invalid += not (
            is_valid_scenario & (severity[sample] >= min_severity) & (severity[sample] <= max_severity)
        )
        weights[sample] = _compute_position(table, severity[sample])
    if n_invalid:
        return False
    for sample in range(len(scenario)):
        offsets[sample] = _get_bucket_row(table, scenario[sample], weights[sample], 0)
    for sample in range(len(scenario)):
        row, weights[sample] = _refine_location(table, scenario[sample], weights[sample], offsets[sample])
        offsets[sample] = row * row_size
    return True


@intrinsic
def _allocate_on_stack(typing: Any, dtype: Any) -> Any:
    """Return a pointer to `_MAX_BLOCK_SAMPLES` values on the caller's stack, which alias no argument."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return cgutils.alloca_once(builder, context.get_data_type(dtype.dtype), _MAX_BLOCK_SAMPLES)

    return types.CPointer(dtype.dtype)(dtype), emit


@allocation_free_kernel
def query_modes(
    start: int,
    stop: int,
    values: Any,
    knots: Any,
    bucket_rows: Any,
    uses_sqrt_position: bool,
    min_severity: float,
    max_severity: float,
    scenario: Any,
    severity: Any,
    flat_omega: Any,
    flat_shapes: Any,
    is_out_of_range: Any,
) -> None:
    """Compute `(1 - w) values[row] + w values[row + 1]` for each `scenario` and `severity` `(n,)`.

    The first four arrays are the fields of a `ModeTable`. `flat_omega` and `flat_shapes` receive the raveled
    `(n, n_modes)` and `(n, n_points, n_modes)` results. A bucket table replaces the search for `row`.
    An argument out of range sets `is_out_of_range[0]` and ends the call.
    """
    table = ModeTable(values, knots, bucket_rows, uses_sqrt_position)
    flat_values = values.reshape(-1)
    n_modes = values.shape[2]
    row_size = values.shape[1] * values.shape[2]
    omega = flat_omega.reshape(-1, n_modes)
    shapes = flat_shapes.reshape(-1, row_size - n_modes)
    offsets = _allocate_on_stack(np.int64)
    weights = _allocate_on_stack(np.float64)
    block_size = max(1, min(_MAX_BLOCK_SAMPLES, _MAX_BLOCK_VALUES // row_size))
    for block_start in range(start, stop, block_size):
        block_stop = min(block_start + block_size, stop)
        if not _locate_block(
            table,
            min_severity,
            max_severity,
            scenario[block_start:block_stop],
            severity[block_start:block_stop],
            offsets,
            weights,
        ):
            is_out_of_range[0] = True
            return
        _interpolate_rows(
            flat_values, flat_values[row_size:], offsets, weights, omega[block_start:block_stop]
        )
        _interpolate_rows(
            flat_values[n_modes:],
            flat_values[n_modes + row_size :],
            offsets,
            weights,
            shapes[block_start:block_stop],
        )
