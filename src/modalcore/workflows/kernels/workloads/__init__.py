"""Simulated workloads that reach every kernel, in one module for each area.

Each module in `AREAS` defines `BENCHMARKS`, which ``modalcore bench`` times, and `warm_up()`, which
``modalcore compile`` calls.
"""

from modalcore.workflows.kernels.workloads import (
    condition,
    dynamic,
    fatigue,
    forest,
    formats,
    identification,
    linalg,
    modal,
    reconstruction,
    risk,
    spectra,
)

AREAS = (
    linalg,
    forest,
    reconstruction,
    dynamic,
    fatigue,
    spectra,
    identification,
    formats,
    modal,
    condition,
    risk,
)
BENCHMARKS = tuple(benchmark for area in AREAS for benchmark in area.BENCHMARKS)
