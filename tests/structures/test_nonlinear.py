"""Second-order analysis, plastic collapse and their probabilities of failure, against closed forms."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_less
from scipy import integrate, optimize, stats

import modalcore as mc
from modalcore.structures import Frame, Spring, failure_probability, solve_collapse, solve_second_order

EI = 3.0
HEIGHT = 2.0
EULER_LOAD = np.pi**2 * EI / HEIGHT**2
COVS = {"load_cov": 0.3, "strength_cov": 0.1}
LOAD, STRENGTH = (stats.lognorm(s, scale=np.exp(-(s**2) / 2)) for s in np.sqrt(np.log1p([0.3**2, 0.1**2])))


def build_column(n_elements=8, direction=(0, 1), **options):
    arguments = {"supports": {0: "fixed"}, "axial_stiffness": 1e6, "bending_stiffness": EI, "node_mass": 1}
    nodes = np.outer(np.linspace(0, HEIGHT, n_elements + 1), direction)
    elements = np.add.outer(np.arange(n_elements), [0, 1])
    return Frame(nodes, elements, zones=[range(n_elements)], **arguments | options)


def compute_base_moment(lateral_load, axial_load, rigidity=EI):
    wavenumber = np.emath.sqrt(axial_load / rigidity)
    return (lateral_load * np.tan(wavenumber * HEIGHT) / wavenumber).real


@pytest.mark.parametrize("n_elements", [8, 60], ids=["dense", "krylov"])
@pytest.mark.parametrize("axial_load", [0.3, 1.2, -5])
def test_a_beam_column_has_the_moment_and_deflection_of_theory(n_elements, axial_load):
    response = solve_second_order(build_column(n_elements), {n_elements: (0.1, -axial_load)}, loss=[0.2])
    moment = compute_base_moment(0.1, axial_load, 0.8 * EI)
    assert_allclose(response.forces[0, :2], [-axial_load, moment], rtol=5e-5)
    assert_allclose(response.displacements[-1, 0], (moment - 0.1 * HEIGHT) / axial_load, rtol=5e-5)
    expected_factor = 0.8 * EULER_LOAD / 4 / axial_load if axial_load > 0 else np.inf
    assert_allclose(response.buckling_factor, expected_factor, rtol=1e-5)


@pytest.mark.parametrize("n_elements", [12, 90], ids=["dense", "krylov"])
@pytest.mark.parametrize(
    ("top", "releases", "ratio"), [("xr", False, 4), ("x", False, 2.045749), ("xr", True, 1)]
)
def test_a_straight_column_buckles_at_its_euler_load(n_elements, top, releases, ratio):
    pins = {0: ("r", ""), n_elements - 1: ("", "r")} if releases else None
    column = build_column(n_elements, supports={0: "fixed", n_elements: top}, releases=pins)
    assert_allclose(
        solve_second_order(column, {n_elements: (0, -1)}).buckling_factor, ratio * EULER_LOAD, 2e-4
    )


def test_a_space_column_is_amplified_in_each_plane_and_buckles_in_the_weaker():
    column = build_column(direction=(0, 0, 1), lateral_bending_stiffness=EI / 2, torsional_stiffness=1)
    response = solve_second_order(column, {8: (0.1, 0.2, -0.5)})
    assert_allclose(response.buckling_factor, EULER_LOAD / 8 / 0.5, rtol=1e-5)
    expected = [compute_base_moment(0.2, 0.5, EI / 2), compute_base_moment(0.1, 0.5)]
    assert_allclose(abs(response.forces[0, [1, 3]]), expected, rtol=1e-5)


def test_a_bar_on_a_spring_buckles_when_the_load_overturns_it():
    bar = build_column(1, supports={0: "xy"}, bending_stiffness=0, springs=[(1, "x", 7)])
    assert_allclose(solve_second_order(bar, {1: (0, -1)}).buckling_factor, 7 * HEIGHT)
    with pytest.raises(mc.InputError, match=r"buckling load, which is 0\.7 times"):
        solve_second_order(bar, {1: (0, -20)})


def build_portal(unit=1.0, **options):
    nodes = unit * np.array([[0, 0], [0, 4], [4, 4], [8, 4], [8, 0]])
    arguments = {"supports": {0: "fixed", 4: "fixed"}, "node_mass": 1, "zones": [[0, 3], [1, 2]]}
    arguments |= {"axial_stiffness": 1e9, "bending_stiffness": 1e7 * unit**2}
    return Frame(nodes, [[0, 1], [1, 2], [2, 3], [3, 4]], **arguments | options)


@pytest.mark.parametrize("unit", [1, 1000], ids=["m", "mm"])
@pytest.mark.parametrize(
    ("horizontal", "vertical", "load_factor", "hinge_nodes"),
    [(1, 0.1, 1, [0, 1, 3, 4]), (0.1, 1, 1, [1, 2, 3]), (1, 1, 0.75, [0, 2, 3, 4])],
    ids=["sway", "beam", "combined"],
)
def test_a_portal_collapses_by_the_mechanism_of_theory(unit, horizontal, vertical, load_factor, hinge_nodes):
    portal = build_portal(unit)
    loads = {1: (1e5 * horizontal, 0), 2: (0, -1e5 * vertical)}
    collapse = solve_collapse(portal, loads, bending_strength=1e5 * unit)
    assert collapse.load_factor == pytest.approx(load_factor)
    assert np.unique(portal.elements[collapse.hinges]).tolist() == hinge_nodes
    assert 1e5 * (
        horizontal * collapse.mechanism[1, 0] - vertical * collapse.mechanism[2, 1]
    ) == pytest.approx(1)


def test_damage_releases_and_axial_force_lower_the_collapse_load():
    sway = {1: (1, 0)}
    assert solve_collapse(
        build_portal(), sway, loss=[0.4, 0], bending_strength=5
    ).load_factor == pytest.approx(3)
    released = build_portal(releases={0: ("pinned", "")})
    assert solve_collapse(released, sway, bending_strength=4).load_factor == pytest.approx(3)
    collapse = solve_collapse(build_column(), {8: (0.5, -1)}, axial_strength=4, bending_strength=2)
    assert collapse.load_factor == pytest.approx(1 / (1 / 4 + 0.5 * HEIGHT / 2))
    assert solve_collapse(build_column(), {8: (0, 1)}, bending_strength=2).load_factor == np.inf


def test_a_three_bar_truss_collapses_when_every_bar_yields_or_buckles():
    nodes = [[-3, 4], [0, 4], [3, 4], [0, 0]]
    supports = dict.fromkeys(range(3), "xy")
    truss = Frame(nodes, [[0, 3], [1, 3], [2, 3]], supports=supports, axial_stiffness=1, node_mass=1)
    limits = {"axial_strength": 10, "buckling_stiffness": 100 / np.pi**2}
    assert solve_collapse(truss, {3: (0, -1)}, **limits).load_factor == pytest.approx(10 + 2 * 0.8 * 10)
    assert solve_collapse(truss, {3: (0, 1)}, **limits).load_factor == pytest.approx(100 / 16 + 2 * 0.8 * 4)


def test_a_bent_grillage_yields_in_bending_and_torsion_together():
    options = {"axial_stiffness": None, "bending_stiffness": 1, "torsional_stiffness": 1, "node_mass": 1}
    bent = Frame([[0, 0, 0], [3, 0, 0], [3, 2, 0]], [[0, 1], [1, 2]], supports={0: "fixed"}, **options)
    limits = {"loads": {2: (0, 0, -1)}, "bending_strength": 12, "torsional_strength": 5}
    capacity = 1 / (3 / 12 + 2 / 5)
    assert solve_collapse(bent, **limits).load_factor == pytest.approx(capacity)
    expected = integrate_failure(lambda strength: capacity * strength)
    assert_allclose(failure_probability(bent, [[0, 0]], [0], **limits, **COVS), expected, rtol=1e-6)


def integrate_failure(capacity):
    strengths = np.linspace(0.4, 2.2, 121)
    return integrate.simpson(
        LOAD.sf([capacity(strength) for strength in strengths]) * STRENGTH.pdf(strengths), x=strengths
    )


def test_second_order_failure_of_a_beam_column_matches_theory():
    severities = np.linspace(0, 0.7, 141)
    options = {"loads": {8: (0.1, -0.5)}, "bending_strength": 0.8, "analysis": "second-order"}
    (probabilities,) = failure_probability(build_column(), [[True]], severities, **options, **COVS)

    def find_capacity(strength, remaining):
        def compute_margin(factor):
            return (
                compute_base_moment(0.1 * factor, 0.5 * factor, remaining * EI) - 0.8 * strength * remaining
            )

        return optimize.brentq(compute_margin, 1e-9, 0.999999 * remaining * EULER_LOAD / 4 / 0.5)

    for index in (0, 37, 101):
        expected = integrate_failure(
            lambda strength, loss=severities[index]: find_capacity(strength, 1 - loss)
        )
        assert probabilities[index] == pytest.approx(expected, rel=2e-3)


def test_plastic_failure_follows_the_governing_mechanism_at_every_severity():
    portal = build_portal(bending_stiffness=60)
    severities = np.append(np.linspace(0, 0.9, 181), 1)
    loads = {1: (1, 0), 2: (0, -1)}
    options = {"loads": loads, "bending_strength": 3, "buckling_stiffness": 0} | COVS
    linear, plastic, combined = (
        failure_probability(portal, [[1, 0]], severities, analysis=analysis, **options)[0]
        for analysis in ("linear", "plastic", "second-order-plastic")
    )
    remaining = 1 - severities[:-1]
    collapse_factors = 3 * np.minimum(remaining, (2 + 4 * remaining) / 8)
    log_ratio = stats.norm(
        np.log(LOAD.median() / STRENGTH.median()), np.hypot(LOAD.args[0], STRENGTH.args[0])
    )
    assert_allclose(plastic, [*log_ratio.sf(np.log(collapse_factors)), 1], rtol=5e-3)
    assert_array_less(plastic[:100], linear[:100])
    buckling_factor = solve_second_order(portal, loads).buckling_factor
    expected = integrate_failure(
        lambda strength: 1 / (1 / (collapse_factors[0] * strength) + 1 / buckling_factor)
    )
    assert combined[0] == pytest.approx(expected, rel=1e-3)


def test_a_damaged_spring_sheds_its_load_to_the_elements():
    column = build_column(springs=[Spring(8, "x", 3 * EI / HEIGHT**3, zone=0)])
    propped = Frame(
        column.nodes,
        column.elements,
        supports={0: "fixed"},
        axial_stiffness=1e6,
        bending_stiffness=EI,
        node_mass=1,
        springs=column.springs,
        zones=[[]],
    )
    options = {"loads": {8: (1, 0)}, "bending_strength": 2.5} | COVS
    expected = [
        integrate_failure(lambda strength, share=share: 1.25 * strength / share)
        for share in (1 / 2, 2 / 3, 1)
    ]
    for analysis in ("linear", "second-order"):
        assert_allclose(
            failure_probability(propped, [[1]], [0, 0.5, 1], analysis=analysis, **options)[0], expected, 1e-4
        )


@pytest.mark.parametrize("analysis", ["second-order", "plastic"])
def test_a_study_file_selects_the_analysis(tmp_path, analysis):
    text = (
        mc.io.example_study("cantilever").read_text() + "failure = 1000\n[failure]\nloads = { 4 = [0, -1] }\n"
    )
    text += "load_cov = 0.3\nstrength_cov = 0.1\nbending_strength = 8\n"
    (tmp_path / "linear.toml").write_text(text)
    (tmp_path / "other.toml").write_text(f'{text}analysis = "{analysis}"')
    # A determinate beam without axial force fails at the same load in every analysis.
    costs = [
        mc.read_study(tmp_path / name).compute_missed_cost([[1], [8], [15]], [0.1, 0.5, 0.8, 1]) - 10_000
        for name in ("linear.toml", "other.toml")
    ]
    assert_allclose(*costs, rtol=5e-3)
    (tmp_path / "other.toml").write_text(f'{text}analysis = "dynamic"')
    with pytest.raises(mc.FileFormatError, match=r"\[failure\] analysis must be one of"):
        mc.read_study(tmp_path / "other.toml")
