"""The report of a reconstructed recording."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from modalcore.reconstruction import DynamicReconstructor
from modalcore.reconstruction.dynamic_summary import DynamicSummary
from modalcore.reconstruction.sensor_faults import AnyReconstructor
from modalcore.reconstruction.summary import FALSE_ALARM_RATE, RecordingSummary
from modalcore.report.field_plot import plot_field
from modalcore.report.page import Report
from modalcore.report.reconstruction_plots import (
    MAX_TIME_BINS,
    plot_frame_checks,
    plot_history,
    plot_mode_map,
)


def build_reconstruction_report(
    summary: RecordingSummary | DynamicSummary,
    answer: str,
    faults: Mapping[str, str],
    *,
    inputs: Mapping[str, Any],
    settings: Mapping[str, Any],
) -> Report:
    """Build the page of a recording's summary. `inputs` whose value is None are omitted."""
    model = summary.reconstructor.model
    method_settings: dict[str, Any]
    if isinstance(summary, DynamicSummary):
        method_settings = {"Method": "dynamic", "Sample rate (Hz)": summary.reconstructor.fs}
    else:
        method_settings = {"Method": summary.reconstructor.method, "False alarms per frame": FALSE_ALARM_RATE}
    report = Report(
        "What is the whole structure doing?",
        answer,
        inputs={
            **{name: value for name, value in inputs.items() if value is not None},
            "Model": f"{model.n_points:,} points, {model.n_modes} modes",
        },
        settings={**method_settings, **settings},
    )
    figures = {
        "Largest value": summary.peak.value,
        "Its standard error": summary.peak.std,
        "Frames": len(summary.frames),
        "With a lost sensor": int(np.isnan(summary.frames).any(axis=1).sum()),
        "Faulty sensors": len(faults),
    }
    check_columns = {}
    if isinstance(summary, DynamicSummary):
        report.key_figures(figures)
        _add_dynamic_sections(report, summary)
    else:
        report.key_figures(figures | {"Flagged": summary.n_flagged})
        _add_peak_fields(report, summary)
        _add_histories(report, summary)
        check_columns["Suspect in frames"] = summary.suspect_counts
        assert summary.check.dropped is not None
        check_columns["Dropped in frames"] = summary.check.dropped.sum(axis=0)
    add_sensor_table(
        report, summary.reconstructor, summary.frames, summary.sensor_names, faults, check_columns
    )
    return report


def _select_peak_window(summary: RecordingSummary | DynamicSummary) -> slice:
    start = max(0, min(summary.peak.frame - MAX_TIME_BINS // 2, len(summary.frames) - MAX_TIME_BINS))
    return slice(start, start + MAX_TIME_BINS)


def _add_dynamic_sections(report: Report, summary: DynamicSummary) -> None:
    reconstructor = summary.reconstructor
    component = summary.peak.component
    node_label = f"node {summary.peak.node}"
    window = _select_peak_window(summary)
    report.heading("At the largest response")
    report.plot(
        lambda ax: plot_field(
            reconstructor.model,
            summary.peak_field,
            sensors=reconstructor.sensors,
            component=component,
            label=component,
            ax=ax,
        ),
        "The field, in the model's unit.",
        wide=True,
    )
    report.plot(
        lambda ax: plot_history(
            summary.seconds[window],
            {node_label: summary.history[window]},
            std=summary.history_std[window],
            label=component,
            ax=ax,
        ),
        f"The response at {node_label} around the largest value, with its 95% band.",
        wide=True,
    )
    add_mode_table(report, reconstructor)


def add_mode_table(report: Report, reconstructor: DynamicReconstructor) -> None:
    """Add the model's frequencies beside the fitted frequencies and damping ratios."""
    model = reconstructor.model
    assert model.frequencies is not None
    report.heading("Modes")
    report.table(
        ["Mode", "Model (Hz)", "Fitted (Hz)", "Fitted damping (%)"],
        zip(
            range(1, model.n_modes + 1),
            model.frequencies,
            reconstructor.frequencies,
            100 * reconstructor.damping_ratios,
            strict=True,
        ),
        f"Modes above {reconstructor.fs / 2:g} Hz, half the sample rate, are not observed "
        "and follow the others.",
    )


def _add_peak_fields(report: Report, summary: RecordingSummary) -> None:
    reconstructor = summary.reconstructor
    frame = summary.frames[summary.peak.frame]
    component = summary.peak.component
    draw_field = partial(plot_field, reconstructor.model, sensors=reconstructor.sensors, component=component)
    report.heading("At the largest response")
    report.plot(
        lambda ax: draw_field(reconstructor.predict(frame), label=component, ax=ax),
        "The field, in the readings' unit.",
    )
    report.plot(
        lambda ax: draw_field(reconstructor.predict_std(frame), label="Standard error", ax=ax),
        "Its standard error.",
    )


def _add_histories(report: Report, summary: RecordingSummary) -> None:
    reconstructor = summary.reconstructor
    times = np.arange(len(summary.frames)) if summary.seconds is None else summary.seconds
    time_label = "Frame" if summary.seconds is None else "Time (s)"
    window = _select_peak_window(summary)
    frames = summary.frames[window]
    scope = "" if len(frames) == len(times) else f", in the {len(frames):,} frames around the largest value"
    node_label = f"node {summary.peak.node}"
    series = {node_label: reconstructor.predict(frames, points=[summary.peak_point])[:, 0]}
    std = reconstructor.predict_std(frames, points=[summary.peak_point])[:, 0]
    coordinates = reconstructor.modal_coordinates(frames)
    report.heading("Over time")
    report.plot(
        lambda ax: plot_history(times[window], series, std=std, ax=ax).set_xlabel(time_label),
        f"The response at {node_label}, with its 95% band{scope}.",
        wide=True,
    )
    report.plot(
        lambda ax: plot_mode_map(times[window], coordinates, ax=ax).set_xlabel(time_label),
        f"The share of each mode in the field{scope}.",
        wide=True,
    )
    report.plot(
        lambda ax: plot_frame_checks(times, summary.check, ax=ax).set_xlabel(time_label),
        "The probability of so large a residual with healthy sensors. Consecutive flagged frames mean a "
        "faulty sensor, or a state that the modes do not span.",
        size=(11, 2.8),
        wide=True,
    )


def add_sensor_table(
    report: Report,
    reconstructor: AnyReconstructor,
    frames: np.ndarray,
    sensor_names: Sequence[str],
    faults: Mapping[str, str],
    extra_columns: Mapping[str, Any] | None = None,
) -> None:
    """Add a row for each sensor, with its readings' level and its fault if it has one."""
    model = reconstructor.model
    columns: dict[str, Any] = {
        "Sensor": sensor_names,
        "Node": map(str, model.node_ids[reconstructor.sensors]),
        "Component": model.components[reconstructor.sensors],
        "Noise": reconstructor.noise_std,
        "RMS reading": [_compute_rms(readings) for readings in frames.T],
        "Lost in frames": np.isnan(frames).sum(axis=0),
        **(extra_columns or {}),
    }
    if isinstance(reconstructor, DynamicReconstructor):
        columns["Reads"] = np.array(["value", "rate", "acceleration"])[reconstructor.derivative_orders]
        columns["Model error (%)"] = np.round(100 * reconstructor.model_error, 1)
    columns["Status"] = [faults.get(name, "ok") for name in sensor_names]
    report.heading("Sensors")
    report.table(list(columns), zip(*columns.values(), strict=True))


def _compute_rms(readings: np.ndarray) -> float | None:
    finite = readings[np.isfinite(readings)]
    return float(np.sqrt(finite @ finite / len(finite))) if len(finite) else None
