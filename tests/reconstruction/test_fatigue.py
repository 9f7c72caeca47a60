import tracemalloc
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import modalcore as mc
from modalcore.reconstruction import CycleCounter, DamageAccumulator, SNCurve, compute_fatigue_damage
from tests.reference.fatigue import count_cycles_by_astm, tabulate_cycles

CURVES = [
    SNCurve(71),
    SNCurve(71, knee_cycles=5e6, cutoff_cycles=1e8),
    SNCurve(90, slope=3.5, knee_cycles=1e7, lower_slope=22),
]


def test_example_of_astm_e1049():
    cycles = mc.count_cycles([-2, 1, -3, 5, -1, 3, -4, 4, -2])
    counts = np.bincount(cycles.ranges.astype(int), cycles.counts)
    assert counts.tolist() == [0, 0, 0, 0.5, 1.5, 0, 0.5, 0, 1, 0.5]


@settings(max_examples=300)
@given(st.lists(st.integers(-4, 4), max_size=40), st.lists(st.integers(0, 40), max_size=6))
def test_ties_and_plateaus_match_reference_whole_and_in_blocks(signal, cuts):
    expected = count_cycles_by_astm(signal)
    assert tabulate_cycles(mc.count_cycles(signal)) == expected
    counter = CycleCounter()
    closed = [counter.update(block) for block in np.split(np.array(signal, float), sorted(cuts))]
    assert tabulate_cycles(*closed, counter.count_residue()) == expected


@pytest.mark.parametrize("kind", ["noise", "rare ties", "counts", "decay and growth", "strided float32"])
def test_signal_of_several_parallel_blocks_matches_reference(rng, kind):
    time = np.arange(280_000)
    signal = {
        "noise": rng.normal(size=len(time)),
        "rare ties": rng.integers(200, size=len(time)),
        "counts": rng.integers(-3, 4, len(time)).cumsum(),
        "decay and growth": np.abs(time - 150_000) * np.sin(time),
        "strided float32": rng.normal(size=2 * len(time)).astype(np.float32)[::2],
    }[kind]
    assert tabulate_cycles(mc.count_cycles(signal)) == count_cycles_by_astm(signal.tolist())


def test_full_cycles_equal_those_of_pylife(rng):
    rainflow = pytest.importorskip("pylife.stress.rainflow")
    signal = rng.normal(size=20_000).cumsum()
    recorder = rainflow.LoopValueRecorder()
    rainflow.FourPointDetector(recorder=recorder).process(signal)
    cycles = mc.count_cycles(signal)
    expected = np.abs(np.subtract(recorder.values_to, recorder.values_from))
    assert Counter(cycles.ranges[cycles.counts == 1]) == Counter(expected)


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("n_samples", [10, 300_000])
def test_non_finite_sample_is_refused_by_index(value, n_samples):
    signal = np.zeros(n_samples)
    signal[-3] = value
    with pytest.raises(mc.InputError, match=rf"signal must be finite.*\[{n_samples - 3}\]"):
        mc.count_cycles(signal)
    with pytest.raises(mc.InputError, match=rf"coordinates must be finite.*\[{n_samples - 3}, 0\]"):
        compute_fatigue_damage(signal[:, None], [[1.0]], CURVES[0])


def test_curve_has_the_knee_and_cutoff_of_en_1993():
    # The standard's constant amplitude limit is 0.737 times the category, and its cut-off 0.549 times that.
    life = CURVES[1].compute_life(71 * np.array([1, 0.737, 0.737 * 0.55, 0.737 * 0.548, 0]))
    np.testing.assert_allclose(life, [2e6, 5e6, 1e8, np.inf, np.inf], rtol=0.01)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"slope": -3}, "slope must be"),
        ({"knee_cycles": 1e6}, "knee_cycles must be"),
        ({"lower_slope": 5}, "pass knee_cycles="),
        ({"knee_cycles": 1e7, "cutoff_cycles": 5e6}, "cutoff_cycles must be"),
    ],
)
def test_invalid_curve_is_refused(options, message):
    with pytest.raises(mc.InputError, match=message):
        SNCurve(71, **options)


@pytest.mark.parametrize("curve", CURVES)
def test_fused_damage_equals_counting_each_point(rng, curve):
    coordinates = rng.normal(size=(20_000, 3)) * np.linspace(30, 1, 20_000)[:, None]
    coordinates[:, 0] = np.linspace(90, 0, 20_000) * np.cos(np.arange(20_000))
    basis = np.hstack([[[1, 0], [0, 0], [0, 0]], rng.normal(size=(3, 50))])
    field = coordinates @ basis
    expected = [curve.compute_damage(mc.count_cycles(history)) for history in field.T]
    result = compute_fatigue_damage(coordinates, basis, curve)
    np.testing.assert_allclose(result.damage, expected, rtol=1e-9)
    np.testing.assert_allclose(result.max_ranges, np.ptp(field, axis=0), rtol=1e-12)

    accumulator = DamageAccumulator(basis, curve)
    for block in np.split(coordinates, [0, 1, 2, 777]):
        accumulator.update(block)
        partial = accumulator.compute_damage()
    np.testing.assert_allclose(partial.damage, expected, rtol=1e-9)
    assert partial.n_frames == 20_000


def test_narrow_band_damage_matches_rayleigh_formula(rng):
    """For a narrow-band Gaussian stress, Miner's sum is n (2 sqrt(2) sigma)^3 Gamma(2.5) / K."""
    spectrum = np.zeros(500_001, complex)
    spectrum[19_500:20_500] = np.exp(2j * np.pi * rng.random(1000))
    signal = np.fft.irfft(spectrum)
    damage = compute_fatigue_damage(signal[:, None], [[20 / signal.std()]], CURVES[0]).damage
    assert damage == pytest.approx(20_000 * (2 * np.sqrt(2) * 20 / 71) ** 3 * 1.3293 / 2e6, rel=0.05)


def test_field_is_never_stored(rng):
    coordinates = rng.normal(size=(30_000, 2))
    basis = rng.normal(size=(2, 400))
    compute_fatigue_damage(coordinates[:9], basis, CURVES[0])
    tracemalloc.start()
    compute_fatigue_damage(coordinates, basis, CURVES[0])
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 0.25 * 8 * 30_000 * 400
