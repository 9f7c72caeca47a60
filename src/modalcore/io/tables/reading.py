"""`read_table`: dispatch on the suffix, and tables in Parquet and array files."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

import numpy as np
import pyarrow as pa

from modalcore._core.files import PathLike
from modalcore.io.source import (
    PARQUET_SUFFIXES,
    TABLE_SUFFIXES,
    VARIABLE_SUFFIXES,
    WORKBOOK_SUFFIXES,
    DateOrder,
    DecimalMark,
    Source,
)
from modalcore.io.tables.dates import offset_times, parse_iso_time
from modalcore.io.tables.delimited import read_delimited
from modalcore.io.tables.layout import HeaderTest
from modalcore.io.tables.table import Table
from modalcore.io.tables.time_names import get_seconds_per_unit
from modalcore.io.tables.workbook import read_workbook
from modalcore.io.variables import convert_to_labels, read_variables


def read_table(
    path: PathLike,
    *,
    decimal: DecimalMark | None = None,
    date_order: DateOrder | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
) -> Table:
    """Read a table from delimited text, a workbook, Parquet, MAT, NPZ, NPY, HDF5 or netCDF.

    The encoding, separator, title rows, units and empty rows of text are detected. In a file of arrays,
    each variable with the most common row count is a column, or several: data_1, data_2, ...

    Parameters
    ----------
    path : str or path-like
        The file. Its suffix selects the format, and may be followed by ``.gz``.
    decimal : {".", ","}, optional
        The decimal mark. Required only if every number is ambiguous, as 1.234 is.
    date_order : {"dmy", "mdy"}, optional
        Required only if every date is ambiguous, as 01/02/2024 is.
    encoding : str, optional
        A Python codec. Required only for text other than UTF-8, UTF-16 and Windows-1252.
    sheet : str, optional
        The worksheet. Required only if a workbook has several with numbers.

    Returns
    -------
    Table

    Raises
    ------
    FileFormatError
        If the file is truncated, corrupt or ambiguous.

    Examples
    --------
    >>> from pathlib import Path
    >>> _ = Path("loads.csv").write_text("Load test\\nname;load [kN]\\nA;1,5\\nB;20\\n")
    >>> table = mc.io.read_table("loads.csv")
    >>> table.names, table.units
    (('name', 'load'), ('', 'kN'))
    >>> table.numbers("load").tolist()
    [1.5, 20.0]
    """
    source = Source.from_path(path, decimal=decimal, date_order=date_order, encoding=encoding, sheet=sheet)
    with source.wrap_parser_errors(TABLE_SUFFIXES + VARIABLE_SUFFIXES):
        return load_table(source)


def load_table(source: Source, is_header: HeaderTest | None = None, *, allow_repeated: bool = False) -> Table:
    """Read the table in `source`. With `allow_repeated`, a repeated header is named "name #2", and so on."""
    if source.suffix in VARIABLE_SUFFIXES:
        table = _read_variable_table(source)
    elif source.suffix in PARQUET_SUFFIXES:
        table = _read_parquet(source)
    elif source.suffix in WORKBOOK_SUFFIXES:
        table = read_workbook(source, is_header)
    else:
        table = read_delimited(source, is_header)
    if len(set(table.names)) == len(table.names):
        return table

    counts: Counter[str] = Counter()
    names = []
    for header in table.headers:
        counts[header] += 1
        if counts[header] > 1 and not allow_repeated:
            raise source.make_error(f"more than one column is named {header!r}")
        names.append(header if counts[header] == 1 else f"{header} #{counts[header]}")
    name_counts = Counter(table.names)
    names = [new if name_counts[old] > 1 else old for old, new in zip(table.names, names, strict=True)]
    return replace(table, names=tuple(names))


def _read_parquet(source: Source) -> Table:
    from pyarrow import parquet

    # Arrow cannot open a path that is not UTF-8, but takes its bytes.
    is_in_memory = isinstance(source.content, bytes)
    file = pa.BufferReader(source.content) if is_in_memory else pa.OSFile(bytes(source.content))
    with file, parquet.ParquetFile(file, page_checksum_verification=True) as reader:
        return _build_table(source, reader.read())


def _read_variable_table(source: Source) -> Table:
    variables = read_variables(source)
    arrays = variables.arrays
    if source.suffix != ".npy":  # MATLAB stores a vector as a matrix of one row or column
        arrays = {path: array.squeeze() if array.ndim > 1 else array for path, array in arrays.items()}
    arrays = {
        path: array for path, array in arrays.items() if array.ndim in (1, 2) and array.dtype.kind != "c"
    }
    if not arrays:
        raise source.make_error("the file holds no array of one or two dimensions")
    sizes_by_row_count: Counter[int] = Counter()
    for array in arrays.values():
        sizes_by_row_count[len(array)] += array.size
    row_count = sizes_by_row_count.most_common(1)[0][0]

    columns = {}
    for path, array in arrays.items():
        if len(array) != row_count:
            continue
        array = _convert_relative_times(array, variables.get_unit(path))
        names = [path] if array.ndim == 1 else [f"{path}_{index + 1}" for index in range(array.shape[1])]
        for name, column in zip(names, np.atleast_2d(array.T), strict=True):
            is_text = column.dtype.kind in "SU"
            columns[name] = (
                convert_to_labels(column) if is_text else column.astype(column.dtype.newbyteorder("="))
            )
    return _build_table(source, pa.table(columns), has_header=source.suffix != ".npy" or "data" not in arrays)


def _convert_relative_times(array: np.ndarray, unit: str) -> np.ndarray:
    """Return numbers with a unit such as "hours since 2024-01-01" as datetimes, and others unchanged."""
    time_unit, _, epoch = unit.partition(" since ")
    scale = get_seconds_per_unit(time_unit)
    origin = parse_iso_time(epoch)
    return (
        array if scale is None or origin is None else offset_times(origin, scale * array.astype(np.float64))
    )


def _simplify_column(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Convert a column of any Arrow type to numbers, times or text."""
    if pa.types.is_duration(column.type):
        return pa.chunked_array([column.to_numpy() / np.timedelta64(1, "s")])
    is_supported = pa.types.is_primitive(column.type) or pa.types.is_decimal(column.type)
    if is_supported and not pa.types.is_time(column.type):
        return column
    return column.cast(pa.string()).fill_null("")


def _build_table(source: Source, table: pa.Table, *, has_header: bool = True) -> Table:
    table = table.select([i for i, field in enumerate(table.schema) if not pa.types.is_nested(field.type)])
    names = tuple(table.column_names)
    units = tuple("s" if pa.types.is_duration(field.type) else "" for field in table.schema)
    columns = pa.table(list(map(_simplify_column, table.columns)), list(names))
    return Table(source, names, units, columns, headers=names, has_header=has_header)
