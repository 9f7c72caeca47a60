"""Arguments that only Python callers can pass to the condition workflows."""

from datetime import date, datetime

import numpy as np
import pytest

import modalcore as mc
from modalcore.report import Report
from modalcore.workflows.condition import compare_states, detect_novelty, extract_features


@pytest.fixture
def table_path(tmp_path, rng, monkeypatch):
    monkeypatch.setattr(Report, "plot", lambda *arguments, **options: None)
    times = np.datetime64("2020-01-01", "s") + 86400 * np.arange(40)
    mc.io.write_table(tmp_path / "modes.csv", {"time": times, "f1": rng.normal(size=40)})
    return tmp_path / "modes.csv"


@pytest.mark.parametrize(
    "before", ["2020-02-01", date(2020, 2, 1), datetime(2020, 2, 1), np.datetime64("2020-02-01")]
)
def test_before_accepts_each_date_type(table_path, tmp_path, before):
    result = detect_novelty(table_path, tmp_path / "out", columns="f1", before=before)
    assert result.is_new.tolist() == [False] * 31 + [True] * 9


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"before": "1 February"}, "before must be a date"),
        ({"after": 2020}, "after must be a date"),
        ({"first_rows": -1}, "first_rows must be"),
        ({"first_rows": 20, "frequencies": np.array([1.0, 2.0])}, "spectral options do not apply"),
        ({}, "give either two sources"),
    ],
)
def test_compare_states_rejects_invalid_options(table_path, tmp_path, options, message):
    with pytest.raises(mc.InputError, match=message):
        compare_states(table_path, tmp_path / "out", columns="f1", **options)
    assert list(tmp_path.iterdir()) == [table_path]


def test_extract_features_accepts_single_path_and_channel(tmp_path, rng):
    path = tmp_path / "record.csv"
    mc.io.write_table(path, {"north": rng.normal(size=500), "south": rng.normal(size=500)})
    extract_features(
        path, tmp_path / "out", fs=50, features="psd", frequencies=np.array([10, 20]), channels="south"
    )
    assert mc.database.read_features(tmp_path / "out").table["channel"].to_pylist() == ["south"]
