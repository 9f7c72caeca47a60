"""Scores tracking on simulated identifications: `python -m benchmarks.tracking_accuracy --help`."""

import argparse

import numpy as np

import modalcore as mc
from tests.reference.tracking import SCENARIOS, score_tracks, simulate_series

FIRST_SEED = 2000
HARD_SCENARIOS = {
    "one sensor, crossing": {"n_channels": 1, "crossing": True},
    "one sensor, step of one mode": {"n_channels": 1, "step": [0, 0, -0.12, 0, 0, 0]},
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--records", type=int, default=1500)
    parser.add_argument("--only", default="", help="A part of the scenarios' names")
    arguments = parser.parse_args()
    print("| Scenario | Least of a mode in one track | Wrong entries | Extra tracks |")
    print("| --- " * 4 + "|")
    for scenario, options in (SCENARIOS | HARD_SCENARIOS).items():
        if arguments.only in scenario:
            scores = []
            for seed in range(FIRST_SEED, FIRST_SEED + arguments.seeds):
                series = simulate_series(seed, n_records=arguments.records, **options)
                scores.append(score_tracks(series, mc.track_modes(series.identifications).mode_indices))
            recalls, error_rates, extra_counts = np.transpose(scores)
            cells = f"{recalls.min():.1%} | {error_rates.mean():.1%} | {extra_counts.mean():.1f}"
            print(f"| {scenario} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
