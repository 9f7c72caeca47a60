"""Times modalcore beside its peers and prints the ratio table."""

import math
import os
import platform
import statistics
import time
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import pytest
from pytest_benchmark.fixture import BenchmarkFixture

from modalcore._core.threads import get_thread_count

SECONDS_PER_ROUND = 0.08
N_ROUNDS = 3
SLOW_CALL_SECONDS = 0.5
TABLE_START = "<!-- ratios -->"
TABLE_END = "<!-- /ratios -->"
MIN_RATIO = 0.9
comparisons = []
metrics = []


@dataclass
class Comparison:
    job: str
    case: str
    seconds: float
    peer: str
    peer_seconds: float
    target: float | None

    @property
    def ratio(self):
        return self.peer_seconds / self.seconds

    def format_row(self):
        goal = self.target or MIN_RATIO
        goal_text = format_goal(f"{goal:,.0f}x" if goal >= 100 else f"{goal:.3g}x", self.ratio >= goal)
        ratio = f"{self.ratio:,.0f}x" if self.ratio >= 100 else f"{self.ratio:.3g}x"
        return [
            self.job,
            self.case,
            format_duration(self.seconds),
            self.peer,
            format_duration(self.peer_seconds),
            ratio,
            goal_text,
        ]


def format_goal(goal, is_met):
    return goal if is_met else f"**{goal}, short**"


def format_duration(seconds):
    for unit, scale in (("s", 1), ("ms", 1e-3), ("µs", 1e-6), ("ns", 1e-9)):
        if seconds >= 0.9995 * scale:
            return f"{seconds / scale:.3g} {unit}"
    return "0"


def pytest_addoption(parser):
    parser.addoption("--write-table", type=Path, help="Markdown file whose ratio table is to be replaced")


@pytest.fixture
def compare_speed(request):
    """`compare_speed(job, case, ours, peers, check=, target=)` times each callable and records the ratio.

    `peers` maps names to callables. `check(our_result, peer_result)` must raise if they differ.
    `once=True` times the first call alone, for jobs that take many seconds and are already warm.
    A case with a `target` is a headline job, and its test is marked `headline`.
    """
    session = request.config._benchmarksession

    def measure_time(group, name, function, once, round_index):
        fixture = BenchmarkFixture(
            request.node,
            add_stats=session.benchmarks.append,
            logger=session.logger,
            warner=request.node.warn,
            disabled=False,
            **dict(session.options, group=group),
        )
        fixture.name = fixture.fullname = f"{group}: {name}, round {round_index + 1}"
        time.sleep(0.12)  # the previous implementation's BLAS or OpenMP threads spin for about 0.1 s
        n_repeats = iterations = 1
        if not once:
            if not round_index:
                function()
            start = time.perf_counter()
            function()
            elapsed = time.perf_counter() - start
            iterations = math.ceil(2e-4 / elapsed)
            n_repeats = max(1, int(SECONDS_PER_ROUND / elapsed / iterations))
        result = fixture.pedantic(function, rounds=n_repeats, iterations=iterations)
        return fixture.stats.stats.median, result

    def run_comparison(job, case, ours, peers, *, check, target=None, once=False):
        implementations = {"modalcore": ours, **peers}
        timings = {name: [] for name in implementations}
        # Interleaved rounds spread the slow periods of a shared machine over all implementations.
        for round_index in range(1 if once else N_ROUNDS):
            for name, function in implementations.items():
                if round_index and timings[name][0] > SLOW_CALL_SECONDS:
                    continue
                seconds, result = measure_time(f"{job}, {case}", name, function, once, round_index)
                timings[name].append(seconds)
                if name == "modalcore":
                    our_result = result
                elif not round_index:
                    check(our_result, result)
        times = {name: statistics.median(seconds) for name, seconds in timings.items()}
        our_time = times.pop("modalcore")
        fastest = min(times, key=times.get)
        comparisons.append(Comparison(job, case, our_time, fastest, times[fastest], target))
        return our_time

    return run_comparison


@pytest.fixture
def record_metric():
    """`record_metric(description, measured, goal, is_met)` records a measurement that has no peer."""

    def record(description, measured, goal="", is_met=None):
        assert not goal or is_met is not None, f"{description}: say whether the goal is met"
        metrics.append([description, measured, goal and format_goal(goal, is_met)])

    return record


def format_table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


COMPARISON_HEADER = ["Job", "Case", "modalcore", "Fastest peer", "Its time", "Ratio", "Goal"]


def format_headline_table():
    from cpuinfo import get_cpu_info

    packages = ", ".join(f"{name} {version(name)}" for name in ("numba", "numpy", "scipy", "scikit-learn"))
    cpu = get_cpu_info()
    vector_width = "with" if "avx512f" in cpu.get("flags", ()) else "without"
    rows = [comparison.format_row() for comparison in comparisons if comparison.target]
    return (
        f"Measured on {cpu['brand_raw']} {vector_width} AVX-512, "
        f"{get_thread_count()} of {os.cpu_count()} cores, "
        f"{platform.system()}, Python {platform.python_version()}, {packages}.\n\n"
        f"{format_table(COMPARISON_HEADER, rows)}"
    )


def format_other_tables():
    others = sorted((entry for entry in comparisons if not entry.target), key=lambda entry: entry.ratio)
    return "\n\n".join(
        [
            "### Latency, memory, scaling and limits",
            format_table(["Metric", "Measured", "Goal"], metrics),
            "### Other sizes, types and calls, worst first",
            f"Of {len(others)} cases, {sum(entry.ratio >= 2 for entry in others)} reach 2x and "
            f"{sum(entry.ratio < MIN_RATIO for entry in others)} are under {MIN_RATIO}x.",
            format_table(COMPARISON_HEADER, [entry.format_row() for entry in others]),
        ]
    )


@pytest.hookimpl(wrapper=True)
def pytest_terminal_summary(terminalreporter, config):
    if not config.option.verbose > 0:
        config._benchmarksession.quiet = True  # its table for each case is shown by -v
    yield
    if not comparisons and not metrics:
        return
    headline_table = format_headline_table()
    terminalreporter.write_line(f"{headline_table}\n\n{format_other_tables()}")
    if page := config.getoption("--write-table"):
        prefix, remainder = page.read_text(encoding="utf-8").split(TABLE_START)
        suffix = remainder.split(TABLE_END)[1]
        page.write_text(f"{prefix}{TABLE_START}\n{headline_table}\n{TABLE_END}{suffix}", encoding="utf-8")
