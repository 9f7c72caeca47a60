"""Densities of many points under large Gaussian mixtures."""

import math
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import config, float32, int64
from numba.extending import intrinsic

from modalcore_kernels.core.jit import inline, kernel, subroutine
from modalcore_kernels.core.numba_internals import cgutils
from modalcore_kernels.core.simd import WIDTH, any_lane, load
from modalcore_kernels.risk.random import evaluate_polynomial

SHELL_SIZE = 32
"""Components that are scored together."""
MAX_RADIUS = 1e15
"""Whitened distances up to this keep every score finite in float32."""
_EXP2_COEFFICIENTS = tuple(
    np.float32(math.log(2) ** power / math.factorial(power)) for power in range(6, -1, -1)
)


class MixtureShells(NamedTuple):
    """Whitened component means, grouped into shells of increasing distance from a center."""

    columns: np.ndarray  # (n_dims,), the columns of an input row that are used
    center: np.ndarray  # (n_dims,)
    scale: np.ndarray  # (n_dims,), 1 / standard deviation
    decorrelation: np.ndarray  # lower triangular (n_dims, n_dims), or (0, 0) for independent noise
    coefficients: np.ndarray  # (n_shells, 1 + n_dims, SHELL_SIZE) float32: log w - |mean|^2 / 2, mean
    values: np.ndarray  # (n_shells * SHELL_SIZE,) float32, a quantity to average over the posterior
    min_radii: np.ndarray  # (n_shells,), the smallest |mean| in each shell
    max_radii: np.ndarray  # (n_shells,), the largest |mean| in each shell
    log_cutoff: float  # the terms omitted from a sum total about exp(-log_cutoff) of its largest term at most


@subroutine
def _multiply_lower_triangular(matrix: np.ndarray, vector: np.ndarray) -> None:
    """Compute `vector = matrix @ vector` in place, for a lower triangular matrix."""
    for row in range(len(matrix) - 1, -1, -1):
        product = 0.0
        for column in range(row + 1):
            product += matrix[row, column] * vector[column]
        vector[row] = product


@inline
def _whiten_row(
    rows: np.ndarray, row: int, shells: MixtureShells, point: np.ndarray, point_float32: np.ndarray
) -> float:
    """Fill `point` and `point_float32`. Return the point's norm, or NaN if it exceeds `MAX_RADIUS`."""
    for dim in range(len(point)):
        point[dim] = (rows[row, np.uint64(shells.columns[dim])] - shells.center[dim]) * shells.scale[dim]
    if len(shells.decorrelation):
        _multiply_lower_triangular(shells.decorrelation, point)
    squared_norm = 0.0
    for dim in range(len(point)):
        squared_norm += point[dim] * point[dim]
        point_float32[dim] = point[dim]
    return math.sqrt(squared_norm) if squared_norm < MAX_RADIUS**2 else math.nan


@inline
def _find_initial_shell(max_radii: np.ndarray, radius: float) -> int:
    """Return the first shell that reaches `radius`, or else the last, by branchless bisection."""
    first = 0
    count = len(max_radii)
    while count > 1:
        half = count // 2
        first += half * (max_radii[np.uint64(first + half - 1)] < radius)
        count -= half
    return first


@inline
def _find_next_shell(
    shells: MixtureShells, radius: float, shell_start: int, shell_stop: int
) -> tuple[int, float]:
    """Return the nearest shell outside `shell_start:shell_stop`, and a lower bound on its distance."""
    inward_gap = radius - shells.max_radii[shell_start - 1] if shell_start > 0 else math.inf
    outward_gap = (
        max(shells.min_radii[shell_stop] - radius, 0.0) if shell_stop < len(shells.min_radii) else math.inf
    )
    next_shell = shell_start - 1 if inward_gap < outward_gap else shell_stop
    return next_shell, min(inward_gap, outward_gap)


@intrinsic
def _score_shell(typing: Any, coefficients: Any, shell: Any, point: Any, scores: Any) -> Any:
    """Write `coefficients[shell].T @ [1, *point]` to that shell's slice of `scores`, and return its maximum.

    The shell is one float32 vector, so its sums stay in registers over all the dimensions.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector_type = ir.VectorType(ir.FloatType(), SHELL_SIZE)
        zero = cgutils.intp_t(0)

        def emit_element_pointer(argument: int, *index: Any) -> Any:
            array_type = signature.args[argument]
            array = context.make_array(array_type)(context, builder, args[argument])
            return cgutils.get_item_pointer(
                context, builder, array_type, array, index, boundscheck=config.BOUNDSCHECK
            )

        def emit_vector_pointer(pointer: Any) -> Any:
            return builder.bitcast(pointer, vector_type.as_pointer())

        def emit_shuffle(lanes: Any, positions: list[int]) -> Any:
            return builder.shuffle_vector(
                lanes, lanes, ir.VectorType(cgutils.int32_t, len(positions))(positions)
            )

        sums = cgutils.alloca_once_value(
            builder, builder.load(emit_vector_pointer(emit_element_pointer(0, args[1], zero, zero)), align=4)
        )
        with cgutils.for_range(builder, context.make_array(point)(context, builder, args[2]).nitems) as dim:
            coordinate = builder.insert_element(
                vector_type(ir.Undefined), builder.load(emit_element_pointer(2, dim.index)), zero
            )
            means_pointer = emit_element_pointer(0, args[1], builder.add(dim.index, cgutils.intp_t(1)), zero)
            means = builder.load(emit_vector_pointer(means_pointer), align=4)
            product = builder.fmul(emit_shuffle(coordinate, [0] * SHELL_SIZE), means, flags=["contract"])
            builder.store(builder.fadd(builder.load(sums), product, flags=["contract"]), sums)
        maxima = builder.load(sums)
        scores_pointer = emit_element_pointer(3, builder.mul(args[1], cgutils.intp_t(SHELL_SIZE)))
        builder.store(maxima, emit_vector_pointer(scores_pointer), align=4)
        while maxima.type.count > 1:
            half = maxima.type.count // 2
            low = emit_shuffle(maxima, list(range(half)))
            high = emit_shuffle(maxima, list(range(half, 2 * half)))
            maxima = builder.select(builder.fcmp_ordered(">", low, high), low, high)
        return builder.extract_element(maxima, zero)

    return float32(coefficients, int64, point, scores), emit


@inline
def _score_window(
    shells: MixtureShells, point: np.ndarray, radius: float, early_exit_score: float, scores: np.ndarray
) -> tuple[float, int, int]:
    """Return the maximum score and the range of significant components. Stop at `early_exit_score`.

    A component is at least | |y| - |mean| | from y, so shells are scored in order of that bound
    until the remaining ones are negligible.
    """
    shell = shell_start = shell_stop = _find_initial_shell(shells.max_radii, radius)
    gap = 0.0
    max_score = -math.inf
    n_required_shells = 0
    while max_score < early_exit_score and (radius - gap) * (radius + gap) > 2 * (
        max_score - shells.log_cutoff
    ):
        shell_max_score = _score_shell(shells.coefficients, shell, point, scores)
        max_score = max(max_score, shell_max_score)
        is_significant = shell_max_score > max_score - shells.log_cutoff - 4
        n_required_shells = max(n_required_shells, (shell + 1) * is_significant)
        shell_start = min(shell_start, shell)
        shell_stop = max(shell_stop, shell + 1)
        shell, gap = _find_next_shell(shells, radius, shell_start, shell_stop)
    return max_score, shell_start * SHELL_SIZE, n_required_shells * SHELL_SIZE


@subroutine
def _log_sum_exp(
    scores: np.ndarray, values: np.ndarray, start: Any, stop: int, max_score: float
) -> tuple[float, float]:
    """Return log(sum(exp(scores))) and the softmax-weighted mean of `values`, over `start:stop`.

    A polynomial replaces the library's exponential, so the loop vectorizes.
    """
    total = weighted_total = np.float32(0)
    max_score_float32 = np.float32(max_score)
    for index in range(np.uint64(start), np.uint64(stop)):
        exponent = max((scores[index] - max_score_float32) * np.float32(1 / math.log(2)), np.float32(-100))
        integer_part = np.int32(exponent - np.float32(0.5))
        term = evaluate_polynomial(_EXP2_COEFFICIENTS, exponent - np.float32(integer_part))
        term *= np.int32((integer_part + 127) << 23).view(np.float32)
        total += term
        weighted_total += term * values[index]
    return float(max_score_float32) + math.log(total), float(weighted_total / total)


@kernel
def compute_log_likelihood_ratio(
    start: int,
    stop: int,
    rows: np.ndarray,
    shells: MixtureShells,
    early_exit_score: float,
    log_ratio: np.ndarray,
    mean_value: np.ndarray,
) -> None:
    """Compute log(sum_k w_k N(y; mean_k, I) / N(y; 0, I)) for each whitened row y of `rows` `(n, n_columns)`.

    `log_ratio` and `mean_value`, the posterior mean of `shells.values`, are `(n,)`. Only the shells near
    |y| are scored. Once a term reaches `early_exit_score`, that lower bound is returned instead.
    """
    point = np.empty(len(shells.columns))
    point_float32 = np.empty(len(shells.columns), np.float32)
    scores = np.empty(len(shells.values), np.float32)
    for row in range(start, stop):
        radius = _whiten_row(rows, row, shells, point, point_float32)
        max_score, window_start, window_stop = _score_window(
            shells, point_float32, radius, early_exit_score, scores
        )
        if math.isnan(radius):
            log_ratio[row] = mean_value[row] = math.nan
        elif max_score >= early_exit_score:
            log_ratio[row] = max_score
            mean_value[row] = shells.values[0]
        else:
            log_ratio[row], mean_value[row] = _log_sum_exp(
                scores, shells.values, window_start, window_stop, max_score
            )


@kernel
def accumulate_posterior(
    start: int,
    stop: int,
    rows: np.ndarray,
    shells: MixtureShells,
    order: np.ndarray,
    columns: np.ndarray,
    contributions: np.ndarray,
    log_ratio: np.ndarray,
    sums: np.ndarray,
    squared_residual: np.ndarray,
) -> None:
    """Add `posterior[k] * contributions[k, j]` to `sums[row, columns[k, j]]` for each component k.

    `order` maps a sorted component to its row k of `columns` and `contributions` `(n_components, j)`.
    `log_ratio` `(n,)` is that of `compute_log_likelihood_ratio`. `squared_residual` `(n,)` is the squared
    distance to the most probable component, or to the center if that is smaller.
    """
    point = np.empty(len(shells.columns))
    point_float32 = np.empty(len(shells.columns), np.float32)
    scores = np.empty(len(shells.values), np.float32)
    for row in range(start, stop):
        radius = _whiten_row(rows, row, shells, point, point_float32)
        max_score, window_start, window_stop = _score_window(shells, point_float32, radius, math.inf, scores)
        total = 0.0
        most_probable = 0
        for component in range(window_start, window_stop):
            if scores[component] > max_score - shells.log_cutoff - 4:
                term = math.exp(scores[component] - max_score)
                total += term
                most_probable = component if scores[component] == max_score else most_probable
                input_index = np.uint64(order[component])
                for index in range(columns.shape[1]):
                    sums[row, np.uint64(columns[input_index, index])] += (
                        term * contributions[input_index, index]
                    )
        for column in range(sums.shape[1]):
            sums[row, column] /= total
        log_ratio[row] = max_score + math.log(total) if total else math.nan
        squared_distance = 0.0
        for dim in range(len(point)):
            mean = shells.coefficients[most_probable // SHELL_SIZE, 1 + dim, most_probable % SHELL_SIZE]
            squared_distance += (point[dim] - mean) ** 2
        squared_residual[row] = min(radius * radius, squared_distance)


@inline
def _insert_sorted(best_scores: np.ndarray, score: float) -> None:
    """Insert `score` into the ascending array `best_scores`, dropping its first entry."""
    index = 1
    while index < len(best_scores) and best_scores[index] < score:
        best_scores[index - 1] = best_scores[index]
        index += 1
    best_scores[index - 1] = score


@kernel
def compute_neighbor_distances(
    start: int,
    stop: int,
    rows: np.ndarray,
    shells: MixtureShells,
    n_neighbors: int,
    squared_distances: np.ndarray,
) -> None:
    """Compute the squared distance `(n,)` from each row to its k-th nearest mean. All weights must be 1.

    Shells are searched in order of | |y| - |mean| |, until that bound exceeds the k-th smallest distance.
    """
    point = np.empty(len(shells.columns))
    point_float32 = np.empty(len(shells.columns), np.float32)
    scores = np.empty(len(shells.values), np.float32)
    best_scores = np.empty(n_neighbors)
    for row in range(start, stop):
        radius = _whiten_row(rows, row, shells, point, point_float32)
        shell = shell_start = shell_stop = _find_initial_shell(shells.max_radii, radius)
        for index in range(n_neighbors):
            best_scores[index] = -math.inf
        gap = 0.0
        while (radius - gap) * (radius + gap) > 2 * best_scores[0]:
            if _score_shell(shells.coefficients, shell, point_float32, scores) > best_scores[0]:
                for group in range(shell * SHELL_SIZE, (shell + 1) * SHELL_SIZE, WIDTH):
                    if any_lane(load(scores, group) > best_scores[0]):
                        for index in range(group, group + WIDTH):
                            if scores[index] > best_scores[0]:
                                _insert_sorted(best_scores, scores[index])
            shell_start = min(shell_start, shell)
            shell_stop = max(shell_stop, shell + 1)
            shell, gap = _find_next_shell(shells, radius, shell_start, shell_stop)
        squared_distances[row] = radius * radius - 2 * best_scores[0]
