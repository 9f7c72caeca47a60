"""Files written by a released version open, and give the results that they gave then."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import modalcore as mc
from modalcore.cli import main
from tests.formats.results import RESULT_FUNCTIONS, compute_database_results, compute_model_results

VERSION_1 = Path(__file__).parent / "version_1"
MODEL_PATHS = sorted((VERSION_1 / "models").iterdir())
INPUTS = dict(np.load(VERSION_1 / "inputs.npz"))


def assert_results_match(results, fixture_name):
    with np.load(VERSION_1 / "expected" / f"{fixture_name}.npz") as expected:
        assert results.keys() >= set(expected)
        for name, values in expected.items():
            if values.dtype.kind == "f" and values.size:
                tolerance = 1e-9 * np.nanmax(np.abs(values), initial=0)
                np.testing.assert_allclose(results[name], values, rtol=1e-7, atol=tolerance, err_msg=name)
            else:
                np.testing.assert_array_equal(results[name], values, err_msg=name)


def read_stored_keys(path):
    def list_keys(value, prefix):
        if isinstance(value, dict) and "$array" not in value:
            for key, child in value.items():
                yield f"{prefix}/{key}"
                yield from list_keys(child, f"{prefix}/{key}")

    with zipfile.ZipFile(path) as archive:
        return set(list_keys(json.loads(archive.read("modalcore.json")), ""))


def test_every_kind_has_a_fixture():
    assert {path.name.split(".")[0] for path in MODEL_PATHS} == set(RESULT_FUNCTIONS)


@pytest.mark.parametrize("path", MODEL_PATHS, ids=lambda path: path.stem)
def test_saved_model_gives_released_results(path):
    assert_results_match(compute_model_results(path, INPUTS), path.name)


@pytest.mark.parametrize("path", MODEL_PATHS, ids=lambda path: path.stem)
def test_saving_again_keeps_keys_and_results(path, tmp_path):
    copy_path = tmp_path / path.name
    mc.load(path).save(copy_path)
    assert read_stored_keys(copy_path) >= read_stored_keys(path)
    assert_results_match(compute_model_results(copy_path, INPUTS), path.name)


@pytest.mark.parametrize("kind", ["features", "labels", "samples"])
def test_database_gives_released_rows(kind):
    assert_results_match(compute_database_results(VERSION_1 / "databases" / kind), kind)


@pytest.mark.parametrize("name", ["detector", "classifier"])
def test_model_trained_on_records_gives_released_scores(name, tmp_path):
    directory = VERSION_1 / "records"
    arguments = ["score", directory / f"{name}.mcz", directory / "signals", "--fs", 50]
    assert main([*map(str, arguments), "--out", str(tmp_path / "scores.csv")]) == 0
    expected = pd.read_csv(directory / f"{name}.csv")
    scores = pd.read_csv(tmp_path / "scores.csv")
    pd.testing.assert_frame_equal(scores[expected.columns], expected, rtol=1e-6)
