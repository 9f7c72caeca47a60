"""The modal features that a layout can measure, and their standardization."""

from collections.abc import Sequence

import numpy as np

from modalcore._core.validation import validate_int, validate_option
from modalcore.errors import InputError
from modalcore.modal import feature_names, modal_features
from modalcore.risk.layout import Layout
from modalcore_kernels.risk.measurements import standardize_features


def _list_observable_features(layout: Layout) -> list[str]:
    """Return the names of the columns of `compute_observable_features`."""
    mask = [*layout.is_observable, *layout.is_observable, True, True]
    return [name for name, is_kept in zip(feature_names(layout.n_modes), mask, strict=True) if is_kept]


def list_informative_features(layout: Layout) -> list[str]:
    """Return the names of the observable features, without the constant MAC values of a single sensor."""
    return [name for name in _list_observable_features(layout) if layout.n_sensors > 1 or "mac" not in name]


def validate_feature_names(layout: Layout, features: Sequence[str]) -> tuple[str, ...]:
    """Return the distinct names in `features`, each of which must be informative for the layout."""
    names = [features] if isinstance(features, str) else features
    options = list_informative_features(layout)
    distinct_names = tuple(dict.fromkeys(str(validate_option("features", name, options)) for name in names))
    validate_int("the number of features", len(distinct_names))
    return distinct_names


def find_feature_columns(layout: Layout, names: Sequence[str]) -> np.ndarray:
    """Return the column of each named feature in the result of `compute_observable_features`."""
    observable_names = _list_observable_features(layout)
    return np.array([observable_names.index(name) for name in names], np.int64)


def compute_observable_features(layout: Layout, omega: np.ndarray, shapes: np.ndarray) -> np.ndarray:
    """Return the `modal_features` of the layout's observable modes."""
    reference = layout.healthy[1:]
    mask = layout.is_observable
    if mask.all():
        return modal_features(omega, shapes, reference)
    return modal_features(omega[..., mask], shapes[..., mask], reference[..., mask])


def standardize_columns(
    features: np.ndarray, columns: np.ndarray, center: np.ndarray, scale: np.ndarray, start_row: int = 0
) -> np.ndarray:
    """Return columns of `modal_features`, as sqrt(1 - MAC) and log(flexibility), centered and scaled."""
    points = np.empty((len(features), len(columns)))
    invalid_row = standardize_features(features, columns, center, scale, points)
    if invalid_row >= 0:
        raise InputError(
            f"measurement {start_row + invalid_row} has a mode that is NaN, infinite or zero. "
            'Features need every mode; the "exact" rule accepts missing modes'
        )
    return points
