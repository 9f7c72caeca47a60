"""Ten days of a small bridge's records, and a table of air temperatures."""

import numpy as np

from modalcore.demos.monitor import save_record, simulate_record, simulate_year
from modalcore.io import write_table


def write(directory):
    year = simulate_year(0)
    rng = np.random.default_rng(0)
    hours = np.arange(0, 240, 6)
    times = np.datetime64("now", "h") - 240 + hours
    (directory / "records").mkdir()
    for hour, time in zip(hours, times, strict=True):
        save_record(directory / "records", time, simulate_record(year.frequencies[hour], 1.0, rng, 3000))
    write_table(directory / "weather.csv", {"time": times.astype("M8[s]"), "air": year.temperature[hours]})
