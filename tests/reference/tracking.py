"""Simulated series of identifications with known identities, and the scoring of tracks against them."""

from dataclasses import dataclass

import numpy as np

from modalcore.modal.identified import IdentifiedModes


@dataclass
class SimulatedSeries:
    identifications: list
    mode_indices: np.ndarray  # (n_records, n_modes): each true mode's index in its record, or -1


def simulate_series(
    seed,
    *,
    n_records=600,
    n_channels=6,
    frequencies=(2.1, 3.9, 5.1, 9.8, 10.4, 12.7),
    scatter=0.002,
    shape_noise=0.05,
    presence=0.9,
    n_spurious=0.5,
    frost=0.15,
    step=0.0,
    crossing=False,
    absence=False,
    twins=False,
    split_rate=0.0,
    dropout=0.0,
    channel_gain=1.0,
):
    """Simulate seasons, days and three frosts, to which each mode has its own sensitivity."""
    rng = np.random.default_rng(seed)
    n_modes = len(frequencies)
    time = np.arange(n_records) / n_records
    weather = 0.015 * np.cos(2 * np.pi * time) + 0.004 * np.sin(2 * np.pi * np.arange(n_records) / 24)
    for centre in 0.15, 0.45, 0.8:
        weather += frost * np.clip((40 - np.abs(time - centre) * n_records) / 20, 0, 1)
    truth = np.array(frequencies) * (1 + np.outer(weather, rng.uniform(0.8, 1, n_modes)))
    truth[time >= 0.6] *= 1 + np.asarray(step)
    if crossing:
        truth[:, 1] = truth[:, 2] * (0.88 + 0.2 * time)
    if twins:
        truth[:, 1] = truth[:, 2]
    is_present = rng.random(truth.shape) < presence
    if absence:
        is_present[(time > 0.1) & (time < 0.75), 2] = False
    positions = (np.arange(n_channels) + rng.uniform(0.2, 0.8, n_channels)) / n_channels
    true_shapes = np.sin(np.pi * np.outer(positions, np.arange(1, n_modes + 1)))
    true_shapes /= np.linalg.norm(true_shapes, axis=0)
    true_damping = rng.uniform(0.005, 0.03, n_modes)

    identifications = []
    mode_indices = np.full(truth.shape, -1)
    for record in range(n_records):
        shapes = true_shapes.copy()
        if twins:
            shapes[:, 1:3] = shapes[:, 1:3] @ np.linalg.qr(rng.normal(size=(2, 2)))[0]
        modes = np.flatnonzero(is_present[record])
        splits = modes[rng.random(len(modes)) < split_rate]
        n_extra = rng.poisson(n_spurious)
        values = np.concatenate(
            [
                truth[record, modes] * (1 + scatter * rng.standard_t(6, len(modes))),
                truth[record, splits]
                * (1 + rng.choice([-1, 1], len(splits)) * rng.uniform(0.01, 0.04, len(splits))),
                np.exp(rng.uniform(np.log(1.5), np.log(20), n_extra)),
            ]
        )
        sources = np.concatenate([modes, splits])
        shapes = np.hstack([shapes[:, sources], rng.normal(size=(n_channels, n_extra))])
        shapes = shapes + shape_noise / np.sqrt(2 * n_channels) * (
            rng.normal(size=(*shapes.shape, 2)) @ [1, 1j]
        )
        shapes *= np.exp(2j * np.pi * rng.random(len(values)))
        if time[record] >= 0.3:
            shapes[1 % n_channels] *= channel_gain
        shapes[rng.random(n_channels) < dropout] = np.nan
        damping = np.concatenate([true_damping[sources], rng.uniform(0.005, 0.08, n_extra)])
        damping *= rng.lognormal(0, 0.25, len(values))
        order = values.argsort()
        mode_indices[record, modes] = order.argsort()[: len(modes)]
        identifications.append(
            IdentifiedModes(str(record), values[order], shapes[:, order], damping_ratios=damping[order])
        )
    return SimulatedSeries(identifications, mode_indices)


SCENARIOS = {
    "seasons and frost": {},
    "crossing": {"crossing": True},
    "long absence": {"absence": True},
    "step of all modes": {"step": -0.1},
    "step of one mode": {"step": [0, 0, -0.12, 0, 0, 0]},
    "many spurious modes": {"n_spurious": 4},
    "split modes": {"split_rate": 0.05},
    "rare modes": {"presence": 0.25},
    "noisy identification": {"scatter": 0.015, "shape_noise": 0.3},
    "missing channels": {"dropout": 0.25},
    "changed gain": {"channel_gain": 10},
    "reversed sensor": {"channel_gain": -1},
    "three sensors": {"n_channels": 3, "crossing": True, "step": -0.08},
    "two sensors": {"n_channels": 2, "absence": True, "step": -0.08},
    "one sensor": {"n_channels": 1, "absence": True, "step": -0.08},
}


def score_tracks(series, mode_indices):
    """Return the worst recall of a true mode in one track, the error rate, and the extra track count."""
    truth = series.mode_indices
    agreement = ((truth[:, :, None] == mode_indices[:, None]) & (truth[:, :, None] >= 0)).sum(axis=0)
    recall = agreement.max(axis=1) / np.count_nonzero(truth >= 0, axis=0)
    n_assigned = np.count_nonzero(mode_indices[:, agreement.argmax(axis=1)] >= 0)
    return recall.min(), 1 - agreement.max(axis=1).sum() / n_assigned, mode_indices.shape[1] - truth.shape[1]
