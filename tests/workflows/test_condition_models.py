"""A saved detector or classifier gives the same answer in Python as through `score`."""

from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import modalcore as mc
from modalcore.cli import main
from modalcore.condition import write_simulated_archive
from modalcore.report import Report

RELEASED = Path(__file__).parents[1] / "formats" / "version_1" / "records"
RELEASED_PATHS = sorted((RELEASED / "signals").iterdir())
TRAINED_CHANNELS = ["aBD11Az", "aBD17Ay", "aAR0910Ay"]
pytestmark = pytest.mark.filterwarnings("ignore:channels (that the model was not trained on|are left out)")


def run_command(*arguments):
    assert main([str(argument) for argument in arguments]) == 0


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """Windowed models of three channels, and their scores on an archive with twelve channels and faults."""
    directory = tmp_path_factory.mktemp("models")
    archive = directory / "archive"
    times = [datetime(2019, 4, 1) + timedelta(days=day) for day in (*range(18), *range(200, 206))]
    write_simulated_archive(archive, times, n_samples=800, fs=20.0)
    run_command(
        "extract", archive, "--frequencies", "1.243,3.885", "--window", 20, "--out", directory / "features"
    )
    options = [directory / "features", "--before", "2019-06-01"]
    options += [f"--channel={channel}" for channel in TRAINED_CHANNELS]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Report, "plot", lambda *arguments, **options: None)
        run_command("novelty", *options, "--environment", "tBD31A", "--out", directory / "detector")
        run_command("compare", *options, "--splits", 4, "--trees", 4, "--out", directory / "classifier")
    for name in ("detector", "classifier"):
        run_command("score", directory / name / f"{name}.mcz", archive, "--out", directory / f"{name}.csv")
    return directory


def read_all_forms(directory):
    stored = mc.database.read_features(directory / "features")
    frame = stored.table.to_pandas()
    return [stored, stored.table, frame[frame.columns[::-1]]]


def test_released_detector_gives_command_scores_on_features():
    detector = mc.load(RELEASED / "detector.mcz")
    expected = pd.read_csv(RELEASED / "detector.csv")
    assert set(expected["novel"]) == {False, True}
    for path, row in zip(RELEASED_PATHS, expected.itertuples(), strict=True):
        records = mc.read_records(path, fs=50)
        features = detector.recipe.extract(records.signals, 50)
        assert detector.predict(features.values).tolist() == [row.novel]
        for source in (features.values, features.values[::-1], features, records):
            assert_allclose(detector.assess(source).scores, [row.score], rtol=1e-6)


def test_released_classifier_gives_command_probabilities():
    classifier = mc.load(RELEASED / "classifier.mcz")
    expected = pd.read_csv(RELEASED / "classifier.csv")["probability"]
    for path, probability in zip(RELEASED_PATHS, expected, strict=True):
        signals = mc.read_records(path).signals
        with_extra_channel = np.vstack([signals, 1e3 * signals[:1]])
        assert classifier.score_signals(signals, 50) == pytest.approx(probability)
        assert classifier.score_signals(with_extra_channel, 50) == pytest.approx(probability)


def test_detector_identifies_numbered_channel_after_failure():
    detector = mc.load(RELEASED / "detector.mcz")
    records = mc.read_records(RELEASED_PATHS[0], fs=50)
    features = detector.recipe.extract(records.signals * [[0], [1]], 50)
    assert_array_equal(detector.assess(features).scores, detector.assess(records.select("2")).scores)
    with pytest.raises(mc.InputError, match="cannot identify them among 1 rows"):
        detector.assess(features.values)


def test_detector_needs_labels_for_stacked_records():
    detector = mc.load(RELEASED / "detector.mcz")
    rows = np.vstack(
        [detector.recipe.extract(mc.read_records(path).signals, 50).values for path in RELEASED_PATHS]
    )
    with pytest.raises(mc.InputError, match="channels '1', '2', and cannot identify them"):
        detector.predict(rows)
    with pytest.raises(mc.InputError, match="channels must not repeat"):
        detector.predict(rows, channels=[1, 2] * 4)
    expected = pd.read_csv(RELEASED / "detector.csv")["score"]
    records = np.repeat(list("dcba"), 2)
    assert_allclose(detector.assess(rows, records=records).scores, expected, rtol=1e-6)
    assert_allclose(detector.assess(rows, records=records, channels=[1, 2] * 4).scores, expected, rtol=1e-6)


def test_detector_gives_command_scores_on_database_and_records(directory):
    detector = mc.load(directory / "detector" / "detector.mcz")
    expected = pd.read_csv(directory / "detector.csv")
    for source in read_all_forms(directory):
        with pytest.warns(UserWarning, match="not trained on are left out: 'aBD17Az'"):
            assessment = detector.assess(source)
        assert_allclose(assessment.scores, expected["score"], rtol=1e-9)
    assert source["record"][assessment.first_rows].tolist() == expected["record"].tolist()
    scores = [detector.assess(records).scores for records in mc.io.read_archive(directory / "archive")]
    assert_allclose(np.concatenate(scores), expected["score"], rtol=1e-9)


def test_detector_fitted_on_database_equals_command_detector(directory):
    stored, _, frame = read_all_forms(directory)
    healthy = frame[frame["channel"].isin(TRAINED_CHANNELS) & (frame["time"] < "2019-06-01")]
    detector = mc.NoveltyDetector().fit(healthy, healthy["tBD31A"], recipe=stored.recipe)
    assert_allclose(
        detector.assess(stored).scores, pd.read_csv(directory / "detector.csv")["score"], rtol=1e-6
    )


def test_classifier_gives_command_probabilities_on_database_and_records(directory):
    classifier = mc.load(directory / "classifier" / "classifier.mcz")
    expected = pd.read_csv(directory / "classifier.csv")
    all_records = list(mc.io.read_archive(directory / "archive"))
    assert_allclose([classifier.score_signals(records) for records in all_records], expected["probability"])
    for source in read_all_forms(directory):
        scores = classifier.score_records(source)
        assert_allclose(scores.probability, expected["probability"])
        assert_array_equal(scores.n_rows, expected["rows"])


def test_models_reject_channels_that_they_cannot_select(directory):
    classifier = mc.load(directory / "classifier" / "classifier.mcz")
    detector = mc.load(directory / "detector" / "detector.mcz")
    stored, table, frame = read_all_forms(directory)
    records = next(mc.io.read_archive(directory / "archive"))
    with pytest.raises(mc.InputError, match="cannot identify them"):
        classifier.score_signals(records.signals, 20)
    with pytest.raises(mc.InputError, match="cannot identify them"):
        classifier.score_records(frame[stored.recipe.columns], frame["record"])
    with pytest.raises(mc.InputError, match="cannot identify them"):
        detector.assess(detector.recipe.extract(records.signals, 20).values[:3], 10.0)
    with pytest.raises(mc.InputError, match="select those, or call score_records"):
        classifier.predict(table)
    with pytest.raises(mc.InputError, match="must include one of the model's channels"):
        detector.assess(records.select("aBD23Az"))
    with pytest.raises(mc.InputError, match="must be extracted with"):
        detector.assess(replace(stored, recipe=replace(stored.recipe, segment_seconds=10)))


def test_score_matches_header_by_exact_name(tmp_path, rng, capsys):
    frame = pd.DataFrame(rng.normal([4, 9], 0.1, (30, 2)), columns=["f1", "f2"])
    detector = mc.NoveltyDetector().fit(frame)
    detector.save(tmp_path / "detector.mcz")
    arguments = ["score", str(tmp_path / "detector.mcz"), str(tmp_path / "new.csv")]
    frame[["f2", "f1"]].to_csv(tmp_path / "new.csv", index=False)
    run_command(*arguments, "--out", tmp_path / "scores.csv")
    assert_allclose(pd.read_csv(tmp_path / "scores.csv")["score"], detector.assess(frame).scores)
    frame.rename(columns={"f1": "f10"}).to_csv(tmp_path / "new.csv", index=False)
    assert main(arguments) == 1
    assert "missing or repeated: 'f1'; got 'f10', 'f2'" in capsys.readouterr().err
