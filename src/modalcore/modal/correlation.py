"""Comparison of mode shapes: the modal assurance criterion, and pairing by it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from modalcore._core.blocks import LARGE_BLOCK_SIZE, iter_blocks, run_stacks
from modalcore._core.threads import run_ranges
from modalcore._core.validation import prepare_output_array, validate_float, validate_float_array
from modalcore.errors import InputError
from modalcore_kernels.modal.mac import (
    accumulate_tall_products,
    add_squares,
    compute_complex_mac,
    compute_real_mac,
    compute_vector_mac,
    get_padded_width,
)

# From this many multiplications, one pair of matrices is split across the threads.
_MIN_TALL_PRODUCTS = 1 << 19
# From this many modes, by dtype, BLAS is faster than the kernel that fuses products and norms.
_MIN_BLAS_MODES = {"f": 32, "d": 128, "F": 0, "D": 0}


def mac(a: ArrayLike, b: ArrayLike, *, out: np.ndarray | None = None) -> np.ndarray:
    """Compute the modal assurance criterion between every shape of ``a`` and every shape of ``b``.

    The criterion is ``|a^H b|^2 / (|a|^2 |b|^2)``, so it is independent of scale and phase.

    Parameters
    ----------
    a : array_like, shape (..., n_points, m) or (n_points,)
        Real or complex mode shapes.
    b : array_like, shape (..., n_points, n) or (n_points,)
        Real or complex mode shapes. Leading axes broadcast against those of ``a``.
    out : ndarray, optional
        A C-contiguous float64 array for the result.

    Returns
    -------
    ndarray, shape (..., m, n)
        Values from 0 to 1, without the axis of an argument that is a single shape. A shape of
        zeros gives 0, and one that holds NaN gives NaN.

    Raises
    ------
    InputError
        If the point counts differ, or the leading axes do not broadcast.

    Examples
    --------
    >>> round(float(mc.mac([1, 2], [2, 1])), 6)
    0.64
    """
    a = validate_float_array("a", a, (..., "n_points"), allow_complex=True)
    b = validate_float_array("b", b, (..., "n_points"), allow_complex=True)
    mode_axes = tuple(shapes.shape[-1] for shapes in (a, b) if shapes.ndim > 1)
    if a.ndim == 1:
        a = a[:, None]
    if b.ndim == 1:
        b = b[:, None]
    if a.shape[-2] != b.shape[-2] or not a.shape[-2]:
        raise InputError(
            f"a and b must have the same points, at least one, got shapes {a.shape} and {b.shape}"
        )
    try:
        batch_shape = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    except ValueError:
        raise InputError(f"a and b must have leading axes that broadcast, got {a.shape}, {b.shape}") from None
    out = prepare_output_array(out, batch_shape + mode_axes, np.float64, a, b)
    if out.size:
        _fill_mac(a, b, out.reshape(*batch_shape, a.shape[-1], b.shape[-1]))
    return out


def _fill_mac(a: np.ndarray, b: np.ndarray, out: np.ndarray) -> None:
    *batch_shape, m, n = out.shape
    n_points = a.shape[-2]
    is_tall = n_points * m * n >= _MIN_TALL_PRODUCTS
    if is_tall and not batch_shape:
        _fill_tall_mac(a, b, out)
        return
    input_counts = {a.size // (n_points * m), b.size // (n_points * n)}
    if not is_tall and input_counts <= {1, out.size // (m * n)}:
        stacks = a.reshape(-1, n_points, m), b.reshape(-1, n_points, n), out.reshape(-1, m, n)
        run_stacks(_fill_small_mac, *stacks, row_ns=2 + n_points * (m + 1) * (n + 1) / 10)
        return
    a = np.broadcast_to(a, (*batch_shape, n_points, m))
    b = np.broadcast_to(b, (*batch_shape, n_points, n))
    for index in range(len(out)):
        _fill_mac(a[index], b[index], out[index])


def _fill_small_mac(a: np.ndarray, b: np.ndarray, out: np.ndarray) -> None:
    dtype = np.promote_types(a.dtype, b.dtype)
    a = np.ascontiguousarray(a, dtype)
    b = np.ascontiguousarray(b, dtype)
    if dtype.kind == "c":
        compute_complex_mac(a.view(a.real.dtype), b.view(b.real.dtype), out)
    elif out.shape[1:] == (1, 1):
        compute_vector_mac(a[:, :, 0], b[:, :, 0], out[:, 0, 0])
    else:
        compute_real_mac(a, b, out)


def _fill_tall_mac(a: np.ndarray, b: np.ndarray, out: np.ndarray) -> None:
    if min(out.shape) >= _MIN_BLAS_MODES[np.promote_types(a.dtype, b.dtype).char]:
        cross, a_norms, b_norms = _multiply_by_blas(a, b)
    else:
        cross, a_norms, b_norms = _multiply_by_kernel(a, b)
    norms = a_norms[:, None] * b_norms
    norms[norms == 0] = 1
    np.minimum(cross**2 / norms, 1, out=out)


def _multiply_by_blas(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return |a^H b|, and the squared column norms of `a` and of `b`."""
    dtype = np.promote_types(a.dtype, b.dtype)
    a_norms = _compute_squared_norms(a)
    b_norms = _compute_squared_norms(b)
    norms = np.append(a_norms, b_norms)
    if ((norms > 1e30) | ((norms < 1e-20) & (norms > 0))).any():  # out of single precision's range
        dtype = np.promote_types(dtype, np.float64)
    blocks = iter_blocks(len(a), a.shape[1] + b.shape[1], size=8 * LARGE_BLOCK_SIZE)
    cross = sum(np.matmul(a[rows].conj().T, b[rows], dtype=dtype) for rows in blocks)
    return np.abs(cross, dtype=float), a_norms, b_norms


def _multiply_by_kernel(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return a^T b, and the squared column norms of `a` and of `b`."""
    n_points, m = a.shape
    n = b.shape[1]
    # The part count depends on the size alone, so the sums do not depend on the thread count.
    n_parts = 1 << min(5, (n_points // 1024).bit_length())
    a_norms = np.zeros((n_parts, get_padded_width(m)))
    b_norms = np.zeros((n_parts, get_padded_width(n)))
    cross = np.zeros((*a_norms.shape, b_norms.shape[1]))
    part_ns = n_points / n_parts * (m + 8) * (n + 8) / 20
    run_ranges(accumulate_tall_products, n_parts, a, b, cross, a_norms, b_norms, item_ns=part_ns)
    return cross.sum(axis=0)[:m, :n], a_norms.sum(axis=0)[:m], b_norms.sum(axis=0)[:n]


def _compute_squared_norms(shapes: np.ndarray) -> np.ndarray:
    real_view = np.ascontiguousarray(shapes).view(shapes.real.dtype)
    squares = np.zeros(real_view.shape[1])
    add_squares(real_view, len(real_view), squares)
    return squares.reshape(shapes.shape[1], -1).sum(axis=1)


@dataclass(frozen=True, eq=False)
class ModePairs:
    """The result of `pair_modes`.

    Attributes
    ----------
    index : ndarray of int, shape (n_reference,)
        The mode paired with each reference mode, or -1 where there is none.
    mac : ndarray, shape (n_reference,)
        The MAC of each pair, or NaN where there is none.
    """

    index: np.ndarray
    mac: np.ndarray


def pair_modes(
    reference_shapes: ArrayLike,
    shapes: ArrayLike,
    *,
    reference_omega: ArrayLike | None = None,
    omega: ArrayLike | None = None,
    min_mac: float = 0.5,
    max_shift: float = 0.5,
) -> ModePairs:
    """Pair identified modes one to one with reference modes, by MAC and frequency.

    The pairs minimise the sum of ``1 - MAC`` and, where frequencies are given, the relative
    frequency shift. Spurious modes and modes that were missed stay unpaired.

    Parameters
    ----------
    reference_shapes : array_like, shape (n_points, n_reference)
        Real or complex reference shapes.
    shapes : array_like, shape (n_points, n_modes)
        Real or complex identified shapes. A mode that holds NaN is never paired.
    reference_omega : array_like, shape (n_reference,), optional
        Positive circular frequencies in rad/s, or in any unit that ``omega`` shares.
    omega : array_like, shape (n_modes,), optional
        The identified frequencies. Required with ``reference_omega``.
    min_mac : float
        The minimum MAC of a pair.
    max_shift : float
        The maximum ``abs(omega / reference_omega - 1)`` of a pair.

    Returns
    -------
    ModePairs

    Raises
    ------
    InputError
        If a shape does not match, or only one of ``omega`` and ``reference_omega`` is given.

    Examples
    --------
    >>> mc.modal.pair_modes(np.eye(3), [[0.0, 2.0], [0.0, 0.1], [-1.0, 0.0]]).index.tolist()
    [1, -1, 0]
    """
    reference = validate_float_array(
        "reference_shapes", reference_shapes, ("n_points", "n_reference"), finite=True, allow_complex=True
    )
    shapes = validate_float_array("shapes", shapes, (len(reference), "n_modes"), allow_complex=True)
    min_mac = validate_float("min_mac", min_mac, minimum=0, maximum=1)
    max_shift = validate_float("max_shift", max_shift, minimum=0)
    mac_values = mac(reference, shapes)
    if omega is None and reference_omega is None:
        shifts = np.zeros(mac_values.shape)
        max_shift = 0.0
    elif omega is None or reference_omega is None:
        raise InputError("omega and reference_omega must be given together, got only one")
    else:
        shifts = _compute_relative_shifts(reference_omega, omega, *mac_values.shape)
    # Just above the worst allowed pair, so that two poor pairs cannot displace one good pair.
    unpaired_cost = 1.001 - min_mac + max_shift
    is_allowed = (mac_values >= min_mac) & (shifts <= max_shift)
    rows, columns = _solve_assignment(np.where(is_allowed, 1 - mac_values + shifts, unpaired_cost))
    is_paired = is_allowed[rows, columns]
    rows = rows[is_paired]
    columns = columns[is_paired]
    pairs = ModePairs(np.full(len(mac_values), -1), np.full(len(mac_values), np.nan))
    pairs.index[rows] = columns
    pairs.mac[rows] = mac_values[rows, columns]
    return pairs


def _compute_relative_shifts(
    reference_omega: ArrayLike, omega: ArrayLike, n_reference: int, n_modes: int
) -> np.ndarray:
    reference = validate_float_array("reference_omega", reference_omega, (n_reference,))
    is_valid = (reference > 0) & np.isfinite(reference)
    if not is_valid.all():
        raise InputError(f"reference_omega must be positive and finite, got {reference[~is_valid][0]}")
    omega = validate_float_array("omega", omega, (n_modes,))
    return np.abs(np.divide(omega, reference[:, None], dtype=np.float64) - 1)


def _solve_assignment(costs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows and columns of the assignment of minimum cost."""
    if costs.size:
        # Distinct row minima are optimal. That is the usual case, and scipy.optimize is slow to import.
        columns = costs.argmin(axis=1)
        if len(set(columns.tolist())) == len(costs):
            return np.arange(len(costs)), columns
    from scipy.optimize import linear_sum_assignment

    return linear_sum_assignment(costs)
