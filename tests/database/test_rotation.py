"""Stored rows outlast any change to the archive."""

import os
import shutil
import zipfile
from datetime import datetime

import numpy as np
import pytest

import modalcore as mc
from modalcore.condition import write_simulated_archive
from modalcore.database import extract_features, read_features
from modalcore.io import list_archive
from tests.database.helpers import RECIPE, draw_signals, extract_archive, read_files, write_records


def link_records(source, directory, numbers):
    directory.mkdir(exist_ok=True)
    for number in numbers:
        (directory / f"r{number}.npy").symlink_to(source / f"r{number}.npy")


def read_record_names(out):
    return read_features(out).table["record"].to_pylist()[::2]


def test_unmounted_drive_is_an_error_and_changes_nothing(archive, out, tmp_path):
    link_records(archive, tmp_path / "links", range(40))
    extract_archive(tmp_path / "links", out)
    files = read_files(out)
    archive.rename(tmp_path / "unmounted")
    with pytest.raises(mc.InputError):
        extract_archive(tmp_path / "links", out)
    assert read_files(out) == files


@pytest.mark.parametrize("numbers", [[3], range(16), range(10, 39)], ids=["record", "part", "most"])
def test_dangling_links_keep_their_rows(archive, out, tmp_path, numbers):
    links = tmp_path / "links"
    link_records(archive, links, range(40))
    extract_archive(links, out)
    expected = read_features(out).table
    for number in numbers:
        (archive / f"r{number}.npy").unlink()
    write_records(links, [40])
    with pytest.warns(UserWarning, match=f"kept the stored rows of {len(numbers)} "):
        extraction = extract_archive(links, out)
    assert (extraction.n_rows, extraction.n_absent, extraction.skipped) == (82, len(numbers), [])
    assert read_features(out).table[:80] == expected


def test_dangling_zip_keeps_its_rows_until_it_returns(archive, out, tmp_path):
    with zipfile.ZipFile(tmp_path / "month.zip", "w") as file, file.open("z.npy", "w") as member:
        np.save(member, draw_signals(99))
    (archive / "month.zip").symlink_to(tmp_path / "month.zip")
    extract_archive(archive, out)
    (tmp_path / "month.zip").rename(tmp_path / "unmounted")
    assert extract_archive(archive, out).n_rows == 82
    (tmp_path / "unmounted").rename(tmp_path / "month.zip")
    extraction = extract_archive(archive, out)
    assert (extraction.n_rows, extraction.n_new, extraction.skipped) == (82, 0, [])


@pytest.mark.parametrize("fault", ["truncated", "short", "dead channel"])
def test_newly_corrupt_record_keeps_its_rows(archive, out, fault):
    extract_archive(archive, out)
    expected = read_features(out).table
    path = archive / "r3.npy"
    if fault == "truncated":
        os.truncate(path, 300)
    else:
        np.save(path, np.ones((2, 50)) if fault == "short" else draw_signals(3) * [[1], [np.nan]])
    with pytest.warns(UserWarning, match="kept the stored rows of 1 .* r3.npy"):
        extraction = extract_archive(archive, out)
    assert [name for name, _ in extraction.retained] == ["r3.npy"]
    assert read_features(out).table == expected


def test_drop_lost_accepts_record_with_fewer_rows(archive, out):
    extract_archive(archive, out)
    np.save(archive / "r3.npy", draw_signals(3) * [[1], [np.nan]])
    assert extract_archive(archive, out, drop_lost=True).n_rows == 79


def test_rotated_archive_gives_rows_of_whole_archive(archive, out, tmp_path):
    extract_archive(archive, out)
    np.save(archive / "r12.npy", draw_signals(99))  # a changed record in a part that loses others
    write_records(archive, range(40, 45))
    extract_archive(archive, tmp_path / "reference")
    for number in range(10):
        (archive / f"r{number}.npy").unlink()
    extraction = extract_archive(archive, out)
    assert read_features(out).table == read_features(tmp_path / "reference").table
    assert (extraction.n_records, extraction.n_new, extraction.n_absent) == (45, 6, 10)


@pytest.mark.parametrize("method", ["rename", "copy", "zip"])
def test_moved_record_is_stored_once(archive, out, method):
    extract_archive(archive, out)
    source = archive / "r3.npy"
    new_name = "old.zip/r3.npy" if method == "zip" else "old/r3.npy"
    (archive / "old").mkdir()
    if method == "zip":
        with zipfile.ZipFile(archive / "old.zip", "w") as file:
            file.write(source, source.name)
    else:
        {"rename": os.rename, "copy": shutil.copy}[method](source, archive / new_name)
    source.unlink(missing_ok=True)
    extraction = extract_archive(archive, out)
    assert (extraction.n_rows, extraction.moved) == (80, [("r3.npy", new_name)])
    assert read_record_names(out) == [member.name for member in list_archive(archive)]


def test_move_keeps_times_and_environment_of_other_records(tmp_path, out):
    archive = tmp_path / "zips"
    paths = write_simulated_archive(archive, [datetime(2019, month, 1) for month in (1, 2)], n_samples=9000)
    extract_features(list_archive(archive), RECIPE, out)
    paths[0].rename(archive / "renamed.zip")
    extract_features(list_archive(archive), RECIPE, out)
    extract_features(list_archive(archive), RECIPE, tmp_path / "reference")
    expected = read_features(tmp_path / "reference").table.to_pandas()
    assert read_features(out).table.to_pandas().equals(expected)


def test_interrupted_move_is_completed_by_rerun(archive, out):
    extract_archive(archive, out)
    (archive / "r3.npy").rename(archive / "s3.npy")

    def interrupt_after_last_part(done, total):
        if done == total:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        extract_archive(archive, out, progress=interrupt_after_last_part)
    with pytest.raises(mc.FileFormatError, match="unfinished"):
        read_features(out)
    assert extract_archive(archive, out).moved == [("r3.npy", "s3.npy")]
    assert read_record_names(out) == [member.name for member in list_archive(archive)]


def test_other_record_with_equal_size_and_time_is_not_a_move(archive, out):
    extract_archive(archive, out)
    status = (archive / "r3.npy").stat()
    (archive / "r3.npy").unlink()
    write_records(archive, [40])
    os.utime(archive / "r40.npy", ns=(status.st_atime_ns, status.st_mtime_ns))
    assert extract_archive(archive, out).n_rows == 82


def test_equal_names_in_another_directory_do_not_replace_rows(archive, out, tmp_path):
    extract_archive(archive, out)
    expected = read_features(out).table
    next_year = tmp_path / "next_year"
    next_year.mkdir()
    np.save(next_year / "r1.npy", draw_signals(99))
    with pytest.warns(UserWarning, match="another record with this name"):
        extract_archive(next_year, out)
    assert read_features(out).table == expected
    assert extract_archive([archive, next_year], out).n_rows == 82


def test_relocated_archive_updates_changed_record(archive, out, tmp_path):
    extract_archive(archive, out)
    archive = archive.rename(tmp_path / "relocated")
    np.save(archive / "r1.npy", draw_signals(99))
    assert extract_archive(archive, out).n_new == 1
    extract_archive(archive, tmp_path / "reference")
    assert read_features(out).table == read_features(tmp_path / "reference").table
