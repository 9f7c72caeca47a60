import pickle
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import modalcore as mc
from modalcore.modal import unit_shapes
from modalcore.risk.surrogate import Surrogate
from modalcore.risk.tabulation import Tabulator
from modalcore.structures import Frame, Structure, damage_scenarios
from modalcore_kernels.core.jit import kernel
from modalcore_kernels.core.simd import store
from modalcore_kernels.risk.surrogate import interpolate_channel, locate_severity
from tests.reference.structures import build_cantilever, build_truss_bridge, solve_modes_directly


@pytest.fixture(scope="module")
def beam():
    frame = build_cantilever()
    return Surrogate.from_structure(frame, frame.dofs([1, 2, 3, 4]), n_modes=4)


def compute_max_errors(surrogate, structure, dofs, scenario, severities):
    """Compare each tracked mode with the directly solved mode that is nearest in frequency."""
    max_errors = np.zeros(2)
    for scenario_index, severity, omega, shapes in zip(
        scenario, severities, *surrogate(scenario, severities), strict=True
    ):
        exact_omega, exact = solve_modes_directly(
            structure, severity * surrogate.scenarios[scenario_index], surrogate.n_modes + 4
        )
        nearest = abs(omega[:, None] - exact_omega).argmin(axis=1)
        mac_values = np.diag(mc.mac(shapes, exact[dofs][:, nearest]))[shapes.any(axis=0)]
        max_errors = np.maximum(
            max_errors, [abs(omega / exact_omega[nearest] - 1).max(), 1 - mac_values.min()]
        )
    return max_errors


def test_beam_matches_published_modes(beam):
    assert_allclose(beam.healthy_omega, [1.04366091, 6.72223045, 18.97871866, 34.19692933], atol=1e-7)
    omega, shapes = beam(1, 0.139)
    assert_allclose(omega, [1.04309659, 6.66379311, 18.57191988, 33.83556437], rtol=1e-7)
    assert_allclose(shapes[:, 1], [0.50181554, 1, 0.56128953, -0.73610705], atol=1e-7)
    assert_allclose(shapes[:, 3], [1, -0.94228131, 0.57818057, -0.15700558], atol=1e-7)


def test_beam_meets_tolerances_and_reports_its_error(beam, rng):
    frame = build_cantilever()
    severities = 1 - rng.uniform(0.1, 1, 600) ** 2
    omega, shape = compute_max_errors(
        beam, frame, frame.dofs([1, 2, 3, 4]), rng.integers(16, size=600), severities
    )
    assert omega <= 1.1 * beam.error.omega < 1e-4
    assert shape <= beam.error.mac < 1e-6
    assert beam.error.n_jumps == 0


@pytest.mark.parametrize(
    "options", [{}, {"bending_stiffness": 4e7}, {"n_bays": 70}], ids=["truss", "frame", "sparse"]
)
def test_bridge_on_reduced_basis_meets_tolerances(rng, options):
    bridge = build_truss_bridge(**options)
    dofs = bridge.dofs(range(3, 23))
    scenarios = damage_scenarios(20, listed=[[0], [7, 12]])
    surrogate = Surrogate.from_structure(bridge, dofs, n_modes=6, scenarios=scenarios)
    errors = compute_max_errors(surrogate, bridge, dofs, [1, 2] * 15, 1 - rng.uniform(0.1, 1, 30) ** 2)
    assert (errors < [1e-4, 1e-6]).all()
    assert surrogate.error.omega < 1e-4


def test_omega_follows_square_root_up_to_total_loss(beam):
    severities = 1 - np.array([1e-2, 1e-4, 1e-6, 1e-9, 1e-11, 0])
    assert_allclose(beam(15, severities)[0], np.outer(np.sqrt(1 - severities), beam.healthy_omega), atol=4e-5)


def test_zero_damage_gives_exact_healthy_modes(beam):
    for omega, shapes in (beam(np.arange(16), 0), beam(0, np.linspace(0, 1, 16))):
        assert (omega == beam.healthy_omega).all()
        assert (shapes == beam.healthy_shapes).all()


def build_spring_surrogate(fixed, damaged, rotation=None, **options):
    """Unit masses on springs of stiffness `fixed + (1 - severity) * damaged`, in rotated coordinates."""
    axes = np.eye(len(fixed)) if rotation is None else rotation
    base, zone = (axes @ np.diag(values) @ axes.T for values in (fixed, damaged))
    structure = Structure(np.eye(len(fixed)), [zone], base_stiffness=base)
    return Surrogate.from_structure(structure, range(len(fixed)), **options)


@pytest.mark.parametrize("stiffness", [1.2, 16 / 9], ids=["between knots", "on a knot"])
def test_modes_keep_identity_through_crossing(stiffness):
    rotation = np.array([[0.8, 0.6], [0.6, -0.8]])
    severities = np.linspace(0, 0.9, 4001)
    omega, shapes = build_spring_surrogate([1, 0], [0, stiffness], rotation, n_modes=2)(1, severities)
    assert_allclose(omega**2, np.c_[np.ones(4001), stiffness * (1 - severities)])
    assert_allclose(shapes - rotation / 0.8, 0, atol=1e-7)


def test_mode_is_tracked_through_many_crossings():
    surrogate = build_spring_surrogate([1] + [0] * 9, [0, *range(2, 11)], n_modes=1)
    omega, shapes = surrogate(1, np.linspace(0, 1, 101))
    assert_allclose(omega, 1)
    assert_allclose(shapes[:, 0], 1)


def test_repeated_modes_keep_their_shapes(rng):
    rotation = np.linalg.qr(rng.standard_normal((3, 3)))[0]
    surrogate = build_spring_surrogate([0, 0, 0.5], [1, 1, 0], rotation, n_modes=3, n_severities=50)
    omega, shapes = surrogate(1, np.linspace(0, 0.99, 500))
    assert_allclose(omega[:, 1:] ** 2, np.outer(np.linspace(1, 0.01, 500), [1, 1]))
    assert_allclose(shapes - surrogate.healthy_shapes, 0, atol=1e-7)


def test_repeated_modes_split_by_damage_are_not_mixed(rng):
    rotation = np.linalg.qr(rng.standard_normal((3, 3)))[0]
    surrogate = build_spring_surrogate([1, 0, 3], [0, 1, 0], rotation, n_modes=2)
    mac_values = mc.mac(surrogate(1, np.geomspace(1e-5, 0.9, 50))[1], rotation[:, :2])
    assert_allclose(mac_values.max(axis=1), 1)
    assert_allclose(mac_values - mac_values[0], 0, atol=1e-9)


def test_axial_mode_is_tracked_through_bending_modes():
    nodes = [[i, 0] for i in range(7)]
    elements = [[i, i + 1] for i in range(6)] * 2
    properties = {
        "axial_stiffness": [0] * 6 + [9] * 6,
        "bending_stiffness": [1] * 6 + [0] * 6,
        "node_mass": 1,
    }
    frame = Frame(nodes, elements, supports={0: "fixed"}, zones=[range(6, 12)], **properties)
    surrogate = Surrogate.from_structure(frame, frame.dofs(range(1, 7)), n_modes=4)
    omega, shapes = surrogate(1, severities := np.linspace(0, 0.999, 300))
    axial = ~surrogate.healthy_shapes.any(axis=0)  # unobservable at the candidates
    assert axial.tolist() == [False, False, True, False]
    assert omega[-1, 2] < omega[-1, 0]
    assert_allclose(omega, surrogate.healthy_omega * np.where(axial, np.sqrt(1 - severities)[:, None], 1))
    assert_allclose(shapes - surrogate.healthy_shapes, 0, atol=1e-9)


def test_external_table_is_reordered_by_tracking(rng):
    severities = np.linspace(0, 0.4, 13)  # the crossing, at 1/6, is a row of repeated frequencies
    omega = np.sqrt([[[1, 1.2 * (1 - damaged * severity)] for severity in severities] for damaged in (0, 1)])
    shapes = np.tile(np.eye(2), (2, 13, 1, 1))
    shapes[1, 5] = [[0.6, 0.8], [0.8, -0.6]]
    order = omega.argsort(axis=2)
    factors = rng.uniform(0.1, 9, (2, 13, 1, 2)) * np.exp(2j * np.pi * rng.random((2, 13, 1, 2)))
    factors[1, 5] = 1
    table = np.take_along_axis(omega, order, 2), np.take_along_axis(shapes, order[:, :, None], 3) * factors
    for n_modes in (1, 2):
        actual_omega, actual = Surrogate(severities, *table, n_modes=n_modes)(1, severities)
        assert_allclose(actual_omega, omega[1, :, :n_modes])
        assert_allclose(actual - np.eye(2, n_modes), 0, atol=1e-9)


def test_replaced_mode_of_external_table_changes_at_midpoint():
    healthy = np.eye(3)[:, :2]
    damaged = np.eye(3)[:, ::2]
    surrogate = Surrogate(
        [0, 1], [[[1, 5], [1, 5]], [[1, 5], [0, 2]]], [[healthy, healthy], [healthy, damaged]]
    )
    omega, shapes = surrogate(1, [0.25, 0.5, 0.51])
    assert_allclose(omega, [[0.75, 5], [0.5, 5], [0.49, 2]])
    assert_allclose(shapes, [healthy, healthy, damaged])


@given(st.integers(1, 6), st.integers(1, 6), st.integers(2, 40), st.sampled_from([1, 8]))
def test_external_table_interpolation_matches_numpy(n_points, n_modes, n_severities, power):
    rng = np.random.default_rng(n_severities)
    severities = np.sort(rng.random(n_severities)) ** power
    omega = rng.random((3, n_severities, n_modes))
    shapes = unit_shapes(1 + 0.3 * rng.random((3, n_severities, n_points, n_modes)))
    query_severities = np.r_[severities, (severities[1:] + 2 * severities[:-1]) / 3]
    actual = Surrogate(severities, omega, shapes, track=False)(2, query_severities)
    for values, table in zip(actual, (omega, shapes), strict=True):
        assert_allclose(
            values, np.apply_along_axis(lambda y: np.interp(query_severities, severities, y), 0, table[2])
        )


@kernel
def interpolate_one(table, scenario, severity, out):
    row, weight = locate_severity(table, scenario, severity)
    for channel in range(len(out)):
        store(out, (channel, 0), interpolate_channel(table, row, weight, channel, 0))


def test_inline_interpolation_matches_query(beam):
    out = np.empty((5, 4))
    for severity in 1 - np.geomspace(1, 1e-9, 200):
        interpolate_one(beam._table, 3, severity, out)
        assert_allclose(out, np.vstack(beam(3, severity)), rtol=1e-14)


def test_query_accepts_any_array_like(beam, rng):
    scenario = rng.integers(16, size=100_000)
    severity = rng.random(100_000).astype("f")
    omega, shapes = out = np.empty((100_000, 4)), np.empty((100_000, 4, 4))
    assert beam(scenario, severity, out=out)[1] is shapes
    assert_array_equal(beam(scenario.astype("u1")[::-999], severity.tolist()[::-999])[0], omega[::-999])
    assert_array_equal(beam(float(scenario[7]), severity[7])[1], shapes[7])
    assert beam([], [])[1].shape == (0, 4, 4)


@pytest.mark.parametrize(
    ("scenario", "severity", "message"),
    [
        (16, 0.5, "scenario must hold indices from 0 to 15, got 16"),
        (-1, 0.5, "got -1"),
        (1.5, 0.5, "whole-number"),
        (1, [0.5, 1.01], "severity must be from 0 to 1.*got 1.01"),
        (0, -1e-9, "got -1e-09"),
        (1, np.nan, "got nan"),
        ([1, 2], [0.1, 0.2, 0.3], "must broadcast"),
    ],
)
def test_query_rejects_out_of_range_arguments(beam, scenario, severity, message):
    with pytest.raises(mc.InputError, match=message):
        beam(scenario, severity)


def test_unmet_tolerance_warns():
    with pytest.warns(UserWarning, match="only accurate to"):
        build_spring_surrogate([0.1], [1], n_modes=1, omega_tolerance=1e-10)


def test_severity_range_ends_at_max_severity():
    surrogate = build_spring_surrogate([0], [1], n_modes=1, max_severity=0.8)
    assert_allclose(surrogate(1, 0.8)[0], 0.2**0.5)
    with pytest.raises(mc.InputError, match=r"from 0 to 0\.8"):
        surrogate(1, 0.81)


@pytest.mark.slow
def test_loaded_surrogate_imports_no_solver(beam, tmp_path):
    beam.save(tmp_path / "beam")
    code = "import sys, modalcore; modalcore.load(sys.argv[1])(1, 0.5); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code, tmp_path / "beam"], text=True).split()
    assert not {"scipy.sparse", "scipy.optimize", "sklearn", "matplotlib"} & set(modules)


def test_saved_and_pickled_surrogates_give_equal_results(beam, rng, tmp_path):
    beam.save(tmp_path / "beam")
    query = rng.integers(16, size=99), rng.random(99)
    for copy in (mc.load(tmp_path / "beam"), pickle.loads(pickle.dumps(beam))):
        assert_array_equal(copy(*query)[1], beam(*query)[1])
        assert copy.error == beam.error


@pytest.mark.parametrize("key", ["values", "knots", "row_counts", "severity_range", "scenarios"])
@pytest.mark.parametrize(
    "corrupt", [lambda x: x[1:], lambda x: x * np.nan, lambda x: x[None], lambda x: "text"], ids=range(4)
)
def test_corrupt_file_is_rejected(beam, tmp_path, monkeypatch, key, corrupt):
    state = beam._get_state()
    monkeypatch.setattr(beam, "_get_state", lambda: state | {key: corrupt(np.array(state[key]))})
    beam.save(tmp_path / "beam")
    with pytest.raises(mc.FileFormatError, match="damaged"):
        mc.load(tmp_path / "beam")


def test_keyboard_interrupt_cancels_other_scenarios(monkeypatch):
    bridge = build_truss_bridge()
    solves = []
    first, second = damage_scenarios(bridge.n_zones, max_zones=1)[1:3]
    tabulator = Tabulator(bridge, np.arange(3), 2, np.linspace(0, 0.9, 5), (1e-4, 1e-6))

    def raise_interrupt(*arguments):
        solves.append(arguments)
        raise KeyboardInterrupt

    monkeypatch.setattr("modalcore.structures.eigensolve.solve_lowest_modes", raise_interrupt)
    for damaged in (first, second):
        with pytest.raises(KeyboardInterrupt):
            tabulator(damaged)
    assert len(solves) == 1


@pytest.mark.parametrize(("n_points", "n_modes"), [(1, 1), (1, 3), (3, 5), (4, 4), (7, 6), (700, 3)])
def test_query_fills_rows_of_any_width(n_points, n_modes):
    rng = np.random.default_rng(0)
    shapes = 1 + rng.random((2, 2, n_points, n_modes))
    surrogate = Surrogate([0, 1], 1 + rng.random((2, 2, n_modes)), shapes, track=False)
    scenario = rng.integers(2, size=150)
    severity = rng.random(150)
    lower, upper = surrogate._table.values.reshape(2, 2, -1, n_modes)[scenario].swapaxes(0, 1)
    omega, shapes = surrogate(scenario, severity)
    assert_allclose(np.hstack([omega[:, None], shapes]), lower + severity[:, None, None] * (upper - lower))
