"""Identified modes, paired with a model's and averaged over identifications."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from modalcore._core.validation import validate_float_array
from modalcore.errors import InputError
from modalcore.modal import pair_modes, unit_shapes
from modalcore.modal.identified import IdentifiedModes

# Model error, which no average reduces, dominates long before this count.
MAX_IDENTIFICATIONS = 200
# Twin modes that are rotated by 45 degrees have a MAC of 0.5.
_MIN_MAC = 0.4
_MAX_SHIFT = 0.6
# MAC ignores scale, so a mode that barely moves the sensors would otherwise take the place of another.
_MIN_VISIBILITY = 0.01
_MIN_PRESENCE = 0.3
_MIN_COUNT_FOR_SCATTER = 5
_MAX_FAULTY_GAIN = 0.25
_MIN_SENSORS_TO_FIND_FAULT = 4
# The root sum of squares of a sensor's modelled entries, in shapes with a largest entry of 1.
_MIN_SIGNAL_TO_FIND_FAULT = 0.4
_MEDIAN_VARIANCE_RATIO = np.pi / 2
_STD_PER_MEDIAN_DEVIATION = 1.4826


class Identification(NamedTuple):
    """One identification. Its shapes are real, with a largest entry of 1, and NaN at an absent sensor."""

    omega: np.ndarray  # (n_modes,)
    shapes: np.ndarray  # (n_sensors, n_modes)
    frequency_cov: np.ndarray  # (n_modes,), or zeros if it is unknown
    shape_std: np.ndarray  # (n_sensors, n_modes), for a largest entry of 1, or zeros


class Observation(NamedTuple):
    """The average of the identified modes that pair with one mode of the model."""

    mode: int
    n_found: int
    omega: float
    shape: np.ndarray  # (n_sensors,), with a largest entry of 1, and NaN where it was never measured
    frequency_cov: float
    shape_std: np.ndarray  # (n_sensors,)


def validate_identifications(
    modes: IdentifiedModes | Iterable[IdentifiedModes], n_sensors: int
) -> list[Identification]:
    """Return at most `MAX_IDENTIFICATIONS`, evenly spread over those in `modes`."""
    measurements = [modes] if isinstance(modes, IdentifiedModes) else list(modes)
    if not measurements or not all(isinstance(entry, IdentifiedModes) for entry in measurements):
        raise InputError("modes must be an IdentifiedModes or a non-empty sequence of them")
    indices = np.linspace(0, len(measurements) - 1, min(len(measurements), MAX_IDENTIFICATIONS)).round()
    return [_validate_identification(measurements[int(index)], n_sensors) for index in indices]


def _validate_identification(modes: IdentifiedModes, n_sensors: int) -> Identification:
    frequencies = validate_float_array(f"the frequencies of {modes.name!r}", modes.frequencies, ("n_modes",))
    size = (n_sensors, len(frequencies))
    shapes = validate_float_array(f"the shapes of {modes.name!r}", modes.shapes, size, allow_complex=True)
    if (frequencies <= 0).any() or np.isinf(frequencies).any() or np.isinf(shapes).any():
        raise InputError(f"the frequencies of {modes.name!r} must be positive, and its values not infinite")
    frequency_std = np.zeros(size[1]) if modes.frequency_std is None else modes.frequency_std
    shape_std = np.zeros(size) if modes.shape_std is None else modes.shape_std
    frequency_std = validate_float_array(f"frequency_std of {modes.name!r}", frequency_std, size[1:])
    shape_std = validate_float_array(f"shape_std of {modes.name!r}", shape_std, size)
    filled_shapes = np.nan_to_num(shapes)
    is_found = np.isfinite(frequencies) & filled_shapes.any(axis=0)
    real_shapes = np.where(np.isnan(shapes), np.nan, unit_shapes(filled_shapes) if shapes.size else 0)
    return Identification(
        2 * np.pi * frequencies[is_found].astype(float),
        real_shapes[:, is_found],
        np.nan_to_num(frequency_std / frequencies)[is_found],
        np.nan_to_num(shape_std)[:, is_found],
    )


def pair_identification(
    identification: Identification, omega: np.ndarray, shapes: np.ndarray, *, min_mac: float = _MIN_MAC
) -> np.ndarray:
    """Return the index of the identified mode for each mode of the model, or -1."""
    indices = np.full(len(omega), -1)
    is_measured = np.isfinite(identification.shapes).any(axis=1)
    if not is_measured.any():
        return indices
    norms = np.linalg.norm(shapes[is_measured], axis=0)
    is_visible = norms >= _MIN_VISIBILITY * norms.max()
    indices[is_visible] = pair_modes(
        shapes[is_measured][:, is_visible],
        np.nan_to_num(identification.shapes[is_measured]),
        reference_omega=omega[is_visible],
        omega=identification.omega,
        min_mac=min_mac,
        max_shift=_MAX_SHIFT,
    ).index
    return indices


def collect_observations(
    identifications: list[Identification], omega: np.ndarray, shapes: np.ndarray, n_modes: int
) -> list[Observation]:
    """Average the identifications of each of the lowest `n_modes` that enough of them have.

    The model's further modes take part in the pairing, so that none of theirs is mistaken for a lower one.
    """
    pairs = np.array(
        [pair_identification(identification, omega, shapes) for identification in identifications]
    )
    observations = []
    for mode, indices in enumerate(pairs.T[:n_modes]):
        matches = [
            [field[..., index] for field in identification]
            for identification, index in zip(identifications, indices, strict=True)
            if index >= 0
        ]
        if len(matches) >= _MIN_PRESENCE * len(identifications):
            observations.append(_average_matches(mode, *map(np.array, zip(*matches, strict=True))))
    return observations


def _average_matches(
    mode: int, omega: np.ndarray, shapes: np.ndarray, frequency_cov: np.ndarray, shape_std: np.ndarray
) -> Observation:
    """Take medians, which a few wrong pairs do not move. The arrays have the identifications first."""
    count = len(omega)
    if count == 1:
        return Observation(mode, 1, omega[0], shapes[0], frequency_cov[0], shape_std[0])
    is_measured = np.isfinite(shapes)
    filled = np.nan_to_num(shapes)
    direction = np.linalg.svd(filled, full_matrices=False)[2][0]
    direction /= abs(direction).max()
    projections = filled @ direction
    scales = (is_measured @ direction**2) / np.where(projections == 0, np.nan, projections)
    is_known = is_measured.any(axis=0)
    aligned = (shapes * scales[:, None])[:, is_known]
    shape = np.full(len(direction), np.nan)
    shape[is_known] = np.nanmedian(aligned, axis=0)
    median_omega = float(np.median(omega))
    frequency_scatter = np.median(frequency_cov)
    shape_scatter = np.median(shape_std, axis=0)
    if count >= _MIN_COUNT_FOR_SCATTER:
        frequency_scatter = _STD_PER_MEDIAN_DEVIATION * np.median(abs(omega / median_omega - 1))
        shape_scatter[is_known] = _STD_PER_MEDIAN_DEVIATION * np.nanmedian(
            abs(aligned - shape[is_known]), axis=0
        )
    return Observation(
        mode,
        count,
        median_omega,
        shape,
        frequency_scatter * np.sqrt(_MEDIAN_VARIANCE_RATIO / count),
        shape_scatter * np.sqrt(_MEDIAN_VARIANCE_RATIO / is_measured.sum(axis=0).clip(1)),
    )


def stack_observations(observations: list[Observation]) -> Identification:
    """Return the averaged modes as one identification."""
    fields = [
        (observation.omega, observation.shape, observation.frequency_cov, observation.shape_std)
        for observation in observations
    ]
    return Identification(*(np.array(values).T for values in zip(*fields, strict=True)))


def find_faulty_sensor(
    observations: list[Observation], omega: np.ndarray, shapes: np.ndarray
) -> tuple[int, str] | None:
    """Return the sensor without which the model's modes match best, if it is dead or reversed.

    The modes are paired again without each sensor, since a reversed one can make them swap.
    """
    average = stack_observations(observations)
    sensors = np.flatnonzero(np.isfinite(average.shapes).any(axis=1))
    if len(sensors) < _MIN_SENSORS_TO_FIND_FAULT or len(observations) < 2:
        return None
    candidates = []
    for sensor in sensors:
        other_shapes = average.shapes.copy()
        other_shapes[sensor] = np.nan
        indices = pair_identification(average._replace(shapes=other_shapes), omega, shapes)
        others = other_shapes[:, indices[indices >= 0]]
        modelled = shapes[:, indices >= 0]
        overlaps = np.nansum(others * modelled, axis=0)
        scales = overlaps / (modelled**2 * np.isfinite(others)).sum(axis=0)
        mac_sum = np.sum(scales * overlaps / np.nansum(others**2, axis=0))
        readings = average.shapes[sensor, indices[indices >= 0]]
        expected = scales * modelled[sensor] * np.isfinite(readings)
        is_testable = np.linalg.norm(expected) > _MIN_SIGNAL_TO_FIND_FAULT
        gain = np.nansum(readings * expected) / (expected @ expected) if is_testable else 1.0
        candidates.append((mac_sum, int(sensor), gain))
    _, sensor_index, gain = max(candidates)
    if gain > _MAX_FAULTY_GAIN:
        return None
    return sensor_index, "reversed" if gain < -_MAX_FAULTY_GAIN else "dead"
