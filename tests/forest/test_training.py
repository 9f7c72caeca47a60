import json

import numpy as np
import pandas as pd
import pytest
import treelite
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

import modalcore as mc
from tests.reference.forest import (
    DATA_SETS,
    build_data_set,
    compute_split_score,
    draw_bootstrap_rows,
    find_best_score,
)


def draw_labels(rng, n_rows, class_counts):
    return np.column_stack([rng.integers(count, size=n_rows) for count in class_counts])


@pytest.mark.parametrize("class_counts", [[2], [4], [2, 2, 2], [1, 3, 2]], ids=str)
def test_every_split_is_the_best_by_the_gini_criterion(rng, class_counts):
    features = rng.integers(12, size=(400, 3)).astype(float)
    labels = draw_labels(rng, 400, class_counts)
    forest = mc.train_forest(features, labels, n_trees=1, seed=5, max_features=3)
    nodes = json.loads(forest.to_treelite().dump_as_json())["trees"][0]["nodes"]
    pending = [(0, draw_bootstrap_rows(5, 400))]
    while pending:
        index, rows = pending.pop()
        node = nodes[index]
        if "leaf_value" in node:
            assert len(np.unique(labels[rows], axis=0)) == 1 or len(np.unique(features[rows], axis=0)) == 1
            fractions = [
                np.bincount(column, minlength=max(class_counts)) / len(rows) for column in labels[rows].T
            ]
            np.testing.assert_allclose(node["leaf_value"], np.ravel(fractions))
            continue
        goes_left = features[rows, node["split_feature_id"]] <= node["threshold"]
        assert compute_split_score(labels[rows], goes_left) == pytest.approx(
            find_best_score(features[rows], labels[rows])
        )
        pending += [(node["left_child"], rows[goes_left]), (node["right_child"], rows[~goes_left])]


@pytest.mark.parametrize("name", DATA_SETS)
def test_accuracy_is_near_that_of_scikit_learn(name):
    features, labels = build_data_set(name, 22_000)
    scaled = features / features.std()  # scikit-learn does not split tiny values
    reference = RandomForestClassifier(40, random_state=0).fit(scaled[:2000], labels[:2000])
    forest = mc.train_forest(features[:2000], labels[:2000], n_trees=40)
    accuracy = np.mean(forest.predict(features[2000:]) == labels[2000:])
    assert accuracy > reference.score(scaled[2000:], labels[2000:]) - 0.01


def test_forest_depends_on_seed_and_not_on_threads_or_units(monkeypatch):
    features, labels = build_data_set("noisy", 1000)
    expected = mc.train_forest(features, labels, n_trees=9).predict_proba(features)
    assert (mc.train_forest(features, labels, n_trees=9, seed=1).predict_proba(features) != expected).any()
    monkeypatch.setenv("NUMBA_NUM_THREADS", "1")
    scaled = features * 2.0**-40
    np.testing.assert_array_equal(mc.train_forest(scaled, labels, n_trees=9).predict_proba(scaled), expected)


def test_names_string_classes_constant_outputs_and_saving(rng, tmp_path):
    table = pd.DataFrame(rng.normal(size=(200, 2)), columns=["strain", "tilt"])
    labels = np.column_stack([np.where(table.tilt > 0, "up", "down"), np.full(200, "always")])
    mc.train_forest(table, labels, n_trees=5).save(tmp_path / "forest.mcz")
    forest = mc.load(tmp_path / "forest.mcz")
    assert forest.predict({"tilt": [2, -2], "strain": [0, 0]}).tolist() == [
        ["up", "always"],
        ["down", "always"],
    ]
    assert mc.train_forest([[1.0]], [7], n_trees=2).predict([[0]]).tolist() == [7]


def test_large_leaves_give_calibrated_probabilities(rng):
    features = rng.random((20_000, 1))
    forest = mc.train_forest(
        features, rng.random(20_000) < features[:, 0], min_leaf_rows=200, sample_fraction=0.5
    )
    np.testing.assert_allclose(forest.predict_proba([[0.2], [0.7]])[:, 1], [0.2, 0.7], atol=0.05)


@pytest.mark.parametrize("kind", ["two classes", "outputs", "regression"])
def test_treelite_model_gives_the_same_scores(rng, kind):
    features = rng.normal(size=(150, 3)).astype(np.float32)
    if kind == "regression":
        forest = mc.forest.grow_forest(RandomForestRegressor(3), features, rng.normal(size=150))
    else:
        labels = draw_labels(rng, 150, [2] if kind == "two classes" else [3, 3])
        forest = mc.train_forest(features, labels, n_trees=3)
    features[::7, 1] = np.nan
    scores = treelite.gtil.predict(forest.to_treelite(), features.astype(float))
    expected = forest.predict(features) if kind == "regression" else forest.predict_proba(features)
    np.testing.assert_allclose(
        scores.reshape(150, -1), np.column_stack(expected if kind == "outputs" else [expected])
    )


@pytest.mark.slow
def test_tl2cgen_back_end(rng):
    pytest.importorskip("tl2cgen")
    features = rng.normal(size=(60, 3))
    forest = mc.train_forest(features, draw_labels(rng, 60, [2, 3]), n_trees=2)
    native = mc.compile_forest(forest, backend="tl2cgen")
    np.testing.assert_allclose(
        np.hstack(native.predict_proba(features)), np.hstack(forest.predict_proba(features))
    )


@pytest.mark.parametrize(
    ("features", "labels", "options", "message"),
    [
        ([[np.nan], [1]], [0, 1], {}, "features must be finite"),
        (np.empty((0, 2)), [], {}, "the number of rows"),
        ([[0], [1]], [0.5, 1], {}, "labels must be classes"),
        ([[0], [1]], ["a", None], {}, "no missing values"),
        ([[0], [1]], [0], {}, r"labels must have shape \(2,\)"),
        ([[0], [1]], [0, 1], {"max_features": 2}, "max_features must be"),
    ],
)
def test_invalid_input_is_refused(features, labels, options, message):
    with pytest.raises(mc.InputError, match=message):
        mc.train_forest(features, labels, **options)
