"""Fitting, comparing, saving and loading reconstructors."""

import os
from unittest import mock

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.ensemble import RandomForestClassifier

import modalcore as mc
from benchmarks.numpy_posterior import NumpyMixture, assert_fields_close, simulate_frames
from benchmarks.plate import build_paper_plate, build_random_model, make_tolerance_check
from benchmarks.test_selection import select_modes_numpy
from modalcore.reconstruction import compare_methods
from modalcore.reconstruction.posterior import Posterior


def build_numpy_baseline(function):
    """No package learns this prior, so its peer is the same procedure with the posterior in NumPy."""

    def run_baseline():
        with mock.patch.multiple(
            Posterior,
            compute_coefficients=lambda self, frames: NumpyMixture(self).compute_coefficients(frames)[2],
            compute_scale_weights=lambda self, frames: softmax(
                NumpyMixture(self).compute_log_weights(frames)[1].transpose(1, 0, 2), axis=(1, 2)
            ),
        ):
            return function()

    return {"The same fit, its posterior in NumPy": run_baseline}


@pytest.mark.parametrize(
    ("size", "form"),
    [
        ((1000, 2, 3, 100), "snapshots"),
        ((3321, 50, 7, 15_000), "modal_coordinates"),
        ((3321, 50, 7, 5000), "float32 snapshots"),
        ((1000, 300, 200, 2000), "modal_coordinates"),
    ],
)
def test_fit_bayes(compare_speed, size, form):
    model, sensors, coordinates = build_paper_plate() if size[0] == 3321 else build_random_model(*size)
    states = {"modal_coordinates": coordinates}
    if "snapshots" in form:
        states = {"snapshots": (coordinates[: size[3]] @ model.shapes.T).astype("f" if "32" in form else "d")}
    frames = simulate_frames(model, sensors, coordinates[:50])

    def fit():
        return mc.Reconstructor(model, sensors, noise_std=0.02).fit(**states)

    compare_speed(
        "`fit`, bayes",
        "{:,} points, {} modes, {} sensors, {:,} ".format(*size) + form.replace("_", " "),
        fit,
        build_numpy_baseline(fit),
        check=lambda actual, expected: assert_fields_close(actual.predict(frames), expected.predict(frames)),
    )


def test_fit_regression(compare_speed):
    model, sensors, coordinates = build_paper_plate()
    snapshots = coordinates[:5000] @ model.shapes.T

    def run_baseline():
        labels, nrmse = select_modes_numpy(model, sensors, snapshots)
        forest = RandomForestClassifier(100, random_state=0, n_jobs=-1)
        return forest.fit(snapshots[:, sensors][nrmse <= 10], labels[nrmse <= 10])

    def check(actual, expected):
        frames = snapshots[:500, sensors]
        assert ((actual.modal_coordinates(frames) != 0) == expected.predict(frames)).mean() > 0.98

    def run_modalcore():
        return mc.Reconstructor(model, sensors, noise_std=0, method="regression", n_trees=100).fit(snapshots)

    compare_speed(
        "`fit`, regression",
        "5,000 snapshots, 100 trees",
        run_modalcore,
        {"NumPy and scikit-learn": run_baseline},
        check=check,
    )


def test_compare_methods(compare_speed):
    model, sensors, coordinates = build_paper_plate()
    states = coordinates[:3000]
    fields = coordinates[2400:3000] @ model.shapes.T
    frames = fields[:, sensors] + 0.02 * np.random.default_rng([0, 1]).normal(size=(600, 7))

    def run_numpy():
        fit = mc.Reconstructor(model, sensors, noise_std=0.02).fit
        baseline = NumpyMixture.from_reconstructor(fit(modal_coordinates=states[:2400]))
        error = np.abs(baseline.predict(frames) - fields)
        field_norm = np.linalg.norm(fields) / 100
        fixed = (np.linalg.pinv(model.shapes[sensors, :k]).T @ model.shapes[:, :k].T for k in range(1, 8))
        hindsight = min(np.linalg.norm(frames @ operator - fields) for operator in fixed)
        return (
            np.linalg.norm(error) / field_norm,
            hindsight / field_norm,
            (error <= 1.96 * baseline.predict_std(frames)).mean(),
        )

    def run_modalcore():
        result = compare_methods(model, sensors, modal_coordinates=states, noise_std=0.02, methods=["bayes"])
        return result.error["bayes"], result.hindsight_error, result.coverage["bayes"]

    compare_speed(
        "`compare_methods`",
        "3,000 states, bayes",
        run_modalcore,
        {"Our fit, scored in NumPy": run_numpy},
        check=make_tolerance_check(0.02),
    )


@pytest.mark.parametrize("n_points", [1000, 300_000])
def test_saving_and_loading(compare_speed, tmp_path, n_points):
    model = build_random_model(n_points, 20, 1, 0)[0]
    arrays = {
        name: getattr(model, name) for name in ("shapes", "omega", "coordinates", "node_ids", "components")
    }
    arrays = {name: value for name, value in arrays.items() if value is not None}
    model_path = tmp_path / "model.mcz"
    numpy_path = tmp_path / "model.npz"
    case = f"{n_points:,} points x 20 modes"

    def save_numpy():
        with numpy_path.open("wb") as file:
            np.savez(file, **arrays)
            file.flush()
            os.fsync(file.fileno())

    def assert_same_shapes(*_):
        np.testing.assert_array_equal(mc.load(model_path).shapes, np.load(numpy_path)["shapes"])

    compare_speed(
        "`save`",
        case,
        lambda: model.save(model_path),
        {"`numpy.savez`, synced": save_numpy},
        check=assert_same_shapes,
    )
    peers = {"`numpy.load`": lambda: dict(np.load(numpy_path))["shapes"]}
    compare_speed(
        "`load`", case, lambda: mc.load(model_path).shapes, peers, check=np.testing.assert_array_equal
    )
