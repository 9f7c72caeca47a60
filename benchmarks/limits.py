"""This machine's peak rates: the upper bounds for the headline kernels."""

import functools
import timeit

import numpy as np

from modalcore._core.threads import get_thread_count, map_threads
from modalcore.reconstruction.basis import allocate_padded_rows
from modalcore_kernels.core.jit import kernel
from modalcore_kernels.core.simd import load, splat, sum_lanes


@kernel
def read_all(values):
    a = b = c = d = splat(0.0)
    quarter = len(values) // 4
    for i in range(0, quarter - 3, 4):
        a += load(values, i)
        b += load(values, quarter + i)
        c += load(values, 2 * quarter + i)
        d += load(values, 3 * quarter + i)
    return sum_lanes(a + b + c + d)


@kernel
def multiply_add(n_rounds):
    a, b, c, d, e = splat(0.1), splat(0.2), splat(0.3), splat(0.4), splat(0.5)
    f, g, h, i, j = splat(0.6), splat(0.7), splat(0.8), splat(0.9), splat(1.1)
    x = splat(0.5)
    for _ in range(n_rounds):
        a, b, c, d, e = a * x + x, b * x + x, c * x + x, d * x + x, e * x + x
        f, g, h, i, j = f * x + x, g * x + x, h * x + x, i * x + x, j * x + x
    return sum_lanes(a + b + c + d + e + f + g + h + i + j)


def measure_parallel_time(function, items):
    return min(timeit.repeat(lambda: map_threads(function, items), number=1, repeat=8))


@functools.cache
def measure_read_bandwidth():
    """Bytes a second from main memory, on all cores."""
    values = np.ones((get_thread_count(), 50_000_000 // get_thread_count()))
    return values.nbytes / measure_parallel_time(read_all, values)


@functools.cache
def measure_write_bandwidth():
    """Bytes a second into main memory that is already mapped, on all cores."""
    values = np.ones((get_thread_count(), 50_000_000 // get_thread_count()))
    return values.nbytes / measure_parallel_time(lambda part: part.fill(2.5), values)


@kernel
def read_repeatedly(values, n_rounds):
    result = 0.0
    for _ in range(n_rounds):
        values[0] = result = read_all(values) * 1e-9
    return result


def cache_bandwidth(n_bytes):
    """Bytes a second that one core reads from an array of this size, which stays in its caches."""
    values = allocate_padded_rows(1, n_bytes // 8)[0]
    return 2000 * values.nbytes / min(timeit.repeat(lambda: read_repeatedly(values, 2000), number=1))


@functools.cache
def measure_peak_flops():
    """Float64 operations a second in 256-bit multiply-adds, on all cores."""
    n_rounds = 10_000_000
    return (
        80
        * n_rounds
        * get_thread_count()
        / measure_parallel_time(multiply_add, [n_rounds] * get_thread_count())
    )


def format_limit_fraction(seconds, *, bytes_read=0, bytes_written=0, flops=0):
    """Format the larger of the memory bound and the arithmetic bound as a fraction of `seconds`."""
    memory = bytes_read / measure_read_bandwidth() + bytes_written / measure_write_bandwidth()
    arithmetic = flops / measure_peak_flops()
    limit = "memory bandwidth" if memory > arithmetic else "arithmetic peak"
    return f"{max(memory, arithmetic) / seconds:.0%} of {limit}"
