"""Selection of a novelty model, and of its threshold, on held-out blocks of time."""

import functools
import itertools
import math
from collections.abc import Callable

import numpy as np

from modalcore._core.threads import Progress, map_threads
from modalcore.condition.cleaning import compute_residuals
from modalcore.condition.drift import estimate_drift_covariance
from modalcore.condition.mixture import Mixture

_FOLD_COUNT = 5
_BLOCK_OFFSET_COUNT = 3
_MIN_THREADED_VALUES = 30_000
_RIDGES = (1.0, 0.3, 0.1, 0.03, 0.01, 1e-3, 1e-4, 1e-6)
_COMPONENT_COUNTS = (2, 3, 5, 8)
_MIN_ROWS_PER_COMPONENT_AND_COLUMN = 5
_MIN_GAIN = 1e-3  # in mean negative log-likelihood
_MAX_TAIL_RATIO = 5.0
CONFIDENCE = 0.9
"""The probability that the threshold keeps false alarms at or under the stated rate."""


def calibrate_mixture(
    environment: np.ndarray,
    features: np.ndarray,
    false_alarm_rate: float,
    seed: int,
    progress: Progress | None,
) -> tuple[Mixture, float]:
    """Return a mixture that is fitted to all rows and widened for drift, and its alarm threshold.

    Blocks have only sqrt(n) rows, so that an episode such as a frost is never held out whole.
    """
    rows = np.hstack([environment, features], dtype=np.float64)
    row_count = len(rows)
    variable_count = environment.shape[1]
    blocks = np.arange(row_count) * math.isqrt(row_count) // row_count
    residuals, scale = compute_residuals(environment, features)
    drift_covariance = estimate_drift_covariance(residuals) * np.outer(scale, scale)
    report_progress = progress or (lambda done, total: None)
    step_count = _COMPONENT_COUNTS[-1] + _BLOCK_OFFSET_COUNT

    def fit_mixture(training_rows: np.ndarray, component_count: int, ridge: float) -> Mixture:
        return Mixture.fit(training_rows, variable_count, component_count, ridge, seed, drift_covariance)

    @functools.cache
    def compute_held_out_scores(component_count: int, ridge: float, offset: int) -> np.ndarray:
        folds = np.roll(blocks, offset) % _FOLD_COUNT
        scores = np.empty(row_count)

        def score_fold(fold: int) -> None:
            is_test = folds == fold
            mixture = fit_mixture(rows[~is_test], component_count, ridge)
            _, scores[is_test] = mixture.compute_negative_log_likelihood(
                environment[is_test], features[is_test]
            )

        # A small fit is mostly Python, which a second thread would only slow down.
        map_folds = map_threads if rows.size > _MIN_THREADED_VALUES else map
        list(map_folds(score_fold, range(folds.max() + 1)))
        return scores

    def score_candidate(component_count: int, ridge: float) -> np.ndarray:
        report_progress(component_count - 1, step_count)
        return compute_held_out_scores(component_count, ridge, 0)

    max_components = row_count // (_MIN_ROWS_PER_COMPONENT_AND_COLUMN * rows.shape[1])
    component_count, ridge = _select_hyperparameters(score_candidate, blocks, max_components)
    # The threshold depends on where block boundaries fall in an unusual period, so several offsets are used.
    block_length = int(blocks.searchsorted(1))
    thresholds = []
    for offset_index in range(_BLOCK_OFFSET_COUNT):
        offset = offset_index * block_length // _BLOCK_OFFSET_COUNT
        scores = compute_held_out_scores(component_count, ridge, offset)
        thresholds.append(compute_alarm_threshold(scores, false_alarm_rate))
        report_progress(_COMPONENT_COUNTS[-1] + offset_index + 1, step_count)
    mixture = fit_mixture(rows, component_count, ridge)
    # Held-out rows lack the drift that the mixture allows for, so its own tail is a lower bound.
    model_threshold = mixture.compute_score_quantile(variable_count, false_alarm_rate)
    return mixture, max(float(np.median(thresholds)), model_threshold)


def _select_hyperparameters(
    score_candidate: Callable[[int, float], np.ndarray], blocks: np.ndarray, max_components: int
) -> tuple[int, float]:
    """Return the component count and the ridge.

    A mixture must beat one Gaussian by two standard errors. Among mixtures a tie goes to more components,
    which enclose the healthy rows more tightly.
    """

    def estimate_gain(old_scores: np.ndarray, new_scores: np.ndarray) -> tuple[float, float]:
        """Return the mean decrease in score and its standard error, with the top 1% of scores clipped."""
        old_scores = np.minimum(old_scores, np.quantile(old_scores, 0.99))
        new_scores = np.minimum(new_scores, np.quantile(new_scores, 0.99))
        block_gains = np.bincount(blocks, old_scores - new_scores) / np.bincount(blocks)
        return block_gains.mean(), block_gains.std(ddof=1) / math.sqrt(len(block_gains))

    def select_ridge(component_count: int, max_ridge: float) -> float:
        for ridge, smaller_ridge in itertools.pairwise(_RIDGES[_RIDGES.index(max_ridge) :]):
            scores = score_candidate(component_count, ridge)
            gain, _ = estimate_gain(scores, score_candidate(component_count, smaller_ridge))
            if gain < _MIN_GAIN:
                return ridge
        return _RIDGES[-1]

    component_count = 1
    ridge = select_ridge(component_count, _RIDGES[0])
    failure_count = 0
    for candidate_count in _COMPONENT_COUNTS:
        if candidate_count > max_components or failure_count == 2:
            break
        scores = score_candidate(component_count, ridge)
        gain, std_error = estimate_gain(scores, score_candidate(candidate_count, ridge))
        if gain > (2 * std_error if component_count == 1 else -std_error):
            component_count = candidate_count
        else:
            failure_count += 1
    return component_count, select_ridge(component_count, ridge)


def compute_alarm_threshold(scores: np.ndarray, false_alarm_rate: float) -> float:
    """Return a score that new healthy rows exceed at no more than `false_alarm_rate`, with `CONFIDENCE`.

    The rate above the r-th highest of n independent scores is Beta(r, n + 1 - r).
    """
    from scipy.optimize import brentq
    from scipy.special import betainc

    score_count = len(scores)
    descending = np.sort(scores)[::-1]
    tail_count = min(max(round(false_alarm_rate * score_count), math.isqrt(score_count)), score_count - 1)

    def compute_excess_confidence(rank: float) -> float:
        return betainc(rank, score_count + 1 - rank, false_alarm_rate) - CONFIDENCE

    if compute_excess_confidence(1) > 0:
        rank = brentq(compute_excess_confidence, 1, score_count)
        return float(np.interp(rank - 1, np.arange(score_count), descending))
    # There are too few rows for that rate: extrapolate from the highest score along an exponential tail.
    # The two highest are limited by the third, so that they cannot put the threshold out of reach.
    excesses = descending[:tail_count] - descending[tail_count]
    excesses = np.minimum(excesses, _MAX_TAIL_RATIO * excesses[2])
    rate_above_highest = 1 - (1 - CONFIDENCE) ** (1 / score_count)
    extension = excesses.mean() * math.log(rate_above_highest / false_alarm_rate)
    return float(descending[tail_count] + excesses[0] + extension)
