"""Ahead-of-use compilation of every kernel into Numba's cache."""

from __future__ import annotations

import os
import time
from dataclasses import dataclass

from numba.core import event

from modalcore._core.progress import StageReporter, report_stage
from modalcore.errors import InputError
from modalcore.workflows.kernels.workloads import AREAS


@dataclass(frozen=True)
class CompilationResult:
    """The result of `compile_kernels`.

    Attributes
    ----------
    n_compiled : int
        The number of kernel signatures that were not yet in the cache.
    seconds : float
        The elapsed time.
    cache : str or None
        The directory below which they are cached, or None if there was none to compile.
    """

    n_compiled: int
    seconds: float
    cache: str | None


def compile_kernels(*, stages: StageReporter | None = None) -> CompilationResult:
    """Compile and cache every kernel by running it on small inputs, as ``modalcore compile`` does.

    Parameters
    ----------
    stages : callable, optional
        Called with each stage's description. Returns a context that yields a progress callback.

    Returns
    -------
    CompilationResult
        The number of compiled kernels and their cache directory.

    Raises
    ------
    InputError
        If no cache directory is writable.
    """
    start_time = time.perf_counter()
    with (
        event.install_recorder("numba:compile") as recorder,
        report_stage(stages, "Running each kernel once") as progress,
    ):
        for done_count, area in enumerate(AREAS, start=1):
            area.warm_up()
            if progress:
                progress(done_count, len(AREAS))
    elapsed_seconds = time.perf_counter() - start_time
    dispatchers = [entry.data["dispatcher"] for _, entry in recorder.buffer if entry.is_start]
    # Only kernels release the GIL. The other dispatchers are the functions inlined into them.
    kernels = [dispatcher for dispatcher in dispatchers if dispatcher.targetoptions.get("nogil")]
    cache_paths = [kernel.stats.cache_path for kernel in kernels if kernel.stats.cache_path]
    cache_directory = os.path.commonpath(cache_paths) if cache_paths else None
    if kernels and cache_directory is None:
        raise InputError(
            "no directory for the kernels' cache is writable: set NUMBA_CACHE_DIR to one that is"
        )
    return CompilationResult(len(kernels), elapsed_seconds, cache_directory)
