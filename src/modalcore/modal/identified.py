"""Modes identified from measurements."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass, field

import numpy as np


@dataclass(frozen=True, eq=False, repr=False)
class PoleTable:
    """Every oscillating pole that an identification solved for: the points of a stabilisation diagram.

    Attributes
    ----------
    frequencies : ndarray, shape (n_poles,)
        In Hz.
    damping_ratios : ndarray, shape (n_poles,)
        As fractions of critical damping.
    shapes : ndarray, shape (n_channels, n_poles)
        Complex, with a largest entry of 1.
    orders : ndarray, shape (n_poles,)
        The model order.
    decimations : ndarray, shape (n_poles,)
        The factor by which the record was decimated.
    stable : ndarray, shape (n_poles,)
        Whether the pole recurs in two thirds of the neighbouring orders.
    """

    frequencies: np.ndarray
    damping_ratios: np.ndarray
    shapes: np.ndarray
    orders: np.ndarray
    decimations: np.ndarray
    stable: np.ndarray

    def __repr__(self) -> str:
        return f"PoleTable({len(self.frequencies):,} poles, {np.count_nonzero(self.stable):,} stable)"


@dataclass(frozen=True, eq=False, repr=False)
class IdentifiedModes:
    """The modes of one measurement. Whatever the method or the file does not give is None.

    Attributes
    ----------
    name : str
        The name of the measurement.
    frequencies : ndarray, shape (n_modes,)
        Undamped natural frequencies in Hz.
    shapes : ndarray, shape (n_channels, n_modes)
        `identify_modes` gives complex shapes with a largest entry of 1, and NaN for a channel in `left_out`.
    damping_ratios : ndarray, shape (n_modes,)
        As fractions of critical damping.
    frequency_std, damping_std : ndarray, shape (n_modes,)
        Standard deviations, in the same units.
    shape_std : ndarray, shape (n_channels, n_modes)
        The root mean square modulus of each entry's error, with the largest entry held at 1.
    quality : ndarray, shape (n_modes,)
        From 0 to 1. It is near 1 for a pole that recurs at every order, is far above the noise, and has
        a distinct spectral peak.
    harmonics : ndarray, shape (n_harmonics,)
        The frequencies in Hz of undamped lines, such as those of machinery. They are not among the modes.
    channels : tuple of str
        The labels of the rows of `shapes`.
    left_out : dict
        The fault of each channel that was not used, by its label.
    poles : PoleTable
        All poles, including the rejected ones.
    """

    name: str
    frequencies: np.ndarray
    shapes: np.ndarray
    _: KW_ONLY
    damping_ratios: np.ndarray | None = None
    frequency_std: np.ndarray | None = None
    damping_std: np.ndarray | None = None
    shape_std: np.ndarray | None = None
    quality: np.ndarray | None = None
    harmonics: np.ndarray | None = None
    channels: tuple[str, ...] | None = None
    left_out: dict[str, str] = field(default_factory=dict)
    poles: PoleTable | None = None

    @property
    def omega(self) -> np.ndarray:
        """The natural frequencies in rad/s, shape (n_modes,)."""
        return 2 * np.pi * self.frequencies

    @property
    def collinearity(self) -> np.ndarray:
        """The modal phase collinearity, shape (n_modes,): 1 for a real shape, and 0 for a travelling wave."""
        return (np.abs(np.nansum(self.shapes**2, axis=0)) / np.nansum(np.abs(self.shapes) ** 2, axis=0)) ** 2

    def __repr__(self) -> str:
        frequencies = ", ".join(f"{frequency:.4g}" for frequency in self.frequencies)
        return f"IdentifiedModes({len(self.shapes)} channels, frequencies=[{frequencies}] Hz)"
