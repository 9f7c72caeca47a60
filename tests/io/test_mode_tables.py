"""The tables of modes that solvers and identification software export."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

from modalcore import FileFormatError, read_modes
from tests.io.mode_files import FREQUENCIES, NODES, SHAPES, assert_reference_modes


@pytest.fixture
def read_text(tmp_path):
    def read(text, name="m.csv", **options):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return read_modes(tmp_path / name, **options)

    return read


def format_rows(template, modes=(0, 1)):
    """Format a row for each mode and node."""
    return "".join(
        template.format(
            mode=m + 1,
            f=FREQUENCIES[m],
            period=1 / FREQUENCIES[m],
            node=NODES[n],
            x=(n + 1) / 2,
            z=SHAPES[n, m],
        )
        + "\n"
        for m, n in itertools.product(modes, range(3))
    )


@pytest.mark.parametrize(
    "header",
    [
        "Node Number\tX Location (m)\tY Location (m)\tZ Location (m)\tDirectional Deformation (m)",
        "Node\tCoord X\tCoord Y\tCoord Z\tNormal Elastic Strain (m/m)",
        "Node\tUbicación X (m)\tY-Koordinate in m\tZ Location\uff08m\uff09\tDeformation",
        "NODE\tX\tY\tZ\tUZ",
    ],
)
def test_export_of_one_mode(read_text, header):
    model = read_text(f"{header}\n" + format_rows("{node}\t{x}\t0.1\t0.2\t{z}", [0]), "m.txt")
    assert (model.node_ids.tolist(), model.shapes.T.tolist(), model.omega) == (NODES, [[0.5, 1, 0.45]], None)
    assert model.coordinates[0].tolist() == [0.5, 0.1, 0.2]


ABAQUS_HEADER = (
    "ODB Name,Step,Frame,Part Instance Name,  Node Label,X,Y,Z,Section Name,"
    "  U-Magnitude,  U-U1,  U-U3,  S-S11\n"
)
ABAQUS_ROW = (
    'a.odb,Step-1,"Mode   {mode}: Value =  799.44  Freq =  {f}  (cycles/time)",DECK-1,{node},{x},0,0,"",'
    "9.,0.,{z},{node}.E+03"
)
BASE_STATE_ROW = 'a.odb,Step-1,"Increment  0: Base State",DECK-1,{node},{x},0,0,"",0.,0.,0.,0.'


@pytest.mark.parametrize(
    "text",
    [
        ABAQUS_HEADER + format_rows(ABAQUS_ROW),
        ABAQUS_HEADER + format_rows(BASE_STATE_ROW, [0]) + format_rows(ABAQUS_ROW),
        "".join(ABAQUS_HEADER + format_rows(ABAQUS_ROW, [mode]) for mode in (0, 1)),
    ],
    ids=["plain", "base state", "appended frames"],
)
def test_abaqus_csv_report(read_text, text):
    model = read_text(text)
    assert_reference_modes(model)
    assert model.coordinates[:, 0].tolist() == [0.5, 1, 1.5]
    assert read_text(text, component="stress_xx").shapes[:, 1].tolist() == [11e3, 12e3, 13e3]


def test_abaqus_steps_and_instances(read_text):
    text = ABAQUS_HEADER + format_rows(ABAQUS_ROW) + format_rows(ABAQUS_ROW.replace("Step-1", "Loaded"), [0])
    with pytest.raises(FileFormatError, match="subcases 'Step-1', 'Loaded'"):
        read_text(text)
    assert_reference_modes(read_text(text, subcase="Step-1"))
    with pytest.warns(UserWarning, match="share node labels"):
        model = read_text(
            ABAQUS_HEADER + format_rows(ABAQUS_ROW) + format_rows(ABAQUS_ROW.replace("DECK", "PIER"))
        )
    assert model.node_ids.tolist() == [11, 12, 13, 111, 112, 113]


@pytest.mark.parametrize("name", ["m.rpt", "m.txt"])
def test_abaqus_annotated_report(read_text, name):
    text = ""
    for mode, frequency in enumerate(FREQUENCIES):
        text += (
            "*" * 80 + "\nField Output Report, written Tue May 14 10:30:00 2024\n\nSource 1\n---------\n\n"
        )
        text += "   ODB: a.odb\n   Step: Step-1\n"
        text += f"   Frame: Mode  {mode + 1}: Value =  799.44  Freq =  {frequency}  (cycles/time)\n\n"
        text += "Field Output reported at nodes for part: DECK-1\n\n"
        text += (
            "    Node Label     U.U1     U.U3    S.S11    S.S11\n     @Loc 1   @Loc 1   @Loc 2   @Loc 3\n"
            + "-" * 60
            + "\n"
        )
        text += format_rows("   {node}   -0.   {z}   -1.E+03   1.E+03", [mode])
        text += "\n\n  Minimum   0.   0.1   0.   0.\n    At Node   11   12   11   11\n\n"
    assert_reference_modes(read_text(text, name))
    with pytest.raises(FileFormatError, match="at one section point"):
        read_text(text, name, component="S11")


SAP_HEADER = (
    "TABLE:  Joint Displacements,,,,,,,,,,\nJoint,OutputCase,CaseType,StepType,StepNum,U1,U2,U3,R1,R2,R3\n"
    "Text,Text,Text,Text,Unitless,m,m,m,Radians,Radians,Radians\n"
)
SAP_ROW = "{node},MODAL,LinModal,Mode,{mode},0,0,{z},0,0.01,0"


def test_sap2000_joint_displacements(read_text):
    static_rows = format_rows("{node},DEAD,LinStatic,,,0,0,7,0,0,0", [0])
    buckling_rows = format_rows("{node},BUCK,LinBuckling,Mode,{mode},0,0,7,0,0,0")
    text = SAP_HEADER + static_rows + format_rows(SAP_ROW) + buckling_rows
    assert_reference_modes(read_text(text), None)
    assert_allclose(read_text(text, component="ry").shapes, 0.01)
    text += format_rows(SAP_ROW.replace("MODAL", "RITZ"), [0])
    with pytest.raises(FileFormatError, match="subcases 'MODAL', 'RITZ'"):
        read_text(text)
    assert read_text(text, subcase="ritz").n_modes == 1


def test_sap2000_joints_of_the_automatic_mesh(read_text):
    with pytest.warns(UserWarning, match="'~1' are not numbers"):
        assert_reference_modes(read_text(SAP_HEADER + format_rows(SAP_ROW).replace("13,", "~1,")), None)


@pytest.mark.parametrize(
    "text",
    [
        "mode,period,node,ux,uy,uz\n" + format_rows("{mode},{period},{node},0,0,{z}"),
        "Mode,T [s],Joint,U3\n" + format_rows("Mode {mode},{period},{node},{z}"),
        "Story,Label,Unique Name,Output Case,Case Type,Step Type,Step Number,Period,Uz\n"
        + format_rows("Roof,1,{node},Modal,LinModEigen,Mode,{mode},{period},{z}"),
        f"node,mode 1,mode 2\nperiod,{1 / 4.5},{1 / 15}\nmodal mass,4,1\ndamping,0.1,0.2\n"
        "11,1,1\n12,2,0.1\n13,0.9,-0.9\n",
        f"node,mode 1 ({1 / 4.5} s),mode 2 ({1 / 15} s)\n11,0.5,1\n12,1,0.1\n13,0.45,-0.9\n",
        "node,mode 1 (4.5 Hz),mode 1 std,mode 2 (15 Hz)\n11,0.5,9,1\n12,1,9,0.1\n13,0.45,9,-0.9\n",
    ],
    ids=["periods", "T", "ETABS", "property rows", "periods in names", "uncertainty"],
)
def test_periods_and_properties(read_text, text):
    assert_reference_modes(read_text(text))


@pytest.mark.parametrize(
    "columns",
    [
        "Std. Frequency [Hz],Damping [%],Complexity [%]",
        "f_std,DampingRatio,MPC",
        "Model order,xi,MAC",
        "Mode,Period,Effective mass",
        "id,cov_f,Phase scatter [deg]",
    ],
)
def test_statistics_are_not_points(read_text, columns):
    model = read_text(
        f"Frequency [Hz],{columns},P1,mass 2,deck\n4.5,1,1.2,0.4,0.5,1,0.45\n15,2,0.8,2.1,1,0.1,-0.9\n"
    )
    assert_allclose(model.shapes, SHAPES)
    assert_allclose(model.frequencies, FREQUENCIES)


@pytest.mark.parametrize("names", ["bending mode,torsion,a,b", "u1,u2,u3,u4", "Var1,Var2,Dev1/ai0,Dev1/ai1"])
def test_freely_named_columns_are_all_modes(read_text, names):
    assert read_text(f"node,{names}\n1,0.1,0.2,0.3,0.4\n2,0.5,0.6,0.7,0.8\n").n_modes == 4


def test_sap2000_workbook(tmp_path):
    workbook = pytest.importorskip("openpyxl").Workbook()
    pytest.importorskip("python_calamine")
    for line in (SAP_HEADER + format_rows(SAP_ROW)).splitlines():
        cells = line.split(",")
        workbook.active.append(
            [cells[0], *(float(c) if c[-1:].isdecimal() and not c[0].isalpha() else c for c in cells[1:])]
        )
    workbook.save(tmp_path / "m.xlsx")
    assert_reference_modes(read_modes(tmp_path / "m.xlsx"), None)


def test_frequency_column_is_found_by_its_unit(read_text):
    model = read_text("Eigenfrequenz [Hz],Dämpfung [%],P1,P2,P3\n4.5,1.2,0.5,1,0.45\n15,0.8,1,0.1,-0.9\n")
    assert_allclose(np.vstack([model.frequencies, model.shapes]), [FREQUENCIES, *SHAPES])


def test_imaginary_columns_are_not_points(read_text):
    model = read_text("frequency,a,a_imag,b,b_imag\n4.5,1,1,0.5,0.5\n")
    assert_allclose(np.abs(model.shapes), [[1], [0.5]])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("Node Number,X Location (m),Total Deformation (m)\n1,0.5,0.1\n2,1.5,0.3\n", "is a magnitude"),
        (ABAQUS_HEADER + format_rows(BASE_STATE_ROW, [0]), "no row belongs to a vibration mode"),
        (ABAQUS_HEADER.replace("Node", "Element") + format_rows(ABAQUS_ROW), "Unique Nodal"),
        ("mode,x,y,uz\n" + format_rows("{mode},{x},0,{z}"), "needs a column 'node'"),
        ("mode,frequency,node,uz\n1,4.5,1,0.5\n1,9.5,2,0.7\n", "differ in frequency"),
        ("mode,node,uz\n1,1,0.5\n1,2,\n", "needs a number for node 2"),
        ("node,U1,U2,U3\n1,0.1,0.2,0.3\n2,0.4,0.5,0.6\n", "could be components or modes"),
        ("node,Lage X,Lage Y,Weg\n1,0.1,0.2,0.3\n2,0.4,0.5,0.6\n", "look like coordinates"),
        ("Frequency in Hz,P1,P2\n4.5,0.2,0.3\n15,0.5,0.6\n", "suggests a row for each mode"),
        ("frequency,P1,P1 phase\n4.5,1,180\n", "is a phase"),
        ("Mode,Period,UX,UY,SumUX\n1,0.5,0.8,0.1,0.8\n", "participating mass"),
    ],
)
def test_table_that_holds_no_shapes_raises(read_text, text, cause):
    with pytest.raises(FileFormatError, match=cause):
        read_text(text)
