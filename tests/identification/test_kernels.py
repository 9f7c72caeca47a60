"""The identification kernels and the sums built on them, against literal NumPy."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from modalcore.identification.correlations import Correlations
from modalcore.identification.multirate import ALIAS_FREE_FRACTION, Level, design_filter
from modalcore_kernels.identification.correlation import add_lagged_products
from modalcore_kernels.identification.resampling import standardize_channel


def make_level(samples):
    return Level(samples.shape, 1, lambda start, stop: samples[:, start:stop].astype(np.float32))


@pytest.mark.parametrize(("n_rows", "n_columns"), [(1, 1), (5, 2), (7, 7), (12, 12)])
def test_lagged_products(rng, n_rows, n_columns):
    samples = rng.normal(size=(n_rows, 2600)).astype(np.float32)
    sums = np.ones((n_rows, 5, n_columns))
    add_lagged_products(samples, 3, 2596, sums)
    values = samples.astype(float)
    for lag in range(5):
        expected = 1 + values[:, 3 + lag : 2596 + lag] @ values[:n_columns, 3:2596].T
        np.testing.assert_allclose(sums[:, -1 - lag], expected, atol=2e-3)


def test_standardization_keeps_small_signal_on_large_offset():
    out = np.empty(4, np.float32)
    standardize_channel(np.array([9.81 + 1e-9, np.nan, np.inf, 9.81 - 2e-9]), 9.81, 1e9, out)
    np.testing.assert_allclose(out, [1, 0, 0, -2], rtol=1e-5)


def test_decimation_equals_convolution(rng):
    level = make_level(rng.normal(size=(2, 7000)))
    expected = [np.correlate(row, design_filter().astype(float))[::3] for row in level.samples]
    np.testing.assert_allclose(level.decimate(0, len(expected[0])), expected, atol=1e-6)


def test_filter_rejects_aliases_and_keeps_white_noise_white():
    taps = design_filter().astype(float)
    response = np.abs(np.fft.rfft(taps, 6000))
    assert response[round((1 - ALIAS_FREE_FRACTION) * 2000) :].max() < 10 ** (-70 / 20)
    autocorrelation = np.correlate(taps, taps, "full")[len(taps) - 1 :: 3]
    assert np.abs(autocorrelation[1:]).max() < 0.02 * autocorrelation[0]


@pytest.mark.parametrize("has_basis", [False, True])
def test_correlations_equal_products_of_windows(rng, has_basis):
    n_block_rows = 4
    level = make_level(rng.normal(size=(3, 647)).cumsum(axis=1) / 10)
    basis = rng.normal(size=(2, 3)).astype(np.float32) if has_basis else None
    correlations = Correlations(level, n_block_rows, basis)
    channels = level.samples.astype(float)
    inputs = basis @ channels if has_basis else channels
    windows = sliding_window_view(inputs, 2 * n_block_rows, axis=1).transpose(1, 2, 0).reshape(640, -1)
    np.testing.assert_allclose(
        np.tril(correlations.compute_gram()), np.tril(windows.T @ windows / 640), atol=1e-5
    )

    past, future = np.split(windows, 2, axis=1)
    vectors = rng.normal(size=(past.shape[1], 4))
    first_future = channels[:, n_block_rows:][:, :640].T
    expected = first_future.T @ past @ vectors / 640
    np.testing.assert_allclose(correlations.regress_channels(vectors), expected, atol=1e-4)

    states = (past @ vectors.view(complex)).reshape(32, 20, -1)
    energies = (inputs[:, :640] ** 2).sum(axis=0).reshape(32, 20).sum(axis=1)
    leverage = (energies / energies.sum())[:, None, None]
    results = correlations.compute_block_errors(vectors.view(complex))
    for errors, samples in zip(results, (future, first_future), strict=True):
        shares = samples.reshape(32, 20, -1).swapaxes(1, 2) @ states / 640
        expected = (
            (shares - leverage * shares.sum(axis=0)) * correlations.student_factor / np.sqrt(1 - leverage)
        )
        np.testing.assert_allclose(errors, expected, atol=1e-4)
