"""The cost of an hourly run of `monitor`, against the years already stored."""

import statistics
import time

import modalcore as mc
from benchmarks.monitor_history import add_record, write_history
from modalcore.demos.monitor import FS

RUN_COUNT = 7


def time_runs(directory, last_time, frequencies, hours, page):
    """Return the median seconds of runs that each find one new record."""
    durations = []
    for hour in hours:
        add_record(directory / "archive", last_time + hour, frequencies, hour)
        start = time.perf_counter()
        result = mc.workflows.monitor_archive(
            directory / "archive", directory / "site", fs=FS, now=last_time + hour, page=page
        )
        durations.append(time.perf_counter() - start)
        assert (result.status, result.n_new_records) == ("normal", 1)
    return statistics.median(durations)


def test_run_cost_against_history_length(tmp_path, record_metric):
    seconds = {}
    for years in (1, 10):
        directory = tmp_path / str(years)
        last_time, frequencies = write_history(directory / "site", 365 * years, 1)
        seconds[years] = time_runs(directory, last_time, frequencies, range(1, RUN_COUNT + 1), page=False)
        with_page = time_runs(directory, last_time, frequencies, [RUN_COUNT + 1], page=True)
        megabytes = (directory / "site" / "history.sqlite").stat().st_size / 1e6
        record_metric(
            f"`monitor`, one new record after {years} years of hourly ones",
            f"{1e3 * seconds[years]:.0f} ms; {with_page:.1f} s with the page; {megabytes:.0f} MB stored",
        )
    ratio = seconds[10] / seconds[1]
    record_metric("`monitor`, 10 years against 1", f"{ratio:.2f}x the time", "1.5x or less", ratio <= 1.5)
