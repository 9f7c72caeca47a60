"""Differences between a healthy structure and its model, other than identification noise."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from modalcore._core.validation import copy_float_array, validate_float
from modalcore.errors import InputError

_MAX_TEMPERATURE_COV = 0.2


@dataclass(frozen=True)
class ModelError:
    """The constant Gaussian error of the model's modes, for which a rule without a baseline allows.

    ``ModelError(0, 0, 0, 0)`` declares the model exact.

    Parameters
    ----------
    common_frequency_cov : float
        Standard deviation of a relative error that all frequencies share.
    frequency_cov : float
        Standard deviation of a further relative error of each frequency.
    shape_std : float
        Standard deviation of the error of each entry of a shape whose largest entry is 1.
    zone_stiffness_cov : float
        Standard deviation of the relative error of each zone's stiffness. It needs a surrogate that
        lists its `scenarios`.

    Raises
    ------
    InputError
        If a parameter is not from 0 to 1.

    Examples
    --------
    >>> mc.risk.ModelError(common_frequency_cov=0.05)
    ModelError(common_frequency_cov=0.05, frequency_cov=0.01, shape_std=0.03, zone_stiffness_cov=0.05)
    """

    common_frequency_cov: float = 0.03
    frequency_cov: float = 0.01
    shape_std: float = 0.03
    zone_stiffness_cov: float = 0.05

    def __post_init__(self) -> None:
        for name in ("common_frequency_cov", "frequency_cov", "shape_std", "zone_stiffness_cov"):
            object.__setattr__(self, name, validate_float(name, getattr(self, name), minimum=0, maximum=1))

    def compute_covariance(self, healthy: np.ndarray, zone_sensitivities: np.ndarray) -> np.ndarray:
        """Compute the covariance of the error of a flattened measurement.

        Parameters
        ----------
        healthy : ndarray, shape (1 + n_sensors, n_modes)
            The healthy omega in rad/s, then the healthy shapes.
        zone_sensitivities : ndarray, shape (n_zones, healthy.size)
            The derivative of the flattened measurement by each zone's relative stiffness.

        Returns
        -------
        ndarray, shape (healthy.size, healthy.size)
            The covariance.
        """
        std = np.full(healthy.shape, self.shape_std)
        std[0] = self.frequency_cov * healthy[0]
        common_error = np.zeros(healthy.shape)
        common_error[0] = self.common_frequency_cov * healthy[0]
        errors = np.vstack([common_error.ravel(), self.zone_stiffness_cov * zone_sensitivities])
        return np.diag(std.ravel() ** 2) + errors.T @ errors


@dataclass(frozen=True)
class TemperatureVariation:
    """A Gaussian temperature that changes the frequencies linearly.

    Simulated measurements include its effect. A rule removes it from a measurement with a temperature.

    Parameters
    ----------
    mean : float
        The mean temperature, at which the model holds.
    std : float
        Its standard deviation.
    frequency_slope : float or sequence of float
        The relative change of frequency per degree: one value, or one for each mode.

    Raises
    ------
    InputError
        If `std` is not positive, or one standard deviation changes a frequency by more than 20%.

    Examples
    --------
    >>> mc.risk.TemperatureVariation(mean=10, std=8, frequency_slope=-0.001)
    TemperatureVariation(mean=10.0, std=8.0, frequency_slope=-0.001)
    """

    mean: float
    std: float
    frequency_slope: float | tuple[float, ...]

    def __post_init__(self) -> None:
        object.__setattr__(self, "mean", validate_float("mean", self.mean, minimum=-1e4, maximum=1e4))
        object.__setattr__(self, "std", validate_float("std", self.std, minimum=1e-3, maximum=1e4))
        slope = validate_mode_values("frequency_slope", self.frequency_slope)
        object.__setattr__(self, "frequency_slope", slope)
        if (frequency_cov := np.abs(slope).max() * self.std) > _MAX_TEMPERATURE_COV:
            raise InputError(
                f"frequency_slope times std must be at most {_MAX_TEMPERATURE_COV}, got {frequency_cov:g}: "
                "the slope is a fraction per degree, not a percentage"
            )

    def compute_effect(self, healthy: np.ndarray) -> np.ndarray:
        """Compute the change of a measurement for a temperature one standard deviation above the mean.

        Parameters
        ----------
        healthy : ndarray, shape (1 + n_sensors, n_modes)
            The healthy omega in rad/s, then the healthy shapes.

        Returns
        -------
        ndarray, shape (1 + n_sensors, n_modes)
            The change, which is zero for the shapes.

        Raises
        ------
        InputError
            If `frequency_slope` does not match the number of modes.
        """
        effect = np.zeros(healthy.shape)
        slope = broadcast_mode_values("frequency_slope", self.frequency_slope, healthy.shape[1])
        effect[0] = slope * self.std * healthy[0]
        return effect


def validate_mode_values(name: str, values: ArrayLike, **limits: float) -> float | tuple[float, ...]:
    """Return one number, or a tuple with one for each mode, within the `limits` of `validate_float`."""
    array = copy_float_array(name, values)
    if array.ndim > 1 or not array.size:
        raise InputError(f"{name} must be one number, or a list with one for each mode, got {values!r}")
    numbers = tuple(validate_float(name, value, **limits) for value in array.ravel().tolist())
    return numbers if array.ndim else numbers[0]


def broadcast_mode_values(name: str, values: float | tuple[float, ...], n_modes: int) -> np.ndarray:
    """Return the result of `validate_mode_values` as an array `(n_modes,)`."""
    if isinstance(values, tuple) and len(values) != n_modes:
        raise InputError(f"{name} must be one number, or {n_modes} of them, got {len(values)}")
    return np.full(n_modes, values)
