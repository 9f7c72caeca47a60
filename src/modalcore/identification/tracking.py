"""`track_modes`: a series of identifications as one column for each mode."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from modalcore._core.validation import validate_float
from modalcore.errors import InputError
from modalcore.identification.inputs import get_mode_values
from modalcore.identification.tracker import ModeTracker
from modalcore.modal.identified import IdentifiedModes

_QUANTITIES = ("frequencies", "damping_ratios", "frequency_std", "damping_std")


@dataclass(frozen=True, eq=False, repr=False)
class ModeTracks:
    """Modes followed over records. Tracks are sorted by median frequency.

    Attributes
    ----------
    frequencies : ndarray, shape (n_records, n_tracks)
        In Hz, as identified, and NaN where the mode was not found.
    damping_ratios, frequency_std, damping_std : ndarray, shape (n_records, n_tracks)
        Likewise, and NaN where the identification has none.
    mode_indices : ndarray, shape (n_records, n_tracks)
        The index among the record's modes, or -1.
    shapes : ndarray, shape (n_channels, n_tracks)
        Each track's mean shape over its latest records: complex, with a largest entry of 1.
    channels : tuple of str
        The labels of the rows of `shapes`.
    track_ids : ndarray, shape (n_tracks,)
        The ids that a `ModeTracker` gives to the same records. Further records do not change them.
    """

    frequencies: np.ndarray
    damping_ratios: np.ndarray
    frequency_std: np.ndarray
    damping_std: np.ndarray
    mode_indices: np.ndarray
    shapes: np.ndarray
    channels: tuple[str, ...]
    track_ids: np.ndarray

    @property
    def presence(self) -> np.ndarray:
        """The fraction of records in which each track's mode was found, shape (n_tracks,)."""
        return np.count_nonzero(self.mode_indices >= 0, axis=0) / max(len(self.mode_indices), 1)

    def __repr__(self) -> str:
        medians = ", ".join(f"{np.nanmedian(column):.4g}" for column in self.frequencies.T)
        return (
            f"ModeTracks({len(self.track_ids)} tracks over {len(self.frequencies):,} records: [{medians}] Hz)"
        )


def track_modes(
    identifications: Iterable[IdentifiedModes | None], *, min_presence: float = 0.0
) -> ModeTracks:
    """Follow modes over a series of records, through drift, crossings, absences and step changes.

    This runs a `ModeTracker` over the records. Modes that do not recur are left out as spurious.

    Parameters
    ----------
    identifications : iterable of IdentifiedModes or None
        In order of time, with None for a lost record. Channels are matched by label, and may be missing
        or NaN. A generator is read once, and its shapes and poles are not kept.
    min_presence : float
        Tracks that are found in a smaller fraction of the records are left out.

    Returns
    -------
    ModeTracks

    Raises
    ------
    InputError
        If an identification is malformed. The message gives its index.

    Examples
    --------
    >>> from modalcore.modal import IdentifiedModes
    >>> shapes = np.array([[1.0, 1.0], [2.0, 0.0], [1.0, -1.0]])
    >>> series = [IdentifiedModes("hour", np.array([4.0 + 0.1 * hour, 4.25]), shapes) for hour in range(5)]
    >>> series[2] = IdentifiedModes("hour", np.array([4.2]), shapes[:, :1])
    >>> mc.track_modes(series).frequencies.T.round(2).tolist()
    [[4.0, 4.1, 4.2, 4.3, 4.4], [4.25, 4.25, nan, 4.25, 4.25]]
    """
    min_presence = validate_float("min_presence", min_presence, minimum=0, maximum=1)
    if not isinstance(identifications, Iterable):
        raise InputError(
            f"identifications must be a sequence of IdentifiedModes, got {type(identifications).__name__}"
        )
    tracker = ModeTracker()
    values = [np.zeros((len(_QUANTITIES), 0))]
    track_ids = [np.zeros(0, np.int64)]
    backfill = []
    for record, modes in enumerate(identifications):
        try:
            update = tracker.update(modes)
            values.append(
                values[0]
                if modes is None
                else np.array([get_mode_values(modes, name) for name in _QUANTITIES])
            )
        except InputError as error:
            raise InputError(f"identifications[{record}]: {error}") from None
        track_ids.append(update.track_ids)
        if len(update.backfill):
            backfill.append(update.backfill)
    backfill.append(tracker._confirm_majority_tracks())

    starts = np.cumsum([len(ids) for ids in track_ids])
    mode_ids = np.concatenate(track_ids)
    records, indices, late_ids = np.concatenate(backfill).T
    mode_ids[starts[records] + indices] = late_ids
    return _build_tracks(tracker, np.hstack(values), mode_ids, starts, min_presence)


def _build_tracks(
    tracker: ModeTracker, values: np.ndarray, mode_ids: np.ndarray, starts: np.ndarray, min_presence: float
) -> ModeTracks:
    """Arrange the modes of all records, of which record `r` begins at `starts[r]`, in columns."""
    ids, counts = np.unique(mode_ids[mode_ids >= 0], return_counts=True)
    ids = ids[counts >= min_presence * tracker.n_records]
    ids = ids[np.argsort([np.median(values[0, mode_ids == track_id]) for track_id in ids], kind="stable")]
    table = np.full((len(values), tracker.n_records, len(ids)), np.nan)
    mode_indices = np.full(table.shape[1:], -1, np.int64)
    shapes = np.full((len(tracker.channels), len(ids)), np.nan, np.complex128)
    references = dict(zip(tracker.track_ids.tolist(), tracker.shapes.T, strict=True))
    for column, track_id in enumerate(ids.tolist()):
        positions = np.flatnonzero(mode_ids == track_id)
        records = np.searchsorted(starts, positions, side="right") - 1
        table[:, records, column] = values[:, positions]
        mode_indices[records, column] = positions - starts[records]
        shape = references.get(track_id, shapes[:, column])
        if np.isfinite(shape).any():
            shapes[:, column] = shape * (1 / shape[np.nanargmax(np.abs(shape))])
    return ModeTracks(table[0], table[1], table[2], table[3], mode_indices, shapes, tracker.channels, ids)
