"""The largest response of a recording that is reconstructed in time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from modalcore._core.blocks import LARGE_BLOCK_SIZE, iter_blocks
from modalcore._core.threads import Progress
from modalcore.reconstruction import DynamicReconstructor
from modalcore.reconstruction.sensor_faults import AnyReconstructor
from modalcore.reconstruction.summary import PeakResponse

NO_STATIC_PART_NOTE = "No working sensor sees static deformation, so the field lacks its slow part."


@dataclass(frozen=True, eq=False)
class DynamicSummary:
    """A recording, and its peak at `peak_point`: that frame's whole field, and that point's whole history."""

    reconstructor: DynamicReconstructor
    frames: np.ndarray
    seconds: np.ndarray
    sensor_names: Sequence[str]
    peak: PeakResponse
    peak_point: int
    peak_field: np.ndarray
    history: np.ndarray
    history_std: np.ndarray

    @property
    def answer(self) -> str:
        """The peak, in words."""
        peak = self.peak
        return (
            f"The largest {peak.component} value is {peak.value:.4g} ± {1.96 * peak.std:.2g} (95%), "
            f"at node {peak.node}, at {peak.time:.12g} s."
        )


def lacks_static_part(reconstructor: AnyReconstructor, frames: np.ndarray) -> bool:
    """Return whether all working sensors measure velocities or accelerations."""
    if not isinstance(reconstructor, DynamicReconstructor):
        return False
    is_working = np.not_equal(reconstructor.check_sensors(frames), "dead")
    return bool(reconstructor.derivative_orders[is_working].all())


def iter_coordinate_blocks(
    reconstructor: AnyReconstructor, frames: np.ndarray, values_per_frame: int, size: int = LARGE_BLOCK_SIZE
) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield consecutive rows of `frames` with their coordinates, in blocks of at most about `size` values."""
    if not isinstance(reconstructor, DynamicReconstructor):
        for rows in iter_blocks(len(frames), values_per_frame, size=size):
            yield rows, reconstructor.modal_coordinates(frames[rows])
        return
    start = 0
    for block in reconstructor.iter_coordinates(frames):
        for rows in iter_blocks(len(block), values_per_frame, size=size):
            yield slice(start + rows.start, start + rows.stop), block[rows]
        start += len(block)


def summarize_dynamic_recording(
    reconstructor: DynamicReconstructor,
    frames: np.ndarray,
    seconds: np.ndarray,
    points: np.ndarray,
    sensor_names: Sequence[str],
    progress: Progress | None = None,
) -> DynamicSummary:
    """Find the value of largest magnitude among `points`, which must share one unit."""
    basis = reconstructor.compute_basis(points)
    largest = -1.0
    for rows, coordinates in iter_coordinate_blocks(reconstructor, frames, len(points)):
        magnitudes = np.abs(coordinates @ basis)
        row, column = np.unravel_index(magnitudes.argmax(), magnitudes.shape)
        if magnitudes[row, column] > largest:
            largest = magnitudes[row, column]
            frame = rows.start + int(row)
            point = int(points[column])
            peak_coordinates = coordinates[row].copy()
        if progress:
            progress(rows.stop, len(frames))
    history = reconstructor.predict(frames, [point])[:, 0]
    history_std = reconstructor.predict_std(frames, [point])[:, 0]
    peak = PeakResponse(
        value=float(history[frame]),
        std=float(history_std[frame]),
        node=int(reconstructor.model.node_ids[point]),
        component=str(reconstructor.model.components[point]),
        frame=frame,
        flagged=False,
        time=float(seconds[frame]),
    )
    field = peak_coordinates @ reconstructor.compute_basis()
    return DynamicSummary(
        reconstructor, frames, seconds, sensor_names, peak, point, field, history, history_std
    )
