"""`read_modes`: dispatch on the suffix, selection of components, and handling of rigid-body modes."""

from __future__ import annotations

import re
import zipfile
from collections.abc import Iterable
from typing import Literal, Unpack

import numpy as np

from modalcore._core.files import PathLike
from modalcore._core.names import format_names
from modalcore._core.validation import copy_float_array, validate_option
from modalcore.errors import InputError
from modalcore.io.modes.raw import (
    TENSOR_QUANTITIES,
    ModeRequest,
    RawModes,
    normalize_component,
    parse_solver_component,
)
from modalcore.io.source import TABLE_SUFFIXES, UNIVERSAL_SUFFIXES, VARIABLE_SUFFIXES, Source, TextOptions
from modalcore.loading import load
from modalcore.modal.model import ModalModel

MODE_READERS = {
    **dict.fromkeys(UNIVERSAL_SUFFIXES, "modes.universal:read_universal_modes"),
    ".rst": "modes.ansys:read_ansys_modes",
    ".op2": "modes.nastran.op2:read_op2_modes",
    ".f06": "modes.nastran.f06:read_f06_modes",
    ".frd": "modes.calculix:read_frd_modes",
    ".rpt": "modes.abaqus:read_report_modes",
    **dict.fromkeys((".e", ".exo", ".ex2", ".exii", ".exoii", ".exodus"), "modes.exodus:read_exodus_modes"),
    **dict.fromkeys(VARIABLE_SUFFIXES, "modes.from_variables:read_variable_modes"),
    **dict.fromkeys(TABLE_SUFFIXES, "modes.from_tables:read_table_modes"),
}
_RIGID_RATIO = 1e-3


def read_modes(
    path: PathLike,
    *,
    component: str | Iterable[str] = "z",
    rigid_modes: Literal["keep", "drop"] = "keep",
    subcase: int | str | None = None,
    **text_options: Unpack[TextOptions],
) -> ModalModel:
    """Read modes from an FE result, a universal file, a table, a file of arrays or a saved ModalModel.

    The FE results are ANSYS .rst, Nastran .op2 and .f06, CalculiX .frd, Exodus, and the tables of
    Abaqus, Workbench and SAP2000. Node numbers, coordinates and the mesh are kept where the file has
    them; Nastran's may come from the .bdf, .dat or .nas file of the same name. Nodal axes are rotated
    to global axes. Shapes are scaled to unit modal mass where the file gives the mass.

    Parameters
    ----------
    path : str or path-like
        The file. Its suffix selects the format.
    component : str or iterable of str, default "z"
        "x", "y", "z", "rx", "ry", "rz" or another name in the file; "xyz" or a list for several, in
        which case the rows of each node are adjacent; or "all". Stress and strain modes are
        "stress_xx", "strain_xy" and so on, or "stress" and "strain" for every component.
    rigid_modes : {"keep", "drop"}, default "keep"
        Whether rigid-body modes are kept, with ``omega`` 0, or removed.
    subcase : int or str, optional
        The Nastran subcase, CalculiX or Abaqus step, or SAP2000 or UFF load case. Required only if
        several hold modes.
    **text_options
        ``decimal``, ``encoding`` and ``sheet``, as for `modalcore.io.read_table`.

    Returns
    -------
    ModalModel
        With shapes ``(n_points, n_modes)``, and ``omega`` in rad/s if the file has frequencies.

    Raises
    ------
    FileFormatError
        If the file is truncated, corrupt or ambiguous.
    InputError
        If the file lacks ``component``, or it is zero in every mode.

    Examples
    --------
    >>> np.savez("modes.npz", shapes=[[0.5, 1.0], [1.0, -0.9]], frequencies=[4.5, 15.0])
    >>> mc.read_modes("modes.npz").frequencies.round(6).tolist()
    [4.5, 15.0]
    """
    validate_option("rigid_modes", rigid_modes, ("keep", "drop"))
    source = Source.from_path(path, **text_options)
    selected_components = _parse_components(component)
    request = ModeRequest(tuple(selected_components), None if subcase is None else str(subcase))
    raw = _load_saved_model(source) or source.call_reader(MODE_READERS, request)
    if subcase is not None and raw.subcase is None:
        raise InputError(f"subcase must be omitted, since {source.name} has no subcases; got {subcase!r}")
    if raw.components is None and len(selected_components) > 1:
        raise InputError(
            f"{source.name} has one value at each point, so component must be one name, got {component!r}"
        )
    rows = (
        slice(None) if raw.components is None else _select_rows(source, raw.components, selected_components)
    )
    with source.wrap_format_errors():
        model = _build_model(
            source, raw, rows, "z" if selected_components == ["all"] else selected_components[0]
        )
    if not any(shape.any() for shape in model.shapes.T):
        raise InputError(
            f"{source.name}: component {component!r} is zero in every mode: pass another as component="
        )
    if rigid_modes == "drop" and model.omega is not None:
        return model.subset(modes=np.flatnonzero(model.omega))
    return model


def _load_saved_model(source: Source) -> RawModes | None:
    """Load the file if it is a saved model, whatever its suffix."""
    if source.suffix != ".mcz":
        try:
            with zipfile.ZipFile(source.name) as archive:
                archive.getinfo("modalcore.json")
        except (KeyError, OSError, ValueError, NotImplementedError, zipfile.BadZipFile):
            return None
    model = load(source.name)
    if not isinstance(model, ModalModel):
        raise source.make_error(f"it holds a {type(model).__name__}, not modes")
    return RawModes(
        model.shapes,
        model.omega,
        model.node_ids,
        model.components,
        model.coordinates,
        dict(model.cells),
        damping_ratios=model.damping_ratios,
    )


def _parse_components(component: str | Iterable[str]) -> list[str]:
    if isinstance(component, str):
        component = component if re.fullmatch("[xyzXYZ]+", component) else component.split(",")
    names = [normalize_component(str(name).strip()) for name in component] if np.iterable(component) else []
    if not names:
        raise InputError(f"component must be a name or a list of names, got {component!r}")
    return names


def _select_rows(source: Source, components: np.ndarray, selected_components: list[str]) -> np.ndarray:
    if selected_components == ["all"]:
        return np.arange(len(components))
    present = [str(name) for name in components[np.sort(np.unique(components, return_index=True)[1])]]
    matches = {name: _match_component(name, present) for name in selected_components}
    missing = [name for name, names in matches.items() if not names]
    if missing:
        raise InputError(
            f"{source.name} has no component {format_names(missing)}: "
            f"choose from {format_names(present, 30)} with component="
        )
    return np.flatnonzero(np.isin(components, [name for names in matches.values() for name in names]))


def _match_component(name: str, present: list[str]) -> list[str]:
    """Return those of the file's components that a requested name stands for."""
    if name in present:
        return [name]
    if name in TENSOR_QUANTITIES:
        return [other for other in present if other.startswith(f"{name}_")]
    return [other for other in present if other == parse_solver_component(name)]


def _build_model(source: Source, raw: RawModes, rows: np.ndarray | slice, component: str) -> ModalModel:
    shapes = raw.shapes[rows]
    if shapes.dtype.kind == "c":
        from modalcore.modal import unit_shapes

        shapes = unit_shapes(shapes) if shapes.imag.any() else shapes.real
    if raw.modal_masses is not None and not np.iscomplexobj(raw.shapes):
        shapes = _normalize_masses(source, shapes, raw.modal_masses)
    damping_ratios = raw.damping_ratios
    if damping_ratios is not None and not ((damping_ratios >= 0) & (damping_ratios < 1)).all():
        damping_ratios = None  # a ModalModel holds no unstable or overdamped mode
    node_ids = None if raw.node_ids is None else raw.node_ids[rows]
    known_node_ids = np.arange(len(shapes)) if node_ids is None else node_ids
    cells = {
        cell_type: nodes[np.isin(nodes, known_node_ids).all(axis=1)] for cell_type, nodes in raw.cells.items()
    }
    model = ModalModel(
        shapes,
        None if raw.omega is None else _zero_rigid_frequencies(source, raw.omega),
        None if raw.coordinates is None else raw.coordinates[rows],
        damping_ratios=damping_ratios,
        node_ids=node_ids,
        components=component if raw.components is None else raw.components[rows],
        cells={cell_type: nodes for cell_type, nodes in cells.items() if len(nodes)},
        copy=not shapes.flags.writeable,  # the model must not depend on a memory-mapped file
    )
    if (np.diff(model.node_ids) > 0).all():
        return model
    for name in np.unique(model.components):
        nodes, counts = np.unique(model.node_ids[model.components == name], return_counts=True)
        if counts.max() > 1:
            raise source.make_error(
                f"node {nodes[counts.argmax()]} has more than one row for component {str(name)!r}"
            )
    return model


def _normalize_masses(source: Source, shapes: np.ndarray, modal_masses: np.ndarray) -> np.ndarray:
    """Scale the shapes to unit modal mass. A mass of 0 is unknown, and leaves its shape as it is."""
    masses = copy_float_array("the modal masses", modal_masses, shapes.shape[1:])
    if (masses < 0).any():
        raise source.make_error(f"mode {np.argmax(masses < 0) + 1} has a negative modal mass")
    masses[masses == 0] = 1
    return shapes if (masses == 1).all() else shapes / np.sqrt(masses)


def _zero_rigid_frequencies(source: Source, omega: np.ndarray) -> np.ndarray:
    """Set to 0 the frequencies far below the first elastic one. Solvers give them either sign."""
    omega = copy_float_array("the frequencies", omega, ("n_modes",))
    magnitudes = np.sort(np.abs(omega))
    gaps = np.flatnonzero(magnitudes[:-1] <= _RIGID_RATIO * magnitudes[1:])
    gaps = gaps[
        (gaps < 6) | (magnitudes[gaps] <= _RIGID_RATIO**1.5 * magnitudes[gaps + 1])
    ]  # one body has six
    if gaps.size:
        omega[np.abs(omega) <= magnitudes[gaps[-1]]] = 0
    if (omega < 0).any():
        raise source.make_error(
            f"mode {np.argmax(omega < 0) + 1} has a negative frequency or eigenvalue, "
            "too large to be rounding"
        )
    return omega
