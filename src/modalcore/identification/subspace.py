"""Covariance-driven stochastic subspace identification with canonical-variate weights."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import blas

from modalcore.identification.correlations import Correlations

# Relative to each signal's variance, and above the rounding error of the float32 products.
_RIDGE = 1e-6
_ORDER_MARGIN = 1.25
_MAX_BURST_RATIO = 0.06  # keeps the noise edge of a single transient under 0.5
_MAX_AUTOMATIC_ORDER = 100


class Poles(NamedTuple):
    """The eigensolution of one order. `selected` indexes the poles with a positive imaginary part."""

    order: int
    eigenvalues: np.ndarray
    eigenvectors: np.ndarray
    selected: np.ndarray
    frequencies: np.ndarray  # in cycles per sample; this and the following are of the selected poles
    damping_ratios: np.ndarray
    shapes: np.ndarray


class Uncertainty(NamedTuple):
    frequency_std: np.ndarray
    damping_std: np.ndarray
    shape_errors: np.ndarray  # (n_blocks, n_channels, n_poles); the sum of squares is the variance


def _solve_lower(factor: np.ndarray, right_side: np.ndarray, *, transpose: bool = False) -> np.ndarray:
    # In Fortran order the operands are transposed, which spares BLAS two copies.
    return blas.dtrsm(1.0, factor.T, right_side.T, side=1, lower=0, trans_a=transpose).T


class SubspaceModel:
    """The canonical variates between past and future, from which the model of any order follows."""

    def __init__(self, correlations: Correlations) -> None:
        self._correlations = correlations
        self.student_factor = correlations.student_factor
        self.n_block_rows = correlations.n_block_rows
        gram = correlations.compute_gram()
        size = len(gram) // 2
        gram.flat[:: len(gram) + 1] *= 1 + _RIDGE
        gram.flat[:: len(gram) + 1] += 1e-12
        self._past_factor = np.linalg.cholesky(gram[:size, :size])
        self._future_factor = np.linalg.cholesky(gram[size:, size:])
        weighted = _solve_lower(self._future_factor, gram[size:, :size])
        self._weighted = _solve_lower(self._past_factor, weighted.T).T
        squares, vectors = np.linalg.eigh(self._weighted.T @ self._weighted)
        self.canonical_correlations = np.sqrt(squares[::-1].clip(1e-24))
        self._right_vectors = vectors[:, ::-1]
        self.max_order = size - correlations.n_inputs
        # The canonical correlations of white noise end here.
        ratio = max(
            size / correlations.n_windows, min(size / correlations.n_effective_windows, _MAX_BURST_RATIO)
        )
        self.noise_edge = 2 * np.sqrt(ratio * (1 - ratio))
        n_significant = np.count_nonzero(self.canonical_correlations > _ORDER_MARGIN * self.noise_edge)
        self.min_order = min(int(n_significant), _MAX_AUTOMATIC_ORDER, self.max_order // 2)

    def solve_poles(self, orders: list[int]) -> list[Poles]:
        """Solve each order. One QR factorisation of the largest serves all, since the orders are nested."""
        n_inputs = self._correlations.n_inputs
        right_vectors = np.ascontiguousarray(self._right_vectors[:, : max(orders)])
        # The state is past @ self._state_map, with unit covariance.
        self._state_map = _solve_lower(self._past_factor, right_vectors, transpose=True)
        observability = self._future_factor @ (self._weighted @ right_vectors)
        # Weighting the shift equation too would bias the damping low, by up to a standard deviation.
        orthonormal, triangle = np.linalg.qr(observability[:-n_inputs])
        self._inverse_triangle = np.linalg.inv(triangle)
        self._projection = orthonormal.T
        projected = self._projection @ observability[n_inputs:]
        self._output_matrix = self._correlations.regress_channels(self._state_map)
        return [self._solve_order(order, projected) for order in orders]

    def _solve_order(self, order: int, projected: np.ndarray) -> Poles:
        eigenvalues, eigenvectors = np.linalg.eig(
            self._inverse_triangle[:order, :order] @ projected[:order, :order]
        )
        selected = np.flatnonzero(eigenvalues.imag > 0)
        exponents = np.log(eigenvalues[selected])
        rates = np.abs(exponents)
        shapes = self._output_matrix[:, :order] @ eigenvectors[:, selected]
        return Poles(
            order, eigenvalues, eigenvectors, selected, rates / (2 * np.pi), -exponents.real / rates, shapes
        )

    def compute_modal_correlations(self, poles: Poles) -> np.ndarray:
        """Return the canonical correlation of each selected pole's own state with the future."""
        weights = np.abs(poles.eigenvectors[:, poles.selected]) ** 2
        return np.sqrt(self.canonical_correlations[: poles.order] ** 2 @ weights)

    def estimate_uncertainty(self, poles: Poles, indices: np.ndarray) -> Uncertainty:
        """Propagate the blocks' errors, to first order, to the poles `poles.selected[indices]`."""
        order = poles.order
        n_inputs = self._correlations.n_inputs
        columns = poles.selected[indices]
        eigenvalues = poles.eigenvalues[columns]
        vectors = self._state_map[:, :order] @ poles.eigenvectors[:, columns]
        input_errors, channel_errors = self._correlations.compute_block_errors(vectors)
        shift_residuals = input_errors[:, n_inputs:] - eigenvalues * input_errors[:, :-n_inputs]
        projected = (self._projection[:order] @ shift_residuals.view(np.float64)).view(np.complex128)
        # (n_blocks, order, n_poles): the error of the state matrix, in modal coordinates
        modal_errors = np.linalg.solve(poles.eigenvectors, self._inverse_triangle[:order, :order]) @ projected
        pole_indices = np.arange(len(columns))
        exponents = np.log(eigenvalues)
        relative_errors = modal_errors[:, columns, pole_indices] / (eigenvalues * exponents)
        gaps = eigenvalues - poles.eigenvalues[:, None]
        gaps[columns, pole_indices] = np.inf
        all_shapes = self._output_matrix[:, :order] @ poles.eigenvectors
        return Uncertainty(
            poles.frequencies[indices] * np.linalg.norm(relative_errors.real, axis=0),
            exponents.imag / np.abs(exponents) * np.linalg.norm(relative_errors.imag, axis=0),
            channel_errors + all_shapes @ (modal_errors / gaps),
        )
