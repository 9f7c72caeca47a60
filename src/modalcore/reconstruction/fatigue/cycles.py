"""Rainflow counting of one signal, whole or in blocks."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import repeat

import numpy as np
from numpy.typing import ArrayLike

from modalcore._core.threads import map_threads
from modalcore._core.validation import check_memory, validate_float_array
from modalcore.errors import InputError
from modalcore_kernels.reconstruction.rainflow import count_closed_cycles

# Blocks of a fixed size are counted in parallel, so the order of the cycles is the same on any machine.
_BLOCK_SAMPLES = 1 << 17


@dataclass(frozen=True, eq=False, repr=False)
class Cycles:
    """Rainflow cycles. The full cycles precede the half cycles, in no further order.

    Attributes
    ----------
    ranges : ndarray, shape (n_cycles,)
        From trough to peak, in the signal's unit.
    means : ndarray, shape (n_cycles,)
        Midway between trough and peak.
    counts : ndarray, shape (n_cycles,)
        1 for a full cycle, and 0.5 for a half cycle.
    """

    ranges: np.ndarray
    means: np.ndarray
    counts: np.ndarray

    def __repr__(self) -> str:
        return f"Cycles({self.counts.sum():,g} cycles, largest range {self.ranges.max(initial=0):.4g})"


def _count_block(
    samples: np.ndarray, residue: np.ndarray, cycles: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the ranges and means of the closed cycles, as a view of `cycles` (2, n), and the new residue."""
    stack = np.empty(len(residue) + len(samples))
    stack[: len(residue)] = residue
    block = np.require(samples, np.float64, ["C", "A", "W"])
    depth, n_cycles = count_closed_cycles(block, stack, len(residue), cycles[0], cycles[1])
    if n_cycles < 0:
        raise InputError("a sample is not finite")
    return cycles[:, :n_cycles], stack[:depth].copy()


def _count_signal(
    signal: ArrayLike, residue: np.ndarray, *, include_residue: bool
) -> tuple[Cycles, np.ndarray]:
    samples = validate_float_array("signal", signal, ("n_samples",))
    check_memory("the cycles of signal", 20 * len(samples), advice="use CycleCounter on blocks")
    try:
        parts = []
        if len(samples) > _BLOCK_SAMPLES:
            blocks = np.split(samples, range(_BLOCK_SAMPLES, len(samples), _BLOCK_SAMPLES))
            buffers = np.empty((len(blocks), 2, _BLOCK_SAMPLES // 2))  # one allocation gets huge pages
            results = map_threads(lambda pair: _count_block(*pair), zip(blocks, repeat(np.empty(0)), buffers))
            parts = [cycles for cycles, _ in results]
            samples = np.concatenate([block_residue for _, block_residue in results])
        cycles, residue = _count_block(samples, residue, np.empty((2, (len(residue) + len(samples)) // 2)))
    except InputError:
        validate_float_array("signal", signal, finite=True)  # names the index
        raise
    parts.append(cycles)
    n_closed = sum(part.shape[1] for part in parts)
    if include_residue:
        parts.append(np.array([np.abs(np.diff(residue)), (residue[1:] + residue[:-1]) / 2]))
    bounds = np.cumsum([0, *(part.shape[1] for part in parts)])
    columns = np.empty((3, bounds[-1]))

    def copy_part(index: int) -> None:
        target = columns[:, bounds[index] : bounds[index + 1]]
        target[:2] = parts[index]
        target[2] = 1

    if len(parts) > 2:
        map_threads(copy_part, range(len(parts)))
    else:
        for index in range(len(parts)):
            copy_part(index)
    columns[2, n_closed:] = 0.5
    return Cycles(*columns), residue


def count_cycles(signal: ArrayLike) -> Cycles:
    """Count the rainflow cycles of a signal, as ASTM E1049 defines them.

    The four-point rule gives the full cycles, and the residue counts as half cycles. Values are not binned.

    Parameters
    ----------
    signal : array_like, shape (n_samples,)
        A stress or load history. It needs about ten samples a cycle to capture the peaks.

    Returns
    -------
    Cycles

    Raises
    ------
    InputError
        If a sample is not finite.

    Examples
    --------
    >>> cycles = mc.count_cycles([-2, 1, -3, 5, -1, 3, -4, 4, -2])
    >>> cycles.ranges.tolist(), cycles.counts.tolist()
    ([4.0, 3.0, 4.0, 8.0, 9.0, 8.0, 6.0], [1.0, 0.5, 0.5, 0.5, 0.5, 0.5, 0.5])
    """
    return _count_signal(signal, np.empty(0), include_residue=True)[0]


class CycleCounter:
    """Rainflow counting across the blocks of a stream, with the same cycles as `count_cycles`.

    Examples
    --------
    >>> counter = mc.reconstruction.CycleCounter()
    >>> counter.update([-2, 1, -3, 5, -1]).ranges.tolist()
    []
    >>> counter.update([3, -4, 4, -2]).ranges.tolist()
    [4.0]
    >>> counter.count_residue().ranges.tolist()
    [3.0, 4.0, 8.0, 9.0, 8.0, 6.0]
    """

    __slots__ = ("_residue",)

    def __init__(self) -> None:
        self._residue = np.empty(0)

    def update(self, signal: ArrayLike) -> Cycles:
        """Count the next block.

        Parameters
        ----------
        signal : array_like, shape (n_samples,)
            Finite samples. A refused block leaves the counter unchanged.

        Returns
        -------
        Cycles
            The full cycles that this block closes.
        """
        cycles, self._residue = _count_signal(signal, self._residue, include_residue=False)
        return cycles

    def count_residue(self) -> Cycles:
        """Return the half cycles that are still open. Counting can continue afterwards."""
        return _count_signal([], self._residue, include_residue=True)[0]

    def __repr__(self) -> str:
        return f"CycleCounter({len(self._residue)} open reversals)"
