"""The negative log-likelihood of features given their environment, under a Gaussian mixture of both."""

import math

import numpy as np

from modalcore_kernels.core.jit import inline, kernel
from modalcore_kernels.core.simd import load, splat, store

BLOCK_ROWS = 16
_MIN_LOG_RATIO = -37.0  # exp of this is below float64's resolution


@inline
def _compute_negative_log_sum_exp(log_terms: np.ndarray, row: int) -> float:
    """`-log sum_k exp(log_terms[k, row])`."""
    largest = 0
    for component in range(1, len(log_terms)):
        if log_terms[component, row] > log_terms[largest, row]:
            largest = component
    remainder = 0.0
    for component in range(len(log_terms)):
        log_ratio = log_terms[component, row] - log_terms[largest, row]
        if component != largest and log_ratio > _MIN_LOG_RATIO:
            remainder += math.exp(log_ratio)
    return -log_terms[largest, row] - (math.log(1 + remainder) if remainder else 0.0)


@inline
def _subtract_squares(
    block: np.ndarray, whitening: np.ndarray, shifts: np.ndarray, start: int, stop: int, log_terms: np.ndarray
) -> None:
    """`log_terms -= z_i^2 / 2` for `start <= i < stop`, where `z = whitening @ block - shifts`."""
    for i in range(start, stop):
        z0 = z1 = z2 = z3 = splat(-shifts[i])
        for j in range(i + 1):
            weight = whitening[i, j]
            z0 += weight * load(block, (j, 0))
            z1 += weight * load(block, (j, 4))
            z2 += weight * load(block, (j, 8))
            z3 += weight * load(block, (j, 12))
        for lane, z in ((0, z0), (4, z1), (8, z2), (12, z3)):
            store(log_terms, lane, load(log_terms, lane) - 0.5 * z * z)


@kernel
def compute_negative_log_likelihood(
    start: int,
    stop: int,
    environment: np.ndarray,
    features: np.ndarray,
    centre: np.ndarray,
    whitening: np.ndarray,
    shifts: np.ndarray,
    log_scales: np.ndarray,
    out: np.ndarray,
) -> None:
    """`out[0] = -log p(environment)` and `out[1] = -log p(features | environment)` for each row.

    `whitening` (n_components, n, n) is lower triangular over the environment and then the features, so
    its first rows whiten the environment alone and one pass gives both densities. `shifts`
    (n_components, n) holds the whitened means, and `log_scales` (n_components, 2) each component's
    constant for those two stages. Sixteen rows at a time fill four SIMD vectors.
    """
    variable_count = environment.shape[1]
    component_count = len(whitening)
    block = np.zeros((len(centre), BLOCK_ROWS))
    log_terms = np.zeros((component_count, BLOCK_ROWS))
    for block_start in range(start, stop, BLOCK_ROWS):
        row_count = min(BLOCK_ROWS, stop - block_start)
        for row in range(row_count):
            for j in range(variable_count):
                block[j, row] = environment[block_start + row, j] - centre[j]
            for j in range(features.shape[1]):
                block[variable_count + j, row] = features[block_start + row, j] - centre[variable_count + j]
        for stage in range(2):
            column_start = variable_count if stage else 0
            column_stop = len(centre) if stage else variable_count
            for k in range(component_count):
                for row in range(BLOCK_ROWS):
                    log_terms[k, row] = log_scales[k, stage] + (log_terms[k, row] if stage else 0.0)
                _subtract_squares(block, whitening[k], shifts[k], column_start, column_stop, log_terms[k])
            for row in range(row_count):
                joint = _compute_negative_log_sum_exp(log_terms, row) if column_stop else 0.0
                out[stage, block_start + row] = joint - (out[0, block_start + row] if stage else 0.0)
