"""Growth of one classification tree on binned features, by the Gini criterion.

The labels are indicator columns. With sums L and R of a column over the two children, of weights l and r,
the best split has the largest total of L^2 / l + R^2 / r over the columns.
"""

from typing import Any, NamedTuple

import numpy as np

from modalcore_kernels.core.bits import count_trailing_zeros
from modalcore_kernels.core.jit import exact_kernel, inline, subroutine
from modalcore_kernels.forest.prediction import compute_sort_key

MAX_BINS = 4096
_LOW_WORD = np.uint64(0xFFFFFFFF)
_ONE = np.uint64(1)
_HALF_BITS = np.uint64(32)


class TrainingSet(NamedTuple):
    bins: np.ndarray  # (n_features, n_rows) uint16
    bin_limits: np.ndarray  # (n_features, n_bins, 2) float32: the smallest and largest value in each bin
    patterns: np.ndarray  # (n_rows,) uint32: the index of each row's labels among the distinct ones
    offsets: np.ndarray  # (n_patterns + 1,) uint32, into `columns`
    columns: np.ndarray  # uint32: the indicator columns that are 1 in each pattern
    column_weights: np.ndarray  # (n_columns,) float64


class _Workspace(NamedTuple):
    rows: np.ndarray
    weights: np.ndarray  # each row's bootstrap count; with two patterns, its count times its label above
    histogram: np.ndarray  # the sums of `weights`; with more patterns, the head of each bin's list of rows
    occupied: np.ndarray  # one bit for each bin that holds a row
    next_rows: np.ndarray
    sums: np.ndarray  # (2, n_columns): over the node, and over its left child


@inline
def _draw_below(state: np.ndarray, limit: int) -> Any:
    """Return a uniform integer below `limit`, from SplitMix64."""
    state[0] += np.uint64(0x9E3779B97F4A7C15)
    bits = (state[0] ^ (state[0] >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return ((bits >> _HALF_BITS) * np.uint64(limit)) >> _HALF_BITS


@inline
def _mark_occupied(occupied: np.ndarray, bin_index: Any) -> None:
    occupied[np.uint64(bin_index) >> np.uint64(6)] |= _ONE << (np.uint64(bin_index) & np.uint64(63))


@inline
def _split_two_patterns(
    bins: np.ndarray, work: _Workspace, start: Any, stop: Any, total: Any, min_weight: float
) -> tuple[float, Any, Any]:
    """Return the best score and the occupied bins on either side of it. One add updates both sums."""
    histogram = work.histogram
    if stop - start > len(histogram):
        for index in range(start, stop):
            histogram[bins[work.rows[index]]] += work.weights[index]
        for word in range(len(work.occupied)):
            bits = np.uint64(0)
            for bit in range(64):
                bits |= np.uint64(histogram[64 * word + bit] != 0) << np.uint64(bit)
            work.occupied[word] = bits
    else:
        for index in range(start, stop):
            bin_index = bins[work.rows[index]]
            histogram[bin_index] += work.weights[index]
            _mark_occupied(work.occupied, bin_index)
    total_weight = np.float64(np.int64(total & _LOW_WORD))
    total_sum = np.float64(np.int64(total >> _HALF_BITS))
    left = lower = best_lower = best_upper = np.uint64(0)
    best_score = -1.0
    for word in range(len(work.occupied)):
        bits = work.occupied[word]
        work.occupied[word] = 0
        while bits:
            upper = np.uint64(64 * word) + count_trailing_zeros(bits)
            bits &= bits - _ONE
            left_weight = np.float64(np.int64(left & _LOW_WORD))
            right_weight = total_weight - left_weight
            # The score less its constant part, which leaves one division.
            excess = np.float64(np.int64(left >> _HALF_BITS)) * total_weight - total_sum * left_weight
            score: float = excess * excess / (left_weight * right_weight)
            score = score if min(left_weight, right_weight) >= min_weight else -1.0
            is_better = score > best_score
            best_score = max(best_score, score)
            best_lower = lower if is_better else best_lower
            best_upper = upper if is_better else best_upper
            left += histogram[upper]
            histogram[upper] = 0
            lower = upper
    return best_score, best_lower, best_upper


@inline
def _sum_columns(data: TrainingSet, work: _Workspace, start: Any, stop: Any) -> float:
    """Set the node's column sums, and return their weighted sum of squares."""
    totals = work.sums[0]
    for column in range(len(totals)):
        totals[column] = 0.0
    for index in range(start, stop):
        pattern = data.patterns[work.rows[index]]
        for position in range(data.offsets[pattern], data.offsets[pattern + _ONE]):
            totals[data.columns[position]] += np.int64(work.weights[index])
    squares = 0.0
    for column in range(len(totals)):
        squares += data.column_weights[column] * totals[column] * totals[column]
    return squares


@inline
def _split_many_patterns(
    data: TrainingSet,
    bins: np.ndarray,
    work: _Workspace,
    start: Any,
    stop: Any,
    total: Any,
    squares: float,
    min_weight: float,
) -> tuple[float, Any, Any]:
    """As `_split_two_patterns`. Rows move left in bin order, and each updates only its own columns."""
    heads = work.histogram
    for index in range(start, stop):
        bin_index = bins[work.rows[index]]
        work.next_rows[index] = heads[bin_index]
        heads[bin_index] = index + _ONE
        _mark_occupied(work.occupied, bin_index)
    totals = work.sums[0]
    lefts = work.sums[1]
    for column in range(len(lefts)):
        lefts[column] = 0.0
    total_weight = np.float64(np.int64(total))
    left_weight = left_squares = products = 0.0
    lower = best_lower = best_upper = np.uint64(0)
    best_score = -1.0
    for word in range(len(work.occupied)):
        bits = work.occupied[word]
        work.occupied[word] = 0
        while bits:
            upper = np.uint64(64 * word) + count_trailing_zeros(bits)
            bits &= bits - _ONE
            right_weight = total_weight - left_weight
            if min(left_weight, right_weight) >= min_weight:
                score = left_squares / left_weight + (squares - 2 * products + left_squares) / right_weight
                if score > best_score:
                    best_score = score
                    best_lower = lower
                    best_upper = upper
            link = heads[upper]
            heads[upper] = 0
            while link:
                index = link - _ONE
                link = work.next_rows[index]
                weight = np.float64(np.int64(work.weights[index]))
                left_weight += weight
                pattern = data.patterns[work.rows[index]]
                for position in range(data.offsets[pattern], data.offsets[pattern + _ONE]):
                    column = data.columns[position]
                    scaled_weight = weight * data.column_weights[column]
                    left_squares += scaled_weight * (2 * lefts[column] + weight)
                    products += scaled_weight * totals[column]
                    lefts[column] += weight
            lower = upper
    return best_score, best_lower, best_upper


@subroutine
def _find_split(
    data: TrainingSet,
    work: _Workspace,
    features: np.ndarray,
    state: np.ndarray,
    start: Any,
    stop: Any,
    total: Any,
    max_features: int,
    min_weight: float,
) -> tuple[int, Any, Any]:
    """Try `max_features` random features, and more until one can split. Returns -1 if none can."""
    has_two_patterns = len(data.offsets) == 3
    squares = 0.0 if has_two_patterns else _sum_columns(data, work, start, stop)
    best_score = -1.0
    best_feature = -1
    best_lower = best_upper = np.uint64(0)
    for trial in range(len(features)):
        if trial >= max_features and best_feature >= 0:
            break
        drawn = np.uint64(trial) + _draw_below(state, len(features) - trial)
        feature = features[drawn]
        features[drawn] = features[trial]
        features[trial] = feature
        bins = data.bins[feature]
        if has_two_patterns:
            score, lower, upper = _split_two_patterns(bins, work, start, stop, total, min_weight)
        else:
            score, lower, upper = _split_many_patterns(
                data, bins, work, start, stop, total, squares, min_weight
            )
        if score > best_score:
            best_score = score
            best_feature = feature
            best_lower = lower
            best_upper = upper
    return best_feature, best_lower, best_upper


@inline
def _partition_rows(bins: np.ndarray, work: _Workspace, start: Any, stop: Any, lower: Any) -> tuple[Any, Any]:
    """Move the rows with a bin up to `lower` to the front, without a branch. Returns their end and total."""
    middle = start
    left_total = np.uint64(0)
    for index in range(start, stop):
        row = work.rows[index]
        weight = work.weights[index]
        work.rows[index] = work.rows[middle]
        work.weights[index] = work.weights[middle]
        work.rows[middle] = row
        work.weights[middle] = weight
        goes_left = np.uint64(bins[row] <= lower)
        middle += goes_left
        left_total += goes_left * weight
    return middle, left_total


@inline
def _find_common_pattern(data: TrainingSet, work: _Workspace, start: Any, stop: Any, total: Any) -> int:
    """Return the pattern of a pure node, or -1."""
    if len(data.offsets) == 3:
        n_positive = total >> _HALF_BITS
        return 0 if n_positive == 0 else 1 if n_positive == total & _LOW_WORD else -1
    pattern = data.patterns[work.rows[start]]
    for index in range(start + _ONE, stop):
        if data.patterns[work.rows[index]] != pattern:
            return -1
    return pattern


@exact_kernel
def grow_tree(
    data: TrainingSet, seed: int, n_draws: int, max_features: int, min_weight: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return a tree on `n_draws` bootstrap rows, in the words of `build_tree_nodes`, and its mixed leaves.

    A pure leaf holds its pattern, and mixed leaf k holds n_patterns + k. The second result has a row
    (k, pattern, weight) for each training row in a mixed leaf.
    """
    n_features, n_rows = data.bins.shape
    n_patterns = len(data.offsets) - 1
    n_words = (data.bin_limits.shape[1] + 63) // 64
    state = np.empty(1, np.uint64)
    state[0] = seed
    work = _Workspace(
        np.empty(n_rows, np.uint32),
        np.zeros(n_rows, np.uint64),
        np.zeros(64 * n_words, np.uint64),
        np.zeros(n_words, np.uint64),
        np.empty(n_rows, np.uint64),
        np.empty((2, len(data.column_weights))),
    )
    for _ in range(n_draws):
        work.weights[_draw_below(state, n_rows)] += _ONE
    n_sampled = total = np.uint64(0)
    for row in range(n_rows):
        weight = work.weights[row]
        if n_patterns == 2:
            weight |= weight * np.uint64(data.patterns[row]) << _HALF_BITS
        work.rows[n_sampled] = row
        work.weights[n_sampled] = weight
        n_sampled += np.uint64(weight != 0)
        total += weight

    features = np.arange(n_features)
    words = np.empty((2 * np.int64(n_sampled), 3), np.uint32)
    mixed_rows = np.empty((np.int64(n_sampled), 3), np.uint32)
    stack = np.empty((np.int64(n_sampled) + 1, 4), np.uint64)  # position in words, start, stop, total
    stack[0, 0] = stack[0, 1] = 0
    stack[0, 2] = n_sampled
    stack[0, 3] = total
    depth = n_nodes = 1
    n_mixed_leaves = n_mixed_rows = 0
    while depth:
        depth -= 1
        node = np.int64(stack[depth, 0])
        start = stack[depth, 1]
        stop = stack[depth, 2]
        total = stack[depth, 3]
        pattern = _find_common_pattern(data, work, start, stop, total)
        words[node, 0] = words[node, 1] = 0
        if pattern >= 0:
            words[node, 2] = pattern
            continue
        feature, lower, upper = _find_split(
            data, work, features, state, start, stop, total, max_features, min_weight
        )
        if feature < 0:
            words[node, 2] = n_patterns + n_mixed_leaves
            for index in range(start, stop):
                mixed_rows[n_mixed_rows, 0] = n_mixed_leaves
                mixed_rows[n_mixed_rows, 1] = data.patterns[work.rows[index]]
                mixed_rows[n_mixed_rows, 2] = work.weights[index] & _LOW_WORD
                n_mixed_rows += 1
            n_mixed_leaves += 1
            continue
        middle, left_total = _partition_rows(data.bins[feature], work, start, stop, lower)
        below = data.bin_limits[feature, lower, 1]
        above = data.bin_limits[feature, upper, 0]
        threshold = np.float32(0.5 * np.float64(below) + 0.5 * np.float64(above))
        is_right_larger = np.int64(stop - middle > middle - start)
        words[node, 0] = n_nodes - node
        words[node, 1] = 2 * feature + is_right_larger  # NaN follows the larger child
        words[node, 2] = compute_sort_key(threshold if threshold < above else below)
        # The larger child is grown first, so a likely path shares cache lines.
        left = stack[depth + 1 - is_right_larger]
        right = stack[depth + is_right_larger]
        left[0] = n_nodes
        left[1] = start
        left[2] = right[1] = middle
        left[3] = left_total
        right[0] = n_nodes + 1
        right[2] = stop
        right[3] = total - left_total
        depth += 2
        n_nodes += 2
    return words[:n_nodes], mixed_rows[:n_mixed_rows]
