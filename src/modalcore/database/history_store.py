"""The SQLite file of a monitored structure. Its tables, columns and JSON keys are the stored format.

Transactions make it survive a kill, and indexes keep the cost of a run independent of its size.
Times are whole Unix seconds.
"""

import json
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from filelock import Timeout

from modalcore._core.files import PathLike, hold_temporary_lock
from modalcore.condition.alarm_state import AlarmState, Episode, FrequencySeries, ScoredBlock
from modalcore.errors import FileFormatError, InputError
from modalcore.modal.identified import IdentifiedModes

FILE_NAME = "history.sqlite"
FORMAT_VERSION = 1
EARLIEST_TIME = -(10**11)
"""The start of the first baseline."""
_APPLICATION_ID = 0x6D636869
_LOCK_TOKEN = "1" * 32
_BUSY_TIMEOUT_SECONDS = 60
_SCHEMA = f"""
BEGIN;
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
CREATE TABLE metadata (key TEXT PRIMARY KEY, value);
CREATE TABLE files (name TEXT PRIMARY KEY, signature TEXT, failed_options TEXT) WITHOUT ROWID;
CREATE TABLE records (
    id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT NOT NULL, time INTEGER NOT NULL,
    is_time_stated INTEGER NOT NULL, error TEXT, duration REAL, fingerprint TEXT,
    channels TEXT NOT NULL, channel_faults TEXT NOT NULL, readings TEXT NOT NULL, temperature REAL,
    is_tracked INTEGER NOT NULL DEFAULT 0, is_usable INTEGER NOT NULL DEFAULT 0, tracker_index INTEGER
);
CREATE INDEX records_by_time ON records (time, name);
CREATE INDEX records_by_fingerprint ON records (fingerprint);
CREATE INDEX records_by_tracker_index ON records (tracker_index);
CREATE INDEX failed_records ON records (name) WHERE error IS NOT NULL;
CREATE INDEX untracked_records ON records (time, name) WHERE is_tracked = 0;
CREATE TABLE modes (
    record INTEGER NOT NULL REFERENCES records ON DELETE CASCADE, mode INTEGER NOT NULL, track INTEGER,
    frequency REAL NOT NULL, frequency_std REAL, damping_ratio REAL, shift REAL, score REAL,
    shape BLOB NOT NULL, PRIMARY KEY (record, mode)
) WITHOUT ROWID;
CREATE TABLE alarms (raised INTEGER NOT NULL, cleared INTEGER, episode TEXT NOT NULL);
CREATE TABLE baselines (start INTEGER PRIMARY KEY, state TEXT);
INSERT INTO baselines VALUES ({EARLIEST_TIME}, NULL);
COMMIT;
"""
_RECORD_COLUMNS = (
    "name, time, is_time_stated, error, duration, fingerprint, channels, channel_faults, readings, "
    "temperature, is_usable, id"
)
_SHAPE_DTYPE = np.dtype("<c8")


@dataclass(frozen=True)
class HistoryRecord:
    """One recording. With an `error`, it could not be read or analysed.

    `readings` are its slow variables by label, and `duration` is in seconds. It `is_usable` for scoring
    if at least half of the expected channels work.
    """

    name: str
    time: int
    is_time_stated: bool
    error: str | None = None
    duration: float | None = None
    fingerprint: str | None = None
    channels: tuple[str, ...] = ()
    channel_faults: dict[str, str] = field(default_factory=dict)
    readings: dict[str, float] = field(default_factory=dict)
    temperature: float | None = None
    is_usable: bool = False
    id: int = 0


class HistoryStore:
    """The queries on an open history. Changes take effect together at `commit`."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self.execute = connection.execute
        self._execute_many = connection.executemany
        self.commit = connection.commit

    def read_value(self, key: str, default: Any = None) -> Any:
        """Return a metadata entry: bytes, or a JSON value."""
        row = self.execute("SELECT value FROM metadata WHERE key = ?", [key]).fetchone()
        if row is None:
            return default
        return row[0] if isinstance(row[0], bytes) else json.loads(row[0])

    def write_value(self, key: str, value: Any) -> None:
        """Set a metadata entry."""
        encoded = value if isinstance(value, bytes) else json.dumps(value)
        self.execute("REPLACE INTO metadata VALUES (?, ?)", [key, encoded])

    def has_file(self, name: str, signature: str, options: str) -> bool:
        """Return whether this version of a file was read, or has failed with these reading options."""
        query = "SELECT 1 FROM files WHERE name = ? AND signature = ? AND ifnull(failed_options, ?) = ?"
        return self.execute(query, [name, signature, options, options]).fetchone() is not None

    def add_file(self, name: str, signature: str | None, failed_options: str | None) -> None:
        """Note a file as read, and remove the record of its earlier failure."""
        self.execute("REPLACE INTO files VALUES (?, ?, ?)", [name, signature, failed_options])
        self.execute("DELETE FROM records WHERE name = ? AND error IS NOT NULL AND duration IS NULL", [name])

    def add_record(self, record: HistoryRecord, modes: IdentifiedModes | None) -> None:
        """Append a record whose modes are not tracked yet."""
        values = [record.name, record.time, record.is_time_stated, record.error, record.duration]
        values += [
            record.fingerprint,
            *map(json.dumps, (record.channels, record.channel_faults, record.readings)),
        ]
        query = f"INSERT INTO records ({_RECORD_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, NULL, 0, NULL)"
        record_id = self.execute(query, values).lastrowid
        if modes is not None:
            table = np.array([modes.frequencies, modes.frequency_std, modes.damping_ratios]).T
            self._execute_many(
                "INSERT INTO modes VALUES (?, ?, NULL, ?, ?, ?, NULL, NULL, ?)",
                [
                    (record_id, index, *row, modes.shapes[:, index].astype(_SHAPE_DTYPE).tobytes())
                    for index, row in enumerate(table.tolist())
                ],
            )

    def delete_record(self, record: HistoryRecord) -> None:
        """Remove a record and its modes."""
        self.execute("DELETE FROM records WHERE id = ?", [record.id])

    def _select_records(self, clause: str, *values: Any) -> list[HistoryRecord]:
        return [
            HistoryRecord(
                *row[:6],
                tuple(json.loads(row[6])),
                json.loads(row[7]),
                json.loads(row[8]),
                *row[9:],  # type: ignore[call-arg]
            )
            for row in self.execute(f"SELECT {_RECORD_COLUMNS} FROM records WHERE {clause}", values)
        ]

    def find_fingerprint(self, fingerprint: str | None) -> list[HistoryRecord]:
        """Return the records with these samples."""
        return self._select_records("fingerprint = ? ORDER BY id", fingerprint)

    def read_records(self, start: float, stop: float = np.inf) -> list[HistoryRecord]:
        """Return the records from `start` up to, but without, `stop`."""
        return self._select_records("time >= ? AND time < ? ORDER BY time, name", start, stop)

    def read_records_without_temperature(self, start: float, stop: float) -> list[HistoryRecord]:
        """Return the usable records of a period that have no temperature."""
        return self._select_records(
            "time >= ? AND time < ? AND is_usable AND temperature IS NULL", start, stop
        )

    def read_latest_records(self, count: int) -> list[HistoryRecord]:
        """Return the last records without an error, newest first."""
        return self._select_records("error IS NULL ORDER BY time DESC, name DESC LIMIT ?", count)

    def read_untracked_records(self) -> list[HistoryRecord]:
        """Return the records that the tracker has not seen, in time order."""
        return self._select_records("is_tracked = 0 ORDER BY time, name")

    def read_modes(self, record: HistoryRecord) -> IdentifiedModes:
        """Return the modes of a record."""
        query = (
            "SELECT frequency, frequency_std, damping_ratio, shape FROM modes WHERE record = ? ORDER BY mode"
        )
        rows = self.execute(query, [record.id]).fetchall()
        frequencies, frequency_std, damping_ratios = (
            np.array([row[:3] for row in rows], float).reshape(-1, 3).T
        )
        shapes = np.frombuffer(b"".join(row[3] for row in rows), _SHAPE_DTYPE)
        return IdentifiedModes(
            record.name,
            frequencies,
            shapes.reshape(len(rows), len(record.channels)).T.astype(np.complex128),
            damping_ratios=damping_ratios,
            frequency_std=frequency_std,
            channels=record.channels,
        )

    def mark_tracked(
        self, record: HistoryRecord, tracker_index: int | None, track_ids: Sequence[int]
    ) -> None:
        """Store a record's channel faults, whether it is usable, and its modes' tracks (-1 for none)."""
        self.execute(
            "UPDATE records SET is_tracked = 1, channel_faults = ?, is_usable = ?, tracker_index = ? "
            "WHERE id = ?",
            [json.dumps(record.channel_faults), record.is_usable, tracker_index, record.id],
        )
        self._execute_many(
            "UPDATE modes SET track = ? WHERE record = ? AND mode = ?",
            [(track_id, record.id, index) for index, track_id in enumerate(track_ids) if track_id >= 0],
        )

    def backfill_track(self, tracker_index: int, mode_index: int, track_id: int) -> None:
        """Assign a mode of an earlier record to a track that is confirmed now."""
        self.execute(
            "UPDATE modes SET track = ? WHERE mode = ? AND record IN "
            "(SELECT id FROM records WHERE tracker_index = ?)",
            [track_id, mode_index, tracker_index],
        )

    def write_temperatures(self, records: Iterable[HistoryRecord], temperatures: Iterable[float]) -> None:
        """Set the temperatures of records. NaN stands for none."""
        rows = zip(temperatures, (record.id for record in records), strict=True)
        self._execute_many("UPDATE records SET temperature = ? WHERE id = ?", rows)

    def read_mode_table(
        self, record_ids: np.ndarray, columns: Sequence[str], start: float, stop: float
    ) -> tuple[list[int], np.ndarray]:
        """Return the tracks of a period, and `columns` of their modes, (n_columns, n_records, n_tracks)."""
        query = (
            f"SELECT record, track, {', '.join(columns)} FROM records CROSS JOIN modes ON record = id "
            "WHERE time >= ? AND time < ? AND is_usable AND track IS NOT NULL"
        )
        rows = np.array(self.execute(query, [start, stop]).fetchall(), float).reshape(-1, 2 + len(columns))
        track_ids, track_columns = np.unique(rows[:, 1].astype(int), return_inverse=True)
        order = record_ids.argsort()
        table = np.full((len(columns), len(record_ids), len(track_ids)), np.nan)
        table[:, order[record_ids[order].searchsorted(rows[:, 0])], track_columns] = rows[:, 2:].T
        return track_ids.tolist(), table

    def read_series(self, start: float, stop: float) -> FrequencySeries:
        """Return the tracked frequencies of the usable records of a period."""
        query = (
            "SELECT id, time, temperature FROM records WHERE time >= ? AND time < ? AND is_usable "
            "ORDER BY time, name"
        )
        record_ids, times, temperatures = (
            np.array(self.execute(query, [start, stop]).fetchall(), float).reshape(-1, 3).T
        )
        track_ids, (frequencies,) = self.read_mode_table(record_ids, ["frequency"], start, stop)
        return FrequencySeries(times, temperatures, track_ids, frequencies)

    def discard_results(self, state: AlarmState) -> None:
        """Remove the scores and alarms that advancing `state` will give again."""
        self.execute(
            "UPDATE modes SET shift = NULL, score = NULL "
            "WHERE record IN (SELECT id FROM records WHERE time >= ?)",
            [state.cursor],
        )
        self.execute(
            "DELETE FROM alarms WHERE raised >= ? AND (cleared IS NULL OR cleared >= ?)",
            [state.start, state.cursor],
        )

    def write_scores(self, block: ScoredBlock) -> None:
        """Store the shifts and scores of one mode."""
        self._execute_many(
            "UPDATE modes SET shift = ?, score = ? "
            "WHERE record IN (SELECT id FROM records WHERE time = ? AND is_usable) AND track = ?",
            [
                (*row, block.track_id)
                for row in np.column_stack([block.shifts, block.scores, block.times]).tolist()
            ],
        )

    def add_episodes(self, episodes: Iterable[Episode]) -> None:
        """Append alarms."""
        rows = [(episode.raised, episode.cleared, json.dumps(episode.get_state())) for episode in episodes]
        self._execute_many("INSERT INTO alarms VALUES (?, ?, ?)", rows)

    def read_episodes(self) -> list[Episode]:
        """Return all alarms, in the order in which they were raised."""
        episodes = [
            Episode.from_state(json.loads(text)) for (text,) in self.execute("SELECT episode FROM alarms")
        ]
        return sorted(episodes, key=lambda episode: (episode.raised, episode.mode))

    def read_baselines(self) -> dict[int, AlarmState | None]:
        """Return each baseline's latest state by its start, in time order, or None before it begins."""
        rows = self.execute("SELECT start, state FROM baselines ORDER BY start")
        return {start: text and AlarmState.from_state(json.loads(text)) for start, text in rows}

    def write_baseline(self, start: float, state: AlarmState | None) -> None:
        """Add a baseline, or store its latest state."""
        self.execute("REPLACE INTO baselines VALUES (?, ?)", [start, state and json.dumps(state.get_state())])


@contextmanager
def open_history(directory: PathLike, *, writable: bool = False) -> Iterator[HistoryStore]:
    """Open the history in `directory`. A writer creates it if necessary, and excludes other writers."""
    path = Path(directory, FILE_NAME)
    with ExitStack() as stack:
        if writable:
            _lock_directory(stack, Path(directory))
        elif not path.is_file():
            raise InputError(f"{directory} is not the output of monitor: it has no {FILE_NAME}")
        try:
            connection = stack.enter_context(closing(sqlite3.connect(path, timeout=_BUSY_TIMEOUT_SECONDS)))
            _check_format(connection, path, writable)
            connection.execute("PRAGMA foreign_keys = ON")
            if not writable:
                connection.execute("BEGIN")  # one snapshot for all queries
            yield HistoryStore(connection)
            connection.commit()
        except sqlite3.OperationalError as error:
            raise OSError(f"{path} cannot be {'updated' if writable else 'read'}: {error}") from error
        except sqlite3.DatabaseError as error:
            raise FileFormatError(
                f"{path} is damaged or not a monitoring history ({error}): restore a backup, "
                "or choose another output to analyse the archive again"
            ) from error


def _lock_directory(stack: ExitStack, directory: Path) -> None:
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except FileExistsError:
        raise InputError(
            f"{directory} is a file, and the output is a directory: give a directory name"
        ) from None
    try:
        stack.enter_context(hold_temporary_lock(directory, _LOCK_TOKEN, timeout=0))
    except Timeout:
        raise InputError(
            f"another run is writing to {directory}: wait until it ends, or choose another output"
        ) from None


def _check_format(connection: sqlite3.Connection, path: Path, writable: bool) -> None:
    if writable and connection.execute("SELECT 1 FROM sqlite_master").fetchone() is None:
        connection.executescript(_SCHEMA)
    if connection.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
        raise FileFormatError(
            f"{path} is not a monitoring history that modalcore wrote: choose another output"
        )
    (version,) = connection.execute("PRAGMA user_version").fetchone()
    if version != FORMAT_VERSION:
        raise FileFormatError(
            f"{path} has format version {version} and this release reads version {FORMAT_VERSION}: "
            "upgrade modalcore"
        )
