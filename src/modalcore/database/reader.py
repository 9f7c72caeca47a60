"""The completeness check that precedes every read of a database."""

from pathlib import Path

from modalcore._core.files import PathLike
from modalcore._core.threads import map_threads
from modalcore.database.layout import list_directory
from modalcore.database.parts import RESUME_ADVICE, Part
from modalcore.errors import FileFormatError


def list_finished_parts(path: PathLike, kind: str, *, partial: bool = False) -> list[Part]:
    """Return the parts of a finished database in index order. Each verifies its checksum when it is read.

    With `partial`, return the intact parts of a database in any state, if there is at least one.
    """
    listing = list_directory(Path(path).resolve())
    manifest = listing.manifest
    if manifest is None or manifest.kind != kind:
        raise FileFormatError(f"{path} is not a modalcore database of {kind}")
    parts = list(listing.parts.values())
    expected_count = listing.count_expected_parts()
    if manifest.state != "finished":
        expected_count = max(expected_count, (listing.read_settings() or {}).get("n_parts", 1))
    if manifest.version == 1:
        is_finished = not listing.temporary_paths
    else:
        is_finished = manifest.state == "finished" and all(part.checksum is not None for part in parts)
    if is_finished and not partial and len(listing.file_indices) == expected_count:
        return parts
    intact_parts = list(filter(None, map_threads(Part.verify, parts)))
    if partial and intact_parts:
        return intact_parts
    if len(intact_parts) < expected_count:
        cause = f"is unfinished or damaged, with {len(intact_parts):,} of {expected_count:,} parts"
    else:
        cause = "is unfinished, since its job was interrupted or is still running"
    raise FileFormatError(f"{path} {cause}: {RESUME_ADVICE}")
