"""Recognition of the tables that ``modalcore identify`` writes, so that other commands need no options."""

import json
import os
import re
from pathlib import Path

import numpy as np

from modalcore._core.files import PathLike
from modalcore._core.outputs import MANIFEST_NAME
from modalcore.io.tables.table import Table

JOB = "identify"
FREQUENCY_TABLE = "frequencies.csv"
MODE_TABLE = "modes.csv"
_FREQUENCY_COLUMN = re.compile(r"f\d+_[\d.]+Hz")
_MIN_PRESENCE = 0.5


def format_frequency_column(track_id: int, first_frequency: float) -> str:
    """Return a track's column name, such as f2_5.12Hz.

    The frequency keeps the tracks of unrelated runs, whose ids may denote other modes, from being matched.
    """
    frequency = np.format_float_positional(first_frequency, precision=3, fractional=False, trim="-")
    return f"f{track_id + 1}_{frequency}Hz"


def resolve_mode_table(path: PathLike, name: str) -> str:
    """Return the table `name` if `path` is the output of identify or one of its two tables, else `path`."""
    source = Path(path)
    directory = source.parent if source.name in (FREQUENCY_TABLE, MODE_TABLE) else source
    try:
        is_output = json.loads((directory / MANIFEST_NAME).read_bytes())["job"] == JOB
    except (OSError, LookupError, TypeError, ValueError):
        is_output = False
    return os.fspath(directory / name if is_output else path)


def select_frequency_columns(table: Table) -> list[str]:
    """Return the columns of the tracks that at least half of the records have, or else of all tracks."""
    names = [name for name in table.names if _FREQUENCY_COLUMN.fullmatch(name)]
    is_found = np.isfinite(table.matrix(names))
    is_regular = np.count_nonzero(is_found, axis=0) >= _MIN_PRESENCE * len(table)
    return [name for name, keep in zip(names, is_regular, strict=True) if keep] or names
