"""Tables with a row for each mode and node, as Abaqus, SAP2000 and ETABS export them."""

import re
import warnings
from dataclasses import replace

import numpy as np

from modalcore._core.names import format_names, normalize_label
from modalcore.io.modes.columns import (
    MASS_NAMES,
    MODE_NAMES,
    find_axis_columns,
    find_frequency_column,
    read_omega_column,
)
from modalcore.io.modes.raw import (
    COMPONENTS,
    Mesh,
    ModeRequest,
    RawModes,
    flatten_nodal_values,
    parse_solver_component,
)
from modalcore.io.tables.table import Table

_SUBCASE_NAMES = ("subcase", "output case", "load case", "load case/combo", "case")
# Abaqus prefixes each component with its field, as in U-U3 and S.S11.
_FIELD_PREFIX = re.compile(r"^\s*(?:U|UR|UT|S|E|LE)[-. _](?=[A-Z]+\d)", re.IGNORECASE)
_NUMBER = r"([-+]?[\d.]+(?:E[-+]?\d+)?)"
_MODE_FRAME = re.compile(rf"\s*Mode\s+(\d+)\s*:.*Freq\s*=\s*{_NUMBER}", re.IGNORECASE)


def find_component_columns(table: Table) -> dict[str, str]:
    """Return the column of each component, with translations and rotations first."""
    columns = {parse_solver_component(_FIELD_PREFIX.sub("", name)) or "": name for name in table.names}
    columns.pop("", None)
    return {component: columns[component] for component in COMPONENTS if component in columns} | columns


def read_nodal_table(table: Table, node_column: str, request: ModeRequest) -> RawModes:
    """Read one subcase. A table with no mode number and no frequency holds one mode."""
    source = table.source
    columns = find_component_columns(table)
    if not columns:
        raise source.make_error(
            f"with a row for each mode and node, the shapes are ux, uy or uz; got {format_names(table.names)}"
        )
    columns = {
        component: name
        for component, name in columns.items()
        if component in COMPONENTS or request.needs_quantity(component.partition("_")[0])
    } or columns
    table, subcase = _select_subcase(_select_modal_rows(table), request)
    mode_keys, omega = _read_mode_keys(table)
    _, mode_rows, mode_indices = np.unique(mode_keys, return_index=True, return_inverse=True)
    node_ids, node_rows, node_indices = np.unique(
        _read_node_ids(table, node_column), return_index=True, return_inverse=True
    )
    if omega is not None and not np.allclose(omega, omega[mode_rows][mode_indices], rtol=1e-3):
        raise source.make_error("the rows of one mode differ in frequency: add a column 'subcase'")

    values = np.full((len(node_ids), len(columns), len(mode_rows)), np.nan)
    has_row = np.zeros((len(node_ids), len(mode_rows)), bool)
    has_row[node_indices, mode_indices] = True
    if not has_row.all():
        raise source.make_error(
            f"each of {len(mode_rows)} modes needs one row for each of {len(node_ids)} nodes, "
            f"got {len(table)} rows"
        )
    for index, name in enumerate(columns.values()):
        _scatter_column(table, name, node_ids, node_indices, mode_indices, values[:, index])
    axes = find_axis_columns(table)
    mesh = Mesh(node_ids, table.filled(axes)[node_rows]) if axes else None
    modes = flatten_nodal_values(
        source, node_ids, values, None if omega is None else omega[mode_rows], mesh, list(columns)
    )
    mass_column = table.find(*MASS_NAMES)
    modal_masses = table.filled([mass_column])[mode_rows, 0] if mass_column else None
    return replace(_drop_empty_points(modes), modal_masses=modal_masses, subcase=subcase)


def _filter_rows(table: Table, keep: np.ndarray) -> Table:
    if keep.all():
        return table
    load = table.load_text_columns
    return replace(
        table,
        columns=table.columns.filter(keep),
        load_text_columns=(lambda: load().filter(keep)) if load else None,
    )


def _match_rows(table: Table, name: str, pattern: str) -> np.ndarray:
    cells, indices = np.unique(table.text(name), return_inverse=True)
    return np.array([bool(re.search(pattern, cell, re.IGNORECASE)) for cell in cells], bool)[indices]


def _has_frames(table: Table) -> bool:
    """Return whether the table has Abaqus's descriptions of frames."""
    return table.find("frame") is not None and table.kind("frame") == "text"


def _select_modal_rows(table: Table) -> Table:
    """Drop static, base-state and buckling rows, and the headers that Abaqus repeats for each frame."""
    keep = np.ones(len(table), bool)
    if _has_frames(table):
        keep &= _match_rows(table, "frame", _MODE_FRAME.pattern)
    if table.find("case type"):
        keep &= _match_rows(table, "case type", "modal|eigen|ritz")
    elif table.find("step type"):
        keep &= _match_rows(table, "step type", "mode")
    if not keep.any():
        raise table.source.make_error(
            "no row belongs to a vibration mode: export the frames or cases of a modal analysis"
        )
    return _filter_rows(table, keep)


def _select_subcase(table: Table, request: ModeRequest) -> tuple[Table, str | None]:
    column = table.find("step") if _has_frames(table) else table.find(*_SUBCASE_NAMES)
    if column is None:
        return table, None
    names = table.text(column)
    subcases = dict.fromkeys(names.tolist())
    if len(subcases) > 1 and column == table.find("load case/combo"):  # ETABS numbers the modes here
        return table, None
    subcase = request.select_subcase(table.source, subcases)
    return _filter_rows(table, names == subcase), subcase


def _read_mode_keys(table: Table) -> tuple[np.ndarray, np.ndarray | None]:
    """Return a value by which the modes sort, and omega, for each row."""
    if _has_frames(table):
        frames, indices = np.unique(table.text("frame"), return_inverse=True)
        numbers = np.array([match.groups() for match in map(_MODE_FRAME.search, frames) if match], np.float64)
        return numbers[indices, 0], 2 * np.pi * numbers[indices, 1]
    frequency_column = find_frequency_column(table)
    omega = read_omega_column(table, frequency_column) if frequency_column else None
    mode_column = table.find(*MODE_NAMES, "load case/combo")
    if mode_column is None:
        return np.zeros(len(table)) if omega is None else omega, omega
    if table.kind(mode_column) == "number":
        return table.filled([mode_column])[:, 0], omega
    labels, indices = np.unique(table.text(mode_column), return_inverse=True)
    matches = [re.fullmatch(r"mod(?:e|al)\D?(\d+)", normalize_label(label)) for label in labels]
    if not all(matches):
        raise table.source.make_error(
            f"column {mode_column!r} must number the modes, got {format_names(labels)}"
        )
    return np.array([int(match[1]) for match in matches if match])[indices], omega


def _read_node_ids(table: Table, node_column: str) -> np.ndarray:
    """Return a number for each row's node, which is its label wherever the labels are distinct numbers."""
    source = table.source
    if node_column == table.find("joint", "unique name"):
        labels, indices = np.unique(table.text(node_column), return_inverse=True)
        is_text = ~np.char.isdecimal(labels) & (labels != "")
        if is_text.any():  # SAP2000 labels the joints of its automatic mesh ~1, ~2, ...
            numbers = np.where(is_text, "0", labels).astype(np.int64)
            numbers[is_text] = numbers.max() + 1 + np.arange(is_text.sum())
            warnings.warn(
                f"{source.name}: joints {format_names(labels[is_text], 5)} are not numbers, "
                f"and are numbered from {numbers[is_text][0]} in this order",
                stacklevel=2,
            )
            return numbers[indices]
    node_ids = table.filled([node_column])[:, 0]
    if not table.find("part instance name"):
        return node_ids
    instances, indices = np.unique(table.text("part instance name"), return_inverse=True)
    offset = 10 ** len(str(int(node_ids.max())))
    if len(np.unique(node_ids + offset * indices)) == len(np.unique(node_ids)):
        return node_ids
    warnings.warn(
        f"{source.name}: the instances {format_names(instances, 5)} share node labels, so 0, {offset}, ... "
        "is added to their labels in this order",
        stacklevel=2,
    )
    return node_ids + offset * indices


def _scatter_column(
    table: Table,
    name: str,
    node_ids: np.ndarray,
    node_indices: np.ndarray,
    mode_indices: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write a column into `out` `(n_nodes, n_modes)`. Repeated rows must agree."""
    column = table.numbers(name)
    rows = np.flatnonzero(~np.isnan(column))
    out[node_indices[rows], mode_indices[rows]] = column[rows]
    conflicts = rows[out[node_indices[rows], mode_indices[rows]] != column[rows]]
    if conflicts.size:
        raise table.source.make_error(
            f"node {node_ids[node_indices[conflicts[0]]]:.0f} has several values of {name!r} in one mode: "
            "export one row for each mode and node, at one section point"
        )
    is_missing = np.isnan(out)
    # A solid's node has no rotations, and a point mass no stress, but every node has translations.
    if parse_solver_component(_FIELD_PREFIX.sub("", name)) not in COMPONENTS[:3] or is_missing.all():
        is_missing &= ~is_missing.all(axis=1, keepdims=True)
    if is_missing.any():
        node_index, mode_index = np.argwhere(is_missing)[0]
        raise table.source.make_error(
            f"column {name!r} needs a number for node {node_ids[node_index]:.0f} in mode {mode_index + 1}"
        )


def _drop_empty_points(modes: RawModes) -> RawModes:
    keep = ~np.isnan(modes.shapes[:, 0])
    if keep.all():
        return modes
    return replace(
        modes,
        shapes=modes.shapes[keep],
        node_ids=np.asarray(modes.node_ids)[keep],
        components=np.asarray(modes.components)[keep],
        coordinates=None if modes.coordinates is None else modes.coordinates[keep],
    )
