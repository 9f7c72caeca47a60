"""The features of an archive of records, kept up to date as the archive changes."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from modalcore._core.files import PathLike, make_natural_sort_key
from modalcore._core.threads import Progress, map_threads
from modalcore.condition.features import FeatureRecipe, parse_recipe, serialize_recipe
from modalcore.database.layout import is_database, list_directory
from modalcore.database.parts import RECORD_COLUMN, Part
from modalcore.database.reader import list_finished_parts
from modalcore.database.record_parts import ArchiveMember, RecordJob, RecordRows
from modalcore.database.records import update_records
from modalcore.errors import FileFormatError, InputError

# Records differ in their environment variables and parts must share one schema, hence the map column.
_LABEL_SCHEMA = pa.schema(
    {
        "channel": pa.string(),
        "window": pa.int64(),
        "time": pa.timestamp("us"),
        "skipped_segments": pa.int64(),
        "environment": pa.map_(pa.string(), pa.float64()),
    }
)


@dataclass(frozen=True)
class Extraction:
    """The contents of a feature database after `extract_features`.

    Attributes
    ----------
    folder : pathlib.Path
        The database directory, as an absolute path.
    n_rows : int
        The number of stored rows.
    n_records : int
        The number of stored records, skipped and absent ones included.
    n_new : int
        The number of records that this run read.
    skipped : list of (str, str)
        The name of each record that gave no rows, with the cause.
    left_out : list of (str, str, str)
        The record, channel and reason of each unusable channel.
    n_absent : int
        The number of stored records that the archive no longer has. Their rows are kept.
    retained : list of (str, str)
        The name of each changed or unreadable record whose earlier rows were kept, with the cause.
    moved : list of (str, str)
        The previous and new name of each record that this run found to have moved.
    """

    folder: Path
    n_rows: int
    n_records: int
    n_new: int
    skipped: list[tuple[str, str]]
    left_out: list[tuple[str, str, str]]
    n_absent: int = 0
    retained: list[tuple[str, str]] = field(default_factory=list)
    moved: list[tuple[str, str]] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class StoredFeatures:
    """A feature database, read into memory.

    Attributes
    ----------
    table : pyarrow.Table
        The columns ``record``, ``channel``, ``window``, ``time`` and ``skipped_segments``, one for each
        environment variable, and ``recipe.columns``. Identified frequencies also have ``n_channels``.
    recipe : FeatureRecipe
        The recipe of the features.
    skipped : list of (str, str)
        The name of each record that gave no rows, with the cause.
    left_out : list of (str, str, str)
        The record, channel and reason of each unusable channel.
    """

    table: pa.Table
    recipe: FeatureRecipe
    skipped: list[tuple[str, str]]
    left_out: list[tuple[str, str, str]]

    def __repr__(self) -> str:
        return (
            f"StoredFeatures({len(self.table):,} rows, {len(self.recipe.columns)} features, "
            f"{len(self.skipped)} skipped records)"
        )


def extract_features(
    members: Iterable[ArchiveMember],
    recipe: FeatureRecipe,
    out: PathLike,
    *,
    read_options: Mapping[str, Any] | None = None,
    force: bool = False,
    drop_lost: bool = False,
    executor: Any = None,
    progress: Progress | None = None,
) -> Extraction:
    """Write the features of every record of an archive to a directory of Parquet parts.

    A second call reads only new and changed records, and rebuilds missing or corrupt parts. Stored rows
    stay when their record is removed, moved or unreadable. Corrupt and short records are skipped.

    Parameters
    ----------
    members : iterable of Member
        The records, from `modalcore.io.list_archive`.
    recipe : FeatureRecipe
        The kind of features, and their frequencies, segment and window.
    out : path-like
        The database directory. On a cluster, every worker must see it and the archive at the same paths.
    read_options : mapping, optional
        Keyword arguments of `modalcore.read_records`, such as ``fs`` and ``channels``.
    force : bool, default False
        Accept a directory that holds other files. They are kept, and a database is never replaced.
    drop_lost : bool, default False
        Continue without the rows of damaged parts whose records are gone, and replace the rows of a
        record that now gives fewer. A corrupt file is moved beside `out`.
    executor : Executor, Dask client or str, optional
        Where to run, or the address of a Dask scheduler. By default, local threads.
    progress : callable, optional
        Called with ``(done, total)`` parts.

    Returns
    -------
    Extraction
        The counts, and the records and channels that were not used.

    Raises
    ------
    InputError
        If `out` has other settings, holds other files or is locked, or if no record gives features.
    FileFormatError
        If a damaged part cannot be rebuilt, because one of its records is gone or unreadable.

    Examples
    --------
    >>> np.save("record.npy", np.random.default_rng(0).normal(size=(2, 1000)))
    >>> members = mc.io.list_archive("record.npy")
    >>> recipe = mc.condition.FeatureRecipe([10, 20])
    >>> mc.database.extract_features(members, recipe, "features", read_options={"fs": 100}).n_rows
    2
    >>> mc.database.read_features("features")
    StoredFeatures(2 rows, 2 features, 0 skipped records)
    """
    options = {
        name: np.asarray(value).tolist() for name, value in (read_options or {}).items() if value is not None
    }
    settings = {"recipe": serialize_recipe(recipe), "read_options": options}
    compute_rows = functools.partial(_compute_feature_rows, recipe=recipe, read_options=options)
    schema = (
        _LABEL_SCHEMA.insert(3, pa.field("n_channels", pa.int64()))
        if recipe.kind == "modes"
        else _LABEL_SCHEMA
    )
    job = RecordJob("features", settings, schema, list(recipe.columns), compute_rows)
    update = update_records(
        members, job, out, force=force, drop_lost=drop_lost, executor=executor, progress=progress
    )
    entries = update.entries
    return Extraction(
        folder=update.directory,
        n_rows=sum(entry.row_count for entry in entries),
        n_records=len(entries),
        n_new=update.read_count,
        skipped=sorted((entry.name, entry.skip_cause) for entry in entries if entry.skip_cause is not None),
        left_out=sorted((entry.name, *fault) for entry in entries for fault in entry.left_out),
        n_absent=update.absent_count,
        retained=update.retained,
        moved=update.moved,
    )


def read_features(folder: PathLike, *, partial: bool = False) -> StoredFeatures:
    """Read a feature database, with its records in the natural order of their names.

    Parameters
    ----------
    folder : path-like
        A directory that `extract_features` wrote.
    partial : bool, default False
        Read the intact parts of an unfinished or damaged database.

    Returns
    -------
    StoredFeatures
        The rows and their recipe.

    Raises
    ------
    FileFormatError
        If `folder` is not a feature database, is unfinished, or has a missing or corrupt part.
    """
    parts = list_finished_parts(folder, "features", partial=partial)
    tables, footers = zip(*map_threads(Part.read, parts), strict=True)
    table = _sort_by_record(pa.concat_tables(tables).combine_chunks())
    return StoredFeatures(
        _expand_environment(table),
        parse_recipe(footers[0].settings["recipe"]),
        sorted(tuple(fault) for footer in footers for fault in footer.notes["skipped"]),
        sorted(tuple(fault) for footer in footers for fault in footer.notes["left_out"]),
    )


def read_recipe(path: PathLike) -> FeatureRecipe | None:
    """Read the recipe with which to extend, resume or repair a feature database.

    Parameters
    ----------
    path : path-like
        Any path. A database there can be unfinished or damaged.

    Returns
    -------
    FeatureRecipe or None
        None unless `path` is a feature database with a readable part.
    """
    settings = list_directory(Path(path)).read_settings() if is_database(path) else None
    return parse_recipe(settings["recipe"]) if settings and "recipe" in settings else None


def _compute_feature_rows(
    member: ArchiveMember, recipe: FeatureRecipe, read_options: dict[str, Any]
) -> RecordRows:
    records = member.read(**read_options)
    fs = records.require_fs()
    try:
        rows = recipe.extract(records.signals, fs)
    except InputError as error:
        raise FileFormatError(str(error)) from None
    start = None if records.start is None else records.start.astype("datetime64[us]").item()
    environment = list(records.environment.items())
    labels: list[tuple[Any, ...]] = [
        (channel, window, start, skipped_count, environment)
        for channel, window, skipped_count in zip(
            rows.label_rows(records.channels).tolist(), rows.window, rows.n_skipped, strict=True
        )
    ]
    if rows.n_channels is not None:
        labels = [(*row[:3], count, *row[3:]) for row, count in zip(labels, rows.n_channels, strict=True)]
    left_out = [(records.channels[channel], reason) for channel, reason in rows.left_out.items()]
    return RecordRows(labels, rows.values, left_out)


def _sort_by_record(table: pa.Table) -> pa.Table:
    names = pc.unique(table[RECORD_COLUMN]).to_pylist()
    sorted_names = sorted(names, key=make_natural_sort_key)
    if names == sorted_names:
        return table
    return table.take(pc.sort_indices(pc.index_in(table[RECORD_COLUMN], pa.array(sorted_names))))


def _expand_environment(table: pa.Table) -> pa.Table:
    """Replace the map column by one column for each environment variable."""
    environment = table["environment"]
    index = table.column_names.index("environment")
    table = table.remove_column(index)
    variables = {name for chunk in environment.chunks for name in chunk.keys.unique().to_pylist()}
    for variable in sorted(variables, reverse=True):
        name = f"environment_{variable}" if variable in table.column_names else variable
        table = table.add_column(index, name, pc.map_lookup(environment, variable, "first").fill_null(np.nan))
    return table
