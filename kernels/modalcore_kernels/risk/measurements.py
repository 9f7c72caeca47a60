"""Normalization of measured modes and their features for a decision rule."""

import math

import numpy as np

from modalcore_kernels.core.jit import kernel


@kernel
def normalize_measurements(
    omega: np.ndarray,
    shapes: np.ndarray,
    healthy_shapes: np.ndarray,
    measurements: np.ndarray,
    is_identified: np.ndarray,
) -> int:
    """Scale each shape to the norm and sign of the healthy one, in one pass without temporaries.

    `omega` is `(n, m)`, `shapes` `(n, p, m)` and `healthy_shapes` `(p, m)`. `measurements` `(n, 1 + p, m)`
    receives omega, then the scaled shapes. `is_identified` `(n, m)` is false for a mode with a NaN, or
    whose measured or healthy shape is zero. Returns the number of modes with an infinite entry.
    """
    n_points, n_modes = healthy_shapes.shape
    n_infinite = 0
    for mode in range(n_modes):
        healthy_squared_norm = 0.0
        for point in range(n_points):
            healthy_squared_norm += healthy_shapes[point, mode] ** 2
        for row in range(len(omega)):
            squared_norm = inner_product = 0.0
            for point in range(n_points):
                squared_norm += shapes[row, point, mode] ** 2
                inner_product += shapes[row, point, mode] * healthy_shapes[point, mode]
            n_infinite += math.isinf(squared_norm) or math.isinf(omega[row, mode])
            has_shape = squared_norm > 0 and healthy_squared_norm > 0
            is_identified[row, mode] = has_shape and not math.isnan(omega[row, mode])
            scale = 0.0
            if squared_norm > 0:
                scale = math.copysign(math.sqrt(healthy_squared_norm / squared_norm), inner_product)
            measurements[row, 0, mode] = omega[row, mode]
            for point in range(n_points):
                measurements[row, 1 + point, mode] = scale * shapes[row, point, mode]
    return n_infinite


@kernel
def standardize_features(
    features: np.ndarray, columns: np.ndarray, center: np.ndarray, scale: np.ndarray, standardized: np.ndarray
) -> int:
    """Compute `standardized = (g(features[:, columns]) - center) * scale` in one pass.

    `features` is `(n, 2m + 2)` and `standardized` `(n, len(columns))`. g makes the noise nearly Gaussian:
    it keeps omega, and takes sqrt(1 - MAC) and log(flexibility). Returns the index of the first row with
    a feature that is NaN, infinite or zero (the MAC of a zero shape), or -1 if there is none.
    """
    flexibility_column = features.shape[1] - 1
    for row in range(len(features)):
        for column in range(flexibility_column + 1):
            if not 0 < abs(features[row, column]) < math.inf:
                return row
        for index in range(len(columns)):
            value = features[row, columns[index]]
            if columns[index] == flexibility_column:
                value = math.log(value)
            elif columns[index] >= flexibility_column // 2:
                value = math.sqrt(max(1 - value, 0.0))
            standardized[row, index] = (value - center[index]) * scale[index]
    return -1
