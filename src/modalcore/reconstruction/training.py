"""Training of the forests that select modes."""

from typing import Literal

import numpy as np

from modalcore._core.threads import Progress
from modalcore.errors import InputError
from modalcore.forest import CompiledForest, grow_forest
from modalcore.modal.model import ModalModel
from modalcore.modal.sensors import SensorArray
from modalcore.reconstruction.posterior import Posterior
from modalcore.reconstruction.selection import (
    build_labels,
    rank_by_strain_energy,
    rank_descending,
    score_candidates,
    select_modes,
)
from modalcore.reconstruction.snapshots import SnapshotSet
from modalcore.reconstruction.subsets import ForestModeEstimator, compute_forest_features
from modalcore.structures.loads import estimate_modal_masses
from modalcore_kernels.reconstruction.subsets import VotingTables

_MAX_FEATURES = 16
# Truncation at 95% keeps least squares well conditioned, which a regularised inversion does not need.
_REGULARIZED_ENERGY_FRACTION = 0.999


def grow_label_forest(
    features: np.ndarray, labels: np.ndarray, n_trees: int, seed: int, progress: Progress | None = None
) -> tuple[CompiledForest, np.ndarray]:
    """Return a forest that predicts the vote fractions of the non-constant labels, and their mode indices.

    Squared error on 0/1 labels gives the same splits as the Gini index, in half the memory.
    """
    from sklearn.ensemble import RandomForestRegressor

    modes = np.flatnonzero(labels.any(axis=0) & ~labels.all(axis=0))
    modes = modes if modes.size else np.zeros(1, np.int64)
    estimator = RandomForestRegressor(n_trees, max_features="sqrt", random_state=seed)
    targets = labels[:, modes[0] if len(modes) == 1 else modes].astype(np.float64, order="C")
    return grow_forest(estimator, features.astype(np.float32), targets, progress=progress), modes


def compute_reading_scales(readings: np.ndarray) -> np.ndarray:
    """Return each sensor's inverse RMS, since scikit-learn does not split values under 1e-7 apart."""
    rms = np.sqrt((readings**2).mean(axis=0))
    return 1 / np.where(rms > 0, rms, np.inf)


def _build_regularized_labels(
    model: ModalModel, criterion: str, true_coordinates: np.ndarray, estimates: np.ndarray, n_ranked: int
) -> np.ndarray:
    """Return labels for the regularised inversion, which restricts the posterior mean to a subset."""
    if criterion == "ispec":
        ranking = rank_by_strain_energy(model, true_coordinates, n_ranked, _REGULARIZED_ENERGY_FRACTION)
        return build_labels(*ranking, model.n_modes)
    # Correlation at a few noisy sensors ranks high modes by chance; their estimated energy does not.
    order = rank_descending(estimates**2 * estimate_modal_masses(model), n_ranked)
    ranked = np.take_along_axis(estimates, order, axis=1)
    _, subset_sizes = score_candidates(
        SnapshotSet(model, None, true_coordinates),
        lambda rows: (order[rows], np.repeat(ranked[rows, None], n_ranked, axis=1)),
        n_ranked,
    )
    return build_labels(order, subset_sizes, model.n_modes)


def train_forest_estimator(
    snapshot_set: SnapshotSet,
    sensor_array: SensorArray,
    posterior: Posterior,
    *,
    criterion: Literal["regression", "ispec"],
    known_amplitude: bool,
    n_trees: int,
    max_nrmse: float,
    seed: int,
    progress: Progress | None,
) -> ForestModeEstimator:
    """Label the snapshots and train a forest: as published if the noise is zero, regularised otherwise."""
    model = sensor_array.model
    sensors = sensor_array.points
    is_regularized = bool(sensor_array.noise_std.any())
    normalize_features = is_regularized or not known_amplitude
    feature_map = posterior.mixture.rotation[0, :_MAX_FEATURES] * posterior.mixture.inverse_noise
    voting = VotingTables(
        posterior.to_modal,
        feature_map,
        voted_modes=np.zeros(0, np.int64),
        default_votes=np.zeros(0),
        most_frequent_mode=0,
        normalize_features=normalize_features,
        is_regularized=is_regularized,
    )
    if is_regularized:
        rng = np.random.default_rng(seed)
        decades = 1 if known_amplitude else 2
        amplitudes = 10 ** rng.uniform(-decades, decades, (len(snapshot_set), 1))
        true_coordinates = snapshot_set.compute_coordinates() * amplitudes
        frames = sensor_array.simulate_frames(true_coordinates, rng)
        estimates, features = compute_forest_features(posterior, voting, sensor_array.modes, frames)
        labels = _build_regularized_labels(
            model, criterion, true_coordinates, estimates, sensor_array.max_mode_count
        )
    else:
        selection = select_modes(
            model, sensors, criterion=criterion, max_nrmse=max_nrmse, **snapshot_set.to_keyword_argument()
        )
        if not selection.kept.any():
            raise InputError(
                f"no snapshot can be reconstructed from these sensors within max_nrmse={max_nrmse:g}%; "
                f"the best is {np.fmin.reduce(selection.nrmse):.3g}%: raise max_nrmse, or move the sensors"
            )
        frames = snapshot_set.get_readings(sensors)[selection.kept]
        labels = selection.labels[selection.kept]
        if not normalize_features:
            voting = voting._replace(feature_map=np.diag(compute_reading_scales(frames)))
        features = compute_forest_features(posterior, voting, sensor_array.modes, frames)[1]
    forest, modes = grow_label_forest(features, labels, n_trees, seed, progress)
    voting = voting._replace(
        voted_modes=modes,
        default_votes=np.array(labels.all(axis=0), float),
        most_frequent_mode=int(labels.sum(axis=0).argmax()),
    )
    return ForestModeEstimator(sensor_array, posterior, voting, forest)
