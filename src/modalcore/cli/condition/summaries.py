"""The JSON values and text lines of the condition commands' results."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from modalcore.cli.framework import format_table

if TYPE_CHECKING:
    from modalcore.condition import Assessment, NoveltyDetector, StateComparison

_MAX_LEFT_OUT_LINES = 5


def summarize_comparison(comparison: "StateComparison") -> dict[str, Any]:
    """Return a comparison's JSON object."""
    return {
        "verdict": comparison.verdict,
        "outcome": comparison.outcome,
        "states": comparison.states,
        "shifts": {
            "features": comparison.classifier.feature_names,
            "shift": comparison.shifts.shift,
            "std_error": comparison.shifts.std_error,
            "ordinary": comparison.shifts.ordinary,
            "in_percent": comparison.shifts.is_relative,
            "at_equal_environment": comparison.shifts.is_adjusted,
        },
        "median_accuracy": comparison.median_accuracy,
        "balanced_accuracy": comparison.forest.balanced_accuracy()._asdict(),
        "record_accuracy": comparison.record_accuracy,
        "auc": comparison.forest.auc,
        "placebo_accuracy": comparison.placebo_accuracy,
        "placebos": {placebo.state: placebo.accuracy._asdict() for placebo in comparison.placebos},
        "kmeans_accuracy": comparison.kmeans.accuracy,
        "held_out": comparison.forest.grouping.unit,
        "n_rows": len(comparison.features),
        "recipe": comparison.classifier.recipe,
    }


def format_comparison(comparison: "StateComparison") -> str:
    """Return the verdict and a table of its key figures."""
    from modalcore.report.condition import format_key_figures

    return (
        f"{comparison.verdict}\n{format_table(['Figure', 'Value'], format_key_figures(comparison).items())}"
    )


def summarize_assessment(
    detector: "NoveltyDetector", assessment: "Assessment", rows: Any = slice(None)
) -> dict[str, Any]:
    """Return the JSON object of the selected observations."""
    return {
        "answer": assessment.answer(rows),
        "n_checked": len(assessment.novel[rows]),
        "n_novel": assessment.novel[rows].sum(),
        "n_outside_environment": assessment.outside_environment[rows].sum(),
        "threshold": assessment.threshold,
        "n_components": detector.n_components,
    }


def format_left_out(left_out: Sequence[tuple[str, str]]) -> list[str]:
    """Return a line for each of the first excluded items, and one that counts the others."""
    lines = [f"Left out {item}: {reason}" for item, reason in left_out[:_MAX_LEFT_OUT_LINES]]
    if len(left_out) > len(lines):
        lines.append(f"Left out {len(left_out) - len(lines):,} more; --json lists them.")
    return lines
