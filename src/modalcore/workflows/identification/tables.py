"""The tracks of a series of records, and their tables."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import numpy as np

from modalcore._core.names import find_labels, normalize_label
from modalcore.database.modes import RecordModes
from modalcore.identification import ModeTracks, track_modes
from modalcore.io import table_writer, write_table
from modalcore.io.mode_tables import FREQUENCY_TABLE, MODE_TABLE, format_frequency_column
from modalcore.modal import IdentifiedModes

_RECORDS_PER_BLOCK = 256
_MODE_COLUMNS = {
    "frequency": "frequencies",
    "frequency_std": "frequency_std",
    "damping_ratio": "damping_ratios",
    "damping_std": "damping_std",
    "quality": "quality",
}
# Columns of ours, and names to which the readers of these tables give a meaning.
_RESERVED_LABELS = frozenset(
    map(
        normalize_label,
        ["record", "time", "track", "channel", "window", "measurement", "omega", *_MODE_COLUMNS],
    )
)


@dataclass(frozen=True, eq=False)
class TrackedSeries:
    """Tracks, with the name, time and environment of each record."""

    tracks: ModeTracks
    records: list[str]
    times: np.ndarray | None
    """None unless every record has a time."""
    environment: dict[str, np.ndarray]
    track_names: list[str]

    def summarize_tracks(self) -> IdentifiedModes:
        """Return each track's medians and recent shape, with its scatter as standard deviations."""
        tracks = self.tracks
        return IdentifiedModes(
            "tracks",
            np.nanmedian(tracks.frequencies, axis=0),
            tracks.shapes,
            damping_ratios=np.nanmedian(tracks.damping_ratios, axis=0),
            frequency_std=np.nanstd(tracks.frequencies, axis=0),
            damping_std=np.nanstd(tracks.damping_ratios, axis=0),
            channels=tracks.channels,
        )


def track_records(records: Iterable[RecordModes]) -> TrackedSeries:
    """Track the modes of `records`, keeping none of their shapes."""
    names: list[str] = []
    times: list[datetime | None] = []
    environments: list[dict[str, float]] = []

    def iter_modes() -> Iterator[IdentifiedModes]:
        for record in records:
            names.append(record.modes.name)
            times.append(record.time)
            environments.append(record.environment)
            yield record.modes

    tracks = track_modes(iter_modes())
    variables = sorted({name for environment in environments for name in environment})
    first_frequencies = [column[np.isfinite(column).argmax()] for column in tracks.frequencies.T]
    return TrackedSeries(
        tracks,
        names,
        None if None in times else np.array(times, "M8[us]"),
        {
            name: np.array([environment.get(name, np.nan) for environment in environments])
            for name in variables
        },
        list(map(format_frequency_column, tracks.track_ids.tolist(), first_frequencies)),
    )


def _avoid_reserved_label(label: str, prefix: str) -> str:
    return f"{prefix}_{label}" if normalize_label(label) in _RESERVED_LABELS else label


def _tabulate_records(series: TrackedSeries) -> dict[str, np.ndarray]:
    columns = {"record": np.array(series.records, object)}
    if series.times is not None:
        seconds = series.times.astype("M8[s]")
        columns["time"] = seconds if (seconds == series.times).all() else series.times
    environment = series.environment.items()
    return columns | {_avoid_reserved_label(name, "environment"): values for name, values in environment}


def write_frequency_table(directory: Path, series: TrackedSeries) -> None:
    """Write one row for each record, with its environment and a column for each track."""
    frequencies = dict(zip(series.track_names, series.tracks.frequencies.T, strict=True))
    write_table(directory / FREQUENCY_TABLE, _tabulate_records(series) | frequencies)


def write_mode_table(directory: Path, series: TrackedSeries, records: Iterable[RecordModes]) -> None:
    """Write one row for each mode of `records`, which are those of `series`, a block at a time."""
    record_columns = _tabulate_records(series)
    identifications = (record.modes for record in records)
    with table_writer(directory / MODE_TABLE) as write:
        for first in range(0, len(series.records), _RECORDS_PER_BLOCK):
            block = list(itertools.islice(identifications, _RECORDS_PER_BLOCK))
            counts = [len(modes.frequencies) for modes in block]
            rows = first + np.repeat(np.arange(len(block)), counts)
            columns = {name: values[rows] for name, values in record_columns.items()}
            columns["record"] = columns["record"].astype(str)  # so that an empty block has the same type
            indices = np.concatenate([np.arange(count) for count in counts])
            is_track = series.tracks.mode_indices[rows] == indices[:, None]
            track_numbers = is_track @ np.arange(1, is_track.shape[1] + 1)
            columns["track"] = np.array(["", *series.track_names])[track_numbers]
            for column, name in _MODE_COLUMNS.items():
                columns[column] = np.concatenate([getattr(modes, name) for modes in block])
            write(columns | _tabulate_shapes(block, series.tracks.channels))


def _tabulate_shapes(block: list[IdentifiedModes], channels: tuple[str, ...]) -> dict[str, np.ndarray]:
    """Return three columns for each channel, which are empty where it is absent or faulty."""
    parts = []
    for modes in block:
        part = np.full((3, len(channels), len(modes.frequencies)), np.nan)
        rows = np.array(find_labels(modes.channels or (), channels), int)
        values = np.array([modes.shapes.real, modes.shapes.imag, modes.shape_std])
        part[:, rows] = np.where(np.isfinite(modes.shapes), values, np.nan)
        parts.append(part)
    labels = [_avoid_reserved_label(label, "channel") for label in channels]
    names = [f"{label}{suffix}" for suffix in ("", "_imag", "_std") for label in labels]
    return dict(zip(names, np.concatenate(np.concatenate(parts, axis=2)), strict=True))
