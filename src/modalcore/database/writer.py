"""Exclusive write access to a database: locking, verification, migration and the finished state."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from filelock import Timeout

from modalcore._core.files import PathLike, hold_temporary_lock
from modalcore._core.runner import run_tasks
from modalcore._core.threads import Progress, map_threads
from modalcore.database.digests import compute_digest
from modalcore.database.layout import FORMAT_VERSION, MAX_PART_COUNT, Listing, Manifest, list_directory
from modalcore.database.parts import Part, PartWriter, Settings
from modalcore.errors import FileFormatError, InputError

Result = TypeVar("Result")
EquivalenceTest = Callable[[Settings, list[Part]], bool]
"""Called with stored settings that differ from a job's, and the stored parts: are the rows the same?"""
_LOCK_TOKEN = "1" * 32
_FORMAT_1_RELEASE = "0.1.0"


@dataclass(frozen=True)
class Database:
    """A finished directory of Parquet parts.

    Attributes
    ----------
    folder : pathlib.Path
        The directory, as an absolute path.
    n_rows : int
        The number of rows in all parts.
    n_parts : int
        The number of Parquet files.
    n_resumed : int
        The number of parts that an earlier run had finished.
    """

    folder: Path
    n_rows: int
    n_parts: int
    n_resumed: int


class DatabaseWriter:
    """A locked database. Its state stays as it was until the first call of `run_tasks`.

    Attributes
    ----------
    intact_parts, damaged_parts : dict of int to Part
        The parts as found on opening. A damaged part is missing or corrupt.
    untraced_part_count : int
        The number of parts that have lost both their file and their marker.
    """

    def __init__(
        self, directory: Path, kind: str, settings: Settings, listing: Listing, *, verify: bool
    ) -> None:
        self.directory = directory
        self.settings = settings
        self._initial_listing = listing
        self._is_started = False
        part_count = listing.count_expected_parts() if listing.parts else 0
        self.untraced_part_count = part_count - len(listing.parts)
        self._manifest = Manifest(FORMAT_VERSION, kind, _format_inputs(settings), "unfinished", part_count)

        def verify_part(part: Part) -> Part | None:
            if verify or part.checksum is None:
                return part.verify()
            return part if part.index in listing.file_indices else None

        verified_parts = filter(None, map_threads(verify_part, listing.parts.values()))
        self.intact_parts = {part.index: part for part in verified_parts}
        self.damaged_parts = {
            index: part for index, part in listing.parts.items() if index not in self.intact_parts
        }
        for part in listing.parts.values():
            if part.checksum is None or part.index in self.damaged_parts:
                _check_part_origin(part, settings)

    def run_tasks(
        self,
        function: Callable[..., Result],
        tasks: Sequence[Any],
        *shared: Any,
        executor: Any = None,
        progress: Progress | None = None,
    ) -> list[Result]:
        """Mark the database unfinished, and return `function(task, part_writer, *shared)` for each task."""
        if not tasks:
            return []
        self._start()
        part_writer = PartWriter(self.directory, self._manifest.name, self.settings)
        return list(run_tasks(function, tasks, part_writer, *shared, executor=executor, progress=progress))

    def list_parts(self) -> dict[int, Part]:
        """Return the current parts, those of this run included."""
        return list_directory(self.directory).parts

    def discard_part(self, part: Part) -> None:
        """Delete a part and its marker."""
        self._start()
        part.path.unlink(missing_ok=True)
        if part.checksum is not None:
            part.marker_path.unlink()

    def _start(self) -> None:
        """Write the unfinished manifest. For format 1, this and the new markers are the migration."""
        if self._is_started:
            return
        listing = self._initial_listing
        _remove_leftovers(listing)
        for index, part in self.intact_parts.items():
            if listing.parts[index].checksum is None:
                part.marker_path.touch()
        if listing.manifest is None:
            (self.directory / self._manifest.name).touch()
        else:
            self._rename_manifest(listing.manifest, self._manifest)
        self._is_started = True

    def _finish(self) -> None:
        previous_manifest = self._initial_listing.manifest
        if not self._is_started and previous_manifest and previous_manifest.state == "finished":
            self._manifest = previous_manifest  # a run without work never makes it unreadable
        self._start()
        listing = list_directory(self.directory)
        _remove_leftovers(listing)
        finished_manifest = replace(self._manifest, state="finished", part_count=len(listing.parts))
        self._rename_manifest(self._manifest, finished_manifest)

    def _abort(self) -> None:
        """Restore the previous manifest if the failed run changed no part."""
        if not self._is_started:
            return
        listing = list_directory(self.directory)
        _remove_leftovers(listing)
        previous_manifest = self._initial_listing.manifest
        if not listing.parts:
            (self.directory / self._manifest.name).unlink()
        elif previous_manifest and listing.parts == self.intact_parts | self.damaged_parts:
            self._rename_manifest(self._manifest, previous_manifest)

    def _rename_manifest(self, source: Manifest, target: Manifest) -> None:
        (self.directory / source.name).replace(self.directory / target.name)


@contextmanager
def open_database(
    out: PathLike,
    kind: str,
    settings: Settings,
    *,
    force: bool = False,
    verify: bool = True,
    is_equivalent: EquivalenceTest | None = None,
) -> Iterator[DatabaseWriter]:
    """Lock a new or existing database, and mark it finished if the block succeeds.

    `settings` are the JSON values that determine the rows. `force` accepts a directory that holds other
    files, but never another database. Without `verify`, opening reads no part and costs one listing.
    """
    directory = Path(out).resolve()
    settings = json.loads(json.dumps(settings))
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except FileExistsError:
        raise InputError(f"{out} is a file, and the output is a directory: give a directory name") from None
    with ExitStack() as stack:
        try:
            stack.enter_context(hold_temporary_lock(directory, _LOCK_TOKEN, timeout=0))
        except Timeout:
            raise InputError(
                f"another run is writing to {directory}: wait until it ends, or choose another output"
            ) from None
        listing = list_directory(directory)
        if listing.manifest is None:
            _check_vacant(directory, listing, force)
        elif listing.parts:
            settings = _resolve_settings(directory, listing, kind, settings, is_equivalent)
        writer = DatabaseWriter(directory, kind, settings, listing, verify=verify)
        try:
            yield writer
        except BaseException:
            writer._abort()
            raise
        writer._finish()


def count_parts(row_count: int, rows_per_part: int) -> int:
    """Return the number of parts that hold `row_count` rows."""
    part_count = -(-row_count // rows_per_part)
    if part_count > MAX_PART_COUNT:
        raise InputError(f"rows_per_part must give at most {MAX_PART_COUNT:,} parts, got {part_count:,}")
    return part_count


def _format_inputs(settings: Settings) -> str:
    prefix = f"seed-{settings['seed']}." if "seed" in settings else ""
    return f"{prefix}inputs-{compute_digest(settings)}"


def _remove_leftovers(listing: Listing) -> None:
    for path in (*listing.temporary_paths, *listing.stale_marker_paths):
        path.unlink(missing_ok=True)


def _check_vacant(directory: Path, listing: Listing, force: bool) -> None:
    if listing.parts:
        name = next(iter(listing.parts.values())).path.name
        raise InputError(
            f"{directory} already holds other files, such as {name}, and has no manifest: "
            "choose an empty directory"
        )
    if listing.foreign_names and not force:
        raise InputError(
            f"{directory} already holds other files, such as {listing.foreign_names[0]}: "
            "choose an empty directory, or pass force=True to write beside them"
        )


def _check_part_origin(part: Part, settings: Settings) -> None:
    """Refuse to adopt or overwrite a valid part of another database."""
    stored_settings = settings
    with suppress(FileNotFoundError, FileFormatError):
        stored_settings = part.read_footer().settings
    if stored_settings != settings:
        raise InputError(f"{part.path} was not made from the same inputs as the other parts: move it away")


def _resolve_settings(
    directory: Path, listing: Listing, kind: str, settings: Settings, is_equivalent: EquivalenceTest | None
) -> Settings:
    """Return the settings with which to continue an existing database, or refuse to."""
    manifest = listing.manifest
    assert manifest is not None
    if manifest.kind != kind:
        raise InputError(
            f"{directory} is a database of {manifest.kind}, not of {kind}: choose another output"
        )
    hashed_settings = settings | {"modalcore": _FORMAT_1_RELEASE} if manifest.version == 1 else settings
    if manifest.inputs == _format_inputs(hashed_settings):
        return settings
    stored_settings = listing.read_settings()
    detail = ""
    if stored_settings is not None:
        if stored_settings == settings:
            return settings
        if is_equivalent and is_equivalent(stored_settings, list(listing.parts.values())):
            return stored_settings
        changed_names = [
            name for name in settings if stored_settings.get(name) != settings[name] and name != "n_parts"
        ]
        detail = f" ({', '.join(changed_names)})"
    raise InputError(
        f"{directory} was made from other inputs{detail}, and a database is never replaced: "
        "use the same inputs, or choose another output"
    )
