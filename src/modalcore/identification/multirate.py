"""A standardised record at its own sample rate, a third of it, a ninth, and so on."""

import functools
from collections.abc import Callable

import numpy as np

from modalcore._core.blocks import iter_blocks
from modalcore._core.threads import run_ranges
from modalcore.signals.quality import ChannelCheck, get_kernel_row
from modalcore_kernels.identification.resampling import (
    DECIMATION_FACTOR,
    TAP_MULTIPLE,
    decimate_rows,
    standardize_channel,
)

# A larger level is recomputed block by block whenever it is read, which bounds the memory.
MAX_STORED_VALUES = 1 << 23
ALIAS_FREE_FRACTION = 0.3
"""The frequency, as a fraction of a decimated level's sample rate, below which it has no aliases."""
_N_TAPS = 8 * TAP_MULTIPLE
_MAX_INTERPOLATED_SAMPLES = 2


@functools.cache
def design_filter() -> np.ndarray:
    """Return low-pass taps whose aliased power response is flat, so that white noise stays white.

    An ordinary anti-alias filter would colour the noise, which then takes up poles of the model.
    """
    frequencies = np.fft.rfftfreq(4096) * DECIMATION_FACTOR
    ramp = np.clip((frequencies - 0.5) / 0.24 + 0.5, 0, 1)
    response = np.cos(np.pi / 2 * ramp)
    taps = np.roll(np.fft.irfft(response), _N_TAPS // 2)[: _N_TAPS + 1] * np.kaiser(_N_TAPS + 1, 9)
    return (taps[:-1] / taps[:-1].sum()).astype(np.float32)


class Level:
    """The record at one sample rate, as float32 of shape (n_channels, n_samples)."""

    def __init__(
        self, shape: tuple[int, int], decimation: int, compute: Callable[[int, int], np.ndarray]
    ) -> None:
        self.n_channels, self.n_samples = shape
        self.decimation = decimation
        self._compute = compute
        self.samples: np.ndarray | None = None
        if self.n_channels * self.n_samples <= MAX_STORED_VALUES:
            self.samples = compute(0, self.n_samples)

    def read(self, start: int, stop: int) -> np.ndarray:
        """Return the samples from `start` to `stop`."""
        return self._compute(start, stop) if self.samples is None else self.samples[:, start:stop]

    def decimate(self, start: int, stop: int) -> np.ndarray:
        """Return the samples from `start` to `stop` of the next level."""
        parts = []
        for span in iter_blocks(stop, DECIMATION_FACTOR * self.n_channels, start=start):
            n_samples = span.stop - span.start
            first = DECIMATION_FACTOR * span.start
            source = np.ascontiguousarray(
                self.read(first, first + DECIMATION_FACTOR * (n_samples - 1) + _N_TAPS)
            )
            part = np.empty((self.n_channels, n_samples), np.float32)
            run_ranges(decimate_rows, self.n_channels, source, design_filter(), part, item_ns=5 * n_samples)
            parts.append(part)
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)


def _interpolate_short_gaps(row: np.ndarray, is_finite: np.ndarray) -> None:
    """Bridge dropped samples. Longer gaps stay at the mean, which adds less than a line across them."""
    known = np.flatnonzero(is_finite)
    missing = np.flatnonzero(~is_finite)
    if len(known) and len(missing):
        following = np.searchsorted(known, missing).clip(1, len(known) - 1)
        short = missing[known[following] - known[following - 1] <= _MAX_INTERPOLATED_SAMPLES + 1]
        row[short] = np.interp(short, known, row[known])


def build_levels(
    signals: np.ndarray, channels: np.ndarray, check: ChannelCheck, min_samples: int
) -> list[Level]:
    """Return the levels of `signals[channels]`, down to the last one with at least `min_samples`."""

    def standardize(start: int, stop: int) -> np.ndarray:
        samples = np.empty((len(channels), stop - start), np.float32)
        for row, channel in zip(samples, channels.tolist(), strict=True):
            source = get_kernel_row(signals, channel, start, stop)
            standardize_channel(source, check.mean[channel], 1 / check.std[channel], row)
            if check.missing_fraction[channel]:
                _interpolate_short_gaps(row, np.isfinite(source))
        return samples

    levels = [Level((len(channels), signals.shape[1]), 1, standardize)]
    while (n_samples := (levels[-1].n_samples - _N_TAPS) // DECIMATION_FACTOR + 1) >= min_samples:
        parent = levels[-1]
        levels.append(
            Level((len(channels), n_samples), DECIMATION_FACTOR * parent.decimation, parent.decimate)
        )
    return levels
