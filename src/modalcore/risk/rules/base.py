"""The interface of every decision rule: measured modes in, a posterior and a decision out."""

from __future__ import annotations

import copy
import dataclasses
from abc import abstractmethod
from typing import Any, Literal, Self, get_args

import numpy as np
from numpy.typing import ArrayLike

from modalcore._core.blocks import run_blocks
from modalcore._core.immutable import Immutable
from modalcore._core.storage import State, Storable
from modalcore._core.validation import validate_float_array, validate_index_array, validate_option
from modalcore.errors import InputError
from modalcore.risk.alignment import align_shapes
from modalcore.risk.calibration import Evidence, MeasurementBatch
from modalcore.risk.layout import Layout
from modalcore.risk.pairing import find_pairs
from modalcore.risk.rules.context import Assessment, DecisionContext
from modalcore.risk.rules.measurements import (
    MeasurementArguments,
    validate_accumulate,
    validate_measurements,
    validate_shapes,
)
from modalcore.risk.sensor_faults import FAULT_NAMES, describe_faults

LearnedMethod = Literal["mixture", "knn", "kde", "logistic", "forest"]
Method = Literal["exact", LearnedMethod]
LEARNED_METHODS: tuple[LearnedMethod, ...] = get_args(LearnedMethod)
METHODS: tuple[Method, ...] = get_args(Method)
_BLOCK_ROWS = 4096
_ASSESSMENT_ROW_BYTES = 80  # the result and its temporaries
_RULE_CLASSES: dict[str, type[DecisionRule]] = {}


class DecisionRule(Immutable, Storable):
    """Decides from measured modes whether to raise an alarm. `Study.fit_rule` creates one.

    `assess` describes the input of every method. `pair` converts identified modes to that form.

    Attributes
    ----------
    method : str
        The `method` of `Study.fit_rule`.

    Examples
    --------
    >>> study = mc.read_study(mc.io.example_study("cantilever"))
    >>> study.fit_rule("exact", [1, 3]).save("rule.mcz")
    >>> mc.load("rule.mcz")
    DecisionRule('exact', 'cost', sensors=[1, 3])
    """

    kind = "decision_rule"
    method: str
    context: DecisionContext

    def __init_subclass__(cls, *, methods: tuple[str, ...] = ()) -> None:
        """Register the subclass as the loader of saved rules with these methods."""
        super().__init_subclass__()
        _RULE_CLASSES.update(dict.fromkeys(methods, cls))

    def __init__(self, method: str, context: DecisionContext) -> None:
        self._set_attributes(method=method, context=context)

    @property
    def sensors(self) -> np.ndarray:
        """The candidate index of each sensor, ``(n_sensors,)``."""
        return self.context.layout.sensors

    @property
    def sensor_names(self) -> tuple[str, ...]:
        """The name of each sensor, by which labelled shapes are matched."""
        return self.context.sensor_names

    @property
    def healthy_omega(self) -> np.ndarray:
        """The healthy circular frequencies ``(n_modes,)`` in rad/s: the baseline's, or else the model's."""
        return self._measured_layout.healthy[0]

    @property
    def healthy_shapes(self) -> np.ndarray:
        """The corresponding shapes ``(n_sensors, n_modes)``. That of an unobservable mode is zero."""
        return self._measured_layout.healthy[1:]

    @property
    def n_baseline_rows(self) -> int:
        """The number of healthy identifications on which the rule is calibrated."""
        calibration = self.context.calibration
        return 0 if calibration is None else calibration.n_baseline_rows

    @property
    def uses_temperature(self) -> bool:
        """Whether the rule knows the effect of temperature, from its baseline or its study."""
        calibration = self.context.calibration
        return calibration is not None and calibration.temperature is not None

    def assess(
        self,
        omega: ArrayLike,
        shapes: ArrayLike | None = None,
        *,
        temperature: ArrayLike | None = None,
        omega_std: ArrayLike | None = None,
        shape_std: ArrayLike | None = None,
        accumulate: int = 1,
    ) -> Assessment:
        """Compute the posterior, the decision and the expected costs for each measurement.

        Parameters
        ----------
        omega : array_like, shape (..., n_modes)
            Circular frequencies in rad/s, in the model's mode order. A DataFrame, Series, Arrow table
            or mapping is matched by the names ``omega_1, omega_2, ...`` (or ``mode_1, ...``).
        shapes : array_like, shape (..., n_sensors, n_modes), optional
            Real or complex shapes at any scale, with rows in the order of `sensors`. Optional with one
            sensor. Labelled data is matched by `sensor_names`: a mapping from each name to
            ``(..., n_modes)``, a table with a column for each sensor and a row for each mode, a
            DataFrame indexed by sensor, or a list of these.
        temperature : array_like, shape (...), optional
            Requires `uses_temperature`. Where it is omitted or NaN, its effect counts as noise.
        omega_std, shape_std : array_like, optional
            Each measurement's own standard deviations, in the form and the scale of `omega` and `shapes`,
            or NaN if unknown. They widen the rule's noise where they exceed it, and never narrow it.
        accumulate : int
            Decide each measurement of a series ``(n, n_modes)`` from it and the ``accumulate - 1`` before
            it. Their noise averages out; the error of the model or of the baseline counts once.

        Returns
        -------
        Assessment
            Arrays of shape ``(...)``.

        Raises
        ------
        InputError
            If a shape or a name does not match, a value is infinite, or a required mode is NaN.

        Examples
        --------
        >>> study = mc.read_study(mc.io.example_study("cantilever"))
        >>> rule = study.fit_rule("exact", [1, 3])
        >>> omega, shapes = study.surrogate([0, 8], [0.0, 0.4])
        >>> rule.assess(omega, {"node4_y": shapes[:, 3], "node2_y": shapes[:, 1]}).alarm.tolist()
        [False, True]
        """
        batch_shape, batch = self._validate_measurements(
            MeasurementArguments(omega, shapes, temperature, omega_std, shape_std), _ASSESSMENT_ROW_BYTES
        )
        accumulate = validate_accumulate(accumulate, batch_shape, self.context)
        n_rows = len(batch.omega)
        log_ratio = np.empty(n_rows)
        missed_cost = np.empty(n_rows)
        faults = np.empty((n_rows, len(self.sensors)), np.int8)

        def score_block(rows: slice) -> None:
            evidence = self._collect_evidence(batch, rows, accumulate)
            log_ratio[rows], missed_cost[rows] = self._score_evidence(evidence, rows.start)
            faults[rows] = evidence.faults

        block_rows = max(_BLOCK_ROWS, min(accumulate, n_rows))
        run_blocks(score_block, n_rows, row_ns=2000, values_per_row=1, size=block_rows, multiple=block_rows)
        # Indexing by () turns a 0-d array into a scalar.
        return self.context.build_assessment(
            log_ratio.reshape(batch_shape)[()],
            missed_cost.reshape(batch_shape)[()],
            faults.reshape(*batch_shape, len(self.sensors)),
        )

    def posterior(self, omega: ArrayLike, shapes: ArrayLike | None = None, **options: Any) -> np.ndarray:
        """Compute the probability of damage, under the true prior.

        Parameters
        ----------
        omega, shapes : array_like
            Measurements, as for `assess`.
        **options
            `temperature`, `omega_std`, `shape_std` and `accumulate`, as for `assess`.

        Returns
        -------
        ndarray, shape (...)
            The posterior probability of damage.
        """
        return self.assess(omega, shapes, **options).posterior

    def decide(self, omega: ArrayLike, shapes: ArrayLike | None = None, **options: Any) -> np.ndarray:
        """Decide whether to raise an alarm.

        Parameters
        ----------
        omega, shapes : array_like
            Measurements, as for `assess`.
        **options
            `temperature`, `omega_std`, `shape_std` and `accumulate`, as for `assess`.

        Returns
        -------
        ndarray of bool, shape (...)
            True where the rule raises an alarm.
        """
        return self.assess(omega, shapes, **options).alarm

    def pair(self, frequencies: ArrayLike, shapes: ArrayLike | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Match the modes of one identification to the model's modes, by MAC and frequency.

        The modes may be in any order, and include spurious or NaN modes, as pyOMA2's ``result.Fn``
        and ``result.Phi`` do.

        Parameters
        ----------
        frequencies : array_like, shape (n_identified,)
            Frequencies in Hz.
        shapes : array_like, shape (n_sensors, n_identified), optional
            Real or complex shapes. Labelled data is matched by `sensor_names`, as for `assess`.

        Returns
        -------
        omega : ndarray, shape (n_modes,)
            Circular frequencies in rad/s, NaN for a mode that was not identified.
        shapes : ndarray, shape (n_sensors, n_modes)
            The corresponding shapes.

        Raises
        ------
        InputError
            If a shape or a name does not match, or no mode can be paired.

        Examples
        --------
        >>> study = mc.read_study(mc.io.example_study("cantilever"))
        >>> rule = study.fit_rule("exact")
        >>> omega, shapes = rule.pair([1.06, 0.165], rule.healthy_shapes[:, [1, 0]])
        >>> omega.round(2).tolist()
        [1.04, 6.66, nan, nan]
        """
        omega = 2 * np.pi * validate_float_array("frequencies", frequencies, ("n_identified",))
        shapes = align_shapes(shapes, self.sensor_names, frequencies=frequencies)
        shapes = validate_shapes(shapes, (len(self.sensors), len(omega)))
        measurement = self._measured_layout.pair(
            omega, shapes, allow_faults=self.context.calibration is not None
        )
        return measurement[0].real, measurement[1:]

    def describe_faults(self, sensor_faults: ArrayLike) -> str:
        """Name the faulty sensors of one measurement.

        Parameters
        ----------
        sensor_faults : array_like of int, shape (n_sensors,)
            One row of `Assessment.sensor_faults`.

        Returns
        -------
        str
            The faults, or an empty string.

        Raises
        ------
        InputError
            If `sensor_faults` does not hold one fault code for each sensor.

        Examples
        --------
        >>> rule = mc.read_study(mc.io.example_study("cantilever")).fit_rule("exact")
        >>> assessment = rule.assess(rule.healthy_omega, rule.healthy_shapes * [[1], [-1], [1], [1]])
        >>> rule.describe_faults(assessment.sensor_faults), bool(assessment.alarm)
        ('node2_y is reversed', False)
        """
        faults = validate_index_array("sensor_faults", sensor_faults, len(FAULT_NAMES), self.sensors.shape)
        return describe_faults(faults, self.sensor_names)

    def __repr__(self) -> str:
        return f"DecisionRule({self.method!r}, {self.context.criterion!r}, sensors={self.sensors.tolist()})"

    @property
    def _measured_layout(self) -> Layout:
        calibration = self.context.calibration
        return self.context.layout if calibration is None else calibration.measured_layout

    def _find_pairs(self, omega: np.ndarray, shapes: np.ndarray) -> np.ndarray:
        """Return the result of `find_pairs` for a batch of identifications."""
        allow_faults = self.context.calibration is not None
        return find_pairs(self._measured_layout.healthy, omega, shapes, allow_faults=allow_faults)

    def _remove_calibration(self) -> Self:
        """Return a copy for measurements that are simulated from the model, and so need no correction."""
        rule = copy.copy(self)
        rule._set_attributes(context=dataclasses.replace(self.context, calibration=None))
        return rule

    def _validate_measurements(
        self, arguments: MeasurementArguments, row_bytes: int
    ) -> tuple[tuple[int, ...], MeasurementBatch]:
        """Return the result of `validate_measurements`, if the rule can use all the arguments."""
        if arguments.temperature is not None and not self.uses_temperature:
            raise InputError(
                "temperature needs a rule whose baseline has temperatures, or whose study states their effect"
            )
        if self.context.calibration is None and any(std is not None for std in arguments[3:]):
            raise InputError("omega_std and shape_std need a rule of this release: fit the rule again")
        return validate_measurements(arguments, self.sensor_names, self.context.layout.n_modes, row_bytes)

    def _collect_evidence(self, batch: MeasurementBatch, rows: slice, accumulate: int) -> Evidence:
        """Return the evidence for `rows` of the batch."""
        if self.context.calibration is None:
            measurements, is_identified = self.context.layout.normalize_modes(*batch.select_rows(rows)[:2])
            return Evidence(
                measurements, is_identified, np.zeros((len(measurements), len(self.sensors)), np.int8)
            )
        n_earlier = min(accumulate - 1, rows.start)
        if rows.start > n_earlier or rows.stop < len(batch.omega):
            batch = batch.select_rows(slice(rows.start - n_earlier, rows.stop))
        evidence = self.context.calibration.correct(batch, accumulate)
        return evidence.select_rows(slice(n_earlier, None)) if n_earlier else evidence

    @abstractmethod
    def _score_evidence(self, evidence: Evidence, start_row: int) -> tuple[np.ndarray, np.ndarray | float]:
        """Return the log likelihood ratios and expected missed costs. Errors count rows from `start_row`."""

    @abstractmethod
    def _get_parameters(self) -> State:
        """Return the stored state of the subclass."""

    @classmethod
    @abstractmethod
    def _from_parameters(cls, method: str, context: DecisionContext, parameters: State) -> Self:
        """Rebuild a rule from the untrusted result of `_get_parameters`."""

    def _get_state(self) -> State:
        return {
            "method": self.method,
            "terms": self.context._get_state(),
            "parameters": self._get_parameters(),
        }

    @classmethod
    def _from_state(cls, state: State) -> Any:
        method = validate_option("method", state["method"], METHODS)
        context = DecisionContext._from_state(state["terms"])
        return _RULE_CLASSES[method]._from_parameters(method, context, state["parameters"])
