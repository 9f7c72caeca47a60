"""Weighted least squares on the lowest modes, and the choice of their number."""

import numpy as np

from modalcore.linalg import compute_covariance_factor, pinv
from modalcore.modal.sensors import SensorArray
from modalcore.structures.loads import estimate_modal_masses
from modalcore_kernels.reconstruction.subsets import LeastSquaresState

N_SIMULATED_FRAMES = 2000
BLAS_SENSOR_THRESHOLD = 64  # above this count, BLAS multiplies a batch by the sensor matrix faster


def compute_sensor_weights(sensor_array: SensorArray) -> np.ndarray:
    """Return weights that are inversely proportional to the noise, with a maximum of 1."""
    noise_std = np.maximum(sensor_array.noise_std, 1e-6 * sensor_array.noise_std.max() or 1.0)
    return noise_std.min() / noise_std


def build_operator(sensor_array: SensorArray, n_modes: int) -> np.ndarray:
    """Return the `(n_modes, n_sensors)` matrix from readings to the first modal coordinates."""
    weights = compute_sensor_weights(sensor_array)
    return pinv((sensor_array.modes[:n_modes] * weights).T) * weights


def compute_errors_by_mode_count(
    sensor_array: SensorArray, frames: np.ndarray, true_coordinates: np.ndarray, gram: np.ndarray
) -> np.ndarray:
    """Return the mean squared error, in the metric `gram`, of least squares on 1, 2, ... modes."""
    factor = compute_covariance_factor(np.hstack([frames, true_coordinates]))
    readings, coordinates = np.split(factor, [frames.shape[1]], axis=1)
    errors = np.empty(sensor_array.max_mode_count)
    for n_modes in range(1, len(errors) + 1):
        residual = coordinates.copy()
        residual[:, :n_modes] -= readings @ build_operator(sensor_array, n_modes).T
        errors[n_modes - 1] = np.vdot(residual @ gram, residual) / len(frames)
    return errors


def select_mode_count(sensor_array: SensorArray, coordinates: np.ndarray, rng: np.random.Generator) -> int:
    """Return the number of modes with the least error on frames simulated from `coordinates`."""
    true_coordinates = rng.choice(coordinates, N_SIMULATED_FRAMES)
    frames = sensor_array.simulate_frames(true_coordinates, rng)
    mass_matrix = np.diag(estimate_modal_masses(sensor_array.model))
    return int(compute_errors_by_mode_count(sensor_array, frames, true_coordinates, mass_matrix).argmin()) + 1


def allocate_least_squares_state(sensor_array: SensorArray, weights: np.ndarray) -> LeastSquaresState:
    """Return the tables of the least-squares kernel, with new scratch arrays."""
    n_modes = sensor_array.max_mode_count
    workspace = np.empty((n_modes + 1, len(sensor_array) + n_modes + 1, 4))
    return LeastSquaresState(sensor_array.modes, weights, np.empty(n_modes, np.int64), workspace)
