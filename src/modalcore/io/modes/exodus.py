"""Exodus II results, in which each time step is a mode.

The container is netCDF: classic, read by SciPy, or HDF5, read by h5py. meshio reads only the first step.
"""

import re
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from modalcore._core.extras import import_extra
from modalcore._core.names import format_names, normalize_label
from modalcore.io.modes.raw import (
    COMPONENTS,
    Mesh,
    ModeRequest,
    RawModes,
    average_at_nodes,
    flatten_nodal_values,
    join_quantities,
    parse_solver_component,
)
from modalcore.io.source import Source

Arrays = Mapping[str, Any]

# By the first three letters of the element type: the cell type and its corner count.
_CELL_TYPES = {
    **dict.fromkeys(("BAR", "BEA", "TRU", "ROD", "EDG"), ("line", 2)),
    **dict.fromkeys(("QUA", "SHE"), ("quad", 4)),
    **{"TRI": ("triangle", 3), "TET": ("tetra", 4), "PYR": ("pyramid", 5)},
    **{"WED": ("wedge", 6), "HEX": ("hexahedron", 8)},
}
_FREQUENCY_NAMES = ("eigenfrequency", "frequency", "freq", "naturalfrequency")
_MASS_NAMES = ("modalmass", "generalizedmass")


def read_exodus_modes(source: Source, request: ModeRequest) -> RawModes:
    """Read the nodal displacements, stresses and strains. Element values are averaged at the nodes."""
    with _open_container(source) as arrays:
        if "coordx" not in arrays and "coord" not in arrays:
            raise source.make_error("the file is not an Exodus file: it has no nodal coordinates")
        mesh = _build_mesh(arrays)
        columns = _select_variables(arrays, "name_nod_var", request)
        if not columns or not len(arrays["time_whole"][:]):
            raise source.make_error(
                "the file has no modes: it needs steps of nodal variables such as DispX or displ_x, "
                f"and has {format_names(_read_names(arrays, 'name_nod_var'))}"
            )
        omega = _find_omega(source, arrays)
        values = np.stack([_read_nodal_variable(arrays, index).T for index in columns.values()], axis=1)
        parts = [flatten_nodal_values(source, mesh.node_ids, values, omega, mesh, list(columns))]
        for component, index in _select_variables(arrays, "name_elem_var", request).items():
            if component not in (*columns, *COMPONENTS) and (
                nodal := _average_element_variable(arrays, index)
            ):
                rows, values = nodal
                parts.append(
                    flatten_nodal_values(
                        source, mesh.node_ids[rows], values[:, None], omega, mesh, [component]
                    )
                )
        return replace(join_quantities(parts), modal_masses=_find_global_variable(arrays, _MASS_NAMES))


@contextmanager
def _open_container(source: Source) -> Iterator[Arrays]:
    with source.open() as file:
        signature = file.read(4)
        file.seek(0)
        if signature == b"\x89HDF":
            with import_extra("h5py", "io").File(file, "r") as container:
                yield container
        elif signature in (b"CDF\x01", b"CDF\x02"):
            from scipy.io import netcdf_file

            try:
                container = netcdf_file(file, mmap=False)
            except (ValueError, IndexError) as error:
                raise source.make_error(f"the file is cut off or damaged ({error})") from error
            with container:
                yield container.variables
        elif signature == b"CDF\x05":
            raise source.make_error("netCDF's 64-bit data format is not read: convert it with nccopy -k nc4")
        else:
            raise source.make_error("the file is not an Exodus file: it is neither netCDF nor HDF5")


def _read_names(arrays: Arrays, key: str) -> list[str]:
    rows = arrays[key][:] if key in arrays else []
    return [row.tobytes().partition(b"\0")[0].decode(errors="replace").strip() for row in rows]


def _select_variables(arrays: Arrays, key: str, request: ModeRequest) -> dict[str, int]:
    """Return the index of each requested variable, by component."""
    indices: dict[str, int] = {}
    for index, name in enumerate(_read_names(arrays, key)):
        component = parse_solver_component(name)
        if component and (component in COMPONENTS or request.needs_quantity(component.partition("_")[0])):
            indices.setdefault(component, index)
    return indices


def _read_nodal_variable(arrays: Arrays, index: int) -> np.ndarray:
    """Return `(n_steps, n_nodes)`. Old files keep all variables in one array."""
    if "vals_nod_var" in arrays:
        return np.asarray(arrays["vals_nod_var"][:, index], np.float64)
    return np.asarray(arrays[f"vals_nod_var{index + 1}"][:], np.float64)


def _average_element_variable(arrays: Arrays, index: int) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the indices of the nodes of the blocks that have the variable, and its mean at each."""
    node_indices = []
    values = []
    for key in arrays:
        if match := re.fullmatch(rf"vals_elem_var{index + 1}eb(\d+)", key):
            connectivity = np.asarray(arrays[f"connect{match[1]}"][:], np.int64)
            node_indices.append(connectivity.ravel() - 1)
            values.append(np.repeat(np.asarray(arrays[key][:], np.float64).T, connectivity.shape[1], axis=0))
    return average_at_nodes(np.concatenate(node_indices), np.concatenate(values)) if values else None


def _find_global_variable(arrays: Arrays, labels: tuple[str, ...]) -> np.ndarray | None:
    for index, name in enumerate(_read_names(arrays, "name_glo_var")):
        if normalize_label(name) in labels:
            return np.asarray(arrays["vals_glo_var"][:, index], np.float64)
    return None


def _find_omega(source: Source, arrays: Arrays) -> np.ndarray | None:
    """Return the frequencies of a global variable, or else of the time axis, which then is in Hz."""
    frequencies = _find_global_variable(arrays, _FREQUENCY_NAMES)
    if frequencies is not None:
        return 2 * np.pi * frequencies
    times = np.asarray(arrays["time_whole"][:], np.float64)
    if np.array_equal(times, np.arange(1, len(times) + 1)) or not times.any():
        return None  # mode numbers
    steps = np.diff(times)
    if len(steps) > 1 and steps[0] > 0 and np.allclose(steps, steps[0], rtol=1e-4, atol=0):
        cause = f"its steps are evenly spaced by {steps[0]:g}, as those of a transient analysis are"
        if times[0] == 0:
            raise source.make_error(f"the file holds no modes: {cause}")
        warnings.warn(f"{source.name}: the time axis is read as frequencies in Hz, but {cause}", stacklevel=2)
    return 2 * np.pi * times


def _build_mesh(arrays: Arrays) -> Mesh:
    axes = [arrays[f"coord{axis}"][:] for axis in "xyz" if f"coord{axis}" in arrays] or arrays["coord"][:]
    coordinates = np.array(axes, np.float64).T
    node_ids = np.arange(1, len(coordinates) + 1)
    if "node_num_map" in arrays:
        node_ids = np.asarray(arrays["node_num_map"][:], np.int64)
    blocks = defaultdict(list)
    for key in filter(re.compile(r"connect\d+").fullmatch, arrays):
        variable = arrays[key]
        element_type = variable.attrs["elem_type"] if hasattr(variable, "attrs") else variable.elem_type
        prefix = (element_type.decode() if isinstance(element_type, bytes) else element_type)[:3].upper()
        if prefix == "SHE":  # shells are also lines and triangles
            prefix = {2: "BAR", 3: "TRI", 6: "TRI"}.get(variable.shape[1], prefix)
        if prefix in _CELL_TYPES:
            cell_type, corner_count = _CELL_TYPES[prefix]
            blocks[cell_type].append(node_ids[variable[:, :corner_count] - 1])
    return Mesh(node_ids, coordinates, {cell_type: np.vstack(rows) for cell_type, rows in blocks.items()})
