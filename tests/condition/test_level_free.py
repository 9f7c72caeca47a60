"""Features that ignore excitation level, sensor gain and faulty channels."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import modalcore as mc
from modalcore.condition import FeatureRecipe, choose_feature_recipe
from modalcore.condition.association import cluster_frequencies, match_frequencies
from modalcore.io import read_table
from modalcore.report import Report
from modalcore.workflows import condition as workflows
from tests.reference.monitoring import simulate_record

MODES = [4.0, 9.0, 14.0]
DAMAGED_MODES = [3.96, 9.0, 14.0]


@pytest.mark.parametrize(
    ("identified", "expected"),
    [
        ([4.01, 9.9, 10.5, 20], [4.01, 9.9, 10.5, 20]),
        ([4.01, 10.5, 20, 30], [4.01, np.nan, 10.5, 20]),
        ([4.01, 9.9, 11.2, 20], [4.01, 9.9, np.nan, 20]),
        ([3.6, 9.9, 10.5, 20], [3.6, 9.9, 10.5, 20]),
        ([4.28, 10.6, 21.4], [4.28, 10.6, np.nan, 21.4]),
        ([], [np.nan] * 4),
    ],
    ids=["all", "absent neighbour", "occasional mode", "damage", "frost", "none"],
)
def test_match_frequencies(identified, expected):
    assert_array_equal(match_frequencies(np.array(identified), [4, 9.9, 10.5, 20], [11.2]), expected)


def test_cluster_frequencies_separates_regular_from_occasional_modes(rng):
    sets = [np.array([4, 9, 14, 17][: 3 + (index < 5)]) * rng.uniform(0.97, 1.03) for index in range(20)]
    regular, occasional = cluster_frequencies([*sets, np.empty(0), np.array([6.0])])
    assert_allclose([*regular, *occasional], [4, 9, 14, 17], rtol=0.03)
    assert len(regular) == 3


@pytest.mark.parametrize("kind", ["modes", "relative_psd"])
def test_features_ignore_level_and_gain_and_name_faults(rng, kind):
    recipe = choose_feature_recipe([simulate_record(rng, MODES) for _ in range(4)], 50, kind=kind)
    signals = simulate_record(rng, MODES)
    expected = recipe.extract(signals, 50).values
    assert_allclose(recipe.extract(signals * [[0.3], [3], [0.3], [0.3]], 50).values, expected, atol=1e-3)
    signals[0] = 1e-3 * rng.normal(size=3000)
    signals[2] = signals[2].clip(-0.5, 0.5)
    assert recipe.extract(signals, 50).left_out == {0: "sensor fault (dead)", 2: "sensor fault (clipped)"}
    assert len(recipe.extract(0 * signals, 50).values) == 0


def test_short_records_fall_back_to_flanks(rng):
    records = [simulate_record(rng, MODES, 400) for _ in range(10)]
    recipe = choose_feature_recipe(records, 50)
    assert (recipe.kind, recipe.frequencies) == ("relative_psd", (3, 4, 5, 8, 9, 10, 13, 14, 15))
    with pytest.raises(mc.InputError, match="modes are not identified"):
        choose_feature_recipe(records, 50, kind="modes")
    with pytest.raises(mc.InputError, match="takes 500 samples"):
        FeatureRecipe(MODES, kind="modes").extract(records[0], 50)


def test_false_alarm_rate_holds_with_fewer_channels(rng):
    def simulate_rows(record_count, channels):
        labels = {"channels": np.tile(channels, record_count)}
        labels["records"] = np.repeat(np.arange(record_count), len(channels))
        common = rng.normal(size=(record_count, 3))[labels["records"]]
        return {"features": 0.3 * common + rng.normal(size=common.shape), **labels}

    detector = mc.NoveltyDetector(0.05).fit(**simulate_rows(1000, list("abcde")))
    for channels in ("abcde", "abc", "d"):
        assert 0.02 < detector.predict(**simulate_rows(5000, list(channels))).mean() < 0.06


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    directory = tmp_path_factory.mktemp("records")
    rng = np.random.default_rng(0)
    for index in range(32):
        np.save(directory / f"intact_{index}.npy", simulate_record(rng, MODES).T)
    for index in range(12):
        np.save(directory / f"later_{index}.npy", 2 * simulate_record(rng, DAMAGED_MODES).T)
    return directory


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"frequencies": [4]}, {"features": "relative_psd"}], ids=str)
def test_one_percent_drop_is_changed(archive, tmp_path, monkeypatch, options):
    monkeypatch.setattr(Report, "plot", lambda *arguments, **options: None)
    result = workflows.compare_states(
        archive, tmp_path / "out", first="intact*", fs=50, n_splits=4, n_trees=2, **options
    ).comparison
    assert result.outcome == "changed"
    if "features" not in options:
        assert result.shifts.shift[0] == pytest.approx(-1, abs=0.2)
        assert "mode 1 (4" in result.verdict


@pytest.mark.slow
def test_detector_on_modes_ignores_faults_and_equals_command(archive, tmp_path, rng):
    workflows.extract_features(archive, tmp_path / "features", fs=50, pattern="intact*", n_peaks=3)
    workflows.detect_novelty(tmp_path / "features", tmp_path / "out")
    (tmp_path / "new").mkdir()
    records = [simulate_record(rng, modes) for modes in (MODES, MODES, MODES, [3.7, 9, 14])]
    records[0] *= [[3], [30], [3], [3]]
    records[1][1] = 1e-3 * rng.normal(size=3000)
    records[2] = records[2][:2]
    for index, signals in enumerate(records):
        np.save(tmp_path / "new" / f"{index}.npy", signals.T)
    model = tmp_path / "out" / "detector.mcz"
    result = workflows.score_records(model, tmp_path / "new", tmp_path / "scores.csv", fs=50)
    assert result.scores["novel"].tolist() == [False, False, False, True]
    assert result.left_out == [("1.npy, channel 2", "sensor fault (dead)")]
    with pytest.warns(UserWarning, match="2: sensor fault"):
        scores = [mc.load(model).assess(each).scores for each in mc.io.read_archive(tmp_path / "new", fs=50)]
    assert_allclose(np.concatenate(scores), read_table(tmp_path / "scores.csv").numbers("score"))

    extended = workflows.extract_features(archive, tmp_path / "features", fs=50, n_peaks=3)
    assert (extended.extraction.n_new, extended.recipe) == (12, result.model.recipe)


@pytest.mark.parametrize(
    "options", [{}, {"frequencies": [4, 9]}, {"grid": (3, 9, 4)}, {"n_peaks": 2}], ids=str
)
def test_psd_database_is_extended_without_naming_its_kind(archive, tmp_path, options):
    first = workflows.extract_features(
        archive, tmp_path / "db", fs=50, pattern="later_1*", features="psd", **options
    )
    second = workflows.extract_features(archive, tmp_path / "db", fs=50, pattern="later*", **options)
    assert (second.extraction.n_new, second.recipe) == (9, first.recipe)
