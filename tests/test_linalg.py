import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import modalcore as mc
from modalcore.linalg import compute_covariance_factor


def assert_equals_numpy(a, rtol=None, tolerance=1e-10):
    cutoff = max(a.shape[-2:]) * np.finfo(a.dtype).eps if rtol is None else rtol
    expected = np.linalg.pinv(a, cutoff)
    result = mc.pinv(a, rtol=rtol)
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
    scale = np.abs(expected).max(axis=(-2, -1), keepdims=True, initial=0)
    assert (np.abs(result - expected) <= tolerance * scale).all()


@given(st.integers(0, 9), st.integers(1, 12), st.integers(1, 12), st.integers(0, 12), st.integers(-250, 250))
def test_any_shape_rank_and_scale(n_matrices, n_rows, n_columns, rank, exponent):
    rng = np.random.default_rng([n_matrices, n_rows, n_columns, rank])
    a = rng.normal(size=(n_matrices, n_rows, rank)) @ rng.normal(size=(n_matrices, rank, n_columns))
    assert_equals_numpy(a * 10.0**exponent, rtol=1e-12, tolerance=1e-8)


@pytest.mark.parametrize("shape", [(3000, 7, 4), (2, 3, 4, 7), (5, 5), (300, 40), (2, 60, 200), (3, 0, 4)])
@pytest.mark.parametrize("rank_deficient", [False, True])
def test_kernel_and_lapack_sizes(rng, shape, rank_deficient):
    a = rng.normal(size=shape)
    if rank_deficient and a.size:
        a[..., -1] = 0
        a[..., -1, :] = 0
        a[..., 0] = a[..., 1]
    assert_equals_numpy(a)


def test_other_types_and_layouts(rng):
    a = rng.normal(size=(9, 7, 4))
    assert_equals_numpy(a.astype(np.float32), tolerance=1e-5)
    assert_equals_numpy(a + 1j * a[::-1])
    assert_equals_numpy((a + 1j * a[::-1])[0].T)
    assert_equals_numpy(a[::2, ::-1])
    np.testing.assert_allclose(mc.pinv([[1, 2], [3, 4]]), [[-2, 1], [1.5, -0.5]])


@pytest.mark.parametrize("rtol", [None, 1e-3, 1e-7])
def test_graded_singular_values(rng, rtol):
    left, right = (np.linalg.qr(rng.normal(size=(50, n, 5)))[0] for n in (7, 5))
    assert_equals_numpy(left * [1, 1e-2, 1e-4, 1e-6, 1e-9] @ right, rtol, tolerance=1e-6)


def test_badly_scaled_columns_stay_accurate(rng):
    a = rng.normal(size=(20, 7, 4))
    scales = np.array([1e6, 1, 1e-3, 1e-6])
    np.testing.assert_allclose(mc.pinv(a * scales) * scales[:, None], np.linalg.pinv(a), atol=1e-10)


@pytest.mark.parametrize("shape", [(7, 4), (200, 60)])
def test_each_matrix_is_independent_of_its_neighbours(rng, shape):
    a = rng.normal(size=(6, *shape))
    a[1, 2, 3] = np.nan
    a[2, 0, 0] = np.inf
    a[3] = 0
    a[4, :, 0] = a[4, :, 1]
    result = mc.pinv(a)
    assert np.isnan(result[1:3]).all()
    assert not result[3].any()
    np.testing.assert_array_equal(result, [mc.pinv(matrix) for matrix in a])


def test_out_and_invalid_input(rng):
    a = rng.normal(size=(3, 4, 4))
    out = np.empty((3, 4, 4))
    assert mc.pinv(a, out=out) is out
    np.testing.assert_allclose(out, np.linalg.inv(a))
    for arguments, cause in [({"out": a}, "share"), ({"out": out[:2]}, "shape"), ({"rtol": -1}, "rtol")]:
        with pytest.raises(mc.InputError, match=cause):
            mc.pinv(a, **arguments)
    with pytest.raises(mc.InputError, match=r"a must have shape \(..., m, n\), got \(3,\)"):
        mc.pinv([1, 2, 3])


@pytest.mark.parametrize("condition", [1, 1e4, 1e7, 1e9])
@pytest.mark.parametrize("scale", [1, 1j, 1e-160, 1e160])
def test_tall_matrix_error_is_bounded_by_condition_number(rng, condition, scale):
    left, right = (np.linalg.qr(rng.normal(size=(n_rows, 12)))[0] for n_rows in (2000, 12))
    singular = np.geomspace(1, 1 / condition, 12)
    a = left * singular @ right
    tolerance = 1e-14 * condition
    expected = right.T / singular @ left.T
    assert np.linalg.norm(mc.pinv(a * scale) * scale - expected) < tolerance * np.linalg.norm(expected)
    factor = compute_covariance_factor(a * abs(scale)) / abs(scale)
    np.testing.assert_allclose(np.linalg.svd(factor, compute_uv=False), singular, rtol=tolerance)


def test_covariance_factor_includes_every_block(rng):
    states = rng.normal(size=(800_000, 3)) * np.linspace(0, 1, 800_000)[:, None]
    np.testing.assert_allclose(
        compute_covariance_factor(states), np.linalg.cholesky(states.T @ states).T, rtol=1e-9
    )
