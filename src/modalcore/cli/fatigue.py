"""`modalcore fatigue`. Each option has the name of its workflow's argument."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from modalcore.cli.framework import (
    ForceOption,
    JsonOption,
    format_table,
    print_result,
    register_command,
    show_progress,
)
from modalcore.cli.options import RecordOptions
from modalcore.cli.reconstruction import JOB, POINTS_HELP, ChannelsOption, ModelArgument, StressUnitOption

curve_option = partial(Option, rich_help_panel="S-N curve")


@dataclass(frozen=True)
class CurveOptions:
    reference_range: Annotated[
        float, curve_option(help="The stress range that fails after --reference-cycles: the detail category.")
    ]
    curve_unit: Annotated[str, curve_option(help="The unit of that range, and of the results.")] = "MPa"
    slope: Annotated[float, curve_option(help="The exponent m.")] = 3.0
    reference_cycles: Annotated[float, curve_option(help="The cycles at the reference range.")] = 2e6
    knee_cycles: Annotated[float | None, curve_option(help="The cycles at the knee. Default: no knee.")] = (
        None
    )
    lower_slope: Annotated[float | None, curve_option(help="The exponent beyond it. Default: 2m - 1.")] = None
    cutoff_cycles: Annotated[float | None, curve_option(help="Ranges with a longer life do no damage.")] = (
        None
    )


@dataclass(frozen=True)
class FatigueOptions(RecordOptions):
    component: Annotated[
        str | None, Option(help="The stresses to count, such as stress_xx. Default: each normal stress.")
    ] = None
    stress_unit: StressUnitOption = None
    youngs_modulus: Annotated[float | None, Option(help="Count strain times this, in the curve's unit.")] = (
        None
    )
    stress_concentration: Annotated[float, Option(help="A factor on all stresses.")] = 1.0
    points: Annotated[Path | None, Option("--at", help=f"Only these points: {POINTS_HELP}.")] = None
    n_hot_spots: Annotated[int, Option("--hot-spots", min=1, help="The most hot spots to report.")] = 5
    min_spacing: Annotated[
        float | None, Option(min=0, help="The least distance between them. Default: 5% of the model's size.")
    ] = None
    channels: ChannelsOption = None
    force: ForceOption = False


@register_command(
    "fatigue", job=JOB, example="modalcore fatigue tower.mcz readings.csv --reference-range 71 --out fatigue"
)
def run_fatigue(
    model: ModelArgument,
    readings: Annotated[Path, Argument(help="A recording of the reconstructor's sensors.")],
    out: Annotated[Path, Option(help="The directory for the damage map and the report.")],
    formats: Annotated[
        list[str] | None, Option("--format", help="csv (default), parquet, or vtu for ParaView. Repeatable.")
    ] = None,
    *,
    curve: CurveOptions,
    options: FatigueOptions,
    as_json: JsonOption = False,
) -> None:
    """Count a recording's fatigue damage at every point, and find the hot spots."""
    from modalcore.workflows.reconstruction import assess_fatigue

    arguments: dict[str, Any] = vars(curve) | vars(options) | {"formats": formats or ["csv"]}
    result = assess_fatigue(model, readings, out, **arguments, stages=show_progress)
    table = format_table(
        ["node", "component", "damage", f"largest range, {result.unit}", "life, years"],
        [
            (str(spot.node), spot.component, spot.damage, spot.max_range, spot.life_years)
            for spot in result.hot_spots
        ],
    )
    print_result(as_json, vars(result), result.answer, table, f"Wrote {', '.join(result.files)} in {out}.")
