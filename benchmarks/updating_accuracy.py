"""The accuracy of model updating on simulated bridges: python -m benchmarks.updating_accuracy [N] [SEED].

Each truth has factors drawn from the prior, and a further 3% scatter in the stiffness and mass of every
element, which no factor can represent.
"""

import sys
import tomllib

import numpy as np

import modalcore as mc
from modalcore.io.study_schema import FRAME_KEYS
from modalcore.modal import IdentifiedModes
from modalcore.structures import Frame, update_structure
from modalcore.structures.updating.prior import build_prior

CASES = (
    "clean",
    "missing and spurious modes",
    "reversed sensor",
    "dead sensor",
    "twice the prior",
    "4 sensors",
)
N_MODES = 6


def build_actual_bridge(rng, factors, scatter=0.03):
    """Return the example bridge with `factors`, and with `scatter` in every element's properties."""
    section = tomllib.loads(mc.io.example_study("girder-bridge").read_text())["structure"]
    arguments = {key: section[key] for key in (*FRAME_KEYS, "supports") if key in section}
    for key in ("supports", "releases", "point_masses"):
        arguments[key] = {int(index): value for index, value in arguments[key].items()}
    for key in ("bending_stiffness", "lateral_bending_stiffness", "torsional_stiffness", "mass_per_length"):
        arguments[key] = np.array(arguments[key]) * rng.lognormal(0, scatter, len(arguments["elements"]))
    return Frame(**arguments).scale_parameters(factors)


def locate_sensors(bridge):
    sensors = tomllib.loads(mc.io.example_study("girder-bridge").read_text())["sensors"]
    return bridge.dofs(sensors["nodes"], sensors["direction"])


def run_trial(model, case, rng):
    """Return the update, the true log factors, and the true frequencies."""
    prior = build_prior(model, None)
    log_factors = np.linalg.cholesky(prior.covariance) @ rng.standard_normal(len(prior.names))
    log_factors *= 2 if case == "twice the prior" else 1
    actual = build_actual_bridge(rng, dict(zip(prior.names, np.exp(log_factors), strict=True)))
    dofs = locate_sensors(model)[[1, 4, 7, 10] if case == "4 sensors" else slice(None)]
    omega, shapes = mc.structures.solve_modes(
        actual, np.zeros((1, 8), bool), [0], n_modes=N_MODES + 1, dofs=dofs
    )
    true_frequencies = omega[0, 0] / (2 * np.pi)
    frequencies = true_frequencies * rng.lognormal(0, 0.002, N_MODES + 1)
    shapes = mc.modal.unit_shapes(shapes[0, 0]) + rng.normal(0, 0.01, shapes.shape[2:])
    if case == "missing and spurious modes":
        replaced = rng.choice(N_MODES, 2, replace=False)
        frequencies[replaced] = rng.uniform(2, 12, 2)
        shapes[:, replaced] = rng.normal(size=(len(dofs), 2))
    shapes[rng.choice([1, 3, 4, 5, 7, 9, 10, 11]) % len(dofs)] *= {
        "reversed sensor": -1,
        "dead sensor": 0,
    }.get(case, 1)
    order = rng.permutation(len(frequencies))
    modes = IdentifiedModes("survey", frequencies[order], shapes[:, order])
    return update_structure(model, dofs, modes, n_modes=N_MODES), log_factors, true_frequencies[:N_MODES]


def measure_accuracy(case, n_trials, seed):
    model = mc.io.read_structure(mc.io.example_study("girder-bridge"))
    initial_frequencies = model.to_modal_model(N_MODES).frequencies
    rng = np.random.default_rng(seed)
    rows = []
    for _ in range(n_trials):
        update, log_factors, frequencies = run_trial(model, case, rng)
        errors = np.log(update.factors) - log_factors
        rows.append(
            {
                "coverage": np.mean(abs(errors) < 1.96 * update.factor_std / update.factors),
                "zone error before": np.mean(abs(log_factors[:8])),
                "zone error after": np.mean(abs(errors[:8])),
                "frequency error before": np.mean(abs(initial_frequencies / frequencies - 1)),
                "frequency error after": np.mean(
                    abs(update.structure.to_modal_model(N_MODES).frequencies / frequencies - 1)
                ),
                "sensors left out": len(update.faulty_sensors),
                "poor fits": update.is_poor_fit,
                "converged": update.converged,
                "steps": update.n_iterations,
            }
        )
    return {key: float(np.mean([row[key] for row in rows])) for key in rows[0]}


if __name__ == "__main__":
    n_trials = int(sys.argv[1]) if len(sys.argv) > 1 else 100
    seed = int(sys.argv[2]) if len(sys.argv) > 2 else 1
    for case in CASES:
        figures = measure_accuracy(case, n_trials, seed)
        print(f"{case}: " + ", ".join(f"{key} {value:.3g}" for key, value in figures.items()))
