"""The modal assurance criterion, |a^H b|^2 / (|a|^2 |b|^2), between every two columns."""

from typing import Any

import numpy as np

from modalcore_kernels.core.jit import allocation_free_kernel, inline, kernel
from modalcore_kernels.core.simd import (
    WIDTH,
    get_lane,
    load,
    load_partial,
    pack_lanes,
    prefetch_ahead,
    splat,
    store,
    store_partial,
    where,
)

# Items, and points of a tall matrix, that stay in the cache while every tile passes over them.
_BLOCK_ITEMS = 16
_PANEL_POINTS = 64


def get_padded_width(n_columns: int) -> int:
    """Return the column count that covers the last 6 x 8 tile of `accumulate_tall_products`."""
    return (n_columns + 5 + 7) // 8 * 8


@inline
def _multiply_tile(a: Any, a_item: int, i: int, b: Any, b_item: int, j: int) -> Any:
    """Return columns i..i+3 of `a` times columns j..j+3 of `b`, and the squared norms of both sets."""
    _, n_points, n_columns = a.shape
    i0 = np.uint64(i)
    last = np.uint64(n_columns - 1)
    i1 = min(i0 + np.uint64(1), last)
    i2 = min(i0 + np.uint64(2), last)
    i3 = min(i0 + np.uint64(3), last)
    item = np.uint64(a_item)
    c0 = c1 = c2 = c3 = a_norm = b_norm = splat(0.0)
    for point in range(n_points):
        left = load_partial(a, (a_item, point, i), n_columns - i)
        right = load_partial(b, (b_item, point, j), b.shape[2] - j)
        a_norm += left * left
        b_norm += right * right
        c0 += a[item, point, i0] * right
        c1 += a[item, point, i1] * right
        c2 += a[item, point, i2] * right
        c3 += a[item, point, i3] * right
    return c0, c1, c2, c3, a_norm, b_norm


@inline
def _invert_norms(norms: Any) -> Any:
    return 1.0 / where(norms == 0.0, 1.0, norms)


@inline
def _compute_mac(squared_cross: Any, a_inverse: Any, b_inverse: Any) -> Any:
    """Return the MAC from |a^H b|^2 and the inverse squared norms. It is 0 for a shape of zeros."""
    value = squared_cross * a_inverse * b_inverse
    return where(value > 1.0, 1.0, value)


@allocation_free_kernel
def compute_real_mac(a: Any, b: Any, out: Any) -> None:
    """Fill `out (N, m, n)` from `a (N or 1, p, m)` and `b (N or 1, p, n)`, in 4 x 4 register tiles."""
    n_items, m, n = out.shape
    flat_a = a.reshape(len(a), -1)
    flat_b = b.reshape(len(b), -1)
    flat_out = out.reshape(n_items, -1)
    for first in range(0, n_items, _BLOCK_ITEMS):
        for i in range(0, m, WIDTH):
            for j in range(0, n, WIDTH):
                for item in range(first, min(first + _BLOCK_ITEMS, n_items)):
                    a_item = min(item, len(a) - 1)
                    b_item = min(item, len(b) - 1)
                    prefetch_ahead(flat_a, a_item)
                    prefetch_ahead(flat_b, b_item)
                    prefetch_ahead(flat_out, item)
                    c0, c1, c2, c3, a_norm, b_norm = _multiply_tile(a, a_item, i, b, b_item, j)
                    left = _invert_norms(a_norm)
                    right = _invert_norms(b_norm)
                    store_partial(out, (item, i, j), _compute_mac(c0 * c0, get_lane(left, 0), right), n - j)
                    if m - i > 1:
                        store_partial(
                            out, (item, i + 1, j), _compute_mac(c1 * c1, get_lane(left, 1), right), n - j
                        )
                    if m - i > 2:
                        store_partial(
                            out, (item, i + 2, j), _compute_mac(c2 * c2, get_lane(left, 2), right), n - j
                        )
                    if m - i > 3:
                        store_partial(
                            out, (item, i + 3, j), _compute_mac(c3 * c3, get_lane(left, 3), right), n - j
                        )


@allocation_free_kernel
def compute_complex_mac(a: Any, b: Any, out: Any) -> None:
    """As `compute_real_mac`, for complex shapes viewed as real ones with twice the columns."""
    n_items, m, n = out.shape
    for item in range(n_items):
        a_item = min(item, len(a) - 1)
        b_item = min(item, len(b) - 1)
        for i in range(0, m, 2):
            for j in range(0, n, 2):
                c0, c1, c2, c3, a_norm, b_norm = _multiply_tile(a, a_item, 2 * i, b, b_item, 2 * j)
                real = pack_lanes(get_lane(c0, 0), get_lane(c0, 2), get_lane(c2, 0), get_lane(c2, 2))
                real += pack_lanes(get_lane(c1, 1), get_lane(c1, 3), get_lane(c3, 1), get_lane(c3, 3))
                imag = pack_lanes(get_lane(c0, 1), get_lane(c0, 3), get_lane(c2, 1), get_lane(c2, 3))
                imag -= pack_lanes(get_lane(c1, 0), get_lane(c1, 2), get_lane(c3, 0), get_lane(c3, 2))
                a0 = get_lane(a_norm, 0) + get_lane(a_norm, 1)
                a1 = get_lane(a_norm, 2) + get_lane(a_norm, 3)
                b0 = get_lane(b_norm, 0) + get_lane(b_norm, 1)
                b1 = get_lane(b_norm, 2) + get_lane(b_norm, 3)
                left = _invert_norms(pack_lanes(a0, a0, a1, a1))
                right = _invert_norms(pack_lanes(b0, b1, b0, b1))
                value = _compute_mac(real * real + imag * imag, left, right)
                store_partial(out, (item, i, j), value, min(2, n - j))
                if i + 1 < m:
                    lower = pack_lanes(get_lane(value, 2), get_lane(value, 3), 0.0, 0.0)
                    store_partial(out, (item, i + 1, j), lower, min(2, n - j))


@inline
def _sum_each_argument(w: Any, x: Any, y: Any, z: Any) -> Any:
    """Return the sum of the lanes of each argument, as lanes."""
    low = pack_lanes(get_lane(w, 0), get_lane(x, 0), get_lane(w, 2), get_lane(x, 2))
    low += pack_lanes(get_lane(w, 1), get_lane(x, 1), get_lane(w, 3), get_lane(x, 3))
    high = pack_lanes(get_lane(y, 0), get_lane(z, 0), get_lane(y, 2), get_lane(z, 2))
    high += pack_lanes(get_lane(y, 1), get_lane(z, 1), get_lane(y, 3), get_lane(z, 3))
    halves = pack_lanes(get_lane(low, 0), get_lane(low, 1), get_lane(high, 0), get_lane(high, 1))
    return halves + pack_lanes(get_lane(low, 2), get_lane(low, 3), get_lane(high, 2), get_lane(high, 3))


@inline
def _load_four_rows(shapes: Any, item: int, point: int) -> Any:
    last = len(shapes) - 1
    n_lanes = shapes.shape[1] - point
    return (
        load_partial(shapes, (min(item, last), point), n_lanes),
        load_partial(shapes, (min(item + 1, last), point), n_lanes),
        load_partial(shapes, (min(item + 2, last), point), n_lanes),
        load_partial(shapes, (min(item + 3, last), point), n_lanes),
    )


@allocation_free_kernel
def compute_vector_mac(a: Any, b: Any, out: Any) -> None:
    """Fill `out (N,)` from single real shapes `(N or 1, p)`: four pairs at a time, four points of each."""
    for item in range(0, len(out), WIDTH):
        prefetch_ahead(a, min(item, len(a)))
        prefetch_ahead(b, min(item, len(b)))
        cross = a_norm = b_norm = splat(0.0)
        for point in range(0, a.shape[1], WIDTH):
            a0, a1, a2, a3 = _load_four_rows(a, item, point)
            b0, b1, b2, b3 = _load_four_rows(b, item, point)
            cross += _sum_each_argument(a0 * b0, a1 * b1, a2 * b2, a3 * b3)
            a_norm += _sum_each_argument(a0 * a0, a1 * a1, a2 * a2, a3 * a3)
            b_norm += _sum_each_argument(b0 * b0, b1 * b1, b2 * b2, b3 * b3)
        value = _compute_mac(cross * cross, _invert_norms(a_norm), _invert_norms(b_norm))
        store_partial(out, (item,), value, len(out) - item)


@allocation_free_kernel
def add_squares(rows: Any, n_rows: int, sums: Any) -> None:
    """Add the squares of the first `n_rows` rows to `sums`, in panels that stay in the cache."""
    for first in range(0, n_rows, _PANEL_POINTS):
        last = min(first + _PANEL_POINTS, n_rows)
        for column in range(0, len(sums), WIDTH):
            n_lanes = len(sums) - column
            # Two alternating sums hide the latency of the addition.
            partial_sum = load_partial(sums, (column,), n_lanes)
            other_sum = splat(0.0)
            for row in range(first, last):
                entry = load_partial(rows, (row, column), n_lanes)
                partial_sum, other_sum = other_sum + entry * entry, partial_sum
            store_partial(sums, (column,), partial_sum + other_sum, n_lanes)


@inline
def _copy_panel(shapes: Any, first: int, size: int, panel: Any, norms: Any) -> None:
    for point in range(size):
        row = np.uint64(first + point)
        for column in range(shapes.shape[1]):
            panel[point, column] = shapes[row, column]
    add_squares(panel, size, norms)


@inline
def _add_products(sums: Any, factor: float, low: Any, high: Any) -> Any:
    return sums[0] + factor * low, sums[1] + factor * high


@inline
def _add_to_row(cross: Any, part: int, i: int, j: int, sums: Any) -> None:
    store(cross, (part, i, j), load(cross, (part, i, j)) + sums[0])
    store(cross, (part, i, j + WIDTH), load(cross, (part, i, j + WIDTH)) + sums[1])


@kernel
def accumulate_tall_products(
    start: int, stop: int, a: Any, b: Any, cross: Any, a_norms: Any, b_norms: Any
) -> None:
    """Add a^T b and the squared column norms of one part of the points to entry `part` of the outputs.

    `a (p, m)` and `b (p, n)` are read once, in any layout, into padded panels that stay in the cache
    under 6 x 8 tiles. The outputs have `get_padded_width` columns.
    """
    n_points, m = a.shape
    n = b.shape[1]
    n_parts = len(cross)
    left = np.zeros((_PANEL_POINTS, a_norms.shape[1]))
    right = np.zeros((_PANEL_POINTS, b_norms.shape[1]))
    for part in range(start, stop):
        end = (part + 1) * n_points // n_parts
        for first in range(part * n_points // n_parts, end, _PANEL_POINTS):
            size = min(_PANEL_POINTS, end - first)
            _copy_panel(a, first, size, left, a_norms[part])
            _copy_panel(b, first, size, right, b_norms[part])
            for j in range(0, n, 2 * WIDTH):
                for i in range(0, m, 6):
                    c0 = c1 = c2 = c3 = c4 = c5 = (splat(0.0), splat(0.0))
                    for point in range(size):
                        low = load(right, (point, j))
                        high = load(right, (point, j + WIDTH))
                        c0 = _add_products(c0, left[point, np.uint64(i)], low, high)
                        c1 = _add_products(c1, left[point, np.uint64(i + 1)], low, high)
                        c2 = _add_products(c2, left[point, np.uint64(i + 2)], low, high)
                        c3 = _add_products(c3, left[point, np.uint64(i + 3)], low, high)
                        c4 = _add_products(c4, left[point, np.uint64(i + 4)], low, high)
                        c5 = _add_products(c5, left[point, np.uint64(i + 5)], low, high)
                    _add_to_row(cross, part, i, j, c0)
                    _add_to_row(cross, part, i + 1, j, c1)
                    _add_to_row(cross, part, i + 2, j, c2)
                    _add_to_row(cross, part, i + 3, j, c3)
                    _add_to_row(cross, part, i + 4, j, c4)
                    _add_to_row(cross, part, i + 5, j, c5)
