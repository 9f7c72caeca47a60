"""Forward selection of features by Bayes risk and feature cost."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from modalcore._core.threads import Progress
from modalcore._core.validation import validate_float, validate_option
from modalcore.risk.classifiers import map_fits
from modalcore.risk.evaluation import TIE_STD_ERRORS, Risk, RiskSampler, estimate_risks
from modalcore.risk.rules.learned import LearnedRule, TrainingSet
from modalcore.risk.sampling import SEARCH_START_ROW

_MAX_VALIDATION_SAMPLES = 1_000_000


@dataclass(frozen=True, eq=False)
class FeatureSelection:
    """The result of `Study.select_features`.

    Attributes
    ----------
    order : tuple of str
        All the candidate features, in the order of their selection.
    risks : tuple of Risk
        ``risks[i]`` is the risk of a rule on ``order[: i + 1]``, on samples not used for the selection.
    totals : ndarray, shape (n_features,)
        Those risks, plus the cumulative cost of the features.
    features : tuple of str
        The shortest prefix of `order` whose total is within two standard errors of the minimum.
    """

    order: tuple[str, ...]
    risks: tuple[Risk, ...] = field(repr=False)
    totals: np.ndarray = field(repr=False)
    features: tuple[str, ...]


def select_features(
    training_set: TrainingSet,
    sampler: RiskSampler,
    method: str,
    feature_costs: Mapping[str, float] | None,
    n_samples: int,
    progress: Progress | None,
) -> FeatureSelection:
    """Run forward selection, with separate samples for training, validation and the reported risks."""
    names = training_set.features
    column_costs = _validate_feature_costs(feature_costs, names)
    n_validation_samples = min(n_samples, _MAX_VALIDATION_SAMPLES)
    training_set.check_sample_memory(n_validation_samples)
    samples, _, expected_costs, _ = sampler.draw_scored_samples(SEARCH_START_ROW, n_validation_samples)
    points = training_set.compute_points(samples)
    extra_alarm_cost = expected_costs.if_alarm - expected_costs.if_silent
    selected: list[int] = []
    rules = []

    def evaluate_column(column: int) -> tuple[float, int, LearnedRule]:
        columns = [*selected, column]
        rule = training_set.fit_rule(method, columns)
        log_ratio, missed_cost = rule.score_points(points.take(columns, axis=1))
        alarm = rule.context.build_assessment(log_ratio, missed_cost).alarm
        return (extra_alarm_cost * alarm).mean() + column_costs[column], column, rule

    while len(selected) < len(names):
        remaining = [column for column in range(len(names)) if column not in selected]
        _, best_column, best_rule = min(map_fits(evaluate_column, remaining))
        selected.append(best_column)
        rules.append(best_rule)
        if progress:
            progress(len(selected), len(names))
    order = tuple(names[column] for column in selected)
    risks = estimate_risks(sampler, rules, n_samples)
    totals = column_costs[selected].cumsum() + [risk.value for risk in risks]
    std_errors = np.array([risk.paired_std_error(risks[totals.argmin()]) for risk in risks])
    n_kept = 1 + np.flatnonzero(totals <= totals.min() + TIE_STD_ERRORS * std_errors)[0]
    return FeatureSelection(order, tuple(risks), totals, order[:n_kept])


def _validate_feature_costs(feature_costs: Mapping[str, float] | None, names: tuple[str, ...]) -> np.ndarray:
    """Return the cost of each feature in `names`."""
    column_costs = np.zeros(len(names))
    if feature_costs is not None:
        for name, cost in feature_costs.items():
            column = names.index(validate_option("feature_costs", name, names))
            column_costs[column] = validate_float(name, cost, minimum=0)
    return column_costs
