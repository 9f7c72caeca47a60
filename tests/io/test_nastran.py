"""pyNastran needs NumPy 1, so these run in an environment of their own."""

import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose

from modalcore import FileFormatError, read_modes
from tests.io.mode_files import (
    EIGENVALUES,
    FREQUENCIES,
    NODES,
    VECTORS,
    assert_reference_modes,
    pack_identification,
    pack_op2,
    pack_words,
)

pytest.importorskip("pyNastran")


def test_read_free_plate(shared_data):
    model = read_modes(shared_data / "modes" / "plate_py.op2")
    assert model.shapes.shape == (231, 10)
    assert_allclose(model.frequencies[:7], [0] * 6 + [6333], atol=0.02)
    assert model.cells["quad"].shape == (200, 4)
    # Out of its plane a rigid plate can only rise and tilt, which ties the shapes to the deck's nodes.
    plane = np.column_stack([np.ones(231), model.coordinates[:, :2]])
    rigid = model.shapes[:, :6]
    assert_allclose(
        plane @ np.linalg.lstsq(plane, rigid, rcond=None)[0], rigid, atol=1e-4 * np.abs(rigid).max()
    )
    assert read_modes(shared_data / "modes" / "plate_py.op2", rigid_modes="drop").n_modes == 4


def test_op2_without_deck_has_no_geometry(shared_data, tmp_path):
    model = read_modes(shutil.copy(shared_data / "modes" / "plate_py.op2", tmp_path), component="all")
    assert (model.n_points, model.coordinates) == (6 * 231, None)


def test_nodal_axes_are_rotated_to_basic_axes(shared_data, tmp_path):
    from pyNastran.bdf.bdf import read_bdf

    original = shared_data / "modes" / "plate_py.op2"
    deck = read_bdf(original.with_suffix(".dat"), xref=False, debug=None)
    deck.add_cord2r(9, origin=np.zeros(3), zaxis=np.eye(3)[2], xzplane=np.eye(3)[1])  # its x is the basic y
    deck.nodes[1].cd = 9
    deck.write_bdf(tmp_path / "plate_py.bdf")
    x, y, z = read_modes(original, component="xyz").shapes[:3]
    assert_allclose(
        read_modes(shutil.copy(original, tmp_path), component="xyz").shapes[:3], [-y, x, z], atol=1e-9
    )


@pytest.mark.parametrize("fraction", [0.001, 0.3, 0.6, 0.999])
def test_truncated_op2_raises_with_its_name(shared_data, tmp_path, fraction):
    data = (shared_data / "modes" / "plate_py.op2").read_bytes()
    (tmp_path / "cut.op2").write_bytes(data[: int(fraction * len(data))])
    with pytest.raises(FileFormatError, match=r"cut\.op2: the file is cut off"):
        read_modes(tmp_path / "cut.op2")


def make_eigenvectors(vectors=VECTORS, eigenvalues=EIGENVALUES, *, name="OUGV1", subcase=1, analysis_code=2):
    """Return a table of real modes (analysis code 2), buckling modes (8) or complex modes (9)."""
    is_complex = analysis_code == 9
    records = []
    for index, eigenvalue in enumerate(np.asarray(eigenvalues).tolist()):
        codes = (10 * analysis_code + 1, 1007 if is_complex else 7, 0, subcase, index + 1)
        layout = (2, 14) if is_complex else (1, 8)
        records.append(pack_identification(*codes, eigenvalue.real, eigenvalue.imag, 0, *layout))
        values = vectors[:, :, index]
        rows = np.hstack([values.real, values.imag]) if is_complex else values
        records.append(
            b"".join(pack_words(10 * node + 1, 1, *row) for node, row in zip(NODES, rows, strict=True))
        )
    return name, records


def make_summary(masses, eigenvalues=EIGENVALUES):
    rows = [pack_words(i + 1, i + 1, eigenvalues[i], 0.0, 0.0, mass, 0.0) for i, mass in enumerate(masses)]
    return "LAMA", [pack_identification(21, 6, *[0] * 7, 7), b"".join(rows)]


@pytest.fixture
def write_op2(tmp_path):
    def write(*tables, deck=None):
        (tmp_path / "run.op2").write_bytes(pack_op2(*tables))
        if deck:
            (tmp_path / "run.bdf").write_text(deck)
        return tmp_path / "run.op2"

    return write


CYLINDRICAL_DECK = "CORD2C,5,,0.,0.,0.,0.,0.,1.\n,1.\nGRID,11,,1.\nGRID,12,,0.,1.,0.,5\nGRID,13,,-1.\n"
CYLINDRICAL_GEOMETRY = (
    "GEOM1",
    [
        pack_words(2001, 20, 9, 5, 2, 2, 0, *np.array([0.0, 0, 0, 0, 0, 1, 1, 0, 0])),
        pack_words(
            4501,
            45,
            1,
            11,
            0,
            1.0,
            0.0,
            0.0,
            0,
            0,
            0,
            12,
            5,
            1.0,
            90.0,
            0.0,
            5,
            0,
            0,
            13,
            0,
            -1.0,
            0.0,
            0.0,
            0,
            0,
            0,
        ),
    ],
)


@pytest.mark.parametrize("is_embedded", [False, True])
@pytest.mark.parametrize(
    ("name", "expected"), [("OUGV1", [0, 0.2, 1]), ("BOUGV1", [0.2, 0, 1]), ("BOPHIG", [0.2, 0, 1])]
)
def test_only_tables_in_nodal_axes_are_rotated(write_op2, name, expected, is_embedded):
    vectors = VECTORS.copy()
    vectors[1, 0, 0] = 0.2
    table = make_eigenvectors(vectors, name=name)
    path = write_op2(CYLINDRICAL_GEOMETRY, table) if is_embedded else write_op2(table, deck=CYLINDRICAL_DECK)
    assert_reference_modes(read_modes(path))
    model = read_modes(path, component="xyz")
    assert_allclose([model.shapes[3:6, 0], model.coordinates[3]], [expected, [0, 1, 0]], atol=1e-7)


def test_modes_in_both_axes_are_read_once(write_op2):
    assert_reference_modes(read_modes(write_op2(make_eigenvectors(), make_eigenvectors(name="BOPHIG"))))


def test_subcases_have_their_own_modal_masses(write_op2):
    path = write_op2(
        make_summary([4.0, 25.0]),
        make_eigenvectors(VECTORS * [2, 5]),
        make_summary([9.0, 9.0], 1.21 * EIGENVALUES),
        make_eigenvectors(3 * VECTORS, 1.21 * EIGENVALUES, subcase=2),
    )
    with pytest.raises(FileFormatError, match="subcases '1', '2': choose one with subcase="):
        read_modes(path)
    assert_reference_modes(read_modes(path, subcase=1))
    assert_reference_modes(read_modes(path, subcase=2), 1.1 * FREQUENCIES)


def test_complex_modes(write_op2):
    poles = 2 * np.pi * FREQUENCIES * (-0.6 + 0.8j)
    vectors = np.dstack([VECTORS * (1 + 2j), VECTORS * (1 - 2j)])
    model = read_modes(write_op2(make_eigenvectors(vectors, [*poles, *poles.conj()], analysis_code=9)))
    assert_reference_modes(model)
    assert_allclose(model.damping_ratios, 0.6, rtol=1e-6)


def test_buckling_is_named_as_the_cause(write_op2):
    with pytest.raises(FileFormatError, match="buckling"):
        read_modes(write_op2(make_eigenvectors(analysis_code=8)))


def test_unparsable_tables_are_skipped_silently(write_op2, capfd):
    unparsable = [pack_identification(21, 999, 9999), pack_words(1, 2, 3)]
    path = write_op2(
        ("OEF1X", unparsable), make_eigenvectors(), ("OES1X1", unparsable), ("UNKNOWN", unparsable)
    )
    assert_reference_modes(read_modes(path))
    assert capfd.readouterr() == ("", "")


def test_unparsable_elements_are_omitted(write_op2):
    elements = (
        "GEOM2",
        [pack_words(2408, 24, 180, 1, 1, 11, 12, 0, 0, 0, 99, *[0] * 8)],
    )  # an unknown CBAR flag
    with pytest.warns(UserWarning, match="elements cannot be parsed"):
        assert_reference_modes(read_modes(write_op2(CYLINDRICAL_GEOMETRY, elements, make_eigenvectors())))
    elements = ("GEOM2", [pack_words(3001, 30, 48, 1, 1, 11, 12)])
    model = read_modes(write_op2(CYLINDRICAL_GEOMETRY, elements, make_eigenvectors()))
    assert model.cells["line"].tolist() == [[11, 12]]


def test_solid_and_shell_stresses(write_op2):
    records = []
    for mode, eigenvalue in enumerate(EIGENVALUES, 1):
        point = np.zeros(20)
        point[[0, 8, 14, 1, 9, 15]] = mode * np.arange(1, 7)
        records.append(pack_identification(21, 5, 39, 1, mode, eigenvalue, 0.0, 0, 1, 109, 1))
        records.append(
            pack_words(11, 0, b"GRID", 4, *(pack_words(node, *point) for node in (0, 21, 22, 23, 24)))
        )
    for mode, eigenvalue in enumerate(EIGENVALUES, 1):
        records.append(pack_identification(21, 5, 74, 1, mode, eigenvalue, 0.0, 0, 1, 17, 1))
        records.append(pack_words(21, -0.1, -7.0 * mode, *[0.0] * 6, 0.1, 7.0 * mode, *[0.0] * 6))
    grids = "".join(f"GRID,{node}\n" for node in (11, 21, 22, 23, 24))
    deck = grids + "GRID,12,,0.,1.\nGRID,13,,-1.\nCTRIA3,2,1,11,12,13\n"  # the element's x is the basic y
    path = write_op2(make_eigenvectors(), ("OES1X1", records), deck=deck)
    model = read_modes(path, component="stress")
    assert_allclose(model.shapes[model.node_ids == 22], np.outer(range(1, 7), [1, 2]))
    assert_allclose(model.shapes[model.node_ids == 12, 1], 14 * (np.eye(12)[1] - np.eye(12)[7]), atol=1e-12)
