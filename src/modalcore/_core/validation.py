"""Argument validation. Each error names the argument, the expected value and the actual one."""

import math
import numbers
import operator
from collections.abc import Collection
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from modalcore._core.memory import UNCHECKED_BYTES, check_memory
from modalcore.errors import InputError

Option = TypeVar("Option")
_REAL_TYPES = frozenset(map(np.dtype, "fd"))
_FLOAT_TYPES = frozenset(map(np.dtype, "fdFD"))
_UNCHECKED_VALUES = UNCHECKED_BYTES // 16


def validate_numeric_array(name: str, value: ArrayLike, *, allow_complex: bool = False) -> np.ndarray:
    """Return `value` as an array of numbers, in its own type and layout. Masked entries become NaN."""
    if type(value) is np.ndarray and value.dtype in _REAL_TYPES:
        return value
    try:
        array = np.asarray(value)
        if array.dtype.kind == "O":
            array = array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of numbers: {error}") from None
    if array.dtype.kind not in ("biufc" if allow_complex else "biuf"):
        raise InputError(f"{name} must hold {'' if allow_complex else 'real '}numbers, got {array.dtype}")
    if array is not value and isinstance(value, np.ndarray) and hasattr(value, "mask"):
        return np.where(value.mask, np.nan, array)
    return array


def validate_float_array(
    name: str,
    value: ArrayLike,
    shape: tuple[Any, ...] | None = None,
    *,
    finite: bool = False,
    allow_complex: bool = False,
) -> np.ndarray:
    """Return `value` as a float array. Float32 and float64 are not copied, whatever their layout."""
    if type(value) is np.ndarray and value.dtype in _REAL_TYPES:
        array = value
    else:
        array = validate_numeric_array(name, value, allow_complex=allow_complex)
        if array.dtype not in _FLOAT_TYPES:
            check_memory(f"{name} as floats", 8 * array.size)
            array = array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)
    if shape is not None and shape != array.shape:
        check_shape(name, array, shape)
    if finite:
        check_memory(name, array.nbytes)
        if np.count_nonzero(np.isfinite(array)) < array.size:  # half the time of .all()
            position = np.argwhere(~np.isfinite(array))[0]
            raise InputError(
                f"{name} must be finite, got {array[tuple(position)]} at index {position.tolist()}"
            )
    return array


def copy_float_array(name: str, value: ArrayLike, shape: tuple[Any, ...] | None = None) -> np.ndarray:
    """Return a finite, C-ordered float64 copy, for an object to store."""
    return np.array(validate_float_array(name, value, shape, finite=True), dtype=np.float64, order="C")


def check_shape(name: str, array: np.ndarray, shape: tuple[Any, ...]) -> None:
    """Match a pattern such as `(..., "n_points", 3)`: integers are exact, strings match any size."""
    actual = array.shape
    axis = len(actual) - len(shape)
    if axis == 0 or (shape and shape[0] is ... and axis >= -1):
        for expected in shape:
            if expected is not ... and type(expected) is not str and expected != actual[axis]:
                break
            axis += 1
        else:
            return
    pattern = ", ".join("..." if size is ... else str(size) for size in shape)
    if len(shape) == 1:
        pattern += ","
    raise InputError(f"{name} must have shape ({pattern}), got {array.shape}")


def validate_index_array(
    name: str, value: ArrayLike, size: int, shape: tuple[Any, ...] = ("n",), *, unique: bool = False
) -> np.ndarray:
    """Return `value` as C-ordered int64 indices, each from 0 to `size - 1`."""
    array = validate_numeric_array(name, value)
    check_shape(name, array, shape)
    if array.size:
        check_memory(name, 8 * array.size)
        if array.dtype.kind == "b" or (array.dtype.kind == "f" and (array != np.floor(array)).any()):
            raise InputError(f"{name} must hold whole-number indices, got {array.dtype} values")
        for extreme in (array.min(), array.max()):
            if not 0 <= extreme < size:
                raise InputError(f"{name} must hold indices from 0 to {size - 1}, got {extreme}")
    if unique:
        values, counts = np.unique(array, return_counts=True)
        if values.size < array.size:
            raise InputError(f"{name} must not repeat an index, got {values[counts > 1][0]} more than once")
    return np.asarray(array, dtype=np.int64, order="C")


def validate_float(
    name: str, value: Any, *, minimum: float = -math.inf, maximum: float = math.inf, above: float = -math.inf
) -> float:
    """Return a finite real number with `minimum <= value <= maximum` and `value > above`."""
    if isinstance(value, np.ndarray) and value.size == 1:
        value = value.item()
    is_real = isinstance(value, (float, int, numbers.Real)) and not isinstance(value, bool)
    if not (is_real and math.isfinite(value) and minimum <= value <= maximum and value > above):
        bounds = (("above", above), ("at least", minimum), ("at most", maximum))
        limits = " and".join(f" {relation} {bound:g}" for relation, bound in bounds if math.isfinite(bound))
        raise InputError(f"{name} must be a finite number{limits}, got {value!r}")
    return float(value)


def validate_int(name: str, value: Any, *, minimum: int = 1, maximum: int = 2**63 - 1) -> int:
    """Return an integer within limits. A float such as 1e6 is accepted."""
    try:
        integer = int(value) if isinstance(value, float) and value.is_integer() else operator.index(value)
    except TypeError:
        integer = None
    if integer is None or isinstance(value, bool) or not minimum <= integer <= maximum:
        raise InputError(f"{name} must be a whole number from {minimum:,} to {maximum:,}, got {value!r}")
    return integer


def validate_option(name: str, value: Option, options: Collection[Any]) -> Option:
    """Return `value` if it is one of `options`."""
    if not isinstance(value, (str, int, type(None))) or value not in options:
        raise InputError(f"{name} must be one of {', '.join(map(repr, options))}, got {value!r}")
    return value


def prepare_output_array(
    out: np.ndarray | None, shape: tuple[int, ...], dtype: DTypeLike, *inputs: np.ndarray, name: str = "out"
) -> np.ndarray:
    """Allocate a C-ordered array, or validate the caller's `out` for use by a kernel."""
    if out is None:
        if math.prod(shape) > _UNCHECKED_VALUES:
            check_memory(f"a result of shape {shape}", math.prod(shape) * np.dtype(dtype).itemsize)
        return np.empty(shape, dtype)
    if not isinstance(out, np.ndarray) or out.shape != shape or out.dtype != dtype:
        actual = f"{out.dtype} with shape {out.shape}" if isinstance(out, np.ndarray) else type(out).__name__
        raise InputError(f"{name} must be a {np.dtype(dtype)} array with shape {shape}, got {actual}")
    if not out.flags.carray:
        raise InputError(f"{name} must be writable and C-contiguous, got a read-only or strided array")
    for array in inputs:
        if np.may_share_memory(out, array):
            raise InputError(f"{name} must not share memory with an input")
    return out
