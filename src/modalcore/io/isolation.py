"""Calls into a library that bad input can crash, made in a reusable worker process."""

import atexit
import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from typing import Any

# multiprocessing would import the host's main module again, and cannot be used from its workers.
_idle_workers: list[Any] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle_workers.clear)


def call_in_subprocess(function: Callable[[Any], Any], argument: Any) -> Any:
    """Return `function(argument)`, computed in a worker process. Raises ChildProcessError if that dies."""
    worker = _acquire_worker()
    try:
        pickle.dump((os.getcwd(), function, argument), worker.stdin)
        worker.stdin.flush()
        result = pickle.load(worker.stdout)
        if isinstance(result, Exception):
            raise result
    except BaseException as error:
        _stop_worker(worker)  # its memory may be corrupt, or it may still be running
        if isinstance(error, (EOFError, BrokenPipeError, pickle.UnpicklingError)):
            raise ChildProcessError("the library that reads it crashed") from None
        raise
    _idle_workers.append(worker)
    return result


def _acquire_worker() -> Any:
    try:
        while (worker := _idle_workers.pop()).poll() is not None:
            _stop_worker(worker)
        return worker
    except IndexError:
        return subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        )


def _stop_worker(worker: Any) -> None:
    worker.kill()
    worker.communicate()


@atexit.register
def _stop_idle_workers() -> None:
    while _idle_workers:
        _stop_worker(_idle_workers.pop())


def _serve_requests() -> None:
    """Run the calls that arrive on standard input, until the parent closes the pipe."""
    result_pipe = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # the library's output must not reach the result pipe
    while True:
        working_directory, function, argument = pickle.load(sys.stdin.buffer)
        try:
            os.chdir(working_directory)
            result = function(argument)
        except Exception as error:
            result = error
        pickle.dump(result, result_pipe)
        result_pipe.flush()


if __name__ == "__main__":
    _serve_requests()
