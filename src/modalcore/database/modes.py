"""The identified modes of an archive, with one row for each record, kept up to date as it changes."""

from __future__ import annotations

import functools
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

import numpy as np
import pyarrow as pa

from modalcore._core.files import PathLike, make_natural_sort_key
from modalcore._core.names import find_labels, format_names
from modalcore._core.threads import Progress
from modalcore.database.parts import RECORD_COLUMN, Part
from modalcore.database.processes import open_worker_processes
from modalcore.database.reader import list_finished_parts
from modalcore.database.record_parts import ArchiveMember, RecordJob, RecordRows
from modalcore.database.records import ArchiveUpdate, update_records
from modalcore.errors import FileFormatError, InputError
from modalcore.modal.identified import IdentifiedModes
from modalcore.signals.records import Records

_KIND = "modes"
_NUMBERS = pa.list_(pa.float64())
# Records differ in their modes and channels and parts must share one schema, hence the lists and maps.
_LABEL_SCHEMA = pa.schema(
    {
        "time": pa.timestamp("us"),
        "environment": pa.map_(pa.string(), pa.float64()),
        "channels": pa.list_(pa.string()),
        "faults": pa.map_(pa.string(), pa.string()),
        "frequencies": _NUMBERS,
        "frequency_std": _NUMBERS,
        "damping_ratios": _NUMBERS,
        "damping_std": _NUMBERS,
        "quality": _NUMBERS,
        "harmonics": _NUMBERS,
        "shapes_real": _NUMBERS,  # (n_channels, n_modes), flattened, as are the next two
        "shapes_imag": _NUMBERS,
        "shape_std": _NUMBERS,
    }
)
_VALUE_NAMES = ["fs", "duration", "signal_checksum"]
_CHECKSUM_STRIDE = 64
_CACHED_PARTS = 8


@dataclass(frozen=True, eq=False)
class RecordModes:
    """The modes of one record, with its circumstances.

    Attributes
    ----------
    modes : IdentifiedModes
        Its ``name`` is the record's. A stored one has no ``poles``.
    time : datetime.datetime or None
        The start of the record.
    environment : dict of str to float
        Slow readings that came with it, such as temperatures.
    """

    modes: IdentifiedModes
    time: datetime | None
    environment: dict[str, float]


def identify_record(
    records: Records, *, reference_channels: Iterable[str] | None = None, **options: Any
) -> RecordModes:
    """Call `identify_modes` on a recording, with `reference_channels` given by label."""
    from modalcore.identification import identify_modes

    references = None
    if reference_channels is not None:
        references = sorted(
            {row for row in find_labels(reference_channels, records.channels) if row is not None}
        )
        if not references:
            raise InputError(f"reference_channels must include one of {format_names(records.channels)}")
    modes = identify_modes(
        records.signals,
        records.require_fs(),
        channels=records.channels,
        reference_channels=references,
        **options,
    )
    start = None if records.start is None else records.start.astype("datetime64[us]").item()
    return RecordModes(replace(modes, name=records.source), start, dict(records.environment))


def identify_archive(
    members: Iterable[ArchiveMember],
    out: PathLike,
    *,
    options: Mapping[str, Any] | None = None,
    read_options: Mapping[str, Any] | None = None,
    force: bool = False,
    drop_lost: bool = False,
    executor: Any = None,
    progress: Progress | None = None,
) -> ArchiveUpdate:
    """Identify the modes of every record of an archive, into a directory of Parquet parts.

    A second call reads only new and changed records, and rebuilds missing or corrupt parts. Stored modes
    stay when their record is removed. Records that are corrupt, short or wholly faulty are skipped.

    Parameters
    ----------
    members : iterable of Member
        The records, from `modalcore.io.list_archive`.
    out : path-like
        The database directory. On a cluster, every worker must see it and the archive at the same paths.
    options : mapping, optional
        Keyword arguments of `modalcore.identify_modes`, with ``reference_channels`` as labels.
    read_options : mapping, optional
        Keyword arguments of `modalcore.read_records`, such as ``fs`` and ``channels``.
    force, drop_lost, progress : optional
        As for `extract_features`.
    executor : Executor, Dask client or str, optional
        Where to run, or the address of a Dask scheduler. By default, local threads, or from 200 new
        records a local process for each core.

    Returns
    -------
    ArchiveUpdate
        Its ``entries`` give each record's ``name``, ``skip_cause`` and ``left_out`` channels, and its
        ``read_count`` is the number of records that this call read.

    Raises
    ------
    InputError
        If `out` has other settings, holds other files or is locked, or if every record is skipped.

    Examples
    --------
    >>> np.save("noise.npy", np.random.default_rng(0).normal(size=(2, 1000)))
    >>> members = mc.io.list_archive("noise.npy")
    >>> mc.database.identify_archive(members, "modes", read_options={"fs": 50}).read_count
    1
    >>> [(record.modes.name, record.modes.shapes.shape) for record in mc.database.iter_stored_modes("modes")]
    [('noise.npy', (2, 0))]
    """
    settings = {"options": _to_settings(options), "read_options": _to_settings(read_options)}
    compute_rows = functools.partial(
        _compute_mode_row, options=settings["options"], read_options=settings["read_options"]
    )
    job = RecordJob(_KIND, settings, _LABEL_SCHEMA, _VALUE_NAMES, compute_rows)
    members = list(members)
    with open_worker_processes(members, out) if executor is None else nullcontext(executor) as pool:
        return update_records(
            members, job, out, force=force, drop_lost=drop_lost, executor=pool, progress=progress
        )


def iter_stored_modes(directory: PathLike) -> Iterator[RecordModes]:
    """Read a database of modes, one record at a time.

    Parameters
    ----------
    directory : path-like
        A directory that `identify_archive` wrote.

    Yields
    ------
    RecordModes
        In order of time if every record has one, and otherwise in natural order of their names.

    Raises
    ------
    FileFormatError
        If `directory` is not a database of modes, is unfinished, or has a missing or corrupt part.
    """
    parts = list_finished_parts(directory, _KIND)
    index = []
    for position, part in enumerate(parts):
        table, _ = part.read()
        keys = zip(table[RECORD_COLUMN].to_pylist(), table["time"].to_pylist(), strict=True)
        index += [(name, time, position, row) for row, (name, time) in enumerate(keys)]
    index.sort(key=lambda entry: make_natural_sort_key(entry[0]))
    if all(entry[1] is not None for entry in index):
        index.sort(key=lambda entry: entry[1])
    read_part = functools.lru_cache(_CACHED_PARTS)(lambda position: _read_part(parts[position]))
    for _, _, position, row in index:
        yield read_part(position)[row]


def _to_settings(options: Mapping[str, Any] | None) -> dict[str, Any]:
    return {name: np.asarray(value).tolist() for name, value in (options or {}).items() if value is not None}


def _compute_mode_row(
    member: ArchiveMember, options: dict[str, Any], read_options: dict[str, Any]
) -> RecordRows:
    records = member.read(**read_options)
    fs = records.require_fs()
    try:
        result = identify_record(records, **options)
    except InputError as error:
        raise FileFormatError(str(error)) from None
    modes = result.modes
    faults = list(modes.left_out.items())
    arrays = {
        "frequencies": modes.frequencies,
        "frequency_std": modes.frequency_std,
        "damping_ratios": modes.damping_ratios,
        "damping_std": modes.damping_std,
        "quality": modes.quality,
        "harmonics": modes.harmonics,
        "shapes_real": modes.shapes.real,
        "shapes_imag": modes.shapes.imag,
        "shape_std": modes.shape_std,
    }
    labels = (result.time, list(result.environment.items()), list(records.channels), faults)
    numbers = [np.ravel(np.asarray(arrays[name])) for name in _LABEL_SCHEMA.names[len(labels) :]]
    # The store recognises a renamed record by its values.
    checksum = zlib.crc32(records.signals[:, ::_CHECKSUM_STRIDE].tobytes())
    return RecordRows(
        [(*labels, *numbers)], np.array([[fs, records.signals.shape[1] / fs, checksum]]), faults
    )


def _read_part(part: Part) -> list[RecordModes]:
    table, _ = part.read()
    number_names = [field.name for field in _LABEL_SCHEMA if field.type == _NUMBERS]
    records = []
    for index, row in enumerate(table.drop_columns(number_names).to_pylist()):
        arrays = {name: np.array(table[name][index].values) for name in number_names}
        shape = (len(row["channels"]), len(arrays["frequencies"]))
        modes = IdentifiedModes(
            row[RECORD_COLUMN],
            arrays["frequencies"],
            (arrays["shapes_real"] + 1j * arrays["shapes_imag"]).reshape(shape),
            damping_ratios=arrays["damping_ratios"],
            frequency_std=arrays["frequency_std"],
            damping_std=arrays["damping_std"],
            shape_std=arrays["shape_std"].reshape(shape),
            quality=arrays["quality"],
            harmonics=arrays["harmonics"],
            channels=tuple(row["channels"]),
            left_out=dict(row["faults"]),
        )
        records.append(RecordModes(modes, row["time"], dict(row["environment"])))
    return records
