"""Structures that differ from a study's model, and the realized cost of a rule on them."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from modalcore.io.study import build_structure, locate_candidates
from modalcore.io.study_file import StudyFile
from modalcore.risk import Surrogate
from modalcore.structures import Structure

GUIDE = Path(__file__).parents[2] / "docs" / "risk.md"


def write_footbridge(directory):
    """Write the study that the guide prints, and return its path."""
    path = Path(directory) / "footbridge.toml"
    path.write_text(re.search(r"```toml\n(.*?)```", GUIDE.read_text(encoding="utf-8"), re.DOTALL)[1])
    return path


def build_true_study(path, study, zone_factors):
    """Return `study` for a structure whose zones are `zone_factors` times as stiff as the model's."""
    file = StudyFile(path)
    model = build_structure(file)
    zone_stiffness = [
        factor * matrix for factor, matrix in zip(zone_factors, model.zone_stiffness, strict=True)
    ]
    surrogate = Surrogate.from_structure(
        Structure(model.mass, zone_stiffness, base_stiffness=model.base_stiffness),
        locate_candidates(file, model)[0],
        n_modes=study.surrogate.n_modes,
        scenarios=study.scenarios,
        max_severity=study.surrogate.severity_range[1],
        n_severities=33,
        omega_tolerance=1e-3,
        mac_tolerance=1e-4,
    )
    return study.replace(surrogate=surrogate, failure_probability=study._failure_table)


def draw_healthy_modes(study, n_rows, *, seed, sensors=None):
    """Return the omega and shapes of `n_rows` noisy identifications of the healthy structure."""
    samples = study.sample(3 * n_rows + 64, seed=seed, sensors=sensors, modes=True)
    rows = np.flatnonzero(~samples.damaged)[:n_rows]
    return samples.omega[rows], samples.shapes[rows]


class Outcome(NamedTuple):
    false_alarm_rate: float
    cost: float


def count_outcome(study, samples, alarm):
    """Return the false alarm rate and the realized cost of `alarm`, from the true states alone."""
    costs = study.costs
    damaged = samples.damaged
    missed_cost = study.compute_missed_cost(samples.scenario[damaged], samples.severity[damaged])
    false_alarm_rate = alarm[~damaged].mean()
    healthy_cost = false_alarm_rate * costs.false_alarm + (1 - false_alarm_rate) * costs.healthy
    damaged_cost = np.where(alarm[damaged], costs.repair, missed_cost).mean()
    probability = study.prior.probability
    return Outcome(
        float(false_alarm_rate), float((1 - probability) * healthy_cost + probability * damaged_cost)
    )
