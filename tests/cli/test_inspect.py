import re
from pathlib import Path

import numpy as np
import pytest

from modalcore.cli.framework import to_json_value
from modalcore.workflows.inspection import inspect_file


@pytest.fixture(autouse=True)
def input_files(cli):
    Path("records").mkdir()
    Path("records/a.csv").write_text("time,deck [g],pier\n0,1,4\n0.5,,2\n1,3,9\n")
    Path("records/b.mat").write_text("truncated")
    np.savez("modes.npz", shapes=np.eye(3, 2), frequencies=[4, 9], coordinates=np.eye(3))
    np.save("shapes.npy", np.eye(3, 2))


def test_inspect_recording(cli):
    result = cli("inspect", "records/a.csv", "--channel", "deck", "--json").json
    assert result["fs"] == 2
    assert result["channels"] == [{"channel": "deck", "unit": "g", "mean": 2, "std": 1, "missing": 1}]


def test_inspect_archive_lists_unreadable_members(cli):
    assert re.search(r"1 of 2 records.*Skipped b\.mat", cli("inspect", "records").out, re.DOTALL)


def test_inspect_modes(cli):
    assert "Frequencies (Hz): 4, 9" in cli("inspect", "modes.npz").out
    assert "2 modes at 3 nodes" in cli("inspect", "shapes.npy", "--modes").out


@pytest.mark.parametrize(
    ("path", "flags", "options"),
    [
        ("records/a.csv", [], {}),
        ("records", ["--channel", "pier"], {"channels": ["pier"]}),
        ("modes.npz", [], {}),
        ("shapes.npy", ["--modes"], {"modes": True}),
        ("shapes.npy", ["--fs", 50], {"fs": 50}),
    ],
)
def test_command_equals_workflow(cli, path, flags, options):
    assert cli("inspect", path, *flags, "--json").json == to_json_value(inspect_file(path, **options))


def test_modes_of_several_load_cases_require_subcase(cli):
    rows = [
        f"{joint},{case},Mode,{mode},0,0,{joint + mode / 4}"
        for case in "AB"
        for mode in (1, 2)
        for joint in (1, 2, 3)
    ]
    Path("joints.csv").write_text("\n".join(["Joint,OutputCase,StepType,StepNum,U1,U2,U3", *rows, ""]))
    assert "--subcase" in cli("inspect", "joints.csv", fails=True).err
    assert "2 modes at 3 nodes" in cli("inspect", "joints.csv", "--subcase", "B").out
