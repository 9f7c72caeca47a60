"""The workflow that fits a study's model to identified modes, and writes the updated study."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import modalcore.io
from modalcore._core.files import PathLike
from modalcore._core.names import find_label, format_names
from modalcore._core.outputs import stage_output_directory
from modalcore._core.progress import StageReporter, report_stage
from modalcore.errors import InputError
from modalcore.io.mode_tables import MODE_TABLE, resolve_mode_table
from modalcore.io.study import build_structure, locate_candidates
from modalcore.io.study_file import StudyFile
from modalcore.io.study_writing import format_updated_study
from modalcore.report.updating import build_mode_columns, build_parameter_columns, updating_report
from modalcore.risk.problem import validate_names
from modalcore.structures import ModelUpdate, Structure, update_structure

_STUDY_NAME = "study.toml"
_REPORT_NAME = "report.html"


@dataclass(frozen=True, eq=False, repr=False)
class UpdateModelResult:
    """The result of ``update_model``.

    Attributes
    ----------
    update : ModelUpdate
        The updated structure, its factors and the fit.
    sensor_names : tuple of str
        The candidates whose measurements were read, in the order that ``update.faulty_sensors`` indexes.
    zone_names : tuple of str
        The study's name for each zone.
    study_path, report_path : Path or None
        The updated study and the HTML report, if they were written.
    """

    update: ModelUpdate
    sensor_names: tuple[str, ...]
    zone_names: tuple[str, ...]
    study_path: Path | None
    report_path: Path | None

    def __repr__(self) -> str:
        return f"UpdateModelResult({self.update!r}, {len(self.sensor_names)} sensors)"


def update_model(
    path: PathLike,
    modes: PathLike,
    *,
    out: PathLike | None = None,
    sensors: Sequence[str] | None = None,
    n_modes: int | None = None,
    prior_std: Mapping[str, float] | None = None,
    frequency_cov: float = 0.005,
    shape_std: float = 0.02,
    force: bool = False,
    stages: StageReporter | None = None,
    **text_options: Any,
) -> UpdateModelResult:
    """Fit a study's zones, springs and masses to identified modes, as ``modalcore update`` does.

    Parameters
    ----------
    path : str or path-like
        A study file with a frame or matrices.
    modes : str or path-like
        The output of ``identify_modes``, or a table for ``read_measured_modes``, of the healthy structure.
    out : str or path-like, optional
        A directory for study.toml, report.html, parameters.csv and comparison.csv.
    sensors : sequence of str, optional
        The names of the candidates to use. By default those for which the table has a column.
    n_modes : int, optional
        How many of the model's lowest modes to fit. By default the study's ``n_modes``.
    prior_std : mapping of str to float, optional
        As for ``update_structure``. A zone may also go by its name in the study.
    frequency_cov, shape_std : float, default 0.005 and 0.02
        The error that the best factors are expected to leave, as for ``update_structure``.
    force : bool, default False
        Whether to replace files in ``out`` that are not an earlier update.
    stages : callable, optional
        Called with each stage's description; returns a context that yields ``progress(done, total)``.
    **text_options
        Options of ``read_table``, such as ``decimal`` and ``encoding``.

    Returns
    -------
    UpdateModelResult
        The update, and the paths that were written.

    Raises
    ------
    InputError
        If an input is invalid, no measured mode resembles one of the model's, or ``out`` holds an input
        or other files with the names of the results.

    Examples
    --------
    >>> from modalcore.workflows.updating import update_model
    >>> mc.io.write_table("tip.csv", {"frequency": [0.158, 1.017, 2.87, 5.17]})
    >>> result = update_model(mc.io.example_study("cantilever"), "tip.csv", sensors=["node4_y"], out="fit")
    >>> (mc.read_study(result.study_path).surrogate.healthy_omega / (2 * np.pi)).round(2).tolist()
    [0.16, 1.02, 2.87, 5.17]
    """
    file = StudyFile(path)
    section = file.values.structure
    with file.wrap_section_errors("structure"):
        structure = build_structure(file)
        zone_names = validate_names(
            "zone_names", section.get_values().get("zone_names"), structure.n_zones, "zone"
        )
    candidate_dofs, candidate_names = locate_candidates(file, structure)
    table_path = resolve_mode_table(modes, MODE_TABLE)
    candidates = _select_candidates(candidate_names, sensors, table_path, text_options)
    sensor_names = tuple(candidate_names[index] for index in candidates)
    measurements = modalcore.io.read_measured_modes(table_path, sensor_names, **text_options)
    with (
        nullcontext()
        if out is None
        else stage_output_directory(out, "update", inputs=[*file.files, table_path], force=force)
    ) as staging_directory:
        with report_stage(stages, "Fitting the model to the modes"):
            update = update_structure(
                structure,
                candidate_dofs[candidates],
                measurements,
                n_modes=section.get_values()["n_modes"] if n_modes is None else n_modes,
                prior_std=_resolve_zone_names(prior_std, zone_names, structure),
                frequency_cov=frequency_cov,
                shape_std=shape_std,
            )
        if out is None or staging_directory is None:
            return UpdateModelResult(update, sensor_names, zone_names, None, None)
        with report_stage(stages, "Writing the study and the report"):
            text = _format_study(file, structure, update, zone_names, Path(out))
            (staging_directory / _STUDY_NAME).write_text(text, encoding="utf-8")
            modalcore.io.write_table(
                staging_directory / "parameters.csv", build_parameter_columns(update, zone_names)
            )
            modalcore.io.write_table(staging_directory / "comparison.csv", build_mode_columns(update))
            inputs = {"Study": path, "Modes": modes}
            report = updating_report(update, sensor_names=sensor_names, zone_names=zone_names, inputs=inputs)
            report.save(staging_directory / _REPORT_NAME)
    return UpdateModelResult(
        update, sensor_names, zone_names, Path(out) / _STUDY_NAME, Path(out) / _REPORT_NAME
    )


def _select_candidates(
    candidate_names: tuple[str, ...],
    sensors: Sequence[str] | None,
    modes: PathLike,
    text_options: dict[str, Any],
) -> list[int]:
    if sensors is None:
        table = modalcore.io.read_table(modes, **text_options)
        indices = [index for index, name in enumerate(candidate_names) if table.find(name)]
        if not indices and len(candidate_names) > 1:
            raise table.source.make_error(
                f"no column is named after one of the study's sensors, {format_names(candidate_names)}; "
                f"its columns are {format_names(table.names)}. For one sensor, name it with sensors="
            )
        return indices or [0]
    indices = []
    for name in [sensors] if isinstance(sensors, str) else sensors:
        index = find_label(str(name), candidate_names)
        if index is None or index in indices:
            raise InputError(
                f"sensors must be different names from {format_names(candidate_names, 30)}, got {name!r}"
            )
        indices.append(index)
    if not indices:
        raise InputError("sensors must name at least one candidate")
    return indices


def _resolve_zone_names(
    prior_std: Mapping[str, float] | None, zone_names: tuple[str, ...], structure: Structure
) -> Mapping[str, float] | None:
    """Replace the study's zone names by parameter names."""
    if not isinstance(prior_std, Mapping):
        return prior_std
    resolved = {}
    for name, std in prior_std.items():
        zone = find_label(str(name), zone_names)
        is_zone = zone is not None and f"zone {zone}" in structure.parameter_names
        resolved[f"zone {zone}" if is_zone else name] = std
    return resolved


def _format_study(
    file: StudyFile, structure: Structure, update: ModelUpdate, zone_names: tuple[str, ...], directory: Path
) -> str:
    """Return the study with the update's factors multiplied into those that it already has."""
    old_factors = file.values.structure.factors or {}
    factors = dict(zip(structure.match_parameters("factors", old_factors), old_factors.values(), strict=True))
    labels = build_parameter_columns(update, zone_names)["parameter"]
    comments = {}
    for name, label, factor, std in zip(update.names, labels, update.factors, update.factor_std, strict=True):
        factors[name] = factors.get(name, 1) * factor
        notes = [f"s.d. {factors[name] * std / factor:.2g}"]
        if label != name:
            notes.insert(0, label)
        if name in update.undetermined:
            notes.append("not determined")
        comments[name] = ", ".join(notes)
    return format_updated_study(file, factors, comments, directory)
