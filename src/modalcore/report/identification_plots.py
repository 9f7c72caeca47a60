"""Plots of identified and tracked modes."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.ticker import LogLocator, NullFormatter

from modalcore._core.validation import validate_float_array, validate_int
from modalcore.errors import InputError
from modalcore.identification import ModeTracks, SingularSpectrum
from modalcore.identification.association import compare_shapes
from modalcore.modal import IdentifiedModes
from modalcore.report.condition_plots import add_legend_above, set_time_axis
from modalcore.report.plotting import axis

_N_SINGULAR_VALUES = 3
_MAX_ANNOTATED_MODES = 12
_MAX_CHANNEL_LABELS = 16
_TRACK_MARKERS = "ox^+"
_DEFLECTION_SCALE = 0.15
_OBLIQUE_DEPTH = np.array([0.45, 0.35])


def plot_stabilization(
    modes: IdentifiedModes, spectrum: SingularSpectrum | None = None, *, ax: Axes | None = None
) -> Axes:
    """Plot the stabilisation diagram, with the selected modes and the harmonics marked.

    Parameters
    ----------
    modes : IdentifiedModes
        The result of `modalcore.identify_modes`.
    spectrum : SingularSpectrum, optional
        From `modalcore.identification.compute_singular_spectrum`. Its first three values go under the poles.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes of the poles.

    Raises
    ------
    InputError
        If `modes` has no poles.
    """
    poles = modes.poles
    if poles is None:
        raise InputError("modes must have poles, as the result of identify_modes has")
    ax = axis(ax)
    # Each frequency shows the poles of the lowest sample rate that covers it.
    is_coarsest = np.ones(len(poles.frequencies), bool)
    for decimation in np.unique(poles.decimations):
        reach = poles.frequencies[poles.decimations == decimation].max()
        is_coarsest &= (poles.decimations >= decimation) | (poles.frequencies > 0.9 * reach)
    for is_shown, marker, colour, label in (
        (is_coarsest & ~poles.stable, "x", "C1", "Other pole"),
        (is_coarsest & poles.stable, "o", "C0", "Stable pole"),
    ):
        ax.plot(
            poles.frequencies[is_shown],
            poles.orders[is_shown],
            marker,
            markersize=2.5,
            color=colour,
            label=label,
        )
    for frequencies, style, colour, label in (
        (modes.frequencies, "-", "C2", "Mode"),
        (modes.harmonics, ":", "C3", "Harmonic"),
    ):
        if frequencies is not None and len(frequencies):
            lines: dict[str, Any] = {"linestyles": style, "colors": colour, "linewidths": 0.8, "zorder": 1}
            ax.vlines(frequencies, 0, 1, transform=ax.get_xaxis_transform(), label=label, **lines)
    ax.set(xlabel="Frequency (Hz)", ylabel="Model order")
    ax.set_ylim(bottom=0)
    # Oversampled records would otherwise show their modes in a corner.
    high = 1.25 * modes.frequencies.max() if len(modes.frequencies) else np.inf
    if spectrum is not None:
        high = min(high, spectrum.frequencies[-1])
        is_shown = (spectrum.frequencies > 0) & (spectrum.frequencies <= high)
        decibels = 10 * np.log10(spectrum.values[is_shown, :_N_SINGULAR_VALUES] + 1e-30)
        under = ax.twinx()
        for values, grey in zip(decibels.T, ("0.3", "0.6", "0.8"), strict=False):
            under.plot(spectrum.frequencies[is_shown], values, color=grey, linewidth=0.8)
        top = decibels.max(initial=-300) + 3
        under.set(ylabel="Singular values (dB)", ylim=(max(decibels.min(initial=top) - 3, top - 80), top))
        under.spines["right"].set_visible(True)
        ax.set_zorder(under.get_zorder() + 1)
        ax.patch.set_visible(False)
    ax.set_xlim(0, high if np.isfinite(high) else None)
    add_legend_above(ax)
    return ax


def plot_mac_matrix(modes: IdentifiedModes, *, ax: Axes | None = None) -> Axes:
    """Plot the MAC between every two modes, over the channels that both have.

    Parameters
    ----------
    modes : IdentifiedModes
        At least one mode.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes.
    """
    ax = axis(ax)
    mismatch, n_channels = compare_shapes(modes.shapes, modes.shapes)
    values = np.where(n_channels > 0, 1 - mismatch, np.nan)
    ax.figure.colorbar(ax.imshow(values, vmin=0, vmax=1, cmap="Blues"), ax=ax, label="MAC")
    ticks = np.arange(0, len(values), -(-len(values) // 20))
    labels = [f"{frequency:.4g}" for frequency in modes.frequencies[ticks]]
    ax.set_xticks(ticks, labels, rotation=90, fontsize="small")
    ax.set_yticks(ticks, labels, fontsize="small")
    ax.set(xlabel="Frequency (Hz)", ylabel="Frequency (Hz)")
    if len(values) <= _MAX_ANNOTATED_MODES:
        for row, column in np.argwhere(values >= 0.1):
            value = values[row, column]
            colour = "white" if value > 0.6 else "black"
            ax.text(column, row, f"{value:.2f}", ha="center", va="center", fontsize="x-small", color=colour)
    return ax


def plot_mode_shape(
    modes: IdentifiedModes,
    index: int,
    *,
    coordinates: np.ndarray | None = None,
    directions: np.ndarray | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot one shape on the sensors' positions, or else by channel. NaN channels are left blank.

    Parameters
    ----------
    modes : IdentifiedModes
        The modes. A complex shape is drawn at the phase that makes it largest.
    index : int
        The mode, from 0.
    coordinates : ndarray, shape (n_channels, 3), optional
        The sensors' positions. Those that line up along an axis are joined. Depth is drawn obliquely.
    directions : ndarray, shape (n_channels, 3), optional
        The unit vector along which each measures. By default, z.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes.
    """
    index = validate_int("index", index, minimum=0, maximum=len(modes.frequencies) - 1)
    ax = axis(ax)
    shape = modes.shapes[:, index]
    values = (shape * np.exp(-0.5j * np.angle(np.nansum(shape**2)))).real
    values = values / values[np.nan_to_num(np.abs(values)).argmax()]
    ax.set_title(f"Mode {index + 1}: {modes.frequencies[index]:.4g} Hz", fontsize="medium")
    if coordinates is None:
        positions = np.arange(1, len(values) + 1)
        ax.bar(positions, values, color="C0")
        ax.axhline(0, color="0.5", linewidth=0.8)
        if len(values) <= _MAX_CHANNEL_LABELS:
            labels = [label[:14] for label in modes.channels or map(str, positions)]
            is_long = sum(map(len, labels)) > 36
            ax.set_xticks(positions, labels, rotation=90 if is_long else 0, fontsize="small")
        ax.set(xlabel="Channel", xlim=(0.4, len(values) + 0.6), ylim=(-1.1, 1.1))
        return ax
    coordinates = validate_float_array("coordinates", coordinates, (len(values), 3), finite=True)
    if directions is None:
        directions = np.tile([0.0, 0.0, 1.0], (len(values), 1))
    directions = validate_float_array("directions", directions, (len(values), 3), finite=True)
    _draw_deflection(ax, coordinates, directions, values)
    return ax


def _draw_deflection(ax: Axes, coordinates: np.ndarray, directions: np.ndarray, values: np.ndarray) -> None:
    is_measured = np.isfinite(values)
    nodes, node_indices = np.unique(coordinates[is_measured], axis=0, return_inverse=True)
    motions = np.zeros(nodes.shape)
    np.add.at(motions, node_indices.ravel(), (values[:, None] * directions)[is_measured])
    extents = np.ptp(coordinates, axis=0)
    used_axes = np.flatnonzero((extents > 0) | directions.any(axis=0))
    projection = np.zeros((3, 2))
    if len(used_axes) == 3:
        length_axis = extents[:2].argmax()
        projection[[length_axis, 1 - length_axis, 2]] = [1, 0], _OBLIQUE_DEPTH, [0, 1]
    else:
        projection[used_axes] = np.eye(2)[: len(used_axes)]
    rest = nodes @ projection
    deflected = (nodes + _DEFLECTION_SCALE * (extents.max() or 1) * motions) @ projection
    edges = _find_edges(nodes)
    ax.add_collection(LineCollection(list(rest[edges]), colors="0.75", linewidths=0.8))
    ax.add_collection(LineCollection(list(np.stack([rest, deflected], axis=1)), colors="C1", linewidths=0.8))
    ax.add_collection(LineCollection(list(deflected[edges]), colors="C0"))
    ax.plot(*rest.T, ".", color="0.6", markersize=3)
    ax.plot(*deflected.T, "o", color="C0", markersize=3)
    ax.set_aspect("equal", adjustable="datalim")
    ax.set_axis_off()


def _find_edges(nodes: np.ndarray) -> np.ndarray:
    """Return the pairs of nodes that are neighbours on a line parallel to an axis, (n_edges, 2)."""
    edges = []
    for along in range(3):
        across = np.delete(nodes, along, axis=1)
        order = np.lexsort([nodes[:, along], *across.T])
        is_joined = (across[order[1:]] == across[order[:-1]]).all(axis=1)
        edges.append(np.column_stack([order[:-1], order[1:]])[is_joined])
    return np.concatenate(edges)


def plot_tracks(
    tracks: ModeTracks, times: np.ndarray | None = None, *, relative: bool = False, ax: Axes | None = None
) -> Axes:
    """Plot each track's frequency over the records.

    Parameters
    ----------
    tracks : ModeTracks
        The result of `modalcore.track_modes`.
    times : ndarray of datetime64, shape (n_records,), optional
        The time of each record. By default records are drawn by number.
    relative : bool
        Plot the change from each track's median, in percent.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes.
    """
    ax = axis(ax)
    positions = set_time_axis(ax, times, len(tracks.frequencies))
    if times is None:
        ax.set_xlabel("Record")
    marker_size = 3.5 if len(positions) < 200 else 1.5
    for index, column in enumerate(tracks.frequencies.T):
        median = np.nanmedian(column)
        values = 100 * (column / median - 1) if relative else column
        marker = _TRACK_MARKERS[index // 10 % len(_TRACK_MARKERS)]  # the colours repeat after ten
        ax.plot(positions, values, marker, markersize=marker_size, label=f"{median:.4g} Hz")
    ax.set_ylabel("Change (%)" if relative else "Frequency (Hz)")
    if (
        not relative
        and tracks.frequencies.size
        and np.nanmax(tracks.frequencies) > 5 * np.nanmin(tracks.frequencies)
    ):
        ax.set_yscale("log")
        ax.yaxis.set_major_locator(LogLocator(subs=(1, 2, 3, 5, 7)))
        ax.yaxis.set_major_formatter("{x:g}")
        ax.yaxis.set_minor_formatter(NullFormatter())
    if tracks.frequencies.size:
        n_columns = -(-tracks.frequencies.shape[1] // 14)
        ax.legend(
            loc="upper left",
            bbox_to_anchor=(1, 1),
            ncols=n_columns,
            frameon=False,
            markerscale=6 / marker_size,
            reverse=True,
        )
    return ax
