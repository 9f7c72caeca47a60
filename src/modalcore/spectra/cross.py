"""Welch's estimate of the cross-spectral density between all pairs of channels."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from modalcore._core.blas import limit_blas_threads
from modalcore._core.threads import run_ranges
from modalcore._core.validation import check_memory, check_shape, validate_numeric_array
from modalcore.errors import InputError
from modalcore.spectra.periodograms import Detrend, Gaps, Scaling, get_periodograms

_BATCH_VALUES = 1 << 21
_MIN_BATCH_SEGMENTS = 8
_TILE_VALUES = 1 << 15


def csd_matrix(
    x: ArrayLike,
    fs: float = 1.0,
    window: str | tuple[Any, ...] | ArrayLike = "hann",
    nperseg: int | None = None,
    *,
    noverlap: int | None = None,
    nfft: int | None = None,
    detrend: Detrend = "constant",
    scaling: Scaling = "density",
    gaps: Gaps = "propagate",
) -> tuple[np.ndarray, np.ndarray]:
    """Estimate the one-sided cross-spectral matrix, as ``scipy.signal.csd(x[:, None], x[None])`` does.

    Each channel is transformed once, and the workspace does not grow with the length of the record.

    Parameters
    ----------
    x : array_like, shape (n_channels, n_samples)
        Real signals.
    fs, window, nperseg, noverlap, nfft, detrend, scaling
        As for `welch`, except that ``detrend`` cannot be a callable.
    gaps : {"propagate", "skip"}
        A NaN or infinity makes its channel's row and column NaN, or its segments are left out of all
        channels, which keeps the matrices positive semidefinite.

    Returns
    -------
    frequencies : ndarray, shape (n_frequencies,)
        The FFT bins in Hz.
    csd : ndarray, shape (n_channels, n_channels, n_frequencies)
        Entry ``[i, j]`` is the mean of ``conj(X_i) X_j``. Complex64 for float32 input, and otherwise
        complex128. Each frequency's matrix is contiguous in memory.

    Raises
    ------
    InputError
        If an option is invalid, or the record is shorter than ``nperseg``.

    Examples
    --------
    >>> phase = 2 * np.pi * 5 * np.arange(1000) / 100
    >>> frequencies, csd = mc.spectra.csd_matrix([np.cos(phase), np.sin(phase)], 100.0, nperseg=200)
    >>> float(frequencies[10]), round(float(np.angle(csd[0, 1, 10], deg=True)))
    (5.0, -90)
    """
    signals = validate_numeric_array("x", x)
    check_shape("x", signals, ("n_channels", "n_samples"))
    periodograms = get_periodograms(fs, None, nperseg, gaps, window, noverlap, detrend, scaling, nfft)
    n_channels, n_samples = signals.shape
    n_segments = periodograms.count_segments(n_samples)
    if not n_segments:
        raise InputError(
            f"x has {n_samples:,} samples, fewer than one segment of nperseg={periodograms.nperseg:,}: "
            "use a shorter segment"
        )
    n_bins = len(periodograms.frequencies)
    check_memory(
        f"the cross-spectra of {n_channels:,} channels",
        16 * n_bins * n_channels * (2 * n_channels + _MIN_BATCH_SEGMENTS),
        advice="x must have shape (n_channels, n_samples); use a shorter segment or fewer channels",
    )
    sums = np.zeros((n_bins, n_channels, n_channels), np.complex128)
    batch_size = max(_BATCH_VALUES // (n_bins * max(n_channels, 1)), _MIN_BATCH_SEGMENTS)
    n_used = 0
    with limit_blas_threads():
        for first in range(0, n_segments if n_channels else 0, batch_size):
            spectra = periodograms.transform(signals, first, min(first + batch_size, n_segments))
            n_used += spectra.shape[1]
            item_ns = 300 + spectra.shape[1] * n_channels * (4 + n_channels / 4)
            run_ranges(_add_products, n_bins, spectra, sums, item_ns=item_ns)
    sums *= (periodograms.scale / (n_used or np.nan))[:, None, None]
    dtype = np.complex64 if signals.dtype.char == "f" else np.complex128
    return periodograms.frequencies.copy(), np.moveaxis(sums.astype(dtype, copy=False), 0, -1)


def _add_products(start: int, stop: int, spectra: np.ndarray, sums: np.ndarray) -> None:
    """Add each bin's Gram matrix, in tiles of bins that are transposed within the cache."""
    n_channels, n_segments, _ = spectra.shape
    tile_size = max(_TILE_VALUES // (n_channels * max(n_segments, n_channels)), 4)
    for first in range(start, stop, tile_size):
        bins = slice(first, min(first + tile_size, stop))
        tile = np.ascontiguousarray(spectra[:, :, bins].transpose(2, 0, 1))
        with np.errstate(invalid="ignore"):
            sums[bins] += tile.conj() @ tile.transpose(0, 2, 1)
