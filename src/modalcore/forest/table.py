"""Assembly of trees into the node table, and its stored form."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from modalcore._core.storage import State
from modalcore._core.validation import (
    check_shape,
    copy_float_array,
    validate_float_array,
    validate_index_array,
    validate_int,
)
from modalcore.errors import InputError
from modalcore_kernels.forest.layout import find_unique_rows
from modalcore_kernels.forest.prediction import NodeTable

MAX_FEATURES = 2**23


@dataclass(frozen=True)
class TreeBatch:
    """Some trees of a forest, as `build_tree_nodes` returns them, with their unique leaves."""

    trees: list[np.ndarray]
    leaf_values: np.ndarray


class SplitThresholds(NamedTuple):
    """Each feature's unique float64 thresholds, ascending: `values[offsets[f]:offsets[f + 1]]`.

    A node table compares in float32. For float64 comparisons it holds each threshold's rank instead,
    and features are replaced by their ranks before prediction.
    """

    values: np.ndarray
    offsets: np.ndarray


def deduplicate_rows(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's index among the unique rows of float64 `values`, and those rows."""
    inverse, first_rows = find_unique_rows(values.view(np.uint64))
    return inverse, values[first_rows]


def merge_tree_batches(batches: list[TreeBatch]) -> TreeBatch:
    """Join batches in place, storing equal leaves once: a classifier's leaves have few distinct values."""
    inverse, leaf_values = deduplicate_rows(np.concatenate([batch.leaf_values for batch in batches]))
    offset = 0
    for batch in batches:
        for tree in batch.trees:
            leaves = np.flatnonzero(tree[:, 0] == 0)
            tree[leaves, 2] = inverse[offset:][tree[leaves, 2]]
        offset += len(batch.leaf_values)
    return TreeBatch([tree for batch in batches for tree in batch.trees], leaf_values)


def build_node_table(batches: list[TreeBatch], n_features: int) -> NodeTable:
    """Return one table for the trees of all batches."""
    validate_int("the number of features", n_features, maximum=MAX_FEATURES)
    forest = merge_tree_batches(batches)
    is_used = np.zeros(2 * n_features, bool)
    for tree in forest.trees:
        is_used[tree[tree[:, 0] != 0, 1]] = True
    key_columns = np.cumsum(is_used, dtype=np.uint32)
    shift = int(is_used.sum()).bit_length()
    ends = np.cumsum([len(tree) for tree in forest.trees])
    max_tree_size = max(len(tree) for tree in forest.trees)
    if max_tree_size << shift >= 2**32 or ends[-1] >= 2**32:
        raise InputError(
            f"the forest is too large to compile: {ends[-1]:,} nodes (the limit is 2^32), and "
            f"{max_tree_size:,} in one tree (the limit with this many features is {2**32 >> shift:,}): "
            "limit the trees' depth"
        )
    nodes = np.empty((ends[-1], 2), np.uint32)
    for tree, end in zip(forest.trees, ends, strict=True):
        child_offset, column, threshold = tree.T
        rows = slice(end - len(tree), end)
        nodes[rows, 0] = np.where(child_offset, child_offset << shift | key_columns[column], 0)
        nodes[rows, 1] = threshold
    roots = np.append(0, ends[:-1]).astype(np.uint32)
    return NodeTable(nodes, roots, np.flatnonzero(is_used).astype(np.uint32), forest.leaf_values, shift)


def get_table_state(table: NodeTable) -> State:
    """Return the stored form of a node table."""
    return {
        "nodes": table.nodes,
        "roots": table.roots,
        "columns": table.columns,
        "leaf_values": table.leaf_values,
        "shift": table.shift,
    }


def load_node_table(state: State, n_features: int) -> NodeTable:
    """Return a stored table, after checking that every traversal moves forward and ends on a valid leaf."""
    nodes = state["nodes"]
    if nodes.dtype != np.uint32 or not nodes.flags.c_contiguous:
        raise InputError(f"nodes must be C-ordered uint32, got {nodes.dtype}")
    check_shape("nodes", nodes, ("n_nodes", 2))
    roots = validate_index_array("roots", state["roots"], len(nodes)).astype(np.uint32)
    columns = validate_index_array("columns", state["columns"], 2 * n_features, unique=True).astype(np.uint32)
    leaf_values = copy_float_array("leaf_values", state["leaf_values"], ("n_leaves", "n_values"))
    shift = validate_int("shift", state["shift"], minimum=0, maximum=31)
    validate_int("the number of trees", len(roots))
    link, threshold = nodes.T
    child_offset = link >> shift
    n_following_nodes = np.arange(len(nodes), dtype=np.uint32)[::-1]
    is_valid_split = (child_offset > 0) & (child_offset < n_following_nodes)
    is_valid_split &= link & (2**shift - 1) <= len(columns)
    if not np.where(link == 0, threshold < len(leaf_values), is_valid_split).all():
        raise InputError("a node points outside the forest")
    return NodeTable(nodes, roots, columns, leaf_values, shift)


def load_split_thresholds(state: State, n_features: int) -> SplitThresholds:
    """Return stored thresholds, after checking that every offset is in range."""
    values = np.array(validate_float_array("thresholds", state["values"], ("n",)), np.float64, order="C")
    offsets = validate_index_array("offsets", state["offsets"], len(values) + 1, (n_features + 1,))
    if (np.diff(offsets) < 0).any():
        raise InputError("offsets must not decrease")
    return SplitThresholds(values, offsets)
