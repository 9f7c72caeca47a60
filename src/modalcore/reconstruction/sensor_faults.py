"""The sensors that a reconstructor leaves out or corrects in a recording."""

from collections.abc import Mapping, Sequence

import numpy as np

from modalcore._core.blocks import iter_blocks
from modalcore.reconstruction import DynamicReconstructor, Reconstructor

AnyReconstructor = Reconstructor | DynamicReconstructor
# A healthy sensor is dropped now and then, and a dead one only in frames where it should read something.
MIN_FAULTY_SHARE = 0.05
STATUS_DESCRIPTIONS = {"dead": "dead, and left out", "reversed": "reversed, and corrected"}


def count_dropped(reconstructor: Reconstructor, frames: np.ndarray) -> np.ndarray:
    """Return for each sensor the number of frames in which its reading is ignored as faulty."""
    counts = np.zeros(frames.shape[1], np.int64)
    for rows in iter_blocks(*frames.shape):
        counts += reconstructor.find_dropped(frames[rows]).sum(axis=0)
    return counts


def find_sensor_faults(
    reconstructor: AnyReconstructor, frames: np.ndarray, sensor_names: Sequence[str]
) -> dict[str, str]:
    """Return a description of each sensor that is faulty, or lost in over 5% of `frames`, by its name."""
    lost_shares = np.isnan(frames).mean(axis=0)
    faults = {
        name: f"lost in {share:.0%} of the frames"
        for name, share in zip(sensor_names, lost_shares, strict=True)
        if share > MIN_FAULTY_SHARE
    }
    if isinstance(reconstructor, DynamicReconstructor):
        return faults | describe_statuses(reconstructor.check_sensors(frames), sensor_names)
    dropped_shares = count_dropped(reconstructor, frames) / len(frames)
    return faults | {
        name: f"dropped as faulty in {share:.0%} of the frames"
        for name, share in zip(sensor_names, dropped_shares, strict=True)
        if share > max(MIN_FAULTY_SHARE, 2 / len(frames))
    }


def describe_statuses(statuses: Sequence[str], sensor_names: Sequence[str]) -> dict[str, str]:
    """Return a description of each sensor whose status is not "ok", by its name."""
    pairs = zip(sensor_names, statuses, strict=True)
    return {name: STATUS_DESCRIPTIONS[status] for name, status in pairs if status != "ok"}


def format_sensor_faults(faults: Mapping[str, str]) -> list[str]:
    """Return a sentence for each faulty sensor."""
    return [f"Sensor {name} is {description}." for name, description in faults.items()]
