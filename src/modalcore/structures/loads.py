"""Random loads, and the modal coordinates that they cause."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from modalcore._core.blocks import iter_blocks
from modalcore._core.threads import run_ranges
from modalcore._core.validation import check_memory, validate_float, validate_index_array, validate_int
from modalcore.errors import InputError
from modalcore.linalg import compute_covariance_factor
from modalcore.modal.model import ModalModel
from modalcore_kernels.structures.patches import fill_patches

_N_WAVES = 256
_N_PATCHES = 1000
_MAX_LOADED_POINTS = 2000
# The relative variance of each kind of load in the generic prior.
_UNIFORM_WEIGHT = 0.1
_FLEXIBLE_HALF_WEIGHT = 0.7
_PATCH_WEIGHT = 4.2
_UNIFORM_WEIGHT_WITHOUT_PATCHES = 2.0


def _find_displacement_points(model: ModalModel) -> np.ndarray:
    return np.flatnonzero(np.isin(model.components, ("x", "y", "z")))


def estimate_modal_flexibility(model: ModalModel) -> np.ndarray:
    """Return each mode's static response to a unit modal force, up to one factor: 1 / (mass omega^2).

    Modal mass is taken as the mean square of the displacement rows, so the shapes may have any scale.
    A model without such rows must be mass-normalised. A basis with no frequencies is taken to be in
    order of importance, with omega proportional to the mode number, as on a plate.
    """
    omega = model.omega
    if omega is None or not omega.any():
        omega = np.arange(1.0, model.n_modes + 1)
    # Solvers return up to six rigid-body modes at or near zero, far below the first elastic one.
    lowest_omega = np.sort(omega)[:7]
    gaps = np.flatnonzero(lowest_omega[1:] > 1e3 * lowest_omega[:-1])
    if gaps.size:
        omega = np.maximum(omega, lowest_omega[gaps[-1] + 1] / 10)
    return (omega.min() / omega) ** 2 / estimate_modal_masses(model)


def estimate_modal_masses(model: ModalModel) -> np.ndarray:
    """Return the modal masses `(n_modes,)` for uniformly distributed mass, with the largest scaled to 1."""
    displacements = model.shapes[_find_displacement_points(model)]
    masses = np.einsum("ij,ij->j", displacements, displacements)
    if not masses.any():
        return np.ones(model.n_modes)
    # A mode that moves only in components which the model omits must not get a mass near zero.
    return np.where(masses > 1e-12 * masses.max(), masses / masses.max(), 1.0)


def _compute_wave_pressures(phases: np.ndarray) -> np.ndarray:
    """Return the cosines, then the sines. Random pressure needs few digits, and float32 is vectorised."""
    cycles = phases * (0.5 / np.pi)
    angles = ((cycles - np.rint(cycles)) * (2 * np.pi)).astype(np.float32)
    return np.hstack([np.cos(angles), np.sin(angles)], dtype=float)


def random_pressure_states(
    model: ModalModel,
    n_states: int,
    *,
    correlation_length: float,
    region: ArrayLike | None = None,
    seed: int | None = 0,
) -> np.ndarray:
    """Draw modal coordinates under static, Gaussian, random pressure.

    Parameters
    ----------
    model : ModalModel
        Modes with coordinates.
    n_states : int
        The number of independent load cases.
    correlation_length : float
        In the units of the coordinates. Pressures a distance d apart have the correlation
        ``exp(-d**2 / (2 * correlation_length**2))``.
    region : array_like of int, optional
        The indices of the loaded points. By default all "z" points.
    seed : int or None, default 0
        The seed of the random numbers.

    Returns
    -------
    ndarray, shape (n_states, n_modes)
        Modal coordinates, scaled so that the field's root mean square over many states is 1.

    Raises
    ------
    InputError
        If the model has no coordinates, or ``region`` is empty.

    Examples
    --------
    >>> model = mc.plate_model(0.2, 0.4, 0.0025, n_modes=3, mesh=(4, 8))
    >>> mc.structures.random_pressure_states(model, 10, correlation_length=0.1).shape
    (10, 3)
    """
    if model.coordinates is None:
        raise InputError("model must have coordinates to be loaded by a pressure")
    n_states = validate_int("n_states", n_states, minimum=0)
    check_memory("the states", 16 * n_states * model.n_modes)
    correlation_length = validate_float("correlation_length", correlation_length, above=0)
    points = (
        model.points_of("z") if region is None else validate_index_array("region", region, model.n_points)
    )
    validate_int("the number of points in region", len(points))
    rng = np.random.default_rng(seed)
    wave_vectors = rng.normal(size=(model.coordinates.shape[1], _N_WAVES)) / correlation_length
    modal_forces = np.zeros((2 * _N_WAVES, model.n_modes))
    for block in iter_blocks(len(points), 2 * _N_WAVES):
        pressures = _compute_wave_pressures(model.coordinates[points[block]] @ wave_vectors)
        modal_forces += pressures.T @ model.shapes[points[block]]
    factor = compute_covariance_factor(modal_forces * estimate_modal_flexibility(model))
    field_factor = factor @ model.shapes[model.components == model.components[points[0]]].T
    field_rms = np.sqrt((field_factor**2).sum(axis=0).mean())
    return rng.normal(size=(n_states, len(factor))) @ factor / field_rms


def _draw_patch_forces(
    shapes: np.ndarray,
    coordinates: np.ndarray,
    directions: np.ndarray,
    centre_weights: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return the modal forces of Gaussian patches of pressure, from 3% to 70% of the structure's size."""
    n_points = len(shapes)
    centres = rng.choice(n_points, _N_PATCHES, p=centre_weights / centre_weights.sum())
    extent = np.linalg.norm(np.ptp(coordinates, axis=0)) or 1.0
    widths = extent * np.exp(rng.uniform(np.log(0.03), np.log(0.7), _N_PATCHES))
    pressures = np.empty((_N_PATCHES, n_points))
    run_ranges(
        fill_patches,
        _N_PATCHES,
        coordinates.T.copy(),
        directions.astype(float),
        centres,
        widths,
        pressures,
        item_ns=2 * n_points,
    )
    return pressures @ shapes / np.sqrt(np.einsum("ij,ij->i", pressures, pressures))[:, None]


def compute_random_load_factor(model: ModalModel) -> np.ndarray:
    """Return a square F such that `standard_normal @ F` are modal coordinates under any plausible load.

    The loads are patches of pressure (84% of the variance), six times as often centred on the more
    flexible half of the structure as on the other; uncorrelated pressure on that half (14%); and
    uncorrelated pressure everywhere. Only the last needs neither coordinates nor frequencies. The
    amplitude is arbitrary.
    """
    flexibility = estimate_modal_flexibility(model)
    masses = estimate_modal_masses(model)
    uniform_forces = np.diag(np.sqrt(masses))
    weighted_forces = [(_UNIFORM_WEIGHT, uniform_forces)]
    points = _find_displacement_points(model)
    if model.omega is not None and points.size:
        rng = np.random.default_rng(0)
        points = rng.permutation(points)[:_MAX_LOADED_POINTS]
        shapes = model.shapes[points]
        compliance = shapes**2 @ flexibility
        is_flexible = compliance >= np.median(compliance) * (1 - 1e-9)
        weighted_forces.append((_FLEXIBLE_HALF_WEIGHT, shapes[is_flexible]))
        if model.coordinates is None:
            weighted_forces.append((_UNIFORM_WEIGHT_WITHOUT_PATCHES, uniform_forces))
        else:
            _, directions = np.unique(model.components[points], return_inverse=True)
            centre_weights = np.where(is_flexible, 6.0, 1.0)
            forces = _draw_patch_forces(shapes, model.coordinates[points], directions, centre_weights, rng)
            weighted_forces.append((_PATCH_WEIGHT, forces))
    responses = []
    for weight, forces in weighted_forces:
        if forces.any():
            response = forces * flexibility
            responses.append(response * np.sqrt(weight / (response**2 @ masses).sum()))
    return compute_covariance_factor(np.vstack(responses))


def compute_point_load_factor(model: ModalModel) -> np.ndarray:
    """Return a square covariance factor of the static response to a point load anywhere.

    Every position's response has the same size, so that loads near a support count as much as others.
    """
    flexibility = estimate_modal_flexibility(model)
    masses = estimate_modal_masses(model)
    points = np.random.default_rng(0).permutation(_find_displacement_points(model))[:_MAX_LOADED_POINTS]
    responses = model.shapes[points] * flexibility
    sizes = np.sqrt(responses**2 @ masses)
    is_moving = sizes > 1e-9 * sizes.max(initial=0)
    # One pseudo-sample of a rough load keeps the factor full rank, also with no displacement rows.
    rough_response = np.diag((flexibility * masses) ** 0.75 / np.sqrt(masses))
    return compute_covariance_factor(
        np.vstack([responses[is_moving] / sizes[is_moving, None], rough_response])
    )


def compute_vibration_factor(model: ModalModel, slope: float, n_excited: int, roll_off: float) -> np.ndarray:
    """Return a diagonal covariance factor of independently vibrating modes.

    A mode's mean square falls as omega^-slope, and by a further omega^-roll_off above the lowest
    `n_excited` modes. An impact has a slope of 2, and a resonance of an unknown mode has 0.
    """
    masses = estimate_modal_masses(model)
    omega = (estimate_modal_flexibility(model) * masses) ** -0.5
    corner = np.sort(omega)[min(n_excited, model.n_modes) - 1]
    return np.diag(np.sqrt(omega**-slope * np.minimum(corner / omega, 1) ** roll_off / masses))
