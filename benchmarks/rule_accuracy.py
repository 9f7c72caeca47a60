"""Prints the table of model error in docs/methods/risk.md: `python -m benchmarks.rule_accuracy [SEED]`."""

import sys
import tempfile

import numpy as np

import modalcore as mc
from modalcore.risk import ModelError
from modalcore.risk.rules import LEARNED_METHODS
from tests.reference.model_error import build_true_study, count_outcome, draw_healthy_modes, write_footbridge

N_SAMPLES = 20_000
N_BASELINES = 10


def print_study(path, sensors, seed):
    study = mc.read_study(path)
    rng = np.random.default_rng(seed)
    zone_factors = 1 + 0.1 * rng.standard_normal(study.scenarios.shape[1])
    other_study = build_true_study(path, study, zone_factors)
    exact_model_rule = study.replace(model_error=ModelError(0, 0, 0, 0)).fit_rule("exact", sensors)
    default_rule = study.fit_rule("exact", sensors)
    print(f"{study.name}, sensors {sensors or 'all'}: false alarms and realized cost")
    print(f"  The zones are {zone_factors.min():.2f} to {zone_factors.max():.2f} times as stiff")

    def print_row(label, outcomes):
        false_alarm_rates, costs = np.transpose(outcomes)
        worst = f" (worst {false_alarm_rates.max():.1%}, {costs.max():.2f})" if len(costs) > 1 else ""
        print(f"  {label:52}{false_alarm_rates.mean():6.1%} {costs.mean():6.2f}{worst}")

    def print_truth(label, truth, ratio, baseline_sizes):
        samples = truth.sample(N_SAMPLES, seed=seed, sensors=sensors, modes=True)

        def measure_rule(rule):
            return count_outcome(truth, samples, rule.decide(ratio * samples.omega, samples.shapes))

        def fit_calibrated(method, n_rows, index):
            omega, shapes = draw_healthy_modes(truth, n_rows, seed=1000 * seed + index + 1, sensors=sensors)
            return study.fit_rule(method, sensors, baseline=(ratio * omega, shapes), n_samples=10_000)

        print_row(f"{label}, model taken as exact", [measure_rule(exact_model_rule)])
        print_row(f"{label}, no baseline", [measure_rule(default_rule)])
        for n_rows in baseline_sizes:
            rules = (fit_calibrated("exact", n_rows, index) for index in range(N_BASELINES))
            print_row(f"{label}, baseline of {n_rows}", [measure_rule(rule) for rule in rules])
        if label == "2% lower" and "--learned" in sys.argv:
            for method in LEARNED_METHODS:
                print_row(
                    f"{label}, {method}", [measure_rule(study.fit_rule(method, sensors, n_samples=10_000))]
                )
                print_row(f"{label}, {method}, baseline of 50", [measure_rule(fit_calibrated(method, 50, 0))])

    print_truth("Equal", study, 1, [])
    print_truth("2% lower", study, 0.98, [50, 5])
    print_truth("5% stiffer", study, 1.05**0.5, [])
    print_truth("Zones 10% off", other_study, 1, [50])


with tempfile.TemporaryDirectory() as directory:
    seed = next((int(argument) for argument in sys.argv[1:] if argument.isdecimal()), 0)
    print_study(write_footbridge(directory), None, seed)
    print_study(mc.io.example_study("cantilever"), None, seed)
    print_study(mc.io.example_study("truss-bridge"), [5, 6, 14, 17], seed)
