"""Validated Welch settings, and the two ways to sum periodograms: by FFT, or directly."""

import functools
from typing import Any, Literal

import numpy as np
import scipy  # loads its submodules on first use
from numpy.typing import ArrayLike

from modalcore._core.threads import run_ranges
from modalcore._core.validation import (
    check_memory,
    check_shape,
    copy_float_array,
    validate_float,
    validate_float_array,
    validate_int,
    validate_option,
)
from modalcore.errors import InputError
from modalcore_kernels.spectra import welch as kernels
from modalcore_kernels.spectra.welch import GROUP_FREQUENCIES, LINE_SAMPLES, Segments

Detrend = Literal["constant", "linear", False]
Scaling = Literal["density", "spectrum"]
Gaps = Literal["propagate", "skip"]

_TRENDS = {False: kernels.NO_TREND, "constant": kernels.CONSTANT_TREND, "linear": kernels.LINEAR_TREND}
_MAX_SEGMENT_SAMPLES = 1 << 30
_MAX_BLOCK_SAMPLES = 1024
_BATCH_SAMPLES = 1 << 17
# A shorter part is not worth a thread, and a longer one would delay Ctrl-C.
_MIN_PART_NS = 150_000
_MAX_PART_NS = 300_000_000
_MAX_PARTIAL_SUMS = 1 << 18
# Beyond this many frequencies one FFT is cheaper, provided that they all fall on its bins.
_MAX_DIRECT_FREQUENCIES = 72


def get_periodograms(fs: float, frequencies: ArrayLike | None, *options: Any) -> "Periodograms":
    """Return `Periodograms(fs, frequencies, *options)`, cached with its window and tables."""
    frequency_bytes = None
    if frequencies is not None:
        values = validate_float_array("frequencies", frequencies)
        check_shape("frequencies", values, ("n_frequencies",)[: values.ndim])
        check_memory("the frequencies' tables", 4096 * values.size, advice="pass fewer frequencies")
        frequency_bytes = values.astype(np.float64, copy=False).tobytes()
    try:
        return _build_cached_plan(fs, frequency_bytes, *options)
    except TypeError:  # an array among the options cannot be a key
        return _build_cached_plan.__wrapped__(fs, frequency_bytes, *options)


@functools.lru_cache(maxsize=4, typed=True)
def _build_cached_plan(fs: float, frequencies: bytes | None, *options: Any) -> "Periodograms":
    return Periodograms(fs, None if frequencies is None else np.frombuffer(frequencies), *options)


class Periodograms:
    """The segmentation, window and transform of signals. `frequencies=None` means every FFT bin."""

    def __init__(
        self,
        fs: float,
        frequencies: np.ndarray | None,
        nperseg: int | None,
        gaps: str,
        window: Any = "hann",
        noverlap: int | None = None,
        detrend: Any = "constant",
        scaling: str = "density",
        nfft: int | None = None,
    ) -> None:
        self.fs = validate_float("fs", fs, above=0)
        self.window = _build_window(window, nperseg)
        self.nperseg = len(self.window)
        overlap = self.nperseg // 2 if noverlap is None else noverlap
        self.hop = self.nperseg - validate_int("noverlap", overlap, minimum=0, maximum=self.nperseg - 1)
        nfft = self.nperseg if nfft is None else nfft
        self.nfft = validate_int("nfft", nfft, minimum=self.nperseg, maximum=_MAX_SEGMENT_SAMPLES)
        self.trend = _TRENDS[validate_option("detrend", detrend or False, _TRENDS)]
        self.skip_gaps = validate_option("gaps", gaps, ("propagate", "skip")) == "skip"
        is_density = validate_option("scaling", scaling, ("density", "spectrum")) == "density"
        gain = self.fs * np.square(self.window).sum() if is_density else self.window.sum() ** 2
        if not gain > 0:
            raise InputError("window must not be all zeros, nor sum to zero with scaling='spectrum'")

        self.bins: np.ndarray | slice | None = slice(None)
        if frequencies is None:
            check_memory(f"an FFT of nfft={self.nfft:,}", 64 * self.nfft, advice="use a shorter segment")
            self.frequencies = np.arange(self.nfft // 2 + 1) * (self.fs / self.nfft)
        else:
            is_out_of_range = ~((frequencies >= 0) & (frequencies <= self.fs / 2 * (1 + 1e-12)))
            if is_out_of_range.any():
                raise InputError(
                    f"frequencies must lie from 0 to half the sample rate, {self.fs / 2:g} Hz, "
                    f"got {frequencies[is_out_of_range][0]:g}"
                )
            self.frequencies = frequencies
            self.bins = self._find_fft_bins()
        has_mirror = (self.frequencies > 0) & (self.frequencies < self.fs / 2 * (1 - 1e-12))
        self.n_sides = np.where(has_mirror, 2.0, 1.0)
        self.scale = self.n_sides / gain
        self.n_columns = len(self.frequencies) if self.bins is None else self.nfft // 2 + 1
        self._segment_ns = (
            (self.nperseg + 64) * (8 + self.n_columns) / 25 if self.bins is None else 3 * self.nfft
        )

    def _find_fft_bins(self) -> np.ndarray | None:
        """Return the FFT bin of each frequency, or None if the direct sum is faster or necessary."""
        if len(self.frequencies) <= _MAX_DIRECT_FREQUENCIES:
            return None
        position = self.frequencies * (self.nfft / self.fs)
        bins = np.rint(position)
        return bins.astype(np.int64) if (abs(position - bins) <= 1e-15 * bins).all() else None

    def count_segments(self, n_samples: int) -> int:
        """Return the number of whole segments in `n_samples`."""
        return max(0, (n_samples - self.nperseg) // self.hop + 1)

    def sum(self, signals: np.ndarray, per_part: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Return sums of `per_part` periodograms (n_rows, n_parts, n_frequencies), and their counts.

        By default there are enough parts to occupy the threads.
        """
        n_rows = signals.size // signals.shape[-1]
        per_row = self.count_segments(signals.shape[-1])
        per_part = per_part or self._choose_segments_per_part(n_rows, per_row)
        n_parts = -(-per_row // per_part)
        n_slots = n_rows * n_parts
        item_ns = per_part * self._segment_ns
        check_memory("the segments' spectra", 8 * n_slots * (self.n_columns + 2))
        sums = np.zeros((n_slots, self.n_columns))
        segment_counts = np.zeros(n_slots, np.int64)
        segmentation = self.nperseg, self.hop, per_row, per_part, n_parts
        segments = Segments(*_make_flat_view(signals), *segmentation, self.trend, self.skip_gaps)
        if self.bins is None:
            arguments = segments, *self._direct_sum_tables, sums, segment_counts
            run_ranges(kernels.sum_at_frequencies, n_slots, *arguments, item_ns=item_ns)
        else:
            run_ranges(self._sum_by_fft, n_slots, segments, sums, segment_counts, item_ns=item_ns)
            sums = np.ascontiguousarray(sums[:, self.bins])
        return sums.reshape(n_rows, n_parts, len(self.frequencies)), segment_counts.reshape(n_rows, n_parts)

    def transform(self, signals: np.ndarray, first: int, stop: int) -> np.ndarray:
        """Return the FFTs of segments `first` to `stop`, (n_rows, n_segments, n_bins).

        If gaps are skipped, so is every segment in which any row has one.
        """
        count = stop - first
        samples = signals[:, first * self.hop : (stop - 1) * self.hop + self.nperseg]
        segmentation = self.nperseg, self.hop, count, count, 1
        segments = Segments(*_make_flat_view(samples), *segmentation, self.trend, self.skip_gaps)
        spectra = np.empty((len(signals), count, self.nfft // 2 + 1), np.complex128)
        slots = np.empty(spectra.shape[:2], np.int64)
        counts = np.zeros(len(signals), np.int64)

        def transform_rows(first_row: int, stop_row: int) -> None:
            windowed = np.zeros((count, self.nfft))
            for row in range(first_row, stop_row):
                kernels.window_segments(row * count, segments, self.window, windowed, slots[row], counts)
                spectra[row] = scipy.fft.rfft(windowed, workers=1)

        run_ranges(transform_rows, len(signals), item_ns=count * self._segment_ns)
        is_complete = (slots >= 0).all(axis=0)
        return spectra if is_complete.all() else spectra[:, is_complete]

    def _choose_segments_per_part(self, n_rows: int, per_row: int) -> int:
        """Return an even number where possible, since SciPy transforms two at once."""
        row_ns = per_row * self._segment_ns
        max_parts = max(_MAX_PARTIAL_SUMS // max(self.n_columns, 1), 8) // max(n_rows, 1)
        n_parts = int(max(min(row_ns / _MIN_PART_NS, max_parts), row_ns / _MAX_PART_NS, 1))
        return min(-(-per_row // (2 * n_parts)) * 2, per_row)

    def average(self, sums: np.ndarray, segment_counts: np.ndarray) -> np.ndarray:
        """Return the one-sided PSD (n_rows, n_frequencies) from `sum`'s result: NaN where the count is 0."""
        psd = np.empty((len(sums), len(self.frequencies)))
        kernels.average_power(sums, segment_counts, self.scale, psd)
        return psd

    @functools.cached_property
    def _direct_sum_tables(self) -> tuple[np.ndarray, ...]:
        n_blocks = -(-self.nperseg // _MAX_BLOCK_SAMPLES)
        n_pairs = -(-self.nperseg // (2 * LINE_SAMPLES * n_blocks))
        padded = np.zeros(2 * LINE_SAMPLES * n_pairs * n_blocks)
        padded[: self.nperseg] = self.window
        return padded, *_build_phase_tables(self.frequencies / self.fs, n_pairs)

    def _sum_by_fft(
        self, start: int, stop: int, segments: Segments, sums: np.ndarray, segment_counts: np.ndarray
    ) -> None:
        """Transform a batch of segments at a time, small enough to stay in cache."""
        first = segments.get_first_segment(start)
        last = segments.get_first_segment(stop)
        batch_size = min(last - first, max(2, _BATCH_SAMPLES // self.nfft))
        windowed = np.zeros((batch_size, self.nfft))
        slots = np.empty(batch_size, np.int64)
        for position in range(first, last, batch_size):
            size = min(batch_size, last - position)
            kernels.window_segments(position, segments, self.window, windowed, slots[:size], segment_counts)
            kernels.add_power(scipy.fft.rfft(windowed[:size], workers=1), slots[:size], sums)


def _build_window(window: Any, nperseg: int | None) -> np.ndarray:
    if nperseg is not None:
        nperseg = validate_int("nperseg", nperseg, maximum=_MAX_SEGMENT_SAMPLES)
    if not isinstance(window, (str, tuple)):
        weights = copy_float_array("window", window, ("nperseg" if nperseg is None else nperseg,))
        validate_int("the length of window", len(weights))
        return weights
    check_memory(f"a segment of nperseg={nperseg}", 64 * (nperseg or 0), advice="use a shorter segment")
    try:
        return _build_named_window(window, nperseg or 256)
    except (TypeError, ValueError) as error:
        raise InputError(f"window must be one that scipy.signal.get_window knows: {error}") from None


def _build_named_window(window: Any, length: int) -> np.ndarray:
    if window == "hann" and length > 1:  # importing scipy.signal takes most of a second
        return 0.5 - 0.5 * np.cos(2 * np.pi / length * np.arange(length))
    return np.array(scipy.signal.get_window(window, length), dtype=np.float64)


def _build_phase_tables(
    cycles_per_sample: np.ndarray, n_pairs: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the `basis`, `block_phasors` and `lane_phasors` of `sum_at_frequencies`."""
    rates = np.append(cycles_per_sample, np.zeros(-len(cycles_per_sample) % GROUP_FREQUENCIES))[:, None]
    leading_digits = rates.astype(np.float32).astype(np.float64)

    def compute_phasors(samples: np.ndarray) -> np.ndarray:
        # The product with the leading digits is exact, so whole cycles drop out at no cost in accuracy.
        return np.exp(2j * np.pi * (leading_digits * samples % 1 + (rates - leading_digits) * samples))

    lines = (
        compute_phasors(LINE_SAMPLES * (n_pairs - 0.5 - np.arange(n_pairs)))
        .reshape(-1, GROUP_FREQUENCIES, n_pairs)
        .transpose(0, 2, 1)
    )
    within_line = compute_phasors(np.arange(LINE_SAMPLES))
    return (
        np.ascontiguousarray(np.concatenate([lines.real, lines.imag], axis=2)),
        compute_phasors(np.array([2 * LINE_SAMPLES * n_pairs])).ravel(),
        np.concatenate([within_line.real, within_line.imag], axis=1),
    )


def _make_flat_view(signals: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
    """Return the memory of `signals` as a flat array, each row's offset in it, and the step in time.

    This lets one compiled kernel read every layout in place.
    """
    if signals.dtype.char in "?eg" or not (signals.dtype.isnative and signals.flags.aligned):
        check_memory("the signals as floats", 8 * signals.size)
        signals = signals.astype(np.float64)
    if signals.flags.c_contiguous:
        flat = signals.reshape(-1)
        flat.flags.writeable = False
        return flat, np.arange(0, signals.size, signals.shape[-1]), 1
    steps = [stride // signals.itemsize for stride in signals.strides]
    extents = [step * (size - 1) for step, size in zip(steps, signals.shape, strict=True)]
    lowest_address = signals[tuple(slice(-1, None) if step < 0 else slice(1) for step in steps)]
    span = sum(map(abs, extents)) + 1
    flat = np.lib.stride_tricks.as_strided(lowest_address, (span,), (signals.itemsize,), writeable=False)
    row_starts = np.array([-sum(min(reach, 0) for reach in extents)])
    for step, size in zip(steps[:-1], signals.shape[:-1], strict=True):
        row_starts = np.add.outer(row_starts, step * np.arange(size)).ravel()
    return flat, row_starts, steps[-1]
