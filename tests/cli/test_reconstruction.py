import io
import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import modalcore as mc
from modalcore.cli import main
from modalcore.io import write_table
from modalcore.workflows import reconstruction as workflows

POSITION = np.linspace(0, 2, 41)
MODE_NUMBERS = np.arange(1, 7)
SHAPES = np.sin(np.outer(POSITION, MODE_NUMBERS) * np.pi / 2)
SENSORS = {"a": 5, "b": 13, "c": 22, "d": 29, "e": 36}
FIELDS = np.random.default_rng(0).normal(size=(80, 6)) / MODE_NUMBERS**4 @ SHAPES.T
READINGS = (FIELDS[:, list(SENSORS.values())] + np.random.default_rng(1).normal(0, 1e-3, (80, 5))).round(6)


@pytest.fixture
def beam(cli, tmp_path):
    """A beam whose node numbers start at 100, its sensors by coordinate, and a fitted model."""
    np.savez(
        "beam.npz", shapes=SHAPES, omega=MODE_NUMBERS**2, coordinates=POSITION, node_ids=100 + np.arange(41)
    )
    write_table("sensors.csv", {"Name": list(SENSORS), "x": POSITION[list(SENSORS.values())]})
    write_table(
        "readings.csv",
        {"time": np.arange(80) / 50, **dict(reversed([*zip(SENSORS, READINGS.T, strict=True)]))},
    )
    cli("fit", "beam.npz", "--sensors", "sensors.csv", "--noise", 1e-3, "--out", "beam.mcz")
    return mc.load("beam.mcz")


def test_permas_plate_is_readable_by_vtk(cli, shared_data, rng):
    pytest.importorskip("vtkmodules")
    from vtkmodules.util.numpy_support import vtk_to_numpy
    from vtkmodules.vtkIOXML import vtkXMLUnstructuredGridReader

    path = shared_data / "modes" / "2411 and 2414.uff"
    placed = cli("place", path, "--sensors", 8, "--out", "sensors.csv", "--json").json["sensors"]
    cli("fit", path, "--sensors", "sensors.csv", "--noise", 1e-3, "--out", "plate.mcz")
    model = mc.read_modes(path)
    truth = rng.normal(size=(30, 10)) * (model.omega[0] / model.omega) ** 2 @ model.shapes.T
    write_table(
        "readings.csv", {s["name"]: truth[:, s["node"] - 1] + rng.normal(0, 1e-3, 30) for s in placed}
    )
    options = ("--format", "vtu", "--std", "--every", 10, "--fs", 20)
    cli("reconstruct", "plate.mcz", "readings.csv", "--out", "out", *options)

    frames = ElementTree.parse("out/field.pvd").findall("Collection/DataSet")
    assert [float(frame.get("timestep")) for frame in frames] == [0, 0.5, 1]
    reader = vtkXMLUnstructuredGridReader()
    reader.SetFileName(f"out/{frames[2].get('file')}")
    reader.Update()
    grid = reader.GetOutput()
    assert (grid.GetNumberOfCells(), grid.GetCell(0).GetClassName()) == (400, "vtkQuad")
    assert_allclose(np.ptp(vtk_to_numpy(grid.GetCell(399).GetPoints().GetData()), axis=0), [0.05, 0.05, 0])
    assert_array_equal(vtk_to_numpy(grid.GetPoints().GetData()), model.coordinates)
    displacement = vtk_to_numpy(grid.GetPointData().GetArray("displacement"))
    assert np.linalg.norm(displacement[:, 2] - truth[20]) < 0.02 * np.linalg.norm(truth[20])
    assert not displacement[:, :2].any()
    assert vtk_to_numpy(grid.GetPointData().GetArray("z_std")).max() > 0


def test_reconstruct_writes_predicted_fields(cli, beam):
    options = ("--std", "--format", "csv", "--format", "parquet", "--json")
    result = cli("reconstruct", "beam.mcz", "readings.csv", "--out", "out", *options).json
    field = beam.predict(READINGS)
    assert_allclose(pd.read_csv("out/field.csv", index_col="time"), field, atol=1e-14)
    assert_allclose(pd.read_parquet("out/std.parquet")["z_120"], beam.predict_std(READINGS)[:, 20])
    frame, point = np.unravel_index(np.abs(field).argmax(), field.shape)
    assert (result["peak"]["node"], result["peak"]["time"]) == (100 + point, pytest.approx(frame / 50))
    assert result["n_flagged"] <= 1
    with open("out/report.html", encoding="utf-8") as report:
        assert result["answer"] in report.read()


def test_reconstruct_names_faulty_sensor_and_skips_nan_reading(cli, beam):
    readings = READINGS + np.array([0, 0, 0.5, 0, 0])
    readings[3, 0] = np.nan
    np.save("readings.npy", readings)
    result = cli("reconstruct", "beam.mcz", "readings.npy", "--out", "out", "--at", "120,110")
    assert "Check sensor c" in result.out
    assert pd.read_csv("out/checks.csv")["lost_sensors"].sum() == 1
    field = pd.read_csv("out/field.csv", index_col="frame")
    assert list(field) == ["z_120", "z_110"]
    assert_allclose(field, beam.predict(readings, points=[20, 10]))


def test_reconstruct_rejects_unknown_columns_without_channels(cli, beam):
    write_table("other.csv", dict(zip("vwxyz", READINGS.T, strict=True)))
    assert "no column for 'a'" in cli("reconstruct", "beam.mcz", "other.csv", "--out", "out", fails=True).err
    channels = [word for name in "vwxyz" for word in ("--channel", name)]
    assert (
        cli("reconstruct", "beam.mcz", "other.csv", "--out", "out", *channels, "--json").json["n_flagged"]
        <= 1
    )


def format_lines(separator=",", rows=READINGS[:3]):
    return "".join(separator.join(map(str, row)) + "\n" for row in rows)


@pytest.mark.parametrize(
    "text",
    [
        format_lines(),
        format_lines(" "),
        format_lines(";").replace(".", ",").replace("\n", ";\r\n"),
        "\ufeffRun 2\n\nE,D [mm],C,B,A\nmm,mm,mm,mm,mm\n" + format_lines(rows=READINGS[:3, ::-1]),
        "Run 2,Ghent,May,dry,calm\ne,d,c,b,a\n" + format_lines(rows=READINGS[:3, ::-1]),
        "# e d c b a\n# 1 2 3 4 5\n" + format_lines(" ", READINGS[:3, ::-1]),
    ],
    ids=["commas", "blanks", "decimal commas", "header", "a wide title", "header as a comment"],
)
def test_stream_writes_one_line_per_frame(cli, beam, text):
    header, *rows = cli("reconstruct", "beam.mcz", "-", stdin=text).out.splitlines()
    assert header.startswith("z_100,z_101,")
    assert_allclose(np.loadtxt(rows, delimiter=","), beam.predict(READINGS[:3]), rtol=1e-8, atol=1e-15)


def test_stream_continues_after_invalid_line(cli, beam):
    text = "time,a,b,c,d,e\n0.5,1,,1,nan,1\n0.6,1,1\n0.7,1,1,oops,1,1\n2024-01-31T14:05:00,1,1,1,1,1\n"
    result = cli(
        "reconstruct", "beam.mcz", "-", "--at", 120, "--std", "--check", "--json", stdin=text, fails=True
    )
    first, truncated, non_numeric, last = map(json.loads, result.out.splitlines())
    assert first["field"] == pytest.approx(beam.predict([1, np.nan, 1, np.nan, 1], points=[20]))
    assert (first["time"], last["time"]) == (0.5, "2024-01-31T14:05:00")
    assert (
        truncated
        == {"time": None, "field": [None], "std": [None], "p_value": [None]}
        == non_numeric | {"time": None}
    )
    assert 0 < last["std"][0] < first["std"][0]
    assert "line 4 gives no field: 'oops'" in result.err
    assert "2 of 4 lines" in result.err


@pytest.mark.slow
def test_stream_flushes_before_end_of_input(beam):
    command = [sys.executable, "-m", "modalcore.cli", "reconstruct", "beam.mcz", "-", "--at", "120"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        for row, frame in enumerate(READINGS[:2]):
            process.stdin.write(format_lines(rows=[frame]))
            process.stdin.flush()
            if row == 0:
                assert process.stdout.readline() == "z_120\n"
            assert float(process.stdout.readline()) == pytest.approx(beam.predict(frame)[20])
    assert process.returncode == 0


def test_place_keeps_installed_and_avoids_forbidden_nodes(cli, beam):
    write_table("wet.csv", {"node": 100 + np.arange(20, 41)})
    options = ("--installed", "sensors.csv", "--forbid", "wet.csv")
    cli("place", "beam.npz", "--sensors", 7, "--out", "more.csv", *options)
    placed = pd.read_csv("more.csv")
    assert placed["name"].tolist() == [*SENSORS, "S1", "S2"]
    assert placed["node"].tolist()[:5] == [100 + point for point in SENSORS.values()]
    assert placed["node"][5:].max() < 120


def test_fit_accepts_triaxial_placement(cli, rng):
    np.savez("solid.npz", shapes=rng.normal(size=(20, 3, 8)), frequencies=np.arange(1, 9))
    cli("place", "solid.npz", "--component", "xyz", "--triaxial", "--sensors", 2, "--out", "s.csv")
    assert pd.read_csv("s.csv")["component"].tolist() == list("xyzxyz")
    cli("fit", "solid.npz", "--component", "xyz", "--sensors", "s.csv", "--noise", 0.1, "--out", "m")
    assert len(mc.load("m").sensors) == 6


def test_fit_on_snapshots_with_estimated_noise(cli, beam, rng):
    np.save("snapshots.npy", FIELDS)
    np.save("quiet.npy", rng.normal(0, 2e-3, (2000, 5)))
    options = (
        "--snapshots",
        "snapshots.npy",
        "--noise-from",
        "quiet.npy",
        "--compare",
        "--trees",
        3,
        "--json",
    )
    result = cli("fit", "beam.npz", "--sensors", "105,113,122,129,136", "--out", "m", *options).json
    assert_allclose(result["noise_std"], 2e-3, rtol=0.15)
    assert result["held_out_error_percent"]["bayes"] < 2


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("fit beam.npz --sensors sensors.csv --out m", "give the noise"),
        ("fit beam.npz --sensors 105 --noise 1 --out m", "not a count"),
        ("fit beam.npz --sensors 999, --noise 1 --out m", "no node 999"),
        (
            "fit beam.npz --sensors sensors.csv --noise 1 --channel a --out m",
            "--channel must come with --noise-from",
        ),
        ("reconstruct beam.mcz readings.csv --out field.csv", "give a directory name"),
        ("fit beam.npz --sensors 105,999 --noise 1 --out m", "no node 999"),
        ("fit beam.npz --sensors sensors.csv --noise 1 --out beam.npz", "overwrite the input"),
        ("fit nowhere.unv --sensors sensors.csv --noise 1 --out m", "nowhere.unv: No such file"),
        ("place beam.npz --sensors 3 --installed sensors.csv --out sensors.csv", "overwrite the input"),
        ("place beam.npz --sensors 3 --out s.xlsx", "suffix"),
        ("reconstruct beam.npz readings.csv --out out", "not a saved modalcore model"),
        ("reconstruct beam.mcz readings.csv", "give --out"),
        ("reconstruct beam.mcz readings.csv --out out --format xdmf", "--format must be one of"),
        ("reconstruct beam.mcz readings.csv --out readings.csv", "is a file"),
        ("reconstruct beam.mcz readings.csv --out out --fs 10", "sampled at 50 Hz"),
        ("fit beam.npz --sensors sensors.csv --noise 1 --out readings.csv", "readings.csv exists"),
        ("fit beam.npz --sensors sensors.csv --noise 1 --modes 7 --out m", "--modes must be"),
        ("fit beam.npz --sensors sensors.csv --noise 1 --compare --out m", "--compare needs --snapshots"),
        ("place beam.npz --sensors 3 --out readings.csv", "readings.csv exists"),
        ("reconstruct beam.mcz -", "ended before any line"),
    ],
)
def test_failure_names_cause_and_changes_no_file(cli, beam, tmp_path, arguments, cause):
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert cause in cli(*arguments.split(), fails=True).err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def read_files(directory):
    """Return the content of each file below `directory` by its relative path."""
    paths = filter(Path.is_file, Path(directory).rglob("*"))
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


@pytest.fixture
def blank_plots(monkeypatch):
    """Skip the rendering of plots, which is most of the time of a small run."""
    monkeypatch.setattr("modalcore.report.page.Report.plot", lambda *arguments, **options: b"")


def test_place_equals_workflow(cli, beam):
    result = cli("place", "beam.npz", "--sensors", 3, "--forbid", "120,", "--out", "a.csv", "--json").json
    expected = workflows.place_sensors("beam.npz", "b.csv", n_sensors=3, forbidden="120,")
    assert result["sensors"] == list(expected.sensors)
    assert result["expected_error_percent"] == expected.expected_error_percent
    assert Path("a.csv").read_bytes() == Path("b.csv").read_bytes()


def test_fit_equals_workflow(beam):
    expected = workflows.fit_reconstructor("beam.npz", "sensors.csv", "b", noise_std=1e-3)
    assert expected.sensor_names == tuple(SENSORS)
    assert_array_equal(beam.predict(READINGS), expected.reconstructor.predict(READINGS))
    assert_array_equal(beam.predict(READINGS), mc.load("b").predict(READINGS))


def test_reconstruct_equals_workflow(cli, beam, blank_plots):
    result = cli(
        "reconstruct", "beam.mcz", "readings.csv", "--std", "--every", 3, "--out", "a", "--json"
    ).json
    expected = workflows.reconstruct_field("beam.mcz", "readings.csv", "b", std=True, every=3)
    assert (result["answer"], result["peak"]) == (expected.answer, vars(expected.peak))
    assert read_files("a") == read_files("b")


def test_stream_equals_workflow(cli, beam):
    printed = cli("reconstruct", "beam.mcz", "-", "--std", "--every", 2, stdin=format_lines()).out
    output = io.BytesIO()
    lines = io.BytesIO(format_lines().encode())
    result = workflows.stream_field("beam.mcz", lines, output, std=True, every=2)
    assert output.getvalue().decode() == printed
    assert (result.n_frames, result.n_written) == (3, 2)


@pytest.mark.parametrize("command", ["place beam.npz --sensors 3", "fit beam.npz --sensors 105, --noise 1"])
def test_force_replaces_another_file_and_reruns_need_none(cli, beam, command):
    recording = Path("readings.csv").read_bytes()
    cli(*command.split(), "--out", "readings.csv", "--force")
    assert Path("readings.csv").read_bytes() != recording
    cli(*command.split(), "--out", "readings.csv")


def test_reconstruct_keeps_foreign_points_file(cli, beam, blank_plots):
    Path("out").mkdir()
    Path("out/points.csv").write_text("node\n120\n")
    arguments = ("reconstruct", "beam.mcz", "readings.csv", "--out", "out")
    assert "points.csv exists" in cli(*arguments, fails=True).err
    assert read_files("out") == {"points.csv": b"node\n120\n"}
    cli(*arguments, "--force")
    assert len(pd.read_csv("out/points.csv")) == len(POSITION)


def test_reconstruct_rerun_leaves_no_stale_file(cli, beam, blank_plots):
    arguments = ("reconstruct", "beam.mcz", "readings.csv", "--every", 20, "--out")
    cli(*arguments, "out", "--std", "--format", "csv", "--format", "vtu")
    cli(*arguments, "out")
    cli(*arguments, "expected")
    assert read_files("out") == read_files("expected")


def reconstruct_text(cli, model, text, is_stream, **options):
    """Reconstruct node 120 from readings in a file or a stream. Return the outcome and the values."""
    if is_stream:
        outcome = cli("reconstruct", model, "-", "--at", 120, stdin=text, **options)
        table = io.StringIO(outcome.out)
    else:
        Path("input.csv").write_text(text)
        outcome = cli("reconstruct", model, "input.csv", "--at", 120, "--out", "out", **options)
        table = "out/field.csv"
    return outcome, None if outcome.code else pd.read_csv(table)["z_120"]


@pytest.mark.parametrize("is_stream", [False, True])
@pytest.mark.parametrize("header", ["time,129,113", "129,113", "time,z_129,z_113"])
def test_unnamed_sensors_are_matched_by_node(cli, beam, blank_plots, header, is_stream):
    cli("fit", "beam.npz", "--sensors", "113,129", "--noise", 1e-3, "--out", "m")
    frames = READINGS[:10, [1, 3]]
    rows = np.c_[np.arange(10) / 50, frames[:, ::-1]] if "time" in header else frames[:, ::-1]
    _, values = reconstruct_text(cli, "m", f"{header}\n{format_lines(rows=rows)}", is_stream)
    assert_allclose(values, mc.load("m").predict(frames)[:, 20], rtol=1e-8)


@pytest.mark.filterwarnings("always")
@pytest.mark.parametrize("is_stream", [False, True])
def test_unmatched_header_is_never_silent(cli, beam, blank_plots, is_stream):
    cli("fit", "beam.npz", "--sensors", "113,129", "--noise", 1e-3, "--out", "m")
    rows = format_lines(rows=np.c_[np.arange(10) / 50, READINGS[:10, :2]])
    outcome, _ = reconstruct_text(cli, "m", f"time,129,114\n{rows}", is_stream, fails=True)
    assert "z_113" in outcome.err
    outcome, _ = reconstruct_text(cli, "m", f"time,left,right\n{rows}", is_stream)
    assert "warning" in outcome.err
    assert "'left'" in outcome.err


@pytest.mark.parametrize("header", ["136,129,122,113,105", "136,129,122,113,106"])
def test_stream_header_of_nodes_is_not_a_frame_for_named_sensors(cli, beam, header):
    text = f"{header}\n{format_lines()}"
    assert not cli("reconstruct", "beam.mcz", "-", stdin=text, fails=True).out


@pytest.mark.parametrize("is_stream", [False, True])
@pytest.mark.parametrize("name", ["_@x", "@x", "'@x", "_=x"])
def test_sensor_name_with_formula_character(cli, beam, blank_plots, name, is_stream):
    write_table("odd.csv", {"name": [name, "b"], "node": [113, 129]})
    cli("fit", "beam.npz", "--sensors", "odd.csv", "--noise", 1e-3, "--out", "m")
    write_table("odd_readings.csv", {"b": READINGS[:10, 3], name: READINGS[:10, 1]})
    _, values = reconstruct_text(cli, "m", Path("odd_readings.csv").read_text(), is_stream)
    assert_allclose(values, mc.load("m").predict(READINGS[:10, [1, 3]])[:, 20], rtol=1e-8)


def run_forked(arguments, signal_number=None, n_operations=0):
    """Run a command in a child that gets a signal before its Nth file operation. Return its exit status."""
    if process_id := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(process_id, 0)[1])
    n_remaining = n_operations

    def count_operation(event, event_arguments):
        nonlocal n_remaining
        is_write = event == "open" and "w" in str(event_arguments[1])
        if is_write or event in ("os.rename", "os.remove", "os.mkdir", "os.rmdir"):
            n_remaining -= 1
            if n_remaining == 0:
                os.kill(os.getpid(), signal_number)

    status = 1
    try:
        sys.argv = ["modalcore", *arguments]
        sys.addaudithook(count_operation)
        status = main()
    finally:
        os._exit(status)


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork and POSIX signals")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_killed_reconstruct_leaves_no_partial_result_or_temporary_file(cli, beam, blank_plots, rng):
    command = "reconstruct beam.mcz readings.csv --format csv --format vtu"
    variants = [f"{command} --every 20 --std --out".split(), f"{command} --every 30 --out".split()]
    results = []
    for index, arguments in enumerate(variants):
        cli(*arguments, f"expected_{index}")
        results.append(read_files(f"expected_{index}"))
    other_files = read_files(".")
    n_incomplete = 0
    # A run makes about 100 file operations. The first kill is in a run that creates the directory.
    for trial, n_operations in enumerate([10, *rng.permutation(np.arange(1, 120))[:29]]):
        arguments = [*variants[trial % 2], "out"]
        run_forked(arguments, rng.choice([signal.SIGKILL, signal.SIGTERM]), n_operations)
        files = {name: data for name, data in read_files("out").items() if ".modalcore-" not in name}
        files.pop("modalcore-output.json", None)
        matching = [result for result in results if files.items() <= result.items()]
        assert matching, "a file is truncated, or the directory mixes two runs"
        if "report.html" in files:
            assert any(len(files) == len(result) - 1 for result in matching)
        elif trial:
            n_incomplete += 1
        if "field.pvd" in files:
            frames = ElementTree.fromstring(files["field.pvd"]).iter("DataSet")
            assert {frame.get("file") for frame in frames} <= files.keys()
        cli(*arguments)
        expected = {f"out/{name}": data for name, data in results[trial % 2].items()}
        assert read_files(".") == other_files | expected
        assert not list(Path().rglob(".modalcore-*"))
    assert n_incomplete, "no kill fell within the replacement of the earlier result"
