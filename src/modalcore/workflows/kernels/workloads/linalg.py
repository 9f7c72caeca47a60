"""Workloads of the linear algebra kernels."""

from functools import partial

import modalcore as mc
from modalcore.workflows.kernels.workloads.common import FLOAT_TYPES, Benchmark, Call, draw_normal


def _prepare_pinv(matrix_count: int) -> Call:
    return partial(mc.pinv, draw_normal(matrix_count, 7, 4))


BENCHMARKS = (Benchmark("pinv", "{} matrices of 7 x 4", 15_000, _prepare_pinv),)


def warm_up() -> None:
    """Run each kernel of the area once."""
    for dtype in FLOAT_TYPES:
        mc.pinv(draw_normal(100, 4, 4).astype(dtype))
