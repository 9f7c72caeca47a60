"""K-means under the L1 distance, whose centres are medians."""

import math

import numpy as np

from modalcore_kernels.core.jit import kernel

_BLOCK_POINTS = 512


@kernel
def assign_clusters(
    columns: np.ndarray, centres: np.ndarray, labels: np.ndarray, distances: np.ndarray
) -> None:
    """`labels[i] = argmin_k sum_j |columns[j, i] - centres[k, j]|`, with the minimum in `distances[i]`.

    `columns` is (n_features, n_points) and `centres` is (n_clusters, n_features). Points are processed in
    cache-sized blocks, so that the inner loops run along the points and vectorise.
    """
    candidate_distances = np.empty(_BLOCK_POINTS)
    for start in range(0, len(labels), _BLOCK_POINTS):
        block_labels = labels[start : start + _BLOCK_POINTS]
        block_distances = distances[start : start + _BLOCK_POINTS]
        for cluster in range(len(centres)):
            for i in range(len(block_distances)):
                candidate_distances[i] = 0.0
            for feature in range(len(columns)):
                values = columns[feature, start:]
                centre = centres[cluster, feature]
                for i in range(len(block_distances)):
                    candidate_distances[i] += abs(values[i] - centre)
            for i in range(len(block_distances)):
                is_nearer = cluster == 0 or candidate_distances[i] < block_distances[i]
                block_labels[i] = cluster if is_nearer else block_labels[i]
                block_distances[i] = candidate_distances[i] if is_nearer else block_distances[i]


@kernel
def update_centres(
    columns: np.ndarray, sort_order: np.ndarray, labels: np.ndarray, centres: np.ndarray
) -> float:
    """Set each centre to its cluster's median, and return the summed L1 displacement.

    The centre of an empty cluster is unchanged. `sort_order` (n_features, n_points) sorts each row of
    `columns` once for all iterations, so a median is found by counting.
    """
    displacement = 0.0
    for cluster in range(len(centres)):
        cluster_size = 0
        for i in range(len(labels)):
            cluster_size += labels[i] == cluster
        if cluster_size == 0:
            continue
        for feature in range(len(columns)):
            sorted_points = sort_order[feature]
            position = 0
            member_count = 0
            median = 0.0
            for median_rank in ((cluster_size + 1) // 2, cluster_size // 2 + 1):
                while member_count < median_rank:
                    member_count += labels[np.uint64(sorted_points[np.uint64(position)])] == cluster
                    position += 1
                median += columns[feature, sorted_points[position - 1]] / 2
            displacement += math.fabs(median - centres[cluster, feature])
            centres[cluster, feature] = median
    return displacement
