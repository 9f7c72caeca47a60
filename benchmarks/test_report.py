"""The plots that grow with their input, against plain matplotlib, and the time of each whole report."""

import io

import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.image import imread

import modalcore as mc
from benchmarks.scaling import measure_min_time
from modalcore import report


def render_pixels(draw):
    """Return the pixels inside the axis alone, so that labels and legends need not match."""
    ax = Figure((5.5, 3.8), dpi=130).add_subplot()
    png = io.BytesIO()
    draw(ax)
    ax.figure.savefig(png)
    (left, bottom), (right, top) = ax.get_window_extent().get_points().astype(int)
    return imread(io.BytesIO(png.getvalue()))[::-1][bottom:top, left:right]


def assert_images_close(ours, theirs):
    assert np.abs(ours - theirs).mean() < 0.02


def benchmark_plot(compare_speed, name, case, draw_ours, draw_baseline):
    peers = {"matplotlib": lambda: render_pixels(draw_baseline)}
    compare_speed(f"`{name}`", case, lambda: render_pixels(draw_ours), peers, check=assert_images_close)


@pytest.mark.parametrize("n_across", [58, 700])
def test_field(compare_speed, n_across):
    x, y = (axis.ravel() for axis in np.meshgrid(np.linspace(0, 2, n_across), np.linspace(0, 1, n_across)))
    node = np.arange(len(x)).reshape(n_across, -1)
    values = y * np.sin(5 * x)
    quads = np.stack([node[:-1, :-1], node[:-1, 1:], node[1:, 1:], node[1:, :-1]], -1).reshape(-1, 4)
    model = mc.ModalModel(values[:, None], None, np.column_stack([x, y]), cells={"quad": quads})

    def draw_baseline(ax):
        triangles = np.vstack([quads[:, :3], quads[:, [0, 2, 3]]])
        mappable = ax.tripcolor(x, y, values, triangles=triangles, shading="gouraud", cmap="RdBu_r")
        ax.figure.colorbar(mappable, label="Value", shrink=0.8)
        ax.set(xlabel="x", ylabel="y", aspect="equal")

    case = f"{len(x):,} points"
    benchmark_plot(
        compare_speed, "plot_field", case, lambda ax: report.plot_field(model, values, ax=ax), draw_baseline
    )


@pytest.mark.parametrize("n_frames", [2000, 50_000])
def test_histories(compare_speed, n_frames):
    times = np.linspace(0, 20, n_frames)
    rng = np.random.default_rng(0)
    values = np.sin(times) + 0.1 * rng.normal(size=n_frames)
    std = np.full(n_frames, 0.1)
    coordinates = 1.1 + np.sin(np.outer(times, np.linspace(0.1, 1, 20)))

    def draw_history(ax):
        ax.plot(times, values, linewidth=1, label="tip")
        ax.fill_between(times, values - 1.96 * std, values + 1.96 * std, alpha=0.25, label="95% band")
        ax.set(xlabel="Time (s)", ylabel="Value")
        ax.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, frameon=False)

    def draw_mode_map(ax):
        shares = 100 * abs(coordinates.T) / abs(coordinates).sum(axis=1)
        mesh = ax.pcolormesh(times, np.arange(1, 21), shares, vmin=0, vmax=100)
        ax.figure.colorbar(mesh, label="Relative magnitude (%)")
        ax.set(xlabel="Time (s)", ylabel="Mode")

    for name, draw_ours, draw_baseline in (
        (
            "plot_history",
            lambda ax: report.plot_history(times, {"tip": values}, std=std, ax=ax),
            draw_history,
        ),
        ("plot_mode_map", lambda ax: report.plot_mode_map(times, coordinates, ax=ax), draw_mode_map),
    ):
        benchmark_plot(compare_speed, name, f"{n_frames:,} frames", draw_ours, draw_baseline)


@pytest.mark.parametrize("n_rows", [3000, 300_000])
def test_condition_reports(record_metric, n_rows):
    is_new = np.arange(n_rows) >= n_rows // 2
    features = np.random.default_rng(0).normal(size=(n_rows, 14)) + is_new[:, None]
    result = mc.compare_states(features, is_new, n_splits=4, n_trees=2)
    detector = mc.NoveltyDetector().fit(features[:1500])
    assessment = detector.assess(features)
    for name, build in (
        ("comparison_report", lambda: report.comparison_report(result)),
        ("novelty_report", lambda: report.novelty_report(detector, assessment, is_new)),
    ):
        record_metric(f"`{name}`, {n_rows:,} rows", f"{measure_min_time(build, 2):.2f} s")


def test_layout_report(record_metric):
    study = mc.read_study(mc.io.example_study("cantilever"))
    ranking = study.rank_layouts(n_samples=20_000, seed=0)
    record_metric(
        "`layout_report`, cantilever",
        f"{measure_min_time(lambda: report.layout_report(study, ranking), 2):.2f} s",
    )
