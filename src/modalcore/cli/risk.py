"""Commands that rank a study's sensor layouts, fit a decision rule, and judge measured modes."""

from pathlib import Path
from typing import Annotated, Any, cast

import typer

from modalcore.cli.framework import (
    ForceOption,
    JsonOption,
    format_table,
    print_notice,
    print_result,
    register_command,
    show_progress,
)
from modalcore.cli.options import SchedulerOption, TextOptions, split_names
from modalcore.report.risk import (
    CALIBRATION_NOTE,
    LAYOUT_HEADER,
    build_layout_row,
    convert_to_records,
    summarize_ranking,
)

StudyArgument = Annotated[Path, typer.Argument(metavar="STUDY", help="A study, as a TOML file.")]
SeedOption = Annotated[int, typer.Option(help="The seed of the simulated measurements.")]
SamplesOption = Annotated[  # a float, so that 1e6 can be typed
    float, typer.Option("--samples", min=1000, metavar="N", help="Simulated measurements for each layout.")
]
SensorsOption = Annotated[
    str | None,
    typer.Option(help="Candidates' names, or their numbers from 0, separated by commas.", show_default="all"),
]
TemperatureOption = Annotated[
    str | None, typer.Option(help="The table's column of temperatures.", show_default="temperature")
]


@register_command(
    "rank-layouts", job="Risk", example="modalcore rank-layouts examples/truss-bridge.toml --out results"
)
def rank_layouts(
    path: StudyArgument,
    out: Annotated[
        Path | None,
        typer.Option(help="A directory for report.html and layouts.csv. A killed run resumes from it."),
    ] = None,
    n_samples: SamplesOption = 200_000,
    rule: Annotated[str, typer.Option(help="bayes, map, or a --method of fit-rule.")] = "bayes",
    max_sensors: Annotated[int | None, typer.Option(help="The most sensors in a layout.")] = None,
    seed: SeedOption = 0,
    scheduler: SchedulerOption = None,
    force: ForceOption = False,
    as_json: JsonOption = False,
) -> None:
    """Rank a study's sensor layouts by expected cost, and say whether monitoring pays."""
    from modalcore.workflows import risk as workflows

    result = workflows.rank_layouts(
        path,
        out=out,
        n_samples=cast(int, n_samples),
        rule=cast(Any, rule),
        max_sensors=max_sensors,
        seed=seed,
        executor=scheduler,
        force=force,
        stages=show_progress,
    )
    ranking = result.ranking
    summary = summarize_ranking(result.study, ranking)
    rows = [build_layout_row(result.study, ranking, risk) for risk in ranking.best_by_count.values()]
    lines = ["\nThe best layout for each number of sensors:", format_table(LAYOUT_HEADER, rows)]
    if result.report_path:
        lines.append(f"Report: {result.report_path}")
    print_result(as_json, summary, summary["answer"], CALIBRATION_NOTE, *lines)


@register_command(
    "fit-rule",
    job="Risk",
    example="modalcore fit-rule examples/cantilever.toml --sensors node2_y,node4_y --out rule.mcz",
)
def fit_rule(
    path: StudyArgument,
    out: Annotated[Path, typer.Option(help="The file to save the rule in.")],
    sensors: SensorsOption = None,
    baseline: Annotated[
        Path | None,
        typer.Option(help="A table of the healthy structure's identified modes, to calibrate on."),
    ] = None,
    temperature: TemperatureOption = None,
    method: Annotated[str, typer.Option(help="exact, mixture, knn, kde, logistic or forest.")] = "exact",
    criterion: Annotated[
        str, typer.Option(help="cost (least expected cost) or map (most probable).")
    ] = "cost",
    features: Annotated[
        str | None, typer.Option(help="Features to learn from, separated by commas.", show_default="all")
    ] = None,
    seed: SeedOption = 0,
    *,
    text_options: TextOptions,
    force: ForceOption = False,
    as_json: JsonOption = False,
) -> None:
    """Make a decision rule for one layout, and save it for `judge`."""
    from modalcore.workflows import risk as workflows

    result = workflows.fit_rule(
        path,
        out=out,
        sensors=split_names(sensors),
        baseline=baseline,
        temperature=temperature,
        method=cast(Any, method),
        criterion=cast(Any, criterion),
        features=split_names(features),
        seed=seed,
        force=force,
        stages=show_progress,
        **text_options.table_options,
    )
    risk = result.risk
    n_baseline_rows = result.rule.n_baseline_rows
    calibration = "It allows for model error: --baseline calibrates it, and lowers its cost."
    if n_baseline_rows:
        calibration = f"It is calibrated on {n_baseline_rows:,} healthy identifications."
    if result.rule.uses_temperature:
        calibration += " It corrects for temperature."
    elif n_baseline_rows:
        calibration += " They have no temperatures, so the rule holds only for the seasons that they span."
    figures = {name: value for name, value in vars(risk).items() if isinstance(value, float)}
    print_result(
        as_json,
        {"rule": out, "sensors": result.rule.sensor_names, "n_baseline_rows": n_baseline_rows, **figures},
        f"Saved the {method} rule for {', '.join(result.rule.sensor_names)} as {out}.",
        calibration,
        f"On simulated measurements its expected cost is {risk.value:.4g} ± {risk.std_error:.2g} without the "
        f"sensors, with {risk.false_alarm_rate:.2%} false alarms and {risk.miss_rate:.2%} of damage missed.",
    )


@register_command("judge", job="Risk", example="modalcore judge rule.mcz modes.csv --out verdicts.csv")
def judge_modes(
    path: Annotated[
        Path, typer.Argument(metavar="RULE", help="A saved rule, or a study (.toml) for its exact rule.")
    ],
    modes: Annotated[
        Path, typer.Argument(help="A table of identified modes: frequency, then a column for each sensor.")
    ],
    sensors: SensorsOption = None,
    temperature: TemperatureOption = None,
    accumulate: Annotated[
        int, typer.Option(min=1, metavar="N", help="Judge each measurement from the last N, in table order.")
    ] = 1,
    out: Annotated[Path | None, typer.Option(help="A CSV or Parquet file for the verdicts.")] = None,
    *,
    text_options: TextOptions,
    force: ForceOption = False,
    as_json: JsonOption = False,
) -> None:
    """Judge measured modes: the probability of damage, whether to raise an alarm, and where to look."""
    from modalcore.workflows import risk as workflows

    result = workflows.judge_modes(
        path,
        modes,
        sensors=split_names(sensors),
        temperature=temperature,
        accumulate=accumulate,
        out=out,
        force=force,
        stages=show_progress,
        **text_options.table_options,
    )
    for name, reason in result.not_judged.items():
        print_notice(f"modalcore: warning: {name} was not judged: {reason}")
    lines = [f"Alarm on {result.n_alarms} of {result.n_judged} measurements."]
    if result.not_judged:
        lines[0] += f" Not judged: {len(result.not_judged)}."
    for fault, count in result.fault_counts.items():
        lines.append(f"Sensor fault in {count} of them, which were judged without that sensor: {fault}.")
    if result.n_unexplained:
        lines.append(
            f"The model explains {result.n_unexplained} of them neither as healthy nor as damaged, so those "
            "verdicts cannot be trusted: check the model's healthy frequencies, its noise and the sensors."
        )
    verdicts = convert_to_records(result.verdicts)
    hidden_prefixes = ("cost",) if result.fault_counts else ("cost", "faulty")
    keys = [key for key in result.verdicts if not key.startswith(hidden_prefixes)]
    header = [key.replace("_", " ") for key in keys]
    table = format_table(header, ([verdict[key] for key in keys] for verdict in verdicts))
    summary = {"n_alarms": result.n_alarms, "verdicts": verdicts, "not_judged": result.not_judged}
    print_result(as_json, summary, *lines, "", table)
