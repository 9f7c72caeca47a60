"""The report of identified or tracked modes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from modalcore.identification import ModeTracks, SingularSpectrum
from modalcore.modal import IdentifiedModes
from modalcore.report.condition import add_left_out_section
from modalcore.report.identification_plots import (
    plot_mac_matrix,
    plot_mode_shape,
    plot_stabilization,
    plot_tracks,
)
from modalcore.report.mode_summary import describe_modes, tabulate_modes
from modalcore.report.page import Report

_MAX_SHAPES = 24
_SHAPES_PER_ROW = 3


def identification_report(
    modes: IdentifiedModes,
    *,
    example: IdentifiedModes | None = None,
    spectrum: SingularSpectrum | None = None,
    tracks: ModeTracks | None = None,
    track_names: Sequence[str] | None = None,
    times: np.ndarray | None = None,
    coordinates: np.ndarray | None = None,
    directions: np.ndarray | None = None,
    left_out: Sequence[tuple[str, str]] = (),
    inputs: Mapping[str, Any] | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Report:
    """Create the HTML report of a record's modes, or of an archive's tracks.

    Parameters
    ----------
    modes : IdentifiedModes
        The modes of the table, the MAC matrix and the shapes. With `tracks`, one for each track.
    example : IdentifiedModes, optional
        The identification whose poles the stabilisation diagram shows. By default, `modes`.
    spectrum : SingularSpectrum, optional
        That record's singular values, drawn under the diagram.
    tracks : ModeTracks, optional
        The tracks to draw over time.
    track_names : sequence of str, optional
        Their names in the table.
    times : ndarray of datetime64, shape (n_records,), optional
        The time of each record. By default records are drawn by number.
    coordinates, directions : ndarray, shape (n_channels, 3), optional
        As for `plot_mode_shape`.
    left_out : sequence of (str, str), optional
        Each item that could not be used, with the reason.
    inputs, settings : mapping, optional
        Entries for the closing sections.

    Returns
    -------
    Report
        The page. Write it with ``save``.
    """
    report = Report(
        "What are the structure's modes?", describe_modes(modes, tracks), inputs=inputs, settings=settings
    )
    n_modes = len(modes.frequencies)
    if n_modes:
        caption = "Collinearity is 1 for a real shape."
        if tracks is not None:
            caption = f"Medians, and standard deviations between the records. {caption}"
        report.table(*tabulate_modes(modes, tracks, track_names), caption)
    if tracks is not None and n_modes:
        report.heading("Tracks")
        report.plot(lambda ax: plot_tracks(tracks, times, ax=ax), "Frequencies.", size=(11, 4.6), wide=True)
        report.plot(
            lambda ax: plot_tracks(tracks, times, relative=True, ax=ax),
            "Each frequency's change from its median.",
            wide=True,
        )
    example = example or modes
    if example.poles is not None:
        report.heading("Stabilisation diagram")
        report.plot(
            lambda ax: plot_stabilization(example, spectrum, ax=ax),
            f"The poles of {example.name}. A mode has a column of stable poles at a peak.",
            size=(11, 4.6),
            wide=True,
        )
    if n_modes:
        report.heading("Shapes")
        n_shapes = min(n_modes, _MAX_SHAPES)
        n_rows = -(-n_shapes // _SHAPES_PER_ROW)

        def draw_shapes(ax: Axes) -> None:
            figure = ax.figure
            ax.remove()
            for index in range(n_shapes):
                panel = figure.add_subplot(n_rows, _SHAPES_PER_ROW, index + 1)
                plot_mode_shape(modes, index, coordinates=coordinates, directions=directions, ax=panel)

        caption = f"The first {n_shapes} shapes" if n_shapes < n_modes else "The shapes"
        report.plot(
            draw_shapes,
            f"{caption}, at the phase that makes them largest.",
            size=(11, 2.3 * n_rows),
            wide=True,
        )
        report.plot(
            lambda ax: plot_mac_matrix(modes, ax=ax),
            "MAC between the modes. The sensors cannot tell apart a pair with a high value.",
            size=(5.5, 4.6),
        )
    add_left_out_section(report, left_out)
    return report
