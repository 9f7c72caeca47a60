"""The workflow of ``modalcore demo tower``."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from modalcore._core.files import PathLike
from modalcore._core.outputs import stage_output_directory
from modalcore._core.progress import StageReporter, report_stage
from modalcore._core.validation import validate_float, validate_int
from modalcore.reconstruction import DynamicReconstructor
from modalcore.workflows.reconstruction.fatigue import write_fatigue_files
from modalcore.workflows.reconstruction.fitting import fit_reconstructor


@dataclass(frozen=True)
class TowerDemoResult:
    """The errors that `run_tower_demo` measured on simulated data.

    Attributes
    ----------
    answer : str
        The errors of the base stress and of its fatigue damage.
    methods : tuple of dict
        For the estimate in time and the one frame by frame: ``method``, ``stress_error_percent`` of the
        true standard deviation, ``coverage`` of the 95% band, ``damage``, and its ``damage_ratio`` to the
        truth.
    report : pathlib.Path
        The HTML report.
    """

    answer: str
    methods: tuple[dict[str, Any], ...] = field(repr=False)
    report: Path


def run_tower_demo(
    out: PathLike = "results",
    *,
    duration: float = 1800.0,
    seed: int = 0,
    force: bool = False,
    stages: StageReporter | None = None,
) -> TowerDemoResult:
    """Estimate a simulated tower's base stress and fatigue, like ``modalcore demo tower``.

    Parameters
    ----------
    out : path-like
        The directory for ``report.html``, the fatigue tables, the inputs ``modes.mcz``, ``sensors.csv``
        and ``readings.csv``, and the fitted ``tower.mcz``.
    duration : float
        The length of the recording in seconds, from 120 to 7,200.
    seed : int
        The seed of the wind, the waves and the noise.
    force : bool
        Replace files in `out` that have the name of a result and are not from an earlier run.
    stages : callable, optional
        Called with each stage's description. Returns a context that yields ``progress(done, total)``.

    Returns
    -------
    TowerDemoResult
        Each method's errors against the truth.

    Raises
    ------
    InputError
        If an option is out of range, or the output would replace another file.

    Examples
    --------
    >>> from modalcore.workflows.reconstruction import run_tower_demo
    >>> run_tower_demo("tower").methods[0]["stress_error_percent"] < 8
    True
    """
    from modalcore.demos import tower as demo
    from modalcore.demos.tower_model import simulate_tower
    from modalcore.reconstruction.fatigue.assessment import assess_recording

    duration = validate_float("duration", duration, minimum=120, maximum=7200)
    seed = validate_int("seed", seed, minimum=0, maximum=2**32 - 1)
    with stage_output_directory(out, "demo tower", force=force) as staging:
        with report_stage(stages, "Simulating wind and waves"):
            tower = simulate_tower(duration=duration, seed=seed)
            demo.write_tower_inputs(tower, staging)
        with report_stage(stages, "Fitting"):
            dynamic = fit_reconstructor(
                staging / "modes.mcz",
                staging / "sensors.csv",
                staging / "tower.mcz",
                recording=staging / "readings.csv",
                length_unit="m",
                stress_unit="Pa",
            ).reconstructor
            assert isinstance(dynamic, DynamicReconstructor)
        with report_stage(stages, "Counting cycles"):
            estimates = demo.estimate_base_stress(tower, dynamic)
            assessment = assess_recording(
                dynamic,
                tower.frames,
                tower.model.points_of("stress"),
                demo.CURVE,
                stress_factor=demo.MPA_PER_PA,
                fs=tower.fs,
                n_hot_spots=5,
            )
            write_fatigue_files(assessment, staging, ["csv"], "MPa")
        truth = demo.compute_true_stress(tower)
        scores = tuple(demo.score_estimate(estimate, truth) for estimate in estimates)
        answer = (
            "On a simulated tower, two gauges and three accelerometers give the "
            "unmeasured base stress within "
            f"{scores[0]['stress_error_percent']:.1f}% of its standard deviation."
        )
        if scores[0]["damage_ratio"] is not None:
            answer += f" Its fatigue damage is {scores[0]['damage_ratio']:.2f} times the true one."
        with report_stage(stages, "Plots and report"):
            demo.build_tower_report(tower, dynamic, estimates, assessment, answer).save(
                staging / "report.html"
            )
    return TowerDemoResult(answer, scores, Path(out, "report.html"))
