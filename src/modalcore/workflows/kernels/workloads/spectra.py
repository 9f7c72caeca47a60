"""Workloads of the spectral kernels."""

from functools import partial

import numpy as np

import modalcore as mc
from modalcore.workflows.kernels.workloads.common import FLOAT_TYPES, Benchmark, Call, draw_normal


def _prepare_welch(sample_count: int) -> Call:
    return partial(mc.welch, draw_normal(12, sample_count), 826, nperseg=sample_count // 15)


def _prepare_welch_at(sample_count: int) -> Call:
    signals = draw_normal(12, sample_count)
    return partial(mc.welch_at, signals, 826, np.arange(1, 15), nperseg=sample_count // 15)


BENCHMARKS = (
    Benchmark("welch", "12 channels of {} samples", 247_742, _prepare_welch),
    Benchmark("welch_at", "12 channels of {} samples, 14 frequencies", 247_742, _prepare_welch_at),
)


def warm_up() -> None:
    """Run each kernel of the area once."""
    for dtype in FLOAT_TYPES:
        signals = draw_normal(2, 4096).astype(dtype)
        mc.welch(signals, 100, nperseg=256)
        mc.welch_at(signals, 100, [5.0], nperseg=256)
