"""The prior distribution of damage: its probability, scenario and severity."""

from __future__ import annotations

import functools
from dataclasses import dataclass

import numpy as np

from modalcore._core.immutable import Immutable
from modalcore._core.validation import copy_float_array, validate_float
from modalcore.errors import InputError
from modalcore_kernels.risk.sampling import OCTAVE_BITS, OCTAVES, DamageTables

_OCTAVE_STEPS = 1 + np.arange(2**OCTAVE_BITS) / 2**OCTAVE_BITS
_TAIL_PROBABILITIES = np.append(np.outer(0.5 ** np.arange(OCTAVES + 1, 1, -1), _OCTAVE_STEPS), 0.5)


def validate_damage_probability(probability: float) -> float:
    """Return a prior probability of damage, which must be strictly between 0 and 1."""
    probability = validate_float("probability", probability, minimum=1e-15)
    if probability >= 1:
        raise InputError(f"probability must be below 1, got {probability:g}")
    return probability


@dataclass(frozen=True, kw_only=True)
class DamagePrior:
    """The probability of damage, its distribution over the scenarios, and its Beta-distributed severity.

    Instances are immutable: `dataclasses.replace` derives a changed one.

    Parameters
    ----------
    probability : float
        Probability that the structure is damaged, strictly between 0 and 1.
    severity : pair of float
        Shape parameters of a Beta distribution over the surrogate's severity range.
    scenario_weights : sequence of float, shape (n_scenarios - 1,), optional
        Relative probability of each damaged scenario. Uniform by default.

    Raises
    ------
    InputError
        If a parameter is out of range.

    Examples
    --------
    >>> prior = mc.risk.DamagePrior(probability=0.02, severity=(2, 5), scenario_weights=[3, 1])
    >>> prior.compute_scenario_probabilities(3).tolist()
    [0.0, 0.75, 0.25]
    """

    probability: float
    severity: tuple[float, ...] = (1.0, 1.0)
    scenario_weights: tuple[float, ...] | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "probability", validate_damage_probability(self.probability))
        beta_shape = copy_float_array("severity", self.severity, (2,)).tolist()
        severity = tuple(validate_float("severity", value, minimum=0.01, maximum=1e4) for value in beta_shape)
        object.__setattr__(self, "severity", severity)
        if self.scenario_weights is not None:
            weights = copy_float_array("scenario_weights", self.scenario_weights, ("n_damaged_scenarios",))
            if (weights < 0).any() or not 0 < weights.sum() < np.inf:
                raise InputError("scenario_weights must not be negative, and at least one must be positive")
            object.__setattr__(self, "scenario_weights", tuple(weights.tolist()))

    def compute_scenario_probabilities(self, n_scenarios: int) -> np.ndarray:
        """Compute the probability of each scenario, given damage.

        Parameters
        ----------
        n_scenarios : int
            Number of scenarios, including the healthy one.

        Returns
        -------
        ndarray, shape (n_scenarios,)
            Probabilities. Entry 0, the healthy scenario, is 0.

        Raises
        ------
        InputError
            If `scenario_weights` does not have ``n_scenarios - 1`` entries.
        """
        n_damaged = n_scenarios - 1
        weights = np.ones(n_damaged) if self.scenario_weights is None else np.array(self.scenario_weights)
        if len(weights) != n_damaged:
            raise InputError(
                f"scenario_weights must have one entry for each of the {n_damaged} damaged scenarios, "
                f"got {len(weights)}"
            )
        return np.append(0.0, weights / weights.sum())


class DamageDistribution(Immutable):
    """A prior, tabulated for one surrogate's scenarios and severity range."""

    scenario_probabilities: np.ndarray
    severity_range: tuple[float, float]

    def __init__(self, prior: DamagePrior, n_scenarios: int, severity_range: tuple[float, float]) -> None:
        probabilities = prior.compute_scenario_probabilities(n_scenarios)
        self._set_attributes(scenario_probabilities=probabilities, severity_range=severity_range)
        low, high = severity_range
        quantiles = np.minimum(low + (high - low) * _compute_beta_quantiles(*prior.severity), high)
        acceptance, alias = _build_alias_table(probabilities[1:])
        importance_weights = 2 * np.array([1 - prior.probability, prior.probability])
        self._tables = DamageTables(acceptance, alias, quantiles, importance_weights)
        self._cdf_severities = np.maximum.accumulate(np.append(quantiles[0], quantiles[1, -2::-1]))
        self._cdf_values = np.append(_TAIL_PROBABILITIES, 1 - _TAIL_PROBABILITIES[-2::-1])

    def compute_cdf(self, severity: np.ndarray) -> np.ndarray:
        """Compute the CDF of the severity given damage, from the table that the sampler uses."""
        low, high = self.severity_range
        values = np.interp(severity, self._cdf_severities, self._cdf_values)
        # A U-shaped Beta has quantiles that round to the ends of the range, whose mass must be kept.
        return np.where(severity <= low, 0.0, np.where(severity >= high, 1.0, values))


@functools.lru_cache(maxsize=16)
def _compute_beta_quantiles(a: float, b: float) -> np.ndarray:
    """Return the quantiles `(2, n_levels)` of Beta(a, b) at each lower and each upper tail probability."""
    if a == b == 1:
        return np.array([_TAIL_PROBABILITIES, 1 - _TAIL_PROBABILITIES])
    from scipy.special import betaincinv

    return np.array([betaincinv(a, b, _TAIL_PROBABILITIES), 1 - betaincinv(b, a, _TAIL_PROBABILITIES)])


def _build_alias_table(probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the acceptance probabilities and aliases of Walker's method, which samples in O(1)."""
    acceptance = probabilities * len(probabilities)
    alias = np.arange(len(probabilities), dtype=np.int64)
    underfull = np.flatnonzero(acceptance < 1).tolist()
    overfull = np.flatnonzero(acceptance >= 1).tolist()
    while underfull and overfull:
        column = underfull.pop()
        alias_column = overfull[-1]
        alias[column] = alias_column
        acceptance[alias_column] -= 1 - acceptance[column]
        if acceptance[alias_column] < 1:
            underfull.append(overfull.pop())
    return acceptance, alias
