"""Records of recent ANSYS result files that are compressed by column groups.

The layout was inferred from files, not from a manual, so a record that does not fit it exactly is refused.
A record is 32-bit words: length, flags, body, length. The body has the count of values, the count of
column groups and the width of each. Each group is a flat `(n_nodes, width)` array of zeros, overwritten
by a count of windows. A window is an index `i > 0` and one float64; or `-i`, a length `n > 0` and `n`
values; or `-i`, `-n` and one value that is repeated `n` times.
"""

import struct

import numpy as np

from modalcore.io.source import Source

COMPRESSION_ADVICE = "turn the compression off with /FCOMP,RST,0 and solve again"
# The bits of the two older sparse forms, set together.
_GROUPED_FLAGS = 0x18000000


def is_grouped_record(words: np.ndarray, pointer: int) -> bool:
    """Return whether the record at word `pointer` is compressed by column groups."""
    return int(words[pointer + 1]) & _GROUPED_FLAGS == _GROUPED_FLAGS


def decode_grouped_record(source: Source, record: np.ndarray, max_rows: int, column_count: int) -> np.ndarray:
    """Decode the words of one record into at most `max_rows` rows of `column_count` values."""
    try:
        return _decode_groups(record, max_rows, column_count)
    except (ValueError, struct.error) as error:
        raise source.make_error(
            f"a compressed record does not fit the known layout ({error}): {COMPRESSION_ADVICE}"
        ) from None


def _decode_groups(record: np.ndarray, max_rows: int, column_count: int) -> np.ndarray:
    if record[1] != _GROUPED_FLAGS:
        raise ValueError(f"its flags are {int(record[1]) & 0xFFFFFFFF:#x}")
    body = record[2:-1].tobytes()
    value_count, group_count = struct.unpack_from("<2i", body)
    if not 0 < group_count <= column_count:
        raise ValueError(f"it has {group_count} column groups")
    widths = struct.unpack_from(f"<{group_count}i", body, 8)
    row_count, remainder = divmod(value_count, column_count)
    if min(widths) < 1 or sum(widths) != column_count or remainder or not 0 < row_count <= max_rows:
        raise ValueError(f"it has {value_count} values in groups of widths {widths}")
    offset = 8 + 4 * group_count
    groups = [np.zeros((row_count, width)) for width in widths]
    for group in groups:
        offset = _fill_windows(body, offset, group.reshape(-1))
    if offset != len(body):
        raise ValueError(f"{len(body) - offset} bytes follow its last window")
    return np.hstack(groups)


def _fill_windows(body: bytes, offset: int, out: np.ndarray) -> int:
    """Write the windows that start at byte `offset` into `out`, and return the offset after them."""
    (window_count,) = struct.unpack_from("<i", body, offset)
    if window_count < 0:
        raise ValueError(f"it has {window_count} windows")
    offset += 4
    stop = 0
    for _ in range(window_count):
        index, length = struct.unpack_from("<2i", body, offset)
        if index > 0:
            length = 1
            offset += 4
        else:
            offset += 8
        start = abs(index)
        if length == 0 or start < stop or start + abs(length) > len(out):
            raise ValueError(f"a window of {abs(length)} values starts at index {start} of {len(out)}")
        stop = start + abs(length)
        stored_count = max(length, 1)
        out[start:stop] = np.frombuffer(body, "<f8", stored_count, offset)
        offset += 8 * stored_count
    return offset
