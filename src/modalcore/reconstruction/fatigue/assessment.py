"""The fatigue of a reconstructed recording: damage at every point, and the cycles of its hot spots."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from modalcore._core.threads import Progress
from modalcore.modal.model import ModalModel
from modalcore.reconstruction.dynamic.reconstructor import DynamicReconstructor
from modalcore.reconstruction.dynamic_summary import iter_coordinate_blocks
from modalcore.reconstruction.fatigue.curves import SNCurve
from modalcore.reconstruction.fatigue.cycles import CycleCounter, Cycles
from modalcore.reconstruction.fatigue.damage import DamageAccumulator, FatigueDamage
from modalcore.reconstruction.fatigue.hot_spots import find_hot_spots
from modalcore.reconstruction.sensor_faults import AnyReconstructor

SECONDS_PER_YEAR = 365.25 * 86400
N_RANGE_BINS = 32


@dataclass(frozen=True, eq=False)
class RangeHistogram:
    """Rainflow cycles in bins of equal width.

    Attributes
    ----------
    edges : ndarray, shape (n_bins + 1,)
        Stress ranges, from 0 to the largest.
    counts, damage : ndarray, shape (n_bins,)
        The cycles in each bin, and the damage of their exact ranges.
    """

    edges: np.ndarray
    counts: np.ndarray
    damage: np.ndarray


@dataclass(frozen=True)
class HotSpot:
    """A location at which the fatigue damage peaks.

    Attributes
    ----------
    node : int
        Its node number.
    component : str
        The component that has the most damage there.
    damage : float
        Miner's sum of the recording, which is 1 at failure.
    max_range : float
        The largest stress range, in the curve's unit.
    n_cycles : float
        The number of rainflow cycles.
    life_years : float or None
        The time to a damage of 1 if the recording repeats, or None without a sample rate.
    """

    node: int
    component: str
    damage: float
    max_range: float
    n_cycles: float
    life_years: float | None


@dataclass(frozen=True, eq=False)
class FatigueAssessment:
    """The damage at `points`, and for each hot spot its index into `points` and its histogram.

    `duration` is the time with readings in seconds. `samples_per_cycle` is that of the worst hot spot.
    """

    model: ModalModel
    points: np.ndarray
    curve: SNCurve
    fatigue: FatigueDamage
    duration: float | None
    hot_spots: tuple[HotSpot, ...]
    hot_spot_indices: np.ndarray
    histograms: tuple[RangeHistogram, ...] = field(repr=False)
    samples_per_cycle: float


def compute_life_years(damage: np.ndarray, duration: float) -> np.ndarray:
    """Return the years to a damage of 1, if `damage` recurs every `duration` seconds."""
    with np.errstate(divide="ignore", over="ignore"):
        return duration / SECONDS_PER_YEAR / damage


def _add_cycles(histogram: RangeHistogram, cycles: Cycles, curve: SNCurve) -> None:
    bins = np.searchsorted(histogram.edges[1:-1], cycles.ranges, side="right")
    histogram.counts[:] += np.bincount(bins, cycles.counts, N_RANGE_BINS)
    histogram.damage[:] += np.bincount(bins, cycles.counts / curve.compute_life(cycles.ranges), N_RANGE_BINS)


def _iter_finite_blocks(
    reconstructor: AnyReconstructor, frames: np.ndarray
) -> Iterator[tuple[int, np.ndarray]]:
    """Yield the frames done and the next coordinates, without those of frames that have no reading."""
    for rows, coordinates in iter_coordinate_blocks(reconstructor, frames, reconstructor.model.n_modes):
        is_finite = np.isfinite(coordinates).all(axis=1)
        if is_finite.any():
            yield rows.stop, coordinates if is_finite.all() else coordinates[is_finite]


def assess_recording(
    reconstructor: AnyReconstructor,
    frames: np.ndarray,
    points: np.ndarray,
    curve: SNCurve,
    *,
    stress_factor: float,
    fs: float | None,
    n_hot_spots: int,
    min_spacing: float | None = None,
    progress: Progress | None = None,
) -> FatigueAssessment:
    """Count the field at `points` times `stress_factor`, in two passes over `frames` that store no field."""
    model = reconstructor.model
    if isinstance(reconstructor, DynamicReconstructor):
        basis = stress_factor * reconstructor.compute_basis(points)
    else:
        basis = stress_factor * model.shapes[points].T
    accumulator = DamageAccumulator(basis, curve)
    for n_done, coordinates in _iter_finite_blocks(reconstructor, frames):
        accumulator.update(coordinates)
        if progress:
            progress(n_done, len(frames))
    fatigue = accumulator.compute_damage()
    indices = find_hot_spots(model, points, fatigue, n_hot_spots, min_spacing)

    counters = [CycleCounter() for _ in indices]
    histograms = [
        RangeHistogram(np.linspace(0, max_range, N_RANGE_BINS + 1), *np.zeros((2, N_RANGE_BINS)))
        for max_range in fatigue.max_ranges[indices]
    ]
    value_squares = step_squares = 0.0
    for _, coordinates in _iter_finite_blocks(reconstructor, frames):
        histories = basis[:, indices].T @ coordinates.T
        for history, counter, histogram in zip(histories, counters, histograms, strict=True):
            _add_cycles(histogram, counter.update(history), curve)
        value_squares += histories[0].var() * len(coordinates)
        step_squares += np.square(np.diff(histories[0])).sum()
    for counter, histogram in zip(counters, histograms, strict=True):
        _add_cycles(histogram, counter.count_residue(), curve)
    # A sine that advances by an angle each frame has steps of 2 sin(angle / 2) times its RMS value.
    angle = 2 * math.asin(min(1, math.sqrt(step_squares / value_squares) / 2)) if value_squares else 0

    duration = np.count_nonzero(~np.isnan(frames).all(axis=1)) / fs if fs else None
    hot_spots = tuple(
        HotSpot(
            node=int(model.node_ids[points[index]]),
            component=str(model.components[points[index]]),
            damage=float(fatigue.damage[index]),
            max_range=float(fatigue.max_ranges[index]),
            n_cycles=float(histogram.counts.sum()),
            life_years=float(compute_life_years(fatigue.damage[index], duration)) if duration else None,
        )
        for index, histogram in zip(indices, histograms, strict=True)
    )
    samples_per_cycle = 2 * math.pi / angle if angle else math.inf
    return FatigueAssessment(
        model, points, curve, fatigue, duration, hot_spots, indices, tuple(histograms), samples_per_cycle
    )
