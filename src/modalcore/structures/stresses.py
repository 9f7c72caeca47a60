"""Normal strains and stresses at the ends of a frame's elements."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from modalcore._core.validation import validate_float_array
from modalcore.errors import InputError
from modalcore.structures.properties import Rigidities, validate_property


def compute_fiber_fields(
    forces: np.ndarray,
    rigidities: Rigidities,
    fibers: Mapping[str, ArrayLike],
    youngs_modulus: ArrayLike | None,
) -> dict[str, np.ndarray]:
    """Return the strain or stress `(2 * n_elements, n_modes)` at both ends of each element, by component.

    `forces (n_elements, n_deformations, n_modes)` are the axial force and end moments of sections with
    `rigidities`. The strain at the local offset (y, z) is N / EA - y M_z / EI_z + z M_y / EI_y.
    """
    if not isinstance(fibers, Mapping) or not fibers:
        raise InputError(f"fibers must map names to offsets, as in {{'top': 0.2}}, got {fibers!r}")
    n_elements, n_planes = rigidities.bending.shape
    n_modes = forces.shape[2]
    axial_strain = _divide_or_zero(forces[:, 0], rigidities.axial[:, None])
    end_moments = forces[:, 1 : 1 + 2 * n_planes].reshape(n_elements, n_planes, 2, n_modes)
    # The bending moment at the first end is minus the moment that acts on that end.
    curvatures = _divide_or_zero(end_moments * [[-1], [1]], rigidities.bending[:, :, None, None])
    quantity = "strain"
    modulus = np.ones(n_elements)
    if youngs_modulus is not None:
        quantity = "stress"
        modulus = validate_property("youngs_modulus", youngs_modulus, n_elements)
    fields = {}
    for name, offset in fibers.items():
        arms = _validate_offsets(name, offset, n_elements, n_planes) * [-1, 1][:n_planes]
        strain = axial_strain[:, None] + np.einsum("ep,epjm->ejm", arms, curvatures)
        fields[f"{quantity}_{name}"] = (modulus[:, None, None] * strain).reshape(-1, n_modes)
    return fields


def _divide_or_zero(forces: np.ndarray, rigidities: np.ndarray) -> np.ndarray:
    return np.divide(forces, rigidities, out=np.zeros(forces.shape), where=rigidities > 0)


def _validate_offsets(name: str, offset: ArrayLike, n_elements: int, n_planes: int) -> np.ndarray:
    offsets = validate_float_array(f"fibers[{name!r}]", offset, finite=True)
    single_shape = () if n_planes == 1 else (2,)
    if offsets.shape not in (single_shape, (n_elements, *single_shape)):
        expected = "y" if n_planes == 1 else "(y, z)"
        raise InputError(
            f"fibers[{name!r}] must be one local offset {expected}, or one for each of {n_elements} "
            f"elements, got shape {offsets.shape}"
        )
    return np.broadcast_to(offsets.reshape(-1, n_planes), (n_elements, n_planes))
