"""Sensor faults and unfamiliar loads, with the truth from a finer model."""

import numpy as np
import pytest

import modalcore as mc
from benchmarks.robustness_accuracy import NOISE_STD, build_models, iter_results, simulate_loads
from modalcore.reconstruction import field_error, place_sensors


@pytest.fixture(scope="module")
def case():
    truth, model = build_models((0.21, 0.41, 0.002))
    return model, place_sensors(model, 10).sensors, simulate_loads(truth, 200, np.random.default_rng(5))


def simulate_frames(fields, sensors, rng):
    return fields[:, sensors] + NOISE_STD * rng.normal(size=(len(fields), len(sensors)))


@pytest.mark.parametrize("learn", [False, True])
def test_faults_are_dropped_and_unfamiliar_loads_are_covered(case, learn, rng):
    model, sensors, loads = case
    snapshots = loads["Pressure"] if learn else None
    reconstructor = mc.Reconstructor(model, sensors, noise_std=NOISE_STD).fit(snapshots)
    for name, (error, coverage, dropped_share) in iter_results(reconstructor, loads, rng):
        assert coverage >= 0.88, name
        if name.endswith("sensor"):
            assert error < 2, name
        else:
            assert dropped_share <= 0.02, name


@pytest.mark.parametrize("method", ["bayes", "regression"])
@pytest.mark.parametrize("reading", [0.0, 5.0, -9999.0, 1e30])
def test_dropped_reading_equals_missing_reading(case, method, reading, rng):
    model, sensors, loads = case
    reconstructor = mc.Reconstructor(model, sensors, noise_std=NOISE_STD, method=method, n_trees=2)
    reconstructor.fit(loads["Pressure"])
    frames = simulate_frames(loads["Pressure"], sensors, rng)
    frames = frames[abs(frames[:, 2] - reading) > 0.5]
    frames[::2, 7] = np.nan
    missing = np.where(np.arange(10) == 2, np.nan, frames)
    frames[:, 2] = reading
    check = reconstructor.check(frames)
    np.testing.assert_array_equal(check.dropped, np.tile(np.arange(10) == 2, (len(frames), 1)))
    assert (check.suspect == 2).mean() > 0.9
    tolerance = 1e-9 if method == "bayes" else 0.01  # a forest's mode limit counts the dropped reading
    for function in (reconstructor.predict, reconstructor.predict_std):
        np.testing.assert_allclose(function(frames), function(missing), atol=tolerance)
    coordinates = reconstructor.modal_coordinates(frames)
    np.testing.assert_allclose(coordinates @ model.shapes.T, reconstructor.predict(missing), atol=tolerance)
    streamed = reconstructor.stream()(frames[0], np.empty(model.n_points))
    np.testing.assert_allclose(streamed, reconstructor.predict(missing[0]), atol=tolerance)


@pytest.mark.parametrize("n_sensors", [12, 30, 70])
def test_two_dead_sensors_are_dropped(case, n_sensors, rng):
    model, _, loads = case
    sensors = place_sensors(model, n_sensors).sensors
    reconstructor = mc.Reconstructor(model, sensors, noise_std=NOISE_STD).fit()
    frames = simulate_frames(loads["Pressure"], sensors, rng)
    assert reconstructor.find_dropped(frames).any(axis=1).mean() < 0.02
    frames[:, [1, 6]] = 0
    assert (reconstructor.find_dropped(frames)[:, [1, 6]].mean(axis=0) > 0.7).all()
    assert np.median(np.std(reconstructor.predict(frames) - loads["Pressure"], axis=1)) < 0.01


@pytest.mark.parametrize("options", [{"drop_faulty": False}, {"method": "fixed"}])
def test_readings_are_kept_on_request(case, options, rng, tmp_path):
    model, sensors, loads = case
    mc.Reconstructor(model, sensors, noise_std=NOISE_STD, **options).fit().save(tmp_path / "plate.mcz")
    reconstructor = mc.load(tmp_path / "plate.mcz")
    frames = simulate_frames(loads["Pressure"], sensors, rng)
    frames[:, 0] *= -1
    assert not reconstructor.find_dropped(frames).any()
    assert field_error(loads["Pressure"], reconstructor.predict(frames)) > 10
