"""`merge_setups`: one set of modes from several sensor setups that share reference channels."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import linear_sum_assignment

from modalcore._core.names import find_labels
from modalcore._core.validation import validate_float, validate_index_array
from modalcore.errors import InputError
from modalcore.identification.association import compare_shapes
from modalcore.identification.inputs import get_mode_values, validate_modes
from modalcore.modal.identified import IdentifiedModes

_MAX_MISMATCH = 0.3


@dataclass
class _MergedMode:
    """A shape on all channels, with its error as a linear function of independent unit errors."""

    shape: np.ndarray
    errors: np.ndarray  # (n_channels, n_sources)
    counts: np.ndarray
    estimates: list[np.ndarray] = field(default_factory=list)  # each setup's frequency, damping and their std

    def add_setup(self, rows: np.ndarray, shape: np.ndarray, std: np.ndarray) -> None:
        """Scale `shape` onto the channels that are known by least squares, and average it in."""
        is_measured = np.isfinite(shape)
        rows = rows[is_measured]
        shape = shape[is_measured]
        errors = np.hstack([np.zeros((len(rows), self.errors.shape[1])), np.diag(std[is_measured])])
        self.errors = np.hstack([self.errors, np.zeros((len(self.shape), len(rows)))])
        is_shared = self.counts[rows] > 0
        if is_shared.any():
            projection = shape[is_shared].conj() / np.linalg.norm(shape[is_shared]) ** 2
            scale = projection @ self.shape[rows[is_shared]]
            scale_errors = projection @ (self.errors[rows[is_shared]] - scale * errors[is_shared])
            errors = scale * errors + np.outer(shape, scale_errors)
            shape = scale * shape
        self.counts[rows] += 1
        self.shape[rows] += (shape - self.shape[rows]) / self.counts[rows]
        self.errors[rows] += (errors - self.errors[rows]) / self.counts[rows, None]

    def get_shape(self) -> np.ndarray:
        return np.where(self.counts > 0, self.shape, np.nan)

    def normalize_shape(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the shape with a largest entry of 1, and its standard deviation under that scaling."""
        peak = np.abs(self.shape).argmax()
        shape = self.get_shape() * (1 / self.shape[peak])
        errors = self.errors - np.outer(shape, self.errors[peak])
        return shape, np.linalg.norm(errors, axis=1) / abs(self.shape[peak])


def merge_setups(
    setups: Iterable[IdentifiedModes],
    *,
    reference_channels: ArrayLike | None = None,
    max_shift: float = 0.05,
) -> IdentifiedModes:
    """Merge the modes of setups that were measured one after another, with some sensors kept in place.

    Modes are paired by frequency and by MAC on the shared channels, and each setup's shapes are scaled
    onto those by least squares. A mode is kept if at least half of the setups have it, and at least two.

    Parameters
    ----------
    setups : iterable of IdentifiedModes
        Each must share a channel with an earlier one. Equal labels denote one sensor position.
    reference_channels : array_like of int, shape (n_references,) or (n_setups, n_references), optional
        The indices of the references in every setup, or in each. All other channels are then distinct, and
        a repeated label gets its setup's number, as in "2.5".
    max_shift : float
        The largest relative difference between the frequencies of one mode.

    Returns
    -------
    IdentifiedModes
        By rising frequency, with channels in order of first appearance. A shape is NaN at the channels of a
        setup that lacks the mode. Frequencies and damping ratios are weighted means, whose standard
        deviations grow to match the scatter between the setups. ``shape_std`` includes the scaling error.

    Raises
    ------
    InputError
        If there are fewer than two setups, or their shared channels are unknown or absent.

    Examples
    --------
    >>> from modalcore.modal import IdentifiedModes
    >>> first = IdentifiedModes("a", np.array([4.0]), np.array([[1.0], [0.5]]), channels=("ref", "left"))
    >>> second = IdentifiedModes("b", np.array([4.1]), np.array([[-0.5], [1.0]]), channels=("ref", "right"))
    >>> merged = mc.identification.merge_setups([first, second])
    >>> merged.channels, merged.shapes[:, 0].real.tolist()
    (('ref', 'left', 'right'), [-0.5, -0.25, 1.0])
    """
    setups = list(setups)
    max_shift = validate_float("max_shift", max_shift, above=0)
    if len(setups) < 2:
        raise InputError(f"setups must hold at least two identifications, got {len(setups)}")
    frequencies, shapes, labels = zip(*map(validate_modes, setups), strict=True)
    channels, rows_by_setup = _index_channels(labels, reference_channels)
    merged: list[_MergedMode] = []
    for index, (setup, rows) in enumerate(zip(setups, rows_by_setup, strict=True)):
        names = ("frequencies", "frequency_std", "damping_ratios", "damping_std")
        estimates = np.column_stack([get_mode_values(setup, name) for name in names])
        std = np.full(shapes[index].shape, np.nan) if setup.shape_std is None else setup.shape_std
        pairs = _pair_with_merged(merged, rows, frequencies[index], shapes[index], max_shift)
        for column, shape in enumerate(shapes[index].T):
            if column not in pairs:
                size = len(channels)
                merged.append(
                    _MergedMode(np.zeros(size, complex), np.zeros((size, 0), complex), np.zeros(size))
                )
            mode = merged[pairs.get(column, -1)]
            mode.add_setup(rows, shape, std[:, column])
            mode.estimates.append(estimates[column])

    merged = [mode for mode in merged if len(mode.estimates) >= max(2, len(setups) / 2)]
    merged.sort(key=lambda mode: mode.estimates[0][0])
    pooled = np.empty((4, len(merged)))
    merged_shapes = np.empty((len(channels), len(merged)), np.complex128)
    shape_std = np.empty(merged_shapes.shape)
    for column, mode in enumerate(merged):
        estimates = np.array(mode.estimates).T
        pooled[:, column] = *_pool_estimates(*estimates[:2]), *_pool_estimates(*estimates[2:])
        merged_shapes[:, column], shape_std[:, column] = mode.normalize_shape()
    order = pooled[0].argsort()
    has_damping = all(setup.damping_ratios is not None for setup in setups)
    return IdentifiedModes(
        "merged",
        pooled[0, order],
        merged_shapes[:, order],
        frequency_std=pooled[1, order],
        damping_ratios=pooled[2, order] if has_damping else None,
        damping_std=pooled[3, order] if has_damping else None,
        shape_std=shape_std[:, order] if all(setup.shape_std is not None for setup in setups) else None,
        channels=tuple(channels),
        left_out={
            channels[row]: setup.left_out[label]
            for setup, setup_labels, rows in zip(setups, labels, rows_by_setup, strict=True)
            for label, row in zip(setup_labels, rows, strict=True)
            if label in setup.left_out and np.isnan(merged_shapes[row]).all()
        },
    )


def _index_channels(
    labels: Sequence[tuple[str, ...]], reference_channels: ArrayLike | None
) -> tuple[list[str], list[np.ndarray]]:
    """Return the labels of all sensor positions, and each setup's indices among them."""
    if reference_channels is not None:
        labels = _label_by_references(labels, reference_channels)
    elif all(names == tuple(map(str, range(1, len(names) + 1))) for names in labels):
        raise InputError(
            "the setups' channels are only numbered, so their references are unknown: give "
            "reference_channels=, or identify each setup with channels= that name the sensor positions"
        )
    channels: list[str] = []
    rows_by_setup = []
    for index, names in enumerate(labels):
        rows = find_labels(names, channels)
        if index and all(row is None for row in rows):
            raise InputError(f"setups[{index}] shares no channel label with an earlier setup")
        new_names = [name for name, row in zip(names, rows, strict=True) if row is None]
        channels += new_names
        rows_by_setup.append(np.array(find_labels(names, channels), int))
    return channels, rows_by_setup


def _label_by_references(
    labels: Sequence[tuple[str, ...]], reference_channels: ArrayLike
) -> list[tuple[str, ...]]:
    indices = validate_index_array(
        "reference_channels", reference_channels, max(map(len, labels)), (..., "n")
    )
    if not indices.size or indices.shape[:-1] not in ((), (len(labels),)):
        raise InputError(
            f"reference_channels must have shape (n_references,) or ({len(labels)}, n_references), "
            f"got {indices.shape}"
        )
    indices = np.broadcast_to(indices, (len(labels), indices.shape[-1]))
    counts = Counter(name for names in labels for name in names)
    relabelled = []
    for number, (names, references) in enumerate(zip(labels, indices, strict=True), 1):
        validate_index_array("reference_channels", references, len(names), unique=True)
        unique_names = [f"{number}.{name}" if counts[name] > 1 else name for name in names]
        for row, first_row in zip(references, indices[0], strict=True):
            unique_names[row] = labels[0][first_row]
        relabelled.append(tuple(unique_names))
    return relabelled


def _pair_with_merged(
    merged: list[_MergedMode], rows: np.ndarray, frequencies: np.ndarray, shapes: np.ndarray, max_shift: float
) -> dict[int, int]:
    """Return the index in `merged` of each mode that has a counterpart there."""
    if not merged:
        return {}
    mismatch, n_shared = compare_shapes(shapes, np.column_stack([mode.get_shape()[rows] for mode in merged]))
    means = np.array([np.mean(mode.estimates, axis=0)[0] for mode in merged])
    costs = np.abs(frequencies[:, None] / means - 1) / max_shift + mismatch / _MAX_MISMATCH
    is_eligible = (n_shared > 0) & (mismatch < _MAX_MISMATCH) & (costs - mismatch / _MAX_MISMATCH < 1)
    columns, indices = linear_sum_assignment(np.where(is_eligible, costs, 2))
    return {
        column: index for column, index in zip(columns, indices, strict=True) if is_eligible[column, index]
    }


def _pool_estimates(values: np.ndarray, std: np.ndarray) -> tuple[float, float]:
    """Return the mean of a random-effects model (DerSimonian and Laird), and its standard deviation."""
    if not (std > 0).all():
        return values.mean(), values.std(ddof=1) / np.sqrt(len(values))
    weights = std**-2.0
    excess = weights @ (values - np.average(values, weights=weights)) ** 2 - (len(values) - 1)
    between_variance = max(excess, 0) / (weights.sum() - weights @ weights / weights.sum())
    weights = 1 / (std**2 + between_variance)
    return np.average(values, weights=weights), weights.sum() ** -0.5
