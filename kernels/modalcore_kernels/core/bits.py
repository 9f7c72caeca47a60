"""Bit operations that Numba lacks."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from modalcore_kernels.core.simd import MASK, WIDTH


@intrinsic
def mask_to_bits(typing: Any, mask: Any) -> Any:
    """Return a mask as an integer, with lane i in bit i."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.zext(builder.bitcast(args[0], ir.IntType(WIDTH)), ir.IntType(64))

    return types.uint64(MASK), generate


@intrinsic
def count_trailing_zeros(typing: Any, bits: Any) -> Any:
    """Return the index of the lowest set bit. `bits` must not be zero."""
    return types.uint64(types.uint64), lambda _, builder, __, args: builder.cttz(args[0], ir.IntType(1)(1))
