"""The style that all plots share. Figures for files are created without pyplot, so no window opens."""

from __future__ import annotations

import io
from collections.abc import Callable
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter, LogFormatterSciNotation

from modalcore._core.files import PathLike
from modalcore._core.outputs import stage_output_file
from modalcore._core.validation import validate_option

Draw = Callable[[Axes], object]
Size = tuple[float, float]

_STYLE: Any = {
    "axes.spines.right": False,
    "axes.spines.top": False,
    "legend.fontsize": "small",
    "text.parse_math": False,  # a "$" in a channel's name is literal
}


def axis(ax: Axes | None) -> Axes:
    """Return the axes to draw on.

    Parameters
    ----------
    ax : matplotlib.axes.Axes or None
        Existing axes, or None for those of a new pyplot figure.

    Returns
    -------
    matplotlib.axes.Axes
        `ax`, or the new axes.
    """
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]


def _build_figure(draw: Draw, size: Size) -> Figure:
    figure = Figure(figsize=size, dpi=130, layout="constrained")
    draw(figure.add_subplot())
    for ax in figure.axes:
        for tick_axis in (ax.xaxis, ax.yaxis):
            # The default labels of a log axis are mathtext, which the style disables.
            if isinstance(tick_axis.get_major_formatter(), LogFormatterSciNotation):
                tick_axis.set_major_formatter("{x:g}")
            if isinstance(tick_axis.get_minor_formatter(), LogFormatterSciNotation):
                tick_axis.set_minor_formatter(LogFormatter())
    return figure


def render_png(draw: Draw, size: Size) -> bytes:
    """Call `draw(ax)` on a new figure of `size` inches, and return it as a PNG image."""
    buffer = io.BytesIO()
    with matplotlib.rc_context(_STYLE):  # `savefig` would render the figure twice
        FigureCanvasAgg(_build_figure(draw, size)).print_png(buffer, pil_kwargs={"compress_level": 3})
    return buffer.getvalue()


def save_plot(path: PathLike, draw: Draw, *, size: Size = (6, 4), force: bool = False) -> None:
    """Write a plot to an image file atomically, in the style of the reports.

    Parameters
    ----------
    path : path-like
        The file. Its suffix selects the format, such as ``.png``, ``.svg`` or ``.pdf``.
    draw : callable
        Called as ``draw(ax)`` with new axes.
    size : tuple of float
        The width and height in inches.
    force : bool
        Replace `path` even if it is not an earlier plot in PNG, SVG, PDF, PostScript or JPEG format.

    Raises
    ------
    InputError
        If the suffix is unknown, or `path` exists and is not a plot.

    Examples
    --------
    >>> mc.report.save_plot("tip.png", lambda ax: mc.report.plot_history([0, 1], {"tip": [0, 2]}, ax=ax))
    """
    file_format = Path(path).suffix.lower().removeprefix(".")
    validate_option(f"the suffix of {path}", file_format, FigureCanvasAgg.get_supported_filetypes())
    options: dict[str, Any] = {}
    if file_format in ("jpg", "jpeg"):  # unlike the other formats, JPEG does not name its creator by default
        options["pil_kwargs"] = {"comment": "Matplotlib"}
    with stage_output_file(path, "plot", force=force) as temporary_path, matplotlib.rc_context(_STYLE):
        _build_figure(draw, size).savefig(temporary_path, format=file_format, **options)
