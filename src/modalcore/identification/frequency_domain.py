"""Frequency domain decomposition (FDD) and its enhanced form (EFDD): a check that shares nothing with SSI."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np
import scipy  # loads its submodules on first use
from numpy.typing import ArrayLike

from modalcore._core.blas import limit_blas_threads
from modalcore._core.validation import validate_float, validate_float_array, validate_int, validate_option
from modalcore.errors import InputError
from modalcore.modal.identified import IdentifiedModes
from modalcore.signals.quality import check_channels, validate_signals
from modalcore.spectra import csd_matrix

_MAX_COMPONENTS = 24
_MAX_SEGMENT_SAMPLES = 1 << 14
_MIN_SEGMENT_SAMPLES = 64
_RECORD_PER_SEGMENT = 24
_MIN_CYCLES = 16
_BLOCK_SAMPLES = 1 << 14
_N_VECTORS = 3
# In standard deviations of a log spectrum. The range of a thousand noisy bins is about 6.5.
_MIN_PROMINENCE = 7.5
_SEARCH_WIDTH = 0.02
_MIN_BELL_MAC = 0.8
_MAX_BELL_WIDTH = 0.3
_DECAY_RANGE = (0.9, 0.4)


@dataclass(frozen=True, eq=False, repr=False)
class SingularSpectrum:
    """The singular value decomposition of the cross-spectral matrix at each frequency.

    Attributes
    ----------
    frequencies : ndarray, shape (n_frequencies,)
        In Hz, from 0 to half the sample rate, two to each bin of a segment.
    values : ndarray, shape (n_frequencies, n_values)
        Descending, per Hz, for channels scaled to unit variance. There are at most 24.
    vectors : ndarray, shape (n_frequencies, n_channels, n_vectors)
        Up to three leading vectors, of unit norm in the scaled channels, with 0 for a faulty channel.
    scales : ndarray, shape (n_channels,)
        The channels' standard deviations, which turn a vector into a shape. NaN for a faulty channel.
    faults : dict
        The fault of each channel that was left out, by its index.
    n_segments : int
        The number of averaged segments.
    """

    frequencies: np.ndarray
    values: np.ndarray
    vectors: np.ndarray
    scales: np.ndarray
    faults: dict[int, str]
    n_segments: int

    def __repr__(self) -> str:
        return f"SingularSpectrum({self.values.shape[1]} values at {len(self.frequencies):,} frequencies)"


def compute_singular_spectrum(
    signals: ArrayLike, fs: float, *, nperseg: int | None = None
) -> SingularSpectrum:
    """Decompose the cross-spectral matrix of the sound channels at each frequency.

    Parameters
    ----------
    signals : array_like, shape (n_channels, n_samples)
        In any units. Segments with a gap are skipped. More than 24 channels are reduced to 24 principal
        components.
    fs : float
        The sample rate in Hz.
    nperseg : int, optional
        Samples in each Hann segment. By default a power of two, up to 16,384, that gives 47 to 95 segments.

    Returns
    -------
    SingularSpectrum

    Raises
    ------
    InputError
        If the record is too short, no channel is usable, or every segment has a gap.
    """
    array = validate_signals(signals)
    n_channels, n_samples = array.shape
    if nperseg is None:
        nperseg = _choose_segment_length(n_samples)
    nperseg = validate_int("nperseg", nperseg, minimum=16, maximum=n_samples)
    check = check_channels(array)
    used = np.flatnonzero(check.usable).tolist() or [
        row for row, fault in check.faults.items() if fault == "dead"
    ]
    if not used:
        raise InputError(
            f"the record has no usable channel ({', '.join(sorted(set(check.faults.values())))})"
        )

    def read_block(start: int) -> np.ndarray:
        return (array[used, start : start + _BLOCK_SAMPLES] - check.mean[used, None]) / check.std[used, None]

    starts = range(0, n_samples, _BLOCK_SAMPLES)
    basis = np.eye(len(used))
    with limit_blas_threads(), np.errstate(invalid="ignore"):
        if len(used) > _MAX_COMPONENTS:
            blocks = (np.nan_to_num(read_block(start), posinf=0, neginf=0) for start in starts)
            basis = np.linalg.eigh(sum(block @ block.T for block in blocks))[1][:, -_MAX_COMPONENTS:]
        components = np.empty((basis.shape[1], n_samples))
        for start in starts:
            components[:, start : start + _BLOCK_SAMPLES] = basis.T @ read_block(start)
        # Padding makes the inverse transform a linear correlation, not a circular one.
        frequencies, csd = csd_matrix(components, fs, nperseg=nperseg, nfft=2 * nperseg, gaps="skip")
        if np.isnan(csd[0, 0, 0]):
            raise InputError(f"every segment of nperseg={nperseg:,} samples has a gap: use a shorter segment")
        values, component_vectors = np.linalg.eigh(csd.T)  # the transpose is the mean of x x^H
    leading = component_vectors[:, :, ::-1][:, :, :_N_VECTORS]
    vectors = np.zeros((len(frequencies), n_channels, leading.shape[2]), np.complex128)
    vectors[:, used] = basis @ leading
    scales = np.full(n_channels, np.nan)
    scales[used] = check.std[used]
    faults = {row: str(fault) for row, fault in check.faults.items() if row not in used}
    n_complete = int(np.isfinite(components[0]).sum())
    n_segments = max(2 * n_complete // nperseg - 1, 1)
    return SingularSpectrum(frequencies, np.maximum(values[:, ::-1], 0), vectors, scales, faults, n_segments)


def identify_modes_fdd(
    signals: ArrayLike,
    fs: float,
    *,
    frequencies: ArrayLike | None = None,
    method: Literal["efdd", "fdd"] = "efdd",
    nperseg: int | None = None,
) -> IdentifiedModes:
    """Identify modes from the peaks of the first singular value, as an independent check of `identify_modes`.

    It gives no standard deviations, misses modes that have no peak of their own, and does not tell
    harmonics from modes.

    Parameters
    ----------
    signals : array_like, shape (n_channels, n_samples)
        As for `compute_singular_spectrum`.
    fs : float
        The sample rate in Hz.
    frequencies : array_like, shape (n_modes,), optional
        Approximate frequencies in Hz. Each gives one mode, at the highest value within 2% that is nearer
        to it than to the others. By default, every peak that the scatter of the spectrum cannot explain.
    method : {"efdd", "fdd"}
        "fdd" gives each peak's frequency and singular vector. "efdd" transforms the bins with that vector
        to a correlation function, whose phase and decay give the frequency and damping.
    nperseg : int, optional
        As for `compute_singular_spectrum`. With `frequencies`, the default grows to 16 cycles of the lowest,
        up to a quarter of the record.

    Returns
    -------
    IdentifiedModes
        In the order of `frequencies`, or else by rising frequency. A damping ratio is NaN where the
        correlation does not decay.

    Raises
    ------
    InputError
        If a frequency is outside the spectrum, or as `compute_singular_spectrum` does.

    Examples
    --------
    >>> from scipy.signal import lfilter
    >>> rng = np.random.default_rng(0)
    >>> pole = np.exp(2 * np.pi * 4.0 * (-0.02 + 1j) / 50)  # 4 Hz with 2% damping, sampled at 50 Hz
    >>> response = lfilter([1], np.poly([pole, pole.conjugate()]), rng.normal(size=30_000))
    >>> signals = np.outer([0.5, 1.0, -0.8], response) + rng.normal(size=(3, 30_000))
    >>> modes = mc.identification.identify_modes_fdd(signals, 50)
    >>> modes.frequencies.round(1).tolist(), modes.damping_ratios.round(2).tolist()
    ([4.0], [0.02])
    """
    fs = validate_float("fs", fs, above=0)
    validate_option("method", method, ("efdd", "fdd"))
    signals = validate_signals(signals)
    if frequencies is not None:
        frequencies = validate_float_array("frequencies", frequencies, ("n_modes",), finite=True)
        if nperseg is None:
            lowest = frequencies[frequencies > 0].min(initial=fs)
            resolving_length = int(min(_MIN_CYCLES * fs / lowest, signals.shape[1] / 4))
            nperseg = max(_choose_segment_length(signals.shape[1]), resolving_length)
    spectrum = compute_singular_spectrum(signals, fs, nperseg=nperseg)
    peaks = _find_peaks(spectrum) if frequencies is None else _find_peaks_near(spectrum, frequencies)
    estimates = np.array([(spectrum.frequencies[peak], np.nan) for peak in peaks]).reshape(-1, 2)
    vectors = spectrum.vectors[peaks, :, 0].T
    if method == "efdd":
        for index, peak in enumerate(peaks):
            bell, vectors[:, index] = _extract_bell(spectrum, peak, peaks)
            estimates[index] = _fit_decay(bell, fs) or estimates[index]
    shapes = spectrum.scales[:, None] * vectors
    shapes *= 1 / shapes[np.nan_to_num(np.abs(shapes)).argmax(axis=0), np.arange(len(peaks))]
    return IdentifiedModes(
        method.upper(),
        estimates[:, 0],
        shapes,
        damping_ratios=estimates[:, 1] if method == "efdd" else None,
        channels=tuple(str(row + 1) for row in range(len(shapes))),
        left_out={str(row + 1): fault for row, fault in spectrum.faults.items()},
    )


def _choose_segment_length(n_samples: int) -> int:
    length = 1 << (n_samples // _RECORD_PER_SEGMENT).bit_length() - 1
    return min(max(length, _MIN_SEGMENT_SAMPLES), _MAX_SEGMENT_SAMPLES)


def _find_peaks(spectrum: SingularSpectrum) -> np.ndarray:
    levels = np.log(spectrum.values[:, 0] + 1e-300)
    # Detrending and the one-sided scale depress both ends, which would make peaks of their neighbours.
    margin = 6
    prominence = _MIN_PROMINENCE / np.sqrt(spectrum.n_segments)
    return margin + scipy.signal.find_peaks(levels[margin:-margin], prominence=prominence)[0]


def _find_peaks_near(spectrum: SingularSpectrum, targets: np.ndarray) -> np.ndarray:
    grid = spectrum.frequencies
    is_outside = (targets < grid[1]) | (targets >= grid[-1])
    if is_outside.any():
        raise InputError(
            f"frequencies must be from {grid[1]:g} to {grid[-1]:g} Hz, got {targets[is_outside][0]:g}"
        )
    distances = np.abs(grid - targets[:, None])
    is_own = (distances <= _SEARCH_WIDTH * targets[:, None]) & (
        distances <= distances.min(axis=0, initial=np.inf)
    )
    is_own[np.arange(len(targets)), distances.argmin(axis=1)] = True
    return np.where(is_own, spectrum.values[:, 0], -1).argmax(axis=1)


def _extract_bell(spectrum: SingularSpectrum, peak: int, peaks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the spectrum of the mode at bin `peak` alone, and its mean singular vector."""
    products = np.einsum("c,fcv->fv", spectrum.vectors[peak, :, 0].conj(), spectrum.vectors)
    bins = np.arange(len(products))
    ranks = np.abs(products).argmax(axis=1)
    products = products[bins, ranks]
    is_alike = np.abs(products) ** 2 > _MIN_BELL_MAC
    is_in_bell = is_alike & (np.abs(bins - peak) <= max(_MAX_BELL_WIDTH * peak, 6))
    # A neighbour that the sensors cannot tell apart ends the bell at the valley between the two.
    for other in peaks[is_alike[peaks] & (ranks[peaks] == 0) & (peaks != peak)]:
        low, high = sorted((peak, other))
        valley = low + spectrum.values[low : high + 1, 0].argmin()
        is_in_bell &= (bins <= valley) if other > peak else (bins >= valley)
    bell = np.where(is_in_bell, spectrum.values[bins, ranks], 0)
    return bell, (bell**2 * products.conj()) @ spectrum.vectors[bins, :, ranks]


def _fit_decay(bell: np.ndarray, fs: float) -> tuple[float, float] | None:
    """Return the frequency and damping ratio of a one-sided spectrum, or None if it does not decay."""
    nperseg = len(bell) - 1
    n_lags = nperseg // 2
    window = 0.5 - 0.5 * np.cos(2 * np.pi / nperseg * np.arange(nperseg))
    # Welch's estimate tapers the correlation by that of the window, which would add to the damping.
    taper = np.fft.irfft(np.abs(np.fft.rfft(window, 2 * nperseg)) ** 2)[:n_lags]
    correlation = np.fft.ifft(bell, 2 * nperseg)[:n_lags] / taper
    envelope = np.abs(correlation) / np.abs(correlation[0])
    start, stop = (int(np.argmax(np.append(envelope, 0) < level)) for level in _DECAY_RANGE)
    lags = np.arange(min(start, stop // 2), stop)
    if len(lags) < 3:
        return None
    logarithm = np.log(envelope[lags]) + 1j * np.unwrap(np.angle(correlation[lags]))
    pole = fs * np.polyfit(lags, logarithm, 1)[0]
    return (abs(pole) / (2 * np.pi), -pole.real / abs(pole)) if pole.real < 0 else None
