"""Plots of reconstructed histories and mode selection."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from modalcore._core.validation import validate_float_array, validate_int
from modalcore.errors import InputError
from modalcore.reconstruction import (
    FrameCheck,
    MethodComparison,
    ScoreCurves,
    TreeCountStudy,
    relative_magnitudes,
)
from modalcore.report.plotting import axis

MAX_TIME_BINS = 2000
"""Longer histories are aggregated in bins of consecutive frames, since an image has fewer pixels."""


def _compute_bin_starts(n_frames: int) -> np.ndarray:
    validate_int("the number of frames", n_frames)
    return np.arange(0, n_frames, math.ceil(n_frames / MAX_TIME_BINS))


def plot_history(
    times: ArrayLike,
    series: Mapping[str, ArrayLike],
    *,
    truth: ArrayLike | None = None,
    std: ArrayLike | None = None,
    label: str = "Value",
    ax: Axes | None = None,
) -> Axes:
    """Plot reconstructed histories of one point.

    Parameters
    ----------
    times : array_like, shape (n_frames,)
        Times in seconds.
    series : mapping of str to array_like, shape (n_frames,)
        Each curve's name and values.
    truth : array_like, shape (n_frames,), optional
        The true values, drawn in black.
    std : array_like, shape (n_frames,), optional
        The standard error of the first series, drawn as a 95% band in at most 2,000 time bins.
    label : str
        The label of the value axis.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.

    Examples
    --------
    >>> series = {"tip": [0.0, 1.0, 0.5]}
    >>> mc.report.save_plot("history.png", lambda ax: mc.report.plot_history([0, 1, 2], series, ax=ax))
    """
    ax = axis(ax)
    times = np.asarray(times)
    if truth is not None:
        ax.plot(times, truth, color="black", linewidth=1.8, label="True")
    for index, (name, values) in enumerate(series.items()):
        (line,) = ax.plot(times, values, linewidth=1, label=name)
        if index == 0 and std is not None:
            half_width = 1.96 * np.asarray(std)
            starts = _compute_bin_starts(len(times))
            lower = np.fmin.reduceat(np.asarray(values) - half_width, starts)
            upper = np.fmax.reduceat(np.asarray(values) + half_width, starts)
            style: Any = {"color": line.get_color(), "alpha": 0.25, "linewidth": 0}
            ax.fill_between(times[starts], lower, upper, label="95% band", **style)
    ax.set(xlabel="Time (s)", ylabel=label)
    ax.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=7, frameon=False)
    return ax


def plot_mode_map(times: ArrayLike, modal_coordinates: ArrayLike, *, ax: Axes | None = None) -> Axes:
    """Plot each mode's relative magnitude over time, in at most 2,000 bins. Unused modes are white.

    Parameters
    ----------
    times : array_like, shape (n_frames,)
        Times in seconds.
    modal_coordinates : array_like, shape (n_frames, n_modes)
        From `Reconstructor.modal_coordinates`. Frames of NaN are ignored.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.
    """
    ax = axis(ax)
    times = np.asarray(times)
    coordinates = validate_float_array("modal_coordinates", modal_coordinates, (len(times), "n_modes"))
    starts = _compute_bin_starts(len(times))
    magnitudes = relative_magnitudes(coordinates)
    sums = np.add.reduceat(np.fmax(magnitudes, 0, out=magnitudes), starts)  # fmax turns NaN into 0
    n_modes = np.flatnonzero(sums.any(axis=0)).max(initial=0) + 1
    percents = (100 * np.where(sums > 0, sums, np.nan) / sums.sum(axis=1, keepdims=True)).T[:n_modes]
    mode_numbers = np.arange(1, n_modes + 1)
    mesh = ax.pcolormesh(times[starts], mode_numbers, percents, shading="nearest", vmin=0, vmax=100)
    ax.figure.colorbar(mesh, ax=ax, label="Relative magnitude (%)")
    ax.yaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    ax.set(xlabel="Time (s)", ylabel="Mode")
    return ax


def plot_frame_checks(times: ArrayLike, check: FrameCheck, *, ax: Axes | None = None) -> Axes:
    """Plot the smallest p-value in each of at most 2,000 time bins, and mark those with a flagged frame.

    Parameters
    ----------
    times : array_like, shape (n_frames,)
        Each frame's time or index.
    check : FrameCheck
        From `Reconstructor.check`. P-values below 1e-12 are drawn at 1e-12.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.
    """
    ax = axis(ax)
    times = np.asarray(times)
    if times.shape != check.p_value.shape:
        raise InputError(f"times must have shape {check.p_value.shape}, got {times.shape}")
    starts = _compute_bin_starts(len(times))
    bin_times = times[starts]
    p_values = np.fmin.reduceat(np.maximum(check.p_value, 1e-12), starts)
    is_flagged = np.logical_or.reduceat(check.flagged, starts)
    ax.semilogy(bin_times[~is_flagged], p_values[~is_flagged], ".", markersize=3, label="explained")
    ax.semilogy(bin_times[is_flagged], p_values[is_flagged], "x", markersize=4, c="tab:red", label="flagged")
    ax.set(ylabel="p-value")
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1))
    return ax


def plot_scores(curves: ScoreCurves | None, row: int, *, ax: Axes | None = None) -> Axes:
    """Plot one snapshot's selection score, correlation, slope and error against the number of modes.

    Parameters
    ----------
    curves : ScoreCurves
        From ``select_modes(..., curves=True).curves``.
    row : int
        The index of the snapshot.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.

    Raises
    ------
    InputError
        If `curves` is None or `row` is out of range.
    """
    if curves is None:
        raise InputError("curves must come from select_modes(..., curves=True), got None")
    row = validate_int("row", row, minimum=0, maximum=len(curves.score) - 1)
    ax = axis(ax)
    mode_counts = np.arange(1, curves.score.shape[1] + 1)
    ax.plot(mode_counts, curves.score[row], "o-", linewidth=2, label="Score")
    ax.plot(mode_counts, 100 * curves.correlation[row], "s--", label="Correlation")
    ax.plot(mode_counts, 100 * curves.slope[row], "d--", label="Slope")
    ax.plot(mode_counts, curves.nrmse[row], "^:", label="NRMSE")
    ax.axvline(mode_counts[curves.score[row].argmax()], color="grey", linewidth=1, label="Chosen")
    ax.set_xticks(mode_counts, [f"{count}\n(+{mode + 1})" for count, mode in enumerate(curves.order[row], 1)])
    ax.set(xlabel="Modes kept (mode added)", ylabel="%", ylim=(-5, 130))
    ax.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=5, frameon=False, columnspacing=0.8)
    return ax


def plot_comparison(comparison: MethodComparison, *, ax: Axes | None = None) -> Axes:
    """Plot each method's full-field error, beside that of the best fixed number of modes in hindsight.

    Parameters
    ----------
    comparison : MethodComparison
        From `modalcore.reconstruction.compare_methods`.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.
    """
    ax = axis(ax)
    errors = [*comparison.error.values(), comparison.hindsight_error]
    bars = ax.barh([*comparison.error, f"hindsight ({comparison.hindsight_modes} modes)"], errors)
    bars[-1].set_color("grey")
    ax.bar_label(bars, [f"{error:,.1f}%" for error in errors], padding=3)
    ax.invert_yaxis()
    ax.set(xlabel="Error (% of the RMS field)", xscale="log", xlim=(min(errors) / 3 or None, max(errors) * 4))
    return ax


def plot_tree_counts(study: TreeCountStudy, *, ax: Axes | None = None) -> Axes:
    """Plot held-out label accuracy against the number of trees, with its standard deviation over seeds.

    Parameters
    ----------
    study : TreeCountStudy
        From `modalcore.reconstruction.tree_count_study`.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.
    """
    ax = axis(ax)
    accuracy = 100 * study.label_accuracy
    ax.errorbar(study.n_trees, accuracy.mean(axis=1), accuracy.std(axis=1), marker="o", capsize=3)
    ax.set(xlabel="Trees", ylabel="Label accuracy (%)")
    return ax
