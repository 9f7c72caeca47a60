"""The features that a model was trained on, and the conversion of each accepted input type to them."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from modalcore._core.names import find_label, format_names, get_column_names
from modalcore._core.storage import State
from modalcore._core.validation import check_shape
from modalcore.condition.features import FeatureRecipe, RecordFeatures, parse_recipe, serialize_recipe
from modalcore.condition.inputs import get_input_names, validate_matrix, validate_names
from modalcore.errors import InputError
from modalcore.signals.records import Records


class LabelledFeatures(NamedTuple):
    """A feature matrix and the labels of its rows. A label array is None where the input has none."""

    values: np.ndarray
    channels: np.ndarray | None = None
    records: np.ndarray | None = None
    windows: np.ndarray | None = None
    table: Any = None
    """The named columns that came with the features, which may include the environment."""
    channel_counts: np.ndarray | None = None
    """The number of channels behind each row of identified frequencies."""

    def take(self, rows: np.ndarray) -> LabelledFeatures:
        """Return the selected rows, without `table` and `channel_counts`."""
        labels = (self.channels, self.records, self.windows)
        channels, records, windows = (None if array is None else array[rows] for array in labels)
        return LabelledFeatures(self.values[rows], channels, records, windows)


@dataclass(frozen=True)
class FeatureSchema:
    """The number, names and origin of a model's features, and the channels that it was trained on."""

    count: int | None
    names: list[str] | None
    recipe: FeatureRecipe | None
    channels: Sequence[str] = ()

    @classmethod
    def infer(cls, features: Any, feature_names: Sequence[str] | None, recipe: FeatureRecipe | None) -> Self:
        """Return the schema of training data. `count` is None if only the data's shape can give it."""
        if _is_stored_features(features):
            recipe = recipe or features.recipe
            features = features.table
        count = len(recipe.frequencies) if recipe else None
        names = validate_names("feature_names", feature_names, count)
        if names is None:
            names = get_input_names(features)
            if recipe and (names is None or set(recipe.columns) <= set(names)):
                names = recipe.columns
        return cls(count or (len(names) if names else None), names, recipe)

    @classmethod
    def from_state(cls, state: State, count: int, channels: Sequence[str]) -> Self:
        """Read the keys "feature_names" and "recipe" of a saved model."""
        recipe = None
        if (recipe_state := state.get("recipe")) is not None:
            recipe = parse_recipe(recipe_state)
            if len(recipe.frequencies) != count:
                raise InputError(f"recipe must have {count} frequencies, got {len(recipe.frequencies)}")
        return cls(count, validate_names("feature_names", state["feature_names"], count), recipe, channels)

    def get_state(self) -> State:
        """Return the keys "feature_names" and "recipe" of a saved model."""
        recipe_state = None if self.recipe is None else serialize_recipe(self.recipe)
        names = validate_names("feature_names", self.names, self.count)
        return {"feature_names": names, "recipe": recipe_state}

    def describe_features(self) -> list[str]:
        """Return each feature's name for a sentence."""
        if self.recipe is None:
            return self.names or [f"feature {index + 1}" for index in range(self.count or 0)]
        if self.recipe.kind == "modes":
            return [
                f"mode {index} ({frequency:.3g} Hz)"
                for index, frequency in enumerate(self.recipe.frequencies, 1)
            ]
        return [f"the log PSD at {frequency:.4g} Hz" for frequency in self.recipe.frequencies]

    def require_recipe(self) -> FeatureRecipe:
        """Return the recipe, or raise an error if the model has none."""
        if self.recipe is None:
            raise InputError("the model has no recipe to extract features from signals: train it with one")
        return self.recipe

    def read(
        self,
        features: Any,
        channels: ArrayLike | None = None,
        records: ArrayLike | None = None,
        windows: ArrayLike | None = None,
    ) -> LabelledFeatures:
        """Return the feature matrix and labels of any accepted input. Label arguments take precedence."""
        if type(features) is np.ndarray and features.dtype.names is None:
            rows = LabelledFeatures(validate_matrix("features", features, None, self.count))
        elif isinstance(features, Records):
            rows = self._read_records(features)
        elif isinstance(features, RecordFeatures):
            rows = self._read_record_features(features)
        else:
            rows = self._read_table(features)
        if channels is None and records is None and windows is None:
            return rows
        row_count = len(rows.values)
        return LabelledFeatures(
            rows.values,
            rows.channels
            if channels is None
            else _validate_labels("channels", channels, row_count).astype(str),
            rows.records if records is None else _validate_labels("records", records, row_count),
            rows.windows if windows is None else _validate_labels("windows", windows, row_count),
            rows.table,
            rows.channel_counts,
        )

    def _read_records(self, records: Records) -> LabelledFeatures:
        features = self.require_recipe().extract(records.signals, records.require_fs())
        if features.left_out and self.require_recipe().kind != "psd":
            faults = "; ".join(
                f"{records.channels[index]}: {reason}" for index, reason in features.left_out.items()
            )
            warnings.warn(f"channels are left out: {faults}", stacklevel=4)
        return LabelledFeatures(
            features.values,
            features.label_rows(records.channels),
            np.full(len(features.values), records.source),
            features.window,
            dict(records.environment) or None,
            features.n_channels,
        )

    def _read_record_features(self, features: RecordFeatures) -> LabelledFeatures:
        """Label the channels "1", "2", ... as the readers do, unless the model's channels have names."""
        values = validate_matrix("features", features.values, None, self.count)
        channel_count = max([-1, *features.channel.tolist(), *features.left_out]) + 1
        numbers = {str(index + 1) for index in range(channel_count)}
        is_numbered = numbers <= set(self.channels) or numbers >= set(self.channels)
        if self.channels and not is_numbered and channel_count > len(self.channels):
            raise self.make_unlabelled_error(f"{channel_count} channels")
        channels = (features.channel + 1).astype(str) if is_numbered and self.channels else None
        return LabelledFeatures(
            values, channels, np.zeros(len(values), np.int64), features.window, None, features.n_channels
        )

    def _read_table(self, table: Any) -> LabelledFeatures:
        if _is_stored_features(table):
            if self.recipe not in (None, table.recipe):
                raise InputError(f"features must be extracted with {self.recipe}, got {table.recipe}")
            table = table.table
        values = validate_matrix("features", table, None, self.count, self.names)
        column_names = get_column_names(table)
        if column_names is None or self.names is None:
            return LabelledFeatures(values)
        other_names = [name for name in column_names if name not in self.names]

        def read_labels(name: str) -> np.ndarray | None:
            index = find_label(name, other_names)
            return None if index is None else _validate_labels(name, table[other_names[index]], len(values))

        channels = read_labels("channel")
        if channels is not None:
            channels = channels.astype(str)
        return LabelledFeatures(
            values, channels, read_labels("record"), read_labels("window"), table, read_labels("n_channels")
        )

    def make_unlabelled_error(self, description: str) -> InputError:
        """Return the error for rows whose channels cannot be identified."""
        return InputError(
            f"the model was trained on the channels {format_names(self.channels)}, and cannot identify "
            f"them among {description} without labels: pass a Records, the table of read_features, or each "
            "row's label as channels= (with records= and windows= if there are several)"
        )


def _is_stored_features(value: Any) -> bool:
    """Recognise `database.StoredFeatures`, whose layer is above this one."""
    return isinstance(getattr(value, "recipe", None), FeatureRecipe) and hasattr(value, "table")


def _validate_labels(argument: str, labels: ArrayLike, row_count: int) -> np.ndarray:
    """Return one label for each row. A scalar applies to all rows."""
    array = np.asarray(labels)
    if array.ndim == 0:
        return np.full(row_count, array)
    check_shape(argument, array, (row_count,))
    return array
