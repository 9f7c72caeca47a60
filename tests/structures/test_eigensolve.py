import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from modalcore import InputError, mac
from modalcore.modal import unit_shapes
from modalcore.structures import Structure, damage_scenarios, solve_modes
from tests.reference.structures import build_cantilever, build_truss_bridge, solve_modes_directly


def assert_equals_lapack(structure, scenarios, severities, n_modes, tolerance, stride=1):
    omega, shapes = solve_modes(structure, scenarios, severities, n_modes=n_modes)
    for scenario, damaged in enumerate(scenarios):
        for step in range(0, len(severities), stride):
            expected_omega, expected_shapes = solve_modes_directly(
                structure, severities[step] * damaged, n_modes
            )
            assert_allclose(omega[scenario, step], expected_omega, rtol=tolerance)
            overlap = np.diag(shapes[scenario, step].T @ (structure.mass @ expected_shapes))
            assert_allclose(abs(overlap), 1, atol=tolerance)


def test_the_case_study_beam_gives_the_published_damaged_modes():
    beam = build_cantilever()
    omega, shapes = solve_modes(beam, damage_scenarios(4), [0.139], n_modes=4, dofs=beam.dofs([1, 2, 3, 4]))
    published = [
        [0.09236701, 0.32751754, 0.64586596, 1],
        [0.50181554, 1, 0.56128953, -0.73610705],
        [1, 0.37558852, -0.99829447, 0.4292274],
        [1, -0.94228131, 0.57818057, -0.15700558],
    ]
    assert_allclose(omega[1, 0], [1.04309659, 6.66379311, 18.57191988, 33.83556437], atol=1e-7)
    assert_allclose(unit_shapes(shapes[1, 0]).T, published, atol=1e-7)


@given(st.integers(1, 12), st.integers(0, 3), st.integers(1, 300), st.integers(0, 99))
def test_random_small_models_equal_lapack(size, n_massless, n_severities, seed):
    rng = np.random.default_rng(seed)
    rank = max(size - n_massless, 1)
    mass, base, zone = (x @ x.T for x in (rng.standard_normal((size, k)) for k in (rank, 2 * size, 2)))
    structure = Structure(mass, [zone], base_stiffness=base)
    assert_equals_lapack(
        structure, damage_scenarios(1), rng.random(n_severities), min(rank, 3), 1e-9, stride=13
    )


@pytest.mark.parametrize(
    "structure",
    [
        build_truss_bridge(),
        build_truss_bridge(bending_stiffness=4e7, mass_matrix="lumped"),
        build_truss_bridge(n_bays=70),
        build_truss_bridge(n_bays=70, mass_per_length=0, node_mass=np.arange(141) % 20 == 5),
    ],
    ids=["dense", "massless rotations", "sparse", "sparse with few masses"],
)
@pytest.mark.parametrize("n_severities", [3, 30])
def test_large_models_equal_lapack(rng, structure, n_severities):
    scenarios = damage_scenarios(20, listed=[[4, 13]])
    assert_equals_lapack(
        structure, scenarios, 0.999 * rng.random(n_severities), 5, 1e-7, stride=n_severities // 3
    )


def test_modes_stay_accurate_at_the_highest_severity():
    omega, shapes = solve_modes(build_cantilever(), [[1, 1, 1, 1]], [0, 0.99999, 1], n_modes=8)
    assert_allclose(omega[0, 1], omega[0, 0] * 1e-5**0.5, rtol=1e-9)
    assert_allclose(omega[0, 2] / omega[0, 0], 0, atol=2e-6)
    assert_allclose(np.diag(mac(*shapes[0, ::2])), 1)


def test_total_loss_of_the_tip_frees_its_mass_and_leaves_a_shorter_beam():
    omega, shapes = solve_modes(build_cantilever(), [[0, 0, 0, 1]], np.linspace(0, 1, 20), n_modes=5)
    shorter = build_cantilever(
        3, bending_stiffness=35.32056467 * (4 / 3) ** 3, rotary_inertia=4e-4 * (4 / 3) ** 2
    )
    expected_omega, expected_shapes = solve_modes_directly(shorter, None, 3)
    assert_allclose(omega[0, -1, :2], 0, atol=1e-3)
    assert_allclose(omega[0, -1, 2:], expected_omega)
    assert_allclose(abs(shapes[0, -1, :6:2, 2:]), abs(expected_shapes[::2]), atol=1e-7)


def test_results_do_not_depend_on_the_threads(monkeypatch):
    arguments = build_cantilever(), damage_scenarios(4)[5:6], np.linspace(0, 0.99, 3000)
    threaded = solve_modes(*arguments, n_modes=4)
    monkeypatch.setenv("NUMBA_NUM_THREADS", "1")
    assert_array_equal(solve_modes(*arguments, n_modes=4)[1], threaded[1])


def test_bad_arguments_are_named():
    with pytest.raises(InputError, match=r"at most 1, got 1\.5"):
        solve_modes(build_cantilever(), damage_scenarios(4), [1.5], n_modes=2)
    with pytest.raises(InputError, match="at most 4, the number of modes with mass"):
        solve_modes(build_cantilever(rotary_inertia=0), damage_scenarios(4), [0.5], n_modes=5)
    with pytest.raises(InputError, match="at most 1, the number of modes with mass"):
        solve_modes(Structure(np.ones((3, 3)), [np.diag([1, 2, 3])]), [[1]], [0.5], n_modes=2)
    with pytest.raises(InputError, match="True for a damaged zone"):
        solve_modes(build_cantilever(), [[0, 1, 2, 3]], [0.5], n_modes=2)
    indefinite = Structure(np.eye(2), [[[1, 2], [2, 1]], [[1, -2], [-2, 1]]])
    with pytest.raises(InputError, match="positive semi-definite"):
        solve_modes(indefinite, [[1, 0]], [0.9], n_modes=1)
