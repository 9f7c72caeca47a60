"""Rows in blocks, so that copies and workspace stay small however large the input is."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from modalcore._core.threads import Progress, run_ranges

# Values in a block: enough for BLAS to reach its speed, or few enough to stay in a core's cache.
LARGE_BLOCK_SIZE = 1 << 20
CACHE_BLOCK_SIZE = 1 << 16
_MIN_SPLIT_NS = 50_000


def iter_blocks(
    n_rows: int, values_per_row: int, *, start: int = 0, size: int = LARGE_BLOCK_SIZE
) -> Iterator[slice]:
    """Yield slices from `start` to `n_rows`, each of about `size` values."""
    step = max(4, size // max(1, values_per_row))
    return (slice(first, min(first + step, n_rows)) for first in range(start, n_rows, step))


def run_blocks(
    function: Callable[[slice], object],
    n_rows: int,
    *,
    row_ns: float,
    values_per_row: int,
    size: int = LARGE_BLOCK_SIZE,
    multiple: int = 1,
    progress: Progress | None = None,
) -> None:
    """Call `function(rows)` on the slices of `iter_blocks`, in parallel as `run_ranges` does."""

    def run_range(start: int, stop: int) -> None:
        if (stop - start) * values_per_row <= size:
            function(slice(start, stop))
            return
        for rows in iter_blocks(stop, values_per_row, start=start, size=size):
            function(rows)

    run_ranges(run_range, n_rows, item_ns=row_ns, multiple=multiple, progress=progress)


def run_stacks(function: Callable[..., object], *stacks: np.ndarray, row_ns: float) -> None:
    """Call `function` on matching blocks of arrays, of which the last is the output.

    A stack of one row is shared by all blocks. Where `function` has to copy its input, since it is
    strided or of mixed types, the blocks are small enough for the copies to stay in the cache.
    """
    n_rows = len(stacks[-1])
    if n_rows <= 1 or n_rows * row_ns < _MIN_SPLIT_NS:
        function(*stacks)
        return
    needs_no_copy = all(
        stack.flags.c_contiguous and stack.dtype == stacks[0].real.dtype for stack in stacks[:-1]
    )
    run_blocks(
        lambda rows: function(*[stack if len(stack) == 1 else stack[rows] for stack in stacks]),
        n_rows,
        row_ns=row_ns,
        values_per_row=0 if needs_no_copy else max(stack[0].size for stack in stacks),
        size=CACHE_BLOCK_SIZE,
    )


def allocate_aligned(shape: tuple[int, ...], dtype: type = np.float64) -> np.ndarray:
    """Allocate zeros that start on a cache line, so that fewer vector loads straddle two."""
    buffer: np.ndarray = np.zeros(math.prod(shape) + 64, dtype)
    return buffer[-buffer.ctypes.data % 64 // buffer.itemsize :][: math.prod(shape)].reshape(shape)
