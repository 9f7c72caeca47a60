"""Slow, literal versions of the reconstruction in time."""

import numpy as np


def build_state_space(predictor):
    """Return the dense transition matrix and process covariance of a predictor's state."""
    transition = np.zeros((predictor.n_rows, predictor.n_rows))
    rows = np.eye(predictor.n_rows)
    carry = rows[0]
    for index, (inner_sine, inner_cosine, outer_sine, outer_cosine) in enumerate(predictor.sections):
        first, second = rows[2 * index + 1 : 2 * index + 3]
        inner = outer_cosine * carry - outer_sine * second
        carry = outer_sine * carry + outer_cosine * second
        transition[2 * index + 1] = inner_cosine * inner - inner_sine * first
        transition[2 * index + 2] = inner_sine * inner + inner_cosine * first
    n_sensors = predictor.n_sensors
    transition = np.kron(transition, np.eye(n_sensors))
    transition[:n_sensors] = predictor.frame_weights
    process_covariance = np.zeros_like(transition)
    process_covariance[:n_sensors, :n_sensors] = predictor.innovation_covariance
    return transition, process_covariance


def run_kalman_filter(predictor, frames):
    """Return the filtered states and the smoothed frames for centred `frames` with NaN, in their units."""
    transition, process_covariance = build_state_space(predictor)
    state = np.zeros(len(transition))
    covariance = predictor.state_covariance
    filtered = []
    steps = []
    for frame in frames / predictor.units:
        state = transition @ state
        covariance = transition @ covariance @ transition.T + process_covariance
        observed = np.flatnonzero(np.isfinite(frame))
        observation = np.eye(len(state))[observed]
        weighted = observation.T @ np.linalg.inv(observation @ covariance @ observation.T)
        innovation = frame[observed] - state[observed]
        update = np.eye(len(state)) - covariance @ weighted @ observation
        steps.append((state, covariance, weighted @ innovation, transition @ update))
        state = state + covariance @ weighted @ innovation
        covariance = update @ covariance @ update.T
        filtered.append(state)
    adjoint = np.zeros(len(state))
    smoothed = []
    for state, covariance, weighted_innovation, closed_loop in reversed(steps):
        adjoint = weighted_innovation + closed_loop.T @ adjoint
        smoothed.append((state + covariance @ adjoint)[: predictor.n_sensors])
    return np.array(filtered), np.array(smoothed[::-1]) * predictor.units


def find_lost_samples(frames, stuck_length):
    """Return the mask of the samples that are NaN or in a run of `stuck_length` identical readings."""
    is_lost = np.isnan(frames)
    for start in range(len(frames) - stuck_length + 1):
        window = slice(start, start + stuck_length)
        is_lost[window] |= (frames[window] == frames[start]).all(axis=0)
    return is_lost


def expand_in_bands(model, sensors, orders, frames, fs, points, edges, mode_counts):
    """Multi-band modal expansion: least squares on the first `mode_counts[i]` modes in band i.

    The band below `edges[0]` uses the sensors of order 0 alone. The others use all sensors, integrated to
    displacements and weighted by the size of their shapes.
    """
    padded = np.vstack([frames, frames[::-1]])
    frequencies = np.fft.rfftfreq(len(padded), 1 / fs)
    lines = np.fft.rfft(padded, axis=0) / (2j * np.pi * np.maximum(frequencies, 1e-9)[:, None]) ** orders
    field = np.zeros((len(lines), len(points)), complex)
    for band, count in enumerate(mode_counts):
        used = np.flatnonzero(orders == 0) if band == 0 else np.arange(len(orders))
        shapes = model.shapes[sensors[used], :count]
        weights = 1 / np.linalg.norm(model.shapes[sensors[used]] / model.omega**2, axis=1)
        operator = model.shapes[points, :count] @ np.linalg.pinv(weights[:, None] * shapes) * weights
        rows = np.searchsorted(edges, frequencies) == band
        field[rows] = lines[rows][:, used] @ operator.T
    return np.fft.irfft(field, axis=0)[: len(frames)]
