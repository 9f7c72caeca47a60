"""Counter-based random numbers: any draw is computed independently of the preceding ones."""

import math
from typing import Any

import numpy as np
from numba import float32
from numba.extending import intrinsic

from modalcore_kernels.core.jit import inline, subroutine

_LOW_WORD_MASK = np.uint64(0xFFFFFFFF)
_WORD_BITS = np.uint64(32)
_MULTIPLIERS = np.uint64(0xD2511F53), np.uint64(0xCD9E8D57)
_KEY_INCREMENTS = np.uint64(0x9E3779B9), np.uint64(0xBB67AE85)
_SQRT_HALF_BITS = int(np.float32(math.sqrt(0.5)).view(np.int32))
# Taylor coefficients, highest power first, of polynomials in the squared argument.
_ATANH = tuple(np.float32(1 / power) for power in (9, 7, 5, 3, 1))
_SINE = tuple(np.float32((-1) ** k / math.factorial(2 * k + 1)) for k in range(5, -1, -1))
_COSINE = tuple(np.float32((-1) ** k / math.factorial(2 * k)) for k in range(6, -1, -1))


@inline
def evaluate_polynomial(coefficients: tuple, x: np.float32) -> np.float32:
    """Evaluate a polynomial by Horner's rule in float32. Coefficients are highest power first."""
    value = coefficients[0]
    for index in range(1, len(coefficients)):
        value = value * x + coefficients[index]
    return value


@inline
def _apply_philox_round(words: tuple, key_low: np.uint64, key_high: np.uint64) -> tuple:
    """Apply one round to 32-bit words held in 64 bits, so one multiplication gives both product halves."""
    product_0 = _MULTIPLIERS[0] * (words[0] & _LOW_WORD_MASK)
    product_1 = _MULTIPLIERS[1] * (words[2] & _LOW_WORD_MASK)
    return (
        (product_1 >> _WORD_BITS) ^ words[1] ^ key_low,
        product_1,
        (product_0 >> _WORD_BITS) ^ words[3] ^ key_high,
        product_0,
    )


@inline
def _store_words(words: tuple, bits: np.ndarray, index: Any) -> None:
    bits[0, index] = (words[0] & _LOW_WORD_MASK) | (words[1] << _WORD_BITS)
    bits[1, index] = (words[2] & _LOW_WORD_MASK) | (words[3] << _WORD_BITS)


@subroutine
def fill_bits(seed: np.uint64, block: int, stream: Any, bits: np.ndarray) -> None:
    """Fill uint64 `bits` `(2, n)`, n even, with Philox4x32-10 of the counters (0 .. n - 1, stream, block).

    Each round depends on the previous one, so two counters are interleaved to hide the latency.
    """
    half_count = np.uint64(bits.shape[1] // 2)  # unsigned: index wraparound prevents vectorization
    stream_word = np.uint64(stream)
    block_low = np.uint64(block)
    block_high = np.uint64(block) >> _WORD_BITS
    for index in range(half_count):
        counter_a = (index, stream_word, block_low, block_high)
        counter_b = (index + half_count, stream_word, block_low, block_high)
        key_low = seed
        key_high = seed >> _WORD_BITS
        for _ in range(10):
            counter_a = _apply_philox_round(counter_a, key_low, key_high)
            counter_b = _apply_philox_round(counter_b, key_low, key_high)
            key_low = key_low + _KEY_INCREMENTS[0]
            key_high = key_high + _KEY_INCREMENTS[1]
        _store_words(counter_a, bits, index)
        _store_words(counter_b, bits, index + half_count)


@intrinsic
def _sqrt_float32(typing: Any, x: Any) -> Any:
    """Emit `llvm.sqrt`. Numba's float32 `sqrt` is a call that sets errno, which prevents vectorization."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.call(builder.module.declare_intrinsic("llvm.sqrt", [args[0].type]), args)

    return float32(float32), emit


@inline
def _log_float32(x: np.float32) -> np.float32:
    bits = np.float32(x).view(np.int32)
    exponent = np.int32(bits - _SQRT_HALF_BITS) >> 23
    mantissa = np.int32(bits - (exponent << 23)).view(np.float32)
    ratio = (mantissa - np.float32(1)) / (mantissa + np.float32(1))
    series = np.float32(2) * ratio * evaluate_polynomial(_ATANH, ratio * ratio)
    return series + np.float32(np.int32(exponent)) * np.float32(math.log(2))


@subroutine
def fill_normals(words: np.ndarray, angles: np.ndarray, normals: np.ndarray) -> None:
    """Fill float32 `normals` `(2n,)` from n int32 `words` and n int16 `angles` by the Box-Muller transform.

    The normals are sqrt(-2 log u) (cos a, sin a), with magnitudes up to 6.66. Float32 polynomials
    replace the library's log, sin and cos, so the loops vectorize.
    """
    n_pairs = np.uint64(len(normals) // 2)
    for index in range(n_pairs):
        magnitude = np.float32(np.int32(words[index] & 0x7FFFFFFF))
        uniform = (magnitude + np.float32(0.5)) * np.float32(2.0**-31)
        normals[index] = np.float32(-2) * _log_float32(uniform)
    for index in range(n_pairs):
        radius = _sqrt_float32(normals[index])
        angle = (np.float32(angles[index]) + np.float32(0.5)) * np.float32(math.pi * 2.0**-16)
        squared_angle = angle * angle  # the angle spans the right half-plane; the sign bit mirrors it
        normals[index] = (-radius if words[index] < 0 else radius) * evaluate_polynomial(
            _COSINE, squared_angle
        )
        normals[n_pairs + index] = radius * angle * evaluate_polynomial(_SINE, squared_angle)
