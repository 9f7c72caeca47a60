"""The field files of a recording, written block by block so that memory use stays flat."""

import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from modalcore import io
from modalcore._core.blocks import iter_blocks
from modalcore._core.threads import Progress
from modalcore._core.validation import validate_int, validate_option
from modalcore.errors import InputError
from modalcore.modal import ModalModel
from modalcore.reconstruction import DynamicReconstructor, Reconstructor
from modalcore.reconstruction.dynamic_summary import iter_coordinate_blocks
from modalcore.reconstruction.sensor_faults import AnyReconstructor

WriteBlock = Callable[[np.ndarray, list[np.ndarray]], None]
"""Takes the times of a block of frames, and a list of its fields and, if requested, standard errors."""

_BYTES_PER_VALUE = {"csv": 20, "parquet": 8, "vtu": 11}
_VTU_MESH_VALUES_PER_POINT = 12  # each VTU file repeats the mesh
_MAX_TABLE_COLUMNS = 100_000
_BLOCK_SIZE = 1 << 23


def validate_formats(formats: Sequence[str]) -> list[str]:
    """Return the distinct format names, in lower case and sorted."""
    names = [formats] if isinstance(formats, str) else formats
    validate_int("the number of formats", len(names))
    return sorted({validate_option("formats", str(name).lower(), _BYTES_PER_VALUE) for name in names})


@dataclass(frozen=True, eq=False)
class FieldFiles:
    """The directory, formats and columns of the fields to write."""

    directory: Path
    formats: list[str]
    points: np.ndarray
    point_names: list[str]
    time_name: str
    has_std: bool

    def write(
        self,
        reconstructor: AnyReconstructor,
        frames: np.ndarray,
        times: np.ndarray,
        every: int,
        progress: Progress | None,
    ) -> None:
        """Reconstruct one in `every` of `frames` `(n_frames, n_sensors)`, and write it in every format."""
        times = times[::every]
        self._check_size(len(times))
        if isinstance(reconstructor, DynamicReconstructor):
            block_lists = self._iter_dynamic_blocks(reconstructor, frames, every)
        else:
            block_lists = self._iter_frame_blocks(reconstructor, frames[::every])
        with ExitStack() as stack:
            writers = [
                stack.enter_context(
                    self._open_vtu_series(reconstructor.model) if name == "vtu" else self._open_tables(name)
                )
                for name in self.formats
            ]
            n_written = 0
            for blocks in block_lists:
                for write_block in writers:
                    write_block(times[n_written : n_written + len(blocks[0])], blocks)
                n_written += len(blocks[0])
                if progress:
                    progress(n_written, len(times))

    def _iter_frame_blocks(
        self, reconstructor: Reconstructor, frames: np.ndarray
    ) -> Iterator[list[np.ndarray]]:
        for rows in iter_blocks(len(frames), len(self.points), size=_BLOCK_SIZE):
            blocks = [reconstructor.predict(frames[rows], points=self.points)]
            if self.has_std:
                blocks.append(reconstructor.predict_std(frames[rows], points=self.points))
            yield blocks

    def _iter_dynamic_blocks(
        self, reconstructor: DynamicReconstructor, frames: np.ndarray, every: int
    ) -> Iterator[list[np.ndarray]]:
        basis = reconstructor.compute_basis(self.points)
        with tempfile.TemporaryFile(dir=self.directory) as file:
            if self.has_std:  # they come for all frames at once, so they are transposed through a file
                std = np.memmap(file, np.float64, "w+", shape=(len(self.points), len(frames[::every])))
                for columns in iter_blocks(len(self.points), len(frames), size=2 * _BLOCK_SIZE):
                    std[columns] = reconstructor.predict_std(frames, self.points[columns])[::every].T
            blocks = iter_coordinate_blocks(reconstructor, frames, len(self.points), every * _BLOCK_SIZE)
            for rows, coordinates in blocks:
                field = coordinates[-rows.start % every :: every] @ basis
                first = len(range(0, rows.start, every))
                if len(field):
                    yield [field, np.array(std[:, first : first + len(field)].T)] if self.has_std else [field]

    @property
    def _quantities(self) -> list[str]:
        return ["field", "std"] if self.has_std else ["field"]

    def _check_size(self, n_frames: int) -> None:
        if len(self.points) > _MAX_TABLE_COLUMNS and self.formats != ["vtu"]:
            raise InputError(
                f"a table holds at most {_MAX_TABLE_COLUMNS:,} points, got {len(self.points):,}: "
                "select some with points=, or use formats='vtu'"
            )
        bytes_per_point = len(self._quantities) * sum(_BYTES_PER_VALUE[name] for name in self.formats)
        if "vtu" in self.formats:
            bytes_per_point += _VTU_MESH_VALUES_PER_POINT * _BYTES_PER_VALUE["vtu"]
        required_bytes = n_frames * len(self.points) * bytes_per_point
        free_bytes = shutil.disk_usage(self.directory).free
        if required_bytes > free_bytes:
            raise InputError(
                f"the output would take about {required_bytes / 1e9:,.1f} GB, and {free_bytes / 1e9:,.1f} GB "
                "is free: select points with points=, or frames with every="
            )

    @contextmanager
    def _open_vtu_series(self, model: ModalModel) -> Iterator[WriteBlock]:
        with io.vtu_writer(self.directory / "field.pvd", model.subset(points=self.points)) as write_frame:

            def write_block(times: np.ndarray, blocks: list[np.ndarray]) -> None:
                for frame in zip(times, *blocks, strict=True):
                    write_frame(*frame)

            yield write_block

    @contextmanager
    def _open_tables(self, suffix: str) -> Iterator[WriteBlock]:
        with ExitStack() as stack:
            paths = [self.directory / f"{quantity}.{suffix}" for quantity in self._quantities]
            writers = [stack.enter_context(io.table_writer(path)) for path in paths]

            def write_block(times: np.ndarray, blocks: list[np.ndarray]) -> None:
                for write_rows, block in zip(writers, blocks, strict=True):
                    columns = dict(zip(self.point_names, block.T.copy(), strict=True))
                    write_rows({self.time_name: times, **columns})

            yield write_block
