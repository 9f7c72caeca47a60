"""Simulated records with known modes, and the scoring of an identification against them."""

from dataclasses import dataclass

import numpy as np
from scipy import fft


@dataclass
class SimulatedRecord:
    signals: np.ndarray
    fs: float
    frequencies: np.ndarray
    damping_ratios: np.ndarray
    shapes: np.ndarray
    harmonics: tuple = ()


def simulate_record(
    seed,
    *,
    n_channels=12,
    n_samples=60_000,
    n_modes=10,
    fs=100.0,
    max_frequency=38.0,
    noise=0.1,
    pair_gap=None,
    weak_gain=1.0,
    n_harmonics=0,
    load="white",
    n_loads=20,
):
    """Simulate accelerations from the continuous transfer function, which no discrete model fits exactly.

    `noise` is relative to each channel's RMS. Loads act at `n_loads` points, so the modes are correlated.
    """
    rng = np.random.default_rng(seed)
    frequencies = np.geomspace(max_frequency / 18, max_frequency, n_modes) * rng.uniform(0.94, 1.06, n_modes)
    if pair_gap is not None:
        frequencies[n_modes // 2] = frequencies[n_modes // 2 - 1] * (1 + pair_gap)
    damping_ratios = rng.uniform(0.005, 0.03, n_modes)
    positions = (np.arange(n_channels) + rng.uniform(0.2, 0.8, n_channels)) / n_channels
    shapes = np.sin(np.pi * np.outer(positions, np.arange(1, n_modes + 1)))
    participation = rng.normal(size=(n_modes, n_loads))
    participation /= np.linalg.norm(participation, axis=1, keepdims=True)
    gains = np.sqrt(damping_ratios / frequencies) * rng.uniform(0.5, 1, n_modes)
    gains[1::3] *= weak_gain

    n_total = fft.next_fast_len(n_samples * 5 // 4, real=True)
    mixing = np.linalg.qr(participation.T, mode="r").T.astype(np.float32)
    forces = mixing @ rng.standard_normal((mixing.shape[1], n_total), np.float32)
    if load == "bursty":
        time = np.arange(n_total) / n_total
        forces *= 0.2 + sum(rng.uniform(1, 3) * np.exp(-(((time - t) / 0.008) ** 2)) for t in rng.random(12))
    grid = fft.rfftfreq(n_total, 1 / fs)
    ratio = (grid / frequencies[:, None]).astype(np.float32)
    transfer = -(ratio**2) / (1 - ratio**2 + 2j * damping_ratios[:, None].astype(np.float32) * ratio)
    if load == "coloured":  # falls by 20 dB a decade, with a broad hump
        hump = grid / (max_frequency / 5)
        transfer *= (1 + 1 / (1 - hump**2 + 0.6j * hump)) / (1 + 1j * grid / frequencies[2])
    if load == "band-limited":
        transfer *= np.where((grid > 0.78 * frequencies[0]) & (grid < 1.15 * frequencies[-1]), 1, 0.02)
    responses = fft.irfft(fft.rfft(forces) * transfer, n_total)[:, :n_samples]
    signals = (shapes * gains) @ responses
    rms = signals.std(axis=1, keepdims=True)
    harmonics = tuple(np.sqrt(frequencies[2:] * frequencies[1:-1])[::3][:n_harmonics])
    for frequency in harmonics:
        phase = 2 * np.pi * frequency * np.arange(n_samples) / fs + rng.uniform(0, 6)
        signals += rms * 10 ** rng.uniform(-1.3, 0) * rng.normal(size=(n_channels, 1)) * np.sin(phase)
    signals += noise * rms * rng.standard_normal(signals.shape, np.float32)
    return SimulatedRecord(signals, fs, frequencies, damping_ratios, shapes, harmonics)


SCENARIOS = {
    "standard": {"pair_gap": 0.03},
    "weak modes": {"weak_gain": 0.1},
    "close pair": {"pair_gap": 0.01},
    "three sensors": {"n_channels": 3, "n_modes": 8},
    "eightfold oversampling": {"fs": 800.0, "n_samples": 120_000},
    "short record": {"n_samples": 6000},
    "harmonics": {"n_harmonics": 3},
    "coloured load": {"load": "coloured"},
    "bursty load": {"load": "bursty"},
    "band-limited load": {"load": "band-limited", "noise": 0.01, "n_loads": 2, "n_channels": 6, "n_modes": 6},
}


def match_modes(record, frequencies, shapes):
    """Return the indices of the true and identified modes that match: within 3%, with MAC over 0.8."""
    from scipy.optimize import linear_sum_assignment

    rows = np.isfinite(shapes).all(axis=1)
    true_shapes = record.shapes[rows] / np.linalg.norm(record.shapes[rows], axis=0)
    mac = np.abs(true_shapes.T @ (shapes[rows] / np.linalg.norm(shapes[rows], axis=0))) ** 2
    offsets = np.abs(frequencies / record.frequencies[:, None] - 1)
    costs = np.where((offsets < 0.03) & (mac > 0.8), offsets + 1 - mac, 10)
    true_indices, indices = linear_sum_assignment(costs)
    is_match = costs[true_indices, indices] < 10
    return true_indices[is_match], indices[is_match]


def score_identifications(records, identifications):
    """Score objects with the attributes of `IdentifiedModes` against the records' true modes."""
    frequency_errors = []
    damping_errors = []
    frequency_covered = []
    damping_covered = []
    for record, modes in zip(records, identifications, strict=True):
        true_indices, indices = match_modes(record, modes.frequencies, modes.shapes)
        frequency_offsets = modes.frequencies[indices] - record.frequencies[true_indices]
        damping_offsets = modes.damping_ratios[indices] - record.damping_ratios[true_indices]
        frequency_errors.extend(frequency_offsets / record.frequencies[true_indices])
        damping_errors.extend(damping_offsets / record.damping_ratios[true_indices])
        if modes.frequency_std is not None:
            frequency_covered.extend(np.abs(frequency_offsets) < 1.96 * modes.frequency_std[indices])
            damping_covered.extend(np.abs(damping_offsets) < 1.96 * modes.damping_std[indices])
    n_found = len(frequency_errors)
    return {
        "found": n_found / sum(len(record.frequencies) for record in records),
        "spurious": (sum(len(modes.frequencies) for modes in identifications) - n_found) / len(records),
        "frequency error": np.sqrt(np.mean(np.square(frequency_errors))),
        "damping error": np.sqrt(np.mean(np.square(damping_errors))),
        "frequency coverage": np.mean(frequency_covered) if frequency_covered else np.nan,
        "damping coverage": np.mean(damping_covered) if damping_covered else np.nan,
    }
