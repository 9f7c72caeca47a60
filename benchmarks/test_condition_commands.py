"""The condition commands against scripts of SciPy, pandas and scikit-learn, each from process start."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.ensemble import RandomForestClassifier

import modalcore as mc
from benchmarks.processes import benchmark_command
from modalcore.condition import FeatureRecipe

FS = 100
RECORD_COUNT = 56
RECIPE = FeatureRecipe(np.arange(1, 15), segment_seconds=4)
SPECTRAL_OPTIONS = f"--features psd --fs {FS} --frequencies {','.join(map(str, range(1, 15)))} --segment 4"
RECORDS_DESCRIPTION = f"{RECORD_COUNT} records of 12 x 12,000 samples"


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """Records with a tone in their later half, both sides' classifiers of them, and a table of modes."""
    directory = tmp_path_factory.mktemp("condition")
    rng = np.random.default_rng(0)
    rows = []
    (directory / "records").mkdir()
    for index in range(RECORD_COUNT):
        tone = 0.07 * (index >= RECORD_COUNT / 2) * np.sin(2 * np.pi * 5 * np.arange(12_000) / FS)
        signals = rng.uniform(0.9, 1.1) * rng.normal(size=(12, 12_000)) + tone
        np.save(directory / "records" / f"{'ab'[2 * index // RECORD_COUNT]}_{index:02}.npy", signals)
        rows.append(RECIPE.extract(signals, FS).values)
    features = np.vstack(rows)
    labels = np.arange(12 * RECORD_COUNT) >= 6 * RECORD_COUNT
    mc.compare_states(features, labels, recipe=RECIPE, n_splits=4).classifier.save(
        directory / "classifier.mcz"
    )
    (directory / "forest.pickle").write_bytes(pickle.dumps(RandomForestClassifier(30).fit(features, labels)))

    temperature = rng.uniform(-10, 30, 1200)
    is_damaged = np.arange(1200) >= 1100
    modes = rng.normal(size=(4, 1200)) + 3 * np.maximum(-temperature, 0) + np.outer([8, -8, 0, 0], is_damaged)
    pd.DataFrame({"temp": temperature} | {f"f{i}": modes[i] for i in range(4)}).to_csv(
        directory / "modes.csv"
    )
    return directory


def extract_script():
    from pathlib import Path

    import numpy as np
    import pandas as pd
    from scipy.signal import welch

    paths = sorted(Path("records").glob("*.npy"))
    features = np.vstack([np.log10(welch(np.load(path), 100, nperseg=400)[1][:, 4:60:4]) for path in paths])
    table = pd.DataFrame(features).add_prefix("f").assign(record=np.repeat([path.name for path in paths], 12))
    table.to_parquet("peer.parquet")


def test_extract(compare_speed, directory):
    def check(*_):
        ours = pd.read_parquet(directory / "features")
        theirs = pd.read_parquet(directory / "peer.parquet")
        assert_allclose(ours[RECIPE.columns], theirs.iloc[:, :14])

    command_line = f"extract records {SPECTRAL_OPTIONS} --out features"
    benchmark_command(
        compare_speed,
        directory,
        command_line,
        RECORDS_DESCRIPTION,
        {"SciPy and pandas": extract_script},
        check=check,
    )


def score_script():
    import pickle
    from pathlib import Path

    import numpy as np
    from scipy.signal import welch

    forest = pickle.loads(Path("forest.pickle").read_bytes())
    paths = sorted(Path("records").glob("*.npy"))
    features = np.vstack([np.log10(welch(np.load(path), 100, nperseg=400)[1][:, 4:60:4]) for path in paths])
    print(forest.predict_proba(features)[:, 1].reshape(-1, 12).mean(axis=1).tolist())


def test_score(compare_speed, directory):
    def check(ours, theirs):
        assert_allclose(
            [row["probability"] for row in json.loads(ours)["records"]], json.loads(theirs), atol=0.1
        )

    command_line = f"score classifier.mcz records --fs {FS} --json"
    benchmark_command(
        compare_speed,
        directory,
        command_line,
        RECORDS_DESCRIPTION,
        {"SciPy and scikit-learn": score_script},
        check=check,
    )


def compare_script():
    """Grouped splits with importances, a placebo in each state, and as many plain plots as our report has."""
    from pathlib import Path

    import numpy as np
    from matplotlib.figure import Figure
    from scipy.signal import welch
    from sklearn.ensemble import RandomForestClassifier
    from sklearn.model_selection import GroupShuffleSplit

    paths = sorted(Path("records").glob("*.npy"))
    features = np.vstack([np.log10(welch(np.load(path), 100, nperseg=400)[1][:, 4:60:4]) for path in paths])
    rng = np.random.default_rng(0)

    def iter_accuracies(rows, shuffled=()):
        groups = np.arange(len(rows)) // 12
        labels = np.arange(len(rows)) >= len(rows) / 2
        for train, test in GroupShuffleSplit(20, test_size=0.25, random_state=0).split(rows, labels, groups):
            forest = RandomForestClassifier(30, max_features=4).fit(rows[train], labels[train])
            copies = np.tile(rows[test], (1 + len(shuffled), 1, 1))
            for column in shuffled:
                rng.shuffle(copies[1 + column, :, column])
            yield (forest.predict(np.vstack(copies)).reshape(len(copies), -1) == labels[test]).mean(axis=1)

    accuracies = np.array(list(iter_accuracies(features, range(14))))
    placebos = [np.mean(list(iter_accuracies(half))) for half in np.split(features, 2)]
    for column in features.T:
        figure = Figure((5.5, 3.8), dpi=130, layout="constrained")
        figure.add_subplot(xlabel="Row", ylabel="log PSD").plot(column, ".")
        figure.savefig("peer.png")
    print([np.median(accuracies[:, 0]).item(), max(placebos).item()])


def test_compare(compare_speed, directory):
    def check(ours, theirs):
        summary = json.loads(ours)
        assert_allclose(
            [summary["median_accuracy"], summary["placebo_accuracy"]], json.loads(theirs), atol=0.1
        )

    command_line = f"compare records --first a_* {SPECTRAL_OPTIONS} --splits 20 --json --out compared"
    peers = {"SciPy, scikit-learn and matplotlib": compare_script}
    benchmark_command(
        compare_speed,
        directory,
        command_line,
        f"{RECORDS_DESCRIPTION}, 20 splits, with the report",
        peers,
        check=check,
    )


def novelty_script():
    """A mixture chosen, and its threshold set, on ten folds of time blocks; then two plots."""
    import numpy as np
    import pandas as pd
    from matplotlib.figure import Figure
    from scipy.stats import norm
    from sklearn.mixture import GaussianMixture

    table = pd.read_csv("modes.csv", index_col=0)
    rows = ((table - table[:1000].mean()) / table[:1000].std()).to_numpy()
    healthy = rows[:1000]
    folds = np.arange(1000) // 32 % 10

    def compute_scores(n_components, train, test):
        fitted = GaussianMixture(n_components, random_state=0).fit(train)
        log_marginals = norm.logpdf(test[:, :1], fitted.means_[:, 0], np.sqrt(fitted.covariances_[:, 0, 0]))
        return np.logaddexp.reduce(log_marginals + np.log(fitted.weights_), axis=1) - fitted.score_samples(
            test
        )

    def compute_held_out_scores(size):
        return np.concatenate(
            [compute_scores(size, healthy[folds != k], healthy[folds == k]) for k in range(10)]
        )

    trials = {size: compute_held_out_scores(size) for size in range(1, 9)}
    best = min(trials, key=lambda size: trials[size].mean())
    table["score"] = compute_scores(best, healthy, rows)
    table["novel"] = table["score"] > np.quantile(trials[best], 0.99)
    table.to_csv("peer.csv")
    for positions in (table.index, table["temp"]):
        figure = Figure((11, 3.6), dpi=130, layout="constrained")
        figure.add_subplot(ylabel="Score").plot(positions, table["score"], ".")
        figure.savefig("peer.png")
    print(table["novel"][1000:].sum())


def test_novelty(compare_speed, directory):
    def check(ours, theirs):
        assert_allclose(json.loads(ours)["n_novel"], int(theirs), atol=5)

    command_line = "novelty modes.csv --columns f* --environment temp --first-rows 1000 --json --out alarms"
    peers = {"pandas, scikit-learn and matplotlib": novelty_script}
    benchmark_command(
        compare_speed,
        directory,
        command_line,
        "1,200 x 4 given a temperature, with the report",
        peers,
        check=check,
    )
