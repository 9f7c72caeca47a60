"""`identify_modes`: from raw signals to modes with error bars, without settings."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from modalcore._core.blas import limit_blas_threads
from modalcore._core.threads import map_threads
from modalcore._core.validation import (
    validate_float,
    validate_float_array,
    validate_index_array,
    validate_int,
)
from modalcore.errors import InputError
from modalcore.identification.correlations import Correlations
from modalcore.identification.multirate import ALIAS_FREE_FRACTION, Level, build_levels
from modalcore.identification.peaks import Spectrum
from modalcore.identification.selection import (
    MIN_STABILITY,
    N_ORDERS,
    Candidate,
    compute_stability,
    merge_candidates,
    select_candidates,
)
from modalcore.identification.subspace import Poles, SubspaceModel
from modalcore.modal.identified import IdentifiedModes, PoleTable
from modalcore.signals.quality import ChannelCheck, check_channels, validate_signals

MIN_SAMPLES = 500
MAX_WINDOW_VALUES = 4000
MAX_ORDER = 500
_WINDOW_VALUES = 200
_MIN_BLOCK_ROWS = 6
_MAX_BLOCK_ROWS = 50
_SAMPLES_PER_WINDOW_VALUE = 30
_MIN_SAMPLES_PER_WINDOW_VALUE = 10
_MIN_COMPONENTS = 16
_MAX_COMPONENTS = 40
_MIN_CYCLES = 10
_EXTRA_ORDER = 2


@dataclass(frozen=True)
class _Settings:
    band: tuple[float, float]  # in cycles per sample of the record
    n_block_rows: int | None
    orders: list[int] | None
    reference_rows: np.ndarray | None
    max_damping_ratio: float


@dataclass(frozen=True)
class _LevelResult:
    decimation: int
    solutions: list[Poles]
    stabilities: list[np.ndarray]
    in_band: list[np.ndarray]
    candidates: list[Candidate]


def identify_modes(
    signals: ArrayLike,
    fs: float,
    *,
    band: tuple[float, float] | None = None,
    n_block_rows: int | None = None,
    orders: ArrayLike | None = None,
    reference_channels: ArrayLike | None = None,
    max_damping_ratio: float = 0.15,
    channels: Sequence[str] | None = None,
) -> IdentifiedModes:
    """Identify a structure's modes, with standard deviations, from its response alone.

    The method is covariance-driven stochastic subspace identification, repeated at a third of the sample
    rate, a ninth and so on. Orders and poles are selected automatically. Harmonics are reported apart,
    and faulty channels are left out and named. Memory does not grow with the length of the record.

    Parameters
    ----------
    signals : array_like, shape (n_channels, n_samples)
        Accelerations, velocities, displacements or strains, in any units. NaN marks a gap.
        At least 500 samples; a mode needs some hundred cycles for a useful damping ratio.
    fs : float
        The sample rate in Hz.
    band : (float, float), optional
        The lowest and highest frequency to report, in Hz.
    n_block_rows : int, optional
        The number of block rows of the Hankel matrix, at every sample rate that has enough samples.
    orders : array_like of int, optional
        The model orders to solve, such as ``range(2, 81, 2)`` for a full stabilisation diagram. Those that
        the Hankel matrix cannot hold are skipped. By default, six orders above the number of significant
        canonical correlations.
    reference_channels : array_like of int, optional
        The indices of the channels that the model is fitted to. Shapes are given at all channels.
        By default all are used, or their principal components if there are more than 16.
    max_damping_ratio : float
        Poles with more damping are attributed to the load.
    channels : sequence of str, optional
        The channels' labels. By default "1", "2", ...

    Returns
    -------
    IdentifiedModes
        The structural modes by rising frequency. White noise gives none.

    Raises
    ------
    InputError
        If the record is too short, or no channel is usable.

    Examples
    --------
    >>> from scipy.signal import lfilter
    >>> rng = np.random.default_rng(0)
    >>> pole = np.exp(2 * np.pi * 4.0 * (-0.02 + 1j) / 50)  # 4 Hz with 2% damping, sampled at 50 Hz
    >>> response = lfilter([1], np.poly([pole, pole.conjugate()]), rng.normal(size=30_000))
    >>> signals = np.outer([0.5, 1.0, -0.8], response) + rng.normal(size=(3, 30_000))
    >>> modes = mc.identify_modes(signals, 50)
    >>> modes.frequencies.round(1).tolist(), modes.damping_ratios.round(2).tolist()
    ([4.0], [0.02])
    >>> modes.shapes[:, 0].real.round(1).tolist()
    [0.5, 1.0, -0.8]
    """
    array = validate_signals(signals)
    fs = validate_float("fs", fs, above=0)
    n_channels, n_samples = array.shape
    if n_samples < MIN_SAMPLES:
        raise InputError(
            f"the record is too short: it has {n_samples:,} samples, and {MIN_SAMPLES} are needed"
        )
    labels = (
        tuple(str(index + 1) for index in range(n_channels))
        if channels is None
        else tuple(map(str, channels))
    )
    if len(labels) != n_channels:
        raise InputError(f"channels must have {n_channels} labels, got {len(labels)}")

    with limit_blas_threads():
        check = check_channels(array)
        used = _select_channels(check, labels)
        settings = _Settings(
            _validate_band(band, fs),
            None if n_block_rows is None else validate_int("n_block_rows", n_block_rows, minimum=3),
            None if orders is None else _validate_orders(orders),
            None
            if reference_channels is None
            else _find_reference_rows(reference_channels, used, n_channels),
            validate_float("max_damping_ratio", max_damping_ratio, above=0, maximum=0.5),
        )
        results = _identify_levels(build_levels(array, used, check, MIN_SAMPLES), settings)

    accepted = merge_candidates(
        [candidate for result in results for candidate in result.candidates], n_samples
    )
    modes = [candidate for candidate in accepted if not candidate.is_harmonic]
    scale = check.std[used]
    shapes = np.full((n_channels, len(modes)), np.nan, np.complex128)
    shape_std = np.full(shapes.shape, np.nan)
    for index, mode in enumerate(modes):
        shapes[used, index], shape_std[used, index] = _normalize_shape(
            scale * mode.shape, scale * mode.shape_errors
        )
    return IdentifiedModes(
        "measurement",
        fs * np.array([mode.frequency for mode in modes]),
        shapes,
        damping_ratios=np.array([mode.damping_ratio for mode in modes]),
        frequency_std=fs * np.array([mode.frequency_std for mode in modes]),
        damping_std=np.array([mode.damping_std for mode in modes]),
        shape_std=shape_std,
        quality=np.array([mode.quality for mode in modes]),
        harmonics=fs * np.array([candidate.frequency for candidate in accepted if candidate.is_harmonic]),
        channels=labels,
        left_out={labels[index]: fault for index, fault in check.faults.items() if index not in used},
        poles=_build_pole_table(results, fs, used, check),
    )


def _validate_band(band: tuple[float, float] | None, fs: float) -> tuple[float, float]:
    if band is None:
        return 0.0, 0.5
    low, high = validate_float_array("band", band, (2,)).tolist()
    if not 0 <= low < min(high, fs / 2):
        raise InputError(
            f"band must be two rising frequencies, the first from 0 to {fs / 2:g} Hz, got {band}"
        )
    return low / fs, min(high / fs, 0.5)


def _validate_orders(orders: ArrayLike) -> list[int]:
    values = np.unique(validate_index_array("orders", np.atleast_1d(orders), MAX_ORDER + 1))
    if not len(values) or values[0] < 2:
        raise InputError(f"orders must be integers from 2 to {MAX_ORDER}, got {values.tolist()}")
    return values.tolist()


def _select_channels(check: ChannelCheck, labels: Sequence[str]) -> np.ndarray:
    """Return the usable channels, or else the noise-only ones: together they may still show a weak mode."""
    used = np.flatnonzero(check.usable).tolist() or [
        index for index, fault in check.faults.items() if fault == "dead"
    ]
    if not used:
        causes = ", ".join(f"{labels[index]!r}: {fault}" for index, fault in list(check.faults.items())[:12])
        raise InputError(f"the record has no usable channel ({causes})")
    return np.array(used)


def _find_reference_rows(reference_channels: ArrayLike, used: np.ndarray, n_channels: int) -> np.ndarray:
    references = validate_index_array("reference_channels", reference_channels, n_channels, unique=True)
    rows = np.flatnonzero(np.isin(used, references))
    if not len(rows):
        raise InputError(f"reference_channels must include a usable channel, got {references.tolist()}")
    return rows


def _compute_basis(level: Level, reference_rows: np.ndarray | None) -> np.ndarray | None:
    """Return the combinations of channels to fit, (n_inputs, n_channels), or None for all channels."""
    if reference_rows is not None:
        return np.eye(level.n_channels, dtype=np.float32)[reference_rows]
    max_inputs = level.n_samples // (_MIN_SAMPLES_PER_WINDOW_VALUE * _MIN_BLOCK_ROWS)
    if level.n_channels <= min(_MIN_COMPONENTS, max_inputs):
        return None
    covariance = np.zeros((level.n_channels, level.n_channels))
    length = min(level.n_samples // 16, 1024)
    for start in np.linspace(0, level.n_samples - length, 16).astype(int):
        samples = level.read(start, start + length)
        covariance += samples @ samples.T
    variances, components = np.linalg.eigh(covariance)
    n_significant = np.count_nonzero(variances > max(2 * np.median(variances), 1e-6 * variances[-1]))
    n_inputs = min(int(np.clip(n_significant, _MIN_COMPONENTS, _MAX_COMPONENTS)), max_inputs)
    return np.ascontiguousarray(components[:, ::-1][:, :n_inputs].T, np.float32)


def _choose_block_rows(level: Level, n_inputs: int, requested: int | None) -> int:
    max_block_rows = max(3, level.n_samples // (_MIN_SAMPLES_PER_WINDOW_VALUE * n_inputs))
    if requested is None:
        n_values = min(_WINDOW_VALUES, level.n_samples // _SAMPLES_PER_WINDOW_VALUE)
        if level.decimation > 1:  # it has fewer modes, and a pole's bias grows as n_values / sqrt(n_samples)
            n_values = min(n_values, math.isqrt(level.n_samples))
        return min(int(np.clip(n_values // n_inputs, _MIN_BLOCK_ROWS, _MAX_BLOCK_ROWS)), max_block_rows)
    limit = min(max_block_rows, MAX_WINDOW_VALUES // n_inputs)
    if requested > limit and level.decimation == 1:
        raise InputError(
            f"n_block_rows must be at most {limit:,} for {n_inputs} channels of {level.n_samples:,} samples, "
            f"got {requested:,}"
        )
    return min(requested, limit)


def _identify_levels(levels: list[Level], settings: _Settings) -> list[_LevelResult]:
    low, high = settings.band
    # A level is redundant if the band lies above it, or far enough below for two further levels to cover it.
    levels = [
        level
        for index, level in enumerate(levels)
        if (index == 0 or low * level.decimation < ALIAS_FREE_FRACTION)
        and (index + 2 >= len(levels) or high * levels[index + 2].decimation > ALIAS_FREE_FRACTION)
    ]
    # Peaks are checked at the highest rate that is stored whole, where aliases of the decimation are absent.
    stored_index = next((index for index, level in enumerate(levels) if level.samples is not None), 0)
    shared_spectrum = Spectrum(levels[stored_index])

    def identify_level(index: int) -> _LevelResult:
        spectrum = shared_spectrum if index >= stored_index else Spectrum(levels[index])
        return _identify_level(levels[index], spectrum, settings)

    return map_threads(identify_level, range(len(levels)))


def _identify_level(level: Level, spectrum: Spectrum, settings: _Settings) -> _LevelResult:
    basis = _compute_basis(level, settings.reference_rows)
    n_inputs = level.n_channels if basis is None else len(basis)
    n_block_rows = _choose_block_rows(level, n_inputs, settings.n_block_rows)
    model = SubspaceModel(Correlations(level, n_block_rows, basis))
    orders = settings.orders
    if orders is None:
        orders = (
            list(range(model.min_order, model.min_order + 2 * N_ORDERS, 2)) if model.min_order > 1 else []
        )
    orders = [order for order in orders if order <= model.max_order]
    if not orders:
        return _LevelResult(level.decimation, [], [], [], [])
    solutions = model.solve_poles(orders)
    stabilities = compute_stability(solutions)
    low = max(settings.band[0] * level.decimation, _MIN_CYCLES / level.n_samples)
    high = min(settings.band[1] * level.decimation, 0.5 if level.decimation == 1 else ALIAS_FREE_FRACTION)
    in_band = [(poles.frequencies >= low) & (poles.frequencies <= high) for poles in solutions]

    def select_at_order(index: int, mask: np.ndarray | bool) -> list[Candidate]:
        poles = solutions[index]
        is_eligible = mask & in_band[index] & (np.abs(poles.damping_ratios) < settings.max_damping_ratio)
        return select_candidates(model, poles, stabilities[index], is_eligible, spectrum, level.decimation)

    index = min(int(np.searchsorted(orders, model.min_order + _EXTRA_ORDER)), len(orders) - 1)
    candidates = select_at_order(index, True)
    if index:  # a noise pole can split a mode at one order, so the order below supplies what is missing
        stable_frequencies = solutions[index].frequencies[stabilities[index] >= MIN_STABILITY]
        offsets = np.abs(solutions[index - 1].frequencies[:, None] / stable_frequencies - 1)
        candidates += select_at_order(index - 1, offsets.min(axis=1, initial=1) > 0.02)
    return _LevelResult(level.decimation, solutions, stabilities, in_band, candidates)


def _normalize_shape(shape: np.ndarray, errors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the shape with a largest entry of 1, and its standard deviation under that scaling."""
    peak = np.abs(shape).argmax()
    unit_shape = shape / shape[peak]
    return unit_shape, np.linalg.norm(errors - errors[:, peak, None] * unit_shape, axis=0) / abs(shape[peak])


def _build_pole_table(
    results: list[_LevelResult], fs: float, used: np.ndarray, check: ChannelCheck
) -> PoleTable:
    rows = [
        (result.decimation, poles, stability, in_band)
        for result in results
        for poles, stability, in_band in zip(
            result.solutions, result.stabilities, result.in_band, strict=True
        )
    ]
    counts = [np.count_nonzero(in_band) for *_, in_band in rows]
    decimations = np.repeat(np.array([decimation for decimation, *_ in rows], int), counts)
    frequencies = np.concatenate([[], *(poles.frequencies[in_band] for _, poles, _, in_band in rows)])
    shapes = np.full((len(check.std), len(frequencies)), np.nan, np.complex128)
    if rows:
        scaled = check.std[used, None] * np.hstack(
            [poles.shapes[:, in_band] for _, poles, _, in_band in rows]
        )
        shapes[used] = scaled / scaled[np.abs(scaled).argmax(axis=0), np.arange(scaled.shape[1])]
    stability = np.concatenate([[], *(stability[in_band] for _, _, stability, in_band in rows)])
    return PoleTable(
        frequencies=fs * frequencies / decimations,
        damping_ratios=np.concatenate(
            [[], *(poles.damping_ratios[in_band] for _, poles, _, in_band in rows)]
        ),
        shapes=shapes,
        orders=np.repeat(np.array([poles.order for _, poles, _, _ in rows], int), counts),
        decimations=decimations,
        stable=stability >= MIN_STABILITY,
    )
