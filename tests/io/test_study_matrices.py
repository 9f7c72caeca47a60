"""Matrices as FE programs export them."""

import shutil
import subprocess

import numpy as np
import pytest
import scipy.io
from numpy.testing import assert_allclose
from scipy import sparse

import modalcore as mc
from modalcore.structures import Frame, Structure

OTHER_SECTIONS = """
[damage]
probability = 0.01
max_severity = 0.9
[noise]
[costs]
false_alarm = 50
missed = 10000
repair = 100
"""
NODE_NUMBERS = [30, 7, 12, 101]
DIRECTION_NUMBERS = [1, 2, 6]
SUPPORTS = 'supports = { 30 = "fixed", 101 = "pinned" }'
SENSORS = '[sensors]\nnodes = [7, 12]\ndirection = ["x", "y"]'
PORTAL = {
    "nodes": [[0, 0], [0, 3], [4, 4], [5, 0]],
    "elements": [[0, 1], [1, 2], [2, 3]],
    "axial_stiffness": 900,
    "bending_stiffness": 40,
    "mass_per_length": 1,
    "zones": [[0], [2]],
}


@pytest.fixture(scope="module")
def matrices():
    """The portal's matrices with its supports still in. A spring in no zone lets `Frame` assemble them."""
    springs = [(0, direction, 1) for direction in "xyr"]
    frame = Frame(**PORTAL, supports={}, springs=springs)
    first, second = (matrix.toarray() for matrix in frame.zone_stiffness)
    return {"first": first, "second": second, "base": frame.base_stiffness.toarray(), "mass": frame.mass}


def read_study(directory, suffix, structure_keys, sensors=SENSORS):
    text = f'[structure]\nzone_stiffness = ["first{suffix}", "second{suffix}"]\nn_modes = 3\n'
    text += f'base_stiffness = "base{suffix}"\nmass = "mass{suffix}"\n{structure_keys}\n{sensors}'
    (directory / "study.toml").write_text(text + OTHER_SECTIONS)
    return mc.read_study(directory / "study.toml")


def check_portal(study):
    frame = Frame(**PORTAL, supports={0: "fixed", 3: "pinned"})
    omega, shapes = mc.structures.solve_modes(
        frame, [[0, 1]], [0.4], n_modes=3, dofs=frame.dofs([1, 2], ["x", "y"])
    )
    actual_omega, actual_shapes = study.surrogate([1], [0.4])
    assert_allclose(actual_omega, omega[0], rtol=1e-4)
    assert_allclose(mc.mac(actual_shapes[0], shapes[0, 0]).diagonal(), 1, atol=1e-5)


@pytest.mark.parametrize("triangle", [np.triu, np.tril])
def test_one_triangle_with_fixed_rows(tmp_path, matrices, triangle):
    for name, matrix in matrices.items():
        np.save(tmp_path / name, triangle(matrix))
    study = read_study(tmp_path, ".npy", "fixed_dofs = [0, 1, 2, 9, 10]", "[sensors]\ndofs = [3, 7]")
    check_portal(study)
    assert study.candidate_names == ("dof3", "dof7")


def test_matrix_market_with_a_mapping_file(tmp_path, matrices, rng):
    order = rng.permutation(12)
    for name, matrix in matrices.items():
        with (tmp_path / f"{name}.mmf").open("wb") as file:
            scipy.io.mmwrite(file, sparse.coo_array(matrix[order][:, order]), symmetry="symmetric")
    labels = [f"{node:12d} {direction:>6}" for node in NODE_NUMBERS for direction in ("UX", "UY", "ROTZ")]
    lines = [f"{row:14d}{labels[index]}\r\n" for row, index in enumerate(order, 1)]
    (tmp_path / "model.mapping").write_text("    Matrix Eqn          Node    DOF\r\n" + "".join(lines))
    study = read_study(tmp_path, ".mmf", f'dof_map = "model.mapping"\n{SUPPORTS}')
    check_portal(study)
    assert study.candidate_names == ("node7_x", "node12_y")
    model = mc.io.read_structure(tmp_path / "study.toml").to_modal_model(1)
    assert sorted(model.node_ids[model.points_of("rz")]) == [7, 12, 101]


def write_node_entries(directory, matrices):
    labels = [f"{node},{direction}" for node in NODE_NUMBERS for direction in DIRECTION_NUMBERS]
    for name, matrix in matrices.items():
        rows, columns = np.nonzero(np.tril(matrix))
        lines = [
            f"{labels[i]}, {labels[j]}, {matrix[i, j]:.15e}\n" for i, j in zip(rows, columns, strict=True)
        ]
        (directory / f"{name}.mtx").write_text("** exported\n" + "".join(lines))


def test_files_that_cover_different_nodes_and_mark_supports_by_a_penalty(tmp_path, matrices):
    penalized = {name: matrix.copy() for name, matrix in matrices.items()}
    penalized["first"][[0, 1, 2], [0, 1, 2]] = 1e36
    penalized["second"][[9, 10], [9, 10]] = 1e36
    write_node_entries(tmp_path, penalized)
    check_portal(read_study(tmp_path, ".mtx", ""))


@pytest.mark.parametrize(
    ("structure_keys", "sensors", "message"),
    [
        ('supports = { 101 = "y" }\nfixed_dofs = [0]', SENSORS, "fixed_dofs cannot be used"),
        ('supports = { 5 = "fixed" }', SENSORS, "supports must name nodes of the matrices, got node 5"),
        (SUPPORTS, "[sensors]\nnodes = [7]", "direction is missing"),
        (SUPPORTS, '[sensors]\nnodes = [30]\ndirection = "x"', "node 30 is not free"),
        (SUPPORTS, "[sensors]\ndofs = [6]", "supported or empty row, got 6"),
        ('dof_map = [[1, "w"]]', SENSORS, "dof_map must hold a node and a direction"),
    ],
)
def test_errors_in_numbering_are_named(tmp_path, matrices, structure_keys, sensors, message):
    write_node_entries(tmp_path, matrices)
    with pytest.raises(mc.FileFormatError, match=message):
        read_study(tmp_path, ".mtx", structure_keys, sensors)


def test_empty_rows_are_dropped_and_a_missing_support_is_named():
    assert Structure(np.diag([1, 0, 2]), [np.diag([3, 0, 4])]).row_dofs.tolist() == [0, -1, 1]
    with pytest.raises(mc.InputError, match=r"lacks supports.*node 9 in direction 'z'"):
        Structure(np.eye(2), [[[1, -1], [0, 1]]], dof_map=[(4, 3), (9, "UZ")])


def run_calculix(directory, name, bricks, step):
    """Mesh some of the six bricks of a steel cantilever, whose first four nodes are at its root."""
    corners = [(0, 0), (0.1, 0), (0.1, 0.2), (0, 0.2)]
    nodes = [
        f"{10 * i + j + 1}, {0.3 * i:.1f}, {y}, {z}" for i in range(7) for j, (y, z) in enumerate(corners)
    ]
    elements = [
        ", ".join(map(str, [i + 1, *(10 * k + j for k in (i, i + 1) for j in range(1, 5))])) for i in bricks
    ]
    material = "*MATERIAL, NAME=S\n*ELASTIC\n210e9, 0.3\n*DENSITY\n7800\n*SOLID SECTION, ELSET=E, MATERIAL=S"
    lines = [
        "*NODE",
        *nodes,
        "*ELEMENT, TYPE=C3D8, ELSET=E",
        *elements,
        material,
        "*STEP",
        step,
        "*END STEP\n",
    ]
    (directory / f"{name}.inp").write_text("\n".join(lines))
    subprocess.run(["ccx", name], cwd=directory, check=True, capture_output=True)


@pytest.mark.slow
@pytest.mark.skipif(shutil.which("ccx") is None, reason="CalculiX is not installed")
def test_calculix_matrices_give_the_frequencies_of_calculix(tmp_path):
    for name, bricks in {"first": [0, 1], "second": [2, 3], "base": [4, 5], "whole": range(6)}.items():
        run_calculix(tmp_path, name, bricks, "*FREQUENCY, SOLVER=MATRIXSTORAGE\n3")
    run_calculix(tmp_path, "modes", range(6), "*FREQUENCY\n3\n*BOUNDARY\n1, 1, 3\n2, 1, 3\n3, 1, 3\n4, 1, 3")
    rows = [line.split() for line in (tmp_path / "modes.dat").read_text().splitlines()]
    expected = [float(row[2]) for row in rows if len(row) == 5 and row[0].isdecimal()][:3]
    (tmp_path / "study.toml").write_text(
        '[structure]\nzone_stiffness = ["first.sti", "second.sti"]\nbase_stiffness = "base.sti"\n'
        'mass = "whole.mas"\nsupports = { 1 = "fixed", 2 = "fixed", 3 = "fixed", 4 = "fixed" }\nn_modes = 3\n'
        '[sensors]\nnodes = [61, 61]\ndirection = ["y", "z"]' + OTHER_SECTIONS
    )
    assert_allclose(mc.read_study(tmp_path / "study.toml").surrogate.healthy_omega, expected, rtol=1e-5)
