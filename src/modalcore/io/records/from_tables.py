"""Recordings in tables: one column for each channel, and any number of time columns."""

import re
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import NoReturn

import numpy as np
import pyarrow as pa

from modalcore._core.names import format_names
from modalcore.errors import FileFormatError
from modalcore.io.records.channels import SeriesSet, assemble_records, split_label
from modalcore.io.records.clocks import find_governing_run, group_adjacent, merge_clocks
from modalcore.io.records.date_columns import read_date_columns
from modalcore.io.records.raw import RawRecords, ReadOptions
from modalcore.io.records.sampling import Clock, build_date_clock, convert_step_to_rate, could_be_time_axis
from modalcore.io.source import Source
from modalcore.io.tables.cells import parse_times
from modalcore.io.tables.header import is_names_key
from modalcore.io.tables.reading import load_table
from modalcore.io.tables.table import Table
from modalcore.io.tables.time_names import get_seconds_per_unit

_NUMBER_IN_TITLE = r"(\d+(?:[.,]\d{1,2}|\.\d{4,})?)"
_RATE_IN_TITLE = re.compile(
    r"\b(?:fs|sampl(?:e|ing)[ _]?(?:rate|frequency))[ _]*(?:[\[(]?(k?)Hz[\])]?)?[\s:=,;\"]+"
    rf"{_NUMBER_IN_TITLE}(?:[\s,;\"]+\2)*[\s,;\"]*(?:(k?)(?:Hz|S/s)|$)",
    re.IGNORECASE | re.MULTILINE,
)
_STEP_IN_TITLE = re.compile(r"\b(?:dt|delta[ _]?t) ?[:=] ?(\d+(?:[.,]\d+)?) ?(ms|us|µs|s)\b", re.IGNORECASE)
_START_IN_TITLE = re.compile(
    r"\b(?:t0|start(?:[ _]?(?:time|date))?)[ \t:=,;\"]+(\d[-/.\d]{7,9}[ T]\d\d?:\d\d(?::\d\d(?:\.\d+)?)?"
    r"(?: ?[AP]M)?(?:Z|[+-]\d\d:\d\d)?)",
    re.IGNORECASE,
)


def read_table_records(source: Source, options: ReadOptions, *, has_leading_time: bool = False) -> RawRecords:
    """Read each numeric column that is no time or counter as a channel."""
    table = load_table(source, options.is_header, allow_repeated=True)
    if not len(table):
        raise source.make_error("the file holds no samples")
    numeric_names = [name for name in table.names if table.is_numeric(name)]
    first_name = table.names[0]
    if is_names_key(first_name) and first_name in numeric_names and np.isnan(table.numbers(first_name)).all():
        numeric_names = numeric_names[1:]  # it holds only the keys of the header rows
    requested = set(options.requested_names)
    date_columns = read_date_columns(table, set(numeric_names), requested)
    names = _select_columns(table, [name for name in numeric_names if name not in date_columns], options)

    # A header such as "strain (top)" stays whole if the caller asks for it.
    headers = dict(zip(table.names, table.headers, strict=True))
    labels = [headers[name] if headers[name] in requested else name for name in names]
    series = SeriesSet(
        labels,
        list(map(table.unit, names)),
        table.matrix(names).T,
        _build_stated_clocks(table, names, date_columns),
        table.has_header,
        has_leading_time=has_leading_time,
    )
    records = assemble_records(source, series, options)
    _check_repeated_channels(table, records.channels)
    is_double_spaced = table.empty_row_count == len(table) - 1
    if records.clock.seconds is None and table.empty_row_count and not is_double_spaced:
        warnings.warn(
            f"{source.name}: left out empty rows ({table.empty_row_count:,}); "
            "write NaN in any that stand for lost samples",
            stacklevel=2,
        )
    return records


def _check_repeated_channels(table: Table, channels: Sequence[str]) -> None:
    """Refuse channels with the same header, unless the table repeats pairs of a time and a value."""
    if len(set(table.headers)) == len(table.headers):
        return
    repeated = {
        name: header
        for name, header in zip(table.names, table.headers, strict=True)
        if name.startswith(f"{header} #")
    }
    repeated_channels = [repeated[channel] for channel in channels if channel in repeated]
    has_repeated_time = any(could_be_time_axis(*split_label(name, table.unit(name))) for name in repeated)
    if repeated_channels and not has_repeated_time:
        raise table.source.make_error(f"more than one column is named {repeated_channels[0]!r}")


def _select_columns(table: Table, numeric_names: list[str], options: ReadOptions) -> list[str]:
    """Return the columns to convert. With `channels`, an invalid cell in another column is no error."""
    names = numeric_names
    if options.channels:
        selected = set(map(table.find, options.channels))
        times = {name for name in numeric_names if could_be_time_axis(*split_label(name, table.unit(name)))}
        if len(times) > 1:  # their positions among all channels say which they apply to
            times = set(numeric_names)
        names = [name for name in table.names if name in selected or name in times] if any(selected) else []
    if not names:
        problem = "that was requested" if options.channels else "of numbers"
        raise table.source.make_error(
            f"it has no column {problem}; its columns are {format_names(table.names)}"
        )
    return names


def _build_stated_clocks(table: Table, names: list[str], date_columns: dict[str, np.ndarray]) -> list[Clock]:
    """Return for each of `names` the clock of the title and of the date columns that apply to it."""
    title_clock = _parse_title_clock(table)
    runs = group_adjacent(sorted(map(table.names.index, date_columns)), len(table.names))
    clocks = {
        run[0]: merge_clocks(
            [*(build_date_clock(date_columns[table.names[index]]) for index in run), title_clock]
        )
        for run in runs
    }
    if len(runs) < 2:
        return [next(iter(clocks.values()), title_clock)] * len(names)
    return [clocks[find_governing_run(runs, table.names.index(name), len(table.names))[0]] for name in names]


def _parse_title_clock(table: Table) -> Clock:
    """Return the sample rate and start that the lines above the data state."""
    clock = Clock()
    steps = set(_STEP_IN_TITLE.findall(table.title))
    if rate := _RATE_IN_TITLE.search(table.title):
        clock = Clock(float(rate[2].replace(",", ".")) * (1000 if rate[1] or rate[3] else 1))
    elif len(steps) == 1:
        value, unit = steps.pop()
        step = float(value.replace(",", ".")) * (get_seconds_per_unit(unit) or 1)
        clock = Clock(convert_step_to_rate(step) if step else None)
    if start := _START_IN_TITLE.search(table.title):

        def raise_error(row: int, expected: str) -> NoReturn:
            raise FileFormatError(expected)

        try:
            clock = replace(
                clock, start=parse_times(pa.chunked_array([[start[1]]]), table.source, raise_error)[0]
            )
        except FileFormatError as error:
            warnings.warn(f"{table.source.name}: the start {start[1]!r} is not read ({error})", stacklevel=2)
    return clock
