"""The `Study` facade: a monitoring problem together with its analyses."""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from modalcore._core.names import find_labels, format_names
from modalcore._core.runner import connect_executor
from modalcore._core.storage import State
from modalcore._core.threads import Progress
from modalcore._core.validation import validate_int, validate_option
from modalcore.errors import InputError
from modalcore.risk import search, selection
from modalcore.risk.baseline import build_default_calibration, fit_calibration
from modalcore.risk.calibration import Calibration
from modalcore.risk.checkpoint import RankingCheckpoint
from modalcore.risk.costs import Costs, Criterion
from modalcore.risk.evaluation import Risk, RiskSampler, compute_prior_risk, estimate_risks
from modalcore.risk.failure import FailureProbability
from modalcore.risk.limits import validate_risk_sample_count, validate_training_sample_count
from modalcore.risk.noise import Noise
from modalcore.risk.prior import DamagePrior
from modalcore.risk.problem import DecisionProblem, validate_names
from modalcore.risk.rules.base import LEARNED_METHODS, METHODS, DecisionRule, LearnedMethod, Method
from modalcore.risk.rules.context import DecisionContext
from modalcore.risk.rules.exact import fit_exact_rule
from modalcore.risk.rules.learned import TrainingSet
from modalcore.risk.rules.measurements import MeasurementArguments, validate_measurements
from modalcore.risk.sampling import MAX_ROWS, Samples, draw_samples, validate_seed
from modalcore.risk.search import LayoutRanking
from modalcore.risk.selection import FeatureSelection
from modalcore.risk.surrogate import Surrogate
from modalcore.risk.variation import ModelError, TemperatureVariation

RuleName = Literal["bayes", "map", "exact", "mixture", "knn", "kde", "logistic", "forest"]
RULE_NAMES = ("bayes", "map", *METHODS)
_BUILT_IN_CRITERIA: dict[str, Criterion] = {"bayes": "cost", "map": "map"}
_N_TRAINING_SAMPLES = 40_000
_N_SELECTION_TRAINING_SAMPLES = 20_000
_GENERATOR_VERSION = 2  # incremented whenever a seed produces different rows


class LayoutGeometry(NamedTuple):
    """The coordinates of a frame's elements and sensor candidates, for plots."""

    elements: np.ndarray  # (n_elements, 2 ends, n_axes), with 2 or 3 axes
    in_zone: np.ndarray  # (n_elements,), whether the element belongs to a damage zone
    candidates: np.ndarray  # (n_candidates, n_axes)
    supports: np.ndarray | None = None  # (n_supports, n_axes), with the springs to the ground
    directions: tuple[str, ...] | None = None  # of each candidate


class Study(DecisionProblem):
    """A monitoring problem, with methods that sample it, estimate its risk and fit decision rules.

    `read_study` builds one from a TOML file. A study is immutable: `replace` derives a changed one.

    Parameters
    ----------
    surrogate : Surrogate
        The modes at each sensor candidate, for each scenario and severity.
    prior : DamagePrior
        The probability of each damage state.
    noise : Noise, optional
        The noise on identified modes. ``Noise()`` by default.
    costs : Costs
        The costs of each outcome and of the sensors.
    model_error : ModelError, optional
        The error of the model for which `fit_rule` allows without a baseline. ``ModelError()`` by default.
    temperature : TemperatureVariation, optional
        The effect of temperature on the frequencies. None by default.
    failure_probability : callable, optional
        ``f(scenario, severity)`` on two arrays of one length. Missed damage then costs
        ``costs.missed + costs.failure * f``. It is tabulated once, at 1,025 severities.
    candidate_names : sequence of str, optional
        Names for reports, and for matching labelled measurements.
    zone_names : sequence of str, optional
        Names for reports.
    name : str
        Title for reports.
    source : str, optional
        Digest of the files that the study was read from.
    files : sequence of Path
        Those files, which no command may overwrite.
    geometry : LayoutGeometry, optional
        The structure's geometry, for layout plots.

    Attributes
    ----------
    scenarios : ndarray of bool, shape (n_scenarios, n_zones)
        The damaged zones of each scenario. If the surrogate lists none, each scenario is its own zone.
    mean_missed_cost : float
        The prior mean of the cost of missed damage.

    Raises
    ------
    InputError
        If the sizes of the arguments disagree, or only one of `failure_probability` and
        ``costs.failure`` is given.

    Examples
    --------
    >>> from modalcore.risk import Costs, DamagePrior, Noise, Study, Surrogate
    >>> omega = [[[10.0], [10.0]], [[10.0], [5.0]]]  # 2 scenarios, 2 severities, 1 mode
    >>> surrogate = Surrogate([0, 1], omega, np.ones((2, 2, 1, 1)))
    >>> costs = Costs(false_alarm=50, missed=10_000, repair=100)
    >>> study = Study(surrogate, prior=DamagePrior(probability=0.01), noise=Noise(), costs=costs)
    >>> study.bayes_risk([]).value
    50.5
    """

    name: str
    source: str | None
    files: tuple[Path, ...]
    geometry: LayoutGeometry | None

    def __init__(
        self,
        surrogate: Surrogate,
        *,
        prior: DamagePrior,
        noise: Noise | None = None,
        costs: Costs,
        model_error: ModelError | None = None,
        temperature: TemperatureVariation | None = None,
        failure_probability: FailureProbability | None = None,
        candidate_names: Sequence[str] | None = None,
        zone_names: Sequence[str] | None = None,
        name: str = "Study",
        source: str | None = None,
        files: Sequence[Path] = (),
        geometry: LayoutGeometry | None = None,
    ) -> None:
        super().__init__(
            surrogate,
            prior=prior,
            noise=Noise() if noise is None else noise,
            costs=costs,
            model_error=ModelError() if model_error is None else model_error,
            temperature=temperature,
            failure_probability=failure_probability,
            candidate_names=candidate_names,
            zone_names=zone_names,
        )
        self._set_attributes(name=name, source=source, files=tuple(files), geometry=geometry)

    def replace(self, **changes: Any) -> Study:
        """Return a study with some constructor arguments changed, and the others kept.

        Parameters
        ----------
        **changes
            Arguments of `Study`. A new `surrogate` keeps none of the arguments that describe the old
            one: `failure_probability`, `candidate_names`, `zone_names` and `geometry`.

        Returns
        -------
        Study
            The new study. Its `source` is None, since it no longer equals its files.

        Raises
        ------
        InputError
            As for `Study`.

        Examples
        --------
        >>> import dataclasses
        >>> study = mc.read_study(mc.io.example_study("cantilever"))
        >>> changed = study.replace(costs=dataclasses.replace(study.costs, false_alarm=20))
        >>> round(study.bayes_risk([]).value, 1), round(changed.bayes_risk([]).value, 1)
        (50.5, 20.8)
        """
        arguments: dict[str, Any] = {
            "surrogate": self.surrogate,
            "prior": self.prior,
            "noise": self.noise,
            "costs": self.costs,
            "model_error": self.model_error,
            "temperature": self.temperature,
            "name": self.name,
            "files": self.files,
        }
        if changes.get("surrogate", self.surrogate) is self.surrogate:
            arguments |= {
                "failure_probability": self._failure_table,
                "candidate_names": self.candidate_names,
                "zone_names": self.zone_names,
                "geometry": self.geometry,
            }
        return Study(**arguments | changes)

    def sample(
        self,
        n: int,
        *,
        seed: int,
        start: int = 0,
        sensors: ArrayLike | None = None,
        modes: bool = False,
        out: Samples | None = None,
        progress: Progress | None = None,
    ) -> Samples:
        """Simulate measurements and their features: half healthy, half damaged, with importance weights.

        Parameters
        ----------
        n : int
            Number of rows.
        seed : int
            Key of the generator. A row depends only on the seed and its index.
        start : int
            Index of the first row, for drawing a large set in parts.
        sensors : array_like of int, shape (n_sensors,), optional
            Candidate indices. All candidates by default.
        modes : bool
            Whether to keep the noisy frequencies and shapes as well.
        out : Samples, optional
            The result of an earlier call of the same size, whose arrays are overwritten.
        progress : callable, optional
            Called with ``(done, total)``.

        Returns
        -------
        Samples
            The features, damage states and weights.

        Raises
        ------
        InputError
            If an argument is out of range, or the result would exceed the memory limit.

        Examples
        --------
        >>> study = mc.read_study(mc.io.example_study("cantilever"))
        >>> samples = study.sample(10_000, seed=0)
        >>> samples.features.shape
        (10000, 10)
        >>> round(float(np.average(samples.damaged, weights=samples.weights)), 2)
        0.01
        """
        n = validate_int("n", n, minimum=0, maximum=MAX_ROWS)
        start = validate_int("start", start, minimum=0, maximum=MAX_ROWS)
        layout = self.get_layout(sensors)
        return draw_samples(
            self, layout, n, validate_seed(seed), start, modes=bool(modes), out=out, progress=progress
        )

    def bayes_risk(
        self,
        sensors: ArrayLike | None,
        *,
        rule: RuleName | DecisionRule = "bayes",
        n_samples: int = 1_000_000,
        seed: int = 0,
        progress: Progress | None = None,
    ) -> Risk:
        """Estimate the expected cost of deciding from a set of sensors, by Monte Carlo.

        The measurements are simulated from this study's model. A rule given by name knows that model
        exactly, so its risk assumes a calibrated system. `estimate_rule_risk` includes model error.

        Parameters
        ----------
        sensors : array_like of int, shape (n_sensors,), or None
            Candidate indices, or None for all. If it is empty, the prior alone decides.
        rule : str or DecisionRule
            "bayes" (exact likelihood, minimum expected cost), "map" (exact likelihood, most probable
            state), a `method` of `fit_rule`, or a fitted rule.
        n_samples : int
            Number of simulated measurements, from 100 to 10**10. Memory use does not depend on it.
        seed : int
            Calls with one seed use common random numbers, so their differences are precise.
        progress : callable, optional
            Called with ``(done, total)``.

        Returns
        -------
        Risk
            The expected cost, its standard error, the error rates and the ROC curve.

        Raises
        ------
        InputError
            If an argument is out of range, or `rule` was fitted for other sensors or modes.

        Examples
        --------
        >>> study = mc.read_study(mc.io.example_study("cantilever"))
        >>> risk = study.bayes_risk([0, 1, 2, 3], n_samples=50_000)
        >>> round(risk.value), risk.no_monitoring
        (7, 50.5)
        """
        seed = validate_seed(seed)
        return self._estimate_risk(rule, seed, sensors, validate_risk_sample_count(n_samples), 0, progress)

    def estimate_rule_risk(
        self, rule: DecisionRule, *, n_samples: int = 200_000, seed: int = 0, progress: Progress | None = None
    ) -> Risk:
        """Estimate the expected cost of a fitted rule on structures that differ from the model as it expects.

        Without a baseline, each simulated structure has its own model error. With one, it has the
        baseline's noise and the remaining error of the calibration. Temperature is taken to be measured,
        if the rule uses it.

        Parameters
        ----------
        rule : DecisionRule
            A rule from this study's `fit_rule`.
        n_samples, seed, progress : optional
            As for `bayes_risk`.

        Returns
        -------
        Risk
            The expected cost, its standard error, the error rates and the ROC curve.

        Raises
        ------
        InputError
            If an argument is out of range, or `rule` was fitted for another model.

        Examples
        --------
        >>> study = mc.read_study(mc.io.example_study("cantilever"))
        >>> risk = study.estimate_rule_risk(study.fit_rule("exact"), n_samples=10_000)
        >>> bool(risk.value > study.bayes_risk(None, n_samples=10_000).value)
        True
        """
        n_samples = validate_risk_sample_count(n_samples)
        self._check_rule(rule, self.check_sensors(rule.sensors))
        layout = rule.context.layout
        if not np.allclose(layout.healthy[0], self.surrogate.healthy_omega, rtol=1e-6, atol=0):
            raise InputError("rule was fitted for a model with other frequencies: use bayes_risk to test it")
        sampler = RiskSampler(self, layout, validate_seed(seed))
        return estimate_risks(sampler, [rule._remove_calibration()], n_samples, 0, progress)[0]

    def fit_rule(
        self,
        method: Method = "exact",
        sensors: ArrayLike | None = None,
        *,
        baseline: tuple[ArrayLike, ArrayLike | None] | None = None,
        temperature: ArrayLike | None = None,
        criterion: Criterion = "cost",
        features: Sequence[str] | None = None,
        n_samples: int = _N_TRAINING_SAMPLES,
        seed: int = 0,
    ) -> DecisionRule:
        """Fit a decision rule for measured modes.

        With a `baseline`, the rule is calibrated on it. Without one, it allows for `model_error`.

        Parameters
        ----------
        method : {"exact", "mixture", "knn", "kde", "logistic", "forest"}
            "exact" uses the likelihood of the modes. The others are trained on features.
        sensors : array_like of int, shape (n_sensors,), optional
            Candidate indices, in the order of the rows of measured shapes. All candidates by default.
        baseline : tuple of (omega, shapes), optional
            Identifications of the healthy structure in time order, as `DecisionRule.assess` takes them,
            with NaN for a missing mode. They give the bias of the model and the noise. By default those
            of `Noise.from_measurements`, if the study's noise is measured.
        temperature : array_like, shape (n_identifications,), optional
            The temperature of each identification of the baseline, from which its effect is learned.
        criterion : {"cost", "map"}
            Decide by minimum expected cost, or by the most probable state.
        features : sequence of str, optional
            Names of the features to train on. All informative features by default.
        n_samples : int
            Number of training samples, from 500 to 10**7. `sample` and `bayes_risk` never draw these rows.
        seed : int
            Seed of the training samples.

        Returns
        -------
        DecisionRule
            A rule that can be saved. For "exact" it is an `ExactRule`.

        Raises
        ------
        InputError
            If an argument is invalid, the sensors observe no mode, or a sensor is dead or reversed in
            most of the baseline.

        Examples
        --------
        >>> study = mc.read_study(mc.io.example_study("cantilever"))
        >>> rule = study.fit_rule("exact", [1, 3])
        >>> rule.sensor_names
        ('node2_y', 'node4_y')
        >>> omega, shapes = study.surrogate(8, 0.5)
        >>> bool(rule.decide(omega, shapes[[1, 3]]))
        True

        A structure whose frequencies are 8% under the model's is healthy if its baseline is too:

        >>> samples = study.sample(100, seed=0, modes=True)
        >>> omega, shapes = 0.92 * samples.omega[~samples.damaged], samples.shapes[~samples.damaged]
        >>> rule = study.fit_rule("exact", baseline=(omega, shapes))
        >>> bool(rule.decide(0.92 * study.surrogate.healthy_omega, study.surrogate.healthy_shapes))
        False
        """
        context = self._build_context(sensors, criterion)
        if validate_option("method", method, METHODS) == "exact" and features is not None:
            raise InputError('features are for the learned methods: "exact" uses the modes themselves')
        calibration = self._calibrate(context, baseline, temperature, has_fixed_noise=method != "exact")
        context = dataclasses.replace(context, layout=calibration.layout, calibration=calibration)
        return self._fit_context_rule(method, context, features, n_samples, seed)

    def select_features(
        self,
        sensors: ArrayLike | None = None,
        *,
        method: LearnedMethod = "logistic",
        features: Sequence[str] | None = None,
        feature_costs: Mapping[str, float] | None = None,
        n_samples: int = 100_000,
        seed: int = 0,
        progress: Progress | None = None,
    ) -> FeatureSelection:
        """Select features by forward selection, on a learned rule's Bayes risk plus the features' costs.

        Parameters
        ----------
        sensors : array_like of int, shape (n_sensors,), optional
            Candidate indices. All candidates by default.
        method : {"mixture", "knn", "kde", "logistic", "forest"}
            The classifier that is trained on each subset.
        features : sequence of str, optional
            Names of the features to select from. All informative features by default.
        feature_costs : mapping or Series, optional
            Cost of each feature by name, in the unit of `costs`. Others cost nothing.
        n_samples : int
            Number of samples on which each subset's risk is estimated, from 100 to 10**10.
        seed : int
            Seed of the samples.
        progress : callable, optional
            Called with ``(done, total)``.

        Returns
        -------
        FeatureSelection
            The selected features, and the risk after each step.

        Raises
        ------
        InputError
            If a feature name is unknown, or an argument is out of range.

        Examples
        --------
        >>> study = mc.read_study(mc.io.example_study("cantilever"))
        >>> study.select_features(features=["mac_1", "omega_3"], n_samples=2_000).order
        ('omega_3', 'mac_1')
        """
        validate_option("method", method, LEARNED_METHODS)
        n_samples = validate_risk_sample_count(n_samples)
        seed = validate_seed(seed)
        context = self._build_context(sensors, "cost")
        training_set = TrainingSet(self, context, features, _N_SELECTION_TRAINING_SAMPLES, seed)
        sampler = RiskSampler(self, context.layout, seed)
        return selection.select_features(training_set, sampler, method, feature_costs, n_samples, progress)

    def rank_layouts(
        self,
        *,
        rule: RuleName = "bayes",
        n_samples: int = 200_000,
        seed: int = 0,
        max_sensors: int | None = None,
        executor: Any = None,
        progress: Progress | None = None,
    ) -> LayoutRanking:
        """Rank sensor layouts by total expected cost: exhaustively up to 256 layouts, else by local search.

        The risks assume a calibrated system. If `noise` names no model, it is "observability" here.

        Parameters
        ----------
        rule : str
            A rule name, as for `bayes_risk`.
        n_samples : int
            Number of samples for each ranked layout, from 100 to 10**10. Without an `executor`, the
            total over the ranked layouts is limited to 10**11.
        seed : int
            All layouts use the common random numbers of this seed.
        max_sensors : int, optional
            Maximum number of sensors in a layout.
        executor : concurrent.futures.Executor, Dask client or str, optional
            Where to run. A string is a Dask scheduler's address. Local threads by default.
        progress : callable, optional
            Called with ``(done, total)``.

        Returns
        -------
        LayoutRanking
            The layouts' risks, in order of increasing total cost.

        Raises
        ------
        InputError
            If `n_samples` exceeds its limit, or the search would evaluate more than 200,000 layouts.

        Examples
        --------
        >>> study = mc.read_study(mc.io.example_study("cantilever"))
        >>> ranking = study.rank_layouts(n_samples=1_000, max_sensors=2)
        >>> ranking.n_tried, len(ranking.best.sensors)
        (11, 1)
        """
        return self._rank_layouts(rule, n_samples, seed, max_sensors, executor, progress, None)

    def _rank_layouts(
        self,
        rule: RuleName,
        n_samples: int,
        seed: int,
        max_sensors: int | None,
        executor: Any,
        progress: Progress | None,
        checkpoint: RankingCheckpoint | None,
    ) -> LayoutRanking:
        if max_sensors is None:
            max_sensors = self.n_candidates
        max_sensors = min(validate_int("max_sensors", max_sensors), self.n_candidates)
        n_samples = validate_risk_sample_count(n_samples)
        arguments = (validate_option("rule", rule, RULE_NAMES), validate_seed(seed))
        study = self
        if self.noise.model is None:
            study = self.replace(noise=dataclasses.replace(self.noise, model="observability"))
        search_study = study
        if self.noise.model == "identification":  # too slow for the thousands of layouts of a search
            search_study = self.replace(noise=self._approximate_noise())
        # Fitting rules on several threads can leave scikit-learn's warning filters installed.
        with connect_executor(executor) as connection, warnings.catch_warnings():
            return search.rank_layouts(
                partial(study._estimate_risk, *arguments),
                partial(search_study._estimate_risk, *arguments),
                self.n_candidates,
                n_samples,
                max_sensors,
                connection,
                progress,
                checkpoint,
            )

    def __repr__(self) -> str:
        return (
            f"Study({self.name!r}: {self.surrogate.n_scenarios:,} scenarios, "
            f"{self.surrogate.n_modes} modes, {self.n_candidates} sensor candidates)"
        )

    def _check_assignable(self, name: str) -> None:
        if not name.startswith("_"):
            raise AttributeError(f"Study.{name} is read-only: derive a changed study with study.replace(...)")

    def _get_state(self) -> State:
        """Return everything that determines the rows of `sample`. Sample databases store its hash."""
        state: State = {
            "generator": _GENERATOR_VERSION,
            "surrogate": self.surrogate._get_state(),
            "prior": {
                "probability": self.prior.probability,
                "severity": self.prior.severity,
                "scenario_weights": self.prior.scenario_weights,
            },
            "noise": {
                "model": self.noise.model or "fixed",
                "frequency_cov": self.noise.frequency_cov,
                "shape_std": self.noise.shape_std,
                "factor": self.noise.factor,
                "covariance": self.noise.covariance,
                "rescale": self.noise.rescale,
            },
        }
        # Settings that are absent add no key, so that the hashes in existing databases stay valid.
        if self.noise.records is not None:
            state["records"] = self.noise.records._get_state()
        if self.temperature is not None:
            state["temperature"] = {
                "std": self.temperature.std,
                "frequency_slope": self.temperature.frequency_slope,
            }
        return state

    def _get_ranking_state(self) -> State:
        """Return everything in the study that determines the result of `rank_layouts`."""
        failure_table = self._failure_table
        return {
            "samples": self._get_state(),
            "noise_model": self.noise.model,
            "costs": repr(self.costs),
            "failure": None if failure_table is None else failure_table._probabilities,
        }

    def _approximate_noise(self) -> Noise:
        """Return the "observability" noise that has the median levels of the layout of all candidates."""
        layout = self._get_noise_layout(None)
        modes = layout.is_observable
        if not modes.any():
            return Noise("observability")
        norms = np.linalg.norm(layout.healthy[1:, modes], axis=0)
        frequency_cov = np.median(norms * layout.std[0, modes] / layout.healthy[0, modes])
        shape_std = np.median(norms * layout.std[1:, modes])
        return Noise("observability", max(frequency_cov, 1e-6), max(shape_std, 1e-6), factor=1)

    def _calibrate(
        self, context: DecisionContext, baseline: Any, temperature: ArrayLike | None, *, has_fixed_noise: bool
    ) -> Calibration:
        noise = self._get_noise_layout(context.layout.sensors)
        if baseline is None and self.noise.baseline is not None:
            baseline = (self.noise.baseline[:, 0], self.noise.baseline[:, 1 + noise.sensors])
        if baseline is None:
            if temperature is not None:
                raise InputError("temperature must be given with baseline=, whose temperatures it holds")
            return build_default_calibration(self, noise, self.model_error, has_fixed_noise=has_fixed_noise)
        if not (isinstance(baseline, tuple | list) and len(baseline) == 2):
            raise InputError(f"baseline must be a pair (omega, shapes), got {type(baseline).__name__}")
        arguments = MeasurementArguments(baseline[0], baseline[1], temperature)
        _, batch = validate_measurements(
            arguments, context.sensor_names, noise.n_modes, 96 * noise.healthy.size
        )
        return fit_calibration(self, noise, batch, context.sensor_names)

    def _fit_context_rule(
        self, method: str, context: DecisionContext, features: Sequence[str] | None, n_samples: int, seed: int
    ) -> DecisionRule:
        if method == "exact":
            return fit_exact_rule(self, context)
        n_samples = validate_training_sample_count(n_samples)
        seed = validate_seed(seed)
        training_set = TrainingSet(self, context, features, n_samples, seed)
        rule = training_set.fit_rule(method, range(len(training_set.features)))
        return training_set.limit_false_alarms(rule, self, seed)

    def _build_context(self, sensors: ArrayLike | None, criterion: Criterion) -> DecisionContext:
        layout = self.get_layout(sensors)
        sensor_names = tuple(self.candidate_names[sensor] for sensor in layout.sensors)
        return DecisionContext(layout, sensor_names, self.prior.probability, self.costs, criterion)

    def _estimate_risk(
        self,
        rule: Any,
        seed: int,
        sensors: ArrayLike | None,
        n_samples: int,
        start_row: int,
        progress: Progress | None = None,
    ) -> Risk:
        indices = self.check_sensors(sensors)
        if isinstance(rule, DecisionRule):
            self._check_rule(rule, indices)
            layout = self.get_layout(rule.sensors)
        else:
            criterion = _BUILT_IN_CRITERIA.get(validate_option("rule", rule, RULE_NAMES))
            if len(indices) == 0:
                return compute_prior_risk(self, indices, criterion or "cost")
            layout = self.get_layout(indices)
            if not layout.is_observable.any():
                return compute_prior_risk(self, indices, criterion or "cost")
            rule = criterion or self._fit_context_rule(
                rule, self._build_context(indices, "cost"), None, _N_TRAINING_SAMPLES, seed
            )
        return estimate_risks(RiskSampler(self, layout, seed), [rule], n_samples, start_row, progress)[0]

    def _check_rule(self, rule: DecisionRule, sensors: np.ndarray) -> None:
        """Raise an error unless `rule` was fitted for these sensors and this number of modes."""
        n_modes = len(rule.healthy_omega)
        if sorted(rule.sensors) != sorted(sensors) or n_modes != self.surrogate.n_modes:
            raise InputError(
                f"rule was made for sensors {rule.sensors.tolist()} and {n_modes} modes, "
                f"got sensors {sensors.tolist()} and {self.surrogate.n_modes} modes"
            )
        default_names = validate_names("candidate_names", None, self.n_candidates, "candidate")
        is_unnamed = self.candidate_names == default_names or set(rule.sensor_names) <= set(default_names)
        if not is_unnamed and find_labels(rule.sensor_names, self.candidate_names) != rule.sensors.tolist():
            study_names = [self.candidate_names[sensor] for sensor in rule.sensors]
            raise InputError(
                f"rule was made for sensors {format_names(rule.sensor_names)}, but candidates "
                f"{rule.sensors.tolist()} of this study are {format_names(study_names)}"
            )
