"""The groups of options that the condition commands share. Fields are named as the workflows' arguments."""

import re
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Annotated, Any, Literal

import typer

from modalcore.cli.options import RecordOptions, reading_option
from modalcore.errors import InputError

_DATE_FORMATS = ["%Y-%m-%d", "%Y-%m-%dT%H:%M", "%Y-%m-%d %H:%M", "%Y-%m-%dT%H:%M:%S", "%Y-%m-%d %H:%M:%S"]
_spectral_option = partial(typer.Option, rich_help_panel="Features from records, in Hz")
_partition_option = partial(typer.Option, rich_help_panel="Two sets of rows from one source")
_date_option = partial(_partition_option, formats=_DATE_FORMATS, metavar="DATE")


def parse_names(text: str) -> list[str]:
    """Return the entries of an option such as `f1, f2`."""
    return [name.strip() for name in text.split(",") if name.strip()]


def _parse_frequencies(text: str) -> list[float]:
    text = text.strip()
    try:
        if re.search(r"\d,\d", text) and re.search(r"[;\s]", text):
            raise ValueError("its commas could be decimal")
        return [float(entry) for entry in re.split(r"[,;\s]+", text)]
    except ValueError as error:
        raise InputError(f"--frequencies must be a list such as 4.5,15,41.6: {error}") from None


@dataclass(frozen=True)
class ArchiveOptions(RecordOptions):
    """The files and channels to read."""

    pattern: Annotated[str | None, reading_option(help="Only files named like 'ambient_*'.")] = None
    channels: Annotated[
        list[str] | None, reading_option("--channel", help="A channel to use. Repeatable.")
    ] = None


@dataclass(frozen=True)
class SpectralOptions:
    """The kind of features, and their frequencies and lengths."""

    features: Annotated[
        Literal["modes", "relative_psd", "psd"] | None,
        _spectral_option(
            help="Default: modes if the records allow it, else relative_psd. psd is the paper's."
        ),
    ] = None
    frequencies: Annotated[str | None, _spectral_option(help="Such as 4.5,15,41.6.")] = None
    grid: Annotated[
        tuple[float, float, int] | None, _spectral_option(metavar="LOW HIGH N", help="Even steps.")
    ] = None
    n_peaks: Annotated[
        int | None, _spectral_option("--peaks", min=1, help="Up to this many modes or peaks. Default: 14.")
    ] = None
    band: Annotated[
        tuple[float, float] | None, _spectral_option(metavar="LOW HIGH", help="For the modes or peaks.")
    ] = None
    segment_seconds: Annotated[
        float | None, _spectral_option("--segment", help="Welch's segment in seconds. Default: derived.")
    ] = None
    window_seconds: Annotated[
        float | None, _spectral_option("--window", help="Cut records into windows of this many seconds.")
    ] = None

    def parse(self) -> dict[str, Any]:
        """Return the workflows' keyword arguments."""
        frequencies = None if self.frequencies is None else _parse_frequencies(self.frequencies)
        return vars(self) | {"frequencies": frequencies}


@dataclass(frozen=True)
class PartitionOptions:
    """The division of one source into an earlier and a later set of rows."""

    before: Annotated[datetime | None, _date_option(help="The first set ends here: 2019-05-15.")] = None
    after: Annotated[datetime | None, _date_option(help="The second starts here. Default: --before.")] = None
    first: Annotated[str | None, _partition_option(help="The first set's records, such as 'M0_*'.")] = None
    second: Annotated[str | None, _partition_option(help="The second set's. Default: the others.")] = None
    first_rows: Annotated[
        int | None, _partition_option(min=1, help="The first set is a table's first N rows.")
    ] = None
    label: Annotated[str | None, _partition_option(help="A table's column of each row's state.")] = None
