"""Exploratory statistics of two states: Fisher ratios, principal components and the K-means baseline."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from modalcore._core.validation import validate_int
from modalcore.condition.clustering import k_medians
from modalcore.condition.inputs import check_finite, encode_states, validate_matrix
from modalcore.condition.moments import Moments
from modalcore.errors import InputError


def fisher_ratio(features: ArrayLike, labels: ArrayLike) -> np.ndarray:
    """Measure how far each feature separates two states: ``(mean1 - mean2)**2 / (var1 + var2)``.

    Parameters
    ----------
    features : array_like, shape (n_rows, n_features)
        The features, in any units.
    labels : array_like, shape (n_rows,)
        Each row's state, as any two values.

    Returns
    -------
    ndarray, shape (n_features,)
        The ratios, with unbiased variances. A constant feature gives 0, and one with a NaN gives NaN.

    Raises
    ------
    InputError
        Unless there are exactly two states, each with two rows or more.

    Examples
    --------
    >>> mc.fisher_ratio([[0, 1], [2, 1], [4, 1], [6, 1]], ["a", "a", "b", "b"]).tolist()
    [4.0, 0.0]
    """
    rows = validate_matrix("features", features)
    states, is_second = encode_states(labels, len(rows))
    moments = Moments.of(rows, is_second)
    row_counts = moments.totals[0, :, 0].tolist()
    if 1 in row_counts:
        state = states[row_counts.index(1)]
        raise InputError(f"labels must give each state two rows or more, got one of {state!r}")
    difference = moments.mean[1] - moments.mean[0]
    variances = moments.squares / (moments.totals[0] - 1)
    with np.errstate(divide="ignore"):
        return np.divide(
            difference * difference, variances[0] + variances[1], out=difference, where=difference != 0
        )


@dataclass(frozen=True, eq=False)
class PrincipalComponents:
    """The result of `principal_components`.

    Attributes
    ----------
    explained : ndarray, shape (n_components,)
        Each component's fraction of the variance, largest first.
    axes : ndarray, shape (n_components, n_features)
        The components, as unit vectors.
    scores : ndarray, shape (n_rows, n_scores)
        The centred rows' coordinates on the first axes.
    """

    explained: np.ndarray
    axes: np.ndarray
    scores: np.ndarray


def principal_components(features: ArrayLike, *, n_scores: int = 3) -> PrincipalComponents:
    """Compute the principal components of the centred, unscaled features.

    Parameters
    ----------
    features : array_like, shape (n_rows, n_features)
        Finite values, in two rows or more.
    n_scores : int, default 3
        The maximum number of axes to project the rows on.

    Returns
    -------
    PrincipalComponents
        The axes, their explained variance and the rows' scores.

    Raises
    ------
    InputError
        If a value is not finite, or there is only one row.

    Examples
    --------
    >>> pca = mc.condition.principal_components([[-2, 0], [2, 0], [0, -1], [0, 1]])
    >>> pca.explained.round(2).tolist()
    [0.8, 0.2]
    """
    from sklearn import config_context
    from sklearn.decomposition import PCA

    rows = validate_matrix("features", features)
    n_scores = validate_int("n_scores", n_scores)
    validate_int("the number of rows in features", len(rows), minimum=2)
    shifted_rows = rows - rows[0]  # the covariance solver loses digits under an offset
    if not np.isfinite(shifted_rows.sum()):
        check_finite(features=rows)
    with np.errstate(invalid="ignore"), config_context(assume_finite=True, skip_parameter_validation=True):
        pca = PCA().fit(shifted_rows)
    score_axes = pca.components_[:n_scores].T
    scores = shifted_rows @ score_axes - pca.mean_ @ score_axes
    return PrincipalComponents(np.nan_to_num(pca.explained_variance_ratio_), pca.components_, scores)


@dataclass(frozen=True, eq=False)
class KMeansBaseline:
    """Two L1 clusters, assigned to the two states in the way that gives the higher accuracy.

    Attributes
    ----------
    accuracy : float
        The fraction of rows in their own state's cluster.
    columns : ndarray of int
        The indices of the clustered features, highest Fisher ratio first.
    predicted : ndarray of bool, shape (n_rows,)
        Whether each row is in the second state's cluster.
    confusion : ndarray of int, shape (2, 2)
        Row counts, indexed by true state and predicted state.
    signatures : ndarray, shape (2, 2, n_features)
        The median of every feature in each cell of `confusion`; NaN for an empty cell.
    """

    accuracy: float
    columns: np.ndarray
    predicted: np.ndarray
    confusion: np.ndarray
    signatures: np.ndarray


def kmeans_baseline(
    features: ArrayLike, labels: ArrayLike, *, n_best: int = 5, seed: int = 0
) -> KMeansBaseline:
    """Split the rows into two L1 clusters, and score the clusters against the labels.

    Parameters
    ----------
    features : array_like, shape (n_rows, n_features)
        Finite values.
    labels : array_like, shape (n_rows,)
        Each row's state, as any two values.
    n_best : int, default 5
        The number of features to cluster, chosen by Fisher ratio.
    seed : int, default 0
        The seed of `k_medians`.

    Returns
    -------
    KMeansBaseline
        The clusters and their agreement with the labels.

    Raises
    ------
    InputError
        If a value is not finite, or there are not two states of two rows or more.

    Examples
    --------
    >>> mc.condition.kmeans_baseline([0, 1, 9, 10, 11], [0, 0, 0, 1, 1]).confusion.tolist()
    [[2, 1], [0, 2]]
    """
    rows = validate_matrix("features", features)
    check_finite(features=rows)
    _, is_second = encode_states(labels, len(rows))
    columns = np.argsort(-fisher_ratio(rows, is_second), kind="stable")[: validate_int("n_best", n_best)]
    predicted = k_medians(rows[:, columns], seed=seed).labels == 1
    if np.mean(predicted == is_second) < 0.5:
        predicted = ~predicted
    cells = 2 * is_second + predicted
    cell_sizes = np.bincount(cells, minlength=4)
    signatures = np.full((4, rows.shape[1]), np.nan)
    for cell in np.flatnonzero(cell_sizes):
        signatures[cell] = np.median(rows[cells == cell], axis=0)
    accuracy = float(np.mean(predicted == is_second))
    return KMeansBaseline(
        accuracy, columns, predicted, cell_sizes.reshape(2, 2), signatures.reshape(2, 2, -1)
    )
