"""A job that is killed at any point loses nothing, and is never read as finished."""

import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

import modalcore as mc
from modalcore.database import feature_statistics, read_features
from modalcore.io import example_study
from tests.database.helpers import (
    assert_holds_samples,
    draw_signals,
    extract_archive,
    generate_small_parts,
    read_part_identities,
    write_records,
)

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")]
TRIAL_COUNT = 10


def kill_at_random_point(run_job, out, rng):
    """Run a job in a fork, and signal it after a random number of changes to `out`. Return if it died."""
    process = multiprocessing.get_context("fork").Process(target=run_job)
    names = os.listdir(out)
    process.start()
    for _ in range(rng.integers(1, 12)):
        while process.is_alive() and (current_names := os.listdir(out)) == names:
            time.sleep(0.0002)
        if not process.is_alive():
            break
        names = current_names
    else:
        os.kill(process.pid, rng.choice([signal.SIGKILL, signal.SIGTERM]))
    process.join()
    assert process.exitcode <= 0
    return process.exitcode < 0


def read_unless_refused(read, out):
    try:
        return read(out)
    except mc.FileFormatError:
        return None


def run_generate_trials(directory, rng):
    study = mc.read_study(example_study("cantilever"))
    run_job = partial(generate_small_parts, study, n_samples=24_000, rows_per_part=1000)
    run_job(directory / "reference")
    kill_count = 0
    for trial in range(TRIAL_COUNT):
        out = directory / str(trial)
        out.mkdir()
        identities = {}
        for _ in range(2):
            kill_count += kill_at_random_point(partial(run_job, out), out, rng)
            statistics = read_unless_refused(feature_statistics, out)
            assert statistics is None or statistics.n_samples.sum() == 24_000
            assert identities.items() <= read_part_identities(out).items()
            identities = read_part_identities(out)
        assert run_job(out).n_resumed == len(identities)
        assert_holds_samples(out, study, 24_000)
    return kill_count


def run_extract_trials(directory, rng):
    """Each killed run adds, changes and moves records, after others have left the archive."""
    archive = directory / "archive"
    write_records(archive, range(48))
    extract_archive(archive, directory / "initial")
    initial_table = read_features(directory / "initial").table
    write_records(archive, range(48, 130))
    for number in (5, 21, 37):
        np.save(archive / f"r{number}.npy", draw_signals(1000 + number))
        (archive / f"r{number + 1}.npy").rename(archive / f"moved{number}.npy")
    extract_archive(archive, directory / "reference")
    final_table = read_features(directory / "reference").table
    rotated_names = [f"r{number}.npy" for number in range(0, 48, 4)]
    for name in rotated_names:
        (archive / name).unlink()
    kill_count = 0
    for trial in range(TRIAL_COUNT):
        out = shutil.copytree(directory / "initial", directory / str(trial))
        for _ in range(2):
            kill_count += kill_at_random_point(partial(extract_archive, archive, out), out, rng)
            stored = read_unless_refused(read_features, out)
            assert stored is None or stored.table in (initial_table, final_table)
            assert set(pq.read_table(out)["record"].to_pylist()) >= set(rotated_names)
        extract_archive(archive, out)
        assert read_features(out).table == final_table
        assert not list(out.glob(".*"))
    return kill_count


@pytest.mark.parametrize("job", ["generate", "extract"])
def test_killed_job_loses_nothing(job, tmp_path):
    # A new process forks the jobs: each fork has warm kernels, and none of the test runner's threads.
    command = [sys.executable, "-m", "tests.database.test_kills", job, tmp_path]
    process = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert int(process.stdout) > 0


def test_killed_command_resumes(study, out):
    command = [sys.executable, "-m", "modalcore.cli", "generate", example_study("cantilever")]
    command += ["--samples", "2e6", "--seed", "1", "--out", out]
    with subprocess.Popen(command) as process:
        while process.poll() is None and not read_part_identities(out):
            time.sleep(0.002)
        process.kill()
    identities = read_part_identities(out)
    assert mc.generate(study, 2_000_000, out, seed=1).n_resumed == len(identities) > 0
    assert_holds_samples(out, study, 2_000_000)
    shutil.rmtree(out)


if __name__ == "__main__":
    run_trials = {"generate": run_generate_trials, "extract": run_extract_trials}[sys.argv[1]]
    print(run_trials(Path(sys.argv[2]), np.random.default_rng(0)))
