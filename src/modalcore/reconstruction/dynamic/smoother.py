"""The Wiener smoother as a finite filter, applied in blocks by FFT."""

import numpy as np
from scipy import fft

from modalcore._core.validation import check_memory

_SMALL_FILTER_COUNT = 64


class BlockFilter:
    """A filter `(n_outputs, n_sensors, 2 * reach + 1)` centred on lag 0, for overlap-save convolution."""

    def __init__(self, taps: np.ndarray) -> None:
        self.reach = taps.shape[2] // 2
        self.size = self.reach * (8 if taps.shape[0] * taps.shape[1] <= _SMALL_FILTER_COUNT else 4)
        self.block_length = self.size - 2 * self.reach
        self.response = fft.rfft(taps, self.size)

    def apply(self, readings: np.ndarray) -> np.ndarray:
        """Return `(n, n_outputs)` from `readings` `(n + 2 * reach, n_sensors)`, for n <= `block_length`."""
        lines = fft.rfft(np.ascontiguousarray(readings.T), self.size)
        outputs = self.response[:, 0] * lines[0]
        for sensor in range(1, len(lines)):
            outputs += self.response[:, sensor] * lines[sensor]
        return fft.irfft(outputs, overwrite_x=True)[:, 2 * self.reach : len(readings)].T


class Smoother:
    """The gains `(n_angles, n_coordinates, n_sensors)` from centred readings to generalised coordinates."""

    def __init__(self, angles: np.ndarray, gains: np.ndarray, orders: np.ndarray, reach: int) -> None:
        self.angles = np.append(0.0, angles)
        self.gains = np.vstack([gains[:1].real * (orders == 0), gains])
        self.reach = reach
        self._cached: tuple[bytes | None, BlockFilter] | None = None

    def get_filter(self, basis: np.ndarray | None) -> BlockFilter:
        """Return the filter to the points of `basis`, or to the coordinates. The latest one is cached."""
        key = None if basis is None else basis.tobytes()
        cached = self._cached
        if cached is None or cached[0] != key:
            gains = self.gains if basis is None else basis.T @ self.gains
            cached = self._cached = key, BlockFilter(self._compute_taps(gains))
        return cached[1]

    def _compute_taps(self, gains: np.ndarray) -> np.ndarray:
        from scipy.interpolate import CubicSpline

        reach = self.reach
        check_memory("the smoother", 64 * reach * gains[0].size, advice="use fewer modes, or a lower fs")
        lags = np.arange(-reach, reach + 1)
        taper = np.sin(np.pi * np.minimum(1 - np.abs(lags) / reach, 0.5)) ** 2
        bump = np.cos(np.pi / 2 * lags / reach) ** 2 / reach
        taps = np.empty((*gains.shape[1:], len(lags)))
        for output in range(len(taps)):
            response = CubicSpline(self.angles, gains[:, output])(np.linspace(0, np.pi, 2 * reach + 1))
            taps[output] = fft.irfft(response.T)[:, lags] * taper
        # The taper must not change the static gain: it is zero for a derivative sensor, whose offset drifts.
        taps += (gains[0].real - taps.sum(axis=2))[:, :, None] * bump
        return taps
