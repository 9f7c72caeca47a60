"""The Whittle likelihood of the spectral model, with its priors and its gradient."""

from dataclasses import dataclass, replace

import numpy as np

from modalcore.reconstruction.dynamic.periodogram import BinnedDensity
from modalcore.reconstruction.dynamic.spectral_model import (
    Grid,
    Parameters,
    Sensors,
    SpectralModel,
    invert_densities,
)

Variables = dict[str, np.ndarray]
"""Logarithmic deviations from the initial parameters."""

# No model is right in every line, so a bin counts as at most this many lines.
MAX_BIN_COUNT = 16.0
# Prior standard deviations of the variables. Those named "common" are shared by all bands, modes or sensors.
_PRIOR_STD = {
    "group_common": 2.0,
    "group": 1.5,
    "load_common": 0.8,
    "load": 1.5,
    "truncation_common": 0.7,
    "truncation": 0.7,
    "omega_common": 0.1,
    "omega": 0.04,
    "damping_common": 0.7,
    "damping": 0.5,
    "participation": 0.04,
    "error_common": 2.0,
    "error": 1.0,
    "noise": 3.0,
}
_UNMODELLED_RESONANCE_STD = 4.0
_BAND_VARIABLES = ("group", "load", "truncation")
_CORRELATION_OCTAVES = 1.0
_SPARSITY = 0.5
_ECONOMY = 0.5
_GAUGE_DRIFT_STD = (0.1, 1.5)
_LEVEL_STEP_STD = 0.5
_MAX_LOG_DEVIATION = 60.0


def _exponentiate(values: np.ndarray, limit: float = _MAX_LOG_DEVIATION) -> np.ndarray:
    return np.exp(np.clip(values, -limit, limit))  # a line search may try any step


def get_bin_weights(measured: BinnedDensity) -> np.ndarray:
    """Return each bin's weight in the likelihood."""
    return np.minimum(measured.counts, MAX_BIN_COUNT)


@dataclass(frozen=True)
class _Sensitivities:
    """Derivatives with respect to the logarithms of the parameters."""

    levels: np.ndarray
    loads: np.ndarray
    truncation: np.ndarray
    receptances: (
        np.ndarray
    )  # complex (n_bins, n_modes); the derivative is the real part times d log receptance
    errors: np.ndarray
    noise: np.ndarray


def _backpropagate(model: SpectralModel, adjoint: np.ndarray) -> _Sensitivities:
    """Return the derivatives of sum(trace(adjoint @ density)) for Hermitian `adjoint`."""
    sensors = model.sensors
    parameters = model.parameters
    grid = model.grid
    prior = sensors.prior
    n_sensors, n_coordinates = sensors.shapes.shape
    diagonal = np.einsum("bii->bi", adjoint).real
    real_adjoint = np.block([[adjoint.real, -adjoint.imag], [adjoint.imag, adjoint.real]])
    weighted_transfer = real_adjoint @ model.transfer
    error_weights = (diagonal * parameters.error_variances) @ sensors.shapes**2
    band_diagonals = grid.band_weights.T @ (error_weights * model.squared_receptances)
    loads = band_diagonals @ prior.responses.T**2
    for band, rows in enumerate(grid.band_rows):
        left = (grid.band_weights[rows, band, None, None] * model.transfer[rows]).reshape(-1, n_coordinates)
        gram = left.T @ weighted_transfer[rows].reshape(-1, n_coordinates)
        loads[band] += np.einsum("kj,kj->k", prior.responses @ gram, prior.responses)
    truncation_traces = adjoint.real.reshape(len(adjoint), -1) @ sensors.truncation_covariance.ravel()
    band_traces = (truncation_traces * model.levels) @ grid.band_weights
    loads += np.outer(band_traces * parameters.truncation_factors, prior.truncation_weights)

    real, imag = slice(n_sensors), slice(n_sensors, None)
    in_phase = np.einsum("bij,bij->bj", model.loaded_transfer, weighted_transfer)
    quadrature = np.einsum("bij,bij->bj", model.loaded_transfer[:, real], weighted_transfer[:, imag])
    quadrature -= np.einsum("bij,bij->bj", model.loaded_transfer[:, imag], weighted_transfer[:, real])
    receptances = in_phase + error_weights * model.coordinate_densities + 1j * quadrature
    levels = receptances.real.sum(axis=1) + truncation_traces * model.excess_truncation
    return _Sensitivities(
        levels=levels @ grid.level_weights,
        loads=loads * parameters.load_variances,
        truncation=band_traces * model.band_truncation,
        receptances=2 * receptances[:, : len(prior.omega)],
        errors=(diagonal * model.incoherent_densities).sum(axis=0) * parameters.error_variances,
        noise=grid.noise_slopes.T @ (diagonal * grid.noise_gains) * parameters.excess_noise,
    )


class Objective:
    """The negative log-posterior of the variables, given one binned density."""

    def __init__(self, sensors: Sensors, initial: Parameters, measured: BinnedDensity) -> None:
        prior = sensors.prior
        self.sensors = sensors
        self.initial = initial
        self.measured = measured
        self.grid = Grid(sensors, initial, measured.angles)
        self.weights = get_bin_weights(measured)
        self.features = prior.features
        self.load_energies = prior.responses[:, : len(prior.omega)] ** 2 @ prior.stiffness
        readings = (prior.responses @ sensors.shapes.T) ** 2
        self.load_visibilities = (readings / (readings.sum(axis=0) + 1e-300)).sum(axis=1) + 1e-12
        # Near and above the last mode, modes that the model lacks may resonate.
        is_beyond_model = np.exp(initial.load_knots) * sensors.fs > 0.7 * prior.omega.max()
        truncation_std = np.where(is_beyond_model, _UNMODELLED_RESONANCE_STD, _PRIOR_STD["truncation"])
        self.prior_std = {name: np.array(std) for name, std in _PRIOR_STD.items()} | {
            "truncation": truncation_std
        }
        # A gauge's drift looks like a slow load, so only several gauges together can show it.
        is_gauge = sensors.orders == 0
        drift_std = np.where(is_gauge, _GAUGE_DRIFT_STD[int(is_gauge.sum() >= 3)], _PRIOR_STD["noise"])
        self.prior_std["noise"] = np.stack(
            [np.full(len(is_gauge), _PRIOR_STD["noise"]), drift_std, drift_std]
        )
        octaves = np.abs(initial.load_knots[:, None] - initial.load_knots) / np.log(2)
        self.band_precision = np.linalg.inv(np.exp(-octaves / _CORRELATION_OCTAVES))
        # Where the readings say nothing, each octave below the first mode has the same variance.
        is_quasi_static = np.exp(initial.level_knots[1:]) * sensors.fs < prior.omega[prior.is_elastic].min()
        self.expected_steps = -np.diff(initial.level_knots) * is_quasi_static

    def create_variables(self) -> Variables:
        """Return the variables of the initial parameters."""
        n_bands, n_loads = self.initial.load_variances.shape
        n_modes = len(self.initial.omega)
        n_groups = self.features.shape[1]
        shapes = {
            "level": self.initial.log_levels.shape,
            "group_common": (n_groups,),
            "group": (n_bands, n_groups),
            "load_common": (n_loads,),
            "load": (n_bands, n_loads),
            "truncation": (n_bands,),
            "omega": (n_modes,),
            "damping": (n_modes,),
            "participation": (n_modes,),
            "error": self.initial.error_variances.shape,
            "noise": self.initial.excess_noise.shape,
        }
        return {name: np.zeros(shapes.get(name, ())) for name in ("level", *_PRIOR_STD)}

    def build_parameters(self, variables: Variables) -> Parameters:
        """Apply the variables to the initial parameters."""

        def compute_factor(name: str, limit: float = _MAX_LOG_DEVIATION) -> np.ndarray:
            return _exponentiate(variables[name] + variables.get(f"{name}_common", 0.0), limit)

        initial = self.initial
        group_terms = (variables["group"] + variables["group_common"]) @ self.features.T
        return replace(
            initial,
            log_levels=initial.log_levels
            + np.clip(variables["level"], -_MAX_LOG_DEVIATION, _MAX_LOG_DEVIATION),
            load_variances=initial.load_variances * compute_factor("load") * _exponentiate(group_terms),
            truncation_factors=initial.truncation_factors * compute_factor("truncation"),
            omega=initial.omega * compute_factor("omega", 1.0),
            damping_ratios=initial.damping_ratios * compute_factor("damping", 5.0),
            participations=initial.participations * compute_factor("participation"),
            error_variances=initial.error_variances * compute_factor("error", 12.0),
            excess_noise=initial.excess_noise * compute_factor("noise"),
        )

    def _collect(
        self, sensitivities: _Sensitivities, omega: np.ndarray, damping: np.ndarray, power: int = 1
    ) -> Variables:
        """Distribute the parameters' derivatives, or with `power=2` their curvatures, to the variables."""
        derivatives = {
            "level": sensitivities.levels,
            "group": sensitivities.loads @ self.features**power,
            "load": sensitivities.loads,
            "truncation": sensitivities.truncation,
            "omega": omega,
            "damping": damping,
            "participation": sensitivities.receptances.real.sum(axis=0),
            "error": sensitivities.errors,
            "noise": sensitivities.noise,
        }
        common_names = [name for name in _PRIOR_STD if name.endswith("_common")]
        return derivatives | {
            name: derivatives[name.removesuffix("_common")].sum(axis=0) for name in common_names
        }

    @staticmethod
    def _differentiate_receptances(model: SpectralModel) -> tuple[np.ndarray, np.ndarray]:
        """Return d log receptance / d log omega, and the same for the damping ratio."""
        damping = -model.damping_terms / model.denominators
        return damping - 2 * model.parameters.omega**2 / model.denominators, damping

    def evaluate(self, variables: Variables) -> tuple[float, Variables]:
        """Return the objective and its gradient."""
        model = SpectralModel(self.sensors, self.build_parameters(variables), self.grid)
        precision, log_determinants = invert_densities(model.compute_density())
        whitened = precision @ self.measured.density
        value = self.weights @ (log_determinants + np.einsum("bii->b", whitened).real)
        sensitivities = _backpropagate(
            model, self.weights[:, None, None] * (precision - whitened @ precision)
        )
        omega, damping = (
            (sensitivities.receptances * derivative).real.sum(axis=0)
            for derivative in self._differentiate_receptances(model)
        )
        # Loads that the sensors hardly see would keep their prior variance or grow unbounded. These
        # terms prefer few loads to many, and the least strain energy that explains the readings.
        variances = model.parameters.load_variances
        loads = sensitivities.loads + _SPARSITY / variances.shape[1]
        value += _SPARSITY * np.log(variances).mean(axis=1).sum()
        for weight, sizes in (
            (_ECONOMY, self.load_energies),
            (-_ECONOMY - _SPARSITY, self.load_visibilities),
        ):
            totals = variances @ sizes
            value += weight * np.log(totals).sum()
            loads += weight * variances * sizes / totals[:, None]
        gradient = self._collect(replace(sensitivities, loads=loads), omega, damping)
        for name, std in self.prior_std.items():
            deviations = variables[name] / std
            whitened = self.band_precision @ deviations if name in _BAND_VARIABLES else deviations
            value += 0.5 * (deviations * whitened).sum()
            gradient[name] = gradient[name] + whitened / std
        # A pseudo-Huber penalty keeps the level smooth, yet allows the edge of a wave spectrum.
        steps = (np.diff(model.parameters.log_levels) - self.expected_steps) / _LEVEL_STEP_STD
        roots = np.sqrt(1 + steps**2)
        gradient["level"] -= np.diff(steps / roots, prepend=0, append=0) / _LEVEL_STEP_STD
        return float(value + roots.sum()), gradient

    def estimate_curvature(self, variables: Variables) -> Variables:
        """Return a rough diagonal of the Fisher information, which preconditions the optimiser."""
        model = SpectralModel(self.sensors, self.build_parameters(variables), self.grid)
        precision = invert_densities(model.compute_density())[0]
        sensitivities = _backpropagate(model, self.weights[:, None, None] * precision)
        omega, damping = (
            (np.abs(sensitivities.receptances) * np.abs(derivative) ** 2).sum(axis=0)
            for derivative in self._differentiate_receptances(model)
        )
        curvature = self._collect(sensitivities, omega, damping, 2)
        prior_std = self.prior_std | {"level": np.array(_LEVEL_STEP_STD)}
        factors = dict.fromkeys(_BAND_VARIABLES, self.band_precision.max())
        return {
            name: np.abs(curvature[name]) + factors.get(name, 1) / std**2 for name, std in prior_std.items()
        }

    def minimize(self, variables: Variables, n_iterations: int) -> tuple[float, Variables]:
        """Run preconditioned L-BFGS from `variables`, and return the objective and the new variables."""
        from scipy.optimize import minimize

        def flatten(arrays: Variables) -> np.ndarray:
            return np.concatenate([np.ravel(arrays[name]) for name in variables])

        start = flatten(variables)
        scales = flatten(self.estimate_curvature(variables)) ** -0.5
        boundaries = np.cumsum([array.size for array in variables.values()])[:-1]

        def unflatten(steps: np.ndarray) -> Variables:
            parts = zip(variables.items(), np.split(start + scales * steps, boundaries), strict=True)
            return {name: part.reshape(array.shape) for (name, array), part in parts}

        def evaluate_steps(steps: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = self.evaluate(unflatten(steps))
            return value, scales * flatten(gradient)

        options = {"maxiter": n_iterations, "maxfun": 2 * n_iterations, "ftol": 0.0, "gtol": 1e-2}
        result = minimize(evaluate_steps, np.zeros_like(start), jac=True, method="L-BFGS-B", options=options)
        return float(result.fun), unflatten(result.x)
