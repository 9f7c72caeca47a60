"""The grid points, coordinate systems and elements of a Nastran model, in basic axes."""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from modalcore.io.modes.axes import GLOBAL_SYSTEM, CoordinateSystem, SystemKind, group_rows
from modalcore.io.modes.raw import Mesh
from modalcore.io.source import Source

# The cell type and corner count of each element card. Nastran lists the corners first.
CELL_TYPES = {
    **dict.fromkeys(("CBAR", "CBEAM", "CROD", "CONROD", "CTUBE"), ("line", 2)),
    **dict.fromkeys(("CTRIA3", "CTRIA6", "CTRIAR"), ("triangle", 3)),
    **dict.fromkeys(("CQUAD4", "CQUAD8", "CQUADR", "CSHEAR"), ("quad", 4)),
    **dict.fromkeys(("CPYRAM", "CPYRA"), ("pyramid", 5)),
    **{"CTETRA": ("tetra", 4), "CPENTA": ("wedge", 6), "CHEXA": ("hexahedron", 8)},
}
SYSTEM_KINDS: dict[str, SystemKind] = {"R": "rectangular", "C": "cylindrical", "S": "spherical"}


@dataclass
class Geometry:
    """Bulk data by ID, as a deck or an .op2 defines it.

    `grids` holds (CP, x1, x2, x3, CD). `point_systems` holds the kind, reference system and three points
    of each CORD2 card, and `grid_systems` the kind and three grid points of each CORD1 card. `elements`
    holds the cell type and corner nodes.
    """

    source: Source
    grids: dict[int, tuple[int, float, float, float, int]] = field(default_factory=dict)
    point_systems: dict[int, tuple[SystemKind, int, np.ndarray]] = field(default_factory=dict)
    grid_systems: dict[int, tuple[SystemKind, list[int]]] = field(default_factory=dict)
    elements: dict[int, tuple[str, list[int]]] = field(default_factory=dict)
    _systems: dict[int, CoordinateSystem | None] = field(default_factory=dict)

    def resolve_system(self, system_id: int) -> CoordinateSystem:
        """Return a coordinate system in basic axes. A fluid grid point's -1 is the basic system."""
        if system_id <= 0:
            return GLOBAL_SYSTEM
        if system_id not in self._systems:
            self._systems[system_id] = None  # marks the system as being resolved
            self._systems[system_id] = self._build_system(system_id)
        system = self._systems[system_id]
        if system is None:
            raise self.source.make_error(f"coordinate system {system_id} is defined in terms of itself")
        return system

    def build_mesh(self) -> tuple[Mesh, np.ndarray]:
        """Return the mesh in basic coordinates, and the displacement system (CD) of each of its nodes."""
        grids = np.array(list(self.grids.values()))
        cells = defaultdict(list)
        for cell_type, node_ids in self.elements.values():
            cells[cell_type].append(node_ids)
        cell_arrays = {cell_type: np.array(rows) for cell_type, rows in cells.items()}
        return Mesh(np.array(list(self.grids)), self._locate_grids(grids), cell_arrays), grids[:, 4].astype(
            int
        )

    def _locate_grids(self, grids: np.ndarray) -> np.ndarray:
        positions = np.empty((len(grids), 3))
        for system_id, rows in group_rows(grids[:, 0].astype(int)).items():
            positions[rows] = self.resolve_system(system_id).convert_to_global(grids[rows, 1:4])
        return positions

    def _build_system(self, system_id: int) -> CoordinateSystem:
        if system_id in self.point_systems:
            kind, reference_id, points = self.point_systems[system_id]
            points = self.resolve_system(reference_id).convert_to_global(points)
        elif system_id in self.grid_systems and self.grids.keys() >= set(self.grid_systems[system_id][1]):
            kind, node_ids = self.grid_systems[system_id]
            points = self._locate_grids(np.array([self.grids[node_id] for node_id in node_ids]))
        else:
            raise self.source.make_error(
                f"coordinate system {system_id} is used, and no complete CORD1 or CORD2 card defines it"
            )
        return CoordinateSystem.from_points(kind, points, "z")
