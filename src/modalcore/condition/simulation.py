"""A simulated ambient archive in the file layout of the KW51 railway bridge.

The layout, the retrofit dates and the frequencies before it are the bridge's. Mode shapes, damping, weather,
sensor faults and the retrofit's effect are invented.
"""

from __future__ import annotations

import zipfile
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from io import BytesIO
from pathlib import Path

import numpy as np

from modalcore._core.files import PathLike, write_atomically
from modalcore._core.threads import Progress
from modalcore._core.validation import check_memory, validate_float, validate_int
from modalcore.errors import InputError

KW51_FREQUENCIES = (
    0.514, 1.243, 1.893, 2.451, 2.580, 2.925, 3.551, 3.885, 4.109, 4.302, 4.843, 5.329, 6.329, 6.877
)  # fmt: skip
KW51_RETROFIT = (datetime(2019, 5, 15), datetime(2019, 9, 27))
KW51_FS = 25600 / 31
KW51_SAMPLE_COUNT = 247_742
TEMPERATURE_CHANNEL = "tBD31A"
_DECK_CHANNELS = ("aBD11Az", "aBD17Ay", "aBD17Az", "aBD17Cz", "aBD23Ay", "aBD23Az")
_ARCH_CHANNELS = ("aAR0910Ay", "aAR0910Cy", "aAR1516Ay", "aAR1516Cy", "aAR2122Ay", "aAR2122Cy")
_CHANNELS = _DECK_CHANNELS + _ARCH_CHANNELS
_RETROFIT_SHIFTS = np.array([1.5, 1.0, -0.3, 0.8, -0.5, 1.0, 1.4, 2.0, 1.8, 1.2, 1.5, 0.3, 0.2, 1.0]) / 100
_DAMPING_RATIO = 0.008
_COLDEST_DAY = datetime(2019, 1, 20)
_WEATHER_STREAM, _STRUCTURE_STREAM, _EXCITATION_STREAM, _FAULT_STREAM = range(4)
_ZIP_COMMENT = b"Simulated by modalcore. These are not measurements."


def _create_record_rng(time: datetime, seed: int, stream: int) -> np.random.Generator:
    return np.random.default_rng([seed, stream, int(f"{time:%Y%m%d%H%M%S}")])


def _simulate_temperature(time: datetime, seed: int) -> float:
    """Return degrees Celsius: annual and daily cycles, plus weather with periods of 4 to 25 days."""
    day = (time - _COLDEST_DAY).total_seconds() / 86400
    rng = np.random.default_rng([seed, _WEATHER_STREAM])
    periods, phases = rng.uniform([4.0, 0.0], [25.0, 2 * np.pi], (6, 2)).T
    weather = 1.6 * np.sin(2 * np.pi * day / periods + phases).sum()
    return float(11 - 8 * np.cos(2 * np.pi * day / 365.25) - 3 * np.cos(2 * np.pi * (day - 0.15)) + weather)


def _simulate_accelerations(
    time: datetime, temperature: float, sample_count: int, fs: float, seed: int
) -> np.ndarray:
    """Return (12, sample_count) in m/s^2. Noise drives each mode, at a level that varies by record."""
    from scipy.fft import irfft, next_fast_len

    mode_count = len(KW51_FREQUENCIES)
    shape_size = (len(_CHANNELS), mode_count)
    structure_rng = np.random.default_rng([seed, _STRUCTURE_STREAM])
    shapes = structure_rng.uniform(0.3, 1, shape_size) * structure_rng.choice([-1, 1], shape_size)
    thermal_sensitivities = structure_rng.uniform(0.5, 1.5, mode_count)
    thermal_shifts = thermal_sensitivities * (-5e-4 * (temperature - 10) + 2e-3 * max(-temperature, 0))
    retrofit_fraction = np.clip((time - KW51_RETROFIT[0]) / (KW51_RETROFIT[1] - KW51_RETROFIT[0]), 0, 1)
    modal_frequencies = np.array(KW51_FREQUENCIES) * (
        1 + thermal_shifts + retrofit_fraction * _RETROFIT_SHIFTS
    )

    rng = _create_record_rng(time, seed, _EXCITATION_STREAM)
    fft_length = next_fast_len(sample_count, real=True)
    frequencies = np.fft.rfftfreq(fft_length, 1 / fs)
    ratio = frequencies[frequencies < 20] / modal_frequencies[:, None]
    log_levels = rng.normal(0, 0.2) + rng.normal(0, 0.04, (mode_count, 1))
    levels = 2e-6 * 10**log_levels * np.sqrt(fft_length * fs / 4)
    forces = levels * (rng.standard_normal(ratio.shape) + 1j * rng.standard_normal(ratio.shape))
    response = forces * ratio**2 / (1 - ratio**2 + 2j * _DAMPING_RATIO * ratio) / (1 + (ratio / 3) ** 2)
    signals = irfft(np.einsum("cm,mk->ck", shapes, response), fft_length)[:, :sample_count]
    return signals + 2e-6 * np.sqrt(fs / 2) * rng.standard_normal(signals.shape)


def _inject_faults(signals: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """At random, drop the arch channels, fill a channel with NaN or zeros, or add a short dropout."""
    if rng.random() < 0.1:
        signals = signals[: len(_DECK_CHANNELS)]
    dropout = slice(signals.shape[1] // 3, signals.shape[1] // 3 + 5)
    for samples, value in ((slice(None), np.nan), (slice(None), 0.0), (dropout, np.nan)):
        if rng.random() < 0.08:
            signals[rng.integers(len(signals)), samples] = value
    return signals


def _simulate_mat_file(time: datetime, sample_count: int, fs: float, seed: int) -> bytes:
    from scipy.io import savemat

    temperature = _simulate_temperature(time, seed)
    signals = _simulate_accelerations(time, temperature, sample_count, fs, seed)
    signals = _inject_faults(signals, _create_record_rng(time, seed, _FAULT_STREAM))
    datenum = 367 + (time - datetime.min).total_seconds() / 86400
    accelerations = {
        "tdata": signals.T,
        "sdn": datenum + np.arange(sample_count)[:, None] / (86400 * fs),
        "labels": np.array(_CHANNELS[: len(signals)], dtype=object)[:, None],
        "fs": fs,
    }
    environment = {
        "sdn": datenum,
        "labels": np.array([[TEMPERATURE_CHANNEL]], dtype=object),
        "data": [[temperature]],
    }
    file = BytesIO()
    savemat(file, {"predat_a": accelerations, "predat_env": environment})
    return file.getvalue()


def _check_replaceable(path: Path, force: bool) -> None:
    """Refuse an existing path, unless it is a simulated archive. The real archive has the same file names."""
    if path.is_dir():
        raise InputError(f"{path} is a directory, and the output is a file: choose another folder")
    if force or not (path.exists() or path.is_symlink()):
        return
    with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        if archive.comment == _ZIP_COMMENT:
            return
    raise InputError(
        f"{path} exists and is not a simulated archive: "
        "choose another folder, or pass force=True to replace it"
    )


def write_simulated_archive(
    folder: PathLike,
    times: Iterable[datetime],
    *,
    n_samples: int = KW51_SAMPLE_COUNT,
    fs: float = KW51_FS,
    seed: int = 0,
    force: bool = False,
    progress: Progress | None = None,
) -> list[Path]:
    """Write a simulated archive in the KW51 layout: one zip of MAT files for each month.

    Parameters
    ----------
    folder : path
        The output directory. An earlier simulated zip of the same month is replaced.
    times : iterable of datetime
        The start of each record. A record depends only on its time and `seed`.
    n_samples : int, default 247742
        The length of each record. At the default, a record takes 26 MB.
    fs : float, default 25600 / 31
        The sample rate in Hz, above 15.13.
    seed : int, default 0
        The seed of the structure, weather, excitation and sensor faults.
    force : bool, default False
        Whether to replace a file that is not a simulated archive.
    progress : callable, optional
        Called with ``(done, total)``.

    Returns
    -------
    list of Path
        The zip files, in time order.

    Raises
    ------
    InputError
        Before anything is written, if a zip would replace another file and `force` is false.

    Examples
    --------
    >>> from datetime import datetime
    >>> paths = mc.condition.write_simulated_archive("archive", [datetime(2019, 1, 1)], n_samples=400, fs=20)
    >>> [path.name for path in paths]
    ['ambient_201901.zip']
    """
    n_samples = validate_int("n_samples", n_samples, minimum=16)
    seed = validate_int("seed", seed, minimum=0)
    fs = validate_float("fs", fs, above=2.2 * max(KW51_FREQUENCIES))
    check_memory(f"a record of {n_samples:,} samples", 500 * n_samples, advice="use fewer samples")
    sorted_times = sorted(set(times))
    times_by_path: dict[Path, list[datetime]] = {}
    for time in sorted_times:
        times_by_path.setdefault(Path(folder, f"ambient_{time:%Y%m}.zip"), []).append(time)
    for path in times_by_path:
        _check_replaceable(path, force)
    written_count = 0
    for path, month_times in times_by_path.items():
        with write_atomically(path) as temporary_path, zipfile.ZipFile(temporary_path, "w") as archive:
            archive.comment = _ZIP_COMMENT
            for time in month_times:
                member_name = f"{path.stem}/ambient_{time:%Y%m%d_%H%M%S}.mat"
                archive.writestr(member_name, _simulate_mat_file(time, n_samples, fs, seed))
                written_count += 1
                if progress:
                    progress(written_count, len(sorted_times))
    return list(times_by_path)
