"""What each risk plot draws."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

import modalcore as mc
from modalcore import report


@pytest.fixture
def ax():
    return Figure().add_subplot()


@pytest.fixture(scope="module")
def study():
    return mc.read_study(mc.io.example_study("cantilever-layouts"))


@pytest.fixture(scope="module")
def ranking(study):
    return study.rank_layouts(n_samples=2000)


@pytest.fixture(scope="module")
def risks(study):
    return {rule: study.bayes_risk([1, 3], rule=rule, n_samples=2000) for rule in ("bayes", "map")}


def get_texts(artists):
    return [artist.get_text() for artist in artists]


def get_points(ax, label):
    (line,) = (line for line in ax.lines if line.get_label() == label)
    return line.get_xydata()


def get_error_bars(container, axis):
    """Return the half-length of each bar of an error bar container."""
    segments = np.array(container.lines[2][0].get_segments())
    return np.ptp(segments[:, :, axis], axis=1) / 2


def test_plot_layout_draws_the_elements_and_marks_the_sensors(study, ax):
    assert report.plot_layout(study, [1, 3], ax=ax) is ax
    assert_array_equal(ax.collections[0].get_segments(), [[[x, 0], [x + 1, 0]] for x in range(4)])
    assert_array_equal(get_points(ax, "Candidate")[:, 0], [1, 2, 3, 4])
    assert_array_equal(get_points(ax, "Sensor"), [[2, 0], [4, 0]])
    assert_array_equal(get_points(ax, "Support"), [[0, 0]])
    assert get_texts(ax.texts) == ["", "", "0", "1: node2_y", "2", "3: node4_y"]


def test_plot_layout_projects_a_space_frame(ax):
    report.plot_layout(mc.read_study(mc.io.example_study("girder-bridge")), [1, 12, 7], ax=ax)
    assert len(np.unique(get_points(ax, "Support"), axis=0)) == 6
    south, same_node, north = get_points(ax, "Sensor")
    assert_array_equal(south, same_node)
    assert (north > south).all()
    assert {"x", "y", "z", "1: node3_z\n12: node3_y", "7: node16_z"} <= set(get_texts(ax.texts))


def test_plot_layout_needs_a_geometry(study, ax):
    without_geometry = mc.risk.Study(study.surrogate, prior=study.prior, noise=study.noise, costs=study.costs)
    with pytest.raises(mc.InputError, match="no geometry"):
        report.plot_layout(without_geometry, [0], ax=ax)


def test_plot_cost_by_count_draws_the_best_cost_of_each_count(ranking, ax):
    totals, decision_costs = report.plot_cost_by_count(ranking, ax=ax).containers
    expected = [ranking.best_by_count[count] for count in range(1, 5)]
    assert_allclose(totals[0].get_xydata(), [(len(risk.sensors), risk.total) for risk in expected])
    assert_allclose(decision_costs[0].get_xydata()[:, 1], [risk.value for risk in expected])
    assert_allclose(get_error_bars(totals, 1), [2 * risk.std_error for risk in expected])
    assert_allclose(get_points(ax, "Best"), [[len(ranking.best.sensors), ranking.best.total]])


def test_plot_layout_ranking_draws_excess_costs_and_colours_ties(ranking, ax):
    report.plot_layout_ranking(ranking, ax=ax)
    layouts = [risk for risk in ranking.risks if risk.sensors]
    assert get_texts(ax.get_yticklabels()) == [" ".join(map(str, risk.sensors)) for risk in layouts]
    for row, (risk, container) in enumerate(zip(layouts, ax.containers, strict=True)):
        assert_allclose(container[0].get_xydata(), [[risk.total - ranking.best.total, row]])
        assert_allclose(get_error_bars(container, 0), 2 * risk.paired_std_error(ranking.best))
        assert (container[0].get_color() == "C3") == ranking.is_tied(risk)


def test_plot_risk_roc_draws_each_curve_and_operating_point(risks, ax):
    lines = report.plot_risk_roc(risks, ax=ax).lines
    for (name, risk), curve, point in zip(risks.items(), lines[::2], lines[1::2], strict=True):
        assert curve.get_label() == f"{name}, area {risk.roc.area:.4f}"
        assert_allclose(curve.get_xydata().T, [risk.roc.false_alarm_rate, risk.roc.detection_rate])
        assert_allclose(point.get_xydata(), [[risk.false_alarm_rate, 1 - risk.miss_rate]])


def test_plot_rule_risks_draws_one_labelled_bar_for_each_rule(risks, ax):
    report.plot_rule_risks(risks, ax=ax)
    assert_allclose([bar.get_width() for bar in ax.patches], [risk.value for risk in risks.values()])
    assert get_texts(ax.get_yticklabels()) == ["bayes", "map"]
    assert get_texts(ax.texts) == [f"{risk.value:.2f}" for risk in risks.values()]


def test_plot_frequency_loss_draws_each_mode_and_scenario_in_hertz(study, ax):
    lines = report.plot_frequency_loss(study, ax=ax).lines
    assert len(lines) == 4 * 15
    for mode, line in enumerate(lines[14::15]):  # every zone is damaged, so omega scales as sqrt(1 - d)
        severity, frequency = line.get_xydata()[:-5].T
        healthy_frequency = study.surrogate.healthy_omega[mode] / (2 * np.pi)
        assert_allclose(frequency, healthy_frequency * np.sqrt(1 - severity), rtol=1e-4)


def test_plot_feature_histogram_draws_a_density_for_each_state(study, ax):
    samples = study.sample(20_000, seed=0)
    report.plot_feature_histogram(samples, "omega_3", ax=ax)
    assert [patch.get_label() for patch in ax.patches] == ["Healthy", "Damaged"]
    for patch, is_selected in zip(ax.patches, (~samples.damaged, samples.damaged), strict=True):
        density, edges, _ = patch.get_data()
        probabilities = density * np.diff(edges)
        assert probabilities.sum() == pytest.approx(1, abs=0.005)
        mean = np.average((edges[1:] + edges[:-1]) / 2, weights=probabilities)
        assert mean == pytest.approx(samples.features[is_selected, 2].mean(), rel=0.01)


@pytest.mark.slow
def test_plot_feature_ranking_draws_the_rank_of_each_feature(study, ax):
    ranking = mc.risk.rank_features(study.sample(400, seed=0), n_samples=400)
    ranks = np.asarray(report.plot_feature_ranking(ranking, ax=ax).images[0].get_array())
    assert get_texts(ax.get_yticklabels()) == list(ranking.names)
    cells = np.reshape(get_texts(ax.texts), ranks.T.shape)
    for method, method_ranks, method_cells in zip(ranking.scores, ranks.T, cells, strict=True):
        assert [ranking.names[row] for row in method_ranks.argsort()] == list(ranking.order(method))
        assert set(np.array(ranking.names)[method_cells != "-"]) == set(ranking.above_dummy(method))


def test_plot_feature_selection_draws_the_costs_and_marks_the_choice(study, ax):
    selection = study.select_features(features=["omega_1", "omega_3", "tmac"], n_samples=1000)
    report.plot_feature_selection(selection, ax=ax)
    assert_allclose(ax.containers[0][0].get_xydata()[:, 1], selection.totals)
    assert get_texts(ax.get_xticklabels()) == [f"+ {name}" for name in selection.order]
    index = len(selection.features) - 1
    assert_allclose(ax.lines[-1].get_xydata(), [[index, selection.totals[index]]])
