"""The example that takes its probability of failure from OpenSees."""

import importlib

import numpy as np
import pytest
from numpy.testing import assert_allclose

import modalcore as mc
from tests.reference.opensees import import_opensees

import_opensees()
example = importlib.import_module("examples.time_history_failure")


def test_both_programs_model_the_same_damaged_frame():
    loss = np.array([0.4, 0.1])
    example.build_opensees_model(loss)
    assert_allclose(
        np.sqrt(example.ops.eigen(2)), example.FRAME.to_modal_model(2, loss=loss).omega, rtol=1e-8
    )


@pytest.mark.parametrize("loss", [[0.3, 0], [0, 0.6]])
def test_a_slowly_rising_acceleration_fails_near_the_merchant_rankine_load(loss):
    floor_nodes = range(2, 6)
    inertia = dict.fromkeys(floor_nodes, (example.NODE_MASS, 0))
    weight = dict.fromkeys(floor_nodes, (0, -example.NODE_MASS * example.GRAVITY))
    collapse = mc.structures.solve_collapse(
        example.FRAME, inertia, loss=loss, bending_strength=example.PLASTIC_MOMENT
    )
    buckling = mc.structures.solve_second_order(example.FRAME, weight, loss=loss).buckling_factor
    acceleration = collapse.load_factor * (1 - 1 / buckling)
    ramp = np.minimum(np.arange(750) / 400, 1)
    assert example.check_failure(np.array(loss), 1.02 * acceleration * ramp)
    assert not example.check_failure(np.array(loss), 0.92 * acceleration * ramp)


@pytest.mark.slow
def test_the_study_prices_missed_damage_by_the_time_histories():
    study, probabilities, _ = example.build_study(n_records=2, severities=(0, 0.8))
    assert (probabilities[:, 1] > 3 * probabilities[:, 0]).all()
    assert_allclose(study.compute_missed_cost([[1], [2]], [0, 0.8]), 100 + 5000 * probabilities)
    assert study.bayes_risk([0, 1], n_samples=2000).value_of_information > 0
