"""The pairing of identified modes with a layout's healthy modes, for many identifications at once."""

import numpy as np

from modalcore._core.validation import prepare_output_array
from modalcore.errors import InputError
from modalcore_kernels.risk.pairing import UNPAIRED_COST, adjust_pairs_for_damage, find_cheapest_pairs


def find_pairs(
    healthy: np.ndarray, omega: np.ndarray, shapes: np.ndarray, *, allow_faults: bool = False
) -> np.ndarray:
    """Return the index `(n, n_modes)` of the identified mode that matches each healthy one, or -1.

    `omega` is `(n, k)` and `shapes` `(n, n_sensors, k)`, padded with NaN. With `allow_faults`, a sensor may
    be dead, reversed or NaN in every mode.
    """
    healthy = np.array(healthy, np.float64, order="C")
    omega = np.array(omega, np.float64, order="C")
    shapes = np.array(shapes, np.complex128, order="C")
    indices = np.empty((len(omega), healthy.shape[1]), np.int64)
    mac, costs = prepare_output_array(None, (2, *indices.shape, omega.shape[1]), np.float64)
    has_conflict = np.empty(len(omega), bool)
    if find_cheapest_pairs(healthy, omega, shapes, allow_faults, mac, costs, indices, has_conflict):
        from scipy.optimize import linear_sum_assignment  # slow to import, and seldom needed

        for row in np.flatnonzero(has_conflict):
            modes, columns = linear_sum_assignment(costs[row])
            indices[row] = -1
            indices[row, modes] = np.where(costs[row, modes, columns] < UNPAIRED_COST, columns, -1)
    adjust_pairs_for_damage(healthy, omega, mac, indices)
    return indices


def take_pairs(values: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Return the paired modes of `values` `(n, ..., k)`, with NaN where `indices` `(n, n_modes)` is -1."""
    padded = np.concatenate([values, np.full((*values.shape[:-1], 1), np.nan)], axis=-1)
    return np.take_along_axis(padded, indices if values.ndim == 2 else indices[:, None], axis=-1)


def make_unpaired_error(healthy: np.ndarray) -> InputError:
    """Return the error for an identification of which no mode is paired."""
    frequencies = ", ".join(f"{omega / (2 * np.pi):.4g}" for omega in healthy[0, healthy[1:].any(axis=0)])
    return InputError(
        f"no measured mode resembles one of the model's, at {frequencies} Hz: "
        "check the frequency unit and the order of the sensors"
    )
