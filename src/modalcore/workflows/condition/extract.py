"""The workflow of ``modalcore extract``."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from modalcore import database
from modalcore._core.files import PathLike
from modalcore._core.outputs import check_outside_inputs
from modalcore._core.progress import StageReporter, report_stage
from modalcore.condition import FeatureRecipe
from modalcore.io import list_archive
from modalcore.workflows.condition.options import ReadOptions, SpectralOptions, list_paths
from modalcore.workflows.condition.recipes import choose_recipe


@dataclass(frozen=True)
class ExtractionResult:
    """The result of `extract_features`.

    Attributes
    ----------
    extraction : modalcore.database.Extraction
        The database's row and record counts, and the records and channels that were left out.
    recipe : FeatureRecipe
        The recipe of its features.
    """

    extraction: database.Extraction
    recipe: FeatureRecipe


def extract_features(
    sources: PathLike | Sequence[PathLike],
    out: PathLike,
    *,
    features: Literal["modes", "relative_psd", "psd"] | None = None,
    frequencies: Sequence[float] | None = None,
    grid: tuple[float, float, int] | None = None,
    n_peaks: int | None = None,
    band: tuple[float, float] | None = None,
    segment_seconds: float | None = None,
    window_seconds: float | None = None,
    pattern: str | None = None,
    channels: Sequence[str] | None = None,
    fs: float | None = None,
    variable: str | None = None,
    decimal: Literal[".", ","] | None = None,
    date_order: Literal["dmy", "mdy"] | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    executor: Any = None,
    force: bool = False,
    drop_lost: bool = False,
    stages: StageReporter | None = None,
) -> ExtractionResult:
    """Write the features of an archive to a database. A second call resumes or extends it.

    A database at `out` keeps its recipe. A new one gets that of `modalcore.condition.choose_feature_recipe`.

    Parameters
    ----------
    sources : path or sequence of paths
        Records: files, directories, zips or wildcards.
    out : path
        The database directory.
    features : {"modes", "relative_psd", "psd"}, optional
        The `kind` of `modalcore.condition.FeatureRecipe`. By default "modes" if the records allow it, and
        otherwise "relative_psd". "psd" gives the bridge paper's features.
    frequencies : sequence of float, optional
        The frequencies of the modes, or of the PSD, in Hz.
    grid : (float, float, int), optional
        The first and last frequency in Hz, and the size, of an even grid.
    n_peaks : int, optional
        The maximum number of modes or peaks to pick from the records.
    band : (float, float), optional
        The range in which to pick them, in Hz.
    segment_seconds, window_seconds : float, optional
        As in `modalcore.condition.FeatureRecipe`.
    pattern : str, optional
        A wildcard that the records' file names must match.
    channels : sequence of str, optional
        The channels to use. By default, all.
    fs, variable, decimal, date_order, encoding, sheet : optional
        As in `modalcore.read_records`.
    executor, force, drop_lost : optional
        As in `modalcore.database.extract_features`.
    stages : callable, optional
        Called with each stage's description. It returns a context manager that yields a progress callback.

    Returns
    -------
    ExtractionResult
        The contents of the database, and its recipe.

    Raises
    ------
    InputError
        If the options conflict with each other or with the database, or no record gives features.

    Examples
    --------
    >>> from modalcore.workflows.condition import extract_features
    >>> np.save("record.npy", np.random.default_rng(0).normal(size=(1000, 3)))
    >>> extract_features("record.npy", "db", fs=50, features="psd", frequencies=[10, 20]).extraction.n_rows
    3
    """
    reading = ReadOptions(pattern, channels, fs, variable, decimal, date_order, encoding, sheet)
    spectral = SpectralOptions(frequencies, grid, n_peaks, band, segment_seconds, window_seconds, features)
    sources = list_paths(sources)
    check_outside_inputs(Path(out), inputs=sources)
    members = list_archive(sources, pattern=pattern)
    recipe = choose_recipe([members], spectral, reading, database.read_recipe(out), stages)
    with report_stage(stages, "Reading records") as progress:
        extraction = database.extract_features(
            members,
            recipe,
            out,
            read_options=reading.record_options,
            force=force,
            drop_lost=drop_lost,
            executor=executor,
            progress=progress,
        )
    return ExtractionResult(extraction, recipe)
