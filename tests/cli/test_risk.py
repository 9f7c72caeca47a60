from pathlib import Path

import numpy as np
import pytest

import modalcore as mc
from modalcore.io import example_study, read_table, write_table
from modalcore.workflows import risk as workflows
from tests.reference.model_error import draw_healthy_modes

BEAM = example_study("cantilever")
USER_TABLE = b"sensor,serial\n1,2\n"


@pytest.fixture(scope="module")
def beam():
    return mc.read_study(BEAM)


@pytest.fixture
def modes(beam, tmp_path):
    """A healthy identification, one with the clamped element 40% damaged, and two that fit nothing."""
    omega, shapes = beam.surrogate([0, 8, 0, 0], [0, 0.4, 0, 0])
    omega *= np.array([[1] * 4, [1] * 4, [1.15, 0.95, 1.15, 0.95], [100] * 4])
    columns = dict(zip(beam.candidate_names, -3 * shapes.transpose(1, 0, 2).reshape(4, -1), strict=True))
    names = np.repeat(["healthy", "=cracked", "stiff", "wrong unit"], 4)
    write_table(
        tmp_path / "modes.parquet",
        {"measurement": names, "frequency": omega.ravel() / (2 * np.pi), **columns},
    )
    return "modes.parquet"


def test_rank_layouts_equals_the_workflow(cli):
    Path("beam.toml").write_text(BEAM.read_text().replace("Cantilever beam", "<b>$Beam$</b>"))
    result = cli(
        "rank-layouts", "beam.toml", "--samples", "2e3", "--seed", 4, "--out", "results", "--json"
    ).json
    best = workflows.rank_layouts("beam.toml", out="expected", n_samples=2000, seed=4).ranking.best
    for name in ("layouts.csv", "report.html"):
        assert Path("results", name).read_bytes() == Path("expected", name).read_bytes()
    assert (result["best"]["candidates"], result["best"]["total"]) == (list(best.sensors), best.total)
    assert read_table("results/layouts.csv").numbers("total").tolist() == [
        row["total"] for row in result["layouts"]
    ]
    page = Path("results/report.html").read_text()
    assert "assume a calibrated system" in page
    assert page.index("Monitoring pays") < page.index("<img") < page.index("&lt;b&gt;$Beam$")


def test_rank_layouts_says_when_monitoring_does_not_pay(cli):
    Path("expensive.toml").write_text(BEAM.read_text().replace("system = 5", "system = 500"))
    assert cli("rank-layouts", "expensive.toml", "--samples", 1000, "--max-sensors", 1).out.startswith(
        "Monitoring does not pay"
    )


def test_a_saved_rule_judges_measured_modes(cli, modes):
    assert (
        cli("fit-rule", BEAM, "--sensors", "NODE4_Y, 0,1", "--out", "rule", "--json").json["sensors"][0]
        == "node4_y"
    )
    outcome = cli("judge", "rule", modes, "--out", "verdicts.csv", "--json")
    healthy, cracked, stiff = outcome.json["verdicts"]
    assert (healthy["alarm"], cracked["alarm"], cracked["likeliest_zone"]) == (False, True, "zone 0")
    assert cracked["severity_if_damaged"] == pytest.approx(0.4, abs=0.03)
    assert stiff["p_value"] < 1e-9 < healthy["p_value"]
    assert list(outcome.json["not_judged"]) == ["wrong unit"]
    assert "wrong unit was not judged" in outcome.err
    assert len(read_table("verdicts.csv")) == 3
    assert "The model explains 1 of them neither" in cli("judge", BEAM, modes, "--sensors", "3,0,1").out


def test_fit_rule_and_judge_equal_their_workflows(cli, modes):
    options = ("--method", "logistic", "--criterion", "map", "--features", "omega_2,tmac", "--seed", 3)
    printed = cli("fit-rule", BEAM, "--sensors", "node4_y,1", *options, "--out", "rule.mcz", "--json").json
    fitted = workflows.fit_rule(
        BEAM,
        out="expected.mcz",
        sensors=["node4_y", 1],
        method="logistic",
        criterion="map",
        features=["omega_2", "tmac"],
        seed=3,
    )
    assert printed["value"] == fitted.risk.value
    assert printed["sensors"] == list(fitted.rule.sensor_names)
    printed = cli("judge", "rule.mcz", modes, "--out", "verdicts.csv", "--json").json
    judged = workflows.judge_modes("expected.mcz", modes, out="expected.csv")
    assert Path("verdicts.csv").read_bytes() == Path("expected.csv").read_bytes()
    assert printed["not_judged"] == judged.not_judged
    for name, column in judged.verdicts.items():
        assert [verdict[name] for verdict in printed["verdicts"]] == column


@pytest.mark.parametrize(
    ("arguments", "target"),
    [
        (("rank-layouts", BEAM, "--samples", 1000, "--max-sensors", 1, "--out", "results"), "layouts.csv"),
        (("fit-rule", BEAM, "--out", "results/rule.mcz"), "rule.mcz"),
        (("judge", BEAM, "modes.parquet", "--out", "results/verdicts.csv"), "verdicts.csv"),
    ],
    ids=["rank-layouts", "fit-rule", "judge"],
)
def test_a_file_of_another_kind_is_replaced_only_with_force(cli, modes, arguments, target):
    path = Path("results", target)
    path.parent.mkdir()
    path.write_bytes(USER_TABLE)
    message = cli(*arguments, fails=True).err
    assert target in message
    assert "--force" in message
    assert path.read_bytes() == USER_TABLE
    cli(*arguments, "--force")
    assert path.read_bytes() != USER_TABLE
    cli(*arguments)  # a rerun replaces its own output


def test_an_excessive_sample_count_is_refused_before_the_study_is_read(cli):
    message = cli("rank-layouts", "never-read.toml", "--samples", "1e12", fails=True).err
    assert "--samples must be a whole number from 100 to 10,000,000,000" in message


def test_a_learned_rule_judges_too(cli, modes):
    cli("fit-rule", BEAM, "--method", "logistic", "--features", "omega_1, omega_2", "--out", "rule")
    assert [row["alarm"] for row in cli("judge", "rule", modes, "--json").json["verdicts"]][:2] == [
        False,
        True,
    ]


def test_mistakes_are_named_and_nothing_is_overwritten(cli, beam, modes):
    beam.surrogate.save("surrogate")
    Path("beam.toml").write_text(BEAM.read_text())
    for arguments, message in (
        (("fit-rule", BEAM, "--sensors", "tip", "--out", "rule"), "'tip' is not a candidate"),
        (("fit-rule", BEAM, "--sensors", "1,4", "--out", "rule"), "numbered from 0, they are 'node1_y'"),
        (("fit-rule", "beam.toml", "--out", "beam.toml"), "would overwrite"),
        (("judge", BEAM, modes, "--out", modes), "would overwrite"),
        (("judge", "surrogate", modes), "not a decision rule"),
        (("rank-layouts", "absent.toml", "--out", "results"), "absent.toml"),
    ):
        assert message in cli(*arguments, fails=True).err
    assert sorted(path.name for path in Path().iterdir()) == ["beam.toml", modes, "surrogate"]


def test_a_file_that_the_study_names_is_an_input_too(cli, beam, modes):
    beam.surrogate.save("beam.mcz")
    costs = "[noise]\n[costs]\nfalse_alarm = 1\nmissed = 9\nrepair = 2"
    Path("saved.toml").write_text(
        f"[structure]\nsurrogate = 'beam.mcz'\n[damage]\nprobability = 0.1\n{costs}"
    )
    for arguments in (("fit-rule", "saved.toml"), ("judge", "saved.toml", modes)):
        assert "would overwrite" in cli(*arguments, "--out", "beam.mcz", fails=True).err


def test_a_learned_rule_leaves_out_a_measurement_that_lacks_a_mode(cli, beam):
    beam.fit_rule("logistic", [3], n_samples=1000).save("rule.mcz")
    frequencies = np.tile(beam.surrogate.healthy_omega / (2 * np.pi), 2)
    write_table("modes.csv", {"record": list("aaaabbb"), "frequency": frequencies[:7]})
    result = cli("judge", "rule.mcz", "modes.csv", "--json").json
    assert [row["measurement"] for row in result["verdicts"]] == ["a"]
    assert "mode 4 was not found" in result["not_judged"]["b"]


def write_identifications(path, beam, omega, shapes, temperature, omega_std):
    """Write modes in the columns of `modalcore identify`, with complex shapes."""
    shapes = shapes * np.exp(0.7j)
    columns = {
        "record": np.repeat([f"record {index}" for index in range(len(omega))], 4),
        "deck": np.repeat(temperature, 4),
        "frequency": omega.ravel() / (2 * np.pi),
        "frequency_std": np.broadcast_to(omega_std, omega.shape).ravel() / (2 * np.pi),
    }
    for name, values in zip(beam.candidate_names, shapes.transpose(1, 0, 2).reshape(4, -1), strict=True):
        columns |= {name: values.real, f"{name}_imag": values.imag, f"{name}_std": np.full(len(values), 0.01)}
    write_table(path, columns)


def test_a_calibrated_rule_uses_temperature_and_uncertainty_and_names_faults(cli, beam):
    def compute_ratios(temperature):
        return 0.92 - 0.003 * (np.reshape(temperature, (-1, 1)) - 10)

    temperature = np.linspace(-5, 30, 50)
    omega, shapes = draw_healthy_modes(beam, 50, seed=1)
    write_identifications(
        "baseline.csv", beam, omega * compute_ratios(temperature), shapes, temperature, 1e-4
    )
    options = ("--baseline", "baseline.csv", "--temperature", "deck")
    printed = cli("fit-rule", BEAM, *options, "--out", "rule.mcz", "--json").json
    fitted = workflows.fit_rule(BEAM, baseline="baseline.csv", temperature="deck")
    assert (printed["n_baseline_rows"], printed["value"]) == (50, fitted.risk.value)
    assert "would overwrite" in cli("fit-rule", BEAM, *options, "--out", "baseline.csv", fails=True).err

    # Warm; damaged and cold; imprecise; a reversed sensor; a sensor that was left out.
    temperature = [28, 0, 10, 10, 10]
    omega, shapes = beam.surrogate([0, 8, 0, 0, 0], [0, 0.2, 0, 0, 0])
    omega *= compute_ratios(temperature)
    omega[2] *= 0.96
    omega_std = omega * [[0], [0], [0.08], [0], [0]]
    shapes[3, 1] *= -1
    shapes[4, 0] = np.nan
    write_identifications("modes.csv", beam, omega, shapes, temperature, omega_std)
    verdicts = cli("judge", "rule.mcz", "modes.csv", "--temperature", "deck", "--json").json["verdicts"]
    assert [row["alarm"] for row in verdicts] == [False, True, False, False, False]
    assert [row["faulty_sensors"] for row in verdicts] == [
        "",
        "",
        "",
        "node2_y is reversed",
        "node1_y is missing",
    ]
    assert verdicts[1]["likeliest_zone"] == "zone 0"
    assert "without that sensor: node2_y is reversed" in cli("judge", "rule.mcz", "modes.csv").out

    verdicts = cli(
        "judge", "rule.mcz", "modes.csv", "--temperature", "deck", "--accumulate", 2, "--json"
    ).json["verdicts"]
    expected = fitted.rule.posterior(
        omega, shapes, temperature=temperature, omega_std=omega_std, accumulate=2
    )
    np.testing.assert_allclose([row["probability_of_damage"] for row in verdicts], expected, rtol=1e-3)


@pytest.mark.slow
def test_the_demo_runs_all_five_steps_and_equals_the_workflow(cli):
    Path("results").mkdir()
    Path("results/features.csv").write_bytes(USER_TABLE)
    result = cli("demo", "cantilever", "--out", "results", "--samples", 10_000, "--force", "--json").json
    expected = workflows.run_cantilever_demo("expected", n_samples=10_000)
    assert result["rules"]["forest"]["value"] == expected.rule_risks["forest"].value
    for name in ("layouts.csv", "features.csv", "report.html"):
        assert Path("results", name).read_bytes() == Path("expected", name).read_bytes()
    exact = result["four_sensors"]["bayes"]
    assert abs(exact["value"] - 6.657) < 3 * exact["std_error"]
    assert list(result["rules"]) == ["exact", "exact, MAP", "mixture", "knn", "kde", "logistic", "forest"]
    assert len(result["layouts"]) == 16
    assert {"omega_2", "omega_3", "omega_4"} <= set(result["selected_features"])
    assert len(list(Path("results").glob("*.png"))) == 8
    assert Path("results/report.html").read_text().count("<img") == 11
