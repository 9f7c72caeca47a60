"""A simulated bridge and plate for reconstruction in time, beside the tower of the demo."""

import functools

import numpy as np

import modalcore as mc
from modalcore.demos.tower_model import build_beam_model, draw_process, simulate_readings, simulate_tower


def simulate_bridge(*, duration=600.0, fs=50.0, n_modes=12, seed=0):
    """Two-axle vehicles, with a dynamic axle load from road roughness, cross spans of 30, 40 and 30 m."""
    rng = np.random.default_rng(seed)
    positions = np.linspace(0, 100, 81)
    ones = np.ones(81)
    supports = [0, 48, 112, 160]
    model = build_beam_model(
        positions, 5e10 * ones, 9e3 * ones, 1.2 * ones, fixed_dofs=supports, direction="z"
    )
    n_frames = round(duration * fs)
    n_samples = 2 * (n_frames * 5 // 8)
    frequencies = np.fft.rfftfreq(n_samples, 1 / fs)
    roughness = draw_process(rng, frequencies**2 / (1 + (frequencies / 3) ** 4), 8)
    forces = np.zeros((n_samples, 81))
    for vehicle, arrival in enumerate(rng.uniform(0, n_samples, int(n_samples / fs / 6))):
        speed = rng.uniform(15, 28)
        weight = 6e4 * rng.lognormal(0, 0.6)
        samples = np.arange(int(arrival), int(arrival + 120 / speed * fs))
        for offset in (5, 5 + rng.uniform(3, 8)):
            distances = (speed * (samples - arrival) / fs - offset)[:, None] - positions
            load = weight * (1 + 0.1 * roughness[samples % n_samples, vehicle % 8])
            forces[samples % n_samples] += load[:, None] * np.exp(-0.5 * (distances / 1.25) ** 2) / 2.5
    sensors = {f"strain_{node}": (81 + node, 0, 1e-7) for node in (10, 21, 28, 40, 52, 59, 70)}
    sensors |= {f"acceleration_{node}": (node, 2, 5e-4) for node in (13, 34, 45, 67)}
    return simulate_readings(
        model, forces @ model.shapes[:81], sensors, fs=fs, n_frames=n_frames, n_modes=n_modes, rng=rng
    )


@functools.cache
def build_plate_model():
    plate = mc.plate_model(
        0.6, 1.0, 0.005, n_modes=120, mesh=(12, 20), components=["z", "strain_y", "stress_y"]
    )
    return mc.ModalModel(
        plate.shapes, plate.omega, plate.coordinates, damping_ratios=0.01, components=plate.components
    )


def simulate_plate(*, duration=60.0, fs=500.0, n_modes=25, seed=0):
    """Gusts of pressure, and a machine with a harmonic and a broadband force, load a cantilever plate."""
    rng = np.random.default_rng(seed)
    model = build_plate_model()
    deflections = model.shapes[model.points_of("z")]
    locations = model.coordinates[model.points_of("z")]
    n_frames = round(duration * fs)
    n_samples = 2 * (n_frames * 5 // 8)
    frequencies = np.fft.rfftfreq(n_samples, 1 / fs)
    centres = rng.uniform([0, 0], [0.6, 1.0], (10, 2))
    patches = np.exp(-0.5 * (np.linalg.norm(centres[:, None] - locations, axis=2) / 0.2) ** 2)
    forces = 0.03 * draw_process(rng, 1 / (1 + (frequencies / 1.5) ** 2), 10) @ patches @ deflections
    machine = draw_process(rng, 1 / (1 + (frequencies / 60) ** 4))[:, 0]
    machine += 2 * np.sin(2 * np.pi * round(11.3 * n_samples / fs) * np.arange(n_samples) / n_samples)
    forces += np.outer(machine, deflections[rng.choice(np.flatnonzero(locations[:, 1] > 0.4))])
    gauges = model.points_at([[0.15, 0.1], [0.45, 0.1], [0.3, 0.35], [0.3, 0.6]], component="strain_y")
    accelerometers = model.points_at([[0, 1], [0.6, 1], [0, 0.5], [0.6, 0.65], [0.3, 0.8]], component="z")
    sensors = {f"strain_{point}": (point, 0, 2e-7) for point in gauges}
    sensors |= {f"acceleration_{point}": (point, 2, 5e-3) for point in accelerometers}
    return simulate_readings(model, forces, sensors, fs=fs, n_frames=n_frames, n_modes=n_modes, rng=rng)


SIMULATORS = {"tower": simulate_tower, "bridge": simulate_bridge, "plate": simulate_plate}


def perturb_model(model, rng):
    """Return the model with each frequency 3% off and each damping ratio off twofold, either way."""
    signs = rng.choice([-1, 1], (2, model.n_modes))
    return mc.ModalModel(
        model.shapes,
        model.omega * (1 + 0.03 * signs[0]),
        model.coordinates,
        damping_ratios=model.damping_ratios * 2.0 ** signs[1],
        components=model.components,
    )
