import numpy as np
import pytest
from scipy.io import loadmat
from scipy.signal import butter, lfilter

from modalcore.signals import check_channels
from modalcore_kernels.signals.statistics import summarize_blocks
from tests.reference.identification import simulate_record


def add_spikes(row, rng, count, height, width=1):
    for start in rng.integers(len(row) - width, size=count):
        row[start : start + width] += height * rng.choice([-1, 1])
    return row


FAULTY_ROWS = {
    "white noise": ("dead", lambda row, rng: 1e-3 * rng.normal(size=len(row))),
    "filtered noise": ("dead", lambda row, rng: lfilter(*butter(6, 0.8), rng.normal(size=len(row)))),
    "drifting noise": (
        "dead",
        lambda row, rng: rng.normal(size=len(row)) + 0.02 * rng.normal(size=len(row)).cumsum(),
    ),
    "quantised noise": ("dead", lambda row, rng: rng.normal(0, 0.6, len(row)).round()),
    "constant": ("constant", lambda row, rng: np.full(len(row), 9.81)),
    "all NaN": ("missing", lambda row, rng: row * np.nan),
    "last sample NaN": ("gaps", lambda row, rng: np.append(row[:-1], np.nan)),
    "infinite run": ("gaps", lambda row, rng: np.where(np.arange(len(row)) // 100 == 7, np.inf, row)),
    "stuck": ("stuck", lambda row, rng: np.where(np.arange(len(row)) > 0.7 * len(row), 0.3, row)),
    "clipped heavily": ("clipped", lambda row, rng: row.clip(-0.5, 0.5)),
    "clipped on one side": ("clipped", lambda row, rng: row.clip(max=2.5)),
    "spikes": ("spiking", lambda row, rng: add_spikes(row, rng, 10, 15)),
    "frequent spikes": ("spiking", lambda row, rng: add_spikes(row, rng, 200, 20)),
    "wide spikes": ("spiking", lambda row, rng: add_spikes(row, rng, 5, 40, width=3)),
    "one large spike": ("spiking", lambda row, rng: add_spikes(row, rng, 1, 200)),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_block_statistics(rng, dtype):
    samples = rng.normal(size=200).astype(dtype)
    statistics = np.empty((5, 3))
    summarize_blocks(samples, statistics)
    blocks = samples[:192].reshape(3, 64).astype(float)
    deviations = np.abs(blocks - blocks.mean(axis=1, keepdims=True)).mean(axis=1)
    expected = [blocks.mean(axis=1), blocks.min(axis=1), blocks.max(axis=1), deviations, blocks.var(axis=1)]
    np.testing.assert_allclose(statistics, expected)


@pytest.mark.parametrize("name", FAULTY_ROWS)
def test_fault_is_found_in_its_channel_only(name):
    fault, corrupt_row = FAULTY_ROWS[name]
    for seed in range(3):
        signals = simulate_record(seed, n_channels=5, n_modes=5, n_samples=20_001).signals
        signals[2] = corrupt_row(signals[2] / signals[2].std(), np.random.default_rng(100 + seed))
        assert check_channels(signals).faults == {2: fault}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"load": "bursty"},
        {"load": "coloured"},
        {"noise": 2.0},
        {"fs": 3000.0},
        {"n_channels": 1},
        {"n_samples": 600},
    ],
    ids=str,
)
def test_healthy_channels_pass(options):
    for seed in range(5):
        signals = simulate_record(seed, **{"n_channels": 4, "n_samples": 20_000} | options).signals
        assert check_channels(signals).faults == {}
        assert check_channels((3 * signals / signals.std()).round().astype(np.int16)).faults == {}


def test_measured_impacts_and_bridge_records_pass(shared_data):
    for path in [*(shared_data / "lab-frame").glob("*.mat"), *(shared_data / "z24-records").glob("*.mat")]:
        assert check_channels(loadmat(path)["X"].T).faults == {}, path.name
