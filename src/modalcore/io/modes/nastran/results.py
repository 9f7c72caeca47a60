"""The mapping of Nastran eigenvectors and element tensors onto nodes and basic axes."""

import warnings
from collections import defaultdict
from dataclasses import dataclass, field, replace

import numpy as np

from modalcore.io.modes.axes import group_rows, normalize_vectors, rotate_nodal_vectors, rotate_tensors
from modalcore.io.modes.nastran.geometry import Geometry
from modalcore.io.modes.raw import (
    Mesh,
    RawModes,
    average_at_nodes,
    convert_eigenvalues,
    flatten_nodal_values,
    join_quantities,
    list_tensor_components,
)
from modalcore.io.source import Source

BUCKLING_MESSAGE = "the eigenvectors are those of a buckling analysis, not vibration modes"
CENTER = 0


@dataclass(frozen=True)
class ElementTensors:
    """The "stress" or "strain" of one element type. Each row is an element's corner node or its `CENTER`.

    A solid has `values` `(n, 6, n_modes)` in the systems `system_ids`. A shell has no `system_ids`, and
    the `values` are xx, yy and xy in element axes at its bottom fibre, then the same at its top fibre.
    """

    quantity: str
    element_ids: np.ndarray
    node_ids: np.ndarray
    values: np.ndarray
    system_ids: np.ndarray | None = None


@dataclass(frozen=True)
class Subcase:
    """One subcase's eigenvectors `(n_nodes, 6, n_modes)`, with real eigenvalues, complex poles or NaN."""

    name: str
    node_ids: np.ndarray
    values: np.ndarray
    eigenvalues: np.ndarray
    modal_masses: np.ndarray | None
    is_in_basic_axes: bool = False
    tensors: list[ElementTensors] = field(default_factory=list)


def build_modes(source: Source, subcase: Subcase, geometry: Geometry | None) -> RawModes:
    """Return the modes of `subcase` in basic axes. Its eigenvectors are rotated in place."""
    values = subcase.values
    eigenvalues = subcase.eigenvalues
    if np.iscomplexobj(eigenvalues) and (eigenvalues.imag > 0).any():
        values = values[:, :, eigenvalues.imag > 0]  # one of each conjugate pair
        eigenvalues = eigenvalues[eigenvalues.imag > 0]
    is_unknown = np.isnan(eigenvalues).all()
    omega, damping_ratios = (None, None) if is_unknown else convert_eigenvalues(eigenvalues)
    mesh = None
    if geometry is not None:
        mesh, system_ids = geometry.build_mesh()
        rows = mesh.find_rows(source, subcase.node_ids)
        if not subcase.is_in_basic_axes:
            systems = {key: geometry.resolve_system(key) for key in np.unique(system_ids[rows]).tolist()}
            rotate_nodal_vectors(values, mesh.coordinates[rows], system_ids[rows], systems)

    parts = [flatten_nodal_values(source, subcase.node_ids, values, omega, mesh)]
    for (quantity, suffix), blocks in _collect_nodal_tensors(source, subcase.tensors, geometry, mesh).items():
        node_ids, tensors = average_at_nodes(*map(np.concatenate, zip(*blocks, strict=True)))
        components = list_tensor_components(quantity, suffix)
        parts.append(flatten_nodal_values(source, node_ids, tensors, omega, mesh, components))
    modes = join_quantities(parts)
    return replace(
        modes, modal_masses=subcase.modal_masses, damping_ratios=damping_ratios, subcase=subcase.name
    )


def _collect_nodal_tensors(
    source: Source, tables: list[ElementTensors], geometry: Geometry | None, mesh: Mesh | None
) -> dict[tuple[str, str], list[tuple[np.ndarray, np.ndarray]]]:
    """Return node numbers and tensors in basic axes, by quantity and suffix of the component names."""
    blocks = defaultdict(list)
    for table in tables:
        is_corner = table.node_ids != CENTER
        is_strain = table.quantity == "strain"
        if table.system_ids is not None and not table.system_ids.any() and is_corner.any():
            blocks[table.quantity, ""].append((table.node_ids[is_corner], table.values[is_corner]))
            continue
        if table.system_ids is not None and (table.system_ids < 0).any():
            _warn_skipped(source, table, "it is in element axes; set CORDM to 0 on PSOLID")
            continue
        if (
            geometry is None
            or mesh is None
            or not geometry.elements.keys() >= set(table.element_ids.tolist())
        ):
            _warn_skipped(source, table, "that needs the elements; put the input deck beside the file")
            continue
        corners = np.array([geometry.elements[element_id][1] for element_id in table.element_ids.tolist()])
        positions = mesh.coordinates[mesh.find_rows(source, corners)]
        if table.system_ids is None:
            axes = _compute_shell_axes(positions)
            layers = {
                "": _expand_plane_tensors(table.values[:, 3:]),
                "_bottom": _expand_plane_tensors(table.values[:, :3]),
            }
        else:
            axes = np.empty((len(corners), 3, 3))
            for system_id, rows in group_rows(table.system_ids).items():
                axes[rows] = geometry.resolve_system(system_id).compute_local_axes(
                    positions[rows].mean(axis=1)
                )
            layers = {"": table.values}
        for suffix, local_values in layers.items():
            values = rotate_tensors(local_values, axes, is_engineering_strain=is_strain)
            if is_corner.any():
                block = (table.node_ids[is_corner], values[is_corner])
            else:
                block = (corners.ravel(), np.repeat(values, corners.shape[1], axis=0))
            blocks[table.quantity, suffix].append(block)
    return blocks


def _warn_skipped(source: Source, table: ElementTensors, cause: str) -> None:
    warnings.warn(
        f"{source.name}: the {table.quantity} of elements such as {table.element_ids[0]} "
        f"is not read: {cause}",
        stacklevel=2,
    )


def _expand_plane_tensors(values: np.ndarray) -> np.ndarray:
    """Return xx, yy and xy `(n, 3, n_modes)` as six components."""
    tensors = np.zeros((len(values), 6, values.shape[2]))
    tensors[:, [0, 1, 3]] = values
    return tensors


def _compute_shell_axes(corners: np.ndarray) -> np.ndarray:
    """Return element axes `(n, 3, 3)`. x is a triangle's first edge, or bisects a quad's diagonals."""
    if corners.shape[1] == 3:
        x = corners[:, 1] - corners[:, 0]
        z = np.cross(x, corners[:, 2] - corners[:, 0])
    else:
        first_diagonal = normalize_vectors(corners[:, 2] - corners[:, 0])
        second_diagonal = normalize_vectors(corners[:, 3] - corners[:, 1])
        x = first_diagonal - second_diagonal
        z = np.cross(first_diagonal, second_diagonal)
    return normalize_vectors(np.stack([x, np.cross(z, x), z], axis=1)).transpose(0, 2, 1)
