"""Modes that the tests of every mode reader share, and writers of Nastran and universal files."""

import struct

import numpy as np
from numpy.testing import assert_allclose

NODES = [11, 12, 13]
FREQUENCIES = np.array([4.5, 15.0])
EIGENVALUES = (2 * np.pi * FREQUENCIES) ** 2
SHAPES = np.array([[0.5, 1.0], [1.0, 0.1], [0.45, -0.9]])
# (n_nodes, 6, n_modes): SHAPES along z, and 0.01 about y.
VECTORS = np.zeros((3, 6, 2))
VECTORS[:, 2] = SHAPES
VECTORS[:, 4] = 0.01


def assert_reference_modes(model, frequencies=FREQUENCIES):
    assert model.node_ids.tolist() == NODES
    assert_allclose(model.shapes, SHAPES, rtol=1e-6)
    if frequencies is None:
        assert model.frequencies is None
    else:
        assert_allclose(model.frequencies, frequencies, rtol=1e-6)


def format_universal_file(*datasets):
    return "".join(
        f"    -1\n{dataset_type:6}\n" + "".join(f"{line}\n" for line in lines) + "    -1\n"
        for dataset_type, lines in datasets
    )


def format_integers(*values):
    return "".join(f"{value:10}" for value in values)


def format_reals(*values):
    """Format values as 6E13.5."""
    fields = [f"{value:13.5E}" for value in values]
    return "\n".join("".join(fields[start : start + 6]) for start in range(0, len(fields), 6))


def format_page_heading(subcase):
    return f"1    DECK STUDY{'MAY  14, 2024  NASTRAN     PAGE     1':>100}\n\n0{f'SUBCASE {subcase}':>117}\n"


def format_f06_subcase(
    vectors=VECTORS, eigenvalues=EIGENVALUES, *, nodes=NODES, subcase=1, masses=None, page_rows=2
):
    """Format the summary and the eigenvectors of one subcase, with `page_rows` grid points to a page."""
    lines = [
        format_page_heading(subcase) + " " * 46 + "R E A L   E I G E N V A L U E S",
        "   MODE    EXTRACTION      EIGENVALUE            RADIANS             CYCLES            GENERALIZED",
    ]
    omega = np.sqrt(eigenvalues)
    for index, mass in enumerate(masses or [1.0] * len(omega)):
        row = (eigenvalues[index], omega[index], omega[index] / (2 * np.pi), mass, mass * eigenvalues[index])
        lines.append(f"{index + 1:9}{index + 1:10}" + "".join(f"{value:20.6E}" for value in row))
    row_format = "%14d      G   " + "%15.6E" * 6
    for index, eigenvalue in enumerate(eigenvalues):
        for row, (node, values) in enumerate(zip(nodes, vectors[:, :, index].tolist(), strict=True)):
            if row % page_rows == 0:
                lines += [
                    format_page_heading(subcase) + f"      EIGENVALUE = {eigenvalue:13.6E}",
                    f"          CYCLES = {omega[index] / (2 * np.pi):13.6E}         "
                    f"R E A L   E I G E N V E C T O R   N O . {index + 1:10}\n ",
                    "      POINT ID.   TYPE          T1             T2             T3             R1",
                ]
            lines.append((row_format % (node, *values)).replace("0.000000E+00", "0.0         ").rstrip())
    return "\n".join(lines) + "\n"


def pack_words(*values):
    """Pack integers, floats and bytes as little-endian 32-bit words."""
    return b"".join(
        value if isinstance(value, bytes) else struct.pack("<f" if isinstance(value, float) else "<i", value)
        for value in values
    )


def pack_markers(*markers):
    return b"".join(pack_words(4, marker, 4) for marker in markers)


def pack_record(data):
    return pack_markers(len(data) // 4) + pack_words(len(data), data, len(data))


def pack_op2(*tables):
    """Pack (name, records) tables as PARAM,POST,-1 writes them."""
    data = pack_record(pack_words(5, 14, 24)) + pack_record(b"NASTRAN FORT TAPE ID CODE - ")
    data += pack_record(b"XXXXXXXX") + pack_markers(-1, 0)
    for name, records in tables:
        label = name.ljust(8).encode()
        data += pack_record(label) + pack_markers(-1) + pack_record(pack_words(101, *[0] * 6))
        header = label if name.startswith("GEOM") else pack_words(label, 5, 14, 24, 0, 1)
        for index, record in enumerate([header, *records]):
            data += pack_markers(-2 - index, 1, 0) + pack_record(record)
        data += pack_markers(-3 - len(records), 1, 0, 0)
    return data + pack_markers(0)


def pack_identification(*words):
    """Pack the record of 50 words and three titles that precedes each record of results."""
    return pack_words(*words).ljust(200, b"\0") + b" " * 384
