"""Each reader and writer against the plain library call that gives the same result without validation."""

import io
import tempfile
import zipfile
from datetime import datetime
from pathlib import Path

import h5py
import meshio
import nptdms
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import pyuff
import scipy.io
from numpy.testing import assert_allclose, assert_array_equal
from pyarrow import csv, parquet

import modalcore as mc
from benchmarks.plate import build_paper_plate
from modalcore.io.lines import make_line_writer


def make_signals(n_samples, n_channels=12):
    return np.random.default_rng(0).normal(size=(n_channels, n_samples)).round(6)


def make_recording(n_samples, n_channels=12):
    channels = {f"c{i}": row for i, row in enumerate(make_signals(n_samples, n_channels))}
    return {"time": np.arange(n_samples) / 500, **channels}


def make_csv_peers(path, separator=",", mark="."):
    """Return readers that each give all columns but the first, as `(n_columns, n_rows)`."""

    def read_with_arrow():
        options = csv.ParseOptions(delimiter=separator), csv.ConvertOptions(decimal_point=mark)
        return np.array([column.to_numpy() for column in csv.read_csv(path, None, *options).columns[1:]])

    return {
        "PyArrow": read_with_arrow,
        "Polars": lambda: (
            pl.read_csv(path, separator=separator, decimal_comma=mark == ",")[:, 1:].to_numpy().T
        ),
        "pandas": lambda: pd.read_csv(path, sep=separator, decimal=mark).to_numpy()[:, 1:].T,
    }


@pytest.mark.parametrize(
    ("n_samples", "separator", "mark"),
    [(200_000, ",", "."), (200_000, ";", ","), (50_000, " ", "."), (4096, ",", ".")],
)
def test_csv(compare_speed, tmp_path, n_samples, separator, mark):
    path = tmp_path / "record.csv"
    mc.io.write_table(path, make_recording(n_samples))
    path.write_text(path.read_text().replace(",", separator).replace(".", mark))
    case = f"CSV with '{separator}', 12 x {n_samples:,}"
    peers = make_csv_peers(path, separator, mark)
    compare_speed("`read_records`", case, lambda: mc.read_records(path).signals, peers, check=assert_allclose)


@pytest.mark.parametrize(("n_frames", "n_columns"), [(20_000, 7), (200, 3321)])
def test_frames(compare_speed, tmp_path, n_frames, n_columns):
    path = tmp_path / "frames.csv"
    names = [f"c{i}" for i in range(n_columns)]
    mc.io.write_table(path, make_recording(n_frames, n_columns))
    case = f"CSV, {n_frames:,} x {n_columns:,}"
    compare_speed(
        "`read_frames`",
        case,
        lambda: mc.io.read_frames(path, names).values.T,
        make_csv_peers(path),
        check=assert_allclose,
    )


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_table_of_features(compare_speed, tmp_path, suffix):
    path = tmp_path / f"features{suffix}"
    columns = make_recording(30_000, 14)
    columns["time"] = np.datetime64("2019-01-01", "us") + np.arange(30_000) * np.timedelta64(1, "h")
    names = list(columns)[1:]
    mc.io.write_table(path, columns | {"state": np.repeat(["healthy", "damaged"], 15_000)})

    def run_ours():
        table = mc.io.read_table(path)
        return table.matrix(names), table.times("time"), table.text("state")

    def read_with_pandas():
        table = pd.read_csv(path, parse_dates=["time"]) if suffix == ".csv" else pd.read_parquet(path)
        return table[names].to_numpy(), table["time"].to_numpy(), table["state"].to_numpy()

    def read_with_arrow():
        table = csv.read_csv(path) if suffix == ".csv" else parquet.read_table(path)
        values = np.array([table[name].to_numpy() for name in names]).T
        return values, table["time"].to_numpy(), table["state"].to_numpy()

    def assert_same(actual, expected):
        for actual_array, expected_array in zip(actual, expected, strict=True):
            assert_array_equal(actual_array, expected_array)

    case = f"{suffix}, 30,000 rows of a time, 14 numbers and a label"
    compare_speed(
        "`read_table`",
        case,
        run_ours,
        {"pandas": read_with_pandas, "PyArrow": read_with_arrow},
        check=assert_same,
    )


def test_points(compare_speed, tmp_path):
    model = build_paper_plate()[0]
    path = tmp_path / "points.csv"
    mc.io.write_table(path, {"name": [f"S{i}" for i in range(200)], "node": model.node_ids[:3200:16]})

    def read_with_pandas():
        table = pd.read_csv(path)
        return pd.Index(model.node_ids).get_indexer(table["node"]), table["name"].tolist()

    def run_ours():
        point_list = mc.io.read_points(path, model)
        return point_list.points, point_list.names

    compare_speed(
        "`read_points`",
        "200 named nodes of 3,321",
        run_ours,
        {"pandas": read_with_pandas},
        check=assert_array_equal,
    )


def read_hdf5(path):
    with h5py.File(path) as file:
        return {name: value[()] for name, value in file.items()}


def write_variables(path, **variables):
    """Write the format of the suffix, and return the library and its call that reads it."""
    if path.suffix == ".mat":
        scipy.io.savemat(path, variables)
        return "SciPy", scipy.io.loadmat
    if path.suffix == ".npz":
        np.savez(path, **variables)
        return "NumPy", lambda path: dict(np.load(path))
    with h5py.File(path, "w") as file:
        file.update(variables)
    return "h5py", read_hdf5


@pytest.mark.parametrize("suffix", [".mat", ".npz", ".h5"])
def test_records_in_variables(compare_speed, tmp_path, suffix):
    path = tmp_path / f"record{suffix}"
    library, read = write_variables(path, X=make_signals(247_742), fs=826.0)
    case = f"{suffix}, 12 x 247,742"
    peers = {library: lambda: read(path)["X"]}
    compare_speed(
        "`read_records`", case, lambda: mc.read_records(path).signals, peers, check=assert_array_equal
    )


def test_tdms(compare_speed, tmp_path):
    path = tmp_path / "record.tdms"
    with nptdms.TdmsWriter(path) as writer:
        writer.write_segment(
            [nptdms.ChannelObject("run", f"c{i}", row) for i, row in enumerate(make_signals(247_742))]
        )
    peers = {"npTDMS": lambda: np.array([channel[:] for channel in nptdms.TdmsFile(path)["run"].channels()])}
    compare_speed(
        "`read_records`",
        ".tdms, 12 x 247,742",
        lambda: mc.read_records(path).signals,
        peers,
        check=assert_array_equal,
    )


def test_labview_text(compare_speed, tmp_path):
    path = tmp_path / "record.lvm"
    names = [f"c{i}" for i in range(12)]
    fields = {"Channels": [12], "Samples": [50_000] * 12, "Delta_X": [0.002] * 12}
    lines = [["LabVIEW Measurement"], ["***End_of_Header***"], *([key, *row] for key, row in fields.items())]
    lines += [["***End_of_Header***"], ["X_Value", *names], *(["", *row] for row in make_signals(50_000).T)]
    path.write_text("".join("\t".join(map(str, line)) + "\n" for line in lines))
    peers = {"pandas": lambda: pd.read_csv(path, sep="\t", skiprows=6, usecols=names).to_numpy().T}
    compare_speed(
        "`read_records`",
        ".lvm, 12 x 50,000",
        lambda: mc.read_records(path).signals,
        peers,
        check=assert_allclose,
    )


def test_universal_records(compare_speed, tmp_path):
    path = str(tmp_path / "record.uff")
    fields = {"type": 58, "func_type": 1, "rsp_dir": 3, "ref_node": 0, "ref_dir": 0, "binary": 0}
    fields |= {"x": np.arange(20_000) / 500, "abscissa_spacing": 1, "abscissa_spec_data_type": 17}
    fields |= {"ordinate_spec_data_type": 12, "orddenom_spec_data_type": 0}
    datasets = [{**fields, "rsp_node": i + 1, "data": row} for i, row in enumerate(make_signals(20_000))]
    pyuff.UFF(path).write_sets(datasets, mode="overwrite")
    peers = {"pyuff": lambda: np.array([entry["data"] for entry in pyuff.UFF(path).read_sets()])}
    compare_speed(
        "`read_records`",
        "UFF, 12 x 20,000",
        lambda: mc.read_records(path).signals,
        peers,
        check=assert_allclose,
    )


def test_ansys_modes(compare_speed):
    from ansys.mapdl.reader import examples, read_binary

    def read_with_library():
        result = read_binary(examples.rstfile)
        assert result.quadgrid.cells_dict
        return np.column_stack([result.nodal_solution(mode)[1][:, 2] for mode in range(result.nsets)])

    def run_ours():
        return mc.read_modes(examples.rstfile).shapes

    compare_speed(
        "`read_modes`",
        ".rst, 321 nodes x 6",
        run_ours,
        {"ansys-mapdl-reader": read_with_library},
        check=assert_array_equal,
    )


def test_archive(compare_speed, tmp_path):
    (path,) = mc.condition.write_simulated_archive(tmp_path, [datetime(2019, 1, day) for day in (1, 2, 3)])

    def run_library():
        with zipfile.ZipFile(path) as archive:
            files = (scipy.io.loadmat(io.BytesIO(archive.read(name))) for name in archive.namelist())
            return [file["predat_a"]["tdata"][0, 0][-1].sum() for file in files]

    def read():
        return [records.signals[:, -1].sum() for records in mc.io.read_archive(path)]

    peers = {"zipfile and SciPy": run_library}
    compare_speed("`read_archive`", "KW51 layout, 3 records", read, peers, check=assert_array_equal)


def test_universal_modes(compare_speed, tmp_path):
    path = str(tmp_path / "modes.uff")
    shapes = make_signals(3321, 10).round(4)
    fields = {"type": 55, "analysis_type": 2, "data_ch": 2, "spec_data_type": 8, "load_case": 1}
    fields["node_nums"] = 1 + np.arange(3321)
    datasets = [
        {**fields, "mode_n": i + 1, "freq": i + 1.0, "r1": z, "r2": z, "r3": z} for i, z in enumerate(shapes)
    ]
    pyuff.UFF(path).write_sets(datasets, mode="overwrite")
    peers = {"pyuff": lambda: np.column_stack([mode["r3"] for mode in pyuff.UFF(path).read_sets()])}
    case = "UFF, 3,321 nodes x 10"
    compare_speed("`read_modes`", case, lambda: mc.read_modes(path).shapes, peers, check=assert_array_equal)


@pytest.mark.parametrize("suffix", [".mat", ".npz", ".h5", ".csv"])
def test_modes(compare_speed, tmp_path, suffix):
    """The peers also build a ModalModel, which validates the shapes."""
    path = tmp_path / f"modes{suffix}"
    shapes = make_signals(50, 16_605)
    omega = np.arange(1.0, 51)
    if suffix == ".csv":
        modes = {f"mode {i + 1}": shape for i, shape in enumerate(shapes.T)}
        mc.io.write_table(path, {"node": np.arange(16_605), **modes})
        peers = {
            name: lambda read=read: mc.ModalModel(read().T, None, copy=False)
            for name, read in make_csv_peers(path).items()
        }
    else:
        library, read = write_variables(path, shapes=shapes, omega=omega)
        peers = {
            library: lambda: mc.ModalModel(
                (variables := read(path))["shapes"], variables["omega"].ravel(), copy=False
            )
        }
    compare_speed(
        "`read_modes`",
        f"{suffix}, 16,605 nodes x 50",
        lambda: mc.read_modes(path),
        peers,
        check=lambda actual, expected: assert_allclose(actual.shapes, expected.shapes),
    )


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_writing_tables(compare_speed, tmp_path, suffix):
    columns = {f"z_{i}": row for i, row in enumerate(make_signals(2000, 441) * np.pi)}
    library, read = (
        (csv.write_csv, csv.read_csv) if suffix == ".csv" else (parquet.write_table, parquet.read_table)
    )
    our_path = tmp_path / f"ours{suffix}"
    peer_path = tmp_path / f"theirs{suffix}"
    compare_speed(
        "`write_table`",
        f"{suffix}, 2,000 x 441",
        lambda: mc.io.write_table(our_path, columns),
        {"PyArrow": lambda: library(pa.table(columns), peer_path)},
        check=lambda *_: assert_array_equal(read(our_path).to_pandas(), read(peer_path).to_pandas()),
    )


def test_writing_for_paraview(compare_speed, tmp_path):
    model = build_paper_plate()[0]
    fields = make_signals(3321, 20)
    coordinates = np.pad(model.coordinates, ((0, 0), (0, 3 - model.coordinates.shape[1])))
    cells = model.cells

    def run_library():
        directory = Path(tempfile.mkdtemp(dir=tmp_path))
        for frame, z in enumerate(fields):
            arrays = {"node": model.node_ids, "z": z, "displacement": np.column_stack([0 * z, 0 * z, z])}
            meshio.vtu.write(
                directory / f"{frame}.vtu", meshio.Mesh(coordinates, cells, arrays), compression=None
            )
        return directory / "19.vtu"

    def run_ours():
        directory = Path(tempfile.mkdtemp(dir=tmp_path))
        mc.io.write_vtu_series(directory / "run.pvd", model, fields)
        return directory / "run" / "000019.vtu"

    def assert_same(*paths):
        assert_array_equal(*(meshio.read(path).point_data["displacement"] for path in paths))

    compare_speed(
        "`write_vtu_series`",
        "20 frames of 3,321 points",
        run_ours,
        {"meshio": run_library},
        check=assert_same,
    )


def test_printing_a_field(compare_speed):
    field = make_signals(3321, 1)[0]
    file = io.BytesIO()
    write = make_line_writer(file, {"field": field}, [], as_json=False)
    line_format = ",".join(["%.8e"] * len(field)) + "\n"

    def format_line():
        file.seek(0)
        write(None)
        return file.getvalue()[: file.tell()]

    peers = {"Python's % on a tuple": lambda: (line_format % tuple(field.tolist())).encode()}
    compare_speed("A stream's line", "3,321 values as text", format_line, peers, check=assert_array_equal)
