"""Mode selection written out as the paper states it: every candidate field is built."""

import numpy as np


def compute_correlation(a, b):
    a = a - a.mean()
    b = b - b.mean()
    norm_product = np.sqrt(a @ a) * np.sqrt(b @ b)
    return a @ b / norm_product if norm_product else 0.0


def normalize(values, denominator):
    return values / denominator if denominator else np.ones_like(values)


def score_candidates(shapes, sensors, snapshot):
    """The ranked modes, and each nested subset's correlation, slope, intercept, NRMSE and score."""
    readings = snapshot[sensors]
    correlations = np.array([compute_correlation(mode, readings) for mode in shapes[sensors].T])
    order = np.argsort(-np.abs(correlations), kind="stable")[: len(sensors)]
    modes = shapes.T[order]
    centered = snapshot - snapshot.mean()
    rows = []
    for size in range(1, len(order) + 1):
        field = np.linalg.pinv(modes[:size, sensors].T) @ readings @ modes[:size]
        slope = centered @ (field - field.mean()) / (centered @ centered)
        nrmse = 100 * np.sqrt(np.mean((field - snapshot) ** 2)) / np.ptp(snapshot)
        rows.append(
            [compute_correlation(snapshot, field), slope, field.mean() - slope * snapshot.mean(), nrmse]
        )
    correlation, slope, intercept, nrmse = np.transpose(rows)
    score = normalize(correlation - correlation.min(), np.ptp(correlation))
    for error in (np.abs(slope - 1), np.abs(intercept)):
        score += normalize(error.max() - error, error.max())
    return order, correlation, slope, intercept, nrmse, 100 * score / 3


def select_ispec_modes(shapes, omega, n_sensors, snapshot):
    """The modes that hold 95% of the strain energy. The shapes must have equal norms."""
    energy = (omega * np.linalg.lstsq(shapes, snapshot, rcond=None)[0]) ** 2
    selected = []
    while energy[selected].sum() < 0.95 * energy.sum() and len(selected) < n_sensors:
        selected.append(max(set(range(len(omega))) - set(selected), key=lambda mode: energy[mode]))
    return sorted(selected)
