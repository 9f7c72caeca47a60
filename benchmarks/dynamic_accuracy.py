"""Accuracy of DynamicReconstructor on simulated structures. Run: python -m benchmarks.dynamic_accuracy"""

import itertools
import sys

import numpy as np

import modalcore as mc
from benchmarks.dynamic_cases import SIMULATORS, perturb_model
from tests.reference.dynamic import expand_in_bands


def compute_damage(stress):
    """Return Miner's sum for an S-N slope of 3, up to a factor."""
    cycles = mc.count_cycles(stress)
    return cycles.counts @ cycles.ranges**3


def compute_error(estimate, truth):
    return np.sqrt(np.mean((estimate - truth) ** 2)) / truth.std()


def find_best_band_error(case, model, truth):
    """Return the error of multi-band modal expansion, with its three bands' modes chosen in hindsight.

    Its mean error and the ends of the recording, where integration rings, are left out in its favour.
    """
    first = model.frequencies[0]
    n_gauges = np.count_nonzero(case.derivative_orders == 0)
    arguments = (model, case.sensors, case.derivative_orders, case.frames, case.fs, [case.hot_spot])
    interior = slice(len(truth) // 10, -len(truth) // 10)
    errors = []
    for edge in first * np.array([0.08, 0.15, 0.5]):
        parts = []
        for band, limit in enumerate((n_gauges, len(case.sensors), len(case.sensors))):
            counts = np.outer(np.arange(1, min(limit, model.n_modes) + 1), np.arange(3) == band)
            parts.append([expand_in_bands(*arguments, [edge, 2 * first], row)[:, 0] for row in counts])
        errors += [
            np.std((sum(choice) - truth)[interior]) / truth.std() for choice in itertools.product(*parts)
        ]
    return min(errors)


def measure_accuracy(case, model):
    """Return the errors, coverages and damage ratio of one fit."""
    dynamic = mc.DynamicReconstructor(
        model, case.sensors, fs=case.fs, noise_std=case.noise_std, derivative_orders=case.derivative_orders
    ).fit(case.frames)
    stress_points = np.flatnonzero(np.char.startswith(model.components, "stress"))
    points = np.append(case.hot_spot, stress_points[1 : -1 : len(stress_points) // 16])
    truth = case.compute_truth(points)
    estimate = dynamic.predict(case.frames, points)
    is_covered = np.abs(estimate - truth) < 1.96 * dynamic.predict_std(case.frames, points)
    step = dynamic.stream([case.hot_spot])
    streamed = np.array([step(frame, np.empty(1))[0] for frame in case.frames])
    return {
        "error": compute_error(estimate[:, 0], truth[:, 0]),
        "stream error": compute_error(streamed, truth[:, 0]),
        "multi-band error": find_best_band_error(case, model, truth[:, 0]),
        "hot-spot coverage": is_covered[:, 0].mean(),
        "field coverage": is_covered[:, 1:].mean(),
        "damage ratio": compute_damage(estimate[:, 0]) / compute_damage(truth[:, 0]),
    }


def main(seeds):
    for name, simulate in SIMULATORS.items():
        results = {"right": [], "wrong": []}
        for seed in seeds:
            case = simulate(seed=seed)
            results["right"].append(measure_accuracy(case, case.model))
            results["wrong"].append(
                measure_accuracy(case, perturb_model(case.model, np.random.default_rng(seed)))
            )
        for label, rows in results.items():
            columns = {key: [100 * row[key] for row in rows] for key in rows[0]}
            ranges = (f"{key} {min(values):.1f} to {max(values):.1f}%" for key, values in columns.items())
            print(f"{name}, {label} model:", "; ".join(ranges), flush=True)


if __name__ == "__main__":
    main([int(seed) for seed in sys.argv[1:]] or [101, 102, 103])
