"""Estimators on a subset of the modes: a fixed subset, or one that a forest selects for each frame."""

from typing import Self

import numpy as np

from modalcore._core.storage import State
from modalcore._core.validation import copy_float_array, validate_index_array, validate_int
from modalcore.errors import InputError
from modalcore.forest.compiled import CompiledForest
from modalcore.modal.sensors import SensorArray
from modalcore.reconstruction.least_squares import (
    BLAS_SENSOR_THRESHOLD,
    allocate_least_squares_state,
    build_operator,
    compute_sensor_weights,
)
from modalcore.reconstruction.posterior import Posterior
from modalcore_kernels.forest.prediction import allocate_workspace, predict_scores
from modalcore_kernels.reconstruction.subsets import (
    LeastSquaresState,
    VotingTables,
    apply_votes_batch,
    extract_features_batch,
    solve_fixed_modes_batch,
)


class FixedModeEstimator:
    """Least squares on the first modes."""

    def __init__(self, sensor_array: SensorArray, n_modes: int) -> None:
        self.sensor_array = sensor_array
        self.operator = build_operator(sensor_array, n_modes)
        self._sensor_weights = compute_sensor_weights(sensor_array)
        self.to_modal = np.eye(n_modes, len(sensor_array.modes))
        self.frame_ns = 20 + self.operator.size
        self.uses_blas = len(sensor_array.points) > BLAS_SENSOR_THRESHOLD

    def compute_coefficients(self, frames: np.ndarray) -> np.ndarray:
        if self.uses_blas and np.isfinite(frames).all():
            return frames @ self.operator.T
        coordinates = np.empty((len(frames), len(self.operator)))
        solve_fixed_modes_batch(*self.allocate_step_state(), frames, coordinates)
        return coordinates

    def allocate_step_state(self) -> tuple[np.ndarray, LeastSquaresState]:
        return self.operator, allocate_least_squares_state(self.sensor_array, self._sensor_weights)


def compute_forest_features(
    posterior: Posterior, voting: VotingTables, modes: np.ndarray, frames: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the posterior-mean modal coordinates (where `voting` needs them) and the forest features."""
    coordinates = np.empty((len(frames), len(modes)))
    features = np.empty((len(frames), len(voting.feature_map) + voting.normalize_features))
    extract_features_batch(
        posterior.mixture, posterior.allocate_scratch(), voting, modes, frames, coordinates, features
    )
    return coordinates, features


class ForestModeEstimator:
    """An estimator whose modes are selected for each frame by a forest's majority vote."""

    uses_blas = False

    def __init__(
        self, sensor_array: SensorArray, posterior: Posterior, voting: VotingTables, forest: CompiledForest
    ) -> None:
        self.sensor_array = sensor_array
        self.posterior = posterior
        self.voting = voting
        self.forest = forest
        self._sensor_weights = compute_sensor_weights(sensor_array)
        self.to_modal = np.eye(len(sensor_array.modes))
        self.frame_ns = posterior.frame_ns + 40 * forest.n_trees

    def compute_coefficients(self, frames: np.ndarray) -> np.ndarray:
        coordinates, features = compute_forest_features(
            self.posterior, self.voting, self.sensor_array.modes, frames
        )
        vote_fractions = np.empty((len(frames), len(self.voting.voted_modes)))
        predict_scores(0, len(frames), features, vote_fractions, *self.forest._table)
        apply_votes_batch(
            self.voting,
            allocate_least_squares_state(self.sensor_array, self._sensor_weights),
            frames,
            vote_fractions,
            coordinates,
        )
        return coordinates

    def allocate_step_state(self) -> tuple:
        voting = self.voting
        table = self.forest._table
        buffers = (
            np.empty(len(voting.to_modal)),
            np.empty((1, self.forest.n_features)),
            np.empty((1, len(voting.voted_modes))),
            np.empty(len(voting.default_votes)),
        )
        return (
            *self.posterior.allocate_step_state(),
            voting,
            allocate_least_squares_state(self.sensor_array, self._sensor_weights),
            table,
            allocate_workspace(table, 1, self.forest.n_features),
            buffers,
        )

    def get_state(self) -> State:
        voting = self.voting
        return {
            "forest": self.forest._get_state(),
            "to_modal": None,  # part of format version 1; rebuilt from the prior on loading
            "feature_map": voting.feature_map,
            "voted_modes": voting.voted_modes,
            "default_votes": voting.default_votes,
            "commonest_mode": voting.most_frequent_mode,
            "unit_shapes": voting.normalize_features,
            "regularised": voting.is_regularized,
        }

    @classmethod
    def from_state(cls, sensor_array: SensorArray, posterior: Posterior, state: State) -> Self:
        forest = CompiledForest._from_state(state["forest"])
        n_modes, n_sensors = sensor_array.modes.shape
        normalize_features = bool(state["unit_shapes"])
        if forest.n_features <= normalize_features:
            raise InputError("the forest has no features")
        voting = VotingTables(
            posterior.to_modal,
            copy_float_array(
                "feature_map", state["feature_map"], (forest.n_features - normalize_features, n_sensors)
            ),
            validate_index_array(
                "voted_modes", state["voted_modes"], n_modes, forest._table.leaf_values.shape[1:]
            ),
            copy_float_array("default_votes", state["default_votes"], (n_modes,)),
            validate_int("commonest_mode", state["commonest_mode"], minimum=0, maximum=n_modes - 1),
            normalize_features,
            bool(state["regularised"]),
        )
        return cls(sensor_array, posterior, voting, forest)
