import os
import subprocess
import sys

import pytest

PROGRAM = """
from concurrent.futures import ThreadPoolExecutor
import numpy, threadpoolctl
from modalcore._core.blas import limit_blas_threads

def count_threads():
    return max(pool["num_threads"] for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas")

def count_limited_threads():
    with limit_blas_threads():
        with limit_blas_threads():
            pass
        return count_threads()

original = count_threads()
print(count_limited_threads(), ThreadPoolExecutor().submit(count_limited_threads).result())
assert count_threads() == original
"""


@pytest.mark.slow
def test_limit_works_from_any_thread_and_is_restored():
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "2", "OMP_NUM_THREADS": "2"}
    output = subprocess.check_output([sys.executable, "-c", PROGRAM], env=environment, text=True)
    assert output.split() == ["1", "1"]
