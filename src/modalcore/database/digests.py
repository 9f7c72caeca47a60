"""The hashes that identify a database's inputs, parts and records. Each is part of the stored format."""

import hashlib
import json
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from modalcore._core.blocks import iter_blocks
from modalcore._core.threads import map_threads

RECORD_KEY_LENGTH = 6
_DIGEST_BLOCK_SIZE = 1 << 16
_CHECKSUM_BLOCK_BYTES = 1 << 18


def compute_digest(*values: Any) -> str:
    """Return a hash of arrays and JSON values, in any nesting, that is independent of memory layout."""

    def describe_array(value: Any) -> Any:
        array = np.atleast_1d(value)
        block_hashes = map_threads(
            lambda rows: hashlib.sha256(np.ascontiguousarray(array[rows]).data).hexdigest(),
            iter_blocks(len(array), array[:1].size, size=_DIGEST_BLOCK_SIZE),
        )
        return [array.dtype.str, array.shape, block_hashes]

    text = json.dumps(values, default=describe_array, sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def compute_checksum(path: Path) -> int:
    """Return the CRC-32 of a file, in constant memory."""
    checksum = 0
    with path.open("rb", buffering=0) as file:
        while block := file.read(_CHECKSUM_BLOCK_BYTES):
            checksum = zlib.crc32(block, checksum)
    return checksum


def compute_record_key(name: str) -> str:
    """Return a hash of a record's name, short enough that those of one part fit in a file name."""
    return hashlib.sha256(name.encode()).hexdigest()[:RECORD_KEY_LENGTH]
