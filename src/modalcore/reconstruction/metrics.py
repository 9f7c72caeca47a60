"""Error metrics of a reconstruction."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from modalcore._core.blocks import CACHE_BLOCK_SIZE, run_blocks, run_stacks
from modalcore._core.names import align_columns, get_column_names
from modalcore._core.threads import run_ranges
from modalcore._core.validation import check_memory, prepare_output_array, validate_float_array, validate_int
from modalcore.errors import InputError
from modalcore_kernels.reconstruction.metrics import compare_histories, normalize_magnitudes, sum_squares


@dataclass(frozen=True, eq=False, repr=False)
class Validation:
    """The result of `validate`. Each attribute has shape (n_markers,), or is a scalar for one history.

    Attributes
    ----------
    rmse, mean_error, max_error : ndarray
        Root mean square, mean absolute and maximum absolute error, in the units of the histories.
    nrmse : ndarray
        `rmse` in % of the measured range.
    correlation : ndarray
        Pearson correlation at zero lag.
    max_correlation : ndarray
        Maximum of the normalised cross-correlation.
    lag : ndarray of int
        Delay of the reconstruction at `max_correlation`, in frames.
    """

    rmse: np.ndarray
    nrmse: np.ndarray
    mean_error: np.ndarray
    max_error: np.ndarray
    correlation: np.ndarray
    max_correlation: np.ndarray
    lag: np.ndarray

    def __repr__(self) -> str:
        return f"Validation({np.size(self.rmse)} markers, nrmse={np.round(self.nrmse, 3)})"


def _align_tables(name: str, table: ArrayLike, reference_name: str, reference: ArrayLike) -> tuple:
    """Return `reference` and `table`, with the columns of `table` matched by name if both have names."""
    if type(reference) is np.ndarray and type(table) is np.ndarray and reference.dtype.names is None:
        return reference, table
    column_names = get_column_names(reference)
    return align_columns(reference_name, reference, None), align_columns(name, table, column_names)


def validate(measured: ArrayLike, reconstructed: ArrayLike) -> Validation:
    """Compare reconstructed time histories with measured ones.

    Parameters
    ----------
    measured, reconstructed : array_like or table, shape (n_frames,) or (n_frames, n_markers)
        Histories in the same units. Frames in which either is NaN are excluded. If both have column
        names, the columns are matched by name, in the order of `measured`.

    Returns
    -------
    Validation
        The errors and correlations of each marker.

    Raises
    ------
    InputError
        If the shapes or column names do not match.

    Examples
    --------
    >>> result = mc.reconstruction.validate([0, 2, 4, 2], [0, 2, 3, 2])
    >>> float(result.rmse), float(result.nrmse)
    (0.5, 12.5)
    """
    from scipy import fft

    measured, reconstructed = _align_tables("reconstructed", reconstructed, "measured", measured)
    truth = validate_float_array("measured", measured, (..., "n"))
    estimate = validate_float_array("reconstructed", reconstructed, truth.shape)
    n_frames = validate_int("the number of frames", len(truth))
    marker_shape = truth.shape[1:]
    check_memory(f"correlating {n_frames:,} frames", 256 * n_frames)
    histories = truth.reshape(n_frames, -1), estimate.reshape(n_frames, -1)
    fft_size = fft.next_fast_len(2 * n_frames - 1, real=True)
    n_markers = truth[0].size
    errors = np.empty((4, n_markers))
    correlations = np.empty((2, n_markers))
    peak_indices = np.empty(n_markers, int)

    def compare_block(columns: slice) -> None:
        normalized = np.zeros((2, columns.stop - columns.start, fft_size))
        compare_histories(*histories, columns.start, normalized, errors)
        true_spectra, cross_spectra = fft.rfft(normalized)
        cross_spectra *= np.conjugate(true_spectra, out=true_spectra)
        circular_correlation = fft.irfft(cross_spectra, fft_size)
        correlations[:, columns] = (circular_correlation[:, 0], circular_correlation.max(1))
        peak_indices[columns] = circular_correlation.argmax(1)

    run_blocks(
        compare_block, n_markers, row_ns=20 * fft_size, values_per_row=4 * fft_size, size=CACHE_BLOCK_SIZE
    )
    lag = np.where(peak_indices < n_frames, peak_indices, peak_indices - fft_size)
    return Validation(*(values.reshape(marker_shape)[()] for values in (*errors, *correlations, lag)))


def field_error(truth: ArrayLike, estimate: ArrayLike) -> float:
    """Compute the relative root mean square error over all frames and points.

    Parameters
    ----------
    truth, estimate : array_like or table, shape (n_frames, n_points)
        Fields in the same units. If both have column names, the columns are matched by name.

    Returns
    -------
    float
        ``100 * norm(estimate - truth) / norm(truth)``, in %. NaN if either contains NaN.

    Raises
    ------
    InputError
        If the shapes or column names do not match, or `truth` is all zero.

    Examples
    --------
    >>> round(mc.reconstruction.field_error([[3, 4]], [[3, 3]]), 6)
    20.0
    """
    truth, estimate = _align_tables("estimate", estimate, "truth", truth)
    fields = validate_float_array("truth", truth, ("n_frames", "n_points"))
    estimates = validate_float_array("estimate", estimate, fields.shape)
    if fields.flags.fnc:  # column-major: the sums are invariant under transposition
        fields = fields.T
        estimates = estimates.T
    sums = prepare_output_array(None, (2, len(fields)), np.float64)
    run_ranges(sum_squares, len(fields), fields, estimates, sums, item_ns=fields.shape[1] / 2)
    squared_error, squared_norm = np.add.reduce(sums, 1).tolist()
    if squared_norm == 0:
        raise InputError("truth must not be zero everywhere, since the error is relative to it")
    return 100 * (squared_error / squared_norm) ** 0.5


def relative_magnitudes(modal_coordinates: ArrayLike) -> np.ndarray:
    """Compute each mode's percentage of a frame's summed absolute modal coordinates.

    Parameters
    ----------
    modal_coordinates : array_like, shape (..., n_modes)
        Modal coordinates.

    Returns
    -------
    ndarray, shape (..., n_modes)
        Percentages that sum to 100 in each frame, or zeros for an all-zero frame.

    Examples
    --------
    >>> mc.reconstruction.relative_magnitudes([1, -3, 0]).tolist()
    [25.0, 75.0, 0.0]
    """
    values = validate_float_array("modal_coordinates", modal_coordinates, (..., "n_modes"))
    percentages = prepare_output_array(None, values.shape, values.dtype)
    if percentages.size:
        rows = values.reshape(-1, values.shape[-1])
        out = percentages.reshape(-1, values.shape[-1])
        run_stacks(
            lambda block, result: normalize_magnitudes(np.ascontiguousarray(block), result),
            rows,
            out,
            row_ns=5 + rows.shape[1] / 2,
        )
    return percentages
