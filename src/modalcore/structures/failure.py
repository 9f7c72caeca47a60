"""The probability that a damaged frame fails under a random static load."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

from modalcore._core.blocks import CACHE_BLOCK_SIZE, iter_blocks
from modalcore._core.validation import prepare_output_array, validate_float, validate_option
from modalcore.errors import InputError
from modalcore.structures.collapse import CollapseProblem
from modalcore.structures.frame import Frame
from modalcore.structures.reliability import (
    build_strength_quadrature,
    compute_exceedance_probability,
    compute_union_probability,
)
from modalcore.structures.scenarios import validate_scenarios, validate_severities
from modalcore.structures.second_order import SecondOrderModel
from modalcore.structures.statics import DamageInfluence, StaticState, assemble_loads
from modalcore.structures.strengths import ElementLimits

StaticAnalysis = Literal["linear", "second-order", "plastic", "second-order-plastic"]
# Total loss is taken as the limit: a mechanism fails, and a redundant member sheds its load.
_MIN_REMAINING_STIFFNESS = 1e-9
_MIN_SOLVED_STIFFNESS = 1e-6  # the same where the damaged stiffness is factorized
_MAX_COV = 1000
_MAX_CAPACITY = 1e100
_CAPACITY_TOLERANCE = 1e-3
_MAX_SEVERITY_STEP = 0.25


def failure_probability(
    frame: Frame,
    scenarios: ArrayLike,
    severities: ArrayLike,
    *,
    loads: Mapping[int, ArrayLike],
    load_cov: float,
    strength_cov: float,
    analysis: StaticAnalysis = "linear",
    axial_strength: ArrayLike | None = None,
    bending_strength: ArrayLike | None = None,
    lateral_bending_strength: ArrayLike | None = None,
    torsional_strength: ArrayLike | None = None,
    buckling_stiffness: ArrayLike | None = None,
    effective_length: ArrayLike = 1.0,
) -> np.ndarray:
    """Compute the probability of failure in each damage state, by static analysis.

    All loads share one lognormal factor with a mean of 1, and all strengths another. An element's end
    yields when the sum of each ``|force| / strength`` reaches 1, and the frame always fails when an
    element reaches its Euler load. A damaged element's strengths and Euler load fall with its stiffness,
    and it sheds load to stiffer elements. Springs do not fail. Element properties are one number, or one
    for each element, in the frame's units.

    Parameters
    ----------
    frame : Frame
        The structure.
    scenarios : array_like of bool, shape (n_scenarios, n_zones)
        True where a zone is damaged.
    severities : array_like, shape (n_severities,)
        The fraction of stiffness that the damaged zones lose, from 0 to 1.
    loads : mapping of int to array_like
        The mean load at each loaded node, ``(fx, fy)`` or ``(fx, fy, moment)``; in space,
        ``(fx, fy, fz)`` and optionally three moments.
    load_cov, strength_cov : float
        The coefficients of variation of the load and of the strengths.
    analysis : {"linear", "second-order", "plastic", "second-order-plastic"}, default "linear"
        The frame fails at first yield in a linear analysis; at first yield or buckling in
        ``solve_second_order``; at the load of ``solve_collapse``; or at the Merchant-Rankine load,
        ``1 / (1 / collapse load + 1 / buckling load)``.
    axial_strength : array_like, optional
        The mean axial capacity. By default axial force is not checked.
    bending_strength : array_like, optional
        The mean moment capacity. By default moments are not checked.
    lateral_bending_strength : array_like, optional
        The same for lateral bending. A space frame needs it with ``bending_strength``.
    torsional_strength : array_like, optional
        In space, the mean torque capacity. By default torque is not checked.
    buckling_stiffness : array_like, optional
        EI in the Euler load; by default the frame's lowest. An element with 0, such as a truss bar by
        default, is not checked for buckling.
    effective_length : array_like, default 1
        The buckling length over the element's length.

    Returns
    -------
    ndarray, shape (n_scenarios, n_severities)
        P(failure | scenario, severity), with no sampling error.

    Raises
    ------
    InputError
        If no limit is given, or no element can carry a load.

    Examples
    --------
    >>> bar = mc.structures.Frame(
    ...     [[0, 0], [1, 0]], [[0, 1]], supports={0: "xy", 1: "y"}, axial_stiffness=100, node_mass=1
    ... )
    >>> mc.structures.failure_probability(
    ...     bar, [[True]], [0, 0.5], loads={1: (1, 0)}, load_cov=0.2, strength_cov=0.2, axial_strength=2
    ... ).round(3).tolist()
    [[0.007, 0.5]]
    """
    load = assemble_loads(frame, loads)
    scenarios = validate_scenarios(scenarios, frame.n_zones)
    losses = validate_severities(severities)
    load_cov = validate_float("load_cov", load_cov, minimum=0, maximum=_MAX_COV)
    strength_cov = validate_float("strength_cov", strength_cov, minimum=0, maximum=_MAX_COV)
    validate_option("analysis", analysis, get_args(StaticAnalysis))
    limits = ElementLimits(
        frame,
        axial_strength=axial_strength,
        bending_strength=bending_strength,
        lateral_bending_strength=lateral_bending_strength,
        torsional_strength=torsional_strength,
        buckling_stiffness=buckling_stiffness,
        effective_length=effective_length,
    )
    can_buckle = limits.inverse_euler_loads.any() or analysis.startswith("second-order")
    if not (limits.inverse_strengths.any() or can_buckle):
        raise InputError("nothing can fail: give axial_strength, bending_strength or buckling_stiffness")
    if analysis == "linear":
        yielding, buckling = _compute_linear_utilizations(frame, load, limits, scenarios, losses)
        return compute_union_probability(yielding, buckling, load_cov, strength_cov)

    strength_factors, weights = build_strength_quadrature(load_cov, strength_cov)
    capacity = _CapacityModel(frame, load, limits, analysis, strength_factors)
    solved_losses, columns = np.unique(np.minimum(losses, 1 - _MIN_SOLVED_STIFFNESS), return_inverse=True)
    probabilities = prepare_output_array(None, (len(scenarios), len(losses)), np.float64)
    for scenario, is_damaged in enumerate(scenarios):
        capacities = _interpolate_adaptively(partial(capacity.compute_capacities, is_damaged), solved_losses)
        probabilities[scenario] = (compute_exceedance_probability(capacities, load_cov) @ weights)[columns]
    return probabilities.clip(0, 1)


def _compute_linear_utilizations(
    frame: Frame, load: np.ndarray, limits: ElementLimits, scenarios: np.ndarray, losses: np.ndarray
) -> np.ndarray:
    """Return the largest utilization in yield and in buckling, `(2, n_scenarios, n_severities)`."""
    analysis = DamageInfluence(frame, load)
    utilizations = prepare_output_array(None, (2, len(scenarios), len(losses)), np.float64)
    for scenario, (influence, energy_fractions) in enumerate(analysis.iter_influences(scenarios)):
        for block in iter_blocks(len(losses), len(frame.elements), size=CACHE_BLOCK_SIZE):
            remaining = np.maximum(1 - losses[block, None], _MIN_REMAINING_STIFFNESS)
            gains = (1 - remaining) / (1 - energy_fractions + remaining * energy_fractions)
            forces = (analysis.healthy_forces + gains @ influence).reshape(
                len(gains), len(frame.elements), -1
            )
            utilizations[0, scenario, block] = limits.compute_yield_utilization(forces)
            utilizations[1, scenario, block] = limits.compute_buckling_utilization(forces)
    return utilizations


class _CapacityModel:
    """The load factor at which a nonlinear analysis fails, for each of the `strength_factors`."""

    def __init__(
        self,
        frame: Frame,
        load: np.ndarray,
        limits: ElementLimits,
        analysis: str,
        strength_factors: np.ndarray,
    ) -> None:
        self._frame = frame
        self._load = load
        self._limits = limits
        self._analysis = analysis
        self._strength_factors = strength_factors
        self._collapse = CollapseProblem(frame, load, limits) if analysis.endswith("plastic") else None

    def compute_capacities(self, is_damaged: np.ndarray, severity: float) -> np.ndarray:
        state = StaticState(self._frame, self._load, severity * is_damaged)
        relative_forces = state.forces / state.remaining[:, None]
        utilizations = [
            self._limits.compute_yield_utilization(relative_forces),
            self._limits.compute_buckling_utilization(relative_forces),
        ]
        first_yield, first_buckling = 1 / np.maximum(utilizations, 1 / _MAX_CAPACITY)
        if self._collapse is None:
            capacities = self._find_first_yield(state, first_yield, first_buckling)
        else:
            # Euler loads, which are not random, can bound the collapse load from below first yield.
            collapse_factor = np.clip(
                self._collapse.solve(state.remaining).load_factor, first_yield, _MAX_CAPACITY
            )
            capacities = collapse_factor * self._strength_factors
            if self._analysis == "second-order-plastic":
                capacities = 1 / (1 / capacities + 1 / SecondOrderModel(state).buckling_factor)
        return np.minimum(capacities, first_buckling)

    def _find_first_yield(self, state: StaticState, linear_factor: float, max_factor: float) -> np.ndarray:
        model = SecondOrderModel(state)
        strengths = self._strength_factors
        if linear_factor >= _MAX_CAPACITY:
            return np.full(len(strengths), min(model.buckling_factor, max_factor))
        # Amplified forces are nearly proportional to these, so interpolation between them is accurate.
        amplified_factors = linear_factor * np.geomspace(strengths[0] / 30, strengths[-1] * 300, 200)
        load_factors = 1 / (1 / amplified_factors + (1 + 1e-9) / model.buckling_factor)
        forces = model.compute_forces(load_factors) / state.remaining[:, None]
        utilizations = np.maximum.accumulate(self._limits.compute_yield_utilization(forces))
        return np.exp(np.interp(np.log(strengths), np.log(utilizations), np.log(load_factors)))


def _interpolate_adaptively(function: Callable[[float], np.ndarray], severities: np.ndarray) -> np.ndarray:
    """Return `function` at ascending `severities`, bisecting until linear interpolation is accurate."""
    first = function(severities[0])
    values = prepare_output_array(None, (len(severities), len(first)), np.float64)
    values[0] = first
    values[-1] = function(severities[-1]) if len(severities) > 1 else first

    def interpolate(start: int, stop: int) -> None:
        fractions = (severities[start + 1 : stop, None] - severities[start]) / (
            severities[stop] - severities[start]
        )
        values[start + 1 : stop] = (1 - fractions) * values[start] + fractions * values[stop]

    intervals = [(0, len(severities) - 1)]
    while intervals:
        start, stop = intervals.pop()
        if stop - start < 2:
            continue
        interpolate(start, stop)
        middle = int(np.searchsorted(severities, (severities[start] + severities[stop]) / 2))
        middle = min(middle, stop - 1)
        exact = function(severities[middle])
        error = np.abs(values[middle] / exact - 1).max()
        values[middle] = exact
        for half in ((start, middle), (middle, stop)):
            if error > _CAPACITY_TOLERANCE or severities[stop] - severities[start] > _MAX_SEVERITY_STEP:
                intervals.append(half)
            else:
                interpolate(*half)
    return values
