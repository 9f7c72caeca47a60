import datetime

import numpy as np
import openpyxl
import pytest
from numpy.testing import assert_array_equal
from scipy.io import netcdf_file, savemat

from modalcore import FileFormatError, read_records
from modalcore.io import read_table


def test_variables_become_columns(tmp_path, rng):
    data = rng.normal(size=(30, 2))
    temp = rng.normal(size=(30, 1))
    savemat(tmp_path / "t.mat", {"data": data, "temp": temp, "n": 3, "other": np.arange(40)})
    table = read_table(tmp_path / "t.mat")
    assert table.expand(["DATA", "t*"]) == ["data_1", "data_2", "temp"] == list(table.names)
    assert_array_equal(table.matrix(table.names), np.hstack([data, temp]))
    with pytest.raises(FileFormatError, match="no column 'wind'; the columns are 'data_1'"):
        table.expand(["wind"])


def test_read_z24_frequency_table(shared_data):
    table = read_table(shared_data / "z24-frequencies" / "Z24Full2.mat")
    assert table.matrix(table.expand(["data", "temp"])).shape == (3932, 5)


def write_workbook(path, **sheets):
    workbook = openpyxl.Workbook()  # its first sheet stays empty
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    workbook.save(path)


def test_workbook_with_title_units_and_dates(tmp_path):
    pytest.importorskip("python_calamine")
    rows = [["Load test, day 2"], [], [None, "when", "name", "load"], [None, None, None, "kN"]]
    rows += [[None, datetime.datetime(2024, 2, day, 6), "A;B", load] for day, load in ((1, 1.234), (2, 20))]
    write_workbook(tmp_path / "t.xlsx", Notes=[["Measured in 2024"]], Data=rows)
    table = read_table(tmp_path / "t.xlsx", decimal=",")
    assert (table.names, table.unit("load")) == (("when", "name", "load"), "kN")
    assert table.numbers("load").tolist() == [1.234, 20]
    assert table.times("when")[1] == np.datetime64("2024-02-02T06:00")


def test_workbook_with_several_sheets_requires_sheet(tmp_path):
    pytest.importorskip("python_calamine")
    write_workbook(tmp_path / "t.xlsx", Before=[["x"], [1.5]], After=[["x"], [2.5]])
    with pytest.raises(FileFormatError, match=r"'Before', 'After'.*sheet="):
        read_table(tmp_path / "t.xlsx")
    with pytest.raises(FileFormatError, match="sheet must be one of"):
        read_table(tmp_path / "t.xlsx", sheet="During")
    assert read_table(tmp_path / "t.xlsx", sheet="after").numbers("x") == [2.5]
    assert read_records(tmp_path / "t.xlsx", sheet="Before").signals == [[1.5]]


def test_netcdf_times_use_their_epoch(tmp_path):
    with netcdf_file(tmp_path / "t.nc", "w") as file:
        file.createDimension("time", 2)
        variable = file.createVariable("time", "d", ["time"])
        variable[:] = [45290, 45291.5]
        variable.units = "days since 1900-1-1 0:0:0"
    assert_array_equal(
        read_table(tmp_path / "t.nc").times("time"), np.array(["2024-01-01", "2024-01-02T12"], "M8")
    )
