"""Nastran .op2 files, through pyNastran. It prints to standard output, so it runs in a subprocess."""

import struct
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from modalcore._core.extras import import_extra
from modalcore.io.modes.isolated import call_isolated_reader
from modalcore.io.modes.nastran.deck import read_adjacent_deck
from modalcore.io.modes.nastran.geometry import CELL_TYPES, SYSTEM_KINDS, Geometry
from modalcore.io.modes.nastran.results import BUCKLING_MESSAGE, ElementTensors, Subcase, build_modes
from modalcore.io.modes.raw import TENSOR_QUANTITIES, ModeRequest, RawModes
from modalcore.io.source import Source

_GRID_POINT = 1
_REAL_MODES = 2
_BUCKLING = 8
_COMPLEX_MODES = 9
_BASIC_TABLES = ("BOUGV1", "BOPHIG")
# The prefixes of the names of the tables that each pass reads.
_MODE_TABLES = (b"OUGV1", b"OUG1", b"OPHIG", b"BOUGV1", b"BOPHIG", b"LAMA")
_GEOMETRY_TABLES = (b"GEOM1", b"GPDT", b"EQEXIN")
_TENSOR_TABLES = {"stress": (b"OES1",), "strain": (b"OSTR1",)}
_SOLIDS = ("ctetra", "cpenta", "chexa", "cpyram")
_SHELLS = ("cquad4", "cquadr", "ctria3", "ctriar")


def read_op2_modes(source: Source, request: ModeRequest) -> RawModes:
    """Read one subcase of eigenvectors, with the geometry from the file or the adjacent deck."""
    _check_framing(source)
    return call_isolated_reader(_parse_op2, source, request)


def _check_framing(source: Source) -> None:
    """A file starts with a one-word record, and ends with two that hold 0: a table's end, and its own."""
    formats = [(order, word, size) for order in "<>" for word, size in (("i", 4), ("q", 8))]
    with source.open() as file:
        if file.read(4) not in [struct.pack(f"{order}i", size) for order, _, size in formats]:
            raise source.make_error(
                "the file is not a binary .op2 file: it does not start with a record marker"
            )
        file.seek(max(source.size - 32, 0))
        endings = tuple(struct.pack(f"{order}i{word}i", size, 0, size) * 2 for order, word, size in formats)
        if not file.read().endswith(endings):
            raise source.make_error("the file is cut off: its end marker is missing")


class _TableSkipper(dict[bytes, Any]):
    """pyNastran's `generalized_tables`, with a handler that skips every table not named by `prefixes`."""

    def __init__(self, prefixes: tuple[bytes, ...]) -> None:
        self.prefixes = prefixes

    def __contains__(self, name: Any) -> bool:
        return not name.startswith(self.prefixes)

    def __getitem__(self, name: bytes) -> Callable[[Any], None]:
        return _skip_table


class _EigenvalueTables(dict[str, Any]):
    """Keeps every table of eigenvalues. pyNastran stores them by title, which subcases share."""

    def __setitem__(self, title: str, table: Any) -> None:
        super().__setitem__(str(len(self)), table)


def _skip_table(model: Any) -> None:
    """Skip a table or matrix. A marker above 0 precedes a data record, and the marker 0 ends the table."""
    file = model.f
    byte_order: Any = "big" if model._endian == b">" else "little"
    while True:
        size = int.from_bytes(file.read(4), byte_order)
        marker = int.from_bytes(file.read(size + 4)[:size], byte_order, signed=True)
        if marker == 0:
            break
        if marker > 0:
            file.seek(int.from_bytes(file.read(4), byte_order) + 4, 1)
    model.n = file.tell()


def _read_tables(source: Source, prefixes: tuple[bytes, ...], results: list[str]) -> Any:
    """Read only the tables named by `prefixes`, since pyNastran fails on some of the others."""
    model = import_extra("pyNastran.op2.op2_geom", "nastran").OP2Geom(debug=None)
    model.generalized_tables = _TableSkipper(prefixes)
    model.use_table_name_in_code = True  # keeps tables in basic and in nodal axes apart
    model.eigenvalues = _EigenvalueTables()
    model.include_exclude_results(include_results=results)
    model.read_op2(source.name, combine=False, build_dataframe=False, skip_undefined_matrices=True)
    return model


def _parse_op2(source: Source, request: ModeRequest) -> RawModes:
    model = _read_tables(source, _MODE_TABLES, ["eigenvectors"])
    tables_by_subcase = defaultdict(list)
    for table in model.eigenvectors.values():
        if table.analysis_code in (_REAL_MODES, _COMPLEX_MODES):
            tables_by_subcase[str(table.isubcase)].append(table)
    if not tables_by_subcase:
        is_buckling = any(table.analysis_code == _BUCKLING for table in model.eigenvectors.values())
        raise source.make_error(
            BUCKLING_MESSAGE
            if is_buckling
            else "the file holds no eigenvectors: request DISPLACEMENT(PLOT)=ALL"
        )
    name = request.select_subcase(source, tables_by_subcase)
    table = _select_table(source, name, tables_by_subcase[name])
    is_grid = table.node_gridtype[:, 1] == _GRID_POINT
    values = np.moveaxis(table.data[:, is_grid], 0, -1).astype(
        np.result_type(table.data, np.float64), order="C"
    )
    modal_masses = None
    tensors: list[ElementTensors] = []
    if table.analysis_code == _COMPLEX_MODES:
        eigenvalues = np.asarray(table.eigrs, np.float64) + 1j * np.asarray(table.eigis, np.float64)
    else:
        eigenvalues = np.asarray(table.eigns, np.float64)
        summaries = list(model.eigenvalues.values())
        if len(summaries) == len(tables_by_subcase):  # subcases may differ in their normalisation alone
            summaries.append(summaries[list(tables_by_subcase).index(name)])
        modal_masses = _find_modal_masses(table, summaries)
        for quantity in filter(request.needs_quantity, TENSOR_QUANTITIES):
            tensors += _read_tensors(source, quantity, table)
    is_basic = table.table_name in _BASIC_TABLES
    subcase = Subcase(
        name, table.node_gridtype[is_grid, 0], values, eigenvalues, modal_masses, is_basic, tensors
    )
    geometry = _read_geometry(source) if _has_geometry(model) else None
    return build_modes(source, subcase, geometry or read_adjacent_deck(source))


def _select_table(source: Source, subcase: str, tables: list[Any]) -> Any:
    """Prefer complex modes to the real ones that they are computed from, then basic axes to nodal axes."""
    ranks = [(table.analysis_code, table.table_name in _BASIC_TABLES, table.table_name) for table in tables]
    if ranks.count(max(ranks)) > 1:
        raise source.make_error(
            f"subcase {subcase} has several sets of eigenvectors, as superelements and design cycles give"
        )
    return tables[ranks.index(max(ranks))]


def _find_modal_masses(table: Any, summaries: list[Any]) -> np.ndarray | None:
    """Return the generalized masses from the last summary that has the eigenvalues of `table`."""
    for summary in reversed(summaries):
        rows_by_mode = {mode: row for row, mode in enumerate(summary.mode.tolist())}
        rows = [rows_by_mode.get(mode) for mode in table.modes]
        if None not in rows and np.allclose(summary.eigenvalues[rows], table.eigns, rtol=1e-5, atol=0):
            return summary.generalized_mass[rows].astype(np.float64)
    return None


def _read_tensors(source: Source, quantity: str, eigenvectors: Any) -> Iterator[ElementTensors]:
    result_names = {element: f"{quantity}.{element}_{quantity}" for element in _SOLIDS + _SHELLS}
    model = _read_tables(source, _TENSOR_TABLES[quantity], list(result_names.values()))
    for element, result_name in result_names.items():
        for table in model.get_result(result_name).values():
            is_modal = (table.isubcase, table.analysis_code) == (eigenvectors.isubcase, _REAL_MODES)
            if not is_modal or list(table.modes) != list(eigenvectors.modes):
                continue
            element_ids, node_ids = table.element_node.T
            values = np.moveaxis(table.data, 0, -1)
            if element in _SOLIDS:
                systems = dict(table.element_cid.tolist())
                system_ids = np.array([systems[element_id] for element_id in element_ids.tolist()])
                yield ElementTensors(quantity, element_ids, node_ids, values[:, :6].astype(float), system_ids)
            elif table.is_fiber_distance:
                fibres = np.concatenate([values[::2, 1:4], values[1::2, 1:4]], axis=1, dtype=float)
                yield ElementTensors(quantity, element_ids[::2], node_ids[::2], fibres)


def _has_geometry(model: Any) -> bool:
    return any(name.startswith((b"GEOM1", b"GPDT")) for name in model.table_names)


def _read_geometry(source: Source) -> Geometry | None:
    results = ["gpdt", "eqexin"]
    try:
        model = _read_tables(source, (*_GEOMETRY_TABLES, b"GEOM2"), results)
    except Exception as error:  # pyNastran raises any type on an element card that it lacks
        model = _read_tables(source, _GEOMETRY_TABLES, results)
        warnings.warn(
            f"{source.name}: the elements cannot be parsed, and are omitted ({error!r:.100})", stacklevel=2
        )
    geometry = Geometry(source)
    for node_id, node in model.nodes.items():
        geometry.grids[node_id] = (node.cp, node.xyz[0], node.xyz[1], node.xyz[2], node.cd)
    for system_id, system in model.coords.items():
        if system.type.startswith("CORD2"):
            points = np.array([system.e1, system.e2, system.e3], np.float64)
            geometry.point_systems[system_id] = (SYSTEM_KINDS[system.type[-1]], system.rid, points)
        elif system.type.startswith("CORD1"):
            geometry.grid_systems[system_id] = (
                SYSTEM_KINDS[system.type[-1]],
                [system.g1, system.g2, system.g3],
            )
    for element_id, element in model.elements.items():
        if element.type in CELL_TYPES:
            cell_type, corner_count = CELL_TYPES[element.type]
            geometry.elements[element_id] = (cell_type, element.node_ids[:corner_count])
    return geometry if geometry.grids else None
