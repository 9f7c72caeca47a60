"""The groups of options that the condition workflows share."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from modalcore._core.files import PathLike
from modalcore._core.validation import validate_option
from modalcore.errors import InputError


def list_paths(paths: PathLike | Iterable[PathLike]) -> list[str]:
    """Return one path, or several, as a list of strings."""
    return [os.fspath(path) for path in ([paths] if isinstance(paths, (str, os.PathLike)) else paths)]


def list_names(names: str | Iterable[str] | None) -> list[str]:
    """Return no name, one name or several as a list."""
    if names is None:
        return []
    return [names] if isinstance(names, str) else [str(name) for name in names]


@dataclass(frozen=True)
class ReadOptions:
    """The files and channels to read, and the properties that the files may lack."""

    pattern: str | None = None
    channels: Sequence[str] | None = None
    fs: float | None = None
    variable: str | None = None
    decimal: str | None = None
    date_order: str | None = None
    encoding: str | None = None
    sheet: str | None = None

    @property
    def table_options(self) -> dict[str, Any]:
        """The keyword arguments of `read_table`."""
        return {
            "decimal": self.decimal,
            "date_order": self.date_order,
            "encoding": self.encoding,
            "sheet": self.sheet,
        }

    @property
    def record_options(self) -> dict[str, Any]:
        """The keyword arguments of `read_records`."""
        channels = list_names(self.channels) or None
        return self.table_options | {"fs": self.fs, "variable": self.variable, "channels": channels}


@dataclass(frozen=True)
class SpectralOptions:
    """The kind, frequencies and lengths from which a `FeatureRecipe` is made."""

    frequencies: Sequence[float] | None = None
    grid: tuple[float, float, int] | None = None
    n_peaks: int | None = None
    band: tuple[float, float] | None = None
    segment_seconds: float | None = None
    window_seconds: float | None = None
    features: Literal["modes", "relative_psd", "psd"] | None = None

    def __post_init__(self) -> None:
        if self.features is not None:
            validate_option("features", self.features, ("modes", "relative_psd", "psd"))
        if self.features == "modes" and (self.grid is not None or self.segment_seconds is not None):
            raise InputError("grid= and segment_seconds= apply to spectra, not to features='modes'")
        selections = (self.frequencies, self.grid, self.n_peaks or self.band)
        if sum(selection is not None for selection in selections) > 1:
            raise InputError("give only one of frequencies=, grid= and n_peaks= (with band=)")

    @property
    def is_default(self) -> bool:
        """Whether no option is set."""
        return all(value is None for value in vars(self).values())
