"""The decorators that set every JIT option."""

from collections.abc import Callable
from typing import Any, TypeVar

from modalcore_kernels.core.numba_internals import compile_callee, compile_entry_point

Function = TypeVar("Function", bound=Callable[..., Any])

# "nnan" and "ninf" are omitted, so that tests for NaN and infinity survive optimisation.
_FAST_MATH = {"contract", "nsz", "reassoc"}
_OPTIONS: dict[str, Any] = {"nopython": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: Function) -> Function:
    """Compile a cached entry point that releases the GIL and may reorder sums."""
    return compile_entry_point(function, fastmath=_FAST_MATH, **_OPTIONS)


def exact_kernel(function: Function) -> Function:
    """Compile an entry point whose floating-point operations run as written."""
    return compile_entry_point(function, fastmath=False, **_OPTIONS)


def allocation_free_kernel(function: Function) -> Function:
    """Compile an entry point that allocates nothing, and so needs no reference counting."""
    return compile_entry_point(function, refcounted=False, fastmath=_FAST_MATH, **_OPTIONS)


def inline(function: Function) -> Function:
    """Compile per-item arithmetic that is inlined into its callers.

    It has no reference counting, which would cost more than the arithmetic, so it must neither
    allocate nor return an array.
    """
    return compile_callee(function, fastmath=_FAST_MATH, forceinline=True, **_OPTIONS)


def subroutine(function: Function) -> Function:
    """Compile as `inline` does, for a body large enough that a call is cheaper than a copy."""
    return compile_callee(function, fastmath=_FAST_MATH, forceinline=False, **_OPTIONS)
