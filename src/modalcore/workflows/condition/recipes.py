"""The choice of a feature recipe from the options, or from an archive's modes or spectral peaks."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from modalcore._core.progress import StageReporter, report_stage
from modalcore.condition.features import DEFAULT_PEAK_COUNT, FeatureRecipe
from modalcore.condition.recipe_choice import choose_feature_recipe
from modalcore.errors import FileFormatError, InputError
from modalcore.io import Member
from modalcore.workflows.condition.options import ReadOptions, SpectralOptions

_SAMPLED_RECORDS_PER_ARCHIVE = 8
_SAMPLED_REFERENCE_RECORDS = 20


def choose_recipe(
    archives: Sequence[list[Member]],
    spectral: SpectralOptions,
    reading: ReadOptions,
    default_recipe: FeatureRecipe | None,
    stages: StageReporter | None,
    reference_members: list[Member] | None = None,
) -> FeatureRecipe:
    """Return `default_recipe` if the options agree with it, and otherwise the recipe that they give.

    Modes and peaks are picked from `reference_members`, which should be of one state.
    """
    if default_recipe and (spectral.is_default or _is_consistent(default_recipe, spectral)):
        return default_recipe
    kind: Any = spectral.features or (default_recipe.kind if default_recipe else "auto")
    options: dict[str, Any] = {
        "segment_seconds": spectral.segment_seconds,
        "window_seconds": spectral.window_seconds,
    }
    if spectral.grid is not None:
        return FeatureRecipe.on_grid(
            *spectral.grid, **options, kind="psd" if kind == "psd" else "relative_psd"
        )
    if spectral.frequencies is not None and kind == "psd":
        return FeatureRecipe(spectral.frequencies, **options)
    peak_count = DEFAULT_PEAK_COUNT if spectral.n_peaks is None else spectral.n_peaks
    options["band"] = spectral.band or (0, math.inf)
    with report_stage(stages, "Choosing the features"):
        if kind == "psd":
            signals, fs = _sample_signals(archives, reading, _SAMPLED_RECORDS_PER_ARCHIVE)
            recipe = FeatureRecipe.at_peaks(signals, fs, peak_count, **options)
        else:
            members = reference_members or select_earliest_members(archives[0])
            signals, fs = _sample_signals([members], reading, _SAMPLED_REFERENCE_RECORDS)
            recipe = choose_feature_recipe(
                signals, fs, peak_count, kind=kind, frequencies=spectral.frequencies, **options
            )
    # A stage of its own shows the choice before the long extraction starts.
    frequencies = ", ".join(f"{frequency:.4g}" for frequency in recipe.frequencies)
    with report_stage(
        stages, f"Picked {'modes' if recipe.kind == 'modes' else 'the PSD'} at {frequencies} Hz"
    ):
        return recipe


def select_earliest_members(members: list[Member]) -> list[Member]:
    """Return the first quarter of an archive whose states are not known, or at least a few records."""
    return members[: max(len(members) // 4, min(math.ceil(len(members) / 2), _SAMPLED_RECORDS_PER_ARCHIVE))]


def _is_consistent(recipe: FeatureRecipe, spectral: SpectralOptions) -> bool:
    """Return whether the options could have given `recipe`. A new pick differs as an archive grows."""
    if spectral.grid is not None or spectral.features not in (None, recipe.kind):
        return False
    if spectral.window_seconds != recipe.window_seconds or spectral.segment_seconds not in (
        None,
        recipe.segment_seconds,
    ):
        return False
    points_per_peak = 3 if recipe.kind == "relative_psd" else 1
    if spectral.frequencies is not None:
        frequencies = set(np.atleast_1d(spectral.frequencies).tolist())
        has_room = len(recipe.frequencies) <= points_per_peak * len(frequencies)
        return recipe.kind != "psd" and has_room and frequencies <= set(recipe.frequencies)
    lowest, highest = spectral.band or (0, math.inf)
    in_band_count = sum(lowest <= frequency <= highest for frequency in recipe.frequencies)
    return len(recipe.frequencies) <= points_per_peak * min(
        spectral.n_peaks or DEFAULT_PEAK_COUNT, in_band_count
    )


def _sample_signals(
    archives: Sequence[list[Member]], reading: ReadOptions, max_count: int
) -> tuple[list[np.ndarray], float]:
    """Return evenly spaced records of each archive and their sample rate.

    Records with another rate than the median-length record, or at most half its length, are dropped.
    """
    records = []
    last_error = None
    for members in archives:
        for member in members[:: math.ceil(len(members) / max_count)]:
            try:
                records.append(member.read(**reading.record_options))
            except FileFormatError as error:  # the extraction lists the file
                last_error = error
    if not records:
        raise InputError(f"no record could be read to choose features from. {last_error}")
    median_record = sorted(records, key=lambda record: record.signals.shape[1])[len(records) // 2]
    fs = median_record.require_fs()
    min_length = median_record.signals.shape[1] / 2
    return [
        record.signals for record in records if record.fs == fs and record.signals.shape[1] > min_length
    ], fs
