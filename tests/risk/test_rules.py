import copy
import pickle
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import modalcore as mc
from modalcore.risk import Costs, DecisionRule
from modalcore.risk.rules import LEARNED_METHODS, METHODS
from tests.reference.risk import build_uniform_states, compute_log_ratio_and_posterior, compute_mean_modes


@pytest.fixture(scope="module")
def rules(beam):
    return {method: beam.fit_rule(method, n_samples=3000) for method in METHODS}


@pytest.fixture(scope="module")
def samples(beam):
    return beam.sample(4000, seed=9, modes=True)


@pytest.mark.slow
def test_learned_risks_are_slightly_above_bayes_risk(beam):
    exact = beam.bayes_risk(None, n_samples=100_000)
    risks = [beam.bayes_risk(None, rule=method, n_samples=100_000) for method in LEARNED_METHODS]
    for risk in risks:
        realized_cost = (
            49.5 * risk.false_alarm_rate + 99 * risk.miss_rate + 1
        )  # from counts, independent of the likelihood
        error = np.hypot(49.5 * risk.false_alarm_std_error, 99 * risk.miss_std_error)
        assert realized_cost > exact.value - 2 * error
        assert abs(realized_cost - risk.value) < 3 * error
        assert risk.value < 1.2 * exact.value
    assert min(risk.value for risk in risks) < 1.03 * exact.value


@pytest.mark.parametrize("method", METHODS)
def test_posteriors_use_true_prior(rules, samples, method):
    assessment = rules[method].assess(samples.omega, samples.shapes)
    assert np.average(assessment.posterior, weights=samples.weights) == pytest.approx(0.01, rel=0.2)
    np.testing.assert_array_equal(
        assessment.alarm, assessment.posterior * 9900 > (1 - assessment.posterior) * 50
    )
    np.testing.assert_allclose(assessment.cost_if_silent, 10_000 * assessment.posterior, 1e-6)
    assert assessment.alarm[samples.severity > 0.5].all()
    assert assessment.alarm[~samples.damaged].mean() < 0.1


def test_map_criterion_selects_more_probable_state(beam, samples):
    rule = beam.fit_rule(criterion="map")
    np.testing.assert_array_equal(
        rule.decide(samples.omega, samples.shapes), rule.posterior(samples.omega, samples.shapes) > 0.5
    )


@pytest.mark.parametrize("method", METHODS)
def test_assessment_is_invariant_to_shape_scale_and_phase(rules, samples, rng, method):
    factors = 10 ** rng.uniform(-9, 9, (300, 1, 4)) * np.exp(2j * np.pi * rng.random((300, 1, 4)))
    omega = samples.omega[:300]
    shapes = samples.shapes[:300]
    original, rescaled = (rules[method].assess(omega, shapes * factor) for factor in (1, factors))
    np.testing.assert_allclose(rescaled.posterior, original.posterior, 1e-4)
    np.testing.assert_array_equal(rescaled.alarm, original.alarm)


def test_shape_normalization_adds_little_risk(beam, rules):
    lower_bound, fitted = (
        beam.bayes_risk(None, rule=rule, n_samples=50_000) for rule in ("bayes", rules["exact"])
    )
    assert beam.bayes_risk(None, rule="exact", n_samples=50_000).value == fitted.value
    assert lower_bound.value < fitted.value < 1.005 * lower_bound.value


@pytest.mark.parametrize("method", METHODS)
def test_batch_results_equal_row_results_for_any_shape_and_dtype(rules, samples, method):
    rule = rules[method]
    omega = samples.omega[:6]
    shapes = samples.shapes[:6]
    expected = rule.posterior(omega, shapes)
    np.testing.assert_allclose(rule.posterior(omega[2].tolist(), shapes[2].tolist()), expected[2], 1e-9)
    np.testing.assert_allclose(
        rule.posterior(omega.reshape(2, 3, 4), shapes.reshape(2, 3, 4, 4)).ravel(), expected
    )
    np.testing.assert_allclose(
        rule.posterior(np.float32(omega), np.asfortranarray(shapes, np.float32)), expected, 0.01
    )
    assert rule.decide(omega[:0], shapes[:0]).shape == (0,)


@pytest.mark.parametrize("method", METHODS)
def test_saved_and_pickled_rules_give_equal_results(
    build_beam_study, correlated_noise, samples, tmp_path, method
):
    costs = Costs(false_alarm=50, missed=10, repair=100, failure=1e4, sensor=[1, 2, 3, 4])
    study = build_beam_study(
        noise=correlated_noise, costs=costs, failure_probability=lambda scenario, severity: severity
    )
    rule = study.fit_rule(method, [3, 0], n_samples=1000)
    rule.save(tmp_path / "rule")
    measurements = samples.omega[:200], samples.shapes[:200, [3, 0]]
    for restored in (mc.load(tmp_path / "rule"), pickle.loads(pickle.dumps(rule))):
        assert isinstance(restored, DecisionRule)
        assert (restored.method, restored.sensor_names) == (method, ("candidate 3", "candidate 0"))
        np.testing.assert_array_equal(
            restored.assess(*measurements).cost_if_silent, rule.assess(*measurements).cost_if_silent
        )


def iter_state_entries(state):
    for key in state if isinstance(state, dict) else range(len(state)):
        yield state, key
        if isinstance(state[key], (dict, list)):
            yield from iter_state_entries(state[key])


@pytest.mark.parametrize("method", METHODS)
@given(
    entry_index=st.integers(0, 10**6),
    change=st.sampled_from(["truncate", "empty", "negate", "huge", "none", "text"]),
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_corrupt_rule_is_rejected_or_gives_valid_probabilities(
    rules, samples, tmp_path_factory, method, entry_index, change
):
    state = copy.deepcopy(rules[method]._get_state())
    entries = list(iter_state_entries(state))
    parent, key = entries[entry_index % len(entries)]
    edits = {
        "truncate": lambda x: x[..., :-1],
        "empty": lambda x: x[:0],
        "negate": lambda x: -x,
        "huge": lambda x: x * 1e200,
    }
    try:
        parent[key] = edits[change](parent[key])
    except (KeyError, TypeError, IndexError):
        parent[key] = None if change == "none" else "text"
    corrupt_rule = copy.copy(rules[method])
    corrupt_rule._get_state = lambda: state
    path = tmp_path_factory.getbasetemp() / "corrupt.rule"
    corrupt_rule.save(path)
    try:
        posterior = mc.load(path).posterior(samples.omega[:9], samples.shapes[:9])
    except mc.InputError:
        return
    assert ((posterior >= 0) & (posterior <= 1)).all()


@pytest.mark.slow
def test_loaded_rule_imports_neither_scikit_learn_nor_matplotlib(rules, tmp_path):
    for method, rule in rules.items():
        rule.save(tmp_path / method)
    script = (
        f"import sys, modalcore\nfor name in {METHODS}:\n"
        "    rule = modalcore.load(name); assert rule.decide(0.8 * rule.healthy_omega, rule.healthy_shapes)\n"
        "assert not {'sklearn', 'matplotlib'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


def test_diagnosis_matches_reference_posterior(beam, rules, samples):
    def normalize_to_healthy(modes):
        shapes = modes[..., 1:, :]
        factor = np.linalg.norm(beam.surrogate.healthy_shapes, axis=0) / np.linalg.norm(
            shapes, axis=-2, keepdims=True
        )
        return np.concatenate([modes[..., :1, :], shapes * factor], axis=-2)

    rows = np.flatnonzero(samples.severity < 0.8)[:25]
    scenario, severity, weight = build_uniform_states(beam, 1000)
    healthy, means = (
        compute_mean_modes(beam, [0, 1, 2, 3], *state) for state in ((0, 0.0), (scenario, severity))
    )
    covariance = np.diag(beam.get_layout().std.ravel() ** 2)
    log_ratio, posterior = compute_log_ratio_and_posterior(
        normalize_to_healthy(samples.modes[rows]), healthy, normalize_to_healthy(means), weight, covariance
    )
    damaged = 1 / (1 + 99 * np.exp(-log_ratio))
    diagnosis = rules["exact"].diagnose(samples.omega[rows], samples.shapes[rows])
    np.testing.assert_allclose(
        rules["exact"].posterior(samples.omega[rows], samples.shapes[rows]), damaged, 0.01
    )
    np.testing.assert_allclose(diagnosis.scenario[:, 0], 1 - damaged, atol=1e-3)
    np.testing.assert_allclose(
        diagnosis.zone, damaged[:, None] * (posterior @ beam.scenarios[scenario]), atol=0.005
    )
    np.testing.assert_allclose(diagnosis.severity_mean, posterior @ severity, atol=1e-3)
    np.testing.assert_allclose(
        diagnosis.severity_std**2, posterior @ severity**2 - (posterior @ severity) ** 2, 0.03
    )
    np.testing.assert_allclose(diagnosis.severity.sum(axis=1), 1)


def test_diagnosis_is_calibrated_and_detects_model_misfit(rules, samples):
    rule = rules["exact"]
    diagnosis = rule.diagnose(samples.omega, samples.shapes)
    is_severe = samples.severity > 0.3
    errors = (diagnosis.severity_mean - samples.severity)[is_severe] / diagnosis.severity_std[is_severe]
    assert stats.median_abs_deviation(errors, scale="normal") == pytest.approx(0.9, abs=0.2)
    is_correct = diagnosis.scenario.argmax(axis=1) == samples.scenario
    assert is_correct[is_severe].mean() == pytest.approx(
        diagnosis.scenario.max(axis=1)[is_severe].mean(), abs=0.03
    )
    assert (diagnosis.p_value < 0.01).mean() < 0.02
    assert rule.diagnose(1.1 * rule.healthy_omega, rule.healthy_shapes).p_value < 1e-12


def test_exact_rule_marginalizes_missing_mode(build_table_study):
    shapes = np.array([[1, 1, 0.4], [0.5, -1, 1]])
    full_rule = build_table_study([1, 2, 3], [0.5, 1.8, 2], shapes).fit_rule()
    reduced_rule = build_table_study([1, 3], [0.5, 2], shapes[:, [0, 2]]).fit_rule()
    omega = np.array([[0.98, np.nan, 2.95], [0.98, 1.9, 2.95]])
    posterior = full_rule.posterior(omega, [shapes, shapes])
    assert posterior[0] == pytest.approx(reduced_rule.posterior([0.98, 2.95], shapes[:, [0, 2]]), rel=0.01)
    assert posterior[1] == pytest.approx(full_rule.posterior(omega[1], shapes))
    assert posterior[1] > 1.5 * posterior[0]


@pytest.mark.parametrize("method", METHODS)
def test_rule_rejects_invalid_measurements(rules, method):
    rule = rules[method]
    omega = rule.healthy_omega
    shapes = rule.healthy_shapes
    for measurements, message in (
        ((omega * np.nan, shapes), "NaN"),
        ((omega, shapes * 0), "zero"),
        ((omega * np.inf, shapes), "infinite"),
        ((omega[:3], shapes), "omega must have shape"),
        ((omega, shapes[:3]), "shapes must have shape"),
        ((omega,), "shapes must be given"),
    ):
        with pytest.raises(mc.InputError, match=message):
            rule.decide(*measurements)


def test_pair_sorts_modes_and_drops_spurious_ones(beam, rules):
    rule = rules["exact"]
    omega, shapes = beam.surrogate(4, 0.3)
    frequencies = np.array([omega[3], np.nan, omega[0], 50, omega[1]]) / (2 * np.pi)
    identified_shapes = (
        np.column_stack([shapes[:, 3], np.full(4, np.nan), shapes[:, 0], shapes[:, 2], shapes[:, 1]]) * 3j
    )
    paired = rule.pair(frequencies, identified_shapes)
    np.testing.assert_allclose(paired[0], [omega[0], omega[1], np.nan, omega[3]])
    assert rule.diagnose(*paired).scenario.argmax() == 4
    with pytest.raises(mc.InputError, match="frequency unit"):
        rule.pair(rule.healthy_omega * 10, rule.healthy_shapes)


def test_pair_keeps_mode_with_large_frequency_drop(build_table_study):
    rule = build_table_study([10, 11], [10, 0], np.eye(2)).fit_rule()
    assert rule.decide(*rule.pair(np.array([10, 2]) / (2 * np.pi), np.eye(2)))


@pytest.mark.parametrize("method", METHODS)
def test_shapes_are_optional_with_single_sensor(beam, method):
    rule = beam.fit_rule(method, [3], n_samples=2000)
    assert rule.decide([rule.healthy_omega, 0.9 * rule.healthy_omega]).tolist() == [False, True]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"method": "svm"}, "method must be one of"),
        ({"criterion": "least"}, "criterion must be one of"),
        ({"features": ["omega_1"]}, "learned methods"),
        ({"method": "kde", "features": ["MF"]}, "features must be one of"),
        ({"method": "kde", "features": []}, "number of features"),
        ({"method": "kde", "sensors": [1], "features": ["tmac"]}, "features must be one of"),
    ],
)
def test_fit_rule_rejects_invalid_options(beam, arguments, message):
    with pytest.raises(mc.InputError, match=message):
        beam.fit_rule(**arguments)
