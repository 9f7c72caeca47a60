"""The workflow of ``modalcore demo plate``."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from modalcore._core.files import PathLike
from modalcore._core.outputs import stage_output_directory
from modalcore._core.progress import StageReporter, report_stage
from modalcore._core.validation import validate_float, validate_int


@dataclass(frozen=True)
class PlateDemoResult:
    """The errors that `run_plate_demo` measured on simulated data.

    Attributes
    ----------
    answer : str
        The default method's error and time per frame.
    kept_share : float
        The fraction of training snapshots that pass the published error filter.
    hindsight_error : float
        The full-field error in % of the fixed number of modes that does best on the test data.
    methods : tuple of dict
        For each method and noise level: the RMSE at three held-out markers in mm, the full-field
        error in %, and the latency per frame in microseconds.
    report : pathlib.Path
        The HTML report.
    """

    answer: str
    kept_share: float
    hindsight_error: float
    methods: tuple[dict[str, Any], ...] = field(repr=False)
    report: Path


def run_plate_demo(
    out: PathLike = "results",
    *,
    noise_std: float = 0.02,
    n_snapshots: int = 15_000,
    n_trees: int = 500,
    seed: int = 0,
    force: bool = False,
    stages: StageReporter | None = None,
) -> PlateDemoResult:
    """Reconstruct a simulated plate from seven markers by every method, like ``modalcore demo plate``.

    Parameters
    ----------
    out : path-like
        The directory for ``report.html``, its plots and the saved model ``plate.mcz``.
    noise_std : float
        The standard deviation of the marker noise in mm, from 1e-6 to 10.
    n_snapshots : int
        The number of training snapshots, from 100 to 200,000.
    n_trees : int
        The number of trees in each forest, at most 5,000.
    seed : int
        The seed of the flow, the noise and the forests.
    force : bool
        Replace files in `out` that have the name of a result and are not from an earlier run.
    stages : callable, optional
        Called with each stage's description. Returns a context that yields ``progress(done, total)``.

    Returns
    -------
    PlateDemoResult
        Each method's errors and latency.

    Raises
    ------
    InputError
        If an option is out of range, or the output would replace another file.

    Examples
    --------
    >>> from modalcore.workflows.reconstruction import run_plate_demo
    >>> result = run_plate_demo("plate", n_snapshots=300, n_trees=2)
    >>> result.methods[-1]["method"], result.report.name
    ('bayes', 'report.html')
    """
    # Imported here, so that the other workflows load neither the plate solver nor matplotlib.
    from modalcore.demos.plate import run_plate_study
    from modalcore.demos.plate_report import build_error_rows, format_answer, write_plate_report

    noise_std = validate_float("noise_std", noise_std, minimum=1e-6, maximum=10)
    n_snapshots = validate_int("n_snapshots", n_snapshots, minimum=100, maximum=200_000)
    n_trees = validate_int("n_trees", n_trees, maximum=5000)
    seed = validate_int("seed", seed, minimum=0, maximum=2**32 - 1)
    with stage_output_directory(out, "demo plate", force=force) as staging:
        study = run_plate_study(
            noise_std=noise_std, n_snapshots=n_snapshots, n_trees=n_trees, seed=seed, stages=stages
        )
        study.default_trial.reconstructor.save(staging / "plate.mcz")
        with report_stage(stages, "Plots and report") as progress:
            write_plate_report(study, staging, progress)
    return PlateDemoResult(
        answer=format_answer(study),
        kept_share=float(study.selection.kept.mean()),
        hindsight_error=study.comparison.hindsight_error,
        methods=tuple(build_error_rows(study)),
        report=Path(out, "report.html"),
    )
