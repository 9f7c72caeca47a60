"""Detection of change from healthy training data alone."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from modalcore._core.blas import limit_blas_threads
from modalcore._core.immutable import Immutable, make_read_only
from modalcore._core.names import format_names
from modalcore._core.storage import State, Storable
from modalcore._core.threads import Progress
from modalcore._core.validation import check_memory, copy_float_array, validate_float, validate_int
from modalcore.condition.calibration import calibrate_mixture
from modalcore.condition.cleaning import find_spikes, impute_missing
from modalcore.condition.features import FeatureRecipe
from modalcore.condition.inputs import (
    check_not_infinite,
    find_rows_with_features,
    get_input_names,
    validate_matrix,
    validate_names,
)
from modalcore.condition.mixture import Mixture
from modalcore.condition.observations import (
    compute_channel_means,
    compute_observations,
    estimate_channel_covariance,
)
from modalcore.condition.schema import FeatureSchema, LabelledFeatures
from modalcore.errors import InputError

MIN_OBSERVATIONS = 30
# An environment counts as outside the training data only beyond these margins.
_RANGE_MARGIN = 0.05  # a fraction of the training range
_ENVIRONMENT_SCORE_MARGIN = 3.0  # in negative log-likelihood


@dataclass(frozen=True, eq=False, repr=False)
class Assessment:
    """The result of `NoveltyDetector.assess`, with one entry for each observation.

    Attributes
    ----------
    scores : ndarray, shape (n_observations,)
        The negative log-likelihood of the features given the environment, under the healthy model.
        An observation that lacks values has the score of an equally unusual complete one, or NaN if it
        has no feature.
    novel : ndarray of bool, shape (n_observations,)
        Whether the score exceeds `threshold`.
    outside_environment : ndarray of bool, shape (n_observations,)
        Whether the environment is outside the training data. The false-alarm rate does not hold there.
    threshold : float
        The detector's threshold.
    false_alarm_rate : float
        The rate for which the threshold was set.
    first_rows : ndarray of int, shape (n_observations,), or None
        The index of each observation's first input row, for looking up its record, window or time.
        None if the detector has no channels, so that each row is an observation.
    n_features : ndarray of int, shape (n_observations,)
        The number of features that each score is based on.
    """

    scores: np.ndarray
    novel: np.ndarray
    outside_environment: np.ndarray
    threshold: float
    false_alarm_rate: float
    first_rows: np.ndarray | None = None
    n_features: np.ndarray | None = None

    def answer(self, rows: np.ndarray | slice = slice(None)) -> str:
        """State how many observations are novel, beside the expected rate of false alarms.

        Parameters
        ----------
        rows : ndarray or slice, optional
            The observations to count. By default, all.

        Returns
        -------
        str
            One or two sentences.
        """
        is_scored = ~np.isnan(self.scores[rows])
        if not len(is_scored):
            return (
                f"The detector is fitted on {len(self.scores):,} healthy observations; there are no new ones."
            )
        if not is_scored.any():
            return "No new observation has a feature to score."
        is_novel = self.novel[rows][is_scored]
        is_outside = self.outside_environment[rows][is_scored]
        text = (
            f"{is_novel.sum():,} of {len(is_novel):,} new observations ({is_novel.mean():.1%}) are unlike "
            "the healthy ones; false alarms alone should flag about "
            f"{100 * self.false_alarm_rate:.3g}% or fewer."
        )
        if is_outside.any():
            text += (
                f" For {is_outside.sum():,}, including {(is_novel & is_outside).sum():,} of those flagged, "
                "the environment is outside that of the healthy period, so that rate does not hold."
            )
        if not is_scored.all():
            text += f" Another {(~is_scored).sum():,} have no feature to score."
        return text

    def __repr__(self) -> str:
        return (
            f"Assessment({self.novel.sum():,} of {len(self.novel):,} novel, threshold={self.threshold:.4g})"
        )


class NoveltyDetector(Immutable, Storable):
    """Flag observations that are unlike the healthy ones, given temperature or other variables.

    The model is a Gaussian mixture conditioned on the environment. Its size and its threshold are set on
    held-out blocks of time, so that new healthy data raises alarms at no more than `false_alarm_rate`.
    It is widened along the directions in which the features drift slowly, since a short baseline shows
    only a part of their range. NaN marks a missing value, such as a mode that was not identified.

    An observation is a row of features. If the detector is fitted with channel labels, it is a record or
    window: the mean of its channels' rows, each less that channel's healthy mean.

    Only `fit` changes a detector. Assigning to an attribute raises AttributeError.

    Parameters
    ----------
    false_alarm_rate : float, default 0.01
        The fraction of healthy observations that may be flagged, above 0 and at most 0.5.
    seed : int, default 0
        The seed of the mixture's initialisation.

    Attributes
    ----------
    threshold : float
        The score above which an observation is novel.
    environment_names : list of str or None
        The names of the environment variables, if they are known.
    environment_range : ndarray, shape (2, n_variables)
        The minimum and maximum of each variable in training.
    used_features : ndarray of bool, shape (n_features,)
        False for a feature that is ignored, since it had fewer than 30 healthy values.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> temperature = rng.uniform(0, 20, 100)
    >>> frequency = 4 - 0.01 * temperature + rng.normal(0, 0.002, 100)
    >>> detector = mc.NoveltyDetector().fit(frequency, temperature)
    >>> detector.predict([3.85, 3.85], [15, 5]).tolist()
    [False, True]
    """

    kind = "novelty_detector"
    false_alarm_rate: float
    seed: int
    threshold: float
    environment_names: list[str] | None
    environment_range: np.ndarray
    used_features: np.ndarray
    _ignores_features: bool
    _max_environment_score: float
    _channel_means: np.ndarray
    _channel_covariance: np.ndarray

    def __init__(self, false_alarm_rate: float = 0.01, *, seed: int = 0) -> None:
        self._set_attributes(
            false_alarm_rate=validate_float("false_alarm_rate", false_alarm_rate, above=0, maximum=0.5),
            seed=validate_int("seed", seed, minimum=0),
        )
        self._mixture: Mixture | None = None
        self._schema = FeatureSchema(None, None, None)
        self._channel_means = np.empty((0, 0))

    def __repr__(self) -> str:
        return f"NoveltyDetector(false_alarm_rate={self.false_alarm_rate:g}, seed={self.seed})"

    @property
    def feature_names(self) -> list[str] | None:
        """The names of the features, if they are known."""
        return self._schema.names

    @property
    def recipe(self) -> FeatureRecipe | None:
        """The recipe that turns signals into the features, if it is known."""
        return self._schema.recipe

    @property
    def channels(self) -> tuple[str, ...]:
        """The channels that the detector was trained on. Empty if it was fitted without channel labels."""
        return tuple(self._schema.channels)

    @property
    def channel_means(self) -> Mapping[str, np.ndarray]:
        """The healthy mean of each channel's features, shape (n_features,), by channel."""
        return MappingProxyType(dict(zip(self.channels, make_read_only(self._channel_means), strict=True)))

    @property
    def n_components(self) -> int:
        """The number of mixture components, as chosen on the held-out blocks."""
        return len(self._require_mixture().whitening)

    def fit(
        self,
        features: Any,
        environment: ArrayLike | None = None,
        *,
        channels: ArrayLike | None = None,
        records: ArrayLike | None = None,
        windows: ArrayLike | None = None,
        recipe: FeatureRecipe | None = None,
        feature_names: Sequence[str] | None = None,
        environment_names: Sequence[str] | None = None,
        progress: Progress | None = None,
    ) -> Self:
        """Learn the healthy state.

        Rows may lack some features. Rows without any, or without their environment, are left out with a
        warning. An isolated value that is ten standard deviations from its neighbours in time counts as
        missing. BLAS is limited to one thread meanwhile.

        Parameters
        ----------
        features : array_like or table, shape (n_rows, n_features)
            Healthy rows in time order. The column names of a DataFrame or Arrow table are learned.
            The result of `modalcore.database.read_features` also supplies the recipe and the labels.
        environment : array_like or table, shape (n_rows,) or (n_rows, n_variables), optional
            Variables that drive ordinary variation. Column names, or a Series' name, are learned.
        channels, records, windows : array_like, shape (n_rows,), optional
            Each row's labels. With `channels`, the rows of a record and window form one observation.
        recipe : FeatureRecipe, optional
            The recipe that made the features, so that the detector can assess a `Records`.
        feature_names, environment_names : sequence of str, optional
            The names of an array's columns, or the columns to take from a table.
        progress : callable, optional
            Called with ``(done, total)``.

        Returns
        -------
        NoveltyDetector
            This detector.

        Raises
        ------
        InputError
            If there are fewer than 30 observations, or shapes or names do not match.
        """
        schema = FeatureSchema.infer(features, feature_names, recipe)
        rows = schema.read(features, channels, records, windows)
        variable_names = validate_names("environment_names", environment_names) or None
        variable_names = variable_names or get_input_names(environment)
        if environment is None and variable_names:
            environment = rows.table
            if environment is None:
                raise InputError("environment_names needs an environment, or a table of features with it")
        variables = np.empty((len(rows.values), 0))
        if environment is not None:
            variable_count = len(variable_names) if variable_names else None
            variables = validate_matrix(
                "environment", environment, len(rows.values), variable_count, variable_names
            )
        is_usable = find_rows_with_features(rows.values, environment=variables)
        rows = rows.take(is_usable)
        rows.values[np.isinf(rows.values)] = np.nan
        variables = variables[is_usable]

        channel_names, channel_means = compute_channel_means(rows)
        schema = replace(schema, count=rows.values.shape[1], channels=tuple(channel_names))
        observations = rows.values
        if channel_names:
            observations, first_rows, _ = compute_observations(rows, schema, channel_means)
            variables = variables[first_rows]
        if len(observations) < MIN_OBSERVATIONS:
            raise InputError(
                f"training needs at least {MIN_OBSERVATIONS} healthy observations, got {len(observations)}"
            )
        check_memory("the covariances", 64 * observations.shape[1] ** 2, advice="use fewer features")
        used_features = _select_features(observations, schema.names)
        observations = np.ascontiguousarray(observations[:, used_features], np.float64)
        channel_covariance = np.zeros((1, 1))
        if channel_names:
            channel_covariance = estimate_channel_covariance(rows, schema, channel_means)
            channel_covariance = channel_covariance[np.ix_(used_features, used_features)]
        observations[find_spikes(observations)] = np.nan
        with limit_blas_threads():
            observations = impute_missing(variables, observations, self.seed)
            mixture, threshold = calibrate_mixture(
                variables, observations, self.false_alarm_rate, self.seed, progress
            )
        environment_scores, _ = mixture.compute_negative_log_likelihood(variables, observations)
        self._set_attributes(
            threshold=threshold,
            environment_names=variable_names,
            environment_range=np.array([variables.min(axis=0), variables.max(axis=0)], dtype=np.float64),
            used_features=used_features,
            _ignores_features=not used_features.all(),
            _max_environment_score=float(environment_scores.max()),
            _channel_means=channel_means,
            _channel_covariance=channel_covariance,
            _schema=schema,
            _mixture=mixture,
        )
        return self

    def assess(
        self,
        features: Any,
        environment: ArrayLike | None = None,
        *,
        channels: ArrayLike | None = None,
        records: ArrayLike | None = None,
        windows: ArrayLike | None = None,
        n_channels: ArrayLike | None = None,
    ) -> Assessment:
        """Score each observation, and check its environment against the training data.

        Parameters
        ----------
        features : array_like, table, Records, RecordFeatures or StoredFeatures
            Rows of shape (n_rows, n_features), with NaN for missing values, or a record to extract them
            from. Named columns are matched by name. A table's columns ``channel``, ``record`` and
            ``window`` label its rows. For a detector with `channels`, an array without labels must be one
            whole record, with one row for each channel in any order.
        environment : array_like or table, optional
            One entry for each row or for each observation, or one for a single record. By default it is
            taken by name from the table or the `Records`. Where it is NaN, every trained environment is
            allowed for.
        channels, records, windows : array_like, shape (n_rows,), optional
            Each row's labels. Channels that the detector was not trained on are left out, with a warning.
        n_channels : array_like, shape (n_rows,), optional
            For a recipe of modes, the number of usable channels behind each row. By default it comes from
            the record or from a table's column ``n_channels``; a bare array counts as having all.

        Returns
        -------
        Assessment
            One entry for each observation, in order of first appearance.

        Raises
        ------
        InputError
            If the detector is not fitted, a value is infinite, shapes or names do not match, or the
            rows' channels cannot be identified.
        """
        mixture = self._require_mixture()
        rows = self._schema.read(features, channels, records, windows)
        observations = rows.values
        first_rows = None
        channel_counts: Any = None
        if self._schema.channels:
            check_not_infinite(features=rows.values)
            observations, first_rows, channel_counts = compute_observations(
                rows, self._schema, self._channel_means
            )
        elif self.recipe is not None and self.recipe.dropout_stds:
            channel_counts = rows.channel_counts if n_channels is None else n_channels
            if channel_counts is not None:
                channel_counts = validate_matrix("n_channels", channel_counts, len(observations), 1)[:, 0]
        if self._ignores_features:
            observations = np.ascontiguousarray(observations[:, self.used_features])
        variables = self._read_environment(environment, rows, first_rows)
        environment_scores, scores = mixture.compute_negative_log_likelihood(variables, observations)
        feature_counts = np.full(len(scores), observations.shape[1], np.int32)
        is_finite = np.isfinite(scores).all()
        if not is_finite:
            check_not_infinite(features=observations, environment=variables)
            scores[np.isnan(scores)] = np.inf  # finite values whose squares overflow
            feature_counts -= np.isnan(observations).sum(axis=1)
        if not is_finite or channel_counts is not None:
            self._rescore_incomplete(
                scores, np.hstack([variables, observations], dtype=float), channel_counts
            )
        lowest, highest = self.environment_range
        margin = _RANGE_MARGIN * (highest - lowest)
        is_outside = ((variables < lowest - margin) | (variables > highest + margin)).any(axis=1)
        is_outside |= environment_scores > self._max_environment_score + _ENVIRONMENT_SCORE_MARGIN
        is_novel = scores > self.threshold
        return Assessment(
            scores, is_novel, is_outside, self.threshold, self.false_alarm_rate, first_rows, feature_counts
        )

    def predict(
        self,
        features: Any,
        environment: ArrayLike | None = None,
        *,
        channels: ArrayLike | None = None,
        records: ArrayLike | None = None,
        windows: ArrayLike | None = None,
    ) -> np.ndarray:
        """Flag the novel observations, with a warning if an environment is outside the training data.

        Parameters
        ----------
        features, environment, channels, records, windows
            As in `assess`.

        Returns
        -------
        ndarray of bool, shape (n_observations,)
            True for each novel observation.

        Raises
        ------
        InputError
            As in `assess`.
        """
        assessment = self.assess(features, environment, channels=channels, records=records, windows=windows)
        outside_count = np.count_nonzero(assessment.outside_environment)
        if outside_count:
            warnings.warn(
                f"the environment of {outside_count:,} of {len(assessment.novel):,} rows is outside the "
                "training data, so their alarms may be false; see assess().outside_environment",
                stacklevel=2,
            )
        return assessment.novel

    def _rescore_incomplete(
        self, scores: np.ndarray, rows: np.ndarray, channel_counts: np.ndarray | None
    ) -> None:
        """Overwrite the scores of the observations that lack values, or whose mean is of fewer channels."""
        noise_factors = np.zeros(len(rows))
        covariance = self._channel_covariance
        if channel_counts is not None and covariance.any():
            noise_factors = np.maximum(1 / channel_counts - 1 / len(self.channels), 0)
        elif (
            channel_counts is not None and self.recipe is not None and (usual_count := self.recipe.n_channels)
        ):
            # The factor is 1 without one channel, and grows as the variance of a mean of the rest would.
            noise_factors = abs(usual_count / np.fmax(channel_counts, 1) - 1) * (usual_count - 1)
            covariance = np.diag(np.square(self.recipe.dropout_stds)[self.used_features])
        is_incomplete = np.isnan(rows).any(axis=1) | (noise_factors > 0)
        for factor in np.unique(noise_factors[is_incomplete]):
            is_selected = is_incomplete & (noise_factors == factor)
            with limit_blas_threads():
                scores[is_selected] = self._require_mixture().score_incomplete_rows(
                    rows[is_selected], self.environment_range.shape[1], factor * covariance
                )

    def _read_environment(
        self, environment: Any, rows: LabelledFeatures, first_rows: np.ndarray | None
    ) -> np.ndarray:
        """Return the environment of each observation, shape (n_observations, n_variables)."""
        row_count = len(rows.values)
        observation_count = row_count if first_rows is None else len(first_rows)
        variable_count = self.environment_range.shape[1]
        if variable_count == 0:
            if environment is not None:
                raise InputError("environment must be None, since the detector was fitted without one")
            return np.empty((observation_count, 0))
        if environment is None and self.environment_names:
            environment = rows.table
        if environment is None:
            raise InputError("environment must be given, since the detector was fitted with one")
        variables = validate_matrix("environment", environment, None, variable_count, self.environment_names)
        if len(variables) == observation_count:
            return variables
        if len(variables) == row_count:
            return variables[first_rows]
        is_one_record = rows.records is not None and (rows.records == rows.records[:1]).all()
        if len(variables) == 1 and is_one_record:
            return variables.repeat(observation_count, axis=0)
        raise InputError(
            f"environment must have shape ({row_count}, {variable_count}), got {variables.shape}"
        )

    def _require_mixture(self) -> Mixture:
        if self._mixture is None:
            raise InputError("the detector must be fitted first: call fit() on healthy rows")
        return self._mixture

    def _get_state(self) -> State:
        mixture_state = self._require_mixture().get_state()
        variable_count = self.environment_range.shape[1]
        return self._schema.get_state() | {
            "mixture": mixture_state,
            "false_alarm_rate": self.false_alarm_rate,
            "seed": self.seed,
            "threshold": self.threshold,
            "environment_range": self.environment_range,
            "ignored_features": np.flatnonzero(~self.used_features).tolist(),
            "strangest_environment": self._max_environment_score,
            "environment_names": validate_names("environment_names", self.environment_names, variable_count),
            "channel_means": list(self.channel_means.items()),
            "channel_covariance": self._channel_covariance if self._channel_covariance.any() else None,
        }

    @classmethod
    def _from_state(cls, state: State) -> Self:
        environment_range = copy_float_array("environment_range", state["environment_range"], (2, "n"))
        variable_count = environment_range.shape[1]
        column_count = len(state["mixture"]["centre"])
        used_count = validate_int("the number of features", column_count - variable_count)
        ignored_features = state.get("ignored_features", [])
        feature_count = used_count + len(ignored_features)
        used_features = ~np.isin(np.arange(feature_count), ignored_features)
        validate_int("the number of used features", int(used_features.sum()), maximum=used_count)
        channel_means = {
            str(channel): copy_float_array("channel_means", mean, (feature_count,))
            for channel, mean in state.get("channel_means", ())
        }
        channel_covariance = np.zeros((1, 1))
        if state.get("channel_covariance") is not None:
            channel_covariance = copy_float_array(
                "channel_covariance", state["channel_covariance"], (used_count, used_count)
            )
        detector = cls(state["false_alarm_rate"], seed=state["seed"])
        detector._set_attributes(
            threshold=validate_float("threshold", state["threshold"]),
            environment_names=validate_names("environment_names", state["environment_names"], variable_count),
            environment_range=environment_range,
            used_features=used_features,
            _ignores_features=not used_features.all(),
            _max_environment_score=validate_float("strangest_environment", state["strangest_environment"]),
            _channel_means=np.reshape(list(channel_means.values()), (-1, feature_count)),
            _channel_covariance=channel_covariance,
            _schema=FeatureSchema.from_state(state, feature_count, tuple(channel_means)),
            _mixture=Mixture.from_state(state["mixture"], column_count),
        )
        return detector


def _select_features(observations: np.ndarray, names: Sequence[str] | None) -> np.ndarray:
    """Return a mask of the features that have enough healthy values, with a warning about the others."""
    is_used = np.isfinite(observations).sum(axis=0) >= MIN_OBSERVATIONS
    if not is_used.any():
        raise InputError(f"training needs a feature with at least {MIN_OBSERVATIONS} healthy values")
    if not is_used.all():
        ignored = [
            names[index] if names else f"column {index}" for index in np.flatnonzero(~is_used).tolist()
        ]
        warnings.warn(
            f"features with under {MIN_OBSERVATIONS} healthy values are ignored: {format_names(ignored)}",
            stacklevel=3,
        )
    return is_used
