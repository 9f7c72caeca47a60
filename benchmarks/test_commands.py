"""The reconstruction commands and `inspect`, each beside a short script. Both start a new process."""

import io
import json
import subprocess
import time

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import modalcore as mc
from benchmarks.plate import build_paper_plate
from benchmarks.processes import MODALCORE, benchmark_command

N_FRAMES = 1000
NOISE = 0.01


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """A plate's modes, seven sensors, snapshots, readings, and a fitted model for us and for the scripts."""
    directory = tmp_path_factory.mktemp("commands")
    model = build_paper_plate()[0]
    mesh = {"coordinates": model.coordinates, "cells_quad": model.cells["quad"]}
    np.savez(directory / "modes.npz", shapes=model.shapes, omega=model.omega, **mesh)
    sensors = mc.reconstruction.place_sensors(model, 7).sensors
    names = [f"S{i + 1}" for i in range(7)]
    mc.io.write_table(directory / "sensors.csv", {"name": names, "node": sensors})
    fields = mc.structures.random_pressure_states(model, N_FRAMES, correlation_length=0.1) @ model.shapes.T
    np.save(directory / "snapshots.npy", fields)
    mc.io.write_table(directory / "readings.csv", dict(zip(names, fields[:, sensors].T, strict=True)))
    mc.Reconstructor(model, sensors, noise_std=NOISE, sensor_names=names).fit(fields).save(
        directory / "plate.mcz"
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        fit_with_numpy()
    return directory


def assert_fields_close(ours, theirs):
    """The scripts' prior is one Gaussian and ours a mixture, so the fields agree only to 2%."""
    assert np.linalg.norm(ours - theirs) < 0.02 * np.linalg.norm(theirs)


def fit_with_numpy():
    import numpy as np

    shapes = np.load("modes.npz")["shapes"]
    sensors = np.loadtxt("sensors.csv", int, delimiter=",", skiprows=1, usecols=1)
    states = np.load("snapshots.npy") @ np.linalg.pinv(shapes).T
    prior = states.T @ states / len(states)
    precision = np.linalg.inv(shapes[sensors] @ prior @ shapes[sensors].T + 0.01**2 * np.eye(len(sensors)))
    gain = prior @ shapes[sensors].T @ precision
    std = np.sqrt(((shapes @ (prior - gain @ shapes[sensors] @ prior)) * shapes).sum(axis=1))
    np.savez("fitted.npz", gain=gain, operator=shapes @ gain, precision=precision, std=std, sensors=sensors)


def place_with_numpy():
    import numpy as np

    rows = np.load("modes.npz")["shapes"]
    kept = np.arange(len(rows))
    information = rows.T @ rows
    for size in range(len(rows), 60, -1):
        worst = np.einsum("ij,ij->i", rows[:size] @ np.linalg.inv(information), rows[:size]).argmin()
        information -= np.outer(rows[worst], rows[worst])
        rows[worst] = rows[size - 1]
        kept[worst] = kept[size - 1]
    np.savetxt("theirs.csv", kept[:60], "%d", header="node", comments="")


def reconstruct_with_numpy():
    import base64
    import io

    import numpy as np
    import pyarrow as pa
    from matplotlib.figure import Figure
    from pyarrow import csv
    from scipy.special import chdtrc

    fitted = dict(np.load("fitted.npz"))
    modes = np.load("modes.npz")
    frames = np.loadtxt("readings.csv", delimiter=",", skiprows=1)
    field = fitted["operator"] @ frames.T
    p_values = chdtrc(frames.shape[1], ((frames @ fitted["precision"]) * frames).sum(axis=1))
    csv.write_csv(pa.table({f"z_{i}": row for i, row in enumerate(field)}), "theirs.csv")
    np.savetxt("checks.csv", p_values)
    point, frame = np.unravel_index(np.abs(field).argmax(), field.shape)
    x, y = modes["coordinates"].T[:2]
    quads = modes["cells_quad"]
    mesh = {"triangles": np.vstack([quads[:, :3], quads[:, [0, 2, 3]]]), "shading": "gouraud"}
    shares = np.abs(fitted["gain"] @ frames.T)
    band = 1.96 * fitted["std"][point]

    def draw_history(ax):
        ax.plot(field[point])
        ax.fill_between(range(len(frames)), field[point] - band, field[point] + band, alpha=0.25)

    plots = [
        (5.5, lambda ax: ax.figure.colorbar(ax.tripcolor(x, y, field[:, frame], **mesh))),
        (5.5, lambda ax: ax.figure.colorbar(ax.tripcolor(x, y, fitted["std"], **mesh))),
        (11, draw_history),
        (11, lambda ax: ax.figure.colorbar(ax.pcolormesh(shares / shares.sum(axis=0)))),
        (11, lambda ax: ax.semilogy(p_values, ".")),
    ]
    with open("report.html", "wb") as report:
        for width, draw in plots:
            figure = Figure((width, 3.6), layout="constrained")
            png = io.BytesIO()
            draw(figure.add_subplot())
            figure.savefig(png, dpi=130)
            report.write(b'<img src="data:image/png;base64,%s">' % base64.b64encode(png.getvalue()))


def stream_with_numpy():
    import sys

    import numpy as np

    operator = np.load("fitted.npz")["operator"]
    line_format = ",".join(["%.8e"] * len(operator))
    print(",".join(f"z_{i}" for i in range(len(operator))))
    next(sys.stdin)
    for line in sys.stdin:
        print(line_format % tuple((operator @ np.array(line.split(","), float)).tolist()), flush=True)


def inspect_with_pandas():
    import pandas as pd

    table = pd.read_csv("readings.csv")
    print(
        pd.DataFrame(
            {"mean": table.mean(), "std": table.std(ddof=0), "missing": table.isna().sum()}
        ).to_json()
    )


def test_help(record_metric):
    start = time.perf_counter()
    subprocess.run([*MODALCORE, "--help"], check=True, capture_output=True)
    record_metric("`modalcore --help`, from process start", f"{time.perf_counter() - start:.2f} s")


def test_place(compare_speed, directory):
    def check_volume(*_):
        shapes = build_paper_plate()[0].shapes
        layouts = [pd.read_csv(directory / name)["node"] for name in ("ours.csv", "theirs.csv")]
        assert_allclose(*(np.log(np.linalg.svd(shapes[nodes])[1]).mean() for nodes in layouts), atol=0.02)

    line = "place modes.npz --method efi --sensors 60 --out ours.csv"
    case = "EfI, 3,321 x 50 modes to 60"
    benchmark_command(compare_speed, directory, line, case, {"NumPy": place_with_numpy}, check=check_volume)


def test_fit(compare_speed, directory):
    def check_fields(*_):
        frames = pd.read_csv(directory / "readings.csv").to_numpy()
        assert_fields_close(
            mc.load(directory / "ours.mcz").predict(frames),
            frames @ np.load(directory / "fitted.npz")["operator"].T,
        )

    line = f"fit modes.npz --sensors sensors.csv --snapshots snapshots.npy --noise {NOISE} --out ours.mcz"
    peers = {"NumPy, one Gaussian": fit_with_numpy}
    benchmark_command(
        compare_speed, directory, line, "1,000 snapshots of 3,321 points", peers, check=check_fields
    )


def test_reconstruct(compare_speed, directory):
    def check_fields(*_):
        ours, theirs = (pd.read_csv(directory / name, nrows=50) for name in ("out/field.csv", "theirs.csv"))
        assert_fields_close(ours[theirs.columns], theirs)

    line = "reconstruct plate.mcz readings.csv --out out"
    case = "1,000 x 3,321 to CSV, with the report"
    benchmark_command(
        compare_speed,
        directory,
        line,
        case,
        {"NumPy, PyArrow, matplotlib": reconstruct_with_numpy},
        check=check_fields,
    )


def test_stream(compare_speed, directory):
    def check_fields(*outputs):
        assert_fields_close(*(pd.read_csv(io.StringIO(text), nrows=50) for text in outputs))

    line = "reconstruct plate.mcz -"
    case = "a stream of 1,000 lines, 3,321 points"
    stdin = (directory / "readings.csv").read_text()
    benchmark_command(
        compare_speed, directory, line, case, {"NumPy": stream_with_numpy}, check=check_fields, stdin=stdin
    )


def test_inspect(compare_speed, directory):
    def check_stds(ours, theirs):
        stds = [channel["std"] for channel in json.loads(ours)["channels"]]
        assert_allclose(stds, list(json.loads(theirs)["std"].values()))

    line = "inspect readings.csv --json"
    case = "CSV, 7 x 1,000"
    benchmark_command(compare_speed, directory, line, case, {"pandas": inspect_with_pandas}, check=check_stds)


@pytest.mark.parametrize(
    ("options", "case"), [([], "3,321 points"), (["--at", "3300,3000,2500"], "3 points")]
)
def test_stream_latency(record_metric, directory, options, case):
    _, *lines = (directory / "readings.csv").read_bytes().splitlines(keepends=True)
    arguments = [*MODALCORE, "reconstruct", "plate.mcz", "-", *options]
    latencies = []
    with subprocess.Popen(
        arguments, cwd=directory, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=1 << 17
    ) as process:
        for line in lines:
            start = time.perf_counter()
            process.stdin.write(line)
            process.stdin.flush()
            for _ in range(1 if latencies else 2):  # the first answer follows a header
                assert process.stdout.readline()
            latencies.append(1e6 * (time.perf_counter() - start))
    p50, p99 = np.percentile(latencies[1:], [50, 99])
    record_metric(
        f"`modalcore reconstruct -`, a line in to a line of {case} out, through pipes",
        f"p50 {p50:.0f} µs, p99 {p99:.0f} µs",
    )
