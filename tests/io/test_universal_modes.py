import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from modalcore import FileFormatError, InputError, read_modes
from tests.io.mode_files import (
    FREQUENCIES,
    NODES,
    SHAPES,
    VECTORS,
    assert_reference_modes,
    format_integers,
    format_reals,
    format_universal_file,
)


def make_dataset_2414(quantity, frequency, values):
    header = [
        format_integers(1),
        "name",
        format_integers(1),
        *["NONE"] * 5,
        format_integers(1, 2, 2, quantity, 2, 3),
    ]
    header += [
        format_integers(*[0] * 8),
        format_integers(0, 0),
        format_reals(0, frequency, 0, 0, 0, 0),
        format_reals(*[0] * 6),
    ]
    return 2414, header + [
        line for node, z in values.items() for line in (format_integers(node), format_reals(0, 0, z))
    ]


def test_uff_with_unordered_nodes_tetra10_and_other_results(tmp_path):
    nodes = range(10, 0, -1)
    (tmp_path / "m.unv").write_text(
        format_universal_file(
            (
                2411,
                [
                    line
                    for node in nodes
                    for line in (format_integers(node, 0, 0, 1), format_reals(node, 0, 0))
                ],
            ),
            (
                2412,
                [format_integers(1, 118, 1, 1, 7, 10), format_integers(*range(1, 9)), format_integers(9, 10)],
            ),
            make_dataset_2414(8, 5.0, {node: node for node in range(1, 11)}),
            make_dataset_2414(9, 5.0, {1: 1e6}),  # reaction forces
            make_dataset_2414(8, 9.0, {node: -node for node in nodes}),
        )
    )
    model = read_modes(tmp_path / "m.unv")
    assert_array_equal(model.shapes, model.coordinates[:, :1] * [1, -1])
    assert model.cells["tetra"].tolist() == [[1, 3, 5, 10]]
    with pytest.raises(InputError, match="'x' is zero in every mode"):
        read_modes(tmp_path / "m.unv", component="x")
    with pytest.raises(InputError, match="no component 'rx': choose from 'x', 'y', 'z'"):
        read_modes(tmp_path / "m.unv", component="rx")


def test_complex_modes_are_converted_to_real(tmp_path):
    header = [
        *["NONE"] * 5,
        format_integers(1, 3, 2, 8, 5, 3),
        format_integers(2, 6, 1, 1),
        format_reals(-3, 4, 0, 0, 0, 0),
    ]
    rows = [line for node in (1, 2) for line in (format_integers(node), format_reals(0, 0, 0, 0, node, node))]
    (tmp_path / "m.uff").write_text(format_universal_file((55, header + rows)))
    model = read_modes(tmp_path / "m.uff")
    assert_allclose([*model.omega, *np.abs(model.shapes[:, 0])], [5, 0.5, 1])


def make_datasets_55(values=VECTORS[:, :3], *, quantity=8, masses=(1, 1), load_case=1, scale=1):
    """Return a dataset for each mode of `values` `(n_nodes, n_values, n_modes)`, without zero rows."""
    datasets = []
    is_complex = np.iscomplexobj(values)
    for index, frequency in enumerate(scale * FREQUENCIES):
        lines = [
            *["NONE"] * 5,
            format_integers(1, 2, 2, quantity, 5 if is_complex else 2, values.shape[1]),
            format_integers(2, 4, load_case, index + 1),
            format_reals(frequency, masses[index], 0.02, 0),
        ]
        for node, row in zip(NODES, values[:, :, index], strict=True):
            if row.any():
                lines += [format_integers(node), format_reals(*row.copy().view(np.float64))]
        datasets.append((55, lines))
    return datasets


@pytest.fixture
def write_datasets(tmp_path):
    def write(*datasets, transform=str):
        (tmp_path / "m.unv").write_text(transform(format_universal_file(*datasets)))
        return tmp_path / "m.unv"

    return write


@pytest.mark.parametrize(
    "transform",
    [
        lambda text: text.replace("E+", "D+").replace("E-", "D-"),
        lambda text: "".join(f"{line:80}\n" for line in text.splitlines()),
        lambda text: text.replace(" -9.00000E-01", "-9.000000E-01"),
    ],
    ids=["D exponents", "padded lines", "adjacent fields"],
)
def test_fortran_spellings(write_datasets, transform):
    model = read_modes(write_datasets(*make_datasets_55(), transform=transform))
    assert_reference_modes(model)
    assert_allclose(model.damping_ratios, 0.02)


@pytest.mark.parametrize(
    "values", [SHAPES[:, None], VECTORS, VECTORS * (3 + 4j)], ids=["scalar", "six", "six complex"]
)
def test_values_per_node(write_datasets, values):
    assert_reference_modes(read_modes(write_datasets(*make_datasets_55(values))))


def test_omitted_node_is_zero(write_datasets):
    values = VECTORS[:, :3].copy()
    values[0, :, 0] = 0
    model = read_modes(write_datasets(*make_datasets_55(values)))
    assert_array_equal(model.shapes[np.argsort(model.node_ids)], values[:, 2])


def test_modal_mass_scales_the_shapes_unless_it_is_zero(write_datasets):
    assert_reference_modes(read_modes(write_datasets(*make_datasets_55(VECTORS * [2, 1], masses=(4, 0)))))


def test_load_cases_are_subcases(write_datasets):
    path = write_datasets(*make_datasets_55(), *make_datasets_55(load_case=2, scale=2))
    with pytest.raises(FileFormatError, match="subcases '1', '2'"):
        read_modes(path)
    assert_reference_modes(read_modes(path, subcase=2), 2 * FREQUENCIES)


def make_point_system(system_id, kind, reference_id, *points):
    return [format_integers(system_id, kind, reference_id, 8, 1), "name", format_reals(*np.ravel(points))]


def test_local_coordinates_and_axes_of_datasets_15_and_18(write_datasets):
    systems = [
        *make_point_system(3, 0, 2, [2, 0, 1], [2, 0, 2], [3, 0, 1]),  # its x is the global z, and its z is x
        *make_point_system(2, 1, 0, [0, 0, 0], [1, 0, 0], [1, 0, 1]),
    ]
    nodes = [
        format_integers(11, 0, 0, 1) + format_reals(1, 2, 3),
        format_integers(12, 2, 2, 1) + format_reals(2, 90, 0),
        format_integers(13, 3, 3, 1) + format_reals(1, 0, 0),
    ]
    values = np.broadcast_to(np.array([1.0, 2.0, 3.0])[:, None], (3, 3, 2))
    model = read_modes(write_datasets((18, systems), (15, nodes), *make_datasets_55(values)), component="xyz")
    assert_allclose(model.coordinates[::3], [[1, 2, 3], [0, 2, 0], [2, 0, 2]], atol=1e-12)
    assert_allclose(model.shapes[:, 0], [1, 2, 3, -2, 1, 3, 3, -2, 1], atol=1e-12)


def test_axes_of_dataset_2420(write_datasets):
    matrix = [format_reals(*row) for row in ([0, 1, 0], [0, 0, 1], [1, 0, 0], [5, 5, 5])]
    system = (2420, [format_integers(1), "part", format_integers(4, 0, 8), "name", *matrix])
    nodes = (
        2411,
        [line for node in NODES for line in (format_integers(node, 4, 4, 1), format_reals(node, 0, 0))],
    )
    model = read_modes(write_datasets(system, nodes, *make_datasets_55()), component="x")
    assert_reference_modes(model)
    assert model.coordinates[:, 0].tolist() == NODES
    with pytest.warns(UserWarning, match="systems '4' are not defined"):
        assert_reference_modes(read_modes(write_datasets(nodes, *make_datasets_55())))


def test_stress_tensor_order_and_mass_scaling(write_datasets):
    stresses = np.broadcast_to(np.array([11.0, 12, 22, 13, 23, 33])[:, None], (3, 6, 2))
    path = write_datasets(*make_datasets_55(masses=(4, 4)), *make_datasets_55(stresses, quantity=2))
    for component in ("11", "22", "33", "12", "13", "23"):
        assert_allclose(read_modes(path, component=f"S{component}").shapes, int(component) / 2)
    assert read_modes(path, component=["z", "stress_xx"]).node_ids.tolist() == [11, 11, 12, 12, 13, 13]


def test_strain_at_nodes_on_elements_is_averaged(write_datasets):
    nodes = (15, [format_integers(node, 0, 0, 1) + format_reals(node, 0, 0) for node in (1, 2, 3, 4)])
    elements = (
        2412,
        [format_integers(1, 91, 1, 1, 7, 3, 1, 2, 3), format_integers(2, 91, 1, 1, 7, 3, 2, 3, 4)],
    )
    _, lines = make_dataset_2414(3, 5.0, {})
    lines[2] = format_integers(3)
    lines[8] = format_integers(1, 2, 4, 3, 2, 6)
    lines += [format_integers(1, 1, 3, 6), *(format_reals(*[value] * 6) for value in (1, 2, 3))]
    lines += [format_integers(2, 2, 3, 6), format_reals(*[5] * 6)]
    path = write_datasets(nodes, elements, make_dataset_2414(8, 5.0, {1: 1.0}), (2414, lines))
    assert read_modes(path, component="strain_xx").shapes[:, 0].tolist() == [1, 3.5, 4, 5]


def test_node_with_too_few_values_raises(write_datasets):
    datasets = make_datasets_55()
    datasets[1][1][-1] = format_reals(0, 0)
    with pytest.raises(FileFormatError, match="not every node has 3 values"):
        read_modes(write_datasets(*datasets))
