import pytest
import pyuff
from numpy.testing import assert_allclose

from modalcore import FileFormatError, read_records
from tests.io.records.writers import SIGNALS, START, TIMES, assert_is_recording, format_dataset_58

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def write_functions(directory, transform=bytes, **second_fields):
    data = format_dataset_58("a", SIGNALS[0]) + format_dataset_58("b", SIGNALS[1], **second_fields)
    (directory / "r.uff").write_bytes(transform(data))
    return directory / "r.uff"


TRANSFORMS = {
    "D exponents": lambda data: data.replace(b"E+", b"D+").replace(b"E-", b"D-"),
    "blanks after delimiters": lambda data: data.replace(b"    -1\n", b"    -1  \n"),
    "80 columns and CRLF": lambda data: b"".join(line.ljust(80) + b"\r\n" for line in data.splitlines()),
    "another dataset": lambda data: b"    -1\n   151\nmodel    -1\n    -1\n\n" + data,
}


@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
def test_dialects_give_the_same_recording(tmp_path, transform):
    records = read_records(write_functions(tmp_path, transform))
    assert_is_recording(records)
    assert records.start == START


def test_file_written_by_pyuff(tmp_path):
    fields = {"type": 58, "func_type": 1, "rsp_dir": -3, "ref_node": 0, "ref_dir": 0, "x": TIMES, "binary": 0}
    fields |= {"abscissa_spacing": 1, "abscissa_spec_data_type": 17, "ordinate_spec_data_type": 12}
    fields |= {"orddenom_spec_data_type": 0}
    datasets = [fields | {"rsp_node": node, "data": signal} for node, signal in enumerate(SIGNALS, 1)]
    pyuff.UFF(str(tmp_path / "r.uff")).write_sets(datasets, mode="overwrite")
    assert_is_recording(read_records(tmp_path / "r.uff"), ("1-Z", "2-Z"))


@pytest.mark.parametrize("padding", [0, 7])
def test_last_line_may_be_padded_only_with_zeros(tmp_path, padding):
    data = format_dataset_58("a", [*SIGNALS[0, :58], padding, padding])
    (tmp_path / "r.uff").write_bytes(data.replace(b"        60", b"        58"))
    if padding:
        with pytest.raises(FileFormatError, match="60 of 58 points"):
            read_records(tmp_path / "r.uff")
    else:
        assert_allclose(read_records(tmp_path / "r.uff").signals, SIGNALS[:1, :58])


@pytest.mark.parametrize("binary", [False, True])
def test_windows_1252_units(tmp_path, binary):
    assert read_records(write_functions(tmp_path, unit="µm/s²", binary=binary)).units == ("g", "µm/s²")


def test_abscissa_in_milliseconds(tmp_path):
    assert_is_recording(read_records(write_functions(tmp_path, step=10, abscissa=(17, "ms"))))


@pytest.mark.parametrize("fields", [{"offset": 0.2}, {"date": "31-Jan-24 10:05:00"}])
def test_different_starts_require_channels(tmp_path, fields):
    path = write_functions(tmp_path, **fields)
    with pytest.raises(FileFormatError, match=r"'a'.*'b'.*start at different times.*channels="):
        read_records(path)
    assert_allclose(read_records(path, channels=["b"]).signals, SIGNALS[1:])


@pytest.mark.parametrize("abscissa", [(18, "Hz"), (0, "Hz"), (19, "rpm"), (20, "NONE")])
def test_spectrum_or_order_track_is_not_a_time_history(tmp_path, abscissa):
    (tmp_path / "r.uff").write_bytes(format_dataset_58("a", SIGNALS[0], abscissa=abscissa))
    with pytest.raises(FileFormatError, match="no time history"):
        read_records(tmp_path / "r.uff")
