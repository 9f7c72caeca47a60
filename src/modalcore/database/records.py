"""Incremental updates of a database that has rows for each record of an archive. No update loses rows."""

from __future__ import annotations

import itertools
import os
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from modalcore._core.files import PathLike
from modalcore._core.threads import Progress
from modalcore.database.digests import compute_record_key
from modalcore.database.parts import Part
from modalcore.database.record_parts import (
    ArchiveMember,
    RecordEntry,
    RecordJob,
    get_record_name,
    read_record_entries,
    read_record_rows,
)
from modalcore.database.record_tasks import PartTask, UpdateContext, make_loss_error, run_part_task
from modalcore.database.writer import DatabaseWriter, open_database
from modalcore.errors import InputError

# A part is closed at either limit. The record limit also bounds the length of its marker's name.
_MAX_RECORDS_PER_PART = 16
_MAX_SOURCE_BYTES_PER_PART = 100_000_000
EntriesByPart = dict[int, list[RecordEntry]]


@dataclass(frozen=True)
class ArchiveUpdate:
    """The records of a database after an update, and what the update did."""

    directory: Path
    entries: list[RecordEntry]
    read_count: int
    absent_count: int
    retained: list[tuple[str, str]]
    moved: list[tuple[str, str]]


def update_records(
    members: Iterable[ArchiveMember],
    job: RecordJob,
    out: PathLike,
    *,
    force: bool = False,
    drop_lost: bool = False,
    verify: bool = True,
    executor: Any = None,
    progress: Progress | None = None,
) -> ArchiveUpdate:
    """Add new records to the database at `out`, read changed ones again, and rebuild damaged parts.

    Without `verify`, only the footers of unchanged parts are read, so corrupt rows are left to readers.
    """
    members_by_name = _index_members(members)
    with open_database(out, job.kind, job.settings, force=force, verify=verify) as writer:
        entries = {index: read_record_entries(part, job) for index, part in writer.intact_parts.items()}
        stored = {entry.name: entry for entry in itertools.chain(*entries.values())}
        new_members = {name: member for name, member in members_by_name.items() if name not in stored}
        changed_members = {
            name: member
            for name, member in members_by_name.items()
            if name in stored and stored[name].stamp != [member.size, member.stamp]
        }
        unchanged_names = members_by_name.keys() - new_members.keys() - changed_members.keys()
        unreachable_names = {name for name, member in changed_members.items() if not _is_readable(member)}
        absent_names = (stored.keys() - members_by_name.keys()) | unreachable_names
        context = UpdateContext(
            job,
            drop_lost,
            {stored[name].fingerprint: name for name in sorted(absent_names) if stored[name].row_count},
            frozenset(stored[name].source_directory for name in unchanged_names),
        )

        tasks = _plan_repairs(writer, new_members, drop_lost)
        used_indices = entries.keys() | {task.index for task in tasks}
        planned_names = {get_record_name(member) for task in tasks for member in task.members}
        batches = _batch_members(member for name, member in new_members.items() if name not in planned_names)
        # Filling the gaps first gives a resumed run the same parts as an uninterrupted one.
        free_indices = (index for index in itertools.count() if index not in used_indices)
        tasks += [PartTask(index, batch) for index, batch in zip(free_indices, batches, strict=False)]
        obsolete_names = {
            name for name in stored.keys() - members_by_name.keys() if not stored[name].row_count
        }
        tasks += _plan_rewrites(writer.intact_parts, entries, job, changed_members, obsolete_names)
        outcomes = writer.run_tasks(run_part_task, tasks, context, executor=executor, progress=progress)
        entries |= {task.index: outcome.entries for task, outcome in zip(tasks, outcomes, strict=True)}

        moves = _find_moves(entries, absent_names)
        if moves:
            removals = _plan_rewrites(writer.list_parts(), entries, job, {}, set(moves))
            writer.run_tasks(run_part_task, removals, UpdateContext(job))
        final_entries = [entry for entry in itertools.chain(*entries.values()) if entry.name not in moves]
        if not any(entry.row_count for entry in final_entries):
            for part in writer.list_parts().values():
                writer.discard_part(part)
            raise _make_no_rows_error(final_entries, job.kind)

    retained = sorted(fault for outcome in outcomes for fault in outcome.retained if fault[0] not in moves)
    if retained:
        name, cause = retained[0]
        warnings.warn(
            f"kept the stored rows of {len(retained):,} changed or unreadable records, "
            f"such as {name}: {cause}",
            stacklevel=3,
        )
    read_count = len(new_members) + len(changed_members)
    absent_count = sum(entry.name in absent_names for entry in final_entries)
    return ArchiveUpdate(
        writer.directory, final_entries, read_count, absent_count, retained, sorted(moves.items())
    )


def _is_readable(member: ArchiveMember) -> bool:
    return os.access(member.path, os.R_OK)


def _index_members(members: Iterable[ArchiveMember]) -> dict[str, ArchiveMember]:
    members = list(members)
    if not members or not all(hasattr(member, "stamp") for member in members):
        raise InputError("members must be at least one record, as modalcore.io.list_archive returns them")
    names = list(map(get_record_name, members))
    if len(set(names)) < len(names):
        repeated_name = Counter(names).most_common(1)[0][0]
        raise InputError(f"records must have different names, got {repeated_name} more than once")
    if not any(map(_is_readable, members)):
        raise InputError(
            f"none of the {len(members):,} records can be opened, such as {names[0]}: "
            "check that their drive is mounted and readable. The output was not changed"
        )
    return dict(zip(names, members, strict=True))


def _batch_members(members: Iterable[ArchiveMember]) -> Iterator[list[ArchiveMember]]:
    batch: list[ArchiveMember] = []
    for member in members:
        batch.append(member)
        source_bytes = sum(item.size for item in batch)
        if len(batch) == _MAX_RECORDS_PER_PART or source_bytes >= _MAX_SOURCE_BYTES_PER_PART:
            yield batch
            batch = []
    if batch:
        yield batch


def _plan_repairs(
    writer: DatabaseWriter, new_members: dict[str, ArchiveMember], drop_lost: bool
) -> list[PartTask]:
    """Return a task for each damaged part, or raise if the archive lacks one of their records."""
    if drop_lost:
        for part in writer.damaged_parts.values():
            _set_aside(writer, part)
        return []
    members_by_key = defaultdict(list)
    for name, member in new_members.items() if writer.damaged_parts else ():
        members_by_key[compute_record_key(name)].append(member)
    for part in writer.damaged_parts.values():
        if lost_count := sum(key not in members_by_key for key in part.record_keys):
            cause = f"{lost_count} of its {len(part.record_keys)} records are no longer in the archive"
            raise make_loss_error(part.path, cause)

    unmarked_parts = [part for part in writer.damaged_parts.values() if part.checksum is None]
    if unknown_count := len(unmarked_parts) + writer.untraced_part_count:
        location = unmarked_parts[0].path if unmarked_parts else f"a part of {writer.directory}"
        if not new_members:
            raise make_loss_error(location, "none of its records is in the archive")
        warnings.warn(
            f"{unknown_count:,} parts of {writer.directory} are missing or corrupt, and no list of their "
            "records remains: only those that are still in the archive are restored",
            stacklevel=4,
        )
    tasks = []
    for part in writer.damaged_parts.values():
        members = [member for key in part.record_keys for member in members_by_key.pop(key, [])]
        if members:
            tasks.append(PartTask(part.index, members, damaged_part=part))
        else:
            _set_aside(writer, part)
    return tasks


def _set_aside(writer: DatabaseWriter, part: Part) -> None:
    """Remove a damaged part from the database. Its file is kept, beside the database's directory."""
    if part.path.exists():
        prefix = f"{writer.directory}.{part.path.stem}"
        candidates = (f"{prefix}.damaged-{number}" for number in itertools.count(1))
        target = next(itertools.filterfalse(os.path.lexists, candidates))
        part.path.rename(target)
        warnings.warn(f"moved the corrupt {part.path} to {target}", stacklevel=5)
    writer.discard_part(part)


def _plan_rewrites(
    parts: dict[int, Part],
    entries: EntriesByPart,
    job: RecordJob,
    changed_members: dict[str, ArchiveMember],
    dropped_names: set[str],
) -> list[PartTask]:
    """Return a task for each part that has a changed or dropped record. Its other rows are copied."""
    tasks = []
    for index, part_entries in entries.items():
        members = [changed_members[entry.name] for entry in part_entries if entry.name in changed_members]
        kept_entries = [entry for entry in part_entries if entry.name not in dropped_names]
        has_dropped_entries = len(kept_entries) < len(part_entries)
        if members or has_dropped_entries:
            rows = read_record_rows(parts[index], job)
            tasks.append(PartTask(index, members, kept_entries, rows, has_dropped_entries))
    return tasks


def _find_moves(entries: EntriesByPart, absent_names: set[str]) -> dict[str, str]:
    """Return the new name of each absent record whose rows are also stored under that name.

    It relies on stored entries alone, so it completes the moves of an interrupted run too.
    """
    stored = {entry.name: entry for entry in itertools.chain(*entries.values())}
    moves: dict[str, str] = {}
    for entry in stored.values():
        name = entry.previous_name
        if name is None or name == entry.name or name not in absent_names or entry.name in moves:
            continue
        if name in stored and stored[name].fingerprint == entry.fingerprint:
            moves[name] = entry.name
    return moves


def _make_no_rows_error(entries: list[RecordEntry], kind: str) -> InputError:
    causes = [f"{entry.name}: {entry.skip_cause}" for entry in entries if entry.skip_cause]
    causes += [
        f"{entry.name}: {channel}: {reason}" for entry in entries for channel, reason in entry.left_out
    ]
    cause = causes[0] if causes else "no channel was found"
    return InputError(f"none of the {len(entries):,} records gave any {kind}. {cause}")
