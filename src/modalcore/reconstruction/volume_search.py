"""Selection among `groups` of modal rows `(n, size, n_modes)` for the maximum determinant."""

import numpy as np

from modalcore.linalg import compute_covariance_factor
from modalcore_kernels.reconstruction.placement import apply_lowest_cost_groups


def flatten_groups(groups: np.ndarray) -> np.ndarray:
    return groups.reshape(-1, groups.shape[2])


def compute_covariance_root(rows: np.ndarray, noise_variance: float = 1.0) -> np.ndarray:
    """Return R such that R.T @ R is the covariance of standard normal coordinates given readings `rows`."""
    if not len(rows):
        return np.eye(rows.shape[1])
    stacked = np.vstack([rows / np.sqrt(noise_variance), np.eye(rows.shape[1])])
    return np.linalg.inv(compute_covariance_factor(stacked)).T.copy()


def _compute_greedy_order(
    groups: np.ndarray, root: np.ndarray, noise_variance: float, n_remaining: int
) -> np.ndarray:
    """Return all group indices: the `n_remaining` not applied, then the applied ones in reverse order."""
    costs = np.full(len(groups), -np.inf)
    heap = np.arange(len(groups))
    size = len(groups)
    max_evaluations = 10**9 // (groups[0].size * len(root) + 500)  # bounds the time between interrupts
    while size > n_remaining:
        size = apply_lowest_cost_groups(
            groups, root, noise_variance, costs, heap[:size], n_remaining, max_evaluations
        )
    return heap


def select_by_effective_independence(groups: np.ndarray, installed: np.ndarray, count: int) -> np.ndarray:
    """Remove the group that adds least to the determinant until `count` remain."""
    rows = np.vstack([flatten_groups(groups), installed])
    scales = np.linalg.norm(rows, axis=0)
    scales[scales == 0] = 1
    # A weak prior keeps the inverse finite where the candidates do not observe every mode.
    root = compute_covariance_root(rows / scales, 1e-14) * 1e7 / scales
    return np.sort(_compute_greedy_order(groups, root, -1.0, count)[:count])


def _compute_qr_pivots(rows: np.ndarray, count: int) -> np.ndarray:
    """Return the leading QR pivots that are above round-off, updating only the rows' squared norms."""
    residual_norms = np.einsum("ij,ij->i", rows, rows)
    basis = np.zeros((min(count, rows.shape[1]), rows.shape[1]))
    pivots: list[int] = []
    tolerance = 1e-10 * residual_norms.max()
    while len(pivots) < len(basis):
        pivot = residual_norms.argmax()
        if residual_norms[pivot] <= tolerance:
            break
        direction = rows[pivot] - (basis @ rows[pivot]) @ basis
        direction -= (basis @ direction) @ basis
        basis[len(pivots)] = direction / np.sqrt(direction @ direction)
        residual_norms -= (rows @ basis[len(pivots)]) ** 2
        pivots.append(pivot)
    return np.array(pivots, np.int64)


def select_by_pivoted_qr(groups: np.ndarray, installed: np.ndarray, count: int) -> np.ndarray:
    """Add the group that adds most volume; beyond the number of modes, that with the largest leverage."""
    is_ungrouped = groups.shape[1] == 1 and not len(installed)
    selected = _compute_qr_pivots(flatten_groups(groups), count) if is_ungrouped else np.zeros(0, np.int64)
    if len(selected) == count:
        return selected
    noise_variance = 1e-16 * max((groups**2).sum(axis=2).max(), 1e-200)
    root = compute_covariance_root(np.vstack([installed, flatten_groups(groups[selected])]), noise_variance)
    candidates = np.setdiff1d(np.arange(len(groups)), selected)
    n_remaining = len(groups) - count
    order = _compute_greedy_order(groups[candidates], root, noise_variance, n_remaining)
    return np.append(selected, candidates[order[n_remaining:][::-1]])
