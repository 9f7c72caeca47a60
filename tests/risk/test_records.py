"""Noise that is learned from simulated identification."""

import numpy as np
import pytest

import modalcore as mc
from modalcore.risk import Noise, RecordSettings
from modalcore.risk.layout import Layout
from modalcore.risk.records import RecordSimulator

SHAPES = [[1, 1], [0.6, -0.02]]
OMEGA = 2 * np.pi * np.array([2.0, 5.0])


@pytest.fixture(scope="module")
def build_study(build_table_study):
    def build_record_study(shapes=SHAPES, **settings):
        noise = Noise(
            "identification", records=RecordSettings(**{"duration": 200, "n_records": 20} | settings)
        )
        return build_table_study(OMEGA, OMEGA * [0.9, 0.5], shapes, noise=noise)

    return build_record_study


def test_records_have_the_stated_amplitudes_and_common_random_numbers():
    simulator = RecordSimulator(RecordSettings(5000, sensor_noise=0.5, mode_amplitudes=[1, 3]), OMEGA)
    record = simulator.simulate_record(0, np.eye(2), np.array([4, 7]))
    np.testing.assert_allclose(record.std(axis=1), np.hypot([1, 3], 0.5), rtol=0.05)
    np.testing.assert_array_equal(simulator.simulate_record(0, np.eye(2)[1:], np.array([7]))[0], record[1])


@pytest.mark.parametrize("duration", [200, 1800])
def test_frequency_noise_is_near_the_cramer_rao_bound(build_study, duration):
    layout = build_study(duration=duration).get_layout()
    ratios = layout.std[0] / np.sqrt(0.02 * OMEGA / duration)
    assert ((ratios > 0.6) & (ratios < 1.8)).all()
    assert layout.miss_probability.max() < 0.1


def test_sensor_noise_raises_shape_noise_and_hides_weak_modes(build_study):
    quiet, noisy = (build_study(sensor_noise=level) for level in (0.001, 1))
    assert (noisy.get_layout().std[1:] > 2 * quiet.get_layout().std[1:]).all()
    assert quiet.get_layout([0]).is_observable.tolist() == [True, True]
    assert noisy.get_layout([1]).is_observable.tolist() == [True, False]
    ranking = noisy.rank_layouts(n_samples=2000, max_sensors=1)
    assert [risk.sensors for risk in ranking.risks] == [(0,), (1,), ()]
    assert noisy._get_state()["records"]["sensor_noise"] == 1


@pytest.mark.parametrize("rule", ["bayes", "exact", "logistic"])
def test_risk_with_missed_modes_is_the_mean_over_the_missing_patterns(build_table_study, monkeypatch, rule):
    def estimate_risk(modes, miss_probability=None):
        study = build_table_study(OMEGA[modes], (OMEGA * [0.9, 0.5])[modes], np.ones((1, len(modes))))
        layout = study.get_layout()
        layout = Layout(layout.sensors, layout.healthy, layout.std, miss_probability=miss_probability)
        monkeypatch.setattr(study, "_get_noise_layout", lambda sensors: layout)
        return study.bayes_risk(None, rule=rule, n_samples=50_000).value

    prior_risk = 50.5
    first_alone, second_alone = (
        prior_risk if rule == "logistic" else estimate_risk([mode]) for mode in (0, 1)
    )
    expected = 0.4 * estimate_risk([0, 1]) + 0.4 * first_alone + 0.1 * second_alone + 0.1 * prior_risk
    assert estimate_risk([0, 1], np.array([0.2, 0.5])) == pytest.approx(expected, rel=0.04)


@pytest.mark.slow
def test_search_scores_its_finalists_by_identification(build_study):
    shapes = np.full((24, 2), 0.02)
    shapes[[5, 17]] = [[1, 0.02], [0.02, 1]]
    study = build_study(shapes, sensor_noise=1, n_records=10)
    ranking = study.rank_layouts(n_samples=2000, max_sensors=2)
    assert not ranking.exhaustive
    assert 17 in ranking.best.sensors
    assert ranking.best.value == study.bayes_risk(ranking.best.sensors, n_samples=2000).value


def test_layouts_are_ranked_by_observability_if_no_model_is_named(beam):
    def list_totals(model):
        ranking = beam.replace(noise=Noise(model)).rank_layouts(n_samples=1000, max_sensors=1)
        return [(risk.sensors, risk.total) for risk in ranking.risks]

    assert list_totals(None) == list_totals("observability") != list_totals("fixed")


def test_invalid_records_are_named(build_study):
    for settings, message in (
        ({"duration": 1}, "duration must give from 500"),
        ({"duration": 1e9}, "duration must give from 500"),
        ({"fs": 9}, "fs must exceed"),
        ({"damping_ratio": [0.01] * 3}, "or 2 of them"),
        ({"damping_ratio": 2}, "damping_ratio must be"),
    ):
        with pytest.raises(mc.InputError, match=message):
            build_study(**settings)
    with pytest.raises(mc.InputError, match="must be given together"):
        Noise("identification")
