"""The summary of a recording: its largest response, and whether the model explains the readings."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from modalcore._core.blocks import iter_blocks
from modalcore._core.threads import Progress
from modalcore.errors import InputError
from modalcore.reconstruction import FrameCheck, Reconstructor

FALSE_ALARM_RATE = 1e-3


@dataclass(frozen=True)
class PeakResponse:
    """The reconstructed value of largest magnitude in a recording.

    Attributes
    ----------
    value, std : float
        The value and its standard error, in the readings' unit.
    node : int
        Its node number.
    component : str
        Its component, such as ``"z"``.
    frame : int
        The index of its frame.
    flagged : bool
        Whether the model cannot explain that frame.
    time : float or None
        The frame's time in seconds, if the recording has times.
    """

    value: float
    std: float
    node: int
    component: str
    frame: int
    flagged: bool
    time: float | None


@dataclass(frozen=True, eq=False)
class RecordingSummary:
    """A recording with its frame checks and its peak, which lies at the model's point `peak_point`."""

    reconstructor: Reconstructor
    frames: np.ndarray
    seconds: np.ndarray | None
    sensor_names: Sequence[str]
    check: FrameCheck
    peak: PeakResponse
    peak_point: int

    @property
    def n_flagged(self) -> int:
        """The number of frames that the model cannot explain."""
        return int(np.count_nonzero(self.check.flagged))

    @property
    def n_with_lost_sensors(self) -> int:
        """The number of frames with a NaN reading."""
        return int(np.count_nonzero(np.isnan(self.frames).any(axis=1)))

    @property
    def suspect_counts(self) -> np.ndarray:
        """For each sensor, the number of flagged frames in which it has the largest normalised residual."""
        return np.bincount(self.check.suspect + 1, minlength=len(self.sensor_names) + 1)[1:]

    @property
    def answer(self) -> str:
        """The peak and the outcome of the frame checks, in words."""
        return f"{self._describe_peak()} {self._describe_checks()}"

    def _describe_peak(self) -> str:
        peak = self.peak
        time_text = f"in frame {peak.frame}" if peak.time is None else f"at {peak.time:.12g} s"
        text = (
            f"The largest {peak.component} value is {peak.value:.4g} ± {1.96 * peak.std:.2g} (95%), "
            f"at node {peak.node}, {time_text}."
        )
        if peak.flagged:
            text += " That frame is flagged, so the value may come from a sensor fault."
        return text

    def _describe_checks(self) -> str:
        count_text = f"{self.n_flagged:,} of {len(self.frames):,} frames"
        expected_false_alarms = FALSE_ALARM_RATE * len(self.frames)
        if self.n_flagged <= 2 * expected_false_alarms + 3 * np.sqrt(expected_false_alarms):
            return f"The readings agree with the model, with {count_text} flagged."
        counts = self.suspect_counts
        if 2 * counts.max() > self.n_flagged:
            advice = f"Check sensor {self.sensor_names[int(counts.argmax())]}, the suspect in most of them"
        else:
            advice = "No single sensor accounts for them: check the noise level, sensor locations and modes"
        return f"Treat it with care: the model cannot explain {count_text}. {advice}."


def summarize_recording(
    reconstructor: Reconstructor,
    frames: np.ndarray,
    seconds: np.ndarray | None,
    points: np.ndarray,
    sensor_names: Sequence[str],
    progress: Progress | None = None,
) -> RecordingSummary:
    """Check `frames` `(n_frames, n_sensors)`, and find the value of largest magnitude among `points`.

    Components differ in unit, so the peak is taken over the displacements, or else over the first component.
    """
    if np.isnan(frames).all():
        raise InputError("there is nothing to reconstruct: every reading is missing")
    model = reconstructor.model
    components = model.components[points]
    is_displacement = np.isin(components, ["x", "y", "z"])
    points = points[is_displacement if is_displacement.any() else components == components[0]]
    magnitudes = np.empty(len(frames))
    for rows in iter_blocks(len(frames), len(points)):
        fields = reconstructor.predict(frames[rows], points=points)
        magnitudes[rows] = np.maximum(fields.max(axis=1), -fields.min(axis=1))
        if progress:
            progress(rows.stop, len(frames))
    frame = int(np.nanargmax(magnitudes))
    point = int(points[np.abs(reconstructor.predict(frames[frame], points=points)).argmax()])
    check = reconstructor.check(frames, false_alarm_rate=FALSE_ALARM_RATE)
    peak = PeakResponse(
        value=float(reconstructor.predict(frames[frame], points=[point])[0]),
        std=float(reconstructor.predict_std(frames[frame], points=[point])[0]),
        node=int(model.node_ids[point]),
        component=str(model.components[point]),
        frame=frame,
        flagged=bool(check.flagged[frame]),
        time=None if seconds is None else float(seconds[frame]),
    )
    return RecordingSummary(reconstructor, frames, seconds, sensor_names, check, peak, point)
