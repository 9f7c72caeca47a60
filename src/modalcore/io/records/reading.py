"""`read_records`: dispatch on the suffix, and the checks that all formats share."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable
from dataclasses import replace
from typing import Unpack

import numpy as np

from modalcore._core.files import PathLike
from modalcore._core.names import format_names
from modalcore.errors import InputError
from modalcore.io.records.grid import resolve_sample_rate
from modalcore.io.records.raw import RawRecords, ReadOptions
from modalcore.io.source import TABLE_SUFFIXES, UNIVERSAL_SUFFIXES, VARIABLE_SUFFIXES, Source, TextOptions
from modalcore.signals.records import Records

RECORD_READERS = {
    **dict.fromkeys(TABLE_SUFFIXES, "records.from_tables:read_table_records"),
    **dict.fromkeys(VARIABLE_SUFFIXES, "records.from_variables:read_variable_records"),
    **dict.fromkeys(UNIVERSAL_SUFFIXES, "records.universal:read_universal_records"),
    ".tdms": "records.tdms:read_tdms",
    ".lvm": "records.lvm:read_lvm",
    ".wav": "records.wav:read_wav",
    **dict.fromkeys((".mseed", ".miniseed", ".msd", ".mseed3", ".ms"), "records.miniseed:read_miniseed"),
}


def read_records(
    path: PathLike,
    *,
    fs: float | None = None,
    channels: Iterable[str] | None = None,
    variable: str | None = None,
    **text_options: Unpack[TextOptions],
) -> Records:
    """Read one recording.

    The formats are delimited text, workbooks, Parquet, NPY, NPZ, MAT, HDF5, netCDF, UFF 58, TDMS, LVM,
    WAV and miniSEED. Samples with uneven time stamps are placed on an even grid, with a warning.

    Parameters
    ----------
    path : str or path-like
        The file. Its suffix selects the format, and may be followed by ``.gz``.
    fs : float, optional
        The sample rate in Hz, for a file that does not state it or the unit of its times. It is never
        guessed: without it, the result's ``fs`` is None.
    channels : iterable of str, optional
        The labels to keep, in this order. By default, all.
    variable : str, optional
        The array of signals, where a MAT, NPZ, HDF5 or netCDF file has several.
    **text_options
        ``decimal``, ``date_order``, ``encoding`` and ``sheet``, as for `modalcore.io.read_table`.

    Returns
    -------
    Records
        With signals of shape ``(n_channels, n_samples)``, in the file's units.

    Raises
    ------
    FileFormatError
        If the file is truncated, corrupt or ambiguous. It is never read in part.
    InputError
        If ``fs`` contradicts the file, or a channel is missing.

    Examples
    --------
    >>> mc.io.write_table("run.csv", {"time [ms]": [0, 5, 10], "deck [g]": [0.1, 0.3, -0.2]})
    >>> records = mc.read_records("run.csv")
    >>> records
    Records(1 channels x 3 samples at 200 Hz)
    >>> records.channels, records.units
    (('deck',), ('g',))
    """
    if isinstance(path, (str, os.PathLike)) and (os.path.isdir(path) or str(path).lower().endswith(".zip")):
        raise InputError(f"{path} is an archive of records: read it with modalcore.io.read_archive")
    return load_records(Source.from_path(path, **text_options), fs, channels, variable)


def load_records(
    source: Source,
    fs: float | None,
    channels: Iterable[str] | None,
    variable: str | None,
    *,
    missing_ok: bool = False,
) -> Records:
    """Read the recording in `source`. With `missing_ok`, absent `channels` are omitted."""
    if isinstance(channels, str):
        channels = [channels]
    labels = [] if channels is None else list(map(str, channels))
    options = ReadOptions(fs, labels or None, variable)
    raw = read_raw_records(source, options)
    signals, fs = resolve_sample_rate(source, raw.clock, raw.signals, options.fs)
    records = Records(
        signals, fs, tuple(raw.channels), tuple(raw.units), raw.clock.start, raw.environment, source.name
    )
    return records.select(labels, missing_ok=missing_ok) if labels else records


def read_raw_records(source: Source, options: ReadOptions) -> RawRecords:
    """Return a file's signals as floats with distinct labels, not yet on an even grid."""
    raw: RawRecords = source.call_reader(RECORD_READERS, options)
    stored_type = raw.signals.dtype
    if not raw.signals.size:
        raise source.make_error("the file holds no samples")
    if stored_type.kind not in "biuf":
        raise source.make_error(f"signals must be real numbers, got {stored_type}")
    if len(set(raw.channels)) < len(raw.channels):
        raise source.make_error(f"two channels have the same label, among {format_names(raw.channels)}")
    is_float32 = stored_type.kind == "f" and stored_type.itemsize == 4
    raw = replace(raw, signals=raw.signals.astype(np.float32 if is_float32 else np.float64, copy=False))
    return _drop_untimed_samples(source, raw)


def _drop_untimed_samples(source: Source, raw: RawRecords) -> RawRecords:
    seconds = raw.clock.seconds
    if seconds is None or (has_time := np.isfinite(seconds)).all():
        return raw
    dropped_indices = np.flatnonzero(~has_time & ~np.isnan(raw.signals).all(axis=0))
    if len(dropped_indices) > np.count_nonzero(has_time):
        raise source.make_error(f"most samples have no time, the first being sample {dropped_indices[0] + 1}")
    if len(dropped_indices):
        warnings.warn(
            f"{source.name}: left out samples that have no time ({len(dropped_indices):,}), "
            f"the first being sample {dropped_indices[0] + 1}",
            stacklevel=2,
        )
    return replace(raw, signals=raw.signals[:, has_time], clock=replace(raw.clock, seconds=seconds[has_time]))
