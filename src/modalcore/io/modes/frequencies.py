"""Conversion of frequencies and periods to rad/s."""

import numpy as np

from modalcore._core.names import normalize_label
from modalcore.io.source import Source

_RAD_PER_SECOND = {
    **dict.fromkeys(("hz", "hertz", "cyc/sec", "cyc/s", "cycles/s", "cycles/time", "cps", "1/s"), 2 * np.pi),
    **dict.fromkeys(
        ("rad/s", "rad/sec", "rads-1", "rads^-1", "radians/s", "radian/s", "radians/second"), 1.0
    ),
    "khz": 2000 * np.pi,
    "rpm": np.pi / 30,
}
_SECONDS = {**dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1.0), "ms": 1e-3}


def convert_to_omega(source: Source, name: str, values: np.ndarray, unit: str) -> np.ndarray:
    """Return frequencies, or periods if `unit` is a time, in rad/s. `name` labels them in errors."""
    key = normalize_label(unit)
    if key == "1/s" and normalize_label(name.rpartition("/")[2]).startswith(("omega", "wn")):
        return values
    if key in _RAD_PER_SECOND:
        return values * _RAD_PER_SECOND[key]
    if key not in _SECONDS:
        raise source.make_error(f"the unit of {name!r} must be Hz, kHz, rad/s, rpm, s or ms, got {unit!r}")
    if (values <= 0).any():
        raise source.make_error(f"the periods in {name!r} must be positive, got {values.min():g}")
    return 2 * np.pi / (values * _SECONDS[key])
