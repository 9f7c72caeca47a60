"""The paper's plate and forest, shared by the benchmarks that need them."""

import functools

import numpy as np

import modalcore as mc
from modalcore.demos.plate import build_paper_experiment


@functools.cache
def build_paper_plate():
    """The model, its seven sensors, and 15,000 states as modal coordinates, in millimetres."""
    model, markers, coordinates = build_paper_experiment(15_000)
    return model, markers[:7], coordinates


def build_paper_training_set():
    """Readings and labels of four fifths of the snapshots, then the readings of the rest."""
    model, sensors, coordinates = build_paper_plate()
    labels = mc.select_modes(model, sensors, modal_coordinates=coordinates).labels
    readings = coordinates @ model.shapes[sensors].T
    train, test = np.split(np.random.default_rng(0).permutation(len(labels)), [12_000])
    return readings[train], labels[train], readings[test]


def build_random_model(n_points, n_modes, n_sensors, n_states):
    """A model with random shapes and a plate's spectrum, its sensors, and some states."""
    rng = np.random.default_rng(n_points + n_modes)
    omega = np.arange(1.0, n_modes + 1)
    model = mc.ModalModel(rng.standard_normal((n_points, n_modes)), omega)
    return (
        model,
        rng.choice(n_points, n_sensors, replace=False),
        rng.normal(size=(n_states, n_modes)) / omega**2,
    )


def make_tolerance_check(tolerance):
    """A check that two results agree to a share of the largest value."""

    def check(ours, theirs):
        assert np.shape(ours) == np.shape(theirs)
        assert np.abs(np.subtract(ours, theirs)).max() <= tolerance * np.abs(theirs).max()

    return check
