"""The input files that several reconstruction workflows read."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from modalcore import io
from modalcore._core.files import PathLike
from modalcore._core.progress import StageReporter, report_stage
from modalcore._core.validation import validate_int
from modalcore.errors import InputError
from modalcore.io.points import format_point_labels
from modalcore.modal import ModalModel


def read_structure(
    modes: PathLike,
    snapshots: PathLike | None,
    *,
    component: str | Sequence[str],
    n_modes: int | None,
    rigid_modes: Any,
    subcase: int | str | None,
    text_options: Mapping[str, Any],
    stages: StageReporter | None,
) -> tuple[ModalModel, np.ndarray | None]:
    """Read a modal model, and its snapshots `(n_snapshots, n_points)` if a file of them is given."""
    with report_stage(stages, f"Reading {modes}"):
        model = io.read_modes(
            modes, component=component, rigid_modes=rigid_modes, subcase=subcase, **text_options
        )
    if n_modes is not None:
        model = model.subset(modes=range(validate_int("n_modes", n_modes, maximum=model.n_modes)))
    if snapshots is None:
        return model, None
    with report_stage(stages, f"Reading {snapshots}"):
        frames = io.read_frames(snapshots, format_point_labels(model), by_position=True, **text_options)
    return model, frames.values


def resolve_component(
    component: str | Sequence[str] | None, quantities: Iterable[str], *, is_dynamic: bool = False
) -> str | Sequence[str]:
    """Return `component`, or else "all" for a fit in time or for sensors of strain or stress, or else "z"."""
    if component is not None:
        return component
    return "all" if is_dynamic or not {"strain", "stress"}.isdisjoint(quantities) else "z"


def select_output_points(
    model: ModalModel, points: PathLike | None, text_options: Mapping[str, Any]
) -> tuple[np.ndarray, list[str]]:
    """Return the indices and column names of the listed points, or of all points."""
    if points is None:
        indices = np.arange(model.n_points)
        names = None
    else:
        point_list = io.read_points(points, model, whole_nodes=True, **text_options)
        indices = point_list.points
        names = point_list.names
    names = names or format_point_labels(model, indices)
    if len({"time", "frame", *names}) < len(names) + 2:
        raise InputError("points must list each point once, and name none 'time' or 'frame'")
    return indices, names
