"""`modalcore demo bridge`: the whole retrofit study on a simulated archive."""

from pathlib import Path
from typing import Annotated

import typer

from modalcore.cli.condition.summaries import format_comparison, summarize_comparison
from modalcore.cli.framework import ForceOption, JsonOption, print_result, register_command, show_progress
from modalcore.workflows import condition as workflows


@register_command("demo bridge", example="modalcore demo bridge --out results")
def run_demo_bridge(
    out: Annotated[Path, typer.Option(help="The directory for the report, plots and tables.")],
    n_records: Annotated[int, typer.Option("--records", min=30, max=5000, help="Records to simulate.")] = 300,
    n_splits: Annotated[int, typer.Option("--splits", help="The number of 75/25 splits.")] = 100,
    seed: Annotated[int, typer.Option(help="For the simulation and the splits.")] = 0,
    force: ForceOption = False,
    as_json: JsonOption = False,
) -> None:
    """Did a retrofit change a bridge? A simulated ambient archive, from records to verdict."""
    from modalcore.demos.bridge import NOTICE

    result = workflows.run_bridge_demo(
        out, n_records=n_records, n_splits=n_splits, seed=seed, force=force, stages=show_progress
    )
    print_result(
        as_json,
        {
            "simulated": True,
            **summarize_comparison(result.comparison),
            "grid": summarize_comparison(result.grid_comparison),
            "n_left_out": len(result.left_out),
            "report": result.report_path,
        },
        NOTICE,
        format_comparison(result.comparison),
        f"On 100 even frequencies, not the 14 modal ones: {result.grid_comparison.median_accuracy:.1%}.",
        f"{len(result.left_out)} dead channels and gaps were left out. The report is {result.report_path}",
    )
