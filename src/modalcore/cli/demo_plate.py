"""`modalcore demo plate`."""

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


@register_command("demo plate", example="modalcore demo plate --out results")
def run_plate_demo(
    out: Annotated[Path, Option(help="Directory for the report, plots and saved model.")] = Path("results"),
    noise_std: Annotated[float, Option("--noise", min=1e-6, max=10, help="Marker noise in mm.")] = 0.02,
    n_snapshots: Annotated[int, Option("--snapshots", min=100, max=200_000, help="For training.")] = 15_000,
    n_trees: Annotated[int, Option("--trees", min=1, max=5000, help="Trees in each forest.")] = 500,
    seed: Annotated[int, Option(min=0, help="Seed of the flow, the noise and the forests.")] = 0,
    force: ForceOption = False,
    as_json: JsonOption = False,
) -> None:
    """Reconstruct a simulated plate's deflection from seven markers, by every method."""
    from modalcore.demos.plate_report import ERROR_HEADER
    from modalcore.workflows import reconstruction

    options: dict = {"noise_std": noise_std, "n_snapshots": n_snapshots, "n_trees": n_trees, "seed": seed}
    result = reconstruction.run_plate_demo(out, **options, force=force, stages=show_progress)
    table = format_table(ERROR_HEADER, [list(row.values()) for row in result.methods])
    values = {"simulated": True, **vars(result)}
    print_result(as_json, values, result.answer, "", table, "", f"Report: {result.report}")
