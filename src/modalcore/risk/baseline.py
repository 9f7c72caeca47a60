"""The fit of a calibration: to a baseline of healthy identifications, or to a study's model error."""

import warnings
from collections.abc import Sequence

import numpy as np

from modalcore._core.validation import check_memory
from modalcore.errors import InputError
from modalcore.risk.calibration import Calibration, MeasurementBatch
from modalcore.risk.layout import Layout
from modalcore.risk.problem import DecisionProblem
from modalcore.risk.scatter import align_repeats, estimate_covariance
from modalcore.risk.sensor_faults import build_reference_states, describe_faults
from modalcore.risk.temperature import (
    MIN_BASELINE_ROWS,
    SLOPE_RELATIVE_ERROR,
    TemperatureEffect,
    fit_temperature_effect,
)
from modalcore.risk.variation import ModelError

_MIN_PERSISTENCE = 0.02  # the fraction of the noise variance that no series averages out
_MAX_PERSISTENCE = 0.9
_MAX_FREQUENCY_RATIO = 2
_FEW_ROWS = 15
_TAIL_PROBABILITY = 0.02
_MAX_SHAPE_MARGIN = 3
_SENSITIVITY_SEVERITY = 0.1
# A baseline's sensor is reported as faulty only for a difference far beyond that of a poor model.
_POOR_MODEL_ERROR = ModelError(common_frequency_cov=0.1, frequency_cov=0.03, shape_std=0.1)


def build_default_calibration(
    problem: DecisionProblem, noise: Layout, model_error: ModelError, *, has_fixed_noise: bool = False
) -> Calibration:
    """Return the calibration without a baseline. `has_fixed_noise` counts temperature as noise."""
    check_memory("the rule's covariances", 96 * noise.healthy.size**2, advice="use fewer sensors")
    covariance = noise.covariance + _compute_model_covariance(problem, noise, model_error)
    shared_covariance = covariance - (1 - _MIN_PERSISTENCE) * noise.covariance
    effect = None
    if problem.temperature is not None:
        effect = TemperatureEffect.from_variation(problem.temperature, noise.healthy)
        remaining_covariance = effect.covariance * (1 if has_fixed_noise else SLOPE_RELATIVE_ERROR**2)
        covariance += remaining_covariance
        shared_covariance += remaining_covariance
        effect = TemperatureEffect(
            effect.knots,
            effect.changes,
            effect.mean,
            effect.covariance - remaining_covariance,
            effect.slope_covariance,
        )
    return Calibration(
        layout=noise.replace_covariance(covariance),
        healthy=noise.healthy.copy(),
        shared_covariance=shared_covariance,
        reference_states=build_reference_states(problem, noise),
        temperature=effect,
        n_baseline_rows=0,
    )


def fit_calibration(
    problem: DecisionProblem, noise: Layout, baseline: MeasurementBatch, sensor_names: Sequence[str]
) -> Calibration:
    """Return the calibration on `baseline`. A mode that it lacks keeps the study's noise and model error."""
    baseline = _drop_faulty_rows(problem, noise, baseline, sensor_names)
    baseline = _resolve_temperature(baseline)
    measurements, healthy = align_repeats(noise, baseline.omega, baseline.shapes)
    _check_frequency_ratios(healthy[0] / noise.healthy[0])
    # Deviations are expressed at the model's frequencies, as Calibration.correct expresses measurements.
    deviations = measurements - healthy
    deviations[:, 0] *= noise.healthy[0] / healthy[0]
    effect = None
    n_parameters = 1
    if baseline.temperature is not None:
        effect, offset = fit_temperature_effect(deviations, baseline.temperature)
        deviations -= offset + effect.compute_changes(baseline.temperature)
        healthy[0] *= 1 + offset[0] / noise.healthy[0]
        healthy[1:] += offset[1:]
        n_parameters = len(effect.knots)
    noise_covariance = estimate_covariance(deviations, n_parameters, noise)
    noise_covariance = _scale_variances(noise_covariance, _compute_margins(deviations, noise_covariance))

    counts = np.isfinite(deviations[:, 0]).sum(axis=0)
    persistence = _estimate_persistence(deviations)
    # Persistent errors make the baseline worth fewer independent rows.
    fit_fraction = np.minimum(n_parameters * (1 + persistence) / (1 - persistence) / counts.clip(1), 1)
    fit_covariance = _scale_variances(noise_covariance, fit_fraction * (counts > 0))
    is_uncalibrated = np.broadcast_to(counts == 0, healthy.shape)
    fit_covariance += _scale_variances(
        _compute_model_covariance(problem, noise, problem.model_error), is_uncalibrated
    )
    if problem.temperature is not None:  # where the baseline cannot tell the effect of temperature
        study_effect = problem.temperature.compute_effect(noise.healthy)
        study_effect *= (effect is None) | (counts < MIN_BASELINE_ROWS)
        fit_covariance += np.outer(study_effect, study_effect)
    return Calibration(
        layout=noise.replace_covariance(noise_covariance + fit_covariance),
        healthy=healthy,
        shared_covariance=fit_covariance + _scale_variances(noise_covariance, persistence),
        reference_states=build_reference_states(problem, noise),
        temperature=effect,
        n_baseline_rows=len(measurements),
    )


def _compute_model_covariance(
    problem: DecisionProblem, layout: Layout, model_error: ModelError
) -> np.ndarray:
    """Return the covariance of the model's error, with zone sensitivities fitted to slight damage."""
    sensitivities = np.empty((0, layout.healthy.size))
    if problem.surrogate.scenarios is not None and model_error.zone_stiffness_cov:
        severity = np.clip(_SENSITIVITY_SEVERITY, *problem.surrogate.severity_range)
        scenarios = np.arange(len(problem.scenarios), dtype=np.int64)
        means = layout.compute_means(problem.surrogate, scenarios, np.full(len(scenarios), severity))
        changes = layout.normalize_modes(means[:, 0], means[:, 1:])[0] - layout.healthy
        sensitivities = np.linalg.lstsq(
            severity * problem.scenarios, -changes.reshape(len(changes), -1), rcond=None
        )[0]
    return model_error.compute_covariance(layout.healthy, sensitivities)


def _scale_variances(covariance: np.ndarray, factors: np.ndarray) -> np.ndarray:
    gain = np.sqrt(factors, dtype=np.float64)
    return covariance * np.outer(gain, gain)


def _compute_margins(residuals: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """Return the factor on each entry's variance that keeps false alarms rare.

    It allows for a baseline that is quieter than usual, for few rows, which miss the directions in which
    identified shapes scatter most, and for tails that are heavier than Gaussian ones.
    """
    from scipy.special import chdtri

    n_rows, n_channels, n_modes = residuals.shape
    margins = np.full((n_channels, n_modes), 1 + 1 / np.sqrt(n_rows))
    margins[1:] += min((_FEW_ROWS / n_rows) ** 2, _MAX_SHAPE_MARGIN)
    covariance = covariance.reshape(n_channels, n_modes, n_channels, n_modes)
    for mode in range(n_modes):
        values = residuals[np.isfinite(residuals[:, 0, mode]), :, mode]
        for channels, dof in ((slice(1), 1), (slice(1, None), n_channels - 2)):
            if len(values) and dof:
                whitened = np.linalg.solve(
                    np.linalg.cholesky(covariance[channels, mode, channels, mode]), values[:, channels].T
                )
                tail = np.quantile((whitened**2).sum(axis=0), 1 - _TAIL_PROBABILITY)
                margins[channels, mode] *= max(tail / chdtri(dof, _TAIL_PROBABILITY), 1)
    return margins


def _estimate_persistence(residuals: np.ndarray) -> np.ndarray:
    """Return each entry's significant lag-one autocorrelation: one for frequencies, and one for shapes."""
    values = np.nan_to_num(residuals)
    correlation = (values[1:] * values[:-1]).sum(axis=0) / np.maximum((values**2).sum(axis=0), 1e-300)
    persistence = np.full(correlation.shape, correlation[1:].mean())
    persistence[0] = correlation[0].max()
    persistence[persistence < 2.5 / np.sqrt(len(values))] = 0
    return persistence.clip(_MIN_PERSISTENCE, _MAX_PERSISTENCE)


def _drop_faulty_rows(
    problem: DecisionProblem, noise: Layout, baseline: MeasurementBatch, sensor_names: Sequence[str]
) -> MeasurementBatch:
    """Return the rows that hold a mode and no faulty sensor. Refuse a sensor that is mostly faulty."""
    evidence = build_default_calibration(problem, noise, _POOR_MODEL_ERROR).correct(baseline)
    has_mode = evidence.is_identified.any(axis=1)
    if not has_mode.any():
        raise InputError("baseline must hold at least one identified mode")
    faults = evidence.faults[has_mode]
    is_faulty = faults.any(axis=1)
    if is_faulty.any():
        patterns, counts = np.unique(faults[is_faulty], axis=0, return_counts=True)
        problem_text = (
            f"baseline has a faulty sensor in {is_faulty.sum():,} of {len(faults):,} identifications "
            f"({describe_faults(patterns[counts.argmax()], sensor_names)})"
        )
        if is_faulty.mean() > 0.5:
            raise InputError(f"{problem_text}: correct its data, or leave it out of sensors=")
        warnings.warn(f"{problem_text}: those were left out", stacklevel=4)
    return baseline.select_rows(np.flatnonzero(has_mode)[~is_faulty])


def _resolve_temperature(baseline: MeasurementBatch) -> MeasurementBatch:
    """Return the rows that have a temperature, or all rows without any if it gives no slope."""
    if baseline.temperature is None:
        return baseline
    is_known = np.isfinite(baseline.temperature)
    n_required = max(MIN_BASELINE_ROWS, len(is_known) // 4)
    if is_known.sum() >= n_required and np.ptp(baseline.temperature[is_known]) > 0:
        return baseline.select_rows(is_known)
    warnings.warn(
        f"temperature was not used: it must vary, and be known for at least {n_required:,} identifications",
        stacklevel=4,
    )
    return baseline._replace(temperature=None)


def _check_frequency_ratios(ratios: np.ndarray) -> None:
    is_implausible = (ratios > _MAX_FREQUENCY_RATIO) | (ratios < 1 / _MAX_FREQUENCY_RATIO)
    if is_implausible.any():
        mode = is_implausible.argmax()
        raise InputError(
            f"baseline has mode {mode + 1} at {ratios[mode]:.3g} times the model's frequency: "
            "give omega in rad/s, in the model's mode order"
        )
