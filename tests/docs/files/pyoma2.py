"""Ambient records of the example cantilever: healthy, and one with its clamped element damaged."""

import numpy as np
import pytest
from scipy.signal import lfilter

import modalcore as mc

FS = 16.0
N_SAMPLES = 16_000
DAMPING_RATIO = 0.01


def write(directory):
    pytest.importorskip("pyoma2")
    study = mc.read_study(mc.io.example_study("cantilever"))
    rng = np.random.default_rng(0)

    def write_record(path, scenario, severity):
        omega, shapes = study.surrogate(scenario, severity)
        poles = np.exp((-DAMPING_RATIO + 1j) * omega / FS)
        modal_responses = np.array(
            [lfilter([1], [1, -pole], rng.standard_normal(N_SAMPLES)).real for pole in poles]
        )
        signals = shapes @ (modal_responses / modal_responses.std(axis=1, keepdims=True))
        signals += 0.2 * rng.standard_normal(signals.shape)
        columns = dict(zip(study.candidate_names, signals.round(4), strict=True))
        mc.io.write_table(directory / path, {"time": np.arange(N_SAMPLES) / FS, **columns})

    for day in range(36):
        write_record(f"healthy/day{day:02}.csv", 0, 0.0)
    write_record("today.csv", 8, 0.35)
