import subprocess
import sys
from functools import partial
from itertools import cycle

import numpy as np
import onnxruntime
import pytest
import skl2onnx
import tl2cgen
import treelite
from sklearn.ensemble import ExtraTreesRegressor, RandomForestClassifier

import modalcore as mc
from benchmarks import limits
from benchmarks.plate import build_paper_training_set, make_tolerance_check
from benchmarks.scaling import measure_growth, measure_thread_speedup
from modalcore.forest import grow_forest
from modalcore.reconstruction.training import grow_label_forest


def make_two_class_data(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    labels = rng.random(n_rows) < 0.5
    features = rng.normal(size=(n_rows, 14)) + labels[:, None] * np.linspace(0, 0.9, 14)
    return features.astype(np.float32), labels


def build_onnx_predictor(fitted):
    sample = np.zeros((1, fitted.n_features_in_), np.float32)
    options = {"zipmap": False} if hasattr(fitted, "classes_") else None
    session = onnxruntime.InferenceSession(
        skl2onnx.to_onnx(fitted, sample, options=options).SerializeToString()
    )
    output = [session.get_outputs()[-1].name]
    return lambda rows: session.run(output, {"X": np.asarray(rows, np.float32)})[0]


def build_peer_predictors(fitted, library=None):
    """Return each peer as a function from float32 rows to class probabilities or regression values."""
    model = treelite.sklearn.import_model(fitted)
    peers = {
        "ONNX Runtime": build_onnx_predictor(fitted),
        "Treelite GTIL": lambda rows: treelite.gtil.predict(model, np.asarray(rows, np.float64)),
    }
    if library:
        predictor = tl2cgen.Predictor(library)
        peers["TL2cgen"] = lambda rows: predictor.predict(tl2cgen.DMatrix(np.asarray(rows, np.float64)))
    return peers


def compare_predictors(compare_speed, case, predict, peers, rows, target=None):
    calls = {name: lambda peer=peer: peer(rows) for name, peer in peers.items()}

    def check(actual, expected):
        make_tolerance_check(1e-5)(actual, expected.reshape(actual.shape))

    return compare_speed("Forest", case, lambda: predict(rows), calls, check=check, target=target)


@pytest.mark.headline
def test_thirty_trees(compare_speed, record_metric, tmp_path):
    fitted = RandomForestClassifier(30, random_state=0, n_jobs=-1).fit(*make_two_class_data(23_352))
    native = mc.compile_forest(fitted, backend="tl2cgen", library=tmp_path / "forest.so")
    forest = mc.compile_forest(fitted)
    peers = build_peer_predictors(fitted, tmp_path / "forest.so")
    rows = make_two_class_data(80_000, 1)[0]
    predict = forest.predict_proba
    name = f"30 trees x 14 features, {forest.n_nodes:,} nodes"
    seconds = compare_predictors(compare_speed, f"{name}, 8,000 rows", predict, peers, rows[:8000], target=8)
    compare_predictors(compare_speed, f"{name}, one row", predict, peers, rows[:1], target=3)
    compare_predictors(compare_speed, "30 trees, 100 rows", predict, peers, rows[:100])
    compare_predictors(compare_speed, "30 trees, 80,000 rows", predict, peers, rows)
    compare_predictors(
        compare_speed,
        "30 trees, 8,000 rows, float64, Fortran order",
        predict,
        peers,
        np.asfortranarray(rows[:8000], float),
    )
    compare_predictors(compare_speed, "30 trees, 8,000 rows, strided", predict, peers, rows[::10])
    compare_predictors(
        compare_speed,
        "30 trees, 8,000 rows, tl2cgen backend",
        native.predict_proba,
        {"TL2cgen": peers["TL2cgen"]},
        rows[:8000],
    )
    n_steps = fitted.decision_path(rows[:8000])[0].nnz - 8000 * 30
    clock_rate = (
        limits.measure_peak_flops() / 16
    )  # of all cores together, at two 4-lane multiply-adds a cycle
    record_metric(
        "Forest, 8,000 rows", f"{seconds * clock_rate / n_steps:.1f} cycles a split; its three loads need 1"
    )
    record_metric(
        "Forest, ten times the rows", *measure_growth(lambda: predict(rows[:8000]), lambda: predict(rows))
    )
    record_metric("Forest, two threads against one", *measure_thread_speedup(lambda: predict(rows), repeat=7))


@pytest.mark.parametrize(
    ("case", "estimator", "n_features"),
    [
        ("200 trees of depth 3", RandomForestClassifier(200, max_depth=3), 14),
        ("10 deep trees, 300 features", RandomForestClassifier(10), 300),
        ("20 deep regression trees", ExtraTreesRegressor(20), 14),
    ],
)
def test_other_forests(compare_speed, case, estimator, n_features):
    rng = np.random.default_rng(0)
    features, rows = rng.standard_normal((2, 4000, n_features), np.float32)
    target = features[:, :5].sum(1) + rng.normal(size=4000)
    is_classifier = isinstance(estimator, RandomForestClassifier)
    fitted = estimator.set_params(random_state=0).fit(
        features, np.digitize(target, [-1, 1]) if is_classifier else target
    )
    forest = mc.compile_forest(fitted)
    peers = build_peer_predictors(fitted)
    for count, label in ((1, "1 row"), (4000, "4,000 rows")):
        compare_predictors(
            compare_speed,
            f"{case}, {label}",
            forest.predict_proba if is_classifier else forest.predict,
            peers,
            rows[:count],
        )


@pytest.mark.parametrize(("n_trees", "depth"), [(1, 3), (200, 3), (30, None)])
def test_compiling(compare_speed, n_trees, depth):
    features, labels = make_two_class_data(5000)
    fitted = RandomForestClassifier(n_trees, max_depth=depth, random_state=0, n_jobs=-1).fit(features, labels)
    compare_speed(
        "`compile_forest`",
        f"{n_trees} x {fitted.estimators_[0].tree_.node_count} nodes",
        lambda: mc.compile_forest(fitted),
        {"skl2onnx and ONNX Runtime": lambda: build_onnx_predictor(fitted)},
        check=lambda actual, expected: make_tolerance_check(1e-5)(
            actual.predict_proba(features), expected(features)
        ),
    )


def test_growing_a_small_forest(compare_speed):
    features, labels = make_two_class_data(5000)
    estimator = RandomForestClassifier(30, random_state=0, n_jobs=-1)

    def check(actual, expected):
        return make_tolerance_check(0)(actual.predict_proba(features), expected.predict_proba(features))

    peers = {"scikit-learn's fit alone": lambda: estimator.fit(features, labels)}
    compare_speed(
        "`grow_forest`",
        "30 trees, 5,000 x 14",
        lambda: grow_forest(estimator, features, labels),
        peers,
        check=check,
    )


@pytest.mark.headline
def test_paper_forest(compare_speed, record_metric):
    features, labels, unseen = build_paper_training_set()
    grow_label_forest(features[:50], labels[:50], 2, 1)
    fitted = RandomForestClassifier(500, random_state=1, n_jobs=-1)

    def check(actual, expected):
        votes = actual[0].predict(unseen[:500]) > 0.5
        assert (votes == expected.predict(unseen[:500])[:, actual[1]]).mean() > 0.995

    peers = {"scikit-learn's fit alone": lambda: fitted.fit(features, labels)}
    train = partial(grow_label_forest, features, labels, 500, 1)
    compare_speed(
        "Training and compiling", "500 trees x 50 outputs", train, peers, check=check, target=1.5, once=True
    )

    forest = mc.compile_forest(fitted)
    model = treelite.sklearn.import_model(fitted)
    rows, gtil_rows, sklearn_rows = (
        cycle(unseen[:, None].astype(np.float32).astype(float)) for _ in range(3)
    )
    expected = np.stack([np.resize(np.append(p, 0), 2) for p in forest.predict_proba(unseen[:1])])
    make_tolerance_check(1e-12)(
        expected, treelite.gtil.predict(model, unseen[:1].astype(np.float32).astype(float))[0]
    )
    np.testing.assert_array_equal(forest.predict(unseen[:200]), fitted.predict(unseen[:200]))
    peers = {
        "Treelite GTIL": lambda: treelite.gtil.predict(model, next(gtil_rows)).argmax(2),
        "scikit-learn": lambda: fitted.set_params(n_jobs=1).predict(next(sklearn_rows)),
    }
    case = f"500 trees x 50 outputs, {forest.n_nodes / 1e6:.1f} million nodes, one new row"

    def assert_same_shape(actual, expected):
        assert actual.shape == expected.shape

    compare_speed(
        "Forest", case, lambda: forest.predict(next(rows)), peers, check=assert_same_shape, target=12
    )


def test_memory_of_training(record_metric):
    program = (
        "from benchmarks.plate import build_paper_training_set\n"
        "from modalcore.reconstruction.training import grow_label_forest\n"
        "grow_label_forest(*build_paper_training_set()[:2], 500, 1)\n"
        "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    )
    if sys.platform != "linux":
        pytest.skip("reads the peak memory from /proc")
    peak = int(subprocess.run([sys.executable, "-c", program], capture_output=True, check=True).stdout)
    record_metric(
        "Training and compiling 500 trees, peak memory of the process",
        f"{peak * 1024 / 1e9:.2f} GB",
        "under 1 GB",
        peak * 1024 < 1e9,
    )
