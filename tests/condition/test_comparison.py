import itertools
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import ndtr

import modalcore as mc
from modalcore.condition import FeatureRecipe, StateClassifier
from modalcore.condition.splits import Grouping

SMALL_STUDY = {"n_splits": 4, "n_trees": 8}


def simulate_records(rng, record_count=160, shift=0.0, channel_noise=1.0):
    """Return three rows for each record, with feature 0 shifted in the later half."""
    groups = np.repeat(np.arange(record_count), 3)
    labels = groups >= record_count // 2
    features = rng.normal(size=(record_count, 4))[groups] + channel_noise * rng.normal(size=(len(groups), 4))
    features[:, 0] += shift * labels
    return features, labels, groups


@pytest.fixture(scope="module")
def comparison():
    features, labels, groups = simulate_records(np.random.default_rng(1), shift=5)
    return mc.compare_states(
        features, np.where(labels, "after", "before"), groups=groups, n_splits=8, n_trees=15
    )


def test_compare_states_detects_shift_and_identifies_feature(comparison):
    bayes_accuracy = ndtr(5 / 2 / np.sqrt(2))
    assert (comparison.outcome, comparison.states) == ("changed", ("before", "after"))
    assert comparison.verdict.startswith("The change is larger than the structure's ordinary variation")
    assert comparison.median_accuracy == pytest.approx(bayes_accuracy, abs=0.03)
    assert comparison.record_accuracy > comparison.median_accuracy
    assert comparison.forest.auc == pytest.approx(ndtr(5 / 2), abs=0.015)
    assert comparison.placebo_accuracy == pytest.approx(0.5, abs=0.1)
    assert_allclose(comparison.forest.importances, [1 - 0.5 / bayes_accuracy, 0, 0, 0], atol=0.05)
    assert_allclose(comparison.forest.confusion.sum(axis=1), [240, 240])


def test_states_argument_sets_order(rng):
    labels = np.repeat(["new", "old"], 10)
    result = mc.compare_states(
        rng.normal(size=20), labels, states=("old", "new"), placebo=False, **SMALL_STUDY
    )
    assert result.states == ("old", "new")
    assert_array_equal(result.forest.is_second, labels == "new")
    with pytest.raises(mc.InputError, match="states must be the two labels"):
        mc.compare_states(rng.normal(size=20), labels, states=("old", "older"))


def test_duplicate_rows_score_at_chance_unless_split_at_random(rng):
    features, labels, groups = simulate_records(rng, 400, channel_noise=1e-3)
    for options in ({"groups": groups}, {}):
        result = mc.compare_states(features, labels, placebo=False, **options, **SMALL_STUDY)
        assert result.median_accuracy == pytest.approx(0.5, abs=0.06)
        assert result.forest.auc == pytest.approx(0.5, abs=0.07)
        assert result.outcome == "undetected"
    optimistic_result = mc.compare_states(features, labels, groups=groups, protocol="paper", **SMALL_STUDY)
    assert optimistic_result.median_accuracy > 0.85
    assert optimistic_result.outcome == "ordinary"
    assert "optimistic" in optimistic_result.verdict


def test_splits_keep_days_whole(rng):
    day = np.repeat(np.arange(200), 4)
    times = np.datetime64("2020-01-01T00") + 24 * day + np.arange(800) % 4
    features = rng.normal(size=(200, 4))[day] + 1e-3 * rng.normal(size=(800, 4))
    order = rng.permutation(800)
    result = mc.compare_states(
        features[order], day[order] >= 100, groups=order, times=times[order], **SMALL_STUDY
    )
    assert (result.forest.grouping.unit, result.outcome) == ("day", "undetected")
    assert_array_equal(result.placebos[0].study.is_second, day[order][day[order] < 100] >= 50)


def test_linear_drift_is_ordinary(rng):
    features, labels, groups = simulate_records(rng, 600)
    features[:, 0] += 10 * groups / 600
    result = mc.compare_states(features, labels, groups=groups, **SMALL_STUDY)
    assert result.median_accuracy > result.placebo_accuracy + 0.05
    assert result.outcome == "ordinary"


def test_class_imbalance_is_undetected(rng):
    result = mc.compare_states(rng.normal(size=(600, 3)), np.arange(600) >= 540, **SMALL_STUDY)
    assert result.median_accuracy > 0.8
    assert result.outcome == "undetected"


def test_too_few_records_are_inconclusive(rng):
    groups = np.repeat(np.arange(6), 30)
    result = mc.compare_states(
        rng.normal(size=180) + 20 * (groups > 2), groups > 2, groups=groups.clip(1, 4), **SMALL_STUDY
    )
    assert (result.median_accuracy, result.placebo_accuracy, result.outcome) == (1, None, "inconclusive")
    with pytest.raises(mc.InputError, match=r"at least two groups.*False has 1 and True has 5"):
        mc.compare_states(rng.normal(size=180), groups > 0, groups=groups)


@pytest.mark.parametrize("grouped", [True, False])
def test_splits_hold_out_a_quarter_of_each_state_in_turn(rng, grouped):
    _, labels, groups = simulate_records(rng, 80)
    grouping = Grouping.from_labels(labels, groups if grouped else None, None, np.ones(240, bool))
    test_masks = np.array(list(itertools.islice(grouping.iter_test_masks(labels, rng), 8)))
    assert (test_masks[:4].sum(axis=0) == 1).all()
    assert (test_masks[:4] != test_masks[4:]).any()
    for is_test in test_masks:
        assert is_test[labels].sum() == is_test[~labels].sum() == 30
        if grouped:
            assert not set(groups[is_test]) & set(groups[~is_test])
        else:
            assert np.diff(is_test[labels]).sum() <= 2


def test_results_are_independent_of_units_layout_and_threads(rng, monkeypatch):
    features, labels, groups = simulate_records(rng, 40, shift=2)
    expected = mc.compare_states(features, labels, groups=groups, **SMALL_STUDY)
    monkeypatch.setenv("NUMBA_NUM_THREADS", "1")
    result = mc.compare_states(
        pd.DataFrame((features + 1e3) * 1e-9), labels.tolist(), groups=groups, **SMALL_STUDY
    )
    assert_allclose(result.forest.probability, expected.forest.probability, atol=0.13)
    fortran_result = mc.compare_states(np.asfortranarray(features), labels, groups=groups, **SMALL_STUDY)
    assert_array_equal(fortran_result.forest.split_importances, expected.forest.split_importances)
    assert fortran_result.verdict == expected.verdict


def test_rows_without_values_are_excluded_with_warning(rng):
    features, labels, groups = simulate_records(rng, 40, shift=20)
    features[3, 1] = np.nan
    features[70] = -np.inf
    with pytest.warns(UserWarning, match="1 of 120 rows .* left out: 70"):
        result = mc.compare_states(features, labels, groups=groups, **SMALL_STUDY)
    assert (result.left_out.tolist(), result.median_accuracy) == ([70], 1)
    with pytest.raises(mc.InputError, match="features must hold a finite number"):
        mc.compare_states(features * np.nan, labels)


def test_loaded_classifier_averages_rows_by_record(comparison, tmp_path):
    comparison.classifier.save(tmp_path / "model")
    classifier = mc.load(tmp_path / "model")
    features = np.array([[6, 0, 0, 0], [-1, 0, 0, 0], [2.5, 0, 0, 0], [np.nan] * 4, [np.nan] * 4])
    rows = comparison.classifier.predict_proba(features[:3])[:, 1]
    with pytest.warns(UserWarning, match="2 of 5 rows"):
        scores = classifier.score_records(features, ["z", "a", "z", "a", "dead"])
    assert (scores.records.tolist(), scores.n_rows.tolist()) == (["z", "a", "dead"], [2, 1, 0])
    assert_allclose(scores.probability, [rows[[0, 2]].mean(), rows[1], np.nan])
    assert classifier.predict(features[:2]).tolist() == ["after", "before"]
    incomplete = classifier.predict_proba([[6, np.nan, 0, 0], [np.nan, 0, 0, 0]])[:, 1]
    assert_allclose(incomplete, [1, 0.5], atol=0.2)
    with pytest.raises(mc.InputError, match="features must be finite"):
        classifier.predict([np.inf, 0, 0, 0])


def test_classifier_scores_signals(rng):
    recipe = FeatureRecipe([5.0, 9.0], segment_seconds=1)
    time = np.arange(500) / 50

    def simulate_signals(frequency):
        return np.sin(2 * np.pi * frequency * time) + rng.normal(size=(2, 500))

    features = np.vstack([recipe.extract(simulate_signals(f), 50).values for f in [5] * 10 + [9] * 10])
    classifier = mc.compare_states(
        features, np.arange(40) >= 20, recipe=recipe, placebo=False, **SMALL_STUDY
    ).classifier
    assert [classifier.score_signals(simulate_signals(f), 50) for f in (5, 9)] == [0, 1]
    assert np.isnan(classifier.score_signals(np.zeros((2, 500)), 50))


@pytest.mark.parametrize(
    "corruption", [{"centre": np.zeros(3)}, {"scale": np.zeros(4)}, {"states": [1]}, {"feature_names": ["a"]}]
)
def test_load_rejects_corrupt_classifier(comparison, tmp_path, monkeypatch, corruption):
    state = comparison.classifier._get_state() | corruption
    monkeypatch.setattr(StateClassifier, "_get_state", lambda self: state)
    comparison.classifier.save(tmp_path / "model")
    with pytest.raises(mc.FileFormatError, match="is damaged"):
        mc.load(tmp_path / "model")


@pytest.mark.slow
def test_saved_models_predict_without_scikit_learn(comparison, tmp_path, rng):
    comparison.classifier.save(tmp_path / "classifier")
    mc.NoveltyDetector().fit(rng.normal(size=(100, 4))).save(tmp_path / "detector")
    script = (
        "import sys, modalcore as mc\n"
        "for name in ('classifier', 'detector'): mc.load(name).predict([[0., 0, 0, 0]])\n"
        "mc.welch([0.] * 256)\n"
        "assert not {'sklearn', 'matplotlib', 'scipy.signal'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
