"""The full field from a few sensor readings."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Self, get_args

import numpy as np
from numpy.typing import ArrayLike

from modalcore._core.blocks import iter_blocks
from modalcore._core.immutable import Immutable
from modalcore._core.storage import State, Storable
from modalcore._core.threads import Progress
from modalcore._core.validation import (
    check_shape,
    copy_float_array,
    prepare_output_array,
    validate_float,
    validate_index_array,
    validate_int,
    validate_numeric_array,
    validate_option,
)
from modalcore.errors import InputError
from modalcore.modal.model import ModalModel
from modalcore.modal.sensors import SensorArray
from modalcore.reconstruction.field import (
    Estimator,
    FieldEvaluator,
    compute_batch_coefficients,
    run_frame_blocks,
)
from modalcore.reconstruction.least_squares import select_mode_count
from modalcore.reconstruction.posterior import SCALES, Posterior, Prior
from modalcore.reconstruction.selection import validate_max_nrmse
from modalcore.reconstruction.snapshots import SnapshotSet
from modalcore.reconstruction.streaming import open_stream
from modalcore.reconstruction.subsets import FixedModeEstimator, ForestModeEstimator

Method = Literal["bayes", "regression", "ispec", "fixed"]
METHODS: tuple[Method, ...] = get_args(Method)
_MAX_FAMILIES = 16


@dataclass(frozen=True, eq=False, repr=False)
class FrameCheck:
    """The result of `Reconstructor.check`.

    Attributes
    ----------
    p_value : ndarray, shape (n_frames,)
        Probability of a fit this poor with fault-free sensors. NaN for a frame with no readings.
    flagged : ndarray of bool, shape (n_frames,)
        Whether `p_value` is below the false-alarm rate.
    suspect : ndarray of int, shape (n_frames,)
        Index into ``sensors`` of the sensor whose removal best explains a flagged frame. -1 if the
        frame is not flagged, or no single reading is improbable.
    dropped : ndarray of bool, shape (n_frames, n_sensors), or None
        The result of `Reconstructor.find_dropped`, which `Reconstructor.check` always sets.
    """

    p_value: np.ndarray
    flagged: np.ndarray
    suspect: np.ndarray
    dropped: np.ndarray | None = None

    def __repr__(self) -> str:
        return f"FrameCheck({np.count_nonzero(self.flagged):,} of {len(self.flagged):,} frames flagged)"


@dataclass
class _Fit:
    """The result of one fit. It owns the evaluator cache, so that a refit replaces both atomically."""

    estimator: Estimator
    posterior: Posterior
    evaluators: dict[bytes | None, FieldEvaluator] = field(default_factory=dict)

    def __reduce__(self) -> tuple:
        return _Fit, (self.estimator, self.posterior)  # a copy of the cached tables would be misaligned


class Reconstructor(Immutable, Storable):
    """Reconstruct a structure's full field, with standard errors, from frames of sensor readings.

    The parameters are available as read-only attributes.

    Parameters
    ----------
    model : ModalModel
        The structure's modes. At most 5,000.
    sensors : array_like of int, shape (n_sensors,)
        Index of the model point that each sensor measures. At most 2,000.
    noise_std : float or array_like, shape (n_sensors,)
        Standard deviation of the noise, in the units of the readings. See ``estimate_noise``.
    method : {"bayes", "regression", "ispec", "fixed"}
        "bayes" is the conditional mean under a learned prior. With "regression" and "ispec", a random
        forest selects each frame's modes; ``noise_std=0`` gives the published, unregularised method.
        "fixed" is weighted least squares on the first `n_modes` modes.
    n_modes : int, optional
        Number of modes for "fixed". By default, the number with the least expected error.
    n_trees : int
        Number of trees in the forest.
    max_nrmse : float
        With ``noise_std=0``, the forest is trained only on snapshots that their labels reconstruct
        within this error, in % of the snapshot's range.
    seed : int
        Seed of all random draws in `fit`.
    sensor_names : sequence of str, optional
        Name of each sensor. Readings, `sensors` and `noise_std` given as a DataFrame, Series, Arrow
        table or mapping are matched to these names: extra columns are ignored, and a missing one is an
        error. Without names, columns headed by the sensors' nodes, as "415" or "z_415", are matched by
        node, and others by position.
    drop_faulty : bool
        Ignore a reading where a dead, reversed or otherwise faulty sensor explains its frame better than
        any load does; see `find_dropped`. It needs five readings. "fixed", and the forests with
        ``noise_std=0``, are plain least squares and never drop a reading.

    Raises
    ------
    InputError
        If a parameter is invalid, or every mode is zero at every sensor.

    Examples
    --------
    >>> model = mc.ModalModel([[1.0, 0.0], [0.0, 1.0], [1.0, 1.0]], [1.0, 2.0])
    >>> reconstructor = mc.Reconstructor(model, [0, 1], noise_std=1e-6, sensor_names=["a", "b"]).fit()
    >>> reconstructor.predict({"b": 2.0, "a": 1.0}).round(3).tolist()
    [1.0, 2.0, 3.0]
    """

    kind = "reconstructor"

    model: ModalModel
    sensors: np.ndarray
    noise_std: np.ndarray
    method: Method
    n_modes: int | None
    n_trees: int
    max_nrmse: float
    seed: int
    sensor_names: tuple[str, ...] | None
    drop_faulty: bool

    def __init__(
        self,
        model: ModalModel,
        sensors: ArrayLike,
        *,
        noise_std: ArrayLike,
        method: Literal["bayes", "regression", "ispec", "fixed"] = "bayes",
        n_modes: int | None = None,
        n_trees: int = 500,
        max_nrmse: float = 10.0,
        seed: int = 0,
        sensor_names: Sequence[str] | None = None,
        drop_faulty: bool = True,
    ) -> None:
        sensor_array = SensorArray(model, sensors, noise_std, sensor_names)
        validate_option("method", method, METHODS)
        if n_modes is not None:
            if method != "fixed":
                raise InputError(
                    f"n_modes requires method='fixed', got method={method!r}: use model.subset(modes=...)"
                )
            n_modes = validate_int("n_modes", n_modes, maximum=sensor_array.max_mode_count)
        self._set_attributes(
            model=model,
            sensors=sensor_array.points,
            noise_std=sensor_array.noise_std,
            method=method,
            n_modes=n_modes,
            n_trees=validate_int("n_trees", n_trees, maximum=100_000),
            max_nrmse=validate_max_nrmse(max_nrmse),
            seed=validate_int("seed", seed, minimum=0, maximum=2**32 - 1),
            sensor_names=sensor_array.names,
            drop_faulty=bool(drop_faulty),
        )
        self._sensor_array = sensor_array
        self._fit: _Fit | None = None

    def __repr__(self) -> str:
        status = "not fitted" if self._fit is None else "fitted"
        return f"Reconstructor({self.model!r}, {len(self.sensors)} sensors, method={self.method!r}, {status})"

    def fit(
        self,
        snapshots: ArrayLike | None = None,
        *,
        modal_coordinates: ArrayLike | None = None,
        progress: Progress | None = None,
    ) -> Self:
        """Learn from known states of the structure, replacing any earlier fit.

        With no states, the prior is the response to random loads, uniform in log amplitude.

        Parameters
        ----------
        snapshots : array_like, shape (n_snapshots, n_points), optional
            Full fields, in the units of the readings.
        modal_coordinates : array_like, shape (n_snapshots, n_modes), optional
            The states as modal coordinates, instead of `snapshots`.
        progress : callable, optional
            Called as ``progress(completed, total)`` while a forest is trained.

        Returns
        -------
        Reconstructor
            This object.

        Raises
        ------
        InputError
            If the states have the wrong shape, are not finite or are all zero. An earlier fit is kept.
        """
        from modalcore.reconstruction import prior, training

        sensor_array = self._sensor_array
        rng = np.random.default_rng(self.seed)
        has_snapshots = snapshots is not None or modal_coordinates is not None
        if has_snapshots:
            snapshot_set = SnapshotSet(self.model, snapshots, modal_coordinates)
            coordinates = snapshot_set.compute_finite_coordinates()
            residual_variance = snapshot_set.estimate_residual_variance(coordinates)
            primary_prior = prior.learn_prior(sensor_array, coordinates, residual_variance, rng)
        else:
            primary_prior = prior.build_generic_prior(self.model)
        posterior = self._build_posterior(prior.add_fallbacks(primary_prior, sensor_array))
        if not has_snapshots and self.method != "bayes":
            coordinates = prior.sample_training_coordinates(posterior, sensor_array, rng)
            snapshot_set = SnapshotSet(self.model, None, coordinates)
        estimator: Estimator = posterior
        if self.method == "fixed":
            n_modes = self.n_modes or select_mode_count(sensor_array, coordinates, rng)
            estimator = FixedModeEstimator(sensor_array, n_modes)
        elif self.method != "bayes":
            estimator = training.train_forest_estimator(
                snapshot_set,
                sensor_array,
                posterior,
                criterion=self.method,
                known_amplitude=has_snapshots,
                n_trees=self.n_trees,
                max_nrmse=self.max_nrmse,
                seed=self.seed,
                progress=progress,
            )
        self._fit = _Fit(estimator, posterior)
        return self

    def predict(
        self, frames: ArrayLike, *, points: ArrayLike | None = None, out: np.ndarray | None = None
    ) -> np.ndarray:
        """Reconstruct the field of each frame.

        Parameters
        ----------
        frames : array_like or table, shape (n_frames, n_sensors) or (n_sensors,)
            Readings. NaN marks a missing reading; a frame with no readings gives NaN. Faulty readings
            are treated as missing, and `find_dropped` reports them.
        points : array_like of int, optional
            Indices of the output points. By default, all points.
        out : ndarray, optional
            C-contiguous float32 or float64 output buffer that does not overlap `frames`.

        Returns
        -------
        ndarray, shape (n_frames, n_points) or (n_points,)
            The field, in the model's units. Float32 readings give float32, unless `out` is float64.

        Raises
        ------
        InputError
            If the reconstructor is not fitted, a shape or name does not match, or a reading is infinite.
        """
        evaluator, readings, result = self._prepare_prediction(frames, points, out)
        evaluator.predict(readings, result.reshape(len(readings), evaluator.n_points))
        return result

    def predict_std(
        self, frames: ArrayLike, *, points: ArrayLike | None = None, out: np.ndarray | None = None
    ) -> np.ndarray:
        """Compute the standard error of `predict` at each point.

        Parameters
        ----------
        frames, points, out
            As for `predict`, which also raises the same errors.

        Returns
        -------
        ndarray, shape (n_frames, n_points) or (n_points,)
            Root of the expected squared error, in the field's units. The 95% interval is 1.96 times this.
        """
        evaluator, readings, result = self._prepare_prediction(frames, points, out)
        evaluator.predict_std(readings, result.reshape(len(readings), evaluator.n_points))
        return result

    def modal_coordinates(self, frames: ArrayLike) -> np.ndarray:
        """Estimate the modal coordinates of each frame.

        Parameters
        ----------
        frames : array_like or table, shape (n_frames, n_sensors) or (n_sensors,)
            Readings, as for `predict`.

        Returns
        -------
        ndarray, shape (n_frames, n_modes)
            Modal coordinates. They are zero for the modes that a frame does not use.
        """
        estimator = self._get_fit().estimator
        readings = np.atleast_2d(self._validate_frames(frames))
        coordinates = prepare_output_array(None, (len(readings), self.model.n_modes), np.float64)
        for rows in iter_blocks(len(readings), len(estimator.to_modal)):
            coefficients = compute_batch_coefficients(estimator, readings[rows])
            np.matmul(coefficients, estimator.to_modal, out=coordinates[rows])
        return coordinates

    def find_dropped(self, frames: ArrayLike) -> np.ndarray:
        """Find the readings that `predict`, `predict_std`, `modal_coordinates` and streams ignore as faulty.

        Each frame is judged alone, so a dead sensor is not dropped where it should read about zero.

        Parameters
        ----------
        frames : array_like or table, shape (n_frames, n_sensors) or (n_sensors,)
            Readings, as for `predict`.

        Returns
        -------
        ndarray of bool, shape (n_frames, n_sensors)
            Whether each reading is dropped. A missing reading does not count.

        Examples
        --------
        >>> model = mc.ModalModel(np.arange(1.0, 7.0)[:, None], [1.0])
        >>> reconstructor = mc.Reconstructor(model, range(6), noise_std=0.01).fit()
        >>> reconstructor.find_dropped([1, 2, 3, -4, 5, 6]).tolist()
        [[False, False, False, True, False, False]]
        """
        posterior = self._get_fit().posterior
        readings = np.atleast_2d(self._validate_frames(frames))
        dropped = np.empty(readings.shape, bool)

        def screen_block(block: np.ndarray, rows: slice) -> None:
            posterior.compute_coefficients(block, dropped=dropped[rows])

        frame_ns = 0 if posterior.uses_blas else posterior.frame_ns
        run_frame_blocks(readings, screen_block, frame_ns, len(posterior.to_modal))
        return dropped

    def check(self, frames: ArrayLike, *, false_alarm_rate: float = 1e-3) -> FrameCheck:
        """Flag frames that have a faulty sensor, or a state that the model cannot explain.

        Parameters
        ----------
        frames : array_like or table, shape (n_frames, n_sensors) or (n_sensors,)
            Readings, as for `predict`.
        false_alarm_rate : float
            Probability, from 1e-8 to 0.5, of flagging a fault-free frame drawn from the prior.

        Returns
        -------
        FrameCheck
            The p-value, flag, suspect sensor and dropped readings of each frame.
        """
        rate = validate_float("false_alarm_rate", false_alarm_rate, minimum=1e-8, maximum=0.5)
        posterior = self._get_fit().posterior
        readings = np.atleast_2d(self._validate_frames(frames))
        p_values = prepare_output_array(None, (len(readings), 2), np.float64)
        suspects = np.empty(len(readings), np.int64)

        def check_block(block: np.ndarray, rows: slice) -> None:
            posterior.check_frames(block, p_values[rows], suspects[rows])

        run_frame_blocks(readings, check_block, 4 * len(self.sensors) * posterior.frame_ns, 0)
        p_value = p_values.min(axis=1)
        dropped = self.find_dropped(readings)
        # The decision to drop also uses the value of the reading, so it identifies the sensor better.
        suspects = np.where(dropped.sum(axis=1) == 1, dropped.argmax(axis=1), suspects)
        return FrameCheck(p_value, p_value < rate, np.where(p_values[:, 0] < rate, suspects, -1), dropped)

    def stream(self, points: ArrayLike | None = None) -> Any:
        """Create a function that reconstructs one frame at a time, in place.

        Parameters
        ----------
        points : array_like of int, optional
            Indices of the output points. By default, all points.

        Returns
        -------
        callable
            ``step(frame, out, std=None)`` writes the field to ``out`` and the standard errors to ``std``,
            each of shape (n_points,), and returns ``out``. It raises ``InputError`` if any two of the
            three overlap in memory. ``frame`` is matched by name as in `predict`.

        Notes
        -----
        With float64 arrays, ``step`` is one compiled call, and it is thread-safe. Inside an ``@njit``
        function, call ``step.kernel(step.state, frame, out)``; there, each thread needs its own stream.
        A stream is bound to the current fit, so create a new one after calling `fit` again.

        Examples
        --------
        >>> model = mc.ModalModel([[1.0, 0.0], [0.0, 1.0], [1.0, 1.0]], [1.0, 2.0])
        >>> step = mc.Reconstructor(model, [0, 1], noise_std=1e-6).fit().stream()
        >>> step(np.array([1.0, 2.0]), np.empty(3)).round(3).tolist()
        [1.0, 2.0, 3.0]
        """
        return open_stream(self._get_evaluator(points), self._sensor_array)

    def _build_posterior(self, prior: Prior) -> Posterior:
        is_least_squares = self.method == "fixed" or (self.method != "bayes" and not self.noise_std.any())
        return Posterior(prior, self._sensor_array, drop_faulty=self.drop_faulty and not is_least_squares)

    def _get_fit(self) -> _Fit:
        if self._fit is None:
            raise InputError("the reconstructor must be fitted first: call fit()")
        return self._fit

    def _get_evaluator(self, points: ArrayLike | None) -> FieldEvaluator:
        """Return the evaluator of `points`. Those of all points and of the latest subset are cached."""
        indices = None if points is None else validate_index_array("points", points, self.model.n_points)
        key = None if indices is None else indices.tobytes()
        fit = self._get_fit()
        cache = fit.evaluators
        if key in cache:
            return cache[key]
        rows = slice(None) if indices is None else indices.copy()
        evaluator = FieldEvaluator(fit.estimator, fit.posterior, self.model.shapes, rows)
        retained = {cached_key: cache[cached_key] for cached_key in cache if None in (cached_key, key)}
        fit.evaluators = retained | {key: evaluator}
        return evaluator

    def _validate_frames(self, frames: ArrayLike) -> np.ndarray:
        """Return one frame or a batch as an array in sensor order."""
        readings = validate_numeric_array("frames", self._sensor_array.align_values("frames", frames))
        if readings.shape != (len(self.sensors),):
            check_shape("frames", readings, ("n_frames", len(self.sensors)))
        return readings

    def _prepare_prediction(
        self, frames: ArrayLike, points: ArrayLike | None, out: np.ndarray | None
    ) -> tuple[FieldEvaluator, np.ndarray, np.ndarray]:
        evaluator = self._get_evaluator(points)
        readings = self._validate_frames(frames)
        is_float32 = (readings if out is None else np.asarray(out)).dtype == np.float32
        shape = (*readings.shape[:-1], evaluator.n_points)
        result = prepare_output_array(out, shape, np.float32 if is_float32 else np.float64, readings)
        return evaluator, readings.reshape(-1, len(self.sensors)), result

    def _get_state(self) -> State:
        fit = self._get_fit()
        estimator = fit.estimator
        prior = fit.posterior.prior
        return {
            "model": self.model._get_state(),
            "settings": {
                "sensors": self.sensors,
                "noise_std": self.noise_std,
                "method": self.method,
                "n_modes": self.n_modes,
                "n_trees": self.n_trees,
                "max_nrmse": self.max_nrmse,
                "seed": self.seed,
                "sensor_names": self.sensor_names,
                "drop_faulty": self.drop_faulty,
            },
            "prior": {
                "factors": prior.factors,
                "weights": prior.weights,
                "residual_variance": prior.residual_variance,
                "n_fallbacks": prior.n_fallbacks,
                "relative_errors": np.array(prior.relative_errors),
            },
            "fixed_modes": len(estimator.operator) if isinstance(estimator, FixedModeEstimator) else None,
            "voted_modes": estimator.get_state() if isinstance(estimator, ForestModeEstimator) else None,
        }

    @classmethod
    def _from_state(cls, state: State) -> Self:
        model = ModalModel._from_state(state["model"])
        settings = state["settings"]
        reconstructor = cls(
            model,
            settings["sensors"],
            noise_std=settings["noise_std"],
            method=settings["method"],
            n_modes=settings["n_modes"],
            n_trees=settings["n_trees"],
            max_nrmse=settings["max_nrmse"],
            seed=settings["seed"],
            sensor_names=settings["sensor_names"],
            drop_faulty=settings.get("drop_faulty", False),
        )
        sensor_array = reconstructor._sensor_array
        posterior = reconstructor._build_posterior(_restore_prior(model, state["prior"]))
        estimator: Estimator = posterior
        if reconstructor.method == "fixed":
            n_modes = validate_int("fixed_modes", state["fixed_modes"], maximum=sensor_array.max_mode_count)
            estimator = FixedModeEstimator(sensor_array, n_modes)
        elif reconstructor.method != "bayes":
            estimator = ForestModeEstimator.from_state(sensor_array, posterior, state["voted_modes"])
        reconstructor._fit = _Fit(estimator, posterior)
        return reconstructor


def _restore_prior(model: ModalModel, state: State) -> Prior:
    factors = copy_float_array("factors", state["factors"], ("n_families", model.n_modes, model.n_modes))
    n_families = validate_int("the number of prior families", len(factors), maximum=_MAX_FAMILIES)
    n_fallbacks = validate_int("n_fallbacks", state.get("n_fallbacks", 0), minimum=0, maximum=n_families - 1)
    relative_errors = copy_float_array("relative_errors", state.get("relative_errors", ()), ("n_errors",))
    weights = copy_float_array("weights", state["weights"], (n_families + len(relative_errors), len(SCALES)))
    residual_variance = copy_float_array("residual_variance", state["residual_variance"], (model.n_points,))
    if weights.min() <= 0 or residual_variance.min() < 0:
        raise InputError("the prior's weights must be positive, and its residual_variance non-negative")
    return Prior(factors, weights, residual_variance, n_fallbacks, tuple(relative_errors.tolist()))
