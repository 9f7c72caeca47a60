"""A Gaussian mixture of environment and features, and its conditional likelihood."""

import functools
import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from modalcore._core.gaussians import GaussianComponents
from modalcore._core.storage import State
from modalcore._core.threads import run_ranges
from modalcore._core.validation import copy_float_array
from modalcore.condition.clustering import k_medians
from modalcore.condition.moments import compute_centre_and_scale
from modalcore_kernels.condition.mixture import BLOCK_ROWS, compute_negative_log_likelihood

_MAX_FITTED_ROWS = 10_000
_MAX_ITERATIONS = 100
_TOLERANCE = 3e-4  # in mean log-likelihood
_POOLED_COVARIANCE_WEIGHT = 0.03  # as a fraction of all rows
_SAMPLE_COUNT = 4096
_MATCHED_QUANTILES = (0.001, 0.1, 0.5, 0.75, 0.9, 0.97, 0.99)


@dataclass(frozen=True, eq=False)
class Mixture:
    """The arrays of the likelihood kernel. Densities are of standardized values, so they have no units."""

    centre: np.ndarray
    whitening: np.ndarray
    shifts: np.ndarray
    log_scales: np.ndarray

    @classmethod
    def fit(
        cls,
        rows: np.ndarray,
        variable_count: int,
        component_count: int,
        ridge: float,
        seed: int,
        drift_covariance: np.ndarray | float = 0.0,
    ) -> Self:
        """Fit rows whose first `variable_count` columns are the environment.

        `ridge` is added to each component's variances, as a fraction of the overall variance.
        `drift_covariance` is added to the covariance of each component's features, in their units.
        """
        if len(rows) > _MAX_FITTED_ROWS:
            rows = rows[np.random.default_rng(seed).choice(len(rows), _MAX_FITTED_ROWS, replace=False)]
        centre, scale = compute_centre_and_scale(rows)
        standardized = (rows - centre) / scale
        weights, means, covariances = _fit_components(
            standardized, variable_count, component_count, ridge, seed
        )
        feature_scale = scale[variable_count:]
        covariances[:, variable_count:, variable_count:] += (
            drift_covariance / feature_scale / feature_scale[:, None]
        )
        components = GaussianComponents(weights, means, _compute_whitening(covariances))
        return cls._from_components(components, variable_count, centre, scale)

    @classmethod
    def _from_components(
        cls, components: GaussianComponents, variable_count: int, centre: np.ndarray, scale: np.ndarray
    ) -> Self:
        weights, means, factors = components
        log_diagonals = np.log(np.diagonal(factors, axis1=1, axis2=2) / np.sqrt(2 * np.pi))
        environment_log_scales = np.log(weights) + log_diagonals[:, :variable_count].sum(axis=1)
        feature_log_scales = log_diagonals[:, variable_count:].sum(axis=1)
        return cls(
            centre=centre,
            whitening=np.ascontiguousarray(factors / scale),
            shifts=np.einsum("kij,kj->ki", factors, means),
            log_scales=np.stack([environment_log_scales, feature_log_scales], axis=1),
        )

    def compute_negative_log_likelihood(self, environment: np.ndarray, features: np.ndarray) -> np.ndarray:
        """Return `-log p(environment)` and `-log p(features | environment)`, shape (2, n_rows)."""
        out = np.empty((2, len(features)))
        arguments = (environment, features, self.centre, self.whitening, self.shifts, self.log_scales, out)
        row_ns = 10 * len(self.whitening) + self.whitening.size / 20
        run_ranges(
            compute_negative_log_likelihood, len(features), *arguments, item_ns=row_ns, multiple=BLOCK_ROWS
        )
        return out

    def score_incomplete_rows(
        self, rows: np.ndarray, variable_count: int, noise_covariance: np.ndarray | float = 0.0
    ) -> np.ndarray:
        """Score rows of environment and features that hold NaN, on the scale of complete rows.

        A row is scored under the marginal mixture of its present columns. That score is replaced by the
        complete score of equal rank, so that one threshold gives one rate of false alarms. A row without
        any feature has the score NaN. `noise_covariance` is that of the features' additional noise.
        """
        scores = np.full(len(rows), np.nan)
        weights, means, roots = self._recover_components(variable_count)
        covariances = roots @ roots.swapaxes(1, 2)
        covariances[:, variable_count:, variable_count:] += noise_covariance
        complete_quantiles = np.quantile(self._score_samples(variable_count), _MATCHED_QUANTILES)
        patterns, pattern_indices = np.unique(~np.isnan(rows), axis=0, return_inverse=True)
        pattern_indices = pattern_indices.ravel()
        pattern_rows = np.split(np.argsort(pattern_indices), np.bincount(pattern_indices).cumsum()[:-1])
        for is_present, indices in zip(patterns, pattern_rows, strict=True):
            if not is_present[variable_count:].any():
                continue
            present_count = int(is_present[:variable_count].sum())
            factors = _compute_whitening(covariances[:, is_present][:, :, is_present])
            components = GaussianComponents(weights, means[:, is_present], factors)
            marginal = self._from_components(components, present_count, self.centre[is_present], np.ones(1))
            quantiles = np.quantile(marginal._score_samples(present_count), _MATCHED_QUANTILES)
            marginal_scores = marginal._score_rows(rows[indices][:, is_present], present_count)
            excesses = np.maximum(np.nan_to_num(marginal_scores, nan=np.inf) - quantiles[-1], 0)
            scores[indices] = np.interp(
                np.fmin(marginal_scores, quantiles[-1]), quantiles, complete_quantiles
            )
            scores[indices] += excesses
        return scores

    def compute_score_quantile(self, variable_count: int, rate: float) -> float:
        """Return the score that the mixture's own rows exceed at `rate`, along an exponential tail."""
        scores = self._score_samples(variable_count)
        sampled_rate = max(rate, 0.01)
        quantile = np.quantile(scores, 1 - sampled_rate)
        return float(
            quantile + (scores[scores >= quantile] - quantile).mean() * math.log(sampled_rate / rate)
        )

    def _score_rows(self, rows: np.ndarray, variable_count: int) -> np.ndarray:
        environment, features = map(np.ascontiguousarray, np.hsplit(rows, [variable_count]))
        return self.compute_negative_log_likelihood(environment, features)[1]

    def _recover_components(self, variable_count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the weights, the means less `centre`, and the covariances' Cholesky factors."""
        roots = np.linalg.inv(self.whitening)
        log_diagonals = np.log(np.diagonal(self.whitening, axis1=1, axis2=2)[:, :variable_count])
        log_weights = self.log_scales[:, 0] - log_diagonals.sum(axis=1)
        weights = np.exp(log_weights - log_weights.max())
        return weights / weights.sum(), np.einsum("kij,kj->ki", roots, self.shifts), roots

    def _score_samples(self, variable_count: int) -> np.ndarray:
        """Return the scores of rows drawn from the mixture, which are the same on every call."""
        weights, means, roots = self._recover_components(variable_count)
        stops = np.rint(weights.cumsum()[:-1] * _SAMPLE_COUNT).astype(int)
        parts = zip(np.split(_get_normal_samples(len(self.centre)), stops), means, roots, strict=True)
        samples = np.vstack([normal @ root.T + mean for normal, mean, root in parts]) + self.centre
        return self._score_rows(samples, variable_count)

    def get_state(self) -> State:
        """Return the arrays under their stored keys."""
        return {
            "centre": self.centre,
            "whitening": self.whitening,
            "shifts": self.shifts,
            "log_scales": self.log_scales,
        }

    @classmethod
    def from_state(cls, state: State, column_count: int) -> Self:
        """Rebuild a mixture from untrusted arrays."""
        component_count = len(state["whitening"]) or 1
        return cls(
            copy_float_array("centre", state["centre"], (column_count,)),
            copy_float_array("whitening", state["whitening"], (component_count, column_count, column_count)),
            copy_float_array("shifts", state["shifts"], (component_count, column_count)),
            copy_float_array("log_scales", state["log_scales"], (component_count, 2)),
        )


@functools.lru_cache(maxsize=32)
def _get_normal_samples(column_count: int) -> np.ndarray:
    # RandomState's stream is fixed across NumPy versions, so saved models keep their scores.
    return np.random.RandomState(0).standard_normal((_SAMPLE_COUNT, column_count))


def _compute_whitening(covariances: np.ndarray) -> np.ndarray:
    return np.tril(np.linalg.inv(np.linalg.cholesky(covariances)))


def _fit_components(
    rows: np.ndarray, variable_count: int, component_count: int, ridge: float, seed: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the weights, means and covariances that EM reaches from k-medians clusters.

    Each component's covariance of the features given the environment is shrunk towards the pooled one.
    Otherwise one broad component absorbs the outliers of every regime, and its tails cover damage too.
    """
    row_count, column_count = rows.shape
    diagonal = ridge * np.eye(column_count)
    if component_count == 1:
        return np.ones(1), np.zeros((1, column_count)), (rows.T @ rows / row_count + diagonal)[None]
    labels = k_medians(rows, component_count, n_starts=3, max_iterations=10, seed=seed).labels
    responsibilities = (np.unique(labels)[:, None] == labels).astype(float)
    columns = np.ascontiguousarray(rows.T)
    previous_log_likelihood = -math.inf
    for _ in range(_MAX_ITERATIONS):
        counts = responsibilities.sum(axis=1) + 1e-9
        weights = counts / row_count
        means = responsibilities @ rows / counts[:, None]
        centred = columns - means[:, :, None]
        covariances = (centred * responsibilities[:, None]) @ centred.swapaxes(1, 2)
        covariances = covariances / counts[:, None, None] + diagonal
        roots = np.linalg.cholesky(covariances)[:, variable_count:, variable_count:]
        conditional = roots @ roots.swapaxes(1, 2)
        shrinkage = _POOLED_COVARIANCE_WEIGHT / (_POOLED_COVARIANCE_WEIGHT + weights[:, None, None])
        pooled = np.tensordot(weights, conditional, 1)
        covariances[:, variable_count:, variable_count:] += shrinkage * (pooled - conditional)

        factors = _compute_whitening(covariances)
        whitened = factors @ centred
        log_scales = np.log(weights) + np.log(np.diagonal(factors, axis1=1, axis2=2)).sum(axis=1)
        log_terms = log_scales[:, None] - 0.5 * np.einsum("kin,kin->kn", whitened, whitened)
        largest = log_terms.max(axis=0)
        responsibilities = np.exp(np.maximum(log_terms - largest, -60))
        totals = responsibilities.sum(axis=0)
        responsibilities /= totals
        log_likelihood = (largest + np.log(totals)).mean()
        if log_likelihood - previous_log_likelihood < _TOLERANCE:
            break
        previous_log_likelihood = log_likelihood
    return weights, means, covariances
