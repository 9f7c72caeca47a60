"""Gaussian patches of pressure, the loads of the generic prior."""

import numpy as np

from modalcore_kernels.core.jit import allocation_free_kernel
from modalcore_kernels.core.simd import (
    MIN_EXPONENT,
    WIDTH,
    exp_lanes,
    load_partial,
    splat,
    store_partial,
    where,
)


@allocation_free_kernel
def fill_patches(
    start: int,
    stop: int,
    coordinates: np.ndarray,
    directions: np.ndarray,
    centres: np.ndarray,
    widths: np.ndarray,
    pressures: np.ndarray,
) -> None:
    """pressures (n_patches, n_points) = exp(-distance^2 / 2 width^2) around each patch's centre point.

    `coordinates` is (n_axes, n_points). Only points whose entry of `directions (n_points,)` equals the
    centre's are loaded. Points are processed in SIMD lanes, with an inlined exponential.
    """
    n_axes, n_points = coordinates.shape
    for patch in range(start, stop):
        centre = np.uint64(centres[patch])
        exponent_scale = -0.5 / widths[patch] ** 2
        for point in range(0, n_points, WIDTH):
            n_remaining = n_points - point
            squared_distance = splat(0.0)
            for axis in range(n_axes):
                offset = load_partial(coordinates, (axis, point), n_remaining) - coordinates[axis, centre]
                squared_distance += offset * offset
            is_loaded = load_partial(directions, (point,), n_remaining) == directions[centre]
            exponent = exponent_scale * squared_distance
            pressure = where(is_loaded & (exponent > MIN_EXPONENT), exp_lanes(exponent), 0.0)
            store_partial(pressures, (patch, point), pressure, n_remaining)
