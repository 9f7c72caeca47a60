"""Errors of a reconstruction, sensor noise, and the studies on held-out snapshots."""

import numpy as np
import pytest
from scipy import signal, special
from sklearn.ensemble import RandomForestClassifier

from benchmarks.plate import build_paper_training_set, make_tolerance_check
from modalcore.reconstruction import (
    estimate_noise,
    field_error,
    relative_magnitudes,
    tree_count_study,
    validate,
)

LAYOUTS = {"float64": np.asarray, "float32": np.float32, "Fortran order": np.asfortranarray}


def build_histories(shape, layout):
    truth, noise = np.random.default_rng(0).normal(size=(2, *shape))
    return LAYOUTS[layout](truth), LAYOUTS[layout](truth + 0.1 * noise)


def validate_numpy(truth, estimate):
    truth = np.ascontiguousarray(truth.T)
    estimate = np.ascontiguousarray(estimate.T)
    error = np.abs(estimate - truth)
    rmse = np.sqrt((error**2).mean(1))
    centered_truth, centered_estimate = (x - x.mean(1, keepdims=True) for x in (truth, estimate))
    cross = signal.fftconvolve(centered_estimate, centered_truth[:, ::-1], axes=1)
    cross /= np.sqrt((centered_truth**2).sum(1) * (centered_estimate**2).sum(1))[:, None]
    middle = truth.shape[1] - 1
    errors = rmse, 100 * rmse / np.ptp(truth, axis=1), error.mean(1), error.max(1)
    return *errors, cross[:, middle], cross.max(1), cross.argmax(1) - middle


@pytest.mark.parametrize(
    ("shape", "layout"),
    [
        ((100, 1), "float64"),
        ((1230, 3), "float64"),
        ((15_000, 200), "float32"),
        ((150_000, 7), "Fortran order"),
    ],
)
def test_validate(compare_speed, shape, layout):
    pair = build_histories(shape, layout)
    peers = {"NumPy and SciPy": lambda: validate_numpy(*pair)}
    case = f"{shape[0]:,} x {shape[1]}, {layout}"
    compare_speed(
        "`validate`",
        case,
        lambda: list(vars(validate(*pair)).values()),
        peers,
        check=make_tolerance_check(1e-5),
    )


@pytest.mark.parametrize(
    ("shape", "layout"), [((1, 1000), "float64"), ((100, 3321), "float32"), ((1230, 3321), "Fortran order")]
)
def test_field_error(compare_speed, shape, layout):
    truth, estimate = build_histories(shape, layout)
    case = f"{shape[0]:,} x {shape[1]:,}, {layout}"
    peers = {"NumPy": lambda: 100 * np.linalg.norm(estimate - truth) / np.linalg.norm(truth)}
    compare_speed(
        "`field_error`", case, lambda: field_error(truth, estimate), peers, check=make_tolerance_check(1e-4)
    )


@pytest.mark.parametrize(
    ("shape", "layout"), [((1, 2), "float64"), ((100, 300), "float32"), ((150_000, 50), "Fortran order")]
)
def test_relative_magnitudes(compare_speed, shape, layout):
    coordinates = build_histories(shape, layout)[0]
    case = f"{shape[0]:,} x {shape[1]}, {layout}"

    def run_numpy():
        magnitudes = np.abs(coordinates)
        magnitudes *= 100 / magnitudes.sum(1, keepdims=True)
        return magnitudes

    compare_speed(
        "`relative_magnitudes`",
        case,
        lambda: relative_magnitudes(coordinates),
        {"NumPy": run_numpy},
        check=make_tolerance_check(1e-5),
    )


@pytest.mark.parametrize("shape", [(100, 3), (15_000, 7), (20_000, 200)])
def test_estimate_noise(compare_speed, shape):
    frames = build_histories(shape, "float64")[0]

    def run_numpy():
        length = int(np.clip(len(frames) // 16, 32, 1024))
        psd = signal.welch(frames.T, window="blackmanharris", nperseg=length)[1]
        n_segments = 2 * len(frames) // length - 1
        floor = np.median(psd[:, 4:-1], axis=1) / 2 * n_segments / special.gammaincinv(n_segments, 0.5)
        centered = frames - frames.mean(0)
        residual = 1 / np.linalg.inv(centered.T @ centered).diagonal() / (shape[0] - shape[1])
        return np.sqrt(np.minimum(floor, residual))

    case = f"{shape[0]:,} x {shape[1]}"
    peers = {"NumPy and SciPy": run_numpy}
    compare_speed(
        "`estimate_noise`", case, lambda: estimate_noise(frames), peers, check=make_tolerance_check(1e-6)
    )


def test_tree_count_study(compare_speed):
    readings, labels = (array[:2000] for array in build_paper_training_set()[:2])
    test, train = np.split(np.random.default_rng(0).permutation(2000), [400])

    def run_scikit_learn():
        forest = RandomForestClassifier(warm_start=True, random_state=1, n_jobs=-1)
        accuracy = []
        for count in (10, 25, 50):
            forest.set_params(n_estimators=count).fit(readings[train], labels[train])
            accuracy.append([(forest.predict(readings[test]) == labels[test]).mean()])
        return accuracy

    def run_modalcore():
        return tree_count_study(readings, labels, n_trees=(10, 25, 50), seeds=[1]).label_accuracy

    peers = {"scikit-learn, warm start": run_scikit_learn}
    compare_speed(
        "`tree_count_study`",
        "2,000 frames, up to 50 trees",
        run_modalcore,
        peers,
        check=make_tolerance_check(0.01),
    )
