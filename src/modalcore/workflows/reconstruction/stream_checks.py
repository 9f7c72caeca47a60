"""Checks of a live stream: its sample rate and gaps, and its sensors' health."""

import math
import warnings
from collections.abc import Mapping, Sequence

import numpy as np

from modalcore.errors import InputError
from modalcore.reconstruction import DynamicReconstructor
from modalcore.reconstruction.sensor_faults import (
    AnyReconstructor,
    describe_statuses,
    find_sensor_faults,
    format_sensor_faults,
)

_RATE_STEPS = 16
_RATE_TOLERANCE = 0.03
_MIN_GAP_STEPS = 1.75
# After this many lost frames the filter has forgotten the state, so more would only take time.
_MAX_MISSING_FRAMES = 20_000
_MIN_CHECKED_FRAMES = 16
_FRAME_WINDOW = 256
_DYNAMIC_WINDOW = 4096


class StreamClock:
    """Compares a stream's times with the sample rate `fs`."""

    def __init__(self, fs: float) -> None:
        self._fs = fs
        self._previous = math.nan
        self._first_steps: list[float] = []
        self._is_regular = False

    def count_missing_frames(self, seconds: float) -> int:
        """Return the number of frames that are absent before the one at `seconds`, which may be NaN."""
        step = (seconds - self._previous) * self._fs
        self._previous = seconds
        if math.isnan(step):
            return 0
        if len(self._first_steps) < _RATE_STEPS:
            self._first_steps.append(step)
            if len(self._first_steps) == _RATE_STEPS:
                self._check_rate(np.array(self._first_steps))
        elif self._is_regular and step > _MIN_GAP_STEPS:
            return min(round(step) - 1, _MAX_MISSING_FRAMES)
        return 0

    def _check_rate(self, steps: np.ndarray) -> None:
        median = float(np.median(steps))
        if median <= 0:  # the times are too coarse to show single frames
            return
        regular = steps[np.abs(steps / median - 1) < 0.75]
        self._is_regular = len(regular) >= 0.75 * len(steps)
        if self._is_regular and abs(regular.mean() - 1) > _RATE_TOLERANCE + np.ptp(regular) / len(regular):
            raise InputError(
                f"the input stream has a sample rate of {self._fs / regular.mean():.4g} "
                "Hz, and the reconstructor "
                f"was fitted at {self._fs:g} Hz: resample it, or name the unit of the time, as in 'time [ms]'"
            )


class FaultWatcher:
    """Warns once of each faulty sensor. Frames are checked a window at a time, which is much faster."""

    def __init__(self, reconstructor: AnyReconstructor, sensor_names: Sequence[str]) -> None:
        self._reconstructor = reconstructor
        self._names = sensor_names
        self._reported: set[str] = set()
        self._n_frames = 0
        is_dynamic = isinstance(reconstructor, DynamicReconstructor)
        self._frames = np.zeros((_DYNAMIC_WINDOW if is_dynamic else _FRAME_WINDOW, len(sensor_names)))
        if isinstance(reconstructor, DynamicReconstructor):
            self._warn_of_faults(describe_statuses(reconstructor.sensor_status, sensor_names))
        else:
            reconstructor.find_dropped(self._frames[:1])  # loads the kernel before the first frame

    def add_frame(self, frame: np.ndarray) -> None:
        """Record a frame, and check the window if it is full."""
        self._frames[self._n_frames] = frame
        self._n_frames += 1
        if self._n_frames == len(self._frames):
            self.check_frames()

    def check_frames(self) -> None:
        """Check the frames since the last check."""
        frames = self._frames[: self._n_frames]
        self._n_frames = 0
        reconstructor = self._reconstructor
        if not isinstance(reconstructor, DynamicReconstructor):
            if len(frames) >= _MIN_CHECKED_FRAMES:
                self._warn_of_faults(find_sensor_faults(reconstructor, frames, self._names))
        elif len(frames) >= _FRAME_WINDOW:
            statuses = zip(
                self._names, reconstructor.check_sensors(frames), reconstructor.sensor_status, strict=True
            )
            self._warn_of_faults(
                {
                    name: f"now {status}, and the stream treats it as {fitted}: fit again "
                    "to a recent recording"
                    for name, status, fitted in statuses
                    if status != fitted
                }
            )

    def _warn_of_faults(self, faults: Mapping[str, str]) -> None:
        new_faults = {name: text for name, text in faults.items() if name not in self._reported}
        self._reported.update(new_faults)
        for message in format_sensor_faults(new_faults):
            warnings.warn(message, stacklevel=2)
