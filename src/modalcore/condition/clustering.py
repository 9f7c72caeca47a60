"""K-means under the L1 distance."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from modalcore._core.threads import map_threads
from modalcore._core.validation import validate_float_array, validate_int
from modalcore_kernels.condition.kmedians import assign_clusters, update_centres

_MIN_THREADED_VALUES = 20_000


@dataclass(frozen=True, eq=False)
class Clusters:
    """The result of `k_medians`.

    Attributes
    ----------
    labels : ndarray of int, shape (n_rows,)
        Each row's cluster.
    centres : ndarray, shape (n_clusters, n_features)
        The median of each cluster.
    distance : float
        The sum of the rows' L1 distances to their centres.
    """

    labels: np.ndarray
    centres: np.ndarray
    distance: float


def k_medians(
    features: ArrayLike, n_clusters: int = 2, *, n_starts: int = 5, max_iterations: int = 100, seed: int = 0
) -> Clusters:
    """Cluster rows by K-means with the L1 distance and median centres.

    Parameters
    ----------
    features : array_like, shape (n_rows, n_features)
        Finite values.
    n_clusters : int, default 2
        The number of clusters, at most `n_rows`.
    n_starts : int, default 5
        The number of k-means++ initialisations.
    max_iterations : int, default 100
        The iteration limit of each start.
    seed : int, default 0
        The seed of the initialisations.

    Returns
    -------
    Clusters
        The result with the smallest distance.

    Raises
    ------
    InputError
        If a value is not finite, or an option is out of range.

    Examples
    --------
    >>> clusters = mc.condition.k_medians([[0], [1], [2], [10], [11], [50]], 3)
    >>> sorted(clusters.centres[:, 0].tolist())
    [1.0, 10.5, 50.0]
    """
    points = validate_float_array("features", features, ("n_rows", "n_features"), finite=True)
    n_clusters = validate_int("n_clusters", n_clusters, maximum=len(points))
    max_iterations = validate_int("max_iterations", max_iterations)
    n_starts = validate_int("n_starts", n_starts, maximum=1000)
    rng = np.random.default_rng(validate_int("seed", seed, minimum=0))
    columns = np.array(points.T, dtype=np.float64, order="C")
    sort_order = np.argsort(columns, axis=1)
    # A start on few points is mostly Python, which a second thread would only slow down.
    map_starts = map_threads if columns.size > _MIN_THREADED_VALUES else map
    results = map_starts(
        lambda draws: _run_start(columns, sort_order, draws, max_iterations),
        rng.random((n_starts, n_clusters)),
    )
    return min(results, key=lambda clusters: clusters.distance)


def _run_start(
    columns: np.ndarray, sort_order: np.ndarray, draws: np.ndarray, max_iterations: int
) -> Clusters:
    """Each uniform draw picks an initial centre, in proportion to its distance from the earlier ones."""
    labels = np.empty(columns.shape[1], np.int32)
    distances = np.ones(columns.shape[1])
    centres = np.empty((len(draws), len(columns)))
    for cluster, draw in enumerate(draws):
        cumulative_distances = np.cumsum(distances)
        centres[cluster] = columns[:, cumulative_distances.searchsorted(draw * cumulative_distances[-1])]
        assign_clusters(columns, centres[: cluster + 1], labels, distances)
    for _ in range(max_iterations):
        if not update_centres(columns, sort_order, labels, centres):
            break
        assign_clusters(columns, centres, labels, distances)
    return Clusters(labels, centres, float(distances.sum()))
