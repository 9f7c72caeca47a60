"""Rainflow counting by the three-point steps of ASTM E1049, one reversal at a time."""

from collections import Counter
from itertools import groupby, pairwise


def find_reversals(signal):
    values = [float(value) for value, _ in groupby(signal)]
    inner = [b for a, b, c in zip(values, values[1:], values[2:], strict=False) if (b - a) * (c - b) < 0]
    return values if len(values) < 2 else [values[0], *inner, values[-1]]


def count_cycles_by_astm(signal):
    """Return the count of each (range, mean)."""
    counts = Counter()
    points = []
    for reversal in find_reversals(signal):
        points.append(reversal)
        while len(points) >= 3 and abs(points[-1] - points[-2]) >= abs(points[-2] - points[-3]):
            key = abs(points[-2] - points[-3]), (points[-2] + points[-3]) / 2
            if len(points) == 3:
                counts[key] += 0.5
                del points[0]
            else:
                counts[key] += 1
                del points[-3:-1]
    for start, end in pairwise(points):
        counts[abs(end - start), (end + start) / 2] += 0.5
    return counts


def tabulate_cycles(*results):
    """Return the count of each (range, mean) in `Cycles` objects."""
    counts = Counter()
    for cycles in results:
        for cycle_range, mean, count in zip(cycles.ranges, cycles.means, cycles.counts, strict=True):
            counts[cycle_range, mean] += count
    return counts
