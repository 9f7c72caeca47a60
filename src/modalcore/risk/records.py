"""The noise of modal identification itself, learned from simulated acceleration records."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from modalcore._core.storage import State
from modalcore._core.threads import map_threads
from modalcore._core.validation import validate_float, validate_int
from modalcore.errors import InputError
from modalcore.risk.layout import Layout
from modalcore.risk.pairing import find_pairs, take_pairs
from modalcore.risk.scatter import align_repeats, estimate_covariance
from modalcore.risk.variation import broadcast_mode_values, validate_mode_values

_DEFAULT_OVERSAMPLING = 4  # the sample rate over the highest frequency
_MIN_RECORD_SAMPLES = 500
_MAX_RECORD_SAMPLES = 10**7
_MIN_IDENTIFICATIONS = 5  # a mode that is identified less often counts as unobservable
_MAX_FREQUENCY_ERROR = 0.05  # beyond it, an identified mode is a spurious one
_MAX_RECORDS = 10_000


@dataclass(frozen=True)
class RecordSettings:
    """The acceleration records from which modes are identified, for ``Noise("identification")``.

    Each mode responds to its own white-noise load, and each sensor adds white noise.

    Parameters
    ----------
    duration : float
        Length of a record, in seconds.
    sensor_noise : float
        RMS of each sensor's noise over the whole band, in the unit of `mode_amplitudes`.
    fs : float, optional
        Sample rate in Hz. By default four times the highest healthy frequency.
    damping_ratio : float or sequence of float
        Fraction of critical damping: one value, or one for each mode.
    mode_amplitudes : float or sequence of float
        RMS acceleration of a mode at the candidate where it is largest: one value, or one for each mode.
    n_records : int
        Number of records simulated for each layout, from 10 to 10,000.

    Raises
    ------
    InputError
        If a parameter is out of range.

    Examples
    --------
    >>> records = mc.risk.RecordSettings(duration=600, sensor_noise=0.5)
    >>> mc.risk.Noise("identification", records=records).records.n_records
    30
    """

    duration: float
    sensor_noise: float = 0.1
    fs: float | None = None
    damping_ratio: float | tuple[float, ...] = 0.02
    mode_amplitudes: float | tuple[float, ...] = 1.0
    n_records: int = 30

    def __post_init__(self) -> None:
        values = {
            "duration": validate_float("duration", self.duration, above=0),
            "sensor_noise": validate_float("sensor_noise", self.sensor_noise, above=0),
            "fs": None if self.fs is None else validate_float("fs", self.fs, above=0),
            "damping_ratio": validate_mode_values("damping_ratio", self.damping_ratio, above=0, maximum=0.15),
            "mode_amplitudes": validate_mode_values("mode_amplitudes", self.mode_amplitudes, minimum=0),
            "n_records": validate_int("n_records", self.n_records, minimum=10, maximum=_MAX_RECORDS),
        }
        for name, value in values.items():
            object.__setattr__(self, name, value)

    def _get_state(self) -> State:
        return {
            "duration": self.duration,
            "sensor_noise": self.sensor_noise,
            "fs": self.fs,
            "damping_ratio": self.damping_ratio,
            "mode_amplitudes": self.mode_amplitudes,
            "n_records": self.n_records,
        }


class RecordSimulator:
    """Simulates records. All layouts get the same modal responses, and a candidate always the same noise."""

    def __init__(self, settings: RecordSettings, omega: np.ndarray) -> None:
        self.settings = settings
        self.frequencies = omega / (2 * np.pi)
        self.fs = settings.fs or _DEFAULT_OVERSAMPLING * float(self.frequencies.max())
        if self.fs <= 2 * self.frequencies.max():
            raise InputError(
                f"fs must exceed twice the top frequency, {self.frequencies.max():.4g} Hz, got {self.fs:g}"
            )
        if not _MIN_RECORD_SAMPLES <= settings.duration * self.fs <= _MAX_RECORD_SAMPLES:
            raise InputError(
                f"duration must give from {_MIN_RECORD_SAMPLES} to {_MAX_RECORD_SAMPLES:,} samples at "
                f"{self.fs:.4g} Hz, got {settings.duration:g} s"
            )
        self.n_samples = round(settings.duration * self.fs)
        self.damping_ratios = broadcast_mode_values("damping_ratio", settings.damping_ratio, len(omega))
        self.amplitudes = broadcast_mode_values("mode_amplitudes", settings.mode_amplitudes, len(omega))

    def simulate_record(self, record: int, shapes: np.ndarray, sensors: np.ndarray) -> np.ndarray:
        """Return the accelerations `(n_sensors, n_samples)` of the candidates `sensors`."""
        from scipy.signal import lfilter

        rng = np.random.default_rng([record, 0])
        responses = np.empty((len(self.frequencies), self.n_samples))
        decay_and_phase = -self.damping_ratios + 1j * np.sqrt(1 - self.damping_ratios**2)
        for mode, pole in enumerate(np.exp(2 * np.pi * self.frequencies / self.fs * decay_and_phase)):
            # A stationary complex first-order process, whose real part has unit variance.
            load = rng.standard_normal(2 * self.n_samples).view(np.complex128)
            load[1:] *= np.sqrt(1 - abs(pole) ** 2)
            responses[mode] = lfilter([1], [1, -pole], load).real
        noise = [
            np.random.default_rng([record, 1 + sensor]).standard_normal(self.n_samples) for sensor in sensors
        ]
        return (shapes * self.amplitudes) @ responses + self.settings.sensor_noise * np.array(noise)


def learn_identification_noise(settings: RecordSettings, layout: Layout, shapes: np.ndarray) -> Layout:
    """Return `layout` with the errors and the miss rates of identifying simulated healthy records.

    `shapes` `(n_sensors, n_modes)` are scaled to a largest entry of 1 over all candidates.
    """
    from modalcore.identification import identify_modes

    simulator = RecordSimulator(settings, layout.healthy[0])

    def identify_record(record: int) -> np.ndarray:
        modes = identify_modes(simulator.simulate_record(record, shapes, layout.sensors), simulator.fs)
        indices = find_pairs(layout.healthy, modes.omega[None], modes.shapes[None])
        return take_pairs(np.vstack([modes.omega, modes.shapes])[None], indices)[0]

    paired = np.array(map_threads(identify_record, range(settings.n_records)))
    omega = paired[:, 0].real
    omega = np.where(np.abs(omega / layout.healthy[0] - 1) <= _MAX_FREQUENCY_ERROR, omega, np.nan)
    counts = np.isfinite(omega).sum(axis=0)
    healthy = layout.healthy.copy()
    healthy[1:] *= counts >= _MIN_IDENTIFICATIONS
    # A weak prior. The error of a frequency falls as the root of the number of cycles.
    prior_std = np.full(healthy.shape, 1e-4)
    prior_std[0] *= np.sqrt(healthy[0] * healthy[0].min())
    prior = Layout(layout.sensors, healthy, prior_std, miss_probability=1 - counts / settings.n_records)
    errors = align_repeats(prior, omega, paired[:, 1:])[0] - healthy  # so that bias counts as noise
    return prior.replace_covariance(estimate_covariance(errors, 0, prior))
