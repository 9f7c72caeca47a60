import numpy as np
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import modalcore as mc
from modalcore.database import label_snapshots

SENSORS = [3, 11, 19, 27]


@pytest.fixture
def model():
    return mc.ModalModel(np.sin(np.outer(np.linspace(0.1, 3, 40), np.arange(1, 7))), np.arange(1, 7) ** 2)


@pytest.fixture
def snapshots(model, rng):
    return (rng.standard_normal((250, 6)) / model.omega) @ model.shapes.T


@pytest.mark.parametrize("source", ["array", "file", pytest.param("dask", marks=pytest.mark.slow)])
@pytest.mark.parametrize("criterion", ["regression", "ispec"])
def test_labels_equal_select_modes(model, snapshots, tmp_path, request, source, criterion):
    np.save(tmp_path / "snapshots.npy", snapshots)
    argument = tmp_path / "snapshots.npy" if source == "file" else snapshots
    executor = request.getfixturevalue("cluster").scheduler_address if source == "dask" else None
    options = {"criterion": criterion, "rows_per_part": 60, "executor": executor}
    label_snapshots(model, SENSORS, argument, tmp_path / "out", **options)
    (tmp_path / "out" / "part-000002.parquet").unlink()
    assert label_snapshots(model, SENSORS, argument, tmp_path / "out", **options).n_resumed == 4
    table = pq.read_table(tmp_path / "out")
    expected = mc.select_modes(model, SENSORS, snapshots, criterion=criterion)
    assert_array_equal(np.column_stack(table.columns[2:]), expected.labels)
    assert_array_equal(table["kept"], expected.kept)
    assert_allclose(table["nrmse"], expected.nrmse)


def test_other_snapshots_are_refused(model, snapshots, tmp_path):
    label_snapshots(model, SENSORS, snapshots, tmp_path)
    assert label_snapshots(model, SENSORS, np.asfortranarray(snapshots), tmp_path).n_resumed == 1
    snapshots[200, 7] += 1e-9
    with pytest.raises(mc.InputError, match=r"other inputs \(snapshots\)"):
        label_snapshots(model, SENSORS, snapshots, tmp_path)


def test_invalid_npy_file_is_named(model, tmp_path):
    (tmp_path / "text.npy").write_text("1,2,3")
    with pytest.raises(mc.FileFormatError, match=r"text\.npy is truncated"):
        label_snapshots(model, SENSORS, tmp_path / "text.npy", tmp_path / "out")
