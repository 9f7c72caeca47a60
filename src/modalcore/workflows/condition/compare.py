"""The workflow of ``modalcore compare``."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import Any, Literal

import numpy as np

from modalcore import condition, report
from modalcore._core.files import PathLike
from modalcore._core.outputs import stage_output_directory
from modalcore._core.progress import StageReporter, report_stage
from modalcore.condition import StateComparison
from modalcore.io import write_table
from modalcore.workflows.condition.options import ReadOptions, SpectralOptions, list_names, list_paths
from modalcore.workflows.condition.partition import Partition, StateNames
from modalcore.workflows.condition.rows import FeatureRows
from modalcore.workflows.condition.sources import read_two_states
from modalcore.workflows.condition.tables import tabulate_probabilities


@dataclass(frozen=True, eq=False)
class StateComparisonResult:
    """The result of `compare_states`.

    Attributes
    ----------
    comparison : StateComparison
        The verdict, its evidence and the classifier.
    left_out : list of (str, str)
        Each file, channel, segment or row that could not be used, with the reason.
    report_path : Path
        The HTML report.
    """

    comparison: StateComparison
    left_out: list[tuple[str, str]] = field(repr=False)
    report_path: Path


def compare_states(
    sources: PathLike | Sequence[PathLike],
    out: PathLike,
    *,
    before: date | np.datetime64 | str | None = None,
    after: date | np.datetime64 | str | None = None,
    first: str | None = None,
    second: str | None = None,
    first_rows: int | None = None,
    label: str | None = None,
    columns: str | Sequence[str] | None = None,
    environment: str | Sequence[str] | None = None,
    features: Literal["modes", "relative_psd", "psd"] | None = None,
    frequencies: Sequence[float] | None = None,
    grid: tuple[float, float, int] | None = None,
    n_peaks: int | None = None,
    band: tuple[float, float] | None = None,
    segment_seconds: float | None = None,
    window_seconds: float | None = None,
    pattern: str | None = None,
    channels: Sequence[str] | None = None,
    fs: float | None = None,
    variable: str | None = None,
    decimal: Literal[".", ","] | None = None,
    date_order: Literal["dmy", "mdy"] | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    n_splits: int = 100,
    n_trees: int = 30,
    protocol: Literal["grouped", "paper"] = "grouped",
    seed: int = 0,
    force: bool = False,
    stages: StageReporter | None = None,
) -> StateComparisonResult:
    """Test whether two periods or sources differ by more than ordinary variation, and write a report.

    Parameters
    ----------
    sources : path, or a pair of paths
        One source for each state, or one that `before`, `after`, `first`, `second`, `first_rows` or `label`
        divides. A source is a directory, zip or wildcard of records, a feature database, or a table.
    out : path
        The directory for report.html, classifier.mcz, records.csv, features.csv and left_out.csv.
    before, after : date or str, optional
        The end of the first state and the start of the second. Each defaults to the other.
    first, second : str, optional
        Wildcards for each state's record names. Each defaults to all other records.
    first_rows : int, optional
        The number of a table's rows in the first state.
    label : str, optional
        The table column that holds each row's state.
    columns : str or sequence of str, optional
        The names or wildcards of the feature columns, if the sources are tables.
    environment : str or sequence of str, optional
        The table columns, or the records' environment variables, that drive ordinary variation.
    features, frequencies, grid, n_peaks, band, segment_seconds, window_seconds : optional
        The features of records, as in `extract_features`.
    pattern, channels, fs, variable, decimal, date_order, encoding, sheet : optional
        The reading of files, as in `extract_features`.
    n_splits, n_trees, protocol, seed : optional
        As in `modalcore.compare_states`.
    force : bool, default False
        Whether to replace files in `out` that an earlier comparison did not write.
    stages : callable, optional
        The progress reporter, as in `extract_features`.

    Returns
    -------
    StateComparisonResult
        The comparison, and the path of its report.

    Raises
    ------
    InputError
        If the options do not give two states, or `out` holds other results. Nothing is written then.

    Examples
    --------
    >>> from modalcore.workflows.condition import compare_states
    >>> frequency = np.repeat([4.0, 3.9], 60) + np.random.default_rng(0).normal(0, 0.005, 120)
    >>> mc.io.write_table("modes.csv", {"f1": frequency})
    >>> result = compare_states("modes.csv", "results", columns="f1", first_rows=60, n_splits=4, n_trees=4)
    >>> result.comparison.outcome
    'changed'
    """
    reading = ReadOptions(pattern, channels, fs, variable, decimal, date_order, encoding, sheet)
    spectral = SpectralOptions(frequencies, grid, n_peaks, band, segment_seconds, window_seconds, features)
    partition = Partition(before, after, first, second, first_rows, label)
    paths = list_paths(sources)
    with stage_output_directory(out, "compare", inputs=paths, force=force) as directory:
        rows, states = read_two_states(
            paths,
            partition,
            reading,
            spectral,
            columns=list_names(columns),
            environment=list_names(environment),
            stages=stages,
        )
        comparison = compare_rows(
            rows, states, stages, n_splits=n_splits, n_trees=n_trees, protocol=protocol, seed=seed
        )
        write_comparison_files(directory, comparison, rows)
        report.comparison_report(
            comparison,
            times=rows.times_or_none,
            left_out=rows.left_out,
            inputs={"Source": paths, "Environment": rows.environment_names or "none"},
            settings={"Seed": seed},
        ).save(directory / "report.html")
    return StateComparisonResult(comparison, rows.left_out, Path(out, "report.html"))


def compare_rows(
    rows: FeatureRows, states: StateNames, stages: StageReporter | None, **options: Any
) -> StateComparison:
    """Hold out whole records, or contiguous ranges for the rows of a table or if a state has only one."""
    first_rows, record_indices = rows.group_by_record()
    record_counts = np.bincount(rows.state[first_rows] == states[1], minlength=2)
    has_groups = (rows.recipe is not None or len(first_rows) < len(rows)) and record_counts.min() > 1
    with report_stage(stages, f"Training forests on {len(rows.feature_names)} features") as progress:
        return condition.compare_states(
            rows.values,
            rows.state,
            environment=rows.environment_or_none,
            groups=record_indices if has_groups else None,
            times=rows.times_or_none,
            states=states,
            recipe=rows.recipe,
            channels=rows.channel,
            feature_names=rows.feature_names,
            progress=progress,
            **options,
        )


def write_comparison_files(directory: Path, comparison: StateComparison, rows: FeatureRows) -> None:
    """Write the classifier and the three tables."""
    comparison.classifier.save(directory / "classifier.mcz")
    record_columns = tabulate_probabilities(rows, comparison.forest.probability, comparison.states)
    feature_columns = {
        "feature": np.array(rows.feature_names),
        "fisher_ratio": comparison.fisher_ratios,
        "importance": comparison.forest.importances,
        "shift": comparison.shifts.shift,
        "std_error": comparison.shifts.std_error,
        "ordinary": comparison.shifts.ordinary,
        "unit": np.full(len(rows.feature_names), "percent" if comparison.shifts.is_relative else "feature"),
    }
    write_table(directory / "records.csv", record_columns)
    write_table(directory / "features.csv", feature_columns)
    write_table(directory / "left_out.csv", rows.tabulate_left_out())
