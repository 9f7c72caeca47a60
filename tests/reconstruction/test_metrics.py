import numpy as np
import pytest

import modalcore as mc
from modalcore.reconstruction import (
    compare_methods,
    estimate_noise,
    field_error,
    relative_magnitudes,
    tree_count_study,
    validate,
)


def test_validate_matches_known_values():
    result = validate([0, 2, np.nan, 4, 2], [1, 2, 5, 1, 2])
    assert (result.rmse, result.mean_error, result.max_error) == pytest.approx((np.sqrt(2.5), 1, 3))
    assert result.nrmse == pytest.approx(100 * np.sqrt(2.5) / 4)
    assert result.correlation == pytest.approx(np.corrcoef([0, 2, 4, 2], [1, 2, 1, 2])[0, 1], abs=1e-12)


@pytest.mark.parametrize("layout", [np.array, np.asfortranarray, np.float32])
def test_metrics_equal_their_definitions(rng, layout):
    truth = layout(100 + rng.normal(size=(301, 11)))
    estimate = layout(np.roll(truth, 2, axis=0) + rng.normal(size=truth.shape))
    expected = 100 * np.linalg.norm(estimate - truth) / np.linalg.norm(truth)
    assert field_error(truth, estimate) == pytest.approx(expected, rel=1e-5)
    np.testing.assert_allclose(relative_magnitudes(truth), 100 * truth / truth.sum(1)[:, None], rtol=1e-5)
    truth[5, 3] = estimate[9, 3] = estimate[:, 4] = np.nan
    result = validate(truth, estimate)
    assert np.isnan([result.rmse[4], result.max_error[4], result.max_correlation[4]]).all()
    for marker in (0, 3, 10):
        pair = np.array([truth[:, marker], estimate[:, marker]], float)
        pair[:, np.isnan(pair).any(axis=0)] = np.nan
        error = np.abs(pair[1] - pair[0])
        centered_truth, centered_estimate = np.nan_to_num(pair - np.nanmean(pair, axis=1, keepdims=True))
        cross_correlation = np.correlate(centered_estimate, centered_truth, "full") / np.sqrt(
            (centered_truth @ centered_truth) * (centered_estimate @ centered_estimate)
        )
        rmse = np.sqrt(np.nanmean(error**2))
        nrmse = 100 * rmse / (np.nanmax(pair[0]) - np.nanmin(pair[0]))
        expected = (
            rmse,
            nrmse,
            np.nanmean(error),
            np.nanmax(error),
            cross_correlation[300],
            cross_correlation.max(),
            cross_correlation.argmax() - 300,
        )
        assert [values[marker] for values in vars(result).values()] == pytest.approx(expected)


def test_validate_finds_signed_lag(rng):
    signal = rng.normal(size=500)
    result = validate(np.c_[signal, signal, signal], np.c_[signal, np.roll(signal, 3), np.roll(signal, -8)])
    assert result.lag.tolist() == [0, 3, -8]
    assert result.max_correlation.min() > 0.95
    assert result.correlation[0] == pytest.approx(1)


def test_relative_magnitudes_and_field_error():
    assert relative_magnitudes([[1, -3, 0], [0, 0, 0]]).tolist() == [[25, 75, 0], [0, 0, 0]]
    assert field_error([[3, 4]], [[3, 3]]) == pytest.approx(20)
    with pytest.raises(mc.InputError, match="zero everywhere"):
        field_error([[0, 0]], [[3, 3]])


def test_estimate_noise_with_motion_and_gaps(rng):
    times = np.arange(6000)[:, None] / 123
    noise = np.array([0.001, 0.02, 0.1])
    motion = np.sin(2 * np.pi * times * [0.4, 3, 13.2, 31]) @ rng.normal(size=(4, 3)) + 40
    recording = motion + noise * rng.normal(size=motion.shape)
    recording[700:705, 1] = np.nan
    np.testing.assert_allclose(estimate_noise(recording), noise, rtol=0.12)
    with pytest.raises(mc.InputError, match="number of frames"):
        estimate_noise(recording[:20])


@pytest.mark.parametrize("noise", [1e-2, 1e-9])
def test_estimate_noise_with_uncorrelated_frames(rng, noise):
    recording = rng.normal(size=(2000, 2)) @ rng.normal(size=(2, 12)) + noise * rng.normal(size=(2000, 12))
    np.testing.assert_allclose(estimate_noise(recording), 1.2 * noise, rtol=0.3)


def test_hindsight_error_is_minimum_over_mode_counts(plate, markers, snapshots):
    result = compare_methods(plate, markers, snapshots[:500], noise_std=0, methods=["fixed"])
    truth = snapshots[400:500]
    shapes = plate.shapes
    errors = [
        field_error(truth, truth[:, markers] @ (shapes[:, :k] @ np.linalg.pinv(shapes[markers, :k])).T)
        for k in range(1, 8)
    ]
    assert (result.hindsight_error, result.hindsight_modes) == pytest.approx(
        (min(errors), np.argmin(errors) + 1)
    )
    assert result.error["fixed"] == pytest.approx(min(errors))


def test_label_accuracy_increases_with_tree_count(plate, markers, snapshots):
    labels = mc.select_modes(plate, markers, snapshots).labels
    study = tree_count_study(snapshots[:, markers], labels, n_trees=(1, 15), seeds=(1, 2))
    assert study.label_accuracy.shape == (2, 2)
    assert study.label_accuracy[1].min() > max(study.label_accuracy[0].max(), study.baseline)
    assert (study.subset_accuracy < study.label_accuracy).all()
    assert mc.report.plot_tree_counts(study).lines[0].get_xdata().tolist() == [1, 15]
