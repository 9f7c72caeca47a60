"""Passes over a sequence of eigensolutions that turn it into a surrogate's table."""

from typing import Any

import numpy as np

from modalcore_kernels.core.jit import allocation_free_kernel, inline
from modalcore_kernels.core.simd import (
    WIDTH,
    get_lane,
    load_partial,
    maximum,
    splat,
    store_partial,
    sum_lanes,
    where,
)

# Another mode is a better match only if its MAC is higher by this margin.
_MAC_MARGIN = 1e-3


@inline
def _compute_signed_mac(shapes: Any, step: int, previous_mode: int, current_mode: int) -> float:
    """Return the MAC of a mode of `step - 1` with a mode of `step`, with the sign of their dot product."""
    n_points = shapes.shape[2]
    cross = previous_norm = current_norm = splat(0.0)
    for point in range(0, n_points, WIDTH):
        previous = load_partial(shapes, (step - 1, previous_mode, point), n_points - point)
        current = load_partial(shapes, (step, current_mode, point), n_points - point)
        cross += previous * current
        previous_norm += previous * previous
        current_norm += current * current
    product = sum_lanes(cross)
    return product * abs(product) / (sum_lanes(previous_norm) * sum_lanes(current_norm)) if product else 0.0


@allocation_free_kernel
def find_reorder_events(
    omega: Any, shapes: Any, repeated_tolerance: float, reorder: bool, signs: Any, is_event: Any
) -> None:
    """Mark the steps at which modes change order, or frequencies are repeated here or one step earlier.

    At every other step a mode at most changes sign, and `signs (n_steps, q)` is the running product of
    those changes. `omega` is `(n_steps, q)` and `shapes (n_steps, q, n_points)`.
    """
    n_steps, n_modes = omega.shape
    had_repeated = False
    for step in range(n_steps):
        has_repeated = has_better_match = False
        for mode in range(n_modes):
            for other in range(mode):
                has_repeated |= (
                    abs(omega[step, mode] - omega[step, other]) <= repeated_tolerance * omega[step, mode]
                )
            if step == 0:
                signs[step, mode] = 1.0
                continue
            own_mac = _compute_signed_mac(shapes, step, mode, mode)
            signs[step, mode] = -signs[step - 1, mode] if own_mac < 0 else signs[step - 1, mode]
            if abs(own_mac) + _MAC_MARGIN < 1:
                for other in range(n_modes):
                    has_better_match |= (
                        abs(_compute_signed_mac(shapes, step, mode, other)) > abs(own_mac) + _MAC_MARGIN
                    )
        is_event[step] = reorder and step > 0 and (has_better_match or has_repeated or had_repeated)
        had_repeated = has_repeated


@allocation_free_kernel
def mix_rows(omega: Any, shapes: Any, mixing: Any, floor: float, values: Any) -> None:
    """Fill `values (n_steps, 1 + p, m)` from `shapes (n_steps, q, p)` and `mixing (n_steps, q, m)`.

    Each shape is scaled to a largest entry of 1, or zeroed if that entry is not above `floor`.
    """
    n_steps, n_solved, n_points = shapes.shape
    for mode in range(0, values.shape[2], WIDTH):
        n_lanes = values.shape[2] - mode
        for step in range(n_steps):
            frequency = peak = splat(0.0)
            for solved in range(n_solved):
                weight = load_partial(mixing, (step, solved, mode), n_lanes)
                frequency += omega[step, solved] * weight * weight
            store_partial(values, (step, 0, mode), frequency, n_lanes)
            for point in range(n_points):
                entry = splat(0.0)
                for solved in range(n_solved):
                    entry += shapes[step, solved, point] * load_partial(mixing, (step, solved, mode), n_lanes)
                store_partial(values, (step, 1 + point, mode), entry, n_lanes)
                peak = maximum(abs(entry), peak)
            divisor = where(peak > floor, peak, np.inf)
            for row in range(1, 1 + n_points):
                scaled = load_partial(values, (step, row, mode), n_lanes) / divisor
                store_partial(values, (step, row, mode), scaled, n_lanes)


@inline
def _get_max_lane(lanes: Any) -> float:
    return max(max(get_lane(lanes, 0), get_lane(lanes, 1)), max(get_lane(lanes, 2), get_lane(lanes, 3)))


@allocation_free_kernel
def compute_midpoint_errors(values: Any, min_omega: Any, omega_errors: Any, shape_errors: Any) -> None:
    """Compute the distance of each odd step of `values` from the mean of its neighbours, in its worst mode.

    The error in omega is relative to at least `min_omega (m,)`. That in shape is the squared
    relative distance, which bounds 1 - MAC and also detects a change of scale.
    """
    _, n_rows, n_modes = values.shape
    for interval in range(len(omega_errors)):
        max_omega_error = max_shape_error = splat(0.0)
        for mode in range(0, n_modes, WIDTH):
            n_lanes = n_modes - mode
            distance = norm = splat(0.0)
            for row in range(n_rows):
                previous = load_partial(values, (2 * interval, row, mode), n_lanes)
                exact = load_partial(values, (2 * interval + 1, row, mode), n_lanes)
                error = (
                    0.5 * (previous + load_partial(values, (2 * interval + 2, row, mode), n_lanes)) - exact
                )
                if row:
                    distance += error * error
                    norm += exact * exact
                else:
                    scale = maximum(exact, load_partial(min_omega, (mode,), n_lanes))
                    max_omega_error = maximum(abs(error) / scale, max_omega_error)
            max_shape_error = maximum(distance / maximum(norm, splat(1.0)), max_shape_error)
        omega_errors[interval] = _get_max_lane(max_omega_error)
        shape_errors[interval] = _get_max_lane(max_shape_error)
