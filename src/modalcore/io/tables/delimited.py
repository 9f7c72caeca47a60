"""Delimited text. `layout` finds the table, and Arrow's CSV reader parses its rows."""

import codecs
import contextlib
import functools
import io
import itertools
import math
import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from pyarrow import csv

from modalcore._core.threads import get_thread_count, map_threads
from modalcore.io.source import Source
from modalcore.io.tables.cells import match_cells
from modalcore.io.tables.layout import SPACES, HeaderTest, Layout, find_layout
from modalcore.io.tables.patterns import detect_decimal_mark, split_units, unescape_formula
from modalcore.io.tables.table import Table

_HEAD_LINES = 128
_MAX_HEAD_LINES = 4096
_NUMERIC_HEAD_LINES = 48  # this many consecutive lines that start with a number are taken for data
_HEAD_BYTES = 1 << 18
_TAIL_BYTES = 1 << 12
_DETECTION_BYTES = 1 << 14
_CHUNK_BYTES = 1 << 21
_NULL_VALUES = ["", "NA", "N/A", "n/a", "#N/A", "null"]
_LINE_END = re.compile(rb"\r\n?|\n")
_starts_with_number = re.compile(rb'[\s,;"]*[-+.]?\d').match
_SUMMARY_ROW = re.compile(r"\W*(?:(?:grand )?totals?|sum|mean|average)\W*", re.IGNORECASE)


def read_delimited(
    source: Source, is_header: HeaderTest | None = None, separator: str | None = None
) -> Table:
    """Read a text table. `separator` is detected unless it is given."""
    data = source.read()
    # Arrow parses UTF-8. Only the head is decoded if it is UTF-8, and the rest if Arrow rejects that.
    encoding = source.detect_encoding(data[:_DETECTION_BYTES])
    known_encoding = source.encoding
    if not codecs.lookup(encoding).name.startswith("utf-8"):
        data = source.decode(data, encoding).encode()
        known_encoding = "utf-8"
    offsets, head = _read_head(data)
    lines = io.StringIO(source.decode(head, known_encoding), newline=None).read().split("\n")
    layout = find_layout(lines, source, separator, is_header)
    body = _prepare_body(memoryview(data)[offsets[layout.first_line] :], layout, source)

    @functools.cache
    def parse_as_text() -> tuple[pa.Table, int]:
        return _parse_as_text(source.decode(bytes(body), known_encoding), layout, source)

    parsed = None
    sample = (cell for row in layout.sample_rows for cell in itertools.compress(row, layout.is_numeric))
    if mark := source.decimal or detect_decimal_mark(sample, layout.separator):
        with contextlib.suppress(pa.ArrowInvalid):  # the text path converts or reports the irregular cell
            parsed = parse_rows(body, layout.separator, layout.is_numeric, mark)
    columns, empty_row_count = parsed or parse_as_text()

    header = layout.header or [""] * columns.num_columns
    indices = [
        index
        for index, name in enumerate(header)
        if name or _is_filled(columns[index]).any() or _is_inner_column(index, layout)
    ]
    default_name = "column {}" if layout.header else "{}"
    headers = [header[index] or default_name.format(number) for number, index in enumerate(indices, 1)]
    names, units = split_units(headers)
    if layout.units:
        units = [unit or layout.units[index] for index, unit in zip(indices, units, strict=True)]
    return Table(
        source,
        tuple(names),
        tuple(units),
        columns.select(indices),
        headers=tuple(map(unescape_formula, headers)),
        has_header=layout.header is not None,
        title=layout.title,
        separator=layout.separator,
        empty_row_count=empty_row_count,
        load_text_columns=lambda: parse_as_text()[0].select(indices),
    )


def _read_head(data: bytes) -> tuple[list[int], bytes]:
    """Return the offsets and bytes of the first lines: enough to pass any title, but few of a wide table."""
    offsets = [len(codecs.BOM_UTF8) if data.startswith(codecs.BOM_UTF8) else 0]
    buffer = io.BytesIO(data)
    buffer.seek(offsets[0])
    last_line = data[-_TAIL_BYTES:].rstrip().rpartition(b"\n")[2]
    line_limit = _MAX_HEAD_LINES if _starts_with_number(last_line) else _HEAD_LINES
    numeric_line_count = 0
    # In Latin-1 each byte is one character, and newline="" accepts every line ending.
    for line in itertools.islice(io.TextIOWrapper(buffer, "latin-1", newline=""), line_limit):
        if line.strip():
            numeric_line_count = numeric_line_count + 1 if _starts_with_number(data, offsets[-1]) else 0
        offsets.append(offsets[-1] + len(line))
        if numeric_line_count == _NUMERIC_HEAD_LINES or offsets[-1] > max(_HEAD_BYTES, 6 * len(line)):
            break
    return offsets, data[offsets[0] : offsets[-1]]


def _prepare_body(body: memoryview, layout: Layout, source: Source) -> memoryview:
    """Return the data rows without trailing empty lines, and with one separator between cells."""
    tail = bytes(body[-_TAIL_BYTES - 64 * len(layout.is_numeric) :])
    _check_last_row(tail, layout, source)
    body = body[: len(body) - len(tail) + len(tail.rstrip(b"\r\n\x1a"))]
    if layout.separator != SPACES:
        return body
    characters = np.frombuffer(bytes(body).replace(b"\t", b" "), np.uint8)
    space = ord(" ")
    # The first pass keeps a space only before a cell, and the second only after one.
    for shift in (-1, 1):
        is_kept = (characters != space) | np.roll(characters > space, shift)
        is_kept[[0, -1]] &= characters[[0, -1]] != space
        characters = characters if is_kept.all() else characters[is_kept]
    return characters.data


def _check_last_row(tail: bytes, layout: Layout, source: Source) -> None:
    """Refuse a row of totals, and a file that ends in a number with fewer decimals than all earlier ones."""
    last_line = tail.rstrip(b"\r\n\t ,;").rpartition(b"\n")[2]
    last_row = last_line.decode(errors="replace").split(layout.separator)
    if _SUMMARY_ROW.fullmatch(last_row[0]) and not _SUMMARY_ROW.fullmatch(layout.sample_rows[0][0]):
        raise source.make_error(f"the last row, {last_row[0]!r}, sums up the others: delete it")
    if tail[-1:] in b"\r\n\x1a" or len(layout.sample_rows) < 10 or not layout.is_numeric[-1]:
        return
    rows = [*layout.sample_rows[:-1], last_row]
    *earlier_lengths, last_length = (len(re.sub("^[^.,]*", "", row[-1].strip())) for row in rows)
    is_full_row = len(last_row) >= len(layout.is_numeric)
    if is_full_row and len(set(earlier_lengths)) == 1 and last_length < earlier_lengths[0]:
        raise source.make_error(f"the file is cut off in its last number, {last_row[-1]!r}")


def parse_rows(
    body: memoryview | bytes, separator: str, is_numeric: Sequence[bool], mark: str
) -> tuple[pa.Table, int]:
    """Return float and trimmed text columns, and the number of empty rows that were removed between others.

    Raises ArrowInvalid on a row of another width, or on a word in a numeric column.
    """
    table = _parse_csv(body, separator, is_numeric, mark, _NULL_VALUES)
    if any(is_number and not table[index].null_count for index, is_number in enumerate(is_numeric)):
        return table, 0
    is_filled = np.logical_or.reduce([_is_filled(column) for column in table.columns])
    if any(is_numeric) and not is_filled.all():
        _parse_csv(body, separator, is_numeric, mark, [""])  # raises if those rows hold NA and are not empty
    return table.filter(is_filled), int(np.count_nonzero(~np.trim_zeros(is_filled)))


def _parse_csv(
    body: memoryview | bytes, separator: str, is_numeric: Sequence[bool], mark: str, null_values: list[str]
) -> pa.Table:
    chunk_bytes = max(_CHUNK_BYTES, 2048 * len(is_numeric))
    types = {str(i): pa.float64() if is_number else pa.string() for i, is_number in enumerate(is_numeric)}
    text_indices = [index for index, is_number in enumerate(is_numeric) if not is_number]
    options = (
        csv.ReadOptions(column_names=list(types), use_threads=False, block_size=2 * chunk_bytes),
        csv.ParseOptions(
            delimiter=separator, newlines_in_values=bool(text_indices), ignore_empty_lines=False
        ),
        csv.ConvertOptions(column_types=types, decimal_point=mark, null_values=null_values),
    )

    def parse_chunk(chunk: memoryview) -> pa.Table:
        table = csv.read_csv(pa.BufferReader(chunk), *options)
        for index in text_indices:
            from pyarrow import compute

            table = table.set_column(index, str(index), compute.utf8_trim_whitespace(table[index]))
        return table

    chunks = _split_into_chunks(memoryview(body), chunk_bytes, has_text=bool(text_indices))
    return pa.concat_tables(map_threads(parse_chunk, chunks))  # Arrow's own threads are a fifth slower


def _split_into_chunks(body: memoryview, chunk_bytes: int, *, has_text: bool) -> list[memoryview]:
    """Split at line ends into chunks of at most about `chunk_bytes`, equally many for each thread."""
    if len(body) < _HEAD_BYTES:
        return [body]
    chunk_count = math.ceil(len(body) / chunk_bytes / get_thread_count()) * get_thread_count()
    line_ends = (_LINE_END.search(body, index * len(body) // chunk_count) for index in range(1, chunk_count))
    offsets = sorted({0, len(body), *(match.end() for match in line_ends if match)})
    chunks = [body[start:stop] for start, stop in itertools.pairwise(offsets)]
    ends_in_quotes = (np.count_nonzero(np.frombuffer(chunk, np.uint8) == ord('"')) % 2 for chunk in chunks)
    return [body] if has_text and any(ends_in_quotes) else chunks


def _parse_as_text(text: str, layout: Layout, source: Source) -> tuple[pa.Table, int]:
    separator = layout.separator
    width = len(layout.is_numeric)
    text = re.sub(rf"([\r\n])[ \t{separator}]+(?![^\r\n])", r"\1", text)  # rows of only separators
    text = re.sub(rf'{re.escape(separator)} +"', f'{separator}"', text)
    try:
        return parse_rows(text.encode(), separator, [False] * width, ".")
    except pa.ArrowInvalid as error:
        mismatch = re.search(r"Expected (\d+) columns, got (\d+): (.{0,60})", str(error))
        if not mismatch:
            raise
        expected_count, cell_count, row = mismatch.groups()
        is_last = text.rstrip().rpartition("\n")[2].startswith(row.strip())
        is_truncated = is_last and int(cell_count) < int(expected_count) and _starts_with_number(row.encode())
        cause = "the file is cut off" if is_truncated else "correct or delete the row"
        raise source.make_error(
            f"the row {row!r} has {cell_count} cells and the others {expected_count}: {cause}"
        ) from None


def _is_filled(column: pa.ChunkedArray) -> np.ndarray:
    return ~match_cells(column, "") if column.type == pa.string() else column.is_valid().to_numpy()


def _is_inner_column(index: int, layout: Layout) -> bool:
    """Without a header, columns are identified by position, so an empty one between others is kept."""
    return not layout.header and any(any(row[:index]) and any(row[index:]) for row in layout.sample_rows)
