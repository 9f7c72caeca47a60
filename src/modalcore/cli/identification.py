"""`modalcore identify`."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any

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
from modalcore.cli.options import SchedulerOption
from modalcore.workflows import identification as workflows

_MAX_PRINTED_ITEMS = 10
_expert_option = partial(typer.Option, rich_help_panel="Identification (default: automatic)")


@dataclass(frozen=True)
class ExpertOptions:
    """The settings of the subspace identification."""

    band: Annotated[
        tuple[float, float] | None,
        _expert_option(metavar="LOW HIGH", help="The frequencies to report, in Hz."),
    ] = None
    n_block_rows: Annotated[
        int | None, _expert_option("--block-rows", min=3, help="Block rows of the Hankel matrix.")
    ] = None
    orders: Annotated[
        tuple[int, int] | None,
        _expert_option(
            metavar="LOW HIGH", min=2, max=500, help="Solve every second model order in this range."
        ),
    ] = None
    reference_channels: Annotated[
        list[str] | None, _expert_option("--reference", help="A channel to fit the model to. Repeatable.")
    ] = None
    max_damping_ratio: Annotated[
        float | None,
        _expert_option("--max-damping", help="The largest damping ratio of a mode. Default: 0.15."),
    ] = None

    def parse(self) -> dict[str, Any]:
        """Return the workflow's keyword arguments."""
        orders = None if self.orders is None else list(range(self.orders[0], self.orders[1] + 1, 2))
        return vars(self) | {"orders": orders}


@register_command("identify", job="Condition", example="modalcore identify archive/ --fs 100 --out modes")
def run_identify(
    sources: Annotated[list[str], typer.Argument(help="Records: files, directories, zips or wildcards.")],
    expert: ExpertOptions,
    archive: ArchiveOptions,
    out: Annotated[Path | None, typer.Option(help="The directory for the report and the tables.")] = None,
    geometry: Annotated[
        Path | None, typer.Option(help="A table of sensors, with columns channel, x, y, z and direction.")
    ] = None,
    uff: Annotated[bool, typer.Option("--uff", help="Also write the modes as a universal file.")] = False,
    scheduler: SchedulerOption = None,
    drop_lost: Annotated[
        bool, typer.Option("--drop-lost", help="Go on without modes whose part and source are both lost.")
    ] = False,
    force: ForceOption = False,
    as_json: JsonOption = False,
) -> None:
    """Identify a record's modes, or track an archive's. Run it again to resume, or to add new records."""
    result = workflows.identify_modes(
        sources,
        out,
        **(expert.parse() | vars(archive)),
        geometry=geometry,
        uff=uff,
        executor=scheduler,
        force=force,
        drop_lost=drop_lost,
        stages=show_progress,
    )
    print_result(as_json, _summarize_result(result), *_format_result(result))


def _summarize_result(result: Any) -> dict[str, Any]:
    modes = result.modes
    return {
        "n_records": len(result.records),
        "n_new": result.n_new,
        "tracks": result.track_names,
        "frequencies": modes.frequencies,
        "frequency_std": modes.frequency_std,
        "damping_ratios": modes.damping_ratios,
        "damping_std": modes.damping_std,
        "quality": modes.quality,
        "presence": result.tracks.presence,
        "channels": modes.channels,
        "shapes_real": modes.shapes.real,
        "shapes_imag": modes.shapes.imag,
        "harmonics": modes.harmonics,
        "skipped": result.skipped,
        "faulty_channels": result.faulty_channels,
        "report": result.report_path,
    }


def _format_result(result: Any) -> list[str]:
    from modalcore.report.mode_summary import describe_modes, tabulate_modes

    modes = result.modes
    tracks = result.tracks if len(result.records) > 1 else None
    lines = [describe_modes(modes, tracks)]
    if tracks is not None:
        lines[0] += f" Files read now: {result.n_new:,}."
    if len(modes.frequencies):
        lines.append(format_table(*tabulate_modes(modes, tracks, result.track_names)))
    problems = [f"Skipped {name}: {cause}" for name, cause in result.skipped]
    records_by_fault: dict[tuple[str, str], list[str]] = {}
    for name, channel, fault in result.faulty_channels:
        records_by_fault.setdefault((channel, fault), []).append(name)
    faults = [
        f"Left out channel {channel} ({fault}) of {names[0]}"
        + (f" and {len(names) - 1:,} more" if names[1:] else "")
        for (channel, fault), names in records_by_fault.items()
    ]
    for items in problems, faults:
        lines += items[:_MAX_PRINTED_ITEMS]
        if len(items) > _MAX_PRINTED_ITEMS:
            lines.append(f"... and {len(items) - _MAX_PRINTED_ITEMS:,} more; --json lists them.")
    if result.report_path:
        lines.append(f"The report is {result.report_path}")
    return lines
