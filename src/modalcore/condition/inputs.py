"""Validation of feature matrices and of their row labels."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from modalcore._core.names import align_columns, get_column_names
from modalcore._core.validation import check_memory, check_shape, validate_float_array, validate_int
from modalcore.errors import InputError

_MAX_LISTED_ROWS = 5


def get_input_names(data: Any) -> list[str] | None:
    """Return the column names of a table or the name of a Series, or None for unlabelled data."""
    names = get_column_names(data)
    series_name = getattr(data, "name", None)
    if names is None and isinstance(series_name, str) and series_name:
        return [series_name]
    return names


def validate_names(argument: str, names: Any, column_count: int | None = None) -> list[str] | None:
    """Return `names` as a new list of strings, or None if it is None."""
    if names is None:
        return None
    if isinstance(names, str) or not hasattr(names, "__len__") or column_count not in (None, len(names)):
        raise InputError(f"{argument} must be a sequence with one name for each column, got {names!r}")
    return [str(name) for name in names]


def validate_matrix(
    argument: str,
    data: Any,
    row_count: int | None = None,
    column_count: int | None = None,
    names: Sequence[str] | None = None,
) -> np.ndarray:
    """Return `data` as a float matrix, with labelled columns in the order of `names`.

    A 1-D array is one row if `column_count` exceeds 1, and otherwise one column.
    """
    matrix = validate_float_array(argument, align_columns(argument, data, names))
    if matrix.ndim < 2:
        matrix = matrix.reshape((-1, 1) if column_count in (1, None) else (1, -1))
    check_shape(argument, matrix, ("n_rows" if row_count is None else row_count, column_count or "n_columns"))
    check_memory(argument, matrix.nbytes)
    validate_int(f"the number of columns in {argument}", matrix.shape[1])
    return matrix


def check_finite(**matrices: np.ndarray) -> None:
    """Raise an error that gives the index of the first NaN or infinity."""
    for argument, matrix in matrices.items():
        validate_float_array(argument, matrix, finite=True)


def find_finite_rows(**matrices: np.ndarray) -> np.ndarray:
    """Return a mask of the rows that are finite in every matrix, with a warning if any is not."""
    masks = {argument: np.isfinite(matrix) for argument, matrix in matrices.items()}
    is_finite = np.logical_and.reduce([mask.all(axis=1) for mask in masks.values()])
    if is_finite.all():
        return is_finite
    for argument, mask in masks.items():
        empty_columns = np.flatnonzero(~mask.any(axis=0))
        if len(empty_columns):
            raise InputError(f"column {empty_columns[0]} of {argument} holds no finite number: remove it")
    excluded_rows = np.flatnonzero(~is_finite)
    listing = ", ".join(map(str, excluded_rows[:_MAX_LISTED_ROWS]))
    if len(excluded_rows) > _MAX_LISTED_ROWS:
        listing += ", ..."
    warnings.warn(
        f"{len(excluded_rows):,} of {len(is_finite):,} rows hold a NaN or an infinity "
        f"and are left out: {listing}",
        stacklevel=3,
    )
    return is_finite


def find_rows_with_features(features: np.ndarray, **matrices: np.ndarray) -> np.ndarray:
    """As `find_finite_rows`, except that one finite value of `features` is enough."""
    has_feature = np.isfinite(features).any(axis=1, keepdims=True)
    if len(features) and not has_feature.any():
        raise InputError("features must hold a finite number, got none")
    return find_finite_rows(features=np.where(has_feature, 0.0, np.nan), **matrices)


def check_not_infinite(**matrices: np.ndarray) -> None:
    """Raise an error that gives the index of the first infinity. NaN marks a missing value."""
    for argument, matrix in matrices.items():
        if np.isinf(matrix).any():
            validate_float_array(argument, np.where(np.isnan(matrix), 0, matrix), finite=True)


def encode_categories(argument: str, values: ArrayLike, row_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted distinct values (numbers, text or times), and each row's index among them."""
    array = np.asarray(values)
    check_shape(argument, array, (row_count,))
    try:
        missing_rows = np.flatnonzero(array != array)
        if len(missing_rows):
            row = missing_rows[0]
            raise InputError(f"{argument} must have a value for every row, got {array[row]} in row {row}")
        return np.unique(array, return_inverse=True)
    except TypeError as error:
        raise InputError(f"{argument} must hold values of one type, with none missing: {error}") from None


def group_rows(*labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Number the combinations of labels in order of appearance.

    Returns the first row of each group, and the group of each row.
    """
    keys = labels[0] if len(labels) == 1 else np.rec.fromarrays(labels)
    _, first_rows, groups = np.unique(keys, return_index=True, return_inverse=True)
    return np.sort(first_rows), np.argsort(np.argsort(first_rows))[groups]


def average_groups(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return the mean of each group's rows, skipping NaN. `groups` holds each row's index of its group."""
    means = np.empty((groups.max() + 1, values.shape[1]))
    for index, column in enumerate(values.T):
        is_present = ~np.isnan(column)
        counts = np.bincount(groups, is_present)
        means[:, index] = np.bincount(groups, np.where(is_present, column, 0)) / np.where(
            counts, counts, np.nan
        )
    return means


def encode_states(
    labels: ArrayLike, row_count: int, order: tuple[Any, Any] | None = None
) -> tuple[tuple[Any, Any], np.ndarray]:
    """Return the two states, and a mask of the rows in the second.

    Without `order`, numbers are sorted and text is in order of appearance.
    """
    array = np.asarray(labels)
    check_shape("labels", array, (row_count,))
    if array.dtype.kind in "biuf" and row_count and order is None:  # faster than a sort
        lowest = array.min()
        highest = array.max()
        is_second = array == highest
        if lowest < highest and (is_second | (array == lowest)).all():
            return (lowest.item(), highest.item()), is_second
    distinct_labels, state_indices = encode_categories("labels", array, row_count)
    states = distinct_labels.tolist()
    if len(states) != 2:
        raise InputError(f"labels must hold exactly two states, got {len(states)}: {states[:5]}")
    if order is not None and list(order) not in (states, states[::-1]):
        raise InputError(f"states must be the two labels, {states}, got {order!r}")
    first_index = state_indices[0] if order is None else states.index(order[0])
    return (states[first_index], states[1 - first_index]), state_indices != first_index
