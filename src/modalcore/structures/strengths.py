"""The strengths and Euler loads of a frame's elements."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from modalcore.errors import InputError
from modalcore.structures.frame import Frame
from modalcore.structures.properties import reject_arguments, validate_property

END_FORCES = {3: ([0, 1], [0, 2]), 6: ([0, 1, 3, 5], [0, 2, 4, 5])}
"""The forces that act at an element's first and second end, by its number of deformations."""


class ElementLimits:
    """The limits of healthy elements. `failure_probability` documents the parameters.

    Attributes
    ----------
    inverse_strengths : ndarray, shape (n_elements, n_deformations)
        The reciprocal of each force's capacity, or 0 where it is not checked.
    inverse_euler_loads : ndarray, shape (n_elements,)
    """

    def __init__(
        self,
        frame: Frame,
        *,
        axial_strength: ArrayLike | None,
        bending_strength: ArrayLike | None,
        lateral_bending_strength: ArrayLike | None,
        torsional_strength: ArrayLike | None,
        buckling_stiffness: ArrayLike | None,
        effective_length: ArrayLike,
    ) -> None:
        n_elements = len(frame.elements)
        axial = _invert_property("axial_strength", axial_strength, n_elements)
        bending = _invert_property("bending_strength", bending_strength, n_elements)
        rigidities = frame._rigidities.bending
        if frame.nodes.shape[1] == 2:
            reject_arguments(
                "in a plane frame",
                lateral_bending_strength=lateral_bending_strength,
                torsional_strength=torsional_strength,
            )
            self.inverse_strengths = np.column_stack([axial, bending, bending])
        else:
            if bending.any() and rigidities[:, 0].any() and lateral_bending_strength is None:
                raise InputError("lateral_bending_strength is needed with bending_strength in a space frame")
            lateral = _invert_property("lateral_bending_strength", lateral_bending_strength, n_elements)
            torsional = _invert_property("torsional_strength", torsional_strength, n_elements)
            self.inverse_strengths = np.column_stack([axial, lateral, lateral, bending, bending, torsional])

        rigidity = rigidities.min(axis=1) if buckling_stiffness is None else buckling_stiffness
        euler_loads = (
            np.pi**2 * validate_property("buckling_stiffness", rigidity, n_elements) / frame.lengths**2
        )
        euler_loads *= _invert_property("effective_length", effective_length, n_elements) ** 2
        self.inverse_euler_loads = np.divide(1, euler_loads, out=np.zeros(n_elements), where=euler_loads > 0)

    def compute_yield_utilization(self, forces: np.ndarray) -> np.ndarray:
        """Return the largest sum of |force| / strength at any end, for `forces (..., n_elements, k)`."""
        ratios = np.abs(forces) * self.inverse_strengths
        first_end, second_end = (
            sum(ratios[..., force] for force in end_forces) for end_forces in END_FORCES[forces.shape[-1]]
        )
        return np.maximum(first_end, second_end).max(axis=-1)

    def compute_buckling_utilization(self, forces: np.ndarray) -> np.ndarray:
        """Return the largest compression over its Euler load, for `forces (..., n_elements, k)`."""
        return (-forces[..., 0] * self.inverse_euler_loads).max(axis=-1)


def _invert_property(name: str, value: ArrayLike | None, size: int) -> np.ndarray:
    """Return the reciprocal of a positive element property, or zeros for None."""
    if value is None:
        return np.zeros(size)
    values = validate_property(name, value, size)
    if not values.all():
        raise InputError(f"{name} must be positive, got 0")
    return 1 / values
