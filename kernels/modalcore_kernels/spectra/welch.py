"""Sums of periodograms over the segments of many signals.

The segments of each row are divided into parts, and each part has its own slot in the result. A slot
is summed by one thread in one order, so the thread count cannot change the result.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from modalcore_kernels.core.jit import inline, kernel, subroutine
from modalcore_kernels.core.simd import load, prefetch, splat, store, sum_lanes

NO_TREND = 0
CONSTANT_TREND = 1
LINEAR_TREND = 2
LINE_SAMPLES = 8
"""Samples that `sum_at_frequencies` handles side by side."""
GROUP_FREQUENCIES = 3
"""Frequencies that it handles at once: their twelve sums fill the vector registers."""


class Segments(NamedTuple):
    """Sample `n` of segment `s` of a row is `samples[row_starts[row] + step * (s * hop + n)]`."""

    samples: np.ndarray
    row_starts: np.ndarray
    step: int
    length: int
    hop: int
    per_row: int
    per_part: int
    n_parts: int
    trend: int
    skip_gaps: bool

    def get_first_segment(self, slot: int) -> int:
        """Return a slot's first segment, counted across rows."""
        return slot // self.n_parts * self.per_row + slot % self.n_parts * self.per_part


@inline
def _get_first_sample(segments: Segments, row: int, segment: int) -> int:
    return segments.row_starts[row] + segments.step * segment * segments.hop


@subroutine
def _compute_offset(values: np.ndarray, trend: int) -> float:
    """Return the constant that detrending subtracts: the mean, or 0. It is NaN if `values` has a gap.

    Summing about the first value keeps the digits under a large offset, and makes a constant vanish exactly.
    """
    origin = np.float64(values[0])
    quarter = len(values) // 16 * 4
    sum0 = sum1 = sum2 = sum3 = splat(0.0)
    for n in range(0, quarter, 4):
        sum0 += load(values, n) - origin
        sum1 += load(values, quarter + n) - origin
        sum2 += load(values, 2 * quarter + n) - origin
        sum3 += load(values, 3 * quarter + n) - origin
    deviation_sum = sum_lanes(sum0 + sum1 + sum2 + sum3)
    for n in range(4 * quarter, len(values)):
        deviation_sum += values[np.uint64(n)] - origin
    if not math.isfinite(deviation_sum):
        return math.nan
    return 0.0 if trend == NO_TREND else origin + deviation_sum / len(values)


@subroutine
def _copy_segment(segments: Segments, first: int, values: np.ndarray) -> float:
    """Copy a segment to `values`, without its slope if the trend is linear, and return its offset."""
    samples = segments.samples
    step = segments.step
    length = segments.length
    if step == 1:
        for n in range(length):
            values[n] = samples[np.uint64(first + n)]
    else:
        for n in range(length):
            values[n] = samples[np.uint64(first + step * n)]
    offset = _compute_offset(values[:length], segments.trend)
    if segments.trend == LINEAR_TREND and length > 1:
        middle = (length - 1) / 2
        moment = 0.0
        for n in range(length):
            moment += (np.int32(n) - middle) * (values[n] - offset)
        slope = 12 * moment / (length * (length * float(length) - 1))
        for n in range(length):
            values[n] -= slope * (np.int32(n) - middle)
    return offset


@kernel
def window_segments(
    first: int,
    segments: Segments,
    window: np.ndarray,
    windowed: np.ndarray,
    slots: np.ndarray,
    segment_counts: np.ndarray,
) -> None:
    """Detrend and window consecutive segments, counted across rows, into `windowed` (n, n_fft).

    `slots` (n,) receives the slot of each, or -1 if it is skipped. `segment_counts` counts the others.
    """
    for index in range(len(slots)):
        row, segment = divmod(first + index, segments.per_row)
        values = windowed[index]
        sample = _get_first_sample(segments, row, segment)
        if segments.step == 1 and segments.trend != LINEAR_TREND:
            source = segments.samples[sample : sample + segments.length]
            offset = _compute_offset(source, segments.trend)
            for n in range(segments.length):
                values[n] = (source[n] - offset) * window[n]
        else:
            offset = _copy_segment(segments, sample, values)
            for n in range(segments.length):
                values[n] = (values[n] - offset) * window[n]
        if segments.skip_gaps and math.isnan(offset):
            slots[index] = -1
        else:
            slots[index] = row * segments.n_parts + segment // segments.per_part
            segment_counts[slots[index]] += 1


@kernel
def add_power(spectra: np.ndarray, slots: np.ndarray, sums: np.ndarray) -> None:
    """`sums[slots[i]] += |spectra[i]|^2`, for complex `spectra` (n, n_bins)."""
    for index in range(len(slots)):
        if slots[index] >= 0:
            spectrum = spectra[index]
            power = sums[slots[index]]
            for k in range(len(power)):
                power[k] += spectrum[k].real * spectrum[k].real + spectrum[k].imag * spectrum[k].imag


@kernel
def average_power(sums: np.ndarray, segment_counts: np.ndarray, scale: np.ndarray, psd: np.ndarray) -> None:
    """`psd[row] = scale * sums[row].sum(0) / segment_counts[row].sum()`: NaN for a row with no segment."""
    for row in range(len(psd)):
        mean = psd[row]
        n_used = 0.0
        for k in range(len(mean)):
            mean[k] = 0.0
        for part in range(sums.shape[1]):
            n_used += segment_counts[row, part]
            for k in range(len(mean)):
                mean[k] += sums[row, part, k]
        inverse_count = 1 / n_used
        for k in range(len(mean)):
            mean[k] *= inverse_count * scale[k]


@inline
def _fold_block(
    values: np.ndarray, offset: float, window: np.ndarray, first: int, folded: np.ndarray
) -> None:
    """Store the sums and differences of the mirrored, windowed lines of the block at `first`."""
    n_pairs = len(folded)
    for pair in range(n_pairs):
        for lane in (0, 4):
            front_index = first + LINE_SAMPLES * pair + lane
            back_index = first + LINE_SAMPLES * (2 * n_pairs - 1 - pair) + lane
            front = (load(values, front_index) - offset) * load(window, front_index)
            back = (load(values, back_index) - offset) * load(window, back_index)
            store(folded, (pair, lane), front + back)
            store(folded, (pair, LINE_SAMPLES + lane), front - back)


@inline
def _multiply_add(sums: Any, low: Any, high: Any, basis: np.ndarray, pair: int, column: int) -> Any:
    basis0 = basis[pair, column]
    basis1 = basis[pair, column + 1]
    basis2 = basis[pair, column + 2]
    return (
        sums[0] + basis0 * low, sums[1] + basis0 * high,
        sums[2] + basis1 * low, sums[3] + basis1 * high,
        sums[4] + basis2 * low, sums[5] + basis2 * high,
    )  # fmt: skip


@subroutine
def _add_block(
    folded: np.ndarray,
    basis: np.ndarray,
    block_phasors: np.ndarray,
    transform: np.ndarray,
    sample_rows: np.ndarray,
    prefetch_index: int,
    prefetch_step: int,
) -> int:
    """Apply one step of Horner's rule: `transform = transform * block_phasors + this block's transform`.

    It also prefetches `sample_rows` from `prefetch_index` on, and returns the next such index.
    """
    zero = splat(0.0)
    for group in range(len(basis)):
        group_basis = basis[group]
        real = imag = (zero, zero, zero, zero, zero, zero)
        for pair in range(len(folded)):
            prefetch(sample_rows, 0, prefetch_index)
            prefetch_index += prefetch_step
            real = _multiply_add(real, load(folded, (pair, 0)), load(folded, (pair, 4)), group_basis, pair, 0)
            imag = _multiply_add(
                imag, load(folded, (pair, 8)), load(folded, (pair, 12)), group_basis, pair, GROUP_FREQUENCIES
            )
        for half in range(2 * GROUP_FREQUENCIES):
            k = GROUP_FREQUENCIES * group + half // 2
            lane = 4 * (half % 2)
            cos = block_phasors[np.uint64(k)].real
            sin = block_phasors[np.uint64(k)].imag
            x = load(transform, (k, lane))
            y = load(transform, (k, LINE_SAMPLES + lane))
            store(transform, (k, lane), real[half] + x * cos - y * sin)
            store(transform, (k, LINE_SAMPLES + lane), imag[half] + x * sin + y * cos)
    return prefetch_index


@subroutine
def _add_transform_power(transform: np.ndarray, lane_phasors: np.ndarray, sums: np.ndarray) -> None:
    """Sum the lanes of `transform` at their phases, add the power to `sums`, and zero `transform`."""
    for k in range(len(sums)):
        real = imag = splat(0.0)
        for lane in (0, 4):
            x = load(transform, (k, lane))
            y = load(transform, (k, LINE_SAMPLES + lane))
            cos = load(lane_phasors, (k, lane))
            sin = load(lane_phasors, (k, LINE_SAMPLES + lane))
            real += x * cos + y * sin
            imag += y * cos - x * sin
            store(transform, (k, lane), 0.0)
            store(transform, (k, LINE_SAMPLES + lane), 0.0)
        sums[k] += sum_lanes(real) * sum_lanes(real) + sum_lanes(imag) * sum_lanes(imag)


@kernel
def sum_at_frequencies(
    start: int,
    stop: int,
    segments: Segments,
    window: np.ndarray,
    basis: np.ndarray,
    block_phasors: np.ndarray,
    lane_phasors: np.ndarray,
    sums: np.ndarray,
    segment_counts: np.ndarray,
) -> None:
    """`sums[slot, k] += |sum_n window[n] x[n] exp(-i w_k n)|^2` over the segments of each slot.

    A segment is cut into blocks of 2 n_pairs lines of 8 samples. Each block is folded about its middle,
    so that sums multiply only cosines and differences only sines: one multiply-add per sample and
    frequency, against a `basis` (n_groups, n_pairs, 6) that stays in the first-level cache.
    `block_phasors` (3 n_groups,) is the phase of one block, and `lane_phasors` (3 n_groups, 16) the
    cosines and sines within a line. `window` is padded with zeros to whole blocks. The next segment is
    prefetched during the arithmetic.
    """
    n_groups, n_pairs, _ = basis.shape
    length = segments.length
    block = 2 * LINE_SAMPLES * n_pairs
    in_place = segments.step == 1 and segments.trend != LINEAR_TREND
    n_unpadded = length // block * block if in_place else 0
    prefetch_step = 1 + segments.hop * 2 * LINE_SAMPLES // (len(window) * max(n_groups, 1))
    sample_rows = segments.samples.reshape(1, -1)  # Numba 0.62 cannot compile samples[None]
    values = np.zeros(len(window))
    folded = np.zeros((n_pairs, 2 * LINE_SAMPLES))
    transform = np.zeros((n_groups * GROUP_FREQUENCIES, 2 * LINE_SAMPLES))
    for slot in range(start, stop):
        row, part = divmod(slot, segments.n_parts)
        for segment in range(part * segments.per_part, min((part + 1) * segments.per_part, segments.per_row)):
            sample = _get_first_sample(segments, row, segment)
            source = segments.samples[sample : sample + length]
            prefetch_index = sample + length
            if in_place:
                offset = _compute_offset(source, segments.trend)
                for n in range(n_unpadded, length):
                    values[np.uint64(n)] = source[np.uint64(n)]
            else:
                offset = _copy_segment(segments, sample, values)
            if segments.skip_gaps and math.isnan(offset):
                continue
            segment_counts[slot] += 1
            for first in range(0, len(window), block):
                if first < n_unpadded:
                    _fold_block(source, offset, window, first, folded)
                else:
                    _fold_block(values, offset, window, first, folded)
                prefetch_index = _add_block(
                    folded, basis, block_phasors, transform, sample_rows, prefetch_index, prefetch_step
                )
            _add_transform_power(transform, lane_phasors, sums[slot])
