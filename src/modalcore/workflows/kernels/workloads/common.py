"""The benchmark type, and the simulated inputs that several areas use."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

import modalcore as mc

Call = Callable[[], object]
FLOAT_TYPES = (np.float64, np.float32)


@dataclass(frozen=True)
class Benchmark:
    """A timed job. `prepare(size)` creates the inputs and returns the call to time."""

    name: str
    case_template: str
    """A description of the inputs, with {} for the size."""
    size: int
    prepare: Callable[[int], Call]


def draw_normal(*shape: int) -> np.ndarray:
    """Return seeded standard normal values."""
    return np.random.default_rng(0).standard_normal(shape)


@cache
def build_string_model() -> "mc.ModalModel":
    """Return the first 50 modes of a string, at 3,321 points."""
    positions = np.linspace(0, 1, 3321)
    mode_numbers = np.arange(1, 51)
    return mc.ModalModel(np.sin(np.pi * np.outer(positions, mode_numbers)), mode_numbers, positions)
