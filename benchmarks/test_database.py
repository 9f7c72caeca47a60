"""Databases larger than memory. These write 10.4 GB and 2 GB to the temporary directory, and delete them."""

import itertools
import os
import shutil
import subprocess
import sys
import time
import zipfile
from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import modalcore as mc
from benchmarks.processes import benchmark_command
from benchmarks.scaling import measure_growth, measure_min_time, measure_thread_speedup
from modalcore._core.runner import run_tasks
from modalcore._core.threads import map_threads
from modalcore.condition import KW51_FREQUENCIES, FeatureRecipe, write_simulated_archive
from modalcore.database import extract_features, feature_statistics, label_snapshots, read_features
from modalcore.io import example_study, list_archive

ROW_BYTES = 8 * 13


@pytest.fixture
def output_paths(tmp_path):
    """Yield unused paths, which are all deleted afterwards."""
    yield (tmp_path / str(number) for number in itertools.count())
    shutil.rmtree(tmp_path)


@pytest.fixture(scope="module")
def study():
    return mc.read_study(example_study("cantilever"))


def write_synced(table, path, **options):
    with open(path, "wb") as file:
        pq.write_table(table, file, **options)
        os.fsync(file.fileno())
    return path


def measure_disk_rate(directory, n_files=80, file_bytes=27_000_000):
    """Return the bytes per second of plain writes, synced as the parts are, on all cores."""
    directory.mkdir()
    content = np.random.default_rng(0).bytes(file_bytes)

    def write_file(number):
        with open(directory / str(number), "wb") as file:
            file.write(content)
            os.fsync(file.fileno())

    seconds = measure_min_time(lambda: map_threads(write_file, range(n_files)), 1)
    shutil.rmtree(directory)
    return n_files * file_bytes / seconds


def test_generate_hundred_million_samples(record_metric, study, output_paths):
    samples = study.sample(1_000_000, seed=0)
    kernel_rate = len(samples) / measure_min_time(lambda: study.sample(len(samples), seed=0, out=samples))
    disk_rate = measure_disk_rate(next(output_paths)) / ROW_BYTES
    out = next(output_paths)
    command = [sys.executable, "-m", "modalcore.cli", "generate", example_study("cantilever")]
    peak_bytes = 0
    start = time.perf_counter()
    with psutil.Popen([*command, "--samples", "1e8", "--out", out], stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak_bytes = max(peak_bytes, process.memory_info().rss)
            time.sleep(0.02)
    rate = 1e8 / (time.perf_counter() - start)
    assert sum(pq.read_metadata(path).num_rows for path in out.glob("*.parquet")) == 10**8
    job = "`modalcore generate`, 1e8 samples, start-up included"
    rates = f"{rate / 1e6:.1f} million rows/s; kernel {kernel_rate / 1e6:.1f}, disk {disk_rate / 1e6:.1f}"
    ratio = rate / min(kernel_rate, disk_rate)
    record_metric(
        f"{job}, against the slower of kernel and disk", f"{ratio:.2f}x ({rates})", "0.5x", ratio >= 0.5
    )
    record_metric(f"{job}, peak memory", f"{peak_bytes / 1e9:.2f} GB", "under 1 GB", peak_bytes < 1e9)


@pytest.mark.parametrize("sample_count", [100, 2_000_000])
def test_generate(compare_speed, study, output_paths, sample_count):
    def sample_and_write():
        samples = study.sample(sample_count, seed=0)
        labels = {"scenario": samples.scenario, "severity": samples.severity, "weight": samples.weights}
        table = pa.table(dict(zip(study.feature_names, samples.features.T, strict=True)) | labels)
        return write_synced(table, next(output_paths), compression="none", use_dictionary=False)

    compare_speed(
        "`generate`",
        f"{sample_count:,} samples",
        lambda: mc.generate(study, sample_count, next(output_paths), seed=0).folder,
        {"`study.sample` and PyArrow": sample_and_write},
        check=lambda *paths: assert_array_equal(
            *(pq.read_table(path, columns=["tmac"])[0] for path in paths)
        ),
    )


@pytest.mark.parametrize(
    ("kind", "method"), [("stored", zipfile.ZIP_STORED), ("deflated", zipfile.ZIP_DEFLATED)]
)
def test_archive_extraction(record_metric, output_paths, kind, method):
    """Copies of one zip of simulated records. Both sides read them from the page cache."""
    days = [datetime(2019, 1, day) for day in (1, 2)]
    directory = next(output_paths)
    (simulated,) = write_simulated_archive(directory, days)
    template_path = directory / "0.zip"
    with (
        zipfile.ZipFile(simulated) as source,
        zipfile.ZipFile(template_path, "w", method, compresslevel=1) as archive,
    ):
        for name in source.namelist():
            archive.writestr(name, source.read(name))
    simulated.unlink()
    for number in range(1, 1 + 2 * 10**9 // template_path.stat().st_size):
        shutil.copy(template_path, directory / f"{number}.zip")
    os.sync()
    members = list_archive(directory)
    recipe = FeatureRecipe(KW51_FREQUENCIES)
    extract_features(members[:1], recipe, next(output_paths))
    repeat = 3 if kind == "stored" else 2
    read_seconds = measure_min_time(lambda: list(run_tasks(lambda member: member.read().fs, members)), repeat)
    extract_seconds = measure_min_time(lambda: extract_features(members, recipe, next(output_paths)), repeat)
    job = f"`extract_features`, 2 GB of {kind} zips, against reading alone on all cores"
    factor = extract_seconds / read_seconds
    record_metric(job, f"{factor:.2f}x the time ({extract_seconds:.2f} s)", "at most 1.3x", factor <= 1.3)


@pytest.mark.parametrize("n_records", [1, 320])
def test_read_features(compare_speed, output_paths, n_records):
    archive = next(output_paths)
    out = next(output_paths)
    times = [datetime(2019, 1, 1) + timedelta(hours=hour) for hour in range(n_records)]
    write_simulated_archive(archive, times, n_samples=400, fs=20.0)
    extract_features(list_archive(archive), FeatureRecipe(KW51_FREQUENCIES), out)

    def read_with_pandas():
        table = pd.read_parquet(out).sort_values("record", kind="stable", ignore_index=True)
        return table.join(pd.DataFrame(list(map(dict, table.pop("environment")))))

    compare_speed(
        "`read_features`",
        f"{n_records} x 12 rows",
        lambda: read_features(out).table,
        {"pandas": read_with_pandas},
        check=lambda actual, expected: assert_array_equal(actual["tBD31A"], expected["tBD31A"]),
    )


def run_peer_generate():
    import os

    import pyarrow as pa
    import pyarrow.parquet as pq

    import modalcore as mc

    study = mc.read_study("study.toml")
    samples = study.sample(1_000_000, seed=0)
    labels = {"scenario": samples.scenario, "severity": samples.severity, "weight": samples.weights}
    table = pa.table(dict(zip(study.feature_names, samples.features.T, strict=True)) | labels)
    with open("peer.parquet", "wb") as file:
        pq.write_table(table, file, compression="none", use_dictionary=False)
        os.fsync(file.fileno())


def test_generate_command(compare_speed, output_paths):
    directory = next(output_paths)
    directory.mkdir()
    shutil.copy(example_study("cantilever"), directory / "study.toml")

    def check_outputs(*_):
        assert_array_equal(*(pq.read_table(directory / name)["tmac"] for name in ("ours", "peer.parquet")))

    command_line = "generate study.toml --samples 1e6 --out ours"
    peers = {"`study.sample` and PyArrow": run_peer_generate}
    benchmark_command(compare_speed, directory, command_line, "1,000,000 samples", peers, check=check_outputs)


def test_feature_statistics(compare_speed, record_metric, study):
    def compute_streamed(sample_count=2_000_000):
        return feature_statistics(study, n_samples=sample_count, seed=0).std

    def compute_with_numpy():
        samples = study.sample(2_000_000, seed=0)
        classes = [samples.features[samples.damaged == state] for state in (0, 1)]
        summaries = [(rows.std(axis=0, ddof=1), rows.mean(0), rows.min(0), rows.max(0)) for rows in classes]
        return [summary[0] for summary in summaries]

    compare_speed(
        "`feature_statistics`",
        "2,000,000 samples",
        compute_streamed,
        {"`study.sample` and NumPy": compute_with_numpy},
        check=assert_allclose,
    )
    record_metric(
        "`feature_statistics`, two threads against one",
        *measure_thread_speedup(lambda: compute_streamed(8_000_000), 2),
    )
    record_metric(
        "`feature_statistics`, 20,000,000 samples against 2,000,000",
        *measure_growth(compute_streamed, lambda: compute_streamed(20_000_000)),
    )


def test_label_snapshots(compare_speed, output_paths):
    model = mc.plate_model(0.2, 0.4, 0.0025)
    path = next(output_paths).with_suffix(".npy")
    np.save(path, (np.random.default_rng(0).standard_normal((15_000, 50)) / model.omega) @ model.shapes.T)
    os.sync()
    sensors = model.points_at([[0, y] for y in np.linspace(0.02, 0.14, 7)])

    def select_and_write():
        selection = mc.select_modes(model, sensors, np.load(path, mmap_mode="r"))
        labels = {str(mode): column for mode, column in enumerate(selection.labels.T)}
        return write_synced(pa.table({"nrmse": selection.nrmse} | labels), next(output_paths))

    compare_speed(
        "`label_snapshots`",
        "15,000 x 3,321 points, from a file",
        lambda: label_snapshots(model, sensors, path, next(output_paths)).folder,
        {"one `select_modes` and PyArrow": select_and_write},
        check=lambda *paths: assert_allclose(*(pq.read_table(path)["nrmse"] for path in paths)),
    )
