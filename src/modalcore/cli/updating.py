"""`modalcore update`."""

from pathlib import Path
from typing import Annotated

import typer

from modalcore.cli.framework import (
    ForceOption,
    JsonOption,
    format_table,
    print_result,
    register_command,
    show_progress,
)
from modalcore.cli.options import TextOptions, split_names
from modalcore.cli.risk import StudyArgument
from modalcore.errors import InputError
from modalcore.report import updating as report
from modalcore.report.risk import convert_to_records


def _parse_priors(entries: list[str] | None) -> dict[str, float]:
    prior_std = {}
    for entry in entries or ():
        name, _, value = entry.rpartition("=")
        try:
            prior_std[name.strip()] = float(value)
        except ValueError:
            raise InputError(f"prior_std must be NAME=NUMBER, as in zones=0.2, got {entry!r}") from None
    return prior_std


@register_command("update", job="Risk", example="modalcore update bridge.toml modes --out updated")
def update_model(
    path: StudyArgument,
    modes: Annotated[Path, typer.Argument(help="The output of `identify`, or a table of the healthy modes.")],
    out: Annotated[
        Path | None, typer.Option(help="A directory for study.toml, report.html and two tables.")
    ] = None,
    sensors: Annotated[
        str | None,
        typer.Option(help="Candidates' names, separated by commas.", show_default="those in the table"),
    ] = None,
    n_modes: Annotated[
        int | None,
        typer.Option(help="How many of the model's lowest modes to fit.", show_default="the study's"),
    ] = None,
    prior_std: Annotated[
        list[str] | None,
        typer.Option(
            "--prior",
            metavar="NAME=STD",
            help="The relative uncertainty of a parameter, or of all zones, springs or 'point masses'. "
            "0 fixes it. Repeatable.",
        ),
    ] = None,
    frequency_cov: Annotated[
        float, typer.Option(help="The relative error in frequency that may remain.")
    ] = 0.005,
    shape_std: Annotated[float, typer.Option(help="The same for a shape with a largest entry of 1.")] = 0.02,
    *,
    text_options: TextOptions,
    force: ForceOption = False,
    as_json: JsonOption = False,
) -> None:
    """Fit a study's zones, springs and masses to identified modes, and write the updated study."""
    from modalcore.workflows import updating as workflows

    result = workflows.update_model(
        path,
        modes,
        out=out,
        sensors=split_names(sensors),
        n_modes=n_modes,
        prior_std=_parse_priors(prior_std),
        frequency_cov=frequency_cov,
        shape_std=shape_std,
        force=force,
        stages=show_progress,
        **text_options.table_options,
    )
    update = result.update
    answer = report.describe_update(update)
    summary = {
        "answer": answer,
        "parameters": convert_to_records(report.build_parameter_columns(update, result.zone_names)),
        "modes": convert_to_records(report.build_mode_columns(update)),
        "missing_modes": [mode + 1 for mode in update.missing_modes],
        "sensors": result.sensor_names,
        "faulty_sensors": {
            result.sensor_names[index]: fault for index, fault in update.faulty_sensors.items()
        },
        "frequency_cov": update.frequency_cov,
        "shape_std": update.shape_std,
        "is_poor_fit": update.is_poor_fit,
        "converged": update.converged,
        "study": result.study_path,
        "report": result.report_path,
    }
    lines = [
        answer,
        f"Sensors: {', '.join(result.sensor_names)}.",
        "",
        format_table(*report.tabulate_modes(update)),
        "",
        format_table(*report.tabulate_parameters(update, result.zone_names)),
        "",
        *report.list_caveats(update, result.sensor_names, result.zone_names),
    ]
    if result.study_path:
        lines += [f"Updated study: {result.study_path}", f"Report: {result.report_path}"]
    print_result(as_json, summary, *lines)
