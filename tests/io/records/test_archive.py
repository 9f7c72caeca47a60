import gzip
import os
import pickle
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.io import savemat

from modalcore import FileFormatError, InputError, read_records
from modalcore.io import list_archive, read_archive, write_table

CHANNEL_VALUES = {"aBD11Az": 1.0, "aBD17Ay": 2.0, "aAR0910Ay": 3.0}
FS = 25600 / 31


def write_record(file, labels):
    def make_cell_array(items):
        return np.array(items, dtype=object)[:, None]

    days = 737426.5 + np.arange(200)[:, None] / FS / 86400
    signals = np.ones((200, 1)) * [CHANNEL_VALUES[label] for label in labels]
    acceleration = {"tdata": signals, "sdn": days, "labels": make_cell_array(labels), "fs": FS}
    environment = {"sdn": 737426.5, "labels": make_cell_array(["tBD31A", "rhBD31A"]), "data": [[4.5, np.nan]]}
    savemat(file, {"predat_a": acceleration, "predat_env": environment, "predat_sg": {"tdata": signals}})


@pytest.fixture
def archive(tmp_path):
    write_record(tmp_path / "one.mat", list(CHANNEL_VALUES))
    write_record(tmp_path / "two.mat", ["aAR0910Ay", "aBD11Az"])
    complete, reordered = ((tmp_path / name).read_bytes() for name in ("one.mat", "two.mat"))
    (tmp_path / "kw51").mkdir()
    with zipfile.ZipFile(tmp_path / "kw51" / "ambient_201901.zip", "w") as month:
        month.writestr("ambient_201901/ambient_20190101_120000.mat", complete)
        month.writestr("ambient_201901/ambient_20190102_120000.mat", complete[:-700])
        month.writestr("ambient_201901/ambient_20190103_120000.mat", reordered)
        month.writestr("ambient_201901/traindata_20190103_130000.mat", complete)
        month.writestr("__MACOSX/._ambient_20190101_120000.mat", b"resource fork")
        month.writestr("README.md", "notes")
    (tmp_path / "kw51" / "ambient_201902.zip").write_bytes(b"PK\x03\x04 cut off")
    return tmp_path / "kw51"


def test_corrupt_members_are_skipped_and_channels_matched_by_label(archive):
    skipped = []
    channels = ["aBD11Az", "aBD17Ay", "aAR0910Ay"]
    first, second = read_archive(archive, pattern="ambient_*", channels=channels, skipped=skipped)
    assert [name.rpartition("/")[2] for name, _ in skipped] == [
        "ambient_20190102_120000.mat",
        "ambient_201902.zip",
    ]
    assert all("cut off" in cause for _, cause in skipped)
    assert (first.fs, first.start) == (FS, np.datetime64("2019-01-01T12:00"))
    assert first.environment["tBD31A"] == 4.5
    assert second.channels == ("aBD11Az", "aAR0910Ay")
    assert_array_equal(second.signals[:, 0], [1, 3])


def test_skipped_member_warns(archive):
    with pytest.warns(UserWarning, match="skipped ambient_201901.zip/.*20190102"):
        assert len(list(read_archive(archive / "ambient_201901.zip"))) == 3


def test_members_are_picklable_and_thread_safe(archive):
    members = pickle.loads(pickle.dumps(list_archive(archive, pattern="*_2019010[13]_*")))[:3]
    assert members[2].time == np.datetime64("2019-01-03T13:00")
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda member: len(member.read().channels), members * 8)) == [3, 2, 3] * 8


def test_flipped_bit_in_zip_fails_checksum(archive):
    path = archive / "ambient_201901.zip"
    data = bytearray(path.read_bytes())
    data[2000] ^= 1
    path.write_bytes(data)
    with pytest.raises(FileFormatError, match="CRC"):
        list_archive(path)[0].read()


def test_directories_wildcards_and_order(tmp_path):
    for name in ("a/r10.npy", "a/r9.npy", "b/r9.npy", "a/.hidden/r1.npy", "a/x_20240131_140500.npy"):
        (tmp_path / name).parent.mkdir(exist_ok=True, parents=True)
        np.save(tmp_path / name, np.arange(5.0))

    def list_names(paths):
        return [member.name for member in list_archive(paths)]

    assert list_names(tmp_path / "a") == ["r9.npy", "r10.npy", "x_20240131_140500.npy"]
    assert (
        list_names(f"{tmp_path}/*/r9.npy")
        == list_names([tmp_path / "a/r9.npy", tmp_path / "b"])
        == ["a/r9.npy", "b/r9.npy"]
    )
    assert list_archive(tmp_path / "a")[2].read().start == np.datetime64("2024-01-31T14:05")
    with pytest.raises(InputError, match="no records that match"):
        list_archive(tmp_path, pattern="*.mat")
    with pytest.raises(FileNotFoundError):
        list_archive(tmp_path / "c")
    with pytest.raises(InputError, match="read_archive"):
        read_records(tmp_path)


def test_read_lab_frame_archive(shared_data):
    shapes = [records.signals.shape for records in read_archive(shared_data / "lab-frame", fs=500)]
    assert shapes == [(4, 4096)] * 120


@pytest.mark.parametrize("suffix", [".csv", ".parquet", ".csv.gz"])
def test_file_name_that_is_not_utf8(tmp_path, suffix):
    path = tmp_path / "r.parquet" if suffix == ".parquet" else tmp_path / "r.csv"
    write_table(path, {"deck": [0.5, 0.25]})
    content = gzip.compress(path.read_bytes()) if suffix == ".csv.gz" else path.read_bytes()
    (tmp_path / "archive").mkdir()
    (tmp_path / "archive" / os.fsdecode(b"br\xfccke" + suffix.encode())).write_bytes(content)
    (member,) = list_archive(tmp_path / "archive")
    assert member.name == f"br\\xfccke{suffix}"
    assert member.read().signals.tolist() == [[0.5, 0.25]]


@pytest.mark.parametrize("pattern", [None, "*.npy"])
def test_dangling_links_are_reported(tmp_path, pattern):
    np.save(tmp_path / "a.npy", np.ones(5))
    for name in ("2019.01", "b.npy", "c.zip", "january"):
        (tmp_path / name).symlink_to(tmp_path / "unmounted" / name)
    skipped = []
    assert len(list(read_archive(tmp_path, pattern=pattern, skipped=skipped))) == 1
    assert [name for name, _ in skipped] == ["2019.01", "b.npy", "c.zip", "january"]
    assert all("unmounted" in cause and "does not exist" in cause for _, cause in skipped)
