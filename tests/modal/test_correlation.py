import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import linear_sum_assignment

from modalcore import InputError, mac
from modalcore.modal import pair_modes
from tests.reference import structures as reference


def make_random_shapes(rng, shape, dtype):
    values = rng.standard_normal(shape)
    return (values + 1j * rng.standard_normal(shape) if np.dtype(dtype).kind == "c" else values).astype(dtype)


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [([1, 0.9j], [1, -0.9j], (0.19 / 1.81) ** 2), ([1, 2 + 1j], [1j, 2j - 1], 1), ([1, 2], [2, 1], 0.64)],
)
def test_known_values(a, b, expected):
    assert mac(a, b) == pytest.approx(expected)
    assert_allclose(mac(np.c_[a], np.c_[b]), [[expected]])


@given(
    st.tuples(*[st.integers(1, 9)] * 4),
    st.sampled_from(["dd", "ff", "DD", "FF", "dD", "fd"]),
    st.sampled_from("CF"),
    st.booleans(),
)
def test_batch_equals_the_literal_formula(sizes, dtypes, order, is_shared):
    rng = np.random.default_rng(0)
    batch, n_points, m, n = sizes
    a = np.asarray(make_random_shapes(rng, (batch, n_points, m), dtypes[0]), order=order)
    b = make_random_shapes(rng, (batch, n_points, n), dtypes[1])
    expected = [reference.mac(a[i], b[0 if is_shared else i]) for i in range(batch)]
    assert_allclose(mac(a, b[0] if is_shared else b), expected, atol=1e-13)


@pytest.mark.parametrize("n_points", [3, 4, 11])
def test_many_single_shapes(rng, n_points):
    a, b = rng.standard_normal((2, 30_001, n_points, 1))
    expected = (a * b).sum(axis=1) ** 2 / (a * a).sum(axis=1) / (b * b).sum(axis=1)
    assert_allclose(mac(a, b)[:, 0], expected, atol=1e-13)


@pytest.mark.parametrize("dtype", "dfD")
@pytest.mark.parametrize("order", "CF")
def test_large_matrices(rng, dtype, order):
    a = np.asarray(make_random_shapes(rng, (3001, 23), dtype), order=order)
    b = (a[:, :21] + make_random_shapes(rng, (3001, 21), dtype)).astype(dtype)
    assert_allclose(mac(a, b), reference.mac(a, b), atol=1e-5 if dtype == "f" else 1e-13)


@pytest.mark.parametrize("dtype", "fF")
@pytest.mark.parametrize("scale", [1, 1e-25, 1e20])
def test_large_single_precision_matrices_in_any_unit(rng, dtype, scale):
    a = make_random_shapes(rng, (700, 33), dtype)
    b = a + make_random_shapes(rng, a.shape, dtype)
    assert_allclose(mac((a * scale).astype(dtype), (b * scale).astype(dtype)), reference.mac(a, b), atol=1e-5)


def test_leading_axes_broadcast_and_may_be_empty(rng):
    a = rng.standard_normal((3, 1, 5, 2))
    b = rng.standard_normal((4, 5, 3))
    assert_allclose(mac(a, b), [[reference.mac(x[0], y) for y in b] for x in a])
    assert mac(a, b[0, :, 0]).shape == (3, 1, 2)
    assert mac(np.empty((0, 5, 2)), b[0]).shape == (0, 2, 3)


@pytest.mark.parametrize("dtype", "dD")
@pytest.mark.parametrize("n_points", [4, 200_000])
def test_nan_stays_in_its_mode_and_zeros_give_zero(rng, dtype, n_points):
    a = make_random_shapes(rng, (n_points, 3), dtype)
    a[1, 0] = np.nan
    a[:, 1] = 0
    assert_allclose(mac(a, a), [[np.nan] * 3, [np.nan, 0, 0], [np.nan, 0, 1]])


def test_mac_is_scale_invariant_and_at_most_one(rng):
    a = rng.standard_normal((1000, 7, 3))
    assert_allclose(mac(a * 1e-30, a * 1e12), mac(a, a), atol=1e-14)
    assert mac(a, 3 * a).max() == 1


@pytest.mark.parametrize(
    ("a", "b", "message"),
    [((4, 2), (5, 2), "same points"), ((2, 4, 2), (3, 4, 2), "broadcast"), ((), (4,), "a must have shape")],
)
def test_mismatched_shapes_are_refused(a, b, message):
    with pytest.raises(InputError, match=message):
        mac(np.ones(a), np.ones(b))


def test_pairing_skips_spurious_and_missing_modes(rng):
    healthy = np.linalg.qr(rng.standard_normal((12, 5)))[0]
    measured = np.c_[healthy[:, [2, 4, 0]] * [1j, 2, -3], np.full(12, np.nan), healthy[:, 1] + 0.02]
    pairs = pair_modes(healthy[:, :4], measured)
    assert_array_equal(pairs.index, [2, 4, 0, -1])
    assert_allclose(pairs.mac[[0, 2, 3]], [1, 1, np.nan])


@given(st.integers(0, 5), st.integers(0, 5), st.integers(0, 99))
def test_pairs_minimise_total_cost(n_reference, n_modes, seed):
    rng = np.random.default_rng(seed)
    healthy = rng.standard_normal((3, n_reference))
    measured = rng.standard_normal((3, n_modes))
    mac_values = mac(healthy, measured)
    costs = np.where(mac_values >= 0.5, 1 - mac_values, 0.501)
    costs = np.hstack([costs, np.full((n_reference, n_reference), 0.501)])
    pairs = pair_modes(healthy, measured)
    assert len(set(pairs.index) - {-1}) == np.count_nonzero(pairs.index >= 0)
    assert np.nan_to_num(1 - pairs.mac, nan=0.501).sum() == pytest.approx(
        costs[linear_sum_assignment(costs)].sum()
    )


def test_pair_modes_uses_frequency_when_shapes_are_equal():
    pairs = pair_modes(np.ones((1, 3)), np.ones((1, 3)), reference_omega=[1, 6, 19], omega=[18, 60, 0.9])
    assert_array_equal(pairs.index, [2, -1, 0])
    with pytest.raises(InputError, match="together"):
        pair_modes(np.ones((1, 3)), np.ones((1, 3)), omega=[1, 2, 3])
