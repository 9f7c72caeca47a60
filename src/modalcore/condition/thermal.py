"""The healthy frequency of one mode as a function of temperature, and the shift that weather can explain.

Frequencies are natural logarithms here, so differences are relative shifts. Times are Unix seconds.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.ndimage import median_filter

from modalcore._core.storage import State

HOUR = 3600.0
DAY = 24 * HOUR
YEAR = 365 * DAY
TEMPERATURE_RANGE = (-60.0, 80.0)
AVERAGING_SECONDS = (0.0, 6 * HOUR, DAY, 3 * DAY)
"""The structure lags the thermometer, so the trailing mean that fits best is used."""
STUCK_SECONDS = 12 * HOUR
FROST_TEMPERATURE = 3.0
MIN_LIMIT = 0.002
_MAX_STUCK_RANGE = 0.15  # the last digit may flicker
_KNOT_SPACING = 3.0
_CURVATURE_PENALTY = 1.0
_FOLD_COUNT = 6
_OUTLIER_THRESHOLD = 3.0
_MIN_DEGREES_OF_FREEDOM = 6.0
# Allowances for what a baseline has not seen. All but the first shrink to zero as it reaches a year.
_MIN_SLOPE_UNCERTAINTY = 0.001  # per degree beyond its temperatures
_UNSEEN_DRIFT = 0.007  # at the same temperature
_UNSEEN_WEATHER = 0.007  # without a temperature
_UNSEEN_SEASONS = 0.025  # likewise, and in full a quarter of a year after the baseline


def clean_temperatures(times: np.ndarray, temperatures: np.ndarray) -> np.ndarray:
    """Return `temperatures` with NaN for error codes, and for a thermometer that is stuck at one value."""
    low, high = TEMPERATURE_RANGE
    cleaned = np.where((temperatures > low) & (temperatures < high), temperatures, np.nan)
    for max_step in (0, _MAX_STUCK_RANGE):
        rows = np.flatnonzero(np.isfinite(cleaned))
        values = cleaned[rows]
        starts = np.flatnonzero(np.abs(np.diff(values, prepend=np.inf)) > max_step)
        lengths = np.diff(starts, append=len(rows))
        durations = times[rows[starts + lengths - 1]] - times[rows[starts]]
        ranges = np.maximum.reduceat(values, starts) - np.minimum.reduceat(values, starts)
        is_stuck = (lengths >= 3) & (durations >= STUCK_SECONDS) & (ranges <= _MAX_STUCK_RANGE)
        cleaned[rows[np.repeat(is_stuck, lengths)]] = np.nan
    return cleaned


def average_temperatures(times: np.ndarray, temperatures: np.ndarray) -> np.ndarray:
    """Return the trailing means over `AVERAGING_SECONDS`, (n_records, 4), or NaN for a record without one."""
    is_known = np.isfinite(temperatures)
    sums = np.concatenate([[0], np.cumsum(np.where(is_known, temperatures, 0))])
    counts = np.concatenate([[0], np.cumsum(is_known)])
    rows = np.arange(len(times))[:, None]
    starts = np.minimum(times.searchsorted(times[:, None] - AVERAGING_SECONDS, side="right"), rows)
    means = (sums[rows + 1] - sums[starts]) / np.maximum(counts[rows + 1] - counts[starts], 1)
    return np.where(is_known[:, None], means, np.nan)


def compute_running_median(values: np.ndarray, window: int) -> np.ndarray:
    """Return the median of each complete run of an odd number of values, shape (n - window + 1,)."""
    return median_filter(values, window, mode="nearest")[window // 2 : len(values) - window // 2]


class Deviations(NamedTuple):
    """The shifts of records from the baseline, each of shape (n_records,).

    `unexplained` is the part of `shifts` that conditions outside the baseline's cannot account for.
    """

    shifts: np.ndarray
    unexplained: np.ndarray
    limits: np.ndarray


@dataclass(frozen=True, eq=False)
class ModeBaseline:
    """A piecewise linear curve of log frequency against temperature, with an alarm limit at each knot.

    Without temperatures there are no knots, and `level_range` holds the weather that the baseline has seen.
    """

    averaging_index: int
    knots: np.ndarray
    levels: np.ndarray
    limits: np.ndarray
    level_range: np.ndarray
    range_limit: float
    unseen_fraction: float
    end_time: float

    @classmethod
    def fit(
        cls,
        times: np.ndarray,
        levels: np.ndarray,
        mean_temperatures: np.ndarray,
        window: int,
        crossings_per_record: float,
    ) -> Self:
        """Fit the records that have this mode.

        The median of `window` healthy records will cross the limit at the rate `crossings_per_record`.
        """
        unseen_fraction = _compute_unseen_fraction(times)
        end_time = float(times[-1])
        medians = compute_running_median(levels, window)
        # Without a temperature, only the variation from one window to the next counts as scatter.
        steps = (medians[window:] - medians[:-window]) / np.sqrt(2)
        range_limit = _compute_multiplier(steps, window, crossings_per_record) * _estimate_scale(steps)
        range_limit = max(range_limit, MIN_LIMIT)
        level_range = np.quantile(medians, [0.01, 0.5, 0.99])
        has_temperature = np.isfinite(mean_temperatures[:, 0])
        if np.count_nonzero(has_temperature) < 3 * window:
            return cls(
                0, np.zeros(0), np.zeros(0), np.zeros(0), level_range, range_limit, unseen_fraction, end_time
            )

        times = times[has_temperature]
        levels = levels[has_temperature]
        candidates = mean_temperatures[has_temperature].T
        averaging_index = int(np.argmin([_compute_misfit(candidate, levels) for candidate in candidates]))
        temperatures = candidates[averaging_index]
        knots, basis = _build_basis(temperatures)
        knot_levels, residuals = _fit_curve(basis, levels)
        limits = _compute_limits(basis, residuals, window, crossings_per_record)
        limits = np.hypot(limits, _UNSEEN_DRIFT * np.sqrt(_compute_unseen_fraction(times)))
        limits = np.maximum(limits, MIN_LIMIT)
        return cls(
            averaging_index, knots, knot_levels, limits, level_range, range_limit, unseen_fraction, end_time
        )

    @property
    def frequency(self) -> float:
        """The median healthy frequency in Hz."""
        return float(np.exp(self.level_range[1]))

    def compare(self, times: np.ndarray, levels: np.ndarray, mean_temperatures: np.ndarray) -> Deviations:
        """Return the deviations of records, each judged with its temperature if it has one."""
        low, median, high = self.level_range
        shifts = levels - np.clip(levels, low, high)
        seasons = _UNSEEN_SEASONS * np.minimum((times - self.end_time) / (YEAR / 4), 1)
        # Any year may be hotter than the baseline's, and the range shows how much that matters to the mode.
        allowance = self.unseen_fraction * (_UNSEEN_WEATHER + seasons) + (median - low) / 3
        # Frost raises a frequency by any amount, so without a temperature a rise proves nothing.
        unexplained = np.minimum(shifts + allowance, 0)
        limits = np.full(len(levels), self.range_limit)
        rows = np.isfinite(mean_temperatures[:, 0])
        if len(self.knots):
            shifts[rows], unexplained[rows], limits[rows] = self._compare_with_curve(
                levels[rows], mean_temperatures[rows]
            )
        return Deviations(shifts, unexplained, limits)

    def _compare_with_curve(self, levels: np.ndarray, mean_temperatures: np.ndarray) -> Deviations:
        temperatures = mean_temperatures[:, self.averaging_index]
        expected, low, high = self._predict_interval(temperatures)
        # Ice may or may not have formed near zero, and it only stiffens.
        is_frost = mean_temperatures.min(axis=1) < FROST_TEMPERATURE
        _, thawed_low, _ = self._predict_interval(np.maximum(temperatures, FROST_TEMPERATURE))
        low = np.minimum(low, thawed_low)
        if self.knots[-1] < FROST_TEMPERATURE:
            low[temperatures > self.knots[-1]] = -np.inf
        high[is_frost] = np.inf
        limits = np.interp(temperatures, self.knots, self.limits)
        return Deviations(levels - expected, levels - np.clip(levels, low, high), limits)

    def _predict_interval(self, temperatures: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the expected level and its bounds, which diverge outside the baseline's temperatures."""
        distances = temperatures - np.clip(temperatures, self.knots[0], self.knots[-1])
        reach = min(2, len(self.knots) - 1)
        slopes = (self.levels[reach:] - self.levels[:-reach]) / (self.knots[reach:] - self.knots[:-reach])
        slopes = np.where(distances < 0, slopes[0], slopes[-1])
        expected = np.interp(temperatures, self.knots, self.levels) + slopes * distances
        tolerances = np.abs(distances) * np.maximum(np.abs(slopes), _MIN_SLOPE_UNCERTAINTY)
        return expected, expected - tolerances, expected + tolerances

    def get_state(self) -> State:
        """Return JSON values under their stored keys."""
        return {
            "averaging_index": self.averaging_index,
            "knots": self.knots.tolist(),
            "levels": self.levels.tolist(),
            "limits": self.limits.tolist(),
            "level_range": self.level_range.tolist(),
            "range_limit": self.range_limit,
            "unseen_fraction": self.unseen_fraction,
            "end_time": self.end_time,
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        """Rebuild a baseline from `get_state`."""
        return cls(
            state["averaging_index"],
            np.array(state["knots"], float),
            np.array(state["levels"], float),
            np.array(state["limits"], float),
            np.array(state["level_range"], float),
            state["range_limit"],
            state["unseen_fraction"],
            state["end_time"],
        )


def _compute_unseen_fraction(times: np.ndarray) -> float:
    """Return the fraction of a year that is not within a month after one of `times`."""
    return max(0.0, 1 - float(np.minimum(np.diff(times), 30 * DAY).sum()) / (YEAR - 14 * DAY))


def _estimate_scale(values: np.ndarray) -> float:
    """Return the root mean square of a normal distribution with the same 80% quantile of magnitudes."""
    return float(np.quantile(np.abs(values), 0.8) / 1.2816) + 1e-12


def _build_basis(temperatures: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return even knots over all but the extreme temperatures, and each record's weights on them."""
    low, high = np.quantile(temperatures, [0.01, 0.99])
    high = max(high, low + 1)
    knots = np.linspace(low, high, max(2, round((high - low) / _KNOT_SPACING) + 1))
    positions = (temperatures - low) / (knots[1] - low)
    segments = np.clip(positions.astype(int), 0, len(knots) - 2)
    basis = np.zeros((len(temperatures), len(knots)))
    rows = np.arange(len(temperatures))
    basis[rows, segments + 1] = positions - segments
    basis[rows, segments] = 1 - basis[rows, segments + 1]
    return knots, basis


def _solve_levels(gram: np.ndarray, moments: np.ndarray) -> np.ndarray:
    """Solve the normal equations, with penalties that bridge knots without records."""
    slopes = np.diff(np.eye(len(gram)), axis=0)
    curvatures = np.diff(slopes, axis=0)
    penalty = _CURVATURE_PENALTY * curvatures.T @ curvatures + 0.01 * slopes.T @ slopes
    return np.linalg.solve(gram + penalty, moments)


def _compute_misfit(temperatures: np.ndarray, levels: np.ndarray) -> float:
    step = len(levels) // 2000 * 2 + 1
    _, basis = _build_basis(temperatures[::step])
    fitted = basis @ _solve_levels(basis.T @ basis, levels[::step] @ basis)
    return float(np.abs(levels[::step] - fitted).mean())


def _fit_curve(basis: np.ndarray, levels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a Huber fit's level at each knot, and each record's residual with its block of time held out."""
    weights = np.ones(len(levels))
    for _ in range(3):
        weighted = basis.T * weights
        knot_levels = _solve_levels(weighted @ basis, weighted @ levels)
        residuals = levels - basis @ knot_levels
        threshold = _OUTLIER_THRESHOLD * _estimate_scale(residuals)
        weights = threshold / np.maximum(np.abs(residuals), threshold)
    # Long blocks keep the curve from absorbing a slow drift that only coincides with the season.
    folds = np.arange(len(levels)) * _FOLD_COUNT // len(levels)
    positions = basis @ np.arange(basis.shape[1])
    for fold in range(_FOLD_COUNT):
        is_test = folds == fold
        weighted = basis.T * np.where(is_test, 0, weights)
        fold_levels = _solve_levels(weighted @ basis, weighted @ levels)
        # Extrapolation has its own tolerance, so its errors must not widen the limit too.
        low, high = np.quantile(positions[~is_test], [0.01, 0.99])
        is_test &= (positions >= low) & (positions <= high)
        residuals[is_test] = levels[is_test] - basis[is_test] @ fold_levels
    return knot_levels, residuals


def _compute_limits(
    basis: np.ndarray, residuals: np.ndarray, window: int, crossings_per_record: float
) -> np.ndarray:
    """Return the limit at each knot. Scatter may depend on temperature, as it does in frost."""
    medians = compute_running_median(residuals, window)
    weights = basis[window // 2 : len(basis) - window // 2].clip(0, 1)
    typical_variance = _estimate_scale(medians) ** 2
    prior_weight = 3 * window
    variances = (medians**2 @ weights + prior_weight * typical_variance) / (
        weights.sum(axis=0) + prior_weight
    )
    scales = np.sqrt(np.maximum(variances, typical_variance))
    standardized = medians * weights.sum(axis=1) / (weights @ scales)
    return scales * _compute_multiplier(standardized, window, crossings_per_record)


def _compute_multiplier(series: np.ndarray, window: int, crossings_per_record: float) -> float:
    """Return the level, in estimated standard deviations, that `series` crosses at the given rate.

    By Rice's formula a Gaussian process crosses ``u`` at ``r exp(-u**2 / 2)``, where it crosses its mean at
    ``r``. With a variance estimated on ``d`` degrees of freedom, that becomes ``r (1 + u**2 / d)**(-d / 2)``.
    """
    mean_square = np.mean(series**2) + 1e-300
    correlation = 1 - np.mean(np.diff(series) ** 2) / (2 * mean_square)
    mean_crossings = np.arccos(np.clip(correlation, 0, 1)) / np.pi
    # Bartlett's count of independent values uses all lags, since noise hides a slow drift at the first.
    samples = series[::window]
    covariances = np.correlate(samples, samples, "full")[len(samples) - 1 :][: len(samples) // 4 + 1]
    memory = 2 * np.sum((covariances / (covariances[0] + 1e-300)) ** 2) - 1
    degrees = max(len(samples) / max(memory, 1), _MIN_DEGREES_OF_FREEDOM)
    ratio = max(mean_crossings / crossings_per_record, 10.0)
    return float(np.sqrt(degrees * (ratio ** (2 / degrees) - 1)))
