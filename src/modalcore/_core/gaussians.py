"""Gaussian mixtures, fitted by scikit-learn from the caller's initial clusters."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class GaussianComponents(NamedTuple):
    """Component `k` makes `factors[k] @ (row - means[k])` standard normal. Factors are lower triangular."""

    weights: np.ndarray
    means: np.ndarray
    factors: np.ndarray


def fit_gaussians(clusters: Sequence[np.ndarray], ridge: float, max_iterations: int) -> GaussianComponents:
    """Fit all the clusters' rows, starting with a component for each. `ridge` is added to every variance.

    scikit-learn's own initialisation, K-means, runs on OpenMP, which hangs in a forked child.
    """
    rows = np.concatenate(clusters)
    weights = np.array([len(cluster) / len(rows) for cluster in clusters])
    means = np.array([cluster.mean(axis=0) for cluster in clusters])
    centred = (cluster - mean for cluster, mean in zip(clusters, means, strict=True))
    covariances = np.array([cluster.T @ cluster / len(cluster) for cluster in centred]) + ridge * np.eye(
        rows.shape[1]
    )
    factors = np.tril(np.linalg.inv(np.linalg.cholesky(covariances)))
    if len(clusters) == 1:
        return GaussianComponents(weights, means, factors)
    from sklearn import config_context
    from sklearn.mixture import GaussianMixture

    initial_values = {
        "weights_init": weights,
        "means_init": means,
        "precisions_init": factors.swapaxes(1, 2) @ factors,
    }
    with config_context(assume_finite=True, skip_parameter_validation=True):
        fitted = GaussianMixture(
            len(clusters), reg_covar=ridge, max_iter=max_iterations, **initial_values
        ).fit(rows)
    return GaussianComponents(fitted.weights_, fitted.means_, fitted.precisions_cholesky_.swapaxes(1, 2))
