import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from modalcore import InputError
from modalcore._core.names import align_columns, find_labels, get_column_names
from modalcore.io import read_frames, write_table

TABLE_TYPES = {
    "pandas": pd.DataFrame,
    "arrow": pa.table,
    "batch": pa.record_batch,
    "polars": pl.DataFrame,
    "dict": dict,
    "structured": lambda columns: pd.DataFrame(columns).to_records(index=False),
}


@pytest.mark.parametrize("table_type", TABLE_TYPES)
def test_columns_are_matched_by_name(table_type):
    table = TABLE_TYPES[table_type]({"Pier 2": [3.0, 4.0], "note": ["a", "b"], "deck": [1.0, 2.0]})
    assert get_column_names(table) == ["Pier 2", "note", "deck"]
    np.testing.assert_array_equal(align_columns("frames", table, ["deck", "pier_2"]), [[1, 3], [2, 4]])
    with pytest.raises(
        InputError, match=r"frames .* missing or repeated: 'arch'; got 'Pier 2', 'note', 'deck'"
    ):
        align_columns("frames", table, ["deck", "arch"])


def test_integer_labels_are_names_unless_they_are_the_default():
    names = ["415", "830"]
    np.testing.assert_array_equal(align_columns("x", pd.DataFrame({830: [2], 415: [1]}), names), [[1, 2]])
    np.testing.assert_array_equal(align_columns("x", pd.DataFrame([[2, 1]]), names), [[2, 1]])


def test_series_is_a_row_or_a_single_column():
    np.testing.assert_array_equal(align_columns("x", pd.Series({"b": 2, "a": 1}), ["a", "b"]), [1, 2])
    column = pd.Series([5.0, 6.0], index=[10, 11], name="temperature")
    np.testing.assert_array_equal(align_columns("x", column, ["temperature"]), [5, 6])
    for series in (column, pd.Series({"b": 1}), pl.Series("b", [1.0])):
        with pytest.raises(InputError, match="missing or repeated: 'humidity'"):
            align_columns("x", series, ["humidity"])


def test_ambiguous_labels_are_not_matched():
    assert find_labels(["a", "A", "b", "C"], ["a", "A", "b", "b", "c", "_c"]) == [0, 1, None, None]
    with pytest.raises(InputError, match="not distinct"):
        align_columns("x", {"b": [1], "a": [2]}, ["a", "A"])


@pytest.mark.parametrize("name", ["_@x", "'@x", "@x", "''=x"])
def test_name_that_resembles_an_escaped_formula_is_found_again(tmp_path, name):
    write_table(tmp_path / "readings.csv", {name: [1.0, 2.0], "deck": [3.0, 4.0]})
    assert read_frames(tmp_path / "readings.csv", ["deck", name]).values[0].tolist() == [3, 1]
