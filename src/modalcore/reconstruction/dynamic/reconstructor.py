"""The field in time from displacement, strain, velocity and acceleration sensors."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from modalcore._core.immutable import Immutable, make_read_only
from modalcore._core.storage import State, Storable
from modalcore._core.threads import map_threads
from modalcore._core.validation import (
    check_shape,
    copy_float_array,
    prepare_output_array,
    validate_float,
    validate_float_array,
    validate_index_array,
    validate_int,
    validate_numeric_array,
)
from modalcore.errors import InputError
from modalcore.modal.model import ModalModel
from modalcore.modal.sensors import SensorArray
from modalcore.reconstruction.dynamic.fitted import FittedModel
from modalcore.reconstruction.dynamic.fitting import MIN_FRAMES, fit_parameters
from modalcore.reconstruction.dynamic.recording import Recording
from modalcore.reconstruction.dynamic.spectral_model import Sensors
from modalcore.reconstruction.dynamic.streaming import build_stream_state, open_stream
from modalcore.reconstruction.dynamic.structure import LoadPrior, build_load_prior

MAX_SENSORS = 100
SensorStatus = Literal["ok", "reversed", "dead"]
_STATUSES: dict[float, SensorStatus] = {1: "ok", -1: "reversed", 0: "dead"}
# Densities span the square of the signal-to-noise ratio, which must stay within float64's reach.
_MIN_RELATIVE_NOISE = 1e-4


class DynamicReconstructor(Immutable, Storable):
    """Reconstruct a structure's field in time, with standard errors, from any mix of sensors.

    `fit` learns the loads' spectra and locations, the level of model error, and corrections to the natural
    frequencies and damping ratios from the readings alone. The parameters are read-only attributes.

    Parameters
    ----------
    model : ModalModel
        The structure's modes, with ``omega`` in rad/s. At most 300, of any scale. Loads act on the
        components "x", "y" and "z". Without damping ratios, the fit starts from 1.5%.
    sensors : array_like of int, shape (n_sensors,)
        Index of the model point that each sensor measures. At most 100.
    fs : float
        The sample rate in Hz.
    noise_std : float or array_like, shape (n_sensors,)
        Standard deviation of the white noise, in the units of the readings. The fit may add to it.
    derivative_orders : int or array_like of int, shape (n_sensors,)
        0 if a sensor reads its point's value, 1 for its rate, and 2 for its acceleration, per second.
    load_points : array_like of int, optional
        Displacement points where concentrated loads are known to act. Other loads remain possible.
    static_shapes : array_like, shape (n_points, n_loads), optional
        The full model's static response to each known load pattern, at any scale. It restores exactly what
        the truncated modes add to that load's response, which is otherwise estimated.
    offset_std : float or array_like, shape (n_sensors,)
        Standard deviation of the zero offsets of the sensors of order 0, or infinity if unknown. The other
        sensors' offsets are always unknown.
    sensor_names : sequence of str, optional
        Name of each sensor. Labelled per-sensor arguments and readings are matched as by `Reconstructor`.

    Raises
    ------
    InputError
        If a parameter is invalid, the model has no frequencies, or every mode is zero at every sensor.

    Examples
    --------
    >>> from modalcore.demos.tower_model import simulate_tower
    >>> tower = simulate_tower(duration=300.0, fs=10.0, n_modes=6)
    >>> dynamic = mc.DynamicReconstructor(
    ...     tower.model, tower.sensors, fs=10.0, noise_std=tower.noise_std, derivative_orders=[0, 0, 2, 2, 2]
    ... ).fit(tower.frames)
    >>> stress = dynamic.predict(tower.frames, points=[tower.hot_spot])
    >>> truth = tower.compute_truth([tower.hot_spot])
    >>> bool(np.std(stress - truth) < 0.04 * np.std(truth))
    True
    """

    kind = "dynamic_reconstructor"

    model: ModalModel
    sensors: np.ndarray
    fs: float
    noise_std: np.ndarray
    derivative_orders: np.ndarray
    load_points: np.ndarray | None
    static_shapes: np.ndarray | None
    offset_std: np.ndarray
    sensor_names: tuple[str, ...] | None

    def __init__(
        self,
        model: ModalModel,
        sensors: ArrayLike,
        *,
        fs: float,
        noise_std: ArrayLike,
        derivative_orders: ArrayLike = 0,
        load_points: ArrayLike | None = None,
        static_shapes: ArrayLike | None = None,
        offset_std: ArrayLike = 0.0,
        sensor_names: Sequence[str] | None = None,
    ) -> None:
        sensor_array = SensorArray(model, sensors, noise_std, sensor_names)
        n_sensors = validate_int("the number of sensors", len(sensor_array), maximum=MAX_SENSORS)

        def broadcast_values(name: str, values: ArrayLike) -> np.ndarray:
            array = validate_float_array(name, sensor_array.align_values(name, values))
            check_shape(name, array, (n_sensors,) if array.ndim else ())
            return np.full(n_sensors, array, np.float64)

        orders = broadcast_values("derivative_orders", derivative_orders)
        if not np.isin(orders, (0, 1, 2)).all():
            raise InputError(f"derivative_orders must hold 0, 1 or 2, got {orders.tolist()}")
        offset_std = broadcast_values("offset_std", offset_std)
        if not (offset_std >= 0).all():
            raise InputError(f"offset_std must be at least 0, or infinite, got {offset_std.tolist()}")
        if load_points is not None:
            load_points = validate_index_array("load_points", load_points, model.n_points).copy()
        if static_shapes is not None:
            static_shapes = copy_float_array("static_shapes", static_shapes, (model.n_points, "n_loads"))
        self._set_attributes(
            model=model,
            sensors=sensor_array.points,
            fs=validate_float("fs", fs, above=0),
            noise_std=sensor_array.noise_std,
            derivative_orders=orders.astype(np.int64),
            load_points=load_points,
            static_shapes=static_shapes,
            offset_std=offset_std,
            sensor_names=sensor_array.names,
        )
        self._sensor_array = sensor_array
        self._prior: LoadPrior = build_load_prior(model, load_points, static_shapes)
        self._fit: FittedModel | None = None

    def __repr__(self) -> str:
        status = "not fitted" if self._fit is None else "fitted"
        return f"DynamicReconstructor({self.model!r}, {len(self.sensors)} sensors, fs={self.fs:g}, {status})"

    @property
    def frequencies(self) -> np.ndarray:
        """The fitted natural frequencies in Hz, shape (n_modes,). Unobserved modes follow the others."""
        return make_read_only(self._get_fit().parameters.omega * self._prior.is_elastic / (2 * np.pi))

    @property
    def damping_ratios(self) -> np.ndarray:
        """The fitted damping ratios, shape (n_modes,)."""
        return make_read_only(self._get_fit().parameters.damping_ratios)

    @property
    def model_error(self) -> np.ndarray:
        """The fitted relative error of the shapes and the gain at each sensor, shape (n_sensors,)."""
        return make_read_only(np.sqrt(self._get_fit().parameters.error_variances))

    @property
    def sensor_status(self) -> tuple[SensorStatus, ...]:
        """The result of `check_sensors` for the fitted recording. `stream` relies on it."""
        return tuple(_STATUSES[sign] for sign in self._get_fit().signs.tolist())

    def fit(self, frames: ArrayLike) -> Self:
        """Learn from one recording, replacing any earlier fit.

        Parameters
        ----------
        frames : array_like or table, shape (n_frames, n_sensors)
            At least 256 evenly spaced frames, best 100 or more periods of the first mode. NaN marks a lost
            sample, and so do 64 or more identical readings in a row.

        Returns
        -------
        DynamicReconstructor
            This object.

        Raises
        ------
        InputError
            If `frames` is too short, has an infinite reading or none that varies, or has resonances that
            contradict ``fs``. An earlier fit is kept.

        Warns
        -----
        UserWarning
            If a sensor disagrees with the model by more than 25%, as happens with a wrong unit.
        """
        readings = self._validate_frames(frames)
        validate_int("the number of frames", len(readings), minimum=MIN_FRAMES)
        recording = Recording(readings)
        if not recording.deviations.any():
            raise InputError("frames must hold readings that vary, got only constant or lost ones")
        noise_std = np.maximum(self.noise_std, _MIN_RELATIVE_NOISE * recording.deviations)
        sensors = self._build_sensors(np.where(noise_std > 0, noise_std, noise_std.max()))
        parameters, signs = fit_parameters(sensors, recording)
        self._fit = FittedModel(
            sensors, parameters, signs, recording.means, recording.counts, self.offset_std
        )
        return self

    def predict(
        self, frames: ArrayLike, points: ArrayLike | None = None, *, out: np.ndarray | None = None
    ) -> np.ndarray:
        """Reconstruct the field of each frame from the whole recording.

        Parameters
        ----------
        frames : array_like or table, shape (n_frames, n_sensors)
            Any recording at the rate ``fs``. Lost samples are interpolated, dead sensors are left out, and
            reversed ones are corrected.
        points : array_like of int, optional
            Indices of the output points. By default, all points.
        out : ndarray, optional
            C-contiguous float32 or float64 output buffer that does not overlap `frames`.

        Returns
        -------
        ndarray, shape (n_frames, n_points)
            The field in the model's units, or NaN if no sensor works. It has no static part unless a sensor
            has order 0. Float32 readings give float32, unless `out` is float64.

        Raises
        ------
        InputError
            If the reconstructor is not fitted, a shape or name does not match, or a reading is infinite.
        """
        readings, basis, result = self._prepare_prediction(frames, points, out)
        smoothed = self._get_fit().smooth(readings)
        if smoothed is None or not result.size:
            result.fill(np.nan)
            return result
        is_direct = basis.shape[1] <= len(basis)
        block_filter = smoothed.design.smoother.get_filter(basis if is_direct else None)
        blocks = smoothed.split_blocks(block_filter)
        if is_direct:
            mean = smoothed.mean @ basis
            map_threads(
                lambda rows: np.add(smoothed.smooth_block(block_filter, rows), mean, out=result[rows]), blocks
            )
            return result
        for rows in blocks:  # BLAS has its own threads
            coordinates = smoothed.smooth_block(block_filter, rows) + smoothed.mean
            np.matmul(coordinates, basis, out=result[rows], dtype=result.dtype)
        return result

    def predict_std(
        self, frames: ArrayLike, points: ArrayLike | None = None, *, out: np.ndarray | None = None
    ) -> np.ndarray:
        """Compute the standard error of `predict` at each frame and point.

        It follows the recording's load level in each octave. It is wider near the ends and near lost
        samples, and includes the static part that the sensors cannot see.

        Parameters
        ----------
        frames, points, out
            As for `predict`, which also raises the same errors.

        Returns
        -------
        ndarray, shape (n_frames, n_points)
            Root of the expected squared error, in the field's units. The 95% interval is 1.96 times this.
        """
        readings, basis, result = self._prepare_prediction(frames, points, out)
        smoothed = self._get_fit().smooth(readings, draws_errors=True)
        if smoothed is None or not result.size:
            result.fill(np.nan)
        else:
            smoothed.write_std(basis, self._prior.truncation_variance[self._select_points(points)], result)
        return result

    def check_sensors(self, frames: ArrayLike) -> tuple[SensorStatus, ...]:
        """Report how `predict` treats each sensor in a recording.

        Parameters
        ----------
        frames : array_like or table, shape (n_frames, n_sensors)
            A recording, as for `predict`.

        Returns
        -------
        tuple of {"ok", "reversed", "dead"}
            A dead sensor is lost or constant throughout, or lacks the motion that the others show.
        """
        signs = self._get_fit().find_signs(Recording(self._validate_frames(frames)))
        return tuple(_STATUSES[sign] for sign in signs.tolist())

    def compute_basis(self, points: ArrayLike | None = None) -> np.ndarray:
        """Compute the fields of the generalised coordinates: the modes, then static residual vectors.

        Parameters
        ----------
        points : array_like of int, optional
            Indices of the output points. By default, all points.

        Returns
        -------
        ndarray, shape (n_coordinates, n_points)
            ``block @ basis`` is the field of each block of `iter_coordinates`.
        """
        rows = self._select_points(points)
        return np.vstack([self._prior.shapes[rows].T, self._residual_shapes[rows].T])

    def iter_coordinates(self, frames: ArrayLike) -> Iterator[np.ndarray]:
        """Smooth a recording in consecutive blocks, in memory that does not grow with its length.

        Parameters
        ----------
        frames : array_like or table, shape (n_frames, n_sensors)
            A recording, as for `predict`. It may be memory-mapped.

        Returns
        -------
        iterator of ndarray, shape (n_block_frames, n_coordinates)
            C-ordered generalised coordinates, for the basis of `compute_basis`.

        Raises
        ------
        InputError
            As `predict`, and if no sensor works.
        """
        readings = self._validate_frames(frames)
        smoothed = self._get_fit().smooth(readings)
        if smoothed is None:
            if len(readings):
                raise InputError("frames must hold readings that vary, got only constant or lost ones")
            return iter(())
        block_filter = smoothed.design.smoother.get_filter(None)
        blocks = smoothed.split_blocks(block_filter)
        return (
            np.add(smoothed.smooth_block(block_filter, rows), smoothed.mean, order="C") for rows in blocks
        )

    def stream(self, points: ArrayLike | None = None) -> Any:
        """Create a causal filter that takes one frame at a time, and writes its field in place.

        Parameters
        ----------
        points : array_like of int, optional
            Indices of the output points. By default, all points.

        Returns
        -------
        callable
            ``step(frame, out, std=None)`` writes the field to ``out`` and the standard errors to ``std``,
            each of shape (n_points,), and returns ``out``. Call it once for every sample period, with NaN
            for lost samples.

        Notes
        -----
        With float64 arrays and no ``std``, ``step`` is one compiled call that allocates nothing. Inside an
        ``@njit`` function, call ``step.kernel(step.state, frame, out)``, which advances the same filter.
        A stream serves one recording, from one thread at a time. After its start and after a lost sample
        it tracks a covariance for a while, and is about a hundred times slower. Its standard errors assume
        the fitted recording's load level.
        """
        fit = self._get_fit()
        basis = self.compute_basis(points)
        design = fit.get_design(fit.signs)
        predictor = design.predictor
        used = design.indices
        mean, error = design.static.estimate(
            (fit.signs * fit.means)[used], fit.counts[used], self.offset_std[used]
        )
        error = (error + design.prior_moments).add_covariance(
            predictor.error_covariance - design.prior_moments.covariance
        )
        variance = error.compute_variance(basis, self._prior.truncation_variance[self._select_points(points)])
        state = build_stream_state(design, fit.signs, fit.means, mean, basis)
        return open_stream(state, predictor, basis, variance, self._sensor_array)

    @cached_property
    def _residual_shapes(self) -> np.ndarray:
        """The truncated modes' expected field for each of their coordinates, `(n_points, rank)`."""
        inverse = self._build_sensors(self.noise_std).truncation_factors[1]
        return self._prior.compute_truncation_covariance(self.sensors) @ inverse

    def _build_sensors(self, noise_std: np.ndarray) -> Sensors:
        return Sensors(self._prior, self.sensors, self.derivative_orders, noise_std, self.fs)

    def _get_fit(self) -> FittedModel:
        if self._fit is None:
            raise InputError("the reconstructor must be fitted first: call fit(frames)")
        return self._fit

    def _select_points(self, points: ArrayLike | None) -> np.ndarray | slice:
        return slice(None) if points is None else validate_index_array("points", points, self.model.n_points)

    def _validate_frames(self, frames: ArrayLike) -> np.ndarray:
        readings = validate_numeric_array("frames", self._sensor_array.align_values("frames", frames))
        check_shape("frames", readings, ("n_frames", len(self.sensors)))
        return readings

    def _prepare_prediction(
        self, frames: ArrayLike, points: ArrayLike | None, out: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        readings = self._validate_frames(frames)
        basis = self.compute_basis(points)
        is_float32 = (readings if out is None else np.asarray(out)).dtype == np.float32
        shape = (len(readings), basis.shape[1])
        return (
            readings,
            basis,
            prepare_output_array(out, shape, np.float32 if is_float32 else np.float64, readings),
        )

    def _get_state(self) -> State:
        return {
            "model": self.model._get_state(),
            "settings": {
                "sensors": self.sensors,
                "fs": self.fs,
                "noise_std": self.noise_std,
                "derivative_orders": self.derivative_orders,
                "load_points": self.load_points,
                "static_shapes": self.static_shapes,
                "offset_std": self.offset_std,
                "sensor_names": self.sensor_names,
            },
            "prior": self._prior.get_state(),
            "fit": self._get_fit().get_state(),
        }

    @classmethod
    def _from_state(cls, state: State) -> Self:
        settings = state["settings"]
        reconstructor = cls(
            ModalModel._from_state(state["model"]),
            settings["sensors"],
            fs=settings["fs"],
            noise_std=settings["noise_std"],
            derivative_orders=settings["derivative_orders"],
            load_points=settings["load_points"],
            static_shapes=settings["static_shapes"],
            offset_std=settings["offset_std"],
            sensor_names=settings["sensor_names"],
        )
        reconstructor._prior = reconstructor._prior.restore_loads(state["prior"])
        sensors = reconstructor._build_sensors(reconstructor.noise_std)
        reconstructor._fit = FittedModel.from_state(sensors, reconstructor.offset_std, state["fit"])
        return reconstructor
