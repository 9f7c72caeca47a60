"""From a clock to a sample rate, placing unevenly stamped samples on an even grid."""

import warnings

import numpy as np

from modalcore.errors import FileFormatError, InputError
from modalcore.io.records.sampling import JITTER_TOLERANCE, Clock, convert_step_to_rate, measure_resolution
from modalcore.io.source import Source

_RATE_TOLERANCE = 1e-3
MAX_GROWTH = 10
_MIN_WINDOW = 16
_MAX_DRIFT = 2e-3
_HEAVY_JITTER = 0.18  # the median error of a step, in steps, under uniform jitter of 0.3 steps


def resolve_sample_rate(
    source: Source, clock: Clock, signals: np.ndarray, fs: float | None
) -> tuple[np.ndarray, float | None]:
    """Return evenly sampled signals and their rate, from the file's clock and the caller's `fs`."""
    if clock.unitless_name and not (fs or clock.fs):
        warn_of_unitless_time(source, clock, "the sample rate is unknown")
        return signals, None
    file_rate = clock.fs
    if clock.rate_range:
        file_rate = _resolve_rounded_rate(source, clock, fs)
    tolerance = _RATE_TOLERANCE
    if clock.seconds is not None and len(clock.seconds) > 1:
        measured_rate = measure_even_rate(clock)
        if measured_rate is None:
            signals, measured_rate = _place_on_grid(source, clock, signals, fs or file_rate)
            tolerance = tolerance if file_rate else JITTER_TOLERANCE
        if file_rate and abs(measured_rate / file_rate - 1) > JITTER_TOLERANCE:
            if not fs:
                raise source.make_error(
                    f"its time steps give {measured_rate:g} Hz and its sample rate says {file_rate:g} Hz: "
                    "pass the right one as fs="
                )
            file_rate = min(file_rate, measured_rate, key=lambda rate: abs(rate - fs))
        file_rate = file_rate or measured_rate
    if fs and file_rate and abs(fs / file_rate - 1) > tolerance:
        advice = "" if clock.fs else ", or name the unit of the time, as in 'time [ms]'"
        raise InputError(
            f"{source.name} is sampled at {file_rate:g} Hz and fs is {fs:g} Hz: omit fs={advice}"
        )
    return signals, fs or file_rate


def warn_of_unitless_time(source: Source, clock: Clock, consequence: str) -> None:
    """Warn that the unit of the clock's time axis is ambiguous."""
    name = clock.unitless_name
    warnings.warn(
        f"{source.name}: {name!r} has no unit, and could count seconds, milliseconds or samples, so "
        f"{consequence}: pass fs=, or name it '{name} [s]' or '{name} [ms]'",
        stacklevel=3,
    )


def _resolve_rounded_rate(source: Source, clock: Clock, fs: float | None) -> float | None:
    assert clock.rate_range is not None
    lowest, highest = clock.rate_range
    if fs:
        return fs if lowest <= fs <= highest else clock.fs
    is_exact = clock.fs is not None and clock.fs.is_integer() and highest / lowest < 1.02
    if not is_exact and highest / lowest > 1 + 2e-4:
        warnings.warn(
            f"{source.name}: the time step is rounded, so the sample rate is between {lowest:.6g} and "
            f"{highest:.6g} Hz; {clock.fs:g} Hz is used unless you pass fs=",
            stacklevel=3,
        )
    return clock.fs


def _get_resolution(clock: Clock) -> float:
    assert clock.seconds is not None
    return max(clock.resolution, measure_resolution(clock.seconds))


def _fit_line(indices: np.ndarray, elapsed: np.ndarray) -> tuple[float, np.ndarray]:
    """Return the least-squares time step, and the residuals in seconds."""
    centered = indices - indices.mean()
    step = float(centered @ elapsed / (centered @ centered))
    return step, elapsed - elapsed.mean() - step * centered


def measure_even_rate(clock: Clock) -> float | None:
    """Return the rate if the clock's times are evenly spaced apart from rounding or slight jitter."""
    seconds = clock.seconds
    if seconds is None or len(seconds) < 2:
        return None
    span = float(seconds[-1]) - float(seconds[0])
    step = span / (len(seconds) - 1)
    if not step > 0:
        return None
    steps = np.diff(seconds)
    spread = max(float(steps.max()) - step, step - float(steps.min()))
    if spread > JITTER_TOLERANCE * step:
        resolution = _get_resolution(clock)
        indices = np.arange(len(seconds))
        elapsed = seconds.astype(np.float64) - float(seconds[0])
        if resolution > step / 2 or np.abs(elapsed - step * indices).max() > 1.01 * resolution:
            return None
        step = _fit_line(indices, elapsed)[0]
    return convert_step_to_rate(step, max(2 * spread / span, 1e-9))


def _place_on_grid(
    source: Source, clock: Clock, signals: np.ndarray, fs: float | None
) -> tuple[np.ndarray, float]:
    """Return the samples at their grid indices, with NaN for lost ones, and the rate of the grid.

    Values are never interpolated: jitter is taken as an error of the stamps, not of the sampling.
    """
    assert clock.seconds is not None
    elapsed = clock.seconds.astype(np.float64) - float(clock.seconds[0])
    steps = np.diff(elapsed)
    if not elapsed[-1] > 0:
        raise _make_uneven_error(source, steps, "the times do not increase")
    if steps.min() < -1.5 * np.median(steps[steps > 0]):
        raise _make_uneven_error(source, steps, "the times go backward, so sort or split the file")

    indices = np.arange(len(elapsed))
    step, residuals = _fit_line(indices, elapsed)
    if not _is_coarsely_rounded(steps, residuals, step, _get_resolution(clock), fs):
        indices, step, residuals = _find_grid_indices(source, elapsed, steps, fs)
    elif np.median(steps) == 0:  # only the first sample of each stamp is close to it
        first_indices = np.flatnonzero(steps) + 1
        step = _fit_line(first_indices, elapsed[first_indices])[0]
    deviation = float(np.abs(residuals).max())
    rate = convert_step_to_rate(step, max(2 * deviation / elapsed[-1], 1e-9))

    is_first_at_index = np.diff(indices, prepend=-1) > 0
    repeated_count = np.count_nonzero(~is_first_at_index)
    missing_count = int(indices[-1]) + 1 - len(indices) + repeated_count
    if missing_count or repeated_count:
        gridded = np.full((len(signals), indices[-1] + 1), np.nan, signals.dtype)
        for row, signal in zip(gridded, signals, strict=True):
            row[indices[is_first_at_index]] = signal[is_first_at_index]
        signals = gridded
    shifted_count = np.count_nonzero(np.abs(residuals - np.median(residuals)) > JITTER_TOLERANCE * step)
    warnings.warn(
        f"{source.name}: the time steps are uneven ({_describe_worst_step(steps)}); placed on a grid of "
        f"{fs or rate:g} Hz, with {missing_count:,} missing samples as NaN, {repeated_count:,} repeated "
        f"samples dropped, and {shifted_count:,} time stamps moved by up to {deviation:.2g} s",
        stacklevel=3,
    )
    return signals, rate


def _is_coarsely_rounded(
    steps: np.ndarray, residuals: np.ndarray, step: float, resolution: float, fs: float | None
) -> bool:
    """Return whether the times are those of consecutive samples, rounded to about a step or more."""
    if np.ptp(residuals) > 1.1 * resolution or (fs and abs(step * fs - 1) > JITTER_TOLERANCE):
        return False
    # One lost sample also fits a line to within a step, but rounding recurs.
    return int(np.count_nonzero(np.abs(steps - np.median(steps)) > resolution / 2)) >= 4


def _find_grid_indices(
    source: Source, elapsed: np.ndarray, steps: np.ndarray, fs: float | None
) -> tuple[np.ndarray, float, np.ndarray]:
    """Return each sample's grid index, the time step, and the residuals of the times.

    The lag of sample i, elapsed / step - i, rises for good at a lost sample and falls at a repeated one.
    A late stamp raises it only briefly, so a morphological opening removes that and keeps the others.
    """
    from scipy import ndimage

    step, burst_length, min_jump = _analyze_steps(steps, fs)
    is_bursty = burst_length > 1
    window = max(_MIN_WINDOW, 3 * burst_length)
    positions = np.arange(len(elapsed))
    for _ in range(3):
        lag = ndimage.median_filter(elapsed / step - positions, 3, mode="nearest")
        padded_lag = np.pad(lag, window, "reflect" if is_bursty else "edge")
        envelope = ndimage.grey_opening(padded_lag, window)[window:-window]
        jumps = np.diff(envelope)
        increments = 1 + np.where(jumps > min_jump, np.rint(jumps), 0)
        increments[(jumps < -0.5) & (np.abs(steps) < 0.25 * step) & (not is_bursty)] = 0
        if not 0 < increments.sum() <= MAX_GROWTH * len(elapsed):
            raise _make_uneven_error(source, steps, "most samples are missing, so split the file")
        indices = np.concatenate([[0], np.cumsum(increments)]).astype(np.int64)
        smoothed = (envelope + positions) * step
        step, drift = _fit_line(indices, smoothed)

    is_drifting = np.abs(drift).max() > step * (max(1, min_jump) + _MAX_DRIFT * len(elapsed))
    if is_drifting or np.median(increments) > 1:
        grid = f"a grid of {fs:g} Hz" if fs else "any even grid"
        raise _make_uneven_error(source, steps, f"they do not fit {grid}, so resample the signals")
    return indices, *_fit_line(indices, elapsed)


def _analyze_steps(steps: np.ndarray, fs: float | None) -> tuple[float, int, float]:
    """Return an initial time step, the number of samples per burst, and the smallest gap that counts.

    Samples come in bursts where they share a stamp or arrive in packets. The gap is in samples, and is
    larger where bursts or heavy jitter could imitate a lost sample.
    """
    mean_step = steps[steps <= np.quantile(steps, 0.999)].mean()
    burst_interval = np.median(steps[steps > 0.5 * mean_step])
    step = 1 / fs if fs else float(steps[steps < 1.5 * burst_interval].mean())
    if burst_interval > 1.5 * step and np.quantile(steps, 0.4) < 0.5 * step:
        burst_length = round(burst_interval / step)
        return step, burst_length, 0.5 * burst_length + 0.5
    if not fs and np.quantile(steps, 0.75) > 1.9 * np.median(steps) > step:
        step = float(np.median(steps))  # many lost samples
    if np.median(np.abs(steps / step - np.rint(steps / step))) < _HEAVY_JITTER:
        return step, 1, 0.5
    return 1 / fs if fs else float(steps[steps < 6 * step].mean()), 1, 2.5


def _describe_worst_step(steps: np.ndarray) -> str:
    median_step = float(np.median(steps))
    index = int(np.argmax(np.abs(steps - median_step)))
    return f"{steps[index]:g} s after sample {index + 1}, where the median is {median_step:g} s"


def _make_uneven_error(source: Source, steps: np.ndarray, cause: str) -> FileFormatError:
    return source.make_error(f"the time steps are uneven ({_describe_worst_step(steps)}): {cause}")
