"""The last step of a run: the state of the structure, and the faults of the data."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from modalcore._core.names import format_names
from modalcore.condition.alarm_state import MIN_WINDOWS, AlarmState, choose_window
from modalcore.condition.alarms import Alarm, convert_to_datetime, format_time
from modalcore.condition.thermal import DAY, HOUR, clean_temperatures
from modalcore.database.history import BaselineSummary
from modalcore.database.history_store import HistoryRecord, HistoryStore
from modalcore.workflows.monitoring.scoring import ScoringSettings

ALARM_EXIT_STATUS = 3
FAULT_EXIT_STATUS = 4
_RECENT_RECORD_COUNT = 25
_MAX_TEMPERATURE_DELAY = 2 * DAY
_MAX_LISTED_FILES = 5


@dataclass(frozen=True)
class DataFault:
    """A fault of the measurements, which says nothing about the structure. Its ``str`` is the message.

    Attributes
    ----------
    kind : {"silence", "archive", "file", "clock", "channel", "temperature", "mode"}
        What has failed.
    subject : str
        The file, channel or mode, or "".
    message : str
        One sentence.
    """

    kind: Literal["silence", "archive", "file", "clock", "channel", "temperature", "mode"]
    subject: str
    message: str

    def __str__(self) -> str:
        return self.message


@dataclass(frozen=True)
class ModeStatus:
    """One mode of the baseline, over its latest window of records.

    Attributes
    ----------
    mode, track_id : int
        As in `modalcore.condition.Alarm`.
    frequency : float
        Its median frequency in the baseline, in Hz.
    shift : float
        Its median relative difference from the frequency that the baseline expects.
    limit : float
        The relative shift that raises an alarm. Weather that the baseline has not seen adds to it.
    score : float
        The median unexplained shift in units of the limit. Beyond -1 or 1 is an alarm.
    """

    mode: int
    track_id: int
    frequency: float
    shift: float
    limit: float
    score: float


@dataclass(frozen=True, repr=False)
class MonitorResult:
    """The result of `monitor_archive`.

    Attributes
    ----------
    status : {"alarm", "fault", "learning", "normal"}
        The first of these that applies.
    message : str
        The state of the structure in words. It does not include `faults`.
    alarms : tuple of Alarm
        The structural alarms that are active.
    cleared_alarms : tuple of Alarm
        The alarms that cleared during the period of this run's records.
    faults : tuple of DataFault
        The current faults of the data, and the files of this run that could not be analysed.
    modes : tuple of ModeStatus
        The modes that are judged.
    baseline : BaselineSummary or None
        The baseline in force. None before the first record.
    false_alarms_per_year : float
        The rate for which the limits are set.
    latest_time : numpy.datetime64 or None
        The time of the newest record.
    n_new_records, n_repeated : int
        The numbers of records that this run appended, and of copies that it ignored.
    pending : tuple of (str, str)
        The files that the logger may still be writing, with the reason. The next run reads them again.
    report_path : Path or None
        The trend page.
    """

    status: Literal["alarm", "fault", "learning", "normal"]
    message: str
    alarms: tuple[Alarm, ...]
    cleared_alarms: tuple[Alarm, ...]
    faults: tuple[DataFault, ...]
    modes: tuple[ModeStatus, ...]
    baseline: BaselineSummary | None
    false_alarms_per_year: float
    latest_time: np.datetime64 | None
    n_new_records: int
    n_repeated: int
    pending: tuple[tuple[str, str], ...]
    report_path: Path | None

    @property
    def exit_status(self) -> int:
        """The command's exit status: 3 for a structural alarm, else 4 for a data fault, else 0."""
        return {"alarm": ALARM_EXIT_STATUS, "fault": FAULT_EXIT_STATUS}.get(self.status, 0)

    def __repr__(self) -> str:
        return f"MonitorResult({self.status!r}, {len(self.alarms)} alarms, {len(self.faults)} faults)"


def _format_seconds(seconds: float) -> str:
    return format_time(convert_to_datetime(seconds))


def list_modes(state: AlarmState) -> Iterator[ModeStatus]:
    """Yield the status of each mode of the baseline."""
    for number, (track_id, mode) in enumerate(state.modes.items(), 1):
        _, shifts, unexplained, limits = mode.recent if mode.recent.size else np.full((4, 1), np.nan)
        shift = math.expm1(np.median(shifts))
        # A window that is not full yet is padded with healthy values, as it is for the alarms.
        score = float(np.median(np.pad(unexplained / limits, (state.window - len(limits), 0))))
        yield ModeStatus(number, track_id, mode.baseline.frequency, shift, float(limits[-1]), score)


def describe_structure(
    store: HistoryStore, state: AlarmState, settings: ScoringSettings, alarms: Sequence[Alarm]
) -> str:
    """Return the state of the structure in words."""
    if alarms:
        return f"Structural alarm. {' '.join(map(str, alarms))}"
    if not state.modes:
        newest_time = max((record.time for record in store.read_latest_records(1)), default=0)
        start = max(state.start, newest_time - settings.alarms.max_baseline_days * DAY)
        times = store.read_series(start, math.inf).times
        days = (times[-1] - times[0]) / DAY if len(times) else 0
        count = MIN_WINDOWS * choose_window(times, settings.alarms.window)
        return (
            f"Learning the baseline, so no structural alarm is possible yet. It has {len(times):,} "
            f"records over {days:.1f} days, and needs {count:,} over {settings.alarms.min_baseline_days:g} "
            "days with a mode that recurs in them."
        )
    count = len(state.modes)
    text = f"No structural alarm on {count} mode{'s' if count > 1 else ''}."
    if not any(len(mode.baseline.knots) for mode in state.modes.values()):
        return f"{text} The baseline has no temperatures, so only a fall beyond the seasons' range is found."
    return text


def list_file_faults(
    records: Sequence[HistoryRecord], future: Sequence[HistoryRecord]
) -> Iterator[DataFault]:
    """Yield the faults of this run's files. The page lists all that could not be analysed."""
    failed = [record for record in records if record.error]
    for record in failed[-_MAX_LISTED_FILES:]:
        yield DataFault("file", record.name, f"{record.name} was not analysed: {record.error}.")
    if len(failed) > _MAX_LISTED_FILES:
        yield DataFault(
            "file", "", f"{len(failed) - _MAX_LISTED_FILES:,} earlier files were not analysed either."
        )
    if future:
        yield DataFault(
            "clock",
            future[0].name,
            f"Records that are dated in the future are left out ({len(future):,}), such as "
            f"{future[0].name} at {_format_seconds(future[0].time)}: check the logger's clock.",
        )


def list_current_faults(
    store: HistoryStore,
    state: AlarmState,
    settings: ScoringSettings,
    now: float,
    max_silence_hours: float | None,
) -> Iterator[DataFault]:
    """Yield the faults that last until the measurements recover."""
    recent = store.read_latest_records(_RECENT_RECORD_COUNT)
    if not recent:
        return
    newest = recent[0]
    times = np.array([record.time for record in reversed(recent)])
    if max_silence_hours is None:
        # A day covers a logger that keeps local time, or uploads daily.
        max_silence_hours = max(DAY + HOUR, 3 * np.median(np.diff(times)) if len(times) > 1 else 0) / HOUR
    silent_hours = (now - newest.time - (newest.duration or 0)) / HOUR
    if silent_hours > max_silence_hours:
        yield DataFault(
            "silence",
            "",
            f"The logger is silent: its last record, of {_format_seconds(newest.time)}, is "
            f"{silent_hours:,.0f} hours old, against a limit of {max_silence_hours:.4g}.",
        )
    for label, fault in newest.channel_faults.items():
        count = sum(label in record.channel_faults for record in recent)
        period = f"{count} of the last {len(recent)} records"
        yield DataFault("channel", label, f"Channel {label!r} is faulty ({fault}), in {period}.")
    if not newest.is_usable:
        yield DataFault("channel", "", "Most channels are faulty, so the structure is not being judged.")
    yield from _list_temperature_faults(store, settings, newest)
    yield from _list_mode_faults(store, state, recent)


def _list_temperature_faults(
    store: HistoryStore, settings: ScoringSettings, newest: HistoryRecord
) -> Iterator[DataFault]:
    source = settings.temperature_table or settings.temperature or store.read_value("thermometer")
    if not source:
        return
    records = store.read_records(newest.time - 7 * _MAX_TEMPERATURE_DELAY)
    times = np.array([record.time for record in records])
    temperatures = clean_temperatures(times, np.array([record.temperature for record in records], float))
    last_time = times[np.isfinite(temperatures)].max(initial=times[0])
    is_unknown_label = not settings.temperature_table and all(
        record.temperature is None for record in records
    )
    if is_unknown_label:
        readings = f"; they have {format_names(list(newest.readings))}" if newest.readings else ""
        yield DataFault("temperature", source, f"The records have no temperature {source!r}{readings}.")
    elif newest.time - last_time > _MAX_TEMPERATURE_DELAY:
        yield DataFault(
            "temperature",
            source,
            f"{source!r} has given no valid temperature in degrees Celsius for over two days: it is missing, "
            "stuck or out of range. Until it does, only large falls of frequency are found.",
        )


def _list_mode_faults(
    store: HistoryStore, state: AlarmState, recent: Sequence[HistoryRecord]
) -> Iterator[DataFault]:
    for number, mode in enumerate(state.modes.values(), 1):
        if mode.max_missed_count is not None and mode.missed_count > mode.max_missed_count:
            yield DataFault(
                "mode",
                str(number),
                f"Mode {number} ({mode.baseline.frequency:.4g} Hz) was not found in the last "
                f"{mode.missed_count:,} records. Check its sensors, and whether the structure has "
                "changed too much for it to be tracked.",
            )
    if len(recent) == _RECENT_RECORD_COUNT and not any(
        len(store.read_modes(record).frequencies) for record in recent
    ):
        yield DataFault("mode", "", f"No mode was found in the last {len(recent)} records.")
