"""Telling the row of column names from the titles, units and metadata rows around it."""

import re
from dataclasses import dataclass

from modalcore.io.tables.patterns import NUMBER, TIME, split_unit
from modalcore.io.tables.time_names import find_time_word, get_seconds_per_unit, parse_time_name

Row = list[str]

_UNIT = (
    r"(?:[kMGcmµμun]?(?:m|s|g|N|Pa|V|A|Hz|rad|strain|ε)|secs?|seconds?|min|h|in|ft|lbf|psi|gal|Gal|G|K|dB"
    r"|[Vv]olts?|counts?|deg ?[CF]?|°[CF]?|C|%|microstrain|ue|UTC|[-?1]"
    r"|Text|Unitless|Radians|Sec)(?:\^?-?[23²³]|\*\*2)?"  # the last line is SAP2000's and ETABS's
)
_is_unit = re.compile(rf"\[.*\]|\(.*\)|[\d.,]+ ?Hz|{_UNIT}(?:[/*. ·]{_UNIT})*").fullmatch
_is_number_or_time = re.compile(rf"{NUMBER['.']}|{NUMBER[',']}|{TIME}").fullmatch
_is_setting = re.compile(r".*=|S/?N[-:. ]?\d{3}").match
# The first cell of a row often says what its other cells hold.
is_names_key = re.compile(
    r"(?:(?:channel|signal|sensor|column)[ _]?)?(?:names?|labels?|title)\W*"
    r"|(?:channel|signal|sensor|kanal)s?\W*",
    re.IGNORECASE,
).fullmatch
_is_units_key = re.compile(
    r"(?:(?:y|eng\w*\.?|physical)[ _]?)?(?:units?|einheit(?:en)?|unités?|eu)(?:[ _]?label)?\W*", re.IGNORECASE
).fullmatch
_is_metadata_key = re.compile(
    r"(?:(?:channel|sensor|input)[ _]?)?(?:serial|s/?n\b|sensitivit|gain|offset|range|scal(?:e|ing)|calibrat"
    r"|location|position|direction|orientation|description|comment|type|model|coupling|filter|resolution"
    r"|sampl(?:e|ing)[ _]?(?:rate|freq|interval|period|count)|samples|fs\b|dt\b|delta|t0\b|start|id\b"
    r"|number|factor).*",
    re.IGNORECASE,
).fullmatch


@dataclass(frozen=True)
class Header:
    """The indices of the row of names and the row of units, where a table has them."""

    names_index: int | None = None
    units_index: int | None = None


def count_filled(row: Row) -> int:
    """Return the number of non-empty cells."""
    return len(row) - row.count("")


def is_wide(row: Row, column_count: int) -> bool:
    """Return whether a row fills more than half of `column_count` columns."""
    return 2 * count_filled(row) > column_count


def has_metadata_key(row: Row) -> bool:
    """Return whether a row's first cell names a channel property, such as "Sensitivity" or "Unit"."""
    return bool(_is_metadata_key(row[0]) or _is_units_key(row[0]))


def heads_row_keys(row: Row) -> bool:
    """Return whether a row of names starts with a time or a key, so that a word below that is a key too."""
    return bool(is_names_key(row[0])) or parse_time_name(split_unit(row[0])[0]) is not None


def parse_units(row: Row) -> Row:
    """Return the units in a row of units, without brackets, placeholders or the row's key."""
    return ["" if _is_units_key(cell) else cell.strip("[]()-?") for cell in row]


def _is_units_row(row: Row) -> bool:
    cells = [cell for cell in row if cell]
    return 2 * sum(bool(_is_unit(cell)) and not cell.isdecimal() for cell in cells) > len(cells)


def _holds_properties(row: Row) -> bool:
    """Return whether a row's cells cannot be names: settings, fractions, times or one repeated value."""
    cells = [cell for cell in row[1:] if cell]
    if len(cells) > 1 and len(set(cells)) == 1:
        return True
    values = [
        cell for cell in cells if _is_setting(cell) or (_is_number_or_time(cell) and not cell.isdecimal())
    ]
    return 2 * len(values) > len(cells)


def _names_a_time(row: Row) -> bool:
    if _holds_properties(row) or (len(row) > 1 and all(map(_is_number_or_time, row[1:]))):
        return False
    names = [split_unit(cell)[0] for cell in row]
    if any(parse_time_name(name) is not None and not get_seconds_per_unit(name) for name in names):
        return True
    return count_filled(row) > 2 and find_time_word(names[0]) is not None and not has_metadata_key(row)


def find_header(rows: list[Row], column_count: int) -> Header:
    """Find the names and units among the `rows` above the data, which fill `column_count` columns."""
    wide_indices = [index for index, row in enumerate(rows) if is_wide(row, column_count)]
    if len(rows) == len(wide_indices) == 1:
        return Header(0)
    units_indices = [
        index for index, row in enumerate(rows) if _is_units_row(row) or (_is_units_key(row[0]) and row[1:])
    ]
    candidates = [index for index in wide_indices if index not in units_indices]
    names_index = _find_timed_row(rows, wide_indices, column_count)
    if names_index is None:
        names_index = _find_names_row(rows, candidates, units_indices, column_count)
    if names_index is None:  # names such as "m" and "s" look like units
        return Header(next((index for index in units_indices if index in wide_indices), None))

    lower_indices = [index for index in units_indices if index > names_index]
    if lower_indices:
        return Header(names_index, lower_indices[0])
    if names_index + 1 < len(rows) and _names_a_time(rows[names_index]):
        next_row = rows[names_index + 1]
        has_time_unit = any(map(get_seconds_per_unit, next_row))
        if has_time_unit or not (has_metadata_key(next_row) or _holds_properties(next_row)):
            return Header(names_index, names_index + 1)  # units that no pattern knows
    keyed = [index for index in units_indices if _is_units_key(rows[index][0]) and column_count > 2]
    return Header(names_index, next((i for i in keyed if count_filled(rows[i]) == column_count), None))


def _find_timed_row(rows: list[Row], wide_indices: list[int], column_count: int) -> int | None:
    """Return the last full row that names a time column, unless a title separates it from the data."""
    for index in reversed(wide_indices):
        row = rows[index]
        if count_filled(row) >= column_count and _names_a_time(row) and not _is_units_row(row[1:] or row):
            lower_rows = rows[index + 1 :]
            is_adjacent = len(lower_rows) <= 2 or (len(lower_rows) > 0 and _is_units_row(lower_rows[0]))
            return index if is_adjacent or column_count > 2 else None
    return None


def _find_names_row(
    rows: list[Row], candidates: list[int], units_indices: list[int], column_count: int
) -> int | None:
    """Return the row keyed as names, or else the one above the units, or else the last of distinct words."""
    if not candidates:
        return None
    distinct = [index for index in candidates if not _holds_properties(rows[index])]
    keyed = [index for index in distinct if is_names_key(rows[index][0])]
    for index in reversed(keyed):
        lower_rows = [rows[lower] for lower in candidates if lower > index]
        is_full = count_filled(rows[index]) >= column_count
        could_be_title = column_count <= 2 and len(lower_rows) == 1 and not units_indices
        is_above_metadata = all(has_metadata_key(row) or _holds_properties(row) for row in lower_rows)
        if is_full and is_above_metadata and not could_be_title:
            return index
    for index in reversed(units_indices):
        if index - 1 in distinct and not has_metadata_key(rows[index - 1]):
            return index - 1
    last = candidates[-1]
    is_property_row = last not in distinct or has_metadata_key(rows[last])
    if is_property_row and (column_count > 2 or units_indices):
        full = [index for index in distinct if count_filled(rows[index]) >= column_count]
        names = [index for index in full if not has_metadata_key(rows[index])]
        if names and (last not in distinct or units_indices):
            return names[-1]
    return last
