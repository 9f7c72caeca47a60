"""The held-out accuracy of random forests on two classes of rows."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from modalcore._core.threads import Progress, map_threads
from modalcore.condition.splits import Grouping
from modalcore.forest import CompiledForest, train_forest


class Estimate(NamedTuple):
    """A value and its standard error."""

    value: float
    std_error: float


@dataclass(frozen=True, eq=False, repr=False)
class ForestStudy:
    """The results of many 75/25 splits, all from held-out rows.

    Attributes
    ----------
    accuracies : ndarray, shape (n_splits,)
        The accuracy of each split.
    split_importances : ndarray, shape (n_splits, n_features)
        ``(accuracy - accuracy with one feature shuffled) / accuracy``.
    is_second : ndarray of bool, shape (n_rows,)
        Whether each row is in the second state.
    probability : ndarray, shape (n_rows,)
        Each row's mean probability of the second state over the splits that held it out; NaN if none did.
    hit_rate : ndarray, shape (n_rows,)
        The fraction of those splits that classified the row correctly, under equal priors.
    confusion : ndarray, shape (2, 2)
        The row counts of an average forest, indexed by true state and predicted state.
    grouping : Grouping
        The rows that were held out together. Its ``unit`` is "day", "record", "stretch" or "row".
    """

    accuracies: np.ndarray
    split_importances: np.ndarray
    is_second: np.ndarray
    probability: np.ndarray
    hit_rate: np.ndarray
    confusion: np.ndarray
    grouping: Grouping

    def __repr__(self) -> str:
        return f"ForestStudy(n_splits={len(self.accuracies)}, median_accuracy={self.median_accuracy:.4f})"

    @property
    def median_accuracy(self) -> float:
        """The median accuracy over the splits, from 0 to 1."""
        return float(np.median(self.accuracies))

    @property
    def importances(self) -> np.ndarray:
        """Each feature's median permutation importance, shape (n_features,)."""
        return np.median(self.split_importances, axis=0)

    @property
    def roc(self) -> tuple[np.ndarray, np.ndarray]:
        """The false and true positive rates, with the second state as positive."""
        from sklearn.metrics import roc_curve

        return roc_curve(self.is_second[self._is_tested], self.probability[self._is_tested])[:2]

    @property
    def auc(self) -> float:
        """The area under `roc`."""
        from sklearn.metrics import auc

        return float(auc(*self.roc))

    def balanced_accuracy(self, rows: np.ndarray | bool = True) -> Estimate:
        """Compute the mean of the two states' accuracies. Chance is 0.5, whatever their sizes.

        Parameters
        ----------
        rows : ndarray of bool, shape (n_rows,), optional
            The rows to count. By default, all.

        Returns
        -------
        Estimate
            ``value``, and a ``std_error`` that counts a day or record as one observation.
        """
        value = 0.0
        variance = 0.0
        for state in (0, 1):
            is_selected = rows & self._is_tested & (self.is_second == state)
            if not is_selected.any():
                return Estimate(0.5, 0.5)
            hit_rates = self.hit_rate[is_selected]
            clusters = self.grouping.assign_clusters(is_selected)
            deviations = np.bincount(clusters, hit_rates - hit_rates.mean()) / len(hit_rates)
            cluster_count = len(deviations)
            cluster_variance = np.square(deviations).sum() * cluster_count / max(cluster_count - 1, 1)
            value += hit_rates.mean() / 2
            # Laplace's rule of succession gives a perfect score a nonzero variance.
            variance += max(cluster_variance, 1 / (cluster_count + 2) ** 2) / 4
        return Estimate(float(value), math.sqrt(variance))

    @property
    def _is_tested(self) -> np.ndarray:
        return ~np.isnan(self.hit_rate)


def train_state_forest(
    features: np.ndarray, is_second: np.ndarray, n_trees: int, seed: int
) -> CompiledForest:
    """Train bagged, fully grown trees that try sqrt(n_features), rounded up, at each node."""
    max_features = math.ceil(math.sqrt(features.shape[1]))
    return train_forest(features, is_second, n_trees=n_trees, seed=seed, max_features=max_features)


def run_forest_study(
    features: np.ndarray,
    is_second: np.ndarray,
    grouping: Grouping,
    *,
    n_splits: int,
    n_trees: int,
    with_importances: bool,
    rng: np.random.Generator,
    progress: Progress | None,
) -> ForestStudy:
    """Train and test a forest on each split of standardized float32 `features`."""
    test_masks = list(itertools.islice(grouping.iter_test_masks(is_second, rng), n_splits))
    seeds = rng.integers(2**32, size=n_splits).tolist()

    def evaluate_split(split: int) -> tuple[np.ndarray, list[float]]:
        """Return the test rows' probabilities, and the accuracy before and after shuffling each feature."""
        is_test = test_masks[split]
        forest = train_state_forest(features[~is_test], is_second[~is_test], n_trees, seeds[split])
        test_rows = features[is_test]
        test_labels = is_second[is_test]
        probability = forest.predict_proba(test_rows)[:, 1]
        accuracies = [np.mean((probability > 0.5) == test_labels)]
        if with_importances:
            shuffle_rng = np.random.default_rng(seeds[split])
            for column in test_rows.T:
                original_column = column.copy()
                shuffle_rng.shuffle(column)
                accuracies.append(np.mean((forest.predict_proba(test_rows)[:, 1] > 0.5) == test_labels))
                column[:] = original_column
        return probability, accuracies

    results = map_threads(evaluate_split, range(n_splits), progress=progress)
    sums = np.zeros((3, len(features)))
    for is_test, (probability, _) in zip(test_masks, results, strict=True):
        training_prior = is_second[~is_test].mean()
        is_hit = (probability > training_prior) == is_second[is_test]
        sums[:, is_test] += (probability, is_hit, probability > 0.5)
    test_counts = np.sum(test_masks, axis=0)
    probability, hit_rate, second_rate = sums / np.where(test_counts, test_counts, np.nan)
    prediction_rates = np.stack([1 - second_rate, second_rate], axis=1)
    confusion = np.array([np.nansum(prediction_rates[is_second == state], axis=0) for state in (0, 1)])
    accuracies = np.array([split_accuracies for _, split_accuracies in results])
    unshuffled = accuracies[:, :1]
    importances = (unshuffled - accuracies[:, 1:]) / np.where(unshuffled, unshuffled, np.inf)
    return ForestStudy(unshuffled[:, 0], importances, is_second, probability, hit_rate, confusion, grouping)
