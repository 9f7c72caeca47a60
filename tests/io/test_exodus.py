import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.io import netcdf_file

from modalcore import FileFormatError, read_modes
from tests.io.mode_files import FREQUENCIES, NODES, SHAPES, assert_reference_modes


def encode_names(*names):
    return np.array(names, "S33").view("S1").reshape(len(names), 33)


def make_variables(names=("DispX", "DispY", "DispZ"), times=FREQUENCIES):
    shapes = SHAPES.T[np.arange(len(times)) % 2]
    return {
        "time_whole": np.asarray(times, float),
        "coordx": np.array([0.5, 1, 1.5]),
        "coordy": np.zeros(3),
        "node_num_map": np.array(NODES, np.int32),
        "connect1": np.array([[1, 2], [2, 3]], np.int32),
        "name_nod_var": encode_names(*names),
        **{f"vals_nod_var{index + 1}": shapes * (index == 2) for index in range(len(names))},
    }


def write_classic(path, variables):
    with netcdf_file(path, "w", version=2) as file:
        file.createDimension("time_step", None)
        for name, values in variables.items():
            dimensions = [f"{name}_{axis}" for axis in range(values.ndim)]
            if name.startswith(("time", "vals")):
                dimensions[0] = "time_step"
            for dimension, size in zip(dimensions, values.shape, strict=True):
                if dimension != "time_step":
                    file.createDimension(dimension, size)
            file.createVariable(name, values.dtype, dimensions)[:] = values
        file.variables["connect1"].elem_type = "BEAM2"
    return path


def write_hdf5(path, variables):
    with pytest.importorskip("h5py").File(path, "w") as file:
        file.update(variables)
        file["connect1"].attrs["elem_type"] = np.bytes_("BEAM2")
    return path


@pytest.mark.parametrize("write", [write_classic, write_hdf5])
@pytest.mark.parametrize(
    "names", [("DispX", "DispY", "DispZ"), ("displ_x", "displ_y", "displ_z", "temperature")]
)
def test_modes_mesh_and_element_stress(tmp_path, write, names):
    stresses = {
        "name_elem_var": encode_names("VonMises", "VStressXY"),
        "vals_elem_var2eb1": np.array([[1.0, 3], [5, 9]]),
    }
    path = write(tmp_path / "m.exo", make_variables(names) | stresses)
    model = read_modes(path)
    assert_reference_modes(model)
    assert model.coordinates.tolist() == [[0.5, 0], [1, 0], [1.5, 0]]
    assert model.cells["line"].tolist() == [[11, 12], [12, 13]]
    assert_allclose(read_modes(path, component="stress_xy").shapes, [[1, 5], [2, 7], [3, 9]])
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(FileFormatError, match="cut off"):
        read_modes(path)


def test_old_layout_with_global_frequency(tmp_path):
    variables = make_variables(times=[1, 2])
    variables["coord"] = np.stack([variables.pop("coordx"), variables.pop("coordy")])
    variables["vals_nod_var"] = np.stack(
        [variables.pop(f"vals_nod_var{index}") for index in (1, 2, 3)], axis=1
    )
    assert_reference_modes(read_modes(write_classic(tmp_path / "m.e", variables)), None)
    variables |= {"name_glo_var": encode_names("EigenFrequency"), "vals_glo_var": FREQUENCIES[:, None]}
    assert_reference_modes(read_modes(write_classic(tmp_path / "m.e", variables)))


def test_transient_results_are_not_taken_as_modes(tmp_path):
    with pytest.raises(FileFormatError, match="transient"):
        read_modes(write_classic(tmp_path / "m.e", make_variables(times=[0, 0.1, 0.2])))
    with pytest.warns(UserWarning, match="transient"):
        read_modes(write_classic(tmp_path / "m.e", make_variables(times=[0.1, 0.2, 0.3])))
    with pytest.raises(FileFormatError, match="has 'temperature'"):
        read_modes(write_classic(tmp_path / "m.e", make_variables(["temperature"])))
