import pickle
from dataclasses import replace

import numpy as np
import pytest

import modalcore as mc
from modalcore.identification import ModeTracker, identify_modes, track_modes
from modalcore.modal import IdentifiedModes
from tests.reference.tracking import SCENARIOS, score_tracks, simulate_series


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_each_mode_has_one_track(scenario):
    series = simulate_series(10, n_records=400, **SCENARIOS[scenario])
    recall, error_rate, n_extra = score_tracks(series, track_modes(series.identifications).mode_indices)
    assert recall > 0.97
    assert error_rate < 0.02
    assert n_extra == 0


@pytest.mark.slow
def test_single_sensor_follows_most_crossings_by_trend_and_damping():
    recalls = []
    for seed in range(8, 16):
        series = simulate_series(seed, n_records=300, n_channels=1, crossing=True, frost=0)
        recalls.append(score_tracks(series, track_modes(series.identifications).mode_indices)[0])
    assert np.count_nonzero(np.array(recalls) > 0.95) >= 6


def test_repeated_frequencies_with_rotating_shapes_keep_two_tracks():
    series = simulate_series(12, n_records=300, twins=True)
    tracks = track_modes(series.identifications)
    assert tracks.frequencies.shape == (300, 6)
    assert np.count_nonzero(tracks.mode_indices >= 0) > 0.98 * np.count_nonzero(series.mode_indices >= 0)


def test_values_are_those_identified():
    series = simulate_series(0, n_records=30)
    tracks = track_modes(iter(series.identifications))
    for record, column in np.argwhere(tracks.mode_indices >= 0):
        modes = series.identifications[record]
        assert tracks.frequencies[record, column] == modes.frequencies[tracks.mode_indices[record, column]]
        assert (
            tracks.damping_ratios[record, column] == modes.damping_ratios[tracks.mode_indices[record, column]]
        )
    np.testing.assert_array_equal(np.isnan(tracks.frequencies), tracks.mode_indices < 0)
    assert np.isnan(tracks.frequency_std).all()
    last = series.identifications[-1].shapes[:, tracks.mode_indices[-1]]
    assert (mc.mac(tracks.shapes, last).diagonal()[tracks.mode_indices[-1] >= 0] > 0.98).all()


def test_restored_tracker_equals_batch(tmp_path):
    series = simulate_series(1, n_records=150, n_channels=1, step=[0, 0, -0.12, 0, 0, 0])
    tracks = track_modes(series.identifications)
    tracker = ModeTracker()
    ids = []
    for modes in series.identifications:
        if tracker.n_records % 7 == 0:
            tracker.save(tmp_path / "tracker.mcz")
            tracker = mc.load(tmp_path / "tracker.mcz")
        update = tracker.update(modes)
        ids.append(update.track_ids)
        for record, index, track_id in update.backfill:
            assert ids[record][index] == -1
            ids[record][index] = track_id
    expected = [np.full(len(record_ids), -1) for record_ids in ids]
    for record, column in np.argwhere(tracks.mode_indices >= 0):
        expected[record][tracks.mode_indices[record, column]] = tracks.track_ids[column]
    np.testing.assert_array_equal(np.concatenate(ids), np.concatenate(expected))


@pytest.mark.slow
@pytest.mark.parametrize("n_channels", [1, 6])
def test_spurious_modes_give_no_track_and_bounded_state(n_channels):
    rng = np.random.default_rng(n_channels)
    tracker = ModeTracker()
    sizes = []
    for _ in range(1500):
        frequencies = np.exp(rng.uniform(0, 3, rng.poisson(1.5)))
        tracker.update(IdentifiedModes("", frequencies, rng.normal(size=(n_channels, len(frequencies)))))
        sizes.append(len(pickle.dumps(tracker)))
    assert len(tracker.track_ids) == 0
    assert max(sizes[750:]) < 1.5 * max(sizes[:750])


def test_channels_are_matched_by_label():
    series = simulate_series(2, n_records=60, crossing=True)
    rng = np.random.default_rng(0)
    shuffled = []
    for modes in series.identifications:
        rows = rng.permutation(6)[:5]
        shuffled.append(replace(modes, shapes=modes.shapes[rows], channels=tuple(f"a{row}" for row in rows)))
    tracks = track_modes(shuffled)
    assert score_tracks(series, tracks.mode_indices)[0] > 0.97
    expected = track_modes(series.identifications).shapes[[int(label[1]) for label in tracks.channels]]
    assert mc.mac(tracks.shapes, expected).diagonal().min() > 0.99


def test_new_shape_at_frequency_of_absent_mode_gets_new_track():
    first = IdentifiedModes("", np.array([3.0, 5.0]), np.array([[1, 1, 1, 1], [1, 1, -1, -1]]).T)
    second = IdentifiedModes("", np.array([3.0, 5.0]), np.array([[1, 1, 1, 1], [1, -1, -1, 1]]).T)
    assert sorted(track_modes([first] * 20 + [second] * 20).presence) == [0.5, 0.5, 1]
    assert track_modes([first] * 30 + [second] * 10, min_presence=0.3).presence.tolist() == [1, 0.75]


def test_short_and_empty_series():
    modes = IdentifiedModes("", np.array([2.0, 7.0]), np.ones((1, 2)))
    empty = IdentifiedModes("", np.zeros(0), np.zeros((1, 0)))
    assert track_modes([]).frequencies.shape == (0, 0)
    assert track_modes([None, empty]).frequencies.shape == (2, 0)
    assert track_modes([modes]).frequencies.tolist() == [[2, 7]]
    np.testing.assert_array_equal(
        track_modes([modes, None, modes]).frequencies, [[2, 7], [np.nan] * 2, [2, 7]]
    )


@pytest.mark.parametrize(
    ("modes", "message"),
    [
        (IdentifiedModes("", np.array([np.nan]), np.ones((2, 1))), "frequencies must be finite"),
        (IdentifiedModes("", np.array([0.0]), np.ones((2, 1))), "frequencies must be positive"),
        (IdentifiedModes("", np.array([1.0]), np.ones((2, 3))), "shapes must have shape"),
        (IdentifiedModes("", np.array([1.0]), np.ones((2, 1)), channels=("a", "a")), "2 distinct labels"),
        (np.ones(3), "must be an IdentifiedModes"),
    ],
)
def test_malformed_record_is_named(modes, message):
    with pytest.raises(mc.InputError, match=rf"identifications\[1\]: .*{message}"):
        track_modes([None, modes])


@pytest.mark.slow
def test_z24_modes_are_followed_between_states(shared_data):
    paths = sorted((shared_data / "z24-records").glob("*.mat"))
    tracks = track_modes(identify_modes(mc.read_records(path).signals, 100) for path in paths)
    for frequency in 3.89, 5.02, 9.83, 10.38, 12.58:
        column = np.abs(np.nanmedian(tracks.frequencies, axis=0) - frequency).argmin()
        assert np.count_nonzero(np.abs(tracks.frequencies[:, column] / frequency - 1) < 0.045) >= 4


@pytest.mark.slow
def test_lab_frame_modes_are_followed_through_damage(shared_data):
    records = mc.io.read_archive(shared_data / "lab-frame", pattern="*1.mat")
    tracks = track_modes(identify_modes(record.signals, 500) for record in records)
    for frequency in 4.5, 15.0, 41.6, 60.6:
        column = np.nanargmin(np.abs(tracks.frequencies[0] - frequency))
        assert tracks.presence[column] > 0.9
