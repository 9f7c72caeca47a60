"""Lists of a model's points, such as its sensors, given by node number or by coordinates."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from dataclasses import dataclass
from typing import TYPE_CHECKING, Unpack

import numpy as np

from modalcore._core.files import PathLike
from modalcore._core.names import format_names
from modalcore.errors import InputError
from modalcore.io.modes.raw import normalize_component, parse_solver_component
from modalcore.io.quantities import (
    QUANTITIES,
    get_component_dimension,
    get_dimension,
    parse_quantity,
    parse_unit,
)
from modalcore.io.source import TextOptions
from modalcore.modal.model import ModalModel

if TYPE_CHECKING:
    from modalcore.io.tables.table import Table

_NODE_NUMBERS = re.compile(r"\d+(\s*,\s*\d+)*,?")


@dataclass(frozen=True, eq=False)
class PointList:
    """The points that `read_points` read.

    Attributes
    ----------
    points : ndarray of int, shape (n,)
        Indices of the model's points.
    names : list of str or None
        Each point's name, if the table has a column of names.
    noise_std : ndarray, shape (n,), or None
        Each sensor's noise, if the table has a column of it.
    quantities : list of str or None
        Each sensor's quantity, if the table states any: "displacement", "velocity", "acceleration",
        "strain", "stress", or "" for an empty cell.
    units : list of str or None
        Each sensor's unit as it is written, if the table has a column of units or the noise has one.
    """

    points: np.ndarray
    names: list[str] | None = None
    noise_std: np.ndarray | None = None
    quantities: list[str] | None = None
    units: list[str] | None = None


def format_point_labels(model: ModalModel, points: np.ndarray | slice = slice(None)) -> list[str]:
    """Return the points' column names: "z_12" is component z of node 12."""
    return list(map("{}_{}".format, model.components[points].tolist(), model.node_ids[points].tolist()))


def build_point_columns(model: ModalModel, points: np.ndarray) -> dict[str, np.ndarray]:
    """Return the columns of a table that `read_points` reads back as these points."""
    columns = {"node": model.node_ids[points], "component": model.components[points]}
    if model.coordinates is not None:
        columns.update(zip("xyz", model.coordinates[points].T, strict=False))
    return columns


def read_points(
    path: PathLike, model: ModalModel, *, whole_nodes: bool = False, **text_options: Unpack[TextOptions]
) -> PointList:
    """Read a table of a model's points, such as its sensors.

    Parameters
    ----------
    path : path-like
        A table with a column ``node`` or columns ``x``, ``y`` and ``z``, and optionally ``component``,
        ``name``, ``noise``, ``quantity`` and ``unit``. Or node numbers, such as ``"12,40,77"``.
    model : ModalModel
        The model whose points are listed.
    whole_nodes : bool
        Take every component of a node for which the list names none. Otherwise that is an error if
        the node has several.
    **text_options
        Parsing options such as ``decimal`` and ``encoding``, as for `read_table`.

    Returns
    -------
    PointList
        The indices ``points``, and the ``names``, ``noise_std``, ``quantities`` and ``units`` if the
        table has them.

    Raises
    ------
    InputError
        If a node, component or quantity is not in the model, a unit contradicts its quantity, or a name
        is empty or repeated.

    Examples
    --------
    >>> model = mc.ModalModel(np.ones((3, 1)), None, node_ids=[12, 40, 77])
    >>> mc.io.read_points("77,12", model).points.tolist()
    [2, 0]
    """
    if _is_node_list(path):
        nodes = list(map(int, str(path).rstrip(",").split(",")))
        return PointList(_find_node_points(model, nodes, [("",)] * len(nodes), whole_nodes))
    from modalcore.io.modes.columns import COMPONENT_NAMES, NODE_NAMES, find_axis_columns
    from modalcore.io.tables.reading import read_table

    table = read_table(path, **text_options)
    node_column = table.find(*NODE_NAMES[:-1]) or (table.names[0] if table.names == ("1",) else None)
    component_column = table.find(*COMPONENT_NAMES)
    name_column = table.find("name", "sensor", "label", "channel", "marker")
    noise_column = table.find("noise", "noise_std", "sigma")
    directions = [""] * len(table)
    if component_column:
        directions = list(map(normalize_component, table.text(component_column)))
    quantities, units = _read_quantity_columns(table)
    with table.source.wrap_format_errors():
        components = _list_allowed_components(model, directions, quantities)
        if node_column:
            nodes = table.filled([node_column])[:, 0].tolist()
        elif axis_columns := find_axis_columns(table):
            nodes = _find_nearest_nodes(model, table.filled(axis_columns), components)
        else:
            raise InputError(
                f"points need a column 'node', or columns 'x', 'y' and 'z'; got {format_names(table.names)}"
            )
        points = _find_node_points(model, nodes, components, whole_nodes)
    if len(points) > len(table):  # a row's name and noise do not apply to several components
        return PointList(points)
    names = table.text(name_column).tolist() if name_column else None
    if names and (len(set(names)) < len(names) or "" in names):
        raise table.source.make_error(f"each row needs its own {name_column!r}, got {format_names(names)}")
    noise_std = table.filled([noise_column])[:, 0] if noise_column else None
    if noise_std is not None and noise_column and (noise_unit := parse_unit(table.unit(noise_column))):
        units = [unit or noise_unit.name for unit in units]
        for row, unit in enumerate(map(parse_unit, units)):
            if unit is None or unit.quantity != noise_unit.quantity:
                raise table.source.make_error(
                    f"data row {row + 1} is in {units[row]!r}, and the noise in {noise_unit.name!r}"
                )
            noise_std[row] *= noise_unit.size / unit.size
    return PointList(
        points, names, noise_std, quantities if any(quantities) else None, units if any(units) else None
    )


def read_quantities(path: PathLike, **text_options: Unpack[TextOptions]) -> list[str]:
    """Return the quantities that a list of sensors states, which tell what to read from a file of modes."""
    from modalcore.io.tables.reading import read_table

    return [] if _is_node_list(path) else _read_quantity_columns(read_table(path, **text_options))[0]


def _is_node_list(path: PathLike) -> bool:
    return bool(_NODE_NUMBERS.fullmatch(str(path))) and not os.path.exists(path)


def _read_quantity_columns(table: Table) -> tuple[list[str], list[str]]:
    """Return each row's quantity and unit, or "". A known unit implies its quantity."""
    empty_cells = [""] * len(table)
    unit_column = table.find("unit", "units", "eu")
    units = table.text(unit_column).tolist() if unit_column else empty_cells
    units = ["" if unit in ("-", "1") else unit for unit in units]
    column = table.find("quantity", "physical quantity", "measurand", "measures", "measurement")
    for name in filter(None, map(table.find, ("type", "sensor type", "kind"))):
        if not column and any(map(parse_quantity, table.text(name))):  # it may hold product names instead
            column = name
    quantities = []
    for row, (cell, unit_text) in enumerate(
        zip(table.text(column).tolist() if column else empty_cells, units, strict=True), 1
    ):
        quantity = parse_quantity(cell)
        if cell and quantity is None:
            raise table.source.make_error(
                f"data row {row} of column {column!r} has {cell!r}, and needs one of "
                f"{format_names(QUANTITIES)}"
            )
        unit = parse_unit(unit_text)
        if quantity and unit and unit.quantity != quantity:
            raise table.source.make_error(
                f"data row {row} measures {quantity} in {unit_text!r}, which is a unit of {unit.quantity}"
            )
        quantities.append(quantity or (unit.quantity if unit else ""))
    return quantities, units


def list_components(model: ModalModel, quantity: str) -> list[str]:
    """Return the model's components that a sensor of `quantity` can read. There must be one."""
    present = list(dict.fromkeys(model.components.tolist()))
    dimension = get_dimension(quantity)
    components = [name for name in present if get_component_dimension(name) == dimension]
    if not components:
        raise InputError(
            f"a sensor of {quantity} needs {dimension} modes, and the model has only "
            f"{format_names(present)}: "
            "export them from the solver, and read them with component="
        )
    return components


def _list_allowed_components(
    model: ModalModel, directions: list[str], quantities: list[str]
) -> list[tuple[str, ...]]:
    """Return the components that each row may mean, or ("",) for any. Strain along x is strain_xx."""
    allowed: dict[tuple[str, str], tuple[str, ...]] = {}
    rows = list(zip(directions, quantities, strict=True))
    for direction, quantity in dict.fromkeys(rows):
        if not quantity:
            allowed[direction, quantity] = (direction,)
            continue
        components = list_components(model, quantity)
        spellings = [direction, f"{quantity}_{direction}"]
        spellings += filter(None, map(parse_solver_component, spellings.copy()))
        if direction and components != [quantity]:
            matches = [name for name in spellings if name in components]
            if not matches:
                raise InputError(
                    f"a sensor of {quantity} needs a component from "
                    f"{format_names(components)}, got {direction!r}"
                )
            components = matches[:1]
        allowed[direction, quantity] = tuple(components)
    return [allowed[row] for row in rows]


def _find_nearest_nodes(
    model: ModalModel, coordinates: np.ndarray, components: list[tuple[str, ...]]
) -> list[int]:
    nodes = np.empty(len(coordinates), np.int64)
    first_components = [names[0] for names in components]
    for component in set(first_components):
        rows = np.equal(first_components, component)
        nearest = model.points_at(coordinates[rows], component=component or str(model.components[0]))
        nodes[rows] = model.node_ids[nearest]
    return nodes.tolist()


def _find_node_points(
    model: ModalModel, nodes: list[int], components: list[tuple[str, ...]], whole_nodes: bool
) -> np.ndarray:
    """Return each node's point of its allowed `components`, or with `whole_nodes` all such points."""
    points_by_node: dict[int, dict[str, int]] = defaultdict(dict)
    candidates = np.flatnonzero(np.isin(model.node_ids, nodes))
    candidate_nodes = model.node_ids[candidates].tolist()
    candidate_components = model.components[candidates].tolist()
    for point, node, component in zip(
        candidates.tolist(), candidate_nodes, candidate_components, strict=True
    ):
        points_by_node[node][component] = point
    points: list[int] = []
    for node, allowed in zip(nodes, components, strict=True):
        node_points = points_by_node[node]
        if not node_points:
            raise InputError(f"the model has no node {node:.15g}")
        matches = [point for name, point in node_points.items() if name in allowed or allowed == ("",)]
        if len(matches) == 1 or (matches and whole_nodes):
            points += matches
        else:
            component = "" if matches else allowed[0]
            raise InputError(
                f"node {node:.15g} needs a component from {format_names(node_points)}, "
                f"got {component or 'none'!r}: "
                "name it in a column 'component', and read the modes with that component="
            )
    return np.array(points, np.int64)
