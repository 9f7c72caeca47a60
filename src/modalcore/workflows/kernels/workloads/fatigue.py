"""Workloads of the rainflow and damage kernels."""

from functools import partial

import modalcore as mc
from modalcore.workflows.kernels.workloads.common import Benchmark, Call, draw_normal


def _prepare_count_cycles(sample_count: int) -> Call:
    return partial(mc.count_cycles, draw_normal(sample_count))


def _prepare_fatigue_damage(frame_count: int) -> Call:
    coordinates = draw_normal(frame_count, 10).cumsum(axis=0)
    curve = mc.reconstruction.SNCurve(71, knee_cycles=5e6)
    return partial(mc.reconstruction.compute_fatigue_damage, coordinates, draw_normal(10, 3321), curve)


BENCHMARKS = (
    Benchmark("count_cycles", "{} samples", 1_000_000, _prepare_count_cycles),
    Benchmark("fatigue_damage", "3,321 points, {} frames", 10_000, _prepare_fatigue_damage),
)


def warm_up() -> None:
    """Run each kernel of the area once."""
    _prepare_count_cycles(10)()
    _prepare_fatigue_damage(10)()
