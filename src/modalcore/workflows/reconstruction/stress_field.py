"""The points of a fitted model that may be counted as stresses, and their unit."""

import math
import re
from collections.abc import Sequence

import numpy as np

from modalcore._core.names import format_names
from modalcore.errors import InputError
from modalcore.io.modes.raw import parse_solver_component
from modalcore.io.quantities import (
    DERIVATIVE_ORDERS,
    Unit,
    get_component_dimension,
    parse_unit,
    validate_unit,
)
from modalcore.modal import ModalModel
from modalcore.reconstruction import DynamicReconstructor
from modalcore.workflows.reconstruction.saved_fit import SavedFit, is_mixed_model

# Generous limits in Pa, from polymers to ceramics. They catch units that are 1,000 times off.
MODULUS_LIMITS = (5e8, 1.5e12)
REFERENCE_RANGE_LIMITS = (1e6, 5e9)
_is_shear = re.compile(r"(?:xy|yx|yz|zy|zx|xz|12|23|13)(?![a-z])|shear", re.IGNORECASE).search
_is_invariant = re.compile(r"mises|tresca|princ|equiv|eqv|intens|_(?:vm|max|min)", re.IGNORECASE).search


def select_stress_components(
    model: ModalModel, component: str | Sequence[str] | None, *, has_modulus: bool
) -> list[str]:
    """Return the requested components, or else the normal stresses. With a modulus, they are strains."""
    present = list(dict.fromkeys(model.components.tolist()))
    dimension = "strain" if has_modulus else "stress"
    countable = [name for name in present if get_component_dimension(name) == dimension]
    if not countable:
        has_strain = any(get_component_dimension(name) == "strain" for name in present)
        raise InputError(
            f"fatigue needs {dimension} modes, and the model has only "
            f"{format_names(present)}: fit again with "
            f"its {dimension} components"
            + (", or pass youngs_modulus= for uniaxial stress" if has_strain else "")
        )
    if component is None:
        linear = [name for name in countable if not _is_invariant(name)]
        names = [name for name in linear if not _is_shear(name)] or countable
    else:
        requested = [
            name.strip() for name in (component.split(",") if isinstance(component, str) else component)
        ]
        names = [name if name in present else parse_solver_component(name) or name for name in requested]
        if not names or not set(names) <= set(countable):
            raise InputError(
                f"component must be a {dimension} from {format_names(countable)}, got {component!r}"
            )
    for name in names:
        if _is_invariant(name):
            raise InputError(
                f"{name!r} is not linear in the modes, so it cannot be summed: count a tensor component"
            )
        if has_modulus and _is_shear(name):
            raise InputError(f"youngs_modulus must come with a normal strain, got {name!r}")
    return names


def check_limits(name: str, value: float, unit: Unit, limits: tuple[float, float]) -> None:
    """Refuse a `value` in `unit` that is outside `limits` in Pa."""
    if not limits[0] <= value * unit.size <= limits[1]:
        lowest, highest = (limit / unit.size for limit in limits)
        raise InputError(
            f"{name} must be from {lowest:g} to {highest:g} {unit.name}, got {value:g}: check curve_unit="
        )


def resolve_field_unit(
    saved: SavedFit, file_units: Sequence[str], stress_unit: str | None, *, is_strain: bool
) -> Unit:
    """Return the unit of the reconstructed stresses or strains, and refuse readings that give neither."""
    model = saved.reconstructor.model
    texts = [fitted or stated for fitted, stated in zip(saved.units.model_units, file_units, strict=True)]
    sensor_units = list(filter(None, map(parse_unit, texts)))
    quantities = {*saved.units.quantities, *(unit.quantity for unit in sensor_units)} - {""}
    dimension = "strain" if is_strain else "stress"
    is_mixed = is_mixed_model(model)
    if not isinstance(saved.reconstructor, DynamicReconstructor):
        others = quantities & DERIVATIVE_ORDERS.keys() if is_mixed else quantities - {dimension}
        if others:
            raise InputError(
                f"the readings are of {min(others)}, so the field of a single frame is not a {dimension}: "
                "name the quantities in the sensor table, and fit again to a recording"
            )
    # A model of one dimension gives its field in the readings' unit.
    reading_units = [] if is_mixed else sensor_units[:1]
    if is_strain:
        return reading_units[0] if reading_units else Unit("strain", "strain", 1.0)
    stated = filter(None, (saved.units.stress_unit, stress_unit))
    units = [*reading_units, *(validate_unit("stress_unit", text, "stress") for text in stated)]
    if not units:
        raise InputError("the modes do not state their unit of stress: pass stress_unit=, such as Pa or MPa")
    if not math.isclose(units[0].size, units[-1].size):
        raise InputError(f"stress_unit must be {units[0].name!r}, as fitted, got {units[-1].name!r}")
    _check_implied_modulus(model, units[0])
    return units[0]


def _check_implied_modulus(model: ModalModel, unit: Unit) -> None:
    """Refuse a unit of stress that the model's own strains contradict."""
    names = [name for name in set(model.components.tolist()) if not _is_invariant(name)]
    peaks = {"stress": 0.0, "strain": 0.0, "displacement": 0.0}
    for name in names:
        dimension = get_component_dimension(name)
        peaks[dimension] = max(peaks[dimension], np.abs(model.shapes[model.components == name]).max())
    if not peaks["strain"]:
        return
    modulus = peaks["stress"] / peaks["strain"] * unit.size
    if not MODULUS_LIMITS[0] <= modulus <= MODULUS_LIMITS[1]:
        raise InputError(
            f"with stresses in {unit.name}, the modes' stresses and strains imply a Young's modulus of "
            f"{modulus / 1e9:.3g} GPa: check stress_unit=, and that the strain modes are not in microstrain"
        )
