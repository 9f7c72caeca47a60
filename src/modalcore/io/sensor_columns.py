"""The columns in which a file or stream holds a model's sensors."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from modalcore._core.names import normalize_label
from modalcore.errors import InputError
from modalcore.io.points import format_point_labels
from modalcore.io.records.frames import match_columns
from modalcore.io.source import Source
from modalcore.modal.model import ModalModel


@dataclass(frozen=True)
class SensorColumns:
    """Each sensor's column name and node number. Without `has_names`, the names are labels such as z_415."""

    names: tuple[str, ...]
    nodes: frozenset[str]
    has_names: bool

    @classmethod
    def from_model(
        cls,
        model: ModalModel,
        sensors: np.ndarray,
        sensor_names: Sequence[str] | None,
        channels: Sequence[str] | None = None,
    ) -> Self:
        """Name the columns by `channels`, else by `sensor_names`, else by the sensors' points."""
        if channels and (isinstance(channels, str) or len(channels) != len(sensors)):
            raise InputError(f"channels must name each of {len(sensors)} sensors, got {channels!r}")
        names = channels or sensor_names
        nodes = frozenset(map(str, model.node_ids[sensors].tolist()))
        return cls(tuple(map(str, names or format_point_labels(model, sensors))), nodes, bool(names))

    def is_header(self, cells: Sequence[str]) -> bool:
        """Return whether a row holds the sensors' names or node numbers."""
        if set(map(normalize_label, cells)).issuperset(map(normalize_label, self.names)):
            return True
        # Half of the nodes suffice, so that a header with a wrong number is refused, not read as a frame.
        is_integer_row = all(map(str.isdecimal, cells)) and len(set(cells)) == len(cells)
        return is_integer_row and 2 * len(self.nodes.intersection(cells)) >= len(self.nodes)

    def match_header(self, source: Source, header: Sequence[str]) -> list[int]:
        """Return each sensor's index in `header`."""
        return match_columns(source, self.names, header, by_position=not self.has_names, has_header=True)
