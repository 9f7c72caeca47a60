"""Four-point rainflow counting.

A residue is the sequence of reversals that close no cycle yet, ending in the latest sample. Counting can
resume from it, and the residues of consecutive blocks, counted as one signal, give the remaining cycles.
"""

import numpy as np

from modalcore_kernels.core.bits import count_trailing_zeros, mask_to_bits
from modalcore_kernels.core.jit import exact_kernel, inline, subroutine
from modalcore_kernels.core.simd import WIDTH, any_lane, load, splat

_WORD_SAMPLES = 64
_CHUNK_SAMPLES = 2048
_MIN_SWEEP_VALUES = 24


@inline
def _append_value(values: np.ndarray, n_values: int, value: float) -> int:
    """Extend a sequence of reversals whose last entry is the latest sample, and return its length."""
    if n_values and value == values[n_values - 1]:
        return n_values
    if n_values > 1 and (value > values[n_values - 1]) == (values[n_values - 1] > values[n_values - 2]):
        n_values -= 1
    values[n_values] = value
    return n_values + 1


@inline
def _append_reversals(samples: np.ndarray, values: np.ndarray, n_values: int) -> int:
    """Do as `_append_value` for each sample, visiting only the bits at which a word of directions changes."""
    n_values = _append_value(values, n_values, samples[0])
    start = 0
    while start + _WORD_SAMPLES < len(samples):
        rising = np.uint64(0)
        ties = splat(0.0) != 0.0
        for offset in range(0, _WORD_SAMPLES, WIDTH):
            earlier = load(samples, start + offset)
            later = load(samples, start + offset + 1)
            rising |= mask_to_bits(later > earlier) << np.uint64(offset)
            ties |= later == earlier
        if any_lane(ties) or n_values < 2:
            for index in range(start + 1, start + _WORD_SAMPLES + 1):
                n_values = _append_value(values, n_values, samples[index])
        else:
            was_rising = np.uint64(values[n_values - 1] > values[n_values - 2])
            changes = rising ^ (rising << np.uint64(1) | was_rising)
            position = np.uint64(n_values - 1)
            while changes:
                values[position] = samples[np.uint64(start) + count_trailing_zeros(changes)]
                position += np.uint64(1)
                changes &= changes - np.uint64(1)
            values[position] = samples[start + _WORD_SAMPLES]
            n_values = np.int64(position) + 1  # type: ignore[assignment]
        start += _WORD_SAMPLES
    for index in range(start + 1, len(samples)):
        n_values = _append_value(values, n_values, samples[index])
    return n_values


@inline
def _remove_inner_cycles(
    values: np.ndarray, n_values: int, flags: np.ndarray, starts: np.ndarray, ends: np.ndarray
) -> int:
    """Remove every range that is smaller than both of its neighbours, and return the number removed."""
    flags[0] = flags[n_values - 2] = flags[n_values - 1] = 0
    for index in range(n_values - 3):
        inner = abs(values[index + 2] - values[index + 1])
        is_closed = inner < abs(values[index + 3] - values[index + 2])  # strict, so that no two overlap
        flags[index + 1] = is_closed & (inner <= abs(values[index + 1] - values[index]))
    n_cycles = np.uint64(0)
    n_kept = np.uint64(1)
    previous = values[0]
    for index in range(n_values - 1):
        value = values[index + 1]
        ends_cycle = np.uint64(flags[index])
        starts[n_cycles] = previous
        ends[n_cycles] = value
        n_cycles += ends_cycle
        values[n_kept] = value
        n_kept += np.uint64(1) - ends_cycle - np.uint64(flags[index + 1])
        previous = value
    return np.int64(n_cycles)  # type: ignore[return-value]


@subroutine
def close_cycles(
    samples: np.ndarray,
    stack: np.ndarray,
    depth: int,
    values: np.ndarray,
    flags: np.ndarray,
    starts: np.ndarray,
    ends: np.ndarray,
) -> tuple[int, int]:
    """Continue the residue `stack[:depth]` with `samples`. Returns its new depth and the number of cycles.

    Each closed cycle goes from `starts[i]` to `ends[i]`. `values` and `flags` are workspace. The usual stack
    mispredicts a branch at most reversals, so branch-free sweeps remove most cycles before it runs.
    """
    n_resumed = min(depth, 2)
    depth -= n_resumed
    for index in range(n_resumed):
        values[index] = stack[depth + index]
    n_values = _append_reversals(samples, values, n_resumed)

    n_cycles = 0
    while n_values > _MIN_SWEEP_VALUES:
        n_removed = _remove_inner_cycles(values, n_values, flags, starts[n_cycles:], ends[n_cycles:])
        n_cycles += n_removed
        n_values -= 2 * n_removed
        if 10 * n_removed < n_values:
            break

    for index in range(n_values):
        value = values[index]
        while depth > 2:
            start = stack[np.uint64(depth - 2)]
            end = stack[np.uint64(depth - 1)]
            if abs(end - start) > min(abs(value - end), abs(start - stack[np.uint64(depth - 3)])):
                break
            starts[np.uint64(n_cycles)] = start
            ends[np.uint64(n_cycles)] = end
            n_cycles += 1
            depth -= 2
        stack[np.uint64(depth)] = value
        depth += 1
    return depth, n_cycles


@exact_kernel
def count_closed_cycles(
    samples: np.ndarray, stack: np.ndarray, depth: int, ranges: np.ndarray, means: np.ndarray
) -> tuple[int, int]:
    """Write the closed cycles of `samples`, continuing `stack[:depth]`. Returns the depth and their count.

    `stack` needs room for `depth + len(samples)` values, and `ranges` and `means` for half as many.
    The count is -1 if a sample is not finite.
    """
    values = np.empty(_CHUNK_SAMPLES + 2)
    flags = np.empty(len(values), np.uint8)
    n_total = 0
    for first in range(0, len(samples), _CHUNK_SAMPLES):
        chunk = samples[first : first + _CHUNK_SAMPLES]
        is_finite = True
        for index in range(len(chunk)):
            is_finite &= abs(chunk[index]) < np.inf
        if not is_finite:
            return depth, -1
        starts = ranges[n_total:]
        ends = means[n_total:]
        depth, n_cycles = close_cycles(chunk, stack, depth, values, flags, starts, ends)
        for index in range(n_cycles):
            start = starts[index]
            starts[index] = abs(ends[index] - start)
            ends[index] = 0.5 * (ends[index] + start)
        n_total += n_cycles
    return depth, n_total
