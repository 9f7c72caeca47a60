"""Long monitoring histories, written from simulated frequencies without identifying any record."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.monitor_accuracy import FREQUENCIES, Site, simulate_site
from modalcore.database.history_store import HistoryRecord, open_history
from modalcore.demos.monitor import save_record, simulate_record
from modalcore.modal import IdentifiedModes
from modalcore.workflows.monitoring import scoring

CHANNELS = ("1", "2", "3", "4", "5")
SHAPES = np.sin(np.pi * np.outer([0.12, 0.3, 0.45, 0.68, 0.85], [1, 2, 3, 4]))
TRACKED_RECORD_COUNT = 20


def write_history(directory, day_count, hours_per_record, settings=None):
    """Write a healthy history of four modes, and return the time and frequencies of its last record."""
    times, frequencies, temperature = simulate_site(Site(hours_per_record, missing_fraction=0), day_count, 0)
    frequencies = frequencies[:, :4]
    seconds = times.astype("M8[s]").astype(int).tolist()
    with open_history(directory, writable=True) as store:
        store.write_value("thermometer", "air")
        for index, time in enumerate(seconds):
            name = f"old_{index}.npy"
            record = HistoryRecord(
                name, time, True, None, 240.0, name, CHANNELS, {}, {"air": temperature[index]}
            )
            modes = IdentifiedModes(
                name,
                frequencies[index],
                SHAPES,
                damping_ratios=np.full(4, 0.012),
                frequency_std=FREQUENCIES[:4] / 500,
            )
            store.add_file(name, "0:0", None)
            store.add_record(record, modes)
            if index < len(seconds) - TRACKED_RECORD_COUNT:
                store.mark_tracked(replace(record, id=index + 1, is_usable=True), None, range(4))
        records = scoring.track_new_records(store, Path(directory), [])
        scoring.score_records(store, records, settings or scoring.ScoringSettings(), None, seconds[-1])
    return times[-1], frequencies[-1]


def add_record(archive, time, frequencies, seed):
    """Write one finished record to `archive`."""
    archive.mkdir(exist_ok=True)
    path = save_record(archive, time, simulate_record(frequencies, 1.0, np.random.default_rng(seed)))
    os.utime(path, (0, time.astype("M8[s]").astype(int)))
