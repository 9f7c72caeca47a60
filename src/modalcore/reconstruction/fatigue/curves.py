"""S-N curves and Miner's rule."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass

import numpy as np
from numpy.typing import ArrayLike

from modalcore._core.validation import validate_float, validate_float_array
from modalcore.errors import InputError
from modalcore.reconstruction.fatigue.cycles import Cycles
from modalcore_kernels.reconstruction.miner import CurveParameters

_MAX_SLOPE = 100


@dataclass(frozen=True)
class SNCurve:
    """The cycles to failure at each stress range: one or two straight lines on logarithmic axes.

    Parameters
    ----------
    reference_range : float
        The stress range that fails after `reference_cycles`, in the unit of the stresses.
    slope : float
        The exponent m of ``N = reference_cycles * (reference_range / range) ** m``.
    reference_cycles : float
        The number of cycles at `reference_range`.
    knee_cycles : float, optional
        The number of cycles beyond which `lower_slope` applies. By default there is no knee.
    lower_slope : float, optional
        The exponent below the knee. By default Haibach's ``2 * slope - 1``.
    cutoff_cycles : float, optional
        Ranges with a longer life do no damage. By default all ranges do.

    Examples
    --------
    >>> curve = mc.reconstruction.SNCurve(71, knee_cycles=5e6, cutoff_cycles=1e8)  # EN 1993-1-9, in MPa
    >>> curve.compute_life([142, 71, 20]).round().tolist()
    [250000.0, 2000000.0, inf]
    """

    reference_range: float
    _: KW_ONLY
    slope: float = 3.0
    reference_cycles: float = 2e6
    knee_cycles: float | None = None
    lower_slope: float | None = None
    cutoff_cycles: float | None = None

    def __post_init__(self) -> None:
        validate_float("reference_range", self.reference_range, above=0)
        validate_float("slope", self.slope, minimum=1, maximum=_MAX_SLOPE)
        reference_cycles = validate_float("reference_cycles", self.reference_cycles, above=0)
        if self.knee_cycles is not None:
            validate_float("knee_cycles", self.knee_cycles, minimum=reference_cycles)
        if self.lower_slope is not None:
            validate_float("lower_slope", self.lower_slope, minimum=1, maximum=_MAX_SLOPE)
            if self.knee_cycles is None:
                raise InputError("lower_slope applies below a knee: pass knee_cycles= too")
        if self.cutoff_cycles is not None:
            validate_float("cutoff_cycles", self.cutoff_cycles, minimum=self.knee_cycles or reference_cycles)

    @property
    def _parameters(self) -> CurveParameters:
        knee_cycles = self.knee_cycles or self.reference_cycles
        lower_slope = self.slope if self.knee_cycles is None else self.lower_slope or 2 * self.slope - 1
        knee_range = self.reference_range * (self.reference_cycles / knee_cycles) ** (1 / self.slope)
        cutoff_range = knee_range * (knee_cycles / (self.cutoff_cycles or np.inf)) ** (1 / lower_slope)
        return CurveParameters(*map(float, (knee_range, knee_cycles, self.slope, lower_slope, cutoff_range)))

    def compute_life(self, ranges: ArrayLike) -> np.ndarray:
        """Return the number of cycles to failure.

        Parameters
        ----------
        ranges : array_like
            Stress ranges, from trough to peak.

        Returns
        -------
        ndarray
            Of the same shape, and infinite below the cut-off.
        """
        values = validate_float_array("ranges", ranges, finite=True).astype(np.float64, copy=False)
        if values.min(initial=0) < 0:
            raise InputError(f"ranges must not be negative, got {values.min()}")
        curve = self._parameters
        slopes = np.where(values >= curve.knee_range, curve.upper_slope, curve.lower_slope)
        with np.errstate(divide="ignore", over="ignore"):
            life = curve.knee_cycles * (curve.knee_range / values) ** slopes
        return np.where(values >= curve.cutoff_range, life, np.inf)

    def compute_damage(self, cycles: Cycles) -> float:
        """Return Miner's sum, which is 1 at failure.

        Parameters
        ----------
        cycles : Cycles
            From `count_cycles`. Their means have no effect.

        Returns
        -------
        float
        """
        return float((cycles.counts / self.compute_life(cycles.ranges)).sum())
