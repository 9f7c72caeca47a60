"""Evaluation on held-out snapshots: comparison of the methods, and accuracy by number of trees."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from modalcore._core.blocks import iter_blocks
from modalcore._core.threads import Progress
from modalcore._core.validation import copy_float_array, validate_float_array, validate_int, validate_option
from modalcore.forest import CompiledForest
from modalcore.modal.model import ModalModel
from modalcore.modal.sensors import SensorArray
from modalcore.reconstruction.least_squares import compute_errors_by_mode_count
from modalcore.reconstruction.reconstructor import METHODS, Reconstructor
from modalcore.reconstruction.selection import select_modes
from modalcore.reconstruction.snapshots import SnapshotSet
from modalcore.reconstruction.training import compute_reading_scales, grow_label_forest

_TEST_FRACTION = 0.2


@dataclass(frozen=True, eq=False, repr=False)
class MethodComparison:
    """The result of `compare_methods`.

    Attributes
    ----------
    error : dict of str to float
        Each method's full-field RMS error, in % of the RMS field.
    coverage : dict of str to float
        The fraction of true values within each method's 95% intervals.
    hindsight_error : float
        Error in % of least squares on the number of modes that is best on the test set itself.
    hindsight_modes : int
        That number of modes.
    reconstructors : dict of str to Reconstructor
        The fitted methods.
    """

    error: dict[str, float]
    coverage: dict[str, float]
    hindsight_error: float
    hindsight_modes: int
    reconstructors: dict[str, Reconstructor]

    def __repr__(self) -> str:
        errors = "".join(f"{name}: {error:.3g}%, " for name, error in self.error.items())
        return f"MethodComparison({errors}hindsight: {self.hindsight_error:.3g}%)"


@dataclass(frozen=True, eq=False, repr=False)
class TreeCountStudy:
    """The result of `tree_count_study`.

    Attributes
    ----------
    n_trees : ndarray of int, shape (n_sizes,)
        The forest sizes.
    label_accuracy, subset_accuracy : ndarray, shape (n_sizes, n_seeds)
        The fractions of held-out labels, and of whole label rows, that are predicted correctly.
    baseline : float
        The label accuracy of predicting no mode.
    """

    n_trees: np.ndarray
    label_accuracy: np.ndarray
    subset_accuracy: np.ndarray
    baseline: float

    def __repr__(self) -> str:
        return f"TreeCountStudy(n_trees={self.n_trees.tolist()}, {self.label_accuracy.shape[1]} seeds)"


def add_test_noise(readings: np.ndarray, noise_std: np.ndarray | float, seed: int) -> np.ndarray:
    """Add test noise that is independent of any noise drawn in training from the same `seed`."""
    return readings + noise_std * np.random.default_rng([seed, 1]).normal(size=readings.shape)


def _score_reconstructor(
    reconstructor: Reconstructor, frames: np.ndarray, test_set: SnapshotSet
) -> tuple[float, float]:
    """Return the mean squared error, and the coverage over the points that can move."""
    squared_error = 0.0
    n_covered = 0
    is_moving = test_set.model.shapes.any(axis=1)
    for rows in iter_blocks(len(test_set), test_set.model.n_points):
        error = np.abs(reconstructor.predict(frames[rows]) - test_set.get_fields(rows))
        squared_error += np.vdot(error, error)
        n_covered += int(((error <= 1.96 * reconstructor.predict_std(frames[rows])) & is_moving).sum())
    return squared_error / len(test_set), n_covered / len(test_set) / int(is_moving.sum())


def compare_methods(
    model: ModalModel,
    sensors: ArrayLike,
    snapshots: ArrayLike | None = None,
    *,
    noise_std: ArrayLike,
    modal_coordinates: ArrayLike | None = None,
    test_snapshots: ArrayLike | None = None,
    methods: Sequence[Literal["bayes", "regression", "ispec", "fixed", "paper"]] = (*METHODS, "paper"),
    n_trees: int = 500,
    seed: int = 0,
    sensor_names: Sequence[str] | None = None,
    progress: Progress | None = None,
) -> MethodComparison:
    """Fit each method, and score it on noisy readings of held-out snapshots.

    Parameters
    ----------
    model, sensors, noise_std, n_trees, seed, sensor_names
        As for `Reconstructor`.
    snapshots : array_like, shape (n_snapshots, n_points), optional
        Full fields. The last fifth is held out, unless `test_snapshots` is given.
    modal_coordinates : array_like, shape (n_snapshots, n_modes), optional
        The states as modal coordinates, instead of `snapshots`.
    test_snapshots : array_like, shape (n_test, n_points), optional
        Full fields to score on.
    methods : sequence of {"bayes", "regression", "ispec", "fixed", "paper"}
        "paper" is the regression forest trained without noise, on all snapshots if none passes the
        NRMSE filter.
    progress : callable, optional
        Called as ``progress(completed, total)`` after each method.

    Returns
    -------
    MethodComparison
        The error and interval coverage of each method.

    Raises
    ------
    InputError
        If an argument is invalid, or there are fewer than five snapshots to split.

    Examples
    --------
    >>> model = mc.ModalModel([[1.0, 0.0], [0.0, 1.0], [1.0, 1.0]], [1.0, 2.0])
    >>> snapshots = np.random.default_rng(0).normal(size=(50, 2)) @ model.shapes.T
    >>> from modalcore.reconstruction import compare_methods
    >>> result = compare_methods(model, [0, 1], snapshots, noise_std=0.01, methods=["fixed"])
    >>> result.hindsight_modes, result.error["fixed"] < 2
    (2, True)
    """
    sensor_array = SensorArray(model, sensors, noise_std, sensor_names)
    training_set = SnapshotSet(model, snapshots, modal_coordinates)
    method_names = [validate_option("methods", method, (*METHODS, "paper")) for method in methods]
    if test_snapshots is None:
        n_snapshots = validate_int(f"the number of {training_set.name}", len(training_set), minimum=5)
        n_training = int(n_snapshots * (1 - _TEST_FRACTION))
        test_set = training_set.select_rows(slice(n_training, None))
        training_set = training_set.select_rows(slice(n_training))
    else:
        test_set = SnapshotSet(model, test_snapshots, None)
    test_coordinates = test_set.compute_finite_coordinates()
    frames = add_test_noise(test_set.get_readings(sensor_array.points), sensor_array.noise_std, seed)
    gram = model.shapes.T @ model.shapes
    blocks = iter_blocks(len(test_set), model.n_points)
    mean_square = sum((test_set.get_fields(rows).astype(float) ** 2).sum() for rows in blocks) / len(test_set)
    modal_mean_square = np.vdot(test_coordinates @ gram, test_coordinates) / len(test_set)
    truncation_error = max(mean_square - modal_mean_square, 0.0)
    modal_errors = compute_errors_by_mode_count(sensor_array, frames, test_coordinates, gram)
    fixed_errors = 100 * np.sqrt((modal_errors + truncation_error) / mean_square)
    result = MethodComparison({}, {}, float(fixed_errors.min()), int(fixed_errors.argmin()) + 1, {})
    training_data = training_set.to_keyword_argument()
    for n_completed, name in enumerate(method_names, start=1):
        options: dict = {"method": name, "noise_std": sensor_array.noise_std}
        if name == "paper":
            options = {"method": "regression", "noise_std": 0}
            if not select_modes(model, sensor_array.points, **training_data).kept.any():
                options["max_nrmse"] = np.inf
        reconstructor = Reconstructor(
            model, sensor_array.points, n_trees=n_trees, seed=seed, sensor_names=sensor_array.names, **options
        ).fit(**training_data)
        squared_error, coverage = _score_reconstructor(reconstructor, frames, test_set)
        result.error[name] = float(100 * np.sqrt(squared_error / mean_square))
        result.coverage[name] = coverage
        result.reconstructors[name] = reconstructor
        if progress:
            progress(n_completed, len(method_names))
    return result


def tree_count_study(
    frames: ArrayLike,
    labels: ArrayLike,
    *,
    n_trees: Sequence[int] = (50, 100, 250, 500, 750, 1000),
    seeds: Sequence[int] = (1, 2, 3, 4, 5),
    progress: Progress | None = None,
) -> TreeCountStudy:
    """Measure label accuracy against forest size, on one random 80/20 split.

    For each seed the largest forest is trained once, and the smaller ones are its first trees.

    Parameters
    ----------
    frames : array_like, shape (n_frames, n_sensors)
        Finite readings; at least five frames.
    labels : array_like of bool, shape (n_frames, n_modes)
        The labels of `select_modes`.
    n_trees : sequence of int
        The forest sizes.
    seeds : sequence of int
        One forest is trained for each seed.
    progress : callable, optional
        Called as ``progress(completed, total)`` after each seed.

    Returns
    -------
    TreeCountStudy
        The held-out accuracy of each size and seed.

    Raises
    ------
    InputError
        If the shapes do not match, a value is not finite, or a size is invalid.
    """
    readings = copy_float_array("frames", frames, ("n_frames", "n_sensors"))
    true_labels = validate_float_array("labels", labels, (len(readings), "n_modes"), finite=True) != 0
    tree_counts = np.array([validate_int("n_trees", count, maximum=100_000) for count in n_trees])
    validate_int("the length of n_trees", len(tree_counts))
    n_test = round(validate_int("the number of frames", len(readings), minimum=5) * _TEST_FRACTION)
    test_rows, training_rows = np.split(np.random.default_rng(0).permutation(len(readings)), [n_test])
    readings *= compute_reading_scales(readings[training_rows])
    accuracy = np.empty((2, len(tree_counts), len(seeds)))
    for column, seed in enumerate(seeds):
        forest, modes = grow_label_forest(
            readings[training_rows], true_labels[training_rows], int(tree_counts.max()), seed
        )
        for row, count in enumerate(tree_counts):
            partial_forest = CompiledForest(
                forest._table._replace(roots=forest._table.roots[:count]), forest.n_features, None, None
            )
            predicted = np.tile(true_labels[training_rows].all(axis=0), (n_test, 1))
            predicted[:, modes] = partial_forest.predict(readings[test_rows]).reshape(n_test, -1) > 0.5
            is_correct = predicted == true_labels[test_rows]
            accuracy[0, row, column] = is_correct.mean()
            accuracy[1, row, column] = is_correct.all(axis=1).mean()
        if progress:
            progress(column + 1, len(seeds))
    return TreeCountStudy(tree_counts, accuracy[0], accuracy[1], float(1 - true_labels[test_rows].mean()))
