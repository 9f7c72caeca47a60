import wave

import numpy as np
import pytest
from scipy.io import wavfile

from modalcore import FileFormatError, read_records
from tests.io.records.writers import (
    SIGNALS,
    assert_is_recording,
)

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def test_float_samples(tmp_path):
    wavfile.write(tmp_path / "r.wav", 100, SIGNALS.T.astype(np.float32))
    assert_is_recording(read_records(tmp_path / "r.wav"), ("1", "2"))


@pytest.mark.parametrize("width", [1, 2, 3, 4])
def test_integer_samples_are_scaled_to_full_scale(tmp_path, width):
    expected = [0.5, -1, 0, -0.25]
    counts = [int((value + 1 if width == 1 else value) * 2 ** (8 * width - 1)) for value in expected]
    with wave.open(str(tmp_path / "r.wav"), "wb") as file:
        file.setparams((1, width, 8000, 0, "NONE", ""))
        file.writeframes(b"".join(count.to_bytes(width, "little", signed=width > 1) for count in counts))
    assert read_records(tmp_path / "r.wav").signals.tolist() == [expected]


def test_truncated_file_raises(tmp_path):
    wavfile.write(tmp_path / "r.wav", 100, SIGNALS.T)
    (tmp_path / "r.wav").write_bytes((tmp_path / "r.wav").read_bytes()[:-160])
    with pytest.raises(FileFormatError, match="cut off"):
        read_records(tmp_path / "r.wav")
