import itertools
import re
import shutil
import subprocess

import numpy as np
import pytest
from numpy.testing import assert_allclose

from modalcore import FileFormatError, read_modes
from tests.io.mode_files import FREQUENCIES, NODES, SHAPES, assert_reference_modes


def format_frd(*, id_width=10, steps=(1,), masses=(1, 1), analysis_type=2):
    block_format = int(id_width == 10)

    def format_rows(rows):
        lines = [
            f" -1{node:{id_width}}" + "".join(f"{value:12.5E}" for value in row)
            for node, row in zip(NODES, rows, strict=True)
        ]
        return [*lines, " -3"]

    lines = ["    1C", f"    2C{3:30}{block_format:38}", *format_rows([[x, 0, 0] for x in (0.5, 1, 1.5)])]
    lines += [
        f"    3C{1:30}{block_format:38}",
        f" -1{1:{id_width}}   11    0    1",
        f" -2{11:{id_width}}{12:{id_width}}",
        " -3",
    ]
    for step, mode in itertools.product(steps, range(2)):
        lines += [f"    1PSTEP{1:26}{1:12}{step:12}", f"    1PGM{masses[mode]:28.6E}"]
        lines.append(
            f"  100CL  101{step * FREQUENCIES[mode]:12.8f}{3:12}"
            f"{analysis_type:22}{mode + 1:5}MODAL{block_format:7}"
        )
        lines += [" -4  DISP        4    1", *(f" -5  D{i}          1    2    {i}    0" for i in (1, 2, 3))]
        lines.append(" -5  ALL         1    2    0    0    1ALL")
        lines += format_rows([[0, 0, z * masses[mode] ** 0.5] for z in SHAPES[:, mode]])
    return "\n".join([*lines, " 9999\n"])


@pytest.mark.parametrize(
    "text",
    [
        format_frd(),
        format_frd(id_width=5),
        format_frd(masses=(4, 25)),
        re.sub(r" ?(-?\d\.\d{5}E[-+])", r"\g<1>0", format_frd()).replace("\n", "\r\n"),
    ],
    ids=["long", "short", "modal masses", "three-digit exponents"],
)
def test_text_formats(tmp_path, text):
    (tmp_path / "m.frd").write_bytes(text.encode())
    model = read_modes(tmp_path / "m.frd")
    assert_reference_modes(model)
    assert model.coordinates[:, 0].tolist() == [0.5, 1, 1.5]
    assert model.cells["line"].tolist() == [[11, 12]]


def test_steps_are_subcases(tmp_path):
    (tmp_path / "m.frd").write_text(format_frd(steps=(1, 3)))
    with pytest.raises(FileFormatError, match="subcases '1', '3'"):
        read_modes(tmp_path / "m.frd")
    assert_reference_modes(read_modes(tmp_path / "m.frd", subcase=3), 3 * FREQUENCIES)


def test_buckling_is_named_as_the_cause(tmp_path):
    (tmp_path / "m.frd").write_text(format_frd(analysis_type=4))
    with pytest.raises(FileFormatError, match="buckling"):
        read_modes(tmp_path / "m.frd")


def test_truncation_is_always_reported(tmp_path):
    text = format_frd()
    for length in range(7, len(text) - 1, 13):
        (tmp_path / "m.frd").write_text(text[:length])
        with pytest.raises(FileFormatError, match="cut off"):
            read_modes(tmp_path / "m.frd")


YOUNGS_MODULUS = 2.1e11
DENSITY = 7850.0
WIDTH = 0.03
HEIGHT = 0.02
ELEMENT_COUNT = 20


def format_cantilever(output_keyword):
    """A cantilever of length 1 along x, with a static step first, and nodal axes at its tip."""
    corners = [(0, 0), (WIDTH, 0), (WIDTH, HEIGHT), (0, HEIGHT)]
    lines = ["*NODE,NSET=NALL"]
    for section, corner in itertools.product(range(ELEMENT_COUNT + 1), range(4)):
        lines.append(
            f"{10 * section + corner + 1},{section / ELEMENT_COUNT},{corners[corner][0]},{corners[corner][1]}"
        )
    lines.append("*ELEMENT,TYPE=C3D8I,ELSET=EALL")
    for element in range(ELEMENT_COUNT):
        lines.append(
            f"{element + 1}," + ",".join(str(10 * element + i) for i in (1, 2, 3, 4, 11, 12, 13, 14))
        )
    lines += [
        "*NSET,NSET=TIP",
        "201",
        "*TRANSFORM,NSET=TIP",
        "0,0,1,1,0,0",
        "*BOUNDARY",
        "1,1,3",
        "2,1,3",
        "3,1,3",
        "4,1,3",
    ]
    lines += ["*MATERIAL,NAME=M", "*ELASTIC", f"{YOUNGS_MODULUS},0", "*DENSITY", str(DENSITY)]
    lines += ["*SOLID SECTION,ELSET=EALL,MATERIAL=M"]
    outputs = [
        f"*NODE {output_keyword}",
        "U",
        f"*{'EL' if output_keyword == 'FILE' else 'ELEMENT'} {output_keyword}",
        "S,E",
    ]
    lines += ["*STEP", "*STATIC", "*CLOAD", "202,3,1.", *outputs, "*END STEP"]
    lines += ["*STEP", "*FREQUENCY", "3", *outputs, "*NODE PRINT,NSET=NALL,GLOBAL=YES", "U", "*END STEP"]
    return "\n".join(lines) + "\n"


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("ccx"), reason="CalculiX (ccx) is not installed")
@pytest.mark.parametrize("output_keyword", ["FILE", "OUTPUT"], ids=["text", "binary"])
def test_cantilever_solved_by_calculix(tmp_path, output_keyword):
    (tmp_path / "beam.inp").write_text(format_cantilever(output_keyword))
    subprocess.run(["ccx", "beam"], cwd=tmp_path, check=True, capture_output=True, timeout=120)
    model = read_modes(tmp_path / "beam.frd", component="xyz")
    assert model.cells["hexahedron"].shape == (ELEMENT_COUNT, 8)

    printed_rows = re.findall(
        r"^ +\d+((?: +\S+E\S+){3}) *$", (tmp_path / "beam.dat").read_text(), re.MULTILINE
    )
    printed = np.loadtxt(printed_rows[-model.n_points :]).reshape(3, -1).T
    assert_allclose(model.shapes, printed, atol=1e-5)

    # Euler-Bernoulli theory: the frequencies, and the first mode's tip deflection at unit modal mass.
    roots = np.array([1.8751, 1.8751, 4.6941])
    radii = np.array([HEIGHT, WIDTH, HEIGHT]) / 12**0.5
    assert_allclose(model.omega, roots**2 * radii * (YOUNGS_MODULUS / DENSITY) ** 0.5, rtol=0.01)
    tip = model.shapes[(model.node_ids == 201) & (model.components == "z"), 0]
    assert_allclose(abs(tip), 2 / (DENSITY * WIDTH * HEIGHT) ** 0.5, rtol=0.01)

    stress = read_modes(tmp_path / "beam.frd", component="stress_xx")
    strain = read_modes(tmp_path / "beam.frd", component="strain_xx")
    assert_allclose(stress.shapes, YOUNGS_MODULUS * strain.shapes, atol=1e-4 * abs(stress.shapes).max())
    curvature = tip * roots[0] ** 2 * (1 - 1.3765 * 0.05)  # at x = 0.05
    assert_allclose(strain.shapes[strain.node_ids == 11, 0], curvature * HEIGHT / 2, rtol=0.02)
