"""Detection of dead and reversed sensors from the cross-spectra."""

from dataclasses import replace

import numpy as np

from modalcore.reconstruction.dynamic.likelihood import get_bin_weights
from modalcore.reconstruction.dynamic.periodogram import BinnedDensity
from modalcore.reconstruction.dynamic.spectral_model import (
    Grid,
    Parameters,
    Sensors,
    SpectralModel,
    invert_densities,
)

_ERROR_VARIANCE = 0.1**2
_MIN_DAMPING_RATIO = 0.03
_MIN_PREDICTED_SNR = 10.0
_MIN_PREDICTED_LINES = 24.0
_MAX_DEAD_POWER_RATIO = 0.1
_MAX_DEAD_CORRELATION = 0.3
_MIN_REVERSAL_EVIDENCE = 25.0  # in nats


class SensorScreen:
    """Tests each sensor against the others, under a model that tolerates loads and shapes being off."""

    def __init__(self, sensors: Sensors, parameters: Parameters, angles: np.ndarray) -> None:
        tolerant = replace(
            parameters,
            damping_ratios=np.maximum(parameters.damping_ratios, _MIN_DAMPING_RATIO),
            error_variances=np.full(
                len(sensors.points), max(np.median(parameters.error_variances), _ERROR_VARIANCE)
            ),
        )
        model = SpectralModel(sensors, tolerant, Grid(sensors, tolerant, angles))
        self.orders = sensors.orders
        self.density = model.compute_density()
        self.noise = model.grid.noise_gains * sensors.noise_std**2
        self.precision = invert_densities(self.density)[0]

    def _get_precision(self, indices: np.ndarray) -> np.ndarray:
        if len(indices) == len(self.orders):
            return self.precision
        return invert_densities(self.density[:, indices][:, :, indices])[0]

    def _find_dead_sensor(self, measured: BinnedDensity, indices: np.ndarray) -> int | None:
        """Return the position in `indices` of a sensor that lacks the motion which the others predict."""
        weights = get_bin_weights(measured)
        precision = self._get_precision(indices)
        density = measured.select(indices).density
        regression = np.eye(len(indices)) - precision / np.einsum("bii->bi", precision)[:, :, None]
        products = regression @ density
        predicted = np.einsum("bij,bij->bi", products, regression.conj()).real
        cross = np.einsum("bii->bi", products).real
        powers = np.einsum("bii->bi", density).real
        levels = powers / np.einsum("bii->bi", self.density).real[:, indices]
        is_predicted = predicted > _MIN_PREDICTED_SNR * self.noise[:, indices]
        candidates = {}
        for position in np.flatnonzero(weights @ is_predicted > _MIN_PREDICTED_LINES).tolist():
            bins = is_predicted[:, position]
            power = powers[bins, position]
            ratio = np.median(power / predicted[bins, position])
            if ratio > _MAX_DEAD_POWER_RATIO:
                continue
            correlations = cross[bins, position] / np.sqrt(power * predicted[bins, position] + 1e-300)
            other_levels = np.median(np.delete(levels[bins], position, axis=1), axis=1)
            is_quiet = np.median(levels[bins, position] / other_levels) < 3 * _MAX_DEAD_POWER_RATIO
            is_noise = np.median(power / self.noise[bins, indices[position]]) < 2
            if (is_quiet or is_noise) and abs(
                np.average(correlations, weights=weights[bins])
            ) < _MAX_DEAD_CORRELATION:
                candidates[position] = ratio
        return min(candidates, key=candidates.__getitem__, default=None)

    def _find_signs(self, measured: BinnedDensity, indices: np.ndarray) -> np.ndarray:
        """Flip one sensor at a time while the likelihood, at each bin's best level, clearly rises."""
        weights = len(indices) * get_bin_weights(measured)
        terms = (self._get_precision(indices) * measured.select(indices).density.conj()).real
        signs = np.ones(len(indices))
        for _ in indices:
            shares = signs * (terms @ signs)
            traces = shares.sum(axis=1, keepdims=True)
            flipped_traces = traces - 4 * (shares - np.einsum("bii->bi", terms))
            evidence = weights @ np.log((traces + 0.1) / (flipped_traces + 0.1))
            if evidence.max() < _MIN_REVERSAL_EVIDENCE:
                break
            signs[evidence.argmax()] *= -1
        # Only relative signs can be seen. The majority is right, and in a tie the lower derivative orders.
        return signs if signs @ (1 - 1e-3 * self.orders[indices]) >= 0 else -signs

    def find_signs(self, measured: BinnedDensity) -> np.ndarray:
        """Return 1 for each sound sensor, -1 for a reversed one, and 0 for a dead one."""
        indices = np.arange(len(self.orders))
        while len(indices) > 1 and (position := self._find_dead_sensor(measured, indices)) is not None:
            indices = np.delete(indices, position)
        signs = np.zeros(len(self.orders))
        signs[indices] = self._find_signs(measured, indices)
        return signs
