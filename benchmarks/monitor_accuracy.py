"""False alarms and detection of `find_alarms` on simulated frequencies.

Usage: python -m benchmarks.monitor_accuracy [--seed 3000] [--sites 10] [--years 2] [--only NAME]

Each site starts on a random day with an empty baseline. The simulation is not the detector's model: the deck
follows the air with an exponential lag and takes up sunshine that the thermometer misses, ice builds up over
days, the soil lags the season by a month, and identification errors have heavy tails.
"""

import argparse
from dataclasses import dataclass, replace

import numpy as np
from scipy.signal import lfilter

from modalcore.condition.alarms import find_alarms

FREQUENCIES = np.array([2.1, 3.9, 5.0, 9.8, 12.4])


@dataclass(frozen=True)
class Site:
    hours_per_record: int = 1
    drift_std: float = 0.001
    drift_memory: float = 0.95  # of an AR(1) process, per hour
    frost_gain: float = 0.0
    missing_fraction: float = 0.05
    has_temperature: bool = True


SITES = {
    "hourly": Site(),
    "memory 0.99": Site(drift_std=0.002, drift_memory=0.99),
    "memory 0.999": Site(drift_std=0.002, drift_memory=0.999),
    "frost": Site(frost_gain=0.1),
    "40% missing": Site(missing_fraction=0.4),
    "6-hourly": Site(hours_per_record=6),
    "daily": Site(hours_per_record=24),
    "no temperature": Site(has_temperature=False),
    "frost, no temperature": Site(frost_gain=0.1, has_temperature=False),
}


def simulate_ar1(rng, memory, shape):
    noise = rng.normal(size=shape) * np.sqrt(1 - memory**2)
    noise[0] = rng.normal(size=shape[1:])
    return lfilter([1], [1, -memory], noise, axis=0)


def apply_lag(values, hours):
    decay = np.exp(-1 / hours)
    return lfilter([1 - decay], [1, -decay], values - values[0]) + values[0]


def simulate_site(site, day_count, seed, first_day=None):
    """Return the times, frequencies and air temperatures of a healthy structure. Day 0 is the coldest."""
    rng = np.random.default_rng(seed)
    first_day = rng.integers(365) if first_day is None else first_day
    hours = np.arange(24 * day_count) + 24 * first_day
    shape = (len(hours), len(FREQUENCIES))
    daylight = -np.cos(2 * np.pi * (hours - 3) / 24)
    air = (
        10 - 9 * np.cos(2 * np.pi * hours / 8760) + 3.5 * simulate_ar1(rng, 0.99, hours.shape) + 3 * daylight
    )
    sunshine = 4 * daylight.clip(0) * (simulate_ar1(rng, 0.98, hours.shape) > 0)
    deck = apply_lag(air + sunshine, rng.uniform(2, 15))
    soil = np.cos(2 * np.pi * (hours - 720) / 8760)
    ice = apply_lag(1 / (1 + np.exp(deck + 1)), 24)
    traffic = (hours // 24 % 7 < 5) * daylight.clip(0)
    weights = rng.uniform(0.3, 1.3, (4, len(FREQUENCIES)))
    effects = [
        -8e-4 * (deck - 10) - 1e-5 * (deck - 10) ** 2,
        0.002 * soil,
        site.frost_gain * ice,
        -0.002 * traffic,
    ]
    shifts = np.column_stack(effects) @ weights
    shifts += site.drift_std * simulate_ar1(rng, site.drift_memory, shape) + 0.0015 * rng.standard_t(3, shape)
    frequencies = np.where(rng.random(shape) < site.missing_fraction, np.nan, FREQUENCIES * np.exp(shifts))
    times = np.datetime64("2020-01-20T00", "h") + hours
    rows = slice(None, None, site.hours_per_record)
    temperature = (air + rng.normal(0, 0.3, len(air)))[rows]
    return times[rows], frequencies[rows], temperature if site.has_temperature else None


def count_false_alarms(site, day_count, seeds, **options):
    return sum(len(find_alarms(*simulate_site(site, day_count, seed), **options).alarms) for seed in seeds)


def measure_delay(site, healthy_days, drop, seed, ramp_days=0):
    """Return the days until a drop of mode 3 raises its alarm, or infinity if it has none after 30 more."""
    times, frequencies, temperature = simulate_site(site, healthy_days + ramp_days + 30, seed)
    days = (times - times[0]) / np.timedelta64(1, "D") - healthy_days
    frequencies[:, 2] *= 1 - drop * np.clip(days / max(ramp_days, 1e-9), 0, 1)
    alarms = find_alarms(times, frequencies, temperature).alarms
    delays = [
        (alarm.raised - times[0]) / np.timedelta64(1, "D") - healthy_days
        for alarm in alarms
        if alarm.mode == 3
    ]
    return min((delay for delay in delays if delay >= 0), default=np.inf)


def print_false_alarms(names, seeds, years):
    print("| Healthy site | Years | False alarms a year |\n| --- | --- | --- |")
    for index, name in enumerate(SITES):
        if name in names:
            count = count_false_alarms(SITES[name], 365 * years, [[index, seed] for seed in seeds])
            print(f"| {name} | {years * len(seeds)} | {count / years / len(seeds):.2f} |", flush=True)


def print_detection(seeds):
    print("| Baseline | Change of one mode | Found | Median delay |\n| --- | --- | --- | --- |")
    six_hourly = SITES["6-hourly"]
    for site, healthy_days, drop, ramp_days in (
        (SITES["hourly"], 10, 0.02, 0),
        (SITES["hourly"], 60, 0.02, 0),
        (SITES["hourly"], 60, 0.01, 0),
        (six_hourly, 400, 0.01, 0),
        (six_hourly, 400, 0.02, 180),
        (six_hourly, 120, 0.03, 60),
        (SITES["no temperature"], 10, 0.02, 0),
        (replace(six_hourly, has_temperature=False), 60, 0.03, 0),
        (replace(six_hourly, has_temperature=False), 400, 0.03, 0),
    ):
        delays = np.array([measure_delay(site, healthy_days, drop, seed, ramp_days) for seed in seeds])
        baseline = f"{healthy_days} days, every {site.hours_per_record} h"
        baseline += "" if site.has_temperature else ", no temperature"
        change = f"-{drop:.0%}" + (f" over {ramp_days} days" if ramp_days else "")
        found = f"{np.isfinite(delays).sum()} of {len(seeds)}"
        print(f"| {baseline} | {change} | {found} | {np.median(delays):.1f} days |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=3000)
    parser.add_argument("--sites", type=int, default=10)
    parser.add_argument("--years", type=int, default=2)
    parser.add_argument("--only", action="append", choices=[*SITES, "detection"])
    arguments = parser.parse_args()
    seeds = range(arguments.seed, arguments.seed + arguments.sites)
    names = arguments.only or [*SITES, "detection"]
    if names != ["detection"]:
        print_false_alarms(names, seeds, arguments.years)
    if "detection" in names:
        print_detection(seeds)


if __name__ == "__main__":
    main()
