"""Modal coordinates on a subset of the modes, which a forest votes for or which is fixed."""

from typing import NamedTuple

import numpy as np

from modalcore_kernels.core.jit import inline, kernel, subroutine
from modalcore_kernels.core.simd import store
from modalcore_kernels.linalg.gram_schmidt import extend_least_squares
from modalcore_kernels.reconstruction.evidence import MAX_SNR, READINGS, ZERO, MixtureTables, Scratch
from modalcore_kernels.reconstruction.posterior import compute_posterior_mean


class LeastSquaresState(NamedTuple):
    sensor_modes: np.ndarray  # (n_modes, n_sensors)
    sensor_weights: np.ndarray  # (n_sensors,)
    selected_modes: np.ndarray  # scratch, (k,) int64
    workspace: np.ndarray  # scratch, (k + 1, n_sensors + k + 1, 4)


class VotingTables(NamedTuple):
    to_modal: np.ndarray  # (n_coefficients, n_modes): from the posterior mean
    feature_map: np.ndarray  # (n_mapped, n_sensors)
    voted_modes: np.ndarray  # (n_outputs,) int64: the mode of each forest output
    default_votes: np.ndarray  # (n_modes,): 1 for a mode in every label, else 0
    most_frequent_mode: int
    normalize_features: bool
    is_regularized: bool


@inline
def _count_valid_readings(frame: np.ndarray) -> int:
    n_valid = 0
    for reading in frame:
        if abs(reading) == np.inf:
            raise OverflowError
        n_valid += reading == reading
    return n_valid


@subroutine
def _solve_least_squares(
    least_squares: LeastSquaresState, n_selected: int, frame: np.ndarray, coordinates: np.ndarray
) -> None:
    """Weighted least squares on the selected modes, excluding missing readings."""
    workspace = least_squares.workspace
    n_sensors = len(frame)
    for column in range(n_selected):
        for sensor in range(n_sensors):
            is_valid = frame[sensor] == frame[sensor]
            weight = least_squares.sensor_weights[sensor] if is_valid else 0.0
            store(
                workspace,
                (column, sensor, 0),
                weight * least_squares.sensor_modes[least_squares.selected_modes[column], sensor],
            )
            if column == 0:
                store(workspace, (len(workspace) - 1, sensor, 0), weight * frame[sensor] if is_valid else 0.0)
        extend_least_squares(workspace, column, n_sensors)
    for mode in range(len(coordinates)):
        coordinates[mode] = 0.0 if n_selected else np.nan
    for column in range(n_selected):
        coordinates[least_squares.selected_modes[column]] = -workspace[
            len(workspace) - 1, n_sensors + column, 0
        ]


@subroutine
def solve_fixed_modes(
    operator: np.ndarray, least_squares: LeastSquaresState, frame: np.ndarray, coordinates: np.ndarray
) -> None:
    """coordinates (k,) of the first k modes: operator (k, n_sensors) @ frame, if no reading is missing."""
    n_valid = _count_valid_readings(frame)
    if n_valid < len(frame):
        n_selected = min(len(operator), n_valid)
        for mode in range(n_selected):
            least_squares.selected_modes[mode] = mode
        _solve_least_squares(least_squares, n_selected, frame, coordinates)
        return
    for mode in range(len(operator)):
        value = 0.0
        for sensor in range(len(frame)):
            value += operator[mode, sensor] * frame[sensor]
        coordinates[mode] = value


@subroutine
def extract_features(
    mixture: MixtureTables,
    scratch: Scratch,
    voting: VotingTables,
    sensor_modes: np.ndarray,
    frame: np.ndarray,
    mean: np.ndarray,
    coordinates: np.ndarray,
    features: np.ndarray,
) -> None:
    """Compute the forest's features, imputing missing and dropped readings from the posterior mean.

    `coordinates` (n_modes,) receives that mean if it is needed. With `normalize_features`, the features are
    a unit vector whose first entry is non-negative, followed by the log of its norm.
    """
    n_mapped = len(voting.feature_map)
    if _count_valid_readings(frame) < len(frame) or voting.is_regularized:
        compute_posterior_mean(mixture, scratch, frame, ZERO, mean)
        for mode in range(len(coordinates)):
            coordinates[mode] = 0.0
        for term in range(len(mean)):
            if mean[term]:
                for mode in range(len(coordinates)):
                    coordinates[mode] += mean[term] * voting.to_modal[term, mode]
    for i in range(n_mapped):
        features[i] = 0.0
    for sensor in range(len(frame)):
        reading = scratch.vectors[READINGS, sensor] if voting.is_regularized else frame[sensor]
        if reading != reading:
            reading = 0.0
            for mode in range(len(coordinates)):
                reading += coordinates[mode] * sensor_modes[mode, sensor]
        for i in range(n_mapped):
            features[i] += voting.feature_map[i, sensor] * reading
    if voting.normalize_features:
        norm = 1e-300
        for i in range(n_mapped):
            norm += features[i] ** 2
        norm = np.sqrt(norm)
        factor = 1 / norm if features[0] >= 0 else -1 / norm
        for i in range(n_mapped):
            features[i] *= factor
        features[n_mapped] = np.log(min(norm, MAX_SNR))


@subroutine
def apply_votes(
    voting: VotingTables,
    least_squares: LeastSquaresState,
    frame: np.ndarray,
    scores: np.ndarray,
    majority: float,
    votes: np.ndarray,
    coordinates: np.ndarray,
) -> None:
    """Restrict `coordinates` (n_modes,) to the modes with the most votes, at most one per reading.

    A regularised estimator zeroes the other modes of the posterior mean; otherwise least squares is solved.
    """
    for mode in range(len(votes)):
        votes[mode] = 2 * majority * voting.default_votes[mode]
    for output in range(len(scores)):
        votes[voting.voted_modes[output]] = scores[output]
    n_selected = 0
    n_allowed = min(len(least_squares.selected_modes), _count_valid_readings(frame))
    while n_selected < n_allowed:
        best_mode = 0
        for mode in range(len(votes)):
            best_mode = mode if votes[mode] > votes[best_mode] else best_mode
        if votes[best_mode] <= majority:
            if n_selected:
                break
            best_mode = voting.most_frequent_mode
        least_squares.selected_modes[n_selected] = best_mode
        votes[best_mode] = -1.0
        n_selected += 1
    if voting.is_regularized and n_selected:
        for mode in range(len(votes)):
            coordinates[mode] = coordinates[mode] if votes[mode] < 0 else 0.0
    else:
        _solve_least_squares(least_squares, n_selected, frame, coordinates)


@kernel
def solve_fixed_modes_batch(
    operator: np.ndarray, least_squares: LeastSquaresState, frames: np.ndarray, coordinates: np.ndarray
) -> None:
    """`solve_fixed_modes` of each of frames (n, n_sensors)."""
    for row in range(len(frames)):
        solve_fixed_modes(operator, least_squares, frames[row], coordinates[row])


@kernel
def extract_features_batch(
    mixture: MixtureTables,
    scratch: Scratch,
    voting: VotingTables,
    sensor_modes: np.ndarray,
    frames: np.ndarray,
    coordinates: np.ndarray,
    features: np.ndarray,
) -> None:
    """`extract_features` for each of frames (n, n_sensors)."""
    mean = np.empty(len(voting.to_modal))
    for row in range(len(frames)):
        extract_features(
            mixture, scratch, voting, sensor_modes, frames[row], mean, coordinates[row], features[row]
        )


@kernel
def apply_votes_batch(
    voting: VotingTables,
    least_squares: LeastSquaresState,
    frames: np.ndarray,
    vote_fractions: np.ndarray,
    coordinates: np.ndarray,
) -> None:
    """`apply_votes` for each frame, from the vote fractions (n, n_outputs)."""
    votes = np.empty(coordinates.shape[1])
    for row in range(len(frames)):
        apply_votes(voting, least_squares, frames[row], vote_fractions[row], 0.5, votes, coordinates[row])
