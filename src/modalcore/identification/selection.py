"""Selection of the physical poles of one level, and their merging across levels."""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from modalcore.identification.peaks import CLEAR_PROMINENCE, PeakShape, Spectrum
from modalcore.identification.subspace import Poles, SubspaceModel

N_ORDERS = 6
MIN_STABILITY = 0.66
MAX_FREQUENCY_COV = 0.02
MAX_DAMPING_COV = 0.7
_MAX_COLLINEARITY_ERROR = 0.3


@dataclass(frozen=True, eq=False)
class Candidate:
    """A physical pole. Frequencies are in cycles per sample of the record, and shapes are standardised."""

    frequency: float
    damping_ratio: float
    shape: np.ndarray
    frequency_std: float
    damping_std: float
    shape_errors: np.ndarray
    shape_cov: float
    """The standard deviation of the shape's direction."""
    quality: float
    is_harmonic: bool
    decimation: int
    n_cycles: float
    """The periods that the block rows span."""

    @property
    def rank(self) -> float:
        """The relative uncertainty, raised where too short a span lets the load's colour bias the pole."""
        return self.frequency_std / self.frequency * (1 + 0.5 / self.n_cycles**2)


def compute_stability(solutions: list[Poles]) -> list[np.ndarray]:
    """Return, for each pole, the fraction of the `N_ORDERS` nearest orders in which it recurs."""
    frequencies = np.concatenate([poles.frequencies for poles in solutions])
    damping_ratios = np.concatenate([poles.damping_ratios for poles in solutions])
    shapes = np.concatenate([poles.shapes for poles in solutions], axis=1)
    shapes /= np.linalg.norm(shapes, axis=0) + 1e-300
    bounds = np.cumsum([0, *(len(poles.frequencies) for poles in solutions)])
    firsts = np.clip(np.arange(len(solutions)) - N_ORDERS // 2, 0, max(0, len(solutions) - N_ORDERS))
    stabilities = np.empty(len(frequencies))
    for first in np.unique(firsts):
        indices = np.flatnonzero(firsts == first)
        own = slice(bounds[indices[0]], bounds[indices[-1] + 1])
        neighbour_bounds = bounds[first : first + N_ORDERS + 1]
        others = slice(neighbour_bounds[0], neighbour_bounds[-1])
        damping = np.abs(damping_ratios[own, None])
        offsets = np.abs(frequencies[others] / frequencies[own, None] - 1)
        rows, columns = np.nonzero(offsets < np.clip(0.5 * damping, 0.003, 0.02))
        row_poles = own.start + rows
        column_poles = others.start + columns
        damping_offsets = np.abs(damping_ratios[row_poles] - damping_ratios[column_poles])
        mac = np.abs((shapes[:, row_poles].conj() * shapes[:, column_poles]).sum(axis=0)) ** 2
        is_match = (damping_offsets < 0.4 * damping[rows, 0] + 0.002) & (mac > 0.8)
        recurs = np.zeros((len(offsets), len(neighbour_bounds) - 1), bool)
        recurs[rows[is_match], np.searchsorted(neighbour_bounds, column_poles[is_match], "right") - 1] = True
        stabilities[own] = recurs.mean(axis=1)
    return np.split(stabilities, bounds[1:-1])


def _has_peak(peak: PeakShape, collinearity: float, damping_ratio: float) -> bool:
    """Return whether the spectrum falls on both sides of a pole, which it does not at a band edge.

    A spatial filter can make a peak out of any change of shape with frequency. So a faint peak, or one
    that only the filter reveals, must also look like a mode of a structure: nearly real, and lightly damped.
    """
    if peak.prominence > (2 if collinearity > 0.5 else CLEAR_PROMINENCE):
        return True
    is_visible = peak.prominence > 1.4 or peak.filtered_prominence > 2.5
    return is_visible and collinearity > 0.9 and damping_ratio < 0.045


def _classify_pole(peak: PeakShape, decay: float, decay_std: float) -> Literal["mode", "harmonic", "noise"]:
    """Classify a pole whose free response falls by exp(`decay`) over the record."""
    # A mode that forgets its phase `decay` times in the record seldom resembles a sinusoid more than this.
    if peak.line_fraction > 0.48 + 0.47 * np.exp(-max(decay, 0) / 25):
        return "harmonic"
    if decay + 3 * decay_std < 0.7:
        return "harmonic" if max(peak[:2]) > 9 else "noise"
    if decay > 1 and decay_std < MAX_DAMPING_COV * decay:
        return "mode"
    if peak.line_fraction > 0.6 and decay > 0:  # the record is too short to resolve its damping
        return "mode"
    # A machine whose speed varies gives a line that is broadened, but still far sharper than a resonance.
    return "harmonic" if max(peak[:2]) > 15 and abs(decay) < 30 else "noise"


def select_candidates(
    model: SubspaceModel,
    poles: Poles,
    stability: np.ndarray,
    is_eligible: np.ndarray,
    spectrum: Spectrum,
    decimation: int,
) -> list[Candidate]:
    """Return the eligible poles that recur, exceed the noise, have a peak and are well determined."""
    if not is_eligible.any():
        return []
    correlations = model.compute_modal_correlations(poles)
    frequencies = poles.frequencies / decimation
    shapes = poles.shapes / (np.linalg.norm(poles.shapes, axis=0) + 1e-300)
    is_plausible = is_eligible & (stability >= MIN_STABILITY) & (correlations > model.noise_edge)
    collinearity = np.abs((shapes**2).sum(axis=0)) ** 2
    peaks = {
        index: spectrum.measure_peak(frequencies[index], poles.damping_ratios[index], shapes[:, index])
        for index in np.flatnonzero(is_plausible).tolist()
    }
    indices = [
        index
        for index, peak in peaks.items()
        if _has_peak(peak, collinearity[index] + _MAX_COLLINEARITY_ERROR, poles.damping_ratios[index])
    ]
    if not indices:
        return []
    uncertainty = model.estimate_uncertainty(poles, np.array(indices))
    candidates = []
    for column, index in enumerate(indices):
        frequency = frequencies[index]
        damping_ratio = poles.damping_ratios[index]
        frequency_std = uncertainty.frequency_std[column] / decimation
        damping_std = uncertainty.damping_std[column]
        peak = peaks[index]
        decay = 2 * np.pi * frequency * damping_ratio * spectrum.duration
        decay_std = 2 * np.pi * frequency * damping_std * spectrum.duration / model.student_factor
        kind = _classify_pole(peak, decay, decay_std)
        shape_errors = uncertainty.shape_errors[:, :, column]
        errors = shape_errors - np.outer(shape_errors @ shapes[:, index].conj(), shapes[:, index])
        shape_cov = float(np.linalg.norm(errors) / np.linalg.norm(poles.shapes[:, index]))
        # Noise alone lowers the collinearity by about twice the shape's relative variance.
        allowance = 4 * shape_cov**2
        if not _has_peak(peak, collinearity[index] + min(allowance, _MAX_COLLINEARITY_ERROR), damping_ratio):
            kind = "noise"
        if kind == "noise" or frequency_std > MAX_FREQUENCY_COV * model.student_factor * frequency:
            continue
        significance = 1 - (model.noise_edge / correlations[index]) ** 2
        candidates.append(
            Candidate(
                frequency=frequency,
                damping_ratio=damping_ratio,
                shape=poles.shapes[:, index],
                frequency_std=frequency_std,
                damping_std=damping_std,
                shape_errors=shape_errors,
                shape_cov=shape_cov,
                quality=stability[index] * significance * min(1, 1.125 * (1 - 1 / max(peak[:2]))),
                is_harmonic=kind == "harmonic",
                decimation=decimation,
                n_cycles=poles.frequencies[index] * model.n_block_rows,
            )
        )
    return candidates


def _compute_span_fraction(shape: np.ndarray, others: list[Candidate]) -> float:
    """Return the MAC between `shape` and the subspace that the shapes of `others` span."""
    if not others:
        return 0.0
    basis = np.transpose([other.shape for other in others])
    if len(others) == 1:
        projection = (shape.conj() @ basis) / np.linalg.norm(basis)
    else:
        projection = basis @ np.linalg.lstsq(basis, shape, rcond=None)[0]
    return float(np.vdot(projection, projection).real / np.vdot(shape, shape).real)


def _distorts_peak(candidate: Candidate, other: Candidate) -> bool:
    """Return whether `candidate` is a broad pole that only corrects the form of the peak of `other`."""
    offset = abs(candidate.frequency - other.frequency)
    if candidate.is_harmonic or other.is_harmonic or candidate.damping_ratio < 2 * other.damping_ratio:
        return False
    if offset > 2 * candidate.damping_ratio * candidate.frequency:
        return False
    return candidate.shape_cov > 0.15 or _compute_span_fraction(candidate.shape, [other]) > 0.6


def _is_coincident(candidate: Candidate, other: Candidate, resolution: float) -> bool:
    tolerance = resolution
    if other.decimation != candidate.decimation:
        tolerance = max(tolerance, 3 * math.hypot(candidate.frequency_std, other.frequency_std))
    if not (other.is_harmonic or candidate.is_harmonic):
        tolerance = max(tolerance, max(candidate.damping_ratio, other.damping_ratio) * candidate.frequency)
    return abs(candidate.frequency - other.frequency) < tolerance


def _pool_uncertainty(best: Candidate, runner_up: Candidate) -> Candidate:
    """Give `best` the variance of an even mixture of both: the smaller of two estimates is biased low."""

    def pool(first_std: float, second_std: float, offset: float) -> float:
        return math.sqrt((first_std**2 + second_std**2) / 2 + offset**2 / 4)

    return replace(
        best,
        frequency_std=pool(best.frequency_std, runner_up.frequency_std, best.frequency - runner_up.frequency),
        damping_std=pool(
            best.damping_std, runner_up.damping_std, best.damping_ratio - runner_up.damping_ratio
        ),
    )


def merge_candidates(candidates: list[Candidate], n_samples: int) -> list[Candidate]:
    """Keep the most certain version of each pole, and sort by frequency."""
    accepted: list[Candidate] = []
    runners_up: dict[Candidate, Candidate] = {}
    for candidate in sorted(candidates, key=lambda candidate: candidate.rank):
        if any(_distorts_peak(candidate, other) for other in accepted):
            continue
        coincident = [other for other in accepted if _is_coincident(candidate, other, 1.5 / n_samples)]
        # Repeated modes have no fixed shapes, only a fixed subspace.
        if _compute_span_fraction(candidate.shape, coincident) < 0.7:
            accepted.append(candidate)
            continue
        best = max(coincident, key=lambda other: _compute_span_fraction(candidate.shape, [other]))
        if candidate.rank < 1.5 * best.rank:
            runners_up.setdefault(best, candidate)
    merged = [_pool_uncertainty(best, runners_up[best]) if best in runners_up else best for best in accepted]
    return sorted(merged, key=lambda candidate: candidate.frequency)
