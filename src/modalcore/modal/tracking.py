"""Tracking of modes along a sequence of eigensolutions, through crossings and repeated frequencies."""

from typing import NamedTuple

import numpy as np

from modalcore.modal.correlation import mac
from modalcore_kernels.modal.tracking import find_reorder_events

# Frequencies within this relative distance are repeated: any combination of their shapes is a mode.
_REPEATED_TOLERANCE = 1e-8


class EigenmodeTracks(NamedTuple):
    mixing: np.ndarray
    """`(n_steps, n_solved, n_modes)`: the weight of each solved mode in each tracked mode.

    It is a signed permutation, except among repeated frequencies.
    """
    n_tracked_steps: int
    """The number of steps before a tracked mode becomes the last solved mode, or matches none of them."""


def track_eigenmodes(
    omega: np.ndarray, shapes: np.ndarray, n_modes: int, *, reorder: bool = True
) -> EigenmodeTracks:
    """Return the combinations of each step's modes that continue the first step's `n_modes` modes.

    Most steps only change signs, which a kernel detects. The others are solved by assignment.

    Parameters
    ----------
    omega : ndarray, shape (n_steps, n_solved)
        Circular frequencies in rad/s.
    shapes : ndarray, shape (n_steps, n_solved, n_points)
        C-ordered mode shapes.
    n_modes : int
        The number of tracked modes. They can cross the further solved modes.
    reorder : bool
        If False, only signs change.
    """
    n_steps, n_solved = omega.shape
    signs = np.empty(omega.shape)
    is_event = np.empty(n_steps, bool)
    find_reorder_events(omega, shapes, _REPEATED_TOLERANCE, bool(reorder), signs, is_event)
    mixing = np.empty((n_steps, n_solved, n_modes))
    step_mixing = np.eye(n_solved, n_modes)
    n_tracked_steps = n_steps
    events = np.flatnonzero(is_event).tolist()
    for start, stop in zip([0, *events], [*events, n_steps], strict=True):
        if start:
            from scipy.optimize import linear_sum_assignment  # slow to import, and often not needed

            previous_shapes = shapes[start - 1].T @ mixing[start - 1]
            current_shapes = shapes[start].T
            is_repeated = np.abs(omega[start] - omega[start, :, None]) <= _REPEATED_TOLERANCE * omega[start]
            mac_values = mac(previous_shapes, current_shapes)
            # The MAC with a group of repeated modes is that with their span. Frequency breaks ties.
            shift = np.abs(omega[start] - (omega[start - 1] @ mixing[start - 1] ** 2)[:, None])
            score = np.minimum(mac_values @ is_repeated, 1) - 1e-6 * shift / (omega[start].max() or 1)
            _, successors = linear_sum_assignment(score, maximize=True)
            step_mixing = _compute_step_mixing(previous_shapes, current_shapes, successors, is_repeated)
            if step_mixing[-1].any() or mac_values.sum(axis=1).min() < 0.5:
                n_tracked_steps = min(n_tracked_steps, start)
        np.einsum(
            "sq,qm->sqm", signs[start:stop], signs[start, :, None] * step_mixing, out=mixing[start:stop]
        )
    return EigenmodeTracks(mixing, n_tracked_steps)


def _compute_step_mixing(
    previous_shapes: np.ndarray, shapes: np.ndarray, successors: np.ndarray, is_repeated: np.ndarray
) -> np.ndarray:
    """Return the mixing that maps each mode to its successor, with repeated modes rotated to match."""
    overlap = shapes.T @ previous_shapes
    mixing = np.zeros_like(overlap)
    modes = np.arange(len(successors))
    mixing[successors, modes] = np.where(overlap[successors, modes] < 0, -1, 1)
    for group in {tuple(np.flatnonzero(row)) for row in is_repeated[successors] if row.sum() > 1}:
        block = np.ix_(group, modes[np.isin(successors, group)])
        coefficients = np.linalg.lstsq(shapes[:, group], previous_shapes[:, block[1][0]], rcond=None)[0]
        left, _, right = np.linalg.svd(coefficients, full_matrices=False)
        mixing[block] = left @ right
    return mixing
