"""The command that runs the cantilever case study."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, cast

import typer

from modalcore.cli.framework import (
    ForceOption,
    JsonOption,
    format_table,
    print_result,
    register_command,
    show_progress,
)
from modalcore.cli.risk import SamplesOption, SeedOption
from modalcore.report.risk import (
    LAYOUT_HEADER,
    RULE_HEADER,
    build_layout_row,
    build_rule_rows,
    summarize_ranking,
)


def _summarize_risks(risks: Mapping[str, Any]) -> dict[str, Any]:
    return {name: {"value": risk.value, "std_error": risk.std_error} for name, risk in risks.items()}


@register_command("demo cantilever", example="modalcore demo cantilever --out results")
def run_cantilever_demo(
    out: Annotated[Path, typer.Option(help="A directory for the report, plots and tables.")],
    n_samples: SamplesOption = 1_000_000,
    seed: SeedOption = 0,
    force: ForceOption = False,
    as_json: JsonOption = False,
) -> None:
    """Simulate damage in a beam, choose features, compare decision rules and rank all 16 layouts."""
    from modalcore.demos.cantilever import describe_four_sensor_risks
    from modalcore.workflows import risk as workflows

    result = workflows.run_cantilever_demo(
        out, n_samples=cast(int, n_samples), seed=seed, force=force, stages=show_progress
    )
    ranking = result.layout_ranking
    features = result.feature_selection.features
    summary = {
        "four_sensors": _summarize_risks(result.four_sensor_risks),
        "rules": _summarize_risks(result.rule_risks),
        "selected_features": features,
        **summarize_ranking(result.layout_study, ranking),
    }
    layout_rows = [build_layout_row(result.layout_study, ranking, risk) for risk in ranking.risks]
    print_result(
        as_json,
        summary,
        f"All data is simulated. Features chosen by Bayes risk: {', '.join(features)}.\n",
        format_table(RULE_HEADER, build_rule_rows(result.rule_risks)),
        f"\n{describe_four_sensor_risks(result)}\n\nWith noise by observability:",
        format_table(LAYOUT_HEADER, layout_rows),
        f"\n{summary['answer']}\nReport: {out / 'report.html'}",
    )
