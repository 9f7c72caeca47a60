"""The workflow of ``modalcore demo monitor``."""

from __future__ import annotations

import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from modalcore._core.files import PathLike
from modalcore._core.outputs import stage_output_directory
from modalcore._core.progress import StageReporter, report_stage
from modalcore.condition.alarms import format_time
from modalcore.demos import monitor as site
from modalcore.workflows.monitoring.monitor import REPORT_NAME, build_page, monitor_archive
from modalcore.workflows.monitoring.status import MonitorResult

_RUN_TIMES = np.array(["2023-03-04", "2023-07-15", "2023-08-20", "2024-01-20", "2024-02-29"], "M8[h]")


@dataclass(frozen=True, eq=False)
class MonitorDemoResult:
    """The result of `run_monitor_demo`. All of it is simulated.

    Attributes
    ----------
    runs : tuple of MonitorResult
        Five runs: after three days, in summer, during the sensor failure, in winter, and after the damage.
    truth : str
        What happened in the simulation.
    report_path : Path
        The trend page after the last run.
    """

    runs: tuple[MonitorResult, ...]
    truth: str
    report_path: Path


def run_monitor_demo(
    out: PathLike,
    *,
    hours_per_record: int = 12,
    seed: int = 0,
    force: bool = False,
    stages: StageReporter | None = None,
) -> MonitorDemoResult:
    """Monitor a simulated year with seasons, traffic, a sensor failure and then damage.

    Parameters
    ----------
    out : path
        The directory for ``report.html``, ``history.sqlite`` and ``temperature.csv``.
    hours_per_record : int, default 12
        The interval between records, from 1 to 48.
    seed : int, default 0
        The seed of the weather and the loads.
    force : bool, default False
        Whether to replace files in `out` that an earlier demo did not write.
    stages : callable, optional
        The progress reporter, as in `extract_features`.

    Returns
    -------
    MonitorDemoResult

    Raises
    ------
    InputError
        If an option is out of range, or `out` holds other results.
    """
    truth = (
        f"Channel '{site.FAILED_CHANNEL + 1}' was dead from {format_time(site.FAILURE_START)} to "
        f"{format_time(site.FAILURE_END)}, and damage lowered mode {site.DAMAGE_SHIFTS.argmin() + 1} by "
        f"{-site.DAMAGE_SHIFTS.min():.1%} from {format_time(site.DAMAGE_START)}, and the others by "
        f"{-np.sort(site.DAMAGE_SHIFTS)[1]:.1%} or less."
    )
    runs = []
    with (
        stage_output_directory(out, "demo monitor", force=force) as directory,
        tempfile.TemporaryDirectory(dir=directory) as temporary_directory,
    ):
        logger = Path(temporary_directory, "logger")
        archive = Path(temporary_directory, "archive")
        table_path = directory / "temperature.csv"
        with report_stage(stages, "Simulating the year") as progress:
            paths = site.write_site(logger, table_path, hours_per_record, seed, progress)
        archive.mkdir()
        with report_stage(stages, "Monitoring") as progress:
            for now in _RUN_TIMES:
                for time in [time for time in paths if time <= now]:
                    path = paths.pop(time)
                    path.rename(archive / path.name)
                runs.append(
                    monitor_archive(
                        archive, directory, temperature_table=table_path, now=now, fs=site.FS, page=False
                    )
                )
                if progress:
                    progress(len(runs), len(_RUN_TIMES))
        with report_stage(stages, "Drawing"):
            inputs = {"Source": site.NOTICE, "What happened": truth}
            settings = {"False alarms a year": runs[-1].false_alarms_per_year, "Seed": seed}
            build_page(directory, runs[-1], inputs, settings, title=site.TITLE).save(directory / REPORT_NAME)
    return MonitorDemoResult(tuple(runs), truth, Path(out, REPORT_NAME))
