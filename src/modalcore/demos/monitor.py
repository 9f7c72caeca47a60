"""A simulated year of a road bridge's records, with seasons, traffic, a sensor failure and then damage."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.signal import lfilter

from modalcore._core.threads import Progress
from modalcore._core.validation import validate_int
from modalcore.io import write_table

TITLE = "Simulated bridge: a year of monitoring"
NOTICE = "All data here is simulated."
FS = 25.0
FREQUENCIES = np.array([2.1, 3.9, 5.6, 8.2])
DAMAGE_SHIFTS = np.array([-0.002, -0.02, 0.0, -0.003])
START = np.datetime64("2023-03-01T00", "h")
FAILURE_START = np.datetime64("2023-08-10T00", "h")
FAILURE_END = np.datetime64("2023-09-20T00", "h")
DAMAGE_START = np.datetime64("2024-01-25T00", "h")
FAILED_CHANNEL = 2
_CHANNEL_COUNT = 5
_SAMPLE_COUNT = 6000
_HOURS = 365 * 24
_SHAPES = np.sin(np.pi * np.outer([0.12, 0.3, 0.45, 0.68, 0.85], [1, 2, 3, 4]))


@dataclass(frozen=True)
class SimulatedYear:
    """The hourly air temperature, modal frequencies in Hz and traffic level."""

    times: np.ndarray
    temperature: np.ndarray
    frequencies: np.ndarray
    traffic: np.ndarray


def _apply_lag(values: np.ndarray, hours: float) -> np.ndarray:
    decay = np.exp(-1 / hours)
    return lfilter([1 - decay], [1, -decay], values - values[0]) + values[0]


def simulate_year(seed: int) -> SimulatedYear:
    """Return a year in which warmth and traffic lower the frequencies, and frost raises them."""
    rng = np.random.default_rng([validate_int("seed", seed, minimum=0), 0])
    hours = np.arange(_HOURS)
    times = START + hours
    daylight = -np.cos(2 * np.pi * (hours - 3) / 24)
    weather = 45 * lfilter([0.01], [1, -0.99], rng.normal(size=_HOURS))
    temperature = 10 - 10 * np.cos(2 * np.pi * (hours + 960) / _HOURS) + 3 * daylight + weather
    deck = _apply_lag(temperature, 6)
    traffic = 0.2 + daylight.clip(0) * np.where(np.is_busday(times.astype("M8[D]")), 1, 0.4)
    shifts = (
        np.outer(-0.001 * (deck - 10) + 0.006 * (-deck).clip(0), [1.0, 0.8, 1.2, 0.7])
        - 0.003 * traffic[:, None]
    )
    shifts += np.outer(times >= DAMAGE_START, DAMAGE_SHIFTS)
    return SimulatedYear(times, temperature, FREQUENCIES * (1 + shifts), traffic)


def simulate_record(
    frequencies: np.ndarray, level: float, rng: np.random.Generator, sample_count: int = _SAMPLE_COUNT
) -> np.ndarray:
    """Return the response to random loads at `FS`, with sensor noise, (5, sample_count)."""
    poles = np.exp(2 * np.pi * frequencies * (-0.012 + 1j) / FS)
    loads = level * rng.normal(size=(len(poles), sample_count))
    responses = [
        lfilter([1], [1, -2 * pole.real, abs(pole) ** 2], load)
        for pole, load in zip(poles, loads, strict=True)
    ]
    return _SHAPES[:, : len(poles)] @ responses + 0.2 * rng.normal(size=(_CHANNEL_COUNT, sample_count))


def save_record(directory: Path, time: np.datetime64, signals: np.ndarray) -> Path:
    """Write a record to a file that is named by its time."""
    path = directory / f"deck_{time.astype('M8[s]').item():%Y%m%d_%H%M}.npy"
    np.save(path, signals.T.astype(np.float32))
    return path


def write_site(
    directory: Path, table_path: Path, hours_per_record: int, seed: int, progress: Progress | None = None
) -> dict[np.datetime64, Path]:
    """Write the records and a table of air temperatures. Return each record's file by its time."""
    year = simulate_year(seed)
    hours = range(0, _HOURS, validate_int("hours_per_record", hours_per_record, minimum=1, maximum=48))
    directory.mkdir(parents=True)
    write_table(table_path, {"time": year.times.astype("M8[s]"), "temperature": year.temperature.round(1)})
    paths = {}
    for index, hour in enumerate(hours):
        rng = np.random.default_rng([seed, 1, hour])
        signals = simulate_record(year.frequencies[hour], year.traffic[hour] * rng.lognormal(0, 0.3), rng)
        if FAILURE_START <= year.times[hour] < FAILURE_END:
            signals[FAILED_CHANNEL] = 0.2 * rng.normal(size=_SAMPLE_COUNT)
        paths[year.times[hour]] = save_record(directory, year.times[hour], signals)
        if progress:
            progress(index + 1, len(hours))
    return paths
