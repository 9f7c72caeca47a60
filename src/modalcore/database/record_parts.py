"""Parts that hold the rows of whole records, with an entry for each record in their footer."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from modalcore.database.parts import RECORD_COLUMN, Part, PartWriter, Settings


class ArchiveMember(Protocol):
    """One record of an archive, as `modalcore.io.list_archive` returns it."""

    @property
    def name(self) -> str:
        """The path within the archive."""

    @property
    def path(self) -> Path:
        """The file on disk: the record itself, or the zip that holds it."""

    @property
    def size(self) -> int:
        """The size in bytes."""

    @property
    def stamp(self) -> int:
        """A number that changes when the record does."""

    @property
    def read(self) -> Callable[..., Any]:
        """The method that returns the record's `Records`, or raises `FileFormatError`."""


@dataclass(frozen=True, eq=False)
class RecordRows:
    """The rows of one record."""

    labels: list[tuple[Any, ...]]
    """One tuple for each row, in the order of `RecordJob.label_schema`."""
    values: np.ndarray
    """`(n_rows, n_values)` float64."""
    left_out: list[tuple[str, str]] = field(default_factory=list)
    """The name of each unusable channel, with the reason."""

    def compute_fingerprint(self) -> str:
        """Return a hash of the values and times, which identifies the record whatever its name."""
        times = [label.isoformat() for label in self.labels[0] if isinstance(label, datetime)]
        # Single precision hides the last digits, in which processors differ.
        content = self.values.astype("<f4").tobytes() + "".join(times).encode()
        return hashlib.sha256(content).hexdigest()[:24]


@dataclass(frozen=True)
class RecordJob:
    """How records become rows. The columns are `record`, the labels and the values."""

    kind: str
    settings: Settings
    label_schema: pa.Schema
    value_names: list[str]
    compute_rows: Callable[[ArchiveMember], RecordRows]
    """A picklable function. It raises `FileFormatError` for a record that must be skipped."""


@dataclass(frozen=True)
class RecordEntry:
    """What a part's footer stores about one record."""

    name: str
    stamp: list[int] | None
    """The member's size and stamp. None after an I/O error, so that the next run reads it again."""
    skip_cause: str | None = None
    left_out: list[tuple[str, str]] = field(default_factory=list)
    row_count: int = 0
    fingerprint: str | None = None
    source_directory: str | None = None
    previous_name: str | None = None
    """The name that the record had before it moved within the archive."""


def escape_undecodable(text: str) -> str:
    r"""Return `text` as valid Unicode, with each non-UTF-8 byte of a file name written as ``\xNN``."""
    return text.encode("utf-8", "surrogateescape").decode("utf-8", "backslashreplace")


def get_record_name(member: ArchiveMember) -> str:
    """Return the name under which `member` is stored."""
    return escape_undecodable(member.name)


def get_source_directory(member: ArchiveMember) -> str:
    """Return the directory of the file that holds `member`."""
    return escape_undecodable(os.path.dirname(member.path))


def read_record_rows(part: Part, job: RecordJob) -> dict[str, RecordRows]:
    """Return the rows of a part by record name."""
    table, _ = part.read()
    names = np.array(table[RECORD_COLUMN].to_pylist())
    labels = list(zip(*(table[name].to_pylist() for name in job.label_schema.names), strict=True))
    values = np.column_stack([column.to_numpy() for column in table.columns[1 + len(job.label_schema) :]])
    rows = {}
    for name in dict.fromkeys(names.tolist()):
        indices = np.flatnonzero(names == name)
        rows[name] = RecordRows([labels[index] for index in indices], values[indices])
    return rows


def read_record_entries(part: Part, job: RecordJob) -> list[RecordEntry]:
    """Return the entries of a part. Only a part of format 1 has its rows read."""
    notes = part.read_footer().notes
    skip_causes = dict(notes["skipped"])
    format_1_rows = {} if "sources" in notes else read_record_rows(part, job)
    entries = []
    for name, stamp in notes["stamps"].items():
        left_out = [(channel, reason) for record, channel, reason in notes["left_out"] if record == name]
        entry = RecordEntry(name, stamp, skip_causes.get(name), left_out)
        if source := notes.get("sources", {}).get(name):
            entry = replace(
                entry,
                row_count=source["rows"],
                fingerprint=source["fingerprint"],
                source_directory=source["directory"],
                previous_name=source["previous_name"],
            )
        elif rows := format_1_rows.get(name):
            entry = replace(entry, row_count=len(rows.labels), fingerprint=rows.compute_fingerprint())
        entries.append(entry)
    return entries


def write_record_part(
    writer: PartWriter, index: int, job: RecordJob, entries: list[RecordEntry], rows: dict[str, RecordRows]
) -> None:
    """Write `entries`, and the rows of those that have any, as one part."""
    names = [entry.name for entry in entries if entry.row_count]
    labels = [(name, *row) for name in names for row in rows[name].labels]
    values = np.concatenate([np.empty((0, len(job.value_names))), *(rows[name].values for name in names)])
    schema = job.label_schema.insert(0, pa.field(RECORD_COLUMN, pa.string()))
    columns = [
        pa.array([row[position] for row in labels], kind) for position, kind in enumerate(schema.types)
    ]
    table = pa.table([*columns, *values.T], [*schema.names, *job.value_names])
    notes = {
        "stamps": {entry.name: entry.stamp for entry in entries},
        "skipped": [[entry.name, entry.skip_cause] for entry in entries if entry.skip_cause is not None],
        "left_out": [[entry.name, *fault] for entry in entries for fault in entry.left_out],
        "sources": {
            entry.name: {
                "rows": entry.row_count,
                "fingerprint": entry.fingerprint,
                "directory": entry.source_directory,
                "previous_name": entry.previous_name,
            }
            for entry in entries
        },
    }
    writer.write(index, [table], notes=notes, record_names=names)
