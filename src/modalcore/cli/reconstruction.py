"""`modalcore place`, `fit` and `reconstruct`. Each option has the name of its workflow's argument."""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from modalcore.cli.framework import (
    ForceOption,
    JsonOption,
    format_table,
    print_notice,
    print_result,
    register_command,
    show_progress,
)
from modalcore.cli.options import RecordOptions, TextOptions
from modalcore.errors import InputError

JOB = "Reconstruction"
POINTS_HELP = "a table with a column node or columns x, y, z, or node numbers such as 12,40,77"

ModesArgument = Annotated[Path, Argument(help="Mode shapes: UFF/UNV, .rst, .op2, NPZ, MAT, HDF5 or CSV.")]
ModelArgument = Annotated[Path, Argument(help="A reconstructor from 'modalcore fit'.")]
StressUnitOption = Annotated[str | None, Option(help="The unit of stress of the modes: Pa, MPa, psi, ...")]
ChannelsOption = Annotated[
    list[str] | None, Option("--channel", help="The column of each sensor, in order. Repeat it for each.")
]


@dataclass(frozen=True)
class StructureOptions(TextOptions):
    noise_std: Annotated[
        float | None, Option("--noise", min=0, help="Standard deviation of the noise, in the readings' unit.")
    ] = None
    snapshots: Annotated[Path | None, Option(help="Typical fields as rows, a column for each point.")] = None
    component: Annotated[
        str | None,
        Option(help="z, xyz, a list such as z,stress, or all. Default: z, or all for gauges or a recording."),
    ] = None
    n_modes: Annotated[int | None, Option("--modes", min=1, help="Use only the first N modes.")] = None
    rigid_modes: Annotated[str, Option(help="keep, or drop if there is no rigid-body motion.")] = "keep"
    subcase: Annotated[str | None, Option(help="The subcase or step, if several hold modes.")] = None


@dataclass(frozen=True)
class PlacementOptions(StructureOptions):
    method: Annotated[str, Option(help="variance, qr, or efi for effective independence.")] = "variance"
    forbidden: Annotated[Path | None, Option("--forbid", help=f"Excluded nodes: {POINTS_HELP}.")] = None
    installed: Annotated[Path | None, Option(help="Existing sensors, in the same form.")] = None
    triaxial: Annotated[bool, Option("--triaxial", help="A sensor reads all components of its node.")] = False
    quantity: Annotated[
        str | None,
        Option(help="What new sensors measure: displacement, velocity, acceleration, strain or stress."),
    ] = None
    min_spacing: Annotated[
        float, Option(min=0, help="The least distance between sensors, in the model's unit.")
    ] = 0.0
    force: ForceOption = False


@dataclass(frozen=True)
class FitOptions(StructureOptions, RecordOptions):
    recording: Annotated[
        Path | None, Option(help="Readings to learn from, for a reconstruction in time.")
    ] = None
    load_points: Annotated[
        Path | None, Option("--load-at", help=f"Known loads, with --recording: {POINTS_HELP}.")
    ] = None
    length_unit: Annotated[str | None, Option(help="The unit of length of the modes: m, mm, in, ...")] = None
    stress_unit: StressUnitOption = None
    noise_from: Annotated[Path | None, Option(help="Estimate the noise from this recording.")] = None
    channels: ChannelsOption = None
    method: Annotated[
        str | None,
        Option(help="bayes (default), regression, ispec, fixed, or dynamic (default with --recording)."),
    ] = None
    compare: Annotated[bool, Option("--compare", help="Score every method on held-out snapshots.")] = False
    n_trees: Annotated[int, Option("--trees", help="Trees in the forest of regression and ispec.")] = 500
    seed: Annotated[int, Option(help="Seed of the random numbers.")] = 0
    force: ForceOption = False


@dataclass(frozen=True)
class FieldOptions:
    points: Annotated[Path | None, Option("--at", help=f"Only these points: {POINTS_HELP}.")] = None
    std: Annotated[bool, Option("--std", help="Also write each value's standard error.")] = False
    every: Annotated[int, Option(min=1, help="Write only every Nth frame.")] = 1
    channels: ChannelsOption = None


@register_command("place", job=JOB, example="modalcore place plate.unv --sensors 8 --out sensors.csv")
def run_place(
    modes: ModesArgument,
    n_sensors: Annotated[int, Option("--sensors", min=1, help="Number of sensors, installed ones included.")],
    out: Annotated[Path, Option(help="The table of sensors to write, .csv or .parquet.")],
    options: PlacementOptions,
    as_json: JsonOption = False,
) -> None:
    """Choose where sensors should go."""
    from modalcore.workflows.reconstruction import place_sensors

    result = place_sensors(modes, out, n_sensors=n_sensors, **vars(options), stages=show_progress)
    answer = (
        f"With these sensors the expected error is {result.expected_error_percent:.3g}% of the RMS field."
    )
    table = format_table(list(result.sensors[0]), [list(row.values()) for row in result.sensors])
    print_result(as_json, vars(result), answer, table, f"Wrote {out}.")


@register_command(
    "fit", job=JOB, example="modalcore fit plate.unv --sensors sensors.csv --noise 2e-5 --out plate.mcz"
)
def run_fit(
    modes: ModesArgument,
    sensors: Annotated[Path, Option(help=f"The sensor locations: {POINTS_HELP}.")],
    out: Annotated[Path, Option(help="The reconstructor to write.")],
    options: FitOptions,
    as_json: JsonOption = False,
) -> None:
    """Fit a reconstructor to a structure's modes and its sensors."""
    from modalcore.reconstruction import DynamicReconstructor
    from modalcore.reconstruction.sensor_faults import format_sensor_faults
    from modalcore.workflows.reconstruction import fit_reconstructor

    result = fit_reconstructor(modes, sensors, out, **vars(options), stages=show_progress)
    model = result.reconstructor.model
    noise_std = result.reconstructor.noise_std
    learned_from = "random loads" if result.n_snapshots is None else f"{result.n_snapshots:,} snapshots"
    if options.recording:
        learned_from = str(options.recording)
    values = {"out": out, "method": result.method, "n_points": model.n_points, "n_modes": model.n_modes}
    values |= {"sensors": result.sensor_names, "noise_std": noise_std, "learned_from": learned_from}
    values |= {
        "quantities": result.quantities,
        "units": result.units,
        "faulty_sensors": result.faulty_sensors,
    }
    columns: dict[str, Any] = {"sensor": result.sensor_names, "noise": noise_std}
    columns |= {
        name: cells for name, cells in (("unit", result.units), ("quantity", result.quantities)) if any(cells)
    }
    if isinstance(result.reconstructor, DynamicReconstructor):
        dynamic = result.reconstructor
        values |= {
            "fs": dynamic.fs,
            "frequencies": dynamic.frequencies,
            "damping_ratios": dynamic.damping_ratios,
        }
        columns["model error, %"] = (100 * dynamic.model_error).round(1)
    lines = [
        f"Wrote {out}: {model.n_points:,} points from {len(noise_std)} sensors and {model.n_modes} modes, "
        f"by the {result.method} method, learned from {learned_from}.",
        format_table(list(columns), zip(*columns.values(), strict=True)),
        *format_sensor_faults(result.faulty_sensors),
    ]
    if comparison := result.comparison:
        values |= {"held_out_error_percent": comparison.error, "coverage": comparison.coverage}
        rows = [(name, error, comparison.coverage.get(name)) for name, error in comparison.error.items()]
        lines.append(format_table(["method", "held-out error, %", "share within the 95% band"], rows))
    print_result(as_json, values, *lines)


@register_command(
    "reconstruct", job=JOB, example="modalcore reconstruct plate.mcz readings.csv --format vtu --out results"
)
def run_reconstruct(
    model: ModelArgument,
    readings: Annotated[Path, Argument(help="A recording, or - to stream from standard input to output.")],
    out: Annotated[Path | None, Option(help="The directory for the fields and the report.")] = None,
    formats: Annotated[
        list[str] | None, Option("--format", help="csv (default), parquet, or vtu for ParaView. Repeatable.")
    ] = None,
    check: Annotated[bool, Option("--check", help="End each line of a stream with its p-value.")] = False,
    *,
    field: FieldOptions,
    reader: RecordOptions,
    force: ForceOption = False,
    as_json: JsonOption = False,
) -> None:
    """Reconstruct the whole field from a file of readings, or from a live stream."""
    from modalcore.workflows.reconstruction import reconstruct_field, stream_field

    options: dict[str, Any]
    if str(readings) == "-":
        if out or formats or reader.variable:
            raise InputError("--out, --format and --variable do not apply to a stream")
        options = vars(field) | reader.table_options | {"check": check, "fs": reader.fs, "as_json": as_json}
        options["on_ready"] = lambda names: print_notice(
            f"Ready for lines of {len(names)} readings: {', '.join(names)}"
        )
        options["on_invalid_line"] = lambda number, cause: print_notice(
            f"modalcore: warning: line {number} gives no field: {cause}"
        )
        stream_field(model, sys.stdin.buffer, sys.stdout.buffer, **options)
        return
    if not out:
        raise InputError("give --out, the directory for the results")
    options = vars(field) | reader.record_options | {"formats": formats or ["csv"], "force": force}
    result = reconstruct_field(model, readings, out, **options, stages=show_progress)
    print_result(as_json, vars(result), result.answer, f"Wrote {', '.join(result.files)} in {out}.")
