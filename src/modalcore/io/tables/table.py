"""A table of named columns, which are converted to numbers, text or times on request."""

from __future__ import annotations

import fnmatch
import functools
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NoReturn, Self

import numpy as np
import pyarrow as pa

from modalcore._core.names import find_label, format_names, normalize_label
from modalcore._core.threads import run_ranges
from modalcore.errors import FileFormatError
from modalcore.io.source import Source
from modalcore.io.tables.cells import match_cells, parse_numbers, parse_times
from modalcore.io.tables.dates import convert_date_numbers, exceeds_float_precision, is_date_name
from modalcore.io.tables.patterns import MISSING, NUMERAL, TIME, detect_decimal_mark, normalize_cell
from modalcore.io.tables.time_names import parse_time_name

ColumnKind = Literal["number", "time", "text"]

_SAMPLE_ROWS = 2000
_VALUES_PER_COPY = 1 << 16
# Text that starts like a number: a file name (2019_a.mat), an ordinal, or several quantities (28 C, 81 mm).
_NUMBERED_TEXT = r".*(?:\.[A-Za-z]\w+|_.*)|\d+(?:st|nd|rd|th)\b.*|.*[^\d\s.,;'+-].*[\s,;][-+]?\d.*"


@dataclass(frozen=True, eq=False, repr=False)
class Table:
    """Named columns, as `read_table` returns them.

    A column is found by its name or its verbatim header, ignoring case, spaces and underscores.
    Each method that takes a name raises `FileFormatError` if the table has no such column.

    Attributes
    ----------
    names : tuple of str
        The column names without their units, or "1", "2", ... if the file has no header.
    units : tuple of str
        The unit of each column, or "".
    headers : tuple of str
        The header cell of each column, verbatim.
    has_header : bool
        Whether the file names its columns.
    title : str
        The lines above the data, except those of the names and units.
    """

    source: Source
    names: tuple[str, ...]
    units: tuple[str, ...]
    columns: pa.Table
    headers: tuple[str, ...]
    has_header: bool = True
    title: str = ""
    separator: str = ","
    empty_row_count: int = 0
    # Returns all columns as text, in which 007 is still 007.
    load_text_columns: Callable[[], pa.Table] | None = None

    def __len__(self) -> int:
        return self.columns.num_rows

    def __repr__(self) -> str:
        return f"Table({len(self):,} rows of {format_names(self.names)})"

    def find(self, *names: str) -> str | None:
        """Look up a column by any of several names.

        Parameters
        ----------
        *names : str
            The alternatives, in order of preference.

        Returns
        -------
        str or None
            The entry of ``names`` of this table that matches first, or None.
        """
        indices = map(self._find_index, names)
        return next((self.names[index] for index in indices if index is not None), None)

    def expand(self, patterns: Iterable[str]) -> list[str]:
        """Expand patterns into column names.

        Parameters
        ----------
        patterns : iterable of str
            Names, wildcards such as ``"f*"``, or variables: ``"data"`` for data_1, data_2, ...

        Returns
        -------
        list of str
            The matching names, each once, in the order of ``patterns``.
        """
        names = []
        for pattern in patterns:
            if name := self.find(pattern):
                names.append(name)
                continue
            key = normalize_label(pattern)
            wildcard = re.compile(rf"{fnmatch.translate(key)}|{re.escape(key)}\d+\Z")
            matches = [name for name in self.names if wildcard.match(normalize_label(name))]
            if not matches:
                raise self._make_missing_column_error(pattern)
            names += matches
        return list(dict.fromkeys(names))

    def rows(self, part: slice) -> Self:
        """Select a range of rows.

        Parameters
        ----------
        part : slice
            The data rows to keep.

        Returns
        -------
        Table
        """
        return replace(self, columns=self.columns[part], load_text_columns=lambda: self._text_columns[part])

    def unit(self, name: str) -> str:
        """Return the unit of a column.

        Parameters
        ----------
        name : str
            The column.

        Returns
        -------
        str
            The unit, or "" if the file states none.
        """
        return self.units[self._get_index(name)]

    def kind(self, name: str) -> ColumnKind:
        """Classify a column.

        Parameters
        ----------
        name : str
            The column.

        Returns
        -------
        {"number", "time", "text"}
            "time" for dates, including numbers in the range of dates under a name such as ``date``
            or ``timestamp``. Otherwise "number" if at least a tenth of the cells are numbers.
        """
        kind = self._classify_cells(name)
        name = self.names[self._get_index(name)]
        if kind == "number" and (is_date_name(name) or parse_time_name(name) is not None):
            try:
                numbers = self.numbers(name)
            except FileFormatError:  # reported when the column is read
                return kind
            # Under the name "time", or as integers, day numbers could also be seconds or milliseconds.
            is_day_stamp = normalize_label(name) == "timestamp" and bool((numbers % 1 > 0).any())
            times = convert_date_numbers(numbers, allow_day_numbers=is_date_name(name) or is_day_stamp)
            return "time" if times is not None or exceeds_float_precision(numbers) else kind
        return kind

    def is_numeric(self, name: str) -> bool:
        """Return whether a column's cells are numbers, even if they stand for dates.

        Parameters
        ----------
        name : str
            The column.

        Returns
        -------
        bool
        """
        return self._classify_cells(name) == "number"

    def numbers(self, name: str) -> np.ndarray:
        """Return one column as numbers.

        Parameters
        ----------
        name : str
            The column.

        Returns
        -------
        ndarray of float64, shape (n_rows,)
            NaN for missing values.

        Raises
        ------
        FileFormatError
            If a cell holds other text.
        """
        return self.matrix([name])[:, 0]

    def matrix(self, names: Iterable[str]) -> np.ndarray:
        """Return several columns as numbers.

        Parameters
        ----------
        names : iterable of str
            The columns.

        Returns
        -------
        ndarray of float64, shape (n_rows, n_names)
            NaN for missing values.

        Raises
        ------
        FileFormatError
            If a cell holds other text.
        """
        names = list(names)
        table = self.columns.select(list(map(self._get_index, names)))
        for index, column_type in enumerate(table.schema.types):
            if not pa.types.is_float64(column_type):
                table = table.set_column(index, str(index), self._convert_to_floats(names[index]))
        return copy_float_columns(table).T

    def filled(self, names: Sequence[str]) -> np.ndarray:
        """Return several columns in which every cell must be a finite number.

        Parameters
        ----------
        names : sequence of str
            The columns.

        Returns
        -------
        ndarray of float64, shape (n_rows, n_names)

        Raises
        ------
        FileFormatError
            If a cell is missing, infinite or text.
        """
        values = self.matrix(names)
        if not np.isfinite(values).all():
            row, column = np.argwhere(~np.isfinite(values))[0]
            raise self.source.make_error(f"data row {row + 1} of column {names[column]!r} needs a number")
        return values

    def text(self, name: str) -> np.ndarray:
        """Return one column as text, as it is written in the file.

        Parameters
        ----------
        name : str
            The column.

        Returns
        -------
        ndarray of str, shape (n_rows,)
            "" for empty cells.
        """
        column = self._get_column(name)
        if not _is_text(column):
            column = self._text_columns[self._get_index(name)]
        encoded = column.cast(pa.string()).fill_null("").combine_chunks().dictionary_encode()
        distinct_cells = [normalize_cell(cell) for cell in encoded.dictionary.to_pylist()]
        return np.array(distinct_cells, str)[encoded.indices]

    def times(self, name: str) -> np.ndarray:
        """Return one column as times.

        Numbers are read as Unix times, spreadsheet or MATLAB day numbers, or digits such as 20240131,
        according to their range.

        Parameters
        ----------
        name : str
            The column.

        Returns
        -------
        ndarray of datetime64[us], shape (n_rows,)
            NaT for missing values. Times with a zone are converted to UTC.

        Raises
        ------
        FileFormatError
            If a cell is not a time, or the order of day and month is ambiguous.
        """
        column = self._get_column(name)
        if pa.types.is_temporal(column.type):
            return column.to_numpy().astype("M8[us]")
        if self.is_numeric(name) and not (_is_text(column) and match_cells(column, r".*\d[-/:].*").any()):
            numbers = self.numbers(name)
            if exceeds_float_precision(numbers):
                column = self._text_columns[self._get_index(name)]
            elif (times := convert_date_numbers(numbers)) is not None:
                return times
        cells = column.cast(pa.string()).fill_null("")
        return parse_times(cells, self.source, functools.partial(self._raise_row_error, name))

    @functools.cached_property
    def _indices(self) -> dict[str, int]:
        indices = {header: index for index, header in enumerate(self.headers)}
        return indices | {name: index for index, name in enumerate(self.names)}

    @functools.cached_property
    def _types(self) -> list[pa.DataType]:
        return self.columns.schema.types

    @functools.cached_property
    def _text_columns(self) -> pa.Table:
        return self.load_text_columns() if self.load_text_columns else self.columns

    def _find_index(self, name: str) -> int | None:
        if name in self._indices:
            return self._indices[name]
        index = find_label(name, self.names)
        return find_label(name, self.headers) if index is None else index

    def _get_index(self, name: str) -> int:
        index = self._find_index(name)
        if index is None:
            raise self._make_missing_column_error(name)
        return index

    def _get_column(self, name: str) -> pa.ChunkedArray:
        return self.columns[self._get_index(name)]

    def _classify_cells(self, name: str) -> ColumnKind:
        column_type = self._types[self._get_index(name)]
        if not pa.types.is_string(column_type):
            return "time" if pa.types.is_temporal(column_type) else "number"
        column = self._get_column(name)
        for cells in (column[:_SAMPLE_ROWS], column):  # the first rows usually decide
            cells = cells.filter(~match_cells(cells, MISSING))
            if 2 * np.count_nonzero(match_cells(cells, TIME)) > len(cells):
                return "time"
        is_numeral = match_cells(cells, NUMERAL) & ~match_cells(cells, _NUMBERED_TEXT)
        return "number" if 10 * np.count_nonzero(is_numeral) >= len(cells) else "text"

    def _convert_to_floats(self, name: str) -> pa.ChunkedArray:
        column = self._get_column(name)
        if pa.types.is_temporal(column.type):
            self._raise_row_error(name, 0, "a number")
        if _is_text(column):
            return parse_numbers(column, self._decimal_mark, functools.partial(self._raise_row_error, name))
        return column.cast(pa.float64(), safe=False)

    def _make_missing_column_error(self, name: str) -> FileFormatError:
        return self.source.make_error(
            f"there is no column {name!r}; the columns are {format_names(self.names)}"
        )

    def _raise_row_error(self, name: str, row: int, expected: str) -> NoReturn:
        cell = str(self._get_column(name)[row])
        raise self.source.make_error(
            f"data row {row + 1} of column {name!r} has {cell!r}, and needs {expected}"
        )

    @functools.cached_property
    def _decimal_mark(self) -> str:
        """The decimal mark of the whole file, from the cells that contain a point or comma."""
        if self.source.decimal:
            return self.source.decimal
        sample = []
        for column in filter(_is_text, self._text_columns.columns):
            sample += column.filter(match_cells(column, r"[^.,]*\d*[.,]\d.*"))[:_SAMPLE_ROWS].to_pylist()
        mark = detect_decimal_mark(sample, self.separator)
        if mark is None:
            example = next(cell for cell in sample if detect_decimal_mark([cell], self.separator) is None)
            raise self.source.make_error(
                f"in numbers such as {example!r} the mark could be decimal or separate thousands: "
                "pass decimal='.' or decimal=','"
            )
        return mark


def _is_text(column: pa.ChunkedArray) -> bool:
    return pa.types.is_string(column.type)


def copy_float_columns(table: pa.Table) -> np.ndarray:
    """Copy a table of float64 columns to an array `(n_columns, n_rows)`, with NaN for nulls."""
    out = np.empty((table.num_columns, table.num_rows))

    def copy_rows(start: int, stop: int) -> None:
        for batch in table[start:stop].to_batches(_VALUES_PER_COPY // table.num_columns + 256):
            tensor = batch.to_tensor(null_to_nan=True, row_major=False)
            out[:, start : start + len(batch)] = tensor.to_numpy().T
            start += len(batch)

    if out.size:
        run_ranges(copy_rows, table.num_rows, item_ns=table.num_columns, multiple=256)
    return out
