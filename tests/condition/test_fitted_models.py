"""Detectors and classifiers match their inputs by name, and cannot be changed from outside."""

import copy
import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import modalcore as mc

RNG = np.random.default_rng(0)
FEATURES = pd.DataFrame(RNG.normal([4, 9, 20], 0.1, (40, 3)), columns=["f1", "f2", "f3"])
FEATURES.loc[20:, "f1"] += RNG.choice([0, 0.3], 20)
ENVIRONMENT = pd.DataFrame(RNG.normal([10, 60], 3, (40, 2)), columns=["temperature", "humidity"])
CONVERSIONS = {
    "pandas": lambda frame: frame,
    "arrow": pa.Table.from_pandas,
    "mapping": lambda frame: frame.to_dict("list"),
}


@pytest.fixture(scope="module", params=["pandas", "arrow"])
def detector(request):
    convert = CONVERSIONS[request.param]
    return mc.NoveltyDetector().fit(convert(FEATURES), convert(ENVIRONMENT))


@pytest.fixture(scope="module", params=["pandas", "arrow"])
def classifier(request):
    features = CONVERSIONS[request.param](FEATURES)
    return mc.compare_states(features, np.arange(40) >= 20, n_splits=4, n_trees=4, placebo=False).classifier


def reverse_columns(frame):
    return frame[frame.columns[::-1]]


@pytest.mark.parametrize("convert", CONVERSIONS.values(), ids=CONVERSIONS)
def test_detector_matches_tables_by_name(detector, convert):
    assert detector.feature_names == ["f1", "f2", "f3"]
    assert detector.environment_names == ["temperature", "humidity"]
    expected = detector.assess(FEATURES.to_numpy(), ENVIRONMENT.to_numpy()).scores
    actual = detector.assess(convert(reverse_columns(FEATURES)), convert(reverse_columns(ENVIRONMENT)))
    assert_array_equal(actual.scores, expected)
    assert_array_equal(detector.assess(convert(reverse_columns(FEATURES.join(ENVIRONMENT)))).scores, expected)


@pytest.mark.parametrize("convert", CONVERSIONS.values(), ids=CONVERSIONS)
def test_classifier_matches_tables_by_name(classifier, convert):
    expected = classifier.predict_proba(FEATURES.to_numpy())
    table = convert(reverse_columns(FEATURES))
    assert_array_equal(classifier.predict_proba(table), expected)
    assert_array_equal(classifier.predict(table), expected[:, 1] > 0.5)
    assert_array_equal(classifier.score_records(table, np.arange(40)).probability, expected[:, 1])


def test_detector_matches_series_by_index(detector):
    actual = detector.assess(FEATURES.iloc[0][::-1], ENVIRONMENT.iloc[0][::-1])
    assert_array_equal(actual.scores, detector.assess(FEATURES[:1], ENVIRONMENT[:1]).scores)


def test_classifier_matches_series_by_index(classifier):
    actual = [classifier.predict_proba(row[::-1])[0] for _, row in FEATURES.iterrows()]
    assert_array_equal(actual, classifier.predict_proba(FEATURES))


def test_detector_learns_series_name():
    detector = mc.NoveltyDetector().fit(FEATURES, ENVIRONMENT["temperature"])
    assert detector.environment_names == ["temperature"]
    with pytest.raises(mc.InputError, match=r"'temperature'.*got 'humidity'"):
        detector.assess(FEATURES, ENVIRONMENT["humidity"])


def test_name_mismatch_lists_names(detector, classifier):
    table = pa.Table.from_pandas(FEATURES.rename(columns={"f2": "f4"}))
    message = "each of 'f1', 'f2', 'f3'; missing or repeated: 'f2'; got 'f1', 'f4', 'f3'"
    with pytest.raises(mc.InputError, match=message):
        detector.predict(table, ENVIRONMENT)
    with pytest.raises(mc.InputError, match=message):
        classifier.predict(table)


@pytest.mark.parametrize(
    "name",
    ["false_alarm_rate", "seed", "threshold", "feature_names", "recipe", "channel_means", "misspelled"],
)
def test_detector_assignment_raises(detector, name):
    with pytest.raises(AttributeError, match="read-only"):
        setattr(copy.copy(detector), name, 0.2)


@pytest.mark.parametrize("name", ["states", "forest", "centre", "channels"])
def test_classifier_assignment_raises(classifier, name):
    with pytest.raises(AttributeError):
        setattr(classifier, name, None)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_in_place_assignment_raises(classifier, clone):
    detector = mc.NoveltyDetector().fit(FEATURES, ENVIRONMENT, channels=["north", "south"] * 20)
    detector, classifier = clone((detector, classifier))
    for array in (
        detector.environment_range,
        detector.channel_means["north"],
        classifier.centre,
        classifier.scale,
    ):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 1
    with pytest.raises(TypeError):
        detector.channel_means["north"] = np.zeros(3)


def test_editing_names_in_place_takes_effect(detector, tmp_path):
    edited = copy.deepcopy(detector)
    edited.feature_names[0] = "bending"
    edited.save(tmp_path / "detector.mcz")
    expected = detector.assess(FEATURES, ENVIRONMENT).scores
    for model in (edited, mc.load(tmp_path / "detector.mcz")):
        assert_array_equal(
            model.assess(FEATURES.rename(columns={"f1": "bending"}), ENVIRONMENT).scores, expected
        )


def test_second_fit_discards_earlier_names_and_channels():
    detector = mc.NoveltyDetector().fit(FEATURES, ENVIRONMENT, channels=["north", "south"] * 20)
    detector.fit(FEATURES.to_numpy())
    assert (detector.feature_names, detector.environment_names, detector.channels) == (None, None, ())
