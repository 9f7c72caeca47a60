import errno
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import modalcore as mc
from modalcore.database import feature_statistics
from modalcore.io import example_study
from tests.database.helpers import assert_holds_samples, generate_small_parts, read_files


def test_rows_equal_study_sample_for_any_thread_count(study, tmp_path, monkeypatch):
    assert mc.generate(study, 400_000, tmp_path / "default", seed=1).n_parts == 2
    assert_holds_samples(tmp_path / "default", study, 400_000)
    with ThreadPoolExecutor(5) as pool:
        generate_small_parts(study, tmp_path / "pool", executor=pool, sensors=[3, 1])
    assert_holds_samples(tmp_path / "pool", study, 1050, sensors=[3, 1])
    monkeypatch.setenv("NUMBA_NUM_THREADS", "1")
    mc.generate(mc.read_study(example_study("cantilever")), 400_000, tmp_path / "serial", seed=1)
    assert read_files(tmp_path / "serial") == read_files(tmp_path / "default")


@pytest.mark.parametrize("reader", ["pandas", "polars", "duckdb"])
def test_other_libraries_read_directory(study, out, reader):
    generate_small_parts(study, out)
    table = pytest.importorskip(reader).read_parquet(str(out))
    severity = table.fetchnumpy()["severity"] if reader == "duckdb" else table["severity"].to_numpy()
    assert_array_equal(severity, study.sample(1050, seed=1).severity)


@pytest.mark.parametrize(
    ("options", "name"),
    [({"seed": 2}, "seed"), ({"n_samples": 1051}, "n_samples"), ({"sensors": [0]}, "sensors"), ({}, "study")],
)
def test_other_inputs_are_refused_by_name(study, out, options, name):
    generate_small_parts(study, out)
    files = read_files(out)
    if name == "study":
        study = mc.read_study(example_study("cantilever-layouts"))
    with pytest.raises(mc.InputError, match=rf"other inputs \({name}\)"):
        generate_small_parts(study, out, force=True, **options)
    assert read_files(out) == files


def test_size_beyond_free_space_is_refused_before_writing(study, out):
    with pytest.raises(OSError, match="GB is free"):
        mc.generate(study, 10**15, out, seed=1)
    assert not list(out.iterdir())


def test_full_disk_loses_no_finished_part(study, out, monkeypatch):
    remaining_writes = iter(range(4))

    def fsync_until_full(descriptor):
        if next(remaining_writes, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync_until_full)
        with pytest.raises(OSError, match="No space"):
            generate_small_parts(study, out)
    assert len(pq.read_table(out)) == 400
    assert generate_small_parts(study, out).n_resumed == 4
    assert_holds_samples(out, study, 1050)


@pytest.mark.slow
def test_killed_dask_worker_loses_nothing(study, out, cluster):
    with cluster.get_client() as client:
        worker_pid = next(iter(client.run(os.getpid).values()))

        def kill_worker(done, total):
            if done == 5:
                os.kill(worker_pid, signal.SIGKILL)

        generate_small_parts(study, out, 60_000, rows_per_part=1000, executor=client, progress=kill_worker)
        client.wait_for_workers(2)
        assert worker_pid not in client.run(os.getpid).values()
    assert_holds_samples(out, study, 60_000)


@pytest.mark.slow
def test_scheduler_address_gives_local_results(study, out, cluster):
    address = cluster.scheduler_address
    generate_small_parts(study, out, executor=address)
    assert_holds_samples(out, study, 1050)
    assert_array_equal(feature_statistics(out, executor=address).std, feature_statistics(out).std)
    local_ranking = study.rank_layouts(n_samples=500, max_sensors=1)
    remote_ranking = study.rank_layouts(n_samples=500, max_sensors=1, executor=address)
    assert [risk.total for risk in remote_ranking.risks] == [risk.total for risk in local_ranking.risks]


def test_streamed_statistics_equal_numpy(study, out):
    samples = study.sample(300_001, seed=1)
    generate_small_parts(study, out, 300_001, rows_per_part=100_000)
    for statistics in (feature_statistics(out), feature_statistics(study, n_samples=300_001, seed=1)):
        assert statistics.names == list(study.feature_names)
        for state in (0, 1):
            rows = samples.features[samples.damaged == state]
            assert statistics.n_samples[state] == len(rows)
            assert_allclose(statistics.mean[state], rows.mean(axis=0))
            assert_allclose(statistics.std[state], rows.std(axis=0, ddof=1))
            assert_allclose(statistics.std_error[state], rows.std(axis=0, ddof=1) / len(rows) ** 0.5)
            assert_array_equal(statistics.minimum[state], rows.min(axis=0))
            assert_array_equal(statistics.maximum[state], rows.max(axis=0))
    assert_allclose(statistics.mean[0, [4, 5, 6, 7, 9]], [0.9807, 0.9857, 0.9867, 0.9873, 1.507], rtol=1e-3)


def test_class_without_samples_has_nan(study):
    statistics = feature_statistics(study, n_samples=1, seed=0)
    assert_array_equal(np.isnan(statistics.mean).all(axis=1), statistics.n_samples == 0)
