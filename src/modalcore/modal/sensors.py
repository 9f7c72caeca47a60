"""The sensors on a structure: their points, noise and names."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from modalcore._core.immutable import Immutable
from modalcore._core.names import align_columns, find_labels, get_column_names
from modalcore._core.validation import copy_float_array, validate_index_array, validate_int
from modalcore.errors import InputError
from modalcore.modal.model import ModalModel

MAX_SENSORS = 2000
MAX_MODES = 5000


def check_model(model: ModalModel) -> None:
    """Raise `InputError` unless `model` is a `ModalModel` with at most `MAX_MODES` modes."""
    if not isinstance(model, ModalModel):
        raise InputError(f"model must be a ModalModel, got {type(model).__name__}")
    if model.n_modes > MAX_MODES:
        raise InputError(
            f"model must have at most {MAX_MODES:,} modes, got {model!r}: its shapes are (n_points, n_modes)"
        )


def validate_sensors(model: ModalModel, sensors: ArrayLike) -> np.ndarray:
    """Return a copy of the sensors' point indices. Two sensors may share a point."""
    check_model(model)
    points = validate_index_array("sensors", sensors, model.n_points, ("n_sensors",)).copy()
    validate_int("the number of sensors", len(points), maximum=MAX_SENSORS)
    return points


def validate_sensor_names(sensor_names: Sequence[str] | None) -> tuple[str, ...] | None:
    """Return `sensor_names` as a tuple of strings, or None."""
    if isinstance(sensor_names, str | set | frozenset):
        raise InputError(f"sensor_names must be a sequence with one name per sensor, got {sensor_names!r}")
    return None if sensor_names is None else tuple(map(str, sensor_names))


def validate_noise_std(noise_std: ArrayLike, size: int) -> np.ndarray:
    """Return `size` standard deviations, from a scalar or an array of that length."""
    values = copy_float_array("noise_std", noise_std, (size,) if np.ndim(noise_std) else ())
    if values.min() < 0:
        raise InputError(f"noise_std must not be negative, got {values.min()}")
    return np.full(size, values)


def extract_sensor_modes(model: ModalModel, sensors: np.ndarray) -> np.ndarray:
    """Return the shapes at the sensors, `(n_modes, n_sensors)`, zeroing modes that are only round-off."""
    modes = model.shapes[sensors].T.copy()
    stride = model.n_points // 200 | 1
    is_measured_component = np.isin(model.components[::stride], model.components[sensors])
    sample = model.shapes[::stride][is_measured_component]
    modes[(modes**2).sum(axis=1) * len(sample) < 1e-20 * (sample**2).sum(axis=0)] = 0
    return modes


class SensorArray(Immutable):
    """An immutable set of sensors on a modal model.

    Parameters
    ----------
    model : ModalModel
        The instrumented structure.
    sensors : array_like of int, shape (n_sensors,)
        Index of the model point that each sensor measures.
    noise_std : float or array_like, shape (n_sensors,)
        Standard deviation of the measurement noise, in the units of the readings.
    sensor_names : sequence of str, optional
        With names, a Series or mapping given as `sensors` or `noise_std` is matched by name.

    Attributes
    ----------
    model : ModalModel
        The instrumented structure.
    points, noise_std : ndarray, shape (n_sensors,)
        Point index and noise standard deviation of each sensor.
    names : tuple of str or None
        Name of each sensor.
    modes : ndarray, shape (n_modes, n_sensors)
        The mode shapes at the sensors.
    max_mode_count : int
        ``min(n_modes, n_sensors)``, the most modes that one frame can determine.

    Raises
    ------
    InputError
        If an index, noise level or name is invalid, or every mode is zero at every sensor.
    """

    model: ModalModel
    points: np.ndarray
    noise_std: np.ndarray
    names: tuple[str, ...] | None
    modes: np.ndarray
    max_mode_count: int

    def __init__(
        self,
        model: ModalModel,
        sensors: ArrayLike,
        noise_std: ArrayLike,
        sensor_names: Sequence[str] | None = None,
    ) -> None:
        names = validate_sensor_names(sensor_names)
        points = validate_sensors(model, align_columns("sensors", sensors, names))
        if names is not None and len(names) != len(points):
            raise InputError(f"sensor_names must name {len(points)} sensors, got {len(names)}")
        modes = extract_sensor_modes(model, points)
        self._set_attributes(
            model=model, points=points, names=names, modes=modes, max_mode_count=min(modes.shape)
        )
        noise_std = self.align_values("noise_std", noise_std)
        self._set_attributes(noise_std=validate_noise_std(noise_std, len(points)))
        if not modes.any():
            raise InputError("sensors must be at points that move, got only points where every mode is zero")

    def __len__(self) -> int:
        return len(self.points)

    def __repr__(self) -> str:
        return f"SensorArray({len(self)} sensors on {self.model!r})"

    def align_values(self, argument: str, values: Any) -> Any:
        """Put per-sensor values in sensor order.

        Labelled values are matched to `names`. Unnamed sensors are matched by node if the labels
        include every sensor's node, as "415" or "z_415", and by position otherwise.

        Parameters
        ----------
        argument : str
            The argument name for error messages.
        values : array_like, DataFrame, Series, Arrow table or mapping
            Values whose last axis, columns or keys correspond to the sensors.

        Returns
        -------
        array_like, shape (..., n_sensors)
            The values in sensor order. Unlabelled input is returned unchanged.

        Raises
        ------
        InputError
            If the labels do not match `names`.
        """
        if type(values) is np.ndarray and values.dtype.names is None:
            return values
        return align_columns(argument, values, self.names or self._match_node_labels(values))

    def _match_node_labels(self, values: Any) -> list[str] | None:
        """Return the sensors' node labels in the form that `values` uses, or None if it uses neither."""
        is_series = hasattr(values, "name") and hasattr(values, "to_dict")
        labels = get_column_names(values.to_dict() if is_series else values)
        if labels is None:
            return None
        nodes = [str(node_id) for node_id in self.model.node_ids[self.points].tolist()]
        components = self.model.components[self.points].tolist()
        point_labels = [f"{component}_{node}" for component, node in zip(components, nodes, strict=True)]
        for candidates in (point_labels, nodes):
            if len(set(candidates)) == len(self) and None not in find_labels(candidates, labels):
                return candidates
        return None

    def simulate_frames(self, coordinates: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Simulate noisy readings.

        Parameters
        ----------
        coordinates : ndarray, shape (n_frames, n_modes)
            Modal coordinates.
        rng : numpy.random.Generator
            The source of the noise.

        Returns
        -------
        ndarray, shape (n_frames, n_sensors)
            The readings.
        """
        readings = coordinates @ self.modes
        return readings + self.noise_std * rng.normal(size=readings.shape)
