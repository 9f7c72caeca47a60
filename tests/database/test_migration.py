"""Databases of format 1 are resumed, extended and migrated."""

import shutil
from datetime import datetime
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose

import modalcore as mc
from modalcore.condition import write_simulated_archive
from modalcore.database import extract_features, feature_statistics, label_snapshots, read_features
from modalcore.io import list_archive
from tests.database.helpers import flip_bit, get_part_path, read_files, read_part_identities

FIXTURES = Path(__file__).parents[1] / "formats" / "version_1"
SAMPLING_OPTIONS = {"seed": 3, "rows_per_part": 30}


def copy_fixture(kind, out):
    shutil.copytree(FIXTURES / "databases" / kind, out)


def write_archive(directory, days):
    write_simulated_archive(directory, days, n_samples=2000, fs=20.0)
    return list_archive(directory)


def assert_matches_released_samples(out):
    expected = pq.read_table(FIXTURES / "databases" / "samples")
    assert_allclose(np.column_stack(pq.read_table(out).columns), np.column_stack(expected.columns), atol=1e-7)


def test_interrupted_generate_is_resumed_and_migrated(out):
    copy_fixture("samples", out)
    get_part_path(out, 2).rename(out / ".draft-0123.tmp")
    with pytest.raises(mc.FileFormatError, match="2 of 3 parts"):
        feature_statistics(out)
    identities = read_part_identities(out)
    assert mc.generate(mc.read_study(FIXTURES / "study.toml"), 90, out, **SAMPLING_OPTIONS).n_resumed == 2
    assert identities.items() < read_part_identities(out).items()
    assert not list(out.glob(".*"))
    assert_matches_released_samples(out)
    flip_bit(get_part_path(out, 0), 100)
    with pytest.raises(mc.FileFormatError, match="corrupt"):
        feature_statistics(out)


@pytest.mark.parametrize(
    ("original", "edited", "is_resumed"),
    [
        ("8e8", "8.00000000001e8", True),
        ("missed = 2000", "missed = 3000", True),
        ("8e8", "8.001e8", False),
        ("shape_std = 0.05", "shape_std = 0.051", False),
        ("probability = 0.02", "probability = 0.021", False),
    ],
)
def test_edited_study_resumes_only_if_it_draws_stored_rows(out, tmp_path, original, edited, is_resumed):
    copy_fixture("samples", out)
    get_part_path(out, 2).unlink()
    files = read_files(out)
    path = tmp_path / "study.toml"
    path.write_text((FIXTURES / "study.toml").read_text().replace(original, edited))
    study = mc.read_study(path)
    if is_resumed:
        resumed_counts = [mc.generate(study, 90, out, **SAMPLING_OPTIONS).n_resumed for _ in range(2)]
        assert resumed_counts == [2, 3]
        assert_matches_released_samples(out)
    else:
        with pytest.raises(mc.InputError, match=r"other inputs \(study\)"):
            mc.generate(study, 90, out, **SAMPLING_OPTIONS)
        assert read_files(out) == files


def test_interrupted_labelling_is_resumed(out):
    copy_fixture("labels", out)
    get_part_path(out, 1).unlink()
    inputs = np.load(FIXTURES / "inputs.npz")
    model = mc.load(FIXTURES / "models" / "modal_model.plate.mcz")
    assert (
        label_snapshots(model, inputs["sensors"], inputs["snapshots"], out, rows_per_part=30).n_resumed == 1
    )


def test_features_are_extended_and_migrated_without_their_sources(out, tmp_path):
    copy_fixture("features", out)
    released = read_features(out)
    identities = read_part_identities(out)
    members = write_archive(tmp_path / "archive", [datetime(2020, 1, 1)])
    extraction = extract_features(members, released.recipe, out)
    assert (extraction.n_records, extraction.n_absent) == (19, 18)
    assert identities.items() < read_part_identities(out).items()
    table = read_features(out).table
    assert len(table) == extraction.n_rows > len(released.table)
    assert table[: len(released.table)].to_pandas().equals(released.table.to_pandas())
    assert len(pytest.importorskip("polars").read_parquet(out)) == len(table)
    get_part_path(out, 1).unlink()
    with pytest.raises(mc.FileFormatError, match="2 of its 2 records are no longer in the archive"):
        extract_features(members, released.recipe, out)


def test_moved_records_of_released_features_are_stored_once(out, tmp_path):
    copy_fixture("features", out)
    released = read_features(out)
    days = [datetime(2019, month, day) for month in (4, 10) for day in range(1, 10)]
    write_archive(tmp_path / "archive" / "2019", days)
    extraction = extract_features(list_archive(tmp_path / "archive"), released.recipe, out)
    assert (len(extraction.moved), len(read_features(out).table)) == (18, len(released.table))


def test_gap_or_draft_in_released_features_is_detected(out):
    copy_fixture("features", out)
    (out / ".draft-0123.tmp").touch()
    with pytest.raises(mc.FileFormatError, match="unfinished"):
        read_features(out)
    (out / ".draft-0123.tmp").unlink()
    get_part_path(out, 0).unlink()
    with pytest.raises(mc.FileFormatError, match="1 of 2 parts"):
        read_features(out)


def test_later_format_is_refused(out):
    copy_fixture("features", out)
    (manifest,) = out.glob("_manifest*")
    manifest.rename(out / manifest.name.replace("format-1", "format-3"))
    with pytest.raises(mc.FileFormatError, match="upgrade modalcore"):
        read_features(out)
