"""Plots of how the features differ between two states."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.ticker import PercentFormatter

from modalcore.condition import StateComparison
from modalcore.condition.inputs import average_groups
from modalcore.condition.verdict import compute_change_limits
from modalcore.report.condition_plots import add_legend_above, split_by_state
from modalcore.report.plotting import axis

_MAX_LABELS = 20
_MAX_POINTS = 4000
_MAX_IMAGE_ROWS = 200


def _set_feature_axis(result: StateComparison, ax: Axes, columns: np.ndarray | None = None) -> np.ndarray:
    """Label the x axis with features, and return their x coordinates."""
    recipe = result.classifier.recipe
    names = result.classifier.feature_names
    columns = np.arange(result.features.shape[1]) if columns is None else columns
    labels = [f"{frequency:.3g}" for frequency in recipe.frequencies] if recipe else names
    ticks = np.arange(0, len(columns), math.ceil(len(columns) / _MAX_LABELS))
    ax.set_xticks(ticks, [labels[column] if labels else str(column + 1) for column in columns[ticks]])
    ax.tick_params("x", labelsize="small", labelrotation=90 if len(ticks) > 8 else 0)
    ax.set_xlabel("Frequency (Hz)" if recipe else "Feature")
    return np.arange(len(columns))


def _convert_to_common_unit(result: StateComparison, values: np.ndarray) -> tuple[np.ndarray, str]:
    """Return the values and their unit. Features other than spectra are standardized, to share an axis."""
    classifier = result.classifier
    if classifier.recipe and classifier.recipe.kind != "modes":
        return values, "log₁₀ PSD" if classifier.recipe.kind == "psd" else "Relative log₁₀ PSD"
    return (values - classifier.centre) / classifier.scale, "Standardised value"


def _select_top_features(result: StateComparison) -> np.ndarray:
    return np.sort(np.argsort(-result.fisher_ratios, kind="stable")[:_MAX_LABELS])


def _draw_points(ax: Any, points: np.ndarray, **style: Any) -> None:
    """Draw a random sample of at most `_MAX_POINTS` points."""
    sample = points[np.random.default_rng(0).permutation(len(points))[:_MAX_POINTS]]
    ax.plot(*sample.T, ".", markersize=4, alpha=0.5, **style)


def plot_shifts(result: StateComparison, *, ax: Axes | None = None) -> Axes:
    """Plot each feature's shift with two standard errors, against the range of ordinary variation.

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
    shifts = result.shifts
    positions = _set_feature_axis(result, ax)
    limits = np.nan_to_num(compute_change_limits(shifts))
    ax.bar(positions, 2 * limits, bottom=-limits, color="0.85", label="Noise and ordinary variation")
    ax.errorbar(
        positions, shifts.shift, 2 * shifts.std_error, fmt="o", markersize=4, color="C1", label="Shift"
    )
    ax.axhline(0, color="0.2", linestyle=":")
    ax.use_sticky_edges = False
    ax.set_ylabel("Shift (%)" if shifts.is_relative else "Shift")
    add_legend_above(ax)
    return ax


def plot_fisher_ratios(result: StateComparison, *, ax: Axes | None = None) -> Axes:
    """Plot each feature's Fisher ratio, with those above the mean in colour.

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
    ratios = np.nan_to_num(result.fisher_ratios, posinf=np.nan)
    is_high = ratios > np.nanmean(np.append(ratios, 0))
    ax.bar(_set_feature_axis(result, ax), ratios, color=np.where(is_high, "C0", "0.7"))
    ax.set_ylabel("Fisher ratio")
    return ax


def plot_importances(result: StateComparison, *, ax: Axes | None = None) -> Axes:
    """Plot each feature's median permutation importance, with its quartiles over the splits.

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
    low, median, high = np.percentile(100 * result.forest.split_importances, [25, 50, 75], axis=0)
    ax.bar(
        _set_feature_axis(result, ax), median, yerr=[median - low, high - median], error_kw={"linewidth": 0.7}
    )
    ax.set_ylabel("Loss of accuracy when shuffled (%)")
    return ax


def plot_feature_matrix(result: StateComparison, *, ax: Axes | None = None) -> Axes:
    """Plot the centred features as an image, with the first state above the second.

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
    values, unit = _convert_to_common_unit(result, result.features)
    means = average_groups(values, np.zeros(len(values), int))
    deviations = np.nan_to_num(values[np.argsort(result.forest.is_second, kind="stable")] - means)
    # Evenly spaced edges keep each image row aligned with the feature rows that it averages.
    edges = np.linspace(0, len(deviations), min(len(deviations), _MAX_IMAGE_ROWS) + 1).round().astype(int)
    image_rows = np.add.reduceat(deviations, edges[:-1]) / np.diff(edges)[:, None]
    limit = np.percentile(abs(image_rows), 98) or 1
    extent = (-0.5, values.shape[1] - 0.5, len(values), 0)
    image = ax.imshow(
        image_rows, "RdBu_r", Normalize(-limit, limit), aspect="auto", interpolation="nearest", extent=extent
    )
    ax.figure.colorbar(image, ax=ax, label=f"{unit}, less its mean")
    ax.axhline(int(np.sum(~result.forest.is_second)), color="black")
    ax.set_ylabel("Row")
    _set_feature_axis(result, ax)
    return ax


def plot_histograms(result: StateComparison, *, ax: Axes | None = None) -> Axes:
    """Plot the two states' histograms back to back, for the 20 features of highest Fisher ratio.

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
    columns = _select_top_features(result)
    values, unit = _convert_to_common_unit(result, result.features)
    for position, column in zip(_set_feature_axis(result, ax, columns), columns, strict=True):
        edges = np.histogram_bin_edges(values[~np.isnan(values[:, column]), column], 30)
        for side, (state_values, state, colour) in enumerate(split_by_state(result, values[:, column])):
            counts = np.histogram(state_values, edges)[0]
            bar_ends = position + 0.96 * (side - 0.5) * counts / max(counts.max(), 1)
            style: Any = {"fill": True, "color": colour, "label": None if position else state}
            ax.stairs(bar_ends, edges, baseline=position, orientation="horizontal", **style)
    ax.set_ylabel(unit)
    add_legend_above(ax)
    return ax


def plot_boxes(result: StateComparison, *, ax: Axes | None = None) -> Axes:
    """Plot the two states' box plots, for the 20 features of highest Fisher ratio.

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
    columns = _select_top_features(result)
    values, unit = _convert_to_common_unit(result, result.features)
    positions = _set_feature_axis(result, ax, columns)
    for offset, (state_values, state, colour) in zip(
        (-0.2, 0.2), split_by_state(result, values[:, columns]), strict=True
    ):
        artists = ax.boxplot(
            [column[~np.isnan(column)] for column in state_values.T],
            positions=positions + offset,
            widths=0.3,
            manage_ticks=False,
            patch_artist=True,
            boxprops={"facecolor": colour},
            medianprops={"color": "black"},
            flierprops={"marker": "+", "markersize": 3, "markeredgecolor": colour},
        )
        artists["boxes"][0].set_label(state)
    ax.set_ylabel(unit)
    add_legend_above(ax)
    return ax


def plot_pca(result: StateComparison, *, ax: Axes | None = None) -> Axes:
    """Plot the rows on their first two principal components, or on three if `ax` is 3D.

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
    names = ["xlabel", "ylabel", "zlabel"][: 3 if ax.name == "3d" else 2]
    scores = np.pad(result.pca.scores, ((0, 0), (0, 2)))[:, : len(names)]
    for state_values, state, colour in split_by_state(result, scores):
        _draw_points(ax, state_values, color=colour, label=state)
    fractions = np.append(result.pca.explained, [0, 0])
    ax.set(**{name: f"PC{i + 1} ({fractions[i]:.0%})" for i, name in enumerate(names)})
    add_legend_above(ax)
    return ax


def plot_explained_variance(result: StateComparison, *, ax: Axes | None = None) -> Axes:
    """Plot the cumulative fraction of variance in the principal components.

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
    fractions = np.cumsum(result.pca.explained)
    ax.plot(np.arange(1, len(fractions) + 1), fractions, ".-")
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.locator_params("x", integer=True)
    ax.set(xlabel="Principal components", ylabel="Variance explained", ylim=(0, 1.03))
    return ax


def _iter_confusion_cells(result: StateComparison) -> Iterator[tuple[int, int, dict[str, Any]]]:
    """Yield the true state, predicted state and style of each non-empty K-means confusion cell."""
    for true_state, predicted_state in np.argwhere(result.kmeans.confusion):
        label = (
            f"{str(result.states[true_state])[-18:]}, {'right' if true_state == predicted_state else 'wrong'}"
        )
        yield (
            true_state,
            predicted_state,
            {"color": [["C0", "C9"], ["C3", "C1"]][true_state][predicted_state], "label": label},
        )


def plot_kmeans(result: StateComparison, *, ax: Axes | None = None) -> Axes:
    """Plot the K-means baseline's correct and incorrect rows, on the two best features.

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
    columns = result.kmeans.columns[[0, min(1, len(result.kmeans.columns) - 1)]]
    for true_state, predicted_state, style in _iter_confusion_cells(result):
        rows = (result.forest.is_second == true_state) & (result.kmeans.predicted == predicted_state)
        _draw_points(ax, result.features[rows][:, columns], **style)
    names = result.classifier.feature_names or [f"Feature {i + 1}" for i in range(result.features.shape[1])]
    ax.set(xlabel=names[columns[0]], ylabel=names[columns[1]])
    add_legend_above(ax)
    return ax


def plot_signatures(result: StateComparison, *, ax: Axes | None = None) -> Axes:
    """Plot the median features of the rows that K-means classifies correctly and incorrectly.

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
    signatures, unit = _convert_to_common_unit(result, result.kmeans.signatures)
    positions = _set_feature_axis(result, ax)
    for true_state, predicted_state, style in _iter_confusion_cells(result):
        ax.plot(
            positions,
            signatures[true_state, predicted_state],
            ".-" if true_state == predicted_state else ".--",
            **style,
        )
    ax.set_ylabel(unit)
    add_legend_above(ax)
    return ax
