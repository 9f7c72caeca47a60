"""Finding the table in the first lines of a text file: its separator, header, units and first data row."""

import csv
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from itertools import compress
from typing import TypeVar

from modalcore.io.source import Source
from modalcore.io.tables.header import (
    Header,
    Row,
    count_filled,
    find_header,
    has_metadata_key,
    heads_row_keys,
    is_wide,
    parse_units,
)
from modalcore.io.tables.patterns import MISSING, NUMBER, NUMERAL, NUMERAL_START, SPREADSHEET_ERROR, TIME

Item = TypeVar("Item")
HeaderTest = Callable[[Row], bool]
"""Returns whether a row holds the names that the caller expects, which identifies a header of numbers."""
SPACES = " "
"""The separator that stands for any run of spaces and tabs."""

_VALUE = rf"{NUMBER['.']}|{NUMBER[',']}|{TIME}|{MISSING}|(?i:[+-]?inf)"
_is_numeral = re.compile(NUMERAL).fullmatch
_is_time = re.compile(TIME).fullmatch
_is_value = re.compile(_VALUE).fullmatch
# Also matches an invalid value that contains no word, such as "(3.5)" or "#DIV/0!".
_is_value_like = re.compile(rf"{NUMERAL_START}[\W\d]*|{_VALUE}|{SPREADSHEET_ERROR}").fullmatch
_is_comma_number = re.compile(r"[-+]?\d+(,\d+)?([eE][-+]?\d+)?").fullmatch
_is_key = re.compile(r"[^\W\d]\D*").fullmatch
_SPACED_UNIT = re.compile(r"(?<!\S)([^\W\d]\S*) ([\[(][^\s\])]+[\])])")
_QUOTED_CELL = r'"[^"]*(?:""[^"]*)*"'
_QUOTED_ROW = re.compile(rf"{_QUOTED_CELL}(?:([,\t]){_QUOTED_CELL})*\n")
_SAMPLE_ROWS = 12
_SAMPLE_COLUMNS = 50


@dataclass(frozen=True)
class Layout:
    """The structure of a delimited text file.

    Attributes
    ----------
    title
        The lines above the data, except those of the names and units.
    first_line
        The index of the first line of data.
    sample_rows
        The data rows among the lines that were examined.
    is_numeric
        For each column, whether it holds numbers in `sample_rows`.
    """

    separator: str
    title: str
    header: Row | None
    units: Row | None
    first_line: int
    sample_rows: list[Row]
    is_numeric: list[bool]


def find_layout(
    lines: list[str], source: Source, separator: str | None = None, is_header: HeaderTest | None = None
) -> Layout:
    """Work upward from the last of `lines`, which are assumed to be data, to the header."""
    quoted_header, quoted_separator = _parse_quoted_header(lines)
    separator = separator or quoted_separator or _find_separator(lines, source, is_header)
    line_indices, rows = _split_rows(lines, separator)
    if not rows:
        raise source.make_error("the file holds no rows")
    sample = _get_last_third(rows)
    width = Counter(map(len, sample)).most_common(1)[0][0]
    padded_sample = [_pad_row(row, width) for row in sample]
    columns = [list(filter(None, cells)) for cells in zip(*padded_sample, strict=True)]
    holds_values = [bool(cells) and 2 * _count(_is_value_like, cells) >= len(cells) for cells in columns]
    column_count = max(map(count_filled, sample))

    if quoted_header:
        start = 1
        header = Header(0)
    else:
        value_columns = list(compress(range(width), holds_values))[:_SAMPLE_COLUMNS]
        start, header = _find_header_and_data(rows, value_columns, column_count, source, is_header)
    if start >= len(rows):
        raise source.make_error("the file has a header and no data rows")

    names = None
    if header.names_index is not None:
        first_name, *other_names = rows[header.names_index]
        names = quoted_header or [first_name.lstrip("#% ") or first_name, *other_names]
        _check_width(names, rows[start:], width, source)
    header_lines = [line_indices[i] for i in (header.names_index, header.units_index) if i is not None]
    title_lines = [line for i, line in enumerate(lines[: line_indices[start]]) if i not in header_lines]
    return Layout(
        separator,
        title="" if quoted_header else "\n".join(title_lines),
        header=names and _pad_row(names, width),
        units=None if header.units_index is None else _pad_row(parse_units(rows[header.units_index]), width),
        first_line=line_indices[start],
        sample_rows=rows[start:],
        is_numeric=[holds_values[i] and not any(map(_is_time, columns[i])) for i in range(width)],
    )


def _parse_quoted_header(lines: list[str]) -> tuple[Row | None, str | None]:
    """Return the verbatim names and the separator, if the first row is quoted and the second has bare values.

    `write_table` and R write this form, in which any string is a valid name.
    """
    if not lines[0].startswith('"'):
        return None, None
    text = "\n".join(lines)
    match = _QUOTED_ROW.match(text)
    if not match:
        return None, None
    separator = match[1] or ","
    names = next(csv.reader([match[0]], delimiter=separator))
    second_row = re.sub(_QUOTED_CELL, "", text[match.end() :]).partition("\n")[0].split(separator)
    has_values = any(second_row) and all(map(_is_value, second_row))
    if not (has_values and len(second_row) == len(names) and any(names)):
        return None, None
    return names, separator


def _get_last_third(rows: list[Item]) -> list[Item]:
    return rows[-min(_SAMPLE_ROWS, -(-len(rows) // 3)) :]


def _split_rows(lines: list[str], separator: str) -> tuple[list[int], list[Row]]:
    """Return the non-empty rows, preceded by the index of the first line of each."""
    if separator == SPACES:
        lines = [re.sub(r"^[#%] |\t", " ", line).strip() for line in lines]
        lines = [_SPACED_UNIT.sub(r"\1\2", line) if "(" in line or "[" in line else line for line in lines]
    reader = csv.reader((line + "\n" for line in lines), delimiter=separator, skipinitialspace=True)
    line_indices = []
    rows = []
    line_index = 0
    for row in reader:
        cells = list(map(str.strip, row))
        if any(cells):
            line_indices.append(line_index)
            rows.append(cells)
        line_index = reader.line_num
    return line_indices, rows


def _find_separator(lines: list[str], source: Source, is_header: HeaderTest | None) -> str:
    """Return the separator that turns the largest fraction of the last rows' cells into numbers and times."""
    lines = [line for line in lines if line.strip(' \t,;|"')]
    sample = _get_last_third(lines)
    value_fractions = {}
    for separator in filter("".join(sample).__contains__, ("\t", ";", ",", "|", SPACES)):
        rows = [row[:_SAMPLE_COLUMNS] for row in _split_rows(sample, separator)[1]]
        cells = [cell for row in rows for cell in row if cell]
        if rows and 2 * sum(len(row) > 1 for row in rows) > len(rows):
            value_fractions[separator] = _count(_is_value, cells) / len(cells)
    # Spaces also occur within cells and after commas, so they are the last choice.
    has_other_separator = value_fractions.keys() - {",", SPACES}
    has_inner_spaces = any(", " in line or _is_time(line) for line in sample)
    # A comma beside a letter is no decimal mark. In every row, it separates cells such as 7,z,PCB 393.
    has_inner_spaces |= all(re.search(r"[^\W\d],|,[^\W\d]", line) for line in sample)
    if has_other_separator or has_inner_spaces or value_fractions.get(SPACES, 0) < 0.5:
        value_fractions.pop(SPACES, None)
    data_lines = list(filter(_is_numeral, map(str.strip, lines)))
    if all(map(_is_comma_number, data_lines)) and "," in "".join(data_lines):
        if is_header and is_header(data_lines[0].split(",")):
            return ","
        header_lines = lines[: len(lines) - len(data_lines)]
        return ";" if _is_single_column(header_lines, data_lines, source) else ","
    default = ";" if source.decimal == "," else ","
    return max(value_fractions, key=value_fractions.__getitem__, default=default)


def _is_single_column(header_lines: list[str], data_lines: list[str], source: Source) -> bool:
    """Lines such as 1,5 are one column with decimal commas, or two columns of integers."""
    if source.decimal:
        return source.decimal == ","
    if header_lines and "," not in header_lines[-1]:
        return True
    if header_lines and not any(re.search(r",0\d|^-0,", line) for line in data_lines):
        return False
    raise source.make_error(f"{data_lines[-1]!r} could be one number or two: pass decimal=',' or decimal='.'")


def _find_header_and_data(
    rows: list[Row], value_columns: list[int], column_count: int, source: Source, is_header: HeaderTest | None
) -> tuple[int, Header]:
    """Return the index of the first data row, and the header above it."""
    if not value_columns:
        index = next(index for index, row in enumerate(rows) if is_wide(row, column_count))
        return index + 1, Header(index)
    start = _find_first_data_row(rows, value_columns, column_count)
    if is_header and is_header(rows[start]):
        return start + 1, Header(start)
    header = find_header(rows[:start], column_count)
    if header.names_index is not None:
        return start, header
    if _is_numbered_header(rows[start], rows[start + 1 :], source):
        return start + 1, Header(start)
    previous = rows[start - 1] if start else []
    if count_filled(previous) > 1 and previous[0][:1] != "#" and not any(map(_is_numeral, previous)):
        return start, Header(start - 1)
    return start, header


def _find_first_data_row(rows: list[Row], value_columns: list[int], column_count: int) -> int:
    """Return the index of the first data row, judged by the columns that hold values further down."""
    # A word in the first column can only be a key if the data have no words there.
    has_key_column = value_columns[0] == 0 or not any(row[0] for row in _get_last_third(rows))

    def get_cells(row: Row) -> list[str]:
        return [row[index] for index in value_columns if index < len(row) and row[index]]

    def get_values(row: Row) -> list[str]:
        return [cell for cell in get_cells(row) if _is_value_like(cell)]

    def get_words(row: Row) -> list[str]:
        return [cell for cell in get_cells(row) if not _is_value_like(cell)]

    def is_metadata(row: Row) -> bool:
        return has_key_column and has_metadata_key(row)

    def is_clean(row: Row) -> bool:
        return 2 * len(get_values(row)) > len(value_columns) and not (get_words(row) or is_metadata(row))

    start = next((index for index, row in enumerate(rows) if is_clean(row)), len(rows) - 1)
    # Below a row of names, rows with gaps or stray words are data too, so that none is dropped silently.
    top = start
    while top and (get_values(rows[top - 1]) or not get_words(rows[top - 1])):
        if is_metadata(rows[top - 1]):
            break
        top -= 1
    names_index = find_header(rows[:top], column_count).names_index
    if names_index is not None:
        has_keys = has_key_column and heads_row_keys(rows[names_index])
        while has_keys and top < start and _is_key(rows[top][0]) and not _is_value(rows[top][0]):
            top += 1
        return top
    while start and (values := get_values(rows[start - 1])):
        words = get_words(rows[start - 1])
        if words and (len(words) > 1 or all(map(str.isdecimal, values))):
            break  # names, of which some are numbers: "time,101,102"
        if words and (is_metadata(rows[start - 1]) or not is_wide(rows[start - 1], column_count)):
            break
        start -= 1
    return start


def _is_numbered_header(row: Row, lower_rows: list[Row], source: Source) -> bool:
    """Return whether a first row of distinct integers, above rows of fractions, names the columns."""
    columns = [index for index, cell in enumerate(row) if cell]
    if len(lower_rows) < 3 or len(columns) < 2 or not all(row[index].isdecimal() for index in columns):
        return False
    labels = [int(row[index]) for index in columns]
    cells = [lower_row[index] for lower_row in lower_rows for index in columns if index < len(lower_row)]
    integer_count = sum(cell.lstrip("-").isdecimal() for cell in cells)
    if len(set(labels)) < len(labels) or integer_count > 0.1 * len(cells):
        return False
    if not row[0] or (len(labels) > 2 and labels == sorted(labels)):
        return True
    raise source.make_error(
        f"the first row, {' '.join(row[:4])}, could be names or data: put a row of names in words first"
    )


def _check_width(header: Row, rows: list[Row], width: int, source: Source) -> None:
    name_count = max(index for index, cell in enumerate(header) if cell) + 1
    if name_count > width or any(any(row[len(header) :]) for row in rows if len(row) == width):
        raise source.make_error(
            f"the header has {len(header)} cells and the rows below it {width}: "
            "look for a missing name or cell, or for decimal commas in a comma-separated file"
        )


def _count(predicate: Callable[[str], object], cells: Row) -> int:
    return len(list(filter(predicate, cells)))


def _pad_row(row: Row, width: int) -> Row:
    return (row + [""] * width)[:width]
