"""A Kalman filter whose state is the recent past of the readings, in an orthonormal filter bank.

The state z is (n_rows, n_sensors), flattened to n_states values. Row 0 is the newest frame, and each further
pair of rows is one second-order all-pass section. The next frame is `predictor @ z` plus an innovation. While
no sample is lost, z is known exactly, so a step needs no covariance: that is what makes it fast.

All tables and the covariance lie in one flat array, since each array argument costs a call from Python 50 ns.
"""

from typing import NamedTuple

import numpy as np

from modalcore_kernels.core.jit import allocation_free_kernel, inline, kernel, subroutine
from modalcore_kernels.core.simd import WIDTH, load, splat, store, sum_lanes
from modalcore_kernels.reconstruction.dynamic_scan import STUCK_LENGTH
from modalcore_kernels.reconstruction.superposition import superpose

# The header of the flat array.
N_SENSORS, N_ROWS, N_OUTPUTS, N_COLUMNS, N_POINTS, IS_CONSTANT, EXCESS, N_REPEATS, EARLIER_EXCESS = range(9)
HEADER_SIZE = 16
# The covariance is dropped once it adds less than this fraction to the errors' variance.
_NEGLIGIBLE_EXCESS = 0.05
_CONVERGENCE_INTERVAL = 128
_CONVERGENCE_TOLERANCE = 0.01
_LENGTH_MESSAGE = "frame must have one element for each sensor, and out one element for each point"


class Layout(NamedTuple):
    """Offsets into the flat array. Each part ends where the next begins."""

    sections: int  # (n_sections, 4): sine and cosine of the inner rotation, then of the outer
    columns: int  # (n_sensors,): each sensor's index in a frame
    means: int  # (n_sensors,)
    scales: int  # (n_sensors,)
    offset_limits: int  # (n_sensors,): a first reading farther than this from the mean replaces it; then inf
    previous: int  # (n_sensors,): the last reading
    run_lengths: int  # (n_sensors,)
    readings: int  # (n_sensors,)
    scratch: int  # (n_sensors,)
    precisions: int  # (n_sensors,): 1 / innovation variance, 0 for a lost sample
    constants: int  # (n_outputs,)
    outputs: int  # (n_outputs,)
    state: int  # (padded n_states,)
    weights: int  # (n_outputs, padded n_states)
    predictor: int  # (n_sensors, n_states)
    gains: int  # (n_sensors, n_states): the gain, or for a lost sample its covariance with the state
    predictions: int  # (n_sensors, n_states)
    innovation: int  # (n_sensors, n_sensors)
    metric: int  # (n_states, n_states): sum(metric * covariance) is the relative excess variance
    covariance: int  # (n_states, n_states)
    size: int


@inline
def get_layout(n_sensors: int, n_rows: int, n_outputs: int) -> Layout:
    """Return the offsets for these sizes."""
    n_states = n_sensors * n_rows
    padded = (n_states + 2 * WIDTH - 1) // (2 * WIDTH) * (2 * WIDTH)
    columns = HEADER_SIZE + 2 * (n_rows - 1)
    constants = columns + 9 * n_sensors
    state = (constants + 2 * n_outputs + 7) // 8 * 8
    predictor = state + (1 + n_outputs) * padded
    innovation = predictor + 3 * n_sensors * n_states
    metric = innovation + n_sensors**2
    return Layout(
        HEADER_SIZE,
        columns,
        columns + n_sensors,
        columns + 2 * n_sensors,
        columns + 3 * n_sensors,
        columns + 4 * n_sensors,
        columns + 5 * n_sensors,
        columns + 6 * n_sensors,
        columns + 7 * n_sensors,
        columns + 8 * n_sensors,
        constants,
        constants + n_outputs,
        state,
        state + padded,
        predictor,
        predictor + n_sensors * n_states,
        predictor + 2 * n_sensors * n_states,
        innovation,
        metric,
        metric + n_states**2,
        metric + 2 * n_states**2,
    )


@inline
def _read_layout(tables: np.ndarray) -> Layout:
    return get_layout(int(tables[N_SENSORS]), int(tables[N_ROWS]), int(tables[N_OUTPUTS]))


@subroutine
def _dot(first: np.ndarray, second: np.ndarray) -> float:
    total = 0.0
    for index in range(len(second)):
        total += first[index] * second[index]
    return total


@subroutine
def _add_scaled(target: np.ndarray, source: np.ndarray, factor: float) -> None:
    for index in range(len(target)):
        target[index] += factor * source[index]


@subroutine
def _set_scaled(target: np.ndarray, source: np.ndarray, factor: float) -> None:
    for index in range(len(target)):
        target[index] = factor * source[index]


@inline
def _rotate(sections: np.ndarray, index: np.uint64, carry: float, first: float, second: float) -> tuple:
    """One all-pass section, as two rotations: return its output and its two new states."""
    inner = sections[index + np.uint64(3)] * carry - sections[index + np.uint64(2)] * second
    output = sections[index + np.uint64(2)] * carry + sections[index + np.uint64(3)] * second
    sine = sections[index]
    cosine = sections[index + np.uint64(1)]
    return output, cosine * inner - sine * first, sine * inner + cosine * first


@subroutine
def advance_bank(sections: np.ndarray, values: np.ndarray, width: int) -> None:
    """Feed row 0 of `values` (n_rows * width,) into the sections in the other rows. Row 0 is unchanged."""
    stride = np.uint64(width)
    n_vectorised = width // WIDTH * WIDTH
    for column in range(0, n_vectorised, WIDTH):
        index = np.uint64(column)
        lanes = load(values, index)
        for section in range(0, len(sections), 4):
            first = index + stride
            index = first + stride
            lanes, upper, lower = _rotate(
                sections, np.uint64(section), lanes, load(values, first), load(values, index)
            )
            store(values, first, upper)
            store(values, index, lower)
    for column in range(n_vectorised, width):
        index = np.uint64(column)
        carry = values[index]
        for section in range(0, len(sections), 4):
            first = index + stride
            index = first + stride
            carry, values[first], values[index] = _rotate(
                sections, np.uint64(section), carry, values[first], values[index]
            )


@subroutine
def _predict_state(tables: np.ndarray, state: np.ndarray) -> None:
    """Advance `state` by one frame, with the predicted frame in row 0."""
    layout = _read_layout(tables)
    frame = tables[layout.scratch : layout.precisions]
    for sensor in range(len(frame)):
        frame[sensor] = _dot(tables[layout.predictor + sensor * len(state) :], state)
    advance_bank(tables[layout.sections : layout.columns], state, len(frame))
    _set_scaled(state[: len(frame)], frame, 1.0)


@subroutine
def _predict_covariance(tables: np.ndarray) -> None:
    """P <- F P F' + innovation covariance, as F (F P)': the bank's rotations act on whole rows."""
    layout = _read_layout(tables)
    n_sensors = int(tables[N_SENSORS])
    n_states = n_sensors * int(tables[N_ROWS])
    covariance = tables[layout.covariance : layout.size]
    predictions = tables[layout.predictions : layout.innovation]
    for side in range(2):
        for sensor in range(n_sensors):
            row = predictions[sensor * n_states : (sensor + 1) * n_states]
            weights = tables[layout.predictor + sensor * n_states :]
            for index in range(n_states):
                row[index] = 0.0
            for index in range(n_states):
                _add_scaled(row, covariance[index * n_states :], weights[index])
        advance_bank(tables[layout.sections : layout.columns], covariance, len(predictions))
        _set_scaled(covariance[: len(predictions)], predictions, 1.0)
        for first in range(n_states if side == 0 else 0):
            for second in range(first):
                lower = np.uint64(first * n_states + second)
                upper = np.uint64(second * n_states + first)
                covariance[lower], covariance[upper] = covariance[upper], covariance[lower]
    for sensor in range(n_sensors):
        row = covariance[sensor * n_states : sensor * n_states + n_sensors]
        _add_scaled(row, tables[layout.innovation + sensor * n_sensors :], 1.0)


@subroutine
def _update_gains(tables: np.ndarray, readings: np.ndarray) -> None:
    """Compute the gains for the finite `readings`, one sensor at a time, unless they have converged."""
    layout = _read_layout(tables)
    n_sensors = len(readings)
    n_states = n_sensors * int(tables[N_ROWS])
    precisions = tables[layout.precisions : layout.constants]
    is_repeated = is_complete = True
    for sensor in range(n_sensors):
        is_repeated &= np.isnan(readings[sensor]) == (precisions[sensor] == 0)
        is_complete &= not np.isnan(readings[sensor])
    if is_repeated and tables[IS_CONSTANT]:
        return
    covariance = tables[layout.covariance : layout.size]
    is_settled = is_complete and tables[EXCESS] < _NEGLIGIBLE_EXCESS
    for index in range(len(covariance) if is_settled else 0):
        covariance[index] = 0.0
    _predict_covariance(tables)
    for sensor in range(n_sensors):
        precisions[sensor] = 0.0
        if not np.isnan(readings[sensor]):
            row = tables[layout.predictions : layout.predictions + n_states]
            gain = tables[layout.gains + sensor * n_states : layout.gains + (sensor + 1) * n_states]
            _set_scaled(row, covariance[sensor * n_states :], 1.0)
            precisions[sensor] = 1 / row[sensor]
            _set_scaled(gain, row, precisions[sensor])
            for index in range(n_states):
                _add_scaled(covariance[index * n_states : (index + 1) * n_states], row, -gain[index])
    for sensor in range(n_sensors):
        if precisions[sensor] == 0:
            gain = tables[layout.gains + sensor * n_states : layout.gains + (sensor + 1) * n_states]
            _set_scaled(gain, covariance[sensor * n_states :], 1.0)
    excess = 0.0 if is_settled else max(_dot(tables[layout.metric :], covariance), 1e-300)
    tables[EXCESS] = excess
    tables[IS_CONSTANT] = is_settled
    tables[N_REPEATS] = tables[N_REPEATS] + 1 if is_repeated else 0.0
    if int(tables[N_REPEATS]) % _CONVERGENCE_INTERVAL == 0:
        if is_repeated and not is_complete:
            tables[IS_CONSTANT] = abs(excess - tables[EARLIER_EXCESS]) < _CONVERGENCE_TOLERANCE * excess
        tables[EARLIER_EXCESS] = excess


@subroutine
def _update_state(tables: np.ndarray, state: np.ndarray, readings: np.ndarray) -> None:
    """Advance `state` by one frame. Each finite reading is replaced by its innovation over its variance."""
    layout = _read_layout(tables)
    _predict_state(tables, state)
    for sensor in range(len(readings)):
        precision = tables[layout.precisions + sensor]
        if precision:
            innovation = readings[sensor] - state[sensor]
            _add_scaled(state, tables[layout.gains + sensor * len(state) :], innovation)
            readings[sensor] = innovation * precision


@kernel
def feed_frames(tables: np.ndarray, state: np.ndarray, frames: np.ndarray) -> None:
    """Advance an exactly known `state` through complete `frames` (n, n_sensors)."""
    layout = _read_layout(tables)
    for frame in frames:
        advance_bank(tables[layout.sections : layout.columns], state, len(frame))
        _set_scaled(state[: len(frame)], frame, 1.0)


@kernel
def simulate_frames(tables: np.ndarray, state: np.ndarray, frames: np.ndarray) -> None:
    """Continue `state` with the innovations in `frames` (n, n_sensors), which become the readings."""
    for frame in frames:
        _predict_state(tables, state)
        _add_scaled(state[: len(frame)], frame, 1.0)
        _set_scaled(frame, state, 1.0)


@kernel
def filter_frames(tables: np.ndarray, states: np.ndarray, series: np.ndarray, gains: np.ndarray) -> None:
    """Filter `series` (n_series, n, n_sensors), which share the first one's NaN, and so their gains.

    Readings are replaced by their weighted innovations, and lost samples by their filtered values. `states`
    is (n_series, n_states), and `gains` (n, n_sensors * n_states) receives each step's gains.
    """
    layout = _read_layout(tables)
    for frame in range(series.shape[1]):
        _update_gains(tables, series[0, frame])
        _set_scaled(gains[frame], tables[layout.gains :], 1.0)
        for index in range(len(series)):
            _update_state(tables, states[index], series[index, frame])
            for sensor in range(series.shape[2]):
                if tables[layout.precisions + sensor] == 0:
                    series[index, frame, sensor] = states[index, sensor]


@kernel
def smooth_lost_samples(
    tables: np.ndarray, adjoints: np.ndarray, series: np.ndarray, gains: np.ndarray, is_lost: np.ndarray
) -> None:
    """Run backward over the results of `filter_frames`, and add later frames' share to the lost samples.

    This is the state smoother of Durbin and Koopman. `adjoints` (n_series, n_states) is its r, zero after the
    last frame, and `is_lost` is (n, n_sensors).
    """
    layout = _read_layout(tables)
    n_sensors = series.shape[2]
    n_states = adjoints.shape[1]
    sections = tables[layout.sections : layout.columns]
    newest = tables[layout.scratch : layout.precisions]
    for frame in range(series.shape[1] - 1, -1, -1):
        for index in range(len(series)):
            adjoint = adjoints[index]
            values = series[index, frame]
            for sensor in range(n_sensors):
                if is_lost[frame, sensor]:
                    values[sensor] += _dot(gains[frame, sensor * n_states :], adjoint)
            for sensor in range(n_sensors - 1, -1, -1):
                if not is_lost[frame, sensor]:
                    adjoint[sensor] += values[sensor] - _dot(gains[frame, sensor * n_states :], adjoint)
            for sensor in range(n_sensors):
                newest[sensor] = adjoint[sensor]
                carry = 0.0
                for section in range(len(sections) - 4, -1, -4):  # the transposed rotations, in reverse
                    first = sensor + (section // 2 + 1) * n_sensors
                    second = first + n_sensors
                    inner = sections[section + 1] * adjoint[first] + sections[section] * adjoint[second]
                    adjoint[first] = (
                        sections[section + 1] * adjoint[second] - sections[section] * adjoint[first]
                    )
                    adjoint[second] = sections[section + 3] * carry - sections[section + 2] * inner
                    carry = sections[section + 2] * carry + sections[section + 3] * inner
                adjoint[sensor] = carry
            for sensor in range(n_sensors):
                _add_scaled(adjoint, tables[layout.predictor + sensor * n_states :], newest[sensor])


@allocation_free_kernel
def run_dynamic_step(state: tuple, frame: np.ndarray, out: np.ndarray) -> None:
    """Advance the filter by `frame` (n_columns,), and write the field to `out` (n_points,).

    `state` is the flat array and a padded basis. The outputs are `constants + weights @ z`: the field itself
    if the basis has no rows, and otherwise its coefficients. `frame` is read before `out` is written.
    """
    tables, basis = state
    if len(frame) != tables[N_COLUMNS] or len(out) != tables[N_POINTS]:
        raise ValueError(_LENGTH_MESSAGE)
    for reading in frame:
        if abs(reading) > 1e150:
            raise OverflowError
    layout = _read_layout(tables)
    readings = tables[layout.readings : layout.scratch]
    n_sensors = len(readings)
    is_settled = tables[EXCESS] == 0
    for sensor in range(n_sensors):
        reading = frame[np.uint64(tables[np.uint64(layout.columns + sensor)])]
        previous = np.uint64(layout.previous + sensor)
        run_length = np.uint64(layout.run_lengths + sensor)
        tables[run_length] = tables[run_length] + 1 if reading == tables[previous] else 1.0
        tables[previous] = reading
        if tables[run_length] >= STUCK_LENGTH:
            reading = np.nan
        is_settled &= not np.isnan(reading)
        centred = reading - tables[np.uint64(layout.means + sensor)]
        limit = np.uint64(layout.offset_limits + sensor)
        if tables[limit] < np.inf and not np.isnan(reading):
            if abs(centred) > tables[limit]:
                tables[np.uint64(layout.means + sensor)] = reading
                centred = 0.0
            tables[limit] = np.inf
        readings[sensor] = centred * tables[np.uint64(layout.scales + sensor)]
    bank = tables[layout.state : layout.state + n_sensors * int(tables[N_ROWS])]
    if is_settled:
        advance_bank(tables[layout.sections : layout.columns], bank, n_sensors)
        for sensor in range(n_sensors):
            bank[sensor] = readings[sensor]
    else:
        _update_gains(tables, readings)
        _update_state(tables, bank, readings)
    outputs = tables[layout.outputs : layout.outputs + len(basis)] if len(basis) else out
    padded = layout.weights - layout.state
    for output in range(len(outputs)):
        row = layout.weights + output * padded
        even = odd = splat(0.0)
        for index in range(0, padded, 2 * WIDTH):
            even += load(tables, row + index) * load(tables, layout.state + index)
            odd += load(tables, row + index + WIDTH) * load(tables, layout.state + index + WIDTH)
        outputs[output] = tables[np.uint64(layout.constants + output)] + sum_lanes(even + odd)
    if len(basis):
        superpose(basis, outputs, range(len(basis)), 0, out)  # type: ignore[arg-type]
