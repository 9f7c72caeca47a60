"""Validation of a version 5 MAT file's tags. SciPy does not check them, and crashes on a corrupt one."""

import struct
from typing import BinaryIO

_HEADER_BYTES = 128
_MATRIX = 14
_COMPRESSED = 15
_DATA_TYPES = {1, 2, 3, 4, 5, 6, 7, 9, 12, 13, 16, 17, 18}
_CHAR = 4
_SPARSE = 5
_NUMERIC_CLASSES = range(6, 16)
_COMPLEX_FLAG = 1 << 11


def check_tags(file: BinaryIO, size: int) -> None:
    """Raise EOFError or ValueError unless every element has a known type and fits in its parent.

    Compressed elements carry a checksum, and are not inspected.
    """
    file.seek(_HEADER_BYTES - 2)
    tag = struct.Struct("<II" if file.read(2) == b"IM" else ">II")

    def read_tag(position: int) -> tuple[int, ...]:
        file.seek(position)
        data = file.read(tag.size)
        if len(data) < tag.size:
            raise EOFError(f"the tag at byte {position:,} is incomplete")
        return tag.unpack(data)

    def read_element_types(position: int, end: int) -> list[int]:
        types = []
        while position < end:
            element_type, byte_count = read_tag(position)
            if element_type >> 16:  # up to four bytes of data lie within the tag
                element_type &= 0xFFFF
                byte_count = 0
            start = position + tag.size
            if start + byte_count > end or element_type not in (*_DATA_TYPES, _MATRIX, _COMPRESSED):
                raise EOFError(f"the element at byte {position:,} has an unknown type or exceeds its parent")
            if element_type == _MATRIX and byte_count:
                check_matrix(start, start + byte_count)
            types.append(element_type)
            position = start + byte_count + (0 if element_type == _COMPRESSED else -byte_count % 8)
        return types

    def check_matrix(start: int, end: int) -> None:
        flags = read_tag(start + tag.size)[0]
        types = read_element_types(start, end)
        matlab_class = flags & 0xFF
        if matlab_class in (_CHAR, _SPARSE, *_NUMERIC_CLASSES):
            # Flags, shape and name come first, then the indices of a sparse matrix, then the values.
            expected_count = 6 if matlab_class == _SPARSE else 4
            if flags & _COMPLEX_FLAG:
                expected_count += 1
            if len(types) != expected_count or not _DATA_TYPES.issuperset(types):
                raise ValueError(f"the array at byte {start:,} is corrupt: its flags declare other elements")

    read_element_types(_HEADER_BYTES, size)
