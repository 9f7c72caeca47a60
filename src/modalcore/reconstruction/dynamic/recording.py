"""Block-wise access to readings: centred, with lost samples marked or replaced, and never copied whole."""

import copy

import numpy as np

from modalcore._core.blocks import iter_blocks
from modalcore.errors import InputError
from modalcore.reconstruction.field import INFINITE_READING_MESSAGE
from modalcore_kernels.reconstruction.dynamic_scan import STUCK_LENGTH, scan_readings


class Recording:
    """A view of `frames` `(n_frames, n_sensors)`, in which a run of identical readings counts as lost.

    Attributes
    ----------
    columns, signs, means : ndarray, shape (n_selected,)
        The selected columns of `frames`, their signs, and their means before the signs are applied.
    gaps : ndarray, shape (n_gaps, 3)
        Start, stop and selected column of each run of lost samples.
    """

    def __init__(self, frames: np.ndarray) -> None:
        n_sensors = frames.shape[1]
        self.frames = frames
        self.columns = np.arange(n_sensors)
        self.signs = np.ones(n_sensors)
        self.fills: tuple[np.ndarray, np.ndarray] | None = None
        state = np.zeros((6, n_sensors))
        state[0] = np.nan
        gaps = [np.empty((0, 3), np.int64)]
        for rows in iter_blocks(len(frames), n_sensors, size=1 << 17):
            block = np.require(frames[rows], np.float64, ["C", "W"])
            runs = np.empty((block.size + 2 * n_sensors, 3), np.int64)
            n_runs = scan_readings(block, rows.start, rows.stop == len(frames), state, runs)
            gaps.append(runs[:n_runs].copy())
        if not np.isfinite(state[2:]).all():
            raise InputError(INFINITE_READING_MESSAGE)
        self.counts = state[4]
        shifted_means, mean_squares = state[2:4] / np.maximum(self.counts, 1)
        self.means = state[5] + shifted_means
        self.deviations = np.sqrt(np.maximum(mean_squares - shifted_means**2, 0))
        self.gaps = np.vstack(gaps)

    def __len__(self) -> int:
        return len(self.frames)

    def select(self, indices: np.ndarray, signs: np.ndarray | float = 1.0) -> "Recording":
        """Return a view of some of the selected columns, multiplied by `signs`."""
        selection = copy.copy(self)
        selection.columns = self.columns[indices]
        selection.signs = self.signs[indices] * signs
        selection.counts = self.counts[indices]
        selection.means = self.means[indices]
        selection.deviations = self.deviations[indices]
        selection.gaps = self.gaps[np.isin(self.gaps[:, 2], indices)]
        selection.gaps[:, 2] = np.searchsorted(indices, selection.gaps[:, 2])
        selection.fills = None
        return selection

    def read(self, start: int, stop: int) -> np.ndarray:
        """Return the centred readings `(n, n_selected)`, with the fills, or else NaN, in the gaps."""
        block = self.frames[start:stop]
        if len(self.columns) < block.shape[1]:
            block = block[:, self.columns]
        readings = np.subtract(block, self.means, dtype=np.float64, order="C")
        if (self.signs < 0).any():
            readings *= self.signs
        if self.fills is not None:
            write_fills(readings, start, *self.fills)
        elif len(self.gaps):
            gaps = self.gaps
            for first, last, column in gaps[(gaps[:, 1] - gaps[:, 0] >= STUCK_LENGTH) & (gaps[:, 0] < stop)]:
                readings[max(first - start, 0) : max(last - start, 0), column] = np.nan
        return readings

    def read_interpolated(self, start: int, stop: int) -> np.ndarray:
        """Return `read(start, stop)` with linear interpolation across the gaps that have no fills."""
        readings = self.read(start, stop)
        for column in np.flatnonzero(np.isnan(readings).any(axis=0)) if len(self.gaps) else ():
            is_lost = np.isnan(readings[:, column])
            known = np.flatnonzero(~is_lost)
            values = np.interp(np.flatnonzero(is_lost), known, readings[known, column]) if known.size else 0.0
            readings[is_lost, column] = values
        return readings

    def find_intervals(self, max_gap: int) -> list[tuple[int, int]]:
        """Return the `(start, stop)` of the intervals in which no gap is longer than `max_gap` samples."""
        long_gaps = self.gaps[self.gaps[:, 1] - self.gaps[:, 0] > max_gap]
        long_gaps = long_gaps[np.argsort(long_gaps[:, 0])]
        starts = np.maximum.accumulate(np.append(0, long_gaps[:, 1])).tolist()
        stops = np.append(long_gaps[:, 0], len(self)).tolist()
        return [(start, stop) for start, stop in zip(starts, stops, strict=True) if stop > start]

    def split_segments(self, length: int, max_count: int) -> list[tuple[int, int]]:
        """Return up to `max_count` segments of one length, at most `length`, that avoid the long gaps."""
        intervals = self.find_intervals(max(len(self) // 50, 8)) or [(0, len(self))]
        longest = max(stop - start for start, stop in intervals)
        length = min(length, longest)
        segments = []
        for start, stop in intervals:
            if stop - start >= length:
                count = int(np.ceil((stop - start - length) / (0.7 * length))) + 1
                firsts = np.linspace(start, stop - length, count).astype(int).tolist()
                segments += [(first, first + length) for first in firsts]
            elif stop - start >= length // 2:
                segments.append((start, stop))
        indices = np.linspace(0, len(segments) - 1, min(max_count, len(segments))).round().astype(int)
        return [segments[index] for index in indices]


def write_fills(readings: np.ndarray, start: int, indices: np.ndarray, values: np.ndarray) -> None:
    """Write `values` at the ascending flat `indices` of a recording whose frame `start` is row 0."""
    offset = start * readings.shape[1]
    first, last = np.searchsorted(indices, [offset, offset + readings.size])
    readings.ravel()[indices[first:last] - offset] = values[first:last]
