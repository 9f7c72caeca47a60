"""Varied classification problems, on which the compiled trainer is compared with scikit-learn."""

import numpy as np


def build_data_set(name, n_rows, seed=0):
    """Return features and labels."""
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(n_rows, 14))
    score = features[:, 0] * features[:, 1] + features[:, 2:6].sum(axis=1) + 0.6 * rng.normal(size=n_rows)
    if name == "noisy":
        return features, score > 0
    if name == "heavy tails":
        return np.sinh(4 * features), score > 0
    if name == "ties":
        return (1.5 * features).round(), np.digitize(score, [-1, 1])
    if name == "rare classes":
        return features, np.select([features[:, 0] > 2.9, score > 4.5, score < 0], [3, 2, 1])
    if name == "tiny units":
        return 1e-12 * features, score > 0
    if name == "separated":
        labels = rng.random(n_rows) < 0.37
        features[:, 3] += 12 * labels
        return features, labels
    assert name == "sharp boundary"
    return features[:, :2], np.sin(3 * features[:, 0]) > features[:, 1]


DATA_SETS = ["noisy", "heavy tails", "ties", "rare classes", "tiny units", "separated", "sharp boundary"]


def compute_split_score(labels, goes_left):
    """Return the Gini criterion of a split: the sum over outputs, classes and children of count^2 / size."""
    return sum(
        np.square(np.unique(column[side], return_counts=True)[1]).sum() / side.sum()
        for column in labels.T
        for side in (goes_left, ~goes_left)
    )


def find_best_score(features, labels):
    """Try every threshold of every feature."""
    splits = (column <= value for column in features.T for value in np.unique(column)[:-1])
    return max(compute_split_score(labels, goes_left) for goes_left in splits)


def draw_bootstrap_rows(seed, n_rows):
    """Return the rows of the first tree of `train_forest(seed=seed)`, from SplitMix64."""
    state = int(np.random.default_rng(seed).integers(2**63))
    rows = []
    for _ in range(n_rows):
        state = (state + 0x9E3779B97F4A7C15) % 2**64
        bits = (state ^ state >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        bits = (bits ^ bits >> 27) * 0x94D049BB133111EB % 2**64
        rows.append((bits >> 32) * n_rows >> 32)
    return np.array(rows)
