"""Welch's estimate of power spectral density, on every bin or at chosen frequencies."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
import scipy  # loads its submodules on first use
from numpy.typing import ArrayLike

from modalcore._core.threads import map_threads
from modalcore._core.validation import (
    check_memory,
    prepare_output_array,
    validate_int,
    validate_numeric_array,
    validate_option,
)
from modalcore.errors import InputError
from modalcore.spectra.periodograms import Detrend, Gaps, Periodograms, Scaling, get_periodograms

_MAX_WORKSPACE_VALUES = 1 << 20


def welch(
    x: ArrayLike,
    fs: float = 1.0,
    window: str | tuple[Any, ...] | ArrayLike = "hann",
    nperseg: int | None = None,
    *,
    noverlap: int | None = None,
    nfft: int | None = None,
    detrend: Detrend | Callable[[np.ndarray], np.ndarray] = "constant",
    return_onesided: bool = True,
    scaling: Scaling = "density",
    axis: int = -1,
    average: Literal["mean", "median"] = "mean",
    gaps: Gaps = "propagate",
    out: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Estimate the power spectral density of each signal, as ``scipy.signal.welch`` does.

    Parameters
    ----------
    x : array_like, shape (..., n_samples)
        Signals, or a list of records of unequal length.
    fs : float
        The sample rate in Hz.
    window : str, tuple or array_like
        A window that ``scipy.signal.get_window`` knows, or its ``nperseg`` weights.
    nperseg : int, optional
        Samples in each segment. The default is 256, or the length of an array ``window``.
    noverlap : int, optional
        Samples that consecutive segments share. The default is half a segment.
    nfft : int, optional
        The FFT length, at least ``nperseg``. Segments are padded with zeros.
    detrend : {"constant", "linear", False} or callable
        The trend to subtract from each segment.
    return_onesided : bool
        If False, or if ``x`` is complex, return negative frequencies too.
    scaling : {"density", "spectrum"}
        The result is in the squared unit of ``x`` per Hz, or in that squared unit.
    axis : int
        The time axis of ``x``, which becomes the frequency axis of the result.
    average : {"mean", "median"}
        How to combine the segments.
    gaps : {"propagate", "skip"}
        A NaN or infinity makes its own signal's PSD NaN, or its segments are left out.
    out : ndarray, optional
        A C-contiguous array for ``psd``.

    Returns
    -------
    frequencies : ndarray, shape (n_frequencies,)
        The FFT bins in Hz.
    psd : ndarray, shape (..., n_frequencies)
        Float32 for float32 input, and otherwise float64. The arithmetic is float64.

    Raises
    ------
    InputError
        If an option is invalid, or a record is shorter than ``nperseg``. Unlike SciPy, it never
        shortens the segment, which would change the frequencies.

    References
    ----------
    P. D. Welch, IEEE Transactions on Audio and Electroacoustics 15 (1967), 70-73.

    Examples
    --------
    >>> signal = np.sin(2 * np.pi * 5 * np.arange(1000) / 100)
    >>> frequencies, psd = mc.welch(signal, 100.0, nperseg=200)
    >>> float(frequencies[psd.argmax()])
    5.0
    """
    records = _validate_records(x, axis, allow_complex=True)
    is_real = all(record.dtype.kind != "c" for record in records)
    trend = False if callable(detrend) else detrend
    periodograms = get_periodograms(fs, None, nperseg, gaps, window, noverlap, trend, scaling, nfft)
    n_fft = periodograms.nfft
    one_sided = return_onesided and is_real
    frequencies = periodograms.frequencies.copy() if one_sided else np.fft.fftfreq(n_fft, 1 / periodograms.fs)

    def estimate_psd(signals: np.ndarray) -> np.ndarray:
        if is_real and not callable(detrend):
            psd = _estimate_psd(signals, periodograms, average)
            return psd if one_sided else _make_two_sided(psd, periodograms)
        if periodograms.skip_gaps:
            raise InputError("gaps='skip' needs real signals, and detrend='constant', 'linear' or False")
        check_memory("SciPy's segments", 32 * n_fft * signals.size / periodograms.hop)
        segmentation = (
            periodograms.window,
            periodograms.nperseg,
            periodograms.nperseg - periodograms.hop,
            n_fft,
        )
        return scipy.signal.welch(signals, fs, *segmentation, detrend, one_sided, scaling, average=average)[1]

    return frequencies, _estimate_records(
        estimate_psd, records, periodograms, len(frequencies), average, axis, out
    )


def welch_at(
    x: ArrayLike,
    fs: float,
    frequencies: ArrayLike,
    *,
    nperseg: int | None = None,
    window: str | tuple[Any, ...] | ArrayLike = "hann",
    noverlap: int | None = None,
    detrend: Detrend = "constant",
    scaling: Scaling = "density",
    axis: int = -1,
    average: Literal["mean", "median"] = "mean",
    gaps: Gaps = "propagate",
    out: np.ndarray | None = None,
) -> np.ndarray:
    """Estimate the one-sided Welch PSD at the given frequencies, on FFT bins or between them.

    It equals `welch` where the frequencies fall on its bins.

    Parameters
    ----------
    x : array_like, shape (..., n_samples)
        Real signals, or a list of records of unequal length.
    fs : float
        The sample rate in Hz.
    frequencies : array_like, shape (n_frequencies,)
        In Hz, from 0 to ``fs / 2``.
    nperseg, window, noverlap, detrend, scaling, axis, average, gaps, out
        As for `welch`, except that ``detrend`` cannot be a callable.

    Returns
    -------
    ndarray, shape (..., n_frequencies)
        The PSD, with the unit and dtype that `welch` gives.

    Raises
    ------
    InputError
        If a frequency or an option is invalid, or a record is shorter than ``nperseg``.

    Examples
    --------
    >>> signal = np.sin(2 * np.pi * 5 * np.arange(1000) / 100)
    >>> mc.welch_at(signal, 100.0, [5.0, 20.0], nperseg=200, scaling="spectrum").round(6).tolist()
    [0.5, 0.0]
    """
    records = _validate_records(x, axis, allow_complex=False)
    periodograms = get_periodograms(fs, frequencies, nperseg, gaps, window, noverlap, detrend, scaling)
    estimate_psd = functools.partial(_estimate_psd, periodograms=periodograms, average=average)
    return _estimate_records(
        estimate_psd, records, periodograms, len(periodograms.frequencies), average, axis, out
    )


def _validate_records(x: Any, axis: int, *, allow_complex: bool) -> list[np.ndarray]:
    """Return `x` as one array, or as several where their lengths differ, with time moved last."""
    if isinstance(x, (list, tuple)) and x and hasattr(x[0], "__len__"):
        records = [validate_numeric_array("x", record, allow_complex=allow_complex) for record in x]
        shapes = {record.shape for record in records}
        if len(shapes) > 1:
            if axis != -1 or () in shapes or len({shape[:-1] for shape in shapes}) > 1:
                raise InputError(
                    f"the records in x may differ in their last axis only, and then need axis=-1: "
                    f"got axis={axis} and shapes {sorted(shapes)[:3]}"
                )
            return records
    signals = validate_numeric_array("x", x, allow_complex=allow_complex)
    if signals.ndim == 0:
        raise InputError("x must have shape (..., n_samples), got a single number")
    axis = validate_int("axis", axis, minimum=-signals.ndim, maximum=signals.ndim - 1)
    return [np.moveaxis(signals, axis, -1)]


def _estimate_records(
    estimate_psd: Callable[[np.ndarray], np.ndarray],
    records: list[np.ndarray],
    periodograms: Periodograms,
    n_frequencies: int,
    average: str,
    axis: int,
    out: np.ndarray | None,
) -> np.ndarray:
    """Check the records' lengths, and gather `estimate_psd(signals)` for all of them."""
    keeps_segments = validate_option("average", average, ("mean", "median")) == "median"
    is_ragged = len(records) > 1
    for index, record in enumerate(records):
        if record.shape[-1] < periodograms.nperseg:
            subject = f"record {index} of x" if is_ragged else "each record in x"
            raise InputError(
                f"{subject} has {record.shape[-1]:,} "
                f"samples, fewer than one segment of nperseg={periodograms.nperseg:,}: use a shorter segment"
            )

    def fill_psd(signals: np.ndarray, psd: np.ndarray) -> None:
        """Process a block of rows at a time, so that the workspace does not grow with the batch."""
        per_row = periodograms.count_segments(signals.shape[-1]) if keeps_segments else 1
        n_values = psd.size // n_frequencies * per_row * periodograms.n_columns
        if signals.ndim == 1 or n_values <= _MAX_WORKSPACE_VALUES:
            psd[...] = estimate_psd(signals).reshape(psd.shape)
            return
        rows_per_block = _MAX_WORKSPACE_VALUES * len(signals) // n_values
        for first in range(0, len(signals), max(rows_per_block, 1)):
            rows = slice(first, first + rows_per_block) if rows_per_block else first
            fill_psd(signals[rows], psd[rows])

    shape = list(records[0].shape[:-1])
    if is_ragged:
        shape.insert(0, len(records))
    shape.insert(axis % (len(shape) + 1), n_frequencies)
    is_single = all(record.dtype.char in "fF" for record in records)
    out = prepare_output_array(out, tuple(shape), np.float32 if is_single else np.float64, *records)
    if out.size and is_ragged:
        map_threads(lambda index: fill_psd(records[index], out[index]), range(len(records)))
    elif out.size:
        fill_psd(records[0], np.moveaxis(out, axis, -1))
    return out


def _estimate_psd(signals: np.ndarray, periodograms: Periodograms, average: str) -> np.ndarray:
    """Return the one-sided PSD of real signals, `(n_rows, n_frequencies)`."""
    if average == "mean":
        return periodograms.average(*periodograms.sum(signals))
    powers, segment_counts = periodograms.sum(signals, per_part=1)

    def compute_median(row: int) -> np.ndarray:
        ordered = np.sort(powers[row, segment_counts[row] > 0], axis=0)
        n = len(ordered)
        if not n:
            return np.full(powers.shape[2], np.nan)
        terms = np.arange(1, n + n % 2)
        bias = np.sum(np.where(terms % 2, 1, -1) / terms)  # the expected median of n unit exponentials
        unbiased = (ordered[(n - 1) // 2] + ordered[n // 2]) / (2 * bias)
        return np.where(np.isfinite(ordered[-1]), unbiased, np.nan)  # NaN sorts last

    return np.array(map_threads(compute_median, range(len(powers)))) * periodograms.scale


def _make_two_sided(psd: np.ndarray, periodograms: Periodograms) -> np.ndarray:
    """Split each bin's power between its positive and negative frequency."""
    bins = np.arange(periodograms.nfft)
    return (psd / periodograms.n_sides)[:, np.minimum(bins, periodograms.nfft - bins)]
