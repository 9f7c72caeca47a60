"""Evenly sampled signals."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from modalcore._core.names import find_labels, format_names
from modalcore.errors import InputError


@dataclass(frozen=True, eq=False, repr=False)
class Records:
    """The channels of one recording.

    Attributes
    ----------
    signals : ndarray of float32 or float64, shape (n_channels, n_samples)
        The samples, with NaN for gaps.
    fs : float or None
        The sample rate in Hz, or None if neither the file nor the caller gives one.
    channels : tuple of str
        The channel labels, or "1", "2", ... if the file has none.
    units : tuple of str
        The unit of each channel, or "".
    start : numpy.datetime64 or None
        The time of the first sample, if the file states it.
    environment : dict of str to float
        Slow readings that accompany the recording, such as temperatures, by label.
    source : str
        The file's name.

    Examples
    --------
    >>> records = mc.io.Records(np.zeros((2, 500)), 100.0, ("deck", "pier"), ("g", "g"))
    >>> records.select(["PIER"])
    Records(1 channels x 500 samples at 100 Hz)
    """

    signals: np.ndarray
    fs: float | None
    channels: tuple[str, ...]
    units: tuple[str, ...]
    start: np.datetime64 | None = None
    environment: dict[str, float] = field(default_factory=dict)
    source: str = "the record"

    def require_fs(self) -> float:
        """Return the sample rate.

        Returns
        -------
        float
            The rate in Hz.

        Raises
        ------
        InputError
            If ``fs`` is None.
        """
        if self.fs is None:
            raise InputError(f"{self.source} does not state its sample rate: pass it as fs=, in Hz")
        return self.fs

    def select(self, labels: Iterable[str], *, missing_ok: bool = False) -> Self:
        """Select channels by label, ignoring case, spaces and underscores.

        Parameters
        ----------
        labels : iterable of str
            The channels to keep, in this order.
        missing_ok : bool, default False
            Omit the labels that the recording lacks.

        Returns
        -------
        Records

        Raises
        ------
        InputError
            If a label is missing and ``missing_ok`` is false.
        """
        labels = [labels] if isinstance(labels, str) else [str(label) for label in labels]
        matches = find_labels(labels, self.channels)
        if None in matches and not missing_ok:
            raise InputError(
                f"{self.source} has no channel {labels[matches.index(None)]!r}; "
                f"it has {format_names(self.channels)}"
            )
        indices = [index for index in matches if index is not None]
        if indices == list(range(len(self.channels))):
            return self
        return replace(
            self,
            signals=self.signals[indices],
            channels=tuple(self.channels[index] for index in indices),
            units=tuple(self.units[index] for index in indices),
        )

    def __repr__(self) -> str:
        rate = f"{self.fs:g} Hz" if self.fs else "an unknown rate"
        return f"Records({len(self.channels)} channels x {self.signals.shape[1]:,} samples at {rate})"
