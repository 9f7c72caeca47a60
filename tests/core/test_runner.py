import operator
from concurrent.futures import ThreadPoolExecutor

import pytest

from modalcore import InputError
from modalcore._core.runner import run_tasks
from modalcore._core.threads import get_thread_count


def test_results_are_ordered_with_progress():
    reports = []
    results = run_tasks(operator.pow, range(50), 2, progress=lambda *report: reports.append(report))
    assert list(results) == [item**2 for item in range(50)]
    assert reports == [(done, 50) for done in range(51)]


def test_an_error_stops_the_run_and_leaves_the_executor_open():
    started = []

    def run_task(item):
        started.append(item)
        return 1 / (item - 3)

    with ThreadPoolExecutor(2) as pool:
        with pytest.raises(ZeroDivisionError):
            list(run_tasks(run_task, range(10**9), executor=pool))
        assert pool.submit(int).result() == 0
    assert len(started) < 12


def test_nested_parallelism_is_disabled_when_tasks_occupy_all_cores():
    cores = get_thread_count()
    assert set(run_tasks(lambda _: get_thread_count(), range(cores + 1))) == {1}
    assert list(run_tasks(lambda _: get_thread_count(), [0])) == [cores] == [get_thread_count()]


def test_invalid_executor_is_refused():
    with pytest.raises(InputError, match="executor must be"):
        list(run_tasks(abs, [1], executor=4))
