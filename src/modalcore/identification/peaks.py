"""The spectrum around a pole, which tells a resonance from a band edge or a harmonic."""

from typing import NamedTuple

import numpy as np
from scipy import fft

from modalcore.identification.multirate import MAX_STORED_VALUES, Level

CLEAR_PROMINENCE = 3
_MIN_HALF_WIDTH_BINS = 1.5
_MAX_BAND_BINS = 400
_DIAGONAL_LOADING = 0.1
_MIN_LINE_WINDOW_BINS = 12


class PeakShape(NamedTuple):
    prominence: float
    """The power along the pole's shape, over that on its higher flank: about 9 for an isolated resonance."""
    filtered_prominence: float
    """For an unclear peak, the same behind a spatial filter that suppresses the neighbouring modes."""
    line_fraction: float
    """The fraction of the peak's energy that one sinusoid explains."""


def _design_spatial_filter(flanks: np.ndarray, shape: np.ndarray) -> np.ndarray:
    """Return the weights that pass `shape` with the least power from `flanks` (n_channels, n_bins)."""
    n_channels, n_bins = flanks.shape
    covariance = (flanks @ flanks.conj().T).astype(np.complex128)
    loading = _DIAGONAL_LOADING * (1 + (n_channels / n_bins) ** 2)
    covariance.flat[:: n_channels + 1] += loading * covariance.trace().real / n_channels + 1e-30
    weights = np.linalg.solve(covariance, shape).conj()
    return (weights / np.linalg.norm(weights)).astype(np.complex64)


class Spectrum:
    """The Fourier transform of a level, or of as much of it as fits the workspace."""

    def __init__(self, level: Level) -> None:
        n_samples = min(level.n_samples, MAX_STORED_VALUES // level.n_channels)
        self.duration = n_samples * level.decimation  # in samples of the record
        n_transform = fft.next_fast_len(n_samples, real=True)
        self._bins_per_frequency = n_transform * level.decimation
        samples = np.zeros((level.n_channels, n_transform), np.float32)
        samples[:, :n_samples] = level.read(0, n_samples)
        # A short taper stops the leakage of drift, and leaves a transient near either end intact.
        ramp = np.sin(np.linspace(0, np.pi / 2, n_samples // 200 + 2, dtype=np.float32)) ** 2
        samples[:, : len(ramp)] *= ramp
        samples[:, n_samples - len(ramp) : n_samples] *= ramp[::-1]
        self._transform = fft.rfft(samples, overwrite_x=True)

    def _get_band(self, low: float, high: float) -> np.ndarray:
        start = max(1, round(low))
        stop = max(start, round(high) + 1)
        return self._transform[:, start : stop : (stop - start) // _MAX_BAND_BINS + 1]

    def measure_peak(self, frequency: float, damping_ratio: float, shape: np.ndarray) -> PeakShape:
        """Measure the peak along a pole's shape. `frequency` is in cycles per sample of the record."""
        center = frequency * self._bins_per_frequency
        half_width = max(damping_ratio * center, _MIN_HALF_WIDTH_BINS)
        inner = 2 * half_width
        outer = 4 * half_width + 6
        peak_band = self._get_band(center - half_width, center + half_width)
        lower_flank = self._get_band(center - min(outer, 0.75 * center), center - inner)
        upper_flank = self._get_band(center + inner, center + outer)
        flanks = [band for band in (lower_flank, upper_flank) if band.size]  # one, near Nyquist
        if not (flanks and peak_band.size):
            return PeakShape(0.0, 0.0, 0.0)

        def measure_prominence(weights: np.ndarray) -> float:
            projections = [weights @ band for band in (peak_band, *flanks)]
            peak_power, *flank_powers = (float(np.vdot(row, row).real) / len(row) for row in projections)
            return peak_power / (max(flank_powers) + 1e-30)

        weights = shape.conj().astype(np.complex64)
        prominence = filtered_prominence = measure_prominence(weights)
        if prominence < CLEAR_PROMINENCE:
            filter_weights = _design_spatial_filter(np.concatenate(flanks, axis=1), shape)
            filtered_prominence = measure_prominence(filter_weights)
            if filtered_prominence > prominence:
                weights = filter_weights
        # A sinusoid cannot dominate a broad peak without raising its prominence above a resonance's.
        may_be_line = half_width < _MIN_LINE_WINDOW_BINS or max(prominence, filtered_prominence) > 10
        line_fraction = self._measure_line_fraction(center, half_width, weights) if may_be_line else 0.0
        return PeakShape(prominence, filtered_prominence, line_fraction)

    def _measure_line_fraction(self, center: float, half_width: float, weights: np.ndarray) -> float:
        radius = max(3 * half_width, _MIN_LINE_WINDOW_BINS)
        coefficients = (
            weights @ self._transform[:, max(1, round(center - radius)) : round(center + radius) + 1]
        )
        powers = np.abs(coefficients) ** 2
        peak = int(powers.argmax())
        # Interpolating between the bins finds a sinusoid that lies on none of them.
        neighbours = coefficients[max(0, peak - 32) : peak + 33]
        line_power = (np.abs(np.fft.fft(np.fft.ifft(neighbours), 8 * len(neighbours))) ** 2).max()
        return float(line_power / (powers.sum() + 1e-30))
