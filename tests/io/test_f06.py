"""Printed Nastran results and input decks, which need no pyNastran."""

import gzip
import re
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

from modalcore import FileFormatError, InputError, read_modes
from modalcore.workflows import fit_reconstructor, place_sensors
from tests.io.mode_files import (
    EIGENVALUES,
    FREQUENCIES,
    SHAPES,
    VECTORS,
    assert_reference_modes,
    format_f06_subcase,
    format_page_heading,
)

END_OF_JOB = "1" + " " * 40 + "* * * END OF JOB * * *\n"
GRIDS = "GRID,11,,1.,0.,0.\nGRID,13,,-1.,0.,0.\n"


@pytest.fixture
def write_run(tmp_path):
    def write(text=None, deck=None):
        (tmp_path / "run.f06").write_text(text or format_f06_subcase())
        if deck:
            (tmp_path / "run.bdf").write_text(f"SOL 103\nCEND\nBEGIN BULK\n{deck}ENDDATA\n")
        return tmp_path / "run.f06"

    return write


def test_paged_eigenvectors_among_other_tables(write_run):
    forces = (
        format_page_heading(1)
        + "      EIGENVALUE =  8.882644E+03\n"
        + "          F O R C E S   O F   S I N G L E - P O I N T   C O N S T R A I N T\n"
        + "            11      G      9.000000E+05   0.0   0.0   0.0   0.0   0.0\n"
    )
    echo = "                 12        SUBCASE 7\n"
    scalar_point = "           900      S      3.000000E+00   4.000000E+00\n"
    path = write_run(echo + format_f06_subcase() + scalar_point + forces + END_OF_JOB)
    assert_reference_modes(read_modes(path))
    assert_allclose(read_modes(path, component="ry").shapes, 0.01)


def test_eigenvalues_in_the_summary_alone(write_run):
    text = re.sub(r"(EIGENVALUE|CYCLES) = +\S+", "", format_f06_subcase())
    assert_reference_modes(read_modes(write_run(text)))
    assert_reference_modes(read_modes(write_run(text.replace("V A L U E S", ""))), None)


def test_crlf_and_gzip(tmp_path):
    (tmp_path / "run.F06.gz").write_bytes(gzip.compress(format_f06_subcase().replace("\n", "\r\n").encode()))
    assert_reference_modes(read_modes(tmp_path / "run.F06.gz"))


def test_shapes_are_scaled_to_unit_generalized_mass(write_run):
    assert_reference_modes(read_modes(write_run(format_f06_subcase(VECTORS * [2, 5], masses=[4.0, 25.0]))))


def test_subcase_selection(write_run, tmp_path):
    path = write_run(
        format_f06_subcase()
        + format_f06_subcase(3 * VECTORS, 1.21 * EIGENVALUES, subcase=2, masses=[9.0, 9.0])
    )
    with pytest.raises(FileFormatError, match="subcases '1', '2': choose one with subcase="):
        read_modes(path)
    with pytest.raises(FileFormatError, match="'1', '2', and none in '3'"):
        read_modes(path, subcase=3)
    assert_reference_modes(read_modes(path, subcase=1))
    assert_reference_modes(read_modes(path, subcase="2"), 1.1 * FREQUENCIES)
    np.save(tmp_path / "shapes.npy", SHAPES)
    with pytest.raises(InputError, match="has no subcases"):
        read_modes(tmp_path / "shapes.npy", subcase=1)


@pytest.mark.slow
def test_workflows_pass_the_subcase(write_run, tmp_path):
    path = write_run(format_f06_subcase() + format_f06_subcase(VECTORS[:, :, :1], EIGENVALUES[:1], subcase=2))
    (sensor,) = place_sensors(path, tmp_path / "sensors.csv", n_sensors=1, subcase=2).sensors
    assert sensor["node"] == 12  # the largest value of the only mode
    with pytest.raises(FileFormatError, match="none in '3'"):
        fit_reconstructor(path, "11,13", tmp_path / "model.mcz", subcase=3)


DECKS = {
    "free field": "CORD2C,5,,0.,0.,0.,0.,0.,1.\n,1.,0.,0.\nGRID,12,,0.,1.,0.,5\n" + GRIDS,
    "labelled continuation": "cord2c,5,,0.,0.,0.,0.,0.,1.,+A\n+A,1.,0.,0.\ngrid,12,5,1.,90.,,5 $ r, angle\n"
    + GRIDS,
    "small field": "CORD2C         5       0      0.      0.      0.      0.      0.      1.+C\n"
    "$ a comment between the lines\n+C            1.      0.      1.\n"
    "GRID          12       5   10.-1    9.+1      0.       5\n" + GRIDS,
    "large field and tabs": "CORD2C\t5\t\t0.\t0.\t0.\t0.\t0.\t1.\n\t1.\n"
    f"GRID*   {12:16}{'':16}{'0.0':>16}{'1.0D+00':>16}*G\n*G      {'0.0':>16}{5:16}\n" + GRIDS,
    "system of grid points": "CORD1C,5,1,2,11\nGRID,1\nGRID,2,,0.,0.,1.\nGRID,12,,0.,1.,0.,5\n" + GRIDS,
    "nested systems": "CORD2C,5,6,0.,0.,0.,0.,0.,1.,0.,-1.,0.\nCORD2R,6,,0.,0.,0.,0.,0.,1.\n,0.,1.,0.\n"
    "GRID,12,6,1.,0.,0.,5\n" + GRIDS,
    "default system": "CORD2C,5,,0.,0.,0.,0.,0.,1.\n,1.\nGRID,12,,0.,1.,0.\nGRDSET,,,,,,5\n" + GRIDS,
}


@pytest.mark.parametrize("deck", DECKS.values(), ids=DECKS)
def test_cylindrical_axes_from_deck(write_run, deck):
    vectors = VECTORS.copy()
    vectors[1, :2, 0] = [0.2, 0.3]  # radial and tangential
    model = read_modes(write_run(format_f06_subcase(vectors), deck + "CBAR,1,1,11,12\n"), component="all")
    assert_allclose(model.coordinates[::6], [[1, 0, 0], [0, 1, 0], [-1, 0, 0]], atol=1e-12)
    assert_allclose(model.shapes[6:12, 0], [-0.3, 0.2, 1, -0.01, 0, 0], atol=1e-12)
    assert model.cells["line"].tolist() == [[11, 12]]


def test_spherical_axes_follow_the_derivatives_of_position(write_run):
    axes = Rotation.from_rotvec([0.3, -0.8, 0.5]).as_matrix()
    origin = np.array([1.0, 2.0, 3.0])

    def compute_position(radius, polar, azimuth):
        direction = [np.sin(polar) * np.cos(azimuth), np.sin(polar) * np.sin(azimuth), np.cos(polar)]
        return origin + radius * axes @ direction

    location = np.array([2, np.radians(50), np.radians(200)])
    tangents = np.array(
        [
            compute_position(*(location + step)) - compute_position(*(location - step))
            for step in 1e-6 * np.eye(3)
        ]
    )
    points = ",".join(
        map(str, np.concatenate([origin, origin + axes[:, 2], origin + axes[:, 0] + axes[:, 2]]))
    )
    vectors = VECTORS.copy()
    vectors[1, :3, 0] = [0.2, 0.3, 0.4]
    path = write_run(format_f06_subcase(vectors), f"CORD2S,7,,{points}\nGRID,12,7,2.,50.,200.,7\n{GRIDS}")
    model = read_modes(path, component="xyz")
    assert_allclose(model.coordinates[3], compute_position(*location))
    expected = [0.2, 0.3, 0.4] @ (tangents / np.linalg.norm(tangents, axis=1, keepdims=True))
    assert_allclose(model.shapes[3:6, 0], expected, atol=1e-8)


def test_included_files(write_run, tmp_path):
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts" / "Grids.blk").write_text(GRIDS + "GRID,12,,0.,7.\n")
    assert read_modes(write_run(deck="include 'parts\\\n  Grids.blk'\n")).coordinates[1].tolist() == [0, 7, 0]


@pytest.mark.parametrize(
    ("deck", "cause"),
    [
        (GRIDS, "lacks nodes that have results: '12'"),
        (GRIDS + "GRID,12,,0.,1.,0.,5\n", "system 5 is used"),
        (GRIDS + "GRID,12,5\nCORD2R,5,5,0.,0.,0.,0.,0.,1.,1.\n", "in terms of itself"),
        ("INCLUDE 'other.bdf'\n", "'other.bdf' is missing"),
        ("INCLUDE 'run.bdf'\n", "includes itself"),
        (GRIDS + "GRID,*1,=,=\n", "not a number"),
    ],
)
def test_invalid_deck_raises(write_run, deck, cause):
    with pytest.raises(FileFormatError, match=cause):
        read_modes(write_run(deck=deck))


@pytest.mark.parametrize("is_polar", [False, True])
def test_complex_eigenvectors(write_run, is_polar):
    text = ""
    for number, imaginary_part in enumerate((-4.0, 4.0), 1):
        text += format_page_heading(1) + f"      COMPLEX EIGENVALUE = -3.000000E+00, {imaginary_part:13.6E}\n"
        text += f"    C O M P L E X   E I G E N V E C T O R   NO. {number:10}\n"
        text += "(MAGNITUDE/PHASE)\n" if is_polar else "(REAL/IMAGINARY)\n"
        for node, first, second in (
            ((1, 1.0, 45.0), (2, 2.0, 225.0)) if is_polar else ((1, 1.0, 1.0), (2, -2.0, -2.0))
        ):
            text += f"0 {node:12}      G   0.0  0.0  {first}  0.0  0.0  0.0\n"
            text += f"          0.0  0.0  {second}  0.0  0.0  0.0\n"
    model = read_modes(write_run(text))
    assert_allclose(
        [*model.omega, *model.damping_ratios, model.shapes[0, 0] / model.shapes[1, 0]], [5, 0.6, -0.5]
    )


def format_tensor_page(mode, title, lines):
    return (
        format_page_heading(1)
        + f"      EIGENVALUE = {EIGENVALUES[mode]:13.6E}\n     {title}\n"
        + "\n".join(lines)
        + "\n"
    )


def test_solid_stresses_are_averaged_at_nodes(write_run):
    text = format_f06_subcase()
    for mode in range(2):
        for element, nodes in ((1, ("CENTER", 11, 12)), (2, ("CENTER", 12, 13))):
            lines = [f"0{element:10}           0GRID CS  4 GP"]
            for node in nodes:
                for row, (normal, shear) in enumerate((("X", "XY"), ("Y", "YZ"), ("Z", "ZX"))):
                    label = f"0{node:>22}" if row == 0 else " " * 23
                    scale = element * (mode + 1)
                    lines.append(
                        f"{label}  {normal} {scale * (row + 1):14.6E}"
                        f"  {shear} {scale * (row + 4):14.6E}   A   9.9E+00"
                    )
            title = "S T R E S S E S   I N    T E T R A H E D R O N   S O L I D   E L E M E N T S"
            text += format_tensor_page(mode, title, lines)
    model = read_modes(write_run(text), component="stress")
    assert model.components[:6].tolist() == [
        f"stress_{axes}" for axes in ("xx", "yy", "zz", "xy", "yz", "zx")
    ]
    assert_allclose(model.shapes, np.outer(np.outer([1, 1.5, 2], range(1, 7)), [1, 2]))


@pytest.mark.parametrize("has_corners", [False, True])
def test_shell_strains_are_rotated_from_element_axes(write_run, has_corners):
    """The element's x axis is at 45 degrees, and its top fibre is stretched along it."""
    text = format_f06_subcase()
    labels = ["0   6  CEN/4", *(f"{node:12}" for node in (11, 12, 13, 14))] if has_corners else ["0   6"]
    for mode in range(2):
        lines = ["  ID  GRID-ID  DISTANCE" if has_corners else "  ID.  DISTANCE"]
        for label in labels:
            lines.append(f"{label}  -1.000000E-01  -2.000000E+00  0.0  0.0  90.0000  0.0  0.0  1.0E+00")
            lines.append("              1.000000E-01   2.000000E+00  0.0  0.0   0.0000  0.0  0.0  1.0E+00")
        text += format_tensor_page(
            mode, "S T R A I N S   I N   Q U A D R I L A T E R A L   E L E M E N T S   ( Q U A D 4 )", lines
        )
    with pytest.warns(UserWarning, match="put the input deck beside"):
        assert_reference_modes(read_modes(write_run(text), component="all").subset(points=[2, 8, 14]))
    path = write_run(
        text, "GRID,11\nGRID,12,,2.,2.\nGRID,13,,1.,3.\nGRID,14,,-1.,1.\nCQUAD4,6,1,11,12,13,14\n"
    )
    model = read_modes(path, component=["strain_xx", "strain_xy", "strain_yy_bottom"])
    assert model.node_ids[::3].tolist() == [11, 12, 13, 14]
    assert_allclose(model.shapes[:, 0], [1, 2, -1] * 4)


def test_truncation_is_always_reported(write_run):
    text = format_f06_subcase()
    for length in range(text.index("  11      G"), len(text.rstrip()), 17):
        with pytest.raises(FileFormatError, match="cut off"):
            read_modes(write_run(text[:length]))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("     SOL 105\n" + format_f06_subcase(), "buckling"),
        (format_f06_subcase().replace("CYCLES =", "        "), "buckling"),
        (" *** USER FATAL MESSAGE 9050 (SEKRRS)\n", "USER FATAL MESSAGE 9050"),
        (format_page_heading(1) + END_OF_JOB, r"DISPLACEMENT\(PRINT\)"),
        (format_f06_subcase() + format_f06_subcase(eigenvalues=2 * EIGENVALUES), "several modes numbered 1"),
    ],
    ids=["SOL 105", "no cycles", "fatal", "not printed", "design cycles"],
)
def test_intact_file_without_modes_names_the_cause(write_run, text, cause):
    with pytest.raises(FileFormatError, match=cause) as error:
        read_modes(write_run(text))
    assert "damaged" not in str(error.value)


def test_memory_is_a_small_multiple_of_the_values(write_run):
    vectors = np.random.default_rng(0).normal(size=(600, 6, 20))
    path = write_run(format_f06_subcase(vectors, np.arange(1.0, 21), nodes=range(1, 601), page_rows=50))
    read_modes(path)
    tracemalloc.start()
    try:
        model = read_modes(path, component="all")
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert_allclose(model.shapes, vectors.reshape(-1, 20), rtol=1e-6)
    assert peak_bytes < 4 * vectors.nbytes
