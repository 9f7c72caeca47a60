"""The outcome of a state comparison, from its shifts, its accuracy and its placebos."""

from __future__ import annotations

import math
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any, Literal

import numpy as np

from modalcore.condition.forest_study import Estimate, ForestStudy
from modalcore.condition.shifts import MIN_UNITS, FeatureShifts

Outcome = Literal["changed", "ordinary", "undetected", "inconclusive"]
_MIN_STANDARD_ERRORS = 2.0
_MIN_SEPARATION_RATIO = 2.0
_SIGNIFICANCE = 0.005
_MIN_ORDINARY_RATIO = 3.0
_DRIFT_RATIO = 7.0
_MAX_LISTED_FEATURES = 3
# These are sizes of shifts of natural frequencies, in percent.
_MIN_PERCENT = 0.3
_SEASON_PERCENT = 3.5
_FROST_PERCENT = 15.0
_SEASON_TO_DRIFT_RATIO = 20.0
_SEASON_DAYS = 90
_MIN_YEAR_DAYS = 330
_CONCLUSIONS = {
    "changed": "The change is larger than the structure's ordinary variation",
    "ordinary": "The change is not clearly larger than the structure's ordinary variation",
    "undetected": "No change is detected",
    "inconclusive": "The comparison is inconclusive",
}


@dataclass(frozen=True)
class ComparisonContext:
    """The features' names, and what is known of the conditions under which the states were measured."""

    names: list[str]
    has_environment: bool
    first_span_days: float = 0.0
    separation_days: float = math.inf
    """The time between the states' medians."""


@dataclass(frozen=True, eq=False)
class Placebo:
    """The same study of one state's early half against its late half, between which nothing was done.

    Attributes
    ----------
    state : object
        The state's label.
    study : ForestStudy
        The held-out results, with the late half as the second class.
    accuracy : Estimate
        The balanced accuracy, for which chance is 0.5, as ``value`` and ``std_error``.
    """

    state: Any
    study: ForestStudy
    accuracy: Estimate


def compute_accuracy_near_change(study: ForestStudy) -> Estimate:
    """Return the balanced accuracy on the halves of the two states that are nearest in time.

    They lie as far apart as a placebo's halves, so a steady drift scores the same on both.
    """
    grouping = study.grouping
    is_earlier, is_later = sorted(
        (~study.is_second, study.is_second), key=lambda rows: np.median(grouping.time_rank[rows])
    )
    is_near = np.zeros(len(study.is_second), bool)
    is_near[is_earlier] = grouping.is_in_later_half(is_earlier)
    is_near[is_later] = ~grouping.is_in_later_half(is_later)
    return study.balanced_accuracy(is_near)


def decide_outcome(
    study: ForestStudy,
    placebos: tuple[Placebo, ...] | None,
    shifts: FeatureShifts,
    context: ComparisonContext,
) -> tuple[Outcome, str]:
    """Return the outcome and its text. `placebos` is None if none was requested."""
    forest_outcome, forest_evidence = _judge_forests(study, placebos)
    if placebos is None:
        outcome: Outcome = "undetected" if forest_outcome == "undetected" else "inconclusive"
        reason = "" if outcome == "undetected" else ": no placebo was run"
        return outcome, f"{_CONCLUSIONS[outcome]}{reason}. {forest_evidence}"
    outcome, reason = _judge_shifts(shifts, context)
    if outcome == "undetected" and forest_outcome != "undetected":
        outcome = "ordinary"
    is_steady = not (shifts.drift > 2 * shifts.std_error).any()
    if outcome == "ordinary" and is_steady and not (shifts.is_relative or context.has_environment):
        # With no drift to mislead them, the forests also see changes that leave the means in place.
        outcome = "ordinary" if forest_outcome == "undetected" else forest_outcome
        if outcome == "changed":
            reason = "the features' distribution changed, though no mean clearly did"
        elif outcome == "inconclusive":
            reason = "there are too few records to tell the change from ordinary variation"
    if outcome == "inconclusive" and np.isnan(shifts.shift).all() and forest_outcome == "undetected":
        outcome = "undetected"
    return outcome, f"{_CONCLUSIONS[outcome]}: {reason}. {forest_evidence}"


def compute_change_limits(shifts: FeatureShifts) -> np.ndarray:
    """Return the size beyond which each feature's shift is neither noise nor ordinary variation."""
    limits = np.maximum(_compute_noise_limits(shifts), _MIN_ORDINARY_RATIO * shifts.ordinary)
    if not shifts.is_relative:
        return np.maximum(limits, _compute_drift_limits(shifts))
    if shifts.is_adjusted:  # whatever else moves one mode may move another in another season
        limits = np.maximum(limits, min(_DRIFT_RATIO * np.nan_to_num(shifts.drift).max(), _SEASON_PERCENT))
    return np.maximum(limits, _MIN_PERCENT)


def _compute_drift_limits(shifts: FeatureShifts) -> np.ndarray:
    """Return how far the drift within the states could go on between them."""
    return _DRIFT_RATIO * np.minimum(shifts.drift, shifts.ordinary)


def _compute_noise_limits(shifts: FeatureShifts) -> np.ndarray:
    from scipy.special import stdtrit

    return -stdtrit(shifts.degrees_of_freedom, _SIGNIFICANCE / 2 / len(shifts.shift)) * shifts.std_error


def _compute_season_limits(shifts: FeatureShifts, context: ComparisonContext) -> np.ndarray:
    """Return the shift that a season, which the first state did not see, could cause."""
    if shifts.is_adjusted:
        return np.zeros(len(shifts.shift))
    limits = np.maximum(2 * shifts.environment_effect * np.sign(shifts.shift), _compute_drift_limits(shifts))
    if not shifts.is_relative:
        return limits
    rises = shifts.shift[~np.isnan(shifts.shift)]
    is_common_rise = len(rises) > 1 and rises.min() > 0 and 2 * np.median(rises) > rises.max()
    percent = _FROST_PERCENT if is_common_rise else _SEASON_PERCENT
    if not context.has_environment:
        if context.first_span_days >= _MIN_YEAR_DAYS:
            return np.zeros(len(limits))
        # Features that do not drift within the states give no reason to suspect the weather.
        percent *= min(_SEASON_TO_DRIFT_RATIO * np.nanmax(shifts.drift) / _SEASON_PERCENT, 1)
        percent *= math.sqrt(min(context.separation_days / _SEASON_DAYS, 1))
    return np.clip(limits, percent, _FROST_PERCENT)


def _judge_shifts(shifts: FeatureShifts, context: ComparisonContext) -> tuple[Outcome, str]:
    """Return the outcome that the shifts give, and the reason."""
    sizes = abs(shifts.shift)
    is_lost = (shifts.presence.max(axis=0) >= 0.5) & (shifts.presence.min(axis=0) < 0.1)
    lost_reason = ""
    if is_lost.any():
        column = is_lost.argmax()
        before, after = shifts.presence[:, column]
        lost_reason = f"{context.names[column]} is in {before:.0%} of the rows before, and {after:.0%} after"
    if np.isnan(sizes).all():
        return "inconclusive", lost_reason or f"each state needs at least {MIN_UNITS} records"

    def describe_shifts(is_selected: np.ndarray, count: int = _MAX_LISTED_FEATURES) -> str:
        ranking = np.argsort(-sizes if shifts.is_relative else -sizes / (limits + 1e-300), kind="stable")
        columns = ranking[is_selected[ranking]]
        text = "; ".join(_describe_shift(shifts, context.names[column], column) for column in columns[:count])
        if count > 1 and len(columns) > count:
            text += f"; and {len(columns) - count} more"
        return f"at equal environment, {text}" if shifts.is_adjusted else text

    limits = compute_change_limits(shifts)
    season_limits = _compute_season_limits(shifts, context)
    is_changed = sizes > np.maximum(limits, season_limits)
    if is_changed.any():
        return "changed", describe_shifts(is_changed)
    is_significant = sizes > _compute_noise_limits(shifts)
    if context.has_environment and not shifts.is_adjusted and is_significant.any():
        return "inconclusive", (
            f"{describe_shifts(is_significant)}. The states share too little of the environment's range to "
            "tell season from state"
        )
    if (sizes > limits).any():
        return "inconclusive", (
            f"{describe_shifts(sizes > limits)}. The features drift, and another season could shift them as "
            "far. Give the temperature as the environment, to tell season from state"
        )
    if lost_reason:
        return "inconclusive", f"{lost_reason}. The structure, its load or its sensors may have changed"
    if is_significant.any():
        return "ordinary", describe_shifts(is_significant, 1)
    return "undetected", describe_shifts(~np.isnan(sizes), 1)


def _describe_shift(shifts: FeatureShifts, name: str, column: int) -> str:
    shift = shifts.shift[column]
    std_error = shifts.std_error[column]
    resolution = max(std_error, abs(shift) / 1000) or 1.0
    decimals = max(-math.floor(math.log10(resolution)), 0)
    unit = "%" if shifts.is_relative else ""
    ordinary = max(shifts.ordinary[column], std_error)
    return (
        f"{name} {'rose' if shift > 0 else 'fell'} by {abs(shift):.{decimals}f} "
        f"± {std_error:.{decimals}f}{unit}, against {ordinary:.{decimals}f}{unit} within a state"
    )


def _judge_forests(study: ForestStudy, placebos: tuple[Placebo, ...] | None) -> tuple[Outcome, str]:
    """Return the outcome that the held-out accuracies give, and a sentence with them."""
    overall = study.balanced_accuracy()
    evidence = f"Forests tell held-out rows apart with {overall.value:.1%} balanced accuracy"
    if overall.value - 0.5 <= _MIN_STANDARD_ERRORS * overall.std_error:
        return "undetected", f"{evidence}, which is within reach of chance."
    if not placebos:
        return "inconclusive", f"{evidence}."
    near_change = compute_accuracy_near_change(study)
    placebo_accuracy = max(placebo.accuracy for placebo in placebos)
    margin = near_change.value - max(placebo_accuracy.value, 0.5)
    min_separation = _MIN_SEPARATION_RATIO * _compute_separation(placebo_accuracy.value)
    outcome: Outcome = "changed"
    if _compute_separation(near_change.value) <= min_separation:
        outcome = "ordinary"
    elif margin <= _MIN_STANDARD_ERRORS * math.hypot(near_change.std_error, placebo_accuracy.std_error):
        outcome = "inconclusive"
    return outcome, (
        f"{evidence} ({near_change.value:.1%} nearest the change), "
        f"against {placebo_accuracy.value:.1%} for early and late rows of one state."
    )


def _compute_separation(accuracy: float) -> float:
    """Return half the distance, in standard deviations, between two normal classes with this accuracy."""
    return NormalDist().inv_cdf(min(max(accuracy, 0.5), 1 - 1e-4))
