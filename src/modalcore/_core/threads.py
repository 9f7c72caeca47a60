"""One thread pool that drives serial kernels over ranges of rows.

Numba's own pools abort or deadlock when a host forks or calls from many threads. This one is
rebuilt after a fork, and the calling thread runs tasks too, so a busy pool cannot block it.
"""

import os
import queue
import threading
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
Progress = Callable[[int, int], None]
"""Called with `(done, total)` on the calling thread as a long call advances."""

# Waking a thread costs some tens of microseconds, so less work than this stays with the caller.
_MIN_PARALLEL_NS = 120_000
# The calling thread's first range is longer by this much, so that it finishes last and never blocks.
# Finishing early costs a whole wake-up, and finishing late only half the excess, so this errs long.
_CALLER_EXTRA_NS = 60_000
# The longest range. Python handles Ctrl-C between ranges.
_MAX_RANGE_NS = 20_000_000


class _ThreadState(threading.local):
    is_serial = False


_thread_state = _ThreadState()


def disable_nested_parallelism() -> None:
    """Run this thread's kernels serially, because the other workers already occupy the cores."""
    _thread_state.is_serial = True


def get_thread_count() -> int:
    """Return the number of cores that this thread may use, capped by NUMBA_NUM_THREADS."""
    if _thread_state.is_serial:
        return 1
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    limit = os.environ.get("NUMBA_NUM_THREADS", "")
    return max(1, min(cores, int(limit))) if limit.isdecimal() else cores


class _Job:
    """Indexed tasks, each run by the next idle thread."""

    def __init__(self, task: Callable[[int], None], n_tasks: int) -> None:
        self.task: Callable[[int], None] | None = task
        self.pending_indices = iter(range(n_tasks))
        self.error: BaseException | None = None

    def join_as_worker(self, worker_lock: threading.Lock) -> None:
        if worker_lock.acquire(blocking=False):
            try:
                self.run_pending()
            finally:
                worker_lock.release()

    def run_pending(self, after_task: Callable[[int], None] | None = None) -> None:
        try:
            for index in self.pending_indices:
                if self.error is not None or self.task is None:
                    break
                self.task(index)
                if after_task:
                    after_task(index)
        except BaseException as error:
            self.error = self.error or error


class _Pool:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.requests: queue.SimpleQueue[tuple[_Job, threading.Lock]] = queue.SimpleQueue()
        self.size = 0
        self.resize_lock = threading.Lock()

    def run_worker(self) -> None:
        while True:
            _Job.join_as_worker(*self.requests.get())

    def start_workers(self, size: int) -> None:
        with self.resize_lock:
            while self.size < size:
                threading.Thread(target=self.run_worker, name="modalcore", daemon=True).start()
                self.size += 1

    def run(
        self, task: Callable[[int], None], n_tasks: int, n_threads: int, progress: Progress | None
    ) -> None:
        job = _Job(task, n_tasks)
        worker_locks = [threading.Lock() for _ in range(min(n_threads, n_tasks) - 1)]
        if self.size < len(worker_locks):
            self.start_workers(len(worker_locks))
        for worker_lock in worker_locks:
            self.requests.put((job, worker_lock))
        try:
            job.run_pending(progress and (lambda index: progress(index, n_tasks)))
            # Acquiring its lock waits for a worker that has started, and excludes one that has not.
            for worker_lock in worker_locks:
                worker_lock.acquire()
        finally:
            job.task = None
        if job.error is not None:
            raise job.error
        if progress:
            progress(n_tasks, n_tasks)


_pool = _Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.reset)


def run_ranges(
    function: Callable[..., Any],
    n_items: int,
    *args: Any,
    item_ns: float,
    multiple: int = 1,
    progress: Progress | None = None,
) -> None:
    """Call `function(start, stop, *args)` on ranges that cover `n_items`, on all cores.

    `item_ns` is a rough cost of one item in nanoseconds. Ranges start at multiples of `multiple`.
    """
    work_ns = n_items * item_ns
    if (work_ns < _MIN_PARALLEL_NS or n_items <= multiple) and progress is None:
        if n_items:
            function(0, n_items, *args)
        return
    n_threads = get_thread_count()
    # Several ranges for each thread balance a late start; each costs one GIL acquisition.
    ranges_per_thread = max(
        min(int(work_ns / n_threads / 400_000), 8), int(work_ns / n_threads / _MAX_RANGE_NS), 1
    )
    n_extra = int(min(_CALLER_EXTRA_NS / item_ns, n_items / 2)) // multiple * multiple if item_ns else 0
    size = max(1, -((n_extra - n_items) // (ranges_per_thread * n_threads * multiple))) * multiple
    bounds = [0, *range(n_extra + size, n_items, size), n_items] if n_items else [0]
    _pool.run(
        lambda index: function(bounds[index], bounds[index + 1], *args),
        len(bounds) - 1,
        n_threads,
        progress and (lambda done, _: progress(bounds[done], n_items)),
    )


def map_threads(
    function: Callable[[Item], Result], items: Iterable[Item], *, progress: Progress | None = None
) -> list[Result]:
    """Return `[function(item) for item in items]` on all cores, for functions that release the GIL."""
    results: list[Any] = list(items)

    def run_task(index: int) -> None:
        results[index] = function(results[index])

    _pool.run(run_task, len(results), get_thread_count(), progress)
    return results


def run_interruptibly(function: Callable[[], Result]) -> Result:
    """Return `function()`, run on a daemon thread so that Ctrl-C need not wait for a long library call.

    An interrupted call continues in the background, so it must not modify shared state.
    """
    outcome: queue.SimpleQueue[tuple[Any, BaseException | None]] = queue.SimpleQueue()

    def run() -> None:
        try:
            outcome.put((function(), None))
        except BaseException as error:
            outcome.put((None, error))

    threading.Thread(target=run, name="modalcore", daemon=True).start()
    result, error = outcome.get()
    if error is not None:
        raise error
    return result
