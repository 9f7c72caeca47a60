import numpy as np
import pytest
import scipy.signal

import modalcore as mc
from modalcore.identification import compute_singular_spectrum, identify_modes_fdd
from tests.reference.identification import match_modes, simulate_record


@pytest.fixture(scope="module")
def record():
    return simulate_record(3, n_channels=6, n_modes=4, n_samples=40_000, max_frequency=36)


def test_singular_values_equal_those_of_scipy_csd(record):
    x = record.signals[:, :8000]
    spectrum = compute_singular_spectrum(x, record.fs, nperseg=256)
    x = x / x.std(axis=1, keepdims=True)
    csd = scipy.signal.csd(x[:, None], x[None], record.fs, nperseg=256, nfft=512)[1]
    np.testing.assert_allclose(spectrum.values, np.linalg.svd(csd.T, compute_uv=False), rtol=1e-3)


@pytest.mark.parametrize(("method", "tolerance"), [("efdd", 0.006), ("fdd", 0.025)])
def test_modes_match_simulation(record, method, tolerance):
    modes = identify_modes_fdd(record.signals, record.fs, method=method)
    np.testing.assert_allclose(modes.frequencies, record.frequencies, rtol=tolerance)
    assert mc.mac(modes.shapes, record.shapes).diagonal().min() > 0.99
    if method == "efdd":
        np.testing.assert_allclose(modes.damping_ratios, record.damping_ratios, rtol=0.4)


def test_phase_of_complex_shape_agrees_with_ssi():
    record = simulate_record(0, n_channels=1, n_modes=1, n_samples=20_000, max_frequency=180, noise=0)
    signals = np.array([record.signals[0, 2:], record.signals[0, :-2]])
    signals += 0.1 * signals.std() * np.random.default_rng(0).normal(size=signals.shape)
    shape = identify_modes_fdd(signals, 100).shapes[:, 0]
    assert np.angle(shape[1] / shape[0]) == pytest.approx(-4 * np.pi * record.frequencies[0] / 100, abs=0.05)
    assert mc.mac(shape, mc.identify_modes(signals, 100).shapes[:, 0]) > 0.99


def test_given_frequencies_faulty_channel_and_units(record):
    signals = record.signals * np.array([1, 1e3, 1, 1, 1, 1])[:, None]
    signals[4] = np.nan
    modes = identify_modes_fdd(signals, record.fs, frequencies=1.01 * record.frequencies[[2, 0]])
    np.testing.assert_allclose(modes.frequencies, record.frequencies[[2, 0]], rtol=0.006)
    assert modes.left_out == {"5": "missing"}
    assert np.isnan(modes.shapes[4]).all()
    assert mc.mac(modes.shapes[:4, 1] / [1, 1e3, 1, 1], record.shapes[:4, 0]) > 0.99


@pytest.mark.parametrize("n_channels", [1, 30])
def test_one_channel_and_many(n_channels):
    record = simulate_record(5, n_channels=n_channels, n_modes=2, n_samples=12_000, max_frequency=36)
    modes = identify_modes_fdd(record.signals, record.fs)
    assert len(match_modes(record, modes.frequencies, modes.shapes)[0]) == len(modes.frequencies) == 2


def test_white_noise_has_no_modes():
    modes = identify_modes_fdd(np.random.default_rng(0).normal(size=(3, 20_000)), 100)
    assert modes.shapes.shape == (3, 0)


def test_bad_input_is_refused(record):
    with pytest.raises(mc.InputError, match="frequencies must be from"):
        identify_modes_fdd(record.signals[:, :2000], 100, frequencies=[60])
    with pytest.raises(mc.InputError, match=r"no usable channel \(constant\)"):
        identify_modes_fdd(np.ones((2, 1000)), 100)
