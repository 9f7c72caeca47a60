"""The effect of temperature on a layout's healthy measurement."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Self

import numpy as np

from modalcore._core.storage import State
from modalcore._core.validation import copy_float_array, validate_float
from modalcore.errors import InputError
from modalcore.risk.variation import TemperatureVariation

SLOPE_RELATIVE_ERROR = 0.3
"""The standard deviation of a slope that was not measured at that temperature, as a fraction of it."""
MIN_BASELINE_ROWS = 8
"""The number of identifications that a slope needs."""
_STUDY_RANGE = 3  # standard deviations
_KNOT_QUANTILES = np.linspace(0.05, 0.95, 19)
_MIN_KNOT_CHI_SQUARE = 12  # for each mode's frequency, on average


@dataclass(frozen=True, eq=False)
class TemperatureEffect:
    """A change of the healthy measurement that is piecewise linear in temperature, with a mean of zero."""

    knots: np.ndarray  # (n_knots,), increasing temperatures
    changes: np.ndarray  # (n_knots, 1 + n_sensors, n_modes)
    mean: float
    covariance: np.ndarray  # of the change, for a measurement without a temperature
    slope_covariance: np.ndarray  # of the change per degree, beyond the knots

    @classmethod
    def from_variation(cls, variation: TemperatureVariation, healthy: np.ndarray) -> Self:
        """Return the effect that a study states."""
        effect = variation.compute_effect(healthy)
        covariance = np.outer(effect, effect)
        offsets = np.array([-_STUDY_RANGE, _STUDY_RANGE])
        return cls(
            knots=variation.mean + variation.std * offsets,
            changes=np.multiply.outer(offsets, effect),
            mean=variation.mean,
            covariance=covariance,
            slope_covariance=covariance * (SLOPE_RELATIVE_ERROR / variation.std) ** 2,
        )

    def compute_changes(self, temperature: np.ndarray) -> np.ndarray:
        """Return the change `(n, 1 + n_sensors, n_modes)` at each temperature, and zero where it is NaN."""
        width = self.knots[-1] - self.knots[0]
        clipped = temperature.clip(self.knots[0] - width, self.knots[-1] + width)
        return np.nan_to_num(_interpolate(self.knots, self.changes, clipped))

    def compute_error_weights(self, temperature: np.ndarray) -> np.ndarray:
        """Return the multipliers `(n, 2)` of `covariance` and `slope_covariance` in each row's error."""
        nearest = temperature.clip(self.knots[0], self.knots[-1])
        extrapolation = (temperature - self.mean) ** 2 - (nearest - self.mean) ** 2
        return np.column_stack([np.isnan(temperature), np.nan_to_num(extrapolation)])

    def _get_state(self) -> State:
        return {
            "knots": self.knots,
            "changes": self.changes,
            "mean": self.mean,
            "covariance": self.covariance,
            "slope_covariance": self.slope_covariance,
        }

    @classmethod
    def _from_state(cls, state: State, healthy: np.ndarray) -> Self:
        knots = copy_float_array("knots", state["knots"], ("n_knots",))
        if len(knots) < 2 or (np.diff(knots) <= 0).any():
            raise InputError("knots must hold at least two temperatures, in strictly increasing order")
        matrix_shape = (healthy.size, healthy.size)
        return cls(
            knots=knots,
            changes=copy_float_array("changes", state["changes"], (len(knots), *healthy.shape)),
            mean=validate_float("mean", state["mean"]),
            covariance=copy_float_array("covariance", state["covariance"], matrix_shape),
            slope_covariance=copy_float_array("slope_covariance", state["slope_covariance"], matrix_shape),
        )


def _interpolate(knots: np.ndarray, values: np.ndarray, temperature: np.ndarray) -> np.ndarray:
    """Interpolate `values` `(n_knots, ...)` linearly, and extrapolate the outer segments."""
    segment = (np.searchsorted(knots, temperature) - 1).clip(0, len(knots) - 2)
    fraction = (temperature - knots[segment]) / np.diff(knots)[segment]
    fraction = fraction.reshape(-1, *[1] * (values.ndim - 1))
    return values[segment] + fraction * np.diff(values, axis=0)[segment]


def fit_temperature_effect(
    deviations: np.ndarray, temperature: np.ndarray
) -> tuple[TemperatureEffect, np.ndarray]:
    """Regress `deviations` `(n, 1 + n_sensors, n_modes)` on a line, or on two segments if they fit better.

    Returns the effect, and the mean of the fitted values, which is not zero if modes are missing.
    """
    ends = np.array([temperature.min(), temperature.max()])
    knots = ends
    line_misfit = _compute_misfit(deviations[:, :1], temperature, ends)
    best_misfit = line_misfit - _MIN_KNOT_CHI_SQUARE * deviations.shape[2]
    for knot in np.unique(np.quantile(temperature, _KNOT_QUANTILES)):
        if min((temperature < knot).sum(), (temperature > knot).sum()) >= MIN_BASELINE_ROWS:
            candidate = np.insert(ends, 1, knot)
            if (misfit := _compute_misfit(deviations[:, :1], temperature, candidate)) < best_misfit:
                best_misfit = misfit
                knots = candidate
    values = _fit_knot_values(deviations, temperature, knots)
    fitted = _interpolate(knots, values, temperature)
    offset = fitted.mean(axis=0)
    changes = values - offset
    fitted -= offset
    # James-Stein shrinkage removes the slopes of shapes that temperature does not change.
    residual_variance = np.nan_to_num(deviations - offset - fitted).var(axis=0)
    chance_energy = (len(knots) - 1) * residual_variance[1:].sum(axis=0)
    energy = (fitted[:, 1:] ** 2).sum(axis=(0, 1))
    shape_gain = (1 - chance_energy / np.maximum(energy, 1e-300)).clip(0)
    changes[:, 1:] *= shape_gain
    fitted[:, 1:] *= shape_gain

    flat_fitted = fitted.reshape(len(fitted), -1)
    covariance = flat_fitted.T @ flat_fitted / len(fitted)
    residuals = np.nan_to_num(deviations - offset - fitted).reshape(len(fitted), -1)
    sampling_covariance = residuals.T @ residuals / (len(fitted) * (len(fitted) - len(knots)))
    slope_covariance = (SLOPE_RELATIVE_ERROR**2 * covariance + sampling_covariance) / temperature.var()
    return TemperatureEffect(knots, changes, float(temperature.mean()), covariance, slope_covariance), offset


def _fit_knot_values(deviations: np.ndarray, temperature: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """Return the least-squares values at `knots`. A mode with too few identifications gets zeros."""
    basis = _interpolate(knots, np.eye(len(knots)), temperature)
    values = np.zeros((len(knots), *deviations.shape[1:]))
    for mode in range(deviations.shape[2]):
        rows = np.isfinite(deviations[:, 0, mode])
        if rows.sum() >= MIN_BASELINE_ROWS:
            # The cutoff drops a segment in which the mode was hardly ever identified.
            values[:, :, mode] = np.linalg.lstsq(basis[rows], deviations[rows, :, mode], rcond=0.02)[0]
    return values


def _compute_misfit(deviations: np.ndarray, temperature: np.ndarray, knots: np.ndarray) -> float:
    """Return twice the negative log likelihood of the fit, up to a constant."""
    residuals = deviations - _interpolate(
        knots, _fit_knot_values(deviations, temperature, knots), temperature
    )
    counts = np.isfinite(residuals).sum(axis=0)
    return float((counts * np.log(np.nansum(residuals**2, axis=0) + 1e-300)).sum())
