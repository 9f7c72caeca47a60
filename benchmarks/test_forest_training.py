import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier

import modalcore as mc
from benchmarks.plate import build_paper_training_set
from benchmarks.scaling import measure_growth
from tests.reference.forest import DATA_SETS, build_data_set


def compare_trainers(compare_speed, record_metric, case, features, labels, n_training_rows, target):
    training = features[:n_training_rows], labels[:n_training_rows]
    scale = 1 / features.std()  # scikit-learn does not split values under 1e-7 apart
    scaled = training[0] * scale, training[1]

    def check_accuracy(forest, reference):
        accuracy = np.mean(forest.predict(features[n_training_rows:]) == labels[n_training_rows:])
        expected = np.mean(reference.predict(features[n_training_rows:] * scale) == labels[n_training_rows:])
        record_metric(
            f"`train_forest`, {case}: held-out accuracy", f"{accuracy:.2%}; scikit-learn {expected:.2%}"
        )
        assert accuracy > expected - 0.005

    compare_speed(
        "`train_forest`",
        f"{n_training_rows:,} x {features.shape[1]}, 30 trees, {case}",
        lambda: mc.train_forest(*training, n_trees=30),
        {"scikit-learn": lambda: RandomForestClassifier(30, random_state=0, n_jobs=-1).fit(*scaled)},
        check=check_accuracy,
        target=target,
    )


@pytest.mark.headline
@pytest.mark.parametrize("name", DATA_SETS)
def test_one_output(compare_speed, record_metric, name):
    features, labels = build_data_set(name, 63_352)
    compare_trainers(
        compare_speed, record_metric, name, features, labels, 23_352, 15 if name == "noisy" else None
    )


@pytest.mark.headline
def test_plate_labels(compare_speed, record_metric):
    features, labels, _ = build_paper_training_set()
    compare_trainers(compare_speed, record_metric, "50 outputs", features, labels, 10_000, 8)


def test_growth(record_metric):
    features, labels = build_data_set("noisy", 200_000)
    growth = measure_growth(
        lambda: mc.train_forest(features[:20_000], labels[:20_000], n_trees=30),
        lambda: mc.train_forest(features, labels, n_trees=30),
    )
    record_metric("`train_forest`, ten times the rows", *growth)
