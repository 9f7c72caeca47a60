"""The result of one fit, with the estimators that are derived from it on demand."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from modalcore._core.storage import State
from modalcore._core.validation import copy_float_array
from modalcore.errors import InputError
from modalcore.reconstruction.dynamic.design import NEW_OFFSET_RATIO, Design, compute_reach
from modalcore.reconstruction.dynamic.periodogram import compute_binned_density
from modalcore.reconstruction.dynamic.recording import Recording
from modalcore.reconstruction.dynamic.screening import SensorScreen
from modalcore.reconstruction.dynamic.smoothing import SmoothedRecording
from modalcore.reconstruction.dynamic.spectral_model import NOISE_EXPONENTS, Parameters, Sensors

_MIN_SCREENED_FRAMES = 256
_N_SCREENED_SEGMENTS = 4
_MAX_CACHED = 4


@dataclass
class FittedModel:
    """The parameters of all sensors, with their signs, means and sample counts in the fitted recording."""

    sensors: Sensors
    parameters: Parameters
    signs: np.ndarray
    means: np.ndarray
    counts: np.ndarray
    offset_std: np.ndarray
    _cache: dict[Any, Any] = field(default_factory=dict)

    def __reduce__(self) -> tuple:
        return FittedModel, (
            self.sensors,
            self.parameters,
            self.signs,
            self.means,
            self.counts,
            self.offset_std,
        )

    def _get_cached(self, key: Any, build: Any) -> Any:
        cache = self._cache
        if key in cache:
            return cache[key]
        value = build()
        self._cache = dict(list(cache.items())[-_MAX_CACHED:]) | {key: value}
        return value

    def get_design(self, signs: np.ndarray) -> Design:
        """Return the estimators for the sensors whose sign is not 0."""
        indices = np.flatnonzero(signs)
        return self._get_cached(indices.tobytes(), lambda: Design(self.sensors, self.parameters, indices))

    def find_signs(self, recording: Recording) -> np.ndarray:
        """Return each sensor's sign in `recording`. Where it is too short to tell, the fit's signs hold."""
        is_usable = recording.counts > 0
        indices = np.flatnonzero(is_usable)
        if len(recording) < _MIN_SCREENED_FRAMES or len(indices) < 2:
            return self.signs * is_usable
        usable = recording.select(indices)
        segments = usable.split_segments(compute_reach(self.sensors), _N_SCREENED_SEGMENTS)
        length = max((stop - start for start, stop in segments), default=0)
        if length < _MIN_SCREENED_FRAMES:
            return self.signs * is_usable
        sensors = self.sensors.select(indices)
        fitted_signs = np.where(self.signs[indices] < 0, -1.0, 1.0)
        measured = compute_binned_density(usable, sensors, segments, np.geomspace(1 / length, np.pi, 128))
        screen = self._get_cached(
            (length, indices.tobytes()),
            lambda: SensorScreen(sensors, self.parameters.select(indices), measured.angles),
        )
        signs = np.zeros(len(is_usable))
        signs[indices] = fitted_signs * screen.find_signs(measured.scale(fitted_signs))
        return signs

    def smooth(self, readings: np.ndarray, *, draws_errors: bool = False) -> SmoothedRecording | None:
        """Prepare the smoothing of `readings` `(n_frames, n_sensors)`, or return None if no sensor works."""
        recording = Recording(readings)
        signs = self.find_signs(recording)
        if not signs.any():
            return None
        design = self.get_design(signs)
        selection = recording.select(design.indices, signs[design.indices])
        if len(recording) < design.reach // 4:
            # The mean of so few frames is motion, not offset, unless it is far from the fitted mean.
            fitted_means = self.means[design.indices]
            is_near = np.abs(selection.means - fitted_means) < NEW_OFFSET_RATIO * np.sqrt(design.variances)
            selection.means = np.where(is_near, fitted_means, selection.means)
            selection.counts = np.maximum(selection.counts, is_near * self.counts[design.indices])
        return SmoothedRecording(
            design, selection, self.offset_std[design.indices], draws_errors=draws_errors
        )

    def get_state(self) -> State:
        """Return the stored form."""
        parameters = self.parameters
        return {
            "noise_std": self.sensors.noise_std,
            "signs": self.signs,
            "means": self.means,
            "counts": self.counts,
            "level_knots": parameters.level_knots,
            "log_levels": parameters.log_levels,
            "load_knots": parameters.load_knots,
            "load_variances": parameters.load_variances,
            "truncation_factors": parameters.truncation_factors,
            "static_truncation": parameters.static_truncation,
            "omega": parameters.omega,
            "damping_ratios": parameters.damping_ratios,
            "participations": parameters.participations,
            "error_variances": parameters.error_variances,
            "excess_noise": parameters.excess_noise,
        }

    @classmethod
    def from_state(cls, sensors: Sensors, offset_std: np.ndarray, state: State) -> "FittedModel":
        """Rebuild from an untrusted state."""
        n_sensors = len(sensors.points)
        n_modes = len(sensors.prior.omega)

        def read_array(key: str, *shape: int | str, above: float = 0.0) -> np.ndarray:
            array = copy_float_array(key, state[key], shape)
            if not (array.size and array.min() > above):
                raise InputError(f"{key} must hold values above {above:g}")
            return array

        level_knots = read_array("level_knots", "n_levels", above=-np.inf)
        load_knots = read_array("load_knots", "n_bands", above=-np.inf)
        signs = read_array("signs", n_sensors, above=-np.inf)
        if not (signs.any() and np.isin(signs, (-1, 0, 1)).all()):
            raise InputError(f"signs must hold -1, 0 or 1, and not only 0, got {signs.tolist()}")
        parameters = Parameters(
            level_knots=level_knots,
            log_levels=read_array("log_levels", len(level_knots), above=-np.inf),
            load_knots=load_knots,
            load_variances=read_array("load_variances", len(load_knots), len(sensors.prior.responses)),
            truncation_factors=read_array("truncation_factors", len(load_knots)),
            static_truncation=read_array("static_truncation", len(level_knots)),
            omega=read_array("omega", n_modes),
            damping_ratios=read_array("damping_ratios", n_modes, above=1e-7),
            participations=read_array("participations", n_modes),
            error_variances=read_array("error_variances", n_sensors),
            excess_noise=read_array("excess_noise", len(NOISE_EXPONENTS), n_sensors, above=-1e-300),
        )
        return cls(
            replace(sensors, noise_std=read_array("noise_std", n_sensors)),
            parameters,
            signs,
            read_array("means", n_sensors, above=-np.inf),
            read_array("counts", n_sensors, above=-1.0),
            offset_std,
        )
