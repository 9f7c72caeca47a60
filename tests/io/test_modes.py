import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import savemat

from modalcore import FileFormatError, ModalModel, read_modes

SHAPES = np.array([[0.1, 0.7], [0.5, -0.4], [1.0, 0.9]])
FREQUENCIES = np.array([12.5, 80.25])


def test_read_uff_2414_plate(shared_data):
    model = read_modes(shared_data / "modes" / "2411 and 2414.uff")
    assert model.shapes.shape == (441, 10)
    assert_allclose(model.frequencies[:5], [0.956363, 2.34163, 5.88075, 7.50675, 8.54122])
    assert (model.node_ids[1], model.shapes[1, 0]) == (2, -0.658571)
    assert_allclose(model.coordinates[1], [0.95, 0, 0])
    assert model.cells["quad"].shape == (400, 4)
    assert model.cells["quad"][0].tolist() == [1, 2, 23, 22]
    two_components = read_modes(shared_data / "modes" / "2411 and 2414.uff", component=["UZ", "ry"])
    assert two_components.components[:4].tolist() == ["z", "ry", "z", "ry"]
    assert_allclose(two_components.shapes[:2, 0], [-0.708571, 1])


def test_read_uff_dataset_55(shared_data):
    model = read_modes(shared_data / "modes" / "uff55_translation.uff", component="xyz")
    assert (model.shapes.shape, model.coordinates, model.shapes[-1, -1]) == ((12, 3), None, -0.795555)
    assert_allclose(model.frequencies, [10, 12, 13])


@pytest.mark.slow
def test_read_ansys_beam(shared_data):
    pytest.importorskip("ansys.mapdl.reader")
    model = read_modes(shared_data / "modes" / "beam_modal_cantilever.rst", component="xyz")
    assert model.shapes.shape == (3 * 321, 6)
    assert_allclose(model.frequencies, [32.14, 32.14, 145.48, 173.46, 173.46, 254.85], atol=0.005)
    assert model.cells["hexahedron20"].shape == (40, 20)
    axial = model.points_of("z")
    height = model.coordinates[axial, 2]
    assert abs(np.corrcoef(model.shapes[axial, 5], np.sin(np.pi * height / 10))[0, 1]) > 0.999


@pytest.mark.slow
def test_read_ansys_file_with_gaps_between_records(tmp_path):
    path = pytest.importorskip("ansys.mapdl.reader.examples").rstfile
    assert_allclose(read_modes(path).frequencies[[0, 2]], [7366.5, 11504.9], atol=0.1)
    words = np.fromfile(path, "<i4")
    words[81396] += 1  # the length of the first mode's header
    words.tofile(tmp_path / "m.rst")
    with pytest.raises(FileFormatError, match="has no end"):
        read_modes(tmp_path / "m.rst")


@pytest.mark.parametrize("name", ["2411 and 2414.uff", "uff55_translation.uff", "beam_modal_cantilever.rst"])
def test_truncated_file_raises_with_its_name(shared_data, tmp_path, name):
    data = (shared_data / "modes" / name).read_bytes()
    for fraction in (0.0005, 0.3, 0.6, 0.95):
        (tmp_path / name).write_bytes(data[: int(fraction * len(data))])
        with pytest.raises(FileFormatError, match=name):
            read_modes(tmp_path / name)


@pytest.mark.slow
def test_ansys_library_crash_raises_format_error(shared_data, tmp_path):
    pytest.importorskip("ansys.mapdl.reader")
    words = np.fromfile(shared_data / "modes" / "beam_modal_cantilever.rst", "<i4")
    words[70765:70769] = 2_000_000_000  # within a node's record, whose length stays right
    words.tofile(tmp_path / "m.rst")
    with pytest.raises(FileFormatError, match=r"m\.rst: .*damaged"):
        read_modes(tmp_path / "m.rst")


DATA_ROWS = "7,0,0.1,0.7\n8,0.5,0.5,-0.4\n9,1,1.0,0.9\n"
TABLES = {
    "frequencies in names": "node,x,mode 1 (12.5 Hz),mode 2 (80.25 Hz)\n" + DATA_ROWS,
    "frequencies as names": "Node;X [m];12,5 Hz;80,25 Hz\n" + DATA_ROWS.replace(",", ";").replace(".", ","),
    "frequencies as units": "node,x,first,second\n-,m,12.5 Hz,80.25 Hz\n" + DATA_ROWS,
    "Hz as each mode's unit": "node,x,mode 1 (12.5 Hz),mode 2 (80.25 Hz)\n-,m,Hz,Hz\n" + DATA_ROWS,
    "a first row": "node,x,mode_1,mode_2\nFrequency [Hz],,12.5,80.25\n" + DATA_ROWS,
    "a last row": "node,x,phi1,phi2\n" + DATA_ROWS + "frequency,,12.5,80.25\n",
    "a row for each mode and node": "mode,frequency,node,x,ux,uz\n"
    + "".join(
        f"{m + 1},{FREQUENCIES[m]},{7 + n},{n / 2},0,{SHAPES[n, m]}\n" for m in (1, 0) for n in range(3)
    ),
}


@pytest.mark.parametrize("text", TABLES.values(), ids=TABLES)
def test_table_layouts(tmp_path, text):
    (tmp_path / "m.csv").write_text(text)
    model = read_modes(tmp_path / "m.csv")
    assert_array_equal(model.shapes, SHAPES)
    assert_allclose(model.frequencies, FREQUENCIES)
    assert (model.node_ids.tolist(), model.coordinates.tolist()) == ([7, 8, 9], [[0], [0.5], [1]])


def test_table_with_row_per_mode(tmp_path):
    (tmp_path / "m.csv").write_text("omega,damping,a,b,c\n3,0.01,0.1,0.5,1\n7,0.02,0.7,-0.4,0.9\n")
    model = read_modes(tmp_path / "m.csv")
    assert (model.omega.tolist(), model.shapes.tolist()) == ([3, 7], SHAPES.tolist())


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("node,mode1,mode2\n1,0.5,\n2,0.7,0.1\n", "row 1 of column 'mode2' needs a number"),
        ("node,mode1\n1,0.5\n1,0.7\n", "node 1 has more than one row"),
        ("node,x,12.5,80.25\n" + DATA_ROWS, "give the unit"),
        ("node,x,mode 1 (12.5 Hz),mode 2\n" + DATA_ROWS, "only 1 of the 2 modes"),
        ("node,x,mode1_x,mode1_y\n" + DATA_ROWS, "look like components"),
        ("7,0.1\n8,0.5\n9,1.0\n12,0.3\n", "counts up like node numbers"),
        ("frequency,,12.5,80.25\nnode,x,mode1,mode2\n" + DATA_ROWS, "below the header"),
        ("mode,node,uz\n1,1,0.5\n1,2,0.7\n2,1,0.1\n", "one row for each of 2 nodes"),
    ],
)
def test_ambiguous_table_raises(tmp_path, text, cause):
    (tmp_path / "m.csv").write_text(text)
    with pytest.raises(FileFormatError, match=cause):
        read_modes(tmp_path / "m.csv")


@pytest.mark.parametrize("name", ["m.npz", "m.mat"])
def test_array_files(tmp_path, name):
    def write_variables(**variables):
        np.savez(tmp_path / name, **variables) if name == "m.npz" else savemat(tmp_path / name, variables)

    write_variables(
        Phi=SHAPES.T, freq=FREQUENCIES, coords=[[0, 0], [1, 0], [2, 0]], nodes=[7, 8, 9], cells_line=[[7, 8]]
    )
    model = read_modes(tmp_path / name)
    assert_array_equal(model.shapes, SHAPES)
    assert_allclose(model.frequencies, FREQUENCIES)
    assert (model.coordinates[2].tolist(), model.cells["line"].tolist()) == ([2, 0], [[7, 8]])
    write_variables(shapes=np.stack([SHAPES, 2 * SHAPES, 3 * SHAPES], axis=1), omega=[3, 7])
    assert_array_equal(read_modes(tmp_path / name, component="y").shapes, 2 * SHAPES)
    write_variables(shapes=SHAPES, omega=[1, 2, 3, 4])
    with pytest.raises(FileFormatError, match=r"shapes must have shape \(n_points, 4\)"):
        read_modes(tmp_path / name)


def test_rigid_modes(tmp_path):
    np.savez(tmp_path / "m.npz", shapes=np.eye(5, 4), omega=[-2e-4, 1e-5, 3, 700])
    assert read_modes(tmp_path / "m.npz").omega.tolist() == [0, 0, 3, 700]
    assert read_modes(tmp_path / "m.npz", rigid_modes="drop").omega.tolist() == [3, 700]
    np.savez(tmp_path / "m.npz", shapes=SHAPES, omega=[-2, 3])
    with pytest.raises(FileFormatError, match="mode 1 has a negative"):
        read_modes(tmp_path / "m.npz")


def test_read_saved_model(tmp_path):
    ModalModel(SHAPES, None, components=["z", "strain_y", "z"]).save(tmp_path / "m.npz")
    assert_array_equal(read_modes(tmp_path / "m.npz").shapes, SHAPES[::2])
    assert_array_equal(read_modes(tmp_path / "m.npz", component="all").shapes, SHAPES)


def test_saved_model_keeps_its_damping(tmp_path):
    ModalModel(SHAPES, [3, 7], damping_ratios=[0.01, 0.02]).save(tmp_path / "m.mcz")
    assert read_modes(tmp_path / "m.mcz").damping_ratios.tolist() == [0.01, 0.02]


@pytest.mark.parametrize(
    ("name", "unit", "values"),
    [
        ("frequencies", "rad/s", 2 * np.pi * FREQUENCIES),
        ("frequencies", "kHz", FREQUENCIES / 1000),
        ("omega", "Hz", FREQUENCIES),
        ("periods", "ms", 1000 / FREQUENCIES),
    ],
)
def test_units_attribute_of_frequencies(tmp_path, name, unit, values):
    with pytest.importorskip("h5py").File(tmp_path / "m.h5", "w") as file:
        file["shapes"] = SHAPES
        file.create_dataset(name, data=values).attrs["units"] = unit
    assert_allclose(read_modes(tmp_path / "m.h5").frequencies, FREQUENCIES)


@pytest.mark.parametrize("masses", [[4, 25], np.diag([4, 25])])
def test_modal_mass_variable_scales_the_shapes(tmp_path, masses):
    np.savez(tmp_path / "m.npz", shapes=SHAPES * [2, 5], modal_masses=masses)
    assert_allclose(read_modes(tmp_path / "m.npz").shapes, SHAPES)


@pytest.mark.parametrize(
    ("name", "cells", "expected"),
    [
        ("m.mat", [[1, 2], [2, 3]], [[0, 1], [1, 2]]),
        ("m.mat", [[1, 2]], [[0, 1]]),
        ("m.mat", [[0, 1]], [[0, 1]]),
        ("m.npz", [[1, 2], [2, 3]], [[0, 1], [1, 2]]),
        ("m.npz", [[1, 2]], [[1, 2]]),
    ],
)
def test_index_base_of_cells_without_node_ids(tmp_path, name, cells, expected):
    variables = {"shapes": SHAPES, "cells_line": cells}
    np.savez(tmp_path / name, **variables) if name == "m.npz" else savemat(tmp_path / name, variables)
    assert read_modes(tmp_path / name).cells["line"].tolist() == expected
