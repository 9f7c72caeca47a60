"""Eigenvalues of one damage scenario at many severities, one severity in each SIMD lane."""

from typing import Any

import numpy as np

from modalcore_kernels.core.jit import kernel, subroutine
from modalcore_kernels.core.simd import WIDTH, any_lane, load, splat, sqrt, store, where

SEVERITY_BATCH_SIZE = 128
"""The number of severities solved from one cold start. Fixed, so results do not depend on the threads."""
_MAX_SWEEPS = 40
# Thresholds on the squared cosine between two rows. Convergence is quadratic, so a sweep with none
# above this is the last.
_CONVERGENCE_THRESHOLD = 1e-13
# Smaller ones are not rotated, since the angle is arbitrary for repeated eigenvalues.
_ROTATION_THRESHOLD = 1e-28


@subroutine
def _run_jacobi_sweep(rows: Any, norms: Any, pairs: Any) -> bool:
    """Orthogonalize each pair of rows by one rotation, and return whether another sweep is needed."""
    width = rows.shape[1]
    needs_sweep = splat(0.0) > 1.0
    for pair in range(len(pairs)):
        p = pairs[pair, 0]
        q = pairs[pair, 1]
        dot_product = splat(0.0)
        for k in range(0, width, WIDTH):
            dot_product += load(rows, (p, k)) * load(rows, (q, k))
        norm_p = load(norms, (p, 0))
        norm_q = load(norms, (q, 0))
        squared_dot_product = dot_product * dot_product
        norm_product = norm_p * norm_q
        needs_rotation = squared_dot_product > _ROTATION_THRESHOLD * norm_product
        if not any_lane(needs_rotation):
            continue
        needs_sweep |= squared_dot_product > _CONVERGENCE_THRESHOLD * norm_product
        half_difference = 0.5 * (norm_q - norm_p)
        root = sqrt(half_difference * half_difference + squared_dot_product)
        tangent = where(
            needs_rotation, dot_product / (half_difference + where(half_difference < 0.0, -root, root)), 0.0
        )
        cosine = 1.0 / sqrt(1.0 + tangent * tangent)
        sine = tangent * cosine
        for k in range(0, width, WIDTH):
            entry_p = load(rows, (p, k))
            entry_q = load(rows, (q, k))
            store(rows, (p, k), cosine * entry_p - sine * entry_q)
            store(rows, (q, k), sine * entry_p + cosine * entry_q)
        store(norms, (p, 0), norm_p - tangent * dot_product)
        store(norms, (q, 0), norm_q + tangent * dot_product)
    return any_lane(needs_sweep)


@subroutine
def _rescale_columns(rows: Any, factors: Any, norms: Any) -> None:
    """Multiply the columns by `factors`, and recompute the rows' squared norms."""
    for p in range(len(rows)):
        norm = splat(0.0)
        for k in range(0, rows.shape[1], WIDTH):
            entry = load(rows, (p, k)) * load(factors, k)
            store(rows, (p, k), entry)
            norm += entry * entry
        store(norms, (p, 0), norm)


@subroutine
def _write_modes(rows: Any, norms: Any, scales: Any, lane: int, order: Any, omega: Any, vectors: Any) -> None:
    """Write one lane's lowest modes. `order` persists between steps, so insertion sort is fast."""
    for p in range(1, len(order)):
        while p > 0 and norms[order[p], lane] > norms[order[p - 1], lane]:
            order[p], order[p - 1] = order[p - 1], order[p]
            p -= 1
    for mode in range(len(omega)):
        p = order[mode]
        eigenvalue = 1.0 / norms[p, lane]
        omega[mode] = np.sqrt(eigenvalue)
        for k in range(vectors.shape[1]):
            entry = np.uint64(k * WIDTH + lane)
            vectors[mode, k] = eigenvalue * rows[p, entry] * scales[entry]


@kernel
def solve_pencil(
    start: int,
    stop: int,
    mass_factor: Any,
    residual_diagonal: Any,
    pairs: Any,
    severities: Any,
    omega: Any,
    vectors: Any,
) -> None:
    """Solve D x = omega^2 C^T C x, where D = diag(r + (1 - severity) (1 - r)).

    With the rows g of C D^(-1/2) rotated until orthogonal (one-sided Jacobi), omega = 1 / |g|
    and x = omega^2 D^(-1/2) g. Each severity starts from the rotated rows of the one before,
    and so needs about two sweeps. Shapes: C is `mass_factor (rank, n)`, r is
    `residual_diagonal (n,)`; the outputs are `omega (n_severities, n_modes)` and the mass-normalised
    `vectors (n_severities, n_modes, n)`.
    """
    rank, basis_size = mass_factor.shape
    rows = np.empty((rank, basis_size * WIDTH))
    norms = np.empty((rank, WIDTH))
    scales = np.empty(basis_size * WIDTH)
    factors = np.empty(basis_size * WIDTH)
    order = np.empty((WIDTH, rank), np.uint64)
    remaining = np.empty(WIDTH)
    for batch_start in range(start, stop, SEVERITY_BATCH_SIZE):
        batch_size = min(SEVERITY_BATCH_SIZE, stop - batch_start)
        n_steps = (batch_size + WIDTH - 1) // WIDTH
        for p in range(rank):
            for lane in range(WIDTH):
                order[lane, p] = p
            for k in range(basis_size):
                store(rows, (p, k * WIDTH), mass_factor[p, k])
                store(scales, k * WIDTH, 1.0)
        for step in range(n_steps):
            for lane in range(WIDTH):
                remaining[lane] = 1.0 - severities[batch_start + min(lane * n_steps + step, batch_size - 1)]
            for k in range(basis_size):
                scale = 1.0 / sqrt(residual_diagonal[k] + load(remaining, 0) * (1.0 - residual_diagonal[k]))
                store(factors, k * WIDTH, scale / load(scales, k * WIDTH))
                store(scales, k * WIDTH, scale)
            needs_sweep = True
            for _ in range(_MAX_SWEEPS):
                _rescale_columns(rows, factors, norms)
                if not needs_sweep:
                    break
                for k in range(basis_size):
                    store(factors, k * WIDTH, 1.0)
                needs_sweep = _run_jacobi_sweep(rows, norms, pairs)
            for lane in range(WIDTH):
                index = batch_start + lane * n_steps + step
                if index < batch_start + batch_size:
                    _write_modes(rows, norms, scales, lane, order[lane], omega[index], vectors[index])
