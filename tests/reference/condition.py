"""Literal versions of the condition kernels, and simulated healthy data."""

import numpy as np
from scipy.signal import lfilter
from scipy.stats import multivariate_normal


def compute_fisher_ratio(first, second):
    return (first.mean(0) - second.mean(0)) ** 2 / (first.var(0, ddof=1) + second.var(0, ddof=1))


def run_k_medians_step(points, centres):
    """Return the labels that these centres give, and the centres that those labels give."""
    labels = np.array([np.abs(point - centres).sum(axis=1).argmin() for point in points])
    new_centres = [
        np.median(points[labels == k], axis=0) if k in labels else centres[k] for k in range(len(centres))
    ]
    return labels, np.array(new_centres)


def compute_negative_log_likelihood(rows, weights, means, covariances):
    """Return -log of the mixture's marginal density of the leading columns that `rows` holds."""
    n = rows.shape[1]
    densities = [
        weight * multivariate_normal(mean[:n], covariance[:n, :n]).pdf(rows)
        for weight, mean, covariance in zip(weights, means, covariances, strict=True)
    ]
    return -np.log(sum(densities))


def simulate_healthy_rows(rng, row_count, feature_count=4, autocorrelation=0.0, heavy_tails=False):
    """Return unit AR(1) noise with this lag-one autocorrelation."""
    burn_in = 500
    shape = (row_count + burn_in, feature_count)
    noise = rng.standard_t(4, shape) if heavy_tails else rng.normal(size=shape)
    return lfilter([np.sqrt(1 - autocorrelation**2)], [1, -autocorrelation], noise, axis=0)[burn_in:]
