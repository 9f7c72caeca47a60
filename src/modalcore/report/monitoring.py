"""The trend page of a monitored structure."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from modalcore.condition.alarms import format_time
from modalcore.database.history import MonitoringHistory
from modalcore.errors import InputError
from modalcore.report.condition_plots import set_time_axis
from modalcore.report.page import Report
from modalcore.report.plotting import axis

_MAX_PLOTTED_TRACKS = 20
_MAX_LISTED_ROWS = 200
_MIN_PRESENCE = 0.2
_STATUS_COLOURS = {"ok": "#a8d5a2", "absent": "0.35", "not analysed": "C4"}


def _name_tracks(history: MonitoringHistory) -> dict[int, str]:
    """Return a name for each track worth plotting, by its column: the judged ones and the frequent ones."""
    judged_ids = next((baseline.track_ids for baseline in history.baselines[::-1] if baseline.track_ids), ())
    counts = np.isfinite(history.frequencies).sum(axis=0)
    names = {}
    for column, track_id in enumerate(history.track_ids):
        frequency = f"{np.nanmedian(history.frequencies[:, column]):.3g} Hz"
        if track_id in judged_ids:
            names[column] = f"Mode {judged_ids.index(track_id) + 1}, {frequency}"
        elif (
            counts[column] >= _MIN_PRESENCE * len(history.times)
            or np.isfinite(history.scores[:, column]).any()
        ):
            names[column] = frequency
    return names


def _get_marker_size(history: MonitoringHistory) -> float:
    return float(np.clip(90 / np.sqrt(len(history.times) + 1), 1, 5))


def _mark_periods(ax: Axes, history: MonitoringHistory, track_id: int | None = None) -> None:
    """Shade the periods of learning and of alarms, and mark the start of each later baseline."""
    set_time_axis(ax, history.times, len(history.times))
    if not len(history.times):
        return
    ends = [*(baseline.start for baseline in history.baselines[1:]), history.times[-1]]
    for index, (baseline, end) in enumerate(zip(history.baselines, ends, strict=False)):
        ready = max(end, baseline.start) if baseline.ready is None else baseline.ready
        ax.axvspan(baseline.start, ready, color="0.9", linewidth=0, zorder=0)  # type: ignore[arg-type]
        if index:
            ax.axvline(baseline.start, color="0.2", linestyle="--", linewidth=1)  # type: ignore[arg-type]
    for alarm in history.alarms:
        if track_id in (None, alarm.track_id):
            end = history.times[-1] if alarm.cleared is None else alarm.cleared
            ax.axvspan(alarm.raised, end, color="#fbdcdc", zorder=0)  # type: ignore[arg-type]


def _draw_frequencies(ax: Axes, history: MonitoringHistory, positions: np.ndarray, track_id: int) -> None:
    if track_id not in history.track_ids:
        raise InputError(f"track_id must be one of {list(history.track_ids)}, got {track_id!r}")
    frequencies = history.frequencies[:, history.track_ids.index(track_id)]
    is_alarm = np.zeros(len(positions), bool)
    for alarm in history.alarms:
        if alarm.track_id == track_id:
            is_alarm |= (history.times >= alarm.onset) & (
                alarm.cleared is None or history.times < alarm.cleared
            )
    for rows, colour in ((~is_alarm, "C0"), (is_alarm, "C3")):
        ax.plot(positions[rows], frequencies[rows], ".", markersize=_get_marker_size(history), color=colour)
    ax.ticklabel_format(axis="y", useOffset=False)
    ax.set_ylabel("Frequency (Hz)")


def plot_frequency_trend(history: MonitoringHistory, track_id: int, *, ax: Axes | None = None) -> Axes:
    """Plot one mode's frequency against time. Learning is shaded grey, and its alarms are red.

    Parameters
    ----------
    history : MonitoringHistory
        The result of `modalcore.database.read_history`.
    track_id : int
        One of its ``track_ids``.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes.
    """
    ax = axis(ax)
    _draw_frequencies(ax, history, history.times, track_id)
    _mark_periods(ax, history, track_id)
    return ax


def plot_frequency_temperature(history: MonitoringHistory, track_id: int, *, ax: Axes | None = None) -> Axes:
    """Plot one mode's frequency against temperature. The records of its alarms are red.

    Parameters
    ----------
    history, track_id, ax
        As in `plot_frequency_trend`.

    Returns
    -------
    matplotlib.axes.Axes
        The axes.
    """
    ax = axis(ax)
    _draw_frequencies(ax, history, history.temperature, track_id)
    ax.set_xlabel("Temperature (°C)")
    return ax


def plot_alarm_scores(history: MonitoringHistory, *, ax: Axes | None = None) -> Axes:
    """Plot each mode's score against time, with the limits at -1 and 1.

    Parameters
    ----------
    history, ax
        As in `plot_frequency_trend`.

    Returns
    -------
    matplotlib.axes.Axes
        The axes.
    """
    ax = axis(ax)
    _mark_periods(ax, history)
    for column, name in _name_tracks(history).items():
        rows = np.isfinite(history.scores[:, column])
        if rows.any():
            ax.plot(history.times[rows], history.scores[rows, column], linewidth=1, label=name)
    for limit in (-1, 1):
        ax.axhline(limit, color="0.2", linestyle=":")
    ax.set_ylabel("Shift / limit")
    if ax.get_legend_handles_labels()[0]:
        ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=6, frameon=False)
    return ax


def plot_sensor_status(history: MonitoringHistory, *, ax: Axes | None = None) -> Axes:
    """Plot the status of each channel, the thermometer and the files against time. Silence is blank.

    Parameters
    ----------
    history, ax
        As in `plot_frequency_trend`.

    Returns
    -------
    matplotlib.axes.Axes
        The axes.
    """
    ax = axis(ax)
    set_time_axis(ax, history.times, len(history.times))
    is_failed = np.array(list(map(bool, history.errors)), bool)
    rows = list(zip(history.channels, history.channel_status.T, strict=True))
    if np.isfinite(history.temperature).any():
        rows.append(
            ("Temperature", np.select([is_failed, np.isnan(history.temperature)], ["", "absent"], "ok"))
        )
    rows.append(("Files", np.where(is_failed, "not analysed", "ok")))
    faults = sorted({status for _, statuses in rows for status in set(statuses.tolist())} - {"", "ok"})
    palette = iter(["C3", "C1", "C5", "C6", "C0", "C8", "C9"])
    colours = {status: _STATUS_COLOURS.get(status) or next(palette) for status in ["ok", *faults]}
    for position, (_, statuses) in enumerate(rows):
        for status, colour in colours.items():
            times = history.times[statuses == status]
            if len(times):
                ax.plot(
                    times,
                    np.full(len(times), position),
                    "|",
                    markersize=11,
                    markeredgewidth=1.5,
                    color=colour,
                )
    ax.set_yticks(range(len(rows)), [label for label, _ in rows])
    ax.set_ylim(len(rows) - 0.5, -0.5)
    handles = [Line2D([], [], color=colour, linewidth=6, label=status) for status, colour in colours.items()]
    ax.legend(handles=handles, loc="lower left", bbox_to_anchor=(0, 1), ncols=8, frameon=False)
    return ax


def _draw_mode(history: MonitoringHistory, track_id: int, name: str, ax: Axes) -> None:
    """Draw the trend, and beside it the plot against temperature if there is one."""
    if np.isfinite(history.temperature).any():
        grid = ax.figure.add_gridspec(1, 2, width_ratios=(5, 2))
        ax.set_subplotspec(grid[0])
        side_axes = ax.figure.add_subplot(grid[1], sharey=ax)
        plot_frequency_temperature(history, track_id, ax=side_axes).set_ylabel("")
        side_axes.tick_params(labelleft=False)
    plot_frequency_trend(history, track_id, ax=ax).set_title(name, loc="left", fontsize="medium")


def _add_alarm_table(report: Report, history: MonitoringHistory) -> None:
    rows = [
        [
            f"Mode {alarm.mode}, {alarm.frequency:.4g} Hz",
            f"{alarm.shift:+.1%}",
            f"{alarm.limit:.1%}",
            format_time(alarm.onset),
            format_time(alarm.raised),
            "active" if alarm.cleared is None else format_time(alarm.cleared),
        ]
        for alarm in history.alarms[::-1][:_MAX_LISTED_ROWS]
    ]
    if rows:
        report.table(["Mode", "Shift", "Limit", "Onset", "Raised", "Cleared"], rows, "Alarms, newest first")


def _add_baseline_table(report: Report, history: MonitoringHistory) -> None:
    rows = [
        [
            format_time(baseline.start),
            "still learning" if baseline.ready is None else format_time(baseline.ready),
            "" if baseline.end is None else format_time(baseline.end),
            baseline.n_records,
            "{:.0f} to {:.0f} °C".format(*baseline.temperature_range)
            if baseline.temperature_range
            else "none",
        ]
        for baseline in history.baselines
    ]
    report.table(["Start", "Judging since", "Learned up to", "Records", "Temperatures"], rows, "Baselines")


def monitoring_report(
    history: MonitoringHistory,
    answer: str,
    *,
    faults: Sequence[str] = (),
    title: str = "Is the structure behaving as it should?",
    inputs: Mapping[str, Any] | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Report:
    """Create the trend page: scores, frequencies against time and temperature, and sensor status.

    Parameters
    ----------
    history : MonitoringHistory
        The result of `modalcore.database.read_history`.
    answer : str
        The state of the structure.
    faults : sequence of str, optional
        The current faults of the data, which follow the answer.
    title : str, optional
        The page's title.
    inputs, settings : mapping, optional
        Entries for the closing sections.

    Returns
    -------
    Report
        The page. Write it with ``save``.
    """
    answer += f" Data fault{'s' if len(faults) > 1 else ''}: {' '.join(faults)}" if faults else ""
    report = Report(title, answer, inputs=inputs, settings=settings)
    if not len(history.times):
        return report
    report.key_figures(
        {
            "Active alarms": sum(alarm.cleared is None for alarm in history.alarms),
            "Data faults": len(faults),
            "Records": len(history.times),
            "Newest record": format_time(history.times[-1]),
        }
    )
    report.heading("Scores")
    caption = (
        "Each mode's median shift over its latest records, less what frost or unfamiliar "
        "weather can explain. Beyond a dotted line is an alarm (red). Grey is learning, and a dashed line "
        "a new baseline."
    )
    report.plot(lambda ax: plot_alarm_scores(history, ax=ax), caption, wide=True)
    _add_alarm_table(report, history)
    _add_baseline_table(report, history)

    report.heading("Frequencies")
    names = _name_tracks(history)
    alarm_ids = {alarm.track_id for alarm in history.alarms}
    columns = sorted(names, key=lambda column: history.track_ids[column] not in alarm_ids)
    for column in columns[:_MAX_PLOTTED_TRACKS]:
        presence = np.isfinite(history.frequencies[:, column]).mean()
        draw = functools.partial(_draw_mode, history, history.track_ids[column], names[column])
        report.plot(
            draw, f"{names[column]}: found in {presence:.0%} of the records.", size=(11, 2.4), wide=True
        )
    if len(columns) > _MAX_PLOTTED_TRACKS:
        report.text(f"{len(columns) - _MAX_PLOTTED_TRACKS} higher modes are not drawn.")

    report.heading("Sensors")
    size = (11, min(1.3 + 0.22 * len(history.channels), 40))
    caption = "Each record's channels. A blank period has no records."
    report.plot(lambda ax: plot_sensor_status(history, ax=ax), caption, size=size, wide=True)
    failures = [(name, error) for name, error in zip(history.names, history.errors, strict=True) if error]
    if failures:
        caption = f"Files that were not analysed ({len(failures):,}), newest first"
        report.table(["File", "Cause"], failures[::-1][:_MAX_LISTED_ROWS], caption)
    return report
