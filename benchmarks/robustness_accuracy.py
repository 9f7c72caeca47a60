"""Prints the table of sensor faults and unfamiliar loads in docs/methods/reconstruction.md."""

from collections import defaultdict
from itertools import product

import numpy as np

import modalcore as mc
from modalcore.reconstruction import field_error, place_sensors
from modalcore.structures import random_pressure_states

PLATES = [(0.16, 0.45, 0.003), (0.26, 0.38, 0.002)]
N_SENSORS = 10
NOISE_STD = 0.002  # of the RMS field


def build_models(size):
    """Return the model of the truth, and the reconstructor's, which has a coarser mesh and fewer modes."""
    fine = mc.plate_model(*size, n_modes=60, mesh=(12, 24))
    model = mc.plate_model(*size, n_modes=25, mesh=(6, 12))
    shared_points = fine.points_at(model.coordinates[:, :2])
    return mc.ModalModel(fine.shapes[shared_points], fine.omega, model.coordinates), model


def simulate_loads(truth, n_frames, rng):
    """Return fields of unit RMS for each kind of load."""
    span = truth.coordinates[:, 1] / truth.coordinates[:, 1].max()

    def draw_forces(is_loaded):
        return truth.shapes[rng.choice(np.flatnonzero(is_loaded), n_frames)]

    correlation_length = 0.15 * truth.coordinates.max()
    phases = rng.uniform(0, 4 * np.pi, (n_frames, 1)) * truth.omega / truth.omega[0]
    coordinates = {
        "Pressure": random_pressure_states(
            truth, n_frames, correlation_length=correlation_length, seed=int(rng.integers(1000))
        ),
        "Point load": draw_forces(span > 0) / truth.omega**2,
        "Point load near the root": draw_forces((span > 0) & (span < 0.26)) / truth.omega**2,
        "Two periods after an impact": (
            draw_forces(span > 0.2) / truth.omega * np.sin(phases) * np.exp(-0.005 * phases)
        ),
        "Resonance of mode 2 to 6": np.eye(truth.n_modes)[rng.integers(1, 6, n_frames)],
    }
    fields = {name: values @ truth.shapes.T for name, values in coordinates.items()}
    return {name: values / np.sqrt(np.mean(values**2)) for name, values in fields.items()}


def measure_frames(reconstructor, fields, gains, rng):
    """Return the error in %, the coverage of the 95% band, and the share of frames with a dropped reading."""
    frames = fields[:, reconstructor.sensors] * gains
    frames += reconstructor.noise_std * rng.normal(size=frames.shape)
    estimate = reconstructor.predict(frames)
    is_covered = abs(estimate - fields) < 1.96 * reconstructor.predict_std(frames)
    return (
        field_error(fields, estimate),
        is_covered[:, reconstructor.model.shapes.any(axis=1)].mean(),
        reconstructor.find_dropped(frames).any(axis=1).mean(),
    )


def iter_results(reconstructor, loads, rng):
    """Yield each case's name and the result of `measure_frames`."""
    for name, fields in loads.items():
        yield name, measure_frames(reconstructor, fields, 1, rng)
    fields = loads["Pressure"]
    # New errors in every frame sample many installations, since frames are independent.
    gains = rng.normal(1, 0.05, (len(fields), N_SENSORS))
    yield "Pressure, 5% gain errors", measure_frames(reconstructor, fields, gains, rng)
    for is_faulty in np.eye(N_SENSORS):
        yield "Pressure, one dead sensor", measure_frames(reconstructor, fields, 1 - is_faulty, rng)
        yield "Pressure, one reversed sensor", measure_frames(reconstructor, fields, 1 - 2 * is_faulty, rng)


def main():
    rng = np.random.default_rng(21)
    results = defaultdict(list)
    for size in PLATES:
        truth, model = build_models(size)
        loads = simulate_loads(truth, 500, rng)
        training = simulate_loads(truth, 1000, rng)["Pressure"]
        scattered = rng.choice(np.flatnonzero(model.shapes.any(axis=1)), N_SENSORS, replace=False)
        for sensors, snapshots in product(
            (place_sensors(model, N_SENSORS).sensors, scattered), (None, training)
        ):
            reconstructor = mc.Reconstructor(model, sensors, noise_std=NOISE_STD).fit(snapshots)
            for name, result in iter_results(reconstructor, loads, rng):
                results[name].append(result)
    print("| Median (least to most) | Error, % | Values in the 95% band | Frames with a dropped reading |")
    print("| --- | --- | --- | --- |")
    for name, values in results.items():
        cells = ["{:.2f} ({:.2f} to {:.2f})".format(*row) for row in np.percentile(values, [50, 0, 100], 0).T]
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
