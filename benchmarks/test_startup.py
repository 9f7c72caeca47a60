import os
import subprocess
import sys
import time

import pytest

import modalcore as mc
from benchmarks.plate import build_paper_plate
from benchmarks.processes import MODALCORE


def make_python_runner(code):
    return lambda: subprocess.run([sys.executable, "-c", code], check=True).returncode


def check_both_succeeded(ours, theirs):
    assert ours == theirs == 0


@pytest.mark.headline
def test_import(compare_speed):
    peers = {"import numpy": make_python_runner("import numpy")}
    compare_speed(
        "Start-up",
        "import modalcore",
        make_python_runner("import modalcore"),
        peers,
        check=check_both_succeeded,
        target=1 / 1.5,
    )


@pytest.mark.headline
def test_first_prediction(compare_speed, tmp_path):
    model, sensors, coordinates = build_paper_plate()
    mc.Reconstructor(model, sensors, noise_std=0.02).fit(modal_coordinates=coordinates).save(
        tmp_path / "model"
    )
    ours = make_python_runner(
        f"import modalcore; modalcore.load({str(tmp_path / 'model')!r}).predict([[1.0] * 7])"
    )
    peers = {"import numba": make_python_runner("import numba")}
    compare_speed(
        "Start-up",
        "first prediction from a saved model",
        ours,
        peers,
        check=check_both_succeeded,
        target=1 / 3,
    )


@pytest.mark.parametrize("line", ["demo plate", "demo bridge", "demo cantilever", "compile"])
def test_on_a_cold_cache(record_metric, tmp_path, line):
    is_demo = line.startswith("demo")
    command = [*MODALCORE, *line.split()]
    if is_demo:
        command += ["--out", tmp_path / "out"]
    start = time.perf_counter()
    run = subprocess.run(
        command, env=os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}, check=True, capture_output=True
    )
    assert b"Compiling" in run.stderr
    seconds = time.perf_counter() - start
    record_metric(
        f"`modalcore {line}`, cold cache", f"{seconds:.0f} s", "under 45 s" if is_demo else "", seconds < 45
    )
