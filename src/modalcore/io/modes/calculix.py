"""CalculiX .frd results, in the short and long text formats and the binary format."""

import re
from collections import defaultdict
from dataclasses import dataclass, replace
from typing import BinaryIO

import numpy as np

from modalcore.io.modes.raw import (
    Mesh,
    ModeRequest,
    RawModes,
    flatten_nodal_values,
    join_quantities,
    parse_solver_component,
    stack_modes,
)
from modalcore.io.source import Source

_FREQUENCY_ANALYSIS = 2
_BUCKLING_ANALYSIS = 4
_SHORT_TEXT = 0
_BINARY_DTYPES = {2: "<f4", 3: "<f8"}
_QUANTITIES = {"DISP": "displacement", "STRESS": "stress", "TOSTRAIN": "strain", "STRAIN": "strain"}
# For each element type: the cell type, the count of nodes, and the count of corners, which come first.
_ELEMENT_TYPES = {
    1: ("hexahedron", 8, 8), 2: ("wedge", 6, 6), 3: ("tetra", 4, 4), 4: ("hexahedron", 20, 8),
    5: ("wedge", 15, 6), 6: ("tetra", 10, 4), 7: ("triangle", 3, 3), 8: ("triangle", 6, 3),
    9: ("quad", 4, 4), 10: ("quad", 8, 4), 11: ("line", 2, 2), 12: ("line", 3, 2),
}  # fmt: skip
_WIDE_NUMBER = re.compile(rb"-?\d\.\d+E[-+]\d{3}")


@dataclass(frozen=True)
class _ResultBlock:
    """One quantity of one mode, with `values` `(n_nodes, n_components)`."""

    frequency: float
    modal_mass: float
    components: list[str]
    node_ids: np.ndarray
    values: np.ndarray


def read_frd_modes(source: Source, request: ModeRequest) -> RawModes:
    """Read the mesh and the results of one *FREQUENCY step."""
    with source.open() as file:
        mesh, steps = _parse_blocks(source, file, request)
    step = request.select_subcase(source, steps)
    blocks_by_quantity = steps[step]
    leading_blocks = next(iter(blocks_by_quantity.values()))
    frequencies = [block.frequency for block in leading_blocks]
    parts = []
    for quantity, blocks in blocks_by_quantity.items():
        if [block.frequency for block in blocks] != frequencies:
            raise source.make_error(
                f"the {quantity} is given for {len(blocks)} of the {len(frequencies)} modes"
            )
        node_ids, values = stack_modes(source, [(block.node_ids, block.values) for block in blocks])
        omega = 2 * np.pi * np.array(frequencies)
        parts.append(flatten_nodal_values(source, node_ids, values, omega, mesh, blocks[0].components))
    modal_masses = np.array([block.modal_mass for block in leading_blocks])
    return replace(join_quantities(parts), modal_masses=modal_masses, subcase=step)


def _parse_blocks(
    source: Source, file: BinaryIO, request: ModeRequest
) -> tuple[Mesh | None, dict[str, dict[str, list[_ResultBlock]]]]:
    """Return the mesh, and the modal result blocks by step and quantity."""
    mesh = None
    steps: dict[str, dict[str, list[_ResultBlock]]] = defaultdict(lambda: defaultdict(list))
    parameters: dict[bytes, list[bytes]] = {}
    analysis_types = set()
    if not file.readline().lstrip().startswith(b"1C"):
        raise source.make_error("the file is not a CalculiX result file: it does not start with 1C")
    while (line := file.readline()).strip() != b"9999":
        if not line.endswith(b"\n"):
            raise source.make_error("the file is cut off: it does not end with 9999")
        key = line[:6].strip()
        if key == b"2C":
            mesh = Mesh(*_read_rows(source, file, line, 3))
        elif key == b"3C":
            cells = _read_cells(source, file, line)
            mesh = mesh and replace(mesh, cells=cells)
        elif key == b"1P":
            name, *fields = line[6:].split()
            parameters[name] = fields
        elif key == b"100C":
            analysis_type = int(line[56:58])
            analysis_types.add(analysis_type)
            name_line = file.readline()
            quantity = _QUANTITIES.get(name_line[5:13].strip().decode("latin-1"), "")
            names = _read_entity_names(source, file, name_line)
            is_needed = analysis_type == _FREQUENCY_ANALYSIS and (
                quantity == "displacement" or (quantity != "" and request.needs_quantity(quantity))
            )
            node_ids, values = _read_rows(source, file, line, len(names), skip=not is_needed)
            if is_needed:
                if int(parameters.get(b"HID", [b"-1"])[0]) > 0:
                    raise source.make_error("cyclic-symmetry modes with nodal diameters are not read")
                step = parameters.get(b"STEP", [b"1"])[-1].decode()
                modal_mass = float(parameters.get(b"GM", [b"0"])[0])
                components = [parse_solver_component(name) or name for name in names]
                steps[step][quantity].append(
                    _ResultBlock(float(line[12:24]), modal_mass, components, node_ids, values)
                )
            parameters = {}
    if not steps:
        cause = "the file has no displacements of a *FREQUENCY step: request U under *NODE FILE"
        raise source.make_error(
            f"{cause}; buckling modes are not vibration modes"
            if _BUCKLING_ANALYSIS in analysis_types
            else cause
        )
    return mesh, steps


def _read_entity_names(source: Source, file: BinaryIO, name_line: bytes) -> list[str]:
    """Return the names of the stored components. Others, such as ALL, are left to the viewer to compute."""
    lines = [file.readline() for _ in range(int(name_line[13:18]))] if name_line.endswith(b"\n") else [b""]
    if not lines[-1].endswith(b"\n"):
        raise source.make_error("the file is cut off within the header of a block")
    return [line[5:13].strip().decode("latin-1") for line in lines if line[33:38].strip() != b"1"]


def _get_block_format(header: bytes) -> int:
    return int(header[73:75].strip() or _SHORT_TEXT)


def _read_bytes(source: Source, file: BinaryIO, size: int) -> bytes:
    data = file.read(min(size, source.size))
    if len(data) != size:
        raise source.make_error("the file is cut off within a block")
    return data


def _read_text_lines(source: Source, file: BinaryIO) -> list[bytes]:
    """Return the lines up to the end of a text block."""
    lines: list[bytes] = []
    for line in file:
        if line.startswith(b" -3"):
            return lines
        lines.append(line.rstrip())
    raise source.make_error("the file is cut off within a block")


def _read_rows(
    source: Source, file: BinaryIO, header: bytes, width: int, *, skip: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Return a block's node numbers and values `(n_nodes, width)`. With `skip`, text is not converted."""
    block_format = _get_block_format(header)
    row_count = int(header[24:36])
    if block_format in _BINARY_DTYPES:
        dtype = np.dtype([("node", "<i4"), ("values", _BINARY_DTYPES[block_format], (width,))])
        rows = np.frombuffer(_read_bytes(source, file, row_count * dtype.itemsize), dtype)
        return rows["node"].astype(np.int64), rows["values"].astype(np.float64)
    lines = _read_text_lines(source, file)
    if skip:
        return np.empty(0), np.empty(0)
    id_width = 5 if block_format == _SHORT_TEXT else 10
    dtype = np.dtype([("key", "S3"), ("node", f"S{id_width}"), ("values", "S12", (width,))])
    text = b"".join(lines)
    if len(text) == len(lines) * dtype.itemsize and not _WIDE_NUMBER.match(lines[0][3 + id_width :]):
        rows = np.frombuffer(text, dtype)
        return rows["node"].astype(np.int64), rows["values"].astype(np.float64)
    # Windows builds print three-digit exponents, so that negative numbers overflow their columns.
    numbers = [_WIDE_NUMBER.findall(line, 3 + id_width) for line in lines]
    if any(len(row) != width for row in numbers):
        raise source.make_error(f"the file is damaged: a row of a block does not have {width} values")
    return np.array([int(line[3 : 3 + id_width]) for line in lines]), np.array(numbers, np.float64)


def _read_cells(source: Source, file: BinaryIO, header: bytes) -> dict[str, np.ndarray]:
    block_format = _get_block_format(header)
    elements: list[tuple[int, list[int]]] = []
    if block_format in _BINARY_DTYPES:
        for _ in range(int(header[24:36])):
            element_type = int.from_bytes(_read_bytes(source, file, 16)[4:8], "little")
            data = _read_bytes(source, file, 4 * _ELEMENT_TYPES[element_type][1])
            elements.append((element_type, np.frombuffer(data, "<i4").tolist()))
    else:
        width = 5 if block_format == _SHORT_TEXT else 10
        for line in _read_text_lines(source, file):
            if line.startswith(b" -1"):
                elements.append((int(line[3 + width : 8 + width]), []))
            else:
                elements[-1][1].extend(
                    int(line[start : start + width]) for start in range(3, len(line), width)
                )
    cells = defaultdict(list)
    for element_type, node_ids in elements:
        cell_type, _, corner_count = _ELEMENT_TYPES[element_type]
        cells[cell_type].append(node_ids[:corner_count])
    return {cell_type: np.array(rows) for cell_type, rows in cells.items()}
