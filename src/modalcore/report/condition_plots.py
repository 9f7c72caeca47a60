"""Plots of the evidence for a comparison's verdict."""

from __future__ import annotations

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import ConciseDateFormatter
from matplotlib.ticker import PercentFormatter

from modalcore.condition import StateComparison
from modalcore.condition.verdict import compute_accuracy_near_change
from modalcore.report.plotting import axis


def split_by_state(result: StateComparison, values: np.ndarray) -> list[tuple[np.ndarray, str, str]]:
    """Return each state's rows of `values`, its name and its colour."""
    masks = (~result.forest.is_second, result.forest.is_second)
    return [(values[masks[i]], str(result.states[i]), f"C{i}") for i in (0, 1)]


def set_time_axis(ax: Axes, times: np.ndarray | None, row_count: int) -> np.ndarray:
    """Format the x axis for dates, or else for row numbers, and return each row's x coordinate."""
    if times is None:
        ax.set_xlabel("Row")
        return np.arange(1, row_count + 1)
    ax.xaxis_date()
    ax.xaxis.set_major_formatter(ConciseDateFormatter(ax.xaxis.get_major_locator()))
    return np.asarray(times)


def add_legend_above(ax: Axes) -> None:
    """Add a legend above the axes, where it hides no data."""
    column_count = 2 if len(ax.get_legend_handles_labels()[0]) == 4 else 3
    ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=column_count, frameon=False, markerscale=2)


def plot_placebo(result: StateComparison, *, ax: Axes | None = None) -> Axes:
    """Plot the accuracy between the states beside each placebo's, with two standard errors.

    Parameters
    ----------
    result : StateComparison
        The result of `modalcore.compare_states`.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes.
    """
    ax = axis(ax)
    bars = [("Between the states", result.forest.balanced_accuracy())]
    if result.placebos:
        bars.append(("Nearest the change", compute_accuracy_near_change(result.forest)))
    comparison_count = len(bars)
    bars += [(f"Placebo within\n{str(placebo.state)[-24:]}", placebo.accuracy) for placebo in result.placebos]
    names, estimates = zip(*bars, strict=True)
    values, errors = np.transpose(estimates)
    error_bars = np.minimum(2 * errors, [values, 1 - values])
    colours = ["C0"] * comparison_count + ["0.65"] * len(result.placebos)
    ax.barh(range(len(bars)), values, 0.6, xerr=error_bars, color=colours, tick_label=names)
    for index, value in enumerate(values):
        ax.text(0.02, index, f"{value:.1%}", va="center", color="white", weight="bold")
    ax.axvline(0.5, color="0.2", linestyle=":")
    ax.invert_yaxis()
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.set(xlabel="Held-out balanced accuracy (50% is chance)", xlim=(0, 1.02))
    return ax


def plot_accuracy_distribution(result: StateComparison, *, ax: Axes | None = None) -> Axes:
    """Plot the cumulative distribution of held-out accuracy over the splits.

    Parameters
    ----------
    result : StateComparison
        The result of `modalcore.compare_states`.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes.
    """
    ax = axis(ax)
    accuracies = result.forest.accuracies
    median = result.median_accuracy
    ax.ecdf(accuracies)
    ax.axvline(median, color="0.2", linestyle=":", label=f"Median {median:.2%}")
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.set_xlim(min(accuracies.min(), 0.99) - 0.002, accuracies.max() + 0.002)
    ax.locator_params("x", nbins=5)
    ax.set(xlabel="Held-out accuracy", ylabel="Fraction of splits")
    ax.legend(loc="upper left")
    return ax


def plot_state_roc(result: StateComparison, *, ax: Axes | None = None) -> Axes:
    """Plot the ROC curve of the held-out predictions, and those of the placebos.

    Parameters
    ----------
    result : StateComparison
        The result of `modalcore.compare_states`.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes.
    """
    ax = axis(ax)
    ax.plot(*result.forest.roc, label=f"Between the states, AUC {result.forest.auc:.4f}")
    for placebo, line_style in zip(result.placebos, ("-", "--"), strict=False):
        label = f"Within {str(placebo.state)[-24:]}, AUC {placebo.study.auc:.2f}"
        ax.plot(*placebo.study.roc, line_style, color="0.55", label=label)
    ax.plot([0, 1], [0, 1], ":", color="0.2")
    ax.set(xlabel="False positive rate", ylabel="True positive rate")
    ax.legend(loc="lower right")
    return ax


def plot_probabilities(
    result: StateComparison, times: np.ndarray | None = None, *, ax: Axes | None = None
) -> Axes:
    """Plot each row's held-out probability of the second state.

    Parameters
    ----------
    result : StateComparison
        The result of `modalcore.compare_states`.
    times : ndarray of datetime64, shape (n_rows,), optional
        The time of each row. By default rows are drawn by number.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes.
    """
    ax = axis(ax)
    positions = set_time_axis(ax, times, len(result.features))
    probability = result.forest.probability
    for rows, state, colour in split_by_state(result, np.arange(len(positions))):
        ax.plot(positions[rows], probability[rows], ".", markersize=3, alpha=0.5, color=colour, label=state)
    ax.axhline(0.5, color="0.2", linestyle=":")
    ax.set(ylabel="Probability of the second state", ylim=(-0.03, 1.03))
    add_legend_above(ax)
    return ax
