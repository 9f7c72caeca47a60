"""Workloads of the identification and channel-check kernels."""

from functools import partial

import numpy as np

import modalcore as mc
from modalcore.workflows.kernels.workloads.common import FLOAT_TYPES, Benchmark, Call, draw_normal


def _simulate_response(n_channels: int, sample_count: int) -> np.ndarray:
    """Return the noisy response of a string's first three modes to white noise, sampled at 100 Hz."""
    ratios = np.fft.rfftfreq(sample_count, 0.01) / np.array([[3.0], [11.0], [27.0]])
    spectra = np.fft.rfft(draw_normal(3, sample_count)) / (1 - ratios**2 + 0.04j * ratios)
    shapes = np.sin(np.pi * np.outer(np.arange(1, n_channels + 1) / (n_channels + 1), [1, 2, 3]))
    noise = np.random.default_rng(1).normal(0, 0.1, (n_channels, sample_count))
    return shapes @ np.fft.irfft(spectra, sample_count) + noise


def _prepare_identify_modes(sample_count: int) -> Call:
    return partial(mc.identify_modes, _simulate_response(12, sample_count), 100)


def _prepare_csd_matrix(sample_count: int) -> Call:
    return partial(mc.spectra.csd_matrix, draw_normal(12, sample_count), 100, nperseg=sample_count // 30)


BENCHMARKS = (
    Benchmark("identify_modes", "12 channels of {} samples", 60_000, _prepare_identify_modes),
    Benchmark("csd_matrix", "12 channels of {} samples", 61_440, _prepare_csd_matrix),
)


def warm_up() -> None:
    """Run each kernel of the area once."""
    for dtype in FLOAT_TYPES:
        signals = _simulate_response(4, 8000).astype(dtype)
        mc.identify_modes(signals, 100)
        mc.identification.compute_singular_spectrum(signals, 100)
