"""Selection of the modes that best reconstruct each snapshot: the training labels of the forests."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from modalcore._core.blocks import run_blocks
from modalcore._core.names import align_columns
from modalcore._core.threads import Progress, run_ranges
from modalcore._core.validation import copy_float_array, prepare_output_array, validate_float, validate_option
from modalcore.errors import InputError
from modalcore.modal.model import ModalModel
from modalcore.modal.sensors import extract_sensor_modes, validate_sensors
from modalcore.reconstruction.basis import allocate_padded_rows
from modalcore.reconstruction.snapshots import SnapshotSet
from modalcore.structures.loads import estimate_modal_masses
from modalcore_kernels.reconstruction import selection as kernels

CandidateFunction = Callable[[slice], tuple[np.ndarray, np.ndarray]]
"""Maps a row slice to the ranked modes `(n, k)`, and each nested subset's coordinates `(n, k, k)`."""


@dataclass(frozen=True, eq=False, repr=False)
class ModeRanking:
    """The result of `rank_modes`.

    Attributes
    ----------
    correlation : ndarray, shape (n_frames, n_modes)
        Pearson correlation of each frame with each mode at the sensors.
    order : ndarray of int, shape (n_frames, min(n_sensors, n_modes))
        Mode indices by descending absolute correlation.
    """

    correlation: np.ndarray
    order: np.ndarray

    def __repr__(self) -> str:
        return f"ModeRanking({len(self.order):,} frames, {self.correlation.shape[1]} modes)"


@dataclass(frozen=True, eq=False, repr=False)
class ScoreCurves:
    """The indicators of every nested subset, from ``select_modes(curves=True)``.

    Each attribute has shape (n_snapshots, min(n_sensors, n_modes)). Column ``r`` describes the field
    reconstructed from the modes ``order[:, :r + 1]``.

    Attributes
    ----------
    order : ndarray of int
        The ranked mode indices.
    correlation, slope, intercept : ndarray
        Linear regression of the reconstructed field on the snapshot. `intercept` is in the field's units.
    nrmse : ndarray
        Root mean square error, in % of the snapshot's range.
    score : ndarray
        Mean of the three normalised regression indicators, in %.
    """

    order: np.ndarray
    correlation: np.ndarray
    slope: np.ndarray
    intercept: np.ndarray
    nrmse: np.ndarray
    score: np.ndarray

    def __repr__(self) -> str:
        return f"ScoreCurves({len(self.order):,} snapshots, {self.order.shape[1]} nested subsets)"


@dataclass(frozen=True, eq=False, repr=False)
class ModeSelection:
    """The result of `select_modes`.

    A snapshot that is constant or not finite has no label, has NaN for `nrmse`, and is not kept.

    Attributes
    ----------
    labels : ndarray of bool, shape (n_snapshots, n_modes)
        The selected modes.
    nrmse : ndarray, shape (n_snapshots,)
        Error of the reconstruction from those modes, in % of the snapshot's range.
    kept : ndarray of bool, shape (n_snapshots,)
        Whether `nrmse` is at most ``max_nrmse``.
    curves : ScoreCurves or None
        The indicators of all subsets, if requested.
    """

    labels: np.ndarray
    nrmse: np.ndarray
    kept: np.ndarray
    curves: ScoreCurves | None = None

    def __repr__(self) -> str:
        return f"ModeSelection({np.count_nonzero(self.kept):,} of {len(self.kept):,} snapshots kept)"


def validate_max_nrmse(max_nrmse: float) -> float:
    """Return the NRMSE limit in %. Infinity disables the filter."""
    return np.inf if max_nrmse == np.inf else validate_float("max_nrmse", max_nrmse, minimum=0)


def _standardize_modes(modes: np.ndarray) -> np.ndarray:
    centered = modes - modes.mean(axis=1, keepdims=True)
    norms = np.linalg.norm(centered, axis=1, keepdims=True)
    is_constant = norms <= 1e-14 * np.linalg.norm(modes, axis=1, keepdims=True)
    return (centered / np.where(is_constant, np.inf, norms)).T.copy()


def _rank_by_correlation(readings: np.ndarray, unit_modes: np.ndarray, n_ranked: int) -> ModeRanking:
    ranking = ModeRanking(
        np.empty((len(readings), unit_modes.shape[1])), np.empty((len(readings), n_ranked), np.int64)
    )
    kernels.rank_modes(readings, unit_modes, ranking.correlation, ranking.order)
    return ranking


def rank_modes(model: ModalModel, sensors: ArrayLike, frames: ArrayLike) -> ModeRanking:
    """Rank the modes by their absolute Pearson correlation with each frame.

    A constant mode or frame has correlation 0. Ties go to the lower mode index.

    Parameters
    ----------
    model : ModalModel
        The structure's modes.
    sensors : array_like of int, shape (n_sensors,)
        Point indices.
    frames : array_like, shape (n_frames, n_sensors)
        Finite readings, in the order of `sensors`.

    Returns
    -------
    ModeRanking
        The correlations and the ranked mode indices.

    Raises
    ------
    InputError
        If an index or shape is invalid, or a reading is not finite.

    Examples
    --------
    >>> model = mc.ModalModel([[1, 1], [2, -1], [3, 1]], None)
    >>> mc.reconstruction.rank_modes(model, [0, 1, 2], [[2, -2, 2]]).order.tolist()
    [[1, 0]]
    """
    points = validate_sensors(model, sensors)
    readings = copy_float_array("frames", align_columns("frames", frames, None), ("n_frames", len(points)))
    return _rank_by_correlation(
        readings, _standardize_modes(extract_sensor_modes(model, points)), min(len(points), model.n_modes)
    )


def rank_descending(magnitudes: np.ndarray, n_ranked: int) -> np.ndarray:
    """Return the column indices `(n, n_ranked)` of each row's largest values, lower index first on ties."""
    order = np.empty((len(magnitudes), n_ranked), np.int64)
    kernels.rank_magnitudes(np.ascontiguousarray(magnitudes), order)
    return order


def rank_by_strain_energy(
    model: ModalModel, coordinates: np.ndarray, n_ranked: int, energy_fraction: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the modes by strain energy `(n, n_ranked)`, and the number that reaches `energy_fraction`."""
    if model.omega is None:
        raise InputError("the ISPEC criterion needs natural frequencies, got a model with omega=None")
    energy = coordinates**2 * (estimate_modal_masses(model) * model.omega**2)
    order = rank_descending(energy, n_ranked)
    cumulative_energy = np.take_along_axis(energy, order, axis=1).cumsum(axis=1)
    threshold = energy_fraction * energy.sum(axis=1, keepdims=True)
    return order, np.minimum((cumulative_energy < threshold).sum(axis=1) + 1, n_ranked)


def build_labels(order: np.ndarray, subset_sizes: np.ndarray, n_modes: int) -> np.ndarray:
    """Return a mask `(n, n_modes)` of the first `subset_sizes` modes in each row of `order`."""
    labels = np.zeros((len(order), n_modes), bool)
    np.put_along_axis(labels, order, np.arange(order.shape[1]) < subset_sizes[:, None], axis=1)
    return labels


def score_candidates(
    snapshot_set: SnapshotSet,
    get_candidates: CandidateFunction,
    n_ranked: int,
    progress: Progress | None = None,
) -> tuple[ScoreCurves, np.ndarray]:
    """Return the scores of all nested subsets, and each best size (0 for an unusable snapshot)."""
    model = snapshot_set.model
    n_rows = len(snapshot_set)
    means = np.einsum("ij->j", model.shapes) / model.n_points
    modes = allocate_padded_rows(model.n_modes, model.n_points)
    run_ranges(
        kernels.transpose_centered, model.n_points, model.shapes, means, modes, item_ns=model.n_modes / 2
    )
    gram = np.full((model.n_modes, model.n_modes), np.nan)
    curves = prepare_output_array(None, (n_rows, 5, n_ranked), np.float64)
    order = np.empty((n_rows, n_ranked), np.int64)
    best_subsets = np.empty(n_rows, np.int64)
    workspace_size = 4 * (n_ranked**2 + model.n_modes)
    if not snapshot_set.is_kernel_compatible:
        workspace_size += 2 * model.n_points

    def score_block(rows: slice) -> None:
        order[rows], coordinates = get_candidates(rows)
        kernels.score_subsets(
            snapshot_set.get_fields(rows),
            modes,
            means,
            gram,
            order[rows],
            coordinates,
            curves[rows],
            best_subsets[rows],
        )

    row_ns = model.n_points * (1 + n_ranked / 10) + n_ranked**3
    row_multiple = 4 * min(8, 1 + n_rows // 32)
    run_blocks(
        score_block,
        n_rows,
        row_ns=row_ns,
        values_per_row=workspace_size,
        multiple=row_multiple,
        progress=progress,
    )
    return ScoreCurves(order, *curves.transpose(1, 0, 2)), best_subsets + 1


def select_modes(
    model: ModalModel,
    sensors: ArrayLike,
    snapshots: ArrayLike | None = None,
    *,
    modal_coordinates: ArrayLike | None = None,
    criterion: Literal["regression", "ispec"] = "regression",
    max_nrmse: float = 10.0,
    energy_share: float = 0.95,
    curves: bool = False,
    progress: Progress | None = None,
) -> ModeSelection:
    """Select, for each snapshot, the modes that best reconstruct it from its sensors.

    Parameters
    ----------
    model : ModalModel
        The structure's modes.
    sensors : array_like of int, shape (n_sensors,)
        Point indices. At most one mode per sensor is selected.
    snapshots : array_like, shape (n_snapshots, n_points), optional
        Full fields. They are read in blocks, so a memory map is not copied.
    modal_coordinates : array_like, shape (n_snapshots, n_modes), optional
        The states as modal coordinates, instead of `snapshots`.
    criterion : {"regression", "ispec"}
        "regression" ranks the modes by correlation at the sensors, and selects the nested subset whose
        field regresses best on the snapshot. "ispec" selects the modes by strain energy.
    max_nrmse : float
        Snapshots reconstructed with a larger error, in % of their range, are not ``kept``.
    energy_share : float
        For "ispec", the fraction of the strain energy that the selected modes must reach.
    curves : bool
        Whether the result includes the indicators of every subset.
    progress : callable, optional
        Called as ``progress(completed, total)``.

    Returns
    -------
    ModeSelection
        The labels and errors of each snapshot.

    Raises
    ------
    InputError
        If an argument is invalid, or "ispec" is used with a model that has no frequencies.

    Examples
    --------
    >>> model = mc.ModalModel([[1, 1], [2, -1], [3, 1], [4, -1]], None)
    >>> mc.select_modes(model, [0, 1, 2], [[2, 4, 6, 8], [3, 3, 7, 7]]).labels.tolist()
    [[True, False], [True, True]]
    """
    points = validate_sensors(model, sensors)
    snapshot_set = SnapshotSet(model, snapshots, modal_coordinates)
    validate_option("criterion", criterion, ("regression", "ispec"))
    max_nrmse = validate_max_nrmse(max_nrmse)
    energy_fraction = validate_float("energy_share", energy_share, above=0, maximum=1)
    modes = extract_sensor_modes(model, points)
    n_ranked = min(len(points), model.n_modes)
    unit_modes = _standardize_modes(modes)
    ispec_ranking = None
    if criterion == "ispec":
        all_coordinates = snapshot_set.compute_coordinates()
        ispec_ranking = rank_by_strain_energy(model, all_coordinates, n_ranked, energy_fraction)

    def get_candidates(rows: slice) -> tuple[np.ndarray, np.ndarray]:
        readings = snapshot_set.get_readings(points, rows)
        if ispec_ranking:
            order = ispec_ranking[0][rows]
        else:
            order = _rank_by_correlation(readings, unit_modes, n_ranked).order
        coordinates = np.empty((len(order), n_ranked, n_ranked))
        kernels.solve_nested_subsets(readings, modes, order, coordinates)
        return order, coordinates

    scores, subset_sizes = score_candidates(snapshot_set, get_candidates, n_ranked, progress)
    if ispec_ranking:
        subset_sizes = np.where(subset_sizes > 0, ispec_ranking[1], 0)
    nrmse = scores.nrmse[np.arange(len(snapshot_set)), subset_sizes - 1]
    labels = build_labels(scores.order, subset_sizes, model.n_modes)
    return ModeSelection(labels, nrmse, nrmse <= max_nrmse, scores if curves else None)
