"""Modes in universal files, datasets 55 and 2414.

pyuff refuses scalar data and six complex components, which the format allows, so the values are parsed here.
"""

import warnings
from collections import Counter, defaultdict
from dataclasses import dataclass, replace

import numpy as np

from modalcore.io.modes.axes import rotate_nodal_vectors
from modalcore.io.modes.fortran import parse_fortran_numbers
from modalcore.io.modes.raw import (
    COMPONENTS,
    ModeRequest,
    RawModes,
    average_at_nodes,
    convert_eigenvalues,
    flatten_nodal_values,
    join_quantities,
    stack_modes,
)
from modalcore.io.modes.universal_geometry import (
    GEOMETRY_DATASETS,
    UniversalGeometry,
    build_geometry,
    split_rows,
)
from modalcore.io.source import Source
from modalcore.io.uff import split_datasets

_NORMAL_MODE = 2
_COMPLEX_MODES = (3, 7)
_COMPLEX_DATA_TYPES = (5, 6)
_AT_NODES = 1
_ON_ELEMENTS = 2
_AT_ELEMENT_NODES = 3
# In order of preference: displacement, then acceleration, velocity, general and unknown from test software.
_SHAPE_QUANTITIES = (8, 12, 11, 1, 0)
_TENSOR_QUANTITIES = {2: "stress", 3: "strain"}
# The suffixes of a stress or strain, by its count of values. Three are gauges along the axes.
_TENSOR_SUFFIXES = {
    1: ("",),
    3: ("_xx", "_yy", "_zz"),
    6: ("_xx", "_xy", "_yy", "_zx", "_yz", "_zz"),
    9: ("_xx", "_yx", "_zx", "_xy", "_yy", "_zy", "_xz", "_yz", "_zz"),
}


@dataclass(frozen=True)
class _ModeDataset:
    """One quantity of one mode. `text` holds its values, which are parsed only if they are needed."""

    dataset_type: int
    location: int
    quantity: int
    is_complex: bool
    value_count: int
    load_case: int
    number: int
    omega: float
    modal_mass: float
    damping_ratio: float
    text: bytes


def read_universal_modes(source: Source, request: ModeRequest) -> RawModes:
    """Read the modes of the preferred quantity and any stress and strain modes, in global axes."""
    bodies = defaultdict(list)
    datasets_by_quantity = defaultdict(list)
    for dataset_type, lines in split_datasets(source, 55, 2414, *GEOMETRY_DATASETS):
        body = lines.partition(b"\n")[2]
        if dataset_type in GEOMETRY_DATASETS:
            bodies[dataset_type].append(body)
        elif dataset := _parse_header(dataset_type, body):
            datasets_by_quantity[dataset.quantity].append(dataset)
    geometry = build_geometry(source, bodies)
    nodal = {
        key: [d for d in datasets if d.location == _AT_NODES]
        for key, datasets in datasets_by_quantity.items()
    }
    modes = next(filter(None, map(nodal.get, (*_SHAPE_QUANTITIES, *_TENSOR_QUANTITIES))), None)
    if modes is None:
        raise source.make_error("the file holds no mode shapes at nodes (dataset 55 or 2414)")

    subcase = None
    load_cases = Counter(str(mode.load_case) for mode in modes)
    # Some writers count the modes in the field of the load case.
    has_repeated_numbers = len({mode.number for mode in modes}) < len(modes)
    has_subcases = has_repeated_numbers and 1 < len(load_cases) < len(modes)
    if has_subcases or request.subcase is not None:
        subcase = request.select_subcase(source, load_cases)
        modes = [mode for mode in modes if str(mode.load_case) == subcase]
    omega = np.array([mode.omega for mode in modes])
    parts = [_build_quantity(source, modes, omega, geometry)]
    for quantity, name in _TENSOR_QUANTITIES.items():
        datasets = nodal.get(quantity) or datasets_by_quantity[quantity]
        datasets = [dataset for dataset in datasets if subcase in (None, str(dataset.load_case))]
        if quantity == modes[0].quantity or not datasets or not request.needs_quantity(name):
            continue
        if len(datasets) == len(modes) and np.allclose([dataset.omega for dataset in datasets], omega):
            parts.append(_build_quantity(source, datasets, omega, geometry))
        else:
            warnings.warn(
                f"{source.name}: the {name} is not read: "
                f"its {len(datasets)} datasets do not match the {len(modes)} modes",
                stacklevel=2,
            )
    damping_ratios = np.array([mode.damping_ratio for mode in modes])
    return replace(
        join_quantities(parts),
        modal_masses=np.array([mode.modal_mass for mode in modes]),
        damping_ratios=damping_ratios if damping_ratios.any() else None,
        subcase=subcase,
    )


def _parse_header(dataset_type: int, body: bytes) -> _ModeDataset | None:
    """Return a dataset 55 or 2414 if it belongs to a mode."""
    lines = body.split(b"\n", 8 if dataset_type == 55 else 13)
    _, analysis_type, _, quantity, data_type, value_count = map(
        int, lines[5 if dataset_type == 55 else 8].split()[:6]
    )
    if analysis_type not in (_NORMAL_MODE, *_COMPLEX_MODES):
        return None
    if dataset_type == 55:
        location = _AT_NODES
        load_case, number = _parse_record(lines[6])[2:4]
        reals = _parse_record(lines[7])
        frequency, modal_mass, damping_ratio = reals[:3]
    else:
        location = int(lines[2].split()[0])
        load_case, number = _parse_record(lines[9])[[2, 5]]
        frequency, modal_mass, damping_ratio = _parse_record(lines[11])[[1, 3, 4]]
        reals = _parse_record(lines[12])
    omega = 2 * np.pi * frequency
    if analysis_type != _NORMAL_MODE:
        omega, damping_ratio = convert_eigenvalues(np.array(complex(*reals[:2])))
        modal_mass = 0.0
    is_complex = data_type in _COMPLEX_DATA_TYPES
    return _ModeDataset(
        dataset_type,
        location,
        quantity,
        is_complex,
        value_count,
        int(load_case),
        int(number),
        float(omega),
        modal_mass,
        damping_ratio,
        lines[-1],
    )


def _parse_record(line: bytes) -> np.ndarray:
    """Return a line's numbers. Blank trailing fields are 0, as Fortran reads them."""
    return np.pad(parse_fortran_numbers(line), (0, 8))


def _build_quantity(
    source: Source, datasets: list[_ModeDataset], omega: np.ndarray, geometry: UniversalGeometry | None
) -> RawModes:
    first = datasets[0]
    name = _TENSOR_QUANTITIES.get(first.quantity)
    if any(dataset.value_count != first.value_count for dataset in datasets):
        raise source.make_error("the modes differ in their count of values at each node")
    if first.value_count not in (_TENSOR_SUFFIXES if name else (1, 2, 3, 6)):
        raise source.make_error(f"{first.value_count} values at each node are not a {name or 'displacement'}")
    # Dataset 55 may omit a node at which every value is zero.
    node_ids, values = stack_modes(
        source,
        [_parse_values(source, dataset, geometry) for dataset in datasets],
        fill_missing=first.dataset_type == 55,
    )
    if name:
        components = [name + suffix for suffix in _TENSOR_SUFFIXES[first.value_count]]
    else:
        components = ["z"] if first.value_count == 1 else list(COMPONENTS[: first.value_count])
    mesh = None if geometry is None else geometry.mesh
    if geometry is not None and not name and first.value_count >= 3:
        rows = geometry.mesh.find_rows(source, node_ids)
        rotate_nodal_vectors(
            values, geometry.mesh.coordinates[rows], geometry.system_ids[rows], geometry.systems
        )
    return flatten_nodal_values(source, node_ids, values, omega, mesh, components)


def _parse_values(
    source: Source, dataset: _ModeDataset, geometry: UniversalGeometry | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the node numbers and values `(n_nodes, value_count)` of a dataset."""
    width = dataset.value_count * (2 if dataset.is_complex else 1)
    if dataset.location == _AT_NODES:
        rows = split_rows(source, dataset.dataset_type, dataset.text, 1 + width)
        node_ids = rows[:, 0].astype(np.int64)
        values = rows[:, 1:]
    elif dataset.location in (_ON_ELEMENTS, _AT_ELEMENT_NODES) and geometry is not None:
        node_ids, values = _average_element_values(dataset, geometry.element_nodes, width)
    else:
        raise source.make_error(
            "the stress or strain is at integration points, or its elements are missing: export it at nodes"
        )
    return node_ids, values[:, ::2] + 1j * values[:, 1::2] if dataset.is_complex else values


def _average_element_values(
    dataset: _ModeDataset, element_nodes: dict[int, list[int]], width: int
) -> tuple[np.ndarray, np.ndarray]:
    """Average values on elements, or at their nodes, at the nodes. A layered shell gives its last layer."""
    numbers = parse_fortran_numbers(dataset.text)
    node_ids = []
    blocks = []
    offset = 0
    while offset < len(numbers):
        nodes = element_nodes[int(numbers[offset])]
        if dataset.location == _ON_ELEMENTS:
            row_count = 1
            row_width = int(numbers[offset + 1])
            offset += 2
        else:
            expansion_code, location_count, row_width = map(int, numbers[offset + 1 : offset + 4])
            row_count = location_count if expansion_code == 1 else 1
            offset += 4
        size = row_count * row_width * (width // dataset.value_count)
        if size < width:
            raise ValueError(f"an element has {size} values, and {width} are expected")
        rows = numbers[offset : offset + size].reshape(row_count, -1)[:, -width:]
        offset += size
        node_ids += nodes
        blocks.append(np.broadcast_to(rows, (len(nodes), width)))
    return average_at_nodes(np.array(node_ids), np.vstack(blocks))
