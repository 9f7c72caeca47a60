"""The plate demo's table, plots and report."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from modalcore._core.threads import Progress
from modalcore.demos.plate import FRAME_RATE, PlateStudy, Trial
from modalcore.report import Report, plot_comparison, plot_field, plot_history, plot_mode_map, plot_scores

ERROR_HEADER = (
    "Method",
    "Noise mm",
    "RMSE A mm",
    "RMSE B mm",
    "RMSE C mm",
    "NRMSE C %",
    "Field %",
    "p50 µs",
    "p99 µs",
    "max µs",
)
_PLOTTED_FRAMES = slice(180)


@dataclass(frozen=True)
class _Plot:
    file_stem: str
    plot_function: Callable[..., object]
    caption: str
    is_wide: bool = False

    def add_to(self, report: Report) -> bytes:
        size = (11, 3) if self.is_wide else (5.5, 3.4)
        return report.plot(lambda ax: self.plot_function(ax=ax), self.caption, wide=self.is_wide, size=size)


def build_error_rows(study: PlateStudy) -> list[dict[str, Any]]:
    """Return one row for each trial, with its values in the order of `ERROR_HEADER`."""
    rows = []
    for trial in study.trials:
        rmse_a, rmse_b, rmse_c = trial.errors.rmse.round(4).tolist()
        median_us, p99_us, max_us = (1e6 * trial.latency).round(1).tolist()
        rows.append(
            {
                "method": trial.name,
                "noise_mm": trial.noise_std,
                "rmse_a_mm": rmse_a,
                "rmse_b_mm": rmse_b,
                "rmse_c_mm": rmse_c,
                "nrmse_c": float(trial.errors.nrmse[-1].round(2)),
                "field_error": round(trial.field_error, 1),
                "latency_p50_us": median_us,
                "latency_p99_us": p99_us,
                "latency_max_us": max_us,
            }
        )
    return rows


def format_answer(study: PlateStudy) -> str:
    """Describe the default method's error and latency."""
    trial = study.default_trial
    return (
        f"On a simulated plate under a flow unlike its training load, with {trial.noise_std:g} mm of marker "
        f"noise, the default method rebuilds {study.model.n_points:,} points with {trial.field_error:.1f}% "
        f"error in {1e6 * trial.latency[0]:.1f} µs a frame. The best fixed number of modes, chosen in "
        f"hindsight, gives {study.comparison.hindsight_error:.1f}%."
    )


def _bind_history(study: PlateStudy, trials: list[Trial], point: int) -> Callable[..., object]:
    """Bind `plot_history` to the trials at one point, with the first trial's band if it has noise."""
    series = {
        trial.name: trial.reconstructor.predict(trial.frames[_PLOTTED_FRAMES], points=[point])[:, 0]
        for trial in trials
    }
    std = None
    if trials[0].noise_std:
        std = trials[0].reconstructor.predict_std(trials[0].frames[_PLOTTED_FRAMES], points=[point])[:, 0]
    times = study.times[_PLOTTED_FRAMES]
    truth = study.true_fields[_PLOTTED_FRAMES, point]
    return partial(plot_history, times, series, truth=truth, std=std, label="Deflection (mm)")


def _iter_field_plots(study: PlateStudy) -> Iterator[_Plot]:
    reconstructor = study.default_trial.reconstructor
    peak_frame = np.abs(study.true_fields[:, study.validation_points[-1]]).argmax()
    frame = study.default_trial.frames[peak_frame]
    for file_stem, values, caption in (
        ("true_field", study.true_fields[peak_frame], "True deflection at its peak."),
        ("field", reconstructor.predict(frame), "Its reconstruction from seven noisy markers."),
        ("error_bars", 1.96 * reconstructor.predict_std(frame), "Half the width of the 95% band."),
    ):
        plot_function = partial(plot_field, study.model, values, sensors=reconstructor.sensors, label="mm")
        yield _Plot(file_stem, plot_function, caption)
    yield _Plot(
        "methods",
        partial(plot_comparison, study.comparison),
        'Full-field error with noisy markers. "paper" is the regression forest as published.',
    )


def _iter_history_plots(study: PlateStudy) -> Iterator[_Plot]:
    noise_free_trials = [trial for trial in study.trials if not trial.noise_std]
    for marker, point in zip("ABC", study.validation_points, strict=True):
        caption = f"Marker {marker}, which is not an input, by the published methods with no noise."
        yield _Plot(f"history_{marker}", _bind_history(study, noise_free_trials, point), caption, True)
    noisy_trials = [trial for trial in reversed(study.trials) if "published" not in trial.name]
    for suffix, location, point in (
        ("C", "Marker C", study.validation_points[-1]),
        ("tip", "The far corner", study.model.n_points - 1),
    ):
        caption = f"{location}, with {study.default_trial.noise_std:g} mm of marker noise."
        yield _Plot(f"noisy_history_{suffix}", _bind_history(study, noisy_trials, point), caption, True)


def _iter_selection_plots(study: PlateStudy) -> Iterator[_Plot]:
    published = study.trials[0]
    coordinates = published.reconstructor.modal_coordinates(published.frames[_PLOTTED_FRAMES])
    yield _Plot(
        "mode_map",
        partial(plot_mode_map, study.times[_PLOTTED_FRAMES], coordinates),
        "The modes that the published regression forest selects, with no noise.",
    )
    row = int(study.selection.kept.argmax())
    yield _Plot(
        "scores",
        partial(plot_scores, study.selection.curves, row),
        f"How the modes of training snapshot {row} are selected.",
    )


def write_plate_report(study: PlateStudy, directory: Path, progress: Progress | None = None) -> None:
    """Write report.html, and each of its plots as a PNG file."""
    reconstructor = study.default_trial.reconstructor
    report = Report(
        "A plate's deflection from seven markers (simulated)",
        format_answer(study),
        inputs={
            "Plate": "200 x 400 x 2.5 mm aluminium, clamped at y = 0, 50 modes",
            "Markers": "20 to 140 mm along one edge; A, B and C at 160, 180 and 200 mm",
            "Training": f"{len(study.selection.kept):,} snapshots under 50 N at 50 Hz on the free edge",
            "Test": f"{len(study.times):,} frames at {FRAME_RATE:g} Hz of drag and eddies on the lower half",
        },
        settings={"Trees": reconstructor.n_trees, "Seed": reconstructor.seed},
    )
    report.key_figures(
        {
            "Full-field error": f"{study.default_trial.field_error:.1f}%",
            "True values inside the 95% band": f"{study.comparison.coverage['bayes']:.1%}",
            "Snapshots that pass the paper's filter": f"{study.selection.kept.mean():.0%}",
        }
    )
    rows = [list(row.values()) for row in build_error_rows(study)]
    report.table(ERROR_HEADER, rows, "Errors, and the time for one frame's full field")
    plots = [*_iter_field_plots(study), *_iter_history_plots(study), *_iter_selection_plots(study)]
    for n_done, plot in enumerate(plots, 1):
        (directory / f"{plot.file_stem}.png").write_bytes(plot.add_to(report))
        if progress:
            progress(n_done, len(plots))
    report.save(directory / "report.html")
