"""Timing of the kernels through their public calls."""

from __future__ import annotations

import statistics
import timeit
from dataclasses import dataclass

from modalcore._core.progress import StageReporter, report_stage
from modalcore._core.threads import get_thread_count
from modalcore._core.validation import validate_float
from modalcore.errors import InputError
from modalcore.workflows.kernels.workloads import BENCHMARKS
from modalcore.workflows.kernels.workloads.common import Benchmark

_MIN_BATCH_SECONDS = 1e-3
_MIN_BATCH_COUNT = 3


@dataclass(frozen=True)
class JobTiming:
    """The speed of one benchmark job.

    Attributes
    ----------
    job : str
        The job's name.
    case : str
        The sizes of its inputs.
    seconds : float
        The median duration of one call.
    per_second : float
        The number of items, such as frames or samples, processed each second.
    """

    job: str
    case: str
    seconds: float
    per_second: float


@dataclass(frozen=True)
class BenchmarkResult:
    """The result of `run_benchmarks`.

    Attributes
    ----------
    threads : int
        The number of threads that the kernels could use.
    jobs : tuple of JobTiming
        The timing of each job.
    """

    threads: int
    jobs: tuple[JobTiming, ...]


def run_benchmarks(
    *, only: str = "", seconds: float = 0.3, stages: StageReporter | None = None
) -> BenchmarkResult:
    """Time the kernels on simulated data, as ``modalcore bench`` does.

    Parameters
    ----------
    only : str, optional
        Run only the jobs whose names contain this text.
    seconds : float, default 0.3
        How long to repeat each job, from 0 to 60 s.
    stages : callable, optional
        Called with each stage's description. Returns a context that yields a progress callback.

    Returns
    -------
    BenchmarkResult
        The median time of each job.

    Raises
    ------
    InputError
        If no job matches `only`, or `seconds` is out of range.

    Examples
    --------
    >>> from modalcore.workflows.kernels import run_benchmarks
    >>> [timing.job for timing in run_benchmarks(only="pinv", seconds=0).jobs]
    ['pinv']
    """
    seconds = validate_float("seconds", seconds, minimum=0, maximum=60)
    benchmarks = [benchmark for benchmark in BENCHMARKS if only.lower() in benchmark.name]
    if not benchmarks:
        names = ", ".join(benchmark.name for benchmark in BENCHMARKS)
        raise InputError(f"only must be part of one of {names}; got {only!r}")
    timings = []
    with report_stage(stages, "Timing") as progress:
        for benchmark in benchmarks:
            timings.append(_time_benchmark(benchmark, seconds))
            if progress:
                progress(len(timings), len(benchmarks))
    return BenchmarkResult(get_thread_count(), tuple(timings))


def _time_benchmark(benchmark: Benchmark, total_seconds: float) -> JobTiming:
    timer = timeit.Timer(benchmark.prepare(benchmark.size))
    call_seconds = min(timer.repeat(repeat=2, number=1))  # the first call loads or compiles the kernels
    batch_size = int(_MIN_BATCH_SECONDS / call_seconds) + 1
    batch_count = max(_MIN_BATCH_COUNT, int(total_seconds / batch_size / call_seconds))
    median_seconds = statistics.median(timer.repeat(repeat=batch_count, number=batch_size)) / batch_size
    case = benchmark.case_template.format(f"{benchmark.size:,}")
    return JobTiming(benchmark.name, case, median_seconds, benchmark.size / median_seconds)
