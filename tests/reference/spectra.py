"""Welch's estimate computed literally from its definition."""

import numpy as np


def welch_at(x, fs, frequencies, nperseg):
    """Hann window, half overlap, constant detrend, one signal. Segments with a NaN are left out."""
    n = np.arange(nperseg)
    window = np.sin(np.pi * n / nperseg) ** 2
    periodograms = []
    for start in range(0, len(x) - nperseg + 1, nperseg - nperseg // 2):
        segment = np.asarray(x[start : start + nperseg], dtype=float)
        if np.isfinite(segment).all():
            windowed = (segment - segment.mean()) * window
            periodograms.append(
                [abs(np.sum(windowed * np.exp(-2j * np.pi * f * n / fs))) ** 2 for f in frequencies]
            )
    sides = [1 if f in (0, fs / 2) else 2 for f in frequencies]
    return np.mean(periodograms, axis=0) * sides / (fs * np.sum(window**2))
