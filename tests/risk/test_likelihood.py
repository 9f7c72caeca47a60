import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import spatial, special, stats

from modalcore.risk import Costs, DamagePrior, Noise
from modalcore.risk.classifiers import MixtureClassifier
from modalcore.risk.evaluation import build_damage_mixture
from modalcore.risk.mixture import Mixture, Whitening
from tests.reference.risk import build_uniform_states, compute_log_ratio_and_posterior, compute_mean_modes

point_cloud_parameters = st.tuples(
    st.integers(0, 999), st.integers(1, 200), st.integers(1, 23), st.sampled_from([0.1, 2, 30])
)


def generate_point_cloud(seed, n_means, n_dims, spread):
    rng = np.random.default_rng(seed)
    means = spread * rng.standard_normal((n_means, n_dims)) * rng.random((n_means, 1))
    points = np.vstack([means[rng.integers(n_means, size=20)], np.zeros((5, n_dims))])
    return rng, means, points + rng.standard_normal(points.shape)


def compute_float32_tolerance(means, points):
    return 2e-5 + 4e-7 * (np.linalg.norm(points, axis=1) + np.linalg.norm(means, axis=1).max()) ** 2


@given(point_cloud_parameters)
def test_pruned_log_ratio_matches_full_sum(case):
    rng, means, points = generate_point_cloud(*case)
    weights = rng.dirichlet(np.ones(len(means)))
    values = rng.random(len(means))
    mixture = Mixture(Whitening.from_std(means.shape[1], 1.0), means, weights, values)
    scores = np.log(weights) + points @ means.T - (means**2).sum(axis=1) / 2
    log_ratio, mean_value = mixture.compute_log_ratio(points)
    expected = special.logsumexp(scores, axis=1)
    tolerance = compute_float32_tolerance(means, points)
    assert (abs(log_ratio - expected) < tolerance).all()
    assert (abs(mean_value - special.softmax(scores, axis=1) @ values) < tolerance).all()
    bounded = mixture.compute_log_ratio(points, early_exit_score=5.0)[0]
    assert ((abs(bounded - expected) < tolerance) | ((bounded >= 5) & (bounded < expected + tolerance))).all()


@given(point_cloud_parameters, st.integers(1, 30))
def test_neighbor_distances_match_kd_tree(case, n_neighbors):
    _, means, points = generate_point_cloud(*case)
    n_neighbors = min(n_neighbors, len(means))
    squared_distances = Mixture(
        Whitening.from_std(means.shape[1], 1.0), means, np.ones(len(means))
    ).compute_neighbor_distances(points, n_neighbors)
    assert (
        abs(squared_distances - spatial.KDTree(means).query(points, [n_neighbors])[0][:, 0] ** 2)
        < 2 * compute_float32_tolerance(means, points)
    ).all()


@given(st.integers(1, 9), st.integers(1, 7))
def test_mixture_density_matches_scipy(n_components, n_dims):
    rng = np.random.default_rng(n_dims)
    factors = np.tril(rng.normal(size=(n_components, n_dims, n_dims)), -1) + np.eye(n_dims) * rng.uniform(
        0.5, 2
    )
    means = rng.normal(size=(n_components, n_dims))
    weights = rng.dirichlet(np.ones(n_components))
    standard = {"weights": [1], "means": np.zeros((1, n_dims)), "factors": np.eye(n_dims)[None]}
    damaged = {"weights": weights, "means": means, "factors": factors}
    classifier = MixtureClassifier(n_dims, {"healthy": standard, "damaged": damaged})
    points = rng.normal(size=(9, n_dims))
    density = sum(
        weight * stats.multivariate_normal(mean, np.linalg.inv(factor.T @ factor)).pdf(points)
        for weight, mean, factor in zip(weights, means, factors, strict=True)
    )
    np.testing.assert_allclose(
        classifier.compute_log_ratio(points),
        np.log(density) - stats.norm.logpdf(points).sum(axis=1),
        atol=1e-4,
    )


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e200, -1e20])
def test_non_finite_or_huge_row_gives_nan(value):
    mixture = Mixture(Whitening.from_std(2, 1.0), np.eye(2), np.ones(2))
    rows = np.array([[value, 0.0], [0.0, 0.0]])
    assert np.isnan(mixture.compute_log_ratio(rows)[0]).tolist() == [True, False]
    assert np.isnan(mixture.compute_neighbor_distances(rows, 1)).tolist() == [True, False]


@pytest.mark.parametrize(
    "case", ["plain", "two sensors", "steep prior", "singular prior", "correlated", "failure"]
)
def test_quadrature_matches_fine_integral_over_severity(build_beam_study, correlated_noise, case):
    arguments_by_case = {
        "two sensors": {"noise": Noise("observability")},
        "steep prior": {
            "prior": DamagePrior(probability=0.01, severity=(4, 10), scenario_weights=np.arange(1, 16))
        },
        "singular prior": {"prior": DamagePrior(probability=0.01, severity=(0.4, 2))},
        "correlated": {"noise": correlated_noise},
        "failure": {
            "costs": Costs(false_alarm=50, missed=10, repair=100, failure=1e4),
            "failure_probability": lambda scenario, severity: special.ndtr(
                (severity - 0.02 * scenario) / 0.03
            ),
        },
    }
    study = build_beam_study(**arguments_by_case.get(case, {}))
    sensors = [0, 2] if case == "two sensors" else [0, 1, 2, 3]
    layout = study.get_layout(sensors)
    samples = study.sample(40, seed=0, sensors=sensors, modes=True)
    modes = samples.modes[samples.severity < 0.9]
    scenario, severity, weight = build_uniform_states(study, 2000)
    std = layout.std.ravel()
    covariance = correlated_noise.covariance if case == "correlated" else np.diag(std**2)
    means = compute_mean_modes(study, sensors, scenario, severity)
    expected, posterior = compute_log_ratio_and_posterior(
        modes, compute_mean_modes(study, sensors, 0, 0.0), means, weight, covariance
    )
    log_ratio, missed = build_damage_mixture(study, layout).compute_log_ratio(modes)
    assert np.median(abs(log_ratio - expected)) < (0.02 if case == "steep prior" else 0.004)
    np.testing.assert_allclose(log_ratio, expected, atol=0.06)
    np.testing.assert_allclose(
        missed, posterior @ study.compute_missed_cost(scenario, severity), rtol=0.03, atol=1
    )
