import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import norm

from modalcore import InputError
from modalcore.structures import Frame, damage_scenarios, failure_probability
from tests.reference.structures import build_cantilever

COVS = {"load_cov": 0.3, "strength_cov": 0.1}
LOAD_LOG_STD, STRENGTH_LOG_STD = np.sqrt(np.log1p([0.3**2, 0.1**2]))


def compute_yield_probability(utilisation):
    return norm.cdf(
        (np.log(utilisation) + (STRENGTH_LOG_STD**2 - LOAD_LOG_STD**2) / 2)
        / np.hypot(LOAD_LOG_STD, STRENGTH_LOG_STD)
    )


def test_cantilever_bending_failure_matches_statics():
    severities = np.array([0, 0.3, 0.8, 0.95])
    scenarios = damage_scenarios(4, listed=[[0], [3]])
    probabilities = failure_probability(
        build_cantilever(), scenarios, severities, loads={4: (0, -1)}, bending_strength=50, **COVS
    )
    moments = [np.full(4, 4), 4 / (1 - severities), np.maximum(4, 1 / (1 - severities))]
    assert_allclose(probabilities, compute_yield_probability(np.divide(moments, 50)), rtol=1e-8)


def analyze_parallel_bars(force, severities, **options):
    bars = Frame(
        [[0, 0], [2, 0]], [[0, 1]] * 2, supports={0: "xy", 1: "y"}, axial_stiffness=[3, 1], node_mass=1
    )
    return failure_probability(bars, damage_scenarios(2), severities, loads={1: (force, 0)}, **COVS | options)


def test_a_redundant_member_sheds_its_load_and_a_mechanism_fails():
    severities = np.array([0, 0.5, 1])
    probabilities = analyze_parallel_bars(1, severities, axial_strength=[3, 1])
    assert_allclose(probabilities[1], compute_yield_probability(1 / (4 - severities)), rtol=1e-6)
    assert_allclose(probabilities[2], compute_yield_probability(1 / (4 - 3 * severities)), rtol=1e-6)
    assert probabilities[3, -1] == 1


def test_only_compression_buckles_and_at_the_euler_load():
    euler_load = np.pi**2 * 0.3 / (0.7 * 2) ** 2
    options = {"buckling_stiffness": [0.3, 0], "effective_length": 0.7}
    expected = norm.cdf((np.log(np.array([0.75, 1.5]) / euler_load) - LOAD_LOG_STD**2 / 2) / LOAD_LOG_STD)
    assert_allclose(analyze_parallel_bars(-1, [0, 0.5], **options)[3], expected)
    assert not analyze_parallel_bars(1, [0, 0.5], **options).any()


@pytest.mark.parametrize(("strength", "euler_load"), [(1, 1), (0.7, 0.8), (0.6, 0.65), (0.76, 0.7), (2, 1)])
def test_yielding_and_buckling_together_equal_monte_carlo(rng, strength, euler_load):
    load, capacity = (
        rng.lognormal(-(sigma**2) / 2, sigma, 400_000) for sigma in (LOAD_LOG_STD, STRENGTH_LOG_STD)
    )
    fails = (0.75 * load > strength * capacity) | (0.75 * load > euler_load)
    probabilities = analyze_parallel_bars(
        -1, [0], axial_strength=strength, buckling_stiffness=euler_load * 4 / np.pi**2
    )
    assert probabilities[0, 0] == pytest.approx(fails.mean(), abs=4 * fails.std() / len(fails) ** 0.5)


@pytest.mark.parametrize("options", [{"axial_strength": 1}, {"buckling_stiffness": 4 / np.pi**2}])
def test_without_scatter_failure_is_a_step(options):
    probabilities = analyze_parallel_bars(-1, [0.24, 0.26], load_cov=0, strength_cov=0, **options)
    assert_allclose(probabilities[3], [0, 1])


def test_an_indeterminate_frame_equals_a_direct_static_solve():
    nodes, elements = [[0, 0], [0, 3], [4, 4], [8, 3], [8, 0]], [[0, 1], [1, 2], [2, 3], [3, 4]]
    options = {"axial_stiffness": 900, "bending_stiffness": 40, "node_mass": 1}
    portal = Frame(nodes, elements, supports={0: "fixed", 4: "pinned"}, **options)
    load = np.zeros(portal.n_dofs)
    load[portal.dofs([1, 2, 2], ["x", "y", "r"])] = 1, -2, 0.5
    loads = {1: (1, 0), 2: (0, -2, 0.5)}
    limits = {"axial_strength": 30, "bending_strength": 9, "buckling_stiffness": 0}
    probabilities = failure_probability(portal, damage_scenarios(4), [0.7], loads=loads, **limits, **COVS)
    for damaged, probability in zip(damage_scenarios(4), probabilities, strict=True):
        displacements = np.append(np.linalg.solve(portal.stiffness(0.7 * damaged), load), 0)
        end_displacements = displacements[portal.node_dofs[portal.elements]].reshape(4, 6, 1)
        forces = abs(portal.section_stiffness @ portal.deformation @ end_displacements)[:, :, 0]
        assert_allclose(
            probability, compute_yield_probability((forces[:, 0] / 30 + forces[:, 1:].max(axis=1) / 9).max())
        )


def test_bad_arguments_are_named():
    with pytest.raises(InputError, match="nothing can fail"):
        analyze_parallel_bars(1, [0])
    with pytest.raises(InputError, match="no element can carry the load at node 4 in direction 'x'"):
        failure_probability(build_cantilever(), damage_scenarios(4), [0], loads={4: (1, 0)}, **COVS)
