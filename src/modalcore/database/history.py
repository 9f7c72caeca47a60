"""`read_history`: everything that ``modalcore monitor`` has stored, as arrays."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from modalcore._core.files import PathLike
from modalcore.condition.alarm_state import AlarmState
from modalcore.condition.alarms import Alarm, build_alarm, convert_to_datetime
from modalcore.condition.thermal import clean_temperatures
from modalcore.database.history_store import EARLIEST_TIME, open_history


@dataclass(frozen=True)
class BaselineSummary:
    """The healthy state against which the records of one period are judged.

    Attributes
    ----------
    start : numpy.datetime64
        The requested start, or the time of the first record.
    ready : numpy.datetime64 or None
        The time of the first record that it judged. None while it is too short.
    end : numpy.datetime64 or None
        The time up to which it has learned.
    n_records : int
        The number of records that it has learned.
    track_ids : tuple of int
        The tracks that it judges, by rising frequency: mode 1, mode 2, ...
    temperature_range : (float, float) or None
        The temperatures that it covers, in degrees Celsius.
    """

    start: np.datetime64
    ready: np.datetime64 | None
    end: np.datetime64 | None
    n_records: int
    track_ids: tuple[int, ...]
    temperature_range: tuple[float, float] | None


def summarize_baseline(state: AlarmState) -> BaselineSummary:
    """Return the public form of a baseline's state."""
    knots = np.concatenate([[], *(mode.baseline.knots for mode in state.modes.values())])
    return BaselineSummary(
        convert_to_datetime((state.first_time or 0) if state.start == EARLIEST_TIME else state.start),
        None if state.ready_time is None else convert_to_datetime(state.ready_time),
        None if state.training_end is None else convert_to_datetime(state.training_end),
        state.training_count,
        tuple(state.modes),
        (float(knots.min()), float(knots.max())) if len(knots) else None,
    )


@dataclass(frozen=True, eq=False, repr=False)
class MonitoringHistory:
    """The result of `read_history`. Records are in time order, and tracks by rising median frequency.

    Attributes
    ----------
    names : tuple of str
        Each record's file.
    times : ndarray of datetime64, shape (n_records,)
        Each record's start.
    errors : tuple of str
        Why each record could not be analysed, or "".
    temperature : ndarray, shape (n_records,)
        In degrees Celsius. NaN where it is unknown, or the thermometer was faulty.
    track_ids : tuple of int
        The tracks, whose ids never change.
    frequencies, damping_ratios : ndarray, shape (n_records, n_tracks)
        In Hz and as fractions of critical damping. NaN where the mode was not found, or most channels failed.
    shifts, scores : ndarray, shape (n_records, n_tracks)
        As in `modalcore.condition.AlarmSeries`.
    channels : tuple of str
        The labels of all channels so far.
    channel_status : ndarray of str objects, shape (n_records, n_channels)
        ``"ok"``, a fault of `modalcore.signals.check_channels`, ``"absent"``, or "" where none is expected.
    alarms : tuple of Alarm
        All alarms so far.
    baselines : tuple of BaselineSummary
        The baselines that have begun, in time order.
    """

    names: tuple[str, ...]
    times: np.ndarray
    errors: tuple[str, ...]
    temperature: np.ndarray
    track_ids: tuple[int, ...]
    frequencies: np.ndarray
    damping_ratios: np.ndarray
    shifts: np.ndarray
    scores: np.ndarray
    channels: tuple[str, ...]
    channel_status: np.ndarray
    alarms: tuple[Alarm, ...]
    baselines: tuple[BaselineSummary, ...]

    def __repr__(self) -> str:
        return (
            f"MonitoringHistory({len(self.names):,} records, {len(self.track_ids)} tracks, "
            f"{len(self.alarms)} alarms)"
        )


def read_history(path: PathLike) -> MonitoringHistory:
    """Read the history of a monitored structure. A run of the monitor may be in progress.

    Parameters
    ----------
    path : path-like
        The output directory of `modalcore.workflows.monitor_archive`, whose docstring has an example.

    Returns
    -------
    MonitoringHistory

    Raises
    ------
    InputError
        If the directory has no history.
    FileFormatError
        If the history is damaged, or has a newer format version.
    """
    with open_history(path) as store:
        records = store.read_records(EARLIEST_TIME)
        columns = ["frequency", "damping_ratio", "shift", "score"]
        record_ids = np.array([record.id for record in records])
        track_ids, table = store.read_mode_table(record_ids, columns, EARLIEST_TIME, np.inf)
        episodes = store.read_episodes()
        states = store.read_baselines().values()
    order = np.argsort([np.nanmedian(column) for column in table[0].T])
    frequencies, damping_ratios, shifts, scores = table[:, :, order]
    seconds = np.array([record.time for record in records], np.int64)
    statuses = [dict.fromkeys(record.channels, "ok") | record.channel_faults for record in records]
    channels = tuple(dict.fromkeys(channel for status in statuses for channel in status))
    channel_status = np.array(
        [[status.get(channel, "") for channel in channels] for status in statuses], object
    )
    return MonitoringHistory(
        tuple(record.name for record in records),
        seconds.astype("M8[s]"),
        tuple(record.error or "" for record in records),
        clean_temperatures(seconds, np.array([record.temperature for record in records], float)),
        tuple(track_ids[index] for index in order),
        frequencies,
        damping_ratios,
        shifts,
        scores,
        channels,
        channel_status.reshape(len(records), len(channels)),
        tuple(map(build_alarm, episodes)),
        tuple(
            summarize_baseline(state)
            for state in states
            if state and (state.first_time is not None or state.start != EARLIEST_TIME)
        ),
    )
