"""The shift of each feature between two states, beside its variation within them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from modalcore.condition.inputs import average_groups, group_rows
from modalcore.condition.moments import compute_centre_and_scale
from modalcore.condition.splits import Grouping

MIN_UNITS = 3
"""The number of records, or rows, that a feature needs in each state."""
_BLOCK_COUNT = 8
_MIN_DRIFT_VARIANCE_RATIO = 2.5
_MAX_RELATIVE_SPREAD = 0.2
_MIN_OVERLAP_FRACTION = 0.2
_MIN_OVERLAP_UNITS = 8
_RANGE_MARGIN = 0.05
_MAX_KNOTS = 5
_UNITS_PER_KNOT = 25


@dataclass(frozen=True, eq=False, repr=False)
class FeatureShifts:
    """How far each feature moved from the first state to the second.

    The arrays have shape (n_features,). They are in percent of the first state's mean if `is_relative`, and
    otherwise in the features' units. They are NaN for a feature that a state lacks.

    Attributes
    ----------
    shift : ndarray
        The second state's mean less the first's, at equal environment if `is_adjusted`.
    std_error : ndarray
        Its standard error, from blocks of time.
    ordinary : ndarray
        The furthest that an eighth of a state lies from that state's level, beyond noise. For the first
        state only the direction of the shift counts, and for the second a steady growth does not.
    drift : ndarray
        The standard deviation of the slow variation within the states.
    environment_effect : ndarray
        The shift that the environment's trend predicts. It is zero without an environment.
    presence : ndarray, shape (2, n_features)
        The fraction of each state's rows that have the feature.
    degrees_of_freedom : int
        Those of `std_error`.
    is_relative : bool
        Whether the features are positive and vary by under 20%, as natural frequencies do.
    is_adjusted : bool
        Whether an environment was given, and the states share enough of its range to remove its effect.
    """

    shift: np.ndarray
    std_error: np.ndarray
    ordinary: np.ndarray
    drift: np.ndarray
    environment_effect: np.ndarray
    presence: np.ndarray
    degrees_of_freedom: int
    is_relative: bool
    is_adjusted: bool

    def __repr__(self) -> str:
        return f"FeatureShifts(shift={self.shift.round(3).tolist()}, is_relative={self.is_relative})"


class _StateSummary(NamedTuple):
    mean_variance: float
    excursion: float
    drift: float


def estimate_shifts(
    features: np.ndarray,
    is_second: np.ndarray,
    environment: np.ndarray,
    channel_indices: np.ndarray | None,
    records: Grouping,
    *,
    is_spectrum: bool,
) -> FeatureShifts:
    """Estimate the shifts of `features` (n_rows, n_features), which may hold NaN.

    `environment` has shape (n_rows, n_variables). The rows of each group of `records` are averaged first.
    """
    is_present = ~np.isnan(features)
    presence = np.array([is_present[is_second == state].mean(axis=0) for state in (0, 1)])
    level = average_groups(features, is_second.astype(int))[0]
    spread = np.sqrt(average_groups(np.square(features - level), is_second.astype(int))[0])
    is_relative = not (is_spectrum or (features <= 0).any() or (spread > _MAX_RELATIVE_SPREAD * level).any())
    values = 100 * (features / level - 1) if is_relative else features - level
    if channel_indices is not None:
        values = values - average_groups(values, channel_indices)[channel_indices]

    columns = np.hstack([values, environment])
    first, second = (_average_in_time_order(columns, records, is_second == state) for state in (0, 1))
    first, first_environment = np.hsplit(first, [values.shape[1]])
    second, second_environment = np.hsplit(second, [values.shape[1]])
    is_shared = _find_shared_environment(first_environment, second_environment)
    min_shared_count = max(_MIN_OVERLAP_UNITS, _MIN_OVERLAP_FRACTION * len(second))
    is_adjusted = bool(environment.shape[1] and is_shared.sum() >= min(min_shared_count, len(second)))

    results = np.full((5, values.shape[1]), np.nan)
    for column, (before, after) in enumerate(zip(first.T, second.T, strict=True)):
        effect = 0.0
        if environment.shape[1]:
            fitted_before, fitted_after = _fit_environment(before, first_environment, second_environment)
            is_known = ~np.isnan(fitted_after)
            effect = fitted_after[is_known].mean() - np.nanmean(fitted_before) if is_known.any() else 0.0
            if is_adjusted:
                before = before - fitted_before
                after = (after - fitted_after)[is_shared]
        before = before[~np.isnan(before)]
        after = after[~np.isnan(after)]
        if min(len(before), len(after)) < MIN_UNITS:
            continue
        shift = after.mean() - before.mean()
        sign = 1 if shift >= 0 else -1
        summaries = np.array(
            [_summarize(sign * before, may_grow=False), _summarize(sign * after, may_grow=True)]
        )
        results[:, column] = shift, np.sqrt(summaries[:, 0].sum()), *summaries[:, 1:].max(axis=0), effect
    shifts, std_errors, ordinary, drift, effects = results
    return FeatureShifts(
        shift=shifts,
        std_error=std_errors,
        ordinary=ordinary,
        drift=drift,
        environment_effect=effects,
        presence=presence,
        degrees_of_freedom=max(min(len(first), len(second), 2 * _BLOCK_COUNT) * 2 - 2, 1),
        is_relative=is_relative,
        is_adjusted=is_adjusted,
    )


def _average_in_time_order(columns: np.ndarray, records: Grouping, is_selected: np.ndarray) -> np.ndarray:
    order = np.flatnonzero(is_selected)[np.argsort(records.time_rank[is_selected])]
    return average_groups(columns[order], group_rows(records.group[order])[1])


def _find_shared_environment(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return a mask of the rows of `second` that lie within the range of `first`."""
    known = first[~np.isnan(first).any(axis=1)]
    if len(known) < MIN_UNITS or not first.shape[1]:
        return np.zeros(len(second), bool)
    lowest, highest = np.quantile(known, [0.01, 0.99], axis=0)
    margin = _RANGE_MARGIN * (highest - lowest)
    return ((second >= lowest - margin) & (second <= highest + margin)).all(axis=1)


def _fit_environment(values: np.ndarray, first: np.ndarray, second: np.ndarray) -> list[np.ndarray]:
    """Fit `values` to the first state's environment, and return the fit at both states' environments.

    The second state is not fitted, since damage that grows with the season would bend the curve.
    """
    is_known = ~np.isnan(values) & ~np.isnan(first).any(axis=1)
    if is_known.sum() < MIN_UNITS:
        return [np.full(len(first), np.nan), np.full(len(second), np.nan)]
    knot_count = np.clip(is_known.sum() // (_UNITS_PER_KNOT * first.shape[1]), 1, _MAX_KNOTS)
    centre, scale = compute_centre_and_scale(first[is_known])
    standardized = (np.vstack([first, second]) - centre) / scale
    knots = np.quantile((first[is_known] - centre) / scale, np.arange(1, knot_count) / knot_count, axis=0)
    hinges = [np.maximum(standardized - knot, 0) for knot in knots]
    basis = np.hstack([np.ones((len(standardized), 1)), standardized, *hinges])
    coefficients = np.linalg.lstsq(basis[: len(first)][is_known], values[is_known], rcond=1e-8)[0]
    return np.split(basis @ coefficients, [len(first)])


def _summarize(values: np.ndarray, *, may_grow: bool) -> _StateSummary:
    """Summarize one state's series, whose sign is such that the shift is positive."""
    from scipy.optimize import isotonic_regression

    block_count = min(_BLOCK_COUNT, len(values))
    blocks = np.arange(len(values)) * block_count // len(values)
    means = np.bincount(blocks, values) / np.bincount(blocks)
    noise_variance = np.square(np.diff(values)).mean() / 2 * block_count / len(values)
    deviations = abs(means - isotonic_regression(means).x) if may_grow else means - means.mean()
    variance = np.square(deviations).sum() / (block_count - 1)
    slow_variance = max(variance - _MIN_DRIFT_VARIANCE_RATIO * noise_variance, 0.0)
    excursion = deviations.max() * np.sqrt(slow_variance / variance) if slow_variance else 0.0
    return _StateSummary(max(variance, noise_variance) / block_count, excursion, np.sqrt(slow_variance))
