"""ANSYS result files, through ansys-mapdl-reader.

Its compiled reader does not validate the file and can crash on a corrupt one, so it runs in a subprocess.
"""

import warnings
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from modalcore._core.extras import import_extra
from modalcore.io.modes.ansys_records import COMPRESSION_ADVICE, decode_grouped_record, is_grouped_record
from modalcore.io.modes.axes import rotate_vectors
from modalcore.io.modes.isolated import call_isolated_reader
from modalcore.io.modes.raw import (
    TENSOR_QUANTITIES,
    Mesh,
    ModeRequest,
    RawModes,
    flatten_nodal_values,
    join_quantities,
    list_tensor_components,
    normalize_component,
)
from modalcore.io.source import Source

# For each quantity: the result's name, its index in an element's pointer table, and the library's method.
_TENSOR_RESULTS = {"stress": ("ENS", 2, "nodal_stress"), "strain": ("EEL", 5, "nodal_elastic_strain")}
_MODAL_ANALYSIS = 2
_CELL_TYPES = {3: "line", 5: "triangle", 9: "quad", 10: "tetra", 12: "hexahedron", 13: "wedge", 14: "pyramid"}
_CELL_TYPES |= {21: "line3", 22: "triangle6", 23: "quad8", 24: "tetra10", 25: "hexahedron20"}
_CELL_TYPES |= {26: "wedge", 27: "pyramid"}
# meshio has no quadratic wedge or pyramid, so these keep their corners.
_CORNER_COUNTS = {"wedge": 6, "pyramid": 5}


def read_ansys_modes(source: Source, request: ModeRequest) -> RawModes:
    """Read the modes and mesh of a modal analysis."""
    _check_length(source)
    return call_isolated_reader(_parse_result_file, source, request)


def _parse_result_file(source: Source, request: ModeRequest) -> RawModes:
    result = import_extra("ansys.mapdl.reader", "io").read_binary(source.name)
    header = result._resultheader
    if header["kan"] != _MODAL_ANALYSIS:
        raise source.make_error("the file does not hold a modal analysis")
    if header["nSector"] > 1 or header["cpxrst"]:
        raise source.make_error("cyclic-symmetry and damped modes are not read: export them as UNV or CSV")
    if header["Glbnnod"] > header["nnod"]:
        raise source.make_error("the file is one part of a distributed solve: pass the combined result file")
    _check_solutions(source, result)
    components = [normalize_component(name) for name in result.result_dof(0)]
    is_grouped = _install_record_decoder(source, result)
    solutions = [result.nodal_solution(mode, in_nodal_coord_sys=True) for mode in range(result.nsets)]
    node_ids, values = _stack_solutions(solutions, len(components))
    mesh = _build_mesh(result)
    # The library applies the three nodal angles in reverse order, and to translations only.
    angles = np.asarray(result.mesh.node_angles)[mesh.find_rows(source, node_ids)]
    rows = np.flatnonzero(angles.any(axis=1))
    if rows.size:
        axes = Rotation.from_euler("ZXY", angles[rows], degrees=True).as_matrix()
        values[rows] = rotate_vectors(values[rows], axes, components)
    omega = 2 * np.pi * np.asarray(result.time_values)
    parts = [flatten_nodal_values(source, node_ids, values, omega, mesh, components)]
    for quantity in filter(request.needs_quantity, TENSOR_QUANTITIES):
        if tensors := _read_tensors(source, result, quantity, is_grouped):
            parts.append(
                flatten_nodal_values(source, *tensors, omega, mesh, list_tensor_components(quantity))
            )
    return join_quantities(parts)


def _stack_solutions(
    solutions: list[tuple[np.ndarray, np.ndarray]], component_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the nodes that have a solution, and their values `(n_nodes, n_components, n_modes)`."""
    values = np.stack([solution[:, :component_count] for _, solution in solutions], axis=-1)
    has_solution = ~np.isnan(values).all(axis=(1, 2))
    return np.asarray(solutions[0][0])[has_solution], values[has_solution]


def _install_record_decoder(source: Source, result: Any) -> bool:
    """Make `result` decode nodal solutions that are compressed by column groups. Return whether any is."""
    words = _map_words(source)
    shapes = {}
    for mode, start in enumerate(result._resultheader["rpointers"].tolist()):
        header = result._result_solution_header(mode)
        pointer = start + int(header["ptrNSL"])
        if is_grouped_record(words, pointer):
            shapes[pointer] = (int(header["nnod"]), int(header["numdof"] + header["nfldof"]))
    read_library_record = result.read_record

    def read_record(pointer: int, return_bufsize: bool = False) -> Any:
        if pointer not in shapes:
            return read_library_record(pointer, return_bufsize)
        word_count = int(words[pointer]) + 3
        values = decode_grouped_record(
            source, words[pointer : pointer + word_count], *shapes[pointer]
        ).ravel()
        return (values, word_count) if return_bufsize else values

    result.read_record = read_record
    return bool(shapes)


def _read_tensors(
    source: Source, result: Any, quantity: str, is_grouped: bool
) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the nodal averages of the elements' stresses or elastic strains, if the modes were expanded."""
    name, table_index, method = _TENSOR_RESULTS[quantity]
    modes = range(result.nsets)
    is_expanded = all(result._result_solution_header(mode)["ptrESL"] for mode in modes)
    if not (result.available_results[name] and is_expanded):
        return None
    if is_grouped and any(_has_grouped_element_record(source, result, mode, table_index) for mode in modes):
        warnings.warn(
            f"{source.name}: the {quantity} records are compressed and are not read: {COMPRESSION_ADVICE}",
            stacklevel=2,
        )
        return None
    try:
        solutions = [getattr(result, method)(mode) for mode in modes]
    except ValueError:  # no element has such a record, as with beams
        return None
    return _stack_solutions(solutions, 6)


def _has_grouped_element_record(source: Source, result: Any, mode: int, table_index: int) -> bool:
    words = _map_words(source)
    offsets, _, start = result._element_solution_header(mode)
    for table_pointer in (start + offsets[offsets > 0]).tolist():
        if is_grouped_record(words, table_pointer):
            return True
        offset = int(result.read_record(table_pointer)[table_index])
        if offset > 0 and is_grouped_record(words, table_pointer + offset):
            return True
    return False


def _map_words(source: Source) -> np.ndarray:
    """Map the file as 32-bit words. A record is its length, flags, body and length again; gaps may follow."""
    return np.memmap(source.name, "<i4", "r", shape=source.size // 4)


def _check_length(source: Source) -> None:
    """Refuse a truncated file, since the library reads past its end."""
    words = _map_words(source)
    if words[:1].tolist() != [100] or words[2:3].tolist() != [12]:
        raise source.make_error("the file is not an ANSYS result file: it lacks the standard header")
    if len(words) < 145:
        raise source.make_error("the file is cut off within its header")
    if words[105] != 12:
        raise source.make_error(
            f"the result header is compressed or of an unknown layout: {COMPRESSION_ADVICE}"
        )
    header = words[105:145].view("<u4").tolist()
    word_count = header[9] + (header[23] << 32)
    if len(words) < word_count:
        raise source.make_error(f"the file is cut off: it has {source.size:,} of {4 * word_count:,} bytes")


def _check_solutions(source: Source, result: Any) -> None:
    """Refuse a solution record whose two lengths differ, since the library reads past its end."""
    words = _map_words(source)
    for mode, start in enumerate(result._resultheader["rpointers"].tolist()):
        for record in (start, start + int(result._result_solution_header(mode)["ptrNSL"])):
            length = int(words[record])
            if not 0 < length <= len(words) - record - 3 or words[record + length + 2] != length:
                raise source.make_error(f"the file is damaged: the record at byte {4 * record:,} has no end")


def _build_mesh(result: Any) -> Mesh:
    grid = result.quadgrid
    node_ids = np.asarray(grid.point_data["ansys_node_num"])
    cells: dict[str, np.ndarray] = {}
    for vtk_type, point_indices in grid.cells_dict.items():
        if vtk_type not in _CELL_TYPES:
            continue
        cell_type = _CELL_TYPES[vtk_type]
        cell_node_ids = node_ids[point_indices[:, : _CORNER_COUNTS.get(cell_type)]]
        cells[cell_type] = (
            np.vstack([cells[cell_type], cell_node_ids]) if cell_type in cells else cell_node_ids
        )
    return Mesh(np.asarray(result.mesh.nnum), np.asarray(result.mesh.nodes), cells)
