"""Frames as lines of text, for pipes: each line is parsed or written without waiting for the next."""

import json
import math
import re
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import BinaryIO

import numpy as np

from modalcore.io.quantities import is_raw_unit, parse_unit
from modalcore.io.sensor_columns import SensorColumns
from modalcore.io.source import Source
from modalcore.io.tables.patterns import MISSING, NUMERAL, TIME, escape_formula, split_units
from modalcore.io.tables.time_names import get_seconds_per_unit, parse_time_name
from modalcore_kernels.io.formatting import MAX_WIDTH, format_numbers

_is_missing = re.compile(MISSING).fullmatch
_is_value = re.compile(rf"{NUMERAL}|{MISSING}").fullmatch
_is_comment = re.compile(r"#(?!N/A|[A-Z/0]+[!?])").match  # excludes spreadsheet errors such as #DIV/0!
_is_timestamp = re.compile(TIME).fullmatch


class InvalidLineError(ValueError):
    """One line of a stream cannot be parsed. Later lines can still be read."""


class LineReader:
    """Parses frames from lines. The first data line, or a header above it, sets their layout.

    `frame` holds the latest readings in the sensors' order, and `time` the text of their time column.
    `units` holds each sensor's unit or "", from the first frame on.
    """

    def __init__(self, source: Source, sensors: SensorColumns) -> None:
        self.frame = np.zeros(len(sensors.names))
        self.time: str | None = None
        self.units = [""] * len(sensors.names)
        self._header_units: list[str] = []
        self._source = source
        self._sensors = sensors
        self._separator: str | None = None
        self._header: list[str] = []
        self._is_header_confirmed = False
        self._sensor_columns: list[int] = []
        self._time_column: int | None = None
        self._n_cells = 0

    def read_line(self, line: bytes) -> bool:
        """Parse `line` and return whether it is a frame. After InvalidLineError, `frame` is all NaN."""
        text = line.decode(self._source.encoding or "utf-8-sig", errors="replace")
        if not text.strip(" \r\n") or (self._sensor_columns and _is_comment(text)):
            return False
        if not self._sensor_columns:
            self._read_preamble_line(text)
            if not self._sensor_columns:
                return False
        try:
            self._parse_frame(self._split_cells(text))
        except InvalidLineError:
            self.frame[:] = np.nan
            raise
        return True

    def parse_seconds(self) -> float:
        """Return the latest frame's time in seconds from any origin, or NaN if that is unknown."""
        if not self.time or self._time_column is None:
            return math.nan
        if _is_timestamp(self.time):
            try:
                time = datetime.fromisoformat(self.time)
            except ValueError:
                return math.nan
            return (time - datetime(1970, 1, 1, tzinfo=time.tzinfo)).total_seconds()
        unit = (
            self._header_units[self._time_column] or parse_time_name(self._header[self._time_column]) or "s"
        )
        return float(self.time) * (get_seconds_per_unit(unit) or math.nan)

    def _parse_frame(self, cells: list[str]) -> None:
        self.time = None if self._time_column is None else ""
        if len(cells) < self._n_cells or any(map(str.strip, cells[self._n_cells :])):
            raise InvalidLineError(f"expected {self._n_cells} cells, got {len(cells)}")
        if self._time_column is not None:
            time = cells[self._time_column].strip()
            self.time = time if _is_timestamp(time) else repr(_parse_number(time))
        self.frame[:] = [_parse_number(cells[column]) for column in self._sensor_columns]

    def _split_cells(self, text: str) -> list[str]:
        if self._separator != "," and self._source.decimal != ".":
            text = text.replace(",", ".")
        return text.replace('"', "").rstrip("\r\n").split(self._separator)

    def _read_preamble_line(self, text: str) -> None:
        """Classify a line as a title, a header, units, or the first frame, which fixes the layout."""
        separators = ";\t" if self._source.decimal == "," else ";\t,"
        self._separator = next((separator for separator in separators if separator in text), None)
        is_comment = _is_comment(text)
        labels, units = split_units(self._split_cells(text[1:] if is_comment else text))
        cells = list(filter(None, labels))
        n_sensors = len(self.frame)
        # Below a header, a row of integers is data even if they equal the node numbers.
        is_data = self._is_header_confirmed and all(map(_is_value, cells))
        is_header = not is_data and self._sensors.is_header(cells)
        if is_comment and not is_header:
            return
        has_units = any(parse_unit(cell) or is_raw_unit(cell) for cell in cells)
        if has_units and not is_header and len(labels) == len(self._header):
            self._header_units = [old or new for old, new in zip(self._header_units, labels, strict=True)]
        elif is_header or any(map(self._is_time_label, cells)):
            self._header = labels
            self._header_units = units
            self._is_header_confirmed = True
        elif 2 * sum(bool(_is_value(cell)) for cell in cells) > len(cells):
            has_trailing_separator = len(labels) > n_sensors and not labels[-1]
            self._set_layout(len(labels) - has_trailing_separator)
        elif not self._header and len(cells) >= n_sensors and (self._separator or len(cells) == n_sensors):
            self._header = labels
            self._header_units = units

    def _is_time_label(self, label: str) -> bool:
        return label not in self._sensors.names and parse_time_name(label) is not None

    def _set_layout(self, n_cells: int) -> None:
        if not self._header:
            if n_cells != len(self.frame):
                raise self._source.make_error(f"expected {len(self.frame)} columns of values, got {n_cells}")
            self._sensor_columns = list(range(n_cells))
            self._n_cells = n_cells
            return
        used_columns = [index for index, label in enumerate(self._header) if label]
        self._time_column = next((i for i in used_columns if self._is_time_label(self._header[i])), None)
        value_columns = [index for index in used_columns if index != self._time_column]
        matches = self._sensors.match_header(self._source, [self._header[index] for index in value_columns])
        self._sensor_columns = [value_columns[match] for match in matches]
        self._n_cells = max(used_columns) + 1
        self.units = [self._header_units[column] for column in self._sensor_columns]


def _parse_number(cell: str) -> float:
    try:
        value = float(cell)
    except ValueError:
        value = math.nan if _is_missing(cell.strip()) else math.inf
    if math.isinf(value):
        raise InvalidLineError(f"{cell.strip()[:40]!r} is not a finite number")
    return value


def make_line_writer(
    file: BinaryIO, buffers: Mapping[str, np.ndarray], header: Sequence[str], *, as_json: bool
) -> Callable[[str | None], None]:
    """Return `write_line(time)`, which writes and flushes the current values of `buffers` as one line."""
    text = np.empty(MAX_WIDTH * max(map(len, buffers.values())), np.uint8)
    text_view = text.data
    missing = np.frombuffer(b"null" if as_json else b"nan", np.uint8)
    segments = []
    for index, (name, values) in enumerate(buffers.items()):
        separator = "]," if as_json else ","
        prefix = (separator if index else "") + (f"{json.dumps(name)}:[" if as_json else "")
        segments.append((prefix.encode(), values))
    needs_header = not as_json

    def write_line(time: str | None) -> None:
        nonlocal needs_header
        if needs_header:
            needs_header = False
            file.write(_format_header(header if time is None else ["time", *header]))
        if as_json:
            file.write(b"{" if time is None else f'{{"time":{_format_json_time(time)},'.encode())
        elif time is not None:
            file.write(f"{time},".encode())
        for prefix, values in segments:
            file.write(prefix)
            file.write(text_view[: format_numbers(values, missing, text)])
        file.write(b"]}\n" if as_json else b"\n")
        file.flush()

    return write_line


def _format_json_time(time: str) -> str:
    if time in ("", "nan"):
        return "null"
    return f'"{time}"' if _is_timestamp(time) else time


def _format_header(names: Sequence[str]) -> bytes:
    cells = (
        name if re.fullmatch(r"[\w .]+", name) else '"' + escape_formula(name).replace('"', '""') + '"'
        for name in names
    )
    return (",".join(cells) + "\n").encode()
