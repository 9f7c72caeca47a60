"""Training and test splits that keep related rows on one side."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from modalcore.condition.inputs import encode_categories
from modalcore.errors import InputError

FOLD_COUNT = 4
MIN_GROUPS = 4
"""A placebo needs two halves of a state, each with a group to train on and one to hold out."""
SplitUnit = Literal["day", "record", "stretch", "row"]


@dataclass(frozen=True, eq=False)
class Grouping:
    """The rows' groups and their order in time."""

    unit: SplitUnit
    """What a split keeps whole. A "stretch" is a contiguous range of rows."""
    time_rank: np.ndarray
    """Each row's rank in time."""
    group: np.ndarray
    """The index of each row's day or record. Without either, the row's own index."""

    @classmethod
    def from_labels(
        cls, is_second: np.ndarray, groups: ArrayLike | None, times: ArrayLike | None, is_usable: np.ndarray
    ) -> Self:
        """Group the usable rows by day if each state spans enough days, else by record, else by stretch."""
        row_count = len(is_usable)
        unit: SplitUnit = "stretch"
        time_rank = group = np.arange(row_count)
        if groups is not None:
            unit = "record"
            _, group = encode_categories("groups", groups, row_count)
        if times is not None:
            distinct_times, time_indices = encode_categories("times", validate_times(times), row_count)
            time_rank = np.argsort(np.argsort(time_indices, kind="stable"))
            group_starts = np.full(row_count, len(distinct_times))
            np.minimum.at(group_starts, group, time_indices)  # a record that runs past midnight stays whole
            _, day_of_time = np.unique(distinct_times.astype("datetime64[D]"), return_inverse=True)
            day = day_of_time[group_starts[group]]
            day_counts = [len(np.unique(day[is_usable & (is_second == state)])) for state in (0, 1)]
            if min(day_counts) >= MIN_GROUPS:
                unit = "day"
                group = day
        return cls(unit, time_rank, group).take(is_usable)

    def take(self, rows: np.ndarray | slice) -> Self:
        """Return the grouping of the selected rows."""
        return replace(self, time_rank=self.time_rank[rows], group=self.group[rows])

    def is_in_later_half(self, rows: np.ndarray) -> np.ndarray:
        """Return whether each selected row is in the later half of the selected groups."""
        groups = self.group[rows]
        chronological_groups = groups[np.argsort(self.time_rank[rows])]
        first_rows = np.sort(np.unique(chronological_groups, return_index=True)[1])
        return np.isin(groups, chronological_groups[first_rows[len(first_rows) // 2 :]])

    def assign_clusters(self, rows: np.ndarray) -> np.ndarray:
        """Label the selected rows by independent observation: their groups, or sqrt(n) stretches of time."""
        if self.unit in ("day", "record"):
            return np.unique(self.group[rows], return_inverse=True)[1]
        ranks = np.argsort(np.argsort(self.time_rank[rows]))
        return ranks * math.isqrt(len(ranks)) // len(ranks)

    def can_split(self, is_second: np.ndarray) -> bool:
        """Return whether each state can be both trained on and held out."""
        first_count, second_count, shared_count = map(len, self._stratify_groups(is_second))
        return shared_count > 1 or min(first_count, second_count) > 1

    def iter_test_masks(self, is_second: np.ndarray, rng: np.random.Generator) -> Iterator[np.ndarray]:
        """Yield masks of a quarter of each state, without end. Each set of four holds out every row once."""
        strata = [groups for groups in self._stratify_groups(is_second) if len(groups) > 1]
        if self.unit == "stretch":
            rank_of_group = np.zeros(self.group.max() + 1, int)
            rank_of_group[self.group] = self.time_rank
            strata = [groups[np.argsort(rank_of_group[groups])] for groups in strata]
        while True:
            folds_by_stratum = []
            for groups in strata:
                if self.unit == "stretch":
                    order = np.roll(groups, rng.integers(len(groups)))
                else:
                    order = rng.permutation(groups)
                folds_by_stratum.append(np.array_split(order, min(FOLD_COUNT, len(order))))
            for fold in range(FOLD_COUNT):
                test_groups = np.concatenate([folds[fold % len(folds)] for folds in folds_by_stratum])
                yield np.isin(self.group, test_groups)

    def _stratify_groups(self, is_second: np.ndarray) -> list[np.ndarray]:
        """Return the groups that hold only the first state, only the second, and both."""
        first = np.unique(self.group[~is_second])
        second = np.unique(self.group[is_second])
        return [np.setdiff1d(first, second), np.setdiff1d(second, first), np.intersect1d(first, second)]


def validate_times(times: ArrayLike) -> np.ndarray:
    """Return `times` as datetime64 in microseconds."""
    values = np.asarray(times)
    try:
        if values.dtype.kind in "biuf":
            raise ValueError("plain numbers have no unit")
        return values.astype("datetime64[us]")
    except (TypeError, ValueError) as error:
        raise InputError(f"times must be dates and times, such as numpy.datetime64: {error}") from None
