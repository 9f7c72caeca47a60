"""The integral over severity, as a weighted sum over a few damage states.

As severity grows, a scenario's mean measurement traces a curve. The curve is cut into panels of equal
arc length in noise standard deviations, and each panel gets the two-point Gauss rule of the prior on
it. The nodes are therefore dense only where the measurement changes fast.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from modalcore._core.validation import check_memory
from modalcore.risk.mixture import Whitening
from modalcore.risk.problem import DecisionProblem

_PANEL_LENGTH = 1.5  # standard deviations
_CELL_EDGES = np.linspace(0, 1, 17)  # the cells of a panel, over which its moments are summed
_N_COST_PANELS = 8  # added for a missed cost that varies from zero to its maximum
_END_FRACTIONS = np.geomspace(1e-7, 1 / 64, 14)[:-1]
_GRID_FRACTIONS = np.concatenate([[0], _END_FRACTIONS, np.arange(1, 64) / 64, 1 - _END_FRACTIONS[::-1], [1]])
_SCENARIO_BATCH_SIZE = 128

MeanFunction = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""Maps `scenario` and `severity` `(n,)` to the mean measurements `(n, 1 + n_sensors, n_modes)`."""


class Resolution(NamedTuple):
    """Bounds on the panel count that do not depend on the noise."""

    min_panels: int  # for a scenario that hardly changes the measurement
    growth_radius: float  # beyond this distance from the healthy state, panel length is proportional to it


COARSE = Resolution(3, 100.0)
"""Sufficient for the likelihood ratio of damaged to healthy."""
FINE = Resolution(25, 1000.0)
"""Sufficient for the posterior of the severity."""


class DamageStates(NamedTuple):
    """Quadrature nodes, with their probability given damage and their missed cost."""

    scenario: np.ndarray
    severity: np.ndarray
    weight: np.ndarray
    missed_cost: np.ndarray


def build_damage_states(
    problem: DecisionProblem,
    compute_means: MeanFunction,
    whitening: Whitening,
    *,
    resolution: Resolution = COARSE,
) -> DamageStates:
    """Return nodes that integrate a Gaussian likelihood over the prior, to a relative error near 1e-3."""
    scenarios = np.flatnonzero(problem.distribution.scenario_probabilities).astype(np.int64)
    grid = np.interp(_GRID_FRACTIONS, [0, 1], problem.distribution.severity_range)
    batches = []
    n_panels = 0
    for start in range(0, len(scenarios), _SCENARIO_BATCH_SIZE):
        batch = scenarios[start : start + _SCENARIO_BATCH_SIZE]
        points = whitening(compute_means(np.repeat(batch, len(grid)), np.tile(grid, len(batch))))
        curves = points.reshape(len(batch), len(grid), -1)
        positions = _compute_panel_positions(problem, curves, batch, grid, resolution)
        batches.append((batch, positions))
        n_panels += positions[:, -1].sum()
    # A panel has a workspace here, and two nodes whose means the caller stores in several copies.
    panel_bytes = 1000 + 64 * curves.shape[2]
    check_memory("the quadrature", n_panels * panel_bytes, advice="use fewer scenarios")
    states = [_compute_gauss_nodes(problem, batch, grid, positions) for batch, positions in batches]
    return DamageStates(*map(np.concatenate, zip(*states, strict=True)))


def _compute_panel_positions(
    problem: DecisionProblem,
    curves: np.ndarray,
    scenarios: np.ndarray,
    grid: np.ndarray,
    resolution: Resolution,
) -> np.ndarray:
    """Return each curve's arc length in panels up to each severity of `grid`. Totals are whole numbers."""
    radii = np.sqrt(np.einsum("sgd,sgd->sg", curves, curves))
    segments = np.diff(curves, axis=1)
    distance = np.minimum(radii[:, 1:], radii[:, :-1])
    # Errors cancel between adjacent panels, but not at the healthy end, so panels are shorter there.
    length_factor = np.maximum(distance / resolution.growth_radius, 1) / (
        1 + np.exp(-distance / _PANEL_LENGTH)
    )
    steps = np.sqrt(np.einsum("sgd,sgd->sg", segments, segments)) / (_PANEL_LENGTH * length_factor)
    steps = np.hypot(steps, resolution.min_panels * np.diff(_GRID_FRACTIONS))
    if problem.missed_cost_varies:
        missed_cost = problem.compute_missed_cost(scenarios[:, None], grid)
        max_cost = missed_cost.max(axis=1, keepdims=True).clip(1e-300)
        steps = np.hypot(steps, _N_COST_PANELS * np.diff(missed_cost) / max_cost)
    lengths = np.pad(steps.cumsum(axis=1), ((0, 0), (1, 0)))
    return lengths / lengths[:, -1:] * np.ceil(lengths[:, -1:])


def _compute_gauss_nodes(
    problem: DecisionProblem, scenarios: np.ndarray, grid: np.ndarray, positions: np.ndarray
) -> DamageStates:
    """Return the two Gauss nodes of each panel, from the first three moments of the prior on it."""
    distribution = problem.distribution
    n_panels = positions[:, -1].astype(np.int64)
    # The curves are concatenated on one axis, one panel apart, so that one interpolation serves them all.
    curve_starts = np.cumsum(n_panels + 1) - n_panels - 1
    axis_positions = (positions + curve_starts[:, None]).ravel()
    axis_severities = np.tile(grid, len(scenarios))
    panel_curves = np.repeat(np.arange(len(scenarios)), n_panels)
    panel_starts = (np.arange(len(panel_curves)) + panel_curves)[:, None]

    edges = np.interp(panel_starts + _CELL_EDGES, axis_positions, axis_severities)
    cell_mass = np.diff(distribution.compute_cdf(edges)).clip(0)
    panel_mass = cell_mass.sum(axis=1, keepdims=True)
    cell_mass /= panel_mass.clip(1e-300)
    cell_centers = (_CELL_EDGES[1:] + _CELL_EDGES[:-1]) / 2
    mean = (cell_mass * cell_centers).sum(axis=1, keepdims=True)
    deviation = cell_centers - mean
    moment = cell_mass * deviation
    variance = (moment * deviation).sum(axis=1, keepdims=True) + _CELL_EDGES[1] ** 2 / 12
    half_skewness = (moment * deviation * deviation).sum(axis=1, keepdims=True) / variance**1.5 / 2
    roots = half_skewness + np.hypot(half_skewness, 1) * [-1, 1]
    node_offsets = roots * np.sqrt(variance)

    scenario = np.repeat(scenarios[panel_curves][:, None], 2, axis=1)
    node_positions = panel_starts + (mean + node_offsets).clip(0, 1)
    severity = np.interp(node_positions, axis_positions, axis_severities).clip(grid[0], grid[-1])
    weight = distribution.scenario_probabilities[scenario] * panel_mass / (1 + roots**2)
    missed_cost = np.full(weight.shape, problem.costs.missed)
    if problem.missed_cost_varies:  # a linear fit on each panel preserves its mean cost, even at a step
        cell_cost = problem.compute_missed_cost(scenario[:, :1], (edges[:, 1:] + edges[:, :-1]) / 2)
        mean_cost = (cell_mass * cell_cost).sum(axis=1, keepdims=True)
        slope = (moment * cell_cost).sum(axis=1, keepdims=True) / variance
        missed_cost = (mean_cost + slope * node_offsets).clip(problem.costs.missed)
    has_mass = weight > 0
    return DamageStates(scenario[has_mass], severity[has_mass], weight[has_mass], missed_cost[has_mass])
