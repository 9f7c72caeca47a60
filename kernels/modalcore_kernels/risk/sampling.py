"""Simulated measurements of a structure that may be damaged, in one pass.

Rows are processed in blocks with the row axis last, so that SIMD vectors are full for any number
of sensors and modes. The block stays in the cache, and only the outputs reach memory.
"""

from typing import Any, NamedTuple

import numpy as np

from modalcore_kernels.core.jit import inline, kernel, subroutine
from modalcore_kernels.core.simd import (
    WIDTH,
    get_lane,
    load,
    maximum,
    pack_lanes,
    prefetch,
    splat,
    store,
    where,
)
from modalcore_kernels.modal.features import compute_mac_and_flexibility
from modalcore_kernels.risk.random import fill_bits, fill_normals
from modalcore_kernels.risk.surrogate import interpolate_channel, locate_severity

BLOCK_ROWS = 64
"""Rows whose random numbers are generated together. Blocks start at multiples of this, in any call."""
_TILE_WIDTH = 32  # columns written together: a wider tile causes cache conflict misses
OCTAVES = 53
OCTAVE_BITS = 7
"""The quantile table has 2**OCTAVE_BITS uniform steps in each octave of tail probability below 1/2."""
_FRACTION_BITS = 52 - OCTAVE_BITS
_FIRST_LEVEL_BITS = int(np.float64(0.5 ** (OCTAVES + 1)).view(np.int64))
# A candidate keeps its stream in every layout, which gives layouts common random numbers.
_DAMAGE_STREAM = 0
_FIRST_CHANNEL_STREAM = 1


class DamageTables(NamedTuple):
    """Lookup tables for drawing the scenario and the severity."""

    acceptance: np.ndarray  # (n_damaged,), Walker's alias method: the probability of a column's own scenario
    alias: np.ndarray  # (n_damaged,), the column whose scenario is drawn otherwise
    quantiles: np.ndarray  # (2, n_levels), severity at each lower and each upper tail probability
    weights: np.ndarray  # (2,), the importance weight of a healthy and of a damaged row


class LayoutTables(NamedTuple):
    """A layout and its noise. Channel 0 of a measurement is omega, and the others are the sensors."""

    channels: np.ndarray  # (1 + n_sensors,), each channel's index in the surrogate's table
    healthy: np.ndarray  # (1 + n_sensors, n_modes)
    is_observable: np.ndarray  # (n_modes,), an unobservable mode keeps its healthy values
    std: np.ndarray  # (1 + n_sensors, n_modes)
    correlation_factor: np.ndarray  # float32 Cholesky factor over channels x modes; empty if uncorrelated
    unit_shapes: np.ndarray  # (n_sensors, n_modes), healthy shapes of unit norm


class _DamageBlock(NamedTuple):
    """The damage state of each row of a block, and its location in the surrogate's table."""

    scenario: np.ndarray
    severity: np.ndarray
    table_row: np.ndarray  # the row at or below the severity; row 0 is the healthy structure
    interpolation_weight: np.ndarray  # the weight of the next row


@inline
def _draw_scenario(bits: np.uint64, damage_tables: DamageTables) -> int:
    """Draw a damaged scenario from all but the top bit, by Walker's alias method."""
    position = np.int64((bits << np.uint64(1)) >> np.uint64(12)) * 2.0**-52 * len(damage_tables.acceptance)
    column = int(position)
    is_accepted = position - column < damage_tables.acceptance[np.uint64(column)]
    return 1 + (column if is_accepted else damage_tables.alias[np.uint64(column)])


@inline
def _draw_severity(bits: np.uint64, damage_tables: DamageTables) -> float:
    """Sample the inverse CDF. The bits of the tail probability index a table that is finer in each tail."""
    tail_index = bits >> np.uint64(63)
    tail_probability = (np.int64((bits << np.uint64(1)) >> np.uint64(12)) + 0.5) * 2.0**-53
    position = np.float64(tail_probability).view(np.int64) - _FIRST_LEVEL_BITS
    level = np.uint64(position >> _FRACTION_BITS)
    fraction = (position & ((1 << _FRACTION_BITS) - 1)) * 2.0**-_FRACTION_BITS
    lower = damage_tables.quantiles[tail_index, level]
    upper = damage_tables.quantiles[tail_index, level + np.uint64(1)]
    return lower + fraction * (upper - lower)


@subroutine
def _draw_damage(
    bits: np.ndarray,
    damage_tables: DamageTables,
    mode_table: Any,
    damaged_rows: np.ndarray,
    damage: _DamageBlock,
) -> None:
    """Draw damage for the rows whose top bit is set. Listing them first avoids an unpredictable branch."""
    scenario, severity, table_row, interpolation_weight = damage
    n_damaged = 0
    for row in range(BLOCK_ROWS):
        scenario[row] = 0
        severity[row] = 0.0
        table_row[row] = 0
        interpolation_weight[row] = 0.0
    for row in range(BLOCK_ROWS):
        damaged_rows[np.uint64(n_damaged)] = row
        n_damaged += int(np.int64(bits[0, row] >> np.uint64(63)))
    for row in damaged_rows[:n_damaged]:
        scenario[row] = _draw_scenario(bits[0, row], damage_tables)
        severity[row] = _draw_severity(bits[1, row], damage_tables)
    for row in damaged_rows[:n_damaged]:
        table_row[row], interpolation_weight[row] = locate_severity(mode_table, scenario[row], severity[row])


@subroutine
def _interpolate_block(
    mode_table: Any,
    channels: np.ndarray,
    table_row: np.ndarray,
    interpolation_weight: np.ndarray,
    values: np.ndarray,
) -> None:
    """Interpolate `values` `(n_channels, n_modes, BLOCK_ROWS)`, transposing 4 x 4 tiles of rows and modes."""
    for channel in range(len(channels)):
        for mode in range(0, values.shape[1], WIDTH):
            table_channel = channels[channel]
            n_remaining_modes = values.shape[1] - mode
            for row in range(0, BLOCK_ROWS, WIDTH):
                row_0 = interpolate_channel(
                    mode_table, table_row[row], interpolation_weight[row], table_channel, mode
                )
                row_1 = interpolate_channel(
                    mode_table, table_row[row + 1], interpolation_weight[row + 1], table_channel, mode
                )
                row_2 = interpolate_channel(
                    mode_table, table_row[row + 2], interpolation_weight[row + 2], table_channel, mode
                )
                row_3 = interpolate_channel(
                    mode_table, table_row[row + 3], interpolation_weight[row + 3], table_channel, mode
                )
                for lane in range(WIDTH):
                    if lane < n_remaining_modes:
                        transposed = pack_lanes(
                            get_lane(row_0, lane),
                            get_lane(row_1, lane),
                            get_lane(row_2, lane),
                            get_lane(row_3, lane),
                        )
                        store(values, (channel, mode + lane, row), transposed)


@subroutine
def _normalize_and_add_noise(
    layout: LayoutTables, normals: np.ndarray, scales: np.ndarray, values: np.ndarray
) -> None:
    """Scale each shape in `values` to a largest entry of 1 with the healthy sign, and add the noise."""
    n_channels, n_modes = layout.healthy.shape
    for mode in range(n_modes):
        if not layout.is_observable[mode]:
            for channel in range(n_channels):
                for row in range(BLOCK_ROWS):
                    values[channel, mode, row] = layout.healthy[channel, mode]
        for row in range(0, BLOCK_ROWS, WIDTH):
            max_magnitude = inner_product = splat(0.0)
            for channel in range(1, n_channels):
                entry = load(values, (channel, mode, row))
                max_magnitude = maximum(max_magnitude, abs(entry))
                inner_product += entry * layout.healthy[channel, mode]
            sign = where(inner_product < 0.0, -1.0, 1.0)
            store(scales, row, where(max_magnitude > 0.0, sign / max_magnitude, 0.0))
        for channel in range(n_channels):
            std = layout.std[channel, mode]
            for row in range(0, BLOCK_ROWS, WIDTH):
                mean = load(values, (channel, mode, row)) * (load(scales, row) if channel else splat(1.0))
                store(
                    values, (channel, mode, row), mean + std * load(normals, (channel * n_modes + mode, row))
                )


@subroutine
def _compute_features(unit_shapes: np.ndarray, values: np.ndarray, features: np.ndarray) -> None:
    """Fill `features` `(2 n_modes + 2, BLOCK_ROWS)`, as `modal_features` defines them."""
    n_sensors, n_modes = unit_shapes.shape
    for row in range(0, BLOCK_ROWS, WIDTH):
        mac_sum = flexibility = splat(0.0)
        for mode in range(n_modes):
            inner_product = squared_norm = max_square = splat(0.0)
            for sensor in range(n_sensors):
                entry = load(values, (1 + sensor, mode, row))
                inner_product += entry * unit_shapes[sensor, mode]
                squared_norm += entry * entry
                max_square = maximum(entry * entry, max_square)
            omega = load(values, (0, mode, row))
            mac, compliance = compute_mac_and_flexibility(
                inner_product * inner_product, squared_norm, max_square, omega
            )
            mac_sum += mac
            flexibility += compliance
            store(features, (mode, row), omega)
            store(features, (n_modes + mode, row), mac)
        store(features, (2 * n_modes, row), mac_sum * (1.0 / n_modes))
        store(features, (2 * n_modes + 1, row), flexibility)


@subroutine
def _correlate_normals(factor: np.ndarray, normals: np.ndarray) -> None:
    """Compute `normals = factor @ normals` in place, for a lower triangular factor."""
    for reverse_index in range(len(factor)):
        entry = np.uint64(len(factor) - 1 - reverse_index)
        for row in range(BLOCK_ROWS):
            normals[entry, row] *= factor[entry, entry]
        for column in range(entry):
            coefficient = factor[entry, column]
            for row in range(BLOCK_ROWS):
                normals[entry, row] += coefficient * normals[column, row]


@subroutine
def _write_rows(
    columns: np.ndarray, row_start: Any, row_stop: int, out: np.ndarray, output_offset: int
) -> None:
    """Set `out[output_offset + row] = columns[:, row]` for `row_start <= row < row_stop`."""
    for tile_start in range(0, out.shape[1], _TILE_WIDTH):
        for row in range(np.uint64(row_start), np.uint64(row_stop)):
            for column in range(
                np.uint64(tile_start), np.uint64(min(tile_start + _TILE_WIDTH, out.shape[1]))
            ):
                out[np.uint64(output_offset) + row, column] = columns[column, row]


@kernel
def compute_mean_measurements(
    start: int,
    stop: int,
    mode_table: Any,
    layout: LayoutTables,
    scenario: np.ndarray,
    severity: np.ndarray,
    measurements: np.ndarray,
) -> None:
    """Compute the noise-free measurement of each `scenario` and `severity` `(n,)`.

    `measurements` is `(n, (1 + n_sensors) n_modes)`. The block routines are those of `draw_samples`.
    """
    n_channels, n_modes = layout.healthy.shape
    table_row = np.zeros(BLOCK_ROWS, np.int64)
    interpolation_weight = np.zeros(BLOCK_ROWS)
    scales = np.empty(BLOCK_ROWS)
    values = np.empty((n_channels, n_modes, BLOCK_ROWS))
    zero_noise = np.zeros((n_channels * n_modes, BLOCK_ROWS), np.float32)
    for output_offset in range(start, stop, BLOCK_ROWS):
        row_stop = min(stop - output_offset, BLOCK_ROWS)
        for row in range(row_stop):
            table_row[row], interpolation_weight[row] = locate_severity(
                mode_table, scenario[output_offset + row], severity[output_offset + row]
            )
        _interpolate_block(mode_table, layout.channels, table_row, interpolation_weight, values)
        _normalize_and_add_noise(layout, zero_noise, scales, values)
        _write_rows(values.reshape(-1, BLOCK_ROWS), np.int64(0), row_stop, measurements, output_offset)


@kernel
def draw_samples(
    start: int,
    stop: int,
    first_row: int,
    seed: np.uint64,
    mode_table: Any,
    damage_tables: DamageTables,
    layout: LayoutTables,
    scenario: np.ndarray,
    severity: np.ndarray,
    weights: np.ndarray,
    features: np.ndarray,
    measurements: np.ndarray,
) -> None:
    """Draw `y = mean(scenario, severity) + std * (L z)` and its features. Output i is row `first_row + i`.

    z is standard normal and L is the correlation factor. `scenario`, `severity` and `weights` are `(n,)`.
    `features` `(n, 2m + 2)` and `measurements` `(n, (1 + n_sensors) m)` are skipped if they are empty.
    All stages run on one cache-resident block before the next.
    """
    n_channels, n_modes = layout.healthy.shape
    damage = _DamageBlock(
        np.empty(BLOCK_ROWS, np.int64),
        np.empty(BLOCK_ROWS),
        np.empty(BLOCK_ROWS, np.int64),
        np.empty(BLOCK_ROWS),
    )
    damage_bits = np.empty((2, BLOCK_ROWS), np.uint64)
    damaged_rows = np.empty(BLOCK_ROWS, np.uint64)
    # A pair of normals takes 48 bits: a word and an angle. The counter count is a multiple of eight.
    noise_bits = np.empty((2, (3 * BLOCK_ROWS * n_modes // 16 + 7) // 8 * 8), np.uint64)
    words = noise_bits.reshape(-1).view(np.int32)
    angles = words[BLOCK_ROWS * n_modes // 2 :].view(np.int16)
    normals = np.empty((n_channels * n_modes, BLOCK_ROWS), np.float32)
    scales = np.empty(BLOCK_ROWS)
    values = np.empty((n_channels, n_modes, BLOCK_ROWS))
    feature_block = np.empty((2 * n_modes + 2, BLOCK_ROWS))
    normals_by_channel = normals.reshape(n_channels, -1)
    flat_values = values.reshape(-1, BLOCK_ROWS)

    for block in range((first_row + start) // BLOCK_ROWS, (first_row + stop - 1) // BLOCK_ROWS + 1):
        output_offset = block * BLOCK_ROWS - first_row
        row_start = max(start - output_offset, 0)
        row_stop = min(stop - output_offset, BLOCK_ROWS)
        fill_bits(seed, block, np.int64(_DAMAGE_STREAM), damage_bits)
        _draw_damage(damage_bits, damage_tables, mode_table, damaged_rows, damage)
        for row in range(np.uint64(row_start), np.uint64(row_stop)):
            out_row = np.uint64(output_offset) + row
            scenario[out_row] = damage.scenario[row]
            severity[out_row] = damage.severity[row]
            weights[out_row] = damage_tables.weights[np.uint64(damage.scenario[row] > 0)]
        for channel in range(n_channels):
            for entry in range(8 * channel, min(feature_block.size, features.size), 8 * n_channels):
                prefetch(features, output_offset, entry)  # overlaps with the generator's arithmetic
            fill_bits(seed, block, _FIRST_CHANNEL_STREAM + layout.channels[channel], noise_bits)
            fill_normals(words, angles, normals_by_channel[channel])
        _correlate_normals(layout.correlation_factor, normals)
        _interpolate_block(mode_table, layout.channels, damage.table_row, damage.interpolation_weight, values)
        _normalize_and_add_noise(layout, normals, scales, values)
        if len(features):
            _compute_features(layout.unit_shapes, values, feature_block)
            _write_rows(feature_block, row_start, row_stop, features, output_offset)
        if len(measurements):
            _write_rows(flat_values, row_start, row_stop, measurements, output_offset)
