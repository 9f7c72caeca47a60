"""The verdict's shifts: their size, the environment, seasons and growing damage."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import modalcore as mc
from tests.reference.monitoring import simulate_tracked_frequencies

SMALL_STUDY = {"n_splits": 4, "n_trees": 1}


def compare_periods(frequencies, temperature, first, second, **options):
    rows = np.r_[first, second]
    labels = np.arange(len(rows)) >= first.stop - first.start
    environment = None if temperature is None else temperature[rows]
    return mc.compare_states(frequencies[rows], labels, environment=environment, **options, **SMALL_STUDY)


@pytest.fixture
def year():
    """Four rows a day from the first of March."""
    return simulate_tracked_frequencies(np.random.default_rng(7), 1460, rows_per_day=4, start_day=60)


def test_verdict_states_the_shift_at_equal_temperature(year):
    frequencies, temperature = year
    frequencies[500:, 1] *= 0.98
    frequencies[::3, 2] = np.nan
    result = compare_periods(
        frequencies, temperature, slice(0, 500), slice(600, 900), feature_names=["f1", "f2", "f3", "f4"]
    )
    assert result.outcome == "changed"
    assert_allclose(result.shifts.shift, [0, -2, 0, 0], atol=0.3)
    assert f"at equal environment, f2 fell by {-result.shifts.shift[1]:.2f} ± 0.0" in result.verdict
    assert "f1" not in result.verdict


@pytest.mark.parametrize("has_temperature", [False, True])
def test_healthy_seasons_are_not_changed(year, has_temperature):
    frequencies, temperature = year
    for second in (slice(400, 600), slice(900, 1100), slice(1150, 1350)):
        result = compare_periods(
            frequencies, temperature if has_temperature else None, slice(200, 400), second
        )
        assert result.outcome != "changed", result.verdict


def test_disjoint_temperatures_are_inconclusive(year):
    result = compare_periods(*year, slice(400, 600), slice(1150, 1350))
    assert (result.outcome, result.shifts.is_adjusted) == ("inconclusive", False)
    assert "share too little of the environment's range" in result.verdict


def test_growing_damage_does_not_raise_its_placebo(year):
    frequencies, _ = year
    frequencies[600:800, 1] *= np.linspace(1, 0.88, 200)
    result = compare_periods(frequencies, None, slice(400, 600), slice(600, 800))
    assert result.outcome == "changed"
    assert result.shifts.ordinary[1] < 0.6


def test_dates_rule_out_another_season(rng):
    frequencies = 4 + 0.002 * rng.normal(size=200) + 0.01 * np.sin(np.arange(200) * np.pi / 25)
    frequencies[100:] *= 0.975
    arguments = (frequencies, None, slice(0, 100), slice(100, 200))
    undated = compare_periods(*arguments)
    assert undated.outcome == "inconclusive"
    assert "Give the temperature" in undated.verdict
    assert (
        compare_periods(*arguments, times=np.datetime64("2020-05-01T00") + np.arange(200)).outcome
        == "changed"
    )


def test_lost_mode_is_inconclusive(rng):
    frequencies = rng.normal([4, 9], 0.01, (100, 2))
    frequencies[50:, 1] = np.nan
    result = compare_periods(frequencies, None, slice(0, 50), slice(50, 100))
    assert result.outcome == "inconclusive"
    assert "feature 2 is in 100% of the rows before, and 0% after" in result.verdict


def test_forests_find_a_change_of_variance(rng):
    features = rng.normal(size=(600, 4)) * np.repeat([1, 5], 300)[:, None]
    result = mc.compare_states(features, np.arange(600) >= 300, n_splits=4, n_trees=8)
    assert result.outcome == "changed"
    assert "distribution changed" in result.verdict
