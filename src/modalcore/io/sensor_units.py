"""The conversion of readings from the units that files state to those of a fitted model."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from modalcore._core.storage import State
from modalcore.errors import InputError
from modalcore.io.quantities import (
    Unit,
    build_motion_unit,
    get_dimension,
    is_raw_unit,
    parse_unit,
    validate_unit,
)

_STRAIN = Unit("strain", "strain", 1.0)
_UNIT_ARGUMENTS = {"displacement": "length_unit", "stress": "stress_unit"}
_REFIT_ADVICE = "state the units in a column 'unit' of the sensor table, and fit again"


@dataclass(frozen=True)
class SensorUnits:
    """What a fit knew of its sensors' units. An empty string is unknown.

    Attributes
    ----------
    quantities
        Each sensor's quantity.
    reading_units
        Each sensor's unit in a file that states none.
    model_units
        Each sensor's unit in the fitted model.
    length_unit, stress_unit
        The units of the mode shapes.
    """

    quantities: tuple[str, ...]
    reading_units: tuple[str, ...]
    model_units: tuple[str, ...]
    length_unit: str = ""
    stress_unit: str = ""

    @classmethod
    def resolve(
        cls,
        names: Sequence[str],
        quantities: Sequence[str],
        units: Sequence[str],
        *,
        length_unit: str | None,
        stress_unit: str | None,
        is_mixed: bool,
    ) -> Self:
        """Choose the model's unit for each sensor, whose readings have `units`.

        A model that `is_mixed` relates displacements, strains and stresses, so its own units count.
        Any other model works in the first unit that is stated.
        """
        bases = _get_declared_units(length_unit, stress_unit, is_mixed)
        parsed = [parse_unit(unit) for unit in units]
        for name, text, unit in zip(names, units, parsed, strict=True):
            if unit is None and is_mixed and text:
                raise InputError(
                    f"sensor {name!r} is in {text!r}, which is no unit of motion, strain or stress"
                )
            if unit is None or (dimension := get_dimension(unit.quantity)) in bases:
                continue
            if is_mixed:
                raise InputError(
                    f"sensor {name!r} is in {text!r}, and the modes do not state their unit: "
                    f"pass {_UNIT_ARGUMENTS[dimension]}="
                )
            bases[dimension] = unit
        is_uniform = not is_mixed and not length_unit and len(set(quantities)) == 1
        model_units = []
        for quantity, unit in zip(quantities, parsed, strict=True):
            quantity = unit.quantity if unit else quantity
            base = bases.get(get_dimension(quantity))
            if (
                base
                and get_dimension(quantity) == "displacement"
                and not (is_uniform and base.quantity == quantity)
            ):
                base = build_motion_unit(base, quantity)
            is_known = unit is not None or (quantity != "strain" and (is_mixed or bool(length_unit)))
            model_units.append(base.name if base and is_known else "")
        reading_units = [unit.name if unit else name for unit, name in zip(parsed, model_units, strict=True)]
        return cls(
            tuple(quantities), tuple(reading_units), tuple(model_units), length_unit or "", stress_unit or ""
        )

    @property
    def default_factors(self) -> np.ndarray:
        """The factors from `reading_units` to `model_units`, shape (n_sensors,)."""
        pairs = zip(map(parse_unit, self.reading_units), map(parse_unit, self.model_units), strict=True)
        return np.array([source.size / target.size if source and target else 1.0 for source, target in pairs])

    def compute_factors(
        self, file_name: object, names: Sequence[str], file_units: Sequence[str], *, is_mixed: bool
    ) -> np.ndarray:
        """Return the factors that convert a file's readings, whose header states `file_units`."""
        factors = self.default_factors
        converted = []
        bases = _get_declared_units(self.length_unit, self.stress_unit, is_mixed)
        for index, (name, text) in enumerate(zip(names, file_units, strict=True)):
            unit = parse_unit(text)
            target = parse_unit(self.model_units[index])
            statement = f"{file_name}: {name!r} is in {text!r}"
            if unit is None:
                if is_raw_unit(text) and (target or is_mixed):
                    raise InputError(
                        f"{statement}: calibrate it to {self.quantities[index] or 'physical'} units"
                    )
                if target and any(map(str.isalpha, text)):
                    warnings.warn(
                        f"{statement}, which is not a known unit, so it is read as "
                        f"{self.reading_units[index]!r}",
                        stacklevel=2,
                    )
                continue
            quantity = target.quantity if target else self.quantities[index]
            if quantity and unit.quantity != quantity:
                raise InputError(
                    f"{statement}, a unit of {unit.quantity}, and the sensor measures {quantity}"
                )
            if target is None:
                _check_undeclared_unit(statement, unit, bases, bool(quantity), is_mixed)
                continue
            if not math.isclose(factors[index], unit.size / target.size):
                converted.append(f"{name!r} is in {text!r} instead of {self.reading_units[index]!r}")
            factors[index] = unit.size / target.size
        if converted:
            others = f", as are {len(converted) - 1} more columns" if converted[1:] else ""
            warnings.warn(f"{file_name}: {converted[0]}, and is converted{others}", stacklevel=2)
        return factors

    def get_state(self) -> State:
        """Return the stored form."""
        return {
            "quantities": self.quantities,
            "reading_units": self.reading_units,
            "model_units": self.model_units,
            "length_unit": self.length_unit,
            "stress_unit": self.stress_unit,
        }

    @classmethod
    def from_state(cls, state: State, n_sensors: int) -> Self:
        """Rebuild from an untrusted state."""
        keys = ("quantities", "reading_units", "model_units")
        quantities, reading_units, model_units = (tuple(map(str, state[key])) for key in keys)
        if {len(quantities), len(reading_units), len(model_units)} != {n_sensors}:
            raise InputError(f"the units must have an entry for each of {n_sensors} sensors")
        return cls(
            quantities, reading_units, model_units, str(state["length_unit"]), str(state["stress_unit"])
        )


def _get_declared_units(length_unit: str | None, stress_unit: str | None, is_mixed: bool) -> dict[str, Unit]:
    """Return the known unit of the mode shapes of each dimension."""
    units = {"strain": _STRAIN} if is_mixed else {}
    for dimension, text in (("displacement", length_unit), ("stress", stress_unit)):
        if text:
            units[dimension] = validate_unit(_UNIT_ARGUMENTS[dimension], text, dimension)
    return units


def _check_undeclared_unit(
    statement: str, unit: Unit, bases: dict[str, Unit], has_quantity: bool, is_mixed: bool
) -> None:
    """Refuse a file's unit that would need a conversion, since the unit of the fitted noise is unknown."""
    dimension = get_dimension(unit.quantity)
    if is_mixed and dimension not in bases:
        raise InputError(
            f"{statement}, and the modes do not state their unit: fit again with "
            f"{_UNIT_ARGUMENTS[dimension]}="
        )
    base = bases.setdefault(dimension if has_quantity else "any", unit)
    if not math.isclose(unit.size, base.size) or not (has_quantity or unit.quantity == base.quantity):
        raise InputError(f"{statement}, which does not match {base.name!r}: {_REFIT_ADVICE}")
