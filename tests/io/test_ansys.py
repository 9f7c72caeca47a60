"""Compressed records and nodal axes, written into a copy of the example file of ansys-mapdl-reader."""

import struct

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from modalcore import FileFormatError, read_modes
from modalcore.io.modes.ansys_records import decode_grouped_record
from modalcore.io.source import Source

GROUPED_FLAGS = 0x18000000
NO_DOF = 2.0**100
SOURCE = Source("m.rst", b"")
# Four nodes by six values: a run and a single value, then a single value and a repeated one.
RECORD_BODY = [24, 2, 3, 3, 2, -3, 6, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 11, 0.9, 2, 4, -0.02, -9, -3, NO_DOF]


def pack_record(body, flags=GROUPED_FLAGS):
    data = b"".join(struct.pack("<d" if isinstance(value, float) else "<i", value) for value in body)
    return np.frombuffer(
        struct.pack("<2i", len(data) // 4, flags) + data + struct.pack("<i", len(data) // 4), "<i4"
    )


def test_grouped_record_is_decoded():
    expected = [[0] * 6, [0.1, 0.2, 0.3, 0, -0.02, 0], [0.4, 0.5, 0.6, 0, 0, 0], [0, 0, 0.9, *[NO_DOF] * 3]]
    assert_array_equal(decode_grouped_record(SOURCE, pack_record(RECORD_BODY), 4, 6), expected)


@pytest.mark.parametrize(
    ("index", "value"),
    [
        (0, 30),
        (0, 23),
        (1, 0),
        (1, 3),
        (2, 2),
        (4, 3),
        (4, -1),
        (6, 0),
        (6, 2**30),
        (13, 12),
        (13, 5),
        (15, 1),
        (19, -4),
    ],
)
def test_record_that_does_not_fit_the_layout_raises(index, value):
    body = [*RECORD_BODY[:index], value, *RECORD_BODY[index + 1 :]]
    with pytest.raises(FileFormatError, match=r"compressed record.*/FCOMP,RST,0"):
        decode_grouped_record(SOURCE, pack_record(body), 4, 6)


@pytest.fixture(scope="module")
def example():
    reader = pytest.importorskip("ansys.mapdl.reader")
    return reader.read_binary(pytest.importorskip("ansys.mapdl.reader.examples").rstfile)


def write_solutions(example, path, values, *, flags=GROUPED_FLAGS, angles=(0, 0, 0)):
    """Give every mode the `values` `(n_nodes, 6)` of sorted nodes, and node 1 the nodal `angles`."""
    words = np.fromfile(example.filename, "<i4")
    rows = values[np.argsort(np.argsort(example._resultheader["neqv"]))]
    body = rows.ravel().tolist()
    if flags:
        body = [values.size, 2, 3, 3]
        for group in np.hsplit(rows, 2):
            body += [1, 0, group.size, *group.ravel().tolist()]
    for start in example._resultheader["rpointers"]:
        header = words[start + 2 :]
        header[[10, 104]] = len(words) - start  # the offset of the nodal solution, in 32 and 64 bits
        header[19:26] = [6, 1, 2, 3, 4, 5, 6]  # the degrees of freedom
    node_start = example._geometry_header["ptrLOC"] + 2
    words[node_start + 8 : node_start + 14] = np.array(angles, "<f8").view("<i4")
    np.concatenate([words, pack_record(body, flags)]).tofile(path)
    return path


@pytest.mark.slow
def test_file_with_grouped_records(example, tmp_path):
    values = np.random.default_rng(0).normal(size=(321, 6))
    values[5, 3:] = NO_DOF
    model = read_modes(write_solutions(example, tmp_path / "m.rst", values), component="x,y,z,rx,ry,rz")
    assert_array_equal(model.shapes[:, 3], np.where(values == NO_DOF, 0, values).ravel())
    with pytest.raises(FileFormatError, match="flags are 0x58000000"):
        read_modes(write_solutions(example, tmp_path / "m.rst", values, flags=0x58000000))


@pytest.mark.slow
def test_nodal_angles_rotate_about_z_then_x_then_y(example, tmp_path):
    values = np.random.default_rng(0).normal(size=(321, 6))
    angles = np.array([30.0, 50.0, -70.0])
    (cz, cx, cy), (sz, sx, sy) = np.cos(np.radians(angles)), np.sin(np.radians(angles))
    about_z = np.array([[cz, -sz, 0], [sz, cz, 0], [0, 0, 1]])
    about_x = np.array([[1, 0, 0], [0, cx, -sx], [0, sx, cx]])
    about_y = np.array([[cy, 0, sy], [0, 1, 0], [-sy, 0, cy]])
    path = write_solutions(example, tmp_path / "m.rst", values, flags=0, angles=angles)
    values[0] = np.kron(np.eye(2), about_z @ about_x @ about_y) @ values[0]
    assert_allclose(read_modes(path, component="x,y,z,rx,ry,rz").shapes[:, 0], values.ravel())


@pytest.mark.slow
def test_stress_and_strain_modes_obey_hookes_law(example):
    stress, strain = (
        read_modes(example.filename, component=name).shapes.reshape(-1, 6, 6) for name in ("stress", "strain")
    )
    material = example.materials[1]
    shear_modulus = material["EX"] / (2 + 2 * material["NUXY"])
    tolerance = 1e-5 * np.abs(stress).max()
    assert_allclose(stress[:, 3:], shear_modulus * strain[:, 3:], atol=tolerance)
    assert_allclose(
        stress[:, 0] - stress[:, 2], 2 * shear_modulus * (strain[:, 0] - strain[:, 2]), atol=tolerance
    )


def test_other_file_is_not_called_damaged(tmp_path):
    (tmp_path / "notes.rst").write_text("Title\n=====\n" * 100)
    with pytest.raises(FileFormatError, match=r"notes\.rst: the file is not an ANSYS result file"):
        read_modes(tmp_path / "notes.rst")
