"""`ModeTracker`: modes followed one record at a time, with a bounded state."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Self

import numpy as np

from modalcore._core.names import find_labels
from modalcore._core.storage import State, Storable
from modalcore._core.validation import validate_float, validate_float_array, validate_int
from modalcore.errors import InputError
from modalcore.identification.association import (
    HISTORY_LENGTH,
    TRACK_DTYPE,
    Assignment,
    Association,
    Observations,
    compare_shapes,
    compute_level_scales,
    compute_succession_costs,
    is_split_mode,
)
from modalcore.identification.inputs import MAX_MODES, get_mode_values, validate_modes
from modalcore.modal.identified import IdentifiedModes

MAX_TRACKS = 2 * MAX_MODES
_MIN_COUNT = 3
# By Wald's bound, a chain of spurious modes reaches this evidence with a probability of exp(-evidence).
_CONFIRMATION_EVIDENCE = 14.0
_REJECTION_EVIDENCE = -5.0
_TENTATIVE_PRESENCE = 0.25
_INITIAL_SCATTER = 0.01
_MIN_SCATTER = 0.001
_MAX_SCATTER = 0.04
_INITIAL_MISMATCH = 0.03
_MIN_MISMATCH = 0.005
_MIN_SPURIOUS_DENSITY = 0.3
_LEVEL_GAIN = 0.5
_TREND_GAIN = 0.02
_LEARNING_RATE = 0.1
_STORED_FIELDS = {
    "ids": "id",
    "counts": "count",
    "last_records": "last_record",
    "evidence": "evidence",
    "presence": "presence",
    "log_frequencies": "level",
    "trends": "trend",
    "scatter": "scatter",
    "log_damping": "log_damping",
    "damping_scatter": "damping_scatter",
    "mismatch": "mismatch",
    "history": "history",
}


@dataclass(frozen=True, eq=False)
class TrackUpdate:
    """The tracks of one record's modes.

    Attributes
    ----------
    record : int
        The index of the record, counted from the tracker's first.
    track_ids : ndarray, shape (n_modes,)
        Each mode's track, or -1 for a mode that is spurious or not confirmed yet.
    backfill : ndarray, shape (n, 3)
        Rows of (record, mode index, track id): modes of the last 63 records that had -1, and whose track
        this record confirmed.
    """

    record: int
    track_ids: np.ndarray
    backfill: np.ndarray


class ModeTracker(Storable):
    """Follow modes through records as they arrive.

    Each track learns its own scatter of frequency, damping and shape, and modes are assigned by likelihood
    ratio. A mode that matches no track starts a tentative one. That is confirmed once chance cannot explain
    it, after three records at the earliest, and continues an absent track of like shape or gets a new id.
    Ids count from 0 and are never reused. The state, and the cost of a record, do not grow with time.

    Examples
    --------
    >>> from modalcore.identification import ModeTracker
    >>> from modalcore.modal import IdentifiedModes
    >>> tracker = ModeTracker()
    >>> shapes = np.array([[1.0, 1.0], [2.0, 0.0], [1.0, -1.0]])
    >>> for frequencies in [4.0, 9.0], [4.01, 9.02], [4.02, 9.01], [4.03, 9.03]:
    ...     update = tracker.update(IdentifiedModes("hour", np.array(frequencies), shapes))
    >>> update.track_ids.tolist(), tracker.frequencies.round(1).tolist()
    ([0, 1], [4.0, 9.0])
    """

    kind = "mode_tracker"

    def __init__(self) -> None:
        self._tracks = np.zeros(0, TRACK_DTYPE)
        self._shapes = np.zeros((0, 0), np.complex128)
        self._channels: tuple[str, ...] = ()
        self._n_records = 0
        self._n_ids = 0
        self._spurious_rate = 0.0

    @property
    def n_records(self) -> int:
        """The number of records so far."""
        return self._n_records

    @property
    def channels(self) -> tuple[str, ...]:
        """The labels of all channels so far: the rows of `shapes`."""
        return self._channels

    @property
    def track_ids(self) -> np.ndarray:
        """The ids of the confirmed tracks, rising, shape (n_tracks,)."""
        return self._tracks["id"][self._get_confirmed_rows()]

    @property
    def frequencies(self) -> np.ndarray:
        """Each track's smoothed current frequency in Hz, shape (n_tracks,)."""
        return np.exp(self._tracks["level"][self._get_confirmed_rows()])

    @property
    def shapes(self) -> np.ndarray:
        """Each track's recent mean shape, (n_channels, n_tracks), of unit norm; NaN where never measured."""
        return self._shapes[:, self._get_confirmed_rows()]

    def update(self, modes: IdentifiedModes | None) -> TrackUpdate:
        """Assign the next record's modes to tracks.

        Parameters
        ----------
        modes : IdentifiedModes or None
            Channels are matched by label, and may be missing or NaN. None stands for a lost record.

        Returns
        -------
        TrackUpdate

        Raises
        ------
        InputError
            If a frequency is not positive, the arrays disagree in shape, or there are more than 200 modes.
            The tracker is then unchanged.
        """
        observations = None if modes is None else self._align_modes(modes)
        record = self._n_records
        self._n_records += 1
        slot = record % HISTORY_LENGTH
        self._tracks["history"][:, slot] = -1
        if observations is None or not len(observations.levels):
            return TrackUpdate(record, np.zeros(0, np.int64), np.zeros((0, 3), np.int64))

        is_new = np.ones(len(observations.levels), bool)
        if len(self._tracks):
            density = max(_MIN_SPURIOUS_DENSITY, self._spurious_rate / 2)
            assignment = Association(self._tracks, self._shapes, observations, record, density).assign()
            self._update_tracks(assignment, observations, record)
            is_new[assignment.modes] = False
            self._spurious_rate += _LEARNING_RATE / 2 * (np.count_nonzero(is_new) - self._spurious_rate)
        self._start_tracks(observations, np.flatnonzero(is_new), record)
        backfill = self._confirm_tracks(record)
        track_ids = np.full(len(is_new), -1, np.int64)
        is_present = self._tracks["history"][:, slot] >= 0
        track_ids[self._tracks["history"][is_present, slot]] = self._tracks["id"][is_present]
        self._prune_tracks(record)
        return TrackUpdate(record, track_ids, backfill[backfill[:, 0] < record])

    def _get_confirmed_rows(self) -> np.ndarray:
        rows = np.flatnonzero(self._tracks["id"] >= 0)
        return rows[self._tracks["id"][rows].argsort()]

    def _align_modes(self, modes: IdentifiedModes) -> Observations:
        """Validate `modes`, register its new channels, and return it in the tracker's channel order."""
        frequencies, shapes, labels = validate_modes(modes)
        frequency_std = get_mode_values(modes, "frequency_std")
        damping_ratios = get_mode_values(modes, "damping_ratios")
        rows = self._register_channels(labels)
        aligned = np.full((len(self._channels), len(frequencies)), np.nan, np.complex128)
        aligned[rows] = np.where(np.isfinite(shapes), shapes, np.nan)
        return Observations(
            np.log(frequencies, dtype=np.float64),
            np.nan_to_num(frequency_std / frequencies, posinf=0),
            np.log(np.where(damping_ratios > 0, damping_ratios, np.nan)),
            _normalize_shapes(aligned),
        )

    def _register_channels(self, labels: tuple[str, ...]) -> list[int]:
        if labels == self._channels:
            return list(range(len(labels)))
        rows: list[int] = []
        for label, row in zip(labels, find_labels(labels, self._channels), strict=True):
            if row is None or (self._channels[row] != label and self._channels[row] in labels) or row in rows:
                row = len(self._channels)
                self._channels += (label,)
            rows.append(row)
        n_new = len(self._channels) - len(self._shapes)
        self._shapes = np.vstack([self._shapes, np.full((n_new, len(self._tracks)), np.nan)])
        return rows

    def _update_tracks(self, assignment: Assignment, observations: Observations, record: int) -> None:
        tracks = self._tracks
        rows, modes = assignment.rows, assignment.modes
        is_present = np.zeros(len(tracks), bool)
        is_present[rows] = True
        matched = tracks[rows]
        rate = np.maximum(1 / (matched["count"] + 2), _LEARNING_RATE)
        references = self._shapes[:, rows]
        shapes = observations.shapes[:, modes]
        mismatch, _ = compare_shapes(references, np.hstack([shapes, references]))
        level_steps = _update_levels(
            matched, observations.levels[modes], assignment.shift, mismatch[:, len(rows) :], rate, record
        )
        _update_damping(matched, observations.log_damping[modes], rate)
        # Clipping keeps one poor shape from loosening the track.
        clipped = np.minimum(mismatch.diagonal(), 10 * matched["mismatch"])
        matched["mismatch"] = np.maximum(
            matched["mismatch"] + rate * (clipped - matched["mismatch"]), _MIN_MISMATCH
        )
        self._shapes[:, rows] = _blend_shapes(references, shapes, rate)
        is_guide = (matched["id"] >= 0) & (matched["last_record"] == record - 1)
        tracks["level"] += level_steps[is_guide].mean() if is_guide.any() else assignment.shift
        tracks["trend"] *= 1 - _LEARNING_RATE
        # The assignment's score includes the track's own odds of presence, which are no evidence for it.
        presence = np.clip(matched["presence"], 0.02, 0.95)
        matched["evidence"] += assignment.scores + np.log(_TENTATIVE_PRESENCE * (1 - presence) / presence)
        tracks["evidence"] += np.log1p(-_TENTATIVE_PRESENCE)
        matched["count"] += 1
        matched["last_record"] = record
        matched["history"][:, record % HISTORY_LENGTH] = modes
        tracks[rows] = matched
        tracks["presence"] += _LEARNING_RATE * (is_present - tracks["presence"])

    def _start_tracks(self, observations: Observations, modes: np.ndarray, record: int) -> None:
        if not len(modes):
            return
        tracks = np.zeros(len(modes), TRACK_DTYPE)
        tracks["id"] = -1
        tracks["count"] = 1
        tracks["last_record"] = record
        # A mode of the first record is probably real. One that no track explains later is probably not.
        tracks["presence"] = 0.1 if self._n_ids else 0.6
        tracks["level"] = observations.levels[modes]
        tracks["scatter"] = _INITIAL_SCATTER
        tracks["log_damping"] = observations.log_damping[modes]
        tracks["damping_scatter"] = 0.4
        tracks["mismatch"] = _INITIAL_MISMATCH
        tracks["history"] = -1
        tracks["history"][:, record % HISTORY_LENGTH] = modes
        self._tracks = np.concatenate([self._tracks, tracks])
        self._shapes = np.hstack([self._shapes, observations.shapes[:, modes]])

    def _confirm_tracks(self, record: int) -> np.ndarray:
        """Give ids to the tentative tracks with enough evidence, and return their (record, mode, id) rows."""
        tracks = self._tracks
        is_ready = (tracks["id"] < 0) & (tracks["count"] >= _MIN_COUNT) & (tracks["last_record"] == record)
        rows = np.flatnonzero(is_ready & (tracks["evidence"] >= _CONFIRMATION_EVIDENCE))
        backfill = [np.zeros((0, 3), np.int64)]
        is_kept = np.ones(len(tracks), bool)
        for row in rows[tracks["level"][rows].argsort(kind="stable")]:
            costs = np.where(is_kept, compute_succession_costs(tracks, self._shapes, row, record), np.inf)
            if np.isfinite(costs).any():
                predecessor = tracks[costs.argmin()]
                is_kept[costs.argmin()] = False
                modes = self._list_modes(row, predecessor["id"])
                backfill.append(modes[predecessor["history"][modes[:, 0] % HISTORY_LENGTH] < 0])
                history = tracks["history"][row]
                history[history < 0] = predecessor["history"][history < 0]
                tracks["presence"][row] = max(tracks["presence"][row], predecessor["presence"])
                tracks["id"][row] = predecessor["id"]
            elif not is_split_mode(tracks, self._shapes, row, record):
                backfill.append(self._assign_new_id(row))
        self._keep_tracks(is_kept)
        return np.concatenate(backfill)

    def _assign_new_id(self, row: int) -> np.ndarray:
        self._tracks["id"][row] = self._n_ids
        self._n_ids += 1
        return self._list_modes(row, self._n_ids - 1)

    def _list_modes(self, row: int, track_id: int) -> np.ndarray:
        """Return a (record, mode index, `track_id`) row for each recent mode of a track."""
        history = self._tracks["history"][row]
        slots = np.flatnonzero(history >= 0)
        last = self._n_records - 1
        return np.column_stack(
            [last - (last - slots) % HISTORY_LENGTH, history[slots], np.full(len(slots), track_id)]
        )

    def _confirm_majority_tracks(self) -> np.ndarray:
        """Confirm the tentative tracks that most records have, for a series too short to prove them."""
        min_count = max(self._n_records / 2, min(self._n_records, 2))
        rows = np.flatnonzero((self._tracks["id"] < 0) & (self._tracks["count"] >= min_count))
        return np.concatenate([np.zeros((0, 3), np.int64), *map(self._assign_new_id, rows.tolist())])

    def _prune_tracks(self, record: int) -> None:
        tracks = self._tracks
        is_confirmed = tracks["id"] >= 0
        is_expiring = tracks["history"][:, (record + 1) % HISTORY_LENGTH] >= 0
        is_kept = is_confirmed | ((tracks["evidence"] > _REJECTION_EVIDENCE) & ~is_expiring)
        for group in is_confirmed, is_kept & ~is_confirmed:
            rows = np.flatnonzero(group)
            is_kept[rows[tracks["last_record"][rows].argsort(kind="stable")[:-MAX_TRACKS]]] = False
        self._keep_tracks(is_kept)

    def _keep_tracks(self, is_kept: np.ndarray) -> None:
        if not is_kept.all():
            self._tracks = self._tracks[is_kept]
            self._shapes = np.ascontiguousarray(self._shapes[:, is_kept])

    def _get_state(self) -> State:
        return {
            "n_records": self._n_records,
            "n_ids": self._n_ids,
            "spurious_rate": float(self._spurious_rate),
            "channels": list(self._channels),
            "shapes": self._shapes.copy(),
            "tracks": {key: self._tracks[name].copy() for key, name in _STORED_FIELDS.items()},
        }

    @classmethod
    def _from_state(cls, state: State) -> Self:
        tracker = cls()
        tracker._n_records = validate_int("n_records", state["n_records"], minimum=0)
        tracker._n_ids = validate_int("n_ids", state["n_ids"], minimum=0)
        tracker._spurious_rate = validate_float("spurious_rate", state["spurious_rate"], minimum=0)
        tracker._channels = tuple(map(str, state["channels"]))
        shape = (len(tracker._channels), "n_tracks")
        shapes = validate_float_array("shapes", state["shapes"], shape, allow_complex=True)
        tracker._shapes = np.array(shapes, np.complex128, order="C")
        tracks = tracker._tracks = np.zeros(shapes.shape[1], TRACK_DTYPE)
        for key, name in _STORED_FIELDS.items():
            values = state["tracks"][key]
            tracks[name] = validate_float_array(key, values, tracks[name].shape, finite=key != "log_damping")
        ids = tracks["id"][tracks["id"] >= 0]
        is_valid = (tracks["id"] < tracker._n_ids) & (tracks["last_record"] < tracker._n_records)
        for name in "count", "scatter", "damping_scatter", "mismatch":
            is_valid &= tracks[name] > 0
        if not is_valid.all() or len(np.unique(ids)) < len(ids):
            raise InputError("tracks must have distinct ids below n_ids, past records and positive scatter")
        return tracker

    def __repr__(self) -> str:
        return f"ModeTracker({len(self.track_ids)} tracks after {self._n_records:,} records)"


def _normalize_shapes(shapes: np.ndarray) -> np.ndarray:
    norms = np.sqrt(np.nansum(np.abs(shapes) ** 2, axis=0))
    return shapes * np.where(norms > 0, 1 / np.maximum(norms, 1e-300), np.nan)


def _blend_shapes(references: np.ndarray, shapes: np.ndarray, rate: np.ndarray) -> np.ndarray:
    """Move each reference towards its shape, once that has its scale and phase on the shared channels."""
    is_shared = np.isfinite(references) & np.isfinite(shapes)
    shared_references = np.where(is_shared, references, 0)
    shared_shapes = np.where(is_shared, shapes, 0)
    phases = np.exp(1j * np.angle((shared_shapes.conj() * shared_references).sum(axis=0)))
    reference_norms = np.linalg.norm(shared_references, axis=0)
    shape_norms = np.linalg.norm(shared_shapes, axis=0)
    is_comparable = np.minimum(reference_norms, shape_norms) > 0
    shapes = (
        shapes * phases * np.divide(reference_norms, shape_norms, out=np.ones(len(rate)), where=is_comparable)
    )
    single = np.where(np.isfinite(references), references, shapes)
    return _normalize_shapes(np.where(is_shared, references + rate * (shapes - references), single))


def _update_levels(
    tracks: np.ndarray, levels: np.ndarray, shift: float, mismatch: np.ndarray, rate: np.ndarray, record: int
) -> np.ndarray:
    """Apply an alpha-beta filter to the log frequencies, and return their steps.

    `mismatch` is between the tracks. Those that are close in both frequency and shape may have been
    exchanged, so they mostly follow their trends, which carries them through a crossing.
    """
    predictions = tracks["level"] + tracks["trend"] + shift
    errors = levels - predictions
    scatter = tracks["scatter"].copy()
    is_jump = (np.maximum(np.abs(errors), abs(shift)) > 4 * scatter) | (
        compute_level_scales(tracks, record) > 3 * scatter
    )
    is_close = (np.abs(predictions - predictions[:, None]) < 2 * (scatter + scatter[:, None])) & (
        mismatch < 0.1
    )
    is_ambiguous = np.count_nonzero(is_close, axis=1) > 1
    group_errors = is_close @ errors / np.maximum(np.count_nonzero(is_close, axis=1), 1)
    filtered = np.where(is_ambiguous, 0.9 * group_errors + 0.1 * errors, errors)
    steps = predictions + np.where(is_jump, errors, _LEVEL_GAIN * filtered) - tracks["level"]
    tracks["level"] += steps
    tracks["trend"] += np.where(is_jump, 0, _TREND_GAIN * filtered)
    clipped = np.minimum(1.25 * np.abs(errors + shift), 5 * scatter)
    tracks["scatter"] = np.clip(scatter + rate * (clipped - scatter), _MIN_SCATTER, _MAX_SCATTER)
    return steps


def _update_damping(tracks: np.ndarray, log_damping: np.ndarray, rate: np.ndarray) -> None:
    errors = log_damping - tracks["log_damping"]
    is_known = np.isfinite(errors)
    scatter = tracks["damping_scatter"]
    tracks["damping_scatter"] = np.where(
        is_known, np.maximum(scatter + rate * (np.abs(errors) - scatter), 0.1), scatter
    )
    fallback = np.fmax(tracks["log_damping"], log_damping)
    tracks["log_damping"] = np.where(is_known, tracks["log_damping"] + rate * errors, fallback)
