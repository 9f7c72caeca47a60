"""Structures, study files and the risk commands, against NumPy, SciPy and pandas."""

import itertools
import json
import shutil
import tomllib
from dataclasses import fields

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.optimize import linear_sum_assignment
from scipy.sparse.linalg import splu
from sklearn.covariance import ledoit_wolf

import modalcore as mc
from benchmarks import numpy_risk
from benchmarks.processes import benchmark_command
from modalcore.risk import Noise, Surrogate
from modalcore.structures import Frame, Structure, damage_scenarios, solve_modes
from tests.reference.structures import build_cantilever, build_truss_bridge

BEAM = mc.io.example_study("cantilever")


def check_stable(stiffness):
    """Factorize, so that the baseline also rejects a mechanism."""
    if sparse.issparse(stiffness):
        splu(stiffness, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
    else:
        np.linalg.cholesky(stiffness)
    return stiffness


def check_stiffness(structure, stiffness):
    assert abs(structure.stiffness() - stiffness).max() < 1e-12 * stiffness.max()


# Models of about 100 elements are built in a millisecond or less, and have no speed goal.
@pytest.mark.parametrize("n_bays", [250, 2500])
def test_frame(compare_speed, n_bays):
    truss = build_truss_bridge(n_bays, n_zones=1)
    arguments = {
        "nodes": truss.nodes,
        "elements": truss.elements,
        "supports": {0: "pinned", n_bays: "roller"},
    }
    arguments |= {"axial_stiffness": 4e9, "bending_stiffness": 4e7, "mass_per_length": 160, "node_mass": 4e3}

    def run_baseline():
        frame = numpy_risk.NumpyFrame(arguments)
        return check_stable(frame.assemble(frame.stiffness))

    case = f"{len(truss.elements):,} elements"
    compare_speed(
        "`Frame`", case, lambda: Frame(**arguments), {"NumPy + SciPy": run_baseline}, check=check_stiffness
    )


@pytest.mark.parametrize("frame", [build_truss_bridge(500, 100)], ids=repr)
def test_structure(compare_speed, frame):
    zones = [frame.stiffness(1 - zone) for zone in np.eye(frame.n_zones)]
    for zone in filter(sparse.issparse, zones):
        zone.eliminate_zeros()

    def run_baseline():
        for matrix in (frame.mass, *zones):
            assert abs(matrix - matrix.T).max() <= 1e-6 * matrix.max() < np.inf
        return check_stable(sum(zones[1:], zones[0]))

    case = f"{frame.n_dofs:,} degrees of freedom, {frame.n_zones} zones"
    peers = {"NumPy + SciPy, checking symmetry": run_baseline}
    compare_speed("`Structure`", case, lambda: Structure(frame.mass, zones), peers, check=check_stiffness)


@pytest.mark.parametrize(("n_zones", "max_zones"), [(4, 4), (16, 16), (20, 2), (200, 2)])
def test_damage_scenarios(compare_speed, n_zones, max_zones):
    def build_from_bits():
        return np.arange(2**n_zones, dtype=np.uint16)[:, None] & 1 << np.arange(n_zones, dtype=np.uint16) > 0

    def build_from_combinations():
        zone_lists = [
            np.array(list(itertools.combinations(range(n_zones), k))) for k in range(1, max_zones + 1)
        ]
        table = np.zeros((1 + sum(map(len, zone_lists)), n_zones), bool)
        start = 1
        for zones in zone_lists:
            np.put_along_axis(table[start : start + len(zones)], zones, True, axis=1)
            start += len(zones)
        return table

    compare_speed(
        "`damage_scenarios`",
        f"{n_zones} zones, up to {max_zones} damaged",
        lambda: damage_scenarios(n_zones, max_zones=max_zones),
        {"NumPy": build_from_bits if max_zones == n_zones else build_from_combinations},
        check=lambda actual, expected: assert_array_equal(
            sorted(map(bytes, actual)), sorted(map(bytes, expected))
        ),
    )


@pytest.mark.parametrize(("example", "n_severities"), [("cantilever", 1001), ("truss-bridge", 129)])
def test_read_study(compare_speed, example, n_severities):
    """The peer neither tracks modes nor checks its table, and leaves out the probability of failure."""
    path = mc.io.example_study(example)
    severities = np.linspace(0, 0.95, n_severities)

    def check_table(study, table):
        assert_allclose(
            study.surrogate(np.arange(len(table))[:, None], severities)[0][..., 0], table[..., 0, 0], 1e-4
        )

    mc.read_study(BEAM)
    peers = {
        "tomllib + LAPACK, all cores": lambda: numpy_risk.tabulate(
            tomllib.loads(path.read_text()), severities
        )
    }
    compare_speed(
        "`read_study`",
        example,
        lambda: mc.read_study(path),
        peers,
        check=check_table,
        once=example != "cantilever",
    )


def test_surrogate_from_a_table(compare_speed):
    beam = build_cantilever()
    severities = np.linspace(0, 0.9, 100)
    omega, shapes = solve_modes(
        beam, damage_scenarios(4), severities, n_modes=4, dofs=beam.dofs([1, 2, 3, 4])
    )

    def run_baseline():
        unit_shapes = shapes / np.linalg.norm(shapes, axis=2, keepdims=True)
        overlaps = unit_shapes[:, :-1].swapaxes(2, 3) @ unit_shapes[:, 1:]
        tracked = np.empty(omega.shape, int)
        for scenario, steps in enumerate(overlaps**2):
            tracked[scenario, 0] = order = np.arange(4)
            for step, mac in enumerate(steps, 1):
                tracked[scenario, step] = order = linear_sum_assignment(mac, maximize=True)[1][order]
        return np.take_along_axis(omega, tracked, 2), np.take_along_axis(unit_shapes, tracked[:, :, None], 3)

    compare_speed(
        "`Surrogate` of a given table",
        "16 x 100 severities, tracked",
        lambda: Surrogate(severities, omega, shapes),
        {"NumPy + `linear_sum_assignment`": run_baseline},
        check=lambda actual, expected: assert_allclose(
            actual(np.arange(16)[:, None], severities)[0], expected[0]
        ),
    )


def test_noise_from_measurements(compare_speed):
    data = mc.read_study(BEAM).sample(200, seed=0, modes=True)
    omega = data.omega[~data.damaged]
    shapes = data.shapes[~data.damaged]

    def estimate_with_sklearn():
        unit_shapes = shapes / np.linalg.norm(shapes, axis=1, keepdims=True)
        rows = np.hstack(
            [
                omega,
                (unit_shapes * np.sign((unit_shapes * unit_shapes[0]).sum(axis=1, keepdims=True))).reshape(
                    -1, 16
                ),
            ]
        )
        std = rows.std(axis=0)
        return ledoit_wolf(rows / std)[0] * np.outer(std, std)

    compare_speed(
        "`Noise.from_measurements`",
        f"{len(omega)} x 4 x 4",
        lambda: Noise.from_measurements(omega, shapes).covariance,
        {"scikit-learn": estimate_with_sklearn},
        check=lambda actual, expected: assert_allclose(actual.diagonal()[:4], expected.diagonal()[:4], 0.05),
    )


def write_modes(path, n):
    """`n` identifications of the cantilever, none so damaged that a mode is hard to pair."""
    study = mc.read_study(BEAM)
    data = study.sample(3 * n + 9, seed=0, modes=True)
    modes = data.modes[data.severity < 0.4][:n].transpose(1, 0, 2).reshape(5, -1)
    names = np.repeat([f"day {day}" for day in range(n)], 4)
    shapes = dict(zip(study.candidate_names, modes[1:], strict=True))
    mc.io.write_table(path, {"measurement": names, "frequency": modes[0] / (2 * np.pi), **shapes})
    return list(shapes)


@pytest.mark.parametrize("n", [1, 100, 10_000])
def test_read_measured_modes(compare_speed, tmp_path, n):
    sensors = write_modes(tmp_path / "modes.csv", n)

    def read_with_pandas():
        table = pd.read_csv(tmp_path / "modes.csv")
        frequencies = table["frequency"].to_numpy()
        shapes = table[sensors].to_numpy()
        groups = table.groupby("measurement", sort=False).indices
        return {name: (frequencies[rows], shapes[rows].T) for name, rows in groups.items()}

    compare_speed(
        "`read_measured_modes`",
        f"{n:,} x 4 x 4",
        lambda: mc.io.read_measured_modes(tmp_path / "modes.csv", sensors),
        {"pandas": read_with_pandas},
        check=lambda actual, expected: assert_allclose(actual[-1].shapes, expected[actual[-1].name][1]),
    )


def run_ranking_baseline():
    import itertools
    import pathlib
    import tomllib

    import numpy as np
    from numpy_risk import NumpyStudy, tabulate

    settings = tomllib.loads(pathlib.Path("beam.toml").read_text())
    table = tabulate(settings, np.linspace(0, 1, 1001))
    layouts = (sensors for count in range(1, 5) for sensors in itertools.combinations(range(4), count))
    print(
        min(NumpyStudy(table, settings, layout).bayes_risk(50_000)[0] + 5 + len(layout) for layout in layouts)
    )


def run_fitting_baseline():
    import pathlib
    import pickle
    import tomllib

    import numpy as np
    from numpy_risk import NumpyStudy, tabulate

    settings = tomllib.loads(pathlib.Path("beam.toml").read_text())
    study = NumpyStudy(tabulate(settings, np.linspace(0, 1, 1001)), settings)
    print(study.bayes_risk(200_000)[0])
    study.rows = study.slopes = None
    pathlib.Path("rule.pickle").write_bytes(pickle.dumps(study))


def run_judging_baseline():
    import pathlib
    import pickle

    import numpy as np
    import pandas as pd
    from numpy_risk import pair

    study = pickle.loads(pathlib.Path("rule.pickle").read_bytes())
    table = pd.read_csv("modes.csv")
    groups = table.groupby("measurement", sort=False).indices
    values = table.iloc[:, 1:].to_numpy()
    measurements = (values[rows].T for rows in groups.values())
    modes = np.array(
        [pair(study.healthy, 2 * np.pi * measurement[0], measurement[1:]) for measurement in measurements]
    )
    posterior, means = study.make_diagnosis_function()(modes[:, 0], modes[:, 1:])
    verdicts = {"measurement": list(groups), "probability_of_damage": posterior, "severity": means[:, -1]}
    pd.DataFrame(verdicts).to_csv("peer.csv")
    print(pd.DataFrame(verdicts).to_string())


def test_commands(compare_speed, tmp_path):
    exact_model = "[model_error]\n" + "".join(f"{field.name} = 0\n" for field in fields(mc.risk.ModelError))
    (tmp_path / "beam.toml").write_text(f"{BEAM.read_text()}\n{exact_model}")  # as the scripts assume
    shutil.copy(numpy_risk.__file__, tmp_path)
    write_modes(tmp_path / "modes.csv", 1000)

    def check_verdicts(*_):
        actual, expected = (
            pd.read_csv(tmp_path / name)["probability_of_damage"] for name in ("verdicts.csv", "peer.csv")
        )
        assert abs(actual - expected).mean() < 0.01

    for command_line, case, script, check in (
        (
            "rank-layouts beam.toml --samples 5e4 --json",
            "16 layouts, 50,000 samples",
            run_ranking_baseline,
            lambda actual, expected: assert_allclose(
                json.loads(actual)["best"]["total"], float(expected), 0.03
            ),
        ),
        (
            "fit-rule beam.toml --out rule.mcz --json",
            "the exact rule, tested on 200,000 samples",
            run_fitting_baseline,
            lambda actual, expected: assert_allclose(json.loads(actual)["value"], float(expected), 0.03),
        ),
        (
            "judge rule.mcz modes.csv --out verdicts.csv",
            "1,000 measurements",
            run_judging_baseline,
            check_verdicts,
        ),
    ):
        benchmark_command(
            compare_speed, tmp_path, command_line, case, {"A NumPy script": script}, check=check
        )
