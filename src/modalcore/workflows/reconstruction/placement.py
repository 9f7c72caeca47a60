"""The workflow of ``modalcore place``."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Unpack

import numpy as np

from modalcore import io, reconstruction
from modalcore._core.files import PathLike
from modalcore._core.names import format_names
from modalcore._core.outputs import check_output_file
from modalcore._core.progress import StageReporter
from modalcore.errors import InputError
from modalcore.io.points import PointList, build_point_columns, list_components, read_quantities
from modalcore.io.quantities import QUANTITIES, get_component_dimension, parse_quantity
from modalcore.io.source import TextOptions
from modalcore.workflows.reconstruction.inputs import read_structure, resolve_component


@dataclass(frozen=True)
class PlacementResult:
    """The sensor layout that `place_sensors` wrote.

    Attributes
    ----------
    sensors : tuple of dict
        The rows of the table, installed sensors first: ``name``, ``node``, ``component``, the
        coordinates ``x``, ``y`` and ``z`` that the model has, and ``quantity``.
    expected_error_percent : float
        The reconstruction error that the prior expects, in % of the RMS field.
    method : str
        The placement method.
    out : pathlib.Path
        The table.
    """

    sensors: tuple[dict[str, Any], ...]
    expected_error_percent: float
    method: str
    out: Path


def place_sensors(
    modes: PathLike,
    out: PathLike,
    *,
    n_sensors: int,
    method: Literal["variance", "qr", "efi"] = "variance",
    forbidden: PathLike | None = None,
    installed: PathLike | None = None,
    triaxial: bool = False,
    quantity: str | None = None,
    min_spacing: float = 0.0,
    noise_std: float | None = None,
    snapshots: PathLike | None = None,
    component: str | Sequence[str] | None = None,
    n_modes: int | None = None,
    rigid_modes: Literal["keep", "drop"] = "keep",
    subcase: int | str | None = None,
    force: bool = False,
    stages: StageReporter | None = None,
    **text_options: Unpack[TextOptions],
) -> PlacementResult:
    """Choose sensor locations for a file of modes and write them as a table, like ``modalcore place``.

    Parameters
    ----------
    modes : path-like
        Mode shapes, in any format of `modalcore.read_modes`.
    out : path-like
        The table to write: ``.csv``, ``.tsv`` or ``.parquet``.
    n_sensors : int
        The number of sensors, the installed ones included.
    method : {"variance", "qr", "efi"}
        Least posterior variance, pivoted QR, or effective independence.
    forbidden, installed : path-like, optional
        Nodes that may not hold a sensor, and sensors that stay: a table for
        `modalcore.io.read_points`, or node numbers such as ``"12,40,77"``.
    triaxial : bool
        Each sensor reads every component of its node.
    quantity : str, optional
        What the new sensors measure: displacement, velocity, acceleration, strain or stress. The first
        three are placed alike, by the displacement shapes. By default any component that is read.
    min_spacing : float
        The least distance from a new sensor to any other, in the unit of the model's coordinates.
    noise_std : float, optional
        The standard deviation of the sensor noise, in the snapshots' unit.
    snapshots : path-like, optional
        Typical fields, ``(n_snapshots, n_points)``. By default the prior is that of random loads.
    component, rigid_modes, subcase
        As for `modalcore.read_modes`. The default component is "z", or "all" if a sensor measures
        strain or stress.
    n_modes : int, optional
        Use only this many of the first modes.
    force : bool
        Replace `out` even if it is not a table with the same columns.
    stages : callable, optional
        Called with each stage's description. Returns a context that yields ``progress(done, total)``.
    **text_options
        Parsing options such as ``decimal`` and ``encoding``, as for `modalcore.io.read_table`.

    Returns
    -------
    PlacementResult
        The sensors and their expected error.

    Raises
    ------
    InputError
        If an input is invalid, or `out` is an input or a file of another kind.

    Examples
    --------
    >>> from modalcore.workflows.reconstruction import place_sensors
    >>> x = np.linspace(0, 1, 21)
    >>> np.savez("beam.npz", shapes=np.sin(np.pi * np.outer(x, [1, 2])), omega=[1.0, 4.0], coordinates=x)
    >>> result = place_sensors("beam.npz", "sensors.csv", n_sensors=2, installed="5,")
    >>> [sensor["name"] for sensor in result.sensors], result.sensors[0]["node"]
    (['S1', 'S2'], 5)
    """
    check_output_file(out, "table", inputs=[modes, forbidden, installed, snapshots], force=force)
    new_quantity = "" if quantity is None else parse_quantity(quantity)
    if new_quantity is None:
        raise InputError(f"quantity must be one of {format_names(QUANTITIES)}, got {quantity!r}")
    installed_quantities = [] if installed is None else read_quantities(installed, **text_options)
    model, fields = read_structure(
        modes,
        snapshots,
        component=resolve_component(component, [new_quantity, *installed_quantities]),
        n_modes=n_modes,
        rigid_modes=rigid_modes,
        subcase=subcase,
        text_options=text_options,
        stages=stages,
    )

    def read_optional_points(path: PathLike | None, whole_nodes: bool) -> PointList:
        if path is None:
            return PointList(np.empty(0, np.int64))
        return io.read_points(path, model, whole_nodes=whole_nodes, **text_options)

    installed_sensors = read_optional_points(installed, whole_nodes=triaxial)
    forbidden_points = read_optional_points(forbidden, whole_nodes=True).points
    is_candidate = np.ones(model.n_points, bool)
    groups: Any = "node" if triaxial else None
    if new_quantity:
        is_candidate = np.isin(model.components, list_components(model, new_quantity))
        if triaxial and not is_candidate.all():  # a sensor reads only its own quantity at its node
            groups = np.where(is_candidate, model.node_ids, -1 - np.arange(model.n_points))
    placement = reconstruction.place_sensors(
        model,
        n_sensors,
        method=method,
        noise_std=noise_std,
        snapshots=fields,
        forbidden=np.union1d(forbidden_points, np.flatnonzero(~is_candidate)),
        installed=installed_sensors.points,
        groups=groups,
        min_spacing=min_spacing,
    )
    columns = {"name": _name_sensors(placement.sensors, installed_sensors)}
    columns |= {
        name: values.tolist() for name, values in build_point_columns(model, placement.sensors).items()
    }
    quantities = [get_component_dimension(name) for name in columns["component"]]
    is_installed = np.isin(placement.sensors, installed_sensors.points)
    stated = dict(zip(installed_sensors.points.tolist(), installed_sensors.quantities or [], strict=False))
    columns["quantity"] = [
        (stated.get(point) if was_installed else new_quantity) or default
        for point, was_installed, default in zip(
            placement.sensors.tolist(), is_installed, quantities, strict=True
        )
    ]
    if installed_sensors.units:
        units = dict(zip(installed_sensors.points.tolist(), installed_sensors.units, strict=True))
        columns["unit"] = [units.get(point, "") for point in placement.sensors.tolist()]
    io.write_table(out, columns, force=force)
    rows = tuple(dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
    return PlacementResult(rows, placement.expected_error, method, Path(out))


def _name_sensors(sensors: np.ndarray, installed: PointList) -> list[str]:
    """Keep the names of installed sensors, and give the others the first unused of S1, S2, ..."""
    names_by_point = dict(zip(installed.points.tolist(), installed.names or [], strict=False))
    candidates = (f"S{number}" for number in itertools.count(1))
    unused_names = (name for name in candidates if name not in names_by_point.values())
    return [names_by_point.get(point) or next(unused_names) for point in sensors.tolist()]
