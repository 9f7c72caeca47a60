"""The costs of each decision outcome and of the sensors."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, NamedTuple, get_args

import numpy as np

from modalcore._core.validation import copy_float_array, validate_float
from modalcore.errors import InputError
from modalcore.risk.alignment import has_text_labels

Criterion = Literal["cost", "map"]
CRITERIA: tuple[Criterion, ...] = get_args(Criterion)
_MAX_COST = 1e30


class ExpectedCosts(NamedTuple):
    """The probability of each state, and the expected cost of each decision."""

    healthy_probability: np.ndarray
    damage_probability: np.ndarray
    if_silent: np.ndarray
    if_alarm: np.ndarray

    def decide_alarm(self, criterion: Criterion) -> np.ndarray:
        """Return where to raise an alarm: by minimum expected cost ("cost") or maximum posterior ("map")."""
        if criterion == "map":
            return self.damage_probability > self.healthy_probability
        return self.if_alarm < self.if_silent


@dataclass(frozen=True, kw_only=True)
class Costs:
    """The cost of each outcome and of the monitoring system, all in one unit of your choice.

    Instances are immutable: `dataclasses.replace` derives a changed one.

    Parameters
    ----------
    false_alarm : float
        Cost of an alarm on a healthy structure.
    missed : float
        Cost of no alarm on a damaged structure.
    repair : float
        Cost of an alarm on a damaged structure.
    healthy : float
        Cost of no alarm on a healthy structure.
    failure : float
        Cost of failure. Times the study's probability of failure, it is added to `missed`.
    system : float
        Fixed cost of a layout with at least one sensor.
    sensor : float or sequence of float, shape (n_candidates,)
        Cost of each sensor, or of each candidate in the order of ``study.candidate_names``.

    Raises
    ------
    InputError
        If a cost is negative or not finite, or `false_alarm` is less than `healthy`.

    Examples
    --------
    >>> costs = mc.risk.Costs(false_alarm=50, missed=10_000, repair=100, system=5, sensor=1)
    >>> costs.compute_layout_cost([0, 3])
    7.0
    """

    false_alarm: float
    missed: float
    repair: float
    healthy: float = 0.0
    failure: float = 0.0
    system: float = 0.0
    sensor: float | tuple[float, ...] = 0.0

    def __post_init__(self) -> None:
        for name in ("false_alarm", "missed", "repair", "healthy", "failure", "system"):
            object.__setattr__(self, name, _validate_cost(name, getattr(self, name)))
        if has_text_labels(self.sensor):
            raise InputError(
                "sensor must be unlabelled, because Costs has no candidate names: "
                "pass a list in the order of study.candidate_names"
            )
        sensor_array = copy_float_array("sensor", self.sensor)
        sensor_costs = tuple(_validate_cost("sensor", cost) for cost in sensor_array.flat)
        object.__setattr__(self, "sensor", sensor_costs if sensor_array.ndim else sensor_costs[0])
        if self.false_alarm < self.healthy:
            raise InputError(
                f"false_alarm must be at least healthy ({self.healthy:g}), got {self.false_alarm:g}"
            )

    def check_size(self, n_candidates: int) -> None:
        """Raise `InputError` unless `sensor` is one cost or has `n_candidates` entries."""
        if isinstance(self.sensor, tuple) and len(self.sensor) != n_candidates:
            raise InputError(f"sensor must be one cost, or {n_candidates} of them, got {len(self.sensor)}")

    def compute_layout_cost(self, sensors: np.ndarray) -> float:
        """Compute the cost of the system and its sensors.

        Parameters
        ----------
        sensors : ndarray of int, shape (n_sensors,)
            Candidate indices.

        Returns
        -------
        float
            The cost, which is 0 for an empty layout.
        """
        if len(sensors) == 0:
            return 0.0
        if isinstance(self.sensor, tuple):
            return self.system + sum(self.sensor[sensor] for sensor in sensors)
        return self.system + self.sensor * len(sensors)

    def compute_expected_costs(
        self, healthy_probability: np.ndarray, damage_probability: np.ndarray, missed_cost: np.ndarray | float
    ) -> ExpectedCosts:
        """Compute the expected cost of each decision.

        Parameters
        ----------
        healthy_probability, damage_probability : ndarray, shape (...)
            Probability of each state.
        missed_cost : float or ndarray, shape (...)
            Expected cost of no alarm, given damage.

        Returns
        -------
        ExpectedCosts
            The two probabilities, and the costs ``if_silent`` and ``if_alarm``.
        """
        if_silent = healthy_probability * self.healthy + damage_probability * missed_cost
        if_alarm = healthy_probability * self.false_alarm + damage_probability * self.repair
        return ExpectedCosts(healthy_probability, damage_probability, if_silent, if_alarm)


def _validate_cost(name: str, value: float) -> float:
    return validate_float(name, value, minimum=0, maximum=_MAX_COST)
