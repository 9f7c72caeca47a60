"""The workflow of ``modalcore score``."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from modalcore._core.files import PathLike
from modalcore._core.names import format_names
from modalcore._core.outputs import check_output_file
from modalcore._core.progress import StageReporter
from modalcore.condition import Assessment, NoveltyDetector, StateClassifier
from modalcore.condition.channels import find_channel_indices
from modalcore.errors import InputError
from modalcore.io import write_table
from modalcore.loading import load
from modalcore.workflows.condition.options import ReadOptions, SpectralOptions
from modalcore.workflows.condition.rows import FeatureRows
from modalcore.workflows.condition.sources import read_record_rows, read_table_rows
from modalcore.workflows.condition.tables import assess_rows, tabulate_assessment, tabulate_probabilities


@dataclass(frozen=True, eq=False)
class ScoringResult:
    """The result of `score_records`.

    Attributes
    ----------
    model : StateClassifier or NoveltyDetector
        The model that was applied.
    answer : str
        The result, in a sentence.
    scores : dict of str to ndarray
        The table of results. It has ``record`` and, where known, ``time`` and ``window``. A classifier adds
        ``rows``, ``probability`` and ``resembles``; a detector ``score``, ``novel`` and
        ``outside_environment``.
    assessment : Assessment or None
        A detector's assessment.
    left_out : list of (str, str)
        Each file, channel, segment or row that could not be used, with the reason.
    """

    model: StateClassifier | NoveltyDetector
    answer: str
    scores: dict[str, np.ndarray] = field(repr=False)
    assessment: Assessment | None = field(repr=False)
    left_out: list[tuple[str, str]] = field(repr=False)


def score_records(
    model: PathLike,
    source: PathLike,
    out: PathLike | None = None,
    *,
    pattern: str | None = None,
    channels: Sequence[str] | None = None,
    fs: float | None = None,
    variable: str | None = None,
    decimal: Literal[".", ","] | None = None,
    date_order: Literal["dmy", "mdy"] | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    force: bool = False,
    stages: StageReporter | None = None,
) -> ScoringResult:
    """Score new records with a saved classifier or novelty detector.

    Parameters
    ----------
    model : path
        The saved model. It must know its recipe or its feature names.
    source : path
        Records or a feature database if the model has a recipe, and otherwise a table with its columns.
    out : path, optional
        A CSV, TSV or Parquet file for the scores.
    pattern, channels, fs, variable, decimal, date_order, encoding, sheet : optional
        The reading of files, as in `extract_features`.
    force : bool, default False
        Whether to replace a file at `out` that is not a table with the same columns.
    stages : callable, optional
        The progress reporter, as in `extract_features`.

    Returns
    -------
    ScoringResult
        One entry for each record, or for each window with a detector.

    Raises
    ------
    InputError
        If the model is of another kind, or `source` lacks its columns or all of its channels.

    Examples
    --------
    >>> from modalcore.workflows.condition import score_records
    >>> healthy = {"f1": np.random.default_rng(0).normal(4, 0.005, 40)}
    >>> mc.NoveltyDetector().fit(healthy).save("detector.mcz")
    >>> mc.io.write_table("new.csv", {"f1": [4.0, 3.9]})
    >>> score_records("detector.mcz", "new.csv").scores["novel"].tolist()
    [False, True]
    """
    reading = ReadOptions(pattern, channels, fs, variable, decimal, date_order, encoding, sheet)
    if out is not None:
        check_output_file(out, "table", inputs=[model, source], force=force)
    loaded_model = load(model)
    if not isinstance(loaded_model, (StateClassifier, NoveltyDetector)):
        raise InputError(
            f"{model} must be the classifier that compare saves, or the detector that novelty saves"
        )
    rows = read_model_rows(os.fspath(source), loaded_model, reading, stages)
    if isinstance(loaded_model, StateClassifier):
        result = _score_with_classifier(loaded_model, rows)
    else:
        assessment, observations = assess_rows(loaded_model, rows)
        scores = tabulate_assessment(assessment, observations)
        result = ScoringResult(loaded_model, assessment.answer(), scores, assessment, rows.left_out)
    if out is not None:
        write_table(out, result.scores, force=force)
    return result


def read_model_rows(
    source: str, model: StateClassifier | NoveltyDetector, reading: ReadOptions, stages: StageReporter | None
) -> FeatureRows:
    """Read the rows of the features and channels that `model` was trained on."""
    environment = (model.environment_names or []) if isinstance(model, NoveltyDetector) else []
    if model.recipe:
        (rows,) = read_record_rows(
            [source], reading, SpectralOptions(), environment=environment, recipe=model.recipe, stages=stages
        )
    elif model.feature_names:
        rows = read_table_rows(source, reading, model.feature_names, environment)
    else:
        raise InputError("the model does not know its features: train it by a command, or on a data frame")
    if model.channels:
        is_unknown = find_channel_indices(rows.channel, model.channels) < 0
        if is_unknown.all():
            raise InputError(f"{source} has none of the model's channels: {format_names(model.channels)}")
        rows = rows.drop_channels(is_unknown, "the model was not trained on it")
    return rows.drop_empty()


def _score_with_classifier(classifier: StateClassifier, rows: FeatureRows) -> ScoringResult:
    first_state, second_state = classifier.states
    probability = classifier.score_records(rows.values, np.arange(len(rows))).probability
    scores = tabulate_probabilities(rows, probability, classifier.states)
    is_second = scores["resembles"] == str(second_state)
    answer = (
        f"{is_second.sum():,} of {len(is_second):,} records resemble "
        f"{second_state!r} more than {first_state!r}."
    )
    return ScoringResult(classifier, answer, scores, None, rows.left_out)
