"""Sensor faults in a single frame: the decision to drop a reading, and the p-values of `check`."""

import math

import numpy as np

from modalcore_kernels.core.jit import inline, kernel, subroutine
from modalcore_kernels.core.simd import MIN_EXPONENT, WIDTH
from modalcore_kernels.reconstruction.evidence import (
    CORRELATIONS,
    MAX_EAGER_SENSORS,
    MIN_LOG_WEIGHT,
    PRECISIONS,
    READINGS,
    WHITENED,
    WINDOW_OFFSET,
    ZERO,
    FrameState,
    MixtureTables,
    Scratch,
    compute_component_weights,
    is_misfit_plausible,
    load_frame,
    rotate_frame,
    standardize_residual,
    weigh_frame,
    whiten_frame,
)

FAULT_PRIOR = 3e-5  # for each reading and each of three faults: dead, reversed and arbitrary
DEAD_WIDTH = 0.01  # the standard deviation of a dead reading, relative to the RMS of the others
_MIN_READINGS = 5  # with fewer, a fault cannot be told from an unfamiliar load
_MAX_CANDIDATES = 4
_MIN_CANDIDATE_GAIN = 5.0  # the log likelihood that removing a reading must gain to be tested
_MIN_FAMILIAR_WEIGHT = 0.6
_N_FAMILIAR_SCALES = WINDOW_OFFSET + 4  # higher scales of the window are far above the frame's own size
# A fault with a Bayes factor of 20 is assumed while a second fault, which may mask it, is sought.
_MAX_LOG_DEFICIT = -math.log(20 * FAULT_PRIOR)


@subroutine
def _compute_log_evidence(mixture: MixtureTables, scratch: Scratch) -> tuple[FrameState, float]:
    """Weigh the loaded frame, and return its log density in units of the noise, omitting 2 pi."""
    state, max_log_weight, evidence = weigh_frame(mixture, scratch, ZERO)
    n_valid = len(scratch.missing) - state.n_missing
    return state, max_log_weight + np.log(evidence) - n_valid * np.log(state.frame_scale)


@subroutine
def _score_candidates(mixture: MixtureTables, scratch: Scratch, state: FrameState) -> None:
    """Write to the CORRELATIONS row the log likelihood gained by removing each reading, at a free scale.

    It is taken under the last primary family at the frame's own scale, where a fault dominates the
    residual and is parallel to its sensor's direction. A reading near zero gains the odds of a dead one.
    """
    vectors = scratch.vectors
    n_sensors = len(scratch.missing)
    n_missing = state.n_missing
    family = mixture.n_primary - 1
    scale = state.first_scale + WINDOW_OFFSET
    standardize_residual(mixture, scratch, family, scale, n_missing)
    for sensor in range(n_sensors):
        vectors[PRECISIONS, sensor] = 0.0
    for i in range(n_sensors):
        inverse_std = mixture.inverse_std[family, i, scale]
        for sensor in range(n_sensors):
            vectors[PRECISIONS, sensor] += (mixture.rotation[family, i, sensor] * inverse_std) ** 2
    for j in range(n_missing + 1):  # the missing directions, then the residual
        for sensor in range(n_sensors):
            vectors[CORRELATIONS, sensor] = 0.0
        for i in range(n_sensors):
            factor = scratch.workspace[j, i, 0] * mixture.inverse_std[family, i, scale]
            for sensor in range(n_sensors):
                vectors[CORRELATIONS, sensor] += mixture.rotation[family, i, sensor] * factor
        for sensor in range(n_sensors if j < n_missing else 0):
            vectors[PRECISIONS, sensor] -= vectors[CORRELATIONS, sensor] ** 2
    misfit = scratch.misfit[family, scale]
    mean_square = mixture.scales[scale] / n_sensors
    dead_variance = 1 + DEAD_WIDTH**2 * mean_square
    log_dead_odds = 0.5 * np.log((1 + mean_square) / dead_variance)
    for sensor in range(n_sensors):
        gain = 0.0
        if vectors[READINGS, sensor] == vectors[READINGS, sensor] and vectors[PRECISIONS, sensor] > 0:
            explained = vectors[CORRELATIONS, sensor] ** 2 / vectors[PRECISIONS, sensor]
            gain = -0.5 * (n_sensors - n_missing) * np.log(max(1 - explained / misfit, 1e-300))
            is_near_zero = vectors[WHITENED, sensor] ** 2 < 9 * dead_variance
            gain += log_dead_odds if is_near_zero else 0.0
        vectors[CORRELATIONS, sensor] = gain


@subroutine
def _compute_fault_evidence(mixture: MixtureTables, scratch: Scratch, sensor: int) -> float:
    """Return the log of the prior times the evidence of a fault in `sensor`.

    A reversed reading has the density of its negative, a dead one is Gaussian about zero, and an
    arbitrary one is Cauchy with the RMS of the other readings as its scale.
    """
    vectors = scratch.vectors
    reading = vectors[READINGS, sensor]
    vectors[READINGS, sensor] = -reading
    log_reversed = _compute_log_evidence(mixture, scratch)[1]
    vectors[READINGS, sensor] = np.nan
    state, log_others = _compute_log_evidence(mixture, scratch)
    vectors[READINGS, sensor] = reading
    n_sensors = len(scratch.missing)
    squared_norm = 0.0
    for other in range(n_sensors):
        squared_norm += vectors[WHITENED, other] ** 2
    rms = state.frame_scale * np.sqrt(1 + squared_norm / (n_sensors - state.n_missing))
    value = reading * mixture.inverse_noise[sensor]
    dead_std = math.hypot(1.0, DEAD_WIDTH * rms)
    log_dead = -0.5 * (value / dead_std) ** 2 - np.log(dead_std)
    log_arbitrary = np.log(np.sqrt(2 / np.pi) * rms) - 2 * np.log(math.hypot(rms, value))
    log_faulty = np.logaddexp(log_reversed, log_others + np.logaddexp(log_dead, log_arbitrary))
    return float(np.log(FAULT_PRIOR) + log_faulty)


@inline
def _is_fault_possible(mixture: MixtureTables, scratch: Scratch, state: FrameState) -> bool:
    """A fault that can outweigh its prior inflates the scale, favours a fallback, or leaves a misfit."""
    if not mixture.max_dropped or len(scratch.missing) - state.n_missing < _MIN_READINGS:
        return False
    if len(scratch.missing) > MAX_EAGER_SENSORS:
        return state.n_variants > mixture.n_primary
    familiar_weight = 0.0
    for variant in range(mixture.n_primary):
        for index in range(_N_FAMILIAR_SCALES if scratch.variant_weights[variant] else 0):
            familiar_weight += scratch.weights[variant, np.uint64(state.first_scale + index)]
    return familiar_weight < _MIN_FAMILIAR_WEIGHT or not is_misfit_plausible(scratch, state, 0.0)


@inline
def _find_likeliest_fault(mixture: MixtureTables, scratch: Scratch, state: FrameState) -> tuple[int, float]:
    """Return the sensor and `_compute_fault_evidence` of the best candidate, or -1 if there is none."""
    _score_candidates(mixture, scratch, state)
    scores = scratch.vectors[CORRELATIONS]
    faulty = -1
    max_log_evidence = -np.inf
    for _ in range(_MAX_CANDIDATES):
        candidate = 0
        for sensor in range(len(scratch.missing)):
            candidate = sensor if scores[sensor] > scores[candidate] else candidate
        if not scores[candidate] > _MIN_CANDIDATE_GAIN:
            break
        scores[candidate] = 0.0
        log_evidence = _compute_fault_evidence(mixture, scratch, candidate)
        if log_evidence > max_log_evidence:
            max_log_evidence = log_evidence
            faulty = candidate
    return faulty, max_log_evidence


@subroutine
def _drop_faulty_readings(
    mixture: MixtureTables, scratch: Scratch, state: FrameState, log_evidence: float
) -> FrameState:
    """Drop one reading at a time, while faults are more probable than every load and gain error."""
    readings = scratch.vectors[READINGS]
    log_evidence -= (len(scratch.missing) - state.n_missing) * np.log(state.frame_scale)
    tentative = -1  # a sensor that stays dropped only if a second fault makes up its deficit
    tentative_reading = 0.0
    log_deficit = 0.0
    for n_dropped in range(mixture.max_dropped):
        faulty, log_fault_evidence = _find_likeliest_fault(mixture, scratch, state)
        if faulty < 0 and not n_dropped:  # no candidate was tested, so the weights are intact
            return state
        log_deficit = max(0.0, log_deficit + log_evidence - log_fault_evidence)
        if log_deficit > (_MAX_LOG_DEFICIT if tentative < 0 else 0.0) or faulty < 0:
            break
        tentative = faulty if log_deficit else -1
        tentative_reading = readings[faulty]
        readings[faulty] = np.nan
        state, log_evidence = _compute_log_evidence(mixture, scratch)
        if not _is_fault_possible(mixture, scratch, state):
            break
    if tentative >= 0:
        readings[tentative] = tentative_reading
    return _compute_log_evidence(mixture, scratch)[0]


@inline
def screen_frame(mixture: MixtureTables, scratch: Scratch, frame: np.ndarray, n_rotated: int) -> FrameState:
    """Compute a frame's weights without its faulty readings, which are NaN in the READINGS row."""
    load_frame(scratch, frame)
    state, max_log_weight, evidence = weigh_frame(mixture, scratch, n_rotated)
    if _is_fault_possible(mixture, scratch, state):
        return _drop_faulty_readings(mixture, scratch, state, max_log_weight + np.log(evidence))
    return state


@inline
def _weigh_components(
    mixture: MixtureTables, scratch: Scratch, state: FrameState, min_log_weight: float
) -> float:
    max_log_weight, evidence = compute_component_weights(mixture, scratch, state, min_log_weight)
    return float(max_log_weight + np.log(evidence))


@kernel
def check_frames_batch(
    mixture: MixtureTables, scratch: Scratch, frames: np.ndarray, p_values: np.ndarray, suspects: np.ndarray
) -> None:
    """p_values (n, 2) = the least leave-one-out tail probability, and that of the whole frame.

    The second is the Bayes factor against white noise of any variance, which is a p-value by Markov's
    inequality. Both have the Bonferroni correction. suspects (n,) is the sensor whose removal maximises
    the evidence. The variants with reading errors are left out, since those are faults too.
    """
    n_families = len(mixture.rotation)
    n_scales = len(mixture.scales)
    misfit = np.empty((n_families, n_scales))
    for row in range(len(frames)):
        load_frame(scratch, frames[row])
        n_missing, _, window_stop, _, frame_scale = whiten_frame(mixture, scratch)
        n_valid = frames.shape[1] - n_missing
        suspects[row] = -1
        p_values[row, 0] = np.nan
        p_values[row, 1] = np.nan
        if not n_valid:
            continue
        rotate_frame(mixture, scratch, ZERO, n_families)
        # The frame without a faulty reading may need any lower scale.
        stop_scale = -(-window_stop // mixture.n_window_scales) * mixture.n_window_scales
        state = FrameState(n_missing, ZERO, stop_scale, n_families, frame_scale)
        evidence = _weigh_components(mixture, scratch, state, MIN_LOG_WEIGHT)
        for family in range(n_families):
            for scale in range(stop_scale):
                misfit[family, scale] = scratch.misfit[family, scale]
        state = FrameState(n_missing + 1, ZERO, -(-window_stop // WIDTH) * WIDTH, n_families, frame_scale)
        min_tail = 1.0
        max_evidence = -np.inf
        squared_norm = 0.0
        for sensor in range(frames.shape[1]):
            squared_norm += scratch.vectors[WHITENED, sensor] ** 2
            if frames[row, sensor] != frames[row, sensor] or n_valid == 1:
                continue
            scratch.missing[n_missing] = sensor
            evidence_without_sensor = _weigh_components(mixture, scratch, state, MIN_EXPONENT)
            tail = 0.0
            for family in range(n_families):
                for scale in range(state.stop_scale if scratch.variant_weights[family] else 0):
                    if scratch.weights[family, scale]:
                        squared_residual = max(misfit[family, scale] - scratch.misfit[family, scale], 0.0)
                        tail += scratch.weights[family, scale] * math.erfc(np.sqrt(squared_residual / 2))
            min_tail = min(min_tail, tail)
            if evidence_without_sensor > max_evidence:
                max_evidence = evidence_without_sensor
                suspects[row] = sensor
        white_noise_evidence = (
            math.lgamma(n_valid / 2) - n_valid / 2 * np.log(max(squared_norm, n_valid) / 2) - np.log(n_scales)
        )
        p_values[row, 0] = min(1.0, (n_valid + 1) * min_tail)
        p_values[row, 1] = min(1.0, (n_valid + 1) * np.exp(evidence - white_noise_evidence))
