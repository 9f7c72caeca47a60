"""The stress and strain tables of solid and shell elements in an .f06."""

import re
from array import array

import numpy as np

from modalcore.io.modes.nastran.results import CENTER, ElementTensors
from modalcore.io.source import Source

# Matches a title without its blanks.
TENSOR_TITLE = re.compile(
    rb"(STRESS|STRAIN)E?SIN(?:[A-Z]+(SOLID)ELEMENTS|(?:QUADRILATERAL|TRIANGULAR)ELEMENTS\((?:QUAD[4R]|TRIA[3R])\))"
)
_SOLID_ELEMENT = re.compile(rb".\s*(\d+)\s+(-?\d+)GRID CS")
_SOLID_ROW = re.compile(rb".\s*(CENTER|\d+)?\s+[XYZ]\s+(\S+)\s+(?:XY|YZ|ZX)\s+(\S+)")
_SHELL_ROW = re.compile(
    rb".\s*(?:(\d+)\s+)?(CEN/\d\s+)?-?\d\.\S+\s+(-?\d\.\S+)\s+(\S+)\s+(\S+)(?:\s+\S+){4}\s*$"
)


class TensorTable:
    """The rows of one element type and quantity, accumulated over the pages of all modes."""

    def __init__(self, quantity: str, is_solid: bool) -> None:
        self.quantity = quantity
        self.is_solid = is_solid
        self._has_corners = False
        self._has_curvatures = False
        self._element_id = 0
        self._system_id = 0
        self._labels = array("q")  # the element, node and system of each point
        self._values = array("d")

    def add_line(self, line: bytes) -> bool:
        """Add a line's values, and return whether it is a row of this table."""
        return self._add_solid_line(line) if self.is_solid else self._add_shell_line(line)

    def build_tensors(self, source: Source, mode_count: int) -> ElementTensors | None:
        """Split the rows among the modes. Returns None for curvatures, which need the thickness."""
        if self._has_curvatures or not self._labels:
            return None
        labels = np.array(self._labels).reshape(-1, 3)
        point_count = len(labels) // mode_count
        is_regular = np.array_equal(labels, np.tile(labels[:point_count], (mode_count, 1)))
        if not is_regular or len(self._values) != 6 * len(labels):
            raise source.make_error(
                f"the {self.quantity} tables do not list the same elements in each of the {mode_count} modes"
            )
        values = np.moveaxis(np.array(self._values).reshape(mode_count, point_count, 6), 0, -1)
        element_ids, node_ids, system_ids = labels[:point_count].T
        if self.is_solid:  # printed as x, xy, y, yz, z, zx
            return ElementTensors(
                self.quantity, element_ids, node_ids, values[:, [0, 2, 4, 1, 3, 5]], system_ids
            )
        return ElementTensors(self.quantity, element_ids, node_ids, values)

    def _add_solid_line(self, line: bytes) -> bool:
        if match := _SOLID_ROW.match(line):
            if match[1]:
                node_id = CENTER if match[1] == b"CENTER" else int(match[1])
                self._labels.extend((self._element_id, node_id, self._system_id))
            self._values.extend((float(match[2]), float(match[3])))
        elif match := _SOLID_ELEMENT.match(line):
            self._element_id = int(match[1])
            self._system_id = int(match[2])
        return match is not None

    def _add_shell_line(self, line: bytes) -> bool:
        match = _SHELL_ROW.match(line)
        if match is None:
            self._has_corners |= b"GRID-ID" in line
            self._has_curvatures |= b"CURVATURE" in line
            return False
        if match[1]:
            is_center = match[2] or not self._has_corners
            if is_center:
                self._element_id = int(match[1])
            self._labels.extend((self._element_id, CENTER if is_center else int(match[1]), 0))
        self._values.extend(map(float, match.group(3, 4, 5)))
        return True
