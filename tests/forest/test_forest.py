import ctypes
import pickle
import tempfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import treelite.sklearn
from sklearn import ensemble

import modalcore as mc
from modalcore.forest import CompiledForest, grow_forest
from tests.forest.marks import needs_compiler

TARGETS = {
    "binary": lambda x: x[:, 0] + x[:, 1] ** 2 > 1,
    "multi-class": lambda x: np.digitize(x[:, 0] * x[:, 1], [-0.5, 0, 0.5]),
    "strings": lambda x: np.array(["intact", "cracked", "loose"])[np.digitize(x[:, 0], [-0.5, 0.5])],
    "objects": lambda x: np.where(x[:, 0] > 0, "a", "b").astype(object),
    "one class": lambda x: np.full(len(x), 7),
    "constant outputs": lambda x: np.c_[x[:, 0] > 0, np.ones(len(x)), np.zeros(len(x))].astype(int),
    "uneven outputs": lambda x: np.c_[x[:, 0] > 0, np.digitize(x[:, 1], [-1, 0, 1]) + 5],
    "regression": lambda x: np.sin(x[:, 0]) + x[:, 1],
    "multi-output regression": lambda x: np.sin(x[:, :3]),
}


def fit_forest(rng, target, family="RandomForest", n_rows=300, missing=0.0, **options):
    features = rng.normal(size=(n_rows, 5))
    targets = TARGETS[target](features + 0.4 * rng.normal(size=features.shape))
    features[rng.random(features.shape) < missing] = np.nan
    estimator_type = getattr(ensemble, family + ("Regressor" if "regression" in target else "Classifier"))
    return estimator_type(**{"n_estimators": 6, "random_state": 0} | options).fit(features, targets)


def assert_predictions_equal(compiled, fitted, rows):
    expected = fitted.predict(rows)
    np.testing.assert_array_equal(compiled.predict(rows), expected, strict=True)
    if hasattr(fitted, "predict_proba"):
        actual_proba = compiled.predict_proba(rows)
        expected_proba = fitted.predict_proba(rows)
        assert type(actual_proba) is type(expected_proba)
        if not isinstance(actual_proba, list):
            actual_proba = [actual_proba]
            expected_proba = [expected_proba]
        for actual_output, expected_output in zip(actual_proba, expected_proba, strict=True):
            np.testing.assert_array_equal(actual_output, expected_output, strict=True)


def build_threshold_rows(fitted, rng):
    rows = []
    for tree in (estimator.tree_ for estimator in fitted.estimators_):
        for feature, threshold in zip(tree.feature, tree.threshold, strict=True):
            if feature >= 0 and np.isfinite(threshold):
                rounded = np.float32(threshold)
                infinity = np.float32(np.inf)
                for value in (
                    threshold,
                    rounded,
                    np.nextafter(rounded, infinity),
                    np.nextafter(rounded, -infinity),
                ):
                    rows.append(rng.normal(size=5))
                    rows[-1][feature] = value
    return np.array(rows)


@pytest.mark.parametrize("family", ["RandomForest", "ExtraTrees"])
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("leaf_size", [1, 7])
def test_equals_scikit_learn(rng, family, target, leaf_size):
    fitted = fit_forest(rng, target, family, min_samples_leaf=leaf_size)
    assert_predictions_equal(mc.compile_forest(fitted), fitted, rng.normal(size=(700, 5)))


@pytest.mark.parametrize("missing", [0.0, 0.2])
def test_thresholds_and_nan(rng, missing):
    fitted = fit_forest(rng, "binary", missing=missing)
    rows = build_threshold_rows(fitted, rng)
    rows[rng.random(rows.shape) < 0.1] = np.nan
    assert (fitted.predict_proba(rows)[:, 0] == 0.5).any(), "the rows should include tied votes"
    assert_predictions_equal(mc.compile_forest(fitted), fitted, rows)


def test_signed_zero_at_a_zero_threshold():
    fitted = ensemble.RandomForestClassifier(1, bootstrap=False).fit([[-1], [1]], [0, 1])
    assert_predictions_equal(
        mc.compile_forest(fitted), fitted, np.array([[0.0], [-0.0], [1e-45], [-1e-45], [1e-60]])
    )


def test_any_layout_and_batch_size(rng):
    fitted = fit_forest(rng, "multi-class", n_estimators=600, n_rows=30)
    compiled = mc.compile_forest(fitted)
    rows = rng.normal(size=(600, 5))
    for variant in (rows[:1], rows[:3].tolist(), rows[::2], rows.astype(np.float32), rows.astype(int)):
        assert_predictions_equal(compiled, fitted, variant)
    assert compiled.predict_proba(rows[:0]).shape == (0, 4)


@pytest.mark.parametrize("target", ["multi-class", "regression", "multi-output regression"])
def test_treelite_model(rng, target):
    fitted = fit_forest(rng, target)
    assert_predictions_equal(
        mc.compile_forest(treelite.sklearn.import_model(fitted)), fitted, rng.normal(size=(99, 5))
    )


@pytest.mark.parametrize(
    ("estimator", "target"),
    [
        (ensemble.RandomForestClassifier(9, random_state=3, min_samples_leaf=2), "strings"),
        (ensemble.RandomForestClassifier(3, random_state=3, max_samples=0.25), "uneven outputs"),
        (ensemble.ExtraTreesRegressor(9, random_state=3), "multi-output regression"),
    ],
)
def test_grow_forest_equals_scikit_learn_fit(rng, estimator, target):
    features = rng.normal(size=(200, 5))
    targets = TARGETS[target](features[::-1])
    assert_predictions_equal(
        grow_forest(estimator, features, targets), estimator.fit(features, targets), rng.normal(size=(99, 5))
    )


@pytest.mark.parametrize("target", ["objects", "strings", "uneven outputs", "regression"])
def test_save_and_load(rng, tmp_path, target):
    fitted = fit_forest(rng, target)
    mc.compile_forest(fitted).save(tmp_path / "forest")
    assert_predictions_equal(mc.load(tmp_path / "forest"), fitted, rng.normal(size=(50, 5)))


def test_corrupt_node_is_refused_or_stays_in_bounds(rng):
    compiled = mc.compile_forest(fit_forest(rng, "binary"))
    rows = rng.normal(size=(50, 5))
    n_refused = 0
    for _ in range(300):
        state = compiled._get_state()
        nodes = state["table"]["nodes"] = compiled.table.nodes.copy()
        nodes[rng.integers(len(nodes)), rng.integers(2)] ^= np.uint32(1 << rng.integers(32))
        try:
            np.testing.assert_allclose(CompiledForest._from_state(state).predict_proba(rows).sum(1), 1)
        except mc.InputError:
            n_refused += 1
    assert n_refused > 50


def test_bad_input(rng):
    features = pd.DataFrame(rng.normal(size=(50, 2)), columns=["a", "b"])
    boosted = ensemble.GradientBoostingRegressor(n_estimators=2).fit(features, features["a"])
    compiled = mc.compile_forest(ensemble.RandomForestRegressor(2).fit(features, features["a"]))
    for call, cause in [
        (lambda: mc.compile_forest(boosted), "GradientBoostingRegressor"),
        (lambda: mc.compile_forest(treelite.sklearn.import_model(boosted)), "boosted"),
        (lambda: mc.compile_forest(ensemble.RandomForestRegressor()), "fit"),
        (lambda: compiled.predict(np.zeros((1, 3))), r"shape \(n_rows, 2\)"),
        (lambda: compiled.predict([[1e300, 0]]), "infinite"),
        (lambda: compiled.predict_proba(features), "classifier"),
    ]:
        with pytest.raises(mc.InputError, match=cause):
            call()


@needs_compiler
@pytest.mark.slow
@pytest.mark.parametrize("target", ["strings", "constant outputs", "uneven outputs", "regression"])
def test_native_backend(rng, target):
    fitted = fit_forest(rng, target, n_rows=40, missing=0.1)
    rows = build_threshold_rows(fitted, rng)
    rows[rng.random(rows.shape) < 0.1] = np.nan
    assert_predictions_equal(mc.compile_forest(fitted, backend="tl2cgen"), fitted, rows)


@needs_compiler
@pytest.mark.slow
def test_exported_library_runs_through_its_c_interface(rng, tmp_path):
    fitted = fit_forest(rng, "regression", n_rows=40)
    row = np.float32(rng.normal(size=5))
    result = np.zeros(1)
    mc.compile_forest(fitted, backend="tl2cgen", library=tmp_path / "forest.so")
    entries = row.astype(np.float64)
    ctypes.CDLL(tmp_path / "forest.so").predict(entries.ctypes, 0, result.ctypes)
    np.testing.assert_allclose(result, fitted.predict([row]))
    assert "void predict(" in (tmp_path / "forest.h").read_text()


def test_native_backend_refuses_a_large_forest(rng):
    fitted = ensemble.ExtraTreesRegressor(5).fit(rng.normal(size=(2000, 2)), rng.normal(size=(2000, 250)))
    with pytest.raises(mc.InputError, match=r"too large .* 19,995 nodes"):
        mc.compile_forest(fitted, backend="tl2cgen")


@pytest.mark.parametrize(
    ("value", "target", "depth", "cause"),
    [
        (1e300, 1.0, 2, "as float32"),
        (1.0, np.nan, 2, "targets must be finite"),
        (1.0, 1.0, -2, "max_depth"),
    ],
)
def test_grow_forest_refuses_invalid_input(value, target, depth, cause):
    with pytest.raises(ValueError, match=cause):
        grow_forest(ensemble.RandomForestRegressor(4, max_depth=depth), [[0.0], [value]], [0.0, target])


@pytest.mark.parametrize("convert", [pd.DataFrame, pa.table])
@pytest.mark.parametrize("method", ["predict", "predict_proba"])
@pytest.mark.parametrize("is_grown", [False, True])
def test_features_are_matched_by_name(rng, tmp_path, convert, method, is_grown):
    values = rng.normal(size=(80, 3))
    labels = values[:, 0] > 0
    columns = dict(zip("abc", values.T, strict=True))
    estimator = ensemble.RandomForestClassifier(3, random_state=0)
    if is_grown:
        forest = grow_forest(estimator, convert(columns), labels)
    else:
        forest = mc.compile_forest(estimator.fit(convert(columns), labels))
    forest.save(tmp_path / "forest")
    predict = getattr(mc.load(tmp_path / "forest"), method)
    expected = predict(values)
    reordered = {name: columns[name] for name in "cba"}
    np.testing.assert_array_equal(predict(pd.DataFrame(reordered)), expected)
    np.testing.assert_array_equal(predict(pa.table(reordered)), expected)
    for row in range(5):
        np.testing.assert_array_equal(predict(pd.DataFrame(reordered).iloc[row]), expected[[row]])
    renamed = pd.DataFrame(values, columns=["a", "b", "x"])
    for mismatched in (renamed, pa.table(renamed), renamed.iloc[0]):
        with pytest.raises(mc.InputError, match=r"'a', 'b', 'c'.*'a', 'b', 'x'"):
            predict(mismatched)


def test_series_is_the_column_of_a_forest_with_one_feature():
    features = pd.DataFrame({"strain": [0.0, 1.0, 2.0]})
    forest = grow_forest(ensemble.ExtraTreesRegressor(1), features, [5.0, 6.0, 7.0])
    assert forest.predict(features["strain"]).tolist() == [5, 6, 7]
    with pytest.raises(mc.InputError, match="'tilt'"):
        forest.predict(features["strain"].rename("tilt"))


@pytest.mark.parametrize("is_pickled", [False, True])
def test_assignment_raises(rng, is_pickled):
    forest = mc.compile_forest(fit_forest(rng, "binary"))
    if is_pickled:
        forest = pickle.loads(pickle.dumps(forest))
    for name in ("n_trees", "n_features", "classes", "classes_", "feature_names", "table"):
        with pytest.raises(AttributeError, match=name):
            setattr(forest, name, None)
    for array in (forest.classes_, forest.classes[0], forest.table.nodes, forest.table.leaf_values):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 0


def test_stored_keys(rng):
    state = mc.compile_forest(fit_forest(rng, "binary"))._get_state()
    assert list(state) == ["table", "n_features", "classes", "feature_names"]
    assert list(state["table"]) == ["nodes", "roots", "columns", "leaf_values", "shift"]


@pytest.mark.parametrize("name", ["forest.so", "forest.h"])
def test_library_does_not_replace_other_files(rng, tmp_path, name):
    (tmp_path / name).write_text("the user's own file")
    with pytest.raises(mc.InputError, match=rf"{name} exists.*force=True"):
        mc.compile_forest(
            fit_forest(rng, "binary", n_rows=20), backend="tl2cgen", library=tmp_path / "forest.so"
        )
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {name: "the user's own file"}


@needs_compiler
@pytest.mark.slow
def test_library_replaces_its_own_output_and_leaves_no_temporary_file(rng, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    fitted = fit_forest(rng, "regression", n_rows=20, n_estimators=1)
    (tmp_path / "forest.h").write_text("the user's own file")
    for force in (True, False):
        forest = mc.compile_forest(fitted, backend="tl2cgen", library=tmp_path / "forest.so", force=force)
        assert sorted(path.name for path in tmp_path.iterdir()) == ["forest.h", "forest.so"]
    batches = rng.normal(size=(32, 2000, 5))
    with ThreadPoolExecutor(8) as pool:
        predictions = list(pool.map(forest.predict, batches))
    np.testing.assert_array_equal(np.concatenate(predictions), fitted.predict(np.concatenate(batches)))
    assert_predictions_equal(pickle.loads(pickle.dumps(forest)), fitted, batches[0])


def test_native_backend_names_incompatible_versions(rng, monkeypatch):
    monkeypatch.setattr("treelite.__version__", "5.0.0")
    monkeypatch.setattr("tl2cgen.__version__", "1.0.0")
    with pytest.raises(mc.MissingExtraError, match=r"TL2cgen 1\.0\.0 .* Treelite 5\.0\.0"):
        mc.compile_forest(fit_forest(rng, "binary", n_rows=20), backend="tl2cgen")
