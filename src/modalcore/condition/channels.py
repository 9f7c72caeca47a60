"""Matching of the channel labels of feature rows."""

import warnings
from collections.abc import Sequence

import numpy as np

from modalcore._core.names import format_names, normalize_label
from modalcore.condition.inputs import group_rows
from modalcore.errors import InputError


def normalize_labels(labels: np.ndarray) -> np.ndarray:
    """Return the comparison key of each label, which ignores case, spaces and underscores."""
    distinct_labels, indices = np.unique(labels, return_inverse=True)
    return np.array([normalize_label(label) for label in distinct_labels.tolist()], str)[indices]


def list_channels(labels: np.ndarray | None) -> list[str]:
    """Return the first spelling of each channel among the rows' labels, or nothing if all are empty."""
    if labels is None:
        return []
    first_rows, _ = group_rows(normalize_labels(labels))
    channels = labels[first_rows].tolist()
    return channels if any(channels) else []


def find_channel_indices(labels: np.ndarray, channels: Sequence[str]) -> np.ndarray:
    """Return the index in `channels` of each row's label, or -1 if it is absent."""
    index_by_key = {normalize_label(channel): index for index, channel in enumerate(channels)}
    distinct_labels, indices = np.unique(labels, return_inverse=True)
    distinct_indices = [index_by_key.get(normalize_label(label), -1) for label in distinct_labels.tolist()]
    return np.array(distinct_indices, np.int64)[indices]


def match_model_channels(labels: np.ndarray, channels: Sequence[str]) -> np.ndarray:
    """As `find_channel_indices`, with a warning if some labels are absent and an error if all are."""
    indices = find_channel_indices(labels, channels)
    unknown_channels = dict.fromkeys(labels[indices < 0].tolist())
    if unknown_channels and (indices < 0).all():
        raise InputError(
            f"channels must include one of the model's channels, {format_names(channels)}, "
            f"got {format_names(unknown_channels)}"
        )
    if unknown_channels:
        warnings.warn(
            f"channels that the model was not trained on are left out: {format_names(unknown_channels)}",
            stacklevel=3,
        )
    return indices
