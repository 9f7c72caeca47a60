"""The HTML report of a state comparison."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from modalcore import report as plots
from modalcore.condition import StateComparison
from modalcore.report.page import Report

_MAX_LISTED_ITEMS = 30
_SPLIT_DESCRIPTIONS = {
    "day": "Each split holds out whole days.",
    "record": "Each split holds out whole records.",
    "stretch": "Each split holds out one unbroken stretch of each state.",
    "row": "Rows are split at random, which is optimistic: related rows land on both sides.",
}


def format_key_figures(result: StateComparison) -> dict[str, str]:
    """Return the main figures of a comparison as text, by name."""
    accuracies = {
        "Median held-out accuracy": result.median_accuracy,
        "Placebo accuracy": result.placebo_accuracy,
        "Records right, channels combined": result.record_accuracy,
        "K-means baseline": result.kmeans.accuracy,
    }
    figures = {name: f"{accuracy:.1%}" for name, accuracy in accuracies.items() if accuracy is not None}
    return figures | {"Held-out AUC": f"{result.forest.auc:.4f}"}


def comparison_report(
    result: StateComparison,
    *,
    times: np.ndarray | None = None,
    left_out: Sequence[tuple[str, str]] = (),
    inputs: Mapping[str, Any] | None = None,
    settings: Mapping[str, Any] | None = None,
    title: str = "Has the structure changed?",
) -> Report:
    """Create the HTML report of a state comparison: the verdict and all its evidence.

    Parameters
    ----------
    result : StateComparison
        The result of `modalcore.compare_states`.
    times : ndarray of datetime64, shape (n_rows,), optional
        The time of each row. By default rows are drawn by number.
    left_out : sequence of (str, str), optional
        Each item that could not be used, with the reason.
    inputs, settings : mapping, optional
        Further entries for the closing sections.
    title : str, optional
        The page title.

    Returns
    -------
    Report
        The page. Write it with ``save``.
    """
    study = result.forest
    recipe = result.classifier.recipe
    states = [str(state) for state in result.states]
    row_counts = np.bincount(study.is_second)
    state_descriptions = {
        "First state": f"{states[0]}: {row_counts[0]:,} rows",
        "Second state": f"{states[1]}: {row_counts[1]:,} rows",
    }
    study_settings: dict[str, Any] = {
        "Splits": len(study.accuracies),
        "Trees": result.classifier.forest.n_trees,
    }
    if recipe:
        study_settings |= {"Features": recipe.kind, "Frequencies (Hz)": recipe.frequencies}
        if recipe.segment_seconds:
            study_settings["Segment (s)"] = recipe.segment_seconds
        study_settings |= {"Window (s)": recipe.window_seconds or "whole records"}
    inputs = {**(inputs or {}), **state_descriptions}
    settings = {**study_settings, **(settings or {})}
    report = Report(title, result.verdict, inputs=inputs, settings=settings)
    report.key_figures(format_key_figures(result))

    def add_plot(plot: Callable[..., Any], caption: str, *arguments: Any, **layout: Any) -> None:
        report.plot(lambda ax: plot(result, *arguments, ax=ax), caption, **layout)

    def add_confusion_table(confusion: np.ndarray, caption: str) -> None:
        counts = np.rint(confusion).astype(int).tolist()
        rows = [[state, *state_counts] for state, state_counts in zip(states, counts, strict=True)]
        report.table(["True state", *(f"Taken for {state}" for state in states)], rows, caption)

    report.heading("What changed, and by how much?")
    adjustment = " The environment's effect is removed." if result.shifts.is_adjusted else ""
    add_plot(
        plots.plot_shifts,
        f"The second state less the first, with two standard errors.{adjustment}",
        wide=True,
    )

    report.heading("Can a classifier tell the states apart?")
    report.text(
        "Seasons and excitation also let a classifier tell periods apart. The placebo measures that: "
        f"the same study on the early and late halves of one state. "
        f"{_SPLIT_DESCRIPTIONS[study.grouping.unit]}"
    )
    add_plot(
        plots.plot_placebo, "Accuracy between the states, and within each. Bars show two standard errors."
    )
    add_plot(plots.plot_state_roc, "ROC curves of held-out predictions.")
    add_plot(plots.plot_probabilities, "Each row, as judged by forests that never saw it.", times, wide=True)
    add_plot(plots.plot_accuracy_distribution, f"Accuracy over {len(study.accuracies)} splits of 75/25.")
    add_plot(
        plots.plot_importances, "Importance: medians and quartiles. Features that repeat others score low."
    )
    add_confusion_table(study.confusion, "Held-out rows, for an average forest")

    report.heading("Which features separate the states?")
    add_plot(plots.plot_fisher_ratios, "How well each feature separates the states by itself.")
    add_plot(plots.plot_feature_matrix, "All rows. The first state is above the line.")
    add_plot(plots.plot_histograms, "The distribution of the best features in each state.", wide=True)
    add_plot(plots.plot_boxes, "Their medians, quartiles and outliers.", wide=True)

    report.heading("Do the states separate without labels?")
    add_plot(plots.plot_pca, "The first two principal components.")
    if len(result.pca.explained) > 2:
        add_plot(_plot_pca_in_3d, "The first three.")
    add_plot(plots.plot_explained_variance, "Cumulative variance of the principal components.")
    add_plot(plots.plot_kmeans, f"K-means (L1) on the best {len(result.kmeans.columns)} features.")
    add_plot(
        plots.plot_signatures, "Median features of the rows that K-means gets right and wrong.", wide=True
    )
    add_confusion_table(result.kmeans.confusion, "K-means baseline")
    add_left_out_section(report, [*left_out, *((f"row {row}", "no finite value") for row in result.left_out)])
    return report


def _plot_pca_in_3d(result: StateComparison, *, ax: Axes) -> None:
    figure: Any = ax.figure
    ax.remove()
    axes_3d = figure.add_subplot(projection="3d")
    axes_3d.set_box_aspect(None, zoom=0.9)
    plots.plot_pca(result, ax=axes_3d)


def add_left_out_section(report: Report, left_out: Sequence[tuple[str, str]]) -> None:
    """Add a table of the items that could not be used, with the reasons."""
    if left_out:
        report.heading("Left out")
        caption = (
            f"The first {_MAX_LISTED_ITEMS} of {len(left_out):,}"
            if len(left_out) > _MAX_LISTED_ITEMS
            else None
        )
        report.table(["What", "Why"], left_out[:_MAX_LISTED_ITEMS], caption)
