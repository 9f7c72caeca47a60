"""The probability of failure, tabulated over scenario and severity."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from modalcore._core.validation import check_memory, copy_float_array, validate_float

FailureProbability = Callable[[np.ndarray, np.ndarray], ArrayLike]
"""Maps the arrays `scenario` and `severity`, of one length, to the probability of failure."""
_N_INTERVALS = 1024


class FailureTable:
    """A `FailureProbability` interpolated linearly in severity. Unlike a lambda, it can be pickled."""

    def __init__(
        self, function: FailureProbability, n_scenarios: int, severity_range: tuple[float, float]
    ) -> None:
        check_memory(
            "the table of failure_probability", 64 * n_scenarios * _N_INTERVALS, advice="use fewer scenarios"
        )
        self.severity_range = severity_range
        self.severities = np.linspace(*severity_range, _N_INTERVALS + 1)
        scenario = np.repeat(np.arange(1, n_scenarios), len(self.severities))
        severity = np.tile(self.severities, n_scenarios - 1)
        name = "the result of failure_probability"
        probabilities = copy_float_array(name, function(scenario, severity), scenario.shape)
        for extreme in (probabilities.min(), probabilities.max()):
            validate_float(name, extreme, minimum=0, maximum=1)
        # The healthy scenario gets a row of zeros.
        self._probabilities = np.pad(probabilities.reshape(n_scenarios - 1, -1), ((1, 0), (0, 0)))

    def __call__(self, scenario: np.ndarray, severity: np.ndarray) -> np.ndarray:
        low, high = self.severity_range
        position = (severity - low) * (_N_INTERVALS / (high - low))
        interval = position.astype(np.intp).clip(0, _N_INTERVALS - 1)
        lower = self._probabilities[scenario, interval]
        upper = self._probabilities[scenario, interval + 1]
        return lower + (position - interval) * (upper - lower)
