"""The plate model and its loads."""

import numpy as np
import pytest
import skfem
from scipy.sparse.linalg import eigsh
from scipy.spatial import KDTree
from skfem.helpers import dd, ddot, trace

import modalcore as mc
from benchmarks.plate import build_paper_plate, build_random_model, make_tolerance_check
from modalcore.structures import harmonic_response, random_pressure_states
from modalcore.structures.loads import estimate_modal_flexibility


def solve_plate_with_skfem(mesh, n_modes):
    """The same Bogner-Fox-Schmit elements, assembled in two dimensions, in centimetres."""
    grid = skfem.MeshQuad.init_tensor(np.linspace(-10, 10, mesh[0] + 1), np.linspace(-20, 20, mesh[1] + 1))
    basis = skfem.Basis(grid, skfem.ElementQuadBFS(), intorder=6)
    bending = skfem.BilinearForm(
        lambda u, v, _: 0.67 * ddot(dd(u), dd(v)) + 0.33 * trace(dd(u)) * trace(dd(v))
    )
    mass = skfem.BilinearForm(lambda u, v, _: u * v)
    clamped_dofs = basis.get_dofs(lambda x: x[1] == -20)
    matrices = skfem.condense(bending.assemble(basis), mass.assemble(basis), D=clamped_dofs, expand=False)
    values = np.sort(eigsh(matrices[0], n_modes, matrices[1], sigma=0)[0])
    return 1e4 * np.sqrt(values * 70e9 * 0.0025**2 / 12 / (1 - 0.33**2) / 2700)


@pytest.mark.parametrize(("mesh", "n_modes"), [((4, 8), 2), ((10, 20), 150), ((40, 80), 50)])
def test_plate_model(compare_speed, mesh, n_modes):
    compare_speed(
        "`plate_model`",
        f"{mesh[0]} x {mesh[1]} elements, {n_modes} modes",
        lambda: mc.plate_model(0.2, 0.4, 0.0025, mesh=mesh, n_modes=n_modes).omega,
        {"scikit-fem": lambda: solve_plate_with_skfem(mesh, n_modes)},
        check=make_tolerance_check(1e-3),
        once=mesh[0] > 10,
    )


def compute_response_with_numpy(model, force, load_omega, times, duration, damping):
    """The textbook solution, which fails at resonance."""
    omega = model.omega
    damped_omega = omega * np.sqrt(1 - damping**2)
    steady = force @ model.shapes / (omega**2 - load_omega**2 + 2j * damping * omega * load_omega)

    def compute_free_decay(position, velocity, time):
        sine = (velocity + damping * omega * position) / damped_omega
        wave = np.hypot(position, sine) * np.cos(damped_omega * time - np.arctan2(sine, position))
        return wave * np.exp(-damping * omega * time) if damping else wave

    pole = -damping * omega + 1j * damped_omega
    start = -steady.real, load_omega * steady.imag
    final_transient = (start[0] - 1j * (start[1] + damping * omega * start[0]) / damped_omega) * np.exp(
        pole * duration
    )
    final_steady_state = steady * np.exp(1j * load_omega * duration)
    forced_times = times[times <= duration, None]
    free_times = times[times > duration, None] - duration
    forced = (
        compute_free_decay(*start, forced_times)
        + np.cos(load_omega * forced_times) * steady.real
        - np.sin(load_omega * forced_times) * steady.imag
    )
    return np.vstack(
        [
            forced,
            compute_free_decay(
                (final_transient + final_steady_state).real,
                (pole * final_transient + 1j * load_omega * final_steady_state).real,
                free_times,
            ),
        ]
    )


@pytest.mark.parametrize(("n_times", "damping"), [(1, 0.0), (100, 0.02), (15_000, 0.0), (150_000, 0.001)])
def test_harmonic_response(compare_speed, n_times, damping):
    model = build_paper_plate()[0]
    times = np.linspace(0.5, 52, n_times)
    force = np.ones(model.n_points)
    compare_speed(
        "`harmonic_response`",
        f"{n_times:,} x 50 modes, damping {damping:g}",
        lambda: harmonic_response(model, force, 50, times, duration=50, damping=damping),
        {"NumPy": lambda: compute_response_with_numpy(model, force, 100 * np.pi, times, 50, damping)},
        check=make_tolerance_check(1e-8),
    )


@pytest.mark.parametrize("n_states", [100, 100_000])
def test_random_pressure(compare_speed, n_states):
    model = build_paper_plate()[0]

    def draw_with_numpy():
        rng = np.random.default_rng(0)
        phases = model.coordinates @ rng.normal(size=(2, 256)) / 0.05
        forces = (
            np.hstack([np.cos(phases), np.sin(phases)]).T @ model.shapes * estimate_modal_flexibility(model)
        )
        factor = np.linalg.qr(forces, mode="r")
        factor *= np.sign(factor.diagonal())[:, None] * 3321**0.5 / np.linalg.norm(factor @ model.shapes.T)
        return rng.normal(size=(n_states, 50)) @ factor

    def draw_with_modalcore():
        return random_pressure_states(model, n_states, correlation_length=0.05)

    compare_speed(
        "`random_pressure_states`",
        f"{n_states:,} x 50 modes",
        draw_with_modalcore,
        {"NumPy": draw_with_numpy},
        check=make_tolerance_check(1e-4),
    )


@pytest.mark.parametrize(("n_points", "n_queries"), [(3321, 7), (300_000, 200)])
def test_points_at(compare_speed, n_points, n_queries):
    coordinates = np.random.default_rng(0).random((n_points, 3))
    model = mc.ModalModel(build_random_model(n_points, 2, 1, 0)[0].shapes, None, coordinates)
    query_coordinates = coordinates[:n_queries] + 1e-4
    compare_speed(
        "`points_at`",
        f"{n_queries} among {n_points:,} points",
        lambda: model.points_at(query_coordinates),
        {"SciPy KDTree": lambda: KDTree(coordinates, balanced_tree=False).query(query_coordinates)[1]},
        check=np.testing.assert_array_equal,
    )
