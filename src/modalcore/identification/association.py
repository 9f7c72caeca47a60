"""Assignment of one record's modes to tracks, by the log-likelihood ratio against a spurious mode."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

HISTORY_LENGTH = 64
TRACK_DTYPE = np.dtype(
    [
        ("id", "i8"),  # -1 while the track is tentative
        ("count", "i8"),
        ("last_record", "i8"),
        ("evidence", "f8"),  # the summed log-likelihood ratio of a tentative track
        ("presence", "f8"),  # the recent fraction of records with this mode
        ("level", "f8"),  # log frequency, as are the next two
        ("trend", "f8"),
        ("scatter", "f8"),
        ("log_damping", "f8"),
        ("damping_scatter", "f8"),
        ("mismatch", "f8"),  # the typical 1 - MAC
        ("history", "i4", (HISTORY_LENGTH,)),  # by record modulo the length: the index of its mode, or -1
    ]
)
MAX_SHIFT = 0.3
_DRIFT_PER_RECORD = 0.002
_MAX_DRIFT = 0.04
_JUMP_PROBABILITY = 0.003
_JUMP_SCALE = 0.08
_SPURIOUS_DAMPING_DENSITY = 0.35
_MAX_SHAPE_DIMENSIONS = 5
_MIN_SCORE = 0.5
_HYPOTHESIS_PENALTY = 5.0
_MAX_SHIFT_HYPOTHESES = 12


class Observations(NamedTuple):
    """One record's modes. `shapes` has the tracker's channels, with NaN for those that are absent."""

    levels: np.ndarray
    level_std: np.ndarray
    log_damping: np.ndarray
    shapes: np.ndarray


class Assignment(NamedTuple):
    """Matched pairs, their log-likelihood ratios, and the shift of all log frequencies that was assumed."""

    rows: np.ndarray
    modes: np.ndarray
    scores: np.ndarray
    shift: float


def compare_shapes(references: np.ndarray, shapes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return 1 - MAC of every pair over the channels that both have, and the number of those channels."""
    has_reference = np.isfinite(references)
    has_shape = np.isfinite(shapes)
    references = np.where(has_reference, references, 0)
    shapes = np.where(has_shape, shapes, 0)
    norms = (np.abs(references.T) ** 2 @ has_shape) * (has_reference.T @ np.abs(shapes) ** 2)
    cross = np.abs(references.conj().T @ shapes) ** 2
    mac = np.divide(cross, norms, out=np.ones_like(norms), where=norms > 0)
    return np.maximum(1 - mac, 0), np.where(norms > 0, has_reference.T.astype(float) @ has_shape, 0)


def compute_level_scales(tracks: np.ndarray, record: int) -> np.ndarray:
    """Return the scale of each track's prediction error, which grows while its mode is absent."""
    n_missed = np.maximum(record - tracks["last_record"] - 1, 0)
    return np.sqrt(tracks["scatter"] ** 2 + np.minimum(n_missed * _DRIFT_PER_RECORD**2, _MAX_DRIFT**2))


def _compute_student_density(offsets: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """Return the density of Student's t with 3 degrees of freedom."""
    return 2 / (np.pi * np.sqrt(3) * scales) / (1 + (offsets / scales) ** 2 / 3) ** 2


def _score_shapes(tracks: np.ndarray, references: np.ndarray, shapes: np.ndarray) -> np.ndarray:
    """Return the log of P(the track's mismatch is this large) over P(a random shape's is this small)."""
    mismatch, n_channels = compare_shapes(references, shapes)
    typical = tracks["mismatch"][:, None]
    # A spurious shape has few dimensions: neighbours are correlated, and one channel may dominate.
    powers = np.nansum(np.abs(references) ** 2, axis=1)
    n_effective = powers.sum() ** 2 / (powers @ powers + 1e-300)
    dimensions = np.clip(np.minimum(n_channels, n_effective) - 1, 0, _MAX_SHAPE_DIMENSIONS)
    scores = -2 * np.log1p(mismatch / (2 * typical)) - dimensions / 2 * np.log(mismatch + typical)
    return np.where(mismatch > 0.6 + 2 * typical, -np.inf, scores)


def _score_damping(tracks: np.ndarray, log_damping: np.ndarray) -> np.ndarray:
    offsets = log_damping - tracks["log_damping"][:, None]
    density = _compute_student_density(offsets, tracks["damping_scatter"][:, None])
    # Damping varies with amplitude and load, so it never rules a pair out.
    return np.nan_to_num(np.log(0.1 + 0.9 * density / _SPURIOUS_DAMPING_DENSITY))


def compute_leave_one_out_mac(references: np.ndarray, shapes: np.ndarray) -> np.ndarray:
    """Return the MAC of paired columns without each channel in turn, (n_channels, n_pairs)."""
    is_shared = np.isfinite(references) & np.isfinite(shapes)
    references = np.where(is_shared, references, 0)
    shapes = np.where(is_shared, shapes, 0)
    cross, reference_norms, shape_norms = (
        np.abs(terms.sum(axis=0) - terms)
        for terms in (references.conj() * shapes, np.abs(references) ** 2, np.abs(shapes) ** 2)
    )
    return cross**2 / (reference_norms * shape_norms + 1e-12)


class Association:
    """The scores of every track with every mode of one record."""

    def __init__(
        self, tracks: np.ndarray, references: np.ndarray, modes: Observations, record: int, density: float
    ) -> None:
        """`density` is the expected number of spurious modes in a record, per unit of log frequency."""
        self._tracks = tracks
        self._record = record
        self._references = references
        self._shapes = modes.shapes
        self._offsets = modes.levels - (tracks["level"] + tracks["trend"])[:, None]
        self._scales = np.hypot(compute_level_scales(tracks, record)[:, None], modes.level_std)
        presence = np.clip(tracks["presence"], 0.02, 0.95)
        self._base_scores = np.log(presence / (1 - presence) / density)[:, None]
        self._base_scores = self._base_scores + _score_damping(tracks, modes.log_damping)

    def assign(self) -> Assignment:
        """Return the best assignment.

        If it leaves several regular tracks and several modes over, then faults of the whole record are
        considered too: a common shift of the frequencies, one miscalibrated channel, or exchanged channels.
        """
        shape_scores = _score_shapes(self._tracks, self._references, self._shapes)
        best = self._solve(shape_scores, 0.0)
        is_guide = self._tracks["last_record"][best.rows] >= self._record - 2
        if np.count_nonzero(is_guide) >= 3:  # weather moves all modes together
            best = self._solve(shape_scores, np.median(self._offsets[best.rows, best.modes][is_guide]))
        is_confirmed = self._tracks["id"] >= 0
        is_regular = (self._tracks["presence"] > 0.4) & (is_confirmed | ~is_confirmed.any())
        is_lost = is_regular.copy()
        is_sure = (
            np.abs(self._offsets[best.rows, best.modes] - best.shift)
            < 4 * self._scales[best.rows, best.modes]
        )
        is_lost[best.rows[is_sure]] = False
        if min(np.count_nonzero(is_lost), self._offsets.shape[1] - np.count_nonzero(is_sure)) < 2:
            return best

        offsets = self._offsets[is_regular]
        offsets = offsets[np.abs(offsets) < MAX_SHIFT]
        support = np.exp(-np.abs(offsets - offsets[:, None]) / 0.02).sum(axis=1)
        shifts = offsets[np.argsort(-support, kind="stable")[:_MAX_SHIFT_HYPOTHESES]]
        alternatives = [(_HYPOTHESIS_PENALTY, self._solve(shape_scores, shift)) for shift in shifts]
        if len(self._shapes) > 1:
            by_frequency = self._solve(np.zeros(1), 0.0)
            mac = compute_leave_one_out_mac(
                self._references[:, by_frequency.rows], self._shapes[:, by_frequency.modes]
            )
            is_kept = np.arange(len(self._shapes)) != mac.sum(axis=1).argmax()
            shape_scores = _score_shapes(self._tracks, self._references[is_kept], self._shapes[is_kept])
            alternatives.append((_HYPOTHESIS_PENALTY, self._solve(shape_scores, 0.0)))
            alternatives.append((2 * _HYPOTHESIS_PENALTY, by_frequency))
        return max([(0.0, best), *alternatives], key=lambda pair: pair[1].scores.sum() - pair[0])[1]

    def _solve(self, shape_scores: np.ndarray, shift: float) -> Assignment:
        offsets = self._offsets - shift
        # Modes differ in their sensitivity to whatever shifts them all.
        density = _compute_student_density(offsets, np.hypot(self._scales, 0.2 * shift))
        density += _JUMP_PROBABILITY / (2 * _JUMP_SCALE) * np.exp(-np.abs(offsets) / _JUMP_SCALE)
        scores = self._base_scores + shape_scores + np.log(density)
        scores[(np.abs(self._offsets) > MAX_SHIFT) | (scores < _MIN_SCORE)] = 0
        rows, modes = linear_sum_assignment(scores, maximize=True)
        is_match = scores[rows, modes] > 0
        return Assignment(rows[is_match], modes[is_match], scores[rows, modes][is_match], float(shift))


def compute_succession_costs(tracks: np.ndarray, shapes: np.ndarray, row: int, record: int) -> np.ndarray:
    """Return the cost of continuing each confirmed track by the tentative one `row`, or infinity."""
    is_seen = np.roll(tracks["history"] >= 0, -(record + 1), axis=1)  # oldest first
    birth = int(is_seen[row].argmax())
    is_absent = np.count_nonzero(is_seen[:, birth:], axis=1) <= tracks["count"][row] // 4
    n_earlier = min(16, record + 1 - (HISTORY_LENGTH - birth))
    was_regular = np.count_nonzero(is_seen[:, max(birth - 16, 0) : birth], axis=1) > 0.6 * n_earlier
    offsets = np.abs(tracks["level"] - tracks["level"][row])
    mismatch, n_channels = (values[:, 0] for values in compare_shapes(shapes, shapes[:, [row]]))
    is_near = offsets < 0.03 + 3 * compute_level_scales(tracks, record)
    # With few channels unrelated modes look alike, so only one that has just vanished may have moved far.
    is_reachable = is_near | ((offsets < MAX_SHIFT) & ((n_channels >= 3) | was_regular))
    is_alike = is_reachable & (mismatch < 0.3 + tracks["mismatch"])
    leave_one_out_mac = compute_leave_one_out_mac(shapes, shapes[:, [row]]).max(axis=0, initial=0)
    is_recalibrated = is_near & was_regular & (leave_one_out_mac > 0.8)
    is_eligible = (tracks["id"] >= 0) & is_absent & (is_alike | is_recalibrated)
    return np.where(is_eligible, offsets + mismatch, np.inf)


def is_split_mode(tracks: np.ndarray, shapes: np.ndarray, row: int, record: int) -> bool:
    """Return whether the tentative track `row` is an occasional double of a confirmed one."""
    mismatch = compare_shapes(shapes, shapes[:, [row]])[0][:, 0]
    is_alike = (
        (tracks["id"] >= 0) & (np.abs(tracks["level"] - tracks["level"][row]) < 0.05) & (mismatch < 0.1)
    )
    return bool(is_alike.any() and tracks["count"][row] < min(12, record // 2))
