"""Damage-sensitive features of identified modes."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from modalcore._core.blocks import CACHE_BLOCK_SIZE, run_blocks, run_stacks
from modalcore._core.validation import prepare_output_array, validate_float_array, validate_int
from modalcore.errors import InputError
from modalcore_kernels.modal.features import compute_flexibility_matrices, compute_modal_features

# Up to this many points, a BLAS call for each flexibility matrix costs more than its arithmetic.
_MAX_KERNEL_POINTS = 12
# Lets a shape of zeros be divided by its norm.
_SQUARED_NORM_FLOOR = 1e-300
_ZERO_OMEGA_MESSAGE = "omega must not be zero: leave out the rigid-body modes, whose flexibility is infinite"


def feature_names(n_modes: int) -> list[str]:
    """Return the column names of `modal_features`.

    Parameters
    ----------
    n_modes : int
        The number of modes.

    Returns
    -------
    list of str
        ``2 * n_modes + 2`` names.

    Examples
    --------
    >>> mc.modal.feature_names(2)
    ['omega_1', 'omega_2', 'mac_1', 'mac_2', 'tmac', 'flexibility']
    """
    numbers = range(1, validate_int("n_modes", n_modes, maximum=10**6) + 1)
    return [*(f"omega_{i}" for i in numbers), *(f"mac_{i}" for i in numbers), "tmac", "flexibility"]


def modal_features(
    omega: ArrayLike, shapes: ArrayLike, reference: ArrayLike, *, out: np.ndarray | None = None
) -> np.ndarray:
    """Compute each sample's omega, MACs against the healthy shapes, mean MAC and flexibility.

    The flexibility is the trace of the flexibility matrix with each shape scaled to a largest
    entry of 1. No feature depends on the scale or phase of a shape. NaN propagates to the features
    that depend on it, and a shape of zeros has a MAC of 0 and adds no flexibility.

    Parameters
    ----------
    omega : array_like, shape (..., n_modes)
        Circular frequencies in rad/s.
    shapes : array_like, shape (..., n_points, n_modes)
        Real or complex mode shapes.
    reference : array_like, shape (n_points, n_modes)
        The healthy shapes.
    out : ndarray, optional
        A C-contiguous float64 array for the result.

    Returns
    -------
    ndarray, shape (..., 2 * n_modes + 2)
        The features, in the order of `feature_names`.

    Raises
    ------
    InputError
        If the shapes of the arguments do not match, or ``reference`` is not finite.

    Examples
    --------
    >>> mc.modal_features([2.0], [[1.0], [2.0]], [[2.0], [1.0]]).round(4).tolist()
    [2.0, 0.64, 0.64, 0.3125]
    """
    unit_reference = normalize_reference_shapes(reference)
    n_points, n_modes = unit_reference.shape
    omega = validate_float_array("omega", omega, (..., n_modes))
    batch_shape = omega.shape[:-1]
    shapes = validate_float_array("shapes", shapes, (*batch_shape, n_points, n_modes), allow_complex=True)
    out = prepare_output_array(out, (*batch_shape, 2 * n_modes + 2), np.float64, omega, shapes)
    is_complex = "c" in (shapes.dtype.kind, unit_reference.dtype.kind)
    dtype = np.promote_types(omega.dtype, shapes.real.dtype)
    reference_real = np.ascontiguousarray(unit_reference.real)
    reference_imag = unit_reference.imag.copy() if is_complex else None

    def fill_block(omega: np.ndarray, shapes: np.ndarray, out: np.ndarray) -> None:
        real = np.ascontiguousarray(shapes.real, dtype)
        imag = np.ascontiguousarray(shapes.imag, dtype) if is_complex else None
        omega = np.ascontiguousarray(omega, dtype)
        compute_modal_features(omega, real, imag, reference_real, reference_imag, out)

    if out.size:
        run_stacks(
            fill_block,
            omega.reshape(-1, n_modes),
            shapes.reshape(-1, n_points, n_modes),
            out.reshape(-1, out.shape[-1]),
            row_ns=4 + unit_reference.size / 3,
        )
    return out


def normalize_reference_shapes(reference: ArrayLike) -> np.ndarray:
    """Return healthy shapes as the feature kernels take them: double precision, with columns of norm 1."""
    shapes = validate_float_array(
        "reference", reference, ("n_points", "n_modes"), finite=True, allow_complex=True
    )
    if not shapes.size:
        raise InputError(f"reference must hold at least one point and one mode, got shape {shapes.shape}")
    shapes = np.ascontiguousarray(shapes, np.promote_types(shapes.dtype, np.float64))
    return shapes / np.sqrt(np.einsum("pm,pm->m", shapes.conj(), shapes).real + _SQUARED_NORM_FLOOR)


def unit_shapes(shapes: ArrayLike, reference: ArrayLike | None = None) -> np.ndarray:
    """Return real shapes with a largest magnitude of 1, whatever their scale, sign or phase.

    A complex shape is rotated to the phase that maximises its real part, and that part is kept.

    Parameters
    ----------
    shapes : array_like, shape (..., n_points, n_modes)
        Real or complex mode shapes.
    reference : array_like, shape (n_points, n_modes), optional
        Real shapes whose signs to follow. Without it, the first entry above 1e-6 of the largest
        is positive.

    Returns
    -------
    ndarray, shape (..., n_points, n_modes)
        Float64 shapes. A shape of zeros stays zero.

    Raises
    ------
    InputError
        If ``reference`` has another shape or is not finite.

    Examples
    --------
    >>> mc.modal.unit_shapes([[-2.0], [4.0]]).tolist()
    [[0.5], [-1.0]]
    """
    shapes = validate_float_array("shapes", shapes, (..., "n_points", "n_modes"), allow_complex=True)
    matrix_shape = shapes.shape[-2:]
    if reference is not None:
        reference = validate_float_array("reference", reference, matrix_shape, finite=True)
    result = prepare_output_array(None, shapes.shape, np.float64)
    if result.size:
        stack = shapes.reshape(-1, *matrix_shape)
        out = result.reshape(-1, *matrix_shape)
        run_blocks(
            lambda rows: _scale_shapes(stack[rows], reference, out[rows]),
            len(stack),
            row_ns=5 * stack[0].size,
            values_per_row=stack[0].size,
            size=CACHE_BLOCK_SIZE,
        )
    return result


def _scale_shapes(shapes: np.ndarray, reference: np.ndarray | None, out: np.ndarray) -> None:
    # NumPy is slow to reduce over an axis with a short one after it, so the samples are moved last.
    values = shapes.transpose(1, 2, 0).copy()
    if values.dtype.kind == "c":
        values = (values * np.exp(-0.5j * np.angle((values**2).sum(axis=0)))).real
    magnitudes = np.abs(values)
    peak = magnitudes.max(axis=0).astype(np.float64)
    if reference is None:
        first_nonzero = (magnitudes > 1e-6 * peak).argmax(axis=0)
        direction = np.take_along_axis(values, first_nonzero[None], axis=0)[0]
    else:
        direction = np.einsum("pmn,pm->mn", values, reference)
    peak[peak == 0] = 1
    out[:] = (values / np.copysign(peak, direction)).transpose(2, 0, 1)


def flexibility(omega: ArrayLike, shapes: ArrayLike, *, out: np.ndarray | None = None) -> np.ndarray:
    """Compute the modal flexibility matrix, the sum of ``shape shape^H / omega^2`` over the modes.

    With all of a structure's modes, mass-normalised, this is the inverse of its stiffness matrix.

    Parameters
    ----------
    omega : array_like, shape (..., n_modes)
        Circular frequencies in rad/s.
    shapes : array_like, shape (..., n_points, n_modes)
        Real or complex mode shapes, used at the scale given.
    out : ndarray, optional
        A C-contiguous array for the result.

    Returns
    -------
    ndarray, shape (..., n_points, n_points)
        Float64, or complex128 for complex shapes.

    Raises
    ------
    InputError
        If the shapes of the arguments do not match, or ``omega`` holds a zero.

    Examples
    --------
    >>> mc.modal.flexibility([1.0, 2.0], np.eye(2)).tolist()
    [[1.0, 0.0], [0.0, 0.25]]
    """
    shapes = validate_float_array("shapes", shapes, (..., "n_points", "n_modes"), allow_complex=True)
    *batch_shape, n_points, n_modes = shapes.shape
    omega = validate_float_array("omega", omega, (*batch_shape, n_modes))
    is_complex = shapes.dtype.kind == "c"
    dtype = complex if is_complex else float
    out = prepare_output_array(out, (*batch_shape, n_points, n_points), dtype, omega, shapes)
    if is_complex or n_points > _MAX_KERNEL_POINTS or not shapes.size:
        if not omega.all():
            raise InputError(_ZERO_OMEGA_MESSAGE)
        scaled = np.divide(shapes, omega[..., None, :], dtype=dtype)
        return np.matmul(scaled, scaled.conj().swapaxes(-1, -2), out=out)
    run_stacks(
        _fill_small_flexibility,
        omega.reshape(-1, n_modes),
        shapes.reshape(-1, n_points, n_modes),
        out.reshape(-1, n_points, n_points),
        row_ns=n_points * n_points * (4 + n_modes / 4),
    )
    return out


def _fill_small_flexibility(omega: np.ndarray, shapes: np.ndarray, out: np.ndarray) -> None:
    has_zero_omega = compute_flexibility_matrices(
        np.ascontiguousarray(omega), np.ascontiguousarray(shapes), out
    )
    if has_zero_omega:
        raise InputError(_ZERO_OMEGA_MESSAGE)
