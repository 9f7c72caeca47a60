"""Validation of the identified modes that tracking and merging take."""

import numpy as np

from modalcore._core.names import format_names
from modalcore._core.validation import validate_float_array
from modalcore.errors import InputError
from modalcore.modal.identified import IdentifiedModes

MAX_MODES = 200


def validate_modes(modes: IdentifiedModes) -> tuple[np.ndarray, np.ndarray, tuple[str, ...]]:
    """Return the frequencies, shapes and channel labels of `modes`. Unlabelled channels count from 1."""
    if not (hasattr(modes, "frequencies") and hasattr(modes, "shapes")):
        raise InputError(f"modes must be an IdentifiedModes, got {type(modes).__name__}")
    frequencies = validate_float_array("frequencies", modes.frequencies, ("n_modes",), finite=True)
    n_modes = len(frequencies)
    if n_modes > MAX_MODES:
        raise InputError(f"a record must have at most {MAX_MODES} modes, got {n_modes:,}")
    if (frequencies <= 0).any():
        raise InputError(f"frequencies must be positive, got {frequencies.min():g}")
    shapes = validate_float_array("shapes", modes.shapes, ("n_channels", n_modes), allow_complex=True)
    labels = getattr(modes, "channels", None)
    labels = tuple(map(str, range(1, len(shapes) + 1) if labels is None else labels))
    if len(set(labels)) != len(labels) or len(labels) != len(shapes):
        raise InputError(f"channels must be {len(shapes)} distinct labels, got {format_names(labels)}")
    return frequencies, shapes, labels


def get_mode_values(modes: IdentifiedModes, name: str) -> np.ndarray:
    """Return an optional attribute with one value for each mode, or NaN where it is None."""
    values = getattr(modes, name, None)
    shape = (len(modes.frequencies),)
    return np.full(shape, np.nan) if values is None else validate_float_array(name, values, shape)
