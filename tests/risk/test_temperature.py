import numpy as np
import pytest

import modalcore as mc
from modalcore.risk import TemperatureVariation
from tests.reference.model_error import count_outcome, draw_healthy_modes

SLOPES = np.array([-0.003, -0.002, -0.003, -0.001])


def compute_linear_ratios(temperature):
    return 0.98 + np.outer(temperature - 10, SLOPES)


def compute_frost_ratios(temperature):
    """Ratios that rise five times as fast below 0 degrees."""
    return compute_linear_ratios(temperature) + 4 * np.outer(temperature.clip(max=0), SLOPES)


@pytest.fixture(scope="module")
def samples(beam):
    return beam.sample(8000, seed=40, modes=True)


@pytest.fixture(scope="module")
def perfect_cost(beam, samples):
    return count_outcome(beam, samples, beam.fit_rule().decide(samples.omega, samples.shapes)).cost


@pytest.mark.parametrize("method", ["exact", "logistic"])
@pytest.mark.parametrize("compute_ratios", [compute_linear_ratios, compute_frost_ratios])
def test_baseline_temperature_is_removed(default_beam, samples, perfect_cost, rng, method, compute_ratios):
    omega, shapes = draw_healthy_modes(default_beam, 100, seed=41)
    baseline_temperature = rng.uniform(-10, 30, 100)
    baseline = (omega * compute_ratios(baseline_temperature), shapes)
    rule = default_beam.fit_rule(method, baseline=baseline, temperature=baseline_temperature, n_samples=4000)
    temperature = rng.uniform(-9, 29, len(samples))
    omega = samples.omega * compute_ratios(temperature)
    known = count_outcome(default_beam, samples, rule.decide(omega, samples.shapes, temperature=temperature))
    unknown = count_outcome(default_beam, samples, rule.decide(omega, samples.shapes))
    assert known.false_alarm_rate < 0.03
    assert known.cost < 1.15 * perfect_cost
    assert 1.5 * known.cost < unknown.cost < 0.6 * default_beam.bayes_risk([]).value


def test_temperature_outside_the_baseline_is_not_taken_for_damage(default_beam, rng):
    omega, shapes = draw_healthy_modes(default_beam, 1050, seed=42)
    temperature = np.append(rng.uniform(2, 6, 50), np.full(1000, 30))
    omega = omega * compute_linear_ratios(temperature)
    baseline = (omega[:50], shapes[:50])
    assert default_beam.fit_rule(baseline=baseline).posterior(omega[50:], shapes[50:]).mean() > 0.9
    rule = default_beam.fit_rule(baseline=baseline, temperature=temperature[:50])
    assert rule.posterior(omega[50:], shapes[50:], temperature=30).max() < 0.05


def test_study_temperature_is_sampled_and_removed(beam, samples, perfect_cost, rng):
    study = beam.replace(temperature=TemperatureVariation(mean=10, std=8, frequency_slope=SLOPES))
    healthy_omega = study.surrogate.healthy_omega
    ratios = draw_healthy_modes(study, 5000, seed=43)[0] / healthy_omega
    np.testing.assert_allclose(np.cov(ratios.T), 1e-4 * np.eye(4) + 64 * np.outer(SLOPES, SLOPES), rtol=0.1)
    assert study._get_state()["temperature"]["std"] == 8
    unmeasured_risk = study.bayes_risk(None, n_samples=20_000).value

    rule = study.fit_rule()
    temperature = rng.normal(10, 8, len(samples)).clip(-14, 34)
    omega = samples.omega * (compute_linear_ratios(temperature) + 0.02)
    known = count_outcome(study, samples, rule.decide(omega, samples.shapes, temperature=temperature))
    unknown = count_outcome(study, samples, rule.decide(omega, samples.shapes))
    assert unknown.cost == pytest.approx(unmeasured_risk, rel=0.1)
    assert known.cost < 1.3 * perfect_cost < unknown.cost


def test_unusable_temperature_is_reported(default_beam):
    baseline = draw_healthy_modes(default_beam, 20, seed=44)
    with pytest.warns(UserWarning, match="temperature was not used"):
        rule = default_beam.fit_rule(baseline=baseline, temperature=np.full(20, 12.0))
    with pytest.raises(mc.InputError, match="temperature needs a rule whose baseline"):
        rule.decide(*baseline, temperature=12)
    with pytest.raises(mc.InputError, match="not a percentage"):
        TemperatureVariation(10, 8, -0.1)
    with pytest.raises(mc.InputError, match="or 4 of them"):
        default_beam.replace(temperature=TemperatureVariation(10, 8, [-0.001, -0.002]))
