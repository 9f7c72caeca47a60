"""Directories and zip files of recordings, listed without reading them and read one member at a time."""

from __future__ import annotations

import fnmatch
import glob
import os
import re
import threading
import warnings
import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any, Unpack

import numpy as np

from modalcore._core.files import PathLike, make_natural_sort_key
from modalcore._core.validation import check_memory
from modalcore.errors import FileFormatError, InputError
from modalcore.io.records.reading import RECORD_READERS, load_records
from modalcore.io.source import Source, TextOptions, escape_surrogates, get_format_suffix
from modalcore.signals.records import Records

Paths = PathLike | Iterable[PathLike]

_TIME_IN_NAME = re.compile(
    r"(?<!\d)((?:19|20)\d\d)-?(\d\d)-?(\d\d)[-_T ]?(\d\d)[-_:.]?(\d\d)[-_:.]?(\d\d)?(?!\d)"
)
_zip_cache = threading.local()


@dataclass(frozen=True, order=True)
class Member:
    """One recording of an archive. It holds no data, so it can be sent to other threads and processes.

    Attributes
    ----------
    name : str
        Its path within the archive, such as ``2019.zip/january/a.mat``. A byte that is not UTF-8
        appears as a backslash escape.
    path : pathlib.Path
        The file on disk: the recording itself, or the zip that holds it.
    inner : str or None
        Its name within that zip.
    size : int
        Its size in bytes.
    stamp : int
        A number that changes when the recording does: its modification time, or its checksum.
    """

    name: str
    path: Path
    inner: str | None
    size: int
    stamp: int

    @property
    def time(self) -> np.datetime64 | None:
        """The time in a name such as ``ambient_20190101_130000.mat``, as datetime64, or None."""
        match = _TIME_IN_NAME.search(PurePosixPath(self.name).name)
        try:
            return match and np.datetime64("{}-{}-{}T{}:{}:{}".format(*match.groups("00")), "us")
        except ValueError:
            return None

    def read(
        self,
        *,
        fs: float | None = None,
        channels: Iterable[str] | None = None,
        variable: str | None = None,
        **text_options: Unpack[TextOptions],
    ) -> Records:
        """Read the recording. The time in its name is its start, if the file states none.

        Parameters
        ----------
        fs, variable, **text_options
            As for `modalcore.read_records`.
        channels : iterable of str, optional
            The labels to keep, in this order. Those that the recording lacks are omitted.

        Returns
        -------
        Records

        Raises
        ------
        FileFormatError
            If the file is truncated, corrupt or missing.
        """
        source = Source(self.name, self._load_content(), **text_options).decompress()
        records = load_records(source, fs, channels, variable, missing_ok=True)
        return replace(records, start=self.time) if records.start is None else records

    def _load_content(self) -> Path | bytes:
        if self.inner is not None:
            check_memory(self.name, self.size)
        if _is_dangling_link(self.path):
            target = escape_surrogates(os.readlink(self.path))
            raise FileFormatError(f"{self.name}: it is a link to {target}, which does not exist")
        try:
            if self.path.suffix.lower() != ".zip":
                self.path.open("rb").close()
                return self.path
            return _open_zip(self.path).read(self.inner or "")
        except OSError as error:
            raise FileFormatError(
                f"{self.name}: the file cannot be read ({error.strerror or error})"
            ) from error
        except (NotImplementedError, RuntimeError) as error:  # another compression method, or a password
            raise FileFormatError(f"{self.name}: the zip member cannot be extracted ({error})") from error
        except Exception as error:  # zipfile passes on the errors of each decompressor
            raise FileFormatError(f"{self.name}: the file is cut off or damaged ({error})") from error


def _open_zip(path: Path) -> zipfile.ZipFile:
    """Open a zip. Each thread caches its last one, since opening reads the index of all members."""
    status = path.stat()
    key = (os.getpid(), path, status.st_mtime_ns, status.st_size)
    if getattr(_zip_cache, "key", None) != key:
        _zip_cache.archive = zipfile.ZipFile(path)
        _zip_cache.key = key
    return _zip_cache.archive


def list_archive(paths: Paths, *, pattern: str | None = None) -> list[Member]:
    """List the recordings in files, directories, zips or wildcard paths, without reading them.

    Directories are searched at every depth, including their zips. Hidden files and other file types are
    skipped. A dangling link or a corrupt zip is listed, and reading it raises the cause.

    Parameters
    ----------
    paths : path-like or iterable of path-like
        Files, directories, zips or wildcard paths.
    pattern : str, optional
        A wildcard that the file name must match, in any case.

    Returns
    -------
    list of Member
        In natural order of their names: r9 before r10.

    Raises
    ------
    FileNotFoundError
        If a path matches nothing.
    InputError
        If there are no recordings.

    Examples
    --------
    >>> for name in ("run10.npy", "run9.npy"):
    ...     np.save(name, np.ones((100, 2)))
    >>> [member.name for member in mc.io.list_archive("run*.npy")]
    ['run9.npy', 'run10.npy']
    """
    patterns = [paths] if isinstance(paths, (str, os.PathLike)) else list(paths)
    roots = [
        Path(os.path.abspath(root_path))
        for path in patterns
        for root_path in _expand_wildcards(os.fspath(path))
    ]
    if not roots:
        raise InputError("paths must name at least one file or directory")
    common_directory = Path(
        os.path.commonpath([root_path if root_path.is_dir() else root_path.parent for root_path in roots])
    )
    members = set()
    for root_path in roots:
        for file in _walk_files(root_path) if root_path.is_dir() else [root_path]:
            members.update(
                _list_members(file, escape_surrogates(file.relative_to(common_directory).as_posix()))
            )
    if pattern:
        members = {member for member in members if _matches_pattern(member, pattern)}
    if not members:
        matching = f" that match {pattern!r}" if pattern else ""
        raise InputError(f"there are no records{matching} in {', '.join(map(str, patterns))}")
    return sorted(members, key=lambda member: make_natural_sort_key(member.name))


def _expand_wildcards(path: str) -> list[str]:
    matches = [path] if os.path.exists(path) else glob.glob(path, recursive=True)
    if not matches:
        raise FileNotFoundError(2, "No such file or directory", path)
    return matches


def _walk_files(directory: Path) -> Iterator[Path]:
    def raise_error(error: OSError) -> None:
        raise error

    visited_directories = set()
    for parent, directories, files in os.walk(directory, onerror=raise_error, followlinks=True):
        visited_directories.add(os.path.realpath(parent))
        directories[:] = [
            name
            for name in directories
            if _is_visible(name) and os.path.realpath(Path(parent, name)) not in visited_directories
        ]
        for name in filter(_is_visible, files):
            path = Path(parent, name)
            # A dangling link may stand for a directory, whatever its name.
            if _is_record_name(name) or name.lower().endswith(".zip") or _is_dangling_link(path):
                yield path


def _is_dangling_link(path: Path) -> bool:
    return os.path.islink(path) and not os.path.exists(path)


def _list_members(file: Path, name: str) -> list[Member]:
    status = file.stat() if os.path.exists(file) else file.lstat()
    if file.suffix.lower() == ".zip":
        try:
            with zipfile.ZipFile(file) as archive:
                entries = [entry for entry in archive.infolist() if _is_record_name(entry.filename)]
            return [
                Member(f"{name}/{entry.filename}", file, entry.filename, entry.file_size, entry.CRC)
                for entry in entries
            ]
        except (OSError, ValueError, NotImplementedError, zipfile.BadZipFile):
            pass  # the zip itself is listed, and reading it raises the cause
    return [Member(name, file, None, status.st_size, status.st_mtime_ns)]


def _is_visible(name: str) -> bool:
    return name in (".", "..") or not name.startswith((".", "~$", "__MACOSX"))


def _is_record_name(name: str) -> bool:
    suffix = get_format_suffix(name)
    # A .log beside recordings is rarely one, so it is read only when it is named.
    return suffix in RECORD_READERS and suffix != ".log" and all(map(_is_visible, name.split("/")))


def _matches_pattern(member: Member, pattern: str) -> bool:
    """A corrupt zip or a dangling directory link always matches, since its contents are unknown."""
    name = member.name.rpartition("/")[2].lower()
    is_container = member.inner is None and not _is_record_name(name)
    if is_container and (name.endswith(".zip") or _is_dangling_link(member.path)):
        return True
    return fnmatch.fnmatch(name, escape_surrogates(pattern).lower())


def read_archive(
    paths: Paths, *, pattern: str | None = None, skipped: list[tuple[str, str]] | None = None, **options: Any
) -> Iterator[Records]:
    """Read the recordings of an archive one at a time, skipping those that cannot be read.

    Parameters
    ----------
    paths, pattern
        As for `list_archive`.
    skipped : list, optional
        Receives ``(name, cause)`` for each skipped recording. Without it, each gives a warning.
    **options
        The keyword arguments of `Member.read`.

    Yields
    ------
    Records

    Examples
    --------
    >>> np.save("day1.npy", np.ones((100, 2)))
    >>> open("day2.npy", "w").close()
    >>> skipped = []
    >>> list(mc.io.read_archive("day*.npy", fs=50, skipped=skipped))
    [Records(2 channels x 100 samples at 50 Hz)]
    >>> skipped
    [('day2.npy', 'the file is empty')]
    """
    for member in list_archive(paths, pattern=pattern):
        try:
            records = member.read(**options)
        except FileFormatError as error:
            if skipped is None:
                warnings.warn(f"skipped {error}", stacklevel=2)
            else:
                skipped.append((member.name, str(error).removeprefix(f"{member.name}: ")))
        else:
            yield records
