"""Dead, reversed and missing sensors: their descriptions, and their removal from measurements."""

from collections.abc import Sequence

import numpy as np

from modalcore.risk.layout import Layout
from modalcore.risk.problem import DecisionProblem
from modalcore_kernels.risk.sensor_faults import NO_FAULT, REVERSED

FAULT_NAMES = ("", "dead", "reversed", "missing")
"""The name of each fault code of the kernel."""
_MAX_REFERENCE_STATES = 512
_MAX_SEVERITIES = 32


def build_reference_states(problem: DecisionProblem, layout: Layout) -> np.ndarray:
    """Return the healthy measurement, then those of a coarse grid of damage states, all normalized."""
    scenarios = np.flatnonzero(problem.distribution.scenario_probabilities).astype(np.int64)
    n_severities = int(np.clip(_MAX_REFERENCE_STATES // len(scenarios), 4, _MAX_SEVERITIES))
    # The modes change fastest near total loss.
    fractions = 1 - (1 - (np.arange(n_severities) + 0.5) / n_severities) ** 2
    severities = np.interp(fractions, [0, 1], problem.distribution.severity_range)
    means = layout.compute_means(
        problem.surrogate, np.repeat(scenarios, n_severities), np.tile(severities, len(scenarios))
    )
    return np.concatenate([layout.healthy[None], layout.normalize_modes(means[:, 0], means[:, 1:])[0]])


def impute_faulty_rows(measurements: np.ndarray, healthy: np.ndarray, faults: np.ndarray) -> None:
    """Apply `impute_sensors` in place to the `measurements` that have `faults` `(n, n_sensors)`."""
    if np.count_nonzero(faults):
        rows = np.unique(np.flatnonzero(faults) // faults.shape[1])
        measurements[rows, 1:] = impute_sensors(measurements[rows, 1:], healthy[1:], faults[rows] > 0)


def impute_sensors(shapes: np.ndarray, healthy_shapes: np.ndarray, is_faulty: np.ndarray) -> np.ndarray:
    """Return shapes that are healthy at the faulty sensors, with the healthy norm and sign at the others.

    `shapes` is `(n, n_sensors, n_modes)`, and `is_faulty` `(n, n_sensors)` or `(n_sensors,)`.
    """
    is_faulty = is_faulty[..., None]
    measured = np.where(is_faulty, 0, shapes)
    healthy = np.where(is_faulty, 0, healthy_shapes)
    measured_norms = np.linalg.norm(measured, axis=-2, keepdims=True)
    scale = np.linalg.norm(healthy, axis=-2, keepdims=True) / np.maximum(measured_norms, 1e-150)
    scale = np.copysign(scale, (measured * healthy).sum(axis=-2, keepdims=True))
    return np.where(is_faulty | (measured_norms == 0), healthy_shapes, measured * scale)


def describe_faults(faults: np.ndarray, sensor_names: Sequence[str]) -> str:
    """Return the fault codes `(n_sensors,)` of one measurement as text, such as "node2_y is dead"."""
    working = np.flatnonzero(faults == NO_FAULT)
    descriptions = []
    for sensor in np.flatnonzero(faults).tolist():
        name = sensor_names[sensor]
        if faults[sensor] == REVERSED and len(working) == 1:  # a shape has no sign
            name += f" or {sensor_names[working[0]]}"
        descriptions.append(f"{name} is {FAULT_NAMES[faults[sensor]]}")
    return "; ".join(descriptions)
