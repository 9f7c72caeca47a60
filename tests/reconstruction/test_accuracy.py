"""Accuracy relative to the best fixed number of modes, on simulated plates and a measured beam."""

import numpy as np
import pytest

import modalcore as mc
from modalcore.reconstruction import compare_methods, field_error
from modalcore.structures import harmonic_response, random_pressure_states

CASES = {
    "narrow, edge markers": ((0.16, 0.36, 0.002), [(0, 0.05 * i) for i in range(1, 8)], 0.08),
    "broad, edge markers": ((0.24, 0.32, 0.003), [(1, 0.05 * i + 0.05) for i in range(1, 8)], 0.15),
    "long, scattered markers": (
        (0.18, 0.55, 0.004),
        [(0, 0.2), (1, 0.25), (0.5, 0.35), (0, 0.45), (1, 0.5), (0.25, 0.6), (0.75, 0.6)],
        0.05,
    ),
}


@pytest.fixture(scope="module", params=CASES)
def case(request):
    size, relative_positions, correlation_fraction = CASES[request.param]
    model = mc.plate_model(*size, n_modes=30, mesh=(8, 20))
    span_fraction = model.coordinates[:, 1] / size[1]
    states = random_pressure_states(
        model,
        3000,
        correlation_length=correlation_fraction * size[1],
        region=np.flatnonzero(span_fraction >= 0.5),
        seed=7,
    )
    harmonic = harmonic_response(
        model, 50e3 * (span_fraction == 1) / 9, 50, np.linspace(0, 52, 3000), duration=50
    )
    return (
        model,
        model.points_at(np.multiply(relative_positions, size[:2])),
        6 * states @ model.shapes.T,
        harmonic,
    )


@pytest.mark.parametrize("noise", [0.001, 0.02, 0.1])
def test_error_is_bounded_by_best_fixed_mode_count(case, noise, rng):
    model, sensors, snapshots, harmonic = case
    training = snapshots[:1500]
    truth = snapshots[1500:]
    methods = ("bayes", "regression", "paper")
    result = compare_methods(
        model, sensors, training, test_snapshots=truth, noise_std=noise, methods=methods, n_trees=8
    )
    assert result.error["bayes"] <= min(result.hindsight_error, result.error["paper"] / 2)
    assert result.error["regression"] <= 1.5 * result.hindsight_error
    assert 0.9 <= result.coverage["bayes"] <= 0.99

    frames = truth[:, sensors] + noise * rng.normal(size=(len(truth), 7))
    for states in (None, harmonic):
        reconstructor = mc.Reconstructor(model, sensors, noise_std=noise).fit(modal_coordinates=states)
        assert field_error(truth, reconstructor.predict(frames)) <= 1.5 * result.hindsight_error

    reconstructor = result.reconstructors["bayes"]
    ratios = []
    for missing_sensor in range(7):
        incomplete_frames = np.where(np.arange(7) == missing_sensor, np.nan, frames)[:500]
        field = reconstructor.predict(incomplete_frames)
        std = reconstructor.predict_std(incomplete_frames)
        ratios.append(
            field_error(truth[:500], field) / field_error(truth[:500], reconstructor.predict(frames[:500]))
        )
        assert std.mean() > 0.99 * reconstructor.predict_std(frames[:500]).mean()
        # The bands allow for truncated modes, which this truth lacks.
        assert 0.9 <= (np.abs(field - truth[:500]) <= 1.96 * std)[:, 9:].mean() <= 0.995
    assert np.mean(ratios) < 1.5


@pytest.mark.parametrize("subtract_mean", [False, True])
@pytest.mark.parametrize("n_modes", [5, 8, 14])
def test_error_on_measured_beam(shared_data, n_modes, subtract_mean):
    beam = np.delete(np.load(shared_data / "camera-beam" / "displacements_lk.npy")[:, :, 0], 8, axis=0).T
    training_half, test_half = np.split(beam - subtract_mean * beam[:1875].mean(axis=0), 2)
    model = mc.ModalModel(np.linalg.svd(training_half, full_matrices=False)[2][:n_modes].T, None)
    ratios = []
    for seed in range(15):
        sensors, test_points = np.split(np.random.default_rng(seed).permutation(14), [5])
        frames = test_half[:, sensors]
        truth = test_half[:, test_points]
        fixed_estimates = [
            frames @ (model.shapes[test_points, :k] @ np.linalg.pinv(model.shapes[sensors, :k])).T
            for k in range(1, 6)
        ]
        field = (
            mc.Reconstructor(model, sensors, noise_std=2e-7)
            .fit(training_half)
            .predict(frames, points=test_points)
        )
        ratios.append(
            field_error(truth, field) / min(field_error(truth, estimate) for estimate in fixed_estimates)
        )
    assert np.median(ratios) < 1.02
