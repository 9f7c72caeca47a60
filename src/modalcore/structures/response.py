"""Closed-form modal response."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from modalcore._core.threads import run_ranges
from modalcore._core.validation import (
    copy_float_array,
    prepare_output_array,
    validate_float,
    validate_float_array,
)
from modalcore.errors import InputError
from modalcore.modal.model import ModalModel
from modalcore_kernels.structures.response import compute_harmonic_response


def harmonic_response(
    model: ModalModel,
    force: ArrayLike,
    frequency: float,
    times: ArrayLike,
    *,
    duration: float | None = None,
    damping: ArrayLike = 0.0,
) -> np.ndarray:
    """Compute the modal coordinates under ``force * cos(2 pi frequency t)``, starting from rest.

    Parameters
    ----------
    model : ModalModel
        Mass-normalised modes, each with omega above 0.
    force : array_like, shape (n_points,)
        The load amplitude at each point.
    frequency : float
        In Hz. 0 gives a step load.
    times : array_like, shape (n_times,)
        In seconds from the start of the load.
    duration : float, optional
        The time in seconds at which the load stops and free decay begins. By default it never stops.
    damping : float or array_like of shape (n_modes,), default 0
        The ratio to critical damping, below 1.

    Returns
    -------
    ndarray, shape (n_times, n_modes)
        The modal coordinates. The field is this times ``model.shapes.T``.

    Raises
    ------
    InputError
        If the model has no frequencies or has a rigid-body mode, or ``damping`` is out of range.

    Examples
    --------
    A step load gives twice the static deflection after half a period:

    >>> oscillator = mc.ModalModel([[1.0]], [1.0])
    >>> mc.structures.harmonic_response(oscillator, [1.0], 0, [np.pi]).round(6).tolist()
    [[2.0]]
    """
    if model.omega is None or not model.omega.all():
        raise InputError("model must have omega above 0 for every mode: leave rigid-body modes out")
    modal_forces = validate_float_array("force", force, (model.n_points,), finite=True) @ model.shapes
    load_omega = 2 * np.pi * validate_float("frequency", frequency, minimum=0)
    times = copy_float_array("times", times, ("n_times",))
    end_time = np.inf if duration is None else validate_float("duration", duration, minimum=0)
    damping_ratios = copy_float_array("damping", damping, () if np.ndim(damping) == 0 else (model.n_modes,))
    if damping_ratios.min() < 0 or damping_ratios.max() >= 1:
        raise InputError(f"damping must be at least 0 and under 1, got {damping_ratios}")
    coordinates = prepare_output_array(None, (len(times), model.n_modes), np.float64)
    run_ranges(
        compute_harmonic_response,
        len(times),
        times,
        end_time,
        load_omega,
        model.omega.copy(),  # writable, so that one specialization is compiled
        np.full(model.n_modes, damping_ratios),
        modal_forces,
        coordinates,
        item_ns=10 * model.n_modes,
    )
    return coordinates
