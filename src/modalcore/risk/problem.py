"""The definition of a monitoring problem, which the sampling, risk and rule algorithms take as input."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from modalcore._core.immutable import Immutable
from modalcore._core.validation import (
    check_memory,
    validate_float,
    validate_float_array,
    validate_index_array,
    validate_int,
)
from modalcore.errors import InputError
from modalcore.modal import feature_names
from modalcore.risk.costs import Costs
from modalcore.risk.failure import FailureProbability, FailureTable
from modalcore.risk.layout import Layout
from modalcore.risk.noise import Noise
from modalcore.risk.prior import DamageDistribution, DamagePrior
from modalcore.risk.surrogate import Surrogate
from modalcore.risk.variation import ModelError, TemperatureVariation

_MAX_CACHED_LAYOUTS = 64


class DecisionProblem(Immutable):
    """A structure's damage states, their prior, the measurement noise and the costs.

    `Study` documents the parameters and attributes, and adds the analyses.
    """

    surrogate: Surrogate
    prior: DamagePrior
    noise: Noise
    costs: Costs
    model_error: ModelError
    temperature: TemperatureVariation | None
    distribution: DamageDistribution
    scenarios: np.ndarray
    candidate_names: tuple[str, ...]
    zone_names: tuple[str, ...]
    mean_missed_cost: float

    def __init__(
        self,
        surrogate: Surrogate,
        *,
        prior: DamagePrior,
        noise: Noise,
        costs: Costs,
        model_error: ModelError,
        temperature: TemperatureVariation | None,
        failure_probability: FailureProbability | None,
        candidate_names: Sequence[str] | None,
        zone_names: Sequence[str] | None,
    ) -> None:
        _check_type("surrogate", surrogate, Surrogate)
        _check_type("prior", prior, DamagePrior)
        _check_type("noise", noise, Noise)
        _check_type("costs", costs, Costs)
        _check_type("model_error", model_error, ModelError)
        if temperature is not None:
            _check_type("temperature", temperature, TemperatureVariation)
            temperature.compute_effect(surrogate.healthy_omega[None])  # checks the number of slopes
        n_scenarios = surrogate.n_scenarios
        validate_int("the number of scenarios, with the healthy one,", n_scenarios, minimum=2)
        noise.check_size(surrogate)
        costs.check_size(surrogate.n_points)
        scenarios = surrogate.scenarios
        if scenarios is None:
            check_memory("the table of scenarios", n_scenarios**2, advice="give the Surrogate scenarios=")
            scenarios = np.eye(n_scenarios, dtype=bool)[:, 1:]
        self._set_attributes(
            surrogate=surrogate,
            prior=prior,
            noise=noise,
            costs=costs,
            model_error=model_error,
            temperature=temperature,
            distribution=DamageDistribution(prior, n_scenarios, surrogate.severity_range),
            scenarios=scenarios,
            candidate_names=validate_names(
                "candidate_names", candidate_names, surrogate.n_points, "candidate"
            ),
            zone_names=validate_names("zone_names", zone_names, scenarios.shape[1], "zone"),
        )
        self._failure_table = self._build_failure_table(failure_probability)
        self._set_attributes(mean_missed_cost=self._compute_mean_missed_cost())
        self._noise_layouts: dict[bytes, Layout] = {}

    @property
    def n_candidates(self) -> int:
        """Number of sensor candidates."""
        return self.surrogate.n_points

    @property
    def feature_names(self) -> list[str]:
        """A new list of the names of the columns of `Samples.features`."""
        return feature_names(self.surrogate.n_modes)

    @property
    def missed_cost_varies(self) -> bool:
        """Whether the cost of missed damage depends on the scenario and severity."""
        return self._failure_table is not None

    def compute_missed_cost(self, scenario: ArrayLike, severity: ArrayLike) -> np.ndarray:
        """Compute the cost of raising no alarm on each damage state.

        Parameters
        ----------
        scenario : array_like of int
            Scenario indices.
        severity : array_like
            Fractions of stiffness lost. They broadcast with `scenario`.

        Returns
        -------
        ndarray
            ``costs.missed + costs.failure * P(failure)``, in the broadcast shape.

        Raises
        ------
        InputError
            If an argument is outside the surrogate's range.
        """
        scenario = validate_index_array("scenario", scenario, self.surrogate.n_scenarios, (...,))
        severity = validate_float_array("severity", severity, finite=True)
        shape = np.broadcast(scenario, severity).shape
        check_memory("the missed costs", 48 * math.prod(shape))
        low, high = self.surrogate.severity_range
        for extreme in (severity.min(initial=low), severity.max(initial=high)):
            validate_float("severity", extreme, minimum=low, maximum=high)
        if self._failure_table is None:
            return np.full(shape, self.costs.missed)
        return self.costs.missed + self.costs.failure * self._failure_table(scenario, severity)

    def check_sensors(self, sensors: ArrayLike | None) -> np.ndarray:
        """Validate a set of sensors.

        Parameters
        ----------
        sensors : array_like of int, shape (n_sensors,), or None
            Candidate indices, or None for all candidates.

        Returns
        -------
        ndarray of int, shape (n_sensors,)
            The candidate indices.

        Raises
        ------
        InputError
            If an index is out of range or repeated.
        """
        if sensors is None:
            return np.arange(self.n_candidates, dtype=np.int64)
        return validate_index_array("sensors", sensors, self.n_candidates, unique=True)

    def get_layout(self, sensors: ArrayLike | None = None) -> Layout:
        """Return the measurement model of a set of sensors.

        Parameters
        ----------
        sensors : array_like of int, shape (n_sensors,), optional
            Candidate indices. All candidates by default.

        Returns
        -------
        Layout
            The ``healthy`` measurement and its noise ``std``, each ``(1 + n_sensors, n_modes)``.
            The noise includes the study's temperature variation.

        Raises
        ------
        InputError
            If `sensors` is empty, or an index is out of range or repeated.
        """
        layout = self._get_noise_layout(sensors)
        if self.temperature is None:
            return layout
        effect = self.temperature.compute_effect(layout.healthy)
        return layout.replace_covariance(layout.covariance + np.outer(effect, effect))

    def _get_noise_layout(self, sensors: ArrayLike | None) -> Layout:
        """Return the cached layout with the identification noise alone."""
        indices = self.check_sensors(sensors)
        validate_int("the number of sensors", len(indices))
        layout = self._noise_layouts.get(indices.tobytes())
        if layout is None:
            layout = self.noise.build_layout(self.surrogate, indices)
            if len(self._noise_layouts) >= _MAX_CACHED_LAYOUTS:
                self._noise_layouts.clear()
            self._noise_layouts[indices.tobytes()] = layout
        return layout

    def _build_failure_table(self, function: FailureProbability | None) -> FailureTable | None:
        if (function is None) != (self.costs.failure == 0):
            raise InputError("failure_probability and a positive costs.failure must be given together")
        if function is None or isinstance(function, FailureTable):
            return function
        return FailureTable(function, self.surrogate.n_scenarios, self.surrogate.severity_range)

    def _compute_mean_missed_cost(self) -> float:
        if self._failure_table is None:
            return self.costs.missed
        edges = self._failure_table.severities
        scenario = np.arange(self.surrogate.n_scenarios)[:, None]
        midpoint_costs = self.compute_missed_cost(scenario, (edges[1:] + edges[:-1]) / 2)
        interval_probabilities = np.diff(self.distribution.compute_cdf(edges))
        return float(self.distribution.scenario_probabilities @ midpoint_costs @ interval_probabilities)


def _check_type(argument: str, value: object, expected_type: type) -> None:
    if not isinstance(value, expected_type):
        raise InputError(f"{argument} must be a {expected_type.__name__}, got {type(value).__name__}")


def validate_names(argument: str, names: Sequence[str] | None, size: int, prefix: str) -> tuple[str, ...]:
    """Return `size` distinct names. The default names are `prefix` and an index."""
    if names is None:
        return tuple(f"{prefix} {index}" for index in range(size))
    strings = () if np.isscalar(names) else tuple(map(str, names))
    if not len(strings) == len(set(strings)) == size:
        raise InputError(f"{argument} must be a list of {size} different names, got {names!r}")
    return strings
