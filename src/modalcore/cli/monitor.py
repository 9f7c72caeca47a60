"""`modalcore monitor` and `modalcore demo monitor`."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from modalcore.cli.condition.options import ArchiveOptions
from modalcore.cli.framework import (
    ForceOption,
    JsonOption,
    format_table,
    print_result,
    register_command,
    show_progress,
)
from modalcore.workflows import monitoring as workflows

if TYPE_CHECKING:
    from modalcore.workflows.monitoring import MonitorResult

_remembered_option = partial(typer.Option, rich_help_panel="Remembered by the history")


def _summarize_result(result: "MonitorResult") -> dict[str, Any]:
    return {
        "status": result.status,
        "exit_status": result.exit_status,
        "message": result.message,
        "alarms": result.alarms,
        "cleared_alarms": result.cleared_alarms,
        "faults": result.faults,
        "modes": result.modes,
        "baseline": result.baseline,
        "false_alarms_per_year": result.false_alarms_per_year,
        "latest_time": result.latest_time,
        "n_new_records": result.n_new_records,
        "n_repeated": result.n_repeated,
        "pending": [{"file": name, "reason": reason} for name, reason in result.pending],
        "report": result.report_path,
    }


def _format_result(result: "MonitorResult") -> list[str]:
    lines = [result.message, *(f"Data fault: {fault}" for fault in result.faults)]
    lines += [f"Cleared: {alarm}" for alarm in result.cleared_alarms]
    lines += [
        f"{name} may still be growing, and waits for the next run: {cause}." for name, cause in result.pending
    ]
    if result.modes:
        rows = [
            [mode.mode, mode.frequency, f"{mode.shift:+.2%}", f"{mode.limit:.2%}", f"{mode.score:+.2f}"]
            for mode in result.modes
        ]
        lines.append(format_table(["Mode", "Baseline (Hz)", "Shift", "Limit", "Score"], rows))
        lines.append(f"The limits are set for {result.false_alarms_per_year:g} or fewer false alarms a year.")
    page = f" The trend page is {result.report_path}" if result.report_path else ""
    return [*lines, f"New records: {result.n_new_records:,}.{page}"]


@register_command(
    "monitor", job="Condition", example="modalcore monitor archive --out site --temperature tBD31A"
)
def monitor_archive(
    archive: Annotated[list[str], typer.Argument(help="Directories, zips or wildcards of records.")],
    out: Annotated[Path, typer.Option(help="The directory of the history and the trend page.")],
    reading: ArchiveOptions,
    temperature: Annotated[
        str | None,
        _remembered_option(metavar="NAME", help="Its label or column, in °C. Default: found by name."),
    ] = None,
    temperature_table: Annotated[
        str | None, _remembered_option(metavar="PATH", help="A separate table of dates and temperatures.")
    ] = None,
    baseline_start: Annotated[
        str | None, _remembered_option(metavar="DATE", help="Start a new baseline, as after maintenance.")
    ] = None,
    false_alarms_per_year: Annotated[
        float | None, _remembered_option(help="Of all modes. Default: 1.")
    ] = None,
    window: Annotated[
        int | None,
        _remembered_option(help="An alarm needs most of this many records. Default: a day's, 5 to 145."),
    ] = None,
    min_baseline_days: Annotated[
        float | None, _remembered_option(help="Only learn for this long. Default: 7.")
    ] = None,
    max_baseline_days: Annotated[
        float | None, _remembered_option(help="Stop learning then. Default: 365.")
    ] = None,
    max_silence_hours: Annotated[
        float | None,
        typer.Option(help="The newest record's greatest age, or inf. Default: 25, or 3 intervals."),
    ] = None,
    now: Annotated[
        str | None, typer.Option(metavar="DATE", help="The present, to replay an archive.")
    ] = None,
    band: Annotated[
        tuple[float, float] | None, typer.Option(metavar="LOW HIGH", help="For the modes, in Hz.")
    ] = None,
    page: Annotated[bool, typer.Option(help="Draw the trend page.")] = True,
    force: ForceOption = False,
    as_json: JsonOption = False,
) -> None:
    """Is the structure still healthy? Take an archive's new records, as from cron, and judge their modes.

    The exit status is 3 for a structural alarm, else 4 for a data fault, else 0.
    """
    result = workflows.monitor_archive(
        archive,
        out,
        temperature=temperature,
        temperature_table=temperature_table,
        baseline_start=baseline_start,
        false_alarms_per_year=false_alarms_per_year,
        window=window,
        min_baseline_days=min_baseline_days,
        max_baseline_days=max_baseline_days,
        max_silence_hours=max_silence_hours,
        now=now,
        band=band,
        pattern=reading.pattern,
        channels=reading.channels,
        **reading.record_options,
        page=page,
        force=force,
        stages=show_progress,
    )
    print_result(as_json, _summarize_result(result), *_format_result(result))
    raise typer.Exit(result.exit_status)


@register_command("demo monitor", example="modalcore demo monitor --out results")
def run_demo_monitor(
    out: Annotated[Path, typer.Option(help="The directory for the trend page and the history.")],
    hours_per_record: Annotated[int, typer.Option(help="The interval between records, from 1 to 48.")] = 12,
    seed: Annotated[int, typer.Option(help="For the weather and the loads.")] = 0,
    force: ForceOption = False,
    as_json: JsonOption = False,
) -> None:
    """A simulated year of monitoring, with seasons, traffic, a sensor failure and then damage."""
    from modalcore.demos.monitor import NOTICE

    result = workflows.run_monitor_demo(
        out, hours_per_record=hours_per_record, seed=seed, force=force, stages=show_progress
    )
    runs = [
        f"{str(run.latest_time)[:10]}, exit status {run.exit_status}: "
        + " ".join([run.message, *map(str, run.faults)])
        for run in result.runs
    ]
    print_result(
        as_json,
        {
            "simulated": True,
            "truth": result.truth,
            "runs": list(map(_summarize_result, result.runs)),
            "report": result.report_path,
        },
        f"{NOTICE} {result.truth}",
        *runs,
        f"The trend page is {result.report_path}",
    )
