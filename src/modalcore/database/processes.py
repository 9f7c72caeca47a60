"""Local worker processes, for long jobs whose Python code would contend for the GIL on threads."""

import os
import signal
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager, suppress
from pathlib import Path

from modalcore._core.files import PathLike
from modalcore._core.threads import disable_nested_parallelism, get_thread_count
from modalcore.database.digests import compute_record_key
from modalcore.database.layout import is_database, list_directory
from modalcore.database.record_parts import ArchiveMember, get_record_name

# A process takes about as long to start as 50 records take to identify.
_MIN_RECORDS_PER_PROCESS = 100


@contextmanager
def open_worker_processes(members: Sequence[ArchiveMember], out: PathLike) -> Iterator[Executor | None]:
    """Yield a process pool for the records that `out` lacks, or None if threads would be faster."""
    import multiprocessing

    parts = list_directory(Path(out)).parts.values() if is_database(out) else []
    stored_keys = {key for part in parts for key in part.record_keys}
    new_count = sum(compute_record_key(get_record_name(member)) not in stored_keys for member in members)
    process_count = min(get_thread_count(), new_count // _MIN_RECORDS_PER_PROCESS)
    if process_count < 2 or multiprocessing.current_process().daemon:
        yield None
        return
    # Unlike the standard library's pool, it neither forks the caller nor runs the caller's script again.
    from joblib.externals.loky import ProcessPoolExecutor

    # Leaving the block waits for the running tasks: loky hangs if it kills workers after a cancellation.
    with ProcessPoolExecutor(process_count, initializer=_prepare_worker, initargs=(os.getpid(),)) as pool:
        yield pool


def _prepare_worker(parent_id: int) -> None:
    disable_nested_parallelism()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends its workers on Ctrl-C
    threading.Thread(target=_exit_with_parent, args=(parent_id,), daemon=True).start()


def _exit_with_parent(parent_id: int) -> None:
    """End this worker if the parent is killed, since that releases the database's lock."""
    import psutil

    with suppress(psutil.NoSuchProcess):
        psutil.Process(parent_id).wait()
    os._exit(1)
