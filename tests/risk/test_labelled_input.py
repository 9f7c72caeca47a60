import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import modalcore as mc

OMEGA_NAMES = ["omega_1", "omega_2", "omega_3", "omega_4"]


@pytest.fixture(scope="module", params=["exact", "logistic"])
def rule(request, beam):
    return beam.fit_rule(request.param, [3, 0, 1], n_samples=1000)


@pytest.fixture(scope="module")
def samples(beam):
    return beam.sample(8, seed=0, sensors=[3, 0, 1], modes=True)


def build_reversed_columns(names, columns):
    return dict(zip(names[::-1], columns[::-1], strict=True))


@pytest.mark.parametrize("container", [pd.DataFrame, pa.table, dict])
def test_omega_columns_are_matched_by_name(rule, samples, container):
    omega = container(build_reversed_columns(OMEGA_NAMES, samples.omega.T) | {"temperature": np.ones(8)})
    expected = rule.assess(samples.omega, samples.shapes).log_ratio
    np.testing.assert_array_equal(rule.assess(omega, samples.shapes).log_ratio, expected)


@pytest.mark.parametrize(
    "container",
    [pd.DataFrame, lambda columns: pd.DataFrame(columns).T, pa.table, dict],
    ids=["columns", "index", "arrow", "mapping"],
)
def test_shapes_are_matched_by_sensor_name(rule, beam, container):
    omega, shapes = beam.surrogate(3, 0.1)
    labelled = container(dict(zip(beam.candidate_names, shapes, strict=True)))
    ordered = shapes[[3, 0, 1]]
    series = pd.Series(build_reversed_columns(OMEGA_NAMES, omega))
    expected = rule.assess(omega, ordered).log_ratio
    assert rule.assess(series, labelled).log_ratio == expected
    assert rule.assess([series, series], [labelled, labelled]).log_ratio == pytest.approx([expected] * 2)
    np.testing.assert_array_equal(rule.pair(omega / (2 * np.pi), labelled)[1], ordered)


def test_mapping_holds_a_batch_of_complex_shapes(rule, samples):
    shapes = build_reversed_columns(rule.sensor_names, 2j * samples.shapes.swapaxes(0, 1))
    expected = rule.posterior(samples.omega, samples.shapes)
    np.testing.assert_allclose(rule.posterior(samples.omega, shapes), expected, rtol=1e-4)


def test_mode_labels_of_shapes_are_matched_by_name(rule, samples):
    mode_names = ["mode 1", "mode 2", "mode 3", "mode 4"]
    shapes = pd.DataFrame(samples.shapes[0], rule.sensor_names, mode_names).iloc[::-1, ::-1]
    omega = pd.Series(samples.omega[0], mode_names).iloc[[2, 0, 3, 1]]
    assert rule.assess(omega, shapes).log_ratio == rule.assess(samples.omega[0], samples.shapes[0]).log_ratio


def test_pair_reads_a_modes_table_with_imaginary_columns(rule):
    shapes = (1 + 2j) * rule.healthy_shapes
    table = pd.DataFrame(shapes.real.T, columns=rule.sensor_names)
    table = table.join(pd.DataFrame(shapes.imag.T, columns=rule.sensor_names).add_suffix("_imag"))
    table["frequency"] = rule.healthy_omega / (2 * np.pi)
    np.testing.assert_array_equal(rule.pair(table["frequency"][::-1], table)[1], shapes)


def test_default_pandas_labels_are_positional(rule, samples):
    omega, shapes = samples.omega[0], samples.shapes[0]
    assert rule.posterior(pd.Series(omega), pd.DataFrame(shapes)) == rule.posterior(omega, shapes)


def test_name_mismatch_lists_expected_and_received_names(rule, samples):
    with pytest.raises(mc.InputError, match=r"'omega_1'.*got 'a', 'b'"):
        rule.decide(pd.DataFrame(samples.omega, columns=list("abcd")), samples.shapes)
    with pytest.raises(mc.InputError, match=r"'node4_y'.*got 'a', 'b', 'c'"):
        rule.decide(samples.omega[0], pd.DataFrame(samples.shapes[0], index=list("abc")))


def test_bayes_risk_rejects_rule_for_reordered_candidates(rule, beam):
    reordered = beam.replace(candidate_names=beam.candidate_names[::-1])
    with pytest.raises(mc.InputError, match="of this study are 'node1_y', 'node4_y', 'node3_y'"):
        reordered.bayes_risk(rule.sensors, rule=rule, n_samples=100)


def test_noise_estimate_matches_measurements_by_name(beam):
    samples = beam.sample(20, seed=0, modes=True)
    omega = pd.DataFrame(build_reversed_columns(OMEGA_NAMES, samples.omega.T))
    shapes = build_reversed_columns(beam.candidate_names, samples.shapes.swapaxes(0, 1))
    actual = mc.risk.Noise.from_measurements(omega, shapes, candidate_names=beam.candidate_names)
    expected = mc.risk.Noise.from_measurements(samples.omega, samples.shapes)
    np.testing.assert_allclose(actual.covariance, expected.covariance, atol=1e-12)
    with pytest.raises(mc.InputError, match="candidate_names="):
        mc.risk.Noise.from_measurements(omega, shapes)
