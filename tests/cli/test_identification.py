import multiprocessing
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy.io import savemat

import modalcore as mc
from modalcore.database import modes as mode_database
from modalcore.database import processes
from modalcore.workflows.identification import tables
from tests.reference.archive import write_cantilever_record
from tests.reference.identification import simulate_record

N_HEALTHY = 44
N_RECORDS = 72
DAMAGE_TIME = "2024-03-02T20:00"


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    directory = tmp_path_factory.mktemp("archive")
    for hour in range(N_RECORDS):
        severity = 0.35 if hour >= N_HEALTHY else 0
        write_cantilever_record(directory, hour, severity=severity, dead_channel=1 if hour == 5 else None)
    (directory / "cut.npy").write_bytes(b"\x93NUMPY")
    mc.io.write_table(directory / "short.csv", {"time [s]": np.arange(99) / 16, "node1_y": np.arange(99.0)})
    return directory


@pytest.fixture(scope="module")
def result(archive, tmp_path_factory):
    return mc.workflows.identify_modes(archive, tmp_path_factory.mktemp("result") / "modes")


@pytest.fixture
def first_record(archive):
    return min(archive.glob("*.parquet"))


@pytest.fixture
def no_report(monkeypatch):
    monkeypatch.setattr(mc.report, "identification_report", lambda *_, **__: mc.report.Report("", ""))


def test_single_record_equals_library_call(cli, first_record):
    options = ["--band", 0.5, 4, "--block-rows", 20, "--orders", 10, 20, "--reference", "NODE4_y"]
    summary = cli("identify", first_record, *options, "--max-damping", 0.1, "--json").json
    expected = mc.identify_modes(
        mc.read_records(first_record).signals,
        16,
        band=(0.5, 4),
        n_block_rows=20,
        orders=range(10, 21, 2),
        reference_channels=[3],
        max_damping_ratio=0.1,
    )
    assert len(expected.frequencies) == 2
    np.testing.assert_allclose(summary["frequencies"], expected.frequencies)
    np.testing.assert_allclose(summary["damping_std"], expected.damping_std)
    np.testing.assert_allclose(summary["shapes_imag"], expected.shapes.imag)
    assert list(Path().iterdir()) == []


@pytest.mark.slow
def test_single_record_outputs_are_replaced_as_one_set(cli, first_record):
    pytest.importorskip("pyuff")
    mc.io.write_table("sensors.csv", {"channel": [f"node{n}_y" for n in range(1, 5)], "x": [1, 2, 3, 4]})
    cli("identify", first_record, "--out", "modes", "--geometry", "sensors.csv", "--uff")
    model = mc.read_modes("modes/modes.uff", component="z")
    table = mc.io.read_table("modes/modes.csv")
    np.testing.assert_allclose(model.frequencies, table.numbers("frequency"), rtol=1e-5)
    assert model.coordinates[:, 0].tolist() == [1, 2, 3, 4]
    assert Path("modes/report.html").read_text().count("<img") == 3
    assert "2 modes were found" in cli("identify", first_record, "--out", "modes", "--band", 0.5, 4).out
    assert not Path("modes/modes.uff").exists()


@pytest.mark.slow
def test_archive_tables_hold_tracks_and_name_faults(archive, result):
    directory = result.report_path.parent
    paths = sorted(archive.glob("*.parquet"))
    assert result.records == [path.name for path in paths]
    assert [name for name, _ in result.skipped] == ["cut.npy", "short.csv"]
    assert result.faulty_channels == [(paths[5].name, "node2_y", "dead")]
    assert len(mc.io.read_table(directory / "left_out.csv")) == 3
    assert result.report_path.read_text().count("<img") == 5
    wide = mc.io.read_table(directory / "frequencies.csv")
    assert wide.names == ("record", "time", *result.track_names)
    assert len(result.track_names) == 4
    assert wide.times("time")[N_HEALTHY] == np.datetime64(DAMAGE_TIME)
    np.testing.assert_array_equal(wide.matrix(result.track_names), result.tracks.frequencies)

    expected = mc.identify_modes(mc.read_records(paths[5]).signals, 16)
    long = mc.io.read_table(directory / "modes.csv")
    rows = long.text("record") == paths[5].name
    assert long.text("track")[rows].tolist() == result.track_names
    for suffix, values in (
        ("", expected.shapes.real),
        ("_imag", expected.shapes.imag),
        ("_std", expected.shape_std),
    ):
        columns = long.matrix([f"node{n}_y{suffix}" for n in range(1, 5)])[rows].T
        np.testing.assert_allclose(columns[[0, 2, 3]], values[[0, 2, 3]], atol=1e-9)
        assert np.isnan(columns[1]).all()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["", "frequencies.csv", "modes.csv"])
def test_output_feeds_novelty_and_score(cli, result, name, monkeypatch):
    monkeypatch.setattr(mc.report, "novelty_report", lambda *_, **__: mc.report.Report("", ""))
    source = result.report_path.parent / name
    cli("novelty", source, "--before", DAMAGE_TIME.replace("T", " "), "--out", "alarms")
    scores = cli("score", "alarms/detector.mcz", source, "--json").json["records"]
    is_novel = np.array([row["novel"] for row in scores])
    assert len(is_novel) == N_RECORDS
    assert is_novel[N_HEALTHY:].all()
    assert is_novel[:N_HEALTHY].mean() < 0.1


@pytest.mark.slow
def test_output_feeds_compare(cli, result):
    arguments = ["--before", DAMAGE_TIME, "--splits", 8, "--out", "comparison", "--json"]
    assert cli("compare", result.report_path.parent, *arguments).json["outcome"] == "changed"


@pytest.mark.slow
@pytest.mark.parametrize("name", ["", "modes.csv"])
def test_output_feeds_judge(cli, result, name):
    cli("judge", mc.io.example_study("cantilever"), result.report_path.parent / name, "--out", "verdicts.csv")
    verdicts = mc.io.read_table("verdicts.csv")
    assert verdicts.text("measurement").tolist() == result.records
    has_alarm = verdicts.numbers("cost_if_silent") > verdicts.numbers("cost_if_alarm")
    assert has_alarm.tolist() == [hour >= N_HEALTHY for hour in range(N_RECORDS)]


@pytest.mark.slow
def test_interrupted_run_resumes_and_keeps_removed_records(cli, archive, result, monkeypatch, no_report):
    Path("archive").mkdir()
    paths = [Path(shutil.copy(path, "archive")) for path in sorted(archive.glob("*.parquet"))[:20]]
    identify_record = mode_database.identify_record

    def fail_on_last(records, **options):
        if records.source == paths[-1].name:
            raise OSError("the disk failed")
        return identify_record(records, **options)

    with monkeypatch.context() as patch:
        patch.setattr(mode_database, "identify_record", fail_on_last)
        cli("identify", "archive", "--out", "modes", fails=True)
    assert not Path("modes/frequencies.csv").exists()
    assert cli("identify", "archive", "--out", "modes", "--json").json["n_new"] == 4
    paths[0].unlink()
    summary = cli("identify", "archive", "--out", "modes", "--json").json
    assert (summary["n_new"], summary["n_records"], summary["tracks"]) == (0, 20, result.track_names)
    table = mc.io.read_table("modes/frequencies.csv")
    np.testing.assert_allclose(table.matrix(result.track_names), result.tracks.frequencies[:20], rtol=1e-9)
    assert "other inputs" in cli("identify", "archive", "--out", "modes", "--band", 1, 4, fails=True).err


@pytest.mark.slow
def test_dask_equals_threads(archive, result, tmp_path, no_report):
    distributed = pytest.importorskip("distributed")
    with distributed.Client(processes=False, n_workers=1, dashboard_address=None) as client:
        remote = mc.workflows.identify_modes(archive, tmp_path, pattern="*20240301_0*", executor=client)
    np.testing.assert_allclose(remote.tracks.frequencies, result.tracks.frequencies[:10], rtol=1e-9)


@pytest.mark.slow
def test_worker_processes_equal_threads_and_end(archive, result, monkeypatch):
    monkeypatch.setattr(processes, "_MIN_RECORDS_PER_PROCESS", 2)
    monkeypatch.setattr(processes, "get_thread_count", lambda: 2)
    monkeypatch.setattr(mc.identification, "identify_modes", None)  # so that only another process can work
    remote = mc.workflows.identify_modes(archive, pattern="*20240301_0*")
    np.testing.assert_allclose(remote.tracks.frequencies, result.tracks.frequencies[:10], rtol=1e-9)
    assert multiprocessing.active_children() == []


def test_records_are_ordered_by_time_with_channels_by_label(cli, no_report):
    Path("archive").mkdir()
    for day, name, labels in (3, "a", "xyz"), (1, "b", "zx"), (2, "c", "yzx"):
        record = simulate_record(0, n_channels=3, n_modes=2, n_samples=4000, max_frequency=36)
        columns = {label: record.signals["xyz".index(label)] for label in labels}
        mc.io.write_table(f"archive/{name}_2024010{day}_0000.parquet", columns)
    np.save("archive/noise_20240104_0000.npy", np.random.default_rng(0).normal(size=(1000, 1)))
    assert (
        "2 modes were tracked over 4 records" in cli("identify", "archive", "--fs", 100, "--out", "modes").out
    )
    wide = mc.io.read_table("modes/frequencies.csv")
    assert [name[0] for name in wide.text("record")] == ["b", "c", "a", "n"]
    assert np.isnan(wide.matrix(wide.names[2:])).all(axis=1).tolist() == [False, False, False, True]
    long = mc.io.read_table("modes/modes.csv")
    assert np.isnan(long.numbers("y")).tolist() == [True] * 2 + [False] * 4
    np.testing.assert_allclose(long.numbers("x")[2:4], long.numbers("x")[4:], atol=1e-3)


def test_environment_reaches_both_tables(cli, no_report, monkeypatch):
    monkeypatch.setattr(tables, "_RECORDS_PER_BLOCK", 1)  # the first block then has no mode
    record = simulate_record(0, n_channels=2, n_modes=2, n_samples=4000, max_frequency=36)
    noise = np.random.default_rng(0).normal(size=record.signals.shape)
    read_member = mc.io.Member.read

    def read_with_temperature(member, **options):
        return replace(read_member(member, **options), environment={"temperature": float(member.name[1])})

    monkeypatch.setattr(mc.io.Member, "read", read_with_temperature)
    for index, signals in enumerate([noise, record.signals, record.signals]):
        np.save(f"r{index}.npy", signals)
    cli("identify", "r*.npy", "--fs", 100, "--out", "modes")
    assert mc.io.read_table("modes/frequencies.csv").numbers("temperature").tolist() == [0, 1, 2]
    assert mc.io.read_table("modes/modes.csv").numbers("temperature").tolist() == [1, 1, 2, 2]


def test_white_noise_gives_report_without_modes(cli):
    savemat("noise.mat", {"X": np.random.default_rng(0).normal(size=(2000, 2))})
    assert "No mode was found" in cli("identify", "noise.mat", "--fs", 100, "--out", "modes").out
    assert "No mode was found" in Path("modes/report.html").read_text()
    shutil.copy("noise.mat", "copy.mat")
    assert "No mode was tracked over 2" in cli("identify", "*.mat", "--fs", 100, "--out", "modes").out


def test_errors_name_their_cause(cli, archive, first_record, no_report):
    np.save("bare.npy", np.random.default_rng(0).normal(size=(2000, 2)))
    assert "--fs" in cli("identify", "bare.npy", fails=True).err
    assert "too short" in cli("identify", archive / "short.csv", "--out", "modes", fails=True).err
    assert "--band must" in cli("identify", first_record, "--band", 9, 3, fails=True).err
    assert "--reference must" in cli("identify", first_record, "--reference", "deck", fails=True).err
    assert "--out" in cli("identify", first_record, "--uff", fails=True).err
    assert "inside the input" in cli("identify", archive, "--out", archive / "modes", fails=True).err
    assert not Path("modes").exists()
    Path("modes").mkdir()
    Path("modes/modes.csv").write_text("my notes")
    assert "--force" in cli("identify", first_record, "--out", "modes", fails=True).err
    assert Path("modes/modes.csv").read_text() == "my notes"
    cli("identify", first_record, "--out", "modes", "--force")
    assert len(mc.io.read_table("modes/modes.csv")) == 4
