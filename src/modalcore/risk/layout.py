"""The measurement model of one set of sensors: its healthy modes and their noise."""

from __future__ import annotations

from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from modalcore._core.immutable import Immutable, make_read_only
from modalcore._core.threads import run_ranges
from modalcore._core.validation import copy_float_array, prepare_output_array, validate_index_array
from modalcore.errors import InputError
from modalcore.modal import unit_shapes
from modalcore.modal.features import normalize_reference_shapes
from modalcore.risk.pairing import find_pairs, make_unpaired_error
from modalcore.risk.surrogate import Surrogate
from modalcore_kernels.risk.measurements import normalize_measurements
from modalcore_kernels.risk.sampling import LayoutTables, compute_mean_measurements


class Layout(Immutable):
    """A set of sensors, with the mean and the noise of their measurement of the healthy structure.

    A measurement has shape ``(1 + n_sensors, n_modes)``: omega in row 0, then the shapes at each sensor.

    Attributes
    ----------
    sensors : ndarray of int, shape (n_sensors,)
        Candidate indices.
    healthy : ndarray, shape (1 + n_sensors, n_modes)
        The noise-free healthy measurement. The shape of an unobservable mode is zero.
    std : ndarray, shape (1 + n_sensors, n_modes)
        Standard deviation of the noise.
    correlation : ndarray or None
        Correlation matrix of the flattened measurement's noise, or None if it is uncorrelated.
    is_observable : ndarray of bool, shape (n_modes,)
        Whether the healthy shape is non-zero at some sensor.
    miss_probability : ndarray, shape (n_modes,)
        The probability that an identification lacks each mode.
    """

    sensors: np.ndarray
    healthy: np.ndarray
    std: np.ndarray
    correlation: np.ndarray | None
    is_observable: np.ndarray
    miss_probability: np.ndarray

    def __init__(
        self,
        sensors: ArrayLike,
        healthy: ArrayLike,
        std: ArrayLike,
        correlation: ArrayLike | None = None,
        *,
        miss_probability: np.ndarray | None = None,
    ) -> None:
        sensors = validate_index_array("sensors", sensors, 2**31, unique=True).copy()
        self._healthy = copy_float_array("healthy", healthy, (1 + len(sensors), "n_modes"))
        std = copy_float_array("std", std, self._healthy.shape)
        if not (std > 0).all():
            raise InputError(f"the noise's standard deviations must be positive, got {std.min():g}")
        if correlation is not None:
            correlation = copy_float_array("correlation", correlation, (std.size, std.size))
        self._set_attributes(
            sensors=sensors,
            healthy=self._healthy,
            std=std,
            correlation=correlation,
            is_observable=self._healthy[1:].any(axis=0),
            miss_probability=np.zeros(std.shape[1]) if miss_probability is None else miss_probability,
        )

    @property
    def n_sensors(self) -> int:
        """Number of sensors."""
        return len(self.sensors)

    @property
    def n_modes(self) -> int:
        """Number of modes."""
        return self.healthy.shape[1]

    @cached_property
    def covariance(self) -> np.ndarray:
        """The covariance of the flattened measurement's noise, read-only."""
        if self.correlation is None:
            return make_read_only(np.diag(self.std.ravel() ** 2))
        return make_read_only(self.correlation * np.outer(self.std, self.std))

    def __repr__(self) -> str:
        return f"Layout(sensors={self.sensors.tolist()}, n_modes={self.n_modes})"

    @cached_property
    def _tables(self) -> LayoutTables:
        """The layout as writable arrays, for the sampling kernels."""
        factor = np.empty((0, 0)) if self.correlation is None else np.linalg.cholesky(self.correlation)
        return LayoutTables(
            channels=np.append(0, 1 + self.sensors),
            healthy=self._healthy,
            is_observable=self.is_observable.copy(),
            std=self.std.copy(),
            correlation_factor=factor.astype(np.float32),
            unit_shapes=normalize_reference_shapes(self._healthy[1:]),
        )

    def find_informative_columns(
        self, mode_mask: np.ndarray, sensor_mask: np.ndarray | bool = True
    ) -> np.ndarray:
        """Return the indices in a flattened measurement that inform on the masked modes and sensors."""
        sensor_mask = np.broadcast_to(sensor_mask, self.sensors.shape)
        is_informative = np.broadcast_to(mode_mask, self.healthy.shape).copy()
        # A normalized shape at one sensor is constant.
        is_informative[1:] &= sensor_mask[:, None] & (sensor_mask.sum() > 1)
        return np.flatnonzero(is_informative).astype(np.int64)

    def compute_means(self, surrogate: Surrogate, scenario: np.ndarray, severity: np.ndarray) -> np.ndarray:
        """Return the noise-free measurements ``(n, 1 + n_sensors, n_modes)`` of valid damage states."""
        means = prepare_output_array(None, (len(scenario), *self.healthy.shape), np.float64)
        run_ranges(
            compute_mean_measurements,
            len(means),
            surrogate._table,
            self._tables,
            scenario,
            severity,
            means.reshape(-1, self.healthy.size),
            item_ns=10 + self.healthy.size,
        )
        return means

    def pair(self, omega: np.ndarray, shapes: np.ndarray, *, allow_faults: bool = False) -> np.ndarray:
        """Return the measurement of the identified modes that match healthy ones, with NaN for the rest."""
        indices = find_pairs(self._healthy, omega[None], shapes[None], allow_faults=allow_faults)[0]
        if max(indices.tolist()) < 0:
            raise make_unpaired_error(self._healthy)
        # The extra column holds the NaN that index -1 selects.
        identified = np.empty((1 + len(shapes), len(omega) + 1), np.promote_types(shapes.dtype, np.float64))
        identified[0, :-1] = omega
        identified[1:, :-1] = shapes
        identified[:, -1] = np.nan
        return identified.take(indices, axis=1)

    def normalize_modes(self, omega: np.ndarray, shapes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return measurements with real shapes of the healthy norm and sign, and a mask of usable modes."""
        if shapes.dtype.kind == "c":
            shapes = unit_shapes(shapes)
        measurements = np.empty((len(omega), *self.healthy.shape))
        is_identified = np.empty(omega.shape, bool)
        n_infinite = normalize_measurements(
            np.array(omega, np.float64, order="C"),
            np.array(shapes, np.float64, order="C"),
            self._healthy[1:],
            measurements,
            is_identified,
        )
        if n_infinite:
            raise InputError("omega and shapes must not be infinite; NaN marks a mode that was not found")
        return measurements, is_identified

    def remove_scale_noise(self) -> Layout:
        """Return the layout with the noise that remains after `normalize_modes`."""
        if self.correlation is None:
            return self
        return self.replace_covariance(project_out_scale(self.covariance, self._healthy[1:]))

    def replace_covariance(self, covariance: np.ndarray) -> Layout:
        """Return the layout with another noise covariance of the flattened measurement."""
        std = np.sqrt(covariance.diagonal())
        is_correlated = np.count_nonzero(covariance) > len(covariance)
        correlation = covariance / np.outer(std, std) if is_correlated else None
        return Layout(
            self.sensors,
            self.healthy,
            std.reshape(self.healthy.shape),
            correlation,
            miss_probability=self.miss_probability,
        )


def project_out_scale(covariance: np.ndarray, shapes: np.ndarray) -> np.ndarray:
    """Replace the unobservable noise along each shape by independent noise of that shape's mean variance.

    Otherwise that direction would be singular, or would appear to reveal the errors correlated with it.
    """
    n_points, n_modes = shapes.shape
    directions = np.zeros((1 + n_points, n_modes, n_modes))
    directions[1:] = normalize_reference_shapes(shapes)[:, :, None] * np.eye(n_modes)
    directions = directions.reshape(-1, n_modes)
    projected = covariance - directions @ (directions.T @ covariance)
    projected -= projected @ directions @ directions.T
    mean_variance = np.ones(n_modes)
    if n_points > 1:
        mean_variance = projected.diagonal().reshape(-1, n_modes)[1:].sum(axis=0) / (n_points - 1)
    return projected + (directions * mean_variance) @ directions.T
