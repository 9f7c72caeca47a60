"""The posterior mean of a frame under the mixture that `evidence` describes.

All variants and scales of a family share its few field rows, so a frame costs about as much as one
fixed linear operator.
"""

import numpy as np

from modalcore_kernels.core.jit import inline, kernel
from modalcore_kernels.core.simd import WIDTH, any_lane, load, splat, sum_lanes
from modalcore_kernels.reconstruction.evidence import (
    READINGS,
    ROTATED,
    FrameState,
    MixtureTables,
    Scratch,
    standardize_residual,
)
from modalcore_kernels.reconstruction.faults import screen_frame

# A direction with a lower signal-to-noise power ratio moves the mean by under 5% of its standard error.
_MIN_DIRECTION_SNR = 0.05**2
# The error bars allow for unfamiliar loads. The mean follows them only on ten times the evidence,
# since that costs accuracy on familiar frames where the sensors can hardly tell them apart.
FALLBACK_DISCOUNT = 0.1


@inline
def summarize_variant(
    mixture: MixtureTables, scratch: Scratch, variant: int, state: FrameState
) -> tuple[float, int]:
    """Return a variant's weighted sum of scales, and its number of directions above the noise."""
    scale_lanes = splat(0.0)
    for scale in range(state.first_scale, state.stop_scale, WIDTH):
        scale_lanes += load(scratch.weights, (variant, scale)) * load(mixture.scales, scale)
    scale_sum = sum_lanes(scale_lanes)
    family = np.uint64(mixture.families[variant])
    threshold = _MIN_DIRECTION_SNR * scratch.variant_weights[variant]
    n_used = 0
    for i in range(mixture.singular_values.shape[1]):
        n_used += mixture.singular_values[family, i] ** 2 * scale_sum > threshold
    return scale_sum, n_used


@inline
def _get_discount(mixture: MixtureTables, family: int) -> float:
    return 1.0 if family < mixture.n_primary else FALLBACK_DISCOUNT


@inline
def _average_components(
    mixture: MixtureTables, scratch: Scratch, state: FrameState, mean: np.ndarray
) -> None:
    n_missing = state.n_missing
    is_empty = n_missing == len(scratch.missing)
    for index in range(len(mean)):
        mean[index] = np.nan if is_empty else 0.0
    if is_empty:
        return
    max_weight = 0.0
    total_weight = 0.0
    for family in range(len(scratch.family_weights)):
        weight = scratch.family_weights[family] * _get_discount(mixture, family)
        max_weight = max(max_weight, weight)
        total_weight += weight
    min_weight = min(max_weight, mixture.min_family_weight * total_weight)
    retained_weight = 0.0
    for family in range(len(scratch.family_weights)):
        weight = scratch.family_weights[family] * _get_discount(mixture, family)
        retained_weight += weight if weight >= min_weight else 0.0
    n_observed = mixture.singular_values.shape[1]
    for variant in range(state.n_variants):
        family = mixture.families[variant]
        discount = _get_discount(mixture, family)
        if not scratch.variant_weights[variant] or scratch.family_weights[family] * discount < min_weight:
            continue
        n_used = summarize_variant(mixture, scratch, variant, state)[1]
        for scale in range(state.first_scale, state.stop_scale, WIDTH):
            gain = load(scratch.weights, (variant, scale)) * load(mixture.scales, scale)
            if any_lane(gain > 0.0):
                gain *= discount * state.frame_scale / retained_weight
                standardize_residual(mixture, scratch, variant, scale, n_missing)
                for i in range(n_used):
                    residual = load(scratch.workspace, (n_missing, i, 0))
                    projection = load(mixture.inverse_std, (variant, i, scale)) * residual
                    weighted_sum = sum_lanes(gain * projection)
                    singular_value = mixture.singular_values[np.uint64(family), i]
                    mean[np.uint64(family * n_observed + i)] += singular_value * weighted_sum


@inline
def compute_posterior_mean(
    mixture: MixtureTables, scratch: Scratch, frame: np.ndarray, n_rotated: int, mean: np.ndarray
) -> FrameState:
    """mean (n_families * n_observed,) = the coefficients in the families' bases; NaN with no readings.

    `scratch` keeps the weights and the screened frame. `n_rotated` is as for `weigh_frame`.
    """
    state = screen_frame(mixture, scratch, frame, n_rotated)
    _average_components(mixture, scratch, state, mean)
    return state


@kernel
def compute_mean_batch(
    mixture: MixtureTables,
    scratch: Scratch,
    frames: np.ndarray,
    rotated: np.ndarray,
    means: np.ndarray,
    weights: np.ndarray,
    dropped: np.ndarray,
) -> None:
    """means (n, n_terms) = the posterior mean of each of frames (n, n_sensors).

    `rotated` (n, n_primary * n_sensors) is precomputed by BLAS for many sensors, and otherwise (n, 0).
    Unless they are empty, `weights` (n, n_variants, n_scales), which must hold zeros, receives the
    posterior of the components, and `dropped` (n, n_sensors) whether each reading is dropped as faulty.
    """
    n_rotated = rotated.shape[1] // frames.shape[1]
    for row in range(len(frames)):
        for i in range(rotated.shape[1]):
            scratch.vectors[ROTATED, i] = rotated[row, i]
        state = compute_posterior_mean(mixture, scratch, frames[row], n_rotated, means[row])
        for sensor in range(dropped.shape[1]):
            is_missing = np.isnan(frames[row, sensor])
            dropped[row, sensor] = np.isnan(scratch.vectors[READINGS, sensor]) and not is_missing
        for variant in range(weights.shape[1]):
            stop_scale = state.stop_scale if scratch.variant_weights[variant] else 0
            for scale in range(state.first_scale, stop_scale):
                weights[row, variant, scale] = scratch.weights[variant, scale]
