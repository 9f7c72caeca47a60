"""Each feature's mean, variance and range, and the standardization of features."""

from typing import NamedTuple, Self

import numpy as np

from modalcore_kernels.condition.moments import compute_class_moments, standardize_rows


class Moments(NamedTuple):
    """Statistics of two classes of rows. All but `totals` have shape (2, n_features)."""

    totals: np.ndarray
    """Shape (3, 2, 1): each class's row count, sum of weights and sum of squared weights."""
    mean: np.ndarray
    squares: np.ndarray
    """The weighted sum of squares about the mean."""
    minimum: np.ndarray
    maximum: np.ndarray

    @classmethod
    def of(cls, rows: np.ndarray, is_second: np.ndarray, weights: np.ndarray | None = None) -> Self:
        """Compute the moments of `rows` (n_rows, n_features), in one pass and with no copy."""
        totals = np.zeros((3, 2, 1))
        moments = np.empty((4, 2, rows.shape[1]))
        compute_class_moments(rows, is_second, weights, totals, moments)
        return cls(totals, *moments)

    def merge(self, other: "Moments") -> "Moments":
        """Combine two sets of rows by Chan's update, which avoids cancellation under a large mean."""
        totals = self.totals + other.totals
        other_fraction = other.totals[1] / np.where(totals[1] > 0, totals[1], 1)
        mean_difference = other.mean - self.mean
        return Moments(
            totals,
            self.mean + other_fraction * mean_difference,
            self.squares + other.squares + self.totals[1] * other_fraction * mean_difference**2,
            np.minimum(self.minimum, other.minimum),
            np.maximum(self.maximum, other.maximum),
        )


def compute_centre_and_scale(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's mean and standard deviation. A constant column's scale is its magnitude, or 1."""
    moments = Moments.of(rows, np.zeros(len(rows), bool))
    mean = moments.mean[0]
    squares = moments.squares[0]
    scale = np.where(squares > 0, np.sqrt(abs(squares) / len(rows)), abs(mean))
    return mean, np.where(scale > 0, scale, 1.0)


def standardize_features(rows: np.ndarray, centre: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """Return standardized float32 rows for a forest, which does not split values under 1e-7 apart."""
    standardized = np.empty(rows.shape, np.float32)
    standardize_rows(rows, centre, scale, standardized)
    return standardized
