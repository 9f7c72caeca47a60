"""Excel and OpenDocument workbooks, through python-calamine."""

import csv
import datetime
import io
import re
from dataclasses import replace
from typing import Any

from modalcore._core.extras import import_extra
from modalcore._core.names import find_label, format_names
from modalcore.io.source import Source
from modalcore.io.tables.delimited import read_delimited
from modalcore.io.tables.layout import HeaderTest
from modalcore.io.tables.table import Table

_is_number_text = re.compile(r"[-+ ]*\d[-+\d.,eE ]*").fullmatch


def read_workbook(source: Source, is_header: HeaderTest | None = None) -> Table:
    """Read one worksheet. It is converted to CSV, so that titles, units and metadata rows are found alike."""
    calamine = import_extra("python_calamine", "io")
    with source.open() as file:
        sheet = _select_sheet(calamine.CalamineWorkbook.from_filelike(file), calamine, source)
    buffer = io.BytesIO()
    text_buffer = io.TextIOWrapper(buffer, "utf-8", newline="")
    csv.writer(text_buffer).writerows(map(_format_cell, row) for row in sheet.iter_rows())
    text_buffer.flush()
    csv_source = replace(source, content=buffer.getvalue(), encoding="utf-8", decimal=None)
    return read_delimited(csv_source, is_header, separator=",")


def _select_sheet(workbook: Any, calamine: Any, source: Source) -> Any:
    """Return the sheet that the caller names, or else the only visible one that has numbers."""
    worksheets = [
        entry for entry in workbook.sheets_metadata if entry.typ == calamine.SheetTypeEnum.WorkSheet
    ]
    names = [entry.name for entry in worksheets]
    if source.sheet is not None:
        index = find_label(str(source.sheet), names)
        if index is None:
            raise source.make_error(f"sheet must be one of {format_names(names)}, got {source.sheet!r}")
        names = [names[index]]
    else:
        names = [entry.name for entry in worksheets if entry.visible == calamine.SheetVisibleEnum.Visible]
    sheets = [workbook.get_sheet_by_name(name, load_merged_cells=False) for name in names]
    sheets = [sheet for sheet in sheets if sheet.end is not None]
    if not sheets:
        raise source.make_error(f"there are no cells in the sheets {format_names(names)}")
    if len(sheets) > 1:
        sheets = list(filter(_has_numbers, sheets)) or sheets
    if len(sheets) > 1:
        raise source.make_error(
            f"the workbook has the sheets {format_names([sheet.name for sheet in sheets])}: "
            "choose one with sheet="
        )
    return sheets[0]


def _has_numbers(sheet: Any) -> bool:
    """Return whether any cell is a number or a date, also one stored as text. A sheet of notes has none."""
    return any(
        not isinstance(cell, str) or _is_number_text(cell) for row in sheet.iter_rows() for cell in row
    )


def _format_cell(value: Any) -> Any:
    if isinstance(value, float):
        return int(value) if value.is_integer() and abs(value) < 1e15 else value
    if isinstance(value, bool):
        return int(value)
    if isinstance(value, datetime.timedelta):
        return value.total_seconds()
    return value
