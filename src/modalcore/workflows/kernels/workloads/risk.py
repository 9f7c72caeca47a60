"""Workloads of the sampling and risk kernels."""

from functools import cache, partial
from typing import Any

import numpy as np

import modalcore as mc
from modalcore.workflows.kernels.workloads.common import Benchmark, Call


@cache
def _read_example_study() -> Any:
    return mc.read_study(mc.io.example_study("cantilever"))


def _prepare_surrogate(query_count: int) -> Call:
    scenarios = np.arange(query_count) % 16
    severities = np.random.default_rng(0).random(query_count)
    return partial(_read_example_study().surrogate, scenarios, severities)


def _prepare_sampling(sample_count: int) -> Call:
    return partial(_read_example_study().sample, sample_count, seed=0)


def _prepare_bayes_risk(sample_count: int) -> Call:
    return partial(_read_example_study().bayes_risk, range(4), n_samples=sample_count, seed=0)


BENCHMARKS = (
    Benchmark("surrogate", "{} queries", 10_000, _prepare_surrogate),
    Benchmark("sample", "{} simulated measurements", 1_000_000, _prepare_sampling),
    Benchmark("bayes_risk", "{} samples, 4 sensors", 1_000_000, _prepare_bayes_risk),
)


def warm_up() -> None:
    """Run each kernel of the area once."""
    study = _read_example_study()
    samples = study.sample(1000, seed=0, modes=True)
    study.surrogate(samples.scenario, samples.severity)
    mc.database.feature_statistics(study, n_samples=1000, seed=0)
    study.rank_layouts(n_samples=1000, max_sensors=2)
    exact_rule = study.fit_rule("exact")
    exact_rule.diagnose(samples.omega[:2], samples.shapes[:2])
    exact_rule.pair(exact_rule.healthy_omega / (2 * np.pi), exact_rule.healthy_shapes)
    for method in ("exact", "mixture", "knn", "kde"):
        rule = study.fit_rule(method, n_samples=1000)
        rule.posterior(samples.omega, samples.shapes)
        study.bayes_risk(None, rule=rule, n_samples=1000)
