"""The classifier that a state comparison trains, for scoring new records."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from modalcore._core.blocks import CACHE_BLOCK_SIZE, run_blocks
from modalcore._core.immutable import Immutable, make_read_only
from modalcore._core.names import format_names
from modalcore._core.storage import State, Storable
from modalcore._core.validation import copy_float_array
from modalcore.condition.channels import find_channel_indices, match_model_channels
from modalcore.condition.cleaning import resample_missing
from modalcore.condition.features import FeatureRecipe
from modalcore.condition.forest_study import train_state_forest
from modalcore.condition.inputs import (
    check_finite,
    check_not_infinite,
    encode_categories,
    find_finite_rows,
    find_rows_with_features,
)
from modalcore.condition.moments import standardize_features
from modalcore.condition.schema import FeatureSchema, LabelledFeatures
from modalcore.errors import InputError
from modalcore.forest import CompiledForest
from modalcore.signals.records import Records


@dataclass(frozen=True, eq=False)
class RecordScores:
    """The result of `StateClassifier.score_records`, in the records' order of first appearance.

    Attributes
    ----------
    records : ndarray, shape (n_records,)
        The records' labels.
    probability : ndarray, shape (n_records,)
        The mean probability of the second state over the record's rows; NaN if none was usable.
    n_rows : ndarray of int, shape (n_records,)
        The number of rows in that mean.
    """

    records: np.ndarray
    probability: np.ndarray
    n_rows: np.ndarray


def average_by_record(probability: np.ndarray, records: ArrayLike) -> RecordScores:
    """Average the probabilities of each record's rows, skipping NaN.

    Channels share their excitation, so multiplying their odds would count the same evidence many times.
    """
    labels, record_indices = encode_categories("records", records, len(probability))
    is_scored = ~np.isnan(probability)
    row_counts = np.bincount(record_indices[is_scored], minlength=len(labels))
    sums = np.bincount(record_indices[is_scored], probability[is_scored], len(labels))
    means = sums / np.where(row_counts, row_counts, np.nan)
    order = np.argsort(np.unique(record_indices, return_index=True)[1])
    return RecordScores(labels[order], means[order], row_counts[order])


class StateClassifier(Immutable, Storable):
    """Classify new records as one of two states. `compare_states` creates it, and `load` reads it.

    Assigning to an attribute raises AttributeError.

    Attributes
    ----------
    states : tuple
        The labels of the first and the second state.
    forest : CompiledForest
        The forest, which takes standardized features.

    Examples
    --------
    >>> features = np.repeat([0.0, 5.0], 20) + np.random.default_rng(0).normal(0, 0.1, 40)
    >>> labels = np.repeat(["intact", "damaged"], 20)
    >>> classifier = mc.compare_states(features, labels, n_splits=4, n_trees=4).classifier
    >>> classifier.predict([0.1, 4.9]).tolist()
    ['intact', 'damaged']
    >>> classifier.score_records([0.1, 0.0, 4.9], ["a", "a", "b"]).probability.tolist()
    [0.0, 1.0]
    """

    kind = "state_classifier"
    states: tuple[Any, Any]
    forest: CompiledForest

    def __init__(
        self,
        states: tuple[Any, Any],
        forest: CompiledForest,
        centre: np.ndarray,
        scale: np.ndarray,
        schema: FeatureSchema,
        state_medians: np.ndarray | None = None,
    ) -> None:
        self._set_attributes(states=states, forest=forest)
        self._centre = centre
        self._scale = scale
        self._schema = schema
        self._state_medians = state_medians

    def __repr__(self) -> str:
        return f"StateClassifier(states={self.states!r}, n_features={len(self._centre)})"

    @property
    def centre(self) -> np.ndarray:
        """The training mean of each feature, shape (n_features,)."""
        return make_read_only(self._centre)

    @property
    def scale(self) -> np.ndarray:
        """The training standard deviation of each feature, shape (n_features,)."""
        return make_read_only(self._scale)

    @property
    def feature_names(self) -> list[str] | None:
        """The names of the features, if they are known."""
        return self._schema.names

    @property
    def recipe(self) -> FeatureRecipe | None:
        """The recipe that turns signals into the features, if it is known."""
        return self._schema.recipe

    @property
    def channels(self) -> tuple[str, ...]:
        """The channels that the classifier was trained on. Empty if it had no channel labels."""
        return tuple(self._schema.channels)

    def predict_proba(self, features: Any) -> np.ndarray:
        """Compute each row's probability of each state.

        Parameters
        ----------
        features : array_like or table, shape (n_rows, n_features)
            Named columns are matched by name. A row with missing values (NaN) gets the mean of two
            probabilities, with each state's medians in their place.

        Returns
        -------
        ndarray, shape (n_rows, 2)
            The probabilities, in the order of `states`.

        Raises
        ------
        InputError
            If a value is infinite, shapes or names do not match, or a table's ``channel`` column holds
            a channel that is not among `channels`.
        """
        rows = self._schema.read(features)
        if rows.channels is not None and self.channels:
            unknown_labels = rows.channels[find_channel_indices(rows.channels, self.channels) < 0]
            if len(unknown_labels):
                raise InputError(
                    f"features holds the channels {format_names(np.unique(unknown_labels))}, and the model "
                    f"was trained on {format_names(self.channels)}: select those, or call score_records"
                )
        check_values = check_finite if self._state_medians is None else check_not_infinite
        check_values(features=rows.values)
        return self._compute_probabilities(rows.values)

    def predict(self, features: Any) -> np.ndarray:
        """Predict each row's more probable state.

        Parameters
        ----------
        features : array_like or table, shape (n_rows, n_features)
            As in `predict_proba`.

        Returns
        -------
        ndarray, shape (n_rows,)
            Labels from `states`.
        """
        return np.array(self.states)[self.predict_proba(features).argmax(axis=1)]

    def score_records(
        self, features: Any, records: ArrayLike | None = None, *, channels: ArrayLike | None = None
    ) -> RecordScores:
        """Compute each record's probability of the second state, as the mean over its rows.

        Rows with no finite value, and channels that the classifier was not trained on, are left out
        with a warning.

        Parameters
        ----------
        features : array_like, table, Records, RecordFeatures or StoredFeatures
            Rows of shape (n_rows, n_features), or a record to extract them from. Named columns are matched
            by name.
        records, channels : array_like, shape (n_rows,), optional
            Each row's labels. By default they come from a table's columns ``record`` and ``channel``.

        Returns
        -------
        RecordScores
            One entry for each record.

        Raises
        ------
        InputError
            If shapes or names do not match, the rows have no record labels, or a record without channel
            labels has more rows than the classifier has `channels`.
        """
        rows = self._schema.read(features, channels, records)
        if rows.records is None:
            raise InputError("records must label each row, unless features is a table with a record column")
        find_usable_rows = find_finite_rows if self._state_medians is None else find_rows_with_features
        is_usable = find_usable_rows(features=rows.values)
        if self.channels and rows.channels is not None:
            is_usable &= match_model_channels(rows.channels, self.channels) >= 0
        elif self.channels and rows.windows is None:
            self._check_unlabelled_rows(rows)
        probability = np.full(len(rows.values), np.nan)
        probability[is_usable] = self._compute_probabilities(rows.values[is_usable])[:, 1]
        return average_by_record(probability, rows.records)

    def score_signals(
        self, signals: ArrayLike | Records, fs: float | None = None, *, channels: ArrayLike | None = None
    ) -> float:
        """Compute one record's probability of the second state.

        Parameters
        ----------
        signals : Records, or array_like of shape (n_channels, n_samples)
            The record. Channels that the classifier was not trained on are left out, with a warning.
        fs : float, optional
            The sample rate in Hz. By default, that of the `Records`.
        channels : array_like of str, shape (n_channels,), optional
            The channels' labels. By default, those of the `Records`.

        Returns
        -------
        float
            The mean over the channels and windows; NaN if none is usable.

        Raises
        ------
        InputError
            If the classifier has no recipe, or there are more unlabelled channels than it has `channels`.
        """
        recipe = self._schema.require_recipe()
        if isinstance(signals, Records):
            fs = signals.require_fs() if fs is None else fs
            channels = signals.channels if channels is None else channels
            signals = signals.signals
        if fs is None:
            raise InputError("fs must be given in Hz, unless signals is a Records")
        features = recipe.extract(signals, fs)
        if len(features.values) == 0:
            return math.nan
        if channels is None:
            return float(self.score_records(features).probability[0])
        channel_count = len(np.atleast_2d(signals))
        if np.shape(channels) != (channel_count,):
            raise InputError(f"channels must have shape ({channel_count},), got {np.shape(channels)}")
        labels = features.label_rows(channels)
        return float(self.score_records(features.values, 0, channels=labels).probability[0])

    def _check_unlabelled_rows(self, rows: LabelledFeatures) -> None:
        """Refuse a record that may hold a channel outside `channels`."""
        record_indices = encode_categories("records", np.asarray(rows.records), len(rows.values))[1]
        row_count = np.bincount(record_indices).max(initial=0)
        if row_count > len(self.channels):
            raise self._schema.make_unlabelled_error(f"the {row_count:,} rows of one record")

    def _compute_probabilities(self, values: np.ndarray) -> np.ndarray:
        probabilities = np.empty((len(values), 2))

        def predict_block(block: slice) -> None:
            standardized = standardize_features(values[block], self._centre, self._scale)
            probabilities[block] = self.forest.predict_proba(standardized)
            is_present = np.isfinite(values[block])
            if self._state_medians is not None and not is_present.all():
                incomplete_rows = np.flatnonzero(~is_present.all(axis=1))
                medians = standardize_features(self._state_medians, self._centre, self._scale)
                filled = np.where(
                    is_present[incomplete_rows], standardized[incomplete_rows], medians[:, None]
                )
                probabilities[block][incomplete_rows] = np.mean(
                    list(map(self.forest.predict_proba, filled)), axis=0
                )

        run_blocks(
            predict_block,
            len(values),
            row_ns=10 * self.forest.n_trees,
            values_per_row=values.shape[1],
            size=CACHE_BLOCK_SIZE,
            multiple=1024,
        )
        return probabilities

    def _get_state(self) -> State:
        return self._schema.get_state() | {
            "states": [state if isinstance(state, (int, float)) else str(state) for state in self.states],
            "forest": self.forest._get_state(),
            "centre": self._centre,
            "scale": self._scale,
            "channels": list(self.channels),
            "state_medians": self._state_medians,
        }

    @classmethod
    def _from_state(cls, state: State) -> Self:
        forest = CompiledForest._from_state(state["forest"])
        first_state, second_state = state["states"]
        centre = copy_float_array("centre", state["centre"], (forest.n_features,))
        scale = copy_float_array("scale", state["scale"], (forest.n_features,))
        if [len(labels) for labels in forest.classes or []] != [2] or not (scale > 0).all():
            raise InputError("forest must have two classes, and scale must be positive")
        channels = tuple(str(channel) for channel in state.get("channels", ()))
        schema = FeatureSchema.from_state(state, forest.n_features, channels)
        medians = state.get("state_medians")
        if medians is not None:
            medians = copy_float_array("state_medians", medians, (2, forest.n_features))
        return cls((first_state, second_state), forest, centre, scale, schema, medians)


def train_classifier(
    features: np.ndarray,
    is_second: np.ndarray,
    states: tuple[Any, Any],
    centre: np.ndarray,
    scale: np.ndarray,
    schema: FeatureSchema,
    *,
    n_trees: int,
    rng: np.random.Generator,
) -> StateClassifier:
    """Train a classifier on all rows. Each NaN is replaced by a random value of its own state."""
    filled = np.empty_like(features)
    medians = np.empty((2, features.shape[1]))
    for state in (0, 1):
        filled[is_second == state] = resample_missing(features[is_second == state], rng, centre)
        medians[state] = np.median(filled[is_second == state], axis=0)
    training_rows = standardize_features(filled, centre, scale)
    forest = train_state_forest(training_rows, is_second, n_trees, int(rng.integers(2**32)))
    return StateClassifier(states, forest, centre, scale, schema, medians)
