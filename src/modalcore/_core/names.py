"""Matching of channel, sensor and feature names."""

import functools
import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from modalcore._core.validation import validate_numeric_array
from modalcore.errors import InputError


@functools.lru_cache(maxsize=1 << 14)
def normalize_label(label: str) -> str:
    """Return a comparison key that ignores case, whitespace, `_`, and a hyphen that follows a letter."""
    return re.sub(r"[\s_]|(?<=[^\W\d])-(?=\w)", "", unicodedata.normalize("NFKC", label).casefold())


def find_labels(queries: Iterable[str], labels: Collection[str]) -> list[int | None]:
    """Return each query's index in `labels`, or None if it is absent or ambiguous.

    An exact match takes precedence over a match of the normalized labels.
    """
    exact: dict[str, int | None] = {}
    normalized: dict[str, int | None] = {}
    for index, label in enumerate(labels):
        key = normalize_label(label)
        exact[label] = None if label in exact else index
        normalized[key] = None if key in normalized else index
    return [exact[query] if query in exact else normalized.get(normalize_label(query)) for query in queries]


def find_label(label: str, labels: Collection[str]) -> int | None:
    """Return the index of one label, as `find_labels` does."""
    return find_labels([label], labels)[0]


def format_names(names: Collection[str], limit: int = 12) -> str:
    """Format at most `limit` names for an error message."""
    if len(names) == 0:
        return "none"
    text = ", ".join(repr(str(name)) for name in list(names)[:limit])
    return f"{text} and {len(names) - limit:,} more" if len(names) > limit else text


def _get_column_labels(data: Any) -> list[Any] | None:
    if isinstance(data, np.ndarray | np.void):
        return None if data.dtype.names is None else list(data.dtype.names)
    if isinstance(data, Mapping):
        return list(data)
    for attribute in ("column_names", "columns"):  # Arrow; pandas and Polars
        if hasattr(type(data), attribute):
            return list(getattr(data, attribute))
    return None


def _is_default_index(labels: Sequence[Any]) -> bool:
    return all(not isinstance(label, str) and label == index for index, label in enumerate(labels))


def get_column_names(data: Any) -> list[str] | None:
    """Return the column names of a DataFrame, Arrow table, mapping or structured array.

    Returns None for other types, and for pandas' default labels 0, 1, 2, ...
    """
    labels = _get_column_labels(data)
    return None if labels is None or _is_default_index(labels) else [str(label) for label in labels]


def match_names(argument: str, names: Sequence[str], expected_names: Sequence[str]) -> list[int]:
    """Return the index in `names` of each expected name, or raise an error that lists the names."""
    indices = find_labels(expected_names, names)
    missing = [name for name, index in zip(expected_names, indices, strict=True) if index is None]
    if missing:
        raise InputError(
            f"{argument} must have exactly one column for each of {format_names(expected_names)}; "
            f"missing or repeated: {format_names(missing)}; got {format_names(names)}"
        )
    matched = [index for index in indices if index is not None]
    if len(set(matched)) < len(matched) and list(names) != list(expected_names):
        raise InputError(
            f"{argument} cannot be matched by name: {format_names(expected_names)} are not distinct "
            f"among {format_names(names)}"
        )
    return matched


def align_columns(argument: str, data: Any, expected_names: Sequence[str] | None) -> Any:
    """Return labelled `data` as an array whose last axis follows `expected_names`.

    DataFrames, Arrow tables, mappings and structured arrays are matched by column name, and further
    columns are ignored. A pandas Series is one row, matched by its index; where one name is expected
    and the index lacks it, the Series is one column, matched by its name. Unlabelled data, and any
    data when `expected_names` is None, keeps its order.
    """
    if type(data) is np.ndarray and data.dtype.names is None:
        return data
    labels = _get_column_labels(data)
    if labels is None and hasattr(data, "name") and hasattr(data, "to_numpy"):
        return _align_series(argument, data, expected_names)
    if not labels or _is_default_index(labels):
        return data
    if expected_names is not None:
        names = [str(label) for label in labels]
        if names != list(expected_names):
            labels = [labels[index] for index in match_names(argument, names, expected_names)]
    if hasattr(data, "iloc"):  # one block copy, not one for each column
        return data if labels == list(data.columns) else data[labels]
    columns = [validate_numeric_array(f"column {label!r} of {argument}", data[label]) for label in labels]
    if len({column.shape for column in columns}) > 1:
        raise InputError(f"the columns of {argument} must have equal lengths")
    return np.stack(columns, axis=-1)


def _align_series(argument: str, series: Any, expected_names: Sequence[str] | None) -> Any:
    if expected_names is None:
        return series
    labels = list(getattr(series, "index", ()))
    names = [str(label) for label in labels]
    if len(expected_names) == 1 and find_label(expected_names[0], names) is None:
        if isinstance(series.name, str) and series.name:
            match_names(argument, [series.name], expected_names)
        elif len(labels) == 1 and isinstance(labels[0], str):
            match_names(argument, names, expected_names)
        return series
    if _is_default_index(labels):
        return series
    return series.iloc[match_names(argument, names, expected_names)]
