"""The report and plots of novelty detection."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from modalcore.condition import Assessment, NoveltyDetector
from modalcore.report.condition import add_left_out_section
from modalcore.report.condition_plots import add_legend_above, set_time_axis
from modalcore.report.page import Report
from modalcore.report.plotting import axis


def novelty_report(
    detector: NoveltyDetector,
    assessment: Assessment,
    is_new: np.ndarray,
    *,
    times: np.ndarray | None = None,
    environment: np.ndarray | None = None,
    left_out: Sequence[tuple[str, str]] = (),
    inputs: Mapping[str, Any] | None = None,
) -> Report:
    """Create the HTML report of a detector's alarms.

    Parameters
    ----------
    detector : NoveltyDetector
        The fitted detector.
    assessment : Assessment
        The result of `modalcore.NoveltyDetector.assess`.
    is_new : ndarray of bool, shape (n_rows,)
        True for the rows to check, and False for the training data.
    times : ndarray of datetime64, shape (n_rows,), optional
        The time of each row. By default rows are drawn by number.
    environment : ndarray, shape (n_rows,) or (n_rows, n_variables), optional
        Variables to plot the scores against.
    left_out : sequence of (str, str), optional
        Each item that could not be used, with the reason.
    inputs : mapping, optional
        Entries for the closing section.

    Returns
    -------
    Report
        The page. Write it with ``save``.
    """
    settings = {
        "False-alarm rate": detector.false_alarm_rate,
        "Threshold": detector.threshold,
        "Mixture components": detector.n_components,
        "Seed": detector.seed,
    }
    answer = assessment.answer(is_new)
    report = Report("Is the structure behaving as it did?", answer, inputs=inputs, settings=settings)
    report.key_figures(
        {
            "Flagged as novel": f"{assessment.novel[is_new].mean():.1%}" if is_new.any() else "none checked",
            "Observations checked": int(is_new.sum()),
            "Healthy observations": int((~is_new).sum()),
            "Outside the trained environment": int(assessment.outside_environment[is_new].sum()),
        }
    )
    report.heading("Scores")
    report.text(
        "A score is the negative log-likelihood of an observation under a model of the healthy ones. "
        "The threshold was set on blocks of healthy time that the model had not seen. A lasting run of "
        "alarms says more than a single one."
    )
    report.plot(lambda ax: plot_novelty(assessment, is_new, times, ax=ax), "Scores in order.", wide=True)

    def draw_against_variable(name: str, values: np.ndarray, ax: Axes) -> None:
        plot_novelty_environment(assessment, values, is_new, ax=ax).set_xlabel(name)

    variables = np.reshape([] if environment is None else environment, (len(is_new), -1)).T
    for index, values in enumerate(variables):
        name = detector.environment_names[index] if detector.environment_names else "Environment"
        caption = f"Scores against {name}. Alarms at only one end point to the weather."
        report.plot(functools.partial(draw_against_variable, name, values), caption, wide=True)
    add_left_out_section(report, left_out)
    return report


def plot_novelty(
    assessment: Assessment,
    is_new: np.ndarray | None = None,
    times: np.ndarray | None = None,
    *,
    ax: Axes | None = None,
) -> Axes:
    """Plot each row's score relative to the threshold, in order.

    Parameters
    ----------
    assessment : Assessment
        The result of `modalcore.NoveltyDetector.assess`.
    is_new : ndarray of bool, shape (n_rows,), optional
        False for the rows to draw as training data. By default, all rows are new.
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
    _draw_scores(ax, set_time_axis(ax, times, len(assessment.scores)), assessment, is_new)
    return ax


def plot_novelty_environment(
    assessment: Assessment,
    environment: np.ndarray,
    is_new: np.ndarray | None = None,
    *,
    ax: Axes | None = None,
) -> Axes:
    """Plot each row's score relative to the threshold, against one environment variable.

    Parameters
    ----------
    assessment : Assessment
        The result of `modalcore.NoveltyDetector.assess`.
    environment : ndarray, shape (n_rows,)
        The variable.
    is_new : ndarray of bool, shape (n_rows,), optional
        False for the rows to draw as training data. By default, all rows are new.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes.
    """
    ax = axis(ax)
    _draw_scores(ax, np.asarray(environment), assessment, is_new)
    ax.set_xlabel("Environment")
    return ax


def _draw_scores(ax: Axes, positions: np.ndarray, assessment: Assessment, is_new: np.ndarray | None) -> None:
    is_new = np.ones(len(positions), bool) if is_new is None else np.asarray(is_new, bool)
    excess = assessment.scores - assessment.threshold
    is_novel = assessment.novel
    is_outside = assessment.outside_environment
    for rows, marker, colour, label in (
        (~is_new, ".", "0.6", "Healthy training data"),
        (is_new & ~is_novel & ~is_outside, ".", "C0", "Normal"),
        (is_new & is_novel & ~is_outside, ".", "C3", "Novel"),
        (is_new & is_outside, "x", "C4", "Environment outside the training"),
    ):
        if rows.any():
            ax.plot(positions[rows], excess[rows], marker, markersize=4, color=colour, label=label)
    ax.axhline(0, color="0.2", linestyle=":")
    ax.set_yscale("symlog", linthresh=10)
    ax.yaxis.set_major_formatter("{x:g}")
    ax.set_ylabel("Score above the threshold")
    add_legend_above(ax)
