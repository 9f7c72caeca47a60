"""Treelite models from other sources than scikit-learn give Treelite's result, or are refused."""

import lightgbm
import numpy as np
import pytest
import treelite
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from treelite import model_builder

import modalcore as mc
from modalcore_kernels.forest.ranks import compute_feature_ranks
from tests.forest.marks import needs_compiler

BACKENDS = ["numba", pytest.param("tl2cgen", marks=[needs_compiler, pytest.mark.slow])]


def train_lightgbm_forest(features, targets, categorical_feature="auto", **options):
    parameters = {
        "boosting": "rf",
        "bagging_freq": 1,
        "bagging_fraction": 0.7,
        "num_threads": 1,
        "verbose": -1,
    }
    dataset = lightgbm.Dataset(features, targets, categorical_feature=categorical_feature)
    return treelite.frontend.from_lightgbm(lightgbm.train(parameters | options, dataset, num_boost_round=4))


def build_stumps(splits, dtype="float64"):
    """Return a forest with one split (operator, threshold, default_left) in each tree."""
    builder = model_builder.ModelBuilder(
        threshold_type=dtype,
        leaf_output_type=dtype,
        metadata=model_builder.Metadata(1, "kRegressor", True, 1, [1], (1, 1)),
        tree_annotation=model_builder.TreeAnnotation(len(splits), [0] * len(splits), [0] * len(splits)),
        postprocessor=model_builder.PostProcessorFunc("identity"),
        base_scores=[0.0],
    )
    for index, (operator, threshold, default_left) in enumerate(splits):
        builder.start_tree()
        builder.start_node(0)
        builder.numerical_test(
            0, threshold, default_left=default_left, opname=operator, left_child_key=1, right_child_key=2
        )
        builder.end_node()
        for node, value in ((1, 0.0), (2, 1.0 + index)):
            builder.start_node(node)
            builder.leaf(value)
            builder.end_node()
        builder.end_tree()
    return builder.commit()


def predict_with_treelite(model, rows):
    return treelite.gtil.predict(model, rows, nthread=1).ravel()


@pytest.mark.parametrize("backend", BACKENDS)
def test_lightgbm_forest_with_large_offset_and_missing_values(rng, tmp_path, backend):
    noise = rng.normal(size=(500, 2))
    features = noise * [0.01, 1] + [1e5, 0]
    features[rng.random(features.shape) < 0.1] = np.nan
    model = train_lightgbm_forest(features, noise.sum(axis=1))
    forest = mc.compile_forest(model, backend=backend)
    forest.save(tmp_path / "forest")
    for rows in (features, features[:1], features.astype(np.float32)):
        expected = predict_with_treelite(model, rows.astype(np.float64))
        assert_allclose(forest.predict(rows), expected, rtol=1e-12)
        assert_allclose(mc.load(tmp_path / "forest").predict(rows), expected, rtol=1e-12)
    with pytest.raises(mc.InputError, match="infinite"):
        forest.predict([[np.inf, 0]])


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_every_operator_at_and_beside_its_threshold(backend, dtype):
    thresholds = np.array([0.0, 1.0, -0.1, 1e5 + 1e-3], dtype)
    splits = [
        (operator, float(threshold), default_left)
        for operator in ("<", "<=", ">", ">=")
        for threshold, default_left in zip(thresholds, [True, False, True, True], strict=True)
    ]
    model = build_stumps(splits, dtype)
    values = [thresholds, [np.nan, -0.0]]
    for precision in (np.float32, np.float64):
        values += [np.nextafter(thresholds.astype(precision), precision(limit)) for limit in (-1e9, 1e9)]
    rows = np.concatenate(values)[:, None]
    forest = mc.compile_forest(model, backend=backend)
    expected = predict_with_treelite(model, rows)
    assert_array_equal(forest.predict(rows), expected)
    assert_array_equal([forest.predict([row])[0] for row in rows], expected)


def test_unsupported_models_are_refused(rng):
    categories = rng.integers(5, size=(500, 1))
    targets = categories[:, 0] % 2
    for model, cause in [
        (train_lightgbm_forest(categories, targets, categorical_feature=[0]), "categorical"),
        (train_lightgbm_forest(categories, targets, objective="binary"), "sigmoid"),
        (train_lightgbm_forest(categories, categories[:, 0], objective="multiclass", num_class=5), "softmax"),
        (build_stumps([("==", 1.0, True)]), "=="),
    ]:
        with pytest.raises(mc.InputError, match=cause):
            mc.compile_forest(model)


@given(st.lists(st.integers(0, 40), min_size=2, max_size=4), st.integers(0, 300))
def test_feature_ranks_equal_searchsorted(threshold_counts, n_rows):
    rng = np.random.default_rng(n_rows)
    thresholds = [np.sort(rng.choice(50, count, replace=False)).astype(float) for count in threshold_counts]
    features = rng.integers(-1, 51, (n_rows, len(thresholds))).astype(float)
    ranks = np.empty(features.shape, np.float32)
    offsets = np.cumsum([0, *threshold_counts])
    compute_feature_ranks(0, n_rows, features, np.concatenate(thresholds), offsets, ranks)
    for column, values in enumerate(thresholds):
        assert_array_equal(ranks[:, column], np.searchsorted(values, features[:, column]))
