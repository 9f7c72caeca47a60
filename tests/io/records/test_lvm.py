import numpy as np
import pytest
from numpy.testing import assert_array_equal

from modalcore import FileFormatError, InputError, read_records
from tests.io.records.writers import (
    SIGNALS,
    TIMES,
    assert_is_recording,
    format_lvm_segment,
    write_csv,
    write_lvm_segments,
)

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def test_unwired_input_and_decimal_comma_in_time(tmp_path):
    (tmp_path / "r.lvm").write_text(
        "LabVIEW Measurement\nSeparator\tTab\n***End_of_Header***\n\nChannels\t3\nSamples\t2\t0\t2\n"
        "Date\t2024/01/31\t2024/01/31\t2024/01/31\nTime\t10:00:00,5\t10:00:00,5\t10:00:00,5\n"
        "Delta_X\t0.01\t1.0\t0.01\n***End_of_Header***\nX_Value\ta\tUntitled\tb\tComment\n"
        "\t0.5\t\t1.5\n\t2.5\t\t3.5\n"
    )
    records = read_records(tmp_path / "r.lvm")
    assert (records.fs, records.channels, records.signals.tolist()) == (
        100,
        ("a", "b"),
        [[0.5, 2.5], [1.5, 3.5]],
    )
    assert records.start == np.datetime64("2024-01-31T10:00:00.5")


def write_segment(directory, x_values=None, **fields):
    return write_lvm_segments(directory / "r.lvm", format_lvm_segment(SIGNALS, x_values, **fields))


def test_file_without_headers(tmp_path):
    path = write_csv(tmp_path, "", TIMES, separator="\t").rename(tmp_path / "r.lvm")
    assert_is_recording(read_records(path), ("1", "2"))


@pytest.mark.parametrize("x_values", [None, 1000 * TIMES])
def test_x_unit_is_applied(tmp_path, x_values):
    assert_is_recording(read_records(write_segment(tmp_path, x_values, Delta_X=10, X_Unit_Label="ms")))


@pytest.mark.parametrize("x_values", [None, np.arange(60.0)])
def test_default_step_is_no_rate(tmp_path, x_values):
    path = write_segment(tmp_path, x_values, Delta_X="1.000000")
    assert_is_recording(read_records(path), fs=None)
    assert_is_recording(read_records(path, fs=100))


@pytest.mark.parametrize("fields", [{"Time": ("10:00:00", "10:00:05")}, {"X0": (0, 5)}])
def test_different_starts_require_channels(tmp_path, fields):
    path = write_segment(tmp_path, **fields)
    with pytest.raises(FileFormatError, match=r"'a'.*'b'.*start at different times.*channels="):
        read_records(path)
    assert_array_equal(read_records(path, channels=["b"]).signals, SIGNALS[1:])


def test_spectrum_is_not_a_time_history(tmp_path):
    with pytest.raises(FileFormatError, match="not a time history"):
        read_records(write_segment(tmp_path, X_Dimension="Frequency"))


def test_rounded_step_gives_a_range_of_rates(tmp_path, rng):
    signals = rng.normal(size=(2, 3 * 1024)).round(3)
    segments = [
        format_lvm_segment(block, Delta_X="0.000195", Time=f"10:00:00.{2 * index}")
        for index, block in enumerate(np.split(signals, 3, axis=1))
    ]
    path = write_lvm_segments(tmp_path / "r.lvm", *segments)
    with pytest.warns(UserWarning, match=r"between 5115\.\d+ and 5141\.\d+ Hz"):
        assert_array_equal(read_records(path).signals, signals)
    records = read_records(path, fs=5120)
    assert records.fs == 5120
    assert_array_equal(records.signals, signals)
    with pytest.raises(InputError, match="fs is 5000"):
        read_records(path, fs=5000)


def test_special_blocks_and_notes_are_skipped(tmp_path):
    special = "***Start_Special***\nPacket_Notes\nChannels\t9\n***End_Special***\t\n"
    first = format_lvm_segment(SIGNALS[:, :30]).replace("Samples", special + "Samples")
    second = format_lvm_segment(SIGNALS[:, 30:], Time="10:00:00.3").replace(
        "Channels", "Notes\tsecond run\nChannels"
    )
    assert_is_recording(read_records(write_lvm_segments(tmp_path / "r.lvm", special, first, special, second)))


def test_segments_are_placed_by_x0(tmp_path):
    def write(x0):
        segments = format_lvm_segment(SIGNALS[:, :30], X0=0), format_lvm_segment(SIGNALS[:, 30:], X0=x0)
        return write_lvm_segments(tmp_path / "r.lvm", *segments)

    assert_is_recording(read_records(write(0.3)))
    with pytest.warns(UserWarning, match="20 missing samples"):
        assert_array_equal(read_records(write(0.5)).signals, np.insert(SIGNALS, [30] * 20, np.nan, axis=1))
