"""Gaussian mixtures whose components share one covariance, in the likelihood kernels' memory layout."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from modalcore._core.blocks import allocate_aligned
from modalcore._core.threads import run_ranges
from modalcore.errors import InputError
from modalcore.risk.layout import Layout
from modalcore_kernels.risk.likelihood import (
    MAX_RADIUS,
    SHELL_SIZE,
    MixtureShells,
    accumulate_posterior,
    compute_log_likelihood_ratio,
    compute_neighbor_distances,
)

_LOG_CUTOFF = 12
_MIN_VALUE_RATIO = 1e-9


@dataclass(frozen=True)
class Whitening:
    """The affine map from selected columns of a row to independent standard normals."""

    columns: np.ndarray
    center: np.ndarray
    scale: np.ndarray
    decorrelation: np.ndarray  # lower triangular, or (0, 0) for uncorrelated noise

    @classmethod
    def from_layout(
        cls, layout: Layout, mode_mask: np.ndarray, sensor_mask: np.ndarray | bool = True
    ) -> Self:
        """Return the whitening of the masked modes and sensors, centered on the healthy state."""
        columns = layout.find_informative_columns(mode_mask, sensor_mask)
        decorrelation = np.empty((0, 0))
        if layout.correlation is not None:
            factor = np.linalg.cholesky(layout.correlation[np.ix_(columns, columns)])
            decorrelation = np.tril(np.linalg.inv(factor))
        return cls(columns, layout.healthy.ravel()[columns], 1 / layout.std.ravel()[columns], decorrelation)

    @classmethod
    def from_std(cls, n_dims: int, std: float) -> Self:
        """Return the isotropic whitening centered on the origin."""
        columns = np.arange(n_dims, dtype=np.int64)
        return cls(columns, np.zeros(n_dims), np.full(n_dims, 1 / std), np.empty((0, 0)))

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        points = _flatten_rows(rows).take(self.columns, axis=1)
        points -= self.center
        points *= self.scale
        return points @ self.decorrelation.T if self.decorrelation.size else points


class Mixture:
    """Components with the given means and weights, each with a value to average over the posterior."""

    def __init__(
        self, whitening: Whitening, means: np.ndarray, weights: np.ndarray, values: np.ndarray | float = 0.0
    ) -> None:
        points = whitening(means)
        if not np.abs(points).sum(axis=1).max() < MAX_RADIUS:
            raise InputError(
                f"the noise is too small: the means span over {MAX_RADIUS:g} standard deviations"
            )
        points = points.astype(np.float32)
        n_components, n_dims = points.shape
        radii = np.sqrt(np.einsum("kd,kd->k", points, points, dtype=np.float64))
        # The last shell is padded with zero-weight copies of the farthest component.
        n_shells = math.ceil(n_components / SHELL_SIZE)
        order = np.argsort(radii).take(np.arange(n_shells * SHELL_SIZE), mode="clip")
        intercepts = (np.log(weights) - radii**2 / 2)[order]
        intercepts[n_components:] = -np.inf
        coefficients = allocate_aligned((n_shells, 1 + n_dims, SHELL_SIZE), np.float32)
        coefficients[:, 0] = intercepts.reshape(-1, SHELL_SIZE)
        coefficients[:, 1:] = points[order].reshape(n_shells, SHELL_SIZE, -1).transpose(0, 2, 1)
        # An improbable component still affects the mean if its value is far above the others.
        value_ratio = max(np.min(values) / np.max(values), _MIN_VALUE_RATIO) if np.max(values) > 0 else 1
        self._shells = MixtureShells(
            columns=whitening.columns,
            center=whitening.center,
            scale=whitening.scale,
            decorrelation=whitening.decorrelation,
            coefficients=coefficients,
            values=np.broadcast_to(values, radii.shape)[order].astype(np.float32),
            min_radii=radii[order[::SHELL_SIZE]],
            max_radii=radii[order[SHELL_SIZE - 1 :: SHELL_SIZE]],
            log_cutoff=_LOG_CUTOFF - math.log(value_ratio),
        )
        self._order = order
        self._row_ns = 50 + coefficients.size / 100

    def compute_log_ratio(
        self, rows: np.ndarray, early_exit_score: float = math.inf
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's log likelihood ratio against the center, and the posterior mean of the values.

        A ratio above `early_exit_score` may be a lower bound, and its mean is then any one of the values.
        """
        log_ratio, mean_value = np.empty((2, len(rows)))
        arguments = (_flatten_rows(rows), self._shells, early_exit_score, log_ratio, mean_value)
        run_ranges(compute_log_likelihood_ratio, len(rows), *arguments, item_ns=self._row_ns)
        return log_ratio, mean_value

    def accumulate_posterior(
        self, rows: np.ndarray, columns: np.ndarray, contributions: np.ndarray, n_sums: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the log likelihood ratios, posterior means `(n, n_sums)` and squared residuals.

        The means are those of sparse vectors: component k has `contributions[k]` at `columns[k]`.
        """
        log_ratio, squared_residual = np.empty((2, len(rows)))
        sums = np.zeros((len(rows), n_sums))
        inputs = (_flatten_rows(rows), self._shells, self._order, columns, contributions)
        outputs = (log_ratio, sums, squared_residual)
        run_ranges(accumulate_posterior, len(rows), *inputs, *outputs, item_ns=4 * self._row_ns)
        return outputs

    def compute_neighbor_distances(self, rows: np.ndarray, n_neighbors: int) -> np.ndarray:
        """Return each row's squared, whitened distance to its k-th nearest mean. All weights must be 1."""
        squared_distances = np.empty(len(rows))
        arguments = (_flatten_rows(rows), self._shells, n_neighbors, squared_distances)
        run_ranges(compute_neighbor_distances, len(rows), *arguments, item_ns=self._row_ns)
        return squared_distances


def _flatten_rows(rows: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(rows).reshape(len(rows), math.prod(rows.shape[1:]))
