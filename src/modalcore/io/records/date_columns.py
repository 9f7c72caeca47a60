"""The dates and times of day in a table, which loggers may spread over several columns."""

import itertools

import numpy as np

from modalcore._core.names import normalize_label
from modalcore.io.records.sampling import could_be_time_axis
from modalcore.io.tables.dates import (
    SECONDS_PER_DAY,
    UNIX_EPOCH,
    convert_compact_numbers,
    convert_date_numbers,
    exceeds_float_precision,
    is_date_name,
    offset_times,
)
from modalcore.io.tables.table import Table
from modalcore.io.tables.time_names import get_seconds_per_unit, parse_time_name

_SECONDS_PER_FIELD = {
    **dict.fromkeys(("hour", "hours", "hh"), 3600),
    **dict.fromkeys(("minute", "minutes", "min"), 60),
    **dict.fromkeys(("second", "seconds", "sec", "ss"), 1),
    **dict.fromkeys(("millisecond", "milliseconds", "msec", "ms"), 1e-3),
}


def read_date_columns(table: Table, numeric_names: set[str], requested: set[str]) -> dict[str, np.ndarray]:
    """Return the columns of datetimes by name, with each time of day added to the nearest date."""
    columns = {}
    for name in table.names:
        if name not in numeric_names:
            if table.kind(name) == "time":
                columns[name] = table.times(name)
        elif name not in requested and _has_date_digits(table, name):
            columns[name] = table.times(name)
    numeric_names = numeric_names - requested
    if numeric_names.intersection(columns):
        columns |= _read_day_fractions(table, numeric_names.difference(columns))
    columns |= _read_calendar_fields(table, numeric_names)

    first_date = UNIX_EPOCH + np.timedelta64(2, "D")
    time_names = [name for name, times in columns.items() if (times < first_date).any()]
    dates_by_position = {
        table.names.index(name): times
        for name, times in columns.items()
        if name not in time_names and _is_whole_days(times)
    }
    for name in time_names if dates_by_position else ():
        distances = np.abs(np.subtract(list(dates_by_position), table.names.index(name)))
        position = list(dates_by_position)[np.argmin(distances)]
        columns[name] = dates_by_position[position] + (columns[name] - UNIX_EPOCH)
        columns[table.names[position]] = columns[name]
    return columns | _add_subsecond_column(table, numeric_names.difference(columns), columns)


def _has_date_digits(table: Table, name: str) -> bool:
    """Return whether a numeric column holds whole dates, or digits that a float would round."""
    if is_date_name(name):
        numbers = table.numbers(name)
        is_whole = not (numbers % 1 > 0).any()
        return exceeds_float_precision(numbers) or (is_whole and convert_date_numbers(numbers) is not None)
    return parse_time_name(name) == "" and exceeds_float_precision(table.numbers(name))


def _add_subsecond_column(
    table: Table, numeric_names: set[str], columns: dict[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """Return the columns of whole seconds with a following one such as "ms" or "nsecs" added to them."""
    for previous, name in itertools.pairwise(table.names):
        scale = get_seconds_per_unit(name) if name in numeric_names else None
        if scale is None or scale >= 1:
            continue
        times = columns.get(previous)
        if times is None and previous in numeric_names and could_be_time_axis(previous, ""):
            times = convert_date_numbers(table.numbers(previous), allow_day_numbers=False)
        fractions = scale * table.numbers(name)
        if times is not None and not (fractions >= 1).any() and not (times > times.astype("M8[s]")).any():
            return dict.fromkeys([*columns, previous, name], offset_times(times, fractions))
    return {}


def _is_whole_days(times: np.ndarray) -> bool:
    return bool(((times == times.astype("M8[D]")) | np.isnat(times)).all())


def _read_day_fractions(table: Table, names: set[str]) -> dict[str, np.ndarray]:
    """Return as times of day the time columns that hold fractions of a day, as a spreadsheet's do."""
    columns = {}
    for name in names:
        if parse_time_name(name) != "" or table.unit(name):
            continue
        fractions = table.numbers(name)
        if fractions[0] > 0 and np.nanmax(fractions) < 1 and np.nanmax(np.diff(fractions), initial=0) < 1e-3:
            columns[name] = offset_times(UNIX_EPOCH, fractions * SECONDS_PER_DAY)
    return columns


def _read_calendar_fields(table: Table, numeric_names: set[str]) -> dict[str, np.ndarray]:
    """Return the times in columns for hour, minute and second, and for year, month and day if present."""
    fields = {normalize_label(name): name for name in numeric_names}
    weights = {fields[key]: weight for key, weight in _SECONDS_PER_FIELD.items() if key in fields}
    if not set(weights.values()).issuperset((3600, 60, 1)):
        return {}
    times = offset_times(UNIX_EPOCH, table.matrix(weights) @ list(weights.values()))
    columns = dict.fromkeys(weights, times)
    date_names = [fields[key] for key in ("year", "month", "day") if key in fields]
    if len(date_names) == 3:
        dates = convert_compact_numbers(table.matrix(date_names) @ [10000, 100, 1])
        if dates is not None:
            columns = dict.fromkeys([*weights, *date_names], dates + (times - UNIX_EPOCH))
    return columns
