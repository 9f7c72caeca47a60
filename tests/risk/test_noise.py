import numpy as np
import pytest

import modalcore as mc
from modalcore.risk import Noise
from tests.reference.risk import compute_mean_modes


def test_observability_noise_matches_reference_values(build_beam_study):
    std = build_beam_study(noise=Noise("observability")).get_layout().std
    np.testing.assert_allclose(std[0], [0.01095177, 0.06061032, 0.16487293, 0.29009585], atol=1e-8)
    np.testing.assert_allclose(std[1:], [[0.1049361, 0.090164, 0.08687253, 0.08483097]] * 4, atol=1e-8)


def test_samples_have_layout_submatrix_of_covariance(build_beam_study, correlated_noise):
    study = build_beam_study(noise=correlated_noise)
    entries = [0, 1, 2, 3, 16, 17, 18, 19, 8, 9, 10, 11]
    samples = study.sample(100_000, seed=0, sensors=[3, 1], modes=True)
    noise = (samples.modes - compute_mean_modes(study, [3, 1], samples.scenario, samples.severity)).reshape(
        len(samples), -1
    )
    expected = correlated_noise.covariance[np.ix_(entries, entries)]
    scale = np.sqrt(np.outer(expected.diagonal(), expected.diagonal()))
    np.testing.assert_allclose(np.cov(noise.T) / scale, expected / scale, atol=0.02)


def test_diagonal_covariance_equals_fixed_noise(beam, build_beam_study):
    diagonal = build_beam_study(
        noise=Noise("covariance", covariance=np.diag(beam.get_layout().std.ravel() ** 2))
    )
    risks = [study.bayes_risk([0, 2], n_samples=5000).value for study in (beam, diagonal)]
    assert risks[0] == pytest.approx(risks[1], rel=1e-6)


def test_estimated_noise_gives_risk_of_true_noise(build_beam_study, correlated_noise, rng):
    true_study = build_beam_study(noise=correlated_noise)
    samples = true_study.sample(6000, seed=0, modes=True)
    omega = samples.omega[~samples.damaged]
    shapes = samples.shapes[~samples.damaged]
    shapes = shapes * (rng.normal(size=(len(shapes), 1, 4)) + 1j * rng.normal(size=(len(shapes), 1, 4)))
    estimate = Noise.from_measurements(omega, shapes)
    np.testing.assert_allclose(
        estimate.covariance[:4, :4], correlated_noise.covariance[:4, :4], rtol=0.1, atol=2e-3
    )
    risks = [
        true_study.bayes_risk(None, rule=study.fit_rule(), n_samples=30_000).value
        for study in (true_study, build_beam_study(noise=estimate))
    ]
    assert risks[1] == pytest.approx(risks[0], rel=0.01)
    undersampled = Noise.from_measurements(omega[:6], shapes[:6])  # fewer repeats than entries
    assert np.linalg.eigvalsh(undersampled.covariance)[0] > 0


def test_estimated_noise_is_rescaled_with_shape_amplitude(beam, build_beam_study):
    samples = beam.sample(400, seed=0, modes=True)
    study = build_beam_study(
        noise=Noise.from_measurements(samples.omega[~samples.damaged], samples.shapes[~samples.damaged])
    )
    gain = study.get_layout([0, 1]).std[1, 0] / study.get_layout().std[1, 0]
    assert gain == pytest.approx(1 / beam.surrogate.healthy_shapes[1, 0])


@pytest.mark.parametrize("model", ["fixed", "observability"])
def test_unobservable_mode_carries_no_information(build_table_study, model):
    shapes = [[1, 1e-15, 1], [0.5, 0, -1], [0.3, 1, 0.2], [0, 0, 0]]
    study = build_table_study([1, 2, 3], [1, 1, 3], shapes, noise=Noise(model))  # damage changes only mode 2
    assert study.bayes_risk([0, 1], n_samples=2000).value == pytest.approx(50.5)
    assert study.bayes_risk([3], n_samples=2000).value == pytest.approx(50.5)
    assert study.bayes_risk([2], n_samples=2000).value < 15
    samples = study.sample(2000, seed=0, sensors=[0, 1])
    assert np.isfinite(samples.features).all()
    assert samples.features[samples.damaged, 1].mean() == pytest.approx(2, abs=0.01)
    rule = study.fit_rule("logistic", [0, 1], n_samples=2000)
    assert "omega_2" not in rule.features
    assert rule.posterior([1, np.nan, 3], np.array(shapes)[:2]) == pytest.approx(0.01, rel=0.5)
    with pytest.raises(mc.InputError, match="observe at least one mode"):
        study.fit_rule("exact", [3])


@pytest.mark.parametrize(
    ("create_noise", "message"),
    [
        (lambda: Noise("white"), "model must be one of"),
        (lambda: Noise(shape_std=0), "shape_std"),
        (lambda: Noise("covariance"), "together"),
        (lambda: Noise("covariance", covariance=[[1, 0.5], [0, 1]]), "symmetric"),
        (lambda: Noise("covariance", covariance=np.ones((2, 2))), "positive definite"),
        (lambda: Noise.from_measurements(np.ones((3, 2)), np.ones((3, 2, 2))), "number of repeats"),
        (lambda: Noise.from_measurements(np.ones((9, 2)), np.ones((9, 2, 2))), "the same in every repeat"),
    ],
)
def test_noise_rejects_invalid_arguments(create_noise, message):
    with pytest.raises(mc.InputError, match=message):
        create_noise()


def test_study_rejects_covariance_of_wrong_size(build_beam_study):
    with pytest.raises(mc.InputError, match="20 x 20"):
        build_beam_study(noise=Noise("covariance", covariance=np.eye(4)))
