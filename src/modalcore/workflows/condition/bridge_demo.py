"""The workflow of ``modalcore demo bridge``."""

from __future__ import annotations

import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from modalcore import report
from modalcore._core.files import PathLike
from modalcore._core.outputs import stage_output_directory
from modalcore._core.progress import StageReporter, report_stage
from modalcore.condition import StateComparison
from modalcore.condition.simulation import KW51_RETROFIT, TEMPERATURE_CHANNEL
from modalcore.demos import bridge
from modalcore.io import list_archive
from modalcore.workflows.condition.compare import compare_rows, write_comparison_files
from modalcore.workflows.condition.options import ReadOptions, SpectralOptions
from modalcore.workflows.condition.partition import Partition
from modalcore.workflows.condition.sources import read_record_rows


@dataclass(frozen=True, eq=False)
class BridgeDemoResult:
    """The result of `run_bridge_demo`. All of it is simulated.

    Attributes
    ----------
    comparison : StateComparison
        The study at the 14 modal frequencies.
    grid_comparison : StateComparison
        The same study on 100 even frequencies.
    left_out : list of (str, str)
        Each dead channel and gap, with the reason.
    report_path : Path
        The HTML report.
    """

    comparison: StateComparison
    grid_comparison: StateComparison
    left_out: list[tuple[str, str]] = field(repr=False)
    report_path: Path


def run_bridge_demo(
    out: PathLike,
    *,
    n_records: int = 300,
    n_splits: int = 100,
    seed: int = 0,
    force: bool = False,
    stages: StageReporter | None = None,
) -> BridgeDemoResult:
    """Simulate a bridge's ambient archive, and compare the periods before and after its retrofit.

    Parameters
    ----------
    out : path
        The directory for the files of `compare_states` and six plots.
    n_records : int, default 300
        The number of records to simulate, from 30 to 5,000.
    n_splits : int, default 100
        The number of 75/25 splits.
    seed : int, default 0
        The seed of the simulation and the splits.
    force : bool, default False
        Whether to replace files in `out` that an earlier demo did not write.
    stages : callable, optional
        The progress reporter, as in `extract_features`.

    Returns
    -------
    BridgeDemoResult
        The two comparisons, and the path of the report.

    Raises
    ------
    InputError
        If an option is out of range, or `out` holds other results.
    """
    with stage_output_directory(out, "demo bridge", force=force) as directory:
        with tempfile.TemporaryDirectory(dir=directory) as archive_parent:
            sources = [str(Path(archive_parent, "the simulated archive"))]
            with report_stage(stages, "Simulating the archive") as progress:
                bridge.write_archive(sources[0], n_records, seed, progress)
            modal_rows, grid_rows = (
                read_record_rows(
                    sources,
                    ReadOptions(),
                    SpectralOptions(),
                    environment=[TEMPERATURE_CHANNEL],
                    recipe=recipe,
                    stages=stages,
                )[0]
                for recipe in (bridge.MODAL_RECIPE, bridge.GRID_RECIPE)
            )
            members = list_archive(sources)
            example_records = (members[0].read(), members[-1].read())

        partition = Partition(before=KW51_RETROFIT[0], after=KW51_RETROFIT[1])
        rows, states = partition.assign_states([modal_rows], sources)
        comparison = compare_rows(rows, states, stages, n_splits=n_splits, seed=seed)
        grid_rows, _ = partition.assign_states([grid_rows], sources)
        grid_comparison = compare_rows(grid_rows, states, stages, n_splits=n_splits, seed=seed)
        retrofit_rows = modal_rows.take(~np.isin(modal_rows.time, rows.time))
        retrofit_scores = comparison.classifier.score_records(
            retrofit_rows.values, retrofit_rows.time, channels=retrofit_rows.channel
        )

        with report_stage(stages, "Drawing"):
            write_comparison_files(directory, comparison, rows)
            page = report.comparison_report(
                comparison,
                times=rows.time,
                left_out=rows.left_out,
                inputs={"Source": f"{n_records} simulated records in the layout of the KW51 archive"},
                settings={"Seed": seed},
                title=bridge.TITLE,
            )
            bridge.add_grid_section(page, grid_comparison)
            bridge.add_archive_section(
                page,
                comparison,
                compared_times=rows.time,
                retrofit_scores=retrofit_scores,
                example_records=example_records,
                times=modal_rows.time,
                temperatures=modal_rows.environment[:, 0],
            )
            bridge.save_plots(directory, comparison)
            page.save(directory / "report.html")
    return BridgeDemoResult(comparison, grid_comparison, rows.left_out, Path(out, "report.html"))
