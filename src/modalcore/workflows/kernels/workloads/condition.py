"""Workloads of the condition assessment kernels."""

import numpy as np

import modalcore as mc
from modalcore.workflows.kernels.workloads.common import Benchmark, draw_normal

BENCHMARKS: tuple[Benchmark, ...] = ()


def warm_up() -> None:
    """Run each kernel of the area once."""
    labels = np.arange(200) // 100
    temperature = draw_normal(200)
    features = draw_normal(200, 6) + labels[:, None]
    mc.compare_states(features, labels, n_splits=4, n_trees=2)
    mc.NoveltyDetector().fit(features, temperature).predict(features, temperature)
    strided_features = features[:, :4]
    mc.NoveltyDetector().fit(strided_features).predict(strided_features)
