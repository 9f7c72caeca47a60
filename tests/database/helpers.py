"""Small jobs and file operations that the database tests share."""

import numpy as np
import pyarrow.parquet as pq
from numpy.testing import assert_array_equal

import modalcore as mc
from modalcore.condition import FeatureRecipe
from modalcore.database import extract_features
from modalcore.io import list_archive

RECIPE = FeatureRecipe([10, 20, 30])


def draw_signals(seed):
    return np.random.default_rng(seed).standard_normal((2, 900))


def write_records(directory, numbers):
    directory.mkdir(exist_ok=True)
    for number in numbers:
        np.save(directory / f"r{number}.npy", draw_signals(number))


def extract_archive(archive, out, recipe=RECIPE, fs=100, **options):
    return extract_features(list_archive(archive), recipe, out, read_options={"fs": fs}, **options)


def generate_small_parts(study, out, n_samples=1050, **options):
    return mc.generate(study, n_samples, out, **{"seed": 1, "rows_per_part": 100} | options)


def assert_holds_samples(directory, study, n_samples, **options):
    samples = study.sample(n_samples, seed=1, **options)
    table = pq.read_table(directory)
    assert table.column_names == [*study.feature_names, "scenario", "severity", "weight"]
    expected = [*samples.features.T, samples.scenario, samples.severity, samples.weights]
    for column, values in zip(table.columns, expected, strict=True):
        assert_array_equal(column.to_numpy(), values)
    assert not list(directory.glob(".*"))


def get_part_path(directory, index):
    return directory / f"part-{index:06d}.parquet"


def read_part_identities(directory):
    """Return the inode and modification time of each part, which change if it is rewritten."""
    return {path.name: (path.stat().st_ino, path.stat().st_mtime_ns) for path in directory.glob("*.parquet")}


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def flip_bit(path, offset, bit=0):
    content = bytearray(path.read_bytes())
    content[offset] ^= 1 << bit
    path.write_bytes(content)
