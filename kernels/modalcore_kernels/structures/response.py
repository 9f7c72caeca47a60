"""Duhamel's integral of a harmonic load, for every mode at every time."""

import cmath
import math

import numpy as np

from modalcore_kernels.core.jit import inline, kernel

_N_SQUARINGS = 7
_TAYLOR_COEFFICIENTS = tuple(1 / math.factorial(power) for power in range(12, 0, -1))


@inline
def _expm1(z: complex) -> complex:
    """Return exp(z) - 1 for Re z <= 0, by scaling and squaring a Taylor series, which vectorises."""
    angle = z.imag - 2 * math.pi * np.rint(z.imag * (0.5 / math.pi))
    scaled = complex(max(z.real, -40.0) * 0.5**_N_SQUARINGS, angle * 0.5**_N_SQUARINGS)
    value = 0j
    for coefficient in _TAYLOR_COEFFICIENTS:
        value = complex(value.real + coefficient, value.imag) * scaled
    for _ in range(_N_SQUARINGS):
        value *= complex(value.real + 2, value.imag)
    return value


@inline
def _integrate_exponential(decay: float, detuning: float, time: float) -> complex:
    """Return (exp(pole_offset time) - 1) / pole_offset, where pole_offset = -decay + i detuning may be 0."""
    pole_offset = complex(min(-decay, -1e-100), detuning)
    scale = 1 / (pole_offset.real**2 + pole_offset.imag**2)
    return _expm1(pole_offset * time) * complex(pole_offset.real * scale, -pole_offset.imag * scale)


@kernel
def compute_harmonic_response(
    start: int,
    stop: int,
    times: np.ndarray,
    end_time: float,
    load_omega: float,
    omega: np.ndarray,
    damping: np.ndarray,
    forces: np.ndarray,
    out: np.ndarray,
) -> None:
    """out (n_times, n_modes) = the motion from rest under `forces * cos(load_omega t)`, t < end_time.

    It is the imaginary part of a complex state: the convolution of exp(pole t) with each half of the
    cosine, in a form that holds at resonance. It rotates and decays freely after `end_time`.
    `omega`, `damping` and `forces` are (n_modes,). The loops over the modes vectorise.
    """
    decay, damped_omega, gain, real = np.empty((4, len(omega)))
    for mode in range(len(omega)):
        decay[mode] = damping[mode] * omega[mode]
        damped_omega[mode] = omega[mode] * np.sqrt(1 - damping[mode] ** 2)
        gain[mode] = 0.5 * forces[mode] / damped_omega[mode]
    for row in range(start, stop):
        forced_time = min(max(times[row], 0.0), end_time)
        free_time = times[row] - forced_time
        load_phasor = cmath.exp(1j * load_omega * forced_time)
        imag = out[row]
        for mode in range(len(omega)):
            state = load_phasor * _integrate_exponential(
                decay[mode], damped_omega[mode] - load_omega, forced_time
            )
            state += load_phasor.conjugate() * _integrate_exponential(
                decay[mode], damped_omega[mode] + load_omega, forced_time
            )
            real[mode] = gain[mode] * state.real
            imag[mode] = gain[mode] * state.imag
        if free_time <= 0:
            continue
        for mode in range(len(omega)):
            state = complex(real[mode], imag[mode]) * (1 + _expm1(complex(0, damped_omega[mode] * free_time)))
            imag[mode] = state.imag * math.exp(-decay[mode] * free_time)
