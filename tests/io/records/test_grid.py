import numpy as np
import pytest
from numpy.testing import assert_array_equal

from modalcore import FileFormatError, read_records
from tests.io.records.writers import SIGNALS, TIMES, assert_is_recording, write_csv

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def test_rounded_times_are_even(tmp_path):
    assert read_records(write_csv(tmp_path, "time,a,b", (np.arange(60) / 256).round(3))).fs == 256


@pytest.mark.parametrize("times", [TIMES**1.1, TIMES[::-1]])
def test_times_that_fit_no_grid_raise(tmp_path, times):
    with pytest.raises(FileFormatError, match="time steps are uneven"):
        read_records(write_csv(tmp_path, "time,a,b", times))


def test_missing_samples_are_nan_with_fs(tmp_path):
    with pytest.warns(UserWarning, match="after sample 30.* 2 missing samples"):
        records = read_records(
            write_csv(tmp_path, "time,a,b", np.delete(np.arange(62), [30, 31]) / 100), fs=100
        )
    assert_array_equal(records.signals, np.insert(SIGNALS, [30, 30], np.nan, axis=1))


def read_stamped_samples(directory, times, sample_numbers, **options):
    """Read a recording whose values are the sample numbers modulo 97, and return it with its warning."""
    np.savez(directory / "r.npz", time=times, x=np.asarray(sample_numbers) % 97)
    with pytest.warns(UserWarning, match="placed on a grid") as caught:
        return read_records(directory / "r.npz", **options), str(caught[0].message)


def assert_samples_are_at_their_indices(records, sample_numbers):
    expected = np.full(sample_numbers[-1] + 1, np.nan)
    expected[sample_numbers] = np.asarray(sample_numbers) % 97
    assert_array_equal(records.signals[0], expected)


@pytest.mark.parametrize("fs", [None, 200])
@pytest.mark.parametrize("lost_fraction", [0, 0.001, 0.02, 0.2])
@pytest.mark.parametrize("jitter", [0.08, 0.2])
def test_jitter_and_lost_samples(tmp_path, rng, jitter, lost_fraction, fs):
    numbers = np.flatnonzero((rng.random(5000) >= lost_fraction) | (np.arange(5000) == 0))
    times = (numbers + rng.uniform(-jitter, jitter, len(numbers))) / 200
    records, message = read_stamped_samples(tmp_path, times, numbers, fs=fs)
    assert records.fs == 200
    assert_samples_are_at_their_indices(records, numbers)
    assert f"{numbers[-1] + 1 - len(numbers):,} missing samples" in message


@pytest.mark.parametrize("fs", [None, 200])
def test_repeated_stamp_keeps_its_sample(tmp_path, fs):
    numbers = np.delete(np.arange(200), [80, 140])
    times = np.where(numbers == 50, 49, numbers) / 200
    records, message = read_stamped_samples(tmp_path, times, numbers, fs=fs)
    assert_samples_are_at_their_indices(records, numbers)
    assert "2 missing samples as NaN, 0 repeated samples dropped, and 1 time stamps moved" in message


@pytest.mark.parametrize("repeated", [[50], [0, 199], [20, 20, 20, 90], [30, 60, 90, 120, 150]])
def test_repeated_rows_are_dropped(tmp_path, repeated):
    numbers = np.sort(np.concatenate([np.arange(200), repeated]))
    records, message = read_stamped_samples(tmp_path, numbers / 200, numbers)
    assert records.fs == 200
    assert_samples_are_at_their_indices(records, numbers)
    assert f"{len(repeated)} repeated samples dropped" in message


NUMBERS = np.arange(6000)
STAMPS_WITHOUT_LOSS = {
    "whole seconds": (100, np.floor(NUMBERS / 100 + 0.37)),
    "milliseconds at 900 Hz": (900, (NUMBERS / 900).round(3)),
    "Windows clock": (200, np.floor(NUMBERS / 200 * 64) / 64),
    "packets of 10": (200, (NUMBERS // 10 * 10 + 0.01 * (NUMBERS % 10)) / 200),
    "stalls of 8 samples": (200, np.where(NUMBERS % 500 // 8 == 9, NUMBERS // 500 * 500 + 80, NUMBERS) / 200),
    "large jitter": (200, (NUMBERS + np.random.default_rng(0).uniform(-0.45, 0.45, 6000)) / 200),
    "exponential latency": (200, np.sort(NUMBERS + np.random.default_rng(0).exponential(0.5, 6000)) / 200),
}


@pytest.mark.parametrize("passes_fs", [False, True])
@pytest.mark.parametrize(("fs", "times"), STAMPS_WITHOUT_LOSS.values(), ids=STAMPS_WITHOUT_LOSS)
def test_imprecise_stamps_neither_insert_nor_drop_samples(tmp_path, fs, times, passes_fs):
    np.savez(tmp_path / "r.npz", time_s=times, x=NUMBERS % 97)
    with pytest.warns(UserWarning, match=" 0 missing samples as NaN, 0 repeated"):
        records = read_records(tmp_path / "r.npz", fs=fs if passes_fs else None)
    assert records.fs == fs
    assert_samples_are_at_their_indices(records, NUMBERS)


def test_pause_between_coarse_stamps_becomes_a_gap(tmp_path):
    numbers = np.delete(NUMBERS, np.arange(2000, 2500))
    np.savez(tmp_path / "r.npz", time_s=numbers // 100, x=numbers % 97)
    with pytest.warns(UserWarning, match="500 missing samples"):
        records = read_records(tmp_path / "r.npz")
    assert records.fs == 100
    assert_samples_are_at_their_indices(records, numbers)


@pytest.mark.parametrize(
    ("times", "cause"),
    [
        (np.concatenate([TIMES[:30], TIMES[:30]]), "go backward"),
        (np.concatenate([TIMES[:30], TIMES[30:] + 3600]), "most samples are missing"),
        (np.cumsum(np.repeat([0.01, 0.013], 30)), "do not fit any even grid"),
    ],
)
def test_restart_long_pause_or_rate_change_raises(tmp_path, times, cause):
    with pytest.raises(FileFormatError, match=cause):
        read_records(write_csv(tmp_path, "time,a,b", times))


def test_fs_resolves_a_title_that_contradicts_the_times(tmp_path):
    path = write_csv(tmp_path, "Sample rate: 50 Hz\ntime,a,b", TIMES)
    with pytest.raises(FileFormatError, match=r"give 100 Hz and its sample rate says 50 Hz.*fs="):
        read_records(path)
    assert_is_recording(read_records(path, fs=100))
