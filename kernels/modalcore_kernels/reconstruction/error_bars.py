"""The posterior's expected squared error at every point."""

import numpy as np

from modalcore_kernels.core.jit import inline, kernel, subroutine
from modalcore_kernels.core.simd import WIDTH, any_lane, load, splat, store, sum_lanes
from modalcore_kernels.reconstruction.evidence import (
    ZERO,
    FrameState,
    MixtureTables,
    Scratch,
    standardize_residual,
)
from modalcore_kernels.reconstruction.posterior import compute_posterior_mean, summarize_variant
from modalcore_kernels.reconstruction.superposition import STRIDE, find_nonzero_terms, sum_stride, superpose


@inline
def _add_outer_products(
    moment: np.ndarray, vectors: np.ndarray, weight: np.ndarray, start: int, stop: int
) -> None:
    for i in range(start, stop):
        weighted = weight * load(vectors, (i, 0))
        for j in range(i, stop if any_lane(weighted != 0.0) else i):
            moment[i, j] += sum_lanes(weighted * load(vectors, (j, 0)))


@subroutine
def _accumulate_error_moment(
    mixture: MixtureTables,
    scratch: Scratch,
    state: FrameState,
    variant: int,
    error_variance: np.ndarray,
    offset: int,
    mean: np.ndarray,
    vectors: np.ndarray,
    moment: np.ndarray,
) -> float:
    """Add a variant's share of E[(x - mean)(x - mean)^T] to the upper triangle of `moment`.

    Its family's coefficients start at `offset` in `mean`. Returns its weighted sum of scales.
    """
    n_observed = mixture.singular_values.shape[1]
    n_missing = state.n_missing
    family = mixture.families[variant]
    scale_sum, n_used = summarize_variant(mixture, scratch, variant, state)
    for scale in range(state.first_scale, state.stop_scale, WIDTH):
        weight = load(scratch.weights, (variant, scale))
        variance = load(mixture.scales, scale)
        if not any_lane(weight > 0.0):
            continue
        standardize_residual(mixture, scratch, variant, scale, n_missing)
        for i in range(len(mean)):
            store(vectors, (i, 0), -mean[i])
        # First the component's offset from the mean, then the direction of each missing reading.
        for j in range(n_missing, -1, -1):
            for i in range(n_observed):
                inverse_std = load(mixture.inverse_std, (variant, i, scale))
                gain = variance * mixture.singular_values[family, i] * inverse_std
                deviation = gain * load(scratch.workspace, (j, i, 0))
                deviation = deviation if i < n_used else splat(0.0)  # keeps the moment sparse
                if j == n_missing:
                    deviation -= mean[offset + i]
                    noise_fraction = (1.0 + variance * error_variance[variant, i]) * inverse_std * inverse_std
                    moment[offset + i, offset + i] += sum_lanes(weight * variance * noise_fraction)
                store(vectors, (offset + i, 0), deviation)
            if j == n_missing:
                _add_outer_products(moment, vectors, weight, 0, len(mean))
            else:
                _add_outer_products(moment, vectors, weight, offset, offset + n_observed)
    return scale_sum


@subroutine
def _factorize_cholesky(moment: np.ndarray, size: int) -> None:
    """Overwrite the upper triangle of the positive semi-definite moment[:size, :size] with its factor."""
    for i in range(size):
        moment[i, i] *= 1 + 1e-13  # prevents division by a pivot that rounding has cancelled
        for k in range(i):
            if moment[k, i]:
                for j in range(i, size):
                    moment[i, j] -= moment[k, i] * moment[k, j]
        factor = 1 / np.sqrt(moment[i, i]) if moment[i, i] > 0 else 0.0
        for j in range(i, size):
            moment[i, j] *= factor


@kernel
def compute_std_batch(
    mixture: MixtureTables,
    scratch: Scratch,
    basis: np.ndarray,
    unobserved_variance: np.ndarray,
    error_variance: np.ndarray,
    min_family_weight: float,
    frames: np.ndarray,
    out: np.ndarray,
) -> None:
    """out (n, n_points) = the root of the expected squared error of the posterior mean field.

    `basis` has one row per coefficient. `unobserved_variance` (n_variants + 1, padded n_points) holds
    the variance of each variant that no reading reduces, at scale 1, then the residual variance outside
    the modes. `error_variance` (n_variants, n_sensors) is that of the rotated readings' relative errors.
    The error moment covers only the families in the mean or with `min_family_weight`. With it factorised
    as R^T R, a point's variance is |R @ basis[:, point]|^2, which skips the zeros of R.
    """
    n_terms = len(basis)
    n_variants = len(mixture.families)
    n_families, n_observed = mixture.singular_values.shape
    n_points = out.shape[1]
    mean = np.empty(n_terms)
    offsets = np.empty(n_families, np.int64)
    basis_rows = np.empty(n_terms, np.uint64)
    moment = np.empty((n_terms, n_terms))
    factor = np.empty((n_terms, n_terms))
    vectors = np.empty((n_terms, WIDTH))
    terms = np.empty((n_terms, n_terms), np.uint64)
    term_counts = np.empty(n_terms, np.int64)
    scale_sums = np.empty(n_variants + 1)
    scale_terms = np.empty(n_variants + 1, np.uint64)
    variance = np.empty(-(-n_points // STRIDE) * STRIDE)
    for row in range(len(frames)):
        state = compute_posterior_mean(mixture, scratch, frames[row], ZERO, mean)
        if state.n_missing == frames.shape[1]:
            out[row].fill(np.nan)
            continue
        size = 0
        retained_weight = 0.0
        for family in range(n_families):
            offsets[family] = -1
            is_in_mean = False
            for term in range(family * n_observed, (family + 1) * n_observed):
                is_in_mean |= mean[term] != 0
            if is_in_mean or scratch.family_weights[family] >= min_family_weight:
                offsets[family] = size
                retained_weight += scratch.family_weights[family]
                for term in range(family * n_observed, (family + 1) * n_observed):
                    mean[size] = mean[term] / state.frame_scale
                    basis_rows[size] = term
                    size += 1
        for i in range(size):
            for j in range(i, size):
                moment[i, j] = 0.0
        scale_sums[n_variants] = retained_weight / state.frame_scale**2
        for variant in range(n_variants):
            scale_sums[variant] = 0.0
            offset = offsets[mixture.families[variant]]
            if offset >= 0 and scratch.variant_weights[variant]:
                scale_sums[variant] = _accumulate_error_moment(
                    mixture, scratch, state, variant, error_variance, offset, mean[:size], vectors, moment
                )
        _factorize_cholesky(moment, size)
        for i in range(size):
            term_counts[i] = 0
            for j in range(i, size):
                factor[i, basis_rows[j]] = moment[i, j]
                terms[i, term_counts[i]] = basis_rows[j]
                term_counts[i] += moment[i, j] != 0
        n_scale_terms = find_nonzero_terms(scale_sums, scale_terms)
        superpose(unobserved_variance, scale_sums, scale_terms[:n_scale_terms], 0, variance)
        for point in range(0, n_points, STRIDE):
            for i in range(size):
                if term_counts[i]:
                    sums = sum_stride(basis, factor[i], terms[i, : term_counts[i]], point)
                    for part, lanes in enumerate(sums):
                        index = point + WIDTH * part
                        store(variance, index, load(variance, index) + lanes * lanes)
        for point in range(n_points):
            out[row, point] = state.frame_scale * np.sqrt(variance[point] * (1 / retained_weight))
