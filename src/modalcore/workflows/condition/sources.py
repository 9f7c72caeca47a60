"""The reading of feature rows from records, a feature database or a table."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from modalcore import database, io
from modalcore._core.files import reserve_temporary_path
from modalcore._core.names import find_label, format_names, match_names
from modalcore._core.progress import StageReporter, report_stage
from modalcore.condition import FeatureRecipe
from modalcore.condition.channels import find_channel_indices
from modalcore.errors import InputError
from modalcore.io.mode_tables import FREQUENCY_TABLE, resolve_mode_table, select_frequency_columns
from modalcore.workflows.condition.options import ReadOptions, SpectralOptions, list_names
from modalcore.workflows.condition.partition import Partition, StateNames
from modalcore.workflows.condition.recipes import choose_recipe
from modalcore.workflows.condition.rows import FeatureRows

_LABEL_COLUMNS = ("record", "channel", "window", "time", "date")


def read_two_states(
    sources: Sequence[str],
    partition: Partition,
    reading: ReadOptions,
    spectral: SpectralOptions,
    *,
    columns: Sequence[str],
    environment: Sequence[str] = (),
    stages: StageReporter | None,
) -> tuple[FeatureRows, StateNames]:
    """Read two sources, or one that `partition` divides."""
    partition.validate(sources, is_table=bool(columns) or any(map(_is_frequency_table, sources)))
    rows_by_source = read_sources(
        sources,
        reading,
        spectral,
        columns=columns,
        environment=environment,
        partition=partition,
        stages=stages,
    )
    return partition.assign_states(rows_by_source, sources)


def read_sources(
    sources: Sequence[str],
    reading: ReadOptions,
    spectral: SpectralOptions,
    *,
    columns: Sequence[str],
    environment: Sequence[str],
    partition: Partition,
    stages: StageReporter | None,
) -> list[FeatureRows]:
    """Return the rows of each source. With `columns`, the sources are tables."""
    sources = [resolve_mode_table(source, FREQUENCY_TABLE) for source in sources]
    if not columns and _is_frequency_table(sources[0]):
        columns = select_frequency_columns(io.read_table(sources[0]))
    if not columns:
        return read_record_rows(
            sources, reading, spectral, environment=environment, partition=partition, stages=stages
        )
    if not spectral.is_default:
        raise InputError("columns= takes features from a table, so spectral options do not apply")
    table = io.read_table(sources[0], **reading.table_options)
    environment_names = table.expand(environment)
    other_columns = {*environment_names, _find_time_column(table), *map(table.find, _LABEL_COLUMNS)}
    if partition.label:
        other_columns.add(table.find(partition.label))
    feature_names = [name for name in table.expand(columns) if name not in other_columns]
    if not feature_names:
        raise InputError(f"columns must name a feature of {sources[0]}, among {format_names(table.names)}")
    rows_by_source = [_convert_table(table, feature_names, environment_names, partition.label)]
    rows_by_source += [
        read_table_rows(path, reading, feature_names, environment_names) for path in sources[1:]
    ]
    return rows_by_source


def read_table_rows(
    source: str, reading: ReadOptions, feature_names: Sequence[str], environment_names: Sequence[str]
) -> FeatureRows:
    """Read known columns of a table. They are matched by name, and never as wildcards."""
    source = resolve_mode_table(source, FREQUENCY_TABLE)
    table = io.read_table(source, **reading.table_options)
    try:
        match_names(source, table.names, list(dict.fromkeys([*feature_names, *environment_names])))
    except InputError as error:
        if not _is_frequency_table(source):
            raise
        raise InputError(
            f"{error}. The tracks of separate identifications need not correspond: identify all records in "
            "one call, and divide them with first= or before="
        ) from None
    return _convert_table(table, list(feature_names), list(environment_names))


def read_record_rows(
    sources: Sequence[str],
    reading: ReadOptions,
    spectral: SpectralOptions,
    *,
    environment: Sequence[str],
    recipe: FeatureRecipe | None = None,
    partition: Partition | None = None,
    stages: StageReporter | None,
) -> list[FeatureRows]:
    """Return the rows of each archive or feature database, all from one recipe."""
    stored = {source: database.read_features(source) for source in sources if database.is_database(source)}
    archives = {
        source: io.list_archive(source, pattern=reading.pattern) for source in sources if source not in stored
    }
    if stored and not spectral.is_default:
        raise InputError(f"{next(iter(stored))} holds finished features, so spectral options do not apply")
    recipe = recipe or next((features.recipe for features in stored.values()), None)
    are_single_files = all(len(members) == 1 for members in archives.values())
    if recipe is None and spectral.window_seconds is None and are_single_files:
        raise InputError(
            f"{sources[0]} is a single file: give columns= if it is a table of features, "
            "or window_seconds= if it is one long record"
        )
    reference_members = None
    if partition and sources[0] in archives:
        reference_members = partition.select_first_members(archives[sources[0]])
    recipe = choose_recipe(list(archives.values()), spectral, reading, recipe, stages, reference_members)
    if stored and reading.channels and recipe.kind == "modes":
        raise InputError(f"{next(iter(stored))} holds modes of all its channels, so channels= does not apply")
    for source, features in stored.items():
        if features.recipe != recipe:
            raise InputError(
                f"{source} was extracted with other frequencies, segment or window than {recipe}"
            )
    for source, members in archives.items():
        with (
            reserve_temporary_path(Path(tempfile.gettempdir())) as directory,
            report_stage(stages, f"Reading {Path(source).name}") as progress,
        ):
            database.extract_features(
                members, recipe, directory, read_options=reading.record_options, progress=progress
            )
            stored[source] = database.read_features(directory)
    return [
        _select_rows(_convert_stored_features(stored[source], source, environment), source, reading)
        for source in sources
    ]


def _is_frequency_table(source: str) -> bool:
    return Path(resolve_mode_table(source, FREQUENCY_TABLE)).name == FREQUENCY_TABLE


def _select_rows(rows: FeatureRows, source: str, reading: ReadOptions) -> FeatureRows:
    is_selected = rows.match_records(reading.pattern or "*")
    channels = list_names(reading.channels)
    if channels and not (rows.recipe and rows.recipe.kind == "modes"):
        is_selected &= find_channel_indices(rows.channel, channels) >= 0
    if not is_selected.any():
        raise InputError(f"{source} holds no rows that match pattern= and channels=")
    return rows.take(is_selected).sort_by_time()


def _convert_stored_features(
    stored: database.StoredFeatures, source: str, environment_names: Sequence[str]
) -> FeatureRows:
    table = stored.table
    feature_names = stored.recipe.columns

    def read_matrix(names: Sequence[str]) -> np.ndarray:
        matrix = np.empty((len(names), len(table)))
        for row, name in zip(matrix, names, strict=True):
            index = find_label(name, table.column_names)
            if index is None:
                start = table.column_names.index("skipped_segments") + 1
                available_names = format_names(table.column_names[start : -len(feature_names)])
                raise InputError(f"{source} has no environment variable {name!r}; it has {available_names}")
            row[:] = table[index].to_numpy()
        return matrix.T

    record = table["record"].to_numpy().astype(str)
    channel = table["channel"].to_numpy().astype(str)
    window = table["window"].to_numpy()
    skipped_counts = table["skipped_segments"].to_numpy()
    left_out = list(stored.skipped)
    left_out += [(f"{name}, channel {label}", reason) for name, label, reason in stored.left_out]
    left_out += [
        (f"{skipped_counts[row]} segments of {record[row]}, channel {channel[row]}", "a gap or no signal")
        for row in np.flatnonzero(skipped_counts)
    ]
    window_offsets = np.rint(window * (stored.recipe.window_seconds or 0) * 1e6).astype("m8[us]")
    return FeatureRows(
        feature_names=feature_names,
        values=read_matrix(feature_names),
        environment_names=list(environment_names),
        environment=read_matrix(environment_names),
        record=record,
        channel=channel,
        channel_count=table["n_channels"].to_numpy()
        if stored.recipe.kind == "modes"
        else np.ones(len(table), int),
        window=window,
        time=table["time"].to_numpy() + window_offsets,
        state=np.full(len(table), ""),
        recipe=stored.recipe,
        left_out=left_out,
    )


def _find_time_column(table: io.Table) -> str | None:
    return next((name for name in table.names if table.kind(name) == "time"), None)


def _convert_table(
    table: io.Table, feature_names: list[str], environment_names: list[str], label: str | None = None
) -> FeatureRows:
    """The columns named record, channel and window, and the first that holds dates, label the rows."""
    time_column = _find_time_column(table)
    empty_labels = np.full(len(table), "")
    row_names = np.char.add("row ", np.arange(1, len(table) + 1).astype(str))
    rows = FeatureRows(
        feature_names=feature_names,
        values=table.matrix(feature_names),
        environment_names=environment_names,
        environment=table.matrix(environment_names),
        record=table.text("record") if table.find("record") else row_names,
        channel=table.text("channel") if table.find("channel") else empty_labels,
        channel_count=np.ones(len(table), int),
        window=table.text("window") if table.find("window") else empty_labels,
        time=table.times(time_column) if time_column else np.full(len(table), "NaT", "M8[us]"),
        state=table.text(label) if label else empty_labels,
    )
    return rows.drop(np.isnat(rows.time), rows.record, "its time is missing") if time_column else rows
