import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from pylife.stress import rainflow
from scipy.signal import lfilter

import modalcore as mc
from benchmarks.plate import build_paper_plate, make_tolerance_check
from benchmarks.scaling import measure_growth
from modalcore._core.threads import get_thread_count
from modalcore.reconstruction import SNCurve, compute_fatigue_damage

CURVE = SNCurve(71, knee_cycles=5e6, cutoff_cycles=1e8)


def count_with_pylife(signal):
    """Return the ranges of the full cycles and of the half cycles."""
    recorder = rainflow.LoopValueRecorder()
    detector = rainflow.FourPointDetector(recorder=recorder).process(signal)
    return np.abs(np.subtract(recorder.values_to, recorder.values_from)), np.abs(np.diff(detector.residuals))


def simulate_resonances(n_frames, frequencies):
    """Return the responses (n_frames, n) to white noise, for frequencies in cycles per sample."""
    rng = np.random.default_rng(0)
    poles = np.exp(2 * np.pi * np.asarray(frequencies) * (-0.02 + 1j))
    responses = np.array(
        [lfilter([1], np.poly([pole, pole.conj()]), rng.normal(size=n_frames)) for pole in poles]
    )
    return np.ascontiguousarray(responses.T / responses.std(axis=1))


@pytest.mark.headline
@pytest.mark.parametrize(
    ("kind", "n_samples", "target"),
    [
        ("white noise", 10**7, 5),
        ("two resonances", 10**7, None),
        ("white noise", 10**5, None),
        ("white noise", 1000, None),
    ],
)
def test_count_cycles(compare_speed, kind, n_samples, target):
    if kind == "white noise":
        signal = np.random.default_rng(0).normal(size=n_samples)
    else:
        signal = simulate_resonances(n_samples, [0.01, 0.06]).sum(axis=1)

    def check_ranges(ours, theirs):
        np.testing.assert_array_equal(np.sort(ours.ranges[ours.counts == 1]), np.sort(theirs[0]))

    peers = {"pyLife": lambda: count_with_pylife(signal)}
    case = f"{n_samples:,} samples of {kind}"
    compare_speed(
        "`count_cycles`", case, lambda: mc.count_cycles(signal), peers, check=check_ranges, target=target
    )


@pytest.mark.headline
@pytest.mark.parametrize(("n_frames", "n_modes", "target"), [(10**6, 10, 10), (10**5, 50, None)])
def test_damage_at_every_point(compare_speed, record_metric, n_frames, n_modes, target):
    shapes = build_paper_plate()[0].shapes[:, :n_modes]
    basis = 20 * shapes.T / np.abs(shapes).max()
    coordinates = simulate_resonances(n_frames, np.geomspace(0.005, 0.1, n_modes)) / np.arange(1, n_modes + 1)

    def compute_point_damage(history):
        full_ranges, half_ranges = count_with_pylife(history)
        return (1 / CURVE.compute_life(full_ranges)).sum() + (0.5 / CURVE.compute_life(half_ranges)).sum()

    def expand_then_count():
        with ThreadPoolExecutor(get_thread_count()) as pool:
            groups = np.array_split(basis.T, 64)
            return [
                damage for group in groups for damage in pool.map(compute_point_damage, group @ coordinates.T)
            ]

    def compute_fused(frames=coordinates):
        return compute_fatigue_damage(frames, basis, CURVE).damage

    compute_fused(coordinates[:100])
    case = f"3,321 points, {n_frames:,} frames, {n_modes} modes"
    peers = {"NumPy, then pyLife on all cores": expand_then_count}
    compare_speed(
        "Fatigue damage",
        case,
        compute_fused,
        peers,
        check=make_tolerance_check(1e-6),
        target=target,
        once=True,
    )
    if target:
        tracemalloc.start()
        compute_fused()
        record_metric("Fatigue damage, workspace", f"{tracemalloc.get_traced_memory()[1] / 1e6:.1f} MB")
        tracemalloc.stop()
        growth = measure_growth(
            lambda: compute_fused(coordinates[:20_000]), lambda: compute_fused(coordinates[:200_000])
        )
        record_metric("Fatigue damage, ten times the frames", *growth)
