"""The workflow of ``modalcore monitor``."""

from __future__ import annotations

import math
import os
import time
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from modalcore import report
from modalcore._core.files import PathLike
from modalcore._core.outputs import check_output_file, check_outside_inputs
from modalcore._core.progress import StageReporter, report_stage
from modalcore._core.validation import validate_float, validate_float_array
from modalcore.condition.alarms import build_alarm, convert_to_datetime, format_time
from modalcore.database.history import read_history, summarize_baseline
from modalcore.database.history_store import FILE_NAME, HistoryStore, open_history
from modalcore.errors import InputError
from modalcore.io import Member, list_archive
from modalcore.workflows.condition.options import ReadOptions, list_names, list_paths
from modalcore.workflows.condition.partition import DateLike, parse_date
from modalcore.workflows.monitoring import ingestion, scoring, status
from modalcore.workflows.monitoring.status import DataFault, MonitorResult
from modalcore.workflows.monitoring.temperature import TemperatureTable, read_temperature_table

REPORT_NAME = "report.html"
_MIN_REPORTED_FILES = 25  # cron mails any output, so an ordinary run shows no progress


def monitor_archive(
    archive: PathLike | Iterable[PathLike],
    out: PathLike,
    *,
    temperature: str | None = None,
    temperature_table: PathLike | None = None,
    baseline_start: DateLike | None = None,
    false_alarms_per_year: float | None = None,
    window: int | None = None,
    min_baseline_days: float | None = None,
    max_baseline_days: float | None = None,
    max_silence_hours: float | None = None,
    now: DateLike | None = None,
    band: tuple[float, float] | None = None,
    pattern: str | None = None,
    channels: Sequence[str] | None = None,
    fs: float | None = None,
    variable: str | None = None,
    decimal: str | None = None,
    date_order: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    page: bool = True,
    force: bool = False,
    stages: StageReporter | None = None,
) -> MonitorResult:
    """Append an archive's new records to a history, and report the state of the structure and of the data.

    Each record's channels are checked, and its modes are identified, tracked and judged as in
    `modalcore.condition.find_alarms`. A run that is killed loses a few seconds of work, and the next one
    continues. The history remembers the options from `temperature` to `max_baseline_days`, so None keeps
    the last value. A change of one judges the records of the current baseline again.

    Parameters
    ----------
    archive : path or iterable of paths
        Directories, zips, files or wildcards. A record's time comes from its content, its name, or else
        its modification time.
    out : path
        The directory of ``history.sqlite`` and ``report.html``.
    temperature : str, optional
        The label of the temperature in the records, or its column in `temperature_table`, in degrees Celsius.
        By default, one that is named like a temperature or has that unit.
    temperature_table : path, optional
        A table of dates and temperatures, on the records' clock. "" goes back to the records' own.
    baseline_start : date, datetime64 or str, optional
        Start a new baseline at this time, as after maintenance. Earlier records and alarms are kept.
    false_alarms_per_year, window, min_baseline_days, max_baseline_days : optional
        As in `modalcore.condition.find_alarms`, which has the defaults.
    max_silence_hours : float, optional
        The age of the newest record beyond which the logger is silent. By default 25, or three intervals
        between records if that is more.
    now : date, datetime64 or str, optional
        The present on the records' clock, for replaying an archive. By default, the time in UTC.
    band : (float, float), optional
        The lowest and highest frequency of the modes, in Hz.
    pattern, channels, fs, variable, decimal, date_order, encoding, sheet : optional
        The files and channels to read, and what the files leave open, as in `extract_features`.
    page : bool, default True
        Whether to draw the trend page, which reads the whole history.
    force : bool, default False
        Whether to replace a ``report.html`` that modalcore did not write.
    stages : callable, optional
        The progress reporter, as in `extract_features`. It is used for 25 new files or more.

    Returns
    -------
    MonitorResult

    Raises
    ------
    InputError
        If an option is invalid, another run holds `out`, or no record of a new history can be analysed.
    FileFormatError
        If the history is damaged, or a newly given `temperature_table` cannot be read.

    Examples
    --------
    >>> from datetime import datetime
    >>> times = [datetime(2019, 1, day) for day in (1, 2, 3)]
    >>> _ = mc.condition.write_simulated_archive("archive", times, n_samples=3000, fs=20, seed=3)
    >>> result = mc.workflows.monitor_archive("archive", "site", now="2019-02-01", page=False)
    >>> result.status, result.n_new_records, result.faults[0].kind
    ('fault', 3, 'silence')
    >>> mc.database.read_history("site").frequencies.shape[0]
    3
    """
    sources = list_paths(archive)
    now_seconds = time.time() if now is None else _convert_to_seconds("now", now)
    start = None if baseline_start is None else _convert_to_seconds("baseline_start", baseline_start)
    if max_silence_hours not in (None, math.inf):
        max_silence_hours = validate_float("max_silence_hours", max_silence_hours, above=0)
    if band is not None and not 0 <= validate_float_array("band", band, (2,))[0] < band[1]:
        raise InputError(f"band must be two rising frequencies, got {band}")
    if fs is not None:
        fs = validate_float("fs", fs, above=0)
    requested = {
        "false_alarms_per_year": false_alarms_per_year,
        "window": window,
        "min_baseline_days": min_baseline_days,
        "max_baseline_days": max_baseline_days,
        "temperature": temperature,
        "temperature_table": temperature_table and os.path.abspath(temperature_table),
    }
    read_options = ReadOptions(pattern, channels, fs, variable, decimal, date_order, encoding, sheet)
    directory = Path(out)
    report_path = directory / REPORT_NAME if page else None
    check_outside_inputs(directory, inputs=sources)
    if report_path:
        check_output_file(report_path, "report", force=force)
    members, faults = _list_members(sources, pattern, is_new=not (directory / FILE_NAME).exists())

    with open_history(directory, writable=True) as store:
        settings, table = _resolve_settings(store, requested, read_options, faults)
        if start is not None and start not in store.read_baselines():
            store.write_baseline(start, None)
        table_path = settings.temperature_table and Path(settings.temperature_table)
        members = [member for member in members if member.path != table_path]
        options = ingestion.IngestionOptions(read_options, band, None if table_path else settings.temperature)
        new_members = ingestion.select_new_members(store, members, options)
        stages = stages if len(new_members) >= _MIN_REPORTED_FILES else None
        with report_stage(stages, "Identifying modes") as progress:
            newest_member = ingestion.find_newest_member(members)
            outcome = ingestion.ingest_members(
                store, new_members, newest_member, options, now_seconds, progress
            )
        with report_stage(stages, "Tracking and scoring"):
            records = scoring.track_new_records(store, directory, list_names(channels))
            state = scoring.score_records(store, records, settings, table, now_seconds)
        if untimed := [record.name for record in records if not (record.is_time_stated or record.error)]:
            warnings.warn(
                f"{len(untimed):,} records, such as {untimed[0]}, have no date in their content or name, so "
                "their modification times are used",
                stacklevel=2,
            )

        faults += status.list_current_faults(store, state, settings, now_seconds, max_silence_hours)
        faults += status.list_file_faults(records, outcome.future)
        episodes = store.read_episodes()
        alarms = tuple(build_alarm(episode) for episode in episodes if episode.cleared is None)
        first_time = min((record.time for record in records if not record.error), default=math.inf)
        latest = store.read_latest_records(1)
        result = MonitorResult(
            "alarm" if alarms else "fault" if faults else "normal" if state.modes else "learning",
            status.describe_structure(store, state, settings, alarms),
            alarms,
            tuple(
                build_alarm(episode) for episode in episodes if (episode.cleared or -math.inf) >= first_time
            ),
            tuple(faults),
            tuple(status.list_modes(state)),
            summarize_baseline(state) if latest else None,
            settings.alarms.false_alarms_per_year,
            convert_to_datetime(latest[0].time) if latest else None,
            len(records),
            outcome.repeated_count,
            tuple(outcome.pending),
            report_path,
        )
        store.commit()
        if report_path:
            inputs = {
                "Archive": ", ".join(sources),
                "Checked at": format_time(convert_to_datetime(now_seconds)),
            }
            build_page(directory, result, inputs, settings.get_state()).save(report_path, force=force)
    return result


def build_page(
    directory: Path, result: MonitorResult, inputs: dict[str, Any], settings: dict[str, Any], **options: Any
) -> report.Report:
    """Return the trend page of a history. `options` are those of `monitoring_report`."""
    return report.monitoring_report(
        read_history(directory),
        result.message,
        faults=list(map(str, result.faults)),
        inputs=inputs,
        settings={name: value for name, value in settings.items() if value is not None},
        **options,
    )


def _convert_to_seconds(name: str, date: DateLike) -> int:
    return int(parse_date(name, date).astype("M8[s]").astype(int))


def _list_members(
    sources: list[str], pattern: str | None, is_new: bool
) -> tuple[list[Member], list[DataFault]]:
    """List the archive. Once a history exists, an archive that is empty or unreachable is a data fault."""
    try:
        return list_archive(sources, pattern=pattern), []
    except (InputError, OSError) as error:
        if is_new:
            raise
        return [], [DataFault("archive", sources[0], f"The archive cannot be listed: {error}.")]


def _resolve_settings(
    store: HistoryStore, requested: dict[str, Any], read_options: ReadOptions, faults: list[DataFault]
) -> tuple[scoring.ScoringSettings, TemperatureTable | None]:
    """Return the stored settings with the requested changes, and their table. Its fault joins `faults`."""
    stored = store.read_value("settings", scoring.ScoringSettings().get_state())
    changes = {name: value for name, value in requested.items() if value is not None}
    settings = scoring.ScoringSettings.from_state(stored | changes)
    path = settings.temperature_table
    if path is None:
        return settings, None
    try:
        return settings, read_temperature_table(path, settings.temperature, read_options.table_options)
    except (InputError, OSError) as error:
        if (path, settings.temperature) != (stored["temperature_table"], stored["temperature"]):
            raise
        faults.append(DataFault("temperature", path, f"The temperature table cannot be read: {error}."))
        return settings, None
