"""Workloads of the forest kernels."""

from functools import partial

import modalcore as mc
from modalcore.workflows.kernels.workloads.common import Benchmark, Call, draw_normal


def _prepare_prediction(row_count: int) -> Call:
    from sklearn.ensemble import RandomForestClassifier

    features = draw_normal(row_count, 14)
    labels = features[:, :3].sum(axis=1) > 0
    classifier = RandomForestClassifier(30, random_state=0).fit(features, labels)
    return partial(mc.compile_forest(classifier).predict_proba, features)


def _prepare_training(row_count: int) -> Call:
    features = draw_normal(row_count, 14)
    return partial(mc.train_forest, features, features[:, :3].sum(axis=1) > 0, n_trees=30)


BENCHMARKS = (
    Benchmark("forest", "{} rows, 30 trees", 8_000, _prepare_prediction),
    Benchmark("train_forest", "{} rows, 30 trees", 20_000, _prepare_training),
)


def warm_up() -> None:
    """Run each kernel of the area once."""
    _prepare_prediction(100)()
    _prepare_training(100)()
