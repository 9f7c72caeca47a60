"""A temporary limit on the threads of BLAS and LAPACK."""

import functools
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class _SharedLimit:
    """One process-wide limit, which the first user sets and the last one lifts."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.n_users = 0
        self.limiter: Any = None


_limit = _SharedLimit()


@functools.cache
def _get_controller() -> Any:
    import scipy.linalg  # noqa: F401 (loads its BLAS)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


def _release_blas_control() -> None:
    """Since threadpoolctl 3.8, one thread's limit makes OpenBLAS ignore those of all other threads."""
    for library in _get_controller().lib_controllers:
        if hasattr(library, "clear_controlling_thread"):
            library.clear_controlling_thread()


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread during many small problems, where its pools contend with ours for cores."""
    with _limit.lock:
        if not _limit.n_users:
            _limit.limiter = _get_controller().limit(limits=1)
            _release_blas_control()
        _limit.n_users += 1
    try:
        yield
    finally:
        with _limit.lock:
            _limit.n_users -= 1
            if not _limit.n_users:
                _limit.limiter.restore_original_limits()
                _release_blas_control()
