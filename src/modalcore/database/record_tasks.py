"""The worker's side of an archive update: read records, and write or rewrite one part."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from modalcore.database.digests import compute_record_key
from modalcore.database.parts import Part, PartWriter
from modalcore.database.record_parts import (
    ArchiveMember,
    RecordEntry,
    RecordJob,
    RecordRows,
    escape_undecodable,
    get_record_name,
    get_source_directory,
    write_record_part,
)
from modalcore.errors import FileFormatError

_REPLACE_ADVICE = "pass drop_lost=True to replace them"


@dataclass(frozen=True)
class PartTask:
    """The records to read into one part, and what the part keeps."""

    index: int
    members: list[ArchiveMember]
    stored_entries: list[RecordEntry] = field(default_factory=list)
    stored_rows: dict[str, RecordRows] = field(default_factory=dict)
    has_dropped_entries: bool = False
    damaged_part: Part | None = None
    """A part to rebuild. The task fails unless each of its records gives rows again."""


@dataclass(frozen=True)
class UpdateContext:
    """What all tasks of one update share."""

    job: RecordJob
    drop_lost: bool = False
    absent_names: dict[str | None, str] = field(default_factory=dict)
    """The stored records that the archive no longer has, by fingerprint."""
    matched_directories: frozenset[str | None] = frozenset()
    """Stored source directories with an unchanged record, which are therefore part of this archive."""


@dataclass(frozen=True)
class PartOutcome:
    """The entries of a part after its task, and the records whose stored rows were retained."""

    entries: list[RecordEntry]
    retained: list[tuple[str, str]]


def make_loss_error(location: object, cause: str) -> FileFormatError:
    """Return the error for rows that cannot be rebuilt."""
    return FileFormatError(
        f"{location} is missing or corrupt, and cannot be rebuilt: {cause}. Nothing was deleted. Restore the "
        "source records or a backup of the part and run again, or pass drop_lost=True to continue "
        "without those rows"
    )


def run_part_task(task: PartTask, writer: PartWriter, context: UpdateContext) -> PartOutcome:
    """Read the members of `task`, and write its part if that changes it."""
    entries = {entry.name: entry for entry in task.stored_entries}
    rows = dict(task.stored_rows)
    retained = []
    for member in task.members:
        entry, new_rows = _read_member(member, context)
        if cause := _find_retention_cause(entries.get(entry.name), entry, context):
            retained.append((entry.name, cause))
            continue
        entries[entry.name] = entry
        if new_rows is not None:
            rows[entry.name] = new_rows
    new_entries = list(entries.values())
    if task.damaged_part is not None:
        _check_rebuilt(task.damaged_part, new_entries)
    if task.has_dropped_entries or new_entries != task.stored_entries:
        write_record_part(writer, task.index, context.job, new_entries, rows)
    return PartOutcome(new_entries, retained)


def _read_member(member: ArchiveMember, context: UpdateContext) -> tuple[RecordEntry, RecordRows | None]:
    directory = get_source_directory(member)
    entry = RecordEntry(get_record_name(member), [member.size, member.stamp], source_directory=directory)
    try:
        rows = context.job.compute_rows(member)
    except FileFormatError as error:
        cause = escape_undecodable(str(error).removeprefix(f"{member.name}: "))
        stamp = None if isinstance(error.__cause__, OSError) else entry.stamp
        return replace(entry, stamp=stamp, skip_cause=cause), None
    entry = replace(entry, left_out=rows.left_out, row_count=len(rows.labels))
    if entry.row_count:
        fingerprint = rows.compute_fingerprint()
        entry = replace(entry, fingerprint=fingerprint, previous_name=context.absent_names.get(fingerprint))
    return entry, rows


def _find_retention_cause(stored: RecordEntry | None, new: RecordEntry, context: UpdateContext) -> str | None:
    """Return why the stored rows of a changed record must not be replaced, or None if they can be."""
    if stored is None or not stored.row_count or stored.fingerprint == new.fingerprint:
        return None
    if not new.row_count:
        return new.skip_cause or "it has no usable channel now"
    if context.drop_lost:
        return None
    if new.row_count < stored.row_count:
        return f"it now gives {new.row_count:,} of its {stored.row_count:,} rows; {_REPLACE_ADVICE}"
    directory = stored.source_directory
    if directory not in (None, new.source_directory) and directory not in context.matched_directories:
        return (
            f"they are of another record with this name, in {directory}; give a common parent directory "
            f"as the archive to store both, or {_REPLACE_ADVICE}"
        )
    return None


def _check_rebuilt(part: Part, entries: list[RecordEntry]) -> None:
    rebuilt_keys = {compute_record_key(entry.name) for entry in entries if entry.row_count}
    for entry in entries:
        if compute_record_key(entry.name) not in rebuilt_keys:
            raise make_loss_error(
                part.path, f"{entry.name} gives no rows ({entry.skip_cause or 'no channel'})"
            )
