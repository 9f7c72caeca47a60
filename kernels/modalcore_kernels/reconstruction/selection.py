"""Mode selection: ranking, nested least squares, and scoring against the full field."""

import numpy as np

from modalcore_kernels.core.jit import inline, kernel, subroutine
from modalcore_kernels.core.simd import WIDTH, get_lane, load, prefetch, splat, store, sum_lanes, where
from modalcore_kernels.linalg.gram_schmidt import extend_least_squares

CORRELATION, SLOPE, INTERCEPT, NRMSE, SCORE = range(5)
_TIE_TOLERANCE = 1e-14
_GROUP_SIZE = 7  # with a snapshot's four statistics, this many sums fill the vector registers
_SUM, _SQUARED_SUM, _MINIMUM, _MAXIMUM = range(_GROUP_SIZE, _GROUP_SIZE + 4)
_TILE_POINTS = 512
_TILE_ROWS = 32


@subroutine
def _select_largest(magnitudes: np.ndarray, tie_tolerance: float, order: np.ndarray) -> None:
    """Rank magnitudes (n_modes, 4) into up to four rows of `order`, one per SIMD lane, without branches."""
    for rank in range(order.shape[1]):
        max_magnitude = splat(-1.0)
        best_mode = splat(rank)
        for mode in range(len(magnitudes)):
            magnitude = load(magnitudes, (mode, 0))
            is_larger = magnitude > max_magnitude
            max_magnitude = where(is_larger, magnitude + tie_tolerance, max_magnitude)
            best_mode = where(is_larger, mode, best_mode)
        for lane in range(len(order)):
            order[lane, rank] = int(get_lane(best_mode, lane))
            magnitudes[order[lane, rank], lane] = -2.0


@kernel
def rank_modes(
    readings: np.ndarray, unit_modes: np.ndarray, correlations: np.ndarray, order: np.ndarray
) -> None:
    """Pearson correlations (n, n_modes) of readings (n, n_sensors), and the top modes (n, k) by magnitude.

    `unit_modes` (n_sensors, n_modes) are centred with unit norm. Ties go to the lower mode.
    """
    n_rows, n_sensors = readings.shape
    n_modes = unit_modes.shape[1]
    centered = np.zeros((n_sensors, WIDTH))
    magnitudes = np.empty((n_modes, WIDTH))
    for first in range(0, n_rows, WIDTH):
        n_lanes = min(WIDTH, n_rows - first)
        for lane in range(n_lanes):
            row = first + lane
            mean = squared_norm = 0.0
            for i in range(n_sensors):
                centered[i, lane] = readings[row, i] - readings[row, 0]  # exactly 0 if constant
            for i in range(n_sensors):
                mean += centered[i, lane] / n_sensors
            for i in range(n_sensors):
                squared_norm += (centered[i, lane] - mean) ** 2
            factor = 1 / np.sqrt(squared_norm) if squared_norm else 0.0
            for i in range(n_sensors):
                centered[i, lane] = (centered[i, lane] - mean) * factor
        for mode in range(n_modes):
            correlation = splat(0.0)
            for i in range(n_sensors):
                correlation += load(centered, (i, 0)) * unit_modes[i, mode]
            store(magnitudes, (mode, 0), abs(correlation))
            for lane in range(WIDTH):
                if lane < n_lanes:
                    correlations[first + lane, mode] = get_lane(correlation, lane)
        _select_largest(magnitudes, _TIE_TOLERANCE, order[first : first + n_lanes])


@kernel
def rank_magnitudes(values: np.ndarray, order: np.ndarray) -> None:
    """order (n, k) = the column indices of the k largest of each row of non-negative values (n, n_modes)."""
    magnitudes = np.zeros((values.shape[1], WIDTH))
    for first in range(0, len(values), WIDTH):
        for lane in range(min(WIDTH, len(values) - first)):
            for mode in range(len(magnitudes)):
                magnitudes[mode, lane] = values[first + lane, mode]
        _select_largest(magnitudes, 0.0, order[first : first + WIDTH])


@kernel
def solve_nested_subsets(
    readings: np.ndarray, sensor_modes: np.ndarray, order: np.ndarray, coordinates: np.ndarray
) -> None:
    """coordinates[row, r, :r + 1] = pinv(sensor_modes[order[row, :r + 1]].T) @ readings[row].

    One QR factorisation, grown a column at a time, serves all k subsets.
    """
    n_rows, n_sensors = readings.shape
    n_ranked = order.shape[1]
    workspace = np.empty((n_ranked + 1, n_sensors + n_ranked + 1, WIDTH))
    for first in range(0, n_rows, WIDTH):
        for rank in range(n_ranked):
            for lane in range(WIDTH):
                row = min(first + lane, n_rows - 1)
                for i in range(n_sensors):
                    workspace[rank, i, lane] = sensor_modes[np.uint64(order[row, rank]), i]
                if rank == 0:
                    for i in range(n_sensors):
                        workspace[n_ranked, i, lane] = readings[row, i]
            extend_least_squares(workspace, rank, n_sensors)
            for lane in range(min(WIDTH, n_rows - first)):
                for j in range(rank + 1):
                    coordinates[first + lane, rank, j] = -workspace[n_ranked, n_sensors + j, lane]


@inline
def _accumulate_tile(
    fields: np.ndarray,
    row: int,
    start: int,
    stop: int,
    modes: np.ndarray,
    group: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Add a snapshot's tile to `sums`: its products with a group of modes, then its four statistics."""
    origin = splat(fields[row, 0])  # keeps a large offset out of the squares
    a = b = c = d = e = f = g = total = squared_total = splat(0.0)
    minimum = maximum = origin
    vector_stop = start + (stop - start) // WIDTH * WIDTH
    m0 = group[0]
    m1 = group[1]
    m2 = group[2]
    m3 = group[3]
    m4 = group[4]
    m5 = group[5]
    m6 = group[6]
    for point in range(start, vector_stop, WIDTH):
        prefetch(fields, row + 1, point)
        value = load(fields, (row, point))
        minimum = where(value < minimum, value, minimum)
        maximum = where(value > maximum, value, maximum)
        value -= origin
        total += value
        squared_total += value * value
        a += value * load(modes, (m0, point))
        b += value * load(modes, (m1, point))
        c += value * load(modes, (m2, point))
        d += value * load(modes, (m3, point))
        e += value * load(modes, (m4, point))
        f += value * load(modes, (m5, point))
        g += value * load(modes, (m6, point))
    for j, lanes in enumerate((a, b, c, d, e, f, g, total, squared_total)):
        sums[j] += sum_lanes(lanes)
    for lane in range(WIDTH):
        sums[_MINIMUM] = min(sums[_MINIMUM], get_lane(minimum, lane))
        sums[_MAXIMUM] = max(sums[_MAXIMUM], get_lane(maximum, lane))
    for point in range(vector_stop, stop):
        reading = np.float64(fields[row, point])
        shifted = reading - fields[row, 0]
        for j in range(_GROUP_SIZE):
            sums[j] += shifted * modes[group[j], point]
        sums[_SUM] += shifted
        sums[_SQUARED_SUM] += shifted * shifted
        sums[_MINIMUM] = min(sums[_MINIMUM], reading)
        sums[_MAXIMUM] = max(sums[_MAXIMUM], reading)


@subroutine
def _fill_gram(gram: np.ndarray, modes: np.ndarray, n_points: int, ranked: np.ndarray) -> None:
    """Compute the covariances of the `ranked` modes that are still NaN. Racing threads write equal values."""
    for j in range(len(ranked)):
        for k in range(j + 1):
            first = np.uint64(ranked[j])
            second = np.uint64(ranked[k])
            if gram[first, second] != gram[first, second]:
                product = 0.0
                for point in range(n_points):
                    product += modes[first, point] * modes[second, point]
                gram[first, second] = gram[second, first] = product / n_points


@subroutine
def _compute_scores(curves: np.ndarray, value_range: float) -> int:
    """Fill in the total score, and return the best subset's index: the smallest of those that tie."""
    minimum = np.inf
    maximum = -np.inf
    max_slope_error = 0.0
    max_intercept_error = 0.0
    for subset in range(curves.shape[1]):
        minimum = min(minimum, curves[CORRELATION, subset])
        maximum = max(maximum, curves[CORRELATION, subset])
        max_slope_error = max(max_slope_error, abs(curves[SLOPE, subset] - 1))
        max_intercept_error = max(max_intercept_error, abs(curves[INTERCEPT, subset]))
    best = 0
    for subset in range(curves.shape[1]):
        # An indicator that differs only by rounding does not discriminate between subsets.
        correlation = curves[CORRELATION, subset]
        slope_error = abs(curves[SLOPE, subset] - 1)
        intercept_error = abs(curves[INTERCEPT, subset])
        score = (correlation - minimum) / (maximum - minimum) if maximum - minimum > 1e-13 else 1.0
        score += 1 - slope_error / max_slope_error if max_slope_error > 1e-9 else 1.0
        score += (
            1 - intercept_error / max_intercept_error if max_intercept_error > 1e-9 * value_range else 1.0
        )
        curves[SCORE, subset] = score * (100 / 3)
        if curves[SCORE, subset] > curves[SCORE, best] + 1e-11:
            best = subset
    return best


@kernel
def score_subsets(
    fields: np.ndarray,
    modes: np.ndarray,
    means: np.ndarray,
    gram: np.ndarray,
    order: np.ndarray,
    coordinates: np.ndarray,
    curves: np.ndarray,
    best_subsets: np.ndarray,
) -> None:
    """Regress each candidate field on its snapshot: curves (n, 5, k), and the best index, or -1.

    `modes` (n_modes, padded n_points) are centred by `means`, and `gram` caches their covariance. Every
    indicator follows from those and a snapshot's products with its k ranked modes, so no candidate
    field is built and the snapshots (n, n_points) are read once.
    """
    n_rows, n_points = fields.shape
    n_ranked = order.shape[1]
    n_groups = -(-n_ranked // _GROUP_SIZE)
    groups = np.zeros((_TILE_ROWS, n_groups, _GROUP_SIZE), np.uint64)
    sums = np.empty((_TILE_ROWS, n_groups, _GROUP_SIZE + 4))
    for first in range(0, n_rows, _TILE_ROWS):
        n_block = min(_TILE_ROWS, n_rows - first)
        sums.fill(0.0)
        for i in range(n_block):
            sums[i, 0, _MINIMUM] = np.inf
            sums[i, 0, _MAXIMUM] = -np.inf
            for rank in range(n_ranked):
                groups[i, rank // _GROUP_SIZE, rank % _GROUP_SIZE] = order[first + i, rank]
        for start in range(0, n_points, _TILE_POINTS):
            for i in range(n_block):
                for group in range(n_groups):
                    stop = min(start + _TILE_POINTS, n_points)
                    _accumulate_tile(fields, first + i, start, stop, modes, groups[i, group], sums[i, group])
        for i in range(n_block):
            row = first + i
            offset = sums[i, 0, _SUM] / n_points
            value_range = sums[i, 0, _MAXIMUM] - sums[i, 0, _MINIMUM]
            mean = offset + fields[row, 0]
            variance = sums[i, 0, _SQUARED_SUM] / n_points - offset * offset
            if not 0 < variance < np.inf:
                best_subsets[row] = -1
                curves[row].fill(np.nan)
                continue
            _fill_gram(gram, modes, n_points, order[row])
            for subset in range(n_ranked):
                covariance = candidate_mean = candidate_variance = 0.0
                for j in range(subset + 1):
                    mode = np.uint64(order[row, j])
                    coordinate = coordinates[row, subset, j]
                    covariance += coordinate * sums[i, j // _GROUP_SIZE, j % _GROUP_SIZE]
                    candidate_mean += coordinate * means[mode]
                    cross = 0.5 * coordinate * gram[mode, mode]
                    for k in range(j):
                        cross += coordinates[row, subset, k] * gram[mode, np.uint64(order[row, k])]
                    candidate_variance += 2 * coordinate * cross
                covariance /= n_points
                squared_error = candidate_variance - 2 * covariance + variance + (candidate_mean - mean) ** 2
                scale = np.sqrt(variance) * np.sqrt(candidate_variance)
                curves[row, CORRELATION, subset] = covariance / scale if scale > 0 else 0.0
                curves[row, SLOPE, subset] = covariance / variance
                curves[row, INTERCEPT, subset] = candidate_mean - covariance / variance * mean
                curves[row, NRMSE, subset] = 100 * np.sqrt(max(squared_error, 0.0)) / value_range
            best_subsets[row] = _compute_scores(curves[row], value_range)


@kernel
def transpose_centered(
    start: int, stop: int, columns: np.ndarray, offsets: np.ndarray, rows: np.ndarray
) -> None:
    """rows[:, start:stop] = (columns[start:stop] - offsets).T, in tiles that stay in cache."""
    for first in range(start, stop, 64):
        for row in range(len(offsets)):
            for point in range(first, min(first + 64, stop)):
                rows[row, np.uint64(point)] = columns[np.uint64(point), row] - offsets[row]
