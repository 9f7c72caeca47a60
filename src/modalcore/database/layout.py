"""The files of a database directory.

Polars refuses a directory in which any file other than a part has content. All bookkeeping is therefore
in the names of empty files: one manifest, and one marker for each part.
"""

from __future__ import annotations

import os
import re
import textwrap
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from modalcore._core.files import PathLike
from modalcore.database.digests import RECORD_KEY_LENGTH
from modalcore.database.parts import Part, Settings
from modalcore.errors import FileFormatError

FORMAT_VERSION = 2
MAX_PART_COUNT = 1_000_000
_MANIFEST_NAME = re.compile(r"_manifest\.format-(\d+)\.(\w+)\.(.*?)(?:\.(finished|unfinished)-(\d+))?")
_PART_NAME = re.compile(r"part-(\d{6})\.parquet")
_MARKER_NAME = re.compile(r"_part-(\d{6})\.crc32-([0-9a-f]{8})(?:\.records-([0-9a-f]+))?")
_TEMPORARY_NAME = re.compile(r"\.draft-.*\.tmp")


@dataclass(frozen=True)
class Manifest:
    """The fields in the name of the manifest file."""

    version: int
    kind: str
    inputs: str
    """The seed, if any, and the digest of the settings."""
    state: str | None
    """"finished" or "unfinished". Format 1 has none."""
    part_count: int
    """The number of parts when the last successful run ended."""

    @property
    def name(self) -> str:
        """The file name."""
        suffix = f".{self.state}-{self.part_count}" if self.state else ""
        return f"_manifest.format-{self.version}.{self.kind}.{self.inputs}{suffix}"


@dataclass
class Listing:
    """The entries of a database directory, by role."""

    manifest: Manifest | None = None
    parts: dict[int, Part] = field(default_factory=dict)
    """Every part that has a file or a marker, in index order."""
    file_indices: set[int] = field(default_factory=set)
    temporary_paths: list[Path] = field(default_factory=list)
    stale_marker_paths: list[Path] = field(default_factory=list)
    foreign_names: list[str] = field(default_factory=list)

    def read_settings(self) -> Settings | None:
        """Return the settings in the first readable footer, or None if there is none."""
        for part in self.parts.values():
            with suppress(FileNotFoundError, FileFormatError):
                return part.read_footer().settings
        return None

    def count_expected_parts(self) -> int:
        """Return the number of parts that a complete database has, as far as the names tell."""
        if self.manifest is None:
            return 0
        if self.manifest.version == 1:
            return max(self.parts, default=-1) + 1
        return max(self.manifest.part_count, len(self.parts))


def list_directory(directory: Path) -> Listing:
    """Classify the entries of `directory`. Only a part that has several markers is read."""
    listing = Listing()
    marked_parts = defaultdict(list)
    for name in sorted(os.listdir(directory)):
        if match := _PART_NAME.fullmatch(name):
            listing.file_indices.add(int(match[1]))
        elif match := _MARKER_NAME.fullmatch(name):
            record_keys = tuple(textwrap.wrap(match[3], RECORD_KEY_LENGTH)) if match[3] else ()
            marked_parts[int(match[1])].append(Part(directory, int(match[1]), int(match[2], 16), record_keys))
        elif match := _MANIFEST_NAME.fullmatch(name):
            if listing.manifest is not None:
                raise FileFormatError(
                    f"{directory} has several manifests, as after copying one database over another: "
                    "copy it to an empty directory instead"
                )
            listing.manifest = Manifest(int(match[1]), match[2], match[3], match[4], int(match[5] or 0))
        elif _TEMPORARY_NAME.fullmatch(name):
            listing.temporary_paths.append(directory / name)
        elif not name.startswith("."):
            listing.foreign_names.append(name)
    version = listing.manifest.version if listing.manifest else FORMAT_VERSION
    if version > FORMAT_VERSION:
        raise FileFormatError(
            f"{directory} has format version {version} and this release reads up to {FORMAT_VERSION}: "
            "upgrade modalcore"
        )
    for index in sorted(listing.file_indices | marked_parts.keys()):
        candidates = marked_parts[index]
        if version == 1 or not candidates:  # markers beside a format 1 manifest are of an aborted migration
            part = Part(directory, index)
        elif len(candidates) == 1:
            part = candidates[0]
        else:
            part = next(filter(Part.verify, candidates), candidates[0])
        listing.parts[index] = part
        listing.stale_marker_paths += [other.marker_path for other in candidates if other is not part]
    return listing


def is_database(path: PathLike) -> bool:
    """Return whether `path` is a database, finished or not.

    Parameters
    ----------
    path : path-like
        Any path. It need not exist.

    Returns
    -------
    bool
        True for a directory that `generate`, `label_snapshots` or `extract_features` wrote.

    Examples
    --------
    >>> mc.database.is_database(".")
    False
    """
    return Path(path).is_dir() and any(map(_MANIFEST_NAME.fullmatch, os.listdir(path)))
