"""The damage surrogate: modes for any scenario and severity, interpolated in a table."""

from __future__ import annotations

import warnings
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from modalcore._core.blocks import allocate_aligned
from modalcore._core.immutable import Immutable, make_read_only
from modalcore._core.storage import State, Storable
from modalcore._core.threads import Progress, map_threads, run_ranges
from modalcore._core.validation import (
    check_memory,
    copy_float_array,
    prepare_output_array,
    validate_float,
    validate_float_array,
    validate_index_array,
    validate_int,
    validate_numeric_array,
)
from modalcore.errors import InputError
from modalcore.modal.features import unit_shapes
from modalcore.modal.tracking import track_eigenmodes
from modalcore.risk.tabulation import (
    ScenarioRows,
    SurrogateError,
    Tabulator,
    compute_position,
    insert_steps_at_swaps,
    stack_rows,
)
from modalcore.structures.scenarios import damage_scenarios, validate_scenarios, validate_severities
from modalcore.structures.structure import Structure
from modalcore_kernels.risk.surrogate import ModeTable, query_modes

_MEMORY_ADVICE = "use fewer scenarios, candidates or modes"
_MAX_SMALL_MODEL_SIZE = 512  # scenarios times degrees of freedom


class Surrogate(Immutable, Storable):
    """Omega and mode shapes for any damage scenario and severity, by linear interpolation.

    `from_structure` solves and checks its own table. The constructor takes a table from another
    solver, and interpolates it linearly in severity. In both cases shapes have a largest entry of 1 at
    the knots, and modes keep their healthy order through crossings. A mode without a counterpart in the
    next row changes at the midpoint, and is never interpolated with a different mode.

    Parameters
    ----------
    severities : array_like, shape (n_severities,)
        Fractions of stiffness lost, strictly increasing within [0, 1].
    omega : array_like, shape (n_scenarios, n_severities, n_solved)
        Circular frequencies in rad/s. Scenario 0 is the healthy structure.
    shapes : array_like, shape (n_scenarios, n_severities, n_points, n_solved)
        Mode shapes at any scale, sign or phase.
    n_modes : int, optional
        Number of modes to keep; the others are used only for tracking. All by default.
    scenarios : array_like of bool, shape (n_scenarios, n_zones), optional
        The damaged zones of each scenario.
    track : bool
        False if the modes are already in order. Signs are made continuous in either case.

    Attributes
    ----------
    error : SurrogateError or None
        The measured errors ``omega`` and ``mac``, or None for a table from another solver.
    severity_range : pair of float
        The minimum and maximum severity of a query.

    Raises
    ------
    InputError
        If the shapes of the arguments disagree, or a value is not finite.

    Examples
    --------
    >>> omega = [[[10.0], [10.0]], [[10.0], [6.0]]]
    >>> surrogate = mc.risk.Surrogate([0, 0.8], omega, np.ones((2, 2, 3, 1)))
    >>> omega, shapes = surrogate(1, 0.4)
    >>> omega.tolist(), shapes.shape
    ([8.0], (3, 1))
    """

    kind = "surrogate"
    severity_range: tuple[float, float]
    scenarios: np.ndarray | None
    error: SurrogateError | None

    def __init__(
        self,
        severities: ArrayLike,
        omega: ArrayLike,
        shapes: ArrayLike,
        *,
        n_modes: int | None = None,
        scenarios: ArrayLike | None = None,
        track: bool = True,
    ) -> None:
        grid = validate_severities(severities)
        if len(grid) < 2 or (np.diff(grid) <= 0).any():
            raise InputError("severities must hold at least two values, in strictly increasing order")
        omega = copy_float_array("omega", omega, ("n_scenarios", len(grid), "n_solved"))
        expected_shape = (*omega.shape[:2], "n_points", omega.shape[2])
        shapes = validate_float_array("shapes", shapes, expected_shape, finite=True, allow_complex=True)
        check_memory("the surrogate's table", 32 * (omega.size + shapes.size), advice=_MEMORY_ADVICE)
        shapes = unit_shapes(shapes)
        if not shapes.size or omega.min() < 0:
            raise InputError(
                "the table must hold at least one scenario, point and mode, and no negative omega"
            )
        n_modes = validate_int(
            "n_modes", omega.shape[2] if n_modes is None else n_modes, maximum=omega.shape[2]
        )
        scenario_rows = []
        for scenario_omega, scenario_shapes in zip(omega, shapes, strict=True):
            # Each scenario is tracked from the healthy modes, so that all agree in order and sign.
            step_omega = np.concatenate([omega[0, :1], scenario_omega])
            step_shapes = np.concatenate([shapes[0, :1], scenario_shapes]).swapaxes(1, 2).copy()
            mixing = track_eigenmodes(step_omega, step_shapes, n_modes, reorder=track).mixing
            scenario_rows.append(insert_steps_at_swaps(grid, stack_rows(step_omega, step_shapes, mixing)[1:]))
        self._load_state(
            _concatenate_rows(scenario_rows)
            | {"severity_range": grid[[0, -1]], "square_root": False, "scenarios": scenarios}
        )

    @classmethod
    def from_structure(
        cls,
        structure: Structure,
        candidates: ArrayLike,
        *,
        n_modes: int,
        scenarios: ArrayLike | None = None,
        max_severity: float = 1.0,
        n_severities: int | None = None,
        omega_tolerance: float = 1e-4,
        mac_tolerance: float = 1e-6,
        progress: Progress | None = None,
    ) -> Self:
        """Tabulate a structure's tracked modes, adding knots until the tolerances are met.

        Parameters
        ----------
        structure : Structure or Frame
            The healthy structure and its damage zones.
        candidates : array_like of int, shape (n_points,)
            The degrees of freedom at which shapes are kept.
        n_modes : int
            Number of lowest healthy modes to track.
        scenarios : array_like of bool, shape (n_scenarios, n_zones), optional
            From `damage_scenarios`. Every combination of zones by default.
        max_severity : float
            The maximum severity of a query.
        n_severities : int, optional
            Number of initial knots, uniform in ``sqrt(1 - severity)``. The default is 65, or 1,025 for a
            very small model.
        omega_tolerance : float
            Relative error allowed in omega, up to a severity of 0.99.
        mac_tolerance : float
            Error allowed in 1 - MAC, up to the same severity.
        progress : callable, optional
            Called with ``(done, total)``.

        Returns
        -------
        Surrogate
            The table, with its measured `error`. A warning is issued if that exceeds a tolerance.

        Raises
        ------
        InputError
            If an argument is out of range, or the table would exceed the memory limit.

        Examples
        --------
        >>> oscillator = mc.structures.Structure([[1.0]], [[[100.0]]])
        >>> surrogate = mc.risk.Surrogate.from_structure(oscillator, [0], n_modes=1)
        >>> surrogate(1, 0.75)[0].round(6).tolist()
        [5.0]
        """
        dofs = validate_index_array("candidates", candidates, structure.n_dofs, unique=True)
        validate_int("the number of candidates", len(dofs))
        n_modes = validate_int("n_modes", n_modes, maximum=structure.n_dofs)
        if scenarios is None:
            scenarios = damage_scenarios(structure.n_zones)
        scenarios = validate_scenarios(scenarios, structure.n_zones)
        if not len(scenarios) or scenarios[0].any():
            raise InputError("scenarios must start with the healthy structure, as damage_scenarios does")
        max_severity = validate_float("max_severity", max_severity, minimum=1e-3, maximum=1)
        if n_severities is None:
            n_severities = 1025 if len(scenarios) * structure.n_dofs <= _MAX_SMALL_MODEL_SIZE else 65
        n_severities = validate_int("n_severities", n_severities, minimum=2, maximum=1_000_000)
        check_memory(
            "the surrogate's table",
            8.0 * n_modes * (1 + len(dofs)) * n_severities * (5 * len(scenarios) + 32),
            advice=_MEMORY_ADVICE,
        )
        tolerances = (
            validate_float("omega_tolerance", omega_tolerance, minimum=1e-10),
            validate_float("mac_tolerance", mac_tolerance, minimum=1e-14),
        )
        initial_knots = np.linspace(0, compute_position(max_severity), n_severities)
        tabulator = Tabulator(structure, dofs, n_modes, initial_knots, tolerances)
        scenario_rows = map_threads(tabulator, scenarios, progress=progress)
        error = {
            "omega": max(rows.error.omega for rows in scenario_rows),
            "mac": max(rows.error.mac for rows in scenario_rows),
            "n_jumps": sum(rows.error.n_jumps for rows in scenario_rows),
        }
        if error["omega"] > tolerances[0] or error["mac"] > tolerances[1]:
            warnings.warn(
                f"the surrogate is only accurate to {error['omega']:.1g} in omega and {error['mac']:.1g} in "
                "1 - MAC: rounding error in an ill-conditioned model exceeds the tolerances",
                stacklevel=2,
            )
        return cls._from_state(
            _concatenate_rows(scenario_rows)
            | {
                "severity_range": (0, max_severity),
                "square_root": True,
                "scenarios": scenarios,
                "error": error,
            }
        )

    def __call__(
        self, scenario: ArrayLike, severity: ArrayLike, *, out: tuple[np.ndarray, np.ndarray] | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Interpolate the modes of damage states.

        Parameters
        ----------
        scenario : array_like of int
            Scenario indices.
        severity : array_like
            Fractions of stiffness lost. They broadcast with `scenario` to the shape ``(...)``.
        out : pair of ndarray, optional
            C-contiguous float64 arrays for the results.

        Returns
        -------
        omega : ndarray, shape (..., n_modes)
            Circular frequencies in rad/s.
        shapes : ndarray, shape (..., n_points, n_modes)
            Mode shapes.

        Raises
        ------
        InputError
            If a scenario or severity is out of range, or the results would exceed the memory limit.
        """
        scenario = validate_numeric_array("scenario", scenario)
        severity = validate_float_array("severity", severity)
        if scenario.dtype.kind != "i":
            scenario = validate_index_array("scenario", scenario, self.n_scenarios, (...,))
        needs_broadcast = scenario.shape != severity.shape
        if needs_broadcast:
            try:
                scenario, severity = np.broadcast_arrays(scenario, severity)
            except ValueError:
                raise InputError(
                    f"scenario and severity must broadcast, got shapes {scenario.shape} and {severity.shape}"
                ) from None
        if out is not None and not (isinstance(out, (tuple, list)) and len(out) == 2):
            raise InputError(f"out must be a pair of arrays, for omega and shapes, got {type(out).__name__}")
        _, n_channels, n_modes = self._table.values.shape
        n_output_values = n_channels * n_modes if out is None else 0
        check_memory("the modes of these damage states", 8 * scenario.size * (2 + n_output_values))
        omega, shapes = out or (None, None)
        omega = prepare_output_array(omega, (*scenario.shape, n_modes), np.float64, scenario, severity)
        shapes = prepare_output_array(
            shapes, (*scenario.shape, n_channels - 1, n_modes), np.float64, scenario, severity, omega
        )
        if needs_broadcast:  # NumPy 1 warns when Numba reads the flags of a view from broadcast_arrays
            scenario = scenario.copy()
            severity = severity.copy()
        is_out_of_range = np.zeros(1, bool)
        run_ranges(
            query_modes,
            scenario.size,
            *self._table,
            *self.severity_range,
            np.asarray(scenario, np.int64).ravel(),
            np.asarray(severity, np.float64).ravel(),
            omega.ravel(),
            shapes.ravel(),
            is_out_of_range,
            item_ns=4 + n_channels * n_modes / 2,
        )
        if is_out_of_range[0]:
            validate_index_array("scenario", scenario, self.n_scenarios, (...,))
            low, high = self.severity_range
            values = severity.astype(np.float64)
            invalid_severity = severity[~((values >= low) & (values <= high))][0]
            raise InputError(
                f"severity must be from {low:g} to {high:g}, the surrogate's range, got {invalid_severity}"
            )
        return omega, shapes

    @property
    def n_scenarios(self) -> int:
        """Number of scenarios, including the healthy one."""
        return len(self._table.bucket_rows)

    @property
    def n_points(self) -> int:
        """Number of points at which the shapes are tabulated."""
        return self._table.values.shape[1] - 1

    @property
    def n_modes(self) -> int:
        """Number of modes."""
        return self._table.values.shape[2]

    @property
    def healthy_omega(self) -> np.ndarray:
        """The healthy circular frequencies ``(n_modes,)`` in rad/s, read-only."""
        return make_read_only(self._table.values[0, 0])

    @property
    def healthy_shapes(self) -> np.ndarray:
        """The healthy shapes ``(n_points, n_modes)``, read-only."""
        return make_read_only(self._table.values[0, 1:])

    def __repr__(self) -> str:
        return f"Surrogate({self.n_scenarios:,} scenarios, {self.n_points:,} points, {self.n_modes} modes)"

    def _get_state(self) -> State:
        error = None
        if self.error is not None:
            error = {"omega": self.error.omega, "mac": self.error.mac, "n_jumps": self.error.n_jumps}
        return {
            "values": self._table.values,
            "knots": self._table.knots,
            "row_counts": self._row_counts,
            "square_root": self._table.uses_sqrt_position,
            "severity_range": self.severity_range,
            "scenarios": self.scenarios,
            "error": error,
        }

    @classmethod
    def _from_state(cls, state: State) -> Self:
        surrogate = cls.__new__(cls)
        surrogate._load_state(state)
        return surrogate

    def _load_state(self, state: State) -> None:
        knots = copy_float_array("knots", state["knots"], ("n_rows",))
        values = validate_float_array(
            "values", state["values"], (len(knots), "n_lines", "n_modes"), finite=True
        )
        row_counts = validate_index_array("row_counts", state["row_counts"], len(knots) + 1)
        self._row_counts = row_counts
        low, high = validate_severities(state["severity_range"]).tolist()
        uses_sqrt_position = bool(state["square_root"])
        if not values[:, 1:].size or row_counts.sum() != len(knots) or row_counts.min() < 2:
            raise InputError("the table must have two rows or more for each scenario, a point and a mode")
        validate_int("the number of rows in the table", len(knots), maximum=2**31 - 1)
        end_positions = [compute_position(bound) if uses_sqrt_position else bound for bound in (low, high)]
        # A power of two makes a position's bucket exact.
        n_buckets = 1 << (int(np.median(row_counts[-100:])) - 2).bit_length()
        bucket_edges = np.arange(n_buckets + 2) / n_buckets
        bucket_rows = np.empty((len(row_counts), len(bucket_edges)), np.int32)
        row_starts = row_counts.cumsum() - row_counts
        for scenario, (start, size) in enumerate(zip(row_starts, row_counts, strict=True)):
            scenario_knots = knots[start : start + size]
            if [scenario_knots[0], scenario_knots[-1]] != end_positions or (
                scenario_knots[1:] <= scenario_knots[:-1]
            ).any():
                raise InputError(
                    f"the knots of scenario {scenario} must increase strictly and span the severity range"
                )
            bucket_rows[scenario] = start + np.searchsorted(scenario_knots[1:-1], bucket_edges, side="right")
        self._table = ModeTable(allocate_aligned(values.shape), knots, bucket_rows, uses_sqrt_position)
        self._table.values[:] = values
        scenarios = state["scenarios"]
        if scenarios is not None:
            scenarios = validate_scenarios(scenarios, "n_zones", len(row_counts))
        error = state.get("error")
        if error is not None:
            error = SurrogateError(omega=error["omega"], mac=error["mac"], n_jumps=error["n_jumps"])
        self._set_attributes(severity_range=(low, high), scenarios=scenarios, error=error)


def _concatenate_rows(scenario_rows: list[ScenarioRows]) -> State:
    return {
        "knots": np.concatenate([rows.knots for rows in scenario_rows]),
        "values": np.concatenate([rows.values for rows in scenario_rows]),
        "row_counts": [len(rows.knots) for rows in scenario_rows],
    }
