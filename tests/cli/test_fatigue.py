"""The commands with sensors of several quantities, `modalcore fatigue` and `modalcore demo tower`."""

import io
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import modalcore as mc
from modalcore.demos.tower import write_tower_inputs
from modalcore.demos.tower_model import simulate_tower
from modalcore.io import write_table
from modalcore.reconstruction.fatigue.assessment import assess_recording
from modalcore.reconstruction.fatigue.damage import FatigueDamage
from modalcore.reconstruction.fatigue.hot_spots import find_hot_spots
from modalcore.report.fatigue import plot_damage_map, plot_range_histogram
from modalcore.workflows import reconstruction as workflows

CURVE = mc.reconstruction.SNCurve(71)
FATIGUE = "fatigue tower.mcz readings.csv --reference-range 71 --out out"
FIT = "fit modes.mcz --sensors sensors.csv --out m"
RECONSTRUCT = "reconstruct tower.mcz readings.csv --out out"


@pytest.fixture(autouse=True)
def blank_plots(monkeypatch, request):
    if "slow" not in request.keywords:
        monkeypatch.setattr("modalcore.report.page.Report.plot", lambda *arguments, **options: b"")


@pytest.fixture(scope="module")
def fitted_tower(tmp_path_factory):
    directory = tmp_path_factory.mktemp("tower")
    tower = simulate_tower(duration=300, fs=10, n_modes=6, seed=11)
    write_tower_inputs(tower, directory)
    paths = [directory / name for name in ("modes.mcz", "sensors.csv", "tower.mcz")]
    workflows.fit_reconstructor(
        *paths, recording=directory / "readings.csv", length_unit="m", stress_unit="Pa"
    )
    return tower, directory


@pytest.fixture
def tower(fitted_tower, cli, tmp_path):
    """The simulation, whose readings in microstrain and g are in the working directory with a fit."""
    shutil.copytree(fitted_tower[1], tmp_path, dirs_exist_ok=True)
    return fitted_tower[0]


@pytest.fixture
def gauges(tower, cli):
    """Readings of eight gauges in gauges.csv, and a reconstructor of single frames in gauges.mcz."""
    options = ("--quantity", "strain gauge", "--min-spacing", 7)
    cli("place", "modes.mcz", "--sensors", 8, *options, "--out", "placed.csv")
    placed = pd.read_csv("placed.csv").assign(unit="ue")
    placed.to_csv("placed.csv", index=False)
    strains = 1e6 * tower.compute_truth(tower.model.points_of("strain")[placed["node"]])
    write_table("gauges.csv", dict(zip(placed["name"], strains.T, strict=True)))
    cli("fit", "modes.mcz", "--sensors", "placed.csv", "--noise", 1, "--out", "gauges.mcz")
    return placed


def replace_text(path, old, new):
    Path(path).write_text(Path(path).read_text().replace(old, new))


def compute_true_damage(tower):
    return CURVE.compute_damage(mc.count_cycles(1e-6 * tower.compute_truth([tower.hot_spot])[:, 0]))


def test_fatigue_matches_truth_and_its_files_agree(cli, tower):
    meshio = pytest.importorskip("meshio")
    result = cli(*FATIGUE.split(), "--format", "csv", "--format", "vtu", "--json").json
    worst = result["hot_spots"][0]
    assert worst["node"] == tower.model.node_ids[tower.hot_spot]
    assert worst["damage"] == pytest.approx(compute_true_damage(tower), rel=0.2)
    assert worst["life_years"] == pytest.approx(300 / worst["damage"] / 31_557_600)
    stresses = 1e-6 * mc.load("tower.mcz").predict(tower.frames, tower.model.points_of("stress"))
    expected = [CURVE.compute_damage(mc.count_cycles(history)) for history in stresses.T]
    assert_allclose(pd.read_csv("out/damage.csv")["damage"], expected, rtol=1e-3, atol=1e-15)
    assert_allclose(meshio.read("out/damage.vtu").point_data["damage"], expected, rtol=1e-3, atol=1e-15)
    sums = pd.read_csv("out/histograms.csv").groupby("rank")[["damage", "cycles"]].sum()
    assert_allclose(sums, pd.read_csv("out/hot_spots.csv")[["damage", "cycles"]])
    assert (
        workflows.assess_fatigue("tower.mcz", "readings.csv", "b", reference_range=71).answer
        == result["answer"]
    )
    assert Path("b/damage.csv").read_bytes() == Path("out/damage.csv").read_bytes()


@pytest.mark.parametrize(
    ("options", "factor"),
    [
        ("--curve-unit kPa --reference-range 71000", 1),
        ("--youngs-modulus 210000", 1),
        ("--stress-concentration 2 --at 0,20", 8),
        ("--knee-cycles 2e6 --cutoff-cycles 2e6 --reference-range 500", 0),
    ],
)
def test_fatigue_options_scale_damage(cli, tower, options, factor):
    expected = factor * cli(*FATIGUE.split(), "--json").json["hot_spots"][0]["damage"]
    worst = cli(*FATIGUE.split(), *options.split(), "--json").json["hot_spots"][0]
    assert (worst["node"], worst["damage"]) == (0, pytest.approx(expected, rel=1e-3))


def test_later_recording_in_other_units_is_converted(cli, tower):
    expected = cli(*FATIGUE.split(), "--json").json["hot_spots"][0]["damage"]
    headers = map("{} [{}]".format, tower.sensor_names, ["m/m"] * 2 + ["mm/s^2"] * 3)
    Path("readings.csv").unlink()
    write_table("readings.csv", dict(zip(headers, (tower.frames * [1, 1, 1e3, 1e3, 1e3]).T, strict=True)))
    assert "pass --fs 10" in cli(*FATIGUE.split(), fails=True).err
    assert "fitted at 10 Hz" in cli(*FATIGUE.split(), "--fs", 20, fails=True).err
    with pytest.warns(UserWarning, match="is converted"):
        result = workflows.assess_fatigue("tower.mcz", "readings.csv", "out", reference_range=71, fs=10)
    assert result.hot_spots[0].damage == pytest.approx(expected, rel=1e-3)


def test_units_are_read_from_parquet_names(cli, tower):
    expected = cli(*FATIGUE.split(), "--json").json["hot_spots"][0]["damage"]
    pd.read_csv("readings.csv").to_parquet("readings.parquet", index=False)
    worst = cli(*FATIGUE.replace(".csv", ".parquet").split(), "--json").json["hot_spots"][0]
    assert worst["damage"] == pytest.approx(expected)


def test_fit_takes_quantities_and_noise_from_recording(cli, tower):
    Path("sensors.csv").unlink()
    write_table(
        "sensors.csv",
        {
            "name": tower.sensor_names,
            "node": tower.model.node_ids[tower.sensors],
            "component": tower.model.components[tower.sensors],
        },
    )
    result = cli(*FIT.split(), "--recording", "readings.csv", "--length-unit", "m", "--json").json
    assert (result["method"], result["units"]) == ("dynamic", ["strain"] * 2 + ["m/s^2"] * 3)
    truth = tower.compute_truth([tower.hot_spot])
    assert np.std(mc.load("m").predict(tower.frames, [tower.hot_spot]) - truth) < 0.08 * np.std(truth)


def test_reconstruct_in_time_writes_predictions(cli, tower, monkeypatch):
    monkeypatch.setattr("modalcore.workflows.reconstruction.field_files._BLOCK_SIZE", 100)
    result = cli(*RECONSTRUCT.split(), "--at", "0,30", "--std", "--every", 7, "--json").json
    dynamic = mc.load("tower.mcz")
    points = [tower.hot_spot, tower.hot_spot + 30]
    columns = ["stress_0", "stress_30"]
    field = dynamic.predict(tower.frames, points)
    assert_allclose(pd.read_csv("out/field.csv")[columns], field[::7], rtol=1e-3)
    assert_allclose(
        pd.read_csv("out/std.csv")[columns], dynamic.predict_std(tower.frames, points)[::7], rtol=1e-2
    )
    assert result["peak"]["frame"] == np.abs(field).max(axis=1).argmax()


@pytest.mark.parametrize("command", [FATIGUE, f"{RECONSTRUCT} --at 0,"])
def test_dead_sensor_is_named(cli, tower, command):
    pd.read_csv("readings.csv").assign(**{"acceleration_70m [g]": 0.0}).to_csv("readings.csv", index=False)
    sentence = "Sensor acceleration_70m is dead, and left out."
    assert sentence in cli(*command.split()).out
    assert sentence in Path("out/report.html").read_text(encoding="utf-8")


def test_stream_converts_units_and_bridges_gaps(cli, tower):
    lines = Path("readings.csv").read_text().splitlines(keepends=True)
    text = "".join(lines[:41] + lines[46:101])
    printed = cli("reconstruct", "tower.mcz", "-", "--at", "0,", "--every", 2, stdin=text).out
    frames = tower.frames[:100].copy()
    frames[40:45] = np.nan
    step = mc.load("tower.mcz").stream([tower.hot_spot])
    expected = np.delete([step(frame, np.empty(1))[0] for frame in frames], range(40, 45))
    assert_allclose(pd.read_csv(io.StringIO(printed))["stress_0"], expected[::2], rtol=1e-3)
    for text, cause in [
        ("".join(lines[:100:2]), "sample rate of 5 Hz"),
        ("".join(lines[:5]).replace("[g]", "[mm/s]"), "a unit of velocity"),
        (",".join(tower.sensor_names) + "\nV,V,g,g,g\n1,1,1,1,1\n", "calibrate"),
    ]:
        assert cause in cli("reconstruct", "tower.mcz", "-", stdin=text, fails=True).err


def test_fatigue_frame_by_frame_from_placed_gauges(cli, tower, gauges):
    assert set(gauges["quantity"]) == set(gauges["component"]) == {"strain"}
    assert np.diff(np.sort(gauges["z"])).min() >= 7
    command = ("fatigue", "gauges.mcz", "gauges.csv", "--reference-range", 71, "--out", "out")
    assert "pass --stress-unit" in cli(*command, fails=True).err
    assert "imply a Young's modulus" in cli(*command, "--stress-unit", "MPa", fails=True).err
    worst = cli(*command, "--stress-unit", "Pa", "--json").json["hot_spots"][0]
    assert worst["damage"] == pytest.approx(compute_true_damage(tower), rel=0.2)
    assert worst["life_years"] is None


@pytest.mark.filterwarnings("always")
def test_dropped_gauge_is_named(cli, tower, gauges):
    readings = pd.read_csv("gauges.csv")
    readings["S2"] *= -1
    readings.to_csv("gauges.csv", index=False)
    sentence = "Sensor S2 is dropped as faulty"
    assert sentence in cli("reconstruct", "gauges.mcz", "gauges.csv", "--at", "0,", "--out", "out").out
    assert sentence in Path("out/report.html").read_text(encoding="utf-8")
    text = readings[:600].to_csv(index=False)
    assert cli("reconstruct", "gauges.mcz", "-", "--at", "0,", stdin=text).err.count(sentence) == 1


def test_undeclared_microstrain_is_refused(cli, tower, gauges):
    gauges.drop(columns="unit").to_csv("placed.csv", index=False)
    cli("fit", "modes.mcz", "--sensors", "placed.csv", "--noise", 1, "--out", "gauges.mcz")
    command = ("reconstruct", "gauges.mcz", "gauges.csv", "--out", "out")
    assert "too large for a strain" in cli(*command, fails=True).err
    replace_text("gauges.csv", "S1", "S1 [microstrain]")
    assert "does not match 'strain'" in cli(*command, fails=True).err


def test_frames_of_accelerations_are_not_counted(cli, tower):
    write_table("a.csv", {"name": tower.sensor_names[2:], "node": [20, 35, 50], "unit": ["g"] * 3})
    options = ("--component", "x,stress", "--method", "bayes", "--length-unit", "m", "--stress-unit", "Pa")
    cli("fit", "modes.mcz", "--sensors", "a.csv", "--noise", 1e-4, *options, "--out", "tower.mcz")
    assert "is not a stress" in cli(*FATIGUE.split(), fails=True).err
    cli("fit", "modes.mcz", "--sensors", "20,35", "--noise", 1e-4, "--component", "x", "--out", "tower.mcz")
    assert "needs stress modes" in cli(*FATIGUE.split(), fails=True).err


@pytest.mark.parametrize(
    ("arguments", "edit", "cause"),
    [
        (FIT, None, "pass --recording"),
        (f"{FIT} --recording readings.csv", None, "pass --length-unit"),
        (f"{FIT} --recording readings.csv --length-unit m --noise 1", None, "different units"),
        (f"{FIT} --recording readings.csv --fs 20", None, "sampled at 10 Hz"),
        (f"{FIT} --recording readings.csv --component x,stress", None, "needs strain modes"),
        (f"{FIT} --recording readings.csv --length-unit m", ("[g]", "[mm]"), "measures acceleration"),
        (f"{FIT} --method bayes", None, "cannot combine acceleration"),
        (RECONSTRUCT, ("[g]", "[mV]"), "calibrate"),
        (RECONSTRUCT, ("time [s]", "time [min]"), "fitted at 10 Hz"),
        ("reconstruct tower.mcz - --fs 20", None, "fitted at 10 Hz"),
        ("reconstruct tower.mcz - --check", None, "--check needs"),
        (f"{FATIGUE} --at 999,", None, "no node 999"),
        (f"{FATIGUE} --component x", None, "must be a stress"),
        (f"{FATIGUE} --reference-range 71e6", None, "check --curve-unit"),
        (f"{FATIGUE} --youngs-modulus 210", None, "--youngs-modulus must be from"),
        (f"{FATIGUE} --stress-unit MPa", None, "as fitted"),
        (f"{FATIGUE} --stress-concentration 1000", None, "no material bears"),
        ("place modes.mcz --sensors 3 --quantity heat --out out.csv", None, "--quantity must be one of"),
    ],
)
def test_failure_names_cause_and_writes_nothing(cli, tower, tmp_path, arguments, edit, cause):
    if edit:
        replace_text("readings.csv", *edit)
    before = set(tmp_path.iterdir())
    assert cause in cli(*arguments.split(), fails=True).err
    assert set(tmp_path.iterdir()) == before


def test_hot_spots_are_distinct_peaks():
    coordinates = np.stack(np.meshgrid(*[np.linspace(0, 1, 41)] * 2), axis=-1).reshape(-1, 2)
    centres = np.array([[0.2, 0.2], [0.8, 0.5], [0.3, 0.9]])
    damage = np.exp(-np.square(coordinates[:, None] - centres).sum(axis=2) / 0.01) @ [100, 10, 1]
    model = mc.ModalModel(np.ones((len(damage), 1)), None, coordinates)
    fatigue = FatigueDamage(damage, damage, 1)
    points = np.arange(len(damage))
    assert_allclose(coordinates[find_hot_spots(model, points, fatigue, 10, None)], centres)
    assert_allclose(coordinates[find_hot_spots(model, points, fatigue, 10, 0.0)], centres)
    assert len(find_hot_spots(model, points, fatigue, 10, 2.0)) == 1


def test_fatigue_plots_show_assessment(tower):
    points = tower.model.points_of("stress")
    assessment = assess_recording(
        mc.load("tower.mcz"), tower.frames, points, CURVE, stress_factor=1e-6, fs=10, n_hot_spots=1
    )
    ax = plot_damage_map(assessment, assessment.fatigue.damage, "Damage", ax=Figure().add_subplot())
    assert_allclose(ax.lines[0].get_ydata(), assessment.fatigue.damage)
    assert_allclose(ax.lines[1].get_xydata(), [[0, assessment.hot_spots[0].damage]])
    ax = plot_range_histogram(assessment.histograms[0], "MPa", ax=Figure().add_subplot())
    assert ax.patches[0].get_data().values.sum() == assessment.hot_spots[0].n_cycles


@pytest.mark.slow
def test_demo_tower_beats_single_frames_and_leaves_usable_files(cli):
    result = cli("demo", "tower", "--seed", 5, "--out", ".", "--json").json
    in_time, single_frames = result["methods"]
    assert in_time["stress_error_percent"] < min(8, single_frames["stress_error_percent"])
    assert in_time["damage_ratio"] == pytest.approx(1, abs=0.2)
    curve = ("--knee-cycles", 5e6, "--cutoff-cycles", 1e8)
    worst = cli(*FATIGUE.split(), *curve, "--json").json["hot_spots"][0]
    assert worst["damage"] == pytest.approx(in_time["damage"], rel=1e-3)
