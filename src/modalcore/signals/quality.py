"""Detection of dead, clipped and spiking channels, and of gaps."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

from modalcore._core.validation import check_shape, validate_numeric_array
from modalcore.errors import InputError
from modalcore_kernels.signals.statistics import BLOCK_SAMPLES, N_STATISTICS, summarize_blocks

Fault = Literal["missing", "constant", "gaps", "stuck", "clipped", "spiking", "dead"]
MIN_SAMPLES = 4 * BLOCK_SAMPLES
MAX_CHANNELS = 2000
_MAX_SHARED_GAP_FRACTION = 0.5
_MAX_SCATTERED_GAP_FRACTION = 0.05
_MIN_STUCK_FRACTION = 0.1
# Gaussian noise exceeds this multiple of its mean absolute deviation, 8 standard deviations, once in 1e15.
_SPIKE_RATIO = 10
_MIN_SPIKE_COUNT = 3
_MAX_SPIKE_ENERGY_FRACTION = 0.05
_SEGMENT_SAMPLES = 256
_MIN_SEGMENT_SAMPLES = 16
_MIN_SEGMENTS = 16
_MAX_SEGMENTS = 48
_COHERENCE_P_VALUE = 1e-3


@dataclass(frozen=True, eq=False)
class ChannelCheck:
    """The result of `check_channels`.

    Attributes
    ----------
    faults : dict
        The fault of each unusable channel, by its index.
    mean, std : ndarray, shape (n_channels,)
        Each channel's mean and standard deviation, without its gaps.
    missing_fraction : ndarray, shape (n_channels,)
        The fraction of each channel's samples that are not finite.
    """

    faults: dict[int, Fault]
    mean: np.ndarray
    std: np.ndarray
    missing_fraction: np.ndarray

    @property
    def usable(self) -> np.ndarray:
        """A boolean array of shape (n_channels,), true for the channels without a fault."""
        return np.array([index not in self.faults for index in range(len(self.mean))])

    def __repr__(self) -> str:
        return f"ChannelCheck({len(self.mean)} channels, faults={self.faults})"


def validate_signals(signals: ArrayLike) -> np.ndarray:
    """Return `signals` as an array of shape (n_channels, n_samples), without a copy."""
    array = validate_numeric_array("signals", signals)
    if array.ndim == 1:
        array = array[None]
    check_shape("signals", array, ("n_channels", "n_samples"))
    n_channels, n_samples = array.shape
    if not 0 < n_channels <= min(MAX_CHANNELS, max(n_samples, 1)):
        raise InputError(
            f"signals must have shape (n_channels, n_samples), with 1 to {MAX_CHANNELS:,} channels and time "
            f"last, got {array.shape}"
        )
    if n_samples < MIN_SAMPLES:
        raise InputError(
            f"the record is too short: it has {n_samples:,} samples, and {MIN_SAMPLES} are needed"
        )
    return array


def get_kernel_row(signals: np.ndarray, channel: int, start: int = 0, stop: int | None = None) -> np.ndarray:
    """Return samples of one channel as a contiguous float array, copying only if necessary."""
    row = signals[channel, start:stop]
    return np.require(row, np.float32 if row.dtype == np.float32 else np.float64, ["C", "A", "W"])


def check_channels(signals: ArrayLike) -> ChannelCheck:
    """Find the channels of a record that do not measure the structure properly.

    ============  ==========================================================================================
    Fault         Meaning
    ============  ==========================================================================================
    ``missing``   Over half of the samples are NaN or infinite.
    ``constant``  The value never changes.
    ``gaps``      It has gaps that most channels lack. Where most channels have gaps, over 5% more than they.
    ``stuck``     The value is constant for over a tenth of the record, while the other channels vary.
    ``clipped``   Samples accumulate at its largest or smallest value.
    ``spiking``   It has isolated samples beyond 8 local standard deviations, which no other channel reflects.
    ``dead``      It is noise only: its spectrum has no peak, and is coherent with no other channel.
    ============  ==========================================================================================

    No test depends on the units, the gains or the excitation level.

    Parameters
    ----------
    signals : array_like, shape (n_channels, n_samples)
        At least 256 samples, in any units.

    Returns
    -------
    ChannelCheck

    Raises
    ------
    InputError
        If the record is too short or has the wrong shape.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> signals = np.sin(0.3 * np.arange(5000)) + 0.2 * rng.normal(size=(4, 5000))
    >>> signals[1] = signals[1].clip(-0.8, 0.8)
    >>> signals[2] = rng.normal(size=5000)
    >>> mc.signals.check_channels(signals).faults
    {1: 'clipped', 2: 'dead'}
    """
    array = validate_signals(signals)
    n_channels, n_samples = array.shape
    statistics = np.empty((n_channels, N_STATISTICS, n_samples // BLOCK_SAMPLES))
    missing_fraction = np.zeros(n_channels)
    clipped = np.zeros(n_channels, bool)
    for channel in range(n_channels):
        row = get_kernel_row(array, channel)
        summarize_blocks(row, statistics[channel])
        if not np.isfinite(statistics[channel, 0].sum() + row[-BLOCK_SAMPLES:].sum()):
            is_finite = np.isfinite(row)
            missing_fraction[channel] = 1 - is_finite.mean()
            finite_indices = np.flatnonzero(is_finite)
            filled = np.interp(np.arange(n_samples), finite_indices, row[is_finite]) if is_finite.any() else 0
            row = np.full(n_samples, filled, np.float64)
            summarize_blocks(row, statistics[channel])
        clipped[channel] = _is_clipped(row, statistics[channel])

    means, minima, maxima, deviations, variances = statistics.swapaxes(0, 1)
    mean = means.mean(axis=1)
    std = np.sqrt(variances.mean(axis=1) + means.var(axis=1))
    missing = missing_fraction > _MAX_SHARED_GAP_FRACTION
    constant = minima.min(axis=1) == maxima.max(axis=1)
    faults: dict[int, Fault] = {}
    candidates = np.arange(n_channels)

    def record_fault(fault: Fault, is_faulty: np.ndarray) -> np.ndarray:
        faults.update(dict.fromkeys(candidates[is_faulty].tolist(), fault))
        return candidates[~is_faulty]

    candidates = record_fault("missing", missing)
    candidates = record_fault("constant", constant[candidates])
    if len(candidates):
        candidates = record_fault("gaps", _find_gaps(missing_fraction[candidates]))
        candidates = record_fault("stuck", _find_stuck((minima == maxima)[candidates]))
        peaks = np.maximum(maxima - means, means - minima)
        spiking = _find_spiking(peaks[candidates], deviations[candidates], std[candidates])
        candidates = record_fault("spiking", spiking)
        candidates = record_fault("clipped", clipped[candidates])
    if len(candidates):
        record_fault("dead", _find_dead(array, candidates, mean[candidates], std[candidates]))
    return ChannelCheck(dict(sorted(faults.items())), mean, std, missing_fraction)


def _find_gaps(missing_fraction: np.ndarray) -> np.ndarray:
    typical = np.quantile(missing_fraction, 0.5, method="lower")
    return missing_fraction > (typical + _MAX_SCATTERED_GAP_FRACTION if typical else 0)


def _find_stuck(is_constant_block: np.ndarray) -> np.ndarray:
    fractions = is_constant_block.mean(axis=1)
    return fractions > _MIN_STUCK_FRACTION + 2 * np.quantile(fractions, 0.5, method="lower")


def _is_clipped(row: np.ndarray, statistics: np.ndarray) -> bool:
    """Return whether more samples equal an extreme than the density just inside it explains."""
    means, minima, maxima = statistics[:3]
    for block_extremes, extreme in ((minima, minima.min()), (maxima, maxima.max())):
        if np.count_nonzero(block_extremes == extreme) < 3:
            continue
        n_extreme = np.count_nonzero(row == extreme)
        distances = np.abs(row - extreme) / (abs(extreme - means.mean()) or 1)
        n_near = np.count_nonzero(distances < 0.1) - n_extreme
        # A quantised signal repeats its extreme too, but less often than the next level.
        n_next = np.count_nonzero(distances == distances[distances > 0].min(initial=np.inf))
        if n_extreme >= np.max([2 * n_next + 4, 2e-4 * len(row), 0.5 * n_near]):
            return True
    return False


def _find_spiking(peaks: np.ndarray, deviations: np.ndarray, std: np.ndarray) -> np.ndarray:
    """Find isolated peaks. An impact differs in that it rings on, or reaches other channels."""
    padded = np.pad(deviations, ((0, 0), (1, 1)), mode="edge")
    before = padded[:, :-2]
    after = padded[:, 2:]
    own = np.maximum(deviations - 2 * peaks / BLOCK_SAMPLES, 0)
    local_level = np.maximum((before + own + after) / 3, 0.25 * deviations.mean(axis=1, keepdims=True))
    is_spike = (peaks > _SPIKE_RATIO * local_level) & (after < 3 * before + 0.02 * peaks)
    is_disturbed = is_spike | (np.maximum(deviations, after) > 4 * before)
    n_others = is_disturbed.sum(axis=0) - is_disturbed
    is_spike &= 2 * n_others <= len(peaks) - 1
    energy_fraction = (is_spike * (peaks / std[:, None]) ** 2).mean(axis=1) / BLOCK_SAMPLES
    return (is_spike.sum(axis=1) >= _MIN_SPIKE_COUNT) | (energy_fraction > _MAX_SPIKE_ENERGY_FRACTION)


def _compute_spectra(
    signals: np.ndarray, channels: np.ndarray, mean: np.ndarray, std: np.ndarray, decimation: int
) -> np.ndarray:
    """Return the spectra of segments spread over the record, (n_channels, n_segments, n_bins)."""
    from scipy import fft

    n_samples = signals.shape[1]
    length = min(_SEGMENT_SAMPLES, n_samples // (_MIN_SEGMENTS * decimation))
    span = length * decimation
    starts = np.linspace(0, n_samples - span, min(_MAX_SEGMENTS, n_samples // span)).astype(int)
    windows = sliding_window_view(signals, span, axis=1)
    segments = np.empty((len(channels), len(starts), length), np.float32)
    for index, channel in enumerate(channels):
        values = (windows[channel, starts] - mean[index]) / std[index]
        segments[index] = values if decimation == 1 else values.reshape(-1, length, decimation).mean(axis=2)
    segments[~np.isfinite(segments)] = 0
    segments *= np.hanning(length).astype(np.float32)
    return fft.rfft(segments)[..., :-1]


def _find_coherent(spectra: np.ndarray, power: np.ndarray) -> np.ndarray:
    n_channels, n_segments, _ = spectra.shape
    coherence = np.zeros((n_channels, n_channels))
    for bin_spectra in (spectra / np.sqrt(n_segments * power[:, None])).transpose(2, 0, 1).copy():
        np.maximum(coherence, np.abs(bin_spectra @ bin_spectra.conj().T) ** 2, out=coherence)
    np.fill_diagonal(coherence, 0)
    return coherence.max(axis=1) > 1 - (_COHERENCE_P_VALUE / power.size) ** (1 / (n_segments - 1))


def _find_dead(signals: np.ndarray, channels: np.ndarray, mean: np.ndarray, std: np.ndarray) -> np.ndarray:
    """Find the channels that have neither a spectral peak nor coherence with another, at any time scale."""
    is_alive = np.zeros(len(channels), bool)
    is_flat = np.ones(len(channels), bool)
    decimation = 1
    while not is_alive.all() and signals.shape[1] >= _MIN_SEGMENTS * _MIN_SEGMENT_SAMPLES * decimation:
        spectra = _compute_spectra(signals, channels, mean, std, decimation)
        power = (spectra.real**2 + spectra.imag**2).mean(axis=1) + 1e-30
        # A peak exceeds the lowest level on both of its sides, by far more than the estimate's scatter.
        threshold = np.exp(9 / np.sqrt(spectra.shape[1]))
        left_floor = np.minimum.accumulate(power, axis=1)
        right_floor = np.minimum.accumulate(power[:, ::-1], axis=1)[:, ::-1]
        is_alive |= (power > threshold * np.maximum(left_floor, right_floor)).any(axis=1)
        is_flat &= power.max(axis=1) < threshold * np.median(power, axis=1)
        if not is_alive.all():
            # Drifts are coherent by chance at the lowest frequencies.
            is_alive |= _find_coherent(spectra[..., 2:], power[:, 2:])
        decimation *= 8
    # A sloping spectrum may hide an unresolved mode, so it counts only where other channels show one.
    return ~is_alive & (is_flat | is_alive.any())
