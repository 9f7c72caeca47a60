"""An input file, on disk or in memory, with the options that say how to parse its text."""

from __future__ import annotations

import gzip
import io
import os
import pkgutil
import re
import zipfile
import zlib
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO, Literal, Self, TypedDict

from modalcore._core.files import PathLike
from modalcore._core.validation import check_memory, validate_option
from modalcore.errors import FileFormatError, InputError, MissingExtraError

TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".dat", ".asc", ".ascii", ".tab", ".prn", ".out", ".log")
PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
TABLE_SUFFIXES = TEXT_SUFFIXES + PARQUET_SUFFIXES + WORKBOOK_SUFFIXES
VARIABLE_SUFFIXES = (".npy", ".npz", ".mat", ".h5", ".hdf5", ".hdf", ".he5", ".nc", ".nc4")
UNIVERSAL_SUFFIXES = (".uff", ".unv", ".uf", ".bunv", ".buff", ".uff58", ".uff58b")

# The libraries that read these formats take a path, not decompressed bytes.
_PATH_ONLY_SUFFIXES = ("", ".rst", ".op2", ".mcz", ".zip")
_DETECTED_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
_GZIP_BLOCK_BYTES = 1 << 24
_CORRUPTION_ERRORS = (EOFError, ChildProcessError, zipfile.BadZipFile, zlib.error)
_CORRUPTION_MESSAGE = re.compile(
    r"truncated|incomplete|corrupt|checksum|\bCRC\b|\bEOF\b|magic|signature"
    r"|read all data|could not read bytes",
    re.IGNORECASE,
)

DecimalMark = Literal[".", ","]
DateOrder = Literal["dmy", "mdy"]


class TextOptions(TypedDict, total=False):
    """The keyword arguments that every reader of tables accepts. See `read_table`."""

    decimal: DecimalMark | None
    date_order: DateOrder | None
    encoding: str | None
    sheet: str | None


def escape_surrogates(name: str) -> str:
    """Return a name that can be encoded as UTF-8. Each undecodable byte of a file name becomes `\\xNN`."""
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")


def get_format_suffix(name: str) -> str:
    """Return the lower-case suffix that selects a file's format: ".csv" for both a.CSV and a.csv.gz."""
    stem, suffix = os.path.splitext(name.lower())
    inner_suffix = os.path.splitext(stem)[1]
    return inner_suffix if suffix == ".gz" and inner_suffix not in _PATH_ONLY_SUFFIXES else suffix


@dataclass(frozen=True)
class Source:
    """A named file and the caller's `TextOptions` for it."""

    name: str
    content: Path | bytes
    decimal: str | None = None
    date_order: str | None = None
    encoding: str | None = None
    sheet: str | None = None

    def __post_init__(self) -> None:
        validate_option("decimal", self.decimal, (None, ".", ","))
        validate_option("date_order", self.date_order, (None, "dmy", "mdy"))
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError:
            raise InputError(
                f"encoding must name a text codec such as 'cp1252', got {self.encoding!r}"
            ) from None

    @classmethod
    def from_path(cls, path: PathLike, **text_options: Any) -> Self:
        """Return the source at `path`. Raises OSError if it cannot be opened."""
        if not isinstance(path, (str, os.PathLike)):
            raise InputError(f"path must be a file name, got {type(path).__name__}")
        if os.path.isdir(path):
            raise InputError(f"{path} is a directory, and a file is required")
        open(path, "rb").close()
        return cls(os.fspath(path), Path(path), **text_options).decompress()

    @property
    def suffix(self) -> str:
        """The lower-case suffix, which selects the format."""
        return get_format_suffix(self.name)

    @property
    def size(self) -> int:
        """The size in bytes."""
        return len(self.content) if isinstance(self.content, bytes) else self.content.stat().st_size

    def open(self) -> BinaryIO:
        """Open the content for binary reading."""
        return io.BytesIO(self.content) if isinstance(self.content, bytes) else self.content.open("rb")

    def read(self) -> bytes:
        """Return the whole content."""
        return self.content if isinstance(self.content, bytes) else self.content.read_bytes()

    def detect_encoding(self, data: bytes) -> str:
        """Return the caller's `encoding`, or else that of `data` among UTF-8, UTF-16 and Windows-1252."""
        if self.encoding:
            return self.encoding
        if data.isascii() and b"\0" not in data:  # there is nothing to detect, so chardet is not loaded
            return "utf-8"
        import chardet

        result = chardet.detect(data, include_encodings=_DETECTED_ENCODINGS, max_bytes=len(data))
        return result["encoding"] or "utf-8"

    def decode(self, data: bytes, encoding: str | None = None) -> str:
        """Decode bytes of this file, in `encoding` or else that of `detect_encoding`."""
        encoding = encoding or self.detect_encoding(data)
        try:
            text = data.decode(encoding)
        except UnicodeError as error:
            cause = str(error)
        else:
            if "\0" not in text:
                return text.removeprefix("\N{BYTE ORDER MARK}")
            cause = "it has NUL characters, as a binary or an unfinished file does"
        raise self.make_error(f"the file is not {encoding} text ({cause}): if it is text, pass its encoding=")

    def decompress(self) -> Self:
        """Return the source with its content in memory and decompressed, if it is a gzip file."""
        if not self.name.lower().endswith(".gz") or self.suffix == ".gz":
            return self
        buffer = io.BytesIO()
        try:
            with self.open() as compressed_file, gzip.open(compressed_file) as file:
                while buffer.write(file.read(_GZIP_BLOCK_BYTES)):
                    check_memory(f"{self.name}, decompressed", 3 * buffer.tell(), advice="split the file")
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise self.make_error(f"the file is cut off, damaged or not a gzip file ({error})") from error
        return replace(self, content=buffer.getvalue())

    def make_error(self, cause: str) -> FileFormatError:
        """Return an error that names this file and `cause`."""
        return FileFormatError(f"{self.name}: {cause}")

    @contextmanager
    def wrap_format_errors(self) -> Iterator[None]:
        """Convert a failed validation of the file's values into a FileFormatError that names the file."""
        try:
            yield
        except FileFormatError:
            raise
        except InputError as error:
            raise self.make_error(str(error)) from None

    @contextmanager
    def wrap_parser_errors(self, suffixes: Collection[str]) -> Iterator[None]:
        """Check the suffix and size, then convert any exception of a parser into a FileFormatError."""
        if self.suffix not in suffixes:
            raise self.make_error(f"this type of file is not read: use {', '.join(suffixes)}")
        if not self.size:
            raise self.make_error("the file is empty")
        try:
            yield
        except (InputError, MissingExtraError, MemoryError, Warning):
            raise
        except Exception as error:
            cause = " ".join(str(error).split())[:200] or type(error).__name__
            # A parser also fails on an intact file that uses a feature which it lacks.
            if isinstance(error, _CORRUPTION_ERRORS) or _CORRUPTION_MESSAGE.search(cause):
                problem = f"is cut off, damaged or not a {self.suffix} file"
            else:
                problem = f"cannot be parsed as {self.suffix}"
            raise self.make_error(f"the file {problem} ({cause})") from error

    def call_reader(self, readers: Mapping[str, str], *arguments: Any) -> Any:
        """Call the reader of this suffix. Readers are "module:function" strings, imported on first use."""
        with self.wrap_parser_errors(readers):
            reader = pkgutil.resolve_name(f"modalcore.io.{readers[self.suffix]}")
            return reader(self, *arguments)
