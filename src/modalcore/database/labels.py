"""Mode-selection labels for more snapshots than memory holds."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from modalcore._core.files import PathLike
from modalcore._core.threads import Progress
from modalcore._core.validation import check_shape, validate_index_array, validate_int, validate_numeric_array
from modalcore.database.digests import compute_digest
from modalcore.database.parts import PartWriter
from modalcore.database.writer import Database, count_parts, open_database
from modalcore.errors import FileFormatError
from modalcore.modal import ModalModel

_MAX_SNAPSHOT_BYTES_PER_PART = 1 << 28


def label_snapshots(
    model: ModalModel,
    sensors: ArrayLike,
    snapshots: ArrayLike | PathLike,
    out: PathLike,
    *,
    criterion: Literal["regression", "ispec"] = "regression",
    max_nrmse: float = 10.0,
    rows_per_part: int | None = None,
    force: bool = False,
    executor: Any = None,
    progress: Progress | None = None,
) -> Database:
    """Write the result of `select_modes` to a directory of Parquet parts, one row for each snapshot.

    The columns are ``nrmse``, ``kept``, and the labels ``mode_1``, ``mode_2``, and so on. A second call
    finishes an interrupted run, and rewrites missing or corrupt parts.

    Parameters
    ----------
    model : ModalModel
        The modes.
    sensors : array_like of int, shape (n_sensors,)
        The measured points.
    snapshots : array_like of shape (n_frames, n_points), or path-like
        The fields, or a .npy file of them. Workers memory-map a file, which is identified by its size and
        modification time. An array is hashed and sent to them.
    out : path-like
        The database directory. On a cluster, every worker must see it at this path.
    criterion : {"regression", "ispec"}, default "regression"
        As for `select_modes`.
    max_nrmse : float, default 10.0
        As for `select_modes`, in percent.
    rows_per_part : int, optional
        By default, at most 256 MB of snapshots.
    force : bool, default False
        Accept a directory that holds other files. They are kept, and a database is never replaced.
    executor : Executor, Dask client or str, optional
        Where to run, or the address of a Dask scheduler. By default, local threads.
    progress : callable, optional
        Called with ``(done, total)`` parts.

    Returns
    -------
    Database
        The directory and its counts.

    Raises
    ------
    InputError
        If `out` was made from other inputs, holds other files or is locked by another run.

    Examples
    --------
    >>> shapes = np.sin(np.outer(np.linspace(0.1, 3, 20), [1, 2, 3]))
    >>> model = mc.ModalModel(shapes, [1, 4, 9])
    >>> snapshots = np.random.default_rng(0).normal(size=(50, 3)) @ shapes.T
    >>> mc.database.label_snapshots(model, [2, 9, 16], snapshots, "labels", rows_per_part=20).n_parts
    3
    """
    path = None
    if isinstance(snapshots, (str, os.PathLike)):
        path = Path(snapshots).resolve()
        snapshots = _map_snapshots(path)
    frames = validate_numeric_array("snapshots", snapshots)
    check_shape("snapshots", frames, ("n_frames", model.n_points))
    row_count = validate_int("the number of snapshots", len(frames))
    if rows_per_part is None:
        # A power of two of equal parts leaves the fewest cores idle at the end.
        rows_per_part = -(-row_count // 2 ** (frames.nbytes // _MAX_SNAPSHOT_BYTES_PER_PART).bit_length())
    rows_per_part = validate_int("rows_per_part", rows_per_part)
    part_count = count_parts(row_count, rows_per_part)
    settings = {
        "model": compute_digest(model.shapes, model.omega),
        "sensors": validate_index_array("sensors", sensors, model.n_points).tolist(),
        "snapshots": [path.stat().st_size, path.stat().st_mtime_ns] if path else compute_digest(frames),
        "criterion": criterion,
        "max_nrmse": max_nrmse,
        "rows_per_part": rows_per_part,
        "n_parts": part_count,
    }
    with open_database(out, "labels", settings, force=force) as writer:
        tasks = [
            (index, path or frames[_get_part_rows(index, rows_per_part)])
            for index in range(part_count)
            if index not in writer.intact_parts
        ]
        writer.run_tasks(_write_part, tasks, model, executor=executor, progress=progress)
    return Database(writer.directory, row_count, part_count, len(writer.intact_parts))


def _get_part_rows(index: int, rows_per_part: int) -> slice:
    return slice(index * rows_per_part, (index + 1) * rows_per_part)


def _map_snapshots(path: Path) -> np.ndarray:
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except ValueError as error:
        raise FileFormatError(f"{path} is truncated or not a .npy file: {error}") from None


def _write_part(task: tuple[int, Path | np.ndarray], writer: PartWriter, model: ModalModel) -> None:
    from modalcore.reconstruction import select_modes

    index, frames = task
    settings = writer.settings
    if isinstance(frames, Path):
        frames = _map_snapshots(frames)[_get_part_rows(index, settings["rows_per_part"])]
    selection = select_modes(
        model, settings["sensors"], frames, criterion=settings["criterion"], max_nrmse=settings["max_nrmse"]
    )
    labels = {f"mode_{mode}": column for mode, column in enumerate(selection.labels.T, start=1)}
    writer.write(index, [pa.table({"nrmse": selection.nrmse, "kept": selection.kept} | labels)])
