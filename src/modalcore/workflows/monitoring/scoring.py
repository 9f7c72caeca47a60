"""The second step of a run: track the new records' modes, and judge them. It is one transaction.

The stored alarm state is a checkpoint a week before the newest record, and each run advances it again. So
records and temperatures that arrive late count as if they had been on time.
"""

import bisect
import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np

from modalcore._core.blas import limit_blas_threads
from modalcore._core.files import reserve_temporary_path
from modalcore._core.names import find_labels
from modalcore._core.storage import State
from modalcore.condition.alarm_state import AlarmSettings, AlarmState
from modalcore.condition.thermal import DAY
from modalcore.database.history_store import EARLIEST_TIME, HistoryRecord, HistoryStore
from modalcore.identification.tracker import ModeTracker
from modalcore.loading import load
from modalcore.workflows.monitoring.temperature import TemperatureTable, look_up_temperatures

REVISION_SECONDS = 7 * DAY


@dataclass(frozen=True)
class ScoringSettings:
    """The settings that a history remembers. A change judges the current baseline's records again."""

    alarms: AlarmSettings = field(default_factory=AlarmSettings)
    temperature: str | None = None
    temperature_table: str | None = None

    def get_state(self) -> State:
        """Return JSON values under their stored keys."""
        return {
            "false_alarms_per_year": self.alarms.false_alarms_per_year,
            "window": self.alarms.window,
            "min_baseline_days": self.alarms.min_baseline_days,
            "max_baseline_days": self.alarms.max_baseline_days,
            "temperature": self.temperature,
            "temperature_table": self.temperature_table,
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        """Rebuild the settings from `get_state`. An empty string stands for None."""
        alarms = AlarmSettings(
            state["false_alarms_per_year"],
            state["window"],
            state["min_baseline_days"],
            state["max_baseline_days"],
        )
        return cls(alarms, state["temperature"] or None, state["temperature_table"] or None)


def _find_baseline_start(starts: Sequence[int], time: float) -> int:
    return starts[max(bisect.bisect_right(starts, time) - 1, 0)]


def _load_tracker(store: HistoryStore, directory: Path) -> ModeTracker:
    content = store.read_value("tracker")
    if content is None:
        return ModeTracker()
    with reserve_temporary_path(directory) as path:
        path.write_bytes(content)
        return load(path)


def _save_tracker(store: HistoryStore, directory: Path, tracker: ModeTracker) -> None:
    with reserve_temporary_path(directory) as path:
        tracker.save(path)
        store.write_value("tracker", path.read_bytes())


def _check_channel_set(
    record: HistoryRecord, working_times: dict[str, int], baseline_start: int, channels: Sequence[str]
) -> HistoryRecord:
    """Mark the channels that have worked in this baseline and are absent, and update `working_times`."""
    expected = [label for label, time in working_times.items() if time >= baseline_start]
    if channels:
        expected = [
            label
            for label, index in zip(expected, find_labels(expected, channels), strict=True)
            if index is not None
        ]
    matches = find_labels(expected, record.channels)
    absent = [label for label, index in zip(expected, matches, strict=True) if index is None]
    working = [label for label in record.channels if label not in record.channel_faults]
    for label in working:
        working_times[label] = max(working_times.get(label, record.time), record.time)
    # With few channels left, modes are easily mistaken for each other.
    is_usable = 2 * len(working) >= max(len(set(matches) - {None}) + len(absent), 1)
    faults = record.channel_faults | dict.fromkeys(absent, "absent")
    return replace(record, channel_faults=faults, is_usable=is_usable)


def track_new_records(store: HistoryStore, directory: Path, channels: Sequence[str]) -> list[HistoryRecord]:
    """Assign the modes of the untracked records to tracks, in time order, and return those records."""
    records = store.read_untracked_records()
    if not records:
        return []
    tracker = _load_tracker(store, directory)
    # Records from long ago follow a copy, so that they cannot pull the tracks away from the present.
    late_tracker = copy.deepcopy(tracker)
    known_ids = tracker.track_ids
    working_times = store.read_value("channel_working_times", {})
    late_before = max(working_times.values(), default=EARLIEST_TIME) - REVISION_SECONDS
    starts = list(store.read_baselines())
    for record in records:
        if record.error is None:
            record = _check_channel_set(
                record, working_times, _find_baseline_start(starts, record.time), channels
            )
        if not record.is_usable:
            store.mark_tracked(record, None, [])
        elif record.time < late_before:
            track_ids = late_tracker.update(store.read_modes(record)).track_ids
            store.mark_tracked(record, None, np.where(np.isin(track_ids, known_ids), track_ids, -1).tolist())
        else:
            update = tracker.update(store.read_modes(record))
            store.mark_tracked(record, update.record, update.track_ids.tolist())
            for tracker_index, mode_index, track_id in update.backfill.tolist():
                store.backfill_track(tracker_index, mode_index, track_id)
    store.write_value("channel_working_times", working_times)
    _save_tracker(store, directory, tracker)
    return records


def _update_temperatures(
    store: HistoryStore, records: Sequence[HistoryRecord], source: TemperatureTable | str | None, keep: bool
) -> list[HistoryRecord]:
    """Store the records' temperatures, and return the records whose temperature changed.

    With `keep`, one that the source no longer has stays, as when a table is rotated.
    """
    stored = np.array([record.temperature for record in records], float)
    temperatures = look_up_temperatures(records, source)
    is_changed = np.isfinite(temperatures) & (temperatures != stored)
    if not keep:
        is_changed |= np.isnan(temperatures) & np.isfinite(stored)
    changed = [records[row] for row in np.flatnonzero(is_changed).tolist()]
    store.write_temperatures(changed, temperatures[is_changed].tolist())
    return changed


def _choose_first_state(
    store: HistoryStore,
    new_records: Sequence[HistoryRecord],
    settings: ScoringSettings,
    source: TemperatureTable | str | None,
    is_table_missing: bool,
) -> AlarmState:
    """Update the temperatures. Return the checkpoint, or a baseline's start if its results are outdated."""
    checkpoint = store.read_value("checkpoint")
    state = AlarmState.from_state(checkpoint) if checkpoint else AlarmState(EARLIEST_TIME, EARLIEST_TIME)
    baselines = store.read_baselines()
    stored_settings = ScoringSettings.from_state(store.read_value("settings", settings.get_state()))
    has_same_source = stored_settings.temperature == settings.temperature and (
        (stored_settings.temperature_table is None) == (settings.temperature_table is None)
    )
    # A baseline that is still learning is at most that long, so going through it again has a bounded cost.
    max_seconds = settings.alarms.max_baseline_days * DAY + 30 * DAY
    is_learning = state.first_time is None or state.cursor < state.first_time + max_seconds
    if stored_settings != settings:
        candidates = store.read_records(state.start)
    else:
        candidates = [record for record in new_records if record.time < state.cursor]
        candidates += store.read_records(state.cursor)
        if is_learning and isinstance(source, TemperatureTable):
            candidates += store.read_records_without_temperature(state.start, state.cursor)
    changed = [] if is_table_missing else _update_temperatures(store, candidates, source, has_same_source)
    has_late_data = any(
        state.start <= record.time < state.cursor and record.error is None
        for record in (*new_records, *changed)
    )
    new_starts = [start for start, latest in baselines.items() if latest is None and start <= state.cursor]
    if new_starts:  # the baseline before it ends there, and so do its alarms
        start = _find_baseline_start(list(baselines), min(new_starts[0] - 1, state.start))
        return AlarmState(start, start)
    if stored_settings != settings or (is_learning and has_late_data):
        return AlarmState(state.start, state.start)
    return state


def _advance_baselines(
    store: HistoryStore, state: AlarmState, stop: float, settings: AlarmSettings
) -> AlarmState:
    """Judge the records before `stop`, store the results, and return the state of the baseline in force."""
    starts = [start for start in store.read_baselines() if state.start < start <= stop]
    for next_start in [*starts, None]:
        blocks, cleared = state.advance(
            store.read_series, stop if next_start is None else next_start, settings
        )
        for block in blocks:
            store.write_scores(block)
        store.add_episodes(cleared)
        store.write_baseline(state.start, state)
        if next_start is not None:
            store.add_episodes(replace(episode, cleared=next_start) for episode in state.active_episodes)
            state = AlarmState(next_start, next_start)
    return state


def score_records(
    store: HistoryStore,
    new_records: Sequence[HistoryRecord],
    settings: ScoringSettings,
    table: TemperatureTable | None,
    now: float,
) -> AlarmState:
    """Bring the scores and alarms up to date, and return the state after the newest record."""
    source = table if settings.temperature_table else settings.temperature or store.read_value("thermometer")
    is_table_missing = settings.temperature_table is not None and table is None
    state = _choose_first_state(store, new_records, settings, source, is_table_missing)
    store.discard_results(state)
    newest_time = max((record.time for record in store.read_latest_records(1)), default=EARLIEST_TIME)
    with limit_blas_threads():
        state = _advance_baselines(
            store, state, max(newest_time - REVISION_SECONDS, state.cursor), settings.alarms
        )
        store.write_value("checkpoint", state.get_state())
        state = _advance_baselines(store, state, max(newest_time + 1, math.floor(now)), settings.alarms)
    store.add_episodes(state.active_episodes)
    store.write_value("settings", settings.get_state())
    return state
