"""The measured cross-spectral density, averaged in bins of any width."""

from dataclasses import dataclass

import numpy as np
from scipy import fft

from modalcore.reconstruction.dynamic.recording import Recording
from modalcore.reconstruction.dynamic.spectral_model import Sensors

# Lines below this one hold the leakage of the mean and of the trend.
FIRST_LINE = 3


@dataclass(frozen=True)
class BinnedDensity:
    """Mean periodograms of the readings, each divided by its derivative factor."""

    angles: np.ndarray  # (n_bins,)
    counts: np.ndarray  # (n_bins,), the number of independent lines
    density: np.ndarray  # (n_bins, n_sensors, n_sensors)

    def select(self, indices: np.ndarray) -> "BinnedDensity":
        """Return the density of a subset of the sensors."""
        return BinnedDensity(self.angles, self.counts, self.density[:, indices][:, :, indices])

    def scale(self, factors: np.ndarray) -> "BinnedDensity":
        """Return the density of the readings times the real `factors` `(n_sensors,)`."""
        return BinnedDensity(self.angles, self.counts, self.density * np.outer(factors, factors))


def _build_taper(length: int) -> np.ndarray:
    """Return a window with a flat middle half, smooth enough for spectra that span twelve decades."""
    ramp = np.minimum(4 * (np.minimum(np.arange(length), np.arange(length)[::-1]) + 0.5) / length, 1.0)
    return ramp - np.sin(2 * np.pi * ramp) / (2 * np.pi)


def compute_binned_density(
    recording: Recording, sensors: Sensors, segments: list[tuple[int, int]], edges: np.ndarray
) -> BinnedDensity:
    """Average the periodograms of `segments`, each `(start, stop)`, between the angles `edges`."""
    size = fft.next_fast_len(max(stop - start for start, stop in segments), real=True)
    boundaries = np.unique(np.clip(np.ceil(edges * size / (2 * np.pi)), FIRST_LINE, size // 2).astype(int))
    angles = 2 * np.pi / size * np.arange(boundaries[0], boundaries[-1])
    starts = boundaries[:-1] - boundaries[0]
    widths = np.diff(boundaries)
    factors = 1 / sensors.compute_derivative_factors(angles)
    density = np.zeros((len(starts), len(sensors.points), len(sensors.points)), complex)
    total_weight = 0.0
    for start, stop in segments:
        readings = recording.read_interpolated(start, stop)
        taper = _build_taper(stop - start)
        times = np.arange(stop - start) - (stop - start - 1) / 2
        readings -= taper @ readings / taper.sum()
        readings -= np.outer(times, (taper * times) @ readings / (taper @ times**2))
        lines = fft.rfft(readings * taper[:, None], size, axis=0)[boundaries[0] : boundaries[-1]] * factors
        for sensor, row in enumerate(lines.T):
            density[:, sensor] += np.add.reduceat(row[:, None] * lines.conj(), starts)
        total_weight += taper @ taper
    density /= total_weight * widths[:, None, None]
    return BinnedDensity(np.add.reduceat(angles, starts) / widths, widths * total_weight / size, density)
