"""Known states of a structure, given as full fields or as modal coordinates."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from modalcore._core.blocks import iter_blocks
from modalcore._core.validation import check_memory, check_shape, validate_numeric_array
from modalcore.errors import InputError
from modalcore.linalg import pinv
from modalcore.modal.model import ModalModel
from modalcore_kernels.reconstruction.selection import transpose_centered

_MAX_RESIDUAL_ROWS = 1000


class SnapshotSet:
    """Snapshots or modal coordinates, read in blocks so that neither is ever copied whole."""

    def __init__(self, model: ModalModel, snapshots: ArrayLike | None, coordinates: ArrayLike | None) -> None:
        values = coordinates if snapshots is None else snapshots
        if values is None or (snapshots is not None and coordinates is not None):
            raise InputError("pass exactly one of snapshots and modal_coordinates")
        self.model = model
        self.is_modal = snapshots is None
        self.name = "modal_coordinates" if self.is_modal else "snapshots"
        self.values = validate_numeric_array(self.name, values)
        n_columns = model.n_modes if self.is_modal else model.n_points
        check_shape(self.name, self.values, ("n_snapshots", n_columns))

    def __len__(self) -> int:
        return len(self.values)

    def to_keyword_argument(self) -> dict[str, Any]:
        """Return the values as the keyword argument of a public call."""
        return {self.name: self.values}

    def select_rows(self, rows: slice) -> "SnapshotSet":
        values = self.values[rows]
        return (
            SnapshotSet(self.model, None, values) if self.is_modal else SnapshotSet(self.model, values, None)
        )

    @property
    def is_kernel_compatible(self) -> bool:
        """Whether `get_fields` returns views instead of copies."""
        return (
            not self.is_modal
            and self.values.dtype in (np.float32, np.float64)
            and self.values.flags.c_contiguous
        )

    def get_fields(self, rows: slice) -> np.ndarray:
        """Return the fields of `rows` as a C-ordered float array."""
        if self.is_modal:
            return self.values[rows] @ self.model.shapes.T
        values = self.values[rows]
        dtype = np.float32 if self.values.dtype == np.float32 else np.float64
        if values.dtype != dtype or abs(values.strides[0]) >= abs(values.strides[1]) or len(values) < 2:
            return np.ascontiguousarray(values, dtype)
        fields = np.empty(values.shape, dtype)  # NumPy's own copy of column-major data misses the cache
        transpose_centered(0, self.model.n_points, values.T, np.zeros(len(values)), fields)
        return fields

    def get_readings(self, sensors: np.ndarray, rows: slice = slice(None)) -> np.ndarray:
        """Return the noise-free readings of `rows` at the points `sensors`."""
        values = self.values[rows]
        return np.ascontiguousarray(
            values @ self.model.shapes[sensors].T if self.is_modal else values[:, sensors], float
        )

    def compute_coordinates(self) -> np.ndarray:
        """Return the modal coordinates: for snapshots, the least-squares projection on the modes."""
        # Callers allocate several arrays of this size.
        check_memory(
            f"learning from {self.name}", 32 * len(self) * self.model.n_modes, advice="pass fewer rows"
        )
        if self.is_modal:
            return self.values.astype(np.float64)
        norms = np.linalg.norm(self.model.shapes, axis=0)
        norms[norms == 0] = 1
        projector = pinv(self.model.shapes / norms).T / norms
        coordinates = np.empty((len(self), self.model.n_modes))
        for rows in iter_blocks(len(self), self.model.n_points):
            with np.errstate(invalid="ignore"):
                np.matmul(self.values[rows], projector, out=coordinates[rows])
        return coordinates

    def compute_finite_coordinates(self) -> np.ndarray:
        """Return the modal coordinates for training, which must be finite and not all zero."""
        coordinates = self.compute_coordinates()
        is_finite = np.isfinite(coordinates).all(axis=1)
        if not is_finite.all():
            raise InputError(f"{self.name} must be finite, got NaN or infinity in row {is_finite.argmin()}")
        if not coordinates.any():
            raise InputError(f"{self.name} must hold a state that is not zero, got none in {len(self)} rows")
        return coordinates

    def estimate_residual_variance(self, coordinates: np.ndarray) -> np.ndarray:
        """Estimate each point's mean squared residual outside the modes, from a sample of the rows."""
        variance = np.zeros(self.model.n_points)
        if self.is_modal:
            return variance
        sampled_rows = np.sort(np.random.default_rng(0).permutation(len(self))[:_MAX_RESIDUAL_ROWS])
        squared_sum = np.zeros_like(variance)
        for rows in iter_blocks(len(sampled_rows), self.model.n_points):
            fields = self.values[sampled_rows[rows]].astype(np.float64, copy=False)
            squared_sum += np.einsum("ij,ij->j", fields, fields)
            fields -= coordinates[sampled_rows[rows]] @ self.model.shapes.T
            variance += np.einsum("ij,ij->j", fields, fields)
        return np.where(
            variance > 1e-20 * squared_sum.max(), variance / len(sampled_rows), 0.0
        )  # smaller values are round-off
