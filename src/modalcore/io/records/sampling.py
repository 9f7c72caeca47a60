"""What a file states about the times of its samples: recognising time axes, their units and their origin."""

import re
from dataclasses import dataclass, replace

import numpy as np

from modalcore._core.names import normalize_label
from modalcore.io.source import Source
from modalcore.io.tables.dates import (
    SECONDS_PER_DAY,
    UNIX_EPOCH,
    convert_compact_numbers,
    convert_day_numbers,
    find_unix_ticks_per_second,
    is_date_name,
    offset_times,
    parse_iso_time,
)
from modalcore.io.tables.time_names import find_time_word, get_seconds_per_unit, parse_time_name

JITTER_TOLERANCE = 0.02
LABVIEW_EPOCH = np.datetime64("1904-01-01", "us")
MIN_RAMP_LENGTH = 16
_SAMPLED_STEPS = 1024
_TIMER_PERIOD = 2**32
_is_time_abbreviation = re.compile(r"t(?:_\w+|\d+|vec|out|axis)|s|(?i:ticks?|clock)").fullmatch
_PLACEHOLDER_UNITS = ("", "-", "none", "utc", "gmt", "unix", "epoch", "posix")
# The units, in seconds, that a known sample rate can identify for a time axis without one.
_CANDIDATE_UNITS = (1.0, 1e-3, 1e-6, 1e-9, 86400.0, 60.0, 3600.0)
_LOGGING_INTERVALS = (10, 15, 20, 30, 60, 120, 300, 600, 900, 1200, 1800, 3600, 7200, 10800, 21600, 43200)


@dataclass(frozen=True, eq=False)
class Clock:
    """The timing that a file states for one or more channels. Any attribute may be missing.

    Attributes
    ----------
    start
        The date and time of the first sample.
    seconds
        The time of each sample, from any origin.
    offset
        The time of the first sample in seconds, from an origin that the file's channels share.
    resolution
        The resolution in seconds of `seconds`, or of `start` without those, where the format limits it.
    rate_range
        The lowest and highest rate that round to the file's time step.
    unitless_name
        The name of the time axis, if its unit could be other than the seconds that were assumed.
    """

    fs: float | None = None
    start: np.datetime64 | None = None
    seconds: np.ndarray | None = None
    offset: float | None = None
    resolution: float = 0.0
    rate_range: tuple[float, float] | None = None
    unitless_name: str | None = None


def convert_step_to_rate(step: float, uncertainty: float = 5e-6) -> float:
    """Return 1 / `step`, rounded to an integer if one lies within the relative `uncertainty`."""
    rate = 1 / step
    return float(round(rate) if abs(round(rate) - rate) <= uncertainty * rate else f"{rate:.12g}")


def measure_resolution(times: np.ndarray) -> float:
    """Return the size of the last digit to which the last of finite `times` are written or stored."""
    last_times = times[-64:].astype(np.float64)
    storage_resolution = 2 * float(np.spacing(np.abs(times[[0, -1]]).max()))
    for digit in 10.0 ** -np.arange(13):
        rounding_error = np.abs(last_times - digit * np.rint(last_times / digit)).max()
        if rounding_error <= max(storage_resolution, 1e-4 * digit):
            return max(digit, storage_resolution)
    return storage_resolution


def measure_ramp_step(values: np.ndarray) -> float:
    """Return the step of a series that rises evenly, apart from jitter and a few gaps, or else 0."""
    head = values[:MIN_RAMP_LENGTH].astype(np.float64)
    if len(values) < 2 or (np.diff(head) < 0).any() or not head[-1] > head[0]:
        return 0.0
    steps = np.diff(values.astype(np.float64))
    median_step = np.nanmedian(steps)
    is_regular = np.abs(steps - median_step) < 0.4 * median_step
    return float(steps[is_regular].mean()) if is_regular.mean() > 0.9 else 0.0


def is_ramp(values: np.ndarray) -> bool:
    return len(values) >= MIN_RAMP_LENGTH and measure_ramp_step(values) > 0


def could_be_time_axis(name: str, unit: str) -> bool:
    """Return whether a series' name or unit suggests a time axis."""
    has_time_unit = bool(unit) and get_seconds_per_unit(unit.partition(" since ")[0]) is not None
    has_time_name = find_time_word(name) is not None or is_date_name(name) or _is_time_abbreviation(name)
    return has_time_unit or bool(has_time_name)


def is_time_axis(name: str, unit: str, values: np.ndarray) -> bool:
    """Return whether a series is a time axis: by a definite name, or by its name or unit if it also rises."""
    if values.dtype.kind == "M":
        return True
    if not could_be_time_axis(name, unit):
        return False
    is_definite = parse_time_name(name) is not None or is_date_name(name)
    if is_definite and len(name) > 3:
        return True
    has_time_unit = get_seconds_per_unit(unit.partition(" since ")[0]) is not None
    if not has_time_unit and (normalize_label(unit) not in _PLACEHOLDER_UNITS or name in ("T", "Ts", "TS")):
        return False  # such as a temperature
    if is_definite and has_time_unit:
        return True
    if _is_time_abbreviation(name) and not has_time_unit:
        return is_ramp(values)
    steps = np.diff(values[np.isfinite(values)].astype(np.float64))
    if is_definite:
        return bool(4 * np.count_nonzero(steps <= 0) <= len(values))
    return bool(steps.sum() > 0 and 100 * np.count_nonzero(steps < 0) <= len(steps))


def build_date_clock(times: np.ndarray, resolution: float = 0.0) -> Clock:
    """Return the clock of datetimes. Those on 1970-01-01 are times of day, which may pass midnight."""
    present_indices = np.flatnonzero(~np.isnat(times))
    if not present_indices.size:
        return Clock()
    first_time = times[present_indices[0]]
    seconds = (times - first_time) / np.timedelta64(1, "s")
    if first_time >= np.datetime64("1970-01-03"):
        return Clock(start=first_time.astype("M8[us]"), seconds=seconds, resolution=resolution)
    passes_midnight = np.diff(seconds[present_indices], prepend=0) < -SECONDS_PER_DAY / 2
    seconds[present_indices] += SECONDS_PER_DAY * np.cumsum(passes_midnight)
    return Clock(seconds=seconds, offset=float((first_time - UNIX_EPOCH) / np.timedelta64(1, "s")))


def build_clock(source: Source, name: str, unit: str, times: np.ndarray, fs: float | None = None) -> Clock:
    """Return the clock of a time axis. A known sample rate `fs` identifies a unit that the file omits."""
    if times.dtype.kind == "M":
        return build_date_clock(times)
    unit, _, epoch = unit.partition(" since ")
    if normalize_label(unit) in _PLACEHOLDER_UNITS:
        unit = find_time_word(name) or ""
    scale = get_seconds_per_unit(unit)
    if unit and scale is None:
        raise source.make_error(f"the unit of {name!r} must be s, ms, us, ns, min, h or d, got {unit!r}")
    times = _unwrap_timer(times if times.dtype.kind == "f" else times.astype(np.float64))
    sample = times[:_SAMPLED_STEPS]
    sample = sample[np.isfinite(sample)]
    if not sample.size:
        return Clock()

    if epoch and scale:
        clock = _scale_times(times, sample[0], scale)
        origin = parse_iso_time(epoch)
        return replace(
            clock, start=None if origin is None else offset_times(origin, float(sample[0]) * scale)
        )
    dates = None if unit or convert_compact_numbers(sample) is None else convert_compact_numbers(times)
    if dates is not None:
        return build_date_clock(dates)
    ticks_per_second = find_unix_ticks_per_second(sample)
    if ticks_per_second and scale in (None, 1 / ticks_per_second) and not _is_counter(sample, unit, fs):
        seconds = times / ticks_per_second
        return Clock(start=offset_times(UNIX_EPOCH, sample[0] / ticks_per_second), seconds=seconds)

    first_day = convert_day_numbers(sample[:1])
    if scale is None:
        scale = _infer_scale(source, name, sample, fs, could_be_days=first_day is not None)
    if scale is None:
        return Clock(seconds=times, unitless_name=name)
    clock = _scale_times(times, sample[0], scale)
    if scale == SECONDS_PER_DAY and first_day is not None and clock.seconds is not None:
        return replace(clock, start=first_day[0], seconds=clock.seconds - clock.offset, offset=None)
    return clock


def _unwrap_timer(times: np.ndarray) -> np.ndarray:
    """Continue an unsigned 32-bit timer past its overflows."""
    if not (times[:16] % 1 == 0).all() or not times.max(initial=0) > 0.99 * _TIMER_PERIOD:
        return times
    steps = np.diff(times, prepend=0)
    return times + _TIMER_PERIOD * np.cumsum((steps > -_TIMER_PERIOD) & (steps < -0.99 * _TIMER_PERIOD))


def _measure_step(sample: np.ndarray) -> float:
    """Return the typical step of finite times, or 0 if they do not rise."""
    steps = np.diff(sample.astype(np.float64))
    if not (steps > 0).any():
        return 0.0
    return float(steps[steps < 3 * np.median(steps[steps > 0])].mean())


def _is_counter(sample: np.ndarray, unit: str, fs: float | None) -> bool:
    """Return whether values in the range of Unix seconds are instead a 32-bit millis or micros counter."""
    if unit or sample[0] > 2**32:
        return False
    step = _measure_step(sample)
    return step * fs > 500 if fs else step >= 100 and step % 60 > 0.01 and step % 60 < 59.99


def _scale_times(times: np.ndarray, first_time: float, scale: float) -> Clock:
    if scale == 1:
        return Clock(seconds=times, offset=float(first_time))
    resolution = scale * measure_resolution(times[np.isfinite(times)])
    return Clock(
        seconds=times.astype(np.float64) * scale, offset=float(first_time) * scale, resolution=resolution
    )


def _infer_scale(
    source: Source, name: str, sample: np.ndarray, fs: float | None, *, could_be_days: bool
) -> float | None:
    """Return the seconds per unit of a time axis without a unit, or None if that is ambiguous."""
    step = _measure_step(sample)
    if could_be_days and (is_date_name(name) or 0 < step < 2e-6):
        return SECONDS_PER_DAY
    if step <= 0:
        return 1.0
    if fs:
        for scale in _CANDIDATE_UNITS:
            if abs(step * scale * fs - 1) < 0.1:
                return scale
        return 1 / (step * fs) if step > 0.99 else 1.0  # the ticks of any timer
    is_logging_interval = any(abs(step * SECONDS_PER_DAY / value - 1) < 1e-3 for value in _LOGGING_INTERVALS)
    if could_be_days and (step < 1e-4 or is_logging_interval):
        raise source.make_error(
            f"{name!r} could be day numbers or seconds: name it '{name} [d]' or '{name} [s]', or pass fs="
        )
    # Integer timers count milliseconds as often as seconds, except in steps of whole minutes.
    is_whole_minutes = step >= 60 and step % 60 == 0 and step % 1000 != 0
    has_fractions = step < 0.99 and (sample % 1).any()
    return 1.0 if has_fractions or is_whole_minutes else None


def join_waveform_clocks(clock: Clock, offsets: np.ndarray, lengths: np.ndarray, fs: float | None) -> Clock:
    """Return the clock of blocks of `lengths` samples that start `offsets` seconds after the first.

    `clock` is that of the first block, and `fs` the caller's rate. A pause becomes a gap in the times.
    """
    rate = clock.fs or fs
    assert rate is not None
    lowest, highest = clock.rate_range or (rate, rate)
    if fs and lowest <= fs <= highest:
        rate = lowest = highest = fs
    intervals = np.diff(offsets)
    pauses = intervals - lengths[:-1] / rate
    is_contiguous = (intervals > (lengths[:-1] - 0.5) / highest) & (intervals < (lengths[:-1] + 0.5) / lowest)
    if is_contiguous.all():
        return clock
    delays = np.concatenate([[0], np.cumsum(np.where(is_contiguous, 0, pauses))])
    return replace(clock, seconds=np.arange(lengths.sum()) / rate + np.repeat(delays, lengths))
