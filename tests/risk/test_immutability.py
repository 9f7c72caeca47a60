import copy
import dataclasses
import operator
import pickle

import numpy as np
import pandas as pd
import pytest

import modalcore as mc
from modalcore.risk import Costs, DamagePrior, Noise, Study, Surrogate

STUDY_ATTRIBUTES = "surrogate prior noise costs candidate_names zone_names scenarios mean_missed_cost"
STUDY_ARRAYS = (
    "scenarios noise.covariance surrogate.healthy_omega surrogate.healthy_shapes surrogate.scenarios"
)
COPY_FUNCTIONS = [lambda value: value, copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))]


@pytest.mark.parametrize(
    "path",
    [
        *STUDY_ATTRIBUTES.split(),
        "costs.missed",
        "prior.probability",
        "noise.shape_std",
        "surrogate.severity_range",
    ],
)
def test_assignment_to_study_raises(beam, path):
    study = copy.deepcopy(beam)
    *parents, name = path.split(".")
    owner = getattr(study, parents[0]) if parents else study
    with pytest.raises(AttributeError):
        setattr(owner, name, getattr(owner, name))


@pytest.mark.parametrize("copy_function", COPY_FUNCTIONS, ids=["original", "deepcopy", "pickle"])
@pytest.mark.parametrize("path", STUDY_ARRAYS.split())
def test_in_place_assignment_to_study_array_raises(build_beam_study, correlated_noise, path, copy_function):
    study = copy_function(build_beam_study(noise=dataclasses.replace(correlated_noise)))
    with pytest.raises(ValueError, match="read-only"):
        operator.attrgetter(path)(study)[0] = 0


@pytest.mark.parametrize("copy_function", COPY_FUNCTIONS, ids=["original", "deepcopy", "pickle"])
@pytest.mark.parametrize("method", ["exact", "logistic"])
def test_assignment_to_rule_raises(beam, method, copy_function):
    rule = copy_function(beam.fit_rule(method, [0, 1], n_samples=500))
    for name in ("method", "sensors", "healthy_omega", "costs", "features", "zone_names"):
        with pytest.raises(AttributeError):
            setattr(rule, name, None)
    for array in (rule.sensors, rule.healthy_omega, rule.healthy_shapes):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 0


def test_rule_does_not_alias_sensors_argument(beam):
    sensors = np.array([0, 1])
    rule = beam.fit_rule("exact", sensors)
    sensors[0] = 3
    assert rule.sensors.tolist() == [0, 1]


def test_assignment_to_derived_values_raises(beam):
    with pytest.raises(ValueError, match="read-only"):
        beam.sample(10, seed=0).damaged[0] = True
    with pytest.raises(ValueError, match="read-only"):
        beam.get_layout().std[0] = 1
    with pytest.raises(TypeError):
        beam.rank_layouts(n_samples=100, max_sensors=1).best_by_count[1] = None


def test_replace_equals_new_study_and_keeps_other_arguments(beam):
    costs = Costs(false_alarm=50, missed=10, repair=100, failure=1e4)
    arguments = {"noise": Noise(shape_std=0.2), "failure_probability": lambda scenario, severity: severity**2}
    original = beam.replace(costs=costs, **arguments)
    changes = {"costs": dataclasses.replace(costs, failure=5e4), "prior": DamagePrior(probability=0.1)}
    changed = original.replace(**changes)
    expected = Study(beam.surrogate, **arguments, **changes).bayes_risk([0], n_samples=1000).value
    assert changed.bayes_risk([0], n_samples=1000).value == expected
    assert original.bayes_risk([0], n_samples=1000).value < expected
    assert (changed.candidate_names, changed.files, changed.source) == (
        beam.candidate_names,
        beam.files,
        None,
    )


def test_replace_with_new_surrogate_drops_its_descriptions(beam):
    surrogate = Surrogate([0, 1], [[[2], [2]], [[2], [1]]], np.ones((2, 2, 1, 1)))
    changed = beam.replace(surrogate=surrogate)
    assert (changed.candidate_names, changed.geometry) == (("candidate 0",), None)


def test_costs_reject_labelled_sensor_costs():
    with pytest.raises(mc.InputError, match="candidate_names"):
        Costs(false_alarm=1, missed=1, repair=1, sensor=pd.Series({"b": 1, "a": 2}))
