import os
import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest
import typer

import modalcore as mc
from modalcore.cli.framework import app, to_json_value
from modalcore.cli.messages import replace_arguments


@pytest.fixture
def commands(cli):
    assert "reconstruct" in cli("--help").out
    commands = dict(typer.main.get_command(app).commands)
    demos = commands.pop("demo").commands
    return commands | {f"demo {name}": demo for name, demo in demos.items()}


def list_flags(command):
    return {flag for parameter in command.params for flag in parameter.opts}


def test_every_command_has_help_an_example_and_json(commands):
    assert {"fit", "compare", "generate", "demo bridge"} <= set(commands)
    for name, command in commands.items():
        assert f"modalcore {name}" in command.epilog
        assert {"--json", *re.findall(r"--[\w-]+", command.epilog)} <= list_flags(command), name
        assert [parameter.name for parameter in command.params if not parameter.help] == [], name


def test_version(cli):
    assert cli("--version").out == f"modalcore {mc.__version__}\n"
    assert mc.__version__ == version("modalcore")


@pytest.mark.slow
def test_help_imports_no_numerical_library():
    code = "import sys, modalcore.cli as cli; cli.main(['fit', '--help']); sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True).returncode == 0


@pytest.mark.slow
def test_inspect_does_not_import_numba(tmp_path):
    (tmp_path / "r.csv").write_text("time,a\n2024-01-31 10:00,1.5\n2024-01-31 10:01,2.5\n")
    command = [sys.executable, "-v", "-m", "modalcore.cli", "inspect", "r.csv"]
    log = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stderr
    assert re.findall(r"^import '(numba|pyarrow)'", log, re.MULTILINE) == ["pyarrow"]


@pytest.mark.parametrize("arguments", [["fit"], ["fitt"], ["bench", "--seconds", "soon"]])
def test_usage_error_is_one_line(cli, arguments):
    result = cli(*arguments, fails=True)
    assert (result.code, result.out, result.err.count("\n")) == (2, "", 1)


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("pass fs=, in Hz", "pass --fs, in Hz"),
        ("pass fs=200.5.", "pass --fs 200.5."),
        (
            "the file's rate is not the user's: pass force=True",
            "the file's rate is not the user's: pass --force",
        ),
        ("pass encoding='cp1252' or seed=1", "pass --encoding 'cp1252' or seed=1"),
        ("n_splits must be at least 4", "--splits must be at least 4"),
        ("column 'a fs=3' of data/fs=2.csv", "column 'a fs=3' of data/fs=2.csv"),
    ],
)
def test_argument_names_become_flags(message, expected):
    flags = {"fs": "--fs", "force": "--force", "encoding": "--encoding", "n_splits": "--splits"}
    assert replace_arguments(message, flags) == expected


def test_library_error_names_the_flag(cli):
    study = mc.io.example_study("cantilever")
    result = cli("generate", study, "--samples", 1, "--seed", -1, "--out", "samples", fails=True)
    assert "error: --seed must be" in result.err


def test_json_is_strict():
    value = {1: np.array([1.5, np.nan]), "t": np.datetime64("2024-01-31"), "p": Path("a"), "b": np.True_}
    assert to_json_value(value) == {"1": [1.5, None], "t": "2024-01-31", "p": "a", "b": True}


@pytest.mark.slow
def test_compilation_is_announced_on_a_cold_cache_only(tmp_path):
    command = [sys.executable, "-m", "modalcore.cli", "bench", "--only", "features", "--seconds", "0"]
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    runs = [
        subprocess.run(command, env=environment, capture_output=True, text=True, check=True) for _ in range(2)
    ]
    assert [run.stderr.count("Compiling kernels") for run in runs] == [1, 0]
