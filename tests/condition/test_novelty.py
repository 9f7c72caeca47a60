from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_info, threadpool_limits

import modalcore as mc
from modalcore.condition import mixture
from modalcore.condition.calibration import compute_alarm_threshold
from modalcore.condition.drift import estimate_drift_covariance
from tests.reference import condition as reference
from tests.reference.condition import simulate_healthy_rows
from tests.reference.monitoring import simulate_tracked_frequencies


def simulate_frost_response(rng, row_count):
    """Return frequencies that rise steeply below 0 °C, and the temperature."""
    temperature = rng.uniform(-10, 30, row_count)
    thermal_shift = 3 * np.maximum(-temperature, 0) - 0.5 * temperature
    return simulate_healthy_rows(rng, row_count, 2) + thermal_shift[:, None], temperature


@pytest.fixture(scope="module")
def detector():
    return mc.NoveltyDetector().fit(*simulate_frost_response(np.random.default_rng(1), 600))


@given(st.integers(0, 2), st.integers(1, 6), st.integers(1, 3), st.integers(2, 40))
def test_likelihood_kernel_matches_reference(variable_count, feature_count, component_count, row_count):
    rng = np.random.default_rng(row_count)
    column_count = variable_count + feature_count
    factors = rng.normal(size=(component_count, column_count, column_count))
    weights = rng.dirichlet([5] * component_count)
    means = rng.normal(size=(component_count, column_count))
    covariances = factors @ factors.swapaxes(1, 2) + np.eye(column_count)
    rows = rng.normal(5, 3, (row_count, column_count))
    with pytest.MonkeyPatch.context() as patch:
        components = (weights, means, covariances.copy())
        patch.setattr(mixture, "_fit_components", lambda *_: components)
        fitted = mixture.Mixture.fit(rows, variable_count, component_count, 0, 0)
    standardized = (rows - rows.mean(0)) / rows.std(0)
    joint = reference.compute_negative_log_likelihood(standardized, weights, means, covariances)
    marginal = np.zeros(row_count)
    if variable_count:
        marginal = reference.compute_negative_log_likelihood(
            standardized[:, :variable_count], weights, means, covariances
        )
    actual = fitted.compute_negative_log_likelihood(
        rows[:, :variable_count].copy(), rows[:, variable_count:].copy()
    )
    assert_allclose(actual, [marginal, joint - marginal], rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize(("score_count", "rate"), [(100, 0.01), (100, 0.1), (2500, 0.01), (2500, 1e-4)])
def test_threshold_holds_rate_with_stated_confidence(rng, score_count, rate):
    rates = np.exp([-compute_alarm_threshold(rng.exponential(size=score_count), rate) for _ in range(400)])
    is_extrapolated = score_count * rate < 2.3
    assert (0.8 if is_extrapolated else 0.86) < np.mean(rates <= rate) < 0.97


def test_detector_conditions_on_temperature(detector, rng):
    features, temperature = simulate_frost_response(rng, 20_000)
    assert 0.002 < detector.predict(features, temperature).mean() < 0.013
    flagged = detector.predict(features - 5, temperature)
    assert flagged[abs(temperature) > 3].mean() > 0.999
    assert flagged.mean() > 0.9  # at the bend, a drop can land on the other regime's line
    assert detector.n_components > 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("row_count", "data_options", "max_rate"),
    [
        (100, {}, 0.01),
        (100, {"feature_count": 100}, 0.01),
        (100, {"heavy_tails": True}, 0.015),
        (100, {"autocorrelation": 0.9}, 0.02),
        (100, {"autocorrelation": 0.99}, 0.04),
        (200, {"autocorrelation": 0.99}, 0.04),
        (1000, {}, 0.01),
        (1000, {"feature_count": 14, "autocorrelation": 0.9}, 0.01),
        (1000, {"autocorrelation": 0.99}, 0.02),
    ],
    ids=str,
)
def test_false_alarm_rate_holds_on_heavy_tails_and_autocorrelation(row_count, data_options, max_rate):
    rates = []
    detection_rates = []
    for rng in map(np.random.default_rng, range(8)):
        fitted = mc.NoveltyDetector().fit(simulate_healthy_rows(rng, row_count, **data_options))
        test_rows = simulate_healthy_rows(rng, 10_000, **data_options)
        rates.append(fitted.predict(test_rows).mean())
        detection_rates.append(fitted.predict(test_rows + 8).mean())
    assert np.mean(rates) <= max_rate
    assert np.median(detection_rates) > 0.9


@pytest.mark.parametrize("row_count", [100, 121, 144, 168, 200])
def test_short_baseline_finds_shift_without_temperature(row_count):
    features, _ = simulate_tracked_frequencies(
        np.random.default_rng(row_count), row_count + 100, start_day=180
    )
    features[50, 1] *= 1.5  # a mistracked mode
    fitted = mc.NoveltyDetector().fit(features[:row_count])
    assert fitted.predict(features[row_count:]).mean() <= 0.05
    assert fitted.predict(features[row_count:] * [1, 0.96, 1, 1]).mean() >= 0.95


def test_drift_covariance_follows_the_slow_direction(rng):
    slow = simulate_healthy_rows(rng, 200, 1, autocorrelation=0.99)
    covariance = estimate_drift_covariance(slow + 0.1 * rng.normal(size=(200, 3)))
    smallest, _, largest = np.linalg.eigvalsh(covariance)
    assert largest > 3 * slow.var()
    assert smallest < 0.002
    assert np.trace(estimate_drift_covariance(rng.normal(size=(200, 3)))) < 0.5


def test_false_alarm_rate_holds_with_missing_values(rng):
    def simulate_incomplete_rows(row_count):
        features, temperature = simulate_frost_response(rng, row_count)
        features = np.hstack([features, features + simulate_healthy_rows(rng, row_count, 2)])
        features[:, 1:][rng.random((row_count, 3)) < 0.3] = np.nan
        return features, temperature

    fitted = mc.NoveltyDetector(0.05).fit(*simulate_incomplete_rows(1000))
    features, temperature = simulate_incomplete_rows(40_000)
    assessment = fitted.assess(features, temperature)
    assert_array_equal(assessment.n_features, np.isfinite(features).sum(axis=1))
    for feature_count in (1, 2, 3, 4):
        assert 0.015 < assessment.novel[assessment.n_features == feature_count].mean() < 0.06
    assert 0.015 < fitted.predict(features, temperature * np.nan).mean() < 0.06
    assert fitted.predict(features - [8, 0, 0, 0], temperature).mean() > 0.95
    assert_allclose(fitted.assess(features[:9], temperature[:9]).scores, assessment.scores[:9])


def test_assess_flags_environment_outside_training(detector, rng):
    temperatures = [-25, -9, 29, 45]
    assessment = detector.assess(np.zeros((4, 2)), temperatures)
    assert assessment.outside_environment.tolist() == [True, False, False, True]
    with pytest.warns(UserWarning, match="environment of 2 of 4 rows is outside"):
        detector.predict(np.zeros((4, 2)), temperatures)
    correlated_variables = rng.normal(size=(100, 1)) + 0.1 * rng.normal(size=(100, 2))
    two_variable_detector = mc.NoveltyDetector().fit(rng.normal(size=(100, 6)), correlated_variables)
    assert two_variable_detector.assess(np.zeros((2, 6)), [[1, 1], [1, -1]]).outside_environment.tolist() == [
        False,
        True,
    ]


def test_scores_ignore_units_and_respond_to_constant_features(rng):
    features = np.column_stack([simulate_healthy_rows(rng, 100, 10), np.full(100, 0.3)])
    new = np.vstack([features[:5], features[:5] + np.eye(11)[10] * 0.03, np.full(11, 1e200)])
    small, large = (mc.NoveltyDetector().fit(features * unit).assess(new * unit) for unit in (1e-9, 1e3))
    assert_allclose(small.scores, large.scores, rtol=1e-6)
    assert small.novel.tolist() == [False] * 5 + [True] * 6


def test_empty_rows_and_rare_features_are_ignored(rng, tmp_path):
    features = simulate_healthy_rows(rng, 100, 3)
    features[7] = np.nan
    features[10:, 1] = np.nan
    with (
        pytest.warns(UserWarning, match="left out: 7"),
        pytest.warns(UserWarning, match="ignored: 'column 1'"),
    ):
        fitted = mc.NoveltyDetector().fit(features)
    assert fitted.used_features.tolist() == [True, False, True]
    assert fitted.threshold == mc.NoveltyDetector().fit(np.delete(features, 7, axis=0)[:, ::2]).threshold
    fitted.save(tmp_path / "model")
    assessment = mc.load(tmp_path / "model").assess([[0, 99, 0], [np.nan, 0, np.nan], [np.nan, 0, 9]])
    assert assessment.novel.tolist() == [False, False, True]
    assert np.isnan(assessment.scores).tolist() == [False, True, False]
    assert "1 of 2 new observations" in assessment.answer()
    with pytest.raises(mc.InputError, match=r"features must be finite, got inf at index \[0, 0\]"):
        fitted.predict([np.inf, 0, np.nan])


def test_concurrent_fits_restore_blas_thread_limits(rng):
    rows = simulate_healthy_rows(rng, 30, 8)
    mc.NoveltyDetector().fit(rows)
    with threadpool_limits(2, "blas"), ThreadPoolExecutor(4) as pool:
        before = threadpool_info()
        assert len(set(pool.map(lambda _: mc.NoveltyDetector().fit(rows).threshold, range(8)))) == 1
        assert threadpool_info() == before


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda _: mc.NoveltyDetector(0), "false_alarm_rate"),
        (lambda _: mc.NoveltyDetector().predict([[1.0]]), "fitted first"),
        (lambda _: mc.NoveltyDetector().fit(np.eye(10)), "at least 30"),
        (lambda _: mc.NoveltyDetector().fit(np.eye(40), feature_names=["a"]), "features must have shape"),
        (lambda detector: detector.predict(np.zeros((3, 2))), "environment must be given"),
        (lambda detector: detector.predict(np.zeros((3, 5)), np.zeros(3)), "features must have shape"),
        (lambda detector: detector.predict(np.zeros((3, 2)), np.zeros(4)), "environment must have shape"),
        (lambda detector: detector.predict(np.zeros((3, 2)), 5.0), "environment must have shape"),
    ],
)
def test_detector_rejects_invalid_input(detector, call, message):
    with pytest.raises(mc.InputError, match=message):
        call(detector)


def test_predict_accepts_empty_batch(detector):
    assert detector.predict(np.empty((0, 2)), []).shape == (0,)


def test_loaded_detector_gives_equal_scores(detector, rng, tmp_path):
    data = simulate_frost_response(rng, 50)
    detector.save(tmp_path / "model")
    assert_array_equal(mc.load(tmp_path / "model").assess(*data).scores, detector.assess(*data).scores)


def test_load_rejects_corrupt_detector(detector, tmp_path, monkeypatch):
    state = detector._get_state()
    corruptions = [
        {"mixture": state["mixture"] | {name: array[1:]}} for name, array in state["mixture"].items()
    ]
    corruptions += [
        {"channel_means": [["deck", np.zeros(3)]]},
        {"recipe": {"frequencies": [1], "segment_seconds": 4, "window_seconds": None}},
        {"threshold": np.nan},
        {"environment_range": np.zeros((2, 3))},
    ]
    for corruption in corruptions:
        monkeypatch.setattr(mc.NoveltyDetector, "_get_state", lambda self, change=corruption: state | change)
        detector.save(tmp_path / "model")
        with pytest.raises(mc.FileFormatError, match="is damaged"):
            mc.load(tmp_path / "model")
