import importlib.resources

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import netcdf_file, savemat

from modalcore import FileFormatError, read_records
from tests.io.records.writers import SIGNALS, START, TIMES, assert_is_recording, write_mat_73

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def test_version_73_file_written_by_matlab():
    pytest.importorskip("h5py")
    path = importlib.resources.files("scipy.io.matlab") / "tests/data/testhdf5_7.4_GLNX86.mat"
    if not path.is_file():
        pytest.skip("this SciPy comes without its test data")
    assert_allclose(read_records(path).signals, [np.arange(9) * np.pi / 4])


def test_unreadable_field_raises_with_its_path(tmp_path):
    write_mat_73(tmp_path / "r.mat")
    with pytest.importorskip("h5py").File(tmp_path / "r.mat", "r+") as file:
        file["info/when"] = np.zeros(6, "u4")
        file["info/when"].attrs["MATLAB_class"] = np.bytes_("datetime")
    with pytest.raises(FileFormatError, match="'info/when' cannot be read"):
        read_records(tmp_path / "r.mat")


def test_object_in_version_5_struct_raises_with_its_path(tmp_path):
    from scipy.io.matlab import MatlabObject

    labels = MatlabObject(np.zeros((1, 1), [("text", object)]), "string")
    savemat(tmp_path / "r.mat", {"run": {"data": SIGNALS, "labels": labels}})
    with pytest.raises(FileFormatError, match="'run/labels' cannot be read"):
        read_records(tmp_path / "r.mat")


def test_empty_struct_is_ignored(tmp_path):
    savemat(tmp_path / "r.mat", {"data": SIGNALS, "fs": 100, "options": {}, "run": {"notes": {}}})
    assert_allclose(read_records(tmp_path / "r.mat").signals, SIGNALS)


def test_pickles_are_not_loaded(tmp_path):
    np.savez(tmp_path / "r.npz", signals=SIGNALS, channels=np.array(["a", "b"], object))
    with pytest.raises(FileFormatError, match="'channels' cannot be read"):
        read_records(tmp_path / "r.npz")


def test_several_matrices_require_variable(tmp_path):
    np.savez(tmp_path / "r.npz", before=SIGNALS, after=2 * SIGNALS)
    with pytest.raises(FileFormatError, match="any of 'before', 'after'"):
        read_records(tmp_path / "r.npz")
    assert_array_equal(read_records(tmp_path / "r.npz", variable="after").signals, 2 * SIGNALS)


@pytest.mark.parametrize(
    ("stored_type", "expected_type"), [("<f4", "f4"), (">f4", "f4"), (">f8", "f8"), ("i2", "f8")]
)
def test_stored_types(tmp_path, stored_type, expected_type):
    np.save(tmp_path / "r.npy", (1000 * SIGNALS.T).astype(stored_type))
    signals = read_records(tmp_path / "r.npy").signals
    assert signals.dtype == expected_type
    assert_array_equal(signals, (1000 * SIGNALS).astype(stored_type))


A, B = SIGNALS


@pytest.mark.parametrize(
    ("variables", "channels"),
    [
        ({"a": A, "b": B, "time_ms": 1000 * TIMES}, ("a", "b")),
        ({"a": A, "b": B, "time": 739282 + TIMES / 86400}, ("a", "b")),
        ({"a": A, "b": B, "t": 1000 * TIMES, "t_unit": "ms"}, ("a", "b")),
        ({"a": A, "b": B, "dt_ms": 10}, ("a", "b")),
        ({"D1_a": A, "D1_time_a": TIMES, "D1_b": B, "D1_time_b": TIMES}, ("D1_a", "D1_b")),
        ({"a": A, "t_a": TIMES, "b": B, "t2": TIMES}, ("a", "b")),
        ({"tout": TIMES, "yout": SIGNALS.T}, ("1", "2")),
        ({"data": SIGNALS.T, "time_us": 1e6 * TIMES}, ("1", "2")),
        ({"data": np.column_stack([TIMES, A, B]), "fs": 100}, ("1", "2")),
        ({"data": np.column_stack([A, TIMES, B]), "labels": ["a", "Time (s)", "b"]}, ("a", "b")),
    ],
)
def test_time_axes_in_mat_files(tmp_path, variables, channels):
    savemat(tmp_path / "r.mat", variables)
    assert_is_recording(read_records(tmp_path / "r.mat"), channels)


def test_structured_array(tmp_path):
    np.save(tmp_path / "r.npy", np.rec.fromarrays([TIMES, A, B], names="time,a,b"))
    assert_is_recording(read_records(tmp_path / "r.npy"))


def test_each_channel_takes_the_time_vector_with_its_name(tmp_path):
    savemat(tmp_path / "r.mat", {"D1_time_b": 2 * TIMES, "D1_time_a": TIMES, "D1_a": A, "D1_b": B})
    with pytest.raises(FileFormatError, match="not sampled alike"):
        read_records(tmp_path / "r.mat")
    assert [read_records(tmp_path / "r.mat", channels=[name]).fs for name in ("D1_a", "D1_b")] == [100, 50]


def test_catman_names_and_units_in_header_structs(tmp_path):
    variables = {}
    channels = [("Time  1 - default sample rate", "s", TIMES), ("a", "g", A), ("b", "kN", B)]
    for number, (name, unit, values) in enumerate(channels, 1):
        variables[f"Channel_{number}_Data"] = values[:, None]
        variables[f"Channel_{number}_Header"] = {"SignalName": name, "Unit": unit}
    savemat(tmp_path / "r.mat", variables)
    records = read_records(tmp_path / "r.mat")
    assert_is_recording(records)
    assert records.units == ("g", "kN")


@pytest.mark.parametrize("leading_columns", [[TIMES], [1000 * TIMES], [np.arange(60), TIMES]])
def test_bare_matrix_with_leading_time_requires_fs(tmp_path, leading_columns):
    np.save(tmp_path / "r.npy", np.column_stack([*leading_columns, A, B]))
    with pytest.raises(FileFormatError, match=r"column '1' rises evenly.*like a time"):
        read_records(tmp_path / "r.npy")
    assert_is_recording(read_records(tmp_path / "r.npy", fs=100), ("1", "2"))


@pytest.mark.parametrize("attribute", ["unit", "Units"])
@pytest.mark.parametrize(
    ("name", "value", "unit"), [("time", 1000 * TIMES, "ms"), ("dt", 10, "ms"), ("fs", 0.1, "kHz")]
)
def test_hdf5_unit_attributes_are_applied(tmp_path, attribute, name, value, unit):
    with pytest.importorskip("h5py").File(tmp_path / "r.h5", "w") as file:
        file.update({"a": A, "b": B, name: value})
        file[name].attrs[attribute] = unit
    assert_is_recording(read_records(tmp_path / "r.h5"))


COUNTS = np.array([10, -32768, 30, 20], np.int16)
PACKING = {"scale_factor": 0.5, "add_offset": 100.0, "_FillValue": np.int16(-32768)}
HOURS = {"units": "hours since 2024-01-31 00:00:00"}


def write_packed_netcdf_3(path):
    with netcdf_file(path, "w") as file:
        file.createDimension("time", 4)
        for name, values, attributes in (("time", 10 + np.arange(4) / 2, HOURS), ("strain", COUNTS, PACKING)):
            variable = file.createVariable(name, values.dtype, ["time"])
            variable[:] = values
            for key, value in attributes.items():
                setattr(variable, key, value)


def write_packed_netcdf_4(path):
    with pytest.importorskip("h5py").File(path, "w") as file:
        file.create_dataset("time", data=10 + np.arange(4) / 2).attrs.update(HOURS)
        file.create_dataset("strain", data=COUNTS).attrs.update(
            {key: [value] for key, value in PACKING.items()}
        )
        file.create_dataset("bounds", (4,), "f4").make_scale(
            "This is a netCDF dimension but not a netCDF variable."
        )
        file["time"].make_scale("time")
        file["strain"].dims[0].attach_scale(file["time"])


@pytest.mark.parametrize("write", [write_packed_netcdf_3, write_packed_netcdf_4])
def test_netcdf_values_are_unpacked(tmp_path, write):
    write(tmp_path / "r.nc")
    records = read_records(tmp_path / "r.nc")
    assert (records.channels, records.start) == (("strain",), START)
    assert records.fs == pytest.approx(1 / 1800)
    assert_array_equal(records.signals, [[105, np.nan, 115, 110]])
