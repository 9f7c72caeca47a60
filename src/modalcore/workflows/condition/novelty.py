"""The workflow of ``modalcore novelty``."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from pathlib import Path
from typing import Any, Literal

import numpy as np

from modalcore import report
from modalcore._core.files import PathLike
from modalcore._core.outputs import stage_output_directory
from modalcore._core.progress import StageReporter, report_stage
from modalcore.condition import Assessment, NoveltyDetector
from modalcore.io import write_table
from modalcore.workflows.condition.options import ReadOptions, SpectralOptions, list_names, list_paths
from modalcore.workflows.condition.partition import Partition
from modalcore.workflows.condition.rows import FeatureRows
from modalcore.workflows.condition.sources import read_sources, read_two_states
from modalcore.workflows.condition.tables import assess_rows, tabulate_assessment


@dataclass(frozen=True, eq=False)
class NoveltyResult:
    """The result of `detect_novelty`.

    Attributes
    ----------
    detector : NoveltyDetector
        The detector, fitted on the first state.
    assessment : Assessment
        Its assessment of the observations of both states.
    is_new : ndarray of bool, shape (n_observations,)
        Whether each observation is in the second state, which was not trained on.
    scores : dict of str to ndarray
        The columns of scores.csv, with one entry for each observation.
    left_out : list of (str, str)
        Each file, channel, segment or row that could not be used, with the reason.
    report_path : Path
        The HTML report.
    """

    detector: NoveltyDetector
    assessment: Assessment
    is_new: np.ndarray = field(repr=False)
    scores: dict[str, np.ndarray] = field(repr=False)
    left_out: list[tuple[str, str]] = field(repr=False)
    report_path: Path


def detect_novelty(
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
    false_alarm_rate: float = 0.01,
    seed: int = 0,
    force: bool = False,
    stages: StageReporter | None = None,
) -> NoveltyResult:
    """Fit a detector on a healthy period, flag later observations that are unlike it, and write a report.

    Parameters
    ----------
    sources : path, or a pair of paths
        The healthy data and the data to check, as the two states of `compare_states`. One source that
        is not divided is all healthy: the detector is only fitted and saved.
    out : path
        The directory for report.html, detector.mcz, scores.csv and left_out.csv.
    before, after, first, second, first_rows, label, columns : optional
        The division of one source, and a table's features, as in `compare_states`. Cells may be empty.
    environment : str or sequence of str, optional
        The table columns, or the records' environment variables, that drive ordinary variation.
    features, frequencies, grid, n_peaks, band, segment_seconds, window_seconds : optional
        The features of records, as in `extract_features`.
    pattern, channels, fs, variable, decimal, date_order, encoding, sheet : optional
        The reading of files, as in `extract_features`.
    false_alarm_rate, seed : optional
        As in `modalcore.NoveltyDetector`.
    force : bool, default False
        Whether to replace files in `out` that an earlier run did not write.
    stages : callable, optional
        The progress reporter, as in `extract_features`.

    Returns
    -------
    NoveltyResult
        The detector and its assessment.

    Raises
    ------
    InputError
        If there are fewer than 30 healthy observations, the options conflict, or `out` holds
        other results. Nothing is written then.

    Examples
    --------
    >>> from modalcore.workflows.condition import detect_novelty
    >>> frequency = np.repeat([4.0, 3.9], [40, 2]) + np.random.default_rng(0).normal(0, 0.005, 42)
    >>> mc.io.write_table("modes.csv", {"f1": frequency})
    >>> result = detect_novelty("modes.csv", "alarms", columns="f1", first_rows=40)
    >>> result.assessment.novel[result.is_new].tolist()
    [True, True]
    """
    reading = ReadOptions(pattern, channels, fs, variable, decimal, date_order, encoding, sheet)
    spectral = SpectralOptions(frequencies, grid, n_peaks, band, segment_seconds, window_seconds, features)
    partition = Partition(before, after, first, second, first_rows, label)
    paths = list_paths(sources)
    detector = NoveltyDetector(false_alarm_rate, seed=seed)
    with stage_output_directory(out, "novelty", inputs=paths, force=force) as directory:
        names: dict[str, Any] = {"columns": list_names(columns), "environment": list_names(environment)}
        if len(paths) == 1 and not partition.rule_count:
            healthy_state = paths[0]
            new_state = "nothing"
            (rows,) = read_sources(paths, reading, spectral, **names, partition=partition, stages=stages)
            rows = replace(rows, state=np.full(len(rows), healthy_state)).drop_empty().sort_by_time()
        else:
            rows, (healthy_state, new_state) = read_two_states(
                paths, partition, reading, spectral, **names, stages=stages
            )
        fit_detector(detector, rows.take(rows.state == healthy_state), stages)
        assessment, observations = assess_rows(detector, rows)
        is_new = observations.state != healthy_state
        scores = tabulate_assessment(assessment, observations)
        detector.save(directory / "detector.mcz")
        write_table(directory / "scores.csv", scores)
        write_table(directory / "left_out.csv", rows.tabulate_left_out())
        report.novelty_report(
            detector,
            assessment,
            is_new,
            times=observations.times_or_none,
            environment=observations.environment_or_none,
            left_out=rows.left_out,
            inputs={
                "Healthy": healthy_state,
                "Checked": new_state,
                "Features": rows.feature_names,
                "Source": paths,
                "Environment": rows.environment_names or "none",
            },
        ).save(directory / "report.html")
    return NoveltyResult(detector, assessment, is_new, scores, rows.left_out, Path(out, "report.html"))


def fit_detector(detector: NoveltyDetector, rows: FeatureRows, stages: StageReporter | None) -> None:
    """Fit `detector` on healthy rows, with their labels, names and recipe."""
    with report_stage(stages, "Learning the healthy state") as progress:
        detector.fit(
            rows.values,
            rows.environment_or_none,
            channels=rows.channel,
            records=rows.record,
            windows=rows.window,
            recipe=rows.recipe,
            feature_names=rows.feature_names,
            environment_names=rows.environment_names,
            progress=progress,
        )
