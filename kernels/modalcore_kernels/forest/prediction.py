"""Tree-ensemble prediction from a table of 8-byte nodes.

A node is two uint32 words, (link, threshold). The link holds the offset to the left child
above `shift` bits and a key column below them; the right child follows the left one. A key is
a float32 feature mapped to an integer of the same order. A feature has one column for the
splits that send NaN left and one for those that send it right, so NaN needs no branch.

A leaf has link 0. That reads column 0, which always holds key 0, so a traversal remains at its
leaf, and the leaf's threshold word is free to hold its row of `leaf_values`.
"""

from typing import Any, NamedTuple

import numpy as np

from modalcore_kernels.core.jit import exact_kernel, inline, subroutine
from modalcore_kernels.core.simd import load, load_partial, store, store_partial

_BLOCK_ROWS = 512
_INTERLEAVED_CURSORS = 8
_CACHED_KEYS = 32_768
_MAX_KEY = 0xFFFFFFFF


class NodeTable(NamedTuple):
    nodes: np.ndarray  # (n_nodes, 2) uint32
    roots: np.ndarray  # (n_trees,) uint32
    columns: np.ndarray  # (n_columns - 1,) uint32: 2 * feature, plus 1 if NaN goes right
    leaf_values: np.ndarray  # (n_unique_leaves, n_values) float64
    shift: int


@inline
def compute_sort_key(value: Any) -> Any:
    """Return an unsigned integer that sorts as the float32 `value` does, with -0.0 equal to 0.0."""
    bits = np.int64(np.float32(value).view(np.int32))
    sign = bits >> 63  # no branch, since signs are unpredictable
    return 0x80000000 + ((bits & 0x7FFFFFFF) ^ sign) - sign


@inline
def _select_child(table: NodeTable, keys: np.ndarray, key_offset: int, node: int) -> Any:
    link = np.uint64(table.nodes[node, 0])
    shift = np.uint64(table.shift)
    column = link & ((np.uint64(1) << shift) - np.uint64(1))
    return node + (link >> shift) + np.uint64(keys[key_offset + column] > table.nodes[node, 1])


@inline
def _traverse_trees(table: NodeTable, keys: np.ndarray, cursors: np.ndarray, n_cursors: int) -> None:
    """Replace each cursor's root by its leaf's row of values. `cursors` is (2, n): node, and key offset.

    Eight cursors advance together in registers, with no branch but the loop's, so their memory
    latencies overlap.
    """
    nodes = table.nodes
    for padding in range(n_cursors, n_cursors + _INTERLEAVED_CURSORS):
        cursors[0, padding] = cursors[0, 0]
        cursors[1, padding] = cursors[1, 0]
    for first in range(0, n_cursors, _INTERLEAVED_CURSORS):
        positions = cursors[0, first:]
        key_offsets = cursors[1, first:]
        node0 = positions[0]
        node1 = positions[1]
        node2 = positions[2]
        node3 = positions[3]
        node4 = positions[4]
        node5 = positions[5]
        node6 = positions[6]
        node7 = positions[7]
        while (
            nodes[node0, 0]
            | nodes[node1, 0]
            | nodes[node2, 0]
            | nodes[node3, 0]
            | nodes[node4, 0]
            | nodes[node5, 0]
            | nodes[node6, 0]
            | nodes[node7, 0]
        ):
            node0 = _select_child(table, keys, key_offsets[0], node0)
            node1 = _select_child(table, keys, key_offsets[1], node1)
            node2 = _select_child(table, keys, key_offsets[2], node2)
            node3 = _select_child(table, keys, key_offsets[3], node3)
            node4 = _select_child(table, keys, key_offsets[4], node4)
            node5 = _select_child(table, keys, key_offsets[5], node5)
            node6 = _select_child(table, keys, key_offsets[6], node6)
            node7 = _select_child(table, keys, key_offsets[7], node7)
        positions[0] = nodes[node0, 1]
        positions[1] = nodes[node1, 1]
        positions[2] = nodes[node2, 1]
        positions[3] = nodes[node3, 1]
        positions[4] = nodes[node4, 1]
        positions[5] = nodes[node5, 1]
        positions[6] = nodes[node6, 1]
        positions[7] = nodes[node7, 1]


@inline
def _add_leaves(table: NodeTable, cursors: np.ndarray, n_cursors: int, scores: np.ndarray) -> None:
    """Add each cursor's leaf to its row of `scores`. Cursor `tree * n_rows + row` belongs to `row`."""
    n_rows, n_values = scores.shape
    values = table.leaf_values
    if n_values <= 2:  # scalar additions are faster than a vector loop this short
        for first in range(0, n_cursors, n_rows):
            for row in range(n_rows):
                leaf = cursors[0, np.uint64(first + row)]
                scores[row, 0] += values[leaf, 0]
                if n_values == 2:
                    scores[row, 1] += values[leaf, 1]
        return
    for row in range(n_rows):
        for j in range(0, n_values - 7, 8):
            low = load(scores, (row, j))
            high = load(scores, (row, j + 4))
            for cursor in range(row, n_cursors, n_rows):
                leaf = cursors[0, np.uint64(cursor)]
                low += load(values, (leaf, j))
                high += load(values, (leaf, j + 4))
            store(scores, (row, j), low)
            store(scores, (row, j + 4), high)
        for j in range(n_values // 8 * 8, n_values, 4):
            low = load_partial(scores, (row, j), n_values - j)
            for cursor in range(row, n_cursors, n_rows):
                low += load_partial(values, (cursors[0, np.uint64(cursor)], j), n_values - j)
            store_partial(scores, (row, j), low, n_values - j)


@subroutine
def sum_trees(
    table: NodeTable, features: np.ndarray, scores: np.ndarray, keys: np.ndarray, cursors: np.ndarray
) -> bool:
    """Set `scores` (n, n_values) to the summed leaves of `features` (n, n_features).

    Returns False if a feature is infinite as float32. Leaves are added in tree order, as
    scikit-learn adds them, so tied votes stay tied.
    """
    n_rows, n_values = scores.shape
    n_trees = len(table.roots)
    n_columns = len(table.columns) + 1
    is_finite = True
    feature_keys = keys[len(keys) - 2 * features.shape[1] :]
    for row in range(n_rows):
        for feature in range(features.shape[1]):
            value = np.float32(features[row, feature])
            is_finite &= abs(value) != np.inf
            feature_keys[2 * feature] = compute_sort_key(value) if value == value else 0
            feature_keys[2 * feature + 1] = compute_sort_key(value) if value == value else _MAX_KEY
        keys[row * n_columns] = 0
        for column in range(n_columns - 1):
            keys[np.uint64(row * n_columns + column + 1)] = feature_keys[table.columns[column]]
        for j in range(n_values):
            scores[row, j] = 0.0
    trees_per_pass = (cursors.shape[1] - _INTERLEAVED_CURSORS) // n_rows
    for first in range(0, n_trees, trees_per_pass):
        n_cursors: Any = np.int64(0)  # a literal 0 would compile the traversal twice
        for tree in range(first, min(first + trees_per_pass, n_trees)):
            for row in range(n_rows):
                cursors[0, np.uint64(n_cursors + row)] = table.roots[tree]
                cursors[1, np.uint64(n_cursors + row)] = row * n_columns
            n_cursors += n_rows
        _traverse_trees(table, keys, cursors, n_cursors)
        _add_leaves(table, cursors, n_cursors, scores)
    return is_finite


@exact_kernel
def allocate_workspace(table: NodeTable, n_rows: int, n_features: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the `keys` and `cursors` that `sum_trees` needs for `n_rows` rows."""
    keys = np.empty(n_rows * (len(table.columns) + 1) + 2 * n_features, np.uint32)
    n_cursors = min(_BLOCK_ROWS, n_rows * len(table.roots)) + _INTERLEAVED_CURSORS
    return keys, np.empty((2, n_cursors), np.uint64)


@exact_kernel
def predict_scores(start: int, stop: int, features: np.ndarray, scores: np.ndarray, *fields: Any) -> None:
    """Set `scores` (n, n_values) to the mean leaf of each row of `features` (n, n_features).

    A block of rows shares each tree while it is in cache. The table is passed as its `fields`, which
    Numba dispatches a microsecond faster than the named tuple.
    """
    table = NodeTable(*fields)
    block_rows = min(_BLOCK_ROWS, max(_INTERLEAVED_CURSORS, _CACHED_KEYS // (len(table.columns) + 1)))
    keys, cursors = allocate_workspace(table, min(block_rows, stop - start), features.shape[1])
    for first in range(start, stop, block_rows):
        last = min(first + block_rows, stop)
        if not sum_trees(table, features[first:last], scores[first:last], keys, cursors):
            raise OverflowError
        for row in range(first, last):
            for j in range(scores.shape[1]):
                scores[row, j] /= len(table.roots)
