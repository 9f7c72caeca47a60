"""Space frames, grillages, releases, springs, point masses and stresses, against theory and OpenSees."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

from modalcore import InputError
from modalcore.structures import Frame, Spring
from tests.reference.opensees import import_opensees, solve_opensees_omega
from tests.reference.structures import solve_modes_directly

FIXED = "x y z rx ry rz"


@pytest.fixture
def check_against_opensees():
    ops = import_opensees()

    def check(arguments, n_modes, frame=None):
        frame = frame or Frame(**arguments)
        assert_allclose(
            frame.to_modal_model(n_modes).omega, solve_opensees_omega(ops, arguments, n_modes), 1e-7
        )

    return check


def build_tower_arguments(rng):
    """Two skewed storeys on four legs, with random sections and orientations."""
    corners = np.array([[0, 0], [4, 0], [4, 3], [0, 3]])
    nodes = np.vstack([np.column_stack([corners, np.full(4, z)]) for z in (0, 3, 6)]) + rng.normal(
        0, 0.3, (12, 3)
    )
    columns = [[node, node + 4] for node in range(8)]
    beams = [[floor + i, floor + (i + 1) % 4] for floor in (4, 8) for i in range(4)]
    properties = {
        "axial_stiffness": 2e9,
        "bending_stiffness": 3e7,
        "lateral_bending_stiffness": 1e7,
        "torsional_stiffness": 4e6,
        "mass_per_length": 80,
        "torsional_inertia": 3,
    }
    return {
        "nodes": nodes,
        "elements": columns + beams,
        "supports": {0: FIXED, 1: "x y z", 2: FIXED, 3: "x y"},
        "orientations": rng.normal(size=(16, 3)),
        "springs": [(3, "z", 3e7), (1, "ry", 5e6)],
        "point_masses": {9: (900.0, 40.0, 70.0, 110.0)},
        **{name: value * rng.uniform(0.5, 2, 16) for name, value in properties.items()},
    }


def test_space_frame_matches_opensees(check_against_opensees, rng):
    check_against_opensees(build_tower_arguments(rng), 30)


def test_releases_bars_and_a_tuned_mass_match_opensees(check_against_opensees, rng):
    arguments = build_tower_arguments(rng) | {"mass_matrix": "lumped", "torsional_inertia": 0}
    arguments["releases"] = {8: ("ry rz", ""), 10: ("ry", "ry rz"), 13: ("", "rz")}
    arguments["bending_stiffness"][15] = 0
    arguments["nodes"] = np.vstack([arguments["nodes"], arguments["nodes"][10]])
    arguments["springs"].append((12, "x", 2e4, 10))
    arguments["point_masses"][12] = (50.0, 0.0, 0.0, 0.0)
    frame = Frame(**arguments)
    arguments["supports"][12] = "y z rx ry rz"  # which Frame leaves out by itself
    check_against_opensees(arguments, 12, frame)


def test_grillage_matches_opensees(check_against_opensees):
    nodes = [[3.0 * i + j, 2.5 * j, 1.0] for j in range(3) for i in range(5)]
    girders = [[5 * j + i, 5 * j + i + 1] for j in range(3) for i in range(4)]
    arguments = {
        "nodes": nodes,
        "elements": girders + [[node, node + 5] for node in range(10)],
        "bending_stiffness": [2e9] * 12 + [3e8] * 10,
        "torsional_stiffness": 1e8,
        "mass_per_length": 900,
        "torsional_inertia": 200,
    }
    bearings = [0, 4, 5, 9, 10, 14]
    grillage = Frame(**arguments, supports=dict.fromkeys(bearings, "pinned"), axial_stiffness=None)
    assert grillage.n_dofs == 3 * 15 - 6
    arguments |= {"axial_stiffness": 1e10, "lateral_bending_stiffness": 1e9, "orientations": [0.0, 0.0, 1.0]}
    arguments["supports"] = {node: "x y z rz" if node in bearings else "x y rz" for node in range(15)}
    check_against_opensees(arguments, 10, grillage)


def test_space_truss_matches_opensees(check_against_opensees, rng):
    elements = [[node - back, node] for node in range(3, 9) for back in (1, 2, 3)]
    arguments = {
        "nodes": rng.normal(0, 3, (9, 3)),
        "elements": elements,
        "axial_stiffness": 1e8,
        "mass_per_length": 9,
    }
    truss = Frame(**arguments, supports=dict.fromkeys(range(3), "pinned"))
    assert truss.n_dofs == 18
    arguments["supports"] = {node: FIXED if node < 3 else "rx ry rz" for node in range(9)}
    check_against_opensees(arguments, 8, truss)


def build_space_beam(n_elements=20, **options):
    arguments = {
        "nodes": np.outer(np.linspace(0, 1, n_elements + 1), [1, 0, 0]),
        "elements": np.add.outer(np.arange(n_elements), [0, 1]),
        "supports": {0: "fixed"},
        "axial_stiffness": 1e6,
        "bending_stiffness": 4,
        "lateral_bending_stiffness": 1,
        "torsional_stiffness": 9,
        "mass_per_length": 1,
    }
    return Frame(**arguments | options)


@pytest.mark.parametrize("mass_matrix", ["consistent", "lumped"])
def test_torsional_frequency_matches_theory(mass_matrix):
    model = build_space_beam(torsional_inertia=4, mass_matrix=mass_matrix).to_modal_model(1)
    assert_allclose(model.omega, np.pi / 2 * np.sqrt(9 / 4), rtol=3e-4)
    assert model.components[abs(model.shapes[:, 0]).argmax()] == "rx"


def test_released_ends_turn_fixed_supports_into_pins():
    beam = build_space_beam(
        supports={0: "fixed", 20: "fixed"}, releases={0: ("pinned", ""), 19: ("", "ry x rx")}
    )
    pinned_fixed = 3.92660231**2
    assert_allclose(beam.to_modal_model(2).omega, [pinned_fixed, 2 * np.pi**2], rtol=1e-5)


def test_a_beam_released_at_both_ends_is_a_bar():
    options = {"supports": {0: "xy", 1: "xy"}, "axial_stiffness": 10, "mass_per_length": 3}
    geometry = [[-3, 0], [3, 0], [0, 4]], [[0, 2], [1, 2]]
    released = Frame(
        *geometry, **options, bending_stiffness=7, releases=dict.fromkeys([0, 1], ("r", "pinned"))
    )
    truss = Frame(*geometry, **options)
    assert_allclose(released.stiffness(), truss.stiffness(), atol=1e-14)
    assert_allclose(released.mass, truss.mass, atol=1e-13)


def test_a_spring_is_damaged_with_its_zone():
    beam = build_space_beam(2, springs=[Spring(2, "z", 50, zone=1)], zones=[[0, 1], []])
    tip = beam.dofs(2)[0]
    assert 1 / np.linalg.inv(beam.stiffness([0.5, 0.2]))[tip, tip] == pytest.approx(3 * 2 + 40)


def test_scaled_parameters_equal_a_frame_with_scaled_properties():
    def build(zone=1.0, base=1.0, mass=1.0, bearing=1.0, deck=1.0):
        scales = np.array([zone, zone, 1, base])
        rigidities = {"axial": 1e3, "bending": 4, "lateral_bending": 1, "torsional": 9}
        return build_space_beam(
            4,
            **{f"{name}_stiffness": value * scales for name, value in rigidities.items()},
            mass_per_length=mass,
            springs=[Spring(node, "z", 50 * bearing, zone=0, name="bearing") for node in (2, 4)]
            + [(3, "y", 5)],
            point_masses={3: 2 * deck},
            zones=[[0, 1], [2]],
        )

    frame = build()
    assert frame.parameter_names == (
        "zone 0",
        "zone 1",
        "base",
        "mass",
        "bearing",
        "spring 2",
        "point mass 3",
    )
    frame.zone_stiffness  # noqa: B018, cached values must not be copied
    scaled = frame.scale_parameters(
        {"Zone 0": 0.7, "base": 1.2, "mass": 1.1, "bearing": 3, "point mass 3": 0.5}
    )
    scaled = pickle.loads(pickle.dumps(scaled))
    expected = build(0.7, 1.2, 1.1, 3, 0.5)
    assert scaled.springs == expected.springs
    for name in ("mass", "section_stiffness", "bending_stiffness"):
        assert_allclose(getattr(scaled, name), getattr(expected, name), atol=1e-10)
    assert_allclose(scaled.zone_stiffness[0].toarray(), expected.zone_stiffness[0].toarray(), atol=1e-10)
    assert_allclose(solve_modes_directly(frame, None, 3)[0], solve_modes_directly(build(), None, 3)[0])
    with pytest.raises(InputError, match=r"factors must name parameters from 'zone 0'.*got 'zone 9'"):
        frame.scale_parameters({"zone 9": 1})


def test_modal_stresses_match_beam_theory():
    beam = build_space_beam(100, supports={0: "x y z rx", 100: "y z"})
    fibers = {"top": (0, 0.1), "left": (0.2, 0)}
    model = beam.to_modal_model(2, loss=np.full(100, 0.5), fibers=fibers, youngs_modulus=30)
    for mode, (direction, fiber, offset) in enumerate([("y", "left", 0.2), ("z", "top", 0.1)]):
        amplitude = model.shapes[model.points_of(direction)[50], mode]
        points = model.points_of(f"stress_{fiber}")
        expected = 30 * offset * np.pi**2 * amplitude * np.sin(np.pi * model.coordinates[points, 0])
        assert_allclose(model.shapes[points, mode], expected, atol=0.02)
        assert_allclose(model.shapes[points, 1 - mode], 0, atol=1e-4)
    assert model.cells["line"].shape == (200, 2)


def test_plane_strains_add_stretching_and_bending():
    options = {"axial_stiffness": 50, "bending_stiffness": 2, "point_masses": {2: 3}}
    frame = Frame([[0, 0], [0, 2], [1, 2]], [[0, 1], [1, 2]], supports={0: "fixed"}, **options)
    model = frame.to_modal_model(1, fibers={"outer": [0.1, 0.3]})
    fx, fy = (3 * model.omega[0] ** 2 * model.shapes[model.points_of(axis)[2], 0] for axis in "xy")
    moments = np.array([fy - 2 * fx, fy, fy, 0])
    expected = np.repeat([fy, fx], 2) / 50 - np.repeat([0.1, 0.3], 2) * moments / 2
    assert_allclose(model.shapes[model.points_of("strain_outer"), 0], expected, atol=1e-12)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"torsional_stiffness": None}, "torsional_stiffness is needed"),
        ({"lateral_bending_stiffness": None}, "lateral_bending_stiffness is needed"),
        ({"lateral_bending_stiffness": [1, 0]}, "lateral_bending_stiffness must be positive"),
        ({"axial_stiffness": None}, "lateral_bending_stiffness cannot be used in a grillage"),
        ({"bending_stiffness": 0}, "cannot be used in a truss"),
        ({"nodes": [[0, 0], [1, 0], [2, 0]]}, "torsional_stiffness cannot be used in a plane frame"),
        ({"nodes": np.zeros((3, 4))}, r"nodes must have shape \(n_nodes, 2\) or"),
        ({"supports": {0: "xyr"}}, "support at node 0"),
        ({"supports": {0: "pinned", 2: "y z"}}, "mechanism.*direction 'rx'"),
        ({"releases": {1: ("pinned", "")}}, "mechanism.*node 2"),
        ({"releases": {1: "pinned"}}, "one entry for each end"),
        ({"releases": {1: ("rx", "rx")}}, "'rx' at one end only"),
        ({"releases": {1: ("z", "")}}, "release of element 1 must be directions"),
        ({"orientations": [1, 0]}, "orientations must have shape"),
        ({"springs": [(0, "z", 1)]}, r"springs\[0\] has no effect"),
        ({"springs": [(1, "r", 1)]}, r"direction of springs\[0\]"),
        ({"springs": [(1, "z", -1)]}, r"stiffness of springs\[0\]"),
        ({"springs": [(1, "z", 1, 1)]}, "must differ"),
        ({"springs": [{"node": 1, "k": 1}]}, "must have node, direction and stiffness"),
        ({"springs": [Spring(1, "z", 1, zone=2)]}, r"zone of springs\[0\]"),
        ({"springs": [Spring(1, "z", 1, name="mass")]}, "another kind of parameter"),
        ({"point_masses": {1: (1, 2)}}, "a mass and 3 rotary inertia"),
        ({"zones": [[0], []]}, "at least one element or spring"),
    ],
)
def test_invalid_space_frames_are_refused_with_the_cause(options, message):
    with pytest.raises(InputError, match=message):
        build_space_beam(2, **options)
