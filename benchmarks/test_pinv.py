import numpy as np
import pytest

import modalcore as mc
from benchmarks import limits
from benchmarks.plate import make_tolerance_check
from benchmarks.scaling import measure_growth, measure_thread_speedup


def make_matrices(*shape):
    return np.random.default_rng(0).normal(size=shape)


def make_rank_deficient_matrices():
    a = make_matrices(15_000, 7, 4)
    a[..., 3] = a[..., 0]
    return a


CASES = {
    "one 7 x 4": lambda: make_matrices(7, 4),
    "100 x 7 x 4": lambda: make_matrices(100, 7, 4),
    "150,000 x 7 x 4": lambda: make_matrices(150_000, 7, 4),
    "15,000 x 4 x 7, float32": lambda: make_matrices(15_000, 4, 7).astype(np.float32),
    "15,000 x 7 x 4, Fortran order": lambda: np.asfortranarray(make_matrices(15_000, 7, 4)),
    "15,000 x 7 x 4, rank 3, strided": lambda: make_rank_deficient_matrices()[:, ::-1],
    "5,000 x 7 x 4, complex": lambda: make_matrices(5000, 7, 8).view(complex),
    "200 x 40 x 40": lambda: make_matrices(200, 40, 40),
    "20 x 200 x 50": lambda: make_matrices(20, 200, 50),
    "one 3,321 x 50": lambda: make_matrices(3321, 50),
    "one 500 x 500": lambda: make_matrices(500, 500),
    "one 300 x 200, rank 100": lambda: make_matrices(300, 100) @ make_matrices(100, 200),
}


@pytest.mark.headline
def test_headline(compare_speed, record_metric):
    a = make_matrices(15_000, 7, 4)
    larger = make_matrices(150_000, 7, 4)
    peers = {"numpy.linalg.pinv": lambda: np.linalg.pinv(a)}
    seconds = compare_speed(
        "`pinv`", "15,000 x 7 x 4", lambda: mc.pinv(a), peers, check=make_tolerance_check(1e-10), target=130
    )
    record_metric(
        "`pinv`",
        limits.format_limit_fraction(
            seconds, bytes_read=a.nbytes, bytes_written=a.nbytes, flops=15_000 * 720
        ),
    )
    record_metric(
        "`pinv`, ten times the matrices", *measure_growth(lambda: mc.pinv(a), lambda: mc.pinv(larger))
    )
    record_metric(
        "`pinv`, two threads against one", *measure_thread_speedup(lambda: mc.pinv(larger), repeat=9)
    )


@pytest.mark.parametrize("case", CASES)
def test_sweep(compare_speed, case):
    a = CASES[case]()
    cutoff = max(a.shape[-2:]) * np.finfo(a.dtype).eps
    peers = {"numpy.linalg.pinv": lambda: np.linalg.pinv(a, cutoff)}
    compare_speed(
        "`pinv`",
        case,
        lambda: mc.pinv(a),
        peers,
        check=make_tolerance_check(1e-4 if a.dtype == np.float32 else 1e-8),
    )
