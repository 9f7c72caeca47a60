"""`modalcore update`, its files and report, and the whole path from accelerations to a verdict."""

import shutil
import tomllib
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import signal

import modalcore as mc
from benchmarks.updating_accuracy import build_actual_bridge, locate_sensors
from modalcore.structures.eigensolve import solve_lowest_modes

BRIDGE = mc.io.example_study("girder-bridge")
SECTION = tomllib.loads(BRIDGE.read_text())["sensors"]
NAMES = [f"node{node}_{axis}" for node, axis in zip(SECTION["nodes"], SECTION["direction"], strict=True)]
FACTORS = {
    f"zone {zone}": factor for zone, factor in enumerate([0.9, 0.78, 0.95, 0.88, 0.86, 0.98, 0.8, 0.93])
}
FACTORS |= {"base": 0.9, "west bearings": 0.5, "east bearings": 1.7, "point mass 22": 1.3}
FS = 64


@pytest.fixture(scope="module")
def actual_bridge():
    return build_actual_bridge(np.random.default_rng(3), FACTORS)


@pytest.fixture
def modes_path(tmp_path, actual_bridge):
    omega, vectors = solve_lowest_modes(actual_bridge, None, 6)
    shapes = dict(zip(NAMES, vectors[locate_sensors(actual_bridge)], strict=True))
    del shapes["node1_z"]
    shapes["node9_z"] *= -1
    mc.io.write_table(tmp_path / "modes.csv", {"frequency": omega / (2 * np.pi), **shapes})
    return tmp_path / "modes.csv"


def test_the_command_writes_a_study_with_the_measured_frequencies(cli, modes_path, actual_bridge):
    prior = {"south 0-12 m": 0.2, "point masses": 0}
    flags = [word for name, std in prior.items() for word in ("--prior", f"{name}={std}")]
    summary = cli("update", BRIDGE, modes_path, "--out", "fit", *flags, "--json").json
    update = mc.workflows.update_model(BRIDGE, modes_path, prior_std=prior).update
    assert_allclose([row["factor"] for row in summary["parameters"]], update.factors)
    assert (update.prior_std[0], summary["parameters"][0]["parameter"]) == (
        np.hypot(0.2, 0.1),
        "south 0-12 m",
    )
    assert "point mass 22" not in update.names
    assert (summary["sensors"], summary["faulty_sensors"]) == (NAMES[1:], {"node9_z": "reversed"})

    written = mc.io.read_structure(summary["study"]).to_modal_model(6).omega
    assert_allclose(written, update.structure.to_modal_model(6).omega, rtol=1e-7)
    assert_allclose(written, actual_bridge.to_modal_model(6).omega, rtol=0.005)
    assert "# a sign gantry" in Path(summary["study"]).read_text()
    page = Path(summary["report"]).read_text()
    assert page.count("<img") == 3
    assert summary["answer"] in page
    assert "Sensor node9_z looks reversed" in page
    assert_allclose(mc.io.read_table("fit/parameters.csv").numbers("factor_std"), update.factor_std)

    # A second update starts from the first one's factors, and may not replace its own input.
    assert (
        "would overwrite the input"
        in cli("update", "fit/study.toml", modes_path, "--out", "fit", fails=True).err
    )
    assert "Not determined: mass" in cli("update", "fit/study.toml", modes_path, "--out", "again").out
    assert_allclose(mc.io.read_structure("again/study.toml").to_modal_model(6).omega, written, rtol=0.003)


def test_an_updated_study_finds_the_files_of_the_original(tmp_path):
    (tmp_path / "model").mkdir()
    np.save(tmp_path / "model" / "k.npy", [[100.0]])
    np.save(tmp_path / "model" / "noise.npy", np.diag([0.01, 0.01]))
    (tmp_path / "model" / "study.toml").write_text(
        'Structure = { Mass = [[1]], Zone-Stiffness = ["k.npy"], n_modes = 1, Factors = { zone0 = 4 } }\n'
        '[sensors]\ndofs = [0]\n[damage]\nprobability = 0.1\n[noise]\ncovariance = "noise.npy"\n'
        "[costs]\nfalse_alarm = 1\nmissed = 9\nrepair = 2\n"
    )
    mc.io.write_table(tmp_path / "modes.csv", {"omega": [19.0]})
    result = mc.workflows.update_model(
        tmp_path / "model" / "study.toml", tmp_path / "modes.csv", out=tmp_path / "a" / "b"
    )
    assert_allclose(mc.read_study(result.study_path).surrogate.healthy_omega, 19, rtol=1e-3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--prior", "zones"], "--prior must be NAME=NUMBER"),
        (["--prior", "deck=0.1"], "--prior must name parameters"),
        (["--sensors", "node3_z,pier"], "--sensors must be different names"),
        (["--out", "."], "is not an earlier result"),
    ],
)
def test_errors_name_the_flag_and_keep_the_users_files(cli, modes_path, arguments, message):
    shutil.copy(mc.io.example_study("truss-bridge"), "study.toml")
    assert message in cli("update", BRIDGE, modes_path, *arguments, fails=True).err
    assert "no column is named after" in cli("update", "study.toml", modes_path, fails=True).err


def test_plots_show_the_factors_and_the_errors(modes_path):
    update = mc.workflows.update_model(BRIDGE, modes_path).update
    comparison = update.comparison
    first, second, third = Figure().subplots(3)
    mc.report.plot_update_factors(update, zone_names=list("abcdefgh"), ax=first)
    points = np.vstack([container.lines[0].get_xydata() for container in first.containers])
    assert_allclose(points[points[:, 1].argsort(), 0], update.factors)
    assert [label.get_text() for label in first.get_yticklabels()][7:9] == ["h", "base"]
    mc.report.plot_update_frequencies(update, ax=second)
    assert_allclose(second.containers[0].datavalues, 100 * comparison.initial_errors)
    mc.report.plot_update_shapes(update, ax=third)
    assert_allclose(third.containers[1].datavalues, 1 - comparison.updated_mac)


def simulate_accelerations(bridge, rng, damaged_zone=None):
    """Return five minutes of noisy accelerations under random nodal forces of a varying level."""
    loss = np.zeros(bridge.n_zones)
    if damaged_zone is not None:
        loss[damaged_zone] = 0.3
    omega, vectors = solve_lowest_modes(bridge, loss, 11)
    deck = np.r_[1:12, 14:25]
    loaded_dofs = bridge.dofs(np.tile(deck, 2), ["z"] * len(deck) + ["y"] * len(deck))
    load_factor = np.linalg.qr(vectors[loaded_dofs], "r").T
    forces = rng.lognormal(0, 0.5) * load_factor @ rng.standard_normal((len(omega), 300 * FS))
    responses = []
    for force, frequency in zip(forces, omega * rng.lognormal(0, 0.001), strict=True):
        pole = np.exp(frequency * (-0.015 + 1j * np.sqrt(1 - 0.015**2)) / FS)
        responses.append(signal.lfilter([1, -2, 1], np.poly([pole, pole.conjugate()]), force))
    accelerations = vectors[locate_sensors(bridge)] @ responses
    return accelerations + 0.05 * accelerations.std() * rng.standard_normal(accelerations.shape)


@pytest.mark.slow
def test_accelerations_of_a_bridge_unlike_its_model_give_the_right_verdicts(cli, actual_bridge, rng):
    for name, damaged_zones in {"survey": [None] * 10, "later": [None] * 4 + [1, 3, 4, 6]}.items():
        Path(name).mkdir()
        for index, zone in enumerate(damaged_zones):
            channels = dict(zip(NAMES, simulate_accelerations(actual_bridge, rng, zone), strict=True))
            mc.io.write_table(f"{name}/{index}.parquet", channels)
        cli("identify", name, "--fs", FS, "--out", f"{name}-modes")
    modes = cli("update", BRIDGE, "survey-modes", "--out", "updated", "--json").json["modes"]
    measured = np.array([mode["measured_frequency"] for mode in modes])
    assert_allclose([mode["updated_frequency"] for mode in modes], measured, rtol=0.005)
    assert len(modes) == 6
    assert modes[0]["initial_frequency"] > 1.05 * measured[0]

    for baseline in ([], ["--baseline", "survey-modes/modes.csv"]):
        cli("fit-rule", "updated/study.toml", *baseline, "--out", "rule.mcz")
        verdicts = cli("judge", "rule.mcz", "later-modes/modes.csv", "--json").json["verdicts"]
        assert [verdict["alarm"] for verdict in verdicts] == [False] * 4 + [True] * 4
        zones = [verdict["likeliest_zone"] for verdict in verdicts[4:]]
        assert zones == ["south 12-24 m", "south 39-54 m", "north 0-12 m", "north 24-39 m"]
        assert_allclose([verdict["severity_if_damaged"] for verdict in verdicts[4:]], 0.3, atol=0.08)
