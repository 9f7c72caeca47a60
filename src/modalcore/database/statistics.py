"""Feature statistics of any number of samples, in constant memory."""

from __future__ import annotations

import functools
import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from modalcore._core.files import PathLike
from modalcore._core.runner import run_tasks
from modalcore._core.threads import Progress
from modalcore.condition.moments import Moments
from modalcore.database.parts import Part, Settings
from modalcore.database.reader import list_finished_parts
from modalcore.database.samples import LABEL_COLUMNS, iter_part_samples, validate_sampling_settings
from modalcore.errors import InputError

if TYPE_CHECKING:
    from modalcore.risk import Study


@dataclass(frozen=True, eq=False)
class FeatureStatistics:
    """The distribution of each feature under the true prior.

    Row 0 is the healthy class and row 1 the damaged one. A class without samples has NaN.

    Attributes
    ----------
    names : list of str
        The names of the features.
    n_samples : ndarray of int, shape (2,)
        The number of samples in each class.
    mean, std : ndarray, shape (2, n_features)
        The weighted mean and standard deviation.
    std_error : ndarray, shape (2, n_features)
        The standard error of `mean`.
    minimum, maximum : ndarray, shape (2, n_features)
        The extreme values.
    """

    names: list[str]
    n_samples: np.ndarray
    mean: np.ndarray
    std_error: np.ndarray
    std: np.ndarray
    minimum: np.ndarray
    maximum: np.ndarray

    def __repr__(self) -> str:
        healthy_count, damaged_count = self.n_samples
        return (
            f"FeatureStatistics({len(self.names)} features, {healthy_count:,} healthy and "
            f"{damaged_count:,} damaged samples)"
        )


def feature_statistics(
    source: Study | PathLike,
    *,
    n_samples: int | None = None,
    seed: int | None = None,
    sensors: ArrayLike | None = None,
    executor: Any = None,
    progress: Progress | None = None,
) -> FeatureStatistics:
    """Compute the mean, spread and range of each feature, healthy and damaged, in constant memory.

    Parameters
    ----------
    source : Study or path-like
        A directory that `generate` wrote, or a study from which to draw samples without storing them.
    n_samples, seed : int, optional
        The number of samples and their seed. Both are required for a study.
    sensors : array_like of int, shape (n_sensors,), optional
        The indices of a study's measured candidates. By default, all.
    executor : Executor, Dask client or str, optional
        Where to run, or the address of a Dask scheduler. By default, local threads.
    progress : callable, optional
        Called with ``(done, total)`` parts.

    Returns
    -------
    FeatureStatistics
        The statistics of both classes.

    Raises
    ------
    FileFormatError
        If the database is unfinished, or has a missing or corrupt part.

    Examples
    --------
    >>> study = mc.read_study(mc.io.example_study("cantilever"))
    >>> mc.database.feature_statistics(study, n_samples=1000, seed=0).mean.shape
    (2, 10)
    """
    if isinstance(source, (str, os.PathLike)):
        if any(option is not None for option in (n_samples, seed, sensors)):
            raise InputError("n_samples, seed and sensors apply to a study, but source is a directory")
        parts = list_finished_parts(source, "samples")
        names = next(parts[0].iter_row_groups()).column_names[: -len(LABEL_COLUMNS)]
        part_moments = run_tasks(_compute_stored_moments, parts, executor=executor, progress=progress)
    else:
        settings = validate_sampling_settings(source, n_samples, seed, sensors)
        names = list(source.feature_names)
        indices = range(settings["n_parts"])
        part_moments = run_tasks(
            _compute_drawn_moments, indices, source, settings, executor=executor, progress=progress
        )
    totals, mean, squared_deviations, minimum, maximum = functools.reduce(Moments.merge, part_moments)
    row_counts, weight, squared_weight = totals
    with np.errstate(invalid="ignore", divide="ignore"):
        effective_count = weight**2 / squared_weight
        std = np.sqrt(squared_deviations / weight * effective_count / (effective_count - 1))
        std_error = std / np.sqrt(effective_count)
    statistics = [np.where(row_counts, values, np.nan) for values in (mean, std_error, std, minimum, maximum)]
    return FeatureStatistics(names, row_counts[:, 0].astype(int), *statistics)


def _compute_table_moments(table: pa.Table) -> Moments:
    *features, scenario, _, weight = map(np.asarray, table.columns)
    return Moments.of(np.column_stack(features), scenario > 0, weight.copy())


def _compute_stored_moments(part: Part) -> Moments:
    return functools.reduce(Moments.merge, map(_compute_table_moments, part.iter_row_groups()))


def _compute_drawn_moments(index: int, study: Study, settings: Settings) -> Moments:
    group_moments = (
        Moments.of(samples.features, samples.scenario > 0, samples.weights)
        for samples in iter_part_samples(index, study, settings)
    )
    return functools.reduce(Moments.merge, group_moments)
