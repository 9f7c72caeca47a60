from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pytest

import modalcore as mc
from modalcore.cli.condition.summaries import summarize_comparison
from modalcore.cli.framework import to_json_value
from modalcore.condition import KW51_FREQUENCIES, write_simulated_archive
from modalcore.io import read_table, write_table
from modalcore.report import Report
from modalcore.workflows import condition as workflows

SMALL_STUDY = ("--splits", 4, "--trees", 8)
TONE_OPTIONS = ("--fs", 50, "--frequencies", "5,9", "--segment", 1)
ARCHIVE_SAMPLING = {"n_samples": 1200, "fs": 20.0}


@pytest.fixture
def skip_plots(monkeypatch):
    """Drawing takes most of a command's time, and has tests of its own."""
    monkeypatch.setattr(Report, "plot", lambda *arguments, **options: None)


def write_records(directory, frequency, record_count, *, name="run", channels=("north", "south"), seed=0):
    """CSV records of a tone, which is ten times as strong on the south channel."""
    rng = np.random.default_rng([seed, int(frequency)])
    tone = np.sin(2 * np.pi * frequency * np.arange(400) / 50)
    for index in range(record_count):
        gains = {label: 10 if label.lower() == "south" else 1 for label in channels}
        columns = {label: gain * (tone + 0.3 * rng.normal(size=400)) for label, gain in gains.items()}
        write_table(Path(directory, f"{name}_{index}.csv"), columns)


def write_modes(path, rng):
    """Hourly frequencies that follow the temperature, and drop from row 300."""
    temperature = rng.uniform(0, 20, 400)
    is_damaged = np.arange(400) >= 300
    modes = [4, 9] + 0.01 * (rng.normal(size=(400, 2)) - temperature[:, None] - 8 * is_damaged[:, None])
    temperature[-1] = 45
    modes[5, 0] = np.nan
    columns = {"Date": np.datetime64("2021-03-01", "s") + 3600 * np.arange(400), "Temp": temperature}
    write_table(
        path, columns | {"f1": modes[:, 0], "f2": modes[:, 1], "State": np.where(is_damaged, "cut", "whole")}
    )


@pytest.mark.usefixtures("skip_plots")
def test_compare_two_directories_then_score(cli):
    write_records("before", 5, 24)
    write_records("after", 9, 24, channels=("SOUTH", "extra", "North"))
    Path("after/broken.mat").write_bytes(b"MATLAB 5.0")
    result = cli("compare", "before", "after", *TONE_OPTIONS, *SMALL_STUDY, "--out", "out", "--json").json
    assert (result["outcome"], result["states"], result["n_rows"]) == ("changed", ["before", "after"], 96)
    assert [what for what, _ in result["left_out"]] == ["broken.mat", "channel extra"]
    assert read_table("out/records.csv").text("record")[8:11].tolist() == [
        "run_8.csv",
        "run_9.csv",
        "run_10.csv",
    ]
    assert "The change is larger" in Path("out/report.html").read_text()

    write_records("new", 5, 1, name="a", seed=1)
    write_records("new", 9, 2, name="b", seed=1)
    assert (
        "2 of 3 records resemble 'after'"
        in cli("score", "out/classifier.mcz", "new", "--fs", 50, "--out", "s.csv").out
    )
    assert read_table("s.csv").text("resembles").tolist() == ["before", "after", "after"]
    assert "overwrite" in cli("score", "out/classifier.mcz", "new", "--out", "new/a_0.csv", fails=True).err


@pytest.mark.usefixtures("skip_plots")
def test_extract_growing_archive_then_compare_by_date(cli):
    times = [datetime(2019, month, 1) + timedelta(days=day) for month in (4, 10) for day in range(10)]
    write_simulated_archive("archive", times[:10], **ARCHIVE_SAMPLING)
    first = cli("extract", "archive", "--features", "psd", "--out", "features", "--json").json
    peaks = np.array(first["recipe"]["frequencies"])
    assert np.median(abs(peaks[:, None] - KW51_FREQUENCIES).min(axis=1)) < 0.05
    write_simulated_archive("archive", times[10:], **ARCHIVE_SAMPLING)
    second = cli("extract", "archive", "--out", "features", "--json").json
    assert (second["n_new"], second["n_records"], second["recipe"]) == (10, 20, first["recipe"])

    assert "would be read as input" in cli("extract", "archive", "--out", "archive/features", fails=True).err
    assert (
        "records from 2019-04-01"
        in cli("compare", "features", "--before", "2020-01-01", "--out", "x", fails=True).err
    )

    dates = ("--before", "2019-04-09", "--after", "2019-09-27")
    result = cli(
        "compare", "features", *dates, "--channel", "abd11az", *SMALL_STUDY, "--out", "out", "--json"
    ).json
    assert (result["states"], result["held_out"]) == (["before 2019-04-09", "from 2019-09-27"], "day")
    assert 14 <= result["n_rows"] <= 18
    assert (
        "finished features" in cli("compare", "features", *dates, "--peaks", 3, "--out", "x", fails=True).err
    )


@pytest.mark.usefixtures("skip_plots")
def test_compare_table_by_label_then_score(cli, rng):
    write_modes("modes.csv", rng)
    result = cli(
        "compare", "modes.csv", "--columns", "*", "--label", "state", *SMALL_STUDY, "--out", "out", "--json"
    ).json
    assert (result["states"], result["left_out"]) == (["whole", "cut"], [])
    assert mc.load("out/classifier.mcz").feature_names == ["Temp", "f1", "f2"]
    scores = cli("score", "out/classifier.mcz", "modes.csv", "--json").json["records"]
    assert np.mean([score["resembles"] == "cut" for score in scores[300:]]) > 0.95


def test_compare_table_at_equal_temperature(cli, rng):
    write_modes("modes.csv", rng)
    options = ("--columns", "*", "--environment", "temp", "--label", "state", *SMALL_STUDY)
    result = cli("compare", "modes.csv", *options, "--out", "out", "--json").json
    assert (result["outcome"], result["shifts"]["features"]) == ("changed", ["f1", "f2"])
    assert result["shifts"]["shift"] == pytest.approx([-8 / 3.9, -8 / 8.9], abs=0.1)
    assert read_table("out/features.csv").numbers("shift") == pytest.approx(result["shifts"]["shift"])


@pytest.mark.usefixtures("skip_plots")
def test_novelty_fits_on_healthy_data_alone(cli, rng):
    write_modes("modes.csv", rng)
    result = cli("novelty", "modes.csv", "--columns", "f*", "--out", "out", "--json").json
    assert (result["n_healthy"], result["n_checked"]) == (400, 0)
    assert "fitted on 400 healthy observations" in result["answer"]
    assert mc.load("out/detector.mcz").feature_names == ["f1", "f2"]


def test_novelty_on_table_conditions_on_temperature(cli, rng):
    write_modes("modes.csv", rng)
    options = ("--columns", "f*", "--environment", "temp", "--first-rows", 200)
    result = cli("novelty", "modes.csv", *options, "--out", "out", "--json").json
    assert (result["n_healthy"], result["n_checked"], result["n_outside_environment"]) == (200, 200, 1)
    novel = read_table("out/scores.csv").text("novel") == "true"
    assert novel[200:300].mean() <= 0.03
    assert novel[300:].mean() == 1
    assert mc.load("out/detector.mcz").environment_names == ["Temp"]
    scored = cli("score", "out/detector.mcz", "modes.csv", "--json").json["records"]
    assert [row["novel"] for row in scored] == novel.tolist()
    mc.ModalModel(np.eye(2), [1, 2]).save("modes.mcz")
    assert "must be the classifier" in cli("score", "modes.mcz", "modes.csv", fails=True).err
    mc.NoveltyDetector().fit(rng.normal(size=(40, 5))).save("bare.mcz")
    assert "does not know its features" in cli("score", "bare.mcz", "modes.csv", fails=True).err


@pytest.mark.usefixtures("skip_plots")
def test_novelty_ignores_missing_channel(cli):
    write_records("lab", 5, 40, name="healthy")
    write_records("lab", 9, 3, name="new_changed")
    write_records("lab", 5, 3, name="new_partial", channels=("south",), seed=1)
    cli("novelty", "lab", "--first", "healthy*", *TONE_OPTIONS, "--out", "out")
    assert read_table("out/scores.csv").text("novel")[40:].tolist() == ["true"] * 3 + ["false"] * 3
    cli("score", "out/detector.mcz", "lab", "--pattern", "new*", "--fs", 50, "--out", "again.csv")
    assert read_table("again.csv").numbers("score") == pytest.approx(
        read_table("out/scores.csv").numbers("score")[40:]
    )


@pytest.mark.usefixtures("skip_plots")
def test_score_uses_only_trained_channels(cli):
    write_records("lab", 5, 6, name="intact")
    write_records("lab", 9, 6, name="damaged")
    cli(
        "compare",
        "lab",
        "--first",
        "intact*",
        "--channel",
        "north",
        *TONE_OPTIONS,
        *SMALL_STUDY,
        "--out",
        "out",
    )
    assert (
        read_table("out/records.csv").text("record")[0] == "intact_0.csv"
    )  # the earlier set, whatever its name
    result = cli("score", "out/classifier.mcz", "lab", "--fs", 50, "--json").json
    assert {record["rows"] for record in result["records"]} == {1}
    assert result["left_out"] == [["channel south", "the model was not trained on it"]]
    write_records("other", 5, 1, channels=("east",))
    assert (
        "none of the model's channels"
        in cli("score", "out/classifier.mcz", "other", "--fs", 50, fails=True).err
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("lab", "--first", "a*"), "--fs"),
        (("lab", *TONE_OPTIONS), "give either two sources"),
        (("lab", "./lab/", *TONE_OPTIONS), "must differ"),
        (("lab", *TONE_OPTIONS, "--first", "c*"), "no record is 'c*'"),
        (("lab", *TONE_OPTIONS, "--first", "a*", "--second", "*_1.csv"), "a_1.csv is both"),
        (("lab", *TONE_OPTIONS, "--before", "2020-01-01"), "has no date"),
        (("lab", *TONE_OPTIONS, "--peaks", 3), "only one of"),
        (("lab", "--before", "2020-02-01", "--after", "2020-01-01"), "swap the two dates"),
        (("lab", "--first-rows", 3), "need --columns"),
        (("lab", "--first", "a*", "--frequencies", "4,5; 9,1"), "could be decimal"),
        (("lab", "--first", "a*", "--frequencies", "5,5.1", "--segment", 1, "--fs", 50), "cannot resolve"),
        (("lab/a_0.csv", "lab/b_0.csv"), "give --columns"),
        (("lab", "nowhere"), "No such file"),
    ],
)
def test_compare_rejects_invalid_options_and_writes_nothing(cli, arguments, message):
    write_records("lab", 5, 2, name="a")
    write_records("lab", 9, 2, name="b")
    assert message in cli("compare", *arguments, "--out", "out", fails=True).err
    assert [path.name for path in Path().iterdir()] == ["lab"]


@pytest.mark.slow
def test_compare_detects_lab_frame_damage(cli, shared_data):
    options = ("--first", "M0_*", "--second", "M1_*", "--fs", 500, "--splits", 12)
    result = cli("compare", shared_data / "lab-frame", *options, "--out", "out", "--json").json
    assert (result["outcome"], result["held_out"]) == ("changed", "record")
    assert result["median_accuracy"] >= 0.99
    assert f"{result['placebo_accuracy']:.1%}" in Path("out/report.html").read_text()


@pytest.mark.slow
def test_demo_bridge_detects_retrofit_and_equals_workflow(cli, monkeypatch):
    result = cli("demo", "bridge", "--records", 80, "--splits", 4, "--out", "out", "--json").json
    assert (result["simulated"], result["outcome"], result["held_out"]) == (True, "changed", "day")
    assert result["n_left_out"] > 0
    assert "All data here is simulated" in Path("out/report.html").read_text()
    assert len(list(Path("out").glob("*.png"))) == 6

    monkeypatch.setattr(Report, "plot", lambda *arguments, **options: None)
    monkeypatch.setattr("modalcore.demos.bridge.save_plots", lambda *arguments: None)
    expected = workflows.run_bridge_demo("python", n_records=80, n_splits=4)
    assert result["grid"] == to_json_value(summarize_comparison(expected.grid_comparison))
    assert_files_equal("out", "python", "records.csv", "features.csv", "left_out.csv")


def assert_files_equal(first_directory, second_directory, *names):
    for name in names:
        assert Path(first_directory, name).read_bytes() == Path(second_directory, name).read_bytes(), name


def test_extract_equals_workflow(cli):
    write_records("lab", 5, 3)
    options = ("--fs", 50, "--grid", 4, 12, 3, "--segment", 1, "--window", 4, "--channel", "south")
    printed = cli("extract", "lab", *options, "--out", "command", "--json").json
    result = workflows.extract_features(
        "lab", "python", fs=50.0, grid=(4, 12, 3), segment_seconds=1, window_seconds=4, channels=["south"]
    )
    assert printed["n_rows"] == result.extraction.n_rows == 6
    assert printed["recipe"] == to_json_value(result.recipe)
    assert mc.database.read_features("command").table.equals(mc.database.read_features("python").table)


@pytest.mark.usefixtures("skip_plots")
def test_compare_and_score_equal_workflows(cli, rng):
    write_modes("modes.csv", rng)
    options = ("--columns", "f*", "--before", "2021-03-10", "--protocol", "paper", "--seed", 3)
    printed = cli("compare", "modes.csv", *options, *SMALL_STUDY, "--out", "command", "--json").json
    result = workflows.compare_states(
        "modes.csv",
        "python",
        columns="f*",
        before="2021-03-10",
        protocol="paper",
        seed=3,
        n_splits=4,
        n_trees=8,
    )
    assert printed.items() >= to_json_value(summarize_comparison(result.comparison)).items()
    cli("score", "command/classifier.mcz", "modes.csv", "--out", "command/new.csv")
    workflows.score_records("python/classifier.mcz", "modes.csv", "python/new.csv")
    assert_files_equal(
        "command", "python", "records.csv", "features.csv", "left_out.csv", "report.html", "new.csv"
    )


@pytest.mark.usefixtures("skip_plots")
def test_novelty_equals_workflow(cli, rng):
    write_modes("modes.csv", rng)
    options = ("--columns", "f1,f2", "--environment", "temp", "--first-rows", 40, "--false-alarm-rate", 0.05)
    printed = cli("novelty", "modes.csv", *options, "--out", "command", "--json").json
    result = workflows.detect_novelty(
        "modes.csv", "python", columns=["f1", "f2"], environment="temp", first_rows=40, false_alarm_rate=0.05
    )
    assert printed["threshold"] == result.detector.threshold
    assert printed["n_novel"] == result.assessment.novel[result.is_new].sum()
    assert_files_equal("command", "python", "scores.csv", "left_out.csv", "report.html")


@pytest.mark.usefixtures("skip_plots")
@pytest.mark.parametrize(
    ("arguments", "target"),
    [
        (
            ("compare", "modes.csv", "--columns", "f*", "--label", "state", *SMALL_STUDY, "--out", "out"),
            "records.csv",
        ),
        (("novelty", "modes.csv", "--columns", "f*", "--first-rows", 40, "--out", "out"), "scores.csv"),
        (("score", "detector.mcz", "modes.csv", "--out", "out/notes.csv"), "notes.csv"),
    ],
    ids=["compare", "novelty", "score"],
)
def test_command_replaces_user_file_only_with_force(cli, rng, arguments, target):
    write_modes("modes.csv", rng)
    mc.NoveltyDetector().fit({"f1": rng.normal(size=30)}).save("detector.mcz")
    path = Path("out", target)
    path.parent.mkdir()
    path.write_text("my,notes\n1,2\n")
    assert "--force" in cli(*arguments, fails=True).err
    assert path.read_text() == "my,notes\n1,2\n"
    cli(*arguments, "--force")
    assert path.read_text().startswith(("record,", '"record",'))
    cli(*arguments)
