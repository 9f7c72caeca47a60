"""How a call's time changes with its input and its threads. Each result is `(measured, goal, is_met)`."""

import os
import timeit
from unittest import mock

from modalcore._core.threads import get_thread_count


def measure_min_time(function, repeat=3):
    return min(timeit.repeat(function, number=1, repeat=repeat))


def measure_growth(small, ten_times_larger):
    return rate_growth(measure_min_time(ten_times_larger) / measure_min_time(small))


def rate_growth(factor):
    return f"{factor:.1f}x the time", "at most 12x", factor <= 12


def measure_thread_speedup(function, repeat=3):
    times = []
    for threads in (1, min(2, get_thread_count())):
        with mock.patch.dict(os.environ, NUMBA_NUM_THREADS=str(threads)):
            times.append(measure_min_time(function, repeat))
    gain = times[0] / times[1]
    return f"{gain:.2f}x", "1.8x", gain >= 1.8
