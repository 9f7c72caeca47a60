import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

import modalcore as mc
from modalcore import report
from modalcore.condition import Assessment, RecordScores
from modalcore.demos import bridge
from modalcore.io import Records

STATES = ["<b>old</b>", "$new^$"]
TIMES = np.datetime64("2020-01-01T00") + np.arange(60)
ASSESSMENT = Assessment(
    scores=np.array([1.0, 2.0, 9.0, 7.0]),
    novel=np.array([False, False, True, True]),
    outside_environment=np.array([False, False, False, True]),
    threshold=5.0,
    false_alarm_rate=0.01,
)
IS_NEW = np.array([False, True, True, True])


@pytest.fixture(scope="module")
def result():
    features = np.random.default_rng(0).normal(size=(60, 3))
    features[30:, 1] += 3
    return mc.compare_states(features, np.repeat(STATES, 30), n_splits=4, n_trees=4)


@pytest.fixture
def ax():
    return Figure().add_subplot()


def standardize(result, values):
    return (values - result.features.mean(axis=0)) / result.features.std(axis=0)


def get_legend_labels(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def assert_same_points(line, expected):
    assert_allclose(sorted(np.column_stack(line.get_data()).tolist()), sorted(expected.tolist()))


def test_plot_fisher_ratios_draws_ratios(result, ax):
    assert report.plot_fisher_ratios(result, ax=ax) is ax
    assert [bar.get_height() for bar in ax.patches] == result.fisher_ratios.tolist()


def test_plot_shifts_draws_shifts_against_limits(result, ax):
    report.plot_shifts(result, ax=ax)
    assert_array_equal(ax.lines[0].get_ydata(), result.shifts.shift)
    assert ([bar.get_height() / 2 for bar in ax.patches] < abs(result.shifts.shift)).tolist() == [
        False,
        True,
        False,
    ]


def test_feature_plots_accept_missing_values(rng):
    features = rng.normal(size=(40, 3))
    features[::3, 0] = np.nan
    features[20:, 2] = np.nan
    result = mc.compare_states(features, np.arange(40) >= 20, n_splits=4, n_trees=1)
    for plot in (report.plot_histograms, report.plot_boxes, report.plot_feature_matrix, report.plot_shifts):
        assert np.isfinite(plot(result, ax=Figure().add_subplot()).get_ylim()).all()


def test_plot_importances_draws_median_percentages(result, ax):
    report.plot_importances(result, ax=ax)
    assert_allclose([bar.get_height() for bar in ax.patches], 100 * result.forest.importances)


def test_plot_placebo_draws_balanced_accuracies(result, ax):
    widths = [bar.get_width() for bar in report.plot_placebo(result, ax=ax).patches]
    assert widths[0] == result.forest.balanced_accuracy().value
    assert f"{widths[1]:.1%} nearest the change" in result.verdict
    assert widths[2:] == [placebo.accuracy.value for placebo in result.placebos]


def test_plot_state_roc_draws_study_and_placebos(result, ax):
    report.plot_state_roc(result, ax=ax)
    studies = [result.forest, *(placebo.study for placebo in result.placebos)]
    for line, study in zip(ax.lines[:3], studies, strict=True):
        assert_array_equal(line.get_data(), study.roc)


def test_plot_accuracy_distribution_draws_cdf_and_median(result, ax):
    cdf, median = report.plot_accuracy_distribution(result, ax=ax).lines
    assert_array_equal(cdf.get_xdata()[1:], np.sort(result.forest.accuracies))
    assert_allclose(cdf.get_ydata(), [0, 0.25, 0.5, 0.75, 1])
    assert median.get_xdata()[0] == result.median_accuracy


@pytest.mark.parametrize("times", [None, TIMES])
def test_plot_probabilities_draws_each_state(result, ax, times):
    first, second, _ = report.plot_probabilities(result, times, ax=ax).lines
    assert_array_equal(np.append(first.get_ydata(), second.get_ydata()), result.forest.probability)
    assert_array_equal(second.get_xdata(), np.arange(31, 61) if times is None else TIMES[30:])
    assert get_legend_labels(ax) == STATES


def test_plot_feature_matrix_changes_sign_at_state_boundary(rng, ax):
    labels = np.arange(480) >= 320
    features = rng.normal(size=(480, 2)) + 50 * labels[:, None]
    result = mc.compare_states(features, labels, n_splits=4, n_trees=2, placebo=False)
    image = report.plot_feature_matrix(result, ax=ax).images[0].get_array()
    assert abs((image[:, 0] < 0).mean() * 480 - 320) < 3
    assert ax.lines[0].get_ydata()[0] == 320


def test_plot_histograms_draws_states_back_to_back(result, ax):
    report.plot_histograms(result, ax=ax)
    assert len(ax.patches) == 6
    values = standardize(result, result.features)[:, 1]
    for patch, state_values, sign in zip(ax.patches[2:4], np.split(values, 2), (-1, 1), strict=True):
        bar_ends, edges, baseline = patch.get_data()
        counts, _ = np.histogram(np.clip(state_values, edges[0], edges[-1]), edges)
        assert_allclose(bar_ends - baseline, sign * 0.48 * counts / counts.max(), atol=1e-12)


def test_plot_boxes_draws_quartiles(result, ax):
    report.plot_boxes(result, ax=ax)
    box_ends = [np.unique(box.get_path().vertices[:-1, 1]) for box in ax.patches]
    states = np.split(standardize(result, result.features), 2)
    assert_allclose(box_ends, np.vstack([np.percentile(rows, [25, 75], axis=0).T for rows in states]))


def test_plot_pca_draws_scores(result, ax):
    for line, scores in zip(
        report.plot_pca(result, ax=ax).lines, np.split(result.pca.scores, 2), strict=True
    ):
        assert_same_points(line, scores[:, :2])
    assert ax.get_xlabel() == f"PC1 ({result.pca.explained[0]:.0%})"
    line = report.plot_pca(result, ax=Figure().add_subplot(projection="3d")).lines[0]
    assert_allclose(np.sort(line.get_data_3d()[2]), np.sort(result.pca.scores[:30, 2]))


def test_plot_explained_variance_draws_cumulative_fraction(result, ax):
    (line,) = report.plot_explained_variance(result, ax=ax).lines
    assert_allclose(line.get_data(), [[1, 2, 3], np.cumsum(result.pca.explained)])


def test_plot_kmeans_draws_confusion_cells(result, ax):
    report.plot_kmeans(result, ax=ax)
    confusion = result.kmeans.confusion
    assert [len(line.get_xdata()) for line in ax.lines] == confusion[confusion > 0].tolist()
    correct_rows = result.features[:30][~result.kmeans.predicted[:30]]
    assert_same_points(ax.lines[0], correct_rows[:, result.kmeans.columns[:2]])
    assert ax.get_xlabel() == "Feature 2"


def test_plot_signatures_draws_cell_medians(result, ax):
    report.plot_signatures(result, ax=ax)
    expected = standardize(result, result.kmeans.signatures[result.kmeans.confusion > 0])
    assert_allclose([line.get_ydata() for line in ax.lines], expected)


def test_plot_novelty_draws_excess_over_threshold_by_category(ax):
    report.plot_novelty(ASSESSMENT, IS_NEW, ax=ax)
    assert [line.get_xydata().tolist() for line in ax.lines[:4]] == [[[1, -4]], [[2, -3]], [[3, 4]], [[4, 2]]]
    assert get_legend_labels(ax)[:3] == ["Healthy training data", "Normal", "Novel"]


def test_plot_novelty_environment_draws_scores_against_variable(ax):
    report.plot_novelty_environment(ASSESSMENT, [10, 12, 8, 40], ax=ax)
    assert [line.get_xydata().tolist() for line in ax.lines[:3]] == [
        [[10, -4], [12, -3]],
        [[8, 4]],
        [[40, 2]],
    ]


def test_plot_example_records_skips_dead_channels(ax):
    signals = np.array([[0, 0], [np.nan, np.nan], [0.001, -0.002]])
    bridge.plot_example_records([Records(signals, 2.0, ("a", "b", "c"), ("",) * 3)], ["before"], ax)
    assert ax.lines[0].get_xydata().tolist() == [[0, 1], [0.5, -2]]


def test_plot_retrofit_history_draws_new_and_held_out_scores(result, ax):
    bridge.plot_retrofit_history(result, TIMES, RecordScores(TIMES[:2], np.array([0.2, 0.7]), np.ones(2)), ax)
    assert_array_equal(ax.lines[0].get_ydata(), [0.2, 0.7])
    assert_array_equal(ax.lines[1].get_ydata(), result.forest.probability[:30])


def test_plot_temperature_draws_series(ax):
    bridge.plot_temperature(TIMES[:2], np.array([3.0, 5.0]), ax)
    assert_array_equal(ax.lines[0].get_xdata(), TIMES[:2])
    assert_array_equal(ax.lines[0].get_ydata(), [3, 5])


@pytest.mark.slow
def test_comparison_report_starts_with_verdict_and_escapes_labels(result):
    page = report.comparison_report(result, left_out=[("a<.mat", "cut off")]).html()
    assert page.index("ordinary variation") < page.index("<img")
    assert "<b>" not in page
    assert "&lt;b&gt;old" in page
    assert "a&lt;.mat" in page


@pytest.mark.slow
def test_comparison_report_accepts_one_constant_feature():
    result = mc.compare_states(np.ones(8), np.arange(8) // 4, n_splits=4, n_trees=2, placebo=False)
    assert "No change is detected" in report.comparison_report(result).html()
