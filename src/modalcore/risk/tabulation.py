"""The tabulation of one scenario's tracked modes, at knots dense enough for linear interpolation."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from modalcore.modal.features import unit_shapes
from modalcore.modal.tracking import track_eigenmodes
from modalcore.structures.eigensolve import OMEGA_FLOOR, Pencil, expand_vectors, solve_healthy_modes
from modalcore.structures.structure import Structure
from modalcore_kernels.modal.tracking import compute_midpoint_errors, mix_rows

# The tolerances hold up to this severity. Beyond it they are ten times as large.
_MAX_CHECKED_SEVERITY = 0.99
# Beyond this severity a zone's local modes cross all the others, and no extra modes are solved for them.
_MAX_TRACKED_SEVERITY = 0.9999
# Intervals are bisected until the midpoint error is below this fraction of the tolerance. The remainder
# is a margin for the other points of the interval.
_TOLERANCE_FRACTION = 0.5
_MIN_INTERVAL_WIDTH = 2.0**-20
_MAX_ADDED_KNOTS = 20_000
# Shapes of adjacent rows with a lower MAC belong to different modes.
_SWAP_MAC = 0.5
# Shapes below this fraction of the largest healthy entry are rounding error, and are not normalized.
_MIN_RELATIVE_AMPLITUDE = 1e-8


@dataclass(frozen=True)
class SurrogateError:
    """The maximum errors of a surrogate at the midpoints between its knots, for severities up to 0.99.

    Attributes
    ----------
    omega : float
        Relative error of omega, from interpolation and from any reduced basis.
    mac : float
        Upper bound on 1 - MAC at the candidates.
    n_jumps : int
        Number of intervals, each narrower than 2e-6 in severity, in which a shape is discontinuous.
        The errors exclude them.
    """

    omega: float
    mac: float
    n_jumps: int


class ScenarioRows(NamedTuple):
    """One scenario's part of the table."""

    knots: np.ndarray
    values: np.ndarray  # (n_rows, 1 + n_points, n_modes): omega, then the shapes
    error: SurrogateError = SurrogateError(0.0, 0.0, 0)


def compute_position(severity: float) -> float:
    """Return `1 - sqrt(1 - severity)`, the coordinate in which omega is smooth near total loss."""
    return 1 - np.sqrt(1 - severity)


def _compute_severity(position: Any) -> Any:
    """Invert `compute_position`."""
    return position * (2 - position)


def stack_rows(omega: np.ndarray, shapes: np.ndarray, mixing: np.ndarray, floor: float = 0.0) -> np.ndarray:
    """Return table rows of the tracked modes. Each shape that exceeds `floor` gets a largest entry of 1."""
    values = np.empty((len(omega), 1 + shapes.shape[2], mixing.shape[2]))
    mix_rows(omega, shapes, mixing, floor, values)
    return values


def insert_steps_at_swaps(positions: np.ndarray, values: np.ndarray) -> ScenarioRows:
    """Insert a step at the midpoint of each interval in which a mode is replaced by a different one."""
    lower = values[:-1]
    upper = values[1:]
    squared_norms = np.einsum("spm,spm->sm", values[:, 1:], values[:, 1:])
    inner_products = np.einsum("spm,spm->sm", lower[:, 1:], upper[:, 1:])
    is_swapped = (
        inner_products * np.abs(inner_products) < _SWAP_MAC * squared_norms[:-1] * squared_norms[1:]
    )  # false for a zero shape
    intervals = np.unique(np.nonzero(is_swapped)[0])
    midpoints = (positions[intervals] + positions[intervals + 1]) / 2
    is_divisible = (positions[intervals] < midpoints) & (
        np.nextafter(midpoints, 2) < positions[intervals + 1]
    )
    intervals = intervals[is_divisible]
    midpoints = midpoints[is_divisible]
    if not intervals.size:
        return ScenarioRows(positions, values)
    midpoint_values = (lower[intervals] + upper[intervals]) / 2
    step_values = [
        np.where(is_swapped[intervals, None], side[intervals], midpoint_values) for side in (lower, upper)
    ]
    insert_indices = np.tile(intervals + 1, 2)
    return ScenarioRows(
        np.insert(positions, insert_indices, np.concatenate([midpoints, np.nextafter(midpoints, 2)])),
        np.insert(values, insert_indices, np.concatenate(step_values), axis=0),
    )


class Tabulator:
    """Solves, tracks and checks each scenario of one structure."""

    def __init__(
        self,
        structure: Structure,
        candidates: np.ndarray,
        n_modes: int,
        grid: np.ndarray,
        tolerances: tuple[float, float],
    ) -> None:
        """Solve the healthy modes. `grid` has the initial knots; `tolerances` are for omega and 1 - MAC."""
        self.structure = structure
        self.candidates = candidates
        self.n_modes = n_modes
        self.grid = grid
        self.tolerances = tolerances
        self.first_error: BaseException | None = None
        # Extra modes are solved because a tracked mode's rank rises as other modes cross below it.
        self.omega, vectors = solve_healthy_modes(structure, n_modes, 3 * n_modes + 12)
        self.floor = _MIN_RELATIVE_AMPLITUDE * np.abs(vectors[:, :n_modes]).max()
        candidate_shapes = vectors[candidates]
        is_reversed = (candidate_shapes * unit_shapes(candidate_shapes)).sum(axis=0) < 0
        self.vectors = vectors * np.where(is_reversed, -1, 1)
        identity_mixing = np.eye(len(self.omega), n_modes)
        self.healthy = stack_rows(
            self.omega[None], self.vectors[candidates].T[None].copy(), identity_mixing[None], self.floor
        )

    def __call__(self, damaged_zones: np.ndarray) -> ScenarioRows:
        if not damaged_zones.any():
            return ScenarioRows(self.grid[[0, -1]], self.healthy.repeat(2, axis=0))
        n_solved = min(self.n_modes + 2, len(self.omega))
        try:
            rows = self._tabulate(damaged_zones, n_solved)
            while rows is None:
                n_solved = min(2 * n_solved, len(self.omega))
                rows = self._tabulate(damaged_zones, n_solved)
        except BaseException as error:
            self.first_error = error
            raise
        return rows

    def _raise_if_cancelled(self) -> None:
        """Re-raise another thread's error: Ctrl-C reaches one thread, which then waits for the others."""
        if self.first_error is not None:
            raise self.first_error

    def _tabulate(self, damaged_zones: np.ndarray, n_solved: int) -> ScenarioRows | None:
        """Return the scenario's rows, or None if tracking needs more than `n_solved` modes.

        Even rows are knots, and odd rows are the midpoints that check them. In an interval that
        exceeds the tolerance, the midpoint becomes a knot and each half gets a new midpoint.
        """
        knots = self.grid
        max_position = self.grid[-1]
        positions = np.interp(np.arange(2 * len(knots) - 1) / 2, np.arange(len(knots)), knots)
        pencil = Pencil(
            self.structure,
            damaged_zones,
            self.vectors[:, :n_solved],
            _compute_severity(max_position),
            self._raise_if_cancelled,
        )
        omega, vectors = pencil.solve(_compute_severity(positions), n_solved)
        omega[0] = self.omega[:n_solved]
        vectors[0] = pencil.compute_coordinates(self.vectors[:, :n_solved]).T
        # Tracking by the mass-weighted MAC of whole shapes does not depend on the candidates.
        mass_weighted = expand_vectors(pencil.mass_factor, vectors)
        shapes = expand_vectors(pencil.basis[self.candidates], vectors)
        while True:
            self._raise_if_cancelled()
            tracks = track_eigenmodes(omega, mass_weighted, self.n_modes)
            needs_more_modes = (
                positions[tracks.n_tracked_steps :] < compute_position(_MAX_TRACKED_SEVERITY)
            ).any()
            if needs_more_modes and n_solved < len(self.omega):
                return None
            values = stack_rows(omega, shapes, tracks.mixing, self.floor)
            values[0] = self.healthy[0]
            omega_errors, shape_errors = np.empty((2, len(values) // 2))
            compute_midpoint_errors(values, OMEGA_FLOOR * self.healthy[0, 0], omega_errors, shape_errors)
            is_checked = positions[:-1:2] < compute_position(_MAX_CHECKED_SEVERITY)
            omega_tolerance, mac_tolerance = self.tolerances
            error_ratio = np.maximum(omega_errors / omega_tolerance, np.sqrt(shape_errors / mac_tolerance))
            max_error_ratio = np.where(is_checked, _TOLERANCE_FRACTION, 10 * _TOLERANCE_FRACTION)
            exceeds_tolerance = error_ratio > max_error_ratio
            is_jump = exceeds_tolerance & (np.diff(positions[::2]) <= _MIN_INTERVAL_WIDTH)
            intervals = np.flatnonzero(exceeds_tolerance & ~is_jump)
            if not intervals.size or len(exceeds_tolerance) > len(knots) + _MAX_ADDED_KNOTS:
                break
            insert_indices = np.add.outer(2 * intervals, [1, 2]).ravel()
            new_positions = (positions[insert_indices - 1] + positions[insert_indices]) / 2
            new_omega, vectors = pencil.solve(_compute_severity(new_positions), n_solved)
            positions = np.insert(positions, insert_indices, new_positions)
            omega = np.insert(omega, insert_indices, new_omega, axis=0)
            new_mass_weighted = expand_vectors(pencil.mass_factor, vectors)
            mass_weighted = np.insert(mass_weighted, insert_indices, new_mass_weighted, axis=0)
            new_shapes = expand_vectors(pencil.basis[self.candidates], vectors)
            shapes = np.insert(shapes, insert_indices, new_shapes, axis=0)

        is_reported = is_checked & ~is_jump
        error = SurrogateError(
            float(omega_errors[is_reported].max(initial=0)) + pencil.error,
            float(shape_errors[is_reported].max(initial=0)),
            int((is_checked & is_jump).sum()),
        )
        return insert_steps_at_swaps(positions[::2], values[::2])._replace(error=error)
