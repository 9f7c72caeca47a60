import struct

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.io import wavfile

from modalcore import FileFormatError, InputError, read_records
from tests.io.records.writers import (
    SIGNALS,
    write_gzipped_csv,
    write_hdf5,
    write_lvm,
    write_mat,
    write_mat_73,
    write_mat_vectors,
    write_netcdf,
    write_npz,
    write_tdms,
    write_uff,
    write_xlsx,
)

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.mark.parametrize(
    ("name", "shape", "fs", "unit", "start", "first_value"),
    [
        ("Sample_UFF58b_bin.uff", (1, 79292), 65536, "Pa", "2016-04-18T13:49:58", -0.01475526),
        ("time-history-not-all-columns-filled.uff", (1, 13), 20000, "m/s²", "2020-04-30T19:12:52", -3.81956),
        ("raw1.tdms", (7, 2000), 50000, "Volts", "2016-12-15T22:35:21", -0.18402661),
        ("acceleration.lvm", (2, 50030), 50000, "g", "2018-12-17T10:18:21.109129", -0.007387),
    ],
)
def test_measured_files_complete_and_truncated(
    shared_data, tmp_path, name, shape, fs, unit, start, first_value
):
    records = read_records(shared_data / "records" / name)
    assert (records.signals.shape, records.fs, records.units[0]) == (shape, fs, unit)
    assert records.start == np.datetime64(start)
    assert records.signals[0, 0] == pytest.approx(first_value)
    assert np.isfinite(records.signals).all()
    data = (shared_data / "records" / name).read_bytes()
    for fraction in (0.01, 0.5, 0.9):
        (tmp_path / name).write_bytes(data[: int(fraction * len(data))])
        with pytest.raises(FileFormatError, match=name):
            read_records(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("lab-frame/M1_001.mat", (4, 4096)),
        ("z24-records/xc4_1.mat", (5, 65535)),
        ("camera-beam/displacements_lk.npy", (30, 3750)),
    ],
)
def test_missing_rate_is_none_until_fs_is_passed(shared_data, name, shape):
    records = read_records(shared_data / name)
    assert (records.signals.shape, records.fs) == (shape, None)
    with pytest.raises(InputError, match="does not state its sample rate"):
        records.require_fs()
    assert read_records(shared_data / name, fs=500).require_fs() == 500


WRITERS = {
    "r.npz": write_npz,
    "r.mat": write_mat,
    "vectors.MAT": write_mat_vectors,
    "v73.mat": write_mat_73,
    "r.h5": write_hdf5,
    "r.tdms": write_tdms,
    "r.uff": write_uff,
    "r.bunv": write_uff,
    "r.lvm": write_lvm,
    "r.nc": write_netcdf,
    "r.xlsx": write_xlsx,
    "r.csv.gz": write_gzipped_csv,
}


@pytest.mark.parametrize("name", WRITERS)
def test_formats_give_the_same_recording(tmp_path, name):
    WRITERS[name](tmp_path / name)
    records = read_records(tmp_path / name)
    assert (records.fs, records.channels, records.units) == (100, ("a", "b"), ("g", "g"))
    assert_allclose(records.signals, SIGNALS, rtol=1e-12)


@pytest.mark.parametrize("name", WRITERS)
def test_truncated_file_raises_with_its_name(tmp_path, name):
    WRITERS[name](tmp_path / name)
    data = (tmp_path / name).read_bytes()
    for fraction in (0, 0.07, 0.31, 0.63, 0.83, 0.97):
        (tmp_path / name).write_bytes(data[: int(fraction * len(data))])
        with pytest.raises(FileFormatError, match=name):
            read_records(tmp_path / name)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", WRITERS)
def test_corrupt_byte_is_read_or_raises_with_file_name(tmp_path, rng, name):
    WRITERS[name](tmp_path / name)
    data = np.fromfile(tmp_path / name, np.uint8)
    for position, byte in rng.integers([len(data), 256], size=(25, 2)):
        np.where(np.arange(len(data)) == position, byte, data).astype(np.uint8).tofile(tmp_path / name)
        try:
            records = read_records(tmp_path / name)
            assert len(records.signals) == len(records.channels) == len(records.units)
        except InputError as error:
            assert name in str(error)  # noqa: PT017


def test_unsupported_feature_is_not_called_damage(tmp_path):
    (tmp_path / "r.nc").write_bytes(b"CDF\x05" + bytes(60))
    wavfile.write(tmp_path / "r.wav", 100, np.zeros(10, np.uint8))
    data = (tmp_path / "r.wav").read_bytes()
    (tmp_path / "r.wav").write_bytes(data[:20] + struct.pack("<H", 7) + data[22:])  # mu-law
    for name, cause in (("r.nc", "CDF-5"), ("r.wav", "MULAW")):
        with pytest.raises(FileFormatError, match=cause) as raised:
            read_records(tmp_path / name)
        assert "damaged" not in str(raised.value)
