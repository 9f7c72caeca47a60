"""Fields over time for ParaView: a VTU file for each frame, and a PVD index of them."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol
from xml.etree import ElementTree

import numpy as np
from numpy.typing import ArrayLike

from modalcore._core.extras import import_extra
from modalcore._core.files import PathLike, hold_temporary_lock, reserve_temporary_path, write_atomically
from modalcore._core.output_kinds import read_output_signature
from modalcore._core.outputs import check_output_file, stage_output_file
from modalcore._core.validation import validate_float, validate_float_array, validate_option
from modalcore.errors import InputError
from modalcore.modal.model import ModalModel

_FRAME_NAME = re.compile(r"\d{6,}\.vtu")
_PUBLISH_LOCK_TOKEN = "1" * 32


class WriteFrame(Protocol):
    """Appends one frame to a series: its time, its field `(n_points,)` and its standard error."""

    def __call__(self, time: float, field: ArrayLike, std: ArrayLike | None = None) -> None: ...


def write_vtu_series(
    path: PathLike,
    model: ModalModel,
    fields: ArrayLike,
    *,
    times: ArrayLike | None = None,
    std: ArrayLike | None = None,
    force: bool = False,
) -> None:
    """Write fields for ParaView: a PVD index, and a directory with a VTU file for each frame.

    Each component is a separate array, and x, y and z also form the vector ``displacement``.
    An earlier series at `path` is replaced as a whole.

    Parameters
    ----------
    path : path-like
        The index, with the suffix ``.pvd``. The directory has the same name without the suffix.
    model : ModalModel
        Gives the coordinates, the mesh and each point's component.
    fields : array_like, shape (n_frames, n_points)
        The values.
    times : array_like, shape (n_frames,), optional
        Each frame's time. By default its index.
    std : array_like, shape (n_frames, n_points), optional
        The standard errors, written as arrays such as ``z_std``.
    force : bool
        Replace the index and the numbered VTU files even if they are not an earlier series.

    Raises
    ------
    InputError
        If a shape is wrong, the model has no coordinates, or the series would replace another file.

    Examples
    --------
    >>> from pathlib import Path
    >>> model = mc.ModalModel([[1.0], [2.0]], None, [0.0, 1.0])
    >>> mc.io.write_vtu_series("run.pvd", model, [[0.1, 0.2], [0.2, 0.4]])
    >>> sorted(file.name for file in Path("run").iterdir())
    ['000000.vtu', '000001.vtu']
    """
    fields = validate_float_array("fields", fields, ("n_frames", model.n_points))
    times = np.arange(len(fields)) if times is None else validate_float_array("times", times, (len(fields),))
    errors = None if std is None else validate_float_array("std", std, fields.shape)
    with vtu_writer(path, model, force=force) as write_frame:
        for index, time in enumerate(times.tolist()):
            write_frame(time, fields[index], None if errors is None else errors[index])


@contextmanager
def vtu_writer(path: PathLike, model: ModalModel, *, force: bool = False) -> Iterator[WriteFrame]:
    """Open a ParaView series to write frame by frame. The files appear when the ``with`` block ends.

    Parameters
    ----------
    path, model, force
        As for `write_vtu_series`.

    Yields
    ------
    callable
        ``write_frame(time, field, std=None)``, with arrays of shape ``(n_points,)``.

    Raises
    ------
    InputError
        If the model has no coordinates, or the series would replace another file.

    Examples
    --------
    >>> with mc.io.vtu_writer("live.pvd", mc.ModalModel([[1.0], [2.0]], None, [0.0, 1.0])) as write_frame:
    ...     write_frame(0.5, [0.1, 0.2])
    """
    index_path = Path(path)
    validate_option(f"the suffix of {path}", index_path.suffix.lower(), (".pvd",))
    grid = _NodeGrid(model)
    _list_replaced_frames(index_path, force)  # refuses the target before any work
    collection = ElementTree.Element("Collection")
    with reserve_temporary_path(index_path.parent) as staging:
        staging.mkdir()

        def write_frame(time: float, field: ArrayLike, std: ArrayLike | None = None) -> None:
            timestep = repr(validate_float("time", time))
            arrays = grid.build_arrays("field", field, "")
            if std is not None:
                arrays |= grid.build_arrays("std", std, "_std")
            name = f"{len(collection):06}.vtu"
            grid.write(staging / name, arrays)
            ElementTree.SubElement(collection, "DataSet", timestep=timestep, file=f"{index_path.stem}/{name}")

        yield write_frame
        with hold_temporary_lock(index_path.parent, _PUBLISH_LOCK_TOKEN):
            _publish_series(staging, index_path, collection, force)


def write_vtu_map(path: PathLike, model: ModalModel, maps: Mapping[str, np.ndarray]) -> None:
    """Write one VTU file of `maps` `(n_points,)`, each as its maximum over a node's components.

    A model with several components also gets an array for each, such as ``stress_xx_damage``.
    """
    grid = _NodeGrid(model)
    arrays = {}
    for name, values in maps.items():
        by_component = grid.build_arrays(name, values, f"_{name}")
        arrays[name] = np.fmax.reduce(list(by_component.values()))
        if len(by_component) > 1:
            arrays |= by_component
    with stage_output_file(path, "ParaView file") as temporary_path:
        grid.write(temporary_path, arrays)


def _is_series_index(path: Path) -> bool:
    """Return whether `path` is a PVD file that lists only numbered frames in the directory of its name."""
    try:
        root = ElementTree.parse(path).getroot()
    except (OSError, ElementTree.ParseError):
        return False
    frame_path = re.compile(f"{re.escape(path.stem)}/{_FRAME_NAME.pattern}")
    return all(frame_path.fullmatch(entry.get("file", "")) for entry in root.iter("DataSet"))


def _list_replaced_frames(index_path: Path, force: bool) -> list[Path]:
    """Return the existing frame files, or raise an error if the target is not an earlier series."""
    check_output_file(index_path, "ParaView file", force=force)
    directory = index_path.with_suffix("")
    if directory.exists() and not directory.is_dir():
        raise InputError(f"{directory} is a file, and the frames need a directory of that name")
    frames = sorted(path for path in directory.glob("*.vtu") if _FRAME_NAME.fullmatch(path.name))
    if _is_series_index(index_path):
        conflicts = [path for path in frames if read_output_signature(path) != "ParaView file"]
    else:
        conflicts = [index_path] if index_path.exists() and index_path.stat().st_size else frames
    if conflicts and not force:
        raise InputError(
            f"{conflicts[0]} exists and is not part of a series that modalcore wrote: "
            "choose another output, or pass force=True to replace it"
        )
    return frames


def _publish_series(staging: Path, index_path: Path, collection: ElementTree.Element, force: bool) -> None:
    replaced_frames = _list_replaced_frames(index_path, force)
    # The index is empty while the frames change. After a kill it never lists a mix of two series,
    # and it still marks the directory as replaceable.
    _write_index(index_path, ElementTree.Element("Collection"))
    for path in replaced_frames:
        path.unlink()
    directory = index_path.with_suffix("")
    directory.mkdir(exist_ok=True)
    for path in staging.iterdir():
        path.replace(directory / path.name)
    _write_index(index_path, collection)


def _write_index(path: Path, collection: ElementTree.Element) -> None:
    root = ElementTree.Element("VTKFile", type="Collection", version="0.1")
    root.append(collection)
    ElementTree.indent(root)
    with write_atomically(path) as temporary_path:
        ElementTree.ElementTree(root).write(temporary_path, encoding="utf-8", xml_declaration=True)


class _NodeGrid:
    """A model's points grouped by node, since VTK stores one array for each component."""

    def __init__(self, model: ModalModel) -> None:
        self._meshio = import_extra("meshio", "io")
        if model.coordinates is None:
            raise InputError("ParaView output needs the nodes' coordinates, and the model has none")
        self.node_ids, first_points, self._node_indices = np.unique(
            model.node_ids, return_index=True, return_inverse=True
        )
        n_missing_axes = 3 - model.coordinates.shape[1]
        self.coordinates = np.pad(model.coordinates[first_points], ((0, 0), (0, n_missing_axes)))
        # A subset drops the cells that refer to absent nodes.
        cells = model.subset(modes=[0]).cells or {"vertex": self.node_ids[:, None]}
        self.cells = {
            cell_type: np.searchsorted(self.node_ids, nodes).astype(np.int32)
            for cell_type, nodes in cells.items()
        }
        components = dict.fromkeys(model.components.tolist())
        self._points_by_component = {component: model.points_of(component) for component in components}

    def write(self, path: Path, arrays: Mapping[str, np.ndarray]) -> None:
        """Write the mesh with `arrays` `(n_nodes,)` as a VTU file."""
        mesh = self._meshio.Mesh(self.coordinates, self.cells, {"node": self.node_ids, **arrays})
        self._meshio.vtu.write(path, mesh, compression=None)

    def build_arrays(self, argument: str, values: ArrayLike, suffix: str) -> dict[str, np.ndarray]:
        """Split `values` `(n_points,)` into an array `(n_nodes,)` for each component, NaN where absent."""
        values = validate_float_array(argument, values, self._node_indices.shape)
        arrays = {}
        for component, points in self._points_by_component.items():
            array = np.full(len(self.node_ids), np.nan, values.dtype)
            array[self._node_indices[points]] = values[points]
            arrays[re.sub(r"\W", "_", component) + suffix] = array  # meshio does not escape names
        if arrays.keys() & set("xyz"):
            zeros = np.zeros(len(self.node_ids), values.dtype)
            arrays["displacement"] = np.column_stack([arrays.get(axis, zeros) for axis in "xyz"])
        return arrays
