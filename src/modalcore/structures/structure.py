"""A linear structure whose stiffness is split into damage zones."""

from __future__ import annotations

import copy
import functools
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from modalcore._core.immutable import Immutable, make_read_only
from modalcore._core.names import find_label, format_names
from modalcore._core.validation import (
    validate_float,
    validate_float_array,
    validate_index_array,
    validate_int,
    validate_option,
)
from modalcore.errors import InputError
from modalcore.modal.model import ModalModel
from modalcore.structures.assembly import (
    NO_DOF,
    number_dofs,
    scale_entries,
    split_entries,
    sum_entries,
    validate_symmetric_matrices,
)
from modalcore.structures.direct import check_mode_count, solve_eigenproblem
from modalcore.structures.numbering import (
    DIRECTIONS,
    MAX_NODE_NUMBER,
    DofLabel,
    find_supported_rows,
    validate_dof_map,
)
from modalcore.structures.stability import find_singular_dof

if TYPE_CHECKING:
    from scipy.sparse import coo_array


_MAX_FACTOR = 1e6


class ParameterEntries(NamedTuple):
    """A structure's unsummed matrix entries, each with the index of the parameter that scales it."""

    names: tuple[str, ...]
    stiffness: coo_array
    stiffness_parameters: np.ndarray
    mass: coo_array
    mass_parameters: np.ndarray


class Structure(Immutable):
    """A mass matrix, and one stiffness matrix for each damage zone.

    Damage scales a zone's stiffness by ``1 - severity``. Each matrix is symmetric, or one triangle of a
    symmetric matrix. Supported rows are removed, and so are rows that are zero in every matrix; what is
    left must have no rigid-body mode. Massless degrees of freedom may stay. A structure is immutable.

    Parameters
    ----------
    mass : array_like or sparse array, shape (n_dofs, n_dofs)
        The symmetric mass matrix, in units consistent with the stiffness and with time in seconds.
    zone_stiffness : iterable of array_like or sparse array, each of shape (n_dofs, n_dofs)
        Each zone's part of the healthy stiffness matrix.
    base_stiffness : array_like or sparse array, shape (n_dofs, n_dofs), optional
        The part that is never damaged.
    dof_map : iterable of (int, int or str), optional
        The node number and the direction of each row: 1 to 6, or "x", "y", "z", "rx", "ry", "rz".
    supports : mapping of int to str, optional
        With ``dof_map``, the restrained directions of each supported node, as for a ``Frame`` in space.
    fixed_dofs : array_like of int, optional
        Supported rows, by index from 0.

    Attributes
    ----------
    n_dofs : int
        The number of degrees of freedom.
    n_zones : int
        The number of damage zones.
    mass : ndarray or scipy.sparse.csc_array, shape (n_dofs, n_dofs)
        Dense up to 250 degrees of freedom, and sparse beyond.
    row_dofs : ndarray, shape (n_rows,)
        The degree of freedom of each row of the given matrices, or -1 where the row was removed.
    directions : tuple of str
        The names of a node's translations and rotations.
    vertical_direction : str or None
        For a ``Frame``, "y" in a plane and "z" in space.

    Raises
    ------
    InputError
        If a matrix is not square, finite and symmetric, or the healthy stiffness is singular.

    Examples
    --------
    >>> springs = [[[100, 0], [0, 0]], [[100, -100], [-100, 100]]]
    >>> structure = mc.structures.Structure(np.eye(2), springs)
    >>> structure.stiffness([0.5, 0]).tolist()
    [[150.0, -100.0], [-100.0, 100.0]]
    """

    n_dofs: int
    n_zones: int
    mass: Any
    row_dofs: np.ndarray
    directions: tuple[str, ...] = DIRECTIONS
    vertical_direction: str | None = None
    _dof_labels: list[DofLabel] | None = None
    _mass_entries: coo_array
    _stiffness_entries: coo_array
    _entry_zones: np.ndarray

    def __init__(
        self,
        mass: Any,
        zone_stiffness: Iterable[Any],
        *,
        base_stiffness: Any = None,
        dof_map: Iterable[Any] | None = None,
        supports: Mapping[int, str] | None = None,
        fixed_dofs: ArrayLike | None = None,
    ) -> None:
        matrices = {f"zone_stiffness[{zone}]": matrix for zone, matrix in enumerate(zone_stiffness)}
        n_zones = validate_int("the number of matrices in zone_stiffness", len(matrices))
        if base_stiffness is not None:
            matrices["base_stiffness"] = base_stiffness
        entries = validate_symmetric_matrices({"mass": mass, **matrices})
        n_rows = entries.size

        is_free = np.zeros(n_rows, bool)
        is_free[entries.rows[entries.values != 0]] = True
        is_free[entries.columns[entries.values != 0]] = True
        if fixed_dofs is not None:
            is_free[validate_index_array("fixed_dofs", fixed_dofs, n_rows)] = False
        if dof_map is not None:
            labels = validate_dof_map(dof_map)
            if len(labels) != n_rows:
                raise InputError(f"dof_map must have one entry for each of {n_rows} rows, got {len(labels)}")
            is_free &= ~find_supported_rows(labels, {} if supports is None else supports)
            self._dof_labels = [labels[row] for row in np.flatnonzero(is_free)]
        elif supports is not None:
            raise InputError("supports needs dof_map, which gives the node of each row; or give fixed_dofs")
        self._set_attributes(row_dofs=number_dofs(is_free))
        n_dofs = validate_int("the number of rows that are not supported or empty", int(is_free.sum()))
        mass, _ = entries.assemble(entries.sources == 0, self.row_dofs, n_dofs)
        stiffness, sources = entries.assemble(entries.sources > 0, self.row_dofs, n_dofs)
        self._set_matrices(mass, stiffness, sources - 1, n_zones)

    def _set_matrices(
        self, mass: coo_array, stiffness: coo_array, entry_zones: np.ndarray, n_zones: int
    ) -> None:
        """Store assembled matrices. `entry_zones` is each stiffness entry's zone, or `n_zones` for none."""
        if not mass.data.any():
            raise InputError("the structure has no mass on any free degree of freedom")
        self._set_attributes(
            n_dofs=mass.shape[0],
            n_zones=n_zones,
            mass=_protect_values(sum_entries(mass)),
            _mass_entries=mass,
            _stiffness_entries=stiffness,
            _entry_zones=entry_zones,
        )
        singular_dof = find_singular_dof(self.stiffness())
        if singular_dof is not None:
            raise InputError(self._explain_singularity(singular_dof))

    def _explain_singularity(self, dof: int) -> str:
        # Once a stiffness matrix is rounded to float64, these causes cannot be told apart.
        return (
            "the healthy structure is a mechanism, or lacks supports, or its stiffness matrix is too "
            f"ill-conditioned for float64: it is singular at {self._describe_dof(dof)}"
        )

    def _describe_dof(self, dof: int) -> str:
        labels = self._list_dof_labels()
        if labels is None:
            return f"degree of freedom {np.argmax(self.row_dofs == dof)}"
        node, direction = labels[dof]
        return f"node {node} in direction {direction!r}"

    def _list_dof_labels(self) -> list[DofLabel] | None:
        return self._dof_labels

    @property
    def has_nodes(self) -> bool:
        """Whether each degree of freedom has a node and a direction, so that ``dofs`` can find it."""
        return self._list_dof_labels() is not None

    def dofs(self, nodes: ArrayLike, direction: str | Iterable[str] | None = None) -> np.ndarray:
        """Return the degrees of freedom of some nodes.

        Parameters
        ----------
        nodes : array_like of int, shape (n,)
            Node indices of a ``Frame``, or node numbers in ``dof_map``.
        direction : str or iterable of str, optional
            One of ``directions`` for all nodes, or one for each. For a ``Frame`` the default is
            vertical: "y" in a plane and "z" in space.

        Returns
        -------
        ndarray of int, shape (n,)
            Row indices of the mass and stiffness matrices.

        Raises
        ------
        InputError
            If a node is not free to move in its direction, or the structure has no nodes.
        """
        labels = self._list_dof_labels()
        if labels is None:
            raise InputError("the structure has no nodes: give it a dof_map")
        numbers = validate_index_array("nodes", np.atleast_1d(nodes), MAX_NODE_NUMBER).tolist()
        direction = self.vertical_direction if direction is None else direction
        names: list[Any] = (
            [direction] * len(numbers) if isinstance(direction, str | None) else list(direction)
        )
        if len(names) != len(numbers):
            raise InputError(
                f"direction must be one name, or one for each of {len(numbers)} nodes, got {len(names)}"
            )
        dof_by_label = {label: dof for dof, label in enumerate(labels)}
        dofs = np.empty(len(numbers), np.int64)
        for index, (node, name) in enumerate(zip(numbers, names, strict=True)):
            dofs[index] = dof_by_label.get(
                (node, validate_option("direction", name, self.directions)), NO_DOF
            )
            if dofs[index] == NO_DOF:
                raise InputError(f"node {node} is not free to move in direction {name!r}")
        return dofs

    @property
    def zone_stiffness(self) -> tuple[coo_array, ...]:
        """Each zone's part of the healthy stiffness: sparse, read-only, ``(n_dofs, n_dofs)``.

        It is also the derivative of the stiffness matrix with respect to a factor on that zone.
        """
        return self._stiffness_parts[:-1]

    @property
    def base_stiffness(self) -> coo_array:
        """The part of the stiffness that is in no zone: sparse, read-only, ``(n_dofs, n_dofs)``."""
        return self._stiffness_parts[-1]

    @functools.cached_property
    def _stiffness_parts(self) -> tuple[coo_array, ...]:
        parts = split_entries(self._stiffness_entries, self._entry_zones, self.n_zones + 1)
        return tuple(map(_protect_values, parts))

    @property
    def parameter_names(self) -> tuple[str, ...]:
        """The parts of the stiffness and mass that ``scale_parameters`` and ``update_structure`` can scale.

        They are "zone 0", "zone 1" and so on, "base" for the stiffness in no zone, and "mass". In a
        ``Frame`` each spring's name, and "point mass 7" for one at node 7, are separate from those.
        Parts that the structure does not have are left out.
        """
        entries = self.get_parameter_entries()
        is_used = np.zeros(len(entries.names), bool)
        is_used[entries.stiffness_parameters[entries.stiffness.data != 0]] = True
        is_used[entries.mass_parameters[entries.mass.data != 0]] = True
        return tuple(entries.names[index] for index in np.flatnonzero(is_used))

    def get_parameter_entries(self) -> ParameterEntries:
        """Return the entries of the matrices, each with the index in ``names`` of its parameter."""
        names = (*(f"zone {zone}" for zone in range(self.n_zones)), "base", "mass")
        mass_parameters = np.full(self._mass_entries.nnz, self.n_zones + 1)
        stiffness = scale_entries(self._stiffness_entries, 1.0)
        mass = scale_entries(self._mass_entries, 1.0)
        return ParameterEntries(names, stiffness, self._entry_zones.copy(), mass, mass_parameters)

    def scale_parameters(self, factors: Mapping[str, float]) -> Self:
        """Return a structure in which some parts of the stiffness or mass are multiplied by factors.

        Parameters
        ----------
        factors : mapping of str to float
            A factor from 1e-6 to 1e6 for any of ``parameter_names``.

        Returns
        -------
        Structure or Frame
            The new healthy structure.

        Raises
        ------
        InputError
            If a name is not a parameter, or a factor is out of range.

        Examples
        --------
        >>> structure = mc.structures.Structure([[1.0]], [[[100.0]]])
        >>> structure.scale_parameters({"zone 0": 0.5}).stiffness().tolist()
        [[50.0]]
        """
        entries = self.get_parameter_entries()
        values = np.ones(len(entries.names))
        for name, factor in zip(self.match_parameters("factors", factors), factors.values(), strict=True):
            values[entries.names.index(name)] = validate_float(
                f"factors[{name!r}]", factor, minimum=1 / _MAX_FACTOR, maximum=_MAX_FACTOR
            )
        scaled = copy.copy(self)
        vars(scaled).pop("_stiffness_parts", None)
        scaled._scale_properties(dict(zip(entries.names, values.tolist(), strict=True)))
        scaled._set_matrices(
            scale_entries(entries.mass, values[entries.mass_parameters]),
            scale_entries(entries.stiffness, values[entries.stiffness_parameters]),
            self._entry_zones,
            self.n_zones,
        )
        return scaled

    def match_parameters(self, argument: str, names: Iterable[str]) -> list[str]:
        """Return the entry of ``parameter_names`` for each of ``names``, or an error about ``argument``."""
        known_names = self.parameter_names
        matches = []
        for name in names:
            index = find_label(str(name), known_names)
            if index is None:
                raise InputError(
                    f"{argument} must name parameters from {format_names(known_names, 40)}, got {name!r}"
                )
            if known_names[index] in matches:
                raise InputError(f"{argument} must not name {known_names[index]!r} twice")
            matches.append(known_names[index])
        return matches

    def _scale_properties(self, factors: dict[str, float]) -> None:
        """Apply the factor of every parameter to what a subclass stores beside the matrices."""

    def stiffness(self, loss: ArrayLike | None = None) -> Any:
        """Return the stiffness matrix of the healthy or a damaged structure.

        Parameters
        ----------
        loss : array_like, shape (n_zones,), optional
            The fraction of each zone's stiffness that is lost. By default none.

        Returns
        -------
        ndarray or scipy.sparse.csc_array, shape (n_dofs, n_dofs)
            A new matrix: dense up to 250 degrees of freedom, and sparse beyond.
        """
        entries = self._stiffness_entries
        if loss is not None:
            zone_losses = np.zeros(self.n_zones + 1)
            zone_losses[:-1] = validate_float_array("loss", loss, (self.n_zones,), finite=True)
            entries = scale_entries(entries, (1 - zone_losses)[self._entry_zones])
        return sum_entries(entries)

    def to_modal_model(self, n_modes: int, *, loss: ArrayLike | None = None) -> ModalModel:
        """Solve for the lowest modes, and return them as a model for reconstruction or simulation.

        Parameters
        ----------
        n_modes : int
            The number of modes.
        loss : array_like, shape (n_zones,), optional
            The fraction of each zone's stiffness that is lost, each below 1. By default none.

        Returns
        -------
        ModalModel
            Mass-normalised shapes, each with a positive largest entry, and omega in rad/s. The points
            are the degrees of freedom: by node and direction with ``dof_map``, and else as component "dof".

        Raises
        ------
        InputError
            If fewer than ``n_modes`` modes have mass.

        Examples
        --------
        >>> structure = mc.structures.Structure(np.eye(2), [np.diag([4.0, 9.0])])
        >>> structure.to_modal_model(2).omega.round(6).tolist()
        [2.0, 3.0]
        """
        omega, vectors = self._solve_signed_modes(n_modes, loss)
        if self._dof_labels is None:
            return ModalModel(vectors, omega, components="dof")
        node_ids, components = map(np.array, zip(*self._dof_labels, strict=True))
        points = np.flatnonzero(node_ids >= 0)
        return ModalModel(vectors[points], omega, node_ids=node_ids[points], components=components[points])

    def _solve_signed_modes(self, n_modes: int, loss: ArrayLike | None) -> tuple[np.ndarray, np.ndarray]:
        n_modes = validate_int("n_modes", n_modes, maximum=self.n_dofs)
        stiffness = self.stiffness(loss)
        max_loss = 0.0 if loss is None else float(np.max(loss))
        if max_loss >= 1:
            raise InputError(f"loss must be below 1 in every zone, got {max_loss:g}")
        omega, vectors = solve_eigenproblem(stiffness, self.mass, n_modes, max(max_loss, 0.0))
        check_mode_count(omega, n_modes)
        largest_entries = vectors[abs(vectors).argmax(axis=0), np.arange(n_modes)]
        return omega, vectors * np.sign(largest_entries)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.n_dofs:,} degrees of freedom, {self.n_zones:,} zones)"


def _protect_values(matrix: Any) -> Any:
    """Make a sparse matrix's values read-only, as `Immutable` does for a dense one."""
    if not isinstance(matrix, np.ndarray):
        matrix.data = make_read_only(matrix.data)
    return matrix
