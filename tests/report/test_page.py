from html.parser import HTMLParser

import numpy as np
import pytest
from matplotlib import pyplot

from modalcore import InputError
from modalcore.report import Report, axis, save_plot

TEXT = '<img src=x onerror="alert(1)"> & $_$'


class PageParser(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.links = []
        self.texts = []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.links += [value for name, value in attributes if name in ("src", "href", "onerror")]

    def handle_data(self, data):
        if data.strip():
            self.texts.append(data)


def test_report_escapes_text_and_has_no_external_links(tmp_path):
    report = Report(TEXT, TEXT, inputs={TEXT: TEXT}, settings={TEXT: [TEXT]})
    report.key_figures({TEXT: TEXT})
    report.heading(TEXT)
    report.text(TEXT)
    report.table([TEXT], [[TEXT]], TEXT)
    report.plot(lambda ax: (ax.bar([TEXT], [1], log=True, label=TEXT), ax.legend()), TEXT)
    report.save(tmp_path / "report.html")
    page = PageParser((tmp_path / "report.html").read_text(encoding="utf-8"))
    assert page.texts.count(TEXT) == 15
    assert [link.partition(",")[0] for link in page.links] == ["data:image/png;base64"]


def test_report_starts_with_answer_and_ends_with_settings():
    report = Report("Title", "Answer", inputs={"File": "a.csv"}, settings={"Seed": np.int64(0)})
    report.table(["Value"], [[1234.56], [0.0123456], [np.nan]])
    expected = "Title Answer Value 1,235 0.01235 - Inputs File a.csv Settings Seed 0"
    assert PageParser(report.html()).texts[2:-1] == expected.split()


@pytest.mark.parametrize("suffix", ["png", "svg", "pdf", "jpg"])
def test_save_plot_replaces_only_a_plot(tmp_path, suffix):
    path = tmp_path / f"plot.{suffix}"
    path.write_text("notes")
    with pytest.raises(InputError, match=r"plot\..* exists and is not a plot"):
        save_plot(path, lambda ax: ax.plot([0, 1]))
    assert path.read_text() == "notes"
    save_plot(path, lambda ax: ax.plot([0, 1]), force=True)
    first_plot = path.read_bytes()
    save_plot(path, lambda ax: ax.bar([0, 1], [2, 3]))
    assert path.read_bytes() != first_plot
    assert list(tmp_path.iterdir()) == [path]


def test_save_plot_rejects_unknown_suffix(tmp_path):
    with pytest.raises(InputError, match="suffix"):
        save_plot(tmp_path / "plot", lambda ax: ax.plot([0, 1]))


def test_axis_creates_a_figure_only_for_none():
    ax = axis(None)
    assert pyplot.fignum_exists(ax.figure.number)
    assert axis(ax) is ax
    pyplot.close(ax.figure)
