"""The features of a record: its identified frequencies, or each channel's log PSD."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from modalcore._core.validation import (
    check_shape,
    copy_float_array,
    validate_float,
    validate_int,
    validate_numeric_array,
    validate_option,
)
from modalcore.condition.association import match_frequencies
from modalcore.errors import InputError
from modalcore.identification.automatic import MIN_SAMPLES, identify_modes
from modalcore.signals import quality
from modalcore.spectra.estimates import welch
from modalcore.spectra.periodograms import get_periodograms

FeatureKind = Literal["modes", "relative_psd", "psd"]
DEFAULT_PEAK_COUNT = 14
# The Hann window's main lobe ends two bins from its centre.
MIN_BIN_SEPARATION = 2
# By default a bin is also at most 1% of the highest frequency, so that a small shift is resolved.
_MIN_BINS_TO_HIGHEST_FREQUENCY = 100
_MIN_PEAK_PROMINENCE = 0.2


@dataclass(frozen=True, eq=False)
class RecordFeatures:
    """The features of one record, with a row for each window and usable channel.

    Identified frequencies have one row for each window, which all usable channels share.

    Attributes
    ----------
    values : ndarray, shape (n_rows, n_frequencies)
        log10 of the PSD, which is finite; or frequencies in Hz, with NaN where a mode was not identified.
    channel : ndarray of int, shape (n_rows,)
        Each row's channel, as an index into the record, or -1 for identified frequencies.
    window : ndarray of int, shape (n_rows,)
        Each row's window within the record.
    n_skipped : ndarray of int, shape (n_rows,)
        The number of each row's segments that held a gap or no signal.
    left_out : dict of int to str
        The reason for each channel that lost a row.
    n_channels : ndarray of int, shape (n_rows,), or None
        For identified frequencies, the number of usable channels behind each row.
    """

    values: np.ndarray
    channel: np.ndarray
    window: np.ndarray
    n_skipped: np.ndarray
    left_out: dict[int, str]
    n_channels: np.ndarray | None = None

    def label_rows(self, channels: ArrayLike) -> np.ndarray:
        """Look up each row's channel label.

        Parameters
        ----------
        channels : array_like of str, shape (n_channels,)
            The record's labels.

        Returns
        -------
        ndarray of str, shape (n_rows,)
            The labels, which are empty for identified frequencies.
        """
        return np.append(np.asarray(channels, str), "")[self.channel]


@dataclass(frozen=True)
class FeatureRecipe:
    """The definition of a record's features. `choose_feature_recipe` chooses one as the commands do.

    Parameters
    ----------
    frequencies : sequence of float
        Distinct, positive frequencies in Hz.
    segment_seconds : float, optional
        Welch's segment length in seconds. By default it is derived from the frequencies.
    window_seconds : float, optional
        Cut each record into windows of this length, with a row for each. By default records stay whole.
    kind : {"psd", "relative_psd", "modes"}, default "psd"
        "psd" is log10 of each channel's Welch PSD at `frequencies`, as in the bridge paper. It depends on
        the excitation level and on the sensors' gains, and the other two do not. "relative_psd" subtracts
        each row's mean. "modes" is the identified frequency of the mode near each of `frequencies`. Both
        leave out the channels in which `modalcore.signals.check_channels` finds a fault.
    other_frequencies : sequence of float, optional
        For "modes": the frequencies of further modes, which must not be mistaken for those of `frequencies`.
    n_channels : int, optional
        For "modes": the usual number of usable channels.
    dropout_stds : sequence of float, optional
        For "modes": how far each frequency moves when one of those channels is lost, in Hz. A detector
        allows for it in records that lack channels.

    Raises
    ------
    InputError
        If the segment or window is too short to resolve the frequencies.

    Examples
    --------
    >>> recipe = mc.condition.FeatureRecipe([5, 12], segment_seconds=2)
    >>> recipe.columns
    ['log_psd_5_hz', 'log_psd_12_hz']
    >>> signals = np.random.default_rng(0).normal(size=(3, 1000))
    >>> recipe.extract(signals, 50).values.shape
    (3, 2)
    """

    frequencies: Sequence[float]
    segment_seconds: float | None = None
    window_seconds: float | None = None
    kind: FeatureKind = "psd"
    other_frequencies: Sequence[float] = field(default=(), repr=False)
    n_channels: int | None = field(default=None, repr=False)
    dropout_stds: Sequence[float] = field(default=(), repr=False)

    def __post_init__(self) -> None:
        frequencies = copy_float_array("frequencies", np.atleast_1d(self.frequencies), ("n_frequencies",))
        validate_int("the number of frequencies", len(frequencies))
        spacing = np.diff(np.sort(frequencies), prepend=0.0).min()
        if spacing <= 0:
            raise InputError(f"frequencies must be above 0 and all different, got {frequencies.tolist()}")
        min_segment = MIN_BIN_SEPARATION / spacing
        window = self.window_seconds
        if window is not None:
            window = validate_float("window_seconds", window, above=0)
        object.__setattr__(self, "frequencies", tuple(frequencies.tolist()))
        object.__setattr__(self, "window_seconds", window)
        others = [validate_float("other_frequencies", other, above=0) for other in self.other_frequencies]
        object.__setattr__(self, "other_frequencies", tuple(others))
        stds = [validate_float("dropout_stds", std, minimum=0) for std in self.dropout_stds]
        object.__setattr__(self, "dropout_stds", tuple(stds))
        if self.n_channels is not None or stds:
            object.__setattr__(self, "n_channels", validate_int("n_channels", self.n_channels))
            check_shape("dropout_stds", np.array(stds), frequencies.shape)
        if validate_option("kind", self.kind, ("modes", "relative_psd", "psd")) == "modes":
            if self.segment_seconds is not None:
                raise InputError("segment_seconds applies only to spectra, not to identified modes")
            return
        if self.kind == "relative_psd":
            validate_int("the number of frequencies of a relative PSD", len(frequencies), minimum=2)
        max_segment = window or math.inf
        if self.segment_seconds is None:
            segment = min(max(min_segment, _MIN_BINS_TO_HIGHEST_FREQUENCY / frequencies.max()), max_segment)
        else:
            segment = validate_float("segment_seconds", self.segment_seconds, above=0, maximum=max_segment)
        if segment < min_segment * (1 - 1e-9):
            raise InputError(
                f"a {'window' if self.segment_seconds is None else 'segment'} of {segment:g} s cannot "
                f"resolve frequencies that lie {spacing:.3g} Hz from each other or from 0: "
                f"that takes {min_segment:.4g} s"
            )
        object.__setattr__(self, "segment_seconds", float(segment))

    @classmethod
    def on_grid(cls, low: float, high: float, n_frequencies: int = 100, **options: Any) -> Self:
        """Create a recipe with evenly spaced frequencies.

        Parameters
        ----------
        low, high : float
            The first and last frequency, in Hz.
        n_frequencies : int, default 100
            The number of frequencies.
        **options
            `segment_seconds`, `window_seconds` and `kind`.

        Returns
        -------
        FeatureRecipe
            The recipe.
        """
        low = validate_float("low", low, above=0)
        high = validate_float("high", high, above=low)
        n_frequencies = validate_int("n_frequencies", n_frequencies, minimum=2, maximum=100_000)
        return cls(np.linspace(low, high, n_frequencies).tolist(), **options)

    @classmethod
    def at_peaks(
        cls,
        records: Sequence[ArrayLike],
        fs: float,
        n_peaks: int = DEFAULT_PEAK_COUNT,
        *,
        band: tuple[float, float] = (0.0, math.inf),
        segment_seconds: float | None = None,
        window_seconds: float | None = None,
    ) -> Self:
        """Create a recipe at the most prominent peaks of the records' mean log spectrum.

        Parameters
        ----------
        records : sequence of array_like, each of shape (n_channels, n_samples)
            The signals.
        fs : float
            The sample rate in Hz.
        n_peaks : int, default 14
            The maximum number of peaks.
        band : (float, float), optional
            The range to search, in Hz.
        segment_seconds : float, optional
            By default, a quarter of the shortest record or window, up to 16,384 samples.
        window_seconds : float, optional
            The recipe's window.

        Returns
        -------
        FeatureRecipe
            The recipe.

        Raises
        ------
        InputError
            If no channel has a signal, or there is no peak in `band`.
        """
        from scipy.signal import find_peaks

        fs = validate_float("fs", fs, above=0)
        n_peaks = validate_int("n_peaks", n_peaks)
        signals = [validate_record(record) for record in records]
        validate_int("the number of records", len(signals))
        if segment_seconds is None:
            segment_seconds = choose_segment_seconds(signals, fs, window_seconds)
        nperseg = round(validate_float("segment_seconds", segment_seconds, above=0) * fs)
        spectra = np.concatenate([welch(record, fs, nperseg=nperseg, gaps="skip")[1] for record in signals])
        spectra = spectra[(spectra[:, 1:] > 0).all(axis=1), 1:]
        if not len(spectra):
            raise InputError("records must hold a channel with a signal, got only gaps and constants")
        bins, properties = find_peaks(
            np.log10(spectra).mean(axis=0), distance=MIN_BIN_SEPARATION, prominence=_MIN_PEAK_PROMINENCE
        )
        peaks = (bins[np.argsort(-properties["prominences"], kind="stable")] + 1) * fs / nperseg
        peaks = peaks[(band[0] <= peaks) & (peaks <= band[1])][:n_peaks]
        if not len(peaks):
            raise InputError(
                f"the spectrum has no peak from {band[0]:g} to {min(band[1], fs / 2):g} Hz: "
                "give frequencies or a grid"
            )
        return cls(np.sort(peaks).tolist(), nperseg / fs, window_seconds)

    @property
    def columns(self) -> list[str]:
        """The name of each feature, such as ``log_psd_0.514_hz`` or ``mode_3.9_hz``."""
        prefix = {"modes": "mode", "relative_psd": "relative_log_psd", "psd": "log_psd"}[self.kind]
        return [f"{prefix}_{frequency:.8g}_hz" for frequency in self.frequencies]

    def extract(self, signals: ArrayLike, fs: float) -> RecordFeatures:
        """Compute the features of one record.

        Segments with a NaN, an infinity or no signal are skipped and counted. A channel with no other
        segment has no row, and neither has a faulty one unless `kind` is "psd".

        Parameters
        ----------
        signals : array_like, shape (n_channels, n_samples)
            The record.
        fs : float
            The sample rate in Hz.

        Returns
        -------
        RecordFeatures
            The rows, ordered by window and then by channel.

        Raises
        ------
        InputError
            If the record is shorter than a segment or window, or a frequency exceeds ``fs / 2``.
        """
        signals = validate_record(signals)
        fs = validate_float("fs", fs, above=0)
        channel_count, sample_count = signals.shape
        nperseg = round((self.segment_seconds or 0) * fs)
        window_length = sample_count if self.window_seconds is None else round(self.window_seconds * fs)
        min_length = max(nperseg, window_length, 1)
        if sample_count < min_length:
            raise InputError(
                f"the record lasts {sample_count / fs:.4g} s, less than one "
                f"{'window' if window_length > sample_count else 'segment'} of {min_length / fs:.4g} s"
            )
        window_count = sample_count // max(window_length, 1)
        windows = signals[:, : window_count * window_length].reshape(
            channel_count, window_count, window_length
        )
        if self.kind == "modes":
            return self._extract_modes(windows.swapaxes(0, 1), fs)
        return self._extract_spectra(windows.swapaxes(0, 1), fs, nperseg)

    def _extract_modes(self, windows: np.ndarray, fs: float) -> RecordFeatures:
        window_count, channel_count, window_length = windows.shape
        if window_length < MIN_SAMPLES:
            raise InputError(f"identifying modes takes {MIN_SAMPLES} samples, got {window_length}")
        values = np.empty((window_count, len(self.frequencies)))
        reasons = np.full((window_count, channel_count), "", object)
        for index, window in enumerate(windows):
            frequencies, faults = identify_frequencies(window, fs)
            values[index] = match_frequencies(frequencies, self.frequencies, self.other_frequencies)
            for channel, fault in faults.items():
                reasons[index, channel] = f"sensor fault ({fault})"
        channel_counts = (reasons == "").sum(axis=1)
        usable_windows = np.flatnonzero(channel_counts)
        zeros = np.zeros_like(usable_windows)
        return RecordFeatures(
            values[usable_windows],
            zeros - 1,
            usable_windows,
            zeros,
            _list_left_out(reasons),
            channel_counts[usable_windows],
        )

    def _extract_spectra(self, windows: np.ndarray, fs: float, nperseg: int) -> RecordFeatures:
        periodograms = get_periodograms(fs, self.frequencies, max(nperseg, 1), "skip")
        powers, is_gap_free = periodograms.sum(windows, per_part=1)
        has_signal = np.asarray(powers.any(axis=2), np.int64)
        with np.errstate(divide="ignore"):
            values = np.log10(periodograms.average(powers, has_signal))
        reasons: np.ndarray = np.full(len(values), "", object)
        for row in np.flatnonzero(~np.isfinite(values).all(axis=1)):
            reasons[row] = "no signal" if is_gap_free[row].any() else "a gap in every segment"
        reasons = reasons.reshape(windows.shape[:2])
        if self.kind == "relative_psd" and windows.shape[2] >= quality.MIN_SAMPLES:
            for index, window in enumerate(windows):
                for channel, fault in quality.check_channels(window).faults.items():
                    if fault != "gaps":  # the estimate skips them
                        reasons[index, channel] = f"sensor fault ({fault})"
        is_usable = reasons == ""
        values = values[is_usable.ravel()]
        if self.kind == "relative_psd":
            values -= values.mean(axis=1, keepdims=True)
        window_indices, channel_indices = np.nonzero(is_usable)
        skipped_counts = (powers.shape[1] - has_signal.sum(axis=1))[is_usable.ravel()]
        return RecordFeatures(
            values, channel_indices, window_indices, skipped_counts, _list_left_out(reasons)
        )


def serialize_recipe(recipe: FeatureRecipe) -> dict[str, Any]:
    """Return a recipe's stored form. That of a PSD recipe has no "kind", as in the first release."""
    state = {
        "frequencies": list(recipe.frequencies),
        "segment_seconds": recipe.segment_seconds,
        "window_seconds": recipe.window_seconds,
    }
    if recipe.kind == "psd":
        return state
    return state | {
        "kind": recipe.kind,
        "other_frequencies": list(recipe.other_frequencies),
        "n_channels": recipe.n_channels,
        "dropout_stds": list(recipe.dropout_stds),
    }


def parse_recipe(state: Mapping[str, Any]) -> FeatureRecipe:
    """Return the recipe of a stored form."""
    return FeatureRecipe(
        state["frequencies"],
        state["segment_seconds"],
        state["window_seconds"],
        state.get("kind", "psd"),
        state.get("other_frequencies", ()),
        state.get("n_channels"),
        state.get("dropout_stds", ()),
    )


def identify_frequencies(signals: np.ndarray, fs: float) -> tuple[np.ndarray, Mapping[int, str]]:
    """Return the frequencies of a record's modes, and the fault of each unusable channel."""
    if signals.shape[1] < MIN_SAMPLES:
        return np.empty(0), {}
    check = quality.check_channels(signals)
    if not check.usable.any():
        return np.empty(0), check.faults
    return identify_modes(signals, fs).frequencies, check.faults


def choose_segment_seconds(signals: Sequence[np.ndarray], fs: float, window_seconds: float | None) -> float:
    """Return a quarter of the shortest record or window, up to 16,384 samples."""
    min_length = min(record.shape[1] for record in signals)
    if window_seconds is not None:
        min_length = min(min_length, round(validate_float("window_seconds", window_seconds, above=0) * fs))
    return min(min_length // 4, 1 << 14) / fs


def _list_left_out(reasons: np.ndarray) -> dict[int, str]:
    """Return each channel's reason, from those of each window and channel. An empty one means usable."""
    left_out = {}
    for channel in np.flatnonzero((reasons != "").any(axis=0)).tolist():
        channel_reasons = [reason for reason in reasons[:, channel] if reason]
        left_out[channel] = max(channel_reasons)
        if len(reasons) > 1:
            left_out[channel] += f" in {len(channel_reasons)} of {len(reasons)} windows"
    return left_out


def validate_record(record: ArrayLike) -> np.ndarray:
    """Return a record as an array of shape (n_channels, n_samples)."""
    signals = np.atleast_2d(validate_numeric_array("signals", record))
    if signals.ndim != 2:
        raise InputError(f"signals must have shape (channels, samples), got {signals.shape}")
    return signals
