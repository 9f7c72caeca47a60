import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import modalcore as mc
from modalcore import report
from modalcore.reconstruction import FrameCheck


@pytest.fixture
def ax():
    return Figure().add_subplot()


@pytest.mark.parametrize("has_cells", [True, False])
def test_plot_field_decimates_and_keeps_extremes(ax, has_cells):
    x, y = np.meshgrid(np.linspace(0, 2, 801), np.linspace(0, 1, 401))
    node = np.arange(x.size).reshape(x.shape)
    quads = np.stack([node[:-1, :-1], node[:-1, 1:], node[1:, 1:], node[1:, :-1]], -1).reshape(-1, 4)
    values = (x * y).ravel()
    values[[12_345, 200_001]] = 7, -9
    model = mc.ModalModel(
        values[:, None], None, np.c_[x.flat, y.flat], cells={"quad": quads} if has_cells else None
    )
    drawn = report.plot_field(model, values, ax=ax).collections[0]
    assert len(drawn.get_array()) < len(values) / 8
    assert (drawn.get_array().min(), drawn.get_array().max()) == (-9, 7)
    if has_cells:
        sides = np.diff([path.vertices for path in drawn.get_paths()], axis=1)
        assert abs(np.linalg.det(sides)).sum() / 2 == pytest.approx(2, rel=0.02)


def test_plot_history_keeps_all_values_and_bins_the_band(ax, rng):
    values = rng.normal(size=30_001)
    report.plot_history(np.arange(len(values)), {"tip": values}, std=np.ones(len(values)), ax=ax)
    assert np.array_equal(ax.lines[0].get_ydata(), values)
    band = ax.collections[0].get_paths()[0].vertices[:, 1]
    assert len(band) < 5000
    assert (band.min(), band.max()) == pytest.approx((values.min() - 1.96, values.max() + 1.96))


@pytest.mark.parametrize("n_frames", [10, 30_000])
def test_plot_mode_map_shows_percents_and_masks_nan_frames(ax, n_frames):
    coordinates = np.tile([3.0, 0, -1, 0], (n_frames, 1))
    coordinates[5] = np.nan
    percents = report.plot_mode_map(np.arange(n_frames), coordinates, ax=ax).collections[0].get_array()
    assert percents.shape == (3, min(n_frames, 2000))
    assert percents.mask[1].all()
    assert percents.mask[0].sum() == (n_frames == 10)
    assert np.ma.allclose(percents[::2], [[75], [25]])


def test_plot_mode_map_rejects_mismatched_times(ax):
    with pytest.raises(mc.InputError, match=r"modal_coordinates must have shape \(3, n_modes\)"):
        report.plot_mode_map([0, 1, 2], np.ones((4, 2)), ax=ax)


@pytest.fixture
def beam():
    x = np.linspace(0, 1, 21)
    return mc.ModalModel(np.sin(np.pi * np.outer(x, [1, 2, 3])), [1, 4, 9], x)


@pytest.fixture
def snapshots(beam, rng):
    return rng.normal(size=(60, 3)) / [1, 4, 9] @ beam.shapes.T


def get_lines(ax):
    return {line.get_label(): line.get_xydata() for line in ax.lines}


def test_plot_field_draws_a_beam_as_a_sorted_curve_with_sensors(ax):
    model = mc.ModalModel(np.ones((3, 1)), None, [2, 0, 1])
    curve, sensors = report.plot_field(model, [30, 10, 20], sensors=[0], label="mm", ax=ax).lines
    assert curve.get_xydata().tolist() == [[0, 10], [1, 20], [2, 30]]
    assert sensors.get_xydata().tolist() == [[2, 30]]
    assert ax.get_ylabel() == "mm"


def test_plot_frame_checks_separates_flagged_frames(ax):
    check = FrameCheck(np.array([0.5, 0.0, 0.2]), np.array([False, True, False]), np.array([-1, 0, -1]))
    lines = get_lines(report.plot_frame_checks([10, 20, 30], check, ax=ax))
    assert lines["explained"].tolist() == [[10, 0.5], [30, 0.2]]
    assert lines["flagged"].tolist() == [[20, 1e-12]]
    assert ax.get_yscale() == "log"


def test_plot_scores_marks_the_best_mode_count(ax, beam, snapshots):
    curves = mc.select_modes(beam, [3, 8, 12, 17], snapshots, curves=True).curves
    lines = get_lines(report.plot_scores(curves, 2, ax=ax))
    assert_allclose(lines["Score"][:, 1], curves.score[2])
    assert_allclose(lines["Correlation"][:, 1], 100 * curves.correlation[2])
    assert lines["Chosen"][0, 0] == curves.score[2].argmax() + 1
    assert ax.get_xticklabels()[0].get_text() == f"1\n(+{curves.order[2, 0] + 1})"


def test_plot_comparison_draws_a_bar_for_each_method(ax, beam, snapshots):
    comparison = mc.reconstruction.compare_methods(
        beam, [3, 12], snapshots, noise_std=0.01, methods=["bayes", "fixed"]
    )
    report.plot_comparison(comparison, ax=ax)
    expected = [comparison.error["bayes"], comparison.error["fixed"], comparison.hindsight_error]
    assert_allclose([bar.get_width() for bar in ax.patches], expected)
    assert [label.get_text().split()[0] for label in ax.get_yticklabels()] == ["bayes", "fixed", "hindsight"]


def test_plot_tree_counts_draws_mean_and_std(ax):
    accuracy = np.array([[0.6, 0.8], [0.9, 0.9]])
    study = mc.reconstruction.TreeCountStudy(np.array([5, 50]), accuracy, accuracy / 2, 0.5)
    line, _, (error_bars,) = report.plot_tree_counts(study, ax=ax).containers[0]
    assert_allclose(line.get_xydata(), [[5, 70], [50, 90]])
    assert_allclose(error_bars.get_segments()[0], [[5, 60], [5, 80]])
