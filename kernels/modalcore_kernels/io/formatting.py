"""Float formatting for live streams, where printing a field costs far more than computing it."""

import math

import numpy as np

from modalcore_kernels.core.jit import exact_kernel, inline

MAX_WIDTH = 17
"""The maximum bytes of one number and its comma: -1.23456789e-100,"""
_POWERS_OF_TEN = 10.0 ** np.arange(-170, 171)
_DIGIT_PAIRS = np.frombuffer("".join(f"{number:02}" for number in range(100)).encode(), np.uint8)
_COMMA, _MINUS, _PLUS, _POINT, _E, _ZERO = b",-+.e0"


@inline
def _write_byte(text: np.ndarray, position: int, byte: int) -> None:
    text[np.uint64(position)] = byte  # an unsigned index needs no wraparound check


@inline
def _write_digit_pair(text: np.ndarray, position: int, number: int) -> None:
    _write_byte(text, position, _DIGIT_PAIRS[np.uint64(2 * number)])
    _write_byte(text, position + 1, _DIGIT_PAIRS[np.uint64(2 * number + 1)])


@inline
def _compute_significand(magnitude: float, exponent: int) -> int:
    """Return round(magnitude / 10^(exponent - 8)). The power has two factors, so that neither overflows."""
    half = (8 - exponent) >> 1
    first_factor = _POWERS_OF_TEN[np.uint64(170 + half)]
    second_factor = _POWERS_OF_TEN[np.uint64(178 - exponent - half)]
    return int(magnitude * first_factor * second_factor + 0.5)


@exact_kernel
def format_numbers(values: np.ndarray, missing: np.ndarray, text: np.ndarray) -> int:
    """Write `values` `(n,)` into the bytes `text` as "%.8e" does, separated by commas. Return the length.

    Nine digits fit one integer, so a number takes one scaling and no arbitrary-precision arithmetic.
    A non-finite value is written as the bytes `missing`. `text` must hold `MAX_WIDTH * n` bytes.
    """
    end = 0
    for value in values:
        if not math.isfinite(value):
            for byte in missing:
                _write_byte(text, end, byte)
                end += 1
        else:
            magnitude = abs(value)
            binary_exponent = int(np.float64(magnitude).view(np.int64) >> 52) - 1023
            if binary_exponent == -1023:  # zero or subnormal
                binary_exponent = math.frexp(magnitude)[1] - 1 if magnitude else 0
            # 78913 / 2^18 is log10(2), so this is the decimal exponent or one less.
            exponent = (binary_exponent * 78913) >> 18
            exponent += _compute_significand(magnitude, exponent) >= 1_000_000_000
            significand = _compute_significand(magnitude, exponent)
            _write_byte(text, end, _MINUS)
            end += value < 0  # branch-free: the first digit overwrites an unused sign
            high_digits = significand // 10_000 % 10_000
            low_digits = significand % 10_000
            _write_byte(text, end, _ZERO + significand // 100_000_000)
            _write_byte(text, end + 1, _POINT)
            _write_digit_pair(text, end + 2, high_digits // 100)
            _write_digit_pair(text, end + 4, high_digits % 100)
            _write_digit_pair(text, end + 6, low_digits // 100)
            _write_digit_pair(text, end + 8, low_digits % 100)
            _write_byte(text, end + 10, _E)
            _write_byte(text, end + 11, _MINUS if exponent < 0 else _PLUS)
            _write_byte(text, end + 12, _ZERO + abs(exponent) // 100)
            end += 14 + (abs(exponent) >= 100)
            _write_digit_pair(text, end - 2, abs(exponent) % 100)
        _write_byte(text, end, _COMMA)
        end += 1
    return max(end - 1, 0)
