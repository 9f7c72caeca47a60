"""A frame's records in two states, a table of tracked modes, and a small bridge archive."""

from datetime import datetime

import numpy as np

from modalcore.condition import write_simulated_archive
from modalcore.io import write_table


def write(directory):
    rng = np.random.default_rng(0)
    time = np.arange(2000)[:, None] / 200
    for name, third_mode, record_count in (
        ("frame/intact", 41.6, 12),
        ("frame/damaged", 37.6, 12),
        ("today/run", 37.6, 2),
    ):
        (directory / name).parent.mkdir(exist_ok=True)
        for index in range(record_count):
            tones = np.sin(2 * np.pi * time * [4.5, 15.0, third_mode]) @ rng.uniform(1, 2, (3, 2))
            np.save(directory / f"{name}_{index}.npy", tones + rng.normal(size=tones.shape))

    temperature = rng.uniform(-5, 20, 320)
    modes = [3.9, 5.0] + 0.01 * (rng.normal(size=(320, 2)) - temperature[:, None])
    times = np.datetime64("2024-01-01", "s") + 6 * 3600 * np.arange(320)
    write_table(
        directory / "modes.csv",
        {"time": times, "temperature": temperature, "f1": modes[:, 0], "f2": modes[:, 1]},
    )

    days = [datetime(2019, month, day) for month in (4, 10) for day in range(1, 9)]
    write_simulated_archive(directory / "archive", days, n_samples=2000, fs=20.0)
