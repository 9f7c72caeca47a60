"""From a file's series to a recording: telling channels from time axes and counters, and pairing them."""

import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from modalcore._core.names import find_labels, format_names, normalize_label
from modalcore.io.records.clocks import (
    estimate_step,
    find_governing_run,
    group_adjacent,
    have_same_sampling,
    have_same_start,
    merge_clocks,
)
from modalcore.io.records.raw import RawRecords, ReadOptions, make_default_labels
from modalcore.io.records.sampling import (
    JITTER_TOLERANCE,
    MIN_RAMP_LENGTH,
    Clock,
    build_clock,
    is_ramp,
    is_time_axis,
    measure_ramp_step,
)
from modalcore.io.source import Source
from modalcore.io.tables.dates import find_unix_ticks_per_second
from modalcore.io.tables.patterns import split_unit

_is_counter_name = re.compile(
    r"sample|frame|row|record|index|idx|id|i|n|no\.?|nr\.?|#"
    r"|column1|indexlevel0|unnamed:0"  # the index of a pandas DataFrame
).fullmatch
_has_counter_word = re.compile("sample|frame|row|record|scan|packet|seq|line|point|step|index|count").search
_is_step_name = re.compile(r"dt|δt|deltat(?:ime)?|timestep|(?:sampl(?:e|ing))?interval").fullmatch


@dataclass(frozen=True)
class SeriesSet:
    """The numeric series of a file, in file order, among which may be time axes and counters.

    Attributes
    ----------
    values
        A matrix with a row for each series, or a list of vectors of any lengths and types.
    clocks
        The timing that the file states for each series, apart from time axes among the series.
    scopes
        The group of each series. A channel takes a time axis of its own group first.
    has_leading_time
        Whether the format puts a time in seconds first, without naming it.
    """

    labels: Sequence[str]
    units: Sequence[str]
    values: np.ndarray | Sequence[np.ndarray]
    clocks: Sequence[Clock]
    has_names: bool = True
    scopes: Sequence[str] | None = None
    has_leading_time: bool = False


def assemble_records(source: Source, series: SeriesSet, options: ReadOptions) -> RawRecords:
    """Return the channels that `options` selects. They must have the same length, rate and start."""
    requested = [index for index in find_labels(options.requested_names, series.labels) if index is not None]
    if not series.has_names and not options.channels:
        requested = []
    time_axes = _find_named_time_axes(source, series, options, set(requested))
    if options.channels:
        indices = requested
    else:
        indices = _find_channels(source, series, options, time_axes, set(requested))
        if requested and len(requested) == len(options.requested_names):
            indices = list(dict.fromkeys(requested))
    if not indices:
        problem = "no channel that was requested" if options.channels else "no signals"
        raise source.make_error(f"it holds {problem}; its series are {format_names(series.labels)}")

    clocks = _assign_clocks(series, indices, time_axes)
    _check_simultaneous(source, series, indices, clocks)
    keeps_labels = series.has_names or options.channels
    labels = [series.labels[index] for index in indices] if keeps_labels else _renumber(series, indices)
    units = [series.units[index] for index in indices]
    return RawRecords(_stack_rows(series.values, indices), labels, units, clocks[0], series.has_names)


def _renumber(series: SeriesSet, indices: list[int]) -> list[str]:
    is_complete = len(indices) == len(series.labels)
    return list(series.labels) if is_complete else make_default_labels(len(indices))


def _stack_rows(values: np.ndarray | Sequence[np.ndarray], indices: list[int]) -> np.ndarray:
    if not isinstance(values, np.ndarray):
        return np.stack([values[index] for index in indices]) if indices[1:] else values[indices[0]][None]
    is_contiguous = indices == list(range(indices[0], indices[-1] + 1))
    return values[indices[0] : indices[-1] + 1] if is_contiguous else values[indices]


def split_label(label: str, unit: str) -> tuple[str, str]:
    """Return a series' name without its group, repeat number and unit, and its unit."""
    if label[-1:] not in ")]" and "/" not in label and "#" not in label:
        return label, unit
    name, label_unit = split_unit(re.sub(r" #\d+$", "", label))
    group, _, leaf = name.rpartition("/")
    return (leaf if len(leaf) > 3 or not group[:1].isalpha() else name), label_unit or unit


def _find_named_time_axes(
    source: Source, series: SeriesSet, options: ReadOptions, requested: set[int]
) -> dict[int, Clock]:
    """Return the clock of each series, by index, that its name, unit or type marks as a time axis."""
    time_axes = {}
    for index, (label, unit) in enumerate(zip(series.labels, series.units, strict=True)):
        if index in requested:
            continue
        name, unit = split_label(label, unit)
        if is_time_axis(name, unit, series.values[index]):
            fs = series.clocks[index].fs or options.fs
            time_axes[index] = build_clock(source, name, unit, series.values[index], fs)
    return time_axes


def _find_channels(
    source: Source, series: SeriesSet, options: ReadOptions, time_axes: dict[int, Clock], requested: set[int]
) -> list[int]:
    """Return the indices of the series that are measurements, and add unnamed time axes to `time_axes`."""
    indices = [
        index
        for index, label in enumerate(series.labels)
        if index not in time_axes
        if index in requested
        or not _is_bookkeeping(normalize_label(label), series.values[index], bool(time_axes))
    ]
    if not indices or (options.expected_names and len(indices) == len(options.expected_names)):
        return indices

    stated_clock = series.clocks[indices[0]]
    if not time_axes and stated_clock.seconds is None:
        time_axes.update(_find_unnamed_time_axes(source, series, options, indices, requested))
    # A copy of the time axis, perhaps with another origin, may follow under any name.
    reference = next(
        (clock for clock in (*time_axes.values(), stated_clock) if clock.seconds is not None), None
    )
    if reference is not None and reference.seconds is not None and not reference.unitless_name:
        others = [index for index in indices if index not in time_axes and index not in requested]
        copies = _find_copies(series, others, reference.seconds)
        if 0 < len(copies) < len(others):
            step = estimate_step(reference) or 1
            time_axes.update(
                {index: build_clock(source, "time", "", series.values[index], 1 / step) for index in copies}
            )
    return [index for index in indices if index not in time_axes]


def _is_bookkeeping(key: str, values: np.ndarray, has_time_axis: bool) -> bool:
    """Return whether a series with the normalized name `key` is a row counter, or repeats the time step."""
    if _is_counter_name(key) or (len(values) >= MIN_RAMP_LENGTH and _has_counter_word(key)):
        return measure_ramp_step(values) >= 1 and not (values % 1 > 0).any()
    return has_time_axis and bool(_is_step_name(key))


def _find_unnamed_time_axes(
    source: Source, series: SeriesSet, options: ReadOptions, indices: list[int], requested: set[int]
) -> dict[int, Clock]:
    """Return the clocks of series that rise evenly, unless all do. Only a leading one must be a time."""
    ramps = [
        index for index in indices if _starts_rising(series.values[index]) and is_ramp(series.values[index])
    ]
    if len(ramps) == len(indices):
        return {}
    time_axes: dict[int, Clock] = {}
    for rank, index in enumerate(ramps):
        is_leading = index == indices[rank]
        if index in requested or (time_axes and not is_leading):
            continue
        if (clock := _build_unnamed_clock(source, series, index, options)) is not None:
            time_axes[index] = clock
            continue
        step = measure_ramp_step(series.values[index])
        message = (
            f"column {series.labels[index]!r} rises evenly, by {step:g}, like a time: name it 'time [s]', "
            f"pass the matching fs= ({1 / step:g} if it is in seconds), or select the channels with channels="
        )
        if is_leading:
            raise source.make_error(message)
        warnings.warn(f"{source.name}: {message}. It is read as a channel", stacklevel=2)
    return time_axes


def _starts_rising(values: np.ndarray) -> bool:
    return len(values) >= MIN_RAMP_LENGTH and values[0] < values[5] < values[10] < values[15]


def _find_copies(series: SeriesSet, indices: list[int], seconds: np.ndarray) -> list[int]:
    if len(seconds) < MIN_RAMP_LENGTH or not seconds[-1] > seconds[0]:
        return []
    span = float(seconds[-1]) - float(seconds[0])
    tolerance = 0.5 * span / len(seconds)
    copies = []
    for index in indices:
        values = series.values[index]
        if len(values) != len(seconds):
            continue
        ticks_per_second = (values[0] > 1e11 and find_unix_ticks_per_second(values[:1])) or 1
        if abs((float(values[-1]) - float(values[0])) / ticks_per_second - span) < tolerance:
            errors = (values - values[0]) / ticks_per_second - (seconds - seconds[0])
            if np.abs(errors).max() < tolerance:
                copies.append(index)
    return copies


def _build_unnamed_clock(source: Source, series: SeriesSet, index: int, options: ReadOptions) -> Clock | None:
    """Return the clock of a series that rises evenly, if other evidence confirms that it is a time."""
    label = series.labels[index]
    values = series.values[index]
    step = measure_ramp_step(values)
    fs = options.fs or series.clocks[index].fs
    if fs and step == 1 and fs != 1:
        return Clock()  # a sample counter
    clock = build_clock(source, label, "s" if series.has_leading_time else "", values, fs)
    if fs:
        ticks = step * fs / np.array([1, 1e3, 1e6, 1e9, 1 / 86400])
        if np.abs(ticks - 1).min() < JITTER_TOLERANCE:
            return clock
    elif options.expected_names or series.has_leading_time or clock.start is not None:
        return clock
    return None


def _assign_clocks(series: SeriesSet, indices: list[int], time_axes: dict[int, Clock]) -> list[Clock]:
    """Return the clock of each channel: its stated one, merged with the time axes that apply to it."""
    merged_clocks: dict[tuple[Clock, tuple[int, ...]], Clock] = {}
    runs = group_adjacent(sorted(time_axes), len(series.labels))
    is_shared = isinstance(series.values, np.ndarray) and len(runs) < 2
    shared_axes = tuple(time_axes)
    clocks = []
    for index in indices:
        key = (series.clocks[index], shared_axes if is_shared else _find_time_axes_of(series, index, runs))
        if key not in merged_clocks:
            merged_clocks[key] = merge_clocks([*(time_axes[axis] for axis in key[1]), key[0]])
        clocks.append(merged_clocks[key])
    return clocks


def _find_time_axes_of(series: SeriesSet, index: int, runs: list[list[int]]) -> tuple[int, ...]:
    if not isinstance(series.values, np.ndarray):
        length = len(series.values[index])
        axes = [axis for run in runs for axis in run if len(series.values[axis]) == length]
        # "Data1_time_deck" is the time of "Data1_deck".
        key = normalize_label(series.labels[index])
        namesakes = [
            axis for axis in axes if re.sub("time|^t|t$", "", normalize_label(series.labels[axis])) == key
        ]
        scopes = series.scopes
        in_scope = [axis for axis in axes if scopes is None or scopes[axis] == scopes[index]]
        has_own_rate = series.clocks[index].fs is not None
        axes = namesakes or in_scope or ([] if has_own_rate else axes)
        runs = [kept for run in runs if (kept := [axis for axis in run if axis in axes])]
    return tuple(runs[0] if len(runs) == 1 else find_governing_run(runs, index, len(series.labels)))


def _check_simultaneous(source: Source, series: SeriesSet, indices: list[int], clocks: list[Clock]) -> None:
    first_length = len(series.values[indices[0]])
    for index, clock in zip(indices[1:], clocks[1:], strict=True):
        is_rectangular = isinstance(series.values, np.ndarray) or len(series.values[index]) == first_length
        if is_rectangular and clock is clocks[0]:
            continue
        if not is_rectangular or not have_same_sampling(clocks[0], clock):
            problem = "are not sampled alike"
        elif not have_same_start(clocks[0], clock):
            problem = "start at different times"
        else:
            continue
        raise source.make_error(
            f"channels {_describe_sampling(series, indices[0], clocks[0])} and "
            f"{_describe_sampling(series, index, clock)} {problem}: select some with channels="
        )


def _describe_sampling(series: SeriesSet, index: int, clock: Clock) -> str:
    count = (
        len(series.values[index]) if clock.seconds is None else np.count_nonzero(np.isfinite(clock.seconds))
    )
    description = f"{count:,} samples"
    if step := estimate_step(clock):
        description += f" at {1 / step:g} Hz"
    if clock.start is not None:
        description += f" from {clock.start.item()}"
    if clock.offset:
        description += f", offset {clock.offset:g} s"
    return f"{series.labels[index]!r} ({description})"
