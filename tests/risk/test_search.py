from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

import modalcore as mc
from modalcore.risk import Costs, Noise, search


def test_all_sixteen_layouts_are_ranked_on_common_random_numbers(build_beam_study):
    study = build_beam_study(noise=Noise("observability"))
    ranking = study.rank_layouts(n_samples=30_000, seed=3)
    assert ranking.exhaustive
    assert len({risk.sensors for risk in ranking.risks}) == ranking.n_tried == 16
    assert [risk.total for risk in ranking.risks] == sorted(risk.total for risk in ranking.risks)
    assert ranking.best.value == study.bayes_risk(ranking.best.sensors, n_samples=30_000, seed=3).value
    assert {(0, 1), (0, 2)} <= {risk.sensors for risk in ranking.tied}
    assert len(ranking.tied) < 5
    assert list(ranking.best_by_count) == [0, 1, 2, 3, 4]
    assert ranking.best_by_count[1].sensors == (0,)
    assert (ranking.risks[-1].sensors, ranking.risks[-1].total) == ((), 50.5)


def test_sensor_costs_change_best_layout(beam, build_beam_study):
    def find_best_layout(**costs):
        return (
            build_beam_study(costs=replace(beam.costs, **costs))
            .rank_layouts(n_samples=2000, max_sensors=2)
            .best
        )

    assert find_best_layout(sensor=[9, 9, 1, 9]).sensors == (2,)
    assert find_best_layout(sensor=[9, 9, 1, 9]).sensor_cost == 6
    assert find_best_layout(system=60).sensors == ()


def test_swaps_correct_suboptimal_greedy_choice(build_table_study, monkeypatch):
    # Candidate 0 is expensive but observes every mode. It is the best sensor, and not in the best pair.
    shapes = [[0.9, 0.9, 0.9, 0.9], [1, 1, 0.01, 0.01], [0.01, 0.01, 1, -1], [0.1, 0.2, 0.1, 0.2]]
    omega = np.arange(1.0, 5)
    costs = Costs(false_alarm=50, missed=1e4, repair=100, sensor=[1, 0, 0, 0.5])
    study = build_table_study(omega, 0.7 * omega, shapes, noise=Noise("observability"), costs=costs)
    exhaustive = study.rank_layouts(n_samples=20_000, max_sensors=3)
    monkeypatch.setattr(search, "_MAX_EXHAUSTIVE_LAYOUTS", 1)
    progress_calls = []
    searched = study.rank_layouts(
        n_samples=20_000, max_sensors=3, progress=lambda *done: progress_calls.append(done)
    )
    assert not searched.exhaustive
    assert [searched.best_by_count[count].sensors for count in (1, 2)] == [(0,), (1, 2)]
    assert [risk.total for risk in searched.best_by_count.values()] == [
        risk.total for risk in exhaustive.best_by_count.values()
    ]
    assert progress_calls[-1][0] == progress_calls[-1][1]


def test_ranking_is_independent_of_executor(beam, monkeypatch):
    monkeypatch.setattr(search, "_MAX_TASK_SAMPLES", 0)
    with ThreadPoolExecutor(1) as executor:
        rankings = [beam.rank_layouts(n_samples=1000, executor=option) for option in (None, executor)]
    assert [risk.total for risk in rankings[0].risks] == [risk.total for risk in rankings[1].risks]


@pytest.mark.slow
def test_dask_cluster_gives_local_ranking(beam):
    distributed = pytest.importorskip("distributed")
    options = {
        "n_workers": 1,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
    }
    with distributed.LocalCluster(**options) as cluster:
        remote = beam.rank_layouts(n_samples=1000, executor=cluster.scheduler_address)
    assert [risk.total for risk in remote.risks] == [
        risk.total for risk in beam.rank_layouts(n_samples=1000).risks
    ]


@pytest.mark.slow
def test_search_finds_best_bridge_layout():
    study = mc.read_study(mc.io.example_study("truss-bridge"))
    assert (len(study.zone_names), study.n_candidates) == (20, 20)
    ranking = study.rank_layouts(n_samples=20_000, max_sensors=3)
    assert not ranking.exhaustive
    assert ranking.best.sensors == (5, 6, 17)
    assert (
        ranking.best.total
        < ranking.best_by_count[2].total
        < ranking.best_by_count[1].total
        < ranking.best.no_monitoring
    )


def test_rank_layouts_rejects_invalid_arguments(beam):
    for arguments, message in (
        ({"max_sensors": 0}, "max_sensors"),
        ({"rule": "x"}, "rule"),
        ({"executor": 3}, "executor"),
    ):
        with pytest.raises(mc.InputError, match=message):
            beam.rank_layouts(**arguments)


def test_oversized_search_is_rejected_with_max_sensors_advice(build_table_study):
    with pytest.raises(mc.InputError, match="set max_sensors to 37 or less"):
        build_table_study([1], [0.5], np.ones((300, 1))).rank_layouts()
