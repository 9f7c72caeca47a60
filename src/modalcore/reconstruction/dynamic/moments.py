"""Second moments of the estimates' errors, and the estimate of the static part."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import block_diag

from modalcore.reconstruction.dynamic.spectral_model import Grid, Parameters, Sensors, SpectralModel

# Without evidence, the static response has this multiple of the dynamic response's variance.
_STATIC_VARIANCE_RATIO = 4.0
_STATIC_SCALES = 2.0 ** np.arange(-16, 17)
_OFFSET_SCALES = 10.0 ** np.arange(-1, 7)
_MIN_OFFSET_EVIDENCE = 3.0  # in nats


@dataclass(frozen=True)
class ErrorModel:
    """The error of a field: that of the generalised coordinates, and what no coordinate describes."""

    covariance: np.ndarray  # (n_generalised, n_generalised)
    shape_variances: np.ndarray  # (n_coordinates,): each coordinate's variance times the relative error's
    truncation: float  # the level of the truncated modes' static response

    @classmethod
    def integrate(cls, model: SpectralModel, weights: np.ndarray, n_residuals: int) -> "ErrorModel":
        """Return the error of the estimate zero, integrated over the model's grid with `weights`."""
        covariance = model.integrate_coordinate_density(weights)
        truncation = float(weights @ model.truncation)
        shape_variances = np.median(model.parameters.error_variances) * np.diag(covariance)
        return cls(block_diag(covariance, truncation * np.eye(n_residuals)), shape_variances, truncation)

    def add_covariance(self, covariance: np.ndarray) -> "ErrorModel":
        """Return this error with `covariance` added to that of the coordinates."""
        return replace(self, covariance=self.covariance + covariance)

    def __add__(self, other: "ErrorModel") -> "ErrorModel":
        return ErrorModel(
            self.covariance + other.covariance,
            self.shape_variances + other.shape_variances,
            self.truncation + other.truncation,
        )

    def __mul__(self, factor: float) -> "ErrorModel":
        return ErrorModel(factor * self.covariance, factor * self.shape_variances, factor * self.truncation)

    def compute_variance(self, basis: np.ndarray, truncation_variance: np.ndarray) -> np.ndarray:
        """Return the variance at the points of `basis` `(n_generalised, n_points)`."""
        modal, residual = np.split(basis**2, [len(self.shape_variances)])
        unexplained = np.maximum(truncation_variance - residual.sum(axis=0), 0)
        estimated = np.maximum(np.einsum("ij,ij->j", self.covariance @ basis, basis), 0)
        return estimated + self.shape_variances @ modal + self.truncation * unexplained


class StaticEstimator:
    """The mean response from the means of the sensors of order 0, which may have offsets."""

    def __init__(
        self,
        sensors: Sensors,
        parameters: Parameters,
        truncation_factor: np.ndarray,
        dynamic_moments: ErrorModel,
        variances: np.ndarray,
    ) -> None:
        # The static load is of the kinds that act throughout the lowest octaves.
        lowest = parameters.load_variances[parameters.load_knots < parameters.load_knots[0] + np.log(16)]
        shares = (lowest / lowest.sum(axis=1, keepdims=True)).min(axis=0)
        loads = np.tile(shares * lowest[0].sum(), (len(parameters.load_knots), 1))
        parameters = replace(parameters, load_variances=loads)
        model = SpectralModel(sensors, parameters, Grid(sensors, parameters, np.array([1e-12])))
        self.orders = sensors.orders
        self.noise_std = sensors.noise_std
        self.variances = variances
        self.density = model.signal[0].real
        self.cross_density = np.vstack(
            [model.compute_cross_density()[0].real, model.truncation[0] * truncation_factor.T]
        )
        self.moments = ErrorModel.integrate(model, np.ones(1), truncation_factor.shape[1])
        static_variances = np.diag(self.moments.covariance)[: len(parameters.omega)]
        dynamic_variances = np.diag(dynamic_moments.covariance)[: len(parameters.omega)]
        ratio = dynamic_variances @ sensors.prior.stiffness / (static_variances @ sensors.prior.stiffness)
        self.default_scale = _STATIC_VARIANCE_RATIO * ratio

    def estimate(
        self, means: np.ndarray, counts: np.ndarray, offset_std: np.ndarray
    ) -> tuple[np.ndarray, ErrorModel]:
        """Return the mean coordinates and their error, for the most likely size of the static load.

        Offsets beyond `offset_std`, of one sensor or of all, enter only if no static load explains the means.
        """
        used = np.flatnonzero((self.orders == 0) & np.isfinite(offset_std))
        if not used.size:
            return np.zeros(len(self.cross_density)), self.moments * self.default_scale
        units = np.sqrt(self.variances[used])
        density = self.density[np.ix_(used, used)] / np.outer(units, units)
        noise = (self.noise_std[used] ** 2 / counts[used] + offset_std[used] ** 2) / units**2
        readings = means[used] / units
        patterns = np.vstack([np.ones(len(used)), np.eye(len(used))])
        noise = noise + np.vstack([np.zeros(len(used)), *np.multiply.outer(_OFFSET_SCALES, patterns)])

        # One eigendecomposition for each hypothesis on the offsets gives its evidence at every scale.
        roots = np.sqrt(noise)
        eigenvalues, vectors = np.linalg.eigh(density / roots[:, :, None] / roots[:, None])
        vectors /= roots[:, :, None]
        candidates = self.default_scale * _STATIC_SCALES
        variances = 1 + candidates[:, None, None] * np.maximum(eigenvalues, 0)
        evidence = -0.5 * (np.log(variances * noise) + (readings @ vectors) ** 2 / variances).sum(axis=2)
        best = evidence.argmax(axis=0)
        # One observation in an unlikely direction would inflate the likeliest scale, so the power limits it.
        power_scale = readings @ readings / max(np.trace(density), 1e-300)
        best = np.minimum(best, np.searchsorted(candidates, power_scale))
        scales = candidates[best]
        evidence = evidence.max(axis=0)
        weights = np.exp(evidence - evidence.max())
        if evidence.max() < evidence[0] + _MIN_OFFSET_EVIDENCE:
            weights[1:] = 0
        weights /= weights.sum()
        precisions = vectors / variances[best, np.arange(len(best))][:, None] @ vectors.transpose(0, 2, 1)
        cross_density = self.cross_density[:, used] / units
        estimates = scales[:, None] * (precisions @ readings) @ cross_density.T
        mean = weights @ estimates
        spread = (estimates - mean).T * weights @ (estimates - mean)
        explained = cross_density @ np.tensordot(weights * scales**2, precisions, 1) @ cross_density.T
        return mean, (self.moments * float(scales @ weights)).add_covariance(spread - explained)
