"""One self-contained HTML page: the answer, then the evidence, the inputs and the settings."""

from __future__ import annotations

import base64
import html
import numbers
from collections.abc import Iterable, Mapping, Sequence
from importlib import resources
from typing import Any

from modalcore import __version__
from modalcore._core.files import PathLike
from modalcore._core.output_kinds import REPORT_FOOTER
from modalcore._core.outputs import stage_output_file
from modalcore.report.plotting import Draw, Size, render_png
from modalcore.report.text import format_value


def _format_element(tag: str, value: Any, css_class: str | None = None) -> str:
    """Format `value` as an element's escaped content. All text enters a page through this function."""
    attribute = f' class="{css_class}"' if css_class else ""
    return f"<{tag}{attribute}>{html.escape(format_value(value))}</{tag}>"


def _format_definition_list(entries: Mapping[str, Any], css_class: str) -> str:
    items = (
        f"<div>{_format_element('dt', name)}{_format_element('dd', value)}</div>"
        for name, value in entries.items()
    )
    return f'<dl class="{css_class}">{"".join(items)}</dl>'


def _is_number(value: Any) -> bool:
    if isinstance(value, str):
        return value.endswith("%")
    return value is None or (isinstance(value, numbers.Real) and not isinstance(value, bool))


class Report:
    """An HTML report that starts with its answer, and needs no other file or network access.

    All text is escaped, and numbers are shown to four significant digits.

    Parameters
    ----------
    title : str
        The page's title.
    answer : str
        The conclusion, shown below the title.
    inputs, settings : mapping, optional
        Names and values, listed at the end of the page.

    Examples
    --------
    >>> report = mc.report.Report("Tip deflection", "Within limits.", inputs={"File": "run.csv"})
    >>> report.table(["Sensor", "RMS"], [["S1", 0.123456]])
    >>> "0.1235" in report.html()
    True
    >>> report.save("deflection.html")
    """

    def __init__(
        self,
        title: str,
        answer: str,
        *,
        inputs: Mapping[str, Any] | None = None,
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        self._title = title
        self._body = [_format_element("h1", title), _format_element("p", answer, "answer")]
        self._appendices = [
            _format_element("h2", name) + _format_definition_list(entries, "facts")
            for name, entries in (("Inputs", inputs), ("Settings", settings))
            if entries
        ]

    def __repr__(self) -> str:
        return f"Report({self._title!r})"

    def key_figures(self, figures: Mapping[str, Any]) -> None:
        """Add a row of cards.

        Parameters
        ----------
        figures : mapping
            Each card's name and value.
        """
        self._body.append(_format_definition_list(figures, "cards"))

    def heading(self, text: str) -> None:
        """Add a section heading.

        Parameters
        ----------
        text : str
            The heading, as plain text.
        """
        self._body.append(_format_element("h2", text))

    def text(self, text: str) -> None:
        """Add a paragraph.

        Parameters
        ----------
        text : str
            The paragraph, as plain text.
        """
        self._body.append(_format_element("p", text))

    def table(self, header: Sequence[str], rows: Iterable[Sequence[Any]], caption: str | None = None) -> None:
        """Add a table. Numeric columns are right-aligned.

        Parameters
        ----------
        header : sequence of str
            The column names.
        rows : iterable of sequences
            Each row's values, one for each column.
        caption : str, optional
            Shown above the table.
        """
        rows = list(rows)
        css_classes = [
            "number" if all(_is_number(row[column]) for row in rows) else None
            for column in range(len(header))
        ]

        def format_row(tag: str, cells: Sequence[Any]) -> str:
            pairs = zip(cells, css_classes, strict=True)
            return f"<tr>{''.join(_format_element(tag, cell, css_class) for cell, css_class in pairs)}</tr>"

        self._body.append(
            f'<div class="table"><table>{_format_element("caption", caption) if caption else ""}'
            f"<thead>{format_row('th', header)}</thead>"
            f"<tbody>{''.join(format_row('td', row) for row in rows)}</tbody></table></div>"
        )

    def plot(self, draw: Draw, caption: str, *, size: Size | None = None, wide: bool = False) -> bytes:
        """Add a plot, embedded as a PNG image.

        Parameters
        ----------
        draw : callable
            Called as ``draw(ax)`` with new axes.
        caption : str
            Shown below the plot.
        size : tuple of float, optional
            The width and height in inches.
        wide : bool
            Span the page. Other plots are shown two to a row.

        Returns
        -------
        bytes
            The PNG image.
        """
        png = render_png(draw, size or ((11, 3.6) if wide else (5.5, 3.8)))
        source = f"data:image/png;base64,{base64.b64encode(png).decode()}"
        self._body.append(
            f'<figure class="{"wide" if wide else "half"}"><img src="{source}" alt="{html.escape(caption)}">'
            f"{_format_element('figcaption', caption)}</figure>"
        )
        return png

    def html(self) -> str:
        """Render the page.

        Returns
        -------
        str
            The whole HTML document.
        """
        style = resources.files("modalcore.report").joinpath("page.css").read_text(encoding="utf-8")
        return "\n".join(
            [
                '<!DOCTYPE html><html lang="en"><head><meta charset="utf-8">',
                '<meta name="viewport" content="width=device-width, initial-scale=1">',
                f"{_format_element('title', self._title)}<style>{style}</style></head><body><main>",
                *self._body,
                *self._appendices,
                _format_element("footer", f"{REPORT_FOOTER} {__version__}"),
                "</main></body></html>\n",
            ]
        )

    def save(self, path: PathLike, *, force: bool = False) -> None:
        """Write the page atomically.

        Parameters
        ----------
        path : path-like
            The HTML file.
        force : bool
            Replace `path` even if it is not an earlier report.

        Raises
        ------
        InputError
            If `path` exists and is not a report, unless `force` is true.
        """
        with stage_output_file(path, "report", force=force) as temporary_path:
            temporary_path.write_text(self.html(), encoding="utf-8", errors="replace")
