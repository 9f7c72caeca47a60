"""Workflows that rank a study's sensor layouts, fit a decision rule, and judge measured modes."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

import modalcore.io
from modalcore._core.files import PathLike
from modalcore._core.names import find_label, format_names
from modalcore._core.outputs import check_output_file, stage_output_directory
from modalcore._core.progress import StageReporter, report_stage
from modalcore.errors import InputError
from modalcore.io.mode_tables import MODE_TABLE, resolve_mode_table
from modalcore.io.study_modes import collect_mode_batch
from modalcore.loading import load
from modalcore.report.risk import build_layout_columns, layout_report
from modalcore.risk import DecisionRule, ExactRule
from modalcore.risk.limits import validate_risk_sample_count
from modalcore.risk.pairing import find_pairs, make_unpaired_error, take_pairs

if TYPE_CHECKING:
    from modalcore.demos.cantilever import CantileverDemoResult
    from modalcore.io.study_modes import ModeBatch
    from modalcore.risk import LayoutRanking, Risk, Study
    from modalcore.risk.checkpoint import RankingCheckpoint

_N_TEST_SAMPLES = 200_000
# A measurement with a lower p-value fits no state of the model.
_MIN_EXPLAINED_P_VALUE = 1e-4


@dataclass(frozen=True, eq=False, repr=False)
class RankLayoutsResult:
    """The result of ``rank_layouts``.

    Attributes
    ----------
    study : Study
        The study that was read.
    ranking : LayoutRanking
        Its layouts, by total expected cost.
    report_path : Path or None
        The HTML report, if one was written.
    """

    study: Study
    ranking: LayoutRanking
    report_path: Path | None

    def __repr__(self) -> str:
        best = self.ranking.best
        return f"RankLayoutsResult({self.study.name!r}, best layout {best.sensors}, cost {best.total:.4g})"


@dataclass(frozen=True, eq=False, repr=False)
class FitRuleResult:
    """The result of ``fit_rule``.

    Attributes
    ----------
    rule : DecisionRule
        The fitted rule.
    risk : Risk
        Its expected cost and error rates, on 200,000 simulated measurements that it did not learn from.
        They include the error of the model or of the calibration: see `Study.estimate_rule_risk`.
    """

    rule: DecisionRule
    risk: Risk

    def __repr__(self) -> str:
        return f"FitRuleResult({self.rule!r}, risk {self.risk.value:.4g})"


@dataclass(frozen=True, eq=False, repr=False)
class JudgeModesResult:
    """The result of ``judge_modes``.

    Attributes
    ----------
    verdicts : mapping of str to list
        Columns with one entry for each judged measurement: "measurement", "alarm",
        "probability_of_damage", "cost_if_silent", "cost_if_alarm", "modes_found" and "faulty_sensors". The
        exact rule adds "likeliest_zone", "zone_probability", "severity_if_damaged", "severity_std" and
        "p_value".
    not_judged : mapping of str to str
        The reason why each other measurement was skipped, by its name.
    """

    verdicts: Mapping[str, list[Any]]
    not_judged: Mapping[str, str]

    @property
    def n_judged(self) -> int:
        """The number of measurements with a verdict."""
        return len(self.verdicts["measurement"])

    @property
    def n_alarms(self) -> int:
        """The number of measurements with an alarm."""
        return sum(self.verdicts["alarm"])

    @property
    def n_unexplained(self) -> int:
        """The number of measurements with a p-value below 1e-4, whose verdicts cannot be trusted."""
        return sum(p_value < _MIN_EXPLAINED_P_VALUE for p_value in self.verdicts.get("p_value", ()))

    @property
    def fault_counts(self) -> dict[str, int]:
        """The number of measurements with each sensor fault, by its description."""
        return dict(
            Counter(
                fault
                for text in self.verdicts.get("faulty_sensors", ())
                if text
                for fault in text.split("; ")
            )
        )

    def __repr__(self) -> str:
        return (
            f"JudgeModesResult({self.n_judged} judged, {self.n_alarms} with an alarm, "
            f"{len(self.not_judged)} not judged)"
        )


def rank_layouts(
    path: PathLike,
    *,
    out: PathLike | None = None,
    n_samples: int = 200_000,
    rule: Literal["bayes", "map", "exact", "mixture", "knn", "kde", "logistic", "forest"] = "bayes",
    max_sensors: int | None = None,
    seed: int = 0,
    executor: Any = None,
    force: bool = False,
    stages: StageReporter | None = None,
) -> RankLayoutsResult:
    """Rank a study's sensor layouts by expected cost, as ``modalcore rank-layouts`` does.

    Parameters
    ----------
    path : str or path-like
        The study file.
    out : str or path-like, optional
        A directory for report.html and layouts.csv. A ranking that was interrupted resumes from it.
    n_samples : int, default 200000
        The number of simulated measurements for each layout.
    rule : str, default "bayes"
        "bayes", "map", or a ``method`` of ``fit_rule``.
    max_sensors : int, optional
        The maximum number of sensors in a layout.
    seed : int, default 0
        The seed of the simulated measurements.
    executor : concurrent.futures.Executor, Dask client or str, optional
        Where the layouts are scored; a string is a Dask scheduler's address. By default local threads.
    force : bool, default False
        Whether to replace files in ``out`` that are not an earlier ranking.
    stages : callable, optional
        Called with each stage's description; returns a context that yields ``progress(done, total)``.

    Returns
    -------
    RankLayoutsResult
        The study and its ranking.

    Raises
    ------
    InputError
        If the study or an option is invalid, or ``out`` holds other files with the names of the results.

    Examples
    --------
    >>> from modalcore.workflows.risk import rank_layouts
    >>> result = rank_layouts(mc.io.example_study("cantilever"), n_samples=1000, max_sensors=1)
    >>> len(result.ranking.best.sensors)
    1
    """
    n_samples = validate_risk_sample_count(n_samples)  # before the tabulation, which can take minutes
    study = _read_study(path, stages)
    checkpoint = None if out is None else _open_checkpoint(Path(out), study, rule, seed)
    with (
        nullcontext()
        if out is None
        else stage_output_directory(out, "rank-layouts", inputs=study.files, force=force)
    ) as staging_directory:
        with report_stage(stages, "Ranking layouts") as progress:
            ranking = study._rank_layouts(rule, n_samples, seed, max_sensors, executor, progress, checkpoint)
        if staging_directory is not None:
            settings = {"Rule": rule, "Samples for each layout": n_samples, "Seed": str(seed)}
            report = layout_report(study, ranking, inputs={"File": path}, settings=settings)
            report.save(staging_directory / "report.html")
            modalcore.io.write_table(staging_directory / "layouts.csv", build_layout_columns(study, ranking))
    if checkpoint is not None:
        checkpoint.remove_files()
    return RankLayoutsResult(study, ranking, None if out is None else Path(out) / "report.html")


def fit_rule(
    path: PathLike,
    *,
    out: PathLike | None = None,
    sensors: Sequence[str | int] | None = None,
    baseline: PathLike | None = None,
    temperature: str | None = None,
    method: Literal["exact", "mixture", "knn", "kde", "logistic", "forest"] = "exact",
    criterion: Literal["cost", "map"] = "cost",
    features: Sequence[str] | None = None,
    seed: int = 0,
    force: bool = False,
    stages: StageReporter | None = None,
    **text_options: Any,
) -> FitRuleResult:
    """Fit a decision rule for one layout, test it and save it, as ``modalcore fit-rule`` does.

    Parameters
    ----------
    path : str or path-like
        The study file.
    out : str or path-like, optional
        The file to save the rule in.
    sensors : sequence of str or int, optional
        The candidates' names, or their indices from 0. By default all.
    baseline : str or path-like, optional
        Identifications of the healthy structure, as ``judge_modes`` takes them. The rule is
        calibrated on them. Without it, the rule allows for the study's model error.
    temperature : str, optional
        The baseline's column of temperatures. By default "temperature", if there is one.
    method : {"exact", "mixture", "knn", "kde", "logistic", "forest"}, default "exact"
        The exact likelihood, or a classifier that learns from features.
    criterion : {"cost", "map"}, default "cost"
        Decide by least expected cost, or by the most probable state.
    features : sequence of str, optional
        The features that a classifier learns from. By default all.
    seed : int, default 0
        The seed of the simulated measurements.
    force : bool, default False
        Whether to replace a file at ``out`` that is not a saved model.
    stages : callable, optional
        Called with each stage's description; returns a context that yields ``progress(done, total)``.
    **text_options
        Options of ``read_table`` for the baseline, such as ``decimal`` and ``encoding``.

    Returns
    -------
    FitRuleResult
        The rule and its risk.

    Raises
    ------
    InputError
        If the study or an option is invalid, or ``out`` is an input or a file of another kind.

    Examples
    --------
    >>> from modalcore.workflows.risk import fit_rule
    >>> fit_rule(mc.io.example_study("cantilever"), sensors=["node4_y", 1]).rule.sensor_names
    ('node4_y', 'node2_y')
    """
    study = _read_study(path, stages)
    if out is not None:
        check_output_file(out, "model", inputs=[*study.files, baseline], force=force)
    indices = _resolve_candidates(study, sensors)
    calibration: dict[str, Any] = {}
    if baseline is not None:
        calibration = _read_baseline(study, indices, baseline, temperature, text_options)
    elif temperature is not None:
        raise InputError("temperature must be given with baseline=, whose column it names")
    rule = study.fit_rule(method, indices, criterion=criterion, features=features, seed=seed, **calibration)
    with report_stage(stages, "Testing the rule on simulated measurements") as progress:
        risk = study.estimate_rule_risk(rule, n_samples=_N_TEST_SAMPLES, seed=seed, progress=progress)
    if out is not None:
        rule.save(out, force=force)
    return FitRuleResult(rule, risk)


def judge_modes(
    path: PathLike,
    modes: PathLike,
    *,
    sensors: Sequence[str | int] | None = None,
    temperature: str | None = None,
    accumulate: int = 1,
    out: PathLike | None = None,
    force: bool = False,
    stages: StageReporter | None = None,
    **text_options: Any,
) -> JudgeModesResult:
    """Apply a decision rule to a table of measured modes, as ``modalcore judge`` does.

    Parameters
    ----------
    path : str or path-like
        A saved rule, or a study file (.toml) for its exact rule.
    modes : str or path-like
        A table for ``read_measured_modes``, or the output directory of ``modalcore identify``. Columns are
        matched to the rule's sensors by name, and standard deviations are used if there are any.
    sensors : sequence of str or int, optional
        For a study file: the candidates' names, or their indices from 0. By default all.
    temperature : str, optional
        The column of temperatures. By default "temperature", if there is one and the rule can use it.
    accumulate : int, default 1
        Judge each measurement together with the ``accumulate - 1`` judged ones before it in the table.
    out : str or path-like, optional
        A CSV or Parquet file for the verdicts.
    force : bool, default False
        Whether to replace a file at ``out`` that is not a table with the same columns.
    stages : callable, optional
        Called with each stage's description; returns a context that yields ``progress(done, total)``.
    **text_options
        Options of ``read_table``, such as ``decimal`` and ``encoding``.

    Returns
    -------
    JudgeModesResult
        The verdicts, and the measurements that could not be judged.

    Raises
    ------
    InputError
        If no measurement can be judged, or ``out`` is an input or a file of another kind.

    Examples
    --------
    >>> from modalcore.workflows.risk import judge_modes
    >>> mc.io.write_table("tip-modes.csv", {"frequency": [0.166, 1.07, 3.02, 5.44]})
    >>> judge_modes(mc.io.example_study("cantilever"), "tip-modes.csv", sensors=["node4_y"])
    JudgeModesResult(1 judged, 0 with an alarm, 0 not judged)
    """
    rule, rule_files = _load_rule(Path(path), sensors, stages)
    if out is not None:
        check_output_file(out, "table", inputs=[*rule_files, modes], force=force)
    batch = _read_modes(modes, rule.sensor_names, temperature, rule.uses_temperature, text_options)
    with report_stage(stages, "Judging the measurements"):
        indices = rule._find_pairs(2 * np.pi * batch.frequencies, batch.shapes)
        not_judged = _list_unusable_measurements(rule, batch.names, indices)
        if len(not_judged) == len(batch.names):
            raise InputError(f"{modes}: {next(iter(not_judged.values()))}")
        is_judged = np.array([name not in not_judged for name in batch.names])
        arguments = _take_paired_modes(batch, indices, is_judged)
        if rule.context.calibration is None:  # a rule of an earlier release has fixed noise
            arguments |= {"omega_std": None, "shape_std": None}
        verdicts = {
            "measurement": [name for name in batch.names if name not in not_judged],
            **_compute_verdicts(rule, arguments | {"accumulate": accumulate}),
        }
    if out is not None:
        modalcore.io.write_table(out, verdicts, force=force)
    return JudgeModesResult(verdicts, not_judged)


def run_cantilever_demo(
    out: PathLike,
    *,
    n_samples: int = 1_000_000,
    seed: int = 0,
    force: bool = False,
    stages: StageReporter | None = None,
) -> CantileverDemoResult:
    """Run the cantilever case study on simulated data, as ``modalcore demo cantilever`` does.

    It simulates damage in a beam, chooses features, compares decision rules and ranks all 16 layouts.

    Parameters
    ----------
    out : str or path-like
        A directory for the report, plots and tables.
    n_samples : int, default 1000000
        The number of simulated measurements, and of those for each layout.
    seed : int, default 0
        The seed of the simulated measurements.
    force : bool, default False
        Whether to replace files in ``out`` that are not the results of a demo.
    stages : callable, optional
        Called with each stage's description; returns a context that yields ``progress(done, total)``.

    Returns
    -------
    CantileverDemoResult
        The results of each step.

    Raises
    ------
    InputError
        If ``n_samples`` is out of range, or ``out`` holds other files with the names of the results.
    """
    from modalcore.demos.cantilever import run_cantilever_study, write_cantilever_outputs

    with stage_output_directory(out, "demo cantilever", force=force) as staging_directory:
        result = run_cantilever_study(n_samples, seed, stages)
        with report_stage(stages, "Drawing the report"):
            write_cantilever_outputs(result, staging_directory)
    return result


def _read_study(path: PathLike, stages: StageReporter | None) -> Study:
    with report_stage(stages, "Tabulating the damaged modes") as progress:
        return modalcore.io.read_study(path, progress=progress)


def _resolve_candidates(study: Study, sensors: Sequence[str | int] | None) -> list[int] | None:
    """Return candidate indices. A string is a name, or else an index; an integer is always an index."""
    if sensors is None:
        return None
    indices = []
    for sensor in [sensors] if isinstance(sensors, str) else sensors:
        index = find_label(sensor, study.candidate_names) if isinstance(sensor, str) else None
        if index is None and not (str(sensor).isdecimal() and int(sensor) < study.n_candidates):
            raise InputError(
                f"sensors must name candidates, and {sensor!r} is not a candidate; numbered from 0, they are "
                + format_names(study.candidate_names, 30)
            )
        indices.append(int(sensor) if index is None else index)
    return indices


def _load_rule(
    path: Path, sensors: Sequence[str | int] | None, stages: StageReporter | None
) -> tuple[DecisionRule, Sequence[Path]]:
    """Return a saved rule or a study's exact rule, and the files that it came from."""
    if path.suffix.lower() == ".toml":
        study = _read_study(path, stages)
        return study.fit_rule("exact", _resolve_candidates(study, sensors)), study.files
    if sensors is not None:
        raise InputError("sensors must be given only with a study: a saved rule already has its sensors")
    rule = load(path)
    if not isinstance(rule, DecisionRule):
        raise InputError(f"{path} holds a {type(rule).__name__}, not a decision rule: fit one from a study")
    return rule, [path]


def _open_checkpoint(directory: Path, study: Study, rule: str, seed: int) -> RankingCheckpoint:
    from modalcore.database.digests import compute_digest
    from modalcore.risk.checkpoint import RankingCheckpoint

    fingerprint = compute_digest(modalcore.__version__, study._get_ranking_state(), str(rule), str(seed))
    return RankingCheckpoint(directory, fingerprint)


def _read_modes(
    path: PathLike,
    sensor_names: Sequence[str],
    temperature: str | None,
    finds_temperature: bool,
    text_options: Mapping[str, Any],
) -> ModeBatch:
    """Read a table of modes. With `finds_temperature`, the temperature column has a default."""
    table = modalcore.io.read_table(resolve_mode_table(path, MODE_TABLE), **text_options)
    if temperature is None and finds_temperature:
        temperature = table.find("temperature")
    return collect_mode_batch(table, sensor_names, temperature)


def _read_baseline(
    study: Study,
    sensors: list[int] | None,
    path: PathLike,
    temperature: str | None,
    text_options: Mapping[str, Any],
) -> dict[str, Any]:
    """Return the arguments of `Study.fit_rule` for a table of healthy identifications."""
    layout = study.get_layout(sensors)
    sensor_names = [study.candidate_names[sensor] for sensor in layout.sensors]
    batch = _read_modes(path, sensor_names, temperature, True, text_options)
    indices = find_pairs(layout.healthy, 2 * np.pi * batch.frequencies, batch.shapes, allow_faults=True)
    is_paired = indices >= 0
    if not is_paired.any():
        raise InputError(f"{path}: {make_unpaired_error(layout.healthy)}")
    for mode in np.flatnonzero(layout.is_observable & ~is_paired.any(axis=0)):
        warnings.warn(f"{path} never holds mode {mode + 1}, so that mode is not calibrated", stacklevel=3)
    arguments = _take_paired_modes(batch, indices, np.flatnonzero(is_paired.any(axis=1)))
    return {"baseline": (arguments["omega"], arguments["shapes"]), "temperature": arguments["temperature"]}


def _take_paired_modes(batch: ModeBatch, indices: np.ndarray, rows: np.ndarray) -> dict[str, Any]:
    """Return the arguments of `DecisionRule.assess` for these rows."""

    def take_modes(values: np.ndarray | None, scale: float = 1) -> np.ndarray | None:
        return None if values is None else scale * take_pairs(values[rows], indices[rows])

    return {
        "omega": take_modes(batch.frequencies, 2 * np.pi),
        "shapes": take_modes(batch.shapes),
        "temperature": None if batch.temperature is None else batch.temperature[rows],
        "omega_std": take_modes(batch.frequency_std, 2 * np.pi),
        "shape_std": take_modes(batch.shape_std),
    }


def _list_unusable_measurements(
    rule: DecisionRule, names: Sequence[str], indices: np.ndarray
) -> dict[str, str]:
    """Return the reason why the rule cannot judge each such measurement, by its name."""
    is_missing = (indices < 0) & rule.context.layout.is_observable
    reasons = {}
    for row in np.flatnonzero(is_missing.any(axis=1)).tolist():
        if indices[row].max() < 0:
            reasons[names[row]] = str(make_unpaired_error(rule._measured_layout.healthy))
        elif not isinstance(rule, ExactRule):
            mode = is_missing[row].argmax() + 1
            reasons[names[row]] = f"mode {mode} was not found, and only the exact rule can do without it"
    return reasons


def _compute_verdicts(rule: DecisionRule, arguments: Mapping[str, Any]) -> dict[str, list[Any]]:
    assessment = rule.assess(**arguments)
    columns = {
        "alarm": assessment.alarm,
        "probability_of_damage": assessment.posterior,
        "cost_if_silent": assessment.cost_if_silent,
        "cost_if_alarm": assessment.cost_if_alarm,
        "modes_found": np.isfinite(arguments["omega"]).sum(axis=1),
    }
    if isinstance(rule, ExactRule):
        diagnosis = rule.diagnose(**arguments)
        columns |= {
            "likeliest_zone": np.array(rule.zone_names)[diagnosis.zone.argmax(axis=1)],
            "zone_probability": diagnosis.zone.max(axis=1),
            "severity_if_damaged": diagnosis.severity_mean,
            "severity_std": diagnosis.severity_std,
            "p_value": diagnosis.p_value,
        }
    verdicts = {name: column.tolist() for name, column in columns.items()}
    if rule.context.calibration is not None:  # a rule of an earlier release does not check the sensors
        verdicts["faulty_sensors"] = [""] * len(assessment.alarm)
        for row in np.flatnonzero(assessment.sensor_faults.any(axis=1)):
            verdicts["faulty_sensors"][row] = rule.describe_faults(assessment.sensor_faults[row])
    return verdicts
