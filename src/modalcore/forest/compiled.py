"""A compiled forest with scikit-learn's prediction interface."""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from modalcore._core.immutable import Immutable, make_read_only
from modalcore._core.names import align_columns
from modalcore._core.storage import State, Storable
from modalcore._core.threads import run_ranges
from modalcore._core.validation import check_shape, prepare_output_array, validate_float_array, validate_int
from modalcore.errors import InputError
from modalcore.forest.export import build_treelite_model
from modalcore.forest.table import (
    MAX_FEATURES,
    SplitThresholds,
    get_table_state,
    load_node_table,
    load_split_thresholds,
)
from modalcore_kernels.forest.prediction import NodeTable, predict_scores
from modalcore_kernels.forest.ranks import compute_feature_ranks

_RANK_NS = 10


class CompiledForest(Immutable, Storable):
    """An immutable random forest, made by `train_forest`, `compile_forest` or `grow_forest`.

    Attributes
    ----------
    n_features, n_trees, n_nodes : int
        The size of the forest.
    feature_names : tuple of str, or None
        The column names of the training data, by which labelled input is matched.

    Examples
    --------
    >>> from sklearn.ensemble import RandomForestClassifier
    >>> estimator = RandomForestClassifier(3, bootstrap=False)
    >>> forest = mc.forest.grow_forest(estimator, {"strain": [0, 1], "tilt": [0, 0]}, [0, 1])
    >>> forest
    CompiledForest(classifier, 3 trees, 9 nodes, 2 features)
    >>> forest.predict_proba({"tilt": [0.0], "strain": [0.9]}).tolist()
    [[0.0, 1.0]]
    """

    kind = "forest"

    n_features: int
    n_trees: int
    n_nodes: int
    feature_names: tuple[str, ...] | None

    def __init__(
        self,
        table: NodeTable,
        n_features: int,
        classes: Iterable[np.ndarray] | None,
        feature_names: Iterable[str] | None,
        thresholds: SplitThresholds | None = None,
    ) -> None:
        self._set_attributes(
            n_features=n_features,
            n_trees=len(table.roots),
            n_nodes=len(table.nodes),
            feature_names=None if feature_names is None else tuple(map(str, feature_names)),
        )
        self._table = table
        self._thresholds = thresholds
        self._classes = None if classes is None else [np.array(labels) for labels in classes]
        self._n_values = table.leaf_values.shape[1]
        mean_depth = math.log2(self.n_nodes / self.n_trees + 1)
        self._row_ns = self.n_trees * (1.5 * mean_depth + 0.2 * self._n_values)

    @property
    def table(self) -> NodeTable:
        """Read-only views of the nodes and leaves."""
        return NodeTable(*map(make_read_only, self._table))

    @property
    def classes(self) -> tuple[np.ndarray, ...] | None:
        """One array of class labels for each output, or None for regression."""
        return None if self._classes is None else tuple(map(make_read_only, self._classes))

    @property
    def classes_(self) -> np.ndarray | tuple[np.ndarray, ...] | None:
        """The class labels, as in scikit-learn: one array, or one for each of several outputs."""
        classes = self.classes
        return classes[0] if classes and len(classes) == 1 else classes

    def predict(self, features: ArrayLike) -> np.ndarray:
        """Predict class labels or regression values.

        Parameters
        ----------
        features : array_like, shape (n_rows, n_features)
            NaN takes each split's default branch. If the forest has ``feature_names``, a DataFrame,
            Arrow table or mapping is matched by column name, and a Series is one row matched by index.

        Returns
        -------
        ndarray, shape (n_rows,) or (n_rows, n_outputs)

        Raises
        ------
        InputError
            If the shape or the names do not match, or a feature is infinite.
        """
        scores = self._compute_scores(features)
        if self._classes is None:
            return scores[:, 0] if self._n_values == 1 else scores
        n_outputs = len(self._classes)
        if n_outputs == 1:
            return self._classes[0][scores.argmax(1)]
        # Outputs with fewer classes are padded with zeros, which are never the maximum.
        class_indices = scores.reshape(len(scores), n_outputs, self._n_values // n_outputs).argmax(2)
        labels, offsets = self._concatenated_classes
        return labels[class_indices + offsets]

    def predict_proba(self, features: ArrayLike) -> Any:
        """Predict class probabilities.

        Parameters
        ----------
        features : array_like, shape (n_rows, n_features)
            As for `predict`.

        Returns
        -------
        ndarray, shape (n_rows, n_classes)
            In the order of ``classes_``. For several outputs, a list with one such array for each.

        Raises
        ------
        InputError
            If the forest is a regressor, or `predict` would refuse ``features``.
        """
        if self._classes is None:
            raise InputError("predict_proba needs a classifier, got a regression forest")
        scores = self._compute_scores(features)
        if len(self._classes) == 1:
            return scores
        offsets = range(0, self._n_values, self._n_values // len(self._classes))
        return [
            scores[:, offset : offset + len(labels)]
            for offset, labels in zip(offsets, self._classes, strict=True)
        ]

    def to_treelite(self) -> Any:
        """Convert the forest to a Treelite model, whose classes are 0, 1, ...

        It gives the same scores for features that are rounded to float32.

        Returns
        -------
        treelite.Model

        Raises
        ------
        InputError
            If the forest was compiled from a Treelite model with float64 thresholds.
        """
        if self._thresholds is not None:
            raise InputError("this forest was compiled from a float64 Treelite model: use that model")
        class_counts = None if self._classes is None else list(map(len, self._classes))
        return build_treelite_model(self._table, self.n_features, class_counts)

    def __repr__(self) -> str:
        task = "regressor" if self._classes is None else "classifier"
        return (
            f"{type(self).__name__}({task}, {self.n_trees:,} trees, {self.n_nodes:,} nodes, "
            f"{self.n_features:,} features)"
        )

    @cached_property
    def _concatenated_classes(self) -> tuple[np.ndarray, np.ndarray]:
        """The labels of all outputs in one array, and the offset of each output in it."""
        classes = self._classes or []
        return np.concatenate(classes), np.cumsum([0, *map(len, classes[:-1])])

    def _align_features(self, features: Any) -> Any:
        aligned = align_columns("features", features, self.feature_names)
        is_labelled = aligned is not features or hasattr(features, "to_numpy")
        if self.feature_names is None or not is_labelled or np.ndim(aligned) != 1:
            return aligned
        values = validate_float_array("features", aligned)
        return values[:, None] if self.n_features == 1 else values[None]

    def _compute_scores(self, features: Any) -> np.ndarray:
        if type(features) is not np.ndarray or features.dtype.names:
            features = self._align_features(features)
        rows = validate_float_array("features", features)
        if rows.ndim != 2 or rows.shape[1] != self.n_features:  # check_shape is slow beside one row
            check_shape("features", rows, ("n_rows", self.n_features))
        scores = prepare_output_array(None, (len(rows), self._n_values), np.float64)
        try:
            self._fill_scores(rows, scores)
        except OverflowError:
            raise InputError(
                "features must be NaN or within float32's range, got an infinite value"
            ) from None
        return scores

    def _fill_scores(self, rows: np.ndarray, scores: np.ndarray) -> None:
        if self._thresholds is not None:
            ranks = prepare_output_array(None, rows.shape, np.float32)
            row_ns = _RANK_NS * self.n_features
            run_ranges(compute_feature_ranks, len(rows), rows, *self._thresholds, ranks, item_ns=row_ns)
            rows = ranks
        if len(rows) == 1:  # run_ranges would add a fifth to the call
            predict_scores(0, 1, rows, scores, *self._table)
        else:
            run_ranges(predict_scores, len(rows), rows, scores, *self._table, item_ns=self._row_ns)

    def _get_state(self) -> State:
        classes = None
        if self._classes is not None:
            classes = [labels.tolist() if labels.dtype == object else labels for labels in self._classes]
        state = {
            "n_features": self.n_features,
            "classes": classes,
            "feature_names": None if self.feature_names is None else list(self.feature_names),
        }
        if self._thresholds is None:
            return {"table": get_table_state(self._table)} | state
        # Another key, so that a release without ranks refuses the file instead of misreading the table.
        thresholds = {"values": self._thresholds.values, "offsets": self._thresholds.offsets}
        return {"ranked_table": get_table_state(self._table), "thresholds": thresholds} | state

    @classmethod
    def _from_state(cls, state: State) -> Self:
        n_features = validate_int("n_features", state["n_features"], maximum=MAX_FEATURES)
        if "ranked_table" in state:
            table = load_node_table(state["ranked_table"], n_features)
            thresholds = load_split_thresholds(state["thresholds"], n_features)
        else:
            table = load_node_table(state["table"], n_features)
            thresholds = None
        classes = state["classes"]
        if classes is not None:
            classes = [
                np.array(labels, object if isinstance(labels, list) else None).ravel() for labels in classes
            ]
            check_shape("leaf_values", table.leaf_values, ("n", len(classes) * max(map(len, classes))))
        feature_names = state["feature_names"]
        if feature_names is not None and len(feature_names) != n_features:
            raise InputError(f"feature_names must hold {n_features} names, got {len(feature_names)}")
        return cls(table, n_features, classes, feature_names, thresholds)
