"""`modalcore generate`: training databases of simulated damage."""

from pathlib import Path
from typing import Annotated

import typer

from modalcore.cli.framework import JsonOption, print_result, register_command, show_progress
from modalcore.cli.options import SchedulerOption


def _parse_sample_count(text: str) -> int:
    """Parse an integer, also in a notation such as 1e8."""
    number = float(text)
    if not number.is_integer():
        raise ValueError(text)
    return int(number)


@register_command(
    "generate",
    job="Risk",
    example="modalcore generate examples/cantilever.toml --samples 1e6 --seed 0 --out samples",
)
def generate(
    study: Annotated[Path, typer.Argument(help="The study, as a TOML file.")],
    n_samples: Annotated[
        int, typer.Option("--samples", parser=_parse_sample_count, metavar="N", help="The number of rows.")
    ],
    out: Annotated[Path, typer.Option(help="The directory of Parquet parts.")],
    seed: Annotated[int, typer.Option(help="Each row depends only on the seed and its index.")] = 0,
    sensors: Annotated[
        list[int] | None,
        typer.Option("--sensor", help="A measured candidate, from 0. Repeat it for more. Default: all."),
    ] = None,
    scheduler: SchedulerOption = None,
    force: Annotated[
        bool, typer.Option("--force", help="Accept a directory that holds other files. Nothing is deleted.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Write simulated damage features to Parquet. Run it again to resume or repair."""
    from modalcore.workflows.samples import generate_samples

    database = generate_samples(
        study,
        out,
        n_samples=n_samples,
        seed=seed,
        sensors=sensors or None,
        force=force,
        executor=scheduler,
        stages=show_progress,
    )
    parts = "1 part" if database.n_parts == 1 else f"{database.n_parts:,} parts"
    resumed = f", {database.n_resumed:,} of them from an earlier run" if database.n_resumed else ""
    print_result(as_json, vars(database), f"{out} holds {database.n_rows:,} samples in {parts}{resumed}.")
