import nptdms
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from modalcore import FileFormatError, read_records
from tests.io.records.writers import SIGNALS, START, TIMES, assert_is_recording, write_tdms_segments

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def test_different_rates_require_channels(tmp_path):
    with nptdms.TdmsWriter(tmp_path / "r.tdms") as writer:
        for name, step in (("fast", 0.01), ("slow", 0.5)):
            writer.write_segment([nptdms.ChannelObject("run", name, SIGNALS[0], {"wf_increment": step})])
    with pytest.raises(FileFormatError, match="not sampled alike"):
        read_records(tmp_path / "r.tdms")
    assert read_records(tmp_path / "r.tdms", channels=["slow"]).fs == 2


A, B = SIGNALS
WAVEFORM = {"wf_increment": 0.01, "wf_start_time": START}


@pytest.mark.parametrize(
    "time_channel",
    [
        ("Time (s)", TIMES, {}),
        ("Time", 1000 * TIMES, {"unit_string": "ms"}),
        ("Stamp", START + (1e6 * TIMES).round().astype("m8[us]"), {}),
        ("axis/Time", TIMES, {}),
    ],
)
def test_time_channel(tmp_path, time_channel):
    default = {"wf_increment": 1.0}
    path = write_tdms_segments(tmp_path / "r.tdms", [time_channel, ("a", A, default), ("b", B, default)])
    assert_is_recording(read_records(path))


def test_increment_in_milliseconds(tmp_path):
    properties = {"wf_increment": 2.0, "wf_xunit_string": "ms"}
    assert read_records(write_tdms_segments(tmp_path / "r.tdms", [("a", A, properties)])).fs == 500


def test_default_increment_is_no_rate(tmp_path):
    path = write_tdms_segments(tmp_path / "r.tdms", [("a", A, {"wf_increment": 1.0})])
    assert (read_records(path).fs, read_records(path, fs=500).fs) == (None, 500)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (WAVEFORM, WAVEFORM | {"wf_start_time": START + 60}),
        (WAVEFORM, WAVEFORM | {"wf_start_offset": 0.25}),
        ({"wf_increment": 0.01}, {"wf_increment": 0.01, "wf_start_offset": 0.25}),
    ],
)
def test_different_starts_require_channels(tmp_path, first, second):
    path = write_tdms_segments(tmp_path / "r.tdms", [("one/a", A, first), ("two/b", B, second)])
    with pytest.raises(FileFormatError, match=r"'a'.*'b'.*start at different times.*channels="):
        read_records(path)
    assert_array_equal(read_records(path, channels=["b"]).signals, [B])


def test_multiplexer_delay_is_tolerated(tmp_path):
    channels = [("a", A, WAVEFORM), ("b", B, WAVEFORM | {"wf_start_offset": 1e-4})]
    assert_is_recording(read_records(write_tdms_segments(tmp_path / "r.tdms", channels)))


@pytest.mark.parametrize(
    "abscissa", [{"wf_xunit_string": "Hz"}, {"wf_xunit_string": "rpm"}, {"wf_xname": "Frequency"}]
)
def test_spectrum_is_not_a_time_history(tmp_path, abscissa):
    with pytest.raises(FileFormatError, match="not a time history"):
        read_records(write_tdms_segments(tmp_path / "r.tdms", [("a", A, {"wf_increment": 0.5} | abscissa)]))


def write_appended(path, **properties):
    return write_tdms_segments(path, [("a", A[:30], WAVEFORM)], [("a", A[30:], WAVEFORM | properties)])


def test_contiguous_blocks_keep_the_first_start(tmp_path):
    records = read_records(
        write_appended(tmp_path / "r.tdms", wf_start_time=START + np.timedelta64(300, "ms"))
    )
    assert records.start == START
    assert_array_equal(records.signals, [A])


def test_pause_becomes_a_gap(tmp_path):
    with pytest.warns(UserWarning, match="70 missing samples"):
        records = read_records(write_appended(tmp_path / "r.tdms", wf_start_time=START + 1))
    assert (records.start, records.fs) == (START, 100)
    assert_array_equal(records.signals[0], np.insert(A, [30] * 70, np.nan))


def test_rate_change_raises(tmp_path):
    with pytest.raises(FileFormatError, match="changes from 100 Hz to 50 Hz after sample 30"):
        read_records(write_appended(tmp_path / "r.tdms", wf_increment=0.02))


def test_scales_are_applied_or_refused(tmp_path):
    scale = {
        "NI_Scale[0]_Scale_Type": "Linear",
        "NI_Scale[0]_Linear_Slope": 2.0,
        "NI_Scale[0]_Linear_Y_Intercept": 1.0,
    }
    channels = [("a", A, scale), ("b", B, {"NI_Scale[0]_Scale_Type": "Reciprocal2"})]
    path = write_tdms_segments(tmp_path / "r.tdms", channels)
    with pytest.raises(FileFormatError, match=r"'b' has a scale of an unsupported type.*Reciprocal2"):
        read_records(path)
    assert_allclose(read_records(path, channels=["a"]).signals[0], 2 * A + 1)


def test_unclosed_file(tmp_path):
    path = write_tdms_segments(tmp_path / "r.tdms", [("a", A, WAVEFORM), ("b", B, WAVEFORM)])
    data = bytearray(path.read_bytes())
    data[12:20] = b"\xff" * 8
    path.write_bytes(data)
    with pytest.warns(UserWarning, match="never closed"):
        assert_is_recording(read_records(path))
    path.write_bytes(data[:-16])
    with pytest.raises(FileFormatError, match="cut off"):
        read_records(path)
