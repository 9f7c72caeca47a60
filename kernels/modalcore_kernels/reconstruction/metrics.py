"""Errors of a reconstruction, each in one pass over arrays of any layout."""

import numpy as np

from modalcore_kernels.core.jit import allocation_free_kernel


@allocation_free_kernel
def compare_histories(
    truth: np.ndarray, estimate: np.ndarray, first_marker: int, normalized: np.ndarray, errors: np.ndarray
) -> None:
    """errors[:, marker] = RMSE, NRMSE, mean and maximum absolute error, from `first_marker` on.

    `truth` and `estimate` are (n_frames, n_markers). `normalized` (2, n_block, at least n_frames)
    receives both histories, centred and of unit norm, with zeros where either is NaN. It must start zeroed.
    """
    for row in range(normalized.shape[1]):
        marker = np.uint64(first_marker + row)
        n_valid = 0
        minimum = np.inf
        maximum = -np.inf
        squared_error_sum = error_sum = max_error = true_sum = estimated_sum = 0.0
        for frame in range(len(truth)):
            true_value = np.float64(truth[frame, marker])
            estimated_value = np.float64(estimate[frame, marker])
            error = abs(estimated_value - true_value)
            if error == error:
                n_valid += 1
                minimum = min(minimum, true_value)
                maximum = max(maximum, true_value)
                squared_error_sum += error * error
                error_sum += error
                max_error = max(max_error, error)
                true_sum += true_value
                estimated_sum += estimated_value
            normalized[0, row, frame] = true_value if error == error else np.nan
            normalized[1, row, frame] = estimated_value if error == error else np.nan
        rmse = np.sqrt(squared_error_sum / n_valid)
        errors[0, marker] = rmse
        errors[1, marker] = 100 * rmse / (maximum - minimum)
        errors[2, marker] = error_sum / n_valid
        errors[3, marker] = max_error if n_valid else np.nan
        for history_index, mean in enumerate((true_sum / n_valid, estimated_sum / n_valid)):
            history = normalized[history_index, row]
            squared_norm = 0.0
            for frame in range(len(truth)):
                history[frame] = history[frame] - mean if history[frame] == history[frame] else 0.0
                squared_norm += history[frame] ** 2
            factor = 1 / np.sqrt(squared_norm)
            for frame in range(len(truth)):
                history[frame] *= factor


@allocation_free_kernel
def sum_squares(start: int, stop: int, truth: np.ndarray, estimate: np.ndarray, sums: np.ndarray) -> None:
    """sums[:, row] = the sum of squares of a row of `estimate - truth`, and of `truth`."""
    for row in range(np.uint64(start), np.uint64(stop)):
        squared_error = squared_norm = 0.0
        for point in range(truth.shape[1]):
            true_value = np.float64(truth[row, point])
            squared_error += (estimate[row, point] - true_value) ** 2
            squared_norm += true_value * true_value
        sums[0, row] = squared_error
        sums[1, row] = squared_norm


@allocation_free_kernel
def normalize_magnitudes(values: np.ndarray, percentages: np.ndarray) -> None:
    """percentages[row] = 100 |values[row]| / sum |values[row]|, or zeros for a row of zeros."""
    for row in range(len(values)):
        total = 0.0
        for mode in range(values.shape[1]):
            total += abs(values[row, mode])
        factor = 100 / total if total else 0.0
        for mode in range(values.shape[1]):
            percentages[row, mode] = abs(values[row, mode]) * factor
