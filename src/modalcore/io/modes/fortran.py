"""Numbers as Fortran programs print them."""

import re

import numpy as np

_EXPONENT_LETTERS = bytes.maketrans(b"Dd", b"EE")
_BARE_EXPONENT = re.compile(rb"(?<=[\d.])(?=[-+]\d{1,3}(?![\d.]))")
_ADJACENT_SIGN = re.compile(rb"(?<=[\d.])(?=[-+])")


def parse_fortran_numbers(text: bytes) -> np.ndarray:
    """Parse blank-separated numbers, including 1.5D3, 1.5-103 and adjacent fields: 1.0E+00-2.0E+00."""
    text = text.translate(_EXPONENT_LETTERS)
    try:
        return np.array(text.split(), np.float64)
    except ValueError:
        return np.array(_ADJACENT_SIGN.sub(b" ", _BARE_EXPONENT.sub(b"E", text)).split(), np.float64)
