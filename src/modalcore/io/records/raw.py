"""The arguments and the result of each format's reader."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from modalcore._core.validation import validate_float
from modalcore.io.records.sampling import Clock
from modalcore.io.tables.layout import HeaderTest


@dataclass
class ReadOptions:
    """The caller's options, as in `read_records`.

    `expected_names` are the columns that `read_frames` needs. Their count tells channels from samples in
    an array, and `is_header` recognises them in a header of numbers.
    """

    fs: float | None = None
    channels: Sequence[str] | None = None
    variable: str | None = None
    expected_names: Sequence[str] | None = None
    is_header: HeaderTest | None = None

    def __post_init__(self) -> None:
        self.fs = None if self.fs is None else validate_float("fs", self.fs, above=0)

    @property
    def requested_names(self) -> Sequence[str]:
        """The labels that the caller names, in either way."""
        return self.channels or self.expected_names or ()


@dataclass(frozen=True)
class RawRecords:
    """Signals `(n_channels, n_samples)` in their stored type, which may be unevenly sampled."""

    signals: np.ndarray
    channels: Sequence[str]
    units: Sequence[str]
    clock: Clock
    has_names: bool = True
    environment: dict[str, float] = field(default_factory=dict)


def make_default_labels(count: int) -> list[str]:
    """Return "1", "2", ... for channels without names."""
    return [str(number) for number in range(1, count + 1)]
