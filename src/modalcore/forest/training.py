"""Compiled training of random forest classifiers on binned features."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import ArrayLike

from modalcore._core.names import align_columns, get_column_names
from modalcore._core.threads import Progress, map_threads
from modalcore._core.validation import (
    check_memory,
    check_shape,
    validate_float,
    validate_float_array,
    validate_int,
)
from modalcore.errors import InputError
from modalcore.forest.compiled import CompiledForest
from modalcore.forest.table import TreeBatch, build_node_table, deduplicate_rows
from modalcore_kernels.forest.training import MAX_BINS, TrainingSet, grow_tree

MAX_ROWS = 2**31 - 1
MAX_CLASSES = 10_000
_TWO_CLASS_BINS = 256
_GENERAL_BINS = 1024


def train_forest(
    features: ArrayLike,
    labels: ArrayLike,
    *,
    n_trees: int = 100,
    seed: int = 0,
    max_features: int | None = None,
    min_leaf_rows: int = 1,
    sample_fraction: float = 1.0,
    max_bins: int | None = None,
    progress: Progress | None = None,
) -> CompiledForest:
    """Train a random forest classifier, with one or many outputs, and return it compiled.

    The trees are those of Breiman's method: bootstrap samples, the Gini criterion, and full depth. Splits
    are sought between bins of each feature. The forest depends on the seed, and not on the thread count.

    Parameters
    ----------
    features : array_like, shape (n_rows, n_features)
        Finite values in any units, which are rounded to float32. The column names of a DataFrame or
        Arrow table become ``feature_names``.
    labels : array_like, shape (n_rows,) or (n_rows, n_outputs)
        Classes, such as integers, booleans or strings.
    n_trees : int
        The number of trees.
    seed : int
        The seed of the bootstrap samples and of the features that each node tries.
    max_features : int, optional
        How many features a node tries. By default the square root of their number, rounded down.
    min_leaf_rows : int
        The fewest bootstrap draws in a leaf.
    sample_fraction : float
        The size of each bootstrap sample, as a fraction of the rows.
    max_bins : int, optional
        From 16 to 4,096. By default 256 for two classes, and 1,024 otherwise.
    progress : callable, optional
        Called with the trees done and their total.

    Returns
    -------
    CompiledForest

    Raises
    ------
    InputError
        If an array has the wrong shape or is not finite, or the labels are continuous.

    Examples
    --------
    >>> features = np.random.default_rng(0).normal(size=(500, 3))
    >>> labels = np.where(features[:, 0] > 0, "cracked", "intact")
    >>> mc.train_forest(features, labels, n_trees=30).predict([[1, 0, 0], [-1, 0, 0]]).tolist()
    ['cracked', 'intact']
    """
    rows = validate_training_features(align_columns("features", features, None))
    n_rows, n_features = rows.shape
    validate_int("the number of rows", n_rows, maximum=MAX_ROWS)
    validate_int("the number of features", n_features)
    n_trees = validate_int("n_trees", n_trees, maximum=10**6)
    seed = validate_int("seed", seed, minimum=0)
    if max_features is None:
        max_features = math.isqrt(n_features)
    max_features = validate_int("max_features", max_features, maximum=n_features)
    min_weight = float(validate_int("min_leaf_rows", min_leaf_rows))
    n_draws = max(1, round(n_rows * validate_float("sample_fraction", sample_fraction, above=0, maximum=1)))
    classes, patterns, pattern_classes = _encode_labels(labels, n_rows)
    if max_bins is None:
        max_bins = _TWO_CLASS_BINS if len(pattern_classes) == 2 else _GENERAL_BINS
    max_bins = validate_int("max_bins", max_bins, minimum=16, maximum=MAX_BINS)
    check_memory(f"{n_trees:,} trees", 8 * n_trees * n_draws / min_weight, advice="train fewer trees")

    width = max(map(len, classes))
    check_memory("the leaves", 8 * len(pattern_classes) * len(classes) * width, advice="use fewer classes")
    pure_values = np.zeros((len(pattern_classes), len(classes) * width))
    np.put_along_axis(pure_values, pattern_classes + width * np.arange(len(classes)), 1, axis=1)
    indicators = _build_indicators(pure_values, np.bincount(patterns), classes)
    data = TrainingSet(*_bin_features(rows, max_bins), patterns, *indicators)

    def train_tree(tree_seed: int) -> tuple[np.ndarray, np.ndarray]:
        words, mixed_rows = grow_tree(data, tree_seed, n_draws, max_features, min_weight)
        return words.copy(), _average_mixed_leaves(mixed_rows, pure_values)

    tree_seeds = np.random.default_rng(seed).integers(2**63, size=n_trees).tolist()
    trees = map_threads(train_tree, tree_seeds, progress=progress)
    n_mixed_leaves = 0
    for words, mixed_values in trees:
        if n_mixed_leaves and len(mixed_values):
            words[(words[:, 0] == 0) & (words[:, 2] >= len(pure_values)), 2] += n_mixed_leaves
        n_mixed_leaves += len(mixed_values)
    leaf_values = np.concatenate([pure_values, *(mixed_values for _, mixed_values in trees)])
    table = build_node_table([TreeBatch([words for words, _ in trees], leaf_values)], n_features)
    return CompiledForest(table, n_features, classes, get_column_names(features))


def validate_training_features(features: ArrayLike) -> np.ndarray:
    """Return finite features (n_rows, n_features) as Fortran-ordered float32."""
    rows = validate_float_array("features", features, ("n_rows", "n_features"), finite=True)
    with np.errstate(over="ignore"):
        return validate_float_array("features as float32", np.asfortranarray(rows, np.float32), finite=True)


def _encode_labels(labels: ArrayLike, n_rows: int) -> tuple[list[np.ndarray], np.ndarray, np.ndarray]:
    """Return each output's classes, each row's pattern, and the class indices of each distinct pattern."""
    array = np.asarray(align_columns("labels", labels, None) if hasattr(labels, "column_names") else labels)
    check_shape("labels", array, (n_rows, "n_outputs") if array.ndim > 1 else (n_rows,))
    if array.dtype.kind == "f" and (validate_float_array("labels", array, finite=True) % 1).any():
        raise InputError("labels must be classes, got fractional values: grow_forest trains a regression")
    columns = array.reshape(n_rows, -1).T
    validate_int("the number of outputs", len(columns))
    try:
        classes = [np.unique(column) for column in columns]
    except TypeError:
        raise InputError("labels must be of one type and have no missing values") from None
    validate_int("the number of classes", max(map(len, classes)), maximum=MAX_CLASSES)
    indices = np.array([values.searchsorted(column) for values, column in zip(classes, columns, strict=True)])
    if len(classes) == 1:
        return classes, indices[0].astype(np.uint32), np.arange(len(classes[0]))[:, None]
    patterns, pattern_classes = deduplicate_rows(np.ascontiguousarray(indices.T, np.float64))
    return classes, patterns.astype(np.uint32), pattern_classes.astype(np.int64)


def _build_indicators(
    pure_values: np.ndarray, pattern_counts: np.ndarray, classes: list[np.ndarray]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the `offsets`, `columns` and `column_weights` of a `TrainingSet`."""
    class_counts = (pattern_counts @ pure_values).reshape(len(classes), -1)
    weights = np.zeros(class_counts.shape)
    for output, values in enumerate(classes):
        if len(values) == 2:  # the two indicators score alike, so the sparser one counts twice
            weights[output, class_counts[output, :2].argmin()] = 2
        elif len(values) > 2:
            weights[output, : len(values)] = 1
    used = np.flatnonzero(weights)
    pattern_indices, columns = np.nonzero(pure_values[:, used])
    offsets = pattern_indices.searchsorted(np.arange(len(pure_values) + 1))
    return offsets.astype(np.uint32), columns.astype(np.uint32), weights.ravel()[used]


def _bin_features(rows: np.ndarray, max_bins: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the `bins` and `bin_limits` of a `TrainingSet`."""
    n_rows, n_features = rows.shape
    bins = np.empty((n_features, n_rows), np.uint16)
    limits = np.zeros((n_features, max_bins, 2), np.float32)
    n_gaps = max_bins // 8
    # Quantiles that are denser in the tails, where a rare class may lie.
    fractions = np.linspace(0, 1, max_bins - n_gaps + 1)[1:-1]
    ranks = (n_rows * (1 - np.cos(np.pi * fractions)) / 2).astype(int)

    def bin_feature(feature: int) -> None:
        order = rows[:, feature].argsort()
        values = rows[order, feature]
        gaps = np.diff(values.astype(np.float64))
        starts = np.flatnonzero(gaps) + 1
        if len(starts) >= max_bins:
            quantile_starts = values.searchsorted(values[ranks], "right")
            # A gap may separate two classes. Its width counts relative to the density of a bell curve.
            depths = np.minimum(starts, n_rows - starts)
            gap_starts = starts[np.argpartition(gaps[starts - 1] * depths, -n_gaps)[-n_gaps:]]
            starts = np.union1d(quantile_starts[quantile_starts < n_rows], gap_starts)
        bounds = np.concatenate([[0], starts, [n_rows]])
        bins[feature, order] = np.repeat(np.arange(len(bounds) - 1, dtype=np.uint16), np.diff(bounds))
        limits[feature, : len(bounds) - 1] = np.column_stack([values[bounds[:-1]], values[bounds[1:] - 1]])

    map_threads(bin_feature, range(n_features))
    return bins, limits


def _average_mixed_leaves(mixed_rows: np.ndarray, pure_values: np.ndarray) -> np.ndarray:
    """Return the class fractions of the leaves that hold several patterns."""
    if not len(mixed_rows):
        return pure_values[:0]
    leaves, patterns, weights = mixed_rows.T
    starts = np.flatnonzero(np.diff(leaves.astype(np.int64), prepend=-1))
    sums = np.add.reduceat(pure_values[patterns] * weights[:, None], starts)
    return sums / np.add.reduceat(weights, starts)[:, None]
