"""The most probable factors, by Gauss-Newton steps with the modes paired anew at each one."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import scipy  # its submodules load on first use, so a loaded surrogate does not import them

from modalcore.errors import InputError
from modalcore.structures.direct import check_mode_count
from modalcore.structures.updating.observations import Identification, Observation, collect_observations
from modalcore.structures.updating.prior import Prior
from modalcore.structures.updating.sensitivities import MIN_RELATIVE_GAP, ModalState, ParametricModel

_MAX_ITERATIONS = 60
_MAX_LOG_STEP = 0.7
_MAX_LOG_FACTOR = 9.0
# The iteration ends with a step this short, in posterior standard deviations.
_STEP_TOLERANCE = 0.03
_MAX_REWEIGHTINGS = 30
_OUTLIER_PROBABILITY = 1e-3


class ResidualError(NamedTuple):
    """The standard deviation of the error that remains in the best model."""

    frequency_cov: float
    shape_std: float


class Residuals(NamedTuple):
    """Measured minus modelled values, in standard deviations, and the modelled values' derivatives."""

    values: np.ndarray  # (n_observations, 1 + n_sensors): the frequency, then the shape
    jacobian: np.ndarray  # (n_observations, 1 + n_sensors, n_parameters)
    shape_dofs: np.ndarray  # (n_observations,), the independent entries of each shape


class LinearFit(NamedTuple):
    """The solution of the problem that is linearised at the current factors."""

    step: np.ndarray  # (n_parameters,)
    information: np.ndarray  # (n_parameters, n_parameters), of the data alone
    covariance: np.ndarray  # (n_parameters, n_parameters), of the posterior
    weights: np.ndarray  # (n_observations,), below 1 for an outlier
    error_ratios: (
        np.ndarray
    )  # (2,), the misfit of frequencies and of shapes over the assumed error, at least 1


class Estimate(NamedTuple):
    """The end of the iteration."""

    initial_state: ModalState
    state: ModalState
    observations: list[Observation]
    fit: LinearFit
    n_iterations: int
    converged: bool


def estimate_factors(
    model: ParametricModel,
    dofs: np.ndarray,
    identifications: list[Identification],
    prior: Prior,
    error: ResidualError,
    n_modes: int,
) -> Estimate:
    """Fit the lowest `n_modes` modes. Further ones are solved for too, since they may cross into them."""
    n_solved = n_modes + max(4, n_modes // 2)
    prior_precision = np.linalg.inv(prior.covariance)
    log_factors = np.zeros(len(prior.names))
    previous_step = np.zeros(len(prior.names))
    relaxation = 1.0
    state = initial_state = model.solve(np.exp(log_factors), n_solved)
    check_mode_count(state.omega, n_modes)
    for iteration in range(_MAX_ITERATIONS + 1):
        observations = collect_observations(identifications, state.omega, state.vectors[dofs], n_modes)
        if not observations:
            frequencies = ", ".join(f"{omega / (2 * np.pi):.4g}" for omega in initial_state.omega[:n_modes])
            raise InputError(
                f"no measured mode resembles one of the model's, at {frequencies} Hz: check the frequency "
                "unit, the model's units, and the names and directions of the sensors"
            )
        residuals = compute_residuals(model, state, dofs, observations, error)
        fit = _solve_linearized(residuals, prior_precision, log_factors)
        metric = fit.information + prior_precision
        # A step that reverses the last one has overshot, or alternates between two pairings.
        is_reversed = fit.step @ metric @ previous_step < -0.3 * previous_step @ metric @ previous_step
        relaxation = relaxation / 2 if is_reversed else min(1.0, 1.2 * relaxation)
        step = relaxation * fit.step
        converged = bool(step @ metric @ step < _STEP_TOLERANCE**2)
        if converged or iteration == _MAX_ITERATIONS:
            break
        previous_step = step / max(1, abs(step).max() / _MAX_LOG_STEP)
        log_factors = (log_factors + previous_step).clip(-_MAX_LOG_FACTOR, _MAX_LOG_FACTOR)
        state = model.solve(np.exp(log_factors), n_solved)
    return Estimate(initial_state, state, observations, fit, iteration, converged)


def compute_residuals(
    model: ParametricModel,
    state: ModalState,
    dofs: np.ndarray,
    observations: list[Observation],
    error: ResidualError,
) -> Residuals:
    """Compare each observation with its mode, at the scale of the shape that fits best."""
    modes = np.array([observation.mode for observation in observations])
    frequency_derivatives, shape_derivatives = model.compute_derivatives(state, modes)
    values = np.zeros((len(modes), 1 + len(dofs)))
    jacobian = np.zeros((*values.shape, len(state.factors)))
    shape_dofs = np.empty(len(modes))
    for index, observation in enumerate(observations):
        frequency_cov = np.hypot(error.frequency_cov, observation.frequency_cov)
        values[index, 0] = np.log(observation.omega / state.omega[observation.mode]) / frequency_cov
        jacobian[index, 0] = frequency_derivatives[index] / frequency_cov

        sensors = np.flatnonzero(np.isfinite(observation.shape))
        shapes = state.vectors[dofs[sensors]]
        whitening = build_whitening(observation, state.omega, shapes, error)
        measured = whitening @ observation.shape[sensors]
        modelled = whitening @ shapes[:, observation.mode]
        derivatives = whitening @ shape_derivatives[index, sensors]
        projection = modelled / (modelled @ modelled)
        scale = projection @ measured
        values[index, 1 + sensors] = measured - scale * modelled
        jacobian[index, 1 + sensors] = scale * (derivatives - np.outer(modelled, projection @ derivatives))
        shape_dofs[index] = len(sensors) - 1
    return Residuals(values, jacobian, shape_dofs)


def build_whitening(
    observation: Observation, omega: np.ndarray, shapes: np.ndarray, error: ResidualError
) -> np.ndarray:
    """Return the matrix that makes the error of a shape at its measured sensors standard normal.

    A model error that moves frequencies by `error.frequency_cov` also mixes two modes, in inverse proportion
    to their gap. Allowing for it keeps the fit well defined where modes cross, veer or coincide.
    """
    is_measured = np.isfinite(observation.shape)
    std = np.hypot(error.shape_std, observation.shape_std[is_measured])
    mode = observation.mode
    gaps = np.maximum(abs(omega / omega[mode] - omega[mode] / omega), MIN_RELATIVE_GAP)
    gaps[mode] = np.inf
    scale = np.linalg.norm(observation.shape[is_measured]) / np.linalg.norm(shapes[:, mode])
    axes, mixing_std, _ = np.linalg.svd(
        shapes * (2 * error.frequency_cov * scale / gaps) / std[:, None], False
    )
    return (np.eye(len(std)) - (axes * (1 - 1 / np.hypot(1, mixing_std))) @ axes.T) / std


def _solve_linearized(
    residuals: Residuals, prior_precision: np.ndarray, log_factors: np.ndarray
) -> LinearFit:
    """Alternate between the least-squares step, and the weights and error ratios that its misfit implies."""
    values, jacobian, shape_dofs = residuals
    has_shape = shape_dofs > 0
    expected_shape_misfits = scipy.special.chdtri(shape_dofs[has_shape], 0.5)
    outlier_misfits = scipy.special.chdtri(1 + shape_dofs, _OUTLIER_PROBABILITY)
    flat_jacobian = jacobian.reshape(-1, jacobian.shape[2])

    def assess_misfit(misfit: np.ndarray, frequency_variance: float) -> tuple[np.ndarray, float]:
        shape_misfits = (misfit[:, 1:] ** 2).sum(axis=1)
        shape_variance = 1.0
        if has_shape.any():
            shape_variance = max(1.0, float(np.median(shape_misfits[has_shape] / expected_shape_misfits)))
        misfits = misfit[:, 0] ** 2 / frequency_variance + shape_misfits / shape_variance
        return (outlier_misfits / np.maximum(misfits, outlier_misfits)) ** 2, shape_variance

    # The frequencies may all be far off at first, so only its shape can mark a mode as spurious.
    weights, _ = assess_misfit(values, np.inf)
    variances = np.ones(2)
    for _ in range(_MAX_REWEIGHTINGS):
        row_weights = weights[:, None] / np.repeat(variances, [1, values.shape[1] - 1])
        weighted_jacobian = flat_jacobian * row_weights.reshape(-1, 1)
        information = weighted_jacobian.T @ flat_jacobian
        covariance = np.linalg.inv(information + prior_precision)
        step = covariance @ (weighted_jacobian.T @ values.ravel() - prior_precision @ log_factors)
        fit = LinearFit(step, information, covariance, weights, np.sqrt(variances))

        misfit = values - jacobian @ step
        leverages = row_weights[:, 0] * ((jacobian[:, 0] @ covariance) * jacobian[:, 0]).sum(axis=1)
        # The assumed error counts as one observation, since the parameters may use up all the others.
        frequency_variance = max(1.0, (1 + weights @ misfit[:, 0] ** 2) / (1 + weights @ (1 - leverages)))
        weights, shape_variance = assess_misfit(misfit, frequency_variance)
        variances = np.array([frequency_variance, shape_variance])
        if abs(weights - fit.weights).max() < 1e-3 and abs(variances / fit.error_ratios**2 - 1).max() < 1e-2:
            break
    return fit
