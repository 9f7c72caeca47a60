"""Welch's estimate, built up from the blocks of a live stream."""

from __future__ import annotations

import math
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from modalcore._core.immutable import Immutable, make_read_only
from modalcore._core.validation import check_shape, prepare_output_array, validate_numeric_array
from modalcore.errors import InputError
from modalcore.spectra.periodograms import Detrend, Gaps, Scaling, get_periodograms


class WelchAccumulator(Immutable):
    """A running Welch PSD: blocks of any length give the result of the whole signal.

    It keeps two segments of each channel, however long the stream. Only `update` and `reset`
    change it: its attributes are read-only snapshots.

    Parameters
    ----------
    fs : float
        The sample rate in Hz.
    frequencies : array_like, shape (n_frequencies,), optional
        In Hz, as for `welch_at`. The default is every FFT bin, as for `welch`.
    nperseg, window, noverlap, nfft, detrend, scaling, gaps
        As for `welch`, except that ``detrend`` cannot be a callable.

    Raises
    ------
    InputError
        If a frequency or an option is invalid.

    Examples
    --------
    >>> accumulator = WelchAccumulator(100.0, [2.0, 5.0], nperseg=256, gaps="skip")
    >>> for block in np.split(np.ones((3, 1000)), 10, axis=1):
    ...     _ = accumulator.update(block)
    >>> accumulator.psd.shape, accumulator.n_used.tolist()
    ((3, 2), [6, 6, 6])
    """

    def __init__(
        self,
        fs: float,
        frequencies: ArrayLike | None = None,
        *,
        nperseg: int | None = None,
        window: str | tuple[Any, ...] | ArrayLike = "hann",
        noverlap: int | None = None,
        nfft: int | None = None,
        detrend: Detrend = "constant",
        scaling: Scaling = "density",
        gaps: Gaps = "propagate",
    ) -> None:
        self._periodograms = get_periodograms(
            fs, frequencies, nperseg, gaps, window, noverlap, detrend, scaling, nfft
        )
        self.reset()

    def reset(self) -> None:
        """Discard all samples and sums. The next block may have other channels."""
        self._allocate_buffers(())
        self._has_channels = False

    def _allocate_buffers(self, channel_shape: tuple[int, ...]) -> None:
        self._pending = prepare_output_array(
            None, (*channel_shape, 2 * self._periodograms.nperseg), np.float64
        )
        self._sums = np.zeros((math.prod(channel_shape), 1, len(self._periodograms.frequencies)))
        self._n_used = np.zeros(channel_shape, np.int64)
        self._n_pending = self._n_segments = 0
        self._has_channels = True

    def update(self, block: ArrayLike) -> Self:
        """Add the next samples of the stream.

        Parameters
        ----------
        block : array_like, shape (..., n_samples)
            Real samples, with the same leading axes in every call.

        Returns
        -------
        WelchAccumulator
            This object.

        Raises
        ------
        InputError
            If the leading axes differ from those of the first block.
        """
        block = validate_numeric_array("block", block)
        if not self._has_channels:
            check_shape("block", block, (..., "n_samples"))
            self._allocate_buffers(block.shape[:-1])
        check_shape("block", block, (*self._n_used.shape, "n_samples"))
        # Segments that began earlier end within the head; later ones are read from the block in place.
        head = block[..., : self._periodograms.nperseg]
        n_buffered = self._n_pending
        self._n_pending += head.shape[-1]
        self._pending[..., n_buffered : self._n_pending] = head
        if self._n_pending >= self._periodograms.nperseg:
            remainder = self._add_segments(self._pending[..., : self._n_pending])
            if block.shape[-1] > head.shape[-1]:
                remainder = self._add_segments(block[..., head.shape[-1] - remainder.shape[-1] :])
            self._n_pending = remainder.shape[-1]
            self._pending[..., : self._n_pending] = remainder
        return self

    def _add_segments(self, signals: np.ndarray) -> np.ndarray:
        """Add every whole segment, and return the samples from the next segment's start."""
        n_segments = self._periodograms.count_segments(signals.shape[-1])
        if n_segments and signals.size:
            sums, segment_counts = self._periodograms.sum(signals)
            self._sums += sums.sum(axis=1, keepdims=True)
            self._n_used += segment_counts.sum(axis=1).reshape(self._n_used.shape)
        self._n_segments += n_segments
        return signals[..., n_segments * self._periodograms.hop :]

    @property
    def frequencies(self) -> np.ndarray:
        """The frequencies of `psd` in Hz, shape (n_frequencies,)."""
        return make_read_only(self._periodograms.frequencies.copy())

    @property
    def psd(self) -> np.ndarray:
        """The current estimate, shape (..., n_frequencies). NaN for a channel with no usable segment.

        Raises
        ------
        InputError
            If the stream is still shorter than one segment.
        """
        if not self._n_segments:
            raise InputError(
                f"the stream has {self._n_pending:,} samples, "
                f"fewer than one segment of nperseg={self._periodograms.nperseg:,}"
            )
        psd = self._periodograms.average(self._sums, self._n_used.reshape(-1, 1))
        return make_read_only(psd.reshape(*self._n_used.shape, psd.shape[1]))

    @property
    def n_used(self) -> np.ndarray:
        """The number of segments in each channel's estimate, shape (...)."""
        return make_read_only(self._n_used.copy())

    @property
    def n_skipped(self) -> np.ndarray:
        """The number of each channel's segments that were skipped for a NaN or infinity, shape (...)."""
        return make_read_only(self._n_segments - self._n_used)

    def __repr__(self) -> str:
        periodograms = self._periodograms
        return (
            f"WelchAccumulator(fs={periodograms.fs:g}, nperseg={periodograms.nperseg}, "
            f"{len(periodograms.frequencies):,} frequencies, {self._n_segments:,} segments)"
        )
