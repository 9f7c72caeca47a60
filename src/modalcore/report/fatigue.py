"""The report of a recording's fatigue."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from modalcore.reconstruction.fatigue.assessment import FatigueAssessment, RangeHistogram
from modalcore.report.field_plot import plot_field
from modalcore.report.page import Report
from modalcore.report.plotting import axis

_MAX_HISTOGRAM_PLOTS = 4


def plot_range_histogram(histogram: RangeHistogram, unit: str, *, ax: Axes | None = None) -> Axes:
    """Plot the cycles in each bin of stress range, and each bin's share of the damage."""
    ax = axis(ax)
    ax.stairs(histogram.counts, histogram.edges, fill=True, alpha=0.6)
    ax.set(xlabel=f"Stress range ({unit})", ylim=(0.3, 2 * max(1, histogram.counts.max())), yscale="log")
    ax.set_ylabel("Cycles", color="tab:blue")
    if histogram.damage.any():
        damage_ax = ax.twinx()
        damage_ax.stairs(100 * histogram.damage / histogram.damage.sum(), histogram.edges, color="tab:red")
        damage_ax.set_ylabel("Share of the damage (%)", color="tab:red")
        damage_ax.spines["right"].set_visible(True)
    return ax


def plot_damage_map(
    assessment: FatigueAssessment, values: np.ndarray, label: str, *, ax: Axes | None = None
) -> Axes:
    """Plot the largest of `values` `(len(points),)` at each node, and number the hot spots."""
    model = assessment.model
    points = assessment.points
    _, first_indices, node_indices = np.unique(model.node_ids[points], return_index=True, return_inverse=True)
    node_values = np.zeros(len(first_indices))
    np.maximum.at(node_values, node_indices, values)
    subset = model.subset(points=points[first_indices], modes=[0])
    nodes = type(model)(subset.shapes, None, subset.coordinates, node_ids=subset.node_ids, cells=subset.cells)
    ax = plot_field(nodes, node_values, sensors=node_indices[assessment.hot_spot_indices], label=label, ax=ax)
    markers = ax.lines[-1]
    markers.set(label="Hot spots", markerfacecolor="tab:red")
    for rank, location in enumerate(np.asarray(markers.get_xydata()), 1):
        box = {"boxstyle": "round,pad=0.15", "facecolor": "white", "linewidth": 0, "alpha": 0.8}
        ax.annotate(str(rank), location, (6, 4), textcoords="offset points", bbox=box)
    ax.legend(loc="lower right", bbox_to_anchor=(1, 1), frameon=False)
    return ax


def describe_curve(assessment: FatigueAssessment, unit: str) -> str:
    """Return the S-N curve in words."""
    curve = assessment.curve
    text = f"{curve.reference_range:g} {unit} at {curve.reference_cycles:g} cycles, slope {curve.slope:g}"
    if curve.knee_cycles:
        text += f", slope {curve.lower_slope or 2 * curve.slope - 1:g} beyond {curve.knee_cycles:g} cycles"
    return text + (f", no damage beyond {curve.cutoff_cycles:g} cycles" if curve.cutoff_cycles else "")


def build_fatigue_report(
    assessment: FatigueAssessment,
    answer: str,
    unit: str,
    *,
    inputs: Mapping[str, Any],
    settings: Mapping[str, Any],
) -> Report:
    """Build the page of an assessment with stresses in `unit`. Entries whose value is None are omitted."""
    report = Report(
        "Where does fatigue damage accumulate?",
        answer,
        inputs={name: value for name, value in inputs.items() if value is not None},
        settings={
            "S-N curve": describe_curve(assessment, unit),
            "Counting": "rainflow, with the residue as half cycles and no mean-stress correction",
            **{name: value for name, value in settings.items() if value is not None},
        },
    )
    worst = assessment.hot_spots[0]
    report.key_figures(
        {
            "Largest damage": worst.damage,
            "Implied life (years)": worst.life_years,
            f"Its largest range ({unit})": worst.max_range,
            "Recorded time (s)": assessment.duration,
        }
    )
    report.heading("Damage map")
    draw_map = partial(plot_damage_map, assessment)
    report.plot(
        lambda ax: draw_map(assessment.fatigue.damage, "Damage", ax=ax),
        "Miner's sum of this recording, for each node's worst component. Failure is at 1.",
    )
    report.plot(
        lambda ax: draw_map(assessment.fatigue.max_ranges, f"Largest range ({unit})", ax=ax),
        "The largest stress range.",
    )
    report.heading("Hot spots")
    report.table(
        ["Rank", "Node", "Component", "Damage", "Life (years)", f"Largest range ({unit})", "Cycles"],
        (
            [
                rank,
                str(spot.node),
                spot.component,
                spot.damage,
                spot.life_years,
                spot.max_range,
                spot.n_cycles,
            ]
            for rank, spot in enumerate(assessment.hot_spots, 1)
        ),
        "Each is the peak of its own region. The life assumes that this recording repeats without end.",
    )
    for spot, histogram in zip(
        assessment.hot_spots[:_MAX_HISTOGRAM_PLOTS], assessment.histograms, strict=False
    ):
        if spot.max_range:
            report.plot(
                lambda ax, histogram=histogram: plot_range_histogram(histogram, unit, ax=ax),  # type: ignore[misc]
                f"The rainflow cycles of {spot.component} at node {spot.node}.",
            )
    return report
