"""Modal features of noisy samples: omega, MAC against the healthy shapes, TMAC and flexibility."""

from typing import Any

from modalcore_kernels.core.jit import allocation_free_kernel, inline
from modalcore_kernels.core.simd import (
    WIDTH,
    load_partial,
    maximum,
    prefetch_ahead,
    splat,
    store_partial,
    sum_lanes,
    where,
)


@inline
def compute_mac_and_flexibility(cross: Any, norm: Any, peak: Any, omega: Any) -> tuple[Any, Any]:
    """Return one mode's features in each lane, from |r^H s|^2, |s|^2 and max |s|^2. Zero shapes give 0."""
    is_zero = norm == 0.0
    mac = cross / norm
    return where(is_zero, 0.0, where(mac > 1.0, 1.0, mac)), where(is_zero, 0.0, norm / (peak * omega * omega))


@allocation_free_kernel
def compute_modal_features(
    omega: Any, shapes: Any, shapes_imag: Any, reference: Any, reference_imag: Any, out: Any
) -> None:
    """Fill `out (n, 2m + 2)` from `omega (n, m)` and `shapes (n, p, m)`. Real shapes pass None as `_imag`.

    MAC_i = |r_i^H s_i|^2 / |s_i|^2, and flexibility = sum |s_i|^2 / (max |s_i|^2 omega_i^2).
    Lanes run across modes, so a sample is read once, in memory order, and is never rescaled.
    """
    n_points, n_modes = reference.shape
    flat_shapes = shapes.reshape(len(shapes), reference.size)
    for row in range(len(out)):
        prefetch_ahead(flat_shapes, row)
        prefetch_ahead(out, row)
        mac_sum = flexibility = splat(0.0)
        for mode in range(0, n_modes, WIDTH):
            n_lanes = n_modes - mode
            cross = cross_imag = norm = peak = splat(0.0)
            for point in range(n_points):
                entry = load_partial(shapes, (row, point, mode), n_lanes)
                reference_entry = load_partial(reference, (point, mode), n_lanes)
                square = entry * entry
                cross += entry * reference_entry
                if shapes_imag is not None:
                    entry_imag = load_partial(shapes_imag, (row, point, mode), n_lanes)
                    reference_entry_imag = load_partial(reference_imag, (point, mode), n_lanes)
                    square += entry_imag * entry_imag
                    cross += entry_imag * reference_entry_imag
                    cross_imag += entry_imag * reference_entry - entry * reference_entry_imag
                norm += square
                peak = maximum(square, peak)
            cross *= cross
            if shapes_imag is not None:
                cross += cross_imag * cross_imag
            frequency = load_partial(omega, (row, mode), n_lanes)
            mac, compliance = compute_mac_and_flexibility(cross, norm, peak, frequency)
            mac_sum += mac
            flexibility += compliance
            store_partial(out, (row, mode), frequency, n_lanes)
            store_partial(out, (row, n_modes + mode), mac, n_lanes)
        out[row, 2 * n_modes] = sum_lanes(mac_sum) * (1.0 / n_modes)
        out[row, 2 * n_modes + 1] = sum_lanes(flexibility)


@allocation_free_kernel
def compute_flexibility_matrices(omega: Any, shapes: Any, out: Any) -> bool:
    """`out[n] = shapes[n] diag(omega[n])^-2 shapes[n]^T`, for shapes `(n, p, m)`. True if an omega is 0."""
    n_items, n_points, n_modes = shapes.shape
    has_zero = False
    for item in range(n_items):
        for mode in range(n_modes):
            has_zero |= omega[item, mode] == 0
        for mode in range(0, n_modes, WIDTH):
            n_lanes = n_modes - mode
            frequency = load_partial(omega, (item, mode), n_lanes)
            compliance = where(frequency == 0.0, 0.0, 1.0 / (frequency * frequency))
            for i in range(n_points):
                weighted = compliance * load_partial(shapes, (item, i, mode), n_lanes)
                for j in range(i + 1):
                    term = sum_lanes(weighted * load_partial(shapes, (item, j, mode), n_lanes))
                    total = out[item, i, j] + term if mode else term
                    out[item, i, j] = total
                    out[item, j, i] = total
    return has_zero
