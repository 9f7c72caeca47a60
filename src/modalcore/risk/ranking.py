"""Seven rankings of features by how well they separate damaged from healthy, beside a noise feature."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from modalcore._core.threads import Progress
from modalcore._core.validation import check_memory, validate_float_array, validate_int, validate_option
from modalcore.risk.classifiers import map_fits
from modalcore.risk.features import standardize_columns
from modalcore.risk.sampling import Samples, validate_seed

RankingMethod = Literal["anova", "mutual_information", "l1", "l2", "forest", "permutation", "rfe"]
DUMMY_NAME = "dummy"
_N_NEIGHBORS = 3


@dataclass(frozen=True, eq=False)
class FeatureRanking:
    """The result of `rank_features`.

    Attributes
    ----------
    names : tuple of str
        Feature names. The last, "dummy", is pure noise.
    scores : dict of str to ndarray, shape (n_features,)
        Each method's scores, higher for a more useful feature: "anova" (F statistic),
        "mutual_information" (nats), "l1" and "l2" (magnitude of the logistic weight), "forest"
        (fraction of the impurity decrease), "permutation" (accuracy lost on held-out rows) and
        "rfe" (round of elimination).
    n_samples : int
        Number of rows used by the methods other than ANOVA.
    """

    names: tuple[str, ...]
    scores: dict[str, np.ndarray] = field(repr=False)
    n_samples: int

    def order(self, method: RankingMethod | str) -> list[str]:
        """Sort the features by one method's score.

        Parameters
        ----------
        method : str
            A key of `scores`.

        Returns
        -------
        list of str
            Feature names, from best to worst.
        """
        scores = self.scores[validate_option("method", method, self.scores)]
        return [self.names[column] for column in np.argsort(-scores, kind="stable")]

    def above_dummy(self, method: RankingMethod | str) -> list[str]:
        """List the features that score higher than pure noise.

        Parameters
        ----------
        method : str
            A key of `scores`.

        Returns
        -------
        list of str
            Feature names, from best to worst.
        """
        ordered_names = self.order(method)
        scores = dict(zip(self.names, self.scores[method], strict=True))
        return [name for name in ordered_names if scores[name] > scores[DUMMY_NAME]]


def rank_features(
    samples: Samples, *, n_samples: int = 20_000, seed: int = 0, progress: Progress | None = None
) -> FeatureRanking:
    """Score each feature by how well it separates damaged from healthy, beside a pure-noise feature.

    The classes are weighted equally and costs are ignored. `Study.select_features` accounts for the
    prior and the costs. Constant features are omitted.

    Parameters
    ----------
    samples : Samples
        At least 200 rows from `Study.sample`. ANOVA uses all of them.
    n_samples : int
        Number of leading rows that the slower methods use.
    seed : int
        Seed of the noise feature and of the estimators.
    progress : callable, optional
        Called with ``(done, total)``.

    Returns
    -------
    FeatureRanking
        The scores of seven methods.

    Raises
    ------
    InputError
        If there are too few samples of a class, or a feature is not finite.

    Examples
    --------
    >>> study = mc.read_study(mc.io.example_study("cantilever"))
    >>> ranking = mc.risk.rank_features(study.sample(400, seed=0))
    >>> ranking.order("anova")[-1]
    'dummy'
    """
    validate_int("the number of samples", len(samples), minimum=200)
    n_samples = min(validate_int("n_samples", n_samples, minimum=200), len(samples))
    seed = validate_seed(seed) % 2**32
    check_memory("the feature ranking", 32 * np.size(samples.features), advice="pass fewer samples")
    features = validate_float_array("features", samples.features, finite=True)
    features = np.ascontiguousarray(features, np.float64)
    damaged = samples.damaged
    n_damaged = damaged[:n_samples].sum()
    validate_int("the number of samples of each state", min(n_damaged, n_samples - n_damaged), minimum=20)
    is_variable = np.ptp(features[:n_samples], axis=0) > 1e-9 * np.abs(features[0])
    if not is_variable.all():  # the MAC is always 1 at a single sensor, and 0 for an unobservable mode
        features = np.where(is_variable, features, 1.0)
    columns = np.flatnonzero(is_variable)
    values = standardize_columns(features, columns, np.zeros(len(columns)), np.ones(len(columns)))
    values = np.column_stack([values, np.random.default_rng(seed).standard_normal(len(values))])
    scorers = _build_scorers(values, damaged, n_samples, seed)
    scores = map_fits(lambda scorer: scorer(), scorers.values(), progress)
    names = (*np.array(samples.feature_names)[columns].tolist(), DUMMY_NAME)
    return FeatureRanking(names, dict(zip(scorers, scores, strict=True)), n_samples)


def _build_scorers(
    values: np.ndarray, damaged: np.ndarray, n_samples: int, seed: int
) -> dict[str, Callable[[], np.ndarray]]:
    """Return, for each ranking method, a function that scores the columns of `values`."""
    from sklearn.ensemble import RandomForestClassifier
    from sklearn.feature_selection import RFE, f_classif
    from sklearn.inspection import permutation_importance
    from sklearn.linear_model import LogisticRegression

    labels = damaged[:n_samples]
    points = values[:n_samples]
    points = (points - points.mean(axis=0)) / points.std(axis=0)
    create_logistic = partial(LogisticRegression, solver="newton-cholesky")

    def score_by_lasso() -> np.ndarray:
        model = LogisticRegression(solver="saga", l1_ratio=1, tol=3e-3, max_iter=1000, random_state=seed)
        sample_weights = np.full(n_samples, 0.1)  # equivalent to a tenfold penalty
        return np.abs(model.fit(points, labels, sample_weights).coef_[0])

    def score_by_forest() -> np.ndarray:
        model = RandomForestClassifier(50, min_samples_leaf=20, max_samples=0.25, random_state=seed)
        return model.fit(points, labels).feature_importances_

    def score_by_permutation() -> np.ndarray:
        n_training = n_samples * 3 // 4
        model = create_logistic().fit(points[:n_training], labels[:n_training])
        result = permutation_importance(model, points[n_training:], labels[n_training:], random_state=seed)
        return result.importances_mean

    def score_by_elimination() -> np.ndarray:
        ranks = RFE(create_logistic(), n_features_to_select=1).fit(points, labels).ranking_
        return points.shape[1] + 1.0 - ranks

    return {
        "anova": lambda: f_classif(values, damaged)[0],
        "mutual_information": lambda: np.array(
            [_estimate_mutual_information(column, labels) for column in points.T]
        ),
        "l1": score_by_lasso,
        "l2": lambda: np.abs(create_logistic().fit(points, labels).coef_[0]),
        "forest": score_by_forest,
        "permutation": score_by_permutation,
        "rfe": score_by_elimination,
    }


def _estimate_mutual_information(values: np.ndarray, damaged: np.ndarray) -> float:
    """Return Ross's estimate from each value's third neighbor in its own class, as scikit-learn does.

    In one dimension a sort finds the neighbors many times faster than scikit-learn's search tree.
    """
    from scipy.special import digamma

    sorted_values = np.sort(values)
    information = digamma(len(values)) + digamma(_N_NEIGHBORS)
    for class_values in (np.sort(values[damaged]), np.sort(values[~damaged])):
        # The nearest neighbors form one of the windows that contain the value itself.
        padded = np.pad(class_values, _N_NEIGHBORS, constant_values=np.inf)
        distances = np.abs(sliding_window_view(padded, len(class_values)) - class_values)
        radii = np.maximum(distances[: _N_NEIGHBORS + 1], distances[_N_NEIGHBORS:]).min(axis=0) * (1 - 1e-9)
        starts = sorted_values.searchsorted(class_values - radii)
        stops = sorted_values.searchsorted(class_values + radii, "right")
        information -= (digamma(len(class_values)) + digamma(stops - starts)).sum() / len(values)
    return max(information, 0.0)
