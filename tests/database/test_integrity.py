"""Readers detect missing, corrupt and unfinished parts, and a rerun repairs them."""

import errno
import os
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import modalcore as mc
from modalcore import database
from modalcore.database import feature_statistics, is_database, read_features
from tests.database.helpers import (
    RECIPE,
    assert_holds_samples,
    extract_archive,
    flip_bit,
    generate_small_parts,
    get_part_path,
    read_files,
    read_part_identities,
    write_records,
)

RESUME_MESSAGE = "to resume, run the job"


@pytest.mark.parametrize("index", [0, 1, 2])
def test_missing_part_is_detected_and_rebuilt(archive, out, index):
    extract_archive(archive, out)
    files = read_files(out)
    get_part_path(out, index).unlink()
    with pytest.raises(mc.FileFormatError, match=f"2 of 3 parts: {RESUME_MESSAGE}"):
        read_features(out)
    extract_archive(archive, out)
    assert read_files(out) == files


def test_missing_part_and_marker_are_detected_and_rebuilt(archive, out):
    extract_archive(archive, out)
    files = read_files(out)
    for path in out.glob("*part-000002*"):
        path.unlink()
    with pytest.raises(mc.FileFormatError, match="2 of 3 parts"):
        read_features(out)
    with pytest.warns(UserWarning, match="no list of their records"):
        extract_archive(archive, out)
    assert read_files(out) == files


def test_missing_marker_is_restored(archive, out):
    extract_archive(archive, out)
    files = read_files(out)
    next(out.glob("_part-000001*")).unlink()
    with pytest.raises(mc.FileFormatError, match=RESUME_MESSAGE):
        read_features(out)
    assert extract_archive(archive, out).n_new == 0
    assert read_files(out) == files


def test_flipped_bit_in_features_is_detected_and_repaired(archive, out, rng):
    extract_archive(archive, out)
    files = read_files(out)
    path = get_part_path(out, 2)
    size = path.stat().st_size
    for offset in [0, size - 5, size - 1, *rng.integers(size, size=25)]:
        flip_bit(path, offset, rng.integers(8))
        with pytest.raises(mc.FileFormatError, match=f"part-000002.parquet is corrupt.*{RESUME_MESSAGE}"):
            read_features(out)
        assert extract_archive(archive, out).n_new == 8
        assert read_files(out) == files


def test_flipped_bit_in_samples_is_detected_and_repaired(study, out, rng):
    generate_small_parts(study, out, 300)
    files = read_files(out)
    for index in rng.integers(3, size=15):
        path = get_part_path(out, index)
        flip_bit(path, rng.integers(path.stat().st_size), rng.integers(8))
        with pytest.raises(mc.FileFormatError, match=RESUME_MESSAGE):
            feature_statistics(out)
        assert generate_small_parts(study, out, 300).n_resumed == 2
        assert read_files(out) == files


def test_interrupted_extraction_is_not_read_as_finished(archive, out):
    def interrupt(done, total):
        if done:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        extract_archive(archive, out, progress=interrupt)
    with pytest.raises(mc.FileFormatError, match=f"unfinished.*{RESUME_MESSAGE}"):
        read_features(out)
    assert database.read_recipe(out) == RECIPE
    assert database.read_recipe(archive) is None
    assert len(read_features(out, partial=True).table) >= 32
    assert extract_archive(archive, out).n_rows == 80


def test_failed_run_that_wrote_nothing_leaves_database_finished(archive, out, monkeypatch):
    extract_archive(archive, out)
    files = read_files(out)
    write_records(archive, [40])

    def fail_fsync(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fail_fsync)
    with pytest.raises(OSError, match="No space"):
        extract_archive(archive, out)
    assert read_files(out) == files


@pytest.mark.parametrize("source_fault", ["missing", "corrupt"])
@pytest.mark.parametrize("part_fault", ["missing", "corrupt"])
def test_damaged_part_without_source_is_reported_and_nothing_is_deleted(
    archive, out, part_fault, source_fault
):
    extract_archive(archive, out)
    path = get_part_path(out, 1)
    if part_fault == "missing":
        path.unlink()
    else:
        flip_bit(path, 100)
    if source_fault == "missing":
        (archive / "r20.npy").unlink()
    else:
        os.truncate(archive / "r20.npy", 300)
    files = read_files(out)
    with pytest.raises(mc.FileFormatError, match=r"part-000001.* cannot be rebuilt.*drop_lost=True"):
        extract_archive(archive, out)
    assert read_files(out) == files
    assert len(read_features(out, partial=True).table) == 48

    if part_fault == "missing":
        extract_archive(archive, out, drop_lost=True)
    else:
        with pytest.warns(UserWarning, match="moved the corrupt"):
            extract_archive(archive, out, drop_lost=True)
        assert (out.parent / "database.part-000001.damaged-1").read_bytes() == files[path.name]
    assert len(read_features(out).table) == len(pq.read_table(out)) == 78


def test_new_records_do_not_hide_lost_ones(archive, out):
    extract_archive(archive, out)
    get_part_path(out, 2).unlink()
    (archive / "r39.npy").unlink()
    write_records(archive, range(40, 60))
    with pytest.raises(mc.FileFormatError, match="1 of its 8 records are no longer in the archive"):
        extract_archive(archive, out)


def test_rerun_rewrites_only_damaged_parts_and_removes_temporary_files(study, out):
    generate_small_parts(study, out)
    get_part_path(out, 3).unlink()
    os.truncate(get_part_path(out, 10), 500)
    os.truncate(get_part_path(out, 0), 0)
    (out / ".draft-stale.tmp").write_text("PAR1")
    with pytest.raises(mc.FileFormatError, match="8 of 11 parts"):
        feature_statistics(out)
    identities = read_part_identities(out)
    assert generate_small_parts(study, out).n_resumed == 8
    assert len(identities.items() & read_part_identities(out).items()) == 8
    assert_holds_samples(out, study, 1050)


def test_second_writer_is_refused(study, out):
    def start_second_run(done, total):
        with pytest.raises(mc.InputError, match="another run is writing"):
            generate_small_parts(study, out)

    generate_small_parts(study, out, progress=start_second_run)
    assert_holds_samples(out, study, 1050)


def test_foreign_files_are_never_replaced(study, archive, out, tmp_path):
    generate_small_parts(study, out)
    generate_small_parts(study, tmp_path / "other", seed=2)
    with pytest.raises(mc.InputError, match="database of samples, not of features"):
        extract_archive(archive, out, force=True)
    shutil.copy(get_part_path(tmp_path / "other", 1), out)
    with pytest.raises(mc.InputError, match="not made from the same inputs"):
        generate_small_parts(study, out, force=True)
    with pytest.raises(mc.InputError, match="already holds other files"):
        generate_small_parts(study, tmp_path)
    with pytest.raises(mc.InputError, match="is a file"):
        generate_small_parts(study, get_part_path(out, 1), force=True)
    get_part_path(archive, 0).write_text("a file of the user's")
    with pytest.raises(mc.InputError, match="has no manifest"):
        generate_small_parts(study, archive, force=True)
    assert [is_database(tmp_path), is_database(out)] == [False, True]


def test_append_without_verification_opens_no_stored_part(out, monkeypatch):
    from modalcore.database.reader import list_finished_parts
    from modalcore.database.writer import open_database

    def write_value(index, part_writer):
        part_writer.write(index, [pa.table({"value": [index]})])

    def append_part():
        with open_database(out, "history", {}, verify=False) as writer:
            writer.run_tasks(write_value, [len(writer.intact_parts)])

    append_part()
    with monkeypatch.context() as patch:
        for method in ("read", "read_footer", "verify", "iter_row_groups"):
            patch.delattr(f"modalcore.database.parts.Part.{method}")
        append_part()
    assert [part.read()[0]["value"].to_pylist() for part in list_finished_parts(out, "history")] == [[0], [1]]
