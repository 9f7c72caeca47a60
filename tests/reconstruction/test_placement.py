import itertools

import numpy as np
import pytest
import scipy.linalg

import modalcore as mc
from modalcore.reconstruction import field_error, place_sensors
from modalcore.reconstruction.variance_search import minimize_variance

METHODS = ["variance", "qr", "efi"]


def build_random_model(rng, n_points, n_modes, **options):
    return mc.ModalModel(rng.normal(size=(n_points, n_modes)), np.arange(1.0, n_modes + 1), **options)


def compute_log_determinant(shapes, groups):
    rows = shapes[np.ravel(groups)]
    return np.linalg.slogdet(rows.T @ rows + 1e-10 * np.eye(shapes.shape[1]))[1]


@pytest.mark.parametrize("size", [1, 3])
def test_searches_equal_their_definitions(rng, size):
    model = build_random_model(rng, 40 * size, 6)
    groups = np.arange(40 * size).reshape(40, size).tolist()
    options = {"groups": np.repeat(np.arange(40), size), "installed": groups[0]}
    kept = groups.copy()
    added = groups[:1]
    while len(kept) > 9:
        kept.remove(
            max(
                kept[1:],
                key=lambda removed: compute_log_determinant(model.shapes, [g for g in kept if g != removed]),
            )
        )
    while len(added) < 9:
        added.append(
            max(
                (g for g in groups if g not in added),
                key=lambda g: compute_log_determinant(model.shapes, [*added, g]),
            )
        )
    assert place_sensors(model, 9, method="efi", **options).sensors.tolist() == np.ravel(kept).tolist()
    assert place_sensors(model, 9, method="qr", **options).sensors.tolist() == np.ravel(added).tolist()


def test_qr_starts_with_the_pivots(rng):
    model = build_random_model(rng, 200, 8)
    pivots = scipy.linalg.qr(model.shapes.T, pivoting=True)[2]
    np.testing.assert_array_equal(place_sensors(model, 11, method="qr").sensors[:8], pivots[:8])


def test_variance_is_near_the_exhaustive_optimum(rng):
    model = build_random_model(rng, 11, 6)
    layouts = itertools.combinations(range(11), 3)
    best = min(place_sensors(model, 3, installed=layout).expected_error for layout in layouts)
    assert best <= place_sensors(model, 3).expected_error <= 1.05 * best


@pytest.mark.parametrize(
    ("size", "signal_to_noise"), [(1, 1), (1, 1e2), (1, 1e6), (3, 1), (3, 1e2), (3, 1e4)]
)
@pytest.mark.parametrize("count", [2, 9])
def test_incremental_search_matches_recomputed_variances(rng, size, signal_to_noise, count):
    groups = signal_to_noise * rng.normal(size=(31, size, 8)) * 0.5 ** np.arange(8)
    installed = groups[0]
    groups = groups[1:]
    outputs = rng.normal(size=(5, 8))

    def compute_variances(others):
        """Return the variance with the groups `others`, and after adding each further group."""
        rows = [np.vstack([installed, *groups[others], *new, np.eye(8)]) for new in [[], *groups[:, None]]]
        totals = [np.sum((outputs @ np.linalg.inv(np.linalg.qr(a, mode="r"))) ** 2) for a in rows]
        return totals[0], np.where(np.isin(range(30), others), np.inf, totals[1:])

    expected = []
    while len(expected) < count:
        expected.append(compute_variances(expected)[1].argmin())
    for index in 4 * list(range(count)):
        before, after = compute_variances(expected[:index] + expected[index + 1 :])
        current = after[expected[index]]
        if after.min() < current - 1e-4 * min(current, before - current):
            expected[index] = after.argmin()
    assert minimize_variance(groups, installed, count, outputs).tolist() == expected


def test_expected_error_matches_simulation_and_is_least_for_variance(plate, snapshots, rng):
    errors = {}
    for method in METHODS:
        placement = place_sensors(plate, 6, method=method, snapshots=snapshots, noise_std=0.05)
        reconstructor = mc.Reconstructor(plate, placement.sensors, noise_std=0.05).fit(snapshots)
        frames = snapshots[:, placement.sensors] + 0.05 * rng.normal(size=(1500, 6))
        errors[method] = field_error(snapshots, reconstructor.predict(frames))
        assert placement.expected_error == pytest.approx(errors[method], rel=0.1)
    assert errors["variance"] == min(errors.values())


@pytest.mark.parametrize("method", METHODS)
def test_more_sensors_than_modes_with_half_the_points_forbidden(plate, rng, method):
    model = plate.subset(modes=[0, 1, 2])
    forbidden = np.arange(116, 231)
    sensors = place_sensors(model, 7, method=method, forbidden=forbidden).sensors
    assert len(set(sensors) - set(forbidden)) == 7

    def compute_error(layout):
        return place_sensors(model, 7, installed=layout).expected_error

    random_extras = [
        rng.choice(np.setdiff1d(np.arange(116), sensors[:3]), 4, replace=False) for _ in range(20)
    ]
    assert compute_error(sensors) < min(compute_error([*sensors[:3], *extras]) for extras in random_extras)


@pytest.mark.parametrize("method", METHODS)
def test_triaxial_groups_are_selected_as_units(method):
    model = mc.plate_model(0.2, 0.4, 0.0025, n_modes=8, mesh=(4, 8), components=("x", "y", "z"))
    corner, other = model.points_at([(0, 0.4), (0.2, 0.4)], component="x")
    sensors = place_sensors(
        model, 4, method=method, groups="node", forbidden=[corner], installed=[other]
    ).sensors
    nodes = model.node_ids[sensors].reshape(4, 3)
    assert (nodes == nodes[:, :1]).all()
    assert len(set(nodes[:, 0]) - {model.node_ids[corner]}) == 4
    assert nodes[0, 0] == model.node_ids[other]


def test_invalid_arguments_raise(plate):
    for options, message in [
        ({"forbidden": range(228)}, "at most the 3 allowed"),
        ({"installed": range(5)}, "n_sensors must be a whole number from 5"),
        ({"groups": [1, 2]}, "groups must have shape"),
        ({"method": "random"}, "method"),
    ]:
        with pytest.raises(mc.InputError, match=message):
            place_sensors(plate, 4, **options)
