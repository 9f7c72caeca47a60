"""The cross-spectral density of the readings and of the coordinates, as a function of few parameters.

Frequencies are angles in radians per sample, and a density S has the variance (1 / pi) * integral of S from 0
to pi. Readings are divided by (i * angle * fs) ** order, so that all sensors have the same real shapes:

    S = level * (H Q H* + relative error + truncation) + noise,    H = shapes * receptances.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from modalcore.reconstruction.dynamic.structure import LoadPrior

# Exponents of 1 / angle in the three parts of a sensor's excess noise: white, flicker and random walk.
NOISE_EXPONENTS = np.arange(3.0)


@dataclass(frozen=True)
class Sensors:
    """The sensors in use, with the structure's responses at their points."""

    prior: LoadPrior
    points: np.ndarray
    orders: np.ndarray
    noise_std: np.ndarray
    fs: float

    @property
    def longest_period(self) -> float:
        """The period of the first elastic mode, in samples."""
        return 2 * np.pi * self.fs / self.prior.omega[self.prior.is_elastic].min()

    @cached_property
    def shapes(self) -> np.ndarray:
        """The shapes at the sensors, `(n_sensors, n_coordinates)`."""
        return self.prior.shapes[self.points]

    @cached_property
    def truncation_covariance(self) -> np.ndarray:
        """The truncated modes' covariance at the sensors, `(n_sensors, n_sensors)`."""
        return self.prior.compute_truncation_covariance(self.points)[self.points]

    @cached_property
    def truncation_factors(self) -> tuple[np.ndarray, np.ndarray]:
        """L `(n_sensors, rank)` with L L' the truncation covariance, and its left inverse, transposed."""
        scales = np.sqrt(np.diag(self.truncation_covariance))[:, None]
        scales = np.where(scales > 0, scales, 1.0)
        eigenvalues, vectors = np.linalg.eigh(self.truncation_covariance / scales / scales.T)
        roots = np.sqrt(eigenvalues[eigenvalues > 1e-9])
        vectors = vectors[:, eigenvalues > 1e-9]
        return scales * vectors * roots, vectors / roots / scales

    def select(self, indices: np.ndarray) -> "Sensors":
        """Return a subset of the sensors."""
        return replace(
            self, points=self.points[indices], orders=self.orders[indices], noise_std=self.noise_std[indices]
        )

    def compute_derivative_factors(self, angles: np.ndarray) -> np.ndarray:
        """Return (i * angle * fs) ** order, `(n_angles, n_sensors)`."""
        return (1j * self.fs * angles[:, None]) ** self.orders


@dataclass(frozen=True)
class Parameters:
    """What `fit` learns. Levels are interpolated between knots in the logarithm of the angle."""

    level_knots: np.ndarray  # (n_levels,), log angles
    log_levels: np.ndarray  # (n_levels,)
    load_knots: np.ndarray  # (n_bands,), log angles
    load_variances: np.ndarray  # (n_bands, n_loads)
    truncation_factors: np.ndarray  # (n_bands,)
    static_truncation: np.ndarray  # (n_levels,), the least density of the truncated modes' coordinates
    omega: np.ndarray  # (n_modes,), rad/s
    damping_ratios: np.ndarray  # (n_modes,)
    participations: np.ndarray  # (n_modes,), corrections to 1 / modal mass
    error_variances: np.ndarray  # (n_sensors,), relative to each mode's contribution
    excess_noise: np.ndarray  # (3, n_sensors), densities at an angle of 1

    def select(self, indices: np.ndarray) -> "Parameters":
        """Return the parameters of a subset of the sensors."""
        return replace(
            self, error_variances=self.error_variances[indices], excess_noise=self.excess_noise[:, indices]
        )


def build_hat_weights(values: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """Return the weights `(n_values, n_knots)` of linear interpolation, constant beyond the end knots."""
    return np.stack([np.interp(values, knots, row) for row in np.eye(len(knots))], axis=1)


def build_angle_grid(
    start: float,
    resonances: np.ndarray,
    damping_ratios: np.ndarray,
    relative_step: float,
    max_step: float = 1.0,
) -> np.ndarray:
    """Return angles from `start` to pi, in geometric steps that shrink near each resonance."""
    angles = [start]
    while angles[-1] < np.pi:
        angle = angles[-1]
        distance = np.hypot(angle - resonances, damping_ratios * resonances).min()
        angles.append(angle + min(relative_step * angle, 8 * relative_step * distance, max_step))
    return start + (np.array(angles) - start) * (np.pi - start) / (angles[-1] - start)


class Grid:
    """Ascending angles, with everything about them that the parameters' values do not change."""

    def __init__(self, sensors: Sensors, parameters: Parameters, angles: np.ndarray) -> None:
        self.angles = angles
        self.level_weights = build_hat_weights(np.log(angles), parameters.level_knots)
        self.band_weights = build_hat_weights(np.log(angles), parameters.load_knots)
        supports = [np.flatnonzero(weights) for weights in self.band_weights.T]
        self.band_rows = [slice(rows[0], rows[-1] + 1) if rows.size else slice(0) for rows in supports]
        self.noise_gains = np.abs(sensors.compute_derivative_factors(angles)) ** -2.0
        self.noise_slopes = angles[:, None] ** -NOISE_EXPONENTS


class SpectralModel:
    """The densities on a grid. Arrays have the angles on their first axis."""

    def __init__(self, sensors: Sensors, parameters: Parameters, grid: Grid) -> None:
        prior = sensors.prior
        n_sensors, n_coordinates = sensors.shapes.shape
        self.sensors = sensors
        self.parameters = parameters
        self.grid = grid
        self.levels = np.exp(grid.level_weights @ parameters.log_levels)
        omega = sensors.fs * grid.angles[:, None]
        self.damping_terms = 2j * parameters.damping_ratios * parameters.omega * omega
        self.denominators = parameters.omega**2 - omega**2 + self.damping_terms
        receptances = np.ones((len(omega), n_coordinates), complex)
        receptances[:, : len(prior.omega)] = parameters.participations * prior.omega**2 / self.denominators
        self.receptances = receptances * np.sqrt(self.levels)[:, None]
        self.load_covariances = (prior.responses.T * parameters.load_variances[:, None]) @ prior.responses

        # Real and imaginary parts are stacked, so that each band takes one real matrix product.
        parts = np.stack([self.receptances.real, self.receptances.imag], axis=1)
        self.transfer = (parts[:, :, None] * sensors.shapes).reshape(len(omega), 2 * n_sensors, n_coordinates)
        self.loaded_transfer = np.zeros_like(self.transfer)
        for band, rows in enumerate(grid.band_rows):
            product = self.transfer[rows].reshape(-1, n_coordinates) @ self.load_covariances[band]
            weights = grid.band_weights[rows, band, None, None]
            self.loaded_transfer[rows] += weights * product.reshape(-1, 2 * n_sensors, n_coordinates)
        blocks = self.loaded_transfer @ self.transfer.transpose(0, 2, 1)
        real, imag = slice(n_sensors), slice(n_sensors, None)
        signal = (
            blocks[:, real, real]
            + blocks[:, imag, imag]
            + 1j * (blocks[:, imag, real] - blocks[:, real, imag])
        )

        self.squared_receptances = (parts**2).sum(axis=1)
        load_diagonals = grid.band_weights @ np.einsum("bjj->bj", self.load_covariances)
        self.coordinate_densities = self.squared_receptances * load_diagonals
        self.incoherent_densities = self.coordinate_densities @ sensors.shapes.T**2
        self.band_truncation = parameters.truncation_factors * (
            parameters.load_variances @ prior.truncation_weights
        )
        self.excess_truncation = self.levels * (grid.band_weights @ self.band_truncation)
        self.truncation = self.excess_truncation + np.exp(
            grid.level_weights @ np.log(parameters.static_truncation)
        )
        signal += self.truncation[:, None, None] * sensors.truncation_covariance
        diagonal = np.arange(n_sensors)
        signal[:, diagonal, diagonal] += parameters.error_variances * self.incoherent_densities
        self.signal = signal
        self.noise = grid.noise_gains * (sensors.noise_std**2 + grid.noise_slopes @ parameters.excess_noise)

    def compute_density(self, noise: np.ndarray | None = None) -> np.ndarray:
        """Return the density `(n_angles, n_sensors, n_sensors)`, by default with the fitted noise."""
        density = self.signal.copy()
        diagonal = np.arange(density.shape[1])
        density[:, diagonal, diagonal] += self.noise if noise is None else noise
        return density

    def compute_cross_density(self) -> np.ndarray:
        """Return the density `(n_angles, n_coordinates, n_sensors)` of the coordinates with the readings."""
        real, imag = np.split(self.loaded_transfer, 2, axis=1)
        return self.receptances[:, :, None] * (real - 1j * imag).transpose(0, 2, 1)

    def integrate_coordinate_density(self, weights: np.ndarray) -> np.ndarray:
        """Return the sum of the coordinates' densities with `weights` `(n_angles,)`."""
        covariance = np.zeros(self.load_covariances.shape[1:])
        for band, rows in enumerate(self.grid.band_rows):
            weighted = self.receptances[rows].T * (weights * self.grid.band_weights[:, band])[rows]
            covariance += self.load_covariances[band] * (weighted @ self.receptances[rows].conj()).real
        return covariance


def invert_densities(density: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the inverses and the log-determinants of densities whose sensors may differ in scale."""
    scales = np.sqrt(np.einsum("bii->bi", density).real)
    products = scales[:, :, None] * scales[:, None, :]
    coherence = density / products
    log_determinants = np.linalg.slogdet(coherence)[1] + 2 * np.log(scales).sum(axis=1)
    return np.linalg.inv(coherence) / products, log_determinants
