"""What the modal model says before any reading: the candidate loads, and the truncated modes' share."""

from dataclasses import dataclass, replace

import numpy as np

from modalcore._core.storage import State
from modalcore._core.validation import copy_float_array
from modalcore.errors import InputError
from modalcore.modal.model import ModalModel
from modalcore.structures.loads import estimate_modal_masses

MAX_MODES = 300
DEFAULT_DAMPING_RATIO = 0.015
POINT_LOADS, PATCH_LOADS, MODAL_LOADS, KNOWN_LOADS = range(4)
N_LOAD_GROUPS = 4
_GROUP_VARIANCES = np.array([0.5, 0.5, 0.02, 1.0])
_MAX_DEPTH = 10.0
_DEPTH_SPACING = 1.5
_MAX_LOADED_POINTS = 1500
_N_POINT_LOADS = 160
# Width as a fraction of the structure's size, and the number of patches with that width.
_PATCHES = ((0.06, 24), (0.15, 10), (0.35, 5), (10.0, 1))
_MAX_ORTHOGONALITY_MODES = 24


@dataclass(frozen=True)
class LoadPrior:
    """The loads that may act, as their static responses in the coordinates of `shapes`.

    The coordinates are the modes, then one static residual vector for each load with a known static shape.
    """

    shapes: np.ndarray  # (n_points, n_coordinates)
    omega: np.ndarray  # (n_modes,), rad/s, all positive
    damping_ratios: np.ndarray  # (n_modes,)
    is_elastic: np.ndarray  # (n_modes,)
    stiffness: np.ndarray  # (n_modes,), up to one factor
    responses: np.ndarray  # (n_loads, n_coordinates), scaled by each load's prior standard deviation
    features: np.ndarray  # (n_loads, n_features): loads with similar features have similar variances
    truncation_weights: np.ndarray  # (n_loads,): how strongly each load excites the truncated modes
    truncation_variance: np.ndarray  # (n_points,), for a truncation weight of 1
    correlation_factors: np.ndarray  # (2, n_points, n_modes), rows of unit length

    def compute_truncation_covariance(self, points: np.ndarray) -> np.ndarray:
        """Return the covariance `(n_points, len(points))` of the truncated modes' static response.

        The highest modes give the sign of the correlation, and all modes together its range.
        """
        highest, every = self.correlation_factors
        correlation = (highest @ highest[points].T) * (every @ every[points].T) ** 2
        deviation = np.sqrt(self.truncation_variance)
        return deviation[:, None] * correlation * deviation[points]

    def get_state(self) -> State:
        """Return the stored form of the loads, to which the fitted variances refer."""
        return {
            "responses": self.responses,
            "features": self.features,
            "truncation_weights": self.truncation_weights,
        }

    def restore_loads(self, state: State) -> "LoadPrior":
        """Return this prior with the loads of an untrusted state."""
        responses = copy_float_array("responses", state["responses"], ("n_loads", self.shapes.shape[1]))
        weights = copy_float_array("truncation_weights", state["truncation_weights"], (len(responses),))
        if (weights < 0).any():
            raise InputError(f"truncation_weights must not be negative, got {weights.min()}")
        features = copy_float_array("features", state["features"], (len(responses), "n_features"))
        return replace(self, responses=responses, features=features, truncation_weights=weights)


def _normalize_rows(rows: np.ndarray) -> np.ndarray:
    norms = np.linalg.norm(rows, axis=1, keepdims=True)
    return rows / np.where(norms > 0, norms, 1.0)


def _resolve_frequencies(model: ModalModel) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return omega, the damping ratios and the elastic modes' mask. Rigid-body modes get a soft spring."""
    if model.omega is None or not model.omega.any():
        raise InputError("model must have natural frequencies above 0 for a reconstruction in time")
    if model.n_modes > MAX_MODES:
        raise InputError(
            f"model must have at most {MAX_MODES} modes for a reconstruction in time, got {model.n_modes}: "
            "use model.subset(modes=...)"
        )
    lowest = np.sort(model.omega)[:7]
    gaps = np.flatnonzero(lowest[1:] > 1e3 * lowest[:-1])
    first_elastic = lowest[gaps[-1] + 1 if gaps.size else 0]
    is_elastic = model.omega >= first_elastic
    ratios = np.zeros(model.n_modes) if model.damping_ratios is None else model.damping_ratios
    ratios = np.where(ratios > 0, np.clip(ratios, 5e-4, 0.7), DEFAULT_DAMPING_RATIO)
    return (
        np.where(is_elastic, model.omega, first_elastic / 20),
        np.where(is_elastic, ratios, 0.7),
        is_elastic,
    )


def _find_loaded_points(model: ModalModel) -> np.ndarray:
    """Return evenly spaced indices of the displacement points that move."""
    is_loaded = np.isin(model.components, ("x", "y", "z")) & model.shapes.any(axis=1)
    points = np.flatnonzero(is_loaded)
    if len(points) <= _MAX_LOADED_POINTS:
        return points
    return np.sort(np.random.default_rng(0).choice(points, _MAX_LOADED_POINTS, replace=False))


def _estimate_masses(model: ModalModel, points: np.ndarray) -> np.ndarray:
    """Return the modal masses, up to one factor, for a mass distribution that makes the modes orthogonal."""
    uniform_masses = estimate_modal_masses(model)
    if not points.size or model.n_modes == 1:
        return uniform_masses
    shapes = _normalize_rows(model.shapes[points].T)
    first, second = np.triu_indices(min(model.n_modes, _MAX_ORTHOGONALITY_MODES), 1)
    products = shapes[first] * shapes[second]
    gram = products @ products.T
    gram[np.diag_indices_from(gram)] += 1e-3 / len(points)
    density = 1 - np.linalg.solve(gram, products.sum(axis=1)) @ products
    corrections = shapes**2 @ density
    if np.median(corrections) < 0.1:  # too few points to tell the modes apart
        return uniform_masses
    return uniform_masses * np.clip(corrections / np.median(corrections), 0.2, 5.0)


def _select_spread_rows(rows: np.ndarray, count: int) -> np.ndarray:
    """Return the indices of up to `count` rows, each the farthest from those before it."""
    distances = np.linalg.norm(rows - rows.mean(axis=0), axis=1)
    selected = [int(distances.argmax())]
    distances = np.full(len(rows), np.inf)
    while len(selected) < min(count, len(rows)):
        distances = np.minimum(distances, np.linalg.norm(rows - rows[selected[-1]], axis=1))
        selected.append(
            int((distances >= distances.max() * (1 - 1e-9)).argmax())
        )  # ties must not depend on units
    return np.array(selected)


def _build_patch_forces(model: ModalModel, points: np.ndarray) -> np.ndarray:
    """Return the modal forces of Gaussian patches of pressure in each direction, with a unit resultant."""
    forces = [np.empty((0, model.n_modes))]
    for direction in np.unique(model.components[points]):
        rows = points[model.components[points] == direction]
        locations = np.zeros((len(rows), 1)) if model.coordinates is None else model.coordinates[rows]
        extent = np.linalg.norm(np.ptp(locations, axis=0))
        for width, count in _PATCHES if extent else _PATCHES[-1:]:
            centres = locations[_select_spread_rows(locations, count)]
            distances = np.linalg.norm(centres[:, None] - locations, axis=2) / (extent or 1.0)
            pressures = np.exp(-0.5 * (distances / width) ** 2)
            forces.append(pressures @ model.shapes[rows] / pressures.sum(axis=1, keepdims=True))
    return np.vstack(forces)


def _build_features(groups: np.ndarray, energies: np.ndarray) -> np.ndarray:
    """Return each load's group, and its depth: how far its log compliance lies below the largest.

    The depth enters as a trend and as overlapping bumps, so that loads near supports vary together.
    """
    is_generic = groups <= PATCH_LOADS
    depths = is_generic * np.clip(
        np.log(energies.max(where=is_generic, initial=1e-300) / energies), 0, _MAX_DEPTH
    )
    bumps = np.exp(-0.5 * (depths[:, None] / _DEPTH_SPACING - np.arange(_MAX_DEPTH / _DEPTH_SPACING)) ** 2)
    return np.column_stack(
        [np.eye(N_LOAD_GROUPS)[groups], 0.4 * depths, is_generic[:, None] * _normalize_rows(bumps)]
    )


def _split_static_shapes(
    model: ModalModel, static_shapes: np.ndarray, points: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the static shapes' modal coordinates `(n_loads, n_modes)`, and the part that the modes miss."""
    rows = points if len(points) >= model.n_modes else np.arange(model.n_points)
    norms = np.linalg.norm(model.shapes[rows], axis=0)
    norms[norms == 0] = 1.0
    coordinates = np.linalg.lstsq(model.shapes[rows] / norms, static_shapes[rows], rcond=1e-8)[0].T / norms
    return coordinates, static_shapes - model.shapes @ coordinates.T


def _model_truncation(
    model: ModalModel, order: np.ndarray, static_variance: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the truncated modes' variance at each point, and the factors of its correlation.

    The static variance of the upper half of the modes is extrapolated geometrically, by its ratio to that of
    the quarter before, for each component separately: stresses converge more slowly than displacements.
    """
    half = len(order) // 2
    upper = order[half:]
    lower = order[half // 2 : half]
    variance = np.zeros(model.n_points)
    factors = np.zeros((2, model.n_points, model.n_modes))
    for component in np.unique(model.components):
        rows = np.flatnonzero(model.components == component)
        shapes = model.shapes[rows]
        terms = shapes**2 * static_variance
        upper_terms = terms[:, upper].sum(axis=1)
        lower_sum = terms[:, lower].sum()
        ratio = np.clip(upper_terms.sum() / lower_sum, 0.005, 0.5) if lower_sum else 0.01
        variance[rows] = upper_terms * ratio / (1 - ratio)
        balanced = _normalize_rows(shapes.T).T
        factors[0, rows, : len(upper)] = _normalize_rows(balanced[:, upper])
        factors[1, rows] = _normalize_rows(balanced)
    return variance, factors


def build_load_prior(
    model: ModalModel, load_points: np.ndarray | None, static_shapes: np.ndarray | None
) -> LoadPrior:
    """Collect point loads, patches of pressure, a load on each mode alone, and the known loads."""
    omega, damping_ratios, is_elastic = _resolve_frequencies(model)
    points = _find_loaded_points(model)
    stiffness = _estimate_masses(model, points) * (omega / omega.min()) ** 2
    point_forces = model.shapes[points]
    if points.size:
        signatures = point_forces * np.sqrt(omega / stiffness)
        point_forces = point_forces[_select_spread_rows(signatures, _N_POINT_LOADS)]
    known_forces = model.shapes[[] if load_points is None else load_points]
    modal_forces = np.diag(np.sqrt(stiffness) / omega)
    forces = [point_forces, _build_patch_forces(model, points), modal_forces, known_forces]
    groups = np.repeat(np.arange(N_LOAD_GROUPS), [len(rows) for rows in forces])
    responses = np.vstack(forces) / stiffness
    truncates = groups != MODAL_LOADS
    shapes = model.shapes
    if static_shapes is not None:
        coordinates, residuals = _split_static_shapes(model, static_shapes, points)
        n_static = len(coordinates)
        responses = np.block(
            [[responses, np.zeros((len(responses), n_static))], [coordinates, np.eye(n_static)]]
        )
        groups = np.append(groups, np.full(n_static, KNOWN_LOADS))
        truncates = np.append(truncates, np.zeros(n_static, bool))
        shapes = np.hstack([shapes, residuals])

    energies = responses[:, : model.n_modes] ** 2 @ stiffness
    is_effective = energies > 0
    responses = responses[is_effective]
    groups = groups[is_effective]
    energies = energies[is_effective]
    # Each load gets the same strain energy, since one near a support, such as a wave, is large if it matters.
    shares = _GROUP_VARIANCES[groups] / np.bincount(groups)[groups]
    responses *= np.sqrt(shares / shares.sum() / energies)[:, None]
    features = _build_features(groups, energies)

    order = np.argsort(omega, kind="stable")
    static_variance = omega**-2 / stiffness  # under pressure that is uncorrelated in space
    static_variance /= static_variance @ stiffness
    upper = order[model.n_modes // 2 :]
    weights = responses[:, upper] ** 2 @ stiffness[upper] / (static_variance[upper] @ stiffness[upper])
    weights *= truncates[is_effective] if points.size else 1.0
    variance, factors = _model_truncation(model, order, static_variance)
    return LoadPrior(
        shapes, omega, damping_ratios, is_elastic, stiffness, responses, features, weights, variance, factors
    )
