import gzip
import json
import os
import shutil
import signal
import sqlite3
import threading
import time
import zipfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import modalcore as mc
from benchmarks.monitor_history import add_record, write_history
from modalcore.condition.alarm_state import AlarmSettings
from modalcore.database import read_history
from modalcore.database.history_store import open_history
from modalcore.demos.monitor import FS, save_record, simulate_record
from modalcore.errors import FileFormatError, InputError
from modalcore.io import write_table
from modalcore.workflows import monitor_archive
from modalcore.workflows.monitoring import ingestion
from modalcore.workflows.monitoring.scoring import ScoringSettings

TIMES = np.datetime64("2024-05-01T00") + 6 * np.arange(200)
TEMPERATURES = 15 + 6 * np.sin(np.arange(200) / 3)
HEALTHY_COUNT = 40
CHANNELS = ["a", "b", "c", "d", "e"]


def simulate_signals(index, drop=0.0):
    frequencies = np.array([3.0, 7.0 * (1 - drop)]) * (1 - 0.002 * (TEMPERATURES[index] - 15))
    return simulate_record(frequencies, 1.0, np.random.default_rng(index), 2500)


def mark_finished(path, index):
    os.utime(path, (0, TIMES[index].astype("M8[s]").astype(int) + 100))
    return path


class Site:
    """An archive with a separate table of temperatures, and its history."""

    def __init__(self, directory):
        self.archive = directory / "archive"
        self.out = directory / "site"
        self.table = directory / "weather.csv"
        self.newest_index = HEALTHY_COUNT - 1

    def write_temperatures(self, values=TEMPERATURES):
        write_table(self.table, {"time": TIMES[: len(values)].astype("M8[s]"), "air": values})

    def write(self, index, signals=None, drop=0.0):
        self.newest_index = max(self.newest_index, index)
        signals = simulate_signals(index, drop) if signals is None else signals
        return mark_finished(save_record(self.archive, TIMES[index], signals), index)

    def extend(self, count, drop=0.0):
        for _ in range(count):
            self.write(self.newest_index + 1, drop=drop)

    def run(self, **options):
        defaults = {
            "fs": FS,
            "now": TIMES[self.newest_index] + 1,
            "page": False,
            "temperature_table": self.table,
        }
        return monitor_archive(self.archive, self.out, **defaults | options)


def create_site(directory, record_count=0):
    site = Site(directory)
    site.archive.mkdir(parents=True)
    site.write_temperatures()
    site.newest_index = -1
    site.extend(record_count)
    return site


@pytest.fixture(scope="module")
def healthy_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("healthy")
    assert create_site(directory, HEALTHY_COUNT).run().status == "normal"
    return directory


@pytest.fixture
def site(healthy_directory, tmp_path):
    site = Site(Path(shutil.copytree(healthy_directory, tmp_path / "copy")))
    site.run()  # the history learns the table's new path
    return site


def list_faults(result):
    return [(fault.kind, fault.subject) for fault in result.faults]


def assert_same_history(first_directory, second_directory, tolerance=1e-7):
    first = read_history(first_directory)
    second = read_history(second_directory)
    assert (first.names, first.baselines) == (second.names, second.baselines)
    assert list(map(str, first.alarms)) == list(map(str, second.alarms))
    assert_array_equal(first.frequencies, second.frequencies)
    assert_allclose(first.temperature, second.temperature, atol=tolerance)
    assert_allclose(first.scores, second.scores, atol=tolerance)


def test_new_history_says_that_it_is_learning(tmp_path):
    result = create_site(tmp_path, 5).run(page=True)
    assert (result.status, result.exit_status, result.modes) == ("learning", 0, ())
    assert "It has 5 records over 1.0 days, and needs 30 over 7 days" in result.message
    assert result.message in result.report_path.read_text(encoding="utf-8")


def test_second_run_reads_no_file(site, monkeypatch):
    monkeypatch.setattr(mc.io.Member, "read", pytest.fail)
    result = site.run()
    assert (result.status, result.n_new_records) == ("normal", 0)
    assert [round(mode.frequency) for mode in result.modes] == [3, 7]


def test_hourly_runs_alarm_on_persistence_and_equal_one_run(site):
    statuses = []
    for _ in range(5):
        site.extend(1, drop=0.04)
        result = site.run()
        statuses.append(result.exit_status)
    assert statuses == [0, 0, 3, 3, 3]
    (alarm,) = result.alarms
    assert (alarm.mode, alarm.onset) == (2, TIMES[HEALTHY_COUNT])
    assert alarm.shift == pytest.approx(-0.04, abs=0.005)
    assert result.modes[1].score < -1 < result.modes[0].score
    stepwise_directory = site.out
    site.out = site.out.with_name("at once")
    site.run()
    assert_same_history(site.out, stepwise_directory)
    history = read_history(site.out)
    assert list(
        map(str, mc.condition.find_alarms(history.times, history.frequencies, history.temperature).alarms)
    ) == [str(alarm)]


@pytest.mark.parametrize("count_before_notice", [1, 34])
def test_new_baseline_clears_alarm_and_keeps_history(site, count_before_notice):
    site.extend(4, drop=0.04)
    repair_time = TIMES[site.newest_index + 1]
    site.extend(count_before_notice, drop=0.04)
    assert site.run().status == "alarm"
    assert site.run(baseline_start=repair_time).status == (
        "learning" if count_before_notice == 1 else "normal"
    )
    site.extend(35 - count_before_notice, drop=0.04)
    result = site.run()
    assert (result.status, result.baseline.start) == ("normal", repair_time)
    assert result.modes[1].frequency == pytest.approx(6.72, abs=0.05)
    assert site.run(baseline_start=repair_time).baseline == result.baseline
    history = read_history(site.out)
    assert [alarm.cleared for alarm in history.alarms] == [repair_time]
    assert (len(history.names), len(history.baselines)) == (79, 2)


@pytest.mark.parametrize(
    ("fault", "damage_channel"),
    [
        ("dead", lambda row, rng: rng.normal(size=len(row))),
        ("constant", lambda row, rng: 0),
        ("missing", lambda row, rng: np.nan),
        ("clipped", lambda row, rng: row.clip(-row.std(), row.std())),
        (None, lambda row, rng: -10 * row),
    ],
)
def test_sensor_fault_is_no_structural_alarm(site, rng, fault, damage_channel):
    for index in range(HEALTHY_COUNT, HEALTHY_COUNT + 6):
        signals = simulate_signals(index)
        signals[1] = damage_channel(signals[1], rng)
        site.write(index, signals)
    result = site.run()
    assert (result.exit_status, list_faults(result)) == ((4, [("channel", "2")]) if fault else (0, []))
    history = read_history(site.out)
    assert history.channel_status[-1].tolist() == ["ok", fault or "ok", "ok", "ok", "ok"]
    assert np.isfinite(history.scores[-2:]).all()
    site.extend(1)
    assert site.run().status == "normal"


def test_damage_is_found_beside_absent_channel(site):
    for index in range(HEALTHY_COUNT, HEALTHY_COUNT + 4):
        site.write(index, simulate_signals(index, 0.04)[:4])
    result = site.run()
    assert (result.exit_status, list_faults(result)) == (3, [("channel", "5")])
    assert site.run(baseline_start=TIMES[site.newest_index + 1]).status == "alarm"
    site.write(site.newest_index + 1, simulate_signals(99, 0.04)[:4])
    assert site.run().status == "learning"


@pytest.mark.parametrize("working_count", [0, 1])
def test_records_with_most_channels_faulty_are_not_judged(site, working_count):
    for index in range(HEALTHY_COUNT, HEALTHY_COUNT + 4):
        signals = simulate_signals(index, 0.1)
        signals[working_count:] = 0
        site.write(index, signals)
    result = site.run()
    assert (result.status, len(result.faults)) == ("fault", 6 - working_count)
    assert "not being judged" in result.faults[-1].message


def test_lost_mode_is_reported(site):
    for index in range(HEALTHY_COUNT, HEALTHY_COUNT + 12):
        site.write(index, simulate_record(np.array([3.0]), 1.0, np.random.default_rng(index), 2500))
    assert ("mode", "2") in list_faults(site.run())


def test_silence_and_missing_archive_are_data_faults(site):
    later = TIMES[HEALTHY_COUNT + 4]
    assert list_faults(site.run(now=later)) == [("silence", "")]
    assert site.run(now=later, max_silence_hours=np.inf).status == "normal"
    assert site.run(max_silence_hours=0.5).exit_status == 4
    shutil.rmtree(site.archive)
    assert list_faults(site.run()) == [("archive", str(site.archive))]
    assert len(read_history(site.out).names) == HEALTHY_COUNT


@pytest.mark.parametrize("is_readable", [True, False])
def test_growing_file_waits_until_complete(site, is_readable):
    path = site.write(HEALTHY_COUNT, simulate_signals(HEALTHY_COUNT)[:, :1200])
    path.write_bytes(path.read_bytes()[: None if is_readable else 5000])
    result = site.run()
    assert (result.status, result.n_new_records, result.pending[0][0]) == ("normal", 0, path.name)
    site.write(HEALTHY_COUNT).touch()
    result = site.run()
    assert (result.n_new_records, result.pending) == (1, ())


def test_file_that_grows_later_replaces_its_record(site):
    signals = simulate_signals(HEALTHY_COUNT)
    site.write(HEALTHY_COUNT, signals[:, :1200])
    site.run()
    site.write(HEALTHY_COUNT, signals)
    site.run()
    site.write(HEALTHY_COUNT, signals[:, :900])
    assert site.run().n_repeated == 1
    history = read_history(site.out)
    assert len(history.names) == HEALTHY_COUNT + 1
    assert_allclose(history.frequencies[-1], mc.identify_modes(signals, FS).frequencies, rtol=1e-5)


def test_corrupt_file_is_reported_once_and_read_after_repair(site):
    path = site.write(HEALTHY_COUNT)
    path.write_bytes(path.read_bytes()[:5000])
    mark_finished(path, HEALTHY_COUNT)
    site.extend(1)
    assert list_faults(site.run()) == [("file", path.name)]
    assert site.run().status == "normal"
    assert read_history(site.out).errors[-2]
    site.write(HEALTHY_COUNT)
    assert site.run().n_new_records == 1
    assert not any(read_history(site.out).errors)


def test_rotated_and_copied_files_add_no_record(site):
    paths = sorted(site.archive.iterdir())
    with zipfile.ZipFile(site.archive / "old.zip", "w") as archive:
        archive.write(paths[0], paths[0].name)
    paths[1].with_suffix(".npy.gz").write_bytes(gzip.compress(paths[1].read_bytes()))
    shutil.copy(paths[-1], site.archive / "copy.npy")
    for path in paths[:10]:
        path.unlink()
    result = site.run()
    assert (result.status, result.n_new_records, result.n_repeated) == ("normal", 0, 3)
    assert len(read_history(site.out).names) == HEALTHY_COUNT


def test_reused_file_name_adds_records(site):
    for index in range(HEALTHY_COUNT, HEALTHY_COUNT + 2):
        site.write(index).replace(site.archive / "current.npy")
        with pytest.warns(UserWarning, match="modification times are used"):
            assert site.run().n_new_records == 1
    assert read_history(site.out).names[-2:] == ("current.npy", "current.npy")


def test_repeated_samples_and_future_dates_are_data_faults(site):
    frozen = site.write(HEALTHY_COUNT, simulate_signals(HEALTHY_COUNT - 1))
    future = mark_finished(save_record(site.archive, TIMES[150], simulate_signals(150)), 0)
    assert list_faults(site.run()) == [("file", frozen.name), ("clock", future.name)]
    site.extend(3, drop=0.04)
    assert site.run().status == "alarm"


def test_late_record_counts_towards_alarm(site):
    for index in (HEALTHY_COUNT + 1, HEALTHY_COUNT + 2):
        site.write(index, drop=0.04)
    assert site.run().status == "normal"
    site.write(HEALTHY_COUNT, drop=0.04)
    assert site.run().alarms[0].onset == TIMES[HEALTHY_COUNT]


def test_records_from_before_history_extend_baseline(site):
    count = site.run().baseline.n_records
    for index in range(3):
        path = save_record(site.archive, TIMES[0] - 6 * (index + 1), simulate_signals(150 + 19 * index % 40))
        mark_finished(path, 0)
    result = site.run()
    assert (result.n_new_records, result.baseline.start) == (3, TIMES[0] - 18)
    assert result.baseline.n_records >= count
    assert np.isfinite(read_history(site.out).frequencies[:3]).all()


def test_late_temperatures_are_filled_in_and_rotated_ones_are_kept(site, healthy_directory):
    site.out = site.out.with_name("late weather")
    site.write_temperatures(TEMPERATURES[:5])
    assert list_faults(site.run()) == [("temperature", str(site.table))]
    site.write_temperatures()
    assert site.run().status == "normal"
    assert_same_history(site.out, healthy_directory / "site", 1e-3)
    site.write_temperatures(np.where(np.arange(200) < 50, np.nan, TEMPERATURES))
    assert site.run().status == "normal"
    site.table.unlink()
    assert list_faults(site.run()) == [("temperature", str(site.table))]
    assert_same_history(site.out, healthy_directory / "site", 1e-3)


def test_stuck_thermometer_is_data_fault(site):
    site.write_temperatures(np.where(np.arange(200) < HEALTHY_COUNT, TEMPERATURES, 0))
    site.extend(10)
    result = site.run()
    assert (result.status, list_faults(result)) == ("fault", [("temperature", str(site.table))])


@pytest.mark.parametrize(("header", "name"), [("Deck temperature", None), ("T1 [°C]", None), ("T1", "t1")])
def test_temperature_channel_is_not_identified(tmp_path, header, name):
    for index in range(3):
        columns = dict(zip(CHANNELS, simulate_signals(index), strict=True)) | {
            header: np.full(2500, 10.0 + index)
        }
        write_table(tmp_path / "archive" / f"{TIMES[index].item():%Y%m%d_%H%M}.csv", columns)
    options = {"fs": FS, "now": TIMES[2], "page": False}
    assert monitor_archive(tmp_path / "archive", tmp_path / "site", temperature=name, **options).faults == ()
    history = read_history(tmp_path / "site")
    assert (history.temperature.tolist(), history.channels) == ([10, 11, 12], tuple(CHANNELS))
    (fault,) = monitor_archive(tmp_path / "archive", tmp_path / "site", temperature="soil", **options).faults
    assert "no temperature 'soil'; they have" in fault.message


def test_settings_are_remembered_and_a_change_rescores(site):
    default = site.run(temperature_table=None)
    strict = site.run(false_alarms_per_year=0.01)
    assert strict.modes[0].limit > default.modes[0].limit
    assert site.run().modes == strict.modes
    assert site.run(false_alarms_per_year=1).modes == default.modes
    result = site.run(temperature_table="")
    assert (result.baseline.temperature_range, "no temperatures" in result.message) == (None, True)


def test_wrong_setup_is_refused_and_recoverable(tmp_path):
    site = create_site(tmp_path, 3)
    with pytest.raises(InputError, match=r"none of the 3 records can be analysed.*fs="):
        site.run(fs=None)
    with pytest.raises(FileNotFoundError):
        site.run(temperature_table=tmp_path / "absent.csv")
    with pytest.raises(InputError, match="baseline_start must be a date"):
        site.run(baseline_start="yesterday")
    with pytest.raises(InputError, match="inside the input directory"):
        monitor_archive(site.archive, site.archive / "site")
    (site.out / "report.html").write_text("my notes")
    with pytest.raises(InputError, match="force=True"):
        site.run(page=True)
    assert site.run().n_new_records == 3
    site.extend(1)
    assert site.run(fs=None).faults[0].kind == "file"
    assert site.run().n_new_records == 1


def test_second_writer_is_refused_and_reader_is_not(site):
    with open_history(site.out, writable=True):
        with pytest.raises(InputError, match="another run is writing"):
            site.run()
        assert len(read_history(site.out).names) == HEALTHY_COUNT


def test_foreign_damaged_or_newer_history_is_left_unchanged(site):
    path = site.out / "history.sqlite"
    original = path.read_bytes()
    for content, message in (
        (original[:60] + (2).to_bytes(4) + original[64:], "format version 2"),
        (original[:68] + bytes(4) + original[72:], "not a monitoring history"),
        (original[: len(original) // 2], "damaged"),
        (b"my notes" * 100, "damaged"),
    ):
        path.write_bytes(content)
        with pytest.raises(FileFormatError, match=message):
            site.run()
        assert path.read_bytes() == content


def test_stored_keys_are_those_of_format_1(site):
    site.extend(3, drop=0.04)
    site.run()
    with closing(sqlite3.connect(site.out / "history.sqlite")) as connection:
        (text,) = connection.execute("SELECT state FROM baselines").fetchone()
        metadata = dict(connection.execute("SELECT key, value FROM metadata"))
        columns = [column[0] for column in connection.execute("SELECT * FROM records, modes").description]
    state = json.loads(text)
    mode = state["modes"][1][1]
    assert [
        " ".join(keys)
        for keys in (
            columns,
            sorted(metadata),
            json.loads(metadata["settings"]),
            state,
            mode,
            mode["baseline"],
            mode["episode"],
        )
    ] == [
        "id name time is_time_stated error duration fingerprint channels channel_faults readings temperature "
        "is_tracked is_usable tracker_index record mode track frequency frequency_std damping_ratio shift "
        "score shape",
        "channel_working_times checkpoint settings tracker",
        "false_alarms_per_year window min_baseline_days max_baseline_days temperature temperature_table",
        "start cursor next_fit first_time ready_time training_end training_count window is_frozen "
        "excluded_periods modes",
        "baseline max_missed_count recent missed_count episode",
        "averaging_index knots levels limits level_range range_limit unseen_fraction end_time",
        "track_id mode frequency onset raised direction shift peak_shift limit cleared",
    ]


def patch_connections(monkeypatch, configure):
    connect = sqlite3.connect

    def connect_and_configure(*arguments, **options):
        connection = connect(*arguments, **options)
        configure(connection)
        return connection

    monkeypatch.setattr(sqlite3, "connect", connect_and_configure)


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_killed_runs_resume_to_same_history(site, monkeypatch, rng):
    monkeypatch.setattr(ingestion, "_COMMIT_SECONDS", 0)
    site.extend(4, drop=0.04)
    before = shutil.copytree(site.out, site.out.with_name("before"))
    statements = []
    kill_at = None

    def kill_process():
        os.kill(os.getpid(), signal.SIGKILL)

    def count_statement(statement):
        statements.append(statement)
        if len(statements) == kill_at:
            kill_process()

    patch_connections(monkeypatch, lambda connection: connection.set_trace_callback(count_statement))
    start = time.perf_counter()
    site.run()
    duration = time.perf_counter() - start
    expected_directory = site.out
    commits = [index + 1 for index, statement in enumerate(statements) if statement == "COMMIT"]
    # Kills come at each commit, at random statements, and at random times, which may be within a write.
    points = [(count, None) for count in (*commits, *rng.integers(commits[0], len(statements), 6))]
    points += [(None, fraction * duration) for fraction in rng.random(5)]
    for index, (statement_count, delay) in enumerate(points):
        site.out = shutil.copytree(before, before.with_name(f"killed {index}"))
        if not (process_id := os.fork()):
            try:
                statements.clear()
                kill_at = statement_count
                if delay:
                    threading.Timer(delay, kill_process).start()
                site.run()
            finally:
                os._exit(0)
        exit_code = os.waitstatus_to_exitcode(os.waitpid(process_id, 0)[1])
        assert delay or exit_code == -signal.SIGKILL
        assert len(read_history(site.out).names) >= HEALTHY_COUNT
        assert site.run().status == "alarm"
        assert_same_history(site.out, expected_directory)
        assert [path.name for path in site.out.iterdir()] == ["history.sqlite"]


def test_database_work_does_not_grow_with_history(tmp_path, monkeypatch):
    steps = []
    step_counts = []
    patch_connections(
        monkeypatch, lambda connection: connection.set_progress_handler(lambda: steps.append(0), 50)
    )
    for day_count in (150, 1500):
        directory = tmp_path / str(day_count)
        settings = ScoringSettings(AlarmSettings(max_baseline_days=60))
        last_time, frequencies = write_history(directory / "site", day_count, 24, settings)
        add_record(directory / "archive", last_time + 24, frequencies, 0)
        steps.clear()
        result = monitor_archive(
            directory / "archive", directory / "site", fs=FS, now=last_time + 24, page=False
        )
        assert (result.n_new_records, len(result.modes)) == (1, 4)
        step_counts.append(len(steps))
    assert 0 < step_counts[1] < 1.2 * step_counts[0]


def test_first_file_waits_and_page_has_no_records(tmp_path):
    site = create_site(tmp_path)
    site.write(0).touch()
    result = site.run(page=True)
    assert (result.status, result.baseline, len(result.pending)) == ("learning", None, 1)
    assert "It has 0 records" in result.report_path.read_text(encoding="utf-8")


def test_temperature_table_inside_archive_is_no_record(site):
    site.table = site.table.rename(site.archive / "weather.csv")
    result = site.run()
    assert (result.status, result.n_new_records, result.pending) == ("normal", 0, ())


def test_failed_page_loses_no_record(site, monkeypatch):
    site.extend(3, drop=0.04)
    monkeypatch.setattr(mc.report.Report, "html", lambda self: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        site.run(page=True)
    result = site.run()
    assert (result.status, result.n_new_records) == ("alarm", 0)
