"""Output correlations of one level, in blocks of time whose scatter gives the uncertainty."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import stdtrit

from modalcore._core.blocks import iter_blocks
from modalcore._core.threads import run_ranges
from modalcore._core.validation import check_memory
from modalcore.identification.multirate import Level
from modalcore_kernels.identification.correlation import add_lagged_products, fill_window_gram

_MAX_BLOCKS = 32
_MIN_BLOCKS = 8


class Correlations:
    """Sums of products over windows of `2 * n_block_rows` samples: a past half and a future half.

    The model is fitted to `n_inputs` signals, which are the channels or, with `basis` (n_inputs, n_channels),
    combinations of them. In that case the channels follow as further rows, to give the shapes.
    """

    def __init__(self, level: Level, n_block_rows: int, basis: np.ndarray | None) -> None:
        self.n_block_rows = n_block_rows
        self.n_inputs = level.n_channels if basis is None else len(basis)
        self.channel_rows = slice(0 if basis is None else len(basis), None)
        n_rows = self.channel_rows.start + level.n_channels
        n_lags = 2 * n_block_rows
        self.n_windows = level.n_samples - n_lags + 1
        n_blocks = int(np.clip(self.n_windows // n_lags, _MIN_BLOCKS, _MAX_BLOCKS))
        bounds = np.linspace(0, self.n_windows, n_blocks + 1).astype(int)
        check_memory(
            "the correlations", 12 * n_blocks * n_rows * n_lags * self.n_inputs, advice="use fewer block rows"
        )
        self._sums = np.zeros((n_blocks, n_rows, n_lags, self.n_inputs))

        def read_rows(start: int, stop: int) -> np.ndarray:
            samples = level.read(start, stop)
            return np.ascontiguousarray(
                samples if basis is None else np.concatenate([basis @ samples, samples])
            )

        def correlate_blocks(first_block: int, last_block: int) -> None:
            for block in range(first_block, last_block):
                if level.samples is not None and basis is None:
                    add_lagged_products(level.samples, bounds[block], bounds[block + 1], self._sums[block])
                    continue
                for span in iter_blocks(bounds[block + 1], n_rows, start=bounds[block]):
                    rows = read_rows(span.start, span.stop + n_lags - 1)
                    add_lagged_products(rows, 0, span.stop - span.start, self._sums[block])

        run_ranges(correlate_blocks, n_blocks, item_ns=0.03 * self._sums[0].size * self.n_windows / n_blocks)
        self._total = self._sums.sum(axis=0)
        # Bursts concentrate the energy in few blocks, so that the record is effectively shorter.
        energies = np.trace(self._sums[:, : self.n_inputs, -1], axis1=1, axis2=2) + 1e-30
        self._leverage = energies / energies.sum()
        self.n_effective_windows = self.n_windows / (n_blocks * (self._leverage**2).sum())
        n_degrees = max((self._leverage**2).sum() ** 2 / (self._leverage**4).sum(), 4)
        # With this factor, 1.96 standard deviations are Student's 95% interval.
        self.student_factor = float(stdtrit(n_degrees, 0.975) / 1.96)
        # (n_blocks + 1, n_lags - 1, n_rows): the samples that follow each block boundary
        self._edges = np.array([read_rows(bound, bound + n_lags - 1).T for bound in bounds], np.float64)

    def compute_gram(self) -> np.ndarray:
        """Return the inputs' mean window products, time-major. Only the lower triangle is set."""
        size = 2 * self.n_block_rows * self.n_inputs
        gram = np.zeros((size, size))
        scale = 1 / self.n_windows
        first, last = np.sqrt(scale) * self._edges[[0, -1], :, : self.n_inputs].reshape(2, -1)
        fill_window_gram(scale * self._total[: self.n_inputs], first, last, gram)
        return gram

    def _multiply_future(
        self, sums: np.ndarray, edges: np.ndarray, vectors: np.ndarray, n_steps: int
    ) -> np.ndarray:
        """Return each block's sum of future * (past @ vectors), (n_blocks, n_steps, n_rows, n)."""
        n_blocks, n_rows = sums.shape[:2]
        size = self.n_block_rows
        flat_sums = sums.reshape(n_blocks * n_rows, -1)
        cast_vectors = vectors.astype(sums.dtype)
        products = np.empty((n_steps, n_blocks * n_rows, vectors.shape[1]), sums.dtype)
        for step in range(n_steps):
            first = (size - 1 - step) * self.n_inputs
            np.matmul(flat_sums[:, first : first + len(vectors)], cast_vectors, out=products[step])
        # The lagged sums cover slightly different windows for each past sample. These terms align them.
        past = np.zeros((len(edges), 2 * size - 1, self.n_inputs))
        past[:, size - 1 :] = edges[:, :size, : self.n_inputs]
        shifted_past = sliding_window_view(past.reshape(len(edges), -1), len(vectors), axis=1)
        weights = (
            np.ascontiguousarray(shifted_past[:, : (size - 1) * self.n_inputs : self.n_inputs]) @ vectors
        )
        future = sliding_window_view(edges[:, 1 : size + n_steps - 1, -n_rows:], size - 1, axis=1)
        corrections = future.reshape(len(edges), -1, size - 1) @ weights
        corrections = np.diff(corrections, axis=0).reshape(n_blocks, n_steps, n_rows, -1)
        corrections += products.reshape(n_steps, n_blocks, n_rows, -1).swapaxes(0, 1)
        return corrections / self.n_windows

    def regress_channels(self, vectors: np.ndarray) -> np.ndarray:
        """Return the mean of each channel's first future sample times (past @ vectors), (n_channels, n)."""
        return self._multiply_future(self._total[None, self.channel_rows], self._edges[[0, -1]], vectors, 1)[
            0, 0
        ]

    def compute_block_errors(self, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each block's share of the error in mean(future * (past @ vectors)), for complex `vectors`.

        The first is for the inputs, (n_blocks, n_block_rows * n_inputs, n), and the second for the channels'
        first future sample, (n_blocks, n_channels, n). Their sums of squares estimate variances.
        """
        real_vectors = np.ascontiguousarray(vectors).view(np.float64)
        input_sums = self._sums[:, : self.n_inputs].astype(np.float32)
        inputs = self._multiply_future(
            input_sums, self._edges[..., : self.n_inputs], real_vectors, self.n_block_rows
        )
        channels = inputs[:, :1]
        if self.channel_rows.start:
            channels = self._multiply_future(self._sums[:, self.channel_rows], self._edges, real_vectors, 1)
        n_blocks = len(inputs)
        leverage = self._leverage[:, None, None]
        # The fit absorbs each block's error in proportion to its leverage.
        inflation = self.student_factor / np.sqrt(1 - leverage.clip(max=0.75))

        def center(products: np.ndarray) -> np.ndarray:
            values = (
                np.ascontiguousarray(products).view(np.complex128).reshape(n_blocks, -1, vectors.shape[1])
            )
            return inflation * (values - leverage * values.sum(axis=0))

        return center(inputs), center(channels)
