"""LabVIEW measurement files: a file header, then segments that each have a header and rows of numbers."""

import itertools
import re
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from modalcore.io.records.channels import SeriesSet, assemble_records
from modalcore.io.records.from_tables import read_table_records
from modalcore.io.records.raw import RawRecords, ReadOptions
from modalcore.io.records.sampling import (
    LABVIEW_EPOCH,
    Clock,
    build_clock,
    convert_step_to_rate,
    join_waveform_clocks,
)
from modalcore.io.source import Source
from modalcore.io.tables.delimited import parse_rows
from modalcore.io.tables.table import copy_float_columns
from modalcore.io.tables.time_names import get_seconds_per_unit

_SIGNATURE = b"LabVIEW Measurement"
_END_OF_HEADER = b"***End_of_Header***"
_SPECIAL_BLOCK = re.compile(rb"\*\*\*Start_Special\*\*\*.*?\*\*\*End_Special\*\*\*[^\n]*\n", re.DOTALL)
_TIME_COLUMN = "X_Value"
_MIN_STEP_DECIMALS = 6


@dataclass(frozen=True)
class _Dialect:
    separator: str
    decimal_mark: str


def read_lvm(source: Source, options: ReadOptions) -> RawRecords:
    """Read each channel that has samples, with the segments joined."""
    data = source.read()
    if not _SIGNATURE.startswith(data.removeprefix(b"\xef\xbb\xbf")[: len(_SIGNATURE)]):
        return read_table_records(source, options, has_leading_time=True)  # saved with no headers
    if b"***Start_Special***" in data:
        data = _SPECIAL_BLOCK.sub(b"", data)
    file_header, *sections = data.split(_END_OF_HEADER)
    if len(sections) < 2:
        raise source.make_error("the file is cut off: it ends before the end of its first segment header")
    separator = "," if b"\nSeparator," in file_header else "\t"
    settings = _parse_fields(file_header, separator, source)
    dialect = _Dialect(separator, settings.get("Decimal_Separator", ["."])[0])
    # Each section after the first holds the rows of one segment, then the header of the next.
    segments = []
    header_start = b"\nChannels" + separator.encode()
    for previous_section, section in itertools.pairwise(sections):
        header = previous_section[previous_section.rindex(header_start) :]
        body = section if section is sections[-1] else _remove_next_header(section, header_start)
        fields = _parse_fields(header, separator, source)
        segments.append(assemble_records(source, _parse_segment(source, fields, body, dialect), options))
    return segments[0] if len(segments) == 1 else _join_segments(source, segments, options)


def _remove_next_header(section: bytes, header_start: bytes) -> bytes:
    """Return the section up to the next header, in which fields such as Notes may precede Channels."""
    end = section.rindex(header_start) + 1
    while True:
        start = section.rfind(b"\n", 0, end - 1) + 1
        if not section[start : start + 1].isalpha() or section.startswith(_TIME_COLUMN.encode(), start):
            return section[:end]
        end = start


def _parse_fields(header: bytes, separator: str, source: Source) -> dict[str, list[str]]:
    rows = [line.split(separator) for line in source.decode(header).splitlines()]
    return {cells[0]: cells[1:] for cells in rows if len(cells) > 1}


def _parse_segment(source: Source, fields: dict[str, list[str]], body: bytes, dialect: _Dialect) -> SeriesSet:
    if body.count(b"\n", 0, 1 << 20) < 2 or not body.endswith(b"\n"):
        raise source.make_error("the file is cut off in its last row")
    _, names_line, rows = body.split(b"\n", 2)
    names = [_TIME_COLUMN, *_parse_fields(names_line, dialect.separator, source)[_TIME_COLUMN]]
    names = names[: names.index("Comment")] if "Comment" in names else list(filter(None, names))
    values = _parse_values(rows, len(names), dialect)

    labels = []
    units = []
    vectors = []
    clocks = []
    x_column = 0
    clock_cache: dict[tuple[object, ...], Clock] = {}
    for column, name in enumerate(names):
        if name == _TIME_COLUMN:
            x_column = column
            continue
        properties = {key: cells[column - 1] for key, cells in fields.items() if column <= len(cells)}
        if properties.get("Samples") == "0":  # an input that is not wired
            continue
        sample_count = _count_samples(source, properties, values[column], fields)
        key = (
            x_column,
            sample_count,
            *map(properties.get, ("Date", "Time", "X0", "Delta_X", "X_Unit_Label")),
        )
        if key not in clock_cache:
            clock_cache[key] = _build_channel_clock(source, properties, values[x_column, :sample_count])
        labels.append(name)
        units.append(properties.get("Y_Unit_Label", ""))
        vectors.append(values[column, :sample_count])
        clocks.append(clock_cache[key])
    if not vectors:
        raise source.make_error("the file holds no samples")
    return SeriesSet(labels, units, vectors, clocks)


def _count_samples(
    source: Source, properties: dict[str, str], column: np.ndarray, fields: dict[str, list[str]]
) -> int:
    """With one header for many writes, Samples is the size of each. A shorter channel ends in blanks."""
    stated_count = int(properties.get("Samples") or 1)
    max_count = max((int(cell) for cell in fields.get("Samples", []) if cell), default=1)
    if not len(column) or len(column) % max_count:
        raise source.make_error(
            f"the file is cut off: it has {len(column)} rows, and its header says {max_count}"
        )
    if stated_count < max_count < len(column):
        raise source.make_error(
            "its channels differ in length and share one header: save one for each segment"
        )
    return stated_count if stated_count < max_count else len(column)


def _build_channel_clock(source: Source, properties: dict[str, str], x_values: np.ndarray) -> Clock:
    dimension = properties.get("X_Dimension") or "Time"
    unit = properties.get("X_Unit_Label") or "s"
    scale = get_seconds_per_unit(unit)
    if dimension != "Time" or scale is None:
        abscissa = unit if dimension == "Time" else dimension
        raise source.make_error(f"it is not a time history: it holds values against {abscissa}")
    date, time, x0, step_text = (
        properties.get(key, "").replace(",", ".") for key in ("Date", "Time", "X0", "Delta_X")
    )
    start = np.datetime64(f"{date.replace('/', '-')}T{time[:15]}", "us") if date else None
    if start is not None and start < LABVIEW_EPOCH + np.timedelta64(2, "D"):  # a relative time
        start = None
    step = float(step_text or 0)
    has_default_step = step == 1 and scale == 1
    if not np.isnan(x_values).all():
        counts_samples = has_default_step and (np.diff(x_values) == 1).all()
        clock = Clock() if counts_samples else build_clock(source, _TIME_COLUMN, unit, x_values)
        return replace(clock, start=start)
    offset = float(x0 or 0) * scale
    if step <= 0 or has_default_step:
        return Clock(start=start, offset=offset)
    uncertainty = _measure_rounding(step_text) / step
    rate_range = (1 / (step * scale * (1 + uncertainty)), 1 / (step * scale * (1 - uncertainty)))
    # An integer rate is assumed only if it is the only one in the range.
    is_narrow = rate_range[1] - rate_range[0] < 1.5
    rate = convert_step_to_rate(step * scale, uncertainty if is_narrow else 1e-9)
    return Clock(rate, start, offset=offset, rate_range=rate_range)


def _measure_rounding(number: str) -> float:
    """Return half of the last digit of a number, which LabVIEW writes with at least six decimals."""
    mantissa, _, exponent = number.upper().partition("E")
    decimal_count = max(len(mantissa.partition(".")[2]), _MIN_STEP_DECIMALS)
    return 0.5 * 10.0 ** (int(exponent or 0) - decimal_count)


def _parse_values(rows: bytes, column_count: int, dialect: _Dialect) -> np.ndarray:
    """Return the numbers as `(column_count, n_rows)`. A row may be short, or end in a comment."""
    is_numeric = [True] * column_count
    try:
        table, _ = parse_rows(rows, dialect.separator, is_numeric, dialect.decimal_mark)
    except pa.ArrowInvalid:
        separator = dialect.separator.encode()
        lines = (
            separator.join((line.split(separator) + [b""] * column_count)[:column_count])
            for line in rows.splitlines()
            if line.strip(separator)
        )
        table, _ = parse_rows(b"\n".join(lines), dialect.separator, is_numeric, dialect.decimal_mark)
    return copy_float_columns(table)


def _join_segments(source: Source, segments: list[RawRecords], options: ReadOptions) -> RawRecords:
    """Concatenate segments, with a time for each sample unless each segment continues the previous one."""
    first = segments[0]
    if any((segment.channels, segment.clock.fs) != (first.channels, first.clock.fs) for segment in segments):
        raise source.make_error("its segments differ in their channels or sample rates")
    signals = np.concatenate([segment.signals for segment in segments], axis=1)
    clocks = [segment.clock for segment in segments]
    lengths = np.array([segment.signals.shape[1] for segment in segments])
    date_offsets = np.zeros(len(clocks))
    if all(clock.start is not None for clock in clocks):
        date_offsets = (np.array([clock.start for clock in clocks]) - clocks[0].start) / np.timedelta64(
            1, "s"
        )
    x_offsets = np.array([(clock.offset or 0) - (clocks[0].offset or 0) for clock in clocks])
    # Either X0 advances from a fixed date, or the date advances; where both do, they say the same.
    offsets = x_offsets if x_offsets.any() else date_offsets

    x_columns = [clock.seconds for clock in clocks if clock.seconds is not None]
    if len(x_columns) == len(clocks):
        seconds = [offset + times - times[0] for offset, times in zip(offsets, x_columns, strict=True)]
        return replace(first, signals=signals, clock=replace(first.clock, seconds=np.concatenate(seconds)))
    fs = first.clock.fs or options.fs
    if not offsets.any() or not fs:
        return replace(first, signals=signals)
    clock = join_waveform_clocks(first.clock, offsets, lengths, options.fs)
    return replace(first, signals=signals, clock=clock)
