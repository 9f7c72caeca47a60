"""Greedy updates of a sensor layout, by information determinant or by posterior variance."""

import numpy as np

from modalcore_kernels.core.jit import inline, kernel, subroutine
from modalcore_kernels.core.simd import WIDTH, load, splat, store

PANEL_SIZE = 16


@inline
def _multiply_vector(
    matrix: np.ndarray,
    vector: np.ndarray,
    product: np.ndarray,
    normal_product: np.ndarray,
    with_transpose: bool,
) -> float:
    """Set product = matrix @ vector, and return its squared norm.

    `with_transpose` also sets normal_product = product @ matrix, in the same pass.
    """
    squared_norm = 0.0
    n_columns = len(normal_product) if with_transpose else 0
    for j in range(n_columns):
        normal_product[j] = 0.0
    for i in range(len(matrix)):
        value = 0.0
        for j in range(len(vector)):
            value += matrix[i, j] * vector[j]
        product[i] = value
        squared_norm += value * value
        for j in range(n_columns):
            normal_product[j] += value * matrix[i, j]
    return squared_norm


@subroutine
def _evaluate_reading(
    root: np.ndarray, row: np.ndarray, noise_variance: float, workspace: np.ndarray, update: bool
) -> float:
    """Return the log of the factor by which the reading `row` changes the information determinant.

    The covariance is root.T @ root, and `update` conditions it on the reading. A `noise_variance` of -1
    removes a reading of variance 1.
    """
    leverage = _multiply_vector(root, row, workspace[0], workspace[1], update)
    determinant_ratio = max(1 + leverage / noise_variance, 1e-300)
    if update and leverage > 0 and determinant_ratio > 1e-15:
        for i in range(len(root)):
            factor = workspace[0, i] * (1 / np.sqrt(determinant_ratio) - 1) / leverage
            for j in range(len(row)):
                root[i, j] += factor * workspace[1, j]
    return np.log1p(leverage / noise_variance) if determinant_ratio > 0.5 else np.log(determinant_ratio)


@subroutine
def _sift_down(costs: np.ndarray, heap: np.ndarray, size: int) -> None:
    position = 0
    item = heap[0]
    while 2 * position + 1 < size:
        child = 2 * position + 1
        is_right_smaller = child + 1 < size and costs[heap[child + 1]] < costs[heap[child]]
        child += is_right_smaller  # branch-free, since the outcome is unpredictable
        if costs[heap[child]] >= costs[item]:
            break
        heap[position] = heap[child]
        position = child
    heap[position] = item


@kernel
def apply_lowest_cost_groups(
    groups: np.ndarray,
    root: np.ndarray,
    noise_variance: float,
    costs: np.ndarray,
    heap: np.ndarray,
    n_remaining: int,
    max_evaluations: int,
) -> int:
    """Apply groups of readings (n, size, n_modes), lowest cost first, until `n_remaining` are in the heap.

    A group's cost only grows as others are applied, so a stale cost is a lower bound and only the top
    of the heap is recomputed. Applied groups are stored after the heap, in reverse order. Returns the
    heap size, early after `max_evaluations` so that the caller can be interrupted.
    """
    size = len(heap)
    n_modes = len(root)
    n_rows = groups.shape[1]
    workspace = np.empty((2, n_modes))
    trial_root = np.empty((n_modes, n_modes))
    evaluated_at_size = np.zeros(len(groups), np.int64)
    while size > n_remaining:
        group = heap[0]
        if evaluated_at_size[group] == size:
            for row in range(n_rows):
                _evaluate_reading(root, groups[group, row], noise_variance, workspace, True)
            size -= 1
            heap[0] = heap[size]
            heap[size] = group
            if max_evaluations <= 0:
                n_remaining = size
        else:
            for i in range(n_modes if n_rows > 1 else 0):
                for j in range(n_modes):
                    trial_root[i, j] = root[i, j]
            costs[group] = 0.0
            evaluated_at_size[group] = size
            for row in range(n_rows):
                costs[group] -= _evaluate_reading(
                    trial_root if n_rows > 1 else root,
                    groups[group, row],
                    noise_variance,
                    workspace,
                    row + 1 < n_rows,
                )
            max_evaluations -= 1
        _sift_down(costs, heap, size)
    return size


@kernel
def apply_reading(
    root: np.ndarray, outputs: np.ndarray, row: np.ndarray, sign: float
) -> tuple[np.ndarray, float, float]:
    """Add (sign=1) or remove (sign=-1) a unit-variance reading, changing the covariance by -u u^T / s.

    Returns the rows u and z for `update_gain_terms`, s, and the variance reduction of `outputs @ x`.
    """
    workspace = np.empty((4, len(row)))
    output_change = np.empty(len(outputs))
    innovation_variance = sign * np.exp(_evaluate_reading(root, row, sign, workspace, True))
    variance_reduction = (
        _multiply_vector(outputs, workspace[1], output_change, workspace[3], True) / innovation_variance
    )
    _multiply_vector(root, workspace[3], workspace[0], workspace[2], True)
    for j in range(len(row)):
        workspace[2, j] += 0.5 * variance_reduction * workspace[1, j]
    return workspace[1:3], innovation_variance, variance_reduction


@kernel
def update_gain_terms(
    start: int,
    stop: int,
    panels: np.ndarray,
    directions: np.ndarray,
    innovation_variance: float,
    terms: np.ndarray,
) -> None:
    """terms (2, size, size, n) -= p p^T / s and (p q^T + q p^T) / s, with p = A u and q = A z.

    Each group's rows A are in panels (n_panels, size, n_modes, PANEL_SIZE), so lanes run across groups.
    """
    size, n_modes = panels.shape[1:3]
    products = np.empty((size, 2, PANEL_SIZE))
    for panel in range(start, stop):
        for i in range(size):
            p0 = p1 = p2 = p3 = q0 = q1 = q2 = q3 = splat(0.0)
            for mode in range(n_modes):
                a = load(panels, (panel, i, mode, 0))
                b = load(panels, (panel, i, mode, 4))
                c = load(panels, (panel, i, mode, 8))
                d = load(panels, (panel, i, mode, 12))
                u = directions[0, mode]
                z = directions[1, mode]
                p0 += u * a
                p1 += u * b
                p2 += u * c
                p3 += u * d
                q0 += z * a
                q1 += z * b
                q2 += z * c
                q3 += z * d
            for part, lanes in enumerate((p0, p1, p2, p3, q0, q1, q2, q3)):
                store(products, (i, part // 4, part % 4 * WIDTH), lanes)
        for i in range(size):
            for j in range(size):
                for first in range(0, PANEL_SIZE, WIDTH):
                    index = panel * PANEL_SIZE + first
                    p = load(products, (i, 0, first))
                    other_p = load(products, (j, 0, first))
                    cross = p * load(products, (j, 1, first)) + other_p * load(products, (i, 1, first))
                    store(
                        terms,
                        (0, i, j, index),
                        load(terms, (0, i, j, index)) - p * other_p * (1 / innovation_variance),
                    )
                    store(
                        terms,
                        (1, i, j, index),
                        load(terms, (1, i, j, index)) - cross * (1 / innovation_variance),
                    )
