from dataclasses import replace

import numpy as np
import pytest
from matplotlib.figure import Figure

import modalcore as mc
from modalcore import report
from modalcore.modal import IdentifiedModes
from tests.reference.identification import simulate_record
from tests.reference.tracking import simulate_series

MODES = IdentifiedModes(
    "test", np.array([2.0, 7.0]), np.array([[1j, 2], [2j, 1], [np.nan, np.nan]]), channels=("<a>", "$b$", "c")
)


@pytest.fixture
def ax():
    return Figure().add_subplot()


def test_stabilization_shows_stable_poles_and_peaks_at_the_modes(ax):
    record = simulate_record(0, n_channels=4, n_modes=3, n_samples=12_000)
    modes = mc.identify_modes(record.signals, 100)
    report.plot_stabilization(modes, mc.identification.compute_singular_spectrum(record.signals, 100), ax=ax)
    stable = next(line for line in ax.lines if line.get_label() == "Stable pole").get_xdata()
    assert (np.count_nonzero(np.abs(stable / record.frequencies[:, None] - 1) < 0.02, axis=1) >= 4).all()
    assert [segment[0, 0] for segment in ax.collections[0].get_segments()] == modes.frequencies.tolist()
    frequencies, decibels = ax.figure.axes[1].lines[0].get_data()
    assert np.abs(frequencies[decibels.argmax()] / record.frequencies - 1).min() < 0.03
    with pytest.raises(mc.InputError, match="must have poles"):
        report.plot_stabilization(MODES, ax=ax)


def test_mac_matrix_ignores_faulty_channel(ax):
    np.testing.assert_allclose(
        report.plot_mac_matrix(MODES, ax=ax).images[0].get_array(), [[1, 0.64], [0.64, 1]]
    )


def test_shape_by_channel_is_rotated_to_real(ax):
    report.plot_mode_shape(MODES, 0, ax=ax)
    np.testing.assert_allclose([bar.get_height() for bar in ax.patches], [0.5, 1, np.nan])


@pytest.mark.parametrize(
    ("coordinates", "direction", "expected"),
    [
        ([[0, 0, 0], [10, 0, 0], [20, 0, 0]], [0, 0, -1], [[0, -1.5], [10, -3]]),
        ([[0, 0, 0], [0, 0, 10], [0, 0, 20]], [1, 0, 0], [[1.5, 0], [3, 10]]),
        ([[0, 0, 0], [0, 4, 0], [20, 0, 0]], [0, 0, 1], [[0, 1.5], [1.8, 4.4]]),
    ],
    ids=["beam", "tower", "deck"],
)
def test_shape_on_geometry(ax, coordinates, direction, expected):
    report.plot_mode_shape(
        MODES, 0, coordinates=np.array(coordinates), directions=np.tile(direction, (3, 1)), ax=ax
    )
    np.testing.assert_allclose(ax.lines[1].get_xydata(), expected, atol=1e-12)
    np.testing.assert_allclose(ax.collections[2].get_segments(), [expected], atol=1e-12)


@pytest.mark.parametrize("relative", [False, True])
def test_tracks_have_one_line_each(ax, relative):
    tracks = mc.track_modes(simulate_series(0, n_records=20).identifications)
    times = np.datetime64("2024-01-01T00") + np.arange(20)
    report.plot_tracks(tracks, times, relative=relative, ax=ax)
    expected = tracks.frequencies
    if relative:
        expected = 100 * (expected / np.nanmedian(expected, axis=0) - 1)
    np.testing.assert_allclose([line.get_ydata() for line in ax.lines], expected.T)


def test_report_escapes_labels_and_accepts_no_modes():
    page = report.identification_report(MODES, left_out=[("<b>.csv", "empty")]).html()
    assert "2 modes were found, from 2 to 7 Hz" in page
    assert "<b>" not in page
    empty = replace(MODES, frequencies=np.zeros(0), shapes=np.zeros((3, 0)), harmonics=np.array([50.0]))
    assert (
        "No mode was found. Harmonics, which are not modes: 50 Hz."
        in report.identification_report(empty).html()
    )
