"""`modalcore extract`, `compare`, `novelty` and `score`."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from modalcore.cli.condition import summaries
from modalcore.cli.condition.options import ArchiveOptions, PartitionOptions, SpectralOptions, parse_names
from modalcore.cli.framework import (
    ForceOption,
    JsonOption,
    format_table,
    print_result,
    register_command,
    show_progress,
)
from modalcore.cli.options import SchedulerOption
from modalcore.workflows import condition as workflows

_SOURCE_HELP = "Records (a directory, zip or quoted wildcard), the output of extract, or a table of features."
SourceArgument = Annotated[str, typer.Argument(help=_SOURCE_HELP)]
LaterArgument = Annotated[str | None, typer.Argument(help="The second set, unless the source holds both.")]
OutOption = Annotated[Path, typer.Option(help="The directory for the report, the tables and the model.")]
ColumnsOption = Annotated[str, typer.Option(help="For a table of features: its columns, as f1,f2 or 'f*'.")]
EnvironmentOption = Annotated[str, typer.Option(help="Variables to allow for, such as temp,humidity.")]
SeedOption = Annotated[int, typer.Option(help="The random seed.")]


@register_command(
    "extract", job="Condition", example="modalcore extract archive --grid 0.05 7 100 --out features"
)
def run_extract(
    sources: Annotated[list[str], typer.Argument(help="Records: files, directories, zips or wildcards.")],
    out: Annotated[Path, typer.Option(help="The directory of Parquet parts.")],
    spectral: SpectralOptions,
    archive: ArchiveOptions,
    scheduler: SchedulerOption = None,
    drop_lost: Annotated[
        bool, typer.Option("--drop-lost", help="Go on without rows whose part and source are both lost.")
    ] = False,
    force: ForceOption = False,
    as_json: JsonOption = False,
) -> None:
    """Write the features of an archive. Run it again to resume, or to add new records."""
    options = spectral.parse() | vars(archive)
    result = workflows.extract_features(
        sources, out, **options, executor=scheduler, force=force, drop_lost=drop_lost, stages=show_progress
    )
    extraction = result.extraction
    record_count = extraction.n_records - len(extraction.skipped)
    lines = [
        f"{out} holds {extraction.n_rows:,} rows of {len(result.recipe.columns)} features from "
        f"{record_count:,} records; {extraction.n_new:,} files were read now."
    ]
    lines += [f"Skipped {name}: {cause}" for name, cause in extraction.skipped]
    lines += [f"Kept the earlier rows of {name}: {cause}" for name, cause in extraction.retained]
    if extraction.n_absent:
        lines.append(f"{extraction.n_absent:,} records are no longer in the archive; their rows are kept.")
    if extraction.left_out:
        lines.append(f"{len(extraction.left_out):,} channels were left out; --json lists them.")
    print_result(as_json, vars(extraction) | {"recipe": result.recipe}, *lines)


@register_command(
    "compare", job="Condition", example="modalcore compare before/ after/ --fs 500 --out results"
)
def run_compare(
    source: SourceArgument,
    out: OutOption,
    partition: PartitionOptions,
    spectral: SpectralOptions,
    archive: ArchiveOptions,
    later: LaterArgument = None,
    columns: ColumnsOption = "",
    environment: EnvironmentOption = "",
    n_splits: Annotated[int, typer.Option("--splits", min=4, help="The number of 75/25 splits.")] = 100,
    n_trees: Annotated[int, typer.Option("--trees", min=1, help="Trees in each forest.")] = 30,
    protocol: Annotated[
        Literal["grouped", "paper"], typer.Option(help="paper: random splits, which are optimistic.")
    ] = "grouped",
    seed: SeedOption = 0,
    force: ForceOption = False,
    as_json: JsonOption = False,
) -> None:
    """Say whether two periods or directories differ by more than ordinary variation."""
    result = workflows.compare_states(
        [source] if later is None else [source, later],
        out,
        **(vars(partition) | spectral.parse() | vars(archive)),
        columns=parse_names(columns),
        environment=parse_names(environment),
        n_splits=n_splits,
        n_trees=n_trees,
        protocol=protocol,
        seed=seed,
        force=force,
        stages=show_progress,
    )
    summary = summaries.summarize_comparison(result.comparison)
    _print_with_report(as_json, summary, summaries.format_comparison(result.comparison), result)


@register_command(
    "novelty",
    job="Condition",
    example="modalcore novelty modes.csv --columns 'f*' --environment temp --before 2024-06-01 --out new",
)
def run_novelty(
    source: Annotated[str, typer.Argument(help=f"The healthy data. {_SOURCE_HELP}")],
    out: OutOption,
    partition: PartitionOptions,
    spectral: SpectralOptions,
    archive: ArchiveOptions,
    later: LaterArgument = None,
    columns: ColumnsOption = "",
    environment: EnvironmentOption = "",
    false_alarm_rate: Annotated[float, typer.Option(help="The fraction of healthy data to flag.")] = 0.01,
    seed: SeedOption = 0,
    force: ForceOption = False,
    as_json: JsonOption = False,
) -> None:
    """Learn from a healthy period, and flag later records that are unlike it, if any are given."""
    result = workflows.detect_novelty(
        [source] if later is None else [source, later],
        out,
        **(vars(partition) | spectral.parse() | vars(archive)),
        columns=parse_names(columns),
        environment=parse_names(environment),
        false_alarm_rate=false_alarm_rate,
        seed=seed,
        force=force,
        stages=show_progress,
    )
    summary = summaries.summarize_assessment(result.detector, result.assessment, result.is_new)
    _print_with_report(as_json, summary | {"n_healthy": (~result.is_new).sum()}, summary["answer"], result)


@register_command(
    "score", job="Condition", example="modalcore score results/classifier.mcz new/ --fs 500 --out a.csv"
)
def run_score(
    model: Annotated[Path, typer.Argument(help="The classifier from compare, or the detector from novelty.")],
    source: SourceArgument,
    archive: ArchiveOptions,
    out: Annotated[Path | None, typer.Option(help="A CSV or Parquet file for the scores.")] = None,
    force: ForceOption = False,
    as_json: JsonOption = False,
) -> None:
    """Score new records with a saved classifier or novelty detector."""
    result: Any = workflows.score_records(
        model, source, out, **vars(archive), force=force, stages=show_progress
    )
    if result.assessment is None:
        summary = {"answer": result.answer, "states": result.model.states}
    else:
        summary = summaries.summarize_assessment(result.model, result.assessment)
    rows = list(zip(*result.scores.values(), strict=True))
    records = [dict(zip(result.scores, row, strict=True)) for row in rows]
    print_result(
        as_json,
        summary | {"records": records, "left_out": result.left_out},
        result.answer,
        f"The scores are in {out}." if out else format_table(list(result.scores), rows),
        *summaries.format_left_out(result.left_out),
    )


def _print_with_report(as_json: bool, summary: dict[str, Any], text: str, result: Any) -> None:
    print_result(
        as_json,
        summary | {"left_out": result.left_out, "report": result.report_path},
        text,
        *summaries.format_left_out(result.left_out),
        f"The report is {result.report_path}",
    )
