import pickle
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import modalcore as mc
from modalcore.risk import DamagePrior, Noise
from tests.reference.risk import compute_mean_modes

FIELDS = ("features", "scenario", "severity", "weights", "modes")


def compute_residuals(study, samples, sensors):
    return samples.modes - compute_mean_modes(study, sensors, samples.scenario, samples.severity)


def test_example_beam_matches_published_modes(beam):
    np.testing.assert_allclose(
        beam.surrogate.healthy_omega, [1.04366091, 6.72223045, 18.97871866, 34.19692933], 1e-8
    )
    omega, shapes = beam.surrogate([1], [0.139])
    np.testing.assert_allclose(omega[0], [1.04309659, 6.66379311, 18.57191988, 33.83556437], 1e-7)
    np.testing.assert_allclose(shapes[0, :, 3], [1, -0.94228131, 0.57818057, -0.15700558], atol=1e-6)


def test_features_match_published_statistics(beam):
    samples = beam.sample(1_000_000, seed=0)
    healthy = samples.features[~samples.damaged]
    damaged = samples.features[samples.damaged]
    np.testing.assert_allclose(healthy[:, 4:8].mean(axis=0), [0.9807, 0.9857, 0.9867, 0.9873], atol=1.2e-4)
    np.testing.assert_allclose([healthy[:, 9].mean(), healthy[:, 9].std()], [1.507, 0.181], atol=1.2e-3)
    assert damaged[:, 7].mean() == pytest.approx(0.952, abs=1e-3)
    assert damaged[:, 9].max() > 1e6
    assert samples.feature_names[8:] == ["tmac", "flexibility"]
    assert np.average(samples.damaged, weights=samples.weights) == pytest.approx(0.01, rel=0.01)
    assert samples.weights.mean() == pytest.approx(1, abs=0.004)
    assert not samples.severity[~samples.damaged].any()


@pytest.mark.parametrize("sensors", [[0, 1, 2, 3], [3, 1], [2]])
def test_rows_equal_reference_mean_plus_noise(build_beam_study, sensors):
    study = build_beam_study(noise=Noise(frequency_cov=1e-6, shape_std=1e-6))
    samples = study.sample(3000, seed=1, sensors=sensors, modes=True)
    noise = compute_residuals(study, samples, sensors) / study.get_layout(sensors).std
    assert stats.kstest(noise.ravel(), "norm").pvalue > 1e-3
    assert abs(noise).max() < 5.5
    reference = study.surrogate.healthy_shapes[sensors]
    np.testing.assert_allclose(
        samples.features, mc.modal_features(samples.omega, samples.shapes, reference), 1e-12
    )


@pytest.mark.parametrize("n_modes", [1, 2, 3, 5, 9])
def test_sampling_supports_any_mode_count(build_table_study, rng, n_modes):
    omega = np.arange(1.0, n_modes + 1)
    study = build_table_study(omega, omega / 2, rng.uniform(0.3, 1, (3, n_modes)))
    samples = study.sample(20_000, seed=0, modes=True)
    noise = (compute_residuals(study, samples, [0, 1, 2]) / study.get_layout().std).reshape(len(samples), -1)
    np.testing.assert_allclose(np.cov(noise.T), np.eye(4 * n_modes), atol=0.04)
    np.testing.assert_allclose(
        samples.features, mc.modal_features(samples.omega, samples.shapes, study.surrogate.healthy_shapes)
    )


@given(start=st.integers(0, 700), n=st.integers(0, 300), offset=st.sampled_from([0, 2**40 + 3]))
def test_row_depends_only_on_seed_and_index(beam, start, n, offset):
    full_set = beam.sample(1000, seed=2**64 - 1, start=offset, modes=True)
    part = beam.sample(n, seed=2**64 - 1, start=offset + start, modes=True)
    for name in FIELDS:
        np.testing.assert_array_equal(getattr(part, name), getattr(full_set, name)[start : start + n])


def test_samples_are_identical_across_threads_pickling_and_out(
    build_beam_study, correlated_noise, monkeypatch
):
    study = build_beam_study(noise=correlated_noise)
    first = study.sample(50_001, seed=3, start=5, modes=True)
    monkeypatch.setenv("NUMBA_NUM_THREADS", "1")
    buffer = study.sample(50_001, seed=4, modes=True)
    assert not np.array_equal(buffer.features, first.features)
    second = pickle.loads(pickle.dumps(study)).sample(50_001, seed=3, start=5, modes=True, out=buffer)
    for name in FIELDS:
        assert getattr(second, name) is getattr(buffer, name)
        np.testing.assert_array_equal(getattr(second, name), getattr(first, name))


def test_correlated_noise_has_given_covariance(build_beam_study, correlated_noise):
    study = build_beam_study(noise=correlated_noise)
    noise = (
        compute_residuals(study, study.sample(50_000, seed=0, modes=True), [0, 1, 2, 3])
        / study.get_layout().std
    )
    np.testing.assert_allclose(np.cov(noise.reshape(-1, 20).T), study.get_layout().correlation, atol=0.025)


def test_layouts_use_common_random_numbers(beam):
    all_sensors, two_sensors = (
        beam.sample(500, seed=0, sensors=sensors, modes=True) for sensors in (None, [3, 1])
    )
    np.testing.assert_array_equal(all_sensors.severity, two_sensors.severity)
    np.testing.assert_allclose(
        compute_residuals(beam, all_sensors, [0, 1, 2, 3])[:, [0, 4, 2]],
        compute_residuals(beam, two_sensors, [3, 1]),
        atol=1e-12,
    )


@pytest.mark.parametrize("shape", [(1, 1), (4, 10), (0.3, 2), (200, 50)])
def test_severity_follows_beta_distribution_including_tails(build_beam_study, shape):
    samples = build_beam_study(prior=DamagePrior(probability=0.1, severity=shape)).sample(
        600_000, seed=5, sensors=[0]
    )
    levels = np.array([0, 3e-5, 3e-4, 3e-3, *np.linspace(0.02, 0.98, 49), 1 - 3e-3, 1 - 3e-4, 1 - 3e-5, 1])
    counts = np.histogram(samples.severity[samples.damaged], stats.beta.ppf(levels, *shape))[0]
    assert stats.chisquare(counts, np.diff(levels) * samples.damaged.sum()).pvalue > 1e-3


def test_scenarios_follow_weights_independently_of_severity(build_beam_study):
    weights = np.arange(15.0) ** 2
    samples = build_beam_study(prior=DamagePrior(probability=0.1, scenario_weights=weights)).sample(
        200_000, seed=6, sensors=[0]
    )
    counts = np.bincount(samples.scenario)
    assert counts[1] == 0
    assert (
        stats.chisquare(np.delete(counts, 1), np.append(1, weights[1:] / weights.sum()) * 100_000).pvalue
        > 1e-3
    )
    assert (
        abs(np.corrcoef(samples.scenario[samples.damaged], samples.severity[samples.damaged])[0, 1]) < 0.012
    )


def test_sampling_into_out_allocates_little_memory(beam):
    buffer = beam.sample(200_000, seed=0)
    tracemalloc.start()
    beam.sample(200_000, seed=1, out=buffer)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 500_000


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"n": -1}, "n must be"),
        ({"n": 10**12}, "start="),
        ({"seed": -1}, "seed must be"),
        ({"seed": 1.5}, "seed must be"),
        ({"start": 2**62}, "start must be"),
        ({"sensors": [4]}, "sensors must hold indices from 0 to 3"),
        ({"sensors": [1, 1]}, "repeat"),
        ({"sensors": []}, "number of sensors"),
        ({"out": np.empty((10, 10))}, "out must be"),
    ],
)
def test_sample_rejects_invalid_arguments(beam, arguments, message):
    with pytest.raises(mc.InputError, match=message):
        beam.sample(**{"n": 10, "seed": 0} | arguments)


def test_samples_reject_missing_modes_and_wrong_out_size(beam):
    samples = beam.sample(10, seed=0)
    with pytest.raises(mc.InputError, match="modes=True"):
        _ = samples.omega
    with pytest.raises(mc.InputError, match=r"out\.scenario"):
        beam.sample(11, seed=0, out=samples)
