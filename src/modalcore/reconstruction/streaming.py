"""Frame-by-frame reconstruction with microsecond latency."""

import threading
from typing import Any

import numba
import numpy as np

from modalcore._core.validation import prepare_output_array, validate_float_array
from modalcore.errors import InputError
from modalcore.modal.sensors import SensorArray
from modalcore.reconstruction.field import INFINITE_READING_MESSAGE, FieldEvaluator
from modalcore.reconstruction.posterior import Posterior
from modalcore.reconstruction.subsets import FixedModeEstimator, ForestModeEstimator
from modalcore_kernels.reconstruction.step_state import StepState
from modalcore_kernels.reconstruction.streaming import (
    OutputTables,
    run_bayes_step,
    run_fixed_step,
    run_forest_step,
)

_STEP_KERNELS: dict[type, Any] = {
    Posterior: run_bayes_step,
    FixedModeEstimator: run_fixed_step,
    ForestModeEstimator: run_forest_step,
}
_FLOAT64 = np.dtype(np.float64)


class _ThreadState(threading.local):
    """The step kernel's state, with separate scratch arrays for each thread."""

    def __init__(self, evaluator: FieldEvaluator, n_sensors: int) -> None:
        n_terms = len(evaluator.basis)
        output = OutputTables(
            evaluator.basis, np.empty(n_terms), np.empty(n_terms, np.uint64), n_sensors, evaluator.n_points
        )
        self.state = StepState((output, *evaluator.estimator.allocate_step_state()))


def open_stream(evaluator: FieldEvaluator, sensor_array: SensorArray) -> Any:
    """Return the `step` function that `Reconstructor.stream` documents."""
    thread_state = _ThreadState(evaluator, len(sensor_array))
    kernel = _STEP_KERNELS[type(evaluator.estimator)]
    frame_shape = (len(sensor_array),)
    out_shape = (evaluator.n_points,)
    ndarray = np.ndarray
    # Numba's dispatch would take longer than the arithmetic, so `step` checks the types and calls this.
    compiled = kernel.compile((numba.typeof(thread_state.state), numba.float64[:], numba.float64[::1]))

    def validate_buffer(name: str, buffer: Any, frame: np.ndarray) -> np.ndarray:
        is_float32 = isinstance(buffer, ndarray) and buffer.dtype == np.float32
        dtype = np.float32 if is_float32 else np.float64
        return prepare_output_array(buffer, out_shape, dtype, frame, name=name)

    def validate_arguments(frame: Any, out: Any, std: Any) -> tuple[np.ndarray, np.ndarray]:
        frame = validate_float_array("frame", sensor_array.align_values("frame", frame), frame_shape)
        out = validate_buffer("out", out, frame)
        if std is not None and np.may_share_memory(validate_buffer("std", std, frame), out):
            raise InputError("std must not share memory with out")
        return frame.astype(np.float64, copy=False), out

    def step(frame: Any, out: Any, std: np.ndarray | None = None) -> np.ndarray:
        if not (
            std is None
            and type(frame) is ndarray
            and frame.dtype == _FLOAT64
            and frame.ndim == 1
            and type(out) is ndarray
            and out.dtype == _FLOAT64
            and out.ndim == 1
            and out.flags.carray
        ):
            frame, out = validate_arguments(frame, out, std)
            if std is not None:
                evaluator.predict_std(frame[None], std[None])
            if out.dtype != _FLOAT64:
                evaluator.predict(frame[None], out[None])
                return out
        try:
            compiled(thread_state.state, frame, out)
        except OverflowError:
            raise InputError(INFINITE_READING_MESSAGE) from None
        except ValueError as error:  # the kernel tests lengths and overlap, at a fraction of NumPy's cost
            validate_arguments(frame, out, None)
            raise InputError(str(error)) from None
        return out

    vars(step).update(kernel=kernel, state=_ThreadState(evaluator, len(sensor_array)).state)
    return step
