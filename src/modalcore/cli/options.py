"""The options that commands of several jobs share."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

import typer

reading_option = partial(typer.Option, rich_help_panel="Reading files")
SchedulerOption = Annotated[
    str | None,
    typer.Option(metavar="ADDRESS", help="Run on the Dask cluster at this address, such as tcp://HOST:8786."),
]


@dataclass(frozen=True)
class TextOptions:
    """The conventions of text files, where a file is ambiguous."""

    decimal: Annotated[str | None, reading_option(help="'.' or ',', where numbers could have either.")] = None
    date_order: Annotated[str | None, reading_option(help="dmy or mdy, where dates could be either.")] = None
    encoding: Annotated[
        str | None, reading_option(help="The text encoding, such as cp1252. By default it is detected.")
    ] = None
    sheet: Annotated[
        str | None, reading_option(help="The worksheet to read, where a workbook has several.")
    ] = None

    @property
    def table_options(self) -> dict[str, Any]:
        return {
            "decimal": self.decimal,
            "date_order": self.date_order,
            "encoding": self.encoding,
            "sheet": self.sheet,
        }


@dataclass(frozen=True)
class RecordOptions(TextOptions):
    """The properties that a file of signals may lack."""

    fs: Annotated[float | None, reading_option(help="Sample rate in Hz, where files lack it.")] = None
    variable: Annotated[
        str | None, reading_option(help="The array to read, where a MAT, NPZ or HDF5 file has several.")
    ] = None

    @property
    def record_options(self) -> dict[str, Any]:
        return self.table_options | {"fs": self.fs, "variable": self.variable}


def split_names(text: str | None) -> list[str] | None:
    """Return the entries of an option such as `a, b`, or None if it was not given."""
    return None if text is None else [name.strip() for name in text.split(",")]
