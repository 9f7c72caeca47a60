"""Sensor placement for field reconstruction."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from modalcore._core.immutable import Immutable
from modalcore._core.validation import (
    check_shape,
    validate_float,
    validate_index_array,
    validate_int,
    validate_option,
)
from modalcore.errors import InputError
from modalcore.linalg import compute_covariance_factor
from modalcore.modal.model import ModalModel
from modalcore.modal.sensors import MAX_SENSORS, check_model, validate_noise_std
from modalcore.reconstruction.prior import NOMINAL_SNR, learn_covariance_factor
from modalcore.reconstruction.snapshots import SnapshotSet
from modalcore.reconstruction.spacing import GroupSelector, select_with_spacing
from modalcore.reconstruction.variance_search import minimize_variance
from modalcore.reconstruction.volume_search import (
    compute_covariance_root,
    select_by_effective_independence,
    select_by_pivoted_qr,
)
from modalcore.structures.loads import compute_random_load_factor

_MAX_GROUP_SIZE = 12
_MIN_MODAL_SNR = 0.35
_LearnedPrior = tuple[np.ndarray, np.ndarray]  # the covariance factor, and the residual variance per point


@dataclass(frozen=True, eq=False)
class Placement(Immutable):
    """The result of `place_sensors`.

    Attributes
    ----------
    sensors : ndarray of int, shape (n_readings,)
        Read-only point indices of the layout, the installed ones first.
    method : str
        The placement method.
    """

    sensors: np.ndarray
    method: str
    _compute_error: Callable[[np.ndarray], float] = field(repr=False)

    def __post_init__(self) -> None:
        self._set_attributes(sensors=np.array(self.sensors))

    @cached_property
    def expected_error(self) -> float:
        """The RMS reconstruction error under the prior, in % of the RMS field."""
        return self._compute_error(self.sensors)


def _build_groups(model: ModalModel, groups: ArrayLike | str | None) -> np.ndarray:
    """Return the point indices of each group, `(n_groups, group_size)`, padded with -1."""
    if groups is None:
        return np.arange(model.n_points)[:, None]
    if isinstance(groups, str):
        validate_option("groups", groups, ("node",))
        # A model built without node numbers still identifies its nodes by their coordinates.
        if model.coordinates is None or len(np.unique(model.node_ids)) < model.n_points:
            groups = model.node_ids
        else:
            groups = np.unique(model.coordinates, axis=0, return_inverse=True)[1].ravel()
    labels = np.asarray(groups)
    check_shape("groups", labels, (model.n_points,))
    sizes = np.unique(labels, return_counts=True)[1]
    group_size = validate_int("the size of a group", sizes.max(), maximum=_MAX_GROUP_SIZE)
    members = np.full((len(sizes), group_size), -1)
    members[np.arange(group_size) < sizes[:, None]] = np.argsort(labels, kind="stable")
    return members


def _contains_any(members: np.ndarray, points: np.ndarray) -> np.ndarray:
    if not points.size:
        return np.zeros(len(members), bool)
    return np.asarray(np.isin(members, points).any(axis=1))


def _gather_group_rows(shapes: np.ndarray, members: np.ndarray) -> np.ndarray:
    rows = shapes.take(members, axis=0)
    rows[members < 0] = 0
    return rows


def _gather_group_positions(coordinates: np.ndarray, members: np.ndarray) -> np.ndarray:
    """Return `(n_groups, group_size, n_axes)`, where padding repeats the group's first point."""
    return coordinates[np.where(members < 0, members[:, :1], members)]


def _compute_quantity_rms(model: ModalModel, fields: np.ndarray) -> np.ndarray:
    """Return at each point the RMS of its quantity, since displacement, strain and stress differ in units."""
    components, component_indices = np.unique(model.components, return_inverse=True)
    quantities = ["" if name in ("x", "y", "z") else name.split("_")[0] for name in components]
    quantity_indices = np.unique(quantities, return_inverse=True)[1][component_indices]
    rms = np.sqrt(np.bincount(quantity_indices, (fields**2).sum(axis=1)) / np.bincount(quantity_indices))
    return np.where(rms > 0, rms, 1)[quantity_indices]


def _learn_prior(snapshot_set: SnapshotSet) -> _LearnedPrior:
    model = snapshot_set.model
    coordinates = snapshot_set.compute_finite_coordinates()
    factor = learn_covariance_factor(model, coordinates, compute_random_load_factor(model))
    return factor, snapshot_set.estimate_residual_variance(coordinates)


def _build_whitened_problem(
    model: ModalModel,
    learned_prior: _LearnedPrior | None,
    noise_std: np.ndarray | None,
    points: np.ndarray,
    *,
    observe_all_modes: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the maps from standard normal coordinates to whitened readings, and to unit-norm outputs.

    `observe_all_modes` raises each mode's prior to at least `_MIN_MODAL_SNR` times the noise.
    """
    factor, residual_variance = learned_prior or (compute_random_load_factor(model), np.zeros(model.n_points))
    rms = _compute_quantity_rms(model, model.shapes @ factor.T)
    noise = rms / NOMINAL_SNR
    if noise_std is not None and learned_prior is not None:
        noise = np.maximum(noise_std, 1e-6 * rms)
    elif noise_std is not None and noise_std.all():
        noise = noise * noise_std / noise_std.min()
    whitened = model.shapes / np.sqrt(noise**2 + residual_variance)[:, None]
    if observe_all_modes:
        modal_rms = np.sqrt((whitened**2).mean(axis=0))
        min_std = _MIN_MODAL_SNR / np.where(modal_rms > 0, modal_rms, np.inf)
        factor = compute_covariance_factor(np.vstack([factor, np.diag(min_std)]))
    outputs = compute_covariance_factor(model.shapes[points] @ factor.T / rms[points, None])
    return whitened @ factor.T, outputs / (np.linalg.norm(outputs) or 1.0)


def _compute_expected_error(
    model: ModalModel,
    learned_prior: _LearnedPrior | None,
    noise_std: np.ndarray | None,
    points: np.ndarray,
    sensors: np.ndarray,
) -> float:
    rows, outputs = _build_whitened_problem(model, learned_prior, noise_std, points, observe_all_modes=False)
    return 100 * float(np.linalg.norm(compute_covariance_root(rows[sensors]) @ outputs.T))


def place_sensors(
    model: ModalModel,
    n_sensors: int,
    *,
    method: Literal["variance", "qr", "efi"] = "variance",
    snapshots: ArrayLike | None = None,
    modal_coordinates: ArrayLike | None = None,
    noise_std: ArrayLike | None = None,
    forbidden: ArrayLike = (),
    installed: ArrayLike = (),
    groups: ArrayLike | Literal["node"] | None = None,
    n_modes: int | None = None,
    points: ArrayLike | None = None,
    min_spacing: float = 0.0,
) -> Placement:
    """Select sensor positions for reconstruction.

    Parameters
    ----------
    model : ModalModel
        The structure. Each of its points is a candidate.
    n_sensors : int
        Total number of sensors, including the installed ones. A group counts as one.
    method : {"variance", "qr", "efi"}
        "variance" minimises the posterior variance of the field. "qr" is pivoted QR and "efi" is
        effective independence, both on the first `n_modes` modes.
    snapshots : array_like, shape (n_snapshots, n_points), optional
        Typical fields, which define the prior. By default, the prior is the response to random loads.
    modal_coordinates : array_like, shape (n_snapshots, n_modes), optional
        Typical states as modal coordinates, instead of `snapshots`.
    noise_std : float or array_like, shape (n_points,), optional
        Noise standard deviation, in the field's units. Without states only its ratios are used, and
        the minimum is taken as 1% of the RMS field, which is also the default.
    forbidden : array_like of int
        Points that cannot take a new sensor.
    installed : array_like of int
        Points that already have a sensor.
    groups : "node" or array_like, shape (n_points,), optional
        Labels of points that are measured together, such as the axes of a triaxial sensor. A group is
        selected, forbidden or installed as a unit.
    n_modes : int, optional
        For "qr" and "efi". By default, one mode per reading, up to the number in `model`.
    points : array_like of int, optional
        Points at which the error is evaluated. By default, all points.
    min_spacing : float
        Minimum straight-line distance from each new sensor to every other sensor, in the unit of the
        model's coordinates. It applies neither within a group nor between installed sensors.

    Returns
    -------
    Placement
        The layout and its expected error.

    Raises
    ------
    InputError
        If an argument is invalid, `n_sensors` exceeds the number of allowed positions, or no layout
        with `min_spacing` is found.

    Examples
    --------
    >>> model = mc.ModalModel([[0.1], [0.5], [1.0]], [1.0])
    >>> mc.reconstruction.place_sensors(model, 1, forbidden=[2]).sensors.tolist()
    [1]
    """
    check_model(model)
    validate_option("method", method, ("variance", "qr", "efi"))
    min_spacing = validate_float("min_spacing", min_spacing, minimum=0)
    if min_spacing and model.coordinates is None:
        raise InputError("min_spacing requires a model with coordinates")
    members = _build_groups(model, groups)
    installed = validate_index_array("installed", installed, model.n_points, unique=True)
    is_installed = _contains_any(members, installed)
    is_forbidden = _contains_any(members, validate_index_array("forbidden", forbidden, model.n_points))
    installed_groups = members[is_installed]
    candidate_groups = members[~is_installed & ~is_forbidden]
    n_installed = len(installed_groups)
    n_allowed = n_installed + len(candidate_groups)
    n_sensors = validate_int("n_sensors", n_sensors, minimum=max(1, n_installed), maximum=MAX_SENSORS)
    if n_sensors > n_allowed:
        raise InputError(f"n_sensors must be at most the {n_allowed} allowed positions, got {n_sensors}")
    if points is None:
        output_points = np.arange(model.n_points)
    else:
        output_points = validate_index_array("points", points, model.n_points).copy()
    validate_int("the number of points", len(output_points))
    if n_modes is not None:
        if method == "variance":
            raise InputError("n_modes requires method='qr' or method='efi', got method='variance'")
        n_modes = validate_int("n_modes", n_modes, maximum=model.n_modes)
    noise = None if noise_std is None else validate_noise_std(noise_std, model.n_points)
    # Learned now, because `expected_error` is lazy and the caller may reuse the snapshot array.
    learned_prior = None
    if snapshots is not None or modal_coordinates is not None:
        learned_prior = _learn_prior(SnapshotSet(model, snapshots, modal_coordinates))
    n_new = n_sensors - n_installed
    n_readings = n_sensors * members.shape[1]
    select_groups: GroupSelector
    if method == "variance":
        shapes, outputs = _build_whitened_problem(
            model, learned_prior, noise, output_points, observe_all_modes=n_readings >= model.n_modes
        )
        select_groups = partial(minimize_variance, outputs=outputs)
    else:
        shapes = model.shapes[:, : n_modes or n_readings]
        select_groups = select_by_pivoted_qr if method == "qr" else select_by_effective_independence
    candidates = _gather_group_rows(shapes, candidate_groups)
    installed_rows = shapes[installed_groups[installed_groups >= 0]]
    if n_new == 0:
        selected = np.zeros(0, np.int64)
    elif min_spacing and model.coordinates is not None:
        selected = select_with_spacing(
            select_groups,
            candidates,
            installed_rows,
            n_new,
            positions=_gather_group_positions(model.coordinates, candidate_groups),
            installed_positions=_gather_group_positions(model.coordinates, installed_groups),
            min_spacing=min_spacing,
        )
    else:
        selected = select_groups(candidates, installed_rows, n_new)
    layout = np.vstack([installed_groups, candidate_groups[selected]])
    compute_error = partial(_compute_expected_error, model, learned_prior, noise, output_points)
    return Placement(layout[layout >= 0], method, compute_error)
