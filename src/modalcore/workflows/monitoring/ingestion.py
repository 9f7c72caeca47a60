"""The first step of a run: read the archive's new files, identify their modes, and append them."""

import hashlib
import json
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from modalcore._core.blas import limit_blas_threads
from modalcore._core.names import find_label, format_names
from modalcore._core.runner import run_tasks
from modalcore._core.threads import Progress
from modalcore.condition.thermal import DAY
from modalcore.database.history_store import HistoryRecord, HistoryStore
from modalcore.database.modes import identify_record
from modalcore.errors import InputError
from modalcore.io import Member
from modalcore.modal.identified import IdentifiedModes
from modalcore.signals.quality import check_channels
from modalcore.signals.records import Records
from modalcore.workflows.condition.options import ReadOptions, list_names
from modalcore.workflows.monitoring.temperature import is_thermometer

_SETTLING_SECONDS = 600
_MIN_DURATION_FRACTION = 0.95
_REFERENCE_RECORD_COUNT = 9
_COMMIT_SECONDS = 2.0


@dataclass(frozen=True)
class IngestionOptions:
    """What to read from a file, and which modes to look for."""

    read: ReadOptions
    band: tuple[float, float] | None = None
    temperature: str | None = None

    def serialize(self) -> str:
        """Return the options as text, so that a failed file is read again when they change."""
        return json.dumps(
            [self.read.record_options, self.band, self.temperature], sort_keys=True, default=list
        )


@dataclass(frozen=True)
class _Analysis:
    record: HistoryRecord
    modes: IdentifiedModes | None = None
    thermometer: str | None = None
    is_transient: bool = False


@dataclass
class IngestionOutcome:
    """The files that were not appended: `pending` ones with the reason, `future` ones, and copies."""

    pending: list[tuple[str, str]] = field(default_factory=list)
    future: list[HistoryRecord] = field(default_factory=list)
    repeated_count: int = 0


def _format_signature(member: Member) -> str:
    return f"{member.size}:{member.stamp}"


def _get_modification_time(member: Member) -> float:
    if member.inner is None:
        return member.stamp / 1e9
    return member.path.stat().st_mtime if member.path.exists() else 0.0


def find_newest_member(members: Sequence[Member]) -> Member | None:
    """Return the file, outside any zip, that was modified last."""
    files = (member for member in reversed(members) if member.inner is None)
    return max(files, key=_get_modification_time, default=None)


def select_new_members(
    store: HistoryStore, members: Sequence[Member], options: IngestionOptions
) -> list[Member]:
    """Return the files that are new or changed, least recently modified first."""
    options_text = options.serialize()
    new_members = [
        member
        for member in members
        if not store.has_file(member.name, _format_signature(member), options_text)
    ]
    return sorted(new_members, key=_get_modification_time)


def _describe_file(member: Member, start: np.datetime64 | None) -> HistoryRecord:
    if start is None:
        return HistoryRecord(member.name, int(_get_modification_time(member)), False)
    return HistoryRecord(
        member.name, int((start + np.timedelta64(500, "ms")).astype("M8[s]").astype(int)), True
    )


def _split_thermometers(records: Records, name: str | None) -> tuple[Records, dict[str, float], str | None]:
    """Return the vibration channels, the slow readings by label, and the label of the first thermometer."""
    named_index = find_label(name, records.channels) if name else None
    readings = dict(records.environment)
    thermometers = list(filter(is_thermometer, readings))
    vibration_labels = []
    for index, (label, unit) in enumerate(zip(records.channels, records.units, strict=True)):
        if index == named_index or is_thermometer(label, unit):
            samples = records.signals[index][np.isfinite(records.signals[index])]
            readings[label] = float(np.median(samples)) if len(samples) else math.nan
            thermometers.append(label)
        else:
            vibration_labels.append(label)
    if not vibration_labels:
        raise InputError(f"it has no vibration channel to use, among {format_names(records.channels)}")
    readings = {label: float(value) for label, value in readings.items() if math.isfinite(value)}
    return records.select(vibration_labels), readings, next(iter(thermometers), None)


def _analyse_member(member: Member, options: IngestionOptions) -> _Analysis:
    """Read a file and identify its modes. No fault of the file is raised, since it would block later runs."""
    record = _describe_file(member, member.time)
    read_options = options.read.record_options
    if read_options["channels"]:
        read_options["channels"] = list(
            dict.fromkeys(read_options["channels"] + list_names(options.temperature))
        )
    try:
        records, readings, thermometer = _split_thermometers(member.read(**read_options), options.temperature)
        record = _describe_file(member, records.start)
        fs = records.require_fs()
        try:
            modes = identify_record(records, band=options.band).modes
        except InputError:
            if check_channels(records.signals).usable.any():
                raise
            modes = None
    except (InputError, np.linalg.LinAlgError) as error:
        cause = str(error).removeprefix(f"{member.name}: ")
        return _Analysis(replace(record, error=cause), is_transient=isinstance(error.__cause__, OSError))
    if modes is not None and len(modes.frequencies):
        faults = modes.left_out
    else:  # where every channel is dead, identification leaves none out
        faults = {
            records.channels[index]: fault for index, fault in check_channels(records.signals).faults.items()
        }
    record = replace(
        record,
        duration=records.signals.shape[1] / fs,
        fingerprint=hashlib.sha256(np.ascontiguousarray(records.signals).data).hexdigest()[:32],
        channels=records.channels,
        channel_faults=faults,
        readings=readings,
    )
    return _Analysis(record, modes, thermometer)


def _find_pending_cause(
    store: HistoryStore, member: Member, record: HistoryRecord, is_newest: bool
) -> str | None:
    """Return why a file may still be growing, or None. A logger can buffer its newest file for hours."""
    age = abs(time.time() - _get_modification_time(member))
    if age > (DAY if is_newest else _SETTLING_SECONDS):
        return None
    if record.duration is None:
        return record.error
    durations = [earlier.duration or 0 for earlier in store.read_latest_records(_REFERENCE_RECORD_COUNT)]
    if not durations:
        return (
            "it is the first record, so its full length is unknown"
            if is_newest and age < _SETTLING_SECONDS
            else None
        )
    typical = float(np.median(durations))
    if record.duration < _MIN_DURATION_FRACTION * typical:
        return f"it lasts {record.duration:.4g} s, and the records before it {typical:.4g} s"
    return None


def _append_record(store: HistoryStore, record: HistoryRecord, modes: IdentifiedModes | None) -> bool:
    """Append a record, in place of a shorter version of it. Return False for a copy of a stored one."""
    if record.error is None:
        copies = store.find_fingerprint(record.fingerprint)
        if copies and (not record.is_time_stated or any(copy.time == record.time for copy in copies)):
            return False
        if copies and modes is not None:
            error = f"it repeats the samples of {copies[0].name}"
            store.add_record(replace(record, error=error, channels=(), channel_faults={}), None)
            return True
        for stored in store.read_records(record.time, record.time + 1) if record.is_time_stated else ():
            if stored.error is None and stored.channels == record.channels:
                if (stored.duration or 0) > (record.duration or 0):
                    return False
                if stored.name == record.name or stored.duration != record.duration:
                    store.delete_record(stored)
    store.add_record(record, modes)
    return True


def ingest_members(
    store: HistoryStore,
    members: Sequence[Member],
    newest_member: Member | None,
    options: IngestionOptions,
    now: float,
    progress: Progress | None,
) -> IngestionOutcome:
    """Append the records of `members`. A file commits together with its record, within seconds."""
    outcome = IngestionOutcome()
    errors = []
    commit_time = time.monotonic()
    with limit_blas_threads():
        analyses = run_tasks(_analyse_member, members, options, progress=progress)
        for member, analysis in zip(members, analyses, strict=True):
            record = analysis.record
            if record.error:
                errors.append(
                    record.error if record.error.startswith(record.name) else f"{record.name}: {record.error}"
                )
            if cause := _find_pending_cause(store, member, record, member is newest_member):
                outcome.pending.append((member.name, cause))
            elif record.is_time_stated and record.time > now + DAY:  # it would make every later record late
                outcome.future.append(record)
            else:
                signature = None if analysis.is_transient else _format_signature(member)
                store.add_file(member.name, signature, record.error and options.serialize())
                outcome.repeated_count += not _append_record(store, record, analysis.modes)
            if analysis.thermometer and store.read_value("thermometer") is None:
                store.write_value("thermometer", analysis.thermometer)
            if time.monotonic() > commit_time + _COMMIT_SECONDS:
                store.commit()
                commit_time = time.monotonic()
    is_first_file_growing = len(members) == len(outcome.pending) == 1
    if (
        errors
        and len(errors) == len(members)
        and not is_first_file_growing
        and not store.read_latest_records(1)
    ):
        raise InputError(f"none of the {len(members):,} records can be analysed. {errors[0]}")
    store.commit()
    return outcome
