"""A minimum distance between sensors, for any placement method."""

from collections.abc import Callable

import numpy as np

from modalcore.errors import InputError
from modalcore.reconstruction.volume_search import flatten_groups

# Called with (candidate groups of rows, installed rows, count); returns indices of the groups.
GroupSelector = Callable[[np.ndarray, np.ndarray, int], np.ndarray]
_DISTANCE_TOLERANCE = 1e-6  # relative, so that mesh nodes exactly min_spacing apart are allowed


def _find_distant_groups(positions: np.ndarray, sensor: np.ndarray, min_spacing: float) -> np.ndarray:
    """Return whether each group `(n, size, n_axes)` is `min_spacing` from every point of `sensor`."""
    squared_distances = ((positions[:, :, None] - sensor) ** 2).sum(axis=3)
    return np.asarray(squared_distances.min(axis=(1, 2)) >= (min_spacing * (1 - _DISTANCE_TOLERANCE)) ** 2)


def _pack_groups(positions: np.ndarray, allowed: np.ndarray, min_spacing: float) -> np.ndarray:
    """Return a dense subset of `allowed` that keeps the spacing, by a sweep along the coordinate axes."""
    remaining = allowed[np.lexsort(positions[allowed, 0].T)]
    packed = []
    while remaining.size:
        packed.append(remaining[0])
        remaining = remaining[_find_distant_groups(positions[remaining], positions[packed[-1]], min_spacing)]
    return np.array(packed, np.int64)


def select_with_spacing(
    select_groups: GroupSelector,
    groups: np.ndarray,
    installed_rows: np.ndarray,
    count: int,
    *,
    positions: np.ndarray,
    installed_positions: np.ndarray,
    min_spacing: float,
) -> np.ndarray:
    """Select `count` groups that are `min_spacing` from each other and from the installed ones.

    Each round accepts the proposed groups that keep the spacing, and selects again for the rest. If
    that exhausts the candidates, the selection is made from a dense packing instead.
    """
    allowed = np.arange(len(groups))
    for sensor in installed_positions:
        allowed = allowed[_find_distant_groups(positions[allowed], sensor, min_spacing)]
    remaining = allowed
    accepted: list[int] = []
    while remaining.size and len(accepted) < count:
        rows = np.vstack([installed_rows, flatten_groups(groups[accepted])])
        n_proposed = min(count - len(accepted), len(remaining))
        for group in remaining[select_groups(groups[remaining], rows, n_proposed)]:
            if group in remaining:
                accepted.append(group)
                is_distant = _find_distant_groups(positions[remaining], positions[group], min_spacing)
                remaining = remaining[is_distant]
    if len(accepted) == count:
        return np.array(accepted)
    packed = _pack_groups(positions, allowed, min_spacing)
    if len(packed) < count:
        n_installed = len(installed_positions)
        raise InputError(
            f"min_spacing={min_spacing:g} cannot be met: the search found room for "
            f"{n_installed + max(len(packed), len(accepted))} of the {n_installed + count} sensors, on "
            f"candidates that span {np.ptp(positions, axis=(0, 1)).max():g} in the unit of the coordinates"
        )
    return packed[select_groups(groups[packed], installed_rows, count)]
