"""A Gaussian mixture's posterior by textbook conditioning, one component at a time."""

from dataclasses import replace

import numpy as np
from scipy.special import softmax
from scipy.stats import norm


def iter_components(prior, scales, sensor_shapes, noise_std):
    """Each component's weight, covariance, and the covariances of the reading and model errors.

    Scale 1 puts the best-observed direction at the noise. Relative errors keep only their variances
    along the principal axes of the whitened readings.
    """
    relative_errors = [0] * len(prior.factors) + list(prior.relative_errors)
    for family, weights, relative_error in zip(prior.families, prior.weights, relative_errors, strict=True):
        factor = prior.factors[family]
        whitened = factor @ sensor_shapes.T / noise_std
        left_vectors, singular_values, axes = np.linalg.svd(whitened)
        variances = np.diag(axes @ np.diag(relative_error**2 * (whitened**2).sum(axis=0)) @ axes.T)
        error_covariance = (axes * noise_std).T @ np.diag(variances) @ (axes * noise_std)
        is_generic = family >= prior.n_primary - 1
        truncated = is_generic * left_vectors[:, len(axes) :].T @ factor
        model_error = relative_error**2 / 4 * factor.T @ factor + truncated.T @ truncated
        for scale, weight in zip(scales[:26], weights, strict=False):  # the rest are beyond float64
            variance = scale / singular_values[0] ** 2
            noise_covariance = np.diag(noise_std**2) + variance * error_covariance
            yield weight, variance * factor.T @ factor, noise_covariance, variance * model_error


def compute_posterior(prior, scales, sensor_shapes, noise_std, frame):
    """Posterior weights, means and covariances of the modal coordinates, given the valid readings.

    The covariances include the model error: that of the mode shapes, and the truncated modes.
    """
    is_valid = ~np.isnan(frame)
    shapes = sensor_shapes[is_valid]
    log_weights = []
    means = []
    covariances = []
    for weight, covariance, noise_covariance, model_error in iter_components(
        prior, scales, sensor_shapes, noise_std
    ):
        marginal = shapes @ covariance @ shapes.T + noise_covariance[np.ix_(is_valid, is_valid)]
        gain = np.linalg.solve(marginal, shapes @ covariance).T
        misfit = frame[is_valid] @ np.linalg.solve(marginal, frame[is_valid])
        log_weights.append(np.log(weight) - (misfit + np.linalg.slogdet(marginal)[1]) / 2)
        means.append(gain @ frame[is_valid])
        covariances.append(model_error + covariance - gain @ shapes @ covariance)
    return softmax(log_weights), np.array(means), np.array(covariances)


def drop_minor_families(posterior, prior, min_weight, fallback_discount=1):
    weights = posterior[0].reshape(len(prior.families), -1)
    weights = weights * np.where(prior.families < prior.n_primary, 1, fallback_discount)[:, None]
    weights /= weights.sum()
    family_weights = np.bincount(prior.families, weights.sum(axis=1))[prior.families]
    weights = weights * (family_weights >= min(min_weight, family_weights.max()))[:, None]
    return weights.ravel() / weights.sum(), *posterior[1:]


def compute_rms_error(posterior, shapes, field):
    """The root of the expected squared error of `field` at each point."""
    weights, means, covariances = posterior
    variances = ((shapes @ covariances) * shapes).sum(axis=2)
    return np.sqrt(weights @ (variances + (means @ shapes.T - field) ** 2))


def compute_tail_probability(prior, scales, sensor_shapes, noise_std, frame, sensor):
    """The probability of a reading as far from what the other sensors predict, with no relative errors."""
    prior = replace(prior, weights=prior.weights[: len(prior.factors)], relative_errors=())
    components = list(iter_components(prior, scales, sensor_shapes, noise_std))
    others = np.where(np.arange(len(frame)) == sensor, np.nan, frame)
    weights, means, covariances = compute_posterior(prior, scales, sensor_shapes, noise_std, others)
    row = sensor_shapes[sensor]
    covariances = covariances - [component[3] for component in components]
    predictive_std = np.sqrt(covariances @ row @ row + noise_std[sensor] ** 2)
    return weights @ (2 * norm.sf(np.abs(frame[sensor] - means @ row) / predictive_std))
