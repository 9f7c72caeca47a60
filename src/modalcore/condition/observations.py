"""The averaging of a record's channels into one observation.

Each channel is taken relative to its own healthy mean, so a missing channel does not make a record novel.
"""

import numpy as np

from modalcore.condition.channels import find_channel_indices, list_channels, match_model_channels
from modalcore.condition.inputs import average_groups, encode_categories, group_rows
from modalcore.condition.schema import FeatureSchema, LabelledFeatures
from modalcore.errors import InputError


def compute_channel_means(rows: LabelledFeatures) -> tuple[list[str], np.ndarray]:
    """Return the channels of `rows`, and their mean features, shape (n_channels, n_features)."""
    channels = list_channels(rows.channels)
    means = np.empty((len(channels), rows.values.shape[1]))
    if rows.channels is not None:
        channel_indices = find_channel_indices(rows.channels, channels)
        for index in range(len(channels)):
            values = rows.values[channel_indices == index]
            means[index] = np.nansum(values, axis=0, dtype=float) / np.isfinite(values).sum(axis=0).clip(1)
    return channels, means


def compute_observations(
    rows: LabelledFeatures, schema: FeatureSchema, channel_means: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each record's or window's mean deviation from `channel_means`, first row and channel count."""
    if len(rows.values) == 0:
        return rows.values, np.empty(0, np.int64), np.empty(0, np.int64)
    if rows.channels is None:
        observations, first_rows = _average_unlabelled_channels(rows, schema, channel_means)
        return observations, first_rows, np.full(len(first_rows), len(channel_means))
    deviations, groups, first_rows = _group_deviations(rows, schema, channel_means)
    return average_groups(deviations, groups), first_rows, np.bincount(groups)


def _group_deviations(
    rows: LabelledFeatures, schema: FeatureSchema, channel_means: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the known channels' rows less their means, their observations, and the first row of each."""
    channel_indices = match_model_channels(np.asarray(rows.channels), schema.channels)
    known_rows = np.flatnonzero(channel_indices >= 0)
    channel_indices = channel_indices[known_rows]
    if rows.records is None and schema.recipe is None:  # each row of a plain table is its own record
        rows = rows._replace(records=np.arange(len(rows.values)))
    rows = rows.take(known_rows)
    first_rows, groups = _group_by_record_and_window(rows)
    if schema.recipe is not None and (rows.records is None or rows.windows is None):
        distinct_count = len(np.unique(groups * len(channel_means) + channel_indices))
        if distinct_count < len(groups):
            raise InputError(
                "channels must not repeat within an observation: label each row with records= and windows="
            )
    return rows.values - channel_means[channel_indices], groups, known_rows[first_rows]


def _average_unlabelled_channels(
    rows: LabelledFeatures, schema: FeatureSchema, channel_means: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Average observations that hold every channel, whose mean does not depend on the channels' order."""
    first_rows, groups = _group_by_record_and_window(rows)
    lacks_windows = schema.recipe is not None and schema.recipe.window_seconds and rows.windows is None
    if lacks_windows or (np.bincount(groups) != len(channel_means)).any() or np.isnan(rows.values).any():
        raise schema.make_unlabelled_error(f"{len(groups):,} rows")
    return average_groups(rows.values, groups) - channel_means.mean(axis=0), first_rows


def _group_by_record_and_window(rows: LabelledFeatures) -> tuple[np.ndarray, np.ndarray]:
    keys = np.zeros(len(rows.values), np.int64)
    for argument, labels in (("records", rows.records), ("windows", rows.windows)):
        if labels is not None:
            distinct_labels, indices = encode_categories(argument, labels, len(keys))
            keys = keys * len(distinct_labels) + indices
    return group_rows(keys)


def estimate_channel_covariance(
    rows: LabelledFeatures, schema: FeatureSchema, channel_means: np.ndarray
) -> np.ndarray:
    """Return the covariance of a channel's row about its observation, shape (n_features, n_features)."""
    deviations, groups, _ = _group_deviations(rows, schema, channel_means)
    residuals = np.nan_to_num(deviations - average_groups(deviations, groups)[groups])
    return residuals.T @ residuals / max(len(groups) - groups.max() - 1, 1)
