import os

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from modalcore import InputError, read_records
from modalcore.io import read_frames, read_table, table_writer, write_table


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".parquet"])
def test_round_trip(tmp_path, suffix):
    columns = {
        "=name": ["=1+1", 'a "b", c', "-x", "two\nlines"],
        "value": np.array([0.1 + 0.2, np.nan, -1e-300, np.inf]),
        "time": np.array(["2024-01-31T14:05:00.25", "NaT", "1999-01-01", "2000-01-01"], "M8[us]"),
    }
    write_table(tmp_path / f"t{suffix}", columns)
    table = read_table(tmp_path / f"t{suffix}")
    assert table.text("=name").tolist() == columns["=name"]
    assert_array_equal(table.numbers("value"), columns["value"])
    assert_array_equal(table.times("time"), columns["time"])


def test_formulas_are_escaped(tmp_path):
    write_table(tmp_path / "t.csv", {"@a": ["=1+1", "+1", "b"], "x": [-1.5, 2, 3]})
    assert pd.read_csv(tmp_path / "t.csv").to_dict("list") == {
        "'@a": ["'=1+1", "'+1", "b"],
        "x": [-1.5, 2, 3],
    }


def test_formulas_in_categories_are_escaped(tmp_path):
    write_table(tmp_path / "t.csv", {"a": pd.Categorical(["=1+1", "b"])})
    assert pd.read_csv(tmp_path / "t.csv")["a"].tolist() == ["'=1+1", "b"]


def test_failed_write_keeps_existing_file(tmp_path):
    write_table(tmp_path / "t.csv", {"x": [1.5]})
    with pytest.raises(InputError, match="one length"), table_writer(tmp_path / "t.csv") as write:  # noqa: PT012
        write({"x": [2.5]})
        write({"x": [1.0], "y": [1.0, 2.0]})
    assert [path.name for path in tmp_path.iterdir()] == ["t.csv"]
    assert read_table(tmp_path / "t.csv").numbers("x") == [1.5]


AWKWARD_NAMES = [
    "_@x",
    "@x",
    "'@x",
    "''=x",
    "#x",
    "% a",
    "a [b]",
    "a (top)",
    " a  b ",
    "1.5",
    "415",
    "NA",
    "m",
    'a"b,c',
    "a\nb",
]


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".parquet"])
@pytest.mark.parametrize("name", AWKWARD_NAMES)
def test_any_name_survives_a_round_trip(tmp_path, suffix, name):
    path = tmp_path / f"t{suffix}"
    write_table(path, {name: [0.5, 0.25, 0.75], "7": [3, 1, 2]})
    table = read_table(path)
    assert table.headers == (name, "7")
    assert table.numbers(name).tolist() == [0.5, 0.25, 0.75]
    assert read_frames(path, ["7", name]).values.tolist() == [[3, 0.5], [1, 0.25], [2, 0.75]]
    assert read_records(path, channels=[name]).signals.tolist() == [[0.5, 0.25, 0.75]]


@given(st.lists(st.text(st.characters(categories="LNPSZ"), min_size=1), min_size=1, max_size=4, unique=True))
def test_random_names_survive_a_round_trip(tmp_path_factory, names):
    path = tmp_path_factory.getbasetemp() / "names.csv"
    write_table(path, {name: [index + 0.5, 0.25] for index, name in enumerate(names)}, force=True)
    table = read_table(path)
    assert table.headers == tuple(names)
    assert_array_equal(table.matrix(names)[0], np.arange(len(names)) + 0.5)


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_file_names_that_are_not_utf8_are_escaped(tmp_path, suffix):
    name = os.fsdecode(b"br\xfccke")
    write_table(tmp_path / f"{name}{suffix}", {"record": [name, "b"], "x": [0.5, 1.5]})
    assert read_table(tmp_path / f"{name}{suffix}").text("record").tolist() == ["br\\xfccke", "b"]


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_table_with_other_columns_is_refused_at_the_first_block(tmp_path, suffix):
    path = tmp_path / f"t{suffix}"
    write_table(path, {"x": [1.5]})
    written_blocks = []
    with pytest.raises(InputError, match="other columns"), table_writer(path) as write:  # noqa: PT012
        write({"y": [2.5]})
        written_blocks.append(0)
    assert not written_blocks
    assert read_table(path).numbers("x") == [1.5]
    write_table(path, {"x": [3.5]})
    assert read_table(path).numbers("x") == [3.5]
    write_table(path, {"y": [2.5]}, force=True)
    assert read_table(path).names == ("y",)
