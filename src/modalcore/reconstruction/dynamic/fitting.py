"""The fit of the spectral model to one recording."""

import warnings
from dataclasses import replace

import numpy as np

from modalcore.errors import InputError
from modalcore.reconstruction.dynamic.design import Design
from modalcore.reconstruction.dynamic.likelihood import Objective, Variables, get_bin_weights
from modalcore.reconstruction.dynamic.periodogram import FIRST_LINE, BinnedDensity, compute_binned_density
from modalcore.reconstruction.dynamic.recording import Recording
from modalcore.reconstruction.dynamic.screening import SensorScreen
from modalcore.reconstruction.dynamic.spectral_model import (
    NOISE_EXPONENTS,
    Grid,
    Parameters,
    Sensors,
    SpectralModel,
    build_angle_grid,
)

MIN_FRAMES = 256
_MIN_SEGMENT_LENGTH = 1 << 16
_MAX_SEGMENT_LENGTH = 1 << 20
_MAX_FITTED_VALUES = 1 << 25
_LEVEL_SPACING = np.log(2) / 4
_BAND_SPACING = np.log(2) / 3
_INITIAL_ERROR = 0.01
_SCAN_ERROR = 0.1
_SCAN_DAMPING_RATIO = 0.04
_SCAN_BINS_PER_LEVEL = 6
_NEAR_SCALES = np.exp(np.linspace(-0.21, 0.21, 15))
_FAR_SCALES = np.exp(np.outer([-1, 1], np.arange(0.28, 2.5, 0.07))).ravel()
_MIN_MISMATCH_EVIDENCE = 50.0  # in nats
_MIN_CHECKED_MODES = 3  # fewer can match the wrong resonances of the structure
_MAX_QUIET_MODEL_ERROR = 0.25
_NO_TRUNCATION = 1e-300
_TRUNCATION_FACTOR = 0.25
_ITERATIONS = 30
_STAGE_ITERATIONS = (40, 50, 70, 140)


def _create_parameters(sensors: Sensors, measured: BinnedDensity) -> Parameters:
    """Return the model's own parameters, with unit levels, and noise that may drift."""
    prior = sensors.prior
    lowest = np.log(measured.angles[0])

    def build_knots(spacing: float) -> np.ndarray:
        return np.linspace(lowest, np.log(np.pi), int((np.log(np.pi) - lowest) / spacing) + 2)

    level_knots = build_knots(_LEVEL_SPACING)
    load_knots = build_knots(_BAND_SPACING)
    gains = np.abs(sensors.compute_derivative_factors(measured.angles)) ** 2
    powers = np.einsum("bii->bi", measured.density).real * gains
    # A derivative sensor's lowest lines are mostly its drift. A gauge's are mostly load.
    slopes = measured.angles[:4, None] ** NOISE_EXPONENTS
    excess_noise = slopes.T @ powers[:4] / len(slopes) * np.where(sensors.orders > 0, 0.1, 1e-6)
    # Likewise its floor at low frequencies, where aliased resonances may add to the stated noise.
    floors = np.quantile(powers[: len(powers) // 2], 0.25, axis=0) * (sensors.orders > 0)
    excess_noise[0] = np.maximum(floors - sensors.noise_std**2, 0.1 * sensors.noise_std**2)
    return Parameters(
        level_knots=level_knots,
        log_levels=np.zeros(len(level_knots)),
        load_knots=load_knots,
        load_variances=np.ones((len(load_knots), len(prior.responses))),
        truncation_factors=np.full(len(load_knots), 0.1),
        static_truncation=np.full(len(level_knots), _NO_TRUNCATION),
        omega=prior.omega,
        damping_ratios=prior.damping_ratios,
        participations=np.ones(len(prior.omega)),
        error_variances=np.full(len(sensors.points), _INITIAL_ERROR**2),
        excess_noise=excess_noise,
    )


def _fit_levels(
    sensors: Sensors, parameters: Parameters, measured: BinnedDensity
) -> tuple[float, np.ndarray]:
    """Fit the levels alone, by a grid search under broad resonances. Return the cost and the log levels."""
    tolerant = replace(
        parameters,
        log_levels=np.zeros_like(parameters.log_levels),
        damping_ratios=np.maximum(parameters.damping_ratios, _SCAN_DAMPING_RATIO),
        error_variances=np.full(len(sensors.points), _SCAN_ERROR**2),
    )
    model = SpectralModel(sensors, tolerant, Grid(sensors, tolerant, measured.angles))
    whitening = (model.noise[:, :, None] * model.noise[:, None, :]) ** -0.5
    eigenvalues, vectors = np.linalg.eigh(model.signal * whitening)
    eigenvalues = np.maximum(eigenvalues, 1e-14 * eigenvalues[:, -1:])
    powers = (vectors.conj() * (measured.density * whitening @ vectors)).real.sum(axis=1)
    starts = np.arange(0, len(powers), _SCAN_BINS_PER_LEVEL)
    sizes = np.diff(starts, append=len(powers))
    noise_levels = sizes / np.add.reduceat(eigenvalues[:, -1], starts)
    candidates = noise_levels[:, None] * np.exp(np.arange(-1.0, 30.0, 0.5))
    variances = 1 + np.repeat(candidates, sizes, axis=0)[:, :, None] * eigenvalues[:, None]
    costs = (np.log(variances) + powers[:, None] / variances).sum(axis=2)
    costs = np.add.reduceat(get_bin_weights(measured)[:, None] * costs, starts)
    log_levels = np.log(candidates[np.arange(len(starts)), costs.argmin(axis=1)])
    centres = np.add.reduceat(np.log(measured.angles), starts) / sizes
    is_visible = costs.min(axis=1) < costs[:, 0] - 20
    if is_visible.any():
        log_levels = np.minimum(log_levels, np.interp(centres, centres[is_visible], log_levels[is_visible]))
    return float(costs.min(axis=1).sum()), np.interp(parameters.level_knots, centres, log_levels)


def _predict_truncation(sensors: Sensors, parameters: Parameters) -> np.ndarray:
    """Return the density of the truncated modes' static response to the fitted loads, at the level knots.

    It is coherent with the load, so the likelihood would shrink it by choosing other loads. Each stage of the
    fit therefore takes it as given.
    """
    weights = parameters.load_variances @ sensors.prior.truncation_weights
    weights = np.interp(parameters.level_knots, parameters.load_knots, weights)
    return np.maximum(_TRUNCATION_FACTOR * np.exp(parameters.log_levels) * weights, _NO_TRUNCATION)


class _Fitter:
    """The stages of one fit, on the sensors that the recording selects."""

    def __init__(self, sensors: Sensors, recording: Recording) -> None:
        length = int(np.clip(500 * sensors.longest_period, _MIN_SEGMENT_LENGTH, _MAX_SEGMENT_LENGTH))
        self.sensors = sensors
        self.recording = recording
        self.segments = recording.split_segments(
            length, max(1, _MAX_FITTED_VALUES // length // len(sensors.points))
        )
        length = max(stop - start for start, stop in self.segments)
        if length < MIN_FRAMES // 2:
            raise InputError(
                f"frames must hold {MIN_FRAMES // 2} frames in a row with no long gap, got {length}"
            )
        self.lowest_angle = 2 * np.pi * (FIRST_LINE - 0.5) / length
        self.coarse = self._measure(np.geomspace(self.lowest_angle, np.pi, int(np.log(length) / 0.06)))
        self.initial = _create_parameters(sensors, self.coarse)

    def _measure(self, edges: np.ndarray) -> BinnedDensity:
        return compute_binned_density(self.recording, self.sensors, self.segments, edges)

    def _scan(self, scale: float, *, scales_rate: bool = False) -> tuple[float, Objective]:
        """Suppose that the frequencies are `scale` times the model's, or `fs` `scale` times too high."""
        sensors = self.sensors
        measured = self.coarse
        parameters = self.initial
        if scales_rate:
            sensors = replace(sensors, fs=sensors.fs / scale)
            measured = measured.scale(scale**sensors.orders)
        else:
            parameters = replace(parameters, omega=scale * parameters.omega)
        cost, log_levels = _fit_levels(sensors, parameters, measured)
        return cost, Objective(sensors, replace(parameters, log_levels=log_levels), measured)

    def scan_near_scales(self) -> tuple[float, Objective]:
        """Return the best start among small common errors of the frequencies."""
        scans = [self._scan(scale) for scale in _NEAR_SCALES]
        costs = np.array([cost for cost, _ in scans])
        return scans[np.argmin(costs + (np.log(_NEAR_SCALES) / 0.03) ** 2)]

    @staticmethod
    def fit_roughly(objective: Objective) -> float:
        """Return the objective, for the raw readings, after a short fit from broad resonances."""
        value = objective.minimize(_broaden_resonances(objective), _ITERATIONS)[0]
        return value - objective.weights @ np.log(objective.grid.noise_gains).sum(axis=1)

    def check_sample_rate(self, near_cost: float, near: Objective) -> None:
        """Raise `InputError` if the readings clearly fit another sample rate or unit of frequency."""
        if len(self.initial.omega) < _MIN_CHECKED_MODES:
            return
        scans = {
            (scale, scales_rate): self._scan(scale, scales_rate=scales_rate)
            for scale in _FAR_SCALES
            for scales_rate in ((True, False) if np.ptp(self.sensors.orders) else (True,))
        }
        scale, scales_rate = min(scans, key=lambda key: scans[key][0])
        cost, far = scans[scale, scales_rate]
        if cost > near_cost - _MIN_MISMATCH_EVIDENCE:
            return
        if self.fit_roughly(far) < self.fit_roughly(near) - _MIN_MISMATCH_EVIDENCE:
            fs = self.sensors.fs
            likely_rate = float(f"{fs / scale:.2g}")
            raise InputError(
                f"fs={fs:g} contradicts the readings, which fit the model far better at a sample rate near "
                f"{likely_rate:g} Hz. Check fs, that the model's omega is in rad/s, and the readings' units"
            )

    def refine(self, start: Objective) -> Parameters:
        """Fit all parameters, in bins that follow the resonances as they are located."""
        variables = _broaden_resonances(start)
        parameters = start.build_parameters(variables)
        for n_iterations in _STAGE_ITERATIONS:
            resonances = parameters.omega / self.sensors.fs
            edges = build_angle_grid(self.lowest_angle, resonances, parameters.damping_ratios, 0.04)
            initial = replace(start.initial, static_truncation=_predict_truncation(self.sensors, parameters))
            objective = Objective(self.sensors, initial, self._measure(edges))
            variables = objective.minimize(variables, n_iterations)[1]
            parameters = objective.build_parameters(variables)
        return parameters


def _broaden_resonances(objective: Objective) -> Variables:
    """Return initial variables under which each resonance overlaps the true one."""
    variables = objective.create_variables()
    variables["damping"] = np.log(np.maximum(0.03 / objective.initial.damping_ratios, 1.0))
    variables["error_common"] = np.array(2.0)
    return variables


def _find_signs(sensors: Sensors, recording: Recording) -> np.ndarray:
    """Return each sensor's sign: 0 if it is dead or mostly lost, and -1 if it is reversed."""
    is_usable = recording.counts >= 0.25 * recording.counts.max()
    usable = np.flatnonzero(is_usable)
    fitter = _Fitter(sensors.select(usable), recording.select(usable))
    start = fitter.scan_near_scales()[1]
    screen = SensorScreen(fitter.sensors, start.initial, fitter.coarse.angles)
    signs = np.zeros(len(is_usable))
    signs[usable] = screen.find_signs(fitter.coarse)
    if (signs < 0).any():
        # The screen assumed generic loads, so a reversal must also hold once the loads are fitted.
        alive = np.flatnonzero(signs)
        values = []
        for candidate in (signs[alive], 1.0):
            fitter = _Fitter(sensors.select(alive), recording.select(alive, candidate))
            values.append(fitter.fit_roughly(fitter.scan_near_scales()[1]))
        if values[0] > values[1] - _MIN_MISMATCH_EVIDENCE:
            return np.abs(signs)
    return signs


def fit_parameters(sensors: Sensors, recording: Recording) -> tuple[Parameters, np.ndarray]:
    """Return the parameters for all sensors, and each sensor's sign in this recording."""
    signs = _find_signs(sensors, recording)
    alive = np.flatnonzero(signs)
    fitter = _Fitter(sensors.select(alive), recording.select(alive, signs[alive]))
    cost, start = fitter.scan_near_scales()
    fitter.check_sample_rate(cost, start)

    def extend_to_all_sensors(parameters: Parameters) -> Parameters:
        error_variances = np.full(len(signs), np.median(parameters.error_variances))
        error_variances[alive] = parameters.error_variances
        excess_noise = np.zeros((len(NOISE_EXPONENTS), len(signs)))
        excess_noise[:, alive] = parameters.excess_noise
        return replace(parameters, error_variances=error_variances, excess_noise=excess_noise)

    parameters = extend_to_all_sensors(fitter.refine(start))
    starts, stops = fitter.recording.gaps[:, :1], fitter.recording.gaps[:, 1:2]
    firsts, lasts = np.transpose(fitter.segments)
    if ((starts < lasts) & (stops > firsts)).any():
        # Linear interpolation across the gaps acted as noise. The first fit interpolates them better.
        Design(sensors, parameters, alive).predictor.fill_gaps(fitter.recording)
        fitter = _Fitter(fitter.sensors, fitter.recording)
        parameters = extend_to_all_sensors(fitter.refine(fitter.scan_near_scales()[1]))
    model_error = np.sqrt(parameters.error_variances.max())
    if model_error > _MAX_QUIET_MODEL_ERROR:
        warnings.warn(
            f"the readings of sensor {parameters.error_variances.argmax()} disagree with the model by "
            f"{model_error:.0%}: check the units, sensors, derivative_orders and fs",
            stacklevel=3,
        )
    return parameters, signs
