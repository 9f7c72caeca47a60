"""The workflow of `modalcore inspect`: a summary of how a file or an archive is read."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from modalcore import io
from modalcore._core.files import PathLike
from modalcore._core.progress import StageReporter, report_stage
from modalcore._core.threads import map_threads
from modalcore.errors import FileFormatError, InputError
from modalcore.io.records.reading import RECORD_READERS
from modalcore.io.source import TextOptions, get_format_suffix


@dataclass(frozen=True)
class ChannelSummary:
    """One channel of a `RecordSummary`.

    Attributes
    ----------
    channel, unit : str
        Its label and its unit, or "".
    mean, std : float or None
        Of its finite samples, or None if it has none.
    missing : int
        The number of other samples.
    """

    channel: str
    unit: str
    mean: float | None
    std: float | None
    missing: int


@dataclass(frozen=True)
class RecordSummary:
    """The result of `inspect_file` for a recording.

    Attributes
    ----------
    n_samples : int
        The length of each channel.
    fs : float or None
        The sample rate in Hz.
    start : numpy.datetime64 or None
        The time of the first sample.
    environment : dict of str to float
        The slow readings that accompany the recording.
    channels : tuple of ChannelSummary
        In file order.
    """

    n_samples: int
    fs: float | None
    start: np.datetime64 | None
    environment: dict[str, float]
    channels: tuple[ChannelSummary, ...]


@dataclass(frozen=True)
class ModeSummary:
    """The result of `inspect_file` for mode shapes.

    Attributes
    ----------
    n_nodes, n_modes : int
        The numbers of distinct nodes and of modes.
    components : tuple of str
        The components in the file.
    frequencies_hz : tuple of float, or None
        The natural frequencies in Hz.
    extent : tuple of float, or None
        The size of the model along each axis, in its own unit.
    cells : dict of str to int
        The number of cells of each type.
    """

    n_nodes: int
    n_modes: int
    components: tuple[str, ...]
    frequencies_hz: tuple[float, ...] | None
    extent: tuple[float, ...] | None
    cells: dict[str, int]


@dataclass(frozen=True)
class SamplingGroup:
    """The recordings of an `ArchiveSummary` that have the same rate and length.

    Attributes
    ----------
    fs : float or None
        The sample rate in Hz.
    n_samples, n_records : int
        Their length, and their number.
    """

    fs: float | None
    n_samples: int
    n_records: int


@dataclass(frozen=True)
class ArchiveSummary:
    """The result of `inspect_file` for a directory, zip or wildcard path.

    Attributes
    ----------
    n_records : int
        The number of recordings that can be read.
    channels : dict of str to int
        For each label, the number of recordings that have it.
    skipped : tuple of str
        The name and cause of each recording that cannot be read.
    sampling : tuple of SamplingGroup
        The most common first.
    """

    n_records: int
    channels: dict[str, int]
    skipped: tuple[str, ...]
    sampling: tuple[SamplingGroup, ...]


def inspect_file(
    path: PathLike,
    *,
    modes: bool = False,
    subcase: int | str | None = None,
    fs: float | None = None,
    channels: Iterable[str] | None = None,
    variable: str | None = None,
    stages: StageReporter | None = None,
    **text_options: Unpack[TextOptions],
) -> RecordSummary | ModeSummary | ArchiveSummary:
    """Summarize how a recording, a file of modes or an archive is read.

    A file with natural frequencies is read as modes, unless it is a recording with a sample rate.

    Parameters
    ----------
    path : str or path-like
        A file, a directory, a zip or a wildcard path.
    modes : bool, default False
        Read the file as modes even if it has no frequencies.
    subcase : int or str, optional
        As for `modalcore.read_modes`. It implies ``modes``.
    fs, channels, variable, **text_options
        As for `modalcore.read_records`.
    stages : callable, optional
        Receives the description of each long stage, and returns its progress context.

    Returns
    -------
    RecordSummary, ModeSummary or ArchiveSummary

    Raises
    ------
    FileFormatError
        If a single file cannot be read. The unreadable members of an archive are listed instead.

    Examples
    --------
    >>> from modalcore.workflows.inspection import inspect_file
    >>> mc.io.write_table("deck.csv", {"time": [0, 0.5, 1], "deck [g]": [1, np.nan, 3]})
    >>> summary = inspect_file("deck.csv")
    >>> summary.fs, summary.channels
    (2.0, (ChannelSummary(channel='deck', unit='g', mean=2.0, std=1.0, missing=1),))
    """
    suffix = get_format_suffix(str(path))
    if channels is not None and not isinstance(channels, str):
        channels = list(channels)
    record_options: dict[str, Any] = {"fs": fs, "channels": channels, "variable": variable, **text_options}
    summarize_modes = functools.partial(_summarize_modes, path, subcase, text_options)
    modes = modes or subcase is not None
    if not modes and (suffix == ".zip" or not Path(path).is_file()):
        return _summarize_archive(path, record_options, stages)
    if modes or (suffix not in RECORD_READERS and _is_mode_suffix(suffix)):
        return summarize_modes()

    try:
        summary = _summarize_record(io.read_records(path, **record_options))
    except FileFormatError:
        if mode_summary := _try_modes(suffix, summarize_modes):
            return mode_summary
        raise
    return summary if summary.fs else _try_modes(suffix, summarize_modes) or summary


def _is_mode_suffix(suffix: str) -> bool:
    from modalcore.io.modes.reading import MODE_READERS

    return suffix == ".mcz" or suffix in MODE_READERS


def _try_modes(suffix: str, summarize_modes: Callable[[], ModeSummary]) -> ModeSummary | None:
    """Return the summary of a file that holds modes with frequencies, which a single array cannot."""
    if suffix == ".npy":
        return None
    try:
        summary = summarize_modes()
    except InputError as error:
        if "subcase=" in str(error):  # it does hold modes, of several subcases
            raise
        return None
    return None if summary.frequencies_hz is None else summary


def _summarize_modes(path: PathLike, subcase: int | str | None, text_options: TextOptions) -> ModeSummary:
    model = io.read_modes(path, component="all", subcase=subcase, **text_options)
    return ModeSummary(
        n_nodes=len(np.unique(model.node_ids)),
        n_modes=model.n_modes,
        components=tuple(dict.fromkeys(model.components.tolist())),
        frequencies_hz=None if model.frequencies is None else tuple(model.frequencies.tolist()),
        extent=None if model.coordinates is None else tuple(np.ptp(model.coordinates, axis=0).tolist()),
        cells={cell_type: len(nodes) for cell_type, nodes in model.cells.items()},
    )


def _summarize_channel(label: str, unit: str, signal: np.ndarray) -> ChannelSummary:
    finite = signal[np.isfinite(signal)].astype(np.float64)
    if not finite.size:
        return ChannelSummary(label, unit, None, None, signal.size)
    return ChannelSummary(label, unit, float(finite.mean()), float(finite.std()), signal.size - finite.size)


def _summarize_record(records: io.Records) -> RecordSummary:
    channels = tuple(map(_summarize_channel, records.channels, records.units, records.signals))
    return RecordSummary(records.signals.shape[1], records.fs, records.start, records.environment, channels)


def _summarize_archive(
    path: PathLike, record_options: dict[str, Any], stages: StageReporter | None
) -> ArchiveSummary:
    def read_metadata(member: io.Member) -> tuple[tuple[str, ...], float | None, int] | str:
        try:
            records = member.read(**record_options)
        except FileFormatError as error:
            return str(error)
        return records.channels, records.fs, records.signals.shape[1]

    members = io.list_archive(path)
    with report_stage(stages, "Reading records") as progress:
        results = map_threads(read_metadata, members, progress=progress)
    metadata = [result for result in results if not isinstance(result, str)]
    sampling_counts = Counter((fs, sample_count) for _, fs, sample_count in metadata)
    return ArchiveSummary(
        n_records=len(metadata),
        channels=dict(Counter(label for labels, _, _ in metadata for label in labels)),
        skipped=tuple(result for result in results if isinstance(result, str)),
        sampling=tuple(SamplingGroup(*sampling, count) for sampling, count in sampling_counts.most_common()),
    )
