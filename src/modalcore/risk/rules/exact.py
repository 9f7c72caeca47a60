"""The rule that evaluates the model's own likelihood of a measurement."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from modalcore._core.storage import State
from modalcore._core.validation import (
    copy_float_array,
    validate_float_array,
    validate_index_array,
    validate_int,
)
from modalcore.errors import InputError
from modalcore.risk.calibration import Evidence
from modalcore.risk.layout import project_out_scale
from modalcore.risk.mixture import Mixture, Whitening
from modalcore.risk.problem import DecisionProblem
from modalcore.risk.quadrature import FINE, DamageStates, build_damage_states
from modalcore.risk.rules.base import DecisionRule
from modalcore.risk.rules.context import DecisionContext, compute_saturation_log_ratio
from modalcore.risk.rules.measurements import MeasurementArguments, group_equal_rows, validate_accumulate
from modalcore.risk.sensor_faults import impute_faulty_rows, impute_sensors

N_SEVERITY_BINS = 20
_MAX_CACHED_MIXTURES = 32
_NEGLIGIBLE_MISFIT = 50  # in chi-square above the best state: a likelihood ratio of 1e-11
_RESOLVED_NOISE_FRACTION = 0.5  # of the noise variance, for the spacing of the quadrature


@dataclass(frozen=True, eq=False)
class Diagnosis:
    """The posterior of the location and severity of damage, for each measurement.

    Attributes
    ----------
    scenario : ndarray, shape (..., n_scenarios)
        Posterior probability of each scenario. Scenario 0 is the healthy one.
    zone : ndarray, shape (..., n_zones)
        Posterior probability that each zone is damaged.
    severity : ndarray, shape (..., 20)
        Posterior of the severity given damage, in uniform bins from 0 to 1.
    severity_mean, severity_std : ndarray, shape (...)
        Posterior mean and standard deviation of the severity, given damage.
    p_value : ndarray, shape (...)
        Probability that noise alone gives so large a residual from the most probable state. Near 0,
        the model explains the measurement neither as healthy nor as damaged.
    """

    scenario: np.ndarray
    zone: np.ndarray
    severity: np.ndarray
    severity_mean: np.ndarray
    severity_std: np.ndarray
    p_value: np.ndarray


class _MeasurementGroup(NamedTuple):
    """The measurements of a batch that have the same modes, sensors and errors."""

    rows: np.ndarray | slice
    mixture: Mixture
    states: np.ndarray | slice  # those that the mixture holds
    n_free_entries: int


class ExactRule(DecisionRule, methods=("exact",)):
    """A rule on the likelihood of the modes, integrated over scenario and severity.

    ``Study.fit_rule("exact")`` creates one. A measured shape has no scale, so it and the model's
    shapes are normalized to one norm. A mode given as NaN is marginalized out, as is a faulty sensor.

    Attributes
    ----------
    scenarios : ndarray of bool, shape (n_scenarios, n_zones)
        The damaged zones of each scenario.
    zone_names : tuple of str
        The name of each zone.
    """

    scenarios: np.ndarray
    zone_names: tuple[str, ...]

    def __init__(
        self,
        context: DecisionContext,
        *,
        states: DamageStates,
        means: ArrayLike,
        scenarios: ArrayLike,
        zone_names: Sequence[str],
    ) -> None:
        super().__init__("exact", context)
        scenarios = validate_float_array("scenarios", scenarios, ("n_scenarios", len(zone_names))) != 0
        self._set_attributes(scenarios=scenarios, zone_names=tuple(map(str, zone_names)))
        self._means = copy_float_array("means", means, ("n_states", *context.layout.healthy.shape))
        shape = (validate_int("the number of states", len(self._means)),)
        self._states = DamageStates(
            scenario=validate_index_array("scenario", states.scenario, len(self.scenarios), shape),
            severity=copy_float_array("severity", states.severity, shape),
            weight=copy_float_array("weight", states.weight, shape),
            missed_cost=copy_float_array("missed_cost", states.missed_cost, shape),
        )
        if not (self._states.weight > 0).all():
            raise InputError("the weights of the damage states must be positive")
        self._layout = context.layout.remove_scale_noise()
        missed_cost_varies = np.ptp(self._states.missed_cost) > 0
        self._early_exit_score = (
            np.inf if missed_cost_varies else compute_saturation_log_ratio(context.probability)
        )
        self._mixtures: dict[tuple[bytes | None, ...], Mixture] = {}
        # Built now, so that loading a corrupt file fails.
        no_faults = np.zeros(len(self.sensors), np.int8)
        self._get_mixture(Evidence(self._layout.healthy, self._layout.is_observable, no_faults))

    def diagnose(
        self,
        omega: ArrayLike,
        shapes: ArrayLike | None = None,
        *,
        temperature: ArrayLike | None = None,
        omega_std: ArrayLike | None = None,
        shape_std: ArrayLike | None = None,
        accumulate: int = 1,
    ) -> Diagnosis:
        """Compute the posterior of the location and severity of damage, and a goodness-of-fit p-value.

        Parameters
        ----------
        omega : array_like, shape (..., n_modes)
            Circular frequencies in rad/s, as for `assess`.
        shapes : array_like, shape (..., n_sensors, n_modes), optional
            Shapes, as for `assess`.
        temperature, omega_std, shape_std, accumulate : optional
            As for `assess`.

        Returns
        -------
        Diagnosis
            Arrays with the leading shape ``(...)``.

        Raises
        ------
        InputError
            If a shape or a name does not match, a value is infinite, or a measurement has no mode.

        Examples
        --------
        >>> study = mc.read_study(mc.io.example_study("cantilever"))
        >>> diagnosis = study.fit_rule("exact").diagnose(*study.surrogate(4, 0.5))
        >>> int(diagnosis.zone.argmax()), round(float(diagnosis.severity_mean), 1)
        (1, 0.5)
        """
        from scipy.special import chdtrc

        n_scenarios = len(self.scenarios)
        n_sums = n_scenarios + N_SEVERITY_BINS + 2
        row_bytes = 24 * (n_sums + self._layout.healthy.size)
        batch_shape, batch = self._validate_measurements(
            MeasurementArguments(omega, shapes, temperature, omega_std, shape_std), row_bytes
        )
        n_rows = len(batch.omega)
        accumulate = validate_accumulate(accumulate, batch_shape, self.context)
        evidence = self._collect_evidence(batch, slice(0, n_rows), accumulate)
        measurements = self._normalize_evidence(evidence)
        log_ratio = np.empty(n_rows)
        sums = np.empty((n_rows, n_sums))
        p_value = np.empty(n_rows)
        columns, contributions = self._sum_contributions
        for rows, mixture, states, n_free_entries in self._group_evidence(evidence, measurements, 0):
            log_ratio[rows], sums[rows], squared_residual = mixture.accumulate_posterior(
                measurements[rows], columns[states], contributions[states], n_sums
            )
            p_value[rows] = chdtrc(n_free_entries, squared_residual)
        healthy_probability, damage_probability = self.context.compute_posteriors(log_ratio)
        scenario = sums[:, :n_scenarios] * damage_probability[:, None]
        scenario[:, 0] = healthy_probability
        mean, second_moment = sums[:, -2:].T

        def restore_batch_shape(array: np.ndarray) -> np.ndarray:
            return array.reshape(batch_shape + array.shape[1:])

        return Diagnosis(
            scenario=restore_batch_shape(scenario),
            zone=restore_batch_shape(scenario @ self.scenarios),
            severity=restore_batch_shape(sums[:, n_scenarios:-2]),
            severity_mean=restore_batch_shape(mean),
            severity_std=restore_batch_shape(np.sqrt(np.maximum(second_moment - mean**2, 0))),
            p_value=restore_batch_shape(p_value),
        )

    @cached_property
    def _sum_contributions(self) -> tuple[np.ndarray, np.ndarray]:
        """Each state's columns and values in the sums: scenario, severity bin, severity and its square."""
        severity = self._states.severity
        bins = (severity * N_SEVERITY_BINS).clip(0, N_SEVERITY_BINS - 1).astype(np.int64)
        bin_columns = len(self.scenarios) + bins
        mean_column = len(self.scenarios) + N_SEVERITY_BINS
        columns = np.broadcast_arrays(self._states.scenario, bin_columns, mean_column, mean_column + 1)
        contributions = np.broadcast_arrays(1.0, 1.0, severity, severity**2)
        return np.column_stack(columns), np.column_stack(contributions)

    def _get_mixture(self, row: Evidence) -> Mixture:
        """Return the cached density, given damage, of measurements with the modes and the errors of `row`."""
        key = tuple([None if array is None else array.tobytes() for array in row[1:]])
        mixture = self._mixtures.get(key)
        if mixture is None:
            mixture = self._build_mixture(self._build_whitening(row), row, slice(None))
            if len(self._mixtures) >= _MAX_CACHED_MIXTURES:
                self._mixtures.clear()
            self._mixtures[key] = mixture
        return mixture

    def _build_whitening(self, row: Evidence) -> Whitening:
        layout = self._layout
        is_working = row.faults == 0
        calibration = self.context.calibration
        if calibration is not None and (row.faults.any() or row.has_error_terms):
            covariance = calibration.compute_covariance(row)
            layout = layout.replace_covariance(
                project_out_scale(covariance, layout.healthy[1:] * is_working[:, None])
            )
        return Whitening.from_layout(layout, row.is_identified, is_working)

    def _select_means(self, row: Evidence, states: np.ndarray | slice) -> np.ndarray:
        """Return the means of `states`, normalized on the working sensors of `row`."""
        means = self._means[states]
        if row.faults.any():
            means = means.copy()
            means[:, 1:] = impute_sensors(means[:, 1:], self._layout.healthy[1:], row.faults > 0)
        return means

    def _build_mixture(self, whitening: Whitening, row: Evidence, states: np.ndarray | slice) -> Mixture:
        means = self._select_means(row, states)
        return Mixture(whitening, means, self._states.weight[states], self._states.missed_cost[states])

    def _screen_states(self, whitening: Whitening, row: Evidence, measurement: np.ndarray) -> np.ndarray:
        """Return the states that can matter for one measurement `(1, 1 + n_sensors, n_modes)`.

        The frequencies lead the triangular whitening, so their residual bounds the whole one from below.
        """
        modes = np.flatnonzero(row.is_identified)
        leading = slice(len(modes))
        transform = np.diag(whitening.scale[leading])
        if whitening.decorrelation.size:
            transform = whitening.decorrelation[leading, leading] @ transform
        residuals = transform @ (self._state_omega[modes] - measurement[0, 0, modes, None])
        prior_misfits = -2 * np.log(self._states.weight)
        lower_bounds = np.einsum("mk,mk->k", residuals, residuals) + prior_misfits
        best = lower_bounds.argmin(keepdims=True)
        best_misfit = ((whitening(self._select_means(row, best)) - whitening(measurement)) ** 2).sum()
        return np.flatnonzero(lower_bounds <= best_misfit + prior_misfits[best] + _NEGLIGIBLE_MISFIT)

    @cached_property
    def _state_omega(self) -> np.ndarray:
        """The frequencies `(n_modes, n_states)`."""
        return np.ascontiguousarray(self._means[:, 0].T)

    def _normalize_evidence(self, evidence: Evidence) -> np.ndarray:
        """Return the measurements with the norms of the model's shapes, which a correction changes."""
        if not self.n_baseline_rows and evidence.noise_fraction is None:
            return evidence.measurements
        measurements = self._layout.normalize_modes(
            evidence.measurements[:, 0], evidence.measurements[:, 1:]
        )[0]
        impute_faulty_rows(measurements, self._layout.healthy, evidence.faults)
        return measurements

    def _group_evidence(
        self, evidence: Evidence, measurements: np.ndarray, start_row: int
    ) -> Iterator[_MeasurementGroup]:
        for first_row, rows in group_equal_rows(*evidence[1:]):
            row = evidence.select_rows(first_row)
            n_identified = int(np.count_nonzero(row.is_identified))
            if not n_identified:
                raise InputError(
                    f"measurement {start_row + first_row} holds no mode: each is NaN or has a zero shape"
                )
            # Each mode has one frequency and an entry for each working sensor, less one for the shape's norm.
            n_free_entries = n_identified * max(row.faults.tolist().count(0), 1)
            has_unique_error = row.has_error_terms and len(measurements[rows]) == 1
            if has_unique_error and len(measurements) > 1:
                whitening = self._build_whitening(row)
                states = self._screen_states(whitening, row, measurements[first_row, None])
                mixture = self._build_mixture(whitening, row, states)
                yield _MeasurementGroup(rows, mixture, states, n_free_entries)
            else:
                yield _MeasurementGroup(rows, self._get_mixture(row), slice(None), n_free_entries)

    def _score_evidence(self, evidence: Evidence, start_row: int) -> tuple[np.ndarray, np.ndarray]:
        measurements = self._normalize_evidence(evidence)
        log_ratio = np.empty(len(measurements))
        missed_cost = np.empty(len(measurements))
        for rows, mixture, _, _ in self._group_evidence(evidence, measurements, start_row):
            log_ratio[rows], missed_cost[rows] = mixture.compute_log_ratio(
                measurements[rows], self._early_exit_score
            )
        return log_ratio, missed_cost

    def _get_parameters(self) -> State:
        states = self._states
        return {
            "states": [states.scenario, states.severity, states.weight, states.missed_cost],
            "means": self._means,
            "scenarios": self.scenarios,
            "zone_names": self.zone_names,
        }

    @classmethod
    def _from_parameters(cls, method: str, context: DecisionContext, parameters: State) -> Self:
        scenario, severity, weight, missed_cost = parameters["states"]
        return cls(
            context,
            states=DamageStates(scenario=scenario, severity=severity, weight=weight, missed_cost=missed_cost),
            means=parameters["means"],
            scenarios=parameters["scenarios"],
            zone_names=parameters["zone_names"],
        )


def fit_exact_rule(problem: DecisionProblem, context: DecisionContext) -> ExactRule:
    """Build the exact rule from a quadrature over the problem's damage states."""
    layout = context.layout
    resolved_layout = layout
    if context.calibration is not None:  # the mean of a series has less noise than one measurement
        calibration = context.calibration
        resolved_layout = layout.replace_covariance(
            calibration.shared_covariance + _RESOLVED_NOISE_FRACTION * calibration.noise_covariance
        )
    whitening = Whitening.from_layout(resolved_layout.remove_scale_noise(), layout.is_observable)

    def compute_normalized_means(scenario: np.ndarray, severity: np.ndarray) -> np.ndarray:
        means = layout.compute_means(problem.surrogate, scenario, severity)
        return layout.normalize_modes(means[:, 0], means[:, 1:])[0]

    states = build_damage_states(problem, compute_normalized_means, whitening, resolution=FINE)
    return ExactRule(
        context,
        states=states,
        means=compute_normalized_means(states.scenario, states.severity),
        scenarios=problem.scenarios,
        zone_names=problem.zone_names,
    )
