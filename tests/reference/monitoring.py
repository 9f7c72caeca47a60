"""Simulated records, and tracked frequencies of a bridge under weather and traffic."""

import numpy as np
from scipy.signal import lfilter

from tests.reference.condition import simulate_healthy_rows


def simulate_tracked_frequencies(rng, row_count, rows_per_day=12, start_day=None, mode_count=4):
    """Return frequencies (row_count, mode_count) in Hz, and the measured air temperature in °C.

    The deck lags the air and stiffens below 0 °C. Traffic adds mass by day, and each mode has a slow
    variation of its own and heavy-tailed identification errors.
    """
    start_day = rng.uniform(0, 365) if start_day is None else start_day
    days = start_day + np.arange(row_count) / rows_per_day

    def simulate_memory(memory_days, count):
        return simulate_healthy_rows(rng, row_count, count, np.exp(-1 / (memory_days * rows_per_day)))

    weather = 10 - 10 * np.cos(2 * np.pi * days / 365) + 3.5 * simulate_memory(4, 1)[:, 0]
    air = weather - 3 * np.cos(2 * np.pi * days)
    deck = weather - 2 * np.cos(2 * np.pi * (days - 0.1))
    frost = np.logaddexp(0, -2 * deck) / 2
    traffic = (1 - np.cos(2 * np.pi * days)) * (days % 7 < 5) * rng.lognormal(0, 0.3, row_count)
    percent = (
        -np.outer(deck - 10, rng.uniform(0.03, 0.12, mode_count))
        + np.outer(frost, rng.uniform(0.7, 1.5, mode_count))
        - np.outer(traffic, rng.uniform(0.05, 0.2, mode_count))
        + 0.1 * simulate_memory(10, mode_count)
        + rng.uniform(0.1, 0.3, mode_count) * rng.standard_t(6, (row_count, mode_count))
    )
    return 2.5 * np.arange(1, mode_count + 1) ** 1.2 * (1 + percent / 100), air


def simulate_record(rng, frequencies, sample_count=3000, fs=50, damping_ratio=0.01):
    """Return four channels along a beam under ambient load, at a random level and with sensor noise."""
    shapes = np.sin(np.pi * np.outer([0.15, 0.4, 0.6, 0.9], np.arange(1, len(frequencies) + 1)))
    poles = np.exp(2 * np.pi * np.asarray(frequencies) * (1j - damping_ratio) / fs)
    responses = [
        lfilter([1], np.poly([pole, pole.conj()]), rng.normal(size=sample_count + 500)) for pole in poles
    ]
    responses = np.array(responses)[:, 500:] / np.std(responses, axis=1, keepdims=True)
    return rng.lognormal(0, 0.3) * (shapes @ responses + 0.1 * rng.normal(size=(4, sample_count)))
