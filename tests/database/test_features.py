import os
import shutil
import sys
from datetime import datetime, timedelta

import numpy as np
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

import modalcore as mc
from modalcore.condition import FeatureRecipe, write_simulated_archive
from modalcore.database import extract_features, read_features
from modalcore.io import Member, list_archive
from tests.database.helpers import RECIPE, draw_signals, extract_archive, write_records


def test_rows_equal_recipe_on_each_record_of_zipped_archive(tmp_path, out):
    times = [datetime(2019, 1, 30) + timedelta(days=day) for day in range(5)]
    members = list_archive(write_simulated_archive(tmp_path / "zips", times, n_samples=9000))
    extraction = extract_features(members, RECIPE, out)
    stored = read_features(out)
    records = [member.read() for member in members]
    expected = [RECIPE.extract(record.signals, record.fs) for record in records]
    row_counts = [len(rows.values) for rows in expected]
    assert (stored.recipe, extraction.n_rows, extraction.skipped) == (RECIPE, sum(row_counts), [])
    values = np.column_stack([stored.table[name] for name in RECIPE.columns])
    assert_array_equal(values, np.concatenate([rows.values for rows in expected]))
    temperatures = [record.environment["tBD31A"] for record in records]
    assert_array_equal(stored.table["tBD31A"], np.repeat(temperatures, row_counts))
    assert_array_equal(stored.table["time"], np.repeat([record.start for record in records], row_counts))
    assert stored.table["channel"][0].as_py() == records[0].channels[expected[0].channel[0]]
    for reader in ("pandas", "polars", "duckdb"):
        assert len(pytest.importorskip(reader).read_parquet(str(out))) == extraction.n_rows


def test_rerun_reads_only_new_records(archive, out, tmp_path, monkeypatch):
    extract_archive(archive, out)
    shutil.copy(archive / "r1.npy", archive / "a0.npy")
    write_records(archive, [100])
    extract_archive(archive, tmp_path / "reference")
    read_names = []
    original_read = Member.read

    def record_read(member, **options):
        read_names.append(member.name)
        return original_read(member, **options)

    monkeypatch.setattr(Member, "read", record_read)
    assert [extract_archive(archive, out).n_new for _ in range(2)] == [2, 0]
    assert read_names == ["a0.npy", "r100.npy"]
    table = read_features(out).table
    assert table == read_features(tmp_path / "reference").table
    assert table["record"].to_pylist()[::2] == [member.name for member in list_archive(archive)]


def test_faulty_records_are_listed_and_read_again_once_changed(archive, out):
    os.truncate(archive / "r3.npy", 300)
    np.save(archive / "r4.npy", np.ones((2, 50)))
    np.save(archive / "r5.npy", [np.sin(np.arange(900)), np.full(900, np.nan)])
    extraction = extract_archive(archive, out)
    stored = read_features(out)
    assert [name for name, _ in extraction.skipped] == ["r3.npy", "r4.npy"]
    assert [fault[:2] for fault in extraction.left_out] == [("r5.npy", "2")]
    assert (extraction.n_rows, stored.skipped, stored.left_out) == (
        75,
        extraction.skipped,
        extraction.left_out,
    )
    write_records(archive, [3, 5])
    (archive / "r4.npy").unlink()
    extraction = extract_archive(archive, out)
    assert (extraction.n_rows, extraction.n_new, extraction.skipped, extraction.left_out) == (78, 2, [], [])


def test_record_with_io_error_is_retried(archive, out, tmp_path):
    members = list_archive(archive)
    (archive / "r39.npy").rename(tmp_path / "r39.npy")
    assert extract_features(members, RECIPE, out, read_options={"fs": 100}).n_rows == 78
    (tmp_path / "r39.npy").rename(archive / "r39.npy")
    assert extract_archive(archive, out).n_rows == 80


def test_other_recipe_is_refused(archive, out):
    extract_archive(archive, out)
    with pytest.raises(mc.InputError, match=r"other inputs \(recipe\)"):
        extract_archive(archive, out, recipe=FeatureRecipe([10, 20]), force=True, drop_lost=True)
    assert len(read_features(out).table) == 80


def test_failed_first_run_does_not_block_corrected_run(archive, out):
    with pytest.raises(mc.InputError, match="sample rate"):
        extract_archive(archive, out, fs=None)
    with pytest.raises(mc.InputError, match="none of the 40 records"):
        extract_archive(archive, out, recipe=FeatureRecipe([0.01]))
    assert not list(out.iterdir())
    assert extract_archive(archive, out).n_rows == 80


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such file names")
def test_file_names_need_not_be_utf8(archive, tmp_path):
    np.save(archive / os.fsdecode(b"br\xfccke.npy"), draw_signals(99))
    (archive / os.fsdecode(b"d\xe9faut.npy")).write_text("corrupt")
    out = tmp_path / os.fsdecode(b"r\xe9sultats")
    assert [extract_archive(archive, out).n_new for _ in range(2)] == [42, 0]
    stored = read_features(out)
    assert stored.table["record"][0].as_py() == r"br\xfccke.npy"
    assert [name for name, _ in stored.skipped] == [r"d\xe9faut.npy"]


@pytest.mark.slow
def test_dask_gives_local_rows(archive, out, tmp_path, cluster):
    extract_archive(archive, out, executor=cluster.scheduler_address)
    np.save(archive / "r1.npy", draw_signals(99))
    extract_archive(archive, out, executor=cluster.scheduler_address)
    assert pq.read_table(out) == pq.read_table(extract_archive(archive, tmp_path / "local").folder)
