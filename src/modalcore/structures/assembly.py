"""Assembly on `scipy.sparse`, for elements with any number of nodes and degrees of freedom.

Assembled matrices are COO arrays whose duplicate entries are not yet summed, so each entry still
belongs to one element, and therefore to one damage zone.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import scipy  # its submodules load on first use, so a loaded surrogate does not import them

from modalcore._core.validation import check_shape, validate_float_array
from modalcore.errors import InputError

if TYPE_CHECKING:
    from scipy.sparse import coo_array

NO_DOF = -1
"""The index of a nodal direction that is supported, or that no element connects to."""
MAX_MATRIX_ENTRY = 1e100
# Up to this size, dense LAPACK is faster than sparse factorization and Lanczos iteration.
_MAX_DENSE_DOFS = 250
_SYMMETRY_TOLERANCE = 1e-6


class UpperEntries(NamedTuple):
    """The entries of upper triangular matrices U, for which each U + U.T is a symmetric matrix."""

    size: int
    sources: np.ndarray  # the index of each entry's matrix
    rows: np.ndarray
    columns: np.ndarray
    values: np.ndarray

    def assemble(self, mask: Any, row_dofs: np.ndarray, n_dofs: int) -> tuple[coo_array, np.ndarray]:
        """Return the symmetric sum of the entries in `mask`, and the index of each entry's matrix.

        Each row and column moves to its index in `row_dofs`, or is dropped if that is `NO_DOF`.
        """
        rows = row_dofs[self.rows]
        columns = row_dofs[self.columns]
        kept = np.flatnonzero(mask & (rows != NO_DOF) & (columns != NO_DOF))
        indices = (np.append(rows[kept], columns[kept]), np.append(columns[kept], rows[kept]))
        mirrored = np.append(kept, kept)
        return scipy.sparse.coo_array((self.values[mirrored], indices), (n_dofs, n_dofs)), self.sources[
            mirrored
        ]


def number_dofs(is_free: np.ndarray) -> np.ndarray:
    """Number the true entries of `is_free (n_nodes, n_directions)` node by node; others get `NO_DOF`."""
    return np.where(is_free, is_free.cumsum().reshape(is_free.shape) - 1, NO_DOF)


def _choose_index_type(n_dofs: int) -> type[np.signedinteger]:
    """Return the narrowest type of SciPy's sparse indices, which halves the memory that assembly moves."""
    return np.int32 if n_dofs < 2**31 else np.int64


def assemble_elements(
    matrices: np.ndarray, element_dofs: np.ndarray, n_dofs: int
) -> tuple[coo_array, np.ndarray]:
    """Assemble `matrices (n_elements, k, k)` at `element_dofs (n_elements, k)`, skipping `NO_DOF`.

    Returns the COO array and the element index of each of its entries.
    """
    size = element_dofs.shape[1]
    is_stored = matrices != 0
    supported_elements, supported_dofs = np.nonzero(element_dofs == NO_DOF)
    is_stored[supported_elements, supported_dofs] = False
    is_stored[supported_elements, :, supported_dofs] = False
    positions = np.flatnonzero(is_stored)
    dofs = element_dofs.astype(_choose_index_type(n_dofs))
    indices = (dofs.take(positions // size), dofs.repeat(size, axis=0).take(positions))
    matrix = scipy.sparse.coo_array((matrices.take(positions), indices), shape=(n_dofs, n_dofs))
    return matrix, positions // size**2


def assemble_diagonal(values: np.ndarray) -> coo_array:
    """Assemble one value for each degree of freedom, such as point masses or springs to ground."""
    dofs = np.arange(len(values), dtype=_choose_index_type(len(values)))
    return scipy.sparse.coo_array((values, (dofs, dofs)), shape=(len(values), len(values)))


def assemble_element_rows(matrices: np.ndarray, element_dofs: np.ndarray, n_dofs: int) -> Any:
    """Stack `matrices (n_elements, m, k)` into a CSR operator `(n_elements * m, n_dofs)`."""
    dofs = element_dofs.ravel()
    rows = np.flatnonzero(dofs != NO_DOF)
    gather = scipy.sparse.csr_array((np.ones(len(rows)), (rows, dofs[rows])), shape=(len(dofs), n_dofs))
    return build_block_diagonal(matrices) @ gather


def gather_displacements(vectors: np.ndarray, dofs: np.ndarray) -> np.ndarray:
    """Return the rows of `vectors (n_dofs, k)` at `dofs` of any shape, with zeros for `NO_DOF`."""
    return np.where(dofs[..., None] == NO_DOF, 0.0, vectors[dofs])


def build_block_diagonal(blocks: np.ndarray) -> Any:
    """Return the CSR array with `blocks (n_blocks, m, k)` on its diagonal."""
    return scipy.sparse.bsr_array((blocks, np.arange(len(blocks)), np.arange(len(blocks) + 1))).tocsr()


def concatenate_entries(terms: Sequence[coo_array]) -> coo_array:
    """Return the sum of COO arrays of one shape, with their entries in order and not yet summed."""
    rows = np.concatenate([term.row for term in terms])
    columns = np.concatenate([term.col for term in terms])
    values = np.concatenate([term.data for term in terms])
    return scipy.sparse.coo_array((values, (rows, columns)), shape=terms[0].shape)


def scale_entries(matrix: coo_array, factors: np.ndarray | float) -> coo_array:
    """Return a COO array with each entry multiplied by its factor."""
    scaled = copy.copy(matrix)  # shares the indices, which a constructor would validate again
    scaled.data = matrix.data * factors
    return scaled


def split_entries(matrix: coo_array, groups: np.ndarray, n_groups: int) -> list[coo_array]:
    """Return the sum of the entries in each group, given the group index of each entry."""
    entry_counts = np.bincount(groups, minlength=n_groups)
    parts = []
    for indices in np.split(np.argsort(groups, kind="stable"), entry_counts.cumsum()[:-1]):
        positions = (matrix.row[indices], matrix.col[indices])
        part = scipy.sparse.coo_array((matrix.data[indices], positions), shape=matrix.shape)
        part.sum_duplicates()
        parts.append(part)
    return parts


def sum_entries(matrix: coo_array) -> Any:
    """Sum duplicate entries into the format of the solvers: dense if small, else CSC."""
    return matrix.toarray() if matrix.shape[0] <= _MAX_DENSE_DOFS else matrix.tocsc()


def check_magnitude(name: str, value: float, limit: float) -> None:
    """Reject a value that no system of units gives, and whose products would overflow or underflow."""
    if value and not 1 / limit <= value <= limit:
        raise InputError(f"{name} must be 0 or from {1 / limit:g} to {limit:g}, got {value:g}")


def _extract_entries(
    name: str, matrix: Any, size: int | str
) -> tuple[int, np.ndarray, np.ndarray, np.ndarray]:
    """Return the size of a square matrix, and the rows, columns and values of its entries."""
    is_sparse = scipy.sparse.issparse(matrix)
    if not is_sparse:
        matrix = validate_float_array(name, matrix)
    check_shape(name, matrix, (size, size))
    if not 0 < matrix.shape[0] == matrix.shape[1]:
        raise InputError(f"{name} must be a square matrix, got shape {matrix.shape}")
    if is_sparse:
        entries = matrix.tocoo(copy=False)
        return matrix.shape[0], entries.row, entries.col, validate_float_array(name, entries.data)
    positions = np.flatnonzero(matrix != 0)
    return len(matrix), *np.divmod(positions, len(matrix)), matrix.take(positions)


def validate_symmetric_matrices(matrices: Mapping[str, Any], size: int | None = None) -> UpperEntries:
    """Validate dense or sparse matrices of one size, by name, and return their upper triangles.

    A triangular matrix stands for the symmetric matrix of which it is one triangle. All matrices are
    checked together, since a call to `scipy.sparse` costs more than the work on a zone's entries.
    """
    parts: list[tuple[Any, ...]] = []
    for name, matrix in matrices.items():
        size, *entries = _extract_entries(name, matrix, size or "n_dofs")
        largest = float(abs(entries[2]).max(initial=0))
        if not math.isfinite(largest):
            raise InputError(f"{name} must be finite, got {largest}")
        check_magnitude(f"the largest entry of {name}", largest, MAX_MATRIX_ENTRY)
        parts.append((*entries, largest))
    assert size is not None
    *columns_of_entries, largest_values = zip(*parts, strict=True)
    rows, columns, values = map(np.concatenate, columns_of_entries)
    sources = np.repeat(np.arange(len(parts)), [len(part[0]) for part in parts])

    is_nonzero = values != 0
    has_upper = np.bincount(sources[(rows < columns) & is_nonzero], minlength=len(parts)) > 0
    has_lower = np.bincount(sources[(rows > columns) & is_nonzero], minlength=len(parts)) > 0
    is_full = (has_upper & has_lower)[sources]
    values = values.astype(np.float64, copy=False)
    keys = (sources * size + np.minimum(rows, columns)) * size + np.maximum(rows, columns)
    keys, positions = np.unique(keys, return_inverse=True)
    asymmetry = np.bincount(positions, values * np.sign(rows - columns) * is_full)
    values = np.bincount(positions, np.where(is_full | (rows == columns), values / 2, values))
    sources, keys = np.divmod(keys, size * size)
    rows, columns = np.divmod(keys, size)

    problems = {
        "be symmetric, or hold only one triangle": abs(asymmetry)
        > _SYMMETRY_TOLERANCE * np.take(largest_values, sources),
        "have no negative diagonal entry": (rows == columns) & (values < 0),
    }
    for requirement, is_invalid in problems.items():
        if is_invalid.any():
            raise InputError(f"{list(matrices)[sources[is_invalid.argmax()]]} must {requirement}")
    return UpperEntries(size, sources, rows, columns, values)
