"""One Parquet file of a database, with the empty marker file whose name holds its checksum."""

from __future__ import annotations

import json
import os
import uuid
import zlib
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from modalcore.database.digests import compute_checksum, compute_digest, compute_record_key
from modalcore.errors import FileFormatError, InputError

Settings = dict[str, Any]
RECORD_COLUMN = "record"
RESUME_ADVICE = "to resume, run the job that wrote it again, with the same inputs and output"
_FOOTER_KEY = b"modalcore"


def _open_native_file(path: Path, mode: str = "r") -> pa.NativeFile:
    return pa.OSFile(os.fsencode(path), mode)  # PyArrow accepts a non-UTF-8 path only as bytes


@dataclass(frozen=True)
class Footer:
    """The JSON document in a part's Parquet footer."""

    settings: Settings
    """The inputs that determine the rows."""
    notes: Any


@dataclass(frozen=True)
class Part:
    """A part that a database lists. Its file can be missing or corrupt."""

    directory: Path
    index: int
    checksum: int | None = None
    """None if the part has no marker, as in format 1."""
    record_keys: tuple[str, ...] = ()
    """The keys of the records that have rows in it. They outlast the loss of the file."""

    @property
    def path(self) -> Path:
        """The Parquet file."""
        return self.directory / f"part-{self.index:06d}.parquet"

    @property
    def marker_path(self) -> Path:
        """The empty file that records the part's existence, checksum and record keys."""
        suffix = f".records-{''.join(self.record_keys)}" if self.record_keys else ""
        return self.directory / f"_part-{self.index:06d}.crc32-{self.checksum:08x}{suffix}"

    def read(self) -> tuple[pa.Table, Footer]:
        """Return the verified rows and footer, read on the calling thread."""
        content = self.path.read_bytes()
        if self.checksum not in (None, zlib.crc32(content)):
            raise self._make_corruption_error()
        with self._wrap_decoding_errors():
            file = pq.ParquetFile(pa.BufferReader(content))
            return file.read(use_threads=False).replace_schema_metadata(), _parse_footer(file.metadata)

    def iter_row_groups(self) -> Iterator[pa.Table]:
        """Yield the verified rows, one row group at a time."""
        if self.checksum is not None and self.checksum != compute_checksum(self.path):
            raise self._make_corruption_error()
        with _open_native_file(self.path) as source, self._wrap_decoding_errors():
            file = pq.ParquetFile(source)
            for index in range(file.num_row_groups):
                yield file.read_row_group(index, use_threads=False)

    def read_footer(self) -> Footer:
        """Return the footer without reading the rows. Only its settings are verified."""
        with _open_native_file(self.path) as source, self._wrap_decoding_errors():
            return _parse_footer(pq.read_metadata(source))

    def verify(self) -> Part | None:
        """Return this part with its checksum, or None if it is missing or corrupt.

        A part without a marker passes if it can be decoded.
        """
        try:
            if self.checksum is not None:
                return self if compute_checksum(self.path) == self.checksum else None
            self.read_footer()
            names: list[str] = []
            for table in self.iter_row_groups():
                table.validate(full=True)
                if RECORD_COLUMN in table.column_names:
                    names += table[RECORD_COLUMN].unique().to_pylist()
        except (FileNotFoundError, FileFormatError, pa.ArrowInvalid):
            return None
        record_keys = tuple(map(compute_record_key, names))
        return replace(self, checksum=compute_checksum(self.path), record_keys=record_keys)

    def _make_corruption_error(self) -> FileFormatError:
        return FileFormatError(f"{self.path} is corrupt, so the database is damaged: {RESUME_ADVICE}")

    @contextmanager
    def _wrap_decoding_errors(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError, ValueError, LookupError, TypeError) as error:
            raise self._make_corruption_error() from error


def _parse_footer(metadata: pq.FileMetaData) -> Footer:
    document = json.loads(metadata.metadata[_FOOTER_KEY])
    settings = document["settings"]
    if compute_digest(settings) not in document["manifest"]:
        raise ValueError("the settings do not match their digest")
    settings.pop("modalcore", None)  # format 1 counted the package version as an input
    return Footer(settings, document["notes"])


@dataclass(frozen=True)
class PartWriter:
    """What a worker needs to write parts, while the caller holds the database's lock."""

    directory: Path
    manifest_name: str
    settings: Settings

    def write(
        self,
        index: int,
        tables: Iterable[pa.Table],
        *,
        notes: Any = None,
        record_names: Iterable[str] = (),
        **parquet_options: Any,
    ) -> None:
        """Write or replace one part atomically, with a row group for each table and `notes` in its footer."""
        if not (self.directory / self.manifest_name).exists():
            raise InputError(f"a worker cannot see {self.directory}: every worker must share that directory")
        manifest_stem = self.manifest_name.rpartition(".")[0]
        footer = json.dumps({"manifest": manifest_stem, "settings": self.settings, "notes": notes})
        tables = iter(tables)
        first_table = next(tables)
        schema = first_table.schema.with_metadata({_FOOTER_KEY: footer})
        # A name that ended in .parquet would match readers' wildcards while the file is incomplete.
        temporary_path = self.directory / f".draft-{uuid.uuid4().hex}.tmp"
        try:
            with (
                _open_native_file(temporary_path, "w") as sink,
                pq.ParquetWriter(sink, schema, **parquet_options) as writer,
            ):
                writer.write_table(first_table)
                for table in tables:
                    writer.write_table(table)
            # The checksum is computed while the disk is busy.
            with ThreadPoolExecutor(1) as pool, temporary_path.open("rb+", buffering=0) as file:
                checksum = pool.submit(compute_checksum, temporary_path)
                os.fsync(file.fileno())
            record_keys = tuple(map(compute_record_key, record_names))
            part = Part(self.directory, index, checksum.result(), record_keys)
            # The previous marker stays until the run ends, so the file matches a marker at every instant.
            part.marker_path.touch()
            temporary_path.replace(part.path)
        finally:
            temporary_path.unlink(missing_ok=True)
