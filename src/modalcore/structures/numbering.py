"""The node and direction of each row of matrices that an FE program exported."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from modalcore._core.validation import validate_int
from modalcore.errors import InputError
from modalcore.structures.elements import NODE_DIRECTIONS
from modalcore.structures.properties import parse_supports

DIRECTIONS = NODE_DIRECTIONS[3]
MAX_NODE_NUMBER = 2**62
_DIRECTION_SPELLINGS = (DIRECTIONS, "123456", ("ux", "uy", "uz", "rotx", "roty", "rotz"))
_STANDARD_DIRECTIONS = {
    spelling: direction
    for spellings in _DIRECTION_SPELLINGS
    for spelling, direction in zip(spellings, DIRECTIONS, strict=True)
}

DofLabel = tuple[int, str]
"""A node number and one of `DIRECTIONS`."""


def validate_dof_map(dof_map: Iterable[Any]) -> list[DofLabel]:
    """Return distinct labels from pairs of a node number and a direction: "x" to "rz", 1 to 6, or "UX"."""
    labels: dict[DofLabel, None] = {}
    for row, entry in enumerate(dof_map):
        try:
            node, spelling = entry
            direction = _STANDARD_DIRECTIONS[str(spelling).strip().lower().removesuffix(".0")]
        except (KeyError, TypeError, ValueError):
            raise InputError(
                f"dof_map must hold a node and a direction (1 to 6, or one of {', '.join(DIRECTIONS)}) "
                f"for each row, got {entry!r} for row {row}"
            ) from None
        # FE programs give their internal nodes negative numbers.
        node = validate_int("each node in dof_map", node, minimum=-MAX_NODE_NUMBER, maximum=MAX_NODE_NUMBER)
        if (node, direction) in labels:
            raise InputError(f"dof_map must not list node {node} twice in direction {direction!r}")
        labels[node, direction] = None
    return list(labels)


def find_supported_rows(labels: list[DofLabel], supports: Mapping[int, str]) -> np.ndarray:
    """Return whether `supports` restrain each row."""
    restraints = parse_supports(supports, 3, MAX_NODE_NUMBER)
    unknown_nodes = set(restraints) - {node for node, _ in labels}
    if unknown_nodes:
        raise InputError(f"supports must name nodes of the matrices, got node {min(unknown_nodes)}")
    return np.array(
        [node in restraints and restraints[node][DIRECTIONS.index(direction)] for node, direction in labels]
    )
