"""Construction of the node table that `modalcore_kernels.forest.prediction` evaluates."""

import numpy as np

from modalcore_kernels.core.jit import exact_kernel
from modalcore_kernels.forest.prediction import compute_sort_key


@exact_kernel
def build_tree_nodes(
    left: np.ndarray,
    right: np.ndarray,
    sample_counts: np.ndarray,
    column: np.ndarray,
    threshold: np.ndarray,
    leaf_row: np.ndarray,
) -> np.ndarray:
    """Return one tree as (n_nodes, 3) words: offset to the left child, column, and threshold or leaf row.

    The arguments have shape (n_nodes,). The subtree with more training samples is stored first, so a
    likely path shares cache lines. Thresholds are rounded down to float32, which keeps
    `x <= threshold` exact for float32 x.
    """
    words = np.zeros((len(left), 3), np.uint32)
    stack = np.zeros((len(left), 2), np.int64)  # (node, its row in words)
    stack_size = 1
    n_placed = 1
    while stack_size:
        stack_size -= 1
        node = stack[stack_size, 0]
        position = stack[stack_size, 1]
        if left[node] < 0:
            words[position, 2] = leaf_row[node]
            continue
        rounded = np.float32(threshold[node])
        words[position, 0] = n_placed - position
        words[position, 1] = column[node]
        words[position, 2] = compute_sort_key(rounded) - (rounded > threshold[node])
        left_on_top = int(sample_counts[left[node]] >= sample_counts[right[node]])
        stack[stack_size + left_on_top, 0] = left[node]
        stack[stack_size + left_on_top, 1] = n_placed
        stack[stack_size + 1 - left_on_top, 0] = right[node]
        stack[stack_size + 1 - left_on_top, 1] = n_placed + 1
        stack_size += 2
        n_placed += 2
    return words[:n_placed]


@exact_kernel
def find_unique_rows(bits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's index among the unique rows of uint64 `bits`, and each unique row's first index.

    A hash table with linear probing avoids the sort of `np.unique`.
    """
    n_rows, width = bits.shape
    slots = np.full(2 * n_rows + 1, -1, np.int64)
    inverse = np.empty(n_rows, np.int64)
    first_rows = np.empty(n_rows, np.int64)
    n_unique = 0
    for row in range(n_rows):
        row_hash = np.uint64(0)
        for j in range(width):
            row_hash = (row_hash ^ bits[row, j]) * np.uint64(0x9E3779B97F4A7C15)
            row_hash ^= row_hash >> np.uint64(32)
        slot = np.int64(row_hash % np.uint64(len(slots)))
        while slots[slot] >= 0:
            difference = np.uint64(0)
            for j in range(width):
                difference |= bits[row, j] ^ bits[first_rows[slots[slot]], j]
            if not difference:
                break
            slot = (slot + 1) % len(slots)
        if slots[slot] < 0:
            slots[slot] = n_unique
            first_rows[n_unique] = row
            n_unique += 1
        inverse[row] = slots[slot]
    return inverse, first_rows[:n_unique]
