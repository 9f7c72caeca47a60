"""One recording's smoothed coordinates and their errors, block by block."""

from collections.abc import Iterator

import numpy as np

from modalcore._core.blocks import iter_blocks
from modalcore.reconstruction.dynamic.design import Design
from modalcore.reconstruction.dynamic.periodogram import FIRST_LINE, compute_binned_density
from modalcore.reconstruction.dynamic.recording import Recording, write_fills
from modalcore.reconstruction.dynamic.smoother import BlockFilter

# Random errors of the fills and extensions from which their share of the variance is estimated.
_N_DRAWS = 24
_NEGLIGIBLE_VARIANCE_RATIO = 0.02
_MIN_SPECTRUM_LENGTH = 64


def _join_window(
    head: np.ndarray, body: np.ndarray, tail: np.ndarray, rows: slice, n_frames: int
) -> np.ndarray:
    """Return `body`, preceded and followed by as much of the extensions as the frames `rows` reach."""
    n_tail = max(rows.stop + len(tail) - n_frames, 0)
    if rows.start >= len(head) and not n_tail:
        return body
    return np.vstack([head[rows.start :], body, tail[:n_tail]])


class SmoothedRecording:
    """A recording of the design's sensors, with its gaps filled and both ends extended by prediction."""

    def __init__(
        self, design: Design, recording: Recording, offset_std: np.ndarray, *, draws_errors: bool = False
    ) -> None:
        self.design = design
        self.recording = recording
        self.mean, self.mean_error = design.static.estimate(
            recording.signs * recording.means, recording.counts, offset_std
        )
        self.fill_errors = design.predictor.fill_gaps(recording, _N_DRAWS if draws_errors else 0)
        reach = design.reach
        self.head = design.backward_predictor.extend(recording.read(0, reach)[::-1], reach)[::-1]
        self.tail = design.predictor.extend(
            recording.read(max(len(recording) - reach, 0), len(recording)), reach
        )

    def split_blocks(self, block_filter: BlockFilter) -> list[slice]:
        """Return the frames of each block of `block_filter`."""
        return list(iter_blocks(len(self.recording), 1, size=block_filter.block_length))

    def smooth_block(self, block_filter: BlockFilter, rows: slice) -> np.ndarray:
        """Return the filter's outputs for the frames `rows`, without the mean."""
        body = self.recording.read(max(rows.start - block_filter.reach, 0), rows.stop + block_filter.reach)
        return block_filter.apply(_join_window(self.head, body, self.tail, rows, len(self.recording)))

    def compute_level_ratios(self) -> np.ndarray:
        """Return this recording's load level over the fitted one at the design's angles."""
        design = self.design
        segments = self.recording.split_segments(16 * design.reach, 32)
        length = max(stop - start for start, stop in segments)
        if length < _MIN_SPECTRUM_LENGTH:
            return np.ones(len(design.angles))
        edges = np.append(2 * np.pi * (FIRST_LINE - 0.5) / length, design.angles)
        return design.compute_level_ratios(
            compute_binned_density(self.recording, design.sensors, segments, edges)
        )

    def iter_error_draws(self, block_filter: BlockFilter) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield frames near an end or a gap, with draws `(n_draws, n, n_outputs)` of the error from there."""
        design = self.design
        recording = self.recording
        reach = design.reach
        rng = np.random.default_rng(1)
        heads = design.backward_predictor.draw_extension_errors(_N_DRAWS, reach, rng)[:, ::-1]
        tails = design.predictor.draw_extension_errors(_N_DRAWS, reach, rng)
        for rows in self.split_blocks(block_filter):
            start = max(rows.start - reach, 0)
            stop = min(rows.stop + reach, len(recording))
            has_gap = ((recording.gaps[:, 0] < stop) & (recording.gaps[:, 1] > start)).any()
            if has_gap or start == 0 or stop == len(recording):
                draws = []
                for head, tail, errors in zip(heads, tails, self.fill_errors, strict=True):
                    body = np.zeros((stop - start, len(design.indices)))
                    if recording.fills is not None:
                        write_fills(body, start, recording.fills[0], errors)
                    draws.append(block_filter.apply(_join_window(head, body, tail, rows, len(recording))))
                yield rows, np.array(draws)

    def write_std(self, basis: np.ndarray, truncation_variance: np.ndarray, out: np.ndarray) -> None:
        """Write the standard errors at the points of `basis` to `out` `(n_frames, n_points)`."""
        design = self.design
        ratios = self.compute_level_ratios()
        error = design.compute_smoothing_error(ratios) + self.mean_error
        variance = error.compute_variance(basis, truncation_variance)
        out[:] = np.sqrt(variance)
        powers = design.weights * (np.einsum("bii->bi", design.density).real @ (1 / design.variances))
        level = np.average(ratios, weights=powers)
        is_direct = basis.shape[1] <= len(basis)
        thresholds = _NEGLIGIBLE_VARIANCE_RATIO * (variance if is_direct else np.diag(error.covariance))
        for rows, draws in self.iter_error_draws(design.smoother.get_filter(basis if is_direct else None)):
            squares = level / _N_DRAWS * np.einsum("dto,dto->to", draws, draws)
            frames = np.flatnonzero((squares > thresholds).any(axis=1))
            for block in iter_blocks(len(frames), _N_DRAWS * basis.shape[1]):
                fields = draws[:, frames[block]] if is_direct else draws[:, frames[block]] @ basis
                excess = level / _N_DRAWS * np.einsum("dtp,dtp->tp", fields, fields)
                out[rows.start + frames[block]] = np.sqrt(variance + excess)
