"""Which zones are damaged in each scenario."""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from modalcore._core.validation import (
    check_memory,
    check_shape,
    copy_float_array,
    validate_float,
    validate_index_array,
    validate_int,
    validate_numeric_array,
)
from modalcore.errors import InputError

MAX_SCENARIOS = 100_000


def damage_scenarios(
    n_zones: int, *, max_zones: int | None = None, listed: Iterable[ArrayLike] | None = None
) -> np.ndarray:
    """Build a table of the damaged zones in each scenario, whose row 0 is the healthy structure.

    Combinations count in binary, with zone 0 as the highest bit.

    Parameters
    ----------
    n_zones : int
        The number of damage zones.
    max_zones : int, optional
        The maximum number of zones that are damaged at once. By default all.
    listed : iterable of array_like, optional
        Each scenario's zone indices, instead of the combinations. Their order is kept.

    Returns
    -------
    ndarray of bool, shape (n_scenarios, n_zones)
        True where a zone is damaged.

    Raises
    ------
    InputError
        If there would be more than 100,000 combinations, or a scenario is listed twice.

    Examples
    --------
    >>> mc.structures.damage_scenarios(3, max_zones=1).astype(int).tolist()
    [[0, 0, 0], [0, 0, 1], [0, 1, 0], [1, 0, 0]]
    """
    n_zones = validate_int("n_zones", n_zones, maximum=MAX_SCENARIOS)
    if listed is None:
        max_zones = n_zones if max_zones is None else min(validate_int("max_zones", max_zones), n_zones)
        return _build_combinations(n_zones, max_zones)
    if max_zones is not None:
        raise InputError("give either max_zones or listed, got both")
    zone_lists = [
        validate_index_array("listed", np.atleast_1d(zones), n_zones, unique=True) for zones in listed
    ]
    zone_lists = [zones for zones in zone_lists if len(zones)]
    n_distinct = len({frozenset(zones.tolist()) for zones in zone_lists})
    if not zone_lists or n_distinct < len(zone_lists):
        raise InputError("listed must hold at least one damage scenario, and none twice")
    table = _allocate_table(1 + len(zone_lists), n_zones)
    for row, zones in zip(table[1:], zone_lists, strict=True):
        row[zones] = True
    return table


def _check_combination_count(n_zones: int, max_zones: int) -> None:
    n_scenarios = 0
    for n_damaged in range(max_zones + 1):
        n_scenarios += math.comb(n_zones, n_damaged)
        if n_scenarios > MAX_SCENARIOS:
            raise InputError(
                f"{n_zones:,} zones, up to {max_zones:,} of them damaged at once, give more than "
                f"{MAX_SCENARIOS:,} scenarios: set max_zones to {max(n_damaged - 1, 1)} or less, "
                "list the scenarios, or merge zones"
            )


def _build_combinations(n_zones: int, max_zones: int) -> np.ndarray:
    _check_combination_count(n_zones, max_zones)
    if max_zones == n_zones:  # at most 16 zones, so each row is the leading bits of a 16-bit integer
        integers = np.arange(0, 2**16, 2 ** (16 - n_zones), dtype=">u2")[:, None]
        return np.unpackbits(integers.view(np.uint8), axis=1, count=n_zones).view(bool)
    # Each pass allows one more damaged zone. Every zone, from the last, is added to a prefix of the
    # previous table: the rows in which only later zones are damaged.
    zones = np.arange(n_zones)[::-1]
    table = _allocate_table(1, n_zones)
    prefix_lengths = np.ones(n_zones, np.intp)
    for _ in range(max_zones):
        starts = 1 + prefix_lengths.cumsum() - prefix_lengths
        rows = np.arange(1, starts[-1] + prefix_lengths[-1])
        previous_table = table
        table = _allocate_table(1 + len(rows), n_zones)
        previous_table.take(rows - starts.repeat(prefix_lengths), axis=0, out=table[1:], mode="clip")
        table[rows, zones.repeat(prefix_lengths)] = True
        prefix_lengths = starts
    return table


def _allocate_table(n_scenarios: int, n_zones: int) -> np.ndarray:
    check_memory("the table of scenarios", n_scenarios * n_zones, advice="merge zones")
    return np.zeros((n_scenarios, n_zones), bool)


def validate_scenarios(
    scenarios: ArrayLike, n_zones: int | str, n_scenarios: int | str = "n_scenarios"
) -> np.ndarray:
    """Return a boolean copy of `scenarios`, of shape `(n_scenarios, n_zones)`."""
    table = validate_numeric_array("scenarios", scenarios)
    check_shape("scenarios", table, (n_scenarios, n_zones))
    if table.dtype != bool and ((table != 0) & (table != 1)).any():
        raise InputError("scenarios must hold 1 or True for a damaged zone, else 0: see damage_scenarios")
    return table.astype(bool)


def validate_severities(severities: ArrayLike) -> np.ndarray:
    """Return a one-dimensional float64 copy of `severities`, each from 0 to 1."""
    values = copy_float_array("severities", severities, ("n_severities",))
    out_of_range = values[(values < 0) | (values > 1)]
    if out_of_range.size:
        validate_float("each of severities", float(out_of_range[0]), minimum=0, maximum=1)
    return values
