"""Statistics of short blocks of a channel, from which its faults are detected."""

import numpy as np

from modalcore_kernels.core.jit import allocation_free_kernel
from modalcore_kernels.core.simd import WIDTH, get_lane, load, maximum, splat, sum_lanes

BLOCK_SAMPLES = 64
N_STATISTICS = 5


@allocation_free_kernel
def summarize_blocks(samples: np.ndarray, statistics: np.ndarray) -> None:
    """Fill `statistics` (5, n_blocks) from `samples` (n_samples,), in blocks of `BLOCK_SAMPLES`.

    The rows are the mean, minimum, maximum, mean absolute deviation and variance. A block with a
    non-finite sample has a non-finite mean. Both passes over a block hit the L1 cache.
    """
    for block in range(statistics.shape[1]):
        start = block * BLOCK_SAMPLES
        total = splat(0.0)
        largest = splat(-np.inf)
        negated_smallest = splat(-np.inf)
        for index in range(start, start + BLOCK_SAMPLES, WIDTH):
            values = load(samples, index)
            total += values
            largest = maximum(values, largest)
            negated_smallest = maximum(-values, negated_smallest)
        mean = sum_lanes(total) / BLOCK_SAMPLES
        absolute_sum = splat(0.0)
        square_sum = splat(0.0)
        for index in range(start, start + BLOCK_SAMPLES, WIDTH):
            deviations = load(samples, index) - mean
            absolute_sum += abs(deviations)
            square_sum += deviations * deviations
        low = np.inf
        high = -np.inf
        for lane in range(WIDTH):
            low = min(low, -get_lane(negated_smallest, lane))
            high = max(high, get_lane(largest, lane))
        statistics[0, block] = mean
        statistics[1, block] = low
        statistics[2, block] = high
        statistics[3, block] = sum_lanes(absolute_sum) / BLOCK_SAMPLES
        statistics[4, block] = sum_lanes(square_sum) / BLOCK_SAMPLES
