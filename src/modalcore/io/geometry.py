"""The positions and directions of sensors."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self, Unpack

import numpy as np

from modalcore._core.files import PathLike
from modalcore._core.names import find_labels, format_names
from modalcore.errors import InputError
from modalcore.io.modes.columns import COMPONENT_NAMES, find_axis_columns
from modalcore.io.source import TextOptions
from modalcore.io.tables.reading import read_table

_DIRECTIONS = {
    f"{sign}{axis}": (-1 if sign == "-" else 1) * np.eye(3)[index]
    for index, axis in enumerate("xyz")
    for sign in ("", "+", "-")
}


@dataclass(frozen=True, eq=False)
class SensorGeometry:
    """Where each channel measures.

    Attributes
    ----------
    channels : tuple of str
        The channels' labels.
    coordinates : ndarray, shape (n_channels, 3)
        In any unit of length.
    directions : ndarray, shape (n_channels, 3)
        Unit vectors along a coordinate axis.
    """

    channels: tuple[str, ...]
    coordinates: np.ndarray
    directions: np.ndarray

    def select(self, channels: Sequence[str]) -> Self:
        """Return the geometry of these channels, in this order.

        Parameters
        ----------
        channels : sequence of str
            Labels, matched by name.

        Returns
        -------
        SensorGeometry

        Raises
        ------
        InputError
            If a channel has no position.
        """
        indices = find_labels(channels, self.channels)
        missing = [label for label, index in zip(channels, indices, strict=True) if index is None]
        if missing:
            raise InputError(
                f"geometry must list every channel: it lacks {format_names(missing)}, "
                f"and has {format_names(self.channels)}"
            )
        rows = np.array(indices, int)
        return type(self)(tuple(channels), self.coordinates[rows], self.directions[rows])


def read_geometry(path: PathLike, **text_options: Unpack[TextOptions]) -> SensorGeometry:
    """Read a table of sensor positions.

    Parameters
    ----------
    path : path-like
        A table with the columns ``channel`` (or ``name``, ``sensor``) and ``x``, and optionally ``y``, ``z``
        and ``direction``. A direction is x, y or z, with a minus sign for a reversed sensor; by default z.
    **text_options
        Options of `read_table`, such as ``decimal`` and ``encoding``.

    Returns
    -------
    SensorGeometry

    Raises
    ------
    FileFormatError
        If a column or a value is missing, a channel is repeated, or a direction is unknown.

    Examples
    --------
    >>> mc.io.write_table("sensors.csv", {"channel": ["a", "b"], "x": [0, 4], "direction": ["z", "-y"]})
    >>> mc.io.read_geometry("sensors.csv").directions.astype(int).tolist()
    [[0, 0, 1], [0, -1, 0]]
    """
    table = read_table(path, **text_options)
    make_error = table.source.make_error
    name_column = table.find("channel", "name", "sensor", "label")
    axes = find_axis_columns(table)
    if not (name_column and axes):
        raise make_error(f"sensors need the columns 'channel' and 'x', got {format_names(table.names)}")
    channels = tuple(table.text(name_column).tolist())
    if len(set(channels)) < len(channels) or "" in channels:
        raise make_error(f"each row needs its own {name_column!r}, got {format_names(channels)}")
    coordinates = np.zeros((len(table), 3))
    coordinates[:, : len(axes)] = table.filled(axes)
    direction_column = table.find(*COMPONENT_NAMES)
    names = table.text(direction_column).tolist() if direction_column else ["z"] * len(table)
    unknown = [name for name in names if name.lower() not in _DIRECTIONS]
    if unknown:
        raise make_error(f"{direction_column!r} must be x, y, z, -x, -y or -z, got {unknown[0]!r}")
    directions = np.array([_DIRECTIONS[name.lower()] for name in names]).reshape(-1, 3)
    return SensorGeometry(channels, coordinates, directions)
