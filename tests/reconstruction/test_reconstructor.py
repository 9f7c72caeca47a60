import pickle
import re
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.ensemble import RandomForestRegressor

import modalcore as mc
from modalcore.reconstruction import field_error
from modalcore.reconstruction.posterior import SCALES
from tests.reference import posterior as reference

CONFIGURATIONS = [
    ("bayes", 0.02),
    ("bayes", 0),
    ("fixed", 0.02),
    ("regression", 0.02),
    ("regression", 0),
    ("ispec", 0.02),
    ("ispec", 0),
]


def assert_close(actual, expected, tolerance=1e-10):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * np.nanmax(np.abs(expected)))


@pytest.fixture(scope="module", params=CONFIGURATIONS, ids=str)
def reconstructor(request, plate, markers, snapshots):
    method, noise = request.param
    return mc.Reconstructor(plate, markers, noise_std=noise, method=method, n_trees=7).fit(snapshots[:600])


@pytest.fixture
def frames(reconstructor, snapshots, rng):
    """Complete frames, frames with missing or reversed readings, and row 3 with no readings."""
    readings = snapshots[1000:1100, reconstructor.sensors] + reconstructor.noise_std * rng.normal(
        size=(100, 7)
    )
    readings[6:12, 4] *= -1
    readings[1, 2] = readings[2, [0, 6]] = readings[3] = readings[4, 1:] = np.nan
    return readings


def test_stream_equals_batch(reconstructor, frames):
    field = reconstructor.predict(frames)
    std = reconstructor.predict_std(frames)
    assert np.isnan([field[3], std[3]]).all()
    assert np.isfinite(np.delete([field, std], 3, axis=1)).all()
    for points in (slice(None), [230, 5, 5], np.arange(100, 140)):
        step = reconstructor.stream(None if isinstance(points, slice) else points)
        out, streamed_std = np.empty((2, *field[:, points].shape))
        for row, frame in enumerate(frames):
            step(frame, out[row], streamed_std[row])
        assert_close(out, field[:, points])
        assert_close(streamed_std, std[:, points], 1e-6)
    assert_close(reconstructor.modal_coordinates(frames) @ reconstructor.model.shapes.T, field)


def test_saved_and_pickled_copies_predict_the_same(reconstructor, frames, tmp_path):
    reconstructor.save(tmp_path / "plate.model")
    for restored in (mc.load(tmp_path / "plate.model"), pickle.loads(pickle.dumps(reconstructor))):
        np.testing.assert_array_equal(restored.predict(frames), reconstructor.predict(frames))
        np.testing.assert_array_equal(restored.predict_std(frames), reconstructor.predict_std(frames))


@pytest.mark.parametrize("factor", [1e-3, 1e-8])
def test_predictions_are_invariant_to_units(reconstructor, frames, snapshots, factor):
    scaled = mc.Reconstructor(
        reconstructor.model,
        reconstructor.sensors,
        noise_std=reconstructor.noise_std * factor,
        method=reconstructor.method,
        n_trees=7,
    )
    scaled.fit(snapshots[:600] * factor)
    assert_close(scaled.predict(frames * factor) / factor, reconstructor.predict(frames), 1e-7)
    assert_close(scaled.predict_std(frames * factor) / factor, reconstructor.predict_std(frames), 1e-5)


def test_predict_accepts_any_array_like(reconstructor, frames):
    frames = frames[5:]
    expected = reconstructor.predict(frames)
    out = np.empty((95, 231))
    assert reconstructor.predict(np.asfortranarray(frames), out=out) is out
    np.testing.assert_array_equal(out, expected)
    np.testing.assert_array_equal(reconstructor.predict(frames[0].tolist()), expected[0])
    assert reconstructor.predict(frames[:0]).shape == reconstructor.predict_std(frames[:0]).shape == (0, 231)
    assert reconstructor.predict(frames, points=[]).shape == (95, 0)
    float32_frames = frames.astype(np.float32)
    assert reconstructor.predict(float32_frames).dtype == np.float32
    assert_close(
        reconstructor.predict(float32_frames), reconstructor.predict(float32_frames.astype(float)), 1e-6
    )
    assert_close(
        reconstructor.stream()(float32_frames[0], np.empty(231, np.float32)),
        reconstructor.predict(float32_frames[0]),
    )
    assert not reconstructor.predict([0] * 7).any()


def test_invalid_frames_and_buffers_raise(reconstructor):
    step = reconstructor.stream()
    frame = np.ones(7)
    read_only = np.broadcast_to(np.zeros(231), 231)
    for call, message in [
        (
            lambda: reconstructor.predict(np.ones((2, 6))),
            r"frames must have shape \(n_frames, 7\), got \(2, 6\)",
        ),
        (lambda: reconstructor.predict(frame * np.inf), "infinite"),
        (lambda: reconstructor.predict(frame, points=[-1]), "points must hold indices"),
        (lambda: step(frame * np.inf, np.empty(231)), "infinite"),
        (lambda: step(frame[:6], np.empty(231)), r"frame must have shape \(7,\)"),
        (lambda: step(frame, np.empty(230)), r"out must be .* shape \(231,\)"),
        (lambda: step(frame, np.empty(462)[::2]), "contiguous"),
        (lambda: step(frame, read_only), "writable"),
        (lambda: step(frame, np.empty(231, np.int64)), "float64"),
    ]:
        with pytest.raises(mc.InputError, match=message):
            call()


def test_stream_writes_to_a_memory_map(reconstructor, frames, tmp_path):
    fields = np.lib.format.open_memmap(tmp_path / "fields.npy", "w+", np.float64, (1, 231))
    reconstructor.stream()(frames[0], fields[0])
    assert_close(fields, reconstructor.predict(frames[:1]))


def test_threads_share_one_stream(reconstructor, frames):
    step = reconstructor.stream()
    repeated_frames = np.tile(frames, (8, 1))
    with ThreadPoolExecutor(8) as pool:
        assert_close(
            list(pool.map(lambda frame: step(frame, np.empty(231)), repeated_frames)),
            reconstructor.predict(repeated_frames),
        )


@pytest.mark.slow
@pytest.mark.parametrize("method", ["bayes", "regression"])
def test_step_runs_inside_njit(plate, markers, snapshots, method):
    reconstructor = mc.Reconstructor(plate, markers, noise_std=0.02, method=method, n_trees=3).fit(
        snapshots[:200]
    )
    step = reconstructor.stream()
    frames = snapshots[:5, markers].copy()
    fields = np.empty((5, 231))
    kernel = step.kernel

    @numba.njit
    def reconstruct_frames(state, frames, fields):
        for row in range(len(frames)):
            kernel(state, frames[row], fields[row])

    reconstruct_frames(step.state, frames, fields)
    assert_close(fields, reconstructor.predict(frames))
    with pytest.raises(ValueError, match="one element for each point"):
        reconstruct_frames(step.state, frames, np.empty((5, 230)))


@given(st.integers(1, 9), st.integers(1, 16), st.integers(0, 3), st.booleans())
def test_posterior_equals_textbook_conditioning(n_modes, n_sensors, n_missing, learn):
    rng = np.random.default_rng([n_modes, n_sensors, n_missing])
    model = mc.ModalModel(rng.normal(size=(45, n_modes)), np.arange(1.0, n_modes + 1))
    noise = rng.uniform(0.1, 0.3, n_sensors)
    states = rng.normal(size=(60, n_modes)) * rng.random(n_modes)
    sensors = np.arange(n_sensors)
    reconstructor = mc.Reconstructor(model, sensors, noise_std=noise, drop_faulty=False).fit(
        modal_coordinates=states if learn else None
    )
    frame = model.shapes[sensors] @ states[0] + noise * rng.normal(size=n_sensors)
    frame[: min(n_missing, max(n_sensors - 4, 0))] = np.nan
    problem = (reconstructor._get_fit().posterior.prior, SCALES, model.shapes[sensors], noise, frame)
    full_posterior = reference.compute_posterior(*problem)
    posterior = reference.drop_minor_families(full_posterior, problem[0], 0.25, fallback_discount=0.1)
    field = reconstructor.predict(frame)
    mean = posterior[0] @ posterior[1] @ model.shapes.T
    expected_std = reference.compute_rms_error(posterior, model.shapes, mean)
    assert (np.abs(field - mean) < 0.1 * expected_std).all()
    if n_sensors >= 6:  # with fewer, the spread depends on the far tail of the scales
        posterior = reference.drop_minor_families(full_posterior, problem[0], 0.05)
        np.testing.assert_allclose(
            reconstructor.predict_std(frame),
            reference.compute_rms_error(posterior, model.shapes, field),
            rtol=0.03,
        )
        tails = [
            reference.compute_tail_probability(*problem, sensor)
            for sensor in np.flatnonzero(~np.isnan(frame))[:3]
        ]
        assert reconstructor.check(frame).p_value[0] <= (len(frame) + 1) * min(tails) * 1.01


@pytest.mark.parametrize("method", ["bayes", "fixed"])
def test_many_sensors_in_batch_and_stream(plate, snapshots, rng, method):
    sensors = np.arange(20, 231, 3)
    reconstructor = mc.Reconstructor(plate, sensors, noise_std=1e-4, method=method).fit(snapshots)
    frames = snapshots[:40, sensors] + 1e-4 * rng.normal(size=(40, 71))
    step = reconstructor.stream()
    assert field_error(snapshots[:40], reconstructor.predict(frames)) < 0.01
    frames[3, 5:9] = np.nan
    assert_close(reconstructor.predict(frames), [step(frame, np.empty(231)) for frame in frames])


def test_p_value_equals_the_leave_one_out_tail(plate, markers, snapshots):
    reconstructor = mc.Reconstructor(plate, markers, noise_std=0.05).fit(snapshots)
    frame = snapshots[0, markers] + [0, np.nan, 0, 0.25, 0, 0, 0]
    problem = (
        reconstructor._get_fit().posterior.prior,
        SCALES,
        plate.shapes[markers],
        reconstructor.noise_std,
        frame,
    )
    assert reconstructor.check(frame).p_value[0] == pytest.approx(
        7 * reference.compute_tail_probability(*problem, 3), rel=1e-3
    )


def test_noise_free_regression_matches_published_method(plate, markers, snapshots):
    training = snapshots[:600]
    frames = snapshots[600:700, markers]
    selection = mc.select_modes(plate, markers, training)
    readings = training[selection.kept][:, markers]
    labels = selection.labels[selection.kept]
    scales = np.sqrt((readings**2).mean(axis=0))
    varying = labels.any(axis=0) & ~labels.all(axis=0)
    forest = RandomForestRegressor(8, max_features="sqrt", random_state=0).fit(
        readings / scales, labels[:, varying]
    )
    votes = np.tile(labels.all(axis=0) * 1.0, (100, 1))
    votes[:, varying] = forest.predict(frames / scales)
    reconstructor = mc.Reconstructor(plate, markers, noise_std=0, method="regression", n_trees=8).fit(
        training
    )
    for field, frame, vote in zip(reconstructor.predict(frames), frames, votes, strict=True):
        modes = [mode for mode in np.argsort(-vote, kind="stable")[:7] if vote[mode] > 0.5] or [
            labels.sum(0).argmax()
        ]
        assert_close(
            field, plate.shapes[:, modes] @ np.linalg.pinv(plate.shapes[markers][:, modes]) @ frame, 1e-7
        )


def test_fixed_is_weighted_least_squares_on_valid_readings(plate, markers, rng):
    noise = rng.uniform(0.01, 0.1, 7)
    frame = rng.normal(size=7)
    reconstructor = mc.Reconstructor(plate, markers, noise_std=noise, method="fixed", n_modes=3).fit()
    for valid_sensors in (np.arange(7), np.array([0, 2, 3, 6]), np.array([1, 5])):
        shapes = plate.shapes[:, : min(3, len(valid_sensors))]
        incomplete_frame = np.where(np.isin(np.arange(7), valid_sensors), frame, np.nan)
        expected = (
            shapes
            @ np.linalg.pinv(shapes[markers[valid_sensors]] / noise[valid_sensors, None])
            @ (frame / noise)[valid_sensors]
        )
        assert_close(reconstructor.predict(incomplete_frame), expected, 1e-9)


@pytest.mark.parametrize("method", ["bayes", "regression", "ispec"])
def test_sign_and_amplitude_generalise(plate, markers, snapshots, rng, method):
    reconstructor = mc.Reconstructor(plate, markers, noise_std=0.02, method=method, n_trees=10).fit(
        snapshots[:1000]
    )
    for amplitude in (1, 30, 1e4):
        truth = amplitude * snapshots[1000:]
        frames = truth[:, markers] + 0.02 * rng.normal(size=(500, 7))
        assert field_error(truth, reconstructor.predict(frames)) < 15
        np.testing.assert_array_equal(reconstructor.predict(-frames), -reconstructor.predict(frames))


def test_check_detects_faults_at_the_false_alarm_rate(plate, markers, snapshots, rng):
    reconstructor = mc.Reconstructor(plate, markers, noise_std=0.02).fit(snapshots[:500])
    frames = snapshots[500:, markers] + 0.02 * rng.normal(size=(1000, 7))
    assert 0.01 < reconstructor.check(frames, false_alarm_rate=0.05).flagged.mean() < 0.06
    for sensor in (0, 3, 5):
        check = reconstructor.check(frames + 1.0 * (np.arange(7) == sensor))
        assert (check.suspect == sensor).mean() > 0.9
    assert reconstructor.check(rng.normal(size=(200, 7)) * 5).flagged.mean() > 0.9
    empty = reconstructor.check([np.nan] * 7)
    assert np.isnan(empty.p_value[0])
    assert not empty.flagged[0]


def test_stress_is_reconstructed_from_strain_gauges(rng):
    model = mc.plate_model(
        0.2, 0.4, 0.0025, n_modes=12, mesh=(8, 16), components=("z", "strain_y", "stress_y")
    )
    gauges = model.points_at(
        [(x, y) for x in (0.025, 0.175) for y in (0.025, 0.1, 0.2, 0.3)], component="strain_y"
    )
    truth = 1e-3 * mc.structures.random_pressure_states(model, 300, correlation_length=0.1) @ model.shapes.T
    frames = truth[:, gauges] + 1e-7 * rng.normal(size=(300, 8))
    for states in (None, truth):
        reconstructor = mc.Reconstructor(model, gauges, noise_std=1e-7).fit(states)
        for component, limit in (("z", 2), ("stress_y", 8)):
            points = model.points_of(component)
            assert field_error(truth[:, points], reconstructor.predict(frames, points=points)) < limit


def test_free_plate_is_invariant_to_mode_scaling(rng):
    model = mc.plate_model(0.3, 0.4, 0.002, n_modes=10, mesh=(6, 8), clamped=())
    sensors = [0, 6, 15, 19, 31, 44, 56, 62]
    truth = rng.normal(size=(50, 10)) / np.arange(1, 11) ** 2 @ model.shapes.T
    field = mc.Reconstructor(model, sensors, noise_std=1e-4).fit().predict(truth[:, sensors])
    assert field_error(truth, field) < 8
    rescaled = mc.ModalModel(model.shapes * rng.uniform(0.01, 100, 10), model.omega + 1e-9, model.coordinates)
    assert_close(
        mc.Reconstructor(rescaled, sensors, noise_std=1e-4).fit().predict(truth[:, sensors]), field, 1e-6
    )


def test_invalid_settings_raise(plate, markers, snapshots):
    invalid_snapshots = snapshots[:9].copy()
    invalid_snapshots[4, 100] = np.nan
    for call, message in [
        (lambda: mc.Reconstructor(plate, markers, noise_std=-1), "noise_std must not be negative"),
        (lambda: mc.Reconstructor(plate, markers, noise_std=[1, 2]), r"noise_std must have shape \(7,\)"),
        (lambda: mc.Reconstructor(plate, markers, noise_std=None), "noise_std must be finite"),
        (lambda: mc.Reconstructor(plate, markers, noise_std=1, method="kalman"), "method must be one of"),
        (lambda: mc.Reconstructor(plate, markers, noise_std=1, method="fixed", n_modes=8), "n_modes"),
        (lambda: mc.Reconstructor(plate, [0, 1], noise_std=1), "points that move"),
        (lambda: mc.Reconstructor(plate, markers, noise_std=1).predict(np.ones(7)), "fit"),
        (lambda: mc.Reconstructor(plate, markers, noise_std=1).fit(invalid_snapshots), "row 4"),
        (lambda: mc.Reconstructor(plate, markers, noise_std=1).fit(snapshots[:0]), "not zero"),
        (
            lambda: mc.Reconstructor(plate, markers, noise_std=0, method="ispec", max_nrmse=0).fit(snapshots),
            "max_nrmse",
        ),
    ]:
        with pytest.raises(mc.InputError, match=message):
            call()


def test_reprs_are_short_summaries(plate, markers, snapshots):
    reconstructor = mc.Reconstructor(plate, markers, noise_std=0.02)
    assert repr(reconstructor).endswith("7 sensors, method='bayes', not fitted)")
    frames = snapshots[:50, markers]
    selection = mc.select_modes(plate, markers, snapshots[:50], curves=True)
    for result in (
        reconstructor.fit().check(frames),
        selection,
        selection.curves,
        mc.reconstruction.rank_modes(plate, markers, frames),
        mc.reconstruction.validate(frames, frames),
        mc.reconstruction.place_sensors(plate, 3),
        mc.reconstruction.compare_methods(plate, markers, snapshots[:50], noise_std=0.02, methods=["fixed"]),
    ):
        assert re.fullmatch(type(result).__name__ + r"\(.{5,80}\)", repr(result))
