import numpy as np
import pytest
from scipy.io import loadmat
from scipy.signal import lfilter

import modalcore as mc
from modalcore.identification import multirate
from tests.reference.identification import SCENARIOS, match_modes, score_identifications, simulate_record


@pytest.fixture(scope="module")
def record():
    return simulate_record(0, n_channels=6, n_modes=5, n_samples=20_000)


@pytest.fixture(scope="module")
def modes(record):
    return mc.identify_modes(record.signals, record.fs)


def assert_finds_exactly_true_modes(record, modes):
    true_indices, indices = match_modes(record, modes.frequencies, modes.shapes)
    assert len(true_indices) == len(record.frequencies) == len(modes.frequencies)
    assert (np.abs(modes.frequencies[indices] - record.frequencies) < 4 * modes.frequency_std[indices]).all()


def test_modes_are_sorted_scaled_and_within_their_error_bars(record, modes):
    assert_finds_exactly_true_modes(record, modes)
    assert (np.diff(modes.frequencies) > 0).all()
    assert (np.abs(modes.damping_ratios - record.damping_ratios) < 4 * modes.damping_std).all()
    peaks = np.abs(modes.shapes).argmax(axis=0), np.arange(5)
    np.testing.assert_allclose(modes.shapes[peaks], 1)
    assert (np.abs(modes.shapes - record.shapes / record.shapes[peaks]) <= 4 * modes.shape_std + 1e-12).all()
    assert ((modes.quality > 0.5) & (modes.quality <= 1) & (modes.collinearity > 0.95)).all()
    assert (modes.left_out, len(modes.harmonics)) == ({}, 0)


@pytest.mark.slow
@pytest.mark.parametrize("scenario", SCENARIOS)
def test_accuracy_in_each_scenario(scenario):
    """A sample of benchmarks/identification_accuracy.py, with limits widened for its few seeds."""
    records = [simulate_record(seed, **SCENARIOS[scenario]) for seed in range(200, 206)]
    score = score_identifications(
        records, [mc.identify_modes(record.signals, record.fs) for record in records]
    )
    assert score["found"] >= 0.95
    assert score["spurious"] <= 0.5
    assert min(score["frequency coverage"], score["damping coverage"]) >= 0.85


def test_exact_state_space_model_gives_calibrated_intervals():
    pole = np.exp(2 * np.pi * 0.1 * (-0.02 + 1j * np.sqrt(1 - 0.02**2)))
    errors = []
    for seed in range(60):
        rng = np.random.default_rng(seed)
        response = lfilter([1], np.poly([pole, pole.conjugate()]), rng.normal(size=6000))
        modes = mc.identify_modes(np.outer([1, -0.5], response) + rng.normal(size=(2, 6000)), 1)
        errors.append(
            [
                (modes.frequencies - 0.1) / modes.frequency_std,
                (modes.damping_ratios - 0.02) / modes.damping_std,
            ]
        )
    np.testing.assert_allclose(np.sqrt(np.mean(np.square(errors), axis=0)), 1, atol=0.25)


@pytest.mark.parametrize("shape", [(1, 20_000), (3, 600), (12, 5000), (30, 8000)])
def test_white_noise_gives_no_modes(shape):
    for seed in range(5):
        modes = mc.identify_modes(np.random.default_rng(seed).normal(size=shape), 100)
        assert (modes.shapes.shape, len(modes.harmonics)) == ((shape[0], 0), 0)


@pytest.mark.parametrize("speed_variation", [0, 3e-4])
def test_harmonic_is_reported_apart(record, speed_variation):
    time = np.arange(20_000) / record.fs
    phase = 2 * np.pi * 12.3 * (time + speed_variation * 20 * np.sin(time / 20))
    hum = np.outer([1, 0.5, -1, 0.3, 1, -0.6], np.sin(phase))
    modes = mc.identify_modes(record.signals + 0.3 * record.signals.std() * hum, record.fs)
    assert_finds_exactly_true_modes(record, modes)
    np.testing.assert_allclose(modes.harmonics, [12.3], rtol=1e-3)


def test_result_is_independent_of_units_offsets_layout_and_threads(record, modes, monkeypatch):
    gains = np.array([1e-9, 1e-6, 1, 10, 1e3, 1e7])[:, None]
    signals = np.asfortranarray((record.signals + 9.81) * gains)
    signals.flags.writeable = False
    scaled = mc.identify_modes(signals, 10 * record.fs)
    np.testing.assert_allclose(scaled.frequencies, 10 * modes.frequencies, rtol=1e-5)
    np.testing.assert_allclose(np.diag(mc.mac(scaled.shapes / gains, modes.shapes)), 1, atol=1e-6)
    monkeypatch.setenv("NUMBA_NUM_THREADS", "1")
    np.testing.assert_array_equal(mc.identify_modes(record.signals, record.fs).shapes, modes.shapes)


def test_integer_counts_and_drift(record):
    drift = np.linspace(0, 1, 20_000) ** 2 * np.arange(6)[:, None] * 3000
    counts = (record.signals / record.signals.std() * 300 + drift).astype(np.int16)
    assert_finds_exactly_true_modes(record, mc.identify_modes(counts, record.fs))


def test_faulty_channels_are_left_out_and_named(record, rng):
    signals = record.signals.copy()
    signals[1] = rng.normal(size=20_000)
    signals[4, 500:900] = np.nan
    modes = mc.identify_modes(signals, record.fs, channels=list("abcdef"))
    assert modes.left_out == {"b": "dead", "e": "gaps"}
    assert np.isnan(modes.shapes).all(axis=1).tolist() == [False, True, False, False, True, False]
    assert_finds_exactly_true_modes(record, modes)


def test_gaps_in_all_channels_are_tolerated(record, rng):
    signals = record.signals.copy()
    signals[:, rng.integers(20_000, size=20)] = np.nan
    signals[:, 9000:9500] = np.nan
    modes = mc.identify_modes(signals, record.fs)
    assert modes.left_out == {}
    assert_finds_exactly_true_modes(record, modes)


def test_expert_settings(record):
    options = {
        "band": (3, 25),
        "n_block_rows": 20,
        "orders": range(2, 41, 2),
        "reference_channels": [0, 2, 5],
    }
    modes = mc.identify_modes(record.signals, record.fs, **options)
    true_indices, _ = match_modes(record, modes.frequencies, modes.shapes)
    assert true_indices.tolist() == [1, 2, 3]
    assert len(modes.frequencies) == 3
    assert np.isfinite(modes.shapes).all()
    poles = modes.poles
    assert poles.orders.max() == 40
    assert ((poles.frequencies >= 3) & (poles.frequencies <= 25)).all()
    assert poles.stable[np.abs(poles.frequencies / record.frequencies[2] - 1) < 0.003].mean() > 0.7
    assert not poles.stable.all()


def test_many_channels():
    record = simulate_record(1, n_channels=200, n_modes=20, n_samples=20_000)
    assert_finds_exactly_true_modes(record, mc.identify_modes(record.signals, record.fs))


def test_record_too_large_to_store_gives_same_modes(record, modes, monkeypatch):
    monkeypatch.setattr(multirate, "MAX_STORED_VALUES", 20_000)
    streamed = mc.identify_modes(record.signals, record.fs)
    np.testing.assert_allclose(streamed.frequencies, modes.frequencies, rtol=1e-5)


@pytest.mark.parametrize(
    ("signals", "options", "message"),
    [
        (np.ones((3, 400)), {}, "too short: it has 400 samples"),
        (np.ones((3, 40)), {}, "too short: it has 40 samples"),
        (np.ones((5000, 3)), {}, r"time last, got \(5000, 3\)"),
        ([np.zeros(900), np.full(900, np.nan)], {}, r"no usable channel \('1': constant, '2': missing\)"),
        (None, {"fs": 0}, "fs must be"),
        (None, {"band": (60, 70)}, "band must be"),
        (None, {"orders": [0, 2]}, "orders must be"),
        (None, {"n_block_rows": 10**6}, "n_block_rows must be at most"),
        (None, {"reference_channels": [6]}, "reference_channels must hold indices from 0 to 5"),
        (None, {"channels": ["a"]}, "channels must have 6 labels"),
    ],
)
def test_invalid_input_is_refused(record, signals, options, message):
    with pytest.raises(mc.InputError, match=message):
        mc.identify_modes(record.signals if signals is None else signals, **{"fs": 100} | options)


def count_matches(frequencies, expected, tolerance):
    return sum(np.any(np.abs(frequencies / frequency - 1) < tolerance) for frequency in expected)


@pytest.mark.parametrize(
    ("state", "published"),
    [("xc1", [3.92, 5.12, 9.93, 10.52, 12.69]), ("xc4", [3.86, 4.93, 9.74, 10.25, 12.48])],
)
def test_z24_bridge(shared_data, state, published):
    for index in (1, 2, 3):
        modes = mc.identify_modes(loadmat(shared_data / f"z24-records/{state}_{index}.mat")["X"].T, 100)
        assert count_matches(modes.frequencies, published, 0.025) == 5
        assert np.count_nonzero(modes.frequencies < 13) <= 6


def test_laboratory_frame_under_impacts(shared_data):
    for path in sorted((shared_data / "lab-frame").glob("M0_*"))[::10]:
        modes = mc.identify_modes(loadmat(path)["X"].T, 500)
        assert count_matches(modes.frequencies, [4.5, 15.0, 41.6, 60.6], 0.02) == 4
