"""The causal estimator: regression on a filter bank, which also fills gaps and extends a recording."""

from collections.abc import Iterator

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from modalcore._core.blocks import allocate_aligned
from modalcore._core.validation import check_memory
from modalcore.reconstruction.dynamic.recording import Recording
from modalcore_kernels.reconstruction import dynamic_filter as kernels

_STATE_BUDGET = 160
_MIN_SECTIONS = 7
_MAX_SECTIONS = 16
_CHUNK_LENGTH = 512


def select_poles(
    resonances: np.ndarray, damping_ratios: np.ndarray, reach: int, n_sensors: int
) -> np.ndarray:
    """Return one pole of each section: delays, the lowest resonances, and time scales up to `reach` / 10."""
    n_sections = int(np.clip(_STATE_BUDGET // (2 * n_sensors), _MIN_SECTIONS, _MAX_SECTIONS))
    slowest_rate = 10 / reach
    lowest = [mode for mode in np.argsort(resonances) if slowest_rate < resonances[mode] < 0.9 * np.pi]
    lowest = lowest[: n_sections // 3]
    rates = np.maximum(resonances[lowest] * np.maximum(damping_ratios[lowest], 0.1), slowest_rate)
    n_delays = n_sections // 6
    scales = np.geomspace(0.5, slowest_rate, n_sections - n_delays - len(lowest))
    return np.concatenate(
        [np.zeros(n_delays), np.exp(1j * resonances[lowest] - rates), np.exp((1j - 1) * scales)]
    )


def _compute_bank_response(sections: np.ndarray, angles: np.ndarray) -> np.ndarray:
    """Return the frequency response `(n_angles, n_rows)` from a sensor to its rows of the state."""
    delay = np.exp(-1j * angles)
    rows = [np.ones_like(delay)]
    carry = delay
    for inner_sine, inner_cosine, outer_sine, outer_cosine in sections:
        linear = inner_sine * (1 + outer_sine) * delay
        denominator = 1 + linear + outer_sine * delay**2
        first = carry * outer_cosine / denominator
        rows += [inner_cosine * first, (inner_sine + delay) * first]
        carry = carry * (outer_sine + linear + delay**2) / denominator
    return np.column_stack(rows)


class Predictor:
    """The least-squares estimates of the next frame, and of the present coordinates, from the bank's state.

    The moments are sums of the densities with `weights` over `angles`, of which the first is 0: the constant
    part. Readings are divided by `units` before they enter the kernels.
    """

    def __init__(
        self,
        poles: np.ndarray,
        angles: np.ndarray,
        weights: np.ndarray,
        density: np.ndarray,
        cross_density: np.ndarray,
        coordinate_covariance: np.ndarray,
    ) -> None:
        outer = np.abs(poles) ** 2
        inner = -2 * poles.real / (1 + outer)
        self.sections = np.column_stack([inner, np.sqrt(1 - inner**2), outer, np.sqrt(1 - outer**2)])
        self.units = np.sqrt(weights @ np.einsum("bii->bi", density).real)
        density = density / np.outer(self.units, self.units)
        cross_density = cross_density / self.units
        response = _compute_bank_response(self.sections, angles)
        self.n_rows = response.shape[1]
        self.n_sensors = len(self.units)
        n_states = self.n_rows * self.n_sensors
        check_memory("the filter", 64 * n_states**2, advice="use fewer sensors")

        def correlate_with_state(densities: np.ndarray, rows: slice = slice(None)) -> np.ndarray:
            sums = np.tensordot(weights[rows, None] * response[rows].conj(), densities[rows], (0, 0)).real
            return sums.transpose(1, 0, 2).reshape(-1, n_states)

        self.state_covariance = np.vstack(
            [correlate_with_state(density * row[:, None, None]) for row in response.T]
        )
        factor = cho_factor(self.state_covariance + 1e-13 * np.diag(np.diag(self.state_covariance)))
        lagged = correlate_with_state(density * np.exp(1j * angles)[:, None, None])
        self.frame_weights = cho_solve(factor, lagged.T).T
        innovation = self.state_covariance[: self.n_sensors, : self.n_sensors] - self.frame_weights @ lagged.T
        self.innovation_covariance = (innovation + innovation.T) / 2
        cross = correlate_with_state(cross_density)
        self.coordinate_weights = gains = cho_solve(factor, cross.T).T

        # The constant part only sets the static gain. Its error is that of the static estimate, added later.
        constant = np.kron(np.outer(response[0].real, response[0].real), density[0].real)
        explained = gains @ correlate_with_state(cross_density, slice(1, None)).T
        power = gains @ (self.state_covariance - constant) @ gains.T
        self.error_covariance = coordinate_covariance - explained - explained.T + power
        errors = np.maximum(np.diag(self.error_covariance), 1e-8 * np.diag(coordinate_covariance) + 1e-300)
        self.metric = gains.T / (len(errors) * errors) @ gains
        self.metric += (
            self.frame_weights.T
            @ np.linalg.solve(self.innovation_covariance, self.frame_weights)
            / self.n_sensors
        )

    def build_tables(self, n_outputs: int = 0) -> tuple[np.ndarray, kernels.Layout]:
        """Return the kernels' flat array for a filter that has seen no frame, and its layout."""
        layout = kernels.get_layout(self.n_sensors, self.n_rows, n_outputs)
        tables = allocate_aligned((layout.size,))
        tables[[kernels.N_SENSORS, kernels.N_ROWS, kernels.N_OUTPUTS]] = (
            self.n_sensors,
            self.n_rows,
            n_outputs,
        )
        tables[kernels.EXCESS] = np.inf
        tables[layout.sections : layout.columns] = self.sections.ravel()
        tables[layout.predictor : layout.gains] = self.frame_weights.ravel()
        tables[layout.innovation : layout.metric] = self.innovation_covariance.ravel()
        tables[layout.metric : layout.covariance] = self.metric.ravel()
        tables[layout.covariance :] = self.state_covariance.ravel()
        return tables, layout

    def extend(self, readings: np.ndarray, n_frames: int) -> np.ndarray:
        """Predict `n_frames` frames from the last `n_frames` of complete, centred `readings`."""
        tables = self.build_tables()[0]
        states = np.zeros((1, self.n_rows * self.n_sensors))
        frames = np.ascontiguousarray(readings[-n_frames:] / self.units)
        n_filtered = 0
        if len(frames) < n_frames:  # the bank still remembers the unknown time before the first frame
            gains = np.empty((_CHUNK_LENGTH, self.frame_weights.size))
            while n_filtered < len(frames) and tables[kernels.EXCESS]:
                kernels.filter_frames(
                    tables, states, frames[None, n_filtered : n_filtered + _CHUNK_LENGTH], gains
                )
                n_filtered += _CHUNK_LENGTH
        kernels.feed_frames(tables, states[0], frames[n_filtered:])
        extension = np.zeros((n_frames, self.n_sensors))
        kernels.simulate_frames(tables, states[0], extension)
        return extension * self.units

    def _draw_frames(
        self, tables: np.ndarray, states: np.ndarray, n_frames: int, rng: np.random.Generator
    ) -> np.ndarray:
        """Continue each of `states` with random innovations, `(n_states, n_frames, n_sensors)`."""
        factor = np.linalg.cholesky(self.innovation_covariance)
        frames = rng.normal(size=(len(states), n_frames, self.n_sensors)) @ factor.T
        for state, series in zip(states, frames, strict=True):
            kernels.simulate_frames(tables, state, series)
        return frames

    def draw_extension_errors(self, n_draws: int, n_frames: int, rng: np.random.Generator) -> np.ndarray:
        """Draw errors of `extend`, `(n_draws, n_frames, n_sensors)`."""
        states = np.zeros((n_draws, self.n_rows * self.n_sensors))
        return self._draw_frames(self.build_tables()[0], states, n_frames, rng) * self.units

    def _iter_filtered_chunks(
        self, recording: Recording, tables: np.ndarray, n_draws: int, rng: np.random.Generator
    ) -> Iterator[tuple[int, np.ndarray, np.ndarray, np.ndarray, np.ndarray]]:
        """Yield start, mask of lost samples, simulated readings, filtered series and gains, near the gaps."""
        eigenvalues, vectors = np.linalg.eigh(self.state_covariance)
        true_states = rng.normal(size=(n_draws, len(vectors))) * np.sqrt(np.abs(eigenvalues)) @ vectors.T
        states = np.zeros((1 + n_draws, len(vectors)))
        follows_gap = False
        for start in range(0, recording.gaps[:, 1].max() + _CHUNK_LENGTH, _CHUNK_LENGTH):
            frames = recording.read(start, start + _CHUNK_LENGTH) / self.units
            is_lost = np.isnan(frames)
            if not (follows_gap or is_lost.any() or tables[kernels.EXCESS]):
                kernels.feed_frames(tables, states[0], frames)
                states[1:] = true_states[:] = 0
                continue
            follows_gap = bool(is_lost.any())
            simulated = self._draw_frames(tables, true_states, len(frames), rng)
            series = np.vstack([frames[None], simulated])
            gains = np.empty((len(frames), self.frame_weights.size))
            kernels.filter_frames(tables, states, series, gains)
            yield start, is_lost, simulated, series, gains

    def fill_gaps(self, recording: Recording, n_draws: int = 0) -> np.ndarray:
        """Set the recording's fills to the lost samples' means, given at least a chunk after each.

        Returns `n_draws` random errors of the fills, `(n_draws, n_lost)`.
        """
        if not len(recording.gaps):
            return np.empty((n_draws, 0))
        recording.fills = None
        tables = self.build_tables()[0]
        indices = []
        values = []
        chunks = self._iter_filtered_chunks(recording, tables, n_draws, np.random.default_rng(0))
        following = next(chunks, None)
        while following is not None:
            start, is_lost, simulated, series, gains = following
            following = next(chunks, None)
            if not is_lost.any():
                continue
            adjoints = np.zeros((len(series), self.n_rows * self.n_sensors))
            if following is not None:
                kernels.smooth_lost_samples(tables, adjoints, following[3].copy(), following[4], following[1])
            kernels.smooth_lost_samples(tables, adjoints, series, gains, is_lost)
            series[1:] -= simulated
            indices.append(start * self.n_sensors + np.flatnonzero(is_lost))
            values.append((series * self.units)[:, is_lost])
        fills = np.hstack(values)
        recording.fills = np.concatenate(indices), fills[0].copy()
        return fills[1:]
