"""The quantities that sensors measure and their units, as tables and headers spell them."""

import re
import unicodedata
from dataclasses import dataclass

from modalcore._core.names import format_names
from modalcore.errors import InputError
from modalcore.io.modes.raw import parse_solver_component

QUANTITIES = ("displacement", "velocity", "acceleration", "strain", "stress")
DERIVATIVE_ORDERS = {"velocity": 1, "acceleration": 2}
STANDARD_GRAVITY = 9.80665

_QUANTITY_PATTERNS = {
    "acceleration": r"acc(?:s|l|el\w*)?|a|beschleunigung\w*|aceleracion",
    "velocity": r"vel(?:o\w*)?|v|geophone?|vibrometer|ldv|speed|geschwindigkeit|vitesse",
    "strain": r"(?:micro)?strain\w*|sg|fbg|eps|epsilon|ε|dms|dehnung\w*",
    "stress": r"stress(?:es)?|sigma|\N{GREEK SMALL LETTER SIGMA}|spannung|contrainte",
    "displacement": r"disp(?:l\w*)?|defl\w*|d|u|pos(?:ition)?|lvdt|gps|gnss|weg|verschiebung|deplacement",
}
_LENGTHS = {"m": 1.0, "cm": 1e-2, "mm": 1e-3, "um": 1e-6, "nm": 1e-9, "in": 0.0254, "ft": 0.3048}
_LENGTH_ALIASES = {"meter": "m", "metre": "m", "inch": "in", "inche": "in", "micron": "um", "feet": "ft"}
_PSI = 6894.757293168
_MOTION_UNIT = re.compile(
    r"(?P<length>[a-z]+?)s?(?:(?P<acceleration>/s(?:ec)?(?:2|/s(?:ec)?|s)|s-2|ps2)|(?P<velocity>/s(?:ec)?|s-1|ps))?"
)
_RAW_UNIT = re.compile(r"[mu]?v(?:olts?)?(?:/v)?|ma|counts?|lsb|bits?|adc|raw")
_NAMED_UNITS = {
    "acceleration": {
        "g": STANDARD_GRAVITY,
        "gn": STANDARD_GRAVITY,
        "mg": 1e-3 * STANDARD_GRAVITY,
        "ug": 1e-6 * STANDARD_GRAVITY,
        "gal": 1e-2,
    },
    "strain": {
        **dict.fromkeys(("strain", "ε", "eps", "m/m", "mm/mm", "in/in"), 1.0),
        **dict.fromkeys(("millistrain", "mstrain", "mε", "mm/m"), 1e-3),
        **dict.fromkeys(("microstrain", "microstrains", "ustrain", "ustr", "ust", "uε", "ue"), 1e-6),
        **dict.fromkeys(("ueps", "um/m", "uin/in", "ppm"), 1e-6),
    },
    "stress": {"pa": 1.0, "kpa": 1e3, "mpa": 1e6, "gpa": 1e9, "psi": _PSI, "ksi": 1e3 * _PSI}
    | {"n/m2": 1.0, "kn/m2": 1e3, "n/mm2": 1e6},
}


@dataclass(frozen=True)
class Unit:
    """A unit's spelling, its quantity, and its size in SI units."""

    name: str
    quantity: str
    size: float


def get_dimension(quantity: str) -> str:
    """Return the quantity of the mode shapes that a sensor of `quantity` reads."""
    return "displacement" if quantity in DERIVATIVE_ORDERS else quantity


def get_component_dimension(component: str) -> str:
    """Return "strain" or "stress" for such a component, and "displacement" for any other."""
    name = (parse_solver_component(component) or component).lower()
    return next((quantity for quantity in ("strain", "stress") if quantity in name), "displacement")


def parse_quantity(text: str) -> str | None:
    """Return the entry of `QUANTITIES` for text such as "Accel." or "strain gauge", or None."""
    unaccented = "".join(c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))
    words = re.findall(r"[^\W\d_]+", unaccented.casefold())
    words = [word for word in words if len(word) > 1] or words  # a single letter counts only by itself
    matches = [
        quantity
        for quantity, pattern in _QUANTITY_PATTERNS.items()
        if any(re.fullmatch(pattern, word) for word in words)
    ]
    return matches[0] if len(matches) == 1 and "rate" not in words else None


def _normalize_unit(text: str) -> str:
    key = unicodedata.normalize("NFKC", text).casefold().replace("\N{MINUS SIGN}", "-")
    return re.sub(r"[\s^*·.\[\]()']|(?<=micro)-", "", key).replace("\N{GREEK SMALL LETTER MU}", "u")


def parse_unit(text: str) -> Unit | None:
    """Return the unit for text such as "m/s^2", "g" or "microstrain", or None if it is not known."""
    key = _normalize_unit(text)
    for quantity, sizes in _NAMED_UNITS.items():
        if key in sizes:
            return Unit(text, quantity, sizes[key])
    match = _MOTION_UNIT.fullmatch(key)
    if match is None or key in ("ms", "ums", "mms"):  # these could be times or rates
        return None
    size = _LENGTHS.get(_LENGTH_ALIASES.get(match["length"], match["length"]))
    if size is None:
        return None
    return Unit(text, next((name for name in DERIVATIVE_ORDERS if match[name]), "displacement"), size)


def is_raw_unit(text: str) -> bool:
    """Return whether a unit is that of an uncalibrated signal, such as volts or counts."""
    return _RAW_UNIT.fullmatch(_normalize_unit(text)) is not None


def validate_unit(argument: str, text: str, quantity: str) -> Unit:
    """Return the unit `text`, which must be one of `quantity`: "displacement" or "stress"."""
    unit = parse_unit(text) if isinstance(text, str) else None
    if unit is None or unit.quantity != quantity:
        names = _LENGTHS if quantity == "displacement" else ("Pa", "kPa", "MPa", "GPa", "psi", "ksi")
        raise InputError(f"{argument} must be one of {format_names(list(names))}, got {text!r}")
    return unit


def build_motion_unit(length: Unit, quantity: str) -> Unit:
    """Return the unit of `quantity` that is made of seconds and the length in the unit `length`."""
    name = next((name for name, size in _LENGTHS.items() if size == length.size), "m")
    return Unit(name + ("", "/s", "/s^2")[DERIVATIVE_ORDERS.get(quantity, 0)], quantity, _LENGTHS[name])
