"""Execution of chunked jobs on local threads, any executor, or a Dask cluster."""

import functools
import pickle
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, nullcontext
from typing import Any, TypeVar

from modalcore._core.extras import import_extra
from modalcore._core.threads import Progress, disable_nested_parallelism, get_thread_count
from modalcore.errors import InputError

Result = TypeVar("Result")
# Tasks in flight for each thread: enough to keep it busy, and a bound on the memory they hold.
_TASKS_PER_THREAD = 4


def run_tasks(
    function: Callable[..., Result],
    items: Sequence[Any],
    *shared: Any,
    executor: Any = None,
    progress: Progress | None = None,
) -> Iterator[Result]:
    """Yield `function(item, *shared)` for each item, in order, with a bounded number in flight.

    `function` must be defined at module level and idempotent, since it runs again if a worker is lost.
    `shared` is sent to a Dask cluster once, not with every task. `executor` is None for local threads,
    a `concurrent.futures.Executor`, a Dask client or a scheduler's address, and is left open.
    """
    if executor is None and len(items) == 1 and progress is None:  # not worth starting a thread
        yield function(items[0], *shared)
        return
    with ExitStack() as cleanup:
        pool, payload, count_threads = _prepare_executor(
            cleanup.enter_context(connect_executor(executor)), len(items), shared, cleanup
        )
        pending: deque[Future[Result]] = deque()
        cleanup.callback(lambda: [future.cancel() for future in pending])
        n_submitted = 0
        for done in range(len(items)):
            if progress:
                progress(done, len(items))
            while n_submitted < min(done + _TASKS_PER_THREAD * count_threads(), len(items)):
                # The partial hides the item from Dask, which would search it for tasks and keys.
                pending.append(
                    pool.submit(functools.partial(_run_task, function, items[n_submitted]), payload)
                )
                n_submitted += 1
            yield pending[0].result()
            pending.popleft()
        if progress:
            progress(len(items), len(items))


def connect_executor(executor: Any) -> AbstractContextManager[Any]:
    """Return a context in which a scheduler's address is an open client."""
    if isinstance(executor, str):
        return import_extra("distributed", "dask").Client(executor, set_as_default=False)
    return nullcontext(executor)


def _run_task(function: Callable[..., Result], item: Any, shared: tuple[Any, ...]) -> Result:
    return function(item, *shared)


def _prepare_executor(
    executor: Any, n_tasks: int, shared: tuple[Any, ...], cleanup: ExitStack
) -> tuple[Executor, Any, Callable[[], int]]:
    """Return an executor, the payload that represents `shared`, and a function that counts its threads."""
    if executor is None:
        threads = ThreadPoolExecutor(
            get_thread_count(),
            "modalcore",
            disable_nested_parallelism if n_tasks >= get_thread_count() else None,
        )
        return cleanup.enter_context(threads), shared, get_thread_count
    if isinstance(executor, Executor):
        n_workers = getattr(executor, "_max_workers", 32)
        return executor, shared, lambda: n_workers
    if not hasattr(executor, "get_executor"):
        raise InputError(
            f"executor must be an Executor, a Dask client or a scheduler's address, got {executor!r}"
        )
    # A task, unlike scattered data, is run again if the worker that holds its result is lost.
    with import_extra("dask", "dask").config.set({"distributed.admin.large-graph-warning-threshold": "1 TB"}):
        payload = executor.submit(pickle.loads, pickle.dumps(shared), pure=False)
    # Queried each time, since the worker count changes. A cluster that is still starting has none.
    return executor.get_executor(pure=False), payload, lambda: max(sum(executor.nthreads().values()), 2)
