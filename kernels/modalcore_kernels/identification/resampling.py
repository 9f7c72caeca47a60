"""Standardisation and decimation of channels."""

import numpy as np

from modalcore_kernels.core.jit import allocation_free_kernel, kernel

DECIMATION_FACTOR = 3
TAP_MULTIPLE = 4 * DECIMATION_FACTOR
_CHUNK_SAMPLES = 1024


@allocation_free_kernel
def standardize_channel(samples: np.ndarray, mean: float, gain: float, out: np.ndarray) -> None:
    """Set float32 `out` to (samples - mean) * gain, computed in float64, and to 0 for non-finite samples."""
    for index in range(len(out)):
        value = (samples[index] - mean) * gain
        out[index] = value if abs(value) < np.inf else 0.0


@kernel
def decimate_rows(start: int, stop: int, samples: np.ndarray, taps: np.ndarray, out: np.ndarray) -> None:
    """Set out[r, t] to the sum over k of taps[k] * samples[r, 3 t + k], for the rows r in [start, stop).

    All are float32, and the tap count is a multiple of `TAP_MULTIPLE`. Each polyphase component is copied
    to a contiguous buffer, so the loop over t is vectorised, with four taps for each store.
    """
    n_phase_taps = len(taps) // DECIMATION_FACTOR
    buffer = np.empty(_CHUNK_SAMPLES + n_phase_taps, np.float32)
    for row in range(start, stop):
        for chunk_start in range(0, out.shape[1], _CHUNK_SAMPLES):
            sums = out[row, chunk_start : chunk_start + _CHUNK_SAMPLES]
            for time in range(len(sums)):
                sums[time] = 0
            for phase in range(DECIMATION_FACTOR):
                source = samples[row, DECIMATION_FACTOR * chunk_start + phase :]
                for time in range(len(sums) + n_phase_taps - 1):
                    buffer[time] = source[DECIMATION_FACTOR * time]
                for offset in range(0, n_phase_taps, 4):
                    tap_index = DECIMATION_FACTOR * offset + phase
                    tap_0 = taps[tap_index]
                    tap_1 = taps[tap_index + DECIMATION_FACTOR]
                    tap_2 = taps[tap_index + 2 * DECIMATION_FACTOR]
                    tap_3 = taps[tap_index + 3 * DECIMATION_FACTOR]
                    shifted = buffer[offset:]
                    for time in range(len(sums)):
                        sums[time] += (
                            tap_0 * shifted[time]
                            + tap_1 * shifted[time + 1]
                            + tap_2 * shifted[time + 2]
                            + tap_3 * shifted[time + 3]
                        )
