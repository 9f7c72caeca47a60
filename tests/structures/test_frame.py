import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from modalcore import InputError
from modalcore.structures import Frame, Structure, damage_scenarios, solve_modes
from tests.reference.structures import build_cantilever, build_truss_bridge, solve_modes_directly


def test_the_case_study_beam_has_the_published_frequencies():
    omega = solve_modes_directly(build_cantilever(), None, 4)[0]
    assert_allclose(omega, [1.04366091, 6.72223045, 18.97871866, 34.19692933], atol=1e-7)


@pytest.mark.parametrize(("mass_matrix", "order"), [("consistent", 4), ("lumped", 2)])
def test_a_cantilever_converges_to_beam_theory(mass_matrix, order):
    expected = np.array([1.8751040687, 4.6940911330]) ** 2 / 4**2
    options = {"bending_stiffness": 1, "mass_per_length": 1, "node_mass": 0, "rotary_inertia": 0}
    beams = (build_cantilever(n, mass_matrix=mass_matrix, **options) for n in (8, 16))
    coarse, fine = (solve_modes_directly(beam, None, 2)[0] / expected - 1 for beam in beams)
    assert_allclose(coarse / fine, 2**order, rtol=0.05)


@pytest.mark.parametrize("angle", [0, 0.7, 2.5])
def test_an_inclined_beam_has_the_bending_and_axial_modes_of_theory(angle):
    nodes = np.outer(np.linspace(0, 1, 41), [np.cos(angle), np.sin(angle)])
    elements = [[i, i + 1] for i in range(40)]
    options = {"axial_stiffness": 100, "bending_stiffness": 1, "mass_per_length": 1}
    beam = Frame(nodes, elements, supports={0: "Pinned", 40: "xy"}, **options)
    assert_allclose(solve_modes_directly(beam, None, 3)[0], [np.pi**2, 10 * np.pi, 4 * np.pi**2], rtol=3e-4)


def build_two_bars(**options):
    settings = {"supports": {0: "xy", 1: "xy"}, "axial_stiffness": 10, "node_mass": 1} | options
    return Frame(settings.pop("nodes", [[-3, 0], [3, 0], [0, 4]]), [[0, 2], [1, 2]], **settings)


@pytest.mark.parametrize(("mass_matrix", "mass"), [("lumped", 1 + 15), ("consistent", 1 + 10)])
def test_a_truss_has_the_matrices_of_statics_and_no_rotations(mass_matrix, mass):
    truss = build_two_bars(mass_per_length=3, mass_matrix=mass_matrix)
    assert_allclose(truss.stiffness(), np.diag([1.44, 2.56]), atol=1e-15)
    assert_allclose(truss.stiffness([0, 1]), 2 * np.outer([0.6, 0.8], [0.6, 0.8]))
    assert_allclose(truss.mass, mass * np.eye(2), atol=1e-14)
    assert_array_equal(truss.dofs([2, 2], ["y", "x"]), [1, 0])
    with pytest.raises(InputError, match="node 2 is not free to move in direction 'r'"):
        truss.dofs(2, "r")


def test_elements_outside_the_zones_are_never_damaged():
    assert_allclose(build_two_bars(zones=[[1]]).stiffness([0.4]), build_two_bars().stiffness([0, 0.4]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"supports": {0: "xy", 1: "roller"}}, "mechanism.*node"),
        ({"supports": {}, "bending_stiffness": 1}, "lacks supports"),
        ({"nodes": [[-3, 0], [3, 0], [0, 0]]}, "nothing holds node 2 in direction 'y'"),
        ({"nodes": [[-3, 0], [3, 0], [3, 0]]}, "element 1 has no length"),
        ({"supports": {0: "hinge"}}, "support at node 0"),
        ({"supports": {7: "xy"}}, "each node in supports"),
        ({"axial_stiffness": None}, "axial_stiffness is needed"),
        ({"axial_stiffness": [1, 2, 3]}, "one number or 2"),
        ({"node_mass": -1}, "must not be negative"),
        ({"node_mass": 0}, "no mass"),
        ({"zones": [[0, 1], [1]]}, "zones must not repeat"),
    ],
)
def test_bad_frames_are_refused_with_the_cause(options, message):
    with pytest.raises(InputError, match=message):
        build_two_bars(**options)


@pytest.mark.parametrize(
    ("zone", "message"),
    [
        ([[2, 1], [0.5, 2]], "symmetric"),
        (np.eye(3), r"zone_stiffness\[0\] must have shape \(2, 2\)"),
        (sparse.csr_array([[np.nan, 0], [0, 1]]), "finite"),
        (sparse.coo_matrix([[1, -1], [-1, 1]]), "lacks supports"),
    ],
)
def test_bad_matrices_are_refused_with_the_cause(zone, message):
    with pytest.raises(InputError, match=message):
        Structure(np.eye(2), [zone])


def build_uniform_beam(n_elements, supports):
    nodes = np.outer(np.linspace(0, 1, n_elements + 1), [1, 0])
    elements = np.add.outer(np.arange(n_elements), [0, 1])
    return Frame(
        nodes, elements, supports=supports, axial_stiffness=None, bending_stiffness=1, mass_per_length=1
    )


@pytest.mark.parametrize("supports", [{0: "fixed"}, {0: "pinned", 40_000: "roller"}])
def test_a_stable_beam_of_40000_elements_is_refused_as_ill_conditioned(supports):
    with pytest.raises(InputError, match=r"is stable, but .* too ill-conditioned"):
        build_uniform_beam(40_000, supports)


@pytest.mark.parametrize("n_elements", [10, 124, 1000, 6000, 40_000])
@pytest.mark.parametrize("pin_position", [0, 0.5])
def test_a_beam_on_one_pin_is_a_mechanism_at_any_mesh_size(n_elements, pin_position):
    with pytest.raises(InputError, match="is a mechanism, or lacks supports: nothing holds node"):
        build_uniform_beam(n_elements, {int(pin_position * n_elements): "pinned"})


def test_a_beam_of_4000_elements_is_solved():
    model = build_uniform_beam(4000, {0: "fixed"}).to_modal_model(1)
    assert_allclose(model.omega, 1.8751040687**2, rtol=1e-2)


def test_a_near_rigid_link_is_refused_as_ill_conditioned():
    with pytest.raises(InputError, match=r"is stable, but .* near-rigid links"):
        build_two_bars(axial_stiffness=[1, 1e14])


@pytest.mark.parametrize("n_bays", [3, 70], ids=["dense", "sparse"])
def test_zone_matrices_rebuild_the_structure(rng, n_bays):
    frame = build_truss_bridge(n_bays, 1, bending_stiffness=4e7, zones=[[5, 2], [0], [7, 8, 9]])
    loss = rng.random(3)
    rebuilt = Structure(frame.mass, frame.zone_stiffness, base_stiffness=frame.base_stiffness)
    tolerance = 1e-14 * frame.stiffness().max()
    assert abs(rebuilt.stiffness(loss) - frame.stiffness(loss)).max() < tolerance
    for matrix, total_loss in zip(frame.zone_stiffness, np.eye(3), strict=True):
        assert abs(frame.stiffness() - frame.stiffness(total_loss) - matrix).max() < tolerance


def test_the_modal_model_of_a_beam_matches_theory():
    model = build_uniform_beam(200, {0: "pinned", 200: "roller"}).to_modal_model(2, loss=np.full(200, 0.75))
    assert_allclose(model.omega, [0.5 * np.pi**2, 2 * np.pi**2], rtol=1e-6)
    assert set(model.components) == {"y", "r"}
    x = model.coordinates[model.points_of("y"), 0]
    shape = model.shapes[:, 0] * np.sign(model.shapes[100, 0])
    assert_allclose(shape[model.points_of("y")], 2**0.5 * np.sin(np.pi * x), atol=1e-6)
    assert_allclose(shape[model.points_of("r")], 2**0.5 * np.pi * np.cos(np.pi * x), atol=1e-6)
    assert model.cells["line"].shape == (200, 2)


def test_the_modal_model_of_matrices_has_one_point_for_each_dof():
    structure = Structure(np.diag([4, 1]), [np.diag([4, 9])])
    model = structure.to_modal_model(2)
    assert_allclose(model.omega, [1, 3])
    assert_allclose(model.shapes, np.diag([0.5, 1]))
    with pytest.raises(InputError, match="loss must be below 1"):
        structure.to_modal_model(1, loss=[1])


@pytest.mark.parametrize("n_bays", [3, 70], ids=["dense", "sparse"])
def test_a_frame_is_immutable_and_picklable(n_bays):
    frame = build_truss_bridge(n_bays, 2)
    for name in ("bending_stiffness", "nodes", "mass", "zone_stiffness"):
        with pytest.raises(AttributeError, match="read-only"):
            setattr(frame, name, 1)
    mass_values = frame.mass.data if sparse.issparse(frame.mass) else frame.mass
    for array in (frame.nodes, frame.bending_stiffness, mass_values, frame.zone_stiffness[0].data):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 1
    expected, _ = solve_modes(frame, [[1, 0]], [0.5], n_modes=2)
    actual, _ = solve_modes(pickle.loads(pickle.dumps(frame)), [[1, 0]], [0.5], n_modes=2)
    assert_array_equal(actual, expected)


def test_scenarios_count_in_binary_with_zone_zero_highest():
    bits = 2 ** np.arange(5)[::-1]
    assert_array_equal(damage_scenarios(5) @ bits, np.arange(32))
    assert_array_equal(damage_scenarios(5, max_zones=2) @ bits, [i for i in range(32) if i.bit_count() <= 2])
    assert_array_equal(damage_scenarios(5, listed=[[0], [], [4, 3], 2]) @ bits, [0, 16, 3, 4])
    with pytest.raises(InputError, match="none twice"):
        damage_scenarios(5, listed=[[0, 1], [1, 0]])


@pytest.mark.parametrize(
    ("n_zones", "max_zones", "suggested_max_zones"), [(1000, 3, 1), (20, None, 6), (50_000, None, 1)]
)
def test_too_many_scenarios_are_refused_with_the_largest_valid_max_zones(
    n_zones, max_zones, suggested_max_zones
):
    with pytest.raises(InputError, match=f"set max_zones to {suggested_max_zones} or less"):
        damage_scenarios(n_zones, max_zones=max_zones)
