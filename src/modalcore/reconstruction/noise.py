"""Estimation of sensor noise from a recording."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from modalcore._core.names import align_columns
from modalcore._core.validation import check_memory, validate_float_array, validate_int
from modalcore.errors import InputError
from modalcore.linalg import compute_covariance_factor
from modalcore.modal.sensors import MAX_SENSORS, validate_sensor_names
from modalcore.spectra import welch

_MIN_FRAMES = 64


def _estimate_spectral_floor(signals: np.ndarray) -> np.ndarray:
    """Return each signal's white-noise level from its median PSD, which resonances hardly affect."""
    from scipy.special import gammaincinv

    n_samples = signals.shape[1]
    segment_length = int(np.clip(n_samples // 16, 32, 1024))
    psd = welch(signals, 1.0, window="blackmanharris", nperseg=segment_length, gaps="skip")[1]
    n_segments = 2 * n_samples // segment_length - 1
    median_over_mean = gammaincinv(n_segments, 0.5) / n_segments
    return np.sqrt(np.median(psd[:, 4:-1], axis=1) / median_over_mean / 2)


def _estimate_regression_residual(frames: np.ndarray) -> np.ndarray:
    """Return each sensor's residual RMS after regression on the others, or infinity if undetermined."""
    is_complete = np.isfinite(frames).all(axis=1)
    complete = frames if is_complete.all() else frames[is_complete]
    n_frames, n_sensors = complete.shape
    if n_frames < 10 * n_sensors:
        return np.full(n_sensors, np.inf)
    centered = complete - np.ones(n_frames) @ complete / n_frames
    gram = centered.T @ centered
    norms = np.sqrt(gram.diagonal())
    scales = np.where(norms, norms, 1)
    eigenvalues, eigenvectors = np.linalg.eigh(gram / scales / scales[:, None])
    if eigenvalues[0] < 1e-10:  # forming the Gram matrix has rounded the noise away
        _, singular_values, right_vectors = np.linalg.svd(compute_covariance_factor(centered / scales))
        eigenvalues = np.maximum(singular_values, 1e-30) ** 2
        eigenvectors = right_vectors.T
    residual_fraction = (eigenvectors**2 @ (1 / eigenvalues)) ** -0.5
    # A duplicated column has no residual, but is not free of noise.
    return np.where(
        residual_fraction > 1e-12, residual_fraction * norms / np.sqrt(n_frames - n_sensors), np.inf
    )


def estimate_noise(recording: ArrayLike, *, sensor_names: Sequence[str] | None = None) -> np.ndarray:
    """Estimate each sensor's noise standard deviation. The structure may be moving.

    The estimate is the lower of two upper bounds: the floor of the sensor's spectrum, and its residual
    after regression on the other sensors. It is too high if the motion both fills over half of the
    frequency band and has as many independent shapes as there are sensors.

    Parameters
    ----------
    recording : array_like or table, shape (n_frames, n_sensors)
        At least 64 consecutive frames. NaN marks a missing reading.
    sensor_names : sequence of str, optional
        The columns of a table to use, in the order of the result. By default, all columns.

    Returns
    -------
    ndarray, shape (n_sensors,)
        Standard deviations in the units of the readings, for ``Reconstructor(noise_std=...)``.

    Raises
    ------
    InputError
        If `recording` is too short, lacks a named column, or has a column with no usable readings.

    Examples
    --------
    >>> noise = np.random.default_rng(0).normal(0, 0.1, (4000, 2))
    >>> motion = np.sin(0.2 * np.arange(4000))[:, None]
    >>> mc.reconstruction.estimate_noise(motion + noise).round(1).tolist()
    [0.1, 0.1]
    """
    recording = align_columns("recording", recording, validate_sensor_names(sensor_names))
    frames = validate_float_array("recording", recording, ("n_frames", "n_sensors"))
    check_memory("the recording", 32 * frames.size, advice="pass a shorter segment")
    frames = frames.astype(np.float64, copy=False)
    validate_int("the number of sensors in recording", frames.shape[1], maximum=MAX_SENSORS)
    validate_int("the number of frames in recording", len(frames), minimum=_MIN_FRAMES)
    noise = np.fmin(_estimate_spectral_floor(frames.T), _estimate_regression_residual(frames))
    if not np.isfinite(noise).all():
        column = np.isfinite(noise).argmin()
        raise InputError(
            f"recording must have contiguous runs of finite readings, got none in column {column}"
        )
    return noise
