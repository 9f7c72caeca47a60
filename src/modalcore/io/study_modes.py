"""Identified modes from a table, to be judged by a decision rule."""

from __future__ import annotations

import unicodedata
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from modalcore._core.files import PathLike
from modalcore._core.validation import check_memory
from modalcore.io.modes.columns import FREQUENCY_NAMES, get_omega_scale, read_omega_column
from modalcore.io.tables.reading import read_table
from modalcore.io.tables.table import Table
from modalcore.modal import mac
from modalcore.modal.identified import IdentifiedModes

_LABEL_COLUMNS = ("measurement", "record", "time", "timestamp", "date")
# Two rows this close in frequency and shape are taken to be the same mode.
_DUPLICATE_FREQUENCY_RATIO = 0.7
_DUPLICATE_MAC = 0.95


class ModeBatch(NamedTuple):
    """The identifications of a table, padded with NaN to the largest number of modes `k`."""

    names: list[str]
    mode_counts: np.ndarray  # (n,)
    frequencies: np.ndarray  # (n, k), in Hz
    shapes: np.ndarray  # (n, n_sensors, k)
    frequency_std: np.ndarray | None  # as frequencies
    shape_std: np.ndarray | None  # as shapes
    temperature: np.ndarray | None  # (n,)


def read_measured_modes(
    path: PathLike, sensor_names: Sequence[str], **text_options: Any
) -> list[IdentifiedModes]:
    """Read identified modes from a table with one row for each mode.

    Its columns are ``frequency`` in Hz (or ``omega`` in rad/s), one for each sensor under its name,
    ``NAME_imag`` for the imaginary parts if there are any, and ``measurement`` (or ``record``, ``time``
    or ``date``) if the table holds several identifications. A single sensor needs no column.
    ``frequency_std`` and ``NAME_std`` are optional. A sensor that is empty in every row of an
    identification is NaN.

    Parameters
    ----------
    path : str or path-like
        Any file that ``read_table`` reads.
    sensor_names : sequence of str
        The columns of the shapes. They are matched by name, in any order.
    **text_options
        Options of ``read_table``, such as ``decimal`` and ``encoding``.

    Returns
    -------
    list of IdentifiedModes
        One for each identification, with ``frequencies`` ``(n_modes,)`` in Hz and ``shapes``
        ``(n_sensors, n_modes)`` in the order of ``sensor_names``.

    Raises
    ------
    FileFormatError
        If a column or value is missing, or several identifications are not labelled.

    Examples
    --------
    >>> mc.io.write_table("measured.csv", {"frequency": [1.5, 4.5], "b": [1, -0.75], "a": [0.5, 1]})
    >>> (modes,) = mc.io.read_measured_modes("measured.csv", ["a", "b"])
    >>> modes.shapes.tolist()
    [[0.5, 1.0], [1.0, -0.75]]
    """
    batch = collect_mode_batch(read_table(path, **text_options), sensor_names)
    return [
        IdentifiedModes(
            name,
            batch.frequencies[index, :count],
            batch.shapes[index, :, :count],
            frequency_std=None if batch.frequency_std is None else batch.frequency_std[index, :count],
            shape_std=None if batch.shape_std is None else batch.shape_std[index, :, :count],
        )
        for index, (name, count) in enumerate(zip(batch.names, batch.mode_counts, strict=True))
    ]


def collect_mode_batch(
    table: Table, sensor_names: Sequence[str], temperature_column: str | None = None
) -> ModeBatch:
    """Return the identifications in a table of the form that `read_measured_modes` describes."""
    make_error = table.source.make_error
    frequency_column = table.find(*FREQUENCY_NAMES) or "frequency"
    frequencies = read_omega_column(table, frequency_column) / (2 * np.pi)
    if not len(table) or frequencies.min() <= 0:
        raise make_error(
            f"column {frequency_column!r} must hold at least one frequency, and only positive ones"
        )
    shapes = np.ones((1, len(table)))
    if len(sensor_names) > 1:
        shapes = table.matrix(sensor_names).T
        imaginary_columns = [f"{name}_imag" for name in sensor_names]
        if table.find(*imaginary_columns):
            shapes = shapes + 1j * table.matrix(imaginary_columns).T
    rows_by_name = _group_rows(table, [frequency_column, *sensor_names], frequencies, shapes)
    mode_counts = np.array([len(rows) for rows in rows_by_name.values()])
    check_memory("the measured modes", 48 * len(mode_counts) * mode_counts.max() * (1 + len(sensor_names)))
    # Index -1 selects the NaN that pad_rows appends.
    row_indices = np.full((len(mode_counts), mode_counts.max()), -1)
    is_mode = np.arange(mode_counts.max()) < mode_counts[:, None]
    row_indices[is_mode] = [row for rows in rows_by_name.values() for row in rows]

    def pad_rows(values: np.ndarray) -> np.ndarray:
        padded = np.concatenate([values, np.full((*values.shape[:-1], 1), np.nan)], axis=-1)[..., row_indices]
        return padded if values.ndim == 1 else np.ascontiguousarray(padded.swapaxes(0, 1))

    padded_shapes = pad_rows(shapes)
    is_absent = np.isnan(padded_shapes).all(axis=2, keepdims=True)
    if shapes.dtype.kind != "c":  # a single empty cell is an omission, not a sensor that was left out
        is_absent &= mode_counts[:, None, None] > 1
    is_gap = ~np.isfinite(padded_shapes) & is_mode[:, None] & ~is_absent
    if is_gap.any():
        index, sensor, mode = np.argwhere(is_gap)[0]
        raise make_error(
            f"data row {row_indices[index, mode] + 1} of column {sensor_names[sensor]!r} needs a number"
        )
    frequency_std = _read_frequency_std(table, frequency_column, frequencies)
    std_columns = [f"{name}_std" for name in sensor_names]
    has_shape_std = len(sensor_names) > 1 and table.find(*std_columns) is not None
    temperature = None
    if temperature_column is not None:
        temperature = np.fmax.reduce(pad_rows(table.numbers(temperature_column)), axis=1)
    return ModeBatch(
        names=list(rows_by_name),
        mode_counts=mode_counts,
        frequencies=pad_rows(frequencies),
        shapes=padded_shapes,
        frequency_std=None if frequency_std is None else pad_rows(frequency_std),
        shape_std=pad_rows(table.matrix(std_columns).T) if has_shape_std else None,
        temperature=temperature,
    )


def _read_frequency_std(table: Table, frequency_column: str, frequencies: np.ndarray) -> np.ndarray | None:
    """Return the standard deviations in Hz. Without a unit, they have that of the frequencies."""
    column = table.find("frequency_std", "omega_std")
    if column is None:
        return None
    if table.unit(column) or table.find("omega_std") == column:
        return table.numbers(column) * get_omega_scale(table, column, table.unit(column)) / (2 * np.pi)
    is_omega = table.find("omega") == frequency_column
    return table.numbers(column) * (1 if is_omega else frequencies / table.numbers(frequency_column))


def _group_rows(
    table: Table, value_columns: Sequence[str], frequencies: np.ndarray, shapes: np.ndarray
) -> dict[str, list[int]]:
    """Return the rows of each identification, by its name."""
    make_error = table.source.make_error
    label_column = table.find(*_LABEL_COLUMNS)
    if label_column is None:
        used_columns = {
            table.find(name + suffix) for name in value_columns for suffix in ("", "_imag", "_std")
        }
        evidence = [
            f"column {name!r}"
            for name in table.names
            if name not in used_columns and _is_categorical(table, name)
        ]
        if _has_duplicate_mode(frequencies, np.nan_to_num(shapes)):
            evidence.append("a mode that is there twice")
        if evidence:
            raise make_error(
                f"{evidence[0]} suggests several identifications: "
                "add or rename a column 'measurement' that names the identification of each row"
            )
        return {"measurement": list(range(len(table)))}
    labels = table.text(label_column).tolist()
    if "" in labels:
        raise make_error(
            f"column {label_column!r} is empty in data row {labels.index('') + 1}: "
            "name the measurement in every row"
        )
    rows_by_key: dict[str, list[int]] = {}
    for row, label in enumerate(labels):
        key = unicodedata.normalize("NFKC", label).casefold().rstrip(".")
        rows_by_key.setdefault(key, []).append(row)
    return {labels[rows[0]]: rows for rows in rows_by_key.values()}


def _is_categorical(table: Table, column: str) -> bool:
    """Return whether a column holds text, dates or integers that both differ and repeat."""
    if table.kind(column) == "number" and (table.numbers(column) % 1 > 0).any():
        return False
    return 1 < len(set(table.text(column))) < len(table)


def _has_duplicate_mode(frequencies: np.ndarray, shapes: np.ndarray) -> bool:
    """Return whether two rows look like one mode, of which pairing would keep only the less damaged."""
    order = np.argsort(frequencies)
    sorted_frequencies = frequencies[order]
    vectors = shapes.T[order, :, None]
    is_close = sorted_frequencies[:-1] > _DUPLICATE_FREQUENCY_RATIO * sorted_frequencies[1:]
    is_similar = mac(vectors[:-1], vectors[1:])[:, 0, 0] > _DUPLICATE_MAC
    return bool((is_close & is_similar).any())
