"""Persistent alarms on tracked frequencies, at a stated rate of false alarms a year."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from modalcore._core.blas import limit_blas_threads
from modalcore._core.validation import check_shape, validate_float_array
from modalcore.condition.alarm_state import AlarmSettings, AlarmState, Episode, FrequencySeries
from modalcore.errors import InputError


def convert_to_datetime(seconds: float) -> np.datetime64:
    """Return a Unix time as datetime64."""
    return np.datetime64(int(seconds), "s")


def format_time(time: np.datetime64) -> str:
    """Return a time as 2024-01-31 13:00."""
    return str(time.astype("M8[m]")).replace("T", " ")


@dataclass(frozen=True)
class Alarm:
    """A lasting shift of one mode's frequency. Its ``str`` is a sentence.

    Attributes
    ----------
    mode : int
        The mode's number, from 1, by rising frequency among those of the baseline.
    track_id : int
        Its track, or its column in the frequencies of `find_alarms`.
    frequency : float
        Its median frequency in the baseline, in Hz.
    shift : float
        The relative difference from the frequency that the baseline expects: -0.02 is a fall of 2%. It is
        the latest value for an active alarm, and the largest for one that has cleared.
    limit : float
        The relative shift beyond which the mode raises an alarm.
    onset, raised : numpy.datetime64
        The times of the first record beyond the limit, and of the record that raised the alarm.
    cleared : numpy.datetime64 or None
        The time at which the mode recovered or a new baseline started. None while the alarm is active.
    """

    mode: int
    track_id: int
    frequency: float
    shift: float
    limit: float
    onset: np.datetime64
    raised: np.datetime64
    cleared: np.datetime64 | None

    def __str__(self) -> str:
        period = f"since {format_time(self.onset)}"
        if self.cleared is not None:
            period = f"from {format_time(self.onset)} to {format_time(self.cleared)}"
        return (
            f"Mode {self.mode} ({self.frequency:.4g} Hz) {'fell' if self.shift < 0 else 'rose'} by "
            f"{abs(self.shift):.1%} {period}, against a limit of {self.limit:.1%}."
        )


def build_alarm(episode: Episode) -> Alarm:
    """Return the public form of an episode."""
    return Alarm(
        episode.mode,
        episode.track_id,
        episode.frequency,
        math.expm1(episode.shift if episode.cleared is None else episode.peak_shift),
        episode.limit,
        convert_to_datetime(episode.onset),
        convert_to_datetime(episode.raised),
        None if episode.cleared is None else convert_to_datetime(episode.cleared),
    )


@dataclass(frozen=True, eq=False, repr=False)
class AlarmSeries:
    """The result of `find_alarms`.

    Attributes
    ----------
    alarms : tuple of Alarm
        In the order in which they were raised.
    active : ndarray of bool, shape (n_records,)
        Whether any alarm is active at each record.
    shifts : ndarray, shape (n_records, n_modes)
        Each frequency's relative difference from the baseline. NaN where it was not judged.
    scores : ndarray, shape (n_records, n_modes)
        The window's median unexplained shift, in units of the limit. Beyond -1 or 1 is an alarm.
    ready : numpy.datetime64 or None
        The time of the first record that was judged, or None if the baseline is still too short.
    """

    alarms: tuple[Alarm, ...]
    active: np.ndarray
    shifts: np.ndarray
    scores: np.ndarray
    ready: np.datetime64 | None

    def __repr__(self) -> str:
        return f"AlarmSeries({len(self.alarms)} alarms in {len(self.active):,} records)"


def find_alarms(
    times: ArrayLike,
    frequencies: ArrayLike,
    temperature: ArrayLike | None = None,
    *,
    false_alarms_per_year: float = 1.0,
    window: int | None = None,
    min_baseline_days: float = 7.0,
    max_baseline_days: float = 365.0,
) -> AlarmSeries:
    """Replay tracked frequencies through the alarm logic of ``modalcore monitor``.

    The first records are taken as healthy. Each later one is judged against a baseline of earlier ones, and
    a mode raises an alarm when most of its last `window` values lie beyond its limit on the same side.

    Parameters
    ----------
    times : array_like of datetime64, shape (n_records,)
        Rising, at least a second apart.
    frequencies : array_like, shape (n_records,) or (n_records, n_modes)
        In Hz, with NaN where a mode was not found.
    temperature : array_like, shape (n_records,), optional
        In degrees Celsius, with NaN where it is unknown. Without it, only falls raise alarms.
    false_alarms_per_year : float, default 1
        The mean number of alarms a year, of all modes together, that a healthy structure may raise.
    window : int, optional
        The number of records that are judged together, rounded up to an odd one. By default those of one
        day, from 5 to 145.
    min_baseline_days : float, default 7
        No record is judged until the baseline is this long, and has six windows of records.
    max_baseline_days : float, default 365
        The baseline grows with the records that raise no alarm until it is this long.

    Returns
    -------
    AlarmSeries

    Raises
    ------
    InputError
        If the times do not rise, a frequency is not positive, or the shapes differ.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> times = np.datetime64("2024-05-01") + np.arange(1000) * np.timedelta64(1, "h")
    >>> temperature = 15 + 5 * np.sin(np.arange(1000) / 20)
    >>> frequencies = [4.0, 9.0] * (1 - 0.001 * temperature[:, None] + rng.normal(0, 0.001, (1000, 2)))
    >>> frequencies[900:, 1] *= 0.98
    >>> (alarm,) = mc.condition.find_alarms(times, frequencies, temperature).alarms
    >>> alarm.mode, round(alarm.shift, 2), str(alarm.raised)
    (2, -0.02, '2024-06-08T00:00:00')
    """
    settings = AlarmSettings(false_alarms_per_year, window, min_baseline_days, max_baseline_days)
    seconds = _validate_times(times)
    values = validate_float_array("frequencies", frequencies).astype(np.float64)
    values = values[:, None] if values.ndim == 1 else values
    check_shape("frequencies", values, (len(seconds), "n_modes"))
    if ((values <= 0) | np.isinf(values)).any():
        raise InputError("frequencies must be positive and finite, or NaN")
    temperatures = np.full(len(seconds), np.nan)
    if temperature is not None:
        temperatures[:] = validate_float_array("temperature", temperature, (len(seconds),))

    def load_series(start: float, stop: float) -> FrequencySeries:
        rows = slice(*seconds.searchsorted([start, stop]))
        return FrequencySeries(seconds[rows], temperatures[rows], list(range(values.shape[1])), values[rows])

    state = AlarmState(-math.inf, -math.inf)
    with limit_blas_threads():
        blocks, episodes = state.advance(load_series, math.inf, settings)
    shifts, scores = np.full((2, *values.shape), np.nan)
    for block in blocks:
        rows = seconds.searchsorted(block.times)
        shifts[rows, block.track_id] = block.shifts
        scores[rows, block.track_id] = block.scores
    episodes = sorted(episodes + state.active_episodes, key=lambda episode: (episode.raised, episode.mode))
    active = np.zeros(len(seconds), bool)
    for episode in episodes:
        active |= (seconds >= episode.raised) & (seconds < (episode.cleared or math.inf))
    ready = None if state.ready_time is None else convert_to_datetime(state.ready_time)
    return AlarmSeries(tuple(map(build_alarm, episodes)), active, shifts, scores, ready)


def _validate_times(times: ArrayLike) -> np.ndarray:
    array = np.asarray(times)
    if array.dtype.kind not in "MOU":
        raise InputError(f"times must be dates, such as datetime64 values, got {array.dtype}")
    try:
        dates = array.astype("M8[s]")
    except (TypeError, ValueError) as error:
        raise InputError(f"times must be dates, such as datetime64 values: {error}") from None
    check_shape("times", dates, ("n_records",))
    seconds = dates.astype(np.float64)
    if np.isnat(dates).any() or (np.diff(seconds) <= 0).any():
        raise InputError("times must rise by at least a second from record to record, without NaT")
    return seconds
