"""`modalcore inspect`."""

from dataclasses import astuple
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from modalcore.cli.framework import (
    JsonOption,
    format_table,
    print_result,
    register_command,
    show_progress,
    to_json_value,
)
from modalcore.cli.options import RecordOptions, reading_option
from modalcore.report.text import format_value

if TYPE_CHECKING:
    from modalcore.workflows.inspection import ArchiveSummary, ModeSummary, RecordSummary


@register_command("inspect", job="Tools", example="modalcore inspect recordings/ --fs 500", compiles=False)
def inspect(
    path: Annotated[
        Path, typer.Argument(help="A file of records or modes, a directory, a zip, or a wildcard.")
    ],
    reading: RecordOptions,
    channels: Annotated[
        list[str] | None, reading_option("--channel", help="Read only this channel. Repeat for several.")
    ] = None,
    modes: Annotated[
        bool, typer.Option("--modes", help="Read it as modes, though it has no frequencies.")
    ] = False,
    subcase: Annotated[
        str | None, reading_option(help="The subcase, step or load case, where a file of modes has several.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Show how a file is read: its channels and sample rate, its modes, or why it cannot be read."""
    from modalcore.workflows.inspection import ModeSummary, RecordSummary, inspect_file

    summary = inspect_file(
        path, modes=modes, subcase=subcase, channels=channels, stages=show_progress, **reading.record_options
    )
    if isinstance(summary, RecordSummary):
        lines = _format_record(path, summary)
    elif isinstance(summary, ModeSummary):
        lines = _format_modes(path, summary)
    else:
        lines = _format_archive(path, summary)
    print_result(as_json, to_json_value(summary), *lines)


def _format_record(path: Path, summary: "RecordSummary") -> list[str]:
    rate = f"at {summary.fs:g} Hz" if summary.fs else "at a rate that the file does not state (give --fs)"
    start = "" if summary.start is None else f", from {summary.start.item()}"
    return [
        f"{path}: {summary.n_samples:,} samples {rate}{start}.",
        format_table(["channel", "unit", "mean", "std", "missing"], map(astuple, summary.channels)),
    ]


def _format_modes(path: Path, summary: "ModeSummary") -> list[str]:
    cell_counts = [f"{count:,} {cell_type}" for cell_type, count in summary.cells.items()]
    return [
        f"{path}: {summary.n_modes} modes at {summary.n_nodes:,} nodes.",
        f"Components: {format_value(summary.components)}",
        f"Frequencies (Hz): {format_value(summary.frequencies_hz)}",
        f"Extent along each axis: {format_value(summary.extent)}",
        f"Mesh: {format_value(cell_counts or None)}",
    ]


def _format_archive(path: Path, summary: "ArchiveSummary") -> list[str]:
    return [
        f"{path}: {summary.n_records:,} of {summary.n_records + len(summary.skipped):,} records can be read.",
        format_table(["rate (Hz)", "samples", "records"], map(astuple, summary.sampling[:10])),
        format_table(["channel", "in records"], summary.channels.items()),
        *(f"Skipped {cause}" for cause in summary.skipped),
    ]
