"""The simulated bridge study: its archive, its features, and the plots that only it has."""

import functools
from collections.abc import Callable, Sequence
from datetime import datetime
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes

from modalcore import report
from modalcore._core.files import PathLike
from modalcore._core.threads import Progress
from modalcore._core.validation import validate_int
from modalcore.condition import FeatureRecipe, RecordScores, StateComparison, simulation
from modalcore.report.condition_plots import set_time_axis
from modalcore.signals.records import Records

TITLE = "Simulated bridge: did the retrofit change it?"
NOTICE = "All data here is simulated, and says nothing about the real KW51 bridge."
MODAL_RECIPE = FeatureRecipe(simulation.KW51_FREQUENCIES, segment_seconds=40)
GRID_RECIPE = FeatureRecipe.on_grid(0.05, 7.0)
_MONITORING_START = datetime(2018, 10, 2)
_MONITORING_END = datetime(2020, 1, 15)
# The records last five minutes like the bridge's, at a sample rate that still covers every mode.
_DECIMATION = 48


def write_archive(directory: PathLike, n_records: int, seed: int, progress: Progress | None) -> None:
    """Write records that start on whole hours, evenly spread over the monitoring period."""
    n_records = validate_int("n_records", n_records, minimum=30, maximum=5000)
    interval = (_MONITORING_END - _MONITORING_START) / n_records
    times = (_MONITORING_START + index * interval for index in range(n_records))
    simulation.write_simulated_archive(
        directory,
        [time.replace(minute=0, second=0, microsecond=0) for time in times],
        n_samples=simulation.KW51_SAMPLE_COUNT // _DECIMATION,
        fs=simulation.KW51_FS / _DECIMATION,
        seed=seed,
        progress=progress,
    )


def plot_example_records(records: Sequence[Records], states: Sequence[str], ax: Axes) -> None:
    """Plot the first usable channel of one record from each state."""
    for record, state in zip(records, states, strict=True):
        is_usable = np.nan_to_num(record.signals.std(axis=1)) > 0
        signal = record.signals[is_usable.argmax()]
        seconds = np.arange(len(signal)) / record.require_fs()
        ax.plot(seconds, 1e3 * signal, linewidth=0.4, alpha=0.7, label=state)
    ax.set(xlabel="Time (s)", ylabel="Acceleration (mm/s²)")
    ax.legend(loc="upper right", ncols=2)


def plot_retrofit_history(
    comparison: StateComparison, compared_times: np.ndarray, retrofit_scores: RecordScores, ax: Axes
) -> None:
    """Plot the scores of the records during the retrofit, between the two states' held-out rows."""
    label = "new records, channels combined"
    ax.plot(retrofit_scores.records, retrofit_scores.probability, ".", color="C2", label=label)
    report.plot_probabilities(comparison, compared_times, ax=ax)


def plot_temperature(times: np.ndarray, temperatures: np.ndarray, ax: Axes) -> None:
    """Plot the temperature in °C against time."""
    ax.plot(set_time_axis(ax, times, len(times)), temperatures, ".", color="0.4")
    ax.set_ylabel("Temperature (°C)")


def add_grid_section(page: report.Report, comparison: StateComparison) -> None:
    """Add the results of the study on `GRID_RECIPE`."""
    page.heading("On 100 even frequencies")
    page.text(f"The median held-out accuracy is {comparison.median_accuracy:.1%}. {comparison.verdict}")
    page.plot(lambda ax: report.plot_fisher_ratios(comparison, ax=ax), "Fisher ratios from 0.05 to 7 Hz.")
    page.plot(lambda ax: report.plot_importances(comparison, ax=ax), "Permutation importances.")


def add_archive_section(
    page: report.Report,
    comparison: StateComparison,
    *,
    compared_times: np.ndarray,
    retrofit_scores: RecordScores,
    example_records: Sequence[Records],
    times: np.ndarray,
    temperatures: np.ndarray,
) -> None:
    """Add the months of the retrofit, two raw records and the temperature."""
    page.heading("The simulated archive")
    page.text(NOTICE)
    page.plot(
        functools.partial(plot_retrofit_history, comparison, compared_times, retrofit_scores),
        "The saved classifier follows the retrofit, whose months it never saw.",
        wide=True,
    )
    page.plot(
        functools.partial(plot_example_records, example_records, comparison.states),
        "One channel of the first and last records.",
    )
    page.plot(
        functools.partial(plot_temperature, times, temperatures),
        "The temperature, which shifts the frequencies.",
    )


def save_plots(directory: Path, comparison: StateComparison) -> None:
    """Write six of the report's plots as PNG files, each marked as simulated."""
    plots_by_name = {
        "placebo": report.plot_placebo,
        "fisher_ratios": report.plot_fisher_ratios,
        "pca": report.plot_pca,
        "accuracy": report.plot_accuracy_distribution,
        "importances": report.plot_importances,
        "roc": report.plot_state_roc,
    }

    def draw_marked_plot(plot: Callable[..., Axes], ax: Axes) -> None:
        plot(comparison, ax=ax).set_title("Simulated", loc="right")

    for name, plot in plots_by_name.items():
        report.save_plot(directory / f"{name}.png", functools.partial(draw_marked_plot, plot))
