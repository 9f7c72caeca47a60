"""The validation of a rule's input, and its grouping into rows with equal errors."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from modalcore._core.validation import check_memory, validate_float_array, validate_int
from modalcore.errors import InputError
from modalcore.risk.alignment import align_omega, align_shapes
from modalcore.risk.calibration import MeasurementBatch
from modalcore.risk.rules.context import DecisionContext

_MAX_TEMPERATURE = 1e4


class MeasurementArguments(NamedTuple):
    """The arguments of `DecisionRule.assess` that describe measurements."""

    omega: ArrayLike
    shapes: ArrayLike | None
    temperature: ArrayLike | None = None
    omega_std: ArrayLike | None = None
    shape_std: ArrayLike | None = None


def validate_shapes(shapes: ArrayLike | None, expected_shape: tuple[int, ...]) -> np.ndarray:
    """Return real or complex shapes, which may be omitted for a single sensor."""
    if shapes is not None:
        return validate_float_array("shapes", shapes, expected_shape, allow_complex=True)
    if expected_shape[-2] > 1:
        raise InputError(f"shapes must be given: the rule was made for {expected_shape[-2]} sensors")
    return np.ones(expected_shape)


def validate_measurements(
    arguments: MeasurementArguments, sensor_names: Sequence[str], n_modes: int, row_bytes: int
) -> tuple[tuple[int, ...], MeasurementBatch]:
    """Return the batch shape, and the measurements with one batch axis.

    `row_bytes` is the memory that the caller allocates for each measurement.
    """
    shapes_shape = (len(sensor_names), n_modes)
    omega = validate_float_array("omega", align_omega(arguments.omega, n_modes), (..., n_modes))
    batch_shape = omega.shape[:-1]
    if arguments.shapes is None:
        row_bytes += 8 * n_modes
    if len(batch_shape) > 1:  # flattening may copy the input
        row_bytes += 8 * n_modes * (1 + len(sensor_names))
    check_memory("the results for these measurements", math.prod(batch_shape) * row_bytes)
    shapes = align_shapes(arguments.shapes, sensor_names, n_modes=n_modes)
    shapes = validate_shapes(shapes, batch_shape + shapes_shape)
    batch = MeasurementBatch(omega.reshape(-1, n_modes), shapes.reshape(-1, *shapes_shape))
    if arguments.temperature is not None:
        limits = (-_MAX_TEMPERATURE, _MAX_TEMPERATURE)
        batch = batch._replace(
            temperature=_broadcast_rows("temperature", arguments.temperature, batch_shape, (), limits)
        )
    if arguments.omega_std is not None:
        omega_std = align_omega(arguments.omega_std, n_modes)
        batch = batch._replace(omega_std=_broadcast_rows("omega_std", omega_std, batch_shape, (n_modes,)))
    if arguments.shape_std is not None:
        shape_std = align_shapes(arguments.shape_std, sensor_names, n_modes=n_modes)
        batch = batch._replace(shape_std=_broadcast_rows("shape_std", shape_std, batch_shape, shapes_shape))
    return batch_shape, batch


def _broadcast_rows(
    name: str,
    value: ArrayLike,
    batch_shape: tuple[int, ...],
    row_shape: tuple[int, ...],
    limits: tuple[float, float] = (0, math.inf),
) -> np.ndarray:
    """Return values that are NaN or within `limits`, with one row for each measurement."""
    array = validate_float_array(name, value)
    is_invalid = (array < limits[0]) | (array > limits[1])
    if is_invalid.any():
        raise InputError(f"{name} must be from {limits[0]:g} to {limits[1]:g}, got {array[is_invalid][0]:g}")
    try:
        return np.broadcast_to(array, batch_shape + row_shape).reshape(-1, *row_shape)
    except ValueError:
        raise InputError(f"{name} must have shape {batch_shape + row_shape}, got {array.shape}") from None


def validate_accumulate(accumulate: int, batch_shape: tuple[int, ...], context: DecisionContext) -> int:
    """Return `accumulate` as an integer, if the measurements form a series that the rule can average."""
    accumulate = validate_int("accumulate", accumulate)
    if accumulate > 1 and len(batch_shape) > 1:
        raise InputError(f"accumulate needs one series of measurements, got the batch shape {batch_shape}")
    if accumulate > 1 and context.calibration is None:
        raise InputError("accumulate needs a rule of this release: fit the rule again")
    return accumulate


def group_equal_rows(*arrays: np.ndarray | None) -> Iterator[tuple[int, np.ndarray | slice]]:
    """Yield the first row and all the rows of each group in which every array is constant."""
    present = [array for array in arrays if array is not None]
    n_rows = len(present[0])
    # Comparing flat arrays one row apart is much faster than broadcasting a short row.
    varying = [array for array in present if n_rows > 1 and (array[1:] != array[:-1]).any()]
    if not varying:
        if n_rows:
            yield 0, slice(None)
        return
    keys = np.hstack(
        [np.ascontiguousarray(array).reshape(len(array), -1).view(np.uint8) for array in varying]
    )
    labels = np.unique(keys.view(f"V{keys.shape[1]}").ravel(), return_inverse=True)[1]
    for rows in np.split(np.argsort(labels, kind="stable"), np.bincount(labels).cumsum()[:-1]):
        yield int(rows[0]), rows
