"""Training databases of simulated damage measurements."""

from __future__ import annotations

import errno
import functools
import shutil
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from modalcore._core.blocks import iter_blocks
from modalcore._core.files import PathLike
from modalcore._core.threads import Progress
from modalcore._core.validation import validate_int
from modalcore.database.digests import compute_digest
from modalcore.database.parts import Part, PartWriter, Settings
from modalcore.database.writer import Database, count_parts, open_database
from modalcore.errors import InputError
from modalcore.risk.sampling import MAX_ROWS, validate_seed

if TYPE_CHECKING:
    from modalcore.risk import Samples, Study

LABEL_COLUMNS = ("scenario", "severity", "weight")
# Rows are drawn and written one group at a time, which bounds a thread's memory for any part size.
_ROWS_PER_GROUP = 1 << 16
# A transposition in blocks that stay in the cache takes half the time.
_TRANSPOSE_BLOCK_SIZE = 1 << 14
_MAX_COMPARED_ROWS = 1 << 18
# Of each column's largest value: far above rounding errors, and far below any measurement noise.
_ROUNDING_TOLERANCE = 1e-7


def generate(
    study: Study,
    n_samples: int,
    out: PathLike,
    *,
    seed: int,
    sensors: ArrayLike | None = None,
    rows_per_part: int | None = None,
    force: bool = False,
    executor: Any = None,
    progress: Progress | None = None,
) -> Database:
    """Write the rows of ``study.sample(n_samples, seed=seed)`` to a directory of Parquet parts.

    The columns are ``study.feature_names``, then ``scenario``, ``severity`` and ``weight``. A second call
    finishes an interrupted run, and rewrites missing or corrupt parts.

    Parameters
    ----------
    study : Study
        The study to sample, such as one from `read_study`.
    n_samples : int
        The number of rows.
    out : path-like
        The database directory. On a cluster, every worker must see it at this path.
    seed : int
        Each row depends only on the seed and its index.
    sensors : array_like of int, shape (n_sensors,), optional
        The indices of the measured candidates. By default, all.
    rows_per_part : int, optional
        By default 262,144, or as many as keep the number of parts to 10,000.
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
    OSError
        If the rows need more than the free disk space.

    Examples
    --------
    >>> study = mc.read_study(mc.io.example_study("cantilever"))
    >>> mc.generate(study, 1000, "samples", seed=0, rows_per_part=400).n_parts
    3
    >>> mc.generate(study, 1000, "samples", seed=0, rows_per_part=400).n_resumed
    3
    """
    settings = validate_sampling_settings(study, n_samples, seed, sensors, rows_per_part)
    settings["study"] = compute_digest(study.source, study._get_state())
    is_equivalent = functools.partial(_reproduces_stored_rows, study, settings)
    with open_database(out, "samples", settings, force=force, is_equivalent=is_equivalent) as writer:
        indices = [index for index in range(settings["n_parts"]) if index not in writer.intact_parts]
        row_count = sum(len(_get_part_rows(index, settings)) for index in indices)
        required_bytes = 8 * (len(study.feature_names) + len(LABEL_COLUMNS)) * row_count
        free_bytes = shutil.disk_usage(writer.directory).free
        if required_bytes > free_bytes:
            cause = (
                f"{row_count:,} samples need {required_bytes / 1e9:,.1f} GB, "
                f"and {free_bytes / 1e9:,.1f} GB is free"
            )
            raise OSError(errno.ENOSPC, cause, str(out))
        writer.run_tasks(_write_part, indices, study, executor=executor, progress=progress)
    return Database(writer.directory, settings["n_samples"], settings["n_parts"], len(writer.intact_parts))


def validate_sampling_settings(
    study: Study, n_samples: Any, seed: Any, sensors: ArrayLike | None, rows_per_part: int | None = None
) -> Settings:
    """Return the validated arguments of a sampling job, as JSON values."""
    if not hasattr(study, "sample"):
        raise InputError(f"study must be a Study, as read_study returns, got {type(study).__name__}")
    n_samples = validate_int("n_samples", n_samples, maximum=MAX_ROWS)
    if rows_per_part is None:
        rows_per_part = _ROWS_PER_GROUP * max(4, -(-n_samples // (10_000 * _ROWS_PER_GROUP)))
    rows_per_part = validate_int("rows_per_part", rows_per_part)
    return {
        "seed": validate_seed(seed),
        "n_samples": n_samples,
        "sensors": study.check_sensors(sensors).tolist(),
        "rows_per_part": rows_per_part,
        "n_parts": count_parts(n_samples, rows_per_part),
    }


def iter_part_samples(index: int, study: Study, settings: Settings) -> Iterator[Samples]:
    """Yield the samples of one part by row group. Each group overwrites the arrays of the previous one."""
    rows = _get_part_rows(index, settings)
    samples = None
    for start in rows[::_ROWS_PER_GROUP]:
        row_count = min(_ROWS_PER_GROUP, rows.stop - start)
        buffer = samples if row_count == _ROWS_PER_GROUP else None
        samples = study.sample(
            row_count, seed=settings["seed"], sensors=settings["sensors"], start=start, out=buffer
        )
        yield samples


def _get_part_rows(index: int, settings: Settings) -> range:
    start = index * settings["rows_per_part"]
    return range(start, min(start + settings["rows_per_part"], settings["n_samples"]))


def _iter_part_tables(index: int, study: Study, settings: Settings) -> Iterator[pa.Table]:
    # Non-nullable columns are written without a pass that looks for nulls.
    schema = pa.schema(
        pa.field(name, pa.int64() if name == "scenario" else pa.float64(), nullable=False)
        for name in (*study.feature_names, *LABEL_COLUMNS)
    )
    buffer = np.empty((len(study.feature_names), min(_ROWS_PER_GROUP, settings["n_samples"])))
    for samples in iter_part_samples(index, study, settings):
        columns = buffer[:, : len(samples)]
        for rows in iter_blocks(len(samples), len(columns), size=_TRANSPOSE_BLOCK_SIZE):
            columns[:, rows] = samples.features[rows].T
        yield pa.table([*columns, samples.scenario, samples.severity, samples.weights], schema=schema)


def _write_part(index: int, writer: PartWriter, study: Study) -> None:
    # Random digits do not compress, so only the columns with few distinct values are encoded.
    writer.write(
        index,
        _iter_part_tables(index, study, writer.settings),
        compression="none",
        use_dictionary=["scenario", "weight"],
        write_statistics=False,
        write_batch_size=_ROWS_PER_GROUP,
    )


def _reproduces_stored_rows(study: Study, settings: Settings, stored: Settings, parts: list[Part]) -> bool:
    """Return whether `study` draws the first stored rows, although its digest differs.

    The digest covers the table of modes, which another release or processor can round differently.
    """
    if stored | {"study": settings["study"]} != settings:
        return False
    compared_count = 0
    for part in filter(Part.verify, parts):
        drawn_tables = _iter_part_tables(part.index, study, settings)
        for stored_table, drawn_table in zip(part.iter_row_groups(), drawn_tables, strict=False):
            if not _is_close(stored_table, drawn_table):
                return False
            compared_count += len(stored_table)
            if compared_count >= _MAX_COMPARED_ROWS:
                return True
    return compared_count > 0


def _is_close(first: pa.Table, second: pa.Table) -> bool:
    if first.column_names != second.column_names or len(first) != len(second):
        return False
    return all(
        np.allclose(values, other, rtol=0, atol=_ROUNDING_TOLERANCE * np.abs(values).max())
        for values, other in zip(map(np.asarray, first.columns), map(np.asarray, second.columns), strict=True)
    )
