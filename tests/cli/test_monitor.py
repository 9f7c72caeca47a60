import json

import numpy as np
import pytest

import modalcore as mc
from benchmarks.monitor_history import add_record, write_history
from modalcore.cli import main
from modalcore.cli.framework import to_json_value
from modalcore.demos import monitor as demo


def test_exit_statuses_and_json_equal_python_call(tmp_path, capsys):
    last_time, frequencies = write_history(tmp_path / "site", 20, 6)
    paths = [tmp_path / "archive", tmp_path / "site"]

    def run_command(now, *options):
        arguments = ["monitor", paths[0], "--out", paths[1], "--fs", 25, "--no-page", "--now", now, *options]
        return main(list(map(str, arguments))), *capsys.readouterr()

    add_record(paths[0], last_time + 6, frequencies, 0)
    code, out, err = run_command(last_time + 7)
    assert (code, out.splitlines()[0], err.count("modalcore:")) == (0, "No structural alarm on 4 modes.", 0)
    code, out, _ = run_command(last_time + 100)
    assert (code, "Data fault: The logger is silent" in out) == (4, True)
    for index in range(2, 6):
        add_record(paths[0], last_time + 6 * index, frequencies * [1, 0.92, 1, 1], index)
    code, out, _ = run_command(last_time + 100)
    assert (code, out.startswith("Structural alarm. Mode 2")) == (3, True)
    code, out, _ = run_command(last_time + 100, "--json")
    summary = json.loads(out, parse_constant=pytest.fail)
    expected = mc.workflows.monitor_archive(*paths, fs=25, now=last_time + 100, page=False)
    for key in summary.keys() - {"report"}:
        assert summary[key] == to_json_value(getattr(expected, key)), key
    assert summary["alarms"][0]["onset"] == str((last_time + 12).astype("M8[s]"))
    code, _, err = run_command(last_time, "--false-alarms-per-year", 0)
    assert (code, "--false-alarms-per-year must" in err) == (1, True)


@pytest.mark.slow
def test_demo_finds_sensor_failure_and_then_damage(cli, tmp_path):
    summary = cli("demo", "monitor", "--out", "results", "--hours-per-record", 37, "--json").json
    assert [run["status"] for run in summary["runs"]] == ["learning", "normal", "fault", "normal", "alarm"]
    assert [fault["subject"] for fault in summary["runs"][2]["faults"]] == ["3"]
    (alarm,) = [alarm for alarm in summary["runs"][-1]["alarms"] if alarm["mode"] == 2]
    assert alarm["shift"] == pytest.approx(-0.02, abs=0.005)
    history = mc.database.read_history("results")
    assert min(alarm.raised for alarm in history.alarms) > demo.DAMAGE_START
    is_failed = (history.times >= demo.FAILURE_START) & (history.times < demo.FAILURE_END)
    assert np.array_equal(history.channel_status[:, demo.FAILED_CHANNEL] == "dead", is_failed)
    assert demo.NOTICE in (tmp_path / "results" / "report.html").read_text(encoding="utf-8")
