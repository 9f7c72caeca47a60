"""Path ordering, temporary paths and atomic writes."""

import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

PathLike = str | os.PathLike[str]
_TEMPORARY_NAME = re.compile(r"(\.modalcore-[0-9a-f]{32})(\..*)?")


def make_natural_sort_key(name: str) -> tuple[str, str]:
    """Return a key that sorts record_9 before record_10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name), name


def _remove_path(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def hold_temporary_lock(directory: Path, token: str, *, timeout: float = -1) -> Iterator[None]:
    """Hold a lock file in `directory`, named by 32 hexadecimal digits, and remove it afterwards."""
    from filelock import FileLock

    lock_path = directory / f".modalcore-{token}.lock"
    with FileLock(lock_path, timeout=timeout):
        try:
            yield
        finally:
            with suppress(OSError):  # Windows cannot unlink an open file
                lock_path.unlink()


def remove_stale_temporary_files(directory: Path) -> None:
    """Remove the temporary paths of killed processes. A running process holds a lock on its own."""
    names = []
    with suppress(OSError):
        names = os.listdir(directory)
    for match in filter(None, map(_TEMPORARY_NAME.fullmatch, names)):
        token = match[1].removeprefix(".modalcore-")
        with suppress(OSError), hold_temporary_lock(directory, token, timeout=0):
            if match[2] != ".lock":
                _remove_path(directory / match[0])


@contextmanager
def reserve_temporary_path(directory: Path, suffix: str = "") -> Iterator[Path]:
    """Yield an unused hidden path in `directory`. It is removed on exit, or by the next run after a kill."""
    directory.mkdir(parents=True, exist_ok=True)
    remove_stale_temporary_files(directory)
    token = uuid.uuid4().hex
    path = directory / f".modalcore-{token}.tmp{suffix}"
    with hold_temporary_lock(directory, token):
        try:
            yield path
        finally:
            _remove_path(path)


def replace_durably(source: Path, target: Path) -> None:
    """Flush the file `source` to disk, then rename it to `target`."""
    with source.open("rb+", buffering=0) as file:
        os.fsync(file.fileno())
    source.replace(target)


@contextmanager
def write_atomically(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` on success, whatever `path` holds.

    User-named outputs go through `modalcore._core.outputs` instead.
    """
    target = Path(path)
    with reserve_temporary_path(target.parent, target.suffix) as temporary_path:
        yield temporary_path
        replace_durably(temporary_path, target)
