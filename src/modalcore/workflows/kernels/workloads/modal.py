"""Workloads of the MAC and modal feature kernels."""

from functools import partial

import numpy as np

import modalcore as mc
from modalcore.workflows.kernels.workloads.common import (
    FLOAT_TYPES,
    Benchmark,
    Call,
    build_string_model,
    draw_normal,
)


def _prepare_mac(pair_count: int) -> Call:
    return partial(mc.mac, draw_normal(pair_count, 4, 4), draw_normal(4, 4))


def _prepare_features(sample_count: int) -> Call:
    omega = 1 + draw_normal(sample_count, 4) ** 2
    shapes = draw_normal(sample_count, 4, 4)
    return partial(mc.modal_features, omega, shapes, draw_normal(4, 4), out=np.empty((sample_count, 10)))


BENCHMARKS = (
    Benchmark("mac", "{} pairs of 4 x 4 shapes", 1_000_000, _prepare_mac),
    Benchmark("modal_features", "{} samples", 1_000_000, _prepare_features),
)


def warm_up() -> None:
    """Run each kernel of the area once."""
    for dtype in FLOAT_TYPES:
        shapes = draw_normal(100, 4, 4).astype(dtype)
        mc.mac(shapes, shapes)
        mc.modal_features(1 + shapes[:, 0] ** 2, shapes, shapes[0])
        full_shapes = build_string_model().shapes.astype(dtype)
        mc.mac(full_shapes, full_shapes)
    mc.mac(build_string_model().shapes, build_string_model().shapes)  # read-only arrays
    omega = np.ones((100, 4))
    real_shapes = draw_normal(100, 4, 4)
    reference_shapes = draw_normal(4, 4)
    mc.mac(1j * real_shapes, reference_shapes)
    mc.mac(draw_normal(100, 4, 1), draw_normal(100, 4, 1))
    mc.modal_features(omega, 1j * real_shapes, reference_shapes)
    mc.modal.pair_modes(reference_shapes, reference_shapes)
    mc.modal.flexibility(omega, real_shapes)
