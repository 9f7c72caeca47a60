"""One pass over a recording for its moments and its lost samples."""

import numpy as np

from modalcore_kernels.core.jit import kernel

# A sensor that repeats one reading this many times has stopped measuring.
STUCK_LENGTH = 64


@kernel
def scan_readings(block: np.ndarray, offset: int, is_last: bool, state: np.ndarray, runs: np.ndarray) -> int:
    """Accumulate moments over `block` (n, n_sensors), which starts at frame `offset`, and list the lost runs.

    A run is lost if it is NaN, or at least STUCK_LENGTH identical readings. Each gets a row (start, stop,
    sensor) in `runs`, and their number is returned. The rows of `state` (6, n_sensors) are the current run's
    value and length, then the sum, the sum of squares and the count of the valid readings, less the shift in
    the last row. A run is accumulated when it ends, so a stuck value never enters the moments.
    """
    n_frames, n_sensors = block.shape
    n_runs = 0
    for sensor in range(n_sensors):
        value, length, total, squares, count, shift = state[:, sensor]
        for frame in range(n_frames + is_last):
            reading = block[frame, sensor] if frame < n_frames else np.inf
            if frame < n_frames and (reading == value or (np.isnan(reading) and np.isnan(value))):
                length += 1
                continue
            if np.isinf(value):
                total = np.inf
            elif np.isnan(value) or length >= STUCK_LENGTH:
                runs[n_runs, 0] = offset + frame - int(length)
                runs[n_runs, 1] = offset + frame
                runs[n_runs, 2] = sensor
                n_runs += length > 0
            else:
                if count == 0:
                    shift = value
                total += length * (value - shift)
                squares += length * (value - shift) ** 2
                count += length
            value = reading
            length = 1.0
        for row, entry in enumerate((value, length, total, squares, count, shift)):
            state[row, sensor] = entry
    return n_runs
