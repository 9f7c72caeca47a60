"""The test of whether two states differ by more than the structure's ordinary variation."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from modalcore._core.threads import Progress
from modalcore._core.validation import check_memory, validate_int, validate_option
from modalcore.condition.baselines import (
    KMeansBaseline,
    PrincipalComponents,
    fisher_ratio,
    kmeans_baseline,
    principal_components,
)
from modalcore.condition.channels import find_channel_indices, list_channels
from modalcore.condition.classifier import StateClassifier, average_by_record, train_classifier
from modalcore.condition.cleaning import resample_missing
from modalcore.condition.features import FeatureRecipe
from modalcore.condition.forest_study import ForestStudy, run_forest_study
from modalcore.condition.inputs import (
    check_not_infinite,
    encode_categories,
    encode_states,
    find_rows_with_features,
    validate_matrix,
)
from modalcore.condition.moments import compute_centre_and_scale, standardize_features
from modalcore.condition.schema import FeatureSchema
from modalcore.condition.shifts import FeatureShifts, estimate_shifts
from modalcore.condition.splits import FOLD_COUNT, MIN_GROUPS, Grouping, validate_times
from modalcore.condition.verdict import ComparisonContext, Outcome, Placebo, decide_outcome
from modalcore.errors import InputError

# A placebo needs only its mean, so it stops once its splits have tested about this many rows.
_PLACEBO_TEST_ROWS = 10_000
_MAX_PLACEBO_ROUNDS = 5


@dataclass(frozen=True, eq=False)
class StateComparison:
    """The result of `compare_states`. Arrays with a value for each row skip the rows in `left_out`.

    Attributes
    ----------
    verdict : str
        The conclusion, the features that changed and by how much, and the forests' accuracy.
    outcome : {"changed", "ordinary", "undetected", "inconclusive"}
        "ordinary" means that the states differ, but no more than one state does over time.
        "inconclusive" means that there is too little data, or that season and state cannot be told apart.
    shifts : FeatureShifts
        Each feature's shift, its standard error and its ordinary variation.
    states : tuple
        The labels of the first and the second state.
    forest : ForestStudy
        The held-out results between the states.
    record_accuracy : float or None
        The fraction of `groups` that are correct once their held-out rows are averaged.
    placebos : tuple of Placebo
        One for each state that has enough groups.
    fisher_ratios : ndarray, shape (n_features,)
        Each feature's Fisher ratio.
    pca : PrincipalComponents
        The principal components of `features`.
    kmeans : KMeansBaseline
        The unsupervised baseline.
    classifier : StateClassifier
        A forest trained on every row, for new records.
    features : ndarray, shape (n_rows, n_features)
        The rows that were used, with NaN for missing values.
    left_out : ndarray of int
        The indices of the input rows that had no finite value.
    """

    verdict: str
    outcome: Outcome
    shifts: FeatureShifts
    states: tuple[Any, Any]
    forest: ForestStudy
    record_accuracy: float | None
    placebos: tuple[Placebo, ...]
    fisher_ratios: np.ndarray
    pca: PrincipalComponents
    kmeans: KMeansBaseline
    classifier: StateClassifier
    features: np.ndarray
    left_out: np.ndarray

    @property
    def median_accuracy(self) -> float:
        """The median held-out accuracy of the splits, from 0 to 1."""
        return self.forest.median_accuracy

    @property
    def placebo_accuracy(self) -> float | None:
        """The higher of the two states' balanced placebo accuracies, or None without a placebo."""
        return max((placebo.accuracy.value for placebo in self.placebos), default=None)

    def __repr__(self) -> str:
        return f"StateComparison(median_accuracy={self.median_accuracy:.4f}, verdict={self.verdict!r})"


def compare_states(
    features: ArrayLike,
    labels: ArrayLike,
    *,
    environment: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    times: ArrayLike | None = None,
    states: tuple[Any, Any] | None = None,
    seed: int = 0,
    n_splits: int = 100,
    n_trees: int = 30,
    protocol: Literal["grouped", "paper"] = "grouped",
    placebo: bool = True,
    recipe: FeatureRecipe | None = None,
    channels: ArrayLike | None = None,
    feature_names: Sequence[str] | None = None,
    progress: Progress | None = None,
) -> StateComparison:
    """Test whether two states differ by more than the structure's ordinary variation.

    Parameters
    ----------
    features : array_like or table, shape (n_rows, n_features)
        Rows in time order, unless `times` is given. NaN marks a missing value, and rows with no value are
        left out with a warning. The classifier learns the column names of a DataFrame or Arrow table.
    labels : array_like, shape (n_rows,)
        Each row's state, as any two values.
    environment : array_like or table, shape (n_rows,) or (n_rows, n_variables), optional
        Variables, such as temperature, that drive ordinary variation. Their effect is learned on the first
        state, and the states are compared where their ranges overlap. NaN marks a missing value.
    groups : array_like, shape (n_rows,), optional
        Each row's record, which a split keeps on one side. Without it, a split holds out one contiguous
        range of each state.
    times : array_like of datetime64, shape (n_rows,), optional
        Each row's date and time. If each state spans four days or more, whole days are held out.
    states : tuple, optional
        The two labels in order. By default numbers are sorted, and text is in order of appearance.
    seed : int, default 0
        The seed of the splits and forests.
    n_splits : int, default 100
        The number of 75/25 splits, at least 4.
    n_trees : int, default 30
        The number of trees in each forest.
    protocol : {"grouped", "paper"}, default "grouped"
        "paper" splits rows at random. It is optimistic, since related rows fall on both sides.
    placebo : bool, default True
        Whether to also compare the early and late halves of each state. The outcome "changed" needs it.
    recipe : FeatureRecipe, optional
        The recipe that made the features, so that the classifier can score signals.
    channels : array_like of str, shape (n_rows,), optional
        Each row's channel, so that the classifier leaves other channels of new records out.
    feature_names : sequence of str, optional
        The names of an array's columns, or the columns to take from a table.
    progress : callable, optional
        Called with ``(done, total)``.

    Returns
    -------
    StateComparison
        The verdict, its evidence and a classifier.

    Raises
    ------
    InputError
        If shapes do not match, or there are not two states with two groups each.

    References
    ----------
    Presno Vélez, Fernández Muñiz and Fernández Martínez, "Enhancing structural health monitoring with
    machine learning for accurate prediction of retrofitting effects".

    Examples
    --------
    >>> labels = np.repeat(["before", "after"], 60)
    >>> features = np.random.default_rng(0).normal(size=(120, 2))
    >>> features[60:, 0] += 10
    >>> result = mc.compare_states(features, labels, n_splits=4, n_trees=8)
    >>> result.outcome, result.median_accuracy
    ('changed', 1.0)
    """
    schema = FeatureSchema.infer(features, feature_names, recipe)
    input_rows = schema.read(features, channels)
    row_count, feature_count = input_rows.values.shape
    states, is_second = encode_states(labels, row_count, states)
    n_splits = validate_int("n_splits", n_splits, minimum=FOLD_COUNT)
    n_trees = validate_int("n_trees", n_trees, maximum=100_000)
    check_memory(f"{n_splits:,} splits", n_splits * (3 * row_count + 1000), advice="use fewer splits")
    rng = np.random.default_rng(validate_int("seed", seed, minimum=0))
    variables = np.empty((row_count, 0))
    if environment is not None:
        variables = validate_matrix("environment", environment, row_count)
        check_not_infinite(environment=variables)
        if np.isnan(variables).any(axis=1).all():
            raise InputError("environment must have a row without NaN, got none")
    is_usable = find_rows_with_features(input_rows.values)
    grouping = Grouping.from_labels(is_second, groups, times, is_usable)
    if validate_option("protocol", protocol, ("grouped", "paper")) == "paper":
        grouping = Grouping("row", grouping.time_rank, np.arange(is_usable.sum()))
    rows = input_rows.take(is_usable)
    is_second = is_second[is_usable]
    _check_group_counts(states, is_second, grouping)

    rows.values[np.isinf(rows.values)] = np.nan
    # The studies fill gaps from both states alike, so that a filled value says nothing about its label.
    filled = resample_missing(rows.values, rng, np.zeros(feature_count))
    centre, scale = compute_centre_and_scale(filled)
    standardized = standardize_features(filled, centre, scale)
    placebo_split_counts = _count_placebo_splits(is_second, grouping, n_splits) if placebo else {}
    total_split_count = n_splits + sum(placebo_split_counts.values())

    def run_study(
        selection: np.ndarray | slice,
        targets: np.ndarray,
        split_count: int,
        completed_count: int,
        *,
        with_importances: bool = False,
    ) -> ForestStudy:
        return run_forest_study(
            standardized[selection],
            targets,
            grouping.take(selection),
            n_splits=split_count,
            n_trees=n_trees,
            with_importances=with_importances,
            rng=rng,
            progress=progress and (lambda done, _: progress(completed_count + done, total_split_count)),
        )

    schema = replace(schema, count=feature_count, channels=tuple(list_channels(rows.channels)))
    classifier = train_classifier(
        rows.values, is_second, states, centre, scale, schema, n_trees=n_trees, rng=rng
    )
    study = run_study(slice(None), is_second, n_splits, 0, with_importances=True)
    completed_count = n_splits
    placebos = []
    for state, split_count in placebo_split_counts.items():
        is_in_state = is_second == state
        is_late = grouping.is_in_later_half(is_in_state)
        placebo_study = run_study(is_in_state, is_late, split_count, completed_count)
        placebos.append(Placebo(states[state], placebo_study, placebo_study.balanced_accuracy()))
        completed_count += split_count
    records = (
        grouping.group if groups is None else encode_categories("groups", groups, row_count)[1][is_usable]
    )
    shifts = estimate_shifts(
        rows.values.astype(np.float64, copy=False),
        is_second,
        variables[is_usable],
        find_channel_indices(rows.channels, schema.channels)
        if rows.channels is not None and schema.channels
        else None,
        replace(grouping, group=np.arange(len(records)) if groups is None else records),
        is_spectrum=schema.recipe is not None and schema.recipe.kind != "modes",
    )
    context = ComparisonContext(schema.describe_features(), environment is not None)
    if times is not None:
        days = validate_times(times)[is_usable].astype(np.int64) / 86_400e6
        separation_days = abs(np.median(days[is_second]) - np.median(days[~is_second]))
        context = replace(context, first_span_days=np.ptp(days[~is_second]), separation_days=separation_days)
    outcome, verdict = decide_outcome(study, tuple(placebos) if placebo else None, shifts, context)
    if protocol == "paper":
        verdict += " These figures are optimistic: rows were split at random."
    return StateComparison(
        verdict=verdict,
        outcome=outcome,
        shifts=shifts,
        states=states,
        forest=study,
        record_accuracy=None if groups is None else _compute_record_accuracy(study, groups, is_usable),
        placebos=tuple(placebos),
        fisher_ratios=fisher_ratio(filled, is_second),
        pca=principal_components(filled),
        kmeans=kmeans_baseline(filled, is_second, seed=seed),
        classifier=classifier,
        features=rows.values,
        left_out=np.flatnonzero(~is_usable),
    )


def _check_group_counts(states: tuple[Any, Any], is_second: np.ndarray, grouping: Grouping) -> None:
    if not grouping.can_split(is_second):
        counts = [len(np.unique(grouping.group[is_second == state])) for state in (0, 1)]
        unit = "groups" if grouping.unit == "record" else "complete rows"
        raise InputError(
            f"each state needs at least two {unit}, one to train on and one to hold out: "
            f"{states[0]!r} has {counts[0]} and {states[1]!r} has {counts[1]}"
        )


def _count_placebo_splits(is_second: np.ndarray, grouping: Grouping, n_splits: int) -> dict[int, int]:
    """Return the number of placebo splits of each state that has enough groups."""
    split_counts = {}
    for state in (0, 1):
        groups = grouping.group[is_second == state]
        if len(np.unique(groups)) >= MIN_GROUPS:
            round_count = min(_PLACEBO_TEST_ROWS // len(groups), _MAX_PLACEBO_ROUNDS, n_splits // FOLD_COUNT)
            split_counts[state] = FOLD_COUNT * max(round_count, 1)
    return split_counts


def _compute_record_accuracy(study: ForestStudy, groups: ArrayLike, is_usable: np.ndarray) -> float:
    _, record_indices = encode_categories("groups", groups, len(is_usable))
    record_and_state = 2 * record_indices[is_usable] + study.is_second
    scores = average_by_record(study.probability, record_and_state)
    is_correct = (scores.probability > 0.5) == scores.records % 2
    return float(np.mean(is_correct[scores.n_rows > 0]))
