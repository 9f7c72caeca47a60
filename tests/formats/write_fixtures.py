"""Write the fixtures of a format version: `python -m tests.formats.write_fixtures DIRECTORY`.

Run it once, with the release that introduces the version. Existing fixtures are never regenerated.
"""

import shutil
import sys
import tempfile
from contextlib import chdir
from datetime import datetime
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

import modalcore as mc
from modalcore.cli import main
from tests.formats.results import compute_database_results, compute_model_results

STUDY_TEXT = """
[structure]
nodes = [[0, 0], [5, 0], [10, 0], [15, 0]]
elements = [[0, 1], [1, 2], [2, 3]]
supports = { 0 = "pinned", 3 = "roller" }
bending_stiffness = 8e8
mass_per_length = 900
n_modes = 2

[sensors]
nodes = [1, 2]

[damage]
probability = 0.02
max_zones = 1
severity = [2, 5]

[noise]
model = "fixed"
frequency_cov = 0.01
shape_std = 0.05

[costs]
false_alarm = 50
missed = 2000
repair = 100
"""


def run_command(*arguments):
    assert main([str(argument) for argument in arguments]) == 0


def write_reconstruction_fixtures(directory, rng):
    model = mc.plate_model(0.2, 0.4, 0.0025, n_modes=5, mesh=(3, 5))
    model.save(directory / "models/modal_model.plate.mcz")
    sensors = model.points_at([(0, 0.16), (0.2, 0.24), (0, 0.4), (0.2, 0.4)])
    coordinates = rng.normal(size=(70, 5)) * (model.omega[0] / model.omega) ** 2
    snapshots = coordinates @ model.shapes.T
    variants = {
        "bayes": {"noise_std": [0.01, 0.02, 0.01, 0.03], "sensor_names": ["a", "b", "c", "d"]},
        "fixed": {"noise_std": 0.01, "method": "fixed"},
        "regression": {"noise_std": 0.01, "method": "regression", "n_trees": 2},
        "ispec": {"noise_std": 0, "method": "ispec", "n_trees": 2},
    }
    for name, options in variants.items():
        reconstructor = mc.Reconstructor(model, sensors, **options).fit(snapshots[:60])
        reconstructor.save(directory / f"models/reconstructor.{name}.mcz")
    labels_directory = directory / "databases/labels"
    mc.database.label_snapshots(model, sensors, snapshots[:60], labels_directory, rows_per_part=30)
    frames = snapshots[60:, sensors]
    frames[3, 1] = np.nan
    return {"frames": frames, "snapshots": snapshots[:60], "sensors": sensors}


def write_table_fixtures(directory, work_directory, rng):
    temperature = rng.uniform(-5, 20, 140)
    features = [3.9, 5.0] + 0.01 * (rng.normal(size=(140, 2)) - temperature[:, None])
    features[100:, 1] -= 0.2
    labels = np.where(np.arange(140) < 100, "healthy", "damaged")
    table = pd.DataFrame(features, columns=["f1", "f2"])
    forests = {
        "classifier": RandomForestClassifier(3, random_state=0).fit(table, labels),
        "multi_output": RandomForestClassifier(3, random_state=0).fit(features, features > [3.8, 4.8]),
        "regressor": RandomForestRegressor(1, max_depth=4, random_state=0).fit(features, temperature),
    }
    for name, forest in forests.items():
        mc.compile_forest(forest).save(directory / f"models/forest.{name}.mcz")
    detector = mc.NoveltyDetector().fit(features[:100], temperature[:100])
    detector.save(directory / "models/novelty_detector.arrays.mcz")
    classifier = mc.compare_states(features, labels, n_splits=4).classifier
    classifier.save(directory / "models/state_classifier.arrays.mcz")

    table_path = work_directory / "modes.csv"
    table.assign(temperature=temperature).to_csv(table_path, index=False)
    options = ["--columns", "f*", "--environment", "temperature", "--first-rows", 100]
    run_command("novelty", table_path, *options, "--out", work_directory / "table")
    shutil.copy(work_directory / "table/detector.mcz", directory / "models/novelty_detector.table.mcz")
    return {"features": features[::7], "temperature": temperature[::7]}


def write_record_fixtures(directory, work_directory, rng):
    archive = work_directory / "archive"
    days = [datetime(2019, month, day) for month in (4, 10) for day in range(1, 10)]
    mc.condition.write_simulated_archive(archive, days, n_samples=2000, fs=20.0)
    run_command("extract", archive, "--frequencies", "1.243,3.885", "--out", directory / "databases/features")

    time = np.arange(1000)[:, None] / 50
    for subdirectory, frequency, record_count in (("before", 11, 40), ("after", 9, 12), ("new", 11, 3)):
        (work_directory / subdirectory).mkdir()
        for index in range(record_count):
            tones = np.sin(2 * np.pi * time * [4, frequency]) @ rng.uniform(1, 2, (2, 2))
            signals = (tones + rng.normal(size=tones.shape)) * [1, 30]
            np.save(work_directory / subdirectory / f"record_{index}.npy", signals.astype(np.float32))
    shutil.copy(work_directory / "after/record_0.npy", work_directory / "new/record_3.npy")
    records = directory / "records"
    shutil.copytree(work_directory / "new", records / "signals")
    sources = ["before", "after", "--fs", 50, "--frequencies", "4,11"]
    run_command("novelty", *sources, "--out", work_directory / "results")
    run_command("compare", *sources, "--splits", 4, "--out", work_directory / "comparison")
    shutil.copy(work_directory / "results/detector.mcz", records / "detector.mcz")
    shutil.copy(work_directory / "comparison/classifier.mcz", records / "classifier.mcz")
    for name in ("detector", "classifier"):
        output_options = ["--fs", 50, "--out", records / f"{name}.csv"]
        run_command("score", records / f"{name}.mcz", records / "signals", *output_options)


def write_risk_fixtures(directory):
    (directory / "study.toml").write_text(STUDY_TEXT.lstrip(), encoding="utf-8")
    study = mc.read_study(directory / "study.toml")
    study.surrogate.save(directory / "models/surrogate.beam.mcz")
    for method in ("exact", "logistic", "mixture", "forest", "knn", "kde"):
        study.fit_rule(method, n_samples=500).save(directory / f"models/decision_rule.{method}.mcz")
    mc.generate(study, 90, directory / "databases/samples", seed=3, rows_per_part=30)
    samples = study.sample(12, seed=1, modes=True)
    return {"omega": samples.omega, "shapes": samples.shapes}


def write_fixtures(directory):
    rng = np.random.default_rng(0)
    (directory / "expected").mkdir(parents=True)
    with tempfile.TemporaryDirectory() as work_directory, chdir(work_directory):
        inputs = write_reconstruction_fixtures(directory, rng)
        inputs |= write_table_fixtures(directory, Path(work_directory), rng)
        inputs |= write_risk_fixtures(directory)
        write_record_fixtures(directory, Path(work_directory), rng)
    np.savez_compressed(directory / "inputs.npz", **inputs)
    for path in (directory / "models").iterdir():
        np.savez_compressed(directory / f"expected/{path.name}.npz", **compute_model_results(path, inputs))
    for path in (directory / "databases").iterdir():
        np.savez_compressed(directory / f"expected/{path.name}.npz", **compute_database_results(path))


if __name__ == "__main__":
    write_fixtures(Path(sys.argv[1]).resolve())
