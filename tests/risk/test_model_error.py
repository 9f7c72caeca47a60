"""Rules on structures that differ from their model, with and without a baseline."""

import dataclasses
import pickle

import numpy as np
import pytest

import modalcore as mc
from modalcore.risk import ModelError, Noise
from modalcore.risk.rules import LEARNED_METHODS, METHODS
from tests.reference.model_error import build_true_study, count_outcome, draw_healthy_modes, write_footbridge

BEAM = mc.io.example_study("cantilever")


@pytest.fixture(scope="module")
def samples(beam):
    return beam.sample(10_000, seed=21, modes=True)


@pytest.fixture(scope="module")
def perfect_cost(beam, samples):
    return count_outcome(beam, samples, beam.fit_rule().decide(samples.omega, samples.shapes)).cost


@pytest.fixture(scope="module")
def low_baseline(beam):
    omega, shapes = draw_healthy_modes(beam, 50, seed=22)
    return 0.98 * omega, shapes


@pytest.mark.parametrize(
    "name", ["footbridge", "cantilever", pytest.param("truss-bridge", marks=pytest.mark.slow)]
)
def test_frequencies_two_percent_low_give_few_false_alarms(tmp_path, name):
    study = mc.read_study(write_footbridge(tmp_path) if name == "footbridge" else mc.io.example_study(name))
    sensors = [5, 6, 14, 17] if name == "truss-bridge" else None
    samples = study.sample(10_000, seed=23, sensors=sensors, modes=True)
    omega, shapes = draw_healthy_modes(study, 50, seed=24, sensors=sensors)

    def measure_rule(rule, ratio):
        return count_outcome(study, samples, rule.decide(ratio * samples.omega, samples.shapes))

    exact_model_rule = study.replace(model_error=ModelError(0, 0, 0, 0)).fit_rule("exact", sensors)
    assert measure_rule(exact_model_rule, 0.98).false_alarm_rate > 0.8
    assert measure_rule(study.fit_rule("exact", sensors), 0.98).false_alarm_rate < 0.05
    calibrated = measure_rule(study.fit_rule("exact", sensors, baseline=(0.98 * omega, shapes)), 0.98)
    assert calibrated.false_alarm_rate < 0.03
    assert calibrated.cost < 1.15 * measure_rule(exact_model_rule, 1).cost


@pytest.mark.parametrize("method", LEARNED_METHODS)
def test_learned_rules_are_safe_and_can_be_calibrated(
    default_beam, samples, low_baseline, perfect_cost, method
):
    outcomes = []
    for baseline in (None, low_baseline):
        rule = default_beam.fit_rule(method, baseline=baseline, n_samples=4000)
        outcomes.append(
            count_outcome(default_beam, samples, rule.decide(0.98 * samples.omega, samples.shapes))
        )
    assert outcomes[0].false_alarm_rate < 0.05
    assert outcomes[0].cost < 0.5 * default_beam.bayes_risk([]).value
    assert outcomes[1].false_alarm_rate < 0.03
    assert outcomes[1].cost < 1.35 * perfect_cost


@pytest.mark.parametrize("zone_factors", [[1.08, 0.93, 1.05, 0.9], [1.05] * 4], ids=["zones", "stiffer"])
def test_rules_hold_for_another_structure(default_beam, rng, zone_factors):
    truth = build_true_study(BEAM, default_beam, zone_factors)
    samples = truth.sample(10_000, seed=25, modes=True)
    uncalibrated = count_outcome(
        truth, samples, default_beam.fit_rule().decide(samples.omega, samples.shapes)
    )
    assert uncalibrated.false_alarm_rate < 0.05

    omega, shapes = draw_healthy_modes(truth, 50, seed=26)
    factors = 10 ** rng.uniform(-9, 9, (50, 1, 4)) * np.exp(2j * np.pi * rng.random((50, 1, 4)))
    rule = default_beam.fit_rule(baseline=(omega, shapes * factors))
    calibrated = count_outcome(truth, samples, rule.decide(samples.omega, samples.shapes))
    assert calibrated.false_alarm_rate < 0.03
    assert calibrated.cost < 1.15 * truth.bayes_risk(None, n_samples=20_000).value
    np.testing.assert_allclose(rule.healthy_omega, truth.surrogate.healthy_omega, rtol=0.005)
    assert rule.diagnose(*truth.surrogate([8, 4, 2, 1], 0.3)).zone.argmax(axis=1).tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("n_rows", [1, 2, 5, 10])
def test_small_baseline_is_safe_and_better_than_none(default_beam, samples, n_rows):
    def measure_rule(rule):
        return count_outcome(default_beam, samples, rule.decide(0.98 * samples.omega, samples.shapes))

    baselines = (draw_healthy_modes(default_beam, n_rows, seed=seed) for seed in range(30, 36))
    outcomes = [
        measure_rule(default_beam.fit_rule(baseline=(0.98 * omega, shapes))) for omega, shapes in baselines
    ]
    false_alarm_rate, cost = np.mean(outcomes, axis=0)
    assert false_alarm_rate < 0.05
    assert cost < measure_rule(default_beam.fit_rule()).cost


@pytest.mark.parametrize("noise_ratio", [0.2, 3])
def test_baseline_replaces_wrong_noise(default_beam, noise_ratio):
    truth = default_beam.replace(noise=Noise("fixed", 0.01 * noise_ratio, 0.05))
    rule = default_beam.fit_rule(baseline=draw_healthy_modes(truth, 50, seed=27))
    risk = truth.bayes_risk(None, rule=rule, n_samples=20_000)
    assert risk.value < 1.2 * truth.bayes_risk(None, n_samples=20_000).value
    assert default_beam.estimate_rule_risk(rule, n_samples=20_000).value == pytest.approx(
        risk.value, rel=0.25
    )


def test_baseline_may_lack_modes(default_beam, samples, low_baseline, perfect_cost, rng):
    omega, shapes = low_baseline
    omega = np.where(rng.random(omega.shape) < 0.2, np.nan, omega)
    omega[:, 3] = np.nan
    omega[0] = np.nan
    rule = default_beam.fit_rule(baseline=(omega, shapes))
    outcome = count_outcome(default_beam, samples, rule.decide(0.98 * samples.omega, samples.shapes))
    assert rule.n_baseline_rows == np.isfinite(omega).any(axis=1).sum()
    assert rule.healthy_omega[3] == default_beam.surrogate.healthy_omega[3]
    assert outcome.false_alarm_rate < 0.03
    assert outcome.cost < 1.3 * perfect_cost


def test_baseline_without_scatter_gives_a_usable_rule(default_beam):
    omega, shapes = default_beam.surrogate(np.zeros(20, int), 0)
    rule = default_beam.fit_rule(baseline=(0.9 * omega, shapes))
    omega, shapes = default_beam.surrogate([0, 8], [0, 0.1])
    assert rule.decide(0.9 * omega, shapes).tolist() == [False, True]


def test_single_sensor_is_calibrated_on_frequencies_alone(default_beam, low_baseline):
    rule = default_beam.fit_rule("exact", [3], baseline=(low_baseline[0], None))
    assert rule.decide(np.outer([0.98, 0.95], default_beam.surrogate.healthy_omega)).tolist() == [False, True]


def test_measured_noise_is_the_default_baseline(default_beam, samples, low_baseline):
    study = default_beam.replace(noise=Noise.from_measurements(*low_baseline))
    rule = study.fit_rule("exact", [3, 1])
    np.testing.assert_allclose(rule.healthy_omega, low_baseline[0].mean(axis=0))
    alarm = rule.decide(0.98 * samples.omega, samples.shapes[:, [3, 1]])
    assert count_outcome(study, samples, alarm).false_alarm_rate < 0.03


@pytest.mark.parametrize("method", METHODS)
def test_calibration_is_saved_and_pickled(default_beam, samples, low_baseline, tmp_path, method):
    temperature = np.linspace(-5, 25, 50)
    rule = default_beam.fit_rule(method, baseline=low_baseline, temperature=temperature, n_samples=1000)
    rule.save(tmp_path / "rule.mcz")
    arguments = {"omega": samples.omega[:50], "shapes": samples.shapes[:50], "temperature": 2 * temperature}
    for restored in (mc.load(tmp_path / "rule.mcz"), pickle.loads(pickle.dumps(rule))):
        assert (restored.n_baseline_rows, restored.uses_temperature) == (50, True)
        np.testing.assert_array_equal(restored.posterior(**arguments), rule.posterior(**arguments))


def test_rule_risk_equals_the_realized_cost_under_drawn_model_errors(beam, samples, rng):
    study = beam.replace(model_error=ModelError(0.03, 0.01, 0, 0))
    rule = study.fit_rule()
    errors = 0.03 * rng.standard_normal((len(samples), 1)) + 0.01 * rng.standard_normal(samples.omega.shape)
    outcome = count_outcome(
        study, samples, rule.decide(samples.omega + errors * rule.healthy_omega, samples.shapes)
    )
    risk = study.estimate_rule_risk(rule, n_samples=20_000)
    assert risk.value == pytest.approx(outcome.cost, rel=0.1)
    assert risk.false_alarm_rate == pytest.approx(outcome.false_alarm_rate, rel=0.2)


def test_model_error_changes_neither_samples_nor_named_rules(beam, default_beam):
    assert set(default_beam._get_state()) == {"generator", "surrogate", "prior", "noise"}
    assert beam.replace(noise=Noise())._get_state()["noise"] == beam._get_state()["noise"]
    for rule in ("bayes", "exact"):
        risks = [study.bayes_risk(None, rule=rule, n_samples=1000).value for study in (beam, default_beam)]
        assert risks[0] == risks[1]


def test_invalid_baselines_are_named(default_beam, low_baseline):
    omega, shapes = low_baseline
    for options, message in (
        ({"baseline": omega}, r"pair \(omega, shapes\)"),
        ({"baseline": (omega / (2 * np.pi), shapes)}, "rad/s"),
        ({"baseline": (omega, shapes[:, :3])}, "shapes must have shape"),
        ({"baseline": (omega * np.nan, shapes)}, "at least one identified mode"),
        ({"baseline": (omega[:0], shapes[:0])}, "at least one identified mode"),
        ({"baseline": (omega, shapes), "temperature": [1, 2]}, "temperature must have shape"),
        ({"temperature": np.zeros(50)}, "given with baseline="),
    ):
        with pytest.raises(mc.InputError, match=message):
            default_beam.fit_rule(**options)
    with pytest.raises(mc.InputError, match="shape_std must be"):
        dataclasses.replace(default_beam.model_error, shape_std=-1)
