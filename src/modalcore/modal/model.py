"""A structure's mode shapes, with the node, component and coordinates of each row."""

from __future__ import annotations

from collections.abc import Mapping
from types import MappingProxyType
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from modalcore._core.immutable import Immutable, make_read_only
from modalcore._core.storage import State, Storable
from modalcore._core.validation import (
    check_shape,
    copy_float_array,
    validate_float_array,
    validate_index_array,
    validate_int,
    validate_option,
)
from modalcore.errors import InputError

_NODE_ID_LIMIT = 2**63 - 1
# The local mesh spacing is the distance to the last of this many nearest points.
_SPACING_NEIGHBOUR_COUNT = 5


class ModalModel(Immutable, Storable):
    """Mode shapes with their circular frequencies, damping and geometry.

    A point is one row of the modal matrix: one component of one node, such as a deflection, a
    strain or a stress. A node with three components is three points with the same coordinates.
    The model is immutable: its attributes and arrays are read-only.

    Parameters
    ----------
    shapes : array_like, shape (n_points, n_modes)
        Real mode shapes.
    omega : array_like, shape (n_modes,), or None
        Circular frequencies in rad/s, 0 for a rigid-body mode. None for a measured basis.
    coordinates : array_like, shape (n_points, n_axes), optional
        The location of each point on 1 to 3 axes, in any unit of length.
    damping_ratios : float or array_like, shape (n_modes,), optional
        Fractions of critical damping, at least 0 and below 1. One number applies to all modes.
    node_ids : array_like of int, shape (n_points,), optional
        The node number of each point. The default is 0, 1, 2, ...
    components : str or array_like of str, shape (n_points,)
        The component of each point, such as "z" or "strain_y". One name applies to all points.
    cells : mapping, optional
        The mesh: node numbers of shape (n_cells, n_corners) for each meshio cell type.
    copy : bool
        If False, share memory with ``shapes`` where it is C-ordered float64. The caller must
        then not modify that array.

    Raises
    ------
    InputError
        If an array has the wrong shape, is not finite or is out of range.

    Examples
    --------
    >>> model = mc.ModalModel([[0.5, 1.0], [1.0, -0.5]], [10.0, 60.0], damping_ratios=0.02)
    >>> model
    ModalModel(2 points, 2 modes)
    >>> model.subset(modes=[1]).damping_ratios.tolist()
    [0.02]
    """

    kind = "modal_model"

    shapes: np.ndarray
    omega: np.ndarray | None
    coordinates: np.ndarray | None
    damping_ratios: np.ndarray | None
    node_ids: np.ndarray
    components: np.ndarray

    def __init__(
        self,
        shapes: ArrayLike,
        omega: ArrayLike | None,
        coordinates: ArrayLike | None = None,
        *,
        damping_ratios: ArrayLike | None = None,
        node_ids: ArrayLike | None = None,
        components: ArrayLike = "z",
        cells: Mapping[str, ArrayLike] | None = None,
        copy: bool = True,
    ) -> None:
        shapes = validate_float_array("shapes", shapes, ("n_points", "n_modes"), finite=True)
        if shapes.size == 0:
            raise InputError(f"shapes must hold at least one point and one mode, got shape {shapes.shape}")
        n_points, n_modes = shapes.shape
        if node_ids is None:
            node_ids = np.arange(n_points)
        self._set_attributes(
            shapes=shapes.astype(np.float64, order="C", copy=copy),
            omega=_validate_omega(omega, n_modes),
            coordinates=_validate_coordinates(coordinates, n_points),
            damping_ratios=_validate_damping_ratios(damping_ratios, n_modes),
            node_ids=validate_index_array("node_ids", node_ids, _NODE_ID_LIMIT, (n_points,)).copy(),
            components=_validate_components(components, n_points),
        )
        self._cells = {
            str(cell_type): validate_index_array(
                "cells", nodes, _NODE_ID_LIMIT, ("n_cells", "n_corners")
            ).copy()
            for cell_type, nodes in (cells or {}).items()
        }

    @property
    def n_points(self) -> int:
        """The number of rows of ``shapes``."""
        return self.shapes.shape[0]

    @property
    def n_modes(self) -> int:
        """The number of columns of ``shapes``."""
        return self.shapes.shape[1]

    @property
    def frequencies(self) -> np.ndarray | None:
        """Natural frequencies in Hz, shape (n_modes,), or None if ``omega`` is None."""
        return None if self.omega is None else make_read_only(self.omega / (2 * np.pi))

    @property
    def cells(self) -> Mapping[str, np.ndarray]:
        """The mesh: node numbers of shape (n_cells, n_corners) for each meshio cell type."""
        return MappingProxyType(
            {cell_type: make_read_only(nodes) for cell_type, nodes in self._cells.items()}
        )

    def points_of(self, component: str) -> np.ndarray:
        """Return the indices of all points of one component.

        Parameters
        ----------
        component : str
            A name in ``components``.

        Returns
        -------
        ndarray of int, shape (n,)
            Row indices into ``shapes``, in ascending order.

        Raises
        ------
        InputError
            If the model has no such component.

        Examples
        --------
        >>> mc.ModalModel(np.eye(3), None, components=["y", "z", "y"]).points_of("y").tolist()
        [0, 2]
        """
        points = np.flatnonzero(self.components == component)
        if not points.size:
            validate_option("component", component, self._list_components())
        return points

    def points_at(self, coordinates: ArrayLike, *, component: str | None = None) -> np.ndarray:
        """Return the index of the point nearest to each location.

        Parameters
        ----------
        coordinates : array_like, shape (n, n_axes)
            Locations in the model's unit of length. Trailing axes on which the model is flat
            may be omitted.
        component : str, optional
            The component to search. Required if the model has several.

        Returns
        -------
        ndarray of int, shape (n,)
            Row indices into ``shapes``.

        Raises
        ------
        InputError
            If the model has no coordinates, or a location is further from the structure than
            the local mesh spacing, as happens with a wrong unit.

        Examples
        --------
        >>> model = mc.ModalModel(np.eye(3), None, [0.0, 0.5, 1.0])
        >>> model.points_at([[0.9], [0.4]]).tolist()
        [2, 1]
        """
        from scipy.spatial import KDTree

        if self.coordinates is None:
            raise InputError("the model has no coordinates: give points by index")
        candidates = self.points_of(component or self.components[0])
        point_coordinates = self.coordinates
        if len(candidates) < self.n_points:
            if component is None:
                validate_option("component", component, self._list_components())
            point_coordinates = point_coordinates[candidates]
        query_coordinates = np.atleast_2d(validate_float_array("coordinates", coordinates, finite=True))
        check_shape("coordinates", query_coordinates, ("n", "n_axes"))
        n_axes = validate_int("the number of axes in coordinates", query_coordinates.shape[1], maximum=3)
        if (point_coordinates[:, n_axes:] != point_coordinates[0, n_axes:]).any():
            raise InputError(f"coordinates must give every axis that the model spans, got {n_axes}")
        if point_coordinates.shape[1] < n_axes:
            point_coordinates = np.pad(point_coordinates, ((0, 0), (0, n_axes - point_coordinates.shape[1])))
        # There are few queries, so these options minimise the construction time.
        tree = KDTree(point_coordinates[:, :n_axes], leafsize=256, compact_nodes=False, balanced_tree=False)
        distances, nearest = tree.query(query_coordinates)
        spacings = tree.query(tree.data[nearest], k=[min(_SPACING_NEIGHBOUR_COUNT, tree.n)])[0][:, 0]
        is_outside = distances > spacings
        if is_outside.any():
            row = is_outside.argmax()
            raise InputError(
                f"coordinates must lie on the structure, got {query_coordinates[row].tolist()}, which is "
                f"{distances[row]:g} from the nearest point: check the units"
            )
        return candidates[nearest]

    def subset(self, *, points: ArrayLike | None = None, modes: ArrayLike | None = None) -> Self:
        """Return a model with only the selected points and modes.

        Parameters
        ----------
        points : array_like of int, optional
            Row indices into ``shapes``. The default is all points.
        modes : array_like of int, optional
            Column indices into ``shapes``. The default is all modes.

        Returns
        -------
        ModalModel
            A copy, without the cells that refer to a removed node.

        Raises
        ------
        InputError
            If an index is out of range.

        Examples
        --------
        >>> mc.ModalModel(np.eye(3), [1.0, 2.0, 3.0]).subset(points=[0, 2], modes=[2]).shapes.tolist()
        [[0.0], [1.0]]
        """
        rows = slice(None) if points is None else validate_index_array("points", points, self.n_points)
        columns = slice(None) if modes is None else validate_index_array("modes", modes, self.n_modes)
        node_ids = self.node_ids[rows]
        cells = {
            cell_type: nodes[np.isin(nodes, node_ids).all(axis=1)] for cell_type, nodes in self._cells.items()
        }
        return type(self)(
            self.shapes[rows][:, columns],
            None if self.omega is None else self.omega[columns],
            None if self.coordinates is None else self.coordinates[rows],
            damping_ratios=None if self.damping_ratios is None else self.damping_ratios[columns],
            node_ids=node_ids,
            components=self.components[rows],
            cells={cell_type: nodes for cell_type, nodes in cells.items() if len(nodes)},
        )

    def __repr__(self) -> str:
        return f"ModalModel({self.n_points:,} points, {self.n_modes} modes)"

    def _list_components(self) -> list[str]:
        return list(dict.fromkeys(self.components.tolist()))

    def _get_state(self) -> State:
        state = {
            "shapes": self.shapes,
            "omega": self.omega,
            "coordinates": self.coordinates,
            "node_ids": self.node_ids,
            "components": self.components,
            "cells": dict(self.cells),
        }
        if self.damping_ratios is not None:  # otherwise releases that lack the key can read the file too
            state["damping_ratios"] = self.damping_ratios
        return state

    @classmethod
    def _from_state(cls, state: State) -> Self:
        return cls(
            state["shapes"],
            state["omega"],
            state["coordinates"],
            damping_ratios=state.get("damping_ratios"),
            node_ids=state["node_ids"],
            components=state["components"],
            cells=state["cells"],
            copy=False,
        )


def _validate_omega(omega: ArrayLike | None, n_modes: int) -> np.ndarray | None:
    if omega is None:
        return None
    omega = copy_float_array("omega", omega, (n_modes,))
    if omega.min() < 0:
        raise InputError(f"omega must not be negative, got {omega.min()}")
    return omega


def _validate_coordinates(coordinates: ArrayLike | None, n_points: int) -> np.ndarray | None:
    if coordinates is None:
        return None
    coordinates = copy_float_array("coordinates", coordinates)
    if coordinates.ndim == 1:
        coordinates = coordinates[:, None]
    check_shape("coordinates", coordinates, (n_points, "n_axes"))
    validate_int("the number of axes in coordinates", coordinates.shape[1], maximum=3)
    return coordinates


def _validate_damping_ratios(damping_ratios: ArrayLike | None, n_modes: int) -> np.ndarray | None:
    if damping_ratios is None:
        return None
    ratios = copy_float_array("damping_ratios", damping_ratios)
    if ratios.ndim == 0:
        ratios = np.full(n_modes, ratios)
    check_shape("damping_ratios", ratios, (n_modes,))
    is_out_of_range = (ratios < 0) | (ratios >= 1)
    if is_out_of_range.any():
        raise InputError(
            "damping_ratios must be fractions of critical damping, at least 0 and below 1 (0.02 for 2%), "
            f"got {ratios[is_out_of_range][0]:g}"
        )
    return ratios


def _validate_components(components: ArrayLike, n_points: int) -> np.ndarray:
    names = np.array(components, dtype=str)
    if names.ndim == 0:
        names = np.full(n_points, names)
    check_shape("components", names, (n_points,))
    return names
