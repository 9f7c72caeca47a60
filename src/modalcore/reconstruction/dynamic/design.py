"""The estimators that follow from a fitted spectral model, for one set of working sensors."""

from functools import cached_property

import numpy as np

from modalcore.reconstruction.dynamic.moments import ErrorModel, StaticEstimator
from modalcore.reconstruction.dynamic.periodogram import BinnedDensity
from modalcore.reconstruction.dynamic.predictor import Predictor, select_poles
from modalcore.reconstruction.dynamic.smoother import Smoother
from modalcore.reconstruction.dynamic.spectral_model import (
    Grid,
    Parameters,
    Sensors,
    SpectralModel,
    build_angle_grid,
    build_hat_weights,
    invert_densities,
)

# The smoother reaches this many periods of the first mode into the past and into the future.
_REACH_PERIODS = 80
_MIN_REACH = 1 << 10
_MAX_REACH = 1 << 16
# A sensor this many standard deviations from its fitted mean has a new offset.
NEW_OFFSET_RATIO = 5.0
_OFFSET_VARIANCE_RATIO = 10.0
# A derivative sensor's random walk over the reach, relative to its signal, and where it turns into a trend.
_DRIFT_RATIO = 1e-3
_DRIFT_CORNER = 30.0


def compute_reach(sensors: Sensors) -> int:
    """Return the number of frames that the smoother uses on either side."""
    reach = _REACH_PERIODS * sensors.longest_period
    return int(np.clip(2 ** np.round(np.log2(reach)), _MIN_REACH, _MAX_REACH))


class Design:
    """Densities of the raw readings of the sensors `indices`, and of the generalised coordinates.

    The generalised coordinates are the modes, the known loads' static residual vectors, and the truncated
    modes' static response at all sensors, so they do not depend on `indices`.
    """

    def __init__(self, all_sensors: Sensors, all_parameters: Parameters, indices: np.ndarray) -> None:
        sensors = all_sensors.select(indices)
        parameters = all_parameters.select(indices)
        self.indices = indices
        self.sensors = sensors
        self.parameters = parameters
        self.truncation_factor = all_sensors.truncation_factors[0][indices]
        resonances = parameters.omega / sensors.fs
        self.reach = compute_reach(sensors)
        self.angles = build_angle_grid(
            0.1 / self.reach, resonances, parameters.damping_ratios, 0.03, np.pi / 128
        )
        self.weights = np.gradient(self.angles) / np.pi
        self.weights[[0, -1]] /= 2
        self.model = SpectralModel(sensors, parameters, Grid(sensors, parameters, self.angles))

        # A filter of finite reach cannot integrate slower motion, so derivative sensors are faded out there.
        fading = np.outer((12 / self.reach / self.angles) ** 6, sensors.orders > 0)
        noise = self.model.noise + fading * np.einsum("bii->bi", self.model.signal).real
        factors = sensors.compute_derivative_factors(self.angles)
        # They may also drift in other recordings, even if they did not in the fitted one.
        powers = self.weights @ (np.einsum("bii->bi", self.model.signal).real * np.abs(factors) ** 2)
        drift = _DRIFT_RATIO**2 * powers * (sensors.orders > 0) / self.reach
        slopes = self.angles**-2 * (1 + (_DRIFT_CORNER / self.reach / self.angles) ** 2)
        noise += np.outer(slopes, drift) / np.abs(factors) ** 2
        self.noise = self.model.noise * np.abs(factors) ** 2
        self.design_noise = noise * np.abs(factors) ** 2
        self.density = self.model.compute_density(noise) * factors[:, :, None] * factors[:, None].conj()
        truncation = self.model.truncation[:, None, None] * self.truncation_factor.T
        self.cross_density = (
            np.hstack([self.model.compute_cross_density(), truncation]) * factors[:, None].conj()
        )
        self.gains = self.cross_density @ invert_densities(self.density)[0]
        self.variances = self.weights @ np.einsum("bii->bi", self.density).real
        self.prior_moments = ErrorModel.integrate(self.model, self.weights, self.truncation_factor.shape[1])

    @cached_property
    def static(self) -> StaticEstimator:
        """The estimator of the response's mean."""
        return StaticEstimator(
            self.sensors, self.parameters, self.truncation_factor, self.prior_moments, self.variances
        )

    @cached_property
    def smoother(self) -> Smoother:
        """The estimator from the past and the future."""
        return Smoother(self.angles, self.gains, self.sensors.orders, self.reach)

    def _build_predictor(self, density: np.ndarray, cross_density: np.ndarray) -> Predictor:
        static = self.static
        is_derivative = self.sensors.orders > 0
        constant_density = static.default_scale * static.density * np.outer(~is_derivative, ~is_derivative)
        constant_density += np.diag(_OFFSET_VARIANCE_RATIO * self.variances * is_derivative)
        resonances = self.parameters.omega / self.sensors.fs
        return Predictor(
            select_poles(resonances, self.parameters.damping_ratios, self.reach, len(self.indices)),
            np.append(0.0, self.angles),
            np.append(1.0, self.weights),
            np.vstack([constant_density[None], density]),
            np.vstack([static.default_scale * static.cross_density[None] * ~is_derivative, cross_density]),
            self.prior_moments.covariance,
        )

    @cached_property
    def predictor(self) -> Predictor:
        """The estimator from the past."""
        return self._build_predictor(self.density, self.cross_density)

    @cached_property
    def backward_predictor(self) -> Predictor:
        """The same for the recording reversed in time."""
        return self._build_predictor(self.density.conj(), self.cross_density.conj())

    def compute_level_ratios(self, measured: BinnedDensity) -> np.ndarray:
        """Return a recording's load level over the fitted one at each angle, resolved in octaves."""
        model = SpectralModel(
            self.sensors, self.parameters, Grid(self.sensors, self.parameters, measured.angles)
        )
        signal = np.einsum("bii->bi", model.signal).real
        total = signal + model.noise
        information = measured.counts[:, None] * (signal / total) ** 2
        excess = np.einsum("bii->bi", measured.density).real - model.noise
        observed = (measured.counts[:, None] * signal / total**2 * excess).mean(
            axis=1
        ) @ model.grid.band_weights
        expected = information.mean(axis=1) @ model.grid.band_weights
        observed = np.maximum(observed, np.sqrt(expected))
        capped = np.minimum(expected, 20.0)
        overall = np.exp(capped @ np.log((observed + 1e-9) / (expected + 1e-9)) / (capped.sum() + 1))
        ratios = (observed + 2 * overall) / (expected + 2)
        return build_hat_weights(np.log(self.angles), self.parameters.load_knots) @ ratios

    def compute_smoothing_error(self, ratios: np.ndarray) -> ErrorModel:
        """Return the smoother's error where the loads' density is `ratios` times the fitted one."""
        weights = self.weights * ratios
        moments = ErrorModel.integrate(self.model, weights, self.truncation_factor.shape[1])
        noise_weights = self.weights[:, None] * self.noise - weights[:, None] * self.design_noise
        terms = noise_weights[:, None] * self.gains - weights[:, None, None] * self.cross_density
        return moments.add_covariance(np.tensordot(self.gains, terms.conj(), ([0, 2], [0, 2])).real)
