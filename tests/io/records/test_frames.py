import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from modalcore import FileFormatError
from modalcore.io import read_frames
from tests.io.records.writers import SIGNALS, TIMES, write_csv, write_tdms_segments

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.mark.parametrize("by_position", [False, True])
@pytest.mark.parametrize("names", [["415", "830"], ["z_415", "z_830"]])
@pytest.mark.parametrize("header", ["830,415", '"830","415"', "Node 830,Node 415", "Readings\n830,415"])
@pytest.mark.parametrize(
    "rows", [[[2, 1]], [[2.5, 1.5]] * 9, [[2, 1]] * 9], ids=["one", "floats", "integers"]
)
def test_node_numbers_in_another_order_are_matched(tmp_path, rows, header, names, by_position):
    (tmp_path / "r.csv").write_text(header + "\n" + "".join(f"{a},{b}\n" for a, b in rows))
    assert_array_equal(
        read_frames(tmp_path / "r.csv", names, by_position=by_position).values, np.fliplr(rows)
    )


def test_header_of_one_and_two_differs_from_no_header(tmp_path):
    names = ["z_2", "z_1"]
    assert_array_equal(
        read_frames(write_csv(tmp_path, "1,2"), names, by_position=True).values, SIGNALS[::-1].T
    )
    assert_array_equal(read_frames(write_csv(tmp_path, ""), names, by_position=True).values, SIGNALS.T)


@pytest.mark.parametrize("header", ["time,831,416", "time,830,deck", "time,acc830,acc415"])
def test_other_node_numbers_are_never_taken_by_position(tmp_path, header):
    with pytest.raises(FileFormatError, match="no column for 'z_415'"):
        read_frames(write_csv(tmp_path, header, TIMES), ["z_415", "z_830"], by_position=True)


def test_unrelated_names_raise_or_warn(tmp_path):
    path = write_csv(tmp_path, "time,deck,pier", TIMES)
    with pytest.raises(FileFormatError, match="no column for 'z_415', 'z_830' among 'deck', 'pier'"):
        read_frames(path, ["z_415", "z_830"])
    with pytest.warns(UserWarning, match="taken in order"):
        assert_array_equal(read_frames(path, ["z_415", "z_830"], by_position=True).values, SIGNALS.T)


def test_header_with_another_qualifier_does_not_match(tmp_path):
    with pytest.raises(FileFormatError, match=r"no column for 'strain \(top\)'"):
        read_frames(write_csv(tmp_path, "strain (bottom),b"), ["strain (top)", "b"])


def test_unnamed_leading_time_is_recognised_by_the_column_count(tmp_path):
    frames = read_frames(write_csv(tmp_path, "", TIMES), ["a", "b"])
    assert_array_equal(frames.values, SIGNALS.T)
    assert_array_equal(frames.seconds, TIMES)


def test_uneven_frames_keep_their_times(tmp_path):
    with pytest.warns(UserWarning, match="each frame keeps its time"):
        assert_array_equal(read_frames(write_csv(tmp_path, "time,a,b", TIMES**2), ["a"]).seconds, TIMES**2)


def test_names_select_among_channels_of_different_rates(tmp_path):
    channels = [("fast", SIGNALS[0], {"wf_increment": 0.01}), ("slow", SIGNALS[1, :6], {"wf_increment": 0.1})]
    frames = read_frames(write_tdms_segments(tmp_path / "r.tdms", channels), ["slow"])
    assert_allclose(frames.seconds, np.arange(6) / 10)
