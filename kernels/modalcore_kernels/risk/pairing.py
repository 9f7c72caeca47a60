"""The pairing of identified modes with healthy ones, for many small identifications."""

import math

import numpy as np

from modalcore_kernels.core.jit import kernel, subroutine

_MIN_MAC = 0.5
_MAX_SHIFT = 0.5
UNPAIRED_COST = 1.001 - _MIN_MAC + _MAX_SHIFT
"""Just above the worst allowed pair, so that two poor pairs cannot displace one good pair."""
_MAX_FREQUENCY_RATIO = 1.2  # damage never raises a frequency, so a much higher mode is a different mode
_MIN_FALLBACK_MAC = 0.9
_MIN_FAULT_GAIN = 0.2  # in the total cost of the pairs
# Severe damage also changes shapes, so only close pairs support a fault, and lowered modes oppose one.
_MAX_CLOSE_COST = 0.25
_LOWERED_MODE_COST = 0.4


@subroutine
def _fill_costs(
    healthy: np.ndarray,
    omega: np.ndarray,
    shapes: np.ndarray,
    gains: np.ndarray,
    is_present: np.ndarray,
    mac: np.ndarray,
    costs: np.ndarray,
) -> tuple[float, float]:
    """Fill `mac` and `costs` `(m, k)` for sensors with these `gains`.

    Returns the sum of each healthy mode's least cost: with lowered modes allowed, and with close pairs only.
    """
    lenient_total = strict_total = 0.0
    for mode in range(costs.shape[0]):
        min_cost = lowered_cost = UNPAIRED_COST
        for column in range(costs.shape[1]):
            healthy_norm = measured_norm = 0.0
            inner_product = 0j
            for sensor in range(len(gains)):
                if is_present[sensor]:
                    expected = gains[sensor] * healthy[1 + sensor, mode]
                    measured = shapes[sensor, column]
                    healthy_norm += expected * expected
                    measured_norm += measured.real**2 + measured.imag**2
                    inner_product += expected * measured
            norms = healthy_norm * measured_norm
            value = (inner_product.real**2 + inner_product.imag**2) / norms if 0 < norms < math.inf else 0.0
            shift = abs(omega[column] / healthy[0, mode] - 1)
            mac[mode, column] = value
            costs[mode, column] = (
                1 - value + shift if value >= _MIN_MAC and shift <= _MAX_SHIFT else UNPAIRED_COST
            )
            min_cost = min(min_cost, costs[mode, column])
            if value >= _MIN_FALLBACK_MAC and omega[column] < healthy[0, mode]:
                lowered_cost = _LOWERED_MODE_COST
        lenient_total += min(min_cost, lowered_cost)
        strict_total += min_cost if min_cost <= _MAX_CLOSE_COST else UNPAIRED_COST
    return lenient_total, strict_total


@kernel
def find_cheapest_pairs(
    healthy: np.ndarray,
    omega: np.ndarray,
    shapes: np.ndarray,
    allow_faults: bool,
    mac: np.ndarray,
    costs: np.ndarray,
    indices: np.ndarray,
    has_conflict: np.ndarray,
) -> int:
    """Give each healthy mode the identified one of least cost, 1 - MAC + relative frequency shift, or -1.

    `healthy` is `(1 + p, m)`, `omega` `(n, k)` and the complex `shapes` `(n, p, k)`. The outputs are `mac`
    and `costs` `(n, m, k)`, `indices` `(n, m)` and `has_conflict` `(n,)`, whose sum is returned: distinct
    minima are the optimal assignment, so only those rows need a solver. With `allow_faults`, a sensor
    that is always NaN is ignored, and one sensor gets a gain of 0 or -1 if that pairs much better.
    `mac` is zero where fewer than two sensors remain.
    """
    n_sensors = shapes.shape[1]
    gains = np.ones(n_sensors)
    is_present = np.empty(n_sensors, np.bool_)
    n_conflicts = 0
    for row in range(len(omega)):
        n_informative = 0
        for sensor in range(n_sensors):
            is_present[sensor] = not allow_faults
            for column in range(omega.shape[1]):
                entry = shapes[row, sensor, column]
                is_present[sensor] |= not math.isnan(entry.real + entry.imag)
            n_informative += is_present[sensor]
        arguments = (healthy, omega[row], shapes[row], gains, is_present, mac[row], costs[row])
        best_total = _fill_costs(*arguments)[0] - _MIN_FAULT_GAIN
        if allow_faults and n_informative > 1 and best_total > 0:
            # One close pair is too often a coincidence, if there are more modes.
            best_total = min(best_total, max(indices.shape[1] - 2, 0) * UNPAIRED_COST + 2 * _MAX_CLOSE_COST)
            best_sensor = 0
            best_gain = 1.0
            for sensor in range(n_sensors):
                for gain in (-1.0, 0.0):
                    gains[sensor] = gain
                    total = _fill_costs(*arguments)[1]
                    if total < best_total:
                        best_total = total
                        best_sensor = sensor
                        best_gain = gain
                gains[sensor] = 1.0
            gains[best_sensor] = best_gain
            _fill_costs(*arguments)
            gains[best_sensor] = 1.0
            n_informative -= best_gain == 0
        has_conflict[row] = False
        for mode in range(indices.shape[1]):
            min_cost = UNPAIRED_COST
            indices[row, mode] = -1
            for column in range(omega.shape[1]):
                mac[row, mode, column] *= n_informative > 1
                if costs[row, mode, column] < min_cost:
                    min_cost = costs[row, mode, column]
                    indices[row, mode] = column
            for earlier in range(mode):
                has_conflict[row] |= 0 <= indices[row, mode] == indices[row, earlier]
        n_conflicts += has_conflict[row]
    return n_conflicts


@kernel
def adjust_pairs_for_damage(
    healthy: np.ndarray, omega: np.ndarray, mac: np.ndarray, indices: np.ndarray
) -> None:
    """Unpair modes far above their healthy frequency, then pair unpaired ones with lower modes by MAC alone.

    Severe damage lowers a frequency without limit. The arrays are those of `find_cheapest_pairs`.
    """
    n_modes = indices.shape[1]
    for row in range(len(indices)):
        for mode in range(n_modes):
            column = indices[row, mode]
            if column >= 0 and omega[row, column] > _MAX_FREQUENCY_RATIO * healthy[0, mode]:
                indices[row, mode] = -1
        for mode in range(n_modes):
            if indices[row, mode] >= 0:
                continue
            best_mac = _MIN_FALLBACK_MAC
            for column in range(omega.shape[1] - 1, -1, -1):
                is_free = omega[row, column] < healthy[0, mode]
                for other in range(n_modes):
                    is_free &= indices[row, other] != column
                if is_free and mac[row, mode, column] >= best_mac:
                    best_mac = mac[row, mode, column]
                    indices[row, mode] = column
