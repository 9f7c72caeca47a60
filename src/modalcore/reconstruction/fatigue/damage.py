"""Miner damage at every point of a field that is never stored."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from modalcore._core.immutable import Immutable
from modalcore._core.threads import Progress, run_ranges
from modalcore._core.validation import copy_float_array, validate_float_array
from modalcore.errors import InputError
from modalcore.reconstruction.fatigue.curves import SNCurve
from modalcore_kernels.reconstruction.miner import (
    STRIP_FRAMES,
    STRIP_POINTS,
    accumulate_damage,
    summarize_residues,
)

_GROUP_POINTS = 128
_TILE_STRIPS = 128
_BLOCK_FRAMES = 16 * _TILE_STRIPS * STRIP_FRAMES


@dataclass(frozen=True, eq=False, repr=False)
class FatigueDamage:
    """The fatigue of each point.

    Attributes
    ----------
    damage : ndarray, shape (n_points,)
        Miner's sum, which is 1 at failure.
    max_ranges : ndarray, shape (n_points,)
        The largest stress range.
    n_frames : int
        The length of the history.
    """

    damage: np.ndarray
    max_ranges: np.ndarray
    n_frames: int

    def __repr__(self) -> str:
        largest = self.damage.max(initial=0)
        return f"FatigueDamage({len(self.damage):,} points, {self.n_frames:,} frames, largest {largest:.3g})"


def _pack_strips(rows: np.ndarray, size: int) -> np.ndarray:
    """Return `rows` (n, n_coordinates) as (n / size, n_coordinates, size), padded with the last row."""
    padded = np.concatenate([rows, np.repeat(rows[-1:], -len(rows) % size, axis=0)])
    strips = padded.reshape(len(padded) // size, size, rows.shape[1])
    return np.array(strips.swapaxes(1, 2), np.float64, order="C")


class _PointGroup:
    """The counting state of up to `_GROUP_POINTS` points."""

    def __init__(self, points: slice, basis: np.ndarray) -> None:
        self.points = points
        rows = basis[:, points].T
        self.shapes = _pack_strips(rows, STRIP_POINTS)
        self.residues = np.empty(0)
        self.offsets = np.zeros(len(rows) + 1, np.int64)
        self.closed_damage = np.zeros(len(rows))


class DamageAccumulator(Immutable):
    """Rainflow counting and Miner's rule at every point of the field ``coordinates @ basis``, block by block.

    The field is expanded one cache-sized tile at a time, so memory does not grow with the frames.

    Parameters
    ----------
    basis : array_like, shape (n_coordinates, n_points)
        The stress at each point for a unit of each coordinate: ``model.shapes.T``, or
        `DynamicReconstructor.compute_basis`.
    curve : SNCurve
        In the same unit of stress.
    """

    curve: SNCurve

    def __init__(self, basis: ArrayLike, curve: SNCurve) -> None:
        if not isinstance(curve, SNCurve):
            raise InputError(f"curve must be an SNCurve, got {type(curve).__name__}")
        matrix = copy_float_array("basis", basis, ("n_coordinates", "n_points"))
        self._set_attributes(curve=curve)
        self._n_coordinates, self._n_points = matrix.shape
        self._n_frames = 0
        starts = range(0, self._n_points, _GROUP_POINTS)
        self._groups = [_PointGroup(slice(start, start + _GROUP_POINTS), matrix) for start in starts]

    def update(self, coordinates: ArrayLike, *, progress: Progress | None = None) -> None:
        """Count the next frames.

        Parameters
        ----------
        coordinates : array_like, shape (n_frames, n_coordinates)
            Finite values. A refused block leaves the accumulator unchanged.
        progress : callable, optional
            Called with the frames done and their total.
        """
        frames = validate_float_array("coordinates", coordinates, ("n_frames", self._n_coordinates))
        blocks = np.split(frames, range(_BLOCK_FRAMES, len(frames), _BLOCK_FRAMES))
        if not all(np.isfinite(block).all() for block in blocks):
            validate_float_array("coordinates", frames, finite=True)  # names the index
        for index, block in enumerate(blocks):
            # Repeating the last frame adds no reversal.
            strips = _pack_strips(block, STRIP_FRAMES)
            run_ranges(self._update_groups, len(self._groups), strips, item_ns=2 * _GROUP_POINTS * len(block))
            self._n_frames += len(block)
            if progress:
                progress(index * _BLOCK_FRAMES + len(block), len(frames))

    def _update_groups(self, start: int, stop: int, strips: np.ndarray) -> None:
        curve = self.curve._parameters
        for first in range(0, len(strips), _TILE_STRIPS):
            tile = strips[first : first + _TILE_STRIPS]
            for group in self._groups[start:stop]:
                group.residues = accumulate_damage(
                    group.shapes, tile, group.residues, group.offsets, curve, group.closed_damage
                )

    def compute_damage(self) -> FatigueDamage:
        """Return the damage so far, with the open reversals as half cycles. Counting can continue."""
        damage = np.empty(self._n_points)
        max_ranges = np.zeros(self._n_points)
        curve = self.curve._parameters
        for group in self._groups:
            damage[group.points] = group.closed_damage
            summarize_residues(
                group.residues, group.offsets, curve, damage[group.points], max_ranges[group.points]
            )
        return FatigueDamage(damage, max_ranges, self._n_frames)

    def __repr__(self) -> str:
        return f"DamageAccumulator({self._n_points:,} points, {self._n_frames:,} frames)"


def compute_fatigue_damage(
    coordinates: ArrayLike, basis: ArrayLike, curve: SNCurve, *, progress: Progress | None = None
) -> FatigueDamage:
    """Compute Miner's sum at every point of the stress field ``coordinates @ basis``, without storing it.

    Parameters
    ----------
    coordinates : array_like, shape (n_frames, n_coordinates)
        The history, such as `Reconstructor.modal_coordinates` gives.
    basis : array_like, shape (n_coordinates, n_points)
        The stress at each point for a unit of each coordinate, such as ``model.shapes.T``.
    curve : SNCurve
        In the same unit of stress.
    progress : callable, optional
        Called with the frames done and their total.

    Returns
    -------
    FatigueDamage

    Examples
    --------
    >>> history = np.tile([[-50.0], [50.0]], (1000, 1))
    >>> curve = mc.reconstruction.SNCurve(100)
    >>> result = mc.reconstruction.compute_fatigue_damage(history, [[1.0, 2.0]], curve)
    >>> result.damage.round(5).tolist(), result.max_ranges.tolist()
    ([0.0005, 0.004], [100.0, 200.0])
    """
    accumulator = DamageAccumulator(basis, curve)
    accumulator.update(coordinates, progress=progress)
    return accumulator.compute_damage()
