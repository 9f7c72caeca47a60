"""Conversion of scikit-learn forests to Treelite models, and of those to tree batches."""

import copy
from typing import Any, NamedTuple

import numpy as np

from modalcore._core.validation import validate_int
from modalcore.errors import InputError
from modalcore.forest.table import SplitThresholds, TreeBatch, deduplicate_rows, merge_tree_batches
from modalcore_kernels.forest.layout import build_tree_nodes

# Treelite's enumerations.
_NUMERICAL_SPLIT = 1
_LESS, _LESS_OR_EQUAL, _GREATER, _GREATER_OR_EQUAL = range(2, 6)
# Ranks are compared as float32, which holds integers exactly up to this.
_MAX_RANK = 2**24


class _Splits(NamedTuple):
    """One tree's nodes, each of which goes `left` if `feature <= threshold`. Leaves have `left` -1."""

    left: np.ndarray
    right: np.ndarray
    feature: np.ndarray
    threshold: np.ndarray
    nan_goes_right: np.ndarray


def convert_to_treelite(fitted: Any, trees: slice = slice(None)) -> Any:
    """Return the Treelite model of some trees of a fitted scikit-learn forest."""
    import treelite.sklearn

    part = copy.copy(fitted)
    part.estimators_ = fitted.estimators_[trees]
    part.n_estimators = len(part.estimators_)
    model = treelite.sklearn.import_model(part)
    if hasattr(part, "classes_"):
        # Treelite rescales each leaf to sum to 1. That changes last digits, and with them tied votes.
        for index, tree in enumerate(estimator.tree_ for estimator in part.estimators_):
            accessor = model.get_tree_accessor(index)
            if accessor.get_field("leaf_vector").size:
                accessor.set_field("leaf_vector", tree.value[tree.children_left < 0].ravel())
    return model


def count_leaf_values(model: Any) -> int:
    """Return the number of values at each leaf of a Treelite model."""
    return int(np.prod(model.get_header_accessor().get_field("leaf_vector_shape")))


def check_random_forest(model: Any) -> None:
    """Refuse a Treelite model whose output is not the plain mean of one leaf from each tree."""
    get_field = model.get_header_accessor().get_field
    is_plain_mean = (
        get_field("average_tree_output")[0]
        and get_field("postprocessor") in ("identity", "identity_multiclass")
        and not get_field("base_scores").any()
        and count_leaf_values(model) == len(get_field("num_class")) * get_field("num_class").max()
    )
    if not is_plain_mean or not model.num_tree:
        raise InputError(
            "fitted must be a random forest or extra trees that averages its leaves, got a boosted or other "
            f"Treelite model ({model.num_tree} trees, postprocessor {get_field('postprocessor')!r})"
        )


def read_tree_batch(model: Any) -> TreeBatch:
    """Return the trees of a Treelite random forest, for features that are rounded to float32."""
    trees = _get_trees(model)
    n_values = count_leaf_values(model)
    return merge_tree_batches([_build_tree(tree, _read_splits(tree), n_values) for tree in trees])


def read_ranked_tree_batch(model: Any) -> tuple[TreeBatch, SplitThresholds]:
    """Return the trees of a Treelite random forest with ranks as thresholds, and the thresholds."""
    trees = _get_trees(model)
    tree_splits = [_read_splits(tree) for tree in trees]
    is_split = np.concatenate([splits.left >= 0 for splits in tree_splits])
    features = np.concatenate([splits.feature for splits in tree_splits])[is_split]
    values = np.concatenate([splits.threshold for splits in tree_splits])[is_split]
    ranks = np.zeros(len(is_split))
    ranks[is_split], thresholds = _rank_thresholds(features, values, model.num_feature)
    tree_ranks = np.split(ranks, np.cumsum([len(splits.left) for splits in tree_splits])[:-1])
    n_values = count_leaf_values(model)
    batches = [
        _build_tree(tree, splits._replace(threshold=node_ranks), n_values)
        for tree, splits, node_ranks in zip(trees, tree_splits, tree_ranks, strict=True)
    ]
    return merge_tree_batches(batches), thresholds


def _get_trees(model: Any) -> list[Any]:
    return [model.get_tree_accessor(index) for index in range(model.num_tree)]


def _rank_thresholds(
    features: np.ndarray, values: np.ndarray, n_features: int
) -> tuple[np.ndarray, SplitThresholds]:
    """Return each split's rank among the unique thresholds of its feature, and those thresholds."""
    order = np.lexsort((values, features))
    features = features[order]
    values = values[order]
    is_first = np.ones(len(order), bool)
    is_first[1:] = (features[1:] != features[:-1]) | (values[1:] != values[:-1])
    offsets = np.searchsorted(features[is_first], np.arange(n_features + 1)).astype(np.int64)
    max_count = int(np.diff(offsets).max(initial=0))
    validate_int("the number of thresholds of one feature", max_count, minimum=0, maximum=_MAX_RANK)
    ranks = np.empty(len(order))
    ranks[order] = np.cumsum(is_first) - 1 - offsets[features]
    return ranks, SplitThresholds(values[is_first], offsets)


def _read_splits(tree: Any) -> _Splits:
    splits = _Splits(
        left=tree.get_field("cleft").astype(np.int64),
        right=tree.get_field("cright").astype(np.int64),
        feature=tree.get_field("split_index").astype(np.int64),
        threshold=tree.get_field("threshold").astype(np.float64),
        nan_goes_right=tree.get_field("default_left") == 0,
    )
    is_split = splits.left >= 0
    if (is_split & (tree.get_field("node_type") != _NUMERICAL_SPLIT)).any():
        raise InputError("fitted must have only numerical splits, got a categorical split")
    if np.isnan(splits.threshold[is_split]).any():
        raise InputError("fitted must have numbers as thresholds, got NaN")
    operators = np.where(is_split, tree.get_field("cmp"), _LESS_OR_EQUAL)
    return splits if (operators == _LESS_OR_EQUAL).all() else _normalize_operators(splits, operators)


def _normalize_operators(splits: _Splits, operators: np.ndarray) -> _Splits:
    """Rewrite the comparisons <, > and >= as <=."""
    if (operators < _LESS).any():
        raise InputError("fitted must compare features with <, <=, > or >=, got a split on ==")
    is_reversed = (operators == _GREATER) | (operators == _GREATER_OR_EQUAL)
    excludes_threshold = (operators == _LESS) | (operators == _GREATER_OR_EQUAL)
    return _Splits(
        left=np.where(is_reversed, splits.right, splits.left),
        right=np.where(is_reversed, splits.left, splits.right),
        feature=splits.feature,
        threshold=np.where(excludes_threshold, np.nextafter(splits.threshold, -np.inf), splits.threshold),
        nan_goes_right=splits.nan_goes_right ^ is_reversed,
    )


def _build_tree(tree: Any, splits: _Splits, n_values: int) -> TreeBatch:
    is_leaf = splits.left < 0
    leaf_vectors = tree.get_field("leaf_vector")
    if leaf_vectors.size:
        values = leaf_vectors.reshape(-1, n_values)
        value_rows = tree.get_field("leaf_vector_begin")[is_leaf] // n_values
    else:
        values = tree.get_field("leaf_value")[is_leaf, None]
        value_rows = np.arange(len(values))
    inverse, leaf_values = deduplicate_rows(np.array(values, np.float64))
    leaf_row = np.zeros(len(is_leaf), np.int64)
    leaf_row[is_leaf] = inverse[value_rows]
    sample_counts = tree.get_field("data_count").astype(np.int64)
    if not sample_counts.size:
        sample_counts = np.zeros(len(is_leaf), np.int64)
    column = 2 * splits.feature + splits.nan_goes_right
    nodes = build_tree_nodes(splits.left, splits.right, sample_counts, column, splits.threshold, leaf_row)
    return TreeBatch([nodes], leaf_values)
