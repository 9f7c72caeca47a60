"""The matching of a record's identified frequencies to reference frequencies.

Only frequencies are compared, since a change of one sensor's gain changes every mode shape.
"""

from collections.abc import Sequence

import numpy as np

_MAX_COMMON_SHIFT = 0.3  # all shifts are differences of natural logarithms
_MAX_MODE_SHIFT = 0.15
_TOLERANCE = 0.02
_MIN_REGULAR_FRACTION = 0.7
_MIN_OCCASIONAL_COUNT = 2


def match_frequencies(
    frequencies: np.ndarray, references: Sequence[float], other_references: Sequence[float] = ()
) -> np.ndarray:
    """Return the entry of `frequencies` for each reference, or NaN.

    `other_references` are modes that occur now and then. They take part in the matching, so that none of
    them is mistaken for an absent neighbour.
    """
    from scipy.optimize import linear_sum_assignment

    matches = np.full(len(references) + len(other_references), np.nan)
    if len(frequencies):
        shifts = np.log(frequencies) - np.log([*references, *other_references])[:, None]
        distances = abs(shifts - _estimate_common_shift(shifts[: len(references)]))
        # A concave cost leaves most modes in place, where a convex one would move a whole chain of them.
        gains = np.log1p((_MAX_MODE_SHIFT / _TOLERANCE) ** 2) - np.log1p(np.square(distances / _TOLERANCE))
        gains[len(references) :] -= np.log(2)
        gains[len(references) :][distances[len(references) :] > 2 * _TOLERANCE] = 0
        rows, columns = linear_sum_assignment(np.maximum(gains, 0), maximize=True)
        is_match = gains[rows, columns] > 0
        matches[rows[is_match]] = frequencies[columns[is_match]]
    return matches[: len(references)]


def _estimate_common_shift(shifts: np.ndarray) -> float:
    """Return the shift, such as a frost's, that aligns most references. It must gain more than one mode."""
    candidates = np.append(0.0, shifts[abs(shifts) < _MAX_COMMON_SHIFT])
    closeness = np.exp(-0.5 * np.square((shifts - candidates[:, None, None]) / _TOLERANCE))
    scores = closeness.max(axis=2).sum(axis=1) - 1.1 * (1 - np.exp(-abs(candidates) / (2 * _TOLERANCE)))
    return float(candidates[scores.argmax()])


def cluster_frequencies(frequency_sets: Sequence[np.ndarray]) -> tuple[list[float], list[float]]:
    """Return the frequencies that most of the sets hold, and those that only some do."""
    fullest_sets = sorted(frequency_sets, key=len)
    anchor = np.log(fullest_sets[len(fullest_sets) * 3 // 4])
    remaining = []
    for frequencies in filter(len, frequency_sets):
        logs = np.log(frequencies)
        remaining.append(logs - _estimate_common_shift(logs - anchor[:, None]) if len(anchor) else logs)
    regular: list[float] = []
    occasional: list[float] = []
    while remaining:
        candidates = np.concatenate(remaining)
        distances = np.array([abs(logs - candidates[:, None]).min(axis=1) for logs in remaining])
        centre = candidates[np.maximum(1 - np.square(distances / _TOLERANCE), 0).sum(axis=0).argmax()]
        members = []
        for index, logs in enumerate(remaining):
            nearest = abs(logs - centre).argmin()
            if abs(logs[nearest] - centre) < _TOLERANCE:
                members.append(logs[nearest])
                remaining[index] = np.delete(logs, nearest)
        frequency = float(f"{np.exp(np.median(members)):.4g}")
        if len(members) >= _MIN_REGULAR_FRACTION * len(frequency_sets):
            regular.append(frequency)
        elif len(members) >= _MIN_OCCASIONAL_COUNT:
            occasional.append(frequency)
        remaining = list(filter(len, remaining))
    return sorted(set(regular)), sorted(occasional)
