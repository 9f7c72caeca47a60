"""Evaluation of an estimator's field and standard errors at a set of points."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from modalcore._core.blocks import iter_blocks, run_blocks
from modalcore._core.threads import run_ranges
from modalcore.errors import InputError
from modalcore.reconstruction.basis import build_basis
from modalcore.reconstruction.posterior import Posterior
from modalcore.reconstruction.subsets import FixedModeEstimator, ForestModeEstimator
from modalcore_kernels.reconstruction.error_bars import compute_std_batch
from modalcore_kernels.reconstruction.superposition import STRIDE, superpose_frames

Estimator = Posterior | FixedModeEstimator | ForestModeEstimator
INFINITE_READING_MESSAGE = (
    "frames must hold finite readings, or NaN for a missing one, got an infinite or overflowing value"
)
_CACHED_VALUES = 1 << 20
_MAX_FALLBACK_SHARE = 0.4
_BLAS_TERM_THRESHOLD = 12  # above this count the sum is compute-bound, and BLAS is faster


def _to_kernel_array(frames: np.ndarray) -> np.ndarray:
    """Convert to writable C-ordered float64, so that each kernel is compiled only once."""
    return frames.astype(np.float64, order="C", copy=not frames.flags.carray)


def run_frame_blocks(
    frames: np.ndarray,
    process_block: Callable[[np.ndarray, slice], None],
    frame_ns: float,
    workspace_size: int,
) -> None:
    """Call `process_block(float64_frames, rows)` in parallel. `workspace_size` is in values per frame."""
    try:
        run_blocks(
            lambda rows: process_block(_to_kernel_array(frames[rows]), rows),
            len(frames),
            row_ns=frame_ns,
            values_per_row=frames.shape[1] + workspace_size,
        )
    except OverflowError:
        raise InputError(INFINITE_READING_MESSAGE) from None


def _find_nonzero_span(coefficients: np.ndarray) -> slice:
    nonzero_columns = np.flatnonzero(np.einsum("ij,ij->j", coefficients, coefficients))
    return slice(nonzero_columns[0], nonzero_columns[-1] + 1) if nonzero_columns.size else slice(1)


class FieldEvaluator:
    """An estimator's precomputed tables for one set of output points."""

    def __init__(
        self, estimator: Estimator, posterior: Posterior, shapes: np.ndarray, points: np.ndarray | slice
    ) -> None:
        self.estimator = estimator
        self._posterior = posterior
        self._shapes = shapes
        self._points = points
        self.n_points = len(shapes) if isinstance(points, slice) else len(points)
        self.basis = build_basis(shapes[points], estimator.to_modal)
        self._n_terms = min(len(self.basis), posterior.mixture.singular_values.shape[1])

    @cached_property
    def _variance_tables(self) -> tuple[np.ndarray, np.ndarray]:
        posterior = self._posterior
        is_shared = self.estimator is posterior
        basis = self.basis if is_shared else build_basis(self._shapes[self._points], posterior.to_modal)
        return basis, posterior.build_unobserved_variance(self._shapes, self._points)

    def predict(self, frames: np.ndarray, out: np.ndarray) -> None:
        """Write the fields of `frames` `(n_frames, n_sensors)` to `out` `(n_frames, n_points)`."""

        def predict_block(block: np.ndarray, rows: slice) -> None:
            superpose_frames(
                0, self.n_points, self.basis, self.estimator.compute_coefficients(block), out[rows]
            )

        point_ns = 0.3 + self._n_terms / 10
        is_dense = not isinstance(self.estimator, ForestModeEstimator)
        use_blas = is_dense and min(self._n_terms, len(frames)) > _BLAS_TERM_THRESHOLD
        if not (use_blas or self.estimator.uses_blas) and self.basis.size < _CACHED_VALUES:
            run_frame_blocks(
                frames, predict_block, self.estimator.frame_ns + self.n_points * point_ns, len(self.basis)
            )
            return
        # A basis too large for the cache is partitioned by points, so that it is read once for many frames.
        for rows in iter_blocks(len(frames), max(len(self.basis), self.basis.size >> 14)):
            coefficients = compute_batch_coefficients(self.estimator, frames[rows])
            if use_blas:
                self._multiply_by_basis(coefficients, out[rows])
            else:
                arrays = (self.basis, coefficients, out[rows])
                item_ns = len(coefficients) * point_ns
                run_ranges(superpose_frames, self.n_points, *arrays, item_ns=item_ns, multiple=STRIDE)

    def _multiply_by_basis(self, coefficients: np.ndarray, out: np.ndarray) -> None:
        """Write the fields by BLAS. Frames that use a fallback family get their own, wider product."""

        def multiply(values: np.ndarray, product: np.ndarray | None = None) -> np.ndarray:
            terms = _find_nonzero_span(values) if self.estimator is self._posterior else slice(None)
            basis = self.basis[terms, : self.n_points].astype(out.dtype, copy=False)
            return np.matmul(values[:, terms].astype(out.dtype, copy=False), basis, out=product)

        n_primary_terms = self._posterior.prior.n_primary * self._n_terms
        is_fallback = coefficients[:, n_primary_terms:].any(axis=1)
        if self.estimator is not self._posterior or is_fallback.mean() > _MAX_FALLBACK_SHARE:
            multiply(coefficients, out)
            return
        multiply(coefficients[:, :n_primary_terms], out)
        if is_fallback.any():
            out[is_fallback] = multiply(coefficients[is_fallback])

    def predict_std(self, frames: np.ndarray, out: np.ndarray) -> None:
        """Write the root of the posterior variance plus the estimator's squared bias to `out`."""
        posterior = self._posterior
        basis, unobserved_variance = self._variance_tables

        def predict_block(block: np.ndarray, rows: slice) -> None:
            compute_std_batch(
                posterior.mixture,
                posterior.allocate_scratch(),
                basis,
                unobserved_variance,
                posterior.error_variance,
                posterior.min_std_weight,
                block,
                out[rows],
            )
            if self.estimator is not posterior:
                estimate, posterior_mean = np.empty((2, len(block), self.n_points))
                superpose_frames(
                    0, self.n_points, self.basis, self.estimator.compute_coefficients(block), estimate
                )
                superpose_frames(
                    0, self.n_points, basis, posterior.compute_coefficients(block), posterior_mean
                )
                out[rows] = np.sqrt(out[rows].astype(float) ** 2 + (estimate - posterior_mean) ** 2)

        n_terms = min(len(basis), 2 * posterior.mixture.singular_values.shape[1])  # two families are typical
        frame_ns = self.estimator.frame_ns + n_terms**2 * (self.n_points / 16 + n_terms)
        run_frame_blocks(frames, predict_block, frame_ns, 0 if self.estimator is posterior else self.n_points)


def compute_batch_coefficients(estimator: Estimator, frames: np.ndarray) -> np.ndarray:
    """Compute an estimator's coefficients for a batch of frames, in parallel."""
    blocks = {0: np.empty((0, len(estimator.to_modal)))}

    def compute_block(block: np.ndarray, rows: slice) -> None:
        blocks[rows.start] = estimator.compute_coefficients(block)

    # BLAS has its own threads, so a declared cost of zero keeps the work on the calling thread.
    run_frame_blocks(
        frames, compute_block, 0 if estimator.uses_blas else estimator.frame_ns, len(estimator.to_modal)
    )
    return blocks[0] if len(blocks) == 1 else np.concatenate([blocks[start] for start in sorted(blocks)])
