"""The meaning of the column names in tables of modes."""

import re

import numpy as np

from modalcore._core.names import format_names, normalize_label
from modalcore.io.modes.frequencies import convert_to_omega
from modalcore.io.tables.table import Table

NODE_NAMES = (
    *("node", "node id", "node number", "node no", "node label", "grid", "grid id", "point id"),
    *("joint", "joint id", "unique name", "id"),
)
COMPONENT_NAMES = ("component", "direction", "dof")
MODE_NAMES = ("mode", "mode number", "mode no", "mode id", "mode num", "mode #", "step num", "step number")
FREQUENCY_NAMES = (
    *("omega", "frequency", "frequencies", "freq", "fn", "f", "frequency hz", "freq hz", "f hz"),
    *("natural frequency", "eigenfrequency", "circ freq"),
)
PERIOD_NAMES = ("period", "periods", "period s", "natural period", "time period", "tn")
MASS_NAMES = ("modal mass", "generalized mass", "generalised mass")

_AXIS_FORMS = (
    *("{axis}", "{axis} coordinate", "{axis} coord", "coord {axis}", "{axis} loc", "{axis} pos", "{axis} m"),
    *(
        "{axis} mm",
        "global {axis}",
        "node {axis}",
        "coor{number}",
        "coord-coor{number}",
        "coord.coor{number}",
    ),
    "points:{index}",
)
# With an axis letter, these make a coordinate in Workbench's languages: "X Location", "Ubicación X".
_LOCATION_WORD = re.compile(r"loc(?!al$)|pos|[ck]oor|ubic|emplac")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W\d_]+|\d+")
# A name with one of these words is a statistic or a property of a mode, whatever else it says.
_STATISTIC_WORDS = frozenset({
    "std", "stdev", "stddev", "sd", "deviation", "var", "variance", "cov", "cv", "error", "err",
    "uncertainty", "confidence", "damping", "damp", "zeta", "complexity", "mpc", "mpd", "mcf", "mac", "mov",
    "collinearity", "scatter", "participation", "effective", "frequency", "freq", "omega", "period",
    "eigenvalue",
})  # fmt: skip
# These count only in a name without a number, since "mass 2" is a point.
_PROPERTY_WORDS = frozenset({
    "xi", "eta", "sigma", "mass", "stiffness", "order", "index", "idx", "id", "no", "number", "num",
    "count", "cluster", "stable", "stability", "quality", "phase", "time", "timestamp", "date",
    "temperature", "temp", "record", "measurement", "setup", "ratio", "factor", "energy", "unnamed",
})  # fmt: skip
_PROPERTY_UNITS = ("%", "hz", "rad/s", "s", "sec", "kg")


def find_axis_columns(table: Table) -> list[str]:
    """Return the names of the coordinate columns, starting at x."""
    names = [
        table.find(*(form.format(axis=axis, index=index, number=index + 1) for form in _AXIS_FORMS))
        or _find_location_column(table, axis)
        for index, axis in enumerate("xyz")
    ]
    present = [name for name in names if name]
    if present != names[: len(present)]:
        raise table.source.make_error(
            f"coordinates must be the columns x, or x and y, or x, y and z; got {format_names(present)}"
        )
    return present


def split_words(name: str) -> set[str]:
    """Return the lower-case words and numbers of a name such as "Std. Frequency" or "DampingRatio1"."""
    return {word.lower() for word in _WORD.findall(name)}


def _find_location_column(table: Table, axis: str) -> str | None:
    for name in table.names:
        words = split_words(name)
        if axis in words and any(map(_LOCATION_WORD.match, words)):
            return name
    return None


def find_frequency_column(table: Table) -> str | None:
    """Return the column of frequencies or periods: by its name, or else as the only one in Hz."""
    if name := table.find(*FREQUENCY_NAMES, *PERIOD_NAMES):
        return name
    symbol = table.find("T")
    if symbol and table.unit(symbol).lower() in ("s", "sec"):
        return symbol
    other_words = _STATISTIC_WORDS - {"frequency", "freq"}
    names = [
        name
        for name, unit in zip(table.names, table.units, strict=True)
        if unit.lower() == "hz" and not re.search(r"\d", name) and not split_words(name) & other_words
    ]
    return names[0] if len(names) == 1 else None


def get_default_unit(name: str) -> str:
    """Return the unit that the name of a frequency or a period implies."""
    label = normalize_label(name)
    if label in map(normalize_label, PERIOD_NAMES):
        return "s"
    return "rad/s" if label.startswith(("omega", "circ")) else "Hz"


def read_omega_column(table: Table, name: str) -> np.ndarray:
    """Return a column of frequencies or periods in rad/s. Without a unit, its name decides."""
    return convert_to_omega(
        table.source, name, table.filled([name])[:, 0], table.unit(name) or get_default_unit(name)
    )


def is_property_column(table: Table, name: str) -> bool:
    """Return whether a column holds a statistic or a property, such as "Std. Frequency", and not a shape."""
    words = split_words(name)
    has_number = any(word.isdecimal() for word in words) and "unnamed" not in words
    if re.fullmatch(r"Var\d+", name):  # MATLAB's default name
        return False
    if words & _STATISTIC_WORDS or name == "#":
        return True
    return not has_number and bool(
        words & _PROPERTY_WORDS or normalize_label(table.unit(name)) in _PROPERTY_UNITS
    )


def get_omega_scale(table: Table, name: str, unit: str) -> float:
    """Return the rad/s in one `unit` of the frequency column `name`. Without a unit, its name decides."""
    return float(convert_to_omega(table.source, name, np.ones(1), unit or get_default_unit(name))[0])
