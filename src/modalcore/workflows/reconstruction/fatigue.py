"""The workflow of ``modalcore fatigue``."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Unpack

import numpy as np

from modalcore import io, reconstruction
from modalcore._core.files import PathLike
from modalcore._core.names import format_names
from modalcore._core.outputs import stage_output_directory
from modalcore._core.progress import StageReporter, report_stage
from modalcore._core.validation import validate_float, validate_int
from modalcore.errors import InputError
from modalcore.io.paraview import write_vtu_map
from modalcore.io.points import build_point_columns
from modalcore.io.quantities import validate_unit
from modalcore.io.records.frames import Readings
from modalcore.io.source import TextOptions
from modalcore.reconstruction.dynamic_summary import NO_STATIC_PART_NOTE, lacks_static_part
from modalcore.reconstruction.sensor_faults import AnyReconstructor, find_sensor_faults, format_sensor_faults
from modalcore.reconstruction.summary import FALSE_ALARM_RATE
from modalcore.workflows.reconstruction import stress_field
from modalcore.workflows.reconstruction.field_files import validate_formats
from modalcore.workflows.reconstruction.saved_fit import SavedFit

if TYPE_CHECKING:
    from modalcore.reconstruction.fatigue.assessment import FatigueAssessment, HotSpot

_MAX_HOT_SPOTS = 1000
_MIN_SAMPLES_PER_CYCLE = 10
_MAX_FLAGGED_SHARE = 0.05
_MAX_RELATIVE_STD = 0.1
_RANGE_LIMITS = (1e4, 1e10)  # Pa


@dataclass(frozen=True, eq=False)
class FatigueResult:
    """The fatigue that `assess_fatigue` counted.

    Attributes
    ----------
    answer : str
        The largest damage, the life that it implies, and any reason to doubt them.
    hot_spots : tuple of HotSpot
        By falling damage: ``node``, ``component``, ``damage``, ``max_range``, ``n_cycles`` and
        ``life_years``.
    unit : str
        The unit of the stress ranges, which is the curve's.
    stress_std : float
        The RMS standard error of the stress at the first hot spot.
    n_frames : int
        The number of frames read.
    duration : float or None
        The time with readings in seconds, if the sample rate is known.
    faulty_sensors : dict
        A description of each sensor that is dropped, corrected or often lost, by its name.
    out : pathlib.Path
        The output directory.
    files : tuple of str
        The names of the files written in it.
    """

    answer: str
    hot_spots: tuple[HotSpot, ...] = field(repr=False)
    unit: str
    stress_std: float
    n_frames: int
    duration: float | None
    faulty_sensors: dict[str, str]
    out: Path
    files: tuple[str, ...]


def assess_fatigue(
    model: PathLike,
    readings: PathLike,
    out: PathLike,
    *,
    reference_range: float,
    slope: float = 3.0,
    reference_cycles: float = 2e6,
    knee_cycles: float | None = None,
    lower_slope: float | None = None,
    cutoff_cycles: float | None = None,
    curve_unit: str = "MPa",
    stress_unit: str | None = None,
    youngs_modulus: float | None = None,
    stress_concentration: float = 1.0,
    component: str | Sequence[str] | None = None,
    points: PathLike | None = None,
    n_hot_spots: int = 5,
    min_spacing: float | None = None,
    formats: Sequence[Literal["csv", "parquet", "vtu"]] = ("csv",),
    channels: Sequence[str] | None = None,
    fs: float | None = None,
    variable: str | None = None,
    force: bool = False,
    stages: StageReporter | None = None,
    **text_options: Unpack[TextOptions],
) -> FatigueResult:
    """Write a recording's damage map, hot spots, range histograms and report, like ``modalcore fatigue``.

    The stress field is never stored. The files replace those of an earlier run as one set.

    Parameters
    ----------
    model : path-like
        A saved `modalcore.Reconstructor` or `modalcore.DynamicReconstructor` that has stress modes.
    readings : path-like
        A recording with a column for each sensor, in any format of `modalcore.read_records`.
    out : path-like
        The output directory.
    reference_range, slope, reference_cycles, knee_cycles, lower_slope, cutoff_cycles
        The S-N curve, as for `modalcore.reconstruction.SNCurve`.
    curve_unit : str
        The unit of `reference_range`, of `youngs_modulus` and of the results.
    stress_unit : str, optional
        The unit of the stress modes. It is required unless the fit recorded it.
    youngs_modulus : float, optional
        Count the strain modes times this modulus, which assumes uniaxial stress.
    stress_concentration : float
        A factor on all stresses.
    component : str or sequence of str, optional
        The components to count, each by itself. By default every normal stress.
    points : path-like, optional
        Only these points: a table for `modalcore.io.read_points`, or node numbers such as ``"12,40"``.
    n_hot_spots : int
        The largest number of hot spots to report, at most 1,000.
    min_spacing : float, optional
        The radius within which a hot spot is the worst node. By default 5% of the model's diagonal.
    formats : sequence of {"csv", "parquet", "vtu"}
        The formats of the damage map. The hot spots and histograms are always CSV.
    channels, fs, variable
        As for `reconstruct_field`.
    force : bool
        Replace files in `out` that have the name of a result and are not from an earlier run.
    stages : callable, optional
        Called with each stage's description. Returns a context that yields ``progress(done, total)``.
    **text_options
        Parsing options such as ``decimal`` and ``encoding``, as for `modalcore.io.read_table`.

    Returns
    -------
    FatigueResult
        The hot spots and the files.

    Raises
    ------
    InputError
        If an input is invalid, the field is not a stress, a unit is unknown or implausible, the sample
        rate is not the model's, or the output would replace another file.

    Examples
    --------
    >>> from modalcore.workflows.reconstruction import assess_fatigue
    >>> x = np.linspace(0, 1, 21)
    >>> beam = mc.ModalModel(np.sin(np.pi * x)[:, None], [1.0], x, components="stress")
    >>> mc.Reconstructor(beam, [5], noise_std=1e-3).fit().save("beam.mcz")
    >>> mc.io.write_table("readings.csv", {"stress_5 [MPa]": 25 * np.cos(np.pi * np.arange(2001) / 10)})
    >>> spot = assess_fatigue("beam.mcz", "readings.csv", "fatigue", reference_range=71, fs=20).hot_spots[0]
    >>> spot.node, round(spot.max_range), spot.n_cycles
    (10, 71, 100.0)
    """
    from modalcore.reconstruction.fatigue.assessment import assess_recording
    from modalcore.report.fatigue import build_fatigue_report  # imports matplotlib
    from modalcore.report.reconstruction import add_sensor_table

    curve = reconstruction.SNCurve(
        reference_range,
        slope=slope,
        reference_cycles=reference_cycles,
        knee_cycles=knee_cycles,
        lower_slope=lower_slope,
        cutoff_cycles=cutoff_cycles,
    )
    unit = validate_unit("curve_unit", curve_unit, "stress")
    stress_field.check_limits("reference_range", reference_range, unit, stress_field.REFERENCE_RANGE_LIMITS)
    stress_factor = validate_float("stress_concentration", stress_concentration, above=0)
    if youngs_modulus is not None:
        youngs_modulus = validate_float("youngs_modulus", youngs_modulus)
        stress_field.check_limits("youngs_modulus", youngs_modulus, unit, stress_field.MODULUS_LIMITS)
        if stress_unit is not None:
            raise InputError("stress_unit must be omitted with youngs_modulus=, which is in the curve's unit")
    n_hot_spots = validate_int("n_hot_spots", n_hot_spots, maximum=_MAX_HOT_SPOTS)
    if min_spacing is not None:
        min_spacing = validate_float("min_spacing", min_spacing, minimum=0)
    file_formats = validate_formats(formats)
    saved = SavedFit.load(model, needs_model_units=True)
    reconstructor = saved.reconstructor
    modal_model = reconstructor.model
    if modal_model.coordinates is None and (min_spacing or "vtu" in file_formats):
        raise InputError("min_spacing= and formats='vtu' need the nodes' coordinates, and the model has none")
    components = stress_field.select_stress_components(
        modal_model, component, has_modulus=bool(youngs_modulus)
    )
    point_indices = np.flatnonzero(np.isin(modal_model.components, components))
    if points is not None:
        listed = io.read_points(points, modal_model, whole_nodes=True, **text_options).points
        point_indices = np.intersect1d(point_indices, listed)
        if not point_indices.size:
            raise InputError(f"points must include a point of {format_names(components)}")
    columns = saved.build_columns(channels)
    with stage_output_directory(out, "fatigue", inputs=[readings, model, points], force=force) as staging:
        frames = saved.read_recording(readings, columns, fs=fs, variable=variable, **text_options)
        validate_int("the number of frames", len(frames.values), minimum=2)
        field_unit = stress_field.resolve_field_unit(
            saved, frames.units, stress_unit, is_strain=bool(youngs_modulus)
        )
        stress_factor *= field_unit.size * (youngs_modulus or 1 / unit.size)
        with report_stage(stages, "Counting cycles") as progress:
            assessment = assess_recording(
                reconstructor,
                frames.values,
                point_indices,
                curve,
                stress_factor=stress_factor,
                fs=_get_frame_rate(readings, frames),
                n_hot_spots=n_hot_spots,
                min_spacing=min_spacing,
                progress=progress,
            )
        largest_range = float(assessment.fatigue.max_ranges.max())
        if not largest_range * unit.size < _RANGE_LIMITS[1]:
            raise InputError(
                f"the largest stress range would be {largest_range:.3g} {unit.name}, "
                "which no material bears: "
                "check stress_unit=, and the units of the readings and of the modes"
            )
        with report_stage(stages, "Writing the tables and the report"):
            worst_point = point_indices[assessment.hot_spot_indices[:1]]
            stress_std = stress_factor * math.sqrt(
                np.nanmean(reconstructor.predict_std(frames.values, points=worst_point) ** 2)
            )
            faults = find_sensor_faults(reconstructor, frames.values, columns.names)
            sentences = [_describe_damage(assessment, unit.name), *format_sensor_faults(faults)]
            if largest_range * unit.size < _RANGE_LIMITS[0]:
                sentences.append("Stresses this small may mean a wrong unit.")
            if stress_std > _MAX_RELATIVE_STD * assessment.hot_spots[0].max_range:
                sentences.append(
                    f"The stress there is uncertain, with a standard error of {stress_std:.2g} {unit.name}."
                )
            answer = " ".join(sentences + _list_caveats(assessment, reconstructor, frames.values))
            write_fatigue_files(assessment, staging, file_formats, unit.name)
            report = build_fatigue_report(
                assessment,
                answer,
                unit.name,
                inputs={
                    "Readings": readings,
                    "Reconstructor": model,
                    "Points": points,
                    "First frame": frames.start,
                },
                settings={
                    "Components": components,
                    "Unit of the field": field_unit.name,
                    f"Young's modulus ({unit.name})": youngs_modulus,
                    "Stress concentration": stress_concentration,
                },
            )
            report.text(
                f"The stress at the first hot spot has a standard error of {stress_std:.2g} {unit.name}."
            )
            add_sensor_table(report, reconstructor, frames.values, columns.names, faults)
            report.save(staging / "report.html")
        files = tuple(sorted(path.name for path in staging.iterdir()))
    return FatigueResult(
        answer=answer,
        hot_spots=assessment.hot_spots,
        unit=unit.name,
        stress_std=stress_std,
        n_frames=len(frames.values),
        duration=assessment.duration,
        faulty_sensors=faults,
        out=Path(out),
        files=files,
    )


def _get_frame_rate(path: PathLike, frames: Readings) -> float | None:
    """Return the sample rate, or the typical rate of unevenly spaced frames."""
    if frames.fs or frames.seconds is None:
        return frames.fs
    steps = np.diff(frames.seconds)
    if (steps < 0).any():
        raise InputError(
            f"{path}: the times go backward, and cycles depend on their order: sort or split the file"
        )
    steps = steps[np.isfinite(steps)]
    if not steps.any():
        return None
    return float(1 / steps[steps < 3 * np.median(steps[steps > 0])].mean())  # pauses do not count as time


def _describe_damage(assessment: FatigueAssessment, unit: str) -> str:
    worst = assessment.hot_spots[0]
    location = f"{worst.max_range:.3g} {unit} in {worst.component} at node {worst.node}"
    if not worst.damage:
        return f"This recording does no damage on the S-N curve. Its largest range is {location}."
    text = f"The largest damage is {worst.damage:.3g}, from ranges of up to {location}."
    if worst.life_years is None:
        return f"{text} It reaches 1 after {1 / worst.damage:.3g} such recordings."
    life = f"{worst.life_years:.3g} years"
    return f"{text} If these {assessment.duration:,.6g} s are typical, it reaches 1 after {life}."


def _list_caveats(
    assessment: FatigueAssessment, reconstructor: AnyReconstructor, frames: np.ndarray
) -> list[str]:
    """Return a sentence for each known reason why the damage may be wrong."""
    caveats = []
    if lacks_static_part(reconstructor, frames):
        caveats.append(f"{NO_STATIC_PART_NOTE} The damage is too low if slow loads matter.")
    if assessment.samples_per_cycle < _MIN_SAMPLES_PER_CYCLE:
        caveats.append(
            f"A cycle there has about {assessment.samples_per_cycle:.0f} samples, so "
            "peaks are missed and the "
            f"damage is too low: {_MIN_SAMPLES_PER_CYCLE} or more are needed."
        )
    if isinstance(reconstructor, reconstruction.Reconstructor):
        flagged_share = reconstructor.check(frames, false_alarm_rate=FALSE_ALARM_RATE).flagged.mean()
        if flagged_share > _MAX_FLAGGED_SHARE:
            caveats.append(f"Treat it with care: the model cannot explain {flagged_share:.0%} of the frames.")
    return caveats


def write_fatigue_files(
    assessment: FatigueAssessment, directory: Path, formats: Sequence[str], unit: str
) -> None:
    """Write the damage map in `formats`, and the tables of the hot spots and of their histograms."""
    from modalcore.reconstruction.fatigue.assessment import N_RANGE_BINS, compute_life_years

    fatigue = assessment.fatigue
    maps = {"damage": fatigue.damage, "max_range": fatigue.max_ranges}
    columns: dict[str, Any] = build_point_columns(assessment.model, assessment.points)
    columns |= {"damage": fatigue.damage, f"max_range [{unit}]": fatigue.max_ranges}
    if assessment.duration:
        columns["life_years"] = compute_life_years(fatigue.damage, assessment.duration)
    for name in formats:
        if name == "vtu":
            write_vtu_map(
                directory / "damage.vtu", assessment.model.subset(points=assessment.points, modes=[0]), maps
            )
        else:
            io.write_table(directory / f"damage.{name}", columns)
    ranks = np.arange(1, len(assessment.hot_spots) + 1)
    spot_columns = {name: values[assessment.hot_spot_indices] for name, values in columns.items()}
    n_cycles = [spot.n_cycles for spot in assessment.hot_spots]
    io.write_table(directory / "hot_spots.csv", {"rank": ranks, **spot_columns, "cycles": n_cycles})
    histograms = assessment.histograms
    io.write_table(
        directory / "histograms.csv",
        {
            "rank": np.repeat(ranks, N_RANGE_BINS),
            "node": np.repeat(spot_columns["node"], N_RANGE_BINS),
            f"range_from [{unit}]": np.concatenate([histogram.edges[:-1] for histogram in histograms]),
            f"range_to [{unit}]": np.concatenate([histogram.edges[1:] for histogram in histograms]),
            "cycles": np.concatenate([histogram.counts for histogram in histograms]),
            "damage": np.concatenate([histogram.damage for histogram in histograms]),
        },
    )
