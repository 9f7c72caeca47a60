"""Prints the tables of docs/methods/risk.md: `python -m benchmarks.risk_accuracy`."""

import numpy as np

import modalcore as mc
from modalcore.risk.evaluation import build_damage_mixture
from modalcore.risk.mixture import Mixture, Whitening
from modalcore.risk.rules import LEARNED_METHODS
from tests.reference.risk import build_uniform_states, compute_mean_modes

beam, layouts, bridge = (
    mc.read_study(mc.io.example_study(name)).replace(model_error=mc.risk.ModelError(0, 0, 0, 0))
    for name in ("cantilever", "cantilever-layouts", "truss-bridge")
)
CASES = {"Cantilever": (beam, [0, 1, 2, 3]), "Bridge": (bridge, [5, 6, 14, 17])}


def build_uniform_mixture(study, sensors, n_steps):
    layout = study.get_layout(sensors)
    (scenario, severity, weight) = build_uniform_states(study, n_steps)
    return Mixture(
        Whitening.from_layout(layout, layout.is_observable),
        compute_mean_modes(study, sensors, scenario, severity),
        weight,
    )


print("Error in the log likelihood ratio: median and 99th percentile")
for name, (study, sensors) in CASES.items():
    modes = study.sample(6000, seed=0, sensors=sensors, modes=True).modes
    reference_log_ratio = build_uniform_mixture(study, sensors, 5000).compute_log_ratio(modes)[0]
    mixtures = {
        "ours": build_damage_mixture(study, study.get_layout(sensors)),
        "250 steps": build_uniform_mixture(study, sensors, 250),
    }
    for rule, mixture in mixtures.items():
        errors = abs(mixture.compute_log_ratio(modes)[0] - reference_log_ratio)[abs(reference_log_ratio) < 10]
        print(f"{name}, {rule}: {np.median(errors):.1g}, {np.quantile(errors, 0.99):.1g}")

print("Bayes risk")
for study, sensors in ((beam, None), (layouts, [3])):
    for rule in ("bayes", "map"):
        risk = study.bayes_risk(sensors, rule=rule, n_samples=10_000_000)
        print(f"{study.name}, {rule}: {risk.value:.3f} ± {risk.std_error:.3f}")

print('Risk above that of "bayes": with all features, and without the MAC values')
for name, (study, sensors) in CASES.items():
    bayes_risk = study.bayes_risk(sensors, n_samples=200_000).value
    without_mac = [feature for feature in study.feature_names if "mac" not in feature]
    for method in ("exact", *LEARNED_METHODS):
        subsets = [None] if method == "exact" else [None, without_mac]
        rules = (study.fit_rule(method, sensors, features=features) for features in subsets)
        risks = (study.bayes_risk(sensors, rule=rule, n_samples=200_000).value for rule in rules)
        print(f"{name}, {method}:", *(f"{risk / bayes_risk - 1:.1%}" for risk in risks))
