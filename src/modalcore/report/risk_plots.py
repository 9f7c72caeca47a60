"""Plots of studies, features, decision rules and sensor layouts."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.ticker import MaxNLocator

from modalcore._core.validation import validate_option
from modalcore.errors import InputError
from modalcore.report.plotting import axis

if TYPE_CHECKING:
    from modalcore.risk import FeatureRanking, FeatureSelection, LayoutRanking, Risk, Samples, Study

_MAX_LAYOUTS = 16
_COST_LABEL = "Expected cost"
# Where a unit step along the longer horizontal axis, the shorter one and z lies on the page.
_OBLIQUE_VIEW = np.array([[1.0, 0.0], [0.6, 0.75], [0.0, 1.0]])
_ARROW_POINTS = 19


def plot_layout(study: Study, sensors: Sequence[int], *, ax: Axes | None = None) -> Axes:
    """Plot a frame with its supports, its damage zones, its numbered candidates and its named ``sensors``.

    A space frame is drawn in an oblique view. An arrow gives the direction of a sensor that measures a
    translation.

    Parameters
    ----------
    study : Study
        A study that was read from a frame's file.
    sensors : sequence of int
        Candidate indices.
    ax : matplotlib.axes.Axes, optional
        The axis to draw on. By default that of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axis.

    Raises
    ------
    InputError
        If the study has no geometry.
    """
    if study.geometry is None:
        raise InputError("the study has no geometry to draw: it was not read from a frame's file")
    ax = axis(ax)
    geometry = study.geometry
    view = _choose_view(geometry.elements)
    elements = geometry.elements @ view
    candidates = geometry.candidates @ view
    in_zone = geometry.in_zone
    for mask, colour, label in ((~in_zone, "0.8", "Never damaged"), (in_zone, "0.35", "In a damage zone")):
        if mask.any():
            ax.add_collection(LineCollection(list(elements[mask]), colors=colour, label=label))
    if geometry.supports is not None and len(geometry.supports):
        # Marker 6 is a triangle with its tip at the point.
        ax.plot(
            *(geometry.supports @ view).T, linestyle="", marker=6, markersize=11, color="C2", label="Support"
        )
    ax.plot(*candidates.T, "o", color="C0", markerfacecolor="white", label="Candidate")
    indices = study.check_sensors(sensors).tolist() if len(sensors) else []
    if indices:
        ax.plot(*candidates[indices].T, "o", color="C3", markersize=8, label="Sensor")
    axis_vectors = dict(zip("xyz", view, strict=False))
    for index in indices:
        if geometry.directions and geometry.directions[index] in axis_vectors:
            _draw_arrow(ax, candidates[index], axis_vectors[geometry.directions[index]], "C3")
    _label_candidates(ax, candidates, indices, study.candidate_names)
    if len(view) == 3:
        for name, vector in axis_vectors.items():
            _draw_arrow(ax, (0.02, 0.04), vector, "0.4", name, "axes fraction")
    ax.set_aspect("equal", adjustable="datalim")
    ax.margins(0.05, 0.25)
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=5, frameon=False)
    ax.set_axis_off()
    return ax


def _choose_view(elements: np.ndarray) -> np.ndarray:
    """Return the matrix `(n_axes, 2)` that projects coordinates onto the page."""
    if elements.shape[2] == 2:
        return np.eye(2)
    length, width, _ = np.ptp(elements, axis=(0, 1))
    # The sign keeps the axes right-handed.
    return _OBLIQUE_VIEW if length >= width else _OBLIQUE_VIEW[[1, 0, 2]] * [[-1], [1], [1]]


def _draw_arrow(
    ax: Axes, origin: Any, vector: np.ndarray, colour: str, text: str = "", system: str = "data"
) -> None:
    """Draw an arrow of fixed length on the page, with `text` at its head."""
    offset = tuple(vector / np.linalg.norm(vector) * (_ARROW_POINTS + 8 * bool(text)))
    style = {"arrowstyle": "<|-", "color": colour, "shrinkA": 0, "shrinkB": 0}
    ax.annotate(
        text,
        origin,
        offset,
        system,
        "offset points",
        style,
        color=colour,
        ha="center",
        va="center",
        size="small",
    )


def _label_candidates(ax: Axes, positions: np.ndarray, sensors: list[int], names: Sequence[str]) -> None:
    """Write the index of each candidate below it, and the name of each sensor at a slant."""
    for position in np.unique(positions, axis=0):
        indices = np.flatnonzero((positions == position).all(axis=1)).tolist()
        labels = [f"{index}: {names[index]}" if index in sensors else str(index) for index in indices]
        style: dict[str, Any] = {"textcoords": "offset points", "size": "small", "va": "top"}
        style["bbox"] = {"color": "white", "alpha": 0.7, "pad": 0.5}
        if set(indices) & set(sensors):
            style |= {"color": "C3", "rotation": -40, "rotation_mode": "anchor"}
            ax.annotate("\n".join(labels), position, (4, -4), **style)
        else:
            ax.annotate(",".join(labels), position, (0, -7), ha="center", **style)


def plot_cost_by_count(ranking: LayoutRanking, *, ax: Axes | None = None) -> Axes:
    """Plot the cost of the best layout for each number of sensors, with two standard errors.

    Parameters
    ----------
    ranking : LayoutRanking
        The result of ``Study.rank_layouts``.
    ax : matplotlib.axes.Axes, optional
        The axis to draw on. By default that of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axis.
    """
    ax = axis(ax)
    best_by_count = {count: risk for count, risk in ranking.best_by_count.items() if count}
    counts = list(best_by_count)
    risks = list(best_by_count.values())
    errors = [2 * risk.std_error for risk in risks]
    ax.errorbar(
        counts, [risk.total for risk in risks], errors, marker="o", markersize=4, label="With the sensors"
    )
    ax.errorbar(
        counts, [risk.value for risk in risks], errors, marker="o", markersize=4, label="Decisions alone"
    )
    if ranking.best.sensors:
        ax.plot(
            len(ranking.best.sensors),
            ranking.best.total,
            "*",
            color="C3",
            markersize=14,
            zorder=3,
            label="Best",
        )
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set(xlabel="Sensors", ylabel=f"{_COST_LABEL} (no monitoring: {ranking.best.no_monitoring:.4g})")
    ax.legend()
    return ax


def plot_layout_ranking(ranking: LayoutRanking, *, ax: Axes | None = None) -> Axes:
    """Plot how much more the 16 leading layouts cost than the best, with two paired standard errors.

    Parameters
    ----------
    ranking : LayoutRanking
        The result of ``Study.rank_layouts``.
    ax : matplotlib.axes.Axes, optional
        The axis to draw on. By default that of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axis.
    """
    ax = axis(ax)
    risks = [risk for risk in ranking.risks if risk.sensors][:_MAX_LAYOUTS]
    labels = [" ".join(map(str, risk.sensors)) for risk in risks]
    for row, risk in enumerate(risks):
        excess_cost = risk.total - ranking.best.total
        error = 2 * risk.paired_std_error(ranking.best)
        ax.errorbar(excess_cost, row, xerr=error, marker="o", color="C3" if ranking.is_tied(risk) else "C0")
    ax.set_yticks(range(len(risks)), [label if len(label) <= 32 else f"{label[:31]}…" for label in labels])
    ax.grid(axis="y", color="0.92")
    ax.invert_yaxis()
    ax.tick_params(axis="y", labelsize="small")
    ax.set(xlabel="Total cost above the best", ylabel="Candidates used")
    return ax


def plot_risk_roc(risks: Mapping[str, Risk], *, ax: Axes | None = None) -> Axes:
    """Plot each rule's detection rate against its false-alarm rate, with a dot at its operating point.

    Parameters
    ----------
    risks : mapping of str to Risk
        Results of ``Study.bayes_risk``, by label.
    ax : matplotlib.axes.Axes, optional
        The axis to draw on. By default that of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axis.
    """
    ax = axis(ax)
    for name, risk in risks.items():
        roc = risk.roc
        (line,) = ax.plot(roc.false_alarm_rate, roc.detection_rate, label=f"{name}, area {roc.area:.4f}")
        ax.plot(risk.false_alarm_rate, 1 - risk.miss_rate, "o", color=line.get_color())
    min_detection_rate = min(
        np.interp(1e-4, risk.roc.false_alarm_rate, risk.roc.detection_rate) for risk in risks.values()
    )
    ax.set_xscale("symlog", linthresh=1e-4, linscale=0.3)
    ax.set(
        xlim=(0, 1),
        ylim=(max(min_detection_rate - 0.05, 0), 1.005),
        xlabel="False-alarm rate",
        ylabel="Detection rate",
    )
    ax.legend(loc="lower right")
    return ax


def plot_rule_risks(risks: Mapping[str, Risk], *, ax: Axes | None = None) -> Axes:
    """Plot the Bayes risk of each rule, with two standard errors.

    Parameters
    ----------
    risks : mapping of str to Risk
        Results of ``Study.bayes_risk``, by label.
    ax : matplotlib.axes.Axes, optional
        The axis to draw on. By default that of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axis.
    """
    ax = axis(ax)
    values, errors = np.array([(risk.value, risk.std_error) for risk in risks.values()]).T
    ax.bar_label(ax.barh(list(risks), values, xerr=2 * errors), fmt="%.2f", padding=3)
    ax.invert_yaxis()
    ax.margins(x=0.12)
    ax.set(xlabel=f"{_COST_LABEL} of the decision")
    return ax


def plot_frequency_loss(study: Study, *, ax: Axes | None = None) -> Axes:
    """Plot each mode's frequency in Hz against severity, with a line for each of up to 100 scenarios.

    Parameters
    ----------
    study : Study
        The study whose surrogate is evaluated.
    ax : matplotlib.axes.Axes, optional
        The axis to draw on. By default that of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axis.
    """
    ax = axis(ax)
    surrogate = study.surrogate
    severity = np.linspace(*surrogate.severity_range, 300)
    scenarios = np.unique(np.linspace(1, surrogate.n_scenarios - 1, 100).astype(int))
    omega = surrogate(scenarios[:, None], severity)[0]
    for mode in range(surrogate.n_modes):
        lines = ax.plot(severity, omega[..., mode].T / (2 * np.pi), color=f"C{mode}", linewidth=0.8)
        lines[0].set_label(f"Mode {mode + 1}")
    ax.set(xlabel="Severity (fraction of stiffness lost)", ylabel="Frequency (Hz)")
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=4, frameon=False)
    return ax


def plot_feature_histogram(samples: Samples, feature: str, *, ax: Axes | None = None) -> Axes:
    """Plot the density of one feature, healthy and damaged, without the 0.2% of values at each extreme.

    Parameters
    ----------
    samples : Samples
        The result of ``Study.sample``.
    feature : str
        One of ``samples.feature_names``.
    ax : matplotlib.axes.Axes, optional
        The axis to draw on. By default that of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axis.

    Raises
    ------
    InputError
        If there is no such feature.
    """
    ax = axis(ax)
    names = samples.feature_names
    values = samples.features[:, names.index(validate_option("feature", feature, names))]
    edges = np.histogram_bin_edges(values, 150, tuple(np.quantile(values, [0.002, 0.998])))
    for name, rows in (("Healthy", ~samples.damaged), ("Damaged", samples.damaged)):
        counts = np.histogram(values[rows], edges)[0]
        ax.stairs(counts / rows.sum() / np.diff(edges), edges, fill=True, alpha=0.6, label=name)
    ax.set(xlabel=feature, ylabel="Density, given the state", yscale="log")
    ax.legend()
    return ax


def plot_feature_ranking(ranking: FeatureRanking, *, ax: Axes | None = None) -> Axes:
    """Plot each feature's rank under each method. A dash marks one that is no better than the dummy.

    Parameters
    ----------
    ranking : FeatureRanking
        The result of ``rank_features``.
    ax : matplotlib.axes.Axes, optional
        The axis to draw on. By default that of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axis.
    """
    ax = axis(ax)
    ranks = np.array(
        [[ranking.order(method).index(name) + 1 for method in ranking.scores] for name in ranking.names]
    )
    ax.imshow(ranks, cmap="Blues_r", aspect="auto", vmin=-len(ranks) / 2)
    for column, method in enumerate(ranking.scores):
        informative_features = ranking.above_dummy(method)
        for row, name in enumerate(ranking.names):
            text = str(ranks[row, column]) if name in informative_features else "-"
            ax.text(column, row, text, ha="center", va="center", fontsize="small")
    ax.set_xticks(
        range(len(ranking.scores)),
        [method.replace("_", " ") for method in ranking.scores],
        rotation=30,
        ha="right",
    )
    ax.set_yticks(range(len(ranks)), ranking.names)
    return ax


def plot_feature_selection(selection: FeatureSelection, *, ax: Axes | None = None) -> Axes:
    """Plot the cost as features are added in turn, with two standard errors and a star at the chosen set.

    Parameters
    ----------
    selection : FeatureSelection
        The result of ``Study.select_features``.
    ax : matplotlib.axes.Axes, optional
        The axis to draw on. By default that of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axis.
    """
    ax = axis(ax)
    n_selected = len(selection.features)
    errors = [2 * risk.std_error for risk in selection.risks]
    ax.errorbar(range(len(errors)), selection.totals, errors, marker="o", markersize=4)
    ax.plot(n_selected - 1, selection.totals[n_selected - 1], "*", color="C3", markersize=14, zorder=3)
    ax.set_xticks(range(len(errors)), [f"+ {name}" for name in selection.order], rotation=40, ha="right")
    ax.set(ylabel=_COST_LABEL)
    return ax
