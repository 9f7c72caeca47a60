"""One frame from readings to field, in one call that allocates nothing.

Each kernel takes (state, frame, out), where `state` points to tables and scratch arrays, `frame` is
(n_sensors,) and `out` is (n_points,).
"""

from typing import NamedTuple

import numpy as np

from modalcore_kernels.core.jit import allocation_free_kernel, inline
from modalcore_kernels.forest.prediction import sum_trees
from modalcore_kernels.reconstruction.evidence import ZERO
from modalcore_kernels.reconstruction.posterior import compute_posterior_mean
from modalcore_kernels.reconstruction.step_state import StepState, load_contents
from modalcore_kernels.reconstruction.subsets import apply_votes, extract_features, solve_fixed_modes
from modalcore_kernels.reconstruction.superposition import find_nonzero_terms, superpose

_LENGTH_MESSAGE = "frame must have one element for each sensor, and out one element for each point"
_OVERLAP_MESSAGE = "out must not share memory with frame"


class OutputTables(NamedTuple):
    basis: np.ndarray  # (n_terms, padded n_points)
    coefficients: np.ndarray  # scratch, (n_terms,)
    terms: np.ndarray  # scratch, (n_terms,) uint64
    n_sensors: int
    n_points: int


@inline
def _check_buffers(output: OutputTables, frame: np.ndarray, out: np.ndarray) -> None:
    """Check lengths and overlap here, since compiled callers bypass the Python wrapper."""
    if len(frame) != output.n_sensors or len(out) != output.n_points:
        raise ValueError(_LENGTH_MESSAGE)
    first_offset = np.int64(frame.ctypes.data) - np.int64(out.ctypes.data)
    last_offset = first_offset + (len(frame) - 1) * frame.strides[0]
    ends_after_start = max(first_offset, last_offset) + frame.itemsize > 0
    if len(out) and ends_after_start and min(first_offset, last_offset) < len(out) * out.itemsize:
        raise ValueError(_OVERLAP_MESSAGE)


@inline
def _write_field(output: OutputTables, out: np.ndarray) -> None:
    n_terms = find_nonzero_terms(output.coefficients, output.terms)
    superpose(output.basis, output.coefficients, output.terms[:n_terms], 0, out)


@allocation_free_kernel
def run_bayes_step(state: StepState, frame: np.ndarray, out: np.ndarray) -> None:
    """Write the posterior mean field of `frame` to `out`."""
    output, mixture, scratch = load_contents(state)
    _check_buffers(output, frame, out)
    compute_posterior_mean(mixture, scratch, frame, ZERO, output.coefficients)
    _write_field(output, out)


@allocation_free_kernel
def run_fixed_step(state: StepState, frame: np.ndarray, out: np.ndarray) -> None:
    """Write the least-squares field of `frame` on the first modes to `out`."""
    output, operator, least_squares = load_contents(state)
    _check_buffers(output, frame, out)
    solve_fixed_modes(operator, least_squares, frame, output.coefficients)
    _write_field(output, out)


@allocation_free_kernel
def run_forest_step(state: StepState, frame: np.ndarray, out: np.ndarray) -> None:
    """Write the field of `frame` on the modes that the forest selects to `out`."""
    output, mixture, scratch, voting, least_squares, table, forest_workspace, buffers = load_contents(state)
    keys, cursors = forest_workspace
    mean, features, scores, votes = buffers
    coordinates = output.coefficients
    _check_buffers(output, frame, out)
    extract_features(
        mixture, scratch, voting, least_squares.sensor_modes, frame, mean, coordinates, features[0]
    )
    sum_trees(table, features, scores, keys, cursors)
    apply_votes(voting, least_squares, frame, scores[0], len(table.roots) / 2, votes, coordinates)
    _write_field(output, out)
