"""The prior: a mixture of the snapshots' covariance, random loads, and fallbacks for other frames."""

import numpy as np

from modalcore.linalg import compute_covariance_factor
from modalcore.modal.model import ModalModel
from modalcore.modal.sensors import SensorArray
from modalcore.reconstruction.field import compute_batch_coefficients
from modalcore.reconstruction.least_squares import N_SIMULATED_FRAMES, compute_errors_by_mode_count
from modalcore.reconstruction.posterior import SCALES, Posterior, Prior
from modalcore.structures.loads import (
    compute_point_load_factor,
    compute_random_load_factor,
    compute_vibration_factor,
    estimate_modal_masses,
)

_UNIFORM_SCALE_WEIGHTS = np.full(len(SCALES), 1 / len(SCALES))
_UNIFORM_SCALE_FRACTION = 0.05
_LEARNED_FAMILY_WEIGHTS = (0.9, 0.5, 0.2, 0.07, 0.02, 0.005)
_GENERIC_ERROR_TOLERANCE = 0.3
NOMINAL_SNR = 100.0
_N_GENERATED_STATES = 5000
_QUIET_FRACTION = 0.25
_MIN_QUIET_GAIN = 0.1  # in log likelihood per frame
# Fallback weights, relative to the weight of the primary families.
_POINT_LOAD_WEIGHT = 0.25
_VIBRATIONS = ((0.05, 2.0, 0.0), (0.03, 0.0, 8.0))  # (weight, slope, roll-off): impacts, then resonances
_EXCITED_MODES_PER_SENSOR = 0.7
_RELATIVE_ERROR_WEIGHTS = {0.01: 0.03, 0.05: 0.03}


def build_generic_prior(model: ModalModel) -> Prior:
    """Return the prior of the response to random loads, uniform in log amplitude."""
    return Prior(
        compute_random_load_factor(model)[None], _UNIFORM_SCALE_WEIGHTS[None], np.zeros(model.n_points)
    )


def add_fallbacks(prior: Prior, sensor_array: SensorArray) -> Prior:
    """Extend a prior by point loads, impacts, resonances, and relative errors of the readings."""
    model = sensor_array.model
    n_excited = max(2, round(_EXCITED_MODES_PER_SENSOR * len(sensor_array)))
    factors = [compute_point_load_factor(model)]
    weights = [_POINT_LOAD_WEIGHT]
    for weight, slope, roll_off in _VIBRATIONS:
        factors.append(compute_vibration_factor(model, slope, n_excited, roll_off))
        weights.append(weight)
    weights += _RELATIVE_ERROR_WEIGHTS.values()
    fallback_weights = np.outer(weights, _UNIFORM_SCALE_WEIGHTS)
    # Unfamiliar loads must not outweigh a generic family whose weight the learned families have lowered.
    fallback_weights[: len(factors)] *= prior.weights[-1].sum()
    all_weights = np.vstack([prior.weights, fallback_weights])
    return Prior(
        np.concatenate([prior.factors, factors]),
        all_weights / all_weights.sum(),
        prior.residual_variance,
        n_fallbacks=len(factors),
        relative_errors=tuple(_RELATIVE_ERROR_WEIGHTS),
    )


def sample_coordinates(
    factor: np.ndarray, whitened_modes: np.ndarray, snr: float, n_states: int, rng: np.random.Generator
) -> np.ndarray:
    """Sample modal coordinates from a covariance factor, such that whitened readings have RMS `snr`."""
    rms = np.linalg.norm(factor @ whitened_modes) / np.sqrt(whitened_modes.shape[1])
    return rng.normal(size=(n_states, len(factor))) @ factor * (snr / rms)


def sample_training_coordinates(
    posterior: Posterior, sensor_array: SensorArray, rng: np.random.Generator
) -> np.ndarray:
    """Sample states from the generic prior at a high SNR, for the methods that need training examples."""
    snr = NOMINAL_SNR if sensor_array.noise_std.any() else posterior.mixture.inverse_noise.max()
    whitened_modes = sensor_array.modes * posterior.mixture.inverse_noise
    return sample_coordinates(posterior.prior.factors[0], whitened_modes, snr, _N_GENERATED_STATES, rng)


def learn_covariance_factor(
    model: ModalModel, coordinates: np.ndarray, generic_factor: np.ndarray
) -> np.ndarray:
    """Factorise the second moment of `coordinates`. One random-load pseudo-sample keeps it full rank."""
    modal_masses = estimate_modal_masses(model)
    load_scale = np.sqrt((coordinates**2 @ modal_masses).mean() / (generic_factor**2 @ modal_masses).sum())
    return compute_covariance_factor(np.vstack([coordinates, load_scale * generic_factor])) / np.sqrt(
        len(coordinates) + 1
    )


def _select_quiet_states(coordinates: np.ndarray, factor: np.ndarray) -> np.ndarray:
    """Return the non-zero states of least Mahalanobis norm, which a second moment nearly ignores."""
    norms = np.linalg.norm(coordinates @ np.linalg.inv(factor), axis=1)
    return coordinates[(norms > 0) & (norms <= np.quantile(norms[norms > 0], _QUIET_FRACTION))]


def learn_prior(
    sensor_array: SensorArray,
    coordinates: np.ndarray,
    residual_variance: np.ndarray,
    rng: np.random.Generator,
) -> Prior:
    """Mix the prior learned from `coordinates` with the generic prior.

    Where the sensors cannot distinguish the two, the learned family's weight trades the error on the
    training loads against the error on generic loads. A grid search minimises the larger of two ratios:
    on training loads, to the best fixed number of modes; on generic loads, to the generic prior alone.
    """
    model = sensor_array.model
    generic_factor = compute_random_load_factor(model)
    modal_masses = estimate_modal_masses(model)
    learned_factor = learn_covariance_factor(model, coordinates, generic_factor)
    quiet_states = _select_quiet_states(coordinates, learned_factor)
    learned_factors = [learned_factor, learn_covariance_factor(model, quiet_states, generic_factor)]

    def build_posterior(factors: list[np.ndarray], *weights: np.ndarray) -> Posterior:
        return Posterior(Prior(np.stack(factors), np.vstack(weights), residual_variance), sensor_array)

    def compute_error(candidate: Posterior, frames: np.ndarray, true_coordinates: np.ndarray) -> float:
        estimates = compute_batch_coefficients(candidate, frames) @ candidate.to_modal
        return np.sqrt(((estimates - true_coordinates) ** 2 @ modal_masses).mean())

    learned_posterior = build_posterior(learned_factors, _UNIFORM_SCALE_WEIGHTS, _UNIFORM_SCALE_WEIGHTS)
    inverse_noise = learned_posterior.mixture.inverse_noise
    training_states = rng.choice(coordinates, N_SIMULATED_FRAMES)
    noise = rng.normal(size=(N_SIMULATED_FRAMES, len(inverse_noise))) / inverse_noise
    training_frames = training_states @ sensor_array.modes + noise
    n_observed = sensor_array.max_mode_count
    penalty = n_observed * (n_observed + 1) / 2 / len(coordinates)  # Akaike's, for a second covariance
    scale_weights = _fit_family_weights(learned_posterior.compute_scale_weights(training_frames), penalty)
    factors = [*learned_factors[: len(scale_weights)], generic_factor]

    snr = np.sqrt(np.mean((training_frames * inverse_noise) ** 2))
    whitened_modes = sensor_array.modes * inverse_noise
    generic_states = sample_coordinates(generic_factor, whitened_modes, snr, N_SIMULATED_FRAMES, rng)
    generic_frames = sensor_array.simulate_frames(generic_states, rng)
    mass_matrix = np.diag(modal_masses)
    fixed_errors = compute_errors_by_mode_count(sensor_array, training_frames, training_states, mass_matrix)
    generic_posterior = build_posterior([generic_factor], _UNIFORM_SCALE_WEIGHTS)
    error_floor = 1e-6 * np.sqrt((training_states**2 @ modal_masses).mean())
    training_baseline = np.sqrt(fixed_errors.min()) + error_floor
    generic_baseline = compute_error(generic_posterior, generic_frames, generic_states) + error_floor

    def compute_loss(candidate: Posterior) -> float:
        training_ratio = compute_error(candidate, training_frames, training_states) / training_baseline
        generic_ratio = compute_error(candidate, generic_frames, generic_states) / generic_baseline
        return max(training_ratio, generic_ratio - _GENERIC_ERROR_TOLERANCE)

    candidates = [
        build_posterior(factors, weight * scale_weights, (1 - weight) * _UNIFORM_SCALE_WEIGHTS)
        for weight in _LEARNED_FAMILY_WEIGHTS
    ]
    losses = np.array([compute_loss(candidate) for candidate in candidates])
    return candidates[np.argmax(losses < losses.min() + 0.02)].prior  # the largest weight near the optimum


def _fit_scale_weights(likelihoods: np.ndarray) -> tuple[np.ndarray, float]:
    """Fit weights to `likelihoods` `(n_frames, n_families, n_scales)` by expectation-maximisation.

    Returns the weights `(n_families, n_scales)`, and the mean log likelihood.
    """
    columns = likelihoods.reshape(len(likelihoods), -1) + 1e-6
    uniform = np.full(columns.shape[1], 1 / columns.shape[1])
    weights = uniform
    for _ in range(30):
        weights = weights * (1 / (columns @ weights) @ columns) / len(columns)
    weights = (1 - _UNIFORM_SCALE_FRACTION) * weights + _UNIFORM_SCALE_FRACTION * uniform
    return weights.reshape(likelihoods.shape[1:]), float(np.log(columns @ weights).mean())


def _fit_family_weights(likelihoods: np.ndarray, penalty: float) -> np.ndarray:
    """Return the weights of both learned families, or of the first alone if the quiet one adds little."""
    both_weights, both_score = _fit_scale_weights(likelihoods)
    first_weights, first_score = _fit_scale_weights(likelihoods[:, :1])
    return both_weights if both_score - penalty > first_score + _MIN_QUIET_GAIN else first_weights
