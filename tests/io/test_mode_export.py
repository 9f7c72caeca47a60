import numpy as np
import pytest

import modalcore as mc
from modalcore.io.mode_tables import format_frequency_column, select_frequency_columns
from modalcore.modal import IdentifiedModes

MODES = IdentifiedModes(
    "test",
    np.array([3.9, 12.5]),
    np.array([[0.5, 1], [1, -0.4 + 0.01j], [0.25, 0.3], [np.nan, np.nan]]),
    damping_ratios=np.array([0.01, 0.03]),
    channels=("a", "b", "c", "d"),
)


@pytest.fixture
def geometry(tmp_path):
    (tmp_path / "sensors.csv").write_text("Sensor;X;Y;Direction\nc;5,5;1;-Y\nB;5,5;1;z\na;0;0;z\nd;9;0;z\n")
    return mc.io.read_geometry(tmp_path / "sensors.csv")


def test_pyuff_reads_eigenvalues_and_complex_shapes(tmp_path, geometry):
    pyuff = pytest.importorskip("pyuff")
    mc.io.write_uff_modes(tmp_path / "modes.uff", MODES, geometry=geometry)
    _, second, nodes = pyuff.UFF(str(tmp_path / "modes.uff")).read_sets()
    assert abs(second["eig"]) / (2 * np.pi) == pytest.approx(12.5, rel=1e-5)
    assert -second["eig"].real / abs(second["eig"]) == pytest.approx(0.03, rel=1e-4)
    assert list(second["node_nums"]) == [1, 2]
    np.testing.assert_allclose([second["r2"], second["r3"]], [[0, -0.3], [1, -0.4 + 0.01j]])
    assert list(nodes["x"]) == [0, 5.5, 9]


def test_read_modes_reads_export_without_geometry(tmp_path):
    pytest.importorskip("pyuff")
    mc.io.write_uff_modes(tmp_path / "modes.uff", MODES)
    model = mc.read_modes(tmp_path / "modes.uff", component="z")
    np.testing.assert_allclose(model.frequencies, MODES.frequencies, rtol=1e-5)
    assert mc.mac(model.shapes, MODES.shapes[:3]).diagonal().min() > 0.999


def test_export_keeps_foreign_file(tmp_path):
    pytest.importorskip("pyuff")
    (tmp_path / "modes.uff").write_text("measured")
    with pytest.raises(mc.InputError, match="force=True"):
        mc.io.write_uff_modes(tmp_path / "modes.uff", MODES)
    mc.io.write_uff_modes(tmp_path / "modes.uff", MODES, force=True)
    assert len(mc.read_modes(tmp_path / "modes.uff").omega) == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("channel,length\na,1\n", "need the columns 'channel' and 'x'"),
        ("channel,x\na,1\na,2\n", "each row needs its own 'channel'"),
        ("channel,x,direction\na,1,up\n", "got 'up'"),
    ],
)
def test_bad_geometry_is_refused(tmp_path, text, message):
    (tmp_path / "sensors.csv").write_text(text)
    with pytest.raises(mc.FileFormatError, match=message):
        mc.io.read_geometry(tmp_path / "sensors.csv")


def test_geometry_must_list_every_channel(geometry):
    with pytest.raises(mc.InputError, match="it lacks 'e'"):
        geometry.select(["a", "e"])


def test_regular_frequency_columns_are_selected(tmp_path):
    names = [
        format_frequency_column(0, 3.9012),
        format_frequency_column(4, 1234.5),
        format_frequency_column(2, 0.05),
    ]
    assert names == ["f1_3.9Hz", "f5_1230Hz", "f3_0.05Hz"]
    columns = dict(zip(names, [[3.9, 3.8, np.nan], [np.nan, np.nan, 1234], [0.05] * 3], strict=True))
    mc.io.write_table(tmp_path / "table.csv", {"f0": [1, 2, 3], **columns})
    assert select_frequency_columns(mc.io.read_table(tmp_path / "table.csv")) == ["f1_3.9Hz", "f3_0.05Hz"]
