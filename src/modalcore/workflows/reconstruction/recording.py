"""The workflow of ``modalcore reconstruct`` for a file of readings."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Unpack

import numpy as np

from modalcore import io
from modalcore._core.files import PathLike
from modalcore._core.outputs import stage_output_directory
from modalcore._core.progress import StageReporter, report_stage
from modalcore._core.validation import validate_int
from modalcore.io.points import build_point_columns
from modalcore.io.quantities import get_component_dimension
from modalcore.io.source import TextOptions
from modalcore.modal import ModalModel
from modalcore.reconstruction import DynamicReconstructor
from modalcore.reconstruction.dynamic_summary import (
    NO_STATIC_PART_NOTE,
    DynamicSummary,
    lacks_static_part,
    summarize_dynamic_recording,
)
from modalcore.reconstruction.sensor_faults import find_sensor_faults, format_sensor_faults
from modalcore.reconstruction.summary import PeakResponse, RecordingSummary, summarize_recording
from modalcore.workflows.reconstruction.field_files import FieldFiles, validate_formats
from modalcore.workflows.reconstruction.inputs import select_output_points
from modalcore.workflows.reconstruction.saved_fit import SavedFit


@dataclass(frozen=True)
class ReconstructionResult:
    """The summary of the recording that `reconstruct_field` processed.

    Attributes
    ----------
    answer : str
        The largest response, and whether the readings agree with the model.
    peak : PeakResponse
        The value of largest magnitude: ``value``, ``std``, ``node``, ``component``, ``frame``,
        ``flagged`` and ``time``.
    n_frames, n_flagged, n_with_lost_sensors : int
        The number of frames read, of those that the model cannot explain, and of those with a NaN.
        The dynamic method judges sensors instead of frames, and flags none.
    suspected : dict
        For each sensor's name, the number of flagged frames in which it has the largest residual.
    out : pathlib.Path
        The output directory.
    files : tuple of str
        The names of the files written directly in it.
    faulty_sensors : dict
        A description of each sensor that is dropped, corrected or often lost, by its name.
    """

    answer: str
    peak: PeakResponse
    n_frames: int
    n_flagged: int
    n_with_lost_sensors: int
    suspected: dict[str, int]
    out: Path
    files: tuple[str, ...]
    faulty_sensors: dict[str, str]


def reconstruct_field(
    model: PathLike,
    readings: PathLike,
    out: PathLike,
    *,
    formats: Sequence[Literal["csv", "parquet", "vtu"]] = ("csv",),
    points: PathLike | None = None,
    std: bool = False,
    every: int = 1,
    channels: Sequence[str] | None = None,
    fs: float | None = None,
    variable: str | None = None,
    force: bool = False,
    stages: StageReporter | None = None,
    **text_options: Unpack[TextOptions],
) -> ReconstructionResult:
    """Write the fields, frame checks and report of a recording, like ``modalcore reconstruct``.

    The files replace those of an earlier run as one set. Other files in `out` are kept.

    Parameters
    ----------
    model : path-like
        A saved `modalcore.Reconstructor` or `modalcore.DynamicReconstructor`.
    readings : path-like
        A recording with a column for each sensor, in any format of `modalcore.read_records`.
    out : path-like
        The output directory.
    formats : sequence of {"csv", "parquet", "vtu"}
        The formats of the fields.
    points : path-like, optional
        Only these points: a table for `modalcore.io.read_points`, or node numbers such as ``"12,40"``.
    std : bool
        Also write each value's standard error.
    every : int
        Write only every Nth frame. The checks and the report cover all frames.
    channels : sequence of str, optional
        The column of each sensor, in order. By default they are matched by name or node.
    fs : float, optional
        The sample rate in Hz, if the file lacks it.
    variable : str, optional
        The array to read, if a MAT, NPZ or HDF5 file has several.
    force : bool
        Replace files in `out` that have the name of a result and are not from an earlier run.
    stages : callable, optional
        Called with each stage's description. Returns a context that yields ``progress(done, total)``.
    **text_options
        Parsing options such as ``decimal`` and ``encoding``, as for `modalcore.io.read_table`.

    Returns
    -------
    ReconstructionResult
        The largest response, the counts of flagged frames, and the files.

    Raises
    ------
    InputError
        If an input is invalid, its units or sample rate contradict the model's, the output would not fit on
        the disk, or it would replace another file.

    Examples
    --------
    >>> from modalcore.workflows.reconstruction import reconstruct_field
    >>> x = np.linspace(0, 1, 21)
    >>> beam = mc.ModalModel(np.sin(np.pi * np.outer(x, [1, 2])), [1.0, 4.0], x)
    >>> mc.Reconstructor(beam, [5, 15], noise_std=1e-3).fit().save("beam.mcz")
    >>> mc.io.write_table("readings.csv", {"z_15": [0.1, 0.7], "z_5": [0.1, 0.7]})
    >>> result = reconstruct_field("beam.mcz", "readings.csv", "fields")
    >>> result.peak.node, round(result.peak.value, 2)
    (10, 0.99)
    >>> result.files
    ('checks.csv', 'field.csv', 'points.csv', 'report.html')
    """
    from modalcore.report.reconstruction import build_reconstruction_report  # imports matplotlib

    format_names = validate_formats(formats)
    every = validate_int("every", every)
    saved = SavedFit.load(model)
    reconstructor = saved.reconstructor
    columns = saved.build_columns(channels)
    point_indices, point_names = select_output_points(reconstructor.model, points, text_options)
    with stage_output_directory(out, "reconstruct", inputs=[readings, model, points], force=force) as staging:
        frames = saved.read_recording(readings, columns, fs=fs, variable=variable, **text_options)
        values = frames.values
        time_name = "frame" if frames.seconds is None else "time"
        times = np.arange(len(values)) if frames.seconds is None else frames.seconds
        with report_stage(stages, "Reconstructing") as progress:
            field_files = FieldFiles(staging, format_names, point_indices, point_names, time_name, std)
            field_files.write(reconstructor, values, times, every, progress)
        with report_stage(stages, "Checking the frames and writing the report") as progress:
            summary: RecordingSummary | DynamicSummary
            lost_counts = np.isnan(values).sum(axis=1)
            checks = {time_name: times, "lost_sensors": lost_counts}
            if isinstance(reconstructor, DynamicReconstructor):
                peak_points = _select_peak_points(reconstructor.model, point_indices)
                summary = summarize_dynamic_recording(
                    reconstructor, values, times, peak_points, columns.names, progress
                )
                n_flagged = 0
                suspect_counts = [0] * len(columns.names)
            else:
                summary = summarize_recording(
                    reconstructor, values, frames.seconds, point_indices, columns.names, progress
                )
                n_flagged = summary.n_flagged
                suspect_counts = summary.suspect_counts.tolist()
                checks |= _build_check_columns(summary)
            faults = find_sensor_faults(reconstructor, values, columns.names)
            notes = [NO_STATIC_PART_NOTE] if lacks_static_part(reconstructor, values) else []
            answer = " ".join([summary.answer, *format_sensor_faults(faults), *notes])
            io.write_table(staging / "checks.csv", checks)
            point_columns = build_point_columns(reconstructor.model, point_indices)
            io.write_table(staging / "points.csv", {"name": point_names, **point_columns})
            build_reconstruction_report(
                summary,
                answer,
                faults,
                inputs={
                    "Readings": readings,
                    "Reconstructor": model,
                    "Points": points,
                    "First frame": frames.start,
                    "Readings converted to": list(dict.fromkeys(filter(None, saved.units.model_units)))
                    or None,
                },
                settings={"Written": f"{len(times[::every]):,} frames as {', '.join(format_names)}"},
            ).save(staging / "report.html")
        files = sorted(path.name for path in staging.iterdir() if path.is_file())
    return ReconstructionResult(
        answer=answer,
        peak=summary.peak,
        n_frames=len(values),
        n_flagged=n_flagged,
        n_with_lost_sensors=int(np.count_nonzero(lost_counts)),
        suspected=dict(zip(columns.names, suspect_counts, strict=True)),
        out=Path(out),
        files=tuple(files),
        faulty_sensors=faults,
    )


def _select_peak_points(model: ModalModel, points: np.ndarray) -> np.ndarray:
    """Return those of `points` that share one unit: the stresses, translations, or first component."""
    components = model.components[points]
    names = list(dict.fromkeys(components.tolist()))
    stresses = [name for name in names if get_component_dimension(name) == "stress"]
    translations = [name for name in names if name in ("x", "y", "z")]
    return points[np.isin(components, stresses or translations or names[:1])]


def _build_check_columns(summary: RecordingSummary) -> dict[str, np.ndarray]:
    assert summary.check.dropped is not None
    suspect_names = np.array([*summary.sensor_names, ""])  # the index -1 means no suspect
    return {
        "p_value": summary.check.p_value,
        "flagged": summary.check.flagged,
        "suspect": suspect_names[summary.check.suspect],
        "dropped_sensors": summary.check.dropped.sum(axis=1),
    }
