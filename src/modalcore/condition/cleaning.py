"""The preparation of healthy rows: spikes, missing values and the part that the environment explains."""

import numpy as np

from modalcore.condition.moments import compute_centre_and_scale

MAD_TO_STD = 1.4826
_MIN_SPIKE_STDS = 10.0
_SPIKE_WINDOW = 5
_IMPUTATION_ITERATIONS = 12
_KNOT_COUNT = 5


def find_spikes(features: np.ndarray) -> np.ndarray:
    """Return a mask of the values that are far from their neighbours in time, such as a mistracked mode."""
    from scipy.ndimage import median_filter

    is_spike = np.zeros(features.shape, bool)
    for column, mask in zip(features.T, is_spike.T, strict=True):
        is_present = np.isfinite(column)
        values = column[is_present]
        # The upper quartile is not zero for values that are coarsely rounded.
        noise_std = np.quantile(abs(np.diff(values)), 0.75) / 1.627
        if noise_std > 0:
            deviations = values - median_filter(values, _SPIKE_WINDOW, mode="mirror")
            mask[is_present] = abs(deviations) > _MIN_SPIKE_STDS * noise_std
    return is_spike


def build_hinge_basis(environment: np.ndarray) -> np.ndarray:
    """Return standardized regressors that are piecewise linear in each environment variable."""
    if not environment.shape[1]:
        return environment
    knots = np.quantile(environment, np.arange(_KNOT_COUNT) / _KNOT_COUNT, axis=0)
    basis = np.hstack([np.maximum(environment - knot, 0) for knot in knots])
    centre, scale = compute_centre_and_scale(basis)
    return (basis - centre) / scale


def compute_residuals(environment: np.ndarray, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the standardized features less their fit to the environment, and the features' scale."""
    centre, scale = compute_centre_and_scale(features)
    residuals = (features - centre) / scale
    if environment.shape[1]:
        basis = build_hinge_basis(environment)
        residuals -= basis @ np.linalg.lstsq(basis, residuals, rcond=1e-8)[0]
    return residuals, scale


def resample_missing(features: np.ndarray, rng: np.random.Generator, default: np.ndarray) -> np.ndarray:
    """Return `features` with each NaN replaced by a random value of its column, or else by `default`."""
    filled = features.copy()
    for index in np.flatnonzero(np.isnan(features).any(axis=0)):
        is_missing = np.isnan(features[:, index])
        values = default[[index]] if is_missing.all() else features[~is_missing, index]
        filled[is_missing, index] = rng.choice(values, is_missing.sum())
    return filled


def impute_missing(environment: np.ndarray, features: np.ndarray, seed: int) -> np.ndarray:
    """Return `features` with each NaN drawn from its distribution given the rest of its row.

    Draws, unlike conditional means, preserve the covariance. This is stochastic EM with a Gibbs sampler.
    """
    is_missing = np.isnan(features)
    if not is_missing.any():
        return features
    rng = np.random.default_rng(seed)
    basis = build_hinge_basis(environment)
    centre = np.nanmean(features, axis=0)
    scale = np.nanstd(features, axis=0)
    rows = np.hstack([np.nan_to_num((features - centre) / np.where(scale > 0, scale, 1)), basis])
    row_count, column_count = rows.shape
    # The ridge keeps a short baseline from predicting its own draws exactly.
    ridge = (column_count / row_count) ** 2 * np.eye(column_count)
    for _ in range(_IMPUTATION_ITERATIONS):
        mean = rows.mean(axis=0)
        precision = np.linalg.inv((rows - mean).T @ (rows - mean) / row_count + ridge)
        for column in np.flatnonzero(is_missing.any(axis=0)):
            mask = is_missing[:, column]
            variance = 1 / precision[column, column]
            rows[mask, column] -= (rows[mask] - mean) @ precision[column] * variance
            rows[mask, column] += rng.normal(0, np.sqrt(variance), mask.sum())
    return np.where(is_missing, rows[:, : len(centre)] * scale + centre, features)
