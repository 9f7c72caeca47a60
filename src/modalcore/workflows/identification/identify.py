"""From a record or an archive to tracked modes, their tables and a report."""

from __future__ import annotations

import functools
import os
import tempfile
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from modalcore import database, io, report
from modalcore._core.extras import import_extra
from modalcore._core.files import PathLike, reserve_temporary_path
from modalcore._core.outputs import stage_output_directory
from modalcore._core.progress import StageReporter, report_stage
from modalcore.database.modes import RecordModes, identify_record
from modalcore.errors import InputError
from modalcore.identification import ModeTracks, SingularSpectrum, compute_singular_spectrum
from modalcore.identification.automatic import MAX_ORDER
from modalcore.io.mode_tables import JOB
from modalcore.modal import IdentifiedModes
from modalcore.workflows.condition.options import ReadOptions, list_names, list_paths
from modalcore.workflows.identification.tables import (
    TrackedSeries,
    track_records,
    write_frequency_table,
    write_mode_table,
)

_DATABASE_NAME = "database"
_MIN_DIAGRAM_ORDER = 20
_MAX_DIAGRAM_ROWS = 60


@dataclass(frozen=True, eq=False)
class IdentificationResult:
    """The result of `identify_modes`.

    Attributes
    ----------
    modes : IdentifiedModes
        The modes of a single record. For an archive, each track's median frequency and damping ratio and its
        recent shape, with the scatter between the records as standard deviations.
    tracks : ModeTracks
        The modes of all records.
    track_names : list of str
        Each track's column in frequencies.csv.
    records : list of str
        The name of each row of `tracks`.
    times : ndarray of datetime64, shape (n_records,), or None
        Their times, if every record has one.
    n_new : int
        The number of files that this call read.
    skipped : list of (str, str)
        Each file that could not be used, with the cause.
    faulty_channels : list of (str, str, str)
        The record, label and fault of each channel that was left out.
    report_path : Path or None
        The HTML report, if there is an output directory.
    """

    modes: IdentifiedModes
    tracks: ModeTracks
    track_names: list[str] = field(repr=False)
    records: list[str] = field(repr=False)
    times: np.ndarray | None = field(repr=False)
    n_new: int
    skipped: list[tuple[str, str]] = field(repr=False)
    faulty_channels: list[tuple[str, str, str]] = field(repr=False)
    report_path: Path | None


@dataclass(frozen=True)
class _Identifications:
    read: Callable[[], Iterable[RecordModes]]
    n_new: int
    skipped: list[tuple[str, str]]
    faulty_channels: list[tuple[str, str, str]]


def identify_modes(
    sources: PathLike | Sequence[PathLike],
    out: PathLike | None = None,
    *,
    band: tuple[float, float] | None = None,
    n_block_rows: int | None = None,
    orders: Sequence[int] | None = None,
    reference_channels: Sequence[str] | None = None,
    max_damping_ratio: float | None = None,
    geometry: PathLike | None = None,
    uff: bool = False,
    pattern: str | None = None,
    channels: Sequence[str] | None = None,
    fs: float | None = None,
    variable: str | None = None,
    decimal: Literal[".", ","] | None = None,
    date_order: Literal["dmy", "mdy"] | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    executor: Any = None,
    force: bool = False,
    drop_lost: bool = False,
    stages: StageReporter | None = None,
) -> IdentificationResult:
    """Identify the modes of a record, or identify and track those of an archive.

    An archive's modes are stored in ``out/database``, so a second call resumes, or adds the new records.

    Parameters
    ----------
    sources : path or sequence of paths
        Records: files, directories, zips or wildcards.
    out : path, optional
        The directory for report.html, frequencies.csv (a row for each record), modes.csv (a row for each
        mode) and left_out.csv. `detect_novelty`, `compare_states` and `judge_modes` read it as it is.
    band, n_block_rows, orders, max_damping_ratio : optional
        As in `modalcore.identify_modes`.
    reference_channels : sequence of str, optional
        The labels of the channels that the model is fitted to.
    geometry : path, optional
        A table of the sensors' positions, for `modalcore.io.read_geometry`.
    uff : bool, default False
        Also write the result's ``modes`` to modes.uff.
    pattern, channels, fs, variable, decimal, date_order, encoding, sheet : optional
        The reading of files, as in `extract_features`.
    executor, drop_lost : optional
        As in `modalcore.database.identify_archive`.
    force : bool, default False
        Whether to replace files in `out` that an earlier identification did not write.
    stages : callable, optional
        Called with each stage's description. It returns a context manager that yields a progress callback.

    Returns
    -------
    IdentificationResult

    Raises
    ------
    InputError
        If no record can be used, or `out` holds other results or a database with other options.

    Examples
    --------
    >>> from scipy.signal import lfilter
    >>> pole = np.exp(2 * np.pi * 4.0 * (-0.02 + 1j) / 50)
    >>> load = np.random.default_rng(0).normal(size=9000)
    >>> np.save("deck.npy", lfilter([1], np.poly([pole, pole.conjugate()]), load))
    >>> mc.workflows.identify_modes("deck.npy", fs=50).modes.frequencies.round(1).tolist()
    [4.0]
    """
    reading = ReadOptions(pattern, channels, fs, variable, decimal, date_order, encoding, sheet)
    options = {
        "band": band,
        "n_block_rows": n_block_rows,
        "orders": orders,
        "reference_channels": list_names(reference_channels) or None,
        "max_damping_ratio": max_damping_ratio,
    }
    options = {name: value for name, value in options.items() if value is not None}
    if out is None and (uff or geometry or executor is not None):
        raise InputError(
            "a universal file, a geometry and a cluster each need an output directory: give out="
        )
    if uff:
        import_extra("pyuff", "io")
    sensors = None if geometry is None else io.read_geometry(geometry, **reading.table_options)
    paths = list_paths(sources)
    members = io.list_archive(paths, pattern=pattern)

    with ExitStack() as stack:
        if out is None:
            directory = None
            store = stack.enter_context(reserve_temporary_path(Path(tempfile.gettempdir())))
        else:
            directory = stack.enter_context(
                stage_output_directory(out, JOB, inputs=[*paths, geometry], force=force)
            )
            store = Path(out, _DATABASE_NAME)
        # A single file is not stored, so that other options can be tried on it with the same output.
        is_single = len(members) == 1 and os.path.isfile(paths[0]) and not database.is_database(store)
        with report_stage(stages, "Identifying modes") as progress:
            if is_single:
                found = _identify_file(members[0], reading, options)
            else:
                update_options = {"force": force, "drop_lost": drop_lost, "executor": executor}
                found = _update_database(
                    members, store, reading, options, **update_options, progress=progress
                )
        with report_stage(stages if not is_single else None, "Tracking modes"):
            series = track_records(found.read())
        modes = next(iter(found.read())).modes if len(series.records) == 1 else series.summarize_tracks()
        if directory is not None:
            sensors = sensors and sensors.select(series.tracks.channels)
            with report_stage(stages, "Writing the tables and the report"):
                left_out = _write_tables(directory, series, found)
                if uff and len(modes.frequencies):
                    io.write_uff_modes(directory / "modes.uff", modes, geometry=sensors)
                example, spectrum = _analyze_example(members, series, reading, options)
                report.identification_report(
                    modes,
                    example=example,
                    spectrum=spectrum,
                    tracks=series.tracks if len(series.records) > 1 else None,
                    track_names=series.track_names,
                    times=series.times,
                    coordinates=sensors.coordinates if sensors else None,
                    directions=sensors.directions if sensors else None,
                    left_out=left_out,
                    inputs={"Source": paths},
                    settings=options,
                ).save(directory / "report.html")
    return IdentificationResult(
        modes,
        series.tracks,
        series.track_names,
        series.records,
        series.times,
        found.n_new,
        found.skipped,
        found.faulty_channels,
        None if out is None else Path(out, "report.html"),
    )


def _identify_file(member: io.Member, reading: ReadOptions, options: dict[str, Any]) -> _Identifications:
    record = identify_record(member.read(**reading.record_options), **options)
    faults = [(member.name, *fault) for fault in record.modes.left_out.items()]
    return _Identifications(lambda: [record], 1, [], faults)


def _update_database(
    members: list[io.Member],
    store: Path,
    reading: ReadOptions,
    options: dict[str, Any],
    **update_options: Any,
) -> _Identifications:
    update = database.identify_archive(
        members, store, options=options, read_options=reading.record_options, **update_options
    )
    return _Identifications(
        functools.partial(database.iter_stored_modes, store),
        update.read_count,
        sorted((entry.name, entry.skip_cause) for entry in update.entries if entry.skip_cause is not None),
        sorted((entry.name, *fault) for entry in update.entries for fault in entry.left_out),
    )


def _write_tables(directory: Path, series: TrackedSeries, found: _Identifications) -> list[tuple[str, str]]:
    """Write the three tables, and return the rows of left_out.csv."""
    write_frequency_table(directory, series)
    write_mode_table(directory, series, found.read())
    left_out = found.skipped + [
        (f"{name}, channel {label}", fault) for name, label, fault in found.faulty_channels
    ]
    items, reasons = np.array(left_out, str).reshape(-1, 2).T
    io.write_table(directory / "left_out.csv", {"what": items, "why": reasons})
    return left_out


def _analyze_example(
    members: list[io.Member], series: TrackedSeries, reading: ReadOptions, options: dict[str, Any]
) -> tuple[IdentifiedModes | None, SingularSpectrum | None]:
    """Return the poles and spectrum of the latest record with the most tracked modes, if it can be read."""
    members_by_name = {member.name: member for member in members}
    counts = np.count_nonzero(series.tracks.mode_indices >= 0, axis=1)
    names = (series.records[row] for row in counts.argsort(kind="stable")[::-1])
    member = next((members_by_name[name] for name in names if name in members_by_name), None)
    modes = spectrum = None
    if member is not None:
        with suppress(InputError):  # its file is corrupt now, or every segment has a gap
            records = member.read(**reading.record_options)
            modes = identify_record(records, **options).modes
            if "orders" not in options and modes.poles is not None:  # by default only six are solved
                max_order = min(modes.poles.orders.max(initial=_MIN_DIAGRAM_ORDER), MAX_ORDER)
                orders = range(2, max_order + 1, 2 * -(-max_order // (2 * _MAX_DIAGRAM_ROWS)))
                modes = replace(modes, poles=identify_record(records, **options, orders=orders).modes.poles)
            spectrum = compute_singular_spectrum(records.signals, records.require_fs())
    return modes, spectrum
