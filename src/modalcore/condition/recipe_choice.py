"""The choice of features that ignore the signals' level, from a sample of records."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from modalcore._core.threads import map_threads
from modalcore._core.validation import validate_float, validate_int, validate_option
from modalcore.condition.association import cluster_frequencies, match_frequencies
from modalcore.condition.features import (
    DEFAULT_PEAK_COUNT,
    MIN_BIN_SEPARATION,
    FeatureRecipe,
    choose_segment_seconds,
    identify_frequencies,
    validate_record,
)
from modalcore.condition.inputs import average_groups
from modalcore.errors import InputError

_MAX_SAMPLED_WINDOWS = 32
_ENOUGH_MODES = 3
_MIN_CYCLES = 150
_LOWER_MODE_RATIO = 0.9
_MAX_NOMINAL_ERROR = 0.05
_FLANK_OFFSET = 0.01  # the half-power points of a mode with 1% damping, as a fraction of its frequency


def _choose_mode_recipe(
    signals: Sequence[np.ndarray],
    fs: float,
    *,
    frequencies: Sequence[float] | None,
    max_count: int,
    band: tuple[float, float],
    window_seconds: float | None,
) -> FeatureRecipe | None:
    """Return a recipe of the regularly identified modes, or None if the records do not allow one."""
    windows = list(signals)
    if window_seconds is not None:
        length = max(round(window_seconds * fs), 1)
        windows = [
            record[:, start : start + length]
            for record in signals
            for start in range(0, record.shape[1] - length + 1, length)
        ]
    if not windows:
        return None
    windows = windows[:: math.ceil(len(windows) / _MAX_SAMPLED_WINDOWS)]
    identifications = map_threads(lambda window: identify_frequencies(window, fs), windows)
    regular, occasional = cluster_frequencies([identified for identified, _ in identifications])
    if frequencies is None:
        selected = [frequency for frequency in regular if band[0] <= frequency <= band[1]][:max_count]
        frequencies = selected
        # An intermittent lowest mode in so short a record means that identification is at its limit.
        lowest = min((frequency for frequency in occasional if frequency >= band[0]), default=math.inf)
        if (
            selected
            and lowest < _LOWER_MODE_RATIO * selected[0]
            and lowest * windows[0].shape[1] / fs < _MIN_CYCLES
        ):
            return None
    else:
        matches = match_frequencies(np.array(regular), frequencies)
        if not (abs(matches / frequencies - 1) <= _MAX_NOMINAL_ERROR).all():
            return None
        selected = matches.tolist()
    if not selected:
        return None
    others = sorted({*regular, *occasional} - {*selected})
    recipe = FeatureRecipe(frequencies, window_seconds=window_seconds, kind="modes", other_frequencies=others)
    return _measure_dropout(recipe, windows, identifications, fs)


def _measure_dropout(
    recipe: FeatureRecipe,
    windows: Sequence[np.ndarray],
    identifications: Sequence[tuple[np.ndarray, Mapping[int, str]]],
    fs: float,
) -> FeatureRecipe:
    """Identify each window again without one channel, and add the worst channel's effect to `recipe`.

    With fewer channels an identification is noisier, and it is biased where modes are close or weak.
    """
    usable_channels = [
        [channel for channel in range(len(window)) if channel not in faults]
        for window, (_, faults) in zip(windows, identifications, strict=True)
    ]
    channel_count = int(np.median(list(map(len, usable_channels))))
    if channel_count < 2:
        return recipe

    def compute_squared_shifts(index: int) -> np.ndarray:
        channels = usable_channels[index]
        if len(channels) < channel_count:
            return np.full(len(recipe.frequencies), np.nan)
        reduced, _ = identify_frequencies(windows[index][np.delete(channels, index % channel_count)], fs)
        before, after = (
            match_frequencies(identified, recipe.frequencies, recipe.other_frequencies)
            for identified in (identifications[index][0], reduced)
        )
        return np.square(after - before)

    squares = np.array(map_threads(compute_squared_shifts, range(len(windows))))
    variances = np.nan_to_num(average_groups(squares, np.arange(len(windows)) % channel_count)).max(axis=0)
    return replace(
        recipe, n_channels=channel_count, dropout_stds=[float(f"{std:.3g}") for std in np.sqrt(variances)]
    )


def choose_feature_recipe(
    records: Sequence[ArrayLike],
    fs: float,
    n_peaks: int = DEFAULT_PEAK_COUNT,
    *,
    kind: Literal["auto", "modes", "relative_psd"] = "auto",
    frequencies: Sequence[float] | None = None,
    band: tuple[float, float] = (0.0, math.inf),
    segment_seconds: float | None = None,
    window_seconds: float | None = None,
) -> FeatureRecipe:
    """Create a recipe that responds to a frequency shift, and not to excitation level or sensor gain.

    Parameters
    ----------
    records : sequence of array_like, each of shape (n_channels, n_samples)
        A sample of one state. About twenty records are enough.
    fs : float
        The sample rate in Hz.
    n_peaks : int, default 14
        The maximum number of modes or peaks.
    kind : {"auto", "modes", "relative_psd"}, default "auto"
        "auto" takes the modes that are identified in 70% of the records. If there are too few, or
        `segment_seconds` is given, it takes the relative PSD at each peak and on its two flanks.
    frequencies : sequence of float, optional
        The modes' approximate frequencies in Hz. By default they are found from the records.
    band, segment_seconds, window_seconds : optional
        As in `FeatureRecipe.at_peaks`.

    Returns
    -------
    FeatureRecipe
        The recipe.

    Raises
    ------
    InputError
        If the records have neither modes nor peaks.

    Examples
    --------
    >>> from scipy.signal import lfilter
    >>> pole = np.exp(2 * np.pi * 4.0 * (-0.01 + 1j) / 50)
    >>> loads = np.random.default_rng(0).normal(size=(4, 2, 5000))
    >>> records = lfilter([1], np.poly([pole, pole.conjugate()]), loads[:, :1]) + loads[:, 1:]
    >>> recipe = mc.condition.choose_feature_recipe(records, 50)
    >>> recipe.kind, recipe.extract(10 * records[0], 50).values.round(1).tolist()
    ('modes', [[4.0]])
    """
    fs = validate_float("fs", fs, above=0)
    max_count = validate_int("n_peaks", n_peaks)
    validate_option("kind", kind, ("auto", "modes", "relative_psd"))
    signals = [validate_record(record) for record in records]
    validate_int("the number of records", len(signals))
    segment = choose_segment_seconds(signals, fs, window_seconds)
    if segment_seconds is not None:
        segment = validate_float("segment_seconds", segment_seconds, above=0)
    if frequencies is not None:
        frequencies = FeatureRecipe(frequencies, kind="modes").frequencies

    def pick_peaks(peak_segment: float) -> Sequence[float]:
        return FeatureRecipe.at_peaks(
            signals, fs, max_count, band=band, segment_seconds=peak_segment
        ).frequencies

    if kind == "modes" or (kind == "auto" and segment_seconds is None):
        recipe = _choose_mode_recipe(
            signals,
            fs,
            frequencies=frequencies,
            max_count=max_count,
            band=band,
            window_seconds=window_seconds,
        )
        if recipe is None and kind == "modes":
            raise InputError(
                "the modes are not identified in most of the sampled records: use longer records or windows, "
                "or features='relative_psd'"
            )
        if recipe is not None:
            peak_count = 0
            if kind == "auto" and frequencies is None and len(recipe.frequencies) < _ENOUGH_MODES:
                with suppress(InputError):  # there is no peak
                    # Short segments give enough averages that noise has no peaks.
                    peak_count = len(pick_peaks(segment / 8))
            if 2 * len(recipe.frequencies) >= min(peak_count, 2 * _ENOUGH_MODES):
                return recipe
    points = list(pick_peaks(segment) if frequencies is None else frequencies)
    spacing = MIN_BIN_SEPARATION / segment
    for peak in tuple(points):
        offset = max(_FLANK_OFFSET * peak, spacing)
        for flank in (peak - offset, peak + offset):
            if (
                flank < fs / 2
                and abs(flank - np.append(points, 0)).min() >= spacing * (1 - 1e-10)
                and flank > 0
            ):
                points.append(flank)
    return FeatureRecipe(sorted(points), segment, window_seconds, kind="relative_psd")
