import time
from itertools import cycle

import numpy as np
import psutil
import pytest
import treelite
from sklearn.ensemble import RandomForestRegressor

import modalcore as mc
from benchmarks import limits
from benchmarks.numpy_posterior import NumpyMixture, assert_fields_close, simulate_frames
from benchmarks.plate import build_paper_plate, build_random_model, make_tolerance_check
from benchmarks.scaling import measure_growth, measure_min_time, measure_thread_speedup
from modalcore.demos.plate import measure_frame_latencies, simulate_flow_response
from modalcore.reconstruction.training import compute_reading_scales


def record_latency(record_metric, name, reconstructor, frames):
    p50, p99, worst = 1e6 * np.percentile(measure_frame_latencies(reconstructor, frames), [50, 99, 100])
    record_metric(
        f"{name}, {len(frames):,} streamed frames",
        f"p50 {p50:.1f} µs, p99 {p99:.1f} µs, worst {worst:,.0f} µs",
    )


@pytest.fixture(scope="module")
def bayes():
    model, sensors, coordinates = build_paper_plate()
    reconstructor = mc.Reconstructor(model, sensors, noise_std=0.02).fit(modal_coordinates=coordinates)
    return reconstructor, simulate_frames(model, sensors, coordinates)


@pytest.mark.headline
@pytest.mark.parametrize("load", ["the training load", "a flow"])
def test_bayes_frame(compare_speed, record_metric, bayes, load):
    reconstructor, frames = bayes
    model, sensors, _ = build_paper_plate()
    if load == "a flow":
        frames = simulate_frames(model, sensors, simulate_flow_response(model, np.arange(2000) / 123, 0) / 2)
    step = reconstructor.stream()
    out = np.empty(model.n_points)
    fields = reconstructor.predict(frames[:2000])
    # The nearest fixed operator, column-major.
    operator = np.linalg.lstsq(frames[:2000], fields, rcond=None)[0].T
    make_tolerance_check(1e-12)(step(frames[5], out), fields[5])
    assert np.linalg.norm(frames[:2000] @ operator.T - fields) < 0.2 * np.linalg.norm(fields)
    modalcore_frames = cycle(list(frames))
    baseline_frames = cycle(list(frames))
    baseline_out = np.empty(model.n_points)
    peers = {"NumPy, fixed operator": lambda: np.dot(operator, next(baseline_frames), baseline_out)}

    def assert_same_shape(a, b):
        return np.testing.assert_equal(a.shape, b.shape)

    compare_speed(
        "One frame, bayes",
        f"3,321 points, {load}",
        lambda: step(next(modalcore_frames), out),
        peers,
        check=assert_same_shape,
        target=2,
    )


def test_million_frames(record_metric, bayes):
    reconstructor, frames = bayes
    repeated_frames = np.resize(frames, (1_000_000, 7))
    process = psutil.Process()
    record_latency(record_metric, "bayes", reconstructor, repeated_frames)
    step = reconstructor.stream()
    out = np.empty(3321)
    before = process.memory_info().rss
    start = time.perf_counter()
    for frame in repeated_frames:
        step(frame, out)
    seconds = (time.perf_counter() - start) / len(repeated_frames)
    memory_growth = process.memory_info().rss - before
    record_metric(
        "bayes, memory growth over 1,000,000 frames",
        f"{memory_growth / 1e3:.0f} kB",
        "none",
        memory_growth <= 0,
    )
    n_bytes = int(
        np.count_nonzero(reconstructor._get_fit().posterior.compute_coefficients(frames), axis=1).mean()
        * out.nbytes
    )
    bandwidth_fraction = n_bytes / limits.cache_bandwidth(n_bytes) / seconds
    record_metric(
        "One frame, bayes",
        f"{bandwidth_fraction:.0%} of one core's cache bandwidth, reading {n_bytes / 1e3:.0f} kB of shapes",
    )
    repeated_frames = repeated_frames[:20_000].copy()
    repeated_frames[:, 3] = np.nan
    record_latency(record_metric, "bayes with a lost marker", reconstructor, repeated_frames)


@pytest.mark.headline
def test_regression_frame(compare_speed, record_metric):
    model, sensors, coordinates = build_paper_plate()
    reconstructor = mc.Reconstructor(model, sensors, noise_std=0, method="regression").fit(
        modal_coordinates=coordinates
    )
    selection = mc.select_modes(model, sensors, modal_coordinates=coordinates)
    readings = (coordinates @ model.shapes[sensors].T)[selection.kept]
    labels = selection.labels[selection.kept]
    scales = compute_reading_scales(readings)
    varying = labels.any(0) & ~labels.all(0)
    default_votes = labels.all(0) * 1.0
    estimator = RandomForestRegressor(500, max_features="sqrt", random_state=0, n_jobs=-1)
    forest = treelite.sklearn.import_model(estimator.fit(readings * scales, labels[:, varying]))
    modes = model.shapes.T.copy()
    sensor_shapes = model.shapes[sensors]
    most_frequent_mode = [labels.sum(0).argmax()]

    def run_baseline(frame):
        votes = default_votes.copy()
        votes[varying] = treelite.gtil.predict(
            forest, (frame * scales).astype(np.float32).astype(float)[None]
        ).ravel()
        selected = np.argsort(-votes, kind="stable")[: min(7, np.count_nonzero(votes > 0.5))]
        selected = selected if len(selected) else most_frequent_mode
        return np.linalg.pinv(sensor_shapes[:, selected]) @ frame @ modes[selected]

    frames = simulate_flow_response(model, np.arange(5000) / 123, 0) / 10 @ sensor_shapes.T
    step = reconstructor.stream()
    out = np.empty(model.n_points)
    for frame in frames[:50]:
        make_tolerance_check(1e-7)(step(frame, out), run_baseline(frame))
    modalcore_frames = cycle(list(frames))
    baseline_frames = cycle(list(frames))
    peers = {"GTIL + NumPy": lambda: run_baseline(next(baseline_frames))}

    def assert_same_shape(a, b):
        return np.testing.assert_equal(a.shape, b.shape)

    compare_speed(
        "One frame, regression",
        "500 trees, 3,321 points",
        lambda: step(next(modalcore_frames), out),
        peers,
        check=assert_same_shape,
        target=12,
    )
    record_latency(record_metric, "regression", reconstructor, frames)
    batch = {"GTIL + NumPy": lambda: np.array([run_baseline(frame) for frame in frames[:200]])}
    compare_speed(
        "`predict`, regression",
        "200 frames",
        lambda: reconstructor.predict(frames[:200]),
        batch,
        check=make_tolerance_check(1e-7),
    )


def test_bayes_batches(compare_speed, record_metric, bayes):
    reconstructor, frames = bayes
    baseline = NumpyMixture.from_reconstructor(reconstructor)
    float32_baseline = NumpyMixture.from_reconstructor(reconstructor, np.float32)
    for case, batch in {
        "one frame": frames[:1],
        "100 frames": frames[:100],
        "15,000 frames": frames,
        "5,000 frames, Fortran order": np.asfortranarray(frames[:5000]),
        "5,000 frames, float32, strided": frames.astype(np.float32)[::3],
    }.items():
        batch_baseline = float32_baseline if batch.dtype == np.float32 else baseline
        peers = {"NumPy": lambda batch_baseline=batch_baseline, batch=batch: batch_baseline.predict(batch)}
        compare_speed(
            "`predict`, bayes",
            case,
            lambda batch=batch: reconstructor.predict(batch),
            peers,
            check=assert_fields_close,
        )
    for batch in (frames[:1], frames[:100], frames[:3000]):
        case = "1 frame" if len(batch) == 1 else f"{len(batch):,} frames"
        peers = {"NumPy": lambda batch=batch: baseline.predict_std(batch)}
        compare_speed(
            "`predict_std`",
            case,
            lambda batch=batch: reconstructor.predict_std(batch),
            peers,
            check=assert_fields_close,
        )

        def check(actual, expected):
            return make_tolerance_check(0.01)(actual.p_value, np.minimum(8 * expected, 1))

        peers = {"NumPy": lambda batch=batch: baseline.check(batch)}
        compare_speed("`check`", case, lambda batch=batch: reconstructor.check(batch), peers, check=check)
    to_modal = reconstructor._get_fit().posterior.to_modal
    peers = {"NumPy": lambda: baseline.compute_coefficients(frames)[2] @ to_modal}
    compare_speed(
        "`modal_coordinates`",
        "15,000 frames",
        lambda: reconstructor.modal_coordinates(frames),
        peers,
        check=assert_fields_close,
    )
    step = reconstructor.stream()
    field, std = np.empty((2, 3321))
    peers = {"NumPy": lambda: (baseline.predict(frames[:1]), baseline.predict_std(frames[:1])[0])[1]}
    compare_speed(
        "One frame, bayes",
        "with error bars",
        lambda: (step(frames[0], field, std), std)[1],
        peers,
        check=assert_fields_close,
    )
    out = np.zeros((len(frames), 3321))
    tripled_frames = np.tile(frames, (3, 1))
    large_out = np.ones((len(tripled_frames), 3321))

    def predict_all():
        return reconstructor.predict(frames, out=out)

    seconds = measure_min_time(predict_all, 5)
    record_metric(
        "`predict`, bayes, 15,000 frames into out=",
        limits.format_limit_fraction(seconds, bytes_written=out.nbytes),
    )
    record_metric(
        "`predict`, ten times the frames, into out=",
        *measure_growth(
            lambda: reconstructor.predict(frames[:4500], out=large_out[:4500]),
            lambda: reconstructor.predict(tripled_frames, out=large_out),
        ),
    )
    record_metric(
        "`predict_std`, two threads against one",
        *measure_thread_speedup(lambda: reconstructor.predict_std(frames[:3000], out=out[:3000]), repeat=7),
    )


@pytest.mark.parametrize(
    "size", [(1000, 2, 3, 5000), (1000, 300, 200, 1000), (20_000, 100, 30, 500), (1_000_000, 20, 10, 20)]
)
def test_other_sizes(compare_speed, size):
    model, sensors, coordinates = build_random_model(*size[:3], 5000)
    frames = simulate_frames(model, sensors, coordinates[: size[3]], 1e-4)
    case = "{:,} points, {} modes, {} sensors".format(*size)
    reconstructor = mc.Reconstructor(model, sensors, noise_std=1e-4).fit(modal_coordinates=coordinates)
    baseline = NumpyMixture.from_reconstructor(reconstructor)
    step = reconstructor.stream()
    out = np.empty(size[0])
    compare_speed(
        "`predict`, bayes",
        f"{case}, {len(frames):,} frames",
        lambda: reconstructor.predict(frames),
        {"NumPy": lambda: baseline.predict(frames)},
        check=assert_fields_close,
    )
    compare_speed(
        "One frame, bayes",
        case,
        lambda: step(frames[0], out),
        {"NumPy": lambda: baseline.predict(frames[:1])[0]},
        check=assert_fields_close,
    )
    n_modes = min(size[1], size[2] // 2 + 1)
    fixed = mc.Reconstructor(model, sensors, noise_std=1e-4, method="fixed", n_modes=n_modes).fit()
    inverse = np.linalg.pinv(model.shapes[sensors, :n_modes]).T
    modes = model.shapes[:, :n_modes].T.copy()
    compare_speed(
        "`predict`, fixed",
        f"{case}, {len(frames):,} frames",
        lambda: fixed.predict(frames),
        {"NumPy": lambda: frames @ inverse @ modes},
        check=make_tolerance_check(1e-9),
    )
