import numpy as np
import pytest
import scipy.signal

import modalcore as mc
from modalcore.spectra import cross, csd_matrix


def make_signals(n_channels=3, n_samples=3000):
    rng = np.random.default_rng(0)
    return rng.normal(size=(n_channels, n_channels)) @ rng.normal(size=(n_channels, n_samples)) + 9.81


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"nperseg": 65, "noverlap": 10, "detrend": "linear"},
        {"nperseg": 64, "nfft": 100, "scaling": "spectrum", "window": "hamming"},
        {"nperseg": 3000, "detrend": False},
    ],
)
@pytest.mark.parametrize("layout", [np.asarray, np.asfortranarray, lambda x: x[::-1, ::-1]])
def test_equals_scipy(options, layout):
    x = layout(make_signals())
    frequencies, csd = csd_matrix(x, 50, **options)
    expected_frequencies, expected = scipy.signal.csd(x[:, None], x[None], 50, **options)
    np.testing.assert_allclose(frequencies, expected_frequencies)
    np.testing.assert_allclose(csd, expected, rtol=1e-8, atol=1e-12)


def test_batches_add_up_and_diagonal_is_welch(monkeypatch):
    x = make_signals()
    monkeypatch.setattr(cross, "_BATCH_VALUES", 1)
    np.testing.assert_allclose(csd_matrix(x)[1].diagonal().T, mc.welch(x)[1], rtol=1e-12)


def test_dtypes():
    x = make_signals()
    assert csd_matrix(x.astype(np.float32))[1].dtype == np.complex64
    counts = (100 * x).astype(np.int16)
    np.testing.assert_allclose(csd_matrix(counts)[1], csd_matrix(counts.astype(float))[1], rtol=1e-12)


def test_gap_stays_in_its_channel_or_is_skipped_in_all():
    x = make_signals(n_samples=1024)
    x[1, 1000] = np.inf
    csd = csd_matrix(x)[1]
    assert np.isnan(csd[1]).all()
    assert np.isnan(csd[:, 1]).all()
    np.testing.assert_allclose(csd[::2, ::2], csd_matrix(x[::2])[1], rtol=1e-12)
    np.testing.assert_allclose(csd_matrix(x, gaps="skip")[1], csd_matrix(x[:, :896])[1], rtol=1e-12)
    x[0] = np.nan
    assert np.isnan(csd_matrix(x, gaps="skip")[1]).all()


def test_bad_input_is_refused():
    with pytest.raises(mc.InputError, match="100 samples, fewer than one segment"):
        csd_matrix(np.ones((2, 100)))
    with pytest.raises(mc.InputError, match="n_channels, n_samples"):
        csd_matrix(np.ones(1000))
    with pytest.raises(mc.InputError, match="cross-spectra of 1,000,000 channels"):
        csd_matrix(np.broadcast_to(0.0, (1_000_000, 300)))
