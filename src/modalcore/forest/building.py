"""Compilation of fitted forests, and training of new ones in little memory."""

from __future__ import annotations

import copy
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from modalcore._core.files import PathLike
from modalcore._core.names import align_columns, get_column_names
from modalcore._core.threads import Progress, get_thread_count, map_threads
from modalcore._core.validation import check_shape, validate_float_array, validate_int, validate_option
from modalcore.errors import InputError
from modalcore.forest.compiled import CompiledForest
from modalcore.forest.conversion import (
    check_random_forest,
    convert_to_treelite,
    count_leaf_values,
    read_ranked_tree_batch,
    read_tree_batch,
)
from modalcore.forest.native import NativeForest, build_predictor, check_library_outputs, check_native_size
from modalcore.forest.table import TreeBatch, build_node_table
from modalcore.forest.training import validate_training_features

_ESTIMATOR_NAMES = (
    "RandomForestClassifier",
    "RandomForestRegressor",
    "ExtraTreesClassifier",
    "ExtraTreesRegressor",
)
_FITTED_ATTRIBUTES = ("n_features_in_", "n_outputs_", "n_classes_", "classes_")
# scikit-learn and Treelite store every output at every node, so large forests are converted in batches.
_VALUES_PER_BATCH = 2_000_000


def compile_forest(
    fitted: Any,
    *,
    backend: Literal["numba", "tl2cgen"] = "numba",
    library: PathLike | None = None,
    force: bool = False,
) -> CompiledForest:
    """Compile a random forest or extra trees for fast prediction.

    Parameters
    ----------
    fitted : scikit-learn forest, treelite.Model or CompiledForest
        A classifier or regressor with any number of outputs. A scikit-learn forest keeps its
        feature names, and predicts as scikit-learn does, which rounds features to float32.
        A Treelite model predicts as Treelite does, in the precision of its thresholds, and its
        classes are 0, 1, ...
    backend : {"numba", "tl2cgen"}
        "tl2cgen" builds a native library, which needs a C compiler and the ``tl2cgen`` extra.
    library : path, optional
        With "tl2cgen", where to write that library for use from C. Its header is written beside
        it, with the suffix ``.h``. Only a library and header that modalcore wrote are replaced.
    force : bool
        Replace other files at those paths too.

    Returns
    -------
    CompiledForest

    Raises
    ------
    InputError
        If ``fitted`` is not fitted, is boosted, transforms its output, or has categorical or
        equality splits; or if ``library`` or its header would replace another file.
    MissingExtraError
        If "tl2cgen" is not installed, or cannot read the models of the installed Treelite.

    Examples
    --------
    >>> from sklearn.ensemble import RandomForestClassifier
    >>> fitted = RandomForestClassifier(3, bootstrap=False).fit([[0], [1]], ["intact", "cracked"])
    >>> mc.compile_forest(fitted).predict([[0.1], [0.9]]).tolist()
    ['intact', 'cracked']
    """
    import treelite

    validate_option("backend", backend, ("numba", "tl2cgen"))
    if library is not None:
        if backend != "tl2cgen":
            raise InputError(f"library needs backend='tl2cgen', got backend={backend!r}")
        check_library_outputs(library, force=force)
    if isinstance(fitted, CompiledForest):
        if backend == "numba":
            return fitted
        check_native_size(fitted.n_nodes, fitted.table.leaf_values.shape[1])
        return NativeForest(fitted, build_predictor(fitted.to_treelite(), library, force=force))
    is_treelite = isinstance(fitted, treelite.Model)
    if is_treelite:
        check_random_forest(fitted)
    else:
        _check_estimator_type("fitted", fitted)
        if not hasattr(fitted, "estimators_"):
            raise InputError("fitted must be a fitted forest, got one whose fit() has not run")
    n_nodes, n_values = _measure_treelite_model(fitted) if is_treelite else _measure_estimator(fitted)
    if backend == "tl2cgen":
        check_native_size(n_nodes, n_values)
    forest = (
        _compile_treelite_model(fitted) if is_treelite else _compile_estimator(fitted, n_nodes * n_values)
    )
    if backend == "numba":
        return forest
    model = fitted if is_treelite else convert_to_treelite(fitted)
    return NativeForest(forest, build_predictor(model, library, force=force))


def _check_estimator_type(name: str, estimator: Any) -> None:
    from sklearn import ensemble

    if not isinstance(estimator, tuple(getattr(ensemble, class_name) for class_name in _ESTIMATOR_NAMES)):
        raise InputError(
            f"{name} must be one of {', '.join(_ESTIMATOR_NAMES)}, got {type(estimator).__name__}"
        )


def _measure_treelite_model(model: Any) -> tuple[int, int]:
    """Return the number of nodes, and the number of values at each leaf."""
    n_nodes = sum(len(model.get_tree_accessor(index).get_field("cleft")) for index in range(model.num_tree))
    return n_nodes, count_leaf_values(model)


def _measure_estimator(fitted: Any) -> tuple[int, int]:
    """Return the number of nodes, and the number of values at each leaf."""
    n_nodes = sum(estimator.tree_.node_count for estimator in fitted.estimators_)
    return n_nodes, fitted.estimators_[0].tree_.value[0].size


def _get_classes(fitted: Any) -> list[np.ndarray] | None:
    """Return the labels of each output of a scikit-learn classifier, or None for a regressor."""
    if not hasattr(fitted, "classes_"):
        return None
    return list(fitted.classes_) if fitted.n_outputs_ > 1 else [fitted.classes_]


def _split_into_batches(n_trees: int, values_per_tree: int) -> list[slice]:
    trees_per_thread = -(-n_trees // get_thread_count())
    batch_size = max(1, min(_VALUES_PER_BATCH // values_per_tree, trees_per_thread))
    return [slice(first, min(first + batch_size, n_trees)) for first in range(0, n_trees, batch_size)]


def _compile_treelite_model(model: Any) -> CompiledForest:
    get_field = model.get_header_accessor().get_field
    classes = None
    if get_field("postprocessor") == "identity_multiclass":
        classes = [np.arange(n_classes) for n_classes in get_field("num_class")]
    thresholds = None
    if model.input_type == "float64":
        batch, thresholds = read_ranked_tree_batch(model)
    else:
        batch = read_tree_batch(model)
    if classes is not None and (batch.leaf_values < 0).any():
        raise InputError("fitted must have class probabilities at its leaves, got a negative value")
    table = build_node_table([batch], model.num_feature)
    return CompiledForest(table, model.num_feature, classes, None, thresholds)


def _compile_estimator(fitted: Any, n_total_values: int) -> CompiledForest:
    n_trees = len(fitted.estimators_)
    batches = map_threads(
        lambda trees: read_tree_batch(convert_to_treelite(fitted, trees)),
        _split_into_batches(n_trees, n_total_values // n_trees),
    )
    table = build_node_table(batches, fitted.n_features_in_)
    feature_names = getattr(fitted, "feature_names_in_", None)
    return CompiledForest(table, fitted.n_features_in_, _get_classes(fitted), feature_names)


def grow_forest(
    estimator: Any, features: ArrayLike, targets: ArrayLike, *, progress: Progress | None = None
) -> CompiledForest:
    """Train an unfitted scikit-learn forest on all cores, and return it compiled.

    The trees equal those of ``estimator.fit``, but only a few exist in scikit-learn's form at a
    time. For weights or missing values, fit the forest with scikit-learn and use `compile_forest`.

    Parameters
    ----------
    estimator : scikit-learn forest
        A random forest or extra trees without ``class_weight``. It is not modified.
    features : array_like, shape (n_rows, n_features)
        Finite values. The column names of a DataFrame or Arrow table become ``feature_names``.
    targets : array_like, shape (n_rows,) or (n_rows, n_outputs)
        Class labels or regression values.
    progress : callable, optional
        Called with ``(done, total)``, counted in batches of trees.

    Returns
    -------
    CompiledForest

    Raises
    ------
    InputError
        If the estimator is of another type, or an array has the wrong shape or is not finite.

    Examples
    --------
    >>> from sklearn.ensemble import RandomForestRegressor
    >>> estimator = RandomForestRegressor(3, bootstrap=False)
    >>> mc.forest.grow_forest(estimator, [[0], [1]], [10.0, 20.0]).predict([[0.9]]).tolist()
    [20.0]
    """
    from sklearn import config_context
    from sklearn.utils import check_random_state

    _check_estimator_type("estimator", estimator)
    validate_option("the estimator's class_weight", estimator.class_weight, (None,))
    feature_names = get_column_names(features)
    rows, target_array = _validate_training_data(align_columns("features", features, None), targets)
    tree_options = {
        name: getattr(estimator, name) for name in estimator.estimator_params if name != "random_state"
    }
    n_trees = validate_int("n_estimators", estimator.n_estimators, maximum=10**6)
    seeds = check_random_state(copy.deepcopy(estimator.random_state)).randint(2**31 - 1, size=n_trees)
    max_samples = estimator.max_samples or 1.0
    n_draws = max(1, int(max_samples * len(rows))) if isinstance(max_samples, float) else max_samples

    # The forest's own fit resets the warning filters for each tree, which races between threads.
    def fit_tree(seed: int, random_state: np.random.RandomState) -> Any:
        random_state.seed(seed)  # far cheaper than a new generator
        counts = np.bincount(random_state.randint(0, len(rows), n_draws), minlength=len(rows)).astype(float)
        random_state.seed(seed)
        tree = type(estimator.estimator)(random_state=random_state, **tree_options)
        return tree.fit(rows, target_array, counts if estimator.bootstrap else None, check_input=False)

    def fit_batch(trees: slice) -> tuple[TreeBatch, list[np.ndarray] | None]:
        random_state = np.random.RandomState(0)
        first_seed, *other_seeds = seeds[trees].tolist()
        first_tree = fit_tree(first_seed, random_state)
        with config_context(assume_finite=True, skip_parameter_validation=True):  # validated by first_tree
            other_trees = [fit_tree(seed, random_state) for seed in other_seeds]
        part = copy.copy(estimator)
        part.estimators_ = [first_tree, *other_trees]
        for name in _FITTED_ATTRIBUTES:
            if hasattr(first_tree, name):
                setattr(part, name, getattr(first_tree, name))
        return read_tree_batch(convert_to_treelite(part)), _get_classes(part)

    results = map_threads(
        fit_batch, _split_into_batches(n_trees, max(1, target_array.size)), progress=progress
    )
    table = build_node_table([batch for batch, _ in results], rows.shape[1])
    _, classes = results[0]
    return CompiledForest(table, rows.shape[1], classes, feature_names)


def _validate_training_data(features: ArrayLike, targets: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Return the features as Fortran-ordered float32, which scikit-learn's trees read, and the targets."""
    rows = validate_training_features(features)
    target_array = np.asarray(targets)
    if target_array.dtype.kind == "f":
        validate_float_array("targets", target_array, finite=True)
    check_shape("targets", target_array, (len(rows), "n_outputs") if target_array.ndim > 1 else (len(rows),))
    return rows, target_array
