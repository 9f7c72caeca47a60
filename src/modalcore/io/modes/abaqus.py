"""Abaqus field reports in the annotated text format, converted to the layout of its CSV reports."""

import io
import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from modalcore.io.modes.fortran import parse_fortran_numbers
from modalcore.io.modes.nodal_tables import read_nodal_table
from modalcore.io.modes.raw import ModeRequest, RawModes
from modalcore.io.source import Source
from modalcore.io.tables.table import Table

_CONTEXT = re.compile(r"(Step|Frame|Field Output reported at .* for (?:part|region)): *(.*)")
_HEADER = re.compile(r"Node(?: +Label)? +([A-Z]+[.-]\S.*)")


def is_field_report(source: Source) -> bool:
    """Return whether a text file starts as an annotated report does."""
    with source.open() as file:
        return b"Field Output Report" in file.read(512)


def read_report_modes(source: Source, request: ModeRequest) -> RawModes:
    """Read the nodal tables of every frame."""
    tables = list(_parse_tables(source))
    if not tables:
        raise source.make_error(
            "the file has no Abaqus table of nodal values: report at the position Unique Nodal"
        )
    columns = pa.concat_tables(tables, promote_options="default")
    names = tuple(columns.column_names)
    return read_nodal_table(Table(source, names, ("",) * len(names), columns, headers=names), "Node", request)


def _parse_tables(source: Source) -> Iterator[pa.Table]:
    context = {"Step": "", "Frame": "", "Part Instance Name": ""}
    names: list[str] = []
    rows: list[str] = []
    for raw_line in io.StringIO(source.decode(source.read()) + "\nStep:", newline=None):
        line = raw_line.strip()
        if names and line[:1].isdecimal():
            rows.append(line)
            continue
        if rows and line:
            yield from _build_tables(source, context, names, rows)
            names = []
            rows = []
        if match := _CONTEXT.match(line):
            context[match[1] if match[1] in context else "Part Instance Name"] = match[2]
        elif match := _HEADER.match(line):
            names = ["Node", *match[1].split()]


def _build_tables(
    source: Source, context: dict[str, str], names: list[str], rows: list[str]
) -> Iterator[pa.Table]:
    """Yield one table, or one for each location where a column is repeated for several section points."""
    values = parse_fortran_numbers(" ".join(rows).replace("NoValue", "nan").encode())
    if len(values) != len(rows) * len(names):
        raise source.make_error(
            f"in frame {context['Frame']!r}, not every row has the header's {len(names)} values: "
            "the report is incomplete, or its page width is limited"
        )
    values = values.reshape(len(rows), len(names))
    labels = {name: pa.repeat(text, len(rows)) for name, text in context.items()}
    occurrences = np.array([names[:index].count(name) for index, name in enumerate(names)])
    for occurrence in np.unique(occurrences):
        indices = [0, *np.flatnonzero(occurrences == occurrence)]
        yield pa.table(labels | {names[index]: values[:, index] for index in indices})
