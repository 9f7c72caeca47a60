import dataclasses
import pickle

import numba
import numpy as np
import pytest
from scipy import signal

import modalcore as mc
from modalcore.demos.tower_model import build_tower_model, simulate_tower
from modalcore.errors import FileFormatError, InputError
from modalcore.reconstruction.dynamic import fitting
from modalcore.reconstruction.dynamic.recording import Recording
from modalcore_kernels.reconstruction.dynamic_scan import STUCK_LENGTH
from tests.reference import dynamic as reference


def create_reconstructor(case, model=None, **options):
    defaults = {"fs": case.fs, "noise_std": case.noise_std, "derivative_orders": case.derivative_orders}
    return mc.DynamicReconstructor(model or case.model, case.sensors, **(defaults | options))


def measure_hot_spot(dynamic, case, frames=None):
    """Return the relative error and the coverage of the 95% band."""
    frames = case.frames if frames is None else frames
    truth = case.compute_truth([case.hot_spot])
    errors = dynamic.predict(frames, [case.hot_spot]) - truth[: len(frames)]
    coverage = np.mean(np.abs(errors) < 1.96 * dynamic.predict_std(frames, [case.hot_spot]))
    return np.sqrt(np.mean(errors**2)) / truth.std(), coverage


def run_stream(step, frames, n_points=1):
    fields, stds = np.empty((2, len(frames), n_points))
    for frame, field, std in zip(frames, fields, stds, strict=True):
        step(frame, field, std)
    return fields, stds


@pytest.fixture(scope="module")
def tower():
    return simulate_tower(duration=800.0, fs=10.0, seed=11)


@pytest.fixture(scope="module")
def dynamic(tower):
    return create_reconstructor(tower, sensor_names=tower.sensor_names).fit(tower.frames)


def test_tower_model_has_the_static_moment_of_a_cantilever():
    model = build_tower_model()
    stress = model.shapes[model.points_of("stress")[0]] @ (model.shapes[50] / model.omega**2)
    assert abs(stress) == pytest.approx(100 / (np.pi * 6.5**2 * 0.05 / 4), rel=1e-3)


def test_hot_spot_is_accurate_and_inside_its_band(dynamic, tower):
    error, coverage = measure_hot_spot(dynamic, tower)
    assert error < 0.04
    assert coverage > 0.88
    std = dynamic.predict_std(tower.frames, [tower.hot_spot])[:, 0]
    assert std[4000] < 0.06 * tower.compute_truth([tower.hot_spot]).std()
    assert min(std[:20].mean(), std[-20:].mean()) > 1.1 * std[4000]


@pytest.mark.slow
def test_fit_corrects_frequencies_and_damping_at_any_scale_of_the_shapes(tower):
    model = tower.model
    shapes = model.shapes * np.geomspace(1e-2, 1e2, 8)
    omega = model.omega * np.resize([1.03, 0.97], 8)
    wrong = mc.ModalModel(
        shapes, omega, 1e3 * model.coordinates, damping_ratios=0.0075, components=model.components
    )
    dynamic = create_reconstructor(tower, wrong).fit(tower.frames)
    assert dynamic.frequencies[:2] == pytest.approx(model.frequencies[:2], rel=0.005)
    assert dynamic.damping_ratios[:2] == pytest.approx(0.015, rel=0.35)
    assert measure_hot_spot(dynamic, tower)[0] < 0.04


@pytest.mark.slow
def test_mixed_sensors_follow_a_time_domain_simulation():
    """The truth has loads held between samples, and the model has neither coordinates nor damping."""
    rng = np.random.default_rng(0)
    positions = np.linspace(0, 1, 21)
    numbers = np.arange(1, 13)
    shapes = np.sin(np.pi * np.outer(positions, numbers))
    omega = 8.0 * numbers**2
    force = signal.lfilter([1], [1, -0.9], rng.normal(size=6000))
    responses = np.empty((3, len(force), len(omega)))
    for mode, value in enumerate(omega):
        rates = np.array([[0, 1], [-(value**2), -0.04 * value]])
        system = (
            rates,
            np.array([[0], [shapes[7, mode]]]),
            np.vstack([np.eye(2), rates[1]]),
            np.array([[0], [0], [shapes[7, mode]]]),
        )
        responses[:, :, mode] = signal.dlsim(signal.cont2discrete(system, 0.02), force)[1].T
    sensors = np.array([4, 12, 9, 16])
    orders = np.array([0, 1, 2, 2])
    frames = np.einsum("itm,im->ti", responses[orders], shapes[sensors])
    noise_std = 0.01 * frames.std(axis=0)
    frames += noise_std * rng.normal(size=frames.shape)
    model = mc.ModalModel(shapes[:, :5], omega[:5])
    dynamic = mc.DynamicReconstructor(model, sensors, fs=50, noise_std=noise_std, derivative_orders=orders)
    truth = responses[0] @ shapes.T
    assert np.std(dynamic.fit(frames).predict(frames) - truth) < 0.04 * truth.std()


@pytest.mark.slow
def test_static_shapes_restore_the_truncated_modes(tower):
    full = tower.true_model
    heights = np.linspace(0, 100, 51)
    gusts = np.exp(-0.5 * ((heights[:, None] - [30, 50, 70, 90]) / 15) ** 2)
    forces = np.column_stack([heights == 100, (heights <= 20) * np.cosh(heights / 14), gusts])
    static_shapes = full.shapes / full.omega**2 @ full.shapes[:51].T @ forces
    model = full.subset(modes=[0, 1, 2])
    errors = [
        measure_hot_spot(create_reconstructor(tower, model, **options).fit(tower.frames), tower)[0]
        for options in ({"static_shapes": static_shapes, "load_points": [50]}, {})
    ]
    assert errors[0] < errors[1] / 3


def test_accelerometers_alone_give_bands_that_hold_the_static_part(tower):
    case = dataclasses.replace(tower, sensors=tower.sensors[2:], frames=tower.frames[:, 2:])
    dynamic = create_reconstructor(case, noise_std=5e-4, derivative_orders=2).fit(case.frames)
    error, coverage = measure_hot_spot(dynamic, case)
    assert error > 1
    assert coverage > 0.88


def test_bands_follow_the_load_level_of_another_recording(dynamic, tower):
    points = [tower.hot_spot]
    ratio = dynamic.predict_std(10 * tower.frames, points) / dynamic.predict_std(tower.frames, points)
    assert 5 < np.median(ratio) < 11
    error, coverage = measure_hot_spot(dynamic, simulate_tower(duration=400.0, fs=10.0, seed=12))
    assert error < 0.05
    assert coverage > 0.88


@pytest.mark.parametrize("sensor", [0, 3])
def test_reversed_sensor_is_corrected(dynamic, tower, sensor):
    frames = tower.frames * np.where(np.arange(5) == sensor, -1, 1)
    assert dynamic.check_sensors(frames)[sensor] == "reversed"
    np.testing.assert_allclose(dynamic.predict(frames, [102]), dynamic.predict(tower.frames, [102]))


@pytest.mark.parametrize("fill", [np.nan, 0.0, "noise"])
def test_dead_sensor_is_left_out(dynamic, tower, fill):
    frames = tower.frames.copy()
    frames[:, 3] = np.random.default_rng(0).normal(0, 5e-4, len(frames)) if fill == "noise" else fill
    assert dynamic.check_sensors(frames) == ("ok", "ok", "ok", "dead", "ok")
    assert measure_hot_spot(dynamic, tower, frames)[0] < 0.05


@pytest.mark.slow
def test_fit_handles_faults_gaps_offsets_and_drift_together(tower):
    frames = tower.frames * [-1, 1, 1, 1, 1]
    frames[:, 2:] += 9.81 + np.linspace(0, 0.03, len(frames))[:, None]
    frames[:, 3] = 0
    frames[3000:3005] = frames[np.arange(50, 8000, 400), 4] = np.nan
    dynamic = create_reconstructor(tower).fit(frames)
    assert dynamic.sensor_status == ("reversed", "ok", "ok", "dead", "ok")
    error, coverage = measure_hot_spot(dynamic, tower, frames)
    assert error < 0.05
    assert coverage > 0.88


def test_gap_widens_the_band_locally(dynamic, tower):
    frames = tower.frames.copy()
    frames[4000:4100] = np.nan
    errors = np.abs(dynamic.predict(frames, [102]) - tower.compute_truth([102]))
    std = dynamic.predict_std(frames, [102])
    assert std[4050] > 5 * std[2000]
    assert np.mean(errors[4000:4100] < 1.96 * std[4000:4100]) > 0.8


def test_gauge_offset_is_removed_or_inside_the_band(dynamic, tower):
    frames = tower.frames + np.array([10, 0, 0, 0, 0]) * tower.frames.std(axis=0)
    assert measure_hot_spot(dynamic, tower, frames)[1] > 0.88


def test_stream_handles_a_new_offset_and_a_lost_sensor(dynamic, tower):
    frames = tower.frames[:4000] + np.array([0, 0, 9.81, 9.81, 9.81])
    frames[2500:, 3] = np.nan
    truth = tower.compute_truth([102])
    fields, stds = run_stream(dynamic.stream([102]), frames)
    errors = fields - truth[:4000]
    assert errors[1000:].std() < 0.12 * truth.std()
    assert np.mean(np.abs(errors) < 1.96 * stds) > 0.88
    assert stds[0] > 1.5 * stds[2400]
    assert stds[-1] > stds[2400]


def test_kernels_equal_a_dense_kalman_filter_and_smoother(dynamic, tower):
    frames = tower.frames[:90].copy()
    frames[np.random.default_rng(0).random(frames.shape) < 0.15] = np.nan
    fit = dynamic._get_fit()
    predictor = fit.get_design(fit.signs).predictor
    recording = Recording(frames)
    expected = reference.run_kalman_filter(predictor, recording.read(0, 90))[1]
    predictor.fill_gaps(recording)
    assert np.abs((recording.read(0, 90) - expected) / tower.frames.std(axis=0)).max() < 1e-4

    states = reference.run_kalman_filter(predictor, frames - fit.means)[0]
    expected = states @ predictor.coordinate_weights.T @ dynamic.compute_basis([102])
    fields = run_stream(dynamic.stream([102]), frames)[0]
    assert np.ptp(fields - expected) < 1e-4 * np.ptp(expected)


def test_smoother_equals_direct_convolution(dynamic, tower):
    smoothed = dynamic._get_fit().smooth(np.tile(tower.frames, (2, 1)))
    basis = dynamic.compute_basis([102])
    smoother = smoothed.design.smoother
    taps = smoother._compute_taps(basis.T @ smoother.gains)[0]
    readings = np.vstack([smoothed.head, smoothed.recording.read(0, 16_000), smoothed.tail])
    expected = sum(np.convolve(column, row, "valid") for column, row in zip(readings.T, taps, strict=True))
    field = dynamic.predict(np.tile(tower.frames, (2, 1)), [102]) - smoothed.mean @ basis
    np.testing.assert_allclose(field[:, 0], expected, atol=1e-8 * expected.std())


def test_scan_equals_reference_across_blocks():
    rng = np.random.default_rng(0)
    frames = 1e6 + rng.normal(size=(2500, 60))
    for start, length, column in zip(
        rng.integers(2000, 2450, 80), rng.integers(1, 130, 80), rng.integers(0, 60, 80), strict=True
    ):
        frames[start : start + length, column] = rng.choice([np.nan, 7.0])
    is_lost = reference.find_lost_samples(frames, STUCK_LENGTH)
    recording = Recording(frames)
    np.testing.assert_array_equal(np.isnan(recording.read(0, 2500)), is_lost)
    np.testing.assert_allclose(recording.means, frames.mean(axis=0, where=~is_lost), rtol=1e-13)
    np.testing.assert_allclose(recording.deviations, frames.std(axis=0, where=~is_lost), rtol=1e-8)


def test_gradient_equals_finite_differences(dynamic, tower):
    objective = fitting._Fitter(dynamic._get_fit().sensors, Recording(tower.frames)).scan_near_scales()[1]
    variables = fitting._broaden_resonances(objective)
    gradient = objective.evaluate(variables)[1]
    rng = np.random.default_rng(0)
    for name, values in variables.items():
        step = 1e-5 * rng.normal(size=values.shape)
        above, below = (objective.evaluate(variables | {name: values + sign * step})[0] for sign in (1, -1))
        assert (above - below) / 2 == pytest.approx((gradient[name] * step).sum(), rel=1e-3, abs=1e-8), name


def test_all_paths_give_one_field(dynamic, tower):
    frames = tower.frames[:3000]
    field = dynamic.predict(frames)
    tolerance = 1e-8 * field.std(axis=0) + 1e-20
    coordinates = np.vstack(list(dynamic.iter_coordinates(frames)))
    assert (np.abs(coordinates @ dynamic.compute_basis() - field) < tolerance).all()
    named = dict(reversed(list(zip(tower.sensor_names, frames.T, strict=True))))
    assert (np.abs(dynamic.predict(named, [102, 5]) - field[:, [102, 5]]) < tolerance[[102, 5]]).all()
    assert dynamic.predict(frames.astype(np.float32), [102]).dtype == np.float32
    np.testing.assert_allclose(
        dynamic.predict_std(frames)[:, [102]], dynamic.predict_std(frames, [102]), rtol=0.02
    )
    streamed = run_stream(dynamic.stream(), frames[:50], 153)[0]
    np.testing.assert_allclose(
        streamed[:, [102]], run_stream(dynamic.stream([102]), frames[:50])[0], rtol=1e-7
    )


@pytest.mark.parametrize("n_frames", [0, 1, 7, 300])
def test_short_recordings_stay_inside_their_bands(dynamic, tower, n_frames):
    frames = tower.frames[:n_frames]
    errors = dynamic.predict(frames, [102]) - tower.compute_truth([102])[:n_frames]
    assert errors.shape == (n_frames, 1)
    assert (np.abs(errors) < 4 * dynamic.predict_std(frames, [102])).all()


@pytest.mark.slow
def test_stream_runs_inside_compiled_code(dynamic, tower):
    step = dynamic.stream([102])
    kernel = step.kernel

    @numba.njit
    def run(state, frames, out):
        for index in range(len(frames)):
            kernel(state, frames[index], out[index])

    out = np.empty((1000, 1))
    run(step.state, tower.frames[:1000], out)
    np.testing.assert_allclose(out, run_stream(dynamic.stream([102]), tower.frames[:1000])[0], rtol=1e-7)


def test_saved_and_pickled_copies_give_the_same_results(dynamic, tower, tmp_path):
    dynamic.save(tmp_path / "dynamic.mcz")
    frames = tower.frames[:3000]
    for copy in (mc.load(tmp_path / "dynamic.mcz"), pickle.loads(pickle.dumps(dynamic))):
        assert copy.sensor_names == dynamic.sensor_names
        np.testing.assert_allclose(copy.predict(frames, [102]), dynamic.predict(frames, [102]), rtol=1e-6)


def test_corrupt_state_is_refused(dynamic, tmp_path, monkeypatch):
    state = dynamic._get_state()
    state["fit"]["omega"] = state["fit"]["omega"][:-1]
    monkeypatch.setattr(mc.DynamicReconstructor, "_get_state", lambda self: state)
    dynamic.save(tmp_path / "dynamic.mcz")
    with pytest.raises(FileFormatError, match="omega must have shape"):
        mc.load(tmp_path / "dynamic.mcz")


def test_wrong_sample_rate_is_an_error(tower):
    with pytest.raises(InputError, match=r"fs=20 contradicts the readings.* near (10|9\.\d) Hz"):
        create_reconstructor(tower, fs=20).fit(tower.frames)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fs": 0}, "fs must be"),
        ({"derivative_orders": 3}, "derivative_orders must hold 0, 1 or 2"),
        ({"derivative_orders": [0, 2]}, "derivative_orders must have shape"),
        ({"offset_std": -1}, "offset_std must be at least 0"),
        ({"load_points": [999]}, "load_points must hold indices"),
        ({"static_shapes": np.ones((3, 1))}, "static_shapes must have shape"),
        ({"model": mc.ModalModel(np.ones((153, 2)), None)}, "must have natural frequencies"),
    ],
)
def test_invalid_parameters_are_refused(tower, options, message):
    with pytest.raises(InputError, match=message):
        create_reconstructor(tower, **options)


def test_invalid_readings_are_refused(dynamic, tower):
    infinite = np.where(np.arange(8000)[:, None] == 7999, np.inf, tower.frames)
    for call, frames, message in (
        (create_reconstructor(tower).predict, tower.frames, "must be fitted first"),
        (dynamic.fit, tower.frames[:100], "the number of frames"),
        (dynamic.fit, np.ones((500, 5)), "readings that vary"),
        (dynamic.predict, tower.frames[:, :4], "frames must have shape"),
        (dynamic.predict, infinite, "infinite"),
        (lambda frame: dynamic.stream([0])(frame, np.empty(1)), infinite[-1], "infinite"),
        (lambda frame: dynamic.stream([0])(frame, np.empty(2)), tower.frames[0], "out must be"),
    ):
        with pytest.raises(InputError, match=message):
            call(frames)
    assert np.isnan(dynamic.predict(np.full((500, 5), np.nan), [102])).all()
    with pytest.raises(AttributeError, match="read-only"):
        dynamic.fs = 5.0
