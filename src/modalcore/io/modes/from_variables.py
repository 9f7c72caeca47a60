"""Modes in NPZ, NPY, MAT and HDF5 files."""

from dataclasses import replace

import numpy as np

from modalcore._core.names import format_names
from modalcore._core.validation import check_shape, validate_float_array, validate_index_array
from modalcore.io.modes.frequencies import convert_to_omega
from modalcore.io.modes.raw import (
    COMPONENTS,
    Mesh,
    ModeRequest,
    RawModes,
    flatten_nodal_values,
    normalize_component,
)
from modalcore.io.source import Source
from modalcore.io.variables import Variables, convert_to_labels, is_numeric, read_variables

_SHAPE_NAMES = ("shapes", "mode_shapes", "phi", "modes", "eigenvectors")
_OMEGA_NAMES = ("omega", "omegas", "omega_n", "wn")
_FREQUENCY_NAMES = ("frequencies", "frequency", "freq", "freqs", "fn", "f")
_HERTZ_NAMES = (*_FREQUENCY_NAMES, *(f"{name}_hz" for name in _FREQUENCY_NAMES))
_NAMES_BY_DEFAULT_UNIT = {"rad/s": _OMEGA_NAMES, "Hz": _HERTZ_NAMES, "s": ("periods", "period")}
_MASS_NAMES = ("modal_masses", "modal_mass", "generalized_masses", "generalized_mass", "generalised_mass")


def read_variable_modes(source: Source, request: ModeRequest) -> RawModes:
    """Read the shapes, and the frequencies and geometry in the same scope."""
    variables = read_variables(source)
    numeric_paths = [path for path, array in variables.arrays.items() if is_numeric(array)]
    paths = variables.find_all_paths(*_SHAPE_NAMES) or (numeric_paths if len(numeric_paths) == 1 else [])
    if len(paths) != 1:
        raise source.make_error(
            f"one variable must be named {format_names(_SHAPE_NAMES)}; "
            f"the file has {format_names(variables.arrays)}"
        )
    with source.wrap_format_errors():
        modes = _build_modes(variables, paths[0])
    masses = variables.get_array(*_MASS_NAMES, near=paths[0])
    if masses is None:
        return modes
    is_matrix = masses.ndim == 2 and min(masses.shape) > 1
    return replace(modes, modal_masses=masses.diagonal() if is_matrix else masses.ravel())


def _find_omega(variables: Variables, shapes_path: str) -> np.ndarray | None:
    """Return the frequencies or periods in rad/s. A `units` attribute overrides the variable's name."""
    for default_unit, names in _NAMES_BY_DEFAULT_UNIT.items():
        if path := variables.find_path(*names, near=shapes_path):
            values = validate_float_array(path, variables.arrays[path].ravel())
            return convert_to_omega(variables.source, path, values, variables.get_unit(path) or default_unit)
    return None


def _build_modes(variables: Variables, path: str) -> RawModes:
    omega = _find_omega(variables, path)
    shapes = validate_float_array(path, variables.arrays[path], allow_complex=True)
    shapes = shapes.reshape(-1, 1) if shapes.ndim < 2 else shapes
    if omega is not None and shapes.shape[-1] != len(omega) == len(shapes):
        shapes = np.moveaxis(shapes, 0, -1)
    n_modes = "n_modes" if omega is None else len(omega)
    node_ids, coordinates = _find_nodes(variables, path, len(shapes))
    cells = {
        name.rpartition("cells_")[2]: validate_float_array(
            name, np.atleast_2d(nodes), ("n_cells", "n_corners")
        )
        for name, nodes in variables.arrays.items()
        if name.rpartition("/")[2].startswith("cells_")
    }
    if node_ids is None:
        node_ids = np.arange(len(shapes))
        cells = _convert_to_zero_based(variables.source, cells, len(shapes))
    component_array = variables.get_vector("components", "component", near=path)
    components = (
        [] if component_array is None else list(map(normalize_component, convert_to_labels(component_array)))
    )
    if shapes.ndim == 2:
        check_shape(path, shapes, (len(components) if len(components) > 1 else "n_points", n_modes))
        labels = np.broadcast_to(components, len(shapes)) if components else None
        return RawModes(shapes, omega, node_ids, labels, coordinates, cells)
    components = components or list(COMPONENTS[: shapes.shape[1]])
    check_shape(path, shapes, ("n_nodes", len(components), n_modes))
    mesh = None if coordinates is None else Mesh(node_ids, coordinates, cells)
    return flatten_nodal_values(variables.source, node_ids, shapes, omega, mesh, components)


def _convert_to_zero_based(
    source: Source, cells: dict[str, np.ndarray], n_nodes: int
) -> dict[str, np.ndarray]:
    """Return cells that index the nodes from 0. Where both bases fit, MATLAB's is 1 and any other is 0."""
    indices = np.concatenate([nodes.ravel() for nodes in cells.values()] or [np.zeros(1)])
    is_one_based = indices.all() and (n_nodes in indices or source.suffix == ".mat")
    base = int(is_one_based)
    if (indices >= n_nodes + base).any():
        raise source.make_error(
            f"the cells refer to node {indices.max():.0f}, and there are {n_nodes:,} nodes: add node_ids"
        )
    return {cell_type: nodes - base for cell_type, nodes in cells.items()}


def _find_nodes(variables: Variables, path: str, n_nodes: int) -> tuple[np.ndarray | None, np.ndarray | None]:
    """Return the node numbers and coordinates. A variable named `nodes` may be either."""
    node_ids = variables.get_vector("node_ids", "node_numbers", "node_nums", "node_id", near=path)
    coordinates = variables.get_array("coordinates", "coords", "xyz", near=path)
    nodes = variables.get_array("nodes", near=path)
    if nodes is not None and nodes.size == n_nodes and not (nodes % 1).any():
        node_ids = nodes.ravel() if node_ids is None else node_ids
        nodes = None
    if coordinates is None:
        axes = [variables.get_vector(axis, near=path) for axis in "xyz"]
        present_axes = [axis for axis in axes if axis is not None and len(axis) == n_nodes]
        coordinates = np.column_stack(present_axes) if present_axes else nodes
    if coordinates is not None:
        rows = np.atleast_2d(coordinates)
        coordinates = validate_float_array(
            "coordinates", rows if len(rows) == n_nodes else rows.T, (n_nodes, "n_axes")
        )
    if node_ids is None:
        return None, coordinates
    return validate_index_array("node_ids", node_ids, 2**62, (n_nodes,)), coordinates
