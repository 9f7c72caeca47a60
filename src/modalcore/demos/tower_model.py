"""A simulated offshore tower under wind and waves, with the truth from a finer model than the estimator's."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from modalcore._core.validation import check_memory, validate_float, validate_index_array, validate_int
from modalcore.modal.model import ModalModel

HEIGHT = 100.0
WATER_DEPTH = 20.0
YOUNGS_MODULUS = 210e9
_N_ELEMENTS = 50
_TOP_MASS = 250e3
_DAMPING_RATIO = 0.015
_MEAN_THRUST = 400e3
_MEAN_DRAG = 1.2e3  # N/m at the top
_TURBULENCE = 0.25  # standard deviation of the wind load over its mean
_WAVE_FORCE_STD = 40e3  # N/m at the surface


@dataclass(frozen=True, eq=False, repr=False)
class Simulation:
    """Readings of a simulated structure, with the truth behind them.

    Attributes
    ----------
    model : ModalModel
        The truncated model that an estimator may use.
    true_model : ModalModel
        The same points with all modes.
    true_coordinates : ndarray, shape (n_frames, n_true_modes)
        The true modal coordinates.
    sensors, derivative_orders, noise_std : ndarray, shape (n_sensors,)
        Each sensor's point, derivative order and noise standard deviation.
    sensor_names : tuple of str
        Each sensor's name.
    frames : ndarray, shape (n_frames, n_sensors)
        The readings.
    fs : float
        The sample rate in Hz.
    hot_spot : int
        The index of the stress point with the largest standard deviation.
    """

    model: ModalModel
    true_model: ModalModel
    true_coordinates: np.ndarray
    sensors: np.ndarray
    derivative_orders: np.ndarray
    noise_std: np.ndarray
    sensor_names: tuple[str, ...]
    frames: np.ndarray
    fs: float
    hot_spot: int

    def compute_truth(self, points: ArrayLike) -> np.ndarray:
        """Return the true field `(n_frames, len(points))` at the model's `points`."""
        indices = validate_index_array("points", points, self.model.n_points)
        return self.true_coordinates @ self.true_model.shapes[indices].T


def build_beam_model(
    positions: np.ndarray,
    bending_stiffness: np.ndarray,
    mass_per_length: np.ndarray,
    fibre_distance: np.ndarray,
    *,
    fixed_dofs: list[int],
    end_mass: float = 0.0,
    direction: str = "x",
) -> ModalModel:
    """Return all mass-normalised modes of a steel Euler-Bernoulli beam, as deflection, "strain" and "stress".

    The four arrays hold values at the nodes. Node i has the deflection 2 * i and the rotation 2 * i + 1.
    """
    from scipy.linalg import eigh

    n_nodes = len(positions)
    stiffness, mass = np.zeros((2, 2 * n_nodes, 2 * n_nodes))
    moments = np.zeros((n_nodes, 2 * n_nodes))
    unit_stiffness = np.array([[12, 6, -12, 6], [6, 4, -6, 2], [-12, -6, 12, -6], [6, 2, -6, 4]])
    unit_mass = np.array([[156, 22, 54, -13], [22, 4, 13, -3], [54, 13, 156, -22], [-13, -3, -22, 4]]) / 420
    for node, length in enumerate(np.diff(positions)):
        dofs = slice(2 * node, 2 * node + 4)
        scales = np.outer([1, length, 1, length], [1, length, 1, length])
        element = bending_stiffness[node : node + 2].mean() / length**3 * unit_stiffness * scales
        stiffness[dofs, dofs] += element
        mass[dofs, dofs] += mass_per_length[node : node + 2].mean() * length * unit_mass * scales
        moments[node : node + 2, dofs] += [-element[1], element[3]]
    moments[1:-1] /= 2
    mass[-2, -2] += end_mass
    free = np.delete(np.arange(2 * n_nodes), fixed_dofs)
    # The inverse problem gives the lowest modes to full precision.
    flexibilities, vectors = eigh(mass[np.ix_(free, free)], stiffness[np.ix_(free, free)])
    omega = flexibilities[::-1] ** -0.5
    modes = np.zeros((2 * n_nodes, len(free)))
    modes[free] = vectors[:, ::-1] * omega
    modes *= np.sign(moments[1] @ modes)
    strains = (fibre_distance / bending_stiffness)[:, None] * (moments @ modes)
    nodes = np.arange(n_nodes)
    coordinates = np.zeros((n_nodes, 3))
    coordinates[:, 2 if direction == "x" else 0] = positions
    return ModalModel(
        np.vstack([modes[::2], strains, YOUNGS_MODULUS * strains]),
        omega,
        np.tile(coordinates, (3, 1)),
        damping_ratios=_DAMPING_RATIO,
        node_ids=np.tile(nodes, 3),
        components=np.repeat([direction, "strain", "stress"], n_nodes),
        cells={"line": np.column_stack([nodes[:-1], nodes[1:]])},
    )


def draw_process(rng: np.random.Generator, density: np.ndarray, count: int = 1) -> np.ndarray:
    """Draw `count` Gaussian series `(n_samples, count)` of unit variance with the one-sided `density`."""
    lines = rng.normal(size=(len(density), 2 * count)).view(complex) * np.sqrt(density)[:, None]
    lines[0] = 0
    series = np.fft.irfft(lines, axis=0)
    return series / series.std(axis=0)


def simulate_readings(
    true_model: ModalModel,
    modal_forces: np.ndarray,
    sensors: dict[str, tuple[int, int, float]],
    *,
    fs: float,
    n_frames: int,
    n_modes: int,
    rng: np.random.Generator,
) -> Simulation:
    """Solve for the periodic response to `modal_forces` `(n_samples, n_true_modes)`, and keep `n_frames`.

    `sensors` maps each name to its point, derivative order and noise standard deviation.
    """
    assert true_model.omega is not None
    assert true_model.damping_ratios is not None
    points, orders, noise_std = (np.array(column) for column in zip(*sensors.values(), strict=True))
    omega = 2 * np.pi * np.fft.rfftfreq(len(modal_forces), 1 / fs)[:, None]
    lines = np.fft.rfft(modal_forces, axis=0)
    lines /= true_model.omega**2 - omega**2 + 2j * true_model.damping_ratios * true_model.omega * omega
    coordinates = np.fft.irfft(lines, axis=0)[:n_frames]
    frames = np.fft.irfft(lines @ true_model.shapes[points].T * (1j * omega) ** orders, axis=0)[:n_frames]
    stress_points = np.flatnonzero(np.char.startswith(true_model.components, "stress"))
    stress_shapes = true_model.shapes[stress_points]
    variances = ((stress_shapes @ np.cov(coordinates.T)) * stress_shapes).sum(axis=1)
    return Simulation(
        model=true_model.subset(modes=np.arange(n_modes)),
        true_model=true_model,
        true_coordinates=coordinates,
        sensors=points,
        derivative_orders=orders,
        noise_std=noise_std,
        sensor_names=tuple(sensors),
        frames=frames + noise_std * rng.normal(size=frames.shape),
        fs=fs,
        hot_spot=int(stress_points[variances.argmax()]),
    )


def build_tower_model() -> ModalModel:
    """Return all modes of a tapered steel tube of 100 m, clamped at the seabed, with 250 t on top."""
    heights = np.linspace(0, HEIGHT, _N_ELEMENTS + 1)
    diameters = np.interp(heights, [0, 30, HEIGHT], [6.5, 6.5, 4.0])
    areas = np.pi * diameters * np.interp(heights, [0, 30, HEIGHT], [0.05, 0.05, 0.025])
    bending_stiffness = YOUNGS_MODULUS * areas * diameters**2 / 8
    return build_beam_model(
        heights, bending_stiffness, 8500 * areas, diameters / 2, fixed_dofs=[0, 1], end_mass=_TOP_MASS
    )


def simulate_tower(
    *,
    duration: float = 1800.0,
    fs: float = 20.0,
    n_modes: int = 8,
    gauge_heights: tuple[float, ...] = (16.0, 50.0),
    accelerometer_heights: tuple[float, ...] = (40.0, 70.0, 100.0),
    wave_period: float = 8.0,
    seed: int = 0,
) -> Simulation:
    """Simulate the tower under turbulent thrust, drag along its height, and waves on its lowest 20 m.

    Parameters
    ----------
    duration : float
        The length of the recording in seconds.
    fs : float
        The sample rate in Hz.
    n_modes : int
        The number of modes in the estimator's model, of the truth's 100.
    gauge_heights, accelerometer_heights : tuple of float
        The sensors' heights above the seabed in metres. Their noise is 0.2 microstrain and 0.5 mm/s^2.
    wave_period : float
        The peak period of the JONSWAP wave spectrum in seconds.
    seed : int
        The seed of the loads and of the noise.

    Returns
    -------
    Simulation
        Its model has the components "x" (m), "strain" and "stress" (Pa) at 51 nodes.
    """
    fs = validate_float("fs", fs, above=0)
    n_frames = validate_int(
        "duration * fs", round(validate_float("duration", duration, above=0) * fs), minimum=2
    )
    check_memory("the simulation", 8000 * n_frames, advice="reduce duration")
    rng = np.random.default_rng(seed)
    model = build_tower_model()
    heights = np.linspace(0, HEIGHT, _N_ELEMENTS + 1)
    deflections = model.shapes[model.points_of("x")]
    frequencies = np.fft.rfftfreq(2 * (n_frames * 5 // 8 + 1), 1 / fs)
    kaimal = (1 + frequencies / 0.01) ** (-5 / 3)
    ratios = np.maximum(frequencies * validate_float("wave_period", wave_period, above=0), 0.1)
    peak_widths = np.where(ratios < 1, 0.07, 0.09)
    jonswap = (
        ratios**-5 * np.exp(-1.25 * ratios**-4) * 3.3 ** np.exp(-0.5 * ((ratios - 1) / peak_widths) ** 2)
    )

    spacing = HEIGHT / _N_ELEMENTS
    drag = spacing * _MEAN_DRAG * (heights > WATER_DEPTH) * (heights / HEIGHT) ** 0.3
    gusts = np.exp(-0.5 * ((heights - np.linspace(WATER_DEPTH, HEIGHT, 6)[:, None]) / 12) ** 2)
    gusts /= np.linalg.norm(gusts, axis=0)
    waves = (
        spacing
        * _WAVE_FORCE_STD
        * (heights <= WATER_DEPTH)
        * np.cosh(heights / 14)
        / np.cosh(WATER_DEPTH / 14)
    )
    wind_forces = np.vstack([_MEAN_THRUST * deflections[-1], (gusts * drag) @ deflections])
    modal_forces = _TURBULENCE * draw_process(rng, kaimal, len(wind_forces)) @ wind_forces
    modal_forces += draw_process(rng, jonswap) * (waves @ deflections)
    modal_forces += _MEAN_THRUST * deflections[-1] + drag @ deflections

    sensors = {}
    for kind, component, order, noise_std, sensor_heights in (
        ("strain", "strain", 0, 2e-7, gauge_heights),
        ("acceleration", "x", 2, 5e-4, accelerometer_heights),
    ):
        for height in sensor_heights:
            point = int(model.points_at([[0, 0, height]], component=component)[0])
            sensors[f"{kind}_{height:g}m"] = (point, order, noise_std)
    n_modes = validate_int("n_modes", n_modes, maximum=model.n_modes)
    return simulate_readings(model, modal_forces, sensors, fs=fs, n_frames=n_frames, n_modes=n_modes, rng=rng)
