from pathlib import Path

import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

import modalcore as mc
from modalcore.io import example_study
from modalcore.workflows.samples import generate_samples

STUDY_PATH = example_study("cantilever")
ARGUMENTS = ("generate", STUDY_PATH, "--samples", "1e3", "--out", "samples", "--sensor", 3, "--sensor", 1)


def read_files(directory):
    return {path.name: path.read_bytes() for path in Path(directory).iterdir()}


def test_generate_writes_samples_and_resumes(cli):
    assert cli(*ARGUMENTS, "--seed", 5).out == "samples holds 1,000 samples in 1 part.\n"
    expected = mc.read_study(STUDY_PATH).sample(1000, seed=5, sensors=[3, 1])
    assert_array_equal(pq.read_table("samples")["flexibility"], expected.features[:, -1])
    assert cli(*ARGUMENTS, "--seed", 5, "--json").json["n_resumed"] == 1


def test_generate_command_equals_workflow(cli):
    printed = cli(*ARGUMENTS, "--json").json
    database = generate_samples(STUDY_PATH, "python", n_samples=1000, sensors=[3, 1])
    assert printed == vars(database) | {"folder": str(Path("samples").resolve())}
    assert read_files("samples") == read_files("python")


def test_force_accepts_other_files_and_never_replaces_database(cli):
    Path("samples").mkdir()
    Path("samples/notes.txt").write_text("keep")
    assert "--force" in cli(*ARGUMENTS, fails=True).err
    cli(*ARGUMENTS, "--force")
    files = read_files("samples")
    assert files["notes.txt"] == b"keep"
    assert "other inputs (seed)" in cli(*ARGUMENTS, "--seed", 6, "--force", fails=True).err
    assert read_files("samples") == files


@pytest.mark.parametrize("count", ["1.5", "many", "0", "inf"])
def test_invalid_sample_count_names_flag(cli, count):
    outcome = cli("generate", STUDY_PATH, "--samples", count, "--out", "out", fails=True)
    assert "--samples" in outcome.err.splitlines()[-1]
