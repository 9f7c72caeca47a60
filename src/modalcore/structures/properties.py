"""Validation of a structure's element properties, supports, releases and zones."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from modalcore._core.validation import (
    validate_float_array,
    validate_index_array,
    validate_int,
    validate_numeric_array,
)
from modalcore.errors import InputError
from modalcore.structures.assembly import check_magnitude
from modalcore.structures.elements import NODE_DIRECTIONS

_MAX_PROPERTY = 1e50
_SUPPORT_KEYWORDS = {
    2: {"fixed": "x y r", "clamped": "x y r", "pinned": "x y", "roller": "y"},
    3: {"fixed": "x y z rx ry rz", "clamped": "x y z rx ry rz", "pinned": "x y z", "roller": "z"},
}
_RELEASE_KEYWORDS = {2: {"pinned": "r", "fixed": ""}, 3: {"pinned": "ry rz", "fixed": ""}}
_DIRECTION_PATTERNS = {2: r"[^\s,]", 3: r"r[xyz]|[^\s,]"}


class Rigidities(NamedTuple):
    """The section stiffnesses of a frame's elements."""

    axial: np.ndarray  # (n_elements,), EA
    bending: np.ndarray  # (n_elements, n_axes - 1), EI about local z and, in space, about local y
    torsional: np.ndarray | float  # (n_elements,), GJ


def validate_property(name: str, value: ArrayLike, size: int) -> np.ndarray:
    """Return a non-negative property, given once or for each of `size` items, as a `(size,)` array."""
    values = validate_float_array(name, value, finite=True)
    if values.shape not in ((), (size,)):
        raise InputError(f"{name} must be one number or {size} of them, got shape {values.shape}")
    smallest = float(values.min(initial=1, where=values != 0))
    if smallest < 0:
        raise InputError(f"{name} must not be negative, got {smallest}")
    check_magnitude(name, smallest, _MAX_PROPERTY)
    check_magnitude(name, float(values.max()), _MAX_PROPERTY)
    return np.full(size, values, np.float64)


def reject_arguments(reason: str, **arguments: Any) -> None:
    """Raise an error if any of `arguments`, which would have no effect, is not None."""
    unused_names = [name for name, value in arguments.items() if value is not None]
    if unused_names:
        raise InputError(f"{unused_names[0]} cannot be used {reason}")


def validate_rigidities(
    spans: np.ndarray,
    axial_stiffness: ArrayLike | None,
    bending_stiffness: ArrayLike,
    lateral_bending_stiffness: ArrayLike | None,
    torsional_stiffness: ArrayLike | None,
) -> Rigidities:
    """Return the rigidities of elements with `spans (n_elements, n_axes)`. A bar has only its axial one."""
    n_elements, n_axes = spans.shape
    if axial_stiffness is None and spans[:, -1].any():
        position = "along x" if n_axes == 2 else "in a plane of constant z, as in a grillage"
        raise InputError(f"axial_stiffness is needed, since not every element lies {position}")
    axial = validate_property(
        "axial_stiffness", 0 if axial_stiffness is None else axial_stiffness, n_elements
    )
    bending = validate_property("bending_stiffness", bending_stiffness, n_elements)
    if n_axes == 2:
        return Rigidities(axial, bending[:, None], 0.0)

    is_beam = bending > 0

    def validate_beam_property(name: str, value: ArrayLike | None) -> np.ndarray:
        if not is_beam.any():
            reject_arguments("in a truss, which has no bending_stiffness", **{name: value})
        elif value is None:
            raise InputError(f"{name} is needed for beams in space")
        return validate_property(name, 0 if value is None else value, n_elements) * is_beam

    lateral = np.zeros(n_elements)
    if axial_stiffness is not None:
        lateral = validate_beam_property("lateral_bending_stiffness", lateral_bending_stiffness)
        if not lateral[is_beam].all():
            raise InputError("lateral_bending_stiffness must be positive wherever bending_stiffness is")
    torsional = validate_beam_property("torsional_stiffness", torsional_stiffness)
    return Rigidities(axial, np.column_stack([lateral, bending]), torsional)


def _parse_directions(
    subject: str, text: Any, n_axes: int, keywords: Mapping[str, str], allowed: Sequence[str]
) -> list[bool]:
    """Return whether `text`, such as "xy" or "z rx", names each direction of a node."""
    keyword = str(text).lower()
    names = set(re.findall(_DIRECTION_PATTERNS[n_axes], keywords.get(keyword, keyword)))
    if not names <= set(allowed):
        raise InputError(
            f"{subject} must be directions from {' '.join(allowed)!r} or one of {list(keywords)}, "
            f"got {text!r}"
        )
    return [direction in names for direction in NODE_DIRECTIONS[n_axes]]


def parse_supports(supports: Mapping[int, str], n_axes: int, max_node: int) -> dict[int, list[bool]]:
    """Return, for each supported node, whether each of its directions is restrained."""
    if not isinstance(supports, Mapping):
        raise InputError(f"supports must map nodes to directions, as in {{0: 'xy'}}, got {supports!r}")
    return {
        validate_int("each node in supports", node, minimum=0, maximum=max_node): _parse_directions(
            f"the support at node {node}", text, n_axes, _SUPPORT_KEYWORDS[n_axes], NODE_DIRECTIONS[n_axes]
        )
        for node, text in supports.items()
    }


def validate_releases(
    releases: Mapping[int, Sequence[str]] | None, n_elements: int, n_axes: int
) -> np.ndarray | None:
    """Return `(n_elements, 2 * n_directions)`, true where an end is released in a local direction."""
    if releases is None:
        return None
    if not isinstance(releases, Mapping):
        raise InputError(f"releases must map elements to ends, as in {{0: ('pinned', '')}}, got {releases!r}")
    directions = NODE_DIRECTIONS[n_axes]
    allowed = ("x", *directions[n_axes:])
    is_released = np.zeros((n_elements, 2, len(directions)), bool)
    for element, ends in releases.items():
        index = validate_int("each element in releases", element, minimum=0, maximum=n_elements - 1)
        subject = f"the release of element {index}"
        if not isinstance(ends, (list, tuple)) or len(ends) != 2:
            raise InputError(
                f"{subject} must have one entry for each end, as in ['pinned', ''], got {ends!r}"
            )
        is_released[index] = [
            _parse_directions(subject, text, n_axes, _RELEASE_KEYWORDS[n_axes], allowed) for text in ends
        ]
        for direction, at_both_ends in zip(directions, is_released[index].all(axis=0), strict=True):
            if at_both_ends and direction in ("x", "rx"):
                raise InputError(f"{subject} may have {direction!r} at one end only: nothing would hold it")
    return is_released.reshape(n_elements, -1)


def validate_zones(
    zones: Iterable[ArrayLike] | None, n_elements: int, spring_zones: Iterable[int | None] = ()
) -> tuple[int, np.ndarray]:
    """Return the number of zones, and the zone of each element. A zone with a spring needs no element."""
    if zones is None:
        return n_elements, np.arange(n_elements)
    zone_elements = [validate_numeric_array("zones", zone).ravel() for zone in zones]
    zone_sizes = [len(elements) for elements in zone_elements]
    empty_zones = [zone for zone, size in enumerate(zone_sizes) if not size]
    if not zone_sizes or any(zone not in spring_zones for zone in empty_zones):
        raise InputError("zones must hold at least one zone, each with at least one element or spring")
    n_zones = len(zone_sizes)
    zoned_elements = validate_index_array("zones", np.concatenate(zone_elements), n_elements, unique=True)
    element_zone = np.full(n_elements, n_zones)
    element_zone[zoned_elements] = np.repeat(np.arange(n_zones), zone_sizes)
    return n_zones, element_zone
