"""The mean and the covariance of repeated identifications, which may be few and may lack modes."""

import numpy as np

from modalcore.modal import unit_shapes
from modalcore.risk.layout import Layout, project_out_scale

_MAX_PRIOR_DOF = 4  # the weight of the prior variance when there are no repeats
_MIN_SHRINKAGE = 0.01


def align_repeats(layout: Layout, omega: np.ndarray, shapes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return normalized measurements `(n, 1 + n_sensors, n_modes)`, NaN for missing modes, and their mean.

    A mode that was never identified has the layout's healthy values as its mean.
    """
    measurements, is_identified = layout.normalize_modes(omega, shapes)
    measurements = np.where(is_identified[:, None], measurements, 0)
    counts = is_identified.sum(axis=0)
    mean = layout.healthy.copy()
    for mode in np.flatnonzero(counts):
        repeats = measurements[:, 1:, mode]
        # The principal direction is independent of the signs, which a poor model assigns inconsistently.
        direction = np.linalg.svd(repeats, full_matrices=False)[2][0]
        direction = unit_shapes(direction[:, None], layout.healthy[1:, mode, None])[:, 0]
        repeats *= np.where(repeats @ direction < 0, -1, 1)[:, None]
        total = repeats.sum(axis=0)
        mean[1:, mode] = total * np.linalg.norm(layout.healthy[1:, mode]) / np.linalg.norm(total)
        mean[0, mode] = measurements[:, 0, mode].sum() / counts[mode]
    return np.where(is_identified[:, None], measurements, np.nan), mean


def estimate_covariance(residuals: np.ndarray, n_parameters: int, prior: Layout) -> np.ndarray:
    """Return the predictive covariance of `residuals` `(n, 1 + n_sensors, n_modes)`, NaN where missing.

    `n_parameters` were fitted to each entry. The noise of `prior` dominates only with few repeats.
    """
    n_rows, _, n_modes = residuals.shape
    counts = np.isfinite(residuals[:, 0]).sum(axis=0)
    dof = np.maximum(counts - n_parameters, 0)
    # Missing entries count as zero, which keeps the matrix positive definite. The gain restores variances.
    residuals = np.nan_to_num(residuals) * np.sqrt(n_rows / np.maximum(dof, 1)) * (dof > 0)
    # The entries of a shape are pooled. Normalization removes the noise of one of them.
    n_free = max(prior.n_sensors - 1, 1)
    sample_variance = (residuals**2).mean(axis=0)
    sample_variance[1:] = sample_variance[1:].sum(axis=0) / n_free
    variance = prior.std**2
    variance[1:] = variance[1:].mean(axis=0)
    ratios = sample_variance / variance
    variance[0] *= _estimate_variance_ratios(ratios[0], dof, 1)
    variance[1:] *= _estimate_variance_ratios(ratios[1], dof, n_free)
    standardized = (residuals / np.sqrt(np.maximum(sample_variance, 1e-12 * variance))).reshape(n_rows, -1)
    correlation = project_out_scale(standardized.T @ standardized / n_rows, prior.healthy[1:])
    std = np.sqrt(variance)
    return _shrink_correlation(correlation, standardized, n_modes, dof.max()) * np.outer(std, std)


def _estimate_variance_ratios(sample_ratios: np.ndarray, dof: np.ndarray, n_entries: int) -> np.ndarray:
    """Return each mode's predictive variance over its prior one, pooled as far as the modes agree."""
    prior_dof = _MAX_PRIOR_DOF**2 / (_MAX_PRIOR_DOF + dof)
    total_dof = prior_dof + dof
    log_ratios = np.log((prior_dof + dof * sample_ratios) / total_dof)
    sampling_variance = 2 / (total_dof * n_entries)
    between_variance = max(log_ratios.var() - sampling_variance.mean(), 0)
    pooling = sampling_variance / (sampling_variance + between_variance) * (dof > 0)
    log_mean = np.average(log_ratios + sampling_variance / 2, weights=total_dof)
    # The second factor is that of Student's t distribution.
    return np.exp(log_ratios + pooling * (log_mean - log_ratios)) * (1 + sampling_variance)


def _shrink_correlation(
    correlation: np.ndarray, standardized: np.ndarray, n_modes: int, dof: int
) -> np.ndarray:
    """Shrink toward the identity, with Ledoit-Wolf factors for frequencies, shapes and their cross terms."""
    n_rows = len(standardized)
    squares = standardized**2
    sampling_errors = (squares.T @ squares / n_rows - (standardized.T @ standardized / n_rows) ** 2) / n_rows
    squared_distances = (correlation - np.eye(len(correlation))) ** 2
    # The factors are underestimates when there are few repeats.
    min_shrinkage = max((6 / max(dof, 1)) ** 2, _MIN_SHRINKAGE)

    def compute_weight(rows: slice, columns: slice) -> float:
        shrinkage = sampling_errors[rows, columns].sum() / max(squared_distances[rows, columns].sum(), 1e-12)
        return max(1 - max(shrinkage, min_shrinkage), 0)

    frequencies = slice(n_modes)
    shapes = slice(n_modes, None)
    frequency_weight = compute_weight(frequencies, frequencies)
    shape_weight = compute_weight(shapes, shapes)
    # The bound keeps the result positive definite.
    cross_weight = min(compute_weight(frequencies, shapes), np.sqrt(frequency_weight * shape_weight))
    weights = np.full(correlation.shape, cross_weight, np.float64)
    weights[frequencies, frequencies] = frequency_weight
    weights[shapes, shapes] = shape_weight
    # An entry without scatter, such as that of a mode that was never identified, keeps its whole variance.
    is_constant = correlation.diagonal() < 1e-3
    return weights * correlation + np.diag(np.where(is_constant, 1, 1 - weights.diagonal()))
