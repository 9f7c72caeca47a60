"""The evidence of a frame under each component of a mixture of Gaussian priors.

A *family* is a covariance of the modal coordinates, a *variant* is a family with a relative error of
the readings, and a *component* is a variant at one scale. Variant k < n_families is family k with no
such error. In a family's own basis, the whitened readings are independent under every variant and
scale, so a component's evidence is one short sum.
"""

from typing import Any, NamedTuple, cast

import numpy as np

from modalcore_kernels.core.jit import inline, subroutine
from modalcore_kernels.core.simd import (
    WIDTH,
    any_lane,
    exp_lanes,
    get_lane,
    load,
    maximum,
    pack_lanes,
    splat,
    sqrt,
    store,
    sum_lanes,
    where,
)
from modalcore_kernels.linalg.gram_schmidt import dot_columns, orthogonalise_column, scale_column

MAX_SNR = 1e8  # upper bound on the ratio of the largest reading to the noise
MIN_LOG_WEIGHT = -9.0
PANEL_SIZE = 4 * WIDTH
ZERO = cast("int", np.int64(0))  # a literal argument would make Numba compile the callee a second time
# The scale window starts this many scales below the whitened frame's squared norm.
WINDOW_OFFSET = 6
# With more sensors, rotations dominate the cost, so fallback variants are evaluated only on demand.
MAX_EAGER_SENSORS = 16


class MixtureTables(NamedTuple):
    inverse_noise: np.ndarray  # (n_sensors,)
    rotation: np.ndarray  # (n_families, n_sensors, n_sensors): whitened readings to the family's basis
    rotation_panels: np.ndarray  # (n_panels, n_sensors, PANEL_SIZE): the rows of `rotation`, transposed
    singular_values: np.ndarray  # (n_families, n_observed), n_observed = min(n_sensors, n_modes)
    scales: np.ndarray  # (n_scales,) variances a factor e apart, a multiple of PANEL_SIZE of them
    families: np.ndarray  # (n_variants,) int64
    inverse_std: np.ndarray  # (n_variants, n_sensors, n_scales) of the rotated readings
    log_prior: np.ndarray  # (n_variants, n_scales): log weight, plus the sum of log inverse_std
    n_primary: int  # the leading variants that describe familiar frames; the rest are fallbacks
    n_window_scales: int  # the number of scales that a frame evaluates, a multiple of PANEL_SIZE
    min_family_weight: float  # the mean omits a family with less weight, which skips its basis rows
    max_dropped: int  # the number of readings of a frame that may be dropped as faulty


class Scratch(NamedTuple):
    vectors: np.ndarray  # (5, n_panels * PANEL_SIZE), with the rows named below
    missing: np.ndarray  # (n_sensors,) int64
    workspace: np.ndarray  # (n_sensors + 1, n_sensors, 4)
    misfit: np.ndarray  # (n_variants, n_scales)
    weights: np.ndarray  # (n_variants, n_scales), valid only for variants of non-zero weight
    variant_weights: np.ndarray  # (n_variants,)
    family_weights: np.ndarray  # (n_families,)


# Rows of `Scratch.vectors`. READINGS is the frame with NaN for dropped readings.
READINGS, WHITENED, ROTATED, CORRELATIONS, PRECISIONS = range(5)


class FrameState(NamedTuple):
    """What `Scratch` was computed for."""

    n_missing: int
    first_scale: int
    stop_scale: int
    n_variants: int
    frame_scale: float  # the whitened readings were divided by this, to keep them below MAX_SNR


@inline
def load_frame(scratch: Scratch, frame: np.ndarray) -> None:
    """Copy a frame to the scratch arrays, where faulty readings can be replaced."""
    for sensor in range(len(frame)):
        scratch.vectors[READINGS, sensor] = frame[sensor]


@inline
def whiten_frame(mixture: MixtureTables, scratch: Scratch) -> FrameState:
    """Divide the loaded frame by the noise, and select the window of scales that can explain it."""
    vectors = scratch.vectors
    n_sensors = len(scratch.missing)
    n_missing = 0
    max_magnitude = 0.0
    for sensor in range(n_sensors):
        value = vectors[READINGS, sensor] * mixture.inverse_noise[sensor]
        if value != value:
            value = 0.0
            scratch.missing[n_missing] = sensor
            n_missing += 1
        vectors[WHITENED, sensor] = value
        max_magnitude = max(max_magnitude, abs(value))
    if max_magnitude == np.inf:
        raise OverflowError
    frame_scale = max(1.0, max_magnitude * (1 / MAX_SNR))
    squared_norm = 0.0
    for sensor in range(n_sensors):
        vectors[WHITENED, sensor] *= 1 / frame_scale
        squared_norm += vectors[WHITENED, sensor] ** 2
    first_scale = int(np.log(max(squared_norm / mixture.scales[WINDOW_OFFSET], 1.0)))
    first_scale = min(first_scale, len(mixture.scales) - mixture.n_window_scales)
    stop_scale = first_scale + mixture.n_window_scales
    return FrameState(n_missing, first_scale, stop_scale, len(mixture.families), frame_scale)


@inline
def rotate_frame(mixture: MixtureTables, scratch: Scratch, first_family: int, stop_family: int) -> None:
    """Rotate the whitened frame into the bases of a range of families, sixteen rows at a time."""
    n_sensors = len(scratch.missing)
    panels = mixture.rotation_panels
    stop_panel = (stop_family * n_sensors + PANEL_SIZE - 1) // PANEL_SIZE
    for panel in range(first_family * n_sensors // PANEL_SIZE, stop_panel * (stop_family > first_family)):
        a = b = c = d = splat(0.0)
        for sensor in range(n_sensors):
            value = scratch.vectors[WHITENED, sensor]
            a += value * load(panels, (panel, sensor, 0))
            b += value * load(panels, (panel, sensor, 4))
            c += value * load(panels, (panel, sensor, 8))
            d += value * load(panels, (panel, sensor, 12))
        for part, lanes in enumerate((a, b, c, d)):
            store(scratch.vectors, (ROTATED, panel * PANEL_SIZE + WIDTH * part), lanes)


@subroutine
def _marginalize_missing(
    rotation: np.ndarray,
    inverse_std: np.ndarray,
    missing: np.ndarray,
    workspace: np.ndarray,
    indices: tuple[int, int, int],
    n_missing: int,
) -> tuple[Any, Any]:
    family, variant, scale = indices
    n_sensors = len(missing)
    volume = splat(1.0)
    log_volume = splat(0.0)
    for j in range(n_missing):
        for i in range(n_sensors):
            entry = rotation[family, i, missing[j]]
            store(workspace, (j, i, 0), entry * load(inverse_std, (variant, i, scale)))
        orthogonalise_column(workspace, j, n_sensors, False)
        norm = sqrt(dot_columns(workspace, j, j, 0, n_sensors))
        scale_column(workspace, j, 0, n_sensors, 1.0 / norm)
        volume *= norm
        if j % 16 == 15 or j == n_missing - 1:  # sixteen norms cannot underflow
            log_volume += pack_lanes(
                np.log(get_lane(volume, 0)),
                np.log(get_lane(volume, 1)),
                np.log(get_lane(volume, 2)),
                np.log(get_lane(volume, 3)),
            )
            volume = splat(1.0)
    orthogonalise_column(workspace, n_missing, n_sensors, False)
    return dot_columns(workspace, n_missing, n_missing, 0, n_sensors), log_volume


@inline
def standardize_residual(
    mixture: MixtureTables, scratch: Scratch, variant: int, scale: int, n_missing: int
) -> tuple[Any, Any]:
    """Write the frame's standardised residual at four scales to scratch.workspace[n_missing].

    Missing reading j is marginalised by projecting its direction, scratch.workspace[j], out of the
    residual. Returns the remaining misfit and the log volume of those directions.
    """
    n_sensors = len(scratch.missing)
    family = mixture.families[variant]
    for i in range(n_sensors):
        value = scratch.vectors[ROTATED, np.uint64(family * n_sensors + i)]
        store(scratch.workspace, (n_missing, i, 0), value * load(mixture.inverse_std, (variant, i, scale)))
    if n_missing:
        return _marginalize_missing(
            mixture.rotation,
            mixture.inverse_std,
            scratch.missing,
            scratch.workspace,
            (family, variant, scale),
            n_missing,
        )
    return load(scratch.misfit, (variant, scale)), splat(0.0)


@inline
def _compute_log_weights(mixture: MixtureTables, scratch: Scratch, variant: int, state: FrameState) -> Any:
    """Fill a variant's misfits and log weights, and return the largest log weight of each lane."""
    inverse_std = mixture.inverse_std
    n_sensors = len(scratch.missing)
    max_lanes = splat(-np.inf)
    if state.n_missing:
        for scale in range(state.first_scale, state.stop_scale, WIDTH):
            misfit, log_volume = standardize_residual(mixture, scratch, variant, scale, state.n_missing)
            log_weight = load(mixture.log_prior, (variant, scale)) - 0.5 * misfit - log_volume
            store(scratch.misfit, (variant, scale), misfit)
            store(scratch.weights, (variant, scale), log_weight)
            max_lanes = maximum(log_weight, max_lanes)
        return max_lanes
    offset = mixture.families[variant] * n_sensors
    for scale in range(state.first_scale, state.stop_scale, PANEL_SIZE):
        a = b = c = d = splat(0.0)
        for i in range(n_sensors):
            value = scratch.vectors[ROTATED, np.uint64(offset + i)]
            w = value * load(inverse_std, (variant, i, scale))
            x = value * load(inverse_std, (variant, i, scale + 4))
            y = value * load(inverse_std, (variant, i, scale + 8))
            z = value * load(inverse_std, (variant, i, scale + 12))
            a += w * w
            b += x * x
            c += y * y
            d += z * z
        for part, misfit in enumerate((a, b, c, d)):
            index = (variant, scale + WIDTH * part)
            log_weight = load(mixture.log_prior, index) - 0.5 * misfit
            store(scratch.misfit, index, misfit)
            store(scratch.weights, index, log_weight)
            max_lanes = maximum(log_weight, max_lanes)
    return max_lanes


@subroutine
def compute_component_weights(
    mixture: MixtureTables, scratch: Scratch, state: FrameState, min_log_weight: float
) -> tuple[float, float]:
    """Fill the misfits, and the posterior weights of components, variants and families.

    Returns (a, b), where the log evidence, omitting 2 pi, is a + log(b).
    """
    weights = scratch.weights
    max_log_weight = -np.inf
    for variant in range(state.n_variants):
        lanes = _compute_log_weights(mixture, scratch, variant, state)
        peak = max(max(get_lane(lanes, 0), get_lane(lanes, 1)), max(get_lane(lanes, 2), get_lane(lanes, 3)))
        scratch.variant_weights[variant] = peak
        max_log_weight = max(max_log_weight, peak)
    evidence = 0.0
    for variant in range(len(weights)):
        sum_of_weights = 0.0
        if variant < state.n_variants and scratch.variant_weights[variant] - max_log_weight > min_log_weight:
            lanes = splat(0.0)
            for scale in range(state.first_scale, state.stop_scale, WIDTH):
                log_ratio = load(weights, (variant, scale)) - max_log_weight
                weight = splat(0.0)
                if any_lane(log_ratio > min_log_weight):
                    weight = where(log_ratio > min_log_weight, exp_lanes(log_ratio), 0.0)
                store(weights, (variant, scale), weight)
                lanes += weight
            sum_of_weights = sum_lanes(lanes)
        scratch.variant_weights[variant] = sum_of_weights
        evidence += sum_of_weights
    for variant in range(len(weights)):
        variant_weight = scratch.variant_weights[variant] * (1 / evidence)
        scratch.variant_weights[variant] = variant_weight
        family = np.uint64(mixture.families[variant])
        previous = scratch.family_weights[family] if variant >= len(scratch.family_weights) else 0.0
        scratch.family_weights[family] = previous + variant_weight
        for scale in range(state.first_scale, state.stop_scale if variant_weight else 0, WIDTH):
            store(weights, (variant, scale), load(weights, (variant, scale)) * (1 / evidence))
    return max_log_weight, evidence


@inline
def is_misfit_plausible(scratch: Scratch, state: FrameState, margin: float) -> bool:
    """Return whether the expected misfit, less `margin`, is within 2.5 standard deviations of its mean."""
    lanes = splat(0.0)
    for variant in range(state.n_variants):
        stop_scale = state.stop_scale if scratch.variant_weights[variant] else 0
        for scale in range(state.first_scale, stop_scale, WIDTH):
            lanes += load(scratch.weights, (variant, scale)) * load(scratch.misfit, (variant, scale))
    n_valid = len(scratch.missing) - state.n_missing
    return bool(sum_lanes(lanes) - margin < n_valid + 2.5 * np.sqrt(2.0 * n_valid))


@subroutine
def _is_frame_familiar(mixture: MixtureTables, scratch: Scratch, state: FrameState) -> bool:
    """Test the fit of the evaluated variants.

    A frame that they do not describe has a large misfit, or inflates the scale, which leaves too
    small a residual in the leading third of the directions above the noise.
    """
    variant = 0
    for index in range(state.n_variants):
        variant = index if scratch.variant_weights[index] > scratch.variant_weights[variant] else variant
    scale = state.first_scale
    for index in range(state.first_scale, state.stop_scale):
        scale = index if scratch.weights[variant, index] > scratch.weights[variant, scale] else scale
    block = min(scale, state.stop_scale - WIDTH)
    standardize_residual(mixture, scratch, variant, block, state.n_missing)
    n_strong = 0
    for i in range(len(scratch.missing)):
        n_strong += mixture.inverse_std[variant, i, scale] < 0.7
    n_leading = (n_strong + 2) // 3
    leading_misfit = 0.0
    for i in range(n_leading):
        leading_misfit += scratch.workspace[state.n_missing, i, scale - block] ** 2
    # The nearest scale of the grid can be wrong by a factor of 0.6 to 1.6.
    min_leading_misfit = 0.4 * n_leading * n_leading / (n_leading + 4)
    return leading_misfit >= min_leading_misfit and is_misfit_plausible(scratch, state, 0.6 * n_strong)


@subroutine
def weigh_frame(mixture: MixtureTables, scratch: Scratch, n_rotated: int) -> tuple[FrameState, float, float]:
    """Compute the weights for the loaded frame, of which `n_rotated` families are already rotated.

    Returns the state, and the result of `compute_component_weights`.
    """
    state = whiten_frame(mixture, scratch)
    n_sensors = len(scratch.missing)
    if state.n_missing == n_sensors:
        return state, 0.0, 1.0
    if state.frame_scale > 1:
        n_rotated = 0
    n_variants = mixture.n_primary if n_sensors > MAX_EAGER_SENSORS else len(mixture.families)
    while True:
        n_families = min(n_variants, len(mixture.rotation))
        rotate_frame(mixture, scratch, n_rotated, n_families)
        state = FrameState(
            state.n_missing, state.first_scale, state.stop_scale, n_variants, state.frame_scale
        )
        max_log_weight, evidence = compute_component_weights(mixture, scratch, state, MIN_LOG_WEIGHT)
        if n_variants == len(mixture.families) or _is_frame_familiar(mixture, scratch, state):
            return state, max_log_weight, evidence
        n_rotated = n_families
        n_variants = len(mixture.families)
