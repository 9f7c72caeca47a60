"""A field drawn on its structure."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from modalcore._core.validation import validate_float_array, validate_index_array
from modalcore.modal.model import ModalModel
from modalcore.report.plotting import axis

_BINS_PER_AXIS = 250
_SENSOR_STYLE: Any = {"label": "Sensors", "color": "black", "markerfacecolor": "white", "clip_on": False}


def plot_field(
    model: ModalModel,
    values: ArrayLike,
    *,
    sensors: ArrayLike = (),
    component: str | None = None,
    label: str = "Value",
    ax: Axes | None = None,
) -> Axes:
    """Plot one component of a field, projected along the structure's thinnest axis.

    A one-dimensional structure gives a curve. A field of over 31,250 points is drawn by its value of
    largest magnitude in each cell of a grid that is 250 cells across.

    Parameters
    ----------
    model : ModalModel
        Gives the coordinates and the mesh.
    values : array_like, shape (n_points,)
        The field.
    sensors : array_like of int, optional
        The indices of points to mark.
    component : str, optional
        The component to draw. By default ``"z"``, or the first if the model lacks it.
    label : str
        The label of the value axis or colour bar.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.

    Examples
    --------
    >>> beam = mc.ModalModel([[0.0], [1.0], [3.0]], None, [0.0, 0.5, 1.0])
    >>> mc.report.save_plot("field.png", lambda ax: mc.report.plot_field(beam, [0, 1, 3], sensors=[2], ax=ax))
    """
    ax = axis(ax)
    field = validate_float_array("values", values, (model.n_points,))
    points = model.points_of(component or ("z" if "z" in model.components else model.components[0]))
    sensor_points = validate_index_array("sensors", sensors, model.n_points)
    coordinates = np.arange(model.n_points)[:, None] if model.coordinates is None else model.coordinates
    extents = np.ptp(coordinates, axis=0)
    x_axis, *other_axes = np.argsort(-extents, kind="stable")[: max(1, np.count_nonzero(extents))]
    x = coordinates[:, x_axis]
    if other_axes:
        y = coordinates[:, other_axes[0]]
        mappable = _draw_surface(ax, x[points], y[points], field[points], _triangulate_cells(model, points))
        ax.figure.colorbar(mappable, ax=ax, label=label, shrink=0.8)
        ax.set(xlabel="xyz"[x_axis], ylabel="xyz"[other_axes[0]], aspect="equal")
    else:
        y = field
        points = points[np.argsort(x[points])]
        ax.plot(x[points], y[points])
        y = np.interp(x, x[points], y[points])  # sensors of other components are marked on this curve
        ax.set(xlabel="Point" if model.coordinates is None else "xyz"[x_axis], ylabel=label)
    if len(sensor_points):
        ax.plot(x[sensor_points], y[sensor_points], "o", **_SENSOR_STYLE)
        ax.legend(loc="lower right", bbox_to_anchor=(1, 1), frameon=False)
    return ax


def _draw_surface(ax: Axes, x: np.ndarray, y: np.ndarray, values: np.ndarray, triangles: np.ndarray) -> Any:
    limit = float(np.abs(values[np.isfinite(values)]).max(initial=0)) or 1.0
    color_scale: Any = {"cmap": "viridis", "vmin": 0, "vmax": limit}
    if (values < -0.01 * limit).any():
        color_scale |= {"cmap": "RdBu_r", "vmin": -limit}
    if len(x) > _BINS_PER_AXIS**2 // 2:
        ax.update_datalim([(x.min(), y.min()), (x.max(), y.max())])
        kept_points, triangles = _decimate_mesh(x, y, values, triangles)
        x, y, values = (array[kept_points] for array in (x, y, values))
    if len(triangles):
        return ax.tripcolor(x, y, values, triangles=triangles, shading="gouraud", **color_scale)
    return ax.scatter(x, y, c=values, s=np.clip(2e4 / len(x), 2, 60), **color_scale)


def _decimate_mesh(
    x: np.ndarray, y: np.ndarray, values: np.ndarray, triangles: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the point of largest magnitude in each square bin, and the triangles that join those points."""
    bin_width = (max(np.ptp(x), np.ptp(y)) or 1.0) / (_BINS_PER_AXIS - 1)
    x_bins = ((x - x.min()) / bin_width).astype(np.intp)
    y_bins = ((y - y.min()) / bin_width).astype(np.intp)
    bins = x_bins * _BINS_PER_AXIS + y_bins
    magnitudes = np.nan_to_num(np.abs(values))
    bin_maxima = np.zeros(_BINS_PER_AXIS**2)
    np.maximum.at(bin_maxima, bins, magnitudes)
    peak_points = np.flatnonzero(magnitudes == bin_maxima[bins])
    point_of_bin = np.full(_BINS_PER_AXIS**2, -1)
    point_of_bin[bins[peak_points]] = peak_points
    is_occupied = point_of_bin >= 0
    corners = (np.cumsum(is_occupied) - 1)[bins][triangles]
    first, second, third = corners.T
    return point_of_bin[is_occupied], corners[(first != second) & (second != third) & (third != first)]


def _triangulate_cells(model: ModalModel, points: np.ndarray) -> np.ndarray:
    """Return the model's surface cells as triangles `(n_triangles, 3)` of indices into `points`."""
    nodes = model.node_ids[points]
    triangles = [np.zeros((0, 3), np.int64)]
    for cell_type, cells in model.cells.items():
        if not cell_type.startswith(("triangle", "quad")):
            continue
        complete_cells = cells[np.isin(cells, nodes).all(axis=1)]
        triangles.append(complete_cells[:, :3])
        if cell_type.startswith("quad"):
            triangles.append(complete_cells[:, [0, 2, 3]])
    order = np.argsort(nodes)
    return order[np.searchsorted(nodes, np.vstack(triangles), sorter=order)]
