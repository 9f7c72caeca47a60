"""Conversion of text columns to numbers and times. An ambiguous value is an error, never a guess."""

import contextlib
import re
from collections.abc import Callable
from datetime import datetime
from typing import NoReturn

import numpy as np
import pyarrow as pa

from modalcore.io.source import Source
from modalcore.io.tables.patterns import (
    COMPACT_TIME,
    MINUS,
    MINUTES_AND_SECONDS,
    MISSING,
    NUMBER,
    SEPARATED_TIME,
    THOUSANDS,
)

RowErrorRaiser = Callable[[int, str], NoReturn]
"""Raises the error for a row index and a description of the expected value."""

_DATE_FORMATS = {
    None: ["%Y-%m-%d", "%Y.%m.%d", "%d-%b-%Y", "%d-%B-%Y", "%d-%b-%y", "%b-%d-%Y", "%B-%d-%Y"],
    "dmy": ["%d-%m-%Y", "%d-%m-%y", "%d.%m.%Y", "%d.%m.%y"],
    "mdy": ["%m-%d-%Y", "%m-%d-%y"],
}
# Applied in order, these turn the other forms of a time into the separated one.
_TIME_REWRITES = (
    (r"(\d{8})(\d{6})\.?(\d+)", r"\1T\2.\3"),
    (COMPACT_TIME, r"\1-\2-\3 \4:\5:\6\7"),
    (r"(.*):(Z?)", r"\1\2"),
    (f"({MINUTES_AND_SECONDS})", r"0:\1"),
)


def match_cells(cells: pa.ChunkedArray, pattern: str) -> np.ndarray:
    """Return for each cell whether all of it matches `pattern`."""
    from pyarrow import compute

    return compute.match_substring_regex(cells, f"^(?:{pattern})$").to_numpy()


def _check_rows(is_valid: np.ndarray, expected: str, raise_row_error: RowErrorRaiser) -> None:
    if not is_valid.all():
        raise_row_error(int(np.argmin(is_valid)), expected)


def parse_numbers(cells: pa.ChunkedArray, mark: str, raise_row_error: RowErrorRaiser) -> pa.ChunkedArray:
    """Parse trimmed text with the decimal mark `mark` as float64, with NaN for missing values."""
    from pyarrow import compute

    is_missing = match_cells(cells, MISSING)
    is_number = match_cells(cells, rf"{NUMBER[mark]}|(?i:[+-]?inf(?:inity)?)")
    _check_rows(is_missing | is_number, f"a number with {mark!r} as its decimal mark", raise_row_error)
    for pattern, replacement in ((THOUSANDS[mark] + r"|^\+", ""), (",", "."), (MINUS, "-"), ("[dD]", "e")):
        cells = compute.replace_substring_regex(cells, pattern, replacement)
    return compute.if_else(is_missing, "nan", cells).cast(pa.float64())


def parse_times(cells: pa.ChunkedArray, source: Source, raise_row_error: RowErrorRaiser) -> np.ndarray:
    """Parse trimmed text as datetime64. Zoned times become UTC, and a time of day falls on 1970-01-01."""
    from pyarrow import compute

    with contextlib.suppress(pa.ArrowInvalid):  # the fast path, for ISO 8601
        return cells.cast(pa.timestamp("us")).to_numpy()
    is_missing = match_cells(cells, MISSING)
    cells = compute.if_else(is_missing, "", cells)
    if not match_cells(cells, SEPARATED_TIME).all():
        for pattern, replacement in _TIME_REWRITES:
            cells = compute.replace_substring_regex(cells, f"^{pattern}$", replacement)
    _check_rows(match_cells(cells, SEPARATED_TIME), "a time such as 2024-01-31 14:05:00", raise_row_error)
    fields = compute.extract_regex(cells, f"^{SEPARATED_TIME}$").combine_chunks()

    def parse_field(name: str) -> np.ndarray:
        digits = compute.replace_substring_regex(compute.utf8_ltrim(fields.field(name), "+-"), "[,:]", ".")
        return compute.binary_join_element_wise("0", digits, "").cast(pa.float64()).to_numpy()

    def has_prefix(name: str, prefix: str) -> np.ndarray:
        return np.asarray(compute.starts_with(fields.field(name), prefix, ignore_case=True))

    hour, minute, second = map(parse_field, ("hour", "minute", "second"))
    has_date = np.asarray(compute.utf8_length(fields.field("date"))) > 0
    is_valid = (hour <= 24) & (minute <= 59) & (second < 61) & (has_date | is_missing | ~has_date.any())
    _check_rows(is_valid, "a date with a time of day", raise_row_error)
    hour = np.where(has_prefix("half", "a"), hour % 12, hour)
    hour = np.where(has_prefix("half", "p"), hour % 12 + 12, hour)
    zone_minutes = 60 * parse_field("zone") + parse_field("zone_minute")
    zone_minutes = np.where(has_prefix("zone", "-"), -zone_minutes, zone_minutes)
    time_of_day = np.rint(1e6 * (60 * (60 * hour + minute - zone_minutes) + second)).astype("m8[us]")

    dates = fields.field("date").dictionary_encode()
    date_indices = dates.indices.to_numpy()
    days = _parse_dates(dates.dictionary.to_pylist(), source)[date_indices]
    _check_rows(~np.isnat(days), "a valid date", raise_row_error)
    return np.where(is_missing, np.datetime64("NaT", "us"), days + time_of_day)


def _parse_date(date: str, order: str) -> datetime | None:
    for date_format in _DATE_FORMATS[None] + _DATE_FORMATS[order]:
        with contextlib.suppress(ValueError):
            return datetime.strptime(re.sub(r"[/, ]+", "-", date or "1970-01-01"), date_format)
    return None


def _parse_dates(dates: list[str], source: Source) -> np.ndarray:
    """Parse distinct dates in the order of day and month that fits most. Invalid ones become NaT."""
    orders = [source.date_order] if source.date_order else ["dmy", "mdy"]
    candidates = [[_parse_date(date, order) for date in dates] for order in orders]
    candidates.sort(key=lambda days: days.count(None))
    best = candidates[0]
    alternative = candidates[-1]
    if None not in alternative and alternative != best:
        index = next(index for index, day in enumerate(best) if day != alternative[index])
        raise source.make_error(
            f"the date {dates[index]!r} could be day or month first: "
            "pass date_order='dmy' or date_order='mdy'"
        )
    return np.array(best, "M8[us]")
