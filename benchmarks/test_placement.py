import numpy as np
import pysensors
import pytest

import modalcore as mc
from benchmarks.plate import build_paper_plate, build_random_model
from modalcore.reconstruction import field_error, place_sensors
from modalcore.reconstruction.placement import _build_whitened_problem
from modalcore.structures import random_pressure_states


def select_by_effective_independence_numpy(shapes, count):
    kept = np.arange(len(shapes))
    rows = shapes.copy()
    information = rows.T @ rows
    for size in range(len(shapes), count, -1):
        worst = np.einsum("ij,ij->i", rows[:size] @ np.linalg.inv(information), rows[:size]).argmin()
        information -= np.outer(rows[worst], rows[worst])
        rows[worst] = rows[size - 1]
        kept[worst] = kept[size - 1]
    return kept[:count]


def place_with_pysensors(basis, count):
    custom = pysensors.basis.Custom(basis, n_basis_modes=basis.shape[1]).fit(None)
    return (
        pysensors.SSPOR(custom, n_sensors=count)
        .fit(basis.T, prefit_basis=True, seed=0, quiet=True)
        .selected_sensors
    )


def make_determinant_check(shapes):
    """A symmetric plate has mirrored layouts that tie, so the determinants are compared."""

    def check(placement, baseline_sensors):
        volumes = [
            np.log(np.linalg.svd(shapes[points], compute_uv=False)).mean()
            for points in (placement.sensors, baseline_sensors)
        ]
        assert abs(volumes[0] - volumes[1]) < 0.02

    return check


@pytest.mark.headline
def test_effective_independence(compare_speed):
    model = build_paper_plate()[0]

    def run_modalcore():
        return place_sensors(model, 60, method="efi")

    peers = {"NumPy": lambda: select_by_effective_independence_numpy(model.shapes, 60)}
    compare_speed(
        "Effective independence",
        "3,321 candidates to 60, 50 modes",
        run_modalcore,
        peers,
        check=make_determinant_check(model.shapes),
        target=10,
    )


@pytest.mark.parametrize("size", [(1000, 2, 3), (1000, 150, 200), (10_000, 10, 20)])
def test_effective_independence_at_other_sizes(compare_speed, size):
    model = build_random_model(*size, 0)[0]

    def run_modalcore():
        return place_sensors(model, size[2], method="efi")

    peers = {"NumPy": lambda: select_by_effective_independence_numpy(model.shapes, size[2])}
    compare_speed(
        "Effective independence",
        "{:,} candidates, {} modes, to {}".format(*size),
        run_modalcore,
        peers,
        check=make_determinant_check(model.shapes),
    )


@pytest.mark.parametrize("size", [(1000, 3, 3), (3321, 50, 50), (300_000, 20, 20)])
def test_pivoted_qr(compare_speed, size):
    model = build_random_model(*size, 0)[0]

    def run_modalcore():
        return place_sensors(model, size[2], method="qr")

    peers = {"PySensors": lambda: place_with_pysensors(model.shapes, size[2])}
    compare_speed(
        "Placement by pivoted QR",
        "{:,} candidates, {} modes".format(*size),
        run_modalcore,
        peers,
        check=make_determinant_check(model.shapes),
    )


@pytest.mark.parametrize(("n_modes", "count"), [(5, 5), (7, 7), (12, 12), (7, 14), (50, 7)])
def test_error_against_pysensors(record_metric, n_modes, count):
    """On the same basis, each layout is scored by our default and by least squares, as PySensors does."""
    model = build_paper_plate()[0]
    coordinates = random_pressure_states(model, 3000, correlation_length=0.05)
    truth = coordinates[2000:] @ model.shapes.T
    basis = model.subset(modes=range(n_modes))
    training = coordinates[:2000] @ model.shapes.T
    errors = []
    for sensors in (
        place_sensors(basis, count, snapshots=training, noise_std=0.005).sensors,
        place_with_pysensors(basis.shapes, count),
    ):
        frames = truth[:, sensors] + 0.005 * np.random.default_rng(0).normal(size=(len(truth), count))
        least_squares = frames @ (basis.shapes @ np.linalg.pinv(basis.shapes[sensors])).T
        bayes = mc.Reconstructor(basis, sensors, noise_std=0.005).fit(training).predict(frames)
        errors.append([field_error(truth, bayes), field_error(truth, least_squares)])
    modalcore_errors, pysensors_errors = errors
    record_metric(
        f"Placement, {count} sensors, {n_modes} modes: simulated error by bayes; by least squares",
        f"{modalcore_errors[0]:.4f}%; {modalcore_errors[1]:.4f}%",
        f"PySensors: {pysensors_errors[0]:.4f}%; {pysensors_errors[1]:.4f}%",
        modalcore_errors[0] <= pysensors_errors[0] and modalcore_errors[1] <= pysensors_errors[1],
    )


def minimize_variance_numpy(model, count):
    """Greedy choice and exchange on the same prior, with Sherman-Morrison updates of every gain."""
    rows, outputs = _build_whitened_problem(
        model, None, None, np.arange(model.n_points), observe_all_modes=count >= model.n_modes
    )
    weight = outputs.T @ outputs

    def update_state(state, point, sign):
        covariance, innovation_variances, reduction_terms = state
        shift = covariance @ rows[point]
        variance = sign + rows[point] @ shift
        weighted = weight @ shift
        weighted_shift = covariance @ weighted - shift * (shift @ weighted / 2 / variance)
        shift_products = rows @ shift
        weighted_products = rows @ weighted_shift
        covariance = covariance - np.outer(shift, shift / variance)
        return (
            covariance,
            innovation_variances - shift_products**2 / variance,
            reduction_terms - shift_products * weighted_products * (2 / variance),
        )

    def find_best_candidate(state, excluded):
        gains = state[2] / state[1]
        gains[excluded] = -np.inf
        return gains.argmax()

    selected = []
    n_unchanged = 1
    state = np.eye(len(weight)), 1 + (rows**2).sum(1), ((rows @ outputs.T) ** 2).sum(1)
    while len(selected) < count:
        selected.append(find_best_candidate(state, selected))
        state = update_state(state, selected[-1], 1)
    for index in 4 * list(range(count)):
        if n_unchanged == count:
            break
        reduced_state = update_state(state, selected[index], -1)
        point = find_best_candidate(reduced_state, selected[:index] + selected[index + 1 :])
        n_unchanged = n_unchanged + 1
        if point != selected[index]:
            selected[index] = point
            state = update_state(reduced_state, point, 1)
            n_unchanged = 1
    return selected


@pytest.mark.parametrize("size", [(1000, 2, 3), (3321, 50, 7), (3321, 50, 60), (5000, 300, 200)])
def test_least_variance(compare_speed, size):
    model = build_paper_plate()[0] if size[0] == 3321 else build_random_model(*size, 0)[0]

    def check(placement, baseline_sensors):
        assert (
            placement.expected_error
            <= 1.02 * place_sensors(model, size[2], installed=baseline_sensors).expected_error
        )

    compare_speed(
        "Placement by variance",
        "{:,} candidates, {} modes, {} sensors".format(*size),
        lambda: place_sensors(model, size[2]),
        {"NumPy search on our prior": lambda: minimize_variance_numpy(model, size[2])},
        check=check,
    )
