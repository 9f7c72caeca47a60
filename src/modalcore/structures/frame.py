"""Frames, grillages and trusses of Euler-Bernoulli beams and pin-ended bars."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import get_args

import numpy as np
import scipy  # its submodules load on first use, so a loaded surrogate does not import them
from numpy.typing import ArrayLike

from modalcore._core.validation import copy_float_array, validate_index_array, validate_int, validate_option
from modalcore.errors import InputError
from modalcore.modal.model import ModalModel
from modalcore.structures.assembly import (
    MAX_MATRIX_ENTRY,
    NO_DOF,
    assemble_diagonal,
    assemble_element_rows,
    assemble_elements,
    check_magnitude,
    concatenate_entries,
    gather_displacements,
    number_dofs,
)
from modalcore.structures.attachments import Spring, SpringElements, assemble_point_masses, validate_springs
from modalcore.structures.elements import NODE_DIRECTIONS, LineElements, MassMatrixKind
from modalcore.structures.numbering import DofLabel
from modalcore.structures.properties import (
    Rigidities,
    parse_supports,
    reject_arguments,
    validate_property,
    validate_releases,
    validate_rigidities,
    validate_zones,
)
from modalcore.structures.stability import find_mechanism_dof
from modalcore.structures.stresses import compute_fiber_fields
from modalcore.structures.structure import ParameterEntries, Structure

# The directions in which a frame without axial stiffness moves: a beam along x, and a grillage.
_BENDING_DIRECTIONS = {2: ("y", "r"), 3: ("z", "rx", "ry")}


class Frame(Structure):
    """A frame, grillage or truss in a plane or in space, as a ``Structure``.

    In a plane, a node moves in "x" and "y" and rotates in "r". In space it moves in "x", "y" and "z",
    which is up, and rotates in "rx", "ry" and "rz". It has only the rotations that a beam or spring
    resists. Each property is one number for all elements or nodes, or one for each, in any consistent
    units. A frame is immutable.

    Parameters
    ----------
    nodes : array_like, shape (n_nodes, 2) or (n_nodes, 3)
        The coordinates.
    elements : array_like, shape (n_elements, 2)
        The node indices, from 0. An element's local x axis points from its first node to its second.
    supports : mapping of int to str
        For each supported node, the restrained directions, such as "xy" or "y z rx", or "fixed",
        "pinned" (every translation) or "roller" (the vertical one).
    axial_stiffness : array_like or None
        EA. None gives a beam along x that only bends or, in space, a grillage at constant z.
    bending_stiffness : array_like, default 0
        EI; in space, for deflection along local z. An element with 0 is a pin-ended bar.
    lateral_bending_stiffness : array_like, optional
        EI for deflection along local y. Beams in space need it, except in a grillage.
    torsional_stiffness : array_like, optional
        GJ. Beams in space need it.
    orientations : array_like, shape (3,) or (n_elements, 3), optional
        In space, a vector in the local x-z plane. By default global z, or global x for a vertical element.
    releases : mapping of int to (str, str), optional
        For an element, the local directions in which its first and its second end transmit nothing:
        "x", any rotation, "pinned" (the bending moments) or "" (none).
    springs : iterable of Spring, optional
        Springs to the ground or between nodes. Tuples and mappings of the same fields work too.
    mass_per_length : array_like, default 0
        Of the elements.
    torsional_inertia : array_like, optional
        In space, a beam's mass moment of inertia about its axis, per length. By default 0.
    mass_matrix : {"consistent", "lumped"}, default "consistent"
        "lumped" puts half of an element's mass at each end.
    node_mass : array_like, default 0
        Added at the nodes.
    rotary_inertia : array_like, default 0
        Added to every rotation of the nodes.
    point_masses : mapping of int to array_like, optional
        For a node, a further mass, or a mass and its rotary inertia in each of the node's rotations.
    zones : iterable of array_like, optional
        The element indices of each damage zone. By default each element is a zone. Elements in no zone
        are never damaged.

    Attributes
    ----------
    directions : tuple of str
        The names of a node's translations and rotations.
    node_dofs : ndarray, shape (n_nodes, n_directions)
        The degree of freedom of each node and direction, or -1 where it is not free.
    element_dofs : ndarray, shape (n_elements, 2 * n_directions)
        The same for both ends of each element.
    is_supported : ndarray, shape (n_nodes, n_directions)
        Whether a support restrains each node and direction.
    element_zone : ndarray, shape (n_elements,)
        Each element's zone, or ``n_zones`` if it has none.
    lengths : ndarray, shape (n_elements,)
        The element lengths.
    deformation : ndarray, shape (n_elements, 3, 6) or (n_elements, 6, 12)
        Maps each element's end displacements to its elongation and its end rotations from the chord about
        local z; in space, also to those about local y and to its twist.
    section_stiffness : ndarray, shape (n_elements, 3, 3) or (n_elements, 6, 6)
        Maps those deformations to the axial force, the end moments and the torque.
    springs : tuple of Spring
        The springs, each with its name.

    Raises
    ------
    InputError
        If an argument is invalid, the frame is a mechanism, or its stiffness is too ill-conditioned.

    Examples
    --------
    >>> beam = mc.structures.Frame(
    ...     [[0, 0], [1, 0], [2, 0]],
    ...     [[0, 1], [1, 2]],
    ...     supports={0: "fixed"},
    ...     axial_stiffness=None,
    ...     bending_stiffness=16,
    ...     mass_per_length=1,
    ... )
    >>> beam
    Frame(4 degrees of freedom, 2 zones)
    >>> round(float(beam.to_modal_model(1).omega[0]), 2)
    3.52
    """

    nodes: np.ndarray
    elements: np.ndarray
    bending_stiffness: np.ndarray
    springs: tuple[Spring, ...]
    node_dofs: np.ndarray
    element_dofs: np.ndarray
    is_supported: np.ndarray
    element_zone: np.ndarray
    lengths: np.ndarray
    deformation: np.ndarray
    section_stiffness: np.ndarray
    _geometry: LineElements
    _rigidities: Rigidities
    _spring_elements: SpringElements

    def __init__(
        self,
        nodes: ArrayLike,
        elements: ArrayLike,
        *,
        supports: Mapping[int, str],
        axial_stiffness: ArrayLike | None,
        bending_stiffness: ArrayLike = 0.0,
        lateral_bending_stiffness: ArrayLike | None = None,
        torsional_stiffness: ArrayLike | None = None,
        orientations: ArrayLike | None = None,
        releases: Mapping[int, Sequence[str]] | None = None,
        springs: Iterable[Spring] = (),
        mass_per_length: ArrayLike = 0.0,
        torsional_inertia: ArrayLike | None = None,
        mass_matrix: MassMatrixKind = "consistent",
        node_mass: ArrayLike = 0.0,
        rotary_inertia: ArrayLike = 0.0,
        point_masses: Mapping[int, ArrayLike] | None = None,
        zones: Iterable[ArrayLike] | None = None,
    ) -> None:
        nodes = copy_float_array("nodes", nodes, ("n_nodes", "n_axes"))
        n_nodes, n_axes = nodes.shape
        if n_axes not in NODE_DIRECTIONS:
            raise InputError(f"nodes must have shape (n_nodes, 2) or (n_nodes, 3), got {nodes.shape}")
        elements = validate_index_array("elements", elements, n_nodes, ("n_elements", 2)).copy()
        n_elements = validate_int("the number of elements", len(elements))
        lateral_options = {
            "lateral_bending_stiffness": lateral_bending_stiffness,
            "orientations": orientations,
        }
        if n_axes == 2:
            reject_arguments(
                "in a plane frame: give nodes three coordinates",
                torsional_stiffness=torsional_stiffness,
                torsional_inertia=torsional_inertia,
                **lateral_options,
            )
        elif axial_stiffness is None:
            reject_arguments("in a grillage, which has no axial_stiffness", **lateral_options)
        spans = nodes[elements[:, 1]] - nodes[elements[:, 0]]
        geometry = LineElements(
            spans,
            _validate_orientations(orientations, n_elements),
            validate_releases(releases, n_elements, n_axes),
        )
        rigidities = validate_rigidities(
            spans, axial_stiffness, bending_stiffness, lateral_bending_stiffness, torsional_stiffness
        )
        springs = validate_springs(springs, n_nodes, n_axes)
        n_zones, element_zone = validate_zones(zones, n_elements, [spring.zone for spring in springs])
        directions = NODE_DIRECTIONS[n_axes]
        is_supported = np.zeros((n_nodes, len(directions)), bool)
        for node, is_restrained in parse_supports(supports, n_axes, n_nodes - 1).items():
            is_supported[node] = is_restrained
        self._set_attributes(
            nodes=nodes,
            elements=elements,
            bending_stiffness=rigidities.bending[:, -1],
            springs=springs,
            directions=directions,
            vertical_direction=directions[n_axes - 1],
            is_supported=is_supported,
            element_zone=element_zone,
            lengths=geometry.lengths,
            deformation=geometry.deformation,
            section_stiffness=geometry.compute_section_stiffness(*rigidities),
            _geometry=geometry,
            _rigidities=rigidities,
        )

        element_stiffness = geometry.compute_stiffness(self.section_stiffness)
        is_free = self._find_free_directions(element_stiffness, bends_only=axial_stiffness is None)
        n_dofs = int(is_free.sum())
        node_dofs = number_dofs(is_free)
        element_dofs = node_dofs[elements].reshape(n_elements, -1)
        self._set_attributes(node_dofs=node_dofs, element_dofs=element_dofs, row_dofs=np.arange(n_dofs))

        stiffness, entry_elements = assemble_elements(element_stiffness, element_dofs, n_dofs)
        entry_zones = element_zone[entry_elements]
        self._spring_elements = SpringElements(springs, node_dofs, directions, n_zones)
        # The entries of springs and point masses come last: these are the spring and the node of each.
        self._entry_springs = np.empty(0, np.intp)
        self._entry_mass_nodes = np.empty(0, np.intp)
        if springs:
            spring_stiffness, self._entry_springs = self._spring_elements.assemble_stiffness()
            stiffness = concatenate_entries([stiffness, spring_stiffness])
            entry_zones = np.append(entry_zones, self._spring_elements.zones[self._entry_springs])

        if torsional_inertia is not None:
            torsional_inertia = validate_property("torsional_inertia", torsional_inertia, n_elements)
        element_mass = geometry.compute_mass(
            validate_property("mass_per_length", mass_per_length, n_elements),
            self.bending_stiffness > 0,
            validate_option("mass_matrix", mass_matrix, get_args(MassMatrixKind)),
            torsional_inertia,
        )
        node_inertia = np.empty(is_free.shape)
        node_inertia[:, :n_axes] = validate_property("node_mass", node_mass, n_nodes)[:, None]
        node_inertia[:, n_axes:] = validate_property("rotary_inertia", rotary_inertia, n_nodes)[:, None]
        mass_terms = [
            assemble_elements(element_mass, element_dofs, n_dofs)[0],
            assemble_diagonal(node_inertia[is_free]),
        ]
        if point_masses is not None:
            point_mass, self._entry_mass_nodes = assemble_point_masses(point_masses, node_dofs, n_axes)
            mass_terms.append(point_mass)
        mass = concatenate_entries(mass_terms)
        for name, matrix in (("mass", mass), ("stiffness", stiffness)):
            largest = matrix.data.max(initial=0)  # of a semi-definite matrix, it is positive
            check_magnitude(f"the largest entry of the {name}", largest, MAX_MATRIX_ENTRY)
        self._set_matrices(mass, stiffness, entry_zones, n_zones)

    def _find_free_directions(self, element_stiffness: np.ndarray, *, bends_only: bool) -> np.ndarray:
        """Return `(n_nodes, n_directions)`, true for each degree of freedom."""
        n_axes = self.nodes.shape[1]
        is_connected = element_stiffness.diagonal(axis1=1, axis2=2).reshape(-1, len(self.directions)) > 0
        is_connected[:, :n_axes] = True  # a translation that nothing resists is reported as a mechanism
        ends, axes = np.nonzero(is_connected)
        is_free = np.zeros(self.is_supported.shape, bool)
        is_free[self.elements.ravel()[ends], axes] = True
        for spring in self.springs:
            for node in {spring.node, spring.other_node} - {None}:
                is_free[node, self.directions.index(spring.direction)] = True
        if bends_only:
            is_free &= np.isin(self.directions, _BENDING_DIRECTIONS[n_axes])
        is_free &= ~self.is_supported
        if not is_free.any():
            raise InputError("supports must leave at least one degree of freedom, but they hold every node")
        return is_free

    def _list_dof_labels(self) -> list[DofLabel]:
        return [
            (node, self.directions[axis]) for node, axis in np.argwhere(self.node_dofs != NO_DOF).tolist()
        ]

    def _explain_singularity(self, dof: int) -> str:
        has_stiffness = self.section_stiffness.diagonal(axis1=1, axis2=2) > 0
        strains = self.deformation * has_stiffness[:, :, None]
        strains[:, 0] /= self.lengths[:, None]
        element_rows = assemble_element_rows(strains, self.element_dofs, self.n_dofs)
        mechanism_dof = find_mechanism_dof(
            scipy.sparse.vstack([element_rows, self._spring_elements.assemble_elongation()], format="csr")
        )
        if mechanism_dof is not None:
            return (
                "the healthy structure is a mechanism, or lacks supports: "
                f"nothing holds {self._describe_dof(mechanism_dof)}"
            )
        return (
            "the structure is stable, but its stiffness matrix is too ill-conditioned for float64, at "
            f"{self._describe_dof(dof)}: use fewer, longer elements, or soften "
            "near-rigid links"
        )

    def get_parameter_entries(self) -> ParameterEntries:
        """Return the entries of the matrices, each with the index in ``names`` of its parameter."""
        entries = super().get_parameter_entries()
        indices = {name: index for index, name in enumerate(entries.names)}
        spring_names = [str(self.springs[index].name) for index in self._entry_springs]
        mass_names = [f"point mass {node}" for node in self._entry_mass_nodes]
        for names, parameters in (
            (spring_names, entries.stiffness_parameters),
            (mass_names, entries.mass_parameters),
        ):
            parameters[len(parameters) - len(names) :] = [
                indices.setdefault(name, len(indices)) for name in names
            ]
        return entries._replace(names=tuple(indices))

    def _scale_properties(self, factors: dict[str, float]) -> None:
        element_factors = np.array(list(factors.values()))[self.element_zone]  # zones, then "base"
        axial, bending, torsional = self._rigidities
        rigidities = Rigidities(
            axial * element_factors, bending * element_factors[:, None], torsional * element_factors
        )
        springs = tuple(
            spring._replace(stiffness=spring.stiffness * factors[str(spring.name)]) for spring in self.springs
        )
        self._set_attributes(
            bending_stiffness=rigidities.bending[:, -1],
            section_stiffness=self.section_stiffness * element_factors[:, None, None],
            springs=springs,
            _rigidities=rigidities,
            _spring_elements=SpringElements(springs, self.node_dofs, self.directions, self.n_zones),
        )

    def to_modal_model(
        self,
        n_modes: int,
        *,
        loss: ArrayLike | None = None,
        fibers: Mapping[str, ArrayLike] | None = None,
        youngs_modulus: ArrayLike | None = None,
    ) -> ModalModel:
        """Solve for the lowest modes, and return their displacements and stresses as a model.

        Parameters
        ----------
        n_modes : int
            The number of modes.
        loss : array_like, shape (n_zones,), optional
            The fraction of each zone's stiffness that is lost, each below 1. By default none.
        fibers : mapping of str to array_like, optional
            Named points of the cross-section at which to give the normal stress. Each is an offset from
            the centroid in local axes, y in a plane and (y, z) in space: one, or one for each element.
        youngs_modulus : array_like, optional
            One number, or one for each element. Without it, ``fibers`` give strains.

        Returns
        -------
        ModalModel
            Mass-normalised shapes, each with a positive largest displacement, omega in rad/s, coordinates
            and "line" cells. The points are one block of all nodes for each direction in which any node
            moves, with zeros at the supports. A block "stress_NAME" or "strain_NAME" follows for each
            fiber, positive in tension. It has a point at each element end, with the node number
            ``n_nodes + 2 * element + end``.

        Raises
        ------
        InputError
            If fewer than ``n_modes`` modes have mass, or an offset has the wrong shape.

        Examples
        --------
        >>> bar = mc.structures.Frame(
        ...     [[0, 0], [2, 0]], [[0, 1]], supports={0: "xy", 1: "y"}, axial_stiffness=100, node_mass=1
        ... )
        >>> model = bar.to_modal_model(1, fibers={"axis": 0}, youngs_modulus=200)
        >>> model.shapes[model.points_of("stress_axis"), 0].round(6).tolist()
        [100.0, 100.0]
        """
        if fibers is None:
            reject_arguments("without fibers", youngs_modulus=youngs_modulus)
        omega, vectors = self._solve_signed_modes(n_modes, loss)
        n_nodes = len(self.nodes)
        fields = {
            direction: gather_displacements(vectors, dofs)
            for direction, dofs in zip(self.directions, self.node_dofs.T, strict=True)
            if (dofs != NO_DOF).any()
        }
        node_ids = np.tile(np.arange(n_nodes), len(fields))
        lines = self.elements
        if fibers is not None:
            # Healthy forces over healthy rigidities give the strains of a damaged element too.
            forces = (
                self.section_stiffness @ self.deformation @ gather_displacements(vectors, self.element_dofs)
            )
            fields |= compute_fiber_fields(forces, self._rigidities, fibers, youngs_modulus)
            end_ids = n_nodes + np.arange(self.elements.size)
            node_ids = np.append(node_ids, np.tile(end_ids, len(fibers)))
            lines = np.vstack([lines, end_ids.reshape(-1, 2)])
        return ModalModel(
            np.vstack(list(fields.values())),
            omega,
            np.vstack([self.nodes, self.nodes[self.elements.ravel()]])[node_ids],
            node_ids=node_ids,
            components=np.repeat(list(fields), [len(field) for field in fields.values()]),
            cells={"line": lines},
        )


def _validate_orientations(orientations: ArrayLike | None, n_elements: int) -> np.ndarray | None:
    if orientations is None:
        return None
    vectors = copy_float_array("orientations", orientations)
    if vectors.shape not in ((3,), (n_elements, 3)):
        raise InputError(f"orientations must have shape (3,) or ({n_elements}, 3), got {vectors.shape}")
    return vectors
