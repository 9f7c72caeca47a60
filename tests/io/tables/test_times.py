import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from modalcore import FileFormatError


@pytest.mark.parametrize(
    "times",
    [
        ("2024-01-31T14:05:00", "2024-02-01 00:30"),
        ("2024-01-31T15:05:00+01:00", "2024-02-01T00:30:00Z"),
        ("2024-01-31 10:35:00-03:30", "2024-02-01 00:30:00 UTC"),
        ("31/01/2024 14:05", "01/02/2024 00:30"),
        ("1/31/2024 2:05:00 PM", "2/1/2024 12:30:00 AM"),
        ("31.01.24 14:05:00,0", "01.02.24 00:30:00,000"),
        ("2024/01/31 14:05", "2024/2/1 0:30"),
        ("31 Jan 2024 14:05", "1-Feb-2024 00:30"),
    ],
)
def test_time_formats(read_text, times):
    table = read_text(f"when;x\n{times[0]};1\n;2\n{times[1]};3\n").times("when")
    assert_array_equal(table, np.array(["2024-01-31T14:05", "NaT", "2024-02-01T00:30"], "M8[us]"))


def test_ambiguous_dates_require_date_order(read_text):
    text = "when,x\n01/02/2024,1\n03/02/2024,2\n"
    with pytest.raises(FileFormatError, match="day or month first"):
        read_text(text).times("when")
    assert read_text(text, date_order="dmy").times("when")[1] == np.datetime64("2024-02-03")
    assert read_text(text, date_order="mdy").times("when")[1] == np.datetime64("2024-03-02")


@pytest.mark.parametrize("cell", ["2024-02-30", "45322.5", "2024-01-01 25:61", "soon"])
def test_invalid_time_raises_with_row(read_text, cell):
    with pytest.raises(FileFormatError, match=f"row 2 of column 'when' has '{cell}'"):
        read_text(f"when,x\n2024-01-01,1\n{cell},2\n2024-01-03,3\n2024-01-04,4\n").times("when")


DAILY_TIMES = np.datetime64("2024-01-01T06:00", "us") + np.arange(90) * np.timedelta64(1, "D")
UNIX_SECONDS = DAILY_TIMES.astype("M8[s]").astype(np.int64)


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("timestamp", UNIX_SECONDS),
        ("time_ms", UNIX_SECONDS * 1000),
        ("epoch", UNIX_SECONDS * 10**9),
        ("date", 45292.25 + np.arange(90)),
        ("timestamp", 45292.25 + np.arange(90)),
        ("datenum", 739252.25 + np.arange(90)),
        *(
            ("date", pd.DatetimeIndex(DAILY_TIMES).strftime(date_format))
            for date_format in (
                "%Y%m%d_%H%M%S",
                "%Y%m%dT%H%M%SZ",
                "%Y%m%d-%H%M",
                "%Y-%m-%d_%H-%M-%S",
                "%Y%m%d%H%M%S",
                "%Y%m%d%H",
            )
        ),
    ],
)
def test_numeric_and_compact_dates(read_text, name, cells):
    table = read_text(f"{name},f1\n" + "".join(f"{cell},3.9\n" for cell in cells))
    assert table.kind(name) == "time"
    assert_array_equal(table.times(name), DAILY_TIMES)


def test_numbers_in_the_range_of_dates_are_not_times_under_another_name(read_text):
    table = read_text("stiffness,time\n1704088800,45000.5\n1704175200,45001.5\n")
    assert [table.kind(name) for name in table.names] == ["number", "number"]


def test_small_numbers_are_not_dates(read_text):
    with pytest.raises(FileFormatError, match="needs a time"):
        read_text("date,x\n1,0.5\n2,0.7\n").times("date")
