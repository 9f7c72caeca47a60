"""The relation between measurements of the real structure and those of its model."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from modalcore._core.storage import State
from modalcore._core.validation import copy_float_array, validate_int
from modalcore.errors import InputError
from modalcore.risk.layout import Layout
from modalcore.risk.sensor_faults import impute_faulty_rows
from modalcore.risk.temperature import TemperatureEffect
from modalcore_kernels.risk.sensor_faults import MISSING, mark_sensor_faults

_MAX_STD_RATIO = 1e3  # of a measurement's own standard deviation to the noise: beyond it, it is ignored
_MIN_WEIGHT = 1e-4  # of a row in a window, which keeps the differences of cumulative sums accurate


def _select_rows(arrays: tuple[np.ndarray | None, ...], rows: slice | np.ndarray | int) -> list[Any]:
    return [None if array is None else array[rows] for array in arrays]


class MeasurementBatch(NamedTuple):
    """Validated input of a rule."""

    omega: np.ndarray  # (n, n_modes)
    shapes: np.ndarray  # (n, n_sensors, n_modes)
    temperature: np.ndarray | None = None  # (n,)
    omega_std: np.ndarray | None = None  # as omega
    shape_std: np.ndarray | None = None  # as shapes

    def select_rows(self, rows: slice | np.ndarray) -> MeasurementBatch:
        """Return the batch of these rows."""
        return MeasurementBatch(*_select_rows(self, rows))


class Evidence(NamedTuple):
    """Measurements as the model would give them, with whatever makes their errors differ from the usual."""

    measurements: np.ndarray  # (n, 1 + n_sensors, n_modes)
    is_identified: np.ndarray  # (n, n_modes)
    faults: np.ndarray  # (n, n_sensors), fault codes
    temperature_weights: np.ndarray | None = None  # (n, 2), see TemperatureEffect.compute_error_weights
    extra_variance: np.ndarray | None = None  # as measurements
    noise_fraction: np.ndarray | None = None  # as measurements: the variance that remains in a mean

    @property
    def has_error_terms(self) -> bool:
        """Whether the error may differ from that of the rule's layout."""
        return not (
            self.temperature_weights is None and self.extra_variance is None and self.noise_fraction is None
        )

    def select_rows(self, rows: slice | np.ndarray | int) -> Evidence:
        """Return the evidence of these rows."""
        return Evidence(*_select_rows(self, rows))


@dataclass(frozen=True, eq=False)
class Calibration:
    """A layout's healthy measurement on the real structure, and the error that all its measurements share.

    Covariances are those of measurements that `correct` has mapped to the model.
    """

    layout: Layout  # the model's healthy measurement, with the sum of the noise and the shared error
    healthy: np.ndarray  # (1 + n_sensors, n_modes), with shapes of the model's norms
    shared_covariance: np.ndarray  # of the error that does not average out over a series
    reference_states: np.ndarray  # (n_states, 1 + n_sensors, n_modes) of the model; the first is healthy
    temperature: TemperatureEffect | None
    n_baseline_rows: int

    @cached_property
    def measured_layout(self) -> Layout:
        """The layout with the healthy measurement of the real structure."""
        return Layout(self.layout.sensors, self.healthy, self.layout.std)

    @cached_property
    def noise_covariance(self) -> np.ndarray:
        """The covariance of the error that is independent between measurements."""
        return self.layout.covariance - self.shared_covariance

    def correct(self, batch: MeasurementBatch, accumulate: int = 1) -> Evidence:
        """Remove faulty sensors, temperature and bias. Then average trailing windows of `accumulate` rows."""
        shapes = batch.shapes
        faults = np.zeros(shapes.shape[:2], np.int8)
        measurements, is_identified = self.measured_layout.normalize_modes(batch.omega, shapes)
        if np.count_nonzero(is_identified) < is_identified.size:
            is_missing = np.isnan(shapes).all(axis=2)
            faults[is_missing] = MISSING
            shapes = np.where(is_missing[:, :, None], 0, shapes)
            measurements, is_identified = self.measured_layout.normalize_modes(batch.omega, shapes)
        evidence = Evidence(
            measurements, is_identified, faults, extra_variance=self._compute_extra_variance(batch, shapes)
        )
        temperature_changes = None
        if self.temperature is not None:
            temperature = np.full(len(shapes), np.nan) if batch.temperature is None else batch.temperature
            evidence = evidence._replace(
                temperature_weights=self.temperature.compute_error_weights(temperature)
            )
            temperature_changes = self.temperature.compute_changes(temperature)
            measurements[:, 0] /= (1 + temperature_changes[:, 0] / self.layout.healthy[0]).clip(0.1)
        self._remove_faulty_sensors(evidence)
        if temperature_changes is not None:
            measurements[:, 1:] -= temperature_changes[:, 1:]
        if accumulate > 1:
            evidence = self._average_windows(evidence, accumulate)
            self._remove_faulty_sensors(evidence)  # a mean can reveal a fault that no single row does
        if self.n_baseline_rows:
            evidence.measurements[:, 0] *= self.layout.healthy[0] / self.healthy[0]
            evidence.measurements[:, 1:] += self.layout.healthy[1:] - self.healthy[1:]
        return evidence

    def compute_covariance(self, evidence: Evidence) -> np.ndarray:
        """Return the covariance of the error of a single row of evidence."""
        covariance = self.layout.covariance
        if evidence.noise_fraction is not None:
            gain = np.sqrt(evidence.noise_fraction)
            covariance = self.shared_covariance + self.noise_covariance * np.outer(gain, gain)
        if evidence.extra_variance is not None:
            covariance = covariance + np.diag(evidence.extra_variance.ravel())
        if evidence.temperature_weights is not None and self.temperature is not None:
            unknown, extrapolation = evidence.temperature_weights
            covariance = covariance + unknown * self.temperature.covariance
            covariance += extrapolation * self.temperature.slope_covariance
        return covariance

    @cached_property
    def _independent_variance(self) -> np.ndarray:
        """The noise of each entry given the others, which an identification's own uncertainty describes."""
        correlation = self.noise_covariance / np.outer(self.layout.std, self.layout.std)
        variance = self.layout.std**2 / np.linalg.inv(correlation).diagonal().reshape(self.healthy.shape)
        variance[1:] = self.noise_covariance.diagonal().reshape(self.healthy.shape)[1:]
        return variance

    @cached_property
    def _measured_states(self) -> np.ndarray:
        """The reference states as the real structure would give them."""
        states = self.reference_states.copy()
        states[:, 0] *= self.healthy[0] / self.layout.healthy[0]
        states[:, 1:] += self.healthy[1:] - self.layout.healthy[1:]
        return states

    def _compute_extra_variance(self, batch: MeasurementBatch, shapes: np.ndarray) -> np.ndarray | None:
        """Return the excess of each measurement's own variance over the noise, or None if there is none."""
        if batch.omega_std is None and batch.shape_std is None:
            return None
        std = np.zeros((len(shapes), *self.healthy.shape))
        if batch.omega_std is not None:
            std[:, 0] = batch.omega_std * (self.layout.healthy[0] / self.healthy[0])
        if batch.shape_std is not None:
            norms = np.maximum(np.linalg.norm(shapes, axis=1, keepdims=True), 1e-150)
            std[:, 1:] = batch.shape_std / norms * np.linalg.norm(self.healthy[1:], axis=0)
            if shapes.dtype.kind == "c":
                std[:, 1:] /= np.sqrt(2)  # half of a complex error is out of phase with the shape
        std = np.minimum(np.nan_to_num(std), _MAX_STD_RATIO * self.layout.std)
        extra_variance = np.maximum(std**2 - self._independent_variance, 0)
        return extra_variance if extra_variance.any() else None

    def _remove_faulty_sensors(self, evidence: Evidence) -> None:
        """Mark dead and reversed sensors in `evidence`, and impute the values of all faulty ones."""
        measurements, is_identified, faults = evidence[:3]
        if self.layout.n_sensors == 1:
            return
        precisions = self._usual_precisions
        if evidence.noise_fraction is not None or evidence.extra_variance is not None:
            precisions = self._compute_precisions(evidence.noise_fraction, evidence.extra_variance)
        mark_sensor_faults(measurements, is_identified, self._measured_states, precisions, faults)
        impute_faulty_rows(measurements, self.healthy, faults)

    @cached_property
    def _usual_precisions(self) -> np.ndarray:
        return self._compute_precisions(None, None)

    def _compute_precisions(
        self, noise_fraction: np.ndarray | None, extra_variance: np.ndarray | None
    ) -> np.ndarray:
        """Return 1 / variance `(n or 1, 2, n_modes)` of each frequency and of each shape's entries."""
        variance = self.layout.std[None] ** 2
        if noise_fraction is not None:
            noise_variance = self.noise_covariance.diagonal().reshape(self.healthy.shape)
            variance = variance - noise_variance * (1 - noise_fraction)
        if extra_variance is not None:
            variance = variance + extra_variance
        if self.temperature is not None:
            variance = variance + self.temperature.covariance.diagonal().reshape(self.healthy.shape)
        return 1 / np.stack([variance[:, 0], variance[:, 1:].mean(axis=1)], axis=1)

    def _average_windows(self, evidence: Evidence, size: int) -> Evidence:
        """Return the precision-weighted mean of each trailing window of rows."""

        def sum_windows(values: np.ndarray) -> np.ndarray:
            sums = values.cumsum(axis=0)
            sums[size:] = sums[size:] - sums[: max(len(sums) - size, 0)]
            return sums

        is_identified = evidence.is_identified[:, None]
        weights = np.broadcast_to(is_identified, evidence.measurements.shape).astype(np.float64)
        extra_variance = evidence.extra_variance
        if extra_variance is not None:
            weights *= np.maximum(1 / (1 + extra_variance / self._independent_variance), _MIN_WEIGHT)
        totals = np.maximum(sum_windows(weights), _MIN_WEIGHT)
        deviations = np.where(is_identified, evidence.measurements - self.healthy, 0)
        if extra_variance is not None:
            extra_variance = sum_windows(weights**2 * extra_variance).clip(0) / totals**2
        temperature_weights = evidence.temperature_weights
        if temperature_weights is not None:  # temperature persists, so its error does not average out
            row_counts = np.minimum(np.arange(len(weights)) + 1, size)[:, None]
            temperature_weights = sum_windows(temperature_weights).clip(0) / row_counts
        is_identified = sum_windows(evidence.is_identified) > 0
        noise_fraction = np.where(is_identified[:, None], sum_windows(weights**2) / totals**2, 1)
        fault_codes = range(1, evidence.faults.max(initial=0) + 1)
        faults = np.zeros_like(evidence.faults)
        for code in fault_codes:
            faults[sum_windows(evidence.faults == code) > 0] = code
        return Evidence(
            measurements=self.healthy + sum_windows(weights * deviations) / totals,
            is_identified=is_identified,
            faults=faults,
            temperature_weights=temperature_weights,
            extra_variance=extra_variance,
            noise_fraction=noise_fraction.clip(1 / size, 1),
        )

    def _get_state(self) -> State:
        return {
            "healthy": self.healthy,
            "shared_covariance": self.shared_covariance,
            "reference_states": self.reference_states,
            "temperature": None if self.temperature is None else self.temperature._get_state(),
            "n_baseline_rows": self.n_baseline_rows,
        }

    @classmethod
    def _from_state(cls, state: State, layout: Layout) -> Self:
        shape = layout.healthy.shape
        healthy = copy_float_array("healthy", state["healthy"], shape)
        if not (healthy[0] > 0).all():
            raise InputError("the calibrated frequencies must be positive")
        states = copy_float_array("reference_states", state["reference_states"], ("n_states", *shape))
        validate_int("the number of reference states", len(states))
        temperature = state["temperature"]
        return cls(
            layout=layout,
            healthy=healthy,
            shared_covariance=copy_float_array(
                "shared_covariance", state["shared_covariance"], (healthy.size, healthy.size)
            ),
            reference_states=states,
            temperature=None if temperature is None else TemperatureEffect._from_state(temperature, healthy),
            n_baseline_rows=validate_int("n_baseline_rows", state["n_baseline_rows"], minimum=0),
        )
