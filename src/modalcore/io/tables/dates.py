"""Dates stored as numbers: Unix times, spreadsheet and MATLAB day numbers, and digits such as 20240131."""

import re
from datetime import UTC, datetime
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from modalcore._core.names import normalize_label

SECONDS_PER_DAY = 86400
UNIX_EPOCH = np.datetime64(0, "us")
# Each range covers about 1990 to 2096, and no two ranges overlap.
_UNIX_SECONDS_RANGE = (6.3e8, 4e9)
_SPREADSHEET_RANGE = (32874, 71600)
_MATLAB_RANGE = (726834, 765560)
# The day number of 1970-01-01 in each system.
_UNIX_EPOCH_DAYS = {_SPREADSHEET_RANGE: 25569, _MATLAB_RANGE: 719529}
_COMPACT_DIGIT_COUNTS = (8, 10, 12, 14)
_DATE_NAME = re.compile(
    r"(?:start|record|excel|serial)?(?:date|datum|fecha|datetime|datenum|datestamp|sdn)(?:utc|number|num)?"
    r"|date[/&+]time"
)


def is_date_name(name: str) -> bool:
    """Return whether a column's name says that it holds calendar dates."""
    return bool(_DATE_NAME.fullmatch(normalize_label(name)))


def parse_iso_time(text: str) -> np.datetime64 | None:
    """Parse ISO 8601, also with unpadded fields or "UTC" as netCDF writes it. Zoned times become UTC."""
    text = re.sub(r"(?<![\d.])(\d)(?!\d)", r"0\1", text.strip().removesuffix("UTC").strip())
    try:
        time = datetime.fromisoformat(re.sub(r" (?=[+-]\d)", "", text))
    except ValueError:
        return None
    return np.datetime64(time.astimezone(UTC).replace(tzinfo=None) if time.tzinfo else time, "us")


def _is_within(values: np.ndarray, bounds: tuple[float, float], scale: float = 1) -> bool:
    lowest = bounds[0] * scale
    if values.size and values.flat[0] < lowest:  # the usual case, decided without a pass over the values
        return False
    finite = values[np.isfinite(values)]
    return bool(finite.size and lowest <= finite.min() and finite.max() <= bounds[1] * scale)


def find_unix_ticks_per_second(values: np.ndarray) -> float | None:
    """Return 1, 1e3, 1e6 or 1e9 if all finite `values` are Unix times in that unit, or else None."""
    return next(
        (ticks for ticks in (1, 1e3, 1e6, 1e9) if _is_within(values, _UNIX_SECONDS_RANGE, ticks)), None
    )


def offset_times(epoch: np.datetime64 | np.ndarray, seconds: ArrayLike) -> Any:
    """Return `epoch` plus `seconds` as datetime64[us], with NaT for NaN."""
    return epoch + np.rint(np.asarray(seconds, np.float64) * 1e6).astype("m8[us]")


def convert_day_numbers(values: np.ndarray) -> np.ndarray | None:
    """Return spreadsheet or MATLAB day numbers as times, to the millisecond, or None if they are neither."""
    for bounds, epoch_day in _UNIX_EPOCH_DAYS.items():
        if _is_within(values, bounds):
            seconds = (values.astype(np.float64) - epoch_day) * SECONDS_PER_DAY
            return offset_times(UNIX_EPOCH, np.round(seconds, 3))
    return None


def convert_compact_numbers(values: np.ndarray) -> np.ndarray | None:
    """Return numbers of the form YYYYMMDD[hh[mm[ss]]] as times, or None unless all have one such form."""
    for digit_count in _COMPACT_DIGIT_COUNTS:
        if _is_within(values, (1990, 2097), 10.0 ** (digit_count - 4)):
            break
    else:
        return None
    is_present = np.isfinite(values)
    whole, fraction = np.divmod(values[is_present].astype(np.float64), 1)
    digits = whole.astype(np.int64) * 10 ** (14 - digit_count)
    month, day, hour, minute, second = (digits // 10**exponent % 100 for exponent in (8, 6, 4, 2, 0))
    months = ((digits // 10**10 - 1970) * 12 + month - 1).astype("M8[M]")
    days = months.astype("M8[D]") + (day - 1)
    is_valid = (month >= 1) & (month <= 12) & (days.astype("M8[M]") == months)
    is_valid &= (hour < 24) & (minute < 60) & (second < 60) & ((fraction == 0) | (digit_count == 14))
    if not is_valid.all():
        return None
    times = np.full(values.shape, "NaT", "M8[us]")
    times[is_present] = offset_times(days.astype("M8[us]"), 3600 * hour + 60 * minute + second + fraction)
    return times


def exceeds_float_precision(values: np.ndarray) -> bool:
    """Return whether numbers are YYYYMMDDhhmmss with fractions of a second, which only their text holds."""
    if _is_within(values, (1990, 2097), 1e10):
        return bool((values % 1 > 0).any())
    return _is_within(values, (1990, 2097), 1e13)


def convert_date_numbers(values: np.ndarray, *, allow_day_numbers: bool = True) -> np.ndarray | None:
    """Return numbers as datetime64[us] if their range identifies a date system, or else None."""
    times = convert_compact_numbers(values)
    if times is not None:
        return times
    if ticks_per_second := find_unix_ticks_per_second(values):
        return offset_times(UNIX_EPOCH, values / ticks_per_second)
    return convert_day_numbers(values) if allow_day_numbers else None
