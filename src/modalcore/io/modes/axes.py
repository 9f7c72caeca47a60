"""Rectangular, cylindrical and spherical coordinate systems, and rotation of results to global axes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from modalcore.io.modes.raw import COMPONENTS

SystemKind = Literal["rectangular", "cylindrical", "spherical"]

# The row and column of xx, yy, zz, xy, yz and zx, and the inverse mapping.
_TENSOR_ROWS = [0, 1, 2, 0, 1, 2]
_TENSOR_COLUMNS = [0, 1, 2, 1, 2, 0]
_TENSOR_INDICES = [[0, 3, 5], [3, 1, 4], [5, 4, 2]]


@dataclass(frozen=True)
class CoordinateSystem:
    """A system's global `origin` `(3,)`, and its unit vectors as the columns of `axes` `(3, 3)`.

    Cylindrical coordinates are (r, azimuth, z), and spherical ones (r, angle from z, azimuth), in degrees.
    """

    kind: SystemKind
    origin: np.ndarray
    axes: np.ndarray

    @classmethod
    def from_points(cls, kind: SystemKind, points: np.ndarray, first_axis: Literal["x", "z"]) -> Self:
        """Build a system from global `points`: its origin, one on `first_axis`, and one in its xz plane."""
        first, second = points[1:] - points[0]
        y = np.cross(first, second) if first_axis == "z" else np.cross(second, first)
        if not y.any():
            raise ValueError(f"the points {points.tolist()} of a coordinate system are collinear")
        vectors = [np.cross(y, first), y, first] if first_axis == "z" else [first, y, np.cross(first, y)]
        return cls(kind, points[0], normalize_vectors(np.array(vectors)).T)

    def convert_to_global(self, coordinates: np.ndarray) -> np.ndarray:
        """Return the global positions of `coordinates` `(n, 3)` in this system."""
        if self.kind != "rectangular":
            radius, second, third = coordinates.T
            azimuth, height = np.radians(second), third
            if self.kind == "spherical":
                azimuth = np.radians(third)
                height = radius * np.cos(np.radians(second))
                radius = radius * np.sin(np.radians(second))
            coordinates = np.column_stack([radius * np.cos(azimuth), radius * np.sin(azimuth), height])
        return self.origin + coordinates @ self.axes.T

    def compute_local_axes(self, positions: np.ndarray) -> np.ndarray:
        """Return the unit vectors at global `positions` `(n, 3)`, as the columns of `(n, 3, 3)`."""
        if self.kind == "rectangular":
            return np.broadcast_to(self.axes, (len(positions), 3, 3))
        local = (positions - self.origin) @ self.axes
        # On the polar axis the azimuth is 0, whatever the rounding error.
        scale = np.abs(positions).max(axis=1, keepdims=True) + np.abs(self.origin).max()
        x, y, z = np.where(np.abs(local) > 1e-12 * scale, local, 0.0).T
        azimuth = np.arctan2(y, x)
        radial = np.column_stack([np.cos(azimuth), np.sin(azimuth), np.zeros_like(x)])
        axial = np.broadcast_to([0.0, 0.0, 1.0], radial.shape)
        tangential = np.cross(axial, radial)
        if self.kind == "cylindrical":
            return self.axes @ np.stack([radial, tangential, axial], axis=-1)
        polar = np.arctan2(np.hypot(x, y), z)[:, None]
        outward = np.sin(polar) * radial + np.cos(polar) * axial
        return self.axes @ np.stack([outward, np.cross(tangential, outward), tangential], axis=-1)


GLOBAL_SYSTEM = CoordinateSystem("rectangular", np.zeros(3), np.eye(3))


def normalize_vectors(vectors: np.ndarray) -> np.ndarray:
    """Return `vectors` `(..., 3)` with unit length."""
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def group_rows(system_ids: np.ndarray) -> dict[int, np.ndarray]:
    """Return the indices at which each distinct value of `system_ids` occurs."""
    order = np.argsort(system_ids, kind="stable")
    distinct_ids, starts = np.unique(system_ids[order], return_index=True)
    return dict(zip(distinct_ids.tolist(), np.split(order, starts)[1:], strict=True))


def rotate_vectors(values: np.ndarray, axes: np.ndarray, components: Sequence[str]) -> np.ndarray:
    """Rotate the translations and rotations in `values` `(n, n_components, n_modes)` from local `axes`."""
    rotated = values.copy()
    for names in (COMPONENTS[:3], COMPONENTS[3:]):
        present = [axis for axis, name in enumerate(names) if name in components]
        columns = [components.index(names[axis]) for axis in present]
        rotated[:, columns] = axes[:, present][:, :, present] @ values[:, columns]
    return rotated


def rotate_nodal_vectors(
    values: np.ndarray, positions: np.ndarray, system_ids: np.ndarray, systems: Mapping[int, CoordinateSystem]
) -> None:
    """Rotate `values` `(n, 3 or 6, n_modes)` in place, at the nodes whose system is among `systems`."""
    for system_id, rows in group_rows(system_ids).items():
        system = systems.get(system_id, GLOBAL_SYSTEM)
        if system is not GLOBAL_SYSTEM:
            axes = system.compute_local_axes(positions[rows])
            values[rows] = rotate_vectors(values[rows], axes, COMPONENTS[: values.shape[1]])


def rotate_tensors(values: np.ndarray, axes: np.ndarray, *, is_engineering_strain: bool) -> np.ndarray:
    """Rotate symmetric tensors `(n, 6, n_modes)` from local `axes` `(n, 3, 3)`."""
    scale = np.repeat([1.0, 2.0 if is_engineering_strain else 1.0], 3)[:, None]
    tensors = (values / scale)[:, _TENSOR_INDICES]
    weights = axes[:, _TENSOR_ROWS, :, None] * axes[:, _TENSOR_COLUMNS, None, :]
    return scale * np.einsum("ncij,nijm->ncm", weights, tensors)
