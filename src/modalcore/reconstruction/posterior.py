"""A mixture prior on the modal coordinates, and its posterior for any frame."""

from dataclasses import dataclass

import numpy as np

from modalcore._core.blocks import iter_blocks
from modalcore.modal.sensors import SensorArray
from modalcore.reconstruction.basis import allocate_padded_rows
from modalcore.reconstruction.least_squares import BLAS_SENSOR_THRESHOLD
from modalcore_kernels.reconstruction.evidence import PANEL_SIZE, MixtureTables, Scratch
from modalcore_kernels.reconstruction.faults import check_frames_batch
from modalcore_kernels.reconstruction.posterior import compute_mean_batch

# Ratios of the best-observed direction's variance to the noise variance. The largest exceeds MAX_SNR**2.
SCALES = np.exp(np.arange(-3.0, 45.0))
_MIN_NOISE_STD = 1e-30
_NO_WEIGHTS = np.empty((0, 0, 0))
_NO_FLAGS = np.empty((0, 0), bool)
_MIN_FAMILY_WEIGHT = 0.15
# With fallback families, the mean uses fewer of them, for speed, and the standard errors use more.
_MIN_MEAN_WEIGHT = 0.25
_MIN_STD_WEIGHT = 0.05
# The share of the readings' relative error variance that is attributed to the mode shapes.
_SHAPE_ERROR_SHARE = 0.25
# The variance of truncated modes and rough loads, relative to that in the sensors' null space.
_TRUNCATED_SHARE = 1.0


@dataclass(frozen=True)
class Prior:
    """A mixture of zero-mean Gaussians: each variant's covariance at each of `SCALES`.

    The variants are the families, then the last primary family again with each of `relative_errors`.
    """

    factors: np.ndarray  # (n_families, n_modes, n_modes): the covariance is factor.T @ factor
    weights: np.ndarray  # (n_variants, n_scales), summing to 1
    residual_variance: np.ndarray  # (n_points,): the variance outside the span of the modes
    n_fallbacks: int = 0  # the number of trailing families that describe unfamiliar loads
    relative_errors: tuple[float, ...] = ()  # standard deviations, relative to each sensor's RMS reading

    @property
    def n_primary(self) -> int:
        return len(self.factors) - self.n_fallbacks

    @property
    def families(self) -> np.ndarray:
        """The family of each variant."""
        return np.array(
            [*range(len(self.factors)), *[self.n_primary - 1] * len(self.relative_errors)], np.int64
        )


def _build_panels(rotation: np.ndarray) -> np.ndarray:
    """Return the rows of all families, `PANEL_SIZE` at a time, transposed and padded with zeros."""
    rows = rotation.reshape(-1, rotation.shape[2])
    rows = np.pad(rows, ((0, -len(rows) % PANEL_SIZE), (0, 0)))
    return rows.reshape(-1, PANEL_SIZE, rows.shape[1]).transpose(0, 2, 1).copy()


class Posterior:
    """The tables that the posterior kernels need for one prior and one set of sensors."""

    def __init__(self, prior: Prior, sensor_array: SensorArray, *, drop_faulty: bool = False) -> None:
        self.prior = prior
        sensors = sensor_array.points
        noise_std = sensor_array.noise_std
        noise = np.sqrt(noise_std**2 + prior.residual_variance[sensors]) if noise_std.any() else noise_std
        noise = np.maximum(noise, max(1e-6 * noise.max(), _MIN_NOISE_STD))
        left_vectors, singular_values, rotation = np.linalg.svd(prior.factors @ (sensor_array.modes / noise))
        n_observed = singular_values.shape[1]
        # The SVD's signs are arbitrary. Fixing them keeps a saved forest's features platform-independent.
        signs = np.where(rotation @ np.cos(np.arange(len(sensors))) < 0, -1.0, 1.0)
        rotation *= signs[:, :, None]
        left_vectors[:, :, :n_observed] *= signs[:, None, :n_observed]
        max_singular = np.where(singular_values[:, :1] > 0, singular_values[:, :1], 1.0)
        singular_values = singular_values / max_singular
        directions = left_vectors.transpose(0, 2, 1) @ prior.factors / max_singular[:, :, None]
        self.to_modal = np.concatenate(directions[:, :n_observed])
        self._directions = directions
        families = prior.families
        signal_variance = np.pad(singular_values**2, ((0, 0), (0, len(sensors) - n_observed)))
        # Reading errors are taken as independent in the family's basis, so that its variants can share it.
        squared_rotation = rotation[prior.n_primary - 1] ** 2
        reading_variance = signal_variance[prior.n_primary - 1] @ squared_rotation
        self._relative_variance = np.append(np.zeros(len(rotation)), np.square(prior.relative_errors))
        self.error_variance = np.outer(self._relative_variance, squared_rotation @ reading_variance)
        inverse_std = (1 + (signal_variance[families] + self.error_variance)[:, :, None] * SCALES) ** -0.5
        self.min_std_weight = _MIN_STD_WEIGHT if prior.n_fallbacks else _MIN_FAMILY_WEIGHT
        self.mixture = MixtureTables(
            inverse_noise=1 / noise,
            rotation=np.ascontiguousarray(rotation),
            rotation_panels=_build_panels(rotation),
            singular_values=singular_values,
            scales=SCALES,
            families=families,
            inverse_std=inverse_std,
            log_prior=np.log(prior.weights) + np.log(inverse_std).sum(axis=1),
            n_primary=prior.n_primary,
            # A frame that needs a scale far above its own size is better explained by a fallback.
            n_window_scales=PANEL_SIZE if prior.n_fallbacks else len(SCALES),
            min_family_weight=_MIN_MEAN_WEIGHT if prior.n_fallbacks else _MIN_FAMILY_WEIGHT,
            max_dropped=-(-len(sensors) // 4) if drop_faulty else 0,
        )
        self.uses_blas = len(sensors) > BLAS_SENSOR_THRESHOLD
        self.frame_ns = 400 + 40 * len(sensors) + len(sensors) ** 2

    def allocate_scratch(self) -> Scratch:
        n_variants, n_sensors, n_scales = self.mixture.inverse_std.shape
        return Scratch(
            np.empty((5, len(self.mixture.rotation_panels) * PANEL_SIZE)),
            np.empty(n_sensors, np.int64),
            np.empty((n_sensors + 1, n_sensors, 4)),
            np.empty((n_variants, n_scales)),
            np.empty((n_variants, n_scales)),
            np.empty(n_variants),
            np.empty(len(self.mixture.rotation)),
        )

    def compute_coefficients(
        self, frames: np.ndarray, *, weights: np.ndarray = _NO_WEIGHTS, dropped: np.ndarray = _NO_FLAGS
    ) -> np.ndarray:
        """Return the posterior means, which `to_modal` maps to modal coordinates.

        `weights` and `dropped` are the optional outputs of `compute_mean_batch`.
        """
        means = np.empty((len(frames), len(self.to_modal)))
        rotated = np.empty((len(frames), 0))
        if self.uses_blas:
            whitened = np.where(np.isfinite(frames), frames, 0) * self.mixture.inverse_noise
            rotated = whitened @ self.mixture.rotation[: self.prior.n_primary].reshape(-1, frames.shape[1]).T
        compute_mean_batch(self.mixture, self.allocate_scratch(), frames, rotated, means, weights, dropped)
        return means

    def compute_scale_weights(self, frames: np.ndarray) -> np.ndarray:
        """Return each frame's posterior over the components, `(n_frames, n_variants, n_scales)`."""
        weights = np.zeros((len(frames), *self.prior.weights.shape))
        self.compute_coefficients(frames, weights=weights)
        return weights

    def check_frames(self, frames: np.ndarray, p_values: np.ndarray, suspects: np.ndarray) -> None:
        check_frames_batch(self.mixture, self.allocate_scratch(), frames, p_values, suspects)

    def build_unobserved_variance(self, shapes: np.ndarray, points: np.ndarray | slice) -> np.ndarray:
        """Return `unobserved_variance` of the standard-error kernel at `points`."""
        shapes = shapes[points]
        families = self.mixture.families
        n_families, n_observed = self.mixture.singular_values.shape
        shape_variance = _SHAPE_ERROR_SHARE * self._relative_variance[:, None]
        generic = slice(self.prior.n_primary - 1, n_families if self.prior.n_fallbacks else 0)
        table = allocate_padded_rows(len(families) + 1, len(shapes))
        for rows in iter_blocks(len(shapes), n_families * shapes.shape[1]):
            variance = (self._directions @ shapes[rows].T) ** 2
            unobserved = variance[:, n_observed:].sum(axis=1)
            unobserved[generic] *= 1 + _TRUNCATED_SHARE
            table[:-1, rows] = unobserved[families]
            table[:-1, rows] += shape_variance * variance[self.prior.n_primary - 1].sum(axis=0)
        table[-1, : len(shapes)] = self.prior.residual_variance[points]
        return table

    def allocate_step_state(self) -> tuple:
        return self.mixture, self.allocate_scratch()
