"""Elements and assembly in three dimensions, against beam theory."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

from modalcore import InputError
from modalcore.structures import Structure
from modalcore.structures.assembly import NO_DOF, assemble_elements, number_dofs
from modalcore.structures.elements import LineElements

EA = 400.0
EI_Z = 1.0
EI_Y = 4.0
GJ = 0.7
LENGTH = 2.0


def build_space_cantilever(local_axes, n_elements):
    geometry = LineElements(np.tile(local_axes[0] * LENGTH / n_elements, (n_elements, 1)), local_axes[2])
    is_free = np.ones((n_elements + 1, 6), bool)
    is_free[0] = False
    node_dofs = number_dofs(is_free)
    element_dofs = np.hstack([node_dofs[:-1], node_dofs[1:]])
    ones = np.ones(n_elements)
    sections = geometry.compute_section_stiffness(EA * ones, np.outer(ones, [EI_Z, EI_Y]), GJ)
    stiffness, _ = assemble_elements(geometry.compute_stiffness(sections), element_dofs, 6 * n_elements)
    mass, _ = assemble_elements(
        geometry.compute_mass(ones, ones > 0, "consistent"), element_dofs, 6 * n_elements
    )
    return Structure(mass, [stiffness])


@pytest.fixture(params=[(0, 0, 0), (0.3, -1.1, 2.0)], ids=["aligned", "rotated"])
def local_axes(request):
    return Rotation.from_rotvec(request.param).as_matrix()


def test_tip_flexibility_matches_beam_theory(local_axes):
    to_local = np.kron(np.eye(2), local_axes)
    flexibility = np.linalg.inv(build_space_cantilever(local_axes, 3).stiffness())[-6:, -6:]
    expected = np.diag(LENGTH * np.array([1, LENGTH**2 / 3, LENGTH**2 / 3, 1, 1, 1]))
    expected /= [EA, EI_Z, EI_Y, GJ, EI_Y, EI_Z]
    expected[1, 5] = expected[5, 1] = LENGTH**2 / 2 / EI_Z
    expected[2, 4] = expected[4, 2] = -(LENGTH**2) / 2 / EI_Y
    assert_allclose(to_local @ flexibility @ to_local.T, expected, atol=1e-10)


def test_frequencies_match_beam_theory(local_axes):
    bending = np.outer(np.array([1.8751040687, 4.6940911330]) ** 2, np.sqrt([EI_Z, EI_Y])) / LENGTH**2
    axial = np.pi / 2 * np.sqrt(EA) / LENGTH
    model = build_space_cantilever(local_axes, 30).to_modal_model(5)
    assert_allclose(model.omega[:4], bending.ravel(), rtol=1e-5)
    third_bending = 7.8547574382**2 * np.sqrt(EI_Z) / LENGTH**2
    assert_allclose(model.omega[4], min(axial, third_bending), rtol=2e-4)


def test_rigid_body_motion_causes_no_deformation(rng):
    spans = np.vstack([rng.normal(size=(5, 3)), [0, 0, 2]])
    translation, rotation = rng.normal(size=(2, 3))
    for span, deformation in zip(spans, LineElements(spans).deformation, strict=True):
        motion = np.concatenate([translation, rotation, translation + np.cross(rotation, span), rotation])
        assert_allclose(deformation @ motion, 0, atol=1e-13)


def test_an_orientation_along_the_element_is_refused():
    with pytest.raises(InputError, match="parallel to element 1"):
        LineElements(np.eye(3), np.array([0.0, 2, 0]))


@pytest.mark.parametrize("n_element_dofs", [1, 2, 12])
def test_assembly_equals_a_literal_loop(rng, n_element_dofs):
    matrices = rng.normal(size=(9, n_element_dofs, n_element_dofs))
    element_dofs = rng.integers(NO_DOF, 7, (9, n_element_dofs))
    expected = np.zeros((9, 7, 7))
    for (element, row, column), value in np.ndenumerate(matrices):
        dofs = element_dofs[element, [row, column]]
        if NO_DOF not in dofs:
            expected[element, dofs[0], dofs[1]] += value
    matrix, entry_elements = assemble_elements(matrices, element_dofs, 7)
    actual = np.zeros_like(expected)
    np.add.at(actual, (entry_elements, matrix.row, matrix.col), matrix.data)
    assert_allclose(actual, expected)
