"""Matching of labelled frequencies and mode shapes to sensor and mode names."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from modalcore._core.names import align_columns, find_label, find_labels, get_column_names, match_names
from modalcore._core.validation import validate_numeric_array
from modalcore.errors import InputError


def _is_pandas(data: Any, ndim: int) -> bool:
    return hasattr(data, "iloc") and data.ndim == ndim


def _get_index_names(data: Any) -> list[str] | None:
    """Return the row labels of a Series or DataFrame, or None if they are 0, 1, 2, ..."""
    labels = list(data.index)
    return None if labels == list(range(len(labels))) else [str(label) for label in labels]


def _has_labels(data: Any) -> bool:
    """Return whether `data`, or an item of a list of measurements, has row or column labels."""
    if type(data) is np.ndarray:
        return data.dtype.names is not None
    if isinstance(data, list | tuple):
        return any(_has_labels(item) for item in data if not isinstance(item, float | int))
    if hasattr(data, "iloc") and _get_index_names(data) is not None:
        return True
    return get_column_names(data) is not None


def has_text_labels(data: Any) -> bool:
    """Return whether `data`, or an item of a list, has column names or an index of strings."""
    if isinstance(data, list | tuple):
        return any(has_text_labels(item) for item in data if not isinstance(item, float | int))
    if hasattr(data, "iloc") and any(isinstance(label, str) for label in data.index):
        return True
    return get_column_names(data) is not None


def _list_mode_names(labels: Sequence[str], n_modes: int) -> list[str]:
    """Return `omega_1, omega_2, ...`, or `mode_1, mode_2, ...` if that is how `labels` name the modes."""
    uses_mode_prefix = find_label("omega_1", labels) is None and find_label("mode_1", labels) is not None
    prefix = "mode" if uses_mode_prefix else "omega"
    return [f"{prefix}_{number}" for number in range(1, n_modes + 1)]


def has_mode_names(omega: Any) -> bool:
    """Return whether a table has a column `omega_1` or `mode_1`."""
    return find_labels(["omega_1", "mode_1"], get_column_names(omega) or ()) != [None, None]


def align_omega(omega: Any, n_modes: int) -> Any:
    """Return `omega` with its last axis in mode order. Unlabelled data keeps its order."""
    if not has_text_labels(omega):  # the integer index of a Series holds row numbers, not mode names
        return omega
    if isinstance(omega, list | tuple):
        return [align_omega(item, n_modes) for item in omega]
    labels = _get_index_names(omega) if _is_pandas(omega, 1) else get_column_names(omega)
    return align_columns("omega", omega, _list_mode_names(labels or (), n_modes))


def _transpose_sensors_to_columns(table: Any, sensor_names: Sequence[str]) -> Any:
    """Return a DataFrame with a column for each sensor, whichever of its axes holds the sensor names."""
    row_names = _get_index_names(table)
    if row_names is None:
        return table
    column_names = get_column_names(table)
    if column_names is None:
        return table.T
    n_missing_rows = find_labels(sensor_names, row_names).count(None)
    n_missing_columns = find_labels(sensor_names, column_names).count(None)
    has_sensor_rows = n_missing_rows <= n_missing_columns and n_missing_rows < len(sensor_names)
    return table.T if has_sensor_rows else table


def _align_mode_rows(table: Any, n_modes: int | None, frequencies: Any) -> Any:
    """Return a DataFrame whose rows follow the model's modes, or the index of a Series `frequencies`."""
    if n_modes is not None and any(isinstance(label, str) for label in table.index):
        labels = [str(label) for label in table.index]
        return table.iloc[match_names("shapes", labels, _list_mode_names(labels, n_modes))]
    if _is_pandas(frequencies, 1) and table.index.is_unique and set(frequencies.index) == set(table.index):
        return table.loc[frequencies.index]
    return table


def align_shapes(
    shapes: Any, sensor_names: Sequence[str], *, n_modes: int | None = None, frequencies: Any = None
) -> Any:
    """Return labelled `shapes` as an array `(..., n_sensors, n_modes)` in the order of `sensor_names`.

    Tables and mappings have a column for each sensor, and `NAME_imag` for imaginary parts. A DataFrame
    may have the sensor names in its index instead. Unlabelled data keeps its order.

    `n_modes` is the model's mode count, if the modes are the model's. Otherwise they are in the order
    of `frequencies`.
    """
    if not _has_labels(shapes):
        return shapes
    if isinstance(shapes, list | tuple):
        return [align_shapes(item, sensor_names, n_modes=n_modes) for item in shapes]
    if _is_pandas(shapes, 1):
        shapes = shapes.to_frame(name=0)
    if _is_pandas(shapes, 2):
        shapes = _transpose_sensors_to_columns(shapes, sensor_names)
        shapes = _align_mode_rows(shapes, n_modes, frequencies)
    labels = get_column_names(shapes) or []
    values = _stack_sensor_columns(shapes, labels, sensor_names)
    imaginary_names = [f"{name}_imag" for name in sensor_names]
    if any(index is not None for index in find_labels(imaginary_names, labels)):
        values = values + 1j * _stack_sensor_columns(shapes, labels, imaginary_names)
    return values


def _stack_sensor_columns(table: Any, labels: Sequence[str], names: Sequence[str]) -> np.ndarray:
    """Return the columns `names` of `table` as `(..., n_sensors, n_modes)`. They may be complex."""
    keys = list(table.keys()) if hasattr(table, "keys") else labels
    columns = [
        np.atleast_1d(validate_numeric_array("shapes", table[keys[index]], allow_complex=True))
        for index in match_names("shapes", labels, names)
    ]
    if len({column.shape for column in columns}) > 1:
        raise InputError("the columns of shapes must have equal lengths")
    return np.stack(columns, axis=-2)
