"""The tables of results that training and scoring share."""

from typing import Any

import numpy as np

from modalcore.condition.classifier import average_by_record
from modalcore.condition.novelty import Assessment, NoveltyDetector
from modalcore.workflows.condition.rows import Columns, FeatureRows


def tabulate_probabilities(rows: FeatureRows, probability: np.ndarray, states: tuple[Any, Any]) -> Columns:
    """Return one line for each record, from its rows' probabilities of the second state."""
    first_rows, record_indices = rows.group_by_record()
    scores = average_by_record(probability, record_indices)
    nearest_states = np.select(
        [scores.probability <= 0.5, scores.probability > 0.5], list(map(str, states)), ""
    )
    results = {"rows": scores.n_rows, "probability": scores.probability, "resembles": nearest_states}
    return rows.take(first_rows).tabulate_labels() | results


def assess_rows(detector: NoveltyDetector, rows: FeatureRows) -> tuple[Assessment, FeatureRows]:
    """Return the detector's assessment, and the first row of each observation for its labels."""
    _, record_indices = rows.group_by_record()
    assessment = detector.assess(
        rows.values,
        rows.environment_or_none,
        channels=rows.channel,
        records=record_indices,
        windows=rows.window,
        n_channels=rows.channel_count,
    )
    return assessment, rows if assessment.first_rows is None else rows.take(assessment.first_rows)


def tabulate_assessment(assessment: Assessment, observations: FeatureRows) -> Columns:
    """Return one line for each observation."""
    columns = observations.tabulate_labels()
    if len(np.unique(observations.window)) > 1:
        columns["window"] = observations.window
    return columns | {
        "score": assessment.scores,
        "novel": assessment.novel,
        "outside_environment": assessment.outside_environment,
    }
