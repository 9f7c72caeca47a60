"""Readings and snapshots for reconstruction: a row for each frame, a column for each sensor or point."""

from __future__ import annotations

import functools
import re
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Unpack

import numpy as np

from modalcore._core.files import PathLike
from modalcore._core.names import find_labels, format_names
from modalcore.io.records.grid import measure_even_rate, resolve_sample_rate, warn_of_unitless_time
from modalcore.io.records.raw import ReadOptions, make_default_labels
from modalcore.io.records.reading import read_raw_records
from modalcore.io.source import Source, TextOptions
from modalcore.io.tables.patterns import split_unit, split_units

_POINT_LABEL = re.compile(r"(?:[a-z_]+_)?(\d+)")
_NODE_COLUMN = re.compile(r"(?:(?:node|grid|n)[ _]?)?(\d+)(?:\.0)?", re.IGNORECASE)


@dataclass(frozen=True, eq=False, repr=False)
class Frames:
    """The frames of a file, as `read_frames` returns them.

    Attributes
    ----------
    values : ndarray, shape (n_frames, n_names)
        The readings, with NaN for missing ones.
    seconds : ndarray of shape (n_frames,), or None
        The time of each frame in seconds, if the file or ``fs`` gives it.
    start : numpy.datetime64 or None
        The date and time of the first frame, if the file gives it.
    """

    values: np.ndarray
    seconds: np.ndarray | None
    start: np.datetime64 | None

    def __repr__(self) -> str:
        return f"Frames({len(self.values):,} frames of {self.values.shape[1]:,} values)"


@dataclass(frozen=True, eq=False)
class Readings:
    """Values `(n_frames, n_sensors)` and each sensor's unit or "", with the timing that is known."""

    values: np.ndarray
    units: tuple[str, ...]
    seconds: np.ndarray | None
    fs: float | None
    start: np.datetime64 | None


def read_frames(
    path: PathLike,
    names: Sequence[str],
    *,
    by_position: bool = False,
    fs: float | None = None,
    variable: str | None = None,
    **text_options: Unpack[TextOptions],
) -> Frames:
    """Read named columns from any file of recordings. The frames may be unevenly spaced.

    Columns are matched by name, and taken in order if the file has no names. A column headed by a node
    number, such as ``415``, matches the point label ``z_415``.

    Parameters
    ----------
    path : str or path-like
        A file in a format of `modalcore.read_records`.
    names : sequence of str
        The columns to read, in this order.
    by_position : bool, default False
        Set it if ``names`` are generated labels that the file need not use. Columns with unrelated
        names are then taken in order, with a warning.
    fs : float, optional
        The frame rate in Hz, for a file that does not state it or the unit of its times.
    variable : str, optional
        The array of readings, where a MAT, NPZ, HDF5 or netCDF file has several.
    **text_options
        ``decimal``, ``date_order``, ``encoding`` and ``sheet``, as for `read_table`.

    Returns
    -------
    Frames

    Raises
    ------
    FileFormatError
        If the file cannot be read, or lacks a column.

    Examples
    --------
    >>> mc.io.write_table("readings.csv", {"time": [0, 0.5], "830": [2.5, 3.5], "415": [0.5, 1.5]})
    >>> frames = mc.io.read_frames("readings.csv", ["z_415", "z_830"])
    >>> frames.values.tolist(), frames.seconds.tolist()
    ([[0.5, 2.5], [1.5, 3.5]], [0.0, 0.5])
    """
    source = Source.from_path(path, **text_options)
    readings = read_columns(source, names, by_position=by_position, is_even=False, fs=fs, variable=variable)
    return Frames(readings.values, readings.seconds, readings.start)


def read_columns(
    source: Source,
    names: Sequence[str],
    *,
    by_position: bool,
    is_even: bool,
    fs: float | None,
    variable: str | None,
) -> Readings:
    """Do as `read_frames`. With `is_even`, the frames lie on an even grid, with NaN for lost ones."""
    names = list(map(str, names))
    options = ReadOptions(fs, None, variable, names, functools.partial(is_header_row, names=names))
    raw = read_raw_records(source, options)
    channels = list(raw.channels)
    units = list(raw.units or [""] * len(channels))
    if not any(units) and not set(names) <= set(channels):  # binary tables keep "top [g]" as one name
        channels, units = split_units(channels)
    indices = match_columns(
        source, names, channels, by_position=by_position, has_header=raw.has_names, units=units
    )
    signals = raw.signals if indices == list(range(len(raw.channels))) else raw.signals[indices]
    seconds = raw.clock.seconds
    rate = None
    if not is_even and raw.clock.unitless_name:
        warn_of_unitless_time(source, raw.clock, "it is taken as seconds")
    elif not is_even and seconds is not None and len(seconds) > 1 and measure_even_rate(raw.clock) is None:
        warnings.warn(f"{source.name}: the time steps are uneven; each frame keeps its time", stacklevel=2)
    else:
        signals, rate = resolve_sample_rate(source, raw.clock, signals, options.fs)
        if raw.clock.unitless_name:
            seconds = None
        if rate and (seconds is None or len(seconds) != signals.shape[1]):
            seconds = (0 if seconds is None else seconds[0]) + np.arange(signals.shape[1]) / rate
    return Readings(signals.T, tuple(units[index] for index in indices), seconds, rate, raw.clock.start)


def _get_node_numbers(names: Sequence[str]) -> list[str | None]:
    """Return the node of each point label such as "z_415", or None if another label has the same node."""
    nodes = [match[1] if (match := _POINT_LABEL.fullmatch(name)) else None for name in names]
    counts = Counter(nodes)
    return [node if counts[node] == 1 else None for node in nodes]


def is_header_row(cells: Sequence[str], names: Sequence[str]) -> bool:
    """Return whether a row of numbers is a header, because it holds each of `names` or of their nodes."""
    present = set(cells)
    if not all(map(str.isdecimal, filter(None, present))):
        return present.issuperset(names)
    return all(
        name in present or node in present for name, node in zip(names, _get_node_numbers(names), strict=True)
    )


def _find_columns(
    names: Sequence[str], columns: Sequence[str], units: Sequence[str] | None
) -> list[int | None]:
    """Return each name's index in `columns`: by label, or else by name and unit, or else by node number."""
    if list(names) == list(columns):
        return list(range(len(names)))
    indices = find_labels(names, columns)
    if None not in indices:
        return indices
    # A header "strain (top)" is split into a name and a unit.
    if units is None:
        by_name_and_unit = find_labels(split_units(names)[0], columns)
    else:
        headers = [f"{column}({unit})" for column, unit in zip(columns, units, strict=True)]
        by_name_and_unit = find_labels(["{}({})".format(*split_unit(name)) for name in names], headers)
    column_nodes = [match[1] if (match := _NODE_COLUMN.fullmatch(column)) else "" for column in columns]
    by_node = find_labels([node or "none" for node in _get_node_numbers(names)], column_nodes)
    return [
        next((index for index in candidates if index is not None), None)
        for candidates in zip(indices, by_name_and_unit, by_node, strict=True)
    ]


def match_columns(
    source: Source,
    names: Sequence[str],
    columns: Sequence[str],
    *,
    by_position: bool,
    has_header: bool | None = None,
    units: Sequence[str] | None = None,
) -> list[int]:
    """Return the index in `columns` of each of `names`. See `read_frames`.

    `has_header` says whether `columns` are the file's own names. By default they are, unless "1", "2", ...
    `units` are those that were split from the header cells.
    """
    if has_header is None:
        has_header = list(columns) != make_default_labels(len(columns))
    if has_header:
        indices = _find_columns(names, columns, units)
    else:  # the caller may name columns by their numbers
        indices = [None] * len(names) if by_position else find_labels(names, columns)
    matched = [index for index in indices if index is not None]
    if len(set(matched)) == len(names):
        return matched

    # pandas heads unnamed columns 0, 1, 2, ...
    is_unnamed = not has_header or list(columns) == [str(index) for index in range(len(columns))]
    if is_unnamed or (by_position and not matched and not _mentions_nodes(names, columns)):
        if len(columns) != len(names):
            raise source.make_error(
                f"it has {len(columns):,} columns of values, and {len(names):,} are needed"
            )
        if not is_unnamed:
            warnings.warn(
                f"{source.name}: the columns {format_names(columns, 5)} are taken in order as "
                f"{format_names(names, 5)}, since none has such a name",
                stacklevel=3,
            )
        return list(range(len(names)))
    missing = [name for name, index in zip(names, indices, strict=True) if index is None] or names
    raise source.make_error(
        f"there is no column for {format_names(missing, 5)} among {format_names(columns)}: "
        "rename them, or list them in order with channels="
    )


def _mentions_nodes(names: Sequence[str], columns: Sequence[str]) -> bool:
    """Return whether the columns are node numbers, or contain the nodes of `names` in another order."""
    if all(map(_NODE_COLUMN.fullmatch, columns)):
        return True
    name_numbers, column_numbers = (
        [re.findall(r"\d+", label) for label in labels] for labels in (names, columns)
    )
    return name_numbers != column_numbers and sorted(name_numbers) == sorted(column_numbers)
