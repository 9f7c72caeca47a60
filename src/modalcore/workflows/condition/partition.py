"""The partition of feature rows into a first and a second state."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date

import numpy as np

from modalcore._core.names import format_names
from modalcore._core.validation import validate_int
from modalcore.condition.channels import normalize_labels
from modalcore.condition.inputs import group_rows
from modalcore.errors import InputError
from modalcore.io import Member
from modalcore.workflows.condition.rows import FeatureRows, match_record_names

DateLike = date | np.datetime64 | str
StateNames = tuple[str, str]


@dataclass(frozen=True)
class Partition:
    """The rule that divides one source into two states. With two sources, no option is set."""

    before: DateLike | None = None
    after: DateLike | None = None
    first: str | None = None
    second: str | None = None
    first_rows: int | None = None
    label: str | None = None

    @property
    def is_by_date(self) -> bool:
        """Whether dates divide the rows."""
        return self.before is not None or self.after is not None

    @property
    def rule_count(self) -> int:
        """The number of ways to divide the rows that are set."""
        return sum(map(bool, (self.is_by_date, self.first or self.second, self.first_rows, self.label)))

    def validate(self, sources: Sequence[str], *, is_table: bool) -> None:
        """Refuse options that cannot give two states, before any record is read."""
        if self.first_rows is not None:
            validate_int("first_rows", self.first_rows)
        if not sources or self.rule_count != 2 - len(sources):
            raise InputError(
                "give either two sources, or one source and one of these: before= or after=; "
                "first= or second=; first_rows=; label="
            )
        if len(set(map(os.path.abspath, sources))) < len(sources):
            raise InputError(f"the two sources must differ, got {sources[0]} twice")
        if (self.first_rows or self.label) and not is_table:
            raise InputError("first_rows= and label= divide a table of features, so they need columns=")
        if self.is_by_date:
            first_end, second_start = self._parse_dates()
            if second_start < first_end:
                raise InputError(
                    "before= ends the first state and after= starts the second: swap the two dates"
                )

    def select_first_members(self, members: list[Member]) -> list[Member] | None:
        """Return the first source's records of the first state, or None if only their dates can tell."""
        if self.is_by_date:
            return None
        names = [member.name for member in members]
        is_first = match_record_names(names, self.first or "*") & ~match_record_names(
            names, self.second or ""
        )
        return [member for member, keep in zip(members, is_first, strict=True) if keep]

    def assign_states(
        self, rows_by_source: Sequence[FeatureRows], sources: Sequence[str]
    ) -> tuple[FeatureRows, StateNames]:
        """Return the rows of both states, with `state` filled in, and the states' names."""
        rows = rows_by_source[0]
        if len(rows_by_source) == 1:
            states, masks = self._divide_rows(rows)
        else:
            rows = rows.concatenate(rows_by_source[1])
            states = (sources[0], sources[1])
            is_first = np.arange(len(rows)) < len(rows_by_source[0])
            masks = [is_first, ~is_first]
        for state, mask in zip(states, masks, strict=True):
            if not mask.any():
                raise InputError(f"no record is {state!r}; there are {self._describe_records(rows)}")
        is_in_both = masks[0] & masks[1]
        if is_in_both.any():
            raise InputError(f"{rows.record[is_in_both][0]} is both {states[0]!r} and {states[1]!r}")
        rows = replace(rows, state=np.where(masks[0], *states))
        # A labelled table keeps its row order. Otherwise the first state counts as the earlier.
        order = np.flatnonzero(masks[0] | masks[1]) if self.label else np.nonzero(masks)[1]
        rows = rows.take(order).drop_empty().sort_by_time()
        return _keep_shared_channels(rows, states), states

    def _describe_records(self, rows: FeatureRows) -> str:
        if self.is_by_date:
            return f"records from {rows.time.min().item()} to {rows.time.max().item()}"
        return format_names(dict.fromkeys(rows.record), 3)

    def _divide_rows(self, rows: FeatureRows) -> tuple[StateNames, list[np.ndarray]]:
        if self.label:
            return self._divide_by_label(rows)
        if self.first_rows:
            is_first = np.arange(len(rows)) < self.first_rows
            return (f"first {self.first_rows:,} rows", "later rows"), [is_first, ~is_first]
        if self.is_by_date:
            return self._divide_by_date(rows)
        matches_first = rows.match_records(self.first or "")
        matches_second = rows.match_records(self.second or "")
        is_first = matches_first if self.first else ~matches_second
        is_second = matches_second if self.second else ~matches_first
        return (self.first or "the others", self.second or "the others"), [is_first, is_second]

    def _divide_by_label(self, rows: FeatureRows) -> tuple[StateNames, list[np.ndarray]]:
        keys = normalize_labels(rows.state)
        first_rows = [row for row in group_rows(keys)[0] if keys[row]]
        states = rows.state[first_rows].tolist()
        if len(states) != 2:
            raise InputError(f"{self.label!r} must hold two states, got {format_names(states)}")
        return (states[0], states[1]), [keys == key for key in keys[first_rows]]

    def _divide_by_date(self, rows: FeatureRows) -> tuple[StateNames, list[np.ndarray]]:
        if rows.times_or_none is None:
            undated_record = rows.record[np.isnat(rows.time)][0]
            raise InputError(f"{undated_record} has no date, so before= and after= cannot apply")
        first_end, second_start = self._parse_dates()
        states = (f"before {_format_date(first_end)}", f"from {_format_date(second_start)}")
        return states, [rows.time < first_end, rows.time >= second_start]

    def _parse_dates(self) -> tuple[np.datetime64, np.datetime64]:
        """Return the end of the first state and the start of the second. Each defaults to the other."""
        arguments = {"before": self.before, "after": self.after}
        dates = [parse_date(name, value) for name, value in arguments.items() if value is not None]
        return dates[0], dates[-1]


def parse_date(argument: str, value: DateLike) -> np.datetime64:
    """Return a date argument as datetime64 in microseconds."""
    if isinstance(value, (date, np.datetime64, str)):
        with suppress(ValueError):
            (time,) = np.array([value], "M8[us]")
            if not np.isnat(time):
                return time
    raise InputError(f"{argument} must be a date such as '2019-05-15', got {value!r}")


def _format_date(time: np.datetime64) -> str:
    return f"{time.item():%Y-%m-%d %H:%M}".removesuffix(" 00:00")


def _keep_shared_channels(rows: FeatureRows, states: StateNames) -> FeatureRows:
    """Remove the channels that only one state has, since they would leak the label."""
    keys = normalize_labels(rows.channel)
    shared_keys = np.intersect1d(keys[rows.state == states[0]], keys[rows.state == states[1]])
    if len(shared_keys) == 0:
        raise InputError(f"{states[0]!r} and {states[1]!r} have no channel of the same name")
    return rows.drop_channels(~np.isin(keys, shared_keys), "only one of the two sets has it")
