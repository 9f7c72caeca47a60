"""Error rates of the verdict and of the novelty detector.

`python -m benchmarks.condition_accuracy verdict`, and likewise `novelty`, print the simulated tables of
docs/methods/condition.md. `tracked DIRECTORY` and `records DIRECTORY` print the measured ones, given a
directory with z24-frequencies, z24-records and lab-frame.
"""

import sys
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
from scipy.io import loadmat

import modalcore as mc
from modalcore.condition import choose_feature_recipe
from tests.reference.condition import simulate_healthy_rows
from tests.reference.monitoring import simulate_tracked_frequencies

RUN_COUNT = 40
FIRST_SEED = 1000  # the methods were chosen on lower seeds
SMALL_STUDY = {"n_splits": 4, "n_trees": 4}


def iter_generators(count=RUN_COUNT):
    return map(np.random.default_rng, range(FIRST_SEED, FIRST_SEED + count))


def simulate_generic_outcome(rng, *, autocorrelation=0.0, drift=0.0, step=0.0):
    """200 rows of four features, the first of which drifts or steps."""
    features = simulate_healthy_rows(rng, 200, autocorrelation=autocorrelation)
    labels = np.arange(200) >= 100
    features[:, 0] += drift * np.arange(200) / 200 + step * labels
    return mc.compare_states(features, labels, **SMALL_STUDY).outcome


def simulate_bridge_outcome(rng, *, has_temperature, gap=0, drop=0.0, is_growing=False):
    """Two states of 300 rows, four a day, with `gap` rows between them. The second mode drops."""
    frequencies, temperature = simulate_tracked_frequencies(rng, 600 + gap, rows_per_day=4)
    frequencies[-300:, 1] *= 1 - drop * (np.linspace(0, 1, 300) if is_growing else 1)
    rows = np.r_[:300, -300:0]
    environment = temperature[rows] if has_temperature else None
    return mc.compare_states(frequencies[rows], rows < 0, environment=environment, **SMALL_STUDY).outcome


def print_verdict_rates():
    for options in ({}, {"autocorrelation": 0.9}, {"autocorrelation": 0.99}, {"drift": 6}, {"step": 1}):
        print(options, Counter(simulate_generic_outcome(rng, **options) for rng in iter_generators(20)))
    for options in ({}, {"gap": 300}, {"drop": 0.01}, {"drop": 0.08, "is_growing": True}):
        for has_temperature in (True, False):
            outcomes = Counter(
                simulate_bridge_outcome(rng, has_temperature=has_temperature, **options)
                for rng in iter_generators(20)
            )
            print(options, f"temperature={has_temperature}", outcomes, flush=True)


def print_novelty_rates():
    for row_count, options in (
        (100, {}),
        (100, {"heavy_tails": True}),
        (100, {"autocorrelation": 0.9}),
        (100, {"autocorrelation": 0.99}),
        (150, {"autocorrelation": 0.99}),
        (200, {"autocorrelation": 0.99}),
        (100, {"autocorrelation": 0.99, "feature_count": 1}),
        (100, {"autocorrelation": 0.99, "feature_count": 14}),
        (1000, {"autocorrelation": 0.99}),
    ):
        rates = []
        for rng in iter_generators(RUN_COUNT if row_count < 1000 else RUN_COUNT // 2):
            detector = mc.NoveltyDetector().fit(simulate_healthy_rows(rng, row_count, **options))
            rows = simulate_healthy_rows(rng, 10_000, **options)
            rates.append([detector.predict(rows + shift).mean() for shift in (0, 4, 6)])
        std_error = np.std(rates, axis=0, ddof=1)[0] / np.sqrt(len(rates))
        print(row_count, options, (100 * np.mean(rates, axis=0)).round(1), f"± {std_error:.1%}", flush=True)
    rates = []
    for rng in iter_generators():
        row_count = rng.integers(100, 201)
        frequencies, _ = simulate_tracked_frequencies(rng, row_count + 200)
        detector = mc.NoveltyDetector().fit(frequencies[:row_count])
        rates.append(
            [detector.predict(frequencies[row_count:] * [1, scale, 1, 1]).mean() for scale in (1, 0.95)]
        )
    print("100 to 200 rows of the bridge, no temperature", (100 * np.mean(rates, axis=0)).round(1))


def print_tracked_results(directory):
    z24 = loadmat(Path(directory, "z24-frequencies", "Z24Full2.mat"))
    for arrays in ([z24["data"], z24["temp"]], [z24["data"]]):
        for row_count in range(2700, 3401, 100):
            novel = mc.NoveltyDetector().fit(*(array[:row_count] for array in arrays)).predict(*arrays)
            rates = f"false {novel[row_count:3462].mean():.1%}, found {novel[3462:].mean():.1%}"
            print(f"temperature={len(arrays) > 1}", row_count, rates, flush=True)


def read_windows(directory, pattern, length):
    records = [loadmat(path)["X"].T for path in sorted(Path(directory).glob(pattern))]
    return [
        record[:, start : start + length]
        for record in records
        for start in range(0, record.shape[1] - length + 1, length)
    ]


def print_record_results(directory):
    rng = np.random.default_rng(FIRST_SEED)

    def replace_channel(signals, index, transform):
        return np.vstack([transform(row) if channel == index else row for channel, row in enumerate(signals)])

    for fs, length, healthy_pattern, other_pattern in (
        (100, 4000, "z24-records/xc1*", "z24-records/xc4*"),
        (100, 2000, "z24-records/xc1*", "z24-records/xc4*"),
        (500, 4096, "lab-frame/M0*", "lab-frame/M1*"),
    ):
        healthy = read_windows(directory, healthy_pattern, length)
        training = [signals for index, signals in enumerate(healthy) if index % 3]
        held_out = healthy[::3]
        recipe = choose_feature_recipe(training[:: len(training) // 16], fs)
        features = [recipe.extract(signals, fs) for signals in training]
        labels = [str(index + 1) for index in range(len(healthy[0]))]
        detector = mc.NoveltyDetector().fit(
            np.vstack([rows.values for rows in features]),
            channels=np.concatenate([rows.label_rows(labels) for rows in features]),
            records=np.repeat(range(len(features)), [len(rows.values) for rows in features]),
            recipe=recipe,
        )
        cases = {
            "healthy": held_out,
            "scaled": [rng.uniform(0.3, 3) * signals for signals in held_out],
            "gain": [replace_channel(signals, 1, lambda row: 10 * row) for signals in held_out],
            "dead": [
                replace_channel(signals, 0, lambda row: rng.normal(size=len(row))) for signals in held_out
            ],
            "other state": read_windows(directory, other_pattern, length),
        }
        counts = {
            name: (
                sum(detector.predict(recipe.extract(signals, fs)).sum().item() for signals in records),
                len(records),
            )
            for name, records in cases.items()
        }
        print(healthy_pattern, length / fs, recipe.kind, len(training), counts, flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    tables = {
        "verdict": print_verdict_rates,
        "novelty": print_novelty_rates,
        "tracked": print_tracked_results,
        "records": print_record_results,
    }
    tables[sys.argv[1]](*sys.argv[2:])
