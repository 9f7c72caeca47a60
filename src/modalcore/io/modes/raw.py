"""The intermediate form of modes that each format's reader returns."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from modalcore._core.names import find_label, format_names, normalize_label
from modalcore.io.source import Source

COMPONENTS = ("x", "y", "z", "rx", "ry", "rz")
_ALIASES = {f"{prefix}{axis}": axis for prefix in ("", "u", "d", "t") for axis in "xyz"}
_ALIASES |= {f"{prefix}{axis}": f"r{axis}" for prefix in ("r", "rot") for axis in "xyz"}

TENSOR_QUANTITIES = ("stress", "strain")
TENSOR_AXES = ("xx", "yy", "zz", "xy", "yz", "zx")
_AXIS_DIGITS = str.maketrans("123", "xyz")
_TENSOR_NAME = re.compile(r"(?:(v?stress|sig(?:ma)?|s)|v?strain|eps|epel|l?e)([xyz]{1,2}|[123]{2})")
_SOLVER_VECTOR_NAME = re.compile(r"(?:(ur|rotation|rot|r)|displacement|displ|disp|u|d|t)([xyz123])")


@dataclass(frozen=True)
class ModeRequest:
    """The caller's choice of components and subcase, by which a reader skips what is not needed."""

    components: tuple[str, ...]
    subcase: str | None = None

    def needs_quantity(self, quantity: str) -> bool:
        """Return whether a component of `quantity`, "stress" or "strain", is requested."""
        names = (parse_solver_component(name) or name for name in self.components)
        return any(name == "all" or name.startswith(quantity) for name in names)

    def select_subcase(self, source: Source, subcases: Collection[str]) -> str:
        """Return the requested one of the file's `subcases`, or its only one."""
        names = list(subcases)
        if self.subcase is None and len(names) == 1:
            return names[0]
        index = None if self.subcase is None else find_label(self.subcase, names)
        if index is None:
            problem = "" if self.subcase is None else f", and none in {self.subcase!r}"
            raise source.make_error(
                f"the file has modes in subcases {format_names(names)}{problem}: choose one with subcase="
            )
        return names[index]


@dataclass(frozen=True)
class Mesh:
    """Node numbers `(n,)`, their coordinates `(n, 3)`, and cells of node numbers by meshio type."""

    node_ids: np.ndarray
    coordinates: np.ndarray
    cells: dict[str, np.ndarray] = field(default_factory=dict)

    def find_rows(self, source: Source, node_ids: np.ndarray) -> np.ndarray:
        """Return the index of each of `node_ids` in this mesh."""
        order = np.argsort(self.node_ids)
        rows = order[np.searchsorted(self.node_ids, node_ids, sorter=order).clip(max=len(order) - 1)]
        missing_ids = node_ids[self.node_ids[rows] != node_ids]
        if len(missing_ids):
            raise source.make_error(
                f"the geometry lacks nodes that have results: {format_names(missing_ids, 5)}"
            )
        return rows


@dataclass(frozen=True)
class RawModes:
    """Unvalidated modes: one row of `shapes` for each component of each node.

    A negative `omega` stands for a negative eigenvalue. `components` is None where the file names none.
    A modal mass of 0 is unknown. `subcase` is the one that was read, in a file that has subcases.
    """

    shapes: np.ndarray
    omega: np.ndarray | None
    node_ids: np.ndarray | None = None
    components: np.ndarray | None = None
    coordinates: np.ndarray | None = None
    cells: dict[str, np.ndarray] = field(default_factory=dict)
    modal_masses: np.ndarray | None = None
    damping_ratios: np.ndarray | None = None
    subcase: str | None = None


def flatten_nodal_values(
    source: Source,
    node_ids: np.ndarray,
    values: np.ndarray,
    omega: np.ndarray | None,
    mesh: Mesh | None,
    components: Sequence[str] | None = None,
) -> RawModes:
    """Flatten `values` `(n_nodes, n_components, n_modes)`, and look up each node in the mesh."""
    n_nodes, n_components, n_modes = values.shape
    coordinates = None
    if mesh is not None:
        coordinates = np.repeat(mesh.coordinates[mesh.find_rows(source, node_ids)], n_components, axis=0)
    return RawModes(
        values.reshape(-1, n_modes),
        omega,
        np.repeat(node_ids, n_components),
        np.tile(components or COMPONENTS[:n_components], n_nodes),
        coordinates,
        mesh.cells if mesh else {},
    )


def normalize_component(name: str) -> str:
    """Return the canonical name of a component that solvers call UZ, Tz or ROTX."""
    return _ALIASES.get(normalize_label(name), name)


def parse_solver_component(name: str) -> str | None:
    """Return the canonical name of a result variable such as U3, DispX, S11 or EZX, or None."""
    label = normalize_label(name)
    if match := _SOLVER_VECTOR_NAME.fullmatch(label):
        axis = match[2].translate(_AXIS_DIGITS)
        return f"r{axis}" if match[1] else axis
    if match := _TENSOR_NAME.fullmatch(label):
        axes = match[2].translate(_AXIS_DIGITS)
        pair = axes[0] + axes[-1]
        return f"{'stress' if match[1] else 'strain'}_{pair if pair in TENSOR_AXES else pair[::-1]}"
    return None


def list_tensor_components(quantity: str, suffix: str = "") -> list[str]:
    """Return the names stress_xx, stress_yy, ... in the order of `TENSOR_AXES`."""
    return [f"{quantity}_{axes}{suffix}" for axes in TENSOR_AXES]


def join_quantities(parts: Sequence[RawModes]) -> RawModes:
    """Join displacements, stresses and strains of the same modes. The rows of each node become adjacent."""
    if len(parts) == 1:
        return parts[0]
    node_ids = np.concatenate([np.asarray(part.node_ids) for part in parts])
    _, first_rows, node_indices = np.unique(node_ids, return_index=True, return_inverse=True)
    order = np.argsort(first_rows[node_indices], kind="stable")
    coordinates = [part.coordinates for part in parts if part.coordinates is not None]
    return replace(
        parts[0],
        shapes=np.concatenate([part.shapes for part in parts])[order],
        node_ids=node_ids[order],
        components=np.concatenate([np.asarray(part.components) for part in parts])[order],
        coordinates=np.concatenate(coordinates)[order] if coordinates else None,
    )


def stack_modes(
    source: Source, modes: Sequence[tuple[np.ndarray, np.ndarray]], *, fill_missing: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Stack each mode's node numbers `(n,)` and values `(n, n_components)`.

    Returns the nodes in order of appearance, and values `(n_nodes, n_components, n_modes)`. With
    `fill_missing`, a node that a mode omits is zero in that mode.
    """
    node_ids = modes[0][0]
    if all(np.array_equal(ids, node_ids) for ids, _ in modes):
        return node_ids, np.stack([values for _, values in modes], axis=-1)
    sorted_ids, first_rows = np.unique(np.concatenate([ids for ids, _ in modes]), return_index=True)
    order = np.argsort(first_rows)
    ranks = np.argsort(order)
    dtype = np.result_type(*(values.dtype for _, values in modes))
    stacked = np.zeros((len(order), modes[0][1].shape[1], len(modes)), dtype)
    for index, (ids, values) in enumerate(modes):
        if len(np.unique(ids)) < len(ids):
            raise source.make_error(f"mode {index + 1} lists a node more than once")
        if len(ids) < len(order) and not fill_missing:
            raise source.make_error(
                f"mode {index + 1} has values at {len(ids):,} of the {len(order):,} nodes of the other modes"
            )
        stacked[ranks[np.searchsorted(sorted_ids, ids)], :, index] = values
    return sorted_ids[order], stacked


def average_at_nodes(node_ids: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct `node_ids`, and the mean of the rows of `values` that belong to each."""
    distinct_ids, indices, counts = np.unique(node_ids, return_inverse=True, return_counts=True)
    sums = np.add.reduceat(values[np.argsort(indices)], np.cumsum(counts) - counts)
    return distinct_ids, (sums.T / counts).T


def convert_eigenvalues(eigenvalues: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """Return omega and the damping ratios of real eigenvalues (omega squared) or of complex poles."""
    if not np.iscomplexobj(eigenvalues):
        return np.sign(eigenvalues) * np.sqrt(np.abs(eigenvalues)), None
    omega = np.abs(eigenvalues)
    return omega, -eigenvalues.real / np.where(omega > 0, omega, 1)
