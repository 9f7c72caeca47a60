"""`modalcore demo tower`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from modalcore.cli.framework import (
    ForceOption,
    JsonOption,
    format_table,
    print_result,
    register_command,
    show_progress,
)


@register_command("demo tower", example="modalcore demo tower --out results")
def run_tower_demo(
    out: Annotated[Path, Option(help="Directory for the report, the inputs and the model.")] = Path(
        "results"
    ),
    duration: Annotated[
        float, Option(min=120, max=7200, help="Length of the recording in seconds.")
    ] = 1800.0,
    seed: Annotated[int, Option(min=0, help="Seed of the wind, the waves and the noise.")] = 0,
    force: ForceOption = False,
    as_json: JsonOption = False,
) -> None:
    """Estimate a simulated tower's base stress and fatigue from gauges and accelerometers."""
    from modalcore.demos.tower import SCORE_HEADER
    from modalcore.workflows import reconstruction

    result = reconstruction.run_tower_demo(
        out, duration=duration, seed=seed, force=force, stages=show_progress
    )
    table = format_table(SCORE_HEADER, [list(row.values()) for row in result.methods])
    values = {"simulated": True, **vars(result)}
    print_result(as_json, values, result.answer, "", table, "", f"Report: {result.report}")
