"""The public call of model updating, and its result."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from modalcore._core.immutable import make_read_only
from modalcore._core.validation import validate_float, validate_index_array, validate_int
from modalcore.modal import mac
from modalcore.modal.identified import IdentifiedModes
from modalcore.structures.structure import Structure
from modalcore.structures.updating.estimation import Estimate, ResidualError, estimate_factors
from modalcore.structures.updating.observations import (
    find_faulty_sensor,
    pair_identification,
    stack_observations,
    validate_identifications,
)
from modalcore.structures.updating.prior import Prior, build_prior
from modalcore.structures.updating.sensitivities import ModalState, ParametricModel

# A parameter is determined if the data halve its prior standard deviation.
_MAX_DETERMINED_VARIANCE = 0.25
_MIN_FITTED_WEIGHT = 0.1
# A misfit beyond these multiples of the assumed error, in frequency or shape, is poor.
_MAX_ERROR_RATIOS = (4, 6)


@dataclass(frozen=True, eq=False, repr=False)
class ModeComparison:
    """The measured modes, beside those of the model before and after updating.

    Attributes
    ----------
    modes : ndarray of int, shape (n_paired,)
        The index from 0 of each mode in the updated model.
    counts : ndarray of int, shape (n_paired,)
        The number of identifications that have it.
    measured_frequencies, initial_frequencies, updated_frequencies : ndarray, shape (n_paired,)
        In Hz. The measured one is the median. The initial one is NaN if no mode of that model was near.
    initial_mac, updated_mac : ndarray, shape (n_paired,)
        The MAC of the measured shape with each model's.
    is_fitted : ndarray of bool, shape (n_paired,)
        False for a mode that fits far worse than the others, and was given almost no weight.
    """

    modes: np.ndarray
    counts: np.ndarray
    measured_frequencies: np.ndarray
    initial_frequencies: np.ndarray
    updated_frequencies: np.ndarray
    initial_mac: np.ndarray
    updated_mac: np.ndarray
    is_fitted: np.ndarray

    @property
    def initial_errors(self) -> np.ndarray:
        """The initial model's frequencies over the measured ones, less 1, shape (n_paired,)."""
        return self.initial_frequencies / self.measured_frequencies - 1

    @property
    def updated_errors(self) -> np.ndarray:
        """The same for the updated model."""
        return self.updated_frequencies / self.measured_frequencies - 1

    def __repr__(self) -> str:
        return f"ModeComparison({len(self.modes)} modes, {np.count_nonzero(self.is_fitted)} fitted)"


@dataclass(frozen=True, eq=False, repr=False)
class ModelUpdate:
    """The result of ``update_structure``.

    Attributes
    ----------
    structure : Structure or Frame
        The updated model.
    names : tuple of str
        The fitted parameters.
    factors, factor_std : ndarray, shape (n_parameters,)
        The most probable factor on each, and its standard deviation.
    prior_std : ndarray, shape (n_parameters,)
        The prior standard deviation of each factor's logarithm, with the common term.
    log_covariance : ndarray, shape (n_parameters, n_parameters)
        The posterior covariance of the factors' logarithms.
    undetermined : dict of str to str
        The reason for each parameter whose prior standard deviation the data do not halve, by its name.
    comparison : ModeComparison
        The frequencies and shapes, before and after.
    missing_modes : tuple of int
        The indices from 0 of the updated model's modes that were not measured.
    faulty_sensors : dict of int to str
        "dead" or "reversed" for each sensor that was left out, by its index in ``dofs``.
    frequency_cov, shape_std : float
        The model error behind the standard deviations: as given, or more if the misfit shows more.
    is_poor_fit : bool
        Whether that is over four times the given ``frequency_cov``, or six times the given ``shape_std``.
        The model then has an error that no factor corrects, and its modes may be paired wrongly.
    n_identifications : int
        The number that were used.
    n_iterations : int
        The number of Gauss-Newton steps.
    converged : bool
        Whether the last step was negligible.
    """

    structure: Structure
    names: tuple[str, ...]
    factors: np.ndarray
    factor_std: np.ndarray
    prior_std: np.ndarray
    log_covariance: np.ndarray
    undetermined: dict[str, str]
    comparison: ModeComparison
    missing_modes: tuple[int, ...]
    faulty_sensors: dict[int, str]
    frequency_cov: float
    shape_std: float
    is_poor_fit: bool
    n_identifications: int
    n_iterations: int
    converged: bool

    def __repr__(self) -> str:
        return (
            f"ModelUpdate({len(self.names)} parameters, {len(self.undetermined)} undetermined, "
            f"{np.count_nonzero(self.comparison.is_fitted)} modes fitted)"
        )


def update_structure(
    structure: Structure,
    dofs: ArrayLike,
    modes: IdentifiedModes | Iterable[IdentifiedModes],
    *,
    n_modes: int,
    prior_std: Mapping[str, float] | None = None,
    frequency_cov: float = 0.005,
    shape_std: float = 0.02,
) -> ModelUpdate:
    """Fit factors on a structure's zones, springs and masses to identified modes.

    The factors have a lognormal prior about 1. Modes are paired by shape and frequency at every step, so
    the measured ones may be in any order, incomplete or spurious.

    Parameters
    ----------
    structure : Structure or Frame
        The model, whose ``parameter_names`` are fitted.
    dofs : array_like of int, shape (n_sensors,)
        The degree of freedom of each row of the measured shapes.
    modes : IdentifiedModes or iterable of them
        Identifications of one state of the structure. Shapes may be complex, of any scale, and NaN at a
        sensor. Of more than 200 identifications, 200 that are evenly spread are used.
    n_modes : int
        How many of the model's lowest modes to fit.
    prior_std : mapping of str to float, optional
        The standard deviation of the logarithm of a factor, by parameter name or by kind; 0 fixes it at 1.
        The kinds and their defaults are "zones" 0.1, "base" 0.1, "springs" 1, "mass" 0.03 and
        "point masses" 0.3. "common", 0.1, is a further term that the free zones and base share.
    frequency_cov : float, default 0.005
        The relative error in frequency that the best factors are expected to leave. The identifications'
        own uncertainty is added to it.
    shape_std : float, default 0.02
        The same for each entry of a shape whose largest entry is 1.

    Returns
    -------
    ModelUpdate
        The updated structure, the factors with their uncertainty, and the fit before and after.

    Raises
    ------
    InputError
        If an argument is invalid, or no measured mode resembles one of the model's.

    Examples
    --------
    >>> model = mc.structures.Structure(np.eye(2), [[[100, 0], [0, 0]], [[100, -100], [-100, 100]]])
    >>> actual = model.to_modal_model(2, loss=[0.2, 0])
    >>> modes = mc.modal.IdentifiedModes("survey", actual.frequencies, actual.shapes)
    >>> update = mc.structures.update_structure(model, [0, 1], modes, n_modes=2, prior_std={"mass": 0})
    >>> update.names, update.factors.round(2).tolist(), update.factor_std.round(2).tolist()
    (('zone 0', 'zone 1'), [0.8, 1.0], [0.01, 0.01])
    """
    dofs = validate_index_array("dofs", dofs, structure.n_dofs, unique=True)
    identifications = validate_identifications(modes, validate_int("the number of dofs", len(dofs)))
    n_modes = validate_int("n_modes", n_modes, maximum=structure.n_dofs)
    prior = build_prior(structure, prior_std)
    error = ResidualError(
        validate_float("frequency_cov", frequency_cov, minimum=1e-6, maximum=1),
        validate_float("shape_std", shape_std, minimum=1e-6, maximum=10),
    )
    model = ParametricModel(structure, prior.names, dofs)
    faulty_sensors = {}
    while True:
        estimate = estimate_factors(model, dofs, identifications, prior, error, n_modes)
        fault = find_faulty_sensor(estimate.observations, estimate.state.omega, estimate.state.vectors[dofs])
        if fault is None:
            break
        sensor, description = fault
        faulty_sensors[sensor] = description
        for identification in identifications:
            identification.shapes[sensor] = np.nan
    if not estimate.converged:
        warnings.warn(
            f"model updating did not converge in {estimate.n_iterations} steps: check the pairs of modes",
            stacklevel=2,
        )
    misfit = ResidualError(*(estimate.fit.error_ratios * error).tolist())
    is_poor_fit = bool((estimate.fit.error_ratios > _MAX_ERROR_RATIOS).any())
    if is_poor_fit:
        warnings.warn(
            f"no factors explain the measured modes: {misfit.frequency_cov:.1%} in frequency and "
            f"{misfit.shape_std:.2g} in shape remain. Check the model's supports and the sensors",
            stacklevel=2,
        )
    factors = estimate.state.factors
    comparison = _compare_modes(estimate, dofs)
    return ModelUpdate(
        structure=structure.scale_parameters(dict(zip(prior.names, factors.tolist(), strict=True))),
        names=prior.names,
        factors=make_read_only(factors),
        factor_std=make_read_only(factors * np.sqrt(estimate.fit.covariance.diagonal())),
        prior_std=make_read_only(prior.std),
        log_covariance=make_read_only(estimate.fit.covariance),
        undetermined=_explain_undetermined(prior, estimate),
        comparison=comparison,
        missing_modes=tuple(sorted(set(range(n_modes)) - set(comparison.modes.tolist()))),
        faulty_sensors=faulty_sensors,
        frequency_cov=misfit.frequency_cov,
        shape_std=misfit.shape_std,
        is_poor_fit=is_poor_fit,
        n_identifications=len(identifications),
        n_iterations=estimate.n_iterations,
        converged=estimate.converged,
    )


def _explain_undetermined(prior: Prior, estimate: Estimate) -> dict[str, str]:
    information = estimate.fit.information * np.outer(prior.std, prior.std)
    covariance = estimate.fit.covariance / np.outer(prior.std, prior.std)
    reasons = {}
    for index in np.flatnonzero(covariance.diagonal() > _MAX_DETERMINED_VARIANCE):
        if 1 / (1 + information[index, index]) > _MAX_DETERMINED_VARIANCE:  # even with the others known
            reasons[prior.names[index]] = "it has too little effect on the measured modes"
            continue
        # The parameters whose change, along with this one's, does most to cancel its effect.
        cancellations = -covariance[index] * information[index]
        cancellations[index] = 0
        order = np.argsort(-cancellations)[:3]
        others = [prior.names[other] for other in order if cancellations[other] > 0.4 * cancellations.max()]
        reasons[prior.names[index]] = (
            f"its effect cannot be told from that of {', '.join(others) or 'the others'}"
        )
    return reasons


def _compare_modes(estimate: Estimate, dofs: np.ndarray) -> ModeComparison:
    observations = estimate.observations
    modes = np.array([observation.mode for observation in observations])
    average = stack_observations(observations)
    shapes = average.shapes

    def describe_pairs(state: ModalState, paired_modes: np.ndarray) -> np.ndarray:
        """Return the frequency and the MAC of each observation's mode, or NaN for mode -1."""
        values = np.full((2, len(modes)), np.nan)
        for index in np.flatnonzero(paired_modes >= 0):
            is_measured = np.isfinite(shapes[:, index])
            modelled = state.vectors[dofs[is_measured], paired_modes[index], None]
            values[0, index] = state.omega[paired_modes[index]] / (2 * np.pi)
            values[1, index] = mac(modelled, shapes[is_measured, index, None]).item()
        return make_read_only(values)

    initial = estimate.initial_state
    indices = pair_identification(average, initial.omega, initial.vectors[dofs], min_mac=0)
    initial_modes = np.full(len(modes), -1)
    initial_modes[indices[indices >= 0]] = np.flatnonzero(indices >= 0)
    initial_frequencies, initial_mac = describe_pairs(initial, initial_modes)
    updated_frequencies, updated_mac = describe_pairs(estimate.state, modes)
    return ModeComparison(
        modes=make_read_only(modes),
        counts=make_read_only(np.array([observation.n_found for observation in observations])),
        measured_frequencies=make_read_only(average.omega / (2 * np.pi)),
        initial_frequencies=initial_frequencies,
        updated_frequencies=updated_frequencies,
        initial_mac=initial_mac,
        updated_mac=updated_mac,
        is_fitted=make_read_only(estimate.fit.weights >= _MIN_FITTED_WEIGHT),
    )
