"""Simulated measurements, each of which depends only on the seed and its row index."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from modalcore._core.immutable import make_read_only
from modalcore._core.threads import Progress, run_ranges
from modalcore._core.validation import check_memory, prepare_output_array, validate_int
from modalcore.errors import InputError
from modalcore.modal import feature_names
from modalcore.risk.layout import Layout
from modalcore.risk.problem import DecisionProblem
from modalcore_kernels.risk import sampling as sampling_kernels

MAX_ROWS = 2**60
# Training and model selection use row ranges disjoint from those that evaluate their results.
TRAINING_START_ROW = 2 * MAX_ROWS
SEARCH_START_ROW = 4 * MAX_ROWS


@dataclass(frozen=True, eq=False, repr=False)
class Samples:
    """Simulated measurements, about half of them damaged, with importance weights for the true prior.

    Attributes
    ----------
    features : ndarray, shape (n, 2 * n_modes + 2)
        The features, as `modal_features` defines them.
    scenario : ndarray of int, shape (n,)
        Scenario indices, 0 for a healthy row.
    severity : ndarray, shape (n,)
        Fraction of stiffness lost, 0 for a healthy row.
    weights : ndarray, shape (n,)
        Importance weights, with an expected value of 1.
    modes : ndarray, shape (n, 1 + n_sensors, n_modes), or None
        The noisy omega, then the noisy shapes, if drawn with ``modes=True``.
    """

    features: np.ndarray
    scenario: np.ndarray
    severity: np.ndarray
    weights: np.ndarray
    modes: np.ndarray | None

    @property
    def feature_names(self) -> list[str]:
        """A new list of the names of the columns of `features`."""
        return feature_names(self.features.shape[1] // 2 - 1)

    @property
    def damaged(self) -> np.ndarray:
        """Read-only mask ``(n,)`` of the damaged rows."""
        return make_read_only(self.scenario > 0)

    @property
    def omega(self) -> np.ndarray:
        """The noisy circular frequencies ``(n, n_modes)`` in rad/s. Requires ``modes=True``."""
        return self._get_modes()[:, 0]

    @property
    def shapes(self) -> np.ndarray:
        """The noisy shapes ``(n, n_sensors, n_modes)``. Requires ``modes=True``."""
        return self._get_modes()[:, 1:]

    def _get_modes(self) -> np.ndarray:
        if self.modes is None:
            raise InputError("these samples hold features only: draw them with modes=True")
        return self.modes

    def __len__(self) -> int:
        return len(self.scenario)

    def __repr__(self) -> str:
        return (
            f"Samples({len(self):,} rows, {self.features.shape[1]} features, modes={self.modes is not None})"
        )


def validate_seed(seed: int) -> int:
    """Return `seed` as an integer that fits the generator's 64-bit key."""
    return validate_int("seed", seed, minimum=0, maximum=2**64 - 1)


def draw_samples(
    problem: DecisionProblem,
    layout: Layout,
    n_rows: int,
    seed: int,
    start_row: int,
    *,
    features: bool = True,
    modes: bool = False,
    out: Samples | None = None,
    progress: Progress | None = None,
) -> Samples:
    """Draw `n_rows` rows, starting at `start_row`. If `features` is False, that array has no rows."""
    if not isinstance(out, Samples | None):
        raise InputError(f"out must be the Samples of an earlier call, got {type(out).__name__}")
    n_features = 2 * layout.n_modes + 2
    n_feature_rows = n_rows if features else 0
    n_mode_rows = n_rows if modes else 0
    if out is None:
        n_values = 3 * n_rows + n_feature_rows * n_features + n_mode_rows * layout.healthy.size
        check_memory(f"{n_rows:,} samples", 8 * n_values, advice="draw them in parts with start=")

    def prepare_field(name: str, *shape: int, dtype: type = np.float64) -> np.ndarray:
        buffer = getattr(out, name, None) if shape[0] else None
        return prepare_output_array(buffer, shape, dtype, name=f"out.{name}")

    scenario = prepare_field("scenario", n_rows, dtype=np.int64)
    severity = prepare_field("severity", n_rows)
    weights = prepare_field("weights", n_rows)
    feature_values = prepare_field("features", n_feature_rows, n_features)
    measurements = prepare_field("modes", n_mode_rows, *layout.healthy.shape)
    run_ranges(
        sampling_kernels.draw_samples,
        n_rows,
        start_row,
        np.uint64(seed),
        problem.surrogate._table,
        problem.distribution._tables,
        layout._tables,
        scenario,
        severity,
        weights,
        feature_values,
        measurements.reshape(-1, layout.healthy.size),
        item_ns=15 + 2 * layout.healthy.size,
        multiple=sampling_kernels.BLOCK_ROWS,
        progress=progress,
    )
    return Samples(feature_values, scenario, severity, weights, measurements if modes else None)
