"""The variation that slow processes add after the end of a baseline.

A baseline that is not much longer than its features' memory shows only a part of their range, and held-out
blocks of it cannot reveal the rest. Its spectrum can: each direction in feature space is modelled as an AR(1)
process plus white noise, whose cosine transform has nearly independent coefficients.
"""

import numpy as np
from scipy.fft import dct
from scipy.linalg import eigh
from scipy.special import chdtri

_MAX_MEMORY = 150  # the longest correlation time that is covered, in rows
_MEMORY_COUNT = 16
_SLOW_FRACTIONS = np.array([0.001, 0.01, 0.03, 0.1, 0.3, 0.5, 0.7, 0.9, 0.97, 0.99, 0.997, 1])[:, None]
_BAND_COUNT = 40
_SHARED_MEMORY_PROBABILITY = 0.8
_POSTERIOR_QUANTILE = 0.9
_MAX_RANK_DEFICIT_FACTOR = 9.0  # set on simulated AR(1) series
_MIN_TRIMMED_ROWS_PER_FEATURE = 100


def estimate_drift_covariance(residuals: np.ndarray) -> np.ndarray:
    """Return the covariance that future rows have beyond that of `residuals` (n_rows, n_features).

    The rows are in time order, and the columns are standardized.
    """
    coefficients = dct(_trim_episodes(residuals), axis=0, norm="ortho")[1:]
    band_starts = np.unique(np.geomspace(1, len(coefficients), _BAND_COUNT, endpoint=False).astype(int)) - 1
    directions, loadings = _find_slow_directions(coefficients, band_starts)
    return (loadings * _estimate_unseen_variances(coefficients @ directions, band_starts)) @ loadings.T


def _trim_episodes(residuals: np.ndarray) -> np.ndarray:
    """Remove the rows far from the central 75%. An episode such as a frost is a regime, and not drift."""
    row_count, feature_count = residuals.shape
    if row_count < _MIN_TRIMMED_ROWS_PER_FEATURE * feature_count:
        return residuals
    distances = np.square(residuals - np.median(residuals, axis=0)).sum(axis=1)
    for _ in range(6):
        is_central = distances <= np.quantile(distances, 0.75)
        centred = residuals - residuals[is_central].mean(axis=0)
        precision = np.linalg.pinv(centred[is_central].T @ centred[is_central], hermitian=True)
        distances = ((centred @ precision) * centred).sum(axis=1)
    limit = np.median(distances) * chdtri(feature_count, 1e-3) / chdtri(feature_count, 0.5)
    return residuals[distances <= limit]


def _find_slow_directions(coefficients: np.ndarray, band_starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return directions that are uncorrelated at low and at high frequencies, and the inverse transform."""
    feature_count = coefficients.shape[1]
    low, high = np.split(coefficients, [len(coefficients) // 3])
    noise = high.T @ high / len(high)
    shrinkage = min(feature_count / len(high), 1.0)
    noise = (1 - shrinkage) * noise + np.diag(shrinkage * np.diag(noise) + 1e-12)
    powers = (np.linalg.solve(noise, coefficients.T).T * coefficients).mean(axis=1)
    counts = np.diff(band_starts, append=len(coefficients))
    powers = np.maximum(np.repeat(np.add.reduceat(powers, band_starts) / counts, counts), 1)[: len(low)]
    # Without these weights the few lowest coefficients would decide, and hide their power from the rest.
    weights = np.square(1 - 1 / powers) / powers
    _, directions = eigh((low.T * weights) @ low, noise)
    return directions, noise @ directions


def _estimate_unseen_variances(coefficients: np.ndarray, band_starts: np.ndarray) -> np.ndarray:
    """Return an upper posterior quantile of each column's unseen variance.

    The posterior is over a grid of (memory, slow fraction), with axes (memory, fraction, column).
    """
    row_count = len(coefficients) + 1
    counts = np.diff(band_starts, append=len(coefficients))
    band_powers = np.add.reduceat(np.square(coefficients), band_starts)
    angles = np.pi * (band_starts + (counts + 1) / 2) / row_count
    memories = np.geomspace(1, _MAX_MEMORY, _MEMORY_COUNT)[:, None, None]
    lag_one = np.exp(-1 / memories)
    slow_spectra = (1 - lag_one**2) / (1 + lag_one**2 - 2 * lag_one * np.cos(angles))
    spectra = _SLOW_FRACTIONS * slow_spectra + 1 - _SLOW_FRACTIONS
    variances = (1 / spectra) @ band_powers / counts.sum() + 1e-300
    log_likelihood = -0.5 * (counts.sum() * np.log(variances) + (np.log(spectra) @ counts)[..., None])
    posterior = _pool_memories(np.exp(log_likelihood - log_likelihood.max(axis=(0, 1))))
    spans = row_count / memories
    # The baseline's mean absorbs this fraction of the variance, and is in error by as much.
    absorbed = _SLOW_FRACTIONS * 2 * (spans - 1 + np.exp(-spans)) / spans**2
    # With more slow directions than independent spans of time, the baseline's covariance also loses rank.
    deficit = (posterior * absorbed).sum()
    factor = 2 + _MAX_RANK_DEFICIT_FACTOR * deficit / (2 + deficit)
    factor *= 1 + 2 * coefficients.shape[1] / row_count  # the directions are estimated too
    unseen = (factor * absorbed * variances).reshape(-1, coefficients.shape[1])
    order = np.argsort(unseen, axis=0)
    cumulative = np.take_along_axis(posterior.reshape(unseen.shape), order, axis=0).cumsum(axis=0)
    ranks = (cumulative < _POSTERIOR_QUANTILE).sum(axis=0)
    return np.take_along_axis(unseen, order, axis=0)[ranks, np.arange(len(ranks))]


def _pool_memories(likelihood: np.ndarray) -> np.ndarray:
    """Return the posterior under a prior in which most columns share one memory."""

    def mix_with_uniform(weights: np.ndarray) -> np.ndarray:
        shared = _SHARED_MEMORY_PROBABILITY * weights / weights.sum(axis=0)
        return shared + (1 - _SHARED_MEMORY_PROBABILITY) / len(weights)

    log_evidence = np.log(mix_with_uniform(likelihood.sum(axis=1)))
    from_other_columns = log_evidence.sum(axis=1, keepdims=True) - log_evidence
    prior = mix_with_uniform(np.exp(from_other_columns - from_other_columns.max(axis=0)))
    posterior = likelihood * prior[:, None]
    return posterior / posterior.sum(axis=(0, 1))
