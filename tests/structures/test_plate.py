import numpy as np
import pytest
from scipy.integrate import solve_ivp

import modalcore as mc
from modalcore.structures import harmonic_response
from modalcore_kernels.structures.patches import fill_patches

EDGES = ("x=0", "x=width", "y=0", "y=length")


def test_supported_plate_against_navier():
    components = ("z", "x", "strain_x", "strain_xy", "stress_y")
    model = mc.plate_model(0.3, 0.5, 0.002, n_modes=6, mesh=(18, 30), supported=EDGES, components=components)
    squared_wavenumbers = sorted(
        (m * np.pi / 0.3) ** 2 + (n * np.pi / 0.5) ** 2 for m in range(1, 5) for n in range(1, 7)
    )
    rigidity = 70e9 * 0.002**3 / 12 / (1 - 0.33**2)
    np.testing.assert_allclose(
        model.omega, np.sqrt(rigidity / 5.4) * np.array(squared_wavenumbers[:6]), rtol=3e-5
    )

    x, y = model.coordinates[model.points_of("z")].T
    a = np.pi / 0.3
    b = np.pi / 0.5
    sign = np.sign(model.shapes[model.points_of("z"), 0].sum())
    peak = sign * 2 / np.sqrt(5.4 * 0.3 * 0.5)  # unit modal mass
    deflection = peak * np.sin(a * x) * np.sin(b * y)
    expected = [
        deflection,
        -0.001 * peak * a * np.cos(a * x) * np.sin(b * y),
        0.001 * a**2 * deflection,
        -0.002 * peak * a * b * np.cos(a * x) * np.cos(b * y),
        70e9 / (1 - 0.33**2) * 0.001 * (b**2 + 0.33 * a**2) * deflection,
    ]
    for component, values in zip(components, expected, strict=True):
        np.testing.assert_allclose(
            model.shapes[model.points_of(component), 0], values, atol=4e-3 * np.abs(values).max()
        )


def test_cantilever_converges_from_above():
    coarse, medium, fine = (
        mc.plate_model(0.2, 0.4, 0.0025, n_modes=4, mesh=(n, 2 * n)).frequencies for n in (4, 8, 16)
    )
    assert (coarse - medium > 2 * (medium - fine)).all()
    assert (medium > fine).all()
    np.testing.assert_allclose(fine, [13.2, 56.2, 82.4, 183.3], rtol=5e-3)


def test_against_the_permas_plate(shared_data):
    pytest.importorskip("pyuff")
    expected = mc.read_modes(shared_data / "modes" / "2411 and 2414.uff").frequencies[:5]
    actual = mc.plate_model(1, 1, 0.01, n_modes=5, poisson_ratio=0.3, mesh=(20, 20)).frequencies
    np.testing.assert_allclose(actual / actual[0], expected / expected[0], rtol=0.005)


def test_rigid_body_modes_and_units():
    free_plate = mc.plate_model(1, 1, 0.01, n_modes=5, mesh=(5, 5), clamped=())
    assert (free_plate.omega > 0).tolist() == [0, 0, 0, 1, 1]
    assert (mc.plate_model(1, 1, 0.01, n_modes=2, mesh=(5, 5), supported="x=0").omega > 0).tolist() == [0, 1]
    millimetres = mc.plate_model(200, 400, 2.5, n_modes=3, mesh=(4, 8), youngs_modulus=70e3, density=2.7e-9)
    np.testing.assert_allclose(
        millimetres.omega, mc.plate_model(0.2, 0.4, 0.0025, n_modes=3, mesh=(4, 8)).omega
    )


@pytest.mark.parametrize("damping", [0, 0.05])
@pytest.mark.parametrize("frequency", [0, 0.7, 1])
def test_response_against_time_stepping(damping, frequency):
    model = mc.ModalModel([[1.0, 2.0]], [2 * np.pi, 9.0])
    times = np.linspace(0, 5, 26)

    def compute_derivative(time, state):
        load = 3 * model.shapes[0] * np.cos(2 * np.pi * frequency * time) * (time < 3.1)
        return [*state[2:], *(load - 2 * damping * model.omega * state[2:] - model.omega**2 * state[:2])]

    expected = (
        solve_ivp(compute_derivative, (0, 5), np.zeros(4), "DOP853", times, rtol=1e-10, atol=1e-12).y[:2].T
    )
    np.testing.assert_allclose(
        harmonic_response(model, [3], frequency, times, duration=3.1, damping=damping), expected, atol=1e-7
    )


@pytest.mark.parametrize("damping", [0, 1e-4, 0.9])
def test_response_equals_duhamels_formula_at_any_time_scale(rng, damping):
    omega = np.geomspace(1, 1e4, 13)
    times = np.r_[-1, 0, np.geomspace(1e-3, 60, 200)][:, None]
    pole = omega * (-damping + 1j * np.sqrt(1 - damping**2))
    forced_time = np.clip(times, 0, 50)
    state = sum(
        np.exp(s * forced_time) * np.expm1((pole - s) * forced_time) / (pole - s)
        for s in (6j * np.pi, -6j * np.pi)
    )
    expected = (state / 2 * np.exp(pole * np.maximum(times - 50, 0))).imag / pole.imag
    model = mc.ModalModel(np.ones((1, 13)), omega)
    response = harmonic_response(model, [1], 3, times[:, 0], duration=50, damping=damping)
    np.testing.assert_allclose(response * omega**2, expected * omega**2, rtol=1e-9, atol=1e-9)


def test_patches_of_pressure_equal_their_formula(rng):
    coordinates = rng.random((3, 23))
    directions = rng.integers(2, size=23) * 1.0
    centres = rng.integers(23, size=9)
    widths = np.geomspace(0.02, 2, 9)
    pressures = np.empty((9, 23))
    fill_patches(0, 9, coordinates, directions, centres, widths, pressures)
    squared_distances = ((coordinates[:, centres, None] - coordinates[:, None]) ** 2).sum(axis=0)
    expected = np.exp(-squared_distances / 2 / widths[:, None] ** 2) * (
        directions[centres, None] == directions
    )
    np.testing.assert_allclose(pressures, expected, rtol=1e-9, atol=2e-10)


def test_points_by_coordinates():
    model = mc.plate_model(0.2, 0.4, 0.0025, n_modes=2, mesh=(4, 8), components=("z", "strain_y"))
    assert model.points_at([(0.06, 0.39)], component="strain_y").tolist() == [45 + 41]
    for location, component, message in [
        ((50, 100), "z", "check the units"),
        ((0, 0), None, "component"),
        ((0,), "z", "every axis"),
    ]:
        with pytest.raises(mc.InputError, match=message):
            model.points_at([location], component=component)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"clamped": "top"}, "clamped must be one of"),
        ({"clamped": "y=0", "supported": "y=0"}, "twice"),
        ({"mesh": (1, 1)}, "n_modes for this mesh"),
        ({"mesh": (2000, 2000)}, "elements in mesh"),
        ({"density": 0}, "density"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(mc.InputError, match=message):
        mc.plate_model(0.2, 0.4, 0.0025, **options)
