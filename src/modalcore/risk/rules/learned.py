"""Rules that are trained on the features of simulated measurements."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from modalcore import forest
from modalcore._core.storage import State
from modalcore._core.validation import check_memory, copy_float_array, validate_float
from modalcore.risk.calibration import Calibration, Evidence
from modalcore.risk.classifiers import CLASSIFIERS, Classifier
from modalcore.risk.features import (
    compute_observable_features,
    find_feature_columns,
    list_informative_features,
    standardize_columns,
    validate_feature_names,
)
from modalcore.risk.problem import DecisionProblem
from modalcore.risk.rules.base import LEARNED_METHODS, DecisionRule
from modalcore.risk.rules.context import DecisionContext
from modalcore.risk.rules.exact import fit_exact_rule
from modalcore.risk.rules.measurements import group_equal_rows
from modalcore.risk.sampling import SEARCH_START_ROW, TRAINING_START_ROW, Samples, draw_samples
from modalcore.risk.variation import ModelError

_MARGINS = np.linspace(0, 10, 201)  # of the log likelihood ratio
_N_VALIDATION_SAMPLES = 6000
_EXACT_MODEL = ModelError(0, 0, 0, 0)
_TOLERATED_FALSE_ALARM_RATE = 0.015


class LearnedRule(DecisionRule, methods=LEARNED_METHODS):
    """A classifier on features standardized by their healthy scatter, corrected to the true prior.

    Attributes
    ----------
    features : tuple of str
        Names of the features that the classifier uses.
    """

    features: tuple[str, ...]

    def __init__(
        self,
        method: str,
        context: DecisionContext,
        *,
        features: Sequence[str],
        center: ArrayLike,
        scale: ArrayLike,
        classifier_state: State,
        missed_cost_state: State | None,
        margin: float = 0.0,
    ) -> None:
        super().__init__(method, context)
        self._set_attributes(features=validate_feature_names(context.layout, features))
        n_features = len(self.features)
        self._columns = find_feature_columns(context.layout, self.features)
        self._center = copy_float_array("center", center, (n_features,))
        self._scale = copy_float_array("scale", scale, (n_features,))
        self._classifier_state = classifier_state
        self._classifier: Classifier = CLASSIFIERS[method](n_features, classifier_state)
        self._missed_cost_state = missed_cost_state
        self._margin = validate_float("margin", margin, minimum=0, maximum=_MARGINS[-1])
        self._missed_cost_forest = None
        if missed_cost_state is not None:
            self._missed_cost_forest = forest.CompiledForest._from_state(missed_cost_state)

    def score_points(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray | float]:
        """Return the log likelihood ratios and expected missed costs of standardized features."""
        log_ratio = self._classifier.compute_log_ratio(points) - self._margin
        if self._missed_cost_forest is None:
            return log_ratio, self.context.costs.missed
        return log_ratio, self._missed_cost_forest.predict(points)

    def _score_evidence(self, evidence: Evidence, start_row: int) -> tuple[np.ndarray, np.ndarray | float]:
        measurements = evidence.measurements
        if self.context.calibration is not None:
            measurements = _shrink_to_training_noise(evidence, self.context.calibration)
        if np.count_nonzero(evidence.is_identified) < evidence.is_identified.size:
            measurements = np.where(evidence.is_identified[:, None], measurements, np.nan)
        features = compute_observable_features(self.context.layout, measurements[:, 0], measurements[:, 1:])
        points = standardize_columns(features, self._columns, self._center, self._scale, start_row)
        return self.score_points(points)

    def _get_parameters(self) -> State:
        return {
            "features": self.features,
            "centre": self._center,
            "scale": self._scale,
            "classifier": self._classifier_state,
            "missed": self._missed_cost_state,
            "margin": self._margin,
        }

    @classmethod
    def _from_parameters(cls, method: str, context: DecisionContext, parameters: State) -> Self:
        return cls(
            method,
            context,
            features=parameters["features"],
            center=parameters["centre"],
            scale=parameters["scale"],
            classifier_state=parameters["classifier"],
            missed_cost_state=parameters["missed"],
            margin=parameters.get("margin", 0.0),
        )


def _shrink_to_training_noise(evidence: Evidence, calibration: Calibration) -> np.ndarray:
    """Return measurements whose deviations from healthy are, in no direction, noisier than in training.

    A classifier cannot change its noise, so this keeps its false alarm rate for an uncertain measurement.
    """
    if evidence.temperature_weights is None and evidence.extra_variance is None:
        return evidence.measurements
    layout = calibration.layout
    deviations = np.where(evidence.is_identified[:, None], evidence.measurements - layout.healthy, 0)
    deviations = deviations.reshape(len(deviations), layout.healthy.size)
    factor = np.linalg.cholesky(layout.covariance)
    whitening = np.linalg.inv(factor)
    for first_row, rows in group_equal_rows(*evidence[3:]):
        covariance = calibration.compute_covariance(evidence.select_rows(first_row))
        variances, directions = np.linalg.eigh(whitening @ covariance @ whitening.T)
        shrinkage = factor @ (directions / np.sqrt(variances.clip(1))) @ directions.T @ whitening
        deviations[rows] = deviations[rows] @ shrinkage.T
    return layout.healthy + deviations.reshape(evidence.measurements.shape)


class TrainingSet:
    """Standardized features of simulated measurements. A rule can be fitted to any subset of them."""

    def __init__(
        self,
        problem: DecisionProblem,
        context: DecisionContext,
        features: Sequence[str] | None,
        n_samples: int,
        seed: int,
    ) -> None:
        layout = context.layout
        self.context = context
        self.random_state = seed % 2**32
        if features is None:
            features = list_informative_features(layout)
        self.features = validate_feature_names(layout, features)
        self._columns = find_feature_columns(layout, self.features)
        self.check_sample_memory(n_samples)
        samples = draw_samples(
            problem, layout, n_samples, seed, TRAINING_START_ROW, features=False, modes=True
        )
        self.damaged = samples.damaged
        self.missed_cost = None
        if problem.missed_cost_varies:
            self.missed_cost = problem.compute_missed_cost(
                samples.scenario[self.damaged], samples.severity[self.damaged]
            )
        # The identity standardization gives the values from which the real one is estimated.
        self.center = np.zeros(len(self.features))
        self.scale = np.ones(len(self.features))
        values = self.compute_points(samples)
        healthy_values = values[~self.damaged]
        self.center = healthy_values.mean(axis=0)
        self.scale = 1 / healthy_values.std(axis=0)
        self.points = (values - self.center) * self.scale

    def check_sample_memory(self, n_samples: int) -> None:
        """Raise an error if this many measurements and the copies of their features exceed the memory."""
        layout = self.context.layout
        n_row_values = 8 + layout.healthy.size + 4 * (2 * layout.n_modes + 2)
        check_memory(
            f"the features of {n_samples:,} samples", 8 * n_samples * n_row_values, advice="lower n_samples="
        )

    def compute_points(self, samples: Samples) -> np.ndarray:
        """Return the standardized features `(n, n_features)` of any samples."""
        features = compute_observable_features(self.context.layout, samples.omega, samples.shapes)
        return standardize_columns(features, self._columns, self.center, self.scale)

    def fit_rule(self, method: str, columns: Sequence[int]) -> LearnedRule:
        """Fit a rule to the features at these indices of `features`."""
        points = self.points.take(columns, axis=1)
        return LearnedRule(
            method,
            self.context,
            features=[self.features[column] for column in columns],
            center=self.center.take(columns),
            scale=self.scale.take(columns),
            classifier_state=CLASSIFIERS[method].fit(points, self.damaged, self.random_state),
            missed_cost_state=self._fit_missed_cost(points),
        )

    def limit_false_alarms(self, rule: LearnedRule, problem: DecisionProblem, seed: int) -> LearnedRule:
        """Return `rule` with the least margin that keeps its false alarms as rare as the exact rule's.

        Model error leaves the likelihood ratio near the threshold over a wide region, where a classifier's
        small errors are false alarms. They are counted on a healthy structure that equals the model, and on
        one whose frequencies are lower by one standard deviation of the common error.
        """
        calibration = self.context.calibration
        if calibration is None or (not calibration.n_baseline_rows and problem.model_error == _EXACT_MODEL):
            return rule
        context = dataclasses.replace(self.context, calibration=None)
        noise = context.layout.replace_covariance(calibration.noise_covariance)
        frequency_error = 0.0 if calibration.n_baseline_rows else problem.model_error.common_frequency_cov
        samples = draw_samples(
            problem, noise, _N_VALIDATION_SAMPLES, seed, SEARCH_START_ROW, features=False, modes=True
        )
        healthy_omega = samples.omega[~samples.damaged]
        shapes = samples.shapes[~samples.damaged]
        exact_rule = fit_exact_rule(problem, context)
        margin = 0.0
        for error in sorted({0.0, frequency_error}):
            omega = (1 - error) * healthy_omega
            max_rate = max(exact_rule.decide(omega, shapes).mean(), _TOLERATED_FALSE_ALARM_RATE)
            features = compute_observable_features(context.layout, omega, shapes)
            scores = rule.score_points(standardize_columns(features, self._columns, self.center, self.scale))
            for candidate in _MARGINS[margin <= _MARGINS]:
                margin = float(candidate)
                if context.build_assessment(scores[0] - margin, scores[1]).alarm.mean() <= max_rate:
                    break
        return rule._from_parameters(rule.method, self.context, rule._get_parameters() | {"margin": margin})

    def _fit_missed_cost(self, points: np.ndarray) -> State | None:
        """Return the state of a regression forest for the cost of missed damage, if that cost varies."""
        if self.missed_cost is None:
            return None
        from sklearn.ensemble import RandomForestRegressor

        model = RandomForestRegressor(
            32, min_samples_leaf=20, max_samples=0.5, random_state=self.random_state
        )
        return forest.grow_forest(model, points[self.damaged], self.missed_cost)._get_state()
