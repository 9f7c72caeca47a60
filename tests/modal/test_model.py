import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import modalcore as mc
from modalcore._core.storage import read_state

ARRAY_ATTRIBUTES = ["shapes", "omega", "frequencies", "coordinates", "node_ids", "components"]


def build_model(**options):
    shapes = np.arange(12.0).reshape(4, 3)
    return mc.ModalModel(shapes, [1, 2, 3], [0, 1, 2, 3], cells={"line": [[0, 1], [2, 3]]}, **options)


@pytest.mark.parametrize("name", [*ARRAY_ATTRIBUTES, "damping_ratios"])
@pytest.mark.parametrize(
    "clone", [lambda model: model, copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))]
)
def test_assignment_raises(name, clone):
    model = clone(build_model(damping_ratios=0.01))
    with pytest.raises(AttributeError, match=name):
        setattr(model, name, None)
    with pytest.raises(ValueError, match="read-only"):
        getattr(model, name)[0] = 0


def test_cells_are_read_only():
    model = build_model()
    with pytest.raises(TypeError):
        model.cells["quad"] = [[0, 1, 2, 3]]
    with pytest.raises(ValueError, match="read-only"):
        model.cells["line"][0, 0] = 3


def test_copy_false_shares_memory_and_leaves_the_input_writable():
    shapes = np.eye(3)
    assert np.shares_memory(mc.ModalModel(shapes, None, copy=False).shapes, shapes)
    assert not np.shares_memory(mc.ModalModel(shapes, None).shapes, shapes)
    assert shapes.flags.writeable


def test_damping_ratios_are_saved_and_subset(tmp_path):
    build_model(damping_ratios=[0.01, 0.02, 0]).save(tmp_path / "model")
    model = mc.load(tmp_path / "model")
    assert_array_equal(model.damping_ratios, [0.01, 0.02, 0])
    assert_array_equal(model.subset(points=[1], modes=[2, 0]).damping_ratios, [0, 0.01])


def test_model_without_damping_stores_the_released_keys(tmp_path):
    build_model().save(tmp_path / "model")
    _, state = read_state(tmp_path / "model")
    assert list(state) == ["shapes", "omega", "coordinates", "node_ids", "components", "cells"]
    assert mc.load(tmp_path / "model").subset(modes=[0]).damping_ratios is None


@pytest.mark.parametrize("damping_ratios", [-0.01, 1, 2, np.nan, [0.01, 0.02], [[0.01] * 3], "low"])
def test_invalid_damping_ratios_are_refused(damping_ratios):
    with pytest.raises(mc.InputError, match="damping_ratios"):
        build_model(damping_ratios=damping_ratios)
