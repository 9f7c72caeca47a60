"""A recording of a model's sensors, with the units and the sample rate that its file states."""

from dataclasses import replace
from typing import Unpack

import numpy as np

from modalcore._core.files import PathLike
from modalcore.errors import InputError
from modalcore.io.records.frames import Readings, read_columns
from modalcore.io.sensor_columns import SensorColumns
from modalcore.io.source import Source, TextOptions


def read_readings(
    path: PathLike,
    columns: SensorColumns,
    *,
    is_even: bool,
    fs: float | None = None,
    variable: str | None = None,
    **text_options: Unpack[TextOptions],
) -> Readings:
    """Read the sensors' columns. With `is_even`, the frames lie on an even grid, with NaN for lost ones."""
    readings = read_columns(
        Source.from_path(path, **text_options),
        columns.names,
        by_position=not columns.has_names,
        is_even=is_even,
        fs=fs,
        variable=variable,
    )
    values = readings.values.astype(np.float64, copy=False)
    if np.isinf(values).any():
        row, column = np.argwhere(np.isinf(values))[0]
        raise InputError(f"{path}: frame {row + 1} of {columns.names[column]!r} is infinite")
    return replace(readings, values=values)
