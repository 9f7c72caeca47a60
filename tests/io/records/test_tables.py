import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from modalcore import FileFormatError, InputError, read_records
from modalcore.io import write_table
from tests.io.records.writers import SIGNALS, START, TIMES, assert_is_recording, write_csv

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def format_stamps(date_format, start="2024-01-31 14:05:00"):
    return pd.date_range(start, periods=60, freq="10ms").strftime(date_format)


@pytest.mark.parametrize(
    ("header", "columns", "start"),
    [
        ("time,a,b", [TIMES], None),
        ("Time [ms],a,b", [np.arange(60) * 10], None),
        ("time_us,a,b", [np.arange(60) * 10000], None),
        ("t,a,b\nms,g,g", [np.arange(60) * 10], None),
        ("time,a,b\nmilliseconds,furlongs,furlongs\n,Smp,Smp", [np.arange(60) * 10], None),
        (",Time (s),a,b", [range(60), TIMES + 7], None),
        ("timestamp,a,b", [TIMES + 1706709900], "2024-01-31T14:05"),
        ("when,a,b", [format_stamps("%Y-%m-%dT%H:%M:%S.%f")], "2024-01-31T14:05"),
        ("Date,Time,a,b", [format_stamps("%d/%m/%Y"), format_stamps("%H:%M:%S.%f")], "2024-01-31T14:05"),
        ("time,a,b", [format_stamps("%H:%M:%S.%f", "2024-01-31 23:59:59.8")], None),
        ("time,note,a,b", [TIMES, ["ok"] * 60], None),
        ("Sample rate: 100 Hz\nsample,a,b", [range(60)], None),
        ("fs [kHz],0.1\na,b", [], None),
    ],
)
def test_rate_and_start_of_tables(tmp_path, header, columns, start):
    records = read_records(write_csv(tmp_path, header, *columns))
    assert (records.fs, records.channels) == (100, ("a", "b"))
    assert records.start == (start and np.datetime64(start))
    assert_array_equal(records.signals, SIGNALS)


def test_contradicting_fs_raises(tmp_path):
    with pytest.raises(InputError, match="sampled at 100 Hz and fs is 200"):
        read_records(write_csv(tmp_path, "time,a,b", TIMES), fs=200)


def test_unnamed_time_column_is_not_a_channel(tmp_path):
    path = write_csv(tmp_path, "", TIMES)
    with pytest.raises(FileFormatError, match="like a time"):
        read_records(path)
    assert_array_equal(read_records(path, fs=100).signals, SIGNALS)
    assert_array_equal(read_records(path, channels=["2", "3"]).signals, SIGNALS)


def test_empty_rows_without_time_column_warn(tmp_path):
    (tmp_path / "r.csv").write_text("a,b\n1.5,2\n,\nNaN,NaN\n2.5,3\n,\n\n")
    with pytest.warns(UserWarning, match=r"left out empty rows \(1\)"):
        assert_array_equal(read_records(tmp_path / "r.csv").signals[0], [1.5, np.nan, 2.5])


@pytest.mark.parametrize("missing_row", ["NA,NA", "NA,4"])
def test_row_of_na_is_a_sample(tmp_path, missing_row):
    (tmp_path / "r.csv").write_text(f"a,b\n1.5,2\n{missing_row}\n2.5,3\n{missing_row}\n")
    assert_array_equal(read_records(tmp_path / "r.csv").signals[0], [1.5, np.nan, 2.5, np.nan])


def test_temperature_named_t_is_a_channel(tmp_path):
    assert read_records(write_csv(tmp_path, "T,b")).channels == ("T", "b")


def test_channels_are_matched_by_label(tmp_path):
    path = write_csv(tmp_path, "time,Deck Z,arch [g]", TIMES)
    records = read_records(path, channels=["ARCH", "deck_z"])
    assert (records.channels, records.units) == (("arch", "Deck Z"), ("g", ""))
    assert_array_equal(records.signals, SIGNALS[::-1])
    with pytest.raises(InputError, match="no channel 'pier'"):
        read_records(path, channels=["arch", "pier"])


MILLISECONDS = 3021 + 10 * np.arange(60)
UNIX_NANOSECONDS = 1706695200 * 10**9 + 10**7 * np.arange(60)


@pytest.mark.parametrize(
    ("header", "columns", "start"),
    [
        ("time,seconds_elapsed,a,b", [UNIX_NANOSECONDS, TIMES + 0.04], START),
        ("Timestamp,Elapsed (ms),a,b", [format_stamps("%Y-%m-%d %H:%M:%S", START), MILLISECONDS], START),
        ("time,logger clock,a,b", [TIMES, TIMES + 812], None),
        ("Channel,a,b\nSample rate,100,100\nUnits,g,g", [[""] * 60], None),
        ("seq,millis,a,b", [range(60), MILLISECONDS], None),
        ("micros,a,b", [1000 * MILLISECONDS], None),
        ("loggingTime_ms,a,b", [MILLISECONDS], None),
        ("Tempo (s),a,b", [TIMES], None),
        ("Dauer [ms],a,b", [MILLISECONDS], None),
        ("Date,a,b", [45322 + 10 / 24 + TIMES / 86400], START),
        ("time,a,b", [739282 + 10 / 24 + TIMES / 86400], START),
        ("Date,Time,a,b", [[45322] * 60, format_stamps("%H:%M:%S.%f", START)], START),
        ("Date,Time,a,b", [[45322] * 60, 10 / 24 + TIMES / 86400], START),
        ("Date,Time,a,b", [[20240131] * 60, format_stamps("%H:%M:%S.%f", START)], START),
        ("stamp,a,b", [format_stamps("%Y%m%d_%H%M%S.%f", START)], START),
        ("year,month,day,hour,minute,second,a,b", [*np.tile([2024, 1, 31, 10, 0], (60, 1)).T, TIMES], START),
        ("Start time: 2024-01-31 10:00:00\ndt = 10 ms\n\na,b", [], START),
        ("time,gps,Step,dt,a,b", [TIMES, UNIX_NANOSECONDS // 10**6, range(60), [0.01] * 60], START),
        ("secs,nsecs,a,b", np.divmod(UNIX_NANOSECONDS + 7 * 10**8, 10**9), START + np.timedelta64(700, "ms")),
        (
            "Time,ms,a,b",
            [format_stamps("%H:%M:%S", "2024-01-31 10:00:00.7"), (700 + 10 * np.arange(60)) % 1000],
            None,
        ),
        ("millis,a,b", [(MILLISECONDS + 2**32 - 3300) % 2**32], None),
        ("Time,a,b", [format_stamps("%M:%S.%f")], None),
        ("Time,a,b", [format_stamps("%d.%m.%Y %H:%M:%S:%f", START).str[:-3]], START),
        ("Time,a,b", [format_stamps("%Y-%m-%dT%H.%M.%S.%f", START)], START),
        ("Time,a,b", [format_stamps("%Y%m%d%H%M%S.%f", START)], START),
        ("Time,a,b", [format_stamps("%Y%m%d%H%M%S%f", START).str[:-3]], START),
        ("time,remark,a,b", [TIMES, ['"28 ℃, 81 µm"'] * 60], None),
    ],
)
def test_clocks_and_counters_are_not_channels(tmp_path, header, columns, start):
    records = read_records(write_csv(tmp_path, header, *columns))
    assert_is_recording(records)
    assert records.start == start


def test_rising_measurement_is_a_channel(tmp_path):
    path = write_csv(tmp_path, "time,load [kN],period [s],a,b", TIMES, 50 * TIMES, np.cos(99 * TIMES))
    assert read_records(path).channels == ("load", "period", "a", "b")


@pytest.mark.parametrize(
    "times", [MILLISECONDS, 1000 * MILLISECONDS, 2 * 10**9 + 1000 * MILLISECONDS, range(60)]
)
def test_integer_time_without_unit_requires_fs(tmp_path, times):
    path = write_csv(tmp_path, "timestamp,a,b", times)
    with pytest.warns(UserWarning, match=r"'timestamp' has no unit.*fs="):
        assert_is_recording(read_records(path), fs=None)
    assert_is_recording(read_records(path, fs=100))


def test_repeating_integer_time_without_unit_requires_fs(tmp_path):
    path = write_csv(tmp_path, "timestamp,a,b", np.arange(60) // 2)
    with pytest.warns(UserWarning, match="'timestamp' has no unit"):
        assert_is_recording(read_records(path), fs=None)
    with pytest.warns(UserWarning, match=" 0 missing samples"):
        assert_is_recording(read_records(path, fs=2000), fs=2000)


def test_steps_of_whole_minutes_are_seconds(tmp_path):
    assert read_records(write_csv(tmp_path, "time,a,b", 600 * np.arange(60))).fs == pytest.approx(1 / 600)


def test_day_numbers_or_seconds_require_unit_or_fs(tmp_path):
    days = 45322 + np.arange(60) / 144
    with pytest.raises(FileFormatError, match="day numbers or seconds"):
        read_records(write_csv(tmp_path, "time,a,b", days))
    assert read_records(tmp_path / "r.csv", fs=1 / 600).start == np.datetime64("2024-01-31")
    assert read_records(write_csv(tmp_path, "time [d],a,b", days)).fs == pytest.approx(1 / 600)


def write_paired_columns(path, header, second_times):
    columns = [TIMES, SIGNALS[0], second_times, SIGNALS[1, : len(second_times)]]
    pd.concat(map(pd.Series, columns), axis=1).to_csv(path, header=header, index=False)
    return path


@pytest.mark.parametrize("header", [["Time (s)", "a", "Time (s)", "b"], ["time_a", "a", "time_b", "b"]])
def test_time_column_beside_each_channel(tmp_path, header):
    assert_is_recording(read_records(write_paired_columns(tmp_path / "r.csv", header, TIMES)))


def test_unnamed_time_column_beside_each_channel(tmp_path):
    path = write_paired_columns(tmp_path / "r.csv", False, TIMES)
    assert_is_recording(read_records(path, fs=100), ("1", "2"))


@pytest.mark.parametrize(
    ("second_times", "cause", "fs"),
    [
        (TIMES + 5, "start at different times", 100),
        (2 * TIMES, "not sampled alike", 50),
        (2 * TIMES[:30], "not sampled alike", 50),
    ],
)
def test_channels_with_different_time_columns_require_channels(tmp_path, second_times, cause, fs):
    path = write_paired_columns(tmp_path / "r.csv", ["Time (s)", "a", "Time (s)", "b"], second_times)
    with pytest.raises(FileFormatError, match=f"'a'.*'b'.*{cause}.*channels="):
        read_records(path)
    records = read_records(path, channels=["b"])
    assert records.fs == fs
    assert_array_equal(records.signals[0], SIGNALS[1, : len(second_times)])


def test_repeated_pairs_of_time_and_value_are_numbered(tmp_path):
    path = write_paired_columns(tmp_path / "r.csv", ["Time", "Acc", "Time", "Acc"], TIMES)
    assert_is_recording(read_records(path), ("Acc", "Acc #2"))


def test_ramp_after_a_channel_warns_unless_fs_confirms_it(tmp_path):
    path = write_csv(tmp_path, "device,x,a,b", [3] * 60, TIMES)
    with pytest.warns(UserWarning, match="'x' rises evenly"):
        assert read_records(path).channels == ("device", "x", "a", "b")
    assert read_records(path, fs=100).channels == ("device", "a", "b")


def test_units_in_a_space_separated_header(tmp_path):
    records = read_records(write_csv(tmp_path, "Time (s)  a (g)  b [kN]", TIMES, separator="  "))
    assert_is_recording(records)
    assert records.units == ("g", "kN")


def test_repeated_channel_name_raises(tmp_path):
    with pytest.raises(FileFormatError, match="more than one column is named 'a'"):
        read_records(write_csv(tmp_path, "time,a,a", TIMES))


@pytest.mark.parametrize("cell", ["", "NaN"])
def test_row_without_time_is_left_out(tmp_path, cell):
    with pytest.warns(UserWarning, match="no time|uneven") as caught:
        records = read_records(write_csv(tmp_path, "time,a,b", [*TIMES[:20], cell, *TIMES[21:]]))
    assert "have no time (1), the first being sample 21" in str(caught[0].message)
    assert records.fs == 100
    assert_array_equal(records.signals, np.where(np.arange(60) == 20, np.nan, SIGNALS))


def test_catman_ascii_export(tmp_path):
    lines = ["HBM_CATMAN_DATAFILE_40", "", "31.01.2024", "10:00", "CHANNELS: 3", "SEPARATOR: 9", ""]
    lines += [
        "Time  1 - default sample rate\ta\tb",
        "s\tm/s²\tµm/m",
        "\t".join(["T0 =31.01.2024 10:00:00"] * 3),
    ]
    lines += ["dt =10 ms\tdt =10 ms\tdt =10 ms", "Slot 0\tSlot 1\tSlot 2", ""]
    lines += [
        f"{t:.4f}\t{a:.4f}\t{b:.4f}\t".replace(".", ",") for t, a, b in zip(TIMES, *SIGNALS, strict=True)
    ]
    (tmp_path / "r.ASC").write_bytes("\r\n".join([*lines, ""]).encode("cp1252"))
    records = read_records(tmp_path / "r.ASC")
    assert_is_recording(records)
    assert (records.units, records.start) == (("m/s²", "µm/m"), START)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_excel_text_exports(tmp_path, encoding):
    text = write_csv(tmp_path, "Zeit [s];Träger [m/s²];Stütze [µm/m]", TIMES, separator=";").read_text(
        "utf-8"
    )
    (tmp_path / "r.txt").write_bytes(text.replace(".", ",").encode(encoding))
    assert_is_recording(read_records(tmp_path / "r.txt"), ("Träger", "Stütze"))


@pytest.mark.parametrize(
    ("header", "channels"), [("", ("1", "2")), ("Channel a b\nGain 1.5 2.5\nUnit g g", ("a", "b"))]
)
def test_leading_ramp_requires_fs(tmp_path, header, channels):
    path = write_csv(tmp_path, header, TIMES + 0.01, separator=" ").rename(tmp_path / "r.out")
    with pytest.raises(FileFormatError, match=r"like a time.*fs= \(100 "):
        read_records(path)
    assert_is_recording(read_records(path, fs=100), channels)


def test_parquet_time_with_unit_in_its_name(tmp_path):
    write_table(tmp_path / "r.parquet", {"time [ms]": MILLISECONDS, "a": SIGNALS[0], "b": SIGNALS[1]})
    assert_is_recording(read_records(tmp_path / "r.parquet"))
