"""Recognition of modalcore's outputs by their content."""

import hashlib
import os
import zipfile
from pathlib import Path
from typing import Literal

OutputKind = Literal["model", "report", "table", "plot", "ParaView file", "universal file"]
MODEL_HEADER_NAME = "modalcore.json"
REPORT_FOOTER = "Made by modalcore"
TABLE_SUFFIXES = (".csv", ".tsv", ".parquet")
_PROBE_BYTES = 4096
_MAX_HEADER_BYTES = 1 << 26


def _hash_table_header(path: Path, head: bytes) -> str:
    if head.startswith(b"PAR1"):
        from pyarrow import parquet

        with path.open("rb") as file:
            header = repr(parquet.read_schema(file).names).encode()
    else:
        with path.open("rb") as file:
            header = file.readline(_MAX_HEADER_BYTES).rstrip(b"\r\n")
    return hashlib.sha256(header).hexdigest()[:16]


def read_output_signature(path: Path) -> str | None:
    """Return the `OutputKind` of a file, or None if it is not recognised.

    A table's signature is "table:" and a hash of its header, so equal signatures mean equal columns.
    """
    try:
        with path.open("rb") as file:
            head = file.read(_PROBE_BYTES)
            file.seek(max(0, file.seek(0, os.SEEK_END) - _PROBE_BYTES))
            tail = file.read()
        if head.startswith(b"PK"):
            with zipfile.ZipFile(path) as archive:
                return "model" if MODEL_HEADER_NAME in archive.namelist() else None
        if head.startswith(b"<!DOCTYPE html>") and f"<footer>{REPORT_FOOTER}".encode() in tail:
            return "report"
        if path.suffix.lower() in TABLE_SUFFIXES:
            return f"table:{_hash_table_header(path, head)}"
    except (OSError, ValueError, zipfile.BadZipFile):
        return None
    if head.startswith(b"    -1") and f"\n{REPORT_FOOTER} ".encode() in head:
        return "universal file"
    if b'<VTKFile type="Collection"' in head or b"<!--This file was created by meshio" in head:
        return "ParaView file"
    is_picture = path.suffix.lower() in (".png", ".svg", ".pdf", ".eps", ".ps", ".jpg", ".jpeg")
    return "plot" if is_picture and b"matplotlib" in (head + tail).lower() else None
