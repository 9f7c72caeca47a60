"""Detection of dead and reversed sensors in measured mode shapes."""

import math

import numpy as np

from modalcore_kernels.core.jit import kernel, subroutine

NO_FAULT = 0
DEAD = 1
REVERSED = 2
MISSING = 3
_MIN_GAIN = 14.0  # in chi-square: noise alone exceeds it with a probability of at most 1e-4
_MAX_RELATIVE_GAIN = 0.4  # of the remaining misfit, which a second fault or severe damage inflates


@subroutine
def _find_min_misfit(
    measurement: np.ndarray,
    states: np.ndarray,
    precision: np.ndarray,
    is_identified: np.ndarray,
    faults: np.ndarray,
    suspect: int,
    gain: float,
    bound: float,
) -> float:
    """Return the least chi-square of the frequencies and best-scaled shapes, with `gain` on `suspect`.

    The result is at most `bound`, beyond which a state is abandoned.
    """
    min_misfit = bound
    for state in range(len(states)):
        misfit = 0.0
        for mode in range(len(is_identified)):
            if is_identified[mode]:
                misfit += precision[0, mode] * (measurement[0, mode] - states[state, 0, mode]) ** 2
            if misfit >= min_misfit:
                break
        for mode in range(len(is_identified)):
            if misfit >= min_misfit:
                break
            measured_norm = state_norm = inner_product = 0.0
            for sensor in range(len(faults)):
                if is_identified[mode] and faults[sensor] == NO_FAULT:
                    measured = measurement[1 + sensor, mode]
                    expected = states[state, 1 + sensor, mode] * (gain if sensor == suspect else 1.0)
                    measured_norm += measured * measured
                    state_norm += expected * expected
                    inner_product += measured * expected
            misfit += precision[1, mode] * (state_norm - inner_product**2 / max(measured_norm, 1e-300))
        min_misfit = min(min_misfit, misfit)
    return min_misfit


@subroutine
def _confirm_fault(
    measurement: np.ndarray,
    states: np.ndarray,
    precision: np.ndarray,
    is_identified: np.ndarray,
    faults: np.ndarray,
    suspect: int,
    fault: int,
) -> bool:
    """Return whether the fault explains the measurement much better than any state without it."""
    n_working = n_identified = 0
    for sensor in range(len(faults)):
        n_working += faults[sensor] == NO_FAULT
    for mode in range(len(is_identified)):
        n_identified += is_identified[mode]
    arguments = (measurement, states, precision, is_identified, faults, suspect)
    without_fault = _find_min_misfit(*arguments, 1.0, math.inf)
    relative_gain = min(_MIN_GAIN / (n_working * n_identified), _MAX_RELATIVE_GAIN)
    bound = min(without_fault - _MIN_GAIN, without_fault / (1 + relative_gain))
    return n_working > 1 and bound > 0 and _find_min_misfit(*arguments, 1.0 - fault, bound) < bound


@kernel
def mark_sensor_faults(
    measurements: np.ndarray,
    is_identified: np.ndarray,
    states: np.ndarray,
    precisions: np.ndarray,
    faults: np.ndarray,
) -> None:
    """Mark each sensor for which a gain of 0 or -1 explains a measurement better than any state does.

    `measurements` is `(n, 1 + p, m)`, `is_identified` `(n, m)`, and `states` `(k, 1 + p, m)` starts with
    the healthy state. `precisions` `(n or 1, 2, m)` holds 1 / variance of each frequency and of each
    shape's entries. `faults` `(n, p)` is updated in place, and sensors that it already marks are ignored.
    A fault changes the misfit to the healthy shapes by a rank-one update. The other states are searched
    only if that is a large gain, which is rare.
    """
    n_sensors = faults.shape[1]
    gains = np.zeros((2, n_sensors))  # for a dead and for a reversed sensor
    row = 0
    while row < len(measurements):
        precision_row = row if len(precisions) > 1 else 0
        healthy_misfit = 0.0
        for mode in range(is_identified.shape[1]):
            squared_distance = 0.0
            for sensor in range(n_sensors):
                squared_distance += (measurements[row, 1 + sensor, mode] - states[0, 1 + sensor, mode]) ** 2
            if is_identified[row, mode]:
                healthy_misfit += precisions[precision_row, 1, mode] * squared_distance
        if healthy_misfit <= _MIN_GAIN:  # no fault can gain more than this upper bound
            row += 1
            continue
        for mode in range(is_identified.shape[1]):
            if not is_identified[row, mode]:
                continue
            measured_norm = inner_product = 0.0
            for sensor in range(n_sensors):
                measured = measurements[row, 1 + sensor, mode] * (faults[row, sensor] == NO_FAULT)
                measured_norm += measured * measured
                inner_product += measured * states[0, 1 + sensor, mode]
            precision = precisions[precision_row, 1, mode]
            weight = precision / max(measured_norm, 1e-300)
            for sensor in range(n_sensors):
                expected = states[0, 1 + sensor, mode]
                term = measurements[row, 1 + sensor, mode] * expected
                gains[0, sensor] += precision * expected * expected + weight * term * (
                    term - 2 * inner_product
                )
                gains[1, sensor] += 4 * weight * term * (term - inner_product)
        best_gain = _MIN_GAIN
        suspect = fault = 0
        for sensor in range(n_sensors):
            for kind in range(2):
                if gains[kind, sensor] > best_gain and faults[row, sensor] == NO_FAULT:
                    best_gain = gains[kind, sensor]
                    suspect = sensor
                    fault = DEAD + kind
                gains[kind, sensor] = 0.0
        if fault and _confirm_fault(
            measurements[row],
            states,
            precisions[precision_row],
            is_identified[row],
            faults[row],
            suspect,
            fault,
        ):
            faults[row, suspect] = fault  # the row is searched again, for a further fault
        else:
            row += 1
