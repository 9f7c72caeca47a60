"""MAC, modal features, flexibility and mode pairing."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import linear_sum_assignment

import modalcore as mc
from benchmarks import limits
from benchmarks.scaling import measure_growth
from modalcore.modal import flexibility, pair_modes, unit_shapes

rng = np.random.default_rng(0)


def assert_close(actual, expected):
    assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)


def make_random_shapes(shape, kind="float64"):
    values = rng.standard_normal(shape)
    if kind == "complex":
        return values + 1j * rng.standard_normal(shape)
    if kind == "strided":
        return values.repeat(2, axis=0)[::2]
    return np.asfortranarray(values) if kind == "Fortran" else values.astype(kind)


def compute_numpy_mac(a, b):
    a_norm, b_norm = (np.einsum("...pm,...pm->...m", x.conj(), x).real for x in (a, b))
    cross = np.einsum("...pm,...pn->...mn", a, b) if a.shape[-1] == 1 else a.conj().swapaxes(-1, -2) @ b
    return (cross * cross.conj()).real / (a_norm[..., :, None] * b_norm[..., None, :])


def compute_numpy_features(omega, shapes, reference):
    squares = (shapes * shapes.conj()).real
    norms = np.einsum("npm->nm", squares)
    cross = np.abs(np.einsum("npm,pm->nm", shapes, reference.conj()))
    macs = cross**2 / (norms * (np.abs(reference) ** 2).sum(axis=0))
    trace = (norms / (squares.max(axis=1) * omega**2)).sum(axis=1)
    return np.column_stack([omega, macs, macs.mean(axis=1), trace])


@pytest.mark.headline
def test_mac_of_large_matrices(compare_speed, record_metric):
    from pyoma2.functions import gen

    a, b = make_random_shapes((2, 3321, 50))
    peers = {"NumPy": lambda: compute_numpy_mac(a, b), "pyOMA2": lambda: gen.MAC(a, b)}
    seconds = compare_speed(
        "`mac`", "3,321 points x 50 x 50", lambda: mc.mac(a, b), peers, check=assert_close, target=1
    )
    record_metric(
        "`mac`, 3,321 points x 50 x 50", limits.format_limit_fraction(seconds, flops=2 * a.size * 52)
    )


@pytest.mark.headline
@pytest.mark.parametrize("n_modes", [1, 4])
def test_mac_of_small_pairs(compare_speed, record_metric, n_modes):
    a, b = make_random_shapes((2, 1_000_000, 4, n_modes))
    case = f"1,000,000 pairs, 4 points x {n_modes} x {n_modes}"
    seconds = compare_speed(
        "`mac`",
        case,
        lambda: mc.mac(a, b),
        {"NumPy": lambda: compute_numpy_mac(a, b)},
        check=assert_close,
        target=10,
    )
    record_metric(
        f"`mac`, {case}",
        limits.format_limit_fraction(seconds, bytes_read=2 * a.nbytes, bytes_written=8e6 * n_modes**2),
    )


@pytest.mark.parametrize(
    ("shape", "kind"),
    [
        ((4, 4), "float64"),
        ((100, 7, 5), "float64"),
        ((200, 30), "float64"),
        ((50_000, 7, 5), "float32"),
        ((50_000, 7, 5), "Fortran"),
        ((50_000, 7, 5), "complex"),
        ((3321, 50), "float32"),
        ((3321, 50), "Fortran"),
        ((3321, 50), "complex"),
        ((33_210, 300), "float64"),
        ((1_000_000, 2), "float64"),
    ],
)
def test_mac_sweep(compare_speed, shape, kind):
    a = make_random_shapes(shape, kind)
    b = make_random_shapes(shape, kind)
    compare_speed(
        "`mac`",
        f"{shape}, {kind}",
        lambda: mc.mac(a, b),
        {"NumPy": lambda: compute_numpy_mac(a, b)},
        check=assert_close,
    )


def make_feature_inputs(shape, kind="float64"):
    shapes = make_random_shapes(shape, kind)
    return rng.uniform(1, 9, shape[::2]).astype(shapes.real.dtype), shapes, shapes[0].copy()


@pytest.mark.headline
def test_modal_features(compare_speed, record_metric):
    omega, shapes, reference = make_feature_inputs((1_000_000, 4, 4))
    out = np.empty((len(omega), 10))

    def run_modalcore(n=None):
        return mc.modal_features(omega[:n], shapes[:n], reference, out=out[:n])

    peers = {"NumPy": lambda: compute_numpy_features(omega, shapes, reference)}
    seconds = compare_speed(
        "`modal_features`", "1,000,000 samples, `out=`", run_modalcore, peers, check=assert_close, target=25
    )
    traffic = {"bytes_read": omega.nbytes + shapes.nbytes, "bytes_written": out.nbytes}
    record_metric("`modal_features`, 1,000,000 samples", limits.format_limit_fraction(seconds, **traffic))
    omega, shapes, reference = make_feature_inputs((5_000_000, 4, 4))
    out = np.empty((len(omega), 10))
    record_metric(
        "`modal_features`, 5,000,000 samples against 500,000",
        *measure_growth(lambda: run_modalcore(500_000), run_modalcore),
    )


@pytest.mark.parametrize(
    ("shape", "kind"),
    [
        ((1, 4, 4), "float64"),
        ((100, 4, 4), "float64"),
        ((100_000, 3, 2), "float64"),
        ((100, 200, 300), "float64"),
        ((50_000, 7, 5), "float32"),
        ((50_000, 7, 5), "strided"),
        ((50_000, 7, 5), "Fortran"),
        ((50_000, 7, 5), "complex"),
    ],
)
def test_modal_features_sweep(compare_speed, shape, kind):
    inputs = make_feature_inputs(shape, kind)
    peers = {"NumPy": lambda: compute_numpy_features(*inputs)}
    compare_speed(
        "`modal_features`", f"{shape}, {kind}", lambda: mc.modal_features(*inputs), peers, check=assert_close
    )


@pytest.mark.parametrize("shape", [(1, 7, 5), (100_000, 4, 4), (1, 1000, 50)])
def test_flexibility(compare_speed, shape):
    omega, shapes, _ = make_feature_inputs(shape)
    peers = {"NumPy": lambda: (shapes / omega[:, None] ** 2) @ shapes.swapaxes(1, 2)}
    compare_speed("`flexibility`", f"{shape}", lambda: flexibility(omega, shapes), peers, check=assert_close)


def test_unit_shapes(compare_speed):
    shapes = make_random_shapes((100_000, 7, 5))

    def run_numpy():
        signs = np.sign(np.einsum("npm,pm->nm", shapes, shapes[0]))
        return shapes * (signs / np.abs(shapes).max(axis=1))[:, None]

    compare_speed(
        "`unit_shapes`",
        f"{shapes.shape}",
        lambda: unit_shapes(shapes, shapes[0]),
        {"NumPy": run_numpy},
        check=assert_close,
    )


@pytest.mark.parametrize("shape", [(12, 6), (3321, 50)])
def test_pair_modes(compare_speed, shape):
    healthy = make_random_shapes(shape)
    order = rng.permutation(shape[1])
    measured = healthy[:, order] + 0.1 * make_random_shapes(shape)
    expected = np.arange(1.0, 1 + shape[1])
    options = {"reference_omega": expected, "omega": 1.01 * expected[order]}

    def run_numpy():
        mac_values = compute_numpy_mac(healthy, measured)
        shift = np.abs(options["omega"] / expected[:, None] - 1)
        allowed = (mac_values >= 0.5) & (shift <= 0.5)
        rows, columns = linear_sum_assignment(np.where(allowed, 1 - mac_values + shift, 1.001))
        return np.where(allowed[rows, columns], columns, -1)

    def run_modalcore():
        return pair_modes(healthy, measured, **options).index

    compare_speed(
        "`pair_modes`", f"{shape}", run_modalcore, {"NumPy and SciPy": run_numpy}, check=assert_close
    )
