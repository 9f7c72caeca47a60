"""Miner damage at every point, fused with the expansion of the field."""

from typing import NamedTuple

import numpy as np

from modalcore_kernels.core.jit import inline, kernel, subroutine
from modalcore_kernels.core.simd import load, splat, store
from modalcore_kernels.reconstruction.rainflow import close_cycles

STRIP_FRAMES = 12
STRIP_POINTS = 4
_MAX_INTEGER_SLOPE = 15


class CurveParameters(NamedTuple):
    """A cycle of range r >= `cutoff_range` does the damage (r / knee_range) ** slope / knee_cycles."""

    knee_range: float
    knee_cycles: float
    upper_slope: float
    lower_slope: float
    cutoff_range: float


@inline
def _raise_to_integer(base: float, exponent: int) -> float:
    square = base * base
    fourth = square * square
    low = (base if exponent & 1 else 1.0) * (square if exponent & 2 else 1.0)
    return low * (fourth if exponent & 4 else 1.0) * (fourth * fourth if exponent & 8 else 1.0)


@subroutine
def _sum_damage(starts: np.ndarray, ends: np.ndarray, n_cycles: int, curve: CurveParameters) -> float:
    """Return the Miner sum of full cycles. With integer slopes, the usual case, the loop is vectorised."""
    upper = int(curve.upper_slope)
    lower = int(curve.lower_slope)
    scale = 1 / curve.knee_range
    total = 0.0
    if upper == curve.upper_slope and lower == curve.lower_slope and max(upper, lower) <= _MAX_INTEGER_SLOPE:
        for index in range(n_cycles):
            cycle_range = abs(ends[index] - starts[index])
            ratio = cycle_range * scale
            damage = _raise_to_integer(ratio, upper) if ratio >= 1 else _raise_to_integer(ratio, lower)
            total += damage if cycle_range >= curve.cutoff_range else 0.0
    else:
        for index in range(n_cycles):
            cycle_range = abs(ends[index] - starts[index])
            if cycle_range >= curve.cutoff_range:
                ratio = cycle_range * scale
                total += ratio ** (curve.upper_slope if ratio >= 1 else curve.lower_slope)
    return total / curve.knee_cycles


@subroutine
def _expand_points(shapes: np.ndarray, strips: np.ndarray, histories: np.ndarray) -> None:
    """Set `histories` (4, n_frames) to `shapes.T @ coordinates`, with 4 x 12 sums in registers."""
    for strip in range(len(strips)):
        a0 = a1 = a2 = b0 = b1 = b2 = c0 = c1 = c2 = d0 = d1 = d2 = splat(0.0)
        for term in range(len(shapes)):
            first = load(strips, (strip, term, 0))
            second = load(strips, (strip, term, 4))
            third = load(strips, (strip, term, 8))
            weight = shapes[term, 0]
            a0, a1, a2 = a0 + weight * first, a1 + weight * second, a2 + weight * third
            weight = shapes[term, 1]
            b0, b1, b2 = b0 + weight * first, b1 + weight * second, b2 + weight * third
            weight = shapes[term, 2]
            c0, c1, c2 = c0 + weight * first, c1 + weight * second, c2 + weight * third
            weight = shapes[term, 3]
            d0, d1, d2 = d0 + weight * first, d1 + weight * second, d2 + weight * third
        sums = (a0, a1, a2, b0, b1, b2, c0, c1, c2, d0, d1, d2)
        for index in range(12):
            store(histories, (index // 3, STRIP_FRAMES * strip + 4 * (index % 3)), sums[index])


@kernel
def accumulate_damage(
    shapes: np.ndarray,
    strips: np.ndarray,
    residues: np.ndarray,
    offsets: np.ndarray,
    curve: CurveParameters,
    closed_damage: np.ndarray,
) -> np.ndarray:
    """Add the damage of the cycles that the next frames close at each point, and return the new residues.

    `shapes` is (n_points / 4, n_coordinates, 4), and `strips` (n_frames / 12, n_coordinates, 12).
    The residue of point p is `residues[offsets[p] : offsets[p + 1]]`, and `offsets` is updated. Only four
    points' histories exist at a time, so they are counted straight from the cache.
    """
    n_points = len(closed_damage)
    n_frames = STRIP_FRAMES * len(strips)
    histories = np.empty((STRIP_POINTS, n_frames))
    capacity = 0
    for point in range(n_points):
        capacity = max(capacity, offsets[point + 1] - offsets[point] + n_frames + 2)
    buffers = np.empty((4, capacity))
    flags = np.empty(capacity, np.uint8)
    stack = buffers[0]
    updated = np.empty(len(residues) + 8 * n_points)
    first = 0
    for point in range(n_points):
        depth = offsets[point + 1] - first
        for index in range(depth):
            stack[index] = residues[first + index]
        if point % STRIP_POINTS == 0:
            _expand_points(shapes[point // STRIP_POINTS], strips, histories)
        history = histories[point % STRIP_POINTS]
        depth, n_cycles = close_cycles(history, stack, depth, buffers[1], flags, buffers[2], buffers[3])
        closed_damage[point] += _sum_damage(buffers[2], buffers[3], n_cycles, curve)
        first = offsets[point + 1]
        position = offsets[point]
        if position + depth > len(updated):
            previous = updated
            updated = np.empty(2 * (position + depth))
            for index in range(position):
                updated[index] = previous[index]
        for index in range(depth):
            updated[position + index] = stack[index]
        offsets[point + 1] = position + depth
    return updated[: offsets[n_points]]


@kernel
def summarize_residues(
    residues: np.ndarray,
    offsets: np.ndarray,
    curve: CurveParameters,
    damage: np.ndarray,
    max_ranges: np.ndarray,
) -> None:
    """Add the damage of each residue's half cycles. The largest range of a history is among them."""
    for point in range(len(damage)):
        residue = residues[offsets[point] : offsets[point + 1]]
        damage[point] += 0.5 * _sum_damage(residue, residue[1:], len(residue) - 1, curve)
        for index in range(len(residue) - 1):
            max_ranges[point] = max(max_ranges[point], abs(residue[index + 1] - residue[index]))
