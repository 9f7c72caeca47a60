"""Bayes risk: the expected cost of deciding from a layout's measurements."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from modalcore._core.runner import run_tasks
from modalcore._core.threads import Progress
from modalcore.risk.costs import Criterion, ExpectedCosts
from modalcore.risk.layout import Layout
from modalcore.risk.mixture import Mixture, Whitening
from modalcore.risk.problem import DecisionProblem
from modalcore.risk.quadrature import build_damage_states
from modalcore.risk.rules.base import DecisionRule
from modalcore.risk.rules.context import compute_probabilities, compute_saturation_log_ratio
from modalcore.risk.rules.measurements import group_equal_rows
from modalcore.risk.sampling import Samples, draw_samples

TIE_STD_ERRORS = 2
_N_BATCHES = 64
# Chunks have equal sizes and are summed in order, so results do not depend on the thread count.
_MAX_CHUNK_ROWS = 256 * _N_BATCHES
_N_ROC_BINS = 1024
_MAX_PARTIAL_MIXTURES = 256


@dataclass(frozen=True, eq=False)
class Roc:
    """The receiver operating characteristic of a rule, as the threshold on its posterior decreases.

    Attributes
    ----------
    false_alarm_rate, detection_rate : ndarray, shape (n_points,)
        The curve, from (0, 0) to (1, 1).
    area : float
        Area under the curve.
    area_std_error : float
        DeLong's standard error of `area`.
    """

    false_alarm_rate: np.ndarray = field(repr=False)
    detection_rate: np.ndarray = field(repr=False)
    area: float
    area_std_error: float


@dataclass(frozen=True, eq=False, repr=False)
class Risk:
    """The expected cost and the error rates of one layout and rule, under the true prior.

    Costs are in the unit of `Costs`.

    Attributes
    ----------
    sensors : tuple of int
        Candidate indices.
    value : float
        Expected cost of the decision, without the sensors.
    std_error : float
        Standard error of `value`, and so also of `total`, `value_of_information` and `net_value`.
    sensor_cost : float
        Cost of the system and its sensors.
    no_monitoring : float
        Minimum expected cost when the prior alone decides.
    false_alarm_rate, false_alarm_std_error : float
        Fraction of healthy structures with an alarm, and its standard error.
    miss_rate, miss_std_error : float
        Fraction of damaged structures without an alarm, and its standard error.
    roc : Roc
        The ROC curve.
    batch_values : ndarray, shape (64,)
        `value` in each of 64 independent batches of the samples.
    """

    sensors: tuple[int, ...]
    value: float
    std_error: float
    sensor_cost: float
    no_monitoring: float
    false_alarm_rate: float
    false_alarm_std_error: float
    miss_rate: float
    miss_std_error: float
    roc: Roc
    batch_values: np.ndarray

    @property
    def total(self) -> float:
        """Expected cost including the system and its sensors."""
        return self.value + self.sensor_cost

    @property
    def value_of_information(self) -> float:
        """Expected saving against no monitoring, which is the break-even cost of the system."""
        return self.no_monitoring - self.value

    @property
    def net_value(self) -> float:
        """Expected saving after the cost of the system and its sensors."""
        return self.no_monitoring - self.total

    def paired_std_error(self, other: Risk) -> float:
        """Compute the standard error of the difference between two risks on common random numbers.

        Parameters
        ----------
        other : Risk
            A risk estimated with the same seed and sample count.

        Returns
        -------
        float
            Standard error of ``self.value - other.value``.
        """
        differences = self.batch_values - other.batch_values
        return float(differences.std(ddof=1) / np.sqrt(len(differences)))

    def __repr__(self) -> str:
        return (
            f"Risk(sensors={self.sensors}, value={self.value:.4g}, std_error={self.std_error:.2g}, "
            f"total={self.total:.4g}, false_alarm_rate={self.false_alarm_rate:.3g}, "
            f"miss_rate={self.miss_rate:.3g})"
        )


def compute_prior_risk(problem: DecisionProblem, sensors: np.ndarray, criterion: Criterion = "cost") -> Risk:
    """Return the exact risk of a layout that is empty or observes no mode."""
    probability = np.array(problem.prior.probability)
    costs = problem.costs.compute_expected_costs(1 - probability, probability, problem.mean_missed_cost)
    alarm_rate = float(costs.decide_alarm(criterion))
    value = float(costs.if_alarm if alarm_rate else costs.if_silent)
    return Risk(
        sensors=tuple(sensors.tolist()),
        value=value,
        std_error=0.0,
        sensor_cost=problem.costs.compute_layout_cost(sensors),
        no_monitoring=float(min(costs.if_silent, costs.if_alarm)),
        false_alarm_rate=alarm_rate,
        false_alarm_std_error=0.0,
        miss_rate=1 - alarm_rate,
        miss_std_error=0.0,
        roc=Roc(np.array([0.0, 1.0]), np.array([0.0, 1.0]), 0.5, 0.0),
        batch_values=np.full(_N_BATCHES, value),
    )


def build_damage_mixture(
    problem: DecisionProblem, layout: Layout, mode_mask: np.ndarray | None = None
) -> Mixture:
    """Return the density of the masked simulated modes given damage. Its values are the missed costs."""
    whitening = Whitening.from_layout(layout, layout.is_observable if mode_mask is None else mode_mask)
    compute_means = partial(layout.compute_means, problem.surrogate)
    states = build_damage_states(problem, compute_means, whitening)
    return Mixture(
        whitening, compute_means(states.scenario, states.severity), states.weight, states.missed_cost
    )


class ScoredSamples(NamedTuple):
    """Samples with their exact log likelihood ratios and importance-weighted expected costs."""

    samples: Samples
    log_ratio: np.ndarray
    expected_costs: ExpectedCosts
    is_identified: np.ndarray | None  # (n, n_modes), if the layout can miss an observable mode


class RiskSampler:
    """Draws measurements of one layout, with the contribution of each decision on them to the risk.

    That contribution is the decision's expected cost given the measurement (Rao-Blackwellization). It has
    the mean of the realized cost, and a much smaller variance.
    """

    def __init__(self, problem: DecisionProblem, layout: Layout, seed: int) -> None:
        self.problem = problem
        self.layout = layout
        self.seed = seed
        self.mixture = build_damage_mixture(problem, layout)
        self._partial_mixtures = {layout.is_observable.tobytes(): self.mixture}

    def draw_scored_samples(self, start_row: int, n_rows: int, *, is_exact: bool = False) -> ScoredSamples:
        """Draw and score rows. `is_exact` states that the decisions will use these same scores."""
        problem = self.problem
        probability = problem.prior.probability
        samples = draw_samples(problem, self.layout, n_rows, self.seed, start_row, features=False, modes=True)
        # Scoring can stop at a saturated posterior, unless the cost then depends on the damage state.
        always_repairs = is_exact and problem.costs.missed > problem.costs.repair
        can_exit_early = always_repairs or not problem.missed_cost_varies
        early_exit_score = compute_saturation_log_ratio(probability) if can_exit_early else np.inf
        is_identified = self._draw_identified_modes(start_row, n_rows)
        log_ratio, missed_cost = self._score_modes(samples._get_modes(), is_identified, early_exit_score)
        # Each state's density under the true prior, divided by the balanced sampling density.
        healthy_fraction, damaged_fraction = compute_probabilities(log_ratio)
        expected_costs = problem.costs.compute_expected_costs(
            healthy_fraction * (2 - 2 * probability),
            damaged_fraction * (2 * probability),
            missed_cost if problem.missed_cost_varies else problem.mean_missed_cost,
        )
        return ScoredSamples(samples, log_ratio, expected_costs, is_identified)

    def _draw_identified_modes(self, start_row: int, n_rows: int) -> np.ndarray | None:
        """Draw which modes are identified, on random numbers that all layouts share."""
        layout = self.layout
        if not layout.miss_probability[layout.is_observable].any():
            return None
        uniforms = np.random.default_rng([self.seed, start_row]).random((n_rows, layout.n_modes))
        return (uniforms >= layout.miss_probability) & layout.is_observable

    def _score_modes(
        self, modes: np.ndarray, is_identified: np.ndarray | None, early_exit_score: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the log likelihood ratios and the missed costs, given the identified modes alone."""
        if is_identified is None:
            return self.mixture.compute_log_ratio(modes, early_exit_score)
        log_ratio = np.zeros(len(modes))
        missed_cost = np.full(len(modes), self.problem.mean_missed_cost)
        for first_row, rows in group_equal_rows(is_identified):
            mode_mask = is_identified[first_row]
            if not mode_mask.any():
                continue
            mixture = self._partial_mixtures.get(mode_mask.tobytes())
            if mixture is None:
                mixture = build_damage_mixture(self.problem, self.layout, mode_mask)
                if len(self._partial_mixtures) < _MAX_PARTIAL_MIXTURES:
                    self._partial_mixtures[mode_mask.tobytes()] = mixture
            log_ratio[rows], missed_cost[rows] = mixture.compute_log_ratio(modes[rows], early_exit_score)
        return log_ratio, missed_cost


def estimate_risks(
    sampler: RiskSampler,
    rules: Sequence[DecisionRule | Criterion],
    n_samples: int,
    start_row: int = 0,
    progress: Progress | None = None,
) -> list[Risk]:
    """Estimate the risks of fitted rules, or of criteria on the exact likelihood, in constant memory."""
    is_exact = all(isinstance(rule, str) for rule in rules)
    n_chunks = math.ceil(n_samples / _MAX_CHUNK_ROWS)
    chunk_rows = _N_BATCHES * math.ceil(n_samples / n_chunks / _N_BATCHES)

    def evaluate_chunk(offset: int) -> np.ndarray:
        n_rows = min(chunk_rows, n_samples - offset)
        scored = sampler.draw_scored_samples(start_row + offset, n_rows, is_exact=is_exact)
        return np.array([_compute_statistics(rule, scored, sampler.problem) for rule in rules])

    totals: Any = sum(run_tasks(evaluate_chunk, range(0, n_samples, chunk_rows), progress=progress))
    return [_build_risk(sampler, statistics, n_samples) for statistics in totals]


def _compute_statistics(
    rule: DecisionRule | Criterion, scored: ScoredSamples, problem: DecisionProblem
) -> np.ndarray:
    """Return additive statistics: each batch's cost, the sum of squares, and a histogram.

    The histogram is a raveled `(score bin, state, decision)` array.
    """
    samples, log_ratio, expected_costs, _ = scored
    if isinstance(rule, str):
        alarm = expected_costs.decide_alarm(rule)
    else:
        alarm, log_ratio = _apply_rule(rule, scored, problem)
    cost = np.zeros(_N_BATCHES * math.ceil(len(alarm) / _N_BATCHES))
    cost[: len(alarm)] = np.where(alarm, expected_costs.if_alarm, expected_costs.if_silent)
    score_bins = ((log_ratio / (1 + np.abs(log_ratio)) + 1) * (_N_ROC_BINS / 2 - 1e-9)).astype(np.intp)
    histogram = np.bincount(4 * score_bins + 2 * samples.damaged + alarm, minlength=4 * _N_ROC_BINS)
    return np.hstack([cost.reshape(-1, _N_BATCHES).sum(axis=0), np.einsum("i,i->", cost, cost), histogram])


def _apply_rule(
    rule: DecisionRule, scored: ScoredSamples, problem: DecisionProblem
) -> tuple[np.ndarray, np.ndarray]:
    """Return a rule's alarms and log likelihood ratios. The prior decides if required modes are missing."""
    samples = scored.samples
    if scored.is_identified is None:
        assessment = rule.assess(samples.omega, samples.shapes)
        return assessment.alarm, assessment.log_ratio
    is_used = rule.context.layout.is_observable
    is_identified = scored.is_identified[:, is_used]
    rows = is_identified.any(axis=1) if rule.method == "exact" else is_identified.all(axis=1)
    omega = np.where(scored.is_identified, samples.omega, np.nan)
    assessment = rule.assess(omega[rows], samples.shapes[rows])
    log_ratio = np.zeros(len(samples))
    alarm = rule.context.build_assessment(log_ratio, problem.mean_missed_cost).alarm
    log_ratio[rows] = assessment.log_ratio
    alarm[rows] = assessment.alarm
    return alarm, log_ratio


def _build_risk(sampler: RiskSampler, statistics: np.ndarray, n_samples: int) -> Risk:
    batch_sums = statistics[:_N_BATCHES]
    sum_of_squares = statistics[_N_BATCHES]
    histogram = (
        statistics[_N_BATCHES + 1 :].reshape(_N_ROC_BINS, 2, 2).transpose(1, 0, 2)
    )  # state, bin, alarm
    value = float(batch_sums.sum() / n_samples)
    healthy_decisions, damaged_decisions = histogram.sum(axis=1)
    false_alarm_rate, false_alarm_std_error = _estimate_rate(healthy_decisions[1], healthy_decisions.sum())
    miss_rate, miss_std_error = _estimate_rate(damaged_decisions[0], damaged_decisions.sum())
    batch_sizes = (n_samples - np.arange(_N_BATCHES) + _N_BATCHES - 1) // _N_BATCHES
    return replace(
        compute_prior_risk(sampler.problem, sampler.layout.sensors),
        value=value,
        std_error=float(np.sqrt(max(sum_of_squares / n_samples - value**2, 0) / (n_samples - 1))),
        false_alarm_rate=false_alarm_rate,
        false_alarm_std_error=false_alarm_std_error,
        miss_rate=miss_rate,
        miss_std_error=miss_std_error,
        roc=_build_roc(*histogram.sum(axis=2)),
        batch_values=batch_sums / batch_sizes,
    )


def _estimate_rate(n_errors: int, n_trials: int) -> tuple[float, float]:
    """Return a rate and its standard error, which a pseudocount of 1/2 keeps positive."""
    smoothed_rate = (n_errors + 0.5) / (n_trials + 1)
    return float(n_errors / n_trials), float(np.sqrt(smoothed_rate * (1 - smoothed_rate) / n_trials))


def _build_roc(healthy_counts: np.ndarray, damaged_counts: np.ndarray) -> Roc:
    """Return the curve from each state's counts in bins of increasing score, with DeLong's variance."""
    counts = np.array([healthy_counts, damaged_counts])[:, healthy_counts + damaged_counts > 0][:, ::-1]
    totals = counts.sum(axis=1)
    rates = np.pad(counts.cumsum(axis=1), ((0, 0), (1, 0))) / totals[:, None]
    bin_fractions = np.diff(rates)
    midpoint_rates = (rates[:, 1:] + rates[:, :-1]) / 2
    area = bin_fractions[0] @ midpoint_rates[1]
    healthy_variance = bin_fractions[0] @ (midpoint_rates[1] - area) ** 2 / totals[0]
    damaged_variance = bin_fractions[1] @ (1 - midpoint_rates[0] - area) ** 2 / totals[1]
    return Roc(rates[0], rates[1], float(area), float(np.sqrt(healthy_variance + damaged_variance)))
