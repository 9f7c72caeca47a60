"""The causal estimate, one frame at a time."""

from typing import Any

import numba
import numpy as np

from modalcore._core.validation import prepare_output_array, validate_float_array
from modalcore.errors import InputError
from modalcore.modal.sensors import SensorArray
from modalcore.reconstruction.basis import allocate_padded_rows
from modalcore.reconstruction.dynamic.design import NEW_OFFSET_RATIO, Design
from modalcore.reconstruction.dynamic.predictor import Predictor
from modalcore.reconstruction.field import INFINITE_READING_MESSAGE
from modalcore_kernels.reconstruction import dynamic_filter as kernels

_FLOAT64 = np.dtype(np.float64)


def build_stream_state(
    design: Design,
    signs: np.ndarray,
    means: np.ndarray,
    mean_coordinates: np.ndarray,
    basis: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the step kernel's state. `signs` and `means` cover all sensors; a sign of 0 excludes one."""
    predictor = design.predictor
    n_points = basis.shape[1]
    weights = predictor.coordinate_weights
    constants = mean_coordinates
    padded_basis = allocate_padded_rows(len(basis) if n_points > len(basis) else 0, n_points)
    if len(padded_basis):
        padded_basis[:, :n_points] = basis
    else:
        weights = basis.T @ weights
        constants = constants @ basis
    tables, layout = predictor.build_tables(len(weights))
    columns = np.flatnonzero(signs)
    tables[[kernels.N_COLUMNS, kernels.N_POINTS]] = len(signs), n_points
    tables[layout.columns : layout.means] = columns
    tables[layout.means : layout.scales] = means[columns]
    tables[layout.scales : layout.offset_limits] = signs[columns] / predictor.units
    limits = np.where(design.sensors.orders > 0, NEW_OFFSET_RATIO * np.sqrt(design.variances), np.inf)
    tables[layout.offset_limits : layout.previous] = limits
    tables[layout.constants : layout.outputs] = constants
    rows = tables[layout.weights : layout.predictor].reshape(len(weights), layout.weights - layout.state)
    rows[:, : weights.shape[1]] = weights
    return tables, padded_basis


def open_stream(
    state: tuple[np.ndarray, np.ndarray],
    predictor: Predictor,
    basis: np.ndarray,
    variance: np.ndarray,
    sensor_array: SensorArray,
) -> Any:
    """Return the `step` function that `DynamicReconstructor.stream` documents."""
    tables = state[0]
    weights = predictor.coordinate_weights
    covariance = tables[-predictor.state_covariance.size :].reshape(predictor.state_covariance.shape)
    settled_std = np.sqrt(variance)
    frame_shape = (len(sensor_array),)
    out_shape = (basis.shape[1],)
    ndarray = np.ndarray
    # Numba's dispatch would take longer than the arithmetic, so `step` checks the types and calls this.
    compiled = kernels.run_dynamic_step.compile((numba.typeof(state), numba.float64[:], numba.float64[::1]))  # type: ignore[attr-defined]

    def run_checked_step(frame: Any, out: Any, std: Any) -> np.ndarray:
        frame = validate_float_array("frame", sensor_array.align_values("frame", frame), frame_shape)
        for name, buffer, others in (("out", out, [frame]), ("std", std, [frame, out])):
            dtype = np.float32 if getattr(buffer, "dtype", None) == np.float32 else np.float64
            prepare_output_array(buffer, out_shape, dtype, *others, name=name)
        field = step(frame.astype(np.float64), np.empty(out_shape))
        if std is not None and tables[kernels.EXCESS]:
            excess = np.einsum("ij,ij->j", weights @ covariance @ weights.T @ basis, basis)
            std[:] = np.sqrt(variance + np.maximum(excess, 0))
        elif std is not None:
            std[:] = settled_std
        if out is None:
            return field
        out[:] = field
        return out

    def step(frame: Any, out: Any, std: np.ndarray | None = None) -> np.ndarray:
        if not (
            std is None
            and type(frame) is ndarray
            and frame.dtype == _FLOAT64
            and frame.shape == frame_shape
            and type(out) is ndarray
            and out.dtype == _FLOAT64
            and out.shape == out_shape
            and out.flags.carray
        ):
            return run_checked_step(frame, out, std)
        try:
            compiled(state, frame, out)
        except OverflowError:
            raise InputError(INFINITE_READING_MESSAGE) from None
        return out

    vars(step).update(kernel=kernels.run_dynamic_step, state=state)
    return step
