"""The temperature of each record, from its own readings or from a separate table."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from modalcore._core.names import find_label, format_names
from modalcore.condition.thermal import HOUR, clean_temperatures
from modalcore.database.history_store import HistoryRecord
from modalcore.io import read_table

_TEMPERATURE_NAME = re.compile(r"temperat|(?<![a-z])temp(?![a-z])", re.IGNORECASE)
_CELSIUS_UNIT = re.compile(r"(°|º|deg(rees?)?[ _]?)?C(elsius)?|℃", re.IGNORECASE)
_MAX_GAP_SECONDS = 6 * HOUR


def is_thermometer(label: str, unit: str = "") -> bool:
    """Return whether a channel's label or unit marks it as a temperature."""
    return bool(_TEMPERATURE_NAME.search(label) or _CELSIUS_UNIT.fullmatch(unit))


@dataclass(frozen=True)
class TemperatureTable:
    """Valid readings in time order. Times are Unix seconds."""

    times: np.ndarray
    values: np.ndarray
    max_gap: float

    def interpolate(self, times: np.ndarray) -> np.ndarray:
        """Return the temperature at `times`, with NaN in a long gap and far beyond the table's ends."""
        if not len(self.times):
            return np.full(len(times), np.nan)
        following = self.times.searchsorted(times).clip(max=len(self.times) - 1)
        distances = np.abs(self.times[[following, (following - 1).clip(0)]] - times).min(axis=0)
        return np.where(distances <= self.max_gap / 2, np.interp(times, self.times, self.values), np.nan)


def read_temperature_table(path: str, name: str | None, table_options: dict[str, Any]) -> TemperatureTable:
    """Read the first column of dates, and the column `name` or else the only temperature."""
    table = read_table(path, **table_options)
    kinds = {column: table.kind(column) for column in table.names}
    time_column = next((column for column, kind in kinds.items() if kind == "time"), None)
    if time_column is None:
        raise table.source.make_error(f"there is no column of dates among {format_names(table.names)}")
    if name is None:
        numeric = [column for column, kind in kinds.items() if kind == "number"]
        candidates = [column for column in numeric if is_thermometer(column, table.unit(column))] or numeric
        if len(candidates) != 1:
            raise table.source.make_error(
                f"name the temperature column with temperature=; the columns are {format_names(table.names)}"
            )
        name = candidates[0]
    dates = table.times(time_column).astype("M8[s]")
    rows = np.flatnonzero(~np.isnat(dates))
    times, first_rows = np.unique(dates[rows].astype(np.float64), return_index=True)
    values = clean_temperatures(times, table.numbers(name)[rows[first_rows]])
    max_gap = max(_MAX_GAP_SECONDS, 2 * float(np.median(np.diff(times))) if len(times) > 1 else 0)
    return TemperatureTable(times[np.isfinite(values)], values[np.isfinite(values)], max_gap)


def look_up_temperatures(
    records: Sequence[HistoryRecord], source: TemperatureTable | str | None
) -> np.ndarray:
    """Return each record's temperature from a table, or its reading with a label, or else NaN."""
    if isinstance(source, TemperatureTable):
        return source.interpolate(np.array([record.time + (record.duration or 0) / 2 for record in records]))
    temperatures = np.full(len(records), np.nan)
    for row, record in enumerate(records):
        if source and (index := find_label(source, list(record.readings))) is not None:
            temperatures[row] = list(record.readings.values())[index]
    return temperatures
