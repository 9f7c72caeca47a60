"""A step kernel's tuple of arrays behind one pointer.

Numba converts every array of a tuple on each call from Python, which takes longer than the posterior.
Its own `structref` counts references, and so cannot be used by kernels that allocate nothing.
"""

from __future__ import annotations

from typing import Any

import numba
import numpy as np
from numba import types
from numba.extending import NativeValue, intrinsic, models, register_model, typeof_impl, unbox

from modalcore_kernels.core.jit import allocation_free_kernel

_BUFFER_BYTES = 8192


class _StepStateType(types.Opaque):
    def __init__(self, contents: Any) -> None:
        self.contents = contents
        super().__init__(f"StepState({contents})")


register_model(_StepStateType)(models.OpaqueModel)


class StepState(int):
    """The address of a tuple's compiled representation. It keeps the tuple and that memory alive."""

    contents: tuple
    buffer: np.ndarray
    numba_type: _StepStateType

    def __new__(cls, contents: tuple) -> StepState:
        buffer = np.empty(_BUFFER_BYTES // 8, np.int64)
        write_contents(contents, buffer.ctypes.data)
        state = super().__new__(cls, buffer.ctypes.data)
        state.contents = contents
        state.buffer = buffer
        state.numba_type = _StepStateType(numba.typeof(contents))
        return state

    def __reduce__(self) -> tuple:
        return StepState, (self.contents,)  # a copy needs its own address


@typeof_impl.register(StepState)
def _get_state_type(state: StepState, context: Any) -> _StepStateType:
    return state.numba_type


@unbox(_StepStateType)
def _unbox_state(state_type: Any, state: Any, unboxing: Any) -> Any:
    return NativeValue(unboxing.pyapi.long_as_voidptr(state))


@intrinsic
def _store_contents(typing: Any, contents: Any, address: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        if context.get_abi_sizeof(args[0].type) > _BUFFER_BYTES:
            raise ValueError(f"contents must take at most {_BUFFER_BYTES} bytes")
        builder.store(args[0], builder.inttoptr(args[1], args[0].type.as_pointer()))

    return types.void(contents, address), emit


@allocation_free_kernel
def write_contents(contents: tuple, address: int) -> None:
    """Write the compiled representation of `contents`, which points into its arrays, to `address`."""
    _store_contents(contents, address)


@intrinsic
def load_contents(typing: Any, state: Any) -> Any:
    """Return the tuple of a `StepState`, in a kernel that counts no references."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(builder.bitcast(args[0], context.get_value_type(state.contents).as_pointer()))

    return state.contents(state), emit
