import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from modalcore import InputError, modal_features
from modalcore.modal import feature_names, flexibility, unit_shapes
from tests.reference import structures as reference


@given(st.integers(1, 9), st.integers(1, 9), st.sampled_from("dfD"), st.booleans(), st.sampled_from("CF"))
def test_features_equal_the_literal_formulas(n_points, n_modes, dtype, is_reference_complex, order):
    rng = np.random.default_rng(0)
    omega = rng.uniform(1, 9, (5, n_modes)).astype(dtype.lower())
    real, imag = rng.standard_normal((2, 6, n_points, n_modes))
    shapes = np.asarray((real + 1j * imag if dtype == "D" else real)[1:], dtype, order=order)
    healthy = real[0] + 1j * imag[0] if is_reference_complex and dtype == "D" else real[0]
    expected = [reference.modal_features(*sample, healthy) for sample in zip(omega, shapes, strict=True)]
    assert_allclose(modal_features(omega, shapes, healthy), expected, atol=1e-13)


def test_features_are_invariant_to_phase_and_scale(rng):
    omega = rng.uniform(1, 9, (50, 3))
    shapes = rng.standard_normal((50, 6, 3))
    healthy = rng.random((6, 3))
    factors = 10 ** rng.uniform(-9, 9, (50, 1, 3)) * np.exp(2j * np.pi * rng.random((50, 1, 3)))
    expected = modal_features(omega, shapes, healthy)
    assert_allclose(modal_features(omega, shapes * factors, healthy * 2j), expected, atol=1e-13)
    assert_allclose(unit_shapes(shapes * factors, healthy), unit_shapes(shapes, healthy), atol=1e-13)
    assert_allclose(unit_shapes(shapes * factors), unit_shapes(-shapes), atol=1e-13)


def test_unit_shapes_peak_at_one_and_start_positive():
    assert_array_equal(
        unit_shapes([[0, -1, 0], [-2, 4, 0], [1, 2, 0]]), [[0, 0.25, 0], [1, -1, 0], [-0.5, -0.5, 0]]
    )


def test_large_strided_batch_equals_its_rows(rng):
    omega = rng.uniform(1, 9, (80_000, 5))[::2]
    shapes = rng.standard_normal((40_000, 5, 3)).swapaxes(1, 2)
    out = np.empty((40_000, 12))
    assert modal_features(omega, shapes, shapes[0], out=out) is out
    for row in (0, 1, 19_999, 39_999):
        assert_array_equal(out[row], modal_features(omega[row], shapes[row], shapes[0]))
    assert modal_features(omega[:0], shapes[:0], shapes[0]).shape == (0, 12)


def test_nan_propagates_only_to_dependent_features():
    omega = np.ones((3, 2))
    shapes = np.ones((3, 3, 2))
    omega[0, 0] = shapes[1, 0, 1] = np.nan
    is_nan = np.isnan(modal_features(omega, shapes, np.ones((3, 2))))
    names = np.array(feature_names(2))
    assert [names[row].tolist() for row in is_nan] == [
        ["omega_1", "flexibility"],
        ["mac_2", "tmac", "flexibility"],
        [],
    ]


def test_errors_name_the_invalid_argument():
    with pytest.raises(InputError, match=r"shapes must have shape \(5, 3, 2\)"):
        modal_features(np.ones((5, 2)), np.ones((5, 2, 3)), np.ones((3, 2)))
    with pytest.raises(InputError, match="reference must be finite"):
        modal_features(np.ones((5, 1)), np.ones((5, 2, 1)), [[1], [np.nan]])
    with pytest.raises(InputError, match="rigid-body"):
        flexibility([0, 1], np.eye(2))


def test_flexibility_of_all_modes_inverts_the_stiffness():
    beam = reference.build_cantilever()
    omega, shapes = reference.solve_modes_directly(beam, None, 8)
    assert_allclose(flexibility(omega, shapes), np.linalg.inv(beam.stiffness()))
    stack = flexibility([omega, 2 * omega], [shapes, 1j * shapes])
    assert_allclose(stack[0], 4 * stack[1])
