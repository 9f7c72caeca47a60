import multiprocessing
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from modalcore.io.isolation import call_in_subprocess

pytestmark = pytest.mark.slow


def get_worker_pid(_=None):
    return call_in_subprocess(eval, "__import__('os').getpid()")


def test_worker_is_reused_and_follows_working_directory(tmp_path, monkeypatch):
    first_pid = get_worker_pid()
    monkeypatch.chdir(tmp_path)
    assert call_in_subprocess(print, "noise") is None
    assert call_in_subprocess(os.path.abspath, "a") == str(tmp_path / "a")
    assert get_worker_pid() == first_pid != os.getpid()


def test_worker_is_replaced_after_error_or_crash():
    first_pid = get_worker_pid()
    with pytest.raises(ValueError, match="invalid literal"):
        call_in_subprocess(int, "x")
    assert get_worker_pid() != first_pid
    with pytest.raises(ChildProcessError, match="crashed"):
        call_in_subprocess(signal.raise_signal, signal.SIGKILL)
    os.kill(get_worker_pid(), signal.SIGKILL)
    time.sleep(0.2)
    assert call_in_subprocess(abs, -1) == 1


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_threads_and_forked_processes_use_separate_workers():
    with ThreadPoolExecutor(3) as threads:
        assert list(threads.map(call_in_subprocess, [abs] * 30, range(0, -30, -1))) == list(range(30))
    parent_worker_pid = get_worker_pid()
    with multiprocessing.get_context("fork").Pool(1) as workers:
        assert workers.map(get_worker_pid, [0]) != [parent_worker_pid]
    assert get_worker_pid() == parent_worker_pid
