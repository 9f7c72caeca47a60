"""The overwrite policy: an output replaces only an earlier output of its own kind."""

import glob
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from modalcore._core.files import (
    PathLike,
    hold_temporary_lock,
    remove_stale_temporary_files,
    replace_durably,
    reserve_temporary_path,
    write_atomically,
)
from modalcore._core.output_kinds import OutputKind, read_output_signature
from modalcore.errors import InputError

Inputs = Iterable[PathLike | None]
MANIFEST_NAME = "modalcore-output.json"
_REPORT_NAME = "report.html"
_PUBLISH_LOCK_TOKEN = "0" * 32
_FORCE_ADVICE = "choose another output, or pass force=True to replace it"


def _is_vacant(path: Path) -> bool:
    return not path.exists() or (path.is_file() and path.stat().st_size == 0)


def _find_containing_input(path: Path, inputs: Inputs) -> PathLike | None:
    """Return the input (file, directory or wildcard) that is or contains `path`."""
    if not path.exists():
        return None
    ancestors = (path, *path.resolve().parents)
    for source in filter(None, inputs):
        matches = [source] if os.path.exists(source) else glob.glob(os.fspath(source), recursive=True)
        if any(ancestor.samefile(match) for match in matches for ancestor in ancestors):
            return source
    return None


def _check_target(target: Path, inputs: Inputs) -> None:
    if target.is_dir():
        raise InputError(f"{target} is a directory, and the output is a file: give a file name")
    if target.exists() and not target.is_file():
        raise InputError(f"{target} is not a regular file: choose another output")
    if source := _find_containing_input(target, inputs):
        raise InputError(f"writing {target} would overwrite the input {source}: choose another output")


def check_output_file(path: PathLike, kind: OutputKind, *, inputs: Inputs = (), force: bool = False) -> None:
    """Refuse, before any work, a target that is an input or is not a `kind`."""
    target = Path(path)
    _check_target(target, inputs)
    if force or _is_vacant(target):
        return
    if (read_output_signature(target) or "").partition(":")[0] != kind:
        raise InputError(f"{target} exists and is not a {kind} that modalcore wrote: {_FORCE_ADVICE}")


@contextmanager
def stage_output_file(path: PathLike, kind: OutputKind, *, force: bool = False) -> Iterator[Path]:
    """Yield a temporary path that atomically replaces `path`, if that is vacant or of the same kind."""
    target = Path(path)
    check_output_file(target, kind, force=force)
    with write_atomically(target) as temporary_path:
        yield temporary_path
        check_output_file(target, kind, force=force)
        must_match = kind == "table" and not force and not _is_vacant(target)
        if must_match and read_output_signature(target) != read_output_signature(temporary_path):
            raise InputError(f"{target} exists and is a table with other columns: {_FORCE_ADVICE}")


def check_outside_inputs(directory: Path, *, inputs: Inputs) -> None:
    """Refuse an output directory inside an input directory."""
    for source in filter(None, inputs):
        if os.path.isdir(source) and directory.resolve().is_relative_to(Path(source).resolve()):
            raise InputError(
                f"{directory} is inside the input directory {source}, and would be read as input: "
                "choose another output"
            )


def _read_manifest(directory: Path) -> tuple[str | None, dict[str, str | None]]:
    """Return the job that wrote `directory`, and the signature of each of its files by relative path."""
    path = directory / MANIFEST_NAME
    if not path.exists():
        return None, {}
    try:
        manifest = json.loads(path.read_bytes())
        return str(manifest["job"]), dict(manifest["files"])
    except (LookupError, TypeError, ValueError):
        return "an unknown job", {}


def _check_job(directory: Path, job: str, force: bool) -> None:
    previous_job, signatures = _read_manifest(directory)
    if force or previous_job in (None, job) or str(previous_job).startswith("demo "):
        return
    if not signatures or any((directory / name).exists() for name in signatures):
        raise InputError(f"{directory} holds the results of {previous_job}, not of {job}: {_FORCE_ADVICE}")


def _list_previous_files(directory: Path, signatures: dict[str, str | None]) -> set[Path]:
    """Return the files of the previous run that are still of the kind that it wrote."""
    previous_job, previous_signatures = _read_manifest(directory)
    if previous_job is None and read_output_signature(directory / _REPORT_NAME) == "report":
        previous_signatures = signatures  # without a manifest, the rule for single files applies
    root = directory.resolve()
    return {
        path
        for name, signature in previous_signatures.items()
        if (path := directory / name).is_file()
        and path.resolve().is_relative_to(root)
        and read_output_signature(path) == signature
    }


def _publish_files(
    staging: Path,
    directory: Path,
    signatures: dict[str, str | None],
    inputs: list[PathLike | None],
    force: bool,
) -> None:
    previous_files = _list_previous_files(directory, signatures)
    for name in signatures:
        target = directory / name
        _check_target(target, inputs)
        if not (force or _is_vacant(target) or target in previous_files):
            raise InputError(f"{target} exists and is not an earlier result of this job: {_FORCE_ADVICE}")
        if target.parent.exists() and not target.parent.is_dir():
            raise InputError(f"{target.parent} is a file, and the output needs a directory of that name")
    # The report is removed first and added last, and indexes go with it, so after a kill the directory
    # never mixes two runs and an index never lists an absent file.
    for path in sorted(previous_files, key=lambda path: (path.name != _REPORT_NAME, len(path.parts))):
        if _find_containing_input(path, inputs) is None:
            path.unlink()
    for subdirectory in {path.parent for path in previous_files} - {directory}:
        with suppress(OSError):  # it holds other files
            subdirectory.rmdir()
    replace_durably(staging / MANIFEST_NAME, directory / MANIFEST_NAME)
    for name in sorted(signatures, key=lambda name: (name == _REPORT_NAME, -name.count("/"))):
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (staging / name).replace(directory / name)


@contextmanager
def stage_output_directory(
    path: PathLike, job: str, *, inputs: Inputs = (), force: bool = False
) -> Iterator[Path]:
    """Yield a temporary directory whose files replace, as one set, those that `job` last wrote to `path`.

    Other files in `path` are kept, and one that has the name of a result is refused. So are the results
    of another job, unless its name starts with "demo ". `force` replaces both, but never an input.
    """
    directory = Path(path)
    inputs = list(inputs)
    nearest = next(ancestor for ancestor in (directory, *directory.absolute().parents) if ancestor.exists())
    if not nearest.is_dir():
        raise InputError(f"{nearest} is a file, and the output is a directory: give a directory name")
    if directory.suffix.lower() in (".csv", ".html", ".pvd") and not directory.exists():
        raise InputError(
            f"the output is a directory of several files: give a directory name, not {directory}"
        )
    check_outside_inputs(directory, inputs=inputs)
    if not os.access(nearest, os.W_OK):
        raise InputError(f"{nearest} is not writable: choose another output")
    _check_job(directory, job, force)
    parent = directory.absolute().parent
    remove_stale_temporary_files(parent)
    with reserve_temporary_path(directory if directory.exists() else parent) as staging:
        staging.mkdir()
        yield staging
        files = sorted(filter(Path.is_file, staging.rglob("*")))
        signatures = {file.relative_to(staging).as_posix(): read_output_signature(file) for file in files}
        (staging / MANIFEST_NAME).write_text(json.dumps({"job": job, "files": signatures}, indent=1))
        if not directory.exists():
            with suppress(OSError):  # another process created it meanwhile
                staging.rename(directory)
                return
        with hold_temporary_lock(directory, _PUBLISH_LOCK_TOKEN):
            _check_job(directory, job, force)
            _publish_files(staging, directory, signatures, inputs, force)
