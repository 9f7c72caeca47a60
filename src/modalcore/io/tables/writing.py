"""Writing tables as CSV, TSV or Parquet."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa

from modalcore._core.files import PathLike
from modalcore._core.output_kinds import TABLE_SUFFIXES, read_output_signature
from modalcore._core.outputs import stage_output_file
from modalcore._core.threads import map_threads
from modalcore._core.validation import validate_option
from modalcore.errors import InputError
from modalcore.io.source import escape_surrogates
from modalcore.io.tables.patterns import FORMULA_START, escape_formula

Columns = Mapping[str, Any]
RowWriter = Callable[[pa.Table], None]
_VALUES_PER_TASK = 1 << 16
_TASKS_PER_WRITE = 64


def write_table(path: PathLike, columns: Columns, *, force: bool = False) -> None:
    """Write named columns to a table file, atomically.

    NaN becomes an empty cell. In text files, text that a spreadsheet would evaluate as a formula gets a
    leading apostrophe, which `read_table` removes.

    Parameters
    ----------
    path : str or path-like
        A ``.csv``, ``.tsv`` or ``.parquet`` file.
    columns : mapping of str to array_like
        The columns, each of shape ``(n_rows,)``: numbers, text or times.
    force : bool, default False
        Replace any file at ``path``. Otherwise only a table with the same columns is replaced.

    Raises
    ------
    InputError
        If the columns differ in length, or ``path`` holds something else and ``force`` is false.

    Examples
    --------
    >>> mc.io.write_table("sensors.csv", {"name": ["deck", "pier"], "node": [12, 40]})
    >>> mc.io.read_table("sensors.csv")
    Table(2 rows of 'name', 'node')
    """
    with table_writer(path, force=force) as write:
        write(columns)


@contextmanager
def table_writer(path: PathLike, *, force: bool = False) -> Iterator[Callable[[Columns], None]]:
    """Write a table block by block. The file appears when the ``with`` block ends without an error.

    Parameters
    ----------
    path : str or path-like
        A ``.csv``, ``.tsv`` or ``.parquet`` file.
    force : bool, default False
        Replace any file at ``path``. Otherwise only a table with the same columns is replaced.

    Yields
    ------
    callable
        ``write(columns)``, which appends rows. ``columns`` is as for `write_table`.

    Raises
    ------
    InputError
        If a block differs from the first in its columns, or ``path`` holds something else and ``force``
        is false. The first ``write`` raises the latter, before it writes any row.

    Examples
    --------
    >>> with mc.io.table_writer("squares.csv") as write:
    ...     for block in np.arange(6).reshape(2, 3):
    ...         write({"n": block, "square": block**2})
    >>> len(mc.io.read_table("squares.csv"))
    6
    """
    target = Path(path)
    suffix = validate_option(f"the suffix of {path}", target.suffix.lower(), TABLE_SUFFIXES)
    open_writer = _open_parquet_writer if suffix == ".parquet" else _open_text_writer
    with stage_output_file(target, "table", force=force) as temporary_path, ExitStack() as stack:
        schema = None
        write_rows = None

        def write(columns: Columns) -> None:
            nonlocal schema, write_rows
            table = _convert_to_arrow(columns)
            if write_rows is None:
                schema = table.schema
                if not force and target.exists() and target.stat().st_size:
                    with open_writer(temporary_path, schema):
                        pass  # only the header, for its signature
                    _check_same_columns(target, temporary_path)
                write_rows = stack.enter_context(open_writer(temporary_path, schema))
            if table.schema != schema:
                raise InputError("every block must have the columns and types of the first")
            write_rows(table)

        yield write
        if write_rows is None:
            write({})


def _check_same_columns(target: Path, temporary_path: Path) -> None:
    if read_output_signature(target) != read_output_signature(temporary_path):
        raise InputError(
            f"{target} exists and is a table with other columns: "
            "choose another output, or pass force=True to replace it"
        )


def _convert_to_arrow(columns: Columns) -> pa.Table:
    try:
        return pa.table(
            {escape_surrogates(str(name)): _convert_column(values) for name, values in columns.items()}
        )
    except pa.ArrowException as error:
        raise InputError(f"columns must be one-dimensional and of one length: {error}") from None


def _convert_column(values: Any) -> pa.Array:
    try:
        return pa.array(values, from_pandas=True)
    except UnicodeError:  # a file name that is not UTF-8
        return pa.array([text and escape_surrogates(text) for text in values], pa.string())


@contextmanager
def _open_parquet_writer(path: Path, schema: pa.Schema) -> Iterator[RowWriter]:
    from pyarrow import parquet

    dictionary_columns = [field.name for field in schema if not pa.types.is_floating(field.type)]
    with (
        pa.OSFile(bytes(path), "wb") as file,
        parquet.ParquetWriter(
            file, schema, use_dictionary=dictionary_columns, write_page_checksum=True
        ) as writer,
    ):
        yield writer.write_table


@contextmanager
def _open_text_writer(path: Path, schema: pa.Schema) -> Iterator[RowWriter]:
    """Arrow's CSV writer is single-threaded, so each of our threads formats a range of rows."""
    from pyarrow import csv

    separator = "\t" if path.suffix.lower() == ".tsv" else ","

    def format_rows(rows: pa.Table, include_header: bool = False) -> pa.Buffer:
        sink = pa.BufferOutputStream()
        csv.write_csv(rows, sink, csv.WriteOptions(include_header=include_header, delimiter=separator))
        return sink.getvalue()

    def write_rows(table: pa.Table) -> None:
        table = pa.table(list(map(_escape_formulas, table.columns)), schema.names)
        rows_per_task = max(_VALUES_PER_TASK // max(table.num_columns, 1), 256)
        tasks = [table.slice(start, rows_per_task) for start in range(0, table.num_rows, rows_per_task)]
        for start in range(0, len(tasks), _TASKS_PER_WRITE):
            file.writelines(map_threads(format_rows, tasks[start : start + _TASKS_PER_WRITE]))

    header = pa.table([pa.nulls(0)] * len(schema), list(map(escape_formula, schema.names)))
    with path.open("wb") as file:
        file.write(format_rows(header, include_header=True))
        yield write_rows


def _escape_formulas(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if column.type not in (pa.string(), pa.large_string()):
        return column
    from pyarrow import compute

    return compute.replace_substring_regex(column, f"^({FORMULA_START})", r"'\1")
