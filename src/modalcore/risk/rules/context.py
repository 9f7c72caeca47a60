"""The step from a likelihood ratio to a decision, which all rules share."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from modalcore._core.storage import State
from modalcore._core.validation import check_shape, validate_option
from modalcore.errors import InputError
from modalcore.risk.calibration import Calibration
from modalcore.risk.costs import CRITERIA, Costs, Criterion
from modalcore.risk.layout import Layout
from modalcore.risk.prior import validate_damage_probability

_SATURATED_LOG_ODDS = 38  # beyond this, a probability rounds to 1 in float64
_MAX_LOG_ODDS = 600  # keeps the exponential finite


@dataclass(frozen=True, eq=False)
class Assessment:
    """A rule's result for each measurement. Every array starts with the batch shape of the measurements.

    Attributes
    ----------
    posterior : ndarray
        Probability of damage, under the true prior.
    alarm : ndarray of bool
        The decision.
    cost_if_silent : ndarray
        Expected cost of raising no alarm.
    cost_if_alarm : ndarray
        Expected cost of raising an alarm.
    log_ratio : ndarray
        Log likelihood ratio of damaged to healthy. Where the posterior rounds to 1, it may be a lower bound.
    sensor_faults : ndarray of int, shape (..., n_sensors)
        0 for a working sensor, 1 for a dead one, 2 for a reversed one and 3 for one that is NaN in every
        mode. The decision was made without the faulty ones. `DecisionRule.describe_faults` names them.
    """

    posterior: np.ndarray
    alarm: np.ndarray
    cost_if_silent: np.ndarray
    cost_if_alarm: np.ndarray
    log_ratio: np.ndarray
    sensor_faults: np.ndarray


@dataclass(frozen=True)
class DecisionContext:
    """A rule's layout, prior probability of damage, costs and decision criterion.

    Without a `calibration`, measurements are taken to be those of the model.
    """

    layout: Layout
    sensor_names: tuple[str, ...]
    probability: float
    costs: Costs
    criterion: Criterion
    calibration: Calibration | None = None

    def __post_init__(self) -> None:
        validate_option("criterion", self.criterion, CRITERIA)
        check_shape("sensor_names", np.array(self.sensor_names), self.layout.sensors.shape)
        validate_damage_probability(self.probability)
        if not self.layout.is_observable.any():
            raise InputError("sensors must observe at least one mode, but each lies on a node of every mode")

    def compute_posteriors(self, log_ratio: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the posterior probabilities of the healthy and of the damaged state."""
        if np.count_nonzero(np.isfinite(log_ratio)) < log_ratio.size:
            raise InputError("omega or shapes are too large to be measurements of this structure")
        return compute_probabilities(log_ratio + _compute_log_odds(self.probability))

    def build_assessment(
        self, log_ratio: np.ndarray, missed_cost: np.ndarray | float, sensor_faults: np.ndarray | None = None
    ) -> Assessment:
        """Return the decisions for these log likelihood ratios and expected costs of missed damage."""
        healthy_probability, damage_probability = self.compute_posteriors(log_ratio)
        costs = self.costs.compute_expected_costs(healthy_probability, damage_probability, missed_cost)
        alarm = costs.decide_alarm(self.criterion)
        if sensor_faults is None:
            sensor_faults = np.zeros((*log_ratio.shape, self.layout.n_sensors), np.int8)
        return Assessment(
            damage_probability, alarm, costs.if_silent, costs.if_alarm, log_ratio, sensor_faults
        )

    def _get_state(self) -> State:
        return {
            "layout": {
                "sensors": self.layout.sensors,
                "healthy": self.layout.healthy,
                "std": self.layout.std,
                "correlation": self.layout.correlation,
            },
            "sensor_names": list(self.sensor_names),
            "probability": self.probability,
            "costs": {
                "false_alarm": self.costs.false_alarm,
                "missed": self.costs.missed,
                "repair": self.costs.repair,
                "healthy": self.costs.healthy,
                "failure": self.costs.failure,
                "system": self.costs.system,
                "sensor": self.costs.sensor,
            },
            "criterion": self.criterion,
            "calibration": None if self.calibration is None else self.calibration._get_state(),
        }

    @classmethod
    def _from_state(cls, state: State) -> Self:
        stored = state["layout"]
        layout = Layout(stored["sensors"], stored["healthy"], stored["std"], stored["correlation"])
        calibration = state.get("calibration")
        costs = state["costs"]
        return cls(
            layout=layout,
            sensor_names=tuple(map(str, state["sensor_names"])),
            probability=state["probability"],
            costs=Costs(
                false_alarm=costs["false_alarm"],
                missed=costs["missed"],
                repair=costs["repair"],
                healthy=costs["healthy"],
                failure=costs["failure"],
                system=costs["system"],
                sensor=costs["sensor"],
            ),
            criterion=state["criterion"],
            calibration=None if calibration is None else Calibration._from_state(calibration, layout),
        )


def _compute_log_odds(probability: float) -> float:
    return math.log(probability) - math.log1p(-probability)


def compute_saturation_log_ratio(probability: float) -> float:
    """Return the log likelihood ratio beyond which the posterior rounds to 1, for a prior `probability`."""
    return _SATURATED_LOG_ODDS - min(_compute_log_odds(probability), 0)


def compute_probabilities(log_odds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return `1 - p` and `p` from the log odds of `p`, each with full relative precision near zero."""
    odds = np.exp(np.minimum(log_odds, _MAX_LOG_ODDS))
    complement = 1 / (1 + odds)
    return complement, np.minimum(odds * complement, 1)
