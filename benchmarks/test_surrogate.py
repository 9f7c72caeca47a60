"""The damage surrogate, the eigensolve under it, and the probability of failure."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg
from scipy.sparse.linalg import eigsh
from scipy.stats import norm

from benchmarks import limits
from benchmarks.scaling import measure_growth, measure_min_time, measure_thread_speedup
from modalcore._core.threads import map_threads
from modalcore.risk import Surrogate
from modalcore.structures import damage_scenarios, failure_probability, solve_modes
from tests.reference.structures import build_cantilever, build_truss_bridge

rng = np.random.default_rng(0)
beam = build_cantilever()
bridge = build_truss_bridge()
SINGLE_ZONES = damage_scenarios(20, max_zones=1)


def build_beam_surrogate(**options):
    return Surrogate.from_structure(beam, beam.dofs([1, 2, 3, 4]), n_modes=4, **options)


def build_bridge_surrogate():
    return Surrogate.from_structure(bridge, bridge.dofs(range(3, 23)), n_modes=6, scenarios=SINGLE_ZONES)


def compare_queries(compare_speed, surrogate, case, n, dtype=np.float64, **options):
    """NumPy gets a uniform grid, on which it needs no search."""
    steps = np.linspace(0, 1, 1001)
    omega, shapes = surrogate(np.arange(surrogate.n_scenarios)[:, None], steps)
    table = np.concatenate([omega[:, :, None], shapes], axis=2).reshape(
        -1, omega[0, 0].size + shapes[0, 0].size
    )
    slopes = np.diff(table, axis=0)
    scenario = rng.integers(surrogate.n_scenarios, size=n)
    severity = rng.uniform(0, 0.99, n).astype(dtype)

    def run_numpy():
        position = severity * 1000
        step = position.astype(np.intp)
        row = scenario * len(steps) + step
        values = slopes.take(row, axis=0)
        values *= (position - step)[:, None]
        values += table.take(row, axis=0)
        return values

    def check(ours, theirs):
        assert_allclose(ours[0], theirs[:, : surrogate.n_modes], rtol=5e-3)  # the error is the uniform grid's
        assert np.median(abs(ours[1].reshape(n, -1) - theirs[:, surrogate.n_modes :])) < 1e-4

    return compare_speed(
        "Surrogate", case, lambda: surrogate(scenario, severity), {"NumPy": run_numpy}, check=check, **options
    )


@pytest.mark.headline
def test_queries(compare_speed, record_metric):
    surrogate = build_beam_surrogate()
    # Once a large block has been freed, the allocator keeps NumPy's temporaries mapped, and the
    # peer is three times as fast as in a new process. Time that case, whatever ran before.
    np.ones(4_000_000)
    compare_queries(compare_speed, surrogate, "10,000 queries", 10_000, target=4)
    for n in (1, 100, 100_000):
        compare_queries(compare_speed, surrogate, f"{n:,} queries", n)
    compare_queries(compare_speed, surrogate, "10,000 queries, float32", 10_000, np.float32)
    compare_queries(compare_speed, build_bridge_surrogate(), "10,000 queries, 20 points x 6 modes", 10_000)

    scenario = rng.integers(16, size=2_000_000)
    severity = rng.random(2_000_000)
    omega, shapes = surrogate(scenario, severity)

    def ours(n=None):
        surrogate(scenario[:n], severity[:n], out=(omega[:n], shapes[:n]))

    traffic = {"bytes_read": 2 * severity.nbytes, "bytes_written": omega.nbytes + shapes.nbytes}
    record_metric(
        "Surrogate, 2,000,000 queries, `out=`",
        limits.format_limit_fraction(measure_min_time(ours), **traffic),
    )
    record_metric(
        "Surrogate, 2,000,000 queries against 200,000", *measure_growth(lambda: ours(200_000), ours)
    )


def build_lapack_peers(structure, scenarios, severities, n_modes):
    """Each solves for shapes as well, and returns omega."""
    healthy = structure.stiffness()
    whiten = np.linalg.inv(np.linalg.cholesky(structure.mass))

    def solve_batched(damaged):
        healthy_stiffness, lost_stiffness = (
            whiten @ matrix @ whiten.T for matrix in (healthy, healthy - structure.stiffness(damaged))
        )
        eigenvalues, vectors = np.linalg.eigh(healthy_stiffness - severities[:, None, None] * lost_stiffness)
        return np.sqrt(eigenvalues[:, :n_modes]), whiten.T @ vectors[:, :, :n_modes]

    def solve_in_loop(damaged):
        lost_stiffness = healthy - structure.stiffness(damaged)
        mode_range = (0, n_modes - 1)
        solutions = (
            linalg.eigh(healthy - severity * lost_stiffness, structure.mass, subset_by_index=mode_range)
            for severity in severities
        )
        return np.sqrt([eigenvalues for eigenvalues, _ in solutions])

    return {
        "`numpy.linalg.eigh`, batched on all cores": lambda: np.array(
            [w for w, _ in map_threads(solve_batched, scenarios)]
        ),
        "`scipy.linalg.eigh` in a loop": lambda: np.array([solve_in_loop(damaged) for damaged in scenarios]),
    }


def assert_same_omega(ours, theirs):
    assert_allclose(ours, theirs, rtol=1e-6)


@pytest.mark.headline
def test_table(compare_speed, record_metric):
    scenarios = damage_scenarios(4)
    severities = 1 - np.linspace(1, 0.1, 10_000) ** 2
    peers = build_lapack_peers(beam, scenarios, severities, 4)
    del peers["`scipy.linalg.eigh` in a loop"]  # several times slower: see the sweep

    def solve(step=1):
        return solve_modes(beam, scenarios, severities[::step], n_modes=4)[0]

    def check(surrogate, theirs):
        assert_same_omega(surrogate(np.arange(16)[:, None], severities)[0], theirs)

    def build():
        return build_beam_surrogate(n_severities=10_000, max_severity=0.99)

    compare_speed(
        "Surrogate table", "16 x 10,000 severities, tracked and checked", build, peers, check=check, target=2
    )
    compare_speed("`solve_modes`", "16 x 10,000 severities", solve, peers, check=assert_same_omega, target=2)
    record_metric("`solve_modes`, two threads against one", *measure_thread_speedup(solve))
    record_metric("`solve_modes`, 10,000 severities against 1,000", *measure_growth(lambda: solve(10), solve))
    record_metric(
        "Surrogate of a truss: 103 degrees of freedom, 20 zones",
        f"{measure_min_time(build_bridge_surrogate, 1):.2f} s",
    )


@pytest.mark.parametrize(
    ("structure", "n_scenarios", "n_severities"),
    [
        (beam, 1, 1),
        (beam, 1, 100),
        (build_cantilever(15), 4, 300),
        (bridge, 1, 1),
        (bridge, 1, 20),
        (bridge, 2, 200),
    ],
)
def test_solve_modes_sweep(compare_speed, structure, n_scenarios, n_severities):
    scenarios = damage_scenarios(structure.n_zones, max_zones=1)[-n_scenarios:]
    severities = rng.uniform(0, 0.99, n_severities)
    compare_speed(
        "`solve_modes`",
        f"{structure.n_dofs} degrees of freedom, {n_scenarios} x {n_severities} severities",
        lambda: solve_modes(structure, scenarios, severities, n_modes=4)[0],
        build_lapack_peers(structure, scenarios, severities, 4),
        check=assert_same_omega,
    )


def test_sparse_model(compare_speed):
    large = build_truss_bridge(n_bays=500, n_zones=100, axial_stiffness=4e12)
    scenarios = damage_scenarios(100, listed=[[30]])[1:]
    severities = np.linspace(0, 0.99, 100)

    def solve_by_lanczos():
        matrices = (large.stiffness(severity * scenarios[0]) for severity in severities)
        return np.sqrt([[np.sort(eigsh(matrix, 6, large.mass, sigma=0)[0]) for matrix in matrices]])

    compare_speed(
        "`solve_modes`",
        f"{large.n_dofs:,} degrees of freedom, 1 x 100 severities",
        lambda: solve_modes(large, scenarios, severities, n_modes=6)[0],
        {"`scipy.sparse.linalg.eigsh` in a loop": solve_by_lanczos},
        check=assert_same_omega,
    )


@pytest.mark.parametrize("n_severities", [1, 100])
def test_failure_probability(compare_speed, n_severities):
    severities = np.linspace(0.5, 0.99, n_severities)
    load = np.zeros(bridge.n_dofs)
    load[bridge.dofs(13)] = -1e5
    options = {"loads": {13: (0, -1e5)}, "load_cov": 0.2, "strength_cov": 0.0, "axial_strength": 2e6}
    to_ends = bridge.node_dofs[bridge.elements].reshape(-1, 6, 1) == np.arange(bridge.n_dofs)
    to_force = (bridge.section_stiffness @ bridge.deformation @ to_ends)[:, 0]
    healthy = bridge.stiffness()
    deviation = np.sqrt(np.log1p(0.2**2))

    def compute_peak_force(damaged):
        matrices = healthy - severities[:, None, None] * (healthy - bridge.stiffness(damaged))
        return abs(np.linalg.solve(matrices, load[None, :, None])[:, :, 0] @ to_force.T).max(axis=1)

    def run_numpy():
        return norm.cdf(
            np.log([compute_peak_force(damaged) / 2e6 for damaged in SINGLE_ZONES]) / deviation
            - deviation / 2
        )

    compare_speed(
        "`failure_probability`",
        f"103 degrees of freedom, 21 x {n_severities} severities",
        lambda: failure_probability(bridge, SINGLE_ZONES, severities, **options),
        {"NumPy, batched solves": run_numpy},
        check=lambda ours, theirs: assert_allclose(ours, theirs, rtol=1e-5),
    )
