import io

import meshio
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from modalcore import InputError, ModalModel
from modalcore.io import write_vtu_series
from modalcore.io.lines import make_line_writer


@given(st.lists(st.floats(), min_size=1))
@example([0.0, 1.0, 0.1, 9.999999996, 9.99999999e-100, -1.7976931348623157e308, 5e-324, 1e22, 1023.9])
def test_line_writer_prints_nine_digits(values):
    file = io.BytesIO()
    make_line_writer(file, {"field": np.array(values)}, ["=name"], as_json=False)(None)
    header, line = file.getvalue().decode().splitlines()
    assert header == '"\'=name"'
    for cell, value in zip(line.split(","), values, strict=True):
        # A value half way between two of nine digits may round to either.
        accepted = {f"{value * factor + 0.0:.8e}" for factor in (1 - 1e-15, 1, 1 + 1e-15)}
        assert cell in (accepted if np.isfinite(value) else {"nan"})


def test_vtu_groups_points_by_node(tmp_path):
    coordinates = [[1, 0], [1, 0], [0, 0], [0, 0], [0, 0]]
    model = ModalModel(
        np.ones((5, 1)), None, coordinates, node_ids=[9, 9, 4, 4, 4], components=[*"xzxz", '<"strain']
    )
    write_vtu_series(tmp_path / "run.pvd", model, [[1, 2, 3, 4, 5]])
    mesh = meshio.read(tmp_path / "run" / "000000.vtu")
    assert mesh.points.tolist() == [[0, 0, 0], [1, 0, 0]]
    assert mesh.point_data["displacement"].tolist() == [[3, 0, 4], [1, 0, 2]]
    assert_array_equal(mesh.point_data["__strain"], [5, np.nan])


def test_failed_series_leaves_no_file(tmp_path):
    with pytest.raises(InputError, match="time must be a finite"):
        write_vtu_series(tmp_path / "run.pvd", ModalModel([[1]], None, [0]), [[1], [2]], times=[0, np.nan])
    assert list(tmp_path.iterdir()) == []


def write_series(directory, n_frames, **options):
    write_vtu_series(directory / "run.pvd", ModalModel([[1]], None, [0]), np.ones((n_frames, 1)), **options)


def list_files(directory):
    return sorted(path.relative_to(directory).as_posix() for path in directory.rglob("*") if path.is_file())


def test_shorter_series_leaves_no_stale_frames(tmp_path):
    write_series(tmp_path, 3)
    (tmp_path / "run" / "notes.txt").write_text("notes")
    write_series(tmp_path, 1)
    assert list_files(tmp_path) == ["run.pvd", "run/000000.vtu", "run/notes.txt"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("run.pvd", "notes"),
        ("run.pvd", '<VTKFile type="Collection"><Collection><DataSet file="a.vtu"/></Collection></VTKFile>'),
        ("run/000000.vtu", "another program's frame"),
    ],
)
def test_series_replaces_other_files_only_with_force(tmp_path, name, content):
    (tmp_path / "run").mkdir()
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=f"{name} exists.*force=True"):
        write_series(tmp_path, 1)
    assert list_files(tmp_path) == [name]
    assert (tmp_path / name).read_text() == content
    write_series(tmp_path, 1, force=True)
    assert meshio.read(tmp_path / "run" / "000000.vtu").point_data["z"].tolist() == [1]
