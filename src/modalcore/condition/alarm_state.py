"""The alarm logic of one baseline, as a bounded state that advances through time. Times are Unix seconds."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from modalcore._core.storage import State
from modalcore._core.validation import validate_float, validate_int
from modalcore.condition.thermal import (
    AVERAGING_SECONDS,
    DAY,
    STUCK_SECONDS,
    YEAR,
    Deviations,
    ModeBaseline,
    average_temperatures,
    clean_temperatures,
    compute_running_median,
)

MIN_WINDOWS = 6
"""A baseline needs this many windows of records."""
_MIN_WINDOW = 5
_MAX_WINDOW = 145
_MIN_PRESENCE = 0.4
_REGULAR_PRESENCE = 0.8
_CLEARING_SCORE = 0.5
_MAX_LEARNING_DELAY = 30 * DAY
_MAX_REFIT_INTERVAL = 14 * DAY
_MAX_TRANSIENT_SECONDS = 14 * DAY


@dataclass(frozen=True)
class AlarmSettings:
    """The options of `find_alarms`."""

    false_alarms_per_year: float = 1.0
    window: int | None = None
    min_baseline_days: float = 7.0
    max_baseline_days: float = 365.0

    def __post_init__(self) -> None:
        validate_float("false_alarms_per_year", self.false_alarms_per_year, minimum=0.001, maximum=100)
        if self.window is not None:
            validate_int("window", self.window, minimum=3, maximum=1000)
        validate_float("max_baseline_days", self.max_baseline_days, above=0, maximum=3660)
        validate_float("min_baseline_days", self.min_baseline_days, minimum=0, maximum=self.max_baseline_days)


class FrequencySeries(NamedTuple):
    """Records in time order. `frequencies` is (n_records, n_tracks), in Hz, with NaN for an absent mode."""

    times: np.ndarray
    temperatures: np.ndarray
    track_ids: list[int]
    frequencies: np.ndarray


SeriesLoader = Callable[[float, float], FrequencySeries]
"""Returns the records from the first time up to, but without, the second."""


class ScoredBlock(NamedTuple):
    """The results of one mode in consecutive records, each of shape (n_records,)."""

    track_id: int
    times: np.ndarray
    shifts: np.ndarray
    scores: np.ndarray


@dataclass
class Episode:
    """An alarm of one mode. Shifts are differences of log frequency."""

    track_id: int
    mode: int
    frequency: float
    onset: float
    raised: float
    direction: int
    shift: float
    peak_shift: float
    limit: float
    cleared: float | None = None

    def get_state(self) -> State:
        """Return JSON values under their stored keys."""
        return {
            "track_id": self.track_id,
            "mode": self.mode,
            "frequency": self.frequency,
            "onset": self.onset,
            "raised": self.raised,
            "direction": self.direction,
            "shift": self.shift,
            "peak_shift": self.peak_shift,
            "limit": self.limit,
            "cleared": self.cleared,
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        """Rebuild an episode from `get_state`."""
        return cls(
            state["track_id"],
            state["mode"],
            state["frequency"],
            state["onset"],
            state["raised"],
            state["direction"],
            state["shift"],
            state["peak_shift"],
            state["limit"],
            state["cleared"],
        )


@dataclass
class ModeState:
    """One mode's baseline, its latest window of records, and its absences.

    The rows of `recent` are the time and the three `Deviations`. A mode that the baseline often lacks has
    no `max_missed_count`.
    """

    baseline: ModeBaseline
    max_missed_count: int | None
    recent: np.ndarray = field(default_factory=lambda: np.zeros((4, 0)))
    missed_count: int = 0
    episode: Episode | None = None

    def get_state(self) -> State:
        """Return JSON values under their stored keys."""
        return {
            "baseline": self.baseline.get_state(),
            "max_missed_count": self.max_missed_count,
            "recent": self.recent.tolist(),
            "missed_count": self.missed_count,
            "episode": self.episode and self.episode.get_state(),
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        """Rebuild a mode from `get_state`."""
        return cls(
            ModeBaseline.from_state(state["baseline"]),
            state["max_missed_count"],
            np.array(state["recent"], float),
            state["missed_count"],
            state["episode"] and Episode.from_state(state["episode"]),
        )


class _Records(NamedTuple):
    times: np.ndarray
    mean_temperatures: np.ndarray
    levels: dict[int, np.ndarray]

    def take(self, rows: np.ndarray | slice) -> "_Records":
        levels = {track_id: values[rows] for track_id, values in self.levels.items()}
        return _Records(self.times[rows], self.mean_temperatures[rows], levels)


def _load_records(load: SeriesLoader, start: float, stop: float) -> _Records:
    """Load the records of a period. Their temperatures depend on the days around it."""
    series = load(start - AVERAGING_SECONDS[-1] - 2 * DAY, stop + 4 * STUCK_SECONDS)
    means = average_temperatures(series.times, clean_temperatures(series.times, series.temperatures))
    levels = dict(zip(series.track_ids, np.log(series.frequencies).T, strict=True))
    return _Records(series.times, means, levels).take(slice(*series.times.searchsorted([start, stop])))


def choose_window(times: np.ndarray, requested: int | None) -> int:
    """Return the odd number of records whose median is judged: by default, those of one day."""
    if requested is None:
        interval = np.median(np.diff(times)) if len(times) > 1 else DAY
        requested = int(np.clip(round(DAY / max(interval, 1)), _MIN_WINDOW, _MAX_WINDOW))
    return requested | 1


@dataclass
class AlarmState:
    """The state after all records from `start` up to, but without, `cursor`.

    `modes` is empty until the first fit. The result does not depend on how the time is divided among
    calls of `advance`.
    """

    start: float
    cursor: float
    next_fit: float = 0.0
    first_time: float | None = None
    ready_time: float | None = None
    training_end: float | None = None
    training_count: int = 0
    window: int = 0
    is_frozen: bool = False
    excluded_periods: list[list[float]] = field(default_factory=list)
    modes: dict[int, ModeState] = field(default_factory=dict)

    @property
    def active_episodes(self) -> list[Episode]:
        """The alarms that have not cleared."""
        return [mode.episode for mode in self.modes.values() if mode.episode]

    def advance(
        self, load: SeriesLoader, stop: float, settings: AlarmSettings
    ) -> tuple[list[ScoredBlock], list[Episode]]:
        """Score the records before `stop`. Return their results, and the alarms that cleared among them."""
        blocks: list[ScoredBlock] = []
        cleared: list[Episode] = []
        records = _load_records(load, self.cursor, stop)
        if self.first_time is None and len(records.times):
            self.first_time = float(records.times[0])
            self.next_fit = self.first_time + settings.min_baseline_days * DAY
        while len(records.times):
            if not self.is_frozen and records.times[0] >= self.next_fit:
                self._update_baseline(load, float(records.times[0]), settings)
            count = len(records.times) if self.is_frozen else records.times.searchsorted(self.next_fit)
            block = records.take(slice(count))
            blocks += [self._score_mode(track_id, block, cleared) for track_id in self.modes]
            records = records.take(slice(count, None))
        self.cursor = max(self.cursor, stop)
        return blocks, cleared

    def _update_baseline(self, load: SeriesLoader, now: float, settings: AlarmSettings) -> None:
        assert self.first_time is not None
        max_seconds = settings.max_baseline_days * DAY
        age = now - self.first_time
        if self.training_end is None:
            self._fit(load, max(self.first_time, now - max_seconds), now, settings)
            self.next_fit = now + max(min(age / 20, _MAX_REFIT_INTERVAL), 1)
            if self.modes:
                self.ready_time = now
            return
        self.next_fit = now + max(min(age / 6, _MAX_REFIT_INTERVAL), 1)
        # Records are learned late, so that a change can raise its alarm before it becomes the baseline.
        end = min(now - min(age / 3, _MAX_LEARNING_DELAY), self.first_time + max_seconds)
        if self.active_episodes:
            return
        if end > self.training_end:
            self._fit(load, self.first_time, end, settings)
        self.is_frozen = end == self.first_time + max_seconds

    def _fit(self, load: SeriesLoader, start: float, end: float, settings: AlarmSettings) -> None:
        records = _load_records(load, start, end)
        for onset, cleared in self.excluded_periods:
            records = records.take((records.times < onset) | (records.times > cleared))
        window = self.window or choose_window(records.times, settings.window)
        if len(records.times) < MIN_WINDOWS * window:
            return
        rows_by_track = {
            track_id: rows
            for track_id, levels in records.levels.items()
            if len(rows := np.flatnonzero(np.isfinite(levels))) >= 3 * window
            and (track_id in self.modes or len(rows) >= _MIN_PRESENCE * len(levels))
        }
        if not rows_by_track:
            return
        intervals = np.diff(records.times)
        interval = max(float(intervals.clip(max=np.quantile(intervals, 0.98)).mean()), 1.0)  # without outages
        rate = settings.false_alarms_per_year * interval / YEAR / len(rows_by_track)
        for track_id, rows in rows_by_track.items():
            baseline = ModeBaseline.fit(
                records.times[rows],
                records.levels[track_id][rows],
                records.mean_temperatures[rows],
                window,
                rate * len(records.times) / len(rows),
            )
            is_regular = len(rows) >= _REGULAR_PRESENCE * len(records.times)
            max_missed_count = max(2 * window, 3 * int(np.diff(rows).max())) if is_regular else None
            mode = self.modes.setdefault(track_id, ModeState(baseline, max_missed_count))
            mode.baseline = baseline
            mode.max_missed_count = max_missed_count
        self.modes = dict(sorted(self.modes.items(), key=lambda item: item[1].baseline.frequency))
        self.window = window
        self.training_end = end
        self.training_count = len(records.times)

    def _score_mode(self, track_id: int, records: _Records, cleared: list[Episode]) -> ScoredBlock:
        mode = self.modes[track_id]
        levels = records.levels.get(track_id, np.full(len(records.times), np.nan))
        rows = np.flatnonzero(np.isfinite(levels))
        mode.missed_count = len(levels) - int(rows[-1]) - 1 if len(rows) else mode.missed_count + len(levels)
        deviations = mode.baseline.compare(records.times[rows], levels[rows], records.mean_temperatures[rows])
        values = np.hstack([mode.recent, [records.times[rows], *deviations]])
        mode.recent = values[:, -self.window :]
        scores = np.zeros(0)
        if len(rows):
            # Records before the baseline was ready count as healthy, so that the first ones can be judged.
            padding = max(0, self.window - 1 + len(rows) - values.shape[1])
            values = np.hstack([np.tile([[values[0, 0]], [0], [0], [1]], padding), values])
            values = values[:, -(self.window - 1 + len(rows)) :]
            scores = self._update_episodes(track_id, values[0], Deviations(*values[1:]), cleared)
        return ScoredBlock(track_id, records.times[rows], np.expm1(deviations.shifts), scores)

    def _update_episodes(
        self, track_id: int, times: np.ndarray, deviations: Deviations, cleared: list[Episode]
    ) -> np.ndarray:
        """Raise and clear a mode's alarms, and return the score of each complete window."""
        mode = self.modes[track_id]
        window = self.window
        scores = compute_running_median(deviations.unexplained / deviations.limits, window)
        if mode.episode is None and np.abs(scores).max() <= 1:
            return scores
        # An alarm clears on the whole shift: unfamiliar weather is no evidence that the mode has recovered.
        shift_scores = compute_running_median(deviations.shifts / deviations.limits, window)
        majority = window // 2 + 1
        shifts = np.median(sliding_window_view(deviations.shifts[window - majority :], majority), axis=1)
        for index, score in enumerate(scores.tolist()):
            last = index + window - 1
            episode = mode.episode
            if episode and episode.direction * shift_scores[index] < _CLEARING_SCORE:
                episode.cleared = float(times[last])
                cleared.append(episode)
                self._exclude_episode(episode.onset, episode.cleared)
                episode = None
            if episode is None and abs(score) > 1:
                direction = 1 if score > 0 else -1
                rows = slice(index, last + 1)
                is_beyond = direction * deviations.unexplained[rows] > deviations.limits[rows]
                number = list(self.modes).index(track_id) + 1
                onset = float(times[index + is_beyond.argmax()])
                episode = Episode(
                    track_id, number, mode.baseline.frequency, onset, float(times[last]), direction, 0, 0, 0
                )
            if episode:
                episode.shift = float(shifts[index])
                episode.peak_shift = max(episode.peak_shift, episode.shift, key=abs)
                episode.limit = float(deviations.limits[last])
            mode.episode = episode
        return scores

    def _exclude_episode(self, onset: float, cleared: float) -> None:
        """Keep an alarm's records out of the baseline. After a long one, weather may only hide the change."""
        self.is_frozen |= cleared - onset > _MAX_TRANSIENT_SECONDS
        self.excluded_periods = [] if self.is_frozen else [*self.excluded_periods, [onset, cleared]]

    def get_state(self) -> State:
        """Return JSON values under their stored keys."""
        return {
            "start": self.start,
            "cursor": self.cursor,
            "next_fit": self.next_fit,
            "first_time": self.first_time,
            "ready_time": self.ready_time,
            "training_end": self.training_end,
            "training_count": self.training_count,
            "window": self.window,
            "is_frozen": self.is_frozen,
            "excluded_periods": self.excluded_periods,
            "modes": [[track_id, mode.get_state()] for track_id, mode in self.modes.items()],
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        """Rebuild a state from `get_state`."""
        return cls(
            state["start"],
            state["cursor"],
            state["next_fit"],
            state["first_time"],
            state["ready_time"],
            state["training_end"],
            state["training_count"],
            state["window"],
            state["is_frozen"],
            state["excluded_periods"],
            {track_id: ModeState.from_state(mode) for track_id, mode in state["modes"]},
        )
