"""Model updating, against SciPy's least_squares with finite differences."""

import numpy as np
import pytest
from numpy.testing import assert_array_less
from scipy import sparse
from scipy.optimize import least_squares, linear_sum_assignment
from scipy.sparse.linalg import LinearOperator, eigsh, splu

import modalcore as mc
from modalcore.modal import IdentifiedModes
from modalcore.structures import update_structure
from modalcore.structures.eigensolve import solve_lowest_modes
from modalcore.structures.updating.estimation import ResidualError, build_whitening
from modalcore.structures.updating.observations import collect_observations, validate_identifications
from tests.reference.structures import build_grillage

N_MODES = 10
FREQUENCY_COV = 0.005
SHAPE_STD = 0.02
PRIOR_STD = 0.1


def update_with_scipy(grillage, dofs, modes, whitening):
    """Fit the zones, with two spare modes for the pairing. It gives no uncertainty."""
    pattern = grillage.stiffness()
    columns = np.repeat(np.arange(grillage.n_dofs), np.diff(pattern.indptr))
    parts = [
        part.tocsr()[pattern.indices, columns] for part in (*grillage.zone_stiffness, grillage.base_stiffness)
    ]
    entries_by_part = sparse.csr_array(np.column_stack(parts))
    mass = grillage.mass.tocsr()
    measured = modes.shapes / abs(modes.shapes).max(axis=0)
    targets = np.einsum("ist,ti->si", whitening, measured)
    start_vector = np.random.default_rng(0).standard_normal(grillage.n_dofs)

    def compute_residuals(log_factors):
        entries = entries_by_part @ np.append(np.exp(log_factors), 1)
        stiffness = sparse.csc_array((entries, pattern.indices, pattern.indptr))
        factors = splu(stiffness, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
        inverse = LinearOperator(stiffness.shape, factors.solve, dtype=float)
        squares, vectors = eigsh(
            stiffness, N_MODES + 2, mass, sigma=0, OPinv=inverse, v0=start_vector, tol=1e-10
        )
        shapes = vectors[dofs] / np.linalg.norm(vectors[dofs], axis=0)
        overlaps = measured.T @ shapes
        shifts = np.log(modes.omega[:, None] / np.sqrt(squares))
        rows, pairs = linear_sum_assignment(abs(shifts) - overlaps**2 / (measured**2).sum(axis=0)[:, None])
        modelled = np.einsum("ist,ti->si", whitening, shapes[:, pairs])
        shape_errors = targets - modelled * (targets * modelled).sum(axis=0) / (modelled**2).sum(axis=0)
        return np.concatenate(
            [shifts[rows, pairs] / FREQUENCY_COV, shape_errors.ravel(), log_factors / PRIOR_STD]
        )

    # These tolerances stop it as near the optimum as modalcore stops.
    start = np.ones(grillage.n_zones)  # since diff_step is relative
    solution = least_squares(lambda x: compute_residuals(x - 1), start, diff_step=1e-4, ftol=1e-4, xtol=1e-4)
    return np.exp(solution.x - 1)


def build_case():
    grillage = build_grillage()
    rng = np.random.default_rng(0)
    dofs = grillage.dofs(np.add.outer([0, 242, 484], [12, 25, 38, 64, 78, 92, 106]).ravel())
    loss = 1 - rng.lognormal(0, PRIOR_STD, (1, grillage.n_zones))
    actual = grillage.to_modal_model(N_MODES, loss=loss[0])
    shapes = mc.modal.unit_shapes(actual.shapes[np.nonzero(grillage.node_dofs[:, 2] == dofs[:, None])[1]])
    frequencies = actual.frequencies * rng.lognormal(0, 0.002, N_MODES)
    return grillage, dofs, IdentifiedModes("survey", frequencies, shapes + rng.normal(0, 0.01, shapes.shape))


def update_with_modalcore(grillage, dofs, modes):
    return update_structure(
        grillage, dofs, modes, n_modes=N_MODES, prior_std={"common": 0, "base": 0, "mass": 0}
    )


def compute_whitening(grillage, dofs, modes):
    """Return modalcore's final weights on the shapes, so that the peer has the same optimum at no cost."""
    updated = update_with_modalcore(grillage, dofs, modes).structure
    omega, vectors = solve_lowest_modes(updated, None, N_MODES + 5)
    observations = collect_observations(
        validate_identifications(modes, len(dofs)), omega, vectors[dofs], N_MODES
    )
    observations.sort(key=lambda observation: np.argmin(abs(modes.omega - observation.omega)))
    error = ResidualError(FREQUENCY_COV, SHAPE_STD)
    return np.array(
        [build_whitening(observation, omega, vectors[dofs], error) for observation in observations]
    )


@pytest.mark.headline
def test_update_structure(compare_speed):
    case = build_case()
    whitening = compute_whitening(*case)
    compare_speed(
        "`update_structure`",
        f"{case[0].n_dofs:,} degrees of freedom, 20 zones, 10 modes, 21 sensors",
        lambda: update_with_modalcore(*case),
        {"SciPy's `least_squares`, finite differences": lambda: update_with_scipy(*case, whitening)},
        check=lambda update, factors: assert_array_less(
            abs(update.factors - factors), 0.1 * update.factor_std
        ),
        target=10,
    )
