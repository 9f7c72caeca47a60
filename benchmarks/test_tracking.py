import itertools
import multiprocessing
import os
import shutil
import time
import tracemalloc
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest
import scipy.fft
import scipy.signal
import threadpoolctl

import modalcore as mc
from benchmarks.identification_peers import identify_with_koma
from benchmarks.scaling import measure_growth, measure_min_time
from modalcore._core.threads import get_thread_count
from tests.reference.identification import SCENARIOS, match_modes, simulate_record
from tests.reference.tracking import simulate_series

HOURS_PER_YEAR = 8760
N_RECORDS = 512
N_SMALL = 224
N_DISTINCT_RECORDS = 8
YEAR_TARGET = 15


@pytest.fixture(scope="module")
def record():
    return simulate_record(0, **SCENARIOS["standard"])


@pytest.fixture(scope="module")
def paths(record, tmp_path_factory):
    """Hourly files: links to a few copies of one response, each with further sensor noise of its own."""
    directory = tmp_path_factory.mktemp("archive")
    rng = np.random.default_rng(0)
    times = np.datetime64("2024-01-01T00:00") + np.arange(N_RECORDS) * np.timedelta64(1, "h")
    paths = [directory / f"{start.item():%Y%m%d_%H%M%S}.npy" for start in times]
    for path in paths[:N_DISTINCT_RECORDS]:
        np.save(path, record.signals + 0.05 * record.signals.std() * rng.normal(size=record.signals.shape))
    for source, path in zip(itertools.cycle(paths[:N_DISTINCT_RECORDS]), paths[N_DISTINCT_RECORDS:]):
        os.link(source, path)
    return paths


def identify_file_with_koma(path):
    with threadpoolctl.threadpool_limits(1):
        return identify_with_koma(np.load(path), 100.0)


@pytest.mark.headline
def test_year_of_records(record_metric, record, paths, tmp_path):
    """KOMA runs in one warm process for each core, and neither tracks nor writes anything."""
    n_cores = get_thread_count()
    with ProcessPoolExecutor(n_cores, multiprocessing.get_context("spawn")) as pool:
        list(pool.map(identify_file_with_koma, paths[:n_cores]))
        start = time.perf_counter()
        peer_modes = list(pool.map(identify_file_with_koma, paths[: 3 * n_cores]))
        peer_seconds = (time.perf_counter() - start) / len(peer_modes)

    def time_workflow(n_records):
        shutil.rmtree(tmp_path / "modes", ignore_errors=True)
        start = time.perf_counter()
        result = mc.workflows.identify_modes(paths[:n_records], tmp_path / "modes", fs=record.fs)
        return time.perf_counter() - start, result

    time_workflow(2)
    small_seconds, _ = time_workflow(N_SMALL)
    seconds, result = time_workflow(N_RECORDS)
    np.testing.assert_allclose(result.modes.frequencies, record.frequencies, rtol=5e-3)
    assert result.tracks.presence.min() == 1
    true_indices, indices = match_modes(record, peer_modes[0].frequencies, peer_modes[0].shapes)
    np.testing.assert_allclose(
        result.tracks.frequencies[0, true_indices], peer_modes[0].frequencies[indices], rtol=5e-3
    )

    year_seconds = seconds + (seconds - small_seconds) * (HOURS_PER_YEAR - N_RECORDS) / (N_RECORDS - N_SMALL)
    ratio = peer_seconds * HOURS_PER_YEAR / year_seconds
    record_metric(
        f"A year of hourly records of 12 x 60,000, identified and tracked, "
        f"extrapolated from {N_SMALL} and {N_RECORDS}; "
        f"KOMA on all cores from {len(peer_modes)}",
        f"{year_seconds / 60:.1f} min against {peer_seconds * HOURS_PER_YEAR / 60:.0f} min: {ratio:.1f}x",
        f"{YEAR_TARGET}x",
        ratio >= YEAR_TARGET,
    )


def test_memory_is_flat(record_metric, record, paths, tmp_path):
    def measure_peak_megabytes(n_records):
        tracemalloc.start()
        with ThreadPoolExecutor(1) as threads:  # tracemalloc does not see other processes
            mc.workflows.identify_modes(
                paths[:n_records], tmp_path / str(n_records), fs=record.fs, executor=threads
            )
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak / 1e6

    measure_peak_megabytes(2)  # the imports
    small = measure_peak_megabytes(N_SMALL // 8)
    large = measure_peak_megabytes(N_SMALL)
    description = f"Peak memory of identifying and tracking {N_SMALL // 8} and {N_SMALL} records"
    record_metric(description, f"{small:.0f} MB and {large:.0f} MB", "at most 1.2x", large <= 1.2 * small)


def test_tracking_growth(record_metric):
    identifications = simulate_series(0, n_records=2000).identifications
    growth = measure_growth(
        lambda: mc.track_modes(identifications[:200]), lambda: mc.track_modes(identifications)
    )
    record_metric("`track_modes`, ten times the records", *growth)
    seconds = measure_min_time(lambda: mc.track_modes(identifications[:500])) / 500
    record_metric("`track_modes`, one record of 6 modes at 6 channels", f"{1e3 * seconds:.2f} ms")


@pytest.mark.headline
@pytest.mark.parametrize(
    ("n_channels", "n_samples", "nperseg"), [(12, 60_000, 2048), (2, 60_000, 1024), (24, 10_000, 256)]
)
def test_csd_matrix(compare_speed, n_channels, n_samples, nperseg):
    x = np.random.default_rng(0).standard_normal((n_channels, n_samples))

    def compute_scipy_csd():
        with scipy.fft.set_workers(-1):
            return scipy.signal.csd(x[:, None], x[None], 100, nperseg=nperseg)[1]

    compare_speed(
        "`csd_matrix`",
        f"{n_channels} x {n_samples:,}, segment {nperseg:,}",
        lambda: mc.spectra.csd_matrix(x, 100, nperseg=nperseg)[1],
        {"`scipy.signal.csd`, broadcast": compute_scipy_csd},
        check=lambda ours, theirs: np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-15),
        target=2 if n_channels == 12 else None,
    )
