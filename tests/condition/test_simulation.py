import zipfile
from datetime import datetime

import pytest

import modalcore as mc
from modalcore.condition import write_simulated_archive

TIMES = [datetime(2019, 1, 1), datetime(2019, 2, 1)]
SAMPLING = {"n_samples": 64, "fs": 20}


@pytest.mark.parametrize("is_truncated", [False, True])
def test_archive_replaces_measurements_only_with_force(tmp_path, is_truncated):
    path = tmp_path / "ambient_201902.zip"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("ambient_20190201_000000.mat", b"measurements")
    content = path.read_bytes()[: 40 if is_truncated else None]
    path.write_bytes(content)
    with pytest.raises(mc.InputError, match=r"ambient_201902\.zip exists .* force=True"):
        write_simulated_archive(tmp_path, TIMES, **SAMPLING)
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == content
    write_simulated_archive(tmp_path, TIMES, force=True, **SAMPLING)
    assert [record.signals.shape[1] for record in mc.io.read_archive(tmp_path)] == [64, 64]


def test_archive_replaces_earlier_simulation(tmp_path):
    write_simulated_archive(tmp_path, TIMES, **SAMPLING)
    write_simulated_archive(tmp_path, TIMES, n_samples=32, fs=20)
    assert [record.signals.shape[1] for record in mc.io.read_archive(tmp_path)] == [32, 32]
