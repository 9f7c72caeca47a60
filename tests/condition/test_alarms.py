import json
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import loadmat

from benchmarks.monitor_accuracy import SITES, Site, count_false_alarms, simulate_ar1, simulate_site
from modalcore.condition import find_alarms, thermal
from modalcore.condition.alarm_state import AlarmSettings, AlarmState, FrequencySeries
from modalcore.errors import InputError

SIX_HOURLY = SITES["6-hourly"]
SUMMER = 170


def simulate_days(day_count, seed=0, first_day=SUMMER, site=SIX_HOURLY):
    times, frequencies, temperature = simulate_site(site, day_count, seed, first_day)
    return times, frequencies, temperature, (times - times[0]) / np.timedelta64(1, "D")


@pytest.mark.parametrize("shift", [-0.02, 0.02])
def test_alarm_names_mode_shift_and_onset(shift):
    times, frequencies, temperature, days = simulate_days(60)
    frequencies[days >= 45, 1] *= 1 + shift
    result = find_alarms(times, frequencies, temperature)
    (alarm,) = result.alarms
    assert (alarm.mode, alarm.track_id, alarm.cleared) == (2, 1, None)
    assert alarm.shift == pytest.approx(shift, abs=0.004)
    assert alarm.onset == times[days == 45][0] < alarm.raised <= alarm.onset + np.timedelta64(1, "D")
    assert f"Hz) {'fell' if shift < 0 else 'rose'} by {abs(alarm.shift):.1%} since" in str(alarm)
    assert_array_equal(result.active, times >= alarm.raised)
    assert np.isnan(result.scores[times < result.ready]).all()


def test_alarm_needs_most_of_window():
    times, frequencies, temperature, _ = simulate_days(60, site=Site(6, missing_fraction=0))
    frequencies[[150, 152]] *= 0.8
    assert find_alarms(times, frequencies, temperature).alarms == ()
    frequencies[154, 0] *= 0.8
    (alarm,) = find_alarms(times, frequencies, temperature).alarms
    assert (alarm.onset, alarm.raised) == (times[150], times[154])
    assert times[155] <= alarm.cleared <= times[158]


def test_damage_is_not_learned_through_later_seasons():
    times, frequencies, temperature, days = simulate_days(500)
    frequencies[days >= 40, 2] *= 0.96
    result = find_alarms(times, frequencies, temperature)
    assert result.active[days > 42].mean() > 0.95
    assert result.active[-1]


def test_gradual_damage_is_found_after_baseline_is_complete():
    times, frequencies, temperature, days = simulate_days(600, site=SITES["daily"])
    frequencies[:, 0] *= 1 - 0.02 * np.clip((days - 400) / 200, 0, 1)
    assert [
        alarm.mode for alarm in find_alarms(times, frequencies, temperature).alarms if not alarm.cleared
    ] == [1]


@pytest.mark.parametrize("has_temperature", [True, False])
@pytest.mark.parametrize("first_day", [60, SUMMER])
def test_frozen_baseline_of_one_season_accepts_other_seasons(first_day, has_temperature):
    site = Site(6, frost_gain=0.1, has_temperature=has_temperature)
    times, frequencies, temperature, _ = simulate_days(365, first_day=first_day, site=site)
    result = find_alarms(times, frequencies, temperature, max_baseline_days=40)
    assert result.ready is not None
    assert result.alarms == ()


def test_large_drop_is_found_without_temperature():
    times, frequencies, _, days = simulate_days(90)
    frequencies[days >= 80, 3] *= 0.93
    assert [alarm.mode for alarm in find_alarms(times, frequencies).alarms] == [4]


@pytest.mark.parametrize("value", [np.nan, -999.0, 35.0])
def test_thermometer_fault_raises_no_alarm(value):
    times, frequencies, temperature, days = simulate_days(200)
    temperature[days > 60] = value
    assert find_alarms(times, frequencies, temperature).alarms == ()


def test_thermometer_that_flickers_about_one_value_raises_no_alarm(rng):
    times, frequencies, temperature, days = simulate_days(200)
    temperature[days > 60] = rng.choice([30.0, 30.1], np.count_nonzero(days > 60))
    assert find_alarms(times, frequencies, temperature).alarms == ()


def test_short_baseline_judges_nothing():
    times, frequencies, temperature, _ = simulate_days(7)
    frequencies[20:] *= 0.9
    result = find_alarms(times, frequencies, temperature)
    assert (result.ready, result.alarms) == (None, ())


@pytest.mark.slow
def test_false_alarms_on_autocorrelated_sites_stay_within_stated_rate():
    site = Site(6, drift_std=0.002, drift_memory=0.99)
    assert count_false_alarms(site, 730, range(500, 502)) <= 4


def test_multiplier_gives_crossing_rate_of_gaussian_process(rng):
    medians = thermal.compute_running_median(simulate_ar1(rng, 0.9, (400_000,)), 5)
    is_beyond = np.abs(medians) > medians.std() * thermal._compute_multiplier(medians, 5, 1e-3)
    assert 200 < np.count_nonzero(is_beyond[1:] & ~is_beyond[:-1]) < 480


def test_running_statistics_equal_literal_loops(rng):
    values = rng.normal(size=60)
    expected = [np.median(values[index : index + 7]) for index in range(54)]
    assert_array_equal(thermal.compute_running_median(values, 7), expected)
    times = np.cumsum(rng.integers(1, 30_000, 60)).astype(float)
    values[::9] = np.nan
    means = thermal.average_temperatures(times, values)
    for row in np.flatnonzero(np.isfinite(values)):
        for column, span in enumerate(thermal.AVERAGING_SECONDS):
            rows = (times > times[row] - max(span, 0.5)) & (times <= times[row])
            assert means[row, column] == pytest.approx(np.nanmean(values[rows]))
    assert np.isnan(means[::9]).all()


def test_stored_state_continues_like_one_pass(rng):
    times, frequencies, temperature, days = simulate_days(70)
    frequencies[(days > 30) & (days < 35), 0] *= 0.97
    frequencies[days > 60, 1] *= 0.97
    seconds = times.astype("M8[s]").astype(float)

    def load_series(start, stop):
        rows = (seconds >= start) & (seconds < stop)
        return FrequencySeries(seconds[rows], temperature[rows], list(range(5)), frequencies[rows])

    state = AlarmState(0, 0)
    scores = np.full(frequencies.shape, np.nan)
    cleared = []
    for stop in [*np.sort(rng.choice(seconds, 25)), math.inf]:
        blocks, episodes = state.advance(load_series, stop, AlarmSettings())
        state = AlarmState.from_state(json.loads(json.dumps(state.get_state())))
        cleared += episodes
        for block in blocks:
            scores[seconds.searchsorted(block.times), block.track_id] = block.scores
    expected = find_alarms(times, frequencies, temperature)
    assert_allclose(scores, expected.scores, atol=1e-7)
    raised = [np.datetime64(int(episode.raised), "s") for episode in cleared + state.active_episodes]
    assert raised == [alarm.raised for alarm in expected.alarms]
    assert len(raised) == 2


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"times": np.arange(4)}, "times must be dates"),
        ({"times": ["2024-01-01"] * 4}, "times must rise"),
        ({"frequencies": [1, 2, 0, 1]}, "frequencies must be positive"),
        ({"frequencies": [1, 2]}, "frequencies must have shape"),
        ({"temperature": [1, 2]}, "temperature must have shape"),
        ({"false_alarms_per_year": 0}, "false_alarms_per_year must"),
        ({"window": 1}, "window must"),
        ({"min_baseline_days": 400}, "min_baseline_days must"),
    ],
)
def test_invalid_argument_is_named(changes, message):
    arguments = {"times": np.datetime64("2024-01-01") + np.arange(4), "frequencies": np.ones(4)}
    with pytest.raises(InputError, match=message):
        find_alarms(**arguments | changes)


@pytest.mark.parametrize("has_temperature", [True, False])
def test_z24_damage_raises_alarm(shared_data, has_temperature):
    variables = loadmat(shared_data / "z24-frequencies" / "Z24Full2.mat")
    times = np.datetime64("1997-11-11T00") + np.arange(len(variables["data"]))
    result = find_alarms(times, variables["data"], variables["temp"].ravel() if has_temperature else None)
    assert result.active[:3462].mean() < 0.02
    assert result.active[3462:].mean() > 0.85
