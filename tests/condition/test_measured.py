"""The whole method on a laboratory frame and on the Z24 bridge, with default settings."""

import numpy as np
import pytest
from scipy.io import loadmat

import modalcore as mc
from modalcore.condition import FeatureRecipe

pytestmark = pytest.mark.slow


def compare_records(paths, second_prefix, fs, recipe):
    rows = [recipe.extract(loadmat(path)["X"].T, fs).values for path in paths]
    groups = np.repeat(np.arange(len(paths)), list(map(len, rows)))
    labels = np.array([path.name.startswith(second_prefix) for path in paths])[groups]
    return mc.compare_states(np.vstack(rows), labels, groups=groups)


def test_lab_frame_damage_exceeds_its_placebo(shared_data):
    paths = sorted((shared_data / "lab-frame").glob("*.mat"))
    result = compare_records(paths, "M1", 500, FeatureRecipe([4.5, 15.0, 41.6, 60.6]))
    assert result.median_accuracy >= 0.99
    assert 0.65 < result.placebo_accuracy < 0.9
    assert result.outcome == "changed"
    assert f"{result.placebo_accuracy:.1%}" in result.verdict


def test_z24_windows_are_classified_by_state(shared_data):
    paths = sorted((shared_data / "z24-records").glob("*.mat"))
    recipe = FeatureRecipe.on_grid(1, 30, window_seconds=60)
    assert compare_records(paths, "xc4", 100, recipe).median_accuracy >= 0.97


@pytest.mark.parametrize(("has_temperature", "min_detection_rate"), [(True, 0.95), (False, 0.85)])
def test_z24_damage_is_detected(shared_data, has_temperature, min_detection_rate):
    z24 = loadmat(shared_data / "z24-frequencies" / "Z24Full2.mat")
    arrays = [z24["data"], z24["temp"]] if has_temperature else [z24["data"]]
    detector = mc.NoveltyDetector().fit(*(array[:3116] for array in arrays))
    novel = detector.assess(*arrays).novel
    assert novel[3116:3462].mean() <= 0.02
    assert novel[3462:].mean() >= min_detection_rate


@pytest.mark.parametrize("has_temperature", [False, True])
def test_z24_damage_is_changed_and_seasons_are_not(shared_data, has_temperature):
    z24 = loadmat(shared_data / "z24-frequencies" / "Z24Full2.mat")

    def compare_rows(first, second):
        rows = np.r_[first, second]
        environment = z24["temp"][rows] if has_temperature else None
        labels = rows >= second.start
        return mc.compare_states(z24["data"][rows], labels, environment=environment, n_splits=4, n_trees=1)

    assert compare_rows(slice(0, 1200), slice(1600, 2600)).outcome != "changed"
    damage = compare_rows(slice(2700, 3462), slice(3462, 3932))
    assert damage.outcome == "changed"
    assert "feature 2 fell by" in damage.verdict
