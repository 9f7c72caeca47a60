"""Probabilities of failure under a lognormal load factor and a lognormal strength factor, of mean 1."""

from __future__ import annotations

import numpy as np
from scipy import special

_MAX_Z_SCORE = 8


def _compute_log_std(cov: float) -> float:
    """Return the standard deviation of the logarithm of a lognormal variable, which is never 0."""
    return max(np.sqrt(np.log1p(cov**2)), 1e-12)


def _compute_z_score(utilization: np.ndarray, log_mean: float, log_std: float) -> np.ndarray:
    """Return the standard normal quantile of a limit's probability, which is never 0: it is a divisor."""
    z_score = ((np.log(np.maximum(utilization, 1e-300)) + log_mean) / log_std).clip(-40, 40)
    return np.where(z_score == 0, 1e-100, z_score)


def compute_union_probability(
    yield_utilization: np.ndarray, buckling_utilization: np.ndarray, load_cov: float, strength_cov: float
) -> np.ndarray:
    """Return P(L yield_utilization > R or L buckling_utilization > 1) for lognormal L and R, by Owen's T."""
    load_std = _compute_log_std(load_cov)
    strength_std = _compute_log_std(strength_cov)
    combined_std = np.hypot(load_std, strength_std)
    yield_z = _compute_z_score(yield_utilization, (strength_std**2 - load_std**2) / 2, combined_std)
    buckling_z = _compute_z_score(buckling_utilization, -(load_std**2) / 2, load_std)
    yield_probability = special.ndtr(yield_z)
    buckling_probability = special.ndtr(buckling_z)
    union = (yield_probability + buckling_probability + (yield_z * buckling_z < 0)) / 2
    union += special.owens_t(yield_z, (combined_std * buckling_z / yield_z - load_std) / strength_std)
    union += special.owens_t(buckling_z, (combined_std * yield_z / buckling_z - load_std) / strength_std)
    # Far in the tails the terms cancel to rounding, and these bounds are tight.
    lower_bound = np.maximum(yield_probability, buckling_probability)
    return union.clip(lower_bound, np.minimum(yield_probability + buckling_probability, 1))


def build_strength_quadrature(load_cov: float, strength_cov: float) -> tuple[np.ndarray, np.ndarray]:
    """Return ascending strength factors and their probabilities, spaced to resolve the load's scatter."""
    strength_std = _compute_log_std(strength_cov)
    n_points = int(np.clip(8 * _MAX_Z_SCORE * strength_std / _compute_log_std(load_cov), 257, 4097))
    z_scores = np.linspace(-_MAX_Z_SCORE, _MAX_Z_SCORE, n_points)
    weights = np.exp(-(z_scores**2) / 2)
    return np.exp(strength_std * z_scores - strength_std**2 / 2), weights / weights.sum()


def compute_exceedance_probability(capacities: np.ndarray, load_cov: float) -> np.ndarray:
    """Return the probability that the load factor exceeds each of the positive `capacities`."""
    load_std = _compute_log_std(load_cov)
    return special.ndtr(-np.log(capacities) / load_std - load_std / 2)
