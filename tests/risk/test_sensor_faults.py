import numpy as np
import pytest

import modalcore as mc
from modalcore.risk.pairing import find_pairs
from modalcore.risk.rules import METHODS
from modalcore_kernels.risk.sensor_faults import mark_sensor_faults
from tests.reference.model_error import draw_healthy_modes
from tests.reference.risk import find_sensor_fault

FAULT_GAINS = {"dead": 0, "reversed": -1, "missing": np.nan}


@pytest.fixture(scope="module")
def healthy_modes(beam):
    omega, shapes = draw_healthy_modes(beam, 250, seed=60)
    return 0.98 * omega, shapes


def apply_gain(shapes, sensor, gain):
    changed = shapes.copy()
    changed[..., sensor, :] *= gain
    return changed


def test_kernel_matches_reference(rng):
    states = rng.normal(size=(1, 6, 3)) + 0.4 * rng.normal(size=(8, 6, 3))
    measurements = states[rng.integers(0, 8, 150)] + 0.2 * rng.normal(size=(150, 6, 3))
    measurements[np.arange(150), rng.integers(1, 6, 150)] *= rng.choice([1, 0.5, 0, -1], (150, 1))
    precisions = rng.uniform(5, 25, (150, 2, 3))
    faults = np.zeros((150, 5), np.int8)
    mark_sensor_faults(measurements, np.ones((150, 3), bool), states, precisions, faults)
    expected = [
        find_sensor_fault(row, states, precision)
        for row, precision in zip(measurements, precisions, strict=True)
    ]
    assert 20 < expected.count(None) < 130
    for row_faults, fault in zip(faults, expected, strict=True):
        assert not row_faults.any() if fault is None else row_faults[fault[0]] == fault[1]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("has_baseline", [False, True])
def test_faulty_sensor_is_named_and_gives_no_alarm(default_beam, healthy_modes, method, has_baseline):
    omega, shapes = healthy_modes
    baseline = (omega[:50], shapes[:50]) if has_baseline else None
    rule = default_beam.fit_rule(method, baseline=baseline, n_samples=2000)
    damaged_omega, damaged_shapes = default_beam.surrogate(8, 0.5)
    for sensor, (name, gain) in enumerate(FAULT_GAINS.items()):
        assessment = rule.assess(omega[50:], apply_gain(shapes[50:], sensor, gain) * (3 - 4j))
        descriptions = {rule.describe_faults(faults) for faults in assessment.sensor_faults}
        assert descriptions == {f"node{sensor + 1}_y is {name}"}
        assert assessment.alarm.mean() < 0.06
        assert rule.decide(0.98 * damaged_omega, apply_gain(damaged_shapes, sensor, gain))


def test_damage_is_not_taken_for_a_sensor_fault(default_beam):
    samples = default_beam.sample(10_000, seed=61, modes=True)
    assessment = default_beam.fit_rule().assess(samples.omega, samples.shapes)
    assert assessment.sensor_faults.any(axis=1).mean() < 0.002


def test_faulty_sensor_is_left_out_of_the_diagnosis(beam):
    omega, shapes = beam.surrogate(4, 0.3)
    diagnosis = beam.fit_rule().diagnose(omega, apply_gain(shapes, 1, -1))
    expected = beam.fit_rule("exact", [0, 2, 3]).diagnose(omega, shapes[[0, 2, 3]])
    np.testing.assert_allclose(diagnosis.zone, expected.zone, atol=0.03)
    assert diagnosis.p_value > 0.5


def test_two_faults_and_an_ambiguous_reversal_are_described(default_beam):
    rule = default_beam.fit_rule()
    assessment = rule.assess(rule.healthy_omega, rule.healthy_shapes * [[0], [1], [1], [0]])
    assert rule.describe_faults(assessment.sensor_faults) == "node1_y is dead; node4_y is dead"
    rule = default_beam.fit_rule("exact", [1, 3])
    assessment = rule.assess(rule.healthy_omega, rule.healthy_shapes * [[1], [-1]])
    assert rule.describe_faults(assessment.sensor_faults) == "node2_y or node4_y is reversed"
    assert not assessment.alarm


def test_faulty_baseline_is_refused_or_cleaned(default_beam, healthy_modes):
    omega, shapes = healthy_modes
    reversed_shapes = apply_gain(shapes, 2, -1)
    with pytest.raises(mc.InputError, match="node3_y is reversed"):
        default_beam.fit_rule(baseline=(omega, reversed_shapes))
    with pytest.warns(UserWarning, match="20 of 250 .*node3_y is reversed"):
        rule = default_beam.fit_rule(baseline=(omega, np.vstack([reversed_shapes[:20], shapes[20:]])))
    assert rule.n_baseline_rows == 230


@pytest.mark.parametrize("gain", FAULT_GAINS.values())
@pytest.mark.parametrize("sensors", [[0, 1, 2, 3], [0, 3]])
def test_modes_are_paired_despite_a_faulty_sensor(default_beam, sensors, gain):
    rule = default_beam.fit_rule("exact", sensors)
    frequencies = 0.98 * rule.healthy_omega[::-1] / (2 * np.pi)
    omega, _ = rule.pair(frequencies, apply_gain(rule.healthy_shapes, 0, gain)[:, ::-1])
    np.testing.assert_allclose(omega, 0.98 * rule.healthy_omega)


def test_batch_pairs_equal_those_of_pair_modes(rng):
    healthy = np.vstack([[10, 11, 12, 20], rng.normal(size=(3, 4))])
    omega = rng.uniform(7, 12, (200, 5))
    shapes = healthy[1:, rng.integers(0, 4, (200, 5))].swapaxes(0, 1) + 0.5 * rng.normal(size=(200, 3, 5))
    omega[::3, 4] = np.nan
    for indices, row_omega, row_shapes in zip(find_pairs(healthy, omega, shapes), omega, shapes, strict=True):
        expected = mc.modal.pair_modes(
            healthy[1:], row_shapes, reference_omega=healthy[0], omega=row_omega
        ).index
        is_paired = expected >= 0
        np.testing.assert_array_equal(indices[is_paired], expected[is_paired])
        for mode in np.flatnonzero(indices != expected):  # a lowered mode, paired by its shape alone
            assert mc.mac(healthy[1:, mode], row_shapes[:, indices[mode]]) >= 0.9
            assert np.count_nonzero(indices == indices[mode]) == 1
