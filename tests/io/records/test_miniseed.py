import numpy as np
import pytest
from numpy.testing import assert_array_equal

from modalcore import FileFormatError, read_records
from tests.io.records.writers import START

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


pymseed = pytest.importorskip("pymseed")
COUNTS = np.random.default_rng(0).integers(-(2**25), 2**25, (2, 600), np.int32)


def write_miniseed(path, *segments, version=2):
    """Each segment is (channel code, samples, rate, delay in seconds)."""
    traces = pymseed.MS3TraceList()
    for code, samples, fs, delay in segments:
        start_ns = int(START.astype("M8[ns]").astype(np.int64)) + round(1e9 * delay)
        traces.add_data(pymseed.nslc2sourceid("XX", "DECK", "00", code), samples, "i", fs, starttime=start_ns)
    traces.to_file(str(path), overwrite=True, max_record_length=512, format_version=version)
    return path


@pytest.mark.parametrize("version", [2, 3])
def test_channels_rate_and_start(tmp_path, version):
    path = write_miniseed(
        tmp_path / "r.mseed", ("HNE", COUNTS[0], 200, 0), ("HNZ", COUNTS[1], 200, 0), version=version
    )
    records = read_records(path)
    assert (records.channels, records.fs, records.start) == (("XX.DECK.00.HNE", "XX.DECK.00.HNZ"), 200, START)
    assert_array_equal(records.signals, COUNTS)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(FileFormatError, match="cut off"):
        read_records(path)


def test_gaps_and_staggered_starts_become_nan(tmp_path):
    segments = [
        ("HNE", COUNTS[0, :200], 200, 0),
        ("HNE", COUNTS[0, 300:], 200, 1.5),
        ("HNZ", COUNTS[1, 50:], 200, 0.25),
    ]
    with pytest.warns(UserWarning, match="150 missing samples"):
        records = read_records(write_miniseed(tmp_path / "r.mseed", *segments))
    expected = COUNTS.astype(float)
    expected[0, 200:300] = expected[1, :50] = np.nan
    assert_array_equal(records.signals, expected)


@pytest.mark.parametrize(("fs", "delay"), [(20, 0), (200, 60)])
def test_different_rates_or_periods_require_channels(tmp_path, fs, delay):
    path = write_miniseed(tmp_path / "r.mseed", ("HNE", COUNTS[0], 200, 0), ("BNZ", COUNTS[1], fs, delay))
    with pytest.raises(FileFormatError, match="channels="):
        read_records(path)
    records = read_records(path, channels=["XX.DECK.00.BNZ"])
    assert (records.fs, records.start) == (fs, START + delay)
