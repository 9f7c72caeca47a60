"""Pairing channels with time axes, and merging and comparing their clocks."""

from dataclasses import replace

import numpy as np

from modalcore.io.records.grid import measure_even_rate
from modalcore.io.records.sampling import (
    Clock,
)


def group_adjacent(positions: list[int], column_count: int) -> list[list[int]]:
    """Group adjacent time axes, which are alternatives. A last group with no channel joins the one before."""
    runs: list[list[int]] = []
    for position in positions:
        if runs and position == runs[-1][-1] + 1:
            runs[-1].append(position)
        else:
            runs.append([position])
    if len(runs) > 1 and runs[0][0] == 0 and runs[-1][-1] == column_count - 1:
        last_run = runs.pop()
        runs[-1] += last_run
    return runs


def find_governing_run(runs: list[list[int]], position: int, column_count: int) -> list[int]:
    """Return the time axes before the channel at `position`, or after it if each channel comes first."""
    following = [run for run in runs if run[0] > position]
    preceding = [run for run in runs if run[0] < position]
    if following and (not preceding or (runs[0][0] > 0 and runs[-1][-1] == column_count - 1)):
        return following[0]
    return preceding[-1] if preceding else []


def merge_clocks(clocks: list[Clock]) -> Clock:
    """Merge alternative clocks of the same samples: the most regular times, and the first start and rate."""
    timed = [clock for clock in clocks if clock.seconds is not None]
    if not timed:
        return clocks[-1]
    best = timed[0]
    if len(timed) > 1:
        best = max(timed, key=_rank_clock)
    dated = [clock for clock in clocks if clock.start is not None]
    # The clock with the most distinct times also has the most precise start, unlike a column of dates.
    dated.sort(key=lambda clock: clock.seconds is not None and clock.seconds[-1] == clock.seconds[0])
    stated = clocks[-1]
    return replace(best, fs=stated.fs, rate_range=stated.rate_range, start=dated[0].start if dated else None)


def _rank_clock(clock: Clock) -> tuple[bool, bool, int]:
    assert clock.seconds is not None
    rising_count = int(np.count_nonzero(np.diff(clock.seconds) > 0))
    is_usable = not clock.unitless_name and rising_count > 0
    return is_usable, measure_even_rate(clock) is not None, rising_count


def estimate_step(clock: Clock) -> float | None:
    """Return the time step in seconds, from the rate or else the median of the steps."""
    if clock.fs:
        return 1 / clock.fs
    if clock.seconds is None or np.count_nonzero(np.isfinite(clock.seconds)) < 2:
        return None
    return float(np.nanmedian(np.diff(clock.seconds)))


def have_same_sampling(first: Clock, second: Clock) -> bool:
    """Return whether two clocks agree to within half a step, apart from their origins."""
    if first.unitless_name != second.unitless_name and None in (first.unitless_name, second.unitless_name):
        return True  # a second clock of unknown unit cannot be compared
    if first.fs and second.fs and abs(first.fs / second.fs - 1) > 1e-6:
        return False
    step = estimate_step(first)
    other_step = estimate_step(second)
    if step is None or other_step is None:
        return step is other_step
    if first.seconds is None or second.seconds is None:
        return abs(step - other_step) <= 1e-3 * step and all(
            clock.seconds is None or measure_even_rate(clock) for clock in (first, second)
        )
    differences = first.seconds - second.seconds
    if not np.array_equal(np.isnan(first.seconds), np.isnan(second.seconds)):
        return False
    return bool(np.nanmax(differences) - np.nanmin(differences) <= 0.5 * step)


def have_same_start(first: Clock, second: Clock) -> bool:
    """Return whether two clocks start within half a step, as a multiplexed converter's channels do."""
    tolerance = 0.5 * (estimate_step(first) or 0)
    if first.start is not None and second.start is not None:
        difference = abs((first.start - second.start) / np.timedelta64(1, "s"))
        if difference > max(tolerance, first.resolution, second.resolution):
            return False
    return first.offset is None or second.offset is None or abs(first.offset - second.offset) <= tolerance
