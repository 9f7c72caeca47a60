"""Selection among `groups` of modal rows `(n, size, n_modes)` for minimum posterior variance.

With C the covariance of the coordinates, rows A lower the variance of the outputs O by the trace
of (I + A C A^T)^-1 A C O^T O C A^T. A reading changes C by one outer product, so both small
matrices follow from two products with the rows, not from one for each mode.
"""

from typing import NamedTuple

import numpy as np

from modalcore._core.threads import run_ranges
from modalcore.reconstruction.volume_search import compute_covariance_root, flatten_groups
from modalcore_kernels.reconstruction.placement import PANEL_SIZE, apply_reading, update_gain_terms

_MAX_SWEEPS = 4
_MAX_CANDIDATES = 20_000
_MIN_RELATIVE_IMPROVEMENT = 1e-4
_EPS = 2.0**-52
# Removing the only reading of a direction causes cancellation, and leaves at most about this value.
_MIN_INNOVATION_VARIANCE = 1e-8


class _SearchState(NamedTuple):
    root: np.ndarray  # C = root.T @ root
    terms: np.ndarray  # (2, size, size, padded n): the two small matrices of every group
    variance: float
    max_magnitude: float  # of the values that the next update may cancel
    error_bound: float  # the error that updates may have left in a gain

    def compute_gain_scale(self, gain: float) -> float:
        """Return the reference for relative changes: `gain`, or the remaining variance if smaller."""
        return min(gain, abs(self.variance - gain))


class _VarianceSearch:
    def __init__(self, groups: np.ndarray, installed: np.ndarray, outputs: np.ndarray) -> None:
        self.n_groups = len(groups)
        self.installed = installed
        self.outputs = outputs
        self.groups = np.concatenate([groups, np.zeros((-len(groups) % PANEL_SIZE, *groups.shape[1:]))])
        self.panels = self.groups.reshape(-1, PANEL_SIZE, *groups.shape[1:]).transpose(0, 2, 3, 1).copy()
        self.panel_ns = 10 + self.panels[0].size / 6

    def compute_state(self, selected: list[int]) -> _SearchState:
        """Compute the state of the `selected` groups from scratch."""
        root = compute_covariance_root(np.vstack([self.installed, flatten_groups(self.groups[selected])]))
        output_root = root @ self.outputs.T
        projected_rows = flatten_groups(self.groups) @ root.T
        stacks = (
            rows.reshape(*self.groups.shape[:2], -1)
            for rows in (projected_rows, projected_rows @ output_root)
        )
        terms = np.array([np.einsum("gim,gjm->ijg", rows, rows) for rows in stacks], order="C")
        terms[0] += np.eye(len(terms[0]))[:, :, None]
        variance = float(np.vdot(output_root, output_root))
        return _SearchState(root, terms, variance, max(variance, terms[1].max()), 0.0)

    def update_state(self, state: _SearchState, group: int, sign: float) -> _SearchState:
        """Return the state with a group's readings added (sign=1) or removed (sign=-1)."""
        root, terms, variance, max_magnitude, error_bound = state
        root = root.copy()
        terms = terms.copy()
        for row in self.groups[group]:
            directions, innovation_variance, variance_reduction = apply_reading(root, self.outputs, row, sign)
            if abs(innovation_variance) < _MIN_INNOVATION_VARIANCE:
                return state._replace(error_bound=np.inf)
            run_ranges(
                update_gain_terms,
                len(self.panels),
                self.panels,
                directions,
                innovation_variance,
                terms,
                item_ns=self.panel_ns,
            )
            variance -= variance_reduction
            error_bound += (
                _EPS * max(max_magnitude, abs(variance_reduction)) * max(1, abs(innovation_variance) ** -1.5)
            )
            max_magnitude = max(terms[1].flat[terms[1].argmax()], variance)  # max() is slower
        return _SearchState(root, terms, variance, max_magnitude, error_bound)

    def compute_gains(self, state: _SearchState, selected: list[int]) -> tuple[_SearchState, np.ndarray]:
        """Return the state, recomputed if its error bound is large, and the gains (-inf if selected)."""
        if not state.error_bound > _MIN_RELATIVE_IMPROVEMENT * abs(state.variance):
            innovation_variance, reduction_terms = state.terms[..., : self.n_groups]
            if len(innovation_variance) == 1:
                gains = reduction_terms[0, 0] / innovation_variance[0, 0]
            else:
                gains = np.einsum("gii->g", np.linalg.solve(innovation_variance.T, reduction_terms.T)).copy()
            gains[selected] = -np.inf
            tolerance = _MIN_RELATIVE_IMPROVEMENT * state.compute_gain_scale(gains[gains.argmax()])
            if not state.error_bound or state.error_bound < tolerance:
                return state, gains
        return self.compute_gains(self.compute_state(selected), selected)


def minimize_variance(
    groups: np.ndarray, installed: np.ndarray, count: int, outputs: np.ndarray
) -> np.ndarray:
    """Select `count` groups that minimise the variance of `outputs @ x`, by greedy search and exchange.

    The coordinates x and the readings' noise are standard normal.
    """
    candidate_indices = np.arange(len(groups))
    if len(candidate_indices) > _MAX_CANDIDATES:  # on such a fine mesh, neighbouring points are equivalent
        rng = np.random.default_rng(0)
        candidate_indices = np.sort(rng.choice(candidate_indices, _MAX_CANDIDATES, replace=False))
        groups = groups[candidate_indices]
    search = _VarianceSearch(groups, installed, outputs)
    state = search.compute_state([])
    selected: list[int] = []
    while len(selected) < count:
        state, gains = search.compute_gains(state, selected)
        selected.append(int(gains.argmax()))
        state = search.update_state(state, selected[-1], 1.0)
    n_unchanged = 1
    for index in _MAX_SWEEPS * list(range(count)):
        if n_unchanged == count:
            break
        others = selected[:index] + selected[index + 1 :]
        reduced_state, gains = search.compute_gains(search.update_state(state, selected[index], -1.0), others)
        best = int(gains.argmax())
        current_gain = gains[selected[index]]
        n_unchanged += 1
        tolerance = _MIN_RELATIVE_IMPROVEMENT * reduced_state.compute_gain_scale(current_gain)
        if gains[best] > current_gain + tolerance:
            selected[index] = best
            state = search.update_state(reduced_state, best, 1.0)
            n_unchanged = 1
    return candidate_indices[selected]
