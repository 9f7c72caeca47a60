"""The Gaussian prior on the logarithms of a structure's factors."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from modalcore._core.names import find_label
from modalcore._core.validation import validate_float, validate_int
from modalcore.errors import InputError
from modalcore.structures.structure import Structure

DEFAULT_PRIOR_STD = {
    "common": 0.1,
    "zones": 0.1,
    "base": 0.1,
    "springs": 1.0,
    "mass": 0.03,
    "point masses": 0.3,
}
_MAX_PRIOR_STD = 5
_MAX_PARAMETERS = 2000


class Prior(NamedTuple):
    """The free parameters and their prior, whose mean is 0."""

    names: tuple[str, ...]
    std: np.ndarray  # (n_parameters,)
    covariance: np.ndarray  # (n_parameters, n_parameters)


def _classify_parameter(name: str) -> str:
    if name in ("base", "mass"):
        return name
    if re.fullmatch(r"zone \d+", name):
        return "zones"
    return "point masses" if re.fullmatch(r"point mass \d+", name) else "springs"


def build_prior(structure: Structure, prior_std: Mapping[str, float] | None) -> Prior:
    """Combine the defaults with `prior_std`, whose keys are kinds of parameter or single parameters."""
    if not isinstance(prior_std, Mapping | None):
        raise InputError(f"prior_std must map names to numbers, as in {{'zones': 0.2}}, got {prior_std!r}")
    std_by_kind = dict(DEFAULT_PRIOR_STD)
    std_by_name = {}
    for key, value in (prior_std or {}).items():
        std = validate_float(f"prior_std of {key!r}", value, minimum=0, maximum=_MAX_PRIOR_STD)
        kind = find_label(str(key), DEFAULT_PRIOR_STD)
        if kind is None:
            std_by_name[structure.match_parameters("prior_std", [key])[0]] = std
        else:
            std_by_kind[list(DEFAULT_PRIOR_STD)[kind]] = std
    stds = {
        name: std_by_name.get(name, std_by_kind[_classify_parameter(name)])
        for name in structure.parameter_names
    }
    names = tuple(name for name, std in stds.items() if std > 0)
    validate_int("the number of parameters with a positive prior_std", len(names), maximum=_MAX_PARAMETERS)
    own_std = np.array([stds[name] for name in names])
    # An error in the elastic modulus is shared by all members.
    common_std = std_by_kind["common"] * np.array(
        [_classify_parameter(name) in ("zones", "base") for name in names]
    )
    return Prior(names, np.hypot(own_std, common_std), np.diag(own_std**2) + np.outer(common_std, common_std))
