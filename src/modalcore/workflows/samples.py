"""The workflow of ``modalcore generate``."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from modalcore._core.files import PathLike
from modalcore._core.progress import StageReporter, report_stage
from modalcore.database import Database, generate
from modalcore.io import read_study


def generate_samples(
    study: PathLike,
    out: PathLike,
    *,
    n_samples: int,
    seed: int = 0,
    sensors: Sequence[int] | None = None,
    force: bool = False,
    executor: Any = None,
    stages: StageReporter | None = None,
) -> Database:
    """Write simulated damage features of a study file to Parquet, as ``modalcore generate`` does.

    A second call finishes an interrupted run, and rewrites missing or corrupt parts.

    Parameters
    ----------
    study : path-like
        The study, as a TOML file.
    out : path-like
        The database directory.
    n_samples : int
        The number of rows.
    seed : int, default 0
        Each row depends only on the seed and its index.
    sensors : sequence of int, optional
        The indices of the measured candidates. By default, all.
    force : bool, default False
        Accept a directory that holds other files. They are kept, and a database is never replaced.
    executor : Executor, Dask client or str, optional
        Where to run, or the address of a Dask scheduler. By default, local threads.
    stages : callable, optional
        Called with each stage's description. Returns a context that yields a progress callback.

    Returns
    -------
    Database
        The directory and its counts.

    Raises
    ------
    InputError
        If the study is invalid, or `out` was made from other inputs, holds other files or is locked.

    Examples
    --------
    >>> from modalcore.workflows.samples import generate_samples
    >>> generate_samples(mc.io.example_study("cantilever"), "samples", n_samples=1000).n_rows
    1000
    """
    parsed_study = read_study(study)
    with report_stage(stages, "Writing parts") as progress:
        return generate(
            parsed_study,
            n_samples,
            out,
            seed=seed,
            sensors=sensors,
            force=force,
            executor=executor,
            progress=progress,
        )
