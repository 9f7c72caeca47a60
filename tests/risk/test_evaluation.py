import tracemalloc

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score

import modalcore as mc
from modalcore.risk import Costs, DamagePrior, Noise


@pytest.mark.parametrize(
    ("example", "sensors", "rule", "value", "std_error"),
    [
        ("cantilever", [0, 1, 2, 3], "bayes", 6.657, 0.007),
        ("cantilever", [0, 1, 2, 3], "map", 9.50, 0.02),
        ("cantilever-layouts", [3], "bayes", 11.41, 0.02),
        ("cantilever-layouts", [3], "map", 17.23, 0.04),
    ],
)
def test_bayes_risk_matches_reference_values(example, sensors, rule, value, std_error):
    risk = mc.read_study(mc.io.example_study(example)).bayes_risk(
        sensors, rule=rule, n_samples=1_000_000, seed=1
    )
    assert risk.std_error < 2 * std_error
    assert abs(risk.value - value) < 2 * np.hypot(risk.std_error, std_error)
    assert risk.total == risk.value + 5 + len(sensors)
    assert risk.value_of_information == pytest.approx(50.5 - risk.value)
    assert risk.net_value == pytest.approx(50.5 - risk.total)


def test_empty_layout_has_prior_risk(beam):
    risk = beam.bayes_risk([], n_samples=1000, seed=0)
    assert (risk.value, risk.std_error, risk.sensor_cost, risk.value_of_information) == (50.5, 0, 0, 0)
    assert beam.bayes_risk([], rule="map").value == pytest.approx(100)


@pytest.mark.parametrize(("rule", "threshold"), [("bayes", 0.99 * 50 / (0.01 * 9900)), ("map", 99)])
def test_bayes_risk_matches_closed_form_for_two_gaussians(build_table_study, rule, threshold):
    distance = 2.5  # standard deviations between the healthy and the damaged frequency
    study = build_table_study([9.75], [9.75], [[1.0]], healthy_omega=[10.0])
    decision_boundary = np.log(threshold) / distance + distance / 2
    false_alarms = stats.norm.sf(decision_boundary)
    misses = stats.norm.cdf(decision_boundary - distance)
    risk = study.bayes_risk([0], rule=rule, n_samples=400_000, seed=0)
    assert abs(risk.value - (49.5 * false_alarms + 100 * misses + 1 - misses)) < 3 * risk.std_error < 0.5
    assert abs(risk.false_alarm_rate - false_alarms) < 3 * risk.false_alarm_std_error < 0.003
    assert abs(risk.miss_rate - misses) < 3 * risk.miss_std_error < 0.004
    assert abs(risk.roc.area - stats.norm.cdf(distance / np.sqrt(2))) < 3 * risk.roc.area_std_error < 0.001
    detection = np.interp(0.1, risk.roc.false_alarm_rate, risk.roc.detection_rate)
    assert detection == pytest.approx(stats.norm.sf(stats.norm.isf(0.1) - distance), abs=0.004)


def test_standard_errors_match_scatter_between_seeds(beam):
    runs = [
        [beam.bayes_risk(sensors, n_samples=3001, seed=seed) for sensors in ([0, 2], [0, 1])]
        for seed in range(80)
    ]
    for get_value, get_std_error in (
        (lambda a, b: a.value, lambda a, b: a.std_error),
        (lambda a, b: a.miss_rate, lambda a, b: a.miss_std_error),
        (lambda a, b: a.roc.area, lambda a, b: a.roc.area_std_error),
        (lambda a, b: a.value - b.value, lambda a, b: a.paired_std_error(b)),
    ):
        assert np.std([get_value(*run) for run in runs]) == pytest.approx(
            np.mean([get_std_error(*run) for run in runs]), rel=0.25
        )
    assert runs[0][0].paired_std_error(runs[0][1]) < 0.5 * runs[0][0].std_error


@pytest.mark.parametrize("method", ["exact", "logistic"])
@pytest.mark.parametrize("missed", [10, 200])
def test_risk_equals_mean_realized_cost_with_failure_probability(build_beam_study, method, missed):
    def compute_failure_probability(scenario, severity):
        return (severity > 0.05) * scenario / 15

    costs = Costs(false_alarm=50, missed=missed, repair=100, healthy=1, failure=30_000)
    study = build_beam_study(
        costs=costs,
        failure_probability=compute_failure_probability,
        prior=DamagePrior(probability=0.02, severity=(1, 3)),
    )
    rule = study.fit_rule(method, n_samples=4000)
    samples = study.sample(100_000, seed=0, modes=True)
    assessment = rule.assess(samples.omega, samples.shapes)
    missed_costs = missed + 30_000 * compute_failure_probability(samples.scenario, samples.severity)
    silent_costs = np.where(samples.damaged, missed_costs, 1)
    alarm_costs = np.where(samples.damaged, 100, 50)
    realized_costs = samples.weights * np.where(assessment.alarm, alarm_costs, silent_costs)
    risk = study.bayes_risk(None, rule=rule, n_samples=100_000, seed=0)
    assert abs(risk.value - realized_costs.mean()) < 3 * stats.sem(realized_costs)
    assert risk.std_error < stats.sem(realized_costs) / 2
    assert risk.miss_rate == pytest.approx(1 - assessment.alarm[samples.damaged].mean())
    assert risk.roc.area == pytest.approx(roc_auc_score(samples.damaged, assessment.log_ratio), abs=1e-4)
    assert study.mean_missed_cost == pytest.approx(missed + 30_000 * 0.95**3 * 8 / 15, rel=2e-3)
    assert 0 < risk.value - study.bayes_risk(None, n_samples=100_000, seed=0).value < 0.1 * risk.value


def test_no_alarm_when_missed_cost_is_below_repair_cost(build_beam_study):
    costs = Costs(false_alarm=50, missed=10, repair=100, failure=1000)
    study = build_beam_study(
        costs=costs, failure_probability=lambda scenario, severity: 1.0 * (severity > 0.6)
    )
    omega, shapes = study.surrogate(15, [0.15, 0.8])
    for method in ("exact", "logistic"):
        assessment = study.fit_rule(method, n_samples=4000).assess(omega, shapes)
        assert assessment.posterior.min() > 0.999
        assert assessment.alarm.tolist() == [False, True]


@pytest.mark.parametrize("severity", [(0.01, 0.01), (1e4, 1e4)])
@pytest.mark.parametrize("noise_level", [1e-6, 1e3])
def test_risk_reaches_limits_for_extreme_noise_and_priors(build_beam_study, severity, noise_level):
    study = build_beam_study(
        noise=Noise(frequency_cov=noise_level, shape_std=noise_level),
        prior=DamagePrior(probability=0.01, severity=severity),
    )
    risk = study.bayes_risk([0, 1], n_samples=20_000)
    realized_costs = 49.5 * risk.false_alarm_rate + 99 * risk.miss_rate + 1
    assert risk.value == pytest.approx(realized_costs, rel=0.05)
    if noise_level > 1 or severity[0] > 1:
        assert risk.value == pytest.approx(50.5 if noise_level > 1 else 1, rel=0.03)


def test_risk_is_invariant_to_time_and_cost_units(build_table_study):
    def compute_scaled_risk(time_scale, cost_scale):
        costs = Costs(false_alarm=50 * cost_scale, missed=1e4 * cost_scale, repair=100 * cost_scale)
        study = build_table_study(
            np.array([1, 3]) * time_scale, np.array([0.9, 2]) * time_scale, [[1, 1], [0.5, -1]], costs=costs
        )
        return study.bayes_risk([0, 1], n_samples=3000).value / cost_scale

    assert compute_scaled_risk(1e-8, 1e9) == pytest.approx(compute_scaled_risk(1, 1), rel=1e-6)


def test_risk_is_independent_of_thread_count(beam, monkeypatch):
    progress_calls = []
    first = beam.bayes_risk(
        [0, 3], n_samples=70_001, seed=2, progress=lambda *done: progress_calls.append(done)
    )
    monkeypatch.setenv("NUMBA_NUM_THREADS", "1")
    second = beam.bayes_risk([0, 3], n_samples=70_001, seed=2)
    assert (first.value, first.std_error, first.roc.area) == (second.value, second.std_error, second.roc.area)
    assert progress_calls[-1][0] == progress_calls[-1][1]


@pytest.mark.slow
def test_peak_memory_is_independent_of_sample_count(beam):
    peaks = []
    for n_samples in (1_100_000, 5_000_000):
        tracemalloc.start()
        beam.bayes_risk([3], n_samples=n_samples)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < peaks[0] + 2e6


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"sensors": [0, 7]}, "sensors must hold indices"),
        ({"sensors": [True, False, True, True]}, "whole-number indices"),
        ({"rule": "best"}, "rule must be one of"),
        ({"n_samples": 3}, "n_samples must be"),
        ({"seed": None}, "seed must be"),
    ],
)
def test_bayes_risk_rejects_invalid_arguments(beam, arguments, message):
    with pytest.raises(mc.InputError, match=message):
        beam.bayes_risk(**{"sensors": [0]} | arguments)


def test_bayes_risk_rejects_rule_for_other_sensors(beam):
    with pytest.raises(mc.InputError, match=r"made for sensors \[0, 1\]"):
        beam.bayes_risk([0, 2], rule=beam.fit_rule("exact", [0, 1]))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda scenario, severity: severity * 2, "at most 1"),
        (lambda scenario, severity: 0.1, "shape"),
        (None, "together"),
    ],
)
def test_study_rejects_invalid_failure_probability(build_beam_study, function, message):
    with pytest.raises(mc.InputError, match=message):
        build_beam_study(
            costs=Costs(false_alarm=1, missed=1, repair=1, failure=1), failure_probability=function
        )
