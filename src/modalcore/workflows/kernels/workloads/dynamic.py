"""Workloads of the kernels for reconstruction in time."""

import numpy as np

import modalcore as mc
from modalcore.workflows.kernels.workloads.common import Benchmark, draw_normal

BENCHMARKS: tuple[Benchmark, ...] = ()


def warm_up() -> None:
    """Run each kernel of the area once."""
    frames = draw_normal(512, 1).cumsum(axis=0)
    frames[300] = np.nan
    dynamic = mc.DynamicReconstructor(mc.ModalModel([[1.0]], [100.0]), [0], fs=1.0, noise_std=0.1).fit(frames)
    dynamic.predict(frames)
    dynamic.stream()(frames[0], np.empty(1))
