"""Model updating: its derivatives, its estimates, and what it does with bad measurements."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_less

import modalcore as mc
from benchmarks.updating_accuracy import build_actual_bridge, locate_sensors, measure_accuracy
from modalcore.modal import IdentifiedModes, unit_shapes
from modalcore.report.updating import describe_update
from modalcore.structures import Frame, Spring, Structure, update_structure
from modalcore.structures.eigensolve import solve_lowest_modes
from modalcore.structures.updating.sensitivities import ParametricModel
from tests.reference.structures import build_cantilever, build_grillage

FACTORS = {"zone 1": 0.8, "zone 6": 1.15, "west bearings": 0.4, "base": 0.9}
TIGHT = {"frequency_cov": 1e-5, "shape_std": 1e-5}


@pytest.fixture(scope="module")
def bridge():
    return mc.io.read_structure(mc.io.example_study("girder-bridge"))


def measure_modes(structure, dofs, modes):
    omega, vectors = solve_lowest_modes(structure, None, max(modes) + 1)
    return IdentifiedModes("survey", omega[modes] / (2 * np.pi), unit_shapes(vectors[dofs][:, modes]))


def get_factors(update):
    return dict(zip(update.names, update.factors, strict=True))


@pytest.mark.parametrize("is_sparse", [False, True], ids=["dense", "sparse"])
def test_derivatives_equal_finite_differences(bridge, rng, is_sparse):
    structure = (
        build_grillage(3, 37, 2, point_masses={8: 3e3}, springs=[(5, "z", 1e8)]) if is_sparse else bridge
    )
    names = structure.parameter_names[1:]
    dofs = structure.dofs([3, 9, 16, 22])
    factors = rng.lognormal(0, 0.2, len(names))
    model = ParametricModel(structure, names, dofs)
    state = model.solve(factors, 9)
    modes = np.array([0, 2, 4])
    frequency_derivatives, shape_derivatives = model.compute_derivatives(state, modes, tolerance=1e-7)

    def solve(log_change):
        scaled = structure.scale_parameters(dict(zip(names, factors * np.exp(log_change), strict=True)))
        omega, vectors = solve_lowest_modes(scaled, None, 5)
        scales = np.diag(state.vectors[:, :5].T @ (state.mass @ vectors))
        return np.log(omega[modes]), (vectors / scales)[dofs][:, modes].T

    for index, step in enumerate(1e-4 * np.eye(len(names))):
        frequency_change, shape_change = (a - b for a, b in zip(solve(step), solve(-step), strict=True))
        assert_allclose(frequency_derivatives[:, index], frequency_change / 2e-4, atol=1e-6)
        assert_allclose(
            shape_derivatives[..., index], shape_change / 2e-4, atol=1e-5 * abs(shape_derivatives).max()
        )


def test_exact_modes_give_the_true_zones_springs_and_masses(bridge, rng):
    factors = FACTORS | {"point mass 22": 1.6}
    dofs = locate_sensors(bridge)
    exact = measure_modes(bridge.scale_parameters(factors), dofs, [5, 0, 3, 1, 2, 4])
    modes = IdentifiedModes(
        "survey", exact.frequencies, exact.shapes * rng.normal(size=6) * np.exp(1j * rng.random(6))
    )
    update = update_structure(bridge, dofs, modes, n_modes=6, prior_std={"mass": 0}, **TIGHT)
    assert_allclose(update.factors, [factors.get(name, 1) for name in update.names], rtol=1e-3)
    assert (update.undetermined, update.missing_modes, update.converged) == ({}, (), True)
    assert_allclose(update.structure.to_modal_model(6).frequencies, np.sort(modes.frequencies), rtol=1e-6)
    assert_allclose(update.comparison.initial_frequencies, bridge.to_modal_model(6).frequencies)


def test_the_posterior_of_one_oscillator_has_its_closed_form():
    modes = IdentifiedModes("survey", np.array([9 / (2 * np.pi)]), np.ones((1, 1)))
    prior_std = {"zones": 0.2, "common": 0, "mass": 0.1}
    update = update_structure(Structure([[1]], [[[100]]]), [0], modes, n_modes=1, prior_std=prior_std)
    prior = np.diag([0.2**2, 0.1**2])
    gradient = np.array([0.5, -0.5])
    gain = prior @ gradient / (gradient @ prior @ gradient + 0.005**2)
    assert_allclose(np.log(update.factors), gain * np.log(0.9), rtol=1e-6)
    assert_allclose(update.log_covariance, prior - np.outer(gain, gradient @ prior), rtol=1e-6)
    assert update.undetermined == {"mass": "its effect cannot be told from that of zone 0"}


def test_undetermined_parameters_are_named_with_the_reason():
    springs = [
        Spring(4, "y", 2, name="left"),
        Spring(4, "y", 2, name="right"),
        Spring(1, "r", 1e-4, name="weak"),
    ]
    beam = build_cantilever(springs=springs)
    dofs = beam.dofs([1, 2, 3, 4])
    update = update_structure(
        beam, dofs, measure_modes(beam, dofs, [0, 1, 2, 3]), n_modes=4, prior_std={"mass": 0}
    )
    assert update.undetermined == {
        "left": "its effect cannot be told from that of right",
        "right": "its effect cannot be told from that of left",
        "weak": "it has too little effect on the measured modes",
    }


def test_modes_that_cross_keep_their_identity():
    model = Structure(np.eye(3), [np.diag(row) for row in np.diag([100, 121, 400])])
    modes = measure_modes(model.scale_parameters({"zone 0": 1.25, "zone 1": 0.8}), [0, 1, 2], [0, 1])
    update = update_structure(model, [0, 1, 2], modes, n_modes=3, prior_std={"mass": 0})
    assert_allclose(update.factors[:2], [1.25, 0.8], rtol=0.005)
    assert update.missing_modes == (2,)
    assert_allclose(update.comparison.initial_frequencies * 2 * np.pi, [11, 10])


@pytest.mark.parametrize("soft_leg", range(3))
def test_twin_modes_of_a_symmetric_model_are_split(soft_leg):
    angles = np.arange(3) * 2 * np.pi / 3 + 0.26
    nodes = [*np.column_stack([np.cos(angles), np.sin(angles), np.zeros(3)]), [0, 0, 2]]
    options = {"supports": dict.fromkeys(range(3), "pinned"), "axial_stiffness": 1e3, "node_mass": 1}
    tripod = Frame(nodes, [[0, 3], [1, 3], [2, 3]], **options)
    modes = measure_modes(tripod.scale_parameters({f"zone {soft_leg}": 0.8}), [0, 1, 2], [0, 1, 2])
    update = update_structure(tripod, [0, 1, 2], modes, n_modes=3, prior_std={"mass": 0})
    assert_allclose(update.factors, 1 - 0.2 * np.eye(3)[soft_leg], atol=0.02)


def test_a_model_that_is_twice_too_stiff_is_corrected(bridge):
    dofs = locate_sensors(bridge)
    actual = bridge.scale_parameters({name: 0.5 for name in bridge.parameter_names if "mass" not in name})
    update = update_structure(bridge, dofs, measure_modes(actual, dofs, list(range(6))), n_modes=6)
    assert len(update.comparison.modes) == 6
    assert_array_less(abs(update.comparison.updated_errors), 0.005)


def test_a_spurious_mode_that_resembles_a_missing_one_is_not_fitted(bridge, rng):
    dofs = locate_sensors(bridge)
    modes = measure_modes(bridge.scale_parameters(FACTORS), dofs, list(range(6)))
    modes.frequencies[2] *= 1.12
    modes.shapes[:, 2] += rng.normal(0, 0.25, len(dofs))
    update = update_structure(bridge, dofs, modes, n_modes=6)
    assert update.comparison.is_fitted.tolist() == [True, True, False, True, True, True]
    assert_array_less(
        abs(update.factors - [FACTORS.get(name, 1) for name in update.names]), 2 * update.factor_std
    )


@pytest.mark.parametrize(("gain", "fault"), [(-1, "reversed"), (0.01, "dead")])
def test_a_faulty_sensor_is_named_and_left_out(bridge, gain, fault):
    dofs = locate_sensors(bridge)
    modes = measure_modes(bridge.scale_parameters(FACTORS), dofs, list(range(6)))
    modes.shapes[3] *= gain
    shapes = modes.shapes.copy()
    update = update_structure(bridge, dofs, modes, n_modes=6)
    assert update.faulty_sensors == {3: fault}
    assert_allclose(modes.shapes, shapes)
    modes.shapes[3] = np.nan
    assert_allclose(update.factors, update_structure(bridge, dofs, modes, n_modes=6).factors, rtol=1e-3)


def test_many_identifications_average_their_noise_but_not_the_model_error(bridge, rng):
    dofs = locate_sensors(bridge)
    exact = measure_modes(bridge.scale_parameters(FACTORS), dofs, list(range(6)))
    measurements = []
    for index in range(60):
        found = rng.permutation(6)[:5]
        shapes = (exact.shapes + rng.normal(0, 0.05, exact.shapes.shape)) * rng.normal(size=6)
        shapes[index % len(dofs)] = np.nan
        frequencies = exact.frequencies * rng.lognormal(0, 0.01, 6)
        measurements.append(IdentifiedModes(str(index), frequencies[found], shapes[:, found]))
    measurements.append(IdentifiedModes("none found", np.empty(0), np.empty((len(dofs), 0))))
    update = update_structure(bridge, dofs, measurements, n_modes=6)
    expected = update_structure(bridge, dofs, exact, n_modes=6)
    assert update.comparison.counts.sum() == 300
    assert_array_less(abs(update.factors - expected.factors), update.factor_std)
    assert_allclose(update.factor_std, expected.factor_std, rtol=0.2)


def test_a_larger_misfit_widens_the_standard_deviations(bridge, rng):
    dofs = locate_sensors(bridge)
    modes = measure_modes(build_actual_bridge(rng, FACTORS), dofs, list(range(6)))
    clean = update_structure(bridge, dofs, modes, n_modes=6)
    modes.shapes[:] += rng.normal(0, 0.08, modes.shapes.shape)
    noisy = update_structure(bridge, dofs, modes, n_modes=6)
    assert (clean.shape_std, noisy.shape_std) == pytest.approx((0.02, 0.08), rel=0.3)
    assert_array_less(clean.factor_std[:8] / clean.factors[:8], noisy.factor_std[:8] / noisy.factors[:8])


def test_a_reversed_sensor_that_swaps_two_modes_is_still_named(bridge):
    dofs = locate_sensors(bridge)
    modes = measure_modes(bridge.scale_parameters({"zone 2": 0.75, "zone 4": 1.2}), dofs, list(range(6)))
    for sensor in (1, 7):
        shapes = modes.shapes * np.where(np.arange(len(dofs)) == sensor, -1, 1)[:, None]
        update = update_structure(
            bridge, dofs, IdentifiedModes("survey", modes.frequencies, shapes), n_modes=6
        )
        assert (update.faulty_sensors, update.is_poor_fit) == ({sensor: "reversed"}, False)


def test_a_support_that_the_model_lacks_is_reported_as_a_poor_fit():
    model = build_cantilever()
    dofs = model.dofs([1, 2, 3, 4])
    modes = measure_modes(build_cantilever(springs=[(4, "y", 2)]), dofs, [0, 1, 2, 3])
    with pytest.warns(UserWarning, match="no factors explain"):
        update = update_structure(model, dofs, modes, n_modes=4)
    assert describe_update(update).startswith("The fit is poor")


@pytest.mark.parametrize("case", ["clean", "missing and spurious modes"])
def test_intervals_cover_the_truth_of_another_model(case):
    figures = measure_accuracy(case, 8, seed=5)
    assert figures["coverage"] > 0.88
    assert figures["zone error after"] < 0.6 * figures["zone error before"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prior_std": {"zone 9": 0.1}}, "prior_std must name parameters"),
        ({"prior_std": {"zones": -1}}, "prior_std of 'zones'"),
        ({"prior_std": {"zones": 0, "mass": 0}}, "number of parameters"),
        ({"n_modes": 9}, "n_modes"),
        ({"frequency_cov": 0}, "frequency_cov"),
        ({"modes": []}, "modes must be an IdentifiedModes"),
        (
            {"modes": IdentifiedModes("a", np.ones(1), np.ones((3, 1)))},
            r"shapes of 'a' must have shape \(1, 1\)",
        ),
        ({"modes": IdentifiedModes("a", np.array([160.0]), np.ones((1, 1)))}, "no measured mode resembles"),
    ],
)
def test_invalid_arguments_are_named(options, message):
    arguments = {"modes": IdentifiedModes("a", np.array([0.16]), np.ones((1, 1))), "n_modes": 2} | options
    with pytest.raises(mc.InputError, match=message):
        update_structure(build_cantilever(), [6], **arguments)
