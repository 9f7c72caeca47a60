"""Learned estimates of the log likelihood ratio of damaged to healthy, on standardized features.

`fit` returns a classifier's stored state. The constructor validates that state, since it may come from
a file, and does not import scikit-learn.
"""

import math
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from modalcore import forest
from modalcore._core.blas import limit_blas_threads
from modalcore._core.gaussians import fit_gaussians
from modalcore._core.storage import State
from modalcore._core.threads import Progress, map_threads, run_ranges
from modalcore._core.validation import check_shape, copy_float_array, validate_float, validate_int
from modalcore.risk.mixture import Mixture, Whitening
from modalcore_kernels.condition.mixture import BLOCK_ROWS, compute_negative_log_likelihood

_N_HEALTHY_COMPONENTS = 4
_N_DAMAGED_COMPONENTS = 12
_N_NEIGHBORS = 20


class Classifier(ABC):
    """An estimator of the log likelihood ratio, which is independent of the class proportions."""

    @abstractmethod
    def __init__(self, n_dims: int, state: State) -> None:
        """Validate and load the result of `fit`."""

    @staticmethod
    @abstractmethod
    def fit(points: np.ndarray, damaged: np.ndarray, seed: int) -> State:
        """Fit to `points` `(n, n_dims)` with the labels `damaged` `(n,)`, and return the state."""

    @abstractmethod
    def compute_log_ratio(self, points: np.ndarray) -> np.ndarray:
        """Return the log likelihood ratio `(n,)` of `points` `(n, n_dims)`."""


def map_fits(fit: Callable[[Any], Any], items: Iterable[Any], progress: Progress | None = None) -> list[Any]:
    """Run scikit-learn fits through `map_threads`, and restore the warning filters that they change.

    Mixtures are stopped early on purpose, so convergence warnings are suppressed.
    """
    from sklearn.exceptions import ConvergenceWarning

    with limit_blas_threads(), warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return map_threads(fit, items, progress=progress)


def _compute_class_log_odds(damaged: np.ndarray) -> float:
    return math.log(damaged.sum() / (~damaged).sum())


class LogisticClassifier(Classifier):
    """Logistic regression."""

    def __init__(self, n_dims: int, state: State) -> None:
        self.weights = copy_float_array("weights", state["weights"], (n_dims,))
        self.intercept = validate_float("intercept", state["intercept"])

    @staticmethod
    def fit(points: np.ndarray, damaged: np.ndarray, seed: int) -> State:
        from sklearn.linear_model import LogisticRegression

        model = LogisticRegression(solver="newton-cholesky").fit(points, damaged)
        return {
            "weights": model.coef_[0],
            "intercept": model.intercept_[0] - _compute_class_log_odds(damaged),
        }

    def compute_log_ratio(self, points: np.ndarray) -> np.ndarray:
        return np.einsum("nd,d->n", points, self.weights) + self.intercept


class ForestClassifier(Classifier):
    """A compiled random forest."""

    def __init__(self, n_dims: int, state: State) -> None:
        self.forest = forest.CompiledForest._from_state(state["forest"])
        check_shape("the forest's probabilities", self.forest.predict_proba(np.zeros((1, n_dims))), (1, 2))
        self.intercept = validate_float("intercept", state["intercept"])
        self.min_probability = validate_float("least_share", state["least_share"], above=0, maximum=0.5)

    @staticmethod
    def fit(points: np.ndarray, damaged: np.ndarray, seed: int) -> State:
        from sklearn.ensemble import RandomForestClassifier

        # Large leaves give calibrated probabilities, which a cost-aware decision needs.
        model = RandomForestClassifier(64, min_samples_leaf=20, max_samples=0.25, random_state=seed)
        return {
            "forest": forest.grow_forest(model, points, damaged.astype(np.int64))._get_state(),
            "intercept": -_compute_class_log_odds(damaged),
            "least_share": 1 / len(points),
        }

    def compute_log_ratio(self, points: np.ndarray) -> np.ndarray:
        log_probabilities = np.log(np.maximum(self.forest.predict_proba(points), self.min_probability))
        return log_probabilities[:, 1] - log_probabilities[:, 0] + self.intercept


class _ClassDensity:
    """One class's Gaussian mixture, in its kernel's memory layout."""

    def __init__(self, n_dims: int, state: State) -> None:
        weights = copy_float_array("weights", state["weights"], ("n_components",))
        n_components = validate_int("the number of components", len(weights))
        factors = copy_float_array("factors", state["factors"], (n_components, n_dims, n_dims))
        means = copy_float_array("means", state["means"], (n_components, n_dims))
        whitened_means = np.einsum("kij,kj->ki", factors, means)
        scales = np.column_stack([weights, factors.diagonal(axis1=1, axis2=2)])
        validate_float("the smallest weight or scale of a component", scales.min(), above=0)
        log_scales = np.column_stack([np.zeros(n_components), np.log(scales).sum(axis=1)])
        self._tables = (np.zeros(n_dims), factors, whitened_means, log_scales)
        self._row_ns = 30 + factors.size / 10

    @staticmethod
    def fit(points: np.ndarray, n_components: int) -> State:
        # Components start as shells around the healthy state, so that some cover slight damage.
        shells = np.array_split(points[np.argsort((points**2).sum(axis=1))], n_components)
        components = fit_gaussians(shells, ridge=1e-3, max_iterations=25)
        return {"weights": components.weights, "means": components.means, "factors": components.factors}

    def compute_negative_log_density(self, points: np.ndarray) -> np.ndarray:
        """Return the negative log density, up to a constant."""
        environment = np.empty((len(points), 0))
        scores = np.empty((2, len(points)))  # row 0 is for the environment
        arguments = (environment, points, *self._tables, scores)
        run_ranges(
            compute_negative_log_likelihood,
            len(points),
            *arguments,
            item_ns=self._row_ns,
            multiple=BLOCK_ROWS,
        )
        return scores[1]


class MixtureClassifier(Classifier):
    """A Gaussian mixture for each class."""

    def __init__(self, n_dims: int, state: State) -> None:
        self.healthy = _ClassDensity(n_dims, state["healthy"])
        self.damaged = _ClassDensity(n_dims, state["damaged"])

    @staticmethod
    def fit(points: np.ndarray, damaged: np.ndarray, seed: int) -> State:
        tasks = [(points[damaged], _N_DAMAGED_COMPONENTS), (points[~damaged], _N_HEALTHY_COMPONENTS)]
        damaged_state, healthy_state = map_fits(lambda task: _ClassDensity.fit(*task), tasks)
        return {"damaged": damaged_state, "healthy": healthy_state}

    def compute_log_ratio(self, points: np.ndarray) -> np.ndarray:
        healthy_score = self.healthy.compute_negative_log_density(points)
        return healthy_score - self.damaged.compute_negative_log_density(points)


def _validate_training_points(n_dims: int, points: ArrayLike, min_count: int) -> np.ndarray:
    points = copy_float_array("points", points, ("n_points", n_dims))
    validate_int("the number of training points in each class", len(points), minimum=min_count)
    return points


class NeighborClassifier(Classifier):
    """Each class's density as k / (n V), where V is the volume of the ball out to the k-th nearest sample."""

    def __init__(self, n_dims: int, state: State) -> None:
        self.n_dims = n_dims
        self.n_neighbors = validate_int("n_neighbours", state["n_neighbours"])
        healthy = _validate_training_points(n_dims, state["healthy"], self.n_neighbors)
        damaged = _validate_training_points(n_dims, state["damaged"], self.n_neighbors)
        self.intercept = math.log(len(healthy) / len(damaged))
        whitening = Whitening.from_std(n_dims, 1.0)
        self.healthy = Mixture(whitening, healthy, np.ones(len(healthy)))
        self.damaged = Mixture(whitening, damaged, np.ones(len(damaged)))

    @staticmethod
    def fit(points: np.ndarray, damaged: np.ndarray, seed: int) -> State:
        return {"healthy": points[~damaged], "damaged": points[damaged], "n_neighbours": _N_NEIGHBORS}

    def compute_log_ratio(self, points: np.ndarray) -> np.ndarray:
        healthy_distances = np.maximum(
            self.healthy.compute_neighbor_distances(points, self.n_neighbors), 1e-30
        )
        damaged_distances = np.maximum(
            self.damaged.compute_neighbor_distances(points, self.n_neighbors), 1e-30
        )
        return self.n_dims / 2 * np.log(healthy_distances / damaged_distances) + self.intercept


class KernelDensityClassifier(Classifier):
    """Each class's density as the mean of a Gaussian kernel on every sample."""

    def __init__(self, n_dims: int, state: State) -> None:
        whitening = Whitening.from_std(n_dims, validate_float("bandwidth", state["bandwidth"], above=0))
        healthy = _validate_training_points(n_dims, state["healthy"], 1)
        damaged = _validate_training_points(n_dims, state["damaged"], 1)
        self.healthy = Mixture(whitening, healthy, np.full(len(healthy), 1 / len(healthy)))
        self.damaged = Mixture(whitening, damaged, np.full(len(damaged), 1 / len(damaged)))

    @staticmethod
    def fit(points: np.ndarray, damaged: np.ndarray, seed: int) -> State:
        scott_bandwidth = (len(points) / 2) ** (-1 / (points.shape[1] + 4))
        return {"healthy": points[~damaged], "damaged": points[damaged], "bandwidth": scott_bandwidth}

    def compute_log_ratio(self, points: np.ndarray) -> np.ndarray:
        return self.damaged.compute_log_ratio(points)[0] - self.healthy.compute_log_ratio(points)[0]


CLASSIFIERS: dict[str, type[Classifier]] = {
    "mixture": MixtureClassifier,
    "knn": NeighborClassifier,
    "kde": KernelDensityClassifier,
    "logistic": LogisticClassifier,
    "forest": ForestClassifier,
}
