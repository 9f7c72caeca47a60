"""Hourly ambient records of the example cantilever, as a logger would leave them."""

import functools

import numpy as np
from scipy.signal import lfilter

import modalcore as mc

FS = 16.0
START = np.datetime64("2024-03-01T00:00")


@functools.cache
def read_cantilever():
    return mc.read_study(mc.io.example_study("cantilever"))


def write_cantilever_record(directory, hour, *, severity=0.0, n_samples=6000, dead_channel=None):
    """Write one Parquet record. `severity` is the stiffness lost at the clamp."""
    study = read_cantilever()
    rng = np.random.default_rng(hour)
    omega, shapes = study.surrogate(8 if severity else 0, severity)
    poles = np.exp((-0.01 + 1j) * omega / FS)
    responses = np.array([lfilter([1], [1, -pole], rng.standard_normal(n_samples)).real for pole in poles])
    signals = shapes / np.abs(shapes).max(axis=0) @ (responses / responses.std(axis=1, keepdims=True))
    signals += 0.1 * rng.standard_normal(signals.shape)
    if dead_channel is not None:
        signals[dead_channel] = rng.standard_normal(n_samples)
    columns = dict(zip(study.candidate_names, signals, strict=True))
    path = directory / f"ambient_{(START + np.timedelta64(hour, 'h')).item():%Y%m%d_%H%M%S}.parquet"
    mc.io.write_table(path, {"time [s]": np.arange(n_samples) / FS, **columns})
    return path
