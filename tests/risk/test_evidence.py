"""Each measurement's own uncertainty, and the accumulation of a series."""

import numpy as np
import pytest
from scipy.special import logsumexp

import modalcore as mc
from modalcore.risk import ModelError, Noise
from tests.reference.model_error import draw_healthy_modes


@pytest.fixture(scope="module")
def calibrated_rule(default_beam):
    return default_beam.fit_rule(baseline=draw_healthy_modes(default_beam, 200, seed=50))


def test_own_uncertainty_equals_a_study_with_that_noise(beam):
    noisy_study = beam.replace(noise=Noise("fixed", frequency_cov=0.03))
    samples = noisy_study.sample(200, seed=51, modes=True)
    omega_std = 0.03 * beam.surrogate.healthy_omega
    np.testing.assert_allclose(
        beam.fit_rule().posterior(samples.omega, samples.shapes, omega_std=omega_std),
        noisy_study.fit_rule().posterior(samples.omega, samples.shapes),
        rtol=0.05,
    )


@pytest.mark.parametrize("method", ["exact", "logistic"])
def test_uncertain_measurements_give_no_more_false_alarms(beam, rng, method):
    rule = beam.fit_rule(method, n_samples=4000)
    omega, shapes = draw_healthy_modes(beam, 300, seed=52)
    omega_std = np.zeros(omega.shape)
    omega_std[:, 1] = rng.uniform(0.05, 0.1, 300) * rule.healthy_omega[1]
    omega = omega + omega_std * rng.standard_normal(omega.shape)
    assert rule.decide(omega, shapes).mean() > 0.2
    assert rule.decide(omega, shapes, omega_std=omega_std).mean() < 0.06
    assert rule.decide(*beam.surrogate(8, 0.3), omega_std=omega_std[0])


def test_small_or_unknown_uncertainty_changes_nothing(calibrated_rule, beam):
    omega, shapes = draw_healthy_modes(beam, 5, seed=53)
    np.testing.assert_array_equal(
        calibrated_rule.posterior(omega, shapes, omega_std=1e-6, shape_std=np.nan),
        calibrated_rule.posterior(omega, shapes),
    )


def test_shape_uncertainty_has_the_scale_of_the_shapes(calibrated_rule, beam):
    omega, shapes = beam.surrogate(0, 0)
    shapes = shapes + np.outer([0.4, -0.4, 0.4, 0], [1, 0, 0, 0])
    p_values = [
        calibrated_rule.diagnose(omega, scale * shapes, shape_std=scale * 0.5).p_value for scale in (1, 1e6)
    ]
    assert p_values[0] == pytest.approx(p_values[1])
    assert p_values[0] > 0.5 > 0.1 > calibrated_rule.diagnose(omega, shapes).p_value


def test_accumulation_equals_the_joint_likelihood_with_one_shared_error(build_table_study, rng):
    study = build_table_study([10, 30], [5, 24], [[1, 1]], model_error=ModelError(0.02, 0.01, 0, 0))
    healthy = np.array([10, 30])
    series = healthy * ([0.97, 0.985] + 0.01 * rng.standard_normal((6, 2)))
    noise = np.diag((0.01 * healthy) ** 2)
    # The rule takes 2% of the noise variance as shared.
    shared = np.outer(0.02 * healthy, 0.02 * healthy) + np.diag((0.01 * healthy) ** 2) + 0.02 * noise
    precision = np.linalg.inv(np.kron(np.ones((4, 4)), shared) + np.kron(np.eye(4), 0.98 * noise))
    severities = np.append(0, (np.arange(4000) + 0.5) / 4000)
    residuals = series[2:].ravel() - np.tile(healthy - np.outer(severities, [5, 6]), 4)
    log_likelihoods = -np.einsum("ki,ij,kj->k", residuals, precision, residuals) / 2
    expected = logsumexp(log_likelihoods[1:], b=1 / 4000) - log_likelihoods[0]
    rule = study.fit_rule()
    log_ratio = rule.assess(series, accumulate=4).log_ratio
    assert log_ratio[-1] == pytest.approx(expected, abs=0.01)
    assert log_ratio[0] == pytest.approx(rule.assess(series[0]).log_ratio, abs=1e-4)


@pytest.mark.parametrize("method", ["exact", "logistic"])
def test_accumulation_counts_a_shared_bias_once(default_beam, method):
    omega, shapes = draw_healthy_modes(default_beam, 300, seed=54)
    rule = default_beam.fit_rule(method, n_samples=4000)
    assert not rule.decide(0.98 * omega, shapes, accumulate=300)[10:].any()


def test_accumulation_finds_slight_damage(calibrated_rule, beam, rng):
    omega, shapes = draw_healthy_modes(beam, 600, seed=55)
    omega[300:] *= beam.surrogate(15, 0.02)[0] / beam.surrogate.healthy_omega
    omega[rng.random(omega.shape) < [0, 0.2, 0.2, 0.2]] = np.nan
    single, accumulated = (calibrated_rule.decide(omega, shapes, accumulate=size) for size in (1, 20))
    assert accumulated[:300].mean() < 0.03
    assert single[320:].mean() < 0.5
    assert accumulated[320:].mean() > 0.95


def test_persistent_scatter_of_the_baseline_does_not_average_out(default_beam):
    omega, shapes = draw_healthy_modes(default_beam, 1200, seed=56)
    omega = omega * (1 + 0.015 * np.sin(np.arange(1200) / 15))[:, None]
    rule = default_beam.fit_rule(baseline=(omega[:200], shapes[:200]))
    single, accumulated = (rule.decide(omega[200:], shapes[200:], accumulate=size) for size in (1, 20))
    assert accumulated.mean() < single.mean() + 0.02


def test_accumulation_does_not_depend_on_blocks(calibrated_rule, beam):
    omega, shapes = draw_healthy_modes(beam, 4200, seed=57)
    whole = calibrated_rule.posterior(omega, shapes, accumulate=10)
    part = calibrated_rule.posterior(omega[4080:], shapes[4080:], accumulate=10)
    np.testing.assert_allclose(whole[4089:], part[9:], rtol=1e-4)
    diagnosis = calibrated_rule.diagnose(omega[4080:], shapes[4080:], accumulate=10)
    np.testing.assert_allclose(1 - diagnosis.scenario[:, 0], part, rtol=1e-3)


def test_invalid_options_are_named(calibrated_rule, beam):
    omega, shapes = beam.surrogate(np.zeros((2, 3), int), 0)
    for options, message in (
        ({"accumulate": 2}, "one series"),
        ({"accumulate": 0}, "accumulate must be"),
        ({"omega_std": -1}, "omega_std must be from 0"),
        ({"shape_std": [1, 2]}, "shape_std must have shape"),
    ):
        with pytest.raises(mc.InputError, match=message):
            calibrated_rule.assess(omega, shapes, **options)
