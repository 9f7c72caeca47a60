"""The matrices that a study file names, in the forms in which FE programs export them."""

from __future__ import annotations

import inspect
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy  # its submodules load on first use

from modalcore._core.validation import validate_index_array
from modalcore.errors import InputError
from modalcore.io.source import Source
from modalcore.io.study_file import StudyFile
from modalcore.structures import Structure
from modalcore.structures.assembly import validate_symmetric_matrices
from modalcore.structures.numbering import DIRECTIONS, DofLabel, validate_dof_map

_CALCULIX_SUFFIXES = (".sti", ".mas")
_TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
# Abaqus marks a supported degree of freedom by this diagonal stiffness.
_ABAQUS_PENALTY = 1e36
_MAX_ROWS = 10**8


class ExportedMatrix(NamedTuple):
    """A matrix, with the node and direction of each row and its supported rows if its file gives them."""

    values: Any
    labels: list[DofLabel] | None = None
    fixed_rows: tuple[int, ...] = ()


def read_matrix_structure(file: StudyFile) -> Structure:
    """Return the structure of a `[structure]` section that gives matrices."""
    section = file.values.structure
    # The digest depends on the order in which these files are read.
    matrices = [read_matrix(file, "zone_stiffness", matrix) for matrix in section.zone_stiffness or ()]
    n_zones = len(matrices)
    if section.base_stiffness is not None:
        matrices.append(read_matrix(file, "base_stiffness", section.base_stiffness))
    matrices.append(read_matrix(file, "mass", section.mass))
    dof_map = _read_dof_map(file, section.dof_map)
    fixed_dofs = list(section.fixed_dofs or ())
    if any(matrix.labels is not None for matrix in matrices):
        if fixed_dofs:
            raise InputError("fixed_dofs cannot be used with files that number their nodes: give supports")
        matrices, dof_map = _merge_numbering(matrices, dof_map)
    fixed_dofs += [row for matrix in matrices for row in matrix.fixed_rows]
    *stiffness, mass = (matrix.values for matrix in matrices)
    return Structure(
        mass,
        stiffness[:n_zones],
        base_stiffness=stiffness[n_zones] if len(stiffness) > n_zones else None,
        dof_map=dof_map,
        supports=section.supports,
        fixed_dofs=fixed_dofs,
    )


def read_matrix(file: StudyFile, key: str, value: Any) -> ExportedMatrix:
    """Return the matrix in the file that `value` names, or `value` itself if it is not a file name."""
    if not isinstance(value, str):
        return ExportedMatrix(value)
    path = file.register_file(key, value)
    source = Source.from_path(path)
    with source.wrap_parser_errors([".mtx", ".mmf", ".npz", ".npy", *_CALCULIX_SUFFIXES, *_TABLE_SUFFIXES]):
        if source.suffix == ".npz":
            return ExportedMatrix(scipy.sparse.load_npz(path))
        if source.suffix == ".npy":
            return ExportedMatrix(np.load(path))
        if source.suffix in _TABLE_SUFFIXES:
            from modalcore.io import read_table

            table = read_table(path)
            return ExportedMatrix(table.matrix(table.names))
        with source.open() as stream:
            is_matrix_market = stream.read(14).lower() == b"%%matrixmarket"
        if is_matrix_market:
            return ExportedMatrix(_read_matrix_market(path))
        labels = None
        if source.suffix in _CALCULIX_SUFFIXES:
            labels = _read_dof_map(
                file, str(Path(value).with_suffix(".dof")), f"{key}, whose rows are listed beside it,"
            )
        with source.wrap_format_errors():
            return _parse_entries(source.decode(source.read()), labels)


def _read_matrix_market(path: Path) -> Any:
    # SciPy 1.15 added this option, and 1.18 warns without it.
    has_option = "spmatrix" in inspect.signature(scipy.io.mmread).parameters
    return (partial(scipy.io.mmread, spmatrix=False) if has_option else scipy.io.mmread)(path)


def _parse_entries(text: str, labels: list[DofLabel] | None) -> ExportedMatrix:
    """Parse lines of "row column value" from 1, or of "node direction node direction value"."""
    entries = np.loadtxt(text.replace(",", " ").splitlines(), comments=("*", "%", "#"), ndmin=2)
    if entries.shape[1] == 3:
        indices = validate_index_array(
            "each row and column, less 1,", entries[:, :2] - 1, len(labels) if labels else _MAX_ROWS, ("n", 2)
        )
    elif entries.shape[1] == 5:
        pairs, inverse = np.unique(entries[:, :4].reshape(-1, 2), axis=0, return_inverse=True)
        labels = validate_dof_map(pairs.tolist())
        indices = inverse.reshape(-1, 2)
    else:
        raise InputError(
            "each line must be 'row column value' or 'node direction node direction value', "
            f"got {entries.shape[1]} numbers"
        )
    values = entries[:, -1]
    is_penalty = (indices[:, 0] == indices[:, 1]) & (values >= _ABAQUS_PENALTY)
    size = len(labels) if labels else indices.max() + 1
    # One triangle in the program's own order of rows is not a triangle in the order of the node numbers.
    if len(np.unique(np.sort(indices, axis=1), axis=0)) == len(np.unique(indices, axis=0)):
        indices = np.sort(indices, axis=1)
    matrix = scipy.sparse.coo_array((np.where(is_penalty, 0, values), tuple(indices.T)), shape=(size, size))
    return ExportedMatrix(matrix, labels, tuple(indices[is_penalty, 0].tolist()))


def _read_dof_map(file: StudyFile, value: Any, key: str = "dof_map") -> list[DofLabel] | None:
    """Return the labels in a list, or in a file whose lines end with a node and a direction."""
    if not isinstance(value, str):
        return None if value is None else validate_dof_map(value)
    source = Source.from_path(file.register_file(key, value))
    separators = str.maketrans(".,;" if source.suffix == ".dof" else ",;;", "   ")
    lines = [line.split() for line in source.decode(source.read()).translate(separators).splitlines()]
    rows = [fields for fields in lines if fields]
    if rows and not rows[0][0].lstrip("-")[:1].isdecimal():
        del rows[0]  # the header
    with source.wrap_format_errors():
        try:
            pairs = [(float(fields[-2]), fields[-1]) for fields in rows]
        except (IndexError, ValueError):
            raise InputError("each line must end with a node number and a direction") from None
        return validate_dof_map(pairs)


def _merge_numbering(
    matrices: list[ExportedMatrix], dof_map: list[DofLabel] | None
) -> tuple[list[ExportedMatrix], list[DofLabel]]:
    """Renumber matrices that each cover some nodes to the rows of all their nodes."""
    all_labels = {label for matrix in matrices for label in matrix.labels or dof_map or ()}
    labels = sorted(all_labels, key=lambda label: (label[0], DIRECTIONS.index(label[1])))
    row_by_label = {label: row for row, label in enumerate(labels)}
    merged_matrices = []
    for matrix in matrices:
        own_labels = matrix.labels or dof_map
        if own_labels is None:
            raise InputError("dof_map is needed, since only some of the matrix files number their nodes")
        rows = np.array([row_by_label[label] for label in own_labels])
        entries = validate_symmetric_matrices({"each matrix": matrix.values}, len(rows))
        values, _ = entries.assemble(True, rows, len(labels))
        merged_matrices.append(ExportedMatrix(values, labels, tuple(rows[list(matrix.fixed_rows)].tolist())))
    return merged_matrices, labels
