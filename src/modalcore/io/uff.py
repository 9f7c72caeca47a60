"""The datasets of a universal file. The readers of modes and of recordings share this."""

import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from modalcore._core.extras import import_extra
from modalcore.io.source import Source

Dataset = dict[Any, Any]

_DATASET_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*-1 *\r?\n(?= *(\d+)([bB]?))")
_TEXT_END = re.compile(rb"\n {0,4}-1 *(?:\r?\n|\Z)")
_BINARY_END = re.compile(rb"    -1 *(?:\r?\n|\Z)")
_FUNCTION_HEADER = re.compile(rb"(?:[^\n]*\n){12}")
# A pattern that starts with one literal is searched several times faster than one with a set.
_FORTRAN_EXPONENTS = [re.compile(rf"{letter}(?<=[\d.]{{3}}{letter})(?=[-+]\d)") for letter in "Dd"]


def split_datasets(source: Source, *dataset_types: int) -> Iterator[tuple[int, bytes]]:
    """Yield the type and the lines, from the type's own on, of each dataset of the given types.

    The lines are normalized to UTF-8, LF, E exponents and no trailing blanks. Binary values are kept.
    """
    data = source.read()
    position = 0
    while start := _DATASET_START.match(data, position):
        dataset_type = int(start[1])
        end = (_BINARY_END if start[2] else _TEXT_END).search(data, start.end())
        if not end:
            raise source.make_error(
                f"the file is cut off: its last dataset, {dataset_type}, has no closing -1"
            )
        position = end.end()
        if dataset_type not in dataset_types:
            continue
        if start[2] and (header := _FUNCTION_HEADER.match(data, start.end())):
            yield dataset_type, _normalize_lines(source, header[0]) + data[header.end() : end.start()]
        else:
            yield dataset_type, _normalize_lines(source, data[start.end() : end.start() + 1])
    if not position:
        raise source.make_error("the file is not a universal file: it does not start with -1 and a type")
    if data[position:].strip(b" \t\r\n\x1a\0"):
        raise source.make_error(f"the file is cut off or damaged: no dataset starts at byte {position:,}")


def _normalize_lines(source: Source, data: bytes) -> bytes:
    text = source.decode(data)
    for pattern in _FORTRAN_EXPONENTS:
        text = pattern.sub("E", text)
    text = "\n".join(map(str.rstrip, text.split("\n")))
    # pyuff takes a field of -1 at the end of any line for a delimiter.
    return text.replace("    -1\n", "    -1 \n").encode()


def read_datasets(source: Source, *dataset_types: int) -> list[Dataset]:
    """Return the datasets of the given types, in file order, as pyuff's dictionaries."""
    pyuff = import_extra("pyuff", "io")
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "normalized.uff")  # pyuff reads only files
        types = []
        with path.open("wb") as file:
            for dataset_type, lines in split_datasets(source, *dataset_types):
                types.append(dataset_type)
                file.writelines([b"    -1\n", lines, b"    -1\n"])
        reader = pyuff.UFF(str(path))
        datasets = []
        for index, dataset_type in enumerate(types):
            try:
                datasets.append(reader.read_sets(index))
            except Exception as error:  # pyuff raises a bare Exception that gives no cause
                raise source.make_error(
                    f"a dataset of type {dataset_type} has a field that does not follow its format"
                ) from error
    return datasets
