"""Springs and point masses at a frame's nodes."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import scipy  # its submodules load on first use, so a loaded surrogate does not import them
from numpy.typing import ArrayLike

from modalcore._core.validation import validate_float, validate_float_array, validate_int, validate_option
from modalcore.errors import InputError
from modalcore.structures.assembly import NO_DOF, assemble_element_rows, assemble_elements
from modalcore.structures.elements import NODE_DIRECTIONS
from modalcore.structures.properties import validate_property

if TYPE_CHECKING:
    from scipy.sparse import coo_array

_ELONGATION = np.array([[1.0, -1.0]])
_RESERVED_NAMES = re.compile(r"base|mass|zone \d+|point mass \d+")


class Spring(NamedTuple):
    """A linear spring in one global direction, from a node to the ground or to another node.

    Attributes
    ----------
    node : int
        The node index.
    direction : str
        One of the frame's ``directions``.
    stiffness : float
        Force per displacement, or moment per radian.
    other_node : int, optional
        The node at the other end, which may have the same coordinates. By default the ground.
    zone : int, optional
        The damage zone that it belongs to. By default it is never damaged.
    name : str, optional
        Its parameter in model updating. Springs with one name share a factor. By default "spring 0",
        "spring 1" and so on.

    Examples
    --------
    >>> mc.structures.Spring(3, "z", 2e9, name="bearings").stiffness
    2000000000.0
    """

    node: int
    direction: str
    stiffness: float
    other_node: int | None = None
    zone: int | None = None
    name: str | None = None


def validate_springs(springs: Iterable[Any], n_nodes: int, n_axes: int) -> tuple[Spring, ...]:
    """Return named springs from `Spring` objects, tuples or mappings of their fields."""
    valid_springs = []
    for index, entry in enumerate(springs):
        subject = f"springs[{index}]"
        try:
            spring = Spring(**entry) if isinstance(entry, Mapping) else Spring(*entry)
        except TypeError:
            raise InputError(
                f"{subject} must have node, direction and stiffness, and may have other_node, zone and name, "
                f"got {entry!r}"
            ) from None
        node = validate_int(f"node of {subject}", spring.node, minimum=0, maximum=n_nodes - 1)
        other_node = spring.other_node
        if other_node is not None:
            other_node = validate_int(f"other_node of {subject}", other_node, minimum=0, maximum=n_nodes - 1)
        if other_node == node:
            raise InputError(f"other_node of {subject} must differ from its node, got {node} for both")
        name = f"spring {index}" if spring.name is None else str(spring.name)
        if _RESERVED_NAMES.fullmatch(name):
            raise InputError(f"name of {subject} must not be that of another kind of parameter, got {name!r}")
        direction = validate_option(f"direction of {subject}", spring.direction, NODE_DIRECTIONS[n_axes])
        stiffness = validate_float(f"stiffness of {subject}", spring.stiffness, minimum=1e-50, maximum=1e50)
        zone = None if spring.zone is None else validate_int(f"zone of {subject}", spring.zone, minimum=0)
        valid_springs.append(Spring(node, direction, stiffness, other_node, zone, name))
    return tuple(valid_springs)


class SpringElements:
    """A frame's springs as arrays.

    Attributes
    ----------
    stiffness : ndarray, shape (n_springs,)
    zones : ndarray, shape (n_springs,)
        Each spring's zone, or `n_zones` if it has none.
    dofs : ndarray, shape (n_springs, 2)
        The degrees of freedom of both ends, with `NO_DOF` for the ground.
    """

    def __init__(
        self, springs: tuple[Spring, ...], node_dofs: np.ndarray, directions: tuple[str, ...], n_zones: int
    ) -> None:
        self._n_dofs = int(node_dofs.max()) + 1
        self.stiffness = np.array([spring.stiffness for spring in springs], float)
        self.zones = np.full(len(springs), n_zones)
        self.dofs = np.full((len(springs), 2), NO_DOF)
        for index, spring in enumerate(springs):
            axis = directions.index(spring.direction)
            self.dofs[index, 0] = node_dofs[spring.node, axis]
            if spring.other_node is not None:
                self.dofs[index, 1] = node_dofs[spring.other_node, axis]
            if (self.dofs[index] == NO_DOF).all():
                raise InputError(
                    f"springs[{index}] has no effect: node {spring.node} is not free to move in direction "
                    f"{spring.direction!r}"
                )
            if spring.zone is not None:
                name = f"zone of springs[{index}]"
                self.zones[index] = validate_int(name, spring.zone, minimum=0, maximum=n_zones - 1)

    def assemble_stiffness(self) -> tuple[coo_array, np.ndarray]:
        """Return the stiffness matrix, and the spring index of each of its entries."""
        matrices = self.stiffness[:, None, None] * (_ELONGATION.T @ _ELONGATION)
        return assemble_elements(matrices, self.dofs, self._n_dofs)

    def assemble_elongation(self) -> Any:
        """Return the CSR operator `(n_springs, n_dofs)` that maps displacements to elongations."""
        if not len(self.dofs):
            return scipy.sparse.csr_array((0, self._n_dofs))
        return assemble_element_rows(np.tile(_ELONGATION, (len(self.dofs), 1, 1)), self.dofs, self._n_dofs)


def assemble_point_masses(
    point_masses: Mapping[int, ArrayLike], node_dofs: np.ndarray, n_axes: int
) -> tuple[coo_array, np.ndarray]:
    """Return the mass matrix of `point_masses`, and the node of each of its entries."""
    if not isinstance(point_masses, Mapping):
        raise InputError(f"point_masses must map nodes to masses, as in {{3: 500}}, got {point_masses!r}")
    n_nodes, n_directions = node_dofs.shape
    n_rotations = n_directions - n_axes
    inertia = np.zeros(node_dofs.shape)
    for node, value in point_masses.items():
        index = validate_int("each node in point_masses", node, minimum=0, maximum=n_nodes - 1)
        name = f"the point mass at node {index}"
        values = np.atleast_1d(validate_float_array(name, value))
        if values.shape not in ((1,), (1 + n_rotations,)):
            raise InputError(
                f"{name} must be a mass, or a mass and {n_rotations} rotary inertia, got {value!r}"
            )
        values = validate_property(name, values, len(values))
        inertia[index, :n_axes] = values[0]
        inertia[index, n_axes : n_axes + len(values) - 1] = values[1:]
    is_stored = (inertia > 0) & (node_dofs != NO_DOF)
    dofs = node_dofs[is_stored]
    n_dofs = int(node_dofs.max()) + 1
    matrix = scipy.sparse.coo_array((inertia[is_stored], (dofs, dofs)), shape=(n_dofs, n_dofs))
    return matrix, np.nonzero(is_stored)[0]
