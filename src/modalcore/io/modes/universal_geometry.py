"""Geometry in universal files: nodes in datasets 15 and 2411, elements in 2412, systems in 18 and 2420."""

import warnings
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from modalcore._core.names import format_names
from modalcore.io.modes.axes import GLOBAL_SYSTEM, CoordinateSystem, SystemKind, group_rows, normalize_vectors
from modalcore.io.modes.fortran import parse_fortran_numbers
from modalcore.io.modes.raw import Mesh
from modalcore.io.source import Source

GEOMETRY_DATASETS = (15, 18, 2411, 2412, 2420)
_SYSTEM_KINDS: tuple[SystemKind, ...] = ("rectangular", "cylindrical", "spherical")
_BEAM_DESCRIPTORS = (11, 21, 22, 23, 24, 31, 32)
# For each element descriptor, the cell type and the indices of the corner nodes.
_CELL_TYPES = {
    **dict.fromkeys((11, 21, 22, 23, 31, 32), ("line", (0, 1))),
    24: ("line", (0, 2)),
    **dict.fromkeys((41, 51, 61, 74, 81, 91), ("triangle", (0, 1, 2))),
    **dict.fromkeys((42, 52, 62, 72, 82, 92), ("triangle", (0, 2, 4))),
    **dict.fromkeys((44, 54, 64, 71, 84, 94), ("quad", (0, 1, 2, 3))),
    **dict.fromkeys((45, 55, 65, 75, 85, 95), ("quad", (0, 2, 4, 6))),
    111: ("tetra", (0, 1, 2, 3)),
    118: ("tetra", (0, 2, 4, 9)),
    112: ("wedge", (0, 1, 2, 3, 4, 5)),
    113: ("wedge", (0, 2, 4, 9, 11, 13)),
    115: ("hexahedron", (0, 1, 2, 3, 4, 5, 6, 7)),
    116: ("hexahedron", (0, 2, 4, 6, 12, 14, 16, 18)),
}


@dataclass(frozen=True)
class UniversalGeometry:
    """The mesh, the displacement system of each of its nodes, the systems, and every node of each element."""

    mesh: Mesh
    system_ids: np.ndarray
    systems: dict[int, CoordinateSystem]
    element_nodes: dict[int, list[int]]


def build_geometry(source: Source, bodies: Mapping[int, list[bytes]]) -> UniversalGeometry | None:
    """Build the geometry from the lines of each dataset, by type. Returns None if there are no nodes."""
    local_nodes, part_nodes = (split_rows(source, kind, b"".join(bodies[kind]), 7) for kind in (15, 2411))
    nodes = np.vstack([local_nodes, part_nodes])
    if not len(nodes):
        return None
    systems = _parse_matrix_systems(bodies[2420])
    _add_point_systems(source, bodies[18], systems)
    # Dataset 15 gives coordinates in each node's definition system, and 2411 in the part's.
    definition_ids = local_nodes[:, 1].astype(np.int64)
    for system_id, rows in group_rows(definition_ids).items():
        nodes[rows, 4:] = systems.get(system_id, GLOBAL_SYSTEM).convert_to_global(nodes[rows, 4:])
    system_ids = nodes[:, 2].astype(np.int64)
    # Writers number the global system 0 or 1, and do not define it.
    undefined_ids = np.setdiff1d(np.concatenate([definition_ids, system_ids]), [0, 1, *systems])
    if undefined_ids.size:
        warnings.warn(
            f"{source.name}: coordinate systems {format_names(undefined_ids, 5)} are not defined in a "
            "dataset 18 or 2420, and are taken to be global",
            stacklevel=2,
        )
    cells, element_nodes = _parse_elements(b"".join(bodies[2412]))
    mesh = Mesh(nodes[:, 0].astype(np.int64), nodes[:, 4:], cells)
    return UniversalGeometry(mesh, system_ids, systems, element_nodes)


def split_rows(source: Source, dataset_type: int, text: bytes, width: int) -> np.ndarray:
    """Return the numbers of `text` as rows of `width`, each of which starts with a node number."""
    numbers = parse_fortran_numbers(text)
    if len(numbers) % width or (numbers[::width] % 1).any():
        raise source.make_error(
            f"a dataset {dataset_type} is damaged: not every node has {width - 1} values after its number"
        )
    return numbers.reshape(-1, width)


def _parse_matrix_systems(bodies: list[bytes]) -> dict[int, CoordinateSystem]:
    """Parse dataset 2420: a label and type, a name, then rows that hold the three axes and the origin."""
    systems = {}
    for body in bodies:
        lines = body.splitlines()
        for start in range(2, len(lines), 6):
            system_id, kind = map(int, lines[start].split()[:2])
            matrix = parse_fortran_numbers(b" ".join(lines[start + 2 : start + 6])).reshape(4, 3)
            systems[system_id] = CoordinateSystem(
                _SYSTEM_KINDS[kind], matrix[3], normalize_vectors(matrix[:3]).T
            )
    return systems


def _add_point_systems(source: Source, bodies: list[bytes], systems: dict[int, CoordinateSystem]) -> None:
    """Add dataset 18: an origin, a point on +x and one in the xz plane, given in a reference system."""
    lines = b"".join(bodies).splitlines()
    pending = {}
    for start in range(0, len(lines), 4):
        system_id, kind, reference_id = map(int, lines[start].split()[:3])
        points = parse_fortran_numbers(b" ".join(lines[start + 2 : start + 4])).reshape(3, 3)
        pending[system_id] = (_SYSTEM_KINDS[kind], reference_id, points)
    while pending:
        ready_ids = [key for key, (_, parent, _) in pending.items() if parent == key or parent not in pending]
        if not ready_ids:
            raise source.make_error(
                f"coordinate systems {format_names(list(map(str, pending)), 5)} refer to each other"
            )
        for system_id in ready_ids:
            system_kind, reference_id, points = pending.pop(system_id)
            points = systems.get(reference_id, GLOBAL_SYSTEM).convert_to_global(points)
            systems[system_id] = CoordinateSystem.from_points(system_kind, points, "x")


def _parse_elements(text: bytes) -> tuple[dict[str, np.ndarray], dict[int, list[int]]]:
    """Parse dataset 2412 into cells of corner nodes, and all nodes by element number."""
    cells = defaultdict(list)
    element_nodes = {}
    fields = list(map(int, text.split()))
    offset = 0
    while offset < len(fields):
        element_id, descriptor, *_, node_count = fields[offset : offset + 6]
        nodes_offset = offset + (9 if descriptor in _BEAM_DESCRIPTORS else 6)
        offset = nodes_offset + max(node_count, 0)
        element_nodes[element_id] = fields[nodes_offset:offset]
        if descriptor in _CELL_TYPES:
            cell_type, corners = _CELL_TYPES[descriptor]
            cells[cell_type].append([element_nodes[element_id][corner] for corner in corners])
    return {cell_type: np.array(rows) for cell_type, rows in cells.items()}, element_nodes
