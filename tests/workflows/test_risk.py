"""The risk workflows. tests/cli/test_risk.py compares each with its command."""

from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

import modalcore as mc
from modalcore.io import example_study, write_table
from modalcore.risk import Study
from modalcore.workflows.risk import fit_rule, judge_modes, rank_layouts, run_cantilever_demo

CANTILEVER = example_study("cantilever")


@pytest.fixture(scope="module")
def study():
    return mc.read_study(CANTILEVER)


def test_rank_layouts_equals_the_study_method_and_reports_its_stages(study):
    descriptions = []

    @contextmanager
    def record_stage(description):
        descriptions.append(description)
        yield None

    result = rank_layouts(CANTILEVER, n_samples=1000, max_sensors=2, rule="map", seed=3, stages=record_stage)
    expected = study.rank_layouts(n_samples=1000, max_sensors=2, rule="map", seed=3)
    assert [risk.total for risk in result.ranking.risks] == [risk.total for risk in expected.risks]
    assert result.report_path is None
    assert descriptions == ["Tabulating the damaged modes", "Ranking layouts"]


def test_an_excessive_sample_count_is_refused_before_any_work(tmp_path):
    with pytest.raises(mc.InputError, match=r"n_samples must be .* to 10,000,000,000"):
        rank_layouts(tmp_path / "never-read.toml", n_samples=10**12)
    with pytest.raises(mc.InputError, match=r"n_samples must be .* to 10,000,000,000"):
        run_cantilever_demo(tmp_path / "results", n_samples=10**12)
    assert list(tmp_path.iterdir()) == []


def test_sensor_strings_are_names_and_integers_are_indices(tmp_path):
    path = tmp_path / "study.toml"
    path.write_text(CANTILEVER.read_text().replace('direction = "y"', 'names = ["1", "2", "3", "4"]'))
    assert fit_rule(path, sensors=["3", 3]).rule.sensors.tolist() == [2, 3]
    with pytest.raises(mc.InputError, match="-1 is not a candidate"):
        fit_rule(path, sensors=[-1])


def test_judge_modes_matches_columns_by_name(study, tmp_path):
    omega, shapes = study.surrogate(8, 0.3)
    shape_columns = dict(zip(study.candidate_names[::-1], shapes[::-1], strict=True))
    write_table(tmp_path / "modes.csv", {**shape_columns, "frequency": omega / (2 * np.pi)})
    result = judge_modes(CANTILEVER, tmp_path / "modes.csv")
    expected = study.fit_rule("exact").diagnose(omega, shapes)
    assert result.verdicts["severity_if_damaged"] == [pytest.approx(float(expected.severity_mean))]
    assert (result.n_judged, result.n_alarms, result.n_unexplained) == (1, 1, 0)


def test_judge_modes_lists_the_columns_if_a_sensor_is_absent(tmp_path):
    write_table(tmp_path / "modes.csv", {"frequency": [0.166], "node1_y": [0.1], "tip": [1.0]})
    with pytest.raises(mc.InputError, match=r"'node4_y'.*'tip'"):
        judge_modes(CANTILEVER, tmp_path / "modes.csv", sensors=[0, 3])


@pytest.mark.parametrize(
    "max_exhaustive_layouts", [256, pytest.param(4, marks=pytest.mark.slow)], ids=["exhaustive", "search"]
)
def test_an_interrupted_ranking_resumes(study, tmp_path, monkeypatch, max_exhaustive_layouts):
    monkeypatch.setattr("modalcore.risk.search._MAX_EXHAUSTIVE_LAYOUTS", max_exhaustive_layouts)
    monkeypatch.setattr("modalcore.workflows.risk.layout_report", lambda *_, **__: mc.report.Report("", ""))
    monkeypatch.setattr("modalcore.workflows.risk._read_study", lambda *_: study)
    estimate_risk = Study._estimate_risk
    calls = []

    def run_ranking(name, max_calls=None, seed=0):
        def count_call(study, *arguments):
            calls.append(arguments)
            if max_calls is not None and len(calls) > max_calls:
                raise KeyboardInterrupt
            return estimate_risk(study, *arguments)

        calls.clear()
        monkeypatch.setattr(Study, "_estimate_risk", count_call)
        return rank_layouts(CANTILEVER, out=tmp_path / name, n_samples=1000, max_sensors=2, seed=seed).ranking

    expected = run_ranking("expected")
    n_calls = len(calls)
    with pytest.raises(KeyboardInterrupt):
        run_ranking("results", n_calls - 2)
    (checkpoint,) = (tmp_path / "results").iterdir()
    checkpoint.write_bytes(checkpoint.read_bytes()[:-10])  # as if killed during a write
    with pytest.raises(KeyboardInterrupt):
        run_ranking("results", n_calls - 2, seed=1)  # uses none of the other seed's estimates
    resumed = run_ranking("results")
    assert 3 <= len(calls) <= 5
    assert resumed.n_tried == expected.n_tried
    np.testing.assert_array_equal(resumed.best.roc.detection_rate, expected.best.roc.detection_rate)
    contents = [
        {path.name: path.read_bytes() for path in (tmp_path / name).iterdir()}
        for name in ("results", "expected")
    ]
    assert contents[0] == contents[1]


def test_a_rule_without_a_calibration_keeps_its_verdict_columns(tmp_path):
    path = Path(__file__).parents[1] / "formats" / "version_1" / "models" / "decision_rule.exact.mcz"
    rule = mc.load(path)
    columns = dict(zip(rule.sensor_names, rule.healthy_shapes, strict=True))
    frequencies = rule.healthy_omega / (2 * np.pi)
    write_table(tmp_path / "modes.csv", {"frequency": frequencies, "frequency_std": frequencies, **columns})
    verdicts = judge_modes(path, tmp_path / "modes.csv").verdicts
    assert list(verdicts)[-1] == "p_value"
    assert verdicts["probability_of_damage"] == [
        pytest.approx(rule.posterior(rule.healthy_omega, rule.healthy_shapes))
    ]
    with pytest.raises(mc.InputError, match="fit the rule again"):
        judge_modes(path, tmp_path / "modes.csv", accumulate=2)
