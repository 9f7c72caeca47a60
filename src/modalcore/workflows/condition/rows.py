"""Feature rows with their labels."""

import fnmatch
import re
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath
from typing import Any, Self

import numpy as np

from modalcore.condition import FeatureRecipe
from modalcore.condition.inputs import group_rows
from modalcore.errors import InputError

Columns = dict[str, np.ndarray]
_ROW_ARRAYS = ("values", "environment", "record", "channel", "channel_count", "window", "time", "state")


def match_record_names(names: list[str], pattern: str) -> np.ndarray:
    """Return a mask of the records whose path or file name matches a wildcard, ignoring case."""
    match = re.compile(fnmatch.translate(pattern), re.IGNORECASE).match
    return np.array([bool(match(name) or match(PurePosixPath(name).name)) for name in names], bool)


@dataclass(frozen=True, eq=False, kw_only=True)
class FeatureRows:
    """Feature rows and their labels, in order of time or else of record name."""

    feature_names: list[str]
    values: np.ndarray
    environment_names: list[str]
    environment: np.ndarray
    record: np.ndarray
    channel: np.ndarray
    channel_count: np.ndarray
    """The number of channels behind each row of identified frequencies, and 1 for other rows."""
    window: np.ndarray
    time: np.ndarray
    """NaT where it is unknown."""
    state: np.ndarray
    recipe: FeatureRecipe | None = None
    left_out: list[tuple[str, str]] = field(default_factory=list)
    """Each excluded file, channel or row, with the reason."""

    def __len__(self) -> int:
        return len(self.values)

    @property
    def times_or_none(self) -> np.ndarray | None:
        """The times, if every row has one."""
        return None if np.isnat(self.time).any() else self.time

    @property
    def environment_or_none(self) -> np.ndarray | None:
        """The environment, if it has any variable."""
        return self.environment if self.environment_names else None

    def take(self, rows: np.ndarray) -> Self:
        """Return the rows that a mask or an index array selects."""
        arrays: dict[str, Any] = {name: getattr(self, name)[rows] for name in _ROW_ARRAYS}
        return replace(self, **arrays)

    def concatenate(self, other: Self) -> Self:
        """Return these rows followed by those of `other`."""
        arrays: dict[str, Any] = {
            name: np.concatenate([getattr(self, name), getattr(other, name)]) for name in _ROW_ARRAYS
        }
        return replace(self, **arrays, left_out=self.left_out + other.left_out)

    def sort_by_time(self) -> Self:
        """Return the rows in time order, if every row has a time."""
        return self if self.times_or_none is None else self.take(np.argsort(self.time, kind="stable"))

    def drop(self, is_dropped: np.ndarray, descriptions: np.ndarray, reason: str) -> Self:
        """Remove rows, and add their distinct `descriptions` to `left_out`."""
        left_out = [(item, reason) for item in dict.fromkeys(descriptions[is_dropped].tolist())]
        return replace(self.take(~is_dropped), left_out=self.left_out + left_out)

    def drop_channels(self, is_dropped: np.ndarray, reason: str) -> Self:
        """Remove rows, and add their channels to `left_out`."""
        return self.drop(is_dropped, np.char.add("channel ", self.channel), reason)

    def drop_empty(self) -> Self:
        """Remove the rows that have no feature. Infinite values become NaN."""
        is_present = np.isfinite(self.values)
        if not is_present.any():
            raise InputError("no row has a value among the selected features")
        rows = replace(
            self,
            values=np.where(is_present, self.values, np.nan),
            environment=np.where(np.isfinite(self.environment), self.environment, np.nan),
        )
        return rows.drop(
            ~is_present.any(axis=1),
            self.record,
            "no mode was identified" if self.recipe else "it has no value of any feature",
        )

    def group_by_record(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each record's first row and each row's record index. Two states may share a record name."""
        return group_rows(self.state, self.record)

    def match_records(self, pattern: str) -> np.ndarray:
        """Return a mask of the rows whose record matches a wildcard."""
        names, indices = np.unique(self.record, return_inverse=True)
        return match_record_names(names.tolist(), pattern)[indices]

    def tabulate_labels(self) -> Columns:
        """Return the columns that identify each row in a table of results."""
        columns = {"record": self.record}
        if self.times_or_none is not None:
            columns["time"] = self.time.astype("M8[s]")
        if self.state[0]:
            columns["state"] = self.state
        return columns

    def tabulate_left_out(self) -> Columns:
        """Return `left_out` as the columns of left_out.csv."""
        items, reasons = np.array(self.left_out, str).reshape(-1, 2).T
        return {"what": items, "why": reasons}
